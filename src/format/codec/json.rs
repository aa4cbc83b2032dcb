//! JSON, plain or with its schema, byte for byte as Connect's `JsonConverter` writes it: a key's
//! bytes choose its partition.

use serde_json::Value;

use super::{Codec, Spelling};
use crate::format::connect::{Schema, Type};
use crate::format::error::Unfit;
use crate::format::escape::{quoted, quoted_text};
use crate::format::scalar;
use crate::model::{Charset, write_integer};

pub(in crate::format) struct Json;

impl Codec for Json {
    const ABSENT: &[u8] = b"null";
    const PRESENT: &[u8] = b"";
    const PRESENT_WITH_DEFAULT: &[u8] = b"";

    fn lead(index: usize, name: &str, _: &Schema) -> Vec<u8> {
        let mut lead = vec![if index == 0 { b'{' } else { b',' }];
        quoted(name, &mut lead);
        lead.push(b':');
        lead
    }

    fn parsed(schema: &Schema, value: &Value, out: &mut Vec<u8>) {
        match (&schema.kind, value) {
            (_, Value::String(digits)) if schema.is_number => out.extend(digits.bytes()),
            (Type::Struct(fields), Value::Object(_)) => {
                list(b"{}", fields, out, |(name, schema), out| {
                    quoted(name, out);
                    out.push(b':');
                    Self::parsed(schema, &value[name], out);
                })
            }
            _ => write_json(value, out),
        }
    }

    #[inline(always)]
    fn write_lead(lead: &[u8], out: &mut Vec<u8>) {
        out.extend_from_slice(lead);
    }

    #[inline(always)]
    fn syntax(json: &[u8], out: &mut Vec<u8>) {
        out.extend_from_slice(json);
    }

    #[inline(always)]
    fn null(_: bool, out: &mut Vec<u8>) -> Result<(), Unfit> {
        out.extend_from_slice(b"null");
        Ok(())
    }

    fn boolean(value: bool, out: &mut Vec<u8>) {
        out.extend_from_slice(if value { b"true" } else { b"false" });
    }

    #[inline(always)]
    fn integer(number: i64, out: &mut Vec<u8>) {
        write_integer(number, out);
    }

    fn unsigned_32(number: u32, out: &mut Vec<u8>) {
        Self::integer(number.into(), out);
    }

    fn float(number: f32, out: &mut Vec<u8>) {
        scalar::float(number, out);
    }

    fn double(number: f64, out: &mut Vec<u8>) {
        scalar::float(number, out);
    }

    fn floats(numbers: impl ExactSizeIterator<Item = f32>, out: &mut Vec<u8>) {
        list(b"[]", numbers, out, Self::float);
    }

    fn bytes(bytes: &[u8], out: &mut Vec<u8>) {
        Self::verbatim(out, |out| base64_simd::STANDARD.encode_append(bytes, out));
    }

    fn string(text: &str, out: &mut Vec<u8>) {
        quoted(text, out);
    }

    #[inline(always)]
    fn text(bytes: &[u8], charset: &Charset, converted: &mut String, out: &mut Vec<u8>) {
        quoted_text(bytes, charset, converted, out);
    }

    #[inline]
    fn verbatim<T>(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        out.push(b'"');
        let result = write(out);
        out.push(b'"');
        result
    }

    fn label(spelling: &Spelling) -> &[u8] {
        &spelling.escaped
    }

    #[inline(always)]
    fn digits(number: u64, buffer: &mut itoa::Buffer) -> &[u8] {
        buffer.format(number).as_bytes()
    }

    #[inline(always)]
    fn shortened(_: u64, digits: &[u8], places: u32, out: &mut Vec<u8>) {
        match digits.len().saturating_sub(places as usize) {
            0 => out.push(b'0'),
            length => out.extend_from_slice(&digits[..length]),
        }
    }
}

/// All that precedes the payload of JSON with its schema.
pub(super) fn opening(schema: &Schema) -> Vec<u8> {
    let mut opening = br#"{"schema":"#.to_vec();
    write_schema(schema, None, &mut opening);
    member("payload", &mut opening);
    opening
}

fn write_json(value: &Value, out: &mut Vec<u8>) {
    match value {
        Value::String(text) => quoted(text, out),
        Value::Array(items) => list(b"[]", items, out, write_json),
        Value::Object(members) => list(b"{}", members, out, |(name, value), out| {
            quoted(name, out);
            out.push(b':');
            write_json(value, out);
        }),
        scalar => _ = serde_json::to_writer(out, scalar),
    }
}

fn write_schema(schema: &Schema, field: Option<&str>, out: &mut Vec<u8>) {
    out.extend_from_slice(br#"{"type":"#);
    quoted(schema.kind.name(), out);
    match &schema.kind {
        Type::Array(items) => {
            member("items", out);
            write_schema(items, None, out);
        }
        Type::Struct(fields) => {
            member("fields", out);
            list(b"[]", fields, out, |(name, schema), out| write_schema(schema, Some(name), out));
        }
        _ => {}
    }
    let members = [
        ("optional", Some(Value::from(schema.optional))),
        ("name", schema.name.as_deref().map(Value::from)),
        ("version", schema.version.map(Value::from)),
        ("doc", schema.doc.as_deref().map(Value::from)),
        ("parameters", schema.parameters_as_json()),
    ];
    for (name, value) in members.iter().filter_map(|(name, value)| Some((name, value.as_ref()?))) {
        member(name, out);
        write_json(value, out);
    }
    if let Some(default) = &schema.default {
        member("default", out);
        out.extend_from_slice(default.as_bytes());
    }
    if let Some(field) = field {
        member("field", out);
        quoted(field, out);
    }
    out.push(b'}');
}

fn member(name: &str, out: &mut Vec<u8>) {
    out.push(b',');
    quoted(name, out);
    out.push(b':');
}

fn list<T>(
    &[opening, closing]: &[u8; 2],
    items: impl IntoIterator<Item = T>,
    out: &mut Vec<u8>,
    write: impl Fn(T, &mut Vec<u8>),
) {
    out.push(opening);
    for (index, item) in items.into_iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        write(item, out);
    }
    out.push(closing);
}
