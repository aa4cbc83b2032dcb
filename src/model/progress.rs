//! How far the snapshots of a table have got, and requests for more.
//!
//! All of it is written to the state topic: a new field needs a default, and no name changes.

use std::collections::{BTreeSet, HashMap};

use serde::{Deserialize, Serialize};

use super::table::is_default;
use super::{RepairCause, Shortfall, Stale, Staleness, TableName};

/// Among the dropped columns it stands for every name, and so for more than are worth storing.
const ANY_COLUMN: &str = "";
const MOST_DROPPED_COLUMNS: usize = 64;
/// Of one table. They are stored with each chunk of its scans, and each costs a repair a scan.
const MOST_TOPICS: usize = 1000;

/// Every captured table has one, so a table without one has only now come to be captured.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Progress {
    /// Those still to be finished. Only the first is under way.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub scans: Vec<Scan>,
    /// Of a table that a cascade can reach: what its rows in the cascade index are made with.
    #[serde(default, skip_serializing_if = "is_default")]
    pub index: Option<IndexVersion>,
    /// Old records may have values for these, which a new column of that name would inherit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dropped_columns: BTreeSet<String>,
    /// An ALTER has changed their values under `after_alter = false`, so no repair compares them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub uncompared_columns: BTreeSet<String>,
    /// Its first snapshot did not read these, so no repair compares them either.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unread_columns: BTreeSet<String>,
    /// Whether `[repair] keep_rows` named it when it was last looked at.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keeps_rows: bool,
    /// The kept rows may include some that no TRUNCATE or dropped partition has removed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keeps_present_rows: bool,
    /// Another table has written to its topic with records that cannot be told from its own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shares_keys: bool,
    /// Those that its rows were routed to by their values.
    #[serde(default, skip_serializing_if = "is_default")]
    pub topics: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub shortfall: Option<Shortfall>,
}

impl Progress {
    /// Whether an old record may have a value under this name, which the table does not have.
    pub(crate) fn may_have_dropped(&self, column: &str) -> bool {
        [&column.to_lowercase(), ANY_COLUMN].iter().any(|name| self.dropped_columns.contains(*name))
    }

    pub(crate) fn note_dropped(&mut self, column: &str) {
        self.dropped_columns.insert(column.to_lowercase());
        if self.dropped_columns.len() > MOST_DROPPED_COLUMNS {
            self.doubt_columns();
        }
    }

    /// For a topic whose records may be of a definition that is not known.
    pub(crate) fn doubt_columns(&mut self) {
        self.dropped_columns = [ANY_COLUMN.to_owned()].into();
    }

    /// A pause does not hold up a repair, which may be that very scan or wait behind it.
    pub(crate) fn is_paused(&self) -> bool {
        self.scans.first().is_some_and(|scan| scan.is_paused) && self.staleness().stale.is_none()
    }

    pub(crate) fn note_topic(&mut self, topic: String) {
        self.topics.extend((!self.has_too_many_topics()).then_some(topic));
    }

    /// Then `topics` lacks some.
    pub(crate) fn has_too_many_topics(&self) -> bool {
        self.topics.len() > MOST_TOPICS
    }

    pub(crate) fn staleness(&self) -> Staleness {
        let mut marks = self.scans.iter().filter_map(|scan| scan.stale.as_ref());
        let stale = marks.find(|stale| !stale.is_audit()).map(|it| (it.cause, it.since));
        Staleness { stale, shortfall: self.shortfall }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct IndexVersion {
    /// What the keys of its rows begin with. No other table or version has it.
    pub id: u32,
    /// A hash of the columns, their types and their collations.
    pub layout: u64,
    /// Whether it has all of the table's rows.
    pub is_filled: bool,
}

/// One reading of a table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Scan {
    pub purpose: Purpose,
    /// The key's columns, types and collations, which give `ranges` their meaning. Absent until
    /// the table is described, and for a table without a key.
    pub order: Option<String>,
    /// What is left to read.
    pub ranges: Vec<KeyRange>,
    /// In the stored state, this stands for `ranges` that would show a hidden column's values.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sealed_ranges: Option<String>,
    /// Read so far.
    pub rows: u64,
    /// Some rows of a table without a key were sent, and there is no telling which.
    #[serde(default)]
    pub is_partly_sent: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stale: Option<Stale>,
    /// When it has ended, the cascade index has all of the table's rows.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fills_index: bool,
    /// Its condition is held to what a signal may do, each time that the table is described.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_signalled_condition: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_paused: bool,
}

impl Scan {
    pub(crate) fn new(purpose: Purpose) -> Self {
        let (order, ranges, sealed_ranges, rows, is_partly_sent, stale) = Default::default();
        let fills_index = purpose == Purpose::Index;
        Self {
            purpose,
            order,
            ranges,
            sealed_ranges,
            rows,
            is_partly_sent,
            stale,
            fills_index,
            has_signalled_condition: false,
            is_paused: false,
        }
    }

    pub(crate) fn has_begun(&self) -> bool {
        self.order.is_some()
            || self.rows > 0
            || self.stale.iter().any(|it| it.began_at.is_some() || it.topics_left.is_some())
    }

    pub(crate) fn is_audit(&self) -> bool {
        self.stale.as_ref().is_some_and(Stale::is_audit)
    }

    /// It must not have begun.
    pub(crate) fn mark(&mut self, stale: &Stale) {
        self.stale.get_or_insert_with(|| stale.clone()).merge(stale);
    }

    pub(crate) fn restart(&mut self) {
        let stale = self.stale.take().map(|it| Stale { began_at: None, deleted_until: None, ..it });
        let Self { is_partly_sent, fills_index, .. } = *self;
        *self = Self { is_partly_sent, stale, fills_index, ..self.as_asked_for() };
    }

    /// The same, with nothing of what has happened to it since.
    pub(crate) fn as_asked_for(&self) -> Self {
        let Self { has_signalled_condition, is_paused, .. } = *self;
        Self { has_signalled_condition, is_paused, ..Self::new(self.purpose.clone()) }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Purpose {
    /// The rows that were there before the table was captured.
    First,
    /// Somebody asked for the rows again, or for those that meet an SQL condition.
    Again { condition: Option<String> },
    /// The rows that differ from the topic's.
    Repair,
    /// No records: only the rows' keys, for the cascade index.
    Index,
}

impl Purpose {
    pub(crate) fn is_snapshot(&self) -> bool {
        matches!(self, Self::First | Self::Again { .. })
    }

    pub(crate) fn condition(&self) -> Option<&str> {
        match self {
            Self::Again { condition } => condition.as_deref(),
            Self::First | Self::Repair | Self::Index => None,
        }
    }
}

/// A row's key, as one SQL literal for each of its columns.
pub(crate) type KeyLiterals = Vec<String>;

/// A column's type and collation as the server spells them, which a definition does not keep.
#[derive(Clone, Debug, Default)]
pub(crate) struct DeclaredType {
    pub kind: String,
    /// Empty if it has none.
    pub collation: String,
}

pub(crate) type DeclaredTypes = HashMap<String, DeclaredType>;

/// The keys above `after` and up to `until`, in the order that their scan names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct KeyRange {
    pub after: Option<KeyLiterals>,
    pub until: KeyLiterals,
}

/// Waits in the state topic until the pipeline takes it over.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Request {
    /// Both names are empty for every captured table.
    pub table: TableName,
    pub purpose: Purpose,
    /// Of a repair, unless `verify` has asked for it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cause: Option<RepairCause>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_sole_writer: bool,
    /// With this, the other fields say nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub control: Option<Control>,
}

/// A request that has no table read. An empty list stands for all tables.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Control {
    Pause,
    Resume,
    StopSnapshots(Vec<TableName>),
    PauseSnapshots(Vec<TableName>),
    ResumeSnapshots(Vec<TableName>),
}

impl Request {
    pub(crate) fn new(table: TableName, purpose: Purpose) -> Self {
        Self { table, purpose, cause: None, is_sole_writer: false, control: None }
    }

    /// No table has that name, and that purpose is neither a snapshot nor a repair.
    pub(crate) fn control(control: Control) -> Self {
        Self { control: Some(control), ..Self::new(TableName::default(), Purpose::Index) }
    }

    pub(crate) fn repair_all(cause: RepairCause) -> Self {
        Self { cause: Some(cause), ..Self::new(TableName::default(), Purpose::Repair) }
    }

    pub(crate) fn is_for_all(&self) -> bool {
        self.table == TableName::default() && self.control.is_none()
    }
}
