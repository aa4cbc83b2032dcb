//! The task that reads the log on one connection for many subscribers.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};

use futures_util::FutureExt;
use parking_lot::Mutex;

use super::answers::Answers;
use super::locks::NamedLocks;
use super::narrowing::split;
use super::queues::QueueLimits;
use super::routes::Spelling;
use super::subscriptions::{Forms, Limits, Opening, ReaderId, Subscriptions};
use crate::binlog::{Ending, Transaction, spell};
use crate::engine::pacing::is_behind;
use crate::model::Fault;
use crate::mysql::log::RUN_BYTES;
use crate::mysql::{Log, LogStep, Reading, Server, SpoolSettings};
use crate::threads::{crashed, spawn_pipeline, unblock};

const LIMITS: Limits =
    Limits { readers: 4, queues: QueueLimits { each: 8 << 20, total: 32 << 20 }, near: 64 << 20 };
/// The parts of a transaction share its room in memory, but each has so much.
const LEAST_PART_BYTES: usize = 32 << 10;
/// How often a reader that is held up looks whom to drop.
const LOOK_INTERVAL: Duration = Duration::from_millis(10);
/// Subscribers are woken after so many at the latest.
const STEPS_PER_TURN: usize = 256;

/// One server's log, as the pipelines that share it read it.
pub(super) struct SharedLog {
    pub server: Server,
    pub spool: SpoolSettings,
    pub locks: NamedLocks,
    pub answers: Arc<Answers>,
    subscriptions: Mutex<Subscriptions>,
}

impl SharedLog {
    pub(super) fn new(server: &Server, spool: SpoolSettings) -> Result<Self, Fault> {
        let (locks, subscriptions) = (NamedLocks::on(server)?, Subscriptions::new(LIMITS).into());
        Ok(Self { server: server.clone(), spool, locks, answers: Arc::default(), subscriptions })
    }

    /// Afterwards it opens the readers that are needed.
    pub(super) fn change<T>(self: &Arc<Self>, change: impl FnOnce(&mut Subscriptions) -> T) -> T {
        let mut subscriptions = self.subscriptions.lock();
        let outcome = change(&mut subscriptions);
        while let Some(opening) = subscriptions.next_opening() {
            let (log, id) = (Arc::clone(self), opening.id);
            if let Err(fault) = spawn_pipeline(async move || log.serve(opening).await) {
                subscriptions.fail(id, &fault, Instant::now());
            }
        }
        outcome
    }

    async fn serve(self: Arc<Self>, opening: Opening) {
        let reading = AssertUnwindSafe(self.read(&opening)).catch_unwind();
        let Some(outcome) = opening.is_closed.run_until_cancelled(reading).await else { return };
        let fault = outcome.unwrap_or_else(|_| crashed("the shared reader of the binlog"));
        self.change(|it| it.fail(opening.id, &fault, Instant::now()));
    }

    async fn read(self: &Arc<Self>, opening: &Opening) -> Fault {
        let (id, cursor) = (opening.id, opening.cursor.clone());
        let mut log =
            match Log::resume(&self.server, Reading::Shared, cursor, self.spool.clone()).await {
                Ok(log) => log,
                Err(fault) => return fault,
            };
        log.multiply_patience(opening.patience);
        let mut last_micros = 0;
        loop {
            let step = self.read_some(id, &mut log, &mut last_micros).await;
            let (at, is_idle) =
                ((log.cursor(), log.unfinished().cloned()), step == Ok(LogStep::Heartbeat));
            self.change(|it| it.settle(id, at, is_idle, Instant::now()));
            if let Err(fault) = step {
                return fault;
            }
            let committed = Duration::from_micros(last_micros.max(0) as u64);
            let has_backlog =
                UNIX_EPOCH.elapsed().is_ok_and(|now| is_behind(now.saturating_sub(committed)));
            while self.change(|it| it.is_held_up(id, has_backlog, Instant::now())) {
                let _ = tokio::time::timeout(LOOK_INTERVAL, opening.has_room.notified()).await;
            }
            // Pipelines may share the thread.
            tokio::task::coop::consume_budget().await;
        }
    }

    /// Waits for a step, and routes what has arrived with it. Gives the last step.
    async fn read_some(
        &self,
        id: ReaderId,
        log: &mut Log,
        last_micros: &mut i64,
    ) -> Result<LogStep, Fault> {
        let mut spelling = Vec::new();
        let holds = &mut |database: &[u8], table: &[u8]| {
            Some(self.subscriptions.lock().meet_table(id, spell(database, table, &mut spelling)))
        };
        let mut step = log.next(holds).await?;
        let (mut now, mut bytes) = (Instant::now(), 0);
        for left in (0..STEPS_PER_TURN).rev() {
            if step == LogStep::Transaction {
                *last_micros = log.transaction().micros;
                bytes += self.route(id, log, &mut now).await;
            } else if let Some(head) = log.take_file_head() {
                self.subscriptions.lock().enter_file(id, head, now);
            }
            let is_last = left == 0 || bytes >= RUN_BYTES;
            let Some(next) = (if is_last { None } else { log.next_at_hand(holds)? }) else { break };
            step = next;
        }
        Ok(step)
    }

    /// Gives the bytes that the transaction holds. Moves `now` on if that takes time.
    async fn route(&self, id: ReaderId, log: &mut Log, now: &mut Instant) -> usize {
        let (has_statement, whole) = (log.has_statement(), Arc::new(log.pass_and_take()));
        let mut sets = self.subscriptions.lock().table_sets(id);
        sets.extend(has_statement.then(Vec::new));
        let mut parts = Vec::new();
        if !sets.is_empty() {
            // Without its part, a subscriber tries by itself, and a fault is then its own.
            parts = Box::pin(self.split(&whole, sets)).await.unwrap_or_default();
            *now = Instant::now();
        }
        let bare = match (has_statement, &whole.ending) {
            (false, Ending::Commit) => None,
            // Each pipeline's checkpoint lists all XA transactions that are open.
            (false, _) => Some(Arc::new(whole.without_events())),
            // Rows of other tables cost an engine only time.
            (true, _) => Some(parts.pop().map_or_else(|| Arc::clone(&whole), |it| Arc::new(it.1))),
        };
        let bytes = whole.spill.as_ref().map_or(whole.events.len(), |_| RUN_BYTES);
        self.subscriptions.lock().route(id, Forms { whole, parts, bare, has_statement }, *now);
        bytes
    }

    async fn split(
        &self,
        whole: &Arc<Transaction>,
        sets: Vec<Vec<Spelling>>,
    ) -> Result<Vec<(Vec<Spelling>, Transaction)>, Fault> {
        let memory_bytes = (self.spool.memory_bytes / sets.len()).max(LEAST_PART_BYTES);
        let may_block = whole.spill.is_some() || whole.events.len() > memory_bytes;
        let (whole, spool) =
            (Arc::clone(whole), SpoolSettings { memory_bytes, ..self.spool.clone() });
        let work =
            move || split(&whole, &sets, &spool).map(|it| sets.into_iter().zip(it).collect());
        if may_block { unblock(work).await } else { work() }
    }
}
