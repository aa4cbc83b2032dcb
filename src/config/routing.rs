//! `[routing]`: rules that rename topics.

use super::NameMode;
use super::expression::{Compiled, memory_for_regex};
use super::kind::choice;
use super::reader::KeyReader;
use crate::model::Fault;

choice!(RouteKind: Table, Topic, Strategy);

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Routing {
    pub rules: Vec<RoutingRule>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct RoutingRule {
    pub kind: RouteKind,
    pub topic: Rewrite,
    /// Of the schemas that it names, if that is not the mode of `[records]`.
    pub names: Option<NameMode>,
    /// The field that is added to keys, and how its value is made from the topic's former name.
    pub key_field: Option<(String, Option<Rewrite>)>,
}

impl RoutingRule {
    pub(super) fn read(rule: &KeyReader) -> Result<Self, Fault> {
        const KEY: [&str; 2] =
            ["routing.rules.key_field_regex", "routing.rules.key_field_replacement"];
        let kind = rule.get("routing.rules.kind")?;
        let topic = Rewrite::read(rule, ["routing.rules.regex", "routing.rules.replacement"])?;
        let is_rewritten = KEY.iter().any(|name| rule.is_written(name));
        let value = is_rewritten.then(|| Rewrite::read(rule, KEY)).transpose()?;
        let name = rule.get("routing.rules.key_field")?;
        let has_field = rule.get("routing.rules.unique_keys")? && kind != RouteKind::Topic;
        let names = rule.optional("routing.rules.names")?;
        Ok(Self { kind, topic, names, key_field: has_field.then_some((name, value)) })
    }
}

/// A regular expression and what replaces it, both as in Java.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Rewrite {
    whole: Compiled,
    anywhere: Compiled,
    replacement: Vec<ReplacementPiece>,
}

#[derive(Clone, Debug, PartialEq)]
enum ReplacementPiece {
    Character(char),
    Group(usize),
}

impl Rewrite {
    pub(super) fn read(
        rule: &KeyReader,
        [regex_key, replacement_key]: [&str; 2],
    ) -> Result<Self, Fault> {
        let regex: String = rule.get(regex_key)?;
        rule.reserve(regex_key, memory_for_regex(&regex).saturating_mul(2))?;
        let refuse = |fix| rule.fault(regex_key, "is no regular expression", fix);
        let whole = Compiled::whole(&regex, false).map_err(refuse)?;
        let anywhere = Compiled::anywhere(&regex).map_err(refuse)?;
        let replacement =
            pieces(&rule.get::<String>(replacement_key)?, &anywhere).ok_or_else(|| {
                let fix = "write $1 or ${name} only for groups of the regular expression";
                rule.fault(replacement_key, "names a group that does not exist", fix)
            })?;
        Ok(Self { whole, anywhere, replacement })
    }

    /// `None` unless the whole of `text` matches. What is then replaced is the first match, which
    /// may be shorter.
    pub(crate) fn apply(&self, text: &str) -> Option<String> {
        if !self.whole.matches(text) {
            return None;
        }
        let groups = self.anywhere.0.captures(text).ok()??;
        let found = groups.get(0)?;
        let mut rewritten = text[..found.start()].to_owned();
        for piece in &self.replacement {
            match *piece {
                ReplacementPiece::Character(character) => rewritten.push(character),
                ReplacementPiece::Group(group) => {
                    rewritten.extend(groups.get(group).map(|it| it.as_str()))
                }
            }
        }
        Some(rewritten + &text[found.end()..])
    }
}

/// A group's number takes as many digits as still name a group, so `$1_a` and `$10` can mean `$1`.
fn pieces(replacement: &str, regex: &Compiled) -> Option<Vec<ReplacementPiece>> {
    let groups = regex.0.captures_len();
    let (mut pieces, mut rest) = (Vec::new(), replacement.chars().peekable());
    while let Some(character) = rest.next() {
        pieces.push(match character {
            '\\' => ReplacementPiece::Character(rest.next()?),
            '$' if rest.next_if_eq(&'{').is_some() => {
                let name: String = rest.by_ref().take_while(|&c| c != '}').collect();
                ReplacementPiece::Group(regex.0.capture_names().position(|it| it == Some(&name))?)
            }
            '$' => {
                let extended = |number: usize, digit: char| {
                    Some(number * 10 + digit.to_digit(10)? as usize).filter(|&it| it < groups)
                };
                let mut number = extended(0, rest.next()?)?;
                while let Some(longer) = rest.peek().and_then(|&digit| extended(number, digit)) {
                    number = longer;
                    rest.next();
                }
                ReplacementPiece::Group(number)
            }
            _ => ReplacementPiece::Character(character),
        });
    }
    Some(pieces)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replacements_are_read_as_in_java() {
        let rewritten = |regex, replacement| {
            let (whole, anywhere) =
                (Compiled::whole(regex, false).unwrap(), Compiled::anywhere(regex).unwrap());
            Rewrite { replacement: pieces(replacement, &anywhere)?, whole, anywhere }
                .apply("fx.db.orders_1")
        };
        for (regex, replacement, want) in [
            (r"(.*)\.orders_\d+", "$1_all", Some("fx.db_all")),
            (r"(.*)\.orders_\d+", "$10", Some("fx.db0")),
            (r"fx\.(?<rest>.*)", r"${rest}\.x", Some("db.orders_1.x")),
            (r"fx\.(.*?)", "to.$1", Some("to.db.orders_1")),
            ("orders", "x", None),
            ("FX.*", "x", None),
            ("(.*)", "$2", None),
        ] {
            assert_eq!(rewritten(regex, replacement).as_deref(), want, "{regex} {replacement}");
        }
    }
}
