//! Decides, row by row, whether topic and table agree.

use foldhash::HashMap;

use super::audit::TableAudit;
use super::entry::{DetailFile, Details, RowEntry};
use super::fold::{FoldedRow, TopicRow};
use super::layout::{Counterpart, NULL};
use super::report::Difference;
use super::report::DifferenceKind::{self, Different, Extra, Missing};

use crate::config::Pipeline;
use crate::model::Fault;
use crate::readback::{Author, Authorship};

pub(super) struct Judge<'a> {
    config: &'a Pipeline,
    authorship: Authorship,
    details: DetailFile,
    /// How many differences to list for each table.
    limit: usize,
    /// By table, the row's layout and the record's.
    counterparts: HashMap<(u32, u32, u32), Vec<Counterpart>>,
}

impl<'a> Judge<'a> {
    pub(super) fn new(
        config: &'a Pipeline,
        authorship: Authorship,
        details: DetailFile,
        limit: usize,
    ) -> Self {
        Self { config, authorship, details, limit, counterparts: HashMap::default() }
    }

    #[inline]
    pub(super) fn judge(
        &mut self,
        audit: &mut TableAudit,
        folded: &FoldedRow,
    ) -> Result<(), Fault> {
        let has_key = folded.in_table.is_some_and(|row| row.has_key);
        let rows = if has_key { 1 } else { folded.copies_in_table };
        audit.report.rows += rows;
        if folded.is_in_flight || audit.was_truncated || audit.has_key_in_flight() {
            audit.report.in_flight += 1;
            return Ok(());
        }
        audit.scattered += u64::from(folded.in_topic.iter().any(|it| it.is_on_several_partitions));
        audit.report.colliding += u64::from(folded.copies_in_table > rows);

        // Of one key in several frames, the table's row is the one that was written last.
        let live = || folded.in_topic.iter().filter(|it| it.copies > 0);
        let latest = live().max_by_key(|TopicRow { last, .. }| {
            (self.authorship.author(last.writer) != Author::Another, last.time, last.details)
        });
        for record in live() {
            let is_former = latest.is_some_and(|it| it.last.frame != record.last.frame);
            match record.copies.saturating_sub(if is_former { 0 } else { rows }) {
                0 => {}
                count => self.extra(audit, record, count, is_former)?,
            }
        }
        let Some(row) = &folded.in_table else { return Ok(()) };
        match (rows.saturating_sub(latest.map_or(0, |it| it.copies)), latest) {
            (0, Some(record)) if has_key && row.digest != record.last.digest => {
                self.compare(audit, row, record)?;
            }
            (0, _) => {}
            (count, _) if row.is_left_out => audit.left_out += count,
            (count, _) if audit.awaits_snapshot => audit.report.unread += count,
            (count, _) => _ = self.report(audit, (Missing, count), row, Vec::new())?,
        }
        Ok(())
    }

    /// For copies of a row that the table lacks.
    fn extra(
        &self,
        audit: &mut TableAudit,
        record: &TopicRow,
        count: u64,
        is_former: bool,
    ) -> Result<(), Fault> {
        if self.authorship.author(record.last.writer) == Author::Another {
            audit.others_rows += count;
            return Ok(());
        }
        if audit.keeps_deleted_rows {
            audit.undeleted += count;
            return Ok(());
        }
        audit.kept += count.min(record.kept);
        let count = count.saturating_sub(record.kept);
        if count > 0 && self.report(audit, (Extra, count), &record.last, Vec::new())? {
            let key = self.details.read(record.last.details)?.key;
            audit.under_former_keys +=
                if is_former || !audit.is_present_key(&key) { count } else { 0 };
            self.count_unrepairable(audit, (Extra, count), record);
        }
        Ok(())
    }

    fn compare(
        &mut self,
        audit: &mut TableAudit,
        row: &RowEntry,
        record: &TopicRow,
    ) -> Result<(), Fault> {
        let ours = self.details.read(row.details)?;
        let theirs = self.details.read(record.last.details)?;
        let counterparts = (self.counterparts.entry((row.table, ours.layout, theirs.layout)))
            .or_insert_with(|| {
                audit.layouts.counterparts(ours.layout, theirs.layout, &audit.lineage)
            });
        let names = audit.layouts.names(ours.layout);
        let is_debeziums = self.authorship.is_connector(record.last.writer);
        let mut as_sent = ours.digests.iter().skip(names.len()).filter(|_| is_debeziums);
        let (columns, mut is_respelled) = (names.iter().zip(&ours.digests), false);
        let (mut differing, mut is_whole) = (Vec::new(), true);
        for ((name, digest), counterpart) in columns.zip(counterparts.iter()) {
            let as_sent = as_sent.next();
            match counterpart.position.and_then(|at| theirs.digests.get(at)).unwrap_or(&NULL) {
                written if written == digest => {}
                written if Some(written) == as_sent => is_respelled = true,
                _ if counterpart.is_exact => differing.push(name.clone()),
                _ if audit.uncompared.contains(name) => is_whole = false,
                _ => is_whole = !audit.uncompared.insert(name.clone()),
            }
        }
        audit.respelled += u64::from(is_respelled && differing.is_empty());
        audit.report.partly_compared += u64::from(!is_whole);
        if !differing.is_empty() && self.report(audit, (Different, 1), &record.last, differing)? {
            self.count_unrepairable(audit, (Different, 1), record);
        }
        Ok(())
    }

    /// Says whether it counts as a difference. `about` is the topic's record, if there is one.
    fn report(
        &self,
        audit: &mut TableAudit,
        (kind, count): (DifferenceKind, u64),
        about: &RowEntry,
        columns: Vec<String>,
    ) -> Result<bool, Fault> {
        if audit.has_rows_in_flight() {
            audit.report.in_flight += count;
            return Ok(false);
        }
        // Each kind has a limit of its own, so that many of one do not hide the others.
        if audit.report.add(kind, count) < self.limit as u64 {
            let Details { offset, key, .. } = self.details.read(about.details)?;
            let key = about.has_key.then(|| audit.shown_key((&key, kind != Extra), self.config));
            let place = (kind != Missing).then_some((about.partition, offset));
            audit.report.differences.push(Difference::new((kind, count), key, columns, place));
        }
        Ok(true)
    }

    fn count_unrepairable(
        &self,
        audit: &mut TableAudit,
        (kind, count): (DifferenceKind, u64),
        record: &TopicRow,
    ) {
        let author = self.authorship.author(record.last.writer);
        // A delete would also take away what an earlier writer has under the key.
        let is_at_stake = |it: Author| {
            let mut earlier =
                record.overwritten.iter().map(|&writer| self.authorship.author(writer));
            author == it || kind == Extra && earlier.any(|other| other == it)
        };
        if is_at_stake(Author::Another) {
            audit.contested += count;
        } else if is_at_stake(Author::Unplaced) || kind == Extra && author == Author::Unknown {
            audit.unattributed += count;
        }
    }
}
