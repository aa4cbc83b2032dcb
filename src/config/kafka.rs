//! The section `[kafka]`.

use std::collections::BTreeMap;
use std::time::Duration;

use clap::ValueEnum;

use super::kind::{MIB, SECOND, choice};
use super::reader::KeyReader;
use super::topics::{TopicGroup, TopicNaming, topic_config};
use super::unused::{is_set, unused, unused_property};
use super::{Properties, address, check_topic_name};
use crate::identity::{Identity, is_reserved_topic};
use crate::model::Fault;

/// Leaves room for the default dead-letter topic, and for short table names.
const LONGEST_TOPIC_PREFIX: usize = 200;
const PREFERRED_PARTITIONS: i32 = 6;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Kafka {
    /// Comma-separated, and empty when the file names none.
    pub brokers: String,
    pub topic_prefix: String,
    pub naming: TopicNaming,
    /// The identity has it too, but a reload must see it change.
    pub state_topic_prefix: String,
    pub partitions: i32,
    pub has_chosen_partitions: bool,
    pub replication: Option<i32>,
    pub delivery: Delivery,
    pub compression: Compression,
    pub topic_config: BTreeMap<String, String>,
    pub topic_groups: Vec<TopicGroup>,
    /// In bytes.
    pub buffer: usize,
    pub timeout: Duration,
    pub connect_for: Duration,
    pub oversize: Oversize,
    pub dead_letter_topic: String,
    pub properties: Properties,
}

impl Kafka {
    pub(super) fn read(file: &KeyReader, identity: &Identity) -> Result<Self, Fault> {
        const PREFIX: &str = "kafka.topic_prefix";
        let written = topic(file, PREFIX)?;
        if written.as_ref().is_some_and(|prefix| prefix.len() > LONGEST_TOPIC_PREFIX) {
            let fix = format!("shorten it to {LONGEST_TOPIC_PREFIX} characters or fewer");
            return Err(file.fault(
                PREFIX,
                "leaves no room for the names of database and table",
                fix,
            ));
        }
        let topic_prefix = written.unwrap_or_else(|| identity.default_topic_prefix());
        let partitions = file.optional("kafka.partitions")?;
        let naming = TopicNaming::read(file)?;
        Ok(Self {
            brokers: file.list("kafka.brokers", address::broker)?.join(","),
            state_topic_prefix: identity.state_topic_prefix.clone(),
            partitions: partitions.unwrap_or(PREFERRED_PARTITIONS),
            has_chosen_partitions: partitions.is_some(),
            replication: file.optional("kafka.replication")?,
            delivery: file.get("kafka.delivery")?,
            compression: file.get("kafka.compression")?,
            topic_config: topic_config(file, "kafka.topic_config")?,
            topic_groups: file.rules("kafka.topic_groups", TopicGroup::read)?,
            buffer: file.get("kafka.buffer")?,
            timeout: file.get("kafka.timeout")?,
            connect_for: file.get("kafka.connect_for")?,
            oversize: file.get("kafka.oversize")?,
            dead_letter_topic: topic(file, "kafka.dead_letter_topic")?
                .unwrap_or_else(|| format!("{topic_prefix}{}dead-letters", naming.delimiter)),
            properties: Properties::read(file.items("kafka.properties"), &file.scope)?,
            topic_prefix,
            naming,
        })
    }

    /// binwake must know the values of these, so they become its own settings. Gives what that
    /// leaves unused.
    pub(super) fn take_settings_from_properties(&mut self, file: &KeyReader) -> Vec<Fault> {
        let mut found = Vec::new();
        let mut replace = |key, property: &str| {
            let why = format!("the Kafka property `{property}` takes its place");
            found.extend(is_set(file, key).then(|| unused(key, &why)));
        };
        let properties = &mut self.properties;
        let number = |text: &str| text.parse::<u64>().ok();
        if let Some(codec) =
            properties.take("compression.type", |it| Compression::from_str(it, true).ok())
        {
            self.compression = codec;
            replace("kafka.compression", "compression.type");
        }
        if let Some(kibibytes @ 1..) = properties.take("queue.buffering.max.kbytes", number) {
            self.buffer = (kibibytes << 10).max(MIB) as usize;
            replace("kafka.buffer", "queue.buffering.max.kbytes");
        }
        let timeouts = ["transaction.timeout.ms", "message.timeout.ms"]
            .map(|name| Some((properties.take(name, number)?, name)));
        let shortest = timeouts.into_iter().flatten().filter(|(millis, _)| *millis > 0).min();
        if let Some((millis, name)) = shortest {
            self.timeout = Duration::from_millis(millis.max(SECOND));
            replace("kafka.timeout", name);
        }
        for (millis, name) in timeouts.into_iter().flatten() {
            let why = "there is one timeout, which is the shortest that is set and never endless";
            let is_used = shortest.is_some_and(|(used, _)| used == millis);
            found.extend((!is_used).then(|| unused_property(name, why)));
        }
        found
    }

    pub(crate) fn require_brokers(&self) -> Result<&str, Fault> {
        if self.brokers.is_empty() {
            return Err(Fault::invalid(
                "kafka.brokers is missing",
                "set it under [kafka], as in `brokers = \"127.0.0.1:9092\"`. \
                 To see the records without Kafka, use `binwake run --stdout`",
            ));
        }
        Ok(&self.brokers)
    }
}

pub(super) fn topic(file: &KeyReader, name: &str) -> Result<Option<String>, Fault> {
    file.parsed(name, |topic| {
        check_topic_name(topic)?;
        if is_reserved_topic(topic) {
            return Err("choose another name: such topics hold the pipelines' state".into());
        }
        Ok(topic.to_owned())
    })
}

choice!(Delivery: ExactlyOnce, AtLeastOnce);
choice!(Compression: None, Gzip, Snappy, Lz4, Zstd);
choice!(Oversize: Stop, DeadLetter);
