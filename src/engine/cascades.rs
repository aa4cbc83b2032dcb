//! Notices when a foreign key may have changed captured rows that the server does not log.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::context::Context;
use super::faults::read_again;
use crate::binlog::{RowDecoder, RowScratch, RowsEvent, RowsKind};
use crate::model::{Change, Fault, ForeignKey, Table, TableName, Warning, fix};
use crate::schema::{Catalog, Entry};

/// A foreign key through which changes to one table reach captured tables.
pub(super) struct Cascade {
    key: ForeignKey,
    /// Where the key's columns are in the parent, if its definition is known.
    parent_columns: Option<Vec<usize>>,
    /// Names the captured ones among the key's own table and those that cascade on from it.
    warning: Fault,
}

impl Cascade {
    fn follows(&self, change: &Change<'_>) -> bool {
        let (Some(before), Some(after)) = (change.before, change.after) else {
            return self.key.follows_delete;
        };
        let differs = |columns: &Vec<usize>| {
            columns.iter().any(|&column| before.get(column) != after.get(column))
        };
        self.key.follows_update && self.parent_columns.as_ref().is_none_or(differs)
    }

    /// An event that cannot be read counts as one.
    fn count(
        &self,
        decoder: Option<&RowDecoder>,
        rows: &RowsEvent<'_>,
        scratch: &mut RowScratch,
    ) -> u64 {
        let (mut cursor, mut count) = (0, 0);
        loop {
            match decoder.map(|decoder| {
                decoder.read(rows, &mut cursor, scratch, |change| self.follows(change))
            }) {
                Some(Ok(Some(follows))) => count += u64::from(follows),
                Some(Ok(None)) => return count,
                Some(Err(_)) | None => return count + 1,
            }
        }
    }
}

/// Counts the updated or deleted parent rows that may have taken child rows with them.
#[inline]
pub(super) fn report(
    cx: &Context,
    cascades: &[Cascade],
    decoder: Option<&RowDecoder>,
    rows: &RowsEvent<'_>,
    scratch: &mut RowScratch,
) {
    if cascades.is_empty() || rows.kind() == RowsKind::Insert || !rows.cascades_unlogged() {
        return;
    }
    for cascade in cascades {
        let count = cascade.count(decoder, rows, scratch);
        if count > 0 {
            let ForeignKey { name, parent, .. } = &cascade.key;
            cx.warn_often(Warning::Cascade, &format!("{parent} {name}"), count, || {
                cascade.warning.clone()
            });
        }
    }
}

pub(super) fn from_parent(
    catalog: &Catalog,
    parent: &TableName,
    is_captured: impl Fn(&TableName) -> bool,
) -> Vec<Cascade> {
    let definition = catalog.get(parent).and_then(Entry::known);
    let cascade = |(child, key): (&Arc<Table>, &ForeignKey)| {
        let positions = |table: &Arc<Table>| {
            key.parent_columns.iter().map(|name| table.column_position(name)).collect()
        };
        let mut reached = BTreeSet::new();
        let mut pending = vec![child.name.clone()];
        while let Some(name) = pending.pop() {
            if reached.insert(name.clone()) {
                pending.extend(catalog.children_of(&name).iter().map(|(it, _)| it.name.clone()));
            }
        }
        reached.retain(&is_captured);
        let all =
            |spell: fn(&TableName) -> String| Vec::from_iter(reached.iter().map(spell)).join(" ");
        let (tables, ForeignKey { name, parent, .. }) = (all(TableName::to_string), key);
        let warning = Fault::refused(
            format!(
                "{tables} may be stale in Kafka: a change in {parent} cascades through foreign key {name}, and the server does not log such rows"
            ),
            read_again(&all(TableName::argument)),
        );
        let parent_columns = definition.and_then(positions);
        (!reached.is_empty()).then(|| Cascade { key: key.clone(), parent_columns, warning })
    };
    catalog.children_of(parent).into_iter().filter_map(cascade).collect()
}

/// Says beforehand that this can happen to a captured table.
pub(super) fn warn_of_keys(cx: &Context, table: &Table) {
    for key in table.foreign_keys.iter().filter(|key| key.follows_delete || key.follows_update) {
        let (child, ForeignKey { name, parent, .. }) = (&table.name, key);
        let argument = child.argument();
        let fault = Fault::refused(
            format!(
                "{child} has the cascading foreign key {name} to {parent}, and the server does not log the rows that it changes"
            ),
            fix!(
                "change child rows with statements of their own first, or use MySQL 9.6 or later, which \
                 logs them. Else `binwake verify " FILE " {argument} --repair` puts the topic right"
            ),
        );
        cx.warn_once(Warning::CascadingKey, format!("{child} {name}"), fault);
    }
}
