//! The settings without which a server's log would be incomplete, checked all at once.

use std::fmt::Display;
use std::time::Duration;

use mysql_async::Row;
use mysql_async::prelude::FromValue;

use super::Server;
use super::connection::{Connection, Locks, field};
use super::hosting::Hosting;
use super::server::RETENTION_HOURS;
use crate::config::Pipeline;
use crate::model::{Cause, Fault, Fix, Symptom, fix};

pub(crate) const CHOOSE_AN_ID: &str =
    "set [mysql] server_id to a number that no server or replica has";
const GRANTS: &str = "SHOW GRANTS";
const USER_CONNECTIONS: &str = "SELECT @@max_user_connections";
const SHORT_RETENTION: Duration = Duration::from_secs(24 * 3600);

#[derive(Debug, Default)]
pub(crate) struct Findings {
    /// With any of these, changes would be missed.
    pub refusals: Vec<Fault>,
    pub warnings: Vec<Fault>,
    /// What the account was not allowed to look at.
    pub unchecked: Vec<Fault>,
    /// The account's `max_user_connections`, if it has any.
    pub account_limit: Option<usize>,
}

impl Findings {
    /// Keeps a refusal, such as a missing grant, so that the remaining checks are still made.
    pub(crate) fn absorb(&mut self, outcome: Result<(), Fault>) -> Result<(), Fault> {
        match outcome {
            Err(fault) if fault.cause == Cause::Refused => self.refusals.push(fault),
            other => other?,
        }
        Ok(())
    }
}

pub(crate) async fn preflight(
    server: &Server,
    connection: &mut Connection,
    pipeline: &Pipeline,
) -> Result<Findings, Fault> {
    let mut checks = Checks::new(server, connection);
    let has_log = server.variable(&["log_bin"]) == Some("ON");
    checks.findings.refusals.extend((!has_log).then(|| server.binlog_off()));
    checks.require("binlog_format", "ROW", "the log holds statements instead of rows");
    checks.require("binlog_row_image", "FULL", "changes arrive with columns missing");
    let id = pipeline.mysql.server_id;
    if server.number(&["server_id"]) == Some(id.into()) {
        checks.refuse(format!("the pipeline's server_id {id} is the server's own"), CHOOSE_AN_ID);
    }
    checks.retention();
    // In one round trip. Each check asks again where that has failed, and deals with the error.
    let queries = [server.log_status_query(), server.channels_query(), GRANTS, USER_CONNECTIONS];
    let answers = checks.connection.rows_of_each(&queries, Locks::Awaited).await?;
    let mut answers = answers.into_iter().map(Result::ok);
    let [status, channels, grants, most] = [(); 4].map(|()| answers.next().flatten());
    match checks.log_filters(pipeline, status.and_then(|mut rows| rows.pop())).await {
        Err(fault) if fault.is(Symptom::BinlogOff) && !has_log => {}
        outcome => checks.findings.absorb(outcome)?,
    }
    match channels {
        Some(channels) => checks.judge_replica(!channels.is_empty()),
        None => checks.replica().await?,
    }
    checks.account(grants, most).await?;
    if server.version.is_mariadb() {
        checks.id_is_free(pipeline).await?;
    }
    Ok(checks.findings)
}

pub(super) fn logs_applied(server: &Server) -> bool {
    server.variable(&["log_replica_updates", "log_slave_updates"]) == Some("ON")
}

pub(super) struct Checks<'a> {
    server: &'a Server,
    connection: &'a mut Connection,
    pub findings: Findings,
}

impl<'a> Checks<'a> {
    pub(super) fn new(server: &'a Server, connection: &'a mut Connection) -> Self {
        Self { server, connection, findings: Findings::default() }
    }

    fn refuse(&mut self, what: impl Display, fix: impl Into<Fix>) {
        self.findings.refusals.push(self.server.endpoint.refusal(what, fix));
    }

    fn warn(&mut self, what: impl Display, fix: impl Into<Fix>) {
        self.findings.warnings.push(self.server.endpoint.refusal(what, fix));
    }

    fn require(&mut self, name: &str, wanted: &str, otherwise: &str) {
        if let Some(found) = self.server.variable(&[name]).filter(|&found| found != wanted) {
            let fix = self.server.hosting().set(name, wanted) + ", then reconnect the writers";
            self.refuse(format!("{name} is {found}, so {otherwise}"), fix);
        }
    }

    fn retention(&mut self) {
        let (server, hosting) = (self.server, self.server.hosting());
        let mut fix = hosting.keep_logs_for_a_week();
        let setting = match (server.retention(), server.variable(&[RETENTION_HOURS])) {
            (Some(retention), _) if retention >= SHORT_RETENTION => return,
            (Some(_), Some(hours)) => format!("'{RETENTION_HOURS}' is {hours}"),
            (Some(Duration::ZERO), None) => {
                "binlog_expire_logs_seconds is 0, which on Azure keeps no binlog".into()
            }
            (Some(retention), None) => {
                format!("binlog_expire_logs_seconds is {}", retention.as_secs())
            }
            (None, _) if matches!(hosting, Hosting::Own { .. } | Hosting::CloudSql) => return,
            (None, _) => {
                if hosting.is_amazon() {
                    let account = &server.endpoint.account;
                    fix += &format!(", and GRANT SELECT ON mysql.rds_configuration TO {account}");
                }
                let what = "did not check the binlog retention, which on this service is none by \
                            default: the account cannot read it";
                return self.findings.unchecked.push(server.endpoint.refusal(what, fix));
            }
        };
        let effect = "a pipeline that is down for longer cannot go on";
        self.warn(format!("short binlog retention: {setting}, and {effect}"), fix);
    }

    async fn log_filters(&mut self, pipeline: &Pipeline, status: Option<Row>) -> Result<(), Fault> {
        let status = match status {
            Some(status) => status,
            None => self.server.log_status(self.connection).await?,
        };
        let list = |name| field::<String>(&status, &[name]).unwrap_or_default();
        let (only, ignored) = (list("Binlog_Do_DB"), list("Binlog_Ignore_DB"));
        if only.is_empty() && ignored.is_empty() {
            return Ok(());
        }
        let ignore_case = self.server.dialect().ignores_case();
        let has = |list: &str, name: &str| {
            list.split(',')
                .any(|member| member == name || (ignore_case && member.eq_ignore_ascii_case(name)))
        };
        let mut unlogged: Vec<String> = self.connection.rows("SHOW DATABASES").await?;
        unlogged
            .retain(|name| if only.is_empty() { has(&ignored, name) } else { !has(&only, name) });
        unlogged.retain(|name| pipeline.capture.filter.may_match_database(name, ignore_case));
        let settings = format!("binlog-do-db = '{only}', binlog-ignore-db = '{ignored}'");
        let remove = "remove these options from the server's configuration and restart it";
        if unlogged.is_empty() {
            let what = format!(
                "DDL is not logged when its session's default database is filtered ({settings})"
            );
            self.warn(what, remove);
        } else {
            let what = format!("changes in {} are not logged ({settings})", unlogged.join(", "));
            let fix = format!("{remove}, or take these databases out of [capture] tables");
            self.refuse(what, fix);
        }
        Ok(())
    }

    pub(super) async fn replica(&mut self) -> Result<(), Fault> {
        let is_replica = match self.server.channels(self.connection).await? {
            Some(channels) => !channels.is_empty(),
            None => !logs_applied(self.server) && self.server.is_applying(self.connection).await?,
        };
        self.judge_replica(is_replica);
        Ok(())
    }

    fn judge_replica(&mut self, is_replica: bool) {
        let repair =
            fix!("For what it has applied meanwhile, run `binwake verify " FILE " --repair`");
        let (server, logs_applied) = (self.server, logs_applied(self.server));
        if server.is_galera() && !logs_applied {
            self.refuse(
                "it is a Galera node that does not log the other nodes' changes (log_slave_updates = OFF)",
                Fix::from("turn that option on and restart it. ") + repair,
            );
            return;
        }
        if is_replica && !logs_applied {
            self.refuse(
                "it is a replica that does not log what it applies (log_replica_updates = OFF, on older \
                 servers log_slave_updates), so its source's changes would be missed",
                Fix::from(
                    "turn that option on and restart it, or point [mysql] host at its source. If it is a \
                     replica no longer, run STOP REPLICA and RESET REPLICA ALL. "
                ) + repair,
            );
        }
        let is_parallel = is_replica
            && server.number(&["replica_parallel_workers", "slave_parallel_workers"]) > Some(1);
        let order = ["replica_preserve_commit_order", "slave_preserve_commit_order"];
        if is_parallel && !server.version.is_mariadb() && server.variable(&order) == Some("OFF") {
            self.warn(
                "it is a replica with replica_preserve_commit_order = OFF, so unrelated transactions may \
                 come in another order than on its source",
                "turn that option on if consumers rely on the order across rows",
            );
        }
    }

    /// The first column of the `known` rows, or else of the query's.
    async fn values<T: FromValue + Send + 'static>(
        &mut self,
        known: Option<Vec<Row>>,
        query: &str,
    ) -> Result<Vec<T>, Fault> {
        match known {
            Some(rows) => Ok(rows.iter().filter_map(|row| row.get_opt(0)?.ok()).collect()),
            None => self.connection.rows(query).await,
        }
    }

    async fn account(
        &mut self,
        grants: Option<Vec<Row>>,
        most_connections: Option<Vec<Row>>,
    ) -> Result<(), Fault> {
        let account = &self.server.endpoint.account;
        let grants: Vec<String> = self.values(grants, GRANTS).await?;
        let allows_reading = |grant: &String| {
            let privileges = grant.split(" ON ").next().unwrap_or_default();
            privileges.contains("SELECT") || privileges.contains("ALL PRIVILEGES")
        };
        // The log needs no `SELECT`, but without it no table's definition can be seen.
        if !grants.iter().any(allows_reading) {
            self.refuse(
                "the account has no SELECT privilege, so the tables' columns cannot be read",
                format!("run GRANT SELECT ON *.* TO {account}, or on the captured databases alone"),
            );
        }
        let most = self.values::<i64>(most_connections, USER_CONNECTIONS).await?.pop();
        self.findings.account_limit = most.filter(|&it| it > 0).and_then(|it| it.try_into().ok());
        // Waiting for a second connection would never end.
        if most == Some(1) {
            self.refuse(
                "the account may have one connection (max_user_connections = 1), and a pipeline needs two",
                format!("run ALTER USER {account} WITH MAX_USER_CONNECTIONS 10"),
            );
        }
        Ok(())
    }

    /// MariaDB tells readers apart by id alone, and a newcomer would evict the other one.
    async fn id_is_free(&mut self, pipeline: &Pipeline) -> Result<(), Fault> {
        let (id, name) = (pipeline.mysql.server_id, pipeline.identity.replica_name());
        let Some(readers) = self.server.readers(self.connection).await? else {
            let account = &self.server.endpoint.account;
            self.findings.unchecked.push(self.server.endpoint.refusal(
                format!(
                    "did not check that server_id {id} is free: the account may not list replicas"
                ),
                format!("run GRANT REPLICATION MASTER ADMIN ON *.* TO {account}"),
            ));
            return Ok(());
        };
        if let Some((_, other)) = readers.iter().find(|it| it.0 == id && it.1 != name) {
            let what = format!("server_id {id} is in use by the reader `{other}`");
            self.refuse(what + ", which MariaDB would evict", CHOOSE_AN_ID);
        }
        Ok(())
    }
}
