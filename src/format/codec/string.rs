//! Text as Connect's `StringConverter` makes it: one field as it is, and several as `Struct{id=1}`.

use super::avro_reader::{array, bytes, is_null, long};
use crate::format::connect::{Schema, Type};
use crate::format::{escape, scalar};
use crate::model::{Unscaled, write_integer};

const STRUCT: &str = "Struct{";

pub(super) fn opening(schema: &Schema) -> Vec<u8> {
    match &schema.kind {
        Type::Struct(_) => STRUCT.into(),
        _ => Vec::new(),
    }
}

/// Writes what follows the opening, from a datum of Avro.
pub(super) fn write(schema: &Schema, mut avro: &[u8], out: &mut Vec<u8>) -> Option<()> {
    match (is_null(schema, &mut avro)?, &schema.kind) {
        (true, _) => Some(()),
        (false, Type::Struct(fields)) => write_fields(fields, &mut avro, out),
        (false, _) => write_value(schema, &mut avro, out),
    }
}

fn write_fields(fields: &[(String, Schema)], avro: &mut &[u8], out: &mut Vec<u8>) -> Option<()> {
    let start = out.len();
    for (name, schema) in fields {
        if is_null(schema, avro)? {
            continue;
        }
        out.extend((out.len() > start).then_some(b','));
        out.extend_from_slice(name.as_bytes());
        out.push(b'=');
        match schema.kind {
            Type::String => write_apart(bytes(avro)?, &fields[1..], out),
            _ => write_value(schema, avro, out)?,
        }
    }
    out.push(b'}');
    Some(())
}

/// A text that holds `,name=` of another field could give two rows one key. So there, and only
/// there, the comma is followed by one more backslash.
fn write_apart(text: &[u8], later: &[(String, Schema)], out: &mut Vec<u8>) {
    for (index, part) in text.split(|&byte| byte == b',').enumerate() {
        if index > 0 {
            let rest = &part[part.iter().take_while(|&&byte| byte == b'\\').count()..];
            let begins = |name: &str| rest.strip_prefix(name.as_bytes())?.strip_prefix(b"=");
            out.push(b',');
            out.extend(later.iter().find_map(|(name, _)| begins(name)).map(|_| b'\\'));
        }
        out.extend_from_slice(part);
    }
}

fn write_value(schema: &Schema, avro: &mut &[u8], out: &mut Vec<u8>) -> Option<()> {
    match (&schema.kind, schema.decimal_scale()) {
        (Type::Int8 | Type::Int16 | Type::Int32 | Type::Int64, _) => {
            write_integer(long(avro)?, out)
        }
        (Type::Float, _) => scalar::float(f32::from_le_bytes(array(avro)?), out),
        (Type::Double, _) => scalar::float(f64::from_le_bytes(array(avro)?), out),
        (Type::Boolean, _) => out.extend((array(avro)? != [0]).to_string().bytes()),
        (Type::String, _) => out.extend_from_slice(bytes(avro)?),
        (Type::Bytes, Some(scale)) => {
            scalar::decimal(Unscaled::from_be_bytes(bytes(avro)?), scale, out)
        }
        // Java prints an address, which differs from record to record.
        (Type::Bytes, None) => base64_simd::STANDARD.encode_append(bytes(avro)?, out),
        (Type::Array(items), _) => {
            out.push(b'[');
            let count = long(avro)?;
            for index in 0..count {
                out.extend_from_slice(if index > 0 { b", " } else { b"" });
                match is_null(items, avro)? {
                    true => out.extend_from_slice(b"null"),
                    false => write_value(items, avro, out)?,
                }
            }
            avro.split_off(..usize::from(count > 0))?;
            out.push(b']');
        }
        (Type::Struct(fields), _) => {
            out.extend_from_slice(STRUCT.as_bytes());
            write_fields(fields, avro, out)?;
        }
    }
    Some(())
}

/// A struct as an object of texts, and anything else as one text. No two keys give the same.
pub(crate) fn string_key_as_json(key: &[u8]) -> Vec<u8> {
    let (key, mut out) = (String::from_utf8_lossy(key), Vec::new());
    let inner = key.strip_prefix(STRUCT).and_then(|rest| rest.strip_suffix('}'));
    let Some((mut name, mut rest)) = inner.and_then(|inner| inner.split_once('=')) else {
        escape::quoted(&key, &mut out);
        return out;
    };
    loop {
        let next = rest.match_indices(',').find_map(|(at, _)| {
            let after = &rest[at + 1..];
            let end = after.find(|c: char| !c.is_alphanumeric() && c != '_' && c != '$')?;
            Some((at, &after[..end], after[end..].strip_prefix('=').filter(|_| end > 0)?))
        });
        out.push(if out.is_empty() { b'{' } else { b',' });
        escape::quoted(name, &mut out);
        out.push(b':');
        escape::quoted(next.map_or(rest, |(at, ..)| &rest[..at]), &mut out);
        let Some((_, next_name, after)) = next else {
            out.push(b'}');
            return out;
        };
        (name, rest) = (next_name, after);
    }
}
