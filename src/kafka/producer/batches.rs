//! The batches that are still being filled, one for each partition. No I/O.

use std::collections::{BTreeSet, BinaryHeap};

use super::codec::{BatchBody, Compressor};
use super::record_batch::{OpenBatch, PackedBatch, ProducerRecord};

/// A topic's number, and one of its partitions.
pub(super) type PartitionId = (usize, usize);

#[derive(Clone, Copy)]
pub(super) struct BatchLimits {
    /// Before compression. A larger record gets a batch to itself.
    pub bytes: usize,
    pub records: i32,
}

/// Records that Kafka has not acknowledged.
#[derive(Clone, Copy, Default)]
pub(super) struct Backlog {
    pub records: usize,
    /// Of their keys and values.
    pub bytes: usize,
    /// The largest record since the backlog was last empty.
    pub largest: usize,
}

impl Backlog {
    pub(super) fn join(&mut self, part: Self) {
        (self.records, self.bytes) = (self.records + part.records, self.bytes + part.bytes);
        self.largest = self.largest.max(part.largest);
    }

    pub(super) fn remove(&mut self, part: Self) {
        (self.records, self.bytes) = (self.records - part.records, self.bytes - part.bytes);
        if self.records == 0 {
            self.largest = 0;
        }
    }
}

/// A batch that takes no more records.
pub(super) struct Packed {
    pub partition: PartitionId,
    pub batch: PackedBatch,
    pub contents: Backlog,
}

/// Buffers that batches are done with.
struct Spare {
    buffers: Vec<Vec<u8>>,
    /// Their capacity in all.
    bytes: usize,
    most_bytes: usize,
}

impl Spare {
    fn take(&mut self) -> Vec<u8> {
        let buffer = self.buffers.pop().unwrap_or_default();
        self.bytes -= buffer.capacity();
        buffer
    }

    /// A large buffer under a small batch would take the room of other batches.
    fn offer(&mut self, mut buffer: Vec<u8>, used_for_bytes: usize) {
        let fits = (1..=used_for_bytes.saturating_mul(4)).contains(&buffer.capacity());
        if fits && self.bytes + buffer.capacity() <= self.most_bytes {
            buffer.clear();
            self.bytes += buffer.capacity();
            self.buffers.push(buffer);
        }
    }
}

pub(super) struct OpenBatches {
    limits: BatchLimits,
    pub compressor: Compressor,
    topics: Vec<Vec<Option<(OpenBatch, Backlog)>>>,
    with_open: BTreeSet<PartitionId>,
    spare: Spare,
    /// After compression, as far as that has got.
    pub open_bytes: usize,
    /// These two are for the caller to take: the partitions that have begun a batch, and the
    /// batches that were sealed, in order.
    pub begun: Vec<PartitionId>,
    pub packed: Vec<Packed>,
}

impl OpenBatches {
    pub(super) fn new(
        limits: BatchLimits,
        compressor: Compressor,
        most_spare_bytes: usize,
    ) -> Self {
        let (topics, with_open, open_bytes, begun, packed) = Default::default();
        let spare = Spare { buffers: Vec::new(), bytes: 0, most_bytes: most_spare_bytes };
        Self { limits, compressor, topics, with_open, spare, open_bytes, begun, packed }
    }

    pub(super) fn add(&mut self, partition: PartitionId, record: &ProducerRecord<'_>) {
        let limits = self.limits;
        let is_full = |(batch, _): &(OpenBatch, _)| {
            batch.body.len() + record.most_bytes() > limits.bytes || batch.count >= limits.records
        };
        if entry(&mut self.topics, partition).as_ref().is_some_and(is_full) {
            self.seal(partition);
        }
        let (batch, contents) = entry(&mut self.topics, partition).get_or_insert_with(|| {
            self.with_open.insert(partition);
            self.begun.push(partition);
            (OpenBatch::new(BatchBody::new(partition.0), record.timestamp), Backlog::default())
        });
        self.open_bytes -= batch.body.weight();
        if batch.body.rest.capacity() == 0 {
            batch.body.rest = self.spare.take();
        }
        batch.add(record);
        let most_bytes = limits.bytes.max(batch.body.len());
        self.compressor.pack_ahead(&mut batch.body, most_bytes);
        self.open_bytes += batch.body.weight();
        contents.join(Backlog { records: 1, bytes: record.size(), largest: record.size() });
    }

    pub(super) fn seal_all(&mut self) {
        while let Some(&partition) = self.with_open.first() {
            self.seal(partition);
        }
    }

    /// Brings the open batches down to so many bytes. A broker's work goes more by batches than by
    /// bytes, so this begins with the heaviest, and lets the others grow.
    pub(super) fn lighten(&mut self, most_bytes: usize) {
        let weighed = |&partition: &PartitionId| {
            let (batch, _) = self.topics[partition.0][partition.1].as_ref()?;
            Some((batch.body.weight(), partition))
        };
        let mut heaviest = BinaryHeap::from_iter(self.with_open.iter().filter_map(weighed));
        while self.open_bytes > most_bytes
            && let Some((_, partition)) = heaviest.pop()
        {
            match self.shrink(partition) {
                Some(weight) => heaviest.push((weight, partition)),
                None => self.seal(partition),
            }
        }
    }

    /// Gives the batch's new weight, if it could be made to wait in less memory. Each way works once
    /// at most, until it takes another record.
    fn shrink(&mut self, partition: PartitionId) -> Option<usize> {
        let (OpenBatch { body, .. }, _) = entry(&mut self.topics, partition).as_mut()?;
        let before = body.weight();
        if let Some(buffer) = self.compressor.squeeze(body, self.limits.bytes.max(body.len())) {
            let length = buffer.len();
            self.spare.offer(buffer, length);
        } else if !body.trim() {
            return None;
        }
        self.open_bytes = self.open_bytes - before + body.weight();
        Some(body.weight())
    }

    fn seal(&mut self, partition: PartitionId) {
        self.with_open.remove(&partition);
        let Some((open, contents)) = entry(&mut self.topics, partition).take() else { return };
        self.packed.push(Packed { partition, batch: open.pack(&mut self.compressor), contents });
        self.open_bytes -= open.body.weight();
        let plain_bytes = open.body.len();
        self.spare.offer(open.body.rest, plain_bytes);
    }

    pub(super) fn contents(&self) -> impl Iterator<Item = (PartitionId, Backlog)> {
        self.with_open.iter().filter_map(|&it| Some((it, self.topics[it.0][it.1].as_ref()?.1)))
    }

    pub(super) fn free_buffers(&mut self) {
        (self.spare.buffers, self.spare.bytes) = Default::default();
        self.compressor.free_buffers();
    }
}

pub(super) fn entry<T: Default>(
    topics: &mut Vec<Vec<T>>,
    (topic, partition): PartitionId,
) -> &mut T {
    if topics.len() <= topic {
        topics.resize_with(topic + 1, Vec::new);
    }
    let partitions = &mut topics[topic];
    if partitions.len() <= partition {
        partitions.resize_with(partition + 1, T::default);
    }
    &mut partitions[partition]
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::config::Compression;

    const PARTITION: PartitionId = (1, 2);

    fn record(value: &[u8]) -> ProducerRecord<'_> {
        ProducerRecord { key: None, value: Some(value), headers: &[0], timestamp: 1 }
    }

    fn batches(bytes: usize, records: i32, compression: Compression, room: usize) -> OpenBatches {
        OpenBatches::new(BatchLimits { bytes, records }, Compressor::new(compression, None), room)
    }

    /// Records of these sizes, in batches of at most 1000 bytes and so many records.
    pub(in super::super) fn packed(to: PartitionId, records: i32, sizes: &[usize]) -> Vec<Packed> {
        let mut batches = batches(1000, records, Compression::None, 1 << 20);
        sizes.iter().for_each(|&size| batches.add(to, &record(&vec![0; size])));
        batches.seal_all();
        assert_eq!((batches.open_bytes, batches.begun.len()), (0, batches.packed.len()));
        batches.packed
    }

    #[test]
    fn a_batch_ends_at_either_limit_and_a_large_record_goes_alone() {
        let packed = packed(PARTITION, 3, &[400, 400, 400, 5000, 1, 1, 1, 1]);
        assert_eq!(Vec::from_iter(packed.iter().map(|it| it.contents.records)), [2, 1, 1, 3, 1]);
    }

    #[test]
    fn with_many_partitions_in_little_room_compressed_batches_wait_for_more() {
        const ROOM: usize = 200_000;
        let batches_with = |compression| {
            let mut batches = batches(1 << 20, i32::MAX, compression, ROOM);
            for partition in (0..100).cycle().take(500) {
                batches.add((0, partition), &record(&[7; 10_000]));
                batches.lighten(ROOM);
                assert!(batches.open_bytes <= ROOM);
            }
            batches.lighten(0);
            assert_eq!((batches.open_bytes, batches.with_open.len()), (0, 0));
            assert_eq!(batches.packed.iter().map(|it| it.contents.records).sum::<usize>(), 500);
            batches.packed.len()
        };
        assert_eq!(batches_with(Compression::Lz4), 100);
        assert!(batches_with(Compression::None) > 400);
    }

    #[test]
    fn rare_partitions_neither_hide_a_busy_ones_buffers_nor_are_sealed_for_them() {
        const ROOM: usize = 1 << 20;
        for compression in [Compression::None, Compression::Lz4] {
            let mut batches = batches(200_000, i32::MAX, compression, ROOM);
            for rare in 0..200 {
                (0..18).for_each(|_| batches.add(PARTITION, &record(&[7; 10_000])));
                batches.seal(PARTITION);
                batches.add((0, rare), &record(&[7; 100]));
                batches.lighten(ROOM);
                let open = batches.topics[0].iter().flatten();
                let held = Vec::from_iter(open.map(|(batch, _)| batch.body.rest.capacity()));
                assert!(held.iter().sum::<usize>() <= 2 * ROOM, "{rare}");
                assert_eq!(held.len(), rare + 1);
            }
        }
    }
}
