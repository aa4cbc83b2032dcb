//! Has pipelines with the same servers start a few at a time.
//!
//! An outage ends all their attempts at once. A start takes several connections for a moment, so
//! all of them together would set the peak of memory and could exhaust `max_connections`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use crate::config::Pipeline;

pub(crate) const STARTS_AT_ONCE: usize = 8;
/// A start that takes longer is waiting for something, and keeps no other from starting.
pub(crate) const START_TIME: Duration = Duration::from_secs(2);

/// It lasts until it is dropped, or for [`START_TIME`].
#[derive(Default)]
pub(super) struct StartTurn {
    _holder: JoinSet<()>,
}

impl StartTurn {
    pub(super) async fn of(config: &Pipeline) -> Self {
        static TURNS: Mutex<BTreeMap<String, Arc<Semaphore>>> = Mutex::new(BTreeMap::new());
        let new = || Arc::new(Semaphore::new(STARTS_AT_ONCE));
        let turns = Arc::clone(TURNS.lock().entry(servers_of(config)).or_insert_with(new));
        let (turn, mut holder) = (turns.acquire_owned().await, JoinSet::new());
        holder.spawn(async move {
            tokio::time::sleep(START_TIME).await;
            drop(turn);
        });
        Self { _holder: holder }
    }
}

/// Equal for pipelines that have the same servers.
pub(crate) fn servers_of(config: &Pipeline) -> String {
    let hosts = config.mysql.hosts.iter().map(|host| format!(" {host}"));
    config.kafka.brokers.clone() + &String::from_iter(hosts)
}
