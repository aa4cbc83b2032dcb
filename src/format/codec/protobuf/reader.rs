//! Turns Protobuf back into the JSON that Connect's converter would write for the same value.

use super::message::{Field, File, Kind, Label, Message, Scalar, WRAPPERS};
use super::text;
use super::writer::{DAYS_OF_CYCLE, DELIMITED, FIXED_32, FIXED_64, VARINT, wire_type};
use crate::format::codec::avro_reader::{array, long, varint};
use crate::format::codec::json::Json;
use crate::format::codec::{Codec, Datums};

/// A message holds only those that are defined in it, so no input can make the reading go deeper
/// than the schema.
pub(in crate::format::codec) struct ProtobufReader(pub(super) File);

/// One occurrence of a field.
#[derive(Clone, Copy, Default)]
struct Entry<'d> {
    number: u64,
    wire_type: u64,
    bits: u64,
    contents: &'d [u8],
    /// All that follows its tag.
    written: &'d [u8],
}

impl ProtobufReader {
    pub(in crate::format::codec) fn new(schema: &str) -> Option<Self> {
        text::parse(schema).map(Self)
    }

    /// The one that the indexes at the datum's beginning name.
    fn message(&self, datum: &mut &[u8]) -> Option<&Message> {
        let count = long(datum)?;
        let mut index = || usize::try_from(long(datum)?).ok();
        let outer = self.0.messages.get(if count == 0 { 0 } else { index()? })?;
        (1..count).try_fold(outer, |message, _| message.nested.get(index()?))
    }
}

impl Datums for ProtobufReader {
    fn to_json(&self, mut datum: &[u8]) -> Option<Vec<u8>> {
        let (message, mut out) = (self.message(&mut datum)?, Vec::with_capacity(datum.len() * 4));
        match &message.fields[..] {
            [only] if self.0.package == WRAPPERS => {
                read_field(only, message, &entries(datum)?, &mut out)?
            }
            _ => read_message(message, datum, &mut out)?,
        }
        Some(out)
    }

    fn field<'d>(&self, mut datum: &'d [u8], name: &str) -> Option<&'d [u8]> {
        let field = self.message(&mut datum)?.fields.iter().find(|field| field.name == name)?;
        of_number(&entries(datum)?, field.number).last().map(|entry| entry.written)
    }
}

/// Sorted by their numbers.
fn entries(mut datum: &[u8]) -> Option<Vec<Entry<'_>>> {
    let mut entries = Vec::new();
    while !datum.is_empty() {
        let tag = varint(&mut datum)?;
        entries.push(Entry { number: tag >> 3, ..entry(tag & 7, &mut datum)? });
    }
    entries.sort_by_key(|entry| entry.number);
    Some(entries)
}

fn entry<'d>(wire_type: u64, datum: &mut &'d [u8]) -> Option<Entry<'d>> {
    let (start, mut entry) = (*datum, Entry { wire_type, ..Entry::default() });
    match wire_type {
        VARINT => entry.bits = varint(datum)?,
        FIXED_64 => entry.bits = u64::from_le_bytes(array(datum)?),
        FIXED_32 => entry.bits = u32::from_le_bytes(array(datum)?).into(),
        DELIMITED => {
            let length = usize::try_from(varint(datum)?).ok()?;
            entry.contents = datum.split_off(..length)?;
        }
        _ => return None,
    }
    Some(Entry { written: &start[..start.len() - datum.len()], ..entry })
}

fn of_number<'a, 'd>(entries: &'a [Entry<'d>], number: u32) -> &'a [Entry<'d>] {
    let from = &entries[entries.partition_point(|entry| entry.number < number.into())..];
    &from[..from.partition_point(|entry| entry.number == u64::from(number))]
}

fn read_message(message: &Message, datum: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let entries = entries(datum)?;
    out.push(b'{');
    for (index, field) in message.fields.iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        Json::string(&field.name, out);
        out.push(b':');
        read_field(field, message, &entries, out)?;
    }
    out.push(b'}');
    Some(())
}

fn read_field(field: &Field, within: &Message, all: &[Entry], out: &mut Vec<u8>) -> Option<()> {
    match (field.label, of_number(all, field.number), &field.kind) {
        (Label::None, [], &Kind::Scalar(scalar)) => read_scalar(scalar, None, out)?,
        (_, [], _) => out.extend_from_slice(b"null"),
        (Label::Repeated, own, kind) => {
            let mut items = Vec::new();
            for item in own {
                match (kind, item.wire_type) {
                    (&Kind::Scalar(scalar), DELIMITED) if wire_type(scalar) != DELIMITED => {
                        let mut packed = item.contents;
                        while !packed.is_empty() {
                            items.push(entry(wire_type(scalar), &mut packed)?);
                        }
                    }
                    _ => items.push(*item),
                }
            }
            out.push(b'[');
            for (index, item) in items.iter().enumerate() {
                out.extend((index > 0).then_some(b','));
                read_value(kind, within, item, out)?;
            }
            out.push(b']');
        }
        (_, [.., last], kind) => read_value(kind, within, last, out)?,
    }
    Some(())
}

fn read_value(kind: &Kind, within: &Message, entry: &Entry, out: &mut Vec<u8>) -> Option<()> {
    let parts = match kind {
        &Kind::Scalar(scalar) => return read_scalar(scalar, Some(entry), out),
        _ if entry.wire_type != DELIMITED => return None,
        Kind::Message(name) => return read_message(within.nested(name)?, entry.contents, out),
        _ => entries(entry.contents)?,
    };
    let part = |number| of_number(&parts, number).last();
    let [first, second, third, fourth] =
        [1, 2, 3, 4].map(|number| part(number).map_or(0, |it| i128::from(it.bits.cast_signed())));
    let number = match kind {
        &Kind::Wrapper(scalar) => return read_scalar(scalar, part(1), out),
        Kind::Date => days(first, second, third)?,
        Kind::Time => ((first * 60 + second) * 60 + third) * 1000 + fourth / 1_000_000,
        Kind::Timestamp => first * 1000 + second / 1_000_000,
        _ => return read_scalar(Scalar::Bytes, part(1), out),
    };
    Json::integer(number.try_into().ok()?, out);
    Some(())
}

/// One that is absent is zero.
fn read_scalar(scalar: Scalar, entry: Option<&Entry>, out: &mut Vec<u8>) -> Option<()> {
    if entry.is_some_and(|entry| entry.wire_type != wire_type(scalar)) {
        return None;
    }
    let Entry { bits, contents, .. } = entry.copied().unwrap_or_default();
    match scalar {
        Scalar::Double => Json::double(f64::from_bits(bits), out),
        Scalar::Float => Json::float(f32::from_bits(bits as u32), out),
        Scalar::Bool => Json::boolean(bits != 0, out),
        Scalar::String => Json::string(str::from_utf8(contents).ok()?, out),
        Scalar::Bytes => Json::bytes(contents, out),
        _ => Json::integer(bits.cast_signed(), out),
    }
    Some(())
}

fn days(year: i128, month: i128, day: i128) -> Option<i128> {
    let (cycles, in_cycle) = ((year - 1970).div_euclid(400), (year - 1970).rem_euclid(400));
    let (month, day) = (month.try_into().ok()?, day.try_into().ok()?);
    let date = jiff::civil::Date::new(1970 + in_cycle as i16, month, day).ok()?;
    let hours = date.duration_since(jiff::civil::date(1970, 1, 1)).as_hours();
    Some(cycles * i128::from(DAYS_OF_CYCLE) + i128::from(hours / 24))
}
