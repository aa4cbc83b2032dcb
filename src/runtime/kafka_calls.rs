//! Bounds the calls that block on one Kafka cluster, since each takes a thread.
//!
//! Each cluster has a bound of its own, so one that is silent holds up no pipeline of another.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::config::Kafka;
use crate::model::Fault;
use crate::threads::unblock;

const MOST_CALLS: usize = 10;

/// Each has a bound of its own too, since a start may wait long for a broker that is down.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Caller {
    Starting,
    Running,
}

/// Makes the call when its turn has come. If the future is dropped before, it is never made.
pub(crate) fn call_kafka<T: Send + 'static, F: FnOnce() -> Result<T, Fault> + Send + 'static>(
    (kafka, caller): (&Kafka, Caller),
    call: F,
) -> impl Future<Output = Result<T, Fault>> + use<T, F> {
    static TURNS: Mutex<BTreeMap<(String, Caller), Arc<Semaphore>>> = Mutex::new(BTreeMap::new());
    let new = || Arc::new(Semaphore::new(MOST_CALLS));
    let turns = Arc::clone(TURNS.lock().entry((kafka.brokers.clone(), caller)).or_insert_with(new));
    async move {
        let turn = turns.acquire_owned().await;
        unblock(move || {
            let _turn = turn;
            call()
        })
        .await
    }
}
