//! Templates in values: `env.NAME`, `file(path)` and the parts of the identity.
//!
//! A value is rendered after the file is parsed, and its result is never parsed or rendered
//! again, so nothing that a variable holds can change the file's meaning.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::BufMut;
use minijinja::value::{Object, Value};
use minijinja::{Environment, Error, ErrorKind, State, UndefinedBehavior};

use super::limits::{FILE_FUEL, FileAllowance, LONGEST_TEMPLATE, LONGEST_VALUE};
use super::source::FileLine;
use super::text::{read_text, require_regular_file};
use super::{java_properties, placeholder, template_bounds};
use crate::model::Fault;

/// What a value takes besides its text.
const VALUE_OVERHEAD: usize = 64;
/// A template up to this length is parsed within any thread's stack.
const SHALLOW: usize = 256;
const STACK_PER_BYTE: usize = 4 << 10;

/// What a template can see besides the environment.
#[derive(Clone, Debug, Default)]
pub(super) struct TemplateScope {
    /// Where relative paths start.
    pub folder: PathBuf,
    pub identity: BTreeMap<&'static str, String>,
    pub allowance: Arc<FileAllowance>,
}

pub(super) struct Rendered {
    pub text: String,
    /// Each file that was read, with the property's name, and what it gave.
    pub files: Vec<(String, String)>,
}

/// What follows the setting's name, and what to do.
type TemplateError = (String, String);

/// Passwords hold braces by chance, so a lone `{%` or `{#` starts nothing.
pub(crate) fn is_template(text: &str) -> bool {
    text.contains("{{") || (text.contains("{%") && text.contains("%}"))
}

impl TemplateScope {
    /// The fault names variables and files, and repeats nothing else of `text`.
    pub(super) fn render(&self, name: &str, text: &str, place: &FileLine) -> Result<String, Fault> {
        Ok(self.render_noting_files(name, text, place)?.text)
    }

    pub(super) fn render_noting_files(
        &self,
        name: &str,
        text: &str,
        place: &FileLine,
    ) -> Result<Rendered, Fault> {
        let rendered = match text.len() {
            _ if !is_template(text) => literal(name, text),
            ..=SHALLOW => self.run(text),
            length @ ..=LONGEST_TEMPLATE => std::thread::scope(|scope| {
                let thread = std::thread::Builder::new().stack_size(length * STACK_PER_BYTE);
                let thread = thread.spawn_scoped(scope, || self.run(text))?;
                Ok(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            })
            .map_err(Fault::no_thread)?,
            length => Err((
                format!("is a template of {length} bytes, and the limit is {LONGEST_TEMPLATE}"),
                "write a long list as an array, or take the text from {{ file('/path') }}".into(),
            )),
        };
        let reserved = rendered.and_then(|rendered| {
            let reserved = self.allowance.reserve(VALUE_OVERHEAD + rendered.text.len());
            reserved.map(|()| rendered).map_err(|(what, fix)| (what, fix.into()))
        });
        reserved.map_err(|(what, fix)| place.fault(format!("{name} {what}"), fix))
    }

    fn run(&self, text: &str) -> Result<Rendered, TemplateError> {
        self.allowance.burn(fuel_to_compile(text));
        let limit = template_bounds::fuel_for(text)?;
        let fuel = self.allowance.fuel_left().min(limit);
        let outside = Arc::new(Outside::default());
        let templates = self.engine(&outside, fuel);
        let mut output = Vec::new().limit(LONGEST_VALUE).writer();
        let outcome = templates.template_from_str(text);
        let outcome = outcome.and_then(|template| template.render_captured_to((), &mut output));
        let Lookups { last_miss, files } = std::mem::take(&mut *outside.lookups());
        let captured = outcome.map_err(|error| {
            if error.kind() == ErrorKind::OutOfFuel {
                self.allowance.burn(u64::MAX);
            }
            explain(&error, last_miss, fuel, limit)
        })?;
        self.allowance.burn(captured.state().fuel_levels().map_or(0, |(burnt, _)| burnt));
        Ok(Rendered {
            text: String::from_utf8_lossy(output.get_ref().get_ref()).into_owned(),
            files,
        })
    }

    fn engine<'a>(&self, outside: &Arc<Outside>, fuel: u64) -> Environment<'a> {
        let mut templates = Environment::new();
        templates.set_undefined_behavior(UndefinedBehavior::SemiStrict);
        templates.set_fuel(Some(fuel));
        template_bounds::restrict(&mut templates);
        // The engine has a function of this name, which would stand in for an unknown part.
        templates.remove_global("namespace");
        templates.add_global("env", Value::from_dyn_object(outside.clone()));
        let (files, folder) = (outside.clone(), self.folder.clone());
        templates.add_function("file", move |state: &State, path: String, key: Option<String>| {
            let path = folder.join(path);
            // The engine charges for the result alone, which may be one property of many.
            let size = path.metadata().map_or(0, |file| file.len()).min(LONGEST_VALUE as u64);
            state.consume_fuel(100 + size / 8)?;
            files.read(&path, key.as_deref())
        });
        for (part, value) in &self.identity {
            templates.add_global(*part, value.clone());
        }
        templates
    }
}

/// The engine looks for constants below each operator, which takes the square of their number.
fn fuel_to_compile(text: &str) -> u64 {
    let signs = text.matches(['+', '-', '*', '/', '%', '~', '<', '>', '=']).count();
    let operators = signs + text.matches("or").count() + text.matches("and").count();
    (20 + text.len() / 4 + operators * operators / 16) as u64
}

fn literal(name: &str, text: &str) -> Result<Rendered, TemplateError> {
    // There, `${name}` is a group of the rule's regular expression.
    let ours = placeholder::in_our_syntax(text).filter(|_| !name.ends_with("replacement"));
    match ours {
        None => Ok(Rendered { text: text.to_owned(), files: Vec::new() }),
        Some(ours) => Err((
            "holds a reference in another tool's syntax, which binwake would take as plain text"
                .into(),
            format!(
                "write {ours}. If that text is really meant, put it between {{% raw %}} and {{% endraw %}}"
            ),
        )),
    }
}

/// `fuel` is below the template's own `limit` if the file had no more left.
fn explain(error: &Error, miss: Option<MissingInput>, fuel: u64, limit: u64) -> TemplateError {
    match (error.kind(), miss) {
        (ErrorKind::OutOfFuel, _) if fuel == limit => (
            format!("has a template that needs more than {limit} steps, which is the limit"),
            "make its loops and its text shorter".into(),
        ),
        (ErrorKind::OutOfFuel, _) => (
            format!(
                "takes the file past its limit: the templates of all its pipelines may need {FILE_FUEL} steps"
            ),
            "use fewer or shorter templates, or split the file".into(),
        ),
        (ErrorKind::WriteFailure, _) => (
            format!("renders to more than {} MiB, which is the limit", LONGEST_VALUE >> 20),
            "correct its template".into(),
        ),
        (_, Some(MissingInput::File(why))) => (
            format!("needs the file {why}"),
            "name a regular file that this user may read, saved as UTF-8".into(),
        ),
        (ErrorKind::UndefinedError, Some(MissingInput::Variable(name))) => (
            format!("needs the environment variable {name}, which is not set"),
            format!("set it, or give a default: {{{{ env.{name} | default('...') }}}}"),
        ),
        (_, Some(MissingInput::NotText(name))) => (
            format!("needs the environment variable {name}, which is not UTF-8 text"),
            "set it again in UTF-8".into(),
        ),
        (ErrorKind::UndefinedError, _) => (
            "uses an undefined name in its template".into(),
            "use env.NAME, file('/path'), namespace, flow, task or iteration; \
             the parts of the identity cannot refer to each other in a circle"
                .into(),
        ),
        (ErrorKind::UnknownFilter, _) => (
            "is not a valid template: unknown filter".into(),
            "use filters for text and numbers, such as default, int, lower, replace, trim or upper"
                .into(),
        ),
        (kind, _) => (
            format!("is not a valid template: {kind}"),
            "write {{ env.NAME }} or {{ file('/path') }}. Text that really holds `{{` or `{%` \
             can come from a variable or a file, or stand between {% raw %} and {% endraw %}"
                .into(),
        ),
    }
}

#[derive(Debug)]
enum MissingInput {
    Variable(String),
    NotText(String),
    File(String),
}

/// The environment and the files. The engine's errors do not say what was missing, so this does.
#[derive(Debug, Default)]
struct Outside(Mutex<Lookups>);

#[derive(Debug, Default)]
struct Lookups {
    last_miss: Option<MissingInput>,
    files: Vec<(String, String)>,
}

impl Outside {
    fn lookups(&self) -> MutexGuard<'_, Lookups> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn read(&self, path: &Path, key: Option<&str>) -> Result<String, Error> {
        let value = read_value(path, key).map_err(|why| {
            self.lookups().last_miss = Some(MissingInput::File(why));
            Error::from(ErrorKind::InvalidOperation)
        })?;
        self.lookups().files.push((format!("{path:?} {key:?}"), value.clone()));
        Ok(value)
    }
}

/// A file's text, or one of the Java properties in it. The error begins with the path.
pub(crate) fn read_value(path: &Path, key: Option<&str>) -> Result<String, String> {
    let text = require_regular_file(path).and_then(|()| read_text(path));
    let value = text.map_err(|error| error.to_string()).and_then(|text| match key {
        // Editors and `echo` end a file with a newline. To drop more would change a salt's hashes.
        None => Ok(text.trim_end_matches(['\r', '\n']).into()),
        Some(key) => {
            let found = java_properties(&text)?.into_iter().rfind(|found| found.name == key);
            found.map(|found| found.value).ok_or_else(|| format!("it has no property {key}"))
        }
    });
    value.map_err(|why| format!("{}: {why}", path.display()))
}

impl Object for Outside {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let name = key.as_str()?;
        match std::env::var(name) {
            Ok(value) => Some(value.into()),
            Err(std::env::VarError::NotPresent) => {
                self.lookups().last_miss = Some(MissingInput::Variable(name.into()));
                None
            }
            Err(std::env::VarError::NotUnicode(_)) => {
                self.lookups().last_miss = Some(MissingInput::NotText(name.into()));
                Some(Error::from(ErrorKind::InvalidOperation).into())
            }
        }
    }
}
