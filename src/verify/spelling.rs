//! Lets the rows that Debezium wrote before a handover equal the table's.
//!
//! Under a key, only a record of Debezium's is held to the looser rule, so binwake's own stay
//! compared byte for byte. Rows without a key are counted by their values, whoever wrote them. So
//! there all are respelled, and no NULL is taken for a default.

use std::borrow::Cow;
use std::collections::HashMap;

use crate::config::Pipeline;
use crate::format;
use crate::model::{Table, VisibleChars};
use crate::readback::{DebeziumColumn, members, object, unescaped};

#[derive(Default)]
pub(super) struct Respelling {
    /// By field.
    columns: HashMap<String, DebeziumColumn>,
    /// Whether the topic has records of Debezium's. Nothing is respelled otherwise.
    pub is_needed: bool,
}

impl Respelling {
    /// `renamed` has the fields that steps have made of columns.
    pub(super) fn new(table: &Table, config: &Pipeline, renamed: &HashMap<String, String>) -> Self {
        let records = &config.records;
        let whole = table.columns.iter().filter(|it| {
            config.columns.treatment(&table.name, &it.name, &[]).visible_of(it) == VisibleChars::ALL
        });
        let columns = whole.map(|it| {
            let field = || format::field_in(records.format, records, &it.name);
            (
                renamed.get(&it.name).cloned().unwrap_or_else(field),
                DebeziumColumn::new(&table.name, it, records),
            )
        });
        Self { columns: columns.collect(), is_needed: false }
    }

    /// The row with one spelling for each value.
    pub(super) fn canonical(&self, row: &[u8]) -> Vec<u8> {
        self.respelled(row, |column, value| column.canonical(value))
    }

    /// The same, with defaults in place of NULLs.
    pub(super) fn as_sent(&self, row: &[u8]) -> Vec<u8> {
        self.respelled(row, |column, value| column.as_sent(value))
    }

    fn respelled<'a>(
        &'a self,
        row: &'a [u8],
        spell: impl Fn(&'a DebeziumColumn, &'a [u8]) -> Cow<'a, [u8]>,
    ) -> Vec<u8> {
        let fields = Vec::from_iter(members(row).map(|(name, value)| {
            (name, self.columns.get(&*unescaped(name)).map_or(value.into(), |it| spell(it, value)))
        }));
        object(fields.iter().map(|(name, value)| (*name, &**value)))
    }
}
