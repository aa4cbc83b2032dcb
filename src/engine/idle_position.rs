//! Decides when a position that has moved without records is worth a commit of its own.
//!
//! A thousand idle pipelines on a busy server all see the log move. A stored position that is a
//! minute old costs each of them only that much reading at its next start.

use std::time::Duration;

use twox_hash::XxHash3_64;

use super::settings::RunSettings;
use crate::model::Position;

/// A pipeline that lags would lose more by a restart.
const WHILE_BEHIND: Duration = Duration::from_secs(5);

pub(super) struct IdlePosition {
    interval: Duration,
    /// Each pipeline has its own moment in every interval, so those that began together do not
    /// commit together.
    phase: u128,
    /// When the last batch went, and when the position was first found past it. The wait counts
    /// from there, or all would commit together when a quiet log moves again.
    moved: Option<(Duration, Duration)>,
}

impl IdlePosition {
    pub(super) fn new(settings: &RunSettings) -> Self {
        let phase = XxHash3_64::oneshot(settings.config.identity.to_string().as_bytes());
        Self { interval: settings.position_interval, phase: phase.into(), moved: None }
    }

    /// `sent` is the position of the last batch, which went at `sent_at`.
    pub(super) fn is_due(
        &mut self,
        (sent, sent_at): (&Position, Duration),
        (position, now): (&Position, Duration),
        is_behind: bool,
    ) -> bool {
        if sent == position {
            return false;
        }
        self.moved.take_if(|(batch, _)| *batch != sent_at);
        let (_, moved_at) = *self.moved.get_or_insert((sent_at, now));
        let turn = |at: Duration| (at.as_millis() + self.phase) / self.interval.as_millis();
        // The server may purge any file but its last.
        sent.place.file != position.place.file
            || turn(now) > turn(moved_at)
            || is_behind && now >= sent_at + WHILE_BEHIND
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Checkpoint, Place};

    /// The seconds of three minutes in which a position is stored that moves after `rests_until`.
    fn stored_at(phase: u128, is_behind: bool, (rests_until, rotates_at): (u64, u64)) -> Vec<u64> {
        let mut rule = IdlePosition { interval: Duration::from_secs(60), phase, moved: None };
        let mut sent = (Checkpoint::for_tests(0).position, Duration::ZERO);
        let is_stored = |&second: &u64| {
            let (mut position, now) = (
                Checkpoint::for_tests(second.saturating_sub(rests_until)).position,
                Duration::from_secs(second),
            );
            if second >= rotates_at {
                position.place = Place { file: "binlog.000002".into(), offset: second };
            }
            let is_due = rule.is_due((&sent.0, sent.1), (&position, now), is_behind);
            is_due.then(|| sent = (position, now)).is_some()
        };
        (1..=180).filter(is_stored).collect()
    }

    #[test]
    fn a_position_is_stored_once_a_minute_and_sooner_in_a_new_file_or_behind() {
        assert_eq!(stored_at(0, false, (0, 999)), [60, 120, 180]);
        assert_eq!(stored_at(45_000, false, (0, 999)), [15, 75, 135]);
        assert_eq!(stored_at(0, false, (0, 7)), [7, 60, 120, 180]);
        assert_eq!(stored_at(45_000, false, (80, 999)), [135]);
        assert_eq!(stored_at(0, true, (0, 999))[..3], [5, 10, 15]);
    }
}
