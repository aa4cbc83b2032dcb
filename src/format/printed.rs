//! Values as Maxwell and Canal spell them, which is mostly as MySQL prints them. Only in JSON.

use super::codec::Codec;
use super::codec::json::Json;
use super::column::{Labels, ValueFormat};
use super::connect::{Schema, Type};
use super::error::Unfit;
use super::value::{self, Scratch};
use super::{temporal, wkt};
use crate::config::{BinaryMode, EnvelopeKind};
use crate::model::{ColumnType, Date, MICROS_PER_DAY, MICROS_PER_SECOND, Value, write_padded};

pub(super) enum Printed {
    /// With that many digits of fraction. A date that no calendar has stays as it is.
    Temporal {
        fraction: u8,
    },
    /// A number in quotes.
    Digits(ValueFormat),
    Year,
    /// A JSON column as a part of the record.
    Document,
    /// An ENUM whose invalid value is null.
    Label(Labels),
    /// A SET as a list.
    Members(Labels),
    Wkt,
    /// Each byte as the character with its number.
    Latin1 {
        padded_to: u32,
    },
}

/// Takes and gives a column's format and schema. A text that is to be masked stays a text.
pub(super) fn plan(
    envelope: EnvelopeKind,
    column: &ColumnType,
    is_masked: bool,
    (format, schema): (ValueFormat, Schema),
) -> (ValueFormat, Schema) {
    use ColumnType::*;
    let is_canal = envelope == EnvelopeKind::Canal;
    let printed = |printed| ValueFormat::Printed(Box::new(printed));
    let number = |format| if is_canal { printed(Printed::Digits(format)) } else { format };
    let whole = || number(ValueFormat::Unsigned { typed: false });
    let format = match (column, format) {
        (Integer { unsigned: true, .. } | Bit { .. }, _) => whole(),
        (Integer { .. }, _) => number(ValueFormat::Integer),
        (&Decimal { scale, .. }, _) if is_canal => ValueFormat::DecimalText { scale },
        (&Decimal { scale, .. }, _) => ValueFormat::DecimalNumber { scale },
        (Float { .. }, _) => number(ValueFormat::Float),
        (Double { .. }, _) => number(ValueFormat::Double),
        (Year, _) if is_canal => printed(Printed::Year),
        (Date, _) => printed(Printed::Temporal { fraction: 0 }),
        (&(Time { fraction } | DateTime { fraction } | Timestamp { fraction }), _) => {
            printed(Printed::Temporal { fraction: fraction.min(6) })
        }
        (Binary { .. } | VarBinary { .. } | Blob { .. } | Geometry { .. } | Vector { .. }, _)
            if is_canal =>
        {
            let padded_to = if let Binary { length } = *column { length } else { 0 };
            return (printed(Printed::Latin1 { padded_to }), Schema::required(Type::String));
        }
        (_, ValueFormat::Bytes { padded_to, .. }) => {
            let format = ValueFormat::Bytes { mode: BinaryMode::Bytes, padded_to };
            return (format, Schema::required(Type::Bytes));
        }
        (Geometry { .. }, _) => printed(Printed::Wkt),
        (_, format) if is_masked => format,
        (Enum { .. } | Set { .. }, _) if is_canal => whole(),
        (Json, _) if !is_canal => printed(Printed::Document),
        (_, ValueFormat::Enum(labels)) => printed(Printed::Label(labels)),
        (_, ValueFormat::Set(labels)) => printed(Printed::Members(labels)),
        (_, format) => format,
    };
    (format, schema)
}

impl Printed {
    pub(super) fn write<C: Codec>(&self, value: Value, out: &mut Vec<u8>) -> Result<(), Unfit> {
        match (self, value) {
            (&Self::Temporal { fraction }, _) => {
                C::verbatim(out, |out| write_temporal(value, fraction, out))?
            }
            (Self::Digits(format), _) => C::verbatim(out, |out| {
                value::write::<Json>(format, false, &value, &mut Scratch::default(), out).map(drop)
            })?,
            (Self::Year, Value::Int(year)) => {
                C::verbatim(out, |out| write_padded(year.unsigned_abs(), 4, out))
            }
            (Self::Document, Value::Text([])) | (Self::Label(_), Value::UInt(0)) => {
                out.extend_from_slice(b"null")
            }
            (Self::Document, Value::Text(text)) => out.extend_from_slice(text),
            (Self::Label(labels), Value::UInt(index)) => write_label(labels, index - 1, out)?,
            (Self::Members(labels), Value::UInt(mask)) => {
                out.push(b'[');
                for (count, bit) in (0..64).filter(|bit| mask >> bit & 1 == 1).enumerate() {
                    out.extend((count > 0).then_some(b','));
                    write_label(labels, bit, out)?;
                }
                out.push(b']');
            }
            (Self::Wkt, Value::Bytes(stored)) => {
                C::verbatim(out, |out| wkt::write(stored, out)).ok_or(Unfit::WrongType)?
            }
            (&Self::Latin1 { padded_to }, Value::Bytes(bytes)) => {
                let padding = (bytes.len()..padded_to as usize).map(|_| '\0');
                C::string(
                    &String::from_iter(bytes.iter().map(|&it| char::from(it)).chain(padding)),
                    out,
                )
            }
            _ => return Err(Unfit::WrongType),
        }
        Ok(())
    }
}

fn write_label(labels: &Labels, index: u64, out: &mut Vec<u8>) -> Result<(), Unfit> {
    let label = value::label::<Json>(labels, index)?;
    Json::verbatim(out, |out| out.extend_from_slice(label));
    Ok(())
}

/// A TIMESTAMP is in UTC.
fn write_temporal(value: Value, fraction: u8, out: &mut Vec<u8>) -> Result<(), Unfit> {
    let (date, time) = match value {
        Value::Date(date) => {
            out.extend_from_slice(&temporal::date_and_time(date, 0)[..10]);
            return Ok(());
        }
        Value::Time(micros) => {
            out.extend((micros < 0).then_some(b'-'));
            temporal::write_hours((micros / MICROS_PER_SECOND).unsigned_abs(), out);
            temporal::write_fraction(micros, fraction, out);
            return Ok(());
        }
        Value::DateTime(date, time) => (date, time),
        Value::Timestamp(0) => (Date { year: 0, month: 0, day: 0 }, 0),
        Value::Timestamp(micros) => {
            let days = (micros / MICROS_PER_DAY).try_into().map_err(|_| Unfit::WrongType)?;
            (Date::from_days_since_epoch(days), micros % MICROS_PER_DAY)
        }
        _ => return Err(Unfit::WrongType),
    };
    let mut text = temporal::date_and_time(date, time);
    text[10] = b' ';
    out.extend_from_slice(&text);
    temporal::write_fraction(time, fraction, out);
    Ok(())
}
