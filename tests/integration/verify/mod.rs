//! `binwake verify` finds the differences that were planted, and no others.

mod altered;
mod busy;
mod deadlock;
mod in_flight;
mod lookups;
pub(crate) mod options;
mod repair;

use rdkafka::Offset;
use rdkafka::admin::AdminClient;
use rdkafka::client::DefaultClientContext;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::{Value, json};

use crate::support::{Outcome, PATIENCE, Pipeline, Running, wait_until};

const BIRDS: &str = "CREATE TABLE birds (id INT PRIMARY KEY, name VARCHAR(40), seen INT, mass DECIMAL(6,2));
    INSERT INTO birds VALUES (1, 'wren', 0, 9.5), (2, 'heron', 0, 1500), (3, 'swift', 0, 38), (4, 'tern', 0, 110)";

/// A pipeline that has taken its snapshot.
fn loaded(schema: &str) -> Pipeline {
    let pipeline = Pipeline::new(schema).with("snapshot.mode", "initial");
    pipeline.catch_up();
    pipeline
}

/// The same, but it puts right only what `--repair` asks for.
fn loaded_without_repairs(schema: &str) -> Pipeline {
    let pipeline =
        Pipeline::new(schema).with("snapshot.mode", "initial").with("repair.enabled", false);
    pipeline.catch_up();
    pipeline
}

pub(crate) fn unlogged(pipeline: &Pipeline, statements: &str) {
    pipeline.sql(&format!("SET sql_log_bin = 0; {statements}"));
}

pub(crate) fn verify(pipeline: &Pipeline, arguments: &[&str]) -> Outcome {
    Outcome::of(&mut pipeline.command("verify", arguments))
}

pub(crate) struct Report(Value);

impl Report {
    /// Also checks that the exit code agrees with the counts.
    #[track_caller]
    pub(crate) fn of(pipeline: &Pipeline) -> Self {
        let outcome = verify(pipeline, &["--json"]);
        let report = Self(outcome.json_lines().pop().expect("verify prints a report"));
        let counts = report.tables().flat_map(|t| [&t["missing"], &t["extra"], &t["different"]]);
        let total: u64 = counts.map(|count| count.as_u64().unwrap()).sum();
        assert_eq!(report.0["equal"], total == 0);
        outcome.exits(if total == 0 { 0 } else { 3 });
        report
    }

    fn tables(&self) -> impl Iterator<Item = &Value> {
        self.0["tables"].as_array().unwrap().iter()
    }

    fn table(&self, name: &str) -> &Value {
        self.tables().find(|table| short_name(table) == name).expect("the table is in the report")
    }

    /// Such as `birds different {"id":2} name,seen`, or `log missing 2` where there is no key.
    fn differences(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for table in self.tables() {
            for found in table["differences"].as_array().unwrap() {
                let columns = found["columns"].as_array().into_iter().flatten();
                let columns: Vec<_> = columns.map(|name| name.as_str().unwrap()).collect();
                let row = if found["key"].is_null() { &found["count"] } else { &found["key"] };
                let (table, kind) = (short_name(table), found["kind"].as_str().unwrap());
                lines.push(format!("{table} {kind} {row} {}", columns.join(",")).trim().to_owned());
            }
        }
        lines
    }

    #[track_caller]
    pub(crate) fn lists(self, expected: &[&str]) -> Self {
        assert_eq!(self.differences(), expected, "{:#}", self.0);
        self
    }

    #[track_caller]
    fn note(&self, table: &str, about: &str) -> &str {
        let notes = [&self.table(table)["notes"], &self.0["notes"]];
        let mut notes = notes.into_iter().flat_map(|notes| notes.as_array().unwrap());
        match notes.find(|note| note["about"] == about) {
            Some(note) => note["text"].as_str().unwrap(),
            None => panic!("no note about {about} in {:#}", self.0),
        }
    }
}

fn short_name(table: &Value) -> &str {
    table["table"].as_str().unwrap().split_once('.').unwrap().1
}

fn produce(producer: &BaseProducer, topic: &str, partition: i32, key: &str, value: Option<&str>) {
    let record =
        BaseRecord { payload: value, ..BaseRecord::to(topic).partition(partition).key(key) };
    producer.send(record).map_err(|(error, _)| error).unwrap();
    producer.flush(PATIENCE).unwrap();
}

fn admin<T>(
    pipeline: &Pipeline,
    call: impl AsyncFnOnce(&AdminClient<DefaultClientContext>) -> T,
) -> T {
    futures_executor::block_on(call(&pipeline.kafka.client_config().create().unwrap()))
}

#[test]
fn differences_are_named_by_key_and_column_and_no_other_value_is_shown() {
    let pipeline = loaded(&format!("{BIRDS}; CREATE TABLE nests (id INT PRIMARY KEY)"));
    let report = Report::of(&pipeline).lists(&[]);
    assert_eq!(report.table("birds")["rows"], 4);
    unlogged(
        &pipeline,
        "INSERT INTO birds VALUES (10, 'hoopoe', 0, 1), (9, 'hoopoe', 0, 1); DELETE FROM birds WHERE id = 1;
         UPDATE birds SET name = 'hoopoe', mass = NULL WHERE id = 2",
    );
    Report::of(&pipeline).lists(&[
        r#"birds missing {"id":9}"#,
        r#"birds missing {"id":10}"#,
        r#"birds extra {"id":1}"#,
        r#"birds different {"id":2} name,mass"#,
    ]);
    let text = verify(&pipeline, &["--limit", "1"]).exits(3).hides("hoopoe").hides("heron").stdout;
    for part in ["2 missing, 1 extra, 1 different", r#"{"id":2} in name, mass"#, "and 1 more"] {
        assert!(text.contains(part), "{part} is not in\n{text}");
    }
    verify(&pipeline, &[&format!("{}.nests", pipeline.database)]).succeeds();
    verify(&pipeline, &["nowhere.birds"]).exits(2).says(&["nowhere.birds"]);
}

#[test]
fn foreign_records_are_found_and_cured_wherever_they_are() {
    let pipeline =
        Pipeline::new(BIRDS).with("snapshot.mode", "initial").with("kafka.partitions", 2);
    pipeline.catch_up();
    let (topic, records) = (pipeline.topic("birds"), pipeline.records("birds"));
    let record = |id: i32| records.iter().find(|record| record.key_json()["id"] == id).unwrap();
    let producer: BaseProducer = pipeline.kafka.client_config().create().unwrap();
    let mut altered = record(2).json();
    altered["after"]["seen"] = json!(7);
    produce(&producer, &topic, record(1).partition, r#"{"id":1}"#, None);
    produce(
        &producer,
        &topic,
        1 - record(2).partition,
        r#"{"id":2}"#,
        Some(&format!("{altered:#}")),
    );
    produce(&producer, &topic, record(3).partition, r#"{"id":3}"#, Some("\u{1b}[2J"));
    produce(&producer, &topic, 0, "no\nJSON", Some("{}"));
    let report = Report::of(&pipeline).lists(&[
        r#"birds missing {"id":1}"#,
        r#"birds extra "no\nJSON""#,
        r#"birds different {"id":2} seen"#,
        r#"birds different {"id":3} id,name,seen,mass"#,
    ]);
    assert!(report.note("birds", "partitions").contains("1 key"));
    verify(&pipeline, &["--repair"]).exits(3);
    pipeline.catch_up();
    let report = Report::of(&pipeline).lists(&[r#"birds extra "no\nJSON""#]);
    assert!(report.note("birds", "unknown_writer").contains("--sole-writer"));
    verify(&pipeline, &["--repair", "--sole-writer"]).exits(3);
    pipeline.catch_up();
    Report::of(&pipeline).lists(&[]);
}

#[test]
fn missing_rows_come_with_their_explanation() {
    let pipeline = Pipeline::new(BIRDS).with("snapshot.mode", "never");
    let report = Report::of(&pipeline);
    assert_eq!(report.table("birds")["missing"], 4);
    report.note("birds", "never_ran");
    assert!(pipeline.kafka.topics(&pipeline.prefix).is_empty(), "verify creates no topic");

    pipeline.catch_up();
    pipeline.sql("UPDATE birds SET seen = 1 WHERE id < 3");
    pipeline.catch_up();
    let report =
        Report::of(&pipeline).lists(&[r#"birds missing {"id":3}"#, r#"birds missing {"id":4}"#]);
    report.note("birds", "no_snapshot");

    pipeline.kafka.delete_records(&pipeline.topic("birds"), Offset::Offset(1));
    wait_until("the first record to go", || pipeline.records("birds").len() == 1);
    let report = Report::of(&pipeline);
    assert_eq!(report.table("birds")["missing"], 3);
    assert!(report.note("birds", "retention").contains("retention"));
}

#[test]
fn rows_that_a_snapshot_has_yet_to_reach_are_not_missing() {
    let pipeline =
        Pipeline::new(BIRDS).with("snapshot.mode", "initial").with("snapshot.chunk_rows", 1);
    pipeline.run(&["--max-records", "2"]).succeeds();
    let report = Report::of(&pipeline).lists(&[]);
    assert_eq!(report.table("birds")["unread"], 4 - pipeline.records("birds").len());
    report.note("birds", "snapshot");
}

#[test]
fn a_table_without_a_key_is_counted_and_repaired() {
    for repairs in [true, false] {
        let pipeline = Pipeline::new(
            "CREATE TABLE log (word VARCHAR(9), size INT);
             INSERT INTO log VALUES ('a', 1), ('a', 1), ('a', 1), ('b', 2), ('c', 3), ('d', 4)",
        )
        .with("repair.enabled", repairs);
        pipeline.catch_up();
        pipeline.sql(
            "UPDATE log SET size = 5 WHERE word = 'a' LIMIT 1; DELETE FROM log WHERE word = 'b';
             ALTER TABLE log CHANGE size length INT FIRST, ADD added INT DEFAULT 7;
             INSERT INTO log (word, length) VALUES ('c', 3)",
        );
        Report::of(&pipeline).lists(&[]);
        pipeline.catch_up();
        // The topic never had the row that the delete is of.
        unlogged(&pipeline, "INSERT INTO log (word) VALUES ('e')");
        pipeline.sql("DELETE FROM log WHERE word = 'e'; INSERT INTO log (word) VALUES ('e')");
        pipeline.catch_up();
        let report = Report::of(&pipeline).lists(&[]);
        assert_eq!(
            (&report.table("log")["rows"], &report.table("log")["in_flight"]),
            (&json!(7), &json!(0))
        );
        assert!(repairs || report.note("log", "altered").ends_with("added, length"));

        unlogged(
            &pipeline,
            "DELETE FROM log WHERE word = 'c' LIMIT 1; INSERT INTO log (word, length) VALUES ('d', 4), ('d', 4)",
        );
        Report::of(&pipeline).lists(&["log missing 2", "log extra 1"]);
        let changes = || pipeline.records("log").iter().filter(|it| it.value.is_some()).count();
        let before = changes();
        verify(&pipeline, &["--repair"]).exits(3);
        pipeline.catch_up();
        assert_eq!(changes(), before + 3);
        Report::of(&pipeline).lists(&[]);
    }
}

#[test]
fn another_writers_rows_are_not_deleted() {
    let pipeline = loaded(BIRDS);
    let producer: BaseProducer = pipeline.kafka.client_config().create().unwrap();
    let mut other = pipeline.records("birds")[0].json();
    other["source"]["table"] = json!("bird$");
    produce(&producer, &pipeline.topic("birds"), 0, r#"{"id":9}"#, Some(&other.to_string()));
    assert!(Report::of(&pipeline).lists(&[]).note("birds", "other_table").contains("1 record"));

    let shards = pipeline.with("pipeline.for_each", vec!["east", "west"]);
    let flags = ["--repair", "--iteration", "east", "--sole-writer"];
    verify(&shards, &flags).exits(1).says(&["topic_prefix", "west"]);
    shards.sql("SET sql_log_bin = 0; DELETE FROM birds");
    verify(&shards, &flags[..3]).exits(3);
    shards.catch_up().says(&["cannot tell whose"]);
    assert!(shards.records("birds").iter().all(|record| record.header("RepairCause").is_empty()));
}

#[test]
fn rows_that_records_give_one_key_are_a_difference() {
    let pipeline = Pipeline::new(
        "CREATE TABLE days (day DATETIME(6) PRIMARY KEY);
         INSERT INTO days VALUES ('2020-01-01 00:00:00.0001'), ('2020-01-01 00:00:00.0002')",
    )
    .with("records.time", "connect");
    pipeline.catch_up();
    let report = Report(verify(&pipeline, &["--json"]).exits(3).json_lines().remove(0));
    assert_eq!(report.0["tables"][0]["colliding"], 1);
    assert!(report.note("days", "same_key").contains("1 key"));
}

/// `/tmp` is often memory, and in the Kubernetes Deployment it cannot be written.
#[test]
fn the_working_files_go_where_a_pipelines_do() {
    let pipeline = Pipeline::new(
        "CREATE TABLE t (id VARCHAR(400) PRIMARY KEY); INSERT INTO t WITH RECURSIVE n (i) AS \
         (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 999) SELECT RPAD(i, 400, '-') FROM n",
    );
    pipeline.catch_up();
    let slow = pipeline.with("snapshot.max_rows_per_second", 1);
    let running = Running::spawn(slow.command("verify", &["--repair"]).env_remove("TMPDIR"));
    wait_until("a file in /var/tmp", || {
        let files = std::fs::read_dir(format!("/proc/{}/fd", running.id())).unwrap().flatten();
        files.flat_map(|file| file.path().read_link()).any(|path| path.starts_with("/var/tmp"))
    });
}
