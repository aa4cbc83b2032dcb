//! The patterns of Java's `SimpleDateFormat`, in UTC and in the English of the United States.

use std::fmt::Write;

use jiff::civil::{Date, DateTime};
use jiff::{SignedDuration, ToSpan};

const EPOCH: DateTime = jiff::civil::datetime(1970, 1, 1, 0, 0, 0, 0);
const LETTERS: &str = "yYMLdDwEuaHkKhmsSzZX";
const MONTHS: &str =
    "January February March April May June July August September October November December";
const DAYS: &str = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday";

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct DatePattern(Vec<DatePiece>);

#[derive(Clone, Copy, Debug, PartialEq)]
enum DatePiece {
    Literal(char),
    /// With how often it is repeated.
    Letter(char, usize),
}

/// Takes milliseconds since 1970. `None` outside the years 1 to 9999.
pub(crate) fn moment(millis: i64) -> Option<DateTime> {
    EPOCH.checked_add(SignedDuration::from_millis(millis)).ok().filter(|it| it.year() > 0)
}

impl DatePattern {
    /// `yyyyMMdd`
    pub(super) fn day() -> Self {
        Self(vec![DatePiece::Letter('y', 4), DatePiece::Letter('M', 2), DatePiece::Letter('d', 2)])
    }

    /// The error says what to write instead.
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let (mut pieces, mut rest, mut is_quoted) = (Vec::new(), text.chars().peekable(), false);
        while let Some(character) = rest.next() {
            match character {
                '\'' if rest.next_if_eq(&'\'').is_none() => is_quoted = !is_quoted,
                _ if is_quoted || !character.is_ascii_alphabetic() => {
                    pieces.push(DatePiece::Literal(character));
                }
                _ if LETTERS.contains(character) => {
                    let count = 1 + std::iter::from_fn(|| rest.next_if_eq(&character)).count();
                    pieces.push(DatePiece::Letter(character, count.min(64)));
                }
                _ => {
                    return Err(format!(
                        "use only the letters {LETTERS} of Java's SimpleDateFormat, and put any \
                         other between single quotes, as in yyyy-MM-dd'T'HH:mm:ss"
                    ));
                }
            }
        }
        if is_quoted { Err("close the single quote".into()) } else { Ok(Self(pieces)) }
    }

    /// Takes what [`moment`] does.
    pub(crate) fn format(&self, millis: i64) -> Option<String> {
        let at = moment(millis)?;
        // A week counts in the year of its Saturday.
        let saturday = at.date().saturating_add((6 - at.weekday().to_sunday_zero_offset()).days());
        let (mut text, hour) = (String::with_capacity(32), i16::from(at.hour()));
        for &piece in &self.0 {
            let (letter, count) = match piece {
                DatePiece::Letter(letter, count) => (letter, count),
                DatePiece::Literal(character) => {
                    text.push(character);
                    continue;
                }
            };
            let name = |names: &'static str, number: i8| {
                names
                    .split(' ')
                    .nth(number as usize - 1)
                    .map(|it| if count > 3 { it } else { &it[..3] })
            };
            let word = match (letter, count) {
                ('M' | 'L', 3..) => name(MONTHS, at.month()),
                ('E', _) => name(DAYS, at.weekday().to_monday_one_offset()),
                ('a', _) => Some(if hour < 12 { "AM" } else { "PM" }),
                ('z', 4..) => Some("Coordinated Universal Time"),
                ('z', _) => Some("UTC"),
                ('Z', _) => Some("+0000"),
                ('X', _) => Some("Z"),
                _ => None,
            };
            let number = match letter {
                'y' => at.year(),
                'Y' => saturday.year(),
                'M' | 'L' => at.month().into(),
                'd' => at.day().into(),
                'D' => at.day_of_year(),
                'w' => (saturday.day_of_year() + 6) / 7,
                'u' => at.weekday().to_monday_one_offset().into(),
                'H' => hour,
                'k' => (hour + 23) % 24 + 1,
                'K' => hour % 12,
                'h' => (hour + 11) % 12 + 1,
                'm' => at.minute().into(),
                's' => at.second().into(),
                _ => at.millisecond(),
            };
            let number =
                if matches!((letter, count), ('y' | 'Y', 2)) { number % 100 } else { number };
            match word {
                Some(word) => text.push_str(word),
                None => write!(text, "{number:0count$}").ok()?,
            }
        }
        Some(text)
    }

    /// Whether it names a moment without the help of the present one, or of weeks.
    pub(crate) fn can_read(&self) -> bool {
        let is_vague = |it: &DatePiece| {
            matches!(it, DatePiece::Letter('y', ..=2) | DatePiece::Letter('Y' | 'w', _))
        };
        !self.0.iter().any(is_vague)
    }

    /// Gives milliseconds since 1970. As in Java, what follows the pattern's end is ignored.
    pub(crate) fn read(&self, mut text: &str) -> Option<i64> {
        let (mut year, mut month, mut day, mut millis) = (1970, 1, 1, 0_i64);
        let (mut is_afternoon, mut has_half_day) = (false, true);
        for (at, &piece) in self.0.iter().enumerate() {
            let (letter, count) = match piece {
                DatePiece::Letter(letter, count) => (letter, count),
                DatePiece::Literal(character) => {
                    text = text.strip_prefix(character)?;
                    continue;
                }
            };
            text = text.trim_start_matches([' ', '\t']);
            match (letter, count) {
                ('M' | 'L', 3..) => month = take_name(MONTHS, &mut text)? + 1,
                ('E', _) => _ = take_name(DAYS, &mut text)?,
                ('a', _) => is_afternoon = take_name("AM PM", &mut text)? == 1,
                ('z' | 'Z' | 'X', _) => millis -= take_offset(&mut text)? * 60_000,
                _ => {
                    let abuts = matches!(self.0.get(at + 1), Some(DatePiece::Letter(next, _)) if !"EazZX".contains(*next));
                    let number = take_number(if abuts { count } else { 9 }, &mut text)?;
                    has_half_day &= !matches!(letter, 'H' | 'k');
                    match letter {
                        'y' => year = number,
                        'M' | 'L' => month = number,
                        'd' | 'D' => day = number,
                        'H' | 'K' => millis += number * 3_600_000,
                        'k' => millis += number % 24 * 3_600_000,
                        'h' => millis += number % 12 * 3_600_000,
                        'm' => millis += number * 60_000,
                        's' => millis += number * 1000,
                        'S' => millis += number,
                        _ => {}
                    }
                }
            }
        }
        let first = Date::new(year.try_into().ok()?, month.try_into().ok()?, 1).ok()?;
        let hours = (day - 1) * 24 + if is_afternoon && has_half_day { 12 } else { 0 };
        Some(first.duration_since(EPOCH.date()).as_secs() * 1000 + hours * 3_600_000 + millis)
    }
}

fn take_number(most_digits: usize, text: &mut &str) -> Option<i64> {
    let length = text.bytes().take(most_digits.min(9)).take_while(u8::is_ascii_digit).count();
    let digits;
    (digits, *text) = text.split_at(length);
    digits.parse().ok()
}

/// Gives its place among `names`, each of which may be cut to three letters.
fn take_name(names: &str, text: &mut &str) -> Option<i64> {
    names.split(' ').zip(0..).find_map(|(name, place)| {
        let begins =
            |it: &&str| text.get(..it.len()).is_some_and(|start| start.eq_ignore_ascii_case(it));
        let found = [name, &name[..name.len().min(3)]].into_iter().find(begins)?;
        *text = &text[found.len()..];
        Some(place)
    })
}

/// In minutes east of Greenwich.
fn take_offset(text: &mut &str) -> Option<i64> {
    let is_named = take_name("Z UTC GMT", text).is_some();
    let Some(rest) = text.strip_prefix(['+', '-']) else { return is_named.then_some(0) };
    let sign = if text.starts_with('-') { -1 } else { 1 };
    *text = rest;
    let hours = take_number(2, text)?;
    *text = text.strip_prefix(':').unwrap_or(text);
    Some(sign * (hours * 60 + take_number(2, text).unwrap_or(0)))
}
