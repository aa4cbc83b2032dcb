//! The `Produce` request. The protocol crate's own takes each batch in one piece, and copies it.

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::{
    ApiKey, ProduceRequest, ProduceResponse, TopicName, TransactionalId,
};
use kafka_protocol::protocol::HeaderVersion;

use super::connection::Question;
use super::frame::Frame;

const ALL_REPLICAS: i16 = -1;
/// From this version on, lengths are varints and each structure ends with its tagged fields.
const FLEXIBLE: i16 = 9;

/// A partition, and the pieces of its batch.
type Load = (i32, Vec<Bytes>);

#[derive(Default)]
pub(in crate::kafka) struct Produce {
    pub transaction: Option<TransactionalId>,
    pub timeout_ms: i32,
    pub topics: Vec<(TopicName, Vec<Load>)>,
}

impl HeaderVersion for Produce {
    fn header_version(version: i16) -> i16 {
        ProduceRequest::header_version(version)
    }
}

impl Question for Produce {
    type Response = ProduceResponse;
    const KEY: ApiKey = ApiKey::Produce;
    const OLDEST: i16 = 3;
    const NEWEST: i16 = 9;

    fn write(&self, frame: &mut Frame, version: i16) -> Result<(), String> {
        let mut fields = Fields { frame, is_flexible: version >= FLEXIBLE };
        fields.text(self.transaction.as_ref().map(|id| id.as_str()))?;
        fields.frame.end.put_i16(ALL_REPLICAS);
        fields.frame.end.put_i32(self.timeout_ms);
        fields.length(Some(self.topics.len()), 4)?;
        for (name, loads) in &self.topics {
            fields.text(Some(name))?;
            fields.length(Some(loads.len()), 4)?;
            for (partition, pieces) in loads {
                fields.frame.end.put_i32(*partition);
                fields.length(Some(pieces.iter().map(Bytes::len).sum()), 4)?;
                pieces.iter().for_each(|piece| fields.frame.share(piece));
                fields.end_structure();
            }
            fields.end_structure();
        }
        fields.end_structure();
        Ok(())
    }
}

struct Fields<'a> {
    frame: &'a mut Frame,
    is_flexible: bool,
}

impl Fields<'_> {
    fn text(&mut self, text: Option<&str>) -> Result<(), String> {
        self.length(text.map(str::len), 2)?;
        self.frame.end.put_slice(text.unwrap_or_default().as_bytes());
        Ok(())
    }

    /// It must fit a signed number of `width` bytes. `None` is for null.
    fn length(&mut self, length: Option<usize>, width: usize) -> Result<(), String> {
        let length = length.map_or(-1, |length| length as i64);
        if length >= 1 << (8 * width - 1) {
            return Err(format!("a field of {length} bytes is too long"));
        }
        if !self.is_flexible {
            self.frame.end.put_int(length, width);
            return Ok(());
        }
        let mut rest = length + 1;
        while rest >= 0x80 {
            self.frame.end.put_u8(rest as u8 | 0x80);
            rest >>= 7;
        }
        self.frame.end.put_u8(rest as u8);
        Ok(())
    }

    fn end_structure(&mut self) {
        if self.is_flexible {
            self.frame.end.put_u8(0);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{self, IoSlice, Write};

    use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
    use kafka_protocol::protocol::{Encodable, StrBytes};
    use proptest::collection::vec;
    use proptest::option;
    use proptest::prelude::*;

    use super::*;

    /// Takes so many bytes at a time, and is interrupted before each.
    struct Narrow {
        taken: Vec<u8>,
        most: usize,
        is_interrupted: bool,
    }

    impl Write for Narrow {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.write_vectored(&[IoSlice::new(bytes)])
        }

        fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
            self.is_interrupted ^= true;
            if self.is_interrupted {
                return Err(io::ErrorKind::Interrupted.into());
            }
            let before = self.taken.len();
            self.taken.extend(slices.iter().flat_map(|slice| slice.iter()).take(self.most));
            Ok(self.taken.len() - before)
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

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
        [&(bytes.len() as u32).to_be_bytes()[..], &bytes].concat()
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
        fn in_every_version_it_is_what_the_crate_writes_however_little_the_socket_takes(
            transaction in option::of(text()),
            timeout_ms: i32,
            topics in vec((text(), vec((any::<i32>(), vec(piece(), 0..7)), 0..3)), 0..3),
            version in Produce::OLDEST..=Produce::NEWEST,
            most in 50..30_000_usize,
        ) {
            let (produce, mut frame) = (Produce { transaction, timeout_ms, topics }, Frame::new());
            let mut socket = Narrow { taken: Vec::new(), most, is_interrupted: false };
            produce.write(&mut frame, version).unwrap();
            frame.send(&mut socket).unwrap();
            prop_assert!(socket.taken == by_the_crate(&produce, version));
        }
    }

    #[test]
    fn an_id_too_long_for_its_length_is_not_written() {
        let transaction = Some(StrBytes::from("x".repeat(1 << 15)).into());
        let produce = Produce { transaction, ..Produce::default() };
        assert!(produce.write(&mut Frame::new(), 3).is_err());
    }
}
