//! The transactions of applications.

use std::rc::Rc;
use std::time::Duration;

use super::binlog::{self, Event};
use super::dice::Reached;
use super::innodb::OpenTransaction;
use super::tables::{Change, Definition, Key, Logging, Row};
use super::workload::{AT_ONCE, Session};
use crate::binlog::Ending;

/// They are used again and again.
const XIDS: [&str; 3] = ["X'61',X'',1", "X'62',X'',1", "X'63',X'',1"];

impl Session<'_> {
    pub(super) fn write(&mut self, count: usize, rolled_back: usize, odd: Logging) -> Option<()> {
        let (events, changes) = self.transaction(count, rolled_back, odd)?;
        self.log(Ending::Commit, events, changes, [self.time_to_execute(), Duration::ZERO]);
        Some(())
    }

    /// The log has only an incident in the place of the rows.
    pub(super) fn lose_events(&mut self) -> Option<()> {
        let changes = self.unlogged_changes()?;
        let lags = [self.time_to_execute(), Duration::ZERO];
        self.log(Ending::Commit, vec![binlog::incident()], changes, lags);
        Some(())
    }

    /// Under `sql_log_bin = 0`, on every server.
    pub(super) fn write_unlogged(&mut self) -> Option<()> {
        let changes = self.unlogged_changes()?;
        // Nothing can show what an uncaptured table has done to later cascades.
        changes.iter().all(|change| change.table.is_captured()).then_some(())?;
        self.world.note(format_args!("mysql does not log {changes:?}"));
        self.world.judge.borrow_mut().hidden(self.mysql, &changes);
        self.mysql.apply_unlogged(&changes);
        Some(())
    }

    pub(super) fn prepare(&mut self) -> Option<()> {
        let (dice, prepared) = (&self.world.dice, &self.mysql.prepared);
        let xid = XIDS.iter().find(|&xid| prepared.iter().all(|(other, _)| other != xid))?;
        let count = if dice.one_in(4) { dice.number(10..30) } else { dice.number(1..3) };
        let (events, changes) = self.transaction(count, dice.one_in(4).into(), Logging::Row)?;
        self.mysql.prepared.push((xid.to_string(), changes));
        self.log(Ending::Prepare(xid.to_string()), events, Vec::new(), AT_ONCE);
        Some(())
    }

    pub(super) fn decide(&mut self, commits: bool) -> Option<()> {
        if self.mysql.prepared.is_empty() {
            self.prepare()?;
        }
        let dice = &self.world.dice;
        let (xid, changes) = self.mysql.prepared.remove(dice.number(0..self.mysql.prepared.len()));
        if commits {
            let lags = [self.time_to_execute(), dice.micros(400..30_000)];
            self.log(Ending::CommitPrepared(xid), Vec::new(), changes, lags);
        } else {
            self.log(Ending::RollBackPrepared(xid), Vec::new(), Vec::new(), AT_ONCE);
        }
        Some(())
    }

    fn time_to_execute(&self) -> Duration {
        let dice = &self.world.dice;
        let is_slow = !dice.is_calm.get() && dice.one_in(self.world.workload.slowness);
        dice.micros(if is_slow { 2000..2_000_000 } else { 20..2000 })
    }

    fn unlogged_changes(&self) -> Option<Vec<Change>> {
        let (_, mut changes) = self.transaction(self.world.dice.number(1..4), 0, Logging::Row)?;
        changes.iter_mut().for_each(|change| change.logging = Logging::Nothing);
        (!changes.is_empty()).then_some(changes)
    }

    /// Half of its statements are logged in the `odd` way.
    fn transaction(
        &self,
        count: usize,
        rolled_back: usize,
        odd: Logging,
    ) -> Option<(Vec<Event>, Vec<Change>)> {
        let mut open = OpenTransaction::new(self.mysql);
        let first = self.world.dice.number(0..count + 1);
        let mut events = self.statements(&mut open, first, odd);
        let undone = self.statements(&mut open.clone(), rolled_back, odd);
        events.extend(undone.into_iter().map(|event| Event { is_undone: true, ..event }));
        events.extend(self.statements(&mut open, count - first, odd));
        (!events.is_empty()).then_some((events, open.changes))
    }

    /// So many at most.
    fn statements(&self, open: &mut OpenTransaction<'_>, count: usize, odd: Logging) -> Vec<Event> {
        let (dice, workload, first) = (&self.world.dice, &self.world.workload, open.changes.len());
        let tables = Vec::from_iter(self.mysql.live().map(|table| &table.definition));
        let mut table = *dice.pick(&tables).unwrap();
        for _ in 0..count {
            if dice.one_in(3) {
                table = dice.pick(&tables).unwrap();
            }
            let mut id = dice.number(0..workload.ids) as i32;
            if dice.one_in(5)
                && let Some(parent) = self.any_parent(open, table)
            {
                (table, id) = parent;
            } else if let Some(&(number, recent)) = dice.pick(&workload.cascaded.borrow())
                && let Some(its) = tables.iter().find(|it| it.number == number)
                && dice.one_in(3)
            {
                // A key that is used again at once meets a cascade that is not confirmed yet.
                (table, id) = (its, recent);
            } else if let Some(key) = table.foreign_keys.iter().find(|key| key.columns == ["id"]) {
                id = dice.pick(open.parents(key)).map_or(id, |parent| parent.id);
            }
            let start = open.changes.len();
            let taken_back = dice.one_in(4).then(|| self.take_back(open, odd)).flatten();
            open.execute(taken_back.unwrap_or_else(|| self.draw_change(open, table, id, odd)));
            if let done @ [_, _, ..] = &open.changes[start..] {
                self.note_cascade(done);
            }
        }
        binlog::events(&open.changes[first..])
    }

    /// Undoes the last update that has cascaded, so that its children may equal their records again.
    fn take_back(&self, open: &OpenTransaction<'_>, odd: Logging) -> Option<Change> {
        let cause = self.world.workload.last_cause.take()?;
        let (old, new) = cause.before.zip(cause.after)?;
        let table = Rc::clone(&self.mysql.tables[cause.table.number].as_ref()?.definition);
        let before = *open.rows[table.number].iter().find(|row| row.id == new.id)?;
        let after = Some(Row { stamp: self.world.workload.stamp(), ..old });
        let logging = if table.key == Key::None { Logging::Row } else { odd };
        Some(Change { table, before: Some(before), after, logging })
    }

    /// The table and the id of a row that one of this table's refers to.
    fn any_parent(
        &self,
        open: &OpenTransaction<'_>,
        table: &Definition,
    ) -> Option<(&Rc<Definition>, i32)> {
        let key = self.world.dice.pick(&table.foreign_keys)?;
        let values = self.world.dice.pick(&open.rows[table.number])?.values(key.columns);
        let parent =
            open.parents(key).iter().find(|row| row.values(key.parent_columns) == values)?;
        Some((&self.mysql.table(&key.parent)?.definition, parent.id))
    }

    fn draw_change(
        &self,
        open: &OpenTransaction<'_>,
        table: &Rc<Definition>,
        id: i32,
        odd: Logging,
    ) -> Change {
        let (dice, workload) = (&self.world.dice, &self.world.workload);
        let number = || dice.number(0..workload.ids) as i32;
        let found = open.rows[table.number].iter().find(|row| row.id == id).copied();
        let link = || (!dice.one_in(4)).then(number);
        let mut new = Row { id, stamp: workload.stamp(), code: number(), a: link(), b: link() };
        for key in table.foreign_keys.iter().filter(|key| key.columns != ["id"]) {
            if let Some(parent) = dice.pick(open.parents(key)).filter(|_| !dice.one_in(8)) {
                new = new.with(key.columns, parent.values(key.parent_columns).as_deref());
            }
        }
        let (before, after) = match (found, dice.number(0..8)) {
            (None, _) => (None, Some(new)),
            (_, 0 | 1) => (found, None),
            (_, 2) if table.key == Key::None => (None, found),
            (Some(row), 2 | 3) => (found, Some(Row { id: number(), stamp: new.stamp, ..row })),
            // As when only a column changes that the records leave out.
            (_, 4) if self.world.config.records.skips_unchanged => (found, found),
            (Some(row), 4) => (found, Some(Row { stamp: new.stamp, ..row })),
            (Some(row), 5) => (found, Some(Row { code: row.code, ..new })),
            _ => (found, Some(new)),
        };
        let logging = match odd {
            // Such an insert names every column, and so is whole.
            Logging::PartialRow if before.is_none() || table.key == Key::None => Logging::Row,
            Logging::PartialRow | Logging::Statement if dice.one_in(2) => odd,
            _ if dice.one_in(12) => Logging::UncheckedRow,
            _ => Logging::Row,
        };
        Change { table: Rc::clone(table), before, after, logging }
    }

    /// Takes a statement's change, and then those that it has cascaded to.
    fn note_cascade(&self, changes: &[Change]) {
        let (dice, parent) = (&self.world.dice, &changes[0].table);
        for Change { table, before, after, .. } in &changes[1..] {
            let [old, new] = [before, after].map(|row| row.and_then(|row| table.key.json(row)));
            dice.reach(match after {
                None => Reached::CascadingDelete,
                Some(_) if old == new => Reached::CascadingUpdate,
                Some(_) => Reached::CascadingKeyChange,
            });
            if table.is_captured() && table.foreign_keys.iter().all(|it| it.parent != parent.name) {
                dice.reach(Reached::CascadeToGrandchild);
            }
        }
        let keys = changes.iter().flat_map(|it| it.rows().map(|row| (it.table.number, row.id)));
        self.world.workload.last_cause.replace(Some(changes[0].clone()));
        self.world.workload.cascaded.replace(keys.collect());
    }
}
