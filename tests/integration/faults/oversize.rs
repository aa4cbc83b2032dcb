//! Records that their topic can never take.

use serde_json::json;

use super::rig::{Rig, insert_rows};
use super::verdict::Verdict;
use crate::support::{Mishap, Outcome};

const BUMP: &str = "UPDATE t SET updates = updates + 1";
/// With a record before it and one after it in its transaction.
const LARGE_ROW: &str =
    "INSERT INTO t (id, pad) VALUES (20, ''), (21, REPEAT('secret', 350000)), (22, '')";

fn stops_on(rig: &mut Rig, key: &str) -> Outcome {
    let (table, topic) = (format!("table {}.t", rig.database), rig.topic("t"));
    let stopped = rig.take_process().wait().exits(1).hides("secret");
    stopped.says(&[
        &table,
        key,
        &topic,
        "1048588",
        "max.message.bytes=",
        "oversize = \"dead-letter\"",
    ])
}

#[test]
fn a_record_over_the_limit_stops_the_pipeline_until_the_limit_is_raised() {
    let mut rig = Rig::shared().started();
    rig.sql(&format!("{BUMP}; {LARGE_ROW}; {BUMP} WHERE id < 20"));
    stops_on(&mut rig, r#"key {"id":21}"#).says(&["the record is 2100"]);
    assert_eq!(rig.judge().1.len(), 24, "all before its transaction, and nothing of it");
    rig.run(&[]).exits(1).says(&[r#"key {"id":21}"#]);

    rig.kafka.alter_topic(&rig.topic("t"), "max.message.bytes", "4194304");
    rig.set("kafka.compression", "none");
    rig.catch_up();
    rig.assert_exact();
}

#[test]
fn a_stop_at_the_last_row_of_a_transaction_of_many_batches_commits_none_of_its_rows() {
    for threads in ["1", "2"] {
        let mut rig = Rig::shared().with("kafka.timeout", "60s");
        rig.begin();
        let (earlier, many) =
            (insert_rows(1, 10, "NULL"), insert_rows(100, 300, "REPEAT('x', 9000)"));
        rig.sql(&format!("{earlier}; BEGIN; {many}; {LARGE_ROW}; COMMIT"));
        for _ in 0..2 {
            rig.run(&["--threads", threads]).exits(1).says(&[r#"key {"id":21}"#]);
            assert_eq!(rig.judge().1.len(), 10, "all before its transaction, and nothing of it");
        }
        rig.kafka.alter_topic(&rig.topic("t"), "max.message.bytes", "4194304");
        rig.catch_up();
        rig.assert_exact();
    }
}

#[test]
fn a_limit_that_is_raised_under_a_running_pipeline_counts_at_once() {
    let mut rig = Rig::shared().started();
    rig.sql(BUMP);
    rig.settle();
    rig.kafka.alter_topic(&rig.topic("t"), "max.message.bytes", "4194304");
    rig.sql(LARGE_ROW);
    rig.settle();
    rig.assert_exact();
}

#[test]
fn an_update_is_over_the_limit_when_before_and_after_together_are() {
    let mut rig = Rig::shared().started();
    rig.sql("INSERT INTO t (id, pad) VALUES (21, REPEAT('secret', 100000))");
    rig.settle();
    rig.sql(&format!("{BUMP} WHERE id = 21"));
    stops_on(&mut rig, r#"key {"id":21}"#).says(&["the record is 1200", "before and after"]);
    assert_eq!(rig.judge().0, Verdict { lost: 1, stale: 1, ..Verdict::default() });
}

#[test]
fn every_record_up_to_the_limit_is_taken_by_the_broker() {
    let rig = Rig::shared().with("kafka.oversize", "dead-letter").with("kafka.compression", "none");
    rig.kafka.create_topic(&rig.topic("t"), 1, &[("max.message.bytes", "20000")]);
    let mut rig = rig.with("kafka.properties.batch.size", "10000");
    rig.begin();
    rig.sql(&insert_rows(1, 300, "REPEAT('x', 19000 + b.i * 3)"));
    let dead = rig.catch_up().summary()["warnings"]["dead_letter"].as_u64().unwrap() as usize;
    assert_eq!(rig.judge().0, Verdict { lost: dead, stale: dead, ..Verdict::default() });
    let largest = rig.judge().1.iter().map(|record| record.value.as_ref().unwrap().len()).max();
    assert!(largest > Some(19_800), "{largest:?}");
}

#[test]
fn a_dead_letter_is_committed_with_its_transaction_and_can_be_listed() {
    let mut rig = Rig::shared().with("kafka.oversize", "dead-letter").started();
    let list = |rig: &Rig, flags| Outcome::of(&mut rig.command("dead-letters", flags)).succeeds();
    assert_eq!(list(&rig, &[]).says(&["no dead letters"]).stdout, "");

    // The first try is aborted, and its dead letter with it.
    rig.kafka_link().plan(Mishap::RequestLost);
    let before = rig.mysql.position();
    rig.sql(LARGE_ROW);
    rig.expect("the commit was lost", |rig| rig.kafka_link().is_down());
    rig.take_process().kill().warns_of(&format!("{}.t", rig.database)).hides("secret");
    rig.kafka_link().mend();
    rig.sql(&format!("{BUMP} WHERE id <> 21"));
    assert_eq!(rig.catch_up().summary()["warnings"]["dead_letter"], 1);
    assert_eq!(rig.judge().0, Verdict { lost: 1, stale: 1, ..Verdict::default() });

    let letters = list(&rig, &["--json"]).hides("secret").json_lines();
    let stored = rig.kafka.read(&format!("{}.dead-letters", rig.prefix));
    assert_eq!(letters, Vec::from_iter(stored.iter().map(|record| record.json())));
    let [letter] = &letters[..] else { panic!("{letters:?}") };
    let named = ["database", "table", "key", "op", "file", "limit"].map(|name| &letter[name]);
    assert_eq!(json!(named), json!([rig.database, "t", {"id": 21}, "c", before.file, 1_048_588]));
    assert!(letter["pos"].as_u64() >= Some(before.offset) && letter["gtid"].is_string());
    assert!(letter["size"].as_u64() > Some(2_100_000));
    assert!(letter["reason"].as_str().unwrap().contains("max.message.bytes"));

    let text = list(&rig, &[]).stdout;
    for expected in [&format!("{}.t", rig.database), r#"{"id":21}"#, &before.file, "2100"] {
        assert!(text.contains(expected), "no {expected} in {text}");
    }
}

#[test]
fn a_record_that_the_brokers_hang_up_on_is_a_stop_or_a_dead_letter() {
    let rig = super::own_kafka(&["--", "socket.request.max.bytes=1500000"]);
    // The proxy would take a whole request before the broker had seen its length.
    let brokers = rig.kafka.brokers().to_owned();
    let rig = rig.with("kafka.brokers", brokers).with("kafka.timeout", "30s");
    let rig = rig.with("kafka.compression", "none");
    let mut rig =
        rig.with("kafka.topic_config", toml::toml! { "max.message.bytes" = 4000000 }).started();

    // Batches that are too much only together go in smaller requests.
    rig.sql(&super::rig::insert_rows(100, 60, "REPEAT('x', 100000)"));
    rig.settle();

    rig.sql(&format!("{LARGE_ROW}; {BUMP} WHERE id < 20"));
    let stopped = rig.take_process().wait().exits(1).hides("secret").hides("unreachable");
    stopped.says(&[r#"key {"id":21}"#, "set socket.request.max.bytes", "dead-letter"]);

    rig.set("kafka.oversize", "dead-letter");
    assert_eq!(rig.catch_up().summary()["warnings"]["dead_letter"], 1);
    assert_eq!(rig.judge().0, Verdict { lost: 1, stale: 1, ..Verdict::default() });
    let letters = rig.kafka.read(&format!("{}.dead-letters", rig.prefix));
    assert!(letters[0].json()["reason"].as_str().unwrap().contains("socket.request.max.bytes"));
}
