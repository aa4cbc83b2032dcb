//! What verify found, as JSON and as text. It holds no value of a row but its key.

use std::collections::BTreeSet;
use std::fmt;

use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use crate::model::{counted, printable};

/// A longer key is named by its beginning.
const LONGEST_KEY: usize = 4096;

#[derive(Debug, Serialize)]
pub(crate) struct Report {
    pub pipeline: String,
    /// Whether no table has a difference.
    pub equal: bool,
    pub tables: Vec<TableReport>,
    pub notes: Vec<ReportNote>,
}

#[derive(Debug, Default, Serialize)]
pub(crate) struct TableReport {
    pub table: String,
    pub topic: String,
    /// Whether the table has a report for each topic that its rows are routed to.
    #[serde(skip)]
    pub is_of_one_topic: bool,
    /// If not, the settings rule it out, and a note says why.
    pub compared: bool,
    pub rows: u64,
    pub records: u64,
    pub missing: u64,
    pub extra: u64,
    pub different: u64,
    /// Records, old ones too, that show what `[columns]` hides.
    pub exposed: u64,
    /// Keys that several rows have in Kafka, so that consumers keep only one of them.
    pub colliding: u64,
    pub in_flight: u64,
    /// Rows that the pipeline's snapshot has yet to reach.
    pub unread: u64,
    pub partly_compared: u64,
    pub differences: Vec<Difference>,
    pub notes: Vec<ReportNote>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum DifferenceKind {
    Missing,
    Extra,
    Different,
}

#[derive(Debug, Serialize)]
pub(crate) struct Difference {
    pub kind: DifferenceKind,
    key: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    columns: Vec<String>,
    /// More than one only for records without a key.
    count: u64,
    /// Of the row's last record.
    #[serde(skip_serializing_if = "Option::is_none")]
    partition: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    offset: Option<i64>,
}

/// Something that explains the result, or limits what it proves.
#[derive(Debug, Serialize)]
pub(crate) struct ReportNote {
    pub about: &'static str,
    pub text: String,
}

impl Difference {
    /// `place` is the partition and the offset of the row's last record.
    pub(super) fn new(
        (kind, count): (DifferenceKind, u64),
        key: Option<Vec<u8>>,
        columns: Vec<String>,
        place: Option<(i32, i64)>,
    ) -> Self {
        let (key, (partition, offset)) = (key.as_deref().and_then(key_as_json), place.unzip());
        Self { kind, key, columns, count, partition, offset }
    }

    fn key_text(&self) -> &str {
        self.key.as_deref().map_or("", RawValue::get)
    }
}

/// The key itself if it is JSON on one line, else a string.
fn key_as_json(key: &[u8]) -> Option<Box<RawValue>> {
    let text = String::from_utf8_lossy(key);
    let shown = &text[..text.floor_char_boundary(LONGEST_KEY)];
    let as_it_is = RawValue::from_string(shown.to_owned()).ok();
    as_it_is.filter(|_| !shown.contains(['\n', '\r'])).or_else(|| to_raw_value(shown).ok())
}

impl TableReport {
    pub(crate) fn difference_count(&self) -> u64 {
        self.missing + self.extra + self.different
    }

    pub(super) fn is_right(&self) -> bool {
        self.difference_count() == 0 && self.exposed == 0 && self.colliding == 0
    }

    /// Gives how many of that kind there were before.
    pub(super) fn add(&mut self, kind: DifferenceKind, count: u64) -> u64 {
        let total = match kind {
            DifferenceKind::Missing => &mut self.missing,
            DifferenceKind::Extra => &mut self.extra,
            DifferenceKind::Different => &mut self.different,
        };
        std::mem::replace(total, *total + count)
    }

    pub(super) fn note(&mut self, about: &'static str, text: impl Into<String>) {
        self.notes.push(ReportNote { about, text: text.into() });
    }

    /// Shorter keys first, which puts whole numbers in their order.
    pub(super) fn sort(&mut self) {
        fn order(it: &Difference) -> (DifferenceKind, usize, &str, Option<i64>) {
            (it.kind, it.key_text().len(), it.key_text(), it.offset)
        }
        self.differences.sort_by(|a, b| order(a).cmp(&order(b)));
    }

    fn lines(&self) -> Vec<String> {
        let Self { table, topic, rows, missing, extra, different, in_flight, .. } = self;
        let table = if self.is_of_one_topic { &format!("{table} in {topic}") } else { table };
        let mut verdict = match self.is_right() {
            true => "ok".to_owned(),
            false => format!("{missing} missing, {extra} extra, {different} different"),
        };
        for (count, word) in [(self.exposed, "exposed"), (self.colliding, "colliding")] {
            verdict.extend((count > 0).then(|| format!(", {count} {word}")));
        }
        let in_flight =
            if *in_flight > 0 { format!(", {in_flight} in flight") } else { String::new() };
        let mut lines = vec![match self.compared {
            true => format!("{table}: {verdict} ({}{in_flight})", counted(*rows, "row")),
            false => format!("{table}: not compared"),
        }];
        lines.extend(self.differences.iter().map(|difference| format!("  {difference}")));
        let listed: u64 = self.differences.iter().map(|difference| difference.count).sum();
        if listed < self.difference_count() {
            let unlisted = self.difference_count() - listed;
            lines.push(format!("  and {unlisted} more, which a higher --limit lists"));
        }
        lines.extend(self.notes.iter().map(|note| format!("  note: {}", note.text)));
        lines
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:<10}", ["missing", "extra", "different"][self.kind as usize])?;
        match &self.key {
            Some(key) => f.write_str(key.get())?,
            None => f.write_str(&counted(self.count, "row"))?,
        }
        if !self.columns.is_empty() {
            write!(f, " in {}", self.columns.join(", "))?;
        }
        match self.partition.zip(self.offset) {
            Some((partition, offset)) => write!(f, " (partition {partition}, offset {offset})"),
            None => Ok(()),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let notes = self.notes.iter().map(|note| format!("note: {}", note.text));
        for line in self.tables.iter().flat_map(TableReport::lines).chain(notes) {
            // Names and keys come from outside, and must not steer a terminal or forge a line.
            writeln!(f, "{}", printable(&line))?;
        }
        let count = |counts: fn(&&TableReport) -> bool| {
            BTreeSet::from_iter(self.tables.iter().filter(counts).map(|it| &it.table)).len()
        };
        let (differing, compared) = (count(|it| !it.is_right()), count(|it| it.compared));
        let tables = counted(compared as u64, "table");
        match differing {
            0 => write!(f, "{}: ok, {tables} verified", self.pipeline),
            _ => {
                write!(f, "{}: Kafka differs from MySQL in {differing} of {tables}", self.pipeline)
            }
        }?;
        match count(|it| !it.compared) {
            0 => Ok(()),
            others => write!(f, "; {others} not compared"),
        }
    }
}
