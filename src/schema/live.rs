//! Holds a definition that was followed against the one that the server shows.
//!
//! The server's wins, except where its print says less than the DDL did. So a table that was
//! followed rightly changes at most in spelling, and a second look finds no difference.

use super::{Dialect, same_name};
use crate::model::{Column, ColumnType, DefaultValue, ForeignKey, Label, Table, TableName};

impl Table {
    /// The tables whose deletes or updates the server carries on to this one.
    pub(crate) fn cascading_parents(&self) -> impl Iterator<Item = &TableName> {
        self.foreign_keys.iter().filter(|key| cascades(key)).map(|key| &key.parent)
    }

    /// Those, and the tables whose rows it shows if it is a `MERGE` table.
    pub(crate) fn parents_and_parts(&self) -> impl Iterator<Item = &TableName> {
        self.cascading_parents().chain(&self.union)
    }

    /// Whether they differ in nothing that rows are read or written by, but for defaults.
    pub(crate) fn has_the_shape_of(&self, other: &Self) -> bool {
        let is_same = |(a, b): (&Column, &Column)| a.kind == b.kind;
        !self.gives_other_records_than(other)
            && self.columns.iter().zip(&other.columns).all(is_same)
    }

    /// Whether it lacks what a state of format 1 did not store.
    pub(crate) fn is_incomplete(&self) -> bool {
        self.foreign_keys.iter().any(|key| key.columns.is_empty()) || self.lacks_its_parts()
    }

    fn lacks_its_parts(&self) -> bool {
        self.engine == "mrg_myisam" && self.union.is_empty()
    }

    /// With just that taken from `live`, and the labels that were unproven.
    pub(crate) fn completed_by(&self, live: &Self, dialect: &Dialect) -> Self {
        let mut table = self.clone();
        if self.lacks_its_parts() {
            table.union.clone_from(&live.union);
        }
        let pairs = table.columns.iter_mut().zip(&live.columns);
        pairs
            .filter(|(a, b)| a.name == b.name)
            .for_each(|(ours, theirs)| prove_labels(ours, theirs));
        for ours in table.foreign_keys.iter_mut().filter(|key| key.columns.is_empty()) {
            if let Some(theirs) = live.foreign_keys.iter().find(|it| acts_alike(ours, it, dialect))
            {
                ours.clone_from(theirs);
            }
        }
        table
    }

    /// `live`, with what only this definition knows.
    pub(crate) fn replaced_by(&self, live: &Self, dialect: &Dialect) -> Self {
        let mut table = Self { name: self.name.clone(), ..live.clone() };
        let key = self.key().map(|(_, positions)| positions).unwrap_or_default();
        for column in &mut table.columns {
            if let Some(at) = self.column_position(&column.name) {
                keep_unprinted(column, &self.columns[at], key.contains(&at));
            }
        }
        for index in &mut table.indexes {
            let ours = self.indexes.iter().find(|it| it.name == index.name);
            index.implicit = ours.is_some_and(|it| it.implicit);
            index.options.is_out_of_order = ours.is_some_and(|it| it.options.is_out_of_order);
        }
        let ours = self.completed_by(live, dialect).foreign_keys;
        let place_of = |key: &ForeignKey| {
            ours.iter().position(|it| it.name == key.name && acts_alike(it, key, dialect))
        };
        table.foreign_keys.sort_by_key(|key| place_of(key).unwrap_or(usize::MAX));
        for key in &mut table.foreign_keys {
            if let Some(at) = place_of(key) {
                *key = ForeignKey { is_unproven: false, ..ours[at].clone() };
            }
        }
        table
    }

    /// Whether the rows of a table that has silently come to be `new` may differ from the records
    /// that this definition gave. That includes rows which were logged after the change.
    pub(crate) fn gives_other_records_than(&self, new: &Self) -> bool {
        let key = |table: &Self| table.key().map(|(_, positions)| positions);
        let holds_no_rows = |table: &Self| table.engine == "blackhole";
        self.columns.len() != new.columns.len()
            || !self.columns.iter().zip(&new.columns).all(|(old, new)| reads_alike(old, new))
            || key(self) != key(new)
            || self.union != new.union
            || holds_no_rows(self) != holds_no_rows(new)
    }

    /// Whether a cascade reaches it by a foreign key that `old` did not have.
    pub(crate) fn has_cascades_beyond(&self, old: Option<&Self>, dialect: &Dialect) -> bool {
        let known = old.map_or(&[][..], |old| &old.foreign_keys);
        let is_known = |key: &ForeignKey| known.iter().any(|it| acts_alike(it, key, dialect));
        self.foreign_keys.iter().any(|key| cascades(key) && !is_known(key))
    }
}

fn cascades(key: &ForeignKey) -> bool {
    key.follows_delete || key.follows_update
}

/// A key of format 1 has only its name to stand for its columns and its actions.
fn acts_alike(ours: &ForeignKey, theirs: &ForeignKey, dialect: &Dialect) -> bool {
    let are_same = |a: &[String], b: &[String]| {
        a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same_name(a, b))
    };
    let nulls = |key: &ForeignKey| (key.nulls_on_delete, key.nulls_on_update);
    dialect.fold(ours.parent.clone()) == dialect.fold(theirs.parent.clone())
        && are_same(&ours.parent_columns, &theirs.parent_columns)
        && (ours.follows_delete, ours.follows_update)
            == (theirs.follows_delete, theirs.follows_update)
        && match ours.columns.is_empty() {
            true => same_name(&ours.name, &theirs.name),
            false => are_same(&ours.columns, &theirs.columns) && nulls(ours) == nulls(theirs),
        }
}

fn prove_labels(column: &mut Column, other: &Column) {
    for (label, known) in column.labels_mut().iter_mut().zip(other.labels()) {
        if !label.is_proven() && known.is_proven() {
            label.clone_from(known);
        }
    }
}

/// The server prints `?` for some characters, and rounds floats. A key's default and its comment
/// stay, since a schema is part of a record's key.
fn keep_unprinted(live: &mut Column, ours: &Column, is_in_key: bool) {
    prove_labels(live, ours);
    let is_literal = |column: &Column| matches!(column.default, Some(DefaultValue::Literal(_)));
    let may_be_rounded = matches!(live.kind, ColumnType::Float { .. } | ColumnType::Double { .. })
        && is_literal(live)
        && is_literal(ours);
    let may_be_misprinted = live.default_may_be_misprinted() && ours.default.is_some();
    if live.kind == ours.kind && (is_in_key || may_be_rounded || may_be_misprinted) {
        live.default.clone_from(&ours.default);
    }
    if is_in_key && ours.comment.is_some() {
        live.comment.clone_from(&ours.comment);
    }
}

/// A column may have grown, by its length or by labels at the end.
fn reads_alike(old: &Column, new: &Column) -> bool {
    use ColumnType::{Blob, Enum, Integer, Set, Text, VarBinary, VarChar};
    let is_same_label = |(a, b): (&Label, &Label)| a == b || !a.is_proven() || !b.is_proven();
    let keeps_values = match (&old.kind, &new.kind) {
        (Enum { labels: from }, Enum { labels: to })
        | (Set { labels: from }, Set { labels: to }) => {
            from.len() <= to.len() && from.iter().zip(to).all(is_same_label)
        }
        (VarChar { length: from }, VarChar { length: to })
        | (VarBinary { length: from }, VarBinary { length: to }) => from <= to,
        (Text { length_bytes: from }, Text { length_bytes: to })
        | (Blob { length_bytes: from }, Blob { length_bytes: to }) => from <= to,
        (&Integer { bytes: from, unsigned, boolean }, &Integer { bytes, .. }) => {
            from <= bytes && new.kind == Integer { bytes, unsigned, boolean }
        }
        (from, to) => from == to,
    };
    keeps_values
        && (&old.name, &old.charset, old.nullable) == (&new.name, &new.charset, new.nullable)
        && old.generated.is_some() == new.generated.is_some()
}
