//! The pool's threads change nothing about the stream's records.

use serde_json::{Value, json};

use crate::support::{Pipeline, Record};

const SCHEMA: &str = "CREATE TABLE t (id INT PRIMARY KEY, day DATE, body MEDIUMTEXT); \
    CREATE TABLE u (id INT PRIMARY KEY, v INT)";

/// So many rows from that id on, with bodies of that size. Row 5500 is too large for its topic,
/// and every 700th has a zero date.
fn insert(first: u32, count: u32, size: u32) -> String {
    format!(
        "INSERT INTO t (id, day, body) WITH RECURSIVE n (i) AS \
         (SELECT {first} UNION ALL SELECT i + 1 FROM n WHERE i + 1 < {first} + {count}) \
         SELECT i, IF(i % 700 = 0, '0000-00-00', '2024-02-29'), \
         REPEAT('x', IF(i = 5500, 1100000, {size})) FROM n"
    )
}

/// Without the pipeline's name and the time of reading.
fn essence(record: &Record) -> Value {
    let mut value = record.json();
    if let Some(envelope) = value.as_object_mut() {
        envelope.retain(|name, _| !name.starts_with("ts_"));
        envelope["source"]["name"].take();
    }
    json!([record.key_text(), value, record.headers])
}

#[test]
fn one_thread_and_eight_give_the_same_records_in_the_same_order() {
    let first = Pipeline::new(SCHEMA);
    let second = Pipeline::capturing(&first.mysql, &first.kafka, &first.database);
    // With that buffer, a transaction is spilled from 1 MiB on.
    let mut pipelines = [first, second]
        .map(|it| it.with("kafka.oversize", "dead-letter").with("kafka.buffer", "4MiB"));
    pipelines.iter_mut().for_each(|pipeline| _ = pipeline.begin());

    let mut work = vec!["SET sql_mode = ''".to_owned()];
    work.extend((0..20).map(|step| insert(step * 100, 100, 200)));
    work.extend((0..300).map(|id| format!("INSERT INTO u VALUES ({id}, 0)")));
    work.extend([
        "BEGIN; UPDATE u SET v = 1; SAVEPOINT s; DELETE FROM t WHERE id < 500".to_owned(),
        "ROLLBACK TO s; UPDATE t SET id = id - 5000 WHERE id < 600; COMMIT".to_owned(),
        "ALTER TABLE t ADD COLUMN note INT AFTER id".to_owned(),
        insert(5000, 900, 1500),
        "DELETE FROM t WHERE id < 1500; UPDATE u SET v = 2".to_owned(),
    ]);
    pipelines[0].sql(&work.join("; "));

    let [alone, pooled] = [(&pipelines[0], "1"), (&pipelines[1], "8")].map(|(it, threads)| {
        let summary = it.run(&["--until-caught-up", "--threads", threads]).succeeds().summary();
        let records = ["t", "u"].map(|table| Vec::from_iter(it.records(table).iter().map(essence)));
        let mut warnings = summary["warnings"].as_object().unwrap().clone();
        // That one tells of the broker's load.
        warnings.remove("stall");
        (warnings, records.concat())
    });
    assert_eq!(pooled.0["dead_letter"], 1);
    assert_eq!(pooled.0, alone.0);
    // A changed key is a delete, a tombstone and a create.
    assert_eq!([alone.1.len(), pooled.1.len()], [2000 + 3 * 600 + 899 + 2 * 1500 + 3 * 300; 2]);
    alone.1.iter().zip(&pooled.1).for_each(|(alone, pooled)| assert_eq!(pooled, alone));
}
