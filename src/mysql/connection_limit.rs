//! Leaves the application some of the server's connections.
//!
//! Only a session can count sessions, so each one counts after its login and leaves if it is too many.
//! The parts of one pipeline then take turns with the connections that it can have.

use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::{Connection, Server};
use crate::model::{Fault, Symptom};

/// What one pipeline needs at once: its stream, its questions, and a look ahead in the log.
const ONE_PIPELINE: u64 = 3;
/// Without `PROCESS`, an account sees only its own sessions.
const OWN_SESSIONS: &str = "SELECT COUNT(*) FROM information_schema.PROCESSLIST \
    WHERE USER = SUBSTRING_INDEX(USER(), '@', 1)";
/// The first and the longest pause between two tries.
const PAUSES: (Duration, Duration) = (Duration::from_millis(10), Duration::from_millis(500));
/// A server goes on counting a session that has hung up, until it next reads from or writes to it.
const LINGERING: Duration = Duration::from_millis(1500);

/// Kept with a connection that its owner gives up when it is idle and another part needs one.
pub(crate) struct ConnectionDemand(watch::Receiver<()>);

impl ConnectionDemand {
    /// Resolves when another part waits for a connection. Cancel-safe.
    pub(crate) async fn arises(&mut self) {
        let _ = self.0.changed().await;
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ConnectionRole {
    /// The first connection of a pipeline, which gives way to those that run already.
    First,
    Further,
}

/// How many of `limit` connections must stay free while the account has `own`.
fn reserve(limit: u64, own: u64, role: ConnectionRole) -> u64 {
    if own <= ONE_PIPELINE {
        return 1;
    }
    (limit / 10).clamp(3, 10) + if role == ConnectionRole::First { ONE_PIPELINE } else { 0 }
}

impl Server {
    pub(crate) fn watch_connection_demand(&self) -> ConnectionDemand {
        ConnectionDemand(self.demand.subscribe())
    }

    /// Tries for a moment, or for `[mysql] timeout` while another part may give one up.
    pub(crate) async fn wait_for_connection<T, F: Future<Output = Result<T, Fault>>>(
        &self,
        connect: impl Fn() -> F,
    ) -> Result<T, Fault> {
        let (since, mut patience) = (Instant::now(), LINGERING);
        loop {
            match connect().await {
                Err(fault) if fault.is(Symptom::NoConnection) => {
                    if self.demand.send(()).is_ok() {
                        patience = self.endpoint.settings.timeout.max(LINGERING);
                    }
                    if since.elapsed() > patience {
                        return Err(fault);
                    }
                    tokio::time::sleep(since.elapsed().clamp(PAUSES.0, PAUSES.1)).await;
                }
                outcome => return outcome,
            }
        }
    }

    pub(super) async fn connect_soon(&self, may_wait: bool) -> Result<Connection, Fault> {
        match may_wait {
            true => self.wait_for_connection(|| self.connect()).await,
            false => self.connect().await,
        }
    }

    /// Gives the connection back, or closes it if the server has none to spare.
    pub(crate) async fn leave_connections_free(
        &self,
        mut connection: Connection,
        role: ConnectionRole,
    ) -> Result<Connection, Fault> {
        let shown: Vec<(String, u64)> =
            connection.rows("SHOW GLOBAL STATUS LIKE 'Threads_connected'").await?;
        let Some((limit, (_, used))) = self.number(&["max_connections"]).zip(shown.first()) else {
            return Ok(connection);
        };
        let free = limit.saturating_sub(*used);
        if free >= reserve(limit, u64::MAX, role) {
            return Ok(connection);
        }
        let own = connection.rows(OWN_SESSIONS).await?.pop().unwrap_or(1);
        if free >= reserve(limit, own, role) {
            return Ok(connection);
        }
        connection.close().await;
        let what = format!(
            "{}: it has no connection to spare: {used} of max_connections = {limit} are in use, \
             {own} of them by {}, and the rest is left to the application",
            self.endpoint, self.endpoint.settings.user
        );
        let fix = "raise the server's max_connections, or run fewer pipelines against it";
        Err(Fault::unavailable(what, fix).with(Symptom::NoConnection))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_pipeline_leaves_the_last_connection_and_many_leave_more() {
        assert_eq!([1, 3, 4].map(|own| reserve(151, own, ConnectionRole::Further)), [1, 1, 10]);
        assert_eq!(
            [ConnectionRole::Further, ConnectionRole::First].map(|role| reserve(20, 9, role)),
            [3, 6]
        );
    }
}
