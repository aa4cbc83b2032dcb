//! Dates and times, as numbers since 1970 or as ISO 8601.

use super::codec::Codec;
use super::error::Unfit;
use crate::model::{Date, MICROS_PER_DAY, MICROS_PER_SECOND, Value, write_padded};

pub(super) const EPOCH: Date = Date { year: 1970, month: 1, day: 1 };
/// Before the year 1, with which real dates begin.
const FIRST_STAND_IN_DAY: i64 = -1_000_000;

/// What became of a value.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fidelity {
    Exact,
    /// It is no day of the calendar, and another value stands in for it.
    ZeroDate,
}

/// Where a format is `typed`, a schema limits its numbers.
#[derive(Clone, Copy, Debug)]
pub(super) enum Temporal {
    Days,
    IsoDate,
    TimeMillis {
        typed: bool,
    },
    TimeNanos,
    IsoTime,
    EpochMillis,
    EpochMicros,
    EpochNanos {
        typed: bool,
    },
    IsoDateTime,
    /// A TIMESTAMP in UTC, with that many digits of fraction.
    Instant {
        fraction: u8,
    },
}

#[inline]
pub(super) fn write<C: Codec>(
    format: Temporal,
    nullable: bool,
    value: Value,
    out: &mut Vec<u8>,
) -> Result<Fidelity, Unfit> {
    let (date, time) = match (format, value) {
        (_, Value::Time(micros)) => return duration::<C>(format, micros, out),
        (Temporal::Instant { fraction }, Value::Timestamp(micros)) => {
            return instant::<C>(micros, fraction, nullable, out);
        }
        (Temporal::Days | Temporal::IsoDate, Value::Date(date)) => (date, 0),
        (Temporal::Days | Temporal::IsoDate, _) => return Err(Unfit::WrongType),
        (_, Value::DateTime(date, time)) => (date, time),
        _ => return Err(Unfit::WrongType),
    };
    let (date, days, time, written) = match date.days_since_epoch() {
        Some(days) => (date, days, time, Fidelity::Exact),
        None if nullable => return C::null(true, out).map(|()| Fidelity::ZeroDate),
        None => (EPOCH, 0, 0, Fidelity::ZeroDate),
    };
    moment::<C>(format, date, days, time, out).map(|()| written)
}

/// In a key, one replacement for all dates that no calendar has would make one row of many. So there
/// each gets a value that no other date has.
pub(super) fn write_in_key<C: Codec>(
    format: Temporal,
    value: Value,
    out: &mut Vec<u8>,
) -> Result<Fidelity, Unfit> {
    // No TIMESTAMP is the epoch, so the zero one is told apart by that.
    let Some((date, time)) = invalid(value).filter(|_| !matches!(value, Value::Timestamp(_)))
    else {
        return write::<C>(format, false, value, out);
    };
    let number = i64::from(date.year) * 416 + i64::from(date.month) * 32 + i64::from(date.day);
    match format {
        // Real dates span all 64 bits here, but only the multiples of 1000.
        Temporal::EpochNanos { .. } => {
            let micros = number * MICROS_PER_DAY + time;
            C::integer(i64::MIN / 1000 * 1000 + micros + micros / 999 + 1, out);
        }
        _ => moment::<C>(format, date, FIRST_STAND_IN_DAY - number, time, out)?,
    }
    Ok(Fidelity::ZeroDate)
}

/// The day and the time of a value that no calendar has.
pub(super) fn invalid(value: Value) -> Option<(Date, i64)> {
    let (date, time) = match value {
        Value::Date(date) => (date, 0),
        Value::DateTime(date, time) => (date, time),
        Value::Timestamp(0) => (Date { year: 0, month: 0, day: 0 }, 0),
        _ => return None,
    };
    date.days_since_epoch().is_none().then_some((date, time))
}

/// Text is made from `date`, and a number from `days`.
#[inline(always)]
fn moment<C: Codec>(
    format: Temporal,
    date: Date,
    days: i64,
    time: i64,
    out: &mut Vec<u8>,
) -> Result<(), Unfit> {
    let micros = days * MICROS_PER_DAY + time;
    match format {
        Temporal::Days => C::integer(days, out),
        Temporal::EpochMillis => C::integer(micros.div_euclid(1000), out),
        Temporal::EpochMicros => C::integer(micros, out),
        Temporal::EpochNanos { typed } => {
            C::wide(i128::from(micros) * 1000, typed, Unfit::Nanoseconds, out)?
        }
        Temporal::IsoDate => in_utc::<C>(out, |out| {
            out.extend_from_slice(&date_and_time(date, 0)[..10]);
        }),
        Temporal::IsoDateTime => in_utc::<C>(out, |out| {
            out.extend_from_slice(&date_and_time(date, time));
            shortest_fraction(time, out);
        }),
        _ => return Err(Unfit::WrongType),
    }
    Ok(())
}

fn duration<C: Codec>(format: Temporal, micros: i64, out: &mut Vec<u8>) -> Result<Fidelity, Unfit> {
    match format {
        // Connect's converters refuse to read such a time.
        Temporal::TimeMillis { typed: true } if !(0..=MICROS_PER_DAY).contains(&micros) => {
            return Err(Unfit::TimeOfDay);
        }
        Temporal::TimeMillis { .. } => C::integer(micros / 1000, out),
        Temporal::TimeNanos => C::integer(micros.saturating_mul(1000), out),
        Temporal::IsoTime => in_utc::<C>(out, |out| {
            let seconds = (micros / MICROS_PER_SECOND).unsigned_abs();
            out.extend((micros < 0).then_some(b'-'));
            write_hours(seconds, out);
            shortest_fraction(micros, out);
        }),
        _ => return Err(Unfit::WrongType),
    }
    Ok(Fidelity::Exact)
}

/// As `838:59:59`.
pub(super) fn write_hours(seconds: u64, out: &mut Vec<u8>) {
    write_padded(seconds / 3600, if seconds < 100 * 3600 { 2 } else { 3 }, out);
    for part in [seconds / 60 % 60, seconds % 60] {
        out.push(b':');
        write_padded(part, 2, out);
    }
}

fn instant<C: Codec>(
    micros: i64,
    fraction: u8,
    nullable: bool,
    out: &mut Vec<u8>,
) -> Result<Fidelity, Unfit> {
    if micros == 0 && nullable {
        return C::null(true, out).map(|()| Fidelity::ZeroDate);
    }
    let days = micros.div_euclid(MICROS_PER_DAY).try_into().map_err(|_| Unfit::WrongType)?;
    let text = date_and_time(Date::from_days_since_epoch(days), micros % MICROS_PER_DAY);
    in_utc::<C>(out, |out| {
        out.extend_from_slice(&text);
        write_fraction(micros, fraction, out);
    });
    Ok(if micros == 0 { Fidelity::ZeroDate } else { Fidelity::Exact })
}

#[inline]
fn in_utc<C: Codec>(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    C::verbatim(out, |out| {
        write(out);
        out.push(b'Z');
    });
}

#[inline]
pub(super) fn date_and_time(date: Date, micros: i64) -> [u8; 19] {
    let (year, seconds) = (u32::from(date.year), (micros / MICROS_PER_SECOND) as u32);
    let mut text = *b"0000-00-00T00:00:00";
    let (month, day) = (date.month.into(), date.day.into());
    let pairs =
        [year / 100, year % 100, month, day, seconds / 3600, seconds / 60 % 60, seconds % 60];
    for (at, pair) in [0, 2, 5, 8, 11, 14, 17].into_iter().zip(pairs) {
        text[at] += (pair / 10 % 10) as u8;
        text[at + 1] += (pair % 10) as u8;
    }
    text
}

#[inline]
pub(super) fn write_fraction(micros: i64, digits: u8, out: &mut Vec<u8>) {
    if digits > 0 {
        out.push(b'.');
        write_padded((micros % MICROS_PER_SECOND).unsigned_abs(), 6, out);
        out.truncate(out.len() - usize::from(6 - digits));
    }
}

fn shortest_fraction(micros: i64, out: &mut Vec<u8>) {
    let zeros = (1..=6).take_while(|&places| micros % 10_i64.pow(places) == 0).count();
    write_fraction(micros, 6 - zeros as u8, out);
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::format::codec::json::Json;

    fn text(format: Temporal, value: Value) -> Option<String> {
        let mut out = Vec::new();
        write::<Json>(format, false, value, &mut out).ok()?;
        String::from_utf8(out).ok()
    }

    #[test]
    fn an_instant_has_its_column_s_digits() {
        let at = Value::Timestamp(1_709_212_455_100_000);
        let at = |fraction| text(Temporal::Instant { fraction }, at).unwrap();
        assert_eq!(at(0), "\"2024-02-29T13:14:15Z\"");
        assert_eq!(at(3), "\"2024-02-29T13:14:15.100Z\"");
    }

    #[test]
    fn what_a_type_cannot_hold_is_exact_or_refused() {
        let long = Value::Time(-3_020_399_500_000);
        let late = Value::DateTime(Date { year: 9999, month: 12, day: 31 }, 1);
        for (format, value, want) in [
            (Temporal::IsoTime, long, Some("\"-838:59:59.5Z\"")),
            (Temporal::TimeMillis { typed: false }, long, Some("-3020399500")),
            (Temporal::TimeMillis { typed: true }, long, None),
            (Temporal::EpochNanos { typed: false }, late, Some("253402214400000001000")),
            (Temporal::EpochNanos { typed: true }, late, None),
        ] {
            assert_eq!(text(format, value).as_deref(), want, "{format:?}");
        }
    }

    #[test]
    fn no_two_dates_have_one_key_in_any_mode() {
        let dates = [0, 1, 1677, 1678, 1970, 2020, 2021, 9999].into_iter().flat_map(|year| {
            (0..=12).flat_map(move |month| (0..=31).map(move |day| Date { year, month, day }))
        });
        let days: Vec<_> = dates.clone().map(Value::Date).collect();
        let times = [0, 1000, 999_000, 1_000_000, MICROS_PER_DAY - 1000];
        let moments: Vec<_> =
            dates.flat_map(|date| times.map(|time| Value::DateTime(date, time))).collect();
        for (format, values) in [
            (Temporal::Days, &days),
            (Temporal::IsoDate, &days),
            (Temporal::EpochMillis, &moments),
            (Temporal::EpochMicros, &moments),
            (Temporal::EpochNanos { typed: false }, &moments),
            (Temporal::IsoDateTime, &moments),
        ] {
            let key = |&value| {
                let mut out = Vec::new();
                write_in_key::<Json>(format, value, &mut out).unwrap();
                out
            };
            assert_eq!(
                BTreeSet::from_iter(values.iter().map(key)).len(),
                values.len(),
                "{format:?}"
            );
        }
    }
}
