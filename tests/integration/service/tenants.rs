//! Pipelines of one database each, and what happens in another's.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use memchr::memmem;

use crate::support::{Kafka, Mysql, Outcome, Pipeline, assert_none, binwake, packet_relay};

const COLUMNS: &str = "(id INT PRIMARY KEY, n INT)";

fn tenant(mysql: &Mysql) -> Pipeline {
    let schema = format!("CREATE TABLE t {COLUMNS}; INSERT INTO t VALUES (1, 1), (2, 2), (3, 3)");
    Pipeline::on(mysql, &Kafka::shared(), &schema)
}

fn catch_up_together(one: &Pipeline, other: &Pipeline) -> Outcome {
    one.run(&[&other.path(), "--until-caught-up"]).succeeds()
}

#[test]
fn a_pipeline_without_room_keeps_another_tenants_tables_only_once_it_needs_them() {
    let other = tenant(&Mysql::private("mariadb", &[]));
    let (ours, theirs) = (tenant(&other.mysql), &other.database);
    let state = || Outcome::of(&mut binwake(&["state", "export", &ours.path()])).succeeds().stdout;
    catch_up_together(&ours, &other);
    // With room or without, this statement tells nothing of a database that the catalog lacks.
    other.sql(
        "CREATE TABLE roomy LIKE t; SET sql_log_bin = 0; CREATE DATABASE unseen; SET sql_log_bin = 1;
         CREATE DATABASE IF NOT EXISTS unseen CHARSET koi8r",
    );
    // Each of two pipelines has room for so many.
    other.sql(&String::from_iter((0..5000).map(|it| format!("CREATE DATABASE filler{it};"))));
    // The original and its database are forgotten with the copy, which makes room for two more.
    other.sql(&format!(
        "CREATE TABLE surplus LIKE t; CREATE DATABASE IF NOT EXISTS {theirs} CHARSET koi8r;
         CREATE DATABASE filler_a; CREATE DATABASE filler_b"
    ));
    let child_of = |parent: &str| {
        format!("(id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES {parent} (id) ON DELETE CASCADE)")
    };
    other.sql(&format!(
        "CREATE TABLE unneeded {COLUMNS} CHARSET latin1; CREATE TABLE _unneeded_gho LIKE unneeded;
         RENAME TABLE unneeded TO _unneeded_del, _unneeded_gho TO unneeded;
         CREATE TABLE template LIKE t; CREATE TABLE moved LIKE t; CREATE TABLE restless LIKE t;
         INSERT INTO moved VALUES (1, 1); INSERT INTO restless VALUES (1, 1);
         CREATE TABLE their_part {COLUMNS} ENGINE MyISAM;
         CREATE TABLE middle {}; INSERT INTO middle VALUES (1), (2)",
        child_of("t")
    ));
    catch_up_together(&ours, &other);
    let kept = state();
    assert!(kept.contains("roomy"));
    assert_eq!(["template", "middle", "koi8r"].map(|it| kept.contains(it)), [false; 3]);

    ours.sql(&format!(
        "CREATE TABLE copied LIKE {theirs}.template; INSERT INTO copied VALUES (1, 1);
         ALTER TABLE copied DROP n;
         RENAME TABLE t TO former, {theirs}.moved TO t, {theirs}.restless TO restless;
         INSERT INTO t VALUES (4, 4); INSERT INTO restless VALUES (2, 2);
         ALTER TABLE restless ADD first_one INT FIRST;
         CREATE TABLE child {}; INSERT INTO child VALUES (1), (2);
         CREATE TABLE part {COLUMNS} ENGINE MyISAM;
         CREATE TABLE our_whole {COLUMNS} ENGINE MERGE UNION ({theirs}.their_part);
         CREATE TABLE {theirs}.whole {COLUMNS} ENGINE MERGE UNION (part) INSERT_METHOD LAST",
        child_of(&format!("{theirs}.middle"))
    ));
    catch_up_together(&ours, &other).hides("cannot be read");
    other.sql("DELETE FROM t WHERE id = 1; INSERT INTO whole VALUES (1, 1)");
    catch_up_together(&ours, &other);
    assert_none(&ours.end_differences(&ours.tables()));
    assert_eq!(ours.outlines("copied")[0], r#"c {"id":1}"#);
    let state = state();
    let knows = |table| state.contains(&format!(r#""table":"{table}"}}}},{{"table":{{"known""#));
    assert!(knows("middle") && knows("their_part") && !state.contains("unneeded"));

    // This parent is gone by the time that the pipeline would look it up.
    other.sql(&format!("CREATE TABLE brief {}; INSERT INTO brief VALUES (2)", child_of("t")));
    ours.sql(&format!(
        "CREATE TABLE orphan (id INT PRIMARY KEY); INSERT INTO orphan VALUES (2);
         ALTER TABLE orphan ADD CONSTRAINT f FOREIGN KEY (id) REFERENCES {theirs}.brief (id)
           ON DELETE CASCADE;
         DELETE FROM {theirs}.t WHERE id = 2;
         ALTER TABLE orphan DROP FOREIGN KEY f; DROP TABLE {theirs}.brief"
    ));
    catch_up_together(&ours, &other);
    assert_none(&ours.end_differences(&ours.tables()));
}

/// It is the same look that a running pipeline takes once a minute.
#[test]
fn a_look_at_the_live_tables_has_no_other_database_listed() {
    let other = Pipeline::new("DO 0");
    let ours = tenant(&other.mysql);
    ours.catch_up();
    let listed = Arc::new([0, 0].map(AtomicUsize::new));
    let (counts, names) = (Arc::clone(&listed), [ours.database.clone(), other.database.clone()]);
    let port = packet_relay(ours.mysql.port(), move |packet| {
        for (count, name) in counts.iter().zip(&names) {
            let is_row = memmem::find(packet, name.as_bytes()) == Some(1);
            count.fetch_add(is_row.into(), Ordering::Relaxed);
        }
        None
    });
    ours.with("mysql.port", i64::from(port)).with("mysql.ssl_mode", "disabled").catch_up();
    assert_eq!(listed.each_ref().map(|it| it.load(Ordering::Relaxed) > 0), [true, false]);
}

/// MariaDB does not log which databases a statement has opened.
#[test]
fn a_tenants_statement_has_only_those_repaired_that_it_can_have_reached() {
    let mysql = Mysql::private("mariadb", &[]);
    let (ours, other) = (tenant(&mysql), tenant(&mysql));
    let (database, account) = (&ours.database, mysql.account().0);
    other.sql(&format!(
        "GRANT TRIGGER, SHOW VIEW ON *.* TO {account};
         CREATE TABLE audited LIKE t; CREATE VIEW v AS SELECT * FROM t;
         CREATE TRIGGER g AFTER INSERT ON audited FOR EACH ROW UPDATE v SET n = NEW.n;
         CREATE FUNCTION f() RETURNS INT DETERMINISTIC BEGIN DELETE FROM t LIMIT 1; RETURN 1; END;
         CREATE DATABASE helpers;
         CREATE FUNCTION helpers.f() RETURNS INT DETERMINISTIC
           BEGIN UPDATE `{database}` . t SET n = n + 1; RETURN 1; END"
    ));
    catch_up_together(&ours, &other);
    // Only a repair finds the change that is not logged.
    let repairs_ours = |sql: &str| {
        ours.sql("SET sql_log_bin = 0; UPDATE t SET n = n + 100");
        other.sql(&format!("SET binlog_format = STATEMENT; {sql}"));
        catch_up_together(&ours, &other);
        assert_none(&other.end_differences(&other.tables()));
        ours.end_differences(&["t"]).is_empty()
    };
    assert!(!repairs_ours(
        "CREATE TABLE later LIKE t; INSERT INTO later SELECT * FROM t; ALTER TABLE later ADD m INT;
         INSERT INTO audited VALUES (1, 7); UPDATE v SET n = 8 WHERE id = 3; DO f()"
    ));
    let view = "CREATE VIEW w AS SELECT helpers.f() AS id; UPDATE t SET n = (SELECT id FROM w)";
    assert!(repairs_ours(&format!("{view}; CREATE OR REPLACE VIEW w AS SELECT 1 AS id")));
    assert!(repairs_ours(&format!("DROP VIEW w; {view}")));
    assert!(!repairs_ours("UPDATE t SET n = 9"));
}
