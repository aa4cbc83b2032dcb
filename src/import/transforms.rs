//! Connect's chain of transforms: `[routing]`, `[flatten]`, and the order of the steps.

use super::connector::Support;
use super::formats::schema_names;
use super::records::component;
use super::release::{NEW_DELETES, SAY_WHICH};
use super::steps::StepWriter;
use super::{Translation, outbox};
use crate::config::StepKind;

#[derive(Clone, Copy, PartialEq)]
enum Transform {
    RouteTable,
    /// With whether it works on the key.
    Step(StepKind, bool),
}

const TABLE_ROUTERS: [&str; 2] =
    ["io.debezium.transforms.ByLogicalTableRouter", "io.debezium.transforms.ToLogicalTopicRouter"];
const CLASSES: [(&str, StepKind); 15] = [
    ("io.debezium.transforms.ExtractNewRecordState", StepKind::Flatten),
    ("io.debezium.transforms.UnwrapFromEnvelope", StepKind::Flatten),
    ("io.debezium.transforms.outbox.EventRouter", StepKind::Outbox),
    ("org.apache.kafka.connect.transforms.RegexRouter", StepKind::Route),
    ("org.apache.kafka.connect.transforms.TimestampRouter", StepKind::RouteByTime),
    ("org.apache.kafka.connect.transforms.Filter", StepKind::Drop),
    ("org.apache.kafka.connect.transforms.ValueToKey", StepKind::ValueToKey),
    ("org.apache.kafka.connect.transforms.InsertHeader", StepKind::InsertHeader),
    ("org.apache.kafka.connect.transforms.DropHeaders", StepKind::DropHeaders),
    ("io.debezium.transforms.Filter", StepKind::Filter),
    ("io.debezium.transforms.ContentBasedRouter", StepKind::RouteByContent),
    ("io.debezium.transforms.ExtractChangedRecordState", StepKind::ChangedFields),
    ("io.debezium.transforms.partitions.PartitionRouting", StepKind::Partition),
    ("io.debezium.transforms.HeaderToValue", StepKind::HeadersToFields),
    ("io.debezium.transforms.TimezoneConverter", StepKind::ConvertTimezone),
];
/// Of Connect's own, those that have a class for keys and one for values.
const SIDED: [(&str, StepKind); 10] = [
    ("ExtractField", StepKind::ExtractField),
    ("ReplaceField", StepKind::ReplaceFields),
    ("InsertField", StepKind::InsertField),
    ("MaskField", StepKind::MaskFields),
    ("Cast", StepKind::Cast),
    ("TimestampConverter", StepKind::ConvertTimestamp),
    ("HoistField", StepKind::HoistField),
    ("Flatten", StepKind::JoinFields),
    ("SetSchemaMetadata", StepKind::NameSchema),
    ("HeaderFrom", StepKind::FieldsToHeaders),
];

/// What the transforms so far have done.
#[derive(Default)]
struct TransformChain {
    is_flat: bool,
    has_outbox: bool,
    /// Whether any is a step, which comes after all of `[routing]`.
    has_steps: bool,
    /// Whether one of those would notice if `[routing]` came before it.
    minds_routing: bool,
}

pub(super) fn translate(state: &mut Translation) {
    let (mut chain, aliases) = (TransformChain::default(), state.connector.aliases("transforms"));
    let sided = SIDED.iter().flat_map(|&(class, kind)| {
        [("Value", false), ("Key", true)].map(|(side, is_on_key)| {
            (
                format!("org.apache.kafka.connect.transforms.{class}${side}"),
                Transform::Step(kind, is_on_key),
            )
        })
    });
    let sided = Vec::from_iter(sided);
    let mut classes = Vec::from_iter(TABLE_ROUTERS.map(|class| (class, Transform::RouteTable)));
    classes.extend(CLASSES.map(|(class, kind)| (class, Transform::Step(kind, false))));
    classes.extend(sided.iter().map(|(class, transform)| (class.as_str(), *transform)));
    for path in aliases.iter().map(|alias| format!("transforms.{alias}")) {
        match component(state, "transforms", &path, &classes) {
            Some(Transform::RouteTable) => chain.add_table_router(state, &path),
            Some(Transform::Step(kind, is_on_key)) => chain.add(state, &path, kind, is_on_key),
            None => {}
        }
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

impl TransformChain {
    fn add_table_router(&mut self, state: &mut Translation, path: &str) {
        if self.minds_routing {
            let why =
                "it would come before the transforms that precede it, and change what they see";
            state.connector.refuse(&format!("{path}.type"), why);
        }
        route_table(state, path, ["topic.regex", "topic.replacement"]);
        let (own, general) = (schema_names(state, &format!("{path}.")), schema_names(state, ""));
        state.draft.set_some("routing.rules.names", Some(own).filter(|&own| own != general));
        if self.is_flat && !state.draft.has("flatten", "before_routing") {
            state.draft.set("flatten.before_routing", true);
        }
    }

    fn add(&mut self, state: &mut Translation, path: &str, kind: StepKind, is_on_key: bool) {
        let is_second = match kind {
            StepKind::Flatten => self.is_flat,
            StepKind::Outbox => self.has_outbox,
            _ => false,
        };
        if is_second {
            state
                .connector
                .refuse(&format!("{path}.type"), format!("a pipeline has only one [{kind}]"));
            return state
                .connector
                .pass_over(&format!("{path}."), "only the first of its kind counts");
        }
        let mut steps = StepWriter::new(state, path, is_on_key);
        // Without a step of their own, the sections apply first, and to every record.
        let is_step =
            self.has_steps || steps.has_predicate() || kind == StepKind::Outbox && self.is_flat;
        match kind {
            StepKind::Route if !is_step => {
                route(state, path, ["regex", "replacement"]);
                return state.draft.set("routing.rules.kind", "topic");
            }
            StepKind::Flatten | StepKind::Outbox if !is_step => {}
            _ => steps.write(kind, !self.is_flat),
        }
        let routes = kind == StepKind::Flatten
            && steps.state.connector.has(&format!("{path}.route.by.field"));
        if routes {
            steps.write(StepKind::RouteByField, false);
        }
        self.has_steps |= is_step || routes || kind != StepKind::Flatten;
        self.minds_routing |= steps.looks_at_topic()
            || is_on_key
            || routes
            || kind.routes()
            || kind == StepKind::ValueToKey;
        self.is_flat |= kind == StepKind::Flatten;
        self.has_outbox |= kind == StepKind::Outbox;
        match kind {
            StepKind::Flatten => flatten(state, path),
            StepKind::Outbox => outbox::translate(state, path),
            _ => {}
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
