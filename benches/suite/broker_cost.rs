//! What a stretch of time costs the broker: CPU time, bytes of log and transactions.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use crate::support::Kafka;
use crate::{jvm, measure};

const TRANSACTION_LOG: &str = "__transaction_state";
/// In a value of that log, after the version, the producer's id and epoch, and the timeout.
const STATUS_AT: usize = 16;
const COMPLETE_COMMIT: u8 = 4;
/// Compaction shrinks a segment soon after it has filled, so sizes are read this often.
const LOOK: Duration = Duration::from_millis(250);

pub(crate) struct BrokerCost {
    /// Without the compilers'.
    pub cpu: f64,
    pub compiling: f64,
    /// Each includes the markers in its topics.
    pub data_bytes: u64,
    pub state_bytes: u64,
    pub transaction_log_bytes: u64,
    millis: std::ops::Range<i64>,
}

impl BrokerCost {
    /// Watches a broker that serves one writer, whose rows go to `topic`.
    pub(crate) fn over(kafka: &Kafka, topic: &str, length: Duration) -> Self {
        let (broker, folder) = (kafka.pids(), kafka.folder().join("1/data"));
        let cpu = || (measure::cpu_seconds(broker[0]), jvm::compiling_seconds(&broker));
        let (first_sizes, before, from) = (segments(&folder), cpu(), now_in_millis());
        let (began, mut sizes) = (Instant::now(), first_sizes.clone());
        while let Some(left) = length.checked_sub(began.elapsed()) {
            std::thread::sleep(left.min(LOOK));
            for (segment, size) in segments(&folder) {
                let largest = sizes.entry(segment).or_default();
                *largest = size.max(*largest);
            }
        }
        let (after, millis) = (cpu(), from..now_in_millis());
        let written = |start: &str| {
            let own = sizes.iter().filter(|((partition, _), _)| partition.starts_with(start));
            own.map(|(it, size)| size - first_sizes.get(it).unwrap_or(&0)).sum::<u64>()
        };
        let (data_bytes, transaction_log_bytes) = (written(topic), written(TRANSACTION_LOG));
        let others = written("") - written("__cluster_metadata");
        let state_bytes = others - data_bytes - transaction_log_bytes;
        let compiling = after.1 - before.1;
        let cpu = after.0 - before.0 - compiling;
        Self { cpu, compiling, data_bytes, state_bytes, transaction_log_bytes, millis }
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.data_bytes + self.state_bytes + self.transaction_log_bytes
    }

    /// This loads the broker, so nothing may be measured meanwhile.
    pub(crate) fn count_transactions(&self, kafka: &Kafka) -> usize {
        let mut entries = kafka.read_visible(TRANSACTION_LOG);
        entries.retain(|entry| entry.timestamp.is_some_and(|it| self.millis.contains(&it)));
        let values = entries.iter().filter_map(|entry| entry.value.as_ref());
        values.filter(|value| value[STATUS_AT] == COMPLETE_COMMIT).count()
    }
}

/// The size of each segment, by its partition and its file.
fn segments(folder: &Path) -> BTreeMap<(String, PathBuf), u64> {
    let entries = |folder: &Path| std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut sizes = BTreeMap::new();
    for partition in entries(folder) {
        let name = partition.file_name().to_string_lossy().into_owned();
        for file in entries(&partition.path()).map(|file| file.path()) {
            if file.extension().is_some_and(|it| it == "log")
                && let Ok(metadata) = file.metadata()
            {
                sizes.insert((name.clone(), file), metadata.len());
            }
        }
    }
    sizes
}

fn now_in_millis() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64
}
