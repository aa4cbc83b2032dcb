//! One run of the pipeline: attempt after attempt of the real engine, until it ends or crashes.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use super::clock::{Job, NEVER};
use super::dice::{Failure, Reached};
use super::readers::Readers;
use super::sink::Sink;
use super::source::Source;
use super::workload;
use super::world::World;
use crate::engine::{
    self, Bounds, Committer, Delivered, Encoded, Ended, History, Input, News, Next, Note, Now,
    Order, RunSettings, Wait,
};
use crate::model::{Cause, Checkpoint, Fault, Position, RepairCause, Symptom};
use crate::state::{Owner, TopicUuids};

/// So many evictions are taken for a fight with another reader, which ends a run.
const FIGHT: u32 = 3;

pub(super) struct Process {
    pub world: Rc<World>,
    pub number: usize,
    pub bounds: Bounds,
    pub is_stopped: Cell<bool>,
    pub ended: Cell<Option<Ended>>,
    pub committer: RefCell<Committer>,
    /// Kafka has acknowledged its claim.
    pub has_claimed: Cell<bool>,
    pub committed_changes: Cell<u64>,
    pub uncommitted_changes: Cell<u64>,
    pub evictions: Cell<u32>,
    commits: Cell<u64>,
    last_commit: RefCell<Option<Position>>,
    /// In this attempt.
    was_refused: Cell<bool>,
    began: Duration,
    job: RefCell<Option<Job>>,
}

impl Process {
    pub(super) fn start(world: &Rc<World>, number: usize, bounds: Bounds) -> Rc<Self> {
        world.note(format_args!("process {number} starts with {bounds:?}"));
        let process = Rc::new(Self {
            world: Rc::clone(world),
            number,
            bounds,
            is_stopped: Cell::default(),
            ended: Cell::default(),
            committer: RefCell::default(),
            has_claimed: Cell::default(),
            committed_changes: Cell::default(),
            uncommitted_changes: Cell::default(),
            evictions: Cell::default(),
            commits: Cell::default(),
            last_commit: RefCell::default(),
            was_refused: Cell::default(),
            began: world.clock.now(),
            job: RefCell::default(),
        });
        let own = Rc::clone(&process);
        let job = world.clock.spawn(async move {
            let end_of_log = own.world.mysql().end_of_log(own.world.clock.now());
            let lags = own.world.mysql().lags;
            let outcome = own.run().await;
            let is_of_use = own.world.mysql().lags == lags;
            own.judge_end(outcome, is_of_use.then_some(&end_of_log));
        });
        process.job.replace(Some(job));
        process
    }

    pub(super) fn is_running(&self) -> bool {
        self.job.borrow().as_ref().is_some_and(Job::is_running)
    }

    pub(super) fn is_superseded(&self) -> bool {
        self.has_claimed.get() && self.world.judge.borrow().owner != Some(self.number)
    }

    pub(super) fn is_hit_by(&self, failure: Failure) -> bool {
        let is_hit = self.world.dice.draws(failure);
        if is_hit {
            self.world.count(failure, self.number);
        }
        is_hit
    }

    /// One of its threads waits for a server. Anything may happen meanwhile.
    pub(super) async fn wait(&self, late: Failure) {
        let World { clock, dice, .. } = &*self.world;
        workload::work_perhaps(&self.world);
        let micros = if self.is_hit_by(late) { 4000..4_000_000 } else { 30..4000 };
        clock.sleep(dice.micros(micros)).await;
        self.crash_perhaps().await;
    }

    /// A refused login is tried again by a run that was once let in. Any other refusal ends it.
    pub(super) fn be_refused_perhaps(&self, failure: Failure) -> Result<(), Fault> {
        if !self.is_hit_by(failure) {
            return Ok(());
        }
        let (fault, is_login) =
            (Fault::refused("the server refused", ""), self.world.dice.one_in(2));
        self.was_refused.update(|was| was || !is_login || !self.has_claimed.get());
        Err(if is_login { fault.with(Symptom::LoginRefused) } else { fault })
    }

    /// The changes that were sent since the last commit are committed with this, or else are not.
    pub(super) fn settle_changes(&self, stored: Option<Checkpoint>) {
        let changes = self.uncommitted_changes.take();
        if let Some(checkpoint) = stored {
            self.last_commit.replace(Some(checkpoint.position));
            self.committed_changes.update(|count| count + changes);
            self.commits.update(|count| count + 1);
        }
    }

    async fn crash_perhaps(&self) {
        if self.world.is_exactly_once() && self.world.dice.draws(Failure::SecondCopy) {
            self.world.wants_second_copy.set(true);
        }
        if self.is_hit_by(Failure::Crash) {
            self.job.take();
            self.world.clock.until(NEVER, || false).await;
        }
    }

    fn elapsed(&self) -> Duration {
        self.world.clock.now() - self.began
    }

    async fn run(self: &Rc<Self>) -> Result<Ended, Fault> {
        let World { clock, dice, config, .. } = &*self.world;
        let batch_bytes = *dice.pick(&[300, 2000, 100_000]).unwrap();
        let position_interval = Duration::from_secs(*dice.pick(&[1, 1, 15]).unwrap());
        let settings = Rc::new(RunSettings {
            batch_bytes,
            position_interval,
            ..RunSettings::new(config.clone(), self.bounds)
        });
        let owner =
            Owner { token: self.number.to_string(), process: format!("process {}", self.number) };
        let mut history = History::new(Rc::clone(&settings), owner);
        loop {
            self.was_refused.set(false);
            let fault = match self.attempt(&mut history).await {
                Ok(ended) => return Ok(ended),
                Err(fault) => fault,
            };
            self.world.note(format_args!("process {} fails: {}", self.number, fault.what));
            let (commits, position) = (self.commits.get(), self.last_commit.borrow().clone());
            let delivered = Delivered { commits, position, has_registered: false };
            let random = dice.number(0..1000) as f64 / 1000.0;
            let retry = history.after_failure(fault, delivered, self.elapsed(), random)?;
            clock.until(clock.now() + retry.pause, || self.is_stopped.get()).await;
            if let Some(by) = settings.interruption(self.is_stopped.get(), self.elapsed()) {
                return retry.interrupted(by);
            }
        }
    }

    async fn attempt(self: &Rc<Self>, history: &mut History) -> Result<Ended, Fault> {
        let (mut engine, mut input) = (engine::attempt(history), Input::Begin);
        let mut runtime = Runtime {
            source: Source::new(self),
            sink: Sink::new(self),
            topics: None,
            jobs: VecDeque::new(),
        };
        engine.set_threads(*self.world.dice.pick(&[1, 2, 2, 8]).unwrap());
        loop {
            if self.is_stopped.get() {
                engine.stop();
            }
            let step =
                engine.step(input, Now { elapsed: self.elapsed(), wall: self.world.wall_time() });
            step.orders.into_iter().for_each(|order| runtime.carry_out(self, order));
            // The step took time, in which the other threads went on.
            self.world.clock.sleep(Duration::from_micros(5)).await;
            self.crash_perhaps().await;
            input = match step.next {
                Next::Source(question) => Input::Answer(runtime.source.answer(question).await),
                Next::Sink(question) => Input::Answer(runtime.sink.answer(question).await),
                Next::Wait(wait) => Input::News(runtime.wait(self, wait).await),
                Next::Encoded(reply) => {
                    let (encoded, done) = runtime.jobs.pop_front().unwrap();
                    self.world.clock.until(done, || false).await;
                    Input::Answer(reply.with(Ok(encoded)))
                }
                Next::End(outcome) => return outcome,
            };
        }
    }

    /// `first_end` is where the log ended when the run began, unless it has met a shorter one since.
    fn judge_end(&self, outcome: Result<Ended, Fault>, first_end: Option<&Position>) {
        let (world, number) = (&self.world, self.number);
        world.note(format_args!("process {number} ends with {outcome:?}"));
        let ended = match outcome {
            Ok(ended) => ended,
            Err(fault) => {
                return assert!(self.has_reason_for(&fault), "process {number} stops: {fault}");
            }
        };
        self.ended.set(Some(ended));
        if ended == Ended::CaughtUp {
            world.dice.reach(Reached::CaughtUp);
            let (judge, mysql) = (world.judge.borrow(), world.mysql());
            if let Some(Err(difference)) = first_end.map(|end| judge.require_up_to(&mysql, end)) {
                panic!("process {number} says that it has caught up, but {difference}");
            }
        } else if ended == Ended::MaxRecords {
            world.dice.reach(Reached::MaxRecords);
            let (sent, limit) = (self.committed_changes.get(), self.bounds.max_records.unwrap());
            assert!(sent >= limit, "process {number} ends after {sent} of its {limit} records");
        }
    }

    fn has_reason_for(&self, fault: &Fault) -> bool {
        let (config, kafka) = (&self.world.config, self.world.kafka.borrow());
        match fault.cause {
            Cause::Superseded => {
                self.world.dice.reach(Reached::Superseded);
                kafka.last_claim.as_ref().is_some_and(|it| it.token != self.number.to_string())
            }
            _ if self.bounds.max_duration.is_some_and(|limit| self.elapsed() >= limit) => true,
            // The files that a superseded copy has yet to read may be purged.
            Cause::Refused => {
                self.was_refused.get() || self.evictions.get() >= FIGHT || self.is_superseded()
            }
            Cause::Unavailable => {
                !self.has_claimed.get() && self.elapsed() >= config.mysql.connect_for
            }
            _ => false,
        }
    }
}

/// What an attempt has of the world. It all goes with the attempt.
struct Runtime {
    source: Source,
    sink: Sink,
    topics: Option<TopicUuids>,
    /// Each with the moment at which the pool is done with it.
    jobs: VecDeque<(Encoded, Duration)>,
}

impl Runtime {
    fn carry_out(&mut self, process: &Process, order: Order) {
        let (world, number) = (&process.world, process.number);
        match order {
            Order::LookForTopics(expected) => {
                self.topics = Some(world.kafka.borrow().ids_of(expected.into_keys()))
            }
            Order::Dispatch(task, _) => {
                world.note(format_args!("task {} opens at {}", task.id, task.opened_at));
                self.source.readers.dispatch(self.source.connection(), *task);
            }
            Order::Encode(job, buffer) => {
                let World { dice, clock, .. } = &**world;
                dice.reach(match self.jobs.len() {
                    0 => Reached::EncodeJob,
                    _ => Reached::SeveralJobsAtOnce,
                });
                if job.is_from_a_spill() {
                    dice.reach(Reached::JobFromASpill);
                }
                self.jobs.push_back((job.run(buffer), clock.now() + dice.micros(20..80_000)));
            }
            Order::ReadView(task) => self.source.readers.read_view(task),
            Order::Discard(task) => self.source.readers.discard(task),
            Order::StopReaders => self.source.readers = Readers::default(),
            Order::Note(Note::Ready(checkpoint)) => {
                world.note(format_args!("process {number} reads from {}", checkpoint.position))
            }
            Order::Note(Note::Warning { fault, .. }) => {
                world.note(format_args!("process {number} warns: {}", fault.what))
            }
            Order::Note(Note::Repaired { cause: RepairCause::Audit, .. }) => {
                world.dice.reach(Reached::Audit)
            }
            order => self.sink.carry_out(order),
        }
    }

    async fn wait(&mut self, process: &Process, Wait { until, log, piece_of }: Wait) -> News {
        let Source { stream, readers, .. } = &mut self.source;
        let (stream, piece) = (stream.as_mut().zip(log), piece_of.map(|task| readers.piece(task)));
        let has_news = || {
            stream.as_ref().is_some_and(|(stream, _)| stream.has_news())
                || piece.is_some_and(|piece| piece.borrow().is_some())
                || !readers.reports.borrow().is_empty()
                || self.topics.is_some()
                || self.sink.has_failure()
                || self.sink.readback.has_news()
                || process.is_stopped.get()
        };
        process.world.clock.until(process.began.saturating_add(until), has_news).await;
        let stream = stream.filter(|(stream, _)| stream.has_news());
        News {
            run: stream.map(|(stream, (interest, most))| stream.read(&interest, most)),
            reports: readers.reports.take(),
            piece: piece.and_then(RefCell::take),
            topics: self.topics.take().map(Ok),
            topics_read: self.sink.readback.take_news(),
            sink_failure: self.sink.take_failure(),
        }
    }
}
