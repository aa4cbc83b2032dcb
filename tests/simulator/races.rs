//! Cascades that meet a scan in ways which the drawn work seldom brings about.
//!
//! Each test has fixed tables and statements. A seed decides how many chunks and lookups are read
//! between two of them.

use std::rc::Rc;
use std::time::Duration;

use super::binlog;
use super::innodb::OpenTransaction;
use super::operator::Operator;
use super::tables::{
    Action, CAPTURED, Change, Definition, ForeignKey, Key, Logging, Row, UNCAPTURED,
};
use super::workload::{AT_ONCE, Session};
use super::world::World;
use crate::binlog::Ending;
use crate::config::{Delivery, Pipeline, SnapshotMode};
use crate::engine::Bounds;
use crate::model::{Operation, Purpose, Request, TableName};

const SEEDS: u64 = 24;
/// The numbers of the tables.
const PARENTS: usize = 0;
const CHILDREN: usize = 1;
/// Enough for all that is not held back.
const WHILE: Duration = Duration::from_millis(300);

struct Race {
    world: Rc<World>,
    operator: Operator,
}

/// Runs the script for each seed. It finds three children, whose `code` and `a` are 1, 1 and 5, and
/// a parent with each of those ids.
fn race(key: Key, settle: fn(&mut Pipeline), script: impl AsyncFn(&mut Race) + Copy + 'static) {
    for seed in 0..SEEDS {
        println!("seed {seed}");
        let settle = |config: &mut Pipeline| {
            let Pipeline { kafka, snapshot, capture, repair, .. } = config;
            (kafka.delivery, repair.audit_every) = (Delivery::ExactlyOnce, None);
            (snapshot.mode, snapshot.chunk_rows) = (SnapshotMode::Initial, 2);
            (snapshot.max_rows_per_second, capture.skip_transactions) = Default::default();
            settle(config);
        };
        let world = Rc::new(World::new(seed, false, settle));
        world.dice.is_calm.set(true);
        world.workload.end();
        let mut race =
            Race { world: Rc::clone(&world), operator: Operator::new(Rc::clone(&world)) };
        race.create(PARENTS, TableName::new(UNCAPTURED, "parents"), Key::Integer);
        race.create(CHILDREN, TableName::new(CAPTURED, "children"), key);
        [1, 5].into_iter().for_each(|id| race.write(PARENTS, None, Some(parent(id))));
        (0..3).for_each(|id| race.write(CHILDREN, None, Some(child(id))));
        world.clock.run(async move {
            script(&mut race).await;
            race.catch_up().await;
        });
    }
}

fn parent(id: i32) -> Row {
    Row { id, ..Row::default() }
}

fn child(id: i32) -> Row {
    let parent = if id < 2 { 1 } else { 5 };
    Row { id, code: parent, a: Some(parent), ..Row::default() }
}

impl Race {
    fn table(&self, number: usize) -> Rc<Definition> {
        Rc::clone(&self.world.mysql().tables[number].as_ref().unwrap().definition)
    }

    fn define(&self, text: &str, table: Definition) {
        let mut session = Session { world: &self.world, mysql: &mut self.world.mysql() };
        session.redefine(text, table).unwrap();
    }

    fn create(&self, number: usize, name: TableName, key: Key) {
        let (version, columns, foreign_keys) = Default::default();
        let table = Definition { number, version, name, key, columns, foreign_keys };
        self.define(&table.create_table(), table);
    }

    /// Has that column of the children refer to the parents.
    fn add_foreign_key(&self, columns: &'static [&'static str]) {
        let key = ForeignKey {
            name: "tie".into(),
            columns,
            parent: self.table(PARENTS).name.clone(),
            parent_columns: &["id"],
            on_delete: Action::Cascade,
            on_update: Action::Cascade,
        };
        let table = Definition::clone(&self.table(CHILDREN));
        let text = format!("ALTER TABLE {} ADD {}", table.name.quoted(), key.clause());
        self.define(&text, Definition { foreign_keys: vec![key], ..table });
    }

    fn write(&self, number: usize, before: Option<Row>, after: Option<Row>) {
        self.write_as(Logging::Row, number, before, after);
    }

    fn write_as(&self, logging: Logging, number: usize, before: Option<Row>, after: Option<Row>) {
        let (table, mysql) = (self.table(number), &mut *self.world.mysql());
        let mut open = OpenTransaction::new(mysql);
        open.execute(Change { table, before, after, logging });
        let (events, changes) = (binlog::events(&open.changes), open.changes);
        assert!(!changes.is_empty(), "MySQL refuses the statement");
        Session { world: &self.world, mysql }.log(Ending::Commit, events, changes, AT_ONCE);
    }

    /// Gives a parent another id, or deletes it.
    fn move_parent(&self, from: i32, to: Option<i32>) {
        self.write(PARENTS, Some(parent(from)), to.map(parent));
    }

    /// Gives each of the first two parents the id of the other.
    fn swap_parents(&self, logging: Logging) {
        for (from, to) in [(1, 9), (5, 1), (9, 5)] {
            self.write_as(logging, PARENTS, Some(parent(from)), Some(parent(to)));
        }
    }

    fn ask_for_children_again(&self) {
        let (world, table) = (&self.world, self.table(CHILDREN));
        world.judge.borrow_mut().asked_again(&table, None, false);
        let request = Request::new(table.name.clone(), Purpose::Again { condition: None });
        world.kafka.borrow_mut().post(world, &[request]);
    }

    /// Starts a process, which reads no rows yet.
    async fn start(&mut self) {
        self.world.chunks_allowed.set(0);
        self.world.lookups_allowed.set(0);
        self.operator.start(Bounds::default());
        self.world.clock.sleep(WHILE).await;
    }

    /// The stream catches up, and then up to so many chunks are read, and perhaps a lookup.
    async fn read_some(&self, most_chunks: usize) {
        let World { clock, dice, chunks_allowed, lookups_allowed, .. } = &*self.world;
        clock.sleep(WHILE).await;
        chunks_allowed.set(dice.number(0..most_chunks + 1));
        lookups_allowed.set(dice.one_in(3).into());
        clock.sleep(WHILE).await;
        chunks_allowed.set(0);
        lookups_allowed.set(0);
    }

    /// The topic must come to equal the table. That ends the process.
    async fn catch_up(&mut self) {
        self.world.chunks_allowed.set(usize::MAX);
        self.world.lookups_allowed.set(usize::MAX);
        self.operator.catch_up().await;
    }

    /// Changes the foreign key of two children while the index is being filled, and changes it back.
    async fn cascade_there_and_back(&mut self, most_chunks: usize) {
        self.catch_up().await;
        self.start().await;
        self.add_foreign_key(&["a"]);
        self.move_parent(1, Some(2));
        self.read_some(most_chunks).await;
        self.move_parent(2, Some(1));
    }
}

#[test]
fn a_row_that_is_indexed_while_its_table_is_stale_is_not_sent_again() {
    race(Key::Integer, |_| {}, async |race| race.cascade_there_and_back(4).await);
}

#[test]
fn a_row_that_is_indexed_while_its_table_is_stale_is_found_by_the_next_cascade() {
    race(
        Key::Integer,
        |_| {},
        async |race| {
            race.cascade_there_and_back(1).await;
            race.catch_up().await;
            race.move_parent(1, None);
        },
    );
}

#[test]
fn a_row_that_a_repair_leaves_to_the_next_is_not_deleted_again() {
    race(
        Key::Integer,
        |config| config.snapshot.mode = SnapshotMode::Never,
        async |race| {
            race.catch_up().await;
            race.write(CHILDREN, Some(child(0)), None);
            race.write(CHILDREN, None, Some(child(3)));
            race.start().await;
            race.add_foreign_key(&["a"]);
            race.move_parent(5, Some(6));
            race.read_some(0).await;
            race.write_as(Logging::Statement, CHILDREN, None, Some(child(0)));
            race.read_some(3).await;
            race.move_parent(1, None);
            race.read_some(0).await;
        },
    );
}

#[test]
fn a_moved_row_is_not_sent_again_when_a_statement_has_brought_it_back() {
    for (key, columns) in [(Key::Pair, &["code"]), (Key::Integer, &["id"])] {
        race(
            key,
            |_| {},
            async move |race| {
                race.write(CHILDREN, None, Some(child(5)));
                race.add_foreign_key(columns);
                race.catch_up().await;
                race.start().await;
                race.swap_parents(Logging::Row);
                race.swap_parents(Logging::Statement);
                // Each statement may call for a repair, and all may end before the first lookup.
                for _ in 0..3 {
                    race.read_some(6).await;
                }
            },
        );
    }
}

#[test]
fn an_update_without_a_record_leaves_its_row_in_doubt() {
    race(
        Key::Integer,
        |config| config.records.skips_unchanged = true,
        async |race| {
            race.add_foreign_key(&["a"]);
            race.catch_up().await;
            race.start().await;
            race.move_parent(1, Some(2));
            let moved = Some(Row { a: Some(2), ..child(0) });
            race.write(CHILDREN, moved, moved);
            race.read_some(0).await;
        },
    );
}

#[test]
fn a_chunk_s_row_is_sent_once_and_indexed_after_an_update_without_a_record() {
    race(
        Key::Integer,
        |config| config.records.skips_unchanged = true,
        async |race| {
            race.add_foreign_key(&["a"]);
            race.start().await;
            race.write(CHILDREN, Some(child(0)), Some(child(0)));
            race.move_parent(1, Some(2));
            race.read_some(2).await;
            race.catch_up().await;
            race.move_parent(2, None);
        },
    );
}

#[test]
fn a_moved_row_that_a_chunk_has_sent_gets_its_delete_where_updates_are_skipped() {
    race(
        Key::Pair,
        |config| config.records.skip_operations = vec![Operation::Update],
        async |race| {
            race.add_foreign_key(&["code"]);
            race.catch_up().await;
            // Until the end, the topic may lack the result of an update.
            race.world.judge.borrow_mut().doubt_all();
            race.ask_for_children_again();
            race.start().await;
            race.move_parent(1, Some(3));
            race.read_some(2).await;
            race.move_parent(3, None);
        },
    );
}
