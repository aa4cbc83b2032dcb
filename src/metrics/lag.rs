//! How far Kafka is behind the source, and how long the binlog will wait.
//!
//! Lag counts from the last moment up to which Kafka is known to hold everything: the source's time
//! of the last committed transaction, or the last heartbeat that found nothing on its way. So an
//! idle server is no lag, while a dead link, a stall and a stop all make it grow by themselves.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use crate::model::Checkpoint;

/// Heartbeats come once a second. The wait for the next one is not lag.
const HEARTBEAT_GRACE: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, Default)]
pub(crate) struct Lag {
    complete_until: Option<SystemTime>,
    is_idle: bool,
    source_micros: Option<i64>,
    /// When each open XA transaction was prepared, at the earliest: a restart reads it again.
    prepared: BTreeMap<String, SystemTime>,
    /// How long the server keeps its logs, if it expires them.
    pub retention: Option<Duration>,
}

impl Lag {
    /// To be told of every checkpoint that Kafka holds.
    pub(super) fn follow(&mut self, checkpoint: &Checkpoint, now: SystemTime) {
        let before = self.complete_until;
        if checkpoint.source_micros != self.source_micros {
            self.source_micros = checkpoint.source_micros;
            (self.complete_until, self.is_idle) = (self.source_micros.map(time_of), false);
        }
        let earliest = before.unwrap_or(*self.complete_until.get_or_insert(now));
        self.prepared.retain(|xid, _| checkpoint.prepared.contains_key(xid));
        for (xid, _) in checkpoint.prepared.iter().filter(|(_, prepared)| prepared.has_changes) {
            self.prepared.entry(xid.clone()).or_insert(earliest);
        }
    }

    /// Kafka holds everything up to the transaction of that time, although no checkpoint says so.
    pub(super) fn pass(&mut self, micros: i64) {
        self.source_micros = Some(micros);
        if self.complete_until < Some(time_of(micros)) {
            (self.complete_until, self.is_idle) = (Some(time_of(micros)), false);
        }
    }

    pub(super) fn caught_up(&mut self, now: SystemTime) {
        (self.complete_until, self.is_idle) = (Some(now), true);
    }

    /// Unknown until the stored checkpoint has been read.
    pub(crate) fn at(&self, now: SystemTime) -> Option<Duration> {
        let lag = now.duration_since(self.complete_until?).unwrap_or_default();
        Some(if self.is_idle && lag < HEARTBEAT_GRACE { Duration::ZERO } else { lag })
    }

    /// A file may be purged once its last write is older than the retention, and no file that is
    /// still needed was last written before the oldest thing needed from it.
    pub(crate) fn binlog_left(&self, now: SystemTime) -> Option<Duration> {
        let held = self.prepared.values().filter_map(|&since| now.duration_since(since).ok());
        Some(self.retention?.saturating_sub(held.fold(self.at(now)?, Duration::max)))
    }
}

pub(crate) fn time_of(micros: i64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_micros(micros.max(0).unsigned_abs())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn second(number: i64) -> SystemTime {
        time_of(number * 1_000_000)
    }

    fn checkpoint(committed_at: i64, prepared: &[&str]) -> Checkpoint {
        let place = json!({"server": "s", "file": "b.1", "offset": 4, "has_changes": true});
        let prepared = BTreeMap::from_iter(prepared.iter().map(|xid| (xid, &place)));
        let micros = committed_at * 1_000_000;
        let whole = json!({"position": place, "prepared": prepared, "source_micros": micros});
        serde_json::from_value(whole).unwrap()
    }

    #[test]
    fn idleness_is_no_lag_and_silence_is() {
        let mut lag = Lag::default();
        let seconds = |lag: &Lag, now| lag.at(second(now)).map(|lag| lag.as_secs());
        assert_eq!(seconds(&lag, 500), None);
        lag.follow(&checkpoint(100, &[]), second(500));
        assert_eq!(seconds(&lag, 500), Some(400));
        lag.caught_up(second(501));
        // The position may move with no transaction, as at a rotation.
        lag.follow(&checkpoint(100, &[]), second(502));
        assert_eq!([502, 531].map(|now| seconds(&lag, now)), [Some(0), Some(30)]);
        lag.follow(&checkpoint(600, &[]), second(599));
        assert_eq!([599, 602].map(|now| seconds(&lag, now)), [Some(0), Some(2)]);
    }

    #[test]
    fn the_time_left_shrinks_with_lag_and_with_an_open_xa_transaction() {
        let mut lag = Lag { retention: Some(Duration::from_secs(1000)), ..Lag::default() };
        let left = |lag: &Lag, now| lag.binlog_left(second(now)).map(|left| left.as_secs());
        lag.follow(&checkpoint(100, &[]), second(100));
        assert_eq!([400, 5000].map(|now| left(&lag, now)), [Some(700), Some(0)]);
        lag.follow(&checkpoint(110, &["x"]), second(110));
        lag.follow(&checkpoint(700, &["x"]), second(700));
        assert_eq!(left(&lag, 700), Some(400));
        lag.follow(&checkpoint(710, &[]), second(710));
        assert_eq!(left(&lag, 710), Some(1000));
    }
}
