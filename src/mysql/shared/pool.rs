//! Lends connections to pipelines for one question at a time, so that they need few between them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::Peers;
use super::turns::{Turn, Turns};
use crate::model::{Fault, Symptom};
use crate::mysql::kept_log::KeptLog;
use crate::mysql::{Connection, Server, Shares};
use crate::threads::network;

/// If no turn ends for so long, one more pipeline is let in.
const STUCK_AFTER: Duration = Duration::from_millis(500);
/// The same for a start that the account may have no connections for. It must not be let in
/// because the others are merely slow.
const STUCK_WITHIN_A_LIMIT: Duration = Duration::from_secs(5);
/// The server counts a session for a moment after it was closed, and a binlog reader for longer.
const ACCOUNT_PATIENCE: Duration = Duration::from_secs(3);
const ACCOUNT_PAUSE: Duration = Duration::from_millis(250);
/// How long a question waits that can be put off. Its pipeline's stream waits with it.
const BRIEF_WAIT: Duration = Duration::from_millis(100);
const KEPT_IDLE: Duration = Duration::from_millis(500);
/// A session keeps the global privileges and the roles that it logged in with, and the server that
/// its address led to.
const LONGEST_USE: Duration = Duration::from_secs(5);
/// A grant is logged a moment before it takes effect.
const GRANT_TIME: Duration = Duration::from_millis(200);
const ROLE_HOLDS_FOR: Duration = Duration::from_secs(1);
const KEPT_LOG_HOLDS_FOR: Duration = Duration::from_secs(4);

pub(super) struct Pool {
    starting: Arc<Turns>,
    streaming: Arc<Turns>,
    /// Whether a login has told the account's `max_user_connections`.
    knows_limit: AtomicBool,
    /// Whether that narrows the starts, or is not known yet.
    may_be_limited: AtomicBool,
    next_borrower: AtomicU64,
    /// The last was given back last.
    idle: Mutex<Vec<Idle>>,
    /// That a server is no silent replica.
    fit_role: LastAnswer<()>,
    kept_log: LastAnswer<Arc<KeptLog>>,
}

/// What one pipeline has found out for all, with the server and the time.
struct LastAnswer<T>(Mutex<Option<(Server, Instant, T)>>);

impl<T: Clone> LastAnswer<T> {
    fn get(&self, server: &Server, holds_for: Duration) -> Option<T> {
        let last = self.0.lock();
        let (asked, at, answer) = last.as_ref()?;
        (at.elapsed() < holds_for && asked.is_read_like(server)).then(|| answer.clone())
    }

    fn set(&self, server: &Server, answer: T) {
        *self.0.lock() = Some((server.clone(), Instant::now(), answer));
    }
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
        Self {
            // The first start tells how many the account has room for.
            starting: Turns::new(1),
            streaming: Turns::new(1),
            knows_limit: false.into(),
            may_be_limited: true.into(),
            next_borrower: 0.into(),
            idle: Mutex::default(),
            fit_role: LastAnswer(Mutex::default()),
            kept_log: LastAnswer(Mutex::default()),
        }
    }
}

pub(crate) struct Borrower {
    peers: Arc<Peers>,
    id: u64,
    pub is_streaming: bool,
    turn: Option<Turn>,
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
    pub(crate) fn has_company(&self) -> bool {
        self.peers.are_several()
    }

    /// Has a pipeline make its first connection in its turn. `server_of` tells what `open` has reached.
    pub(crate) async fn log_in<T, F: Future<Output = Result<T, Fault>>>(
        &mut self,
        open: impl Fn() -> F,
        server_of: impl Fn(&T) -> &Server,
    ) -> Result<T, Fault> {
        self.await_turn().await;
        let pool = &self.peers.pool;
        // The new connection takes the place of one that is idle.
        drop(pool.idle.lock().extract_if(.., |_| true).next());
        let is_full = |fault: &Fault| fault.is(Symptom::AccountFull) && self.has_company();
        let opened = loop {
            match open().await {
                Err(fault) if is_full(&fault) && self.opened.elapsed() < ACCOUNT_PATIENCE => {
                    sleep(ACCOUNT_PAUSE).await
                }
                opened => break opened,
            }
        };
        let shares = match &opened {
            Ok(opened) => Shares::of(server_of(opened).account_limit),
            Err(fault) if fault.is(Symptom::AccountFull) => return opened,
            Err(_) if pool.knows_limit.load(Ordering::Relaxed) => return opened,
            // Pipelines whose server is down are to find that out together.
            Err(_) => Shares::UNLIMITED,
        };
        pool.knows_limit.fetch_or(opened.is_ok(), Ordering::Relaxed);
        pool.may_be_limited.store(shares.starting < Shares::UNLIMITED.starting, Ordering::Relaxed);
        pool.starting.permits.resize(shares.starting);
        pool.streaming.permits.resize(shares.streaming);
        opened
    }

    async fn await_turn(&mut self) {
        if self.turn.is_some() {
            return;
        }
        let pool = &self.peers.pool;
        let next = match (self.is_streaming, pool.may_be_limited.load(Ordering::Relaxed)) {
            (true, _) => pool.streaming.next(STUCK_AFTER),
            (false, false) => pool.starting.next(STUCK_AFTER),
            (false, true) => pool.starting.next(STUCK_WITHIN_A_LIMIT),
        };
        self.turn = Some(next.await);
        self.opened = Instant::now();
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
        } else if timeout(BRIEF_WAIT, self.await_turn()).await.is_err() {
            let what = format!("{}: other pipelines are asking it", server.endpoint);
            let fault = Fault::unavailable(what, "nothing: it is asked later");
            return Err(fault.with(Symptom::NoConnection));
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
            let surplus = idle.len().saturating_sub(Shares::UNLIMITED.starting - 1);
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
        self.has_company() && self.peers.pool.fit_role.get(server, ROLE_HOLDS_FOR).is_some()
    }

    pub(in crate::mysql) fn note_fit_role(&self, server: &Server) {
        self.peers.pool.fit_role.set(server, ());
    }

    pub(in crate::mysql) fn kept_log(&self, server: &Server) -> Option<Arc<KeptLog>> {
        self.peers.pool.kept_log.get(server, KEPT_LOG_HOLDS_FOR)
    }

    pub(in crate::mysql) fn note_kept_log(&self, server: &Server, kept: &Arc<KeptLog>) {
        self.peers.pool.kept_log.set(server, Arc::clone(kept));
    }
}
