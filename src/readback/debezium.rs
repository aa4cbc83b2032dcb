//! What Debezium writes for a column's value where binwake writes something else.

use std::borrow::Cow;

use serde_json::Value;

use crate::config::{RecordSettings, TimeMode};
use crate::format;
use crate::model::{Column, ColumnType, TableName};

/// The years 1 to 99, in days since 1970.
const FIRST_CENTURY: std::ops::Range<i64> = -719_162..-683_003;
const MILLIS_PER_DAY: i64 = 86_400_000;

/// All values here are JSON, as a record has them.
pub(crate) struct DebeziumColumn {
    kind: ColumnType,
    /// What Debezium's converter puts in place of NULL.
    default: Option<String>,
    has_connect_times: bool,
}

impl DebeziumColumn {
    pub(crate) fn new(table: &TableName, column: &Column, records: &RecordSettings) -> Self {
        Self {
            kind: column.kind.clone(),
            default: format::default_in_json(table, column, records),
            has_connect_times: records.time == TimeMode::Connect,
        }
    }

    /// The same for binwake's spelling of a value and for each of Debezium's.
    pub(crate) fn canonical<'a>(&self, value: &'a [u8]) -> Cow<'a, [u8]> {
        let text = || serde_json::from_slice::<String>(value).ok();
        let respelled = match (&self.kind, value) {
            (ColumnType::Integer { boolean: true, .. }, b"true") => return b"1".into(),
            (ColumnType::Integer { boolean: true, .. }, b"false") => return b"0".into(),
            (ColumnType::Json, _) => document_in(value).map(|it| it.to_string()),
            (ColumnType::Timestamp { .. }, _) => text().and_then(|text| trimmed_instant(&text)),
            _ => None,
        };
        respelled.map_or(value.into(), |text| Value::from(text).to_string().into_bytes().into())
    }

    /// The canonical form of what Debezium sends by default for one of binwake's values.
    pub(crate) fn as_sent<'a>(&'a self, ours: &'a [u8]) -> Cow<'a, [u8]> {
        let default = self.default.as_ref().filter(|_| ours == b"null");
        self.canonical(default.map_or(ours, |default| default.as_bytes()))
    }

    /// Why two unequal values differ, if that is a difference which the manual lists.
    pub(crate) fn meant_difference(&self, ours: &[u8], theirs: &[u8]) -> Option<&'static str> {
        use ColumnType::*;
        let is_same = |value: &[u8]| is_same_value(value, &self.canonical(theirs));
        if ours == b"null" {
            return is_same(&self.as_sent(ours))
                .then_some("Debezium sends the column's default for NULL");
        }
        let number: Option<i64> = serde_json::from_slice(ours).ok();
        let is_early =
            |per_day: i64| number.is_some_and(|it| FIRST_CENTURY.contains(&it.div_euclid(per_day)));
        let (applies, reason) = match self.kind {
            Json => (is_same_document(ours, theirs), "the same JSON document, as SELECT prints it"),
            Timestamp { .. } => {
                (is_same(&self.canonical(ours)), "the same instant, with all digits of its column")
            }
            Integer { boolean: true, .. } => (
                is_same(&self.canonical(ours))
                    || theirs == b"true" && number.is_some_and(|it| it != 0),
                "a BOOLEAN is as [records] boolean says",
            ),
            Integer { bytes: 8, unsigned: true, .. } => (
                serde_json::from_slice::<u64>(ours)
                    .is_ok_and(|it| it.cast_signed().to_string().as_bytes() == theirs),
                "Debezium wraps a BIGINT UNSIGNED from 2^63",
            ),
            Year => (ours == b"0" && theirs == b"1900", "Debezium sends 1900 for the YEAR 0"),
            Date => (is_early(1), "Debezium moves the years 1 to 99"),
            DateTime { fraction } => (
                is_early(
                    MILLIS_PER_DAY * if fraction <= 3 || self.has_connect_times { 1 } else { 1000 },
                ),
                "Debezium moves the years 1 to 99",
            ),
            Time { .. } => (
                self.has_connect_times
                    && number.is_some_and(|it| !(0..=MILLIS_PER_DAY).contains(&it))
                    && is_same(&self.as_sent(b"null")),
                "Debezium sends no TIME outside a day",
            ),
            Enum { .. } | Set { .. } => (
                serde_json::from_slice::<String>(ours).is_ok_and(|label| {
                    let theirs = serde_json::from_slice::<String>(theirs);
                    theirs.is_ok_and(|theirs| rough_label(&theirs) == rough_label(&label))
                }),
                "Debezium leaves escapes in a label, and has ? for an emoji",
            ),
            _ => return None,
        };
        applies.then_some(reason)
    }
}

/// Whether two values differ in no more than their escapes, or the way a double is printed.
pub(crate) fn is_same_value(one: &[u8], other: &[u8]) -> bool {
    // A decimal can have digits that no double tells apart.
    let is_double = |it: &[u8]| it.contains(&b'E') || it.contains(&b'e') || it.len() <= 16;
    one == other
        || match (serde_json::from_slice::<Value>(one), serde_json::from_slice::<Value>(other)) {
            (Ok(Value::Number(a)), Ok(Value::Number(b))) => {
                is_double(one)
                    && is_double(other)
                    && a.as_f64() == b.as_f64()
                    && (a.is_f64() || b.is_f64())
            }
            (Ok(a), Ok(b)) => a == b,
            _ => false,
        }
}

/// Whether both are JSON strings that hold one document.
pub(crate) fn is_same_document(one: &[u8], other: &[u8]) -> bool {
    document_in(one).is_some_and(|one| Some(one) == document_in(other))
}

fn document_in(value: &[u8]) -> Option<Value> {
    // Debezium prints a double that is whole without its point.
    fn drop_points(value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(drop_points),
            Value::Object(members) => members.values_mut().for_each(drop_points),
            Value::Number(number) if number.is_f64() => {
                let whole = number.as_f64().filter(|it| it.fract() == 0.0);
                if let Some(whole) = whole.and_then(|it| format!("{it:.0}").parse().ok()) {
                    *number = whole;
                }
            }
            _ => {}
        }
    }
    let mut document = serde_json::from_str(&serde_json::from_slice::<String>(value).ok()?).ok()?;
    drop_points(&mut document);
    Some(document)
}

fn trimmed_instant(text: &str) -> Option<String> {
    let (seconds, fraction) = text.strip_suffix('Z')?.split_once('.')?;
    Some(match fraction.trim_end_matches('0') {
        "" => format!("{seconds}Z"),
        digits => format!("{seconds}.{digits}Z"),
    })
}

fn rough_label(label: &str) -> String {
    let plain = label.replace('\n', "n").replace('\\', "");
    plain.chars().map(|it| if it > '\u{ffff}' { '?' } else { it }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::DefaultValue;

    #[test]
    fn only_the_listed_differences_are_meant() {
        let integer = |bytes, unsigned, boolean| ColumnType::Integer { bytes, unsigned, boolean };
        let instant = ColumnType::Timestamp { fraction: 3 };
        let records = crate::tests::pipeline("").records;
        for (kind, ours, meant, other) in [
            (integer(4, false, false), "null", "5", "6"),
            (integer(1, false, true), "2", "true", "false"),
            (integer(8, true, false), "18446744073709551615", "-1", "-2"),
            (ColumnType::Year, "0", "1900", "1901"),
            (ColumnType::Json, r#""[1, 2.0, \"a b\"]""#, r#""[1,2,\"a b\"]""#, r#""[1,2,\"ab\"]""#),
            (
                ColumnType::Json,
                r#""[9007199254740993, 1]""#,
                r#""[9007199254740993,1]""#,
                r#""[9007199254740992,1]""#,
            ),
            (
                instant,
                r#""2020-01-01T00:00:10.000Z""#,
                r#""2020-01-01T00:00:10Z""#,
                r#""2020-01-01T00:00:10.001Z""#,
            ),
        ] {
            let default = Some(DefaultValue::Literal("5".into()));
            let column = Column { default, ..Column::new("c".into(), kind, None) };
            let column = DebeziumColumn::new(&TableName::new("d", "t"), &column, &records);
            let is_meant =
                |it: &str| column.meant_difference(ours.as_bytes(), it.as_bytes()).is_some();
            assert!(is_meant(meant) && !is_meant(other), "{ours}");
            assert_eq!(column.meant_difference(b"5", b"null"), None);
        }
    }

    #[test]
    fn numbers_are_the_same_only_as_doubles() {
        assert!(is_same_value(b"2.0E23", b"1.9999999999999998E23"));
        assert!(!is_same_value(b"9007199254740993", b"9007199254740992"));
        assert!(!is_same_value(b"1.00000000000000000001", b"1.00000000000000000002"));
    }
}
