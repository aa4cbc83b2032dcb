//! Repairs of tables without a key, beside the stream and under masks.

use super::{assert_equal, numbers, repairs_of, wait_until_equal};
use crate::support::{Outcome, Pipeline, wait_until};

#[test]
fn the_stream_goes_on_while_a_table_without_a_key_is_repaired() {
    let mut pipeline = Pipeline::new(&format!(
        "CREATE TABLE log (v INT); INSERT INTO log {}; CREATE TABLE t (id INT PRIMARY KEY, v INT);
         INSERT INTO t VALUES (1, 0)",
        numbers(5000)
    ));
    pipeline.catch_up();
    pipeline.sql("SET binlog_format = 'STATEMENT'; UPDATE log SET v = -v - 1");
    pipeline.set("snapshot.max_rows_per_second", 20);
    let running = pipeline.start();
    let visible = |table| pipeline.kafka.read_visible(&pipeline.topic(table)).len();
    wait_until("the repair's first rows", || visible("log") > 5000);
    pipeline.sql("BEGIN; UPDATE t SET v = 1; INSERT INTO log VALUES (-1); COMMIT");
    wait_until("the update", || visible("t") == 2);
    assert!(visible("log") < 10_000, "the update has waited for the repair");
    running.kill();

    // The repair has yet to send the row that these name.
    pipeline.set("snapshot.max_rows_per_second", 5000);
    let (sent, mut running) = (repairs_of(&pipeline, "log").len(), pipeline.start());
    wait_until("more rows", || repairs_of(&pipeline, "log").len() > sent);
    pipeline.sql("DELETE FROM log WHERE v = -5000; UPDATE log SET v = 0 WHERE v = -4999");
    wait_until_equal(&pipeline, &mut running);
    running.terminate().succeeds();
    pipeline.catch_up();
    assert_equal(&pipeline);
}

#[test]
fn a_row_without_a_key_that_shows_a_hidden_value_is_left_and_status_says_so() {
    let mut pipeline =
        Pipeline::new("CREATE TABLE t (v INT, s VARCHAR(9)); INSERT INTO t VALUES (1, 'secret')");
    pipeline.catch_up();
    let table = format!("{}.t", pipeline.database);
    pipeline =
        pipeline.with_toml(&format!("[[columns.truncate]]\ncolumns = ['{table}.s']\nlength = 2"));
    pipeline.sql(
        "INSERT INTO t VALUES (1, 'aaa'), (1, 'bbb'); TRUNCATE t; INSERT INTO t VALUES (1, 'ccc')",
    );
    pipeline.catch_up().says(&["has left 1 row from before [columns]"]).hides("secret");
    let mut records = pipeline.records("t");
    records.retain(|it| it.value.is_some() && !it.header("RepairCause").is_empty());
    let mut befores = Vec::from_iter(records.iter().map(|it| it.json()["before"].to_string()));
    befores.sort();
    assert_eq!(befores, [r#"{"v":1,"s":"aa"}"#, r#"{"v":1,"s":"bb"}"#]);
    let status = Outcome::of(&mut pipeline.command("status", &[])).stdout;
    assert!(status.contains("has left 1 row") && status.contains(&table), "{status}");
}
