//! The forms of a configuration, its references, and its secrets.

use serde_json::{Value, json};

use super::{PASSWORD, connector, file, import, import_files};
use crate::support::{Outcome, Pipeline, binwake};

const PROPERTIES: &str = r"# The shop
name = orders
connector.class: io.debezium.connector.mysql.MySqlConnector
database.hostname 127.0.0.1
database.port=3307
database.user=cdc
database.password=hunter2-\u00e9
database.server.id=184054
topic.prefix=shop
table.include.list=shop\\.orders_\\d{1,2}, \
    shop.people
tombstones.on.delete=FALSE
";

fn same_as_json() -> Value {
    connector(json!({
        "database.port": 3307.0,
        "table.include.list": r"shop\.orders_\d{1,2},shop.people",
        "tombstones.on.delete": false,
    }))
}

#[test]
fn every_form_gives_the_same_file() {
    let want = r#"# Imported from the configuration of a Debezium connector.
# Set MYSQL_PASSWORD to SOURCE.

[pipeline]
namespace = "shop"
flow = "orders"
task = "capture"

[mysql]
host = "127.0.0.1"
port = 3307
user = "cdc"
password = "{{ env.MYSQL_PASSWORD }}"
server_id = 184054

[capture]
tables = ['/shop\.orders_\d{1,2}/', "/shop.people/"]

[repair]
keep_rows = ["*.*"]  # as in Debezium, TRUNCATE and dropped partitions delete nothing in Kafka

[kafka]
brokers = "127.0.0.1:1"
topic_prefix = "shop"

[records]
format = "json-schemas"
tombstones = false
schema_changes = true
"#;
    let bare = same_as_json();
    let wrapped =
        json!({"name": "orders", "config": bare, "tasks": [{"task": 0}], "type": "source"});
    let windows = format!("\u{feff}{}", PROPERTIES.replace('\n', "\r\n"));
    let utf16 = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
    let (bare, wrapped) = (bare.to_string(), format!("\u{feff}{wrapped:#}"));
    for form in
        [bare.as_bytes(), wrapped.as_bytes(), PROPERTIES.as_bytes(), windows.as_bytes(), &utf16]
    {
        let imported = import_files(form, &[], &[]).succeeds();
        assert_eq!(imported.stdout, want.replace("SOURCE", "database.password"));
    }
    let of_server = regex::Regex::new("(?m)^([a-z])").unwrap();
    let of_server = of_server.replace_all(PROPERTIES, "debezium.source.$1");
    let imported = import_files(of_server.as_bytes(), &[], &[]).succeeds();
    assert_eq!(imported.stdout, want.replace("SOURCE", "debezium.source.database.password"));

    let input = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&input, PROPERTIES).unwrap();
    let mut piped = binwake(&["import", "-", "--brokers", "127.0.0.1:1"]);
    let imported = Outcome::of(piped.stdin(input.reopen().unwrap())).succeeds();
    assert_eq!(imported.stdout, want.replace("SOURCE", "database.password"));
}

#[test]
fn the_first_release_has_other_names_and_defaults() {
    let imported = file(import(
        json!({
            "topic.prefix": null,
            "database.server.name": "old",
            "database.whitelist": "shop",
            "table.blacklist": "shop.log",
            "column.blacklist": ".*.secret",
            "database.history.kafka.topic": "history",
            "provide.transaction.metadata": true,
            "transaction.topic": "tx.${database.server.name}",
            "heartbeat.interval.ms": 1500,
            "heartbeat.topics.prefix": "beat",
            "snapshot.mode": "schema_only",
            "transforms": "unwrap",
            "transforms.unwrap.type": "io.debezium.transforms.ExtractNewRecordState",
        }),
        &[],
    ));
    assert_eq!(imported["kafka"]["topic_prefix"], "old");
    assert_eq!(
        imported["capture"],
        json!({"databases": ["/shop/"], "exclude_tables": ["/shop.log/"]})
    );
    assert_eq!(imported["columns"], json!({"exclude": ["/.*.secret/"]}));
    assert_eq!(imported["snapshot"], json!({"mode": "never"}));
    assert_eq!(imported["flatten"], json!({"enabled": true, "deletes": "drop"}));
    let records = json!({
        "format": "json-schemas", "names": "avro", "field_names": "none", "schema_changes": true,
        "transaction_metadata": true, "transaction_topic": "tx.old",
        "heartbeat": "1s 500ms", "heartbeat_topic": "beat.old",
    });
    assert_eq!(imported["records"], records);
}

#[test]
fn debezium_server_has_its_formats_transforms_and_sink() {
    let server = "debezium.sink.type=kafka
        debezium.sink.kafka.producer.bootstrap.servers=127.0.0.1:2
        debezium.sink.kafka.producer.key.serializer=org.apache.kafka.common.serialization.StringSerializer
        debezium.sink.kafka.producer.compression.type=zstd
        debezium.source.database.hostname=${DB_HOST:localhost}
        debezium.source.database.user=cdc
        debezium.source.database.password=${DB_PASSWORD:hunter2-é}
        debezium.source.topic.prefix=shop
        debezium.source.offset.storage.file.filename=data/offsets.dat
        debezium.format.value=json
        debezium.format.schemas.enable=false
        debezium.format.key.schemas.enable=true
        debezium.transforms=route
        debezium.transforms.route.type=org.apache.kafka.connect.transforms.RegexRouter
        debezium.transforms.route.regex=shop[.](?<rest>.*)
        debezium.transforms.route.replacement=${rest}
        quarkus.log.console.json=false";
    let imported = file(import_files(server.as_bytes(), &[], &[]));
    assert_eq!(imported["mysql"]["host"], "{{ env.DB_HOST | default('localhost') }}");
    assert_eq!(imported["mysql"]["password"], "{{ env.DB_PASSWORD }}");
    assert_eq!(imported["kafka"]["compression"], "zstd");
    assert_eq!(imported["records"]["format"], "json");
    assert_eq!(imported["records"]["key_format"], "json-schemas");
    let rule = json!({"regex": "shop[.](?<rest>.*)", "replacement": "${rest}", "kind": "topic"});
    assert_eq!(imported["routing"]["rules"], json!([rule]));
    let elsewhere = server.replace("type=kafka", "type=kinesis");
    import_files(elsewhere.as_bytes(), &[], &[]).exits(2).says(&["debezium.sink.type"]);
}

#[test]
fn references_are_followed_when_the_pipeline_runs_and_braces_stay_text() {
    let pipeline = Pipeline::new("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)");
    let ((user, password), folder) = (pipeline.mysql.account(), tempfile::tempdir().unwrap());
    let (secrets, path) = (folder.path().join("it's.properties"), folder.path().join("p.toml"));
    let name = "{{ env.HOME }} {% a %} {# b";
    let more = json!({
        "name": name,
        "database.hostname": "127.0.${env:THIRD}.1",
        "database.port": "${env:PORT}",
        "database.user": format!("${{file:{}:user}}", secrets.display()),
        "database.password": format!("${{file:{}:db.password}}", secrets.display()),
        "database.include.list": pipeline.database,
    });
    std::fs::write(&path, import(more, &[]).succeeds().stdout).unwrap();
    std::fs::write(&secrets, format!("user={user}\r\ndb.password : {password}\r\n")).unwrap();
    let path = path.to_str().unwrap();
    let identity = Outcome::of(&mut binwake(&["identity", path])).succeeds().json_lines();
    assert_eq!(identity[0]["identity"], format!("shop|{name}|capture|"));
    let mut run = binwake(&["run", path, "--stdout", "--until-caught-up"]);
    run.env("THIRD", "0").env("PORT", pipeline.mysql.port().to_string());
    let records = Outcome::of(&mut run).succeeds().json_lines();
    let topic = format!("shop.{}.t", pipeline.database);
    assert!(records.iter().any(|record| record["topic"] == topic), "{records:?}");
    std::fs::write(&secrets, format!("user={user}")).unwrap();
    Outcome::of(&mut run).exits(2).says(&["it's.properties", "db.password"]);
}

#[test]
fn a_reference_that_decides_the_translation_must_be_at_hand() {
    let more = json!({"column.exclude.list": "${file:lists:hidden}"});
    let config = connector(more.clone()).to_string();
    let imported = import_files(config.as_bytes(), &[("lists", "hidden=a.b.c,d.e.f")], &[]);
    let imported = file(imported.says(&["column.exclude.list holds a reference"]));
    assert_eq!(imported["columns"]["exclude"], json!(["/a.b.c/", "/d.e.f/"]));
    import(more, &["--accept", "column.exclude.list"]).exits(2).says(&["the file lists"]);
}

#[test]
fn a_salt_is_in_the_file_and_in_no_message() {
    let more = json!({
        "column.mask.hash.SHA-256.with.salt.s3cret": "a.b.c",
        "column.mask.hash.v2.MD5.with.salt.s3cret.{{\"#": "a.b.d",
    });
    let imported = import(more, &[]).says(&["holds the salt", "{{ env.NAME }}"]);
    assert!(!imported.stderr.contains("s3cret"));
    let imported = imported.says(&["matches no column will be refused", "hashed or refused"]);
    assert!(imported.stdout.contains("salt = \"s3cret\"  # a secret"));
    let hashes = json!([
        {"columns": ["/a.b.c/"], "algorithm": "sha-256", "salt": "s3cret", "version": 1},
        {"columns": ["/a.b.d/"], "algorithm": "md5", "salt": "s3cret.{{ '{' }}{{ '{' }}\"#", "version": 2},
    ]);
    assert_eq!(file(imported)["columns"]["hash"], hashes);
}

#[test]
fn names_that_the_connector_may_have_ignored_are_pointed_out() {
    let more = json!({"table.whitelist": "shop.a", "database.server.name": "old"});
    let imported = import(more, &[]).warns_of("table.whitelist").warns_of("database.server.name");
    assert_eq!(file(imported)["capture"]["tables"], json!(["/shop.a/"]));

    let imported = import(json!({"debezium.source.table.include.list": "shop.a"}), &[]);
    assert_eq!(file(imported.warns_of("debezium.source.table"))["capture"], Value::Null);
}

#[test]
fn a_login_that_binwake_lacks_is_told_of_and_left_out() {
    const MECHANISM: &str = "producer.override.sasl.mechanism";
    let more = json!({"producer.override.security.protocol": "SASL_SSL", MECHANISM: "NTLM"});
    let imported = file(import(more, &[]).warns_of(MECHANISM));
    assert_eq!(imported["kafka"]["properties"], json!({"security.protocol": "SASL_SSL"}));
}

#[test]
fn no_secret_is_printed() {
    let jaas = r#"org.apache.kafka.common.security.scram.ScramLoginModule required username="s3cret" password="s3cret";"#;
    let mut more = json!({
        "database.ssl.truststore.password": "s3cret",
        "producer.override.security.protocol": "SASL_SSL",
        "producer.override.sasl.mechanism": "SCRAM-SHA-512",
        "producer.override.sasl.jaas.config": jaas,
        "schema.history.internal.consumer.sasl.jaas.config": jaas,
        "key.converter": "io.confluent.connect.avro.AvroConverter",
        "value.converter": "io.confluent.connect.avro.AvroConverter",
        "key.converter.schema.registry.url": "https://me:s3cret@127.0.0.1:1",
        "value.converter.schema.registry.url": "https://me:s3cret@127.0.0.1:1",
        "value.converter.basic.auth.credentials.source": "USER_INFO",
        "value.converter.basic.auth.user.info": "s3cret:s3cret",
    });
    let imported = import(more.clone(), &[]).hides("s3cret");
    let imported = file(imported.says(&["KAFKA_PASSWORD", "REGISTRY_PASSWORD"]));
    let properties = json!({
        "security.protocol": "SASL_SSL", "sasl.mechanism": "SCRAM-SHA-512",
        "sasl.username": "{{ env.KAFKA_USERNAME }}", "sasl.password": "{{ env.KAFKA_PASSWORD }}",
    });
    assert_eq!(imported["kafka"]["properties"], properties);
    let registry = json!({
        "url": "https://127.0.0.1:1",
        "user": "{{ env.REGISTRY_USER }}", "password": "{{ env.REGISTRY_PASSWORD }}",
    });
    assert_eq!(imported["registry"], registry);

    more["column.mask.hash.SHA-256.wiht.salt.s3cret"] = "a.b.e".into();
    more["database.pasword"] = "s3cret".into();
    import(more, &[]).exits(2).hides("s3cret");
}

#[test]
fn what_is_no_configuration_is_refused_without_being_repeated() {
    let json = connector(json!({})).to_string();
    for (text, why) in [
        (json.replace("\",\"database.server.id", "\" \"database.server.id"), "line 1 column"),
        (format!("// The shop\n{json}"), "JSON has no comments"),
        (format!("[{json}]"), "not one connector"),
        (PROPERTIES.replace(r"hunter2-\u00e9", &format!("\n{PASSWORD}")), "line 8 is not"),
        (PROPERTIES.replace(r"\u00e9", r"é\u"), "line 7 has"),
        (json.replace("mysql.MySql", "postgresql.Postgres"), "connector.class"),
        (r#"{"error_code": 404, "message": "not found"}"#.into(), "error message"),
        (String::new(), "lacks database.hostname, database.user, topic.prefix"),
    ] {
        let refused = import_files(text.as_bytes(), &[], &[]).exits(2).says(&[why]);
        assert_eq!(refused.stdout, "");
    }
}
