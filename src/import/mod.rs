//! Translates the configuration and the offsets of a Debezium connector into a pipeline file.
//!
//! `input` reads the properties and `connector` keeps account of each. `source`, `snapshots`, `kafka`, `formats`,
//! `records`, `transforms` and `offsets` each write their sections of the `draft`. `mappings` says
//! what becomes of every known property, here and in docs/reference/import.md,
//! and `exceptions` when it does not.

mod apicurio;
mod client;
mod connector;
mod deployments;
mod draft;
mod exceptions;
mod formats;
mod input;
mod jaas;
mod kafka;
mod kafka_login;
mod logins;
mod mappings;
mod offsets;
mod outbox;
mod records;
mod release;
mod script;
mod snapshots;
mod source;
mod steps;
#[cfg(test)]
mod tests;
mod text;
mod topics;
mod transforms;
mod worker;

pub(crate) use input::InputFile;
pub(crate) use offsets::Offsets;
pub(crate) use release::Release;

use crate::model::{Cause, Fault, printable};
use connector::{ConnectorConfig, ConnectorProperty, Support};
use deployments::Role;
use draft::PipelineDraft;
use text::Text;

pub(crate) struct ImportRequest {
    pub connector: InputFile,
    pub worker: Option<InputFile>,
    pub brokers: Option<String>,
    pub offsets: Option<Offsets>,
    pub release: Option<Release>,
    /// Properties to go without, although records may differ.
    pub accepted: Vec<String>,
}

#[derive(Default)]
pub(crate) struct Imported {
    pub file: String,
    /// What became of the properties that need no second look.
    pub notes: Vec<String>,
    /// Each with what to do, unless it says so itself.
    pub warnings: Vec<(String, Option<String>)>,
}

struct Translation {
    connector: ConnectorConfig,
    draft: PipelineDraft,
    /// How to reach Kafka now, secrets included.
    client: Vec<(String, Text)>,
    doubts: Doubts,
    release: Option<Release>,
    /// That much shows in the name of the topic prefix, even if the release is not given.
    is_release_1: bool,
    is_of_server: bool,
}

/// What had to be assumed, each with what to do if that is wrong.
#[derive(Default)]
struct Doubts(Vec<(String, Option<String>)>);

impl Doubts {
    fn add(&mut self, what: impl Into<String>, fix: impl Into<String>) {
        self.0.push((what.into(), Some(fix.into())));
    }
}

/// Connects to nothing, unless the offsets are in a topic.
pub(crate) fn import(request: &ImportRequest) -> Result<Imported, Fault> {
    let input = &request.connector;
    let (mut properties, mut imported) = (input.properties(Role::Connector)?, Imported::default());
    if let Some(worker) = &request.worker {
        let inherited = worker.properties(Role::Worker)?;
        if inherited.is_empty() {
            return Err(worker.fault(
                "it has no properties",
                "give --worker the file that Connect was started with",
            ));
        }
        let unused = worker::inherit(&mut properties, inherited);
        imported.notes.push(format!("not needed of the worker's: {}", unused.join(", ")));
    }
    let state = &mut Translation::new(properties, request.release);
    let prefix = state.check_connector().map_err(|fault| fault.within(&input.name))?;
    source::identity(state, &prefix);
    source::mysql(state);
    source::capture(state);
    source::keep_rows(state);
    let reads_rows = source::snapshot(state, request.offsets.is_some());
    snapshots::translate(state, &prefix);
    kafka::translate(state, request.brokers.as_deref(), &prefix)?;
    topics::groups(state);
    formats::translate(state);
    let delimiter = topics::naming(state);
    records::translate(state, &prefix, &delimiter);
    records::columns(state);
    transforms::translate(state);
    exceptions::doubt_mixed_releases(state);
    // What is wrong with the properties is told first, since it may be why the offsets are not found.
    let started = request.offsets.as_ref().map(|it| offsets::start(state, it, &prefix, reads_rows));
    let goes_on = started.is_some() && !state.draft.has("start", "existing_rows");
    exceptions::allow_those_without_effect(state, reads_rows, goes_on);
    exceptions::allow_strays(state);

    let accepted = imported.report(&state.connector.properties, &request.accepted);
    let accepted = accepted.map_err(|fault| fault.within(&input.name))?;
    state.draft.check().map_err(|fault| fault.within(&input.name))?;
    match started {
        Some(started) => started?,
        None => state.doubts.add(
            format!(
                "no offsets were given, so the pipeline begins at the end of the log, {} a snapshot",
                if reads_rows { "with" } else { "without" }
            ),
            "to take over from a connector that has run, add --offsets or --offsets-topic",
        ),
    }
    imported.finish(state, &accepted);
    Ok(imported)
}

impl Translation {
    fn new(mut properties: Vec<ConnectorProperty>, release: Option<Release>) -> Self {
        let release = release.or_else(|| Release::named_in(&properties));
        let mut doubts = Doubts::default();
        if let Some(release) = release {
            for name in release.drop_unknown(&mut properties) {
                let what = format!("{name} is left out, since Debezium {release} ignores it");
                doubts.add(what, "nothing, if that is the release which runs the connector");
            }
        }
        let connector = ConnectorConfig::new(properties);
        let prefix = connector.get("topic.prefix");
        Self {
            is_release_1: prefix.is_some_and(|it| it.shown.ends_with("database.server.name")),
            is_of_server: prefix.is_some_and(|it| it.is_of_server),
            connector,
            draft: PipelineDraft::default(),
            client: Vec::new(),
            doubts,
            release,
        }
    }

    /// Refuses what is no whole configuration of the right connector, and gives the topic prefix.
    fn check_connector(&mut self) -> Result<Text, Fault> {
        const CLASS: &str = "connector.class";
        let classes = [
            ("io.debezium.connector.mysql.MySqlConnector", false),
            ("MySql", false),
            ("io.debezium.connector.mariadb.MariaDbConnector", true),
            ("MariaDb", true),
        ];
        let is_mariadb = self.connector.class(CLASS, &classes);
        if is_mariadb == Some(true) {
            self.draft.set("records.connector", "mariadb");
        } else if is_mariadb.is_none() && self.connector.has(CLASS) {
            return Err(Fault::invalid(
                "connector.class is not Debezium's connector for MySQL or MariaDB",
                "give the configuration of a MySqlConnector or a MariaDbConnector. In a .properties \
                 file, quotes around a value would be a part of it",
            ));
        }
        let mut missing = vec!["database.hostname", "database.user", "topic.prefix"];
        missing.retain(|name| !self.connector.has(name));
        if !missing.is_empty() {
            return Err(Fault::invalid(
                format!("the configuration lacks {}", missing.join(", ")),
                "give a connector's whole configuration: the JSON of `GET /connectors/NAME`, a \
                 .properties file, or Debezium Server's application.properties",
            ));
        }
        // One that cannot be had fails the import along with all else that is wrong.
        Ok(self.connector.text("topic.prefix").unwrap_or_default())
    }
}

impl Imported {
    /// Tells what became of each property, and gives those that were accepted.
    fn report(
        &mut self,
        properties: &[ConnectorProperty],
        names: &[String],
    ) -> Result<Vec<String>, Fault> {
        let (mut translated, mut accepted) = (Vec::new(), Vec::new());
        let (mut obstacles, mut flags) = (String::new(), String::new());
        let is_named = |property: &ConnectorProperty, name: &String| {
            let name = name.trim();
            [&property.shown, &property.name]
                .iter()
                .any(|it| *it == name || it.strip_suffix(".type") == Some(name))
        };
        for property in properties {
            let name = &property.shown;
            match &property.judged() {
                Support::Translated => translated.push(name.as_str()),
                Support::Unneeded(why) => self.notes.push(format!("not needed: {name}: {why}")),
                Support::Lacking(why) => {
                    self.warnings.push((format!("unsupported: {name}: {why}"), None))
                }
                Support::Differs(why) if names.iter().any(|it| is_named(property, it)) => {
                    self.warnings.push((format!("unsupported, and accepted: {name}: {why}"), None));
                    accepted.push(name.clone());
                }
                Support::Differs(why) => {
                    obstacles += &format!("\n  unsupported: {name}: {}", printable(why));
                    flags += &format!(" --accept {name}");
                }
                Support::NeedsRelease(why) => {
                    obstacles += &format!("\n  depends on the release: {name}: {}", printable(why));
                }
                Support::Wrong(why) => {
                    obstacles += &format!("\n  unreadable: {name}: {}", printable(why))
                }
            }
        }
        self.notes.insert(0, format!("translated: {}", translated.join(", ")));
        if obstacles.is_empty() {
            return Ok(accepted);
        }
        let needs_release =
            properties.iter().any(|it| matches!(it.judged(), Support::NeedsRelease(_)));
        let fix = match flags.as_str() {
            _ if needs_release => {
                format!("{}. Each record has it in source.version", release::SAY_WHICH)
            }
            "" => "correct the configuration".to_owned(),
            flags => format!(
                "correct the configuration, or if consumers can do without these, add{flags}"
            ),
        };
        let what = format!("binwake cannot promise the same records{obstacles}");
        Err(Fault::of_lines(Cause::Invalid, what, fix))
    }

    fn finish(&mut self, state: &mut Translation, accepted: &[String]) {
        self.file = "# Imported from the configuration of a Debezium connector.\n".into();
        for name in accepted {
            self.file += &format!("# Goes without {name}.\n");
        }
        for (variable, origin) in &state.draft.variables {
            let need = format!("{variable} to {origin}").replace(char::is_control, " ");
            self.file += &format!("# Set {need}.\n");
            self.notes.push(format!("before running it, set the variable {need}"));
        }
        self.file += &state.draft.text();
        for name in &state.connector.resolved {
            let what =
                format!("{name} holds a reference, whose present value was written into the file");
            state.doubts.add(what, "when that value changes, change the pipeline file");
        }
        self.warnings.append(&mut state.doubts.0);
    }
}
