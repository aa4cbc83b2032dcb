//! Stands before a real MySQL server, and asks for the password in clear text, as PAM, LDAP and the
//! clouds' IAM do. It lets a client in to an account that has no password.

use std::io;
use std::net::Ipv4Addr;
use std::path::Path;
use std::pin::Pin;
use std::sync::{Arc, Mutex};

use openssl::ssl::{Ssl, SslAcceptor, SslVerifyMode};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};
use tokio_openssl::SslStream;

use super::Mysql;

/// Of the second byte of a client's capabilities.
const WANTS_TLS: u8 = 0x08;
/// The user follows these bytes of a client's first packet.
const FIXED_BYTES: usize = 32;

pub(crate) struct ClearPasswordFront {
    pub(crate) port: u16,
    gate: Arc<Gate>,
    _runtime: Runtime,
}

struct Gate {
    target: u16,
    tls: SslAcceptor,
    /// What a password must begin with.
    wanted: Mutex<String>,
    received: Mutex<Vec<String>>,
}

impl ClearPasswordFront {
    /// It has the certificate of that server, which must be secured.
    pub(crate) fn before(mysql: &Mysql) -> Self {
        let tls = super::gateway::acceptor(Path::new(&mysql.certificate("")), SslVerifyMode::NONE);
        let gate = Arc::new(Gate {
            target: mysql.port(),
            tls,
            wanted: Mutex::default(),
            received: Mutex::default(),
        });
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).unwrap();
        let (port, shared) = (listener.local_addr().unwrap().port(), gate.clone());
        runtime.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(shared.clone().serve(client));
            }
        });
        Self { port, gate, _runtime: runtime }
    }

    pub(crate) fn admit(&self, beginning: &str) {
        *self.gate.wanted.lock().unwrap() = beginning.into();
    }

    /// The passwords that have come since the last call.
    pub(crate) fn take_received(&self) -> Vec<String> {
        std::mem::take(&mut self.gate.received.lock().unwrap())
    }
}

impl Gate {
    async fn serve(self: Arc<Self>, mut client: TcpStream) -> io::Result<()> {
        let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, self.target)).await?;
        client.set_nodelay(true).and(server.set_nodelay(true))?;
        send(&mut client, 0, &receive(&mut server).await?).await?;
        let first = receive(&mut client).await?;
        if first[1] & WANTS_TLS == 0 {
            return self.log_in(client, server, &first, 2).await;
        }
        let mut client = SslStream::new(Ssl::new(self.tls.context())?, client)?;
        Pin::new(&mut client).accept().await.map_err(io::Error::other)?;
        let response = receive(&mut client).await?;
        self.log_in(client, server, &response, 3).await
    }

    async fn log_in(
        &self,
        mut client: impl AsyncRead + AsyncWrite + Unpin,
        mut server: TcpStream,
        response: &[u8],
        sequence: u8,
    ) -> io::Result<()> {
        let user = response[FIXED_BYTES..].split(|&byte| byte == 0).next().unwrap();
        let mut own = [&response[..FIXED_BYTES], user, b"\0\0caching_sha2_password\0"].concat();
        own[1] &= !WANTS_TLS;
        send(&mut server, 1, &own).await?;
        let verdict = receive(&mut server).await?;
        send(&mut client, sequence, b"\xfemysql_clear_password\0").await?;
        let password = String::from_utf8(receive(&mut client).await?).unwrap();
        let is_right = password.starts_with(&*self.wanted.lock().unwrap());
        self.received.lock().unwrap().push(password.strip_suffix('\0').unwrap().into());
        if !is_right {
            return send(&mut client, sequence + 2, b"\xff\x15\x04#28000Access denied").await;
        }
        send(&mut client, sequence + 2, &verdict).await?;
        tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
    }
}

async fn receive(from: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut packet = vec![0; from.read_u32_le().await? as usize & 0xff_ffff];
    from.read_exact(&mut packet).await.map(|_| packet)
}

async fn send(to: &mut (impl AsyncWrite + Unpin), sequence: u8, packet: &[u8]) -> io::Result<()> {
    let header = (packet.len() as u32 | u32::from(sequence) << 24).to_le_bytes();
    to.write_all(&[&header, packet].concat()).await
}
