//! What a writer is opened with.

use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::config::{Compression, Delivery, Kafka};
use crate::kafka::Cluster;
use crate::model::Fault;

#[derive(Clone)]
pub(crate) struct WriterSettings {
    pub cluster: Cluster,
    pub kafka: Sending,
    pub transactional_id: String,
    /// No topic takes a batch above its limit, and the producer has one size for all topics.
    pub batch_bytes: usize,
    /// Told when Kafka has kept the writer waiting.
    pub on_stall: std::sync::Arc<dyn Fn(Fault) + Send + Sync>,
    /// Makes every wait end in an error.
    pub abandon: CancellationToken,
}

/// The settings under `[kafka]` that a writer goes by.
#[derive(Clone)]
pub(crate) struct Sending {
    pub delivery: Delivery,
    pub compression: Compression,
    pub buffer: usize,
    pub partitions: i32,
    pub timeout: Duration,
    pub connect_for: Duration,
}

impl From<&Kafka> for Sending {
    fn from(kafka: &Kafka) -> Self {
        let Kafka { delivery, compression, buffer, partitions, timeout, connect_for, .. } = *kafka;
        Self { delivery, compression, buffer, partitions, timeout, connect_for }
    }
}

impl WriterSettings {
    /// For a writer that only ends transactions, and sends no record.
    pub(crate) fn for_markers(
        cluster: &Cluster,
        transactional_id: &str,
        timeout: Duration,
        abandon: CancellationToken,
    ) -> Self {
        let kafka = Sending {
            delivery: Delivery::ExactlyOnce,
            compression: Compression::None,
            buffer: 0,
            partitions: 0,
            timeout,
            connect_for: timeout,
        };
        let (cluster, transactional_id) = (cluster.clone(), transactional_id.to_owned());
        let on_stall = std::sync::Arc::new(drop);
        Self { cluster, kafka, transactional_id, batch_bytes: 0, on_stall, abandon }
    }

    /// How long records wait for more, when there is nothing more to read.
    pub(crate) fn linger(&self) -> Option<Duration> {
        let millis = self.cluster.number::<f64>("linger.ms")?;
        Some(Duration::try_from_secs_f64(millis / 1000.0).unwrap_or_default())
    }
}
