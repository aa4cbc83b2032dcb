//! Publishes the rows of one event: by a job's records where those may be taken, and else one by
//! one, with every rule that has to see them.

use std::borrow::Cow;

use super::{Break, Publisher};
use crate::binlog::{self, DecodeError, HeldEvent, RowDecoder, RowsEvent, RowsKind, kind};
use crate::engine::capture::{Capture, Oversized};
use crate::engine::faults::{not_understood, undecodable, unencodable};
use crate::engine::pacing::{BatchEnd, split_after};
use crate::engine::plans::warn_of_zero_dates;
use crate::engine::publishing::{Publishing, TransactionMetadata};
use crate::engine::settings::Ended;
use crate::engine::snapshot::{Admission, Node, cascading, open_route, write_row_before};
use crate::engine::{cascades, dead_letters, merges, transforms};
use crate::format::{EncodeError, Notice};
use crate::model::{Change, Mark, Operation, TableName};

/// What became of one row.
enum Row {
    Done,
    Oversized(Oversized),
    Unencodable(EncodeError, Option<String>),
    OverTheBound,
}

impl Publisher<'_> {
    pub(super) async fn rows_event(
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
                    Box::pin(open_route(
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

    pub(super) async fn send_part(&mut self, current: &mut Publishing<'_>) -> Result<(), Break> {
        self.note_begun(current);
        current.mark = Mark::default();
        let began = *current.first_part.get_or_insert(self.cx.now());
        self.batcher.send(current.position, BatchEnd::InsideTransaction).await?;
        // A stop lets a transaction finish, unless it is committed in parts anyway.
        let is_split = self.cx.now() >= began + split_after(self.cx.config().kafka.timeout);
        match self.cx.interruption() {
            Some(ended) if is_split => Err(Break::Ended(ended)),
            _ => Ok(()),
        }
    }
}
