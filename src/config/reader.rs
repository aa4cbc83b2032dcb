//! Reads one setting at a time for one pipeline: render, fall back on the default, parse.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::document::{Document, KeyEntries, KeyEntry, KeyItem, USE_GLOBS, bad_value, too_many};
use super::limits::LONGEST_LIST;
use super::pattern::memory_for;
use super::secret::Secret;
use super::settings::{self, Fallback};
use super::source::{FileLine, HIDDEN, quoted};
use super::template::TemplateScope;
use crate::model::{Fault, Symptom};

#[derive(Clone)]
pub(super) struct KeyReader<'a> {
    document: &'a Document,
    entries: &'a KeyEntries,
    /// Where the rule begins, if this reads one.
    rule: Option<&'a FileLine>,
    pub scope: TemplateScope,
}

impl<'a> KeyReader<'a> {
    pub(super) fn new(document: &'a Document) -> Self {
        let path = std::path::absolute(&document.source.path).unwrap_or_default();
        let folder = path.parent().map(Path::to_owned).unwrap_or_default();
        let scope = TemplateScope { folder, ..TemplateScope::default() };
        Self { document, entries: &document.entries, rule: None, scope }
    }

    fn entry(&self, name: &str) -> Option<&'a KeyEntry> {
        self.entries.get(settings::named(name).name)
    }

    /// Reads each of the setting's rules with a reader that sees the rule's keys alone.
    pub(super) fn rules<T>(
        &self,
        name: &str,
        read: impl Fn(&Self) -> Result<T, Fault>,
    ) -> Result<Vec<T>, Fault> {
        let rules = self.entry(name).into_iter().flat_map(|entry| &entry.rules);
        rules
            .map(|(place, entries)| read(&Self { entries, rule: Some(place), ..self.clone() }))
            .collect()
    }

    pub(super) fn file(&self) -> &Path {
        &self.document.source.path
    }

    /// What the file says, not yet rendered.
    pub(super) fn items(&self, name: &str) -> &'a [KeyItem] {
        self.entry(name).map_or(&[], |entry| &entry.items)
    }

    pub(super) fn is_written(&self, name: &str) -> bool {
        self.entry(name).is_some()
    }

    pub(super) fn is_array(&self, name: &str) -> bool {
        self.entry(name).is_some_and(|entry| entry.is_array)
    }

    /// A fault about this setting, with its line if the file has one.
    pub(super) fn fault(&self, name: &str, what: &str, fix: impl Into<String>) -> Fault {
        let what = format!("{name} {what}");
        match self.entry(name).map(|entry| &entry.place).or(self.rule) {
            Some(place) => place.fault(what, fix),
            None => Fault::invalid(what, fix).within(self.file().display()),
        }
    }

    /// Counts what the setting will take against the file's allowance.
    pub(super) fn reserve(&self, name: &str, bytes: usize) -> Result<(), Fault> {
        self.scope.allowance.reserve(bytes).map_err(|(what, fix)| self.fault(name, &what, fix))
    }

    /// Each of the setting's values that renders to something; failing that, its default.
    pub(super) fn texts(&self, name: &str) -> Result<Vec<String>, Fault> {
        let mut texts = Vec::new();
        for item in self.items(name) {
            let text = self.scope.render(name, &item.text, &item.place)?;
            texts.extend(Some(text.trim().to_owned()).filter(|text| !text.is_empty()));
        }
        match settings::named(name).default {
            _ if !texts.is_empty() => Ok(texts),
            Fallback::Unset => Ok(texts),
            // Taking the default for an empty array would turn "no tables" into "all tables".
            Fallback::Value(text) if !self.is_array(name) => Ok(vec![text.to_owned()]),
            Fallback::Value(_) | Fallback::Required(_) => Err(self.missing(name)),
        }
    }

    pub(super) fn missing(&self, name: &str) -> Fault {
        let setting = settings::named(name);
        let example = match setting.default {
            Fallback::Required(text) | Fallback::Value(text) => text,
            Fallback::Unset => "...",
        };
        let (key, section, help) =
            (setting.key(), settings::header(setting.section()), setting.help);
        let fix = format!("set it under {section}, as in `{key} = \"{example}\"`. {help}");
        match self.is_written(name) {
            true => self.fault(name, "is empty", fix),
            false => self.fault(name, "is missing", fix).with(Symptom::MissingKey),
        }
    }

    /// For a setting that is required or has a default.
    pub(super) fn get<T: FromSetting>(&self, name: &str) -> Result<T, Fault> {
        self.optional(name)?.ok_or_else(|| self.missing(name))
    }

    pub(super) fn optional<T: FromSetting>(&self, name: &str) -> Result<Option<T>, Fault> {
        let Some(text) = self.texts(name)?.pop() else { return Ok(None) };
        let setting = settings::named(name);
        let value = T::from_setting(&text, setting.kind.number(&text), &self.scope);
        value.map(Some).ok_or_else(|| match self.items(name) {
            [item] => bad_value(setting, &item.place, &self.show(name, &text)),
            _ => self.missing(name),
        })
    }

    /// The error of `parse` says what to write instead.
    pub(super) fn parsed<T>(
        &self,
        name: &str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>, Fault> {
        let Some(text) = self.optional::<String>(name)? else { return Ok(None) };
        let refuse = |fix| self.fault(name, &format!("cannot be {}", self.show(name, &text)), fix);
        parse(&text).map(Some).map_err(refuse)
    }

    /// For a setting with a default that may also be set to nothing.
    pub(super) fn text_or_empty(&self, name: &str) -> Result<String, Fault> {
        match self.items(name) {
            [item] => self.scope.render(name, &item.text, &item.place),
            _ => self.get(name),
        }
    }

    /// The members of a list, each parsed by a function whose error says what to write instead.
    pub(super) fn list<T>(
        &self,
        name: &str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Vec<T>, Fault> {
        let texts = self.texts(name)?;
        let count = texts.iter().flat_map(|text| split_list(text)).count();
        if count > LONGEST_LIST {
            return Err(self.fault(name, &too_many(count), USE_GLOBS));
        }
        let members: Vec<_> = texts.iter().flat_map(|text| split_list(text)).collect();
        members.iter().try_for_each(|member| self.reserve(name, memory_for(member)))?;
        if members.is_empty() && !texts.is_empty() {
            return Err(self.missing(name));
        }
        // A password in an address may itself hold a comma, so it is the whole that is judged.
        let is_hidden = texts.iter().any(|text| text.contains('@'));
        let refuse = |member, fix| {
            let shown = if is_hidden { HIDDEN.into() } else { self.show(name, member) };
            self.fault(name, &format!("cannot hold {shown}"), fix)
        };
        members.into_iter().map(|member| parse(member).map_err(|fix| refuse(member, fix))).collect()
    }

    /// A list whose absence means "all", which an empty one must not be taken for.
    pub(super) fn restriction<T>(
        &self,
        name: &str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Vec<T>, Fault> {
        match self.list(name, parse)? {
            members if members.is_empty() && self.is_array(name) => Err(self.missing(name)),
            members => Ok(members),
        }
    }

    pub(super) fn secret(&self, name: &str) -> Result<Secret, Fault> {
        match self.items(name) {
            [item] => Secret::new(name, &item.text, &self.scope, &item.place),
            _ => Ok(Secret::literal("")),
        }
    }

    /// A rendered value as an error may repeat it.
    pub(super) fn show(&self, name: &str, value: &str) -> String {
        let is_secret = |item: &KeyItem| super::source::hints_at_secret(&item.text);
        if self.items(name).iter().any(is_secret) { HIDDEN.into() } else { quoted(value) }
    }
}

/// Splits at commas and line ends, except between backticks and inside a `/regular expression/`.
pub(super) fn split_list(text: &str) -> impl Iterator<Item = &str> {
    let (mut is_quoted, mut length) = (false, 0);
    let (mut first, mut last) = (' ', ' ');
    let separates = move |c: char| {
        let is_open = if first == '/' { length < 2 || last != '/' } else { is_quoted };
        if !is_open && matches!(c, ',' | '\n') {
            (is_quoted, length, first) = (false, 0, ' ');
            return true;
        }
        if !c.is_whitespace() {
            is_quoted ^= c == '`';
            (first, last, length) = (if length == 0 { c } else { first }, c, length + 1);
        }
        false
    };
    text.split(separates).map(str::trim).filter(|member| !member.is_empty())
}

/// A type that a setting is read into. `number` is what the setting's kind made of the text.
pub(super) trait FromSetting: Sized {
    fn from_setting(text: &str, number: Option<u64>, scope: &TemplateScope) -> Option<Self>;
}

impl FromSetting for String {
    fn from_setting(text: &str, _: Option<u64>, _: &TemplateScope) -> Option<Self> {
        Some(text.to_owned())
    }
}

impl FromSetting for PathBuf {
    fn from_setting(text: &str, _: Option<u64>, scope: &TemplateScope) -> Option<Self> {
        // A key pasted in place of its path would be printed by whoever fails to open it.
        (!text.contains('\n') && !text.starts_with("-----")).then(|| scope.folder.join(text))
    }
}

impl FromSetting for Duration {
    fn from_setting(_: &str, number: Option<u64>, _: &TemplateScope) -> Option<Self> {
        number.map(Duration::from_millis)
    }
}

impl FromSetting for bool {
    fn from_setting(_: &str, number: Option<u64>, _: &TemplateScope) -> Option<Self> {
        number.map(|number| number == 1)
    }
}

trait Integer: TryFrom<u64> {}
impl Integer for u16 {}
impl Integer for u32 {}
impl Integer for i32 {}
impl Integer for usize {}

impl<T: Integer> FromSetting for T {
    fn from_setting(_: &str, number: Option<u64>, _: &TemplateScope) -> Option<Self> {
        number?.try_into().ok()
    }
}
