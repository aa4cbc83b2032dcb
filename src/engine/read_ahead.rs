//! The runs that were read and are not published yet, while the pool encodes their rows.
//!
//! To every other rule they are still on their way from the server: the stream's position is
//! before them.

use std::collections::VecDeque;
use std::time::Duration;

use super::context::Context;
use super::encode_ahead::EncodeAhead;
use super::pacing;
use super::publisher::Publisher;
use crate::binlog::{Run, RunEnd};

/// How long runs wait for another to arrive, and how long in all.
const WHEN_CURRENT: (Duration, Duration) = (Duration::ZERO, Duration::from_millis(2));
const WHEN_BEHIND: (Duration, Duration) = (Duration::from_millis(2), Duration::from_millis(15));

pub(super) struct ReadAhead<'a> {
    cx: &'a Context,
    /// Each with its size and its arrival.
    runs: VecDeque<(Run, usize, Duration)>,
    bytes: usize,
    /// As of the last transaction that has arrived.
    pub is_behind: bool,
}

/// In memory. A spilled transaction counts as large.
fn size_of_run(run: &Run) -> usize {
    let sizes = run.transactions.iter().map(|transaction| match transaction.spill {
        Some(_) => u32::MAX as usize,
        None => size_of_val(&**transaction) + transaction.events.len(),
    });
    sizes.sum()
}

impl<'a> ReadAhead<'a> {
    pub(super) fn new(cx: &'a Context) -> Self {
        Self { cx, runs: VecDeque::new(), bytes: 0, is_behind: false }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// Puts the run after the others. Tells whether more may be read before they are published.
    pub(super) fn push(&mut self, run: Run, publisher: &mut Publisher<'_>) -> bool {
        let Publisher { ahead, plans, snapshots, .. } = publisher;
        let (bytes, has_more) = (size_of_run(&run), matches!(run.end, Ok(RunEnd::More)));
        self.is_behind = run.transactions.last().map_or(self.is_behind && has_more, |last| {
            let committed = Duration::from_micros(last.micros.max(0) as u64);
            pacing::is_behind(self.cx.wall_time().saturating_sub(committed))
        });
        // So few rows are in the batch before a thread of the pool would be awake.
        let is_trickle = !self.is_behind && bytes < self.cx.settings.batch_bytes / 16;
        let is_offered = !self.is_empty() || !is_trickle && ahead.reach() > 0;
        if is_offered {
            ahead.offer(&run.transactions, (plans, snapshots));
        }
        self.bytes += bytes;
        self.runs.push_back((run, bytes, self.cx.now()));
        is_offered && has_more && snapshots.allows_reading_ahead()
    }

    pub(super) fn pop(&mut self) -> Option<Run> {
        let (run, bytes, _) = self.runs.pop_front()?;
        self.bytes -= bytes;
        Some(run)
    }

    /// Whether the first run is to be published before another is read.
    pub(super) fn is_first_due(&self, ahead: &EncodeAhead<'_>) -> bool {
        let has_waited =
            |(.., arrival): &(_, _, Duration)| *arrival + self.patience().1 <= self.cx.now();
        ahead.is_inside_job()
            || !ahead.wants_more()
            || self.bytes >= ahead.reach()
            || self.runs.front().is_some_and(has_waited)
    }

    /// When the log is taken to have nothing more for now.
    pub(super) fn all_due(&self) -> Option<Duration> {
        self.runs.back().map(|(.., arrival)| *arrival + self.patience().0)
    }

    fn patience(&self) -> (Duration, Duration) {
        if self.is_behind { WHEN_BEHIND } else { WHEN_CURRENT }
    }
}
