//! Subscribers come, stall and go at random, and each must get what its own connection would give.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::inbox::Inbox;
use super::narrowing::{narrow, split};
use super::progress::has_seen;
use super::queues::{Item, QueueLimits};
use super::routes::{Scope, SubscriberId};
use super::subscriptions::{Forms, Limits, Opening, Subscriptions};
use crate::binlog::{Cursor, FileHead, HeldEvent, Interest, RunEnd, Transaction, kind};
use crate::model::{
    Evidence, Fault, Gtid, GtidSet, Landmark, Origin, Place, Position, ServerVersion,
};
use crate::mysql::SpoolSettings;
use crate::mysql::spool::{Spool, blocks};

const WRITE_ROWS: u8 = 30;
const TABLES: u8 = 6;
const LIMITS: Limits =
    Limits { readers: 3, queues: QueueLimits { each: 6000, total: 16_000 }, near: 2000 };

struct Logged {
    /// Without its events.
    transaction: Transaction,
    /// The tables that each of its statements writes to.
    writes: Vec<Vec<u8>>,
    /// The statements from this one on were rolled back.
    undone_from: usize,
    is_ddl: bool,
    head: Option<FileHead>,
}

fn spool(memory_bytes: usize) -> SpoolSettings {
    SpoolSettings { memory_bytes, directory: std::env::temp_dir() }
}

fn spelling(table: u8) -> [u8; 3] {
    [b'd', 0, b'0' + table]
}

impl Logged {
    /// As the assembler holds it for a reader that wants these tables.
    fn held(&self, mut holds: impl FnMut(u8) -> bool, memory_bytes: usize) -> Transaction {
        let (mut held, mut spool) = (self.transaction.clone(), Spool::new(spool(memory_bytes)));
        let mut push = |kind, offset: u8, body: &[u8], held: &mut Transaction| {
            let event = HeldEvent { kind, timestamp: 0, offset: offset.into(), body };
            spool.push(&event, held).unwrap();
        };
        if self.is_ddl {
            push(kind::QUERY, 0, b"DDL", &mut held);
        }
        let mut undone_from = None;
        for (number, tables) in self.writes.iter().enumerate() {
            if number == self.undone_from {
                undone_from = Some(held.event_count);
            }
            let tables = Vec::from_iter(tables.iter().copied().filter(|&table| holds(table)));
            if let Some(&first) = tables.first() {
                push(kind::ROWS_QUERY, first, &[number as u8], &mut held);
            }
            for &table in &tables {
                let map = [table, 0, 0, 0, 0, 0, 0, 0, 1, b'd', 0, 1, b'0' + table, 0];
                push(kind::TABLE_MAP, table, &map, &mut held);
            }
            for &table in &tables {
                push(WRITE_ROWS, table, &[table, 0, 0, 0, 0, 0, number as u8], &mut held);
            }
        }
        undone_from.into_iter().for_each(|first| held.undo_from(first));
        spool.finish(&mut held).unwrap();
        held
    }
}

fn contents(transaction: &Transaction) -> (Vec<u8>, Vec<bool>) {
    let undone = (0..transaction.event_count).map(|number| transaction.is_undone(number));
    (blocks(transaction).flat_map(Result::unwrap).collect(), undone.collect())
}

/// The log, and where a connection is before each of its transactions and after the last.
fn history(random: &mut Rng) -> (Vec<Logged>, Vec<Cursor>) {
    let (is_mariadb, by_gtid) = (random.bool(), random.bool());
    // MySQL is read by file only until GTIDs are turned on.
    let gtids_from = if is_mariadb || by_gtid { 0 } else { random.usize(..150) };
    let mut place = Place::start_of("log.000001");
    let position = Position {
        place: place.clone(),
        gtids: (is_mariadb || by_gtid).then(GtidSet::default),
        evidence: Evidence { in_step_from: is_mariadb.then(|| place.clone()), ..<_>::default() },
        ..Position::default()
    };
    let own_uuid = (!is_mariadb).then_some([0; 16]);
    let mut cursor = Cursor { position, read_up_to: place.clone(), by_gtid, is_mariadb, own_uuid };
    let (mut log, mut cursors, mut all, mut numbers) = (vec![], vec![], GtidSet::default(), [0; 3]);
    for index in 0..120 {
        cursors.push(cursor.clone());
        let head = (random.u8(..20) == 0).then(|| {
            if is_mariadb && random.bool() {
                all.remove_domain(2);
            }
            place = Place::start_of(&format!("log.{:06}", place.file_number() + 1));
            let head = FileHead { start: place.clone(), gtids: all.clone() };
            cursor.enter_file(&head);
            head
        });
        let source = random.usize(..3);
        numbers[source] += 1;
        let (number, origin) =
            (numbers[source], Origin { uuid: [source as u8; 16], tag: "".into() });
        let gtid = match is_mariadb {
            true => Gtid::MariaDb { domain: source as u32, server_id: 1, sequence: number },
            false => Gtid::MySql { origin, number },
        };
        let transaction = Transaction {
            gtid: (index >= gtids_from).then_some(gtid),
            end: place.offset + 100,
            landmark: Some(Landmark { offset: place.offset as u32, digest: index as u32 }),
            micros: index as i64,
            ..Transaction::empty(place.clone(), ServerVersion::parse("8.4.0"))
        };
        transaction.gtid.iter().for_each(|gtid| all.insert(gtid));
        place.offset = transaction.end;
        cursor.pass(&transaction);
        let writes = Vec::from_iter((0..random.usize(..3)).map(|_| {
            let count = random.usize(1..3);
            random.choose_multiple(0..TABLES, count)
        }));
        let (undone_from, is_ddl) = (random.usize(..8), random.u8(..15) == 0);
        log.push(Logged { transaction, writes, undone_from, is_ddl, head });
    }
    cursors.push(cursor);
    (log, cursors)
}

struct Reader {
    opening: Opening,
    next: usize,
    /// Which tables it has held of the transaction that it has begun.
    begun: Option<BTreeMap<u8, bool>>,
}

impl Reader {
    fn step(&mut self, all: &mut Subscriptions, log: &[Logged], random: &mut Rng, now: Instant) {
        let Opening { id, cursor, .. } = &mut self.opening;
        if all.is_held_up(*id, self.next < 60, now) {
            return;
        }
        let Some(logged) = log.get(self.next) else {
            return all.settle(*id, (cursor.clone(), None), true, now);
        };
        let Some(held) = self.begun.take() else {
            if let Some(FileHead { start, gtids }) = &logged.head {
                let head = FileHead { start: start.clone(), gtids: gtids.clone() };
                cursor.enter_file(&head);
                all.enter_file(*id, head, now);
            }
            let tables = logged.writes.iter().flatten();
            self.begun = Some(tables.map(|&it| (it, all.meet_table(*id, &spelling(it)))).collect());
            let start = logged.transaction.start.clone();
            return all.settle(*id, (cursor.clone(), Some(start)), false, now);
        };
        let whole = logged.held(|it| held[&it], if random.u8(..40) == 0 { 20 } else { 1 << 20 });
        let bare = logged.is_ddl.then(|| narrow(&whole, vec![], &spool(1 << 20)).unwrap().into());
        let mut sets = all.table_sets(*id);
        // A subscriber may join while the transaction is split.
        sets.retain(|_| !self.next.is_multiple_of(5));
        let parts = sets.iter().cloned().zip(split(&whole, &sets, &spool(1 << 20)).unwrap());
        let (parts, has_statement) = (parts.collect(), logged.is_ddl);
        cursor.pass(&whole);
        all.route(*id, Forms { whole: whole.into(), parts, bare, has_statement }, now);
        self.next += 1;
        all.settle(*id, (cursor.clone(), None), false, now);
    }
}

struct Pipeline {
    wanted: Vec<u8>,
    id: Option<SubscriberId>,
    inbox: Inbox,
    interest: Interest,
    /// The engine's own, and the first transaction that this has not passed.
    cursor: Cursor,
    next: usize,
    stalls_until: usize,
}

impl Pipeline {
    fn step(
        &mut self,
        all: &mut Subscriptions,
        (log, cursors): (&[Logged], &[Cursor]),
        now: Instant,
    ) {
        let id = *self.id.get_or_insert_with(|| {
            // It may be told of more than it wants.
            let routed = [&self.wanted[..], &[0]].concat();
            let scope: Scope =
                Box::new(move |it| routed.contains(&(it.table.as_bytes()[0] - b'0')));
            self.inbox = Inbox::new(self.cursor.clone());
            all.subscribe(self.cursor.clone(), (scope, 1), Arc::default(), now)
        });
        let run = self.inbox.next_run(&self.interest, 3, &mut |whole, tables| {
            Some(narrow(whole, tables, &spool(1 << 20)))
        });
        let Some(run) = run else {
            let is_subscribed = all.take(id, (true, None), &mut self.inbox.items, now);
            self.id.take_if(|_| !is_subscribed);
            for item in &self.inbox.items {
                let Item::Transaction(routed) = item else { continue };
                let is_routed = |table: u8| table == 0 || self.wanted.contains(&table);
                assert!(
                    routed.whole.micros % 5 == 0
                        || routed.tables.iter().all(|it| is_routed(it[2] - b'0')),
                    "a subscriber has to go through the rows of others"
                );
            }
            return;
        };
        for transaction in &run.transactions {
            let index = transaction.micros as usize;
            if index + 1 == self.next && transaction.event_count == 0 {
                assert!(has_seen(&self.cursor, transaction));
            } else {
                assert_eq!(index, self.next, "a transaction is lost, repeated or out of order");
                assert_eq!(contents(transaction), contents(&self.own(&log[index])));
                self.next += 1;
            }
            self.cursor.pass(transaction);
            self.assert_whole(log, cursors);
        }
        self.cursor = run.cursor;
        while let Some(skipped) = log.get(self.next)
            && skipped.transaction.start.is_before(&self.cursor.position.place)
        {
            assert_eq!(self.own(skipped).event_count, 0, "a transaction is lost");
            self.next += 1;
        }
        self.assert_whole(log, cursors);
        match run.end {
            Ok(RunEnd::NewTable(table, _)) => {
                let is_wanted = self.wanted.contains(&(table[2] - b'0'));
                self.interest.tables.insert(table, is_wanted);
            }
            Ok(_) => {}
            Err(_) => self.leave(all),
        }
    }

    fn own(&self, logged: &Logged) -> Transaction {
        logged.held(|table| self.wanted.contains(&table), 1 << 20)
    }

    fn assert_whole(&self, log: &[Logged], cursors: &[Cursor]) {
        let mut own = cursors[self.next].clone();
        let head = log.get(self.next).and_then(|next| next.head.as_ref());
        if let Some(head) = head.filter(|head| head.start == self.cursor.position.place) {
            own.enter_file(head);
        }
        assert_eq!(self.cursor.position, own.position);
    }

    fn leave(&mut self, all: &mut Subscriptions) {
        self.id.take().into_iter().for_each(|id| all.unsubscribe(id));
    }
}

fn simulate(seed: u64) {
    let random = &mut Rng::with_seed(seed);
    let (log, cursors) = history(random);
    let mut pipelines = Vec::from_iter((0..8).map(|_| {
        let (next, count) = (random.usize(..log.len() / 2), random.usize(1..3));
        Pipeline {
            wanted: random.choose_multiple(0..TABLES, count),
            id: None,
            inbox: Inbox::new(cursors[next].clone()),
            interest: Interest::default(),
            cursor: cursors[next].clone(),
            next,
            stalls_until: random.usize(..500),
        }
    }));
    // This one never takes anything, and must hold up no other.
    let (mut all, mut now) = (Subscriptions::new(LIMITS), Instant::now());
    all.subscribe(cursors[0].clone(), (Box::new(|_| true), 1), Arc::default(), now);
    let mut readers: Vec<Reader> = Vec::new();
    for step in 0..100_000 {
        now += Duration::from_millis(random.u64(..30));
        readers.retain(|reader| !reader.opening.is_closed.is_cancelled());
        while let Some(opening) = all.next_opening() {
            let is_unread = |it: &Logged| !has_seen(&opening.cursor, &it.transaction);
            let next = log.iter().position(is_unread).unwrap_or(log.len());
            readers.push(Reader { opening, next, begun: None });
        }
        assert!(readers.len() <= LIMITS.readers);
        let is_calm = step > 3000;
        let (pipeline, reader) = (random.usize(..pipelines.len()), random.usize(..LIMITS.readers));
        let pipeline = &mut pipelines[pipeline];
        match (random.u16(..300), readers.get_mut(reader)) {
            (0, _) if !is_calm => pipeline.leave(&mut all),
            (1, _) if !is_calm => pipeline.stalls_until = step + random.usize(..800),
            (2, Some(reader)) if !is_calm => {
                let fault = if random.bool() { Fault::refused } else { Fault::unavailable };
                all.fail(reader.opening.id, &fault("", ""), now);
            }
            (..150, Some(reader)) => {
                reader.step(&mut all, &log[..log.len().min(60 + step / 40)], random, now);
            }
            _ if step >= pipeline.stalls_until => pipeline.step(&mut all, (&log, &cursors), now),
            _ => {}
        }
        if pipelines.iter().all(|it| it.next == log.len()) && readers.len() == 1 {
            return;
        }
    }
    panic!("the pipelines have not come together at the end of the log");
}

#[test]
fn each_subscriber_gets_the_transactions_and_positions_of_its_own_connection() {
    for seed in 0..40 {
        let outcome = std::panic::catch_unwind(|| simulate(seed));
        assert!(outcome.is_ok(), "with seed {seed}");
    }
}
