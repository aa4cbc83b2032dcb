//! A commit is in the binlog before `SELECT` can see it. Semi-synchronous replication with no
//! replica holds that gap open.

use std::thread;
use std::time::Duration;

use super::numbered;
use crate::support::{Distant, Kafka, Mysql, Outcome, Pipeline, Running, wait_until};

/// It reads in the gap, waits, or is held up by a lock.
fn wait_until_it_has_tried(mysql: &Mysql, running: &Running, snapshots: usize) {
    let blocked = "SELECT COUNT(*) FROM information_schema.processlist \
                   WHERE user = 'narrow' AND info LIKE '%SHARE MODE' AND time >= 1";
    wait_until("the snapshot to meet the gap", || {
        let log = running.stderr();
        log.contains("the snapshot waits")
            || log.matches("snapshot: done").count() >= snapshots
            || log.contains("SHARE MODE") && mysql.value(blocked) != "0"
    });
}

/// One pipeline first starts in the gap. The next has streamed the change when it reads again. The
/// last is in the middle of a table, and so far away that it sends each read right behind its proof.
fn misses_nothing_in_the_gap(
    mysql: &Mysql,
    role: &str,
    adapt: impl Fn(Pipeline) -> Pipeline,
) -> Outcome {
    let schema = format!("{}; CREATE TABLE keyless (n INT)", numbered("t", 3));
    // Two may derive the same id, and MariaDB tells readers apart by nothing else.
    let new = |schema: &str, id: i64| {
        adapt(Pipeline::on(mysql, &Kafka::shared(), schema)).with("mysql.server_id", id)
    };
    let [fresh, streaming] = [71, 72].map(|id| new(&schema, id));
    let relay = Distant::server(mysql.port(), Duration::from_millis(5));
    let mut distant = new(&numbered("t", 1000), 73)
        .with("mysql.port", i64::from(relay.port()))
        .with("snapshot.max_rows_per_second", 4);
    let (mut first, third) = (streaming.start(), distant.start());
    distant.kafka.wait_for_records(&distant.topic("t"), 2);
    first.wait_for_log("snapshot: done");
    let semi_sync =
        |setting: &str| mysql.sql(&format!("SET GLOBAL rpl_semi_sync_{role}_{setting}"));
    semi_sync("wait_point = AFTER_SYNC");
    semi_sync("timeout = 120000");
    semi_sync("enabled = ON");
    let writes = [&fresh, &streaming].map(|pipeline| {
        let database = &pipeline.database;
        format!(
            "UPDATE {database}.t SET n = 1 WHERE id = 1; DELETE FROM {database}.t WHERE id = 0; \
             INSERT INTO {database}.t VALUES (3, 1); INSERT INTO {database}.keyless VALUES (1)"
        )
    });
    let writes = [&writes[..], &[format!("UPDATE {}.t SET n = 1", distant.database)]].concat();
    let second = thread::scope(|scope| {
        scope.spawn(|| mysql.sql(&format!("BEGIN; {}; COMMIT", writes.join(";"))));
        streaming.kafka.wait_for_records(&streaming.topic("t"), 7);
        assert_eq!(streaming.session().value("SELECT SUM(n) FROM t"), "0", "the gap is open");
        let second = fresh.spawn(&["--until-caught-up"]);
        let table = format!("{}.t", streaming.database);
        Outcome::of(&mut streaming.command("snapshot", &[&table])).succeeds();
        wait_until_it_has_tried(mysql, &first, 2);
        wait_until_it_has_tried(mysql, &second, 1);
        wait_until_it_has_tried(mysql, &third, 1);
        semi_sync("enabled = OFF");
        second
    });
    wait_until("the second reading", || first.stderr().matches("snapshot: done").count() == 2);
    first.terminate().succeeds();
    let outcome = second.wait().succeeds();
    // Rows were read in the gap, which must not follow their changes.
    third.terminate().succeeds();
    distant.set("snapshot.max_rows_per_second", 1_000_000);
    distant.catch_up();
    distant.assert_matches();
    streaming.assert_matches();
    fresh.assert_matches();
    outcome
}

fn with_plugin(kind: &str, gtids: &str, role: &str) -> Mysql {
    let mysql = Mysql::private(kind, &["--gtid", gtids]);
    mysql.sql(&format!("INSTALL PLUGIN rpl_semi_sync_{role} SONAME 'semisync_{role}.so'"));
    mysql
}

fn without_locks(mysql: &Mysql, role: &str) {
    misses_nothing_in_the_gap(mysql, role, |pipeline| pipeline).hides("SHARE MODE");
}

#[test]
fn with_gtids() {
    without_locks(&with_plugin("mysql-8.4", "on", "source"), "source");
}

#[test]
fn without_gtids() {
    without_locks(&with_plugin("mysql-8.4", "off", "source"), "source");
}

#[test]
fn without_gtids_on_mysql_5_7() {
    without_locks(&with_plugin("mysql-5.7", "off", "master"), "master");
}

#[test]
fn on_mariadb() {
    without_locks(&Mysql::private("mariadb", &[]), "master");
}

#[test]
fn with_neither_gtids_nor_performance_schema_it_locks_and_says_so() {
    let mysql = with_plugin("mysql-8.4", "off", "source");
    mysql.sql(
        "CREATE USER narrow IDENTIFIED BY 'narrow-secret'; GRANT SELECT ON `db%`.* TO narrow; \
         GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO narrow",
    );
    let narrow = |pipeline: Pipeline| {
        pipeline.with("mysql.user", "narrow").with("mysql.password", "narrow-secret")
    };
    misses_nothing_in_the_gap(&mysql, "source", narrow).says(&["LOCK IN SHARE MODE", "gtid_mode"]);
}
