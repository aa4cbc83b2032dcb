//! Decides what the readers do next.

use std::sync::Arc;

use super::confirming;
use super::merge::Merge;
use super::scope::Condition;
use super::tasks::{DescribedTable, OpenTask, Snapshots, TaskKind};
use super::window::Window;
use crate::engine::action::Order;
use crate::engine::plans::Plans;
use crate::engine::read::{Method, Task, Work, hashes};
use crate::model::{Position, Purpose, Scan, TableName};

/// So many tasks more than there are readers may be open, so that no reader waits for one.
const SPARE_TASKS: usize = 2;
/// More than the usual number of chunks are under way only while their rows take no more.
const MOST_BYTES: usize = 16 << 20;
/// A description takes about so many times the round trips of a chunk.
const DESCRIPTIONS_PER_TASK: usize = 4;

/// Opens windows at the stream's position, up to which it has published everything.
pub(super) fn dispatch(Merge { snapshots, plans, batcher, position }: &mut Merge<'_, '_>) {
    // Kafka has changes from beyond the position, which a window opened here would not know of.
    if !batcher.checkpoint.begun.is_empty() {
        return;
    }
    let (cx, now) = (plans.cx, plans.cx.now());
    let most_tasks = usual_tasks(snapshots) + snapshots.further_tasks;
    let most_rows = snapshots.most_rows(batcher.records_allowed()).max(1);
    loop {
        let reading = snapshots.tasks.iter().filter(|task| task.kind != TaskKind::Describe).count();
        // Somebody waits for these rows, and they are few.
        let has_room = reading < 2 * most_tasks;
        let allowed = batcher.records_allowed().max(1);
        let next =
            has_room.then(|| confirming::next_task(snapshots, allowed)).flatten().or_else(|| {
                if snapshots.throttle.holds_until(now).is_some() || reading >= most_tasks {
                    return None;
                }
                next_rows(snapshots, most_rows).or_else(|| next_description(snapshots, plans))
            });
        let Some((table, kind, work)) = next else { break };
        if let TaskKind::Chunk { rows, .. } = kind {
            snapshots.throttle.charge(rows, now);
        }
        let xa_commits = snapshots.xa_commits.iter().map(|(_, xid)| xid.clone()).collect();
        let window = match &work {
            Work::Scan { hashes, .. } => Window::over(hashes.clone()),
            _ => Window::default(),
        };
        (snapshots.last_task, snapshots.has_readers) = (snapshots.last_task + 1, true);
        let (id, grants, opened_at) =
            (snapshots.last_task, snapshots.grants, Position::clone(position));
        snapshots.tasks.push(OpenTask::new(id, table, kind, window, now));
        let at_work = snapshots.tasks.iter().filter(|task| task.outcome.is_none()).count();
        let readers = at_work.min(cx.config().snapshot.readers);
        cx.order(Order::Dispatch(
            Box::new(Task { id, opened_at, xa_commits, grants, work }),
            readers,
        ));
    }
}

/// Only what takes little memory may be open more often than this.
fn usual_tasks(snapshots: &Snapshots<'_>) -> usize {
    snapshots.cx.config().snapshot.readers + SPARE_TASKS
}

/// An audit has one task at a time and pauses between them, and it waits for every other scan.
fn may_audit(snapshots: &Snapshots<'_>) -> bool {
    snapshots.agenda.pending().is_empty()
        && snapshots.tasks.iter().all(|task| matches!(task.kind, TaskKind::Confirm { .. }))
        && snapshots.repairs.audit_paused_until <= snapshots.cx.now()
}

fn next_rows(snapshots: &Snapshots<'_>, most_rows: usize) -> Option<(TableName, TaskKind, Work)> {
    let usual = usual_tasks(snapshots);
    let scans =
        snapshots.tasks.iter().filter(|it| matches!(it.kind, TaskKind::Scan { .. })).count();
    let chunks = snapshots.tasks.iter().filter(|task| matches!(task.kind, TaskKind::Chunk { .. }));
    let tables = chunks.filter_map(|task| snapshots.described.get(&task.table));
    let (reading, bytes) = (tables.clone().count(), tables.map(|it| it.most_bytes).sum::<usize>());
    let mut described = Vec::from_iter(&snapshots.described);
    described.sort_by_cached_key(|(table, _)| snapshots.agenda.turns().place(table));
    described.into_iter().find_map(|(table, described)| {
        let (plan, scan) = (Arc::clone(&described.plan), snapshots.agenda.scan(table)?);
        let repair = snapshots.repairs.tables.get(table);
        if scan.is_audit() && !may_audit(snapshots) {
            return None;
        }
        let (kind, work) = match (&plan.method, scan.ranges.first()) {
            _ if repair.is_some_and(|repair| !repair.takes_rows()) => {
                let (_, conditions) = repair?.leftovers.as_ref()?;
                let may_join = plan.lookup.as_ref().is_some_and(|lookup| lookup.has_only_numbers());
                let is_free = snapshots.tasks_of(table).next().is_none();
                let conditions = is_free.then(|| conditions.clone())?;
                (TaskKind::Lookup, Work::Lookup { plan, conditions, may_join })
            }
            _ if reading >= usual && bytes + described.most_bytes > MOST_BYTES => return None,
            (Method::FullScan, _) if scans >= usual => return None,
            (Method::Ranges(_), Some(_)) => {
                next_chunk(snapshots, table, described, scan, most_rows)?
            }
            // A view stays open while it waits, so there is only one at a time.
            (Method::View, _)
                if snapshots.has_view() || snapshots.tasks.iter().any(OpenTask::is_in_pieces) =>
            {
                return None;
            }
            (Method::View, _) => {
                (TaskKind::View, Work::View { plan, rows: snapshots.throttle.most_rows() })
            }
            _ if snapshots.tasks_of(table).next().is_some() => return None,
            (Method::FullScan, Some(range)) => {
                // A stored range that cannot be read is taken for the whole.
                let hashes = hashes::within(range).unwrap_or(0..=u128::MAX);
                (TaskKind::Scan { range: range.clone() }, Work::Scan { plan, hashes })
            }
            (_, None) => return None,
        };
        Some((table.clone(), kind, work))
    })
}

fn next_chunk(
    snapshots: &Snapshots<'_>,
    table: &TableName,
    described: &DescribedTable,
    scan: &Scan,
    most_rows: usize,
) -> Option<(TaskKind, Work)> {
    let range = scan.ranges.iter().find(|&range| {
        !snapshots
            .tasks_of(table)
            .any(|kind| matches!(kind, TaskKind::Chunk { range: taken, .. } if taken == range))
    })?;
    let (plan, rows) = (Arc::clone(&described.plan), described.chunk_rows.min(most_rows));
    let kind = TaskKind::Chunk { range: range.clone(), rows };
    Some((kind, Work::Chunk { plan, range: range.clone(), rows }))
}

fn next_description(
    snapshots: &Snapshots<'_>,
    plans: &Plans<'_>,
) -> Option<(TableName, TaskKind, Work)> {
    let (agenda, repairs) = (&snapshots.agenda, &snapshots.repairs);
    let describing = snapshots.tasks.iter().filter(|task| task.kind == TaskKind::Describe);
    let begun = describing.map(|task| &task.table).chain(snapshots.described.keys());
    let usual = usual_tasks(snapshots);
    let further = (2 * snapshots.small_tables).min(DESCRIPTIONS_PER_TASK * snapshots.further_tasks);
    if begun.clone().count() >= usual + further {
        return None;
    }
    let is_ready = |table: &&TableName| {
        let is_paused = repairs.paused_until.contains_key(table)
            && agenda.scan(table).is_some_and(|scan| scan.purpose == Purpose::Repair);
        !is_paused
            && !snapshots.described.contains_key(table)
            && snapshots.tasks_of(table).next().is_none()
    };
    let audit = agenda.audits().first().filter(|_| may_audit(snapshots));
    // The new events of an outbox wait for its first scan.
    let has_steps = !plans.cx.config().transforms.is_empty();
    let outboxes =
        agenda.pending().iter().take_while(|_| has_steps).filter(|it| plans.is_outbox(it));
    let table = outboxes.chain(agenda.turns().tables()).chain(audit).find(is_ready)?;
    // Each of those has its topic read.
    let is_stale = |table: &&TableName| agenda.scan(table).is_some_and(|scan| scan.stale.is_some());
    if is_stale(&table) && begun.filter(is_stale).count() >= usual {
        return None;
    }
    let known = plans.known(table);
    let work = Work::Describe {
        name: known.map_or(table, |known| &known.name).clone(),
        condition: Condition::of(snapshots, table, snapshots.agenda.scan(table)?)
            .map(Condition::into_text),
        // That reads the whole table, so it is done only where a label may be what is missing.
        with_labels: known.is_none() || snapshots.setbacks.contains_key(table),
    };
    Some((table.clone(), TaskKind::Describe, work))
}
