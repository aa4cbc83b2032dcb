//! A record of either side, and the file in which it waits for its counterpart.

use std::borrow::Cow;

use serde_json::from_slice;

use crate::kafka::Seen;
use crate::model::{self, Fault, Place, Records};
use crate::readback::{member, members};
use crate::store::Spool;

#[derive(Default)]
pub(super) struct ComparedRecord<'a> {
    pub key: Option<Cow<'a, [u8]>>,
    pub value: Option<Cow<'a, [u8]>>,
    /// Our header of that name.
    pub invalid_dates: Option<Cow<'a, [u8]>>,
    /// Ours has one only if a setting chooses it.
    pub partition: Option<i32>,
    /// Of Debezium's.
    pub offset: i64,
    /// Of Debezium's, in milliseconds since 1970.
    pub timestamp: i64,
}

/// Where a record is in a [`Spool`].
#[derive(Clone, Copy)]
pub(super) struct Spooled {
    start: u64,
    lengths: [Option<u32>; 3],
    partition: Option<i32>,
    offset: i64,
    pub timestamp: i64,
}

impl<'a> ComparedRecord<'a> {
    pub(super) fn ours(records: &'a Records, record: &model::Record) -> Self {
        let header = records.headers(record).find(|(name, _)| *name == b"InvalidDates");
        Self {
            key: records.key(record).map(Cow::from),
            value: records.value(record).map(Cow::from),
            invalid_dates: header.and_then(|(_, value)| value).map(Cow::from),
            partition: records.placement(record).partition.map(u32::cast_signed),
            ..Self::default()
        }
    }

    pub(super) fn theirs(seen: &Seen<'a>) -> Self {
        Self {
            key: seen.key.map(Cow::from),
            // Debezium's converter writes these bytes for a flattened tombstone.
            value: seen.value.filter(|&value| value != b"null").map(Cow::from),
            invalid_dates: None,
            partition: Some(seen.partition),
            offset: seen.offset,
            timestamp: seen.timestamp,
        }
    }

    pub(super) fn write(&self, spool: &mut Spool) -> Result<Spooled, Fault> {
        let (start, &Self { partition, offset, timestamp, .. }) = (spool.len(), self);
        let parts = [&self.key, &self.value, &self.invalid_dates].map(Option::as_deref);
        spool.append(&parts.map(Option::unwrap_or_default))?;
        let lengths = parts.map(|part| part.map(|bytes| bytes.len() as u32));
        Ok(Spooled { start, lengths, partition, offset, timestamp })
    }
}

impl Spooled {
    pub(super) fn read(self, spool: &Spool) -> Result<ComparedRecord<'static>, Fault> {
        let Self { mut start, lengths, partition, offset, timestamp } = self;
        let mut parts = [None, None, None];
        for (part, length) in parts.iter_mut().zip(lengths) {
            let Some(length) = length else { continue };
            let mut bytes = vec![0; length as usize];
            spool.read(start, &mut bytes)?;
            (*part, start) = (Some(Cow::Owned(bytes)), start + u64::from(length));
        }
        let [key, value, invalid_dates] = parts;
        Ok(ComparedRecord { key, value, invalid_dates, partition, offset, timestamp })
    }
}

/// Which change in the log a record is of. No two records of a topic have the same, except in a
/// compressed transaction, where their order tells them apart.
#[derive(Clone, Debug)]
pub(super) struct ChangeId {
    pub place: Place,
    pub row: u64,
    /// Debezium's letter, or 0 for a tombstone.
    pub operation: u8,
}

impl ChangeId {
    /// `value` is plain JSON. `None` if it does not say.
    pub(super) fn of(value: Option<&[u8]>) -> Option<Self> {
        let (mut file, mut offset, mut row) = (None::<String>, None, None);
        for (name, value) in members(member(value, b"source")?) {
            match name {
                b"file" => file = from_slice(value).ok(),
                b"pos" => offset = from_slice(value).ok(),
                b"row" => row = from_slice(value).ok(),
                _ => {}
            }
        }
        let place = Place { file: file?.into(), offset: offset? };
        Some(Self { place, row: row?, operation: *member(value, b"op")?.get(1)? })
    }
}
