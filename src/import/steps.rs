//! The transforms that become `[[transforms.steps]]`, with their predicates.

use std::collections::BTreeMap;

use super::Translation;
use super::draft::DraftValue;
use super::records::component;
use super::script;
use crate::config::{DatePattern, RowExpression, StepKind};

const STEPS: &str = "transforms.steps";

#[derive(Clone, Copy)]
enum Predicate {
    Topic,
    Header,
    Tombstone,
}

const PREDICATES: [(&str, Predicate); 3] = [
    ("org.apache.kafka.connect.transforms.predicates.TopicNameMatches", Predicate::Topic),
    ("org.apache.kafka.connect.transforms.predicates.HasHeaderKey", Predicate::Header),
    ("org.apache.kafka.connect.transforms.predicates.RecordIsTombstone", Predicate::Tombstone),
];

/// Writes the steps of one transform, each under its predicate.
pub(super) struct StepWriter<'s> {
    pub state: &'s mut Translation,
    path: &'s str,
    is_on_key: bool,
    /// By setting.
    texts: BTreeMap<&'static str, String>,
    tombstone: Option<bool>,
}

impl<'s> StepWriter<'s> {
    pub(super) fn new(state: &'s mut Translation, path: &'s str, is_on_key: bool) -> Self {
        let mut writer = Self { state, path, is_on_key, texts: BTreeMap::new(), tombstone: None };
        let Some(alias) = writer.plain("predicate") else { return writer };
        let (own, list) = (format!("predicates.{alias}"), writer.name("predicate"));
        let negate = writer.name("negate");
        let connector = &mut writer.state.connector;
        let must = connector.flag(&negate) != Some(true);
        if !connector.aliases("predicates").contains(&alias) {
            connector.unreadable(&list, "`predicates` does not list it");
            return writer;
        }
        let (keys, property) = match component(writer.state, &list, &own, &PREDICATES) {
            Some(Predicate::Topic) => (["unless_topic", "if_topic"], "pattern"),
            Some(Predicate::Header) => (["unless_header", "if_header"], "name"),
            Some(Predicate::Tombstone) => return Self { tombstone: Some(must), ..writer },
            None => return writer,
        };
        match writer.state.connector.plain(&format!("{own}.{property}")) {
            Some(text) => _ = writer.texts.insert(keys[usize::from(must)], text),
            None => {
                writer.state.connector.unreadable(&list, format!("{own}.{property} is missing"))
            }
        }
        writer
    }

    pub(super) fn has_predicate(&self) -> bool {
        self.tombstone.is_some() || !self.texts.is_empty()
    }

    pub(super) fn looks_at_topic(&self) -> bool {
        self.texts.keys().any(|key| key.ends_with("topic"))
            || self.state.connector.has(&self.name("topic.field"))
    }

    fn open(&mut self, kind: StepKind) {
        let draft = &mut self.state.draft;
        draft.open_rule(STEPS);
        draft.set(&format!("{STEPS}.kind"), &*kind.to_string());
        self.texts.iter().for_each(|(key, text)| draft.set(&format!("{STEPS}.{key}"), &**text));
        draft.set_some(&format!("{STEPS}.if_tombstone"), self.tombstone);
        draft.set_some(&format!("{STEPS}.on"), self.is_on_key.then_some("key"));
    }

    /// `is_envelope` says whether the value still is one.
    pub(super) fn write(&mut self, kind: StepKind, is_envelope: bool) {
        use StepKind as Kind;
        let (texts, lists): (&[[&str; 2]], &[[&str; 2]]) = match kind {
            Kind::Filter | Kind::RouteByContent => return self.script(kind, is_envelope),
            Kind::InsertField => return self.insert_fields(),
            Kind::Cast => return self.casts(),
            Kind::ConvertTimezone => return self.timezones(),
            Kind::ExtractField => return self.extract_field(),
            Kind::ReplaceFields => return self.replace_fields(),
            Kind::Route => (&[["regex", "regex"], ["replacement", "replacement"]], &[]),
            Kind::RouteByField => (&[["route.by.field", "field"]], &[]),
            Kind::RouteByTime => {
                (&[["topic.format", "replacement"], ["timestamp.format", "format"]], &[])
            }
            Kind::ValueToKey => (&[], &[["fields", "fields"]]),
            Kind::MaskFields => (&[["replacement", "value"]], &[["fields", "fields"]]),
            Kind::ConvertTimestamp => (
                &[
                    ["field", "field"],
                    ["target.type", "to"],
                    ["format", "format"],
                    ["unix.precision", "unit"],
                ],
                &[],
            ),
            Kind::HoistField => (&[["field", "field"]], &[]),
            Kind::NameSchema => (&[["schema.name", "name"], ["schema.version", "version"]], &[]),
            Kind::InsertHeader => (&[["header", "header"]], &[]),
            Kind::FieldsToHeaders | Kind::HeadersToFields => {
                (&[], &[["fields", "fields"], ["headers", "headers"]])
            }
            Kind::DropHeaders => (&[], &[["headers", "headers"]]),
            Kind::ChangedFields => (
                &[
                    ["header.changed.name", "changed_header"],
                    ["header.unchanged.name", "unchanged_header"],
                ],
                &[],
            ),
            Kind::Partition => (
                &[["partition.topic.num", "partitions"], ["partition.hash.function", "hash"]],
                &[["partition.payload.fields", "fields"]],
            ),
            Kind::JoinFields | Kind::Drop | Kind::Flatten | Kind::Outbox => (&[], &[]),
        };
        if kind == Kind::ChangedFields && texts.iter().all(|[from, _]| self.plain(from).is_none()) {
            return;
        }
        self.open(kind);
        lists.iter().for_each(|[from, to]| self.copy_list(from, to));
        texts.iter().for_each(|[from, to]| self.copy(from, to));
        match kind {
            Kind::JoinFields => self.copy_even_empty("delimiter", "delimiter"),
            Kind::InsertHeader => self.copy_even_empty("value.literal", "value"),
            Kind::FieldsToHeaders | Kind::HeadersToFields => {
                let name = self.name("operation");
                if self.state.connector.word(&name, &[("move", true), ("copy", false)])
                    == Some(true)
                {
                    self.set("move", true);
                }
            }
            _ => {}
        }
    }

    fn name(&self, key: &str) -> String {
        format!("{}.{key}", self.path)
    }

    fn plain(&mut self, key: &str) -> Option<String> {
        let name = self.name(key);
        self.state.connector.plain(&name)
    }

    fn list(&mut self, key: &str) -> Vec<String> {
        let name = self.name(key);
        self.state.connector.list(&name)
    }

    fn set(&mut self, key: &str, value: impl Into<DraftValue>) {
        self.state.draft.set(&format!("{STEPS}.{key}"), value);
    }

    fn refuse(&mut self, key: &str, why: impl Into<String>) {
        let name = self.name(key);
        self.state.connector.refuse(&name, why);
    }

    fn copy(&mut self, from: &str, to: &str) {
        let Some(text) = self.plain(from) else { return };
        let name = self.name(from);
        match (to, text.parse::<i64>()) {
            ("version" | "partitions", Ok(number)) => self.set(to, number),
            ("to" | "hash", _) => self.set(to, &*text.to_ascii_lowercase()),
            ("format", _) => {
                DatePattern::parse(&text)
                    .err()
                    .into_iter()
                    .for_each(|fix| self.state.connector.unreadable(&name, fix));
                self.set(to, &*text);
            }
            _ => self.set(to, &*text),
        }
    }

    fn copy_even_empty(&mut self, from: &str, to: &str) {
        if self.state.connector.get(&self.name(from)).is_some() {
            let text = self.plain(from).unwrap_or_default();
            self.set(to, &*text);
        }
    }

    fn copy_list(&mut self, from: &str, to: &str) {
        let members = self.list(from);
        self.state.draft.set_list(&format!("{STEPS}.{to}"), members);
    }

    fn replace_fields(&mut self) {
        let names = [
            ("include", ["include", "whitelist"]),
            ("exclude", ["exclude", "blacklist"]),
            ("rename", ["renames"; 2]),
        ];
        let lists = names.map(|(key, [new, old])| {
            (
                key,
                Some(self.list(new)).filter(|it| !it.is_empty()).unwrap_or_else(|| self.list(old)),
            )
        });
        if lists.iter().any(|(_, members)| !members.is_empty()) {
            self.open(StepKind::ReplaceFields);
            lists.into_iter().for_each(|(key, members)| {
                self.state.draft.set_list(&format!("{STEPS}.{key}"), members)
            });
        }
    }

    fn extract_field(&mut self) {
        let name = self.name("field.syntax.version");
        let is_path =
            self.state.connector.word(&name, &[("V1", false), ("V2", true)]) == Some(true);
        self.open(StepKind::ExtractField);
        let Some(path) = self.plain("field").filter(|_| is_path) else {
            return self.copy("field", "field");
        };
        let mut is_quoted = false;
        let names = path.split(|c| {
            is_quoted ^= c == '`';
            c == '.' && !is_quoted
        });
        self.set("path", Vec::from_iter(names.map(|name| name.trim_matches('`').to_owned())));
    }

    fn insert_fields(&mut self) {
        if self.plain("offset.field").is_some() {
            self.refuse("offset.field", "a record has no offset before it is sent");
        }
        for source in ["topic", "partition", "timestamp", "static"] {
            let Some(field) = self.plain(&format!("{source}.field")) else { continue };
            self.open(StepKind::InsertField);
            self.set("field", field.strip_suffix(['!', '?']).unwrap_or(&field));
            match source {
                "static" => self.copy_even_empty("static.value", "value"),
                _ => self.set("from", source),
            }
            if field.ends_with('!') {
                self.set("required", true);
            }
        }
    }

    /// One step for each type.
    fn casts(&mut self) {
        let casts = self.list("spec").into_iter().map(|member| {
            let (field, kind) = member.rsplit_once(':').unwrap_or(("", &member));
            (field.trim().to_owned(), kind.trim().to_ascii_lowercase())
        });
        let mut by_type = BTreeMap::<_, Vec<_>>::new();
        for (field, kind) in BTreeMap::from_iter(casts) {
            by_type.entry(kind).or_default().extend(Some(field).filter(|it| !it.is_empty()));
        }
        for (kind, fields) in by_type {
            self.open(StepKind::Cast);
            self.state.draft.set_list(&format!("{STEPS}.fields"), fields);
            self.set("to", &*kind);
        }
    }

    /// One step for each table or topic that a list names, and one for the rest.
    fn timezones(&mut self) {
        let (included, excluded) = (self.list("include.list"), self.list("exclude.list"));
        let (key, list) =
            if included.is_empty() { ("exclude", excluded) } else { ("include", included) };
        let (mut targets, mut prefix) = (BTreeMap::<_, Vec<_>>::new(), None);
        for member in &list {
            let mut parts = &Vec::from_iter(member.split(':'))[..];
            if let [first @ ("source" | "topic"), rest @ ..] = parts {
                (prefix, parts) = (Some(*first == "topic"), rest);
            }
            let Some(&name) = parts.first() else { continue };
            let fields =
                targets.entry((prefix.unwrap_or(name.contains('.')), name.to_owned())).or_default();
            fields.extend(parts.get(1).map(|it| it.to_string()));
        }
        let table = |name: &str| format!("*.`{name}`");
        let general = self.texts.clone();
        for ((is_topic, name), fields) in
            targets.iter().filter(|(_, it)| key == "include" || !it.is_empty())
        {
            if *is_topic {
                self.require_topic(regex::escape(name));
            }
            self.open(StepKind::ConvertTimezone);
            self.state.draft.set_list(
                &format!("{STEPS}.tables"),
                Vec::from_iter((!is_topic).then(|| table(name))),
            );
            self.copy("converted.timezone", "zone");
            self.state.draft.set_list(&format!("{STEPS}.{key}"), fields.clone());
            self.texts = general.clone();
        }
        if key == "exclude" {
            let (topics, tables): (Vec<_>, Vec<_>) =
                targets.into_keys().partition(|(is_topic, _)| *is_topic);
            let topics = Vec::from_iter(
                topics
                    .iter()
                    .map(|(_, name)| regex::escape(name))
                    .chain(self.texts.remove("unless_topic")),
            );
            self.texts.extend((!topics.is_empty()).then(|| ("unless_topic", topics.join("|"))));
            self.open(StepKind::ConvertTimezone);
            self.state.draft.set_list(
                &format!("{STEPS}.exclude_tables"),
                tables.iter().map(|it| table(&it.1)).collect(),
            );
            self.copy("converted.timezone", "zone");
        }
    }

    fn require_topic(&mut self, regex: String) {
        let both = self.texts.get("if_topic").map(|first| format!("(?=(?:{first})$)(?:{regex})"));
        self.texts.insert("if_topic", both.unwrap_or(regex));
    }

    fn script(&mut self, kind: StepKind, is_envelope: bool) {
        let (property, key) = if kind == StepKind::Filter {
            ("condition", "where")
        } else {
            ("topic.expression", "topic")
        };
        let (language, nulls) = (self.name("language"), self.name("null.handling.mode"));
        let languages = ["jsr223.groovy", "jsr223.graal.js", "jsr223.javascript"];
        let is_known = self.state.connector.one_of(&language, &languages).is_some();
        let nulls =
            self.state.connector.one_of(&nulls, &["keep", "drop", "evaluate"]).unwrap_or("keep");
        self.plain("topic.regex").into_iter().for_each(|regex| self.require_topic(regex));
        let written = self.plain(property).unwrap_or_default();
        let expression = script::translate(&written, is_envelope)
            .filter(|it| is_known && RowExpression::parse(it).is_ok());
        let Some(expression) = expression else {
            let why = format!(
                "rewrite `{written:.300}` by hand, as `{key}` in a step of the kind \"{kind}\" under [[{STEPS}]]"
            );
            return self.refuse(property, why);
        };
        if nulls == "evaluate" && written.contains("value") {
            self.refuse("null.handling.mode", "a tombstone would go where its delete goes");
        }
        let wanted = self.tombstone;
        if nulls == "drop" && wanted != Some(false) {
            self.tombstone = Some(true);
            self.open(StepKind::Drop);
        }
        // A route takes a tombstone along with its delete, since that is where its row is.
        let passes_tombstones = nulls == "keep" && kind == StepKind::Filter;
        if !passes_tombstones || wanted != Some(true) {
            self.tombstone = if passes_tombstones { Some(false) } else { wanted };
            self.open(kind);
            self.set(key, &*expression);
        }
    }
}
