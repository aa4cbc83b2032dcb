//! Turns Avro back into the JSON that Connect's converter would write for the same value.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;

use super::avro_schema::null_branch;
use super::json::Json;
use super::{Codec, Datums};
use crate::format::connect::Schema;

/// Reads the types that Connect schemas become. There is no way to name a record inside itself, so
/// no input can make the reading go deeper than the schema.
#[derive(Clone)]
pub(super) enum AvroReader {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    /// With its scale, if it is a decimal.
    Bytes(Option<u64>),
    String,
    Array(Box<AvroReader>),
    Union(Vec<AvroReader>),
    Record(Arc<[(String, AvroReader)]>),
}

impl Datums for AvroReader {
    fn to_json(&self, mut datum: &[u8]) -> Option<Vec<u8>> {
        let mut out = Vec::with_capacity(datum.len() * 4);
        match self {
            // Such a value has no length before it.
            Self::Bytes(_) => Json::bytes(std::mem::take(&mut datum), &mut out),
            _ => self.read(&mut datum, &mut out)?,
        }
        datum.is_empty().then_some(out)
    }

    fn field<'d>(&self, mut datum: &'d [u8], name: &str) -> Option<&'d [u8]> {
        let Self::Record(fields) = self else { return None };
        for (its_name, field) in fields.iter() {
            let start = datum;
            field.read(&mut datum, &mut Vec::new())?;
            if its_name == name {
                return Some(&start[..start.len() - datum.len()]);
            }
        }
        None
    }
}

impl AvroReader {
    /// The schemas of the records that it names may come before it.
    pub(super) fn new(schema: &str) -> Option<Self> {
        let (all, mut named) = (serde_json::Deserializer::from_str(schema), HashMap::new());
        all.into_iter().try_fold(None, |_, it| Self::of(&it.ok()?, "", &mut named).map(Some))?
    }

    /// Whether `other` finds the same fields and values in each datum of this schema.
    pub(super) fn is_read_by(&self, other: &Self) -> bool {
        use AvroReader::*;
        match (self, other) {
            (Int, Long) => true,
            (Bytes(ours), Bytes(its)) => ours == its,
            (Array(ours), Array(its)) => ours.is_read_by(its),
            (Union(ours), Union(its)) => {
                ours.len() <= its.len() && ours.iter().zip(its).all(|(a, b)| a.is_read_by(b))
            }
            (Record(ours), Record(its)) => {
                ours.len() == its.len()
                    && ours.iter().zip(&**its).all(|(a, b)| a.0 == b.0 && a.1.is_read_by(&b.1))
            }
            _ => std::mem::discriminant(self) == std::mem::discriminant(other),
        }
    }

    fn of(schema: &Value, space: &str, named: &mut HashMap<String, Self>) -> Option<Self> {
        if let Some(branches) = schema.as_array() {
            let branches = branches.iter().map(|branch| Self::of(branch, space, named));
            return branches.collect::<Option<_>>().map(Self::Union);
        }
        Some(match schema.as_str().or(schema["type"].as_str())? {
            "null" => Self::Null,
            "boolean" => Self::Boolean,
            "int" => Self::Int,
            "long" => Self::Long,
            "float" => Self::Float,
            "double" => Self::Double,
            "bytes" => Self::Bytes(schema["scale"].as_u64()),
            "string" => Self::String,
            "array" => Self::Array(Box::new(Self::of(&schema["items"], space, named)?)),
            "record" => {
                let space = schema["namespace"].as_str().unwrap_or(space);
                let name = full_name(schema["name"].as_str()?, space);
                let space = name.rsplit_once('.')?.0;
                let field = |field: &Value| {
                    let node = Self::of(&field["type"], space, named)?;
                    Some((field["name"].as_str()?.to_owned(), node))
                };
                let fields = schema["fields"].as_array()?.iter().map(field);
                let record = Self::Record(fields.collect::<Option<_>>()?);
                named.insert(name, record.clone());
                record
            }
            name => named.get(&full_name(name, space))?.clone(),
        })
    }

    fn read(&self, input: &mut &[u8], out: &mut Vec<u8>) -> Option<()> {
        match self {
            Self::Null => out.extend_from_slice(b"null"),
            Self::Boolean => Json::boolean(*input.split_off_first()? != 0, out),
            Self::Int | Self::Long => Json::integer(long(input)?, out),
            Self::Float => serde_json::to_writer(out, &f32::from_le_bytes(array(input)?)).ok()?,
            Self::Double => serde_json::to_writer(out, &f64::from_le_bytes(array(input)?)).ok()?,
            Self::Bytes(_) => Json::bytes(bytes(input)?, out),
            Self::String => Json::string(str::from_utf8(bytes(input)?).ok()?, out),
            Self::Array(items) => items.read_list(input, out)?,
            Self::Union(branches) => {
                branches.get(usize::try_from(long(input)?).ok()?)?.read(input, out)?;
            }
            Self::Record(fields) => {
                out.push(b'{');
                for (index, (name, node)) in fields.iter().enumerate() {
                    out.extend((index > 0).then_some(b','));
                    Json::string(name, out);
                    out.push(b':');
                    node.read(input, out)?;
                }
                out.push(b'}');
            }
        }
        Some(())
    }

    /// Items come in blocks. One with a negative count also gives its size.
    fn read_list(&self, input: &mut &[u8], out: &mut Vec<u8>) -> Option<()> {
        out.push(b'[');
        let start = out.len();
        loop {
            let count = long(input)?;
            if count == 0 {
                out.push(b']');
                return Some(());
            } else if count < 0 {
                long(input)?;
            }
            if count.unsigned_abs() > input.len() as u64 {
                return None;
            }
            for _ in 0..count.unsigned_abs() {
                out.extend((out.len() > start).then_some(b','));
                self.read(input, out)?;
            }
        }
    }
}

fn full_name(name: &str, space: &str) -> String {
    if name.contains('.') { name.to_owned() } else { format!("{space}.{name}") }
}

/// Passes over the branch of its union, if it has one.
pub(super) fn is_null(schema: &Schema, input: &mut &[u8]) -> Option<bool> {
    Some(schema.optional && long(input)? == i64::from(null_branch(schema)))
}

/// With the sign in the lowest bit.
#[inline]
pub(super) fn long(input: &mut &[u8]) -> Option<i64> {
    varint(input).map(|folded| (folded >> 1).cast_signed() ^ -(folded & 1).cast_signed())
}

/// Seven bits to a byte, the lowest first.
#[inline]
pub(super) fn varint(input: &mut &[u8]) -> Option<u64> {
    let mut number = 0u64;
    for shift in (0..u64::BITS).step_by(7) {
        let byte = *input.split_off_first()?;
        number |= u64::from(byte & 0x7F) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

pub(super) fn array<const N: usize>(input: &mut &[u8]) -> Option<[u8; N]> {
    input.split_off(..N)?.try_into().ok()
}

#[inline]
pub(super) fn bytes<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = usize::try_from(long(input)?).ok()?;
    input.split_off(..length)
}
