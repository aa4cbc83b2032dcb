//! Opens sockets as the user's properties ask, and holds the login for them.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::time::Duration;

use openssl::ssl::{ErrorCode, SslStream};
use rdkafka::error::RDKafkaErrorCode as Code;
use socket2::SockRef;

use super::RequestError;
use crate::config::Address;
use crate::kafka::Cluster;
use crate::kafka::client::LoginRefusal;
use crate::kafka::client::while_rotating;
use crate::kafka::login::Login;
use crate::model::{Cause, Fault};
use crate::tls::{self, Connector, Tls};

/// For each of a host's addresses, so that a dead one leaves time for the next.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const SOCKET_TIMEOUT_MS: u64 = 60_000;

pub(in crate::kafka) struct Dialer {
    pub cluster: Cluster,
    tls: Option<Connector>,
    pub(super) login: Option<Login>,
}

pub(super) trait Transport: Read + Write {}

impl<T: Read + Write> Transport for T {}

impl Dialer {
    pub(in crate::kafka) fn new(cluster: &Cluster) -> Result<Self, Fault> {
        let tls = Tls::from_properties(&cluster.properties)
            .and_then(|tls| tls.as_ref().map(Connector::new).transpose());
        Ok(Self {
            cluster: cluster.clone(),
            tls: tls.map_err(while_rotating)?,
            login: cluster.login()?,
        })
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

    pub(super) fn dial(
        &self,
        address: &Address,
        patience: Duration,
    ) -> Result<TcpStream, RequestError> {
        let family = self.cluster.property("broker.address.family").unwrap_or_default();
        let is_allowed = |target: &SocketAddr| {
            !family.trim().eq_ignore_ascii_case(if target.is_ipv4() { "v6" } else { "v4" })
        };
        let mut failure = io::Error::other("its name has no address of broker.address.family");
        for target in (address.host.as_str(), address.port).to_socket_addrs()?.filter(is_allowed) {
            match TcpStream::connect_timeout(&target, patience.min(CONNECT_TIMEOUT)) {
                Ok(socket) => return Ok(self.configure(socket, patience)?),
                Err(error) => failure = error,
            }
        }
        // Not as a timeout, which would mean a broker that is there and silent.
        Err(RequestError::in_transport(failure))
    }

    fn configure(&self, socket: TcpStream, patience: Duration) -> io::Result<TcpStream> {
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(patience))?;
        socket.set_write_timeout(Some(patience))?;
        let options = SockRef::from(&socket);
        options.set_keepalive(!self.cluster.is_off("socket.keepalive.enable"))?;
        if let Some(bytes @ 1..) = self.cluster.number("socket.send.buffer.bytes") {
            options.set_send_buffer_size(bytes)?;
        }
        Ok(socket)
    }

    /// With TLS, if the properties ask for it.
    pub(super) fn secure(
        &self,
        host: &str,
        socket: impl Transport + 'static,
    ) -> Result<Box<dyn Transport>, RequestError> {
        let Some(tls) = &self.tls else { return Ok(Box::new(socket)) };
        let stream = tls.session(host).and_then(|session| SslStream::new(session, socket));
        let mut stream = stream.map_err(RequestError::in_transport)?;
        let Err(error) = stream.connect() else { return Ok(Box::new(stream)) };
        Err(match (error.code(), tls::distrust(stream.ssl())) {
            (ErrorCode::WANT_READ | ErrorCode::WANT_WRITE, _) => {
                io::Error::from(io::ErrorKind::TimedOut).into()
            }
            (_, Some(reason)) => RequestError::refused(LoginRefusal::BrokerCertificate, reason),
            (_, None) => io::Error::other(error).into(),
        })
    }
}
