//! Writes records and makes them durable, in a transaction or without. Every call blocks.
//!
//! After any error a writer is spent: a record may be missing among later ones, so the only way
//! on is a new writer and the stored checkpoint.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::thread::park_timeout;
use std::time::{Duration, Instant, SystemTime};

use super::batches::{BatchLimits, PartitionId, Queues};
use super::codec::Compressor;
use super::coordinator::{Coordinator, EndedTransaction};
use super::directory::Directory;
use super::markers::Markers;
use super::record_batch::{ProducerRecord, write_headers};
use super::settings::WriterSettings;
use super::shipper::{Shipper, TooLarge};
use super::stall;
use crate::config::Delivery;
use crate::kafka::transaction::{
    EarlierProducer, LastBatch, OpenTransaction, TransactionResult, unsearched_fault,
};
use crate::kafka::wire::Dialer;
use crate::model::{Fault, Operation, Record, Records, TopicId};
use crate::state::LastCommit;

/// Waits are cut into steps this long, so that a stop is noticed.
const STEP: Duration = Duration::from_millis(200);
/// A wait is explained after this long, or after half of a shorter timeout.
const STALL_AFTER: Duration = Duration::from_secs(5);
const ABORT_PATIENCE: Duration = Duration::from_millis(1500);

pub(crate) struct Writer {
    settings: WriterSettings,
    directory: Directory,
    coordinator: Coordinator,
    queues: Queues,
    shipper: Shipper,
    markers: Markers,
    /// The directory's number for each topic. The first is the state topic.
    topics: Vec<usize>,
    /// So many of them are known to be ready for records.
    ready_topics: usize,
    /// No later record gets an earlier timestamp, and each transaction's are later than the last
    /// one's, so that a key's records can be put in order across partitions.
    earliest_timestamp: i64,
    /// Topics that may have a hanging transaction of ours, which a marker would decide.
    unsearched: BTreeSet<String>,
}

impl Writer {
    /// With transactions, this fences every earlier writer of the same id and settles its
    /// open transaction.
    pub(crate) fn open(settings: WriterSettings) -> Result<Self, Fault> {
        let WriterSettings { cluster, kafka, .. } = &settings;
        let dialer = Arc::new(Dialer::new(cluster)?);
        let id = (kafka.delivery == Delivery::ExactlyOnce).then_some(&*settings.transactional_id);
        let timeout_ms = kafka.timeout.as_millis().try_into().unwrap_or(i32::MAX);
        let records = cluster.number("batch.num.messages").unwrap_or(i32::MAX);
        let limits = BatchLimits { bytes: settings.batch_bytes, records };
        let compressor = Compressor::new(kafka.compression, cluster.number("compression.level"));
        let mut writer = Self {
            directory: Directory::new(&dialer)?,
            coordinator: Coordinator::new(&dialer, id, timeout_ms)?,
            queues: Queues::new(limits, compressor, kafka.buffer / 2),
            shipper: Shipper::new(&dialer),
            markers: Markers::default(),
            topics: Vec::new(),
            ready_topics: 0,
            earliest_timestamp: 0,
            unsearched: BTreeSet::new(),
            settings,
        };
        let doing = writer.coordinator.taking_the_id();
        writer.wait_until(Some(&doing), |it| it.coordinator.is_started())?;
        if writer.coordinator.timeout_ms < timeout_ms {
            let taken = Duration::from_millis(writer.coordinator.timeout_ms as u64);
            let refused = std::mem::replace(&mut writer.settings.kafka.timeout, taken);
            tracing::warn!(
                fix = "lower [kafka] timeout, or raise the brokers' transaction.max.timeout.ms",
                "Kafka refuses a transaction timeout of {refused:?}, so it is {taken:?}"
            );
        }
        Ok(writer)
    }

    pub(crate) fn settings(&self) -> &WriterSettings {
        &self.settings
    }

    pub(in crate::kafka) fn producer_id(&self) -> i64 {
        self.coordinator.producer().id
    }

    pub(in crate::kafka) fn has_had_epochs(&self) -> bool {
        self.coordinator.producer().epoch > 0
    }

    pub(crate) fn earlier_producer(&self) -> Option<EarlierProducer> {
        self.coordinator.described.earlier_producer
    }

    pub(in crate::kafka) fn keep_off(&mut self, unsearched: BTreeSet<String>) {
        self.unsearched = unsearched;
    }

    /// Topics are numbered from 0 in the order of these calls.
    pub(crate) fn add_topic(&mut self, name: &str) {
        self.topics.push(self.directory.add(name));
    }

    /// Waits until the batch fits under `limit` bytes or nothing else is queued.
    pub(crate) fn make_room(&mut self, batch: &Records, limit: usize) -> Result<(), Fault> {
        let bytes = batch.bytes.len();
        // The rest of the room is for sealed batches.
        if self.queues.open_bytes + bytes > limit / 3 * 2 {
            self.queues.lighten((limit / 2).saturating_sub(bytes), self.coordinator.producer());
        }
        self.wait_until(None, |Self { queues, .. }| {
            queues.backlog.records == 0 || queues.open_bytes + queues.sealed_bytes + bytes <= limit
        })
    }

    /// The batch's topic 0 is topic 1 here, after the state's. `attempt` gives each record's
    /// `DeliveryAttempt`.
    pub(crate) fn send_batch(
        &mut self,
        batch: &Records,
        unpartitioned: &[TopicId],
        mut attempt: impl FnMut(&Record) -> usize,
    ) -> Result<(), Fault> {
        self.await_topics()?;
        let (timestamp, mut digits) = (self.timestamp(), itoa::Buffer::new());
        let (mut headers, mut has_usual_headers) = (Vec::new(), false);
        for record in &batch.list {
            let attempt = attempt(record);
            let is_usual = attempt == 1 && record.headers.is_empty() && !is_notice(record);
            if !(is_usual && has_usual_headers) {
                let attempt = (attempt > 1)
                    .then(|| (&b"DeliveryAttempt"[..], Some(digits.format(attempt).as_bytes())));
                write_headers(batch.headers(record).chain(attempt), &mut headers);
                has_usual_headers = is_usual;
            }
            let (key, value) = (batch.key(record), batch.value(record));
            let topic = self.topics[record.topic.0 as usize + 1];
            let is_pinned = is_notice(record) && unpartitioned.contains(&record.topic);
            // Without a key, only a single partition keeps a row's changes in order.
            let spread_by = key.filter(|_| !is_pinned);
            let (placement, partitions) =
                (batch.placement(record), self.directory.partitions(topic));
            let partition = match placement.partition.map(|it| it as usize) {
                None => spread_by.map_or(0, |key| partition_of(key, partitions)),
                Some(partition) if partition < partitions => partition,
                Some(partition) => {
                    return Err(no_such_partition(self.directory.name(topic), partition));
                }
            };
            let timestamp = placement.timestamp.unwrap_or(timestamp);
            self.add(
                (topic, partition),
                &ProducerRecord { key, value, headers: &headers, timestamp },
            );
        }
        // The checkpoint will follow, and then need no request of its own.
        self.coordinator.enrol((self.topics[0], 0));
        self.advance()
    }

    pub(in crate::kafka) fn send_state(
        &mut self,
        key: &[u8],
        value: Option<&[u8]>,
    ) -> Result<(), Fault> {
        self.await_topics()?;
        let mut headers = Vec::new();
        write_headers(std::iter::empty(), &mut headers);
        let record = ProducerRecord {
            key: Some(key),
            value,
            headers: &headers,
            timestamp: self.timestamp(),
        };
        self.add((self.topics[0], 0), &record);
        Ok(())
    }

    fn add(&mut self, partition: PartitionId, record: &ProducerRecord<'_>) {
        if self.queues.add(partition, record, self.coordinator.producer()) {
            self.coordinator.enrol(partition);
        }
    }

    /// Takes the answers that have come and makes the requests that are due, without waiting.
    pub(crate) fn advance(&mut self) -> Result<(), Fault> {
        let Self { directory, coordinator, queues, shipper, markers, .. } = self;
        directory.take_answer()?;
        markers.take_answers(coordinator, directory)?;
        coordinator.advance(directory, |partition, id| markers.admits(partition, id))?;
        if let Some(EndedTransaction { result, producer, partitions }) = coordinator.ended.take() {
            let now = Instant::now();
            for partition in partitions {
                if let (TransactionResult::Commit, Some(last)) =
                    (result, queues.last_batch(partition, producer))
                {
                    markers.expect(partition, last, now);
                }
                if coordinator.described.bumps_epochs {
                    queues.restart_sequence(partition);
                }
            }
        }
        shipper.take_answers(queues, directory)?;
        shipper.ship(queues, coordinator, directory, |partition| markers.is_unmarked(partition))?;
        markers.ask(coordinator, directory, shipper)?;
        directory.ask()
    }

    /// Waits until the partitions of the records so far have joined the transaction. That is most
    /// of a commit's time when it follows another closely.
    pub(crate) fn await_enrolment(&mut self) -> Result<(), Fault> {
        self.wait_until(None, |it| !it.coordinator.is_enrolling())
    }

    /// How long the writer may be left alone, up to `longest`, before it is to be [`Self::advance`]d.
    pub(crate) fn patience(&self, longest: Duration) -> Duration {
        let due = self.markers.next_due;
        due.map_or(longest, |due| due.saturating_duration_since(Instant::now()).min(longest))
    }

    /// For a writer with nothing to do. Brokers that are down are no fault until there is a record.
    pub(crate) fn check_while_idle(&mut self) -> Result<(), Fault> {
        self.advance()?;
        self.coordinator.ping();
        self.directory.hang_up_if_unused();
        self.shipper.hang_up_if_unused();
        self.queues.free_buffers();
        Ok(())
    }

    pub(crate) fn too_large(&self) -> Option<&TooLarge> {
        self.shipper.too_large.as_ref()
    }

    pub(crate) fn flush(&mut self) -> Result<(), Fault> {
        self.queues.seal_all(self.coordinator.producer());
        self.wait_until(None, |it| it.queues.backlog.records == 0)
    }

    pub(in crate::kafka) fn is_transactional(&self) -> bool {
        self.coordinator.id.is_some()
    }

    /// What holds if the open transaction is committed with no more records but the state's.
    pub(in crate::kafka) fn last_commit(&self) -> LastCommit {
        let producer = self.coordinator.producer();
        let written = |partition| Some((partition, self.queues.last_batch(partition, producer)?));
        let mut unmarked = BTreeMap::from_iter(self.markers.unmarked());
        unmarked.extend(self.coordinator.partitions().filter_map(written));
        let unmarked = Vec::from_iter(unmarked);
        let topics = unmarked.chunk_by(|one, other| one.0.0 == other.0.0);
        let topics = topics.filter(|of_topic| !self.directory.is_state(of_topic[0].0.0));
        let listed = |(partition, it): &(PartitionId, LastBatch)| {
            (partition.1 as i32, it.producer, it.epoch, it.sequence)
        };
        let topics = topics.map(|of_topic| {
            (
                self.directory.name(of_topic[0].0.0).to_string(),
                of_topic.iter().map(listed).collect(),
            )
        });
        LastCommit {
            producer: producer.id,
            epoch: producer.epoch.wrapping_add(self.coordinator.described.bumps_epochs.into()),
            unmarked: topics.collect(),
            owes_search: !self.unsearched.is_empty(),
        }
    }

    pub(in crate::kafka) fn commit(&mut self) -> Result<(), Fault> {
        self.end(TransactionResult::Commit, "cannot commit")
    }

    /// Gives their partitions a marker, by a transaction without records.
    pub(in crate::kafka) fn mark(
        &mut self,
        hanging: &[&OpenTransaction],
        result: TransactionResult,
    ) -> Result<(), Fault> {
        for open in hanging {
            self.coordinator.enrol((self.directory.add(&open.topic), open.partition as usize));
        }
        self.await_enrolment()?;
        self.end(result, "cannot end a hanging transaction")
    }

    /// Lets consumers go on at once instead of after the transaction's timeout, if Kafka answers.
    /// The next writer aborts whatever this leaves open.
    pub(crate) fn abort(&mut self) {
        let deadline = Instant::now() + ABORT_PATIENCE;
        while self.wind_down() && Instant::now() < deadline {
            park_timeout(STEP);
        }
    }

    /// In place of `advance`: sends no more batches, and aborts. Tells whether there is more to wait for.
    fn wind_down(&mut self) -> bool {
        let Self { directory, coordinator, queues, shipper, markers, .. } = self;
        // What went wrong first has been reported.
        let _ = shipper.take_answers(queues, directory);
        // A batch that came after the abort would open a transaction that nobody ends. A new
        // epoch shuts it out, so then the abort is left to the next producer or to the timeout.
        if !shipper.is_settled() {
            return shipper.is_waiting();
        }
        coordinator.end(TransactionResult::Abort);
        coordinator.advance(directory, |partition, id| markers.admits(partition, id)).is_ok()
            && coordinator.is_in_transaction()
    }

    fn end(&mut self, result: TransactionResult, doing: &str) -> Result<(), Fault> {
        self.flush()?;
        self.coordinator.end(result);
        self.directory.refresh_if_due();
        self.earliest_timestamp += i64::from(self.is_transactional());
        self.wait_until(Some(doing), |it| !it.coordinator.is_in_transaction())
    }

    fn await_topics(&mut self) -> Result<(), Fault> {
        while let Some(&topic) = self.topics.get(self.ready_topics) {
            if let Some(name) = self.unsearched.get(self.directory.name(topic).as_str()) {
                return Err(unsearched_fault(&self.settings.cluster, name));
            }
            self.wait_until(None, |it| it.directory.partitions(topic) > 0)?;
            self.ready_topics += 1;
        }
        Ok(())
    }

    /// `doing` goes in front of a stall that ends the wait.
    fn wait_until(
        &mut self,
        doing: Option<&str>,
        is_done: impl Fn(&Self) -> bool,
    ) -> Result<(), Fault> {
        let (since, mut is_explained) = (Instant::now(), false);
        loop {
            self.advance()?;
            if is_done(self) {
                return Ok(());
            }
            let (waited, kafka) = (since.elapsed(), &self.settings.kafka);
            let patience = match self.coordinator.is_started() {
                true => kafka.timeout,
                false => kafka.timeout.min(kafka.connect_for.max(STALL_AFTER)),
            };
            // A wait that is given up still gets its first step, in which most commits succeed.
            if self.settings.abandon.is_cancelled() && waited >= STEP || waited > patience + STEP {
                return Err(doing.into_iter().fold(self.stall(waited), Fault::within));
            }
            if waited > STALL_AFTER.min(kafka.timeout / 2) && !is_explained {
                is_explained = true;
                (self.settings.on_stall)(self.stall(waited));
            }
            park_timeout(self.patience(STEP));
        }
    }

    fn stall(&self, waited: Duration) -> Fault {
        let Self { settings, queues, directory, shipper, coordinator, .. } = self;
        stall::explain(settings, queues, directory, shipper, coordinator, waited)
    }

    fn timestamp(&mut self) -> i64 {
        let now = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64);
        self.earliest_timestamp = self.earliest_timestamp.max(now);
        self.earliest_timestamp
    }
}

fn no_such_partition(topic: &str, partition: usize) -> Fault {
    Fault::refused(
        format!(
            "[outbox] or [transforms] sends a record to partition {partition}, which topic {topic} does not have"
        ),
        "add partitions to the topic, and set [kafka] partitions for new ones; or change the setting that chooses the partition",
    )
}

fn is_notice(record: &Record) -> bool {
    record.operation == Operation::Notice
}

/// As Java's producer chooses it. `partitions` must not be 0.
pub(crate) fn partition_of(key: &[u8], partitions: usize) -> usize {
    ((murmur2(key) & 0x7fff_ffff) % partitions as u32) as usize
}

fn murmur2(bytes: &[u8]) -> u32 {
    const SEED: u32 = 0x9747_b28c;
    const MULTIPLIER: u32 = 0x5bd1_e995;
    let (words, rest) = bytes.as_chunks::<4>();
    let mut hash = words.iter().fold(SEED ^ bytes.len() as u32, |hash, &word| {
        let word = u32::from_le_bytes(word).wrapping_mul(MULTIPLIER);
        hash.wrapping_mul(MULTIPLIER) ^ (word ^ word >> 24).wrapping_mul(MULTIPLIER)
    });
    if !rest.is_empty() {
        let word = rest.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte));
        hash = (hash ^ word).wrapping_mul(MULTIPLIER);
    }
    hash = (hash ^ hash >> 13).wrapping_mul(MULTIPLIER);
    hash ^ hash >> 15
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    #[allow(unsafe_code)]
    fn as_librdkafka_chooses(key: &[u8], partitions: i32) -> i32 {
        let (topic, none) = (std::ptr::null(), std::ptr::null_mut());
        let choose = rdkafka::bindings::rd_kafka_msg_partitioner_murmur2;
        // SAFETY: this partitioner reads nothing but the key, which comes with its length.
        unsafe { choose(topic, key.as_ptr().cast(), key.len(), partitions, none, none) }
    }

    proptest! {
        #[test]
        fn every_key_goes_where_other_clients_put_it(key in vec(any::<u8>(), 0..40), count in 1..999) {
            let ours = partition_of(&key, count as usize);
            prop_assert_eq!(ours as i32, as_librdkafka_chooses(&key, count));
        }
    }
}
