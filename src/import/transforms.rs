//! Connect's chain of transforms: `[routing]` and `[flatten]`.

use super::Translation;
use super::connector::Support;
use super::formats::schema_names;
use super::records::component;
use super::release::{NEW_DELETES, SAY_WHICH};

#[derive(Clone, Copy, PartialEq)]
enum Transform {
    Flatten,
    RouteTable,
    RouteTopic,
}

const CLASSES: [(&str, Transform); 5] = [
    ("io.debezium.transforms.ExtractNewRecordState", Transform::Flatten),
    ("io.debezium.transforms.UnwrapFromEnvelope", Transform::Flatten),
    ("io.debezium.transforms.ByLogicalTableRouter", Transform::RouteTable),
    ("io.debezium.transforms.ToLogicalTopicRouter", Transform::RouteTable),
    ("org.apache.kafka.connect.transforms.RegexRouter", Transform::RouteTopic),
];

pub(super) fn translate(state: &mut Translation) {
    let (mut chain, aliases) = (Vec::new(), state.connector.aliases("transforms"));
    for path in aliases.iter().map(|alias| format!("transforms.{alias}")) {
        let Some(transform) = component(state, "transforms", &path, &CLASSES) else { continue };
        let is_flat = chain.contains(&Transform::Flatten);
        match transform {
            Transform::Flatten if is_flat => {
                state.connector.refuse(&format!("{path}.type"), "all records are flattened alike");
                state.connector.pass_over(&format!("{path}."), "only the first flattening counts");
            }
            Transform::Flatten => flatten(state, &path),
            Transform::RouteTable => {
                route_table(state, &path, ["topic.regex", "topic.replacement"]);
                let (own, general) =
                    (schema_names(state, &format!("{path}.")), schema_names(state, ""));
                state
                    .draft
                    .set_some("routing.rules.names", Some(own).filter(|&own| own != general));
            }
            Transform::RouteTopic => {
                route(state, &path, ["regex", "replacement"]);
                state.draft.set("routing.rules.kind", "topic");
            }
        }
        chain.push(transform);
    }
    let mut flat = chain.iter().skip_while(|&&transform| transform != Transform::Flatten);
    if flat.any(|&transform| transform == Transform::RouteTable) {
        state.draft.set("flatten.before_routing", true);
    }
    for rest in state.connector.below("transforms.") {
        if !aliases
            .iter()
            .any(|alias| rest.strip_prefix(alias).is_some_and(|it| it.starts_with('.')))
        {
            let why = "`transforms` does not list it, so Connect ignores it too";
            state.connector.judge(&format!("transforms.{rest}"), Support::Unneeded(why.into()));
        }
    }
}

fn route(state: &mut Translation, path: &str, keys: [&str; 2]) {
    state.draft.open_rule("routing.rules");
    for (from, to) in keys.into_iter().zip(["regex", "replacement"]) {
        copy(state, &format!("{path}.{from}"), &format!("routing.rules.{to}"));
    }
}

pub(super) fn route_table(state: &mut Translation, path: &str, keys: [&str; 2]) {
    route(state, path, keys);
    let is_unique = state.connector.flag(&format!("{path}.key.enforce.uniqueness"));
    state.draft.set_some("routing.rules.unique_keys", is_unique);
    copy(state, &format!("{path}.key.field.name"), "routing.rules.key_field");
    copy(state, &format!("{path}.key.field.regex"), "routing.rules.key_field_regex");
    copy(state, &format!("{path}.key.field.replacement"), "routing.rules.key_field_replacement");
}

fn copy(state: &mut Translation, from: &str, to: &str) {
    state.draft.set_some(to, state.connector.plain(from).as_deref());
}

fn flatten(state: &mut Translation, path: &str) {
    state.draft.set("flatten.enabled", true);
    let deletes = deletes_of(state, path);
    state.draft.set("flatten.deletes", deletes);
    for (from, list, prefix) in
        [("add.fields", "fields", "field_prefix"), ("add.headers", "headers", "header_prefix")]
    {
        let members = state.connector.list(&format!("{path}.{from}"));
        state.draft.set_list(&format!("flatten.{list}"), members);
        let name = format!("{path}.{from}.prefix");
        if state.connector.get(&name).is_some() {
            let text = state.connector.plain(&name).unwrap_or_default();
            state.draft.set(&format!("flatten.{prefix}"), &*text);
        }
    }
}

/// Earlier releases had two properties for this, whose defaults dropped deletes.
fn deletes_of(state: &mut Translation, path: &str) -> &'static str {
    let Translation { connector, release, is_release_1, doubts, .. } = state;
    let name = format!("{path}.delete.tombstone.handling.mode");
    let modes = ["tombstone", "drop", "rewrite", "rewrite-with-tombstone", "delete-to-tombstone"];
    if let Some(mode) = connector.one_of(&name, &modes) {
        return mode;
    }
    let older = ["delete.handling.mode", "drop.tombstones"].map(|key| format!("{path}.{key}"));
    let modes = ["drop", "none", "rewrite"];
    let as_before = match (connector.one_of(&older[0], &modes), connector.flag(&older[1])) {
        (Some("rewrite"), Some(false)) => "rewrite-with-tombstone",
        (Some("rewrite"), _) => "rewrite",
        (Some("none"), _) => "delete-to-tombstone",
        (_, Some(false)) => "tombstone",
        _ => "drop",
    };
    if *is_release_1 || release.is_some_and(|release| release < NEW_DELETES) {
        return as_before;
    }
    if release.is_none() && !older.iter().any(|name| connector.has(name)) {
        let what = format!(
            "{name} is not set: a delete becomes a tombstone, as from Debezium {NEW_DELETES} on. \
             Earlier releases drop it"
        );
        doubts.add(what, SAY_WHICH);
    } else if release.is_none() && as_before != "tombstone" {
        let why = format!("Debezium ignores it from {NEW_DELETES} on");
        older.iter().for_each(|name| connector.judge(name, Support::NeedsRelease(why.clone())));
    }
    "tombstone"
}
