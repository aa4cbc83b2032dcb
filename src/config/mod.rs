//! The pipeline file: from bytes on disk to checked settings.
//!
//! `settings` declares every key once. `source` turns a file into text and decides what of it an
//! error may show; `document` holds its TOML against the declarations; `reader` renders and parses
//! one value at a time; `pipeline` and a file for each section build the structs that the rest of
//! the program reads.

mod address;
mod columns;
mod date_pattern;
mod document;
mod expression;
mod flatten;
mod gtid_sources;
mod identities;
mod java_properties;
mod json_schema;
mod kafka;
mod kind;
mod limits;
mod logins;
#[cfg(test)]
mod manual_tests;
mod mysql;
mod outbox;
mod pattern;
mod pattern_list;
mod pipeline;
mod placeholder;
mod properties;
mod reader;
mod records;
mod reload;
mod repair;
mod review;
mod routing;
mod row_expression;
mod secret;
mod settings;
mod snapshot_scope;
mod source;
mod start;
mod starter;
mod table_filter;
mod template;
mod template_bounds;
#[cfg(test)]
mod tests;
mod text;
mod tls_files;
mod topics;
mod transforms;
mod unused;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

pub(crate) use address::{Address, broker_addresses, broker_list, check_topic_name};
pub(crate) use columns::*;
pub(crate) use date_pattern::{DatePattern, moment};
pub(crate) use flatten::*;
pub(crate) use gtid_sources::GtidSources;
pub(crate) use java_properties::{JavaProperty, java_properties};
pub(crate) use json_schema::json_schema;
pub(crate) use kafka::*;
pub(crate) use kind::duration;
pub(crate) use limits::{LARGEST_FILE, LONGEST_LIST};
pub(crate) use logins::{AwsIam, BearerSettings, TokenSource};
pub(crate) use mysql::*;
pub(crate) use outbox::{Expansion, Outbox, OutboxUpdates};
pub(crate) use pattern::Pattern;
pub(crate) use pipeline::*;
pub(crate) use properties::{Properties, SASL_MECHANISMS, canonical_property, is_login_property};
pub(crate) use records::*;
pub(crate) use reload::{ByFile, Reloaded, reload};
pub(crate) use repair::{PurgedLog, RepairSettings};
pub(crate) use review::mistakes_in;
pub(crate) use routing::*;
pub(crate) use row_expression::{Literal, RowExpression};
pub(crate) use secret::Secret;
pub(crate) use settings::{all_section_names, header};
pub(crate) use snapshot_scope::SnapshotScope;
pub(crate) use start::{ExistingRows, FirstStart};
pub(crate) use starter::starter;
pub(crate) use table_filter::{SYSTEM_SCHEMAS, TableFilter};
pub(crate) use template::{is_template, read_value};
pub(crate) use text::{read_argument, read_text, unreadable};
pub(crate) use tls_files::TlsFiles;
pub(crate) use topics::{TopicEscapes, TopicNames};
pub(crate) use transforms::*;
pub(crate) use unused::{Sender, unused_properties, warn_of_unused};

use crate::identity::Identity;
use crate::model::Fault;
use document::Document;
use identities::identities;
use reader::KeyReader;
use source::SourceFile;

/// The pipelines of these files, and of the `*.toml` files in these folders.
pub(crate) fn load(paths: &[PathBuf]) -> Result<Vec<Pipeline>, Fault> {
    load_with(paths, Pipeline::read)
}

pub(crate) fn load_file(path: &Path) -> Result<Vec<Pipeline>, Fault> {
    load(&[path.to_owned()])
}

/// Like [`load`], but renders nothing besides the identity and the `server_id`, so it works where
/// the secrets are not at hand.
pub(crate) fn load_identities(paths: &[PathBuf]) -> Result<Vec<Registration>, Fault> {
    load_with(paths, Registration::read)
}

/// Whether a file with this text would load. `name` stands for its path in the error.
pub(crate) fn check_text(name: &str, text: &str) -> Result<(), Fault> {
    let text = text::decode(text.as_bytes(), LARGEST_FILE).map_err(|error| {
        Fault::invalid(format!("{name} cannot be loaded: {error}"), document::USE_GLOBS)
    })?;
    let document = Document::parse(SourceFile::new(name.as_ref(), text))?;
    let mut pipelines = identities(&document)?.into_iter();
    pipelines.try_for_each(|(identity, reader)| Pipeline::read(&reader, identity).map(drop))
}

fn load_with<T>(
    paths: &[PathBuf],
    read: impl Fn(&KeyReader, Identity) -> Result<T, Fault>,
) -> Result<Vec<T>, Fault> {
    let mut loaded = Vec::new();
    let mut defined_in = HashMap::new();
    for path in files(paths)? {
        let document = Document::parse(SourceFile::open(&path)?)?;
        for (identity, reader) in identities(&document)? {
            if let Some(first) = defined_in.insert(identity.clone(), path.clone()) {
                return Err(duplicate(&identity, &first, &path));
            }
            loaded.push(read(&reader, identity)?);
        }
    }
    Ok(loaded)
}

fn duplicate(identity: &Identity, first: &Path, second: &Path) -> Fault {
    let (places, fix) = if first == second {
        (first.display().to_string(), "name each file, and each value of `for_each`, only once")
    } else {
        (
            format!("{} and {}", first.display(), second.display()),
            "give one of them another namespace, flow, task or iteration under [pipeline]",
        )
    };
    Fault::invalid(
        format!(
            "duplicate identity {identity} in {places}: \
             the two pipelines would share one checkpoint and stop each other"
        ),
        fix,
    )
}

fn files(paths: &[PathBuf]) -> Result<Vec<PathBuf>, Fault> {
    let mut files = Vec::new();
    for path in paths {
        if path.is_dir() {
            let found = files_in(path)?;
            if found.is_empty() {
                return Err(Fault::invalid(
                    format!("the folder {} holds no *.toml file", path.display()),
                    "put the pipeline files directly in it, or name them one by one",
                ));
            }
            found.iter().try_for_each(|file| refuse_pipe(file))?;
            files.extend(found);
        } else {
            files.push(path.clone());
        }
    }
    Ok(files)
}

fn refuse_pipe(file: &Path) -> Result<(), Fault> {
    text::require_regular_file(file)
        .map_err(|error| unreadable(file.display(), &error, "put a pipeline file there"))
}

/// Hidden files are left out: editors and Kubernetes keep their copies under such names.
fn files_in(folder: &Path) -> Result<Vec<PathBuf>, Fault> {
    let unreadable = |error| {
        Fault::invalid(
            format!("cannot list the folder {}: {error}", folder.display()),
            "let the user that runs binwake read it",
        )
    };
    let mut files = Vec::new();
    for entry in folder.read_dir().map_err(unreadable)? {
        let entry = entry.map_err(unreadable)?;
        let name = entry.file_name().to_string_lossy().to_ascii_lowercase();
        if name.ends_with(".toml") && !name.starts_with('.') && !entry.path().is_dir() {
            files.push(entry.path());
        }
    }
    if files.len() > limits::MOST_FILES {
        let (folder, count, limit) = (folder.display(), files.len(), limits::MOST_FILES);
        let what =
            format!("the folder {folder} has {count} *.toml files, and the limit is {limit}");
        return Err(Fault::invalid(what, "spread them over several folders and processes"));
    }
    files.sort();
    Ok(files)
}
