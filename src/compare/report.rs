//! What compare found, as JSON and as text.

use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use serde::Serialize;

use super::differences::FoundDifference;
use crate::model::{counted, printable};

/// Further kinds are counted together.
const MOST_KINDS: usize = 10_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum RecordPart {
    #[default]
    Record,
    Key,
    Partition,
    Value,
    Schema,
}

#[derive(Serialize)]
pub(crate) struct Report {
    pipeline: String,
    /// Whether records were compared, and every difference is meant.
    pub ok: bool,
    since: String,
    /// How many binwake would send.
    pub records: u64,
    /// How many of those were held against Debezium's.
    pub compared: u64,
    differences: Vec<Difference>,
    pub notes: Vec<String>,
    #[serde(skip)]
    kinds: BTreeMap<DifferenceKind, (u64, Example)>,
}

/// Those that are not meant sort first.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct DifferenceKind {
    meant: bool,
    topic: String,
    part: RecordPart,
    subject: String,
    reason: Option<&'static str>,
}

#[derive(Serialize)]
struct Difference {
    #[serde(flatten)]
    kind: DifferenceKind,
    count: u64,
    example: Example,
}

#[derive(Default, Serialize)]
pub(super) struct Example {
    pub position: Option<String>,
    pub row: Option<u64>,
    /// Of Debezium's record.
    pub partition: Option<i32>,
    pub offset: Option<i64>,
    pub binwake: Option<String>,
    pub debezium: Option<String>,
}

impl Report {
    pub(super) fn new(pipeline: String, since: Timestamp) -> Self {
        let (since, (differences, notes, kinds)) = (format!("{since:.0}"), Default::default());
        Self { pipeline, ok: false, since, records: 0, compared: 0, differences, notes, kinds }
    }

    pub(super) fn count(
        &mut self,
        topic: &str,
        found: FoundDifference,
        example: impl FnOnce() -> Example,
    ) {
        let FoundDifference { part, subject, meant: reason, binwake, debezium } = found;
        let meant = reason.is_some();
        let mut kind = DifferenceKind { meant, topic: topic.to_owned(), part, subject, reason };
        if self.kinds.len() >= MOST_KINDS && !self.kinds.contains_key(&kind) {
            kind = DifferenceKind {
                topic: "other topics".into(),
                subject: "further kinds".into(),
                ..kind
            };
        }
        self.kinds
            .entry(kind)
            .or_insert_with(|| (0, Example { binwake, debezium, ..example() }))
            .0 += 1;
    }

    pub(super) fn conclude(&mut self, notes: Vec<String>) {
        let kinds = std::mem::take(&mut self.kinds).into_iter();
        self.differences =
            kinds.map(|(kind, (count, example))| Difference { kind, count, example }).collect();
        self.ok = self.compared > 0 && self.unmeant() == 0;
        self.notes = notes;
    }

    /// How many kinds of difference are not meant.
    pub(crate) fn unmeant(&self) -> usize {
        self.differences.iter().filter(|it| !it.kind.meant).count()
    }
}

impl Difference {
    fn lines(&self) -> [String; 2] {
        let (DifferenceKind { meant, topic, part, subject, reason }, example) =
            (&self.kind, &self.example);
        let verdict = if *meant { "meant" } else { "NOT MEANT" };
        let part = ["record", "key", "partition", "value", "schema"][*part as usize];
        let what = format!("{part} {subject}");
        let reason = reason.map_or_else(String::new, |reason| format!(": {reason}"));
        let facts = [
            example.binwake.as_ref().map(|it| format!("binwake {it}")),
            example.debezium.as_ref().map(|it| format!("Debezium {it}")),
            example
                .position
                .as_ref()
                .zip(example.row)
                .map(|(at, row)| format!("at {at} row {row}")),
            (example.partition.zip(example.offset))
                .map(|(partition, offset)| format!("partition {partition}, offset {offset}")),
        ];
        let facts = Vec::from_iter(facts.into_iter().flatten()).join("; ");
        [
            format!(
                "{verdict:<10}{topic}: {}, {}{reason}",
                what.trim_end(),
                counted(self.count, "time")
            ),
            if facts.is_empty() { facts } else { format!("{:10}{facts}", "") },
        ]
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let notes = self.notes.iter().map(|note| format!("note: {note}"));
        for line in self
            .differences
            .iter()
            .flat_map(Difference::lines)
            .chain(notes)
            .filter(|it| !it.is_empty())
        {
            writeln!(f, "{}", printable(&line))?;
        }
        let Self { pipeline, since, compared, .. } = self;
        let extent =
            format!("{compared} of {} since {since} compared", counted(self.records, "record"));
        match self.unmeant() {
            _ if self.ok => write!(f, "{pipeline}: ok, {extent}"),
            0 => write!(f, "{pipeline}: nothing was compared"),
            kinds => write!(
                f,
                "{pipeline}: {} of difference not meant; {extent}",
                counted(kinds, "kind")
            ),
        }
    }
}
