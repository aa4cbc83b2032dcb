//! Each partition's records, from when they are taken until Kafka acknowledges them. No I/O.
//!
//! Invariant: a batch gets its sequence number once, when it is sealed, and leaves the front of its
//! queue only when it is acknowledged. So sending the front again neither repeats nor reorders.

use std::collections::{BTreeSet, VecDeque};

use bytes::Bytes;

use super::batch::{Author, Entry, OpenBatch};
use super::codec::{Body, Codec};

/// A topic's number, and one of its partitions.
pub(super) type Place = (usize, usize);

#[derive(Clone, Copy)]
pub(super) struct BatchLimits {
    /// Before compression. A larger record gets a batch to itself.
    pub bytes: usize,
    pub records: i32,
}

/// Records that Kafka has not acknowledged.
#[derive(Clone, Copy, Default)]
pub(in crate::kafka) struct Backlog {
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
    pub bytes: Bytes,
    pub contents: Backlog,
}

#[derive(Default)]
struct Queue {
    open: Option<(OpenBatch, Backlog)>,
    sealed: VecDeque<Sealed>,
    next_sequence: i32,
    /// Of all records that it ever took.
    load: u64,
}

pub(super) struct Queues {
    limits: BatchLimits,
    codec: Codec,
    topics: Vec<Vec<Queue>>,
    with_open: BTreeSet<Place>,
    with_sealed: BTreeSet<Place>,
    /// Buffers of sealed batches, for the next open ones, and their capacity in all.
    spare: (Vec<Vec<u8>>, usize),
    most_spare_bytes: usize,
    pub open_bytes: usize,
    /// After compression.
    pub sealed_bytes: usize,
    pub backlog: Backlog,
}

impl Queues {
    pub(super) fn new(limits: BatchLimits, codec: Codec, most_spare_bytes: usize) -> Self {
        Self {
            limits,
            codec,
            topics: Vec::new(),
            with_open: BTreeSet::new(),
            with_sealed: BTreeSet::new(),
            spare: Default::default(),
            most_spare_bytes,
            open_bytes: 0,
            sealed_bytes: 0,
            backlog: Backlog::default(),
        }
    }

    /// Tells whether the record began a batch.
    pub(super) fn add(&mut self, place: Place, entry: &Entry<'_>, author: Author) -> bool {
        let limits = self.limits;
        let is_full = |(batch, _): &(OpenBatch, _)| {
            batch.body.len() + entry.most_bytes() > limits.bytes || batch.count >= limits.records
        };
        if queue(&mut self.topics, place).open.as_ref().is_some_and(is_full) {
            self.seal(place, author);
        }
        let queue = queue(&mut self.topics, place);
        let begins = queue.open.is_none();
        let (batch, contents) = queue.open.get_or_insert_with(|| {
            self.with_open.insert(place);
            let buffer = self.spare.0.pop().unwrap_or_default();
            self.spare.1 -= buffer.capacity();
            (OpenBatch::new(Body::new(place.0, buffer), entry.timestamp), Backlog::default())
        });
        let before = batch.body.len();
        batch.add(entry);
        let after = batch.body.len();
        self.codec.pack_ahead(&mut batch.body, limits.bytes.max(after));
        self.open_bytes += after - before;
        contents.add(entry.size());
        self.backlog.add(entry.size());
        queue.load += entry.size() as u64;
        begins
    }

    pub(super) fn seal_all(&mut self, author: Author) {
        while let Some(&place) = self.with_open.first() {
            self.seal(place, author);
        }
    }

    fn seal(&mut self, place: Place, author: Author) {
        self.with_open.remove(&place);
        let queue = queue(&mut self.topics, place);
        let Some((batch, contents)) = queue.open.take() else { return };
        let bytes = batch.seal(author, queue.next_sequence, &mut self.codec);
        // Kafka's sequence numbers go on from 0 after the largest.
        queue.next_sequence = queue.next_sequence.wrapping_add(batch.count) & i32::MAX;
        self.open_bytes -= batch.body.len();
        self.sealed_bytes += bytes.len();
        queue.sealed.push_back(Sealed { bytes, contents });
        self.with_sealed.insert(place);

        let (length, mut buffer) = (batch.body.len(), batch.body.rest);
        // A large buffer under a small batch would be memory that nothing counts.
        let fits = buffer.capacity() / 4 <= length;
        if fits && self.spare.1 + buffer.capacity() <= self.most_spare_bytes {
            buffer.clear();
            self.spare.1 += buffer.capacity();
            self.spare.0.push(buffer);
        }
    }

    /// The next batch of each partition that has one, topic by topic.
    pub(super) fn fronts(&self) -> impl Iterator<Item = (Place, &Sealed)> {
        self.with_sealed.iter().filter_map(|&place| Some((place, self.front(place)?)))
    }

    pub(super) fn front(&self, (topic, partition): Place) -> Option<&Sealed> {
        self.topics.get(topic)?.get(partition)?.sealed.front()
    }

    pub(super) fn acknowledge(&mut self, place: Place) {
        let queue = queue(&mut self.topics, place);
        let Some(batch) = queue.sealed.pop_front() else { return };
        self.sealed_bytes -= batch.bytes.len();
        self.backlog.remove(batch.contents);
        if queue.sealed.is_empty() {
            self.with_sealed.remove(&place);
        }
    }

    /// The partitions that have records waiting, with the bytes of those.
    pub(super) fn waiting(&self) -> impl Iterator<Item = (Place, usize)> {
        self.with_open.union(&self.with_sealed).map(|&(topic, partition)| {
            let Queue { open, sealed, .. } = &self.topics[topic][partition];
            let parts = sealed.iter().map(|batch| &batch.contents);
            let parts = parts.chain(open.iter().map(|(_, contents)| contents));
            ((topic, partition), parts.map(|part| part.bytes).sum())
        })
    }

    /// The bytes that each of a topic's partitions has been given. The last ones may be missing.
    pub(super) fn loads(&self, topic: usize) -> Vec<u64> {
        self.topics.get(topic).into_iter().flatten().map(|queue| queue.load).collect()
    }

    pub(super) fn free_buffers(&mut self) {
        self.spare = Default::default();
        self.codec.free_buffers();
    }
}

fn queue(topics: &mut Vec<Vec<Queue>>, (topic, partition): Place) -> &mut Queue {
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

    const PLACE: Place = (1, 2);

    fn queues(bytes: usize, records: i32) -> Queues {
        let codec = Codec::new(Compression::None, None);
        Queues::new(BatchLimits { bytes, records }, codec, 1 << 20)
    }

    /// Gives each batch's first sequence number, and how many records it has.
    fn batches(queues: &mut Queues, sizes: &[usize]) -> Vec<(i32, usize)> {
        for &size in sizes {
            let value = vec![0; size];
            queues.add(
                PLACE,
                &Entry { key: None, value: Some(&value), headers: &[0], timestamp: 1 },
                Author::default(),
            );
        }
        queues.seal_all(Author::default());
        let mut batches = Vec::new();
        while let Some(Sealed { bytes, contents }) = queues.front(PLACE) {
            batches.push((i32::from_be_bytes(bytes[53..57].try_into().unwrap()), contents.records));
            queues.acknowledge(PLACE);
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
    fn sequence_numbers_go_on_from_0_after_the_largest() {
        let mut queues = queues(1000, 3);
        queue(&mut queues.topics, PLACE).next_sequence = i32::MAX - 1;
        assert_eq!(batches(&mut queues, &[1; 4]), [(i32::MAX - 1, 3), (1, 1)]);
    }
}
