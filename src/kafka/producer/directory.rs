//! The producer's topics, and which broker leads each of their partitions.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::{MetadataRequest, MetadataResponse, TopicName};
use rdkafka::error::RDKafkaErrorCode as Code;

use super::backoff::{AFTER_FAILURE, Backoff};
use super::batches::PartitionId;
use crate::config::Address;
use crate::identity::is_state_topic;
use crate::kafka::wire::{AnyBroker, Dialer, Pending, address, code};
use crate::model::Fault;

/// Topics are made before they are written to, so one that stays unknown this long was deleted.
const PROPAGATION: Duration = Duration::from_secs(5);
/// Doubts that come within this time of an answer show that the answer did not help.
const SAME_TROUBLE: Duration = Duration::from_secs(1);
/// Once the pauses have grown to this, each question goes to another broker.
const SECOND_OPINION: Duration = Duration::from_millis(250);
/// How soon partitions that were added to a topic are used.
const REFRESH_INTERVAL_MS: i64 = 300_000;

struct TopicLeaders {
    name: TopicName,
    /// By partition, and negative where there is none. Empty until a broker has told.
    leaders: Vec<i32>,
    missing_since: Option<Instant>,
}

pub(super) struct Directory {
    dialer: Arc<Dialer>,
    pub any_broker: AnyBroker,
    topics: Vec<TopicLeaders>,
    numbers: HashMap<TopicName, usize>,
    brokers: BTreeMap<i32, Address>,
    /// The topics that records wait for, to be asked about next.
    doubted: BTreeSet<usize>,
    asked: Option<(BTreeSet<usize>, Pending<MetadataResponse>)>,
    backoff: Backoff,
    last_answer: Instant,
    last_refresh: Instant,
    owes_refresh: bool,
}

impl Directory {
    pub(super) fn new(dialer: &Arc<Dialer>) -> Result<Self, Fault> {
        Ok(Self {
            dialer: Arc::clone(dialer),
            any_broker: AnyBroker::new(dialer)?,
            topics: Vec::new(),
            numbers: HashMap::new(),
            brokers: BTreeMap::new(),
            doubted: BTreeSet::new(),
            asked: None,
            backoff: Backoff::default(),
            last_answer: Instant::now(),
            last_refresh: Instant::now(),
            owes_refresh: false,
        })
    }

    /// Gives the topic's number, which is the same for the same name.
    pub(super) fn add(&mut self, name: &str) -> usize {
        let name = TopicName(name.to_owned().into());
        *self.numbers.entry(name.clone()).or_insert_with(|| {
            self.doubted.insert(self.topics.len());
            self.backoff.succeed();
            self.topics.push(TopicLeaders { name, leaders: Vec::new(), missing_since: None });
            self.topics.len() - 1
        })
    }

    pub(super) fn name(&self, topic: usize) -> &TopicName {
        &self.topics[topic].name
    }

    pub(super) fn number(&self, name: &TopicName) -> Option<usize> {
        self.numbers.get(name).copied()
    }

    /// 0 until a broker has told. It never shrinks.
    pub(super) fn partitions(&self, topic: usize) -> usize {
        self.topics[topic].leaders.len()
    }

    pub(super) fn leader(&self, (topic, partition): PartitionId) -> Option<(i32, &Address)> {
        let leader = *self.topics[topic].leaders.get(partition)?;
        Some((leader, self.brokers.get(&leader)?))
    }

    /// Has the topic looked up again, unless that is under way.
    pub(super) fn doubt(&mut self, topic: usize) {
        if self.asked.as_ref().is_none_or(|(topics, _)| !topics.contains(&topic)) {
            self.doubted.insert(topic);
        }
    }

    /// Has the next question go to another broker. One that is cut off from the rest knows no better.
    pub(super) fn seek_second_opinion(&mut self) {
        if self.asked.is_none() && self.any_broker.failure.is_none() {
            self.any_broker.move_on();
        }
    }

    pub(super) fn is_state(&self, topic: usize) -> bool {
        is_state_topic(self.name(topic))
    }

    /// Has all topics looked up again. Unlike a doubt, this does not mind one that is gone.
    pub(super) fn refresh(&mut self) {
        self.owes_refresh = true;
    }

    pub(super) fn refresh_if_due(&mut self) {
        let interval = self.dialer.cluster.number("topic.metadata.refresh.interval.ms");
        let interval = u64::try_from(interval.unwrap_or(REFRESH_INTERVAL_MS)).unwrap_or(0);
        if interval > 0 && self.last_refresh.elapsed() >= Duration::from_millis(interval) {
            (self.last_refresh, self.owes_refresh) = (Instant::now(), true);
        }
    }

    pub(super) fn ask(&mut self) -> Result<(), Fault> {
        if self.asked.is_some() || self.doubted.is_empty() && !self.owes_refresh {
            return Ok(());
        }
        if self.last_answer.elapsed() > SAME_TROUBLE {
            self.backoff.succeed();
        }
        let pause = self.backoff.pause();
        if pause >= SECOND_OPINION {
            self.seek_second_opinion();
        }
        let topics = std::mem::take(&mut self.doubted);
        let names = match std::mem::take(&mut self.owes_refresh) {
            true => Vec::from_iter(self.numbers.keys()),
            false => Vec::from_iter(topics.iter().map(|&topic| self.name(topic))),
        };
        let named =
            |name: &TopicName| MetadataRequestTopic::default().with_name(Some(name.clone()));
        // A topic that the broker made up would have neither our partitions nor our settings.
        let request = MetadataRequest::default()
            .with_allow_auto_topic_creation(false)
            .with_topics(Some(names.into_iter().map(named).collect()));
        self.asked = Some((topics, self.any_broker.ask(request, pause)?));
        Ok(())
    }

    /// Tells whether there was one.
    pub(super) fn take_answer(&mut self) -> Result<bool, Fault> {
        let Some(outcome) = self.asked.as_ref().and_then(|(_, pending)| pending.outcome()) else {
            return Ok(false);
        };
        let mut unanswered = self.asked.take().map(|(topics, _)| topics).unwrap_or_default();
        self.last_answer = Instant::now();
        self.backoff.fail(AFTER_FAILURE);
        self.any_broker.note(&outcome);
        match outcome {
            Err(failure) => self.dialer.require_passing(&failure)?,
            Ok(answer) => {
                for broker in answer.brokers {
                    let Some(address) = address(&broker.host, broker.port) else { continue };
                    self.any_broker.learn(&address);
                    self.brokers.insert(broker.node_id.0, address);
                }
                for told in answer.topics {
                    let Some(topic) = told.name.as_ref().and_then(|name| self.number(name)) else {
                        continue;
                    };
                    match self.topics[topic].update(&told) {
                        Ok(()) => _ = unanswered.remove(&topic),
                        // One that no record waits for may be gone for good reason.
                        Err(code) if unanswered.contains(&topic) => {
                            self.require_passing(topic, code)?
                        }
                        Err(_) => {}
                    }
                }
            }
        }
        self.doubted.extend(unanswered);
        Ok(true)
    }

    fn require_passing(&mut self, topic: usize, code: Code) -> Result<(), Fault> {
        let TopicLeaders { name, missing_since, .. } = &mut self.topics[topic];
        let may_pass = code == Code::LeaderNotAvailable
            || code == Code::UnknownTopicOrPartition
                && missing_since.get_or_insert_with(Instant::now).elapsed() < PROPAGATION;
        match may_pass {
            true => Ok(()),
            false => {
                Err(self.dialer.cluster.refusal(&format!("cannot write to topic {}", name.0), code))
            }
        }
    }
}

impl TopicLeaders {
    fn update(&mut self, told: &MetadataResponseTopic) -> Result<(), Code> {
        if told.error_code != 0 {
            return Err(code(told.error_code));
        }
        // An outdated answer, or another topic of that name.
        if told.partitions.len() < self.leaders.len().max(1) {
            return Err(Code::UnknownTopicOrPartition);
        }
        (self.leaders, self.missing_since) = (vec![-1; told.partitions.len()], None);
        for partition in &told.partitions {
            if let Some(leader) = self.leaders.get_mut(partition.partition_index as usize) {
                *leader = partition.leader_id.0;
            }
        }
        Ok(())
    }
}
