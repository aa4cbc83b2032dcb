//! What a reader does: survey a table, read a chunk of it, or read one without a key whole.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use mysql_common::Value as Selected;
use tokio::sync::{mpsc, oneshot};

use super::readers::{Report, Shared};
use crate::decode::{recycled, selected_value};
use crate::encode::{Provenance, Source};
use crate::metrics::Metrics;
use crate::model::{
    Change, Fault, KeyLiterals, KeyRange, Operation, Place, Position, Records, Table, TableName,
    Value, key_tag,
};
use crate::mysql::{Rows, Scanner};
use crate::pipeline::oversize::Oversized;
use crate::pipeline::plans::{Capture, EXCLUDE, warn_of_zero_dates};
use crate::schema::Entry;
use crate::snapshot::{Walk, select_all};

/// A chunk ends with the row that takes its records past this.
pub(super) const CHUNK_BYTES: usize = 2 << 20;
/// Rather than read so much more of an answer that is not needed, a reader hangs up.
const MOST_WASTED_BYTES: usize = 4 * CHUNK_BYTES;

pub(super) struct Task {
    pub id: u64,
    /// The stream's position at dispatch.
    pub opened_at: Position,
    /// The xids that were committed shortly before it.
    pub xa_commits: Vec<String>,
    pub work: Work,
}

pub(super) enum Work {
    Survey { name: TableName, condition: Option<String>, with_labels: bool },
    Chunk { plan: Arc<TablePlan>, range: KeyRange, rows: usize },
    Whole { plan: Arc<TablePlan>, rows: usize },
}

pub(super) struct TablePlan {
    pub table: Arc<Table>,
    /// Absent for a table without a key.
    pub walk: Option<Walk>,
    pub capture: Capture,
    /// In the pipeline's format, and of no place yet.
    pub source: Source,
    pub condition: Option<String>,
    /// Whether the last chunk's keys had few gaps.
    pub is_dense: AtomicBool,
}

pub(super) enum Outcome {
    /// There is no such table.
    Gone,
    Survey(Survey),
    Chunk(Chunk),
    View(View),
}

pub(super) struct Survey {
    pub live: Arc<Table>,
    pub estimate: u64,
    pub is_empty: bool,
    /// The key's order and its last value. Rows beyond that will come through the stream.
    pub key: Option<(String, KeyLiterals)>,
}

#[derive(Default)]
pub(super) struct Chunk {
    pub records: Records,
    /// Of each record's row.
    pub identities: Vec<u128>,
    /// Each with its row's identity and its key's tag.
    pub oversized: Vec<(u128, Option<u64>, Oversized)>,
    pub rows: usize,
    /// The key of its last row, if the range may have more.
    pub cut_after: Option<KeyLiterals>,
}

/// A table without a key, as it was at some point from `from` to the end of the log.
pub(super) struct View {
    pub from: Place,
    pub accept: oneshot::Sender<()>,
    /// `None` follows the last piece.
    pub pieces: mpsc::Receiver<Result<Option<Chunk>, Fault>>,
}

pub(super) struct Reader<'s> {
    pub shared: &'s Shared,
    pub scanner: Scanner,
    /// Its connection is in the middle of an answer.
    pub is_spent: bool,
}

impl Reader<'_> {
    /// `None` if the task has landed by itself.
    pub(super) async fn perform(&mut self, task: Task) -> Result<Option<Outcome>, Fault> {
        let Task { id, opened_at, xa_commits, work } = task;
        self.scanner.await_visible(&opened_at).await?;
        self.scanner.await_xa_commits(&xa_commits).await?;
        match work {
            Work::Survey { name, condition, with_labels } => {
                self.survey(&name, condition.as_deref(), with_labels).await.map(Some)
            }
            Work::Chunk { plan, range, rows } => {
                let chunk = self.chunk(id, Filler::new(&plan, &opened_at.place), range, rows);
                chunk.await.map(|chunk| Some(Outcome::Chunk(chunk)))
            }
            Work::Whole { plan, rows } => self.whole(id, &plan, rows).await.map(|()| None),
        }
    }

    async fn survey(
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
        if let Some(condition) = condition {
            scanner.check_condition(name, condition).await?;
        }
        let walk = Walk::along_key_of(&live);
        let any_row = || format!("SELECT 1 FROM {} LIMIT 1", name.quoted());
        let query = walk.as_ref().map_or_else(any_row, Walk::last_key) + scanner.locking_clause();
        let last = scanner.select_one(query).await?;
        let mut survey = Survey { live, estimate, is_empty: last.is_none(), key: None };
        if let Some((walk, last)) = walk.zip(last) {
            let types = scanner.column_types(name).await?;
            let order = walk.order(|column| types.get(column).cloned().unwrap_or_default());
            survey.key = Some((order, walk.key(&last).ok_or_else(unfit_key)?));
        }
        Ok(Outcome::Survey(survey))
    }

    async fn chunk(
        &mut self,
        id: u64,
        mut filler: Filler<'_>,
        mut range: KeyRange,
        limit: usize,
    ) -> Result<Chunk, Fault> {
        let plan = filler.plan;
        let walk = plan.walk.as_ref().ok_or_else(unfit_key)?;
        let is_dense = plan.is_dense.load(Ordering::Relaxed);
        if let Some(key) = self.boundary(walk, &range, limit, is_dense).await?
            && key != range.until
        {
            self.shared.report(Report::Boundary(id, key.clone()));
            range.until = key;
        }
        // One row more tells whether the range has grown since.
        let query = walk.rows(&range, plan.condition.as_deref(), limit + 1);
        let query = query + self.scanner.locking_clause();
        let mut rows = self.scanner.select(query).await?;
        let (mut chunk, last) = filler.fill(&mut rows, limit, &self.shared.metrics).await?;
        plan.is_dense.store(walk.is_dense(&range, chunk.rows), Ordering::Relaxed);
        let Some(last) = last else { return Ok(chunk) };
        let unread_bytes =
            (limit - chunk.rows).saturating_mul(chunk.records.bytes.len() / chunk.rows);
        self.is_spent = unread_bytes > MOST_WASTED_BYTES;
        if self.is_spent || rows.skip_rest().await? {
            chunk.cut_after = Some(walk.key_of_row(&last).ok_or_else(unfit_key)?);
        }
        Ok(chunk)
    }

    /// Asking makes the server pass over the chunk's rows twice. A wrong guess costs each reader
    /// a small chunk.
    async fn boundary(
        &mut self,
        walk: &Walk,
        range: &KeyRange,
        rows: usize,
        is_dense: bool,
    ) -> Result<Option<KeyLiterals>, Fault> {
        if is_dense && let Some(key) = walk.reckoned_boundary(range, rows) {
            return Ok(Some(key));
        }
        let selected = self.scanner.select_one(walk.boundary(range, rows)).await?;
        selected.map(|selected| walk.key(&selected).ok_or_else(unfit_key)).transpose()
    }

    /// An engine without read views keeps writers out while a `SELECT` runs, so there the view is
    /// that of the query itself.
    async fn whole(&mut self, id: u64, plan: &TablePlan, limit: usize) -> Result<(), Fault> {
        let Self { shared, scanner, is_spent } = self;
        let (table, has_views) = (&plan.table, plan.table.can_roll_back());
        let query = select_all(table, plan.condition.as_deref());
        let (sender, pieces) = mpsc::channel(1);
        let (accept, accepted) = oneshot::channel();
        let land = |from, end| {
            shared.report(Report::Landed(
                id,
                Box::new(end),
                Ok(Outcome::View(View { from, accept, pieces })),
            ));
        };
        // All that can be done before the window opens is: the shorter it is, the likelier it is empty.
        let other = if has_views { None } else { Some(shared.server.connect().await?) };
        let from = scanner.visible_end(&table.name).await?;
        let mut filler = Filler::new(plan, &from);
        let (rows, first) = if let Some(mut other) = other {
            let mut rows = scanner.select(query).await?;
            let first = filler.fill(&mut rows, 1, &shared.metrics).await?;
            land(from, shared.server.end_of_log(&mut other).await?);
            other.close().await;
            (Ok(rows), Some(first))
        } else {
            let exact = scanner.open_view().await?;
            scanner.hold_definition(&table.name).await?;
            let end = scanner.end_of_log().await?;
            match exact {
                Some(place) => land(place.clone(), Position { place, gtids: None, ..end }),
                None => land(from, end),
            }
            if accepted.await.is_err() {
                *is_spent = scanner.close_view().await.is_err();
                return Ok(());
            }
            (scanner.select(query).await, None)
        };
        let send_all = async {
            let (mut rows, mut first) = (rows?, first);
            loop {
                let (piece, last) = match first.take() {
                    Some(first) => first,
                    None => filler.fill(&mut rows, limit, &shared.metrics).await?,
                };
                if sender.send(Ok(Some(piece))).await.is_err() || last.is_none() {
                    return Ok(last.is_none());
                }
            }
        };
        let sent: Result<bool, Fault> = send_all.await;
        *is_spent = sent != Ok(true) || scanner.close_view().await.is_err();
        let _ = sender.send(sent.map(|_| None)).await;
        Ok(())
    }
}

/// Turns selected rows into records.
struct Filler<'p> {
    plan: &'p TablePlan,
    capture: Capture,
    source: Source,
    /// Always empty: only its memory is kept.
    values: Vec<Value<'static>>,
}

impl<'p> Filler<'p> {
    fn new(plan: &'p TablePlan, place: &Place) -> Self {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let mut source = plan.source.clone();
        source.update(&Provenance {
            ts_us: now.as_micros() as u64,
            file: &place.file,
            pos: place.offset,
            snapshot: true,
            now_ns: now.as_nanos() as u64,
            ..Provenance::default()
        });
        Self { plan, capture: plan.capture.clone(), source, values: Vec::new() }
    }

    /// With the chunk comes its last row, unless the answer has ended.
    async fn fill(
        &mut self,
        rows: &mut Rows<'_>,
        limit: usize,
        metrics: &Metrics,
    ) -> Result<(Chunk, Option<Vec<Selected>>), Fault> {
        let (mut chunk, mut row) = (Chunk::default(), Vec::new());
        let last = loop {
            if !rows.next(&mut row).await? {
                break None;
            }
            self.add(&row, &mut chunk)?;
            if chunk.rows >= limit || chunk.records.bytes.len() >= CHUNK_BYTES {
                break Some(row);
            }
            if chunk.rows == 1 {
                // Rows are much alike, so this spares the buffer its growing.
                let bytes = &mut chunk.records.bytes;
                bytes.reserve_exact(bytes.len().saturating_mul(limit).min(CHUNK_BYTES) / 8 * 9);
            }
        };
        warn_of_zero_dates(metrics, &self.plan.table.name, &mut self.capture.encoder);
        Ok((chunk, last))
    }

    fn add(&mut self, selected: &[Selected], chunk: &mut Chunk) -> Result<(), Fault> {
        let (table, records) = (&self.plan.table, &mut chunk.records);
        let mut row = recycled(std::mem::take(&mut self.values));
        for (column, selected) in table.columns.iter().zip(selected) {
            let value = selected_value(column, selected);
            row.push(value.map_err(|error| Fault::refused(error.to_string(), EXCLUDE))?);
        }
        let (change, mark) = (Change { before: None, after: Some(&row) }, records.mark());
        let encoder = &mut self.capture.encoder;
        if let Err(error) = encoder.encode(&change, Operation::Read, &self.source, 0, records) {
            let key = encoder.key_text(&row).map(|key| format!("key {key}: ")).unwrap_or_default();
            let fix = error.setting_to_change().unwrap_or("correct the row");
            return Err(Fault::refused(format!("{key}{error}"), format!("{fix}; or, {EXCLUDE}")));
        }
        let identity = encoder.identity(&row).unwrap_or_default();
        let tag = records.list.last().and_then(|record| records.key(record)).map(key_tag);
        let oversized = Oversized::take_out(records, mark, &table.name, &self.capture, &change);
        chunk.oversized.extend(oversized.map(|oversized| (identity, tag, oversized)));
        chunk.identities.resize(records.list.len(), identity);
        chunk.rows += 1;
        self.values = recycled(row);
        Ok(())
    }
}

fn unfit_key() -> Fault {
    Fault::refused("the server returned a key that does not fit its definition", EXCLUDE)
}
