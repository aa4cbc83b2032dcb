//! What applications and operators do to MySQL, and what they ask of the pipeline.
//!
//! Besides coming at its own times, work comes in the middle of whatever a process is waiting for.
//! That is where the races are.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use super::binlog::Event;
use super::dice::{Dice, Reached, Work};
use super::mysql::{Entry, MySql};
use super::requests;
use super::tables::{CAPTURED, Change, Logging, UNCAPTURED};
use super::world::World;
use crate::binlog::Ending;
use crate::model::Place;

pub(super) const AT_ONCE: [Duration; 2] = [Duration::ZERO; 2];

/// Each steady write may cost several queries, and nothing catches up with a writer that is faster
/// than itself. So it pauses when it is so many entries ahead.
const MOST_STEADY_LAG: usize = 100;

pub(super) struct Workload {
    /// Rows have ids below this.
    pub ids: usize,
    pub has_foreign_keys: bool,
    /// One commit in so many takes up to seconds to become visible.
    pub slowness: usize,
    /// The table's number and the id of each row in the last cascade.
    pub cascaded: RefCell<Vec<(usize, i32)>>,
    /// The last statement that has cascaded.
    pub last_cause: RefCell<Option<Change>>,
    /// So many more times, a reader's query meets a write although all other work has ceased.
    pub steady_writes: Cell<usize>,
    left: Cell<usize>,
    /// Work comes in one of so many waits.
    eagerness: usize,
    last_stamp: Cell<i32>,
}

impl Workload {
    pub(super) fn new(dice: &Dice) -> Self {
        Self {
            ids: *dice.pick(&[3, 6, 10, 20]).unwrap(),
            has_foreign_keys: !dice.one_in(4),
            slowness: *dice.pick(&[1, 2, 8, 100]).unwrap(),
            cascaded: RefCell::default(),
            last_cause: RefCell::default(),
            steady_writes: Cell::new(0),
            left: Cell::new(dice.number(30..150)),
            eagerness: 16 << dice.number(0..3),
            last_stamp: Cell::new(0),
        }
    }

    pub(super) fn is_over(&self) -> bool {
        self.left.get() == 0
    }

    pub(super) fn end(&self) {
        self.left.set(0);
    }

    pub(super) fn stamp(&self) -> i32 {
        self.last_stamp.update(|stamp| stamp + 1);
        self.last_stamp.get()
    }
}

/// Makes the tables and rows that the pipeline finds at its first start.
pub(super) fn populate(world: &World) {
    let (mut session, dice) = (Session { world, mysql: &mut world.mysql() }, &world.dice);
    let mut databases =
        [vec![CAPTURED; dice.number(1..4)], vec![UNCAPTURED; dice.number(1..3)]].concat();
    while !databases.is_empty() {
        session.create_table(databases.swap_remove(dice.number(0..databases.len())));
    }
    for _ in 0..3 {
        session.write(2 * world.workload.ids + 10, 0, Logging::Row);
        session.mysql.advance(Duration::MAX);
    }
    session.write(world.workload.ids, 0, Logging::Row);
}

pub(super) fn work_perhaps(world: &World) {
    if world.dice.one_in(world.workload.eagerness) {
        work(world);
    }
}

/// Snapshots take little of the time, and have most of the races.
pub(super) fn work_beside_reader(world: &World) {
    if let Some(left) = world.workload.steady_writes.get().checked_sub(1) {
        let (mut mysql, judge) = (world.mysql(), world.judge.borrow());
        let read = judge.checkpoint.as_ref().map_or(0, |it| mysql.first_unread(&it.position));
        drop(judge);
        if mysql.log.len() < read + MOST_STEADY_LAG {
            world.workload.steady_writes.set(left);
            Session { world, mysql: &mut mysql }.write(6, 0, Logging::Row);
        }
    } else if world.dice.one_in(world.workload.eagerness / 8) {
        work(world);
    }
}

pub(super) fn work(world: &World) {
    if world.workload.is_over() || world.mysql().server.lag.is_some() {
        return;
    }
    world.workload.left.update(|left| left - 1);
    let (dice, kind) = (&world.dice, world.dice.work());
    let in_session = |act: &dyn Fn(&mut Session<'_>) -> Option<()>| {
        act(&mut Session { world, mysql: &mut world.mysql() })
    };
    let write = |count, rolled_back, odd| in_session(&|it| it.write(count, rolled_back, odd));
    let done = match kind {
        Work::Write => write(dice.number(1..8), 0, Logging::Row),
        Work::HugeWrite => write(dice.number(10..40), 0, Logging::Row),
        Work::PartlyRolledBack => write(dice.number(0..6), dice.number(1..4), Logging::Row),
        Work::StatementWrite => write(dice.number(1..5), dice.number(0..2), Logging::Statement),
        Work::PartialWrite => write(dice.number(1..5), dice.number(0..2), Logging::PartialRow),
        Work::UnloggedWrite => in_session(&|it| it.write_unlogged()),
        Work::Incident => in_session(&|it| it.lose_events()),
        Work::XaPrepare => in_session(&|it| it.prepare()),
        Work::XaCommit | Work::XaRollback => in_session(&|it| it.decide(kind == Work::XaCommit)),
        Work::AddColumn
        | Work::AddDefault
        | Work::DropColumn
        | Work::RenameColumn
        | Work::MoveColumn
        | Work::ChangeKey
        | Work::AddForeignKey
        | Work::DropForeignKey => in_session(&|it| it.alter_table(kind)),
        Work::CreateTable => {
            in_session(&|it| it.create_table(if dice.one_in(4) { UNCAPTURED } else { CAPTURED }))
        }
        Work::DropTable => in_session(&|it| it.drop_table()),
        Work::Truncate => in_session(&|it| it.truncate()),
        Work::RenameTable => in_session(&|it| it.rename_table()),
        Work::SwapTables => in_session(&|it| it.swap_tables()),
        Work::DeleteTopic => requests::delete_topic(world),
        Work::DeleteIndex => requests::delete_index(world),
        Work::OtherWriter => requests::write_as_another(world),
        Work::Rotate => in_session(&|it| {
            it.mysql.server.rotate();
            Some(())
        }),
        Work::Purge => in_session(&|it| it.purge()),
        Work::ReadAgain => requests::read_again(world),
        Work::Repair => requests::repair(world),
        Work::Stop => (!world.wants_stop.replace(true)).then_some(()),
    };
    if done.is_some() {
        world.note(format_args!("work {kind:?}"));
        dice.counts.borrow_mut().work[kind as usize] += 1;
    }
}

/// Its methods give `None` where there is nothing to do them to.
pub(super) struct Session<'a> {
    pub world: &'a World,
    pub mysql: &'a mut MySql,
}

impl Session<'_> {
    pub(super) fn log(
        &mut self,
        ending: Ending,
        events: Vec<Event>,
        mut changes: Vec<Change>,
        lags: [Duration; 2],
    ) {
        let (world, mysql) = (self.world, &mut *self.mysql);
        let (index, logged_at) = (mysql.log.len(), world.clock.now());
        let (place, gtid) = (&mysql.server.end, mysql.server.next_gtid().to_string());
        if mysql.has_gtids && world.config.capture.skip_transactions.contains(&gtid) {
            world.dice.reach(Reached::SkippedTransaction);
            changes.iter_mut().for_each(|change| change.logging = Logging::Nothing);
        }
        world.note(format_args!(
            "mysql entry {index} at {place}: {ending:?} in {lags:?} {changes:?}"
        ));
        world.judge.borrow_mut().logged(index, &changes);
        let server_id = mysql.server.id;
        let entry = Entry {
            gtid: None,
            server_id,
            logged_at,
            ending,
            events,
            changes,
            redefines: Vec::new(),
        };
        mysql.append(entry, lags);
        mysql.advance(logged_at);
    }

    /// Begins a new file, and keeps the files from the checkpoint on, and those with a PREPARE that is still needed: one
    /// with rows that may matter, or one that the pipeline has never read.
    fn purge(&mut self) -> Option<()> {
        let (judge, mysql) = (self.world.judge.borrow(), &mut *self.mysql);
        let (first, position) =
            (judge.first_position.as_ref()?, &judge.checkpoint.as_ref()?.position);
        let (unread, mut needed) = (mysql.first_unread(position), Vec::new());
        for (index, entry) in mysql.log[..unread].iter().enumerate() {
            let mut tables = entry.events.iter().flat_map(|event| &event.table);
            let is_needed = self.world.workload.has_foreign_keys
                || tables.any(|it| it.is_captured())
                || mysql.has_passed(first, index);
            match &entry.ending {
                Ending::Commit => {}
                Ending::Prepare(xid) => needed.extend(is_needed.then_some((index, xid))),
                Ending::CommitPrepared(xid) | Ending::RollBackPrepared(xid) => {
                    needed.retain(|(_, other)| *other != xid)
                }
            }
        }
        let kept = needed.first().map_or(unread, |&(index, _)| index);
        let server = &mut mysql.server;
        server.rotate();
        let kept = [server.starts.get(kept).unwrap_or(&server.end), &position.place];
        let purged =
            kept.map(|it| server.entries_before(&Place::start_of(&it.file))).into_iter().min()?;
        (position.server == server.identity() && purged > server.purged)
            .then(|| server.purged = purged)
    }
}
