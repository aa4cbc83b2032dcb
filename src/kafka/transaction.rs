//! What partitions and coordinators tell of a producer's transactions. No I/O.

use std::collections::BTreeMap;
use std::fmt;

use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::{DescribeProducersRequest, DescribeProducersResponse, TopicName};
use rdkafka::error::RDKafkaErrorCode as Code;

use super::Cluster;
use super::wire::code;
use crate::model::Fault;

pub(super) type Partition = (TopicName, i32);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum TransactionResult {
    Commit,
    Abort,
}

/// How far a producer has got on one partition.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct LastBatch {
    pub producer: i64,
    pub epoch: i16,
    /// Of its last record.
    pub sequence: i32,
}

impl LastBatch {
    /// For batches of one producer id. Sequence numbers go on from 0 after the largest.
    pub(super) fn is_after(self, other: Self) -> bool {
        let ahead = self.sequence.wrapping_sub(other.sequence) & i32::MAX;
        self.epoch > other.epoch || self.epoch == other.epoch && (1..1 << 30).contains(&ahead)
    }
}

/// A transaction that a partition counts as open.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct OpenTransaction {
    pub topic: String,
    pub partition: i32,
    /// Of its first record.
    pub offset: i64,
    pub last: LastBatch,
}

impl fmt::Display for OpenTransaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { topic, partition, offset, .. } = self;
        write!(f, "the transaction at offset {offset} of topic {topic} partition {partition}")
    }
}

/// What the coordinator knew of the transactional id just before this writer took it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct EarlierProducer {
    pub producer: i64,
    pub epoch: i16,
    /// How its last transaction ended, by the fence at the latest. Absent if that is not known.
    pub has_committed: Option<bool>,
}

/// The partitions of one topic must be next to each other.
pub(super) fn describe_producers(partitions: &[Partition]) -> DescribeProducersRequest {
    let topics = partitions.chunk_by(|one, other| one.0 == other.0).map(|partitions| {
        TopicRequest::default()
            .with_name(partitions[0].0.clone())
            .with_partition_indexes(partitions.iter().map(|(_, index)| *index).collect())
    });
    DescribeProducersRequest::default().with_topics(topics.collect())
}

pub(super) fn open_in(
    answer: &DescribeProducersResponse,
) -> BTreeMap<Partition, Result<Vec<OpenTransaction>, Code>> {
    let mut all = BTreeMap::new();
    for topic in &answer.topics {
        for told in &topic.partitions {
            let open = told.active_producers.iter().filter(|it| it.current_txn_start_offset >= 0);
            let open = open.map(|it| OpenTransaction {
                topic: topic.name.to_string(),
                partition: told.partition_index,
                offset: it.current_txn_start_offset,
                last: LastBatch {
                    producer: it.producer_id.0,
                    epoch: it.producer_epoch as i16,
                    sequence: it.last_sequence,
                },
            });
            let outcome = match code(told.error_code) {
                Code::NoError => Ok(open.collect()),
                code => Err(code),
            };
            all.insert((topic.name.clone(), told.partition_index), outcome);
        }
    }
    all
}

/// Whether that is how brokers say that they will never describe producers or a transaction. A
/// service may list such a request, and then keep it to itself.
pub(super) fn is_withheld(code: Code) -> bool {
    matches!(
        code,
        Code::TopicAuthorizationFailed
            | Code::ClusterAuthorizationFailed
            | Code::UnsupportedVersion
            | Code::InvalidRequest
    )
}

pub(super) fn unsearched_fault(cluster: &Cluster, topic: &str) -> Fault {
    Fault::unavailable(
        format!(
            "Kafka at {}: cannot look for open transactions in topic {topic}: a partition had no \
             leader that answered",
            cluster.brokers
        ),
        "bring back any broker that is down",
    )
}
