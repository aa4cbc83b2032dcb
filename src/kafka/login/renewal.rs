//! Gives a client of librdkafka its tokens or tickets, from a thread that ends with the client.
//!
//! The client's own callback for tokens would run only while it is polled, never for an admin
//! client, and without extensions.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rdkafka::ClientContext;
use rdkafka::admin::AdminClient;
use rdkafka::bindings::{rd_kafka_oauthbearer_set_token, rd_kafka_t};
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::producer::{BaseProducer, Producer, ProducerContext};

use super::{Bearer, Login};
use crate::credentials::Token;
use crate::model::Fault;

/// The client logs in again when a tenth of its session is left, and must have a new token then.
const LOOKS_IN_A_LIFE: u32 = 20;
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const AFTER_FAILURE: Duration = Duration::from_secs(1);

/// A client of librdkafka.
pub(crate) trait Native: Send + Sync + 'static {
    /// Valid as long as `self`.
    fn native(&self) -> *mut rd_kafka_t;
}

impl<C: ProducerContext + 'static> Native for BaseProducer<C> {
    fn native(&self) -> *mut rd_kafka_t {
        self.client().native_ptr()
    }
}

impl<C: ConsumerContext + 'static> Native for BaseConsumer<C> {
    fn native(&self) -> *mut rd_kafka_t {
        self.client().native_ptr()
    }
}

impl<C: ClientContext + 'static> Native for AdminClient<C> {
    fn native(&self) -> *mut rd_kafka_t {
        self.inner().native_ptr()
    }
}

/// Fails if there are no credentials now. `closed` disconnects when the client is dropped.
pub(in crate::kafka) fn keep_logged_in<T: Native>(
    login: Login,
    client: &Arc<T>,
    closed: Receiver<()>,
) -> Result<(), Fault> {
    let client = Arc::downgrade(client);
    let Some(mut pause) = renew(&login, &client)? else { return Ok(()) };
    let work = move || {
        while closed.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
            // Once the last one has ended, a broker refuses the client, which reports that.
            pause = renew(&login, &client).ok().flatten().unwrap_or(AFTER_FAILURE);
        }
    };
    let thread = std::thread::Builder::new().name("kafka-login".into());
    thread.spawn(work).map(drop).map_err(Fault::no_thread)
}

/// Gives the time until the next look, if the credentials end.
fn renew(login: &Login, client: &Weak<impl Native>) -> Result<Option<Duration>, Fault> {
    let left = match login {
        Login::Password { .. } => return Ok(None),
        Login::Bearer(bearer) => {
            let token = bearer.token()?;
            client.upgrade().inspect(|client| set_token(&**client, bearer, &token));
            token.ends.duration_since(SystemTime::now()).unwrap_or_default()
        }
        #[cfg(feature = "kerberos")]
        Login::Kerberos(kerberos) => kerberos.ticket()?.left,
    };
    Ok(Some((left / LOOKS_IN_A_LIFE).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)))
}

/// The client refuses only a token that has just ended, and the next look brings another.
fn set_token(client: &impl Native, bearer: &Bearer, token: &Token) {
    let c_text = |text: &str| CString::new(text).expect("it was checked to be printable");
    let texts = bearer.extensions.iter().flat_map(|(key, value)| [c_text(key), c_text(value)]);
    let (texts, text) = (Vec::from_iter(texts), c_text(token.reveal()));
    let mut extensions = Vec::from_iter(texts.iter().map(|text| text.as_ptr()));
    let ends = token.ends.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64;
    let mut reason = [0; 1];
    // SAFETY: the client is alive, the call copies the strings, which end in NUL, and both arrays
    // have the lengths given.
    unsafe {
        rd_kafka_oauthbearer_set_token(
            client.native(),
            text.as_ptr(),
            ends,
            c"binwake".as_ptr(),
            extensions.as_mut_ptr(),
            extensions.len(),
            reason.as_mut_ptr(),
            reason.len(),
        );
    }
}
