//! Writes a row's values, each in its column's format.

use std::sync::Arc;

use super::codec::avro::Avro;
use super::codec::json::Json;
use super::codec::{Codec, Framing};
use super::column::{Labels, ValueFormat};
use super::error::{EncodeError, Unfit};
use super::escape::KEPT_BYTES;
use super::mask::{ColumnMask, Hashers};
use super::scalar;
use super::temporal::{self, Fidelity};
use super::transform::RouteAddress;
use crate::config::BinaryMode;
use crate::model::{Unscaled, Value};

/// Space that is used again from row to row. It is the caller's, and serves any plan.
#[derive(Default)]
pub(crate) struct Scratch {
    converted: String,
    unmasked: Vec<u8>,
    pub(super) spelled: Vec<u8>,
    /// What [`EncodeError::Unopened`] is about.
    pub(crate) unopened: Option<Arc<RouteAddress>>,
    hashers: Hashers,
    /// Where each field of the row written last begins, and where the last one ends.
    bounds: Vec<usize>,
    /// How many were replaced in each of the value's fields. Empty while there were none.
    pub(super) zero_dates: Vec<u64>,
    /// Whether the change being written has a date that no calendar has.
    pub(super) has_invalid_date: bool,
}

impl Scratch {
    #[cold]
    pub(super) fn count_zero_date(&mut self, field: usize) {
        self.zero_dates.resize(self.zero_dates.len().max(field + 1), 0);
        self.zero_dates[field] += 1;
    }
}

/// A column as a member of a key or of a value.
pub(super) struct ColumnField {
    pub column: String,
    /// In the record.
    pub name: String,
    /// Of its column in a row.
    pub position: usize,
    /// All that comes before the value: `{"id":` or `,"name":`, or the branch of Avro's union.
    pub lead: Vec<u8>,
    pub format: ValueFormat,
    pub nullable: bool,
    /// Dates and times have Connect's own types, which it spells out in a header.
    pub has_connect_times: bool,
    /// Of a DATETIME or TIMESTAMP: the digits of its fraction.
    pub time_digits: Option<u8>,
    /// No message may show its value.
    pub is_hidden: bool,
}

impl ColumnField {
    #[inline(always)]
    pub(super) fn write<C: Codec>(
        &self,
        row: &[Value],
        scratch: &mut Scratch,
        out: &mut Vec<u8>,
    ) -> Result<Fidelity, EncodeError> {
        C::write_lead(&self.lead, out);
        let fidelity = write::<C>(&self.format, self.nullable, &row[self.position], scratch, out)
            .map_err(|unfit| unfit.in_column(&self.column))?;
        if fidelity == Fidelity::ZeroDate {
            scratch.has_invalid_date = true;
        }
        Ok(fidelity)
    }
}

/// The columns of a table's keys or of its values, and what goes around each of those.
pub(super) struct RowWriter {
    pub fields: Vec<ColumnField>,
    pub framing: Framing,
}

impl RowWriter {
    /// Leaves the struct open for further fields.
    pub(super) fn write<C: Codec>(
        &self,
        row: &[Value],
        scratch: &mut Scratch,
        out: &mut Vec<u8>,
    ) -> Result<(), EncodeError> {
        scratch.bounds.clear();
        scratch.bounds.push(out.len());
        for (index, field) in self.fields.iter().enumerate() {
            if field.write::<C>(row, scratch, out)? == Fidelity::ZeroDate {
                scratch.count_zero_date(index);
            }
            scratch.bounds.push(out.len());
        }
        Ok(())
    }

    /// A whole object of JSON. With `other`, it has only the fields that are spelled otherwise in
    /// that row, so that it does not even tell when a hidden value has changed.
    pub(super) fn write_object(
        &self,
        row: &[Value],
        other: Option<&[Value]>,
        scratch: &mut Scratch,
        out: &mut Vec<u8>,
    ) -> Result<(), EncodeError> {
        let start = out.len();
        match other {
            None => self.write::<Json>(row, scratch, out)?,
            Some(other) => {
                for field in self.fields.iter().filter(|it| row[it.position] != other[it.position])
                {
                    let own = out.len();
                    field.write::<Json>(row, scratch, out)?;
                    let end = out.len();
                    field.write::<Json>(other, scratch, out)?;
                    out.truncate(if out[own..end] == out[end..] { own } else { end });
                }
            }
        }
        match out.get_mut(start) {
            Some(lead) => *lead = b'{',
            None => out.push(b'{'),
        }
        out.push(b'}');
        Ok(())
    }

    /// Most of an update is unchanged, so runs of values equal to those in `previous`, which
    /// `write` was given just before, are copied from it in one piece.
    pub(super) fn write_changed<C: Codec>(
        &self,
        row: &[Value],
        previous: &[Value],
        scratch: &mut Scratch,
        out: &mut Vec<u8>,
    ) -> Result<(), EncodeError> {
        let mut unchanged_from = 0;
        for (index, field) in self.fields.iter().enumerate() {
            if previous[field.position] == row[field.position] {
                continue;
            }
            if unchanged_from < index {
                out.extend_from_within(scratch.bounds[unchanged_from]..scratch.bounds[index]);
            }
            unchanged_from = index + 1;
            if field.write::<C>(row, scratch, out)? == Fidelity::ZeroDate {
                scratch.count_zero_date(index);
            }
        }
        out.extend_from_within(scratch.bounds[unchanged_from]..scratch.bounds[self.fields.len()]);
        Ok(())
    }
}

#[inline(always)]
pub(super) fn write<C: Codec>(
    format: &ValueFormat,
    nullable: bool,
    value: &Value,
    scratch: &mut Scratch,
    out: &mut Vec<u8>,
) -> Result<Fidelity, Unfit> {
    match (format, value) {
        (ValueFormat::Integer, &Value::Int(number))
        | (ValueFormat::Micros, &Value::Time(number)) => C::integer(number, out),
        (ValueFormat::Integer | ValueFormat::Unsigned { .. }, &Value::UInt(number))
            if number >> 63 == 0 =>
        {
            C::integer(number.cast_signed(), out)
        }
        (ValueFormat::Text(charset), Value::Text(bytes)) => {
            C::text(bytes, charset, &mut scratch.converted, out)
        }
        (ValueFormat::KeyText(charset), Value::Text(bytes)) => match charset.with_lost_bytes(bytes)
        {
            None => C::text(bytes, charset, &mut scratch.converted, out),
            Some(text) => C::string(&text, out),
        },
        (ValueFormat::Masked(mask), _) => masked::<C>(mask, nullable, value, scratch, out)?,
        (_, Value::Null) => C::null(nullable, out)?,
        _ => return write_other::<C>(format, nullable, value, out),
    }
    Ok(Fidelity::Exact)
}

fn write_other<C: Codec>(
    format: &ValueFormat,
    nullable: bool,
    value: &Value,
    out: &mut Vec<u8>,
) -> Result<Fidelity, Unfit> {
    match (format, *value) {
        (ValueFormat::Integer, Value::UInt(number)) => C::integer(number.cast_signed(), out),
        (&ValueFormat::Unsigned { typed }, Value::UInt(number)) => {
            C::wide(number.into(), typed, Unfit::Unsigned, out)?
        }
        (ValueFormat::Boolean, Value::UInt(bit)) => C::boolean(bit != 0, out),
        (ValueFormat::Boolean, Value::Int(number)) => C::boolean(number != 0, out),
        (ValueFormat::Float, Value::Float(number)) => C::float(number, out),
        (ValueFormat::Double, Value::Float(number)) => C::double(number.into(), out),
        (ValueFormat::Double, Value::Double(number)) => C::double(number, out),
        (ValueFormat::Decimal { .. }, value) => {
            let (bytes, used) = unscaled(value).ok_or(Unfit::WrongType)?.to_be_bytes();
            C::bytes(&bytes[used], out);
        }
        (&ValueFormat::DecimalNumber { scale }, value) => {
            scalar::decimal(unscaled(value).ok_or(Unfit::WrongType)?, scale, out)
        }
        (&ValueFormat::DecimalText { scale }, Value::Decimal(number)) => {
            C::verbatim(out, |out| number.write(scale, out))
        }
        (&ValueFormat::DecimalDouble { scale }, Value::Decimal(number)) => {
            let start = out.len();
            number.write(scale, out);
            let nearest = str::from_utf8(&out[start..]).ok().and_then(|text| text.parse().ok());
            out.truncate(start);
            C::double(nearest.ok_or(Unfit::WrongType)?, out);
        }
        (&ValueFormat::Bits { bytes }, Value::UInt(bits)) => {
            C::bytes(&bits.to_le_bytes()[..bytes], out)
        }
        (&ValueFormat::Temporal(format), value) => {
            return temporal::write::<C>(format, nullable, value, out);
        }
        (&ValueFormat::KeyTemporal(format), value) => {
            return temporal::write_in_key::<C>(format, value, out);
        }
        (&ValueFormat::Bytes { mode, padded_to }, Value::Bytes(bytes)) => match padded_to {
            Some(length) if bytes.len() > length.into() => return Err(Unfit::WrongType),
            Some(length) => binary::<C>(&padded::<255>(bytes)?[..length.into()], mode, out),
            None => binary::<C>(bytes, mode, out),
        },
        (ValueFormat::Enum(_), Value::UInt(0)) => C::string("", out),
        (ValueFormat::Enum(labels), Value::UInt(index)) => {
            let label = label::<C>(labels, index - 1)?;
            C::verbatim(out, |out| out.extend_from_slice(label));
        }
        (ValueFormat::Set(labels), Value::UInt(mask)) => {
            C::verbatim(out, |out| set::<C>(labels, mask, out))?
        }
        (&ValueFormat::Geometry { is_point }, Value::Bytes(stored)) => {
            geometry::<C>(stored, is_point, out)?
        }
        (ValueFormat::Vector, Value::Bytes(bytes)) => {
            let (numbers, []) = bytes.as_chunks() else { return Err(Unfit::WrongType) };
            C::floats(numbers.iter().copied().map(f32::from_le_bytes), out);
        }
        (ValueFormat::Printed(printed), value) => printed.write::<C>(value, out)?,
        (ValueFormat::Uuid, Value::Bytes(bytes)) => spelled::<C, _>(bytes, scalar::uuid, out)?,
        (ValueFormat::Inet4, Value::Bytes(bytes)) => spelled::<C, _>(bytes, scalar::inet4, out)?,
        (ValueFormat::Inet6, Value::Bytes(bytes)) => spelled::<C, _>(bytes, scalar::inet6, out)?,
        _ => return Err(Unfit::WrongType),
    }
    Ok(Fidelity::Exact)
}

/// Stars hide even that a value is null.
#[inline(never)]
fn masked<C: Codec>(
    (mask, format): &(ColumnMask, ValueFormat),
    nullable: bool,
    value: &Value,
    scratch: &mut Scratch,
    out: &mut Vec<u8>,
) -> Result<(), Unfit> {
    match (mask, value) {
        (ColumnMask::Stars(stars), _) => C::string(stars, out),
        (_, Value::Null) => C::null(nullable, out)?,
        _ => {
            // Avro's spelling of text is its UTF-8, whatever the column's type and character set.
            let mut plain = std::mem::take(&mut scratch.unmasked);
            write::<Avro>(format, false, value, scratch, &mut plain)?;
            mask.write::<C>(Avro::contents(&plain), &mut scratch.hashers, out)?;
            plain.clear();
            plain.shrink_to(KEPT_BYTES);
            scratch.unmasked = plain;
        }
    }
    Ok(())
}

/// Of a DECIMAL, or of a BIGINT UNSIGNED that is given as one.
pub(super) fn unscaled(value: Value) -> Option<Unscaled> {
    match value {
        Value::Decimal(number) => Some(number),
        Value::UInt(digits) => {
            let mut number = Unscaled::default();
            number.push(1, digits);
            Some(number)
        }
        _ => None,
    }
}

fn binary<C: Codec>(bytes: &[u8], mode: BinaryMode, out: &mut Vec<u8>) {
    use base64_simd::{STANDARD, URL_SAFE};
    match mode {
        BinaryMode::Bytes => C::bytes(bytes, out),
        BinaryMode::Base64 => C::verbatim(out, |out| STANDARD.encode_append(bytes, out)),
        BinaryMode::Base64UrlSafe => C::verbatim(out, |out| URL_SAFE.encode_append(bytes, out)),
        BinaryMode::Hex => C::verbatim(out, |out| scalar::hex(bytes, out)),
    }
}

fn spelled<C: Codec, const N: usize>(
    bytes: &[u8],
    spell: fn([u8; N], &mut Vec<u8>),
    out: &mut Vec<u8>,
) -> Result<(), Unfit> {
    padded(bytes).map(|bytes| C::verbatim(out, |out| spell(bytes, out)))
}

fn padded<const N: usize>(bytes: &[u8]) -> Result<[u8; N], Unfit> {
    let mut full = [0; N];
    full.get_mut(..bytes.len()).ok_or(Unfit::WrongType)?.copy_from_slice(bytes);
    Ok(full)
}

pub(super) fn label<C: Codec>(labels: &Labels, index: u64) -> Result<&[u8], Unfit> {
    let index = u16::try_from(index).map_err(|_| Unfit::UnknownLabel)?;
    let label = labels.get(usize::from(index)).ok_or(Unfit::UnknownLabel)?;
    label.as_ref().map(C::label).ok_or(Unfit::UnprovenLabel(index))
}

fn set<C: Codec>(labels: &Labels, mut mask: u64, out: &mut Vec<u8>) -> Result<(), Unfit> {
    let start = out.len();
    while mask != 0 {
        // Like the server, this puts no comma after an empty first label.
        if out.len() > start {
            out.push(b',');
        }
        out.extend_from_slice(label::<C>(labels, mask.trailing_zeros().into())?);
        mask &= mask - 1;
    }
    Ok(())
}

/// The server stores the SRID, then little-endian WKB. A NOT NULL column that was given no value
/// holds no bytes at all.
fn geometry<C: Codec>(stored: &[u8], is_point: bool, out: &mut Vec<u8>) -> Result<(), Unfit> {
    let (srid, wkb) = match stored.split_first_chunk() {
        Some((srid, wkb)) => (u32::from_le_bytes(*srid), wkb),
        None if stored.is_empty() => (0, stored),
        None => return Err(Unfit::WrongType),
    };
    C::syntax(b"{", out);
    if is_point {
        let [order, _, _, _, _, coordinates @ ..] = padded::<21>(wkb)?;
        let read = if order == 0 { f64::from_be_bytes } else { f64::from_le_bytes };
        for (name, &bytes) in [b"\"x\":", b"\"y\":"].into_iter().zip(coordinates.as_chunks().0) {
            C::syntax(name, out);
            C::double(read(bytes), out);
            C::syntax(b",", out);
        }
        out.extend_from_slice(C::PRESENT);
    }
    C::syntax(b"\"wkb\":", out);
    C::bytes(wkb, out);
    C::syntax(b",\"srid\":", out);
    out.extend_from_slice(if srid == 0 { C::ABSENT } else { C::PRESENT });
    if srid != 0 {
        C::unsigned_32(srid, out);
    }
    C::syntax(b"}", out);
    Ok(())
}
