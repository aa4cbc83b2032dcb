//! Membership of a consumer group, used only to learn which topics are this member's. Nothing is
//! read or committed. Every call blocks.

use std::sync::Arc;
use std::time::Duration;

use rdkafka::TopicPartitionList;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use super::{Cluster, Observer, code_of};
use crate::model::Fault;

pub(crate) enum GroupChange {
    /// Comes at the end of every rebalance, even with no topic.
    Gained(Vec<String>),
    /// The group gives them to nobody else until the listener returns, unless it has already.
    Lost(Vec<String>),
}

type Listener = Box<dyn Fn(GroupChange) + Send + Sync>;

#[derive(PartialEq)]
pub(crate) enum Health {
    Fine,
    /// One of the subscription.
    TopicMissing,
}

/// Dropping it leaves the group, so the others need not wait for the session to time out.
pub(crate) struct Membership {
    cluster: Cluster,
    name: String,
    consumer: Arc<BaseConsumer<Observer<Listener>>>,
}

impl Membership {
    /// `listener` is called from within `poll`, and on drop.
    pub(crate) fn open(
        cluster: Cluster,
        name: &str,
        listener: impl Fn(GroupChange) + Send + Sync + 'static,
    ) -> Result<Self, Fault> {
        let defaults = [
            // Brokers allow no less than 6 s, unless they are told to.
            ("session.timeout.ms", "8000"),
            // A member hears of a rebalance only in the answer to a heartbeat.
            ("heartbeat.interval.ms", "500"),
            ("max.poll.interval.ms", "60000"),
            ("topic.metadata.refresh.interval.ms", "10000"),
        ];
        let required = [
            ("group.id", name),
            // It spreads partitions over members across topics. The default does so topic by topic,
            // which would give every topic of one partition to the same member.
            ("partition.assignment.strategy", "cooperative-sticky"),
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            ("auto.offset.reset", "latest"),
            ("statistics.interval.ms", "1000"),
        ];
        let context = Observer::<Listener>::with(Box::new(listener));
        let consumer = cluster.client(&defaults, &required, context)?;
        Ok(Self { cluster, name: name.to_owned(), consumer })
    }

    pub(crate) fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// Only topics that are no longer among these are taken from the member. They must exist.
    pub(crate) fn subscribe(&self, topics: &[&str]) -> Result<(), Fault> {
        self.consumer.subscribe(topics).map_err(|error| self.fault(&error))
    }

    /// The client goes on trying after an error.
    pub(crate) fn poll(&self, wait: Duration) -> Result<Health, Fault> {
        match self.consumer.poll(wait) {
            Some(Err(KafkaError::MessageConsumption(
                Code::UnknownTopicOrPartition | Code::TopicAuthorizationFailed,
            ))) => Ok(Health::TopicMissing),
            Some(Err(error)) => Err(self.fault(&error)),
            _ => Ok(Health::Fine),
        }
    }

    /// Whether it is a member with no rebalance under way, as of the last second.
    pub(crate) fn is_settled(&self) -> bool {
        self.consumer.context().seen().is_settled
    }

    /// Why it is not settled, as far as can be told.
    pub(crate) fn last_fault(&self) -> Fault {
        let seen = self.consumer.context().seen().last_error;
        let reason = seen.map_or("no answer".into(), |(_, reason)| reason);
        self.cluster.fault(&self.doing(), Code::OperationTimedOut, &reason)
    }

    fn fault(&self, error: &KafkaError) -> Fault {
        let code = code_of(error);
        // Only the reason tells a refused login from a broker that went away during one.
        let seen = self.consumer.context().seen().last_error;
        let reason = seen.filter(|(other, _)| *other == code).map(|(_, reason)| reason);
        let fault = self.cluster.fault(&self.doing(), code, &reason.unwrap_or(code.to_string()));
        let fix = match code {
            Code::InconsistentGroupProtocol | Code::InvalidGroupId => {
                "give --group a name that no consumer uses"
            }
            Code::InvalidSessionTimeout => {
                "set the property session.timeout.ms between the brokers' \
                 group.min.session.timeout.ms and group.max.session.timeout.ms"
            }
            Code::Fatal | Code::FencedInstanceId => {
                "remove the property group.instance.id, or give each worker its own"
            }
            _ => return fault,
        };
        Fault::refused(fault.what, fix)
    }

    fn doing(&self) -> String {
        format!("cannot join group {}", self.name)
    }
}

impl ConsumerContext for Observer<Listener> {
    fn pre_rebalance(&self, _: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        if let Rebalance::Revoke(partitions) = rebalance {
            (self.listener)(GroupChange::Lost(topics_of(partitions)));
        }
    }

    fn post_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        if let Rebalance::Assign(partitions) = rebalance {
            // If this fails, checkpoints are fetched and thrown away.
            let _ = consumer.pause(partitions);
            (self.listener)(GroupChange::Gained(topics_of(partitions)));
        }
    }
}

/// Somebody may have added partitions to a topic. Only one member has its first.
fn topics_of(partitions: &TopicPartitionList) -> Vec<String> {
    let firsts = partitions.elements().into_iter().filter(|element| element.partition() == 0);
    firsts.map(|element| element.topic().to_owned()).collect()
}
