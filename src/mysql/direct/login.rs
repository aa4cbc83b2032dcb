//! Connects and logs in, by the two plugins that the client library takes too.

use mysql_async::{DriverError, Error};
use mysql_common::collations::CollationId;
use mysql_common::constants::CapabilityFlags as Flags;
use mysql_common::io::ParseBuf;
use mysql_common::packets::{
    AuthPlugin, AuthSwitchRequest, HandshakePacket, HandshakeResponse, SslRequest,
};
use openssl::rsa::{Padding, Rsa};
use tokio::io::BufReader;
use tokio::net::TcpStream;

use super::{OK, Packets, bytes_of, unexpected, unless_failure};
use crate::mysql::connection::LARGEST_PACKET;
use crate::mysql::errors::Unsealable;
use crate::mysql::{Endpoint, tls};

const NONCE_BYTES: usize = 20;
/// The server's release decides only the collation to begin with.
const WITH_UTF8MB4: (u16, u16, u16) = (5, 7, 0);
/// The first byte of a packet from the server.
const MORE: u8 = 1;
const SWITCH: u8 = 0xfe;
/// The words of `caching_sha2_password`.
const SEND_KEY: u8 = 2;
const WAS_CACHED: u8 = 3;
const SEND_PASSWORD: u8 = 4;
/// OpenSSL by itself makes two system calls for each of its records.
const READ_AHEAD_BYTES: usize = 128 << 10;

pub(super) async fn log_in(
    endpoint: &Endpoint,
    policy: Option<&tls::Policy>,
    password: &str,
) -> Result<Packets, Error> {
    let host = endpoint.address.host.as_str();
    let socket = TcpStream::connect((host, endpoint.address.port)).await?;
    socket.set_nodelay(true)?;
    let mut packets = Packets::new(socket);

    let greeting: HandshakePacket = ParseBuf(answer(&mut packets).await?).parse(())?;
    let mut nonce = [greeting.scramble_1_ref(), greeting.scramble_2_ref().unwrap_or(&[])].concat();
    nonce.resize(NONCE_BYTES, 0);
    // The server asks for another plugin if the account has one.
    let plugin = match greeting.auth_plugin() {
        Some(AuthPlugin::CachingSha2Password) => AuthPlugin::CachingSha2Password,
        _ => AuthPlugin::MysqlNativePassword,
    };
    let offered = greeting.capabilities();
    let mut flags = offered
        & (Flags::CLIENT_PROTOCOL_41
            | Flags::CLIENT_SECURE_CONNECTION
            | Flags::CLIENT_LONG_PASSWORD
            | Flags::CLIENT_TRANSACTIONS
            | Flags::CLIENT_PLUGIN_AUTH);

    match policy {
        Some(policy) if offered.contains(Flags::CLIENT_SSL) => {
            flags |= Flags::CLIENT_SSL;
            let collation = CollationId::UTF8MB4_GENERAL_CI as u8;
            packets
                .send(&bytes_of(&SslRequest::new(flags, LARGEST_PACKET as u32, collation)))
                .await?;
            let secure =
                |socket| policy.secure(host, BufReader::with_capacity(READ_AHEAD_BYTES, socket));
            packets = packets.wrapped(secure).await?;
        }
        Some(policy) if policy.is_required => {
            return Err(DriverError::NoClientSslFlagFromServer.into());
        }
        _ => {}
    }

    let response = HandshakeResponse::new(
        Some(proof(&plugin, password, &nonce)?),
        WITH_UTF8MB4,
        Some(endpoint.settings.user.as_bytes()),
        None::<&[u8]>,
        Some(plugin.clone()),
        flags,
        None,
        LARGEST_PACKET as u32,
    );
    packets.send(&bytes_of(&response)).await?;
    let is_secure = flags.contains(Flags::CLIENT_SSL);
    convince(&mut packets, plugin, nonce, password, is_secure).await?;
    Ok(packets)
}

/// Answers what the server asks after the first proof.
async fn convince(
    packets: &mut Packets,
    mut plugin: AuthPlugin<'static>,
    mut nonce: Vec<u8>,
    password: &str,
    is_secure: bool,
) -> Result<(), Error> {
    loop {
        let packet = answer(packets).await?;
        let reply = match (packet, &plugin) {
            ([OK, ..], _) => return Ok(()),
            ([SWITCH, ..], _) => {
                let switch: AuthSwitchRequest = ParseBuf(packet).parse(())?;
                (plugin, nonce) =
                    (switch.auth_plugin().into_owned(), switch.plugin_data().to_vec());
                proof(&plugin, password, &nonce)?
            }
            ([MORE, WAS_CACHED], AuthPlugin::CachingSha2Password) => continue,
            ([MORE, SEND_PASSWORD], AuthPlugin::CachingSha2Password) if is_secure => {
                [password.as_bytes(), &[0]].concat()
            }
            ([MORE, SEND_PASSWORD], AuthPlugin::CachingSha2Password) => {
                packets.send(&[SEND_KEY]).await?;
                let [MORE, key @ ..] = answer(packets).await? else { return Err(unexpected()) };
                sealed(password, &nonce, key)?
            }
            _ => return Err(unexpected()),
        };
        packets.send(&reply).await?;
    }
}

async fn answer(packets: &mut Packets) -> Result<&[u8], Error> {
    unless_failure(packets.next().await?)
}

/// It is empty for an empty password.
fn proof(plugin: &AuthPlugin, password: &str, nonce: &[u8]) -> Result<Vec<u8>, Error> {
    if !matches!(plugin, AuthPlugin::CachingSha2Password | AuthPlugin::MysqlNativePassword) {
        let name = String::from_utf8_lossy(plugin.as_bytes()).into_owned();
        return Err(DriverError::UnknownAuthPlugin { name }.into());
    }
    Ok(plugin.gen_data(Some(password), nonce).as_ref().map(bytes_of).unwrap_or_default())
}

/// The password, bound to this login and readable only with the server's private key.
fn sealed(password: &str, nonce: &[u8], key: &[u8]) -> Result<Vec<u8>, Error> {
    let bytes = password.bytes().chain([0]).zip(nonce.iter().cycle());
    let mixed = Vec::from_iter(bytes.map(|(byte, mask)| byte ^ mask));
    let key = Rsa::public_key_from_pem(key).map_err(|_| unexpected())?;
    let mut sealed = vec![0; key.size() as usize];
    key.public_encrypt(&mixed, &mut sealed, Padding::PKCS1_OAEP)
        .map_err(|_| Error::Other(Unsealable.into()))?;
    Ok(sealed)
}
