//! Runs as many readers as there is work and room for, each with a connection of its own.
//!
//! Where connections are few, a reader that gets none stands back while another is at work, and one
//! that has nothing to do gives its own to whoever waits for one.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::locked::{LockWaits, pause};
use super::queue::{LockedJobs, Queue, ReaderJob};
use super::reader::{Broken, Reader, Spent};
use super::shared::Shared;
use super::turns::{Turn, Turns};
use crate::engine::read::Task;
use crate::model::{Fault, Symptom, Warning};
use crate::mysql::Scanner;

/// How long no further reader is tried, after one got no connection.
const STANDING_BACK: Duration = Duration::from_secs(30);
/// A reader without work hangs up after so long.
const IDLE: Duration = Duration::from_secs(30);

pub(super) struct Pool {
    shared: Shared,
    queue: Queue,
    turns: Arc<Turns>,
    lock_waits: LockWaits,
    /// How many there are, connected or not, and how many there should be.
    readers: Cell<usize>,
    wanted: Cell<usize>,
    connected: Cell<usize>,
    stood_back_at: Cell<Option<Instant>>,
    /// Of the last task.
    grants: Cell<u64>,
}

impl Pool {
    pub(super) fn new(shared: Shared, share: Option<usize>) -> Self {
        let (queue, readers, wanted, connected, stood_back_at, grants) = Default::default();
        Self {
            turns: Turns::of(&shared.server, share),
            lock_waits: LockWaits::new(shared.server.lock_patience()),
            shared,
            queue,
            readers,
            wanted,
            connected,
            stood_back_at,
            grants,
        }
    }

    pub(super) fn give(self: &Rc<Self>, task: Task, readers: usize) {
        self.wanted.set(readers);
        self.grants.set(task.grants);
        self.queue.add(&self.shared, task);
        self.add_readers();
    }

    /// Only a pipeline's first reader waits for a turn.
    fn add_readers(self: &Rc<Self>) {
        let may_add = self.stood_back_at.get().is_none_or(|at| at.elapsed() > STANDING_BACK);
        while !self.queue.is_empty() && self.readers.get() < self.wanted.get() {
            let is_first = self.readers.get() == 0;
            let spare = self.turns.spare().filter(|_| is_first || may_add);
            if spare.is_none() && !is_first {
                return;
            }
            self.readers.update(|count| count + 1);
            let pool = Rc::clone(self);
            self.shared.spawn(async move {
                let turn = match spare {
                    Some(turn) => turn,
                    None => pool.turns.next().await,
                };
                pool.serve(turn).await?;
                pool.add_readers();
                Ok(())
            });
        }
    }

    /// A reader stops counting before it waits for anything on its way out, so that two never leave
    /// the work to each other.
    async fn serve(self: &Rc<Self>, mut turn: Turn) -> Result<(), Fault> {
        let (shared, queue, grants) = (&self.shared, &self.queue, self.grants.get());
        let Some(scanner) = self.connect(&turn).await? else {
            self.readers.update(|count| count - 1);
            return Ok(());
        };
        turn.begin().await;
        self.connected.update(|count| count + 1);
        let leave = || [&self.readers, &self.connected].iter().for_each(|it| it.set(it.get() - 1));
        let mut demand = shared.server.watch_connection_demand();
        let mut reader =
            Reader { shared, queue, scanner, grants, turn: &turn, readers: &self.connected };
        loop {
            queue.note_round_trip(shared, reader.scanner.round_trip);
            let job = tokio::select! {
                biased;
                job = queue.next(1, |_| true) => job,
                () = demand.arises() => break,
                () = turn.ends() => break,
                () = tokio::time::sleep(IDLE) => break,
            };
            if job.grants() > grants {
                queue.put_back([job]);
                break;
            }
            let outcome = match job {
                ReaderJob::Locked(locked) => self.look_at_lock(&mut reader.scanner, locked).await,
                job => reader.perform(job).await,
            };
            if let Err(Spent(unreported)) = outcome {
                drop(reader);
                if let Some((job, broken)) = unreported.map(|it| *it) {
                    self.fail_or_put_aside(job, broken).await?;
                }
                leave();
                return Ok(());
            } else if reader.is_to_leave() {
                break;
            }
        }
        leave();
        reader.scanner.close().await;
        Ok(())
    }

    async fn fail_or_put_aside(
        self: &Rc<Self>,
        job: ReaderJob,
        broken: Broken,
    ) -> Result<(), Fault> {
        let is_locked = matches!(&broken, Broken::Failed(fault) if fault.is(Symptom::Locked));
        if is_locked && !self.lock_waits.is_overdue(&job) {
            self.look_later(self.lock_waits.put_aside(job, &self.queue));
            return Ok(());
        }
        broken.report(&self.shared, self.queue.give_up(&self.shared, job)).await
    }

    fn look_later(self: &Rc<Self>, mut locked: LockedJobs) {
        let pool = Rc::clone(self);
        self.shared.spawn(async move {
            pause(&mut locked).await;
            pool.queue.put_back([ReaderJob::Locked(locked)]);
            if pool.readers.get() == 0 {
                pool.add_readers();
            }
            Ok(())
        });
    }

    /// Whatever keeps the look from an answer, the jobs meet it themselves.
    async fn look_at_lock(
        self: &Rc<Self>,
        scanner: &mut Scanner,
        locked: LockedJobs,
    ) -> Result<(), Spent> {
        let seems_locked = scanner.seems_locked(&locked.table).await;
        if seems_locked == Ok(false) {
            self.lock_waits.note_free(&locked.table);
        }
        if seems_locked == Ok(true) && self.lock_waits.may_go_on_waiting(&locked) {
            self.look_later(locked);
        } else {
            self.queue.put_back(locked.jobs);
            self.add_readers();
        }
        seems_locked.map(drop).map_err(|_| Spent(None))
    }

    /// `None` if the work is left to the other readers.
    async fn connect(&self, turn: &Turn) -> Result<Option<Scanner>, Fault> {
        let Shared { server, metrics, spool, .. } = &self.shared;
        let open = || Scanner::open(server, spool.clone());
        let is_refused = |opened: &Result<_, Fault>| {
            opened.as_ref().is_err_and(|it| it.is(Symptom::NoConnection))
        };
        let mut opened = open().await;
        if is_refused(&opened) && self.readers.get() > 1 {
            self.stood_back_at.set(Some(Instant::now()));
            let what = "the snapshot goes on with fewer readers than [snapshot] readers";
            if let Err(fault) = opened {
                metrics
                    .warn_once(Warning::ServerSetting, "snapshot readers", || fault.within(what));
            }
            return Ok(None);
        }
        while is_refused(&opened) {
            let limit = if opened.as_ref().is_err_and(|it| it.is(Symptom::AccountFull)) {
                turn.pass();
                &self.turns.account
            } else {
                self.turns.server()
            };
            let (_waiting, had_connected) = (limit.wait(), limit.has_connected());
            opened = server.wait_for_connection(open).await;
            if !had_connected && !limit.has_connected() {
                break;
            }
        }
        let mut scanner = opened?;
        scanner.fail_at_locks().await?;
        if !scanner.locking_clause().is_empty() {
            metrics.warn_once(Warning::ServerSetting, "snapshot locks", || {
                server.endpoint.refusal(
                    "the snapshot reads each chunk LOCK IN SHARE MODE, so writers may wait for one: \
                     gtid_mode is not ON and performance_schema.threads cannot be read, and nothing else \
                     shows when a commit has become visible",
                    "turn on gtid_mode, or turn on performance_schema and grant the account SELECT on it",
                )
            });
        }
        Ok(Some(scanner))
    }
}
