//! Decides which tables the catalog keeps of the databases in which nothing can be captured.
//!
//! It needs those whose cascades reach one of its own, and those that share rows with one. Any other
//! matters only if it is renamed or copied into the selection, or becomes a parent. Such tables are
//! kept within an allowance, or else each tenant's migration would be stored by all tenants. One that
//! is missing is looked up when it comes to matter. If later DDL has changed it by then, it is
//! unknown, and repairs stand in for its rows and its cascades.

use std::collections::BTreeSet;
use std::time::Duration;

use super::action::SourceQuestion as Ask;
use super::adoption::adopt;
use super::live_definitions::{Found, proven};
use super::plans::Plans;
use super::snapshot::{Snapshots, can_be_repaired};
use crate::model::{Fault, Place, RepairCause, TableName};
use crate::schema::{Ddl, Effect, Entry};

/// To be called before the catalog takes in the statement that ends at `place`. Gives the databases
/// that it must not keep from it.
///
/// The catalog lacks some databases, so a `CREATE DATABASE IF NOT EXISTS` shows neither that one is
/// empty nor its character set.
pub(super) async fn prepare(
    ddl: &Ddl,
    place: &Place,
    plans: &mut Plans<'_>,
) -> Result<Vec<String>, Fault> {
    if let Some((copy, original)) = ddl.copy()
        && plans.known(original).is_none()
        && !plans.may_capture_in(&original.database)
        && is_needed(copy, plans)
        && !keeps_all(plans)
        && let Some((_, Some(entry @ Entry::Known(_)))) =
            look_up(original, place, plans).await?.0.pop()
    {
        plans.catalog.set(original.clone(), entry);
    }
    let mut unproven = if ddl.keeps_what_exists() { ddl.touched().1 } else { Vec::new() };
    unproven.retain(|name| {
        plans.catalog.database(name).is_none() && !plans.may_capture_in(name) && !keeps_all(plans)
    });
    Ok(unproven)
}

/// To be called once the catalog and the snapshots have followed the statement that ends at `place`.
/// `unproven` is what [`prepare`] gave.
pub(super) async fn follow(
    (ddl, effects, unproven): (&Ddl, &[Effect], &[String]),
    place: &Place,
    plans: &mut Plans<'_>,
    snapshots: &mut Snapshots<'_>,
) -> Result<(), Fault> {
    unproven.iter().for_each(|name| plans.catalog.remove_database(name));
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
            let (mut found, changed) = look_up(&name, place, plans).await?;
            match found.pop() {
                Some((_, Some(Entry::Known(table)))) => _ = adopt(plans, snapshots, &table),
                // It may be gone by now, and then nothing else tells of the cascades through it.
                _ if changed.contains(&name) => {
                    snapshots.mark_descendants(&name, RepairCause::Definition, plans)
                }
                _ => {}
            }
        }
        let sources = plans.known(&name).into_iter().flat_map(|table| table.parents_and_parts());
        left.extend(sources.map(|source| (source.clone(), false)));
    }
    tables.extend(ddl.copy().map(|(_, original)| original.clone()));
    forget_without_room(tables, databases, plans).await
}

async fn forget_without_room(
    mut tables: Vec<TableName>,
    mut databases: Vec<String>,
    plans: &mut Plans<'_>,
) -> Result<(), Fault> {
    tables.retain(|name| plans.catalog.get(name).is_some() && !is_needed(name, plans));
    databases.retain(|name| plans.catalog.database(name).is_some() && !plans.may_capture_in(name));
    if tables.is_empty() && databases.is_empty() {
        return Ok(());
    }
    let allowance = plans.cx.source(Ask::Allowance).await?;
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
    let is_ours = |it: &TableName| plans.may_capture_in(&it.database);
    plans.catalog.leads_to(name, is_ours)
        || plans.catalog.sharing_rows_with(name).iter().any(is_ours)
}

/// What [`proven`] gives for one table.
async fn look_up(
    name: &TableName,
    place: &Place,
    plans: &Plans<'_>,
) -> Result<(Found, BTreeSet<TableName>), Fault> {
    let cx = plans.cx;
    let live = cx.source(|it| Ask::LiveTables(vec![name.clone()], Duration::ZERO, it)).await?;
    proven(cx, &plans.catalog, vec![(name.clone(), live.into_iter().flatten().next())], place).await
}
