//! Has the pool sort records into their partitions' batches, and compress those.
//!
//! The partitions are divided among a few lanes. Each lane does its orders in turn, on one thread
//! at a time, so a partition's records stay in order. A small order is done at once, if its lane
//! is free: a trickle gains nothing from the pool.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::batches::{Backlog, BatchLimits, OpenBatches, Packed, PartitionId};
use super::codec::Compressor;
use super::load::{Load, NoSuchPartition};
use super::record_batch::ProducerRecord;
use crate::config::Compression;
use crate::model::Fault;
use crate::threads::{Running, crashed, on_pool, pool_size};

/// A new topic has six partitions.
const MOST_LANES: usize = 6;
const SMALL_BYTES: usize = 24 << 10;

enum LaneOrder {
    Add(Arc<Load>),
    /// Down to so many bytes.
    Lighten(usize),
    SealAll,
}

/// What the lanes have done since the writer last looked.
#[derive(Default)]
pub(super) struct LaneResults {
    pub packed: Vec<Packed>,
    /// The partitions that have begun a batch.
    pub begun: Vec<PartitionId>,
    pub misplaced: Option<NoSuchPartition>,
}

#[derive(Default)]
struct Lane {
    /// Absent while a thread has them. That goes on until there are no orders.
    batches: Option<Box<OpenBatches>>,
    orders: VecDeque<LaneOrder>,
    /// Of the loads that it has yet to finish.
    load_bytes: usize,
    open_bytes: usize,
    results: LaneResults,
}

/// With its last job on the pool.
type SharedLane = (Arc<Mutex<Lane>>, Option<Running<()>>);

pub(super) struct Lanes {
    lanes: Vec<SharedLane>,
    news: Arc<Notify>,
    /// These three are as of the last look.
    pub load_bytes: usize,
    pub open_bytes: usize,
    pub is_busy: bool,
}

impl Lanes {
    pub(super) fn new(
        limits: BatchLimits,
        compressor: &Compressor,
        most_spare_bytes: usize,
        news: Arc<Notify>,
    ) -> Self {
        let count = pool_size().min(MOST_LANES);
        let lane = || {
            let batches = OpenBatches::new(limits, compressor.another(), most_spare_bytes / count);
            (Arc::new(Mutex::new(Lane { batches: Some(batches.into()), ..Lane::default() })), None)
        };
        let lanes = std::iter::repeat_with(lane).take(count).collect();
        Self { lanes, news, load_bytes: 0, open_bytes: 0, is_busy: false }
    }

    pub(super) fn add(&mut self, load: Load) -> Result<(), Fault> {
        let load = Arc::new(load);
        self.order(|| LaneOrder::Add(Arc::clone(&load)))
    }

    /// Brings the open batches down to so many bytes.
    pub(super) fn lighten(&mut self, most_bytes: usize) -> Result<(), Fault> {
        let share = most_bytes / self.lanes.len();
        // Also if it is done at once, the writer has yet to take the batches.
        self.news.notify_one();
        self.order(|| LaneOrder::Lighten(share))
    }

    pub(super) fn seal_all(&mut self) -> Result<(), Fault> {
        self.order(|| LaneOrder::SealAll)
    }

    /// For the few records of the state. The lanes must not be busy.
    pub(super) fn add_now(
        &mut self,
        partition: PartitionId,
        record: &ProducerRecord<'_>,
        compression: Compression,
    ) {
        let mut lane = self.lanes[lane_of(partition, self.lanes.len())].0.lock();
        let mut batches = lane.batches.take().expect("the writer waits for the lanes first");
        batches.compressor.compression = compression;
        batches.add(partition, record);
        lane.report(&mut batches);
        lane.batches = Some(batches);
    }

    fn order(&mut self, order: impl Fn() -> LaneOrder) -> Result<(), Fault> {
        let count = self.lanes.len();
        for (number, (shared, job)) in self.lanes.iter_mut().enumerate() {
            let (order, mut lane) = (order(), shared.lock());
            let bytes = if let LaneOrder::Add(load) = &order { load.bytes() } else { 0 };
            let is_small = if bytes > 0 { bytes } else { lane.open_bytes } <= SMALL_BYTES;
            lane.load_bytes += bytes;
            lane.orders.push_back(order);
            let Some(batches) = lane.batches.take() else { continue };
            drop(lane);
            if is_small {
                work(shared, batches, (number, count), || {});
                continue;
            }
            let (shared, news) = (Arc::clone(shared), Arc::clone(&self.news));
            let job_of_lane = move || work(&shared, batches, (number, count), || news.notify_one());
            *job = Some(on_pool(job_of_lane)?);
        }
        Ok(())
    }

    pub(super) fn look(&mut self) -> Result<LaneResults, Fault> {
        let mut all = LaneResults::default();
        (self.load_bytes, self.open_bytes, self.is_busy) = Default::default();
        for (shared, job) in &self.lanes {
            let has_ended = job.as_ref().is_some_and(Running::is_finished);
            let mut lane = shared.lock();
            if has_ended && lane.batches.is_none() {
                return Err(crashed("a thread that compresses records"));
            }
            self.load_bytes = self.load_bytes.max(lane.load_bytes);
            self.open_bytes += lane.open_bytes;
            self.is_busy |= lane.batches.is_none();
            all.packed.append(&mut lane.results.packed);
            all.begun.append(&mut lane.results.begun);
            all.misplaced = all.misplaced.or(lane.results.misplaced.take());
        }
        Ok(all)
    }

    /// Of the open batches, but for those of a lane that is at work.
    pub(super) fn contents(&self) -> Vec<(PartitionId, Backlog)> {
        let of_lane =
            |lane: &Lane| Vec::from_iter(lane.batches.iter().flat_map(|it| it.contents()));
        self.lanes.iter().flat_map(|(lane, _)| of_lane(&lane.lock())).collect()
    }

    pub(super) fn free_buffers(&mut self) {
        for (lane, _) in &self.lanes {
            lane.lock().batches.iter_mut().for_each(|batches| batches.free_buffers());
        }
    }
}

impl Drop for Lanes {
    fn drop(&mut self) {
        self.lanes.iter().for_each(|(lane, _)| lane.lock().orders.clear());
    }
}

impl Lane {
    fn report(&mut self, batches: &mut OpenBatches) {
        self.open_bytes = batches.open_bytes;
        self.results.packed.append(&mut batches.packed);
        self.results.begun.append(&mut batches.begun);
    }
}

fn lane_of((topic, partition): PartitionId, count: usize) -> usize {
    // Some processors divide 64 bits several times more slowly.
    ((topic + partition) as u32 % count as u32) as usize
}

/// Does the lane's orders, calls `tell` after each, and gives the batches back with the last.
fn work(
    shared: &Mutex<Lane>,
    mut batches: Box<OpenBatches>,
    (number, count): (usize, usize),
    tell: impl Fn(),
) {
    let mut next = shared.lock().orders.pop_front();
    while let Some(order) = next {
        let (mut bytes, mut misplaced) = (0, None);
        match order {
            LaneOrder::Add(load) => {
                batches.compressor.compression = load.compression;
                bytes = load.bytes();
                let is_ours = |partition| lane_of(partition, count) == number;
                misplaced = load.each_record(is_ours, |at, record| batches.add(at, record)).err();
            }
            LaneOrder::Lighten(most_bytes) => batches.lighten(most_bytes),
            LaneOrder::SealAll => batches.seal_all(),
        }
        let mut lane = shared.lock();
        lane.report(&mut batches);
        lane.load_bytes -= bytes;
        lane.results.misplaced = lane.results.misplaced.or(misplaced);
        next = lane.orders.pop_front();
        if next.is_none() {
            lane.batches = Some(batches);
            drop(lane);
            return tell();
        }
        drop(lane);
        tell();
    }
}
