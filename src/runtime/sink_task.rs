//! The task that takes batches to Kafka, and the queue before it. The engine goes on filling
//! batches during a commit.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::mpsc::error::TryRecvError;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tracing::Instrument;

use crate::config::Delivery;
use crate::engine::{Batch, CommitStep, CommitTiming, Committer};
use crate::identity::is_state_topic;
use crate::kafka::Topics;
use crate::kafka::state::StateWriter;
use crate::metrics::{Metrics, Tally};
use crate::model::{Cause, FRAMING_BYTES, Fault, REPAIR_CAUSE, Records};
use crate::state::Producers;
use crate::threads::{crashed, network, unblock};

const TASK: &str = "the task that writes to Kafka";
/// The queue has one such part of `[kafka] buffer`. The rest is the producer's, where records are
/// compressed, and where it decides how many can be on their way to a distant broker.
const QUEUE_PART: usize = 6;
/// After so long without a batch, buffers are freed.
const IDLE_AFTER: Duration = Duration::from_secs(1);
const SPARE_BUFFERS: usize = 16;
/// Buffers that grew past this for one large row are not kept.
const REUSABLE_BYTES: usize = 1 << 20;

/// What one attempt's task leaves for the next. The tally is of what is not known to be committed.
/// A task holds the lock until it ends.
#[derive(Clone, Default)]
pub(crate) struct SinkHistory(Arc<tokio::sync::Mutex<(Committer, Tally)>>);

impl SinkHistory {
    /// To be called before a claim, or that would pass for the last attempt's commit. Blocks.
    pub(crate) fn resume(&self, state: &StateWriter, metrics: &Metrics) -> Result<(), Fault> {
        resume(&mut self.0.blocking_lock(), state, metrics)
    }
}

/// Holds the stored commit against what the earlier attempts know.
fn resume(
    (committer, tally): &mut (Committer, Tally),
    state: &StateWriter,
    metrics: &Metrics,
) -> Result<(), Fault> {
    let settings = state.writer.settings();
    // Without transactions, it is the commit that sends the records, and it costs little.
    let unpaced = (settings.kafka.delivery != Delivery::ExactlyOnce).then_some(Duration::ZERO);
    let timing =
        CommitTiming { timeout: settings.kafka.timeout, linger: settings.linger().or(unpaced) };
    let went_through = (committer.resume(state.ledger.sequence, timing))
        .map_err(|it| it.within(format_args!("Kafka at {}", settings.cluster.brokers)))?;
    let mut tally = std::mem::take(tally);
    went_through.into_iter().for_each(|it| metrics.committed(&mut tally, it));
    Ok(())
}

#[expect(clippy::large_enum_variant, reason = "nearly all are batches")]
enum Message {
    Batch(Batch, OwnedSemaphorePermit),
    /// To be answered once the batches before it are committed.
    AwaitCommit(oneshot::Sender<Producers>),
}

type Spare = Arc<Mutex<Vec<Records>>>;

/// Records whose buffer is used again, once the producer is done with them.
struct Lent(Records, Spare);

impl AsRef<Records> for Lent {
    fn as_ref(&self) -> &Records {
        &self.0
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        let mut spare = self.1.lock();
        if (1..=REUSABLE_BYTES).contains(&self.0.bytes.capacity()) && spare.len() < SPARE_BUFFERS {
            self.0.rewind(Default::default());
            spare.push(std::mem::take(&mut self.0));
        }
    }
}

pub(crate) struct SinkTask {
    batches: mpsc::UnboundedSender<Box<Message>>,
    /// One permit for each byte that may wait for the task.
    room: Arc<Semaphore>,
    capacity: usize,
    spare: Spare,
    ended: oneshot::Receiver<Result<(), Fault>>,
    /// The size from which records were found to be too large for the brokers, whatever the topic.
    pub request_limit: Option<usize>,
}

impl SinkTask {
    pub(crate) async fn start(
        state: StateWriter,
        history: SinkHistory,
        metrics: Arc<Metrics>,
    ) -> Result<Self, Fault> {
        let mut history = history.0.lock_owned().await;
        resume(&mut history, &state, &metrics)?;
        let request_limit = history.0.request_limit();
        let capacity = (state.writer.settings().kafka.buffer / QUEUE_PART).min(u32::MAX as usize);
        let ((batches, inbox), (report, ended)) = (mpsc::unbounded_channel(), oneshot::channel());
        let (room, spare) = (Arc::new(Semaphore::new(capacity)), Spare::default());
        let given_back = Arc::clone(&spare);
        let work = async move {
            let ((committer, tally), started) = (&mut *history, Instant::now());
            let mut sink =
                SendingSide { state, committer, tally, metrics, spare: given_back, started, inbox };
            let outcome = match sink.run().await {
                Err(fault) => Err(Box::pin(sink.give_up(fault)).await),
                done => done,
            };
            drop(sink);
            drop(history);
            let _ = report.send(outcome);
        };
        network()?.spawn(work.in_current_span());
        Ok(Self { batches, room, capacity, spare, ended, request_limit })
    }

    /// An empty buffer, warm if there is one.
    pub(crate) fn spare_records(&self) -> Records {
        self.spare.lock().pop().unwrap_or_default()
    }

    /// Waits while the task is behind, which is how a slow broker slows the reader.
    pub(crate) async fn send(&mut self, batch: Batch) -> Result<(), Fault> {
        // Small batches keep large buffers, and a definition is about a kilobyte.
        let bytes = batch.records.bytes.capacity() + 1024 * (1 + batch.definitions.len());
        let permits = Arc::clone(&self.room).acquire_many_owned(bytes.min(self.capacity) as u32);
        // A task that has ended has dropped its queue, and the permits with it.
        if permits
            .await
            .is_ok_and(|permit| self.batches.send(Box::new(Message::Batch(batch, permit))).is_ok())
        {
            return Ok(());
        }
        Err(self.failure().await)
    }

    /// Gives the producers that the pipeline has had by then.
    pub(crate) async fn await_commit(&mut self) -> Result<Producers, Fault> {
        let (sender, committed) = oneshot::channel();
        let _ = self.batches.send(Box::new(Message::AwaitCommit(sender)));
        match committed.await {
            Ok(producers) => Ok(producers),
            Err(_) => Err(self.failure().await),
        }
    }

    /// Resolves only if the task fails. After that, nothing else may be called.
    pub(crate) async fn failure(&mut self) -> Fault {
        (&mut self.ended).await.ok().and_then(Result::err).unwrap_or_else(|| crashed(TASK))
    }

    /// Commits every batch that was sent.
    pub(crate) async fn finish(self) -> Result<(), Fault> {
        drop(self.batches);
        if self.ended.is_terminated() {
            return Ok(());
        }
        self.ended.await.unwrap_or_else(|_| Err(crashed(TASK)))
    }
}

struct SendingSide<'a> {
    state: StateWriter,
    committer: &'a mut Committer,
    tally: &'a mut Tally,
    metrics: Arc<Metrics>,
    spare: Spare,
    /// The committer's time counts from here.
    started: Instant,
    inbox: mpsc::UnboundedReceiver<Box<Message>>,
}

impl SendingSide<'_> {
    async fn run(&mut self) -> Result<(), Fault> {
        let mut waiting = None;
        loop {
            let writer = &mut self.state.writer;
            match self.committer.next(self.started.elapsed()) {
                CommitStep::Wait(until) => {
                    if let Some(sender) = waiting.take_if(|_| until.is_none()) {
                        let _ = oneshot::Sender::send(sender, self.state.ledger.producers.clone());
                    }
                    match self.receive(until).await?.map(|message| *message) {
                        Ok(Message::Batch(batch, _permit)) => self.send(batch).await?,
                        Ok(Message::AwaitCommit(sender)) => {
                            waiting = Some(sender);
                            self.committer.hurry();
                        }
                        Err(TryRecvError::Empty) => self.committer.waited(),
                        Err(TryRecvError::Disconnected) => self.committer.close(),
                    }
                }
                CommitStep::AwaitEnrolment => writer.await_enrolment().await?,
                CommitStep::Flush => writer.flush().await?,
                CommitStep::Commit(checkpoint, definitions) => {
                    self.state.commit_with_records(*checkpoint, definitions, None).await?;
                    if let Some(checkpoint) = self.committer.committed(self.started.elapsed()) {
                        self.metrics.committed(self.tally, checkpoint);
                    }
                }
                CommitStep::Abort => writer.abort().await,
                CommitStep::End => return Ok(()),
            }
        }
    }

    /// Keeps the writer going meanwhile. While nothing is uncommitted, brokers that are down are
    /// no fault.
    async fn receive(
        &mut self,
        until: Option<Duration>,
    ) -> Result<Result<Box<Message>, TryRecvError>, Fault> {
        let (writer, since) = (&mut self.state.writer, Instant::now());
        loop {
            let left = until.map(|until| until.saturating_sub(self.started.elapsed()));
            if left.is_some_and(|left| left.is_zero()) {
                return Ok(self.inbox.try_recv());
            }
            tokio::select! {
                biased;
                message = self.inbox.recv() => return Ok(message.ok_or(TryRecvError::Disconnected)),
                () = writer.await_news(left.unwrap_or(IDLE_AFTER)) => writer.advance()?,
            }
            if since.elapsed() >= IDLE_AFTER {
                writer.free_buffers();
                self.spare.lock().clear();
            }
        }
    }

    async fn send(&mut self, batch: Batch) -> Result<(), Fault> {
        let Batch { records, new_topics, unpartitioned, checkpoint, definitions, ends } = batch;
        let (began, writer) = (self.started.elapsed(), &mut self.state.writer);
        for topic in new_topics {
            writer.add_topic(&topic);
            self.tally.add_topic(topic);
        }
        let buffer = writer.settings().kafka.buffer;
        let limit = self.committer.queue_limit(buffer - buffer / QUEUE_PART);
        writer.make_room(records.bytes.len(), limit).await?;
        let mut attempts = Vec::new();
        for (index, record) in records.list.iter().enumerate() {
            self.tally.add(record);
            // A repair's records come in no fixed order, so they cannot be known by their count.
            if !records.has_header(record, REPAIR_CAUSE)
                && let attempt @ 2.. = self.committer.delivery_attempt(record.operation)
            {
                attempts.resize(index, 1);
                attempts.push(attempt);
            }
        }
        writer.send_batch(Lent(records, Arc::clone(&self.spare)), unpartitioned, attempts).await?;
        self.committer.sent(began, checkpoint, definitions, ends);
        Ok(())
    }

    async fn give_up(&mut self, fault: Fault) -> Fault {
        self.state.writer.abort().await;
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
        if fault.cause != Cause::Refused || !self.has_outdated_limit(&lost.topic, lost.size).await {
            return fault;
        }
        let what = format!("{}: its max.message.bytes was lowered", fault.what);
        Fault::unavailable(what, "nothing: the new limit holds from now on")
    }

    /// Whether the next try, which reads the limits anew, would not send such a record like this.
    async fn has_outdated_limit(&self, topic: &str, size: usize) -> bool {
        let settings = self.state.writer.settings();
        let (topics, name) = (Topics::new(&settings.cluster), topic.to_owned());
        let limit =
            unblock(move || topics.settings(&name)).await.ok().and_then(|it| it.record_limit());
        // A notice is sent whatever its size.
        let size = if self.tally.has_only_notices(topic) { 0 } else { size };
        limit.is_some_and(|limit| limit < size.max(settings.batch_bytes) + FRAMING_BYTES)
    }
}
