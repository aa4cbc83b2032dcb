//! What the pipelines of one process share when they read the same server in the same way.
//!
//! A [`Feed`] gives a pipeline its runs: from a [`Log`](super::Log) of its own while it is alone,
//! and else as a `subscriber` of a shared `reader`. `subscriptions` decides who is served by which
//! reader, by the rule in `progress`. `locks` shows the server who is running, and `pool` lends the
//! connections for questions.

mod answers;
mod feed;
mod inbox;
mod locks;
mod narrowing;
mod pool;
mod progress;
mod reader;
mod routes;
mod subscriber;
mod subscriptions;
#[cfg(test)]
mod tests;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

pub(crate) use feed::Feed;
use parking_lot::Mutex;
pub(crate) use pool::Borrower;

use self::pool::Pool;
use self::reader::SharedLog;
use super::{Server, SpoolSettings};
use crate::config::{Mysql, Pipeline, ServerIdSource};
use crate::model::Fault;

/// The attempts whose settings differ in nothing that a connection depends on.
struct Peers {
    settings: Mysql,
    spool: SpoolSettings,
    pool: Arc<Pool>,
    /// One for each server that the hosts have led to.
    logs: Mutex<Vec<Weak<SharedLog>>>,
    attempts: AtomicUsize,
    /// How many of the attempts have come as far as the log.
    feeds: AtomicUsize,
}

/// One attempt's place among those that it can share with.
pub(crate) struct Peer(Arc<Peers>);

impl Peer {
    pub(crate) fn of(config: &Pipeline) -> Self {
        static ALL: Mutex<Vec<Weak<Peers>>> = Mutex::new(Vec::new());
        let settings = Mysql {
            server_id: 0,
            server_id_source: ServerIdSource::Derived,
            connect_for: Duration::ZERO,
            ..config.mysql.clone()
        };
        let spool = SpoolSettings::of(config);
        let mut all = ALL.lock();
        let peers = find(&mut all, |it| it.settings == settings && it.spool == spool);
        let peers = peers.unwrap_or_else(|| {
            let (pool, logs, attempts, feeds) = Default::default();
            let peers = Arc::new(Peers { settings, spool, pool, logs, attempts, feeds });
            all.push(Arc::downgrade(&peers));
            peers
        });
        peers.attempts.fetch_add(1, Ordering::Relaxed);
        Self(peers)
    }

    pub(crate) fn borrower(&self) -> Borrower {
        Borrower::new(Arc::clone(&self.0))
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.0.attempts.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Peers {
    fn are_several(&self) -> bool {
        self.attempts.load(Ordering::Relaxed) > 1
    }

    fn log_of(&self, server: &Server) -> Result<Arc<SharedLog>, Fault> {
        let mut logs = self.logs.lock();
        if let Some(log) = find(&mut logs, |it| it.server.is_read_like(server)) {
            return Ok(log);
        }
        let log = Arc::new(SharedLog::new(server, self.spool.clone())?);
        logs.push(Arc::downgrade(&log));
        Ok(log)
    }
}

fn find<T>(all: &mut Vec<Weak<T>>, is_it: impl Fn(&T) -> bool) -> Option<Arc<T>> {
    all.retain(|it| it.strong_count() > 0);
    all.iter().filter_map(Weak::upgrade).find(|it| is_it(it))
}

impl Server {
    /// Whether a connection to the one is as good as one to the other.
    fn is_read_like(&self, other: &Self) -> bool {
        let facts = |it: &Self| (it.version, it.galera_node(), it.uses_gtids(), it.syncs_binlog());
        self.endpoint.address == other.endpoint.address
            && self.identity == other.identity
            && facts(self) == facts(other)
    }
}
