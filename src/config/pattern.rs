//! Patterns of databases, tables and columns: globs, or regular expressions between slashes.
//!
//! The parts of a glob are matched apart, so a dot inside a name never shifts the border between
//! them. Between backticks, as in SQL, every character stands for itself. A regular expression
//! must match the whole dotted name, in any letter case, as in Debezium.

use super::expression::{Compiled, memory_for_regex};
use crate::model::TableName;

/// A pattern of names that have `PARTS` parts: database, table, column.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Pattern<const PARTS: usize> {
    pub text: String,
    form: PatternForm<PARTS>,
}

#[derive(Clone, Debug, PartialEq)]
enum PatternForm<const PARTS: usize> {
    Globs([Glob; PARTS]),
    /// A regular expression that says no more than a glob of the whole dotted name. Debezium's
    /// lists have thousands of these, and each would take some 8 KiB to compile.
    Dotted(Glob),
    Regex(Compiled),
}

impl<const PARTS: usize> Pattern<PARTS> {
    /// The error says what to write instead.
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let form = match text.strip_prefix('/').map(|rest| rest.strip_suffix('/')) {
            Some(Some(regex)) => match Glob::of_regex(regex) {
                Some(glob) => PatternForm::Dotted(glob),
                None => PatternForm::Regex(Compiled::whole(regex, true)?),
            },
            Some(None) => return Err("end the regular expression with a slash".into()),
            None if text == "*" => {
                PatternForm::Globs([(); PARTS].map(|()| Glob(vec![GlobToken::Any])))
            }
            None => PatternForm::Globs(Self::globs(text)?),
        };
        Ok(Self { text: text.to_owned(), form })
    }

    fn globs(text: &str) -> Result<[Glob; PARTS], String> {
        let shape = [
            "a database's name, as in shop or shop_*",
            "database.table, as in shop.orders, shop.* or *.orders",
            "database.table.column, as in shop.people.email or *.*.password",
        ][PARTS - 1];
        match <[Glob; PARTS]>::try_from(split_into_globs(text)?) {
            Ok(globs) if globs.iter().all(|glob| !glob.0.is_empty()) => Ok(globs),
            Err(globs) if globs.len() > PARTS => Err(format!(
                "write {shape}. A name with a dot in it goes in backticks, as in `my.db`; \
                 and in a glob any text is `*`, not `.*`. A regular expression goes between slashes"
            )),
            _ => Err(format!("write {shape}")),
        }
    }

    pub(super) fn matches(&self, name: [&str; PARTS], ignore_case: bool) -> bool {
        match &self.form {
            PatternForm::Globs(globs) => {
                globs.iter().zip(name).all(|(glob, part)| glob.matches(part, ignore_case))
            }
            PatternForm::Dotted(glob) => glob.matches(&name.join("."), true),
            PatternForm::Regex(regex) => regex.matches(&name.join(".")),
        }
    }

    /// Pieces of text that the dotted name of any match holds, once it is [`folded`].
    pub(super) fn pieces(&self) -> Vec<String> {
        let tokens = match &self.form {
            PatternForm::Globs(globs) => {
                globs.each_ref().map(|glob| &glob.0[..]).join(&GlobToken::Exactly('.'))
            }
            PatternForm::Dotted(glob) => glob.0.clone(),
            PatternForm::Regex(_) => Vec::new(),
        };
        let runs = tokens.split(|token| token.character().is_none()).filter(|run| !run.is_empty());
        runs.map(|run| folded(run.iter().filter_map(|token| token.character()))).collect()
    }

    /// False only if nothing in this database can match.
    pub(super) fn may_match_in(&self, database: &str, ignore_case: bool) -> bool {
        match &self.form {
            PatternForm::Globs(globs) => globs[0].matches(database, ignore_case),
            PatternForm::Dotted(_) | PatternForm::Regex(_) => true,
        }
    }

    /// True only if everything in this database matches.
    pub(super) fn matches_all_in(&self, database: &str, ignore_case: bool) -> bool {
        matches!(&self.form, PatternForm::Globs(globs) if globs[1..].iter().all(|glob| glob.0 == [GlobToken::Any]))
            && self.may_match_in(database, ignore_case)
    }

    /// False only if its last part matches one name alone.
    pub(super) fn has_wildcard_in_last_part(&self) -> bool {
        match &self.form {
            PatternForm::Globs(globs) => !globs[PARTS - 1].is_literal(),
            PatternForm::Dotted(glob) => !glob.is_literal(),
            PatternForm::Regex(_) => true,
        }
    }

    /// The database, if it spells that out.
    pub(super) fn database(&self) -> Option<String> {
        let PatternForm::Globs(globs) = &self.form else { return None };
        globs[0].is_literal().then(|| globs[0].0.iter().filter_map(|it| it.character()).collect())
    }

    /// Whether it spells this part out: 0 is the database.
    pub(super) fn names_in_full(&self, part: usize) -> bool {
        matches!(&self.form, PatternForm::Globs(globs) if globs[part].is_literal())
    }
}

impl Pattern<3> {
    pub(crate) fn matches_column(&self, table: &TableName, column: &str) -> bool {
        self.matches([&table.database, &table.table, column], true)
    }
}

/// Letter by letter, since `str::to_lowercase` looks at a letter's neighbours.
pub(super) fn folded(text: impl Iterator<Item = char>) -> String {
    text.flat_map(char::to_lowercase).collect()
}

/// About how many bytes a member of a list takes once it is parsed, should it be a pattern.
pub(super) fn memory_for(member: &str) -> usize {
    let regex = member.strip_prefix('/').and_then(|rest| rest.strip_suffix('/'));
    let compiled = regex.filter(|regex| Glob::of_regex(regex).is_none());
    compiled.map_or(200 + 8 * member.len(), memory_for_regex)
}

fn split_into_globs(text: &str) -> Result<Vec<Glob>, String> {
    let (mut globs, mut tokens) = (Vec::new(), Vec::new());
    let mut is_quoted = false;
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            '`' if is_quoted && characters.next_if_eq(&'`').is_some() => {
                tokens.push(GlobToken::Exactly('`'));
            }
            '`' => is_quoted = !is_quoted,
            _ if is_quoted => tokens.push(GlobToken::Exactly(character)),
            '.' => globs.push(Glob(std::mem::take(&mut tokens))),
            '*' => tokens.push(GlobToken::Any),
            '?' => tokens.push(GlobToken::One),
            // Taken literally, a regular expression or a LIKE pattern would quietly match nothing.
            '\\' | '(' | ')' | '|' | '[' | ']' | '{' | '}' | '^' | '%' | '"' | '\'' => {
                return Err(format!(
                    "write a glob, in which `*` is any text and `?` one character, or put a regular \
                     expression between slashes. A name that really holds {character} goes in backticks"
                ));
            }
            _ => tokens.push(GlobToken::Exactly(character)),
        }
    }
    if is_quoted {
        return Err("close the backtick".into());
    }
    globs.push(Glob(tokens));
    Ok(globs)
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum GlobToken {
    Any,
    One,
    Exactly(char),
}

impl GlobToken {
    fn character(self) -> Option<char> {
        if let Self::Exactly(character) = self { Some(character) } else { None }
    }
}

#[derive(Clone, Debug, PartialEq)]
struct Glob(Vec<GlobToken>);

impl Glob {
    /// `None` unless it has only plain characters, `.`, `.*` and anchors at its ends.
    fn of_regex(regex: &str) -> Option<Self> {
        let mut rest = regex.strip_prefix('^').unwrap_or(regex).chars().peekable();
        let mut tokens = Vec::new();
        while let Some(character) = rest.next() {
            tokens.push(match character {
                '.' if rest.next_if_eq(&'*').is_some() => GlobToken::Any,
                '.' => GlobToken::One,
                '$' if rest.peek().is_none() => break,
                '\\' => GlobToken::Exactly(rest.next().filter(|&it| ".$-_".contains(it))?),
                '[' => {
                    rest.next_if_eq(&'.').and_then(|_| rest.next_if_eq(&']'))?;
                    GlobToken::Exactly('.')
                }
                'a'..='z' | 'A'..='Z' | '0'..='9' | '_' | '-' => GlobToken::Exactly(character),
                _ => return None,
            });
        }
        Some(Self(tokens))
    }

    fn is_literal(&self) -> bool {
        self.0.iter().all(|token| matches!(token, GlobToken::Exactly(_)))
    }

    /// On a mismatch only the latest `*` needs to take one more character, so this never recurses.
    fn matches(&self, name: &str, ignore_case: bool) -> bool {
        let same =
            |a: char, b: char| a == b || (ignore_case && a.to_lowercase().eq(b.to_lowercase()));
        let (mut tokens, mut rest) = (self.0.iter(), name.chars());
        let mut after_star = None;
        loop {
            let token = tokens.next();
            if token == Some(&GlobToken::Any) {
                after_star = Some((tokens.clone(), rest.clone()));
                continue;
            }
            match (token, rest.next()) {
                (None, None) => return true,
                (Some(GlobToken::One), Some(_)) => {}
                (Some(&GlobToken::Exactly(wanted)), Some(found)) if same(wanted, found) => {}
                _ => {
                    let Some((star_tokens, star_rest)) = &mut after_star else { return false };
                    if star_rest.next().is_none() {
                        return false;
                    }
                    (tokens, rest) = (star_tokens.clone(), star_rest.clone());
                }
            }
        }
    }
}
