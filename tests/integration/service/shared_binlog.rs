//! Pipelines of one process on one binlog connection.

use crate::history::wait_for_replica;
use crate::support::{Fleet, Kafka, Mysql, Outcome, Proxy, Worker, unique, wait_for, wait_until};

/// The sessions on which the server sends this user its binlog.
fn readers(fleet: &Fleet, user: &str) -> Vec<String> {
    let query = format!(
        "SELECT ID FROM information_schema.PROCESSLIST WHERE USER = '{user}' AND COMMAND LIKE 'Binlog Dump%'"
    );
    fleet.mysql.rows(&query).concat()
}

fn await_one_reader(fleet: &Fleet, user: &str) -> String {
    wait_for("one reader for all", || <[_; 1]>::try_from(readers(fleet, user)).ok().map(|[id]| id))
}

fn shows_running(fleet: &Fleet, iteration: &str) -> Option<bool> {
    let mut status = fleet.command("status", &["--json", "--iteration", iteration]);
    Outcome::of(&mut status).json_lines()[0]["running"].as_bool()
}

fn share_stall_and_leave(kind: &str, list_replicas: &str) {
    let (mut fleet, user) = (Fleet::on(&Mysql::shared_of(kind), &Kafka::shared(), 3), unique("u"));
    let password = fleet.mysql.account().1.to_owned();
    fleet
        .sql(&format!("CREATE USER {user} IDENTIFIED BY '{password}'; GRANT ALL ON *.* TO {user}"));
    let id = fastrand::i64(1 << 20..1 << 30) / 10;
    fleet.set("mysql.user", user.as_str());
    fleet.set("mysql.server_id", format!("{id}{{{{ iteration }}}}"));
    fleet.set("kafka.buffer", "4MiB");
    let mut worker = Worker::spawn(&mut fleet.command("run", &[]));
    fleet.settled_on(&[&worker]);
    await_one_reader(&fleet, &user);
    assert_eq!(shows_running(&fleet, "2"), Some(true));

    // Each of these has rows of several pipelines, and the last is too large for memory.
    let insert = |table, key: &str, bytes| {
        format!("INSERT INTO t{table} (id, n, pad) VALUES ('{key}', 0, REPEAT('x', {bytes}));")
    };
    let both = |key, bytes| insert(1, key, bytes) + &insert(2, key, bytes);
    let xid = &fleet.prefix;
    fleet.sql(&format!(
        "XA START '{xid}'; {} XA END '{xid}'; XA PREPARE '{xid}'; XA COMMIT '{xid}'; \
         BEGIN; {} COMMIT",
        both("xa", 1),
        both("large", 600_000)
    ));
    fleet.sql("DELETE FROM t1 WHERE id = 'large'; DELETE FROM t2 WHERE id = 'large'");
    // From here on, pipeline 1 needs the rows of a table that it does not capture.
    fleet.sql(
        "ALTER TABLE t1 ADD parent VARCHAR(40), \
           ADD FOREIGN KEY (parent) REFERENCES t2 (id) ON DELETE CASCADE; \
         INSERT INTO t1 (id, n, parent) VALUES ('child', 0, 'xa'); DELETE FROM t2 WHERE id = 'xa'",
    );
    wait_until("the cascade", || {
        let outlines = fleet.kafka.read_visible(&fleet.topic("t1"));
        outlines.iter().map(|it| it.outline()).any(|it| it.starts_with('d') && it.contains("child"))
    });

    let ask = |fleet: &Fleet, command| {
        Outcome::of(&mut fleet.command(command, &["--iteration", "0"])).succeeds()
    };
    ask(&fleet, "pause");
    let fill = String::from_iter((0..11).map(|number| insert(0, &number.to_string(), 900_000)));
    fleet.sql(&format!("{fill} UPDATE t2 SET n = n + 1 WHERE id = 'first'"));
    fleet.wait_for_table("t2");
    ask(&fleet, "resume");
    worker.process.wait_for_log(r"\|0\] fell behind");
    fleet.sql("UPDATE t0 SET n = n + 1 WHERE id = 'first'");
    fleet.wait_for_table("t0");
    fleet.sql("DELETE FROM t0 WHERE id <> 'first'");
    fleet.start_writing();
    await_one_reader(&fleet, &user);

    let keep = |fleet: &mut Fleet, worker: &mut Worker, iterations: Vec<&str>| {
        fleet.set("pipeline.for_each", iterations.clone());
        fleet.path();
        worker.signal(libc::SIGHUP);
        wait_until("the reload", || worker.in_state("streaming") == iterations);
    };
    keep(&mut fleet, &mut worker, vec!["2"]);
    wait_until("the last one to register by itself", || {
        fleet.mysql.rows(list_replicas).iter().any(|row| row[0] == format!("{id}2"))
    });
    fleet.set("pipeline.for_each", vec!["0", "1", "2"]);
    wait_until("its lock to be freed", || shows_running(&fleet, "0") == Some(false));
    keep(&mut fleet, &mut worker, vec!["0", "1", "2"]);
    wait_until("the last one to share again", || {
        fleet.mysql.rows(list_replicas).iter().all(|row| row[0] != format!("{id}2"))
    });
    await_one_reader(&fleet, &user);
    fleet.assert_exact();
    assert!(!worker.stderr().contains("retrying from the checkpoint"));

    // A second copy of one takes that over, though there is nothing to write, and no other.
    let reader = await_one_reader(&fleet, &user);
    fleet.set("pipeline.for_each", vec!["1"]);
    let _copy = fleet.start();
    let error = worker.wait_for_state("1", "failed")["last_error"]["message"].to_string();
    assert!(error.contains("has taken over"), "{error}");
    assert_eq!(worker.in_state("streaming"), ["0", "2"]);
    assert!(readers(&fleet, &user).contains(&reader));
    fleet.sql(&format!("DROP USER {user}"));
}

#[test]
fn on_mysql_pipelines_share_one_reader_while_some_stall_or_leave() {
    share_stall_and_leave("mysql-8.4", "SHOW REPLICAS");
}

#[test]
fn on_mariadb_pipelines_share_one_reader_while_some_stall_or_leave() {
    share_stall_and_leave("mariadb", "SHOW SLAVE HOSTS");
}

#[test]
fn a_pipeline_whose_rows_find_no_room_stops_no_other_of_the_same_transaction() {
    let (mut fleet, folder) = (Fleet::new(3), tempfile::tempdir().unwrap());
    fleet.set("capture.spill_dir", folder.path().to_str().unwrap());
    let worker = Worker::spawn(&mut fleet.command("run", &[]));
    fleet.settled_on(&[&worker]);
    fleet.assert_exact();

    folder.close().unwrap();
    let rows =
        Vec::from_iter((0..10).map(|it| format!("('{it}', 0, REPEAT('x', 900000))"))).join(",");
    fleet.sql(&format!("BEGIN; UPDATE t2 SET n = n + 1; INSERT INTO t1 VALUES {rows}; COMMIT"));
    let error = worker.wait_for_state("1", "failed")["last_error"]["message"].to_string();
    assert!(error.contains("cannot hold a large transaction"), "{error}");
    fleet.wait_for_table("t2");
    assert_eq!(worker.in_state("streaming"), ["0", "2"]);
}

#[test]
fn pipelines_that_share_a_reader_follow_a_cut_and_a_failover() {
    let source = Mysql::private("mysql-8.4", &[]);
    let replica = Mysql::private("mysql-8.4", &["--replica-of", source.name()]);
    let (mut fleet, link) = (Fleet::on(&source, &Kafka::shared(), 3), Proxy::to(source.port()));
    fleet.set("mysql.port", i64::from(link.port()));
    fleet.set("retry.max_backoff", "300ms");
    let worker = Worker::spawn(&mut fleet.command("run", &["--threads", "8"]));
    fleet.settled_on(&[&worker]);
    fleet.start_writing();
    fleet.wait_for_table("t0");
    link.cut();
    // The three are then stored at different places, and in a file that the replica does not have.
    fleet.sql("FLUSH BINARY LOGS; UPDATE t1 SET n = n + 1");
    fleet.wait_for_table("t1");
    fleet.stop_writing();
    link.take_down();
    fleet.sql("UPDATE t2 SET n = n + 1");
    wait_for_replica(&source, &replica, "gtid_executed");
    replica.sql("STOP REPLICA");
    fleet.mysql = replica.clone();
    fleet.start_writing();
    link.retarget(replica.port());
    link.mend();
    fleet.wait_for_table("t0");
    fleet.assert_exact();
    await_one_reader(&fleet, replica.account().0);
}
