//! Avro and the other formats that need a registry, with Apicurio's, as Confluent's Python client
//! reads them.

use std::path::Path;

use serde_json::{Value, json};

use crate::support::corpus::Case;
use crate::support::json::difference;
use crate::support::{
    Gateway, Kafka, Mysql, Outcome, Pipeline, Proxy, Record, Registry, assert_none, unique,
};

const BIRDS: &str = "CREATE TABLE birds (id INT PRIMARY KEY, name VARCHAR(9)); INSERT INTO birds VALUES (1, 'wren')";

fn in_avro(pipeline: Pipeline, url: String) -> Pipeline {
    pipeline.with("records.format", "avro").with("registry.url", url)
}

/// Runs corpus cases through plain JSON, which the corpus's own tests judge, and through the others.
fn equals_plain_json(cases: &str, settings: &str) {
    let (registry, mysql, stem) = (Registry::shared(), Mysql::shared(), unique("avro"));
    let cases: Vec<_> = cases.split_whitespace().map(Case::named).collect();
    let script = |file: &str| {
        let own = |case: &Case| {
            let name = regex::Regex::new(&format!(r"\b{}\b", case.database)).unwrap();
            name.replace_all(&case.file(file), format!("{stem}_$0")).into_owned()
        };
        // A new connection for each, since some set variables.
        mysql.script(&cases.iter().map(own).collect::<Vec<_>>().join("\nconnect\n"));
    };
    let formats = ["json", "avro", "protobuf", "json-schema-registry"];
    let pipelines = formats.map(|format| {
        let pipeline = Pipeline::capturing(&mysql, &Kafka::shared(), &stem).with_toml(settings);
        let pipeline = pipeline.with("records.format", format).with("registry.url", registry.url());
        pipeline.with("capture.tables", format!("{stem}_*.*")).with("snapshot.readers", 1)
    });
    for file in ["setup.sql", "changes.sql"] {
        script(file);
        for running in pipelines.each_ref().map(|it| it.spawn(&["--until-caught-up"])) {
            running.wait().succeeds();
        }
    }
    let (plain, want) = (&pipelines[0], pipelines[0].all_records());
    for (format, other) in formats.into_iter().zip(&pipelines).skip(1) {
        let got = registry.decode(other.all_records());
        assert!(want.len() > cases.len() && want.len() == got.len(), "{format} {}", got.len());
        let differs = |(want, got): (&Record, &Record)| {
            let (is_snapshot, mut read) =
                (want.json()["source"]["snapshot"] == "true", whole(got, &other.prefix));
            let want = whole(want, &plain.prefix);
            excuse(&want, &mut read, is_snapshot, format == "protobuf");
            let found = difference(&want, &read);
            found.map(|found| format!("{format}: {} offset {}{found}", got.topic, got.offset))
        };
        assert_none(&Vec::from_iter(want.iter().zip(&got).filter_map(differs)));
    }
    cases.iter().for_each(|case| mysql.sql(&format!("DROP DATABASE {stem}_{}", case.database)));
}

fn whole(record: &Record, prefix: &str) -> Value {
    let Record { topic, headers, .. } = record;
    let all = json!({"topic": topic, "key": record.key_json(), "value": record.json(), "headers": headers});
    serde_json::from_str(&all.to_string().replace(prefix, "fx")).unwrap()
}

/// Takes over from `want` what two runs cannot share, and each float that Python has widened. In
/// Protobuf a list cannot be null.
fn excuse(want: &Value, got: &mut Value, is_snapshot: bool, is_protobuf: bool) {
    if is_protobuf && want.is_null() && *got == json!([]) {
        *got = Value::Null;
    }
    for (want, got) in
        want.as_array().into_iter().flatten().zip(got.as_array_mut().into_iter().flatten())
    {
        excuse(want, got, is_snapshot, is_protobuf);
    }
    for (name, got) in got.as_object_mut().into_iter().flatten() {
        let (want, is_place) = (&want[name], is_snapshot && ["pos", "file"].contains(&&**name));
        let widened = want.as_f64().filter(|_| want.is_f64()).map(|it| json!(f64::from(it as f32)));
        if (name.starts_with("ts_") && got.is_u64()) || is_place || widened.as_ref() == Some(got) {
            *got = want.clone();
        }
        excuse(want, got, is_snapshot, is_protobuf);
    }
}

#[test]
fn every_column_type_and_side_topic_decodes_to_what_plain_json_holds() {
    equals_plain_json(
        "type-integers type-bigint-unsigned-precise type-decimal-precise type-float type-bit
         type-temporal type-temporal-zero type-text type-charsets type-binary-bytes type-enum-set
         type-json type-geometry columns-null-with-default key-update truncate-emitted",
        "[records]
         unsigned_bigint = 'precise'
         skip_operations = 'none'
         transaction_metadata = true
         schema_changes = true",
    );
}

#[test]
fn logical_types_flattened_rows_and_merged_shards_decode_alike() {
    equals_plain_json(
        "time-precision-connect type-boolean-zerofill type-decimal-string transform-table-router",
        r"records = { time = 'connect', boolean = 'boolean', decimal = 'string' }
          flatten = { enabled = true, deletes = 'rewrite', fields = 'op,table' }
          routing.rules = { regex = '(.*)\.orders_\d+', replacement = '$1.orders' }",
    );
}

#[test]
fn ddl_registers_a_version_and_one_that_is_rejected_is_a_stop_that_loses_nothing() {
    let registry = Registry::shared();
    let pipeline = in_avro(Pipeline::new(BIRDS), registry.url()).with("records.heartbeat", "1h");
    pipeline.catch_up();
    let (topic, beats) =
        (pipeline.topic("birds"), format!("__debezium-heartbeat.{}", pipeline.prefix));
    let subject = format!("{topic}-value");
    assert_eq!(
        registry.subjects(&pipeline.prefix),
        [format!("{beats}-key"), format!("{beats}-value"), format!("{topic}-key"), subject.clone()]
    );
    assert_eq!(
        registry.decode(pipeline.kafka.read(&beats))[0].key_json()["serverName"],
        *pipeline.prefix
    );

    registry.set_compatibility(&subject, "BACKWARD");
    pipeline.sql(
        "ALTER TABLE birds ADD `wing span` INT; INSERT INTO birds VALUES (2, 'tern', 80);
         ALTER TABLE birds ADD seen INT NOT NULL, DROP name; INSERT INTO birds VALUES (3, 9, 1)",
    );
    let table = format!("table {}.birds", pipeline.database);
    pipeline.run(&["--until-caught-up"]).exits(1).says(&[
        &table,
        "column `seen` was added (int, NOT NULL without a default); column `name` was removed",
        &format!("/config/{subject}"),
    ]);
    assert_eq!(pipeline.records("birds").len(), 2);

    registry.set_compatibility(&subject, "NONE");
    pipeline.catch_up();
    let records = pipeline.records("birds");
    assert!(
        records
            .iter()
            .all(|it| it.key.as_ref().unwrap()[..5] == records[0].key.as_ref().unwrap()[..5])
    );
    let mut rows = Vec::from_iter(registry.decode(records).iter().map(Record::after));
    rows[3..].sort_by_key(|row| row["id"].as_u64());
    assert_eq!(
        rows,
        [
            json!({"id": 1, "name": "wren"}),
            json!({"id": 2, "name": "tern", "wing_span": 80}),
            json!({"id": 3, "wing_span": 9, "seen": 1}),
            // The ALTER has given these a value.
            json!({"id": 1, "wing_span": null, "seen": 0}),
            json!({"id": 2, "wing_span": 80, "seen": 0})
        ]
    );
    let versions = registry.versions(&subject);
    assert_eq!(versions.len(), 3);
    assert_eq!([&versions[2]["name"], &versions[2]["namespace"]], ["Envelope", &topic]);
}

#[test]
fn an_id_from_another_context_of_the_registry_is_never_written() {
    let registry = Registry::shared();
    let gateway = Gateway::before(&registry, None, None);
    let pipeline = in_avro(Pipeline::new(BIRDS), gateway.url());
    pipeline.catch_up();
    let key = pipeline.records("birds")[0].key.clone().unwrap();
    gateway.find_in_another_context(u32::from_be_bytes(key[1..5].try_into().unwrap()));
    pipeline.sql("CREATE TABLE bees (name CHAR(4) PRIMARY KEY); INSERT INTO bees VALUES ('ada')");
    pipeline.catch_up();
    let record = registry.decode(pipeline.records("bees")).remove(0);
    assert_eq!([record.key_json(), record.after()], [(); 2].map(|()| json!({"name": "ada"})));
}

#[test]
fn a_registry_that_is_down_is_waited_for() {
    let registry = Registry::shared();
    let (gateway, dead) = (Gateway::before(&registry, None, None), Proxy::refusing());
    let urls = format!("http://127.0.0.1:{}, {}", dead.port(), gateway.url());
    let pipeline = in_avro(Pipeline::new(BIRDS), urls).with("records.schema_changes", true);
    gateway.fail_with(503);
    let mut running = pipeline.start();
    running.wait_for_log("schema registry .* answered 503.*retrying");
    pipeline.sql("ALTER TABLE birds ADD seen INT; INSERT INTO birds VALUES (2, 'tern', 1)");
    running.terminate().succeeds();
    let mut running = pipeline.spawn(&["--until-caught-up"]);
    running.wait_for_log("retrying");
    gateway.fail_with(0);
    running.wait().succeeds();

    let rows = registry.decode(pipeline.records("birds"));
    assert_eq!(rows.iter().filter(|row| row.outline() == r#"c {"id":2}"#).count(), 1);
    assert!(rows.iter().any(|row| row.outline() == r#"r {"id":1}"#));
    // The table is announced as it was at the start, so the ALTER that follows fits it.
    let changes = registry.decode(pipeline.kafka.read(&pipeline.prefix));
    let statements: Vec<_> =
        changes.iter().map(|it| it.json()["ddl"].as_str().unwrap().to_owned()).collect();
    assert_eq!(statements.len(), 7);
    let before = pipeline.session().rows("DESCRIBE birds");
    pipeline.sql(&statements.join(";"));
    assert_eq!(pipeline.session().rows("DESCRIBE birds"), before);
}

#[test]
fn tls_and_a_password_are_used_and_each_mistake_names_its_setting() {
    let (registry, secured) = (Registry::shared(), Mysql::secured());
    let authority = secured.certificate("ca.pem");
    let gateway = Gateway::before(&registry, Some("ann:s3:cr/et"), Path::new(&authority).parent());
    let mut pipeline = in_avro(Pipeline::new(BIRDS), gateway.url());
    let steps = [
        ("[registry] ssl_ca", vec![("ssl_ca", secured.certificate("other-ca.pem"))]),
        ("[registry] ssl_ca", vec![("ssl_ca", authority.clone())]),
        (
            "[registry] ssl_cert",
            vec![
                ("ssl_cert", secured.certificate("client.pem")),
                ("ssl_key", secured.certificate("client.key")),
            ],
        ),
        ("no user is set", vec![("user", "ann".into()), ("password", "hunter2".into())]),
        ("401 Unauthorized", vec![("password", "s3:cr/et".into())]),
    ];
    for (complaint, settings) in steps {
        let outcome = pipeline.run(&["--until-caught-up"]).exits(1).says(&[complaint]);
        outcome.hides("hunter2").hides(&base64_simd::STANDARD.encode_to_string("ann:hunter2"));
        settings
            .into_iter()
            .for_each(|(key, value)| pipeline.set(&format!("registry.{key}"), value));
    }
    let check =
        |pipeline: &Pipeline| Outcome::of(&mut pipeline.command("check", &["--allow-warnings"]));
    assert!(check(&pipeline).succeeds().stdout.contains("ok       schema registry at https://"));
    pipeline.catch_up().hides("s3:cr/et");
    assert_eq!(registry.decode(pipeline.records("birds"))[0].after()["name"], "wren");

    // Once a login has worked, a refused one is waited out.
    let mut running = pipeline.start();
    pipeline.sql("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)");
    pipeline.kafka.wait_for_records(&pipeline.topic("t"), 1);
    gateway.fail_with(401);
    pipeline.sql("ALTER TABLE t ADD n INT; INSERT INTO t VALUES (2, 0)");
    running.wait_for_log("401.*retrying");
    gateway.fail_with(0);
    pipeline.kafka.wait_for_records(&pipeline.topic("t"), 2);
    running.terminate().succeeds();

    pipeline.set("registry.url", gateway.url().replace("ccompat", "other"));
    pipeline.sql("ALTER TABLE birds ADD `a b` INT, ADD `a-b` INT");
    let found = check(&pipeline).exits(3).stdout;
    assert!(found.contains("Confluent-compatible") && found.contains("`a b` and `a-b`"), "{found}");
}

#[test]
fn truncates_statements_and_cascades_are_repaired() {
    let registry = Registry::shared();
    let settings = format!("records.format = 'avro'\nregistry.url = '{}'", registry.url());
    crate::repairs::formats::ends_as_a_snapshot_would(&settings, &|it| registry.decode(it));
}

#[test]
fn verify_reads_and_repairs_avro() {
    let registry = Registry::shared();
    let url = format!("registry.url = '{}'\n", registry.url());
    let pipeline =
        crate::verify::options::finds_and_cures(&format!("{url}records.format = 'avro'"));
    let last =
        registry.decode(pipeline.records("birds")).into_iter().rfind(|it| it.value.is_some());
    let before = &last.unwrap().json()["before"];
    assert_eq!(
        [&before["id"], &before["full_name"], &before["added"]],
        [&json!(1), &json!("wren"), &json!(0)]
    );

    let flat =
        "records.format = 'avro'\nflatten = { enabled = true, deletes = 'rewrite', fields = 'op' }";
    let pipeline = crate::verify::options::finds_and_cures(&format!("{url}{flat}"));
    let last = registry.decode(pipeline.records("birds")).pop().unwrap().json();
    assert_eq!([&last["full_name"], &last["__deleted"], &last["__op"]], ["wren", "true", "d"]);
}
