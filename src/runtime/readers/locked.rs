//! Keeps the jobs of a locked table aside, so that they hold no connection and no turn.
//!
//! A task's window stays open meanwhile, so to the engine it is a query that has waited.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::queue::{LockedJobs, Queue, ReaderJob};
use crate::model::TableName;

/// The shortest and the longest time from one look at the table to the next.
const PAUSES: (Duration, Duration) = (Duration::from_millis(200), Duration::from_secs(10));
const WARNED_AFTER: Duration = Duration::from_secs(10);

/// When each job first met a lock, by its table and its task.
pub(super) struct LockWaits {
    patience: Duration,
    since: RefCell<HashMap<(TableName, Option<u64>), Instant>>,
}

impl LockWaits {
    pub(super) fn new(patience: Duration) -> Self {
        Self { patience, since: RefCell::default() }
    }

    /// To be told of a job that has met a lock. Says whether it has waited long enough to fail.
    pub(super) fn is_overdue(&self, job: &ReaderJob) -> bool {
        // Nothing tells of a job that has succeeded.
        let is_recent = |since: &Instant| since.elapsed() / 2 < self.patience.max(PAUSES.1);
        self.since.borrow_mut().retain(|_, since| is_recent(since));
        let is_overdue = self.first_met(job).elapsed() >= self.patience;
        if is_overdue {
            self.since.borrow_mut().remove(&key_of(job));
        }
        is_overdue
    }

    /// Takes those of its table that are queued with it.
    pub(super) fn put_aside(&self, job: ReaderJob, queue: &Queue) -> LockedJobs {
        let (table, since) = (job.table().clone(), self.first_met(&job));
        let is_alike = |it: &ReaderJob| !matches!(it, ReaderJob::Locked(_)) && *it.table() == table;
        let mut jobs = vec![job];
        while let Some(job) = queue.take(usize::MAX, is_alike) {
            self.since.borrow_mut().entry(key_of(&job)).or_insert(since);
            jobs.push(job);
        }
        LockedJobs { table, jobs, since, is_warned: false }
    }

    fn first_met(&self, job: &ReaderJob) -> Instant {
        *self.since.borrow_mut().entry(key_of(job)).or_insert_with(Instant::now)
    }

    /// A task meets its lock once, but a table's questions for keys follow one another.
    pub(super) fn note_free(&self, table: &TableName) {
        self.since.borrow_mut().remove(&(table.clone(), None));
    }

    pub(super) fn may_go_on_waiting(&self, locked: &LockedJobs) -> bool {
        locked.since.elapsed() < self.patience
    }
}

fn key_of(job: &ReaderJob) -> (TableName, Option<u64>) {
    (job.table().clone(), job.task())
}

/// Until the next look.
pub(super) async fn pause(locked: &mut LockedJobs) {
    let waited = locked.since.elapsed();
    if waited >= WARNED_AFTER && !std::mem::replace(&mut locked.is_warned, true) {
        tracing::warn!(
            fix = "end the LOCK TABLES or the DDL that holds the lock, or wait for it",
            "a snapshot or a repair has waited {waited:.0?} for the server to open {}",
            locked.table
        );
    }
    tokio::time::sleep((waited / 3).clamp(PAUSES.0, PAUSES.1)).await;
}
