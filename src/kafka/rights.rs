//! Asks Kafka what this principal may do, without doing it. Every call blocks.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use kafka_protocol::messages::{ApiKey, MetadataRequest, MetadataResponse};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseProducer, Producer};

use super::client::NO_TRANSACTIONS;
use super::wire::{Question, code};
use super::{Cluster, Metadata, Observer, drop_in_background};
use crate::model::Fault;

const PATIENCE: Duration = Duration::from_secs(20);
/// Some 24 days, where brokers allow 15 minutes unless told otherwise.
const IMPOSSIBLE_TIMEOUT_MS: &str = "2147483000";

/// What a pipeline does with a topic that exists, by the names of `kafka-acls.sh` and Kafka's numbers.
const OPERATIONS: [(&str, u8); 3] = [("Read", 3), ("Write", 4), ("DescribeConfigs", 10)];
/// Whoever is told of a topic may describe it. So brokers that leave this out list no rights at
/// all, as where a service keeps them elsewhere, and are taken to allow everything.
const DESCRIBE: u8 = 8;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum TopicAccess {
    /// The principal has no right at all, so Kafka does not say whether the topic exists.
    Denied,
    /// Kafka lists no rights on a topic that does not exist.
    Missing,
    Exists {
        lacking: Vec<&'static str>,
    },
}

pub(crate) fn access_to(
    cluster: &Cluster,
    topics: &[&str],
) -> Result<BTreeMap<String, TopicAccess>, Fault> {
    let mut accesses = BTreeMap::new();
    for topic in Metadata::new(cluster, PATIENCE)?.of_with(Some(topics), WithRights)?.topics {
        let allows = |bit: u8| (topic.topic_authorized_operations >> bit) & 1 == 1;
        let access = match code(topic.error_code) {
            Code::TopicAuthorizationFailed => TopicAccess::Denied,
            Code::UnknownTopicOrPartition => TopicAccess::Missing,
            Code::NoError | Code::LeaderNotAvailable => {
                let lacking =
                    OPERATIONS.iter().filter(|(_, bit)| allows(DESCRIBE) && !allows(*bit));
                TopicAccess::Exists { lacking: lacking.map(|(name, _)| *name).collect() }
            }
            code => return Err(cluster.refusal("cannot describe the topics", code)),
        };
        accesses.extend(topic.name.as_ref().map(|name| (name.to_string(), access)));
    }
    Ok(accesses)
}

/// Whether the principal may take this id. The request asks for a transaction timeout that the
/// coordinator refuses, which it does after the authorization and before it fences anyone.
pub(crate) fn may_transact(cluster: &Cluster, id: &str, patience: Duration) -> Result<bool, Fault> {
    let required = [
        ("transactional.id", id),
        ("transaction.timeout.ms", IMPOSSIBLE_TIMEOUT_MS),
        ("message.timeout.ms", "60000"),
        ("socket.timeout.ms", "60000"),
    ];
    let client: Arc<BaseProducer<Observer>> =
        cluster.client(&[], &required, Observer::default())?;
    let began = Instant::now();
    let outcome = loop {
        let Err(error) = client.init_transactions(Duration::from_millis(200)) else {
            break Ok(true);
        };
        match &error {
            KafkaError::Transaction(inner) if inner.is_retriable() => {}
            _ => match error.rdkafka_error_code() {
                Some(Code::InvalidTransactionTimeout) => break Ok(true),
                Some(Code::TransactionalIdAuthorizationFailed) => break Ok(false),
                _ => break Err(cluster.fault_from("cannot use transactions", &error)),
            },
        }
        if began.elapsed() > patience {
            let what = format!(
                "Kafka at {} answers, but has named no transaction coordinator in {patience:?}",
                cluster.brokers
            );
            break Err(Fault::refused(what, NO_TRANSACTIONS));
        }
    };
    drop_in_background(client);
    outcome
}

/// Asks for the principal's rights too, in the versions that can.
struct WithRights(MetadataRequest);

impl Question for WithRights {
    type Response = MetadataResponse;
    const KEY: ApiKey = MetadataRequest::KEY;
    const OLDEST: i16 = MetadataRequest::OLDEST;
    const NEWEST: i16 = MetadataRequest::NEWEST;

    fn write(&self, header: BytesMut, version: i16) -> Result<Vec<Bytes>, String> {
        self.0.clone().with_include_topic_authorized_operations(version >= 8).write(header, version)
    }
}
