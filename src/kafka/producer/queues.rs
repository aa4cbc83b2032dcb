//! Each partition's sealed batches, until Kafka acknowledges them. No I/O.
//!
//! Invariants: a batch gets its sequence number once, and leaves the front of its queue only by an
//! acknowledgement of its own. Once one has failed, all behind it are sent again, in order. So a
//! broker can drop a batch as a copy or refuse it as out of order, and neither repeats nor reorders.

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::batches::{Backlog, Packed, PartitionId, entry};
use super::codec::{Compressor, UNCOMPRESSED};
use super::record_batch::{ProducerIdAndEpoch, codec_of, recompress};
use crate::config::Compression;
use crate::kafka::transaction::LastBatch;

/// A partition that knows nothing of a producer takes any batch as its first (KAFKA-15591). So it
/// gets several at once only within this time of an acknowledgement. Brokers remember for a day.
const REMEMBERED: Duration = Duration::from_secs(60);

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
    sealed: VecDeque<Sealed>,
    next_sequence: i32,
    /// How many answers are to come. Unless one `has_failed`, they are for the first batches.
    under_way: usize,
    has_failed: bool,
    /// So many of the first batches may still arrive, since a request with one got no answer.
    in_doubt: usize,
    /// So many of the first batches were ever sent.
    sent: usize,
    /// Absent after a failure.
    acknowledged: Option<Instant>,
    /// Of all records that it ever took.
    load: u64,
    /// Since the last transaction ended.
    is_written: bool,
}

pub(super) struct Queues {
    /// Of one partition.
    most_under_way: usize,
    /// Its compression is the one that the brokers are taken to know.
    compressor: Compressor,
    topics: Vec<Vec<Queue>>,
    with_sealed: BTreeSet<PartitionId>,
    pub sealed_bytes: usize,
    pub backlog: Backlog,
}

impl Queues {
    pub(super) fn new(most_under_way: usize, compressor: Compressor) -> Self {
        let (topics, with_sealed, sealed_bytes, backlog) = Default::default();
        Self { most_under_way, compressor, topics, with_sealed, sealed_bytes, backlog }
    }

    pub(super) fn compression(&self) -> Compression {
        self.compressor.compression
    }

    pub(super) fn push(&mut self, packed: Packed, producer: ProducerIdAndEpoch) {
        let Packed { partition, batch, contents } = packed;
        let queue = entry(&mut self.topics, partition);
        let pieces = batch.stamp(producer, queue.next_sequence);
        let length = pieces.iter().map(Bytes::len).sum();
        // Kafka's sequence numbers go on from 0 after the largest.
        queue.next_sequence = queue.next_sequence.wrapping_add(contents.records as i32) & i32::MAX;
        (queue.load, queue.is_written) = (queue.load + contents.bytes as u64, true);
        queue.sealed.push_back(Sealed { pieces, length, contents });
        self.sealed_bytes += length;
        self.backlog.join(contents);
        self.with_sealed.insert(partition);
    }

    /// The next batch of each partition that may send one, topic by topic, and whether earlier
    /// ones are under way.
    pub(super) fn sendable(&self) -> impl Iterator<Item = (PartitionId, &Sealed, bool)> {
        let now = Instant::now();
        self.with_sealed.iter().filter_map(move |&partition| {
            let queue = self.get(partition).filter(|queue| !queue.has_failed)?;
            let is_remembered = queue.acknowledged.is_some_and(|at| now - at < REMEMBERED);
            let most = if is_remembered { self.most_under_way } else { 1 };
            let batch = queue.sealed.get(queue.under_way).filter(|_| queue.under_way < most)?;
            Some((partition, batch, queue.under_way > 0))
        })
    }

    /// Gives the batch that `sendable` has shown, which is under way from now on.
    pub(super) fn send(&mut self, partition: PartitionId) -> Vec<Bytes> {
        let queue = entry(&mut self.topics, partition);
        let batch = queue.sealed.get(queue.under_way);
        queue.under_way += 1;
        queue.sent = queue.sent.max(queue.under_way);
        batch.map(|batch| batch.pieces.clone()).unwrap_or_default()
    }

    /// The batch that the partition's next answer is about. None if that follows a failed one, and
    /// so is to be sent again whatever the answer says.
    pub(super) fn awaited(&self, partition: PartitionId) -> Option<&Sealed> {
        self.get(partition).filter(|queue| !queue.has_failed)?.sealed.front()
    }

    /// For the answer about the batch that `awaited` gives.
    pub(super) fn acknowledge(&mut self, partition: PartitionId) {
        let queue = entry(&mut self.topics, partition);
        let Some(batch) = queue.sealed.pop_front() else { return };
        for count in [&mut queue.under_way, &mut queue.in_doubt, &mut queue.sent] {
            *count = count.saturating_sub(1);
        }
        queue.acknowledged = Some(Instant::now());
        self.sealed_bytes -= batch.length;
        self.backlog.remove(batch.contents);
        if queue.sealed.is_empty() {
            self.with_sealed.remove(&partition);
        }
    }

    /// For any other end of the partition's oldest request.
    pub(super) fn fail(&mut self, partition: PartitionId, was_answered: bool) {
        let queue = entry(&mut self.topics, partition);
        queue.under_way = queue.under_way.saturating_sub(1);
        (queue.has_failed, queue.acknowledged) = (queue.under_way > 0, None);
        queue.in_doubt = if was_answered { queue.in_doubt } else { queue.sent };
    }

    pub(super) fn has_doubts(&self) -> bool {
        self.with_sealed.iter().filter_map(|&it| self.get(it)).any(|queue| queue.in_doubt > 0)
    }

    pub(super) fn front(&self, partition: PartitionId) -> Option<&Sealed> {
        self.get(partition)?.sealed.front()
    }

    fn get(&self, (topic, partition): PartitionId) -> Option<&Queue> {
        self.topics.get(topic)?.get(partition)
    }

    /// For the next batches of these partitions, which one answer has refused for a compression.
    /// That may be of any among them. Tells whether it is worth sending them again.
    pub(super) fn change_codec(&mut self, partitions: &[PartitionId]) -> bool {
        let codecs = partitions.iter().filter_map(|&it| self.front(it).map(Sealed::codec));
        let codecs = Vec::from_iter(codecs.filter(|&codec| codec != UNCOMPRESSED));
        if codecs.is_empty() {
            return false;
        } else if codecs.iter().all(|&codec| codec == self.compressor.number()) {
            self.compressor.give_up_codec();
        }
        for &partition in partitions {
            for batch in &mut entry(&mut self.topics, partition).sealed {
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

    /// The partition's last, if it has had one in the present transaction.
    pub(super) fn last_batch(
        &self,
        partition: PartitionId,
        producer: ProducerIdAndEpoch,
    ) -> Option<LastBatch> {
        let queue = self.get(partition).filter(|queue| queue.is_written)?;
        let sequence = queue.next_sequence.wrapping_sub(1) & i32::MAX;
        Some(LastBatch { producer: producer.id, epoch: producer.epoch, sequence })
    }

    /// No record may be waiting.
    pub(super) fn end_transaction(&mut self, partition: PartitionId, has_new_epoch: bool) {
        let queue = entry(&mut self.topics, partition);
        queue.is_written = false;
        queue.next_sequence = if has_new_epoch { 0 } else { queue.next_sequence };
    }

    /// No partition knows a new id.
    pub(super) fn change_producer_id(&mut self) {
        self.topics.iter_mut().flatten().for_each(|queue| queue.acknowledged = None);
    }

    /// Of all batches.
    pub(super) fn contents(&self) -> impl Iterator<Item = (PartitionId, Backlog)> {
        let queues = self.with_sealed.iter().filter_map(|&it| Some((it, self.get(it)?)));
        queues.flat_map(|(partition, queue)| {
            queue.sealed.iter().map(move |it| (partition, it.contents))
        })
    }

    /// The bytes that each of a topic's partitions has been given.
    pub(super) fn loads(&self, topic: usize, partitions: usize) -> Vec<u64> {
        let loads = self.topics.get(topic).into_iter().flatten().map(|queue| queue.load);
        loads.chain(std::iter::repeat(0)).take(partitions).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::super::batches::tests::packed;
    use super::*;

    const PARTITION: PartitionId = (1, 2);

    fn with_batches(count: usize, first_sequence: i32) -> Queues {
        let mut queues = Queues::new(4, Compressor::new(Compression::None, None));
        entry(&mut queues.topics, PARTITION).next_sequence = first_sequence;
        for packed in packed(PARTITION, 3, &vec![1; 3 * count]) {
            queues.push(packed, ProducerIdAndEpoch::default());
        }
        queues
    }

    /// Gives the first sequence number of each batch.
    fn send_all(queues: &mut Queues) -> Vec<i32> {
        let sent = std::iter::from_fn(|| {
            let has_next = queues.sendable().next().is_some();
            has_next.then(|| queues.send(PARTITION))
        });
        sent.map(|pieces| i32::from_be_bytes(pieces[0][53..57].try_into().unwrap())).collect()
    }

    #[test]
    fn several_go_at_once_only_after_the_first_is_taken_and_not_after_a_failure() {
        let queues = &mut with_batches(8, 0);
        assert_eq!(send_all(queues), [0]);
        queues.acknowledge(PARTITION);
        assert_eq!(send_all(queues), [3, 6, 9, 12]);
        queues.acknowledge(PARTITION);
        queues.fail(PARTITION, true);
        queues.fail(PARTITION, true);
        assert!(send_all(queues).is_empty() && queues.awaited(PARTITION).is_none());
        assert!(!queues.has_doubts());
        queues.fail(PARTITION, false);
        for wanted in [vec![6], vec![9, 12, 15, 18], vec![21]] {
            assert!(queues.has_doubts());
            assert_eq!(send_all(queues), wanted);
            queues.acknowledge(PARTITION);
        }
        assert!(!queues.has_doubts());
    }

    #[test]
    fn sequence_numbers_go_on_from_0_after_the_largest() {
        let queues = &mut with_batches(2, i32::MAX - 1);
        assert_eq!(send_all(queues), [i32::MAX - 1]);
        queues.acknowledge(PARTITION);
        assert_eq!(send_all(queues), [1]);
    }

    proptest! {
        /// The partition is new, so it takes any batch as its first. It knows its last five again.
        #[test]
        fn whatever_is_lost_or_refused_each_batch_is_written_once_and_in_order(
            mishaps in vec((any::<bool>(), any::<bool>()), 0..30),
        ) {
            let (queues, mut log) = (&mut with_batches(12, 0), Vec::<i32>::new());
            let (mut under_way, mut mishaps) = (VecDeque::new(), mishaps.into_iter());
            while queues.backlog.records > 0 {
                under_way.extend(send_all(queues));
                let sequence = under_way.pop_front().unwrap();
                let (arrives, is_answered) = mishaps.next().unwrap_or((true, true));
                if arrives && log.last().is_none_or(|last| last + 3 == sequence) {
                    log.push(sequence);
                }
                let is_there = arrives && log.iter().rev().take(5).any(|it| *it == sequence);
                match is_there && is_answered && queues.awaited(PARTITION).is_some() {
                    true => queues.acknowledge(PARTITION),
                    false => queues.fail(PARTITION, is_answered),
                }
            }
            prop_assert_eq!(log, Vec::from_iter((0..36).step_by(3)));
            prop_assert_eq!((queues.sealed_bytes, queues.contents().count()), (0, 0));
        }
    }
}
