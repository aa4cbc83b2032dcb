//! The conditions that look for a record's key in its table, by equality.
//!
//! The server compares by collation, so it may answer with the row `A` for the key `a`. That row
//! settles only its own key.

use base64_simd::{STANDARD, URL_SAFE};
use jiff::{SignedDuration, civil};
use serde_json::Value;

use super::literal::hexadecimal;
use crate::config::{
    BinaryMode, DecimalMode, RecordFormat, RecordSettings, TimeMode, UnsignedBigintMode,
};
use crate::format::{field_in, key_columns};
use crate::model::{Column, ColumnType, DeclaredTypes, Table, Unscaled, quote_identifier};

const EPOCH: civil::DateTime = civil::datetime(1970, 1, 1, 0, 0, 0, 0);

pub(crate) struct Lookup {
    parts: Vec<Part>,
}

struct Part {
    column: String,
    /// The names that lead to it in a record's key.
    path: Vec<String>,
    form: Form,
}

/// What a record has for a column's value.
enum Form {
    /// With `is_unsigned`, a negative one has wrapped.
    Number {
        is_unsigned: bool,
    },
    Unscaled {
        scale: u8,
    },
    Digits,
    /// With `is_timestamp`, the epoch stands for the zero date.
    IsoMoment {
        is_timestamp: bool,
    },
    /// A number of these since 1970.
    Since {
        micros: i64,
    },
    Text {
        charset: String,
        collation: String,
    },
    /// A UUID or an address.
    Ascii,
    Bytes(BinaryMode),
}

impl Lookup {
    /// `None` if a record's key does not tell the values that it was made from.
    pub(crate) fn plan(
        table: &Table,
        types: &DeclaredTypes,
        records: &RecordSettings,
        is_masked: impl Fn(&str) -> bool,
    ) -> Option<Self> {
        // Nothing in such a key marks where a value ends.
        if matches!(records.key_format, RecordFormat::String | RecordFormat::Bytes) {
            return None;
        }
        let part = |position: usize| {
            let column = &table.columns[position];
            let mut field = field_in(records.key_format, records, &column.name);
            if records.has_maxwell_keys() {
                use ColumnType::{Char, Integer, VarChar};
                matches!(column.kind, Integer { .. } | Char { .. } | VarChar { .. })
                    .then_some(())?;
                field = field.to_lowercase();
            }
            Some(Part {
                column: quote_identifier(&column.name),
                path: vec![field],
                form: Form::of(table, column, types, records)
                    .filter(|_| !is_masked(&column.name))?,
            })
        };
        let parts = key_columns(table, records).into_iter().map(part).collect::<Option<_>>()?;
        Some(Self { parts })
    }

    /// For keys in which steps have moved the columns. It takes one path for each.
    pub(crate) fn with_paths(mut self, paths: Vec<Vec<String>>) -> Self {
        self.parts.iter_mut().zip(paths).for_each(|(part, path)| part.path = path);
        self
    }

    /// Takes a key as plain JSON. `None` if it does not tell the values.
    pub(crate) fn condition(&self, key: &[u8]) -> Option<String> {
        let fields: Value = serde_json::from_slice(key).ok()?;
        let equality = |Part { column, path, form }: &Part| {
            Some(match path.iter().try_fold(&fields, |within, name| within.get(name))? {
                Value::Null => format!("{column} IS NULL"),
                value => format!("{column} = {}", form.literal(value)?),
            })
        };
        Some(self.parts.iter().map(equality).collect::<Option<Vec<_>>>()?.join(" AND "))
    }

    /// Then the server takes conditions that are joined by `OR` for just so many equalities.
    pub(crate) fn has_only_numbers(&self) -> bool {
        self.parts.iter().all(|part| matches!(part.form, Form::Number { .. }))
    }
}

impl Form {
    fn of(
        table: &Table,
        column: &Column,
        types: &DeclaredTypes,
        records: &RecordSettings,
    ) -> Option<Self> {
        use ColumnType::*;
        let word = |name: &str| {
            let is_word = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
            is_word.then(|| name.to_owned())
        };
        Some(match (&column.kind, records.time) {
            (Integer { boolean: true, .. }, _)
                if records.wants_boolean(&table.name, &column.name) =>
            {
                return None;
            }
            (Integer { bytes: 8, unsigned: true, .. }, _)
                if records.unsigned_bigint == UnsignedBigintMode::Precise =>
            {
                Self::Unscaled { scale: 0 }
            }
            (&Integer { unsigned, .. }, _) => Self::Number { is_unsigned: unsigned },
            (Year, _) => Self::Number { is_unsigned: false },
            (&Decimal { scale, .. }, _) => match records.decimal {
                DecimalMode::Precise => Self::Unscaled { scale },
                DecimalMode::String => Self::Digits,
                DecimalMode::Double => return None,
            },
            (Timestamp { .. }, _) => Self::IsoMoment { is_timestamp: true },
            (Date | DateTime { .. }, TimeMode::Isostring) => {
                Self::IsoMoment { is_timestamp: false }
            }
            (Date, _) => Self::Since { micros: 86_400_000_000 },
            (DateTime { fraction: ..=3 }, TimeMode::Adaptive | TimeMode::Connect) => {
                Self::Since { micros: 1000 }
            }
            (DateTime { .. }, TimeMode::Adaptive | TimeMode::Microseconds) => {
                Self::Since { micros: 1 }
            }
            (Char { .. } | VarChar { .. } | Text { .. } | Enum { .. } | Set { .. }, _) => {
                let collation = word(&types.get(&column.name)?.collation)?;
                Self::Text { charset: collation.split_once('_')?.0.to_owned(), collation }
            }
            (Uuid | Inet4 | Inet6, _) => Self::Ascii,
            (Binary { .. } | VarBinary { .. } | Blob { .. }, _) => Self::Bytes(records.binary),
            _ => return None,
        })
    }

    /// The value comes from a topic, so nothing of it may end its literal.
    fn literal(&self, value: &Value) -> Option<String> {
        let text = value.as_str();
        Some(match self {
            &Self::Number { is_unsigned } => match value.as_i64() {
                Some(number) if is_unsigned => number.cast_unsigned().to_string(),
                Some(number) => number.to_string(),
                None => value.as_u64()?.to_string(),
            },
            &Self::Unscaled { scale } => decimal(&STANDARD.decode_to_vec(text?).ok()?, scale)?,
            Self::Digits => {
                let digits = text?.strip_prefix('-').or(text)?.replacen('.', "", 1);
                let is_number = !digits.is_empty() && digits.bytes().all(|it| it.is_ascii_digit());
                text.filter(|_| is_number)?.to_owned()
            }
            &Self::IsoMoment { is_timestamp } => {
                let parsed = text?.strip_suffix('Z')?.parse().ok();
                moment(parsed.filter(|&it| !is_timestamp || it > EPOCH)?)?
            }
            &Self::Since { micros } => {
                let since = SignedDuration::from_micros(value.as_i64()?.checked_mul(micros)?);
                moment(EPOCH.checked_add(since).ok()?)?
            }
            Self::Text { charset, collation } => {
                // That stands for bytes which could not be converted.
                let text = text.filter(|text| !text.contains(char::REPLACEMENT_CHARACTER));
                let text = hexadecimal(text?.as_bytes());
                format!("CONVERT(_utf8mb4 {text} USING {charset}) COLLATE {collation}")
            }
            Self::Ascii => format!("_utf8mb4 {}", hexadecimal(text?.as_bytes())),
            Self::Bytes(mode) => match mode {
                BinaryMode::Bytes | BinaryMode::Base64 => {
                    hexadecimal(&STANDARD.decode_to_vec(text?).ok()?)
                }
                BinaryMode::Base64UrlSafe => hexadecimal(&URL_SAFE.decode_to_vec(text?).ok()?),
                BinaryMode::Hex => {
                    let is_hex = |text: &&str| {
                        text.len().is_multiple_of(2)
                            && text.bytes().all(|it| it.is_ascii_hexdigit())
                    };
                    format!("X'{}'", text.filter(is_hex)?)
                }
            },
        })
    }
}

/// One before the year 1 stands for a date that no calendar has.
fn moment(at: civil::DateTime) -> Option<String> {
    (at.year() > 0).then(|| format!("'{} {}'", at.date(), at.time()))
}

/// Takes big-endian two's complement. The 65 digits of a DECIMAL fit in 28 bytes.
fn decimal(bytes: &[u8], scale: u8) -> Option<String> {
    let mut text = Vec::new();
    (1..=28)
        .contains(&bytes.len())
        .then(|| Unscaled::from_be_bytes(bytes).write(scale, &mut text))?;
    String::from_utf8(text).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_value_becomes_its_literal_or_nothing() {
        let text = || Form::Text { charset: "latin1".into(), collation: "latin1_bin".into() };
        let iso = |is_timestamp| Form::IsoMoment { is_timestamp };
        for (form, value, want) in [
            (Form::Number { is_unsigned: true }, json!(-1), Some("18446744073709551615")),
            (Form::Number { is_unsigned: false }, json!("1 OR 1"), None),
            (Form::Unscaled { scale: 2 }, json!("/2o="), Some("-1.50")),
            (Form::Digits, json!("-1.50"), Some("-1.50")),
            (Form::Digits, json!("1 -- "), None),
            (iso(true), json!("2024-02-29T13:14:15.1Z"), Some("'2024-02-29 13:14:15.1'")),
            (iso(false), json!("1970-01-01Z"), Some("'1970-01-01 00:00:00'")),
            (iso(true), json!("1970-01-01T00:00:00Z"), None),
            (iso(false), json!("2021-02-30Z"), None),
            (Form::Since { micros: 86_400_000_000 }, json!(-1_000_000), None),
            (Form::Since { micros: 1000 }, json!(-1), Some("'1969-12-31 23:59:59.999'")),
            (Form::Since { micros: 1000 }, json!(i64::MAX), None),
            (text(), json!("'"), Some("CONVERT(_utf8mb4 X'27' USING latin1) COLLATE latin1_bin")),
            (Form::Bytes(BinaryMode::Hex), json!("a'"), None),
        ] {
            assert_eq!(form.literal(&value).as_deref(), want, "{value}");
        }
    }
}
