//! What the supervisor knows, for those who only look.

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use super::view::{Overview, PipelineFacts, PipelineView, Sample, seconds, timestamp};
use crate::metrics::Metrics;

const SAMPLE_INTERVAL: Duration = Duration::from_secs(2);
/// Five minutes of them.
const SAMPLES: usize = 150;
/// A supervisor that has not come round for this long is stuck.
const SILENCE_LIMIT: Duration = Duration::from_secs(60);

#[derive(Default)]
struct RecentRates {
    records: u64,
    samples: VecDeque<Sample>,
}

pub(crate) struct SharedStatus {
    group: Option<String>,
    latest: Mutex<Latest>,
}

struct Latest {
    pipelines: Vec<PipelineFacts>,
    refused: Vec<PathBuf>,
    histories: HashMap<String, RecentRates>,
    updated: Instant,
    sampled: Instant,
}

impl SharedStatus {
    pub(super) fn new(group: Option<String>) -> Self {
        let ((pipelines, refused, histories), now) = (Default::default(), Instant::now());
        let latest = Latest { pipelines, refused, histories, updated: now, sampled: now };
        Self { group, latest: Mutex::new(latest) }
    }

    pub(crate) fn metrics(&self) -> Vec<Arc<Metrics>> {
        self.latest().pipelines.iter().filter_map(|facts| facts.metrics.clone()).collect()
    }

    pub(super) fn show(&self, pipelines: Vec<PipelineFacts>) {
        let mut latest = self.latest();
        (latest.pipelines, latest.updated) = (pipelines, Instant::now());
        if latest.sampled.elapsed() >= SAMPLE_INTERVAL {
            latest.sample();
        }
    }

    /// The files that the last reload did not apply.
    pub(super) fn show_refused(&self, files: Vec<PathBuf>) {
        self.latest().refused = files;
    }

    pub(super) fn is_alive(&self) -> bool {
        self.latest().updated.elapsed() < SILENCE_LIMIT
    }

    pub(super) fn overview(&self) -> Overview {
        let latest = self.latest();
        let view = |facts: &PipelineFacts| {
            let history = latest.histories.get(&facts.names.identity);
            PipelineView::of(facts, history.iter().flat_map(|own| &own.samples).copied().collect())
        };
        let pipelines = Vec::from_iter(latest.pipelines.iter().map(view));
        Overview {
            version: env!("CARGO_PKG_VERSION"),
            time: timestamp(SystemTime::now()),
            group: self.group.clone(),
            ready: pipelines.iter().all(|pipeline| pipeline.state.is_ready()),
            refused_files: latest.refused.iter().map(|file| file.display().to_string()).collect(),
            pipelines,
        }
    }

    fn latest(&self) -> MutexGuard<'_, Latest> {
        self.latest.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Latest {
    fn sample(&mut self) {
        let interval = std::mem::replace(&mut self.sampled, Instant::now()).elapsed();
        let (now, mut old) = (SystemTime::now(), std::mem::take(&mut self.histories));
        for PipelineFacts { names, metrics, .. } in &self.pipelines {
            let (records, lag) = metrics.as_ref().map_or((0, None), |metrics| {
                let figures = metrics.figures();
                (figures.total.records, figures.lag.at(now))
            });
            let known = old.remove_entry(&names.identity);
            let (name, mut history) =
                known.unwrap_or_else(|| (names.identity.clone(), RecentRates::default()));
            // Each run counts from zero.
            let added = records.checked_sub(history.records).unwrap_or(records);
            if history.samples.len() == SAMPLES {
                history.samples.pop_front();
            }
            history.records = records;
            history.samples.push_back(Sample {
                time: now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs(),
                records_per_second: (added as f64 / interval.as_secs_f64() * 10.0).round() / 10.0,
                lag_seconds: lag.map(seconds),
            });
            self.histories.insert(name, history);
        }
    }
}
