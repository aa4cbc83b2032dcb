//! The stored position meets purges, resets, other servers and other readers. Nothing is skipped.

use crate::support::{Kafka, Mysql, Outcome, Pipeline, Proxy, binwake, wait_for, wait_until};

pub(crate) const TABLE: &str = "CREATE TABLE t (id INT PRIMARY KEY)";
/// The kinds of position that there are, as a server and its options.
const KINDS: [(&str, &[&str]); 3] =
    [("mysql-8.4", &[]), ("mysql-5.7", &["--gtid", "off"]), ("mariadb", &[])];

pub(crate) fn begun(mysql: &Mysql) -> Pipeline {
    let mut pipeline = Pipeline::on(mysql, &Kafka::shared(), TABLE);
    pipeline.begin();
    pipeline
}

/// A server keeps a file that a reader, even a dead one, still has open.
pub(crate) fn purge(mysql: &Mysql) {
    let newest = mysql.position().file;
    wait_until("the purge", || {
        mysql.sql(&format!("PURGE BINARY LOGS TO '{newest}'"));
        mysql.rows("SHOW BINARY LOGS").len() == 1
    });
}

pub(crate) fn stops(pipeline: &Pipeline) -> Outcome {
    let before = pipeline.outlines("t");
    let outcome = pipeline.run(&["--until-caught-up"]).exits(1);
    assert_eq!(pipeline.outlines("t"), before);
    outcome
}

fn state(pipeline: &Pipeline, action: &str, arguments: &[&str]) -> Outcome {
    Outcome::of(&mut binwake(&[&["state", action, &pipeline.path()], arguments].concat()))
}

/// Runs the first `state set` that the stop has printed, and the repair unless that follows by
/// itself. The topic is then right.
pub(crate) fn follow_fix(pipeline: &Pipeline, stop: &Outcome) {
    let printed = |start: &str| {
        let command = stop.stderr.split('`').find(|text| text.starts_with(start)).expect(start);
        binwake(&Vec::from_iter(command.split(' ').skip(1)))
    };
    let moved = Outcome::of(printed("binwake state set").arg("--yes")).succeeds();
    pipeline.catch_up();
    if moved.stdout.contains("--repair") {
        Outcome::of(&mut printed("binwake verify")).exits(3);
        pipeline.catch_up();
    }
    pipeline.assert_matches();
}

pub(crate) fn wait_for_replica(source: &Mysql, replica: &Mysql, variable: &str) {
    let query = format!("SELECT @@GLOBAL.{variable}");
    wait_until("the replica", || source.value(&query) == replica.value(&query));
}

#[test]
fn a_purged_position_is_a_stop_and_the_way_on_is_named() {
    for (kind, options) in KINDS {
        let pipeline = begun(&Mysql::private(kind, options));
        let mut going_on =
            Pipeline::capturing(&pipeline.mysql, &pipeline.kafka, &pipeline.database)
                .with("repair.purged_log", "repair")
                .with("mysql.server_id", 71);
        going_on.begin();
        pipeline.sql(
            "INSERT INTO t VALUES (1); ALTER TABLE t ADD v INT DEFAULT 7 FIRST; FLUSH BINARY LOGS;
             INSERT INTO t VALUES (8, 2)",
        );
        purge(&pipeline.mysql);
        stops(&pipeline).says(&["purged", "binlog.00000", "state set", "snapshot", "purged_log"]);

        state(&pipeline, "set", &["--latest"]).exits(2).says(&["--yes"]);
        state(&pipeline, "set", &["--latest", "--yes"]).succeeds();
        going_on.catch_up().warns_of(&format!("{}.t", pipeline.database)).says(&["purged"]);
        pipeline.sql("INSERT INTO t VALUES (9, 3)");
        for (pipeline, cause) in [(&pipeline, "position"), (&going_on, "purge")] {
            pipeline.catch_up().hides("purged");
            pipeline.assert_matches();
            let mut causes = Vec::from_iter(
                pipeline.records("t").iter().map(|it| it.header("RepairCause").pop()),
            );
            causes.sort();
            assert_eq!(causes, [None, Some(cause.into()), Some(cause.into())], "{kind}");
        }
    }
}

#[test]
fn short_retention_is_a_warning_at_the_start() {
    let mysql = Mysql::private("mysql-8.4", &["--", "--binlog-expire-logs-seconds=3600"]);
    begun(&mysql).catch_up().warns_of("binlog_expire_logs_seconds is 3600");
}

#[test]
fn the_position_moves_while_only_other_tables_change() {
    for (kind, options) in KINDS {
        let pipeline = begun(&Mysql::private(kind, options));
        let running = pipeline.start();
        pipeline.sql("CREATE DATABASE busy; CREATE TABLE busy.t (id INT); INSERT INTO busy.t VALUES (1); FLUSH BINARY LOGS");
        let (file, topic) = (pipeline.mysql.position().file, pipeline.state_topic());
        wait_until("a checkpoint in the new file", || {
            let mut values =
                pipeline.kafka.read_visible(&topic).into_iter().filter_map(|record| record.value);
            values.any(|value| String::from_utf8_lossy(&value).contains(&file))
        });
        running.kill();
        purge(&pipeline.mysql);
        pipeline.sql("INSERT INTO t VALUES (1)");
        pipeline.catch_up();
        pipeline.assert_matches();
    }
}

#[test]
fn fails_over_by_gtid_to_the_next_host_of_the_list() {
    for (kind, executed, promote) in [
        ("mysql-8.4", "gtid_executed", "STOP REPLICA; RESET REPLICA ALL"),
        ("mariadb", "gtid_binlog_pos", "STOP SLAVE; RESET SLAVE ALL"),
    ] {
        let first = Mysql::private(kind, &[]);
        let second = Mysql::private(kind, &["--replica-of", first.name()]);
        second.sql("FLUSH BINARY LOGS; FLUSH BINARY LOGS");
        let hosts = [&first, &second].map(|mysql| format!("127.0.0.1:{}", mysql.port()));
        let mut pipeline = begun(&first).with("mysql.host", hosts.to_vec());
        let running = pipeline.start();
        pipeline.sql("INSERT INTO t VALUES (1)");
        pipeline.kafka.wait_for_records(&pipeline.topic("t"), 1);
        wait_for_replica(&first, &second, executed);

        pipeline.mysql = second;
        pipeline.sql(&format!("{promote}; SET GLOBAL read_only = OFF; INSERT INTO t VALUES (2); ALTER TABLE t ADD v INT FIRST"));
        first.control("kill");
        pipeline.sql("INSERT INTO t VALUES (7, 3)");
        pipeline.kafka.wait_for_records(&pipeline.topic("t"), 3);
        running.terminate().succeeds();
        pipeline.sql("UPDATE t SET v = 8 WHERE id = 3");
        pipeline.catch_up();
        assert_eq!(
            pipeline.outlines("t"),
            [r#"c {"id":1}"#, r#"c {"id":2}"#, r#"c {"id":3}"#, r#"u {"id":3}"#],
            "{kind}"
        );
    }
}

#[test]
fn a_promoted_replica_that_lacks_delivered_changes_is_a_stop() {
    let first = Mysql::private("mysql-8.4", &[]);
    let second = Mysql::private("mysql-8.4", &["--replica-of", first.name()]);
    let proxy = Proxy::to(first.port());
    let pipeline = begun(&first).with("mysql.port", i64::from(proxy.port()));
    wait_for_replica(&first, &second, "gtid_executed");
    second.sql("STOP REPLICA");
    let running = pipeline.start();
    pipeline.sql("INSERT INTO t VALUES (1)");
    pipeline.kafka.wait_for_records(&pipeline.topic("t"), 1);
    proxy.retarget(second.port());
    running.wait().exits(1).says(&["lacks", &first.value("SELECT @@server_uuid")]);
}

#[test]
fn another_history_at_the_same_address_is_a_stop() {
    for (kind, options) in KINDS {
        let mut pipeline = begun(&Mysql::private(kind, options));
        let stranger = Mysql::private(kind, options);
        let writes: String = (1..30).map(|id| format!("INSERT INTO t VALUES ({id});")).collect();
        stranger
            .sql(&format!("CREATE DATABASE {0}; USE {0}; {TABLE}; {writes}", pipeline.database));
        pipeline.set("mysql.port", i64::from(stranger.port()));
        stops(&pipeline).says(&["history"]);

        // The log is reset and then grows past the position, so names and numbers all look right.
        pipeline.set("mysql.port", i64::from(pipeline.mysql.port()));
        pipeline.sql("INSERT INTO t VALUES (0)");
        pipeline.catch_up();
        let reset =
            if kind == "mysql-8.4" { "RESET BINARY LOGS AND GTIDS" } else { "RESET MASTER" };
        wait_for("the reset", || pipeline.session().try_rows(reset).ok());
        stops(&pipeline).says(&["reset"]);
        pipeline.sql(&writes);
        stops(&pipeline).says(&["reset"]);
    }
}

#[test]
fn holes_in_a_gtid_set_are_kept_and_history_from_a_backup_is_no_gap() {
    const OTHER: &str = "11111111-2222-3333-4444-555555555555";
    let pipeline = begun(&Mysql::private("mysql-8.4", &[]));
    let commit = |id: u32| {
        pipeline.sql(&format!("SET gtid_next = '{OTHER}:{id}'; INSERT INTO t VALUES ({id})"))
    };
    commit(1);
    commit(5);
    let gtids = pipeline.catch_up().summary()["position"]["gtids"].to_string();
    assert!(gtids.contains(&format!("{OTHER}:1:5")), "{gtids}");
    commit(3);
    pipeline.sql("SET GLOBAL gtid_purged = '+99999999-2222-3333-4444-555555555555:1-100'");
    commit(2);
    pipeline.catch_up().warns_of("99999999-2222");
    assert_eq!(pipeline.outlines("t"), [1, 5, 3, 2].map(|id| format!(r#"c {{"id":{id}}}"#)));
}

#[test]
fn a_server_that_does_not_log_every_change_is_refused() {
    for (kind, option) in
        [("mysql-8.4", "--log-replica-updates=OFF"), ("mariadb", "--log-slave-updates=OFF")]
    {
        let source = Mysql::private(kind, &[]);
        let replica = Mysql::private(kind, &["--replica-of", source.name(), "--", option]);
        let pipeline = Pipeline::on(&source, &Kafka::shared(), TABLE)
            .with("mysql.port", i64::from(replica.port()));
        wait_until("the replica", || {
            replica.rows("SHOW DATABASES").contains(&vec![pipeline.database.clone()])
        });
        stops(&pipeline).says(&["log_replica_updates"]);
    }
    let filtered = Mysql::private("mysql-8.4", &["--", "--binlog-do-db=other"]);
    let pipeline = Pipeline::on(&filtered, &Kafka::shared(), TABLE);
    stops(&pipeline).says(&["binlog-do-db", &pipeline.database]);
}

#[test]
fn a_server_that_becomes_such_a_replica_under_a_running_pipeline_is_a_stop() {
    let mysql = Mysql::private("mariadb", &["--", "--log-slave-updates=OFF"]);
    let pipeline = begun(&mysql).with("mysql.timeout", "5s");
    let (running, source) = (pipeline.start(), Proxy::refusing());
    mysql.sql(&format!(
        "CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = {}",
        source.port()
    ));
    running.wait().exits(1).says(&["log_replica_updates", "--repair"]);
}

#[test]
fn mariadb_sequence_numbers_that_go_back_repeat_nothing() {
    let pipeline = begun(&Mysql::private("mariadb", &["--", "--gtid-strict-mode=OFF"]));
    pipeline.sql("SET server_id = 2, gtid_seq_no = 1000; CREATE DATABASE other; FLUSH BINARY LOGS");
    pipeline.sql("SET gtid_seq_no = 500; INSERT INTO t VALUES (1); INSERT INTO t VALUES (2)");
    pipeline.catch_up();
    purge(&pipeline.mysql);
    pipeline.sql("INSERT INTO t VALUES (3)");
    pipeline.catch_up();
    assert_eq!(pipeline.outlines("t"), [1, 2, 3].map(|id| format!(r#"c {{"id":{id}}}"#)));
}

#[test]
fn a_purged_file_that_was_read_to_its_end_is_no_gap() {
    let pipeline = begun(&Mysql::private("mysql-8.4", &[])).with("capture.tables", "*.*");
    pipeline.sql("FLUSH BINARY LOGS");
    purge(&pipeline.mysql);
    pipeline.sql("CREATE DATABASE new; CREATE TABLE new.t (id INT PRIMARY KEY); INSERT INTO new.t VALUES (1)");
    assert_eq!(pipeline.catch_up().summary()["records"], 1);
}

#[test]
fn a_replica_that_commits_out_of_order_is_a_warning() {
    let source = Mysql::private("mysql-8.4", &[]);
    let replica = Mysql::private(
        "mysql-8.4",
        &["--replica-of", source.name(), "--", "--replica-preserve-commit-order=OFF"],
    );
    let pipeline = Pipeline::on(&source, &Kafka::shared(), TABLE)
        .with("mysql.port", i64::from(replica.port()));
    pipeline.catch_up().warns_of("replica_preserve_commit_order");
}

#[test]
fn file_numbers_are_compared_as_numbers() {
    let mysql = Mysql::private("mysql-8.4", &["--gtid", "off"]);
    mysql.sql("RESET BINARY LOGS AND GTIDS TO 999999");
    let pipeline = begun(&mysql);
    pipeline.sql("INSERT INTO t VALUES (1); FLUSH BINARY LOGS; ALTER TABLE t ADD v INT FIRST; UPDATE t SET v = 2");
    assert_eq!(pipeline.catch_up().summary()["position"]["file"], "binlog.1000000");
    pipeline.sql("UPDATE t SET v = 3");
    assert_eq!(pipeline.catch_up().summary()["records"], 1);
    pipeline.assert_matches();
}

#[test]
fn a_pipeline_takes_up_gtids_when_the_server_turns_them_on() {
    let pipeline = begun(&Mysql::private("mysql-8.4", &["--gtid", "off"]));
    pipeline.sql("INSERT INTO t VALUES (0)");
    pipeline.catch_up();
    pipeline.sql(
        "INSERT INTO t VALUES (1); SET GLOBAL enforce_gtid_consistency = ON; SET GLOBAL gtid_mode = OFF_PERMISSIVE;
         INSERT INTO t VALUES (2); SET GLOBAL gtid_mode = ON_PERMISSIVE; INSERT INTO t VALUES (3);
         SET GLOBAL gtid_mode = ON; INSERT INTO t VALUES (4)",
    );
    stops(&pipeline).says(&["gtid_mode = ON_PERMISSIVE"]);
    pipeline.sql("SET GLOBAL gtid_mode = ON_PERMISSIVE");
    pipeline.catch_up();
    pipeline.sql("SET GLOBAL gtid_mode = ON; INSERT INTO t VALUES (5)");
    assert!(pipeline.catch_up().summary()["position"]["gtids"].is_string());
    pipeline.sql("INSERT INTO t VALUES (6)");
    pipeline.catch_up();

    // Asked by GTID, the server would pass over row 7 without a word.
    pipeline.sql(
        "SET GLOBAL gtid_mode = ON_PERMISSIVE; SET GLOBAL gtid_mode = OFF_PERMISSIVE; INSERT INTO t VALUES (7);
         SET GLOBAL gtid_mode = ON_PERMISSIVE; SET GLOBAL gtid_mode = ON; INSERT INTO t VALUES (8)",
    );
    stops(&pipeline).says(&["gtid_mode = ON_PERMISSIVE"]);
    pipeline.sql("SET GLOBAL gtid_mode = ON_PERMISSIVE");
    pipeline.catch_up();
    pipeline.assert_matches();
}

#[test]
fn on_mariadb_a_shared_server_id_is_refused_or_ends_in_a_stop_that_names_it() {
    // The two word their error differently.
    ["mariadb", "mariadb-11"].into_iter().for_each(shares_a_server_id);
}

fn shares_a_server_id(kind: &str) {
    let mysql = Mysql::private(kind, &[]);
    let pipeline = || Pipeline::on(&mysql, &Kafka::shared(), TABLE).with("mysql.server_id", 77);
    let (first, second) = (pipeline(), pipeline());
    let account = mysql.account().0;
    mysql.sql(&format!("REVOKE REPLICATION MASTER ADMIN ON *.* FROM {account}"));
    let evicted = first.start();
    let newcomer = second.spawn(&[]).ready();
    evicted.wait().exits(1).says(&["server_id 77", "[mysql] server_id"]);

    mysql.sql(&format!("GRANT REPLICATION MASTER ADMIN ON *.* TO {account}"));
    stops(&first).says(&["server_id 77 is in use"]);
    second.sql("INSERT INTO t VALUES (1)");
    second.kafka.wait_for_records(&second.topic("t"), 1);
    newcomer.terminate().succeeds();
}

#[test]
fn the_state_is_shown_and_is_reset_only_while_the_pipeline_is_stopped() {
    let pipeline = begun(&Mysql::shared()).with("snapshot.mode", "never");
    let running = pipeline.start();
    let shown = state(&pipeline, "show", &[]).succeeds().json_lines().remove(0);
    assert!(shown["checkpoint"]["position"]["gtids"].is_string(), "{shown}");
    state(&pipeline, "reset", &["--yes"]).exits(1).says(&["is running"]);
    running.terminate().succeeds();

    pipeline.sql("INSERT INTO t VALUES (1)");
    state(&pipeline, "reset", &["--yes"]).succeeds();
    assert!(state(&pipeline, "show", &[]).succeeds().json_lines()[0]["checkpoint"].is_null());
    assert_eq!(pipeline.catch_up().summary()["records"], 0);
}
