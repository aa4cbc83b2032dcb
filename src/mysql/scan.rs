//! A read-only session for the queries of a snapshot.

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use mysql_async::Row;
use mysql_async::prelude::FromRow;

use super::connection::{Locks, QUERY_PATIENCE, field};
use super::direct::{Direct, SelectedRows};
use super::errors::{Doing, NO_PRIVILEGE};
use super::visibility::{Proof, UnprovenEnds};
use super::warnings::Selects;
use super::{Connection, Endpoint, Inspector, Server, SpoolSettings};
use crate::model::{Fault, Place, Position, TableName};

pub(crate) struct Scanner {
    pub(super) inspector: Inspector,
    pub(super) proof: Proof,
    /// All before it is known to be visible.
    pub(super) visible: Option<Place>,
    pub(super) unproven: UnprovenEnds,
    /// The shortest so far.
    pub round_trip: Duration,
    /// When each look at the end of the log was queued that is not answered yet.
    ends_asked: VecDeque<Instant>,
    /// The codes of the warnings that expressions have raised, until the caller takes them.
    pub warnings: BTreeSet<u16>,
}

/// The answer to a query, a piece at a time.
pub(crate) struct Rows<'s> {
    direct: &'s mut Direct,
    patience: Duration,
    endpoint: &'s Endpoint,
    selects: Selects,
    warnings: &'s mut BTreeSet<u16>,
}

const READING_ROWS: Doing = Doing::Other("cannot read the rows");
/// Each counts towards the server's `max_prepared_stmt_count` until it is answered.
const MOST_PREPARED: usize = 32;
/// The most that `lock_wait_timeout` takes.
const LONGEST_LOCK_WAIT: u64 = 31_536_000;

impl Scanner {
    pub(crate) async fn open(server: &Server, spool: SpoolSettings) -> Result<Self, Fault> {
        let mut connection = server.admit(server.endpoint.connect().await?).await?;
        // The server's limits are meant for applications. Ours is the size of a chunk.
        let limits = match server.version.is_mariadb() {
            true => {
                "max_statement_time = 0, idle_transaction_timeout = 0, idle_readonly_transaction_timeout = 0"
            }
            false => "max_execution_time = 0",
        };
        // The server does not notice that we have hung up while a statement waits for a lock.
        let patience = server.lock_patience().as_secs().clamp(1, LONGEST_LOCK_WAIT);
        // A key may be a day that does not exist.
        let session = format!(
            "SET SESSION {limits}, wait_timeout = 28800, net_write_timeout = 28800, sql_big_selects = 1, \
             sql_mode = 'ALLOW_INVALID_DATES', max_sort_length = 16384, sort_buffer_size = 4194304, \
             character_set_results = binary, lock_wait_timeout = {patience}"
        );
        let settings = [
            &session,
            // One warning must not hide behind many others.
            "SET max_error_count = 65535",
            "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY",
        ];
        let began = Instant::now();
        let answers = connection.rows_of_each(&settings, Locks::Awaited).await?;
        let round_trip = began.elapsed();
        for (at, answer) in answers.into_iter().enumerate() {
            match answer {
                // Some releases keep that from a plain account.
                Err(rejected) if (at, rejected.code) != (1, NO_PRIVILEGE) => {
                    return Err(rejected.fault);
                }
                _ => {}
            }
        }
        let proof = Proof::choose(server, &mut connection).await?;
        let inspector = Inspector::new(server.clone(), connection, spool).await?;
        let (visible, unproven, ends_asked, warnings) = Default::default();
        Ok(Self { inspector, proof, visible, unproven, round_trip, ends_asked, warnings })
    }

    pub(crate) async fn close(mut self) {
        self.inspector.hang_up().await;
    }

    pub(crate) async fn end_of_log(&mut self) -> Result<Position, Fault> {
        self.queue_end_of_log().await?;
        self.queued_end_of_log().await
    }

    /// Here and below, whatever is queued is sent without waiting. Its answers must be taken in the
    /// same order, and before anything else is asked.
    pub(crate) async fn queue_end_of_log(&mut self) -> Result<(), Fault> {
        self.ends_asked.push_back(Instant::now());
        self.queue(self.inspector.server.end_of_log_statements()).await
    }

    pub(crate) async fn queued_end_of_log(&mut self) -> Result<Position, Fault> {
        let mut answers = Vec::new();
        for sql in self.inspector.server.end_of_log_statements() {
            answers.push(self.queued_rows(sql).await?);
        }
        let taken = self.ends_asked.pop_front().map_or(Duration::MAX, |at| at.elapsed());
        self.round_trip = self.round_trip.min(taken);
        self.inspector.server.end_of_log_in(&answers)
    }

    pub(super) async fn queue(&mut self, statements: &[&str]) -> Result<(), Fault> {
        let (direct, _) = self.connection().await?.direct();
        statements.iter().for_each(|sql| direct.queue_query(sql));
        Ok(())
    }

    pub(super) async fn queued_rows<T: FromRow>(&mut self, sql: &str) -> Result<Vec<T>, Fault> {
        self.connection().await?.queued_rows(sql, &[]).await.map(Option::unwrap_or_default)
    }

    /// Its answer is taken with the next one.
    pub(crate) async fn queue_setting(&mut self, sql: &str) -> Result<(), Fault> {
        self.connection().await.map(|connection| connection.direct().0.queue_setting(sql))
    }

    /// Resolves once the answer to what is queued has begun to arrive. Cancel-safe.
    pub(crate) async fn await_answer(&mut self) -> Result<(), Fault> {
        let Rows { direct, patience, endpoint, .. } = self.rows(Selects::Stored).await?;
        endpoint.within(patience, READING_ROWS, direct.await_answer()).await
    }

    /// Every table but the views.
    pub(crate) async fn tables(&mut self) -> Result<Vec<TableName>, Fault> {
        let query = "SELECT TABLE_SCHEMA, TABLE_NAME FROM information_schema.TABLES \
                     WHERE TABLE_TYPE NOT LIKE '%VIEW' ORDER BY 1, 2";
        let names: Vec<(String, String)> = self.connection().await?.rows(query).await?;
        Ok(names.into_iter().map(|(database, table)| TableName::new(database, table)).collect())
    }

    /// Refuses all but one whole expression that the table can answer. Text that closes a bracket
    /// it did not open fails the first query, and text with further clauses the second.
    pub(crate) async fn check_condition(
        &mut self,
        name: &TableName,
        condition: &str,
    ) -> Result<(), Fault> {
        for clause in [format!("{condition}\n"), format!("FALSE AND ({condition}\n)")] {
            let query = format!("SELECT 1 FROM {} WHERE {clause} LIMIT 0", name.quoted());
            let (direct, endpoint) = self.connection().await?.direct();
            let (patience, doing) =
                (endpoint.settings.timeout, Doing::Other("the condition is not valid"));
            if endpoint.within(patience, doing, direct.prepare(&query)).await? > 0 {
                let what = format!("{doing}: it has a placeholder");
                return Err(endpoint.refusal(what, "write the value in its place"));
            }
        }
        Ok(())
    }

    /// Prepared, so that it is one statement and its values are exact. The rows may be used only
    /// once they have ended, because that is where the server warns of those that are wrong.
    pub(crate) async fn select(
        &mut self,
        query: &str,
        selects: Selects,
    ) -> Result<Rows<'_>, Fault> {
        let rows = self.rows(selects).await?;
        rows.endpoint.within(rows.patience, READING_ROWS, rows.direct.execute(query)).await?;
        Ok(rows)
    }

    pub(crate) async fn queue_select(&mut self, query: &str) -> Result<(), Fault> {
        self.connection().await.map(|connection| connection.direct().0.queue_execution(query))
    }

    /// `None` if the query was not run. [`Self::select`] always runs it.
    pub(crate) async fn queued_select(
        &mut self,
        selects: Selects,
    ) -> Result<Option<Rows<'_>>, Fault> {
        let rows = self.rows(selects).await?;
        let answer = rows.direct.queued_execution();
        Ok(rows.endpoint.within(rows.patience, READING_ROWS, answer).await?.then_some(rows))
    }

    /// All rows of each query, in few round trips.
    pub(crate) async fn select_each(
        &mut self,
        queries: &[(String, Selects)],
    ) -> Result<Vec<SelectedRows>, Fault> {
        let mut all = Vec::new();
        for queries in queries.chunks(MOST_PREPARED) {
            for (query, _) in queries {
                self.queue_select(query).await?;
            }
            let mut answers = Vec::new();
            for &(_, selects) in queries {
                answers.push(match self.queued_select(selects).await? {
                    Some(rows) => Some(rows.all().await?),
                    None => None,
                });
            }
            for (answer, (query, selects)) in answers.into_iter().zip(queries) {
                all.push(match answer {
                    Some(rows) => rows,
                    None => self.select(query, *selects).await?.all().await?,
                });
            }
        }
        Ok(all)
    }

    async fn rows(&mut self, selects: Selects) -> Result<Rows<'_>, Fault> {
        let (direct, endpoint) = self.inspector.connection().await?.direct();
        let patience = endpoint.settings.timeout.saturating_mul(QUERY_PATIENCE);
        Ok(Rows { direct, patience, endpoint, selects, warnings: &mut self.warnings })
    }

    pub(super) async fn connection(&mut self) -> Result<&mut Connection, Fault> {
        self.inspector.connection().await
    }
}

impl Rows<'_> {
    /// So many rows, or up to the one that makes so many bytes. With them comes whether more may
    /// follow, or the fault that came after them.
    pub(crate) async fn take(
        &mut self,
        count: usize,
        bytes: usize,
    ) -> (SelectedRows, Result<bool, Fault>) {
        let is_full = |rows: &SelectedRows| rows.count() >= count || rows.bytes() >= bytes;
        let mut rows = self.direct.no_rows();
        let goes_on = loop {
            let added = self.direct.add_rows(&mut rows, is_full);
            match self.endpoint.within(self.patience, READING_ROWS, added).await {
                Ok(true) if !is_full(&rows) => {}
                Ok(false) => break self.judge_warnings().await.map(|()| false),
                goes_on => break goes_on,
            }
        };
        (rows, goes_on)
    }

    pub(crate) async fn all(mut self) -> Result<SelectedRows, Fault> {
        let (rows, ended) = self.take(usize::MAX, usize::MAX).await;
        ended.map(|_| rows)
    }

    async fn judge_warnings(&mut self) -> Result<(), Fault> {
        let asked = self.direct.take_warnings();
        let warnings = self.endpoint.within(self.patience, READING_ROWS, asked).await?;
        let judged = warnings.judge(self.selects);
        self.warnings.extend(judged.map_err(|fault| fault.within(self.endpoint))?);
        Ok(())
    }

    /// Tells whether there were any.
    pub(crate) async fn skip_rest(&mut self) -> Result<bool, Fault> {
        let mut had_any = false;
        loop {
            let (rows, goes_on) = self.take(usize::MAX, 1 << 16).await;
            had_any |= rows.count() > 0;
            if !goes_on? {
                return Ok(had_any);
            }
        }
    }
}

/// Empty if the row has no such column, or NULL there.
pub(super) fn text(row: &Row, name: &str) -> String {
    String::from_utf8_lossy(&field::<Vec<u8>>(row, &[name]).unwrap_or_default()).into_owned()
}
