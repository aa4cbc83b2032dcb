//! Turns the topics' records and the tables' rows into entries.
//!
//! A record goes under the key that it has, whatever the table's key is now, since that is where
//! consumers keep it. Without a key it goes under the digest of its row.

use std::path::Path;
use std::sync::Arc;

use super::audit::{TableAudit, Truncate};
use super::classifier::Classified;
use super::entry::{DetailFile, Details, EntryKind, RowEntry};
use super::fold::Entries;
use super::layout::{Eras, RowOrigin, digests};
use crate::config::Pipeline;
use crate::kafka::Seen;
use crate::model::Fault;
use crate::mysql::SpoolSettings;
use crate::readback::key_tag;
use crate::schema::Era;

pub(super) struct Intake {
    pub audits: Vec<TableAudit>,
    pub entries: Entries,
    pub details: DetailFile,
    /// Of the entry at hand.
    scratch: Details,
    /// Whether the last record of a topic was.
    is_debeziums: bool,
    /// Whether the pipeline sends rows again after an ALTER, so that no record is excused by its age.
    repairs: bool,
    hides_columns: bool,
    /// The longest that a record can have waited to be sent, in microseconds.
    delay: u64,
}

impl Intake {
    pub(super) fn new(audits: Vec<TableAudit>, config: &Pipeline) -> Self {
        let directory: Arc<Path> = SpoolSettings::of(config).directory.into();
        Self {
            audits,
            entries: Entries::new(&directory, |_, _| false),
            details: DetailFile::new(&directory),
            scratch: Details::default(),
            is_debeziums: false,
            repairs: config.repair.enabled,
            hides_columns: config.columns.hides_anything(),
            delay: config.kafka.timeout.as_micros() as u64,
        }
    }

    /// For a reading of the topic before the one that is compared.
    pub(super) fn note_truncate(&mut self, table: u32, seen: &Seen<'_>, record: &Classified<'_>) {
        if !record.is_truncate() {
            return;
        }
        let (audit, read_at) = (&mut self.audits[table as usize], record.read_at().unwrap_or(0));
        if !seen.is_decided {
            audit.was_truncated = true;
        } else if audit
            .truncate
            .is_none_or(|last| last.partition == seen.partition || last.read_at < read_at)
        {
            audit.truncate =
                Some(Truncate { partition: seen.partition, offset: seen.offset, read_at });
        }
    }

    /// `entry` has the record's table, writer and time.
    #[inline]
    pub(super) fn topic_record(
        &mut self,
        (entry, is_debeziums): (RowEntry, bool),
        seen: &Seen<'_>,
        record: &Classified<'_>,
    ) -> Result<(), Fault> {
        let (audit, &Seen { partition, offset, timestamp, .. }) =
            (&mut self.audits[entry.table as usize], seen);
        audit.report.records += 1;
        audit.debezium.is_needed |= is_debeziums && !audit.key.is_empty();
        self.is_debeziums = is_debeziums;
        let age_counts = !self.repairs && audit.era != Era::default();
        let needs_date = age_counts || self.hides_columns || audit.truncate.is_some();
        let read_at = needs_date.then(|| record.read_at()).flatten();
        let sent_at = timestamp.unsigned_abs().saturating_mul(1000);
        let latest = read_at.unwrap_or(sent_at.saturating_add(999));
        if self.hides_columns {
            let images = [record.images.before, record.images.after, record.key];
            audit.examine(images.into_iter().flatten(), latest);
        }
        // Kafka keeps no order between partitions, so there the pipeline's clock decides.
        let is_void = audit.truncate.is_some_and(|last| match last.partition == partition {
            true => offset < last.offset,
            false => read_at.is_some_and(|at| at <= last.read_at),
        });
        if is_void || record.is_echo || record.is_truncate() {
            return Ok(());
        }
        if record.key.is_none() && !record.is_change {
            audit.unreadable += u64::from(record.has_value);
            return Ok(());
        }
        let earliest = read_at.unwrap_or(sent_at.saturating_sub(self.delay));
        let [era, earliest] = [latest, earliest]
            .map(|micros| if age_counts { audit.lineage.era_at(micros) } else { audit.era });
        let is_kept = audit.kept_until.get(partition as usize).is_some_and(|&end| offset < end);
        let kind = if seen.is_decided { EntryKind::Record } else { EntryKind::InFlight };
        self.scratch.offset = offset;
        let origin = RowOrigin { written: Eras { era, earliest }, is_of_topic: true };
        self.add(RowEntry { kind, partition, is_kept, ..entry }, record, origin)
    }

    /// A record of the reading that stands for the table: a row, or a change since the checkpoint.
    #[inline]
    pub(super) fn local_record(
        &mut self,
        table: u32,
        (is_row, is_left_out): (bool, bool),
        record: &Classified<'_>,
    ) -> Result<(), Fault> {
        let audit = &mut self.audits[table as usize];
        audit.was_truncated |= record.is_truncate();
        let era = match audit.lineage.present() == audit.era {
            true => audit.era,
            false => audit.lineage.era_at(record.read_at().unwrap_or(0)).max(audit.era),
        };
        let kind = if is_row { EntryKind::TableRow } else { EntryKind::InFlight };
        let origin = RowOrigin { written: Eras { era, earliest: era }, is_of_topic: false };
        self.add(RowEntry { table, kind, is_left_out, ..RowEntry::default() }, record, origin)
    }

    /// Without a key, a change takes one row out and puts another in.
    #[inline]
    fn add(
        &mut self,
        entry: RowEntry,
        record: &Classified<'_>,
        origin: RowOrigin,
    ) -> Result<(), Fault> {
        let Classified { key, frame, ref images, .. } = *record;
        let entry = RowEntry { has_key: key.is_some(), frame, ..entry };
        let kind = if entry.kind == EntryKind::Record { EntryKind::Delete } else { entry.kind };
        let removal = RowEntry { kind, ..entry };
        self.scratch.key.clear();
        self.scratch.key.extend_from_slice(key.unwrap_or_default());
        if key.is_none() && images.before.is_some() || key.is_some() && images.after.is_none() {
            self.push(removal, images.before.filter(|_| key.is_none()), origin)?;
        }
        images.after.map_or(Ok(()), |row| self.push(entry, Some(row), origin))
    }

    #[inline]
    fn push(
        &mut self,
        entry: RowEntry,
        row: Option<&[u8]>,
        origin: RowOrigin,
    ) -> Result<(), Fault> {
        let TableAudit { layouts, debezium, .. } = &mut self.audits[entry.table as usize];
        let is_respelled =
            debezium.is_needed && (!entry.has_key || origin.is_of_topic && self.is_debeziums);
        let canonical = row.filter(|_| is_respelled).map(|row| debezium.canonical(row));
        let row = canonical.as_deref().or(row).unwrap_or_default();
        let digest = layouts.read(row, origin, entry.has_key, &mut self.scratch);
        if debezium.is_needed && entry.has_key && entry.kind == EntryKind::TableRow {
            self.scratch.digests.extend(digests(&debezium.as_sent(row)));
        }
        let entry = RowEntry {
            hash: if entry.has_key { key_tag(&self.scratch.key) } else { digest },
            digest: (digest >> 64) as u64,
            details: self.details.append(&self.scratch)?,
            ..entry
        };
        self.entries.push(entry.pack())
    }
}
