//! A pipeline under test: its file, its database and its topics, none shared with another test.

use std::collections::BTreeMap;
use std::process::Command;

use tempfile::TempDir;

use super::fold::Fold;
use super::mysql::quoted;
use super::oracle::{self, Table};
use super::{
    Kafka, Mysql, Outcome, Position, Record, Running, Session, assert_none, binwake, end_state,
    unique,
};

pub(crate) struct Pipeline {
    pub(crate) mysql: Mysql,
    pub(crate) kafka: Kafka,
    /// The database that is captured. It is dropped with the pipeline, unless the test fails.
    pub(crate) database: String,
    /// The topic prefix, and the identity's `flow`.
    pub(crate) prefix: String,
    file: toml::Table,
    folder: TempDir,
    /// The rows that `begin` found and that no snapshot delivers.
    unread: BTreeMap<String, (Table, Position)>,
}

impl Pipeline {
    /// On the shared servers, with a new database in which `schema` has been run.
    pub(crate) fn new(schema: &str) -> Self {
        Self::on(&Mysql::shared(), &Kafka::shared(), schema)
    }

    pub(crate) fn on(mysql: &Mysql, kafka: &Kafka, schema: &str) -> Self {
        let pipeline = Self::capturing(mysql, kafka, &unique("db"));
        mysql.sql(&format!("CREATE DATABASE {0}; USE {0}; {schema}", pipeline.database));
        pipeline
    }

    /// For a database that the test creates itself. Topics get one partition, to keep one order.
    pub(crate) fn capturing(mysql: &Mysql, kafka: &Kafka, database: &str) -> Self {
        let prefix = unique("p");
        let (user, password) = mysql.account();
        let mut pipeline = Self {
            mysql: mysql.clone(),
            kafka: kafka.clone(),
            database: database.to_owned(),
            prefix: prefix.clone(),
            file: toml::Table::new(),
            folder: TempDir::new().unwrap(),
            unread: BTreeMap::new(),
        };
        // Two tests may derive the same one of 1001 ids, and MariaDB tells readers apart by nothing else.
        if mysql.name().starts_with("mariadb") && !mysql.is_private() {
            pipeline.set("mysql.server_id", fastrand::i64(1 << 20..1 << 31));
        }
        pipeline
            .with("pipeline.namespace", "tests")
            .with("pipeline.flow", prefix.as_str())
            .with("pipeline.task", "capture")
            .with("mysql.host", "127.0.0.1")
            .with("mysql.port", i64::from(mysql.port()))
            .with("mysql.user", user)
            .with("mysql.password", password)
            .with("capture.tables", vec![format!("{database}.*")])
            .with("kafka.brokers", kafka.brokers())
            .with("kafka.topic_prefix", prefix)
            .with("kafka.partitions", 1)
    }

    pub(crate) fn with(mut self, key: &str, value: impl Into<toml::Value>) -> Self {
        self.set(key, value);
        self
    }

    /// Sets the keys of a piece of a pipeline file.
    pub(crate) fn with_toml(mut self, text: &str) -> Self {
        for (section, keys) in text.parse::<toml::Table>().unwrap() {
            for (key, value) in keys.as_table().unwrap() {
                self.set(&format!("{section}.{key}"), value.clone());
            }
        }
        self
    }

    pub(crate) fn without(mut self, key: &str) -> Self {
        let (section, name) = self.locate(key);
        section.remove(name);
        self
    }

    /// Sets a key for the runs to come: `mysql.port`, or `kafka.properties.linger.ms`.
    pub(crate) fn set(&mut self, key: &str, value: impl Into<toml::Value>) {
        let (section, name) = self.locate(key);
        section.insert(name.to_owned(), value.into());
    }

    fn locate<'k>(&mut self, mut key: &'k str) -> (&mut toml::Table, &'k str) {
        let mut table = &mut self.file;
        while let Some((section, rest)) = key.split_once('.') {
            let entry = table.entry(section).or_insert_with(|| toml::Table::new().into());
            (table, key) = (entry.as_table_mut().unwrap(), rest);
            if section == "properties" {
                break;
            }
        }
        (table, key)
    }

    pub(crate) fn takes_snapshot(&self) -> bool {
        let mode = self.file.get("snapshot").and_then(|section| section.get("mode"));
        mode.and_then(toml::Value::as_str) != Some("never")
    }

    /// Writes the file as it stands, and returns its path.
    pub(crate) fn path(&self) -> String {
        let path = self.folder.path().join("pipeline.toml");
        // Replaced in one step, because a process that is starting may be reading it.
        let draft = tempfile::NamedTempFile::new_in(&self.folder).unwrap();
        std::fs::write(&draft, self.file.to_string()).unwrap();
        draft.persist(&path).unwrap();
        path.to_str().unwrap().to_owned()
    }

    /// `binwake SUBCOMMAND FILE ARGUMENTS...`
    pub(crate) fn command(&self, subcommand: &str, arguments: &[&str]) -> Command {
        binwake(&[&[subcommand, &self.path()], arguments].concat())
    }

    /// `binwake run` in the background.
    pub(crate) fn spawn(&self, flags: &[&str]) -> Running {
        Running::spawn(&mut self.command("run", flags))
    }

    /// `binwake run` in the background, once it has stored its start position.
    #[track_caller]
    pub(crate) fn start(&self) -> Running {
        self.spawn(&[]).ready()
    }

    /// `binwake run` to its end, whatever the exit code.
    #[track_caller]
    pub(crate) fn run(&self, flags: &[&str]) -> Outcome {
        self.spawn(flags).wait()
    }

    /// `binwake run --until-caught-up`, which must succeed.
    #[track_caller]
    pub(crate) fn catch_up(&self) -> Outcome {
        self.run(&["--until-caught-up"]).succeeds()
    }

    /// The first run, while nothing writes. If it takes no snapshot, the rows that exist now are
    /// noted, so that `assert_matches` can still follow their changes.
    #[track_caller]
    pub(crate) fn begin(&mut self) -> Outcome {
        if !self.takes_snapshot() {
            let position = self.mysql.position();
            for name in self.tables() {
                self.unread.insert(name.clone(), (self.select(&name), position.clone()));
            }
        }
        self.catch_up()
    }

    /// A connection whose default database is the pipeline's.
    pub(crate) fn session(&self) -> Session {
        let mut session = self.mysql.session();
        session.sql(&format!("USE {}", quoted(&self.database)));
        session
    }

    #[track_caller]
    pub(crate) fn sql(&self, statements: &str) {
        self.session().sql(statements);
    }

    pub(crate) fn tables(&self) -> Vec<String> {
        oracle::table_names(&self.mysql, &self.database)
    }

    pub(crate) fn select(&self, table: &str) -> Table {
        oracle::select(&self.mysql, &self.database, table)
    }

    pub(crate) fn topic(&self, table: &str) -> String {
        let name = format!("{}.{}.{table}", self.prefix, self.database);
        name.replace(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c), "_")
    }

    pub(crate) fn state_topic(&self) -> String {
        let identities = Outcome::of(&mut self.command("identity", &[])).succeeds().json_lines();
        identities[0]["state_topic"].as_str().unwrap().to_owned()
    }

    /// The committed records of a table; see [`Kafka::read`].
    pub(crate) fn records(&self, table: &str) -> Vec<Record> {
        self.kafka.read(&self.topic(table))
    }

    /// The operation and key of each record of a table.
    pub(crate) fn outlines(&self, table: &str) -> Vec<String> {
        self.records(table).iter().map(Record::outline).collect()
    }

    /// The committed records of all topics that have the pipeline's prefix, and its heartbeats.
    pub(crate) fn all_records(&self) -> Vec<Record> {
        let mut topics = self.kafka.topics("");
        topics.retain(|name| {
            name.trim_start_matches("__debezium-heartbeat.").starts_with(&self.prefix)
        });
        self.kafka.read_all(&topics)
    }

    /// Folds the topic of every table of the database, and holds it against `SELECT`.
    #[track_caller]
    pub(crate) fn assert_matches(&self) {
        let tables = self.tables();
        assert!(!tables.is_empty(), "{} has no tables to compare", self.database);
        assert_none(&self.differences(&tables));
    }

    /// What the fold of these tables' topics finds wrong.
    pub(crate) fn differences(&self, tables: &[impl AsRef<str>]) -> Vec<String> {
        let topics: Vec<_> = tables.iter().map(|table| self.topic(table.as_ref())).collect();
        let records = self.kafka.read_all(&topics);
        let mut found = Vec::new();
        for (table, topic) in tables.iter().map(AsRef::as_ref).zip(&topics) {
            let unread = self.unread.get(table);
            let mut fold =
                unread.map_or_else(Fold::default, |(rows, at)| Fold::starting_from(rows, at));
            for run in
                records.chunk_by(|a, b| a.topic == b.topic).filter(|run| run[0].topic == *topic)
            {
                fold.apply(run, &|from, to| self.ddl_between(table, from, to));
            }
            let differences = fold.differences(&self.select(table));
            found.extend(differences.iter().map(|difference| format!("{table}: {difference}")));
        }
        found
    }

    /// The same for tables with changes that the log lacks, of which only the end can be judged.
    pub(crate) fn end_differences(&self, tables: &[impl AsRef<str>]) -> Vec<String> {
        let topics: Vec<_> = tables.iter().map(|table| self.topic(table.as_ref())).collect();
        let mut records = self.kafka.read_all(&topics);
        let mut found = Vec::new();
        for (table, topic) in tables.iter().map(AsRef::as_ref).zip(&topics) {
            let own = Vec::from_iter(records.extract_if(.., |record| record.topic == *topic));
            let differences = end_state::differences(&own, &self.select(table));
            found.extend(differences.iter().map(|difference| format!("{table}: {difference}")));
        }
        found
    }

    fn ddl_between(&self, table: &str, from: &Position, to: &Position) -> bool {
        let pattern =
            format!(r"(?is)\b(alter|rename|drop|truncate)\b.*\b{}\b", regex::escape(table));
        let ddl = regex::Regex::new(&pattern).unwrap();
        let statements = self.mysql.statements_between(from, to);
        statements.iter().any(|text| text.contains(&self.database) && ddl.is_match(text))
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        if !std::thread::panicking() && !self.mysql.is_private() {
            let database = quoted(&self.database);
            self.mysql
                .sql(&format!("SET lock_wait_timeout = 30; DROP DATABASE IF EXISTS {database}"));
        }
    }
}
