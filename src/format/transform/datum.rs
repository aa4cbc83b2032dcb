//! One value as Kafka Connect would hold it, for the steps that look into it.

use std::borrow::Cow;

use base64_simd::STANDARD;
use serde_json::Value as Document;

use crate::config::BinaryMode;
use crate::format::codec::Codec;
use crate::format::codec::json::Json;
use crate::format::column::ValueFormat;
use crate::format::connect::{Schema, Type};
use crate::format::error::Unfit;
use crate::format::scalar;
use crate::format::temporal::Fidelity;
use crate::format::value::{self, ColumnField, Scratch};
use crate::model::{Charset, Unscaled, Value, write_integer};

pub(super) const MILLIS_PER_DAY: i64 = 86_400_000;
pub(super) const DATE: &str = "org.apache.kafka.connect.data.Date";
pub(super) const TIME: &str = "org.apache.kafka.connect.data.Time";
pub(super) const TIMESTAMP: &str = "org.apache.kafka.connect.data.Timestamp";

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Datum<'a> {
    Null,
    Boolean(bool),
    Integer(i128),
    Float(f32),
    Double(f64),
    /// With its scale.
    Decimal(Unscaled, u8),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
    /// A struct, an array, or a decimal that was read from a number of JSON.
    Nested(Cow<'a, Document>),
}

impl<'a> Datum<'a> {
    pub(super) fn text(text: impl Into<Cow<'a, str>>) -> Self {
        Self::Text(text.into())
    }

    #[inline]
    pub(super) fn of_column(
        field: &ColumnField,
        schema: &Schema,
        value: Value<'a>,
        scratch: &mut Scratch,
    ) -> Result<Self, Unfit> {
        let plain = match (&field.format, value) {
            (ValueFormat::Integer, Value::Int(number)) => Some(Self::Integer(number.into())),
            (ValueFormat::Text(Charset::Utf8), Value::Text(bytes)) => {
                simdutf8::basic::from_utf8(bytes).ok().map(Self::text)
            }
            (ValueFormat::Bytes { mode: BinaryMode::Bytes, padded_to: None }, Value::Bytes(it)) => {
                Some(Self::Bytes(it.into()))
            }
            (&ValueFormat::Decimal { scale } | &ValueFormat::DecimalNumber { scale }, _) => {
                value::unscaled(value).map(|number| Self::Decimal(number, scale))
            }
            _ => None,
        };
        if let Some(datum) = plain {
            return Ok(datum);
        }
        // What a value becomes is decided in one place, so the rest is read from its JSON.
        let mut json = std::mem::take(&mut scratch.spelled);
        let fidelity =
            value::write::<Json>(&field.format, field.nullable, &value, scratch, &mut json);
        let datum = Self::of_json(schema, &json);
        json.clear();
        json.shrink_to(crate::format::escape::KEPT_BYTES);
        scratch.spelled = json;
        scratch.has_invalid_date |= fidelity? == Fidelity::ZeroDate;
        datum.ok_or(Unfit::WrongType)
    }

    pub(super) fn of_json(schema: &Schema, json: &[u8]) -> Option<Self> {
        let text = str::from_utf8(json).ok()?;
        Some(match schema.kind {
            _ if text == "null" => Self::Null,
            Type::Int8 | Type::Int16 | Type::Int32 | Type::Int64 => {
                Self::Integer(text.parse().ok()?)
            }
            Type::Float => Self::Float(text.parse().ok()?),
            _ => Self::of_document(schema, Cow::Owned(serde_json::from_str(text).ok()?))?,
        })
    }

    pub(super) fn of_document(schema: &Schema, document: Cow<'a, Document>) -> Option<Self> {
        Some(match (&schema.kind, document) {
            (_, document) if document.is_null() => Self::Null,
            (Type::Struct(_) | Type::Array(_), document) => Self::Nested(document),
            (_, document) if schema.is_number => Self::Nested(document),
            (Type::String, Cow::Borrowed(Document::String(text))) => Self::text(text),
            (Type::String, Cow::Owned(Document::String(text))) => Self::text(text),
            (Type::Boolean, document) => Self::Boolean(document.as_bool()?),
            (Type::Float, document) => Self::Float(document.as_f64()? as f32),
            (Type::Double, document) => Self::Double(document.as_f64()?),
            (Type::Bytes, document) => {
                let bytes = STANDARD.decode_to_vec(document.as_str()?).ok()?;
                match schema.decimal_scale() {
                    Some(scale) => Self::Decimal(Unscaled::from_be_bytes(&bytes), scale),
                    None => Self::Bytes(bytes.into()),
                }
            }
            (_, document) => Self::Integer(document.as_i64()?.into()),
        })
    }

    /// Follows a field's lead. `present` is the field's schema, made required.
    #[inline]
    pub(super) fn write<C: Codec>(
        &self,
        present: &Schema,
        (optional, typed): (bool, bool),
        out: &mut Vec<u8>,
    ) -> Result<(), Unfit> {
        match self {
            Self::Null => C::null(optional, out)?,
            &Self::Boolean(value) => C::boolean(value, out),
            &Self::Integer(number) => C::wide(number, typed, Unfit::Unsigned, out)?,
            &Self::Float(number) => C::float(number, out),
            &Self::Double(number) => C::double(number, out),
            &Self::Decimal(number, scale) if present.is_number => {
                scalar::decimal(number, scale, out)
            }
            Self::Decimal(number, _) => {
                let (bytes, used) = number.to_be_bytes();
                C::bytes(&bytes[used], out);
            }
            Self::Text(text) => C::string(text, out),
            Self::Bytes(bytes) => C::bytes(bytes, out),
            Self::Nested(document) => C::parsed(present, &present.conform(document), out),
        }
        Ok(())
    }

    /// As in a header.
    pub(super) fn write_text(&self, schema: &Schema, out: &mut Vec<u8>) {
        match self {
            Self::Null => {}
            &Self::Boolean(value) => Json::boolean(value, out),
            &Self::Integer(number) => match self.millis(schema).and_then(connect_time) {
                Some(text) => out.extend_from_slice(text.as_bytes()),
                None => write_integer(number, out),
            },
            &Self::Float(number) => scalar::float(number, out),
            &Self::Double(number) => scalar::float(number, out),
            &Self::Decimal(number, scale) => scalar::decimal(number, scale, out),
            Self::Text(text) => out.extend_from_slice(text.as_bytes()),
            Self::Bytes(bytes) => STANDARD.encode_append(bytes, out),
            Self::Nested(document) => _ = serde_json::to_writer(out, &schema.conform(document)),
        }
    }

    pub(super) fn into_text(self, schema: &Schema) -> Cow<'a, str> {
        if let Self::Text(text) = self {
            return text;
        }
        let mut text = Vec::new();
        self.write_text(schema, &mut text);
        String::from_utf8(text).unwrap_or_default().into()
    }

    /// Since 1970, if it has one of Connect's own types for dates and times.
    pub(super) fn millis(&self, schema: &Schema) -> Option<i64> {
        let &Self::Integer(number) = self else { return None };
        match schema.name.as_deref()? {
            DATE => (number as i64).checked_mul(MILLIS_PER_DAY),
            TIME | TIMESTAMP => Some(number as i64),
            _ => None,
        }
    }
}

/// A decimal's digits, with no exponent.
pub(super) fn plain_decimal(number: Unscaled, scale: u8) -> String {
    let mut text = Vec::new();
    number.write(scale, &mut text);
    String::from_utf8(text).unwrap_or_default()
}

/// As in Connect, the value and not its type decides between a time, a date and both.
fn connect_time(millis: i64) -> Option<String> {
    let at = crate::config::moment(millis)?;
    Some(match millis {
        0..MILLIS_PER_DAY => format!("{:.3}Z", at.time()),
        _ if millis % MILLIS_PER_DAY == 0 => at.date().to_string(),
        _ => format!("{at:.3}Z"),
    })
}
