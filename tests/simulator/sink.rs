//! One attempt's side of Kafka: the answers to the engine, and the thread that carries out what the
//! real [`Committer`](crate::engine::Committer) decides.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use super::clock::{Job, NEVER};
use super::dice::{Failure, Reached};
use super::kafka::{Epoch, Record, partitions};
use super::process::Process;
use super::readback::Readback;
use crate::engine::{
    Answer, Batch, CommitStep, CommitTiming, Opened, Order, ReadyTopic, SinkQuestion,
};
use crate::model::{Checkpoint, Fault, REPAIR_CAUSE, Records};
use crate::state::{Definitions, Ledger, Owner, Producers, State, StateWrite};

const RECORD_LIMIT: usize = 1 << 20;
const IDLE_CHECK: Duration = Duration::from_secs(1);

pub(super) struct Sink {
    pub readback: Readback,
    process: Rc<Process>,
    /// From the fence until the thread takes it.
    producer: Option<Producer>,
    thread: Option<Job>,
    queue: Rc<Queue>,
    most_batches: usize,
    requests_read: usize,
    /// Another process had taken the pipeline from this one when the attempt began.
    is_superseded: bool,
}

#[derive(Default)]
struct Queue {
    batches: RefCell<VecDeque<Box<Batch>>>,
    is_closed: Cell<bool>,
    /// The thread has committed every batch that it has taken, and these are the producers then.
    is_committed: Cell<bool>,
    producers: RefCell<Producers>,
    /// Until it is reported.
    failure: RefCell<Option<Fault>>,
}

impl Sink {
    pub(super) fn new(process: &Rc<Process>) -> Self {
        Self {
            process: Rc::clone(process),
            readback: Readback::new(process),
            producer: None,
            thread: None,
            queue: Rc::default(),
            most_batches: 1 << process.world.dice.number(0..5),
            requests_read: 0,
            is_superseded: process.is_superseded(),
        }
    }

    pub(super) fn has_failure(&self) -> bool {
        self.queue.failure.borrow().is_some()
    }

    pub(super) fn take_failure(&self) -> Option<Fault> {
        self.queue.failure.take()
    }

    pub(super) async fn answer(&mut self, question: SinkQuestion) -> Answer {
        let process = &Rc::clone(&self.process);
        let kafka = &process.world.kafka;
        match question {
            SinkQuestion::Reach(reply) => reply.with(request(process, true).await),
            SinkQuestion::RequireNoEarlierRun(reply)
            | SinkQuestion::RequireNoEarlierRows(.., reply) => {
                reply.with(request(process, true).await)
            }
            SinkQuestion::Post(..) => panic!("no state is ever lost"),
            SinkQuestion::LastClaim(reply) => {
                reply.with(request(process, true).await.map(|()| kafka.borrow().last_claim.clone()))
            }
            SinkQuestion::Fence(_, reply) => reply.with(self.fence().await),
            SinkQuestion::TopicIds(expected, others, reply) => {
                let names = expected.into_keys().chain(others);
                reply.with(request(process, false).await.map(|()| kafka.borrow().ids_of(names)))
            }
            SinkQuestion::Claim { claim, reply, .. } => reply.with(self.claim(claim).await),
            SinkQuestion::Open(reply) => reply.with(self.open()),
            SinkQuestion::Topics(wanted, reply) => {
                reply.with(request(process, false).await.map(|()| {
                    let mut kafka = kafka.borrow_mut();
                    for topic in wanted.iter().filter(|it| it.may_create) {
                        kafka.create(&topic.name, partitions(&process.world, &topic.name));
                    }
                    let ready = |id| ReadyTopic { id, limit: RECORD_LIMIT, is_compacted: true };
                    let found = kafka.ids_of(wanted.into_iter().map(|it| it.name));
                    found.into_iter().map(|(name, id)| (name, ready(id))).collect()
                }))
            }
            SinkQuestion::AdmitNullKeys(_, reply) => {
                reply.with(request(process, false).await.map(|()| true))
            }
            SinkQuestion::SchemaIds(..) => panic!("JSON records need no registry"),
            SinkQuestion::Signals { .. } => panic!("the pipeline has no signal topic"),
            SinkQuestion::Requests(reply) => {
                let posted = &kafka.borrow().posted;
                let read = std::mem::replace(&mut self.requests_read, posted.len());
                reply.with(Ok(posted[read..].to_vec()))
            }
            SinkQuestion::Send(batch, reply) => reply.with(self.send(batch).await),
            SinkQuestion::AwaitCommit(reply) => {
                let Queue { is_committed, batches, .. } = &*self.queue;
                let is_done = || is_committed.get() && batches.borrow().is_empty();
                process.world.clock.until(NEVER, || is_done() || !self.is_running()).await;
                reply.with(self.take_failure().map_or(Ok(()), Err))
            }
            SinkQuestion::TopicEnds(topic, reply) => {
                reply.with(request(process, false).await.map(|()| kafka.borrow().ends(&topic)))
            }
            SinkQuestion::Compare(table, rows, reply) => {
                reply.with(self.readback.rows(&table).and_then(|it| it.compare(&rows)))
            }
            SinkQuestion::Leftovers { table, listing, most, reply } => {
                reply.with(self.readback.leftovers(&table, &listing, most).await)
            }
            SinkQuestion::SearchIndex(query, reply) => {
                // As when the disk is full.
                let cache = process
                    .be_refused_perhaps(Failure::SinkRefused)
                    .and(self.readback.loaded().await);
                reply.with(cache.and_then(|cache| cache.search(&query)))
            }
            SinkQuestion::DoubtedRows(reply) => {
                reply.with(self.readback.loaded().await.and_then(|cache| cache.doubted()))
            }
            SinkQuestion::IndexUpkeep(_, reply) if self.readback.is_loading() => {
                reply.with(Ok(Default::default()))
            }
            SinkQuestion::IndexUpkeep(in_use, reply) => {
                reply.with(self.readback.loaded().await.and_then(|cache| cache.upkeep(&in_use)))
            }
            SinkQuestion::Finish(reply) => {
                self.queue.is_closed.set(true);
                process.world.clock.until(NEVER, || !self.is_running()).await;
                reply.with(self.take_failure().map_or(Ok(()), Err))
            }
        }
    }

    pub(super) fn carry_out(&mut self, order: Order) {
        let readback = &mut self.readback;
        match order {
            Order::ReadTopic(order) => {
                readback.begin(*order, self.queue.producers.borrow().clone())
            }
            Order::Settle(table, tags) => readback.rows(&table).unwrap().touch(&tags).unwrap(),
            Order::EndRepair(table) => readback.end(&table),
            Order::LoadIndex(ends) => readback.load_index(ends),
            Order::AddToIndex(records) => readback.cache.add(&records).unwrap(),
            _ => {}
        }
    }

    fn is_running(&self) -> bool {
        self.thread.as_ref().is_some_and(Job::is_running)
    }

    async fn fence(&mut self) -> Result<State, Fault> {
        let (process, world) = (&self.process, &self.process.world);
        assert!(!self.is_superseded, "process {} was superseded, and fences again", process.number);
        // Two copies have most to get wrong when one starts between the other's look and its fence.
        let may_meet = world.is_exactly_once() && world.dice.may_draw(Failure::SecondCopy);
        if may_meet && process.has_claimed.get() && world.dice.one_in(8) {
            world.wants_second_copy.set(true);
            world.clock.sleep(world.dice.micros(4000..64_000)).await;
        }
        request(process, true).await?;
        let epoch = world.kafka.borrow_mut().fence(world, process.number);
        // Those that come during the reading are given twice.
        self.requests_read = world.kafka.borrow().posted.len();
        request(process, true).await?;
        let mut state = world.kafka.borrow().state()?;
        let (process, ledger) = (Rc::clone(process), state.take_ledger());
        self.producer = Some(Producer { process, epoch, ledger, topics: Vec::new(), began: None });
        Ok(state)
    }

    async fn claim(
        &mut self,
        claim: Option<(Checkpoint, Definitions, Owner)>,
    ) -> Result<(), Fault> {
        self.resume()?;
        let producer = self.producer.as_mut().unwrap();
        if let Some((checkpoint, definitions, owner)) = claim {
            producer.commit(checkpoint, definitions, Some(&owner)).await?;
            self.process.has_claimed.set(true);
        } else if !self.process.world.is_exactly_once() {
            let writes = producer.ledger.introduce(producer.id())?;
            producer.write_state(writes).await?;
        }
        Ok(())
    }

    fn resume(&self) -> Result<(), Fault> {
        let (process, world) = (&self.process, &self.process.world);
        let producer = self.producer.as_ref().unwrap();
        let linger =
            world.dice.pick(&[None, None, Some(0), Some(20)]).unwrap().map(Duration::from_millis);
        let timing = CommitTiming { timeout: world.config.kafka.timeout, linger };
        let went_through =
            process.committer.borrow_mut().resume(producer.ledger.sequence, timing)?;
        process.settle_changes(went_through);
        Ok(())
    }

    fn open(&mut self) -> Result<Opened, Fault> {
        self.resume()?;
        let (mut producer, queue) = (self.producer.take().unwrap(), Rc::clone(&self.queue));
        let (process, world) = (&self.process, &self.process.world);
        self.thread = Some(world.clock.spawn(async move {
            if let Err(fault) = producer.run(&queue).await {
                let Producer { process, epoch, .. } = &producer;
                process.committer.borrow_mut().failed();
                // The request to abort may be lost as well.
                if process.world.dice.one_in(2) {
                    process.world.kafka.borrow_mut().abort(&process.world, *epoch);
                }
                queue.failure.replace(Some(fault));
            }
        }));
        Ok(Opened { changes: process.committed_changes.get(), request_limit: None })
    }

    async fn send(&self, batch: Box<Batch>) -> Result<Records, Fault> {
        let world = &self.process.world;
        let has_room = || self.queue.batches.borrow().len() < self.most_batches;
        if !has_room() {
            world.dice.reach(Reached::FullQueue);
        }
        world.clock.until(NEVER, || has_room() || !self.is_running()).await;
        if !self.is_running() {
            return Err(self.take_failure().expect("a batch is sent after the sink has failed"));
        }
        let (count, position) = (batch.records.list.len(), &batch.checkpoint.position);
        world.note(format_args!("batch of {count}, {:?} at {position}", batch.ends));
        self.queue.batches.borrow_mut().push_back(batch);
        Ok(Records::default())
    }
}

/// A refusal of what a table needs would rightly drop a request for it, so there is none of that.
pub(super) async fn request(process: &Process, may_refuse: bool) -> Result<(), Fault> {
    process.wait(Failure::SinkLate).await;
    if process.is_hit_by(Failure::SinkLost) {
        return Err(Fault::unavailable("Kafka did not answer", ""));
    }
    if may_refuse { process.be_refused_perhaps(Failure::SinkRefused) } else { Ok(()) }
}

struct Producer {
    process: Rc<Process>,
    epoch: Epoch,
    ledger: Ledger,
    /// By `TopicId`.
    topics: Vec<Rc<str>>,
    /// When the first batch since the last commit came.
    began: Option<Duration>,
}

impl Producer {
    fn id(&self) -> i64 {
        if self.process.world.is_exactly_once() { 1 } else { self.epoch.0 as i64 }
    }

    async fn run(&mut self, queue: &Queue) -> Result<(), Fault> {
        let process = &Rc::clone(&self.process);
        let (world, committer) = (&process.world, &process.committer);
        let (clock, check) = (&world.clock, |epoch| world.kafka.borrow_mut().check(world, epoch));
        loop {
            let step = committer.borrow_mut().next(clock.now());
            match step {
                CommitStep::Wait(until) => {
                    queue.is_committed.set(until.is_none());
                    queue.producers.borrow_mut().clone_from(&self.ledger.producers);
                    let has_news = || queue.is_closed.get() || !queue.batches.borrow().is_empty();
                    clock.until(until.unwrap_or(clock.now() + IDLE_CHECK), has_news).await;
                    let batch = queue.batches.borrow_mut().pop_front();
                    match batch {
                        Some(batch) => {
                            queue.is_committed.set(false);
                            self.send(*batch).await?
                        }
                        None if queue.is_closed.get() => committer.borrow_mut().close(),
                        None if until.is_some() => committer.borrow_mut().waited(),
                        None => check(self.epoch)?,
                    }
                }
                CommitStep::AwaitEnrolment => self.request().await?,
                CommitStep::Flush => self.flush().await?,
                CommitStep::Commit(checkpoint, definitions) => {
                    self.commit(*checkpoint, definitions, None).await?;
                    process.settle_changes(committer.borrow_mut().committed(clock.now()));
                }
                CommitStep::Abort => world.kafka.borrow_mut().abort(world, self.epoch),
                CommitStep::End => return Ok(()),
            }
        }
    }

    async fn request(&self) -> Result<(), Fault> {
        let world = &self.process.world;
        request(&self.process, true).await?;
        world.kafka.borrow_mut().check(world, self.epoch)
    }

    async fn flush(&self) -> Result<(), Fault> {
        let world = &self.process.world;
        self.request().await?;
        if !world.is_exactly_once() {
            world.kafka.borrow_mut().release(world);
        }
        Ok(())
    }

    async fn send(&mut self, batch: Batch) -> Result<(), Fault> {
        let Batch { records, new_topics, checkpoint, definitions, ends, .. } = batch;
        let (process, world) = (&self.process, &self.process.world);
        let began = world.clock.now();
        let transaction_began = *self.began.get_or_insert(began);
        self.topics.extend(new_topics.into_iter().map(Rc::from));
        self.request().await?;
        let mut kafka = world.kafka.borrow_mut();
        for record in &records.list {
            let topic = Rc::clone(&self.topics[record.topic.0 as usize]);
            if !kafka.has_topic(&topic) {
                return Err(Fault::unavailable(format!("there is no topic {topic}"), ""));
            }
            let parts = [records.key(record), records.value(record)].map(|it| it.map(Vec::from));
            let cause = records.headers(record).find(|(name, _)| *name == REPAIR_CAUSE);
            let cause = cause.and_then(|(_, word)| Some(String::from_utf8_lossy(word?).into()));
            let written = Record { cause, ..Record::new(world, topic, self.id(), parts) };
            kafka.write(written, transaction_began);
            process.uncommitted_changes.update(|it| it + u64::from(record.operation.is_change()));
        }
        process.committer.borrow_mut().sent(began, checkpoint, definitions, ends);
        Ok(())
    }

    async fn write_state(&mut self, writes: Vec<StateWrite>) -> Result<(), Fault> {
        let world = &self.process.world;
        let began = self.began.take().unwrap_or(world.clock.now());
        self.request().await?;
        for write in writes {
            if let Some((key, value)) = write.record() {
                let mut kafka = world.kafka.borrow_mut();
                let parts = [Some(key.to_vec()), value.map(Vec::from)];
                let record = Record::new(world, Rc::clone(&kafka.state_topic), self.id(), parts);
                kafka.write(record, began);
            } else if !world.is_exactly_once() {
                self.flush().await?;
            }
        }
        Ok(())
    }

    async fn commit(
        &mut self,
        checkpoint: Checkpoint,
        definitions: Definitions,
        claim: Option<&Owner>,
    ) -> Result<(), Fault> {
        let writes = self.ledger.commit(self.id(), None, checkpoint, definitions, claim)?;
        self.write_state(writes).await?;
        self.request().await?;
        let (process, world, epoch) = (&self.process, &self.process.world, self.epoch);
        let unanswered = || Err(Fault::unavailable("Kafka did not answer a commit", ""));
        if world.is_exactly_once() && process.is_hit_by(Failure::CommitRequestLate) {
            let shared = Rc::clone(world);
            world.late_requests.borrow_mut().push(world.clock.spawn(async move {
                shared.clock.sleep(shared.dice.micros(20_000..1_000_000)).await;
                let mut kafka = shared.kafka.borrow_mut();
                if kafka.check(&shared, epoch).is_ok() {
                    kafka.release(&shared);
                }
            }));
            return unanswered();
        }
        world.kafka.borrow_mut().release(world);
        process.wait(Failure::SinkLate).await;
        if process.is_hit_by(Failure::CommitAnswerLost) { unanswered() } else { Ok(()) }
    }
}
