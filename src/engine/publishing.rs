//! How far one transaction has been published.
//!
//! With transaction metadata, `BEGIN` goes with the first event, so a transaction has been begun if
//! and only if it has a count. The counts of one that goes in pieces are stored with each piece:
//! rows that are passed over after a restart could not be counted again, since the settings may
//! have changed.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use crate::binlog::{HeldEvent, Transaction};
use crate::config::Pipeline;
use crate::format::Provenance;
use crate::model::{Checkpoint, EventCounts, Gtid, Mark, Origin, Position, TableName};

pub(super) struct Publishing<'t> {
    /// Has the events. For a prepared transaction, that is not the one that commits them.
    pub held: &'t Arc<Transaction>,
    pub commit: &'t Transaction,
    /// The position before `commit`.
    pub position: &'t Position,
    /// That of `commit`, or empty.
    pub gtid: &'t str,
    pub is_skipped: bool,
    /// It is from a server whose changes give no records.
    pub is_left_out: bool,
    pub rows: SentRows,
    /// Absent without transaction metadata.
    pub metadata: Option<TransactionMetadata>,
    /// Where in the batch its records begin.
    pub mark: Mark,
    /// When a part of it was first sent, if one was.
    pub first_part: Option<Duration>,
}

pub(super) struct TransactionMetadata {
    pub id: String,
    pub counts: EventCounts,
    pub has_begun: bool,
}

impl TransactionMetadata {
    pub(super) fn so_far(
        config: &Pipeline,
        stored: &Checkpoint,
        commit: &Transaction,
    ) -> Option<Self> {
        if !config.records.transaction_metadata {
            return None;
        }
        let (name, start) = (commit.name(), &commit.start);
        let counts = stored.counted.get(&name).cloned().unwrap_or_default();
        let id = match commit.gtid {
            Some(_) => name,
            None => format!("file={},pos={}", start.file, start.offset),
        };
        Some(Self { id, has_begun: counts.total() > 0, counts })
    }
}

/// Spells one transaction's GTID after another's. Mostly, only the number differs.
#[derive(Default)]
pub(super) struct GtidText {
    text: String,
    /// The one that the text begins with, and where the number follows it.
    origin: Option<(Origin, usize)>,
}

impl GtidText {
    /// Empty without a GTID.
    #[inline]
    pub(super) fn of(&mut self, gtid: Option<&Gtid>) -> &str {
        match (gtid, &self.origin) {
            (Some(Gtid::MySql { origin, number }), Some((last, length)))
                if origin.cmp(last).is_eq() =>
            {
                self.text.truncate(*length);
                self.text.push_str(itoa::Buffer::new().format(*number));
            }
            _ => {
                self.text.clear();
                gtid.iter().for_each(|it| _ = write!(self.text, "{it}"));
                self.origin = match (gtid, self.text.rfind(':')) {
                    (Some(Gtid::MySql { origin, .. }), Some(at)) => Some((origin.clone(), at + 1)),
                    _ => None,
                };
            }
        }
        &self.text
    }
}

/// The `source` of an event's records, which are made at the time `wall`.
#[inline]
pub(super) fn provenance<'t>(
    (held, commit): (&'t Transaction, &Transaction),
    gtid: &'t str,
    event: &HeldEvent<'_>,
    wall: Duration,
) -> Provenance<'t> {
    Provenance {
        ts_us: commit.micros.try_into().unwrap_or(0),
        server_id: commit.server_id,
        gtid: Some(gtid).filter(|text| !text.is_empty()),
        file: &held.start.file,
        pos: event.offset,
        thread: held.thread,
        snapshot: false,
        now_ns: wall.as_nanos() as u64,
    }
}

impl Publishing<'_> {
    #[inline]
    pub(super) fn provenance(&self, event: &HeldEvent<'_>, wall: Duration) -> Provenance<'_> {
        provenance((self.held, self.commit), self.gtid, event, wall)
    }

    /// Has the checkpoint count the rows so far.
    pub(super) fn note_begun(&self, checkpoint: &mut Checkpoint) {
        let name = self.commit.name();
        checkpoint
            .counted
            .extend(self.metadata.as_ref().map(|it| (name.clone(), it.counts.clone())));
        checkpoint.begun.insert(name, self.rows.published());
    }

    pub(super) fn note_complete(&self, checkpoint: &mut Checkpoint) {
        if !checkpoint.begun.is_empty() {
            checkpoint.begun.remove(&self.commit.name());
            checkpoint.counted.remove(&self.commit.name());
        }
    }
}

/// Whether `[capture] skip_transactions` names it.
pub(super) fn is_skipped(config: &Pipeline, transaction: &Transaction) -> bool {
    let is_its_name = |name: &String| {
        name.eq_ignore_ascii_case(&transaction.name()) || *name == transaction.start.to_string()
    };
    config.capture.skip_transactions.iter().any(is_its_name)
}

/// Rows are counted by table. One count for all would point at other rows once the pipeline is
/// started again with a table more or less, which is a usual answer to a stop.
#[derive(Default)]
pub(super) struct SentRows {
    /// What the checkpoint held when the transaction was met.
    stored: BTreeMap<String, u64>,
    tables: Vec<Count>,
    /// Of an earlier transaction, and kept only for its memory.
    spare: TableName,
    current: usize,
}

struct Count {
    table: TableName,
    met: u64,
    /// In Kafka or in the batch.
    published: u64,
}

impl SentRows {
    /// Makes it that of another transaction.
    pub(super) fn begin_after(&mut self, stored: BTreeMap<String, u64>) {
        self.stored = stored;
        self.tables.pop().into_iter().for_each(|count| self.spare = count.table);
        self.tables.clear();
    }

    /// For a walk from the transaction's first row.
    pub(super) fn rewind(&mut self) {
        self.tables.iter_mut().for_each(|count| count.met = 0);
    }

    /// Names the table of the rows that follow.
    pub(super) fn enter(&mut self, table: &TableName) {
        let known = self.tables.iter().rposition(|count| count.table == *table);
        self.current = known.unwrap_or(self.tables.len());
        if known.is_none() {
            let published = match self.stored.is_empty() {
                true => 0,
                false => self.stored.get(&table.to_string()).copied().unwrap_or(0),
            };
            let mut name = std::mem::take(&mut self.spare);
            name.database.clone_from(&table.database);
            name.table.clone_from(&table.table);
            self.tables.push(Count { table: name, met: 0, published });
        }
    }

    pub(super) fn has_next_row(&self) -> bool {
        let count = &self.tables[self.current];
        count.met < count.published
    }

    pub(super) fn pass_rows(&mut self, rows: u32) {
        let count = &mut self.tables[self.current];
        count.met += u64::from(rows);
        count.published = count.published.max(count.met);
    }

    /// For the checkpoint. It keeps the counts of tables that this walk has not met.
    pub(super) fn published(&self) -> BTreeMap<String, u64> {
        let met = self.tables.iter().map(|count| (count.table.to_string(), count.published));
        self.stored.clone().into_iter().chain(met).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gtid_is_spelled_in_full_whichever_came_before() {
        let mysql = |byte, tag: &str, number| {
            Some(Gtid::MySql { origin: Origin { uuid: [byte; 16], tag: tag.into() }, number })
        };
        let mariadb = Some(Gtid::MariaDb { domain: 0, server_id: 1, sequence: 2 });
        let mut text = GtidText::default();
        let gtids = [mysql(1, "", 100), mysql(1, "", 9), mysql(1, "a", 9), mysql(1, "a", 10)];
        for gtid in gtids.into_iter().chain([None, mysql(1, "a", 3), mariadb, mysql(2, "", 3)]) {
            let expected = gtid.as_ref().map(Gtid::to_string).unwrap_or_default();
            assert_eq!(text.of(gtid.as_ref()), expected);
        }
    }
}
