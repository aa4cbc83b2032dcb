//! Writes records and makes them durable, in a transaction or without.
//!
//! After any error a writer is spent: a record may be missing among later ones, so the only way
//! on is a new writer and the stored checkpoint.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use rdkafka::error::RDKafkaErrorCode as Code;
use tokio::sync::Notify;

use super::batches::{BatchLimits, PartitionId};
use super::codec::Compressor;
use super::coordinator::{Coordinator, EndedTransaction};
use super::directory::Directory;
use super::lanes::{LaneResults, Lanes};
use super::load::{HeldRecords, Load, NoSuchPartition};
use super::markers::Markers;
use super::queues::Queues;
use super::record_batch::{ProducerRecord, write_headers};
use super::settings::WriterSettings;
use super::shipper::{Shipper, TooLarge};
use super::stall;
use crate::config::Delivery;
use crate::kafka::transaction::{
    EarlierProducer, LastBatch, OpenTransaction, TransactionResult, unsearched_fault,
};
use crate::kafka::wire::Dialer;
use crate::model::{Fault, TopicId};
use crate::state::LastCommit;
use crate::threads::block_on;

/// Waits are cut into steps this long, so that a stop is noticed.
const STEP: Duration = Duration::from_millis(200);
/// A wait is explained after this long, or after half of a shorter timeout.
const STALL_AFTER: Duration = Duration::from_secs(5);
const ABORT_PATIENCE: Duration = Duration::from_millis(1500);
/// A broker knows only a partition's last five batches again, and refuses a copy of an earlier
/// one. That ends the attempt, which repeats nothing only if there are transactions.
const UNDER_WAY: usize = 5;
const UNDER_WAY_IN_TRANSACTION: usize = 128;
/// So much may wait for the lanes: enough to keep them busy, and still in the cache.
const AHEAD_OF_LANES: usize = 2 << 20;
/// Up to so many partitions join a transaction before they have a record.
const MOST_EXPECTED: usize = 64;

pub(crate) struct Writer {
    settings: WriterSettings,
    directory: Directory,
    coordinator: Coordinator,
    lanes: Lanes,
    queues: Queues,
    shipper: Shipper,
    markers: Markers,
    /// The directory's number for each topic. The first is the state topic.
    topics: Vec<usize>,
    /// So many of them are known to be ready for records.
    ready_topics: usize,
    /// What a load is told of them. Absent when that may have changed.
    layout: Option<Arc<[(usize, usize)]>>,
    /// Partitions with an open batch. Each request to join costs the coordinator a write, so they
    /// wait until one has a batch to send, or a commit is near.
    begun: BTreeSet<PartitionId>,
    /// Whether the open transaction has had its enrolment awaited, and has got records since.
    is_enrolled: bool,
    has_latecomers: bool,
    /// Whether the last one had.
    expects_latecomers: bool,
    news: Arc<Notify>,
    /// No later record gets an earlier timestamp, and each transaction's are later than the last
    /// one's, so that a key's records can be put in order across partitions.
    earliest_timestamp: i64,
    /// Topics that may have a hanging transaction of ours, which a marker would decide.
    unsearched: BTreeSet<String>,
}

impl Writer {
    /// With transactions, this fences every earlier writer of the same id and settles its
    /// open transaction. Blocks.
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
            lanes: Lanes::new(limits, &compressor, kafka.buffer / 2, Arc::clone(&dialer.news)),
            queues: Queues::new(id.map_or(UNDER_WAY, |_| UNDER_WAY_IN_TRANSACTION), compressor),
            shipper: Shipper::new(&dialer),
            markers: Markers::default(),
            topics: Vec::new(),
            ready_topics: 0,
            layout: None,
            begun: BTreeSet::new(),
            is_enrolled: false,
            has_latecomers: false,
            expects_latecomers: false,
            news: Arc::clone(&dialer.news),
            earliest_timestamp: 0,
            unsearched: BTreeSet::new(),
            settings,
        };
        let doing = writer.coordinator.taking_the_id();
        block_on(writer.wait_until(Some(&doing), |it| Ok(it.coordinator.is_started())))??;
        if writer.coordinator.timeout_ms < timeout_ms {
            let taken = Duration::from_millis(writer.coordinator.timeout_ms as u64);
            let refused = std::mem::replace(&mut writer.settings.kafka.timeout, taken);
            let fault = writer.settings.cluster.refusal(&doing, Code::InvalidTransactionTimeout);
            tracing::warn!(
                fault = fault.as_field(),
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

    /// Waits until so many more bytes fit under `limit`, or nothing else is queued.
    pub(crate) async fn make_room(&mut self, bytes: usize, limit: usize) -> Result<(), Fault> {
        let mut has_lightened = false;
        self.wait_until(None, |Self { lanes, queues, .. }| {
            // The rest of the room is for sealed batches.
            let is_heavy = lanes.open_bytes > 0 && lanes.open_bytes + bytes > limit / 3 * 2;
            if is_heavy && !(has_lightened && lanes.is_busy) {
                has_lightened = true;
                lanes.lighten((limit / 2).saturating_sub(bytes))?;
            }
            let held = lanes.load_bytes + lanes.open_bytes + queues.sealed_bytes;
            Ok(held == 0 || held + bytes <= limit && lanes.load_bytes <= AHEAD_OF_LANES)
        })
        .await
    }

    /// The records' topic 0 is topic 1 here, after the state's. `attempts` has each one's
    /// `DeliveryAttempt`, as far as any is not the first.
    pub(crate) async fn send_batch(
        &mut self,
        records: impl HeldRecords,
        unpartitioned: Vec<TopicId>,
        attempts: Vec<usize>,
    ) -> Result<(), Fault> {
        self.await_topics().await?;
        let of_topic = |&topic: &usize| (topic, self.directory.partitions(topic));
        let topics =
            self.layout.get_or_insert_with(|| self.topics[1..].iter().map(of_topic).collect());
        let (topics, compression) = (Arc::clone(topics), self.queues.compression());
        let (records, timestamp) = (Box::new(records), self.timestamp());
        self.lanes.add(Load {
            records,
            topics,
            unpartitioned,
            attempts,
            timestamp,
            compression,
            partitions: OnceLock::new(),
        })?;
        self.has_latecomers |= self.is_enrolled;
        // The checkpoint will follow, and then need no request of its own.
        self.begun.insert((self.topics[0], 0));
        self.advance()
    }

    /// Only after [`Self::seal`].
    pub(in crate::kafka) fn send_state(&mut self, key: &[u8], value: Option<&[u8]>) {
        let mut headers = Vec::new();
        write_headers(std::iter::empty(), &mut headers);
        let timestamp = self.timestamp();
        let record = ProducerRecord { key: Some(key), value, headers: &headers, timestamp };
        self.lanes.add_now((self.topics[0], 0), &record, self.queues.compression());
    }

    /// Gives the records so far their sequence numbers. Where that takes no waiting it sends
    /// nothing, so that the state's records can share their request.
    pub(in crate::kafka) async fn seal(&mut self) -> Result<(), Fault> {
        self.await_topics().await?;
        self.lanes.seal_all()?;
        self.take_from_lanes()?;
        match self.lanes.is_busy {
            true => self.wait_until(None, |it| Ok(!it.lanes.is_busy)).await,
            false => Ok(()),
        }
    }

    fn take_from_lanes(&mut self) -> Result<(), Fault> {
        let LaneResults { packed, begun, misplaced } = self.lanes.look()?;
        if let Some(NoSuchPartition((topic, partition))) = misplaced {
            return Err(no_such_partition(self.directory.name(topic), partition));
        }
        self.begun.extend(begun);
        if !packed.is_empty() {
            self.enrol_begun();
        }
        packed.into_iter().for_each(|it| self.queues.push(it, self.coordinator.producer()));
        Ok(())
    }

    fn enrol_begun(&mut self) {
        std::mem::take(&mut self.begun).into_iter().for_each(|it| self.coordinator.enrol(it));
    }

    /// Takes the answers that have come and makes the requests that are due, without waiting.
    pub(crate) fn advance(&mut self) -> Result<(), Fault> {
        self.take_from_lanes()?;
        let Self { directory, coordinator, queues, shipper, markers, layout, .. } = self;
        if directory.take_answer()? {
            *layout = None;
        }
        markers.take_answers(coordinator, directory)?;
        coordinator.advance(directory, |partition, id| markers.admits(partition, id))?;
        if let Some(EndedTransaction { result, producer, partitions }) = coordinator.ended.take() {
            let now = Instant::now();
            for partition in partitions {
                match queues.last_batch(partition, producer) {
                    _ if result != TransactionResult::Commit => {}
                    Some(last) => markers.expect(partition, last, now),
                    None => markers.keep_expecting(partition),
                }
                queues.end_transaction(partition, coordinator.described.bumps_epochs);
            }
            if coordinator.producer().id != producer.id {
                queues.change_producer_id();
            }
        }
        shipper.take_answers(queues, directory)?;
        shipper.ship(queues, coordinator, directory, |partition| markers.is_unmarked(partition))?;
        markers.ask(coordinator, directory, shipper)?;
        directory.ask()
    }

    /// Waits until the partitions of the records so far have joined the transaction. If records
    /// came during that wait the last time, their topics' other partitions join too: a marker
    /// more costs less than a second request.
    pub(crate) async fn await_enrolment(&mut self) -> Result<(), Fault> {
        self.wait_until(None, |it| Ok(!it.lanes.is_busy)).await?;
        if self.expects_latecomers {
            self.begin_other_partitions();
        }
        self.enrol_begun();
        self.is_enrolled = true;
        self.wait_until(None, |it| Ok(!it.coordinator.is_enrolling())).await
    }

    /// Of the topics that have records, unless those are too many.
    fn begin_other_partitions(&mut self) {
        let topics = BTreeSet::from_iter(self.begun.iter().map(|partition| partition.0));
        let of_topic = |topic| (0..self.directory.partitions(topic)).map(move |it| (topic, it));
        let topics = topics.into_iter().filter(|&topic| !self.directory.is_state(topic));
        let expected = Vec::from_iter(topics.flat_map(of_topic).take(MOST_EXPECTED + 1));
        if expected.len() <= MOST_EXPECTED {
            let producer = self.coordinator.producer().id;
            self.begun.extend(expected.into_iter().filter(|&it| self.markers.admits(it, producer)));
        }
    }

    /// Resolves when the writer is to be [`Self::advance`]d, and after `longest` at the latest.
    pub(crate) async fn await_news(&self, longest: Duration) {
        let until_due =
            self.markers.next_due.map(|due| due.saturating_duration_since(Instant::now()));
        let _ =
            tokio::time::timeout(until_due.unwrap_or(longest).min(longest), self.news.notified())
                .await;
    }

    pub(crate) fn free_buffers(&mut self) {
        self.lanes.free_buffers();
    }

    pub(crate) fn too_large(&self) -> Option<&TooLarge> {
        self.shipper.too_large.as_ref()
    }

    pub(crate) async fn flush(&mut self) -> Result<(), Fault> {
        self.seal().await?;
        self.wait_until(None, |it| Ok(it.queues.backlog.records == 0)).await
    }

    pub(in crate::kafka) fn is_transactional(&self) -> bool {
        self.coordinator.id.is_some()
    }

    /// What holds if the open transaction is committed with no more records but the state's.
    /// Only after [`Self::seal`].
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

    pub(in crate::kafka) async fn commit(&mut self) -> Result<(), Fault> {
        self.end(TransactionResult::Commit, "cannot commit").await
    }

    /// Gives their partitions a marker, by a transaction without records. Blocks.
    pub(in crate::kafka) fn mark(
        &mut self,
        hanging: &[&OpenTransaction],
        result: TransactionResult,
    ) -> Result<(), Fault> {
        for open in hanging {
            self.coordinator.enrol((self.directory.add(&open.topic), open.partition as usize));
        }
        block_on(async {
            self.await_enrolment().await?;
            self.end(result, "cannot end a hanging transaction").await
        })?
    }

    /// Lets consumers go on at once instead of after the transaction's timeout, if Kafka answers.
    /// The next writer aborts whatever this leaves open.
    pub(crate) async fn abort(&mut self) {
        let deadline = Instant::now() + ABORT_PATIENCE;
        while self.wind_down() && Instant::now() < deadline {
            let _ = tokio::time::timeout(STEP, self.news.notified()).await;
        }
    }

    /// In place of `advance`: sends no more batches, and aborts. Tells whether there is more to wait for.
    fn wind_down(&mut self) -> bool {
        let Self { directory, coordinator, queues, shipper, markers, .. } = self;
        // What went wrong first has been reported.
        let _ = shipper.take_answers(queues, directory);
        // A batch that came after the abort would open a transaction that nobody ends. A new
        // epoch shuts it out, so then the abort is left to the next producer or to the timeout.
        if shipper.is_waiting() || queues.has_doubts() {
            return shipper.is_waiting();
        }
        coordinator.end(TransactionResult::Abort);
        coordinator.advance(directory, |partition, id| markers.admits(partition, id)).is_ok()
            && coordinator.is_in_transaction()
    }

    async fn end(&mut self, result: TransactionResult, doing: &str) -> Result<(), Fault> {
        self.flush().await?;
        self.begun.clear();
        self.expects_latecomers = std::mem::take(&mut self.has_latecomers);
        self.is_enrolled = false;
        self.coordinator.end(result);
        self.directory.refresh_if_due();
        self.earliest_timestamp += i64::from(self.is_transactional());
        self.wait_until(Some(doing), |it| Ok(!it.coordinator.is_in_transaction())).await
    }

    async fn await_topics(&mut self) -> Result<(), Fault> {
        while let Some(&topic) = self.topics.get(self.ready_topics) {
            if let Some(name) = self.unsearched.get(self.directory.name(topic).as_str()) {
                return Err(unsearched_fault(&self.settings.cluster, name));
            }
            self.wait_until(None, |it| Ok(it.directory.partitions(topic) > 0)).await?;
            (self.ready_topics, self.layout) = (self.ready_topics + 1, None);
        }
        Ok(())
    }

    /// `doing` goes in front of a stall that ends the wait.
    async fn wait_until(
        &mut self,
        doing: Option<&str>,
        mut is_done: impl FnMut(&mut Self) -> Result<bool, Fault>,
    ) -> Result<(), Fault> {
        let (since, mut is_explained) = (Instant::now(), false);
        loop {
            self.advance()?;
            if is_done(self)? {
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
            self.await_news(STEP).await;
        }
    }

    fn stall(&self, waited: Duration) -> Fault {
        let Self { settings, lanes, queues, directory, shipper, coordinator, .. } = self;
        stall::explain(settings, (lanes, queues), directory, shipper, coordinator, waited)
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
