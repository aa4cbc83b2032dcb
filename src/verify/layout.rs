//! Takes a row apart into its columns' digests, and tells which columns of two rows can be held
//! against each other when ALTERs lie between them.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::hash::{BuildHasher, Hasher};

use foldhash::HashMap;
use foldhash::quality::FixedState;
use twox_hash::XxHash3_128;

use super::entry::Details;
use crate::readback::{members, unescaped};
use crate::schema::{Era, Lineage};

/// More than ALTERs could explain. It bounds the memory that a topic of anything at all can take.
const MOST_LAYOUTS: usize = 4096;
/// The digest of NULL, and of a column that a record lacks.
pub(super) const NULL: [u8; 8] = [0; 8];

/// The columns that a row was written with, and when.
struct RowLayout {
    names: Vec<String>,
    /// What each column's digest is multiplied by in the row's: first without a key, then with one.
    factors: [Vec<u128>; 2],
    written: Eras,
}

/// When a record was made. One without a date of its own was made some time before it was sent.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct Eras {
    pub era: Era,
    pub earliest: Era,
}

/// Where a row is from.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct RowOrigin {
    pub written: Eras,
    pub is_of_topic: bool,
}

/// Where a column is in a record.
#[derive(Clone, Copy)]
pub(super) struct Counterpart {
    pub position: Option<usize>,
    /// If not, an ALTER may have changed the value by right, and a difference proves nothing.
    pub is_exact: bool,
}

/// All the layouts met in one table and its topic, by number. Names are as records have them.
#[derive(Default)]
pub(super) struct Layouts {
    /// The table's at the checkpoint.
    pub columns: BTreeSet<String>,
    /// Those of them that repairs do not compare.
    pub spared: BTreeSet<String>,
    list: Vec<RowLayout>,
    numbers: HashMap<(u64, RowOrigin), u32>,
}

impl Layouts {
    pub(super) fn new(columns: BTreeSet<String>, spared: BTreeSet<String>) -> Self {
        Self { columns, spared, ..Self::default() }
    }

    /// Fills in the row's layout and digests, and gives a digest of it all. As in a repair, that
    /// leaves out NULLs and columns that the table has lost, and takes the rest in no order.
    #[inline]
    pub(super) fn read(
        &mut self,
        row: &[u8],
        origin: RowOrigin,
        has_key: bool,
        details: &mut Details,
    ) -> u128 {
        let mut names = FixedState::default().build_hasher();
        details.digests.clear();
        for (name, value) in members(row) {
            names.write_usize(name.len());
            names.write(name);
            details.digests.push(digest(value));
        }
        let id = (names.finish(), origin);
        details.layout = match self.numbers.get(&id) {
            Some(&number) => number,
            None => self.add(row, id, details),
        };
        let factors = &self.list[details.layout as usize].factors[usize::from(has_key)];
        details.digests.iter().zip(factors).fold(0, |sum: u128, (&digest, factor)| {
            sum.wrapping_add(factor.wrapping_mul(u64::from_le_bytes(digest).into()))
        })
    }

    #[cold]
    fn add(&mut self, row: &[u8], id: (u64, RowOrigin), details: &mut Details) -> u32 {
        let RowOrigin { written, is_of_topic } = id.1;
        if is_of_topic && self.list.len() >= MOST_LAYOUTS && !details.digests.is_empty() {
            self.read(b"{}", id.1, true, details);
            return details.layout;
        }
        let names = Vec::from_iter(members(row).map(|(name, _)| unescaped(name).into_owned()));
        let factors = [false, true].map(|has_key| {
            let factor = |name: &String| {
                let is_lost = is_of_topic && !self.columns.contains(name);
                let is_left_out = is_lost || !has_key && self.spared.contains(name);
                if is_left_out { 0 } else { XxHash3_128::oneshot(name.as_bytes()) | 1 }
            };
            names.iter().map(factor).collect()
        });
        let number = self.list.len() as u32;
        self.list.push(RowLayout { names, factors, written });
        self.numbers.insert(id, number);
        number
    }

    pub(super) fn names(&self, number: u32) -> &[String] {
        &self.list[number as usize].names
    }

    /// For each column of the table's `row`.
    pub(super) fn counterparts(
        &self,
        row: u32,
        record: u32,
        lineage: &Lineage,
    ) -> Vec<Counterpart> {
        let (row, record) = (&self.list[row as usize], &self.list[record as usize]);
        let counterpart = |name: &String| {
            let trace = |era| lineage.trace(name, row.written.era, era);
            let ancestor = trace(record.written.era);
            let then = ancestor.map_or(&**name, |it| it.name);
            Counterpart {
                position: record.names.iter().position(|other| other == then),
                is_exact: ancestor.is_some_and(|it| it.is_exact)
                    && ancestor == trace(record.written.earliest)
                    && !self.spared.contains(then),
            }
        };
        row.names.iter().map(counterpart).collect()
    }
}

pub(super) fn digests(row: &[u8]) -> impl Iterator<Item = [u8; 8]> {
    members(row).map(|(_, value)| digest(value))
}

/// The same for each spelling of a value, because other programs may have written the topic.
#[inline]
fn digest(value: &[u8]) -> [u8; 8] {
    let hash = |bytes: &[u8]| XxHash3_128::oneshot(bytes) as u64;
    let digest = match value {
        b"null" => return NULL,
        [b'-' | b'0'..=b'9', ..] if value.iter().any(|byte| matches!(byte, b'.' | b'e' | b'E')) => {
            let number = str::from_utf8(value).ok().and_then(|text| text.parse::<f64>().ok());
            // A decimal can have digits that no double tells apart.
            let number = number.filter(|&number| {
                value.len() <= 16
                    || value.iter().any(|byte| matches!(byte, b'e' | b'E'))
                    || number.to_string().as_bytes() == value
            });
            number.map_or_else(|| hash(value), |number| !hash(&number.to_le_bytes()))
        }
        [b'"', ..] if has_optional_escape(value) => hash(&respelled(value)),
        [b'{' | b'[', ..] => hash(&respelled(value)),
        _ => hash(value),
    };
    digest.to_le_bytes()
}

/// All other escapes are the ones that `serde_json` writes.
fn has_optional_escape(text: &[u8]) -> bool {
    memchr::memchr_iter(b'\\', text).any(|at| matches!(text.get(at + 1), Some(b'u' | b'/')))
}

fn respelled(value: &[u8]) -> Cow<'_, [u8]> {
    let parsed = serde_json::from_slice::<serde_json::Value>(value);
    parsed.map_or(value.into(), |it| it.to_string().into_bytes().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn are_equal(record: &str, row: &str) -> bool {
        let mut layouts = Layouts::new(["a", "b", "c"].map(String::from).into(), BTreeSet::new());
        let [record, row] = [(record, true), (row, false)].map(|(text, is_of_topic)| {
            let origin = RowOrigin { written: Eras::default(), is_of_topic };
            layouts.read(text.as_bytes(), origin, false, &mut Details::default())
        });
        record == row
    }

    #[test]
    fn spelling_is_no_difference_but_the_last_digit_is() {
        assert!(are_equal(
            r#"{"a":1.0E7,"b":"\uD83D\uDE00\/\u000a","c":{"x":1.5}}"#,
            r#"{"\u0061": 10000000.0, "b": "😀/\n", "c": {"x": 1.50}}"#
        ));
        for (one, other) in [
            ("18446744073709551615", "18446744073709551614"),
            ("0.1", "0.10000000000000002"),
            ("1234567890123456.01", "1234567890123456.02"),
            ("1", "\"1\""),
            ("null", "\"null\""),
        ] {
            assert!(
                !are_equal(&format!("{{\"a\":{one}}}"), &format!("{{\"a\":{other}}}")),
                "{one}"
            );
        }
    }

    #[test]
    fn a_column_that_a_record_lacks_is_null_and_one_that_the_table_lacks_is_nothing() {
        assert!(are_equal(r#"{"b":2,"gone":5,"a":1}"#, r#"{"a":1,"b":2,"c":null}"#));
        assert!(!are_equal(r#"{"a":1,"b":2}"#, r#"{"a":1,"b":2,"c":0}"#));
        assert!(!are_equal(r#"{"a":1,"b":2}"#, r#"{"a":2,"b":1}"#));
        assert!(!are_equal(r#"{"a":1}"#, r#"{"a":1,"later":0}"#));
    }
}
