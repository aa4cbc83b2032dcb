//! What is known of the snapshots under way, and how their scans begin and end.

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::agenda::{Agenda, StoredAgenda};
use super::discovery::Discovery;
use super::doubted::{Cascades, Node};
use super::graph;
use super::repairs::Repairs;
use super::throttle::Throttle;
use super::window::Window;
use crate::binlog::Cursor;
use crate::config::SnapshotMode;
use crate::engine::action::{News, Note};
use crate::engine::context::Context;
use crate::engine::plans::Plans;
use crate::engine::read::{Chunk, Outcome, ReadPlan, ReaderNews};
use crate::hiding::seal_ranges;
use crate::model::{Fault, KeyRange, Position, Purpose, RepairCause, Scan, TableName};
use crate::schema::{Dialect, Effect, Entry};
use crate::state::{Definition, Definitions, Subject};

const VIEW_PATIENCE: Duration = Duration::from_millis(200);
const MOST_XA_COMMITS: usize = 256;

pub(in crate::engine) struct Snapshots<'a> {
    pub(super) cx: &'a Context,
    pub(super) dialect: Dialect,
    pub agenda: Agenda,
    pub discovery: Discovery<'a>,
    pub repairs: Repairs,
    pub cascades: Cascades,
    /// In a reading for `verify`: the tables that the pipeline will repair.
    pub passed_over: BTreeSet<String>,
    /// The tables that were described since their last DDL.
    pub(super) described: BTreeMap<TableName, DescribedTable>,
    /// Failures and vain tries of each table since it last got further.
    pub(super) setbacks: BTreeMap<TableName, Setbacks>,
    pub(super) tasks: Vec<OpenTask>,
    pub(super) last_task: u64,
    /// As in [`ReaderNews::Room`].
    pub(super) further_tasks: usize,
    /// How many tables in a row were found to be small.
    pub(super) small_tables: usize,
    /// Of the view that is being read. The inner `None` follows its last one.
    pub(super) piece: Option<Result<Option<Chunk>, Fault>>,
    /// Grows whenever the account may have gained a privilege that a snapshot needs.
    pub(super) grants: u64,
    pub(super) has_readers: bool,
    /// The last round left a table to read, and so many of those were snapshots.
    pub(super) is_under_way: bool,
    pub(super) snapshots_left: usize,
    /// One cascade is often followed by another, so the readers keep their connections.
    pub(super) readers_stay_until: Duration,
    /// Why the readers cannot go on.
    pub(super) failure: Option<Fault>,
    /// When there is something to do even without news.
    pub next_round: Option<Duration>,
    pub(super) throttle: Throttle,
    pub(super) requests_seen: HashSet<String>,
    /// To be deleted with the next batch.
    pub(super) requests_taken: Vec<String>,
    /// Chosen tables whose names are vacant for the moment.
    vacant: Vec<TableName>,
    /// Those that no reader has waited for yet, each with the last task before it.
    pub(super) xa_commits: VecDeque<(u64, String)>,
    /// Of the table whose rows are being published: its tasks, whether it has a scan to come, and
    /// whether that is its first, or a repair of rows that its changes may name.
    pub(super) watching: Vec<usize>,
    pub(super) is_scanned: bool,
    pub(super) awaits_first_scan: bool,
    /// Whether that scan has no condition.
    pub(super) awaits_all_rows: bool,
    pub(super) lacks_rows: Option<RepairCause>,
}

pub(super) struct DescribedTable {
    pub plan: Arc<ReadPlan>,
    /// How many rows make a chunk of the right size in bytes.
    pub chunk_rows: usize,
    /// What a chunk's rows may take as the server sends them, by those so far.
    pub most_bytes: usize,
    /// The server's guess at the number of its rows.
    pub estimate: u64,
}

#[derive(Default)]
pub(super) struct Setbacks {
    pub failures: u32,
    pub busy_views: u32,
}

/// A task from its dispatch until its outcome has joined the stream.
pub(super) struct OpenTask {
    pub id: u64,
    pub table: TableName,
    pub kind: TaskKind,
    pub window: Window,
    pub dispatched: Duration,
    /// With the end of the log after the reading.
    pub outcome: Option<(Position, Result<Outcome, Fault>)>,
    /// It is a full scan, of which the first chunk has joined.
    pub is_being_sent: bool,
}

impl OpenTask {
    pub(super) fn new(
        id: u64,
        table: TableName,
        kind: TaskKind,
        window: Window,
        now: Duration,
    ) -> Self {
        Self { id, table, kind, window, dispatched: now, outcome: None, is_being_sent: false }
    }

    pub(super) fn is_in_pieces(&self) -> bool {
        matches!(self.kind, TaskKind::Pieces { .. })
    }
}

#[derive(PartialEq)]
pub(super) enum TaskKind {
    Describe,
    Chunk {
        range: KeyRange,
        rows: usize,
    },
    Scan {
        range: KeyRange,
    },
    View,
    /// A view that has joined the stream, and whose rows are being read.
    Pieces {
        holds: Holds,
        has_begun: bool,
    },
    /// Of a repair's leftovers.
    Lookup,
    /// Of the rows that were doubted under these numbers.
    Confirm {
        numbers: Vec<u64>,
    },
}

/// The transactions that have to wait until a view has been read.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Holds {
    All,
    /// Of its own table.
    UpdatesAndDeletes,
    Nothing,
}

impl<'a> Snapshots<'a> {
    /// The chosen tables are put on the agenda by the run's first claim, and are in `stored` after.
    pub(in crate::engine) fn new(
        plans: &Plans<'a>,
        stored: StoredAgenda,
        is_first_claim: bool,
    ) -> Self {
        let (cx, dialect) = (plans.cx, *plans.catalog.dialect());
        let is_automatic =
            cx.config().snapshot.mode != SnapshotMode::Never && !cx.settings.chooses_tables();
        let first_scans = (is_automatic, Arc::clone(&cx.config().snapshot.scope));
        let mut agenda =
            Agenda::new(stored, first_scans, &plans.catalog, |name| plans.is_captured(name));
        for name in cx.settings.chosen_tables.iter().flatten().filter(|_| is_first_claim) {
            agenda.add(dialect.fold(name.clone()), Scan::new(Purpose::Again { condition: None }));
        }
        Self {
            cx,
            dialect,
            agenda,
            discovery: Discovery::new(cx, dialect),
            repairs: Repairs::default(),
            cascades: Cascades::default(),
            passed_over: BTreeSet::new(),
            described: BTreeMap::new(),
            setbacks: BTreeMap::new(),
            tasks: Vec::new(),
            last_task: 0,
            further_tasks: 0,
            small_tables: 0,
            piece: None,
            grants: 0,
            has_readers: false,
            is_under_way: false,
            snapshots_left: 0,
            readers_stay_until: Duration::ZERO,
            failure: None,
            next_round: None,
            throttle: Throttle::new(cx.config().snapshot.max_rows_per_second),
            requests_seen: HashSet::new(),
            requests_taken: Vec::new(),
            vacant: Vec::new(),
            xa_commits: VecDeque::new(),
            watching: Vec::new(),
            is_scanned: false,
            awaits_first_scan: false,
            awaits_all_rows: false,
            lacks_rows: None,
        }
    }

    /// For the first start of a pipeline whose topics have the existing rows, or need none.
    /// If it `has_run` before, the topics are compared all the same.
    pub(in crate::engine) fn forgo_first_scans(&mut self, has_run: bool) {
        self.agenda.newcomers.retain(|_| has_run);
        for name in self.agenda.pending().clone() {
            self.agenda.finish(&name);
        }
    }

    /// Whether any table is still to be read.
    pub(in crate::engine) fn is_busy(&self) -> bool {
        !(self.agenda.pending().is_empty()
            && self.agenda.audits().is_empty()
            && self.cascades.doubted.is_empty())
    }

    /// Whether another round may have anything to do.
    pub(in crate::engine) fn has_work(&self) -> bool {
        self.is_busy() || self.is_under_way
    }

    /// Whether an outcome waits for the stream to get further.
    pub(in crate::engine) fn awaits_log(&self) -> bool {
        self.tasks.iter().any(|task| task.outcome.is_some() && !task.is_being_sent)
    }

    /// A read view holds only until the next transaction, so it must be looked for after each.
    pub(in crate::engine) fn has_view(&self) -> bool {
        self.tasks.iter().any(|task| task.kind == TaskKind::View)
    }

    /// From now on, [`Self::has_awaited`] is about the work that there is now. Gives its argument.
    pub(in crate::engine) fn await_work(&mut self) -> u64 {
        self.agenda.await_scans();
        self.cascades.last_number
    }

    pub(in crate::engine) fn has_awaited(&self, last_doubted: u64) -> bool {
        self.agenda.has_awaited() || self.cascades.has_doubted_until(last_doubted)
    }

    /// The stream waits a moment for a read view, so as not to pass the one place where it holds.
    pub(in crate::engine) fn holds_stream_until(&self) -> Option<Duration> {
        let is_opening = |task: &&OpenTask| task.kind == TaskKind::View && task.outcome.is_none();
        let due = self.tasks.iter().find(is_opening)?.dispatched + VIEW_PATIENCE;
        (self.cx.now() < due).then_some(due)
    }

    /// Adds what has to be stored with the records so far, of the catalog and of the snapshots.
    #[inline]
    pub(in crate::engine) fn store_changes(
        &mut self,
        plans: &mut Plans<'_>,
        into: &mut Definitions,
    ) {
        if plans.has_changes() {
            into.extend(plans.take_changes());
        }
        if self.agenda.has_changes() || !self.requests_taken.is_empty() {
            self.store_agenda(plans, into);
        }
    }

    /// The same without the catalog, which is stored only between two transactions.
    pub(in crate::engine) fn store_agenda(&mut self, plans: &Plans<'_>, into: &mut Definitions) {
        self.cx.note(Note::TablesPaused(self.agenda.paused().len()));
        for (subject, mut definition) in self.agenda.take_changes() {
            if let Subject::Snapshot(name) = &subject {
                let staleness = match &definition {
                    Definition::Snapshot(progress) => progress.staleness(),
                    _ => Default::default(),
                };
                self.cx.note(Note::Staleness(name.clone(), staleness));
            }
            if let (Subject::Snapshot(name), Definition::Snapshot(progress)) =
                (&subject, &mut definition)
                && plans.known(name).is_some_and(|it| plans.hiding.hides_key(it, &plans.catalog))
            {
                seal_ranges(progress, &self.cx.config().columns);
            }
            into.insert(subject, definition);
        }
        into.extend(
            self.requests_taken.drain(..).map(|id| (Subject::Request(id), Definition::Dropped)),
        );
    }

    /// To be called for each statement that the catalog has taken in.
    pub(in crate::engine) fn follow(&mut self, effects: &[Effect], plans: &Plans<'_>) {
        for effect in effects {
            let (Effect::Dropped(name) | Effect::Renamed { from: name, .. }) = effect else {
                continue;
            };
            let name = self.dialect.fold(name.clone());
            self.discovery.unlist(&name);
            if self.cx.settings.chooses_tables() && self.agenda.scan(&name).is_some() {
                self.vacant.push(name);
            }
        }
        for name in self.agenda.follow(effects, &plans.catalog, |name| plans.is_captured(name)) {
            self.start_afresh(&name);
            self.setbacks.remove(&name);
        }
        for name in self.vacant.extract_if(.., |name| plans.catalog.get(name).is_some()) {
            if self.agenda.scan(&name).is_none() {
                self.agenda.add(name, Scan::new(Purpose::Again { condition: None }));
            }
        }
    }

    /// To be called for a captured table before its changes.
    pub(in crate::engine) fn meet(&mut self, table: &TableName) {
        let table = self.dialect.fold(table.clone());
        if !self.agenda.knows(&table) {
            self.agenda.add_table(table);
            self.grants += 1;
        }
    }

    /// Says whether the stream has reached a listing of tables.
    pub(in crate::engine) fn take_listed_tables(
        &mut self,
        cursor: &Cursor,
        plans: &mut Plans<'_>,
    ) -> bool {
        let Some(tables) = self.discovery.take_listed(cursor) else { return false };
        for name in &tables {
            if plans.catalog.get(name).is_none() {
                let reason = "the account did not see it before".to_owned();
                plans.catalog.set(name.clone(), Entry::Unknown { reason });
            }
        }
        tables.iter().filter(|name| plans.is_captured(name)).for_each(|name| self.meet(name));
        plans.forget();
        true
    }

    pub(in crate::engine) fn note_xa_commit(&mut self, xid: &str) {
        if self.xa_commits.len() >= MOST_XA_COMMITS {
            self.xa_commits.pop_front();
        }
        self.xa_commits.push_back((self.last_task, xid.to_owned()));
        self.tasks.iter_mut().for_each(|task| task.window.note_xa_commit());
    }

    /// Its part in cascades.
    pub(in crate::engine) fn node(&mut self, table: &TableName, plans: &Plans<'_>) -> Arc<Node> {
        graph::node(&mut self.cascades, plans, table)
    }

    pub(in crate::engine) fn take_news(&mut self, news: &mut News) {
        self.repairs.take_readings(std::mem::take(&mut news.topics_read));
        self.piece = self.piece.take().or(news.piece.take());
        for report in news.reports.drain(..) {
            match report {
                // Narrowing the chunk frees the rest of its range for another reader.
                ReaderNews::Boundary(id, key) => {
                    if let Some(task) = self.tasks.iter_mut().find(|task| task.id == id)
                        && let TaskKind::Chunk { range, .. } = &mut task.kind
                        && !task.window.is_spoilt()
                    {
                        *range = self.agenda.split(&task.table, range, key);
                    }
                }
                ReaderNews::Done(id, end, outcome) => {
                    self.xa_commits.retain(|&(last_task, _)| id <= last_task || outcome.is_err());
                    if let Some(task) = self.tasks.iter_mut().find(|task| task.id == id) {
                        task.outcome = Some((*end, outcome));
                    }
                }
                ReaderNews::Room(tasks) => self.further_tasks = tasks,
                ReaderNews::Failed(fault) => self.failure = Some(fault),
            }
        }
    }

    /// For one chunk, where the run's bounds allow so many.
    pub(super) fn most_rows(&self, allowed: usize) -> usize {
        allowed.min(self.throttle.most_rows()).min(self.cx.config().snapshot.chunk_rows)
    }

    /// Those of its scan that still count.
    pub(super) fn tasks_of(&self, table: &TableName) -> impl Iterator<Item = &TaskKind> {
        let tasks =
            self.tasks.iter().filter(move |it| it.table == *table && !it.window.is_spoilt());
        tasks.map(|task| &task.kind).filter(|kind| !matches!(kind, TaskKind::Confirm { .. }))
    }

    /// Has the scan under way begin anew.
    pub(super) fn restart(&mut self, table: &TableName) {
        self.agenda.edit(table, Scan::restart);
        self.repairs.forget(self.cx, table);
        self.start_afresh(table);
    }

    /// Gives up the table's open tasks, and has it described again.
    pub(super) fn start_afresh(&mut self, table: &TableName) {
        self.described.remove(table);
        self.cascades.read_plans.remove(table);
        let tasks = self.tasks.iter_mut().filter(|task| task.table == *table);
        tasks.for_each(|task| task.window.spoil());
    }

    /// Completes the scan if it has no range left.
    pub(super) fn complete_if_read(&mut self, table: &TableName) {
        if self.agenda.scan(table).is_some_and(|it| it.order.is_some() && it.ranges.is_empty()) {
            self.complete(table);
        }
    }

    /// For a scan that has read the whole table. A repair has yet to delete what it has not met.
    pub(super) fn complete(&mut self, table: &TableName) {
        match self.repairs.tables.get_mut(table) {
            Some(repair) => repair.is_read = true,
            None => self.end(table),
        }
    }

    /// Ends a scan that has done all that it was for.
    pub(super) fn end(&mut self, table: &TableName) {
        self.agenda.edit_progress(table, |progress| {
            let Some(scan) = progress.scans.first() else { return };
            progress.index.iter_mut().for_each(|index| index.is_filled |= scan.fills_index);
            if scan.purpose.is_snapshot() && scan.purpose.condition().is_none() {
                progress.uncompared_columns.clear();
            }
            if scan.purpose == (Purpose::Again { condition: None }) {
                progress.unread_columns.clear();
            }
        });
        self.finish(table);
    }

    /// Ends the scan under way, however far it has got.
    pub(super) fn finish(&mut self, table: &TableName) {
        if self.agenda.scan(table).is_some_and(|scan| scan.purpose.is_snapshot()) {
            self.cx.note(Note::TableDone(table.clone()));
        }
        self.agenda.finish(table);
        self.repairs.forget(self.cx, table);
        self.repairs.need_full_scans.remove(table);
        self.start_afresh(table);
        self.setbacks.remove(table);
    }
}
