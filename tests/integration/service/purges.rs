//! What the commands and the routes say once MySQL has purged the log after a checkpoint.

use serde_json::json;

use crate::history::purge;
use crate::support::{Fleet, Kafka, Mysql, Outcome, Worker, wait_until};

#[test]
fn nothing_advises_giving_up_changes_that_a_pipeline_sends_or_repairs_by_itself() {
    let mut fleet = Fleet::on(&Mysql::private("mariadb", &[]), &Kafka::shared(), 2);
    let ask = |fleet: &Fleet, command, flags: &[&str]| {
        Outcome::of(&mut fleet.command(command, &[&["--iteration", "0"], flags].concat()))
    };
    let status = |fleet: &Fleet| ask(fleet, "status", &["--json"]);
    let write_and_purge = |fleet: &Fleet| {
        fleet.sql("UPDATE t0 SET n = n + 1; FLUSH BINARY LOGS; UPDATE t1 SET n = n + 1");
        purge(&fleet.mysql);
    };
    fleet.sql("SET GLOBAL binlog_expire_logs_seconds = 100000");
    let worker = Worker::spawn(&mut fleet.command("run", &[]));
    fleet.settled_on(&[&worker]);
    fleet.assert_exact();

    // A start reads an open XA transaction again, so the time left counts from there.
    let mut xa = fleet.session();
    xa.sql(
        "SET timestamp = UNIX_TIMESTAMP() - 50000; XA START 'x'; \
         UPDATE t0 SET n = n + 1 WHERE id = 'first'; \
         XA END 'x'; XA PREPARE 'x'",
    );
    fleet.sql("INSERT INTO t0 VALUES ('later', 0, NULL)");
    fleet.kafka.wait_for_records(&fleet.topic("t0"), 2);
    let left = status(&fleet).succeeds().json_lines()[0]["binlog_expires_in_seconds"].as_f64();
    assert!(left.is_some_and(|it| (40_000.0..=50_000.0).contains(&it)), "{left:?}");
    xa.sql("SET timestamp = DEFAULT; XA COMMIT 'x'");
    fleet.wait_for_table("t0");

    ask(&fleet, "pause", &[]).succeeds();
    write_and_purge(&fleet);
    let resume = format!("`binwake resume {} --iteration 0`", fleet.path());
    let line = status(&fleet).exits(1).says(&[&resume]).hides("state set").json_lines().remove(0);
    assert_eq!(
        [&line["binlog_purged"], &line["binlog_expires_in_seconds"]],
        [&json!(true), &json!(0.0)]
    );
    assert!(ask(&fleet, "check", &[]).exits(3).hides("state set").stdout.contains(&resume));
    ask(&fleet, "verify", &[]).exits(1).says(&[&resume]).hides("state set");
    let seen = worker.wait_for("0", "the purge", |it| it["binlog_purged"] == true);
    assert_eq!(seen["binlog_expires_in_seconds"], 0.0);
    let metrics = worker.get("/metrics").body;
    let left = metrics.lines().filter(|it| it.starts_with("binwake_binlog_expires_in_seconds{"));
    let is_up = |line: &str| line.rsplit(' ').next().unwrap().parse() == Ok(0.0);
    assert_eq!(Vec::from_iter(left.map(is_up)), [true, false]);

    ask(&fleet, "resume", &[]).succeeds();
    fleet.assert_exact();
    worker.wait_for("0", "time left", |it| it["binlog_expires_in_seconds"].as_f64() > Some(0.0));

    // A process that stands still has the changes in its socket.
    worker.process.terminate().succeeds();
    fleet.set("pipeline.for_each", vec!["0"]);
    let mut alone = fleet.start();
    alone.signal(libc::SIGSTOP);
    write_and_purge(&fleet);
    status(&fleet).exits(1).says(&["do not stop the pipeline"]).hides("state set");
    alone.kill();
    wait_until("MySQL to drop the reader", || status(&fleet).json_lines()[0]["running"] == false);
    status(&fleet).exits(1).says(&["state set", "--latest"]);
    fleet.set("repair.purged_log", "repair");
    status(&fleet).exits(1).says(&["the pipeline repairs the topics"]).hides("state set");
}
