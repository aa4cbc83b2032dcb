//! `tables` and `select` under `[snapshot]`, and what a condition costs.

use serde_json::Value;

use super::{insert, keys_read, numbered};
use crate::support::{Outcome, Pipeline};

fn sorted(mut outlines: Vec<String>) -> Vec<String> {
    outlines.sort();
    outlines
}

#[test]
fn a_repair_neither_loads_nor_deletes_what_the_snapshot_leaves_out() {
    let pipeline = Pipeline::new(&format!(
        "{}; {}; CREATE TABLE narrow (id INT PRIMARY KEY, n INT, body TEXT);
         INSERT INTO narrow VALUES (1, 0, 'long');
         CREATE TABLE parent (id INT PRIMARY KEY); INSERT INTO parent VALUES (1), (2);
         CREATE TABLE child (id INT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES parent (id) ON DELETE CASCADE);
         INSERT INTO child VALUES (1, 1), (2, 2), (7, 1)",
        numbered("part", 8),
        numbered("unread", 3)
    ))
    .with_toml(
        r#"[snapshot]
        tables = ["*.par*", "*.narrow", "*.child"]
        select = [{ tables = "*.part, *.child", where = "id > 4" }, { tables = "*.narrow", columns = "n" }]"#,
    );
    pipeline.catch_up();
    assert_eq!(
        sorted(keys_read(&pipeline, "part")),
        [5, 6, 7].map(|id| format!(r#"{{"id":{id}}}"#))
    );
    assert_eq!(pipeline.records("narrow")[0].after().to_string(), r#"{"id":1,"n":0,"body":null}"#);

    pipeline.sql(
        "UPDATE part SET n = 1 WHERE id < 3; UPDATE unread SET n = 1 WHERE id < 2;
         INSERT INTO child VALUES (3, 2); DELETE FROM parent WHERE id = 2",
    );
    pipeline.catch_up();
    let verify = || Outcome::of(&mut pipeline.command("verify", &["--json"]));
    let report = verify().succeeds().stdout;
    assert!(report.contains("lacks 2 rows that [snapshot] leaves out"), "{report}");

    let before = ["part", "unread"].map(|table| pipeline.outlines(table).len());
    pipeline.sql(
        "SET sql_log_bin = 0; UPDATE part SET n = 2 WHERE id IN (1, 3); DELETE FROM part WHERE id IN (2, 4);
         INSERT INTO part VALUES (8, 0); UPDATE unread SET n = 2 WHERE id > 0",
    );
    let report = verify().exits(3).json_lines().pop().unwrap();
    let count = |kind: &str| -> u64 {
        report["tables"].as_array().unwrap().iter().map(|it| it[kind].as_u64().unwrap()).sum()
    };
    assert_eq!(["missing", "extra", "different"].map(count), [1, 1, 2]);
    // A statement may have inserted rows anywhere.
    pipeline.sql("SET binlog_format = STATEMENT; DELETE FROM part WHERE id = 99");
    pipeline.catch_up().says(&["sends no row that [snapshot] leaves out"]);
    assert_eq!(
        sorted(pipeline.outlines("part").split_off(before[0])),
        [r#"d {"id":2}"#, r#"r {"id":1}"#, r#"r {"id":8}"#, r#"tombstone {"id":2}"#]
    );
    assert_eq!(pipeline.outlines("unread")[before[1]..], [r#"r {"id":1}"#]);
    assert_eq!(pipeline.outlines("narrow").len(), 1);
    assert_eq!(keys_read(&pipeline, "child"), [r#"{"id":7}"#]);
    assert!(pipeline.outlines("child").contains(&r#"d {"id":3}"#.to_owned()));
    verify().succeeds();

    Outcome::of(&mut pipeline.command("snapshot", &["*.*"])).succeeds();
    pipeline.catch_up();
    assert_eq!(pipeline.end_differences(&pipeline.tables()), [""; 0]);
}

#[test]
fn check_finds_the_mistakes_of_rules_and_signals() {
    let pipeline = Pipeline::new(&format!("{}; {}", numbered("t", 1), numbered("u", 1)));
    let table = format!("{}.u", pipeline.database);
    let pipeline = pipeline.with("signals.table", table).with("signals.topic", "no-signals").with_toml(
        r#"[snapshot]
        select = [{ tables = "*.t", where = "m > 1", columns = "lost" }, { tables = "*.v", where = "1" }]"#,
    );
    let checked = Outcome::of(&mut pipeline.command("check", &["--json"])).exits(3);
    let findings = checked.json_lines()[0]["findings"].to_string();
    for text in ["Unknown column 'm'", "column lost", "*.v", "signal table", "topic no-signals"] {
        assert!(findings.contains(text), "{text}: {findings}");
    }
    pipeline.run(&["--until-caught-up"]).exits(1).says(&["Unknown column 'm'"]);
}

#[test]
fn a_condition_that_an_index_serves_costs_its_own_rows() {
    let rows = insert("t", 5000, |id| format!("{id}, {}", id % 1000));
    let pipeline = Pipeline::new(&format!(
        "CREATE TABLE t (id INT PRIMARY KEY, n INT, pad INT, KEY (n)); {}; ANALYZE TABLE t",
        rows.replace("INTO t", "INTO t (id, n)")
    ))
    .with("snapshot.mode", "never")
    .with("snapshot.chunk_rows", 2);
    let fetched = || -> u64 {
        let query = format!(
            "SELECT COUNT_FETCH FROM performance_schema.table_io_waits_summary_by_table
             WHERE OBJECT_SCHEMA = '{}' AND OBJECT_NAME = 't'",
            pipeline.database
        );
        pipeline.mysql.value(&query).parse().unwrap()
    };
    for condition in ["id IN (7, 2500, 4999)", "id > 4996", "n = 3"] {
        Outcome::of(&mut pipeline.command("snapshot", &["*.t", "--where", condition])).succeeds();
    }
    // The run ends in the middle of the last one, which the next has to take up in the same order.
    pipeline.run(&["--max-records", "8"]).succeeds();
    pipeline.catch_up();
    let ids = pipeline.records("t").into_iter().map(|record| record.after()["id"].clone());
    let mut ids = Vec::from_iter(ids.filter_map(|id: Value| id.as_u64()));
    ids.sort_unstable();
    assert_eq!(ids, [3, 7, 1003, 2003, 2500, 3003, 4003, 4997, 4998, 4999, 4999]);
    assert!((11..200).contains(&fetched()), "{} rows were fetched", fetched());
}
