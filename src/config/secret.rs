//! Passwords and other values that no output may show.

use std::sync::Arc;

use secrecy::{ExposeSecret, SecretString};

use super::source::{FileLine, HIDDEN};
use super::template::{Rendered, TemplateScope};
use crate::model::{Cause, Fault};

/// A value that is never shown, and is rendered anew at each use.
#[derive(Clone, derive_more::Debug)]
#[debug("{HIDDEN}")]
pub(crate) struct Secret {
    text: SecretString,
    /// The value if it cannot change, or the file that it is. Absent if it is made from files.
    meaning: Option<SecretString>,
    /// Absent when the text is not a template.
    origin: Option<Arc<(String, TemplateScope, FileLine)>>,
}

impl Secret {
    pub(crate) fn literal(text: &str) -> Self {
        Self { text: text.into(), meaning: None, origin: None }
    }

    /// Renders it once, so that a missing variable or file shows when the pipeline is loaded.
    pub(super) fn new(
        name: &str,
        text: &str,
        scope: &TemplateScope,
        place: &FileLine,
    ) -> Result<Self, Fault> {
        let Rendered { text: value, files } = scope.render_noting_files(name, text, place)?;
        let meaning = match &files[..] {
            [] => Some(format!("value {value}").into()),
            [(file, content)] if *content == value => Some(format!("file {file}").into()),
            _ => None,
        };
        let origin = Arc::new((name.to_owned(), scope.clone(), place.clone()));
        Ok(Self { text: text.into(), meaning, origin: Some(origin) })
    }

    /// What to add to the fix when it is refused as a password. This shows none of it.
    pub(crate) fn doubts(&self) -> String {
        let value = self.reveal().unwrap_or_default();
        let is_quoted = ['"', '\''].iter().any(|&it| value.starts_with(it) && value.ends_with(it));
        let refers = |text: &str| text.contains("${") || text.contains("$(");
        let mut doubts = String::new();
        if value != value.trim() || is_quoted {
            doubts += ". The password has spaces or quotes around it, which count as part of it";
        }
        if refers(&value) || refers(self.text.expose_secret()) {
            doubts += ". The password holds `${` or `$(`, which binwake takes as plain text: \
                       for a variable, write {{ env.NAME }} with no `$`";
        }
        doubts
    }

    /// It rendered at load, so a failure now is a file in the middle of its rotation: transient.
    pub(crate) fn reveal(&self) -> Result<String, Fault> {
        let text = self.text.expose_secret();
        let Some((name, scope, place)) = self.origin.as_deref() else {
            return Ok(text.to_owned());
        };
        TemplateScope { allowance: Arc::default(), ..scope.clone() }
            .render(name, text, place)
            .map_err(|fault| Fault { cause: Cause::Unavailable, ..fault })
    }
}

/// Tells whether a pipeline has changed. A template that was edited for another iteration's sake
/// still means the same to this one, and a secret file's new content is no change.
impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        self.text.expose_secret() == other.text.expose_secret()
            || (self.meaning.as_ref().zip(other.meaning.as_ref()))
                .is_some_and(|(own, other)| own.expose_secret() == other.expose_secret())
    }
}
