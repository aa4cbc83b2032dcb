//! Has the readers of all pipelines in this process take turns with a server's connections.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

use crate::mysql::Server;

/// Readers take a third of `max_connections`, and no more than this.
const MOST_READERS: u64 = 64;
/// While others wait, a pipeline keeps its last connection for so long, and an idle one for so long.
const TURN: Duration = Duration::from_secs(5);
const IDLE_TURN: Duration = Duration::from_millis(100);

pub(super) struct Turns {
    free: Arc<Semaphore>,
    waiting: watch::Sender<usize>,
    connected: AtomicUsize,
}

/// The right to one connection.
pub(super) struct Turn {
    turns: Arc<Turns>,
    connected_at: Option<Instant>,
    _permit: Option<OwnedSemaphorePermit>,
}

/// Asks the readers that are connected to make room, until it is dropped.
pub(super) struct Waiting<'t>(&'t Turns);

impl Turns {
    pub(super) fn of(server: &Server) -> Arc<Self> {
        static BY_SERVER: Mutex<BTreeMap<String, Arc<Turns>>> = Mutex::new(BTreeMap::new());
        let share = server.number(&["max_connections"]).map_or(MOST_READERS, |all| all / 3);
        let new = || Self::new(share.clamp(1, MOST_READERS) as usize);
        Arc::clone(BY_SERVER.lock().entry(server.endpoint.to_string()).or_insert_with(new))
    }

    fn new(readers: usize) -> Arc<Self> {
        let free = Arc::new(Semaphore::new(readers));
        Arc::new(Self { free, waiting: watch::Sender::new(0), connected: 0.into() })
    }

    /// Only if nobody waits for it.
    pub(super) fn spare(self: &Arc<Self>) -> Option<Turn> {
        let permit = Arc::clone(&self.free).try_acquire_owned().ok();
        permit.filter(|_| !self.is_wanted()).map(|permit| self.turn(Some(permit)))
    }

    /// First come, first served.
    pub(super) async fn next(self: &Arc<Self>) -> Turn {
        let _waiting = self.wait();
        self.turn(Arc::clone(&self.free).acquire_owned().await.ok())
    }

    pub(super) fn wait(&self) -> Waiting<'_> {
        self.waiting.send_modify(|count| *count += 1);
        Waiting(self)
    }

    /// Whether any reader has a connection, which it will give up in time.
    pub(super) fn has_connected(&self) -> bool {
        self.connected.load(Ordering::Relaxed) > 0
    }

    fn is_wanted(&self) -> bool {
        *self.waiting.borrow() > 0
    }

    fn turn(self: &Arc<Self>, _permit: Option<OwnedSemaphorePermit>) -> Turn {
        Turn { turns: Arc::clone(self), connected_at: None, _permit }
    }
}

impl Turn {
    pub(super) fn has_connected(&mut self) {
        self.turns.connected.fetch_add(1, Ordering::Relaxed);
        self.connected_at = Some(Instant::now());
    }

    /// For a reader that has work. `is_last` says that its pipeline has no other.
    pub(super) fn is_over(&self, is_last: bool) -> bool {
        self.turns.is_wanted()
            && (!is_last || self.connected_at.is_some_and(|at| at.elapsed() > TURN))
    }

    /// Resolves when the turn of a reader without work is over.
    pub(super) async fn ends(&self) {
        tokio::time::sleep(IDLE_TURN).await;
        let _ = self.turns.waiting.subscribe().wait_for(|&count| count > 0).await;
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.turns.connected.fetch_sub(usize::from(self.connected_at.is_some()), Ordering::Relaxed);
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.waiting.send_modify(|count| *count -= 1);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_further_reader_makes_room_for_the_pipeline_that_has_waited_longest() {
        let turns = Turns::new(2);
        let [last, further] = [(); 2].map(|()| turns.spare().unwrap());
        assert!(turns.spare().is_none() && !further.is_over(false));
        let [mut early, mut late] = [(); 2].map(|()| Box::pin(turns.next()));
        assert!((&mut early).now_or_never().is_none() && (&mut late).now_or_never().is_none());
        assert!(further.is_over(false) && !last.is_over(true));
        drop(further);
        assert!(turns.spare().is_none() && (&mut late).now_or_never().is_none());
        let _next = early.now_or_never().unwrap();
        drop(late);
        assert!(!last.is_over(false));
    }
}
