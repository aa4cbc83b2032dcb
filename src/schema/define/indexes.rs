//! Which indexes the new table has, under what names and in what order.
//!
//! Without a primary key the first unique index keys the records, and a later `DROP INDEX` may
//! use a name that the server chose, so both order and names must be the server's.

use super::columns::{self, NewColumn};
use super::rank::{Rank, is_hashed, key_bytes};
use super::types;
use super::{Defined, Redefinition, hidden_row_bounds, missing, system_time};
use crate::model::{Column, ColumnType, Index, IndexKind, IndexPart, Table};
use crate::schema::edits::{KeySpec, PRIMARY, Removal, Removed, SYSTEM_TIME};
use crate::schema::{Session, charset, same_name};

/// The keys that the statement adds, less those that `IF NOT EXISTS` finds.
pub(super) fn new_keys<'a>(change: Redefinition<'a>) -> Vec<&'a KeySpec> {
    let mut keys: Vec<&KeySpec> = Vec::new();
    for key in &change.edits.keys {
        let name = name_to_look_for(key);
        let exists = || match &key.reference {
            Some(_) => change.old.foreign_keys.iter().any(|old| same_name(&old.name, name)),
            None => {
                let is_twin = |other: &&KeySpec| {
                    other.index.kind == key.index.kind && same_name(name_to_look_for(other), name)
                };
                change.old.indexes.iter().any(|old| same_name(&old.name, name))
                    || keys.iter().any(is_twin)
            }
        };
        if !key.if_not_exists || !exists() {
            keys.push(key);
        }
    }
    keys
}

fn name_to_look_for(KeySpec { index, .. }: &KeySpec) -> &str {
    match index.kind {
        IndexKind::Primary => PRIMARY,
        _ if index.name.is_empty() => first_column(index).unwrap_or_default(),
        _ => &index.name,
    }
}

fn first_column(index: &Index) -> Option<&str> {
    index.parts.first()?.column.as_deref()
}

/// Sets the table's indexes and what follows from them: NOT NULL and hidden columns.
pub(super) fn define(
    change: Redefinition,
    layout: &[NewColumn],
    new_keys: &[&KeySpec],
    table: &mut Table,
) -> Defined<()> {
    let mut keys = kept(change, layout)?;
    // `SHOW CREATE TABLE` does not tell an implicit index, whose name is free to take.
    let takes_name = |new: &Index, old: &Index| {
        !new.implicit
            && new.kind != IndexKind::Primary
            && old.kind == IndexKind::Plain
            && same_name(&old.name, &new.name)
    };
    keys.retain(|old| !new_keys.iter().any(|new| takes_name(&new.index, &old.index)));
    keys.extend(new_keys.iter().copied().filter(|key| !key.index.parts.is_empty()).cloned());
    name_functional(&mut keys);
    let mut keys = without_redundant(keys, change.session);
    let mut ranks = Vec::new();
    for key in &mut keys {
        bind(key, table)?;
        // MySQL 8 forgets an algorithm that the engine lacks.
        if change.session.is_mysql_from(80_000) && table.engine != "memory" {
            key.index.options.is_hash.take_if(|is_hash| *is_hash);
        }
        // A primary key further on makes its columns NOT NULL too late to count here.
        ranks.push(Rank::of(key, table, change.session));
    }
    give_names(&mut keys);
    let mut ranked: Vec<_> = ranks.into_iter().zip(keys).collect();
    let gains_index = !new_keys.is_empty() || change.edits.copies;
    if !change.session.is_mariadb() || gains_index || weakens_key(change, layout) {
        ranked.sort_by_key(|(rank, _)| *rank);
    }
    table.hidden_columns = ranked.iter().filter(|(rank, _)| rank.hashed).count();
    table.indexes = ranked.into_iter().map(|(_, key)| key.index).collect();
    if changes_nothing(change, table) {
        table.indexes.clone_from(&change.old.indexes);
    }
    note_order_of_expressions(change, table);
    // Later releases leave the columns behind functional indexes out of the log.
    if !change.session.is_mysql_from(80_018) {
        let parts = table.indexes.iter().flat_map(|index| &index.parts);
        table.hidden_columns += parts.filter(|part| part.column.is_none()).count();
    }
    Ok(())
}

/// MySQL sorts the hidden columns of functional indexes by name, but puts those that an ALTER
/// renames first. The next ALTER sorts them again, and so is carried out whatever it says.
fn note_order_of_expressions(change: Redefinition, table: &mut Table) {
    let place = |index: &Index| {
        let mut renames = change.edits.index_renames.iter();
        let old_name = renames.find(|(_, to)| same_name(to, &index.name)).map(|(from, _)| from);
        (old_name.is_none(), old_name.unwrap_or(&index.name).to_lowercase())
    };
    let is_functional = |index: &&mut Index| index.parts.iter().any(|part| part.column.is_none());
    let mut functional = Vec::from_iter(table.indexes.iter_mut().filter(is_functional));
    functional.sort_by_cached_key(|index| place(index));
    if !functional.is_sorted_by_key(|index| index.name.to_lowercase()) {
        functional[0].options.is_out_of_order = true;
    }
}

/// An ALTER that only drops indexes and adds the same again is not carried out, so their order
/// stays. MariaDB does carry it out outside InnoDB, if another index would key the table, or if one
/// would lose its hash.
fn changes_nothing(Redefinition { old, edits, session, .. }: Redefinition, table: &Table) -> bool {
    let same_key = || old.key().map(|key| key.0) == table.key().map(|key| key.0);
    let same_hashes = || table.hidden_columns + hidden_row_bounds(old) == old.hidden_columns;
    !edits.drops.is_empty()
        && !edits.rebuilds
        && old.columns == table.columns
        && edits.columns.is_empty()
        && old.indexes.len() == table.indexes.len()
        && old.indexes.iter().all(|index| table.indexes.contains(index))
        && (!session.is_mariadb() || (old.engine == "innodb" && same_key() && same_hashes()))
}

/// MariaDB sorts a table's indexes again only when it gains one, or when a column of its key goes
/// or, outside a primary key, becomes nullable. To it, no index of prefixes or hashes is the key.
fn weakens_key(change: Redefinition, layout: &[NewColumn]) -> bool {
    let is_key = |index: &&Index| {
        Rank::of(&KeySpec::new(Index::clone(index)), change.old, change.session).may_be_primary()
    };
    let Some(index) = change.old.indexes.iter().find(is_key) else { return false };
    let mut names = index.parts.iter().filter_map(|part| part.column.as_deref());
    let is_nullable = |entry: &NewColumn| entry.column.nullable && index.kind != IndexKind::Primary;
    !is_dropped(index, change)
        && names.any(|name| columns::successor(layout, name).is_none_or(is_nullable))
}

fn is_dropped(index: &Index, change: Redefinition) -> bool {
    // MariaDB's `DROP CONSTRAINT IF EXISTS` overlooks a hashed key.
    let is_constraint = || {
        is_unique(index)
            && !change.old.foreign_keys.iter().any(|key| same_name(&key.name, &index.name))
            && !(change.session.is_mariadb() && is_hashed(&KeySpec::new(index.clone()), change.old))
    };
    change.drops(Removed::Index, &index.name)
        || (change.drops(Removed::Constraint, &index.name) && is_constraint())
}

pub(super) fn is_unique(index: &Index) -> bool {
    matches!(index.kind, IndexKind::Primary | IndexKind::Unique)
}

fn kept(change: Redefinition, layout: &[NewColumn]) -> Defined<Vec<KeySpec>> {
    let Redefinition { old, edits, .. } = change;
    let is_missing = |drop: &&Removal| {
        drop.kind == Removed::Index
            && !drop.if_exists
            && !old.indexes.iter().any(|index| same_name(&index.name, &drop.name))
    };
    if let Some(drop) = edits.drops.iter().find(is_missing) {
        return Err(missing("index", &drop.name));
    }
    let carried_over = |index: &Index| {
        let mut parts: Vec<_> =
            index.parts.iter().filter_map(|part| kept_part(part, change, layout)).collect();
        // The parts that MariaDB added for a period do not keep a key alive.
        let is_bound = |part: &IndexPart| {
            old.periods
                .iter()
                .flat_map(|period| [&period.start, &period.end])
                .any(|name| part.column.as_ref() == Some(name))
        };
        if is_unique(index) && parts.len() < index.parts.len() && parts.iter().all(is_bound) {
            parts.clear();
        }
        // Those of `WITHOUT OVERLAPS` are the period's, whichever columns have its names now.
        if let ([.., new_end, new_start], [.., end, start]) = (&mut parts[..], &index.parts[..])
            && is_unique(index)
            && old.periods.iter().any(|period| {
                !same_name(&period.name, SYSTEM_TIME)
                    && end.column.as_ref() == Some(&period.end)
                    && start.column.as_ref() == Some(&period.start)
                    && !change.drops(Removed::Period, &period.name)
            })
        {
            for (new, old) in [(new_end, end), (new_start, start)] {
                let renamed = |name| columns::name_after_rename(layout, name).to_owned();
                *new = IndexPart { column: old.column.as_deref().map(renamed), ..old.clone() };
            }
        }
        let mut index = Index { parts, ..index.clone() };
        index.options.is_out_of_order = false;
        if let Some((_, to)) =
            edits.index_renames.iter().find(|(from, _)| same_name(from, &index.name))
        {
            index.name.clone_from(to);
            index.implicit = false;
        }
        (!index.parts.is_empty()).then(|| KeySpec::new(index))
    };
    Ok(old
        .indexes
        .iter()
        .filter(|index| !is_dropped(index, change))
        .filter_map(carried_over)
        .collect())
}

fn kept_part(part: &IndexPart, change: Redefinition, layout: &[NewColumn]) -> Option<IndexPart> {
    let Some(name) = &part.column else { return Some(part.clone()) };
    let NewColumn { column, old, .. } = columns::successor(layout, name)?;
    let prefix = match old {
        // A column that is dropped and added again stays in its indexes, at its old length.
        None => part.prefix.or_else(|| key_length(column_of(part, change.old)?)),
        Some(old) if !change.session.is_mariadb() => part.prefix.or_else(|| label_prefix(old)),
        Some(_) => part.prefix,
    };
    let fits = |prefix: &u32| match column.kind {
        ColumnType::Text { length_bytes } | ColumnType::Blob { length_bytes } => {
            u64::from(*prefix) <= types::most_bytes(length_bytes)
        }
        ColumnType::Geometry { .. } => old.is_none_or(|old| {
            let is_blob = matches!(old.kind, ColumnType::Text { .. } | ColumnType::Blob { .. });
            is_blob || old.kind == column.kind
        }),
        _ => column.kind.declared_length().is_some_and(|length| *prefix < length),
    };
    let (column, prefix) = (Some(column.name.clone()), prefix.filter(fits));
    Some(IndexPart { column, prefix, descending: part.descending })
}

/// When an ENUM or a SET becomes text, MySQL takes the size of its number for a prefix.
fn label_prefix(old: &Column) -> Option<u32> {
    let (ColumnType::Enum { labels } | ColumnType::Set { labels }) = &old.kind else { return None };
    let lengths = labels.iter().map(|label| label.text().chars().count() as u64);
    let longest_value = match old.kind {
        ColumnType::Enum { .. } => lengths.max()?,
        _ => lengths.reduce(|sum, length| sum + 1 + length)?,
    };
    key_length(old).filter(|prefix| u64::from(*prefix) != longest_value)
}

/// The size of a whole column in a key, counted in its characters.
fn key_length(column: &Column) -> Option<u32> {
    let length = key_bytes(column, None) / column.charset.as_deref().map_or(1, charset::width);
    length.try_into().ok().filter(|length| *length > 0)
}

pub(super) fn column_of<'a>(part: &IndexPart, table: &'a Table) -> Option<&'a Column> {
    let name = part.column.as_deref()?;
    table.columns.iter().find(|column| same_name(&column.name, name))
}

/// Drops each implicit index whose columns another index starts with.
fn without_redundant(keys: Vec<KeySpec>, session: &Session) -> Vec<KeySpec> {
    let serves = |key: &KeySpec, implicit: &KeySpec| {
        let mut shared_parts = key.index.parts.iter().take(implicit.index.parts.len());
        let is_special = matches!(key.index.kind, IndexKind::FullText | IndexKind::Spatial);
        let unfit = if session.is_mariadb() {
            key.using_hash
        } else {
            is_special || shared_parts.any(|part| part.descending)
        };
        serves(&key.index, &implicit.index) && !unfit
    };
    let mut needed: Vec<KeySpec> = Vec::new();
    for key in keys {
        if let Some(position) = needed.iter().position(|old| serves(old, &key) || serves(&key, old))
        {
            if !serves(&key, &needed[position]) {
                continue;
            }
            needed.remove(position);
        }
        needed.push(key);
    }
    needed
}

fn serves(index: &Index, implicit: &Index) -> bool {
    let same_part = |(a, b): (&IndexPart, &IndexPart)| {
        a.prefix == b.prefix
            && a.column.as_ref().zip(b.column.as_ref()).is_some_and(|(a, b)| same_name(a, b))
    };
    implicit.implicit
        && implicit.parts.len() <= index.parts.len()
        && implicit.parts.iter().zip(&index.parts).all(same_part)
}

/// Ties a key's parts to the table's columns.
fn bind(key: &mut KeySpec, table: &mut Table) -> Defined<()> {
    add_period_parts(key, table)?;
    let kind = key.index.kind;
    for part in &mut key.index.parts {
        let Some(name) = &mut part.column else { continue };
        let column = table.columns.iter_mut().find(|column| same_name(&column.name, name));
        let column = column.ok_or_else(|| missing("column", name))?;
        name.clone_from(&column.name);
        if kind == IndexKind::Primary {
            column.nullable = false;
        }
        let is_partial = match column.kind {
            ColumnType::Text { .. } | ColumnType::Blob { .. } => true,
            ColumnType::Geometry { ref shape } => {
                // A shape always has a prefix. MariaDB hashes the whole until the next ALTER.
                key.using_hash |= part.prefix.is_none() && shape != "point";
                part.prefix.get_or_insert(if shape == "point" { 25 } else { 8 });
                true
            }
            _ => part.prefix < column.kind.declared_length(),
        };
        if !is_partial || matches!(kind, IndexKind::FullText | IndexKind::Spatial) {
            part.prefix = None;
        }
    }
    Ok(())
}

/// MariaDB lengthens a unique key by the end of a row's life, and by the period it names.
fn add_period_parts(key: &mut KeySpec, table: &Table) -> Defined<()> {
    let mut names = Vec::new();
    if let Some(period) = system_time(table).filter(|_| is_unique(&key.index)) {
        let bounds = |name: &str| same_name(name, &period.start) || same_name(name, &period.end);
        if !key.index.parts.iter().any(|part| part.column.as_deref().is_some_and(bounds)) {
            names.push(&period.end);
        }
    }
    if let Some(name) = &key.period {
        let period = table.periods.iter().find(|period| same_name(&period.name, name));
        let period = period.ok_or_else(|| missing("period", name))?;
        names.extend([&period.end, &period.start]);
    }
    let part =
        |name: &String| IndexPart { column: Some(name.clone()), prefix: None, descending: false };
    key.index.parts.extend(names.into_iter().map(part));
    Ok(())
}

fn name_functional(keys: &mut [KeySpec]) {
    for position in 0..keys.len() {
        let index = &keys[position].index;
        if index.name.is_empty() && index.parts.iter().any(|part| part.column.is_none()) {
            keys[position].index.name = free_name("functional_index", keys);
        }
    }
}

fn give_names(keys: &mut [KeySpec]) {
    for position in 0..keys.len() {
        let index = &keys[position].index;
        keys[position].index.name = if index.kind == IndexKind::Primary {
            PRIMARY.to_owned()
        } else if !index.name.is_empty() {
            continue;
        } else {
            free_name(first_column(index).unwrap_or_default(), &keys[..position])
        };
    }
}

fn free_name(base: &str, taken: &[KeySpec]) -> String {
    let is_free = |name: &String| {
        !same_name(name, PRIMARY) && !taken.iter().any(|key| same_name(&key.index.name, name))
    };
    // The server gives up at 100.
    let numbered = (2..100).map(|number| format!("{base}_{number}"));
    [base.to_owned()].into_iter().chain(numbered).find(is_free).unwrap_or_else(|| base.to_owned())
}
