//! Asks the leaders of partitions for offsets and batches, and follows them when they change.
//! Every call blocks.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{
    FetchRequest, FetchResponse, ListOffsetsRequest, ListOffsetsResponse,
};
use rdkafka::error::RDKafkaErrorCode as Code;
use tokio_util::sync::CancellationToken;

use super::metadata::name;
use super::topics::Spans;
use super::wire::{Pending, RequestError, code};
use super::{Cluster, Metadata};
use crate::identity::is_state_topic;
use crate::model::{Fault, Fix, fix};
use crate::state::replace_state;

const PAUSE: Duration = Duration::from_millis(50);
/// How long a leader holds back an answer that has no batches.
const FETCH_WAIT_MS: i32 = 100;
const LONGEST_THROTTLE: Duration = Duration::from_secs(1);
/// In place of a timestamp, these ask for the ends of a partition.
const EARLIEST: i64 = -2;
const LATEST: i64 = -1;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Isolation {
    ReadUncommitted = 0,
    ReadCommitted = 1,
}

/// A request for a partition's batches from `offset` on. The first is whole however few bytes are
/// asked for, and the last may be cut short.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Fetch {
    pub partition: i32,
    pub offset: i64,
    pub most_bytes: i32,
    pub isolation: Isolation,
}

pub(super) struct Fetcher {
    pub metadata: Metadata,
    /// Ends the trying again.
    pub abandon: CancellationToken,
    patience: Duration,
    /// The topic last asked about.
    topic: String,
    /// By partition. Empty if they are to be looked up.
    leaders: Vec<i32>,
    ahead: Option<(Fetch, Pending<FetchResponse>)>,
}

/// The outcome of one try. After the inner error, another may succeed.
type Tried<T> = Result<Result<T, RequestError>, Fault>;

impl Fetcher {
    pub(super) fn new(cluster: &Cluster, patience: Duration) -> Result<Self, Fault> {
        let (abandon, topic, leaders, ahead) = Default::default();
        let metadata = Metadata::new(cluster, patience)?;
        Ok(Self { metadata, abandon, patience, topic, leaders, ahead })
    }

    pub(super) fn cluster(&self) -> &Cluster {
        &self.metadata.dialer.cluster
    }

    /// By partition, from the first offset to the high watermark, or with `ReadCommitted` to the
    /// first open transaction. Empty if there is no such topic.
    pub(super) fn spans(
        &mut self,
        topic: &str,
        isolation: Isolation,
    ) -> Result<Vec<Range<i64>>, Fault> {
        Ok(self.spans_of(topic, None, isolation)?.into_values().collect())
    }

    /// With `only`, of those partitions, and it waits for them to exist.
    pub(super) fn spans_of(
        &mut self,
        topic: &str,
        only: Option<Range<i32>>,
        isolation: Isolation,
    ) -> Result<Spans, Fault> {
        // Unless partitions are named, the topic may have gained some, or be gone.
        if only.is_none() {
            self.forget_leaders();
        }
        self.persist(topic, |this| {
            let mut led = BTreeMap::<i32, Vec<i32>>::new();
            for partition in only.clone().unwrap_or(0..this.leaders.len() as i32) {
                let Some(&leader) = this.leaders.get(partition as usize) else {
                    return Ok(Err(refusal(Code::UnknownTopicOrPartition)));
                };
                led.entry(leader).or_default().push(partition);
            }
            let mut asked = Vec::new();
            for (leader, partitions) in led {
                let starts = this.list_offsets(leader, &partitions, EARLIEST, isolation)?;
                let ends = this.list_offsets(leader, &partitions, LATEST, isolation)?;
                asked.push((partitions, starts, ends));
            }
            let mut spans = Spans::new();
            for (partitions, starts, ends) in asked {
                let (starts, ends) = match (starts.wait(&partitions), ends.wait(&partitions)) {
                    (Ok(starts), Ok(ends)) => (starts, ends),
                    (Err(failure), _) | (_, Err(failure)) => return Ok(Err(failure)),
                };
                let ranges = starts.into_iter().zip(ends).map(|(start, end)| start..end.max(start));
                spans.extend(partitions.into_iter().zip(ranges));
            }
            Ok(Ok(spans))
        })
    }

    /// By partition, the offset of the first record with this timestamp or a later one, or -1.
    pub(super) fn offsets_at(&mut self, topic: &str, millis: i64) -> Result<Vec<i64>, Fault> {
        self.persist(topic, |this| {
            let mut offsets = Vec::new();
            for (partition, leader) in (0..).zip(this.leaders.clone()) {
                let asked =
                    this.list_offsets(leader, &[partition], millis, Isolation::ReadUncommitted)?;
                match asked.wait(&[partition]) {
                    Ok(offset) => offsets.extend(offset),
                    Err(failure) => return Ok(Err(failure)),
                }
            }
            Ok(Ok(offsets))
        })
    }

    /// Absent if the partition does not have that offset.
    pub(super) fn fetch(
        &mut self,
        topic: &str,
        fetch: Fetch,
    ) -> Result<Option<PartitionData>, Fault> {
        self.persist(topic, |this| {
            loop {
                let Some(&leader) = this.leaders.get(fetch.partition as usize) else {
                    return Ok(Err(refusal(Code::UnknownTopicOrPartition)));
                };
                let answer = match this.ahead.take().filter(|(asked, _)| *asked == fetch) {
                    Some((_, pending)) => pending.wait(),
                    None => this.metadata.ask(leader, request(topic, fetch))?,
                };
                let FetchResponse { responses, throttle_time_ms, .. } = match answer {
                    Ok(answer) => answer,
                    Err(failure) => return Ok(Err(failure)),
                };
                let Some(told) = responses.into_iter().flat_map(|it| it.partitions).next() else {
                    // A broker answers with no partition at all once a quota is used up.
                    if throttle_time_ms <= 0 || this.abandon.is_cancelled() {
                        return Ok(Err(refusal(Code::Unknown)));
                    }
                    let throttle = Duration::from_millis(throttle_time_ms as u64);
                    std::thread::sleep(throttle.min(LONGEST_THROTTLE));
                    continue;
                };
                return Ok(match code(told.error_code) {
                    Code::NoError => Ok(Some(told)),
                    Code::OffsetOutOfRange => Ok(None),
                    code => Err(refusal(code)),
                });
            }
        })
    }

    /// Sends the request that is likely to follow the last [`Self::fetch`], without waiting.
    pub(super) fn fetch_ahead(&mut self, fetch: Fetch) -> Result<(), Fault> {
        if let Some(&leader) = self.leaders.get(fetch.partition as usize)
            && let Some(link) = self.metadata.link(leader)?
        {
            self.ahead = Some((fetch, link.ask(request(&self.topic, fetch), Duration::ZERO)));
        }
        Ok(())
    }

    pub(super) fn forget_leaders(&mut self) {
        self.leaders.clear();
        self.ahead = None;
    }

    fn list_offsets(
        &mut self,
        leader: i32,
        partitions: &[i32],
        timestamp: i64,
        isolation: Isolation,
    ) -> Result<AskedOffsets, Fault> {
        let wanted = partitions.iter().map(|&index| {
            ListOffsetsPartition::default().with_partition_index(index).with_timestamp(timestamp)
        });
        let wanted = ListOffsetsTopic::default()
            .with_name(name(&self.topic))
            .with_partitions(wanted.collect());
        let request = ListOffsetsRequest::default()
            .with_replica_id((-1).into())
            .with_isolation_level(isolation as i8)
            .with_topics(vec![wanted]);
        let answer = self.metadata.link(leader)?.map(|link| link.ask(request, Duration::ZERO));
        Ok(AskedOffsets { timestamp, answer })
    }

    /// Tries with the topic's leaders, which are none if there is no such topic, until it works.
    fn persist<T>(
        &mut self,
        topic: &str,
        mut once: impl FnMut(&mut Self) -> Tried<T>,
    ) -> Result<T, Fault> {
        if self.topic != topic {
            self.forget_leaders();
            topic.clone_into(&mut self.topic);
        }
        let mut failing_since = None;
        loop {
            let outcome = match self.find_leaders()? {
                Ok(()) => once(self)?,
                Err(failure) => Err(failure),
            };
            let failure = match outcome {
                Ok(answer) => return Ok(answer),
                Err(failure) => failure,
            };
            self.forget_leaders();
            self.metadata.dialer.require_passing(&failure)?;
            let is_lasting =
                matches!(failure.code, Code::TopicAuthorizationFailed | Code::InvalidTopic);
            let is_late = failing_since.is_some_and(|it: Instant| it.elapsed() > self.patience);
            if failure.code == Code::InvalidMessage {
                return Err(damaged(self.cluster(), topic, &failure.reason));
            } else if is_lasting || is_late || self.abandon.is_cancelled() {
                let doing = format!("cannot read topic {topic}");
                return Err(self.cluster().explain(&doing, None, failure.code, &failure.reason));
            }
            // The first failure is mostly a connection that was closed while it was idle.
            match failing_since {
                None => failing_since = Some(Instant::now()),
                Some(_) => std::thread::sleep(PAUSE),
            }
        }
    }

    fn find_leaders(&mut self) -> Tried<()> {
        if !self.leaders.is_empty() {
            return Ok(Ok(()));
        }
        let Some(told) = self.metadata.of(Some(&[&self.topic]))?.topics.pop() else {
            return Ok(Err(refusal(Code::Unknown)));
        };
        match code(told.error_code) {
            Code::NoError => self.leaders = vec![-1; told.partitions.len()],
            Code::UnknownTopicOrPartition => {}
            code => return Ok(Err(refusal(code))),
        }
        for partition in told.partitions {
            if let Some(leader) = self.leaders.get_mut(partition.partition_index as usize) {
                *leader = partition.leader_id.0;
            }
        }
        Ok(Ok(()))
    }
}

struct AskedOffsets {
    timestamp: i64,
    /// Absent without a leader.
    answer: Option<Pending<ListOffsetsResponse>>,
}

impl AskedOffsets {
    /// In the order of `partitions`.
    fn wait(self, partitions: &[i32]) -> Result<Vec<i64>, RequestError> {
        let no_leader = || RequestError::new(Code::LeaderNotAvailable, "no leader");
        let answer = self.answer.ok_or_else(no_leader)?.wait()?;
        let told = answer.topics.iter().flat_map(|it| &it.partitions);
        let told = BTreeMap::from_iter(told.map(|it| (it.partition_index, it)));
        let offset = |partition| match told.get(partition) {
            Some(it) if it.error_code != 0 => Err(refusal(code(it.error_code))),
            Some(it) if it.offset >= 0 || self.timestamp >= 0 => Ok(it.offset),
            _ => Err(refusal(Code::OffsetNotAvailable)),
        };
        partitions.iter().map(offset).collect()
    }
}

pub(super) fn damaged(cluster: &Cluster, topic: &str, reason: &str) -> Fault {
    if is_state_topic(topic) {
        return Fault::refused(
            format!("Kafka at {}: state topic {topic} is damaged: {reason}", cluster.brokers),
            Fix::from(
                "if the topic has other replicas, make one of them its leader with \
                 kafka-reassign-partitions.sh, and start again. Else ",
            ) + replace_state(),
        );
    }
    Fault::refused(
        format!("Kafka at {}: cannot read topic {topic}: {reason}", cluster.brokers),
        fix!(
            "a batch is damaged. If the partition has other replicas, make one of them its leader. \
             Else stop the pipeline, delete the topic, run `binwake snapshot " FILE " TABLE`, and start it"
        ),
    )
}

fn refusal(code: Code) -> RequestError {
    RequestError::new(code, code)
}

fn request(topic: &str, fetch: Fetch) -> FetchRequest {
    let wanted = FetchPartition::default()
        .with_partition(fetch.partition)
        .with_fetch_offset(fetch.offset)
        .with_partition_max_bytes(fetch.most_bytes);
    FetchRequest::default()
        .with_isolation_level(fetch.isolation as i8)
        .with_min_bytes(1)
        .with_max_wait_ms(FETCH_WAIT_MS)
        .with_topics(vec![
            FetchTopic::default().with_topic(name(topic)).with_partitions(vec![wanted]),
        ])
}
