//! The kinds of warning, by the names that the metrics count them under.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
// The fuzz targets build this module without clap.
#[cfg_attr(not(fuzzing), derive(clap::ValueEnum))]
#[serde(rename_all = "snake_case")]
pub(crate) enum Warning {
    Cascade,
    CascadingKey,
    Columns,
    DeadLetter,
    HangingTransaction,
    Keyless,
    NoTables,
    PartitionRows,
    Repair,
    ServerSetting,
    Signal,
    SkippedTransaction,
    Snapshot,
    Stall,
    StatementFormat,
    TableGone,
    TableSwapped,
    TopicDeleted,
    Transform,
    Truncate,
    ValuesChanged,
    ZeroDate,
}
