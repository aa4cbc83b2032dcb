//! Each partition's record batches, from their first record until Kafka acknowledges them. No I/O.
//!
//! Invariant: a batch gets its sequence number once, when it is sealed, and leaves the front of its
//! queue only when it is acknowledged. So sending the front again neither repeats nor reorders.

use std::collections::{BTreeSet, BinaryHeap, VecDeque};

use bytes::Bytes;

use super::codec::{BatchBody, Compressor, UNCOMPRESSED};
use super::record_batch::{OpenBatch, ProducerIdAndEpoch, ProducerRecord, codec_of, recompress};
use crate::kafka::transaction::LastBatch;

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
    fn add(&mut self, size: usize) {
        (self.records, self.bytes) = (self.records + 1, self.bytes + size);
        self.largest = self.largest.max(size);
    }

    fn remove(&mut self, part: Self) {
        (self.records, self.bytes) = (self.records - part.records, self.bytes - part.bytes);
        if self.records == 0 {
            self.largest = 0;
        }
    }
}

pub(super) struct Sealed {
    pub pieces: Vec<Bytes>,
    /// Of all pieces.
    pub length: usize,
    pub contents: Backlog,
}

impl Sealed {
    pub(super) fn codec(&self) -> i16 {
        codec_of(&self.pieces)
    }
}

#[derive(Default)]
struct Queue {
    open: Option<(OpenBatch, Backlog)>,
    sealed: VecDeque<Sealed>,
    next_sequence: i32,
    /// Of all records that it ever took.
    load: u64,
    is_used: bool,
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

pub(super) struct Queues {
    limits: BatchLimits,
    compressor: Compressor,
    topics: Vec<Vec<Queue>>,
    with_open: BTreeSet<PartitionId>,
    with_sealed: BTreeSet<PartitionId>,
    spare: Spare,
    /// Both after compression, as far as that has got.
    pub open_bytes: usize,
    pub sealed_bytes: usize,
    pub backlog: Backlog,
}

impl Queues {
    pub(super) fn new(
        limits: BatchLimits,
        compressor: Compressor,
        most_spare_bytes: usize,
    ) -> Self {
        Self {
            limits,
            compressor,
            topics: Vec::new(),
            with_open: BTreeSet::new(),
            with_sealed: BTreeSet::new(),
            spare: Spare { buffers: Vec::new(), bytes: 0, most_bytes: most_spare_bytes },
            open_bytes: 0,
            sealed_bytes: 0,
            backlog: Backlog::default(),
        }
    }

    /// Tells whether the record began a batch.
    pub(super) fn add(
        &mut self,
        partition: PartitionId,
        record: &ProducerRecord<'_>,
        producer: ProducerIdAndEpoch,
    ) -> bool {
        let limits = self.limits;
        let is_full = |(batch, _): &(OpenBatch, _)| {
            batch.body.len() + record.most_bytes() > limits.bytes || batch.count >= limits.records
        };
        if queue(&mut self.topics, partition).open.as_ref().is_some_and(is_full) {
            self.seal(partition, producer);
        }
        let queue = queue(&mut self.topics, partition);
        let begins = queue.open.is_none();
        let (batch, contents) = queue.open.get_or_insert_with(|| {
            self.with_open.insert(partition);
            queue.is_used = true;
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
        contents.add(record.size());
        self.backlog.add(record.size());
        queue.load += record.size() as u64;
        begins
    }

    pub(super) fn seal_all(&mut self, producer: ProducerIdAndEpoch) {
        while let Some(&partition) = self.with_open.first() {
            self.seal(partition, producer);
        }
    }

    /// Brings the open batches down to so many bytes. A broker's work goes more by batches than by
    /// bytes, so this begins with the heaviest, and lets the others grow.
    pub(super) fn lighten(&mut self, most_bytes: usize, producer: ProducerIdAndEpoch) {
        let weighed = |&partition: &PartitionId| {
            let (batch, _) = self.topics[partition.0][partition.1].open.as_ref()?;
            Some((batch.body.weight(), partition))
        };
        let mut heaviest = BinaryHeap::from_iter(self.with_open.iter().filter_map(weighed));
        while self.open_bytes > most_bytes
            && let Some((_, partition)) = heaviest.pop()
        {
            match self.shrink(partition) {
                Some(weight) => heaviest.push((weight, partition)),
                None => self.seal(partition, producer),
            }
        }
    }

    /// Gives the batch's new weight, if it could be made to wait in less memory. Each way works once
    /// at most, until it takes another record.
    fn shrink(&mut self, partition: PartitionId) -> Option<usize> {
        let (OpenBatch { body, .. }, _) = queue(&mut self.topics, partition).open.as_mut()?;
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

    fn seal(&mut self, partition: PartitionId, producer: ProducerIdAndEpoch) {
        self.with_open.remove(&partition);
        let queue = queue(&mut self.topics, partition);
        let Some((batch, contents)) = queue.open.take() else { return };
        let pieces = batch.seal(producer, queue.next_sequence, &mut self.compressor);
        let length = pieces.iter().map(Bytes::len).sum();
        // Kafka's sequence numbers go on from 0 after the largest.
        queue.next_sequence = queue.next_sequence.wrapping_add(batch.count) & i32::MAX;
        self.open_bytes -= batch.body.weight();
        self.sealed_bytes += length;
        queue.sealed.push_back(Sealed { pieces, length, contents });
        self.with_sealed.insert(partition);
        let plain_bytes = batch.body.len();
        self.spare.offer(batch.body.rest, plain_bytes);
    }

    /// The next batch of each partition that has one, topic by topic.
    pub(super) fn fronts(&self) -> impl Iterator<Item = (PartitionId, &Sealed)> {
        self.with_sealed.iter().filter_map(|&partition| Some((partition, self.front(partition)?)))
    }

    pub(super) fn front(&self, (topic, partition): PartitionId) -> Option<&Sealed> {
        self.topics.get(topic)?.get(partition)?.sealed.front()
    }

    /// For the next batches of these partitions, which one answer has refused for a compression.
    /// That may be of any among them. Tells whether it is worth sending them again.
    pub(super) fn change_codec(&mut self, partitions: &[PartitionId]) -> bool {
        let codec = |queues: &Self, partition| queues.front(partition).map(Sealed::codec);
        let codecs = partitions.iter().filter_map(|&partition| codec(self, partition));
        let codecs = Vec::from_iter(codecs.filter(|&codec| codec != UNCOMPRESSED));
        if codecs.is_empty() {
            return false;
        } else if codecs.iter().all(|&codec| codec == self.compressor.number()) {
            self.compressor.give_up_codec();
        }
        for &partition in partitions {
            for batch in &mut queue(&mut self.topics, partition).sealed {
                if [UNCOMPRESSED, self.compressor.number()].contains(&batch.codec()) {
                    continue;
                }
                let Some(pieces) = recompress(&batch.pieces, &mut self.compressor) else {
                    return false;
                };
                let length = pieces.iter().map(Bytes::len).sum();
                self.sealed_bytes = self.sealed_bytes - batch.length + length;
                (batch.pieces, batch.length) = (pieces, length);
            }
        }
        true
    }

    pub(super) fn acknowledge(&mut self, partition: PartitionId) {
        let queue = queue(&mut self.topics, partition);
        let Some(batch) = queue.sealed.pop_front() else { return };
        self.sealed_bytes -= batch.length;
        self.backlog.remove(batch.contents);
        if queue.sealed.is_empty() {
            self.with_sealed.remove(&partition);
        }
    }

    /// As of the last record that the partition was given, if it ever got one.
    pub(super) fn last_batch(
        &self,
        (topic, partition): PartitionId,
        producer: ProducerIdAndEpoch,
    ) -> Option<LastBatch> {
        let queue = self.topics.get(topic)?.get(partition).filter(|queue| queue.is_used)?;
        let open = queue.open.as_ref().map_or(0, |(batch, _)| batch.count);
        let sequence = queue.next_sequence.wrapping_add(open).wrapping_sub(1) & i32::MAX;
        Some(LastBatch { producer: producer.id, epoch: producer.epoch, sequence })
    }

    /// For a new epoch. No record may be waiting.
    pub(super) fn restart_sequence(&mut self, partition: PartitionId) {
        queue(&mut self.topics, partition).next_sequence = 0;
    }

    /// The partitions that have records waiting, with the bytes of those.
    pub(super) fn waiting(&self) -> impl Iterator<Item = (PartitionId, usize)> {
        self.with_open.union(&self.with_sealed).map(|&(topic, partition)| {
            let Queue { open, sealed, .. } = &self.topics[topic][partition];
            let parts = sealed.iter().map(|batch| &batch.contents);
            let parts = parts.chain(open.iter().map(|(_, contents)| contents));
            ((topic, partition), parts.map(|part| part.bytes).sum())
        })
    }

    /// The bytes that each of a topic's partitions has been given.
    pub(super) fn loads(&self, topic: usize, partitions: usize) -> Vec<u64> {
        let loads = self.topics.get(topic).into_iter().flatten().map(|queue| queue.load);
        loads.chain(std::iter::repeat(0)).take(partitions).collect()
    }

    pub(super) fn free_buffers(&mut self) {
        (self.spare.buffers, self.spare.bytes) = Default::default();
        self.compressor.free_buffers();
    }
}

fn queue(topics: &mut Vec<Vec<Queue>>, (topic, partition): PartitionId) -> &mut Queue {
    if topics.len() <= topic {
        topics.resize_with(topic + 1, Vec::new);
    }
    let queues = &mut topics[topic];
    if queues.len() <= partition {
        queues.resize_with(partition + 1, Queue::default);
    }
    &mut queues[partition]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Compression;

    const PARTITION: PartitionId = (1, 2);

    fn queues(bytes: usize, records: i32) -> Queues {
        let compressor = Compressor::new(Compression::None, None);
        Queues::new(BatchLimits { bytes, records }, compressor, 1 << 20)
    }

    /// Gives each batch's first sequence number, and how many records it has.
    fn batches(queues: &mut Queues, sizes: &[usize]) -> Vec<(i32, usize)> {
        for &size in sizes {
            let value = vec![0; size];
            queues.add(
                PARTITION,
                &ProducerRecord { key: None, value: Some(&value), headers: &[0], timestamp: 1 },
                ProducerIdAndEpoch::default(),
            );
        }
        queues.seal_all(ProducerIdAndEpoch::default());
        let mut batches = Vec::new();
        while let Some(Sealed { pieces, contents, .. }) = queues.front(PARTITION) {
            let bytes = pieces.concat();
            batches.push((i32::from_be_bytes(bytes[53..57].try_into().unwrap()), contents.records));
            queues.acknowledge(PARTITION);
        }
        let left = [queues.open_bytes, queues.sealed_bytes, queues.backlog.bytes];
        assert_eq!((left, queues.waiting().count()), ([0; 3], 0));
        batches
    }

    #[test]
    fn a_batch_ends_at_either_limit_and_a_large_record_goes_alone() {
        let sizes = [400, 400, 400, 5000, 1, 1, 1, 1];
        let wanted = [(0, 2), (2, 1), (3, 1), (4, 3), (7, 1)];
        assert_eq!(batches(&mut queues(1000, 3), &sizes), wanted);
    }

    #[test]
    fn with_many_partitions_in_little_room_compressed_batches_wait_for_more() {
        const ROOM: usize = 200_000;
        let batches_with = |compression| {
            let limits = BatchLimits { bytes: 1 << 20, records: i32::MAX };
            let mut queues = Queues::new(limits, Compressor::new(compression, None), ROOM);
            let record = ProducerRecord {
                key: None,
                value: Some(&[7; 10_000]),
                headers: &[0],
                timestamp: 1,
            };
            for partition in (0..100).cycle().take(500) {
                queues.add((0, partition), &record, ProducerIdAndEpoch::default());
                queues.lighten(ROOM, ProducerIdAndEpoch::default());
                assert!(queues.open_bytes <= ROOM);
            }
            queues.lighten(0, ProducerIdAndEpoch::default());
            assert_eq!((queues.open_bytes, queues.with_open.len()), (0, 0));
            let sealed = queues.topics[0].iter().flat_map(|queue| &queue.sealed);
            assert_eq!(sealed.clone().map(|batch| batch.contents.records).sum::<usize>(), 500);
            sealed.count()
        };
        assert_eq!(batches_with(Compression::Lz4), 100);
        assert!(batches_with(Compression::None) > 400);
    }

    #[test]
    fn rare_partitions_neither_hide_a_busy_ones_buffers_nor_are_sealed_for_them() {
        const ROOM: usize = 1 << 20;
        for compression in [Compression::None, Compression::Lz4] {
            let limits = BatchLimits { bytes: 200_000, records: i32::MAX };
            let mut queues = Queues::new(limits, Compressor::new(compression, None), ROOM);
            let record = |value| ProducerRecord {
                key: None,
                value: Some(value),
                headers: &[0],
                timestamp: 1,
            };
            for rare in 0..200 {
                (0..18).for_each(|_| {
                    _ = queues.add(PARTITION, &record(&[7; 10_000]), ProducerIdAndEpoch::default())
                });
                queues.seal(PARTITION, ProducerIdAndEpoch::default());
                queues.add((0, rare), &record(&[7; 100]), ProducerIdAndEpoch::default());
                queues.lighten(ROOM, ProducerIdAndEpoch::default());
                let open = queues.topics[0].iter().flat_map(|queue| &queue.open);
                let held = Vec::from_iter(open.map(|(batch, _)| batch.body.rest.capacity()));
                assert!(held.iter().sum::<usize>() <= 2 * ROOM, "{rare}");
                assert_eq!(held.len(), rare + 1);
            }
        }
    }

    #[test]
    fn sequence_numbers_go_on_from_0_after_the_largest() {
        let mut queues = queues(1000, 3);
        queue(&mut queues.topics, PARTITION).next_sequence = i32::MAX - 1;
        assert_eq!(batches(&mut queues, &[1; 4]), [(i32::MAX - 1, 3), (1, 1)]);
    }
}
