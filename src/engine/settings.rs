//! What one run of a pipeline is asked to do, and the ways in which it ends.

use std::time::Duration;

use serde::Serialize;

use crate::config::{FirstStart, Pipeline, SnapshotMode};
use crate::model::TableName;

/// How often a position is stored that moves without records.
pub(crate) const POSITION_INTERVAL: Duration = Duration::from_secs(60);

/// When a run ends by itself. With none of them, it runs until it is stopped.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Bounds {
    pub until_caught_up: bool,
    pub max_records: Option<u64>,
    pub max_duration: Option<Duration>,
    pub max_wait: Option<Duration>,
}

/// Why a run ended without a fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Ended {
    CaughtUp,
    MaxRecords,
    MaxDuration,
    MaxWait,
    /// Under `[snapshot] mode = "only"`.
    SnapshotDone,
    Stopped,
}

#[derive(Clone)]
pub(crate) struct RunSettings {
    pub config: Pipeline,
    pub bounds: Bounds,
    /// With these, exactly they are read, whatever `[snapshot] mode` and the state say, and every
    /// change since the checkpoint is sent as well. The rows of a table without a key come in one
    /// piece, at the place in the stream for which they hold.
    pub chosen_tables: Option<Vec<TableName>>,
    /// Whether the records go to topics, which can be read back.
    pub has_topics: bool,
    /// A batch of this size goes at the end of a transaction.
    pub batch_bytes: usize,
    pub position_interval: Duration,
}

impl RunSettings {
    pub(crate) fn new(config: Pipeline, bounds: Bounds) -> Self {
        // Such a batch still fits a core's cache.
        let (batch_bytes, position_interval) = (192 << 10, POSITION_INTERVAL);
        Self {
            config,
            bounds,
            chosen_tables: None,
            has_topics: true,
            batch_bytes,
            position_interval,
        }
    }

    /// Whether the run ends by itself.
    pub(crate) fn is_bounded(&self) -> bool {
        self.bounds != Bounds::default() || self.ends_with_snapshot()
    }

    /// The end that comes from outside the stream, if it has come by `now`.
    pub(crate) fn interruption(&self, is_stopped: bool, now: Duration) -> Option<Ended> {
        let is_over = self.bounds.max_duration.is_some_and(|limit| now >= limit);
        if is_stopped { Some(Ended::Stopped) } else { is_over.then_some(Ended::MaxDuration) }
    }

    pub(super) fn chooses_tables(&self) -> bool {
        self.chosen_tables.is_some()
    }

    /// Whether a change that the log lacks has its table repaired.
    pub(super) fn repairs(&self) -> bool {
        self.config.repair.enabled && self.has_topics
    }

    /// Whether it is a stop or a warning instead. A reading for `verify` leaves it to the pipeline.
    pub(super) fn stops_for_unknown_rows(&self) -> bool {
        !self.config.repair.enabled || !(self.has_topics || self.chooses_tables())
    }

    pub(super) fn ends_with_snapshot(&self) -> bool {
        self.config.snapshot.mode == SnapshotMode::Only && !self.chooses_tables()
    }

    /// Where to begin without a stored state, if not at the end of the log.
    pub(super) fn first_start(&self) -> Option<&FirstStart> {
        self.config.start.as_ref().filter(|_| !self.chooses_tables() && !self.ends_with_snapshot())
    }
}
