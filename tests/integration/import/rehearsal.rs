//! `binwake compare` beside the real Debezium, and `verify` of the rows that it leaves behind.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::connector_for;
use crate::support::{Connect, Outcome, Pipeline};

const TABLES: &str = "
    CREATE TABLE rich (
        id INT PRIMARY KEY, doc JSON, n INT DEFAULT 5, s VARCHAR(20) DEFAULT 'dé',
        at TIMESTAMP(3) NULL, price DECIMAL(8,2) DEFAULT 1.5, born DATE, f DOUBLE, e ENUM('a', 'b'));
    CREATE TABLE keyless (doc JSON);
    CREATE TABLE flat (id INT PRIMARY KEY, n INT DEFAULT 5);
    CREATE TABLE box (id INT PRIMARY KEY, aggregatetype TEXT, aggregateid TEXT, payload JSON);
    INSERT INTO rich VALUES (1, '[1, 2]', NULL, NULL, '2024-01-01 00:00:01.1', NULL, NULL, 1, 'a');
    INSERT INTO keyless VALUES ('[1, 2]'), ('[5, 6]');
    INSERT INTO flat VALUES (1, 1), (2, 2)";

/// They give `rich` 12 records, `keyless` 4 and `flat` 5.
const CHANGES: &str = r#"
    SET sql_mode = '';
    INSERT INTO rich VALUES
        (2, '{"a": [1, 2.5, 1e10], "b": "x, y"}', NULL, NULL, '2024-01-01 00:00:01', NULL, NULL, 2e23, 'b'),
        (3, NULL, 3, 'hush-hush', NULL, 12.34, '2020-01-01', 0.1, NULL),
        (4, '[]', 4, '😀', NULL, 0, '0000-00-00', NULL, 'a'),
        (5, NULL, 5, '', NULL, 0, NULL, NULL, NULL), (6, NULL, 6, '', NULL, 0, NULL, NULL, NULL);
    BEGIN; UPDATE rich SET n = n + 1 WHERE id IN (3, 4); UPDATE rich SET id = 7 WHERE id = 6; COMMIT;
    DELETE FROM rich WHERE id = 5;
    INSERT INTO keyless VALUES ('{"k": 1}'), ('[3, 4]'); DELETE FROM keyless WHERE doc->'$[0]' = 5;
    UPDATE flat SET n = 7 WHERE id = 1; UPDATE flat SET n = NULL WHERE id = 1;
    UPDATE flat SET n = 7 WHERE id = 1; INSERT INTO flat VALUES (3, 3), (4, 4)"#;

/// Takes a worker that is running, and a pipeline on the servers that it can read.
pub(super) fn rehearse_and_sign_off(connect: Connect, beside: &Pipeline) {
    let mut pipeline = Pipeline::on(&beside.mysql, &beside.kafka, TABLES);
    let (name, database, kafka) =
        (pipeline.prefix.clone(), pipeline.database.clone(), &beside.kafka);
    let json = "org.apache.kafka.connect.json.JsonConverter";
    let more = json!({
        "key.converter": json, "value.converter": json, "snapshot.locking.mode": "none",
        "database.server.id": "184055",
        "topic.creation.default.partitions": 12, "topic.creation.default.replication.factor": 1,
        "schema.history.internal.kafka.bootstrap.servers": kafka.brokers(),
        "schema.history.internal.kafka.topic": format!("{name}-history"),
        "transforms": "flat,box", "transforms.flat.predicate": "flat", "predicates": "flat,box",
        "transforms.box.type": "io.debezium.transforms.outbox.EventRouter",
        "transforms.box.route.topic.replacement": format!("{name}.events"),
        "transforms.box.predicate": "box", "predicates.box.pattern": ".*box",
        "predicates.box.type": "org.apache.kafka.connect.transforms.predicates.TopicNameMatches",
        "transforms.flat.type": "io.debezium.transforms.ExtractNewRecordState",
        "predicates.flat.type": "org.apache.kafka.connect.transforms.predicates.TopicNameMatches",
        "predicates.flat.pattern": ".*flat",
    });
    connect.configure(&name, &connector_for(&pipeline, more));
    kafka.wait_for_records(&pipeline.topic("flat"), 2);
    let since = now(&pipeline);
    pipeline.set("mysql.server_id", 184_055);
    pipeline.set("records.format", "json-schemas");
    pipeline
        .set("capture.exclude_tables", vec![format!("{database}.flat"), format!("{database}.box")]);
    let compare = |pipeline: &Pipeline, flags: &[&str]| {
        Outcome::of(&mut pipeline.command("compare", &[&["--since", &since], flags].concat()))
    };
    let idle = compare(&pipeline, &[]).exits(1).says(&["nothing was compared"]);
    assert!(!idle.stdout.contains(": ok"), "{}", idle.stdout);

    pipeline.sql(CHANGES);
    let report = report_of(compare(&pipeline, &["--json", "--wait", "80s"]), 0);
    assert_eq!([&report["ok"], &report["compared"]], [&json!(true), &json!(16)]);
    let meant = kinds(&report, true);
    for field in ["doc", "n", "s", "price"] {
        assert!(meant.contains(&format!("value after.{field}")), "{field}: {meant:?}");
    }
    let text = compare(&pipeline, &[]).succeeds().stdout;
    assert!(text.contains("value after.n, 1 time: Debezium sends the column's default"), "{text}");
    assert!(text.contains("binwake null; Debezium 5; at binlog."), "{text}");
    assert_eq!(connect.get(&format!("connectors/{name}/status"))["tasks"][0]["state"], "RUNNING");
    let cut = report_of(compare(&pipeline, &["--json", "--max-records", "3"]), 0);
    assert_eq!(cut["compared"], 3);

    // Each of these settings is one that Debezium does not have.
    let like = |settings: &str| {
        Pipeline::capturing(&beside.mysql, kafka, &database)
            .with("kafka.topic_prefix", name.as_str())
            .with("records.format", "json-schemas")
            .with_toml(settings)
    };
    let rich = format!("capture.tables = ['{database}.rich']");
    let wrong = like(&format!(
        "{rich}\ncolumns.exclude = ['{database}.rich.s']\n[records]\ndecimal = 'string'\n\
         key_columns = ['{database}.rich.id', '{database}.rich.e']\ntombstones = false"
    ));
    compare(&wrong, &[]).exits(3).hides("hush-hush");
    let unmeant = kinds(&report_of(compare(&wrong, &["--json"]).hides("hush-hush"), 3), false);
    for kind in [
        "key ",
        "partition ",
        "value after.price",
        "value after.s",
        "schema key.e",
        "schema value.after.price.type",
        "record only from Debezium",
    ] {
        assert!(unmeant.contains(kind), "{kind}: {unmeant:?}");
    }
    let elsewhere = like(&rich).with("kafka.topic_prefix", format!("{name}x"));
    let report = report_of(compare(&elsewhere, &["--json", "--wait", "0s"]), 3);
    assert_eq!([&report["compared"], &report["differences"][0]["count"]], [0, 12]);
    assert_eq!(kafka.topics(&format!("{name}x")), [""; 0]);

    let flat = like(&format!("capture.tables = ['{database}.flat']\nflatten.enabled = true"));
    let report = report_of(compare(&flat, &["--json", "--wait", "80s"]), 0);
    assert_eq!(report["compared"], 5);
    assert!(report["notes"].to_string().contains("their order under each key"));

    // Debezium's last record is one that this file would not send.
    pipeline
        .sql(r#"INSERT INTO flat VALUES (5, 5); INSERT INTO box VALUES (1, 'a', 'b', '{"a": 2}')"#);
    kafka.wait_for_records(&pipeline.topic("flat"), 8);
    let fewer = like(&format!(
        "capture.tables = ['{database}.flat']\nflatten.enabled = true
         transforms.steps = [{{ kind = 'filter', where = 'row.id < 5' }}]"
    ));
    let report = report_of(compare(&fewer, &["--json"]), 3);
    assert_eq!(kinds(&report, false), ["record only from Debezium".to_owned()].into());

    kafka.wait_for_records(&format!("{name}.events"), 1);
    let outbox = like(&format!(
        "capture.tables = ['{database}.box']\n[outbox]\ntables = '*.box'\nreplacement = '{name}.events'"
    ));
    let report = report_of(compare(&outbox, &["--json"]), 0);
    assert_eq!((&report["compared"], kinds(&report, true).len()), (&json!(1), 1));
    drop(connect);

    pipeline.sql("ALTER TABLE flat DROP n");
    compare(&flat, &[]).exits(1).says(&["give --since a time after the last DDL"]);
    Outcome::of(&mut flat.command("compare", &["--since", "2999-01-01T00:00:00Z"]))
        .exits(1)
        .says(&["a time that the binlog reaches"]);

    sign_off(pipeline);
}

/// binwake goes on after Debezium, and then rows change behind the back of both.
fn sign_off(mut pipeline: Pipeline) {
    pipeline.set("start.time", now(&pipeline));
    pipeline.set("start.existing_rows", "skip");
    pipeline.sql(
        "INSERT INTO rich (id, doc, n) VALUES (8, '[1.0]', 5); DELETE FROM keyless WHERE doc->'$.k' = 1",
    );
    pipeline.catch_up();
    let verify = |code| report_of(Outcome::of(&mut pipeline.command("verify", &["--json"])), code);
    assert!(verify(0)["tables"][1]["notes"].to_string().contains("accepted 2 rows that Debezium"));

    pipeline.sql(
        r#"SET sql_log_bin = 0; UPDATE rich SET doc = '[1]', n = NULL WHERE id = 8;
           UPDATE rich SET doc = JSON_SET(doc, '$.b', 'x,y'), n = 6 WHERE id = 2;
           UPDATE rich SET n = NULL WHERE id = 3"#,
    );
    let report = verify(3);
    let differences = report["tables"][1]["differences"].as_array().unwrap();
    assert_eq!(
        Value::from_iter(differences.iter().map(|it| json!([it["key"]["id"], it["columns"]]))),
        json!([[2, ["doc", "n"]], [3, ["n"]], [8, ["doc", "n"]]])
    );
}

/// In the next whole second, which no earlier transaction can be taken to be of.
fn now(pipeline: &Pipeline) -> String {
    let next = jiff::Timestamp::now().as_second() + 1;
    pipeline.sql(&format!("DO SLEEP(GREATEST(0, {next}.01 - UNIX_TIMESTAMP(NOW(6))))"));
    jiff::Timestamp::from_second(next).unwrap().to_string()
}

#[track_caller]
fn report_of(outcome: Outcome, code: i32) -> Value {
    assert_eq!(outcome.code, Some(code), "{}", outcome.stdout);
    outcome.json_lines().remove(0)
}

fn kinds(report: &Value, meant: bool) -> BTreeSet<String> {
    let all = report["differences"].as_array().unwrap().iter().filter(|it| it["meant"] == meant);
    all.map(|it| format!("{} {}", it["part"].as_str().unwrap(), it["subject"].as_str().unwrap()))
        .collect()
}
