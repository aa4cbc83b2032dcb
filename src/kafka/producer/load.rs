//! The records of one of the engine's batches, and the partition and the headers of each. No I/O.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use prefetch_index::prefetch_index;

use super::batches::PartitionId;
use super::record_batch::{ProducerRecord, write_headers};
use crate::config::Compression;
use crate::model::{Operation, Record, Records, TopicId};

/// Another core wrote the records, so each is fetched into the cache while earlier ones are dealt
/// with: a key so many records before its turn, and a value so many.
const KEYS_AHEAD: usize = 16;
const VALUES_AHEAD: usize = 2;
/// The processor fetches the rest of a longer value by itself.
const FETCHED_BYTES: usize = 4 << 10;
const CACHE_LINE_BYTES: usize = 64;

/// Holds records until the producer is done with them.
pub(crate) trait HeldRecords: AsRef<Records> + Send + Sync + 'static {}
impl<T: AsRef<Records> + Send + Sync + 'static> HeldRecords for T {}

pub(super) struct Load {
    pub records: Box<dyn HeldRecords>,
    /// By `TopicId`: the directory's number for the topic, and how many partitions it has.
    pub topics: Arc<[(usize, usize)]>,
    /// The topics whose notices go to partition 0, whatever their keys.
    pub unpartitioned: Vec<TopicId>,
    /// Each record's `DeliveryAttempt`. Those past its end have their first.
    pub attempts: Vec<usize>,
    pub timestamp: i64,
    pub compression: Compression,
    /// Each record's. The first lane that needs them chooses them for all.
    pub partitions: OnceLock<Result<Vec<PartitionId>, NoSuchPartition>>,
}

/// A record is to go to this one.
#[derive(Clone, Copy)]
pub(super) struct NoSuchPartition(pub PartitionId);

impl Load {
    fn records(&self) -> &Records {
        (*self.records).as_ref()
    }

    pub(super) fn bytes(&self) -> usize {
        self.records().bytes.len()
    }

    fn partition_of(&self, record: &Record) -> Result<PartitionId, NoSuchPartition> {
        let (batch, (topic, count)) = (self.records(), self.topics[record.topic.0 as usize]);
        let is_pinned =
            record.operation == Operation::Notice && self.unpartitioned.contains(&record.topic);
        // Without a key, only a single partition keeps a row's changes in order.
        let spread_by = batch.key(record).filter(|_| !is_pinned && count > 1);
        match batch.placement(record).partition.map(|it| it as usize) {
            None => Ok((topic, spread_by.map_or(0, |key| partition_of(key, count)))),
            Some(partition) if partition < count => Ok((topic, partition)),
            Some(partition) => Err(NoSuchPartition((topic, partition))),
        }
    }

    fn choose_partitions(&self) -> Result<Vec<PartitionId>, NoSuchPartition> {
        let Records { bytes, list, .. } = self.records();
        let mut partitions = Vec::with_capacity(list.len());
        for (index, record) in list.iter().enumerate() {
            if let Some(Record { key: Some(key), .. }) = list.get(index + KEYS_AHEAD) {
                prefetch(bytes, key);
            }
            partitions.push(self.partition_of(record)?);
        }
        Ok(partitions)
    }

    /// In order, those whose partition `is_wanted`.
    pub(super) fn each_record(
        &self,
        is_wanted: impl Fn(PartitionId) -> bool,
        mut take: impl FnMut(PartitionId, &ProducerRecord<'_>),
    ) -> Result<(), NoSuchPartition> {
        let (batch, mut digits) = (self.records(), itoa::Buffer::new());
        let partitions = self.partitions.get_or_init(|| self.choose_partitions());
        let partitions = partitions.as_ref().map_err(|misplaced| *misplaced)?;
        // Without a branch, which would be guessed wrong for every other record.
        let (mut wanted, mut count) = (vec![0; partitions.len()], 0);
        for (index, &partition) in partitions.iter().enumerate() {
            wanted[count] = index;
            count += usize::from(is_wanted(partition));
        }
        wanted.truncate(count);
        let (mut headers, mut has_usual_headers) = (Vec::new(), false);
        for (turn, &index) in wanted.iter().enumerate() {
            if let Some(&later) = wanted.get(turn + VALUES_AHEAD) {
                let Record { key, value, .. } = &batch.list[later];
                [key, value].into_iter().flatten().for_each(|it| prefetch(&batch.bytes, it));
            }
            let (record, attempt) =
                (&batch.list[index], self.attempts.get(index).map_or(1, |it| *it));
            let is_usual =
                attempt == 1 && record.headers.is_empty() && record.operation != Operation::Notice;
            if !(is_usual && has_usual_headers) {
                let attempt = (attempt > 1)
                    .then(|| (&b"DeliveryAttempt"[..], Some(digits.format(attempt).as_bytes())));
                write_headers(batch.headers(record).chain(attempt), &mut headers);
                has_usual_headers = is_usual;
            }
            let (key, value) = (batch.key(record), batch.value(record));
            let timestamp = batch.placement(record).timestamp.unwrap_or(self.timestamp);
            take(partitions[index], &ProducerRecord { key, value, headers: &headers, timestamp });
        }
        Ok(())
    }
}

#[inline]
fn prefetch(bytes: &[u8], range: &Range<usize>) {
    let end = range.end.min(range.start + FETCHED_BYTES);
    (range.start..end).step_by(CACHE_LINE_BYTES).for_each(|at| prefetch_index(bytes, at));
}

/// As Java's producer chooses it. `partitions` must not be 0.
pub(crate) fn partition_of(key: &[u8], partitions: usize) -> usize {
    ((murmur2(key) & 0x7fff_ffff) % partitions as u32) as usize
}

fn murmur2(bytes: &[u8]) -> u32 {
    const SEED: u32 = 0x9747_b28c;
    const MULTIPLIER: u32 = 0x5bd1_e995;
    let (words, rest) = bytes.as_chunks::<4>();
    let mut hash = words.iter().fold(SEED ^ bytes.len() as u32, |hash, &word| {
        let word = u32::from_le_bytes(word).wrapping_mul(MULTIPLIER);
        hash.wrapping_mul(MULTIPLIER) ^ (word ^ word >> 24).wrapping_mul(MULTIPLIER)
    });
    if !rest.is_empty() {
        let word = rest.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte));
        hash = (hash ^ word).wrapping_mul(MULTIPLIER);
    }
    hash = (hash ^ hash >> 13).wrapping_mul(MULTIPLIER);
    hash ^ hash >> 15
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    #[allow(unsafe_code)]
    fn as_librdkafka_chooses(key: &[u8], partitions: i32) -> i32 {
        let (topic, none) = (std::ptr::null(), std::ptr::null_mut());
        let choose = rdkafka::bindings::rd_kafka_msg_partitioner_murmur2;
        // SAFETY: this partitioner reads nothing but the key, which comes with its length.
        unsafe { choose(topic, key.as_ptr().cast(), key.len(), partitions, none, none) }
    }

    proptest! {
        #[test]
        fn every_key_goes_where_other_clients_put_it(key in vec(any::<u8>(), 0..40), count in 1..999) {
            let ours = partition_of(&key, count as usize);
            prop_assert_eq!(ours as i32, as_librdkafka_chooses(&key, count));
        }
    }
}
