//! Lets the rows that were read join the stream.

use std::sync::Arc;

use super::cascading::Cascading;
use super::comparing;
use super::doubted::Trigger;
use super::tasks::{OpenTask, Snapshots, TaskKind};
use super::window::Window;
use crate::engine::action::{Note, SourceQuestion};
use crate::engine::batcher::Batcher;
use crate::engine::dead_letters;
use crate::engine::pacing::BatchEnd;
use crate::engine::plans::{Plans, warn_of_zero_dates};
use crate::engine::read::{CHUNK_BYTES, Chunk, Outcome, hashes};
use crate::model::{
    Cause, Fault, KeyRange, Mark, Position, Purpose, REPAIR_CAUSE, RepairCause, Symptom, TableName,
    Warning, fix,
};

/// A table is described and read again after a failure, which cures a connection that was lost, a
/// label that was not known and DDL that was not logged. So many in a row stand.
const MOST_FAILURES: u32 = 3;

/// The snapshots and the stream, at a point between two transactions.
pub(super) struct Merge<'m, 'a> {
    pub snapshots: &'m mut Snapshots<'a>,
    pub plans: &'m mut Plans<'a>,
    pub batcher: &'m mut Batcher<'a>,
    pub position: &'m Position,
}

impl Merge<'_, '_> {
    pub(super) async fn take_chunk(
        &mut self,
        table: &TableName,
        mut chunk: Chunk,
        range: &KeyRange,
        window: &Window,
    ) -> Result<(), Fault> {
        let (rows, cut_after) = (chunk.rows, chunk.cut_after.take());
        if let Some(described) = self.snapshots.described.get_mut(table) {
            let bytes = chunk.size().1.max(chunk.selected_bytes);
            described.chunk_rows = match bytes.checked_div(rows) {
                Some(row_bytes) => (CHUNK_BYTES / 8 * 7 / row_bytes.max(1)).max(1),
                None => described.chunk_rows.saturating_mul(2),
            };
            let next_rows = described.chunk_rows.min(self.plans.cx.config().snapshot.chunk_rows);
            let next_bytes = chunk.selected_bytes / rows.max(1) * next_rows;
            described.most_bytes = described.most_bytes.max(next_bytes).max(chunk.selected_bytes);
        }
        // Only a whole chunk can be counted as read. A smaller one takes its place.
        if chunk.size().0 > self.batcher.records_allowed() {
            return Ok(());
        }
        self.take_rows(table, chunk, window).await?;
        self.count_rows(table, rows);
        let snapshots = &mut self.snapshots;
        // A range that keeps failing comes to be the first, however many others succeed.
        if snapshots.agenda.scan(table).is_some_and(|scan| scan.ranges.first() == Some(range)) {
            snapshots.setbacks.remove(table);
        }
        snapshots.agenda.advance(table, range, cut_after);
        snapshots.complete_if_read(table);
        Ok(())
    }

    /// A table whose key cannot be walked is read by one query that uses no index, and its rows are
    /// held. They are then sent chunk by chunk, in the order of their keys' hashes and all under the
    /// window that opened before the query. Progress is a range of hashes, so after a restart the
    /// table is scanned for the rest only.
    ///
    /// This sends one chunk. If there are more, the task goes back among the others.
    pub(super) async fn take_scanned(
        &mut self,
        task: u64,
        table: &TableName,
        range: KeyRange,
        mut window: Window,
    ) -> Result<(), Fault> {
        let (cx, last_hash) = (self.plans.cx, window.last_hash());
        let rows = self.snapshots.most_rows(self.batcher.records_allowed());
        if rows == 0 {
            return Ok(());
        }
        let asked = |reply| SourceQuestion::ScannedRows { task, rows, last_hash, reply };
        let (mut chunk, cut) = cx.source(asked).await?;
        let last = hashes::literal(cut.unwrap_or(last_hash));
        chunk.cut_after = (last != range.until).then(|| last.clone());
        self.snapshots.throttle.charge(chunk.rows, cx.now());
        self.take_chunk(table, chunk, &range, &window).await?;
        if let Some(cut) = cut {
            window.pass(cut);
            let kind = TaskKind::Scan { range: KeyRange { after: Some(last), ..range } };
            self.snapshots.tasks.push(OpenTask {
                outcome: Some((self.position.clone(), Ok(Outcome::Scanned))),
                is_being_sent: true,
                ..OpenTask::new(task, table.clone(), kind, window, cx.now())
            });
        }
        Ok(())
    }

    /// Puts the rows of the table's scan that are wanted into the batch.
    pub(super) async fn take_rows(
        &mut self,
        table: &TableName,
        mut chunk: Chunk,
        window: &Window,
    ) -> Result<(), Fault> {
        self.write_waiting_rows(table, &mut chunk).await?;
        let mut sends = Vec::from_iter(chunk.identities.iter().map(|&it| window.keeps(it)));
        // A repair must not take such a row for one that its topic is to have.
        chunk.filtered.iter().for_each(|&row| sends[row] = false);
        let indexed = chunk.identities.iter().take(chunk.index.list.len());
        let mut indexes = Vec::from_iter(indexed.map(|&it| window.keeps_in_index(it)));
        if !self.snapshots.repairs.tables.contains_key(table) {
            chunk.left_out.iter().for_each(|&row| sends[row] = false);
        }
        let in_topic =
            comparing::compare(self.snapshots, table, &chunk, (&mut sends, &mut indexes)).await?;
        let Self { snapshots, plans, batcher, .. } = self;
        Cascading { snapshots, plans, batcher }.keep_in_doubt(
            table,
            (&chunk, &in_topic),
            (&sends, &mut indexes),
        );

        let scan = self.snapshots.agenda.scan(table).filter(|it| it.purpose == Purpose::Repair);
        let cause = scan.and_then(|scan| Some(scan.stale.as_ref()?.cause));
        self.snapshots.repairs.turn_to(None);
        let sent =
            self.add_rows(table, chunk, (&sends, &indexes), cause, window.triggers()).await?;
        self.snapshots.repairs.tables.get_mut(table).into_iter().for_each(|it| it.sent += sent);
        Ok(())
    }

    /// Opens the topics that the chunk's rows are routed to.
    async fn write_waiting_rows(
        &mut self,
        table: &TableName,
        chunk: &mut Chunk,
    ) -> Result<(), Fault> {
        let Self { snapshots, plans, batcher, position } = self;
        let plan = snapshots.described.get(table).map(|it| Arc::clone(&it.plan));
        let Some((plan, capture)) = plan.as_ref().and_then(|it| Some((it, it.capture.as_ref()?)))
        else {
            return Ok(());
        };
        snapshots.note_topics(capture);
        if chunk.is_waiting() {
            let mut writer = plan.writer(&position.place, plans.cx.wall_time());
            while let Some(address) = writer.resume(chunk)? {
                super::routes::open_route(
                    (plans, snapshots),
                    &mut batcher.topics,
                    capture,
                    &address,
                )
                .await?;
            }
        }
        Ok(())
    }

    pub(super) fn count_rows(&mut self, table: &TableName, rows: usize) {
        let estimate = self.snapshots.described.get(table).map_or(0, |it| it.estimate);
        self.snapshots.agenda.edit(table, |scan| {
            scan.rows += rows as u64;
            self.plans.cx.note(match scan.purpose.is_snapshot() {
                true => Note::RowsRead(table.clone(), rows as u64),
                false => Note::RepairProgress { table: table.clone(), rows: scan.rows, estimate },
            });
        });
    }

    /// Puts the chosen rows into the batch and into the cascade index: all of them, or none.
    /// Gives how many were sent.
    pub(super) async fn add_rows(
        &mut self,
        table: &TableName,
        mut chunk: Chunk,
        (sends, indexes): (&[bool], &[bool]),
        cause: Option<RepairCause>,
        triggers: &[Trigger],
    ) -> Result<u64, Fault> {
        let Self { snapshots, plans, batcher, position } = self;
        let (cx, mark) = (plans.cx, batcher.records.mark());
        chunk.retain(sends, indexes);
        if cause.is_none() || !chunk.records.list.is_empty() {
            warn_of_zero_dates(
                cx,
                plans.known(table).map_or(table, |it| &it.name),
                chunk.zero_dates,
            );
        }
        for (_, oversized) in chunk.oversized {
            let outcome = dead_letters::set_aside(cx, oversized, (&position.place, None), batcher);
            outcome.await.inspect_err(|_| batcher.records.rewind(mark))?;
        }
        let (sent, all) = (chunk.records.list.len() as u64, Mark::default());
        cause.iter().for_each(|it| chunk.records.add_header(all, REPAIR_CAUSE, &it.to_string()));
        snapshots.repairs.note_sent(cx, &chunk.records, all);
        if sent > 0 {
            batcher.add_rows(chunk.records);
        }
        if !chunk.index.list.is_empty() {
            batcher.records.append_from(&chunk.index);
            snapshots.cascades.note_written(cx, table, &chunk.index, all);
            let replayed =
                Cascading { snapshots, plans, batcher }.replay(triggers, &chunk.index).await;
            // The batch has rows that no checkpoint may pass without their doubts.
            replayed.inspect_err(|_| batcher.has_failed = true)?;
        }
        Ok(sent)
    }

    pub(super) fn store_changes(&mut self) {
        self.snapshots.store_changes(self.plans, &mut self.batcher.definitions);
    }

    /// Sends the batch with the progress so far.
    pub(super) async fn send(&mut self, ends: BatchEnd) -> Result<(), Fault> {
        self.store_changes();
        self.batcher.send(self.position, ends).await
    }

    /// Has the table tried again, or gives up.
    pub(super) fn fail(&mut self, table: &TableName, fault: Fault) -> Result<(), Fault> {
        tracing::debug!("snapshot of {table}: {}", fault.what);
        self.snapshots.start_afresh(table);
        // Its rows may be settled without having been sent.
        self.snapshots.repairs.forget(self.plans.cx, table);
        let setbacks = self.snapshots.setbacks.entry(table.clone()).or_default();
        setbacks.failures += 1;
        if setbacks.failures < MOST_FAILURES && !self.batcher.has_failed {
            return Ok(());
        }
        self.give_up(table, fault)
    }

    /// Drops a request that is itself to blame. Any other fault ends the attempt.
    pub(super) fn give_up(&mut self, table: &TableName, mut fault: Fault) -> Result<(), Fault> {
        let Some(scan) = self.snapshots.agenda.scan(table) else { return Err(fault) };
        let is_needed = scan.stale.as_ref().is_some_and(|stale| !stale.is_asked_for());
        let is_to_blame = scan.purpose != Purpose::First
            && !is_needed
            && !fault.is(Symptom::NoConnection)
            && (fault.cause == Cause::Refused || scan.purpose.condition().is_some());
        if !is_to_blame || self.plans.cx.settings.chooses_tables() || self.batcher.has_failed {
            let doing = if scan.purpose.is_snapshot() { "snapshot" } else { "repair" };
            return Err(fault.within(format!("{doing} of {table}")));
        }
        if scan.is_audit() {
            self.plans.cx.warn(
                Warning::Repair,
                table,
                1,
                fault.within(format!("cannot audit {table}")),
            );
        } else {
            fault.fix += ". Then ask again";
            self.snapshots.drop_request(table, fault);
        }
        self.snapshots.finish(table);
        Ok(())
    }

    /// For a table that the server does not have.
    pub(super) fn pass_over(&mut self, table: &TableName) {
        if self.snapshots.agenda.scan(table).is_some_and(|scan| !scan.purpose.is_snapshot()) {
            return self.snapshots.finish(table);
        }
        let argument = table.argument();
        let fault = Fault::refused(
            format!("{table} has no snapshot, because the server has no such table"),
            fix!("if it comes back without DDL in the log, run `binwake snapshot " FILE " {argument}`"),
        );
        self.plans.cx.warn(Warning::Snapshot, table, 1, fault);
        self.snapshots.finish(table);
    }
}
