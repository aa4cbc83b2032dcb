//! Spells a column's values so that those which the server holds equal are spelled alike.
//!
//! Others may be too, which costs a read. For text the server tells each character's weight. That
//! is all there is to a collation unless it weighs several characters as one, so only those that
//! are known not to do that with letters are taken.

use std::mem::discriminant;
use std::sync::Arc;

use crate::model::{Charset, Charsets, Column, ColumnType, Value};

/// Without the character set in front.
const BY_CHARACTER: &[&str] = &[
    "general_ci",
    "general_cs",
    "general_mysql500_ci",
    "general_nopad_ci",
    "swedish_ci",
    "german1_ci",
    "german2_ci",
    "polish_ci",
    "turkish_ci",
    "chinese_ci",
    "japanese_ci",
    "korean_ci",
    "unicode_ci",
    "unicode_nopad_ci",
    "unicode_520_ci",
    "unicode_520_nopad_ci",
];
/// Each of these families has collations that go on to compare accents and case.
const WITH_LEVELS: [&str; 3] = ["0900", "uca1400", "uca1400_nopad"];

/// Of the characters up to U+FFFF.
#[derive(Debug, Default)]
pub(crate) struct Weights {
    /// Where each one's begins, and where the last one's ends.
    starts: Vec<u32>,
    bytes: Vec<u8>,
}

impl Weights {
    /// Takes code points and their weights.
    pub(crate) fn new(mut rows: Vec<(u32, Vec<u8>)>) -> Self {
        rows.sort_unstable();
        let mut all = Self::default();
        for (code, weight) in rows.into_iter().filter(|&(code, _)| code <= 0xFFFF) {
            all.starts.resize(code as usize + 1, all.bytes.len() as u32);
            all.bytes.extend(weight);
        }
        all.starts.push(all.bytes.len() as u32);
        all
    }

    #[inline]
    fn of(&self, character: char) -> &[u8] {
        match self.starts.get(character as usize..) {
            Some(&[start, end, ..]) => &self.bytes[start as usize..end as usize],
            _ => &[],
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Comparison {
    Exact,
    /// A BINARY may refer to a VARBINARY, and lacks its trailing zero bytes. So both are spelled
    /// without them, which loses nothing at a fixed width.
    Bytes {
        has_fixed_width: bool,
    },
    /// With the collation that the weights are of. A binary one has none.
    Text(Charset, Option<(String, Arc<Weights>)>),
}

impl Comparison {
    /// The collation whose weights stand for this one's, or none if bytes do. `None` if neither.
    pub(crate) fn weighed_as(collation: &str) -> Option<Option<String>> {
        let (charset, rest) = collation.split_once('_')?;
        let family = ["_ai_ci", "_as_ci", "_ai_cs", "_as_cs"].map(|end| rest.strip_suffix(end));
        match family.into_iter().flatten().next() {
            _ if rest == "bin" || rest.ends_with("_bin") => Some(None),
            Some(family) if WITH_LEVELS.contains(&family) => {
                Some(Some(format!("{charset}_{family}_ai_ci")))
            }
            _ => BY_CHARACTER.contains(&rest).then(|| Some(collation.to_owned())),
        }
    }

    /// `None` for a type that is not compared in one of these ways. A text needs its `weights`.
    pub(crate) fn of(
        column: &Column,
        charsets: &Charsets,
        weights: Option<(String, Arc<Weights>)>,
    ) -> Option<Self> {
        use ColumnType::*;
        Some(match column.kind {
            Char { .. } | VarChar { .. } => {
                Self::Text(charsets.get(column.charset.as_deref()?)?, weights)
            }
            Binary { .. } => Self::Bytes { has_fixed_width: true },
            VarBinary { .. } => Self::Bytes { has_fixed_width: false },
            Float { .. } | Double { .. } | Text { .. } | Blob { .. } => return None,
            Json | Geometry { .. } | Vector { .. } => return None,
            _ => Self::Exact,
        })
    }

    /// Whether different values of the column are spelled differently.
    pub(super) fn is_exact(&self) -> bool {
        matches!(self, Self::Exact | Self::Bytes { has_fixed_width: true })
    }

    pub(crate) fn collation(&self) -> Option<&str> {
        let Self::Text(_, Some((collation, _))) = self else { return None };
        Some(collation)
    }

    /// Tells whether it could. Marks that combine have no weight, and may be weighed with a letter.
    #[inline]
    pub(super) fn spell(&self, value: Value<'_>, out: &mut Vec<u8>) -> bool {
        match (self, value) {
            (Self::Bytes { .. }, Value::Bytes(bytes)) => {
                super::pack(Value::fixed_width(bytes), out)
            }
            (Self::Text(charset, weights), Value::Text(bytes)) => {
                let (mut converted, start) = (String::new(), out.len());
                let plain = str::from_utf8(bytes).ok();
                let text = plain.filter(|it| charset.extends_ascii() && it.is_ascii());
                let text = text.unwrap_or_else(|| {
                    charset.convert(bytes, &mut converted);
                    &converted
                });
                let Some((_, weights)) = weights else {
                    out.extend_from_slice(text.trim_end_matches(' ').as_bytes());
                    return true;
                };
                for character in text.chars() {
                    match weights.of(character) {
                        [] if character != ' ' => return false,
                        weight => out.extend_from_slice(weight),
                    }
                }
                let space = weights.of(' ');
                while !space.is_empty() && out[start..].ends_with(space) {
                    out.truncate(out.len() - space.len());
                }
            }
            _ => super::pack(value, out),
        }
        true
    }
}

/// Whether the values of the two are alike where InnoDB, which compares how they are stored, says so.
pub(crate) fn is_alike(one: &Column, other: &Column) -> bool {
    use ColumnType::*;
    match (&one.kind, &other.kind) {
        (Char { .. } | VarChar { .. }, Char { .. } | VarChar { .. }) => {
            one.charset == other.charset
        }
        (Binary { .. } | VarBinary { .. }, Binary { .. } | VarBinary { .. }) => true,
        (Integer { unsigned: one, .. }, Integer { unsigned: other, .. }) => one == other,
        (Enum { .. } | Set { .. }, _) => discriminant(&one.kind) == discriminant(&other.kind),
        (one, other) => one == other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_collation_is_weighed_by_its_first_level_or_not_at_all() {
        for (collation, expected) in [
            ("utf8mb4_0900_as_cs", Some(Some("utf8mb4_0900_ai_ci"))),
            ("utf8mb4_uca1400_nopad_as_ci", Some(Some("utf8mb4_uca1400_nopad_ai_ci"))),
            ("latin1_swedish_ci", Some(Some("latin1_swedish_ci"))),
            ("utf8mb4_0900_bin", Some(None)),
            ("utf8mb4_cs_0900_ai_ci", None),
            ("utf8mb4_danish_ci", None),
            ("", None),
        ] {
            let found = Comparison::weighed_as(collation);
            assert_eq!(found.as_ref().map(Option::as_deref), expected, "{collation}");
        }
    }

    #[test]
    fn texts_of_equal_weights_are_spelled_alike() {
        let weights = [(' ', " "), ('s', "S"), ('S', "S"), ('ß', "SS"), ('\u{301}', "")];
        let weights = Weights::new(weights.map(|(it, weight)| (it.into(), weight.into())).into());
        let comparison = Comparison::Text(Charset::Utf8, Some((String::new(), weights.into())));
        let spelled = |text: &str| {
            let mut out = Vec::new();
            comparison.spell(Value::Text(text.as_bytes()), &mut out).then_some(out)
        };
        assert_eq!(["ß", "sS  "].map(spelled), [Some(b"SS".to_vec()), Some(b"SS".to_vec())]);
        assert_eq!(spelled(" s"), Some(b" S".to_vec()));
        assert_eq!(["s\u{301}", "😀"].map(spelled), [None, None]);
    }
}
