//! One stay in the consumer group: read, judge, write and commit, until done or until a failure.
//!
//! Invariant: a transaction holds the outcome of every record between the group's offsets and those
//! that it commits, and of no other. It never spans a rebalance: the new owner starts from the
//! committed offsets, so whatever was open then is aborted.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::{Duration, Instant};

use rdkafka::Message;
use rdkafka::message::BorrowedMessage;

use super::consumer::{AssignedPartitions, Polled, RelayConsumer};
use super::places::StoredPlaces;
use super::producer::RelayProducer;
use super::rule::{RETRY_COUNT, Verdict, retry_verdict};
use super::{Counts, Relay, RelayHistory, RelayOptions, describe};
use crate::engine::pacing;
use crate::kafka::{Metadata, Topics, headers};
use crate::model::Fault;

/// What one transaction takes on. While the brokers are slow, it is a share of the bytes.
const MOST_RECORDS: u64 = 20_000;
const MOST_BYTES: usize = 8 << 20;
const FEWEST_BYTES: usize = 16 << 10;
const OFFSETS_PATIENCE: Duration = Duration::from_millis(200);
const IDLE_WAIT: Duration = Duration::from_millis(50);
const LOOK_AROUND_EVERY: Duration = Duration::from_millis(500);
/// Brokers look for transactions that have timed out every 10 s by default.
pub(super) const ABORT_GRACE: Duration = Duration::from_secs(20);
const MALFORMED_WARNINGS: u64 = 100;

/// What the open transaction covers.
struct UncommittedOffsets {
    started: Instant,
    next: BTreeMap<i32, i64>,
    counts: Counts,
    bytes: usize,
}

impl UncommittedOffsets {
    fn wait(&self) -> Duration {
        pacing::relay_wait(self.started.elapsed())
    }

    fn is_full(&self, most_bytes: usize) -> bool {
        self.bytes >= most_bytes || self.counts.records >= MOST_RECORDS || self.wait().is_zero()
    }
}

pub(super) struct RelaySession<'a> {
    relay: &'a Relay,
    history: &'a mut RelayHistory,
    topics: &'a Topics,
    consumer: &'a RelayConsumer,
    producer: RelayProducer<'a>,
    places: Option<StoredPlaces>,
    assignment: Option<AssignedPartitions>,
    /// For each partition that is assigned, the first offset that no transaction covers yet.
    next: HashMap<i32, i64>,
    /// Partitions that go on from a stored place, which the consumer has yet to be moved to.
    restored: HashSet<i32>,
    /// For each partition, how far it could be read before this session began.
    readable: HashMap<i32, (i64, i64)>,
    /// Partitions whose next record is not due, and when it is.
    held: HashMap<i32, Instant>,
    uncommitted: Option<UncommittedOffsets>,
    looked_around: Instant,
    /// When a commit or a probe last showed that the brokers answer.
    answered: Instant,
}

impl<'a> RelaySession<'a> {
    pub(super) fn new(
        relay: &'a Relay,
        history: &'a mut RelayHistory,
        topics: &'a Topics,
        consumer: &'a RelayConsumer,
        producer: RelayProducer<'a>,
        places: Option<StoredPlaces>,
        readable: HashMap<i32, (i64, i64)>,
    ) -> Self {
        Self {
            relay,
            history,
            topics,
            consumer,
            producer,
            places,
            assignment: None,
            next: HashMap::new(),
            restored: HashSet::new(),
            readable,
            held: HashMap::new(),
            uncommitted: None,
            looked_around: Instant::now(),
            answered: Instant::now(),
        }
    }

    pub(super) fn run(mut self) -> Result<(), Fault> {
        let outcome = self.relay_until_done();
        if outcome.as_ref().is_err_and(|fault| !super::is_transient(fault)) {
            // Left open, it would hold up the output's consumers until it timed out. After a
            // transient failure the next session's producer aborts it.
            let _ = self.producer.abort();
        }
        outcome
    }

    fn relay_until_done(&mut self) -> Result<(), Fault> {
        let consumer = self.consumer;
        consumer.join()?;
        while !self.relay.stop.is_cancelled() && !self.history.is_caught_up() {
            match consumer
                .poll(self.uncommitted.as_ref().map_or(IDLE_WAIT, UncommittedOffsets::wait))?
            {
                Polled::Record(record) => self.take(record)?,
                Polled::End(partition) => self.pass_markers(partition),
                Polled::Rebalanced(assignment) => self.change_assignment(assignment)?,
                Polled::Nothing => self.commit()?,
            }
            if self.uncommitted.as_ref().is_some_and(|it| it.is_full(self.most_bytes())) {
                self.commit()?;
            }
            self.release_due()?;
            if self.uncommitted.is_none() && self.looked_around.elapsed() >= LOOK_AROUND_EVERY {
                self.look_around()?;
                self.probe_if_still()?;
            }
        }
        self.commit()
    }

    fn change_assignment(&mut self, assignment: Option<AssignedPartitions>) -> Result<(), Fault> {
        self.uncommitted = None;
        if self.producer.abort()? {
            self.producer.renew()?;
        }
        self.next.clear();
        // A pause outlives the assignment that it was made in.
        let paused: Vec<_> = self.held.drain().map(|(partition, _)| partition).collect();
        self.consumer.resume(&paused)?;
        self.assignment = assignment;
        let Some(AssignedPartitions { partitions, .. }) = &self.assignment else { return Ok(()) };
        let (options, partitions) = (&self.relay.options, partitions.clone());
        self.next.extend(partitions.iter().map(|&partition| (partition, 0)));
        for (partition, offset) in self.starts(&partitions)? {
            // Committed at once, so that the group and the stored place agree even if no record comes.
            self.cover(partition, offset);
            if let Some(&(first, _)) =
                self.readable.get(&partition).filter(|range| range.0 > offset)
            {
                tracing::warn!(
                    fix = "raise that topic's retention, or run the relay more often",
                    "offsets {offset} to {} of {} partition {partition} were deleted unread",
                    first - 1,
                    options.from,
                );
            }
        }
        tracing::info!("relaying partitions {partitions:?} of {} to {}", options.from, options.to);
        Ok(())
    }

    /// Where those of the partitions go on that have been read before.
    fn starts(&mut self, partitions: &[i32]) -> Result<BTreeMap<i32, i64>, Fault> {
        let options @ RelayOptions { from, timeout, .. } = &self.relay.options;
        let mut starts =
            BTreeMap::from_iter(self.consumer.committed(partitions, *timeout + ABORT_GRACE)?);
        self.identify_source()?;
        self.restored.clear();
        let mut ends = BTreeMap::new();
        for &partition in partitions.iter().filter(|partition| !starts.contains_key(partition)) {
            let end = self.topics.offsets(from, partition)?.end;
            ends.extend((end > 0).then_some((partition, end)));
        }
        let Some(places) = self.places.as_ref().filter(|_| !ends.is_empty()) else {
            return Ok(starts);
        };
        for (partition, offset) in places.read(&self.consumer.cluster, &ends)? {
            tracing::info!(
                "group {} has no offset for {from} partition {partition}; going on at offset \
                 {offset}, which topic {} has kept",
                options.group(),
                places.topic,
            );
            self.restored.insert(partition);
            starts.insert(partition, offset);
        }
        Ok(starts)
    }

    fn identify_source(&mut self) -> Result<(), Fault> {
        if let Some(places) = &mut self.places {
            let mut metadata = Metadata::new(&self.consumer.cluster, self.relay.options.timeout)?;
            let mut found =
                metadata.uuids(&Default::default(), std::slice::from_ref(&places.source))?;
            places.source_id = found.remove(&places.source).unwrap_or_default();
        }
        Ok(())
    }

    fn take(&mut self, mut record: BorrowedMessage) -> Result<(), Fault> {
        let (partition, offset) = (record.partition(), record.offset());
        if self.held.contains_key(&partition) {
            return Ok(());
        }
        let is_restored = self.restored.remove(&partition);
        match self.next.get(&partition) {
            Some(&next) if offset < next && is_restored => {
                return self.consumer.seek(partition, next);
            }
            // The consumer has started over, as it does in a topic that was made again.
            Some(&next) if offset < next => self.identify_source()?,
            _ => {}
        }
        if !headers::are_readable(&record) {
            return Err(Fault::refused(
                format!("the headers of {} are damaged, or number over 100000", describe(&record)),
                format!("move group {} past that offset", self.relay.options.group()),
            ));
        }
        let options = &self.relay.options;
        let mut counts = Counts { records: 1, ..Counts::default() };
        if options.filters.iter().all(|f| f.passes(headers::first(&record, &f.header))) {
            let verdict = retry_verdict(headers::first(&record, RETRY_COUNT), options.threshold);
            if verdict.forward && self.hold_unless_due(partition, offset, verdict.count)? {
                return Ok(());
            }
            self.carry_out(verdict, &mut record, &mut counts)?;
        } else {
            counts.filtered = 1;
        }
        let uncommitted = self.cover(partition, offset + 1);
        uncommitted.counts += counts;
        uncommitted.bytes += record.key_len() + record.payload_len();
        Ok(())
    }

    fn carry_out(
        &mut self,
        verdict: Verdict,
        record: &mut BorrowedMessage,
        counts: &mut Counts,
    ) -> Result<(), Fault> {
        let options = &self.relay.options;
        let (count, threshold) = (verdict.count, options.threshold);
        if verdict.malformed {
            counts.malformed = 1;
            self.warn_of_malformed(record);
        }
        let mut new = vec![(RETRY_COUNT, count.to_string())];
        let topic = if verdict.forward {
            counts.forwarded = 1;
            &options.to
        } else {
            counts.skipped = 1;
            let reason = format!("{RETRY_COUNT} {count} is over the threshold {threshold}");
            let dead_letter = options.dead_letter.as_deref();
            self.producer.require_dead_letter_topic(record)?;
            tracing::warn!(count, threshold, dead_letter, "skipped {}: {reason}", describe(record));
            let Some(topic) = &options.dead_letter else { return Ok(()) };
            counts.dead_lettered = 1;
            new.extend([
                ("OriginTopic", options.from.clone()),
                ("OriginPartition", record.partition().to_string()),
                ("OriginOffset", record.offset().to_string()),
                ("DeadLetterReason", reason),
            ]);
            topic
        };
        let headers = headers::replaced(record, &new);
        self.producer.send(topic, record, headers)
    }

    fn warn_of_malformed(&mut self, record: &BorrowedMessage) {
        self.history.malformed += 1;
        let so_far = self.history.malformed;
        if so_far <= MALFORMED_WARNINGS || so_far.is_power_of_two() {
            tracing::warn!(
                so_far,
                fix = "have its producer write the count as decimal text, or leave the header out",
                "malformed {RETRY_COUNT} on {}: taken for 0",
                describe(record),
            );
        }
    }

    /// Whether the record has to wait. Its partition waits with it, which keeps the order.
    fn hold_unless_due(&mut self, partition: i32, offset: i64, count: u64) -> Result<bool, Fault> {
        let Some(delay) = self.relay.options.delay() else { return Ok(false) };
        if self.history.arrivals.of(partition, offset).is_none() {
            self.note_end(partition)?;
        }
        let arrived = self.history.arrivals.of(partition, offset).unwrap_or_else(Instant::now);
        let due = arrived + delay.at(count);
        if due <= Instant::now() {
            return Ok(false);
        }
        self.consumer.pause_at(partition, offset)?;
        self.held.insert(partition, due);
        Ok(true)
    }

    fn note_end(&mut self, partition: i32) -> Result<(), Fault> {
        let end = self.topics.offsets(&self.relay.options.from, partition)?.end;
        self.history.arrivals.note_end(partition, end, Instant::now());
        Ok(())
    }

    fn release_due(&mut self) -> Result<(), Fault> {
        let due = self.held.extract_if(|_, due| *due <= Instant::now());
        let partitions: Vec<_> = due.map(|(partition, _)| partition).collect();
        if partitions.is_empty() { Ok(()) } else { self.consumer.resume(&partitions) }
    }

    /// A partition often ends in offsets that hold no record. Committing past them lets the
    /// group's lag reach zero, which is also how a bounded run knows that it is done.
    fn pass_markers(&mut self, partition: i32) {
        let readable = self.readable.get(&partition).map(|&(_, end)| end);
        let Some(end) = self.consumer.position(partition).max(readable) else { return };
        let is_behind = self.next.get(&partition).is_some_and(|&next| next < end);
        if is_behind && !self.held.contains_key(&partition) {
            self.cover(partition, end);
        }
    }

    fn cover(&mut self, partition: i32, next: i64) -> &mut UncommittedOffsets {
        self.next.insert(partition, next);
        let uncommitted = self.uncommitted.get_or_insert_with(|| UncommittedOffsets {
            started: Instant::now(),
            next: BTreeMap::new(),
            counts: Counts::default(),
            bytes: 0,
        });
        uncommitted.next.insert(partition, next);
        uncommitted
    }

    fn commit(&mut self) -> Result<(), Fault> {
        let Some(uncommitted) = self.uncommitted.take() else { return Ok(()) };
        let assignment = self.assignment.as_ref().ok_or_else(|| {
            Fault::unavailable(
                "records came without an assignment",
                "the relay joins its group again",
            )
        })?;
        self.producer
            .commit(&uncommitted.next, &assignment.membership, self.places.as_ref())
            .inspect_err(|_| self.history.queue_share.failed())?;
        // A small transaction says nothing of how long a full one would take.
        if uncommitted.bytes * 2 > self.most_bytes() {
            self.history
                .queue_share
                .committed(uncommitted.started.elapsed(), self.relay.options.timeout);
        }
        self.answered = Instant::now();
        *self.relay.counts.lock() += uncommitted.counts;
        self.history.outage = None;
        for (partition, offset) in uncommitted.next {
            self.history.reached(partition, offset);
        }
        Ok(())
    }

    fn most_bytes(&self) -> usize {
        self.history.queue_share.of(MOST_BYTES).max(FEWEST_BYTES)
    }

    /// Keeps track of what this relay does not read: held partitions, and other relays' partitions.
    fn look_around(&mut self) -> Result<(), Fault> {
        for partition in self.held.keys().copied().collect::<Vec<_>>() {
            self.note_end(partition)?;
        }
        let mut others = self.history.unfinished();
        others.retain(|partition| self.assignment.is_some() && !self.next.contains_key(partition));
        // No answer is no failure: a busy relay's offsets are often in mid-transaction.
        for (partition, offset) in
            self.consumer.committed(&others, OFFSETS_PATIENCE).unwrap_or_default()
        {
            self.history.reached(partition, offset);
        }
        self.looked_around = Instant::now();
        Ok(())
    }

    /// To a consumer, a frozen broker and a partition without a leader look like a quiet topic.
    fn probe_if_still(&mut self) -> Result<(), Fault> {
        let options = &self.relay.options;
        if self.answered.elapsed() < options.timeout {
            return Ok(());
        }
        let partitions = match &self.assignment {
            _ if options.until_caught_up => self.history.unfinished(),
            Some(assignment) => assignment.partitions.clone(),
            None => self.readable.keys().copied().collect(),
        };
        let timeout = humantime::format_duration(options.timeout);
        for partition in partitions {
            self.topics.offsets(&options.from, partition).map_err(|fault| {
                fault.within(format_args!(
                    "nothing has moved for {timeout} (--timeout), and partition {partition} does \
                     not answer"
                ))
            })?;
        }
        self.answered = Instant::now();
        Ok(())
    }
}
