//! Reads chunks along a key, and asks for the keys at which they end.
//!
//! A chunk's proof of visibility, its query and the look at the end of the log go in one round trip.
//! For a distant server, those of the next chunks follow before the answers have come. Rows whose
//! proof fails are thrown away, and read again once a proof has been waited for.

use std::collections::VecDeque;
use std::sync::Arc;

use super::queue::ReaderJob;
use super::reader::{Broken, Reader, Spent};
use super::rows::{encode, selects, unfit_key};
use crate::engine::read::{CHUNK_BYTES, Chunk, Method, ReadPlan, Task, Walk, Work};
use crate::model::{Fault, KeyRange, Place};
use crate::mysql::{QueuedProof, Rows, SelectedRows};
use crate::threads::on_pool;

/// Rather than read so much more of an answer that is not needed, a reader hangs up.
const MOST_WASTED_BYTES: usize = 4 * CHUNK_BYTES;

/// How a job's statements were sent.
#[derive(Clone, Copy)]
enum Sent {
    Ahead(QueuedProof),
    /// Not yet: each is to wait for the one before it.
    OneByOne,
}

impl Reader<'_> {
    pub(super) async fn walk(&mut self, first: ReaderJob) -> Result<(), Spent> {
        let mut jobs = VecDeque::from([(first, Sent::OneByOne)]);
        let Err(broken) = self.read_all(&mut jobs).await else { return Ok(()) };
        let job = jobs.pop_front().map(|(job, _)| job);
        self.queue.put_back(jobs.into_iter().map(|(job, _)| job));
        Err(job.map_or(Spent(None), |job| Spent::by(job, broken)))
    }

    /// Takes one job, and more from the queue as it goes. If it fails, the first that is left gets the
    /// fault.
    async fn read_all(&mut self, jobs: &mut VecDeque<(ReaderJob, Sent)>) -> Result<(), Broken> {
        let (queue, grants) = (self.queue, self.grants);
        if let Some((job, sent)) = jobs.front_mut() {
            // From nearby, a proof costs less than rows that are read in vain.
            if let ReaderJob::Task(task) = job
                && (queue.chunks_ahead() == 0 || !self.scanner.can_queue_proof())
            {
                self.prove(task).await?;
            }
            *sent = self.send_ahead(job).await?;
        }
        let mut taken = 1;
        while let Some((job, sent)) = jobs.front_mut() {
            if let Sent::OneByOne = sent {
                self.read_one_by_one(job).await?;
                jobs.pop_front();
                continue;
            }
            let most = self.most_jobs();
            let is_ahead = |(_, sent): &(ReaderJob, Sent)| matches!(sent, Sent::Ahead(_));
            let has_room = jobs.len() < most && jobs.iter().all(is_ahead);
            // Jobs of other kinds are passed over only for a start, so that they get their turn.
            let within = if taken < most { usize::MAX } else { 1 };
            let next = queue.next(within, |job| job.is_walk() && job.grants() <= grants);
            let next = tokio::select! {
                biased;
                job = next, if has_room => Some(job),
                arrived = self.scanner.await_answer() => arrived.map(|()| None)?,
            };
            if let Some(job) = next {
                let sent = self.send_ahead(&job).await;
                jobs.push_back((job, *sent.as_ref().unwrap_or(&Sent::OneByOne)));
                taken += sent.map(|_| 1)?;
            } else if let Some((job, Sent::Ahead(proof))) = jobs.front() {
                let is_done = self.read_answers(job, *proof).await?;
                // A busy moment at the start must not pass for distance until the end.
                queue.note_round_trip(self.shared, self.scanner.round_trip);
                let again = jobs.pop_front().filter(|_| !is_done);
                jobs.extend(again.map(|(job, _)| (job, Sent::OneByOne)));
            }
        }
        Ok(())
    }

    /// Its share of what is to be under way.
    fn most_jobs(&self) -> usize {
        match self.queue.chunks_ahead() {
            _ if self.is_to_leave() || !self.scanner.can_queue_proof() => 1,
            0 => 1,
            ahead => 1 + (ahead + 2).div_ceil(self.readers.get().max(1)),
        }
    }

    async fn send_ahead(&mut self, job: &ReaderJob) -> Result<Sent, Fault> {
        let ReaderJob::Task(Task { opened_at, xa_commits, .. }) = job else {
            let query = self.query_of(job).await?;
            return self
                .scanner
                .queue_select(&query)
                .await
                .map(|()| Sent::Ahead(QueuedProof::Nothing));
        };
        let query = self.query_of(job).await?;
        let proof = self.scanner.queue_proof(opened_at, xa_commits).await?;
        self.scanner.queue_select(&query).await?;
        self.scanner.queue_end_of_log().await?;
        Ok(Sent::Ahead(proof))
    }

    /// Says whether the job is done.
    async fn read_answers(&mut self, job: &ReaderJob, proof: QueuedProof) -> Result<bool, Broken> {
        let selects = selects(plan_of(job)?.0);
        let ReaderJob::Task(task) = job else {
            let Some(rows) = self.scanner.queued_select(selects).await? else { return Ok(false) };
            let keys = rows.all().await?;
            self.take_keys(job, &keys)?;
            return Ok(true);
        };
        let is_proven = self.scanner.queued_proof(proof, &task.opened_at, &task.xa_commits).await?;
        let read = match self.scanner.queued_select(selects).await? {
            Some(rows) if is_proven => Some(Read::of(task, rows).await?),
            Some(mut rows) => rows.skip_rest().await.map(|_| None)?,
            None => None,
        };
        let end = self.scanner.queued_end_of_log().await?;
        let Some(read) = read else {
            self.scanner.warnings.clear();
            return Ok(false);
        };
        self.tell_of_warnings(&read.plan);
        self.shared.encode(task.id, end, || read.encode());
        Ok(true)
    }

    async fn read_one_by_one(&mut self, job: &mut ReaderJob) -> Result<(), Broken> {
        if let ReaderJob::Task(task) = job {
            self.prove(task).await?;
        }
        let query = self.query_of(job).await?;
        let rows = self.scanner.select(&query, selects(plan_of(job)?.0)).await?;
        let ReaderJob::Task(task) = job else {
            let keys = rows.all().await?;
            return Ok(self.take_keys(job, &keys)?);
        };
        let read = Read::of(task, rows).await?;
        let end = self.scanner.end_of_log().await?;
        self.tell_of_warnings(&read.plan);
        self.shared.encode(task.id, end, || read.encode());
        Ok(())
    }

    /// Queues what has to come before it.
    async fn query_of(&mut self, job: &ReaderJob) -> Result<String, Fault> {
        let (plan, walk) = plan_of(job)?;
        let condition = plan.condition.as_deref();
        match job {
            ReaderJob::Keys(_, wanted, _) => {
                let (setting, query) =
                    walk.boundaries(wanted, condition.filter(|_| !plan.passes_over_rows()));
                if let Some(setting) = setting {
                    self.scanner.queue_setting(setting).await?;
                }
                Ok(query)
            }
            // One row more tells whether the range has more than a chunk.
            ReaderJob::Task(Task { work: Work::Chunk { range, rows, .. }, .. }) => {
                Ok(walk.rows(&plan.list, range, condition, rows + 1)
                    + self.scanner.locking_clause())
            }
            _ => Err(unfit_key()),
        }
    }

    fn take_keys(&mut self, job: &ReaderJob, rows: &SelectedRows) -> Result<(), Fault> {
        let (plan, walk) = plan_of(job)?;
        let keys: Option<_> = rows.values()?.iter().map(|row| walk.key(row)).collect();
        self.tell_of_warnings(plan);
        if let ReaderJob::Keys(_, wanted, _) = job {
            self.queue.answer(self.shared, (plan, wanted), Some(keys.ok_or_else(unfit_key)?));
        }
        Ok(())
    }
}

fn plan_of(job: &ReaderJob) -> Result<(&Arc<ReadPlan>, &Walk), Fault> {
    match job {
        ReaderJob::Keys(plan, ..)
        | ReaderJob::Task(Task { work: Work::Chunk { plan, .. }, .. }) => {
            Ok((plan, walk_of(plan)?))
        }
        _ => Err(unfit_key()),
    }
}

fn walk_of(plan: &ReadPlan) -> Result<&Walk, Fault> {
    if let Method::Ranges(walk) = &plan.method { Ok(walk) } else { Err(unfit_key()) }
}

/// A chunk's rows, before they are encoded.
struct Read {
    plan: Arc<ReadPlan>,
    place: Place,
    range: KeyRange,
    rows: SelectedRows,
    /// Whether the range has more.
    is_cut: bool,
}

impl Read {
    async fn of(task: &Task, mut answer: Rows<'_>) -> Result<Self, Broken> {
        let Work::Chunk { plan, range, rows: limit } = &task.work else {
            return Err(unfit_key().into());
        };
        let (rows, goes_on) = answer.take(*limit, CHUNK_BYTES).await;
        let unread_bytes =
            (limit - rows.count()).saturating_mul(rows.bytes() / rows.count().max(1));
        let is_cut = match goes_on {
            Ok(true) if unread_bytes > MOST_WASTED_BYTES => {
                return Err(Broken::TooLarge(rows.count()));
            }
            Ok(true) => answer.skip_rest().await,
            ended => ended,
        };
        let (plan, place, range) = (Arc::clone(plan), task.opened_at.place.clone(), range.clone());
        let read = Self { plan, place, range, rows, is_cut: is_cut == Ok(true) };
        match is_cut {
            Ok(_) => Ok(read),
            // A row may tell more than the server's warning about it does.
            Err(fault) => Err(on_pool(|| read.encode())?.await?.err().unwrap_or(fault).into()),
        }
    }

    fn encode(self) -> Result<Chunk, Fault> {
        let Self { plan, place, mut range, rows, is_cut } = self;
        let ((mut chunk, last), walk) = (encode(&plan, &place, &rows, 0)?, walk_of(&plan)?);
        if is_cut || chunk.rows < rows.count() {
            range.until = walk.key_of_row(&last).ok_or_else(unfit_key)?;
            chunk.cut_after = Some(range.until.clone());
        }
        let spacing = walk.spacing(&range, chunk.rows);
        plan.boundaries.lock().note_spacing(spacing, !plan.passes_over_rows());
        Ok(chunk)
    }
}
