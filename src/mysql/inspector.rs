//! Asks the server what the log does not say: character sets, and what a statement's bytes mean.

use std::borrow::Cow;
use std::collections::HashMap;
use std::time::Instant;

use super::connection::Locks;
use super::describe::declared_type;
use super::errors::NOT_READABLE;
use super::later_ddl::LaterDdl;
use super::preflight::{Checks, logs_applied};
use super::shared::Borrower;
use super::spool::SpoolSettings;
use super::{Connection, Server};
use crate::binlog::{self, HeldEvent, Query, Transaction, kind};
use crate::model::{Charsets, DeclaredTypes, Fault, Position, Symptom, TableName, hex};
use crate::schema::{self, Ddl, Logged, Moment, Session, Statement};

const UTC: &str = "+00:00";

pub(crate) struct Inspector {
    pub server: Server,
    pub charsets: Charsets,
    /// Whether the server prints a whole double in JSON as `3.0`. Early releases print `3`.
    pub json_has_points: bool,
    pub(super) spool: SpoolSettings,
    pub(super) later_ddl: Option<LaterDdl>,
    /// When it last found a table locked.
    pub(super) last_lock: Option<Instant>,
    /// Character sets by collation number.
    pub collations: HashMap<u32, String>,
    connection: Option<Connection>,
    /// Present if the connection may be one that other pipelines use too.
    pub borrower: Option<Borrower>,
}

impl Inspector {
    pub(crate) async fn new(
        server: Server,
        mut connection: Connection,
        spool: SpoolSettings,
    ) -> Result<Self, Fault> {
        server.prepare(&mut connection).await?;
        // From 10.10 on, MariaDB numbers its newer collations only in the second table.
        let table = match server.version.is_mariadb() && server.version.number >= 101_000 {
            true => "COLLATION_CHARACTER_SET_APPLICABILITY",
            false => "COLLATIONS",
        };
        let query = format!(
            "SELECT ID, IF(CHARACTER_SET_NAME = 'utf8', 'utf8mb3', CHARACTER_SET_NAME) \
             FROM information_schema.{table} WHERE ID IS NOT NULL"
        );
        let collations = connection.rows(&query).await?.into_iter().collect();
        let json_has_points = server.version.is_mariadb()
            || server.version.number >= 80_011
            || connection
                .try_look(
                    "SELECT 1 FROM DUAL WHERE CONCAT(JSON_ARRAY(3e0)) = '[3]'",
                    Locks::Awaited,
                )
                .await?
                .unwrap_or_default()
                .is_empty();
        let (charsets, connection) = (Charsets::default(), Some(connection));
        Ok(Self {
            server,
            charsets,
            json_has_points,
            spool,
            later_ddl: None,
            last_lock: None,
            collations,
            connection,
            borrower: None,
        })
    }

    pub(crate) async fn connection(&mut self) -> Result<&mut Connection, Fault> {
        self.connect(true).await
    }

    /// For a question that can be put off, and is not worth holding up the stream.
    pub(crate) async fn connection_at_once(&mut self) -> Result<&mut Connection, Fault> {
        self.connect(false).await
    }

    async fn connect(&mut self, may_wait: bool) -> Result<&mut Connection, Fault> {
        let server = &self.server;
        self.connection.take_if(|it| it.is_spent);
        Ok(match (&mut self.connection, &mut self.borrower) {
            (Some(connection), _) => connection,
            (none, Some(lent)) => none.insert(Box::pin(lent.borrow(server, may_wait)).await?),
            (none, None) => none.insert(Box::pin(server.connect_soon(may_wait)).await?),
        })
    }

    /// Lets other pipelines have the connection, if there are any.
    pub(crate) async fn end_question(&mut self) {
        self.connection.take_if(|it| it.is_spent);
        let Some(borrower) = &mut self.borrower else { return };
        match self.connection.take_if(|_| borrower.has_company()) {
            Some(connection) => borrower.give_back(&self.server, connection).await,
            None => borrower.end_turn(),
        }
    }

    /// The next question may be days away, and a connection would not last that long.
    pub(crate) async fn hang_up(&mut self) {
        if let Some(connection) = self.connection.take() {
            connection.close().await;
        }
    }

    pub(crate) async fn end_of_log(&mut self) -> Result<Position, Fault> {
        self.server.clone().end_of_log(self.connection().await?).await
    }

    pub(crate) fn charset_of(&self, collation: u32) -> Option<String> {
        self.collations.get(&collation).cloned()
    }

    pub(crate) async fn learn_charsets(&mut self, names: Vec<String>) -> Result<(), Fault> {
        for name in names {
            if !self.collations.values().any(|known| *known == name) {
                let what = format!("it has no character set {name}");
                return Err(self
                    .server
                    .endpoint
                    .refusal(what, "read from a server of the release that wrote the log"));
            }
            let characters =
                self.connection().await?.rows(&Charsets::learning_query(&name)).await?;
            self.charsets.learn(&name, characters);
        }
        Ok(())
    }

    pub(crate) async fn weights(&mut self, collation: &str) -> Result<Vec<(u32, Vec<u8>)>, Fault> {
        self.connection().await?.rows(&Charsets::weights_query(collation)).await
    }

    /// None if there is no such table, or it may not be read.
    pub(crate) async fn declared_types(
        &mut self,
        name: &TableName,
    ) -> Result<DeclaredTypes, Fault> {
        let query = format!("SHOW FULL COLUMNS FROM {}", name.quoted());
        let rows = self.connection().await?.look(&query, NOT_READABLE).await?;
        Ok(rows.iter().flatten().map(declared_type).collect())
    }

    /// `event` must be of a kind that is a statement.
    pub(crate) async fn understand(
        &mut self,
        transaction: &Transaction,
        event: &HeldEvent<'_>,
    ) -> Result<Logged, Fault> {
        self.borrower.iter_mut().for_each(Borrower::note_statement);
        let damaged = || {
            let what = format!(
                "the statement at {}:{} cannot be parsed",
                transaction.start.file, event.offset
            );
            Fault::refused(
                what,
                "check that file with mysqlbinlog, and report this if it reads there",
            )
        };
        let body = match event.kind {
            kind::MARIADB_COMPRESSED_QUERY => Cow::Owned(
                binlog::inflate_mariadb(event.kind, event.body).map_err(|_| damaged())?.1,
            ),
            _ => Cow::Borrowed(event.body),
        };
        let query = Query::parse(event.kind, &body).ok_or_else(damaged)?;
        // What the server writes itself is UTF-8, whatever the client's character set.
        let is_generated = query.text.ends_with(b"/* generated by server */")
            || query.text.ends_with(b" START TRANSACTION")
            || (query.text.starts_with(b"CREATE TABLE `") && transaction.event_count > 1);
        let client_charset = (query.client_collation.and_then(|id| self.charset_of(id.into())))
            .filter(|name| name != "binary" && !query.text.is_ascii())
            .filter(|_| !(is_generated && str::from_utf8(query.text).is_ok()))
            .unwrap_or_else(|| "utf8mb4".to_owned());
        if !self.charsets.has(&client_charset) {
            self.learn_charsets(vec![client_charset.clone()]).await?;
        }
        let charset_of = |collation: Option<u16>| self.charset_of(collation?.into());
        let client = charset_of(query.client_collation);
        let mut session = Session {
            default_database: String::from_utf8_lossy(query.database).into_owned(),
            sql_mode: query.sql_mode,
            server_charset: charset_of(query.server_collation),
            converts_to: charset_of(query.connection_collation)
                .filter(|name| Some(name) != client.as_ref() || name == "utf8mb3"),
            explicit_defaults_for_timestamp: query
                .explicit_defaults_for_timestamp(transaction.version),
            ..Session::plain(transaction.version)
        };
        let text = self.charsets.to_utf8(&client_charset, query.text).into_owned();
        let statement = match schema::parse(&text, &session) {
            Statement::Ddl(ddl) if query.error != 0 => Statement::Ddl(ddl.failed(query.error)),
            statement => statement,
        };
        if let Statement::Ddl(ddl) = &statement {
            self.learn_moments(ddl, query.time_zone, &mut session).await?;
        }
        let databases = query.databases.iter().map(|name| String::from_utf8_lossy(name).into());
        let databases = Some(Vec::from_iter(databases)).filter(|names| !names.is_empty());
        Ok(Logged { statement, session, thread: query.thread, databases, text })
    }

    /// Works out the times among a statement's defaults. Only the server knows its zones' rules.
    async fn learn_moments(
        &mut self,
        ddl: &Ddl,
        zone: Option<&[u8]>,
        session: &mut Session,
    ) -> Result<(), Fault> {
        let literal = |bytes: &[u8]| format!("_utf8mb4 x'{}'", hex(bytes));
        let zone = zone.unwrap_or(UTC.as_bytes());
        for text in ddl.possible_moments() {
            let (time, zone_name) = (literal(text.as_bytes()), literal(zone));
            let time = format!("CAST({time} AS DATETIME(6))");
            // This connection is in UTC, so that is what a time with an offset of its own is cast to.
            let query = match has_offset(text) {
                true if session.takes_time_offsets() => {
                    format!("SELECT CONVERT_TZ({time}, '{UTC}', {zone_name}), {time}")
                }
                false if zone == UTC.as_bytes() => continue,
                _ => format!("SELECT {time}, CONVERT_TZ({time}, {zone_name}, '{UTC}')"),
            };
            let rows = self.connection().await?.try_look(&query, Locks::Awaited).await?;
            let mut times = rows.into_iter().flatten().flat_map(mysql_async::from_row_opt);
            if let Some((local, utc)) = times.next() {
                session.moments.insert(text.to_owned(), Moment { local, utc });
            }
        }
        Ok(())
    }

    /// A switchover makes a server a replica without a restart, so without a new preflight.
    pub(crate) async fn refuse_a_silent_replica(&mut self) -> Result<(), Fault> {
        let is_known = |it: &Borrower| it.knows_role_is_fit(&self.server);
        if logs_applied(&self.server) || self.borrower.as_ref().is_some_and(is_known) {
            return Ok(());
        }
        let server = self.server.clone();
        let mut checks = match self.connection_at_once().await {
            // The next look is soon enough, and the stream would not get its connection back.
            Err(fault) if fault.is(Symptom::NoConnection) => return Ok(()),
            connection => Checks::new(&server, connection?),
        };
        checks.replica().await?;
        checks.findings.refusals.pop().map_or(Ok(()), Err)?;
        self.borrower.iter().for_each(|it| it.note_fit_role(&server));
        Ok(())
    }
}

/// As in `2020-01-01 10:00:00+05:30`.
fn has_offset(time: &str) -> bool {
    matches!(time.as_bytes(), [_, .., b'+' | b'-', _, _, b':', _, _])
        && time.matches(':').count() > 2
}
