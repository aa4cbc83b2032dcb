//! Tells the open tasks of a table which of its rows the stream changes meanwhile.

use super::doubted::Trigger;
use super::tasks::{Snapshots, TaskKind};
use crate::engine::capture::Capture;
use crate::engine::context::Context;
use crate::engine::index::IndexPlan;
use crate::engine::read::provenance;
use crate::format::{EncodeError, Scratch, SourceBlock, TableEncoder};
use crate::model::{
    Change, Operation, Place, Purpose, REPAIR_CAUSE, Records, RepairCause, Stale, TableName,
    Unlogged,
};

/// Only a change without a key is ever anything but sent.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::engine) enum Admission {
    Sent,
    /// A consumer may lack the row that it updates or deletes, and would then count less than none.
    /// If it has the row, the repair that is due deletes the second copy.
    AfterItsRow(RepairCause),
    /// The first scan is to come, and nothing could tell a consumer that a row of it is one that the
    /// stream has sent. Or the table is stale by a cause that may recur all the time, so that second
    /// copies would pile up.
    LeftOut,
    /// A delete from an outbox whose first scan is to come. That scan sends the events that it finds,
    /// so inserts are left out until then, and a row that it will not find gives its event now.
    AsInsert,
}

impl Snapshots<'_> {
    /// To be called before the rows of each event.
    pub(in crate::engine) fn turn_to(&mut self, table: &TableName, transaction: &Place) {
        self.watching.clear();
        (self.is_scanned, self.awaits_first_scan, self.lacks_rows) = Default::default();
        self.repairs.turn_to(None);
        if !self.has_scans() {
            return;
        }
        let table = self.dialect.fold(table.clone());
        let Some(scans @ [scan, ..]) = self.agenda.progress(&table).map(|it| &it.scans[..]) else {
            return;
        };
        let is_read = self.repairs.tables.get(&table).is_some_and(|repair| repair.is_read);
        let mut marks = scans[usize::from(is_read)..].iter().filter_map(|scan| scan.stale.as_ref());
        self.is_scanned = true;
        self.awaits_first_scan = scan.purpose == Purpose::First && !is_read;
        self.awaits_all_rows = self.awaits_first_scan
            && self
                .cx
                .config()
                .snapshot
                .scope
                .condition(&table, self.dialect.ignores_case())
                .is_none();
        // A repair could not delete the second copy of a kept row.
        let may_repeat = self.agenda.sends_all_rows(&table) && self.agenda.kept(&table).is_empty();
        let may_lack = |it: &&Stale| it.unlogged > Unlogged::Deletes && !it.is_asked_for();
        self.lacks_rows = marks.find(may_lack).filter(|_| may_repeat).map(|it| it.cause);
        self.repairs.turn_to(Some(&table));
        for (at, task) in self.tasks.iter_mut().enumerate() {
            if task.table == table {
                task.window.note_transaction(transaction);
                let has_keys = matches!(
                    task.kind,
                    TaskKind::Chunk { .. } | TaskKind::Scan { .. } | TaskKind::Lookup
                );
                self.watching.extend(has_keys.then_some(at));
            }
        }
    }

    /// Whether a scan of the table has to know of each change, or has a say in it.
    #[inline]
    pub(in crate::engine) fn watches_rows(
        &self,
        table: &TableName,
        encoder: &TableEncoder,
    ) -> bool {
        if !self.has_scans() {
            return false;
        }
        let table = self.dialect.fold(table.clone());
        self.agenda.progress(&table).is_some_and(|it| !it.scans.is_empty())
            && (!encoder.has_identity()
                || encoder.outline().is_some()
                || self.repairs.tables.contains_key(&table)
                || self.tasks.iter().any(|task| task.table == table))
    }

    /// Whether no task's outcome has to meet the stream at its very place, or changes which tables
    /// are of interest.
    pub(in crate::engine) fn allows_reading_ahead(&self) -> bool {
        use TaskKind::{Describe, Pieces, View};
        !self.tasks.iter().any(|task| matches!(task.kind, Describe | View | Pieces { .. }))
    }

    #[inline]
    fn has_scans(&self) -> bool {
        [self.agenda.pending(), self.agenda.audits(), self.agenda.paused()]
            .iter()
            .any(|it| !it.is_empty())
    }

    /// Takes note of a change, and says how to publish it.
    #[inline]
    pub(in crate::engine) fn admits(
        &mut self,
        change: &Change<'_>,
        encoder: &TableEncoder,
    ) -> Admission {
        // A change that gives no record must not take the place of its row in a chunk.
        if !self.is_scanned {
            return Admission::Sent;
        } else if encoder.outline().is_some_and(|outline| outline.outbox.is_some()) {
            return match (change.before, change.after) {
                _ if !self.awaits_first_scan || !self.awaits_all_rows => Admission::Sent,
                (None, _) => Admission::LeftOut,
                (Some(_), None) => Admission::AsInsert,
                (Some(_), Some(_)) => Admission::Sent,
            };
        } else if encoder.skips(change) || encoder.drops_changes() {
            return Admission::Sent;
        }
        for row in [change.before, change.after].into_iter().flatten() {
            let Some(identity) = encoder.identity(row) else {
                let names_a_row = change.before.is_some() && !encoder.has_key();
                return match self.lacks_rows.filter(|_| names_a_row) {
                    _ if self.awaits_first_scan => Admission::LeftOut,
                    Some(cause @ RepairCause::Alter) => Admission::AfterItsRow(cause),
                    Some(_) => Admission::LeftOut,
                    None => Admission::Sent,
                };
            };
            self.note_key(identity);
        }
        Admission::Sent
    }

    /// For a change that `admits` could not know to give a record.
    pub(in crate::engine) fn note_rows(&mut self, change: &Change<'_>, encoder: &TableEncoder) {
        if self.is_scanned {
            let rows = [change.before, change.after].into_iter().flatten();
            rows.filter_map(|row| encoder.identity(row))
                .for_each(|identity| self.note_key(identity));
        }
    }

    /// Of the table last turned to.
    #[inline]
    pub(super) fn note_key(&mut self, identity: u128) {
        self.watching.iter().for_each(|&at| self.tasks[at].window.note_key(identity));
    }

    #[inline]
    pub(super) fn note_indexed(&mut self, change: &Change<'_>, index: &IndexPlan) {
        for &at in &self.watching {
            let rows = [change.before, change.after].into_iter().flatten();
            rows.for_each(|row| self.tasks[at].window.note_indexed(index.identity(row)));
        }
    }

    /// For a doubted row that a chunk has sent. What is being read of it may be older than that.
    pub(super) fn spoil_confirmation(&mut self, table: &TableName) {
        let tasks = self.tasks.iter_mut().filter(|task| task.table == *table);
        let tasks = tasks.filter(|task| matches!(task.kind, TaskKind::Confirm { .. }));
        tasks.for_each(|task| task.window.spoil());
    }

    pub(super) fn note_trigger(&mut self, trigger: &Trigger) {
        let tasks = self.tasks.iter_mut().filter(|task| task.table == trigger.edge.child);
        tasks.for_each(|task| task.window.note_trigger(trigger));
    }
}

/// The row that a change at `place` updates or deletes, as a repair would have read it.
pub(in crate::engine) fn write_row_before(
    capture: &Capture,
    change: &Change<'_>,
    cause: RepairCause,
    (cx, place): (&Context, &Place),
    scratch: &mut Scratch,
    records: &mut Records,
) -> Result<(), EncodeError> {
    let (mut source, mark) = (SourceBlock::new(cx.config()), records.mark());
    source.update(&provenance(place, cx.wall_time(), true));
    let row = Change { before: None, after: change.before };
    capture.encoder.encode(&row, Operation::Read, &source, 0, capture.target, scratch, records)?;
    records.add_header(mark, REPAIR_CAUSE, &cause.to_string());
    Ok(())
}
