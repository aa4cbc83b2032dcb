//! Says which change of a table made a registry reject its schema.

use serde_json::Value;

use super::client::Response;
use super::{Version, request_to_add};
use crate::config::Versions;
use crate::format::RegistrySchema;
use crate::model::Fault;

/// `latest` is the subject's newest schema, if it has one.
pub(super) fn explain(answer: &Response, version: &Version, latest: Option<&str>) -> Fault {
    let (url, subject) = (&answer.url, &version.subject);
    let change = match (latest, &version.schema) {
        (Some(latest), RegistrySchema::Avro(text)) => {
            format!("Since its latest version, {}", change(latest, text))
        }
        (Some(_), _) => {
            "The table or the settings have changed since its latest version".to_owned()
        }
        (None, _) => "It has no version to compare with".to_owned(),
    };
    let what = format!(
        "schema registry {url} rejects the schema for subject {subject}. {change}. It answered {}",
        answer.message
    );
    let fix = match answer.status {
        409 => format!(
            "once its consumers can read the new schema, let the subject take it with \
             curl -X PUT -H 'Content-Type: application/json' -d '{{\"compatibility\":\"NONE\"}}' \
             {url}/config/{subject} and start again. No change is lost meanwhile"
        ),
        _ => "if the registry or the subject is read-only, set its mode to READWRITE and start \
              again. If it calls the schema invalid, put the column into [columns] exclude"
            .to_owned(),
    };
    Fault::refused(what, fix)
}

/// For a pipeline that may register nothing.
pub(super) fn missing(version: &Version, earlier: &[String]) -> Fault {
    let Version { subject, versions, schema, .. } = version;
    let lacks = match versions {
        Versions::Latest => "no version with the fields and types of its records",
        _ => "no version that is the schema of its records",
    };
    let what = format!(
        "subject {subject} in the schema registry has {lacks}, and [registry] versions = \
         \"{versions}\" registers none"
    );
    let fix = format!(
        "set versions = \"register\"; or POST this to /subjects/{subject}/versions, and start again: {}",
        request_to_add(schema.kind(), &version.text_after(earlier))
    );
    Fault::refused(what, fix)
}

fn change(old: &str, new: &str) -> String {
    let [old, new] = [old, new].map(|text| serde_json::from_str(text).unwrap_or_default());
    let (old, new) = (columns(&old), columns(&new));
    let find = |fields: &[Value], like: &Value| {
        fields.iter().find(|field| field["name"] == like["name"]).map(outline)
    };
    let mut found = Vec::new();
    for field in new {
        let now = outline(field);
        match find(old, field) {
            None => found.push(format!("column {} was added ({now})", name(field))),
            Some(was) if was != now => {
                found.push(format!("column {} was changed from {was} to {now}", name(field)));
            }
            Some(_) => {}
        }
    }
    let removed = old.iter().filter(|field| find(new, field).is_none());
    found.extend(removed.map(|field| format!("column {} was removed", name(field))));
    if found.is_empty() {
        return "no column has changed, but names, the envelope or an earlier version differ"
            .into();
    }
    found.join("; ")
}

/// The row's fields in an envelope, else the record's own.
fn columns(schema: &Value) -> &[Value] {
    let row = &schema["fields"][0]["type"][1];
    let record =
        if schema["fields"][0]["name"] == "before" && row.is_object() { row } else { schema };
    record["fields"].as_array().map_or(&[], Vec::as_slice)
}

fn name(field: &Value) -> String {
    format!("`{}`", field["name"].as_str().unwrap_or_default().escape_debug())
}

/// Such as `long, NOT NULL without a default`.
fn outline(field: &Value) -> String {
    let union = field["type"].as_array();
    let kind = union.into_iter().flatten().find(|branch| *branch != "null");
    let kind = kind.unwrap_or(&field["type"]);
    let spellings = [&kind["connect.name"], &kind["connect.type"], &kind["type"], kind];
    let full = spellings.into_iter().find_map(Value::as_str).unwrap_or("unknown");
    let mut text = full.rsplit('.').next().unwrap_or(full).escape_debug().to_string();
    if let (Some(precision), Some(scale)) = (kind["precision"].as_u64(), kind["scale"].as_u64()) {
        text += &format!("({precision},{scale})");
    }
    text + match (union, field.get("default")) {
        (Some(_), _) => "",
        (None, Some(_)) => ", NOT NULL",
        (None, None) => ", NOT NULL without a default",
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::{Schema, Type, avro_envelope};

    #[test]
    fn each_kind_of_change_is_named() {
        let (int, text) = (Schema::required(Type::Int32), Schema::nullable(Type::String));
        let old = avro_envelope([("id", int.clone()), ("v", text.clone()), ("gone", text)]);
        let new =
            avro_envelope([("id", int.clone()), ("v", int.clone().optional(true)), ("n", int)]);
        assert_eq!(
            change(&old, &new),
            "column `v` was changed from string to int; \
             column `n` was added (int, NOT NULL without a default); column `gone` was removed"
        );
        assert!(change(&old, &old).starts_with("no column has changed"));
        assert!(change("not JSON", &old).starts_with("column `id` was added"));
    }
}
