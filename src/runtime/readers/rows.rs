//! Makes chunks of the rows of an answer, or of rows that were held. That is work for the pool.

use std::time::{Duration, UNIX_EPOCH};

use mysql_common::Value as Selected;

use super::held::HeldRows;
use crate::engine::EXCLUDE;
use crate::engine::read::{CHUNK_BYTES, Chunk, ReadPlan, hashes};
use crate::model::{Fault, Generated, Place, Table};
use crate::mysql::{Rows, SelectedRows, Selects, SpoolSettings};
use crate::threads::on_pool;

/// One chunk of the rows from number `first` on, with its last row.
pub(super) fn encode(
    plan: &ReadPlan,
    place: &Place,
    rows: &SelectedRows,
    first: usize,
) -> Result<(Chunk, Vec<Selected>), Fault> {
    let (mut writer, mut row, mut bytes) = (plan.writer(place, wall_time()), Vec::new(), 0);
    let limit = rows.count() - first;
    for packet in rows.packets().skip(first) {
        rows.shape.read(packet, &mut row)?;
        writer.add(&row, limit)?;
        bytes += packet.len();
        if writer.is_full(limit) {
            break;
        }
    }
    let mut chunk = writer.take();
    chunk.selected_bytes = bytes;
    Ok((chunk, row))
}

/// In one chunk, however large.
pub(super) fn encode_all(
    plan: &ReadPlan,
    place: &Place,
    answers: &[SelectedRows],
) -> Result<Chunk, Fault> {
    let (mut writer, mut row) = (plan.writer(place, wall_time()), Vec::new());
    for rows in answers {
        for packet in rows.packets() {
            rows.shape.read(packet, &mut row)?;
            writer.add(&row, 1)?;
        }
    }
    Ok(writer.take())
}

/// Reads the answer to its end, and has `keep` put each piece away while the next is read.
pub(super) async fn hold(
    mut rows: Rows<'_>,
    spool: &SpoolSettings,
    keep: impl FnMut(&SelectedRows, &mut HeldRows) -> Result<(), Fault> + Send + 'static,
) -> Result<HeldRows, Fault> {
    let (mut piece, mut goes_on) = rows.take(usize::MAX, CHUNK_BYTES / 4).await;
    let mut state = (HeldRows::new(piece.shape.clone(), spool.directory.clone()), keep);
    loop {
        let keeping = on_pool(move || {
            let (mut held, mut keep) = state;
            keep(&piece, &mut held).map(|()| (held, keep))
        })?;
        if goes_on != Ok(true) {
            let (held, _) = keeping.await??;
            return goes_on.map(|_| held);
        }
        (piece, goes_on) = rows.take(usize::MAX, CHUNK_BYTES / 4).await;
        state = keeping.await??;
    }
}

/// Takes no row past `last_hash`. If another is left up to there, with the chunk comes a hash at
/// which to cut the range.
pub(super) fn fill_from_held(
    plan: &ReadPlan,
    place: &Place,
    held: &mut HeldRows,
    (limit, last_hash): (usize, u128),
) -> Result<(Chunk, Option<u128>), Fault> {
    let (mut writer, mut row, mut last) = (plan.writer(place, wall_time()), Vec::new(), 0);
    while let Some(next) = held.next_hash()?.filter(|&next| next <= last_hash) {
        if writer.is_full(limit) {
            return Ok((writer.take(), Some(hashes::between(last, next))));
        }
        held.pop(&mut row)?;
        writer.add(&row, 1)?;
        last = next;
    }
    Ok((writer.take(), None))
}

pub(super) fn selects(plan: &ReadPlan) -> Selects {
    if plan.condition.is_some() || plan.left_out.is_some() {
        Selects::Computed
    } else {
        selects_of(&plan.table)
    }
}

pub(super) fn selects_of(table: &Table) -> Selects {
    let is_computed = table.columns.iter().any(|it| it.generated == Some(Generated::Virtual));
    if is_computed { Selects::Computed } else { Selects::Stored }
}

pub(super) fn wall_time() -> Duration {
    UNIX_EPOCH.elapsed().unwrap_or_default()
}

pub(super) fn unfit_key() -> Fault {
    Fault::refused("the server returned a key that does not fit its definition", EXCLUDE)
}
