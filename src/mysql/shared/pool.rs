//! Lends connections to pipelines for one question at a time, so that they need few between them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};

use super::Peers;
use crate::model::{Fault, Symptom};
use crate::mysql::{Connection, Server};
use crate::threads::network;

/// So many pipelines may ask at a time: of those that are starting, and of those that read the log.
const STARTING_TURNS: usize = 16;
const STREAMING_TURNS: usize = 3;
/// If no turn ends for so long, their questions are waiting for locks, and one more is let in.
const STUCK_AFTER: Duration = Duration::from_millis(500);
/// How long a question waits that can be put off. Its pipeline's stream waits with it.
const BRIEF_WAIT: Duration = Duration::from_millis(100);
const KEPT_IDLE: Duration = Duration::from_millis(500);
/// A session keeps the global privileges and the roles that it logged in with, and the server that
/// its address led to.
const LONGEST_USE: Duration = Duration::from_secs(5);
/// A grant is logged a moment before it takes effect.
const GRANT_TIME: Duration = Duration::from_millis(200);
const ROLE_HOLDS_FOR: Duration = Duration::from_secs(1);

pub(super) struct Pool {
    starting: Arc<Semaphore>,
    streaming: Arc<Semaphore>,
    turns_begun: [AtomicU64; 2],
    next_borrower: AtomicU64,
    /// The last was given back last.
    idle: Mutex<Vec<Idle>>,
    /// The server that was last found not to be a silent replica, and when.
    fit_role: Mutex<Option<(Server, Instant)>>,
}

struct Idle {
    connection: Connection,
    server: Server,
    opened: Instant,
    borrower: u64,
    since: Instant,
}

impl Default for Pool {
    fn default() -> Self {
        let [starting, streaming] =
            [STARTING_TURNS, STREAMING_TURNS].map(|turns| Arc::new(Semaphore::new(turns)));
        let (turns_begun, next_borrower, idle, fit_role) = Default::default();
        Self { starting, streaming, turns_begun, next_borrower, idle, fit_role }
    }
}

pub(crate) struct Borrower {
    peers: Arc<Peers>,
    id: u64,
    pub is_streaming: bool,
    turn: Option<OwnedSemaphorePermit>,
    /// Of the connection that it has.
    opened: Instant,
    /// It has no use for a session that is older.
    oldest_login: Instant,
    last_statement: Option<Instant>,
}

impl Borrower {
    pub(super) fn new(peers: Arc<Peers>) -> Self {
        let (id, now) = (peers.pool.next_borrower.fetch_add(1, Ordering::Relaxed), Instant::now());
        Self {
            peers,
            id,
            is_streaming: false,
            turn: None,
            opened: now,
            oldest_login: now,
            last_statement: None,
        }
    }

    /// A pipeline that is alone keeps its connection until it hangs up.
    pub(in crate::mysql) fn has_company(&self) -> bool {
        self.peers.are_several()
    }

    /// To be called before a connection is opened that [`Self::borrow`] does not give.
    pub(crate) async fn await_turn(&mut self) {
        if self.turn.is_some() {
            return;
        }
        let pool = &self.peers.pool;
        let begun = &pool.turns_begun[usize::from(self.is_streaming)];
        let mut turn = std::pin::pin!(self.turns().acquire_owned());
        self.turn = loop {
            let before = begun.load(Ordering::Relaxed);
            if let Ok(turn) = timeout(STUCK_AFTER, &mut turn).await {
                begun.fetch_add(1, Ordering::Relaxed);
                break turn.ok();
            }
            let order = Ordering::Relaxed;
            if begun.compare_exchange(before, before + 1, order, order).is_ok() {
                break None;
            }
        };
        self.opened = Instant::now();
    }

    fn turns(&self) -> Arc<Semaphore> {
        let Pool { starting, streaming, .. } = &*self.peers.pool;
        Arc::clone(if self.is_streaming { streaming } else { starting })
    }

    /// The log has had a statement, which may have been a grant.
    pub(in crate::mysql) fn note_statement(&mut self) {
        self.oldest_login = Instant::now();
        self.last_statement = Some(self.oldest_login);
    }

    pub(in crate::mysql) async fn borrow(
        &mut self,
        server: &Server,
        may_wait: bool,
    ) -> Result<Connection, Fault> {
        if may_wait {
            self.await_turn().await;
        } else if self.turn.is_none() {
            let turn = timeout(BRIEF_WAIT, self.turns().acquire_owned()).await.map_err(|_| {
                let what = format!("{}: other pipelines are asking it", server.endpoint);
                Fault::unavailable(what, "nothing: it is asked later").with(Symptom::NoConnection)
            })?;
            self.peers.pool.turns_begun[usize::from(self.is_streaming)]
                .fetch_add(1, Ordering::Relaxed);
            self.turn = turn.ok();
        }
        if let Some(Idle { mut connection, opened, borrower, .. }) = self.take_idle(server)
            // Another's question may have broken it.
            && (borrower == self.id || connection.run("DO 0").await.is_ok())
        {
            self.opened = opened;
            return Ok(connection);
        }
        self.opened = Instant::now();
        server.connect_soon(may_wait).await.inspect_err(|_| self.turn = None)
    }

    fn take_idle(&mut self, server: &Server) -> Option<Idle> {
        let now = Instant::now();
        if let Some(statement) = self.last_statement.take_if(|at| *at + GRANT_TIME <= now) {
            self.oldest_login = statement + GRANT_TIME;
        }
        let mut idle = self.peers.pool.idle.lock();
        let fits = |it: &Idle| {
            it.opened >= self.oldest_login
                && now - it.opened < LONGEST_USE
                && it.server.is_read_like(server)
        };
        let own = idle.iter().rposition(|it| it.borrower == self.id && fits(it));
        let found = own.or_else(|| idle.iter().rposition(fits));
        // A new connection takes the place of one that is of no use.
        let taken = found.or((!idle.is_empty()).then_some(0)).map(|at| idle.remove(at));
        taken.filter(|_| found.is_some())
    }

    pub(in crate::mysql) async fn give_back(&mut self, server: &Server, connection: Connection) {
        let _turn = self.turn.take();
        let Some(network) = network().ok().filter(|_| self.has_company()) else {
            return connection.close().await;
        };
        let (pool, since) = (Arc::clone(&self.peers.pool), Instant::now());
        {
            let (server, opened, borrower) = (server.clone(), self.opened, self.id);
            let mut idle = pool.idle.lock();
            let surplus = idle.len().saturating_sub(STARTING_TURNS - 1);
            idle.drain(..surplus);
            idle.push(Idle { connection, server, opened, borrower, since });
        }
        network.spawn(async move {
            sleep(KEPT_IDLE).await;
            pool.idle.lock().retain(|it| it.since > since);
        });
    }

    pub(in crate::mysql) fn end_turn(&mut self) {
        self.turn = None;
    }

    /// Whether another pipeline has only just found that the server is no silent replica.
    pub(in crate::mysql) fn knows_role_is_fit(&self, server: &Server) -> bool {
        let known = self.peers.pool.fit_role.lock();
        let holds =
            |(it, at): &(Server, Instant)| at.elapsed() < ROLE_HOLDS_FOR && it.is_read_like(server);
        self.has_company() && known.as_ref().is_some_and(holds)
    }

    pub(in crate::mysql) fn note_fit_role(&self, server: &Server) {
        *self.peers.pool.fit_role.lock() = Some((server.clone(), Instant::now()));
    }
}
