//! `[outbox]`: tables whose rows are events, each for a topic that the row names.

use super::kind::choice;
use super::pattern::Pattern;
use super::reader::KeyReader;
use super::settings::{self, Fallback, Setting};
use super::transforms::{header_name, names_table};
use super::{NameMode, Rewrite};
use crate::model::{Fault, TableName};

choice!(OutboxUpdates: Warn, Stop);

/// Its columns go by the names that they have in records.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Outbox {
    tables: Vec<Pattern<2>>,
    /// It is no outbox, whatever `tables` matches.
    signal_table: Option<Pattern<2>>,
    pub id: String,
    pub key: String,
    pub payload: String,
    pub route_by: String,
    pub topic: Rewrite,
    pub timestamp: Option<String>,
    pub partition: Option<String>,
    pub schema_version: Option<String>,
    /// Each column with the name that it gets.
    pub headers: Vec<(String, String)>,
    pub fields: Vec<(String, String)>,
    pub skips_missing: bool,
    pub tombstones: bool,
    pub expansion: Option<Expansion>,
    pub updates: OutboxUpdates,
}

/// How a payload's JSON becomes a structure.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Expansion {
    pub keeps_nulls: bool,
    pub keeps_empty_arrays: bool,
    pub names: NameMode,
}

impl Outbox {
    pub(super) fn read(file: &KeyReader) -> Result<Option<Self>, Fault> {
        let tables = file.restriction("outbox.tables", Pattern::parse)?;
        if tables.is_empty() {
            let is_changed = |setting: &&Setting| {
                let is_default =
                    |text| matches!(setting.default, Fallback::Value(it) if it == text);
                file.items(setting.name).iter().any(|item| !is_default(item.text.as_str()))
            };
            let mut written = settings::in_section("outbox").filter(is_changed);
            let fix = "name the outbox under [outbox], as in `tables = [\"shop.outbox\"]`";
            return written
                .next()
                .map_or(Ok(None), |it| Err(file.fault(it.name, "has no effect", fix)));
        }
        let expansion = Expansion {
            keeps_nulls: file.get("outbox.keep_nulls")?,
            keeps_empty_arrays: file.get("outbox.keep_empty_arrays")?,
            names: file.get("outbox.json_names")?,
        };
        let header = |text: &str| {
            let (column, name) = aliased(text)?;
            Ok((column, header_name(&name)?))
        };
        Ok(Some(Self {
            tables,
            signal_table: file.parsed("signals.table", Pattern::parse)?,
            id: file.get("outbox.id")?,
            key: file.get("outbox.key")?,
            payload: file.get("outbox.payload")?,
            route_by: file.get("outbox.route_by")?,
            topic: Rewrite::read(file, ["outbox.regex", "outbox.replacement"])?,
            timestamp: file.optional("outbox.timestamp")?,
            partition: file.optional("outbox.partition")?,
            schema_version: file.optional("outbox.schema_version")?,
            headers: file.list("outbox.headers", header)?,
            fields: file.list("outbox.fields", aliased)?,
            skips_missing: file.get("outbox.skip_missing")?,
            tombstones: file.get("outbox.tombstones")?,
            expansion: file.get::<bool>("outbox.expand_json")?.then_some(expansion),
            updates: file.get("outbox.updates")?,
        }))
    }

    pub(crate) fn has_table(&self, table: &TableName) -> bool {
        names_table(&self.tables, table) && !names_table(self.signal_table.as_slice(), table)
    }
}

fn aliased(text: &str) -> Result<(String, String), String> {
    match *Vec::from_iter(text.split(':').map(str::trim)) {
        [column] => Ok((column.into(), column.into())),
        [column, name] if !column.is_empty() && !name.is_empty() => {
            Ok((column.into(), name.into()))
        }
        _ => {
            Err("write a column, and after a colon any other name for it, as in type:eventType"
                .into())
        }
    }
}
