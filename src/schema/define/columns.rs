//! Which columns the new table has, and in what order.

use super::{Defined, Redefinition, defaults, missing, types};
use crate::model::{Column, ColumnType, DefaultValue, IndexKind, Table};
use crate::schema::edits::{Attribute, AttributeEdit, ColumnEdit, ColumnPlace, Removed};
use crate::schema::session::Mode;
use crate::schema::{Session, same_name};

/// The name of MySQL's generated invisible primary key.
const GENERATED_KEY: &str = "my_row_id";

/// A column of the new table, and where it comes from.
pub(super) struct NewColumn<'a> {
    pub column: Column,
    pub old: Option<&'a Column>,
    edit: Option<&'a ColumnEdit>,
}

/// The column that takes an old one's place in keys: itself, or a new one of the same name.
pub(super) fn successor<'s, 'a>(
    layout: &'s [NewColumn<'a>],
    old_name: &str,
) -> Option<&'s NewColumn<'a>> {
    layout.iter().find(|entry| same_name(&entry.old.unwrap_or(&entry.column).name, old_name))
}

/// What `RENAME COLUMN` makes of an old column's name. `CHANGE` does not count.
pub(super) fn name_after_rename<'a>(layout: &'a [NewColumn], old_name: &'a str) -> &'a str {
    let kept = successor(layout, old_name).filter(|entry| entry.edit.is_none());
    kept.map_or(old_name, |entry| &entry.column.name)
}

pub(super) fn arrange<'a>(
    change: Redefinition<'a>,
    charset: &str,
    conversion: Option<&str>,
) -> Defined<Vec<NewColumn<'a>>> {
    let define = |edit: &'a ColumnEdit, old| {
        let column = types::define(&edit.spec, old, change, charset, conversion);
        NewColumn { column, old, edit: Some(edit) }
    };
    check_names(change)?;
    let edits = effective_edits(change);
    // As with columns, MariaDB judges `IF EXISTS` by the old table.
    let applies = |it: &&AttributeEdit| !it.if_exists || has_column(change.old, &it.column);
    let mut tweaks = Vec::from_iter(change.edits.tweaks.iter().filter(applies));
    let mut layout = Vec::new();
    for old in change.old.columns.iter().filter(|old| !change.drops(Removed::Column, &old.name)) {
        let replaces_it = |name: &String| same_name(name, &old.name);
        layout.push(
            match edits.iter().find(|edit| edit.replaces.as_ref().is_some_and(replaces_it)) {
                Some(edit) => define(edit, Some(old)),
                None => {
                    let mut column = types::keep(old, change.session, conversion);
                    tweak(&mut column, &mut tweaks, change.session);
                    NewColumn { column, old: Some(old), edit: None }
                }
            },
        );
    }
    for edit in edits {
        let is_its = |entry: &NewColumn| entry.edit.is_some_and(|other| std::ptr::eq(other, edit));
        let mut entry = match layout.iter().position(is_its) {
            Some(_) if edit.place.is_none() => continue,
            Some(position) => layout.remove(position),
            None => {
                if let Some(name) = &edit.replaces {
                    remove_added(&mut layout, &edit.spec.column.name)
                        .ok_or_else(|| missing("column", name))?;
                }
                define(edit, None)
            }
        };
        tweak_placed(&mut entry.column, &mut tweaks, change.session);
        layout.insert(position_for(edit, &layout)?, entry);
    }
    keep_generated_key_first(change, &mut layout);
    if change.session.has_old_timestamp_rules() {
        give_timestamps_defaults(&mut layout);
    }
    check_distinct(&layout)?;
    resolve_inputs(&mut layout);
    Ok(layout)
}

/// Leaves of an expression's words those that are columns. MariaDB lets these be renamed.
fn resolve_inputs(layout: &mut [NewColumn]) {
    for at in 0..layout.len() {
        let words = std::mem::take(&mut layout[at].column.inputs);
        let column = |word: &String| {
            let named = layout.iter().find(|entry| same_name(&entry.column.name, word));
            let found = named.filter(|_| layout[at].edit.is_some()).or(successor(layout, word));
            found.map(|entry| entry.column.name.to_lowercase())
        };
        layout[at].column.inputs = words.iter().filter_map(column).collect();
    }
}

pub(super) fn has_column(table: &Table, name: &str) -> bool {
    table.columns.iter().any(|column| same_name(&column.name, name))
}

/// The server took the statement, so a name that is not here means that the catalog is wrong.
fn check_names(Redefinition { old, edits, .. }: Redefinition) -> Defined<()> {
    let dropped = edits.drops.iter().filter(|drop| drop.kind == Removed::Column && !drop.if_exists);
    let is_added = |name| edits.columns.iter().any(|edit| same_name(&edit.spec.column.name, name));
    let tweaked = edits.tweaks.iter().filter(|tweak| !tweak.if_exists && !is_added(&tweak.column));
    let mut names = dropped.map(|drop| &drop.name).chain(tweaked.map(|tweak| &tweak.column));
    names.find(|name| !has_column(old, name)).map_or(Ok(()), |name| Err(missing("column", name)))
}

fn check_distinct(layout: &[NewColumn]) -> Defined<()> {
    if layout.is_empty() {
        return Err("its DDL leaves the definition followed so far without columns".to_owned());
    }
    let mut names: Vec<_> = layout.iter().map(|entry| entry.column.name.to_lowercase()).collect();
    names.sort_unstable();
    match names.array_windows().find(|[a, b]| a == b) {
        Some([name, _]) => {
            Err(format!("its DDL adds the column {name}, which the definition followed so far has"))
        }
        None => Ok(()),
    }
}

/// MariaDB judges `IF [NOT] EXISTS` by the old table, whatever else the statement drops.
pub(super) fn effective_edits<'a>(change: Redefinition<'a>) -> Vec<&'a ColumnEdit> {
    let mut edits: Vec<&ColumnEdit> = Vec::new();
    for edit in &change.edits.columns {
        let name = &edit.spec.column.name;
        let applies = match &edit.replaces {
            _ if !edit.conditional => true,
            Some(old_name) => has_column(change.old, old_name),
            None => {
                !has_column(change.old, name)
                    && !edits.iter().any(|earlier| same_name(&earlier.spec.column.name, name))
            }
        };
        if applies {
            edits.push(edit);
        }
    }
    edits
}

/// Each clause serves one column. In MariaDB a column takes only the first that names it, and
/// leaves the next to a new column of that name.
fn take_tweaks<'a>(
    tweaks: &mut Vec<&'a AttributeEdit>,
    name: &str,
    session: &Session,
) -> Vec<&'a Attribute> {
    let most = if session.is_mariadb() { 1 } else { usize::MAX };
    let its = tweaks.extract_if(.., |tweak| same_name(&tweak.column, name));
    its.take(most).map(|tweak| &tweak.property).collect()
}

fn tweak(column: &mut Column, tweaks: &mut Vec<&AttributeEdit>, session: &Session) {
    for property in take_tweaks(tweaks, &column.name, session) {
        match property {
            Attribute::Name(name) => column.name.clone_from(name),
            Attribute::Default(default) => defaults::set(column, default.as_ref(), session),
            Attribute::Invisible(invisible) => column.invisible = *invisible,
        }
    }
}

/// MariaDB can set the default of a column that the same statement adds or moves.
fn tweak_placed(column: &mut Column, tweaks: &mut Vec<&AttributeEdit>, session: &Session) {
    for property in take_tweaks(tweaks, &column.name, session) {
        if let Attribute::Default(default) = property
            && column.default != Some(DefaultValue::CurrentTimestamp)
        {
            defaults::set(column, default.as_ref(), session);
        }
    }
}

/// MariaDB can modify a column that the same statement adds.
fn remove_added<'a>(layout: &mut Vec<NewColumn<'a>>, name: &str) -> Option<NewColumn<'a>> {
    let is_it = |entry: &NewColumn| entry.old.is_none() && same_name(&entry.column.name, name);
    Some(layout.remove(layout.iter().position(is_it)?))
}

fn position_for(edit: &ColumnEdit, layout: &[NewColumn]) -> Defined<usize> {
    match &edit.place {
        None => Ok(layout.len()),
        Some(ColumnPlace::First) => Ok(0),
        Some(ColumnPlace::After(name)) => {
            let position = layout.iter().position(|entry| same_name(&entry.column.name, name));
            position.map(|position| position + 1).ok_or_else(|| missing("column", name))
        }
    }
}

/// In InnoDB, MySQL lets no `FIRST` come before a generated invisible primary key.
fn keep_generated_key_first(change: Redefinition, layout: &mut Vec<NewColumn>) {
    let is_generated_key = |column: &Column| {
        same_name(&column.name, GENERATED_KEY)
            && column.invisible
            && column.auto_increment
            && matches!(column.kind, ColumnType::Integer { bytes: 8, unsigned: true, .. })
    };
    let has_generated_key = change.old.key().is_some_and(|(index, positions)| {
        index.kind == IndexKind::Primary
            && matches!(positions[..], [only] if is_generated_key(&change.old.columns[only]))
    });
    let is_it = |entry: &NewColumn| {
        entry.old.is_some_and(is_generated_key) && same_name(&entry.column.name, GENERATED_KEY)
    };
    if has_generated_key
        && change.edits.engine.as_ref().unwrap_or(&change.old.engine) == "innodb"
        && change.session.is_mysql_from(80_030)
        && let Some(position) = layout.iter().position(is_it)
    {
        let entry = layout.remove(position);
        layout.insert(0, entry);
    }
}

/// Under the old rules the first TIMESTAMP defaults to the time, and later ones to zero.
fn give_timestamps_defaults(layout: &mut [NewColumn]) {
    let is_timestamp =
        |entry: &&mut NewColumn| matches!(entry.column.kind, ColumnType::Timestamp { .. });
    for (nth, NewColumn { column, edit, .. }) in layout.iter_mut().filter(is_timestamp).enumerate()
    {
        if column.nullable || column.default.is_some() || column.generated.is_some() {
            continue;
        }
        if nth == 0 && edit.is_some_and(|edit| !edit.spec.updates_itself) {
            column.default = Some(DefaultValue::CurrentTimestamp);
        } else if edit.is_some() {
            column.default = Some(DefaultValue::Literal("0000-00-00 00:00:00".to_owned()));
        }
    }
}

pub(super) fn renamed(layout: &[NewColumn]) -> Vec<(String, String)> {
    let names = layout.iter().filter_map(|entry| Some((&entry.old?.name, &entry.column.name)));
    names.filter(|(old, new)| old != new).map(|(old, new)| (old.clone(), new.clone())).collect()
}

/// `columns` are those of `layout`, once keys have made some of them NOT NULL.
pub(super) fn rewritten(
    layout: &[NewColumn],
    columns: &[Column],
    session: &Session,
) -> Vec<String> {
    let is_rewritten = |(entry, new): &(&NewColumn, &Column)| {
        let Some(old) = entry.old else { return true };
        // In strict mode a NULL fails the statement, except where the server has a value for it.
        let replaces_nulls =
            !session.has(Mode::Strict) || matches!(new.kind, ColumnType::Timestamp { .. });
        !types::keeps_values(old, new)
            || (old.nullable && !new.nullable && replaces_nulls)
            || (new.auto_increment && !old.auto_increment)
            || (new.generated.is_some() && entry.edit.is_some())
    };
    layout.iter().zip(columns).filter(is_rewritten).map(|(_, new)| new.name.clone()).collect()
}
