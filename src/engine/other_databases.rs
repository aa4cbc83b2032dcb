//! Decides which tables the catalog keeps of the databases in which nothing can be captured.
//!
//! It needs those whose cascades reach one of its own, and those that share rows with one. Any other
//! matters only if it is renamed or copied into the selection, or becomes a parent. Such tables are
//! kept within an allowance, or else each tenant's migration would be stored by all tenants. One that
//! is missing is looked up when it comes to matter. If later DDL has changed it by then, it is
//! unknown, and repairs stand in for its rows and its cascades.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::action::SourceQuestion as Ask;
use super::adoption::adopt;
use super::plans::Plans;
use super::snapshot::{Snapshots, can_be_repaired};
use crate::model::{Fault, Place, RepairCause, Table, TableName};
use crate::schema::{Ddl, Effect, Entry};

/// To be called before the catalog takes in the statement at `place`.
pub(super) async fn look_up_original(
    ddl: &Ddl,
    place: &Place,
    plans: &mut Plans<'_>,
) -> Result<(), Fault> {
    if let Some((copy, original)) = ddl.copy()
        && plans.known(original).is_none()
        && !plans.may_capture_in(&original.database)
        && is_needed(copy, plans)
        && !keeps_all(plans)
        && let Some(table) = look_up(original, place, plans).await?
    {
        plans.catalog.set(original.clone(), Entry::Known(table));
    }
    Ok(())
}

/// To be called once the catalog and the snapshots have followed the statement at `place`.
pub(super) async fn follow(
    (ddl, effects): (&Ddl, &[Effect]),
    place: &Place,
    plans: &mut Plans<'_>,
    snapshots: &mut Snapshots<'_>,
) -> Result<(), Fault> {
    let (mut tables, databases) = ddl.touched();
    let is_foreign = |name: &TableName, plans: &Plans<'_>| !plans.may_capture_in(&name.database);
    let has_foreign = tables.iter().any(|name| is_foreign(name, plans));
    let has_needed_parts = ddl.parts().iter().any(|part| is_needed(part, plans));
    let mut left = Vec::from_iter(effects.iter().filter_map(|effect| match effect {
        Effect::Created(name) | Effect::Altered(name) => Some((name.clone(), false)),
        Effect::Renamed { to, .. } => Some((to.clone(), has_foreign)),
        _ => None,
    }));
    left.extend(tables.iter().filter(|_| has_needed_parts).map(|name| (name.clone(), false)));
    let mut visited = BTreeSet::new();
    while let Some((name, has_moved)) = left.pop() {
        if !(has_needed_parts || is_needed(&name, plans)) || !visited.insert(name.clone()) {
            continue;
        }
        let is_missing = plans.known(&name).is_none() && (has_moved || is_foreign(&name, plans));
        if is_missing && !keeps_all(plans) {
            match look_up(&name, place, plans).await? {
                Some(table) => _ = adopt(plans, snapshots, &table),
                // It may be gone by now, and then nothing else tells of the cascades through it.
                None if is_changed_after(&name, place, plans).await? => {
                    snapshots.mark_descendants(&name, RepairCause::Definition, plans)
                }
                None => {}
            }
        }
        let sources = plans.known(&name).into_iter().flat_map(|table| table.parents_and_parts());
        left.extend(sources.map(|source| (source.clone(), false)));
    }
    tables.extend(ddl.copy().map(|(_, original)| original.clone()));
    forget_without_room((tables, databases), ddl.may_create_nothing(), plans).await
}

async fn forget_without_room(
    (mut tables, mut databases): (Vec<TableName>, Vec<String>),
    may_be_old: bool,
    plans: &mut Plans<'_>,
) -> Result<(), Fault> {
    tables.retain(|name| plans.catalog.get(name).is_some() && !is_needed(name, plans));
    databases.retain(|name| plans.catalog.database(name).is_some() && !plans.may_capture_in(name));
    if tables.is_empty() && databases.is_empty() {
        return Ok(());
    }
    let mut allowance = plans.cx.source(Ask::Allowance).await?;
    // A database that was forgotten must not come back as a new one. Forgetting frees only a little.
    if may_be_old && !databases.is_empty() {
        allowance /= 2;
    }
    if plans.catalog.size() > allowance && foreign_count(plans) > allowance && !keeps_all(plans) {
        tables.iter().for_each(|name| drop(plans.catalog.remove(name)));
        // The catalog holds no database of which it lacks a table.
        let lacking = tables.iter().map(|name| &name.database).chain(&databases);
        lacking.for_each(|name| plans.catalog.remove_database(name));
    }
    Ok(())
}

fn foreign_count(plans: &Plans<'_>) -> usize {
    let of_tables = plans.catalog.tables().map(|(name, _)| name.database.as_str());
    let names = Vec::from_iter(of_tables.chain(plans.catalog.databases().map(|(name, _)| name)));
    let runs = names.chunk_by(|one, next| one == next);
    runs.filter(|run| !plans.may_capture_in(run[0])).map(<[_]>::len).sum()
}

/// Where no repair can stand in for rows, and where a hidden value may be copied to any table.
fn keeps_all(plans: &Plans<'_>) -> bool {
    let lacks_repairs = |name| !can_be_repaired(name, plans) && plans.is_captured(name);
    !plans.cx.settings.repairs()
        || !plans.hiding.is_unused()
        || plans.catalog.tables().map(|(name, _)| name).any(lacks_repairs)
}

fn is_needed(name: &TableName, plans: &Plans<'_>) -> bool {
    let (catalog, mut left, mut visited) = (&plans.catalog, vec![name], BTreeSet::new());
    while let Some(name) = left.pop() {
        if plans.may_capture_in(&name.database) {
            return true;
        }
        let children = catalog.children_of(name).into_iter().map(|(child, _)| &child.name);
        left.extend(children.filter(|&child| visited.insert(child)));
    }
    catalog.sharing_rows_with(name).iter().any(|other| plans.may_capture_in(&other.database))
}

/// The live table, if it held after the statement at `place`. DDL on a parent changes its keys too.
async fn look_up(
    name: &TableName,
    place: &Place,
    plans: &Plans<'_>,
) -> Result<Option<Arc<Table>>, Fault> {
    let cx = plans.cx;
    let live = cx.source(|it| Ask::LiveTables(vec![name.clone()], Duration::ZERO, it)).await?;
    let Some(Some(Entry::Known(table))) = live.into_iter().next() else { return Ok(None) };
    for name in [name].into_iter().chain(table.foreign_keys.iter().map(|key| &key.parent)) {
        if is_changed_after(name, place, plans).await? {
            return Ok(None);
        }
    }
    Ok(Some(table))
}

async fn is_changed_after(
    name: &TableName,
    place: &Place,
    plans: &Plans<'_>,
) -> Result<bool, Fault> {
    plans.cx.source(|reply| Ask::ChangesAfter(name.clone(), place.clone(), reply)).await
}
