//! `[start]`: a first run from a GTID set, a file and offset, or a time.

use crate::support::{Kafka, Mysql, Pipeline, wait_until};

const SCHEMA: &str =
    "CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT); INSERT INTO t (id) VALUES (1)";

fn position(mysql: &Mysql) -> String {
    let position = mysql.position();
    format!("{}:{}", position.file, position.offset)
}

fn gtids(mysql: &Mysql) -> String {
    let is_mariadb = mysql.name().starts_with("mariadb");
    mysql.value(if is_mariadb {
        "SELECT @@gtid_binlog_pos"
    } else {
        "SELECT @@GLOBAL.gtid_executed"
    })
}

/// The beginning of the next second, once it has come: some servers log no fractions.
fn time(mysql: &Mysql) -> String {
    let now = || mysql.value("SELECT DATE_FORMAT(UTC_TIMESTAMP(), '%Y-%m-%dT%TZ')");
    let before = now();
    wait_until("the next second", || now() != before);
    now()
}

fn begins_there(mysql: &Mysql, key: &str, now: fn(&Mysql) -> String) {
    let mut pipeline = Pipeline::on(mysql, &Kafka::shared(), SCHEMA);
    pipeline.set(key, now(mysql));
    pipeline.sql(
        "INSERT INTO t (id) VALUES (2); FLUSH BINARY LOGS; CREATE TABLE IF NOT EXISTS t (other INT);
         CREATE TABLE late (id INT PRIMARY KEY); INSERT INTO late VALUES (1);
         ALTER TABLE late ADD v INT; DELETE FROM t WHERE id = 1",
    );
    pipeline.catch_up();
    // The stored state wins from now on.
    pipeline.sql("INSERT INTO t (id) VALUES (3)");
    pipeline.catch_up().says(&["[start] is not used"]);
    let want = [r#"c {"id":2}"#, r#"d {"id":1}"#, r#"tombstone {"id":1}"#, r#"c {"id":3}"#];
    assert_eq!(pipeline.outlines("t"), want, "{key} on {}", mysql.name());
    assert_eq!(pipeline.outlines("late"), [r#"c {"id":1}"#], "{key} on {}", mysql.name());
}

#[test]
fn mysql_begins_at_each_kind_of_start() {
    begins_there(&Mysql::shared(), "start.gtids", gtids);
    begins_there(&Mysql::shared(), "start.position", position);
    begins_there(&Mysql::shared(), "start.time", time);
}

#[test]
fn mariadb_begins_at_each_kind_of_start() {
    let mysql = Mysql::shared_of("mariadb");
    begins_there(&mysql, "start.gtids", gtids);
    begins_there(&mysql, "start.position", position);
    begins_there(&mysql, "start.time", time);
}

#[test]
fn a_server_without_gtids_begins_at_a_position_or_a_time() {
    let mysql = Mysql::shared_without_gtids("mysql-5.7");
    begins_there(&mysql, "start.position", position);
    begins_there(&mysql, "start.time", time);
}

#[test]
fn only_tables_that_are_added_later_get_a_snapshot() {
    let pipeline =
        Pipeline::new(&format!("{SCHEMA}; CREATE TABLE u LIKE t; INSERT INTO u SELECT * FROM t"));
    let (database, start) = (pipeline.database.clone(), gtids(&pipeline.mysql));
    let mut pipeline =
        pipeline.with("start.gtids", start).with("capture.tables", format!("{database}.t"));
    pipeline.catch_up();
    pipeline.set("capture.tables", format!("{database}.*"));
    pipeline.catch_up();
    assert_eq!(pipeline.outlines("t"), [""; 0]);
    assert_eq!(pipeline.outlines("u"), [r#"r {"id":1}"#]);
}

#[test]
fn existing_rows_are_read_on_request() {
    let pipeline = Pipeline::new(&format!("{SCHEMA}, (2)"));
    let start = position(&pipeline.mysql);
    let pipeline = pipeline.with("start.position", start).with("start.existing_rows", "read");
    pipeline.sql("DELETE FROM t WHERE id = 2");
    pipeline.catch_up();
    let want = [r#"d {"id":2}"#, r#"tombstone {"id":2}"#, r#"r {"id":1}"#];
    assert_eq!(pipeline.outlines("t"), want);
}

#[test]
fn later_ddl_stops_or_repairs_only_a_row_that_comes_before_it() {
    let swap = "ALTER TABLE t MODIFY a INT AFTER b";
    let mut pipeline = Pipeline::new(SCHEMA);
    pipeline.set("start.gtids", gtids(&pipeline.mysql));
    pipeline.sql(&format!("{swap}; INSERT INTO t SET id = 2, a = 10, b = 20"));
    pipeline.catch_up();
    assert_eq!(pipeline.records("t")[0].json()["after"].to_string(), r#"{"id":2,"b":20,"a":10}"#);

    let mut pipeline = Pipeline::new(SCHEMA);
    pipeline.set("start.gtids", gtids(&pipeline.mysql));
    pipeline.sql(&format!("INSERT INTO t SET id = 2, a = 10, b = 20; {swap}"));
    let table = format!("{}.t", pipeline.database);
    pipeline.set("repair.enabled", false);
    pipeline.run(&["--until-caught-up"]).exits(1).says(&[&table, "before DDL on it"]);
    assert_eq!(pipeline.outlines("t"), [""; 0]);
    pipeline.set("repair.enabled", true);
    pipeline.catch_up().says(&[&table, "before DDL on it", "repaired"]);
    assert_eq!(pipeline.end_differences(&["t".to_owned()]), [""; 0]);
}

#[test]
fn a_start_is_taken_only_where_the_log_bears_it_out() {
    let mysql = Mysql::private("mysql-8.4", &[]);
    let fresh = || {
        let pipeline = Pipeline::capturing(&mysql, &Kafka::shared(), "db");
        pipeline.with("capture.tables", "db.t")
    };
    mysql.sql(&format!("CREATE DATABASE db; USE db; {SCHEMA}"));
    let (old_gtids, old_position) = (gtids(&mysql), position(&mysql));
    mysql.sql("INSERT INTO db.t (id) VALUES (2); FLUSH BINARY LOGS");
    let (kept, before) = (mysql.position(), gtids(&mysql));
    wait_until("the purge", || {
        mysql.sql(&format!("PURGE BINARY LOGS TO '{}'", kept.file));
        mysql.value("SHOW BINARY LOGS") == kept.file
    });
    mysql.sql("INSERT INTO db.t (id) VALUES (3)");
    let (after_three, with_three) = (position(&mysql), gtids(&mysql));
    mysql.sql("INSERT INTO db.t (id) VALUES (4)");

    let stem = kept.file.split('.').next().unwrap();
    for (key, value, why) in [
        ("start.gtids", old_gtids.as_str(), "has purged the binlogs with"),
        ("start.gtids", "3e11fa47-71ca-11e1-9e33-c80aa9429562:1-5", "another history"),
        ("start.gtids", "0-1-5", "another history"),
        ("start.position", &old_position, "it was purged"),
        ("start.position", &format!("{stem}.009999:4"), "another server"),
        ("start.position", &format!("{}:99999999", kept.file), "another server"),
        ("start.position", &format!("{}:{}", kept.file, kept.offset + 1), "no event"),
        ("start.time", "2001-01-01 00:00:00+01:00", "were purged"),
        ("start.time", "2999-01-01T00:00:00Z", "yet to come"),
    ] {
        fresh().with(key, value).run(&["--stdout"]).exits(1).says(&["cannot start from", why]);
    }

    let events = mysql.events_in(&kept.file);
    let begin = events.iter().find(|event| event[5] == "BEGIN").unwrap();
    let inside_three = format!("{}:{}", kept.file, begin[1]);
    let (uuid, numbers) = with_three.split_once(':').unwrap();
    let only_three = format!("{uuid}:{}", numbers.rsplit('-').next().unwrap());
    for (gtids, position, want) in [
        ("", &inside_three, &[3, 4][..]),
        // A reader's set may have the transaction that it is in, and may lack the distant past.
        (&with_three, &inside_three, &[3, 4]),
        (&only_three, &after_three, &[4]),
        // Positions on another server.
        (&before, &position(&mysql), &[3, 4]),
        (&with_three, &old_position, &[4]),
    ] {
        let pipeline = fresh().with("start.gtids", gtids).with("start.position", position.as_str());
        let lines = pipeline.run(&["--stdout", "--until-caught-up"]).succeeds().json_lines();
        let ids = Vec::from_iter(lines.iter().map(|line| line["key"]["id"].as_i64().unwrap()));
        assert_eq!(ids, want, "from {gtids} and {position}");
    }
}

#[test]
fn a_start_that_cannot_be_read_is_a_mistake_in_the_file() {
    let with = |key: &str, value: &str| Pipeline::new(SCHEMA).with(key, value);
    for (pipeline, fix) in [
        (with("start.time", "2026-01-31 08:00:00"), "offset from UTC"),
        (with("start.position", "1337"), "binlog.000042:1337"),
        (with("start.gtids", "0-1-5").with("start.server_id", 1), "goes with a position"),
        (with("start.logged_at", "2026-01-31T08:00:00Z"), "without server_id"),
        (with("start.gtids", "1-5"), "write a GTID set"),
        (with("start.gtids", "0-1-5").with("start.time", "2026-01-31T08:00:00Z"), "keep one"),
        (
            with("start.position", "b.000001:4").with("mysql.host", "127.0.0.1:1, 127.0.0.1:2"),
            "one server only",
        ),
    ] {
        pipeline.run(&["--stdout"]).exits(2).says(&[fix]);
    }
}
