//! Connect's converters and their settings.

use serde_json::{Value, json};

use super::{file, import};

const APICURIO: &str = "io.apicurio.registry.utils.converter.AvroConverter";
const PROTOBUF: &str = "io.confluent.connect.protobuf.ProtobufConverter";
const STRING: &str = "org.apache.kafka.connect.storage.StringConverter";
const URL: &str = "http://127.0.0.1:1";

/// Takes what follows `key.converter` and `value.converter` in each property's name.
fn converters(key: Value, value: Value) -> Value {
    let sides = [("key", key), ("value", value)].into_iter().flat_map(|(side, options)| {
        let named = move |(name, value)| (format!("{side}.converter{name}"), value);
        options.as_object().unwrap().clone().into_iter().map(named)
    });
    sides.collect()
}

#[test]
fn each_becomes_its_format() {
    let json_schema = "io.confluent.connect.json.JsonSchemaConverter";
    for (key, value, want) in [
        (
            json!({"": STRING}),
            json!({"": PROTOBUF, ".schema.registry.url": URL, ".auto.register.schemas": false}),
            json!({
                "records": {"format": "protobuf", "key_format": "string", "protobuf_nulls": "zero"},
                "registry": {"url": URL, "versions": "existing"},
            }),
        ),
        (
            json!({"": PROTOBUF, ".schema.registry.url": URL, ".use.latest.version": true}),
            json!({
                "": PROTOBUF, ".schema.registry.url": URL, ".wrapper.for.nullables": true,
                ".auto.register.schemas": false, ".use.latest.version": true,
            }),
            json!({
                "records": {"protobuf_nulls": "wrapper"},
                "registry": {"versions": "latest", "key_versions": "register"},
            }),
        ),
        (
            json!({"": "org.apache.kafka.connect.json.JsonConverter"}),
            json!({"": json_schema, ".schema.registry.url": URL, ".decimal.format": "NUMERIC"}),
            json!({"records": {
                "format": "json-schema-registry", "key_format": "json-schemas",
                "decimal_format": "numeric", "key_decimal_format": "base64",
            }}),
        ),
        (
            json!({"": STRING}),
            json!({
                "": "io.debezium.converters.CloudEventsConverter", ".serializer.type": "json",
                ".data.serializer.type": "json", ".json.schemas.enable": false,
            }),
            json!({"records": {"envelope": "cloudevents", "format": "json", "key_format": "string"}}),
        ),
        (
            json!({"": STRING}),
            json!({
                "": APICURIO, ".apicurio.registry.url": format!("{URL}/apis/registry/v2"),
                ".apicurio.registry.auto-register": true, ".apicurio.registry.find-latest": true,
                ".apicurio.auth.username": "ann", ".apicurio.auth.password": super::PASSWORD,
            }),
            json!({"records": {"format": "avro"}, "registry": {
                "url": format!("{URL}/apis/ccompat/v7"), "id_in": "header", "global_ids": true,
                "versions": null, "password": "{{ env.REGISTRY_PASSWORD }}",
            }}),
        ),
        (
            json!({"": STRING}),
            json!({"": APICURIO, ".apicurio.registry.url": format!("{URL}/apis/registry/v3")}),
            json!({"registry": {"id_in": null, "global_ids": null, "versions": "existing"}}),
        ),
    ] {
        let file = file(import(converters(key, value), &[]));
        for (section, keys) in want.as_object().unwrap() {
            for (key, value) in keys.as_object().unwrap() {
                assert_eq!(file[section][key], *value, "{section}.{key}");
            }
        }
    }
    import(json!({"value.converter": STRING}), &[]).exits(2).says(&["values of one field"]);
}
