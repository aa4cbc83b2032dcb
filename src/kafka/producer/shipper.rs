//! Sends each partition's next batch to its leader, with all that one broker leads in one `Produce`
//! request.
//!
//! Invariant: a partition has at most one batch under way, so none can overtake another. Kafka would
//! not always refuse that: a new partition takes any batch as its first (KAFKA-15591).

use std::collections::{BTreeMap, BTreeSet, btree_map};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::{ApiKey, ProduceResponse, TopicName, TransactionalId};
use rdkafka::error::RDKafkaErrorCode as Code;

use super::backoff::{AFTER_FAILURE, Backoff};
use super::batches::{PartitionId, Queues};
use super::codec::ZSTD;
use super::coordinator::Coordinator;
use super::directory::Directory;
use crate::config::Address;
use crate::kafka::wire::{Dialer, Link, Pending, Question, code};
use crate::model::Fault;

const REQUEST_TIMEOUT_MS: i32 = 30_000;
/// Far below the 100 MiB that brokers take by default. A larger batch goes alone.
const REQUEST_BYTES: usize = 4 << 20;
/// Event Hubs hangs up on a request of more than 1,046,528 bytes.
const CAUTIOUS_REQUEST_BYTES: usize = 1_000_000;
/// Room for the ids of the client and its transaction, and for what goes with each batch.
const REQUEST_HEADER_BYTES: usize = 1024;
const FRAMING_BYTES: usize = 20;
/// Load balancers forget a quiet connection after a few minutes, and tell neither side.
const MOST_IDLE_MS: u64 = 120_000;
/// A broker that is silent for this long may have lost the lead without being able to say so.
const SUSPICION: Duration = Duration::from_secs(2);
/// A leader may learn that its topic is no longer compacted after another broker has told of it,
/// and refuses records without a key until then.
const SETTING_PROPAGATION: Duration = Duration::from_secs(3);
const ALL_REPLICAS: i16 = -1;
/// From this version on, lengths are varints and each structure ends with its tagged fields.
const FLEXIBLE: i16 = 9;
/// A shorter piece is copied, and fills a TLS record together with its neighbours.
const SHORTEST_SHARED: usize = 16 << 10;
/// Copies go into buffers of this size, since one that grew would be copied again.
const COPIES_BYTES: usize = 64 << 10;

pub(super) struct LeaderLink {
    pub link: Link,
    shipment: Option<Shipment>,
    last_used: Instant,
    backoff: Backoff,
    /// Why a batch of the last answer has to be sent again.
    pub refusal: Option<Code>,
    pub is_over_quota: bool,
}

struct Shipment {
    partitions: Vec<PartitionId>,
    bytes: usize,
    answer: Pending<ProduceResponse>,
    last_checked: Instant,
}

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
    pub routes: BTreeMap<i32, LeaderLink>,
    under_way: BTreeSet<PartitionId>,
    /// Their batches got no answer, and may still arrive.
    in_doubt: BTreeSet<PartitionId>,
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
        let (routes, under_way, in_doubt, invalid_since) = Default::default();
        let most_bytes = dialer.cluster.number("message.max.bytes").unwrap_or(REQUEST_BYTES);
        Self {
            dialer: Arc::clone(dialer),
            routes,
            under_way,
            in_doubt,
            invalid_since,
            too_large: None,
            most_bytes,
            largest_answered: 0,
            has_sent_zstd: false,
        }
    }

    pub(super) fn is_waiting(&self) -> bool {
        !self.under_way.is_empty()
    }

    /// Whether every batch that was sent has had its answer.
    pub(super) fn is_settled(&self) -> bool {
        !self.is_waiting() && self.in_doubt.is_empty()
    }

    pub(super) fn ship(
        &mut self,
        queues: &Queues,
        coordinator: &Coordinator,
        directory: &mut Directory,
        is_unmarked: impl Fn(PartitionId) -> bool,
    ) -> Result<(), Fault> {
        let mut loads = BTreeMap::<i32, (Address, Vec<PartitionId>, usize)>::new();
        for (partition, batch) in queues.fronts() {
            let Some((broker, address)) = directory.leader(partition) else {
                // It may have missed the last commit's marker. An abort now misses it too, while a
                // later one would take those records along. On the state topic, either loses none.
                if coordinator.has_enrolled(partition)
                    && is_unmarked(partition)
                    && !directory.is_state(partition.0)
                {
                    let topic = directory.name(partition.0).as_str();
                    let doing = format!("cannot write to topic {topic} partition {}", partition.1);
                    return Err(self.dialer.cluster.refusal(&doing, Code::LeaderNotAvailable));
                }
                directory.doubt(partition.0);
                continue;
            };
            let is_busy = self.routes.get(&broker).is_some_and(|route| route.shipment.is_some());
            if is_busy || self.under_way.contains(&partition) || !coordinator.admits(partition) {
                continue;
            }
            let size = batch.length + directory.name(partition.0).len() + FRAMING_BYTES;
            let (_, partitions, bytes) = loads
                .entry(broker)
                .or_insert_with(|| (address.clone(), vec![], REQUEST_HEADER_BYTES));
            if partitions.is_empty() || *bytes + size <= self.most_bytes {
                partitions.push(partition);
                *bytes += size;
            }
        }
        for (broker, (address, partitions, bytes)) in loads {
            let timeout = self.dialer.cluster.number("request.timeout.ms");
            let load = |&partition: &PartitionId| {
                Some((partition.1 as i32, queues.front(partition)?.pieces.clone()))
            };
            let topics = partitions.chunk_by(|one, other| one.0 == other.0).map(|partitions| {
                (
                    directory.name(partitions[0].0).clone(),
                    partitions.iter().filter_map(load).collect(),
                )
            });
            let request = Produce {
                transaction: coordinator.id.clone(),
                timeout_ms: timeout.unwrap_or(REQUEST_TIMEOUT_MS),
                topics: topics.collect(),
            };
            self.under_way.extend(&partitions);
            let route = self.route(broker, address)?;
            let answer = route.link.ask(request, route.backoff.pause());
            route.shipment =
                Some(Shipment { partitions, bytes, answer, last_checked: Instant::now() });
        }
        Ok(())
    }

    pub(super) fn hang_up_if_unused(&mut self) {
        let wanted =
            self.dialer.cluster.number("connections.max.idle.ms").filter(|&millis| millis > 0);
        let limit = Duration::from_millis(wanted.unwrap_or(MOST_IDLE_MS));
        self.routes
            .retain(|_, route| route.shipment.is_some() || route.last_used.elapsed() < limit);
    }

    pub(super) fn route(
        &mut self,
        broker: i32,
        address: Address,
    ) -> Result<&mut LeaderLink, Fault> {
        self.hang_up_if_unused();
        if self.routes.get(&broker).is_some_and(|route| route.link.address != address) {
            self.routes.remove(&broker);
        }
        Ok(match self.routes.entry(broker) {
            btree_map::Entry::Occupied(known) => known.into_mut(),
            btree_map::Entry::Vacant(new) => new.insert(LeaderLink {
                link: Link::new(&self.dialer, address)?,
                shipment: None,
                last_used: Instant::now(),
                backoff: Backoff::default(),
                refusal: None,
                is_over_quota: false,
            }),
        })
    }

    pub(super) fn take_answers(
        &mut self,
        queues: &mut Queues,
        directory: &mut Directory,
    ) -> Result<(), Fault> {
        for broker in Vec::from_iter(self.routes.keys().copied()) {
            let Some(mut route) = self.routes.remove(&broker) else { continue };
            let Some(mut shipment) = route.shipment.take() else {
                self.routes.insert(broker, route);
                continue;
            };
            route.last_used = Instant::now();
            let outcome = match shipment.answer.outcome() {
                Some(Ok(answer)) => {
                    self.largest_answered = self.largest_answered.max(shipment.bytes);
                    self.answered(&mut route, &shipment.partitions, &answer, queues, directory)
                }
                Some(Err(failure)) if failure.code == Code::MessageSizeTooLarge => {
                    self.unanswered(&shipment.partitions, directory);
                    self.send_less(&shipment.partitions, &failure.reason, queues, directory)
                }
                Some(Err(failure)) => {
                    route.backoff.fail(AFTER_FAILURE);
                    // A gateway that hangs up only after the whole request looks like an outage.
                    let proven = self.largest_answered.max(CAUTIOUS_REQUEST_BYTES);
                    if shipment.bytes > proven {
                        self.most_bytes = self.most_bytes.min(proven);
                    }
                    self.unanswered(&shipment.partitions, directory);
                    self.dialer.require_passing(&failure)
                }
                None if shipment.has_lost_its_leader(broker, &route.link, directory) => {
                    self.unanswered(&shipment.partitions, directory);
                    continue;
                }
                None => {
                    route.shipment = Some(shipment);
                    Ok(())
                }
            };
            self.routes.insert(broker, route);
            outcome?;
        }
        Ok(())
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

    fn unanswered(&mut self, partitions: &[PartitionId], directory: &mut Directory) {
        for partition in partitions {
            self.under_way.remove(partition);
            self.in_doubt.insert(*partition);
            directory.doubt(partition.0);
        }
    }

    fn answered(
        &mut self,
        route: &mut LeaderLink,
        partitions: &[PartitionId],
        answer: &ProduceResponse,
        queues: &mut Queues,
        directory: &mut Directory,
    ) -> Result<(), Fault> {
        let mut codes = BTreeMap::new();
        for told in &answer.responses {
            let Some(topic) = directory.number(&told.name) else { continue };
            let partitions = told.partition_responses.iter();
            codes.extend(partitions.map(|it| ((topic, it.index as usize), it.error_code)));
        }
        (route.refusal, route.is_over_quota) = (None, answer.throttle_time_ms > 0);
        let (mut refused, mut miscoded) = (None, Vec::new());
        for &partition in partitions {
            self.under_way.remove(&partition);
            let is_zstd = queues.front(partition).is_some_and(|batch| batch.codec() == ZSTD);
            // Only an answer for this very partition proves that the batch is there.
            match codes.get(&partition).copied().unwrap_or(-1) {
                0 => {
                    self.has_sent_zstd |= is_zstd;
                    queues.acknowledge(partition);
                    self.in_doubt.remove(&partition);
                    self.invalid_since.remove(&partition);
                }
                number
                    if code(number) == Code::InvalidRecord && self.is_newly_invalid(partition) =>
                {
                    route.refusal = Some(Code::InvalidRecord);
                }
                // Event Hubs throttles with this.
                number if code(number) == Code::PolicyViolation => {
                    (route.refusal, route.is_over_quota) = (Some(Code::PolicyViolation), true);
                }
                number if refuses_codec(code(number), is_zstd && !self.has_sent_zstd) => {
                    miscoded.push((partition, code(number)));
                }
                number if is_passing(number) => {
                    route.refusal = Some(code(number));
                    directory.doubt(partition.0);
                }
                number => refused = refused.or(Some((partition, code(number)))),
            }
        }
        if !queues.change_codec(&Vec::from_iter(miscoded.iter().map(|it| it.0))) {
            refused = refused.or(miscoded.pop());
        }
        match route.refusal {
            Some(_) => route.backoff.fail(AFTER_FAILURE),
            None => route.backoff.succeed(),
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

impl Shipment {
    fn has_lost_its_leader(&mut self, broker: i32, link: &Link, directory: &mut Directory) -> bool {
        if self.last_checked.elapsed() < SUSPICION {
            return false;
        }
        self.last_checked = Instant::now();
        directory.seek_second_opinion();
        self.partitions.iter().for_each(|partition| directory.doubt(partition.0));
        let mut leaders =
            self.partitions.iter().filter_map(|&partition| directory.leader(partition));
        leaders.any(|leader| leader != (broker, &link.address))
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

/// A partition, and the pieces of its batch.
type Load = (i32, Vec<Bytes>);

/// The protocol crate's own request takes each batch in one piece, and copies it.
#[derive(Default)]
struct Produce {
    transaction: Option<TransactionalId>,
    timeout_ms: i32,
    topics: Vec<(TopicName, Vec<Load>)>,
}

impl Question for Produce {
    type Response = ProduceResponse;
    const KEY: ApiKey = ApiKey::Produce;
    const OLDEST: i16 = 3;
    const NEWEST: i16 = 9;

    fn write(&self, mut end: BytesMut, version: i16) -> Result<Vec<Bytes>, String> {
        end.reserve(COPIES_BYTES);
        let mut fields = RequestBytes { pieces: Vec::new(), end, is_flexible: version >= FLEXIBLE };
        fields.text(self.transaction.as_ref().map(|id| id.as_str()))?;
        fields.end.put_i16(ALL_REPLICAS);
        fields.end.put_i32(self.timeout_ms);
        fields.length(Some(self.topics.len()), 4)?;
        for (name, loads) in &self.topics {
            fields.text(Some(name))?;
            fields.length(Some(loads.len()), 4)?;
            for (partition, pieces) in loads {
                fields.end.put_i32(*partition);
                fields.length(Some(pieces.iter().map(Bytes::len).sum()), 4)?;
                pieces.iter().for_each(|piece| fields.share(piece));
                fields.end_structure();
            }
            fields.end_structure();
        }
        fields.end_structure();
        fields.pieces.push(fields.end.freeze());
        Ok(fields.pieces)
    }
}

/// A request's bytes, in pieces, so that records go to the socket from where they are.
struct RequestBytes {
    pieces: Vec<Bytes>,
    /// What follows the pieces.
    end: BytesMut,
    is_flexible: bool,
}

impl RequestBytes {
    fn share(&mut self, piece: &Bytes) {
        if piece.len() >= SHORTEST_SHARED {
            return self.pieces.extend([self.end.split().freeze(), piece.clone()]);
        }
        if self.end.len() + piece.len() > self.end.capacity() {
            let full = std::mem::replace(&mut self.end, BytesMut::with_capacity(COPIES_BYTES));
            self.pieces.push(full.freeze());
        }
        self.end.extend_from_slice(piece);
    }

    fn text(&mut self, text: Option<&str>) -> Result<(), String> {
        self.length(text.map(str::len), 2)?;
        self.end.put_slice(text.unwrap_or_default().as_bytes());
        Ok(())
    }

    /// It must fit a signed number of `width` bytes. `None` is for null.
    fn length(&mut self, length: Option<usize>, width: usize) -> Result<(), String> {
        let length = length.map_or(-1, |length| length as i64);
        if length >= 1 << (8 * width - 1) {
            return Err(format!("a field of {length} bytes is too long"));
        }
        if !self.is_flexible {
            self.end.put_int(length, width);
            return Ok(());
        }
        let mut rest = length + 1;
        while rest >= 0x80 {
            self.end.put_u8(rest as u8 | 0x80);
            rest >>= 7;
        }
        self.end.put_u8(rest as u8);
        Ok(())
    }

    fn end_structure(&mut self) {
        if self.is_flexible {
            self.end.put_u8(0);
        }
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::ProduceRequest;
    use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
    use kafka_protocol::protocol::{Encodable, StrBytes};
    use proptest::collection::vec;
    use proptest::option;
    use proptest::prelude::*;

    use super::*;

    fn by_the_crate(produce: &Produce, version: i16) -> Vec<u8> {
        let load = |(partition, pieces): &Load| {
            let records = Some(pieces.concat().into());
            PartitionProduceData::default().with_index(*partition).with_records(records)
        };
        let topics = produce.topics.iter().map(|(name, loads)| {
            let topic = TopicProduceData::default().with_name(name.clone());
            topic.with_partition_data(loads.iter().map(load).collect())
        });
        let request = ProduceRequest::default()
            .with_transactional_id(produce.transaction.clone())
            .with_acks(-1)
            .with_timeout_ms(produce.timeout_ms)
            .with_topic_data(topics.collect());
        let mut bytes = Vec::new();
        request.encode(&mut bytes, version).unwrap();
        bytes
    }

    fn text<T: From<StrBytes> + std::fmt::Debug>() -> impl Strategy<Value = T> {
        ".{0,200}".prop_map(|text| StrBytes::from(text).into())
    }

    fn piece() -> impl Strategy<Value = Bytes> {
        let noise = |length| std::iter::repeat_with(|| fastrand::u8(..)).take(length).collect();
        prop_oneof![0..130_usize, 16_380..16_390_usize, 0..20_000_usize].prop_map(noise)
    }

    proptest! {
        #[test]
        fn in_every_version_it_is_what_the_crate_writes(
            transaction in option::of(text()),
            timeout_ms: i32,
            topics in vec((text(), vec((any::<i32>(), vec(piece(), 0..7)), 0..3)), 0..3),
            version in Produce::OLDEST..=Produce::NEWEST,
        ) {
            let produce = Produce { transaction, timeout_ms, topics };
            let pieces = produce.write(BytesMut::new(), version).unwrap();
            prop_assert!(pieces.concat() == by_the_crate(&produce, version));
        }
    }

    #[test]
    fn an_id_too_long_for_its_length_is_not_written() {
        let transaction = Some(StrBytes::from("x".repeat(1 << 15)).into());
        let produce = Produce { transaction, ..Produce::default() };
        assert!(produce.write(BytesMut::new(), 3).is_err());
    }
}
