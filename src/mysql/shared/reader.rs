//! The task that reads the log on one connection for many subscribers.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use parking_lot::Mutex;

use super::answers::Answers;
use super::locks::Locks;
use super::narrowing::narrow;
use super::subscriptions::{Limits, Opening, ReaderId, Subscriptions};
use crate::binlog::{Ending, spell};
use crate::model::Fault;
use crate::mysql::log::RUN_BYTES;
use crate::mysql::{Log, LogStep, Reading, Server, SpoolSettings};
use crate::threads::{crashed, spawn_pipeline, unblock};

const LIMITS: Limits =
    Limits { readers: 4, queue_bytes: 8 << 20, total_bytes: 32 << 20, near: 64 << 20 };
/// How often a reader that is held up looks whom to drop.
const LOOK_INTERVAL: Duration = Duration::from_millis(20);
/// Subscribers are woken after so many at the latest.
const STEPS_PER_TURN: usize = 256;

/// One server's log, as the pipelines that share it read it.
pub(super) struct SharedLog {
    pub server: Server,
    pub spool: SpoolSettings,
    pub locks: Locks,
    pub answers: Arc<Answers>,
    subscriptions: Mutex<Subscriptions>,
}

impl SharedLog {
    pub(super) fn new(server: &Server, spool: SpoolSettings) -> Result<Self, Fault> {
        let (locks, subscriptions) = (Locks::on(server)?, Subscriptions::new(LIMITS).into());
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
        loop {
            let step = self.read_some(id, &mut log).await;
            let (at, is_idle) =
                ((log.cursor(), log.unfinished().cloned()), step == Ok(LogStep::Heartbeat));
            self.change(|it| it.settle(id, at, is_idle, Instant::now()));
            if let Err(fault) = step {
                return fault;
            }
            while self.change(|it| it.is_held_up(id, Instant::now())) {
                let _ = tokio::time::timeout(LOOK_INTERVAL, opening.has_room.notified()).await;
            }
            // Pipelines may share the thread.
            tokio::task::coop::consume_budget().await;
        }
    }

    /// Waits for a step, and routes what has arrived with it. Gives the last step.
    async fn read_some(&self, id: ReaderId, log: &mut Log) -> Result<LogStep, Fault> {
        let mut spelling = Vec::new();
        let holds = &mut |database: &[u8], table: &[u8]| {
            Some(self.subscriptions.lock().meet_table(id, spell(database, table, &mut spelling)))
        };
        let mut step = log.next(holds).await?;
        let (now, mut bytes) = (Instant::now(), 0);
        for left in (0..STEPS_PER_TURN).rev() {
            if step == LogStep::Transaction {
                bytes += self.route(id, log, now).await;
            } else if let Some(head) = log.take_file_head() {
                self.subscriptions.lock().enter_file(id, head, now);
            }
            let is_last = left == 0 || bytes >= RUN_BYTES;
            let Some(next) = (if is_last { None } else { log.next_at_hand(holds)? }) else { break };
            step = next;
        }
        Ok(step)
    }

    /// Gives the bytes that the transaction holds.
    async fn route(&self, id: ReaderId, log: &mut Log, now: Instant) -> usize {
        let (has_statement, whole) = (log.has_statement(), Arc::new(log.pass_and_take()));
        let bare = match (has_statement, &whole.ending) {
            (false, Ending::Commit) => None,
            // Each pipeline's checkpoint lists all XA transactions that are open.
            (false, _) => Some(Arc::new(whole.without_events())),
            (true, _) => {
                let (held, spool) = (Arc::clone(&whole), self.spool.clone());
                let strip = move || narrow(&held, |_| false, spool);
                let bare = if whole.spill.is_some() { unblock(strip).await } else { strip() };
                // Rows of other tables cost an engine only time.
                Some(bare.map_or_else(|_| Arc::clone(&whole), Arc::new))
            }
        };
        let bytes = whole.spill.as_ref().map_or(whole.events.len(), |_| RUN_BYTES);
        self.subscriptions.lock().route(id, whole, (bare, has_statement), now);
        bytes
    }
}
