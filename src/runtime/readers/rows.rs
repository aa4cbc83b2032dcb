//! Fills chunks with the rows of an answer, or with rows that were held.

use std::time::{Duration, UNIX_EPOCH};

use mysql_common::Value as Selected;

use super::held::HeldRows;
use crate::engine::read::{Chunk, ChunkWriter, ReadPlan, hashes};
use crate::model::{Fault, Generated, Table};
use crate::mysql::{Rows, Selects};

/// With the chunk comes its last row, unless the answer has ended.
pub(super) async fn fill(
    writer: &mut ChunkWriter<'_>,
    rows: &mut Rows<'_>,
    limit: usize,
) -> Result<(Chunk, Option<Vec<Selected>>), Fault> {
    let mut row = Vec::new();
    while rows.next(&mut row).await? {
        writer.add(&row, limit)?;
        if writer.is_full(limit) {
            return Ok((writer.take(), Some(row)));
        }
    }
    Ok((writer.take(), None))
}

/// Takes no row past `last_hash`. If another is left up to there, with the chunk comes a hash at
/// which to cut the range.
pub(super) fn fill_from_held(
    writer: &mut ChunkWriter<'_>,
    held: &mut HeldRows,
    limit: usize,
    last_hash: u128,
) -> Result<(Chunk, Option<u128>), Fault> {
    let (mut row, mut last) = (Vec::new(), 0);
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
