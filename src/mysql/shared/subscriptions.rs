//! Decides which reader serves which subscriber. No I/O.
//!
//! A subscriber joins a reader that is a little behind it, or else waits for a new one. Readers are
//! few, so those that lag take turns. One that reaches another is merged with it. A subscriber that
//! keeps others waiting is dropped with its queue, and subscribes again when it can go on.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::progress::{Progress, has_seen, serves};
use super::queues::{Item, QueueLimits, Queues, Routed, Served};
use super::receivers::{MetTables, Receivers};
use super::routes::{Routes, Scope, Spelling, SubscriberId};
use crate::binlog::{Cursor, FileHead, Transaction};
use crate::model::{Cause, Fault, Place, Symptom};

/// How long a reader that lags may go on while others wait for one.
const TURN: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub readers: usize,
    pub queues: QueueLimits,
    /// A subscriber joins no reader that is more bytes of the log behind it.
    pub near: u64,
}

pub(super) type ReaderId = u64;

/// A transaction as it was held for all the subscribers of a reader, and its narrower forms.
pub(super) struct Forms {
    pub whole: Arc<Transaction>,
    /// For the sets that [`Subscriptions::table_sets`] gave.
    pub parts: Vec<(Vec<Spelling>, Transaction)>,
    /// Without any rows, if it goes to every subscriber.
    pub bare: Option<Arc<Transaction>>,
    pub has_statement: bool,
}

/// A reader that is to be opened.
pub(super) struct Opening {
    pub id: ReaderId,
    pub cursor: Cursor,
    pub patience: u32,
    pub has_room: Arc<Notify>,
    pub is_closed: CancellationToken,
}

struct Subscription {
    /// All before this was queued, or was not needed.
    from: Cursor,
    patience: u32,
    reader: Option<ReaderId>,
    /// It has had a reader, so its position was held against the log some time ago.
    was_served: bool,
    /// The `version` of its reader's progress that the queue leads up to.
    told: Option<u64>,
}

struct Reader {
    cursor: Cursor,
    progress: Arc<Progress>,
    version: u64,
    is_idle: bool,
    /// Those of the transaction that is being read.
    tables: MetTables,
    served: Served,
    /// Those that want to be told once it has read so far.
    hurried: BTreeMap<SubscriberId, Place>,
    /// Since when it has been getting on.
    turn_began: Option<Instant>,
    has_passed_one: bool,
    /// Its place at the last [`Subscriptions::settle`].
    settled_at: Place,
    is_closed: CancellationToken,
}

pub(super) struct Subscriptions {
    limits: Limits,
    routes: Routes,
    subscribers: BTreeMap<SubscriberId, Subscription>,
    readers: BTreeMap<ReaderId, Reader>,
    /// Those that need a reader, and since when. The first has waited the longest.
    waiting: VecDeque<(SubscriberId, Instant)>,
    next_reader: ReaderId,
    queues: Queues,
}

impl Subscriptions {
    pub(super) fn new(limits: Limits) -> Self {
        let (routes, subscribers, readers, waiting) = Default::default();
        let queues = Queues::new(limits.queues);
        Self { limits, routes, subscribers, readers, waiting, next_reader: 0, queues }
    }

    pub(super) fn subscribe(
        &mut self,
        from: Cursor,
        (scope, patience): (Scope, u32),
        has_news: Arc<Notify>,
        now: Instant,
    ) -> SubscriberId {
        let id = self.routes.add(scope);
        let subscriber =
            Subscription { from, patience, reader: None, was_served: false, told: None };
        self.queues.add(id, has_news, now);
        self.subscribers.insert(id, subscriber);
        self.find_reader(id, now);
        id
    }

    pub(super) fn unsubscribe(&mut self, id: SubscriberId) {
        self.part(id);
        self.routes.remove(id);
        self.waiting.retain(|(other, _)| *other != id);
        self.subscribers.remove(&id);
        self.queues.remove(id);
    }

    /// Moves some of its queue into `items`. False if it was dropped. With an empty queue it learns
    /// the reader's progress if that `is_due`, or as soon as the reader is at the `awaited` place.
    pub(super) fn take(
        &mut self,
        id: SubscriberId,
        (is_due, awaited): (bool, Option<&Place>),
        items: &mut VecDeque<Item>,
        now: Instant,
    ) -> bool {
        let Some(subscriber) = self.subscribers.get_mut(&id) else { return false };
        let reader = subscriber.reader.and_then(|it| self.readers.get_mut(&it));
        let has_taken = self.queues.take(id, items, reader.as_ref().map(|it| &it.served), now);
        let Some(reader) = reader.filter(|_| !has_taken) else { return true };
        let has_arrived = awaited.is_some_and(|it| !reader.progress.read_up_to.is_before(it));
        if (is_due || has_arrived) && subscriber.told != Some(reader.version) && reader.version > 0
        {
            subscriber.told = Some(reader.version);
            items.push_back(Item::Progress(Arc::clone(&reader.progress)));
            items.extend(reader.is_idle.then_some(Item::Heartbeat));
        } else if let Some(awaited) = awaited {
            reader.hurried.insert(id, awaited.clone());
        }
        true
    }

    /// The next reader to open, if one is needed and may be.
    pub(super) fn next_opening(&mut self) -> Option<Opening> {
        let (first, _) =
            self.waiting.front().filter(|_| self.readers.len() < self.limits.readers)?;
        let first = &self.subscribers[first].from;
        let others = self.waiting.iter().map(|(id, _)| &self.subscribers[id].from);
        let cursor = others.fold(first, |earliest, other| {
            let is_better = serves(other, earliest) && self.limits.lets_join(other, first);
            if is_better { other } else { earliest }
        });
        let (id, cursor) = (self.next_reader, cursor.clone());
        let (served, is_closed) = (Served::default(), CancellationToken::new());
        let has_room = Arc::clone(&served.has_room);
        let reader = Reader {
            cursor: cursor.clone(),
            progress: Arc::default(),
            version: 0,
            is_idle: false,
            tables: MetTables::default(),
            served,
            hurried: BTreeMap::new(),
            turn_began: None,
            has_passed_one: false,
            settled_at: cursor.position.place.clone(),
            is_closed: is_closed.clone(),
        };
        self.readers.insert(id, reader);
        self.next_reader += 1;
        self.pick_up(id);
        let served = self.readers[&id].served.subscribers.iter();
        let patience = served.map(|it| self.subscribers[it].patience).max().unwrap_or(1);
        Some(Opening { id, cursor, patience, has_room, is_closed })
    }

    /// Whether the reader is to hold the rows that follow a table map.
    pub(super) fn meet_table(&mut self, id: ReaderId, spelling: &[u8]) -> bool {
        let Some(reader) = self.readers.get_mut(&id) else { return false };
        reader.tables.meet(self.routes.of(spelling), &reader.served.subscribers)
    }

    /// The sets of tables that subscribers want of the transaction, if those are not all that it
    /// has. Split once for all of them, it costs each only its own rows.
    pub(super) fn table_sets(&mut self, id: ReaderId) -> Vec<Vec<Spelling>> {
        let Some(reader) = self.readers.get(&id) else { return Vec::new() };
        let held = reader.tables.held().count();
        if held < 2 {
            return Vec::new();
        }
        let receivers = reader.tables.receivers(&mut self.routes, &reader.served.subscribers);
        let sets = receivers.tables.into_values().filter(|set| set.len() < held);
        Vec::from_iter(BTreeSet::from_iter(sets))
    }

    /// Queues a transaction for those that may have an interest in it.
    pub(super) fn route(&mut self, id: ReaderId, forms: Forms, now: Instant) {
        let Some(reader) = self.readers.get_mut(&id) else { return };
        let (met, served) = (std::mem::take(&mut reader.tables), &reader.served.subscribers);
        let Receivers { tables: mut receivers, mut latecomers } =
            met.receivers(&mut self.routes, served);
        let Forms { whole, parts, bare, has_statement } = forms;
        if bare.is_some() {
            served.iter().for_each(|&it| _ = receivers.entry(it).or_default());
        }
        latecomers.retain(|it| !has_seen(&self.subscribers[it].from, &whole));
        latecomers.into_iter().for_each(|it| self.unsubscribe(it));
        let lacks_it = |it: &Subscription| !has_seen(&it.from, &whole);
        receivers.retain(|it, _| self.subscribers.get(it).is_some_and(lacks_it));

        let routed = |whole, tables, parts| {
            Arc::new(Routed { whole, tables, bare: bare.clone(), has_statement, parts })
        };
        let (count, mut by_tables) = (parts.len(), BTreeMap::new());
        for (tables, part) in parts {
            by_tables.insert(tables.clone(), routed(Arc::new(part), tables, count));
        }
        by_tables.extend(bare.clone().map(|bare| (Vec::new(), routed(bare, Vec::new(), 1))));
        // Whoever has joined since the transaction was split narrows it by itself.
        let mut all = None;
        for (&receiver, tables) in &receivers {
            let unsplit = || routed(Arc::clone(&whole), met.held().cloned().collect(), 1);
            let routed = by_tables.get(tables).unwrap_or_else(|| all.get_or_insert_with(unsplit));
            self.tell(receiver, now);
            self.push(receiver, Item::Transaction(Arc::clone(routed)), now);
        }
        let Some(reader) = self.readers.get_mut(&id) else { return };
        reader.cursor.pass(&whole);
        Arc::make_mut(&mut reader.progress).pass(&whole);
        reader.version += 1;
        (reader.is_idle, reader.has_passed_one) = (false, true);
        for receiver in receivers.into_keys() {
            self.subscribers.entry(receiver).and_modify(|it| it.told = Some(reader.version));
        }
    }

    pub(super) fn enter_file(&mut self, id: ReaderId, head: FileHead, now: Instant) {
        let Some(reader) = self.readers.get_mut(&id) else { return };
        reader.cursor.enter_file(&head);
        let head = Arc::new(head);
        for subscriber in reader.served.subscribers.clone() {
            self.tell(subscriber, now);
            self.push(subscriber, Item::FileHead(Arc::clone(&head)), now);
        }
    }

    /// To be called when the reader has routed what had arrived, with where that leaves it.
    pub(super) fn settle(
        &mut self,
        id: ReaderId,
        (cursor, unfinished): (Cursor, Option<Place>),
        is_idle: bool,
        now: Instant,
    ) {
        let Some(reader) = self.readers.get_mut(&id) else { return };
        if is_idle || !reader.progress.is_at(&cursor, unfinished.as_ref()) {
            Arc::make_mut(&mut reader.progress).follow(&cursor, unfinished);
            reader.version += 1;
        }
        let is_between = reader.progress.unfinished.is_none();
        if is_between {
            reader.tables = MetTables::default();
        }
        let before = std::mem::replace(&mut reader.settled_at, cursor.position.place.clone());
        (reader.cursor, reader.is_idle) = (cursor, is_idle);
        let has_passed_one = std::mem::take(&mut reader.has_passed_one);
        if has_passed_one || is_idle && reader.is_flowing() {
            reader.turn_began.get_or_insert(now);
        }
        let read_up_to = &reader.progress.read_up_to;
        for (it, _) in reader.hurried.extract_if(.., |_, awaited| !read_up_to.is_before(awaited)) {
            self.queues.wake(it);
        }
        reader.served.wake();
        self.pick_up(id);
        self.merge(id, &before, now);
        // A long transaction is not begun again and again.
        if (has_passed_one || is_between) && self.has_had_its_turn(id, now) {
            for subscriber in self.release(id, now) {
                self.waiting.push_back((subscriber, now));
            }
        }
    }

    /// Whether the reader must wait for room in a queue. While it does, it asks again and again.
    /// `is_behind` says that its last transaction is old.
    pub(super) fn is_held_up(&mut self, id: ReaderId, is_behind: bool, now: Instant) -> bool {
        let is_backlog = is_behind || !self.is_foremost(id);
        let Some(reader) = self.readers.get_mut(&id) else { return false };
        let dropped = self.queues.too_slow(&mut reader.served, is_backlog, now);
        dropped.iter().flatten().for_each(|&it| self.unsubscribe(it));
        dropped.is_some()
    }

    /// The reader has ended. Those whom their own connection may have spared try another.
    pub(super) fn fail(&mut self, id: ReaderId, fault: &Fault, now: Instant) {
        let Some(reader) = self.readers.get(&id) else { return };
        let (at, was_open) = (reader.cursor.clone(), reader.version > 0);
        // There may be no room for a table's rows, which is nothing to those who do not want them.
        let route = reader.tables.last_held.as_ref().map(|spelling| self.routes.of(spelling));
        let mut holders =
            BTreeSet::from_iter(route.iter().flat_map(|it| it.subscribers.iter().copied()));
        let mut served = self.release(id, now);
        let is_there = |it: &Subscription| serves(&it.from, &at);
        holders.retain(|it| served.contains(it) && is_there(&self.subscribers[it]));
        let is_passing = fault.cause == Cause::Unavailable;
        // The server may come back with another log than their positions were held against.
        if is_passing && !fault.is(Symptom::NoConnection) {
            served.extend(self.waiting.drain(..).map(|(it, _)| it));
        }
        for id in served {
            let subscriber = &self.subscribers[&id];
            let is_hit = is_there(subscriber) && (holders.is_empty() || holders.contains(&id));
            if !is_passing && !is_hit {
                self.waiting.push_back((id, now));
            } else if !is_passing && !was_open && subscriber.was_served {
                // Its file may have been purged while it waited, which a check will tell.
                self.unsubscribe(id);
            } else {
                self.push(id, Item::Fault(fault.clone()), now);
            }
        }
    }

    /// Queues the reader's progress, unless the queue leads up to that.
    fn tell(&mut self, id: SubscriberId, now: Instant) {
        let Some(subscriber) = self.subscribers.get_mut(&id) else { return };
        let Some(reader) = subscriber.reader.and_then(|it| self.readers.get(&it)) else { return };
        if reader.version > 0 && subscriber.told.replace(reader.version) != Some(reader.version) {
            self.push(id, Item::Progress(Arc::clone(&reader.progress)), now);
        }
    }

    fn push(&mut self, id: SubscriberId, item: Item, now: Instant) {
        let reader = self.subscribers.get(&id).and_then(|it| self.readers.get_mut(&it.reader?));
        self.queues.push(id, item, reader.map(|it| &mut it.served), now);
    }

    fn find_reader(&mut self, id: SubscriberId, now: Instant) {
        let from = &self.subscribers[&id].from;
        let fitting = self.readers.iter().filter(|(_, it)| self.limits.lets_join(&it.cursor, from));
        match fitting.max_by_key(|(_, it)| it.rank()) {
            Some((&reader, _)) => self.join(id, reader),
            None => self.waiting.push_back((id, now)),
        }
    }

    /// Has the reader serve those of the waiting that it is about to reach.
    fn pick_up(&mut self, reader: ReaderId) {
        for (id, since) in std::mem::take(&mut self.waiting) {
            if self.limits.lets_join(&self.readers[&reader].cursor, &self.subscribers[&id].from) {
                self.join(id, reader);
            } else {
                self.waiting.push_back((id, since));
            }
        }
    }

    fn join(&mut self, id: SubscriberId, to: ReaderId) {
        if let Some((subscriber, reader)) =
            self.subscribers.get_mut(&id).zip(self.readers.get_mut(&to))
        {
            (subscriber.reader, subscriber.told) = (Some(to), None);
            reader.served.add(id);
            // It may await a place.
            self.queues.wake(id);
        }
    }

    /// Takes a subscriber from its reader, which is closed if that was its last.
    fn part(&mut self, id: SubscriberId) {
        let Some(from) = self.subscribers.get_mut(&id).and_then(|it| it.reader.take()) else {
            return;
        };
        let Some(reader) = self.readers.get_mut(&from) else { return };
        reader.served.remove(id);
        reader.hurried.remove(&id);
        if reader.served.subscribers.is_empty() {
            reader.served.wake();
            reader.is_closed.cancel();
            self.readers.remove(&from);
        }
    }

    /// Closes a reader. Its subscribers keep their queues, and need another from where it is.
    fn release(&mut self, id: ReaderId, now: Instant) -> BTreeSet<SubscriberId> {
        let reader = &self.readers[&id];
        let (served, at, was_open) =
            (reader.served.subscribers.clone(), reader.cursor.clone(), reader.version > 0);
        for &id in &served {
            self.tell(id, now);
            self.part(id);
            self.subscribers.entry(id).and_modify(|it| {
                it.was_served |= was_open;
                if serves(&it.from, &at) || it.from.position.place.is_before(&at.position.place) {
                    it.from.clone_from(&at);
                }
            });
        }
        served
    }

    /// Merges the reader with one that it has reached since it was at `before`.
    fn merge(&mut self, id: ReaderId, before: &Place, now: Instant) {
        let reader = &self.readers[&id];
        let is_reached = |(other, it): &(&ReaderId, &Reader)| {
            **other != id
                && it.is_flowing()
                && !it.cursor.position.place.is_before(before)
                && serves(&it.cursor, &reader.cursor)
        };
        let Some((&other, reached)) = self.readers.iter().find(is_reached) else { return };
        let is_larger = reader.served.subscribers.len() > reached.served.subscribers.len();
        let (from, to) = match reader.is_flowing() && serves(&reader.cursor, &reached.cursor) {
            true if is_larger => (other, id),
            _ => (id, other),
        };
        for subscriber in self.release(from, now) {
            self.join(subscriber, to);
        }
    }

    /// The foremost reader never has: it serves those that have caught up.
    fn has_had_its_turn(&self, id: ReaderId, now: Instant) -> bool {
        let is_over = |since: Instant| now - since >= TURN;
        self.waiting.front().is_some_and(|(_, since)| is_over(*since))
            && self.readers.len() >= self.limits.readers
            && self.readers.get(&id).is_some_and(|it| it.turn_began.is_some_and(is_over))
            && !self.is_foremost(id)
    }

    fn is_foremost(&self, id: ReaderId) -> bool {
        self.readers.len() == 1
            || self.readers.iter().max_by_key(|(_, it)| it.rank()).is_some_and(|it| *it.0 == id)
    }
}

impl Reader {
    /// It is open, has got to where it was asked to begin, and has room.
    fn is_flowing(&self) -> bool {
        self.version > 0
            && !self.served.is_held_up()
            && !self.cursor.read_up_to.is_before(&self.cursor.position.place)
    }

    fn rank(&self) -> (u64, u64, usize) {
        let place = &self.cursor.position.place;
        (place.file_number(), place.offset, self.served.subscribers.len())
    }
}

impl Limits {
    fn lets_join(&self, reader: &Cursor, subscriber: &Cursor) -> bool {
        let (behind, ahead) = (&reader.position.place, &subscriber.position.place);
        // What is left of the file before is not known.
        let is_near = match behind.file == ahead.file {
            true => ahead.offset.saturating_sub(behind.offset) <= self.near,
            false => ahead.offset <= self.near && ahead.file_number() == behind.file_number() + 1,
        };
        is_near && serves(reader, subscriber)
    }
}
