//! The kinds of value that a setting can have, and how each is read from text.
//!
//! Every value passes through text, whatever its TOML type, so `3306`, `"3306"` and a template
//! that renders to it mean the same.

use std::ops::RangeInclusive;
use std::time::Duration;

use clap::ValueEnum;

pub(super) const MIB: u64 = 1 << 20;
pub(super) const SECOND: u64 = 1000;
pub(super) const DAY: u64 = 86_400 * SECOND;
pub(super) const YEAR: u64 = 31_557_600 * SECOND;

/// Pairs of numbers are the least and the greatest value.
#[derive(Clone, Copy, Debug)]
pub(super) enum ValueKind {
    Text,
    /// Text that is taken as written and never shown.
    Secret,
    /// Relative to the pipeline file's folder.
    Path,
    /// An array, or one string with commas.
    List,
    /// A table whose keys are another program's.
    Table,
    /// An array of tables, whose keys are declared under this setting's name.
    Rules,
    Boolean,
    Integer(u64, u64),
    /// In milliseconds.
    Duration(u64, u64),
    /// In bytes.
    Size(u64, u64),
    Choice(fn() -> Vec<String>),
}

/// Declares an enum that is read and displayed under its variants' names in kebab case.
macro_rules! choice {
    ($name:ident: $($variant:ident $(= $spelling:literal)?),+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
        pub(crate) enum $name {
            $($(#[value(name = $spelling)])? $variant),+
        }

        impl $crate::config::reader::FromSetting for $name {
            fn from_setting(_: &str, place: Option<u64>, _: &$crate::config::template::TemplateScope) -> Option<Self> {
                <Self as clap::ValueEnum>::value_variants().get(place? as usize).copied()
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(&$crate::config::kind::name_of(self))
            }
        }
    };
}
pub(super) use choice;

pub(super) fn name_of(choice: &impl ValueEnum) -> String {
    choice.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

pub(super) fn names_of<T: ValueEnum>() -> Vec<String> {
    T::value_variants().iter().map(name_of).collect()
}

impl ValueKind {
    pub(super) fn accepts(self, text: &str) -> bool {
        matches!(self, Self::Text | Self::Secret | Self::Path | Self::List | Self::Table)
            || self.number(text).is_some()
    }

    /// The value in the kind's unit; of a choice, its place among the names.
    pub(super) fn number(self, text: &str) -> Option<u64> {
        let (number, least, greatest) = match self {
            Self::Integer(least, greatest) => (text.parse().ok()?, least, greatest),
            Self::Duration(least, greatest) => (milliseconds(text)?, least, greatest),
            Self::Size(least, greatest) => (bytes(text)?, least, greatest),
            Self::Choice(names) => {
                let place = names().iter().position(|name| letters(name) == letters(text))?;
                return Some(place as u64);
            }
            Self::Boolean => return text.to_lowercase().parse::<bool>().ok().map(u64::from),
            Self::Text | Self::Secret | Self::Path | Self::List | Self::Table | Self::Rules => {
                return None;
            }
        };
        (least..=greatest).contains(&number).then_some(number)
    }

    /// Completes "write ...".
    pub(super) fn expectation(self) -> String {
        let time = |ms| humantime::format_duration(Duration::from_millis(ms));
        match self {
            Self::Text | Self::Secret => "one string in quotes".into(),
            Self::Path => "one path in quotes".into(),
            Self::List => r#"a list such as ["a", "b"], or one string with commas"#.into(),
            Self::Table => "a table with one `name = value` a line".into(),
            Self::Rules => "each rule as a table, under a [[section.key]] line of its own".into(),
            Self::Boolean => "true or false".into(),
            Self::Integer(least, greatest) => format!("a whole number from {least} to {greatest}"),
            Self::Duration(least, greatest) => format!(
                r#"a time with its unit, such as "30s" or "5m", from {} to {}"#,
                time(least),
                time(greatest)
            ),
            Self::Size(least, greatest) => {
                format!(
                    r#"a size such as "16MiB", from {}MiB to {}MiB"#,
                    least / MIB,
                    greatest / MIB
                )
            }
            Self::Choice(names) => format!("one of {}", names().join(", ")),
        }
    }
}

/// A word without its letter case and separators, which people spell in every way.
pub(super) fn letters(word: &str) -> String {
    word.replace(['-', '_', ' ', '.'], "").to_lowercase()
}

/// Reads a time for a flag as the file would. The error says what to write instead.
pub(crate) fn duration(text: &str, range: RangeInclusive<Duration>) -> Result<Duration, String> {
    let kind =
        ValueKind::Duration(range.start().as_millis() as u64, range.end().as_millis() as u64);
    let milliseconds = kind.number(text).ok_or_else(|| format!("write {}", kind.expectation()))?;
    Ok(Duration::from_millis(milliseconds))
}

fn milliseconds(text: &str) -> Option<u64> {
    // To humantime "5M" is five months, which nobody means here.
    humantime::parse_duration(&text.to_lowercase()).ok()?.as_millis().try_into().ok()
}

fn bytes(text: &str) -> Option<u64> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit: u32 = match text[number.len()..].to_lowercase().as_str() {
        "" | "b" => 1,
        "kb" => 1_000,
        "mb" => 1_000_000,
        "gb" => 1_000_000_000,
        "k" | "ki" | "kib" => 1 << 10,
        "m" | "mi" | "mib" => 1 << 20,
        "g" | "gi" | "gib" => 1 << 30,
        _ => return None,
    };
    // The cast saturates, and the kind's bounds then refuse what was negative or huge.
    Some((number.trim().parse::<f64>().ok()? * f64::from(unit)) as u64)
}
