//! The retry gate: moves records from a retry topic back to a consumer's topic, a bounded number
//! of times each.
//!
//! The records written and the offsets read are committed in one Kafka transaction, and the brokers
//! refuse that commit from a relay that has lost its partitions. So there is one way to recover,
//! from a crash as from any transient failure: start a new session from the group's offsets.
//! Where Kafka has deleted those, [`places`] has them.

mod consumer;
mod delay;
mod filter;
mod hanging_watch;
mod options;
mod output_topics;
mod places;
mod producer;
mod rule;
mod session;
mod transactions;

use std::collections::{BTreeMap, HashMap};
use std::ops::AddAssign;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::Message;
use serde::Serialize;
use tokio_util::sync::CancellationToken;
use twox_hash::XxHash64;

pub(crate) use options::RelayOptions;
pub use rule::{RETRY_COUNT, Verdict, retry_verdict};

use crate::config::Compression;
use crate::engine::pacing::{self, QueueShare};
use crate::kafka::{Topics, codec_after_refusal, drop_in_background};
use crate::model::{Cause, Fault, Symptom};
use consumer::RelayConsumer;
use delay::{Arrivals, Delay};
use filter::HeaderFilter;
use hanging_watch::HangingWatch;
use output_topics::OutputTopics;
use places::StoredPlaces;
use producer::RelayProducer;
use session::{ABORT_GRACE, RelaySession};
use transactions::Transactions;

const LONGEST_BACKOFF: Duration = Duration::from_secs(10);
const REACH_PATIENCE: Duration = Duration::from_secs(5);
/// A session that fails after this long starts a new outage, even if it had nothing to commit.
const SETTLED: Duration = Duration::from_secs(120);
const LONGEST_KEY_SHOWN: usize = 200;

/// Relays with different filters must not share a group: each would pass over the other's records.
/// Reruns find their place by this name, so it never changes.
fn default_group(from: &str, to: &str, filters: &[HeaderFilter]) -> String {
    let mut conditions: Vec<_> = filters.iter().map(HeaderFilter::to_string).collect();
    conditions.sort();
    conditions.dedup();
    let mut group = format!("binwake-relay:{from}:{to}");
    if !conditions.is_empty() {
        group += &format!(":{:016x}", XxHash64::oneshot(0, conditions.join("\0").as_bytes()));
    }
    group
}

/// Of records in transactions that are known to have committed.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub(crate) struct Counts {
    records: u64,
    forwarded: u64,
    skipped: u64,
    dead_lettered: u64,
    filtered: u64,
    malformed: u64,
}

impl AddAssign for Counts {
    fn add_assign(&mut self, more: Self) {
        self.records += more.records;
        self.forwarded += more.forwarded;
        self.skipped += more.skipped;
        self.dead_lettered += more.dead_lettered;
        self.filtered += more.filtered;
        self.malformed += more.malformed;
    }
}

/// What outlives a session.
#[derive(Default)]
struct RelayHistory {
    /// In a bounded run, the offsets that the group has yet to reach.
    goal: Option<BTreeMap<i32, i64>>,
    arrivals: Arrivals,
    queue_share: QueueShare,
    /// In place of the one that was asked for, which the brokers refuse.
    compression: Option<Compression>,
    malformed: u64,
    was_connected: bool,
    has_joined: bool,
    /// Since when nothing has worked, and how many tries have failed after the first.
    outage: Option<(Instant, u32)>,
}

impl RelayHistory {
    fn reached(&mut self, partition: i32, offset: i64) {
        if let Some(goal) = &mut self.goal {
            goal.retain(|&other, &mut end| other != partition || offset < end);
        }
    }

    fn unfinished(&self) -> Vec<i32> {
        self.goal.iter().flat_map(BTreeMap::keys).copied().collect()
    }

    fn is_caught_up(&self) -> bool {
        self.goal.as_ref().is_some_and(BTreeMap::is_empty)
    }
}

pub(crate) struct Relay {
    pub options: RelayOptions,
    pub stop: CancellationToken,
    pub counts: Mutex<Counts>,
}

impl Relay {
    /// Blocks until caught up or stopped.
    pub(crate) fn run(&self) -> Result<(), Fault> {
        let mut history = RelayHistory::default();
        // Of the last session, until they are settled.
        let mut transactions = Transactions::default();
        while !self.stop.is_cancelled() {
            let started = Instant::now();
            let compression = history.compression.unwrap_or(self.options.compression);
            let fault = match self.session(compression, &mut history, &mut transactions) {
                Err(fault) if fault.is(Symptom::CodecRefused) => {
                    history.compression = Some(codec_after_refusal(compression).ok_or(fault)?);
                    continue;
                }
                Err(fault) if is_transient(&fault) => fault,
                // A server and a secret's file never change at the same moment.
                Err(fault) if history.was_connected && fault.is(Symptom::LoginRefused) => fault,
                outcome => return outcome,
            };
            if started.elapsed() >= SETTLED {
                history.outage = None;
            }
            self.back_off(fault, &mut history)?;
        }
        Ok(())
    }

    fn back_off(&self, fault: Fault, history: &mut RelayHistory) -> Result<(), Fault> {
        let (since, failures) = history.outage.unwrap_or((Instant::now(), 0));
        let (flag, patience) = match history.was_connected {
            true => ("--give-up-after", self.options.give_up_after()),
            false => ("--connect-for", Some(self.options.connect_for)),
        };
        let left = patience.map_or(Duration::MAX, |all| all.saturating_sub(since.elapsed()));
        if let Some(patience) = patience.filter(|_| left.is_zero()) {
            let patience = humantime::format_duration(patience);
            return Err(fault.within(format_args!("gave up after {patience} ({flag})")));
        }
        if failures == 0 || pacing::backoff(failures, LONGEST_BACKOFF, 1.0) == LONGEST_BACKOFF {
            tracing::warn!(fault = fault.as_field(), "{}; trying again", fault.what);
        }
        history.outage = Some((since, failures + 1));
        self.pause(pacing::backoff(failures, LONGEST_BACKOFF, fastrand::f64()).min(left));
        Ok(())
    }

    fn pause(&self, length: Duration) {
        let until = Instant::now() + length;
        while !self.stop.is_cancelled() && Instant::now() < until {
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    fn session(
        &self,
        compression: Compression,
        history: &mut RelayHistory,
        transactions: &mut Transactions,
    ) -> Result<(), Fault> {
        let options = &self.options;
        // Secrets are read again. They were sound at the start, so a fault is a file in mid-rotation.
        let cluster = &options.cluster().map_err(|it| Fault { cause: Cause::Unavailable, ..it })?;
        cluster.reach(&options.from, REACH_PATIENCE)?;
        if !std::mem::replace(&mut history.was_connected, true) {
            history.outage = None;
        }
        let topics = Topics::new(cluster);
        let Some(partitions) = self.source_partitions(&topics)? else { return Ok(()) };
        if options.until_caught_up && history.goal.is_none() {
            let filled =
                topics.spans(&options.from, partitions)?.into_iter().filter(|it| !it.1.is_empty());
            history.goal = Some(filled.map(|(partition, span)| (partition, span.end)).collect());
        }
        let outputs = OutputTopics::ensure(options, &topics, partitions)?;
        let written = Vec::from_iter(outputs.shapes.keys().cloned());
        transactions.settle(cluster, &written, options.timeout, self.stop.clone())?;
        let producer = RelayProducer::new(cluster, options, compression, &outputs, transactions)?;
        let _watch = HangingWatch::start(cluster.clone(), written, options.timeout + ABORT_GRACE)?;
        let consumer = RelayConsumer::new(cluster, options)?;
        let outcome = self.readable(&consumer, partitions, history).and_then(|readable| {
            if let (Err(refusal), false) = (&outputs.places, history.has_joined) {
                self.go_without_places(refusal, &topics, &consumer, &outputs, partitions)?;
            }
            history.has_joined = true;
            let places = outputs.places.clone().ok().map(|topic| StoredPlaces {
                topic,
                source: options.from.clone(),
                source_id: Default::default(),
            });
            RelaySession::new(self, history, &topics, &consumer, producer, places, readable).run()
        });
        // Otherwise the consumer leaves its group here, so that the next relay need not wait for it.
        if outcome.as_ref().is_err_and(is_transient) {
            drop_in_background(consumer);
        }
        outcome
    }

    /// The group's offsets serve alone as long as it has them. Without any, output that is there
    /// already may be this relay's own.
    fn go_without_places(
        &self,
        refusal: &Fault,
        topics: &Topics,
        consumer: &RelayConsumer,
        outputs: &OutputTopics,
        partitions: i32,
    ) -> Result<(), Fault> {
        let (group, RelayOptions { from, timeout, .. }) = (self.options.group(), &self.options);
        let mut has_output = false;
        for (topic, shape) in &outputs.shapes {
            has_output |= topics.spans(topic, shape.partitions)?.values().any(|span| span.end > 0);
        }
        let all = Vec::from_iter(0..partitions);
        if has_output && consumer.committed(&all, *timeout + ABORT_GRACE)?.is_empty() {
            let fix = refusal.fix.clone()
                + "; or set the group's offsets with `kafka-consumer-groups.sh --reset-offsets`";
            return Err(Fault { fix, ..refusal.clone() }.within(format_args!(
                "group {group} has no offsets, so the relay cannot tell what it has forwarded of \
                 {from} already"
            )));
        }
        tracing::warn!(
            fault = refusal.as_field(),
            "the relay's place is kept only until Kafka expires the offsets of group {group}: {}",
            refusal.what,
        );
        Ok(())
    }

    /// A service waits for the topic, which may first appear with the first failure.
    /// `None` if it is stopped before that.
    fn source_partitions(&self, topics: &Topics) -> Result<Option<i32>, Fault> {
        const FIX: &str = "check the name after --from, or create the topic";
        let from = &self.options.from;
        let mut found = topics.partitions(from)?;
        if found.is_none() && self.options.until_caught_up {
            return Err(Fault::refused(format!("topic {from} does not exist"), FIX));
        } else if found.is_none() {
            tracing::warn!(fix = FIX, "topic {from} does not exist; waiting for it");
        }
        while found.is_none() && !self.stop.is_cancelled() {
            self.pause(Duration::from_secs(1));
            found = topics.partitions(from)?;
        }
        Ok(found)
    }

    fn readable(
        &self,
        consumer: &RelayConsumer,
        partitions: i32,
        history: &RelayHistory,
    ) -> Result<HashMap<i32, (i64, i64)>, Fault> {
        let mut ranges = HashMap::new();
        for partition in 0..partitions {
            let (first, stable) = consumer.readable_range(partition)?;
            if history.goal.as_ref().and_then(|goal| goal.get(&partition)) > Some(&stable) {
                tracing::info!(
                    "a transaction is open at offset {stable} of {} partition {partition}; \
                     this run cannot catch up until it ends",
                    self.options.from,
                );
            }
            ranges.insert(partition, (first, stable));
        }
        Ok(ranges)
    }
}

/// No other process has our transactional id, so being fenced only means having been too slow.
fn is_transient(fault: &Fault) -> bool {
    matches!(fault.cause, Cause::Unavailable | Cause::Fenced)
}

/// Names a record for people: by its key and its place, never by its value.
fn describe(record: &impl Message) -> String {
    let key = match record.key() {
        None => "null".into(),
        Some(key) => {
            let shown = &key[..key.len().min(LONGEST_KEY_SHOWN)];
            let text = str::from_utf8(shown).map_or(shown.escape_ascii().to_string(), Into::into);
            if shown.len() < key.len() { text + "..." } else { text }
        }
    };
    let (topic, partition, offset) = (record.topic(), record.partition(), record.offset());
    format!("the record with key {key} at offset {offset} of {topic} partition {partition}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_group_follows_topics_and_filters_but_not_their_spelling() {
        let group = |filters: &[&str]| {
            let filters: Vec<_> = filters.iter().map(|text| text.parse().unwrap()).collect();
            default_group("a", "b", &filters)
        };
        assert_eq!(group(&[]), "binwake-relay:a:b");
        assert_eq!(group(&["x=1", "y"]), group(&["y", "x == 1"]));
        assert_ne!(group(&["x=1"]), group(&["x=2"]));
    }
}
