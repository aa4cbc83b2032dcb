//! Keeps what `[columns]` hides hidden, whatever DDL does to its name. No I/O.
//!
//! Rules match names, and values move: a column is renamed, or its table is renamed or copied. So
//! each column keeps the hidden names that its values had, and a rule that matches one of those
//! applies. The log tells most such moves exactly (`follow`). Where it does not, a column that may
//! hold hidden values gets a suspect, and none of its table's rows is sent until the file hides
//! that column as well or publishes it.

mod adoption;
mod copies;
mod follow;
mod ranges;
mod start;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

pub(crate) use ranges::{seal_ranges, unseal_ranges};

use crate::config::Columns;
use crate::model::{
    Arrival, Column, ColumnHistory, ColumnName, ColumnPast, Fault, Table, TableName, VisibleChars,
};
use crate::schema::Catalog;

/// What is stored. Names are folded.
#[derive(Clone, Debug, Default)]
pub(crate) struct Stored {
    pub histories: BTreeMap<TableName, ColumnHistory>,
    /// The required patterns of the last start. Absent if no start has stored them.
    pub patterns: Option<BTreeSet<String>>,
}

pub(crate) struct Hiding<'a> {
    rules: &'a Columns,
    stored: Stored,
    changed: BTreeSet<TableName>,
    /// The tables that were there at the start, or have come by DDL that was read.
    met: BTreeSet<TableName>,
}

impl<'a> Hiding<'a> {
    pub(crate) fn new(rules: &'a Columns, stored: Stored) -> Self {
        Self { rules, stored, changed: BTreeSet::new(), met: BTreeSet::new() }
    }

    pub(crate) fn history(&self, table: &TableName, catalog: &Catalog) -> ColumnHistory {
        let name = catalog.dialect().fold(table.clone());
        self.stored.histories.get(&name).cloned().unwrap_or_default()
    }

    /// To be called with the definition that rows are about to be encoded with. Refuses if one of
    /// its columns may hold hidden values and is not hidden.
    pub(crate) fn admit(&mut self, table: &Table, catalog: &Catalog) -> Result<(), Fault> {
        if self.is_unused() {
            return Ok(());
        }
        self.meet(table, catalog);
        self.refuse_doubts(table, catalog)
    }

    /// The same for a live definition, whose new names the log may yet explain.
    pub(crate) fn admit_live(&mut self, table: &Table, catalog: &Catalog) -> Result<(), Fault> {
        let history = ColumnHistory { arrival: None, ..self.history(&table.name, catalog) };
        self.settle(table, history, None, catalog);
        self.refuse_doubts(table, catalog)
    }

    fn refuse_doubts(&self, table: &Table, catalog: &Catalog) -> Result<(), Fault> {
        let history = self.history(&table.name, catalog);
        let doubts: Vec<_> = (table.columns.iter())
            .filter_map(|it| Some((it, self.doubt(&table.name, &it.name, &history)?)))
            .collect();
        let Some((first, suspect)) = doubts.first() else { return Ok(()) };
        let patterns: Vec<_> =
            doubts.iter().map(|(it, _)| table.name.column_pattern(&it.name)).collect();
        let reason = match self.hidden_input(&table.name, first, &history) {
            Some(_) => "it is generated from them, or its default is",
            None => "the log does not say where its values came from",
        };
        Err(Fault::refused(
            format!(
                "column {} may hold the values of a hidden column, such as {suspect}: {reason}",
                first.name
            ),
            format!(
                "add each of {patterns:?} to a rule under [columns] that hides it or, if it holds \
                 nothing hidden, to [columns] publish. If the server no longer has the column, its \
                 rule must be optional. Then start again: nothing is lost"
            ),
        ))
    }

    /// The columns that only a former name hides, each with that name.
    pub(crate) fn inherited(&self, table: &TableName) -> Vec<(&str, &ColumnName)> {
        let columns = self.stored.histories.get(table).into_iter().flat_map(|it| &it.columns);
        columns
            .filter_map(|(column, past)| {
                let own = self.rules.treatment(table, column, &[]).visible();
                let name = past.former.iter().find(|&name| self.rules.visible(name) < own)?;
                (!self.rules.publishes(table, column)).then_some((column.as_str(), name))
            })
            .collect()
    }

    /// The patterns that the file lacks to hide, with no stored state, what is hidden now.
    pub(crate) fn patterns_lacking(&self, is_captured: impl Fn(&TableName) -> bool) -> Vec<String> {
        let histories = self.stored.histories.iter();
        let present = histories.filter(|(name, it)| it.vacated.is_none() && is_captured(name));
        let of_table = |(table, history): (&TableName, &ColumnHistory)| {
            let inherited = self.inherited(table).into_iter().map(|(column, _)| column);
            let doubtful = history.columns.keys().map(String::as_str);
            let doubtful = doubtful.filter(|column| self.doubt(table, column, history).is_some());
            Vec::from_iter(inherited.chain(doubtful).map(|column| table.column_pattern(column)))
        };
        present.flat_map(of_table).collect()
    }

    /// Whether the key that a snapshot walks along has a hidden column.
    pub(crate) fn hides_key(&self, table: &Table, catalog: &Catalog) -> bool {
        let history = self.stored.histories.get(&catalog.dialect().fold(table.name.clone()));
        let is_hidden = |at: usize| {
            let past = history.and_then(|history| history.of(&table.columns[at].name));
            past.is_some_and(|past| past.shown < VisibleChars::ALL)
        };
        table.key().is_some_and(|(_, key)| key.into_iter().any(is_hidden))
    }

    pub(crate) fn has_changes(&self) -> bool {
        !self.changed.is_empty()
    }

    /// What differs since the last call. `None` is a removal.
    pub(crate) fn take_changes(&mut self) -> Vec<(TableName, Option<ColumnHistory>)> {
        let changed = std::mem::take(&mut self.changed).into_iter();
        changed.map(|name| (name.clone(), self.stored.histories.get(&name).cloned())).collect()
    }

    pub(crate) fn is_unused(&self) -> bool {
        !self.rules.hides_anything() && self.stored.histories.is_empty()
    }

    fn doubt<'h>(
        &self,
        table: &TableName,
        column: &str,
        history: &'h ColumnHistory,
    ) -> Option<&'h ColumnName> {
        let past = history.of(column)?;
        let shown = self.rules.treatment(table, column, &past.former).visible();
        let suspect = past.suspect.as_ref().filter(|&suspect| self.rules.visible(suspect) < shown);
        suspect.filter(|_| !self.rules.publishes(table, column))
    }

    /// Takes in a definition that need not have come by DDL that was read.
    fn meet(&mut self, table: &Table, catalog: &Catalog) {
        let mut history = self.history(&table.name, catalog);
        let is_stranger = self.met.insert(catalog.dialect().fold(table.name.clone()));
        if history.columns.is_empty()
            && let Some(original) = table.name.shadowed(|name| catalog.get(name).is_some())
        {
            history = self.history(&original, catalog);
            history.original = None;
            history.tables.push(original);
        } else if is_stranger {
            history.arrival.get_or_insert(Arrival::Unseen);
        }
        let lost = self.lost_column(table, &history);
        self.settle(table, history, lost.as_ref(), catalog);
    }

    /// A hidden column that the history has and the definition lacks.
    fn lost_column(&self, table: &Table, history: &ColumnHistory) -> Option<ColumnName> {
        let lost = history.columns.iter().filter(|(column, past)| {
            (past.shown < VisibleChars::ALL || past.suspect.is_some())
                && table.column_position(column).is_none()
        });
        let names = lost.flat_map(|(column, past)| {
            let tables = history.tables.iter().chain([&table.name]);
            let names = tables.map(|table| ColumnName::new(table, column));
            names.chain(past.former.iter().chain(&past.suspect).cloned())
        });
        self.most_hidden(names)
    }

    fn most_hidden(&self, names: impl Iterator<Item = ColumnName>) -> Option<ColumnName> {
        let ranked = names.map(|name| (self.rules.visible(&name), name));
        ranked.filter(|(shown, _)| *shown < VisibleChars::ALL).min().map(|(_, name)| name)
    }

    /// Stores the history with exactly the definition's columns. Any that is new to it may be the
    /// `lost` one.
    fn settle(
        &mut self,
        table: &Table,
        mut history: ColumnHistory,
        lost: Option<&ColumnName>,
        catalog: &Catalog,
    ) {
        let mut sources =
            history.arrival.map(|arrival| self.sources(arrival, table, catalog).into_iter());
        let mut columns = BTreeMap::new();
        for column in &table.columns {
            let id = column.name.to_lowercase();
            let new = || ColumnPast { suspect: lost.cloned(), ..ColumnPast::default() };
            let mut past = history.columns.remove(&id).unwrap_or_else(new);
            for former in &history.tables {
                self.add_name(&mut past, ColumnName::new(former, &column.name));
            }
            if let Some(source) = sources.as_mut().and_then(Iterator::next) {
                self.merge(&mut past, source);
            }
            past.shown =
                self.rules.treatment(&table.name, &column.name, &past.former).visible_of(column);
            columns.insert(id, past);
        }
        let mut history =
            ColumnHistory { columns, original: history.original, ..Default::default() };
        for column in table.columns.iter().filter(|column| !column.inputs.is_empty()) {
            let suspect = self.hidden_input(&table.name, column, &history);
            if let Some(past) = history.columns.get_mut(&column.name.to_lowercase()) {
                self.merge(past, ColumnPast { suspect, ..ColumnPast::default() });
            }
        }
        self.put(catalog.dialect().fold(table.name.clone()), history);
    }

    /// Only a rule that names a column and shows none of it says that its values are secret.
    fn hidden_input(
        &self,
        table: &TableName,
        column: &Column,
        history: &ColumnHistory,
    ) -> Option<ColumnName> {
        let inputs = column.inputs.iter().filter(|input| !self.rules.publishes(table, input));
        let names = inputs.flat_map(|input| {
            let past = history.of(input).into_iter();
            let others = past.flat_map(|past| past.former.iter().chain(&past.suspect).cloned());
            others.chain([ColumnName::new(table, input)])
        });
        let named = names.filter(|name| self.rules.names(&name.table, &name.column));
        self.most_hidden(named).filter(|name| self.rules.visible(name) == VisibleChars::NOTHING)
    }

    /// A name that brings no further rule is not kept, so a chain of copies does not grow.
    fn add_name(&self, past: &mut ColumnPast, name: ColumnName) {
        if self.rules.hides_more_by(&name, &past.former) {
            past.former.push(name);
        }
    }

    fn merge(&self, past: &mut ColumnPast, other: ColumnPast) {
        other.former.into_iter().for_each(|name| self.add_name(past, name));
        past.suspect = self.most_hidden(past.suspect.take().into_iter().chain(other.suspect));
        past.hidden_since = past.hidden_since.max(other.hidden_since);
    }

    fn put(&mut self, name: TableName, history: ColumnHistory) {
        let histories = &mut self.stored.histories;
        let tells_anything = history.columns.values().any(|past| *past != ColumnPast::default())
            || !history.tables.is_empty()
            || history.arrival.is_some()
            || history.original.as_ref().is_some_and(|original| histories.contains_key(original));
        let replaced = match tells_anything {
            true => histories.insert(name.clone(), history),
            false => histories.remove(&name),
        };
        if replaced.as_ref() != histories.get(&name) {
            self.changed.insert(name);
        }
    }
}
