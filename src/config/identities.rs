//! The section `[pipeline]`: which pipelines a file has.

use std::sync::Arc;

use super::check_topic_name;
use super::document::Document;
use super::limits::{FileAllowance, LONGEST_KEY, MOST_ITERATIONS};
use super::reader::KeyReader;
use crate::identity::Identity;
use crate::model::Fault;

const LONGEST_STATE_TOPIC_PREFIX: usize = 200;

/// The file's pipelines, each with a reader whose templates see its identity.
pub(super) fn identities(document: &Document) -> Result<Vec<(Identity, KeyReader<'_>)>, Fault> {
    const FOR_EACH: &str = "pipeline.for_each";
    let file = KeyReader::new(document);
    if !file.is_written(FOR_EACH) {
        return Ok(vec![identify(file)?]);
    }
    if file.is_written("pipeline.iteration") {
        let what = "and pipeline.iteration are both set";
        return Err(file.fault(FOR_EACH, what, "keep one: each value is an iteration"));
    }
    // The values can use those parts of the identity that do not depend on them.
    let mut shared = file.clone();
    for part in ["namespace", "flow", "task"] {
        if let Ok(text) = identity_part(&shared, part) {
            shared.scope.identity.insert(part, text);
        }
    }
    let iterations = match file.is_array(FOR_EACH) {
        true => shared.texts(FOR_EACH)?,
        false => shared.list(FOR_EACH, |value| Ok(value.to_owned()))?,
    };
    if iterations.len() < file.items(FOR_EACH).len().max(1) {
        let fix = "give every pipeline a value, or remove the key for a single pipeline";
        return Err(file.fault(FOR_EACH, "is empty, or has an empty value", fix));
    }
    let count = iterations.len();
    if count > MOST_ITERATIONS {
        let what = format!("has {count} values, and the limit is {MOST_ITERATIONS}");
        return Err(file.fault(
            FOR_EACH,
            &what,
            "split the file, or capture more in each pipeline",
        ));
    }
    if iterations.iter().any(|iteration| iteration.len() > LONGEST_KEY) {
        return Err(file.fault(
            FOR_EACH,
            &format!("has a value of over {LONGEST_KEY} bytes"),
            "shorten it",
        ));
    }
    let identify_one = |iteration| {
        let mut file = file.clone();
        file.scope.allowance = Arc::new(FileAllowance::one_of(count));
        file.scope.identity.insert("iteration", iteration);
        identify(file)
    };
    iterations.into_iter().map(identify_one).collect()
}

/// One part may be a template of others, so each round renders those that it can.
fn identify(mut file: KeyReader) -> Result<(Identity, KeyReader), Fault> {
    let mut pending = vec!["iteration", "namespace", "flow", "task"];
    pending.retain(|part| !file.scope.identity.contains_key(part));
    while !pending.is_empty() {
        let (mut failed, mut first_fault) = (Vec::new(), None);
        for &part in &pending {
            match identity_part(&file, part) {
                Ok(text) => drop(file.scope.identity.insert(part, text)),
                Err(fault) => {
                    failed.push(part);
                    first_fault.get_or_insert(fault);
                }
            }
        }
        match first_fault {
            Some(fault) if failed == pending => return Err(fault),
            _ => pending = failed,
        }
    }
    let part = |name| file.scope.identity.get(name).map_or("", String::as_str);
    let mut identity =
        Identity::new(part("namespace"), part("flow"), part("task"), part("iteration"))?;
    if let Some(prefix) = file.parsed("kafka.state_topic_prefix", state_topic_prefix)? {
        identity.state_topic_prefix = prefix;
    }
    Ok((identity, file))
}

fn state_topic_prefix(text: &str) -> Result<String, String> {
    check_topic_name(text)?;
    if text.len() > LONGEST_STATE_TOPIC_PREFIX {
        return Err(format!("shorten it to {LONGEST_STATE_TOPIC_PREFIX} characters or fewer"));
    }
    Ok(text.to_owned())
}

fn identity_part(file: &KeyReader, part: &str) -> Result<String, Fault> {
    let name = format!("pipeline.{part}");
    let text: String = file.optional(&name)?.unwrap_or_default();
    if part != "iteration" && text.contains('|') {
        let fix = "take it out: `|` separates the parts of the identity";
        return Err(file.fault(&name, "may not hold `|`", fix));
    }
    if text.len() > LONGEST_KEY {
        return Err(file.fault(
            &name,
            &format!("is longer than {LONGEST_KEY} bytes"),
            "shorten it",
        ));
    }
    Ok(text)
}
