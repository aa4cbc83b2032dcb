//! Schemas of Avro that name records from other subjects, as Apicurio's converter registers them.

use std::collections::HashSet;

use serde_json::Value;

use super::client::{RegistryClient, Response};
use crate::model::Fault;

/// More than a table's envelope has. A schema that needs further ones cannot be read.
const MOST_REFERENCES: usize = 64;

/// The answer's schema, after all that it refers to. `None` if it has none.
pub(super) fn whole_text(
    client: &RegistryClient,
    answer: &Response,
) -> Result<Option<String>, Fault> {
    let Some(own) = answer.body["schema"].as_str() else { return Ok(None) };
    let mut text = String::new();
    if own.trim_start().starts_with(['{', '[']) && answer.body["schemaType"] != "JSON" {
        add_referenced(client, &answer.body, &mut HashSet::new(), &mut text)?;
    }
    Ok(Some(text + own))
}

fn add_referenced(
    client: &RegistryClient,
    schema: &Value,
    met: &mut HashSet<String>,
    text: &mut String,
) -> Result<(), Fault> {
    for reference in schema["references"].as_array().into_iter().flatten() {
        let is_name = |name: &&str| {
            name.bytes().all(|it| it.is_ascii_alphanumeric() || b"._-:".contains(&it))
        };
        let subject = reference["subject"].as_str().filter(is_name);
        let Some((subject, number)) = subject.zip(reference["version"].as_u64()) else { continue };
        let path = format!("/subjects/{subject}/versions/{number}");
        if met.len() < MOST_REFERENCES && met.insert(path.clone()) {
            let referenced = client.request(&path, None)?.body;
            add_referenced(client, &referenced, met, text)?;
            text.extend([referenced["schema"].as_str().unwrap_or_default(), "\n"]);
        }
    }
    Ok(())
}
