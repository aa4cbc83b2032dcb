//! Tests each MySQL host: its settings, the account's grants, and the pipeline's place in its log.

use super::{Level, Report};
use crate::config::{Pipeline, ResumeBy, ServerIdSource};
use crate::engine::Gap;
use crate::model::{Cause, Fault};
use crate::mysql::{self, CHOOSE_AN_ID, Endpoint, Findings, Inspector, Server, SpoolSettings};
use crate::runtime::advise_on_gap;
use crate::state::State;

/// Gives the host that a start would read, or failing that one that answers.
pub(super) async fn check(
    pipeline: &Pipeline,
    all: &[Pipeline],
    state: Option<&State>,
    report: &mut Report,
) -> Option<Server> {
    let mut hosts = Vec::new();
    for endpoint in Endpoint::all(&pipeline.mysql) {
        let mut host = CheckedHost { pipeline, findings: Findings::default(), server: None };
        if let Err(fault) = host.check(&endpoint, all, state, report).await {
            host.findings.refusals.push(fault);
        }
        hosts.push(host);
    }
    hosts.sort_by_key(|host| (!host.is_fit(), host.server.is_none()));
    // One fit host is enough to run on. The others matter at a failover.
    let refusal =
        if hosts.iter().any(CheckedHost::is_fit) { Level::Warning } else { Level::Problem };
    let chosen = hosts.first().and_then(|host| host.server.clone());
    for mut host in hosts {
        if let Some(state) = state.filter(|_| refusal == Level::Problem) {
            for fault in &mut host.findings.refusals {
                *fault = advise_on_gap(pipeline, state, fault.clone()).await;
            }
        }
        if let Some(server) = host.server.as_ref().filter(|_| host.is_fit()) {
            let version = server.variable(&["version"]).unwrap_or_default();
            let by = if server.uses_gtids() { "GTID" } else { "file and offset" };
            report.pass(format!("{}: version {version}, resumed by {by}", server.endpoint));
        }
        report.add_all(host.findings, refusal);
    }
    report.take(SpoolSettings::of(pipeline).try_directory());
    chosen
}

struct CheckedHost<'a> {
    pipeline: &'a Pipeline,
    findings: Findings,
    server: Option<Server>,
}

impl CheckedHost<'_> {
    fn is_fit(&self) -> bool {
        self.findings.refusals.is_empty()
    }

    async fn check(
        &mut self,
        endpoint: &Endpoint,
        all: &[Pipeline],
        state: Option<&State>,
        report: &mut Report,
    ) -> Result<(), Fault> {
        let mut connection = endpoint.connect().await?;
        connection.learn_account().await?;
        let server = Server::inspect(&mut connection).await?;
        self.server = Some(server.clone());
        self.findings = mysql::preflight(&server, &mut connection, self.pipeline).await?;
        self.findings.absorb(server.try_reading_log().await)?;
        let readers = server.readers(&mut connection).await?;
        self.check_id(&server, readers, all);
        self.check_failover(&server);
        self.check_what_is_logged(&server);
        self.findings.unchecked.extend(server.risks_in_a_power_cut());
        let mut inspector =
            Inspector::new(server, connection, SpoolSettings::of(self.pipeline)).await?;
        if let Some(state) = state.filter(|_| self.is_fit()) {
            self.check_position(&mut inspector, state, report).await?;
        }
        inspector.hang_up().await;
        Ok(())
    }

    /// The preflight has refused an id that MariaDB lists for another reader.
    fn check_id(&mut self, server: &Server, readers: Option<Vec<(u32, String)>>, all: &[Pipeline]) {
        let (id, name) = (self.pipeline.mysql.server_id, self.pipeline.identity.replica_name());
        let endpoint = &server.endpoint;
        if server.version.is_mariadb() {
            let is_rival = |other: &&Pipeline| {
                other.identity != self.pipeline.identity
                    && other.mysql.server_id == id
                    && other.mysql.hosts.contains(&endpoint.address)
            };
            self.findings.refusals.extend(all.iter().filter(is_rival).map(|other| {
                let what = format!(
                    "pipeline {} has server_id {id} too, and MariaDB would evict one for the other",
                    other.identity
                );
                endpoint.refusal(what, CHOOSE_AN_ID)
            }));
            return;
        }
        let mut others = readers.into_iter().flatten();
        if let Some((_, other)) = others.find(|(other_id, other)| *other_id == id && *other != name)
        {
            let what = format!(
                "server_id {id} is in use by the reader `{other}`. Neither evicts the other, but \
                 the server lists only one of them"
            );
            // Among a few dozen pipelines, two derived ids are likely to be the same.
            let is_chance = other.starts_with("binwake-")
                && self.pipeline.mysql.server_id_source == ServerIdSource::Derived;
            let Findings { warnings, unchecked: notes, .. } = &mut self.findings;
            if is_chance { notes } else { warnings }.push(endpoint.refusal(what, CHOOSE_AN_ID));
        }
    }

    fn check_what_is_logged(&mut self, server: &Server) {
        let (endpoint, sources) = (&server.endpoint, &self.pipeline.capture.gtid_sources);
        let (name, own) = match server.version.is_mariadb() {
            true => {
                let ids = ["gtid_domain_id", "server_id"].map(|it| server.variable(&[it]));
                ("binlog_annotate_row_events", ids.map(Option::unwrap_or_default).join("-"))
            }
            false => ("binlog_rows_query_log_events", server.identity.to_string()),
        };
        if self.pipeline.mysql.reads_queries && server.variable(&[name]) == Some("OFF") {
            self.findings.warnings.push(endpoint.refusal(
                format!("{name} is OFF, so source.query stays null"),
                format!("set {name} = ON on the server, or remove [records] include_query"),
            ));
        }
        if !sources.admits_all() && server.variable(&["gtid_mode"]).is_some_and(|it| it != "ON") {
            self.findings.warnings.push(endpoint.refusal(
"gtid_mode is not ON, and a transaction without a GTID is captured wherever it is from",
"set gtid_mode = ON, or remove gtid_sources and exclude_gtid_sources from [capture]",
));
        } else if !sources.admits(&own) {
            self.findings.unchecked.push(endpoint.refusal(
format!("the changes that are made on this server itself, {own}, give no records"),
"nothing if that is meant. Else correct [capture] gtid_sources and exclude_gtid_sources",
));
        }
    }

    fn check_failover(&mut self, server: &Server) {
        let settings = &self.pipeline.mysql;
        let has_standbys = settings.hosts.len() > 1;
        match (settings.resume_by, has_standbys) {
            (ResumeBy::Gtid, true) => self.findings.warnings.extend(server.lacks_gtids()),
            (ResumeBy::Gtid, false) => self.findings.unchecked.extend(server.lacks_gtids()),
            (ResumeBy::File, true) => self.findings.warnings.push(Fault::refused(
                "[mysql] host lists several servers, but resume_by = \"file\" cannot follow a failover",
                "remove resume_by, or keep only one host",
            )),
            (ResumeBy::File, false) => {}
        }
    }

    async fn check_position(
        &mut self,
        inspector: &mut Inspector,
        state: &State,
        report: &mut Report,
    ) -> Result<(), Fault> {
        let Some(checkpoint) = &state.checkpoint else {
            let Some(start) = &self.pipeline.start else { return Ok(()) };
            let position = inspector.position_of(&start.at).await?;
            report.pass(format!("{}: [start] is at {position}", inspector.server.endpoint));
            inspector
                .server
                .crash_ahead_of(&position)
                .into_iter()
                .for_each(|it| self.note_stop(it));
            return Ok(());
        };
        let (server, stored) = (inspector.server.clone(), &checkpoint.position);
        match mysql::continue_from(&server, inspector.connection().await?, stored).await {
            Ok((position, warning)) => {
                self.findings.warnings.extend(warning);
                match server.crash_ahead_of(&position) {
                    Some(stop) => self.note_stop(stop),
                    None => {
                        report.pass(format!("{}: its log goes on from {stored}", server.endpoint))
                    }
                }
            }
            // A replica that lags is waited for.
            Err(fault) if fault.cause == Cause::Unavailable => self.findings.unchecked.push(fault),
            Err(fault) => self.note_stop(fault),
        }
        Ok(())
    }

    /// A gap that a start repairs is only a warning.
    fn note_stop(&mut self, stop: Fault) {
        match Gap::of(self.pipeline, stop) {
            Ok(gap) => self.findings.warnings.push(gap.warning),
            Err(stop) => self.findings.refusals.push(stop),
        }
    }
}
