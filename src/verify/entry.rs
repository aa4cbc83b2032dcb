//! What is kept of one record or row: an entry that is sorted, and details that are read only if
//! the row may differ.

use std::path::Path;
use std::sync::Arc;

use crate::model::Fault;
use crate::readback::WriterId;
use crate::store::Spool;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum EntryKind {
    /// A record that puts a row into the topic.
    #[default]
    Record,
    /// A record that takes one out.
    Delete,
    TableRow,
    /// A change that the topic may or may not have.
    InFlight,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct RowEntry {
    pub table: u32,
    /// Of the key as plain JSON, or without one of the row. The lowest 32 bits are not kept.
    pub hash: u128,
    /// Stands for the key's schema, or its id. Kafka takes equal values in two frames for two keys.
    pub frame: u16,
    /// In milliseconds since 1970, and never less than that of an earlier record of the partition.
    /// Kafka keeps no order between partitions, so there time decides.
    pub time: i64,
    /// Where its details begin and how long they are. Later entries begin later.
    pub details: (u64, u32),
    /// Rows with the same one are equal. Others may be, since an ALTER may lie between them.
    pub digest: u64,
    pub writer: WriterId,
    pub partition: i32,
    pub kind: EntryKind,
    pub has_key: bool,
    /// `[repair] keep_rows` has kept the rows of the records up to here.
    pub is_kept: bool,
    /// Of a table's row: `[snapshot]` leaves it out, so the topic need not have it.
    pub is_left_out: bool,
}

impl RowEntry {
    pub(super) const WORDS: usize = 7;
    const LATEST_TIME: i64 = (1 << 48) - 1;

    /// Sorts by row, by frame, and then in the order of writing.
    #[inline]
    pub(super) fn pack(&self) -> [u64; Self::WORDS] {
        let flags = u64::from(self.is_left_out) << 4
            | (self.kind as u64) << 2
            | u64::from(self.has_key) << 1
            | u64::from(self.is_kept);
        [
            (self.hash >> 64) as u64,
            self.hash as u64 >> 32 << 32 | u64::from(self.table),
            u64::from(self.frame) << 48 | self.time.clamp(0, Self::LATEST_TIME) as u64,
            self.details.0,
            self.digest,
            u64::from(self.writer.0) << 32 | u64::from(self.partition as u32),
            u64::from(self.details.1) << 32 | flags,
        ]
    }

    #[inline]
    pub(super) fn unpack(
        [high, low, order, start, digest, origin, rest]: [u64; Self::WORDS],
    ) -> Self {
        use EntryKind::*;
        Self {
            table: low as u32,
            hash: u128::from(high) << 64 | u128::from(low >> 32 << 32),
            frame: (order >> 48) as u16,
            time: order as i64 & Self::LATEST_TIME,
            details: (start, (rest >> 32) as u32),
            digest,
            writer: WriterId((origin >> 32) as u32),
            partition: origin as i32,
            kind: [Record, Delete, TableRow, InFlight][rest as usize >> 2 & 3],
            has_key: rest & 2 != 0,
            is_kept: rest & 1 != 0,
            is_left_out: rest & 16 != 0,
        }
    }
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Details {
    pub offset: i64,
    pub layout: u32,
    /// As plain JSON.
    pub key: Vec<u8>,
    /// One for each of the layout's columns. Where Debezium has written to the topic, a table's row
    /// has as many again, of what Debezium would send.
    pub digests: Vec<[u8; 8]>,
}

/// The details of all entries, in the order in which they were made.
pub(super) struct DetailFile(Spool);

impl DetailFile {
    pub(super) fn new(directory: &Arc<Path>) -> Self {
        Self(Spool::new(directory))
    }

    #[inline]
    pub(super) fn append(&mut self, details: &Details) -> Result<(u64, u32), Fault> {
        let (start, Details { offset, layout, key, digests }) = (self.0.len(), details);
        let sizes = u64::from(*layout) << 32 | key.len() as u64;
        self.0.append(&[
            &offset.to_le_bytes(),
            &sizes.to_le_bytes(),
            key,
            digests.as_flattened(),
        ])?;
        Ok((start, (self.0.len() - start) as u32))
    }

    pub(super) fn read(&self, (start, length): (u64, u32)) -> Result<Details, Fault> {
        let mut bytes = vec![0; length as usize];
        self.0.read(start, &mut bytes)?;
        let [offset, sizes] = [0, 1].map(|at| u64::from_le_bytes(bytes.as_chunks().0[at]));
        let (key, digests) = bytes[16..].split_at(sizes as u32 as usize);
        let (key, digests) = (key.into(), digests.as_chunks().0.into());
        Ok(Details { offset: offset as i64, layout: (sizes >> 32) as u32, key, digests })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_and_their_details_come_back_as_they_were() {
        use EntryKind::*;
        let mut random = fastrand::Rng::with_seed(5);
        let mut file = DetailFile::new(&std::env::temp_dir().into());
        let mut written = Vec::new();
        for _ in 0..5000 {
            let details = Details {
                offset: random.i64(0..),
                layout: random.u32(..),
                key: vec![random.u8(..); random.usize(..200)],
                digests: vec![random.u64(..).to_le_bytes(); random.usize(..9)],
            };
            let entry = RowEntry {
                table: random.u32(..),
                hash: random.u128(..) << 32,
                frame: random.u16(..),
                time: random.i64(0..=RowEntry::LATEST_TIME),
                details: file.append(&details).unwrap(),
                digest: random.u64(..),
                writer: WriterId(random.u32(..)),
                partition: random.i32(0..),
                kind: [Record, Delete, TableRow, InFlight][random.usize(..4)],
                has_key: random.bool(),
                is_kept: random.bool(),
                is_left_out: random.bool(),
            };
            written.push((entry, details));
        }
        for (entry, details) in written {
            assert_eq!(RowEntry::unpack(entry.pack()), entry);
            assert_eq!(file.read(entry.details).unwrap(), details);
        }
    }
}
