//! Connects, secures the connection, and says who we are. `plugins` proves it.

use mysql_async::{DriverError, Error};
use mysql_common::collations::CollationId;
use mysql_common::constants::CapabilityFlags as Flags;
use mysql_common::io::ParseBuf;
use mysql_common::packets::{AuthPlugin, HandshakePacket, HandshakeResponse, SslRequest};
use tokio::io::BufReader;
use tokio::net::{TcpStream, UnixStream};

use super::plugins::{Exchange, NONCE_BYTES, Protection};
use super::{OK, Packets, bytes_of, unless_failure};
use crate::credentials::rds_token;
use crate::model::{Cause, Fault, Symptom};
use crate::mysql::connection::LARGEST_PACKET;
use crate::mysql::errors::Doing;
use crate::mysql::{Endpoint, tls};

/// The server's release decides only the collation to begin with.
const WITH_UTF8MB4: (u16, u16, u16) = (5, 7, 0);
/// OpenSSL by itself makes two system calls for each of its records.
const READ_AHEAD_BYTES: usize = 128 << 10;

/// Or the token that takes its place.
pub(super) async fn password(endpoint: &Endpoint) -> Result<String, Fault> {
    let Some(iam) = endpoint.settings.aws_iam.clone() else {
        return endpoint.settings.password.reveal();
    };
    let (server, user) = (endpoint.address.clone(), endpoint.settings.user.clone());
    let span = tracing::Span::current();
    // Credentials may have to be fetched.
    let signing =
        tokio::task::spawn_blocking(move || span.in_scope(|| rds_token(&iam, &server, &user)));
    let token = signing.await.unwrap_or_else(|error| {
        Err(Fault::unavailable(
            format!("no token was made: {error}"),
            "if this lasts, report it as a bug",
        ))
    });
    token.map(|token| token.reveal().into()).map_err(|fault| {
        let symptom = (fault.cause == Cause::Refused).then_some(Symptom::LoginRefused);
        Doing::LoggingIn.failed(endpoint, Fault { symptom, ..fault })
    })
}

pub(super) async fn log_in(
    endpoint: &Endpoint,
    policy: Option<&tls::Policy>,
    password: &str,
) -> Result<Packets, Error> {
    let settings = &endpoint.settings;
    let (mut packets, host, mut protection) = match &settings.socket {
        // The name that the `mysql` client has for it.
        Some(path) => {
            (Packets::new(UnixStream::connect(path).await?), "localhost", Protection::UnixSocket)
        }
        None => {
            let host = endpoint.address.host.as_str();
            let socket = TcpStream::connect((host, endpoint.address.port)).await?;
            socket.set_nodelay(true)?;
            (Packets::new(socket), host, Protection::None)
        }
    };

    let greeting: HandshakePacket = ParseBuf(unless_failure(packets.next().await?)?).parse(())?;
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
            | Flags::CLIENT_MULTI_RESULTS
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
            protection =
                if settings.verifies_server() { Protection::VerifiedTls } else { Protection::Tls };
        }
        Some(policy) if policy.is_required => {
            return Err(DriverError::NoClientSslFlagFromServer.into());
        }
        _ => {}
    }

    let mut exchange = Exchange::new(password, protection);
    let response = HandshakeResponse::new(
        Some(exchange.begin(plugin.as_bytes(), &nonce)?),
        WITH_UTF8MB4,
        Some(settings.user.as_bytes()),
        None::<&[u8]>,
        Some(plugin),
        flags,
        None,
        LARGEST_PACKET as u32,
    );
    packets.send(&bytes_of(&response)).await?;
    loop {
        match unless_failure(packets.next().await?)? {
            [OK, ..] => return Ok(packets),
            packet => {
                if let Some(reply) = exchange.answer(packet)? {
                    packets.send(&reply).await?;
                }
            }
        }
    }
}
