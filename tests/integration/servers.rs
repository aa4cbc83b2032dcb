//! Every supported server, by GTID and by file position, and what each has of its own.

use std::collections::BTreeSet;

use crate::support::{Kafka, Mysql, Pipeline};

/// Each part is read late, by a run of its own, so all of it crosses a restart.
const HISTORY: [&str; 3] = [
    "INSERT INTO t VALUES (1, 4294967295, 'é€'), (2, 2, 'b');
     ALTER TABLE t ADD COLUMN at DATETIME(3) AFTER id, CHANGE n m INT UNSIGNED;
     INSERT INTO t VALUES (3, '2020-01-02 03:04:05.6', 3, 'c');
     CREATE TABLE copy (PRIMARY KEY (id)) SELECT id, m FROM t;
     UPDATE t SET at = '2021-01-01' WHERE id < 3",
    "BEGIN; INSERT INTO t (id) VALUES (4); SAVEPOINT s; INSERT INTO notes VALUES (1);
     INSERT INTO t (id) VALUES (66); ROLLBACK TO s; INSERT INTO t (id) VALUES (5); COMMIT;
     FLUSH BINARY LOGS;
     BEGIN; INSERT INTO notes VALUES (2); INSERT INTO t (id) VALUES (67); ROLLBACK;
     XA START 'XID-undone'; INSERT INTO t (id) VALUES (68); XA END 'XID-undone';
     XA PREPARE 'XID-undone'; XA ROLLBACK 'XID-undone';
     XA START 'XID-short'; INSERT INTO t (id) VALUES (6); XA END 'XID-short';
     XA COMMIT 'XID-short' ONE PHASE",
    "RENAME TABLE copy TO gone; DROP TABLE gone; DELETE FROM t WHERE id = 2; UPDATE t SET m = 9",
];

fn follows_a_history(kind: &str, by_gtid: bool) {
    let has_switch = !kind.starts_with("mariadb");
    let mysql = if by_gtid || !has_switch {
        Mysql::shared_of(kind)
    } else {
        Mysql::shared_without_gtids(kind)
    };
    let mut pipeline = Pipeline::on(
        &mysql,
        &Kafka::shared(),
        "CREATE TABLE t (id INT PRIMARY KEY, n INT UNSIGNED, word VARCHAR(5) CHARSET latin1);
         CREATE TABLE notes (id INT PRIMARY KEY) ENGINE = MyISAM",
    );
    if !by_gtid && !has_switch {
        pipeline.set("mysql.resume_by", "file");
    }
    let start = pipeline.begin().summary();
    assert_eq!(start["position"]["gtids"].is_string(), by_gtid);
    let xid = pipeline.database.clone();
    for part in HISTORY {
        let mut part = part.replace("XID", &xid);
        if by_gtid && has_switch {
            // With GTIDs these servers refuse to mix engines in a transaction that has written.
            part = part.replace("INSERT INTO notes VALUES (1);", "");
        }
        if by_gtid && kind == "mysql-5.7" {
            part = part.replace(
                "(PRIMARY KEY (id)) SELECT",
                "(id INT PRIMARY KEY, m INT UNSIGNED); INSERT INTO copy SELECT",
            );
        }
        pipeline.sql(&part);
        pipeline.catch_up();
        pipeline.assert_matches();
    }

    let mut session = pipeline.session();
    session.sql(&format!(
        "XA START '{xid}'; INSERT INTO t (id) VALUES (7); XA END '{xid}'; XA PREPARE '{xid}'"
    ));
    pipeline.sql("FLUSH BINARY LOGS; INSERT INTO t (id) VALUES (8)");
    assert_eq!(pipeline.catch_up().summary()["records"], 1, "prepared rows wait");
    session.sql(&format!("XA COMMIT '{xid}'"));
    assert_eq!(pipeline.catch_up().summary()["records"], 1);
    pipeline.assert_matches();
    let ids =
        pipeline.records("t").into_iter().map(|record| record.key_json()["id"].as_u64().unwrap());
    assert_eq!(ids.max(), Some(8), "rows that were rolled back never appear");
}

macro_rules! on_each_server {
    ($($name:ident: $kind:literal),*) => {$(
        mod $name {
            #[test] fn by_gtid() { super::follows_a_history($kind, true) }
            #[test] fn by_file() { super::follows_a_history($kind, false) }
        }
    )*};
}

on_each_server!(mysql_5_7: "mysql-5.7", mysql_8_0: "mysql-8.0", mysql_8_4: "mysql-8.4", mysql_9: "mysql-9", mariadb: "mariadb", mariadb_11: "mariadb-11");

#[test]
fn mariadb_compressed_statements_and_rows_are_read() {
    let mysql = Mysql::private(
        "mariadb",
        &["--", "--log-bin-compress=ON", "--log-bin-compress-min-len=10"],
    );
    let mut pipeline =
        Pipeline::on(&mysql, &Kafka::shared(), "CREATE TABLE t (id INT PRIMARY KEY, v TEXT)");
    pipeline.begin();
    pipeline.sql(
        "INSERT INTO t VALUES (1, REPEAT('a', 500)), (2, 'b'); ALTER TABLE t ADD u UUID FIRST, ADD ip INET6;
         UPDATE t SET u = '123e4567-e89b-12d3-a456-426614170000', ip = '::1'; DELETE FROM t WHERE id = 2",
    );
    let kinds = mysql.events_in(&mysql.position().file);
    assert!(kinds.iter().any(|event| event[2] == "Query_compressed"));
    pipeline.catch_up();
    pipeline.assert_matches();
}

#[test]
fn compressed_transactions_are_read_whatever_their_size() {
    for kind in ["mysql-8.0", "mysql-8.4", "mysql-9"] {
        let table = "CREATE TABLE t (id INT PRIMARY KEY AUTO_INCREMENT, v MEDIUMTEXT)";
        let mut pipeline = Pipeline::on(&Mysql::shared_of(kind), &Kafka::shared(), table);
        pipeline.begin();
        let more = "INSERT INTO t (v) SELECT SHA2(RAND(), 512) FROM t;".repeat(12);
        pipeline.sql(&format!(
            "SET binlog_transaction_compression = ON; INSERT INTO t (v) VALUES ('small');
             BEGIN; {more} UPDATE t SET v = REPEAT('x', 400000) WHERE id = 1; COMMIT;
             SET binlog_transaction_compression = OFF; DELETE FROM t WHERE id = 2"
        ));
        assert_eq!(pipeline.catch_up().summary()["changes"], 4096 + 2, "{kind}");
        pipeline.assert_matches();
        let records = pipeline.records("t").into_iter().filter(|record| record.value.is_some());
        let places = records.map(|record| record.json()["source"]["pos"].as_u64().unwrap());
        assert_eq!(BTreeSet::from_iter(places).len(), 3, "{kind}: one for each transaction");
    }
}

#[test]
fn mariadb_two_phase_alters_sequences_and_accented_savepoints_are_understood() {
    let mut pipeline = Pipeline::on(
        &Mysql::shared_of("mariadb"),
        &Kafka::shared(),
        "CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT); CREATE SEQUENCE ids NOCACHE",
    );
    pipeline.set("snapshot.mode", "never");
    pipeline.catch_up();
    let mut session = pipeline.session();
    session.sql(
        "SET binlog_alter_two_phase = ON; INSERT INTO t VALUES (NEXTVAL(ids), 1, 2), (NEXTVAL(ids), 1, 2);
         ALTER TABLE t CHANGE a b INT, CHANGE b a INT, ALGORITHM = COPY",
    );
    session.try_rows("ALTER TABLE t DROP a, ADD UNIQUE (b), ALGORITHM = COPY").unwrap_err();
    session.sql(
        "BEGIN; INSERT INTO t VALUES (3, 1, 2); SAVEPOINT café; CREATE TEMPORARY TABLE pad (n INT);
         INSERT INTO t VALUES (66, 1, 2); ROLLBACK TO cafe; COMMIT",
    );
    pipeline.catch_up();
    let mut rows: Vec<_> =
        pipeline.all_records().iter().map(|record| record.after().to_string()).collect();
    let mut repaired = rows.split_off(3);
    assert_eq!(
        rows,
        [r#"{"id":1,"a":1,"b":2}"#, r#"{"id":2,"a":1,"b":2}"#, r#"{"id":3,"b":1,"a":2}"#]
    );
    repaired.sort();
    assert_eq!(repaired, [r#"{"id":1,"b":1,"a":2}"#, r#"{"id":2,"b":1,"a":2}"#]);
}

#[test]
fn with_repairs_off_cascades_are_rows_where_the_server_logs_them_and_a_count_where_it_does_not() {
    for (kind, is_logged) in [("mysql-9", true), ("mariadb", false)] {
        let mut pipeline = Pipeline::on(
            &Mysql::shared_of(kind),
            &Kafka::shared(),
            "CREATE TABLE parent (id INT PRIMARY KEY, v INT);
             CREATE TABLE child (id INT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES parent (id) ON DELETE CASCADE ON UPDATE CASCADE)",
        );
        let child = format!("{}.child", pipeline.database);
        pipeline.set("capture.tables", child.as_str());
        pipeline.set("repair.enabled", false);
        pipeline.begin();
        pipeline.sql(
            "INSERT INTO parent VALUES (1, 0), (2, 0); INSERT INTO child VALUES (1, 1), (2, 2);
             UPDATE parent SET v = 1; DELETE FROM parent WHERE id = 1; UPDATE parent SET id = 3",
        );
        let outcome = pipeline.catch_up();
        assert_eq!(pipeline.differences(&["child"]).is_empty(), is_logged);
        if is_logged {
            outcome.hides("cascad");
        } else {
            assert_eq!(outcome.warns_of(&child).summary()["warnings"]["cascade"], 2);
        }
    }
}

#[test]
fn names_follow_lower_case_table_names() {
    let mysql = Mysql::private("mysql-8.4", &["--", "--lower-case-table-names=1"]);
    mysql.sql("CREATE DATABASE Shop; CREATE TABLE Shop.Orders (id INT PRIMARY KEY, a INT)");
    let mut pipeline =
        Pipeline::capturing(&mysql, &Kafka::shared(), "shop").with("capture.tables", "SHOP.Orders");
    pipeline.begin();
    pipeline.sql("ALTER TABLE SHOP.ORDERS ADD b INT FIRST; INSERT INTO orders VALUES (1, 2, 3)");
    pipeline.catch_up();
    pipeline.sql("RENAME TABLE ORDERS TO Old; CREATE TABLE oRDERS LIKE OLD; INSERT INTO Orders VALUES (4, 2, 6); DROP TABLE old");
    pipeline.catch_up();
    let rows: Vec<_> =
        pipeline.records("orders").iter().map(|record| record.after().to_string()).collect();
    assert_eq!(rows, [r#"{"b":1,"id":2,"a":3}"#, r#"{"b":4,"id":2,"a":6}"#]);
}

#[test]
fn time_zones_of_server_and_process_change_nothing() {
    let mysql = Mysql::private("mysql-8.4", &["--", "--default-time-zone=+08:00"]);
    let text = include_str!("../field-cases/04-zones-and-old-dates.sql");
    let (setup, changes) = text.split_once("\n-- STREAM\n").unwrap();
    mysql.script(setup);
    let pipeline = Pipeline::capturing(&mysql, &Kafka::shared(), "field_04");
    let catch_up = || {
        crate::support::Outcome::of(
            pipeline.command("run", &["--until-caught-up"]).env("TZ", "America/St_Johns"),
        )
        .succeeds()
    };
    catch_up();
    mysql.script(changes);
    catch_up();
    pipeline.assert_matches();
    let mut first = pipeline
        .records("moments")
        .into_iter()
        .filter(|record| record.key_json()["id"] == 1)
        .peekable();
    assert!(first.peek().is_some());
    first.for_each(|record| assert_eq!(record.after()["at_utc"], "2024-12-31T18:25:00.000001Z"));
}

#[test]
fn mariadb_11_has_more_in_a_statements_event_later_timestamps_and_vectors() {
    let mut pipeline = Pipeline::on(&Mysql::shared_of("mariadb-11"), &Kafka::shared(), "DO 0")
        .with("records.format", "json-schemas");
    pipeline.begin();
    pipeline.sql(
        "SET time_zone = '+05:30';
         CREATE TABLE t (id INT PRIMARY KEY, at TIMESTAMP NULL DEFAULT '2020-01-02', v VECTOR(2), l TEXT);
         BEGIN; INSERT INTO t VALUES (1, '2100-01-01 05:30:00', VEC_FROMTEXT('[1,2]'), 'é');
         SAVEPOINT café; CREATE TEMPORARY TABLE pad (n INT); INSERT INTO t (id) VALUES (66);
         SAVEPOINT cafe; ROLLBACK TO café; COMMIT",
    );
    pipeline.catch_up();
    let [record] = &pipeline.records("t")[..] else { panic!("one row stays") };
    let record = record.json();
    assert_eq!(record["schema"]["fields"][1]["fields"][1]["default"], "2020-01-01T18:30:00Z");
    let row = serde_json::json!({"id": 1, "at": "2100-01-01T00:00:00Z", "v": [1.0, 2.0], "l": "é"});
    assert_eq!(record["payload"]["after"], row);
}
