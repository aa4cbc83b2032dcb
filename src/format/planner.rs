//! Plans a table's keys and values: their fields and their schemas.

use std::collections::HashSet;

use super::codec::{self, Codec, Framing, with_codec};
use super::column::ValueFormat;
use super::connect::{Schema, Type};
use super::error::EncodeError;
use super::names::{self, Routed};
use super::transform::{Outline, outline};
use super::value::{ColumnField, RowWriter};
use super::{default, definition, envelope, mask, printed};
use crate::config::{Mask, Pipeline, RecordFormat, RecordSettings, TimeMode, Treatment};
use crate::model::ColumnType::{DateTime, Timestamp};
use crate::model::{Charsets, Column, ColumnHistory, Table, TopicKind, VisibleChars};

/// The positions of the columns that make a table's record key. Empty if its records have none.
pub(crate) fn key_columns(table: &Table, settings: &RecordSettings) -> Vec<usize> {
    let rank = |(position, column): (usize, &Column)| {
        Some((settings.key_columns.rank(&table.name, &column.name)?, position))
    };
    let mut chosen: Vec<_> = table.columns.iter().enumerate().filter_map(rank).collect();
    chosen.sort_unstable();
    match chosen.is_empty() {
        true => table.key().map(|(_, positions)| positions).unwrap_or_default(),
        false => chosen.into_iter().map(|(_, position)| position).collect(),
    }
}

/// A key that `[records] key_columns` gives need not be unique, and then counts as none.
pub(crate) fn topic_kind(table: &Table, config: &Pipeline) -> TopicKind {
    match transformed(table, config) {
        Some(outline) => outline.kind,
        None if table.is_unique_by(&key_columns(table, &config.records)) => TopicKind::Keyed,
        None => TopicKind::Keyless,
    }
}

/// Whether its records go to the topic that [`names::route`] gives.
pub(crate) fn has_own_topic(table: &Table, config: &Pipeline) -> bool {
    transformed(table, config).is_none_or(|outline| !outline.is_scattered && !outline.is_silent)
}

fn transformed(table: &Table, config: &Pipeline) -> Option<Outline> {
    outline(table, &ColumnHistory::default(), config).ok().flatten().filter(|it| it.is_transformed)
}

/// Refuses a key that would show a hidden column. Only a hash both hides it and keeps rows apart.
pub(crate) fn check_key(
    table: &Table,
    config: &Pipeline,
    history: &ColumnHistory,
) -> Result<(), EncodeError> {
    for column in key_columns(table, &config.records).into_iter().map(|at| &table.columns[at]) {
        let former = history.former(&column.name);
        let treatment = config.columns.treatment(&table.name, &column.name, former);
        if treatment.visible_of(column) < VisibleChars::ALL && treatment.hash.is_none() {
            return Err(EncodeError::HiddenKey { column: column.name.clone() });
        }
    }
    Ok(())
}

/// The fields of a row's image, without the name that they have together.
pub(crate) fn row_schema(
    table: &Table,
    history: &ColumnHistory,
    config: &Pipeline,
    charsets: &Charsets,
) -> Result<Schema, EncodeError> {
    Ok(Schema::required(Type::Struct(Planner::new(table, history, config, charsets).image()?.1)))
}

pub(super) struct Planner<'a> {
    pub table: &'a Table,
    history: &'a ColumnHistory,
    pub config: &'a Pipeline,
    charsets: &'a Charsets,
    pub routed: Routed,
}

pub(super) type NamedSchemas = Vec<(String, Schema)>;

impl<'a> Planner<'a> {
    pub(super) fn new(
        table: &'a Table,
        history: &'a ColumnHistory,
        config: &'a Pipeline,
        charsets: &'a Charsets,
    ) -> Self {
        Self { table, history, config, charsets, routed: names::route(config, &table.name) }
    }

    /// It has no fields if records have no key.
    pub(super) fn key<C: Codec>(&self) -> Result<RowWriter, EncodeError> {
        let (fields, mut members) = self.key_fields()?;
        let mut rest = Vec::new();
        for (name, value) in &self.routed.key_fields {
            let schema = Schema::required(Type::String);
            rest.extend(C::lead(members.len(), name, &schema));
            C::string(value, &mut rest);
            members.push((name.clone(), schema));
        }
        C::syntax(b"}", &mut rest);
        let name = format!("{}.Key", self.logical_name());
        let mut framing = Framing::of_key(&record(name, members)?, &self.config.records);
        framing.closing.splice(..0, rest);
        let mut key = RowWriter { fields, framing };
        if self.config.records.has_maxwell_keys() {
            envelope::maxwell::name_key(&mut key, &self.table.name);
        }
        Ok(key)
    }

    pub(super) fn key_fields(&self) -> Result<(Vec<ColumnField>, NamedSchemas), EncodeError> {
        check_key(self.table, self.config, self.history)?;
        let positions = key_columns(self.table, &self.config.records);
        self.fields(positions, self.config.records.key_format, true).map_err(|error| match error {
            EncodeError::NotText { column } => EncodeError::HiddenKey { column },
            other => other,
        })
    }

    /// The columns that values show in full, as a key would have them.
    pub(super) fn image_as_key(&self) -> Result<(Vec<ColumnField>, NamedSchemas), EncodeError> {
        let columns = self.table.columns.iter().enumerate();
        let whole =
            columns.filter(|(_, it)| self.treatment(it).visible_of(it) == VisibleChars::ALL);
        self.fields(
            whole.map(|(position, _)| position).collect(),
            self.config.records.key_format,
            true,
        )
    }

    /// Of the key's columns.
    pub(super) fn key_schemas(&self) -> Result<NamedSchemas, EncodeError> {
        let positions = key_columns(self.table, &self.config.records);
        Ok(self.fields(positions, self.config.records.key_format, true)?.1)
    }

    pub(super) fn image(&self) -> Result<(Vec<ColumnField>, NamedSchemas), EncodeError> {
        let Self { table, config, .. } = self;
        let is_included = |&position: &usize| !self.treatment(&table.columns[position]).is_left_out;
        let positions = (0..table.columns.len()).filter(is_included).collect();
        self.fields(positions, config.records.format, false)
    }

    fn treatment(&self, Column { name, .. }: &Column) -> Treatment<'a> {
        self.config.columns.treatment(&self.table.name, name, self.history.former(name))
    }

    /// What the schemas are named after before any routing.
    pub(super) fn own_name(&self) -> String {
        names::schema_name(self.config.records.schema_names, &self.routed.own_topic)
    }

    pub(super) fn logical_name(&self) -> String {
        let mode = self.routed.names.unwrap_or(self.config.records.schema_names);
        names::schema_name(mode, &self.routed.logical_table)
    }

    fn fields(
        &self,
        positions: Vec<usize>,
        record_format: RecordFormat,
        is_key: bool,
    ) -> Result<(Vec<ColumnField>, NamedSchemas), EncodeError> {
        let Self { table, config: Pipeline { records, .. }, charsets, .. } = self;
        let typed = codec::is_typed(record_format);
        let key = key_columns(table, records);
        let field = |(index, position): (usize, usize)| {
            let column = &table.columns[position];
            let (mut format, mut schema) =
                ValueFormat::plan(&table.name, column, records, typed, charsets)?;
            if let ValueFormat::Decimal { scale } = format
                && records.has_decimal_numbers(is_key)
            {
                (format, schema.is_number) = (ValueFormat::DecimalNumber { scale }, true);
            }
            let default = if typed { default::json(column, &format) } else { None };
            let treatment = self.treatment(column);
            let rule = if is_key { treatment.hash } else { treatment.mask };
            if records.prints_values(is_key) {
                let planned = (format, schema);
                (format, schema) =
                    printed::plan(records.envelope, &column.kind, rule.is_some(), planned);
            }
            if let Some(rule) = rule {
                let mask;
                (mask, schema) = mask::plan(rule, column, key.contains(&position), schema)?;
                if let Some(mask) = mask {
                    format = ValueFormat::Masked(Box::new((mask, format)));
                }
            }
            let format = match format {
                ValueFormat::Temporal(temporal) if is_key => ValueFormat::KeyTemporal(temporal),
                ValueFormat::Text(charset) if is_key => ValueFormat::KeyText(charset),
                format => format,
            };
            let nullable = column.nullable || schema.optional;
            let mut schema = Schema { default, ..schema.optional(nullable) };
            schema.doc =
                schema.doc.or_else(|| column.comment.clone().filter(|_| records.has_comments));
            // Debezium applies one rule to a column, and these two come first.
            if !is_key
                && !matches!(treatment.mask, Some(Mask::Asterisks { .. } | Mask::Truncate { .. }))
            {
                schema = definition::with_source_type(schema, (&table.name, column), records);
            }
            let name = names::field_name(records.field_names, &column.name);
            let field = ColumnField {
                column: column.name.clone(),
                name: name.clone(),
                position,
                lead: with_codec!(record_format, C => C::lead(index, &name, &schema)),
                has_connect_times: records.time == TimeMode::Connect,
                time_digits: match column.kind {
                    DateTime { fraction } | Timestamp { fraction } => Some(fraction.min(6)),
                    _ => None,
                },
                format,
                nullable,
                is_hidden: treatment.visible_of(column) < VisibleChars::ALL,
            };
            Ok((field, (name, schema)))
        };
        positions.into_iter().enumerate().map(field).collect()
    }
}

pub(super) fn record(name: String, members: NamedSchemas) -> Result<Schema, EncodeError> {
    let mut names = HashSet::new();
    match members.iter().find(|(name, _)| !names.insert(name)) {
        Some((field, _)) => Err(EncodeError::FieldTwice { field: field.clone() }),
        None => Ok(Schema::record(name, members)),
    }
}
