//! A table's definition, as far as reading its rows needs it.
//!
//! These types are stored in the state topic, so their serialised form is a lasting format:
//! a new field needs a default, and no name changes.

use std::collections::BTreeSet;
use std::mem::discriminant;

use derive_more::Display;
use serde::{Deserialize, Serialize};

#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Display,
)]
#[display("{database}.{table}")]
pub(crate) struct TableName {
    pub database: String,
    pub table: String,
}

impl TableName {
    pub(crate) fn new(database: impl Into<String>, table: impl Into<String>) -> Self {
        Self { database: database.into(), table: table.into() }
    }

    /// From the binlog, where names are UTF-8.
    pub(crate) fn from_bytes(database: &[u8], table: &[u8]) -> Self {
        Self::new(String::from_utf8_lossy(database), String::from_utf8_lossy(table))
    }

    /// The name as SQL, whatever characters it holds.
    pub(crate) fn quoted(&self) -> String {
        format!("{}.{}", quote_identifier(&self.database), quote_identifier(&self.table))
    }

    /// The pattern that matches it. `?` stands in for what a message cannot print.
    pub(crate) fn pattern(&self) -> String {
        let part = |name: &String| {
            Vec::from_iter(name.split(char::is_control).map(literal_pattern)).join("?")
        };
        [&self.database, &self.table].map(part).join(".")
    }

    /// The pattern that matches this column of it alone.
    pub(crate) fn column_pattern(&self, column: &str) -> String {
        [&self.database, &self.table, column].map(literal_pattern).join(".")
    }

    /// As a command takes it.
    pub(crate) fn argument(&self) -> String {
        super::shell_word(&self.pattern())
    }
}

fn literal_pattern(name: &str) -> String {
    let is_plain = name.chars().all(|c| c.is_alphanumeric() || "_-$".contains(c));
    if is_plain { name.to_owned() } else { quote_identifier(name) }
}

pub(crate) fn quote_identifier(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Table {
    pub name: TableName,
    /// Every column that `SELECT` can name, invisible ones too, in the binlog's order.
    pub columns: Vec<Column>,
    /// In the server's order, the primary key first.
    pub indexes: Vec<Index>,
    /// The default for columns defined later.
    pub charset: String,
    /// In lower case.
    pub engine: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub foreign_keys: Vec<ForeignKey>,
    /// The parts of a MERGE table, which hold its rows.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub union: Vec<TableName>,
    /// Columns that the binlog has after `columns` and `SELECT` cannot name, such as those behind
    /// functional indexes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hidden_columns: usize,
    /// MariaDB logs the history rows of such a table as if they were ordinary changes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub system_versioned: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub periods: Vec<Period>,
    /// MariaDB keeps a sequence as a table of one row, and logs that row as it hands out numbers.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sequence: bool,
    /// A DROP that failed has named it, and the log has not shown since whether it is left.
    #[serde(default, skip_serializing_if = "is_default")]
    pub may_be_dropped: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub comment: Option<String>,
}

impl Table {
    /// The table that a CREATE edits.
    pub(crate) fn empty(name: TableName) -> Self {
        Self { name, engine: "innodb".to_owned(), ..Self::default() }
    }

    /// Column names ignore letter case on every server.
    pub(crate) fn column_position(&self, name: &str) -> Option<usize> {
        let folded = |name: &str| name.to_lowercase();
        let exact = self.columns.iter().position(|column| column.name == name);
        exact
            .or_else(|| self.columns.iter().position(|column| folded(&column.name) == folded(name)))
    }

    /// An engine that is not known to lack transactions is taken to have them.
    pub(crate) fn can_roll_back(&self) -> bool {
        let without = [
            "myisam",
            "memory",
            "heap",
            "aria",
            "archive",
            "csv",
            "blackhole",
            "mrg_myisam",
            "merge",
            "connect",
        ];
        !without.contains(&self.engine.as_str())
    }

    /// With the character sets, labels, defaults and inputs of the server's reading of the same
    /// definition. The key's defaults stay, since a schema is part of a record's key.
    pub(crate) fn corrected_by(&self, live: &Self) -> Self {
        let (mut table, key) = (self.clone(), self.key().map(|(_, key)| key).unwrap_or_default());
        if self.columns.iter().map(|it| &it.name).eq(live.columns.iter().map(|it| &it.name)) {
            table.charset.clone_from(&live.charset);
            for (ours, theirs) in table.columns.iter_mut().zip(&live.columns) {
                if ours.charset != theirs.charset {
                    (ours.kind, ours.charset) = (theirs.kind.clone(), theirs.charset.clone());
                }
            }
        }
        table.take_labels_from(live);
        for (position, ours) in table.columns.iter_mut().enumerate() {
            let Some(at) = live.column_position(&ours.name) else { continue };
            let theirs = &live.columns[at];
            ours.inputs.clone_from(&theirs.inputs);
            let is_same =
                ours.name == theirs.name && discriminant(&ours.kind) == discriminant(&theirs.kind);
            if is_same && at == position && !key.contains(&position) {
                ours.default.clone_from(&theirs.default);
            }
        }
        table
    }

    /// Whether the columns at these positions include a unique index of NOT NULL columns.
    pub(crate) fn is_unique_by(&self, positions: &[usize]) -> bool {
        let is_included = |part: &IndexPart| {
            let position = part.column.as_deref().and_then(|name| self.column_position(name));
            position.is_some_and(|at| positions.contains(&at) && !self.columns[at].nullable)
        };
        self.indexes.iter().any(|index| {
            matches!(index.kind, IndexKind::Primary | IndexKind::Unique)
                && index.parts.iter().all(is_included)
        })
    }

    /// The index that tells rows apart: the primary key, else the first unique key of NOT NULL
    /// columns. With it come its columns' positions, in key order.
    pub(crate) fn key(&self) -> Option<(&Index, Vec<usize>)> {
        let of_kind = |kind| self.indexes.iter().filter(move |index| index.kind == kind);
        of_kind(IndexKind::Primary).chain(of_kind(IndexKind::Unique)).find_map(|index| {
            let required_column = |part: &IndexPart| {
                let position = self.column_position(part.column.as_deref()?)?;
                (!self.columns[position].nullable).then_some(position)
            };
            Some((index, index.parts.iter().map(required_column).collect::<Option<_>>()?))
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Column {
    pub name: String,
    #[serde(flatten)]
    pub kind: ColumnType,
    pub nullable: bool,
    /// Of text, ENUM and SET columns: in lower case, with `utf8` spelled `utf8mb3`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub charset: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default: Option<DefaultValue>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub generated: Option<Generated>,
    /// The columns that it is generated from, or that its default is, in lower case.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inputs: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub auto_increment: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub invisible: bool,
    /// MariaDB's `COMPRESSED`, whose values the binlog holds in a form of their own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub compressed: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub comment: Option<String>,
}

impl Column {
    /// Nullable, and with no other attribute.
    pub(crate) fn new(name: String, kind: ColumnType, charset: Option<String>) -> Self {
        let (default, generated, inputs, auto_increment, invisible, compressed) =
            Default::default();
        Self {
            name,
            kind,
            nullable: true,
            charset,
            default,
            generated,
            inputs,
            auto_increment,
            invisible,
            compressed,
            comment: None,
        }
    }

    /// Without `explicit_defaults_for_timestamp`, an ALTER may give it one that no clause names.
    pub(crate) fn may_have_implied_default(&self) -> bool {
        matches!(self.kind, ColumnType::Timestamp { .. })
            && !self.nullable
            && self.default.is_none()
    }

    /// The server prints a string in UTF-8 of up to three bytes.
    pub(crate) fn default_may_be_misprinted(&self) -> bool {
        let garbled = ['?', char::REPLACEMENT_CHARACTER];
        matches!(&self.default, Some(DefaultValue::Literal(text)) if text.contains(garbled))
    }
}

/// Lengths count characters for text and bytes for binary types.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum ColumnType {
    /// `bytes` is 1, 2, 3, 4 or 8. `boolean` marks `BOOLEAN` and `TINYINT(1)`.
    Integer {
        bytes: u8,
        unsigned: bool,
        boolean: bool,
    },
    Decimal {
        precision: u8,
        scale: u8,
        unsigned: bool,
    },
    /// `digits` are those of `FLOAT(m,d)`.
    Float {
        digits: Option<(u8, u8)>,
        unsigned: bool,
    },
    Double {
        digits: Option<(u8, u8)>,
        unsigned: bool,
    },
    Bit {
        bits: u8,
    },
    Year,
    Date,
    Time {
        fraction: u8,
    },
    DateTime {
        fraction: u8,
    },
    Timestamp {
        fraction: u8,
    },
    Char {
        length: u32,
    },
    VarChar {
        length: u32,
    },
    /// `length_bytes` is 1 for TINYTEXT up to 4 for LONGTEXT, which is also MariaDB's JSON.
    Text {
        length_bytes: u8,
    },
    Binary {
        length: u32,
    },
    VarBinary {
        length: u32,
    },
    Blob {
        length_bytes: u8,
    },
    Enum {
        labels: Vec<Label>,
    },
    Set {
        labels: Vec<Label>,
    },
    Json,
    /// `shape` is the type's name in lower case: `geometry`, `point`, `multipolygon`.
    Geometry {
        shape: String,
    },
    Vector {
        dimensions: u32,
    },
    Uuid,
    Inet4,
    Inet6,
}

impl ColumnType {
    pub(crate) fn declared_length(&self) -> Option<u32> {
        use ColumnType::{Binary, Char, VarBinary, VarChar};
        match *self {
            Char { length } | VarChar { length } | Binary { length } | VarBinary { length } => {
                Some(length)
            }
            _ => None,
        }
    }
}

/// The kinds of geometry, by the number that the binlog gives them.
pub(crate) const SHAPES: [&str; 8] = [
    "geometry",
    "point",
    "linestring",
    "polygon",
    "multipoint",
    "multilinestring",
    "multipolygon",
    "geometrycollection",
];

/// A member of an ENUM or SET.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Label {
    Exact(String),
    /// The server's catalog prints `?` for what it cannot hold, so this may not be the label.
    Unproven {
        shown: String,
    },
}

/// A default other than NULL.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum DefaultValue {
    /// A string or a number, without quotes or escapes, and not yet cast to the column's type.
    Literal(String),
    /// A hexadecimal or bit literal, most significant byte first.
    Bytes(Vec<u8>),
    CurrentTimestamp,
    Expression,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Generated {
    Virtual,
    Stored,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Index {
    pub name: String,
    pub kind: IndexKind,
    pub parts: Vec<IndexPart>,
    /// Made by the server for a foreign key, and dropped by it once another index can serve.
    #[serde(default, skip_serializing_if = "is_default")]
    pub implicit: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub options: IndexOptions,
}

impl Index {
    pub(crate) fn new(name: &str, kind: IndexKind, parts: Vec<IndexPart>) -> Self {
        Self { name: name.into(), kind, parts, implicit: false, options: IndexOptions::default() }
    }
}

/// An index that is dropped and added again keeps its place only if these stay the same too.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct IndexOptions {
    /// `None` if no algorithm is named.
    pub is_hash: Option<bool>,
    /// 0 without a comment.
    pub comment_hash: u64,
    /// The last ALTER has left the hidden columns of its expressions before their place.
    #[serde(skip_serializing_if = "is_default")]
    pub is_out_of_order: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum IndexKind {
    Primary,
    Unique,
    Plain,
    FullText,
    Spatial,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct IndexPart {
    /// Absent for an expression.
    pub column: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prefix: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub descending: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ForeignKey {
    pub name: String,
    /// Empty in a state of format 1, until the server has been asked.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub columns: Vec<String>,
    pub parent: TableName,
    pub parent_columns: Vec<String>,
    /// Whether the server changes this table's rows when a parent row is deleted.
    pub follows_delete: bool,
    /// Whether it does so when a parent row's referenced columns change.
    pub follows_update: bool,
    /// Whether it then sets `columns` to NULL, in place of deleting the rows or copying the values.
    #[serde(default, skip_serializing_if = "is_default")]
    pub nulls_on_delete: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub nulls_on_update: bool,
    /// The log does not tell whether the server has it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_unproven: bool,
}

/// MariaDB's `PERIOD FOR name (start, end)`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Period {
    pub name: String,
    pub start: String,
    pub end: String,
}

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
