//! Turns one committed transaction into records.
//!
//! A transaction that fails leaves nothing in the batch. One that is too large for a batch goes in
//! pieces, each with a checkpoint that counts its rows so far; after a restart, that many rows are
//! read and passed over.

mod query;
mod signal_table;
mod unlogged;

use std::borrow::Cow;
use std::collections::VecDeque;
use std::sync::Arc;

pub(crate) use signal_table::signal_columns;

use self::query::RowsQuery;
use super::action::SourceQuestion;
use super::adoption::{plan_rows, replace_unfit};
use super::batcher::Batcher;
use super::capture::{Capture, Oversized};
use super::context::Context;
use super::encode_ahead::EncodeAhead;
use super::faults::{not_understood, read_again, undecodable, unencodable};
use super::notices::Notices;
use super::pacing::BatchEnd;
use super::plans::{Plan, Plans, warn_of_zero_dates};
use super::publishing::{GtidText, Publishing, SentRows, TransactionMetadata, is_skipped};
use super::settings::Ended;
use super::snapshot::cascading;
use super::snapshot::{Admission, Node, Signal, Snapshots, write_row_before};
use super::statements::Statements;
use super::{cascades, dead_letters, labels, merges, transforms};
use crate::binlog::{
    self, DecodeError, HeldEvent, RowDecoder, RowsEvent, RowsKind, Spill, Transaction, kind,
};
use crate::format::{self, EncodeError, Notice, SourceBlock};
use crate::model::{
    Change, Fault, Mark, Operation, Position, RepairCause, TableName, Unlogged, Warning,
};

pub(super) struct Publisher<'a> {
    cx: &'a Context,
    pub plans: Plans<'a>,
    pub batcher: Batcher<'a>,
    pub snapshots: Snapshots<'a>,
    pub notices: Notices<'a>,
    pub ahead: EncodeAhead<'a>,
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

/// What became of one row.
enum Row {
    Done,
    Oversized(Oversized),
    Unencodable(EncodeError, Option<String>),
    OverTheBound,
}

impl<'a> Publisher<'a> {
    pub(super) fn new(plans: Plans<'a>, batcher: Batcher<'a>, snapshots: Snapshots<'a>) -> Self {
        let (cx, (tables, decoding, encoding, gtids, sent_rows)) = (plans.cx, Default::default());
        let (source, notices) = (SourceBlock::new(cx.config()), Notices::new(cx));
        Self {
            cx,
            plans,
            batcher,
            snapshots,
            notices,
            ahead: EncodeAhead::new(cx),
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
            self.batcher.records.rewind(current.mark);
            let gtid = if gtid.is_empty() { String::new() } else { format!(" (GTID {gtid})") };
            return Err(fault.within(format!("transaction at {}{gtid}", commit.start)));
        }
        if !self.plans.catalog.touched.is_empty() {
            let reviewed = Box::pin(self.review_indexes()).await;
            reviewed.inspect_err(|_| self.batcher.records.rewind(current.mark))?;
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

    async fn rows_event(
        &mut self,
        current: &mut Publishing<'_>,
        (number, event): (u64, &HeldEvent<'_>),
        is_undone: bool,
    ) -> Result<(), Break> {
        let (held, commit) = (current.held, current.commit);
        let unknown = || not_understood(held, commit, event);
        let (event_kind, body) = match kind::is_compressed_rows(event.kind) {
            true => binlog::inflate_mariadb(event.kind, event.body)
                .map(|(inner, body)| (inner, Cow::Owned(body)))
                .map_err(|_| unknown())?,
            false => (event.kind, Cow::Borrowed(event.body)),
        };
        let rows = RowsEvent::parse(event_kind, &body).map_err(|_| unknown())?;
        let found = self.tables.iter().rfind(|(id, ..)| *id == rows.table_id());
        let (_, plan, is_referred_to) = found.ok_or_else(unknown)?.clone();
        if let Some(query) = self.query.take() {
            self.source.query = query.shown(&self.plans);
        }
        if is_undone && plan.can_roll_back {
            return Ok(());
        }
        if !plan.merged.is_empty() {
            merges::note_rows(&plan, rows.kind(), &mut self.snapshots, &self.plans);
        }
        let (decoder, mut node) = (plan.decoder.as_deref(), None);
        let capture = plan.capture.as_deref().filter(|_| !current.is_left_out);
        if self.cx.settings.stops_for_unknown_rows() {
            cascades::report(self.cx, &plan.cascades, decoder, &rows, &mut self.decoding);
        } else {
            node =
                plan.cascading_name.as_ref().map(|it| (it, self.snapshots.node(it, &self.plans)));
            let sets_off = rows.kind() != RowsKind::Insert && rows.cascades_unlogged();
            if sets_off && !self.plans.unknown_parents.is_empty() {
                Box::pin(self.reach_unknown_parents(&plan, is_referred_to, rows.kind())).await?;
            }
            node.take_if(|(_, it)| it.index.is_none() && (!sets_off || it.children.is_empty()));
            if capture.is_none() && node.is_none() {
                return Ok(());
            }
            if let Some(Err(error @ DecodeError::PartialImage { .. })) =
                decoder.map(|it| it.check_image(&rows))
            {
                self.note_partial_image(&plan.name, &error);
                return Ok(());
            }
        }
        let node = node.as_ref().map(|(name, node)| (*name, &**node));
        let Some((decoder, capture)) = decoder.zip(capture) else {
            let Some(node) = node else { return Ok(()) };
            return Box::pin(self.uncaptured_rows(current, node, decoder, &rows)).await;
        };
        if rows.kind() == RowsKind::Update
            && let Some(updates) = capture.encoder.outline().and_then(|it| it.outbox)
        {
            transforms::note_outbox_update(self.cx, (&plan.name, updates), commit)?;
        }
        if plan.has_signals {
            self.note_signals(&plan.name, decoder, &rows);
        }
        self.snapshots.turn_to(&plan.name, &commit.start);
        current.rows.enter(&plan.name);
        let (Self { ahead, plans, snapshots, batcher, .. }, mut from) = (&mut *self, (0, 0));
        if ahead.seek((number, capture), (plans, snapshots), batcher).await?
            && node.is_none()
            && !current.rows.has_next_row()
            && !snapshots.watches_rows(&plan.name, &capture.encoder)
        {
            if ahead.begins_job() && batcher.is_overfull() {
                Box::pin(self.send_part(current)).await?;
            }
            if let Some(encoded) = self.ahead.take(&mut self.batcher) {
                current.rows.pass_rows(encoded.rows);
                warn_of_zero_dates(self.cx, &plan.name, encoded.zero_dates);
                let Some(cursor) = encoded.rest else { return Ok(()) };
                from = (cursor, encoded.rows);
            }
        }
        self.source.set_transaction(current.metadata.as_ref().map(|it| it.id.as_str()));
        self.source.update(&current.provenance(event, self.cx.wall_time()));
        let published = self.rows(current, &plan.name, (decoder, capture, node), &rows, from).await;
        warn_of_zero_dates(
            self.cx,
            &plan.name,
            capture.encoder.take_zero_dates(&mut self.encoding),
        );
        published
    }

    async fn rows(
        &mut self,
        current: &mut Publishing<'_>,
        table: &TableName,
        (decoder, capture, node): (&RowDecoder, &Capture, Option<(&TableName, &Node)>),
        rows: &RowsEvent<'_>,
        (mut cursor, mut row_in_event): (usize, u32),
    ) -> Result<(), Break> {
        let commit = current.commit;
        let operation = match rows.kind() {
            RowsKind::Insert => Operation::Create,
            RowsKind::Update => Operation::Update,
            RowsKind::Delete => Operation::Delete,
        };
        loop {
            let Self { cx, batcher, snapshots, source, decoding, encoding, .. } = self;
            let (encoder, mark) = (&capture.encoder, batcher.records.mark());
            let at_row = cursor;
            let encode = |change: &Change<'_>| {
                let admission = snapshots.admits(change, encoder);
                let is_admitted = admission != Admission::LeftOut;
                if current.rows.has_next_row() {
                    return Row::Done;
                }
                if is_admitted && batcher.has_all_records() {
                    return Row::OverTheBound;
                }
                if let Some(TransactionMetadata { counts, .. }) = &current.metadata {
                    source.set_order(counts.total(), counts.of(table));
                }
                let (target, records, mut oversized) = (capture.target, &mut batcher.records, None);
                let mut encoded = Ok(());
                if let Admission::AfterItsRow(cause) = admission {
                    let at = (*cx, &commit.start);
                    encoded = write_row_before(capture, change, cause, at, encoding, records);
                }
                if is_admitted && encoded.is_ok() {
                    let (change, operation) = match admission {
                        Admission::AsInsert => {
                            (&Change { before: None, after: change.before }, Operation::Create)
                        }
                        _ => (change, operation),
                    };
                    encoded = encoder
                        .encode(change, operation, source, row_in_event, target, encoding, records)
                        .map(|count| {
                            current.metadata.iter_mut().for_each(|it| it.counts.add(table, count))
                        });
                    // First, because a row that becomes a dead letter exists all the same.
                    snapshots.repairs.note_sent(cx, records, mark);
                    if encoder.drops_changes() && records.list.len() > mark.records {
                        snapshots.note_rows(change, encoder);
                    }
                    oversized = capture.take_oversized(records, mark, change);
                }
                if let Some(node) = node.filter(|_| encoded.is_ok()) {
                    let change = (change, rows.cascades_unlogged());
                    encoded = cascading::note_change(snapshots, node, change, encoding, records);
                }
                if let Err(error) = encoded {
                    let key = change.after.or(change.before).and_then(|it| encoder.key_text(it));
                    return Row::Unencodable(error, key);
                }
                batcher.added(mark);
                oversized.map_or(Row::Done, Row::Oversized)
            };
            let row = decoder.read(rows, &mut cursor, decoding, encode);
            match row.map_err(|error| undecodable(commit, table, &error))? {
                None => break,
                Some(Row::Done) => {}
                Some(Row::OverTheBound) => return Err(Break::Ended(Ended::MaxRecords)),
                Some(Row::Oversized(oversized)) => {
                    let at = (&commit.start, commit.gtid.as_ref());
                    Box::pin(dead_letters::set_aside(self.cx, oversized, at, &mut self.batcher))
                        .await?;
                }
                Some(Row::Unencodable(EncodeError::Unopened, _))
                    if let Some(address) = self.encoding.unopened.take() =>
                {
                    let Self { plans, snapshots, batcher, .. } = self;
                    Box::pin(super::snapshot::open_route(
                        (plans, snapshots),
                        &mut batcher.topics,
                        capture,
                        &address,
                    ))
                    .await?;
                    cursor = at_row;
                    continue;
                }
                Some(Row::Unencodable(error, key)) => {
                    let fault = unencodable(commit, table, &error, key);
                    return Err(match error {
                        EncodeError::UnprovenLabel { .. } => {
                            Break::NeedsLabel(table.clone(), fault)
                        }
                        _ if error.setting_to_change().is_none()
                            && !self.cx.settings.stops_for_unknown_rows() =>
                        {
                            Break::NeedsDefinition(table.clone(), fault)
                        }
                        _ => Break::Fault(fault),
                    });
                }
            }
            let owes_begin = |it: &&mut TransactionMetadata| !it.has_begun && it.counts.total() > 0;
            if let Some(metadata) = current.metadata.as_mut().filter(owes_begin) {
                let begin = Notice::transaction(&metadata.id, commit.micros / 1000, None);
                let before = self.batcher.records.list.len();
                Box::pin(self.notices.send(&begin, &mut self.batcher)).await?;
                let added = self.batcher.records.list.len() - before;
                self.batcher.records.list[mark.records..].rotate_right(added);
                metadata.has_begun = true;
            }
            if self.snapshots.cascades.has_triggers() {
                Box::pin(self.follow_cascades()).await?;
            }
            current.rows.pass_rows(1);
            row_in_event += 1;
            if self.batcher.is_overfull() {
                Box::pin(self.send_part(current)).await?;
            }
        }
        Ok(())
    }

    async fn send_part(&mut self, current: &mut Publishing<'_>) -> Result<(), Break> {
        self.note_begun(current);
        current.mark = Mark::default();
        self.batcher.send(current.position, BatchEnd::InsideTransaction).await?;
        // A stop lets a transaction of ordinary size finish.
        match self.cx.interruption() {
            Some(ended) if current.held.spill.is_some() => Err(Break::Ended(ended)),
            _ => Ok(()),
        }
    }
}
