//! Keeps a table that another session has locked from holding up those that are not.
//!
//! The shortest `lock_wait_timeout` of MySQL is a second. A limit on a query's time can be shorter,
//! but it also ends a query that is merely slow. So only the former finds a lock, and the latter
//! serves from then on.

use std::time::{Duration, Instant};

use super::connection::{LOCK_WAIT_TIMEOUT, Locks, QUERY_PATIENCE};
use super::{Endpoint, Inspector, Scanner, Server};
use crate::model::{Fault, Symptom, TableName};

const QUERY_TIMEOUT: u16 = 3024;
/// One statement often locks many tables, so for this long after a lock the next is expected.
const EXPECTED_FOR: Duration = Duration::from_secs(5);

impl Endpoint {
    /// For a lock that has shown in another way than by a query's fault.
    pub(super) fn locked(&self) -> Fault {
        let what = format!("{self}: another session holds a lock on a table");
        let fix = "if this lasts, look for that session in SHOW PROCESSLIST";
        Fault::unavailable(what, fix).with(Symptom::Locked)
    }
}

impl Server {
    /// How long a table that is needed may stay locked before that is a failure.
    pub(crate) fn lock_patience(&self) -> Duration {
        self.endpoint.settings.timeout.saturating_mul(QUERY_PATIENCE)
    }
}

impl Inspector {
    pub(super) fn note_lock(&mut self) {
        self.last_lock = Some(Instant::now());
    }

    pub(super) fn expects_locks(&self) -> bool {
        self.last_lock.is_some_and(|at| at.elapsed() < EXPECTED_FOR)
    }

    /// Waits only for a moment, so on a slow server a free table may seem locked.
    pub(super) async fn seems_locked(
        &mut self,
        name: &TableName,
        locks: Locks,
    ) -> Result<bool, Fault> {
        let select = match self.server.version.is_mariadb() {
            true => "SET STATEMENT lock_wait_timeout = 0 FOR SELECT",
            false => "SELECT /*+ MAX_EXECUTION_TIME(25) */",
        };
        let query = format!("{select} 1 FROM {} LIMIT 0", name.quoted());
        let answer = self.connection().await?.try_look(&query, locks).await?;
        Ok(matches!(answer, Err(LOCK_WAIT_TIMEOUT | QUERY_TIMEOUT)))
    }
}

impl Scanner {
    /// From now on, a query that has waited a second for a table fails with `Symptom::Locked`.
    pub(crate) async fn fail_at_locks(&mut self) -> Result<(), Fault> {
        self.queue_setting("SET lock_wait_timeout = 1").await
    }

    pub(crate) async fn seems_locked(&mut self, name: &TableName) -> Result<bool, Fault> {
        self.inspector.seems_locked(name, Locks::Awaited).await
    }
}
