//! What a CREATE or ALTER TABLE says, before it meets a table. A CREATE edits an empty one.

use std::collections::BTreeSet;

use crate::model::{Column, Index, Period, TableName};

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Edits {
    pub columns: Vec<ColumnEdit>,
    pub tweaks: Vec<AttributeEdit>,
    pub drops: Vec<Removal>,
    /// In the statement's order, which decides their implicit names.
    pub keys: Vec<KeySpec>,
    /// The name that the statement gives the table, if it also adds a foreign key.
    pub new_name: Option<TableName>,
    pub index_renames: Vec<(String, String)>,
    pub periods: Vec<Period>,
    pub charset: Option<CharsetChoice>,
    /// A table option names a collation that belongs to whichever character set the table has.
    pub has_relative_collation: bool,
    /// `CONVERT TO`.
    pub conversion: Option<CharsetChoice>,
    pub engine: Option<String>,
    /// `Some(None)` removes it.
    pub comment: Option<Option<String>>,
    pub union: Option<Vec<TableName>>,
    pub system_versioned: Option<bool>,
    pub sequence: Option<bool>,
    /// Whether any clause makes the server work the definition out anew; a rename does not.
    pub redefines: bool,
    /// Whether a clause has the server store the definition again even if it is the same.
    pub rebuilds: bool,
    /// `CREATE TABLE ... LIKE`.
    pub copies: bool,
    /// The text is the server's own rendering of a table, which loses characters beyond the BMP.
    pub printed_by_server: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum CharsetChoice {
    Named(String),
    /// `CHARACTER SET DEFAULT`.
    Inherited,
}

impl Edits {
    /// The old and new names of the columns that it asks to rename.
    pub(super) fn renames(&self) -> Vec<(String, String)> {
        let changed = (self.columns.iter())
            .filter_map(|edit| Some((edit.replaces.as_ref()?, &edit.spec.column.name)));
        let renamed = self.tweaks.iter().filter_map(|tweak| match &tweak.property {
            Attribute::Name(name) => Some((&tweak.column, name)),
            _ => None,
        });
        let all = changed.chain(renamed).filter(|(old, new)| old != new);
        all.map(|(old, new)| (old.clone(), new.clone())).collect()
    }
}

/// ADD, CHANGE or MODIFY.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct ColumnEdit {
    pub spec: ColumnSpec,
    pub replaces: Option<String>,
    pub place: Option<ColumnPlace>,
    /// `IF EXISTS` or `IF NOT EXISTS`.
    pub conditional: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum ColumnPlace {
    First,
    After(String),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct ColumnSpec {
    /// As written: without an inherited character set, its labels and its default.
    pub column: Column,
    pub labels: Vec<LabelSpec>,
    pub default: Option<DefaultSpec>,
    /// The n of `TEXT(n)` or `BLOB(n)`.
    pub capacity: Option<u32>,
    pub updates_itself: bool,
    pub says_not_null: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum LabelSpec {
    Text(String),
    /// In the column's character set.
    Bytes(Vec<u8>),
}

/// A default other than NULL.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum DefaultSpec {
    Text(String),
    Number(String),
    /// With a character set where it is a string, even to a numeric column.
    Bytes {
        bytes: Vec<u8>,
        charset: Option<String>,
    },
    CurrentTimestamp,
    /// With the words in it that may name a column.
    Expression(BTreeSet<String>),
}

/// A change to one property of a column.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct AttributeEdit {
    pub column: String,
    pub property: Attribute,
    pub if_exists: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Attribute {
    Name(String),
    Default(Option<DefaultSpec>),
    Invisible(bool),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Removal {
    pub kind: Removed,
    pub name: String,
    pub if_exists: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Removed {
    Column,
    Index,
    ForeignKey,
    /// A check, a foreign key or a unique key.
    Constraint,
    Period,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct KeySpec {
    /// Its name is empty where the server chooses one.
    pub index: Index,
    pub using_hash: bool,
    /// The period of `WITHOUT OVERLAPS`.
    pub period: Option<String>,
    pub reference: Option<Reference>,
    pub if_not_exists: bool,
}

impl KeySpec {
    pub(super) fn new(index: Index) -> Self {
        Self { index, using_hash: false, period: None, reference: None, if_not_exists: false }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Reference {
    pub name: Option<String>,
    pub columns: Vec<String>,
    /// Its database is empty where it is the child's.
    pub parent: TableName,
    /// Empty for the parent's primary key.
    pub parent_columns: Vec<String>,
    pub on_delete: ReferentialAction,
    pub on_update: ReferentialAction,
}

/// What becomes of a child row when its parent row goes or changes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ReferentialAction {
    Restrict,
    Cascade,
    SetNull,
}

pub(super) const PRIMARY: &str = "PRIMARY";
pub(super) const SYSTEM_TIME: &str = "SYSTEM_TIME";
