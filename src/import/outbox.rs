//! Debezium's `EventRouter`: `[outbox]`.

use super::Translation;
use super::formats::NAME_MODES;

/// Each setting with its property, and the name that this had in earlier releases.
const COLUMNS: [(&str, &[&str]); 8] = [
    ("id", &["table.field.event.id"]),
    ("key", &["table.field.event.key", "table.field.event.payload.id"]),
    ("payload", &["table.field.event.payload"]),
    ("route_by", &["route.by.field"]),
    ("regex", &["route.topic.regex"]),
    ("replacement", &["route.topic.replacement"]),
    ("timestamp", &["table.field.event.timestamp"]),
    ("schema_version", &["table.field.event.schema.version"]),
];

/// The router takes every table's records that reach it.
pub(super) fn translate(state: &mut Translation, path: &str) {
    let Translation { connector, draft, .. } = state;
    let name = |key: &str| format!("{path}.{key}");
    draft.set_list("outbox.tables", vec!["*.*".into()]);
    for (key, properties) in COLUMNS {
        let value = properties.iter().find_map(|it| connector.plain(&name(it)));
        draft.set_some(&format!("outbox.{key}"), value.as_deref());
    }

    let (placement, mut headers, mut fields, mut partition) =
        (name("table.fields.additional.placement"), Vec::new(), Vec::new(), None);
    for member in connector.list(&placement) {
        let parts = Vec::from_iter(member.split(':').map(str::trim));
        let renamed = || [&parts[..1], &parts[2..]].concat().join(":");
        match parts.get(1).filter(|_| parts.len() < 4).map(|it| it.to_ascii_lowercase()).as_deref()
        {
            Some("header") => headers.push(renamed()),
            Some("envelope") => fields.push(renamed()),
            Some("partition") => partition = Some(parts[0].to_owned()),
            _ => connector
                .unreadable(&placement, "write column:header, column:envelope or column:partition"),
        }
    }
    draft.set_list("outbox.headers", headers);
    draft.set_list("outbox.fields", fields);
    draft.set_some("outbox.partition", partition.as_deref());

    let skips = connector
        .word(&name("table.field.additional.missing"), &[("error", false), ("ignore", true)]);
    let skips =
        skips.or(connector.flag(&name("table.fields.additional.error.on.missing")).map(|it| !it));
    let expands = ["table.expand.json.payload", "debezium.expand.json.payload"]
        .map(|it| connector.flag(&name(it)));
    let mut keeps = |key, word| connector.word(&name(key), &[("ignore", false), (word, true)]);
    let flags = [
        ("skip_missing", skips),
        ("expand_json", expands[0].or(expands[1])),
        ("keep_nulls", keeps("table.json.payload.null.behavior", "optional_bytes")),
        ("keep_empty_arrays", keeps("table.json.payload.empty.array.behavior", "optional_string")),
        ("tombstones", connector.flag(&name("route.tombstone.on.empty.payload"))),
    ];
    for (key, flag) in flags {
        draft.set_some(&format!("outbox.{key}"), flag.filter(|&it| it));
    }
    draft.set_some(
        "outbox.json_names",
        connector.word(&name("field.name.adjustment.mode"), &NAME_MODES),
    );
    let modes = [("warn", "warn"), ("error", "warn"), ("fatal", "stop")];
    let updates = ["table.op.invalid.behavior", "debezium.op.invalid.behavior"]
        .map(|it| connector.word(&name(it), &modes));
    draft.set_some("outbox.updates", updates[0].or(updates[1]));
}
