//! Turns one committed transaction into records.
//!
//! One that is too large for a batch goes in parts, each with a checkpoint that counts its rows so
//! far; after a restart, that many rows are read and passed over. One that fails is withdrawn, but
//! for the parts that have taken long enough to be committed.

mod query;
mod rows;
mod signal_table;
mod unlogged;

use std::collections::VecDeque;
use std::sync::Arc;

pub(crate) use signal_table::signal_columns;

use self::query::RowsQuery;
use super::action::SourceQuestion;
use super::adoption::{plan_rows, replace_unfit};
use super::batcher::Batcher;
use super::context::Context;
use super::encode_ahead::EncodeAhead;
use super::faults::{not_understood, read_again};
use super::labels;
use super::notices::Notices;
use super::pacing::BatchEnd;
use super::plans::{Plan, Plans};
use super::publishing::{GtidText, Publishing, SentRows, TransactionMetadata, is_skipped};
use super::settings::Ended;
use super::snapshot::{Signal, Snapshots};
use super::statements::Statements;
use crate::binlog::{self, HeldEvent, Spill, Transaction, kind};
use crate::config::Delivery;
use crate::format::{self, Notice, SourceBlock};
use crate::model::{Cause, Fault, Place, Position, RepairCause, TableName, Unlogged, Warning};

pub(super) struct Publisher<'a> {
    cx: &'a Context,
    pub plans: Plans<'a>,
    pub batcher: Batcher<'a>,
    pub snapshots: Snapshots<'a>,
    pub notices: Notices<'a>,
    pub ahead: EncodeAhead<'a>,
    /// The start of the last transaction whose parts were aborted, in this attempt or an earlier one.
    pub withdrawn: Option<Place>,
    source: SourceBlock,
    /// Each announced table id with its plan, and whether its map says that it is referred to.
    tables: Vec<(u64, Arc<Plan>, bool)>,
    /// Of the transaction that is being published.
    signals: Vec<Signal>,
    query: Option<RowsQuery>,
    /// These are kept only for their memory.
    decoding: binlog::RowScratch,
    encoding: format::Scratch,
    gtids: GtidText,
    sent_rows: SentRows,
}

/// Why the events of a transaction were not all published.
enum Break {
    Ended(Ended),
    Fault(Fault),
    /// With a label learnt, going through them again gets further. Else this fault stands.
    NeedsLabel(TableName, Fault),
    /// The same with the live definition, which DDL that was not logged may have changed.
    NeedsDefinition(TableName, Fault),
}

impl From<Fault> for Break {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

/// The blocks of a spilled transaction that were read and not published yet.
#[derive(Default)]
struct SpillReading {
    blocks: VecDeque<Arc<Vec<u8>>>,
    /// Of all that was read.
    bytes: u64,
    events: u64,
}

impl<'a> Publisher<'a> {
    pub(super) fn new(
        plans: Plans<'a>,
        batcher: Batcher<'a>,
        snapshots: Snapshots<'a>,
        withdrawn: Option<Place>,
    ) -> Self {
        let (cx, (tables, decoding, encoding, gtids, sent_rows)) = (plans.cx, Default::default());
        let (source, notices) = (SourceBlock::new(cx.config()), Notices::new(cx));
        Self {
            cx,
            plans,
            batcher,
            snapshots,
            notices,
            ahead: EncodeAhead::new(cx),
            withdrawn,
            source,
            tables,
            signals: Vec::new(),
            query: None,
            decoding,
            encoding,
            gtids,
            sent_rows,
        }
    }

    /// `held` has the events, and `position` is before `commit`. Gives the run's end, if that came
    /// inside the transaction.
    pub(super) async fn publish(
        &mut self,
        held: &Arc<Transaction>,
        commit: &Transaction,
        position: &Position,
    ) -> Result<Option<Ended>, Fault> {
        if self.withdrawn.as_ref() == Some(&commit.start) && self.batcher.lags(position) {
            Box::pin(self.batcher.commit(position)).await?;
        }
        let (config, stored) = (self.cx.config(), &self.batcher.checkpoint);
        let is_skipped = is_skipped(config, commit);
        if held.event_count == 0 && stored.begun.is_empty() && !is_skipped {
            return Ok(None);
        }
        let begun = if stored.begun.is_empty() { None } else { stored.begun.get(&commit.name()) };
        if self.plans.stand_ins.expire(&commit.start) {
            self.plans.forget();
        }
        let (mut gtids, mut rows) =
            (std::mem::take(&mut self.gtids), std::mem::take(&mut self.sent_rows));
        let gtid = gtids.of(commit.gtid.as_ref());
        rows.begin_after(begun.cloned().unwrap_or_default());
        let mut current = Publishing {
            held,
            commit,
            position,
            gtid,
            is_skipped,
            is_left_out: config.capture.gtid_sources.leaves_out(gtid),
            rows,
            metadata: TransactionMetadata::so_far(config, stored, commit),
            mark: self.batcher.records.mark(),
            first_part: None,
        };
        let mut redefined = Vec::new();
        while let Err(broken) = self.transaction(&mut current).await {
            let fault = match broken {
                Break::Ended(ended) => {
                    self.note_begun(&current);
                    return Ok(Some(ended));
                }
                Break::Fault(fault) => fault,
                Break::NeedsLabel(table, fault) => {
                    match Box::pin(labels::learn_labels(&mut self.plans, &table, &commit.start))
                        .await
                    {
                        Ok(true) => continue,
                        Ok(false) => fault,
                        Err(other) => other,
                    }
                }
                Break::NeedsDefinition(table, fault) if redefined.contains(&table) => fault,
                Break::NeedsDefinition(table, fault) => {
                    let Self { plans, snapshots, .. } = self;
                    match Box::pin(replace_unfit(plans, snapshots, &table, &commit.start)).await {
                        Ok(true) => {
                            redefined.push(table);
                            continue;
                        }
                        Ok(false) => fault,
                        Err(other) => other,
                    }
                }
            };
            let gtid = if gtid.is_empty() { String::new() } else { format!(" (GTID {gtid})") };
            let fault = fault.within(format!("transaction at {}{gtid}", commit.start));
            return Err(Box::pin(self.withdraw(&current, fault)).await);
        }
        if !self.plans.catalog.touched.is_empty()
            && let Err(fault) = Box::pin(self.review_indexes()).await
        {
            return Err(Box::pin(self.withdraw(&current, fault)).await);
        }
        current.note_complete(&mut self.batcher.checkpoint);
        for signal in self.signals.drain(..) {
            self.snapshots.take_signal(signal, &self.plans);
        }
        self.store_changes();
        if is_skipped {
            let name = commit.name();
            let what = format!(
                "skipped transaction {name}, as [capture] skip_transactions asks: its rows are not in Kafka"
            );
            let fix = match self.cx.settings.repairs() {
                true => "nothing: the tables that it has written to are repaired".into(),
                false => read_again("TABLE..."),
            };
            self.cx.warn(Warning::SkippedTransaction, name, 1, Fault::refused(what, fix));
        }
        self.sent_rows = current.rows;
        self.gtids = gtids;
        Ok(None)
    }

    /// Aborting a transaction's parts aborts the earlier ones that share their commit. So the fault
    /// is not final before another attempt has committed those apart.
    async fn withdraw(&mut self, current: &Publishing<'_>, mut fault: Fault) -> Fault {
        self.batcher.records.rewind(current.mark);
        let can_abort =
            self.cx.settings.has_topics && self.cx.config().kafka.delivery == Delivery::ExactlyOnce;
        if current.first_part.is_none() || !can_abort || self.batcher.has_failed {
            return fault;
        }
        if let Err(failure) = self.batcher.send(current.position, BatchEnd::Indivisible).await {
            return failure;
        }
        let start = &current.commit.start;
        let is_first_time = self.withdrawn.replace(start.clone()).as_ref() != Some(start);
        if is_first_time && matches!(fault.cause, Cause::Refused | Cause::Invalid) {
            fault.cause = Cause::Unavailable;
        }
        fault
    }

    /// Has what the transactions so far have changed of the state go with the batch.
    pub(super) fn store_changes(&mut self) {
        self.snapshots.store_changes(&mut self.plans, &mut self.batcher.definitions);
        while let Some(table) = self.snapshots.passed_over.pop_first() {
            self.batcher.checkpoint.cascades.insert(table, 0);
        }
    }

    /// For a pipeline that has nothing to do. The batch must be empty.
    pub(super) fn free_memory(&mut self) {
        (self.batcher.records, self.decoding, self.encoding) = Default::default();
        self.ahead.free_memory();
    }

    /// The rows so far are not read again, so the marks that they have made are stored with them.
    fn note_begun(&mut self, current: &Publishing<'_>) {
        current.note_begun(&mut self.batcher.checkpoint);
        self.snapshots.store_agenda(&self.plans, &mut self.batcher.definitions);
    }

    async fn transaction(&mut self, current: &mut Publishing<'_>) -> Result<(), Break> {
        let (held, mut number, mut reading) = (current.held, 0, SpillReading::default());
        current.rows.rewind();
        self.tables.clear();
        self.signals.clear();
        while number < held.event_count {
            let block = match &held.spill {
                None => None,
                Some(spill) => {
                    self.ahead.pass_blocks(number, (&self.plans, &self.snapshots));
                    Box::pin(self.next_block(held, spill, &mut reading)).await?
                }
            };
            let mut rest = block.as_deref().unwrap_or(&held.events).as_slice();
            while let Some(event) = HeldEvent::take(&mut rest) {
                let is_undone = held.is_undone(number);
                number += 1;
                if kind::is_statement(event.kind) {
                    let Self { plans, batcher, snapshots, notices, .. } = self;
                    let mut statements = Statements { plans, batcher, snapshots, notices };
                    // Boxed, like every rare path, so that the futures of the common one stay small.
                    Box::pin(statements.follow(current, &event, is_undone)).await?;
                } else if event.kind == kind::ROWS_QUERY {
                    self.query = Some(RowsQuery::new(event.body));
                } else if current.is_skipped {
                    self.skip(&event);
                } else if event.kind == kind::TABLE_MAP {
                    self.table_map(current, &event).await?;
                } else if kind::is_rows(event.kind) {
                    self.rows_event(current, (number - 1, &event), is_undone).await?;
                } else if event.kind == kind::INCIDENT && !self.cx.settings.stops_for_unknown_rows()
                {
                    self.note_incident(current.commit);
                } else {
                    return Err(not_understood(held, current.commit, &event).into());
                }
            }
        }
        if let Some(TransactionMetadata { id, counts, has_begun: true }) = &current.metadata {
            let end = Notice::transaction(id, current.commit.micros / 1000, Some(counts));
            Box::pin(self.notices.send(&end, &mut self.batcher)).await?;
        }
        Ok(())
    }

    /// Reads as far ahead as keeps the pool busy.
    async fn next_block(
        &mut self,
        held: &Arc<Transaction>,
        spill: &Arc<dyn Spill>,
        SpillReading { blocks, bytes, events }: &mut SpillReading,
    ) -> Result<Option<Arc<Vec<u8>>>, Fault> {
        while *events < held.event_count
            && blocks.iter().skip(1).map(|it| it.len()).sum::<usize>() + blocks.len().min(1)
                <= self.ahead.reach_in_spill()
        {
            let asked = |reply| SourceQuestion::ReadSpill(Arc::clone(spill), *bytes, reply);
            let block = Arc::new(self.cx.source(asked).await?);
            self.ahead.offer_block(held, *bytes, &block);
            let mut rest = block.as_slice();
            *events += std::iter::from_fn(|| HeldEvent::take(&mut rest)).count() as u64;
            *bytes += block.len() as u64;
            blocks.push_back(block);
        }
        Ok(blocks.pop_front())
    }

    async fn table_map(
        &mut self,
        Publishing { held, commit, .. }: &Publishing<'_>,
        event: &HeldEvent<'_>,
    ) -> Result<(), Fault> {
        let (id, database, table) =
            binlog::table_map_name(event.body).map_err(|_| not_understood(held, commit, event))?;
        let plan = match self.plans.planned(event.body) {
            Some(plan) => plan,
            None => {
                let Self { plans, snapshots, batcher, .. } = self;
                let map = (TableName::from_bytes(database, table), event.body);
                let planned = plan_rows(plans, snapshots, map, &commit.start, &mut batcher.topics);
                let plan = Box::pin(planned).await?;
                if self.plans.is_captured(&plan.name) {
                    self.snapshots.meet(&plan.name);
                    let reviewed =
                        self.snapshots.review_newcomers(RepairCause::Capture, &self.plans);
                    Box::pin(reviewed).await?;
                }
                if !self.plans.catalog.touched.is_empty() {
                    Box::pin(self.review_indexes()).await?;
                }
                plan
            }
        };
        self.batcher.has_passed_rows |= plan.capture.is_some();
        if plan.is_passed_over {
            self.snapshots.mark_stale(
                &plan.name,
                RepairCause::Definition,
                Unlogged::Inserts,
                &self.plans,
            );
        }
        if let Some(query) = &mut self.query {
            query.mapped.push(plan.name.clone());
        }
        self.tables.retain(|(other, ..)| *other != id);
        self.tables.push((id, plan, binlog::is_referred_to(event.body)));
        Ok(())
    }
}
