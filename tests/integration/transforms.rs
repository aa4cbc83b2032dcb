//! `[transforms]` and `[outbox]` where Debezium gives no measure: snapshots, `verify` and repairs.
//! The corpus holds the records themselves against Debezium's.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::import::{connector_for, import};
use crate::repairs::formats::ends_as_a_snapshot_would;

use crate::support::{Outcome, Pipeline, Record, Registry, assert_none, converter};
use crate::verify::{Report, unlogged, verify};

const ORDERS: &str = "
    CREATE TABLE orders (id INT PRIMARY KEY, zone VARCHAR(9), total INT, card VARCHAR(20));
    INSERT INTO orders VALUES (1, 'eu', 10, 'secret1'), (2, 'eu', 200, 'secret2'), (3, 'us', 300, 'secret3'), (4, NULL, NULL, NULL)";

const OUTBOX: &str = "
    CREATE TABLE outbox (id INT PRIMARY KEY, aggregatetype VARCHAR(9), aggregateid VARCHAR(9), payload TEXT,
      made DATETIME(3) NOT NULL DEFAULT '2020-01-02 03:04:05', part INT);
    CREATE TABLE orders (id INT PRIMARY KEY)";

/// `{p}` in the settings stands for the topic prefix.
fn pipeline(schema: &str, settings: &str) -> Pipeline {
    let pipeline = Pipeline::new(schema).with("snapshot.chunk_rows", 2);
    let settings = settings.replace("{p}", &pipeline.prefix);
    pipeline.with_toml(&settings)
}

fn routed(pipeline: &Pipeline, topic: &str) -> Vec<Record> {
    pipeline.kafka.read(&format!("{}.{topic}", pipeline.prefix))
}

/// The keys that a consumer of envelopes is left with.
fn ids(records: &[Record]) -> Vec<i64> {
    let last = records.iter().map(|it| (it.key_json()["id"].as_i64().unwrap(), it.after()));
    BTreeMap::from_iter(last).into_iter().filter(|it| !it.1.is_null()).map(|it| it.0).collect()
}

fn repair(pipeline: &Pipeline) {
    verify(pipeline, &["--repair"]).exits(3);
    pipeline.catch_up();
    Report::of(pipeline).lists(&[]);
}

fn check(pipeline: &Pipeline) -> Outcome {
    let mut outcome = Outcome::of(&mut pipeline.command("check", &[]));
    outcome.stderr.push_str(&outcome.stdout);
    outcome
}

#[test]
fn an_outbox_event_is_sent_once_and_never_by_a_repair() {
    let settings = "outbox = { tables = '*.outbox', replacement = '{p}.$1', timestamp = 'made', partition = 'part' }
        kafka = { partitions = 3, topic_config = { 'cleanup.policy' = 'compact' } }";
    let pipeline = pipeline(OUTBOX, settings);
    let insert = |id: i32| {
        format!(
            "INSERT INTO outbox (id, aggregatetype, aggregateid, payload, part) VALUES ({id}, 'order', 'a', 'e{id}', 2);"
        )
    };
    pipeline.sql(&String::from_iter((1..4).map(insert)));
    pipeline.catch_up();
    pipeline.sql(&format!(
        "{} UPDATE outbox SET id = id + 10, payload = 'again'; DELETE FROM outbox WHERE id = 11;
         ALTER TABLE outbox ADD more INT NOT NULL DEFAULT 5; {} TRUNCATE outbox; {}
         SET binlog_format = 'STATEMENT'; {}",
        insert(4),
        insert(5),
        insert(6),
        insert(7)
    ));
    pipeline.catch_up().says(&["were updated, which gives no event", "may lack events"]);
    let report = verify(&pipeline, &["--repair"]).succeeds().stdout;
    assert!(report.contains("outbox: not compared"), "{report}");
    pipeline.catch_up();

    let events = routed(&pipeline, "order");
    let payloads = Vec::from_iter(events.iter().map(Record::json));
    assert_eq!(payloads, ["e1", "e2", "e3", "e4", "e5", "e6"]);
    assert!(events.iter().all(|it| (it.partition, it.timestamp) == (2, Some(1_577_934_245_000))));
    assert_eq!(pipeline.kafka.topic_setting(&events[0].topic, "cleanup.policy"), "delete");
    assert_eq!(pipeline.kafka.topics(&pipeline.topic("outbox")), [""; 0]);
}

#[test]
fn events_that_come_during_the_first_snapshot_are_sent_once() {
    let pipeline = pipeline(OUTBOX, "outbox = { tables = '*.outbox', replacement = '{p}.$1' }");
    let mut session = pipeline.session();
    let mut insert = |id: usize| {
        let gone = if id % 3 == 2 && id > 50 { id } else { 0 };
        session.sql(&format!(
            "INSERT INTO outbox (id, aggregatetype, aggregateid, payload) VALUES ({id}, 'order', 'a', '{id}');
             DELETE FROM outbox WHERE id = {gone}"
        ));
    };
    (1..=50).for_each(&mut insert);
    let running = pipeline.start();
    (51..=150).for_each(&mut insert);
    pipeline.kafka.wait_for_records(&format!("{}.order", pipeline.prefix), 150);
    running.terminate().succeeds();
    pipeline.catch_up();
    let id = |event: &Record| event.header("id")[0].parse::<usize>().unwrap();
    let mut sent = Vec::from_iter(routed(&pipeline, "order").iter().map(id));
    sent.sort_unstable();
    assert_eq!(sent, Vec::from_iter(1..=150));
}

#[test]
fn a_filter_holds_alike_in_snapshot_stream_verify_and_repair() {
    let pipeline =
        pipeline(ORDERS, "transforms.steps = [{ kind = 'filter', where = 'row.total > 100' }]");
    pipeline.catch_up();
    assert_eq!(ids(&pipeline.records("orders")), [2, 3]);
    pipeline.sql(
        "UPDATE orders SET total = 500 WHERE id = 1; UPDATE orders SET total = 5 WHERE id = 2;
         UPDATE orders SET total = 6 WHERE id = 2; DELETE FROM orders WHERE id = 4; UPDATE orders SET total = 301 WHERE id = 3",
    );
    // These changes are in flight.
    Report::of(&pipeline).lists(&[]);
    pipeline.catch_up();
    let want = [r#"c {"id":1}"#, r#"d {"id":2}"#, r#"tombstone {"id":2}"#, r#"u {"id":3}"#];
    assert_eq!(pipeline.outlines("orders")[2..], want);

    unlogged(
        &pipeline,
        "UPDATE orders SET total = 1 WHERE id = 1; UPDATE orders SET total = 900 WHERE id = 2;
        INSERT INTO orders (id, total) VALUES (5, 5)",
    );
    Report::of(&pipeline).lists(&[r#"orders missing {"id":2}"#, r#"orders extra {"id":1}"#]);
    repair(&pipeline);
    let records = pipeline.records("orders");
    assert_eq!((ids(&records), records.len()), (vec![2, 3], 9));
}

#[test]
fn rows_that_are_routed_by_content_move_between_topics_and_each_is_repaired() {
    let settings = r#"transforms.steps = [{ kind = 'route-by-content', topic = "'{p}.' ~ row.zone if row.zone else none" }]"#;
    let pipeline = pipeline(ORDERS, settings);
    let held = |zones: &[&str]| Vec::from_iter(zones.iter().map(|it| ids(&routed(&pipeline, it))));
    pipeline.catch_up();
    pipeline.sql("UPDATE orders SET zone = 'us' WHERE id = 1");
    pipeline.catch_up();
    assert_eq!(held(&["eu", "us"]), [vec![2], vec![1, 3]]);
    assert_eq!(ids(&pipeline.records("orders")), [4]);
    Report::of(&pipeline).lists(&[]);

    unlogged(
        &pipeline,
        "UPDATE orders SET zone = 'asia' WHERE id = 2; UPDATE orders SET total = 0 WHERE id = 3",
    );
    Report::of(&pipeline).lists(&[
        r#"orders missing {"id":2}"#,
        r#"orders extra {"id":2}"#,
        r#"orders different {"id":3} total"#,
    ]);
    repair(&pipeline);
    assert_eq!(held(&["asia", "eu", "us"]), [vec![2], vec![], vec![1, 3]]);
    assert_eq!((routed(&pipeline, "us").len(), pipeline.records("orders").len()), (3, 1));

    pipeline.sql("TRUNCATE orders; INSERT INTO orders (id, zone) VALUES (3, 'eu')");
    pipeline.catch_up();
    assert_eq!(held(&["asia", "eu", "us"]), [vec![], vec![3], vec![]]);
    assert_eq!(ids(&pipeline.records("orders")), [0; 0]);
}

#[test]
fn a_usual_chain_is_verified_and_repaired_and_shows_no_hidden_value() {
    let registry = Registry::shared();
    let chain = "columns = { mask = { columns = '*.*.card', length = 3 } }
        flatten = { enabled = true, deletes = 'rewrite', fields = ['op', 'source.ts_ms'] }
        transforms.steps = [
          { kind = 'extract-field', on = 'key', field = 'id' },
          { kind = 'fields-to-headers', fields = 'card' },
          { kind = 'replace-fields', rename = ['total:amount', 'card:pan'], exclude = 'zone' },
          { kind = 'cast', fields = 'amount', to = 'string' },
          { kind = 'insert-field', field = 'origin', value = 'shop' }]";
    for format in ["json", "avro"] {
        let mut pipeline = pipeline(ORDERS, chain).with("records.format", format);
        if format == "avro" {
            pipeline.set("registry.url", registry.url());
        }
        pipeline.catch_up();
        pipeline.sql("UPDATE orders SET total = 11 WHERE id = 1; DELETE FROM orders WHERE id = 4");
        pipeline.catch_up();
        Report::of(&pipeline).lists(&[]);
        unlogged(
            &pipeline,
            "DELETE FROM orders WHERE id = 2; UPDATE orders SET total = 7 WHERE id = 3;
            UPDATE orders SET zone = 'unsent'; INSERT INTO orders (id) VALUES (5)",
        );
        Report::of(&pipeline).lists(&[
            "orders missing 5",
            r#"orders extra "<hidden>""#,
            "orders different 3 amount",
        ]);
        repair(&pipeline);

        let mut records = pipeline.records("orders");
        assert!(!format!("{:?}", Vec::from_iter(records.iter().map(text))).contains("secret"));
        records = if format == "avro" { registry.decode(records) } else { records };
        let brief = |it: &Record| format!("{} {}", it.key_json(), it.json()["__deleted"]);
        let want = [r#"3 "false""#, r#"5 "false""#, r#"2 "true""#];
        assert_eq!(Vec::from_iter(records[6..].iter().map(brief)), want, "{format}");
    }
}

fn text(record: &Record) -> String {
    let parts = record.headers.iter().map(|it| &it.1).chain([&record.key, &record.value]);
    parts.flatten().map(|bytes| String::from_utf8_lossy(bytes)).collect()
}

#[test]
fn truncates_statements_and_cascades_are_repaired_through_a_chain() {
    let settings = "records.format = 'json-schemas'
        flatten.enabled = true
        transforms.steps = [
          { kind = 'replace-fields', rename = 'note:remark' },
          { kind = 'insert-field', on = 'key', field = 'site', value = 'north' },
          { kind = 'convert-timestamp', field = 'at', to = 'string', format = 'yyyy-MM-dd', tables = '*.remarks' }]";
    let pipeline = ends_as_a_snapshot_would(settings, &|records| records);
    assert_none(&converter::misread(&pipeline.all_records()));
}

#[test]
fn a_repair_deletes_the_keys_from_before_a_step_ahead_of_any_row() {
    let pipeline = pipeline(ORDERS, "flatten.enabled = true");
    pipeline.catch_up();
    let pipeline = pipeline
        .with_toml("transforms.steps = [{ kind = 'extract-field', on = 'key', field = 'id' }]");
    repair(&pipeline);
    let brief = |it: &Record| (it.key_json().is_object(), it.value.is_some());
    let repaired = Vec::from_iter(pipeline.records("orders")[4..].iter().map(brief));
    assert_eq!(repaired, [[(true, false); 4], [(false, true); 4]].concat());
}

#[test]
fn a_table_whose_new_key_is_not_unique_is_left_alone() {
    let schema = format!("{ORDERS}; CREATE TABLE plain (id INT PRIMARY KEY)");
    let pipeline = pipeline(
        &schema,
        "flatten.enabled = true
        transforms.steps = [{ kind = 'value-to-key', fields = 'zone', tables = '*.orders' }]",
    );
    pipeline.catch_up();
    pipeline.sql("TRUNCATE orders; INSERT INTO orders (id, zone) VALUES (9, 'eu')");
    pipeline.catch_up().says(&["[transforms] keeps them from being repaired"]);
    let report = verify(&pipeline, &["--repair"]).succeeds().stdout;
    assert!(report.contains("no key that tells its rows apart"), "{report}");
    assert_eq!(pipeline.records("orders").len(), 5);
    assert_eq!(pipeline.kafka.topic_setting(&pipeline.topic("orders"), "cleanup.policy"), "delete");
}

#[test]
fn partitions_are_those_that_debezium_chooses() {
    let schema = "CREATE TABLE t (id BIGINT PRIMARY KEY, a VARCHAR(40));
        INSERT INTO t VALUES (1, 'a'), (-5000000000, 'Grüße 😀 and more than sixteen bytes'), (3, NULL)";
    let pipeline = pipeline(schema, "kafka.partitions = 7
        transforms.steps = [{ kind = 'partition', fields = ['change.id', 'change.a'], partitions = 7, hash = 'murmur' }]");
    pipeline.catch_up();
    let placed =
        pipeline.records("t").into_iter().map(|it| (it.partition, it.after()["id"].take()));
    assert_eq!(
        json!(BTreeMap::from_iter(placed)),
        json!({"0": 1, "1": 3, "5": -5_000_000_000_i64})
    );
}

#[test]
fn check_names_the_step_that_cannot_work() {
    let schema = format!("{ORDERS}; CREATE TABLE outbox (id INT PRIMARY KEY)");
    let cases = [
        ("transforms.steps = [{ kind = 'filter', where = 'total > 1' }]", 2, "Write row.total"),
        (
            "transforms.steps = [{ kind = 'cast', to = 'string', zone = 'UTC' }]",
            2,
            "is not for a step of the kind cast",
        ),
        (
            "transforms.steps = [{ kind = 'extract-field', on = 'key', field = 'no' }]",
            3,
            "step 1 (extract-field)",
        ),
        (
            "transforms.steps = [{ kind = 'mask-fields', fields = 'card' }]",
            3,
            "names `card`, which no captured table",
        ),
        (
            r#"transforms.steps = [{ kind = 'filter', where = "row.id in [1, '2']" }]"#,
            3,
            "row.id, and compares it with text",
        ),
        (
            "transforms.steps = [{ kind = 'filter', tables = '*.orders', where = '(5 < row.zone)' }]",
            3,
            "row.zone, and compares it with a number",
        ),
        ("outbox.tables = '*.outbox'", 3, "[outbox] cannot be applied"),
        (
            "columns.mask = { columns = '*.orders.card', length = 3 }
             transforms.steps = [{ kind = 'route-by-content', topic = 'row.card' }]",
            3,
            "[columns]",
        ),
    ];
    for (settings, code, text) in cases {
        check(&pipeline(&schema, settings)).exits(code).says(&[text]);
    }
}

#[test]
fn a_simple_groovy_filter_is_imported() {
    let pipeline = Pipeline::new(ORDERS);
    let connector = |condition: &str| -> Value {
        connector_for(
            &pipeline,
            json!({
                "include.schema.changes": false,
                "key.converter.schemas.enable": false,
                "value.converter.schemas.enable": false,
                "transforms": "filter",
                "transforms.filter.type": "io.debezium.transforms.Filter",
                "transforms.filter.language": "jsr223.groovy",
                "transforms.filter.condition": condition,
            }),
        )
    };
    let flags = ["--brokers", pipeline.kafka.brokers()];
    import(connector("value.after.zone ==~ /e./"), &flags)
        .exits(2)
        .says(&["transforms.filter.condition"]);
    let file = import(connector("value.after.zone == 'eu'"), &flags).succeeds().stdout;
    let file = file.replace("{{ env.MYSQL_PASSWORD }}", pipeline.mysql.account().1);
    let pipeline = pipeline.with_toml(&file);
    pipeline.catch_up();
    assert_eq!(ids(&pipeline.records("orders")), [1, 2]);
}

#[test]
fn a_decimal_is_a_number_to_a_filter_also_where_records_spell_it_as_text() {
    let pipeline = pipeline(
        "CREATE TABLE t (id INT PRIMARY KEY, n DECIMAL(9, 2)); INSERT INTO t VALUES (1, 0.1), (2, 900)",
        r#"records.decimal = 'string'
           transforms.steps = [{ kind = 'filter', where = "row.n > 100 and 'x' ~ row.id == 'x2'" }]"#,
    );
    pipeline.catch_up();
    pipeline.sql("UPDATE t SET n = 20 WHERE id = 2");
    pipeline.catch_up();
    let want = [r#"r {"id":2}"#, r#"d {"id":2}"#, r#"tombstone {"id":2}"#];
    assert_eq!(pipeline.records("t").iter().map(Record::outline).collect::<Vec<_>>(), want);
}

#[test]
fn two_tables_that_are_routed_to_one_topic_are_a_warning() {
    let pipeline = pipeline(
        "CREATE TABLE a (id INT PRIMARY KEY, r TEXT); CREATE TABLE b LIKE a;
         INSERT INTO a VALUES (1, 'e'); INSERT INTO b VALUES (1, 'e')",
        r#"transforms.steps = [{ kind = 'route-by-content', topic = "'{p}.' ~ row.r" }]"#,
    );
    pipeline.catch_up().says(&["are both routed to the topic", "insert-field"]);
}

#[test]
fn the_signal_table_is_no_outbox_and_an_event_without_a_topic_is_not_to_be_skipped() {
    let schema = format!(
        "{OUTBOX}; DROP TABLE orders; CREATE TABLE signals (id CHAR(9) PRIMARY KEY, type TEXT, data TEXT)"
    );
    let pipeline = pipeline(&schema, "");
    let db = &pipeline.database;
    let settings = format!("outbox.tables = '{db}.*'\nsignals.table = '{db}.signals'");
    let pipeline = pipeline.with_toml(&settings);
    pipeline.catch_up();
    pipeline.sql("INSERT INTO outbox (id) VALUES (1)");
    let stopped = pipeline.run(&["--until-caught-up"]).exits(1);
    stopped.says(&["has no topic", "\"filter\""]).hides("skip_transactions");
}
