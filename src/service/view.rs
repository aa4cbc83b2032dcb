//! Everything that the routes may show, and the shape of `/status`. Faults come in without row data.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use clap::ValueEnum;
use jiff::Timestamp;
use serde::Serialize;

use super::staleness::{CASCADE_GRACE, StalenessView};
use crate::metrics::{Figures, Metrics, RepairCounts, SnapshotFigures, Volume};
use crate::model::{Fault, Fix, GtidSet, Operation, Position, RepairCause, Symptom, Warning};

/// What the supervisor knows of one pipeline.
#[derive(Clone)]
pub(super) struct PipelineFacts {
    pub names: Arc<PipelineNames>,
    /// `None` while it runs, when its figures tell.
    pub state: Option<PipelineState>,
    pub metrics: Option<Arc<Metrics>>,
    pub last_error: Option<(SystemTime, Fault)>,
}

pub(super) struct PipelineNames {
    pub identity: String,
    pub file: PathBuf,
    /// What a command needs to find it.
    pub arguments: String,
}

#[derive(Clone, Copy, Serialize)]
pub(super) struct Sample {
    /// In seconds since 1970.
    pub time: u64,
    pub records_per_second: f64,
    pub lag_seconds: Option<f64>,
}

#[derive(Serialize, derive_more::Debug)]
#[debug("Overview")]
pub(super) struct Overview {
    pub version: &'static str,
    pub time: Option<Timestamp>,
    pub group: Option<String>,
    pub ready: bool,
    /// Only their names: the reasons quote the files.
    pub refused_files: Vec<String>,
    pub pipelines: Vec<PipelineView>,
}

#[derive(Clone, Copy, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub(super) enum PipelineState {
    Starting,
    Snapshotting,
    Streaming,
    Paused,
    Retrying,
    Standby,
    Stopping,
    Finished,
    Failed,
}

impl PipelineState {
    pub(super) fn is_up(self) -> bool {
        matches!(self, Self::Snapshotting | Self::Streaming)
    }

    pub(super) fn is_ready(self) -> bool {
        self.is_up() || matches!(self, Self::Paused | Self::Standby | Self::Finished)
    }

    fn of_run(figures: &Figures) -> Self {
        match figures {
            Figures { failure: Some(_), .. } => Self::Retrying,
            Figures { has_started: false, .. } => Self::Starting,
            Figures { is_paused: true, .. } => Self::Paused,
            _ if figures.snapshot.tables_left > 0 => Self::Snapshotting,
            _ => Self::Streaming,
        }
    }
}

#[derive(Serialize)]
pub(super) struct PipelineView {
    pub pipeline: String,
    file: String,
    pub state: PipelineState,
    /// Whether the figures are those of a run in this process, and not blanks.
    #[serde(skip)]
    pub has_run: bool,
    position: Option<PositionView>,
    pub lag_seconds: Option<f64>,
    pub binlog_expires_in_seconds: Option<f64>,
    binlog_purged: bool,
    pub last_commit: Option<Timestamp>,
    pub commits: u64,
    records: u64,
    bytes: u64,
    records_per_second: f64,
    pub queue: Volume,
    pub retries: u64,
    pub dead_letters: u64,
    pub warnings: BTreeMap<Warning, u64>,
    pub snapshot: SnapshotFigures,
    #[serde(flatten)]
    pub staleness: StalenessView,
    pub repairs: BTreeMap<RepairCause, RepairCounts>,
    /// By topic, table and operation. The table is empty for a topic that is not one table's.
    #[serde(skip)]
    pub traffic: Vec<([String; 3], Volume)>,
    last_error: Option<ErrorView>,
    history: Vec<Sample>,
}

#[derive(Serialize)]
pub(crate) struct PositionView {
    pub file: String,
    pub offset: u64,
    pub gtids: Option<GtidSet>,
}

impl PositionView {
    pub(crate) fn of(Position { place, gtids, .. }: &Position) -> Self {
        Self { file: place.file.to_string(), offset: place.offset, gtids: gtids.clone() }
    }
}

#[derive(Serialize)]
pub(crate) struct ErrorView {
    pub time: Timestamp,
    pub message: String,
    pub fix: String,
}

impl ErrorView {
    pub(super) fn new(time: Timestamp, message: &str, fix: &Fix, arguments: &str) -> Self {
        Self { time, message: message.to_owned(), fix: fix.naming(arguments) }
    }
}

impl PipelineView {
    pub(super) fn of(facts: &PipelineFacts, history: Vec<Sample>) -> Self {
        // A copy, so that the pipeline does not wait while this is put together.
        let figures = facts.metrics.as_ref().map(|metrics| metrics.figures().clone());
        let (has_run, figures, now) =
            (figures.is_some(), figures.unwrap_or_default(), SystemTime::now());
        let errors = [&figures.last_failure, &facts.last_error].into_iter().flatten();
        let queued = |part: fn(&Volume) -> u64| figures.queue.iter().map(part).sum();
        let state = facts.state.unwrap_or_else(|| PipelineState::of_run(&figures));
        let has_met_purge = facts.last_error.as_ref().is_some_and(|it| it.1.is(Symptom::Purged));
        let binlog_purged =
            figures.is_log_purged || state == PipelineState::Failed && has_met_purge;
        let left = if binlog_purged { Some(Duration::ZERO) } else { figures.lag.binlog_left(now) };
        Self {
            pipeline: facts.names.identity.clone(),
            file: facts.names.file.display().to_string(),
            state,
            has_run,
            position: figures.checkpoint.as_ref().map(|stored| PositionView::of(&stored.position)),
            lag_seconds: figures.lag.at(now).map(seconds),
            binlog_expires_in_seconds: left.map(seconds),
            binlog_purged,
            last_commit: figures.last_commit.and_then(timestamp),
            commits: figures.commits,
            records: figures.total.records,
            bytes: figures.total.bytes,
            records_per_second: history.last().map_or(0.0, |sample| sample.records_per_second),
            queue: Volume {
                records: queued(|batch| batch.records),
                bytes: queued(|batch| batch.bytes),
            },
            retries: figures.retries,
            dead_letters: figures.warnings.get(&Warning::DeadLetter).copied().unwrap_or(0),
            traffic: traffic(&figures),
            last_error: errors.max_by_key(|(time, _)| *time).map(|(time, fault)| {
                let time = timestamp(*time).unwrap_or_default();
                ErrorView::new(time, fault.without_row_data(), &fault.fix, &facts.names.arguments)
            }),
            staleness: StalenessView::of_run(&figures, CASCADE_GRACE, &facts.names.arguments),
            repairs: figures.repairs.ended,
            warnings: figures.warnings,
            snapshot: figures.snapshot,
            history,
        }
    }
}

fn traffic(figures: &Figures) -> Vec<([String; 3], Volume)> {
    let mut traffic = Vec::new();
    for (topic, volumes) in &figures.by_topic {
        let table = figures.topic_tables.get(topic).and_then(Option::as_ref);
        let table = table.map(ToString::to_string).unwrap_or_default();
        for (operation, &volume) in Operation::ALL.into_iter().zip(volumes) {
            if volume.records > 0 {
                traffic.push(([topic, &table, operation.name()].map(str::to_owned), volume));
            }
        }
    }
    traffic
}

/// To the millisecond.
pub(crate) fn seconds(time: Duration) -> f64 {
    time.as_millis() as f64 / 1000.0
}

pub(super) fn timestamp(time: SystemTime) -> Option<Timestamp> {
    Timestamp::from_millisecond(Timestamp::try_from(time).ok()?.as_millisecond()).ok()
}

/// What JSON calls a variant.
pub(super) fn name_of(variant: impl Serialize) -> String {
    serde_json::to_string(&variant).unwrap_or_default().replace('"', "")
}
