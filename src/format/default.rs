//! A column's default, as its schema gives it.
//!
//! The catalog has a default as the DDL spelled it, so it is cast here as the server would cast it.
//! One that cannot be read is left out of the schema, which changes no value.

use super::codec::json::Json;
use super::column::ValueFormat;
use super::temporal::Temporal;
use super::value::{self, Scratch};
use crate::config::RecordSettings;
use crate::model::{
    Charset, Charsets, Column, ColumnType, Date, DefaultValue, Label, MICROS_PER_DAY,
    MICROS_PER_SECOND, TableName, Unscaled, Value,
};

/// The text that the default has in a JSON record of an unhidden column.
pub(crate) fn default_in_json(
    table: &TableName,
    column: &Column,
    records: &RecordSettings,
) -> Option<String> {
    // The catalog has a literal in UTF-8, whatever the column's character set.
    let column = Column { charset: Some("utf8mb4".into()), ..column.clone() };
    let format =
        match ValueFormat::plan(table, &column, records, false, &Charsets::default()).ok()?.0 {
            ValueFormat::Decimal { scale } if records.has_decimal_numbers(false) => {
                ValueFormat::DecimalNumber { scale }
            }
            format => format,
        };
    json(&column, &format)
}

/// The text that the default has in a JSON record. `format` is the column's, without its mask.
pub(super) fn json(column: &Column, format: &ValueFormat) -> Option<String> {
    let value = match column.default.as_ref()? {
        DefaultValue::Expression => return None,
        DefaultValue::Literal(text) => cast(&column.kind, text)?,
        DefaultValue::Bytes(bytes) => cast_bytes(&column.kind, bytes)?,
        // As in Debezium, the epoch stands for the present time.
        DefaultValue::CurrentTimestamp => cast(&column.kind, "1970-01-01")?,
    };
    let format = match (format, value) {
        // Bytes are in the column's character set, as those of a row are.
        (ValueFormat::Text(_), _) if matches!(column.default, Some(DefaultValue::Bytes(_))) => {
            format
        }
        (ValueFormat::Text(_), _) => &ValueFormat::Text(Charset::Utf8),
        (_, Value::Timestamp(0)) => &ValueFormat::Temporal(Temporal::Instant { fraction: 0 }),
        _ => format,
    };
    let mut out = Vec::new();
    value::write::<Json>(format, column.nullable, &value, &mut Scratch::default(), &mut out)
        .ok()?;
    String::from_utf8(out).ok().filter(|text| text != "null")
}

fn cast_bytes<'a>(kind: &ColumnType, bytes: &'a [u8]) -> Option<Value<'a>> {
    use ColumnType::*;
    match kind {
        Binary { .. } | VarBinary { .. } | Blob { .. } => Some(Value::Bytes(bytes)),
        VarChar { .. } | Text { .. } => Some(Value::Text(bytes)),
        Char { .. } if !bytes.is_ascii() => Some(Value::Text(bytes)),
        Bit { .. } | Integer { .. } | Decimal { .. } | Float { .. } | Double { .. } | Year => {
            let push = |sum: u64, &byte: &u8| Some(sum.checked_mul(256)? + u64::from(byte));
            number(kind, &bytes.iter().try_fold(0, push)?.to_string())
        }
        _ => cast(kind, str::from_utf8(bytes).ok()?),
    }
}

fn cast<'a>(kind: &ColumnType, text: &'a str) -> Option<Value<'a>> {
    use ColumnType as Type;
    Some(match kind {
        Type::Char { .. } => Value::Text(text.trim_end_matches(' ').as_bytes()),
        // Spaces that do not fit are cut off.
        &Type::VarChar { length } => {
            let end = text.char_indices().nth(length as usize).map_or(text.len(), |(at, _)| at);
            Value::Text(&text.as_bytes()[..end])
        }
        Type::Text { .. } => Value::Text(text.as_bytes()),
        Type::Binary { .. } | Type::VarBinary { .. } | Type::Blob { .. } => {
            Value::Bytes(text.as_bytes())
        }
        Type::Enum { labels } => {
            Value::UInt(place(labels, text).map_or(text.parse().ok(), |at| Some(at as u64 + 1))?)
        }
        Type::Set { labels } => {
            let mut members = text.split(',').filter(|member| !member.is_empty());
            let add = |mask, member| Some(mask | 1_u64.checked_shl(place(labels, member)? as u32)?);
            Value::UInt(members.try_fold(0, add).or(text.parse().ok())?)
        }
        &Type::Time { fraction } => Value::Time(rounded(duration(text.trim())?, fraction)),
        Type::Date => Value::Date(date_and_time(text)?.0),
        &Type::DateTime { fraction } => {
            let (day, time) = date_and_time(text)?;
            match rounded(time, fraction) {
                MICROS_PER_DAY => Value::DateTime(day_after(day)?, 0),
                time => Value::DateTime(day, time),
            }
        }
        &Type::Timestamp { fraction } => {
            let (day, time) = date_and_time(text)?;
            let time = rounded(time, fraction);
            Value::Timestamp(day.days_since_epoch().map_or(0, |days| days * MICROS_PER_DAY + time))
        }
        _ => return number(kind, text.trim()),
    })
}

fn place(labels: &[Label], text: &str) -> Option<usize> {
    let find = |is_same: &dyn Fn(&str) -> bool| {
        labels.iter().position(|label| matches!(label, Label::Exact(label) if is_same(label)))
    };
    let text = text.trim_end_matches(' ');
    find(&|label| label == text).or_else(|| find(&|it| it.to_lowercase() == text.to_lowercase()))
}

fn number(kind: &ColumnType, text: &str) -> Option<Value<'static>> {
    let whole = || {
        let mut digits = Vec::new();
        decimal(text, 0)?.write(0, &mut digits);
        String::from_utf8(digits).ok()
    };
    Some(match *kind {
        ColumnType::Integer { unsigned: false, .. } => Value::Int(whole()?.parse().ok()?),
        ColumnType::Integer { .. } | ColumnType::Bit { .. } => Value::UInt(whole()?.parse().ok()?),
        ColumnType::Year => Value::Int(match whole()?.parse().ok()? {
            year @ 1..100 => full_year(year),
            year => year,
        }),
        ColumnType::Decimal { scale, .. } => Value::Decimal(decimal(text, scale)?),
        // The server prints six digits, and keeps no more once the table has been altered.
        ColumnType::Float { digits: None, .. } => {
            Value::Float(format!("{:.5e}", text.parse::<f32>().ok()?).parse().ok()?)
        }
        ColumnType::Float { digits: Some((_, scale)), .. } => Value::Double(with_decimals(
            f64::from(to_scale(text.parse().ok()?, scale) as f32),
            scale,
        )?),
        ColumnType::Double { digits: Some((_, scale)), .. } => {
            Value::Double(with_decimals(to_scale(text.parse().ok()?, scale), scale)?)
        }
        ColumnType::Double { .. } => Value::Double(text.parse().ok()?),
        _ => return None,
    })
}

/// As the server stores a `FLOAT(m,d)`: only the fraction is rounded, and half to even.
fn to_scale(number: f64, scale: u8) -> f64 {
    let unit = 10_f64.powi(scale.into());
    number.floor() + ((number - number.floor()) * unit).round_ties_even() / unit
}

/// And as it prints one.
fn with_decimals(number: f64, scale: u8) -> Option<f64> {
    format!("{number:.0$}", usize::from(scale)).parse().ok()
}

/// To so many digits of a second, half away from zero.
fn rounded(micros: i64, fraction: u8) -> i64 {
    let unit = 10_i64.pow(6_u32.saturating_sub(fraction.into()));
    (micros + micros.signum() * (unit / 2)) / unit * unit
}

fn day_after(Date { year, month, day }: Date) -> Option<Date> {
    let today = jiff::civil::Date::new(year as i16, month as i8, day as i8).ok()?;
    let next = today.tomorrow().ok()?;
    Some(Date { year: next.year() as u16, month: next.month() as u8, day: next.day() as u8 })
}

/// Rounds half away from zero.
pub(super) fn decimal(text: &str, scale: u8) -> Option<Unscaled> {
    let unsigned = text.trim_start_matches(['-', '+']);
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let kept = whole.len() as i64 + i64::from(exponent.parse::<i8>().ok()?) + i64::from(scale);
    let mut digits = whole.chars().chain(fraction.chars()).chain(std::iter::repeat('0'));
    let mut number = Unscaled::default();
    for _ in 0..kept {
        number.push(10, digits.next()?.to_digit(10)?.into());
    }
    number.push(1, (kept >= 0 && digits.next()?.to_digit(10)? >= 5).into());
    Some(if text.starts_with('-') { number.negated() } else { number })
}

fn full_year(two_digits: i64) -> i64 {
    two_digits + if two_digits < 70 { 2000 } else { 1900 }
}

/// The runs of digits in a text.
fn runs(text: &str) -> Vec<&str> {
    text.split(|c: char| !c.is_ascii_digit()).filter(|run| !run.is_empty()).collect()
}

/// Takes hours, minutes, seconds and the digits of the fraction, as far as there are any.
fn micros(parts: &[&str]) -> Option<i64> {
    let part = |index: usize| parts.get(index).map_or(Some(0), |part| part.parse::<u16>().ok());
    let seconds = (0..3).try_fold(0, |sum, index| Some(sum * 60 + i64::from(part(index)?)))?;
    let tenths_of_micros: i64 = format!("{:0<7.7}", parts.get(3).unwrap_or(&"")).parse().ok()?;
    Some(seconds * MICROS_PER_SECOND + (tenths_of_micros + 5) / 10)
}

/// `[D ]HH[:MM[:SS[.fraction]]]`, `HHMMSS[.fraction]` without its leading zeros, or a date and time.
fn duration(text: &str) -> Option<i64> {
    let mut parts = runs(text);
    let first = *parts.first()?;
    let after_space = text.trim_start_matches('-').strip_prefix(first)?.strip_prefix(' ');
    // The server takes a single digit there for stray text.
    if after_space.is_some_and(|rest| rest.trim_start().len() == 1) {
        return duration(text.split(' ').next()?);
    }
    let padded = format!("{first:0>7}");
    let size = if after_space.is_some() {
        i64::from(first.parse::<u8>().ok()?) * MICROS_PER_DAY + micros(&parts[1..])?
    } else if first.len() >= 12 || text.contains([' ', 'T']) {
        date_and_time(text)?.1
    } else if text.contains(':') {
        micros(&parts)?
    } else {
        parts.splice(..1, [&padded[..3], &padded[3..5], &padded[5..]]);
        micros(&parts)?
    };
    Some(if text.starts_with('-') { -size } else { size })
}

/// With any separators, or with none.
fn date_and_time(text: &str) -> Option<(Date, i64)> {
    let mut parts = runs(text);
    let first = *parts.first()?;
    if first.len() > 4 {
        let year = if matches!(first.len(), 8 | 14) { 4 } else { 2 };
        let pairs = (year..first.len()).step_by(2).filter_map(|at| first.get(at..at + 2));
        parts.splice(..1, [&first[..year]].into_iter().chain(pairs));
    }
    let [year, month, day, clock @ ..] = parts.as_slice() else {
        return (first == "0").then_some((Date { year: 0, month: 0, day: 0 }, 0));
    };
    let number: u16 = year.parse().ok()?;
    let year = if year.len() == 2 { full_year(number.into()) as u16 } else { number };
    Some((Date { year, month: month.parse().ok()?, day: day.parse().ok()? }, micros(clock)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_spellings_give_what_the_server_would_print() {
        use ColumnType::*;
        let labels = || ["a", "B"].map(|label| Label::Exact(label.into())).to_vec();
        for (kind, written, printed) in [
            (Integer { bytes: 4, unsigned: false, boolean: false }, " -2.5", "-3"),
            (Integer { bytes: 4, unsigned: true, boolean: false }, "1e3", "1000"),
            (Decimal { precision: 5, scale: 2, unsigned: false }, ".995", "1.00"),
            (Year, "69", "2069"),
            (Date, "1-2-3", "0001-02-03"),
            (Date, "700203", "1970-02-03"),
            (DateTime { fraction: 3 }, "20010203040506.7", "2001-02-03 04:05:06.700"),
            (Timestamp { fraction: 0 }, "0", "0000-00-00 00:00:00"),
            (Time { fraction: 1 }, "-102.5", "-00:01:02.5"),
            (Time { fraction: 0 }, "4:05", "04:05:00"),
            (Time { fraction: 0 }, "-1 2:00:00.5", "-26:00:01"),
            (Time { fraction: 0 }, "0000-00-00 01:00:00", "01:00:00"),
            (DateTime { fraction: 1 }, "1999-12-31 23:59:59.96", "2000-01-01 00:00:00.0"),
            (Enum { labels: labels() }, "b ", "B"),
            (Set { labels: labels() }, "b,A", "a,B"),
        ] {
            assert!(cast(&kind, printed).is_some(), "{printed}");
            assert_eq!(cast(&kind, written), cast(&kind, printed), "{written}");
        }
    }
}
