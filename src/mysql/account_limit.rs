//! Divides an account's `max_user_connections` among the pipelines that share it.
//!
//! A start needs two connections at once. Starts that each had one would all wait for their second,
//! so only as many are under way as can have both.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// The shared binlog reader, the session with the named locks, and one for a command such as `status`.
const SET_ASIDE: usize = 3;

/// How many of each may be at work at a time.
#[derive(Debug, PartialEq)]
pub(crate) struct Shares {
    /// Of snapshots.
    pub readers: usize,
    /// Questions of pipelines that read the log.
    pub streaming: usize,
    /// Questions of pipelines that start.
    pub starting: usize,
}

impl Shares {
    pub(crate) const UNLIMITED: Self = Self { readers: 64, streaming: 3, starting: 16 };

    pub(crate) fn of(limit: Option<usize>) -> Self {
        let Some(limit) = limit else { return Self::UNLIMITED };
        let readers = (limit / 3).clamp(1, Self::UNLIMITED.readers);
        let left = limit.saturating_sub(readers + SET_ASIDE);
        let streaming = (left / 3).clamp(1, Self::UNLIMITED.streaming);
        let starting = (left.saturating_sub(streaming) / 2).clamp(1, Self::UNLIMITED.starting);
        Self { readers, streaming, starting }
    }
}

/// The permits of one share. The limit is learnt at a login, and may be altered at any time.
pub(crate) struct Permits {
    pub free: Arc<Semaphore>,
    /// How many there are, and how many there should be.
    counts: Mutex<(usize, usize)>,
}

impl Permits {
    pub(crate) fn new(count: usize) -> Self {
        Self { free: Arc::new(Semaphore::new(count)), counts: (count, count).into() }
    }

    /// Those that are in use stay, until they are given back or a later call finds them free.
    pub(crate) fn resize(&self, wanted: usize) {
        let mut counts = self.counts.lock();
        self.free.add_permits(wanted.saturating_sub(counts.0));
        let surplus = counts.0.saturating_sub(wanted);
        *counts = (wanted + surplus - self.free.forget_permits(surplus), wanted);
    }

    /// While others wait, a permit that is merely dropped is never free.
    pub(super) fn give_back(&self, permit: OwnedSemaphorePermit) {
        let (count, wanted) = &mut *self.counts.lock();
        if count > wanted {
            *count -= 1;
            permit.forget();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shares_fit_into_any_limit_that_has_room_for_one_of_each() {
        for limit in 8..300 {
            let Shares { readers, streaming, starting } = Shares::of(Some(limit));
            assert!(SET_ASIDE + readers + streaming + 2 * starting <= limit, "{limit}");
        }
        assert_eq!(Shares::of(Some(2)), Shares { readers: 1, streaming: 1, starting: 1 });
        assert_eq!(Shares::of(Some(300)), Shares::of(None));
    }

    #[test]
    fn permits_that_are_in_use_go_at_the_next_resizing() {
        let permits = Permits::new(1);
        permits.resize(4);
        let taken = permits.free.try_acquire_many(3).unwrap();
        permits.resize(2);
        assert_eq!(permits.free.available_permits(), 0);
        drop(taken);
        permits.resize(2);
        assert_eq!(permits.free.available_permits(), 2);
    }
}
