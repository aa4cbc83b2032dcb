//! Maxwell's and Canal's envelopes and CloudEvents, as Flink and the CloudEvents SDK read them.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{numbered, repaired};
use crate::support::{Outcome, Pipeline, Record, read_by};
use crate::verify::{Report, unlogged};

fn texts(records: &[Record]) -> Vec<String> {
    records.iter().filter_map(|it| String::from_utf8(it.value.clone()?).ok()).collect()
}

#[test]
fn each_is_repaired_and_its_usual_reader_ends_with_the_table() {
    let envelopes = [
        ("debezium", "decimal = 'string'"),
        ("maxwell", ""),
        ("canal", ""),
        ("cloudevents", "format = 'json-schemas'"),
    ];
    let pipelines = envelopes.map(|(envelope, more)| {
        (envelope, repaired(&format!("[records]\nenvelope = '{envelope}'\n{more}"), numbered))
    });
    let lines = pipelines.iter().flat_map(|(envelope, pipeline)| {
        let records = if *envelope == "cloudevents" {
            pipeline.all_records()
        } else {
            pipeline.records("birds")
        };
        texts(&records).into_iter().map(|value| (*envelope, value))
    });
    let lines = Vec::from_iter(lines);
    let answers = read_by(&lines);
    let found = |envelope| lines.iter().zip(&answers).filter(move |(line, _)| line.0 == envelope);

    for envelope in ["debezium", "maxwell", "canal"] {
        let mut changes = Vec::from_iter(found(envelope).map(|(_, answer)| answer.as_str()));
        changes[..4].sort_unstable();
        let want = [
            "+I(0,,0.00,***)",
            "+I(1,wren,1234567890123456789012345678.91,***)",
            "+I(2,null,null,***)",
            "+I(3,tern,-0.05,***)",
            "-D(3,tern,-0.05,***)",
            "-U(2,null,null,***)\t+U(2,owl,null,***)",
            "+I(0,,0.01,***)",
            "-D(1,wren,1234567890123456789012345678.91,***)",
        ];
        assert_eq!(changes, want, "{envelope}");
    }

    let mut ids = BTreeSet::new();
    for ((_, value), answer) in found("cloudevents") {
        let (value, parts): (Value, _) =
            (value.parse().unwrap(), Vec::from_iter(answer.split('\t')));
        assert!(ids.insert(parts[0]), "two events have the id {}", parts[0]);
        assert_eq!([parts[1], parts[2]], [&value["iodebeziumtsms"], &value["iodebeziumop"]]);
        let data: Value = parts[3].parse().unwrap();
        assert_eq!(data["payload"]["after"].is_null(), parts[2] == "d");
        assert_eq!(data["schema"]["name"], "io.debezium.connector.mysql.Data");
    }
    assert!(ids.len() > 15, "{ids:?}");
}

#[test]
fn values_are_spelled_as_maxwell_and_canal_spell_them_and_stay_right_through_alter() {
    let maxwell = Pipeline::new(
        "CREATE TABLE t (Id BIGINT UNSIGNED PRIMARY KEY, f FLOAT(5,2), b BIT(10), y YEAR, d DATE, t TIME(2),
           dt DATETIME(3), ts TIMESTAMP NULL, e ENUM('a','B'), s SET('x','y','z'), j JSON, raw BINARY(3),
           g GEOMETRY, secret JSON);
         CREATE TABLE u (Id BIGINT UNSIGNED PRIMARY KEY); INSERT INTO u VALUES (1), (18446744073709551615)",
    );
    let canal = Pipeline::capturing(&maxwell.mysql, &maxwell.kafka, &maxwell.database);
    // Maxwell's users have all tables in one topic.
    let one_topic =
        r"routing.rules = { regex = '(.*)\.u', replacement = '$1.t', unique_keys = false }";
    let pipelines =
        [(maxwell.with_toml(one_topic), "maxwell"), (canal, "canal")].map(|(it, envelope)| {
            it.with("records.envelope", envelope)
                .with_toml("columns.truncate = { columns = '*.t.secret', length = 4 }")
        });
    let [maxwell, canal] = &pipelines;
    pipelines.iter().for_each(|it| drop(it.catch_up()));
    maxwell.sql(
        r#"SET sql_mode = '', time_zone = '+02:00';
         INSERT INTO t VALUES (18446744073709551615, 1.1, 513, 0, '2020-00-15', '-100:02:03.4', '2024-02-29 13:14:15.1',
           '2024-01-01 02:00:00', 'B', 'x,z', '{"a": [1, "é"]}', X'FF41',
           ST_GeomFromText('GEOMETRYCOLLECTION(MULTIPOINT(1 2,3 4.5),POLYGON((0 0,1 0,1 1,0 0)))'), '["s3cret"]');
         UPDATE t SET secret = '["s3", 1]', d = NULL"#,
    );
    pipelines.iter().for_each(|it| drop(it.catch_up()));

    let update = maxwell.records("t").pop().unwrap();
    let key = json!({"database": maxwell.database, "table": "t", "pk.id": u64::MAX});
    assert_eq!(update.key_text(), key.to_string());
    let want = json!({
        "Id": u64::MAX, "f": 1.1, "b": 513, "y": 0, "d": null, "t": "-100:02:03.40",
        "dt": "2024-02-29 13:14:15.100", "ts": "2024-01-01 00:00:00", "e": "B", "s": ["x", "z"],
        "j": {"a": [1, "é"]}, "raw": "/0EA",
        "g": "GEOMETRYCOLLECTION (MULTIPOINT ((1 2), (3 4.5)), POLYGON ((0 0, 1 0, 1 1, 0 0)))",
        "secret": "[\"s3",
    });
    let update = update.json();
    assert_eq!([&update["data"], &update["old"]], [&want, &json!({"d": "2020-00-15"})]);

    let mut update = canal.records("t").pop().unwrap().json();
    update["data"][0]["g"].take();
    let want = json!([{
        "Id": "18446744073709551615", "f": "1.1", "b": "513", "y": "0000", "d": null, "t": "-100:02:03.40",
        "dt": "2024-02-29 13:14:15.100", "ts": "2024-01-01 00:00:00", "e": "2", "s": "5",
        "j": r#"{"a": [1, "é"]}"#, "raw": "ÿA\0", "g": null, "secret": "[\"s3",
    }]);
    assert_eq!([&update["data"], &update["pkNames"]], [&want, &json!(["Id"])]);
    let types = &update["mysqlType"];
    assert_eq!([&types["Id"], &types["e"]], ["bigint unsigned", "enum('a','B')"]);

    // None of these gives a row another value, but each another spelling.
    maxwell.sql("ALTER TABLE t MODIFY dt DATETIME(6); TRUNCATE u");
    pipelines.iter().for_each(|it| drop(it.catch_up()));
    canal.sql("ALTER TABLE t MODIFY e ENUM('B','a')");
    for pipeline in &pipelines {
        pipeline.catch_up();
        Report::of(pipeline).lists(&[]);
    }
    assert_eq!(maxwell.records("t").iter().filter(|it| it.json()["type"] == "delete").count(), 2);
    unlogged(maxwell, "INSERT INTO u VALUES (5); UPDATE t SET b = 0");
    let different = format!(r#"t different {{"id":{}}} b"#, u64::MAX);
    Report::of(maxwell).lists(&[&different, r#"u missing {"id":5}"#]);
}

#[test]
fn an_envelope_refuses_what_it_cannot_hold() {
    for (settings, complaint) in [
        ("records = { envelope = 'maxwell', format = 'json-schemas' }", "records.format"),
        ("records.envelope = 'cloudevents'\nflatten.enabled = true", "records.envelope"),
    ] {
        let pipeline = Pipeline::new("DO 0").with_toml(settings);
        Outcome::of(&mut pipeline.command("check", &[])).exits(2).says(&[complaint]);
    }
}
