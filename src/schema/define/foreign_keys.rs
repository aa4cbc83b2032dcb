//! A table's foreign keys, and how their names and targets follow renames.

use super::Redefinition;
use crate::model::{ForeignKey, Table, TableName};
use crate::schema::edits::{KeySpec, ReferentialAction, Removed};
use crate::schema::{Entry, same_name};

pub(super) fn define(
    change: Redefinition,
    new_keys: &[&KeySpec],
    renamed_columns: &[(String, String)],
    table: &Table,
) -> Vec<ForeignKey> {
    if !supports_foreign_keys(table) {
        return Vec::new();
    }
    let dialect = change.catalog.dialect();
    let mut keys = change.old.foreign_keys.clone();
    let stem = generated_stem(&table.name);
    let number_in = |key: &ForeignKey| key.name.strip_prefix(&stem)?.parse::<u32>().ok();
    let mut last_number = u64::from(keys.iter().filter_map(number_in).max().unwrap_or(0));
    keys.retain(|key| {
        !change.drops(Removed::ForeignKey, &key.name)
            && !change.drops(Removed::Constraint, &key.name)
    });
    let is_same = |a: &TableName, b: &TableName| dialect.fold(a.clone()) == dialect.fold(b.clone());
    let is_itself = |name: &TableName| is_same(name, &table.name);
    for key in &mut keys {
        rename_columns(&mut key.columns, renamed_columns);
        if is_itself(&key.parent) {
            rename_columns(&mut key.parent_columns, renamed_columns);
        }
    }
    let spelled = |name: &String| {
        table.column_position(name).map_or(name, |at| &table.columns[at].name).clone()
    };
    for key in new_keys {
        let Some(reference) = &key.reference else { continue };
        let mut parent = dialect.spelled(&reference.parent);
        if parent.database.is_empty() {
            parent.database = database_of_parent(change, &parent.table);
        }
        let mut parent_columns = reference.parent_columns.clone();
        if parent_columns.is_empty() {
            let parent = match change.catalog.get(&parent) {
                _ if is_itself(&parent) => Some(table),
                _ if change.edits.new_name.iter().any(|new| is_same(new, &parent)) => Some(table),
                entry => entry.and_then(Entry::known).map(|parent| &**parent),
            };
            let parents_key = parent.and_then(Table::key).filter(|_| !change.session.is_mariadb());
            let index = parents_key.map_or(&key.index, |(index, _)| index);
            parent_columns = index.parts.iter().filter_map(|part| part.column.clone()).collect();
        }
        let name = reference.name.clone().unwrap_or_else(|| {
            last_number += 1;
            format!("{stem}{last_number}")
        });
        keys.push(ForeignKey {
            name,
            columns: reference.columns.iter().map(spelled).collect(),
            parent,
            parent_columns,
            follows_delete: reference.on_delete != ReferentialAction::Restrict,
            follows_update: reference.on_update != ReferentialAction::Restrict,
            nulls_on_delete: reference.on_delete == ReferentialAction::SetNull,
            nulls_on_update: reference.on_update == ReferentialAction::SetNull,
            is_unproven: false,
        });
    }
    keys.sort_by(|a, b| a.name.cmp(&b.name));
    keys
}

/// A parent without a database is in that of the table's new name. Older servers take the old one
/// if they alter in place, which the log does not say, but which a lack of such a table shows.
fn database_of_parent(change: Redefinition, parent: &str) -> String {
    let is_meant = |new: &&TableName| {
        change.session.is_mysql_from(80_000)
            || change.catalog.get(&TableName::new(&new.database, parent)).is_some()
    };
    let beside = change.edits.new_name.as_ref().filter(is_meant).unwrap_or(&change.old.name);
    change.catalog.dialect().spelled(beside).database
}

/// Other engines read a foreign key and keep only its index.
pub(in crate::schema) fn supports_foreign_keys(table: &Table) -> bool {
    matches!(table.engine.as_str(), "innodb" | "ndb" | "ndbcluster")
}

fn generated_stem(table: &TableName) -> String {
    format!("{}_ibfk_", table.table)
}

/// The names that the server made from a table's name change with it.
pub(in crate::schema) fn rename_generated_keys(table: &mut Table, old_name: &TableName) {
    let (old_stem, new_stem) = (generated_stem(old_name), generated_stem(&table.name));
    for key in &mut table.foreign_keys {
        if let Some(number) = key.name.strip_prefix(&old_stem) {
            key.name = format!("{new_stem}{number}");
        }
    }
    table.foreign_keys.sort_by(|a, b| a.name.cmp(&b.name));
}

/// Before MySQL 8, an ALTER that copies a table and renames it takes no foreign key along. The table
/// loses its own, and its children's stay with the old name, for the next table to have that. The
/// log does not say whether an ALTER has copied. So this gives the keys that `table` may have after
/// one, where they are not just those of a plain rename.
pub(in crate::schema) fn keys_after_unsure_rename(
    table: &Table,
    old_name: &TableName,
    is_renamed: impl Fn(&TableName) -> bool,
) -> Option<Vec<ForeignKey>> {
    let is_touched = |key: &ForeignKey| is_renamed(&table.name) || is_renamed(&key.parent);
    if !table.foreign_keys.iter().any(is_touched) {
        return None;
    }
    let mut keys = Vec::new();
    for key in &table.foreign_keys {
        let key = ForeignKey { is_unproven: key.is_unproven || is_touched(key), ..key.clone() };
        let left = ForeignKey { parent: old_name.clone(), ..key.clone() };
        for key in is_renamed(&key.parent).then_some(left).into_iter().chain([key]) {
            if !keys.contains(&key) {
                keys.push(key);
            }
        }
    }
    Some(keys)
}

pub(in crate::schema) fn rename_columns(columns: &mut [String], renames: &[(String, String)]) {
    for column in columns {
        if let Some((_, new_name)) =
            renames.iter().find(|(old_name, _)| same_name(old_name, column))
        {
            column.clone_from(new_name);
        }
    }
}
