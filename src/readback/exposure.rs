//! Finds the records that show what `[columns]` hides, as those from before a rule do.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::members::{members, object, unescaped};
use crate::config::{Columns, Pipeline, Treatment};
use crate::format;
use crate::model::{ColumnHistory, ColumnType, Table, TableName, VisibleChars};
use crate::schema::{Era, Lineage};

/// More than a table's columns and their ALTERs explain.
const MOST_NAMES: usize = 8192;

/// When a record was written, in microseconds since 1970 and as an era of its table's lineage.
type When<'a> = (u64, Era, &'a Lineage);

/// What a field may hold.
#[derive(Clone, Copy)]
struct FieldLimit {
    characters: usize,
    /// From when a string of hexadecimal digits is a hash, in microseconds since 1970.
    hashed_since: Option<u64>,
}

impl FieldLimit {
    fn of(treatment: Treatment<'_>, shown: VisibleChars, since: u64) -> Option<Self> {
        let hashed_since = treatment.hash.map(|_| since);
        (shown < VisibleChars::ALL).then_some(Self { characters: shown.0, hashed_since })
    }

    fn covers(self, value: &[u8], written_at: u64) -> bool {
        let Ok(text) = serde_json::from_slice::<Option<String>>(value) else {
            // Maxwell has documents and sets as they are.
            let is_nested = matches!(value.first(), Some(b'{' | b'['));
            return self.characters > if is_nested { value.len() } else { 0 };
        };
        let text = text.unwrap_or_default();
        let is_hash = self.hashed_since.is_some_and(|since| since <= written_at)
            && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        is_hash || text.bytes().all(|byte| byte == b'*') || text.chars().count() <= self.characters
    }
}

#[derive(Default)]
pub(crate) struct Exposure {
    table: TableName,
    rules: Columns,
    /// The era that the table's definition is of.
    present: Era,
    /// Every column, by its present field.
    columns: Vec<(String, Option<FieldLimit>)>,
    by_era: HashMap<Era, HashMap<String, Option<FieldLimit>>>,
    /// Those that some record shows too much of.
    pub fields: BTreeSet<String>,
}

impl Exposure {
    pub(crate) fn new(
        table: &Table,
        history: &ColumnHistory,
        present: Era,
        config: &Pipeline,
    ) -> Self {
        let (rules, records) = (config.columns.clone(), &config.records);
        let renamed = format::field_names(table, config);
        let columns = table.columns.iter().map(|column| {
            let name = &column.name;
            let treatment = rules.treatment(&table.name, name, history.former(name));
            let shown = match (treatment.visible_of(column), &column.kind) {
                (
                    VisibleChars(bytes),
                    ColumnType::Binary { .. }
                    | ColumnType::VarBinary { .. }
                    | ColumnType::Blob { .. },
                ) => VisibleChars(bytes.div_ceil(3).saturating_mul(4)),
                (shown, _) => shown,
            };
            let since = history.of(name).map_or(0, |past| past.hidden_since);
            (
                renamed
                    .get(name)
                    .cloned()
                    .unwrap_or_else(|| format::field_in(records.format, records, name)),
                FieldLimit::of(treatment, shown, since),
            )
        });
        let columns = columns.collect();
        Self { table: table.name.clone(), rules, present, columns, ..Self::default() }
    }

    /// Whether a row or a key shows too much.
    pub(crate) fn examine(&mut self, image: &[u8], micros: u64, lineage: &Lineage) -> bool {
        let (when, mut is_exposed) = ((micros, lineage.era_at(micros), lineage), false);
        for (name, value) in members(image) {
            let name = &*unescaped(name);
            if !self.covers(name, value, when) {
                is_exposed = true;
                if self.fields.len() < MOST_NAMES && !self.fields.contains(name) {
                    self.fields.insert(name.to_owned());
                }
            }
        }
        is_exposed
    }

    /// The row without the fields that show too much, to be sent again as a delete's `before`.
    pub(crate) fn without_exposed(
        &mut self,
        row: &[u8],
        micros: u64,
        lineage: &Lineage,
    ) -> Vec<u8> {
        if !self.rules.hides_anything() {
            return row.into();
        }
        let when = (micros, lineage.era_at(micros), lineage);
        object(members(row).filter(|(name, value)| self.covers(&unescaped(name), value, when)))
    }

    fn covers(&mut self, field: &str, value: &[u8], (micros, era, lineage): When) -> bool {
        let known = self.by_era.entry(era).or_insert_with(|| {
            let then = self.columns.iter().map(|(name, limit)| {
                let ancestor = lineage.trace(name, self.present, era);
                (ancestor.is_some(), ancestor.map_or(&**name, |it| it.name).to_owned(), *limit)
            });
            // A column that is known to have had a name comes last, and so keeps it.
            let mut then: Vec<_> = then.collect();
            then.sort_by_key(|(is_traced, ..)| *is_traced);
            then.into_iter().map(|(_, name, limit)| (name, limit)).collect()
        });
        let limit = known.get(field).copied().unwrap_or_else(|| {
            // A field that no column has now was a column once, or is one that a setting adds.
            let treatment = self.rules.treatment(&self.table, field, &[]);
            let limit = FieldLimit::of(treatment, treatment.visible(), 0)
                .filter(|_| !field.starts_with("__") && self.rules.names(&self.table, field));
            known.extend((known.len() < MOST_NAMES).then(|| (field.to_owned(), limit)));
            limit
        });
        limit.is_none_or(|limit| limit.covers(value, micros))
    }
}
