//! What the `mysql` client's five ssl modes ask for.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};

use mysql_async::Error;
use tokio_openssl::SslStream;

use super::direct::Socket;
use crate::config::{Mysql, SslMode};
use crate::model::{Fault, Symptom};
use crate::tls::{self, Connector, Tls, Verify};

/// The last few policies. Building a TLS context may parse every authority of the system, which
/// costs more than all the rest of a start.
static RECENT: Mutex<VecDeque<Arc<Policy>>> = Mutex::new(VecDeque::new());
const KEPT: usize = 8;

pub(super) struct Policy {
    /// Otherwise a server that offers no TLS is used without.
    pub is_required: bool,
    tls: Tls,
    connector: Connector,
}

impl Policy {
    /// `None` if TLS is disabled. The files are read anew.
    pub(super) fn of(settings: &Mysql) -> Result<Option<Arc<Self>>, Fault> {
        let verify = match settings.ssl_mode {
            SslMode::Disabled => return Ok(None),
            SslMode::Preferred if settings.socket.is_some() => return Ok(None),
            // As with that client, naming an authority in this mode means that it is checked.
            SslMode::Required if settings.tls.names_authorities() => Verify::Authority,
            SslMode::Preferred | SslMode::Required => Verify::Nothing,
            SslMode::VerifyCa => Verify::Authority,
            SslMode::VerifyIdentity => Verify::AuthorityAndName,
        };
        let is_required = settings.ssl_mode != SslMode::Preferred;
        // A certificate and its key are replaced one after the other.
        let tls = Tls::from_files("[mysql]", &settings.tls, verify)
            .map_err(|fault| fault.with(Symptom::LoginRefused))?;
        let mut recent = RECENT.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = recent.iter().find(|it| it.is_required == is_required && it.tls == tls)
        {
            return Ok(Some(Arc::clone(known)));
        }
        let policy = Arc::new(Self { is_required, connector: Connector::new(&tls)?, tls });
        recent.truncate(KEPT - 1);
        recent.push_front(Arc::clone(&policy));
        Ok(Some(policy))
    }

    pub(super) async fn secure<S: Socket>(
        &self,
        host: &str,
        socket: S,
    ) -> Result<SslStream<S>, Error> {
        let stream = self.connector.session(host).and_then(|it| SslStream::new(it, socket));
        let mut stream = stream.map_err(|error| Error::Other(error.into()))?;
        let Err(error) = Pin::new(&mut stream).connect().await else { return Ok(stream) };
        Err(Error::Other(tls::distrust(stream.ssl()).map_or(error.into(), Into::into)))
    }
}
