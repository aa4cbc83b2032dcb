//! What a step makes of one value, with the results that Java gives.

use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use jiff::{SignedDuration, civil};

use super::datum::{DATE, Datum, MILLIS_PER_DAY, TIME, TIMESTAMP, plain_decimal};
use crate::config::{FieldType, TimeForm, TimeUnit, moment};
use crate::format::connect::{Schema, Type};

const OUT_OF_RANGE: &str = "a time lies outside the years 1 to 9999";

#[derive(Debug, PartialEq)]
pub(super) struct Conversion {
    /// For a message.
    pub step: String,
    pub rule: Rule,
}

#[derive(Debug, PartialEq)]
pub(super) enum Rule {
    Cast(FieldType),
    Time(TimeForm),
    Mask(Datum<'static>),
    /// A time without a zone is taken to be of this one. With the nanoseconds to its unit.
    FromZone(TimeZone, i64),
    /// A moment becomes the time that clocks show there: as text, or as a number of that unit.
    ToZone(TimeZone, i64),
    /// Any of Debezium's or Connect's timestamps becomes a record's.
    RecordTime,
}

pub(super) fn schema_of(kind: FieldType) -> Schema {
    Schema::required(match kind {
        FieldType::String => Type::String,
        FieldType::Boolean => Type::Boolean,
        FieldType::Int8 => Type::Int8,
        FieldType::Int16 => Type::Int16,
        FieldType::Int32 => Type::Int32,
        FieldType::Int64 | FieldType::Unix => Type::Int64,
        FieldType::Float32 => Type::Float,
        FieldType::Float64 => Type::Double,
        FieldType::Date => return Schema::logical(Type::Int32, DATE),
        FieldType::Time => return Schema::logical(Type::Int32, TIME),
        FieldType::Timestamp => return Schema::logical(Type::Int64, TIMESTAMP),
    })
}

/// The nanoseconds to its unit, if it is a number that counts from 1970.
pub(super) fn timestamp_unit(schema: &Schema) -> Option<i64> {
    match schema.name.as_deref()? {
        TIMESTAMP | "io.debezium.time.Timestamp" => Some(1_000_000),
        "io.debezium.time.MicroTimestamp" => Some(1000),
        "io.debezium.time.NanoTimestamp" => Some(1),
        _ => None,
    }
}

pub(super) fn is_zoned(schema: &Schema) -> bool {
    schema.name.as_deref() == Some("io.debezium.time.ZonedTimestamp")
}

/// The bits of an integer.
pub(super) fn width(kind: &Type) -> Option<u8> {
    match kind {
        Type::Int8 => Some(8),
        Type::Int16 => Some(16),
        Type::Int32 => Some(32),
        Type::Int64 => Some(64),
        _ => None,
    }
}

impl Conversion {
    /// No error holds the value. Null stays null.
    pub(super) fn apply<'a>(&self, datum: Datum<'a>, from: &Schema) -> Result<Datum<'a>, String> {
        if datum == Datum::Null {
            return Ok(datum);
        }
        let (converted, why) = match &self.rule {
            Rule::Cast(to) => (cast(datum, from, *to), "a value is no number of that type"),
            Rule::Time(form) if from.kind == Type::String => {
                (convert_time(&datum, from, form), "a value does not fit the step's `format`")
            }
            Rule::Time(form) => (convert_time(&datum, from, form), OUT_OF_RANGE),
            Rule::Mask(mask) => return Ok(mask.clone()),
            Rule::FromZone(zone, unit) => (shift(&datum, zone, *unit, -1), OUT_OF_RANGE),
            Rule::ToZone(zone, unit) => (shift(&datum, zone, *unit, 1), OUT_OF_RANGE),
            Rule::RecordTime => (record_time(&datum, from), "an event's time is before 1970"),
        };
        converted.ok_or_else(|| why.into())
    }

    /// Whether different values of this schema give different results.
    pub(super) fn keeps_apart(&self, from: &Schema) -> bool {
        match self.rule {
            Rule::Cast(FieldType::String) => true,
            Rule::Cast(to) => {
                width(&from.kind).is_some_and(|it| Some(it) <= width(&schema_of(to).kind))
            }
            _ => false,
        }
    }
}

pub(super) fn cast<'a>(datum: Datum<'a>, from: &Schema, to: FieldType) -> Option<Datum<'a>> {
    use FieldType::{Boolean, Float32, Float64, Int8, Int16, Int32, Int64};
    let whole = |number: i128| match to {
        Int8 => i128::from(number as i8),
        Int16 => (number as i16).into(),
        Int32 => (number as i32).into(),
        _ if width(&from.kind).is_some() => number,
        _ => (number as i64).into(),
    };
    Some(match (datum, to) {
        (datum, FieldType::String) => Datum::Text(datum.into_text(from)),
        (Datum::Text(text), Boolean) => Datum::Boolean(text.eq_ignore_ascii_case("true")),
        (Datum::Text(text), Float32) => Datum::Float(text.trim().parse().ok()?),
        (Datum::Text(text), Float64) => Datum::Double(text.trim().parse().ok()?),
        (Datum::Text(text), _) => Datum::Integer(text.parse().ok().filter(|&it| whole(it) == it)?),
        (Datum::Boolean(value), _) => return cast(Datum::Integer(value.into()), from, to),
        (Datum::Integer(number), Boolean) => Datum::Boolean(number != 0),
        (Datum::Integer(number), Float32) => Datum::Float(number as f32),
        (Datum::Integer(number), Float64) => Datum::Double(number as f64),
        (Datum::Integer(number), _) => Datum::Integer(whole(number)),
        (Datum::Float(number), _) => return cast(Datum::Double(number.into()), from, to),
        (Datum::Double(number), Boolean) => Datum::Boolean(number as i64 != 0),
        (Datum::Double(number), Float32) => Datum::Float(number as f32),
        (Datum::Double(number), Float64) => Datum::Double(number),
        (Datum::Double(number), Int64) => Datum::Integer((number as i64).into()),
        (Datum::Double(number), _) => Datum::Integer(whole((number as i32).into())),
        (Datum::Decimal(number, scale), Float32 | Float64) => {
            return cast(Datum::text(plain_decimal(number, scale)), from, to);
        }
        (Datum::Decimal(number, scale), _) => {
            let text = plain_decimal(number, scale);
            let digits = text.split('.').next()?.bytes().filter(u8::is_ascii_digit);
            let size =
                digits.fold(0_i64, |sum, it| sum.wrapping_mul(10).wrapping_add((it - b'0').into()));
            let number = if number.is_negative() { size.wrapping_neg() } else { size };
            return cast(Datum::Integer(number.into()), from, to);
        }
        (Datum::Null | Datum::Bytes(_) | Datum::Nested(_), _) => return None,
    })
}

fn convert_time<'a>(datum: &Datum, from: &Schema, form: &TimeForm) -> Option<Datum<'a>> {
    let nanos: i128 = match form.unit {
        TimeUnit::Seconds => 1_000_000_000,
        TimeUnit::Milliseconds => 1_000_000,
        TimeUnit::Microseconds => 1000,
        TimeUnit::Nanoseconds => 1,
    };
    let millis: i64 = match (datum, datum.millis(from)) {
        (_, Some(millis)) => millis,
        (Datum::Text(text), _) => form.pattern.as_ref()?.read(text)?,
        (Datum::Integer(number), _) => (number.checked_mul(nanos)? / 1_000_000).try_into().ok()?,
        _ => return None,
    };
    let number: i64 = match form.to {
        FieldType::String => return form.pattern.as_ref()?.format(millis).map(Datum::text),
        FieldType::Unix => (i128::from(millis) * 1_000_000 / nanos).try_into().ok()?,
        FieldType::Date => i32::try_from(millis.div_euclid(MILLIS_PER_DAY)).ok()?.into(),
        FieldType::Time => millis.rem_euclid(MILLIS_PER_DAY),
        _ => millis,
    };
    Some(Datum::Integer(number.into()))
}

/// Where clocks are changed, the offset before that counts.
fn offset_at(zone: &TimeZone, at: civil::DateTime) -> Offset {
    match zone.to_ambiguous_timestamp(at).offset() {
        AmbiguousOffset::Unambiguous { offset } => offset,
        AmbiguousOffset::Gap { before, .. } | AmbiguousOffset::Fold { before, .. } => before,
    }
}

fn shift<'a>(datum: &Datum, zone: &TimeZone, unit: i64, sign: i128) -> Option<Datum<'a>> {
    match datum {
        &Datum::Integer(number) => {
            let at = moment((number * i128::from(unit)).div_euclid(1_000_000).try_into().ok()?)?;
            let seconds = i128::from(offset_at(zone, at).seconds());
            Some(Datum::Integer(number + sign * seconds * 1_000_000_000 / i128::from(unit)))
        }
        Datum::Text(text) => {
            let at = Offset::UTC.to_datetime(text.parse().ok()?);
            let seconds = offset_at(zone, at).seconds();
            let at = at.checked_add(SignedDuration::from_secs(seconds.into())).ok()?;
            let (sign, size) = (if seconds < 0 { '-' } else { '+' }, seconds.abs());
            Some(Datum::text(match (size / 3600, size / 60 % 60, size % 60) {
                (0, 0, 0) => format!("{at}Z"),
                (hours, minutes, 0) => format!("{at}{sign}{hours:02}:{minutes:02}"),
                (hours, minutes, rest) => format!("{at}{sign}{hours:02}:{minutes:02}:{rest:02}"),
            }))
        }
        _ => None,
    }
}

fn record_time<'a>(datum: &Datum, from: &Schema) -> Option<Datum<'a>> {
    let millis = match datum {
        Datum::Integer(number) => {
            number * i128::from(timestamp_unit(from).unwrap_or(1_000_000)) / 1_000_000
        }
        Datum::Text(text) => text.parse::<jiff::Timestamp>().ok()?.as_millisecond().into(),
        _ => return None,
    };
    (0..=i64::MAX.into()).contains(&millis).then_some(Datum::Integer(millis))
}
