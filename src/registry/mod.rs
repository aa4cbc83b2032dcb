//! A schema registry with Confluent's API. Every call that is not answered from memory blocks.

mod apicurio;
mod client;
mod login;
mod references;
mod rejection;
mod unpack;

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde_json::{Value, json};

pub(crate) use unpack::Unpacker;

use crate::config::{self, RecordFormat, Subjects, Versions};
use crate::format::{RegistrySchema, Wanted};
use crate::model::Fault;
use apicurio::GlobalIds;
use client::{RegistryClient, Response};

const NO_SUCH_SUBJECT: u32 = 40401;

/// A schema, and the subject that it is to be a version of.
#[derive(Clone)]
pub(crate) struct Version {
    subject: String,
    schema: RegistrySchema,
    is_key: bool,
    versions: Versions,
}

impl Version {
    pub(crate) fn new(
        settings: &config::RegistrySettings,
        topic: &str,
        is_key: bool,
        schema: RegistrySchema,
    ) -> Self {
        let subject = subject(settings.subjects, topic, is_key, &schema);
        let versions = if is_key { settings.key_versions } else { settings.versions };
        Self { subject, schema, is_key, versions }
    }

    fn text_after(&self, earlier: &[String]) -> String {
        self.schema.text_after(earlier, self.is_key)
    }

    /// What it is remembered by.
    fn name(&self) -> (String, String) {
        (self.subject.clone(), self.text_after(&[]))
    }
}

fn subject(naming: Subjects, topic: &str, is_key: bool, schema: &RegistrySchema) -> String {
    match naming {
        Subjects::Topic => format!("{topic}-{}", if is_key { "key" } else { "value" }),
        Subjects::Record => schema.name(),
        Subjects::TopicRecord => format!("{topic}-{}", schema.name()),
    }
}

/// What the registry has for a [`Version`].
#[derive(Clone)]
struct Registered {
    id: u32,
    text: String,
    kind: &'static str,
}

enum VersionSearch {
    /// With its number in the subject.
    Found(Registered, Option<u64>),
    /// With those of the subject's versions that the next one depends on, the latest first.
    Missing(Vec<String>),
}

/// The default has no server and hands out ids of its own, for records that stay in this process.
#[derive(Default)]
pub(crate) struct Registry {
    client: Option<RegistryClient>,
    global_ids: Option<GlobalIds>,
    ids: Mutex<HashMap<(String, String), Registered>>,
}

impl Registry {
    /// Reads the certificates, and sends nothing yet.
    pub(crate) fn open(settings: &config::RegistrySettings) -> Result<Self, Fault> {
        let (client, global_ids) =
            (Some(RegistryClient::new(settings)?), GlobalIds::open(settings)?);
        Ok(Self { client, global_ids, ..Self::default() })
    }

    /// Asks for a subject's versions, to see that this is a registry and that it lets us in.
    pub(crate) fn probe(&self, subject: &str) -> Result<(), Fault> {
        let Some(client) = &self.client else { return Ok(()) };
        let answer = client.request(&format!("/subjects/{subject}/versions"), None)?;
        if answer.body.is_array() || answer.body["error_code"] == NO_SUCH_SUBJECT {
            return Ok(());
        }
        Err(answer.unexpected(&format!("the request for subject {subject}")))
    }

    /// Records can be written under the id from then on, as under that of [`Self::register`].
    pub(crate) fn remembered(&self, version: &Version) -> Option<u32> {
        let Registered { id, text, .. } = self.ids().get(&version.name())?.clone();
        version.schema.bind(id, &text);
        Some(id)
    }

    /// Looks first, so that a schema that is there already needs no right to write.
    pub(crate) fn register(&self, version: &Version) -> Result<u32, Fault> {
        let given = self.client.as_ref().map(|client| self.find_or_add(client, version));
        let (given, name, mut ids) = (given.transpose()?, version.name(), self.ids());
        let (id, text, kind) = (ids.len() as u32 + 1, name.1.clone(), version.schema.kind());
        let registered = ids.entry(name).or_insert(given.unwrap_or(Registered { id, text, kind }));
        version.schema.bind(registered.id, &registered.text);
        Ok(registered.id)
    }

    fn find_or_add(&self, client: &RegistryClient, version: &Version) -> Result<Registered, Fault> {
        let (mut registered, number) = match search(client, version)? {
            VersionSearch::Found(registered, number) => (registered, number),
            VersionSearch::Missing(earlier) => (add(client, version, &earlier)?, None),
        };
        if let Some(global_ids) = &self.global_ids {
            let number = match number {
                Some(number) => number,
                None => {
                    let path = format!("/subjects/{}", version.subject);
                    let answer =
                        client.request(&path, Some(&json!({ "schema": registered.text })))?;
                    let asked = format!("the request for subject {}", version.subject);
                    answer.body["version"].as_u64().ok_or_else(|| answer.unexpected(&asked))?
                }
            };
            registered.id = global_ids.of(&version.subject, number)?;
        }
        Ok(registered)
    }

    /// Fails as [`Self::register`] would where it may add no version, and changes nothing.
    pub(crate) fn require(&self, version: &Version) -> Result<(), Fault> {
        let client = self.client.as_ref().filter(|_| version.versions != Versions::Register);
        match client.map(|client| search(client, version)).transpose()? {
            Some(VersionSearch::Missing(earlier)) => Err(rejection::missing(version, &earlier)),
            _ => Ok(()),
        }
    }

    /// With its format, if the registry says that. `None` if it has no such id.
    pub(crate) fn schema(&self, id: u32) -> Result<Option<(String, Option<RecordFormat>)>, Fault> {
        let format = |kind: Option<&str>| match kind? {
            "PROTOBUF" => Some(RecordFormat::Protobuf),
            "JSON" => Some(RecordFormat::JsonSchemaRegistry),
            _ => Some(RecordFormat::Avro),
        };
        let Some(client) = &self.client else {
            let ids = self.ids();
            let found = ids.values().find(|known| known.id == id);
            return Ok(found.map(|it| (it.text.clone(), format(Some(it.kind)))));
        };
        if let Some(global_ids) = &self.global_ids {
            return Ok(global_ids.schema(id)?.map(|text| (text, Some(RecordFormat::Avro))));
        }
        let answer = client.request(&format!("/schemas/ids/{id}"), None)?;
        match references::whole_text(client, &answer)? {
            Some(schema) => Ok(Some((schema, format(answer.body["schemaType"].as_str())))),
            None if answer.status == 404 => Ok(None),
            None => Err(answer.unexpected(&format!("the request for schema {id}"))),
        }
    }

    fn ids(&self) -> MutexGuard<'_, HashMap<(String, String), Registered>> {
        self.ids.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn id_in(answer: &Response) -> Option<u32> {
    answer.body["id"].as_u64()?.try_into().ok()
}

/// Avro has one spelling, which the registry can look up. The others are compared here.
fn search(client: &RegistryClient, version: &Version) -> Result<VersionSearch, Fault> {
    let Version { subject, schema, is_key, .. } = version;
    let (path, kind) = (format!("/subjects/{subject}"), schema.kind());
    let unexpected = |it: &Response| it.unexpected(&format!("the request for subject {subject}"));
    let wanted = Wanted { is_key: *is_key, is_loose: version.versions == Versions::Latest };
    if matches!(schema, RegistrySchema::Avro(_)) && !wanted.is_loose {
        let text = version.text_after(&[]);
        let answer = client.request(&path, Some(&json!({ "schema": text })))?;
        return match id_in(&answer) {
            _ if is_from_another_context(&answer) => Ok(VersionSearch::Missing(Vec::new())),
            Some(id) => Ok(VersionSearch::Found(
                Registered { id, text, kind },
                answer.body["version"].as_u64(),
            )),
            None if matches!(answer.status, 404 | 409 | 422) => {
                Ok(VersionSearch::Missing(Vec::new()))
            }
            None => Err(answer.unexpected(&format!("a schema for subject {subject}"))),
        };
    }
    let answer = client.request(&format!("{path}/versions"), None)?;
    let mut numbers = match answer.body.as_array() {
        Some(numbers) => Vec::from_iter(numbers.iter().filter_map(Value::as_u64)),
        None if answer.status == 404 => Vec::new(),
        None => return Err(unexpected(&answer)),
    };
    numbers.sort_unstable();
    let mut earlier = Vec::new();
    for number in numbers.into_iter().rev() {
        let answer = client.request(&format!("{path}/versions/{number}"), None)?;
        let found = id_in(&answer).zip(references::whole_text(client, &answer)?);
        let (id, text) = found.ok_or_else(|| unexpected(&answer))?;
        if schema.fits(&text, wanted) {
            return Ok(VersionSearch::Found(Registered { id, text, kind }, Some(number)));
        }
        earlier.push(text);
    }
    Ok(VersionSearch::Missing(earlier))
}

fn add(
    client: &RegistryClient,
    version: &Version,
    earlier: &[String],
) -> Result<Registered, Fault> {
    if version.versions != Versions::Register {
        return Err(rejection::missing(version, earlier));
    }
    let (subject, text, kind) =
        (&version.subject, version.text_after(earlier), version.schema.kind());
    let path = format!("/subjects/{subject}");
    let answer = client.request(&format!("{path}/versions"), Some(&request_to_add(kind, &text)))?;
    if let Some(id) = id_in(&answer) {
        tracing::debug!("subject {subject} has schema {id}");
        return Ok(Registered { id, text, kind });
    }
    if !matches!(answer.status, 409 | 422) {
        return Err(answer.unexpected(&format!("a schema for subject {subject}")));
    }
    let latest = client.request(&format!("{path}/versions/latest"), None).ok();
    // Without a version there is nothing to conflict with, but Apicurio says so of a lost race.
    if answer.status == 409 && latest.as_ref().is_some_and(|latest| latest.status == 404) {
        let what = format!(
            "schema registry {} answered the first schema of subject {subject} with {}",
            answer.url, answer.message
        );
        return Err(Fault::unavailable(what, "if this lasts, look at the registry's log"));
    }
    let latest = latest.as_ref().and_then(|latest| latest.body["schema"].as_str());
    Err(rejection::explain(&answer, version, latest))
}

/// The oldest registries know only Avro, and no word for it.
fn request_to_add(kind: &str, text: &str) -> Value {
    match kind {
        "AVRO" => json!({ "schema": text }),
        _ => json!({ "schemaType": kind, "schema": text }),
    }
}

/// Confluent's registry looks for a schema that a subject lacks in all its other contexts too, and
/// each context counts its own ids. Asking what the id means would not tell: that search does the same.
fn is_from_another_context(found: &Response) -> bool {
    let qualified = found.body["subject"].as_str().and_then(|name| name.strip_prefix(":."));
    let ours = found.url.split_once("/contexts/").map_or("", |(_, name)| name);
    qualified
        .and_then(|name| name.split_once(':'))
        .is_some_and(|(context, _)| context != ours.trim_matches([':', '.', '/']))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn subjects_are_named_as_by_confluents_strategies() {
        let schema = r#"{"type":"record","name":"Key","namespace":"fx.t","fields":[]}"#;
        let subject = |naming| subject(naming, "a-b", true, &RegistrySchema::Avro(schema.into()));
        assert_eq!(
            [Subjects::Topic, Subjects::Record, Subjects::TopicRecord].map(subject),
            ["a-b-key", "fx.t.Key", "a-b-fx.t.Key"]
        );
    }

    #[test]
    fn only_the_context_that_the_url_names_is_ours() {
        let is_foreign = |path: &str, subject: &str| {
            let (url, body) = (format!("http://registry{path}"), json!({ "subject": subject }));
            is_from_another_context(&Response { url, status: 200, body, message: String::new() })
        };
        assert!(is_foreign("", ":.eu:t-key") && is_foreign("/contexts/.", ":.eu:t-key"));
        assert!(!is_foreign("", "t-key") && !is_foreign("/contexts/.eu", ":.eu:t-key"));
    }
}
