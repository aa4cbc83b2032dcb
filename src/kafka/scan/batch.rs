//! Walks record batches of format 2 where they lie. No I/O.

use bytes::Buf;

use super::codec::Decompressor;

/// A batch's length counts from here, and its checksum from [`CHECKED_FROM`].
const LENGTH_END: usize = 12;
const FORMAT_AT: usize = 16;
const CHECKED_FROM: usize = 21;
const HEADER_BYTES: usize = 61;

const CODEC: u16 = 0b111;
const LOG_APPEND_TIME: u16 = 1 << 3;
const TRANSACTIONAL: u16 = 1 << 4;
const CONTROL: u16 = 1 << 5;

#[derive(Debug, PartialEq)]
pub(in crate::kafka) enum BadBatch {
    /// Of Kafka before 0.11.
    OldFormat,
    Damaged(String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct BatchHeader {
    /// Absent for a producer that is not idempotent.
    pub producer: Option<i64>,
    pub is_transactional: bool,
}

pub(in crate::kafka) struct StoredBatch<'a> {
    pub header: BatchHeader,
    pub first_offset: i64,
    /// Compaction keeps it, even if it removes that record.
    pub last_offset: i64,
    attributes: u16,
    first_timestamp: i64,
    latest_timestamp: i64,
    count: u32,
    checksum: u32,
    /// What the checksum covers.
    checked: &'a [u8],
}

pub(super) struct BatchRecord<'a> {
    pub offset: i64,
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// For [`first_header`].
    pub headers: &'a [u8],
}

/// The whole batches among the bytes, up to the first bad one. The last may be cut short.
pub(in crate::kafka) fn batches_in(
    mut bytes: &[u8],
) -> impl Iterator<Item = Result<StoredBatch<'_>, BadBatch>> {
    std::iter::from_fn(move || {
        let format = *bytes.get(FORMAT_AT)?;
        let length = (&bytes[8..]).get_u32() as usize + LENGTH_END;
        let batch = match format {
            0 | 1 => Err(BadBatch::OldFormat),
            2 if length >= HEADER_BYTES => StoredBatch::read(bytes.split_off(..length)?),
            _ => Err(damaged("a batch's header is not one")),
        };
        if batch.is_err() {
            bytes = &[];
        }
        Some(batch)
    })
}

impl<'a> StoredBatch<'a> {
    /// `bytes` hold a header at least.
    fn read(bytes: &'a [u8]) -> Result<Self, BadBatch> {
        let (mut rest, checked) = (bytes, &bytes[CHECKED_FROM..]);
        let (first_offset, _length, _leader_epoch) =
            (rest.get_i64(), rest.get_u32(), rest.get_i32());
        let (_format, checksum, attributes) = (rest.get_u8(), rest.get_u32(), rest.get_u16());
        let (delta, first_timestamp, latest_timestamp) =
            (rest.get_u32(), rest.get_i64(), rest.get_i64());
        let (producer, _epoch, _sequence) = (rest.get_i64(), rest.get_i16(), rest.get_i32());
        let last_offset = first_offset.saturating_add(delta.into());
        if first_offset < 0 || last_offset == i64::MAX {
            return Err(damaged("a batch has impossible offsets"));
        }
        Ok(Self {
            header: BatchHeader {
                producer: Some(producer).filter(|&id| id >= 0),
                is_transactional: attributes & TRANSACTIONAL != 0,
            },
            first_offset,
            last_offset,
            attributes,
            first_timestamp,
            latest_timestamp,
            count: rest.get_u32(),
            checksum,
            checked,
        })
    }

    pub(super) fn check(&self) -> Result<(), BadBatch> {
        match crc32c::crc32c(self.checked) == self.checksum {
            true => Ok(()),
            false => Err(damaged("a batch fails its CRC32C check")),
        }
    }

    pub(super) fn is_control(&self) -> bool {
        self.attributes & CONTROL != 0
    }

    /// For a control batch. A marker's key is a version and a type, of 16 bits each.
    pub(super) fn is_abort(&self, decompressor: &mut Decompressor) -> Result<bool, BadBatch> {
        let marker = self.records(decompressor)?.next().transpose()?;
        Ok(matches!(marker.and_then(|it| it.key), Some([_, _, 0, 0, ..])))
    }

    /// Nothing that follows an error means anything.
    pub(super) fn records<'b>(
        &'b self,
        decompressor: &'b mut Decompressor,
    ) -> Result<impl Iterator<Item = Result<BatchRecord<'b>, BadBatch>>, BadBatch> {
        // A batch that compaction has emptied may still name its codec.
        let codec = if self.count == 0 { 0 } else { self.attributes & CODEC };
        let mut rest = decompressor
            .unpack(codec, &self.checked[HEADER_BYTES - CHECKED_FROM..])
            .map_err(|error| damaged(&format!("a batch cannot be decompressed: {error}")))?;
        Ok((0..self.count).map(move |_| {
            self.record(&mut rest).ok_or_else(|| damaged("a batch holds less than it announces"))
        }))
    }

    #[inline]
    fn record<'b>(&self, rest: &mut &'b [u8]) -> Option<BatchRecord<'b>> {
        let (_attributes, mut fields) = sized(rest)??.split_first()?;
        let (time_delta, offset_delta) = (number(&mut fields)?, number(&mut fields)?);
        if !(0..=self.last_offset - self.first_offset).contains(&offset_delta) {
            return None;
        }
        let timestamp = match self.attributes & LOG_APPEND_TIME {
            0 => self.first_timestamp.wrapping_add(time_delta),
            _ => self.latest_timestamp,
        };
        let (offset, key, value) =
            (self.first_offset + offset_delta, sized(&mut fields)?, sized(&mut fields)?);
        Some(BatchRecord { offset, timestamp, key, value, headers: fields })
    }
}

/// The value of the first header of this name, unless it is null.
pub(super) fn first_header<'a>(mut headers: &'a [u8], name: &str) -> Option<&'a [u8]> {
    for _ in 0..number(&mut headers)? {
        let (found, value) = (sized(&mut headers)?, sized(&mut headers)?);
        if found == Some(name.as_bytes()) {
            return value;
        }
    }
    None
}

pub(super) fn damaged(reason: &str) -> BadBatch {
    BadBatch::Damaged(reason.to_owned())
}

/// A varint in zigzag form.
#[inline]
fn number(bytes: &mut &[u8]) -> Option<i64> {
    let (mut zigzag, mut shift) = (0_u64, 0);
    while shift < 64 {
        let byte = *bytes.split_off_first()?;
        zigzag |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
        }
        shift += 7;
    }
    None
}

/// Bytes after their length, which is negative for null.
#[inline]
fn sized<'a>(bytes: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match usize::try_from(number(bytes)?) {
        Ok(length) => bytes.split_off(..length).map(Some),
        Err(_) => Some(None),
    }
}
