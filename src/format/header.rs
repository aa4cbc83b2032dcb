//! The headers that tell of a changed key, and of dates that no calendar has.

use serde_json::Map;

use super::codec::json::Json;
use super::column::ValueFormat;
use super::error::{EncodeError, Unfit};
use super::value::{self, ColumnField, Scratch};
use super::{scalar, temporal};
use crate::model::{Change, MICROS_PER_DAY, Value};

pub(super) const NEW_KEY: &[u8] = b"__debezium.newkey";
pub(super) const OLD_KEY: &[u8] = b"__debezium.oldkey";
pub(super) const INVALID_DATES: &[u8] = b"InvalidDates";

/// MySQL's text of the dates that became null or the epoch. A field's name alone stands for the
/// record's own row; the old row of an update has `before.` in front.
#[cold]
pub(super) fn invalid_dates(fields: &[ColumnField], change: &Change) -> Option<String> {
    let old = change.before.filter(|_| change.after.is_some());
    let mut dates = Map::new();
    for (prefix, row) in [("", change.after.or(change.before)), ("before.", old)] {
        let Some(row) = row else { continue };
        dates.extend(fields.iter().filter_map(|field| {
            let text = as_mysql_prints(row[field.position], field.time_digits)?;
            Some((format!("{prefix}{}", field.name), text.into()))
        }));
    }
    (!dates.is_empty()).then(|| serde_json::Value::Object(dates).to_string())
}

fn as_mysql_prints(value: Value, time_digits: Option<u8>) -> Option<String> {
    let (date, time) = temporal::invalid(value)?;
    let mut text = temporal::date_and_time(date, time).to_vec();
    text[10] = b' ';
    match time_digits {
        Some(digits) => temporal::write_fraction(time, digits, &mut text),
        None => text.truncate(10),
    }
    String::from_utf8(text).ok()
}

/// Kafka Connect has a form of its own for this: like JSON, but with decimals as numbers and with
/// only quotes and backslashes escaped. With `hides` it is for a message, without hidden values.
pub(super) fn write_key(
    key: &[ColumnField],
    row: &[Value],
    hides: bool,
    out: &mut Vec<u8>,
) -> Result<(), EncodeError> {
    for (index, field) in key.iter().enumerate() {
        out.push(if index == 0 { b'{' } else { b',' });
        string(&field.name, out);
        out.push(b':');
        if hides && field.is_hidden {
            string("<hidden>", out);
        } else if field.has_connect_times
            && !hides
            && let Some(text) = connect_time(row[field.position])
        {
            out.extend_from_slice(text.as_bytes());
        } else {
            write(field, row[field.position], out).map_err(|it| it.in_column(&field.column))?;
        }
    }
    out.push(b'}');
    Ok(())
}

fn write(field: &ColumnField, value: Value, out: &mut Vec<u8>) -> Result<(), Unfit> {
    let format = match (&field.format, value::unscaled(value)) {
        (&ValueFormat::Decimal { scale }, Some(number)) => {
            scalar::decimal(number, scale, out);
            return Ok(());
        }
        // The key of the row that no schema can hold is still to be named.
        (ValueFormat::Unsigned { .. }, _) => &ValueFormat::Unsigned { typed: false },
        (format, _) => format,
    };
    let start = out.len();
    value::write::<Json>(format, field.nullable, &value, &mut Scratch::default(), out)?;
    if out[start] == b'"' && out[start..].contains(&b'\\') {
        let text: String = serde_json::from_slice(&out[start..]).map_err(|_| Unfit::WrongType)?;
        out.truncate(start);
        string(&text, out);
    }
    Ok(())
}

/// ISO 8601 without quotes. As in Connect, the value and not its type decides between a time, a
/// date and both. `None` for what is no date or time of day.
fn connect_time(value: Value) -> Option<String> {
    let (date, time) = match value {
        Value::Date(date) => (date, 0),
        Value::DateTime(date, time) => (date, time),
        Value::Time(time @ 0..MICROS_PER_DAY) => (temporal::EPOCH, time),
        _ => return None,
    };
    let (days, millis) = (date.days_since_epoch()?, time / 1000);
    let text = temporal::date_and_time(date, time);
    let text = str::from_utf8(&text).ok()?;
    Some(match (days, millis) {
        (0, _) => format!("{}.{:03}Z", &text[11..], millis % 1000),
        (_, 0) => text[..10].to_owned(),
        _ => format!("{text}.{:03}Z", millis % 1000),
    })
}

fn string(text: &str, out: &mut Vec<u8>) {
    out.push(b'"');
    for byte in text.bytes() {
        out.extend(matches!(byte, b'"' | b'\\').then_some(b'\\'));
        out.push(byte);
    }
    out.push(b'"');
}
