//! What `source` says of a change, whose changes give records, and groups of new topics. Each
//! setting comes from its property of Debezium.

use serde_json::{Value, json};

use crate::import::{connector_for, import, merged};
use crate::support::{Kafka, Mysql, Outcome, Pipeline};

fn imported(mysql: &Mysql, schema: &str, more: Value) -> Pipeline {
    let pipeline = Pipeline::on(mysql, &Kafka::shared(), schema);
    let common = json!({
        "database.server.id": null,
        "key.converter.schemas.enable": false,
        "value.converter.schemas.enable": false,
    });
    let properties = connector_for(&pipeline, merged(common, more));
    let file = import(properties, &["--brokers", pipeline.kafka.brokers()]).succeeds().stdout;
    let pipeline = pipeline.with_toml(&file.replace("{{ env.MYSQL_PASSWORD }}", mysql.account().1));
    pipeline.catch_up();
    pipeline
}

fn check(pipeline: &Pipeline) -> String {
    let Outcome { stdout, stderr, .. } = Outcome::of(&mut pipeline.command("check", &[]));
    stdout + &stderr
}

#[test]
fn no_query_shows_a_hidden_value() {
    let pipeline = imported(
        &Mysql::shared(),
        "CREATE TABLE people (id INT PRIMARY KEY, card TEXT); CREATE TABLE t (id INT PRIMARY KEY, v TEXT);
         CREATE VIEW cards AS SELECT * FROM people",
        json!({
            "include.query": true,
            "skip.messages.without.change": true,
            "column.truncate.to.2.chars": ".*people.card",
        }),
    );
    assert!(check(&pipeline).contains("binlog_rows_query_log_events is OFF"));
    pipeline.sql(&format!(
        "SET binlog_rows_query_log_events = ON;
         BEGIN; INSERT INTO t VALUES (1, 'public'); INSERT INTO people VALUES (1, 'secret'); COMMIT;
         UPDATE people SET card = 'secret 2';
         UPDATE t, people SET v = 'a', card = 'x secret';
         INSERT INTO t SELECT 2, 'b' FROM people WHERE card = 'x secret';
         INSERT INTO t SELECT 3, 'c' FROM cards WHERE card = 'x secret';
         INSERT INTO t VALUES (4, 'd' /* {} */);
         BEGIN; DELETE FROM t WHERE id = 2; SET @a = 1; DELETE FROM t WHERE id = 3; COMMIT",
        "long ".repeat(14_000)
    ));
    pipeline.catch_up();
    let queries = |table| {
        let values = pipeline.records(table).into_iter().map(|record| record.json());
        Value::from_iter(values.filter(Value::is_object).map(|it| it["source"]["query"].clone()))
    };
    assert_eq!(queries("people"), json!([null, null]), "an update that the mask hides is skipped");
    let deletes = [2, 3].map(|id| format!("DELETE FROM t WHERE id = {id}"));
    let want = json!([
        "INSERT INTO t VALUES (1, 'public')",
        null,
        null,
        null,
        null,
        deletes[0],
        deletes[1]
    ]);
    assert_eq!(queries("t"), want);
}

#[test]
fn the_connector_for_mariadb_has_its_own_names_queries_and_sources() {
    let pipeline = imported(
        &Mysql::private("mariadb", &[]),
        "CREATE TABLE t (id INT PRIMARY KEY) COMMENT 'first'",
        json!({
            "connector.class": "io.debezium.connector.mariadb.MariaDbConnector",
            "value.converter.schemas.enable": true,
            "include.query": true,
            "include.schema.comments": true,
            "gtid.source.excludes": "0-4711",
        }),
    );
    pipeline.sql(
        r#"INSERT INTO t VALUES (1);
        ALTER TABLE t COMMENT 'it''s', ADD n INT COMMENT 'user "a", password "b"';
        SET server_id = 4711; INSERT INTO t VALUES (2, 2)"#,
    );
    pipeline.catch_up();
    let [record] = &pipeline.records("t")[..] else { panic!("only the first row gives a record") };
    let value = record.json();
    assert_eq!(value["schema"]["fields"][2]["name"], "io.debezium.connector.mariadb.Source");
    assert_eq!(value["payload"]["source"]["connector"], "mariadb");
    assert_eq!(value["payload"]["source"]["query"], "INSERT INTO t VALUES (1)");

    let altered = pipeline.kafka.read(&pipeline.prefix).pop().unwrap().json();
    assert_eq!(altered["schema"]["name"], "io.debezium.connector.mariadb.SchemaChangeValue");
    let table = &altered["payload"]["tableChanges"][0]["table"];
    assert_eq!(json!([table["comment"], table["columns"][1]["comment"]]), json!(["it's", null]));
}

#[test]
fn only_the_included_servers_give_records_and_every_server_s_ddl_is_followed() {
    // A GTID can be used once, and other tests must not meet this server's.
    let mysql = Mysql::private("mysql-8.4", &[]);
    const OTHER: &str = "aaaaaaaa-0000-4000-8000-00000000000b";
    let more = json!({"gtid.source.includes": "aaaaaaaa-.*"});
    let pipeline = imported(&mysql, "CREATE TABLE t (id INT PRIMARY KEY)", more);
    assert!(check(&pipeline).contains("made on this server itself"));
    pipeline.sql("INSERT INTO t VALUES (1); ALTER TABLE t ADD v INT");
    pipeline.sql(&format!("SET gtid_next = '{OTHER}:1'; INSERT INTO t VALUES (2, 2)"));
    pipeline.catch_up();
    let rows = Value::from_iter(pipeline.records("t").iter().map(|record| record.after()));
    assert_eq!(rows, json!([{"id": 2, "v": 2}]));
}

#[test]
fn a_new_topic_gets_the_settings_of_its_first_group() {
    let table =
        |name| format!("CREATE TABLE {name} (id INT PRIMARY KEY); INSERT INTO {name} VALUES (1)");
    let pipeline = imported(
        &Mysql::shared(),
        &["log_a", "log_b", "t"].map(table).join(";"),
        json!({
            "topic.creation.default.partitions": 2,
            "topic.creation.default.max.message.bytes": 2_000_000,
            "topic.creation.groups": "logs, b",
            "topic.creation.logs.include": r".*\.log_.*",
            "topic.creation.logs.exclude": ".*_b",
            "topic.creation.logs.cleanup.policy": "compact,delete",
            "topic.creation.b.include": ".*_[ab]",
            "topic.creation.b.partitions": 3,
        }),
    );
    let settings = ["log_a", "log_b", "t"].map(|table| {
        let (kafka, topic) = (&pipeline.kafka, pipeline.topic(table));
        let is_large = kafka.topic_setting(&topic, "max.message.bytes") == "2000000";
        json!([
            kafka.partitions(&topic).len(),
            kafka.topic_setting(&topic, "cleanup.policy"),
            is_large
        ])
    });
    assert_eq!(
        json!(settings),
        json!([[2, "compact,delete", false], [3, "compact", false], [2, "compact", true]])
    );
}
