//! Tenants whose tables are locked, and accounts that have few connections.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::support::{
    Fleet, Kafka, Mysql, Outcome, Pipeline, Session, Worker, packet_relay, unique, wait_until,
};

/// Has the pipeline go through a relay, which counts the server's errors of this code.
fn count_errors(pipeline: &mut Pipeline, code: u16) -> Arc<AtomicUsize> {
    let (count, [low, high]) = (Arc::new(AtomicUsize::new(0)), code.to_le_bytes());
    let counted = Arc::clone(&count);
    let port = packet_relay(pipeline.mysql.port(), move |packet| {
        counted.fetch_add(packet.starts_with(&[0xff, low, high]).into(), Ordering::Relaxed);
        None
    });
    pipeline.set("mysql.port", i64::from(port));
    pipeline.set("mysql.ssl_mode", "disabled");
    count
}

fn lock(pipeline: &Pipeline, tables: impl Iterator<Item = String>) -> Session {
    let mut locker = pipeline.session();
    locker
        .sql(&format!("LOCK TABLES {}", Vec::from_iter(tables.map(|it| it + " WRITE")).join(",")));
    locker
}

/// The server has room for six readers, and as many that are stalled.
#[test]
fn locks_that_snapshots_meet_at_their_start_or_in_their_middle_hold_up_no_other() {
    const LOCKED: usize = 13;
    let mut fleet = Fleet::on(&Mysql::private("mariadb", &[]), &Kafka::shared(), LOCKED + 1);
    // It stays, since the server may have no connection left.
    let mut root = fleet.session();
    let (free, tables) = (LOCKED.to_string(), || (0..LOCKED).map(|it| format!("t{it}")));
    let fill = |table| format!("INSERT INTO {table} SELECT seq, 0, NULL FROM seq_1_to_200;");
    fleet.sql(&format!(
        "SET GLOBAL max_connections = 20; {}",
        String::from_iter(tables().map(fill))
    ));
    // No query ends for its wait.
    fleet.set("mysql.timeout", "1h");
    fleet.set("snapshot.max_rows_per_second", 2);
    let waits = count_errors(&mut fleet, 1205);
    let worker = Worker::spawn(&mut fleet.command("run", &[]));
    wait_until("the first rows of each table", || {
        tables().all(|it| !fleet.kafka.read_visible(&fleet.topic(&it)).is_empty())
    });
    worker.wait_for_state(&free, "streaming");
    // The readers keep the share that they have found, and the commands get connections.
    root.sql("SET GLOBAL max_connections = 100");
    let locker = lock(&fleet, tables());
    let mut times_read = 1;
    let mut read_the_free_table = |fleet: &Fleet| {
        let table = format!("{}.t{free}", fleet.database);
        Outcome::of(&mut fleet.command("snapshot", &[&table, "--iteration", &free])).succeeds();
        times_read += 1;
        fleet.kafka.wait_for_records(&fleet.topic(&format!("t{free}")), times_read);
    };
    let waiting =
        "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE STATE LIKE 'Waiting for table%'";
    let await_lock = |root: &mut Session| {
        waits.store(0, Ordering::Relaxed);
        wait_until("a reader to meet a lock", || {
            waits.load(Ordering::Relaxed) > 0 || root.value(waiting) != "0"
        })
    };
    await_lock(&mut root);
    read_the_free_table(&fleet);
    read_the_free_table(&fleet);
    worker.process.terminate().succeeds();

    fleet.set("snapshot.max_rows_per_second", 1_000_000);
    root.sql("SET GLOBAL max_connections = 20");
    let running = Worker::spawn(&mut fleet.command("run", &[]));
    await_lock(&mut root);
    root.sql("SET GLOBAL max_connections = 100");
    wait_until("all snapshots to begin", || running.in_state("snapshotting").len() == LOCKED);
    read_the_free_table(&fleet);
    drop(locker);
    tables().for_each(|it| _ = fleet.kafka.wait_for_records(&fleet.topic(&it), 201));
    running.process.terminate().succeeds();
    fleet.assert_matches();
    tables().for_each(|it| assert_eq!(fleet.records(&it).len(), 201));
}

/// Such a wait takes a second, in which the stream stands still.
#[test]
fn a_round_of_definitions_does_not_wait_for_each_locked_table() {
    const TABLES: usize = 24;
    let tables = || (0..TABLES).map(|it| format!("t{it}"));
    let create = |name| format!("CREATE TABLE {name} (id INT PRIMARY KEY, e ENUM('?', 'b'));");
    // MariaDB has the same error for a look that does not wait.
    for (kind, looks) in [("mysql-8.4", 0), ("mariadb", TABLES)] {
        let schema = String::from_iter(tables().chain(["free".into()]).map(create));
        let mut pipeline = Pipeline::on(&Mysql::shared_of(kind), &Kafka::shared(), &schema);
        pipeline.catch_up();
        pipeline.sql("INSERT INTO free VALUES (1, 'b'); SET sql_log_bin = 0; ALTER TABLE free ADD n INT DEFAULT 7");
        let (locker, waits) = (lock(&pipeline, tables()), count_errors(&mut pipeline, 1205));
        // On a slow server, a free table can seem locked too.
        wait_until("the free table's new definition", || {
            waits.store(0, Ordering::Relaxed);
            pipeline.catch_up();
            assert!((1..looks + TABLES / 2).contains(&waits.load(Ordering::Relaxed)), "{waits:?}");
            pipeline.records("free").pop().is_some_and(|it| it.after()["n"] == 7)
        });
        drop(locker);
    }
}

#[test]
fn many_pipelines_start_within_their_accounts_limit() {
    const PIPELINES: usize = 16;
    let (mut fleet, user) =
        (Fleet::on(&Mysql::private("mariadb", &[]), &Kafka::shared(), PIPELINES), unique("u"));
    let password = fleet.mysql.account().1.to_owned();
    fleet.sql(&format!(
        "CREATE USER {user} IDENTIFIED BY '{password}' WITH MAX_USER_CONNECTIONS 10;
         GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {user}"
    ));
    fleet.set("mysql.user", user.as_str());
    let refusals = count_errors(&mut fleet, 1226);
    let worker = Worker::spawn(&mut fleet.command("run", &[]));
    fleet.settled_on(&[&worker]);
    fleet.assert_exact();
    worker.process.terminate().succeeds().hides("retrying");
    // The server counts a session for a moment after its end.
    assert!(refusals.load(Ordering::Relaxed) < PIPELINES, "{refusals:?}");
}
