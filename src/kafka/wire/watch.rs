//! Notices that a broker has gone away, however briefly, by a connection that is never reopened.
//! One serves all pipelines of a process.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use kafka_protocol::messages::ApiVersionsRequest;

use super::{Dialer, RequestError};
use crate::config::Address;
use crate::model::Fault;
use crate::threads::network;
use crate::weak_set::WeakSet;

const PING_INTERVAL: Duration = Duration::from_secs(1);

pub(in crate::kafka) struct Watch {
    dialer: Arc<Dialer>,
    address: Address,
    failure: OnceLock<RequestError>,
}

impl Watch {
    pub(in crate::kafka) fn of(
        dialer: &Arc<Dialer>,
        address: &Address,
    ) -> Result<Arc<Self>, Fault> {
        static WATCHES: WeakSet<Watch> = WeakSet::new();
        let is_alike = |it: &Self| {
            Arc::ptr_eq(&it.dialer.pool, &dialer.pool)
                && it.address == *address
                && it.failure().is_none()
        };
        WATCHES.find_or_make(is_alike, || Self::start(Arc::clone(dialer), address.clone()))
    }

    fn start(dialer: Arc<Dialer>, address: Address) -> Result<Arc<Self>, Fault> {
        let watch = Arc::new(Self {
            dialer: dialer.clone(),
            address: address.clone(),
            failure: OnceLock::new(),
        });
        let shared = Arc::downgrade(&watch);
        network()?.spawn(async move {
            let outcome = ping(dialer, &address, || shared.strong_count() > 0).await;
            if let Some((watch, failure)) = shared.upgrade().zip(outcome.err()) {
                watch.dialer.pool.distrust(&address);
                let _ = watch.failure.set(failure);
            }
        });
        Ok(watch)
    }

    pub(in crate::kafka) fn failure(&self) -> Option<&RequestError> {
        self.failure.get()
    }
}

async fn ping(
    dialer: Arc<Dialer>,
    address: &Address,
    is_wanted: impl Fn() -> bool,
) -> Result<(), RequestError> {
    let client = &dialer.client(dialer.patience());
    let socket = dialer.dial(address, client.patience).await?;
    let mut connection = dialer.greet(socket, address, client).await?;
    while is_wanted() {
        connection = match dialer.log_in(connection, address, client).await {
            Ok(connection) => connection,
            // A broker refuses another principal on an old connection, so it is still there.
            Err(failure) if failure.login.is_some() => {
                let socket = dialer.dial(address, client.patience).await?;
                dialer.log_in(dialer.greet(socket, address, client).await?, address, client).await?
            }
            Err(failure) => return Err(failure),
        };
        connection.ask(&ApiVersionsRequest::default(), client).await?;
        // A broker that hangs up meanwhile is noticed at once.
        if let Ok(moved) = tokio::time::timeout(PING_INTERVAL, connection.transfer()).await {
            moved?;
        }
    }
    Ok(())
}
