//! A MySQL or MariaDB server, and SQL run on it as root.

use std::ops::Deref;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Error, OptsBuilder, Row, Value};
use tokio::runtime::{Builder, Runtime};

use super::stack::{Instance, stack};
use super::wait_for;

/// A statement may load gigabytes; one that takes longer than this is stuck.
const STATEMENT_LIMIT: Duration = Duration::from_secs(600);

/// A server. Kinds are `mysql-5.7`, `mysql-8.0`, `mysql-8.4`, `mysql-9`, `mariadb` and `mariadb-11`.
#[derive(Clone)]
pub(crate) struct Mysql(Arc<Instance>);

/// A place in the binlog.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Position {
    pub(crate) file: String,
    pub(crate) offset: u64,
}

impl Mysql {
    /// MySQL 8.4 with GTIDs. Other tests use it at the same time, so leave its globals alone.
    pub(crate) fn shared() -> Self {
        Self::shared_of("mysql-8.4")
    }

    pub(crate) fn shared_of(kind: &str) -> Self {
        Self(Instance::shared(kind, &[]))
    }

    pub(crate) fn shared_without_gtids(kind: &str) -> Self {
        Self(Instance::shared(&format!("{kind}-no-gtid"), &["--kind", kind, "--gtid", "off"]))
    }

    /// A shared server whose certificate an authority has signed.
    pub(crate) fn secured() -> Self {
        Self(Instance::shared("mysql-secured", &["--kind", "mysql-8.4", "--secured"]))
    }

    /// A server of the test's own, removed with its last clone. The options are those of
    /// `scripts/stack start`, such as `["--gtid", "off", "--", "--lower-case-table-names=1"]`.
    pub(crate) fn private(kind: &str, options: &[&str]) -> Self {
        Self(Instance::private(kind, options))
    }

    pub(crate) fn port(&self) -> u16 {
        self.field("port").as_u64().unwrap().try_into().unwrap()
    }

    /// The user and password of an account that has only the grants that binwake asks for.
    pub(crate) fn account(&self) -> (&str, &str) {
        (self.field("user").as_str().unwrap(), self.field("password").as_str().unwrap())
    }

    /// A connection that keeps its transaction and variables between statements.
    pub(crate) fn session(&self) -> Session {
        self.connect(self.port()).unwrap_or_else(|e| panic!("connecting to {}: {e}", self.name()))
    }

    /// The same through another loopback port, such as a proxy's.
    pub(crate) fn connect(&self, port: u16) -> mysql_async::Result<Session> {
        let options = OptsBuilder::default()
            .ip_or_hostname("127.0.0.1")
            .tcp_port(port)
            .user(Some("root"))
            .prefer_socket(false)
            .max_allowed_packet(Some(1 << 30))
            .init(vec!["SET NAMES utf8mb4"]);
        block_on(Conn::new(options)).map(|connection| Session(Some(connection)))
    }

    /// Runs statements, separated by semicolons, on a new connection.
    #[track_caller]
    pub(crate) fn sql(&self, statements: &str) {
        self.session().sql(statements);
    }

    #[track_caller]
    pub(crate) fn rows(&self, query: &str) -> Vec<Vec<String>> {
        self.session().rows(query)
    }

    #[track_caller]
    pub(crate) fn value(&self, query: &str) -> String {
        self.session().value(query)
    }

    /// Runs a script through the server's own client, which knows `DELIMITER`. Comments are kept.
    #[track_caller]
    pub(crate) fn script(&self, text: &str) {
        stack(&["mysql", self.name()], text);
    }

    /// The end of the binlog.
    pub(crate) fn position(&self) -> Position {
        let mut session = self.session();
        let status = session.try_rows("SHOW BINARY LOG STATUS");
        let row = status.unwrap_or_else(|_| session.rows("SHOW MASTER STATUS")).remove(0);
        Position { file: row[0].clone(), offset: row[1].parse().unwrap() }
    }

    /// Kills the server, and starts it with its tables whole and its binlog ending at `kept`.
    pub(crate) fn cut_power(&self, kept: &Position) {
        self.sql("FLUSH NO_WRITE_TO_BINLOG ENGINE LOGS");
        self.control("kill");
        stack(&["truncate", self.name(), &kept.file, &kept.offset.to_string()], "");
        self.control("start");
    }

    /// The rows of `SHOW BINLOG EVENTS` from a place to the end of its file.
    pub(crate) fn events_from(&self, from: &Position) -> Vec<Vec<String>> {
        const ER_ERROR_WHEN_EXECUTING_COMMAND: u16 = 1220;
        let query = format!("SHOW BINLOG EVENTS IN '{}' FROM {}", from.file, from.offset);
        let mut session = self.session();
        // The statement fails while another session has written half of the file's last event.
        wait_for(&format!("a whole answer to {query}"), || match session.try_rows(&query) {
            Err(Error::Server(error)) if error.code == ER_ERROR_WHEN_EXECUTING_COMMAND => None,
            answer => Some(answer.unwrap()),
        })
    }

    pub(crate) fn events_in(&self, file: &str) -> Vec<Vec<String>> {
        self.events_from(&Position { file: file.to_owned(), offset: 4 })
    }

    /// The text of every statement that the binlog holds between two places.
    pub(super) fn statements_between(&self, from: &Position, to: &Position) -> Vec<String> {
        let files = self.rows("SHOW BINARY LOGS").into_iter().map(|mut row| row.remove(0));
        let mut statements = Vec::new();
        for file in files.skip_while(|file| *file != from.file) {
            let events =
                if file == from.file { self.events_from(from) } else { self.events_in(&file) };
            let end = if file == to.file { to.offset } else { u64::MAX };
            for mut event in events {
                if event[2].starts_with("Query") && event[1].parse::<u64>().unwrap() < end {
                    statements.push(event.remove(5));
                }
            }
            if file == to.file {
                break;
            }
        }
        statements
    }
}

impl Deref for Mysql {
    type Target = Instance;

    fn deref(&self) -> &Instance {
        &self.0
    }
}

pub(crate) struct Session(Option<Conn>);

impl Session {
    #[track_caller]
    pub(crate) fn sql(&mut self, statements: &str) {
        self.cells(statements);
    }

    /// The rows of the last statement as text, with `NULL` spelled out.
    #[track_caller]
    pub(crate) fn rows(&mut self, query: &str) -> Vec<Vec<String>> {
        as_text(self.cells(query))
    }

    /// For SQL that the server may refuse.
    pub(crate) fn try_rows(&mut self, query: &str) -> mysql_async::Result<Vec<Vec<String>>> {
        self.try_cells(query).map(as_text)
    }

    #[track_caller]
    pub(crate) fn value(&mut self, query: &str) -> String {
        let first = self.rows(query).into_iter().flatten().next();
        first.unwrap_or_else(|| panic!("no row from {query}"))
    }

    #[track_caller]
    pub(super) fn cells(&mut self, query: &str) -> Vec<Vec<Option<Vec<u8>>>> {
        match self.try_cells(query) {
            Ok(rows) => rows,
            Err(error) => panic!("{error}\nin: {query:.2000}"),
        }
    }

    fn try_cells(&mut self, query: &str) -> mysql_async::Result<Vec<Vec<Option<Vec<u8>>>>> {
        let connection = self.0.as_mut().unwrap();
        let rows = block_on(async {
            let mut result = connection.query_iter(query).await?;
            let mut rows: Vec<Row> = result.collect().await?;
            while !result.is_empty() {
                rows = result.collect().await?;
            }
            // The error of a later statement shows only here.
            result.drop_result().await?;
            Ok::<_, mysql_async::Error>(rows)
        })?;
        let cell = |value| if let Value::Bytes(bytes) = value { Some(bytes) } else { None };
        Ok(rows.into_iter().map(|row| row.unwrap().into_iter().map(cell).collect()).collect())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if let Some(connection) = self.0.take() {
            // The test may have killed the server.
            let _ = block_on(connection.disconnect());
        }
    }
}

fn as_text(rows: Vec<Vec<Option<Vec<u8>>>>) -> Vec<Vec<String>> {
    let text = |cell: Option<Vec<u8>>| {
        String::from_utf8_lossy(cell.as_deref().unwrap_or(b"NULL")).into_owned()
    };
    rows.into_iter().map(|row| row.into_iter().map(text).collect()).collect()
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
        Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap()
    });
    let limited = RUNTIME.block_on(async { tokio::time::timeout(STATEMENT_LIMIT, work).await });
    limited.expect("MySQL answers")
}

/// A name as SQL.
pub(super) fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}
