//! What a server is, how it is set up, and where its log stands.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use mysql_async::Row;
use tokio::sync::watch;

use super::connection::{Connection, Endpoint, Locks, field};
use super::connection_limit::ConnectionRole;
use super::errors::NO_PRIVILEGE;
use super::hosting::Hosting;
use crate::config::ResumeBy;
use crate::model::{Evidence, Fault, GtidSet, Place, Position, ServerVersion, Symptom};
use crate::schema::Dialect;

/// The table does not exist, or the account may not read it.
const NOT_SHOWN: &[u16] = &[1044, 1142, 1146];
/// Amazon purges by this setting of its own, and soon while it is NULL. It counts as a variable.
pub(super) const RETENTION_HOURS: &str = "binlog retention hours";

const VARIABLES: &str = "SHOW GLOBAL VARIABLES WHERE Variable_name IN ('version', 'server_id', \
    'server_uuid', 'log_bin', 'binlog_format', 'binlog_row_image', 'binlog_row_metadata', 'gtid_mode', \
    'lower_case_table_names', 'log_slave_updates', 'log_replica_updates', 'slave_parallel_workers', \
    'replica_parallel_workers', 'slave_preserve_commit_order', 'replica_preserve_commit_order', \
    'binlog_expire_logs_seconds', 'expire_logs_days', 'innodb_native_foreign_keys', 'basedir', \
    'max_connections', 'aurora_version', 'performance_schema', 'partial_revokes', \
    'show_gipk_in_create_table_and_information_schema', 'sync_binlog', \
    'innodb_flush_log_at_trx_commit', 'group_replication_group_name', 'wsrep_on', 'wsrep_provider', \
    'wsrep_gtid_mode', 'wsrep_gtid_domain_id', 'wsrep_node_name', 'port', 'secure_timestamp', \
    'aad_auth_only', 'binlog_rows_query_log_events', 'binlog_annotate_row_events', 'gtid_domain_id')";

#[derive(Clone, Debug)]
pub(crate) struct Server {
    pub endpoint: Endpoint,
    pub version: ServerVersion,
    /// What positions name it by.
    pub identity: Arc<str>,
    /// The `max_user_connections` that the preflight has found.
    pub account_limit: Option<usize>,
    variables: Arc<HashMap<String, String>>,
    /// Tells those who hold a `ConnectionDemand` that a connection is needed.
    pub(super) demand: watch::Sender<()>,
}

impl Server {
    pub(crate) async fn inspect(connection: &mut Connection) -> Result<Self, Fault> {
        let mut variables: HashMap<String, String> =
            connection.rows(VARIABLES).await?.into_iter().collect();
        if Hosting::of(|name| variables.get(name).map(String::as_str), false).is_amazon() {
            let query = format!(
                "SELECT name, IFNULL(value, 'NULL') FROM mysql.rds_configuration \
                 WHERE name = '{RETENTION_HOURS}'"
            );
            variables.extend(
                connection
                    .rows_unless::<(String, String)>(&query, NOT_SHOWN)
                    .await?
                    .unwrap_or_default(),
            );
        }
        let variable = |name: &str| variables.get(name).map_or("", String::as_str);
        let version = ServerVersion::parse(variable("version"));
        let identity = if version.is_mariadb() {
            format!("server_id {}", variable("server_id")).into()
        } else {
            variable("server_uuid").into()
        };
        let endpoint = connection.endpoint.clone();
        Ok(Self {
            endpoint,
            version,
            identity,
            account_limit: None,
            variables: variables.into(),
            demand: watch::Sender::new(()),
        })
    }

    pub(crate) async fn connect(&self) -> Result<Connection, Fault> {
        self.admit(self.endpoint.connect().await?).await
    }

    pub(super) async fn admit(&self, mut connection: Connection) -> Result<Connection, Fault> {
        let reached = Self::inspect(&mut connection).await?;
        self.require_same(&reached)?;
        let mut connection =
            reached.leave_connections_free(connection, ConnectionRole::Further).await?;
        self.prepare(&mut connection).await?;
        Ok(connection)
    }

    /// The address may lead elsewhere by now, and only this server was checked.
    fn require_same(&self, reached: &Self) -> Result<(), Fault> {
        if reached.identity == self.identity && reached.galera_node() == self.galera_node() {
            return Ok(());
        }
        Err(Fault::unavailable(
            format!("{}: another server answers than before", self.endpoint),
            "give [mysql] host an address that leads to one server at a time",
        ))
    }

    /// A generated primary key is a column like any other in the log, so the catalog must show it.
    pub(super) async fn prepare(&self, connection: &mut Connection) -> Result<(), Fault> {
        const SHOWS_KEYS: &str = "show_gipk_in_create_table_and_information_schema";
        if self.variable(&[SHOWS_KEYS]) == Some("OFF") {
            connection.run(&format!("SET {SHOWS_KEYS} = ON")).await?;
        }
        Ok(())
    }

    /// The first of these variables that the server has, of those read at inspection.
    pub(crate) fn variable(&self, names: &[&str]) -> Option<&str> {
        names.iter().find_map(|&name| self.variables.get(name)).map(String::as_str)
    }

    pub(crate) fn number(&self, names: &[&str]) -> Option<u64> {
        self.variable(names)?.split('.').next()?.parse().ok()
    }

    pub(super) fn hosting(&self) -> Hosting {
        let persists = !self.version.is_mariadb() && self.version.number >= 80000;
        Hosting::of(|name| self.variable(&[name]), persists)
    }

    pub(super) fn binlog_off(&self) -> Fault {
        let fix = self.hosting().turn_on_binlog();
        self.endpoint.refusal("the binary log is off (log_bin = OFF)", fix).with(Symptom::BinlogOff)
    }

    pub(crate) fn dialect(&self) -> Dialect {
        let lower_case_table_names = self.number(&["lower_case_table_names"]).unwrap_or(0) as u8;
        Dialect { version: self.version, lower_case_table_names }
    }

    /// Whether positions on this server are GTID sets.
    pub(crate) fn uses_gtids(&self) -> bool {
        self.endpoint.settings.resume_by == ResumeBy::Gtid && self.has_gtids()
    }

    /// MariaDB is asked by GTID only after a failover, since its numbers may go back or be deleted.
    /// MySQL would refuse a set that lacks the GTIDs which a crash took from its log.
    pub(super) fn reads_by_file(&self, from: &Position) -> bool {
        match self.version.is_mariadb() {
            _ if !self.uses_gtids() => true,
            true => from.is_in_step(),
            false => from.evidence.crash_before.is_some(),
        }
    }

    /// Whether it has GTIDs that mean the same on other servers.
    pub(super) fn has_gtids(&self) -> bool {
        (self.version.is_mariadb() && !self.has_gtids_of_its_own())
            || self.variable(&["gtid_mode"]) == Some("ON")
    }

    /// Every transaction that the server has had.
    pub(super) async fn history(&self, connection: &mut Connection) -> Result<GtidSet, Fault> {
        let name = if self.version.is_mariadb() { "gtid_binlog_state" } else { "gtid_executed" };
        self.gtid_variable(connection, name).await
    }

    /// Whether it logs the rows that a foreign key's action changes in its own transactions.
    pub(crate) fn logs_cascades(&self) -> bool {
        self.variable(&["innodb_native_foreign_keys"]) == Some("OFF")
    }

    /// How long the server keeps its logs, if it ever expires them and tells.
    pub(crate) fn retention(&self) -> Option<Duration> {
        let hosting = self.hosting();
        if hosting.is_amazon() {
            let hours: u64 = self.variable(&[RETENTION_HOURS])?.parse().unwrap_or(0);
            return Some(Duration::from_secs(hours.saturating_mul(3600)));
        }
        // Elsewhere 0 keeps them for good.
        let seconds = (self.number(&["binlog_expire_logs_seconds"]))
            .filter(|&seconds| seconds > 0 || hosting == Hosting::Azure);
        let days = || self.number(&["expire_logs_days"]).filter(|&days| days > 0);
        seconds.or_else(|| Some(days()?.saturating_mul(86_400))).map(Duration::from_secs)
    }

    /// The end of the log. On MySQL its GTIDs are those that `SELECT` can see, while its offset may
    /// be ahead by the commits under way.
    pub(crate) async fn end_of_log(&self, connection: &mut Connection) -> Result<Position, Fault> {
        let answers = connection.rows_of_each(self.end_of_log_statements(), Locks::Awaited).await?;
        let answers = answers.into_iter().map(|answer| answer.map_err(|rejected| rejected.fault));
        self.end_of_log_in(&answers.collect::<Result<Vec<_>, _>>()?)
    }

    pub(super) fn end_of_log_statements(&self) -> &'static [&'static str] {
        match self.version.number {
            // MariaDB gives the two apart. Read first, its GTIDs too are never ahead of the offset.
            _ if self.version.is_mariadb() => {
                &["SELECT @@GLOBAL.gtid_binlog_pos", "SHOW MASTER STATUS"]
            }
            ..80200 => &["SHOW MASTER STATUS"],
            _ => &["SHOW BINARY LOG STATUS"],
        }
    }

    /// Takes the answers to [`Self::end_of_log_statements`].
    pub(super) fn end_of_log_in(&self, answers: &[Vec<Row>]) -> Result<Position, Fault> {
        let status =
            answers.last().and_then(|rows| rows.first()).ok_or_else(|| self.binlog_off())?;
        let names = ["Executed_Gtid_Set", "@@GLOBAL.gtid_binlog_pos"];
        let gtids = answers[0].first().and_then(|row| field::<String>(row, &names));
        let gtids = self.parse_gtids(&gtids.unwrap_or_default())?;
        let file = field::<String>(status, &["File"]).unwrap_or_default().into();
        let place =
            Place { file, offset: field(status, &["Position"]).unwrap_or(Place::FIRST_OFFSET) };
        let gtids = self.uses_gtids().then_some(gtids);
        let (server, evidence) = (Arc::clone(&self.identity), Evidence::default());
        let mut end = Position { server, place, gtids, landmark: None, evidence };
        end.evidence.node = self.galera_node();
        end.evidence.unsynced = !self.syncs_binlog();
        end.evidence.in_step_from = self.version.is_mariadb().then(|| end.place.clone());
        Ok(end)
    }

    /// For a side reader that has met the end of the log where it cannot be.
    pub(super) fn ended_early(&self) -> Fault {
        Fault::unavailable(
            format!("{}: the binlog stream ended early", self.endpoint),
            "the server is probably shutting down: bring it back",
        )
    }

    pub(super) fn log_status_query(&self) -> &'static str {
        let statements = self.end_of_log_statements();
        statements[statements.len() - 1]
    }

    pub(super) async fn log_status(&self, connection: &mut Connection) -> Result<Row, Fault> {
        let rows = connection.rows(self.log_status_query()).await?;
        rows.into_iter().next().ok_or_else(|| self.binlog_off())
    }

    /// The files that the server still has, oldest first, each as the place of its end.
    pub(crate) async fn log_files(&self, connection: &mut Connection) -> Result<Vec<Place>, Fault> {
        let end = |row: &Row| {
            let file = field::<String>(row, &["Log_name"])?.into();
            Some(Place { file, offset: field(row, &["File_size"])? })
        };
        Ok(connection.rows::<Row>("SHOW BINARY LOGS").await?.iter().filter_map(end).collect())
    }

    pub(crate) async fn gtid_variable(
        &self,
        connection: &mut Connection,
        name: &'static str,
    ) -> Result<GtidSet, Fault> {
        let values: Vec<String> = connection.rows(&format!("SELECT @@GLOBAL.{name}")).await?;
        self.parse_gtids(values.first().map_or("", String::as_str))
    }

    /// One row per replication channel, or `None` if the account may not see them.
    pub(super) async fn channels(
        &self,
        connection: &mut Connection,
    ) -> Result<Option<Vec<Row>>, Fault> {
        connection.rows_unless(self.channels_query(), &[NO_PRIVILEGE]).await
    }

    pub(super) fn channels_query(&self) -> &'static str {
        match self.version.number {
            _ if self.version.is_mariadb() => "SHOW ALL SLAVES STATUS",
            ..80022 => "SHOW SLAVE STATUS",
            _ => "SHOW REPLICA STATUS",
        }
    }

    /// The id that all of its log's changes have, if it is known to replicate from no other server.
    pub(crate) async fn id_unless_replica(
        &self,
        connection: &mut Connection,
    ) -> Result<Option<u32>, Fault> {
        let is_alone = self.channels(connection).await?.is_some_and(|it| it.is_empty());
        Ok(self.number(&["server_id"]).filter(|_| is_alone).and_then(|id| id.try_into().ok()))
    }

    /// The ids and names of the registered readers, or `None` if the account may not see them.
    pub(crate) async fn readers(
        &self,
        connection: &mut Connection,
    ) -> Result<Option<Vec<(u32, String)>>, Fault> {
        let is_old = self.version.is_mariadb() || self.version.number < 80022;
        let statement = if is_old { "SHOW SLAVE HOSTS" } else { "SHOW REPLICAS" };
        let reader =
            |row: &Row| Some((field(row, &["Server_id", "Server_Id"])?, field(row, &["Host"])?));
        let rows = connection.rows_unless::<Row>(statement, &[NO_PRIVILEGE]).await?;
        Ok(rows.map(|rows| rows.iter().filter_map(reader).collect()))
    }

    fn parse_gtids(&self, text: &str) -> Result<GtidSet, Fault> {
        text.parse().map_err(|error| {
            self.endpoint.refusal(
                format!("`{text}` is {error}"),
                "set [mysql] resume_by = \"file\", and report this",
            )
        })
    }
}
