//! The Avro schema that Confluent's `AvroConverter` registers for a Connect schema, with its members
//! in the same order. A registry then finds the version that Debezium registered and gives its id,
//! which is part of every key and so helps to choose the partition.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value, json};

use crate::format::connect::{Schema, Type};
use crate::format::error::EncodeError;
use crate::format::names::avro_name;

const DECIMAL: &str = "org.apache.kafka.connect.data.Decimal";
const UNNAMED: &str = "io.confluent.connect.avro.ConnectDefault";
/// What the converter assumes of a decimal that gives no precision.
const PRECISION: u32 = 64;

pub(super) fn text(schema: &Schema) -> Result<String, EncodeError> {
    Ok(Renderer::default().union(schema, "")?.to_string())
}

/// The index of `null` in an optional schema's union. A default must be of the first branch.
pub(super) fn null_branch(schema: &Schema) -> u8 {
    schema.default.is_some().into()
}

fn parameter_number(schema: &Schema, name: &str) -> Option<u32> {
    schema.parameter_of(name)?.parse().ok()
}

/// Avro spells bytes as the characters U+0000 to U+00FF.
fn default_of(schema: &Schema) -> Option<Value> {
    let default: Value = serde_json::from_str(schema.default.as_deref()?).unwrap_or_default();
    let (Type::Bytes, Some(base64)) = (&schema.kind, default.as_str()) else {
        return Some(default);
    };
    let bytes = base64_simd::STANDARD.decode_to_vec(base64).unwrap_or_default();
    Some(bytes.into_iter().map(char::from).collect::<String>().into())
}

#[derive(Default)]
struct Renderer {
    /// A record is defined once and named from then on.
    defined: HashSet<String>,
}

impl Renderer {
    /// `space` is the namespace of the enclosing record.
    fn union(&mut self, schema: &Schema, space: &str) -> Result<Value, EncodeError> {
        let plain = self.plain(schema, space)?;
        Ok(match (schema.optional, null_branch(schema)) {
            (false, _) => plain,
            (true, 0) => json!(["null", plain]),
            (true, _) => json!([plain, "null"]),
        })
    }

    fn plain(&mut self, schema: &Schema, space: &str) -> Result<Value, EncodeError> {
        let mut members = Map::new();
        let mut put = |name: &str, value: Value| members.insert(name.to_owned(), value);
        let kind = match &schema.kind {
            Type::Int8 | Type::Int16 | Type::Int32 => "int",
            Type::Int64 => "long",
            Type::Struct(_) => "record",
            other => other.name(),
        };
        put("type", kind.into());
        let mut name = schema.name.clone();
        match &schema.kind {
            Type::Array(items) => {
                put("items", self.union(items, space)?);
            }
            Type::Struct(fields) => {
                let parts = name.as_deref().unwrap_or(UNNAMED).split('.');
                let full = parts.map(avro_name).collect::<Vec<_>>().join(".");
                let (own_space, short) = full.rsplit_once('.').unwrap_or(("", &full));
                if !self.defined.insert(full.clone()) {
                    return Ok(if own_space == space { short } else { &full }.into());
                }
                put("name", short.into());
                if own_space != space {
                    put("namespace", own_space.into());
                }
                put("fields", self.fields(fields, own_space)?);
                name = name.and(Some(full));
            }
            _ if name.as_deref() == Some(DECIMAL) => {
                put("scale", parameter_number(schema, "scale").unwrap_or(0).into());
                let precision = parameter_number(schema, "connect.decimal.precision");
                put("precision", precision.unwrap_or(PRECISION).into());
            }
            _ => {}
        }
        let logical = name.as_deref().and_then(logical_type);
        let narrow = matches!(schema.kind, Type::Int8 | Type::Int16).then(|| schema.kind.name());
        let properties = [
            ("connect.doc", schema.doc.as_deref().map(Value::from)),
            ("connect.version", schema.version.map(Value::from)),
            ("connect.parameters", schema.parameters_as_json()),
            ("connect.default", default_of(schema)),
            ("connect.name", name.map(Value::from)),
            ("connect.type", narrow.map(Value::from)),
            ("logicalType", logical.map(Value::from)),
        ];
        for (name, value) in properties {
            value.map(|value| put(name, value));
        }
        Ok(if members.len() == 1 { kind.into() } else { members.into() })
    }

    fn fields(&mut self, fields: &[(String, Schema)], space: &str) -> Result<Value, EncodeError> {
        let mut taken = HashMap::new();
        let rendered = fields.iter().map(|(name, schema)| {
            let legal = avro_name(name);
            if let Some(first) = taken.insert(legal.clone(), name) {
                return Err(EncodeError::AvroNames {
                    first: first.clone(),
                    second: name.clone(),
                    field: legal,
                });
            }
            let mut field = json!({ "name": legal, "type": self.union(schema, space)? });
            if let Some(default) = default_of(schema).or(schema.optional.then_some(Value::Null)) {
                field["default"] = default;
            }
            Ok(field)
        });
        rendered.collect()
    }
}

fn logical_type(connect_name: &str) -> Option<&'static str> {
    match connect_name.strip_prefix("org.apache.kafka.connect.data.")? {
        "Decimal" => Some("decimal"),
        "Date" => Some("date"),
        "Time" => Some("time-millis"),
        "Timestamp" => Some("timestamp-millis"),
        _ => None,
    }
}
