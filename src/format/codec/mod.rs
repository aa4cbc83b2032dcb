//! How keys and values are spelled: as JSON's text or in Avro's binary encoding.
//!
//! What a value becomes is decided once, by code that is generic over [`Codec`], so formats cannot
//! disagree. Protobuf, text and bytes are written as Avro, and converted by their [`Framing`].

pub(super) mod avro;
mod avro_reader;
mod avro_schema;
mod framing;
pub(super) mod json;
mod json_schema;
mod protobuf;
mod registry_schema;
mod string;
#[cfg(test)]
mod tests;

pub(super) use framing::Framing;
pub(crate) use registry_schema::{RegistrySchema, Wanted, datum_reader};
pub(crate) use string::string_key_as_json;

use super::connect::Schema;
use super::error::Unfit;
use super::{escape, names};
use crate::config::{RecordFormat, RecordSettings};
use crate::model::{Charset, TopicId, write_integer};

/// Evaluates `$body` with `$codec` as the type of that format's codec.
macro_rules! with_codec {
    ($format:expr, $codec:ident => $body:expr) => {
        match $format {
            $crate::config::RecordFormat::Json
            | $crate::config::RecordFormat::JsonSchemas
            | $crate::config::RecordFormat::JsonSchemaRegistry => {
                type $codec = $crate::format::codec::json::Json;
                $body
            }
            $crate::config::RecordFormat::Avro
            | $crate::config::RecordFormat::Protobuf
            | $crate::config::RecordFormat::String
            | $crate::config::RecordFormat::Bytes => {
                type $codec = $crate::format::codec::avro::Avro;
                $body
            }
        }
    };
}
pub(super) use with_codec;

/// Reads what follows one schema's id.
pub(crate) trait Datums: Send {
    /// `None` unless it is exactly one value.
    fn to_json(&self, datum: &[u8]) -> Option<Vec<u8>>;

    /// The part of it that is this field.
    fn field<'d>(&self, datum: &'d [u8], name: &str) -> Option<&'d [u8]>;
}

pub(crate) type DatumReader = Box<dyn Datums>;

pub(super) trait Codec: Send + Sync + 'static {
    /// A whole value of an optional schema without a default, when it is null.
    const ABSENT: &[u8];
    /// What precedes such a value when it is not.
    const PRESENT: &[u8];
    /// The same for an optional schema with a default.
    const PRESENT_WITH_DEFAULT: &[u8];

    /// All that comes before the value of a struct's field with this index.
    fn lead(index: usize, name: &str, schema: &Schema) -> Vec<u8>;
    /// For the records that are too rare to be planned. `value` must conform to `schema`.
    fn parsed(schema: &Schema, value: &serde_json::Value, out: &mut Vec<u8>);

    fn write_lead(lead: &[u8], out: &mut Vec<u8>);
    /// Names and punctuation, given as JSON has them.
    fn syntax(json: &[u8], out: &mut Vec<u8>);
    /// Follows a field's lead.
    fn null(nullable: bool, out: &mut Vec<u8>) -> Result<(), Unfit>;
    fn boolean(value: bool, out: &mut Vec<u8>);
    fn integer(number: i64, out: &mut Vec<u8>);
    /// Under a schema that says int32, which the number may exceed.
    fn unsigned_32(number: u32, out: &mut Vec<u8>);
    fn float(number: f32, out: &mut Vec<u8>);
    fn double(number: f64, out: &mut Vec<u8>);
    fn floats(numbers: impl ExactSizeIterator<Item = f32>, out: &mut Vec<u8>);
    fn bytes(bytes: &[u8], out: &mut Vec<u8>);
    fn string(text: &str, out: &mut Vec<u8>);
    /// `converted` is scratch space, empty before and after.
    fn text(bytes: &[u8], charset: &Charset, converted: &mut String, out: &mut Vec<u8>);
    /// A string whose characters `write` gives in a form that needs no escaping.
    fn verbatim<T>(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> T) -> T;
    /// That form of a label.
    fn label(spelling: &Spelling) -> &[u8];

    /// What `shortened` can use again for each unit that a time is given in.
    #[inline(always)]
    fn digits(_number: u64, _buffer: &mut itoa::Buffer) -> &[u8] {
        &[]
    }

    /// A number without its last `places` digits.
    #[inline(always)]
    fn shortened(number: u64, _digits: &[u8], places: u32, out: &mut Vec<u8>) {
        Self::integer((number / 10_u64.pow(places)).cast_signed(), out);
    }

    /// A number that 64 bits may not hold. Only plain JSON, which is not `typed`, has room for it.
    fn wide(number: i128, typed: bool, excess: Unfit, out: &mut Vec<u8>) -> Result<(), Unfit> {
        match number.try_into() {
            Ok(number) => Self::integer(number, out),
            Err(_) if typed => return Err(excess),
            Err(_) => write_integer(number, out),
        }
        Ok(())
    }
}

/// Whether the format publishes its schemas, so that values must keep to them.
pub(super) fn is_typed(format: RecordFormat) -> bool {
    format != RecordFormat::Json
}

/// The name under which a reader finds a column in a record of that format.
pub(crate) fn field_in(format: RecordFormat, settings: &RecordSettings, column: &str) -> String {
    name_in(format, &names::field_name(settings.field_names, column))
}

/// The same for a field.
pub(super) fn name_in(format: RecordFormat, field: &str) -> String {
    match format {
        RecordFormat::Avro | RecordFormat::Protobuf => names::avro_name(field),
        _ => field.to_owned(),
    }
}

/// Where records go, and under which schemas the registry knows them there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Target {
    pub topic: TopicId,
    /// The key's and the value's. A codec that needs none ignores its own.
    pub schema_ids: [u32; 2],
}

/// A label of an ENUM or a SET.
pub(super) struct Spelling {
    plain: Box<[u8]>,
    /// For JSON, without quotes.
    escaped: Box<[u8]>,
}

impl Spelling {
    pub(super) fn new(text: &str) -> Self {
        let mut escaped = Vec::new();
        escape::escaped(text, &mut escaped);
        Self { plain: text.as_bytes().into(), escaped: escaped.into() }
    }
}
