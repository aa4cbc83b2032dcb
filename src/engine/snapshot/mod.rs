//! Runs a pipeline's snapshots and repairs beside its stream.
//!
//! `agenda` knows which tables and ranges are left, and `dispatch` makes tasks of them by their
//! `turns`, which readers with connections of their own carry out. Each outcome joins the stream
//! between two transactions, once the stream has reached the end of the log as it was after the
//! reading (`merge`, `keyless`). Why that is right is told in `window`. Progress goes into the same
//! batch as the records.
//!
//! A repair is such a scan that is held against its topic: see `marks` and `repairs`, then `comparing` and
//! `deletes`. A cascade has only its own rows read: see `doubted`, then `indexing`, `cascading` and
//! `confirming`.
//!
//! `scope` keeps a scan to the rows that are wanted. `controls` carries out each `signal`, and the
//! commands that stop, pause and resume.
//!
//! A task keeps its place among the few that are open until then. So memory is bounded, and a
//! stream that is behind holds the snapshot back instead of having chunks read in vain.

mod agenda;
pub(super) mod cascading;
mod comparing;
mod confirming;
mod controls;
mod deletes;
mod description;
mod discovery;
mod dispatch;
mod doubted;
mod graph;
mod indexing;
mod kept_rows;
mod keyless;
mod marks;
mod merge;
mod repairs;
mod routes;
mod scattered;
mod scope;
mod signal;
mod tasks;
mod throttle;
mod turns;
mod watching;
mod window;

use std::collections::BTreeSet;
use std::time::Duration;

pub(super) use agenda::StoredAgenda;
pub(super) use doubted::Node;
pub(super) use indexing::Indexing;
pub(super) use marks::can_be_repaired;
pub(super) use routes::open_route;
pub(super) use signal::Signal;
pub(super) use tasks::Snapshots;
pub(super) use watching::{Admission, write_row_before};

use super::action::{Note, Order};
use super::batcher::Batcher;
use super::plans::Plans;
use super::read::Outcome;
use super::settings::Ended;
use crate::binlog::Cursor;
use crate::model::{Cause, Fault, Position, Purpose, Symptom, TableName, Warning};
use merge::Merge;
use tasks::{OpenTask, TaskKind};

/// An audit reads for a fifth of the time.
const AUDIT_PAUSE: (u32, Duration) = (4, Duration::from_secs(10));
const READERS_STAY: Duration = Duration::from_secs(30);

/// To be called between any two transactions while there is work.
pub(super) async fn advance<'a>(
    snapshots: &mut Snapshots<'a>,
    plans: &mut Plans<'a>,
    batcher: &mut Batcher<'a>,
    cursor: &Cursor,
) -> Result<Option<Ended>, Fault> {
    let (cx, position) = (plans.cx, &cursor.position);
    // A first position's offset may be past transactions that its GTIDs have yet to bring.
    let has_reached =
        |end: &Position| !position.place.is_before(&end.place) && cursor.has_reached(end);
    // Other rows were paced when they were asked for.
    let ripe = |snapshots: &Snapshots<'_>| {
        let is_ripe = |task: &&OpenTask| match &task.outcome {
            _ if task.is_being_sent => snapshots.throttle.holds_until(cx.now()).is_none(),
            outcome => outcome.as_ref().is_some_and(|(end, _)| has_reached(end)),
        };
        Vec::from_iter(snapshots.tasks.iter().filter(is_ripe).map(|task| task.id))
    };
    let left = snapshots.agenda.snapshots_left();
    if snapshots.snapshots_left == 0 && left > 0 {
        snapshots.snapshots_left = left;
        cx.note(Note::TablesLeft(left));
    }
    if snapshots.is_busy() {
        leave_connection_to_readers(snapshots, plans).await;
    }
    if let Some(fault) = snapshots.failure.take() {
        return Err(fault.within("snapshot"));
    }
    let has_begun = |name: &TableName| {
        let stale = snapshots.agenda.scan(name).and_then(|scan| scan.stale.as_ref());
        stale.is_some_and(|stale| stale.began_at.is_some())
    };
    for name in Vec::from_iter(snapshots.repairs.tables.keys().filter(|it| !has_begun(it)).cloned())
    {
        snapshots.repairs.forget(cx, &name);
        snapshots.start_afresh(&name);
    }
    if !snapshots.cascades.doubted.is_empty() {
        snapshots.readers_stay_until = cx.now() + READERS_STAY;
    }
    let mut merge = Merge { snapshots, plans, batcher, position };
    Box::pin(keyless::go_on(&mut merge)).await?;
    Box::pin(confirming::prepare(&mut merge)).await?;
    dispatch::dispatch(&mut merge);
    // One round only, so that the stream has its turn. All that is ripe must go in it: a read
    // view holds only until the next transaction.
    for id in ripe(merge.snapshots) {
        let tasks = &mut merge.snapshots.tasks;
        let Some(task) = tasks.extract_if(.., |task| task.id == id).next() else { continue };
        let ended = Box::pin(join(&mut merge, task)).await?;
        if merge.snapshots.tasks.iter().all(|task| task.id != id) {
            cx.order(Order::Discard(id));
        }
        if ended.is_some() {
            return Ok(ended);
        }
        dispatch::dispatch(&mut merge);
    }
    for table in due_repairs(merge.snapshots) {
        match Box::pin(deletes::go_on(&mut merge, &table)).await {
            Err(fault) if fault.cause == Cause::Refused => merge.fail(&table, fault)?,
            outcome => outcome?,
        }
    }
    // What has become possible since the last look must not wait for news.
    Box::pin(confirming::prepare(&mut merge)).await?;
    merge.snapshots.repairs.paused_until.retain(|_, until| *until > cx.now());
    dispatch::dispatch(&mut merge);
    merge.store_changes();
    let is_due = !ripe(snapshots).is_empty()
        || snapshots.failure.is_some()
        || !due_repairs(snapshots).is_empty();
    let (repairs, now) = (&snapshots.repairs, cx.now());
    let pauses = repairs.paused_until.values().chain([&repairs.audit_paused_until]).copied();
    let later = pauses.filter(|&it| it > now).chain(snapshots.throttle.holds_until(now)).min();
    snapshots.next_round = if is_due { Some(now) } else { later };
    let left = snapshots.agenda.snapshots_left();
    if std::mem::replace(&mut snapshots.snapshots_left, left) + left > 0 {
        cx.note(Note::TablesLeft(left));
    }
    snapshots.is_under_way = snapshots.is_busy();
    if !snapshots.is_busy() {
        snapshots.tasks.drain(..).for_each(|task| cx.order(Order::Discard(task.id)));
        snapshots.next_round = None;
        stop_idle_readers(snapshots);
    }
    Ok(None)
}

/// To be called before a transaction of which [`Snapshots::view_holds`] is true.
pub(super) async fn finish_view<'a>(
    snapshots: &mut Snapshots<'a>,
    plans: &mut Plans<'a>,
    batcher: &mut Batcher<'a>,
    position: &Position,
) -> Result<Option<Ended>, Fault> {
    keyless::read_to_end(&mut Merge { snapshots, plans, batcher, position }).await
}

pub(super) fn stop_idle_readers(snapshots: &mut Snapshots<'_>) {
    let stays = snapshots.cx.now() < snapshots.readers_stay_until && snapshots.failure.is_none();
    if snapshots.has_readers && !snapshots.is_busy() && !stays {
        (snapshots.has_readers, snapshots.failure) = (false, None);
        snapshots.cx.order(Order::StopReaders);
    }
}

fn due_repairs(snapshots: &Snapshots<'_>) -> Vec<TableName> {
    let is_held = snapshots.throttle.holds_until(snapshots.cx.now()).is_some();
    let due = snapshots.repairs.tables.iter().filter(|(table, repair)| {
        repair.is_due() && !is_held && snapshots.described.contains_key(table)
    });
    due.map(|(table, _)| table.clone()).collect()
}

/// Where there is only one, a reader may keep it for as long as a table takes. So the character
/// sets are asked for beforehand. A failure comes again when its table is planned.
async fn leave_connection_to_readers(snapshots: &Snapshots<'_>, plans: &mut Plans<'_>) {
    if !snapshots.has_readers {
        let tables = snapshots.agenda.pending().iter().filter_map(|name| plans.known(name));
        let missing: BTreeSet<_> = tables.flat_map(|it| plans.charsets.missing(it)).collect();
        let _ = plans.learn_charsets(Vec::from_iter(missing)).await;
    }
    plans.cx.order(Order::HangUpSource);
}

async fn join(merge: &mut Merge<'_, '_>, task: OpenTask) -> Result<Option<Ended>, Fault> {
    let OpenTask { id, table, kind, window, outcome, dispatched, .. } = task;
    let Some((_, outcome)) = outcome.filter(|_| !window.is_spoilt()) else { return Ok(None) };
    let (is_read, snapshots, cx) = (outcome.is_ok(), &mut *merge.snapshots, merge.plans.cx);
    if let TaskKind::Confirm { numbers } = kind {
        return match outcome {
            Ok(Outcome::Chunk(chunk)) => {
                confirming::take(merge, &table, (numbers, chunk), &window).await
            }
            Err(fault) => confirming::fail(merge, &table, fault).await,
            Ok(_) => Ok(()),
        }
        .map(|()| None);
    }
    let purpose = snapshots.agenda.scan(&table).map(|scan| scan.purpose.clone());
    if snapshots.agenda.audits().contains(&table) && !cx.settings.bounds.until_caught_up {
        let pause = ((cx.now() - dispatched) * AUDIT_PAUSE.0).min(AUDIT_PAUSE.1);
        snapshots.repairs.audit_paused_until = cx.now() + pause;
    }
    let joined = match (outcome, kind) {
        (Err(fault), _) if purpose == Some(Purpose::Index) && fault.cause == Cause::Refused => {
            return confirming::give_up_index(merge, &table, fault).await.map(|()| None);
        }
        // The DDL that makes it readable again marks it.
        (Err(fault), _) if fault.is(Symptom::TableUnreadable) && cx.settings.repairs() => {
            let what = format!(
                "{table} cannot be read, so its topic stays as it is: its tablespace is discarded, \
                 or it is a MERGE table with a part that is missing or does not fit"
            );
            let fix = "import the tablespace, or put the parts right. It is repaired then";
            cx.warn(Warning::Repair, &table, 1, Fault::refused(what, fix));
            snapshots.finish(&table);
            Ok(())
        }
        (Err(fault), _) => Err(fault),
        (Ok(Outcome::Description(found)), _) => {
            description::take(merge, &table, found, &window).await
        }
        (Ok(Outcome::Chunk(chunk)), TaskKind::Chunk { range, rows }) => {
            // Rows that do not meet a condition were read all the same.
            if snapshots.described.get(&table).is_none_or(|it| !it.plan.passes_over_rows()) {
                snapshots.throttle.refund(rows.saturating_sub(chunk.rows));
            }
            merge.take_chunk(&table, chunk, &range, &window).await
        }
        (Ok(Outcome::TooLarge { rows }), TaskKind::Chunk { rows: asked, .. }) => {
            snapshots.throttle.refund(asked);
            snapshots.described.get_mut(&table).into_iter().for_each(|it| it.chunk_rows = rows);
            Ok(())
        }
        (Ok(Outcome::Scanned), TaskKind::Scan { range }) => {
            merge.take_scanned(id, &table, range, window).await
        }
        (Ok(Outcome::Chunk(chunk)), TaskKind::Lookup) => {
            deletes::take_lookup(merge, &table, chunk, &window).await
        }
        (Ok(Outcome::View(from)), _) => {
            return keyless::take_view(merge, id, &table, window.has_changes_from(&from)).await;
        }
        (Ok(_), _) => {
            merge.pass_over(&table);
            Ok(())
        }
    };
    match joined {
        // Neither the table nor the request is to blame for an outage on this side.
        Err(fault) if is_read && fault.cause != Cause::Refused => return Err(fault),
        joined => joined.or_else(|fault| merge.fail(&table, fault))?,
    }
    merge.store_changes();
    merge.batcher.send_rows(merge.position, !merge.snapshots.is_busy()).await.map(|()| None)
}
