//! Opens connections as the user's properties ask, and logs in on them.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::error::RDKafkaErrorCode as Code;
use socket2::SockRef;
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_openssl::SslStream;

use super::connection::{Client, Connection};
use super::pool::Pool;
use super::question::{Ask, Question};
use super::{RequestError, sasl};
use crate::config::Address;
use crate::kafka::Cluster;
use crate::kafka::client::{LoginRefusal, while_rotating};
use crate::kafka::login::Login;
use crate::model::{Cause, Fault};
use crate::threads::unblock;
use crate::tls;

/// For each of a host's addresses, so that a dead one leaves time for the next.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const SOCKET_TIMEOUT_MS: u64 = 60_000;

pub(in crate::kafka) struct Dialer {
    pub cluster: Cluster,
    /// For the one who waits for the answers of this dialer's links.
    pub news: Arc<Notify>,
    pub(super) pool: Arc<Pool>,
    login: Option<Arc<Login>>,
}

impl Dialer {
    pub(in crate::kafka) fn new(cluster: &Cluster) -> Result<Self, Fault> {
        let pool = Pool::of(cluster)?;
        pool.read_certificates().map_err(while_rotating)?;
        let login = cluster.login()?.map(Arc::new);
        Ok(Self { cluster: cluster.clone(), news: Arc::default(), pool, login })
    }

    /// Fails if trying again over the same settings is of no use.
    pub(in crate::kafka) fn require_passing(&self, failure: &RequestError) -> Result<(), Fault> {
        let RequestError { code, reason, login, credentials } = failure;
        if let Some(fault) = credentials {
            // They could be had before, so this may pass.
            return Err(Fault { cause: Cause::Unavailable, ..Fault::clone(fault) });
        }
        match code {
            Code::UnsupportedVersion => {
                Err(self.cluster.explain("cannot write", None, *code, reason))
            }
            _ if login.is_some() => Err(self.cluster.lost_login(*login, *code, reason)),
            _ => Ok(()),
        }
    }

    /// How long a broker may be silent before its connection is given up.
    pub(super) fn patience(&self) -> Duration {
        Duration::from_millis(self.cluster.number("socket.timeout.ms").unwrap_or(SOCKET_TIMEOUT_MS))
    }

    pub(super) fn client(&self, patience: Duration) -> Client {
        let id = self.cluster.property("client.id").unwrap_or(&self.cluster.client_id);
        Client { id: id.to_owned().into(), patience }
    }

    pub(super) async fn dial(
        &self,
        address: &Address,
        patience: Duration,
    ) -> Result<TcpStream, RequestError> {
        let family = self.cluster.property("broker.address.family").unwrap_or_default();
        let is_allowed = |target: &SocketAddr| {
            !family.trim().eq_ignore_ascii_case(if target.is_ipv4() { "v6" } else { "v4" })
        };
        let mut failure = io::Error::other("its name has no address of broker.address.family");
        let targets = tokio::net::lookup_host((address.host.as_str(), address.port)).await?;
        for target in Vec::from_iter(targets.filter(is_allowed)) {
            match timeout(patience.min(CONNECT_TIMEOUT), TcpStream::connect(target)).await {
                Ok(Ok(socket)) => return Ok(self.configure(socket)?),
                Ok(Err(error)) => failure = error,
                Err(_) => failure = io::Error::other("connection timed out"),
            }
        }
        // Not as a timeout, which would mean a broker that is there and silent.
        Err(RequestError::in_transport(failure))
    }

    fn configure(&self, socket: TcpStream) -> io::Result<TcpStream> {
        socket.set_nodelay(true)?;
        let options = SockRef::from(&socket);
        options.set_keepalive(!self.cluster.is_off("socket.keepalive.enable"))?;
        if let Some(bytes @ 1..) = self.cluster.number("socket.send.buffer.bytes") {
            options.set_send_buffer_size(bytes)?;
        }
        Ok(socket)
    }

    /// With TLS, if the properties ask for it.
    pub(super) async fn greet(
        &self,
        socket: TcpStream,
        address: &Address,
        client: &Client,
    ) -> Result<Connection, RequestError> {
        let Some(tls) = self.pool.tls() else {
            return Connection::greet(Box::new(socket), client).await;
        };
        let stream = tls.session(&address.host).and_then(|it| SslStream::new(it, socket));
        let mut stream = stream.map_err(RequestError::in_transport)?;
        let handshake = timeout(client.patience, Pin::new(&mut stream).connect()).await;
        let Err(error) = handshake.map_err(io::Error::from)? else {
            return Connection::greet(Box::new(stream), client).await;
        };
        Err(match tls::distrust(stream.ssl()) {
            Some(reason) => RequestError::refused(LoginRefusal::BrokerCertificate, reason),
            None => io::Error::other(error).into(),
        })
    }

    /// If that is due.
    pub(super) async fn log_in(
        &self,
        mut connection: Connection,
        address: &Address,
        client: &Client,
    ) -> Result<Connection, RequestError> {
        let is_due = connection.log_in_at.take_if(|due| *due <= Instant::now()).is_some();
        let Some(login) = self.login.clone().filter(|_| is_due) else { return Ok(connection) };
        let mut blocking =
            Blocking { connection, client: client.clone(), runtime: Handle::current() };
        let host = address.host.clone();
        // Getting a token or a ticket blocks.
        let log_in =
            move || Ok(sasl::log_in(&login, &mut blocking, &host).map(|it| (it, blocking)));
        let outcome = unblock(log_in).await.map_err(RequestError::without_credentials)?;
        let (lifetime, Blocking { mut connection, .. }) = outcome?;
        // Brokers refuse a login within a second of the last one.
        let span = lifetime.map(|lifetime| (lifetime / 4 * 3).max(Duration::from_secs(1)));
        connection.log_in_at = span.and_then(|span| Instant::now().checked_add(span));
        Ok(connection)
    }
}

struct Blocking {
    connection: Connection,
    client: Client,
    runtime: Handle,
}

impl Ask for Blocking {
    fn ask<Q: Question>(&mut self, question: Q) -> Result<Q::Response, RequestError> {
        self.runtime.block_on(self.connection.ask(&question, &self.client))
    }
}
