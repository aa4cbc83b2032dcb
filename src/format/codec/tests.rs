use serde_json::Value;

use super::avro::Avro;
use super::avro_reader::AvroReader;
use super::*;
use crate::format::EncodeError;
use crate::format::connect::Type;
use crate::format::envelope::debezium;

fn with_default(schema: Schema, default: &str) -> Schema {
    Schema { default: Some(default.to_owned()), ..schema }
}

#[test]
fn an_envelope_is_printed_as_debezium_prints_it() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/corpus/heartbeat/schemas.json");
    let recorded: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let fields = [("id", Schema::required(Type::Int32)), ("v", Schema::nullable(Type::String))];
    let envelope =
        debezium::schema("fx.heartbeat.t", Schema::record("fx.heartbeat.t.Value", fields));
    assert_eq!(
        String::from_utf8(json::opening(&envelope)).unwrap(),
        format!(r#"{{"schema":{},"payload":"#, recorded["fx.heartbeat.t"]["value"][0])
    );
}

#[test]
fn avro_gets_logical_types_and_puts_a_default_first() {
    let decimal = Schema::logical(Type::Bytes, "org.apache.kafka.connect.data.Decimal")
        .parameter("scale", 2)
        .parameter("connect.decimal.precision", 6);
    let fields = [
        ("m", with_default(decimal.optional(true), r#""AJY=""#)),
        ("9 é", Schema::nullable(Type::Int16)),
        ("d", Schema::logical(Type::Int32, "org.apache.kafka.connect.data.Date")),
    ];
    let record = Schema::record("fx.a-b.1t.Key", fields);
    let want = concat!(
        r#"{"type":"record","name":"Key","namespace":"fx.a_b._1t","fields":["#,
        r#"{"name":"m","type":[{"type":"bytes","scale":2,"precision":6,"connect.version":1,"#,
        r#""connect.parameters":{"scale":"2","connect.decimal.precision":"6"},"#,
        "\"connect.default\":\"\\u0000\u{96}\",",
        r#""connect.name":"org.apache.kafka.connect.data.Decimal","logicalType":"decimal"},"#,
        "\"null\"],\"default\":\"\\u0000\u{96}\"},",
        r#"{"name":"_9__","type":["null",{"type":"int","connect.type":"int16"}],"default":null},"#,
        r#"{"name":"d","type":{"type":"int","connect.version":1,"#,
        r#""connect.name":"org.apache.kafka.connect.data.Date","logicalType":"date"}}],"#,
        r#""connect.name":"fx.a_b._1t.Key"}"#
    );
    assert_eq!(avro_schema::text(&record).unwrap(), want);
    let lead = |name| Avro::lead(0, name, record.field(name).unwrap());
    assert_eq!([lead("m"), lead("9 é"), lead("d")], [vec![0], vec![2], vec![]]);
}

#[test]
fn avro_defines_a_record_once() {
    let point = Schema::record("geo.Point", [("x", Schema::required(Type::Double))]);
    let row = Schema::record("fx.t.Value", [("a", point.clone()), ("b", point.optional(true))]);
    let avro: Value =
        serde_json::from_str(&avro_schema::text(&debezium::schema("fx.t", row)).unwrap()).unwrap();
    let before = &avro["fields"][0]["type"][1];
    assert_eq!(before.get("namespace"), None);
    assert_eq!(before["fields"][0]["type"]["namespace"], "geo");
    assert_eq!(before["fields"][1]["type"].to_string(), r#"["null","geo.Point"]"#);
    assert_eq!(avro["fields"][1]["type"].to_string(), r#"["null","Value"]"#);
}

#[test]
fn columns_that_avro_cannot_tell_apart_are_refused() {
    let fields = ["a b", "a-b"].map(|name| (name, Schema::required(Type::Int32)));
    let [first, second, field] = ["a b", "a-b", "a_b"].map(String::from);
    let clash = avro_schema::text(&Schema::record("t.Value", fields));
    assert_eq!(clash, Err(EncodeError::AvroNames { first, second, field }));
}

#[test]
fn a_row_of_another_layout_is_made_to_fit_and_reads_back_from_avro() {
    let texts = Type::Array(Schema::required(Type::String).into());
    let fields = [
        ("kept", Schema::required(Type::Int64)),
        ("odd name", Schema::nullable(Type::Bytes)),
        ("retyped", with_default(Schema::nullable(Type::Double), "1.5")),
        ("added", Schema::required(Type::String)),
        ("list", Schema::required(texts)),
    ];
    let row = Schema::record("t.Value", fields);
    let old = serde_json::json!({"gone": 1, "list": ["é", ""], "retyped": "x", "odd_name": "/wA=", "kept": i64::MIN});
    let mut datum = Vec::new();
    Avro::parsed(&row, &row.conform(&old), &mut datum);
    let reader = AvroReader::new(&avro_schema::text(&row).unwrap()).unwrap();
    assert_eq!(
        String::from_utf8(reader.to_json(&datum).unwrap()).unwrap(),
        r#"{"kept":-9223372036854775808,"odd_name":"/wA=","retyped":null,"added":"","list":["é",""]}"#
    );
    assert!((0..datum.len()).all(|length| reader.to_json(&datum[..length]).is_none()));
    assert_eq!(reader.to_json(&[&datum[..], &[0]].concat()), None);
}

#[test]
fn a_schema_or_a_count_without_an_end_is_not_read() {
    let endless = r#"{"type":"record","name":"R","fields":[{"name":"r","type":"R"}]}"#;
    assert!(AvroReader::new(endless).is_none());
    let nulls = AvroReader::new(r#"{"type":"array","items":"null"}"#).unwrap();
    assert_eq!(nulls.to_json(&[0xFE, 0xFF, 0xFF, 0xFF, 0xFF, 0x7F, 0]), None);
}
