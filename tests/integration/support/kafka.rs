//! A Kafka broker or cluster, and its topics as a `read_committed` consumer sees them.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::{ApiKey, FetchRequest, RequestHeader};
use kafka_protocol::protocol::{Encodable, HeaderVersion, StrBytes};
use rdkafka::admin::{
    AdminClient, AdminOptions, AlterConfig, NewPartitions, NewTopic, ResourceSpecifier,
    TopicReplication,
};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::metadata::Metadata;
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::stack::Instance;
use super::{PATIENCE, Record, wait_for, wait_until};

const REQUEST_LIMIT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct Kafka(Arc<Instance>);

/// Where one partition lives.
#[derive(Debug)]
pub(crate) struct Placement {
    pub(crate) leader: i32,
    pub(crate) replicas: usize,
    pub(crate) in_sync: usize,
}

impl Kafka {
    /// One broker, which other tests use at the same time.
    pub(crate) fn shared() -> Self {
        Self(Instance::shared("kafka", &[]))
    }

    /// One shared broker with TLS, SASL and ACLs. This side of it is a super user's.
    pub(crate) fn secured() -> Self {
        Self(Instance::shared("kafka-secured", &["--kind", "kafka", "--secured"]))
    }

    /// Brokers of the test's own, removed with the last clone. The options are those of
    /// `scripts/stack start`, such as `["--brokers", "3", "--", "message.max.bytes=9999"]`.
    pub(crate) fn private(options: &[&str]) -> Self {
        Self(Instance::private("kafka", options))
    }

    /// A broker of the test's own, of the first release that has transactions.
    pub(crate) fn oldest() -> Self {
        Self(Instance::private("kafka-0.11", &[]))
    }

    pub(crate) fn brokers(&self) -> &str {
        self.field("brokers").as_str().unwrap()
    }

    /// The start of any client's settings.
    pub(crate) fn client_config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", self.brokers());
        config
    }

    /// The names that start with `prefix`, sorted.
    pub(crate) fn topics(&self, prefix: &str) -> Vec<String> {
        let metadata = metadata(&self.consumer("read_uncommitted"), None);
        let names: BTreeSet<_> = metadata.topics().iter().map(|topic| topic.name()).collect();
        names.into_iter().filter(|name| name.starts_with(prefix)).map(str::to_owned).collect()
    }

    /// One entry for each partition; none if the topic does not exist.
    pub(crate) fn partitions(&self, topic: &str) -> Vec<Placement> {
        let metadata = metadata(&self.consumer("read_uncommitted"), Some(topic));
        let partitions = metadata.topics().iter().flat_map(|topic| topic.partitions());
        partitions
            .map(|p| Placement {
                leader: p.leader(),
                replicas: p.replicas().len(),
                in_sync: p.isr().len(),
            })
            .collect()
    }

    pub(crate) fn create_topic(&self, name: &str, partitions: i32, settings: &[(&str, &str)]) {
        // The oldest broker cannot be asked for its default.
        let replicas = if self.field("kind") == "kafka" { -1 } else { 1 };
        let mut topic = NewTopic::new(name, partitions, TopicReplication::Fixed(replicas));
        topic.config = settings.to_vec();
        let created = block_on(self.admin().create_topics([&topic], &AdminOptions::new()));
        created.unwrap().remove(0).unwrap();
        wait_until("the new topic", || !self.partitions(name).is_empty());
    }

    pub(crate) fn grow_topic(&self, name: &str, partitions: usize) {
        let request = NewPartitions::new(name, partitions);
        let grown = block_on(self.admin().create_partitions([&request], &AdminOptions::new()));
        grown.unwrap().remove(0).unwrap();
        wait_until("the new partitions", || self.partitions(name).len() == partitions);
    }

    /// Drops the first partition's records before this offset, as retention would.
    pub(crate) fn delete_records(&self, topic: &str, before: Offset) {
        // A topic that is only compacted refuses, as it does until its leader has the change.
        if self.topic_setting(topic, "cleanup.policy") == "compact" {
            self.alter_topic(topic, "cleanup.policy", "delete");
        }
        let mut first = TopicPartitionList::new();
        first.add_partition_offset(topic, 0, before).unwrap();
        wait_until("the records are deleted", || {
            let told = block_on(self.admin().delete_records(&first, &AdminOptions::new())).unwrap();
            told.elements().iter().all(|partition| partition.error().is_ok())
        });
    }

    pub(crate) fn delete_topic(&self, name: &str) {
        let deleted = block_on(self.admin().delete_topics(&[name], &AdminOptions::new()));
        deleted.unwrap().remove(0).unwrap();
    }

    /// Makes this the topic's only setting of its own.
    pub(crate) fn alter_topic(&self, topic: &str, name: &str, value: &str) {
        let change = AlterConfig::new(ResourceSpecifier::Topic(topic)).set(name, value);
        let altered = block_on(self.admin().alter_configs([&change], &AdminOptions::new()));
        altered.unwrap().remove(0).unwrap();
        wait_until("the new setting", || self.topic_setting(topic, name) == value);
    }

    /// A `read_committed` consumer of the whole topic from its start, once the topic exists.
    pub(crate) fn follow(&self, topic: &str) -> Option<BaseConsumer> {
        let mut config = self.client_config();
        config.set("group.id", "tests").set("enable.auto.commit", "false");
        config.set("reconnect.backoff.max.ms", "500").set("fetch.queue.backoff.ms", "20");
        let consumer: BaseConsumer = config.set("auto.offset.reset", "earliest").create().unwrap();
        let mut assignment = TopicPartitionList::new();
        for partition in partition_ids(&consumer, topic) {
            assignment.add_partition_offset(topic, partition, Offset::Offset(0)).unwrap();
        }
        consumer.assign(&assignment).unwrap();
        (assignment.count() > 0).then_some(consumer)
    }

    pub(crate) fn topic_setting(&self, topic: &str, name: &str) -> String {
        let resource = ResourceSpecifier::Topic(topic);
        let described = block_on(self.admin().describe_configs([&resource], &AdminOptions::new()));
        let settings = described.unwrap().remove(0).unwrap();
        settings.get(name).and_then(|entry| entry.value.clone()).expect("the topic has the setting")
    }

    /// Every committed record, partition by partition; none if the topic does not exist.
    ///
    /// A commit's markers land after the producer is told of success, so this first waits until
    /// every transaction that has written here is decided. One that a killed producer left open
    /// is decided by its successor or by its timeout.
    pub(crate) fn read(&self, topic: &str) -> Vec<Record> {
        self.read_all(&[topic.to_owned()])
    }

    pub(crate) fn read_all(&self, topics: &[String]) -> Vec<Record> {
        let committed = self.consumer("read_committed");
        let uncommitted = self.consumer("read_uncommitted");
        let mut records = Vec::new();
        for topic in topics {
            for partition in partition_ids(&committed, topic) {
                let written = end_offset(&uncommitted, topic, partition);
                wait_until(&format!("the open transaction on {topic} to end"), || {
                    end_offset(&committed, topic, partition) >= written
                });
            }
            records.extend(drain(&committed, topic));
        }
        records
    }

    /// What a `read_committed` consumer can see now, without waiting for open transactions.
    pub(crate) fn read_visible(&self, topic: &str) -> Vec<Record> {
        drain(&self.consumer("read_committed"), topic)
    }

    /// How many records and markers the topic holds, committed or not.
    pub(crate) fn written(&self, topic: &str) -> i64 {
        let consumer = self.consumer("read_uncommitted");
        partition_ids(&consumer, topic).iter().map(|&id| end_offset(&consumer, topic, id)).sum()
    }

    /// A partition's first batches as the only broker stores them, amid the rest of its answer.
    pub(crate) fn stored_batches(&self, topic: &str, partition: i32) -> Vec<u8> {
        const VERSION: i16 = 4;
        let partition =
            FetchPartition::default().with_partition(partition).with_partition_max_bytes(1 << 20);
        let topic = FetchTopic::default()
            .with_topic(StrBytes::from(topic.to_owned()).into())
            .with_partitions(vec![partition]);
        let header = RequestHeader::default()
            .with_request_api_key(ApiKey::Fetch as i16)
            .with_request_api_version(VERSION);
        let mut request = Vec::new();
        header.encode(&mut request, FetchRequest::header_version(VERSION)).unwrap();
        FetchRequest::default().with_topics(vec![topic]).encode(&mut request, VERSION).unwrap();
        let mut broker = TcpStream::connect(self.brokers()).unwrap();
        broker.set_read_timeout(Some(PATIENCE)).unwrap();
        broker.write_all(&[&(request.len() as u32).to_be_bytes()[..], &request].concat()).unwrap();
        let mut length = [0; 4];
        broker.read_exact(&mut length).unwrap();
        let mut answer = vec![0; u32::from_be_bytes(length) as usize];
        broker.read_exact(&mut answer).unwrap();
        answer
    }

    /// The file in which the only broker keeps the first records of partition 0, to be changed.
    pub(crate) fn open_first_segment(&self, topic: &str) -> File {
        let folder = self.field("dir").as_str().unwrap();
        let path = format!("{folder}/1/data/{topic}-0/{:020}.log", 0);
        File::options().read(true).write(true).open(path).expect("the broker is a plain process")
    }

    /// Waits until the topic has at least `count` committed records, and returns them all.
    #[track_caller]
    pub(crate) fn wait_for_records(&self, topic: &str, count: usize) -> Vec<Record> {
        let consumer = self.consumer("read_committed");
        wait_for(&format!("{count} records in {topic}"), || {
            Some(drain(&consumer, topic)).filter(|records| records.len() >= count)
        })
    }

    fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.client_config().create().unwrap()
    }

    fn consumer(&self, isolation: &str) -> BaseConsumer {
        let mut config = self.client_config();
        if isolation == "read_committed" {
            // Assigning partitions needs a group's name, though the group is never joined.
            config.set("group.id", "tests");
        }
        config
            .set("isolation.level", isolation)
            .set("enable.auto.commit", "false")
            .set("enable.partition.eof", "true")
            .set("auto.offset.reset", "earliest")
            .set("fetch.wait.max.ms", "5")
            .set("fetch.queue.backoff.ms", "5")
            .set("fetch.error.backoff.ms", "20")
            .create()
            .unwrap()
    }
}

impl Deref for Kafka {
    type Target = Instance;

    fn deref(&self) -> &Instance {
        &self.0
    }
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(work)
}

fn metadata(consumer: &BaseConsumer, topic: Option<&str>) -> Metadata {
    wait_for("Kafka's metadata", || consumer.fetch_metadata(topic, REQUEST_LIMIT).ok())
}

fn partition_ids(consumer: &BaseConsumer, topic: &str) -> BTreeSet<i32> {
    let metadata = metadata(consumer, Some(topic));
    metadata.topics().iter().flat_map(|topic| topic.partitions()).map(|p| p.id()).collect()
}

/// The high watermark or the last stable offset, by the consumer's isolation level.
fn end_offset(consumer: &BaseConsumer, topic: &str, partition: i32) -> i64 {
    wait_for(&format!("the end offset of {topic}"), || {
        consumer.fetch_watermarks(topic, partition, REQUEST_LIMIT).ok().map(|(_, end)| end)
    })
}

fn drain(consumer: &BaseConsumer, topic: &str) -> Vec<Record> {
    let mut unfinished = partition_ids(consumer, topic);
    let mut assignment = TopicPartitionList::new();
    for &partition in &unfinished {
        assignment.add_partition_offset(topic, partition, Offset::Offset(0)).unwrap();
    }
    consumer.assign(&assignment).unwrap();
    let (mut records, mut last_error, mut progress) = (Vec::new(), None, Instant::now());
    while !unfinished.is_empty() {
        assert!(progress.elapsed() < PATIENCE, "reading {topic} stalled: {last_error:?}");
        match consumer.poll(Duration::from_millis(100)) {
            Some(Ok(message)) => {
                records.push(Record::read(&message));
                progress = Instant::now();
            }
            Some(Err(KafkaError::PartitionEOF(partition))) => drop(unfinished.remove(&partition)),
            Some(Err(error)) => last_error = Some(error),
            None => {}
        }
    }
    consumer.unassign().unwrap();
    records.sort_by_key(|record| record.partition);
    records
}
