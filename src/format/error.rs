//! Why a table or a row could not be encoded. No error holds a row's values.

use crate::config::RecordFormat;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum EncodeError {
    #[error(
        "column `{column}` is in character set {charset}, which has not been read from the server"
    )]
    UnknownCharset { column: String, charset: String },
    /// `label` counts from 0. With the label learnt and the table planned again, a retry succeeds.
    #[error(
        "label {} of column `{column}` is not known: the server's catalog prints `?` for \
         characters that it cannot hold", label + 1
    )]
    UnprovenLabel { column: String, label: usize },
    #[error("column `{column}` {why}")]
    Unfit { column: String, why: Unfit },
    #[error("the row has {found} values where the table's definition has {defined} columns")]
    ColumnCount { found: usize, defined: usize },
    #[error("column `{column}` is to be masked or hashed, but it does not hold text")]
    NotText { column: String },
    #[error(
        "column `{column}` is hidden or truncated by [columns], and the records' key would show it"
    )]
    HiddenKey { column: String },
    #[error("its records would have two fields named `{field}`")]
    FieldTwice { field: String },
    #[error("{step} cannot be applied: {why}")]
    Step { step: String, why: String },
    /// With the scratch's address opened, a retry succeeds.
    #[error("a record's topic has not been opened")]
    Unopened,
    #[error(
        "columns `{first}` and `{second}` would both be the field `{field}`, because Avro and \
         Protobuf allow only ASCII letters, digits and `_` in a name"
    )]
    AvroNames { first: String, second: String, field: String },
    #[error("its {part} are not a single text or binary field, as the format \"{format}\" needs")]
    NotOneField { format: RecordFormat, part: &'static str },
    #[error("its records would have a list that is not a field, which Protobuf cannot hold")]
    ProtobufList,
}

/// What is wrong with a value. It does not know its column, and is cheap to return.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Unfit {
    #[error("holds a label that is not known")]
    UnprovenLabel(u16),
    #[error("holds a label beyond those in the table's definition")]
    UnknownLabel,
    #[error("holds a value that does not fit its type in the table's definition")]
    WrongType,
    #[error("holds a BIGINT UNSIGNED of 2^63 or more, and the record's schema says int64")]
    Unsigned,
    #[error("holds a TIME outside 00:00 to 24:00, which Kafka Connect's type Time cannot hold")]
    TimeOfDay,
    #[error(
        "holds a DATETIME outside the years 1677 to 2262, which int64 cannot hold in nanoseconds"
    )]
    Nanoseconds,
    #[error("cannot be hashed: this system's OpenSSL refuses the algorithm")]
    NoHash,
}

impl EncodeError {
    /// What to do, where a setting is the cause.
    pub(crate) fn setting_to_change(&self) -> Option<&'static str> {
        Some(match self {
            Self::Unfit { why: Unfit::Unsigned, .. } => {
                "set [records] unsigned_bigint = \"precise\", which makes such columns decimals; \
                 or \"wrap\", for the negative numbers that Debezium writes"
            }
            Self::Unfit { why: Unfit::TimeOfDay | Unfit::Nanoseconds, .. } => {
                "set [records] time = \"adaptive\", or put the column into [columns] exclude"
            }
            Self::NotText { .. } => {
                "put it into [columns] exclude; or, if it may be published, narrow the patterns \
                 of [[columns.mask]] and [[columns.hash]]"
            }
            Self::HiddenKey { .. } => {
                "if it holds text, name it in [[columns.hash]], and keys get its hash. Else choose \
                 another key with [records] key_columns; or, if it may be published, change \
                 [columns] so that it is"
            }
            Self::Unfit { why: Unfit::NoHash, .. } => {
                "choose another algorithm in [[columns.hash]]"
            }
            Self::Step { .. } => {
                "correct that part of the file, or narrow its `tables`. To leave out some rows, put a \
                 step of the kind \"filter\" before it: [outbox] takes the place of a step of the \
                 kind \"outbox\""
            }
            Self::FieldTwice { .. } => {
                "give the added field another name in [flatten] or [routing]; for two columns, \
                 set [records] field_names = \"avro-unicode\""
            }
            Self::AvroNames { .. } => {
                "set [records] field_names = \"avro-unicode\", or put one of them into [columns] \
                 exclude"
            }
            Self::NotOneField { .. } | Self::ProtobufList => {
                "choose another [records] format or key_format, such as \"json\"; or make them one \
                 field, as the outbox and the extraction of a field do"
            }
            _ => return None,
        })
    }
}

impl Unfit {
    #[cold]
    pub(super) fn in_column(self, column: &str) -> EncodeError {
        let column = column.to_owned();
        match self {
            Self::UnprovenLabel(label) => {
                EncodeError::UnprovenLabel { column, label: label.into() }
            }
            why => EncodeError::Unfit { column, why },
        }
    }
}
