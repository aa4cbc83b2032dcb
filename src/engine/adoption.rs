//! Takes a definition that the log has not given, and marks what its difference leaves in doubt.
//!
//! The change happened at some unknown time, so the rows that were streamed since may have been
//! read by the wrong definition. The marks are made before the catalog is next stored.

use std::sync::Arc;

use super::action::SourceQuestion;
use super::alterations::mark_redefined;
use super::plans::{Plan, Plans};
use super::snapshot::Snapshots;
use super::topics::OpenTopics;
use super::topics_ahead;
use crate::model::{
    Fault, Place, Progress, Purpose, RepairCause, Symptom, Table, TableName, Unlogged, Warning,
};
use crate::schema::{Effect, Entry};

const CAUSE: RepairCause = RepairCause::Definition;

/// `live` must be proven to hold where the stream is. Says whether that changed the catalog.
pub(super) fn adopt(plans: &mut Plans<'_>, snapshots: &mut Snapshots<'_>, live: &Table) -> bool {
    let known = plans.known(&live.name);
    let table =
        known.map_or_else(|| live.clone(), |it| it.replaced_by(live, plans.catalog.dialect()));
    let is_new = plans.adopt(Arc::new(table));
    mark_adopted(plans, snapshots);
    is_new
}

/// [`Plans::plan`] for a table and the body of its map. Where the catalog has no definition that
/// fits and the server none that is proven, the rows are passed over: none is read by a guess.
pub(super) async fn plan_rows(
    plans: &mut Plans<'_>,
    snapshots: &mut Snapshots<'_>,
    (name, map): (TableName, &[u8]),
    place: &Place,
    topics: &mut OpenTopics<'_>,
) -> Result<Arc<Plan>, Fault> {
    let cx = plans.cx;
    let is_unfit =
        |fault: &Fault| fault.is(Symptom::Redefined) && !cx.settings.stops_for_unknown_rows();
    topics_ahead::for_stream(plans, topics, &name, place).await;
    let mut planned = plans.plan(map, place, topics).await;
    if planned.as_ref().is_err_and(is_unfit)
        && replace_unfit(plans, snapshots, &name, place).await?
    {
        planned = plans.plan(map, place, topics).await;
    }
    mark_adopted(plans, snapshots);
    match planned {
        Err(fault) if is_unfit(&fault) => {
            let fix = "nothing: the table is repaired in place of those changes, once the pipeline has \
                       caught up. With binlog_row_metadata = FULL, rows carry their own definition";
            let fault = fault.reworded(|what| format!("{what}, so its rows are passed over"));
            cx.warn(Warning::Repair, &name, 1, Fault { fix: fix.into(), ..fault });
            Ok(plans.pass_over(map, name))
        }
        planned => planned,
    }
}

/// For rows at `place` that the catalog's definition does not fit. Says whether another try can
/// get further: with the live definition, or by passing over them.
pub(super) async fn replace_unfit(
    plans: &mut Plans<'_>,
    snapshots: &mut Snapshots<'_>,
    name: &TableName,
    place: &Place,
) -> Result<bool, Fault> {
    if plans.known(name).is_none() {
        return Ok(false);
    }
    match plans.cx.source(|it| SourceQuestion::TableAt(name.clone(), place.clone(), it)).await? {
        Ok(live) => Ok(adopt(plans, snapshots, &live)),
        Err(why_not) if why_not.is(Symptom::Redefined) => {
            // Later DDL must not be applied to a definition that is known to be wrong.
            let reason = "DDL that was not logged has changed it".to_owned();
            plans.catalog.set(name.clone(), Entry::Unknown { reason });
            plans.forget();
            snapshots.follow(&[Effect::Altered(name.clone())], plans);
            let folded = plans.catalog.dialect().fold(name.clone());
            snapshots.agenda.edit_progress(&folded, Progress::doubt_columns);
            Ok(true)
        }
        Err(why_not) => Err(why_not.within(format!("table {name} does not fit its definition"))),
    }
}

/// To be called whenever [`Plans::adopt`] may have been.
fn mark_adopted(plans: &mut Plans<'_>, snapshots: &mut Snapshots<'_>) {
    for (old, new) in std::mem::take(&mut plans.adopted) {
        let (name, dialect) = (&new.name, *plans.catalog.dialect());
        let old = old.map(|old| old.completed_by(&new, &dialect));
        let has_new_cascades =
            !plans.server.logs_cascades && new.has_cascades_beyond(old.as_ref(), &dialect);
        let scan = snapshots.agenda.scan(&dialect.fold(name.clone()));
        let is_unread = scan.is_some_and(|it| it.purpose == Purpose::First && !it.has_begun());
        if has_new_cascades && !(is_unread && old.is_none()) {
            snapshots.mark_stale(name, CAUSE, Unlogged::Updates, plans);
        }
        let old = old.filter(|old| !old.has_the_shape_of(&new));
        if has_new_cascades || old.as_ref().is_some_and(|old| misread_keys(plans, old, &new)) {
            snapshots.mark_descendants(name, CAUSE, plans);
        }
        let Some(old) = old else { continue };
        tracing::info!(
            "{name} has changed by DDL that is not in the log: its live definition is taken"
        );
        snapshots.follow(&[Effect::Altered(name.clone())], plans);
        mark_redefined(snapshots, plans, &old, &new, CAUSE);
        if old.gives_other_records_than(&new) {
            snapshots.mark_stale(name, CAUSE, Unlogged::Updates, plans);
        }
    }
}

/// Whether its cascades may have been followed by the values of the wrong columns.
fn misread_keys(plans: &Plans<'_>, old: &Table, new: &Table) -> bool {
    let reading = |table: &Table, name: &str| {
        let at = table.column_position(name)?;
        Some((at, table.columns[at].kind.clone(), table.columns[at].charset.clone()))
    };
    let children = plans.catalog.children_of(&new.name);
    let mut columns = children.iter().flat_map(|(_, key)| &key.parent_columns);
    columns.any(|name| reading(old, name) != reading(new, name))
}
