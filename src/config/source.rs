//! A pipeline file as text, and how much of it an error may show.
//!
//! A broken file does not say where its secrets are: a quote may be missing, a key misspelt, a
//! password run over two lines. So text is shown only when it is known to be something else.

use std::io;
use std::path::Path;
use std::sync::Arc;

use super::settings::{SETTINGS, section_names};
use super::text::{read_text, unreadable};
use crate::model::{Fault, Fix};

const LONGEST_EXCERPT: usize = 160;
pub(super) const HIDDEN: &str = "<hidden>";

pub(super) struct SourceFile {
    pub path: Arc<Path>,
    /// Without a byte-order mark, and with `\n` ending its lines.
    pub text: String,
    /// The offset of each `\n`.
    line_ends: Vec<usize>,
}

/// A line of the file, with as much of it as is safe to show.
#[derive(Clone, Debug)]
pub(super) struct FileLine {
    path: Arc<Path>,
    line: usize,
    excerpt: Arc<str>,
}

impl FileLine {
    pub(super) fn fault(&self, what: impl AsRef<str>, fix: impl Into<Fix>) -> Fault {
        let Self { path, line, excerpt } = self;
        let mut fault =
            Fault::invalid(format!("{}:{line}: {}", path.display(), what.as_ref()), fix);
        fault.what += &format!("\n  line {line} | {excerpt}");
        fault
    }
}

impl SourceFile {
    pub(super) fn new(path: &Path, text: String) -> Self {
        let line_ends = memchr::memchr_iter(b'\n', text.as_bytes()).collect();
        Self { path: path.into(), text, line_ends }
    }

    pub(super) fn open(path: &Path) -> Result<Self, Fault> {
        let text = read_text(path).map_err(|error| {
            let fix = match error.kind() {
                io::ErrorKind::FileTooLarge => "use globs for long lists, or split the file",
                _ => "name a pipeline file that this user may read, or a folder of *.toml files",
            };
            unreadable(path.display(), &error, fix)
        })?;
        Ok(Self::new(path, text.replace("\r\n", "\n").replace('\r', "\n")))
    }

    pub(super) fn place(&self, offset: usize, excerpt: &str) -> FileLine {
        let mut shown: String = excerpt.chars().take(LONGEST_EXCERPT).collect();
        shown.truncate(shown.find('\n').unwrap_or(shown.len()));
        if shown.len() < excerpt.len() {
            shown.push_str(" ...");
        }
        let line = 1 + self.line_ends.partition_point(|&end| end < offset);
        FileLine { path: self.path.clone(), line, excerpt: shown.into() }
    }

    pub(super) fn syntax_fault(&self, error: &toml::de::Error) -> Fault {
        let offset = self.text.floor_char_boundary(error.span().map_or(0, |span| span.start));
        let (before, after) = self.text.split_at(offset);
        let start = before.rfind('\n').map_or(0, |newline| newline + 1);
        let line = &self.text[start..offset + after.find('\n').unwrap_or(after.len())];
        let message = error.message();
        self.place(offset, &safe_part(line))
            .fault(format!("this is not valid TOML: {message}"), syntax_fix(line, message))
    }
}

/// Whether text names a secret or could be an address with credentials in it.
pub(super) fn hints_at_secret(text: &str) -> bool {
    const HINTS: [&str; 9] =
        ["@", "pass", "pwd", "secret", "token", "jaas", "credential", "private", "file("];
    let text = text.to_lowercase();
    HINTS.iter().any(|hint| text.contains(hint))
}

/// A value as an error may repeat it.
pub(super) fn quoted(value: &str) -> String {
    if hints_at_secret(value) || value.len() > LONGEST_EXCERPT {
        return HIDDEN.into();
    }
    format!("{value:?}")
}

/// What may be shown of a line that did not parse.
fn safe_part(line: &str) -> String {
    let line = line.split('#').next().unwrap_or_default().trim();
    if section_names().contains(&line.trim_matches(['[', ']', ' ']).trim_end_matches(".properties"))
    {
        return line.into();
    }
    let (key, value) = line.split_at(line.find(['=', ':', ' ']).unwrap_or(line.len()));
    match SETTINGS.iter().find(|setting| setting.key() == key.trim()) {
        Some(setting)
            if setting.is_public() && !hints_at_secret(value) && value.matches('=').count() < 2 =>
        {
            line.into()
        }
        Some(_) => format!("{key} = {HIDDEN}"),
        None => "<hidden, as it may hold a secret>".into(),
    }
}

fn syntax_fix(line: &str, message: &str) -> &'static str {
    let line = line.trim_start_matches([' ', '\t']);
    if line.contains(['“', '”', '‘', '’', '„']) {
        "replace the curly quotes on this line with straight ones"
    } else if line.contains(['\u{a0}', '\u{200b}', '\u{feff}', '\u{202f}', '\u{1a}']) {
        "type this line again: it holds an invisible character, such as a non-breaking space"
    } else if message.contains("duplicate") {
        "write each section, and each key in it, only once"
    } else if line.contains('\\') {
        "put text that holds a backslash in 'single quotes'"
    } else if line.starts_with("```") {
        "remove the ``` lines: they are Markdown's code fence, and no part of the file"
    } else if line.starts_with([';', '/']) {
        "start a comment with #"
    } else if line.starts_with('{') || (line.contains(':') && !line.contains('=')) {
        "write TOML, not YAML or JSON: a `[section]` line, then `key = \"value\"` lines"
    } else {
        "write `key = \"value\"`, with text in quotes and every quote and bracket closed"
    }
}
