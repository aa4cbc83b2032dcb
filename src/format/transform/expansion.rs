//! The schema of an outbox event's JSON, as Debezium infers it.

use serde_json::Value as Document;

use crate::config::{Expansion, NameMode};
use crate::format::connect::{Schema, Type};
use crate::format::names::field_name;

/// No schema describes the document, which then stays text.
struct Irregular;

/// The document and its schema, whose structs are named after `name` and the fields.
pub(super) fn expand(text: &str, name: &str, settings: Expansion) -> Option<(Document, Schema)> {
    let mut document = serde_json::from_str(text.starts_with(['{', '[']).then_some(text)?).ok()?;
    if settings.names != NameMode::None {
        rename(&mut document, settings.names);
    }
    let schema = infer(&document, name, settings).ok()??;
    Some((document, schema))
}

/// Differs between any two schemas that `expand` gives under one name.
pub(super) fn write_fingerprint(schema: &Schema, out: &mut String) {
    out.extend([schema.kind.name(), if schema.optional { "?(" } else { "(" }]);
    match &schema.kind {
        Type::Array(items) => write_fingerprint(items, out),
        Type::Struct(fields) => fields.iter().for_each(|(name, schema)| {
            out.extend([itoa::Buffer::new().format(name.len()), ":", name]);
            write_fingerprint(schema, out);
        }),
        _ => {}
    }
    out.push(')');
}

fn rename(document: &mut Document, mode: NameMode) {
    match document {
        Document::Array(items) => items.iter_mut().for_each(|item| rename(item, mode)),
        Document::Object(members) => {
            for (name, mut member) in std::mem::take(members) {
                rename(&mut member, mode);
                members.entry(field_name(mode, &name)).or_insert(member);
            }
        }
        _ => {}
    }
}

/// `None` for what is left out.
fn infer(
    document: &Document,
    name: &str,
    settings: Expansion,
) -> Result<Option<Schema>, Irregular> {
    let kind = match document {
        Document::Null if settings.keeps_nulls => Type::Bytes,
        Document::Null => return Ok(None),
        Document::Bool(_) => Type::Boolean,
        Document::String(_) => Type::String,
        Document::Number(number) => match number.as_i64() {
            Some(whole) if i32::try_from(whole).is_ok() => Type::Int32,
            Some(_) => Type::Int64,
            None if number.is_f64() => Type::Double,
            None => return Err(Irregular),
        },
        Document::Array(items) if items.is_empty() => {
            let texts = Type::Array(Schema::nullable(Type::String).into());
            return Ok(settings.keeps_empty_arrays.then(|| Schema::nullable(texts)));
        }
        Document::Array(items) => Type::Array(infer_items(items, name, settings)?.into()),
        Document::Object(members) => {
            let mut fields = Vec::with_capacity(members.len());
            for (field, member) in members {
                let is_nested = member.is_object() || member.is_array();
                let name = if is_nested { format!("{name}.{field}") } else { String::new() };
                fields.extend(infer(member, &name, settings)?.map(|it| (field.clone(), it)));
            }
            return Ok(Some(Schema::record(name, fields).optional(true)));
        }
    };
    Ok(Some(Schema::nullable(kind)))
}

fn infer_items(items: &[Document], name: &str, settings: Expansion) -> Result<Schema, Irregular> {
    let mut merged: Option<Schema> = None;
    for item in items.iter().filter(|item| !item.is_null()) {
        let Some(schema) = infer(item, name, settings)? else { continue };
        merged = Some(match merged {
            None => schema,
            Some(known) if known == schema => known,
            Some(known) if item.is_object() => merge(known, schema)?.optional(false),
            Some(known) if item.is_array() => merge(known, schema)?,
            Some(_) => return Err(Irregular),
        });
    }
    let merged = merged.ok_or(Irregular)?;
    Ok(if items.iter().any(Document::is_null) { merged.optional(true) } else { merged })
}

/// One that holds the values of both.
fn merge(one: Schema, other: Schema) -> Result<Schema, Irregular> {
    use Type::{Array, Bytes, Double, Int32, Int64, Struct};
    let optional = one.optional || other.optional;
    let kind = match (one.kind, other.kind) {
        (kind, same) if kind == same => kind,
        // Bytes stand for a null.
        (Bytes, kind) => return Ok(Schema { kind, ..other }),
        (kind, Bytes) => kind,
        (Int32 | Int64, Int32 | Int64) => Int64,
        (Int32, Double) | (Double, Int32) => Double,
        (Array(items), Array(others)) => Array(merge(*items, *others)?.into()),
        (Struct(mut fields), Struct(others)) => {
            for (name, schema) in others {
                match fields.iter_mut().find(|(known, _)| *known == name) {
                    Some((_, known)) => *known = merge(known.clone(), schema)?,
                    None => fields.push((name, schema)),
                }
            }
            Struct(fields)
        }
        _ => return Err(Irregular),
    };
    Ok(Schema { kind, optional, ..one })
}
