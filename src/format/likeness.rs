//! Whether two definitions of a table give the same records for the same values.

use super::codec;
use super::column::ValueFormat;
use super::definition::declared_length;
use super::planner::{Planner, key_columns};
use super::transform::outline;
use crate::config::{EnvelopeKind, Mask, Pipeline};
use crate::model::ColumnType::{Blob, Char, Decimal, Enum, Integer, Set, Text, VarBinary, VarChar};
use crate::model::{Charsets, Column, ColumnHistory, Table, TableName};

/// All that records depend on, besides a definition and its rows.
#[derive(Clone, Copy)]
pub(crate) struct Likeness<'a> {
    pub config: &'a Pipeline,
    pub history: &'a ColumnHistory,
    pub charsets: &'a Charsets,
}

/// What tells apart the spellings of a value that two columns can both hold.
#[derive(PartialEq)]
enum Form {
    Plain,
    Boolean,
    Decimal,
    /// A zero date becomes null where it can.
    Temporal {
        nullable: bool,
    },
    /// A hash is cut to its column's length.
    Hash {
        length: Option<u32>,
    },
}

impl Likeness<'_> {
    pub(crate) fn is_left_out(self, table: &TableName, column: &str) -> bool {
        self.config.columns.treatment(table, column, self.history.former(column)).is_left_out
    }

    /// Whether a NULL in it equals a record that lacks the column.
    pub(crate) fn shows_null(self, table: &TableName, column: &str) -> bool {
        let treatment = self.config.columns.treatment(table, column, self.history.former(column));
        !matches!(treatment.mask, Some(Mask::Asterisks { .. })) && self.config.records.shows_nulls()
    }

    /// `new` must be able to hold every value of `old`.
    pub(crate) fn spells_alike(self, table: &TableName, old: &Column, new: &Column) -> bool {
        let prints_alike = match (&old.kind, &new.kind) {
            // Canal has the numbers of labels.
            (Enum { labels: were }, Enum { labels }) | (Set { labels: were }, Set { labels }) => {
                self.config.records.envelope != EnvelopeKind::Canal || labels.starts_with(were)
            }
            (Integer { .. }, Integer { .. })
            | (Char { .. } | VarChar { .. } | Text { .. }, VarChar { .. } | Text { .. })
            | (VarBinary { .. } | Blob { .. }, VarBinary { .. } | Blob { .. }) => true,
            (Decimal { scale: was, .. }, Decimal { scale, .. }) => was == scale,
            (was, is) => was == is,
        };
        self.form(table, old) == self.form(table, new)
            && (prints_alike || !self.config.records.prints_values(false))
    }

    /// Whether the keys have the same fields and, where that is a part of them, the same schema.
    pub(crate) fn has_same_key(self, old: &Table, new: &Table) -> bool {
        let Self { config, history, charsets } = self;
        let [was, is] = [old, new].map(|table| {
            let positions = key_columns(table, &config.records).into_iter();
            Vec::from_iter(positions.map(|at| &table.columns[at]))
        });
        let schemas = |table| Planner::new(table, history, config, charsets).key_schemas().ok();
        let has_same_schema =
            || was == is || schemas(old).is_some_and(|it| Some(it) == schemas(new));
        let [before, after] =
            [old, new].map(|table| outline(table, history, config).ok().flatten());
        if let Some((old, new)) = before.zip(after).filter(|(_, new)| new.is_transformed) {
            return old.key_form == new.key_form;
        }
        was.iter().map(|column| &column.name).eq(is.iter().map(|column| &column.name))
            && (!config.records.has_maxwell_keys()
                || was.iter().zip(&is).all(|(was, is)| self.spells_alike(&new.name, was, is)))
            && (!codec::is_typed(config.records.key_format) || has_same_schema())
    }

    fn form(self, table: &TableName, column: &Column) -> Form {
        let former = self.history.former(&column.name);
        if self.config.columns.treatment(table, &column.name, former).hash.is_some() {
            return Form::Hash { length: declared_length(&column.kind) };
        }
        match ValueFormat::plan(table, column, &self.config.records, false, self.charsets) {
            Ok((ValueFormat::Boolean, _)) => Form::Boolean,
            Ok((ValueFormat::Decimal { .. }, _)) => Form::Decimal,
            Ok((ValueFormat::Temporal(_), _)) => Form::Temporal { nullable: column.nullable },
            _ => Form::Plain,
        }
    }
}
