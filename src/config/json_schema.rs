//! The pipeline file as a JSON Schema, for editors and linters.
//!
//! It takes every file that binwake does. It cannot render templates or hold one key against
//! another, so binwake may still refuse a file that it takes.

use serde_json::{Map, Value, json};

use super::kind::{ValueKind, letters};
use super::settings::{self, Fallback, Setting};

const SCALAR: [&str; 3] = ["string", "number", "boolean"];

pub(crate) fn json_schema() -> Value {
    let mut required = settings::section_names();
    required.retain(|name| settings::in_section(name).any(is_required));
    let mut schema = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "binwake pipeline",
        "definitions": {
            "template": {
                "description": "A template, or nothing, which counts as absent",
                "type": "string",
                "pattern": r"\{[{%]|^\s*$",
            },
        },
    });
    let sections =
        settings::section_names().into_iter().map(|name| (name.into(), section(name))).collect();
    extend(&mut schema, closed_object(sections, required));
    schema["properties"]["mysql"]["anyOf"] =
        json!([{ "required": ["host"] }, { "required": ["socket"] }]);
    schema
}

fn is_required(setting: &Setting) -> bool {
    // A socket can take the place of the host.
    matches!(setting.default, Fallback::Required(_)) && setting.name != "mysql.host"
}

/// Or one rule, by the name of its setting.
fn section(name: &str) -> Value {
    let keys = settings::in_section(name).map(|setting| (setting.key().into(), key(setting)));
    let required = settings::in_section(name).filter(|setting| is_required(setting));
    closed_object(keys.collect(), required.map(Setting::key).collect())
}

fn closed_object(properties: Map<String, Value>, required: Vec<&str>) -> Value {
    json!({
        "type": "object",
        "properties": properties,
        "required": required,
        "additionalProperties": false,
    })
}

fn extend(object: &mut Value, more: Value) {
    if let (Value::Object(object), Value::Object(more)) = (object, more) {
        object.extend(more);
    }
}

fn key(setting: &Setting) -> Value {
    let mut schema = json!({ "description": setting.help });
    extend(&mut schema, values_of(setting));
    match (setting.default, setting.kind) {
        (Fallback::Value(text), ValueKind::Integer(..)) => {
            schema["default"] = setting.kind.number(text).into()
        }
        (Fallback::Value(text), ValueKind::Boolean) => schema["default"] = (text == "true").into(),
        (Fallback::Value(text), _) => schema["default"] = text.into(),
        (Fallback::Required(example), _) => schema["examples"] = json!([example]),
        (Fallback::Unset, _) => {}
    }
    schema
}

fn values_of(setting: &Setting) -> Value {
    let number =
        |least, greatest| json!({ "type": "integer", "minimum": least, "maximum": greatest });
    let plain_or_text = |plain: Value, pattern: &str| {
        let text = json!({ "type": "string", "pattern": format!(r"^\s*({pattern})\s*$") });
        json!({ "anyOf": [plain, text, { "$ref": "#/definitions/template" }] })
    };
    match setting.kind {
        ValueKind::Text | ValueKind::Secret | ValueKind::Path => json!({ "type": SCALAR }),
        ValueKind::List => {
            json!({ "anyOf": [{ "type": "array", "items": { "type": SCALAR } }, { "type": SCALAR }] })
        }
        ValueKind::Table => json!({ "type": "object" }),
        ValueKind::Rules => {
            let rule = section(setting.name);
            json!({ "anyOf": [{ "type": "array", "items": rule }, rule] })
        }
        ValueKind::Boolean => {
            let spellings = ["true", "false"].map(any_spelling).join("|");
            plain_or_text(json!({ "type": "boolean" }), &spellings)
        }
        ValueKind::Integer(least, greatest) => plain_or_text(number(least, greatest), r"\+?[0-9]+"),
        ValueKind::Size(least, greatest) => {
            plain_or_text(number(least, greatest), r"[0-9.eE+]+\s*([kKmMgG][iI]?)?[bB]?")
        }
        ValueKind::Duration(least, _) => {
            // Only zero may go without a unit.
            let zero = if least == 0 { json!({ "enum": [0, "0"] }) } else { false.into() };
            plain_or_text(zero, r"([0-9][0-9. ]*[a-zA-Zµ]+\s*)+")
        }
        ValueKind::Choice(names) => {
            let spellings: Vec<_> = names().iter().map(|name| any_spelling(name)).collect();
            plain_or_text(json!({ "enum": names() }), &spellings.join("|"))
        }
    }
}

/// JSON Schema's patterns have no flag for ignoring letter case.
fn any_spelling(name: &str) -> String {
    let either_case = |letter: char| format!("[{letter}{}]", letter.to_ascii_uppercase());
    letters(name).chars().map(either_case).collect::<Vec<_>>().join("[-_. ]*")
}
