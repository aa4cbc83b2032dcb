//! Statements that change rows without row events: DDL, and writes in statement format.
//!
//! Where a table is not to be read at all, a change to it under `sql_log_bin = 0` shows that.

use super::{Healed, assert_equal, heals, repairs_of};
use crate::support::{Kafka, Mysql, Pipeline};

const COLUMNS: &str = "(id INT PRIMARY KEY, n INT)";

/// Creates tables with the rows 1 to 3. Each is a name, which table options may follow.
fn tables(all: &[&str]) -> String {
    let create = |table: &&str| {
        let (name, options) = table.split_once(' ').unwrap_or((table, ""));
        format!(
            "CREATE TABLE {name} {COLUMNS} {options}; INSERT INTO {name} VALUES (1, 1), (2, 2), (3, 3);"
        )
    };
    all.iter().map(create).collect()
}

/// Holds each table's repair records against a cause and their outlines, such as `d1 r2`.
#[track_caller]
fn assert_repairs(pipeline: &Pipeline, wanted: &[(&str, &str, &str)]) {
    for &(table, cause, records) in wanted {
        let outline =
            |record: &str| format!(r#"{cause} {} {{"id":{}}}"#, &record[..1], &record[1..]);
        let outlines = Vec::from_iter(records.split_whitespace().map(outline));
        assert_eq!(repairs_of(pipeline, table), outlines, "{table}");
    }
}

fn begun(mysql: &Mysql, schema: &str) -> Pipeline {
    let pipeline = Pipeline::on(mysql, &Kafka::shared(), schema);
    pipeline.catch_up();
    pipeline
}

/// Changes row 1 of each table where only a repair can find it.
fn change_unlogged(pipeline: &Pipeline, tables: &[&str]) {
    let updates =
        tables.iter().map(|table| format!("UPDATE {table} SET n = n + 100 WHERE id = 1;"));
    pipeline.sql(&format!("SET sql_log_bin = 0; {}", String::from_iter(updates)));
}

#[test]
fn tables_that_ddl_empties_fills_or_replaces_are_repaired_by_the_rows_that_differ() {
    let by_list =
        "PARTITION BY LIST (id) (PARTITION a VALUES IN (1), PARTITION b VALUES IN (2, 3, 4))";
    let listed = ["dropped", "cut", "exchanged", "narrowed"].map(|it| format!("{it} {by_list}"));
    let plain = ["emptied", "void", "again", "swapped", "copied", "moved", "late", "gone"];
    let schema = tables(&plain)
        + &tables(&["mended ENGINE MyISAM", "one", "other"])
        + &tables(&listed.each_ref().map(String::as_str));
    let script = format!(
        "TRUNCATE emptied; INSERT INTO emptied VALUES (4, 4);
         ALTER TABLE void ENGINE BLACKHOLE;
         ALTER TABLE dropped DROP PARTITION a;
         ALTER TABLE cut TRUNCATE PARTITION b;
         ALTER TABLE narrowed REORGANIZE PARTITION b INTO (PARTITION b VALUES IN (2));
         CREATE TABLE x_new {COLUMNS}; INSERT INTO x_new VALUES (2, 2), (4, 4);
         ALTER TABLE exchanged EXCHANGE PARTITION b WITH TABLE x_new;
         DROP TABLE again, gone; CREATE TABLE again {COLUMNS}; INSERT INTO again VALUES (4, 4);
         UPDATE x_new SET n = 0 WHERE id = 2; INSERT INTO x_new VALUES (4, 4);
         RENAME TABLE swapped TO x_old, x_new TO swapped;
         CREATE TABLE _copied_gho LIKE copied; ALTER TABLE _copied_gho ADD extra INT, ADD KEY (n);
         INSERT INTO _copied_gho (id, n) SELECT * FROM copied WHERE id < 3;
         RENAME TABLE copied TO _copied_del, _copied_gho TO copied; DROP TABLE _copied_del;
         RENAME TABLE moved TO arrived;
         RENAME TABLE one TO meanwhile, other TO one, meanwhile TO other;
         SET sql_log_bin = 0; DELETE FROM mended WHERE id = 2; SET sql_log_bin = 1; REPAIR TABLE mended;
         DELETE FROM x_old WHERE id = 1; DROP TABLE late; ALTER TABLE x_old RENAME late"
    );
    let both = heals(&Mysql::shared(), "", &schema, &script);
    assert_repairs(
        &both[0].pipeline,
        &[
            ("emptied", "truncate", "d1 d2 d3"),
            ("void", "alter", "d1 d2 d3"),
            ("dropped", "partition", "d1"),
            ("cut", "partition", "d2 d3"),
            ("narrowed", "partition", "d3"),
            ("exchanged", "partition", "d3 r4"),
            ("again", "create", "d1 d2 d3"),
            ("swapped", "rename", "d1 r2 r4"),
            ("copied", "rename", "d3"),
            ("arrived", "rename", "r1 r2 r3"),
            ("late", "rename", "d1"),
            ("mended", "alter", "d2"),
            ("one", "", ""),
            ("moved", "", ""),
            ("gone", "", ""),
        ],
    );
    for Healed { outcome, .. } in both {
        outcome
            .warns_of(".gone was dropped")
            .hides("emptied was")
            .hides("swapped was")
            .hides("meanwhile was");
    }
}

#[test]
fn an_alter_sends_the_rows_whose_records_it_has_outdated() {
    let names = ["filled", "retyped", "renamed", "reused", "rekeyed", "unkeyed", "derived"];
    let script = "ALTER TABLE filled ADD plan VARCHAR(5) NOT NULL DEFAULT 'free';
         UPDATE retyped SET n = 300 WHERE id = 2; SET sql_mode = ''; ALTER TABLE retyped MODIFY n TINYINT;
         UPDATE renamed SET n = NULL WHERE id = 2; ALTER TABLE renamed CHANGE n m INT;
         ALTER TABLE reused DROP n;
         ALTER TABLE rekeyed DROP PRIMARY KEY, ADD PRIMARY KEY (n, id);
         ALTER TABLE unkeyed DROP PRIMARY KEY;
         ALTER TABLE derived ADD big INT AS (NULLIF(n > 2, 0));
         -- EQUAL
         ALTER TABLE reused ADD n INT";
    let [lagging, _] = heals(&Mysql::shared(), "", &tables(&names), script);
    assert_repairs(
        &lagging.pipeline,
        &[
            ("filled", "alter", "r1 r2 r3"),
            ("retyped", "alter", "r2"),
            ("renamed", "alter", "r1 r3"),
            ("reused", "alter", "r1 r2 r3"),
            ("derived", "alter", "r3"),
        ],
    );
}

#[test]
fn what_the_settings_spare_is_neither_read_nor_sent() {
    let by_hash = "kept_part PARTITION BY HASH (id) PARTITIONS 2";
    let names =
        ["widened", "hidden", "spared", "copied", "kept", by_hash, "told", "moved", "taken"];
    let mut pipeline = begun(&Mysql::shared(), &tables(&names));
    let database = pipeline.database.clone();
    pipeline.set("columns.optional_exclude", vec![format!("{database}.hidden.secret")]);
    pipeline.set("repair.keep_rows", vec![format!("{database}.kept*")]);
    change_unlogged(&pipeline, &["widened", "hidden", "spared"]);
    pipeline.sql(
        "ALTER TABLE widened ADD a INT, ADD b INT, MODIFY n BIGINT; ALTER TABLE widened DROP b;
         ALTER TABLE hidden ADD secret INT DEFAULT 1;
         TRUNCATE kept; ALTER TABLE kept_part TRUNCATE PARTITION p1",
    );
    pipeline.catch_up();

    pipeline.set("repair.after_alter", false);
    pipeline.set("snapshot.mode", "never");
    pipeline.set("records.skip_operations", Vec::<String>::new());
    pipeline.sql(
        "ALTER TABLE spared ADD a INT DEFAULT 1;
         CREATE TABLE _copied_new LIKE copied; ALTER TABLE _copied_new ADD a INT DEFAULT 1;
         INSERT INTO _copied_new (id, n) SELECT * FROM copied WHERE id < 3;
         RENAME TABLE copied TO _copied_old, _copied_new TO copied;
         TRUNCATE told; RENAME TABLE moved TO arrived;
         CREATE TABLE staged LIKE taken; INSERT INTO staged VALUES (2, 2), (4, 4);
         DROP TABLE taken; RENAME TABLE staged TO taken",
    );
    pipeline.catch_up();
    let untouched = ["widened", "hidden", "spared", "kept", "kept_part", "told"];
    assert_repairs(&pipeline, &untouched.map(|table| (table, "", "")));
    assert_repairs(&pipeline, &[("copied", "rename", "d3"), ("taken", "rename", "d1 d3 r4")]);
    assert_eq!(pipeline.records("told").pop().unwrap().json()["op"], "t");
    assert!(pipeline.records("arrived").is_empty());
}

#[test]
fn a_topic_that_stays_compacted_is_repaired_in_place_of_its_truncate_event() {
    let pipeline =
        Pipeline::new(&tables(&["t"])).with("records.skip_operations", Vec::<String>::new());
    pipeline.kafka.create_topic(&pipeline.topic("t"), 1, &[("cleanup.policy", "compact")]);
    pipeline.catch_up();
    pipeline.sql("TRUNCATE t");
    pipeline.catch_up();
    assert_repairs(&pipeline, &[("t", "truncate", "d1 d2 d3")]);
}

#[test]
fn a_merge_table_and_its_parts_follow_each_other() {
    let merge = |name: &str, parts: &str| {
        format!("CREATE TABLE {name} {COLUMNS} ENGINE MERGE UNION ({parts}) INSERT_METHOD LAST;")
    };
    let parts = ["may", "june", "x_july", "x_spare"].map(|it| format!("{it} ENGINE MyISAM"));
    let schema = tables(&parts.each_ref().map(String::as_str))
        + &merge("x_all", "may")
        + &merge("whole", "june")
        + &merge("other", "x_july");
    let script = "INSERT INTO x_all VALUES (4, 4); DELETE FROM x_all WHERE id = 1;
         UPDATE june SET n = 0 WHERE id = 2; DELETE FROM x_july WHERE id = 3;
         -- EQUAL
         TRUNCATE whole; DELETE FROM x_spare WHERE id = 1; ALTER TABLE other UNION (x_spare);
         -- EQUAL
         RENAME TABLE x_spare TO x_gone; RENAME TABLE x_july TO x_spare;";
    let script = script.to_owned() + &merge("fresh", "may");
    let [lagging, _] = heals(&Mysql::shared(), "", &schema, &script);
    assert_repairs(
        &lagging.pipeline,
        &[
            ("may", "merge", "d1 r4"),
            ("june", "truncate", "d1 d2 d3"),
            ("fresh", "merge", "r2 r3 r4"),
        ],
    );
}

/// No table here is the parent of a foreign key, so the server lists the databases, and the
/// pipelines of other tests are left alone.
#[test]
fn a_write_in_statement_format_is_followed_through_triggers_views_and_functions() {
    for kind in ["mysql-5.7", "mysql-8.4", "mysql-9"] {
        let mysql = Mysql::shared_of(kind);
        let pipeline = begun(&mysql, &tables(&["t"]));
        let database = &pipeline.database;
        let other = Pipeline::on(
            &mysql,
            &pipeline.kafka,
            &format!(
                "CREATE TABLE plain {COLUMNS}; CREATE TABLE clicks {COLUMNS};
                 CREATE VIEW v AS SELECT * FROM {database}.t;
                 CREATE TRIGGER g AFTER INSERT ON clicks FOR EACH ROW DELETE FROM {database}.t WHERE id = 2;
                 CREATE FUNCTION f() RETURNS INT DETERMINISTIC BEGIN INSERT INTO {database}.t VALUES (4, 4); RETURN 1; END"
            ),
        );
        let write = |sql: &str| {
            other.sql(&format!("SET binlog_format = STATEMENT; {sql}"));
            pipeline.catch_up()
        };
        write("INSERT INTO clicks VALUES (1, 1)").warns_of("clicks").says(&["binlog_format = ROW"]);
        assert_equal(&pipeline);
        for sql in ["UPDATE v SET n = 0 WHERE id = 3", "DO f()"] {
            write(sql);
            assert_equal(&pipeline);
        }
        change_unlogged(&pipeline, &["t"]);
        write(&format!(
            "INSERT INTO plain VALUES (1, 1); USE {database};
             CREATE TEMPORARY TABLE scratch {COLUMNS}; INSERT INTO scratch SELECT * FROM t"
        ));
        assert_repairs(&pipeline, &[("t", "statement", "d2 r3 r4")]);
    }
}

/// MariaDB lists no databases, so such a write concerns every pipeline on the server.
#[test]
fn on_mariadb_a_write_reaches_every_table_unless_the_account_sees_that_it_has_no_trigger() {
    let mysql = Mysql::private("mariadb", &[]);
    let by_range = "split PARTITION BY RANGE (id) (PARTITION a VALUES LESS THAN (2), PARTITION b VALUES LESS THAN (9))";
    let schema = tables(&["t", "deduped", "replaced", "x_beat", "plain ENGINE MyISAM", by_range]);
    let script = format!(
        "UPDATE deduped SET n = 1 WHERE id = 2; ALTER IGNORE TABLE deduped ADD UNIQUE (n);
         CREATE OR REPLACE TABLE replaced {COLUMNS} SELECT 4 id;
         ALTER TABLE split CONVERT PARTITION a TO TABLE part"
    );
    let [Healed { pipeline, .. }, _live] = heals(&mysql, "", &schema, &script);
    assert_repairs(
        &pipeline,
        &[
            ("deduped", "alter", "d2"),
            ("replaced", "create", "d1 d2 d3"),
            ("split", "partition", "d1"),
            ("part", "partition", "r1"),
        ],
    );
    let reaches_t = |sql: &str| {
        change_unlogged(&pipeline, &["t"]);
        pipeline.sql(&format!("SET binlog_format = STATEMENT; {sql}"));
        pipeline.catch_up();
        pipeline.end_differences(&["t"]).is_empty()
    };
    let beat = "REPLACE INTO x_beat SELECT 1, COUNT(*) FROM t;";
    assert!(reaches_t(beat));
    assert!(!reaches_t("DELETE FROM mysql.func WHERE name = ''"));
    // A trigger's write to a table without transactions outlasts the rollback.
    pipeline
        .sql("CREATE TRIGGER h AFTER UPDATE ON x_beat FOR EACH ROW DELETE FROM plain WHERE id = 1");
    assert!(!reaches_t("BEGIN; UPDATE x_beat SET n = 9; ROLLBACK; DROP TRIGGER h"));
    assert_repairs(&pipeline, &[("plain", "statement", "d1")]);
    let account = mysql.account().0;
    assert!(!reaches_t(&format!("GRANT TRIGGER ON {}.* TO {account}; {beat}", pipeline.database)));
    assert!(!reaches_t("CREATE TABLE filled (id INT PRIMARY KEY) SELECT id FROM t"));
    assert_repairs(&pipeline, &[("filled", "statement", "r1 r2 r3")]);
    let trigger = "CREATE TRIGGER g AFTER INSERT ON x_beat FOR EACH ROW DELETE FROM t WHERE id = 3";
    assert!(reaches_t(&format!("{trigger}; REPLACE INTO x_beat VALUES (1, 1); DROP TRIGGER g")));
    assert_equal(&pipeline);
    pipeline.sql(&format!("SET binlog_format = STATEMENT; {beat}"));
    pipeline.catch_up().hides("x_beat");
    mysql.sql(&format!(
        "CREATE OR REPLACE DATABASE {0}; CREATE TABLE {0}.t {COLUMNS}",
        pipeline.database
    ));
    pipeline.catch_up();
    assert_equal(&pipeline);
}

#[test]
fn a_discarded_tablespace_stops_nothing_and_an_imported_one_is_repaired() {
    let mysql = Mysql::private("mysql-8.4", &["--", "--secure-file-priv="]);
    let children = "CREATE TABLE child (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES parent (id) ON DELETE CASCADE);
         INSERT INTO child VALUES (1), (2)";
    let pipeline =
        begun(&mysql, &(tables(&["t", "spare", "parent", "cache ENGINE MEMORY"]) + children));
    let folder = format!("{}{}", mysql.value("SELECT @@datadir"), pipeline.database);
    // A write to the parent of a foreign key lists no databases, so it marks `t` too.
    pipeline.sql(
        "ALTER TABLE t DISCARD TABLESPACE; UPDATE spare SET id = 4 WHERE id = 1;
         SET binlog_format = STATEMENT; DELETE FROM parent WHERE id = 1",
    );
    pipeline.catch_up().warns_of(&format!("{}.t", pipeline.database));
    assert_repairs(&pipeline, &[("t", "", ""), ("child", "statement", "d1")]);
    pipeline.sql(&format!(
        "FLUSH TABLES spare FOR EXPORT; SELECT LOAD_FILE('{folder}/spare.ibd') INTO DUMPFILE '{folder}/t.ibd';
         UNLOCK TABLES; ALTER TABLE t IMPORT TABLESPACE"
    ));
    mysql.control("restart");
    pipeline.sql("SELECT * FROM cache");
    pipeline.catch_up();
    assert_repairs(&pipeline, &[("t", "tablespace", "d1 r4"), ("cache", "truncate", "d1 d2 d3")]);
}
