use serde_json::json;

use super::*;
use crate::format::codec::avro::Avro;
use crate::format::codec::{Codec, Datums};
use crate::format::connect::Type;

const EXACT: Wanted = Wanted { is_key: false, is_loose: false };

fn of(fields: &[(&str, Schema)], nulls: ProtobufNulls) -> Protobuf {
    Protobuf::new(&Schema::record("fx.t.Value", fields.to_vec()), nulls).unwrap()
}

fn written(protobuf: &Protobuf, value: &serde_json::Value) -> Vec<u8> {
    let (mut avro, mut out) = (Vec::new(), protobuf.message_indexes());
    Avro::parsed(&protobuf.schema, value, &mut avro);
    protobuf.write(None, &avro, &mut out).unwrap();
    out
}

#[test]
fn no_number_is_given_twice() {
    let (text, int) = (Schema::required(Type::String), Schema::required(Type::Int32));
    let mut versions = Vec::new();
    for fields in [
        vec![("a", int.clone()), ("b", text.clone()), ("c", text.clone())],
        vec![("a", Schema::required(Type::Int64)), ("b", int.clone())],
        vec![("c", text), ("b", int)],
    ] {
        let next = of(&fields, ProtobufNulls::Optional);
        assert!(!versions.iter().any(|it: &String| next.fits(it, EXACT)));
        versions.insert(0, next.text_after(&versions));
        assert!(next.fits(&versions[0], EXACT));
    }
    assert!(versions[1].contains("int64 a = 1;\n  int32 b = 4;"), "{}", versions[1]);
    let want = "reserved 2; reserved 3; reserved 1; reserved \"a\"; string c = 5; int32 b = 4; }";
    assert!(versions[0].split_whitespace().collect::<Vec<_>>().join(" ").ends_with(want));
}

#[test]
fn a_version_that_confluent_has_printed_is_found() {
    let printed = r#"syntax = "proto3";
        package fx.t; // A comment; with a semicolon.
        message Value {
          int32 n = 1 [(confluent.field_meta) = { params: [ { value: "int16", key: "connect.type" } ] }];
        }"#;
    let fits = |kind, nulls| of(&[("n", Schema::nullable(kind))], nulls).fits(printed, EXACT);
    assert!(fits(Type::Int16, ProtobufNulls::Zero));
    assert!(!fits(Type::Int32, ProtobufNulls::Zero) && !fits(Type::Int16, ProtobufNulls::Optional));
    assert!(
        (0..printed.len())
            .all(|end| text::parse(&printed[..end]).is_none_or(|it| it.messages.is_empty()))
    );
}

#[test]
fn values_read_back_however_nulls_are_shown() {
    let date = Schema::logical(Type::Int32, "org.apache.kafka.connect.data.Date");
    let fields = [
        ("null", Schema::nullable(Type::Int32)),
        ("zero", Schema::nullable(Type::Int32)),
        ("long", Schema::nullable(Type::String)),
        ("date", date),
        ("list", Schema::required(Type::Array(Schema::required(Type::Float).into()))),
    ];
    let mut row = json!({"null": null, "zero": 0, "long": "é".repeat(9000), "date": -5_000_000, "list": [0.0, 1.5]});
    for nulls in [ProtobufNulls::Optional, ProtobufNulls::Wrapper, ProtobufNulls::Zero] {
        let protobuf = of(&fields, nulls);
        let datum = written(&protobuf, &row);
        let reader = ProtobufReader::new(&protobuf.text_after(&[])).unwrap();
        if nulls == ProtobufNulls::Zero {
            row["null"] = 0.into();
        }
        assert_eq!(reader.to_json(&datum), Some(row.to_string().into_bytes()), "{nulls}");
        assert_eq!(reader.to_json(&datum[..datum.len() - 1]), None);
    }
}

#[test]
fn a_lone_value_is_one_of_googles_wrappers() {
    let protobuf = Protobuf::new(&Schema::nullable(Type::String), ProtobufNulls::Optional).unwrap();
    assert_eq!(protobuf.name(), "google.protobuf.StringValue");
    let datum = written(&protobuf, &json!("ab"));
    assert_eq!(datum, b"\x02\x0E\x0A\x02ab");
    assert_eq!(protobuf.reader(0).to_json(&datum).unwrap(), br#""ab""#);
}
