//! Debezium's signals, and the commands that stop, pause and resume.

use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::{Value, json};

use super::{assert_read_once, keys_read, numbered};
use crate::support::{Outcome, PATIENCE, Pipeline, Worker};

/// The signal table is not among `capture.tables`.
fn listening(schema: &str) -> Pipeline {
    let pipeline = Pipeline::new(&format!(
        "{schema}; CREATE TABLE sig (id VARCHAR(42) PRIMARY KEY, type VARCHAR(32) NOT NULL, data TEXT)"
    ));
    let (table, topic) = (format!("{}.sig", pipeline.database), signal_topic(&pipeline));
    pipeline.kafka.create_topic(&topic, 2, &[]);
    pipeline
        .with("capture.exclude_tables", vec![table.as_str()])
        .with("signals.table", table)
        .with("signals.topic", topic)
        .with("snapshot.mode", "never")
}

fn signal_topic(pipeline: &Pipeline) -> String {
    format!("signals-{}", pipeline.prefix)
}

fn row(id: &str, kind: &str, data: &Value) -> String {
    let data = data.to_string().replace('\\', "\\\\").replace('\'', "''");
    format!("INSERT INTO sig VALUES ('{id}', '{kind}', '{data}')")
}

fn produce(pipeline: &Pipeline, key: &str, value: &str) {
    let producer: BaseProducer = pipeline.kafka.client_config().create().unwrap();
    producer.send(BaseRecord::to(&signal_topic(pipeline)).key(key).payload(value)).unwrap();
    producer.flush(PATIENCE).unwrap();
}

fn send(pipeline: &Pipeline, kind: &str, data: &Value) {
    produce(pipeline, &pipeline.prefix, &json!({"type": kind, "data": data}).to_string());
}

fn filtered(pipeline: &Pipeline, table: &str, filter: &str) -> Value {
    let name = format!("{}.{table}", pipeline.database);
    json!({
        "data-collections": [name],
        "additional-conditions": [{"data-collection": name, "filter": filter}],
    })
}

fn ids_read(pipeline: &Pipeline, table: &str) -> Vec<u64> {
    let id = |key: &String| serde_json::from_str::<Value>(key).unwrap()["id"].as_u64().unwrap();
    let mut ids = Vec::from_iter(keys_read(pipeline, table).iter().map(id));
    ids.sort_unstable();
    ids
}

fn status(pipeline: &Pipeline) -> Value {
    Outcome::of(&mut pipeline.command("status", &["--json"])).succeeds().json_lines().remove(0)
}

#[test]
fn each_signal_is_carried_out_once_and_a_bad_one_not_at_all() {
    const EXECUTE: &str = "execute-snapshot";
    let pipeline = listening(&format!(
        "{}; ALTER TABLE t ADD card VARCHAR(20) DEFAULT '4111'; CREATE TABLE log (n INT); INSERT INTO log VALUES (1)",
        numbered("t", 10)
    ))
    .with("columns.exclude", vec!["*.t.card"]);
    let only = |id: u32| filtered(&pipeline, "t", &format!("id = {id}"));
    send(&pipeline, EXECUTE, &only(0));
    pipeline.catch_up();

    let mut blocking = filtered(&pipeline, "t", "SELECT * FROM t x WHERE x.id = 3");
    blocking["type"] = "BLOCKING".into();
    let all_of =
        |filter| json!({"data-collections": [".*\\.(t|log)"], "additional-condition": filter});
    pipeline.sql(
        &[
            row("one", EXECUTE, &only(1)),
            format!("BEGIN; {}; ROLLBACK", row("undone", EXECUTE, &only(0))),
            row("old", EXECUTE, &all_of("id = 2")),
            row("blocking", EXECUTE, &blocking),
            row("hidden", EXECUTE, &filtered(&pipeline, "t", "card LIKE '4%'")),
            row("query", EXECUTE, &filtered(&pipeline, "t", "id IN (SELECT n FROM log)")),
            row("nothing", EXECUTE, &filtered(&pipeline, "absent", "")),
            row("word", "log", &json!({"message": "hello"})),
            row("odd", "other", &Value::Null),
            "UPDATE sig SET data = CONCAT(data, ' ')".into(),
        ]
        .join(";"),
    );
    send(&pipeline, EXECUTE, &only(4));
    produce(&pipeline, "another", &json!({"type": EXECUTE, "data": only(0)}).to_string());
    produce(&pipeline, &pipeline.prefix, "{not JSON");
    pipeline.catch_up().hides("4111").says(&[
        "[columns] hides",
        "query of its own",
        "absent",
        "hello",
        "\"other\"",
        "valid JSON",
        "has no key",
    ]);
    // The bound ends this run between the signals' own records, inside their transaction.
    pipeline.sql(&format!(
        "BEGIN; {}; {}; COMMIT",
        row("a", EXECUTE, &only(5)),
        row("b", EXECUTE, &only(6))
    ));
    pipeline.run(&["--max-records", "1"]).succeeds();
    pipeline.catch_up();
    assert_eq!(ids_read(&pipeline, "t"), [1, 2, 3, 4, 5, 6]);

    let running = pipeline.start();
    send(&pipeline, EXECUTE, &only(7));
    pipeline.sql(&row("running", EXECUTE, &only(8)));
    pipeline.kafka.wait_for_records(&pipeline.topic("t"), 8);
    pipeline.sql(&row("killed", EXECUTE, &only(9)));
    running.kill();
    // Offsets that were stored say nothing of a new topic of that name.
    pipeline.kafka.delete_topic(&signal_topic(&pipeline));
    pipeline.kafka.create_topic(&signal_topic(&pipeline), 2, &[]);
    send(&pipeline, EXECUTE, &only(0));
    pipeline.catch_up();
    assert_eq!(ids_read(&pipeline, "t"), Vec::from_iter(0..10));
    assert_eq!(keys_read(&pipeline, "log"), [""; 0]);
}

#[test]
fn snapshots_are_paused_resumed_and_stopped_by_signal_and_by_command() {
    let pipeline = listening(&format!("{}; {}", numbered("t", 20), numbered("u", 5)))
        .with("snapshot.chunk_rows", 2);
    let command =
        |arguments: &[&str]| Outcome::of(&mut pipeline.command("snapshot", arguments)).succeeds();
    let counts = || ["t", "u"].map(|table| keys_read(&pipeline, table).len());
    pipeline.catch_up();
    send(&pipeline, "execute-snapshot", &filtered(&pipeline, "t", ""));
    pipeline.run(&["--max-records", "6"]).succeeds();

    send(&pipeline, "pause-snapshot", &json!({"type": "incremental"}));
    send(&pipeline, "execute-snapshot", &filtered(&pipeline, "u", ""));
    pipeline.sql("INSERT INTO t VALUES (20, 0)");
    assert_eq!(pipeline.catch_up().says(&["snapshots are paused"]).summary()["records"], 1);
    assert_eq!(status(&pipeline)["snapshot"]["paused"].as_array().unwrap().len(), 2);

    let of_u = json!({"data-collections": [format!("\"{}\".\"u\"", pipeline.database)]});
    pipeline.sql(&format!(
        "{}; {}",
        row("a", "stop-snapshot", &of_u),
        row("b", "resume-snapshot", &Value::Null)
    ));
    pipeline.catch_up();
    assert_eq!(counts(), [20, 0]);
    assert_read_once(&pipeline, "t");

    command(&["*.t", "*.u"]);
    command(&["--pause"]);
    command(&["--stop", "*.t"]);
    assert_eq!(pipeline.catch_up().summary()["records"], 0);
    command(&["--resume"]);
    pipeline.catch_up();
    assert_eq!(counts(), [20, 5]);
}

#[test]
fn a_paused_pipeline_sends_nothing_and_stays_visible_across_a_restart() {
    let pipeline = Pipeline::new(&numbered("t", 1));
    let ask = |command| {
        Outcome::of(&mut pipeline.command(command, &[])).succeeds().json_lines().remove(0)
    };
    let worker = Worker::spawn(&mut pipeline.command("run", &[]));
    pipeline.kafka.wait_for_records(&pipeline.topic("t"), 1);
    ask("pause");
    worker.wait_for_state("", "paused");
    pipeline.sql("INSERT INTO t VALUES (1, 0)");
    assert_eq!(worker.get("/readyz").code, 200);
    assert!(worker.get("/metrics").body.contains("state=\"paused\"} 1"));
    worker.process.kill();

    let worker = Worker::spawn(&mut pipeline.command("run", &[]));
    worker.wait_for_state("", "paused");
    // A request is taken in a later round than the log would have been read in.
    assert_eq!(ask("pause")["request"], "pause");
    assert!(status(&pipeline)["paused_since"].is_string());
    assert_eq!(pipeline.outlines("t").len(), 1);
    ask("resume");
    pipeline.kafka.wait_for_records(&pipeline.topic("t"), 2);
    worker.wait_for_state("", "streaming");
    pipeline.assert_matches();
}
