//! Turns a datum of Avro into Protobuf's encoding of the same values.

use super::message::{Kind, Label, Message, Scalar};
use crate::format::codec::avro_reader::{array, bytes, long};
use crate::format::codec::avro_schema::null_branch;
use crate::format::connect::{Schema, Type};
use crate::model::Unscaled;

pub(super) const VARINT: u64 = 0;
pub(super) const FIXED_64: u64 = 1;
pub(super) const DELIMITED: u64 = 2;
pub(super) const FIXED_32: u64 = 5;
/// The Gregorian calendar repeats itself after 400 years, which have so many days.
pub(super) const DAYS_OF_CYCLE: i64 = 146_097;

/// Of one message.
pub(super) struct Writer {
    null: Option<u8>,
    fields: Vec<FieldWriter>,
}

struct FieldWriter {
    number: u64,
    /// What Avro has for a null, if there can be one.
    null: Option<u8>,
    /// The same of the items, if it is a list.
    items: Option<Option<u8>>,
    value: ValueWriter,
}

enum ValueWriter {
    Scalar { scalar: Scalar, has_presence: bool },
    Wrapper(Scalar),
    Decimal { scale: u8 },
    Date,
    Time,
    Timestamp,
    Message(Writer),
}

fn null_of(schema: &Schema) -> Option<u8> {
    schema.optional.then(|| 2 * null_branch(schema))
}

#[inline]
fn is_null(null: Option<u8>, avro: &mut &[u8]) -> Option<bool> {
    null.map_or(Some(false), |null| Some(*avro.split_off_first()? == null))
}

impl Writer {
    /// `message` was derived from `schema`, and may have other numbers since.
    pub(super) fn new(schema: &Schema, message: &Message) -> Self {
        let (null, schemas) = match &schema.kind {
            Type::Struct(fields) => (null_of(schema), fields.iter().map(|it| &it.1).collect()),
            _ => (None, vec![schema]),
        };
        let fields = schemas.into_iter().zip(&message.fields).filter_map(|(schema, field)| {
            let (items, one) = match &schema.kind {
                Type::Array(items) => (Some(null_of(items)), &**items),
                _ => (None, schema),
            };
            let value = match &field.kind {
                &Kind::Scalar(scalar) => {
                    ValueWriter::Scalar { scalar, has_presence: field.label != Label::None }
                }
                &Kind::Wrapper(scalar) => ValueWriter::Wrapper(scalar),
                Kind::Decimal => ValueWriter::Decimal { scale: one.decimal_scale().unwrap_or(0) },
                Kind::Date => ValueWriter::Date,
                Kind::Time => ValueWriter::Time,
                Kind::Timestamp => ValueWriter::Timestamp,
                Kind::Message(name) => ValueWriter::Message(Self::new(one, message.nested(name)?)),
            };
            Some(FieldWriter { number: field.number.into(), null: null_of(schema), items, value })
        });
        Self { null, fields: fields.collect() }
    }

    pub(super) fn write(&self, mut avro: &[u8], out: &mut Vec<u8>) -> Option<()> {
        if is_null(self.null, &mut avro)? { Some(()) } else { self.write_fields(&mut avro, out) }
    }

    pub(super) fn first_tag(&self) -> Vec<u8> {
        let mut tag = Vec::new();
        self.fields.iter().take(1).for_each(|it| varint(it.number << 3 | DELIMITED, &mut tag));
        tag
    }

    fn write_fields(&self, avro: &mut &[u8], out: &mut Vec<u8>) -> Option<()> {
        for field in &self.fields {
            match (is_null(field.null, avro)?, field.items) {
                (true, _) => {}
                (false, None) => field.write(avro, out)?,
                (false, Some(null)) => field.write_list(null, avro, out)?,
            }
        }
        Some(())
    }
}

impl FieldWriter {
    #[inline]
    fn write(&self, avro: &mut &[u8], out: &mut Vec<u8>) -> Option<()> {
        let number = self.number;
        match &self.value {
            &ValueWriter::Scalar { scalar, has_presence } => {
                write_scalar(number, scalar, has_presence, avro, out)
            }
            &ValueWriter::Wrapper(scalar) => {
                delimited(number, out, |out| write_scalar(1, scalar, false, avro, out))
            }
            &ValueWriter::Decimal { scale } => delimited(number, out, |out| {
                let unscaled = Unscaled::from_be_bytes(bytes(&mut { *avro })?);
                write_scalar(1, Scalar::Bytes, false, avro, out)?;
                integers(2, [unscaled.digits(&mut [0; 81]).len() as i64, scale.into()], out)
            }),
            ValueWriter::Date => delimited(number, out, |out| integers(1, date(long(avro)?)?, out)),
            ValueWriter::Time => delimited(number, out, |out| {
                let (seconds, nanos) = seconds(long(avro)?);
                integers(1, [seconds / 3600, seconds / 60 % 60, seconds % 60, nanos], out)
            }),
            ValueWriter::Timestamp => {
                delimited(number, out, |out| integers(1, seconds(long(avro)?).into(), out))
            }
            ValueWriter::Message(writer) => {
                delimited(number, out, |out| writer.write_fields(avro, out))
            }
        }
    }

    /// Avro has its items in one block. Numbers are packed, and a null has no place.
    fn write_list(&self, null: Option<u8>, avro: &mut &[u8], out: &mut Vec<u8>) -> Option<()> {
        let count = long(avro)?;
        if count == 0 {
            return Some(());
        }
        let packed = match self.value {
            ValueWriter::Scalar { scalar, .. } if wire_type(scalar) != DELIMITED => Some(scalar),
            _ => None,
        };
        let mut items = |out: &mut Vec<u8>| {
            (0..count).try_for_each(|_| match (is_null(null, avro)?, packed) {
                (true, _) => Some(()),
                (false, Some(scalar)) => write_bare(scalar, avro, out),
                (false, None) => self.write(avro, out),
            })
        };
        if packed.is_some() { delimited(self.number, out, items) } else { items(out) }?;
        long(avro).map(drop)
    }
}

pub(super) fn wire_type(scalar: Scalar) -> u64 {
    match scalar {
        Scalar::Double => FIXED_64,
        Scalar::Float => FIXED_32,
        Scalar::String | Scalar::Bytes => DELIMITED,
        _ => VARINT,
    }
}

#[inline]
fn write_scalar(
    number: u64,
    scalar: Scalar,
    has_presence: bool,
    avro: &mut &[u8],
    out: &mut Vec<u8>,
) -> Option<()> {
    let start = out.len();
    varint(number << 3 | wire_type(scalar), out);
    let value = out.len();
    write_bare(scalar, avro, out)?;
    // Zero, false and the empty string are the values that have only zero bytes.
    if !has_presence && out[value..].iter().all(|&byte| byte == 0) {
        out.truncate(start);
    }
    Some(())
}

#[inline]
fn write_bare(scalar: Scalar, avro: &mut &[u8], out: &mut Vec<u8>) -> Option<()> {
    match scalar {
        Scalar::Double => out.extend_from_slice(&array::<8>(avro)?),
        Scalar::Float => out.extend_from_slice(&array::<4>(avro)?),
        Scalar::Bool => out.push(*avro.split_off_first()?),
        Scalar::String | Scalar::Bytes => {
            let contents = bytes(avro)?;
            varint(contents.len() as u64, out);
            out.extend_from_slice(contents);
        }
        _ => varint(long(avro)?.cast_unsigned(), out),
    }
    Some(())
}

/// As the fields with the numbers from `first` on.
fn integers<const N: usize>(first: u64, values: [i64; N], out: &mut Vec<u8>) -> Option<()> {
    for (number, value) in (first..).zip(values).filter(|&(_, value)| value != 0) {
        varint(number << 3 | VARINT, out);
        varint(value.cast_unsigned(), out);
    }
    Some(())
}

/// The length comes first and is known last. Many take the one byte that is kept for it.
#[inline]
fn delimited(
    number: u64,
    out: &mut Vec<u8>,
    write: impl FnOnce(&mut Vec<u8>) -> Option<()>,
) -> Option<()> {
    varint(number << 3 | DELIMITED, out);
    out.push(0);
    let start = out.len();
    write(out)?;
    let end = out.len();
    varint((end - start) as u64, out);
    let (mut length, width) = ([0; 10], out.len() - end);
    length[..width].copy_from_slice(&out[end..]);
    if width > 1 {
        out.copy_within(start..end, start + width - 1);
    }
    out[start - 1..][..width].copy_from_slice(&length[..width]);
    out.pop();
    Some(())
}

#[inline]
fn varint(mut number: u64, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

/// With the nanoseconds.
fn seconds(millis: i64) -> (i64, i64) {
    (millis.div_euclid(1000), millis.rem_euclid(1000) * 1_000_000)
}

/// The days that stand in for invalid dates in keys lie before any calendar library's first year.
fn date(days: i64) -> Option<[i64; 3]> {
    let in_cycle = jiff::SignedDuration::from_hours(24 * days.rem_euclid(DAYS_OF_CYCLE));
    let date = jiff::civil::date(1970, 1, 1).checked_add(in_cycle).ok()?;
    let year = i64::from(date.year()) + 400 * days.div_euclid(DAYS_OF_CYCLE);
    Some([year, date.month().into(), date.day().into()])
}
