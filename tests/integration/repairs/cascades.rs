//! Rows that a foreign key deletes or changes, which only MySQL 9.6 logs.

use std::collections::BTreeSet;
use std::fmt::Write;

use rdkafka::Offset;

use super::{Healed, assert_equal, heals, index_topic, numbers, repairs_of};
use crate::support::{Kafka, Mysql, Pipeline, assert_none, end_state, unique};

const SHAPES: &str = "
    CREATE TABLE shops (id INT PRIMARY KEY, name VARCHAR(9));
    CREATE TABLE orders (id INT PRIMARY KEY, shop INT NOT NULL, number INT NOT NULL UNIQUE,
      FOREIGN KEY (shop) REFERENCES shops (id) ON DELETE CASCADE ON UPDATE CASCADE);
    CREATE TABLE items (id INT PRIMARY KEY, number INT, n INT,
      FOREIGN KEY (number) REFERENCES orders (number) ON DELETE CASCADE ON UPDATE SET NULL);
    CREATE TABLE transfers (id INT PRIMARY KEY, sender INT, payee INT, twice INT AS (payee * 2),
      FOREIGN KEY (sender) REFERENCES shops (id) ON DELETE CASCADE ON UPDATE CASCADE,
      FOREIGN KEY (payee) REFERENCES shops (id) ON DELETE SET NULL ON UPDATE CASCADE);
    CREATE TABLE labels (shop INT, word VARCHAR(9),
      FOREIGN KEY (shop) REFERENCES shops (id) ON DELETE CASCADE ON UPDATE CASCADE);
    INSERT INTO shops (id) VALUES (1), (2), (3), (4), (5), (6), (7), (8), (9);
    INSERT INTO orders SELECT id, id, id * 10 FROM shops;
    INSERT INTO items SELECT id, number, 0 FROM orders;
    INSERT INTO items SELECT id + 100, number, 0 FROM orders;
    INSERT INTO transfers (id, sender, payee) SELECT id, id, 10 - id FROM shops;
    INSERT INTO labels VALUES (1, 'twin'), (1, 'twin'), (2, 'twin'), (2, 'twin'), (9, 'stays');

    CREATE TABLE x_regions (id INT PRIMARY KEY, name VARCHAR(9) UNIQUE);
    CREATE TABLE x_depots (region INT, n INT, PRIMARY KEY (region, n),
      FOREIGN KEY (region) REFERENCES x_regions (id) ON DELETE CASCADE ON UPDATE CASCADE);
    CREATE TABLE bins (region INT, n INT, slot INT, PRIMARY KEY (region, n, slot),
      FOREIGN KEY (region, n) REFERENCES x_depots (region, n) ON DELETE CASCADE ON UPDATE CASCADE);
    CREATE TABLE vans (id INT PRIMARY KEY, region INT, n INT,
      FOREIGN KEY (region, n) REFERENCES x_depots (region, n) ON DELETE SET NULL ON UPDATE CASCADE);
    INSERT INTO x_regions SELECT id, id FROM shops;
    INSERT INTO x_depots SELECT a.id, b.id FROM shops a, shops b WHERE b.id < 3;
    INSERT INTO bins SELECT region, n, region FROM x_depots;
    INSERT INTO vans SELECT region * 10 + n, region, n FROM x_depots;
    INSERT INTO vans VALUES (1, 1, NULL);

    CREATE TABLE nodes (id INT PRIMARY KEY, above INT, twin INT,
      FOREIGN KEY (above) REFERENCES nodes (id) ON DELETE CASCADE,
      FOREIGN KEY (twin) REFERENCES nodes (id) ON DELETE SET NULL);
    INSERT INTO nodes VALUES (1, NULL, NULL), (2, 1, NULL), (3, 2, 1), (4, 3, NULL), (5, 4, NULL),
      (6, NULL, 4), (7, 6, 7), (8, NULL, NULL), (9, 8, NULL), (10, NULL, NULL), (11, 10, NULL);
    UPDATE nodes SET above = 11 WHERE id = 10;

    CREATE TABLE x_hosts (id INT PRIMARY KEY);
    CREATE TABLE bound (id INT PRIMARY KEY, host INT);
    CREATE TABLE freed (id INT PRIMARY KEY, host INT,
      CONSTRAINT tie FOREIGN KEY (host) REFERENCES x_hosts (id) ON DELETE CASCADE);
    INSERT INTO x_hosts SELECT id FROM shops;
    INSERT INTO bound SELECT id, id FROM shops WHERE id > 1;
    INSERT INTO freed SELECT id, id FROM shops;";

const SHAPE_CHANGES: &str = "
    INSERT INTO items VALUES (201, 10, 0);
    UPDATE items SET number = 90 WHERE id = 101;
    UPDATE items SET number = 10 WHERE id = 109;
    DELETE FROM shops WHERE id = 1;
    UPDATE shops SET id = 20 WHERE id = 2;
    UPDATE orders SET number = 31 WHERE id = 3;
    REPLACE INTO shops VALUES (4, 'anew');
    INSERT INTO shops VALUES (5, 'x') ON DUPLICATE KEY UPDATE id = 50;

    DELETE FROM x_regions WHERE id = 1;
    REPLACE INTO x_regions VALUES (3, '3');
    REPLACE INTO x_regions VALUES (40, '4');
    INSERT INTO x_depots VALUES (5, 3);
    INSERT INTO bins VALUES (5, 3, 1);
    UPDATE x_depots SET region = 5, n = 4 WHERE region = 9 AND n = 1;
    DELETE FROM x_regions WHERE id = 5;

    DELETE FROM nodes WHERE id IN (2, 10);
    SET foreign_key_checks = 0;
    DELETE FROM nodes WHERE id = 8;
    INSERT INTO nodes VALUES (13, 12, NULL);
    SET foreign_key_checks = 1;
    INSERT INTO nodes VALUES (12, NULL, NULL);
    DELETE FROM nodes WHERE id = 12;

    DELETE FROM x_hosts WHERE id = 1;
    ALTER TABLE freed DROP FOREIGN KEY tie;
    ALTER TABLE bound ADD FOREIGN KEY (host) REFERENCES x_hosts (id) ON DELETE CASCADE;
    DELETE FROM x_hosts WHERE id = 2;
    CREATE TABLE born (id INT PRIMARY KEY, host INT,
      FOREIGN KEY (host) REFERENCES x_hosts (id) ON DELETE SET NULL);
    INSERT INTO born VALUES (1, 3), (2, 4), (3, 5);
    DELETE FROM x_hosts WHERE id = 3;
    -- EQUAL
    RENAME TABLE x_hosts TO x_machines;
    DELETE FROM x_machines WHERE id = 4;

    BEGIN;
    DELETE FROM shops WHERE id = 6;
    INSERT INTO shops VALUES (6, 'again');
    INSERT INTO orders VALUES (6, 6, 60);
    INSERT INTO items VALUES (6, 60, 1);
    COMMIT;
    DELETE FROM shops WHERE id = 20;
    INSERT INTO orders VALUES (2, 9, 20);
    INSERT INTO items VALUES (2, 20, 1);

    XA START '{db}'; DELETE FROM shops WHERE id = 7; XA END '{db}'; XA PREPARE '{db}';
    XA COMMIT '{db}';
    XA START '{db}'; DELETE FROM shops WHERE id = 8; XA END '{db}'; XA PREPARE '{db}';
    XA ROLLBACK '{db}';";

/// MySQL 9.6.0 refuses an update that cascades through two levels.
const DEEP_UPDATES: &str = "
    UPDATE x_regions SET id = 20 WHERE id = 2;
    BEGIN;
    UPDATE x_regions SET id = 0 WHERE id = 6;
    UPDATE x_regions SET id = 6 WHERE id = 7;
    UPDATE x_regions SET id = 7 WHERE id = 0;
    COMMIT;
    UPDATE x_regions SET id = 21 WHERE id = 20;
    UPDATE x_regions SET id = 22 WHERE id = 21;
    DELETE FROM x_depots WHERE region = 22 AND n = 1;";

/// A child table and the type of its key. Then a parent that is deleted and a child's spelling of
/// it; one that is changed, its child's spelling and its new value; and one that stays.
const KEYS: [(&str, &str, &str); 14] = [
    ("usual", "VARCHAR(9)", "'résumé' 'RESUME' 'wren' 'Wren' 'WREN' 'resumes'"),
    ("general", "VARCHAR(9) COLLATE utf8mb4_general_ci", "'café' 'CAFE\t' 'ß' 's' 'b' 'ss'"),
    ("unicode", "CHAR(9) COLLATE utf8mb4_unicode_ci", "'straße' 'STRASSE' 'ﬁn' 'FIN' 'b' 'strase'"),
    ("latin", "VARCHAR(9) CHARSET latin1", "'müde' 'MYDE' 'é€' 'E€' 'ö' 'mude'"),
    ("german", "VARCHAR(9) COLLATE latin1_german2_ci", "'müde' 'MUEDE' 'ß' 'ss' 'b' 'mude'"),
    ("danish", "VARCHAR(9) COLLATE utf8mb4_danish_ci", "'århus' 'Aarhus' 'ø' 'ö' 'b' 'arhus'"),
    ("exact", "VARCHAR(9) COLLATE utf8mb4_bin", "'a' 'a\t' 'it''s' 'it''s' '😀' 'A'"),
    ("wide", "VARCHAR(9) CHARSET utf16", "'жук' 'ЖУК' 'é' 'E' 'b' 'жуки'"),
    ("padded", "BINARY(3)", "X'FF0000' X'FF' X'002700' X'0027' X'5C' X'FF20'"),
    ("bytes", "VARBINARY(3)", "X'61' X'61' X'' X'' X'80' X'6120'"),
    ("amounts", "DECIMAL(20,2)", "-1.5 -1.50 123456789012345678.01 123456789012345678.01 0 1.5"),
    ("days", "DATE", "'1969-12-31' 19691231 '2024-02-29' 20240229 '9999-12-31' '1970-01-01'"),
    (
        "moments",
        "DATETIME(6)",
        "20200102030405.000001 20200102030405.000001 20200101 20200101 20210101 20200102030405",
    ),
    (
        "huge",
        "BIGINT UNSIGNED",
        "18446744073709551615 18446744073709551615 0 0 9223372036854775808 1",
    ),
];

/// One has no key, one a tailored collation, and the last two get or lose their foreign key.
const UNINDEXED: [&str; 4] = ["labels", "danish", "bound", "freed"];

/// The schema and the script of [`KEYS`]. A tab there stands for a trailing space.
fn keys() -> (String, String) {
    let (mut schema, mut script) = (String::new(), String::new());
    for (table, kind, values) in KEYS {
        let values = Vec::from_iter(values.split(' ').map(|value| value.replace('\t', " ")));
        let [gone, its_child, old, old_child, new, stays] = &values[..] else { panic!("{table}") };
        let _ = write!(
            schema,
            "CREATE TABLE x_{table} (k {kind} PRIMARY KEY);
             CREATE TABLE {table} (k {kind}, n INT, PRIMARY KEY (k, n),
               FOREIGN KEY (k) REFERENCES x_{table} (k) ON DELETE CASCADE ON UPDATE CASCADE);
             INSERT INTO x_{table} VALUES ({gone}), ({old}), ({stays});
             INSERT INTO {table} VALUES ({gone}, 1), ({its_child}, 2), ({old_child}, 3), ({stays}, 4);"
        );
        let _ = write!(
            script,
            "INSERT INTO {table} VALUES ({its_child}, 5), ({old_child}, 6);
             DELETE FROM x_{table} WHERE k = {gone}; UPDATE x_{table} SET k = {new} WHERE k = {old};"
        );
    }
    (schema, script)
}

fn every_shape_and_key(mysql: &Mysql, are_logged: bool) {
    let (schema, script) = keys();
    let schema = schema + SHAPES;
    let script = script + SHAPE_CHANGES + if are_logged { "" } else { DEEP_UPDATES };
    let stale = regex::Regex::new(r"(\w+) may be stale").unwrap();
    for Healed { pipeline, outcome } in &heals(mysql, "", &schema, &script) {
        let records = pipeline.all_records();
        let causes = BTreeSet::from_iter(records.iter().flat_map(|it| it.header("RepairCause")));
        assert_eq!(Vec::from_iter(causes), if are_logged { vec![] } else { vec!["cascade"] });
        assert_eq!(pipeline.kafka.partitions(&index_topic(pipeline)).is_empty(), are_logged);
        for table in stale.captures_iter(&outcome.stderr).map(|found| found.extract::<1>().1[0]) {
            assert!(UNINDEXED.contains(&table), "{table} was compared as a whole");
        }
        for (table, ..) in KEYS {
            assert_eq!(pipeline.select(table).rows.len(), 3, "the server cascaded into {table}");
        }
        for topic in records.chunk_by(|a, b| a.topic == b.topic) {
            assert_none(&end_state::repeats(topic));
        }
    }
}

#[test]
fn every_shape_and_key_on_mysql_5_7() {
    every_shape_and_key(&Mysql::shared_of("mysql-5.7"), false);
}

#[test]
fn every_shape_and_key_on_mysql_8_0() {
    every_shape_and_key(&Mysql::shared_of("mysql-8.0"), false);
}

#[test]
fn every_shape_and_key_on_mysql_8_4() {
    every_shape_and_key(&Mysql::shared_of("mysql-8.4"), false);
}

/// On a shared MariaDB, a statement that another test logs makes every table stale.
#[test]
fn every_shape_and_key_on_mariadb() {
    every_shape_and_key(&Mysql::private("mariadb", &[]), false);
}

#[test]
fn a_server_that_logs_them_needs_no_index_and_no_repair() {
    every_shape_and_key(&Mysql::shared_of("mysql-9"), true);
}

/// Five children for each parent, whose ids are ten times the parent's and the next four.
pub(super) fn family(parents: usize) -> String {
    format!(
        "CREATE TABLE parents (id INT PRIMARY KEY);
         CREATE TABLE children (id INT PRIMARY KEY, parent INT,
           CONSTRAINT tie FOREIGN KEY (parent) REFERENCES parents (id) ON DELETE CASCADE ON UPDATE CASCADE);
         INSERT INTO parents {};
         INSERT INTO children SELECT id * 10 + n, id FROM parents, ({}) five;",
        numbers(parents),
        numbers(5)
    )
}

/// Deletes one parent and changes another. Gives how many children the server has read for binwake.
fn rows_read_for_two_cascades(pipeline: &Pipeline, parent: usize) -> usize {
    let fetched = || -> usize {
        let query = "SELECT count_fetch FROM performance_schema.table_io_waits_summary_by_table
                     WHERE object_schema = DATABASE() AND object_name = 'children'";
        pipeline.session().value(query).parse().unwrap()
    };
    pipeline.sql(&format!(
        "DELETE FROM parents WHERE id = {parent}; UPDATE parents SET id = -id WHERE id = {parent} + 1"
    ));
    let before = fetched();
    assert_eq!(pipeline.catch_up().summary()["records"], 2 + 3 + 5 * 2 + 5);
    fetched() - before
}

#[test]
fn the_server_reads_only_the_rows_of_the_cascade_though_retention_has_dropped_their_records() {
    let pipeline = Pipeline::new(&family(600));
    let topic = pipeline.topic("children");
    pipeline.kafka.create_topic(&topic, 1, &[("cleanup.policy", "delete")]);
    pipeline.catch_up();
    pipeline.kafka.delete_records(&topic, Offset::End);
    let read = rows_read_for_two_cascades(&pipeline, 7);
    assert!((5..50).contains(&read), "{read} rows were read");
    let sent = (70..75).map(|id| ('d', id)).chain((80..85).map(|id| ('r', id)));
    let sent = Vec::from_iter(sent.map(|(op, id)| format!(r#"cascade {op} {{"id":{id}}}"#)));
    assert_eq!(repairs_of(&pipeline, "children"), sent);
}

#[test]
fn a_key_that_is_added_to_a_running_pipeline_s_table_is_indexed_without_sending_rows() {
    let schema = format!("{} ALTER TABLE children DROP FOREIGN KEY tie", family(600));
    let pipeline = Pipeline::new(&schema);
    pipeline.catch_up();
    pipeline.sql(
        "ALTER TABLE children ADD FOREIGN KEY (parent) REFERENCES parents (id)
           ON DELETE CASCADE ON UPDATE CASCADE;
         DELETE FROM parents WHERE id = 1",
    );
    assert_eq!(pipeline.catch_up().summary()["records"], 2 + 5 * 2);
    let read = rows_read_for_two_cascades(&pipeline, 7);
    assert!((5..50).contains(&read), "{read} rows were read");
    assert_equal(&pipeline);
}

#[test]
fn rows_that_no_snapshot_has_sent_get_their_deletes_too() {
    let pipeline = Pipeline::new(&family(3)).with("snapshot.mode", "never");
    pipeline.catch_up();
    pipeline.sql("DELETE FROM parents WHERE id = 1");
    pipeline.catch_up();
    let sent = Vec::from_iter((10..15).map(|id| format!(r#"cascade d {{"id":{id}}}"#)));
    assert_eq!(repairs_of(&pipeline, "children"), sent);
}

#[test]
fn a_prepared_transaction_cascades_when_it_commits_after_a_restart() {
    let pipeline = Pipeline::new(&family(3));
    pipeline.catch_up();
    let (mut session, xid) = (pipeline.session(), &pipeline.database);
    session.sql(&format!(
        "XA START '{xid}'; DELETE FROM parents WHERE id = 1; XA END '{xid}'; XA PREPARE '{xid}'"
    ));
    assert_eq!(pipeline.catch_up().summary()["records"], 0);
    session.sql(&format!("XA COMMIT '{xid}'"));
    pipeline.catch_up();
    assert_eq!(repairs_of(&pipeline, "children").len(), 5);
    assert_equal(&pipeline);
}

#[test]
fn a_parent_or_a_link_that_the_account_may_not_read_cascades_all_the_same() {
    for kind in ["mysql-8.4", "mariadb"] {
        let user = unique("user");
        let pipeline = Pipeline::on(
            &Mysql::shared_of(kind),
            &Kafka::shared(),
            "CREATE TABLE x_top (id INT PRIMARY KEY);
             CREATE TABLE x_link (id INT PRIMARY KEY, top INT,
               FOREIGN KEY (top) REFERENCES x_top (id) ON DELETE CASCADE);
             CREATE TABLE near (id INT PRIMARY KEY, top INT,
               FOREIGN KEY (top) REFERENCES x_top (id) ON DELETE SET NULL ON UPDATE CASCADE);
             CREATE TABLE far (id INT PRIMARY KEY, link INT,
               FOREIGN KEY (link) REFERENCES x_link (id) ON DELETE CASCADE);
             INSERT INTO x_top VALUES (1), (2), (3), (4); INSERT INTO near SELECT id, id FROM x_top;
             INSERT INTO x_link VALUES (1, 1), (2, 2), (3, 3); INSERT INTO far SELECT * FROM x_link",
        )
        .with("capture.exclude_tables", "*.x_*")
        .with("mysql.user", user.as_str());
        pipeline.sql(&format!(
            "CREATE USER {user} IDENTIFIED BY '{}';
             GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {user};
             GRANT SELECT ON near TO {user}; GRANT SELECT ON far TO {user}",
            pipeline.mysql.account().1
        ));
        pipeline.catch_up();
        for change in [
            "DELETE FROM x_link WHERE id = 1; UPDATE x_top SET id = 40 WHERE id = 4",
            "DELETE FROM x_top WHERE id = 2",
        ] {
            pipeline.sql(change);
            pipeline.catch_up();
            assert_equal(&pipeline);
        }
        pipeline.sql(&format!("DROP USER {user}"));
    }
}

#[test]
fn a_row_is_not_sent_again_for_a_cascade_that_came_before_its_reading() {
    let pipeline = Pipeline::new(
        "CREATE TABLE parents (id INT PRIMARY KEY);
         CREATE TABLE children (id INT PRIMARY KEY, parent INT,
           FOREIGN KEY (parent) REFERENCES parents (id) ON UPDATE CASCADE);
         CREATE TABLE filler (id INT PRIMARY KEY, pad LONGTEXT);
         INSERT INTO parents VALUES (1), (5); INSERT INTO children VALUES (1, 1)",
    );
    pipeline.catch_up();
    // The child is read while the stream is in the filler, and so before it has met the last two.
    let fill = (0..20).map(|id| format!("INSERT INTO filler VALUES ({id}, REPEAT('x', 200000));"));
    pipeline.sql(&format!(
        "UPDATE parents SET id = 2 WHERE id = 1; {} \
         UPDATE parents SET id = 6 WHERE id = 5; UPDATE parents SET id = 5 WHERE id = 2",
        String::from_iter(fill)
    ));
    pipeline.catch_up();
    assert_none(&pipeline.end_differences(&["children"]));
    assert_none(&end_state::repeats(&pipeline.records("children")));
}
