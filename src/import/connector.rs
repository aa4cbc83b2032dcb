//! A connector's properties, and what has become of each.
//!
//! Reading a property counts it as translated. Whatever nothing has read is judged by the table in
//! `mappings` at the end, and is unknown if that lacks it. So none can go unmentioned.

use std::collections::{BTreeSet, HashMap};

use super::draft::PipelineDraft;
use super::mappings::{Mapping, mapping_of};
use super::text::Text;

/// Also of the members of a list that is not one of patterns. Each is looked up among all the rest.
pub(super) const MOST_PROPERTIES: usize = 2000;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Support {
    Translated,
    Unneeded(String),
    /// Not supported, and no record would show it.
    Lacking(String),
    /// Not supported, and records would or may differ. It must be accepted by name.
    Differs(String),
    /// What it does depends on the release, which is not known. To go without it would be a guess.
    NeedsRelease(String),
    /// It cannot be read, so nobody can tell what accepting it would mean.
    Wrong(String),
}

#[derive(Clone, Debug)]
pub(super) struct ConnectorProperty {
    /// As Debezium 3 on Kafka Connect has it.
    pub name: String,
    /// As the user wrote it, less a salt.
    pub shown: String,
    pub value: String,
    pub is_of_server: bool,
    pub support: Option<Support>,
}

impl ConnectorProperty {
    pub(super) fn new(written: &str, value: String) -> Self {
        let lowered = written.to_ascii_lowercase();
        let salt =
            lowered.find("salt").filter(|_| lowered.contains("mask") || lowered.contains("hash"));
        let end_of_public = salt.map(|at| at + "salt".len());
        let shown = match end_of_public.filter(|&end| end < written.len()) {
            Some(end) => format!("{}.SALT", &written[..end]),
            None => written.to_owned(),
        };
        let shown = shown.replace(char::is_control, "?");
        Self { name: written.to_owned(), shown, value, is_of_server: false, support: None }
    }

    /// Nothing finds it by its name afterwards.
    pub(super) fn leave_out(&mut self, why: String) {
        self.name.clear();
        self.support = Some(Support::Unneeded(why));
    }

    pub(super) fn judged(&self) -> Support {
        if let Some(support) = &self.support {
            return support.clone();
        }
        let value = self.value.trim();
        let is_among = |usual: &[&str]| {
            value.is_empty() || usual.iter().any(|usual| usual.eq_ignore_ascii_case(value))
        };
        match mapping_of(&self.name) {
            None => Support::Differs("binwake does not know this property".into()),
            Some(Mapping::Becomes(_)) => Support::Unneeded("it has no effect here".into()),
            Some(Mapping::Unneeded(why)) => Support::Unneeded(why.into()),
            Some(Mapping::Lacking(usual, _) | Mapping::Differs(usual, _)) if is_among(usual) => {
                Support::Unneeded("binwake works that way".into())
            }
            Some(Mapping::Lacking(_, why)) => Support::Lacking(why.into()),
            Some(Mapping::Differs(_, why)) => Support::Differs(why.into()),
        }
    }
}

pub(super) struct ConnectorConfig {
    /// In the order of the file.
    pub properties: Vec<ConnectorProperty>,
    /// Those whose references were replaced by their present values.
    pub resolved: BTreeSet<String>,
}

impl ConnectorConfig {
    /// Of two with one name the later counts, as in Java, and today's name beats an old one.
    pub(super) fn new(mut properties: Vec<ConnectorProperty>) -> Self {
        let mut ranked =
            Vec::from_iter(properties.iter_mut().filter(|it| it.support.is_none()).rev());
        ranked.sort_by_key(|property| !property.shown.ends_with(&property.name));
        let mut winners = HashMap::new();
        for property in ranked {
            match winners.get(&property.name) {
                Some(winner) => property.leave_out(format!("another {winner} overrides it")),
                None => drop(winners.insert(property.name.clone(), property.shown.clone())),
            }
        }
        Self { properties, resolved: BTreeSet::new() }
    }

    /// Without counting it as read.
    pub(super) fn get(&self, name: &str) -> Option<&ConnectorProperty> {
        self.properties.iter().find(|property| property.name == name)
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.get(name).is_some_and(|property| !property.value.trim().is_empty())
    }

    /// What follows `prefix` in each name that has it.
    pub(super) fn below(&self, prefix: &str) -> Vec<String> {
        let rest =
            |property: &ConnectorProperty| Some(property.name.strip_prefix(prefix)?.to_owned());
        self.properties.iter().filter_map(rest).collect()
    }

    pub(super) fn written_name(&self, name: &str) -> String {
        self.get(name).map_or(name, |property| &property.shown).to_owned()
    }

    pub(super) fn judge(&mut self, name: &str, support: Support) {
        let property = self.properties.iter_mut().find(|property| property.name == name);
        if let Some(property) = property.filter(|it| !matches!(it.support, Some(Support::Wrong(_))))
        {
            property.support = Some(support);
        }
    }

    pub(super) fn refuse(&mut self, name: &str, why: impl Into<String>) {
        self.judge(name, Support::Differs(why.into()));
    }

    pub(super) fn unsupported(&mut self, name: &str, why: impl Into<String>) {
        self.judge(name, Support::Lacking(why.into()));
    }

    pub(super) fn unreadable(&mut self, name: &str, why: impl Into<String>) {
        self.judge(name, Support::Wrong(why.into()));
    }

    /// For the settings of something that is itself left out.
    pub(super) fn pass_over(&mut self, prefix: &str, why: &str) {
        for property in self.properties.iter_mut().filter(|it| it.name.starts_with(prefix)) {
            property.support.get_or_insert(Support::Unneeded(why.into()));
        }
    }

    /// As it is written, even if it is empty.
    pub(super) fn raw(&mut self, name: &str) -> Option<String> {
        let property = self.properties.iter_mut().find(|property| property.name == name)?;
        property.support.get_or_insert(Support::Translated);
        Some(property.value.clone())
    }

    /// The same, unless it is blank.
    pub(super) fn written(&mut self, name: &str) -> Option<String> {
        self.raw(name).filter(|value| !value.trim().is_empty())
    }

    /// Finds the references in a part of a property's value.
    pub(super) fn parse(&self, name: &str, part: &str) -> Text {
        Text::parse(part, self.get(name).is_some_and(|property| property.is_of_server))
    }

    /// For a value that the pipeline file can take with its references. Empty counts as absent.
    pub(super) fn text(&mut self, name: &str) -> Option<Text> {
        let value = self.written(name)?;
        let text = self.parse(name, value.trim());
        if text.is_foreign() {
            self.resolve(name, &text).map(|it| Text::literal(&it))
        } else {
            Some(text)
        }
    }

    /// The same, but a variable stands for what only Connect can look up.
    pub(super) fn text_or_variable(
        &mut self,
        name: &str,
        variable: &str,
        draft: &mut PipelineDraft,
    ) -> Option<Text> {
        let value = self.written(name)?;
        if !self.parse(name, &value).is_foreign() {
            return self.text(name);
        }
        draft.variables.push((variable.to_owned(), self.written_name(name)));
        Some(Text::variable(variable))
    }

    /// For a value that must be known to be translated.
    pub(super) fn plain(&mut self, name: &str) -> Option<String> {
        let text = self.text(name)?;
        let value = self.resolve(name, &text)?;
        if text.as_literal().is_none() {
            self.resolved.insert(self.written_name(name));
        }
        Some(value.trim().to_owned()).filter(|value| !value.is_empty())
    }

    fn resolve(&mut self, name: &str, text: &Text) -> Option<String> {
        let wrong = |why| format!("its value {why}. Provide it, or write it out");
        text.resolve().map_err(|why| self.unreadable(name, wrong(why))).ok()
    }

    pub(super) fn list(&mut self, name: &str) -> Vec<String> {
        let text = self.plain(name).unwrap_or_default();
        let members = text.split(',').map(str::trim).filter(|it| !it.is_empty());
        let members = Vec::from_iter(members.take(MOST_PROPERTIES + 1).map(Into::into));
        if members.len() > MOST_PROPERTIES {
            self.too_long(name, MOST_PROPERTIES);
            return Vec::new();
        }
        members
    }

    /// Of converters or transforms. Connect too takes one that is listed twice only once.
    pub(super) fn aliases(&mut self, name: &str) -> Vec<String> {
        let mut seen = BTreeSet::new();
        self.list(name).into_iter().filter(|alias| seen.insert(alias.clone())).collect()
    }

    pub(super) fn too_long(&mut self, name: &str, limit: usize) {
        self.unreadable(name, format!("it has more than {limit} members, which is the limit"));
    }

    pub(super) fn flag(&mut self, name: &str) -> Option<bool> {
        let flag = self.plain(name)?.to_ascii_lowercase().parse();
        flag.map_err(|_| self.unreadable(name, "write true or false")).ok()
    }

    pub(super) fn number(&mut self, name: &str) -> Option<i64> {
        let number = self.plain(name)?.parse();
        number.map_err(|_| self.unreadable(name, "write a whole number")).ok()
    }

    /// What the property's word stands for among `meanings`.
    pub(super) fn word<T: Copy>(&mut self, name: &str, meanings: &[(&str, T)]) -> Option<T> {
        let word = self.plain(name)?;
        let found = meanings.iter().find(|(known, _)| known.eq_ignore_ascii_case(&word));
        if found.is_none() {
            let known = Vec::from_iter(meanings.iter().map(|(known, _)| *known));
            self.refuse(name, format!("binwake supports only {}", known.join(", ")));
        }
        found.map(|(_, meaning)| *meaning)
    }

    /// The same where binwake has the same words.
    pub(super) fn one_of(&mut self, name: &str, words: &[&'static str]) -> Option<&'static str> {
        self.word(name, &Vec::from_iter(words.iter().map(|&word| (word, word))))
    }

    /// The same for a Java class, which Connect also takes without its package.
    pub(super) fn class<T: Copy>(&mut self, name: &str, meanings: &[(&str, T)]) -> Option<T> {
        let class = self.plain(name)?;
        let is_it = |known: &str| known == class || known.rsplit('.').next() == Some(&class);
        let found = meanings.iter().find(|(known, _)| is_it(known));
        if found.is_none() {
            let is_class = class.chars().all(|c| c.is_ascii_alphanumeric() || "._$".contains(c));
            let class = if is_class { &class } else { "this class" };
            self.refuse(name, format!("binwake has nothing like {class}"));
        }
        found.map(|(_, meaning)| *meaning)
    }
}
