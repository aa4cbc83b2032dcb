//! The relay's consumer: its share of the retry topic, and the right to commit offsets for it.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::consumer::{
    BaseConsumer, Consumer, ConsumerContext, ConsumerGroupMetadata, Rebalance,
};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Offset, TopicPartitionList};

use super::RelayOptions;
use crate::kafka::{Cluster, Observer, code_of};
use crate::model::Fault;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
const FETCH_BYTES: &str = "262144";
const PARTITION_FETCH_BYTES: &str = "131072";

/// The partitions that the group has given this relay.
pub(super) struct AssignedPartitions {
    pub partitions: Vec<i32>,
    /// The group's generation when it gave them. Taken any later, it could be a newer one, or none,
    /// and the brokers would then accept a commit for partitions that have moved on.
    pub membership: ConsumerGroupMetadata,
}

pub(super) enum Polled<'a> {
    Nothing,
    Record(BorrowedMessage<'a>),
    /// This partition holds no more committed records for now.
    End(i32),
    /// The old assignment is gone. There may be a new one.
    Rebalanced(Option<AssignedPartitions>),
}

pub(super) struct RelayConsumer {
    pub cluster: Cluster,
    topic: String,
    consumer: Arc<BaseConsumer<Observer<Untold>>>,
}

impl RelayConsumer {
    pub(super) fn new(cluster: &Cluster, options: &RelayOptions) -> Result<Self, Fault> {
        let defaults = [
            ("session.timeout.ms", "6000"),
            ("heartbeat.interval.ms", "500"),
            ("fetch.wait.max.ms", "100"),
            ("fetch.queue.backoff.ms", "10"),
            ("queued.max.messages.kbytes", "16384"),
            // These count compressed bytes, and a whole answer is unpacked at once.
            ("fetch.max.bytes", FETCH_BYTES),
            ("fetch.message.max.bytes", PARTITION_FETCH_BYTES),
            ("receive.message.max.bytes", "2147483647"),
            ("topic.metadata.refresh.interval.ms", "30000"),
        ];
        let group = options.group();
        let required = [
            ("group.id", group.as_str()),
            // An eager strategy: each generation takes all partitions away and gives some back.
            ("partition.assignment.strategy", "range"),
            ("isolation.level", "read_committed"),
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            ("auto.offset.reset", "earliest"),
            ("enable.partition.eof", "true"),
            ("check.crcs", "true"),
            // The user's value is for the producer. Here it may not exceed `fetch.max.bytes`.
            ("message.max.bytes", PARTITION_FETCH_BYTES),
        ];
        let consumer = cluster.client(&defaults, &required, Observer::with(Untold::default()))?;
        Ok(Self { cluster: cluster.clone(), topic: options.from.clone(), consumer })
    }

    pub(super) fn join(&self) -> Result<(), Fault> {
        self.checked(self.consumer.subscribe(&[&self.topic]))
    }

    pub(super) fn poll(&self, wait: Duration) -> Result<Polled<'_>, Fault> {
        let polled = self.consumer.poll(wait);
        let observer = self.consumer.context();
        Ok(match polled {
            // A poll that has served a rebalance returns at once, with nothing.
            None => match observer.listener.lock().take() {
                Some(assignment) => Polled::Rebalanced(assignment),
                None => Polled::Nothing,
            },
            Some(Ok(record)) => Polled::Record(record),
            Some(Err(KafkaError::PartitionEOF(partition))) => Polled::End(partition),
            // The client gets over the loss of one broker by itself. The session probes for worse.
            Some(Err(KafkaError::MessageConsumption(
                Code::BrokerTransportFailure | Code::Resolve | Code::OperationTimedOut,
            ))) => Polled::Nothing,
            Some(Err(error)) => {
                self.cluster.require_login(observer)?;
                let code = code_of(&error);
                let reason = observer.seen().last_error.map_or(error.to_string(), |t| t.1);
                return Err(self.cluster.fault(&self.doing(), code, &reason));
            }
        })
    }

    /// The group's offsets, where it has any. Waits for transactions that may still change them.
    pub(super) fn committed(
        &self,
        partitions: &[i32],
        patience: Duration,
    ) -> Result<Vec<(i32, i64)>, Fault> {
        if partitions.is_empty() {
            return Ok(Vec::new());
        }
        let list = match self.consumer.committed_offsets(self.list(partitions), patience) {
            Err(KafkaError::MetadataFetch(Code::OperationTimedOut)) => {
                return Err(Fault::unavailable(
                    format!("{}: the group's offsets do not settle", self.doing()),
                    "if the brokers are up, another relay's transaction is still open. It ends at \
                     that relay's --timeout; if not, use `kafka-transactions.sh find-hanging`",
                ));
            }
            answer => self.checked(answer)?,
        };
        let mut offsets = Vec::new();
        for element in list.elements() {
            self.checked(element.error())?;
            if let Offset::Offset(offset) = element.offset() {
                offsets.push((element.partition(), offset));
            }
        }
        Ok(offsets)
    }

    /// A partition's first offset, and the one where its oldest open transaction starts, or its end.
    pub(super) fn readable_range(&self, partition: i32) -> Result<(i64, i64), Fault> {
        self.checked(self.consumer.fetch_watermarks(&self.topic, partition, REQUEST_TIMEOUT))
    }

    /// The offset after the last record or transaction marker that was read.
    pub(super) fn position(&self, partition: i32) -> Option<i64> {
        match self.consumer.position().ok()?.find_partition(&self.topic, partition)?.offset() {
            Offset::Offset(offset) => Some(offset),
            _ => None,
        }
    }

    /// Stops reading a partition. After [`Self::resume`] the record at `offset` comes again.
    pub(super) fn pause_at(&self, partition: i32, offset: i64) -> Result<(), Fault> {
        self.checked(self.consumer.pause(&self.list(&[partition])))?;
        self.seek(partition, offset)
    }

    /// Only for a partition that has given a record: the client refuses it before it fetches.
    pub(super) fn seek(&self, partition: i32, offset: i64) -> Result<(), Fault> {
        let offset = Offset::Offset(offset);
        self.checked(self.consumer.seek(&self.topic, partition, offset, REQUEST_TIMEOUT))
    }

    pub(super) fn resume(&self, partitions: &[i32]) -> Result<(), Fault> {
        self.checked(self.consumer.resume(&self.list(partitions)))
    }

    fn list(&self, partitions: &[i32]) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        for &partition in partitions {
            list.add_partition(&self.topic, partition);
        }
        list
    }

    fn doing(&self) -> String {
        format!("cannot read topic {}", self.topic)
    }

    fn checked<T>(&self, result: KafkaResult<T>) -> Result<T, Fault> {
        result.map_err(|error| self.cluster.fault_from(&self.doing(), &error))
    }
}

/// The latest rebalance that nobody has been told of.
type Untold = Mutex<Option<Option<AssignedPartitions>>>;

impl ConsumerContext for Observer<Untold> {
    fn pre_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance) {
        let assignment = match rebalance {
            Rebalance::Assign(list) => {
                consumer.group_metadata().map(|membership| AssignedPartitions {
                    partitions: list.elements().iter().map(|element| element.partition()).collect(),
                    membership,
                })
            }
            Rebalance::Revoke(_) | Rebalance::Error(_) => None,
        };
        *self.listener.lock() = Some(assignment);
    }
}
