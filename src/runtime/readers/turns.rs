//! Has the readers of all pipelines in this process take turns with a server's connections.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

use crate::mysql::{Permits, Server, Shares};

/// Readers take a third of `max_connections`, and no more than this. Stalled ones take as many again.
const MOST_READERS: u64 = Shares::UNLIMITED.readers as u64;
/// While others wait, a pipeline keeps its last connection for so long, and an idle one for so long.
const TURN: Duration = Duration::from_secs(5);
const IDLE_TURN: Duration = Duration::from_millis(100);
/// A reader whose rows are not taken for so long counts as stalled.
const STALLED_AFTER: Duration = Duration::from_secs(1);

/// As the readers of one account see them.
pub(super) struct Turns {
    server: Arc<ServerTurns>,
    pub account: Limit,
    /// Its readers' part of its `max_user_connections`.
    share: Permits,
}

struct ServerTurns {
    free: Arc<Semaphore>,
    /// As many again, for readers that are stalled in a query which cannot be resumed.
    stalled: Arc<Semaphore>,
    limit: Limit,
}

/// The readers that one limit on connections concerns.
#[derive(Default)]
pub(super) struct Limit {
    waiting: watch::Sender<usize>,
    connected: AtomicUsize,
}

/// The right to one connection.
pub(super) struct Turn {
    turns: Arc<Turns>,
    connected_at: Option<Instant>,
    /// The account's and the server's, or else a stalled reader's.
    permits: Cell<Vec<OwnedSemaphorePermit>>,
    has_stalled: Cell<bool>,
}

/// Asks the readers that are connected to make room, until it is dropped.
pub(super) struct Waiting<'t>(&'t Limit);

impl ServerTurns {
    fn new(readers: usize) -> Arc<Self> {
        let [free, stalled] = [(); 2].map(|()| Arc::new(Semaphore::new(readers)));
        Arc::new(Self { free, stalled, limit: Limit::default() })
    }
}

impl Limit {
    pub(super) fn wait(&self) -> Waiting<'_> {
        self.waiting.send_modify(|count| *count += 1);
        Waiting(self)
    }

    /// Whether any reader has a connection, which it will give up in time.
    pub(super) fn has_connected(&self) -> bool {
        self.connected.load(Ordering::Relaxed) > 0
    }

    async fn is_reached(&self) {
        let _ = self.waiting.subscribe().wait_for(|&count| count > 0).await;
    }
}

impl Turns {
    pub(super) fn of(server: &Server, account_share: Option<usize>) -> Arc<Self> {
        type ByAccount = (Arc<ServerTurns>, BTreeMap<String, Arc<Turns>>);
        static BY_SERVER: Mutex<BTreeMap<String, ByAccount>> = Mutex::new(BTreeMap::new());
        let share = server.number(&["max_connections"]).map_or(MOST_READERS, |all| all / 3);
        let new = || (ServerTurns::new(share.clamp(1, MOST_READERS) as usize), BTreeMap::new());
        let mut by_server = BY_SERVER.lock();
        let (shared, accounts) = by_server.entry(server.endpoint.to_string()).or_insert_with(new);
        let account = accounts.entry(server.endpoint.settings.user.clone());
        let turns = account.or_insert_with(|| Self::new(shared));
        account_share.into_iter().for_each(|share| turns.share.resize(share));
        Arc::clone(turns)
    }

    fn new(server: &Arc<ServerTurns>) -> Arc<Self> {
        let share = Permits::new(Shares::UNLIMITED.readers);
        Arc::new(Self { server: Arc::clone(server), account: Limit::default(), share })
    }

    pub(super) fn server(&self) -> &Limit {
        &self.server.limit
    }

    /// Only if nobody waits for it.
    pub(super) fn spare(self: &Arc<Self>) -> Option<Turn> {
        let free = [&self.share.free, &self.server.free];
        let permits = free.into_iter().map(|it| Arc::clone(it).try_acquire_owned().ok());
        permits.collect::<Option<_>>().filter(|_| !self.is_wanted()).map(|it| self.turn(it))
    }

    /// First come, first served.
    pub(super) async fn next(self: &Arc<Self>) -> Turn {
        self.turn(self.permits().await)
    }

    /// The account's comes first, so that its limit keeps no other account waiting.
    async fn permits(&self) -> Vec<OwnedSemaphorePermit> {
        let mut permits = Vec::new();
        for (free, limit) in [(&self.share.free, &self.account), (&self.server.free, self.server())]
        {
            if let Ok(permit) = Arc::clone(free).try_acquire_owned() {
                permits.push(permit);
            } else {
                let _waiting = limit.wait();
                permits.extend(Arc::clone(free).acquire_owned().await);
            }
        }
        permits
    }

    fn limits(&self) -> [&Limit; 2] {
        [self.server(), &self.account]
    }

    fn is_wanted(&self) -> bool {
        self.limits().iter().any(|limit| *limit.waiting.borrow() > 0)
    }

    fn turn(self: &Arc<Self>, permits: Vec<OwnedSemaphorePermit>) -> Turn {
        let (turns, permits) = (Arc::clone(self), Cell::new(permits));
        Turn { turns, connected_at: None, permits, has_stalled: Cell::new(false) }
    }
}

impl Turn {
    /// Lets other accounts have it, until [`Self::begin`].
    pub(super) fn pass(&self) {
        self.permits.take();
    }

    /// To be called once the reader has a connection.
    pub(super) async fn begin(&mut self) {
        for limit in self.turns.limits() {
            limit.connected.fetch_add(1, Ordering::Relaxed);
        }
        self.connected_at = Some(Instant::now());
        if self.permits.get_mut().is_empty() {
            self.permits.set(self.turns.permits().await);
            self.connected_at = Some(Instant::now());
        }
    }

    /// Waits for the pipeline in the middle of a query. If that takes long, another reader gets
    /// the turn.
    pub(super) async fn wait_for<F: Future>(&self, awaited: F) -> F::Output {
        let make_room = async {
            if !self.has_stalled.get() {
                tokio::time::sleep(STALLED_AFTER).await;
                let permit = Arc::clone(&self.turns.server.stalled).acquire_owned().await;
                self.permits.set(Vec::from_iter(permit));
                self.has_stalled.set(true);
            }
            std::future::pending().await
        };
        tokio::select! { biased; outcome = awaited => outcome, never = make_room => never }
    }

    /// For a reader that has work. `is_last` says that its pipeline has no other.
    pub(super) fn is_over(&self, is_last: bool) -> bool {
        self.has_stalled.get()
            || self.turns.is_wanted()
                && (!is_last || self.connected_at.is_some_and(|at| at.elapsed() > TURN))
    }

    /// Resolves when the turn of a reader without work is over.
    pub(super) async fn ends(&self) {
        tokio::time::sleep(IDLE_TURN).await;
        let [server, account] = self.turns.limits();
        tokio::select! { () = server.is_reached() => {}, () = account.is_reached() => {} }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        for limit in self.turns.limits() {
            limit.connected.fetch_sub(usize::from(self.connected_at.is_some()), Ordering::Relaxed);
        }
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
        let turns = Turns::new(&ServerTurns::new(2));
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

    #[test]
    fn an_account_at_its_limit_asks_only_its_own_readers_for_room() {
        let server = ServerTurns::new(3);
        let [full, other] = [(); 2].map(|()| Turns::new(&server));
        let [own, mut refused, others] = [&full, &full, &other].map(|it| it.spare().unwrap());
        refused.pass();
        let _waiting = full.account.wait();
        assert!(own.is_over(false) && !others.is_over(false));
        let further = other.spare().unwrap();
        let mut begin = Box::pin(refused.begin());
        assert!((&mut begin).now_or_never().is_none() && further.is_over(false));
        drop(further);
        assert!(begin.now_or_never().is_some() && !other.account.has_connected());
    }

    #[test]
    fn the_readers_of_an_account_keep_within_its_share_and_hold_up_no_other() {
        let server = ServerTurns::new(2);
        let [small, other] = [(); 2].map(|()| Turns::new(&server));
        small.share.resize(1);
        let first = small.spare().unwrap();
        let mut second = Box::pin(small.next());
        assert!(small.spare().is_none() && (&mut second).now_or_never().is_none());
        assert!(first.is_over(false) && other.spare().is_some());
        drop(first);
        assert!(second.now_or_never().is_some());
    }

    #[tokio::test]
    async fn a_stalled_reader_gives_its_turn_to_another_and_leaves_after_its_query() {
        let turns = Turns::new(&ServerTurns::new(1));
        let stalled = turns.next().await;
        let next = stalled.wait_for(turns.next());
        let next = tokio::time::timeout(Duration::from_secs(60), next).await.unwrap();
        assert!(stalled.is_over(true) && !next.is_over(true) && turns.spare().is_none());
    }
}
