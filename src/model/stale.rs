//! Why a table's topic may differ from it, and how far its repair has got.
//!
//! All of it is written to the state topic: a new field needs a default, and no name changes.

use serde::{Deserialize, Serialize};

use super::table::is_default;
use super::{Fault, TableName, counted, fix};

/// Its word is the value of the header `RepairCause`.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, derive_more::Display,
)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub(crate) enum RepairCause {
    Cascade,
    Truncate,
    Partition,
    Tablespace,
    /// A table was created under a name whose topic has rows.
    Create,
    Rename,
    Alter,
    /// A write through a MERGE table, or to one of its parts.
    Merge,
    Statement,
    /// A row image lacked columns.
    Image,
    Incident,
    Skip,
    /// `state set` has moved the checkpoint.
    Position,
    Purge,
    Crash,
    Hanging,
    /// Its topic was deleted.
    Topic,
    /// It came to be captured, and its topic had records.
    Capture,
    /// The live definition is not the one that the log has given.
    Definition,
    Audit,
    Verify,
}

/// What may have happened to a table's rows. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Unlogged {
    /// Rows have gone, if anything has happened at all.
    Deletes,
    Updates,
    Inserts,
}

/// Makes a scan hold each row against the topic, and delete the keys that the table lacks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stale {
    /// The first, where several have come together.
    pub cause: RepairCause,
    /// In milliseconds since 1970.
    pub since: u64,
    pub unlogged: Unlogged,
    /// The operator's word that nothing else writes to the topic.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_sole_writer: bool,
    /// Keys of a former shape were deleted. A consumer may take those for the present ones, so
    /// every row has to follow them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sends_all: bool,
    /// Where each partition ended when the repair began. A later record needs no repair.
    #[serde(default, skip_serializing_if = "is_default")]
    pub began_at: Option<Vec<i64>>,
    /// The partition and offset up to which the keys that the scan did not meet were dealt with.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deleted_until: Option<(i32, i64)>,
    /// Of a table whose rows are routed by their values: the topic whose turn it is.
    #[serde(default, skip_serializing_if = "is_default")]
    pub topic: Option<String>,
    /// Those that follow it, from the last to the next. Absent during the first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub topics_left: Option<Vec<String>>,
}

impl Stale {
    pub(crate) fn new(cause: RepairCause, unlogged: Unlogged, since: u64) -> Self {
        let (is_sole_writer, sends_all, began_at, deleted_until, topic, topics_left) =
            Default::default();
        Self {
            cause,
            since,
            unlogged,
            is_sole_writer,
            sends_all,
            began_at,
            deleted_until,
            topic,
            topics_left,
        }
    }

    /// Nothing is known against the topic.
    pub(crate) fn is_audit(&self) -> bool {
        self.cause == RepairCause::Audit
    }

    /// Such a repair may be given up. Any other stands for changes that would be lost with it.
    pub(crate) fn is_asked_for(&self) -> bool {
        matches!(self.cause, RepairCause::Verify | RepairCause::Audit)
    }

    pub(crate) fn merge(&mut self, later: &Self) {
        if self.is_asked_for() {
            self.cause = later.cause;
        }
        self.unlogged = self.unlogged.max(later.unlogged);
        self.is_sole_writer |= later.is_sole_writer;
        self.sends_all |= later.sends_all;
    }
}

/// What the last repair of a table could not put right.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Shortfall {
    /// Retention has dropped records, and with them keys that consumers may still have.
    Retention,
    /// So many rows that the table lacks may be another writer's.
    UnknownWriter(u64),
    /// So many rows that `[repair] keep_rows` has kept may have gone in another way.
    Kept(u64),
    /// So many rows without a key cannot be named, because they show what is hidden now.
    Exposed(u64),
    /// Its records have neither a key nor the row that they replace.
    FlattenedWithoutKey,
    /// After `[transforms]`, a key's last record does not stand for one row.
    Transformed,
    /// The log lacks changes of an outbox.
    Outbox,
}

impl Shortfall {
    pub(crate) fn explain(self, table: &TableName) -> Fault {
        let argument = table.argument();
        match self {
            Self::Retention => Fault::refused(
                format!(
                    "{table} was repaired as far as its topic shows, but retention has dropped old \
                     records there, so consumers may keep rows whose keys the repair could not see"
                ),
                "set the topic's cleanup.policy to compact, or its retention.ms to -1 if the table \
                 has no key. Consumers that must be exact now have to be emptied and loaded anew",
            ),
            Self::UnknownWriter(rows) => Fault::refused(
                format!(
                    "the repair of {table} has left {} that the table lacks, because it cannot \
                     tell whose they are, or a delete would also remove another writer's row",
                    counted(rows, "row")
                ),
                fix!(
                    "if nothing else writes to its topic, run `binwake verify " FILE " {argument} \
                     --repair --sole-writer`. Else give each writer keys of its own, with unique_keys \
                     under [routing]"
                ),
            ),
            Self::Kept(rows) => Fault::refused(
                format!(
                    "the repair of {table} has left {} that the table lacks, because [repair] \
                     keep_rows names it, and nothing tells a row that TRUNCATE or a dropped \
                     partition has removed from one that was deleted",
                    counted(rows, "row")
                ),
                "to have them all deleted, take the table out of keep_rows and restart",
            ),
            Self::Exposed(rows) => Fault::refused(
                format!(
                    "the repair of {table} has left {} from before [columns] hid some of its \
                     values. It has no key, so a delete would have to show those values again",
                    counted(rows, "row")
                ),
                "stop the pipeline, delete the table's topic, empty its consumers, and start again",
            ),
            Self::Transformed => Fault::refused(
                format!(
                    "the topics of {table} may differ from it, and [transforms] keeps them from being repaired"
                ),
                fix!(
                    "`binwake verify " FILE " {argument}` gives the reason. `binwake snapshot " FILE
                    " {argument}` sends all its rows again, but deletes none"
                ),
            ),
            Self::Outbox => Fault::refused(
                format!(
                    "the log may lack events of the outbox {table}, and no repair sends an event"
                ),
                fix!(
                    "find the rows that consumers lack, and send them with `binwake snapshot " FILE
                    " {argument} --where CONDITION`"
                ),
            ),
            Self::FlattenedWithoutKey => Fault::refused(
                format!(
                    "the topic of {table} may differ from it, and cannot be repaired: it has no \
                     key, and a flattened record does not say which row it replaces"
                ),
                "give the table a primary key",
            ),
        }
    }
}

/// What `status` tells of a table. The default is for one whose topic is right.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Staleness {
    /// With the time in milliseconds since 1970.
    pub stale: Option<(RepairCause, u64)>,
    pub shortfall: Option<Shortfall>,
}
