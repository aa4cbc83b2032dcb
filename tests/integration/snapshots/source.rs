//! What a snapshot asks of the source, and what it puts up with there.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::{assert_read_once, insert, keys_read, numbered, under_writes};
use crate::support::{Kafka, Mysql, Outcome, Pipeline, packet_relay, wait_until};

/// A snapshot that would take minutes, once it has sent some rows.
fn slow(pipeline: &mut Pipeline) -> crate::support::Running {
    pipeline.set("snapshot.max_rows_per_second", 4);
    let running = pipeline.start();
    pipeline.kafka.wait_for_records(&pipeline.topic("t"), 2);
    pipeline.set("snapshot.max_rows_per_second", 1_000_000);
    running
}

#[test]
fn it_outlasts_the_binlog_a_kill_and_tight_limits_and_writes_nothing() {
    let mysql = Mysql::private("mysql-8.4", &[]);
    let mut pipeline = Pipeline::on(&mysql, &Kafka::shared(), &numbered("t", 2000));
    let mut root = pipeline.session();
    root.sql("SET GLOBAL max_execution_time = 200, GLOBAL wait_timeout = 1");
    let running = slow(&mut pipeline);
    let first_file = mysql.position().file;
    root.sql("FLUSH BINARY LOGS; UPDATE t SET n = 1 WHERE id = 1999");
    wait_until("the change", || pipeline.outlines("t").contains(&r#"u {"id":1999}"#.to_owned()));
    root.sql(&format!("PURGE BINARY LOGS TO '{}'", mysql.position().file));
    assert_ne!(root.value("SHOW BINARY LOGS"), first_file);
    running.kill().hides("retrying");
    root.sql("DELETE FROM t WHERE id = 0");
    let position = mysql.position();
    let rows = pipeline.catch_up().hides("retrying").summary()["snapshot_rows"].as_u64().unwrap();
    assert!((1..=1998).contains(&rows), "{rows} rows were left");
    assert_eq!(mysql.position(), position);
    root.sql("SET GLOBAL max_execution_time = 0, GLOBAL wait_timeout = 28800");
    pipeline.assert_matches();
    assert_read_once(&pipeline, "t");
}

#[test]
fn an_answer_that_is_interrupted_damaged_or_short_of_a_row_is_asked_for_again() {
    const MARKED: &[u8] = b"\x0ethe marked row";
    const INTERRUPTED: &[u8] = b"\xff\x25\x05#70100";
    let rows = insert("t", 200, |id| format!("{id}, IF({id} = 100, 'the marked row', 'another')"));
    let schema = format!("CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(20)); {rows}");
    let pipeline = Pipeline::new(&schema).with("mysql.ssl_mode", "disabled");
    let times_sent = Arc::new(AtomicUsize::new(0));
    let count = Arc::clone(&times_sent);
    let port = packet_relay(pipeline.mysql.port(), move |packet| {
        let value = packet.len().checked_sub(MARKED.len()).filter(|_| packet.ends_with(MARKED))?;
        match count.fetch_add(1, Ordering::Relaxed) {
            0 => packet[..INTERRUPTED.len()].copy_from_slice(INTERRUPTED),
            1 => packet[value] -= 1,
            2 => return Some(b""),
            _ => {}
        }
        None
    });
    let pipeline = pipeline.with("mysql.port", i64::from(port));
    pipeline.catch_up();
    assert_eq!(times_sent.load(Ordering::Relaxed), 4);
    pipeline.assert_matches();
    assert_read_once(&pipeline, "t");
}

#[test]
fn it_holds_up_neither_writers_nor_ddl_and_waits_for_no_open_transaction() {
    let mut pipeline = Pipeline::new(&format!("{}; {}", numbered("t", 2000), numbered("a", 3)));
    let mut long = pipeline.session();
    long.sql("BEGIN; UPDATE a SET n = 1");
    let running = slow(&mut pipeline);
    pipeline.sql(
        "SET lock_wait_timeout = 5, innodb_lock_wait_timeout = 5; UPDATE t SET n = 1 WHERE id % 100 = 0; \
         ALTER TABLE t MODIFY n BIGINT NOT NULL",
    );
    pipeline.kafka.wait_for_records(&pipeline.topic("a"), 3);
    long.sql("COMMIT");
    running.terminate().succeeds().hides("snapshot: done");
    pipeline.catch_up();
    pipeline.assert_matches();
    assert_read_once(&pipeline, "t");
}

#[test]
fn a_locked_table_is_named_and_no_query_is_left_waiting_for_it() {
    let pipeline = Pipeline::new(&numbered("t", 3)).with("mysql.timeout", "5s");
    pipeline.catch_up();
    let (mut running, mut locker) = (pipeline.start(), pipeline.session());
    locker.sql("LOCK TABLES t WRITE");
    let table = format!("{}.t", pipeline.database);
    Outcome::of(&mut pipeline.command("snapshot", &[&table])).succeeds();
    running.wait_for_log(&format!("for the server to open {table}"));
    running.kill();
    let waiting = format!(
        "SELECT COUNT(*) FROM information_schema.processlist
         WHERE state LIKE 'Waiting for table%' AND info LIKE '%`{}`%'",
        pipeline.database
    );
    wait_until("the query to end", || pipeline.mysql.value(&waiting) == "0");
    locker.sql("UNLOCK TABLES");
    pipeline.catch_up().says(&["snapshot: done"]);
    pipeline.assert_matches();
}

#[test]
fn close_integer_keys_are_passed_over_once_and_gaps_take_few_queries() {
    const ROWS: usize = 6000;
    // Runs of 1,500 ids, at both ends of the type and far apart in between.
    let ids = |starts: [i128; 4]| {
        move |row: usize| format!("{}", starts[row / 1500] + row as i128 % 1500)
    };
    let (signed, unsigned) = (i128::from(i64::MIN), i128::from(u64::MAX));
    let schema = [
        "CREATE TABLE s (id BIGINT PRIMARY KEY)".into(),
        insert("s", ROWS, ids([signed, -700, 1 << 53, -signed - 1500])),
        "CREATE TABLE u (id BIGINT UNSIGNED PRIMARY KEY)".into(),
        insert("u", ROWS, ids([0, 1530, -signed - 700, unsigned - 1499])),
    ];
    let mysql = Mysql::private("mysql-8.4", &[]);
    let pipeline =
        Pipeline::on(&mysql, &Kafka::shared(), &schema.join(";")).with("snapshot.chunk_rows", 50);
    pipeline.catch_up();
    let figures = mysql.rows(
        "SELECT SUM_ROWS_EXAMINED, COUNT_STAR FROM performance_schema.events_statements_summary_global_by_event_name \
         WHERE EVENT_NAME = 'statement/com/Execute'",
    );
    let [examined, queries] = [0, 1].map(|column| figures[0][column].parse::<usize>().unwrap());
    assert!((2 * ROWS..3 * ROWS).contains(&examined), "{examined} rows were examined");
    assert!(queries < 3 * ROWS / 50, "{queries} queries");
    for table in ["s", "u"] {
        assert_eq!(keys_read(&pipeline, table).len(), ROWS);
        assert_read_once(&pipeline, table);
    }
    pipeline.assert_matches();
}

#[test]
fn gtids_that_are_added_without_being_logged_do_not_hold_it_up() {
    let mysql = Mysql::private("mysql-8.4", &[]);
    let schema = format!("{}; {}", numbered("t", 300), numbered("busy", 1));
    let pipeline =
        Pipeline::on(&mysql, &Kafka::shared(), &schema).with("snapshot.max_rows_per_second", 150);
    let write = || "UPDATE busy SET n = n + 1; DO SLEEP(0.01)".to_owned();
    under_writes(&pipeline, write, || {
        let running = pipeline.spawn(&["--until-caught-up"]).ready();
        mysql.sql("SET GLOBAL gtid_purged = '+aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa:1-9'");
        running.wait().succeeds();
    });
    assert_eq!(keys_read(&pipeline, "t").len(), 300);
    pipeline.catch_up();
    pipeline.assert_matches();
}

#[test]
fn it_reads_from_a_replica() {
    for gtids in ["on", "off"] {
        let primary = Mysql::private("mysql-8.4", &["--gtid", gtids]);
        let replica =
            Mysql::private("mysql-8.4", &["--gtid", gtids, "--replica-of", primary.name()]);
        let mut pipeline = Pipeline::on(&primary, &Kafka::shared(), &numbered("t", 500))
            .with("mysql.port", i64::from(replica.port()));
        let sum = format!("SELECT SUM(n + 1) FROM {}.t", pipeline.database);
        let wait_for_replica = || {
            wait_until("the replica", || {
                replica.session().try_rows(&sum).ok() == Some(primary.rows(&sum))
            });
        };
        wait_for_replica();
        replica.sql("SET GLOBAL super_read_only = ON");
        let running = slow(&mut pipeline);
        pipeline.sql("UPDATE t SET n = 1 WHERE id % 7 = 0; DELETE FROM t WHERE id = 300");
        wait_for_replica();
        running.terminate().succeeds();
        pipeline.catch_up().hides("SHARE MODE");
        pipeline.assert_matches();
        assert_eq!(keys_read(&pipeline, "t").len(), 499);
    }
}
