//! The relay's producer: records and the offsets that they came from, in one transaction.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::consumer::ConsumerGroupMetadata;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::{BorrowedMessage, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{Message, Offset, TopicPartitionList};

use super::output_topics::OutputTopics;
use super::places::StoredPlaces;
use super::transactions::Transactions;
use super::{RelayOptions, describe};
use crate::config::Compression;
use crate::kafka::{Cluster, Observer, code_of, drop_in_background};
use crate::model::{Fault, Symptom};

/// A new cluster sets up its transaction coordinator on first use.
const START_TIMEOUT: Duration = Duration::from_secs(30);
const LARGEST_BATCH: usize = 1_000_000;

pub(super) struct RelayProducer<'a> {
    cluster: Cluster,
    options: &'a RelayOptions,
    compression: Compression,
    producer: Arc<BaseProducer<Observer>>,
    transactions: &'a mut Transactions,
    is_open: bool,
    topics: &'a OutputTopics,
    /// For each topic, the size and the description of this transaction's largest record.
    largest: HashMap<&'a str, (usize, String)>,
}

impl<'a> RelayProducer<'a> {
    /// Puts its own in place of `transactions`, which must be settled.
    pub(super) fn new(
        cluster: &Cluster,
        options: &'a RelayOptions,
        compression: Compression,
        topics: &'a OutputTopics,
        transactions: &'a mut Transactions,
    ) -> Result<Self, Fault> {
        let producer = connect(cluster, options, compression, topics, transactions)?;
        let (cluster, largest) = (cluster.clone(), HashMap::new());
        Ok(Self {
            cluster,
            options,
            compression,
            producer,
            transactions,
            is_open: false,
            topics,
            largest,
        })
    }

    /// Goes on under a new transactional id, after an abort.
    pub(super) fn renew(&mut self) -> Result<(), Fault> {
        let producer =
            connect(&self.cluster, self.options, self.compression, self.topics, self.transactions)?;
        drop_in_background(std::mem::replace(&mut self.producer, producer));
        Ok(())
    }

    pub(super) fn require_dead_letter_topic(&self, record: &BorrowedMessage) -> Result<(), Fault> {
        let Some(mut refusal) = self.topics.dead_letter_refusal.clone() else { return Ok(()) };
        refusal.fix += "; or name another topic with --dead-letter, or give --drop-exhausted";
        Err(refusal.within(format_args!("{} is over the threshold", describe(record))))
    }

    pub(super) fn send(
        &mut self,
        topic: &'a str,
        from: &BorrowedMessage,
        headers: OwnedHeaders,
    ) -> Result<(), Fault> {
        self.begin()?;
        let size = from.key_len() + from.payload_len();
        if self.largest.get(topic).is_none_or(|(largest, _)| size > *largest) {
            self.largest.insert(topic, (size, describe(from)));
        }
        let mut record = BaseRecord::<[u8], [u8]>::to(topic).headers(headers);
        (record.key, record.payload) = (from.key(), from.payload());
        if record.key.is_none() {
            // The partitioner would scatter them, and their order with them.
            record.partition =
                self.topics.shapes.get(topic).map(|to| from.partition() % to.partitions);
        }
        // To librdkafka 0 means "now", so 1 ms is the nearest to it that can be sent.
        record.timestamp = Some(from.timestamp().to_millis().map_or(-1, |ms| ms.max(1)));
        self.producer.send(record).map_err(|(error, _)| self.unsent(topic, &error))
    }

    /// `next` is, for each partition of the source, the first offset that is not dealt with.
    pub(super) fn commit(
        &mut self,
        next: &BTreeMap<i32, i64>,
        membership: &ConsumerGroupMetadata,
        places: Option<&StoredPlaces>,
    ) -> Result<(), Fault> {
        const DOING: &str = "cannot commit a transaction";
        let (from, timeout) = (&self.options.from, self.options.timeout);
        self.begin()?;
        if let Some(places) = places {
            for (&partition, &offset) in next {
                let (key, value) = places.record(partition, offset);
                let record = BaseRecord::to(&places.topic).key(&key).payload(&value);
                self.producer
                    .send(record)
                    .map_err(|(error, _)| self.unsent(&places.topic, &error))?;
            }
        }
        self.drain()?;
        let mut offsets = TopicPartitionList::new();
        for (&partition, &offset) in next {
            let added = offsets.add_partition_offset(from, partition, Offset::Offset(offset));
            self.checked(DOING, added)?;
        }
        let sent = self.producer.send_offsets_to_transaction(&offsets, membership, timeout);
        self.checked(DOING, sent)?;
        self.transactions.ask_to_commit(self.producer.context().take_ends());
        self.checked(DOING, self.producer.commit_transaction(timeout))?;
        self.transactions.end(true);
        self.is_open = false;
        Ok(())
    }

    /// Whether there was a transaction to abort.
    pub(super) fn abort(&mut self) -> Result<bool, Fault> {
        let was_open = std::mem::take(&mut self.is_open);
        if was_open {
            // Whether its records were delivered no longer matters, only that none is on its way.
            let _ = self.drain();
            let aborted = self.producer.abort_transaction(self.options.timeout);
            self.checked("cannot abort a transaction", aborted)?;
        }
        Ok(was_open)
    }

    fn begin(&mut self) -> Result<(), Fault> {
        if !self.is_open {
            self.checked("cannot begin a transaction", self.producer.begin_transaction())?;
            self.is_open = true;
            self.transactions.begin();
            self.largest.clear();
        }
        Ok(())
    }

    /// Left to the commit, this wait would be taken in steps of 100 ms.
    fn drain(&self) -> Result<(), Fault> {
        let deadline = Instant::now() + self.options.timeout * 2;
        while self.producer.in_flight_count() > 0 && Instant::now() < deadline {
            self.producer.poll(Duration::from_millis(1));
        }
        self.undelivered().map_or(Ok(()), Err)
    }

    fn unsent(&self, topic: &str, error: &KafkaError) -> Fault {
        self.undelivered().unwrap_or_else(|| self.refusal(topic, code_of(error)))
    }

    fn undelivered(&self) -> Option<Fault> {
        self.producer.poll(Duration::from_millis(1));
        let failed = self.producer.context().seen().undelivered?;
        Some(self.refusal(&failed.topic, failed.code))
    }

    fn refusal(&self, topic: &str, code: Code) -> Fault {
        let (RelayOptions { from, timeout, .. }, compression) = (self.options, self.compression);
        let mut doing = format!("cannot write to topic {topic}");
        let mut advice = String::new();
        if matches!(code, Code::MessageSizeTooLarge | Code::MessageBatchTooLarge)
            && let Some((size, record)) = self.largest.get(topic)
        {
            let limit = self.topics.shapes.get(topic).and_then(|shape| shape.limit);
            let limit = limit.map_or("unknown".into(), |limit| limit.to_string());
            doing += &format!(
                ", whose max.message.bytes is {limit}: {record} has {size} bytes besides its headers"
            );
            advice = format!(
                "; or, if the record fitted {from} only compressed, give --compression (now \
                 {compression}) its producer's codec"
            );
        } else if code == Code::MessageTimedOut {
            doing += &format!(" within {} (--timeout)", humantime::format_duration(*timeout));
            advice = "; if they are only slow, as under a quota, the relay goes on with smaller \
                      transactions, and a longer --timeout helps"
                .into();
        }
        let mut fault = self.cluster.refusal(&doing, code);
        fault.fix += advice;
        if matches!(code, Code::UnsupportedCompressionType | Code::UnsupportedForMessageFormat) {
            fault.symptom = Some(Symptom::CodecRefused);
        }
        fault
    }

    fn checked(&self, doing: &str, result: KafkaResult<()>) -> Result<(), Fault> {
        result.map_err(|error| self.cluster.fault_from(doing, &error))
    }
}

fn connect(
    cluster: &Cluster,
    options: &RelayOptions,
    compression: Compression,
    topics: &OutputTopics,
    transactions: &mut Transactions,
) -> Result<Arc<BaseProducer<Observer>>, Fault> {
    *transactions = Transactions::new(&options.group());
    let limits = topics.shapes.values().filter_map(|shape| shape.limit);
    let smallest = limits.min().map_or(LARGEST_BATCH, |limit| limit / 2);
    let batch_size = smallest.clamp(1, LARGEST_BATCH).to_string();
    let (timeout, compression) = (options.timeout.as_millis().to_string(), compression.to_string());
    let defaults = [
        // Only the broker can judge a record's size, since it does so after compression.
        ("message.max.bytes", "1000000000"),
        ("batch.size", &batch_size),
        // Load balancers forget a quiet connection after a few minutes, and tell neither side.
        ("connections.max.idle.ms", "180000"),
    ];
    let required = [
        ("transactional.id", transactions.id.as_str()),
        ("transaction.timeout.ms", &timeout),
        ("compression.type", &compression),
        ("partitioner", "murmur2_random"),
    ];
    let producer: Arc<BaseProducer<_>> =
        cluster.client(&defaults, &required, Observer::noting_ends())?;
    (producer.init_transactions(START_TIMEOUT))
        .map_err(|error| cluster.fault_from("cannot start transactions", &error))?;
    Ok(producer)
}
