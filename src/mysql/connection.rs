//! A session with one server, in which no call waits for ever.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::poll_immediate;
use mysql_async::prelude::{FromRow, FromValue};
use mysql_async::{Error, Row, ServerError};
use tokio::time::timeout;

use super::direct::Direct;
use super::errors::{self, Doing};
use super::sql::account;
use crate::config::{Address, Mysql};
use crate::model::{Fault, Fix};

/// The protocol's largest packet. Events may exceed the server's own `max_allowed_packet`.
pub(super) const LARGEST_PACKET: usize = 1 << 30;
/// A query may wait for a metadata lock, so it gets this many times `[mysql] timeout`.
pub(super) const QUERY_PATIENCE: u32 = 6;
pub(super) const LOCK_WAIT_TIMEOUT: u16 = 1205;
pub(super) const DEADLOCK: u16 = 1213;
pub(super) const DEADLOCK_RETRIES: u32 = 5;
/// The server's limit on a query's time is meant for applications. Ours is `[mysql] timeout`.
/// So is a short `wait_timeout`, and a session is idle for as long as Kafka takes over a start.
const SESSION: &str = "SET NAMES utf8mb4, sql_mode = '', time_zone = '+00:00', \
    sql_quote_show_create = 1, autocommit = 1, wait_timeout = 28800, \
    sql_select_limit = 18446744073709551615 \
    /*!50708 , max_execution_time = 0 */ /*M!100102 , max_statement_time = 0 */";

/// One host of `[mysql]`, and how to log in to it.
#[derive(Clone, Debug)]
pub(crate) struct Endpoint {
    pub settings: Mysql,
    pub address: Address,
    /// As SQL, for fixes. It has the usual host part, unless the server was asked.
    pub account: String,
}

impl Endpoint {
    pub(crate) fn all(settings: &Mysql) -> Vec<Self> {
        let endpoint = |address: &Address| Self {
            settings: settings.clone(),
            address: address.clone(),
            account: account(&settings.user, "%"),
        };
        settings.hosts.iter().map(endpoint).collect()
    }

    /// Secrets and certificates are read anew each time, so they may be rotated.
    pub(crate) async fn connect(&self) -> Result<Connection, Fault> {
        let mut connection = Connection {
            client: Direct::open(self).await?,
            endpoint: self.clone(),
            deadlocks: 0,
            tolerated: 0,
            is_spent: false,
            locks: Locks::Awaited,
        };
        connection.run(SESSION).await?;
        Ok(connection)
    }

    pub(super) async fn within<T>(
        &self,
        patience: Duration,
        doing: Doing<'_>,
        call: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Fault> {
        // Most rows of an answer are there already, and a timer would cost as much as reading one.
        let mut call = pin!(call);
        let outcome = match poll_immediate(&mut call).await {
            Some(outcome) => Ok(outcome),
            None => timeout(patience, call).await,
        };
        match outcome {
            Ok(outcome) => outcome.map_err(|error| errors::fault(self, doing, &error)),
            Err(_) => Err(errors::silence(self, doing, patience)),
        }
    }

    pub(crate) fn refusal(&self, what: impl std::fmt::Display, fix: impl Into<Fix>) -> Fault {
        Fault::refused(format!("{self}: {what}"), fix)
    }
}

impl std::fmt::Display for Endpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.settings.socket {
            Some(path) => write!(f, "MySQL at {}", path.display()),
            None => write!(f, "MySQL at {}:{}", self.address.host, self.address.port),
        }
    }
}

/// What a query does about another session's lock on its table.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Locks {
    Awaited,
    /// It fails after a second.
    Avoided,
}

/// The server's error for one of several statements.
#[derive(Clone)]
pub(super) struct Rejected {
    pub code: u16,
    /// What to fail with if the code is not tolerated.
    pub fault: Fault,
}

pub(crate) struct Connection {
    client: Direct,
    pub endpoint: Endpoint,
    /// How many its looks have lost.
    pub(super) deadlocks: u64,
    /// The code of the last error that was tolerated.
    pub(super) tolerated: u16,
    /// Answers were left unread, so it is of no more use.
    pub(super) is_spent: bool,
    locks: Locks,
}

impl Connection {
    /// Here and below, `sql` must be one statement.
    pub(crate) async fn run(&mut self, sql: &str) -> Result<(), Fault> {
        self.rows::<Row>(sql).await.map(drop)
    }

    pub(crate) async fn rows<T: FromRow + Send + 'static>(
        &mut self,
        sql: &str,
    ) -> Result<Vec<T>, Fault> {
        self.rows_unless(sql, &[]).await.map(Option::unwrap_or_default)
    }

    /// Gives `None` if the server answers with one of these error codes.
    pub(crate) async fn rows_unless<T: FromRow + Send + 'static>(
        &mut self,
        sql: &str,
        tolerated: &[u16],
    ) -> Result<Option<Vec<T>>, Fault> {
        self.query(sql, tolerated, 0).await
    }

    /// The same for a look at a definition, which can lose a deadlock to anyone's DDL and is then
    /// made again. That ends a transaction and frees its locks, so one must watch [`Self::deadlocks`].
    pub(super) async fn look(
        &mut self,
        sql: &str,
        tolerated: &[u16],
    ) -> Result<Option<Vec<Row>>, Fault> {
        self.query(sql, tolerated, DEADLOCK_RETRIES).await
    }

    /// A look at what the pipeline can do without. Gives the code of any error that the server answers.
    pub(super) async fn try_look(
        &mut self,
        sql: &str,
        locks: Locks,
    ) -> Result<Result<Vec<Row>, u16>, Fault> {
        self.treat_locks(locks).await?;
        let rows = self.send(sql, |code| code != DEADLOCK, DEADLOCK_RETRIES).await?;
        Ok(rows.ok_or(self.tolerated))
    }

    /// Sends any number of statements in one round trip, and gives each one's rows or error. The
    /// server runs them in order, also those after one that fails. One that loses a deadlock is
    /// counted in [`Self::deadlocks`], but not made again.
    ///
    /// After one that has waited for a lock in vain, each of the rest might wait as long. So they
    /// get its error, and the connection is spent. Where locks are awaited, that is a fault.
    pub(super) async fn rows_of_each(
        &mut self,
        statements: &[impl AsRef<str>],
        locks: Locks,
    ) -> Result<Vec<Result<Vec<Row>, Rejected>>, Fault> {
        self.treat_locks(locks).await?;
        statements.iter().for_each(|sql| self.client.queue_query(sql.as_ref()));
        let patience = self.endpoint.settings.timeout.saturating_mul(QUERY_PATIENCE);
        let mut answers = Vec::with_capacity(statements.len());
        for sql in statements {
            let doing = Doing::Query(sql.as_ref());
            let answer = async {
                match self.client.queued_rows().await {
                    Err(ref error @ Error::Server(ServerError { code, .. })) => {
                        self.deadlocks += u64::from(code == DEADLOCK);
                        Ok(Err(Rejected {
                            code,
                            fault: errors::fault(&self.endpoint, doing, error),
                        }))
                    }
                    outcome => outcome.map(Ok),
                }
            };
            match self.endpoint.within(patience, doing, answer).await? {
                Err(rejected) if rejected.code == LOCK_WAIT_TIMEOUT => {
                    self.is_spent = answers.len() + 1 < statements.len();
                    if locks == Locks::Awaited {
                        return Err(rejected.fault);
                    }
                    answers.resize(statements.len(), Err(rejected));
                    break;
                }
                answer => answers.push(answer),
            }
        }
        Ok(answers)
    }

    /// Changes the session only where it differs, since such looks come by the thousand.
    async fn treat_locks(&mut self, locks: Locks) -> Result<(), Fault> {
        if std::mem::replace(&mut self.locks, locks) == locks {
            return Ok(());
        }
        let setting = match locks {
            Locks::Avoided => "SET @usual_wait = @@lock_wait_timeout, lock_wait_timeout = 1",
            Locks::Awaited => "SET lock_wait_timeout = @usual_wait",
        };
        self.send::<Row>(setting, |_| false, 0).await.map(drop)
    }

    async fn query<T: FromRow + Send + 'static>(
        &mut self,
        sql: &str,
        tolerated: &[u16],
        deadlock_retries: u32,
    ) -> Result<Option<Vec<T>>, Fault> {
        self.treat_locks(Locks::Awaited).await?;
        self.send(sql, |code| tolerated.contains(&code), deadlock_retries).await
    }

    async fn send<T: FromRow + Send + 'static>(
        &mut self,
        sql: &str,
        is_tolerated: impl Fn(u16) -> bool,
        deadlock_retries: u32,
    ) -> Result<Option<Vec<T>>, Fault> {
        let mut retries = 0..deadlock_retries;
        let query = async {
            loop {
                match self.client.query(sql).await {
                    Err(Error::Server(error)) if is_tolerated(error.code) => {
                        self.tolerated = error.code;
                        return Ok(None);
                    }
                    Err(Error::Server(error))
                        if error.code == DEADLOCK && retries.next().is_some() =>
                    {
                        self.deadlocks += 1
                    }
                    outcome => return outcome.map(Some),
                }
            }
        };
        let patience = self.endpoint.settings.timeout.saturating_mul(QUERY_PATIENCE);
        let rows = self.endpoint.within(patience, Doing::Query(sql), query).await?;
        self.typed(sql, rows)
    }

    /// The answer to `sql`, which is the oldest statement that is queued. `None` if it is one of
    /// these error codes.
    pub(super) async fn queued_rows<T: FromRow>(
        &mut self,
        sql: &str,
        tolerated: &[u16],
    ) -> Result<Option<Vec<T>>, Fault> {
        let answer = async {
            match self.client.queued_rows().await {
                Err(Error::Server(error)) if tolerated.contains(&error.code) => Ok(None),
                outcome => outcome.map(Some),
            }
        };
        let patience = self.endpoint.settings.timeout.saturating_mul(QUERY_PATIENCE);
        let rows = self.endpoint.within(patience, Doing::Query(sql), answer).await?;
        self.typed(sql, rows)
    }

    fn typed<T: FromRow>(
        &self,
        sql: &str,
        rows: Option<Vec<Row>>,
    ) -> Result<Option<Vec<T>>, Fault> {
        rows.map(|rows| rows.into_iter().map(T::from_row_opt).collect::<Result<_, _>>())
            .transpose()
            .map_err(|_| {
                let fix =
                    "connect to MySQL or MariaDB itself, not to a proxy that rewrites answers";
                let fault = Fault::refused("the answer has an unexpected shape", fix);
                Doing::Query(sql).failed(&self.endpoint, fault)
            })
    }

    /// Says goodbye, so that the server does not count an aborted client.
    pub(crate) async fn close(self) {
        let _ = timeout(Duration::from_secs(1), self.client.close()).await;
    }

    pub(super) fn direct(&mut self) -> (&mut Direct, &Endpoint) {
        (&mut self.client, &self.endpoint)
    }

    /// For a command that is the connection's last.
    pub(super) fn into_direct(self) -> Direct {
        self.client
    }
}

/// The first of these columns that the row has. Their names differ between releases.
pub(crate) fn field<T: FromValue>(row: &Row, names: &[&str]) -> Option<T> {
    names.iter().find_map(|&name| row.get_opt(name)?.ok())
}
