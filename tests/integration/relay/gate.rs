//! The three topics of one retry loop, and the relay between them.

use std::process::Command;
use std::time::Duration;

use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use crate::support::{Kafka, Outcome, PATIENCE, Record, Running, binwake, unique};

pub(crate) struct Gate {
    pub(super) kafka: Kafka,
    pub(crate) from: String,
    pub(crate) to: String,
    pub(super) dead: String,
}

impl Gate {
    /// Only the retry topic exists.
    pub(super) fn new(partitions: i32) -> Self {
        let gate = Self::without_topics(Kafka::shared());
        gate.kafka.create_topic(&gate.from, partitions, &[]);
        gate
    }

    pub(crate) fn without_topics(kafka: Kafka) -> Self {
        Self { kafka, from: unique("retry"), to: unique("again"), dead: unique("dead") }
    }

    pub(super) fn command(&self, flags: &[&str]) -> Command {
        let topics = ["--from", &self.from, "--to", &self.to];
        binwake(&[&["relay", "--brokers", self.kafka.brokers()], &topics[..], flags].concat())
    }

    pub(super) fn spawn(&self, flags: &[&str]) -> Running {
        Running::spawn(&mut self.command(flags))
    }

    pub(super) fn run(&self, flags: &[&str]) -> Outcome {
        self.spawn(&[&["--until-caught-up"], flags].concat()).wait()
    }

    pub(super) fn producer(&self, settings: &[(&str, &str)]) -> BaseProducer {
        let mut config = self.kafka.client_config();
        config.set("enable.idempotence", "true").set("message.max.bytes", "20000000");
        config.extend(settings.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())));
        config.create().unwrap()
    }

    /// Puts records on the retry topic, as a consumer that failed on them would.
    pub(crate) fn fail(&self, records: &[Record]) {
        self.fail_with(&self.producer(&[]), records);
    }

    pub(super) fn fail_with(&self, producer: &BaseProducer, records: &[Record]) {
        for record in records {
            let headers = record.headers.iter().fold(OwnedHeaders::new(), |all, (key, value)| {
                all.insert(Header { key, value: value.as_ref() })
            });
            let mut out = BaseRecord::<[u8], [u8]>::to(&self.from).headers(headers);
            (out.key, out.payload) = (record.key.as_deref(), record.value.as_deref());
            out.timestamp = record.timestamp;
            out.partition = record.key.is_none().then_some(record.partition);
            producer.send(out).map_err(|(error, _)| error).unwrap();
        }
        while producer.in_flight_count() > 0 {
            producer.poll(Duration::from_millis(2));
        }
        producer.flush(PATIENCE).unwrap();
    }

    pub(crate) fn forwarded_keys(&self) -> Vec<String> {
        self.kafka.read(&self.to).iter().map(Record::key_text).collect()
    }
}

pub(super) fn record(key: &str, headers: &[(&str, Option<&[u8]>)]) -> Record {
    Record {
        key: Some(key.into()),
        value: Some(b"private-value".to_vec()),
        headers: headers
            .iter()
            .map(|&(name, value)| (name.into(), value.map(Into::into)))
            .collect(),
        ..Record::default()
    }
}

pub(crate) fn counted(key: &str, count: &str) -> Record {
    record(key, &[("RetryCount", Some(count.as_bytes()))])
}

/// Each way to write a count, with the new count that it leads to.
pub(super) fn counts_of_every_kind() -> Vec<(Record, &'static str)> {
    let several = [("RetryCount", Some(&b"1"[..])), ("a", None), ("RetryCount", Some(b"9"))];
    vec![
        (record("missing", &[]), "1"),
        (record("other-case", &[("retrycount", Some(b"9"))]), "1"),
        (record("null", &[("RetryCount", None)]), "1"),
        (record("binary", &[("RetryCount", Some(b"\0\0\0\xff"))]), "1"),
        (record("several", &several), "2"),
        (counted("negative", "-2"), "1"),
        (counted("word", "two"), "1"),
        (counted("empty", ""), "1"),
        (counted("last-try", "2"), "3"),
        (counted("one-too-many", "3"), "4"),
        (counted("int", "2147483647"), "2147483648"),
        (counted("huge", "999999999999999999999999"), "18446744073709551615"),
    ]
}
