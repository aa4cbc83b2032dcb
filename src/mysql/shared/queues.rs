//! Keeps what waits for each subscriber, and decides who is too slow for its reader. No I/O.
//!
//! A full queue holds up its reader. That is right while every subscriber has work, since none
//! could go faster. Once another has run dry, the full one is soon dropped.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use super::progress::Progress;
use super::routes::{Spelling, SubscriberId};
use crate::binlog::{FileHead, Transaction};
use crate::model::Fault;

/// For so long a full queue may keep subscribers waiting that have caught up. Any time for which it
/// was left alone counts, so one that stalled while it filled is dropped at once.
const PATIENCE: Duration = Duration::from_millis(50);
/// In a backlog, where a further connection costs more than a pause.
const BACKLOG_PATIENCE: Duration = Duration::from_millis(200);
/// The same while only the sum of the queues is too large, and for a queue that is left alone.
const LONGEST_PATIENCE: Duration = Duration::from_secs(1);
/// A subscriber that takes nothing for so long keeps neither a reader nor memory that is needed.
const STALLED_AFTER: Duration = Duration::from_secs(5);
/// The same for transactions on disk. It takes nothing while it sends an earlier one, however large.
const SPILLS_KEPT_FOR: Duration = Duration::from_secs(60);
/// About what an item takes apart from its events.
const ITEM_BYTES: usize = 512;
/// What a transaction on disk counts as, and the least for a part of one.
const SPILL_BYTES: (usize, usize) = (1 << 20, 32 << 10);
/// A subscriber takes about so much at a time.
const TAKEN_BYTES: usize = 32 << 10;

#[derive(Clone, Copy)]
pub(super) struct QueueLimits {
    pub each: usize,
    /// Past this, each queue may have only an equal share of it.
    pub total: usize,
}

/// A transaction as it is held for one subscriber or more.
pub(super) struct Routed {
    pub whole: Arc<Transaction>,
    /// Those whose rows it has.
    pub tables: Vec<Spelling>,
    /// Without any rows, if it goes to every subscriber.
    pub bare: Option<Arc<Transaction>>,
    pub has_statement: bool,
    /// Into how many the logged transaction was split.
    pub parts: usize,
}

pub(super) enum Item {
    Transaction(Arc<Routed>),
    Progress(Arc<Progress>),
    FileHead(Arc<FileHead>),
    Heartbeat,
    /// Nothing follows it.
    Fault(Fault),
}

struct Queue {
    items: VecDeque<Item>,
    bytes: usize,
    /// For how long it has kept others waiting since it was empty.
    blame: Duration,
    untouched_since: Instant,
    has_news: Arc<Notify>,
}

pub(super) struct Queues {
    limits: QueueLimits,
    all: BTreeMap<SubscriberId, Queue>,
    /// Those that have got a transaction on disk since they were empty.
    with_spills: BTreeSet<SubscriberId>,
    bytes: usize,
}

/// The subscribers of one reader.
#[derive(Default)]
pub(super) struct Served {
    pub subscribers: BTreeSet<SubscriberId>,
    pub has_room: Arc<Notify>,
    /// Those that may have more than an equal share of the bytes.
    large: BTreeSet<SubscriberId>,
    unwoken: Vec<Arc<Notify>>,
    /// Since when the reader has been waiting for room, and when it last looked.
    held_up: Option<(Instant, Instant)>,
}

impl Item {
    fn bytes(&self) -> usize {
        let Self::Transaction(routed) = self else { return ITEM_BYTES };
        match routed.whole.spill {
            Some(_) => ITEM_BYTES + (SPILL_BYTES.0 / routed.parts).max(SPILL_BYTES.1),
            None => ITEM_BYTES + routed.whole.events.capacity(),
        }
    }
}

impl Served {
    pub(super) fn add(&mut self, id: SubscriberId) {
        self.subscribers.insert(id);
        self.large.insert(id);
    }

    pub(super) fn remove(&mut self, id: SubscriberId) {
        self.subscribers.remove(&id);
        self.large.remove(&id);
        self.has_room.notify_one();
    }

    /// Wakes those whose queues were empty.
    pub(super) fn wake(&mut self) {
        self.unwoken.drain(..).for_each(|it| it.notify_one());
    }

    pub(super) fn is_held_up(&self) -> bool {
        self.held_up.is_some()
    }
}

impl Queues {
    pub(super) fn new(limits: QueueLimits) -> Self {
        Self { limits, all: BTreeMap::new(), with_spills: BTreeSet::new(), bytes: 0 }
    }

    pub(super) fn add(&mut self, id: SubscriberId, has_news: Arc<Notify>, now: Instant) {
        let (items, bytes, blame) = Default::default();
        self.all.insert(id, Queue { items, bytes, blame, untouched_since: now, has_news });
    }

    pub(super) fn remove(&mut self, id: SubscriberId) {
        self.wake(id);
        self.with_spills.remove(&id);
        self.bytes -= self.all.remove(&id).map_or(0, |queue| queue.bytes);
    }

    pub(super) fn wake(&self, id: SubscriberId) {
        self.all.get(&id).inspect(|queue| queue.has_news.notify_one());
    }

    /// `served` is of its reader, which wakes it later. Without one it is woken now.
    pub(super) fn push(
        &mut self,
        id: SubscriberId,
        item: Item,
        mut served: Option<&mut Served>,
        now: Instant,
    ) {
        let (share, bytes) = (self.share(), item.bytes());
        let Some(queue) = self.all.get_mut(&id) else { return };
        if queue.items.is_empty() {
            queue.untouched_since = now;
            match &mut served {
                Some(served) => served.unwoken.push(Arc::clone(&queue.has_news)),
                None => queue.has_news.notify_one(),
            }
        }
        if matches!(&item, Item::Transaction(routed) if routed.whole.spill.is_some()) {
            self.with_spills.insert(id);
        }
        queue.items.push_back(item);
        queue.bytes += bytes;
        self.bytes += bytes;
        if let Some(served) = served.filter(|_| queue.bytes > share) {
            served.large.insert(id);
        }
    }

    /// Moves some of the queue into `items`, and says whether it had any.
    pub(super) fn take(
        &mut self,
        id: SubscriberId,
        items: &mut VecDeque<Item>,
        served: Option<&Served>,
        now: Instant,
    ) -> bool {
        let (share, mut taken) = (self.share(), 0);
        let Some(queue) = self.all.get_mut(&id) else { return false };
        if let Some(served) = served.filter(|_| queue.bytes > share) {
            served.has_room.notify_one();
        }
        while taken < TAKEN_BYTES
            && let Some(item) = queue.items.pop_front()
        {
            taken += item.bytes();
            items.push_back(item);
        }
        queue.bytes -= taken;
        self.bytes -= taken;
        queue.untouched_since = now;
        if queue.items.is_empty() {
            self.with_spills.remove(&id);
            queue.blame = Duration::ZERO;
            queue.items.shrink_to(16);
        }
        taken > 0
    }

    /// `None` if the reader has room. Else it has to ask again, once these are dropped.
    pub(super) fn too_slow(
        &mut self,
        served: &mut Served,
        is_backlog: bool,
        now: Instant,
    ) -> Option<Vec<SubscriberId>> {
        let is_neglected =
            |it: &&SubscriberId| now - self.all[it].untouched_since > SPILLS_KEPT_FOR;
        if let Some(&id) = self.with_spills.iter().find(is_neglected) {
            return Some(vec![id]);
        }
        let (share, is_short) = (self.share(), self.bytes > self.limits.total);
        served.large.retain(|it| self.all[it].bytes > share);
        let limit = if is_short { share } else { self.limits.each };
        let full = served.large.iter().copied().filter(|it| self.all[it].bytes > limit);
        let mut full = Vec::from_iter(full);
        let (since, looked) = served.held_up.take().unwrap_or((now, now));
        if full.is_empty() {
            return None;
        }
        served.held_up = Some((since, now));
        let is_stalled = |since| now - since > STALLED_AFTER;
        if !is_stalled(since) {
            let has_one_run_dry = served.subscribers.iter().any(|it| self.all[it].bytes == 0);
            full.retain(|_| has_one_run_dry);
            self.blame(&mut full, is_backlog, (looked, now));
        }
        if is_short {
            let hoards = |it: &Queue| it.bytes > share && is_stalled(it.untouched_since);
            full.extend(self.all.iter().filter(|(_, it)| hoards(it)).map(|(id, _)| *id));
        }
        Some(full)
    }

    /// Leaves those in `full` that have used up their time, but no more than it takes to make room.
    fn blame(
        &mut self,
        full: &mut Vec<SubscriberId>,
        is_backlog: bool,
        (from, now): (Instant, Instant),
    ) {
        let (limits, mut total) = (self.limits, self.bytes);
        full.sort_unstable_by_key(|id| Reverse(self.all[id].bytes));
        full.retain(|id| {
            let Some(queue) = self.all.get_mut(id) else { return false };
            let is_over_own_limit = queue.bytes > limits.each;
            let (patience, untouched_patience) = match (is_backlog, is_over_own_limit) {
                (false, _) => (PATIENCE, PATIENCE),
                (true, true) => (BACKLOG_PATIENCE, LONGEST_PATIENCE),
                (true, false) => (LONGEST_PATIENCE, LONGEST_PATIENCE),
            };
            queue.blame += now - from;
            let is_dropped = (is_over_own_limit || total > limits.total)
                && (queue.blame > patience || now - queue.untouched_since > untouched_patience);
            total -= if is_dropped { queue.bytes } else { 0 };
            is_dropped
        });
    }

    fn share(&self) -> usize {
        (self.limits.total / self.all.len().max(1)).min(self.limits.each)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Place, ServerVersion};
    use crate::mysql::SpoolSettings;

    /// Who is dropped first, and after how many milliseconds of waiting. The queues have so many
    /// items, and were last touched `untouched` milliseconds before the reader had to wait.
    fn first_dropped(items: &[usize], untouched: u64, is_backlog: bool) -> (Vec<u64>, u64) {
        let limits = QueueLimits { each: 8 * ITEM_BYTES, total: 16 * ITEM_BYTES };
        let (mut queues, mut served, start) =
            (Queues::new(limits), Served::default(), Instant::now());
        for (id, &count) in (0..).zip(items) {
            queues.add(id, Arc::default(), start);
            served.add(id);
            (0..count).for_each(|_| queues.push(id, Item::Heartbeat, Some(&mut served), start));
        }
        let look = |waited| {
            let now = start + Duration::from_millis(untouched + waited);
            let dropped = queues.too_slow(&mut served, is_backlog, now).unwrap();
            (!dropped.is_empty()).then_some((dropped, waited))
        };
        (0..).step_by(10).find_map(look).unwrap()
    }

    #[test]
    fn a_stalled_subscriber_is_dropped_at_once_and_a_backlog_waits_for_a_busy_one() {
        assert_eq!(first_dropped(&[0, 9], 100, false), (vec![1], 0));
        assert_eq!(first_dropped(&[0, 9], 0, false), (vec![1], 60));
        assert_eq!(first_dropped(&[0, 6, 7, 6], 100, false), (vec![2], 0));
        assert_eq!(first_dropped(&[0, 9], 2000, true), (vec![1], 0));
        assert_eq!(first_dropped(&[0, 9], 100, true), (vec![1], 210));
        assert_eq!(first_dropped(&[0, 6, 7, 6], 100, true), (vec![2], 910));
        assert_eq!(first_dropped(&[1, 9], 100, false), (vec![1], 5010));
    }

    #[test]
    fn a_transaction_on_disk_waits_for_a_minute_and_one_in_memory_for_good() {
        let (limits, start) = (QueueLimits { each: 8 << 20, total: 32 << 20 }, Instant::now());
        let (mut queues, mut served) = (Queues::new(limits), Served::default());
        let small =
            Transaction::empty(Place::start_of("binlog.000001"), ServerVersion::parse("8.4.2"));
        let spool = SpoolSettings { memory_bytes: 0, directory: std::env::temp_dir() };
        let large = spool.spill(small.clone()).unwrap();
        for (id, whole) in (0..).zip([small, large.clone(), large]) {
            let (whole, tables) = (Arc::new(whole), Vec::new());
            let routed = Routed { whole, tables, bare: None, has_statement: false, parts: 1 };
            queues.add(id, Arc::default(), start);
            served.add(id);
            queues.push(id, Item::Transaction(routed.into()), Some(&mut served), start);
        }
        queues.take(1, &mut VecDeque::new(), Some(&served), start);
        let dropped =
            [59, 61].map(|it| queues.too_slow(&mut served, false, start + Duration::from_secs(it)));
        assert_eq!(dropped, [None, Some(vec![2])]);
    }
}
