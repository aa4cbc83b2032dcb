//! What a pipeline has done so far. A warning is logged and counted in one call, so the two agree.

mod lag;
mod repairs;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use serde::Serialize;

pub(crate) use lag::{Lag, time_of};
pub(crate) use repairs::{RepairCounts, RepairFigures};

use crate::identity::is_index_topic;
use crate::model::{Checkpoint, Fault, Operation, Position, Record, Records, TableName, Warning};

/// How long the same warning about the same thing is counted without being logged again.
const QUIET_PERIOD: Duration = Duration::from_secs(3600);
/// So many different things are warned of in that time. Constant DDL could name any number.
const MOST_SUBJECTS: usize = 1000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub(crate) struct Volume {
    pub records: u64,
    pub bytes: u64,
}

/// What was sent since the last commit, by topic and operation.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tally {
    topics: Vec<String>,
    volumes: Vec<[Volume; Operation::ALL.len()]>,
}

impl Tally {
    /// In the order of their `TopicId`s.
    pub(crate) fn add_topic(&mut self, topic: String) {
        self.topics.push(topic);
        self.volumes.push(Default::default());
    }

    pub(crate) fn has_only_notices(&self, topic: &str) -> bool {
        let volumes = self.topics.iter().zip(&self.volumes).filter(|(name, _)| *name == topic);
        let mut counts = volumes.flat_map(|(_, volumes)| Operation::ALL.into_iter().zip(volumes));
        counts.all(|(operation, volume)| operation == Operation::Notice || volume.records == 0)
    }

    pub(crate) fn add(&mut self, record: &Record) {
        let volume = &mut self.volumes[record.topic.0 as usize][record.operation as usize];
        volume.records += 1;
        volume.bytes += record.size() as u64;
    }
}

/// Rows count when they join the stream, a moment before they are committed.
#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct SnapshotFigures {
    pub tables_left: u64,
    /// They are not among those that are left.
    pub tables_paused: u64,
    /// These two are of this run.
    pub tables_done: u64,
    pub rows: u64,
    /// The tables being read.
    pub reading: BTreeMap<String, TableProgress>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct TableProgress {
    /// With those of earlier runs.
    pub rows: u64,
    /// The server's guess at all of them, and never below `rows`.
    pub estimate: u64,
}

/// Records count once they are committed.
#[derive(Clone, Debug, Default)]
pub(crate) struct Figures {
    pub total: Volume,
    /// Records that report a row: all but tombstones and notices.
    pub changes: u64,
    /// Indexed by operation.
    pub by_topic: BTreeMap<String, [Volume; Operation::ALL.len()]>,
    /// The table whose rows a topic takes. `None` where it takes those of several.
    pub topic_tables: HashMap<String, Option<TableName>>,
    /// The batches that were handed over and are not committed, oldest first.
    pub queue: VecDeque<Volume>,
    pub lag: Lag,
    /// MySQL was found to have purged the log that follows the checkpoint.
    pub is_log_purged: bool,
    /// Whether an attempt has got as far as reading the log.
    pub has_started: bool,
    pub is_paused: bool,
    /// Whether the schema registry has given this run an id.
    pub has_registered: bool,
    pub commits: u64,
    pub last_commit: Option<SystemTime>,
    pub checkpoint: Option<Checkpoint>,
    pub retries: u64,
    pub snapshot: SnapshotFigures,
    pub repairs: RepairFigures,
    /// Progress bars show the tables being read, so the log need not.
    pub is_on_display: bool,
    pub warnings: BTreeMap<Warning, u64>,
    /// What keeps the pipeline from committing, until its next commit.
    pub failure: Option<Fault>,
    /// The latest of those, which stays after it has passed.
    pub last_failure: Option<(SystemTime, Fault)>,
}

impl Figures {
    /// Says whether there was one already.
    pub(crate) fn note_failure(&mut self, fault: Fault) -> bool {
        self.last_failure = Some((SystemTime::now(), fault.clone()));
        self.failure.replace(fault).is_some()
    }

    fn dequeue(&mut self, mut records: u64) {
        while let Some(batch) = self.queue.pop_front_if(|batch| batch.records <= records) {
            records -= batch.records;
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Metrics {
    figures: Mutex<Figures>,
    logged: Mutex<HashMap<(Warning, String), Instant>>,
}

impl Metrics {
    pub(crate) fn figures(&self) -> MutexGuard<'_, Figures> {
        self.figures.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn committed(&self, tally: &mut Tally, checkpoint: Checkpoint) {
        let figures = &mut *self.figures();
        let mut records = 0;
        for (topic, volumes) in tally.topics.iter().zip(&mut tally.volumes) {
            if volumes.iter().all(|volume| volume.records == 0) {
                continue;
            }
            let totals = figures.by_topic.entry(topic.clone()).or_default();
            for (operation, volume) in Operation::ALL.into_iter().zip(std::mem::take(volumes)) {
                records += volume.records;
                // The cascade index is state, like the state topic: it is for no consumer.
                let overall = (!is_index_topic(topic)).then_some(&mut figures.total);
                for total in overall.into_iter().chain([&mut totals[operation as usize]]) {
                    total.records += volume.records;
                    total.bytes += volume.bytes;
                }
                figures.changes += if operation.is_change() { volume.records } else { 0 };
            }
        }
        figures.commits += 1;
        figures.dequeue(records);
        let now = SystemTime::now();
        figures.last_commit = Some(now);
        figures.lag.follow(&checkpoint, now);
        figures.is_log_purged = figures.is_log_purged
            && figures.checkpoint.as_ref().is_some_and(|it| it.position == checkpoint.position);
        figures.checkpoint = Some(checkpoint);
        if figures.failure.take().is_some() {
            tracing::info!("recovered: Kafka is committing again");
        }
    }

    /// Counts `count`, and logs unless the same was said of `subject` a short while ago.
    pub(crate) fn warn(
        &self,
        kind: Warning,
        subject: &str,
        count: u64,
        explain: impl FnOnce() -> Fault,
    ) {
        *self.figures().warnings.entry(kind).or_default() += count;
        let mut logged = self.logged.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (kind, subject.to_owned());
        if logged.get(&key).is_some_and(|at| at.elapsed() < QUIET_PERIOD) {
            return;
        }
        if logged.len() >= MOST_SUBJECTS {
            logged.retain(|_, at| at.elapsed() < QUIET_PERIOD);
            if logged.keys().filter(|(other, _)| *other == kind).count() >= MOST_SUBJECTS {
                return;
            }
        }
        logged.insert(key, Instant::now());
        let fault = explain();
        tracing::warn!(fault = fault.as_field(), "{}", fault.what);
    }

    /// For a standing fact, which is counted once however often it is noticed.
    pub(crate) fn warn_once(&self, kind: Warning, subject: &str, explain: impl FnOnce() -> Fault) {
        let mut is_news = false;
        self.warn(kind, subject, 0, || {
            is_news = true;
            explain()
        });
        *self.figures().warnings.entry(kind).or_default() += u64::from(is_news);
    }

    pub(crate) fn name_topic(&self, topic: &str, table: &TableName) {
        let mut figures = self.figures();
        let named = figures.topic_tables.entry(topic.to_owned());
        named.or_insert_with(|| Some(table.clone())).take_if(|other| other != table);
    }

    pub(crate) fn queued(&self, batch: &Records) {
        let (records, bytes) = (batch.list.len() as u64, batch.bytes.len() as u64);
        if records > 0 {
            self.figures().queue.push_back(Volume { records, bytes });
        }
    }

    /// The server has nothing after `position` for now.
    pub(crate) fn reached_end(&self, position: &Position) {
        let mut figures = self.figures();
        if figures.checkpoint.as_ref().is_some_and(|stored| stored.position == *position) {
            figures.lag.caught_up(SystemTime::now());
        }
    }

    /// The log has nothing for this pipeline from `position` up to the transaction of that time.
    pub(crate) fn passed(&self, position: &Position, micros: i64) {
        let mut figures = self.figures();
        if figures.checkpoint.as_ref().is_some_and(|stored| stored.position == *position) {
            figures.lag.pass(micros);
        }
    }

    /// Takes what MySQL keeps of its log. Says whether a purge is news.
    pub(crate) fn log_is_kept(
        &self,
        retention: Option<Duration>,
        is_purged_after: impl Fn(&Position) -> bool,
    ) -> bool {
        let mut figures = self.figures();
        figures.lag.retention = retention;
        let is_purged = figures.checkpoint.as_ref().is_some_and(|it| is_purged_after(&it.position));
        !std::mem::replace(&mut figures.is_log_purged, is_purged) && is_purged
    }

    pub(crate) fn ready(&self, checkpoint: Checkpoint) {
        let mut figures = self.figures();
        (figures.has_started, figures.is_log_purged) = (true, false);
        figures.queue.clear();
        figures.snapshot.reading.clear();
        figures.repairs.reading.clear();
        figures.lag.follow(&checkpoint, SystemTime::now());
        (figures.checkpoint, figures.failure) = (Some(checkpoint), None);
    }

    /// An attempt has failed, and another will follow after `pause`.
    pub(crate) fn retrying(&self, fault: &Fault, failures: u32, pause: Duration, warns: bool) {
        let was_explained = {
            let mut figures = self.figures();
            figures.retries += 1;
            figures.note_failure(fault.clone())
        };
        let line =
            format!("{}; retrying from the checkpoint (failure {failures})", fault.headline());
        if !warns {
            tracing::debug!("failed again, retrying in {pause:.1?}: {}", fault.what);
        } else if was_explained {
            tracing::warn!("{line}");
        } else {
            tracing::warn!(fault = fault.as_field(), "{line}{}", fault.details());
        }
    }

    /// Explains an outage once, however many waits it causes.
    pub(crate) fn stalled(&self, fault: Fault) {
        let mut figures = self.figures();
        if figures.failure.is_none() {
            *figures.warnings.entry(Warning::Stall).or_default() += 1;
            tracing::warn!(fault = fault.as_field(), "{}", fault.what);
        }
        figures.note_failure(fault);
    }
}
