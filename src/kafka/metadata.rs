//! Asks any broker, or the controller, about topics and producers. Every call blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::{
    CreateTopicsRequest, DescribeProducersResponse, DescribeTransactionsRequest,
    FindCoordinatorRequest, IncrementalAlterConfigsRequest, MetadataRequest, MetadataResponse,
    TopicName, TransactionalId,
};
use rdkafka::error::RDKafkaErrorCode as Code;

use super::Cluster;
use super::configs::TOPIC_RESOURCE;
use super::creation::{Asking, Offer, TopicSpec};
use super::transaction::{Partition, describe_producers};
use super::wire::{
    AnyBroker, Dialer, Link, Question, RequestError, TRANSACTION_KEY, address, code,
};
use crate::config::Address;
use crate::model::Fault;
use crate::state::{TopicUuid, TopicUuids, lost_among};

const PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(400);
/// How long the brokers must agree that a topic is not the expected one. One may be behind.
const AGREEMENT: Duration = Duration::from_millis(1500);
/// An answer lists every producer of each partition.
const PARTITIONS_A_REQUEST: usize = 500;
/// Kafka's numbers in a request to alter settings.
const SET: i8 = 0;
const DELETE: i8 = 1;

type Described = Result<DescribeProducersResponse, RequestError>;

pub(crate) struct Metadata {
    pub(super) dialer: Arc<Dialer>,
    any_broker: AnyBroker,
    /// By id, as the last answer listed them, each with a link once it was asked.
    brokers: BTreeMap<i32, (Address, Option<Link>)>,
    /// As the last answer named it, unless it has failed since.
    controller: Option<i32>,
    /// For any broker to answer.
    patience: Duration,
}

/// The holder of a transactional id.
pub(crate) struct KnownProducer {
    pub id: i64,
    /// Whether a commit was the last thing that it did.
    pub has_committed: bool,
}

impl Metadata {
    pub(crate) fn new(cluster: &Cluster, patience: Duration) -> Result<Self, Fault> {
        let dialer = Arc::new(Dialer::new(cluster)?);
        Ok(Self {
            any_broker: AnyBroker::new(&dialer)?,
            dialer,
            brokers: BTreeMap::new(),
            controller: None,
            patience,
        })
    }

    pub(crate) fn cluster_id(&mut self) -> Result<Option<String>, Fault> {
        Ok(self.of(Some(&[]))?.cluster_id.map(|id| id.to_string()))
    }

    /// The producer id that a transactional id has, without taking it. Absent if it has none, or
    /// its coordinator does not tell.
    pub(crate) fn producer_of(
        &mut self,
        transactional_id: &str,
    ) -> Result<Option<KnownProducer>, Fault> {
        let id = TransactionalId(transactional_id.to_owned().into());
        let find = FindCoordinatorRequest::default().with_key_type(TRANSACTION_KEY);
        let found = self.any_broker.ask(find.with_key(id.0.clone()), Duration::ZERO)?.wait();
        self.any_broker.note(&found);
        let Some(address) = found.ok().and_then(|it| address(&it.host, it.port)) else {
            return Ok(None);
        };
        let request = DescribeTransactionsRequest::default().with_transactional_ids(vec![id]);
        let link = Link::with_patience(&self.dialer, address, self.patience)?;
        let mut told = link
            .ask(request, Duration::ZERO)
            .wait()
            .into_iter()
            .flat_map(|it| it.transaction_states);
        Ok(told.find(|it| it.error_code == 0).map(|it| KnownProducer {
            id: it.producer_id.0,
            has_committed: it.transaction_state.as_str() == "CompleteCommit",
        }))
    }

    /// Those of the `expected` topics and of the `others` that exist.
    pub(crate) fn uuids(
        &mut self,
        expected: &TopicUuids,
        others: &[String],
    ) -> Result<TopicUuids, Fault> {
        let mut asked = Vec::from_iter(expected.keys().chain(others).map(String::as_str));
        let (mut found, mut deadline) = (TopicUuids::new(), None);
        while !asked.is_empty() {
            for topic in self.of(Some(&asked))?.topics {
                let Some(name) = topic.name.as_ref().map(|name| name.to_string()) else { continue };
                match code(topic.error_code) {
                    Code::NoError | Code::LeaderNotAvailable => {
                        _ = found.insert(name, id_of(&topic))
                    }
                    code if code != Code::UnknownTopicOrPartition
                        && expected.contains_key(&name) =>
                    {
                        let doing = format!("cannot look up topic {name}");
                        return Err(self.dialer.cluster.refusal(&doing, code));
                    }
                    _ => _ = found.remove(&name),
                }
            }
            asked = Vec::from_iter(lost_among(expected, &found));
            if asked.is_empty()
                || Instant::now() >= *deadline.get_or_insert(Instant::now() + AGREEMENT)
            {
                break;
            }
            self.any_broker.move_on();
            std::thread::sleep(PAUSE);
        }
        Ok(found)
    }

    /// Without `topics`, of all that this principal may see.
    pub(super) fn of(&mut self, topics: Option<&[&str]>) -> Result<MetadataResponse, Fault> {
        self.of_with(topics, |request| request)
    }

    pub(super) fn of_with<Q: Question<Response = MetadataResponse>>(
        &mut self,
        topics: Option<&[&str]>,
        question: fn(MetadataRequest) -> Q,
    ) -> Result<MetadataResponse, Fault> {
        let named = |topic: &&str| MetadataRequestTopic::default().with_name(Some(name(topic)));
        let request = MetadataRequest::default()
            .with_allow_auto_topic_creation(false)
            .with_topics(topics.map(|topics| topics.iter().map(named).collect()));
        let answer = self.ask_any(|| question(request.clone()))?.map_err(|failure| {
            self.dialer.require_passing(&failure).err().unwrap_or_else(|| {
                let RequestError { code, reason, .. } = failure;
                self.dialer.cluster.explain("cannot look up the topics", None, code, &reason)
            })
        })?;
        self.learn_brokers(&answer);
        Ok(answer)
    }

    /// Tries one broker after another, until one answers or lacks such a request.
    pub(super) fn ask_any<Q: Question>(
        &mut self,
        question: impl Fn() -> Q,
    ) -> Result<Result<Q::Response, RequestError>, Fault> {
        let (deadline, mut pause) = (Instant::now() + self.patience, Duration::ZERO);
        loop {
            let outcome = self.any_broker.ask(question(), pause)?.wait();
            self.any_broker.note(&outcome);
            match &outcome {
                Err(failure) if failure.code != Code::UnsupportedVersion => {
                    self.dialer.require_passing(failure)?
                }
                _ => return Ok(outcome),
            }
            if Instant::now() >= deadline {
                return Ok(outcome);
            }
            pause = (pause * 2).clamp(PAUSE, LONGEST_PAUSE);
        }
    }

    fn learn_brokers(&mut self, answer: &MetadataResponse) {
        self.controller = Some(answer.controller_id.0);
        let mut known = std::mem::take(&mut self.brokers);
        for broker in &answer.brokers {
            let Some(address) = address(&broker.host, broker.port) else { continue };
            self.any_broker.learn(&address);
            let same = known.remove(&broker.node_id.0).filter(|it| it.0 == address);
            self.brokers.insert(broker.node_id.0, same.unwrap_or((address, None)));
        }
    }

    /// Asks a leader that [`Self::of`] has named, once.
    pub(super) fn ask<Q: Question>(
        &mut self,
        leader: i32,
        question: Q,
    ) -> Result<Result<Q::Response, RequestError>, Fault> {
        Ok(match self.link(leader)? {
            Some(link) => link.ask(question, Duration::ZERO).wait(),
            None => Err(RequestError::new(Code::LeaderNotAvailable, "no leader")),
        })
    }

    pub(super) fn link(&mut self, broker: i32) -> Result<Option<&Link>, Fault> {
        Ok(match self.brokers.get_mut(&broker) {
            None => None,
            Some((_, Some(link))) => Some(link),
            Some((address, none)) => Some(none.insert(Link::with_patience(
                &self.dialer,
                address.clone(),
                self.patience,
            )?)),
        })
    }

    /// Asks the leaders of the wanted topics for their producers, once, and shows each outcome to
    /// `visit` with the partitions that were asked about. Gives the topics that have no leader yet.
    pub(super) fn describe_producers(
        &mut self,
        among: Option<&[&str]>,
        is_wanted: &dyn Fn(&str) -> bool,
        mut visit: impl FnMut(&[Partition], Described) -> Result<(), Fault>,
    ) -> Result<BTreeSet<String>, Fault> {
        let (mut leaderless, mut led) = (BTreeSet::new(), BTreeMap::<i32, Vec<_>>::new());
        for topic in self.of(among)?.topics.iter().filter(|topic| !topic.is_internal) {
            let Some(name) = topic.name.as_ref().filter(|name| is_wanted(name)) else { continue };
            if code(topic.error_code) == Code::LeaderNotAvailable {
                leaderless.insert(name.to_string());
            }
            for it in &topic.partitions {
                led.entry(it.leader_id.0).or_default().push((name.clone(), it.partition_index));
            }
        }
        for (leader, partitions) in led {
            for partitions in partitions.chunks(PARTITIONS_A_REQUEST) {
                visit(partitions, self.ask(leader, describe_producers(partitions))?)?;
            }
        }
        Ok(leaderless)
    }

    /// Gives Kafka's code and its words for each topic, of which there must be one. The words alone
    /// tell which rule of a policy was broken.
    pub(super) fn create_topics(
        &mut self,
        topics: &[&str],
        spec: &TopicSpec,
        offer: &Offer,
        asking: Asking,
    ) -> Result<Vec<(Code, String)>, Fault> {
        let settings = offer.settings(spec).into_iter().map(|(name, value)| {
            CreatableTopicConfig::default().with_name(name.into()).with_value(Some(value.into()))
        });
        let pattern = CreatableTopic::default()
            .with_num_partitions(offer.partitions)
            .with_replication_factor(offer.replicas as i16)
            .with_configs(settings.collect());
        let request = CreateTopicsRequest::default()
            .with_topics(topics.iter().map(|it| pattern.clone().with_name(name(it))).collect())
            .with_timeout_ms(self.patience.as_millis() as i32)
            .with_validate_only(asking == Asking::ToValidate);
        let deadline = Instant::now() + self.patience;
        loop {
            let controller = match self.controller {
                Some(controller) => controller,
                None => self.of(Some(&[]))?.controller_id.0,
            };
            let outcome = self.ask(controller, request.clone())?.and_then(|answer| {
                let told = BTreeMap::from_iter(answer.topics.iter().map(|it| (&**it.name, it)));
                let verdict = |topic: &&str| {
                    let told =
                        told.get(topic).filter(|it| code(it.error_code) != Code::NotController)?;
                    Some((
                        code(told.error_code),
                        told.error_message.as_deref().unwrap_or("").into(),
                    ))
                };
                let verdicts: Option<_> = topics.iter().map(verdict).collect();
                verdicts
                    .ok_or_else(|| RequestError::new(Code::NotController, "no controller answers"))
            });
            let failure = match outcome {
                Ok(verdicts) => return Ok(verdicts),
                Err(failure) => failure,
            };
            self.controller = None;
            if failure.code == Code::UnsupportedVersion || Instant::now() >= deadline {
                return Ok(vec![(failure.code, failure.reason); topics.len()]);
            }
            self.dialer.require_passing(&failure)?;
            std::thread::sleep(PAUSE);
        }
    }

    /// Sets these settings, or with `None` removes them, and gives Kafka's answer. The client
    /// library would drop that, and replace all the topic's other settings.
    pub(super) fn alter_topic(
        &mut self,
        topic: &str,
        changes: &[(&str, Option<&str>)],
    ) -> Result<Code, Fault> {
        let changes = changes.iter().map(|&(name, value)| {
            AlterableConfig::default()
                .with_name(name.to_owned().into())
                .with_config_operation(if value.is_some() { SET } else { DELETE })
                .with_value(value.map(|value| value.to_owned().into()))
        });
        let resource = AlterConfigsResource::default()
            .with_resource_type(TOPIC_RESOURCE)
            .with_resource_name(name(topic).0)
            .with_configs(changes.collect());
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
        // This finds a broker that is up.
        self.of(Some(&[]))?;
        let outcome = self.any_broker.ask(request, Duration::ZERO)?.wait();
        self.any_broker.note(&outcome);
        Ok(match outcome {
            Ok(answer) => answer.responses.first().map_or(Code::Unknown, |it| code(it.error_code)),
            Err(failure) => failure.code,
        })
    }

    pub(crate) fn has_topic_under(&mut self, prefix: &str) -> Result<bool, Fault> {
        let topics = self.of(None)?.topics;
        Ok(topics.iter().filter_map(|it| it.name.as_ref()).any(|name| name.starts_with(prefix)))
    }

    pub(crate) fn hang_up(&mut self) {
        self.any_broker.hang_up();
    }
}

pub(super) fn id_of(topic: &MetadataResponseTopic) -> TopicUuid {
    TopicUuid(Some(topic.topic_id).filter(|id| !id.is_nil()).map(|id| id.to_string()))
}

pub(super) fn name(topic: &str) -> TopicName {
    TopicName(topic.to_owned().into())
}
