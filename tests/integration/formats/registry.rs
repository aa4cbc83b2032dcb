//! Protobuf and JSON Schema through ALTERs and repairs, and schemas that somebody else registers.

use serde_json::{Value, json};

use super::{numbered, repaired};
use crate::support::{Outcome, Pipeline, Record, Registry, read_by, unique};
use crate::verify::Report;

const BIRDS: &str =
    "CREATE TABLE birds (id INT PRIMARY KEY, name VARCHAR(9), town VARCHAR(9), n INT);
    INSERT INTO birds VALUES (1, 'wren', 'Rome', 0)";

fn settings(registry: &Registry, format: &str) -> String {
    format!("records.format = '{format}'\nregistry.url = '{}'", registry.url())
}

fn id_of(bytes: &Option<Vec<u8>>) -> u64 {
    u32::from_be_bytes(bytes.as_ref().unwrap()[1..5].try_into().unwrap()).into()
}

#[test]
fn protobuf_and_json_schema_are_verified_and_repaired() {
    let registry = Registry::shared();
    for format in ["protobuf", "json-schema-registry"] {
        let pipeline = repaired(&settings(&registry, format), numbered);
        let mut records = registry.decode(pipeline.all_records());
        records.retain(|it| it.json()["op"] == "d" && !it.header("RepairCause").is_empty());
        let deleted = Value::from_iter(records.iter().map(|it| it.json()["before"].take()));
        let want = json!([
            {"id": 1, "name": "wren", "mass": "AY7pD/bDc+DuTj8K0w==", "pin": "***"},
            // Without a key, a delete has the schema that its row had.
            {"note": "tweet", "loud": 0},
            {"nest": "a,n=2", "n": 1, "bird": null},
        ]);
        assert_eq!(deleted, want, "{format}");
    }
}

#[test]
fn a_registry_that_demands_compatibility_takes_added_and_dropped_columns() {
    let registry = Registry::shared();
    let [protobuf, _] = ["protobuf", "json-schema-registry"].map(|format| {
        let pipeline = Pipeline::new(BIRDS).with_toml(&settings(&registry, format));
        let subject = format!("{}-value", pipeline.topic("birds"));
        pipeline.catch_up();
        // This release of Apicurio lets no field of Protobuf go, even if it is reserved.
        if format != "protobuf" {
            registry.set_compatibility(&subject, "BACKWARD");
        }
        pipeline.sql("ALTER TABLE birds DROP name; INSERT INTO birds VALUES (2, 'Oslo', 2)");
        pipeline.catch_up();
        registry.set_compatibility(&subject, "BACKWARD");
        pipeline.sql(
            "ALTER TABLE birds ADD call_ VARCHAR(9) AFTER id; INSERT INTO birds VALUES (3, 'eek', 'Bern', 3)",
        );
        pipeline.catch_up();
        pipeline.sql("INSERT INTO birds VALUES (4, NULL, '', 0)");
        pipeline.catch_up();
        let rows = Value::from_iter(registry.decode(pipeline.records("birds")).iter().map(Record::after));
        let want = json!([
            {"id": 1, "name": "wren", "town": "Rome", "n": 0},
            {"id": 2, "town": "Oslo", "n": 2},
            {"id": 3, "call_": "eek", "town": "Bern", "n": 3},
            {"id": 4, "call_": null, "town": "", "n": 0},
        ]);
        assert_eq!(rows, want, "{format}");
        assert_eq!(registry.versions(&subject).len(), 3, "{format}");
        pipeline
    });

    // A consumer whose classes are those of the first version.
    let mut records = protobuf.records("birds");
    let first = records[0].value.clone().unwrap();
    records[2].value.as_mut().unwrap()[..5].copy_from_slice(&first[..5]);
    let row = registry.decode(records)[2].after();
    assert_eq!(row, json!({"id": 3, "name": null, "town": "Bern", "n": 3}));
}

#[test]
fn a_pipeline_that_may_not_register_uses_the_versions_that_fit() {
    let registry = Registry::shared();
    for (format, versions, edit) in [
        ("avro", "existing", ("", "")),
        ("avro", "latest", (r#"\"name\":\"Envelope\""#, r#"\"name\":\"Bird\",\"doc\":\"x\""#)),
        ("protobuf", "latest", ("optional string town = 3", "optional string town = 30")),
    ] {
        let pipeline = Pipeline::new(BIRDS).with_toml(&settings(&registry, format));
        let pipeline =
            pipeline.with("registry.versions", versions).with("registry.key_versions", "register");
        let subject = format!("{}-value", pipeline.topic("birds"));
        let found = Outcome::of(&mut pipeline.command("check", &[])).exits(3).stdout;
        let (_, request) = found.split_once("and start again: ").expect(&found);
        let request = request.lines().next().unwrap();
        assert!(request.contains(edit.0), "{request}");
        let request = serde_json::from_str(&request.replacen(edit.0, edit.1, 1)).unwrap();
        let id = registry.register(&subject, &request);
        pipeline.catch_up();
        let records = pipeline.records("birds");
        assert_eq!(id_of(&records[0].value), id);
        assert_eq!(registry.decode(records)[0].after()["town"], "Rome");

        pipeline.sql("ALTER TABLE birds ADD seen INT; INSERT INTO birds (id) VALUES (2)");
        pipeline.run(&["--until-caught-up"]).exits(1).says(&[&subject, "registers none"]);
        assert_eq!((pipeline.records("birds").len(), registry.versions(&subject).len()), (1, 1));
    }
}

#[test]
fn apicurios_own_deserializer_reads_its_wire_formats_also_after_repairs() {
    let registry = Registry::shared();
    // One schema in two subjects has two global ids, so that those differ from the others.
    for subject in [unique("twice"), unique("twice")] {
        registry.register(&subject, &json!({"schema": r#""long""#}));
    }
    let (api, mut inputs) = (registry.url().replace("ccompat/v6", "registry/v2"), Vec::new());
    let base64 =
        |bytes: &Option<Vec<u8>>| base64_simd::STANDARD.encode_to_string(bytes.as_ref().unwrap());
    for (place, first_bytes) in [("header", &[2][..]), ("8-bytes", &[0; 5])] {
        let own = format!("registry.global_ids = true\nregistry.id_in = '{place}'");
        let pipeline = repaired(&format!("{}\n{own}", settings(&registry, "avro")), numbered);
        let delete = pipeline.records("birds").into_iter().rfind(|it| it.value.is_some()).unwrap();
        assert!(delete.key.as_ref().unwrap().starts_with(first_bytes), "{:?}", delete.key);
        let headers =
            delete.headers.iter().map(|(name, value)| format!(" {name} {}", base64(value)));
        let headers = String::from_iter(headers);
        for (part, bytes) in [("key", &delete.key), ("value", &delete.value)] {
            inputs.push(("apicurio", format!("{api} {part} {}{headers}", base64(bytes))));
        }
    }
    for read in read_by(&inputs).chunks(2) {
        assert_eq!(read[0], r#"{"id": 1}"#);
        assert!(read[1].starts_with(r#"{"before": {"id": 1, "name": "wren","#), "{}", read[1]);
    }
}

#[test]
fn a_version_that_refers_to_another_subject_is_used_and_read() {
    let registry = Registry::shared();
    let pipeline = Pipeline::new(BIRDS).with_toml(&settings(&registry, "avro"));
    let pipeline =
        pipeline.with("registry.versions", "latest").with("registry.key_versions", "register");
    let found = Outcome::of(&mut pipeline.command("check", &[])).exits(3).stdout;
    let request = found.split_once("and start again: ").expect(&found).1.lines().next().unwrap();
    let mut schema: Value =
        request.parse::<Value>().unwrap()["schema"].as_str().unwrap().parse().unwrap();
    let (name, part) = ("io.debezium.connector.mysql.Source", unique("source"));
    let source = std::mem::replace(&mut schema["fields"][2]["type"], name.into());
    registry.register(&part, &json!({"schema": source.to_string()}));
    let references = json!([{"name": name, "subject": part, "version": 1}]);
    let request = json!({"schema": schema.to_string(), "references": references});
    let id = registry.register(&format!("{}-value", pipeline.topic("birds")), &request);
    pipeline.catch_up();
    assert_eq!(id_of(&pipeline.records("birds")[0].value), id);
    Report::of(&pipeline).lists(&[]);
}
