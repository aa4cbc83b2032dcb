//! The jobs that wait for a reader. A chunk becomes one when it is known where it ends.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use super::shared::{Shared, encoders};
use crate::engine::read::{KeysWanted, Method, ReadPlan, ReaderNews, Task, Work};
use crate::model::{KeyLiterals, TableName};

/// About what a chunk takes the server, so one more is under way for each such time of distance.
const CHUNK_TIME: Duration = Duration::from_millis(2);
/// Their rows may all come to be in memory.
const MOST_CHUNKS_AHEAD: usize = 15;

pub(super) enum ReaderJob {
    Task(Task),
    /// A description that has failed together with others.
    Alone(Task),
    /// With the `grants` of the task that it is for.
    Keys(Arc<ReadPlan>, KeysWanted, u64),
    /// A look at whether their table is still locked.
    Locked(LockedJobs),
}

pub(super) struct LockedJobs {
    pub table: TableName,
    pub jobs: Vec<ReaderJob>,
    pub since: Instant,
    pub is_warned: bool,
}

impl ReaderJob {
    pub(super) fn grants(&self) -> u64 {
        match self {
            Self::Task(task) | Self::Alone(task) => task.grants,
            Self::Keys(.., grants) => *grants,
            Self::Locked(_) => 0,
        }
    }

    pub(super) fn task(&self) -> Option<u64> {
        match self {
            Self::Task(task) | Self::Alone(task) => Some(task.id),
            Self::Keys(..) | Self::Locked(_) => None,
        }
    }

    pub(super) fn table(&self) -> &TableName {
        match self {
            Self::Task(task) | Self::Alone(task) => match &task.work {
                Work::Describe { name, .. } => name,
                Work::Chunk { plan, .. }
                | Work::Scan { plan, .. }
                | Work::View { plan, .. }
                | Work::Lookup { plan, .. } => &plan.table.name,
            },
            Self::Keys(plan, ..) => &plan.table.name,
            Self::Locked(locked) => &locked.table,
        }
    }

    /// Whether it is one query along a key.
    pub(super) fn is_walk(&self) -> bool {
        matches!(self, Self::Keys(..) | Self::Task(Task { work: Work::Chunk { .. }, .. }))
    }

    pub(super) fn is_description(&self) -> bool {
        matches!(self, Self::Task(Task { work: Work::Describe { .. }, .. }))
    }
}

#[derive(Default)]
pub(super) struct Queue {
    jobs: RefCell<VecDeque<ReaderJob>>,
    has_changed: Notify,
    /// The chunks that wait for a [`ReaderJob::Keys`].
    unbounded: RefCell<Vec<Task>>,
    /// The shortest that any reader has had.
    round_trip: Cell<Option<Duration>>,
}

impl Queue {
    pub(super) fn add(&self, shared: &Shared, mut task: Task) {
        if let Work::Chunk { plan, range, rows } = &mut task.work
            && let Method::Ranges(walk) = &plan.method
            // A table's first chunk is often its last, and its limit ends it otherwise.
            && (range.after.is_some() || plan.passes_over_rows())
        {
            let mut boundaries = plan.boundaries.lock();
            let reckoned = boundaries.width(*rows).and_then(|it| walk.reckoned_boundary(range, it));
            let (end, wanted) = boundaries.next(range, (*rows, self.chunks_ahead()), reckoned);
            drop(boundaries);
            self.put_back(
                wanted.map(|wanted| ReaderJob::Keys(Arc::clone(plan), wanted, task.grants)),
            );
            let Some(end) = end else { return self.unbounded.borrow_mut().push(task) };
            if end != range.until {
                shared.report(ReaderNews::Boundary(task.id, end.clone()));
                range.until = end;
            }
        }
        self.jobs.borrow_mut().push_back(ReaderJob::Task(task));
        self.has_changed.notify_waiters();
    }

    /// Takes the answer to a [`ReaderJob::Keys`]. Without one, gives the tasks that have waited for it.
    pub(super) fn answer(
        &self,
        shared: &Shared,
        (asked, wanted): (&Arc<ReadPlan>, &KeysWanted),
        keys: Option<Vec<KeyLiterals>>,
    ) -> Vec<Task> {
        let has_failed = keys.is_none();
        asked.boundaries.lock().answer(wanted, keys);
        let has_waited = |task: &mut Task| {
            matches!(&task.work, Work::Chunk { plan, range, .. }
                if Arc::ptr_eq(plan, asked) && range.until == wanted.range.until)
        };
        let mut tasks = Vec::from_iter(self.unbounded.borrow_mut().extract_if(.., has_waited));
        if !has_failed {
            tasks.drain(..).for_each(|task| self.add(shared, task));
        }
        tasks
    }

    /// The tasks that fail with this job.
    pub(super) fn give_up(&self, shared: &Shared, job: ReaderJob) -> Vec<u64> {
        match job {
            ReaderJob::Keys(plan, wanted, _) => {
                self.answer(shared, (&plan, &wanted), None).iter().map(|task| task.id).collect()
            }
            job => Vec::from_iter(job.task()),
        }
    }

    /// In front of the others.
    pub(super) fn put_back(&self, jobs: impl IntoIterator<Item = ReaderJob>) {
        for job in Vec::from_iter(jobs).into_iter().rev() {
            self.jobs.borrow_mut().push_front(job);
            self.has_changed.notify_waiters();
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.jobs.borrow().is_empty()
    }

    /// The first job that fits, among the first `within`.
    pub(super) fn take(
        &self,
        within: usize,
        fits: impl Fn(&ReaderJob) -> bool,
    ) -> Option<ReaderJob> {
        let mut jobs = self.jobs.borrow_mut();
        let at = jobs.iter().take(within).position(fits)?;
        self.has_changed.notify_waiters();
        jobs.remove(at)
    }

    /// The same, once there is one. Cancel-safe.
    pub(super) async fn next(&self, within: usize, fits: impl Fn(&ReaderJob) -> bool) -> ReaderJob {
        loop {
            match self.take(within, &fits) {
                Some(job) => return job,
                None => self.has_changed.notified().await,
            }
        }
    }

    /// How many more chunks are to be under way, for the server's distance.
    pub(super) fn chunks_ahead(&self) -> usize {
        let chunks = self.round_trip.get().unwrap_or_default().div_duration_f64(CHUNK_TIME);
        (chunks as usize).min(MOST_CHUNKS_AHEAD)
    }

    pub(super) fn note_round_trip(&self, shared: &Shared, round_trip: Duration) {
        if self.round_trip.get().is_none_or(|shortest| round_trip < shortest) {
            self.round_trip.set(Some(round_trip));
            shared.report(ReaderNews::Room(self.chunks_ahead() + encoders().saturating_sub(2)));
        }
    }
}
