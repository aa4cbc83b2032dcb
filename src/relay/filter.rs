//! Conditions on a record's headers.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

#[derive(Clone, Debug)]
pub(crate) struct HeaderFilter {
    pub header: String,
    /// Absent when the header only has to be there.
    test: Option<(Operator, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Operator {
    Equal,
    NotEqual,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

/// Longer signs come before those that they start with.
const SIGNS: [(&str, Operator); 7] = [
    ("!=", Operator::NotEqual),
    ("<=", Operator::AtMost),
    (">=", Operator::AtLeast),
    ("<", Operator::Less),
    (">", Operator::Greater),
    ("==", Operator::Equal),
    ("=", Operator::Equal),
];

impl HeaderFilter {
    /// `found` is the first header of this name: `None` if there is none, `Some(None)` if null.
    pub(super) fn passes(&self, found: Option<Option<&[u8]>>) -> bool {
        let Some((operator, operand)) = &self.test else { return found.is_some() };
        let value = found.flatten();
        let order = || compare(str::from_utf8(value?).ok()?, operand);
        match operator {
            Operator::Equal => value == Some(operand.as_bytes()),
            Operator::NotEqual => value != Some(operand.as_bytes()),
            Operator::Less => order().is_some_and(Ordering::is_lt),
            Operator::AtMost => order().is_some_and(Ordering::is_le),
            Operator::Greater => order().is_some_and(Ordering::is_gt),
            Operator::AtLeast => order().is_some_and(Ordering::is_ge),
        }
    }
}

/// Whole numbers are compared exactly: ids run past what a float can tell apart.
fn compare(left: &str, right: &str) -> Option<Ordering> {
    if let (Ok(left), Ok(right)) = (left.parse::<i128>(), right.parse::<i128>()) {
        return Some(left.cmp(&right));
    }
    let decimal = |text: &str| text.parse::<f64>().ok().filter(|number| number.is_finite());
    decimal(left)?.partial_cmp(&decimal(right)?)
}

impl FromStr for HeaderFilter {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const FORMS: &str =
            "write NAME, NAME=TEXT, NAME!=TEXT, or NAME>=NUMBER with <, <=, > or >=";
        let (header, rest) = text.split_at(text.find(['=', '!', '<', '>']).unwrap_or(text.len()));
        let test = SIGNS.iter().find_map(|&(sign, operator)| {
            Some((operator, rest.strip_prefix(sign)?.trim().to_owned()))
        });
        let is_sound = match &test {
            None => rest.is_empty(),
            Some((Operator::Equal | Operator::NotEqual, text)) => !text.starts_with(['<', '>']),
            Some((_, bound)) => compare(bound, "0").is_some(),
        };
        if header.trim().is_empty() || !is_sound {
            return Err(FORMS.into());
        }
        Ok(Self { header: header.trim().to_owned(), test })
    }
}

/// One spelling for each condition. It is part of the default group's name, so it never changes.
impl fmt::Display for HeaderFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.header)?;
        let Some((operator, operand)) = &self.test else { return Ok(()) };
        let sign = SIGNS.iter().rfind(|(_, known)| known == operator).map_or("", |(sign, _)| sign);
        write!(f, "{sign}{operand}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn conditions_judge_text_numbers_nulls_and_absence() {
        let text = |text: &'static str| Some(Some(text.as_bytes()));
        for (filter, found, want) in [
            ("a", Some(None), true),
            ("a", None, false),
            ("a=x=y", text("x=y"), true),
            ("a == x", text("x"), true),
            ("a=x", text("X"), false),
            ("a=", text(""), true),
            ("a=", Some(None), false),
            ("a!=x", None, true),
            ("a!=x", text("x"), false),
            ("a>=5", text("10"), true),
            ("a>=5", text("5"), true),
            ("a>5", text("5"), false),
            ("a<=5", text("5.0"), true),
            ("a<0.5", text("-1"), true),
            ("a<5", text("low"), false),
            ("a>5", text("inf"), false),
            ("a<5", None, false),
            ("a>9007199254740992", text("9007199254740993"), true),
        ] {
            assert_eq!(
                filter.parse::<HeaderFilter>().unwrap().passes(found),
                want,
                "{filter} {found:?}"
            );
        }
    }

    #[test]
    fn unclear_conditions_are_refused() {
        for filter in ["", "=x", "a>high", "a<", "a!", "a=>5", "a<>5"] {
            assert!(filter.parse::<HeaderFilter>().is_err(), "{filter}");
        }
    }
}
