//! One connection to a broker: its frames, and the versions that it takes.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::time::{Duration, Instant};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use futures_util::FutureExt;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, RequestHeader};
use kafka_protocol::protocol::{Encodable, StrBytes};
use rdkafka::error::RDKafkaErrorCode as Code;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf};

use super::RequestError;
use super::answer::{self, BrokerAnswer};
use super::question::Question;

/// A longer answer is taken for the greeting of something that is not a broker.
const LONGEST_ANSWER: usize = 100_000_000;
/// But the answer to a fetch holds a whole batch, however long that is.
const LONGEST_FETCH: usize = i32::MAX as usize;
const USUAL_ANSWER: usize = 4 << 10;
/// Beyond this, memory is taken only for as many bytes again as have come.
const TRUSTED_LENGTH: usize = 1 << 20;
const LENGTH_BYTES: usize = 4;
const SLICES_A_WRITE: usize = 256;

pub(super) trait Transport: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Transport for T {}

/// A broker answers a connection's requests in their order. After an error, it is of no more use.
pub(super) struct Connection {
    reader: ReadHalf<Box<dyn Transport>>,
    writer: WriteHalf<Box<dyn Transport>>,
    unsent: VecDeque<Bytes>,
    received: BytesMut,
    last_correlation_id: i32,
    offered: Vec<ApiVersion>,
    /// At once, and then again if the broker limits sessions.
    pub log_in_at: Option<Instant>,
}

/// A request that was put to a connection.
#[derive(Clone, Copy)]
pub(super) struct Sent {
    key: ApiKey,
    correlation_id: i32,
    pub version: i16,
    pub length: usize,
}

/// Who asks, and how long the broker may be silent.
#[derive(Clone)]
pub(super) struct Client {
    pub id: StrBytes,
    pub patience: Duration,
}

impl Connection {
    pub(super) async fn greet(
        stream: Box<dyn Transport>,
        client: &Client,
    ) -> Result<Self, RequestError> {
        let (reader, writer) = tokio::io::split(stream);
        let (unsent, received, last_correlation_id, offered) = Default::default();
        let log_in_at = Some(Instant::now());
        let mut new =
            Self { reader, writer, unsent, received, last_correlation_id, offered, log_in_at };
        let sent = new.queue_in_version(&ApiVersionsRequest::default(), 0, client)?;
        let answer = new.answer_to(sent, client.patience).await?;
        new.offered = read_answer::<ApiVersionsRequest>(answer, 0)?.api_keys;
        Ok(new)
    }

    /// No other request may be under way.
    pub(super) async fn ask<Q: Question>(
        &mut self,
        question: &Q,
        client: &Client,
    ) -> Result<Q::Response, RequestError> {
        let sent = self.queue(question, client)?;
        read_answer::<Q>(self.answer_to(sent, client.patience).await?, sent.version)
    }

    /// It is sent while an answer is awaited. After an error, the connection is as it was.
    pub(super) fn queue<Q: Question>(
        &mut self,
        question: &Q,
        client: &Client,
    ) -> Result<Sent, RequestError> {
        let offer = self.offered.iter().find(|offer| offer.api_key == Q::KEY as i16);
        let version = offer.and_then(|offer| {
            Some(offer.max_version.min(Q::NEWEST))
                .filter(|&version| version >= offer.min_version.max(Q::OLDEST))
        });
        let Some(version) = version else {
            let (key, oldest, newest) = (Q::KEY, Q::OLDEST, Q::NEWEST);
            let reason = format!("it takes no {key:?} request of version {oldest} to {newest}");
            return Err(RequestError::new(Code::UnsupportedVersion, reason));
        };
        self.queue_in_version(question, version, client)
    }

    fn queue_in_version<Q: Question>(
        &mut self,
        question: &Q,
        version: i16,
        client: &Client,
    ) -> Result<Sent, RequestError> {
        let correlation_id = self.last_correlation_id.wrapping_add(1) & i32::MAX;
        let header = RequestHeader::default()
            .with_request_api_key(Q::KEY as i16)
            .with_request_api_version(version)
            .with_correlation_id(correlation_id)
            .with_client_id(Some(client.id.clone()));
        let unwritable = |error: String| {
            RequestError::in_transport(format!("a {:?} request cannot be written: {error}", Q::KEY))
        };
        let mut bytes = BytesMut::new();
        (header.encode(&mut bytes, Q::KEY.request_header_version(version)))
            .map_err(|error| unwritable(error.to_string()))?;
        let mut pieces = question.write(bytes, version).map_err(unwritable)?;
        let length: usize = pieces.iter().map(Bytes::len).sum();
        let prefix = i32::try_from(length).map_err(|error| unwritable(error.to_string()))?;
        // By itself, the length would take a TLS record.
        pieces[0] = [&prefix.to_be_bytes()[..], &pieces[0]].concat().into();
        self.unsent.extend(pieces.into_iter().filter(|piece| !piece.is_empty()));
        self.last_correlation_id = correlation_id;
        Ok(Sent { key: Q::KEY, correlation_id, version, length })
    }

    async fn answer_to(&mut self, sent: Sent, patience: Duration) -> Result<Bytes, RequestError> {
        loop {
            if let Some(answer) = self.take_answer(sent)? {
                return Ok(answer);
            }
            tokio::time::timeout(patience, self.transfer()).await.map_err(io::Error::from)??;
        }
    }

    /// Sends some bytes or receives some. Cancel-safe.
    pub(super) async fn transfer(&mut self) -> io::Result<()> {
        let Self { reader, writer, unsent, received, .. } = self;
        if received.capacity() - received.len() < LENGTH_BYTES {
            received.reserve(USUAL_ANSWER);
        }
        let slices = Vec::from_iter(unsent.iter().take(SLICES_A_WRITE).map(|it| IoSlice::new(it)));
        let mut written: usize = tokio::select! {
            // A broker that hangs up may have said why.
            biased;
            read = reader.read_buf(received) => return match read? {
                0 => Err(io::ErrorKind::UnexpectedEof.into()),
                _ => Ok(()),
            },
            written = writer.write_vectored(&slices), if !slices.is_empty() => written?,
        };
        if written == 0 {
            return Err(io::ErrorKind::WriteZero.into());
        }
        while let Some(piece) = unsent.pop_front_if(|piece| piece.len() <= written) {
            written -= piece.len();
        }
        unsent.iter_mut().take(1).for_each(|piece| piece.advance(written));
        Ok(())
    }

    /// `sent` is the oldest request without an answer.
    pub(super) fn take_answer(&mut self, sent: Sent) -> Result<Option<Bytes>, RequestError> {
        let foreign = || RequestError::in_transport("it does not answer as a Kafka broker would");
        let Some((length, rest)) = self.received.split_first_chunk() else { return Ok(None) };
        let (length, come) = (u32::from_be_bytes(*length) as usize, rest.len());
        let longest = if sent.key == ApiKey::Fetch { LONGEST_FETCH } else { LONGEST_ANSWER };
        if !(4..=longest).contains(&length) {
            return Err(foreign());
        } else if come < length {
            if self.received.spare_capacity_mut().len() < (length - come).min(USUAL_ANSWER) {
                self.received.reserve((length - come).min(come.max(TRUSTED_LENGTH)));
            }
            return Ok(None);
        }
        self.received.advance(LENGTH_BYTES);
        let answer = self.received.split_to(length).freeze();
        if length > USUAL_ANSWER {
            // Else the connection would keep the answer's memory.
            self.received = BytesMut::from(&self.received[..]);
        }
        match answer.as_ref().get_i32() == sent.correlation_id {
            true => Ok(Some(answer)),
            false => Err(foreign()),
        }
    }

    /// For one without a request under way: whether the broker has neither hung up nor spoken.
    pub(super) fn is_quiet(&mut self) -> bool {
        self.received.is_empty()
            && tokio::task::unconstrained(self.transfer()).now_or_never().is_none()
    }

    /// Sends only a request's length, and tells whether the broker hangs up within `patience`
    /// instead of waiting for the rest.
    pub(super) async fn hangs_up_at(mut self, length: usize, patience: Duration) -> bool {
        let mut prefix = BytesMut::new();
        prefix.put_u32(length as u32);
        self.unsent.push_back(prefix.freeze());
        tokio::time::timeout(patience, async { while self.transfer().await.is_ok() {} })
            .await
            .is_ok()
    }
}

pub(super) fn read_answer<Q: Question>(
    answer: Bytes,
    version: i16,
) -> Result<Q::Response, RequestError> {
    const { assert!(Q::NEWEST <= <Q::Response as BrokerAnswer>::NEWEST) };
    answer::read(answer, version)
        .map_err(|error| RequestError::in_transport(format!("its answer cannot be read: {error}")))
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use kafka_protocol::messages::{EndTxnRequest, MetadataRequest};
    use openssl::ssl::{Ssl, SslContext, SslMethod};
    use tokio_openssl::SslStream;

    use super::*;
    use crate::threads::block_on;

    fn client() -> Client {
        Client { id: "test".into(), patience: Duration::from_secs(60) }
    }

    /// Takes any request, and gives these bytes.
    fn canned(answer: &[u8]) -> impl Transport + 'static {
        tokio::io::join(Cursor::new(answer.to_vec()), tokio::io::sink())
    }

    fn greeted_by(broker: impl Transport + 'static) -> Result<Connection, RequestError> {
        block_on(Connection::greet(Box::new(broker), &client())).unwrap()
    }

    /// Metadata in versions 0 to 2, and nothing else.
    const OFFER: &[u8] = b"\0\0\0\x10\0\0\0\x01\0\0\0\0\0\x01\0\x03\0\0\0\x02";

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
            let failure = greeted_by(canned(answer)).err().unwrap();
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
            let stream = SslStream::new(session, canned(&[0x15, 3, 3, 0, 2, 2, alert])).unwrap();
            let failure = greeted_by(stream).err().unwrap();
            assert!(failure.reason.contains("alert"), "{failure:?}");
            assert_eq!(failure.login.is_some(), is_refusal, "{failure:?}");
        }
    }

    #[test]
    fn a_request_that_the_broker_lacks_is_not_sent() {
        let mut connection = greeted_by(canned(OFFER)).unwrap();
        connection.unsent.clear();
        let metadata = connection.queue(&MetadataRequest::default(), &client()).err().unwrap();
        let end = connection.queue(&EndTxnRequest::default(), &client()).err().unwrap();
        assert_eq!([metadata.code, end.code], [Code::UnsupportedVersion; 2]);
        assert!(connection.unsent.is_empty());
    }

    #[test]
    fn requests_and_answers_arrive_whole_however_little_the_socket_takes() {
        let pieces = [&b"head"[..], &[7; 300], b"tail"].map(Bytes::from_static);
        let answers = [2, 3].map(|id| [&[0, 0, 32, 4, 0, 0, 0, id][..], &[id; 8192]].concat());
        for most in 1..320 {
            let (ours, mut theirs) = tokio::io::duplex(most);
            let broker = async {
                theirs.read_exact(&mut [0; 18]).await.unwrap();
                theirs.write_all(OFFER).await.unwrap();
                let mut taken = [0; 308];
                theirs.read_exact(&mut taken).await.unwrap();
                assert_eq!(taken[..], pieces.concat());
                theirs.write_all(&answers.concat()).await.unwrap();
            };
            let asker = async {
                let mut connection = Connection::greet(Box::new(ours), &client()).await.unwrap();
                connection.unsent.extend(pieces.clone());
                for (correlation_id, wanted) in (2..).zip(&answers) {
                    let sent = Sent { key: ApiKey::Produce, correlation_id, version: 0, length: 0 };
                    let answer = connection.answer_to(sent, client().patience).await.unwrap();
                    assert_eq!(answer, wanted[4..]);
                }
            };
            block_on(async { tokio::join!(broker, asker) }).unwrap();
        }
    }
}
