//! The JSON Schema that Confluent's `JsonSchemaConverter` registers for a Connect schema.
//!
//! A registry lets an object gain a property only if it allowed no unknown ones, and then lets it
//! lose none. So objects are closed, and a column that was dropped stays, as one that may be null.

use std::collections::HashMap;

use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::Datums;
use super::registry_schema::Wanted;
use crate::format::connect::{Schema, Type};

const INDEX: &str = "connect.index";
const OTHERS: &str = "additionalProperties";

pub(super) fn derive(schema: &Schema) -> Value {
    let typed = |kind: &str, connect: &str| json!({ "type": kind, "connect.type": connect });
    let mut plain = match &schema.kind {
        kind @ (Type::Int8 | Type::Int16 | Type::Int32 | Type::Int64) => {
            typed("integer", kind.name())
        }
        Type::Float => typed("number", "float32"),
        Type::Double => typed("number", "float64"),
        Type::Bytes => typed(if schema.is_number { "number" } else { "string" }, "bytes"),
        kind @ (Type::Boolean | Type::String) => json!({ "type": kind.name() }),
        Type::Array(items) => json!({ "type": "array", "items": derive(items) }),
        Type::Struct(fields) => {
            let properties = fields.iter().enumerate().map(|(index, (name, field))| {
                let mut property = derive(field);
                property[INDEX] = index.into();
                (name, property)
            });
            let properties = serde_json::Map::from_iter(properties.map(|(a, b)| (a.clone(), b)));
            json!({ "type": "object", OTHERS: false, "properties": properties })
        }
    };
    let annotations = [
        ("title", schema.name.as_deref().map(Value::from)),
        ("description", schema.doc.as_deref().map(Value::from)),
        ("default", schema.default.as_deref().and_then(|it| serde_json::from_str(it).ok())),
        ("connect.version", schema.version.map(Value::from)),
        ("connect.parameters", schema.parameters_as_json()),
    ];
    for (name, value) in annotations {
        value.into_iter().for_each(|value| plain[name] = value);
    }
    if schema.optional { nullable(plain) } else { plain }
}

pub(super) fn after(schema: &Value, latest: Option<&String>, is_key: bool) -> Value {
    let mut next = schema.clone();
    if let Some(latest) = latest.and_then(|text| serde_json::from_str(text).ok()) {
        follow(&mut next, &latest, is_key);
    }
    next
}

pub(super) fn fits(schema: &Value, registered: &str, wanted: Wanted) -> bool {
    let Ok(registered) = serde_json::from_str(registered) else { return false };
    if wanted.is_loose {
        return admits(&registered, schema);
    }
    let mut next = schema.clone();
    follow(&mut next, &registered, wanted.is_key);
    next == registered
}

fn nullable(mut schema: Value) -> Value {
    if present(&schema).1 {
        return schema;
    }
    let index = schema.as_object_mut().and_then(|members| members.shift_remove(INDEX));
    let mut union = json!({ "oneOf": [{ "type": "null" }, schema] });
    index.into_iter().for_each(|index| union[INDEX] = index);
    union
}

/// The schema of what is not null, and whether it may be null.
fn present(schema: &Value) -> (&Value, bool) {
    match schema["oneOf"].as_array().map(Vec::as_slice) {
        Some([null, other] | [other, null]) if null["type"] == "null" => (other, true),
        _ => (schema, false),
    }
}

/// Has `next` allow what `earlier` did, as far as no type has changed.
fn follow(next: &mut Value, earlier: &Value, is_key: bool) {
    let (earlier, was_nullable) = present(earlier);
    if was_nullable && !is_key {
        *next = nullable(next.take());
    }
    let next = if present(next).1 { &mut next["oneOf"][1] } else { next };
    if let Some(items) = next.get_mut("items") {
        follow(items, &earlier["items"], is_key);
    }
    let Some((next, had)) = next.as_object_mut().zip(earlier["properties"].as_object()) else {
        return;
    };
    if earlier[OTHERS] != false {
        next.shift_remove(OTHERS);
    }
    let Some(properties) = next.get_mut("properties").and_then(Value::as_object_mut) else {
        return;
    };
    let mut had = Vec::from_iter(had.iter().filter(|(_, it)| it.is_object()));
    had.sort_by_key(|(_, property)| property[INDEX].as_u64());
    for (name, property) in had {
        match properties.get_mut(name) {
            Some(own) => follow(own, property, is_key),
            // An open object allows it anyway.
            None if is_key || earlier[OTHERS] != false => {}
            None => {
                let mut dropped = nullable(property.clone());
                dropped[INDEX] = properties.len().into();
                properties.insert(name.clone(), dropped);
            }
        }
    }
}

/// Whether a schema that somebody else may have written names every field of `own`, with its type.
fn admits(registered: &Value, own: &Value) -> bool {
    let ((its, is_nullable), (own, needs_null)) = (present(registered), present(own));
    let has_type = |kind: &Value| {
        its["type"] == *kind || its["type"].as_array().is_some_and(|all| all.contains(kind))
    };
    let scale = |schema: &Value| schema["connect.parameters"].get("scale").cloned();
    let properties = own["properties"].as_object().into_iter().flatten();
    let mut required = its["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    has_type(&own["type"])
        && (!needs_null || is_nullable || has_type(&"null".into()))
        && scale(its).is_none_or(|its| Some(its) == scale(own))
        && own.get("items").is_none_or(|items| admits(&its["items"], items))
        && required.all(|name| own["properties"].get(name).is_some())
        && { properties }.all(|(name, property)| admits(&its["properties"][name], property))
}

/// What follows the id is JSON already.
pub(super) struct JsonReader;

impl JsonReader {
    pub(super) fn new(schema: &str) -> Option<Self> {
        let schema: Value = serde_json::from_str(schema).ok()?;
        (schema.is_object() && schema["type"] != "record").then_some(Self)
    }
}

impl Datums for JsonReader {
    fn to_json(&self, datum: &[u8]) -> Option<Vec<u8>> {
        Some(datum.to_vec())
    }

    fn field<'d>(&self, datum: &'d [u8], name: &str) -> Option<&'d [u8]> {
        let members: HashMap<String, &RawValue> = serde_json::from_slice(datum).ok()?;
        members.get(name).map(|&it| it.get().as_bytes())
    }
}
