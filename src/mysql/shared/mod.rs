//! What the pipelines of one process share when they read the same server in the same way.
//!
//! A [`Feed`] gives a pipeline its runs: from a [`Log`](super::Log) of its own while it is alone,
//! and else as a `subscriber` of a shared `reader`. `subscriptions` decides who is served by which
//! reader, by the rule in `progress`. A transaction goes to its `receivers`, through their `queues`.
//! `locks` shows the server who is running, and `pool` lends the connections for questions, by `turns`.

mod answers;
mod feed;
mod inbox;
mod locks;
mod narrowing;
mod pool;
mod progress;
mod queues;
mod reader;
mod receivers;
mod routes;
mod subscriber;
mod subscriptions;
#[cfg(test)]
mod tests;
mod turns;

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

pub(crate) use feed::Feed;
pub(crate) use pool::Borrower;

use self::pool::Pool;
use self::reader::SharedLog;
use super::{Server, SpoolSettings};
use crate::config::{Mysql, Pipeline, ServerIdSource};
use crate::model::Fault;
use crate::weak_set::WeakSet;

/// The attempts whose settings differ in nothing that a connection depends on.
struct Peers {
    settings: Mysql,
    spool: SpoolSettings,
    pool: Arc<Pool>,
    /// One for each server that the hosts have led to.
    logs: WeakSet<SharedLog>,
    attempts: AtomicUsize,
    /// How many of the attempts have come as far as the log.
    feeds: AtomicUsize,
}

/// One attempt's place among those that it can share with.
pub(crate) struct Peer(Arc<Peers>);

impl Peer {
    pub(crate) fn of(config: &Pipeline) -> Self {
        static ALL: WeakSet<Peers> = WeakSet::new();
        let settings = Mysql {
            server_id: 0,
            server_id_source: ServerIdSource::Derived,
            connect_for: Duration::ZERO,
            ..config.mysql.clone()
        };
        let spool = SpoolSettings::of(config);
        let is_alike = |it: &Peers| it.settings == settings && it.spool == spool;
        let Ok(peers) = ALL.find_or_make::<Infallible>(is_alike, || {
            let (pool, attempts, feeds) = Default::default();
            let (settings, spool, logs) = (settings.clone(), spool.clone(), WeakSet::new());
            Ok(Arc::new(Peers { settings, spool, pool, logs, attempts, feeds }))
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
        let open = || SharedLog::new(server, self.spool.clone()).map(Arc::new);
        self.logs.find_or_make(|it| it.server.is_read_like(server), open)
    }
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
