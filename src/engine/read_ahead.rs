//! The runs that were read and are not published yet, while the pool encodes their rows.
//!
//! To every other rule they are still on their way from the server: the stream's position is
//! before them.

use std::collections::VecDeque;
use std::time::Duration;

use super::pacing;
use crate::binlog::{Run, RunEnd};

/// How long runs wait for another to arrive, and how long in all.
const WHEN_CURRENT: (Duration, Duration) = (Duration::ZERO, Duration::from_millis(2));
const WHEN_BEHIND: (Duration, Duration) = (Duration::from_millis(2), Duration::from_millis(15));

#[derive(Default)]
pub(super) struct ReadAhead {
    /// Each with its size and its arrival.
    runs: VecDeque<(Run, usize, Duration)>,
    pub bytes: usize,
    /// As of the last transaction that has arrived.
    pub is_behind: bool,
}

/// In memory. A spilled transaction counts as large.
pub(super) fn size_of_run(run: &Run) -> usize {
    let sizes = run.transactions.iter().map(|transaction| match transaction.spill {
        Some(_) => u32::MAX as usize,
        None => size_of_val(&**transaction) + transaction.events.len(),
    });
    sizes.sum()
}

impl ReadAhead {
    pub(super) fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// To be called for each run that arrives.
    pub(super) fn note_age(&mut self, run: &Run, wall: Duration) {
        if let Some(last) = run.transactions.last() {
            let committed = Duration::from_micros(last.micros.max(0) as u64);
            self.is_behind = pacing::is_behind(wall.saturating_sub(committed));
        } else if !matches!(run.end, Ok(RunEnd::More)) {
            self.is_behind = false;
        }
    }

    pub(super) fn push(&mut self, run: Run, bytes: usize, now: Duration) {
        self.bytes += bytes;
        self.runs.push_back((run, bytes, now));
    }

    pub(super) fn pop(&mut self) -> Option<Run> {
        let (run, bytes, _) = self.runs.pop_front()?;
        self.bytes -= bytes;
        Some(run)
    }

    /// When the log is taken to have nothing more for now.
    pub(super) fn all_due(&self) -> Option<Duration> {
        self.runs.back().map(|(.., arrival)| *arrival + self.patience().0)
    }

    /// When the first has waited long enough, however many follow.
    pub(super) fn first_due(&self) -> Option<Duration> {
        self.runs.front().map(|(.., arrival)| *arrival + self.patience().1)
    }

    fn patience(&self) -> (Duration, Duration) {
        if self.is_behind { WHEN_BEHIND } else { WHEN_CURRENT }
    }
}
