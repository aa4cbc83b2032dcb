//! Takes a repair through its stages, and deletes the rows that only the topic has.
//!
//! Keys of a former shape go before any row, since a consumer may take one for a present key.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use super::comparing::{read_topic, sends_missing, topic_ends};
use super::merge::Merge;
use super::repairs::Stage;
use super::window::Window;
use crate::engine::action::{Note, SinkQuestion};
use crate::engine::capture::Capture;
use crate::engine::pacing::BatchEnd;
use crate::engine::read::{Chunk, ReadPlan, provenance};
use crate::format::{self, SourceBlock};
use crate::model::{
    Fault, Held, Leftover, Listing, Purpose, REPAIR_CAUSE, RepairCause, Scan, Shortfall, Spared,
    TableName, Warning, counted,
};
use crate::readback::Exposure;

const LEAST_PAUSE: Duration = Duration::from_millis(250);

/// Does one step, so that the stream has its turn.
pub(super) async fn go_on(merge: &mut Merge<'_, '_>, table: &TableName) -> Result<(), Fault> {
    let (cx, snapshots) = (merge.plans.cx, &mut *merge.snapshots);
    let scan = snapshots.agenda.scan(table).cloned();
    let plan = snapshots.described.get(table).map(|it| Arc::clone(&it.plan));
    let most = snapshots.most_rows(merge.batcher.records_allowed());
    let Some(((repair, scan), plan)) = snapshots.repairs.tables.get_mut(table).zip(scan).zip(plan)
    else {
        return Ok(());
    };
    let sends_deletes = repair.reader.sends_deletes;
    if repair.take_summary()? {
        if repair.has_lost_count() {
            repair.most_touched *= 2;
            let topic = repair.reader.topic.clone();
            let ends = topic_ends(snapshots, merge.batcher, merge.position, &topic).await?;
            read_topic(snapshots, table, ends, merge.position);
            return Ok(());
        }
        if repair.summary.has_former_keys && sends_deletes {
            repair.stage = Stage::FormerKeys;
        }
        repair.is_read |= !repair.summary.has_rows
            && !sends_missing(cx.config(), &scan, repair)
            && plan.index.is_none();
        return Ok(());
    }
    if !sends_deletes {
        return end(merge, table, &scan).await;
    } else if most == 0 {
        return Ok(());
    }

    repair.settle_touched(cx, table);
    let is_former = matches!(repair.stage, Stage::FormerKeys);
    let after = scan.stale.as_ref().and_then(|it| it.deleted_until).filter(|_| !is_former);
    // Offsets are stored for one topic. Of several, each keeps all that it had.
    let began_at =
        scan.stale.as_ref().filter(|it| it.topic.is_some()).and_then(|it| it.began_at.clone());
    let keeps_rows = snapshots.agenda.progress(table).is_some_and(|it| it.keeps_rows);
    let kept =
        began_at.filter(|_| keeps_rows).unwrap_or_else(|| snapshots.agenda.kept(table).into());
    let listing = Listing { is_former, kept, after };
    let asked = |reply| SinkQuestion::Leftovers { table: table.clone(), listing, most, reply };
    let leftovers = match cx.sink(asked).await? {
        ControlFlow::Continue(leftovers) if leftovers.is_empty() => return Ok(()),
        ControlFlow::Continue(leftovers) => leftovers,
        ControlFlow::Break(spared) => {
            repair.spared.foreign += spared.foreign;
            repair.spared.kept += spared.kept;
            repair.stage = Stage::Rows;
            return match is_former {
                true => merge.batcher.commit(merge.position).await,
                false => end(merge, table, &scan).await,
            };
        }
    };
    snapshots.throttle.charge(leftovers.len(), cx.now());

    if is_former && scan.stale.iter().any(|stale| !stale.sends_all) {
        snapshots
            .agenda
            .edit(table, |scan| scan.stale.iter_mut().for_each(|it| it.sends_all = true));
        if scan.rows > 0 {
            snapshots.restart(table);
            return Ok(());
        }
    }
    if is_former || repair.is_proven {
        return delete(merge, table, &plan, leftovers).await;
    }
    let condition = |it: &Leftover| plan.lookup.as_ref()?.condition(&it.key);
    match leftovers.iter().map(condition).collect() {
        Some(conditions) => repair.leftovers = Some((leftovers, conditions)),
        None => {
            snapshots.repairs.need_full_scans.insert(table.clone());
            // Every row that had to be sent has been.
            snapshots.agenda.edit(table, |scan| {
                scan.purpose = Purpose::Repair;
                scan.stale.iter_mut().for_each(|stale| stale.sends_all = false);
            });
            snapshots.restart(table);
        }
    }
    Ok(())
}

/// A lookup is a chunk like any other, and settles the keys that it has found.
pub(super) async fn take_lookup(
    merge: &mut Merge<'_, '_>,
    table: &TableName,
    chunk: Chunk,
    window: &Window,
) -> Result<(), Fault> {
    let plan = merge.snapshots.described.get(table).map(|it| Arc::clone(&it.plan));
    let leftovers =
        merge.snapshots.repairs.tables.get_mut(table).and_then(|it| it.leftovers.take());
    let Some(((leftovers, _), plan)) = leftovers.zip(plan) else { return Ok(()) };
    merge.take_rows(table, chunk, window).await?;
    merge.snapshots.setbacks.remove(table);
    delete(merge, table, &plan, leftovers).await
}

/// Of these, it deletes those that are not settled by now.
async fn delete(
    merge: &mut Merge<'_, '_>,
    table: &TableName,
    plan: &ReadPlan,
    mut leftovers: Vec<Leftover>,
) -> Result<(), Fault> {
    let (cx, Merge { snapshots, plans, batcher, position }) = (merge.plans.cx, &mut *merge);
    let cause = snapshots.agenda.scan(table).and_then(|scan| Some(scan.stale.as_ref()?.cause));
    let repair = snapshots.repairs.tables.get_mut(table);
    let Some(((repair, cause), capture)) = repair.zip(cause).zip(plan.capture.as_ref()) else {
        return Ok(());
    };
    let is_former = matches!(repair.stage, Stage::FormerKeys);
    let last =
        leftovers.last().map(|it| it.place).filter(|_| !is_former && repair.reader.has_key());
    if leftovers.iter().all(|leftover| leftover.raw_key.is_some()) {
        repair.settle_touched(cx, table);
        let tags = leftovers.iter().map(|leftover| (leftover.tag, 0)).collect();
        let held = cx.sink(|reply| SinkQuestion::Compare(table.clone(), tags, reply)).await?;
        let mut held = held.into_iter();
        leftovers.retain(|_| held.next() != Some(Held::Settled));
    } else if !batcher.topics.admit_null_keys(&capture.topic).await? {
        // The topic was compacted once the table had a key, and that removes such records itself.
        leftovers.retain(|leftover| leftover.raw_key.is_some());
    }

    // An old record may show what the file has come to hide.
    let (config, row_schema) = (cx.config(), plans.row_schema(&plan.table)?);
    let spell = |name: &str| format::field_in(config.records.format, &config.records, name);
    let lineage = plans.catalog.lineage(table).map(|it| it.respelled(spell)).unwrap_or_default();
    let history = plans.history(&plan.table);
    let mut exposure = Exposure::new(&plan.table, &history, lineage.present(), config);
    let (mut source, word) = (SourceBlock::new(config), cause.to_string());
    source.update(&provenance(&position.place, cx.wall_time(), false));

    for Leftover { timestamp, tag, raw_key, key, row, as_written, copies, .. } in leftovers {
        let micros = timestamp.unsigned_abs().saturating_mul(1000);
        let before = exposure.without_exposed(&row, micros, &lineage);
        let as_written = as_written.as_ref().filter(|_| before == row);
        // Without a key, a delete that lacks a value would name another row, or none.
        if raw_key.is_none()
            && let Some(repair) = snapshots.repairs.tables.get_mut(table)
            && repair.reader.digest(&before) != tag
        {
            repair.spared.exposed += copies;
            continue;
        }
        for _ in 0..copies {
            if batcher.has_all_records() {
                // The run ends, and the next one lists them again.
                snapshots.repairs.forget(cx, table);
                snapshots.start_afresh(table);
                return merge.send(BatchEnd::Idle).await;
            } else if batcher.is_overfull() {
                snapshots.store_changes(plans, &mut batcher.definitions);
                batcher.send_rows(position, false).await?;
            }
            let mark = batcher.records.mark();
            let (Capture { encoder, target, .. }, records) = (capture, &mut batcher.records);
            if !as_written.is_some_and(|[opening, row]| {
                encoder.encode_delete_as([opening, row], &source, *target, records)
            }) {
                let rows = [&before[..], if raw_key.is_some() { &key } else { b"{}" }];
                capture.write_delete(raw_key.as_deref(), rows, (&row_schema, &source), records);
            }
            batcher.records.add_header(mark, REPAIR_CAUSE, &word);
            batcher.added(mark);
            snapshots.repairs.tables.get_mut(table).into_iter().for_each(|it| it.deleted += 1);
        }
        let indexed = plan.index.as_ref().zip(raw_key.filter(|_| !is_former));
        if let Some((index, key)) =
            indexed.and_then(|(it, key)| Some((it, it.key_of_record(&key)?)))
        {
            let mark = batcher.records.mark();
            index.write(&key, None, &mut batcher.records);
            snapshots.cascades.note_written(cx, table, &batcher.records, mark);
        }
    }
    let note_last = |scan: &mut Scan| scan.stale.iter_mut().for_each(|it| it.deleted_until = last);
    snapshots.agenda.edit(table, note_last);
    merge.send(BatchEnd::Full).await
}

async fn end(merge: &mut Merge<'_, '_>, table: &TableName, scan: &Scan) -> Result<(), Fault> {
    let (cx, snapshots) = (merge.plans.cx, &mut *merge.snapshots);
    let Some((repair, stale)) = snapshots.repairs.forget(cx, table).zip(scan.stale.as_ref()) else {
        return Ok(());
    };
    let may_lack_keys = repair.summary.has_lost_records
        && repair.reader.sends_deletes
        && (stale.cause != RepairCause::Alter || stale.sends_all);
    // A repair that was only asked for knows of no change that could have removed a kept row.
    let doubts_kept = snapshots.agenda.progress(table).is_some_and(|it| {
        (it.keeps_present_rows || stale.topic.is_some())
            && (!stale.is_asked_for() || matches!(it.shortfall, Some(Shortfall::Kept(_))))
    });
    let shortfall = match repair.spared {
        Spared { foreign: rows @ 1.., .. } => Some(Shortfall::UnknownWriter(rows)),
        Spared { exposed: rows @ 1.., .. } => Some(Shortfall::Exposed(rows)),
        Spared { kept: rows @ 1.., .. } if doubts_kept => Some(Shortfall::Kept(rows)),
        _ => may_lack_keys.then_some(Shortfall::Retention),
    };
    let name = merge.plans.known(table).map_or(table, |known| &known.name);
    shortfall.iter().for_each(|it| cx.warn(Warning::Repair, name, 1, it.explain(name)));
    snapshots.agenda.edit_progress(table, |progress| {
        progress.shortfall =
            shortfall.or(progress.shortfall.filter(|_| stale.topics_left.is_some()))
    });

    let (cause, sent, deleted) = (stale.cause, repair.sent, repair.deleted);
    cx.note(Note::Repaired { cause, sent, deleted });
    if sent + deleted > 0 || !stale.is_audit() {
        tracing::info!(
            "repaired {name} ({cause}): {} sent, {deleted} deleted",
            counted(sent, "row")
        );
    }
    if !cx.settings.bounds.until_caught_up {
        let pause = (cx.now() - repair.began).max(LEAST_PAUSE);
        snapshots.repairs.paused_until.insert(table.clone(), cx.now() + pause);
    }
    snapshots.end_or_turn(table);
    merge.send(BatchEnd::Idle).await
}
