//! An idempotent producer, with or without transactions, that writes its own record batches.
//!
//! No call blocks. Requests are made and their answers taken in [`Producer::advance`], and the
//! calling thread is unparked whenever an answer has come.

mod backoff;
mod batch;
mod codec;
mod coordinator;
mod directory;
mod holdup;
mod lz4;
mod partitioner;
mod queues;
mod shipper;

use std::sync::Arc;

pub(super) use batch::{Entry, write_headers};
use codec::Codec;
use coordinator::Coordinator;
pub(super) use coordinator::Ending;
use directory::Directory;
pub(super) use holdup::{Contact, Fullest};
pub(super) use queues::Backlog;
use queues::{BatchLimits, Queues};
use shipper::Shipper;
pub(super) use shipper::TooLarge;

use super::WriterSettings;
use super::wire::Dialer;
use crate::config::Delivery;
use crate::model::Fault;

pub(super) struct Producer {
    directory: Directory,
    coordinator: Coordinator,
    queues: Queues,
    shipper: Shipper,
}

impl Producer {
    pub(super) fn new(settings: &WriterSettings) -> Result<Self, Fault> {
        let WriterSettings { cluster, kafka, .. } = settings;
        let dialer = Arc::new(Dialer::new(cluster)?);
        let id = (kafka.delivery == Delivery::ExactlyOnce).then_some(&*settings.transactional_id);
        let timeout_ms = kafka.timeout.as_millis().try_into().unwrap_or(i32::MAX);
        let records = cluster.number("batch.num.messages").unwrap_or(i32::MAX);
        let limits = BatchLimits { bytes: settings.batch_bytes, records };
        let codec = Codec::new(kafka.compression, cluster.number("compression.level"));
        Ok(Self {
            directory: Directory::new(&dialer)?,
            coordinator: Coordinator::new(&dialer, id, timeout_ms)?,
            queues: Queues::new(limits, codec, kafka.buffer / 2),
            shipper: Shipper::new(&dialer),
        })
    }

    /// After an error, only [`Self::wind_down`] may follow.
    pub(super) fn advance(&mut self) -> Result<(), Fault> {
        let Self { directory, coordinator, queues, shipper } = self;
        directory.take_answer()?;
        coordinator.advance(directory)?;
        shipper.take_answers(queues, directory)?;
        shipper.ship(queues, coordinator, directory)?;
        directory.ask()
    }

    /// Until it is, no batch may be sealed.
    pub(super) fn is_started(&self) -> bool {
        self.coordinator.author.is_some()
    }

    pub(super) fn starting(&self) -> String {
        self.coordinator.taking_the_id()
    }

    /// Gives the topic's number.
    pub(super) fn add_topic(&mut self, name: &str) -> usize {
        self.directory.add(name)
    }

    /// Until it does, the topic takes no record.
    pub(super) fn knows(&self, topic: usize) -> bool {
        self.directory.partitions(topic) > 0
    }

    pub(super) fn partition_of(&self, topic: usize, key: &[u8]) -> usize {
        partitioner::partition_of(key, self.directory.partitions(topic))
    }

    pub(super) fn add(&mut self, topic: usize, partition: usize, entry: &Entry<'_>) {
        if self.queues.add((topic, partition), entry, self.author()) {
            self.enrol(topic, partition);
        }
    }

    /// Has a partition join the transaction ahead of its first record.
    pub(super) fn enrol(&mut self, topic: usize, partition: usize) {
        self.coordinator.enrol((topic, partition));
    }

    pub(super) fn is_enrolling(&self) -> bool {
        self.coordinator.is_enrolling()
    }

    /// Ends the open batches, and so lets them be sent.
    pub(super) fn seal(&mut self) {
        self.queues.seal_all(self.author());
    }

    /// Compresses or ends open batches until they hold so many bytes at most.
    pub(super) fn lighten(&mut self, most_bytes: usize) {
        self.queues.lighten(most_bytes, self.author());
    }

    /// The bytes of the open batches, and of all that are not acknowledged.
    pub(super) fn memory(&self) -> (usize, usize) {
        (self.queues.open_bytes, self.queues.open_bytes + self.queues.sealed_bytes)
    }

    pub(super) fn backlog(&self) -> Backlog {
        self.queues.backlog
    }

    pub(super) fn too_large(&self) -> Option<&TooLarge> {
        self.shipper.too_large.as_ref()
    }

    /// Every record must be acknowledged.
    pub(super) fn end(&mut self, ending: Ending) {
        self.coordinator.end(ending);
        self.directory.refresh_if_due();
    }

    pub(super) fn is_in_transaction(&self) -> bool {
        self.coordinator.is_in_transaction()
    }

    /// For a producer that has had nothing to do for a while.
    pub(super) fn rest(&mut self) {
        self.coordinator.ping();
        self.directory.hang_up_if_unused();
        self.shipper.hang_up_if_unused();
        self.queues.free_buffers();
    }

    /// In place of `advance`: sends no more batches, and aborts. Tells whether there is more to wait for.
    pub(super) fn wind_down(&mut self) -> bool {
        let Self { directory, coordinator, queues, shipper } = self;
        // What went wrong first has been reported.
        let _ = shipper.take_answers(queues, directory);
        // A batch that came after the abort would open a transaction that nobody ends. A new
        // epoch shuts it out, so then the abort is left to the next producer or to the timeout.
        if !shipper.is_settled() {
            return shipper.is_waiting();
        }
        coordinator.end(Ending::Abort);
        coordinator.advance(directory).is_ok() && coordinator.is_in_transaction()
    }

    fn author(&self) -> batch::Author {
        self.coordinator.author.unwrap_or_default()
    }
}
