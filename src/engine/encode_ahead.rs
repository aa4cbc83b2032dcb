//! Has the pool encode rows ahead of the publisher.
//!
//! The transactions that were read ahead are walked for rows events whose plans are known, and
//! those are gathered into jobs. Nothing counts as published for that. The publisher still goes
//! through every event in order, and takes a job's records in place of its own row loop only if the
//! plan is still the same and no rule has to see the rows. So positions, checkpoints, warnings and
//! faults do not depend on the pool, and a wrong guess costs only time.
//!
//! The walk waits before any event that may change the plans or the tables of interest. No more of
//! the log is read ahead then.

use std::collections::VecDeque;
use std::sync::Arc;

use super::action::Order;
use super::batcher::Batcher;
use super::capture::Capture;
use super::context::Context;
use super::encode_job::{EncodeJob, Encoded, EncodedRows, EventNumber, JobEvent};
use super::plans::{Plan, Plans};
use super::snapshot::Snapshots;
use crate::binlog::{self, Ending, HeldEvent, RowDecoder, RowsEvent, Transaction, kind};
use crate::format::SourceBlock;
use crate::model::{Fault, Mark, Records};

// A job's records, in batches' sizes. Handing a job over costs as much as some dozens of rows.
/// It is complete at the end of a transaction.
const USUAL_SIZE: usize = 2;
/// It is complete even inside one.
const LARGEST_SIZE: usize = 3;
/// It leaves its other rows to the publisher, if they give far more than was expected.
const MOST_SIZE: usize = 5;
/// [`EncodeAhead::growth`] is in these parts of one.
const PARTS: usize = 16;

pub(super) struct EncodeAhead<'a> {
    cx: &'a Context,
    /// Zero if the pool is of no use to this run.
    most_jobs: usize,
    /// The first event that the publisher has yet to deal with.
    reached: EventNumber,
    /// The transactions that the walk has not left behind. It is in the first.
    unwalked: VecDeque<Arc<Transaction>>,
    /// The same for that one's blocks, if it is spilled.
    blocks: VecDeque<Arc<Vec<u8>>>,
    /// How many bytes of it were offered.
    offered_bytes: u64,
    /// The walk's next event, and where that is in its block.
    next: (EventNumber, usize),
    /// The table ids of its transaction whose rows are for the pool.
    tables: Vec<(u64, Arc<Plan>)>,
    gathered: Gathered,
    /// Those that were ordered and whose outcome was not asked for, oldest first.
    jobs: VecDeque<Arc<EncodeJob>>,
    current: Option<Finished>,
    /// The size of the last job's records, by that of their events.
    growth: usize,
    /// Kept only for its memory.
    spare: Records,
}

/// The next job.
#[derive(Default)]
struct Gathered {
    events: Vec<JobEvent>,
    tables: Vec<(Arc<RowDecoder>, Arc<Capture>)>,
    expected_bytes: usize,
    /// It has the rest of a transaction, and ends with that so that its batch can be committed.
    has_a_rest: bool,
}

/// The job among whose events the publisher is.
struct Finished {
    job: Arc<EncodeJob>,
    encoded: Encoded,
    next_event: usize,
    /// The batch has the bytes of its records, and the list refers to those.
    is_in_batch: bool,
}

impl<'a> EncodeAhead<'a> {
    pub(super) fn new(cx: &'a Context) -> Self {
        let (config, threads) = (cx.config(), cx.threads());
        // Under these, a row's records depend on the rows or the events before it.
        let is_serial = config.records.transaction_metadata
            || config.mysql.reads_queries
            || cx.settings.bounds.max_records.is_some();
        let room = config.kafka.buffer / 2 / (USUAL_SIZE * cx.settings.batch_bytes);
        Self {
            cx,
            most_jobs: if is_serial || threads < 2 { 0 } else { room.clamp(2, 2 * threads) },
            reached: (0, 0),
            unwalked: VecDeque::new(),
            blocks: VecDeque::new(),
            offered_bytes: 0,
            next: ((0, 0), 0),
            tables: Vec::new(),
            gathered: Gathered::default(),
            jobs: VecDeque::new(),
            current: None,
            growth: 4 * PARTS,
            spare: Records::default(),
        }
    }

    /// How many bytes of events are worth reading ahead at most.
    pub(super) fn reach(&self) -> usize {
        self.most_jobs * USUAL_SIZE * self.cx.settings.batch_bytes
    }

    /// The same of a spilled transaction, where nothing else limits them.
    pub(super) fn reach_in_spill(&self) -> usize {
        self.reach() * PARTS / self.growth
    }

    /// Whether there are jobs to go on with, and room for more.
    pub(super) fn wants_more(&self) -> bool {
        self.unwalked.is_empty()
            && self.jobs.len() < self.most_jobs
            && !(self.jobs.is_empty() && self.gathered.events.is_empty())
    }

    /// Whether the batch lacks records of a job whose bytes it has.
    pub(super) fn is_inside_job(&self) -> bool {
        self.current.is_some()
    }

    /// Takes the transactions after those of the last call. Any between the two were passed.
    pub(super) fn offer(
        &mut self,
        transactions: &[Arc<Transaction>],
        (plans, snapshots): (&Plans<'_>, &Snapshots<'_>),
    ) {
        if self.unwalked.is_empty() {
            self.next.0.0 = self.next.0.0.max(self.reached.0);
        }
        self.unwalked.extend(transactions.iter().cloned());
        self.walk((plans, snapshots));
    }

    /// Takes a block that is at `offset` in the spill of the transaction being published.
    pub(super) fn offer_block(&mut self, of: &Arc<Transaction>, offset: u64, block: &Arc<Vec<u8>>) {
        let is_awaited = |it: &Arc<_>| Arc::ptr_eq(it, of) && it.ending == Ending::Commit;
        if self.unwalked.front().is_some_and(is_awaited) && offset == self.offered_bytes {
            self.offered_bytes += block.len() as u64;
            self.blocks.push_back(Arc::clone(block));
        }
    }

    /// Lets go of the blocks before this event, whether or not any of their rows were sought.
    pub(super) fn pass_blocks(&mut self, event: u64, rules: (&Plans<'_>, &Snapshots<'_>)) {
        self.reached.1 = self.reached.1.max(event);
        self.walk(rules);
    }

    /// To be called after each transaction of the log, offered or not.
    #[inline]
    pub(super) async fn pass_transaction(
        &mut self,
        rules: (&Plans<'_>, &Snapshots<'_>),
        batcher: &mut Batcher<'_>,
    ) -> Result<(), Fault> {
        self.reached = (self.reached.0 + 1, 0);
        self.walk(rules);
        while self.next_event(batcher).is_some_and(|next| next < self.reached) {
            self.fetch().await?;
        }
        Ok(())
    }

    /// Goes to an event of the transaction being published. Tells whether a job has encoded it by
    /// this capture.
    #[inline]
    pub(super) async fn seek(
        &mut self,
        (event, capture): (u64, &Capture),
        rules: (&Plans<'_>, &Snapshots<'_>),
        batcher: &mut Batcher<'_>,
    ) -> Result<bool, Fault> {
        if event < self.reached.1 {
            return Ok(false);
        }
        self.reached.1 = event;
        self.walk(rules);
        while self.next_event(batcher).is_some_and(|next| next <= self.reached) {
            if let Some(Finished { job, next_event, .. }) = &self.current {
                return Ok(std::ptr::eq(&*job.tables[job.events[*next_event].table].1, capture));
            }
            self.fetch().await?;
            self.walk(rules);
        }
        Ok(false)
    }

    /// Whether [`Self::take`] would add a job's bytes to the batch.
    pub(super) fn begins_job(&self) -> bool {
        self.current.as_ref().is_some_and(|current| !current.is_in_batch)
    }

    /// Puts the records into the batch, of the event that [`Self::seek`] has found.
    #[inline]
    pub(super) fn take(&mut self, batcher: &mut Batcher<'_>) -> Option<EncodedRows> {
        let Finished { encoded, next_event, is_in_batch, .. } = self.current.as_mut()?;
        if !std::mem::replace(is_in_batch, true) {
            batcher.begin_job(&mut encoded.records);
        }
        let start = next_event.checked_sub(1).map_or(0, |last| encoded.events[last].end);
        let event = &mut encoded.events[*next_event];
        batcher.add_encoded(&encoded.records.list[start..event.end], event.changes);
        let taken = EncodedRows { zero_dates: std::mem::take(&mut event.zero_dates), ..*event };
        self.reached.1 += 1;
        self.leave_events(batcher);
        Some(taken)
    }

    /// For a pipeline that has nothing to do.
    pub(super) fn free_memory(&mut self) {
        self.spare = Records::default();
        self.unwalked.shrink_to_fit();
        self.gathered.events.shrink_to_fit();
    }

    /// Of those that any job has, and the publisher may still come to.
    #[inline]
    fn next_event(&mut self, batcher: &mut Batcher<'_>) -> Option<EventNumber> {
        self.leave_events(batcher);
        let event = match (&self.current, self.jobs.front()) {
            (Some(current), _) => current.job.events.get(current.next_event),
            (None, Some(job)) => job.events.first(),
            (None, None) => self.gathered.events.first(),
        };
        event.map(|event| event.number)
    }

    /// Passes over those of the current job that the publisher has dealt with.
    #[inline]
    fn leave_events(&mut self, batcher: &mut Batcher<'_>) {
        let Some(Finished { job, encoded, next_event, is_in_batch }) = &mut self.current else {
            return;
        };
        let left = &job.events[*next_event..];
        *next_event += left.iter().take_while(|event| event.number < self.reached).count();
        let has_lost_bytes = *is_in_batch && !batcher.is_inside_job();
        if *next_event == job.events.len() || has_lost_bytes {
            batcher.end_job();
            self.spare = std::mem::take(&mut encoded.records);
            self.spare.rewind(Mark::default());
            self.current = None;
        }
    }

    /// Makes the next job the current one. Rows that are too few for a job are left to the publisher.
    async fn fetch(&mut self) -> Result<(), Fault> {
        if self.jobs.is_empty() && self.gathered.expected_bytes < self.cx.settings.batch_bytes / 2 {
            self.gathered = Gathered::default();
        } else if self.jobs.is_empty() {
            self.order();
        }
        let Some(job) = self.jobs.pop_front() else { return Ok(()) };
        let encoded = self.cx.encoded().await?;
        if let Some(growth) = (encoded.records.bytes.len() * PARTS).checked_div(encoded.read_bytes)
        {
            self.growth = growth.max(PARTS);
        }
        self.current = Some(Finished { job, encoded, next_event: 0, is_in_batch: false });
        Ok(())
    }

    fn order(&mut self) {
        let Gathered { events, tables, expected_bytes, .. } = std::mem::take(&mut self.gathered);
        if events.is_empty() {
            return;
        }
        self.gathered.events.reserve(events.len());
        let (cx, most_bytes) = (self.cx, MOST_SIZE * self.cx.settings.batch_bytes);
        let (source, wall) = (SourceBlock::new(cx.config()), cx.wall_time());
        let expected_bytes = expected_bytes.min(most_bytes);
        let job = Arc::new(EncodeJob { events, tables, source, wall, expected_bytes, most_bytes });
        cx.order(Order::Encode(Arc::clone(&job), std::mem::take(&mut self.spare)));
        self.jobs.push_back(job);
    }

    fn expected_bytes(&self, event_bytes: usize) -> usize {
        event_bytes * self.growth / PARTS
    }

    #[inline]
    fn walk(&mut self, rules: (&Plans<'_>, &Snapshots<'_>)) {
        while let Some(transaction) = self.unwalked.pop_front() {
            let number = self.next.0.0;
            if number >= self.reached.0 && !self.walk_through(&transaction, rules) {
                return self.unwalked.push_front(transaction);
            }
            let Gathered { expected_bytes, has_a_rest, .. } = self.gathered;
            if has_a_rest || expected_bytes >= USUAL_SIZE * self.cx.settings.batch_bytes {
                self.order();
            }
            (self.next, self.offered_bytes) = (((number + 1, 0), 0), 0);
            self.blocks.clear();
            self.tables.clear();
        }
    }

    /// Tells whether it has got to the transaction's end.
    fn walk_through(
        &mut self,
        transaction: &Arc<Transaction>,
        rules: (&Plans<'_>, &Snapshots<'_>),
    ) -> bool {
        if transaction.ending != Ending::Commit {
            return false;
        }
        let largest = LARGEST_SIZE * self.cx.settings.batch_bytes;
        let all = self.gathered.expected_bytes + self.expected_bytes(transaction.events.len());
        if self.next.0.1 == 0 && (all > largest || transaction.spill.is_some()) {
            self.order();
        }
        while self.next.0.1 < transaction.event_count {
            let ((number, offset), block) = (self.next, self.blocks.front().cloned());
            let mut rest = &block.as_deref().unwrap_or(&transaction.events)[offset..];
            let Some(event) = HeldEvent::take(&mut rest) else { return false };
            let is_ahead = number >= self.reached;
            if is_ahead && self.jobs.len() >= self.most_jobs {
                return false;
            }
            if kind::is_rows(event.kind) {
                if is_ahead && !transaction.is_undone(number.1) {
                    let (transaction, block) = (Arc::clone(transaction), block.clone());
                    self.gather(&event, JobEvent { number, transaction, block, offset, table: 0 });
                }
            } else if !(event.kind == kind::TABLE_MAP && self.map(event.body, rules)) && is_ahead {
                return false;
            }
            let bytes = block.as_deref().unwrap_or(&transaction.events).len();
            self.next = ((number.0, number.1 + 1), bytes - rest.len());
            if rest.is_empty() && self.blocks.pop_front().is_some() {
                self.next.1 = 0;
            }
        }
        true
    }

    /// Tells whether the walk may pass this table map before the publisher.
    fn map(&mut self, body: &[u8], (plans, snapshots): (&Plans<'_>, &Snapshots<'_>)) -> bool {
        let Ok((id, ..)) = binlog::table_map_name(body) else { return false };
        self.tables.retain(|(other, _)| *other != id);
        let Some(plan) = plans.planned(body).filter(|plan| !plan.has_signals) else { return false };
        let may_cascade =
            plan.cascading_name.is_some() && !self.cx.settings.stops_for_unknown_rows();
        let is_plain = |it: &Arc<Capture>| !snapshots.watches_rows(&plan.name, &it.encoder);
        if !may_cascade && plan.capture.as_ref().is_some_and(is_plain) {
            self.tables.push((id, plan));
        }
        true
    }

    fn gather(&mut self, event: &HeldEvent<'_>, planned: JobEvent) {
        let Ok(rows) = RowsEvent::parse(event.kind, event.body) else { return };
        let Some(at) = self.tables.iter().rposition(|(id, _)| *id == rows.table_id()) else {
            return;
        };
        if self.gathered.expected_bytes >= LARGEST_SIZE * self.cx.settings.batch_bytes {
            self.order();
            self.gathered.has_a_rest = true;
        }
        self.gathered.expected_bytes += self.expected_bytes(event.body.len());
        let Plan { decoder: Some(decoder), capture: Some(capture), .. } = &*self.tables[at].1
        else {
            return;
        };
        let Gathered { events, tables, .. } = &mut self.gathered;
        let table =
            tables.iter().rposition(|(_, it)| Arc::ptr_eq(it, capture)).unwrap_or_else(|| {
                tables.push((Arc::clone(decoder), Arc::clone(capture)));
                tables.len() - 1
            });
        events.push(JobEvent { table, ..planned });
    }
}
