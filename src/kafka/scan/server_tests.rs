//! Reads from the stack's shared broker. This needs the feature `server-tests`.

use std::process::Command;
use std::sync::Arc;

use futures_executor::block_on;
use rdkafka::admin::{AdminClient, AdminOptions};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{Offset, TopicPartitionList};

use super::*;
use crate::config::Sender;
use crate::kafka::{Observer, TopicSpec};

const DEADLINE: Duration = Duration::from_secs(60);

/// A topic of two partitions, whose second one gets the records.
struct TestTopic {
    cluster: Cluster,
    name: String,
    scanner: TopicScanner,
}

impl TestTopic {
    fn new() -> Self {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/stack");
        let output = Command::new(script).args(["start", "kafka"]).output().unwrap();
        let described: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
        let brokers = described["brokers"].as_str().unwrap().to_owned();
        let name = format!("scan-{:x}", fastrand::u64(..));
        let cluster = Cluster {
            brokers,
            client_id: name.clone(),
            sender: Sender::Pipeline,
            properties: Vec::new(),
        };
        let mut scanner = TopicScanner::new(cluster.clone()).unwrap();
        assert_eq!(scanner.spans(&name).unwrap(), []);
        let spec = TopicSpec { partitions: 2, replication: Some(1), ..TopicSpec::default() };
        assert!(Topics::new(&cluster).create_if_missing(&name, &spec).unwrap());
        Self { cluster, name, scanner }
    }

    fn producer(&self, properties: &[(&str, &str)]) -> Arc<BaseProducer<Observer>> {
        self.cluster.client(&[], properties, Observer::default()).unwrap()
    }

    fn send(&self, producer: &BaseProducer<Observer>, values: impl IntoIterator<Item = String>) {
        for value in values {
            let record = BaseRecord::<str, _>::to(&self.name).partition(1).payload(&value);
            producer.send(record).map_err(|(error, _)| error).unwrap();
        }
        producer.flush(DEADLINE).unwrap();
        assert!(producer.context().seen().undelivered.is_none());
    }

    fn end(&mut self) -> i64 {
        self.scanner.spans(&self.name).unwrap()[1].end
    }

    fn read(
        &mut self,
        abandon: &CancellationToken,
        next_wanted: &dyn Fn(i64) -> Option<i64>,
        mut visit: impl FnMut(i64, &str),
    ) -> Result<(), Fault> {
        let end = self.end();
        self.scanner.read_committed(&self.name, 1, end, abandon, next_wanted, &mut |seen| {
            visit(seen.offset, str::from_utf8(seen.value.unwrap()).unwrap());
            Ok(())
        })
    }
}

#[test]
fn an_open_transaction_is_waited_for_until_it_ends_or_the_reading_is_given_up() {
    let mut topic = TestTopic::new();
    let producer = topic.producer(&[("transactional.id", &topic.name)]);
    producer.init_transactions(DEADLINE).unwrap();
    for value in ["aborted", "committed", "open"] {
        producer.begin_transaction().unwrap();
        topic.send(&producer, [value.to_owned()]);
        match value {
            "aborted" => producer.abort_transaction(DEADLINE).unwrap(),
            "committed" => producer.commit_transaction(DEADLINE).unwrap(),
            _ => {}
        }
    }
    topic.send(&topic.producer(&[]), ["behind".to_owned()]);

    let abandon = CancellationToken::new();
    let fault = topic.read(&abandon, &Some, |_, _| abandon.cancel()).unwrap_err();
    assert!(fault.what.contains(&topic.name) && fault.what.contains("given up"), "{fault:?}");

    let mut values = Vec::new();
    let outcome = topic.read(&CancellationToken::new(), &Some, |_, value| {
        if value == "committed" {
            producer.commit_transaction(DEADLINE).unwrap();
        }
        values.push(value.to_owned());
    });
    outcome.unwrap();
    assert_eq!(values, ["committed", "open", "behind"]);
}

#[test]
fn each_codec_is_read_from_any_offset_while_retention_overtakes_the_reading() {
    const EACH: i64 = 20_000;
    let value = |offset: i64| format!("{offset:0200}");
    let mut topic = TestTopic::new();
    for (turn, codec) in (0..).zip(["none", "gzip", "snappy", "lz4", "zstd"]) {
        let producer =
            topic.producer(&[("compression.type", codec), ("enable.idempotence", "true")]);
        topic.send(&producer, (turn * EACH..).take(EACH as usize).map(value));
    }
    assert_eq!(topic.scanner.spans(&topic.name).unwrap(), [0..0, 0..5 * EACH]);
    assert!(!topic.scanner.loses_records(&topic.name).unwrap());

    let (never, mut offsets) = (CancellationToken::new(), Vec::new());
    let every_7000th = |offset: i64| Some((offset + 6999) / 7000 * 7000).filter(|&it| it < 95_000);
    topic.read(&never, &every_7000th, |offset, _| offsets.push(offset)).unwrap();
    assert_eq!(offsets, Vec::from_iter((0..95_000).step_by(7000)));

    // The first codec's records take more than the fetch at hand and the one ahead.
    let admin: Arc<AdminClient<Observer>> =
        topic.cluster.client(&[], &[], Observer::default()).unwrap();
    let mut first = TopicPartitionList::new();
    first.add_partition_offset(&topic.name, 1, Offset::Offset(EACH)).unwrap();
    let (mut dropped, mut kept) = (0, 0);
    let outcome = topic.read(&never, &Some, |offset, found| {
        if offset == 0 {
            block_on(admin.delete_records(&first, &AdminOptions::new())).unwrap();
        }
        let (count, start) = if offset < EACH { (&mut dropped, 0) } else { (&mut kept, EACH) };
        assert_eq!(found, value(start + *count));
        *count += 1;
    });
    outcome.unwrap();
    assert!(dropped < EACH);
    assert_eq!(kept, 4 * EACH);
    assert!(topic.scanner.loses_records(&topic.name).unwrap());
}
