//! How a reader carries out a task on its connection.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use mysql_common::value::convert::from_value_opt;

use super::held::HeldRows;
use super::rows::{fill, selects, selects_of, wall_time};
use super::shared::{FromReader, Shared};
use super::view;
use crate::engine::EXCLUDE;
use crate::engine::read::{
    CHUNK_BYTES, Chunk, Description, Method, Outcome, ReadPlan, ReaderNews, ServedBy, Task, Walk,
    Work, has_sound_ranges, has_text_in_key,
};
use crate::model::{Fault, KeyLiterals, KeyRange, Place, TableName, Warning};
use crate::mysql::{IndexUse, Scanner, Selects};
use crate::schema::Entry;

/// Rather than read so much more of an answer that is not needed, a reader hangs up.
const MOST_WASTED_BYTES: usize = 4 * CHUNK_BYTES;
/// So many keys are looked up in one query, by `OR` and by `UNION`, and so many bytes of conditions.
const JOINED: usize = 512;
const UNITED: usize = 64;
const QUERY_BYTES: usize = 16 << 10;
/// A query may pass over so many rows for a condition, or else over a tenth of the table: along the
/// key, and by another index, whose rows are then all held.
const FEW_ROWS_BY_KEY: u64 = 1_000_000;
const FEW_ROWS_HELD: u64 = 100_000;

pub(super) struct Reader<'s> {
    pub shared: &'s Shared,
    pub scanner: Scanner,
    /// Its connection is in the middle of an answer.
    pub is_spent: bool,
}

impl Reader<'_> {
    /// `None` if the task has been reported already.
    pub(super) async fn perform(&mut self, task: Task) -> Result<Option<Outcome>, Fault> {
        let Task { id, opened_at, xa_commits, work, .. } = task;
        self.scanner.await_visible(&opened_at).await?;
        self.scanner.await_xa_commits(&xa_commits).await?;
        self.scanner.warnings.clear();
        let (outcome, plan) = match work {
            Work::Describe { name, condition, with_labels } => {
                return self.describe(&name, condition.as_deref(), with_labels).await.map(Some);
            }
            Work::Lookup { plan, conditions, may_join } => {
                let chunk = self.look_up(&plan, &conditions, may_join, &opened_at.place).await?;
                return Ok(Some(Outcome::Chunk(chunk)));
            }
            Work::Chunk { plan, range, rows } => {
                (Some(self.chunk(id, &plan, &opened_at.place, range, rows).await?), plan)
            }
            Work::Scan { plan, hashes } => {
                let rows = self.scan(&plan, hashes, &opened_at.place).await?;
                self.shared.send(FromReader::Scanned(
                    id,
                    Box::new((Arc::clone(&plan), opened_at.place, rows)),
                ));
                (Some(Outcome::Scanned), plan)
            }
            Work::View { plan, rows } => {
                self.is_spent =
                    !view::read(self.shared, &mut self.scanner, id, &plan, rows).await?;
                (None, plan)
            }
        };
        self.tell_of_warnings(&plan);
        Ok(outcome)
    }

    fn tell_of_warnings(&self, ReadPlan { table, condition, left_out, .. }: &ReadPlan) {
        let source = match (condition, left_out) {
            (None, None) => "a virtual column",
            _ => "the condition of --where, a signal or [snapshot]",
        };
        for code in &self.scanner.warnings {
            let what =
                format!("{}: the server gave warning {code} on evaluating {source}", table.name);
            self.shared.metrics.warn(Warning::Snapshot, &what, 1, || {
                Fault::refused(
                    format!("{what}. The rows are sent as the server gave them"),
                    "to see whether it does what was meant, select it yourself and run SHOW WARNINGS",
                )
            });
        }
    }

    async fn describe(
        &mut self,
        name: &TableName,
        condition: Option<&str>,
        with_labels: bool,
    ) -> Result<Outcome, Fault> {
        let scanner = &mut self.scanner;
        let Some(estimate) = scanner.estimate(name).await? else { return Ok(Outcome::Gone) };
        let live = match scanner.definition(name, with_labels).await? {
            Some(Entry::Known(live)) => live,
            Some(Entry::Unknown { reason }) => return Err(Fault::refused(reason, EXCLUDE)),
            None => return Ok(Outcome::Gone),
        };
        let mut index_use = None;
        if let Some(condition) = condition {
            scanner.check_condition(name, condition).await?;
            index_use = scanner.index_use(name, condition).await?;
        }
        let (columns, mut walk) = (scanner.columns(name).await?, None);
        if let Some((index, _)) = live.key().filter(|_| has_sound_ranges(&live, &columns))
            && scanner.is_sorted(name, &index.name).await?
            && !(has_text_in_key(&live) && scanner.is_partitioned_by_key(name).await?)
        {
            walk = Walk::along_key_of(&live);
        }
        let key = live.key().filter(|_| walk.is_some()).map(|(index, _)| &*index.name);
        let served_by = index_use.and_then(|found| served_by(&found, key, estimate));
        let any_row = || format!("SELECT 1 FROM {} LIMIT 1", name.quoted());
        let query = walk.as_ref().map_or_else(any_row, Walk::last_key) + scanner.locking_clause();
        let last = scanner.select_one(query, selects_of(&live)).await?;
        let is_empty = last.is_none();
        let last_key = walk.zip(last).map(|(walk, last)| walk.key(&last).ok_or_else(unfit_key));
        Ok(Outcome::Description(Description {
            live,
            estimate,
            is_empty,
            columns,
            last_key: last_key.transpose()?,
            served_by,
        }))
    }

    async fn chunk(
        &mut self,
        id: u64,
        plan: &ReadPlan,
        place: &Place,
        mut range: KeyRange,
        limit: usize,
    ) -> Result<Outcome, Fault> {
        let Method::Ranges(walk) = &plan.method else { return Err(unfit_key()) };
        if let Some(key) = self.boundary(plan, walk, &range, limit).await?
            && key != range.until
        {
            self.shared.send(FromReader::ReaderNews(ReaderNews::Boundary(id, key.clone())));
            range.until = key;
        }
        // One row more tells whether the range has grown since.
        let query = walk.rows(&plan.list, &range, plan.condition.as_deref(), limit + 1);
        let query = query + self.scanner.locking_clause();
        let mut rows = self.scanner.select(query, selects(plan)).await?;
        let (mut chunk, last) =
            fill(&mut plan.writer(place, wall_time()), &mut rows, limit).await?;
        plan.is_dense.store(walk.is_dense(&range, chunk.rows), Ordering::Relaxed);
        let Some(last) = last else { return Ok(Outcome::Chunk(chunk)) };
        let unread_bytes =
            (limit - chunk.rows).saturating_mul(chunk.records.bytes.len() / chunk.rows);
        self.is_spent = unread_bytes > MOST_WASTED_BYTES;
        if self.is_spent {
            // Without the answer's end, which has the warnings, its rows cannot be used.
            return Ok(Outcome::TooLarge { rows: chunk.rows });
        } else if rows.skip_rest().await? {
            chunk.cut_after = Some(walk.key_of_row(&last).ok_or_else(unfit_key)?);
        }
        Ok(Outcome::Chunk(chunk))
    }

    /// Asking makes the server pass over the chunk's rows twice. A wrong guess costs each reader
    /// a small chunk.
    async fn boundary(
        &mut self,
        plan: &ReadPlan,
        walk: &Walk,
        range: &KeyRange,
        rows: usize,
    ) -> Result<Option<KeyLiterals>, Fault> {
        if plan.is_dense.load(Ordering::Relaxed)
            && let Some(key) = walk.reckoned_boundary(range, rows)
        {
            return Ok(Some(key));
        }
        let condition = plan.condition.as_deref().filter(|_| !plan.passes_over_rows());
        let query = walk.boundary(range, condition, rows);
        let selected = self.scanner.select_one(query, selects(plan)).await?;
        selected.map(|selected| walk.key(&selected).ok_or_else(unfit_key)).transpose()
    }

    /// One query that uses no index reads all rows, and those with these hashes are held.
    async fn scan(
        &mut self,
        plan: &ReadPlan,
        hashes: RangeInclusive<u128>,
        place: &Place,
    ) -> Result<HeldRows, Fault> {
        let query = plan.select_all() + self.scanner.locking_clause();
        let mut rows = self.scanner.select(query, selects(plan)).await?;
        let mut held = HeldRows::new(rows.shape(), self.shared.spool.directory.clone());
        let (mut writer, mut row) = (plan.writer(place, wall_time()), Vec::new());
        while rows.next(&mut row).await? {
            let hash = writer.identity(&row)?;
            if hashes.contains(&hash) {
                held.push(hash, rows.packet())?;
            }
        }
        Ok(held)
    }

    async fn look_up(
        &mut self,
        plan: &ReadPlan,
        conditions: &[String],
        may_join: bool,
        opened_at: &Place,
    ) -> Result<Chunk, Fault> {
        let (mut writer, mut row) = (plan.writer(opened_at, wall_time()), Vec::new());
        let longest = conditions.iter().map(String::len).max().unwrap_or(0).max(1);
        let count = (QUERY_BYTES / longest).clamp(1, if may_join { JOINED } else { UNITED });
        let locking = self.scanner.locking_clause();
        for conditions in conditions.chunks(count) {
            let mut queries = Vec::from_iter(may_join.then(|| plan.select_where(conditions)));
            if !may_join {
                let query = plan.select_met(conditions, locking);
                let mut rows = self.scanner.select(query, Selects::Computed).await?;
                while rows.next(&mut row).await? {
                    let at = row.pop().and_then(|it| from_value_opt::<usize>(it).ok());
                    let met = at.and_then(|at| conditions.get(at..=at));
                    queries.extend(met.map(|condition| plan.select_where(condition)));
                }
            }
            for query in queries {
                let mut rows = self.scanner.select(query + locking, Selects::Computed).await?;
                while rows.next(&mut row).await? {
                    writer.add(&row, 1)?;
                }
            }
        }
        Ok(writer.take())
    }
}

/// `key` is the index that can be walked, and `all` the number of the table's rows.
fn served_by(found: &IndexUse, key: Option<&str>, all: u64) -> Option<ServedBy> {
    let is_within = |few: u64| found.rows <= few.max(all / 10);
    match key == Some(&found.index) {
        true => (found.is_exact || is_within(FEW_ROWS_BY_KEY)).then_some(ServedBy::Key),
        false => is_within(FEW_ROWS_HELD).then_some(ServedBy::OtherIndex),
    }
}

fn unfit_key() -> Fault {
    Fault::refused("the server returned a key that does not fit its definition", EXCLUDE)
}
