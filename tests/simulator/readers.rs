//! A snapshot's readers. They keep to what a [`Task`] asks of them and to no more: each waits only
//! for what is before its `opened_at`, for its `xa_commits`, and for those from before the attempt.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use mysql_common::Value as Selected;

use super::clock::{Job, NEVER};
use super::dice::{Failure, Reached};
use super::mysql::{Commit, MySql};
use super::source::{Connection, lost};
use super::tables::Row;
use super::workload;
use super::world::World;
use crate::binlog::Ending;
use crate::engine::read::{
    Chunk, Description, Outcome, ReadPlan, ReaderNews, ServedBy, Task, Work, has_sound_ranges,
    hashes,
};
use crate::model::{Fault, KeyLiterals, KeyRange, Place, TableName};

type Piece = Result<Option<Chunk>, Fault>;
type Selection = Vec<(Row, Vec<Selected>)>;

#[derive(Default)]
pub(super) struct Readers {
    tasks: BTreeMap<u64, (Job, Rc<Held>)>,
    pub reports: Rc<RefCell<Vec<ReaderNews>>>,
}

/// What a task keeps after its report.
#[derive(Default)]
struct Held {
    scanned: RefCell<Option<Scanned>>,
    is_view_accepted: Cell<bool>,
    piece: RefCell<Option<Piece>>,
}

struct Scanned {
    plan: Arc<ReadPlan>,
    opened_at: Place,
    /// With their hashes, the highest first.
    rows: Vec<(u128, Vec<Selected>)>,
}

impl Readers {
    pub(super) fn dispatch(&mut self, connection: Connection, task: Task) {
        let (id, held, world) = (task.id, Rc::default(), Rc::clone(&connection.process.world));
        let reports = Rc::clone(&self.reports);
        let opened_at = task.opened_at.place.clone();
        let reader = Reader { id, opened_at, connection, reports, held: Rc::clone(&held) };
        self.tasks.retain(|_, (job, held)| job.is_running() || held.is_of_use());
        let job = world.clock.spawn(async move {
            if let Err(fault) = reader.run(task).await {
                reader.reports.borrow_mut().push(ReaderNews::Failed(fault));
            }
        });
        self.tasks.insert(id, (job, held));
    }

    pub(super) fn discard(&mut self, task: u64) {
        self.tasks.remove(&task);
    }

    pub(super) fn read_view(&self, task: u64) {
        self.tasks[&task].1.is_view_accepted.set(true);
    }

    pub(super) fn piece(&self, task: u64) -> &RefCell<Option<Piece>> {
        &self.tasks[&task].1.piece
    }

    pub(super) fn scanned_rows(
        &self,
        world: &World,
        task: u64,
        limit: usize,
        last_hash: u128,
    ) -> Result<(Chunk, Option<u128>), Fault> {
        let mut scanned = self.tasks[&task].1.scanned.borrow_mut();
        let Scanned { plan, opened_at, rows } = scanned.as_mut().unwrap();
        let (mut writer, mut last) = (plan.writer(opened_at, world.wall_time()), 0);
        while let Some((hash, row)) = rows.last().filter(|(hash, _)| *hash <= last_hash) {
            if writer.is_full(limit) {
                return Ok((writer.take(), Some(hashes::between(last, *hash))));
            }
            writer.add(row, 1)?;
            last = rows.pop().unwrap().0;
        }
        Ok((writer.take(), None))
    }
}

impl Held {
    fn is_of_use(&self) -> bool {
        self.scanned.borrow().is_some() || self.piece.borrow().is_some()
    }
}

struct Reader {
    id: u64,
    opened_at: Place,
    connection: Connection,
    reports: Rc<RefCell<Vec<ReaderNews>>>,
    held: Rc<Held>,
}

impl Reader {
    fn world(&self) -> &World {
        &self.connection.process.world
    }

    async fn run(&self, Task { opened_at, xa_commits, work, .. }: Task) -> Result<(), Fault> {
        let (world, first_position) =
            (self.world(), self.connection.first_position.as_ref().unwrap());
        self.connection.wait(Failure::ReaderLate).await?;
        self.await_commits(|mysql, commit| {
            let ending = &mysql.log[commit.index].ending;
            if matches!(ending, Ending::CommitPrepared(xid) if xa_commits.contains(xid))
                || mysql.has_passed(first_position, commit.index)
            {
                world.dice.reach(Reached::WaitForXaCommit);
                return Some(commit.visible_at);
            }
            let is_before = mysql.server.starts[commit.index].is_before(&opened_at.place);
            (is_before || mysql.has_passed(&opened_at, commit.index)).then_some(commit.executed_at)
        })
        .await;
        match work {
            Work::Chunk { .. } => self.await_one_of(&world.chunks_allowed).await,
            Work::Lookup { .. } => self.await_one_of(&world.lookups_allowed).await,
            _ => {}
        }
        let mut view = None;
        let outcome = match work {
            Work::Describe { name, .. } => self.describe(&name).await,
            Work::Chunk { plan, range, rows } => self.chunk(&plan, range, rows).await,
            Work::Scan { plan, hashes } => self.scan(plan, |hash| hashes.contains(&hash)).await,
            Work::Lookup { plan, conditions, .. } => self.look_up(&plan, conditions).await,
            Work::View { plan, rows } => self.open_view(&plan).await.map(|(from, selection)| {
                view = Some((plan, rows, selection));
                Outcome::View(from)
            }),
        };
        self.connection.wait(Failure::ReaderLate).await?;
        let end = world.mysql().end_of_log(world.clock.now());
        self.connection.process.wait(Failure::ReaderLate).await;
        let failure = outcome.as_ref().err().map(|fault| &fault.what);
        world.note(format_args!("task {} is done at {end}, with failure {failure:?}", self.id));
        self.reports.borrow_mut().push(ReaderNews::Done(self.id, Box::new(end), outcome));
        if let Some((plan, rows, selection)) = view {
            let last = self.send_view(&plan, rows, &selection).await.map(|()| None);
            self.hand_over(last).await;
        }
        Ok(())
    }

    /// `until` says for how long each commit that is under way keeps this reader waiting.
    async fn await_commits(&self, until: impl Fn(&MySql, &Commit) -> Option<std::time::Duration>) {
        let due = {
            let mysql = self.world().mysql();
            mysql.commits.iter().filter_map(|commit| until(&mysql, commit)).max()
        };
        self.world().clock.until(due.unwrap_or_default(), || false).await;
    }

    async fn await_one_of(&self, allowed: &Cell<usize>) {
        self.world().clock.until(NEVER, || allowed.get() > 0).await;
        allowed.update(|count| count - 1);
    }

    async fn query(&self) -> Result<(), Fault> {
        workload::work_beside_reader(self.world());
        self.connection.wait(Failure::ReaderLate).await?;
        if self.connection.process.is_hit_by(Failure::ReaderLost) { Err(lost()) } else { Ok(()) }
    }

    /// The visible rows that are wanted, in order, with the plan's columns.
    async fn select(
        &self,
        plan: &ReadPlan,
        is_wanted: impl Fn(Row) -> bool,
    ) -> Result<Selection, Fault> {
        self.query().await?;
        let (world, mysql) = (self.world(), self.world().mysql());
        let unknown = || Fault::refused("there is no such table or column", "");
        let table = mysql.table(&plan.table.name).ok_or_else(unknown)?;
        let values = |row| {
            let columns = plan.table.columns.iter();
            let values = columns.map(|column| table.definition.select(&column.name, row));
            values.collect::<Option<_>>().map(|values| (row, values)).ok_or_else(unknown)
        };
        values(Row::default())?;
        if table.visible != table.logged {
            world.dice.reach(Reached::ReadOfAnInvisibleCommit);
        }
        let mut rows = Vec::from_iter(table.visible.iter().copied().filter(|&row| is_wanted(row)));
        rows.sort_by_cached_key(|&row| key_of(plan, row));
        world.note(format_args!("task {} selects of {} {rows:?}", self.id, plan.table.name));
        rows.into_iter().map(values).collect()
    }

    async fn describe(&self, name: &TableName) -> Result<Outcome, Fault> {
        self.query().await?;
        let mysql = self.world().mysql();
        let Some(table) = mysql.table(name) else { return Ok(Outcome::Gone) };
        let (columns, key) = (table.definition.types(), table.definition.key.columns());
        let last = table.visible.iter().filter_map(|row| row.values(key)).max();
        let last = last.filter(|_| has_sound_ranges(&table.shown, &columns));
        Ok(Outcome::Description(Description {
            live: Arc::clone(&table.shown),
            estimate: table.visible.len() as u64,
            is_empty: table.visible.is_empty(),
            columns,
            last_key: last.map(literals),
            // The server's plan may change from one description to the next.
            served_by: table.visible.len().is_multiple_of(2).then_some(ServedBy::OtherIndex),
        }))
    }

    async fn chunk(
        &self,
        plan: &ReadPlan,
        mut range: KeyRange,
        limit: usize,
    ) -> Result<Outcome, Fault> {
        let world = self.world();
        let is_within = |range: &KeyRange, row: Row| {
            let numbers = |key: &KeyLiterals| Vec::from_iter(key.iter().map(|it| number_in(it)));
            let key = key_of(plan, row);
            range.after.as_ref().is_none_or(|after| key > numbers(after))
                && key <= numbers(&range.until)
        };
        let keys = self.select(plan, |row| is_within(&range, row)).await?;
        if let Some(key) = keys.get(limit - 1).map(|&(row, _)| literals(key_of(plan, row)))
            && key != range.until
        {
            self.reports.borrow_mut().push(ReaderNews::Boundary(self.id, key.clone()));
            range.until = key;
        }
        let is_wanted = |row: Row| is_within(&range, row) && row.meets(plan.condition.as_deref());
        let rows = self.select(plan, is_wanted).await?;
        // Large rows end a chunk early, or have it given up.
        let fitting = if world.dice.one_in(8) { world.dice.number(0..limit) + 1 } else { limit };
        if fitting < rows.len().min(limit) && world.dice.one_in(4) {
            return Ok(Outcome::TooLarge { rows: fitting });
        }
        world.dice.reach(Reached::Chunk);
        let mut chunk = self.encode(plan, &rows[..fitting.min(rows.len())])?;
        chunk.cut_after =
            (rows.len() > fitting).then(|| literals(key_of(plan, rows[fitting - 1].0)));
        Ok(Outcome::Chunk(chunk))
    }

    async fn scan(
        &self,
        plan: Arc<ReadPlan>,
        is_wanted: impl Fn(u128) -> bool,
    ) -> Result<Outcome, Fault> {
        let selection = self.select(&plan, |row| row.meets(plan.condition.as_deref())).await?;
        let (mut writer, mut rows) =
            (plan.writer(&self.opened_at, self.world().wall_time()), Vec::new());
        for (_, values) in selection {
            let hash = writer.identity(&values)?;
            rows.extend(is_wanted(hash).then_some((hash, values)));
        }
        drop(writer);
        rows.sort_by_key(|&(hash, _)| std::cmp::Reverse(hash));
        self.world().dice.reach(Reached::FullScan);
        self.held.scanned.replace(Some(Scanned { plan, opened_at: self.opened_at.clone(), rows }));
        Ok(Outcome::Scanned)
    }

    async fn look_up(&self, plan: &ReadPlan, conditions: Vec<String>) -> Result<Outcome, Fault> {
        let mut writer = plan.writer(&self.opened_at, self.world().wall_time());
        // Each query sees the table at a moment of its own.
        for conditions in conditions.chunks(self.world().dice.number(1..9)) {
            self.world().dice.reach(Reached::Lookup);
            let is_named = |row| conditions.iter().any(|condition| meets(row, condition));
            for (_, values) in self.select(plan, is_named).await? {
                writer.add(&values, 1)?;
            }
        }
        Ok(Outcome::Chunk(writer.take()))
    }

    async fn open_view(&self, plan: &ReadPlan) -> Result<(Place, Selection), Fault> {
        self.query().await?;
        let from = self.world().mysql().server.end_so_far();
        self.await_commits(|_, commit| Some(commit.executed_at)).await;
        Ok((from, self.select(plan, |_| true).await?))
    }

    async fn send_view(
        &self,
        plan: &ReadPlan,
        limit: usize,
        rows: &Selection,
    ) -> Result<(), Fault> {
        let world = self.world();
        world.clock.until(NEVER, || self.held.is_view_accepted.get()).await;
        world.dice.reach(Reached::View);
        for piece in rows.chunks(limit.min(world.dice.number(1..9))) {
            self.query().await?;
            self.hand_over(self.encode(plan, piece).map(Some)).await;
        }
        self.query().await
    }

    async fn hand_over(&self, piece: Piece) {
        self.world().clock.until(NEVER, || self.held.piece.borrow().is_none()).await;
        self.held.piece.replace(Some(piece));
    }

    fn encode(&self, plan: &ReadPlan, rows: &[(Row, Vec<Selected>)]) -> Result<Chunk, Fault> {
        let mut writer = plan.writer(&self.opened_at, self.world().wall_time());
        rows.iter().try_for_each(|(_, values)| writer.add(values, rows.len()))?;
        Ok(writer.take())
    }
}

fn key_of(plan: &ReadPlan, row: Row) -> Vec<i32> {
    let positions = plan.table.key().into_iter().flat_map(|(_, positions)| positions);
    row.values(&Vec::from_iter(positions.map(|at| &*plan.table.columns[at].name))).unwrap()
}

fn literals(key: Vec<i32>) -> KeyLiterals {
    key.iter().map(i32::to_string).collect()
}

/// Takes equalities that are joined by `AND`.
fn meets(row: Row, condition: &str) -> bool {
    condition.split(" AND ").all(|equality| {
        let (column, literal) = equality.split_once(" = ").unwrap();
        row.values(&[column.trim_matches('`')]) == Some(vec![number_in(literal)])
    })
}

/// Reads `12`, and the same as a text, whose digits are `X'3132'`.
fn number_in(literal: &str) -> i32 {
    match literal.split('\'').nth(1) {
        Some(hexadecimal) => String::from_iter(hexadecimal.chars().skip(1).step_by(2)).parse(),
        None => literal.parse(),
    }
    .unwrap()
}
