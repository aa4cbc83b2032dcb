//! The bytes of a `Produce` request.

use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::messages::{ApiKey, ProduceResponse, TopicName, TransactionalId};

use crate::kafka::wire::Question;

const ALL_REPLICAS: i16 = -1;
/// From this version on, lengths are varints and each structure ends with its tagged fields.
const FLEXIBLE: i16 = 9;
/// A shorter piece is copied, and fills a TLS record together with its neighbours.
const SHORTEST_SHARED: usize = 16 << 10;
/// Copies go into buffers of this size, since one that grew would be copied again.
const COPIES_BYTES: usize = 64 << 10;

/// A partition, and the pieces of its batch.
pub(super) type PartitionData = (i32, Vec<Bytes>);

/// The protocol crate's own request takes each batch in one piece, and copies it.
#[derive(Default)]
pub(super) struct Produce {
    pub transaction: Option<TransactionalId>,
    pub timeout_ms: i32,
    pub topics: Vec<(TopicName, Vec<PartitionData>)>,
}

impl Question for Produce {
    type Response = ProduceResponse;
    const KEY: ApiKey = ApiKey::Produce;
    const OLDEST: i16 = 3;
    const NEWEST: i16 = 9;

    fn write(&self, mut end: BytesMut, version: i16) -> Result<Vec<Bytes>, String> {
        let pieces = self.topics.iter().flat_map(|it| &it.1).flat_map(|it| &it.1);
        end.reserve(COPIES_BYTES.min(pieces.map(Bytes::len).sum::<usize>() + 1024));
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

    fn throttle(answer: &ProduceResponse) -> Duration {
        Duration::from_millis(answer.throttle_time_ms.try_into().unwrap_or(0))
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
        let load = |(partition, pieces): &PartitionData| {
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
