//! The batch being filled, and the checkpoint that will go with it.

use std::time::Duration;

use super::action::{News, Opened, SinkQuestion, Wait};
use super::commits::Batch;
use super::context::Context;
use super::pacing::BatchEnd;
use super::topics::OpenTopics;
use crate::model::{Checkpoint, Fault, Mark, Position, Record, Records};
use crate::state::{Definitions, TopicUuids};

const MOST_DEFINITIONS: usize = 1000;

pub(super) struct Batcher<'a> {
    cx: &'a Context,
    pub records: Records,
    /// Its position is that of the last batch; the rest is kept up to date.
    pub checkpoint: Checkpoint,
    /// Changed by transactions that are published whole.
    pub definitions: Definitions,
    pub topics: OpenTopics<'a>,
    /// In this run, committed or not.
    pub changes: u64,
    pub last_sent: Duration,
    /// After that, a later batch would claim the records of the one that failed.
    pub has_failed: bool,
    /// Of a captured table, since the last batch. They need not have given records, but whoever
    /// finds them after the stored position takes the pipeline to lag.
    pub has_passed_rows: bool,
    oldest_record: Option<Duration>,
    /// The last batch left the sink waiting for more.
    owes_commit: bool,
    is_inside_indivisible: bool,
    /// How many tables the last checkpoint has with cascades, which may end without any record.
    tables_in_doubt: usize,
    /// How many of the bytes are those of an encode job, of whose records the list lacks some yet.
    job_bytes: Option<usize>,
    /// The batch goes at the end of a transaction, so that the next job's bytes are not copied.
    has_whole_job: bool,
}

impl<'a> Batcher<'a> {
    pub(super) fn new(
        cx: &'a Context,
        checkpoint: Checkpoint,
        watched: TopicUuids,
        Opened { changes, request_limit }: Opened,
    ) -> Self {
        Self {
            cx,
            records: Records::default(),
            tables_in_doubt: checkpoint.cascades.len(),
            checkpoint,
            definitions: Definitions::new(),
            topics: OpenTopics::new(cx, watched, request_limit),
            changes,
            last_sent: cx.now(),
            has_failed: false,
            has_passed_rows: false,
            oldest_record: None,
            owes_commit: false,
            is_inside_indivisible: false,
            job_bytes: None,
            has_whole_job: false,
        }
    }

    /// Takes note of the records that were written since `mark`.
    #[inline]
    pub(super) fn added(&mut self, mark: Mark) {
        let added = self.records.list[mark.records..].iter();
        self.changes += added.filter(|record| record.operation.is_change()).count() as u64;
        self.oldest_record.get_or_insert_with(|| self.cx.now());
    }

    /// Takes a snapshot's records.
    pub(super) fn add_rows(&mut self, records: Records) {
        self.changes += records.list.len() as u64;
        self.end_job();
        self.records.append(records);
    }

    /// Takes the bytes of a job's records. Their list stays in `job`, and refers to the batch for
    /// as long as [`Self::is_inside_job`].
    pub(super) fn begin_job(&mut self, job: &mut Records) {
        let (listed, own) = (self.records.list.len(), &mut self.records);
        self.job_bytes = Some(job.bytes.len());
        if listed == 0 {
            std::mem::swap(&mut own.bytes, &mut job.bytes);
            std::mem::swap(&mut own.headers, &mut job.headers);
            own.list.reserve(job.list.len());
        } else {
            own.append_from(job);
            job.list = own.list.split_off(listed);
        }
    }

    #[inline]
    pub(super) fn add_encoded(&mut self, records: &[Record], changes: u64) {
        self.records.list.extend_from_slice(records);
        self.changes += changes;
        self.oldest_record.get_or_insert_with(|| self.cx.now());
    }

    #[inline]
    pub(super) fn is_inside_job(&self) -> bool {
        self.job_bytes.is_some()
    }

    pub(super) fn end_job(&mut self) {
        self.has_whole_job |= self.job_bytes.take().is_some();
    }

    #[inline]
    fn size(&self) -> usize {
        self.records.bytes.len().saturating_sub(self.job_bytes.unwrap_or(0))
    }

    /// How many more changes the run's bounds allow.
    #[inline]
    pub(super) fn records_allowed(&self) -> usize {
        let left = self.cx.settings.bounds.max_records.map(|it| it.saturating_sub(self.changes));
        left.and_then(|left| left.try_into().ok()).unwrap_or(usize::MAX)
    }

    #[inline]
    pub(super) fn has_all_records(&self) -> bool {
        self.records_allowed() == 0
    }

    /// Since when a record has been waiting to be called for commit.
    pub(super) fn oldest_record(&self) -> Option<Duration> {
        self.oldest_record.or(self.owes_commit.then_some(self.last_sent))
    }

    /// Whether it has little, and follows no full batch.
    pub(super) fn is_trickle(&self) -> bool {
        !self.owes_commit && self.size() < self.cx.settings.batch_bytes / 16
    }

    /// Such a batch goes at the end of a transaction.
    pub(super) fn is_full(&self) -> bool {
        self.size() >= self.cx.settings.batch_bytes
            || self.has_whole_job && !self.is_inside_job()
            || self.definitions.len() >= MOST_DEFINITIONS
    }

    /// Such a batch goes even inside a transaction.
    #[inline]
    pub(super) fn is_overfull(&self) -> bool {
        self.size() * 3 >= self.cx.settings.batch_bytes * 7
    }

    /// Whether a batch would have more to store than a later position.
    pub(super) fn has_news(&self) -> bool {
        self.owes_commit
            || !self.records.list.is_empty()
            || self.checkpoint.cascades.len() != self.tables_in_doubt
            || !self.definitions.is_empty()
            || !self.topics.definitions.is_empty()
    }

    /// Whether a batch at `position` would have anything to store.
    pub(super) fn lags(&self, position: &Position) -> bool {
        self.has_news() || self.checkpoint.position != *position
    }

    /// The records so far must be exactly those before `position`, and those that the checkpoint
    /// counts as begun.
    pub(super) async fn send(&mut self, position: &Position, ends: BatchEnd) -> Result<(), Fault> {
        self.definitions.append(&mut self.topics.definitions);
        let is_news = self.lags(position);
        (self.job_bytes, self.has_whole_job, self.has_passed_rows) = (None, false, false);
        (self.oldest_record, self.tables_in_doubt) = (None, self.checkpoint.cascades.len());
        if !is_news {
            self.records.rewind(Mark::default());
            return Ok(());
        }
        self.checkpoint.position.clone_from(position);
        let batch = Box::new(Batch {
            records: std::mem::take(&mut self.records),
            new_topics: std::mem::take(&mut self.topics.new),
            unpartitioned: self.topics.unpartitioned.clone(),
            checkpoint: self.checkpoint.clone(),
            definitions: std::mem::take(&mut self.definitions),
            ends,
        });
        let sent = self.cx.sink(|reply| SinkQuestion::Send(batch, reply)).await;
        self.records = sent.inspect_err(|_| self.has_failed = true)?;
        self.owes_commit = ends != BatchEnd::Idle;
        self.is_inside_indivisible = ends == BatchEnd::Indivisible;
        self.last_sent = self.cx.now();
        Ok(())
    }

    /// The same, and waits until Kafka has all records so far.
    pub(super) async fn commit(&mut self, position: &Position) -> Result<(), Fault> {
        self.owes_commit = true;
        self.send(position, BatchEnd::Idle).await?;
        self.cx.sink(SinkQuestion::AwaitCommit).await.inspect_err(|_| self.has_failed = true)
    }

    /// Sends a batch with a snapshot's rows. More are coming unless `is_last`, so they are not
    /// worth a commit of their own, as a change is.
    pub(super) async fn send_rows(
        &mut self,
        position: &Position,
        is_last: bool,
    ) -> Result<(), Fault> {
        if is_last {
            return self.send(position, BatchEnd::Idle).await;
        }
        let owes_commit = self.oldest_record().is_some();
        self.send(position, BatchEnd::Full).await?;
        self.owes_commit = owes_commit;
        Ok(())
    }

    /// Fails if the sink does meanwhile, or a topic is found to be gone.
    pub(super) async fn wait(&mut self, wait: Wait) -> Result<News, Fault> {
        let mut news = self.cx.wait(wait).await;
        if let Some(fault) = news.sink_failure.take() {
            self.has_failed = true;
            return Err(fault);
        }
        news.topics.take().map_or(Ok(()), |found| self.topics.take_found(found))?;
        Ok(news)
    }

    /// Has everything committed.
    pub(super) async fn finish(mut self, position: &Position) -> Result<(), Fault> {
        if !self.has_failed && !self.is_inside_indivisible {
            self.send(position, BatchEnd::Idle).await?;
        }
        self.cx.sink(SinkQuestion::Finish).await
    }
}
