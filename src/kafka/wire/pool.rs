//! The connections to a cluster that all pipelines of a process share.
//!
//! A broker serves a connection's requests one by one, so a request that waits there would hold up
//! any behind it. Therefore a connection is lent to one link at a time, until that has its answers.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::connection::Connection;
use crate::config::Address;
use crate::kafka::Cluster;
use crate::model::Fault;
use crate::threads::network;
use crate::tls::{Connector, Tls};
use crate::weak_set::WeakSet;

/// Load balancers forget a quiet connection after a few minutes, and tell neither side.
const MOST_IDLE_MS: u64 = 120_000;
/// So many of a broker's connections are kept for that long, and the others for `SPARE_IDLE`.
const KEPT: usize = 2;
const SPARE_IDLE: Duration = Duration::from_secs(5);
/// When so many connections to a broker are lent, a link waits for one of them, but only until
/// `TURN` passes without any of them getting its turn.
const USUAL_LOANS: usize = 32;
const TURN: Duration = Duration::from_millis(250);
/// A context for TLS that is so new is not made again.
const FRESH: Duration = Duration::from_secs(1);

pub(super) struct Pool {
    cluster: Cluster,
    most_idle: Duration,
    /// With the moment when its files were read. The system's authorities take a megabyte.
    tls: Mutex<Option<(Arc<Connector>, Instant)>>,
    brokers: Mutex<HashMap<Address, Broker>>,
}

struct Broker {
    /// Each with the moment when it was given back, the latest last.
    idle: Vec<(Connection, Instant)>,
    turns: Arc<Semaphore>,
    last_turn: Instant,
}

impl Pool {
    /// The one for all who reach the cluster in the same way. It lasts as long as any has it.
    pub(super) fn of(cluster: &Cluster) -> Result<Arc<Self>, Fault> {
        static POOLS: WeakSet<Pool> = WeakSet::new();
        POOLS.find_or_make(|it| it.cluster.is_like(cluster), || Self::start(cluster))
    }

    fn start(cluster: &Cluster) -> Result<Arc<Self>, Fault> {
        let millis = cluster.number("connections.max.idle.ms").filter(|&millis| millis > 0);
        let most_idle = Duration::from_millis(millis.unwrap_or(MOST_IDLE_MS));
        let (cluster, (tls, brokers)) = (cluster.clone(), Default::default());
        let pool = Arc::new(Self { cluster, most_idle, tls, brokers });
        let watched = Arc::downgrade(&pool);
        network()?.spawn(async move {
            while watched.upgrade().map(|pool| pool.close_unused()).is_some() {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        });
        Ok(pool)
    }

    /// New connections get the certificates as they are now.
    pub(super) fn read_certificates(&self) -> Result<(), Fault> {
        let tls = Tls::from_properties(&self.cluster.properties)?;
        if self.tls.lock().as_ref().is_some_and(|(_, read)| read.elapsed() < FRESH) {
            return Ok(());
        }
        let connector = tls.as_ref().map(Connector::new).transpose()?;
        *self.tls.lock() = connector.map(|connector| (Arc::new(connector), Instant::now()));
        Ok(())
    }

    pub(super) fn tls(&self) -> Option<Arc<Connector>> {
        self.tls.lock().as_ref().map(|(connector, _)| Arc::clone(connector))
    }

    /// To be held for as long as a connection is.
    pub(super) async fn await_turn(&self, address: &Address) -> Option<OwnedSemaphorePermit> {
        let turn = self.with(address, |broker| Arc::clone(&broker.turns)).acquire_owned();
        let mut turn = std::pin::pin!(turn);
        loop {
            match tokio::time::timeout(TURN, &mut turn).await {
                Ok(turn) => {
                    self.with(address, |broker| broker.last_turn = Instant::now());
                    return turn.ok();
                }
                Err(_) if self.with(address, |it| it.last_turn.elapsed() < TURN) => {}
                Err(_) => return None,
            }
        }
    }

    pub(super) fn take(&self, address: &Address) -> Option<Connection> {
        std::iter::from_fn(|| self.with(address, |broker| broker.idle.pop())).find_map(
            |(mut connection, since)| {
                (since.elapsed() < self.most_idle && connection.is_quiet()).then_some(connection)
            },
        )
    }

    /// It must have all its answers.
    pub(super) fn give_back(&self, address: &Address, connection: Connection) {
        self.with(address, |broker| broker.idle.push((connection, Instant::now())));
    }

    /// For when a connection has gone silent. Whatever did that may have done it to all.
    pub(super) fn distrust(&self, address: &Address) {
        self.with(address, |broker| broker.idle.clear());
    }

    fn with<T>(&self, address: &Address, act: impl FnOnce(&mut Broker) -> T) -> T {
        let new = || Broker {
            idle: Vec::new(),
            turns: Arc::new(Semaphore::new(USUAL_LOANS)),
            last_turn: Instant::now(),
        };
        act(self.brokers.lock().entry(address.clone()).or_insert_with(new))
    }

    fn close_unused(&self) {
        for Broker { idle, .. } in self.brokers.lock().values_mut() {
            let mut later = idle.len();
            idle.retain(|(_, since)| {
                later -= 1;
                since.elapsed() < if later < KEPT { self.most_idle } else { SPARE_IDLE }
            });
        }
    }
}
