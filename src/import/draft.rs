//! The pipeline file as it is being written.

use std::fmt::Write;

use super::text::Text;
use crate::config;
use crate::model::Fault;

const WIDTH: usize = 100;

pub(super) enum DraftValue {
    /// As TOML.
    Known(String),
    /// A template whose result is not known here.
    Open(String),
}

impl From<&Text> for DraftValue {
    fn from(text: &Text) -> Self {
        let template = toml::Value::from(text.template()).to_string();
        if text.as_literal().is_some() { Self::Known(template) } else { Self::Open(template) }
    }
}

impl From<&str> for DraftValue {
    fn from(text: &str) -> Self {
        (&Text::literal(text)).into()
    }
}

impl From<i64> for DraftValue {
    fn from(number: i64) -> Self {
        Self::Known(number.to_string())
    }
}

impl From<bool> for DraftValue {
    fn from(flag: bool) -> Self {
        Self::Known(flag.to_string())
    }
}

impl From<Vec<String>> for DraftValue {
    fn from(members: Vec<String>) -> Self {
        let quote =
            |member: &String| toml::Value::from(Text::literal(member).template()).to_string();
        let members = Vec::from_iter(members.iter().map(quote));
        Self::Known(match members.join(", ") {
            line if line.len() < WIDTH - 24 => format!("[{line}]"),
            _ => format!("[\n  {},\n]", members.join(",\n  ")),
        })
    }
}

impl DraftValue {
    pub(super) fn template(template: String) -> Self {
        Self::Open(toml::Value::from(template).to_string())
    }

    /// With a comment at the end of its line.
    pub(super) fn remarked(mut self, remark: &str) -> Self {
        let (Self::Known(text) | Self::Open(text)) = &mut self;
        let _ = write!(text, "  # {remark}");
        self
    }

    /// Unquoted where it is a number.
    pub(super) fn number(text: &Text) -> Self {
        let number = text.as_literal().and_then(|text| text.parse::<i64>().ok());
        number.map_or_else(|| text.into(), Self::from)
    }
}

#[derive(Default)]
pub(super) struct PipelineDraft {
    /// Each section or rule, with its keys.
    blocks: Vec<(&'static str, Vec<(String, DraftValue)>)>,
    /// The variables that stand for secrets, each with what it must hold.
    pub variables: Vec<(String, String)>,
}

impl PipelineDraft {
    /// `name` is a section, a dot and a key. A rule's key goes to the rule last opened.
    pub(super) fn set(&mut self, name: &str, value: impl Into<DraftValue>) {
        let split = |section| Some((section, name.strip_prefix(section)?.strip_prefix('.')?));
        let mut sections = config::all_section_names().into_iter().rev();
        let (section, key) = sections.find_map(split).expect("the section is declared");
        let entry = (key.to_owned(), value.into());
        match self.blocks.iter_mut().rfind(|block| block.0 == section) {
            Some((_, entries)) => entries.push(entry),
            None => self.blocks.push((section, vec![entry])),
        }
    }

    pub(super) fn set_some(&mut self, name: &str, value: Option<impl Into<DraftValue>>) {
        value.into_iter().for_each(|value| self.set(name, value));
    }

    pub(super) fn set_list(&mut self, name: &str, members: Vec<String>) {
        self.set_some(name, Some(members).filter(|members| !members.is_empty()));
    }

    /// Keeps a reference, and puts the variable in place of anything else. `origin` says where the
    /// user finds the secret.
    pub(super) fn set_secret(&mut self, name: &str, secret: &Text, variable: &str, origin: &str) {
        let shown = secret.only_references().unwrap_or_else(|| {
            if !self.variables.iter().any(|(known, _)| known == variable) {
                self.variables.push((variable.to_owned(), origin.to_owned()));
            }
            Text::variable(variable)
        });
        self.set(name, &shown);
    }

    pub(super) fn has(&self, section: &str, key: &str) -> bool {
        let blocks = self.blocks.iter().filter(|block| block.0 == section);
        blocks.flat_map(|block| &block.1).any(|(known, _)| known == key)
    }

    pub(super) fn open_rule(&mut self, section: &'static str) {
        self.blocks.push((section, Vec::new()));
    }

    pub(super) fn text(&self) -> String {
        self.write(|_, _, template| Some(template))
    }

    /// Loads it as a run would, with stand-ins for what the environment will give.
    pub(super) fn check(&self) -> Result<(), Fault> {
        let text = self.write(|section, key, _| match (section, key) {
            ("registry", "url") => Some("'http://unknown'"),
            ("pipeline" | "routing.rules", _) | (_, "host" | "user" | "client_id") => {
                Some("'unknown'")
            }
            _ => None,
        });
        config::check_text("the pipeline file that it would give", &text)
    }

    fn write<'a>(&'a self, open: impl Fn(&str, &str, &'a str) -> Option<&'a str>) -> String {
        let mut text = String::new();
        let of_section = |section| self.blocks.iter().filter(move |block| block.0 == section);
        for (section, entries) in config::all_section_names().into_iter().flat_map(of_section) {
            let _ = writeln!(text, "\n{}", config::header(section));
            for (key, value) in entries {
                let value = match value {
                    DraftValue::Known(value) => Some(value.as_str()),
                    DraftValue::Open(template) => open(section, key, template),
                };
                let is_bare = key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
                let key = if is_bare { key.clone() } else { toml::Value::from(&**key).to_string() };
                text.extend(value.map(|value| format!("{key} = {value}\n")));
            }
        }
        text
    }
}
