//! Puts requests to one broker, in order and without waiting for the earlier ones' answers. Its
//! task borrows a connection for as long as any is under way.
//!
//! A link never repeats a request by itself: only the asker knows whether that is safe.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, TryRecvError};
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use rdkafka::error::RDKafkaErrorCode as Code;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::AbortHandle;
use tracing::Instrument;

use super::connection::{Client, Connection, Sent, read_answer};
use super::question::Question;
use super::{Dialer, RequestError};
use crate::config::Address;
use crate::model::Fault;
use crate::threads::network;

/// A new connection that has lasted this long shows that the broker is there again. One that has
/// owed an answer for this long casts doubt on the others.
const SETTLED: Duration = Duration::from_secs(1);
/// A broker hangs up on a request that is too long as soon as it has read the length.
const REFUSAL_PATIENCE: Duration = Duration::from_secs(1);
/// Every broker takes a request of this length.
const SHORT_REQUEST: usize = 4096;

pub(in crate::kafka) struct Link {
    pub address: Address,
    dialer: Arc<Dialer>,
    requests: UnboundedSender<Box<dyn Request>>,
    line: Arc<Mutex<Line>>,
    task: AbortHandle,
}

/// What both the link and its task see.
#[derive(Default)]
struct Line {
    connected: Option<Instant>,
    /// Since when the next answer is owed.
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

/// An answer to come. [`Dialer::news`] is notified when it is there.
pub(in crate::kafka) struct Pending<T>(Mutex<mpsc::Receiver<Result<T, RequestError>>>);

impl<T> Pending<T> {
    /// Must not be called again once it has given the outcome.
    pub(in crate::kafka) fn outcome(&self) -> Option<Result<T, RequestError>> {
        match self.0.lock().try_recv() {
            Ok(outcome) => Some(outcome),
            Err(TryRecvError::Empty) => None,
            Err(TryRecvError::Disconnected) => Some(Err(closed())),
        }
    }

    /// Blocks, in place of `outcome`.
    pub(in crate::kafka) fn wait(&self) -> Result<T, RequestError> {
        self.0.lock().recv().unwrap_or_else(|_| Err(closed()))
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
        let ((requests, inbox), line) = (unbounded_channel(), Arc::default());
        let worker = Worker {
            dialer: Arc::clone(dialer),
            address: address.clone(),
            client: dialer.client(patience),
            line: Arc::clone(&line),
            inbox,
            next: None,
            unanswered: VecDeque::new(),
            dropped: None,
        };
        let task = network()?.spawn(worker.work().in_current_span()).abort_handle();
        Ok(Self { address, dialer: Arc::clone(dialer), requests, line, task })
    }

    /// With a `pause`, the request goes out so long after those before it are answered. If one of
    /// those gets no answer, this may fail with it.
    pub(in crate::kafka) fn ask<Q: Question>(
        &self,
        question: Q,
        pause: Duration,
    ) -> Pending<Q::Response> {
        let (reply, answer) = mpsc::sync_channel(1);
        // Should the task be gone, the request is dropped, and the answer reads as a failure.
        let _ = self.requests.send(Box::new(Asked { question, pause, reply }));
        Pending(answer.into())
    }

    pub(in crate::kafka) fn condition(&self) -> Condition {
        let line = self.line.lock();
        let connected_for = line.connected.map(|since| since.elapsed());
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
        self.task.abort();
        if self.line.lock().asking_since.is_some_and(|since| since.elapsed() >= SETTLED) {
            self.dialer.pool.distrust(&self.address);
        }
    }
}

/// A question of any type, and the way to its asker.
trait Request: Send {
    fn pause(&self) -> Duration;
    fn queue(&self, connection: &mut Connection, client: &Client) -> Result<Sent, RequestError>;
    /// Gives how long the broker will now leave the connection unread, and what tells the asker.
    fn read(&self, answer: Bytes, version: i16) -> Result<(Duration, Reply), RequestError>;
    fn fail(&self, failure: RequestError);
}

type Reply = Box<dyn FnOnce() + Send>;

struct Asked<Q: Question> {
    question: Q,
    pause: Duration,
    reply: mpsc::SyncSender<Result<Q::Response, RequestError>>,
}

impl<Q: Question> Request for Asked<Q> {
    fn pause(&self) -> Duration {
        self.pause
    }

    fn queue(&self, connection: &mut Connection, client: &Client) -> Result<Sent, RequestError> {
        connection.queue(&self.question, client)
    }

    fn read(&self, answer: Bytes, version: i16) -> Result<(Duration, Reply), RequestError> {
        let (answer, reply) = (read_answer::<Q>(answer, version)?, self.reply.clone());
        Ok((Q::throttle(&answer), Box::new(move || _ = reply.send(Ok(answer)))))
    }

    fn fail(&self, failure: RequestError) {
        let _ = self.reply.send(Err(failure));
    }
}

struct Worker {
    dialer: Arc<Dialer>,
    address: Address,
    client: Client,
    line: Arc<Mutex<Line>>,
    inbox: UnboundedReceiver<Box<dyn Request>>,
    /// It has left the inbox, and is not sent yet.
    next: Option<Box<dyn Request>>,
    unanswered: VecDeque<(Box<dyn Request>, Sent)>,
    /// The length of the last long request, if the connection broke over it.
    dropped: Option<usize>,
}

impl Worker {
    async fn work(mut self) {
        // A connection that the broker throttles is of no use to others.
        let mut throttled: Option<(Connection, Instant)> = None;
        loop {
            if self.next.is_none() {
                let until = throttled.as_ref().map_or_else(Instant::now, |(_, until)| *until);
                tokio::select! {
                    request = self.inbox.recv() => self.next = request,
                    () = tokio::time::sleep_until(until.into()), if throttled.is_some() => {
                        let pool = &self.dialer.pool;
                        throttled.take().into_iter().for_each(|it| pool.give_back(&self.address, it.0));
                        continue;
                    }
                }
            }
            let Some(pause) = self.next.as_ref().map(|request| request.pause()) else { return };
            if !pause.is_zero() {
                tokio::time::sleep(pause).await;
            }
            self.line.lock().asking_since = Some(Instant::now());
            // Boxed, so that a link without requests is small.
            match Box::pin(self.exchange(throttled.take().map(|it| it.0))).await {
                Ok(kept) => throttled = kept,
                Err(failure) => Box::pin(self.fail(failure)).await,
            }
        }
    }

    /// Until all that was sent is answered. Gives the connection if it is throttled, and until when.
    async fn exchange(
        &mut self,
        own: Option<Connection>,
    ) -> Result<Option<(Connection, Instant)>, RequestError> {
        let _turn = self.dialer.pool.await_turn(&self.address).await;
        let mut connection = self.connect(own).await?;
        let (mut throttle, mut last_reply) = (Duration::ZERO, None::<Reply>);
        let mut silence = std::pin::pin!(tokio::time::sleep(self.client.patience));
        self.send_next(&mut connection);
        while let Some((request, sent)) = self.unanswered.front() {
            if let Some(answer) = connection.take_answer(*sent)? {
                let reply;
                (throttle, reply) = request.read(answer, sent.version)?;
                self.dropped.take_if(|_| sent.length > SHORT_REQUEST);
                self.unanswered.pop_front();
                let asking_since = (!self.unanswered.is_empty()).then(Instant::now);
                let mut line = self.line.lock();
                (line.asking_since, line.failure) = (asking_since, None);
                match asking_since {
                    Some(_) => self.tell(reply),
                    None => last_reply = Some(reply),
                }
                continue;
            }
            // A login comes only between requests, so a transaction goes on through it (KIP-368).
            let may_send = connection.log_in_at.is_none_or(|due| due > Instant::now());
            tokio::select! {
                biased;
                Some(request) = self.inbox.recv(), if may_send && self.next.is_none() => {
                    if self.next.insert(request).pause().is_zero() {
                        self.send_next(&mut connection);
                    }
                }
                moved = connection.transfer() => {
                    moved?;
                    silence.set(tokio::time::sleep(self.client.patience));
                }
                () = &mut silence => return Err(io::Error::from(io::ErrorKind::TimedOut).into()),
            }
        }
        self.line.lock().asking_since = None;
        let mut kept = Some((connection, Instant::now() + throttle));
        // Before the reply, which may end this task, or bring a request that needs a connection.
        if let Some((connection, _)) = kept.take_if(|_| throttle.is_zero()) {
            self.dialer.pool.give_back(&self.address, connection);
        }
        last_reply.into_iter().for_each(|reply| self.tell(reply));
        Ok(kept)
    }

    fn send_next(&mut self, connection: &mut Connection) {
        let Some(request) = self.next.take() else { return };
        match request.queue(connection, &self.client) {
            Ok(sent) => self.unanswered.push_back((request, sent)),
            Err(failure) => self.tell(|| request.fail(failure)),
        }
    }

    fn tell(&self, reply: impl FnOnce()) {
        reply();
        self.dialer.news.notify_one();
    }

    /// Takes a connection or makes one, and logs in if that is due.
    async fn connect(&mut self, own: Option<Connection>) -> Result<Connection, RequestError> {
        let Self { dialer, address, client, line, .. } = self;
        // A broker refuses another principal on an old connection, and a new AWS session is one.
        if let Some(old) = own.or_else(|| dialer.pool.take(address)) {
            line.lock().connected.get_or_insert_with(Instant::now);
            if let Ok(connection) = dialer.log_in(old, address, client).await {
                return Ok(connection);
            }
        }
        line.lock().connected = None;
        let socket = dialer.dial(address, client.patience).await?;
        line.lock().connected = Some(Instant::now());
        dialer.log_in(dialer.greet(socket, address, client).await?, address, client).await
    }

    /// Fails all requests, so that none overtakes one that is asked again.
    async fn fail(&mut self, failure: RequestError) {
        tracing::debug!("Kafka broker {}: a request failed: {}", self.address, failure.reason);
        if failure.is_timeout() {
            self.dialer.pool.distrust(&self.address);
        }
        let length = self.unanswered.front().map_or(0, |(_, sent)| sent.length);
        let first = self.explain(&failure, length).await;
        *self.line.lock() = Line { failure: Some(first.reason.clone()), ..Line::default() };
        let sent = self.unanswered.drain(..).map(|(request, _)| request);
        let all =
            sent.chain(self.next.take()).chain(std::iter::from_fn(|| self.inbox.try_recv().ok()));
        // Gathered first, since a failure may bring the next request.
        for (request, failure) in Vec::from_iter(all)
            .into_iter()
            .zip([first].into_iter().chain(std::iter::repeat(failure)))
        {
            self.tell(|| request.fail(failure));
        }
    }

    /// A broker gives no error for a request over its `socket.request.max.bytes`, and a pipeline
    /// has no right to read that setting. What tells it from an outage is that the broker greets,
    /// hangs up on that length alone each time, and waits for the rest of a short request.
    async fn explain(&mut self, failure: &RequestError, length: usize) -> RequestError {
        let mut is_suspect = failure.code == Code::BrokerTransportFailure
            && length > SHORT_REQUEST
            && self.dropped.replace(length).is_some();
        for (length, hangs_up) in [(length, true), (SHORT_REQUEST, false), (length, true)] {
            is_suspect = is_suspect
                && match self.connect(None).await {
                    Ok(it) => it.hangs_up_at(length, REFUSAL_PATIENCE).await == hangs_up,
                    Err(_) => false,
                };
        }
        let reason = format!("it hangs up on a request of {length} bytes");
        match is_suspect {
            true => RequestError::new(Code::MessageSizeTooLarge, reason),
            false => failure.clone(),
        }
    }
}

fn closed() -> RequestError {
    RequestError::in_transport("the connection was closed")
}
