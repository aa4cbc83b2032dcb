//! `binwake status`.

use std::collections::BTreeSet;
use std::time::Instant;

use serde_json::{Value, json};

use super::oversize_row;
use crate::support::{Fleet, Kafka, Mysql, Outcome, Pipeline, Proxy, wait_for, wait_until};

fn ask(pipeline: &Pipeline, flags: &[&str]) -> Outcome {
    Outcome::of(&mut pipeline.command("status", flags))
}

fn status(pipeline: &Pipeline) -> Value {
    ask(pipeline, &["--json"]).succeeds().json_lines().remove(0)
}

#[test]
fn status_follows_a_pipeline_from_before_its_first_run_to_after_its_last() {
    let mut pipeline = Pipeline::new(
        "CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t WITH RECURSIVE n (i) AS \
         (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 999) SELECT i FROM n",
    );
    // A derived id might be that of another test's pipeline.
    pipeline.set("mysql.server_id", fastrand::i64(1 << 20..1 << 31));
    assert!(ask(&pipeline, &[]).succeeds().stdout.contains("it has never run"));
    assert!(pipeline.kafka.topics(&pipeline.state_topic()).is_empty(), "status made a topic");

    pipeline.set("snapshot.max_rows_per_second", 2);
    let running = pipeline.start();
    let seen = wait_for("some rows", || {
        Some(status(&pipeline)).filter(|seen| seen["snapshot"]["reading"][0]["rows"].is_u64())
    });
    assert_eq!([&seen["running"], &seen["snapshot"]["tables_left"]], [&json!(true), &json!(1)]);
    assert_eq!(seen["snapshot"]["reading"][0]["table"], format!("{}.t", pipeline.database));
    let text = ask(&pipeline, &[]).succeeds().stdout;
    assert!(text.contains("running, as process") && text.contains(" of about "), "{text}");
    running.terminate().succeeds().hides("same server_uuid").hides("fenced");

    pipeline.set("snapshot.max_rows_per_second", 1_000_000);
    let position = pipeline.catch_up().summary()["position"].clone();
    pipeline.sql("INSERT INTO t VALUES (0)");
    wait_until("MySQL to drop the reader", || status(&pipeline)["running"] == false);
    let (earlier, later) = (status(&pipeline), status(&pipeline));
    assert_eq!([&later["position"], &later["snapshot"]["tables_left"]], [&position, &json!(0)]);
    assert!(later["lag_bytes"].as_u64() > Some(0));
    assert!(later["lag_seconds"].as_f64() > earlier["lag_seconds"].as_f64());
    assert!(
        later["binlog_expires_in_seconds"].as_f64() < earlier["binlog_expires_in_seconds"].as_f64()
    );

    let nobody = Proxy::refusing();
    pipeline.set("mysql.port", i64::from(nobody.port()));
    let partial = ask(&pipeline, &["--format", "json"]).exits(1).says(&["MySQL at"]).json_lines();
    assert_eq!(partial[0]["position"], position);
    assert!(partial[0]["running"].is_null() && partial[0]["lag_seconds"].is_null());
}

#[test]
fn status_finds_no_lag_at_the_end_and_does_not_guess_under_a_shared_server_id() {
    let mut fleet = Fleet::on(&Mysql::private("mysql-5.7", &[]), &Kafka::shared(), 2);
    fleet.set("mysql.server_id", 77);
    // So that each has a connection of its own.
    fleet.set("mysql.timeout", "3{{ iteration }}s");
    let _running = fleet.spawn(&[]);
    fleet.assert_exact();
    wait_until("both to be caught up", || {
        let lines = ask(&fleet, &["--json"]).succeeds().json_lines();
        let mut running = Vec::from_iter(lines.iter().map(|line| line["running"].as_bool()));
        running.sort();
        running == [None, Some(true)]
            && lines.iter().all(|line| line["lag_seconds"] == 0.0 && line["lag_bytes"] == 0)
    });
    // An entry that outlives its session can crash this release when the list is read.
    wait_until("the side readers to leave the list of replicas", || {
        fleet.mysql.rows("SHOW SLAVE HOSTS").iter().map(|row| &row[0]).eq(["77"])
    });
}

#[test]
fn status_and_check_tell_why_a_pipeline_stopped_until_it_runs_again() {
    let mut fleet = Fleet::new(4);
    fleet.set("capture.exclude_tables", vec!["*.none{{ iteration }}", r"/.*\.(no|nil)/", "*.nor"]);
    fleet.catch_up();
    fleet.sql(&oversize_row("t2"));
    fleet.run(&["--until-caught-up"]).exits(1);
    let check = |fleet: &Fleet, flags: &[&str]| Outcome::of(&mut fleet.command("check", flags));

    let line = ask(&fleet, &["--json", "--iteration", "2"]).exits(1).json_lines().remove(0);
    assert_eq!([&line["running"], &line["snapshot"]["requests"]], [&json!(false), &json!(0)]);
    assert!(line["last_stop"]["message"].as_str().unwrap().contains("the record is"));
    let full = ask(&fleet, &["--iteration", "2"]).exits(1).stdout;
    assert!(full.contains("stopped at") && full.contains("max.message.bytes="), "{full}");
    let brief = ask(&fleet, &[]).exits(1).stdout;
    let heads = Vec::from_iter(brief.lines());
    assert!(heads.len() == 5 && heads[2].contains("|2: stopped by a fault"), "{brief}");
    assert!(heads[2].contains("the record is"), "{brief}");
    assert!(heads[4].starts_with("4 pipelines: ") && heads[4].contains("1 stopped"), "{brief}");
    let report = check(&fleet, &["--allow-warnings"]).exits(3).stdout;
    assert!(report.contains("PROBLEM  the pipeline stopped at"), "{report}");
    assert!(report.contains("\n4 pipelines: 1 problem,") && !report.contains("  ok  "), "{report}");

    // Another setting may be the fix.
    fleet.set("kafka.compression", "zstd");
    let one = ["--allow-warnings", "--iteration", "2"];
    assert!(check(&fleet, &one).succeeds().stdout.contains("note     the pipeline stopped at"));

    fleet.kafka.alter_topic(&fleet.topic("t2"), "max.message.bytes", "9000000");
    fleet.catch_up().hides("cannot be read");
    assert!(
        ask(&fleet, &["--json"]).succeeds().json_lines().iter().all(|it| it["last_stop"].is_null())
    );
    assert!(!check(&fleet, &one).succeeds().stdout.contains("stopped at"));

    let every_table = format!("{}.*", fleet.database);
    fleet.set("capture.tables", vec![every_table]);
    fleet.set("repair.enabled", false);
    fleet.sql("SET binlog_format = STATEMENT; UPDATE t0 SET n = n + 1; SET binlog_format = ROW");
    fleet.run(&["--until-caught-up"]).exits(1);
    let brief = ask(&fleet, &[]).exits(1).stdout;
    assert!(brief.lines().count() == 5 && brief.matches("; see ").count() == 3, "{brief}");
}

#[test]
fn an_idle_pipeline_stores_its_position_rarely_and_shows_no_lag() {
    // On a shared server, other tests begin new files.
    let mysql = Mysql::private("mariadb", &[]);
    let schema = "CREATE TABLE t (id INT PRIMARY KEY); CREATE TABLE other (id INT)";
    let mut pipeline = Pipeline::on(&mysql, &Kafka::shared(), schema);
    pipeline.set("capture.tables", vec![format!("{}.t", pipeline.database)]);
    let mut running = pipeline.start();
    let is_stored = |seen: &Value| seen["position"]["offset"] == mysql.position().offset;
    pipeline.sql("INSERT INTO t VALUES (1)");
    wait_until("the row's position", || is_stored(&status(&pipeline)));

    // Only its turn of the minute may come meanwhile.
    let (since, mut positions) = (Instant::now(), BTreeSet::new());
    wait_until("some seconds of writes to another table", || {
        pipeline.sql("INSERT INTO other VALUES (1)");
        let seen = status(&pipeline);
        assert_eq!([&seen["lag_seconds"], &seen["lag_bytes"]], [&json!(0.0), &json!(0)]);
        positions.insert(seen["position"].to_string());
        since.elapsed().as_secs() >= 4
    });
    assert!(positions.len() as u64 <= 2 + since.elapsed().as_secs() / 5, "{positions:?}");

    mysql.sql("FLUSH BINARY LOGS");
    wait_until("the new file", || status(&pipeline)["position"]["file"] == mysql.position().file);
    running.signal(libc::SIGSTOP);

    // It cannot tell in time that none of these is the pipeline's.
    pipeline.sql(&"INSERT INTO other SELECT seq FROM seq_1_to_5000;".repeat(20));
    let link = Proxy::to(mysql.port());
    link.throttle(100_000);
    pipeline.set("mysql.port", i64::from(link.port()));
    let seen = status(&pipeline);
    assert!(seen["lag_seconds"].is_null() && seen["lag_bytes"].is_null(), "{seen}");
    pipeline.set("mysql.port", i64::from(mysql.port()));

    pipeline.sql("INSERT INTO other VALUES (1); INSERT INTO t VALUES (2)");
    wait_until("the row to show as lag", || status(&pipeline)["lag_seconds"].as_f64() > Some(0.0));
    running.kill();
}
