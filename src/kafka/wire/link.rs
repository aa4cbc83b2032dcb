//! A connection to one broker, and the thread that puts requests to it, one at a time, and
//! connects when it has to.
//!
//! A link never repeats a request by itself: only the asker knows whether that is safe.

use std::io::{self, IoSlice, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::sync::mpsc::{self, TryRecvError};
use std::thread;
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes, BytesMut};
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, RequestHeader};
use kafka_protocol::protocol::{Encodable, StrBytes};
use parking_lot::{Mutex, MutexGuard};
use rdkafka::error::RDKafkaErrorCode as Code;

use super::answer::{self, BrokerAnswer};
use super::dialer::Transport;
use super::question::{Ask, Question};
use super::{Dialer, RequestError, sasl};
use crate::config::Address;
use crate::model::Fault;

/// A new connection that has lasted this long shows that the broker is there again.
const SETTLED: Duration = Duration::from_secs(1);

/// A broker hangs up on a request that is too long as soon as it has read the length.
const REFUSAL_PATIENCE: Duration = Duration::from_secs(1);
/// Every broker takes a request of this length.
const SHORT_REQUEST: usize = 4096;
/// A longer answer is taken for the greeting of something that is not a broker.
const LONGEST_ANSWER: usize = 100_000_000;
/// But the answer to a fetch holds a whole batch, however long that is.
const LONGEST_FETCH: usize = i32::MAX as usize;
/// Beyond this, memory is taken only for bytes that have come.
const USUAL_ANSWER: usize = 64 << 10;

type QueuedRequest = Box<dyn FnOnce(&mut Worker) + Send>;

pub(in crate::kafka) struct Link {
    pub address: Address,
    jobs: mpsc::Sender<QueuedRequest>,
    line: Arc<Mutex<Line>>,
}

/// What both threads see.
#[derive(Default)]
struct Line {
    /// With the moment when it was connected.
    socket: Option<(Arc<TcpStream>, Instant)>,
    is_closed: bool,
    asking_since: Option<Instant>,
    /// Why the last request failed, if it did.
    failure: Option<String>,
}

pub(in crate::kafka) enum Condition {
    Unreachable(String),
    /// It is connected, and has owed an answer for this long.
    Silent(Duration),
    Answering,
}

/// An answer to come. The thread that asked is unparked when it is there.
pub(in crate::kafka) struct Pending<T>(mpsc::Receiver<Result<T, RequestError>>);

impl<T> Pending<T> {
    /// Must not be called again once it has given the outcome.
    pub(in crate::kafka) fn outcome(&self) -> Option<Result<T, RequestError>> {
        match self.0.try_recv() {
            Ok(outcome) => Some(outcome),
            Err(TryRecvError::Empty) => None,
            Err(TryRecvError::Disconnected) => Some(Err(closed())),
        }
    }

    /// Blocks, in place of `outcome`.
    pub(in crate::kafka) fn wait(&self) -> Result<T, RequestError> {
        self.0.recv().unwrap_or_else(|_| Err(closed()))
    }
}

impl Link {
    pub(in crate::kafka) fn new(dialer: &Arc<Dialer>, address: Address) -> Result<Self, Fault> {
        Self::with_patience(dialer, address, dialer.patience())
    }

    pub(in crate::kafka) fn with_patience(
        dialer: &Arc<Dialer>,
        address: Address,
        patience: Duration,
    ) -> Result<Self, Fault> {
        let (jobs, inbox) = mpsc::channel::<QueuedRequest>();
        let link = Self { address: address.clone(), jobs, line: Arc::default() };
        let (dialer, line) = (Arc::clone(dialer), Arc::clone(&link.line));
        let work = move || {
            let mut worker =
                Worker { dialer, address, patience, line, connection: None, dropped: None };
            inbox.into_iter().for_each(|job| job(&mut worker));
        };
        thread::Builder::new().name("kafka-link".into()).spawn(work).map_err(Fault::no_thread)?;
        Ok(link)
    }

    /// The request goes out `pause` after those before it are answered.
    pub(in crate::kafka) fn ask<Q: Question>(
        &self,
        question: Q,
        pause: Duration,
    ) -> Pending<Q::Response> {
        let ((reply, answer), asker) = (mpsc::sync_channel(1), thread::current());
        // Should the thread be gone, the job is dropped, and the answer reads as a failure.
        let _ = self.jobs.send(Box::new(move |worker| {
            thread::sleep(pause);
            let _ = reply.send(worker.ask(question));
            asker.unpark();
        }));
        Pending(answer)
    }

    pub(in crate::kafka) fn condition(&self) -> Condition {
        let line = self.line.lock();
        let connected_for = line.socket.as_ref().map(|(_, since)| since.elapsed());
        match (&line.failure, line.asking_since, connected_for) {
            (Some(reason), _, _) if connected_for.is_none_or(|span| span < SETTLED) => {
                Condition::Unreachable(reason.clone())
            }
            (_, Some(_), None) => Condition::Unreachable("no connection".into()),
            (_, Some(since), _) => Condition::Silent(since.elapsed()),
            (_, None, _) => Condition::Answering,
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        let mut line = self.line.lock();
        line.is_closed = true;
        if let Some((socket, _)) = line.socket.take() {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}

struct Worker {
    dialer: Arc<Dialer>,
    address: Address,
    patience: Duration,
    line: Arc<Mutex<Line>>,
    connection: Option<BrokerConnection>,
    /// The length of the last long request, if the connection broke over it.
    dropped: Option<usize>,
}

impl Worker {
    fn ask<Q: Question>(&mut self, question: Q) -> Result<Q::Response, RequestError> {
        self.open_line()?.asking_since = Some(Instant::now());
        let outcome = self.take_connection().and_then(|mut connection| {
            let outcome = connection.ask(question);
            let length = connection.last_length;
            let answer = outcome.map_err(|failure| self.explain(failure, length))?;
            self.dropped.take_if(|_| length > SHORT_REQUEST);
            self.connection = Some(connection);
            Ok(answer)
        });
        let mut line = self.line.lock();
        line.asking_since = None;
        line.failure = outcome.as_ref().err().map(|failure| failure.reason.clone());
        if let Some(reason) = &line.failure {
            tracing::debug!("Kafka broker {}: {:?} failed: {reason}", self.address, Q::KEY);
            line.socket = None;
        }
        outcome
    }

    /// A broker gives no error for a request over its `socket.request.max.bytes`, and a pipeline
    /// has no right to read that setting. What tells it from an outage is that the broker greets,
    /// hangs up on that length alone each time, and waits for the rest of a short request.
    fn explain(&mut self, failure: RequestError, length: usize) -> RequestError {
        let is_suspect = failure.code == Code::BrokerTransportFailure
            && length > SHORT_REQUEST
            && self.dropped.replace(length).is_some();
        let trials = [(length, true), (SHORT_REQUEST, false), (length, true)];
        if is_suspect
            && trials.iter().all(|&(length, it)| self.hangs_up_at(length).ok() == Some(it))
        {
            let reason = format!("it hangs up on a request of {length} bytes");
            return RequestError::new(Code::MessageSizeTooLarge, reason);
        }
        failure
    }

    fn hangs_up_at(&mut self, length: usize) -> Result<bool, RequestError> {
        let connection = self.take_connection()?;
        if let Some((socket, _)) = &self.open_line()?.socket {
            socket.set_read_timeout(Some(REFUSAL_PATIENCE))?;
        }
        connection.hangs_up_at(length)
    }

    /// Connects, and logs in, if either is due.
    fn take_connection(&mut self) -> Result<BrokerConnection, RequestError> {
        // A broker refuses another principal on an old connection, and a new AWS session is one.
        if let Some(connection) = self.connection.take().and_then(|old| self.log_in(old).ok()) {
            return Ok(connection);
        }
        self.log_in(self.connect()?)
    }

    /// Only between requests, so a transaction goes on through it (KIP-368).
    fn log_in(&self, mut connection: BrokerConnection) -> Result<BrokerConnection, RequestError> {
        if connection.log_in_at.take_if(|due| *due <= Instant::now()).is_some()
            && let Some(login) = &self.dialer.login
            && let Some(lifetime) = sasl::log_in(login, &mut connection, &self.address.host)?
        {
            // Brokers refuse a login within a second of the last one.
            let span = (lifetime / 4 * 3).max(Duration::from_secs(1));
            connection.log_in_at = Instant::now().checked_add(span);
        }
        Ok(connection)
    }

    fn connect(&self) -> Result<BrokerConnection, RequestError> {
        let socket = Arc::new(self.dialer.dial(&self.address, self.patience)?);
        self.open_line()?.socket = Some((Arc::clone(&socket), Instant::now()));
        let (stream, cluster) =
            (self.dialer.secure(&self.address.host, SharedSocket(socket))?, &self.dialer.cluster);
        let client_id = cluster.property("client.id").unwrap_or(&cluster.client_id);
        BrokerConnection::greet(stream, client_id.to_owned().into())
    }

    /// Nothing is sent for a link that was dropped.
    fn open_line(&self) -> Result<MutexGuard<'_, Line>, RequestError> {
        Some(self.line.lock()).filter(|line| !line.is_closed).ok_or_else(closed)
    }
}

/// After an error, nothing more may be asked on it.
struct BrokerConnection {
    stream: Box<dyn Transport>,
    client_id: StrBytes,
    last_correlation_id: i32,
    offered: Vec<ApiVersion>,
    /// Of the last request.
    last_length: usize,
    /// At once, and then again if the broker limits sessions.
    log_in_at: Option<Instant>,
}

impl BrokerConnection {
    fn greet(stream: Box<dyn Transport>, client_id: StrBytes) -> Result<Self, RequestError> {
        let (last_correlation_id, offered, last_length) = Default::default();
        let log_in_at = Some(Instant::now());
        let mut connection =
            Self { stream, client_id, last_correlation_id, offered, last_length, log_in_at };
        connection.offered = connection.exchange(ApiVersionsRequest::default(), 0)?.api_keys;
        Ok(connection)
    }

    /// Sends only a request's length, and tells whether the broker hangs up instead of waiting for
    /// the rest.
    fn hangs_up_at(mut self, length: usize) -> Result<bool, RequestError> {
        self.stream.write_all(&(length as u32).to_be_bytes())?;
        Ok(self.receive(LONGEST_ANSWER).is_err_and(|failure| !failure.is_timeout()))
    }

    fn exchange<Q: Question>(
        &mut self,
        question: Q,
        version: i16,
    ) -> Result<Q::Response, RequestError> {
        self.last_correlation_id = self.last_correlation_id.wrapping_add(1) & i32::MAX;
        self.send(question, version)?;
        const { assert!(Q::NEWEST <= <Q::Response as BrokerAnswer>::NEWEST) };
        let longest = if Q::KEY == ApiKey::Fetch { LONGEST_FETCH } else { LONGEST_ANSWER };
        answer::read(self.receive(longest)?, version).map_err(|error| {
            RequestError::in_transport(format!("its answer cannot be read: {error}"))
        })
    }

    fn send<Q: Question>(&mut self, question: Q, version: i16) -> Result<(), RequestError> {
        let header = RequestHeader::default()
            .with_request_api_key(Q::KEY as i16)
            .with_request_api_version(version)
            .with_correlation_id(self.last_correlation_id)
            .with_client_id(Some(self.client_id.clone()));
        let mut bytes = BytesMut::new();
        let pieces = (header.encode(&mut bytes, Q::KEY.request_header_version(version)))
            .map_err(|error| error.to_string())
            .and_then(|()| question.write(bytes, version));
        let pieces = pieces.map_err(|error| {
            RequestError::in_transport(format!("a {:?} request cannot be written: {error}", Q::KEY))
        })?;
        self.last_length = pieces.iter().map(Bytes::len).sum();
        Ok(write_frame(&mut self.stream, pieces, self.last_length)?)
    }

    fn receive(&mut self, longest: usize) -> Result<Bytes, RequestError> {
        let foreign = || RequestError::in_transport("it does not answer as a Kafka broker would");
        let mut length = [0; 4];
        self.stream.read_exact(&mut length)?;
        let length = u32::from_be_bytes(length) as usize;
        if !(4..=longest).contains(&length) {
            return Err(foreign());
        }
        let mut answer = Vec::with_capacity(length.min(USUAL_ANSWER));
        if Read::take(&mut self.stream, length as u64).read_to_end(&mut answer)? < length {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        if answer.as_slice().get_i32() != self.last_correlation_id {
            return Err(foreign());
        }
        Ok(answer.into())
    }
}

impl Ask for BrokerConnection {
    fn ask<Q: Question>(&mut self, question: Q) -> Result<Q::Response, RequestError> {
        let offer = self.offered.iter().find(|offer| offer.api_key == Q::KEY as i16);
        let version = offer.and_then(|offer| {
            Some(offer.max_version.min(Q::NEWEST))
                .filter(|&version| version >= offer.min_version.max(Q::OLDEST))
        });
        let Some(version) = version else {
            let reason = format!(
                "it takes no {:?} request of version {} to {}",
                Q::KEY,
                Q::OLDEST,
                Q::NEWEST
            );
            return Err(RequestError::new(Code::UnsupportedVersion, reason));
        };
        self.exchange(question, version)
    }
}

/// Sends the length, and then the pieces from where they are.
fn write_frame(stream: &mut impl Write, mut pieces: Vec<Bytes>, length: usize) -> io::Result<()> {
    let length = i32::try_from(length).map_err(io::Error::other)?.to_be_bytes();
    // By itself, the length would take a TLS record.
    pieces[0] = [&length[..], &pieces[0]].concat().into();
    pieces.retain(|piece| !piece.is_empty());
    let mut slices = Vec::from_iter(pieces.iter().map(|piece| IoSlice::new(piece)));
    let mut rest = &mut slices[..];
    while !rest.is_empty() {
        match stream.write_vectored(rest) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(written) => IoSlice::advance_slices(&mut rest, written),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// A socket that another thread can shut down, to end a wait on it.
struct SharedSocket(Arc<TcpStream>);

impl Read for SharedSocket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.as_ref().read(buffer)
    }
}

impl Write for SharedSocket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.as_ref().write(bytes)
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.0.as_ref().write_vectored(slices)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn closed() -> RequestError {
    RequestError::in_transport("the connection was closed")
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use kafka_protocol::messages::{EndTxnRequest, MetadataRequest};
    use openssl::ssl::{Ssl, SslContext, SslMethod, SslStream};

    use super::*;

    /// Takes any request, and gives these bytes.
    struct Canned(Cursor<Vec<u8>>);

    impl Read for Canned {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            self.0.read(buffer)
        }
    }

    impl Write for Canned {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    fn greeted_with(answer: &[u8]) -> Result<BrokerConnection, RequestError> {
        BrokerConnection::greet(Box::new(Canned(Cursor::new(answer.to_vec()))), "test".into())
    }

    #[test]
    fn what_is_not_a_broker_is_told_apart() {
        for (answer, reason) in [
            (&b"HTTP/1.1 400 Bad Request"[..], "as a Kafka broker would"),
            (b"\x15\x03\x03\x00\x02\x02\x50", "as a Kafka broker would"),
            (b"\0\0\0\x02ok", "as a Kafka broker would"),
            (b"\0\0\0\x04\0\0\0\x07", "as a Kafka broker would"),
            (b"\0\0\0\x05\0\0\0\x01\0", "cannot be read"),
            (b"\0\0\0\x09\0\0", "disconnected"),
        ] {
            let failure = greeted_with(answer).err().unwrap();
            assert!(failure.reason.contains(reason), "{answer:?}: {failure:?}");
        }
    }

    #[test]
    fn only_a_tls_alert_about_our_certificate_is_a_refused_login() {
        let context = SslContext::builder(SslMethod::tls_client()).unwrap().build();
        // Bad, expired, of an unknown authority, missing; a failed handshake, an internal error.
        for (alert, is_refusal) in
            [(42, true), (45, true), (48, true), (116, true), (40, false), (80, false)]
        {
            let mut session = Ssl::new(&context).unwrap();
            session.set_connect_state();
            let broker = Canned(Cursor::new(vec![0x15, 3, 3, 0, 2, 2, alert]));
            let stream = Box::new(SslStream::new(session, broker).unwrap());
            let failure = BrokerConnection::greet(stream, "test".into()).err().unwrap();
            assert!(failure.reason.contains("alert"), "{failure:?}");
            assert_eq!(failure.login.is_some(), is_refusal, "{failure:?}");
        }
    }

    #[test]
    fn a_request_that_the_broker_lacks_is_not_sent() {
        // Metadata in versions 0 to 2, and nothing else.
        let offer = b"\0\0\0\x10\0\0\0\x01\0\0\0\0\0\x01\0\x03\0\0\0\x02";
        let mut connection = greeted_with(offer).unwrap();
        let metadata = connection.ask(MetadataRequest::default()).unwrap_err();
        let end = connection.ask(EndTxnRequest::default()).unwrap_err();
        assert_eq!([metadata.code, end.code], [Code::UnsupportedVersion; 2]);
    }

    /// Takes so many bytes at a time, and is interrupted before each.
    struct Narrow {
        taken: Vec<u8>,
        most: usize,
        is_interrupted: bool,
    }

    impl Write for Narrow {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.write_vectored(&[IoSlice::new(bytes)])
        }

        fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
            self.is_interrupted ^= true;
            if self.is_interrupted {
                return Err(io::ErrorKind::Interrupted.into());
            }
            let before = self.taken.len();
            self.taken.extend(slices.iter().flat_map(|slice| slice.iter()).take(self.most));
            Ok(self.taken.len() - before)
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    #[test]
    fn a_request_arrives_whole_however_little_the_socket_takes() {
        let pieces = [&b"head"[..], b"", &[7; 300], b"tail", b""].map(Bytes::from_static);
        for most in 1..320 {
            let mut socket = Narrow { taken: Vec::new(), most, is_interrupted: false };
            write_frame(&mut socket, pieces.to_vec(), 308).unwrap();
            assert_eq!(socket.taken, [&308_u32.to_be_bytes()[..], &pieces.concat()].concat());
        }
    }
}
