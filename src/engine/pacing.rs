//! When to commit, how much to queue, and how long to pause after a failure.
//!
//! A moment is the time since some start, the same one for all arguments of a call.

use std::time::Duration;

/// How long records wait for more before they are committed.
struct Patience {
    /// With no event for this long, there is nothing more to read.
    quiet: Duration,
    /// Under traffic that is steady but does not fill a batch.
    longest: Duration,
}

impl Patience {
    fn due(self, oldest_record: Duration, last_event: Duration) -> Duration {
        (oldest_record + self.longest).min(last_event + self.quiet)
    }
}

const WHEN_CURRENT: Patience =
    Patience { quiet: Duration::from_millis(1), longest: Duration::from_millis(2) };
/// A few records go as soon as nothing else has arrived, since it is the commit that waits for more.
const WHEN_TRICKLING: Patience =
    Patience { quiet: Duration::from_nanos(1), longest: WHEN_CURRENT.longest };
/// A gap in a backlog is the server's hiccup, and each commit costs a marker in every partition.
const WHEN_BEHIND: Patience =
    Patience { quiet: Duration::from_millis(20), longest: Duration::from_millis(250) };
/// The relay reads nothing during a commit, and cannot tell a backlog by its records' times.
const WHEN_RELAYING: Patience =
    Patience { quiet: Duration::from_millis(5), longest: Duration::from_millis(100) };
/// Some servers log whole seconds, and their clocks are not ours.
const BEHIND_AFTER: Duration = Duration::from_secs(3);

/// The longest that finished MySQL transactions wait for a commit while there is more to read.
const COMMIT_INTERVAL: Duration = Duration::from_secs(1);
const SPLIT_AFTER: Duration = Duration::from_secs(5);
/// Records that cannot be committed yet are sent all the same when no more come for this long.
const LULL: Duration = Duration::from_millis(100);

/// A transaction costs the brokers as much as a few hundred small records. So one follows another
/// no sooner than the longest of these, and by a step sooner for each change that it has.
const LONGEST_PACE: Duration = Duration::from_millis(68);
const SHORTEST_PACE: Duration = Duration::from_millis(4);
const PACE_STEP: Duration = Duration::from_millis(8);
/// Enough to leave one batch of the largest buffer. One batch is always let through.
const MOST_HALVINGS: u32 = 16;
const FIRST_BACKOFF: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Traffic {
    /// Few records, for a sink that paces its commits.
    Trickle,
    Current,
    Behind,
}

/// When there is taken to be nothing more to read, so that the records so far are to be committed.
pub(super) fn records_due(
    oldest_record: Duration,
    last_event: Duration,
    traffic: Traffic,
) -> Duration {
    let patience = match traffic {
        Traffic::Trickle => WHEN_TRICKLING,
        Traffic::Current => WHEN_CURRENT,
        Traffic::Behind => WHEN_BEHIND,
    };
    patience.due(oldest_record, last_event)
}

/// How long a relay's transaction of this age waits for one more record. At zero it is committed.
pub(crate) fn relay_wait(age: Duration) -> Duration {
    WHEN_RELAYING.due(Duration::ZERO, age).saturating_sub(age)
}

pub(crate) fn is_behind(age_of_last_transaction: Duration) -> bool {
    age_of_last_transaction > BEHIND_AFTER
}

/// A MySQL transaction that takes longer to send is split over Kafka transactions.
pub(super) fn split_after(timeout: Duration) -> Duration {
    SPLIT_AFTER.min(timeout / 4)
}

/// The pause after so many failures in a row. `random` is from 0 to 1.
pub(crate) fn backoff(failures: u32, longest: Duration, random: f64) -> Duration {
    FIRST_BACKOFF.saturating_mul(1 << failures.min(20)).min(longest).mul_f64(0.5 + random / 2.0)
}

/// Where a batch ends in the log, which decides how soon it is committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BatchEnd {
    InsideTransaction,
    /// In records that no checkpoint can count, or in a transaction that has failed. They are
    /// committed with the rest of them or not at all, unless that takes too long for one transaction.
    Indivisible,
    /// Between MySQL transactions, with more to read.
    Full,
    /// There is nothing more to read for now.
    Idle,
}

/// The settings that time a Kafka transaction.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct CommitTiming {
    /// `[kafka] timeout`, after which the brokers abort it.
    pub timeout: Duration,
    /// `linger.ms`: how long records wait for more, when there is nothing more to read.
    /// Without it, commits are paced by what they carry.
    pub linger: Option<Duration>,
}

impl CommitTiming {
    /// When a transaction that `began` is committed, even if batches keep coming. Its last one `ends` so.
    pub(super) fn deadline(self, began: Duration, ends: BatchEnd) -> Duration {
        let longest = match ends {
            BatchEnd::Indivisible => self.timeout / 2,
            BatchEnd::InsideTransaction => split_after(self.timeout),
            BatchEnd::Full | BatchEnd::Idle => COMMIT_INTERVAL.min(self.timeout / 4),
        };
        began + longest
    }

    /// Until when it waits for more once there is nothing more to read, if it has so many changes.
    pub(super) fn lingers_until(
        self,
        began: Duration,
        last_commit: Option<Duration>,
        changes: u64,
    ) -> Duration {
        let earned = PACE_STEP.saturating_mul(changes.try_into().unwrap_or(u32::MAX));
        let pace = LONGEST_PACE.saturating_sub(earned).max(SHORTEST_PACE);
        let paced = last_commit.map_or(began, |last| began.max(last + pace));
        let wanted = self.linger.map_or(paced, |linger| began.saturating_add(linger));
        wanted.min(self.deadline(began, BatchEnd::Idle))
    }

    /// Until when it waits for the next batch, while there is more to read.
    pub(super) fn lull_ends(self, began: Duration, ends: BatchEnd, now: Duration) -> Duration {
        (now + LULL).min(self.deadline(began, ends))
    }
}

/// How much of a buffer may be queued at once.
///
/// A transaction must be sent within the timeout. Brokers that cannot take a full buffer in that
/// time would fail every try in the same way, so the queue shrinks until commits get through.
#[derive(Debug, Default)]
pub(crate) struct QueueShare {
    halvings: u32,
}

impl QueueShare {
    pub(crate) fn of(&self, bytes: usize) -> usize {
        bytes >> self.halvings
    }

    /// Shrinks steeply, since each failure can cost a whole timeout.
    pub(crate) fn failed(&mut self) {
        self.halvings = (self.halvings + 3).min(MOST_HALVINGS);
    }

    /// Sending goes on for a quarter of the timeout at most; the rest of `took` went into draining
    /// the queue.
    pub(crate) fn committed(&mut self, took: Duration, timeout: Duration) {
        if took > timeout * 2 / 3 {
            self.halvings = (self.halvings + 1).min(MOST_HALVINGS);
        } else if took < timeout * 2 / 5 {
            self.halvings = self.halvings.saturating_sub(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: fn(u64) -> Duration = Duration::from_millis;

    #[test]
    fn records_wait_for_a_gap_but_not_for_ever_and_longer_in_a_backlog() {
        use Traffic::{Behind, Current, Trickle};
        for (last_event, traffic, due) in [
            (1000, Current, 1001),
            (1009, Current, 1002),
            (1009, Behind, 1029),
            (1240, Behind, 1250),
        ] {
            assert_eq!(records_due(MS(1000), MS(last_event), traffic), MS(due));
        }
        assert_eq!(records_due(MS(1000), MS(1000), Trickle), MS(1000) + Duration::from_nanos(1));
        assert_eq!([0, 98, 100, 900].map(MS).map(relay_wait), [5, 2, 0, 0].map(MS));
        assert!(!is_behind(MS(3000)) && is_behind(MS(3001)));
    }

    #[test]
    fn the_pause_doubles_up_to_its_limit_and_chance_takes_half_at_most() {
        let pauses = [1, 2, 7, u32::MAX].map(|failures| backoff(failures, MS(10_000), 1.0));
        assert_eq!(pauses, [200, 400, 10_000, 10_000].map(MS));
        assert_eq!(backoff(9, MS(10_000), 0.0), MS(5000));
    }

    #[test]
    fn the_queue_shrinks_with_failures_and_slow_commits_and_grows_with_quick_ones() {
        let mut share = QueueShare::default();
        share.failed();
        assert_eq!(share.of(64), 8);
        for (took, wanted) in [(21, 4), (15, 4), (11, 8), (1, 16), (1, 32), (1, 64), (1, 64)] {
            share.committed(MS(took), MS(30));
            assert_eq!(share.of(64), wanted, "{took}");
        }
    }
}
