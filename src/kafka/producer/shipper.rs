//! Sends batches to their partitions' leaders. A `Produce` request has one batch each of any
//! partitions that its broker leads, and further requests follow without waiting for its answer.
//!
//! Invariant: a partition's batches under way are all with one link, which answers in order.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::ProduceResponse;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::backoff::AFTER_FAILURE;
use super::batches::PartitionId;
use super::codec::ZSTD;
use super::coordinator::Coordinator;
use super::directory::Directory;
use super::leader::{Leader, Shipment, choose_link};
use super::produce::Produce;
use super::queues::Queues;
use crate::config::Address;
use crate::kafka::wire::{Dialer, RequestError, code};
use crate::model::Fault;

const REQUEST_TIMEOUT_MS: i32 = 30_000;
/// Far below the 100 MiB that brokers take by default. A larger batch goes alone.
const REQUEST_BYTES: usize = 4 << 20;
/// Event Hubs hangs up on a request of more than 1,046,528 bytes.
const CAUTIOUS_REQUEST_BYTES: usize = 1_000_000;
/// Room for the ids of the client and its transaction, and for what goes with each batch.
const REQUEST_HEADER_BYTES: usize = 1024;
const FRAMING_BYTES: usize = 20;
/// A leader may learn that its topic is no longer compacted after another broker has told of it,
/// and refuses records without a key until then.
const SETTING_PROPAGATION: Duration = Duration::from_secs(3);

/// A broker's id, and the number of one of its links.
type LinkId = (i32, usize);
/// A request's broker, partitions and bytes.
type Planned = (Address, Vec<PartitionId>, usize);

/// A batch that was not taken for its size.
#[derive(Clone)]
pub(crate) struct TooLarge {
    pub topic: String,
    /// Of its largest record.
    pub size: usize,
    /// It was one record, and too large for any request, whatever its topic takes.
    pub is_over_request_limit: bool,
}

pub(super) struct Shipper {
    dialer: Arc<Dialer>,
    /// By broker id.
    pub leaders: BTreeMap<i32, Leader>,
    /// The link that each partition has last sent on.
    sent_to: BTreeMap<PartitionId, LinkId>,
    /// Since when their batches are refused for an invalid record.
    invalid_since: BTreeMap<PartitionId, Instant>,
    pub too_large: Option<TooLarge>,
    /// Of a request with several batches.
    most_bytes: usize,
    /// Of the requests that were answered.
    largest_answered: usize,
    has_sent_zstd: bool,
}

impl Shipper {
    pub(super) fn new(dialer: &Arc<Dialer>) -> Self {
        let (leaders, sent_to, invalid_since) = Default::default();
        let most_bytes = dialer.cluster.number("message.max.bytes").unwrap_or(REQUEST_BYTES);
        Self {
            dialer: Arc::clone(dialer),
            leaders,
            sent_to,
            invalid_since,
            too_large: None,
            most_bytes,
            largest_answered: 0,
            has_sent_zstd: false,
        }
    }

    pub(super) fn is_waiting(&self) -> bool {
        self.leaders.values().any(Leader::owes_answers)
    }

    pub(super) fn ship(
        &mut self,
        queues: &mut Queues,
        coordinator: &Coordinator,
        directory: &mut Directory,
        is_unmarked: impl Fn(PartitionId) -> bool,
    ) -> Result<(), Fault> {
        loop {
            let requests = self.plan(queues, coordinator, directory, &is_unmarked)?;
            if requests.is_empty() {
                return Ok(());
            }
            for ((broker, link), (address, partitions, bytes)) in requests {
                let topics = partitions.chunk_by(|one, other| one.0 == other.0).map(|partitions| {
                    let batches = partitions.iter().map(|&it| (it.1 as i32, queues.send(it)));
                    (directory.name(partitions[0].0).clone(), batches.collect())
                });
                let timeout = self.dialer.cluster.number("request.timeout.ms");
                let request = Produce {
                    transaction: coordinator.id.clone(),
                    timeout_ms: timeout.unwrap_or(REQUEST_TIMEOUT_MS),
                    topics: topics.collect(),
                };
                self.sent_to.extend(partitions.iter().map(|&it| (it, (broker, link))));
                self.leader(broker, address).send(link, request, (partitions, bytes))?;
            }
        }
    }

    /// One request for each link that can be sent one.
    fn plan(
        &self,
        queues: &Queues,
        coordinator: &Coordinator,
        directory: &mut Directory,
        is_unmarked: impl Fn(PartitionId) -> bool,
    ) -> Result<BTreeMap<LinkId, Planned>, Fault> {
        let mut requests = BTreeMap::new();
        for (partition, batch, follows) in queues.sendable() {
            let Some((broker, address)) = directory.leader(partition) else {
                // It may have missed the last commit's marker. An abort now misses it too, while a
                // later one would take those records along. On the state topic, either loses none.
                if coordinator.has_enrolled(partition)
                    && is_unmarked(partition)
                    && !directory.is_state(partition.0)
                    && !follows
                {
                    let topic = directory.name(partition.0).as_str();
                    let doing = format!("cannot write to topic {topic} partition {}", partition.1);
                    return Err(self.dialer.cluster.refusal(&doing, Code::LeaderNotAvailable));
                }
                directory.doubt(partition.0);
                continue;
            };
            let leader = self.leaders.get(&broker);
            let earlier = self.sent_to.get(&partition).filter(|_| follows);
            if leader.is_some_and(|it| !it.takes_another(address))
                || earlier.is_some_and(|it| it.0 != broker)
                || !coordinator.admits(partition)
            {
                continue;
            }
            let planned = |link| requests.get(&(broker, link)).map_or(0, |it: &Planned| it.2);
            let link = earlier.map_or_else(|| choose_link(leader, planned), |it| it.1);
            let size = batch.length + directory.name(partition.0).len() + FRAMING_BYTES;
            let (_, partitions, bytes) = requests
                .entry((broker, link))
                .or_insert_with(|| (address.clone(), vec![], REQUEST_HEADER_BYTES));
            if partitions.is_empty() || *bytes + size <= self.most_bytes {
                partitions.push(partition);
                *bytes += size;
            }
        }
        Ok(requests)
    }

    /// A broker that has moved keeps its old links for as long as they have batches under way.
    pub(super) fn leader(&mut self, broker: i32, address: Address) -> &mut Leader {
        let is_outdated = |it: &Leader| it.address != address && !it.owes_answers();
        if self.leaders.get(&broker).is_some_and(is_outdated) {
            self.leaders.remove(&broker);
        }
        self.leaders.entry(broker).or_insert_with(|| Leader::new(&self.dialer, address))
    }

    pub(super) fn take_answers(
        &mut self,
        queues: &mut Queues,
        directory: &mut Directory,
    ) -> Result<(), Fault> {
        let waiting = self.leaders.iter().filter(|(_, leader)| leader.owes_answers());
        for broker in Vec::from_iter(waiting.map(|(broker, _)| *broker)) {
            let Some(mut leader) = self.leaders.remove(&broker) else { continue };
            let mut taken = Ok(());
            while taken.is_ok()
                && let Some((shipment, outcome)) = leader.next_answer()
            {
                taken = match outcome {
                    Ok(answer) => self.answered(&mut leader, &shipment, &answer, queues, directory),
                    Err(failure) => {
                        self.failed(&mut leader, &shipment, &failure, queues, directory)
                    }
                };
            }
            if leader.has_lost_a_partition(broker, directory) {
                leader.shipments().for_each(|it| lose(it, queues, directory));
            } else {
                self.leaders.insert(broker, leader);
            }
            taken?;
        }
        Ok(())
    }

    fn failed(
        &mut self,
        leader: &mut Leader,
        shipment: &Shipment,
        failure: &RequestError,
        queues: &mut Queues,
        directory: &mut Directory,
    ) -> Result<(), Fault> {
        let is_first = shipment.partitions.iter().all(|&it| queues.awaited(it).is_some());
        lose(shipment, queues, directory);
        leader.backoff.fail(AFTER_FAILURE);
        if failure.code == Code::MessageSizeTooLarge && is_first {
            return self.send_less(&shipment.partitions, &failure.reason, queues, directory);
        }
        // A gateway that hangs up only after the whole request looks like an outage.
        let proven = self.largest_answered.max(CAUTIOUS_REQUEST_BYTES);
        if shipment.bytes > proven {
            self.most_bytes = self.most_bytes.min(proven);
        }
        self.dialer.require_passing(failure)
    }

    /// For a request over the broker's limit.
    fn send_less(
        &mut self,
        partitions: &[PartitionId],
        reason: &str,
        queues: &Queues,
        directory: &Directory,
    ) -> Result<(), Fault> {
        let batches =
            Vec::from_iter(partitions.iter().filter_map(|&partition| queues.front(partition)));
        let ([partition], [batch]) = (partitions, &batches[..]) else {
            self.most_bytes = batches.iter().map(|batch| batch.length).sum::<usize>() / 2;
            return Ok(());
        };
        let (topic, is_alone) =
            (directory.name(partition.0).to_string(), batch.contents.records == 1);
        let what = format!(
            "Kafka at {}: cannot write to topic {topic} partition {}: {reason} (socket.request.max.bytes)",
            self.dialer.cluster.brokers, partition.1
        );
        let or = if is_alone { "" } else { ", or set the property batch.size below it" };
        let size = batch.contents.largest;
        self.too_large = is_alone.then_some(TooLarge { topic, size, is_over_request_limit: true });
        Err(Fault::refused(what, format!("raise the brokers' socket.request.max.bytes{or}")))
    }

    fn is_newly_invalid(&mut self, partition: PartitionId) -> bool {
        self.invalid_since.entry(partition).or_insert_with(Instant::now).elapsed()
            < SETTING_PROPAGATION
    }

    fn answered(
        &mut self,
        leader: &mut Leader,
        shipment: &Shipment,
        answer: &ProduceResponse,
        queues: &mut Queues,
        directory: &mut Directory,
    ) -> Result<(), Fault> {
        self.largest_answered = self.largest_answered.max(shipment.bytes);
        let mut codes = BTreeMap::new();
        for told in &answer.responses {
            let Some(topic) = directory.number(&told.name) else { continue };
            let partitions = told.partition_responses.iter();
            codes.extend(partitions.map(|it| ((topic, it.index as usize), it.error_code)));
        }
        // The refusal that has made a partition fail still holds for the batches behind.
        if shipment.partitions.iter().all(|&partition| queues.awaited(partition).is_some()) {
            leader.refusal = None;
        }
        leader.is_over_quota = answer.throttle_time_ms > 0;
        let (mut refused, mut miscoded) = (None, Vec::new());
        for &partition in &shipment.partitions {
            let is_zstd = queues.awaited(partition).map(|batch| batch.codec() == ZSTD);
            // Only an answer for this very partition proves that the batch is there.
            let number = codes.get(&partition).copied().unwrap_or(-1);
            match is_zstd.is_some() && number == 0 {
                true => queues.acknowledge(partition),
                false => queues.fail(partition, true),
            }
            let Some(is_zstd) = is_zstd else { continue };
            match number {
                0 => {
                    self.has_sent_zstd |= is_zstd;
                    self.invalid_since.remove(&partition);
                }
                number
                    if code(number) == Code::InvalidRecord && self.is_newly_invalid(partition) =>
                {
                    leader.refusal = Some(Code::InvalidRecord);
                }
                // Event Hubs throttles with this.
                number if code(number) == Code::PolicyViolation => {
                    (leader.refusal, leader.is_over_quota) = (Some(Code::PolicyViolation), true);
                }
                number if refuses_codec(code(number), is_zstd && !self.has_sent_zstd) => {
                    miscoded.push((partition, code(number)));
                }
                number if is_passing(number) => {
                    leader.refusal = Some(code(number));
                    directory.doubt(partition.0);
                }
                number => refused = refused.or(Some((partition, code(number)))),
            }
        }
        if !queues.change_codec(&Vec::from_iter(miscoded.iter().map(|it| it.0))) {
            refused = refused.or(miscoded.pop());
        }
        match leader.refusal {
            Some(_) => leader.backoff.fail(AFTER_FAILURE),
            None => leader.backoff.succeed(),
        }
        let Some((partition, code)) = refused else { return Ok(()) };
        let topic = directory.name(partition.0).to_string();
        let doing = format!("cannot write to topic {topic} partition {}", partition.1);
        if let (Code::MessageSizeTooLarge, Some(batch)) = (code, queues.front(partition)) {
            self.too_large = Some(TooLarge {
                topic,
                size: batch.contents.largest,
                is_over_request_limit: false,
            });
        }
        Err(self.dialer.cluster.refusal(&doing, code))
    }
}

/// The shipment has got no answer, and may still arrive.
fn lose(shipment: &Shipment, queues: &mut Queues, directory: &mut Directory) {
    for &partition in &shipment.partitions {
        queues.fail(partition, false);
        directory.doubt(partition.0);
    }
}

/// Brokers from before zstd have no code for a compression that they lack.
fn refuses_codec(code: Code, is_first_zstd: bool) -> bool {
    matches!(code, Code::UnsupportedCompressionType | Code::UnsupportedForMessageFormat)
        || code == Code::Unknown && is_first_zstd
}

fn is_passing(error_code: i16) -> bool {
    error_code.err().is_some_and(|error| error.is_retriable())
        || code(error_code) == Code::ConcurrentTransactions
}
