//! Has the rows read that a cascade may have changed, and sends what has become of them.

use std::collections::HashMap;
use std::sync::Arc;

use super::cascading::Cascading;
use super::doubted::Basis;
use super::indexing::Indexing;
use super::merge::Merge;
use super::tasks::{Snapshots, TaskKind};
use super::window::Window;
use crate::config::Delivery;
use crate::engine::action::Note;
use crate::engine::pacing::BatchEnd;
use crate::engine::read::{CHUNK_BYTES, Chunk, Method, ReadPlan, Work, key_condition, provenance};
use crate::format::{Scratch, SourceBlock};
use crate::model::{
    Cause, Fault, Occupant, Operation, REPAIR_CAUSE, RepairCause, RowState, TableName, Unlogged,
    Warning,
};

const MOST_READ_ROWS: usize = 4096;
const MOST_FAILURES: u32 = 3;

/// Makes ready for [`next_task`].
pub(super) async fn prepare(merge: &mut Merge<'_, '_>) -> Result<(), Fault> {
    let (cx, cascades) = (merge.plans.cx, &mut merge.snapshots.cascades);
    cascades.clear_confirmed(cx, &mut merge.batcher.checkpoint);
    let unplanned = cascades.doubted.keys().filter(|&it| !cascades.read_plans.contains_key(it));
    for name in Vec::from_iter(unplanned.cloned()) {
        let Some(index) = cascades.indexes.get(&name).cloned() else { continue };
        let (table, mut capture) = (Arc::clone(&index.table), None);
        if merge.plans.is_captured(&name) {
            capture = Some(merge.plans.capture(&table, &mut merge.batcher.topics).await?);
        }
        let plan = ReadPlan::new(table, Method::FullScan, capture, Some(index), cx.config());
        cascades.read_plans.insert(name, Arc::new(plan));
    }
    // Without transactions, the stored checkpoint must tell of the doubt before any is cleared.
    if std::mem::take(&mut cascades.has_new_doubts)
        && cx.config().kafka.delivery == Delivery::AtLeastOnce
    {
        merge.store_changes();
        merge.batcher.commit(merge.position).await?;
    }
    Ok(())
}

/// A table has one such task at a time, which takes the rows that have waited longest.
pub(super) fn next_task(
    snapshots: &Snapshots<'_>,
    most_rows: usize,
) -> Option<(TableName, TaskKind, Work)> {
    let (cascades, tasks) = (&snapshots.cascades, &snapshots.tasks);
    let is_free = |table: &TableName| {
        !tasks.iter().any(|it| it.table == *table && matches!(it.kind, TaskKind::Confirm { .. }))
    };
    let ready = cascades.doubted.iter().filter(|(it, _)| cascades.read_plans.contains_key(it));
    let oldest = ready.filter(|(table, it)| is_free(table) && !it.rows.is_empty());
    let (table, doubted) = oldest.min_by_key(|(_, it)| it.by_number.keys().next())?;
    let plan = Arc::clone(cascades.read_plans.get(table).filter(|_| !cascades.has_new_doubts)?);
    let index = plan.index.as_ref()?;

    let asked = doubted.by_number.iter().take(doubted.read_rows.min(most_rows));
    let condition = |(_, key): (_, &Vec<u8>)| {
        key_condition(&index.table, &index.key, &index.row_of(&doubted.rows[key].1)?)
    };
    let conditions = asked.clone().filter_map(condition).collect();
    let numbers = asked.map(|(&number, _)| number).collect();
    let work = Work::Lookup { may_join: index.has_sound_ranges, plan, conditions };
    Some((table.clone(), TaskKind::Confirm { numbers }, work))
}

/// Takes the rows that were found of those with these numbers. One that has another by now was
/// shown by the log since, or a cascade may have brought a row to its key.
pub(super) async fn take(
    merge: &mut Merge<'_, '_>,
    table: &TableName,
    (numbers, chunk): (Vec<u64>, Chunk),
    window: &Window,
) -> Result<(), Fault> {
    let (cx, cascades) = (merge.plans.cx, &mut merge.snapshots.cascades);
    let plan = cascades.read_plans.get(table).cloned();
    let Some((doubted, plan)) = cascades.doubted.get_mut(table).zip(plan) else { return Ok(()) };
    let Some(index) =
        plan.index.as_ref().filter(|_| numbers.len() <= merge.batcher.records_allowed())
    else {
        return Ok(());
    };
    let fitting = (CHUNK_BYTES * chunk.rows.max(1)) / chunk.records.bytes.len().max(1);
    (doubted.read_rows, doubted.failures) =
        (fitting.clamp(1, MOST_READ_ROWS).min(numbers.len() * 2 + 64), 0);
    let vacated = std::mem::take(&mut doubted.vacated);
    let asked = numbers.iter().filter_map(|number| doubted.by_number.get(number));
    let asked = Vec::from_iter(asked.map(|key| (key.clone(), doubted.rows[key].clone())));

    let written = chunk.index.list.iter().enumerate();
    let found = written.map(|(at, it)| (chunk.index.key(it), (at, chunk.index.value(it))));
    let (found, records) = (HashMap::<_, _>::from_iter(found), &cx.config().records);
    let (mut sends, mut indexes, mut gone) =
        (vec![false; chunk.rows], vec![false; chunk.rows], vec![]);
    let scans = merge.snapshots.agenda.progress(table).into_iter().flat_map(|it| &it.scans);
    let is_stale = scans.flat_map(|it| &it.stale).any(|it| it.unlogged == Unlogged::Inserts);
    let (takes_rows, mut needs_repair) = (!records.skips(Operation::Update), false);
    for (key, (number, row)) in asked {
        let Some(&(at, value)) = found.get(&Some(&key[..])) else {
            gone.push((key, row));
            continue;
        };
        if vacated.contains(&number) {
            continue;
        }
        indexes[at] = true;
        match value.and_then(|it| index.parse(it)) {
            Some(read) if !row.lacks(&read) => {}
            // Only the topic can tell.
            Some(read) if row.may_have(&read, is_stale) => needs_repair = takes_rows,
            _ => sends[at] = takes_rows,
        }
    }

    let Merge { snapshots, plans, batcher, position } = &mut *merge;
    if needs_repair && plan.capture.is_some() {
        snapshots.mark_stale(table, RepairCause::Cascade, Unlogged::Inserts, plans);
    }
    snapshots.turn_to(table, &position.place);
    let capture = plan.capture.as_ref().filter(|capture| capture.encoder.sends_deletes());
    let row_schema = capture.map(|_| plans.row_schema(&plan.table)).transpose()?;
    let (mut source, mut scratch) = (SourceBlock::new(cx.config()), Scratch::default());
    source.update(&provenance(&position.place, cx.wall_time(), false));
    let (word, mut deleted) = (RepairCause::Cascade.to_string(), 0);
    for (key, row) in &gone {
        let (values, mark) = (index.row_of(row), batcher.records.mark());
        if let Some(((capture, schema), values)) =
            capture.zip(row_schema.as_ref()).zip(values.as_ref())
            && row.occupants.in_topic != Occupant::NONE
        {
            let (key, before) = capture.key_and_image(values, &mut scratch)?;
            capture.write_delete(
                Some(&key),
                [&before, b"{}"],
                (schema, &source),
                &mut batcher.records,
            );
            batcher.records.add_header(mark, REPAIR_CAUSE, &word);
            snapshots.repairs.note_sent(cx, &batcher.records, mark);
            batcher.added(mark);
            deleted += 1;
        }
        let mark = batcher.records.mark();
        index.write(key, None, &mut batcher.records);
        snapshots.cascades.note_written(cx, table, &batcher.records, mark);
        let Some(values) = values else { continue };
        snapshots.note_key(index.identity(&values));
        // Its hashes were a guess, so the trigger that took it may not have found it.
        if row.state == RowState::Updated {
            Cascading { snapshots, plans, batcher }.pass_on(
                (table, index),
                (row, &values),
                None,
                Basis::Guessed,
            );
        }
    }
    let changed = chunk.identities.iter().zip(&sends).filter(|(_, is_sent)| **is_sent);
    changed.for_each(|(&identity, _)| snapshots.note_key(identity));

    let cause = Some(RepairCause::Cascade);
    let sent = merge.add_rows(table, chunk, (&sends, &indexes), cause, window.triggers()).await?;
    let Merge { snapshots, plans, batcher, .. } = &mut *merge;
    // The batch has deletes that no checkpoint may pass without the doubts that they give.
    let followed = Cascading { snapshots, plans, batcher }.follow().await;
    followed.inspect_err(|_| batcher.has_failed = true)?;
    snapshots.cascades.clear_confirmed(cx, &mut batcher.checkpoint);
    if plan.capture.is_some() {
        cx.note(Note::Repaired { cause: RepairCause::Cascade, sent, deleted });
    }
    merge.send(BatchEnd::Idle).await
}

/// Has the rows read again. If the server keeps refusing, the table goes without an index.
pub(super) async fn fail(
    merge: &mut Merge<'_, '_>,
    table: &TableName,
    fault: Fault,
) -> Result<(), Fault> {
    let Some(doubted) = merge.snapshots.cascades.doubted.get_mut(table) else { return Ok(()) };
    doubted.failures += 1;
    if doubted.failures < MOST_FAILURES {
        return Ok(());
    }
    give_up_index(merge, table, fault).await
}

pub(super) async fn give_up_index(
    Merge { snapshots, plans, batcher, .. }: &mut Merge<'_, '_>,
    table: &TableName,
    fault: Fault,
) -> Result<(), Fault> {
    let fault = fault.within(format!("cannot follow cascades through {table} row by row"));
    if fault.cause != Cause::Refused {
        return Err(fault);
    }
    let fault = fault.reworded(|what| format!("{what}\n  so each has whole tables repaired"));
    plans.cx.warn_once(Warning::CascadingKey, table, fault);
    snapshots.cascades.unreadable.insert(table.clone());
    plans.catalog.touched.push(table.clone());
    Indexing { snapshots, plans, batcher }.review().await
}
