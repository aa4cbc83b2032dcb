//! The thread that takes batches to Kafka, and the queue before it. The reader goes on filling
//! batches during a commit.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use crate::engine::{Batch, CommitStep, CommitTiming, Committer};
use crate::identity::is_state_topic;
use crate::kafka::Topics;
use crate::kafka::state::StateWriter;
use crate::metrics::{Metrics, Tally};
use crate::model::{Cause, FRAMING_BYTES, Fault, REPAIR_CAUSE, Records};
use crate::state::Producers;
use crate::threads::crashed;

const THREAD: &str = "the thread that writes to Kafka";
const IDLE_CHECK: Duration = Duration::from_secs(1);
const SPARE_BUFFERS: usize = 16;
/// Buffers that grew past this for one large row are not kept.
const REUSABLE_BYTES: usize = 1 << 20;

/// What one attempt's thread leaves for the next. The tally is of what is not known to be committed.
#[derive(Clone, Default)]
pub(crate) struct SinkHistory(Arc<Mutex<(Committer, Tally)>>);

impl SinkHistory {
    /// Holds the stored commit against what the earlier attempts know, and gives the request limit.
    /// To be called before a claim and after it, or the claim would pass for their last commit.
    pub(crate) fn resume(
        &self,
        state: &StateWriter,
        metrics: &Metrics,
    ) -> Result<Option<usize>, Fault> {
        let ((committer, tally), settings) = (&mut *self.lock(), state.writer.settings());
        let timing = CommitTiming { timeout: settings.kafka.timeout, linger: settings.linger() };
        let went_through = (committer.resume(state.ledger.sequence, timing))
            .map_err(|it| it.within(format_args!("Kafka at {}", settings.cluster.brokers)))?;
        let mut tally = std::mem::take(tally);
        went_through.into_iter().for_each(|it| metrics.committed(&mut tally, it));
        Ok(committer.request_limit())
    }

    /// A thread holds it until it ends.
    fn lock(&self) -> MutexGuard<'_, (Committer, Tally)> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[expect(clippy::large_enum_variant, reason = "nearly all are batches")]
enum Message {
    Batch(Batch, OwnedSemaphorePermit),
    /// To be answered once the batches before it are committed.
    AwaitCommit(oneshot::Sender<Producers>),
}

pub(crate) struct SinkThread {
    batches: mpsc::Sender<Message>,
    /// One permit for each byte that may wait for the thread.
    room: Arc<Semaphore>,
    capacity: usize,
    spare: mpsc::Receiver<Records>,
    ended: oneshot::Receiver<Result<(), Fault>>,
    /// The size from which records were found to be too large for the brokers, whatever the topic.
    pub request_limit: Option<usize>,
}

impl SinkThread {
    pub(crate) fn start(
        state: StateWriter,
        history: SinkHistory,
        metrics: Arc<Metrics>,
    ) -> Result<Self, Fault> {
        let request_limit = history.resume(&state, &metrics)?;
        // Deep enough for the reader to go on while the thread compresses a whole round of batches.
        let capacity = (state.writer.settings().kafka.buffer / 2).min(u32::MAX as usize);
        let (batches, inbox) = mpsc::channel();
        let (give_back, spare) = mpsc::sync_channel(SPARE_BUFFERS);
        let (report, ended) = oneshot::channel();
        let span = tracing::Span::current();
        let work = move || {
            let _entered = span.enter();
            let outcome = {
                let (committer, tally) = &mut *history.lock();
                let started = Instant::now();
                let mut sink = SendingSide { state, committer, tally, metrics, give_back, started };
                sink.run(&inbox).map_err(|fault| sink.give_up(fault))
            };
            let _ = report.send(outcome);
        };
        std::thread::Builder::new()
            .name("kafka-sink".into())
            .spawn(work)
            .map_err(Fault::no_thread)?;
        Ok(Self {
            batches,
            room: Arc::new(Semaphore::new(capacity)),
            capacity,
            spare,
            ended,
            request_limit,
        })
    }

    /// An empty buffer, warm if there is one.
    pub(crate) fn spare_records(&self) -> Records {
        self.spare.try_recv().unwrap_or_default()
    }

    /// Waits while the thread is behind, which is how a slow broker slows the reader.
    pub(crate) async fn send(&mut self, batch: Batch) -> Result<(), Fault> {
        // Small batches keep large buffers, and a definition is about a kilobyte.
        let bytes = batch.records.bytes.capacity() + 1024 * (1 + batch.definitions.len());
        let permits = Arc::clone(&self.room).acquire_many_owned(bytes.min(self.capacity) as u32);
        // A thread that has ended has dropped its queue, and the permits with it.
        if permits
            .await
            .is_ok_and(|permit| self.batches.send(Message::Batch(batch, permit)).is_ok())
        {
            return Ok(());
        }
        Err(self.failure().await)
    }

    /// Gives the producers that the pipeline has had by then.
    pub(crate) async fn await_commit(&mut self) -> Result<Producers, Fault> {
        let (sender, committed) = oneshot::channel();
        let _ = self.batches.send(Message::AwaitCommit(sender));
        match committed.await {
            Ok(producers) => Ok(producers),
            Err(_) => Err(self.failure().await),
        }
    }

    /// Resolves only if the thread fails. After that, nothing else may be called.
    pub(crate) async fn failure(&mut self) -> Fault {
        (&mut self.ended).await.ok().and_then(Result::err).unwrap_or_else(|| crashed(THREAD))
    }

    /// Commits every batch that was sent.
    pub(crate) async fn finish(self) -> Result<(), Fault> {
        drop(self.batches);
        if self.ended.is_terminated() {
            return Ok(());
        }
        self.ended.await.unwrap_or_else(|_| Err(crashed(THREAD)))
    }
}

struct SendingSide<'a> {
    state: StateWriter,
    committer: &'a mut Committer,
    tally: &'a mut Tally,
    metrics: Arc<Metrics>,
    give_back: mpsc::SyncSender<Records>,
    /// The committer's time counts from here.
    started: Instant,
}

impl SendingSide<'_> {
    fn run(&mut self, inbox: &mpsc::Receiver<Message>) -> Result<(), Fault> {
        let mut waiting = None;
        loop {
            let (now, writer) = (self.started.elapsed(), &mut self.state.writer);
            match self.committer.next(now) {
                CommitStep::Wait(Some(until)) => {
                    match inbox.recv_timeout(until.saturating_sub(now)) {
                        Ok(Message::Batch(batch, _permit)) => self.send(batch)?,
                        Ok(Message::AwaitCommit(sender)) => waiting = Some(sender),
                        Err(RecvTimeoutError::Timeout) => self.committer.waited(),
                        Err(RecvTimeoutError::Disconnected) => self.committer.close(),
                    }
                }
                CommitStep::Wait(None) => {
                    if let Some(sender) = waiting.take() {
                        let _ = sender.send(self.state.ledger.producers.clone());
                    }
                    let wait = writer.patience(IDLE_CHECK);
                    match inbox.recv_timeout(wait) {
                        Ok(Message::Batch(batch, _permit)) => self.send(batch)?,
                        Ok(Message::AwaitCommit(sender)) => waiting = Some(sender),
                        Err(RecvTimeoutError::Timeout) if wait < IDLE_CHECK => writer.advance()?,
                        Err(RecvTimeoutError::Timeout) => writer.check_while_idle()?,
                        Err(RecvTimeoutError::Disconnected) => return writer.check_while_idle(),
                    }
                }
                CommitStep::AwaitEnrolment => writer.await_enrolment()?,
                CommitStep::Flush => writer.flush()?,
                CommitStep::Commit(checkpoint, definitions) => {
                    self.state.commit(*checkpoint, definitions, None)?;
                    if let Some(checkpoint) = self.committer.committed(self.started.elapsed()) {
                        self.metrics.committed(self.tally, checkpoint);
                    }
                }
                CommitStep::Abort => writer.abort(),
                CommitStep::End => return Ok(()),
            }
        }
    }

    fn send(&mut self, batch: Batch) -> Result<(), Fault> {
        let Batch { mut records, new_topics, unpartitioned, checkpoint, definitions, ends } = batch;
        let (began, writer) = (self.started.elapsed(), &mut self.state.writer);
        for topic in new_topics {
            writer.add_topic(&topic);
            self.tally.add_topic(topic);
        }
        writer
            .make_room(&records, self.committer.queue_limit(writer.settings().kafka.buffer / 2))?;
        writer.send_batch(&records, &unpartitioned, |record| {
            self.tally.add(record);
            // A repair's records come in no fixed order, so they cannot be known by their count.
            match records.has_header(record, REPAIR_CAUSE) {
                true => 1,
                false => self.committer.delivery_attempt(record.operation),
            }
        })?;
        if records.bytes.capacity() <= REUSABLE_BYTES {
            records.rewind(Default::default());
            let _ = self.give_back.try_send(records);
        }
        self.committer.sent(began, checkpoint, definitions, ends);
        Ok(())
    }

    fn give_up(&mut self, fault: Fault) -> Fault {
        self.state.writer.abort();
        self.committer.failed();
        let writer = &self.state.writer;
        let Some(lost) = writer.too_large().filter(|lost| !is_state_topic(&lost.topic)) else {
            return fault;
        };
        if lost.is_over_request_limit {
            // The next try knows the record's table and key, and stops there or sets it aside.
            return match self.committer.lower_request_limit(lost.size) {
                true => {
                    Fault::unavailable(fault.what, "nothing yet: the next try names the record")
                }
                false => fault,
            };
        }
        if fault.cause != Cause::Refused || !self.has_outdated_limit(&lost.topic, lost.size) {
            return fault;
        }
        let what = format!("{}: its max.message.bytes was lowered", fault.what);
        Fault::unavailable(what, "nothing: the new limit holds from now on")
    }

    /// Whether the next try, which reads the limits anew, would not send such a record like this.
    fn has_outdated_limit(&self, topic: &str, size: usize) -> bool {
        let settings = self.state.writer.settings();
        let limit =
            Topics::new(&settings.cluster).settings(topic).ok().and_then(|it| it.record_limit());
        // A notice is sent whatever its size.
        let size = if self.tally.has_only_notices(topic) { 0 } else { size };
        limit.is_some_and(|limit| limit < size.max(settings.batch_bytes) + FRAMING_BYTES)
    }
}
