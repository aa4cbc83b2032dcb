//! The bytes of one record batch, in format 2.

use bytes::{BufMut, Bytes};

use super::codec::{BatchBody, Compressor};
use crate::kafka::scan::Decompressor;

const HEADER_BYTES: usize = 61;
/// The batch's length counts from here, and its checksum from after itself.
const LENGTH_END: usize = 12;
const CHECKSUM_AT: usize = 17;
/// The low byte of the attributes, and its bits for the compression.
const CODEC_AT: usize = 22;
const CODEC_BITS: u8 = 7;
const TRANSACTIONAL: i16 = 1 << 4;

/// A record as the producer takes it.
#[derive(Clone, Copy)]
pub(super) struct ProducerRecord<'a> {
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// As [`write_headers`] gives them.
    pub headers: &'a [u8],
    /// Milliseconds since the epoch.
    pub timestamp: i64,
}

impl ProducerRecord<'_> {
    /// Of its key and value.
    pub(super) fn size(&self) -> usize {
        self.key.map_or(0, <[u8]>::len) + self.value.map_or(0, <[u8]>::len)
    }

    /// No record takes more than this in a batch.
    pub(super) fn most_bytes(&self) -> usize {
        /// The attributes, four numbers of 32 bits and one of 64.
        const FRAMING: usize = 1 + 4 * 5 + 10;
        self.size() + self.headers.len() + FRAMING
    }
}

/// Replaces what `into` holds.
pub(super) fn write_headers<'a>(
    headers: impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + Clone,
    into: &mut Vec<u8>,
) {
    into.clear();
    put_number(into, headers.clone().count() as i64);
    for (name, value) in headers {
        put_bytes(into, Some(name));
        put_bytes(into, value);
    }
}

/// Who writes. With a batch's sequence number, it lets the broker drop a copy.
#[derive(Clone, Copy, Default)]
pub(super) struct ProducerIdAndEpoch {
    pub id: i64,
    pub epoch: i16,
    pub is_transactional: bool,
}

/// The records of a batch that is still being filled.
pub(super) struct OpenBatch {
    pub body: BatchBody,
    pub count: i32,
    first_timestamp: i64,
    latest_timestamp: i64,
}

impl OpenBatch {
    /// `body` must be empty.
    pub(super) fn new(body: BatchBody, timestamp: i64) -> Self {
        Self { body, count: 0, first_timestamp: timestamp, latest_timestamp: timestamp }
    }

    pub(super) fn add(&mut self, record: &ProducerRecord<'_>) {
        let (timestamp_delta, offset_delta) =
            (record.timestamp - self.first_timestamp, i64::from(self.count));
        let lengths = [record.key, record.value].map(length_of);
        let numbers: usize =
            [timestamp_delta, offset_delta, lengths[0], lengths[1]].map(width).iter().sum();
        let bytes = &mut self.body.rest;
        bytes.reserve(record.most_bytes());
        put_number(bytes, (1 + numbers + record.size() + record.headers.len()) as i64);
        bytes.push(0);
        put_number(bytes, timestamp_delta);
        put_number(bytes, offset_delta);
        put_bytes(bytes, record.key);
        put_bytes(bytes, record.value);
        bytes.extend_from_slice(record.headers);
        self.count += 1;
        self.latest_timestamp = self.latest_timestamp.max(record.timestamp);
    }

    /// It is never larger than its records uncompressed.
    pub(super) fn pack(&self, compressor: &mut Compressor) -> PackedBatch {
        let Self { count, first_timestamp, latest_timestamp, .. } = *self;
        PackedBatch { body: compressor.pack(&self.body), count, first_timestamp, latest_timestamp }
    }
}

/// A batch that lacks only its header.
pub(super) struct PackedBatch {
    /// Kafka's number for the compression, and the bytes.
    body: (i16, Vec<Bytes>),
    count: i32,
    first_timestamp: i64,
    latest_timestamp: i64,
}

impl PackedBatch {
    /// The batch as it is sent, in pieces.
    pub(super) fn stamp(self, producer: ProducerIdAndEpoch, first_sequence: i32) -> Vec<Bytes> {
        let mut batch = Vec::with_capacity(HEADER_BYTES);
        // The broker fills in the offset and its leader's epoch.
        batch.put_i64(0);
        batch.put_i32(0);
        batch.put_i32(-1);
        batch.put_u8(2);
        batch.put_u32(0);
        batch.put_i16(if producer.is_transactional { TRANSACTIONAL } else { 0 });
        batch.put_i32(self.count - 1);
        batch.put_i64(self.first_timestamp);
        batch.put_i64(self.latest_timestamp);
        batch.put_i64(producer.id);
        batch.put_i16(producer.epoch);
        batch.put_i32(first_sequence);
        batch.put_i32(self.count);
        complete(batch, self.body)
    }
}

/// Kafka's number for the compression of a sealed batch.
pub(super) fn codec_of(pieces: &[Bytes]) -> i16 {
    (pieces[0][CODEC_AT] & CODEC_BITS).into()
}

/// The same batch, with the compressor's present compression.
pub(super) fn recompress(pieces: &[Bytes], compressor: &mut Compressor) -> Option<Vec<Bytes>> {
    let (mut body, packed) = (BatchBody::new(0), pieces[1..].concat());
    body.rest = Decompressor::default().unpack(codec_of(pieces) as u16, &packed).ok()?.to_vec();
    Some(complete(pieces[0].to_vec(), compressor.pack(&body)))
}

/// Fills in what the header says of the records' bytes, and puts it before them.
fn complete(mut header: Vec<u8>, (codec, mut pieces): (i16, Vec<Bytes>)) -> Vec<Bytes> {
    let length = HEADER_BYTES - LENGTH_END + pieces.iter().map(Bytes::len).sum::<usize>();
    header[LENGTH_END - 4..LENGTH_END].copy_from_slice(&(length as i32).to_be_bytes());
    header[CODEC_AT] = header[CODEC_AT] & !CODEC_BITS | codec as u8;
    let (checksum, covered) = header[CHECKSUM_AT..].split_at_mut(4);
    let add = |sum, piece: &Bytes| crc32c::crc32c_append(sum, piece);
    checksum.copy_from_slice(&pieces.iter().fold(crc32c::crc32c(covered), add).to_be_bytes());
    pieces.insert(0, header.into());
    pieces
}

fn length_of(bytes: Option<&[u8]>) -> i64 {
    bytes.map_or(-1, |bytes| bytes.len() as i64)
}

fn zigzag(number: i64) -> u64 {
    ((number << 1) ^ (number >> 63)) as u64
}

fn width(number: i64) -> usize {
    (zigzag(number) | 1).ilog2() as usize / 7 + 1
}

fn put_number(into: &mut Vec<u8>, number: i64) {
    let mut rest = zigzag(number);
    while rest >= 0x80 {
        into.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    into.push(rest as u8);
}

fn put_bytes(into: &mut Vec<u8>, bytes: Option<&[u8]>) {
    put_number(into, length_of(bytes));
    into.extend_from_slice(bytes.unwrap_or_default());
}

#[cfg(test)]
mod tests {
    use kafka_protocol::records::RecordBatchDecoder;
    use proptest::collection::{btree_map, vec};
    use proptest::option;
    use proptest::prelude::*;

    use super::*;
    use crate::config::Compression;

    proptest! {
        #[test]
        fn another_decoder_reads_back_what_was_added(
            records in vec(
                (
                    option::of(vec(any::<u8>(), 0..70)),
                    option::of(vec(any::<u8>(), 0..200)),
                    btree_map(0..9u8, vec(any::<u8>(), 0..70), 0..3),
                    // The clock may be set back between two records.
                    1_700_000_000_000..1_700_000_100_000_i64,
                ),
                1..80,
            ),
            is_transactional: bool,
        ) {
            let mut open = OpenBatch::new(BatchBody::new(0), records[0].3);
            let mut headers = Vec::new();
            for (key, value, pairs, timestamp) in &records {
                let pairs = pairs.iter().map(|(name, value)| (std::slice::from_ref(name), &value[..]));
                write_headers(pairs.map(|(name, value)| (name, Some(value))), &mut headers);
                let (key, value, before) = (key.as_deref(), value.as_deref(), open.body.len());
                let record = ProducerRecord { key, value, headers: &headers, timestamp: *timestamp };
                open.add(&record);
                prop_assert!(open.body.len() - before <= record.most_bytes());
            }
            let producer = ProducerIdAndEpoch { id: 1 << 40, epoch: 7, is_transactional };
            let pieces = open.pack(&mut Compressor::new(Compression::None, None)).stamp(producer, 500);
            let mut sealed = Bytes::from(pieces.concat());
            let read = RecordBatchDecoder::decode(&mut sealed).unwrap().records;
            prop_assert_eq!((read.len(), sealed.len()), (records.len(), 0));
            for (index, (read, wanted)) in read.into_iter().zip(records).enumerate() {
                let stamp = (read.producer_id, read.producer_epoch, read.sequence, read.transactional);
                prop_assert_eq!(stamp, (1 << 40, 7, 500 + index as i32, is_transactional));
                let pairs = read.headers.into_iter();
                let pairs = pairs.map(|(name, value)| (name.as_bytes()[0], value.unwrap().to_vec()));
                let [key, value] = [read.key, read.value].map(|bytes| bytes.map(Vec::from));
                prop_assert_eq!((key, value, pairs.collect(), read.timestamp), wanted);
            }
        }

        #[test]
        fn a_number_takes_the_width_that_was_announced(number: i64, shift in 0..64) {
            let mut bytes = Vec::new();
            put_number(&mut bytes, number >> shift);
            prop_assert_eq!(bytes.len(), width(number >> shift));
        }
    }
}
