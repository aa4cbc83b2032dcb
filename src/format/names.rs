//! The names of topics, schemas and fields, as Debezium makes them.

use std::fmt::Write;

use crate::config::{
    Action, Kafka, NameMode, Pipeline, RouteKind, Routing, TopicEscapes, TopicNames,
};
use crate::model::TableName;

const MAX_LENGTH: usize = 249;

/// Where a table's records go.
#[derive(Clone, Default)]
pub(crate) struct Routed {
    pub topic: String,
    /// The topic that it has without `[routing]`.
    pub own_topic: String,
    /// The one that it has before `[transforms]`.
    pub(super) before_steps: String,
    /// Whether any rule matched.
    pub is_routed: bool,
    /// What its schemas are named after.
    pub(super) logical_table: String,
    /// The mode of the rule that gave that name, if it has one.
    pub(super) names: Option<NameMode>,
    /// The names and values of the fields that are added to its keys.
    pub key_fields: Vec<(String, String)>,
}

pub(crate) fn route(config: &Pipeline, table: &TableName) -> Routed {
    let Kafka { topic_prefix, naming, .. } = &config.kafka;
    let (prefix, delimiter) = (topic_prefix.as_str(), naming.delimiter.as_str());
    let spelled = match naming.names {
        TopicNames::DatabaseTable => [prefix, &table.database, &table.table].join(delimiter),
        TopicNames::Table => [prefix, &table.table].join(delimiter),
    };
    let mut routed = follow(&config.routing, topic_name(&spelled, naming.escapes), Some(&spelled));
    routed.topic = through_steps(config, Some(table), &routed.before_steps).0;
    routed.is_routed |= routed.topic != routed.before_steps;
    routed
}

/// What the topics of all tables begin with, unless they are routed.
pub(crate) fn start_of_topics(Kafka { topic_prefix, naming, .. }: &Kafka) -> String {
    topic_name(&format!("{topic_prefix}{}", naming.delimiter), naming.escapes)
}

/// Where the records of a side topic go: Connect's routers see those too. `None` if a step
/// drops them.
pub(crate) fn routed_topic(config: &Pipeline, topic: &str) -> Option<String> {
    let (topic, is_dropped) =
        through_steps(config, None, &follow(&config.routing, topic.to_owned(), None).topic);
    (!is_dropped).then_some(topic)
}

/// As far as the steps go by names alone. With whether one drops the records.
fn through_steps(config: &Pipeline, table: Option<&TableName>, topic: &str) -> (String, bool) {
    let mut topic = topic.to_owned();
    for step in config.transforms.steps.iter() {
        match &step.action {
            Action::Route(_) | Action::Drop | Action::Outbox(_)
                if !step.guard.admits(table, &topic, |_| false, false) => {}
            Action::Route(rewrite) => topic = rewrite.apply(&topic).unwrap_or(topic),
            Action::Drop => return (topic, true),
            Action::Outbox(outbox) if table.is_some_and(|table| outbox.has_table(table)) => break,
            _ => {}
        }
    }
    (topic, false)
}

/// `spelled` is the name of a table's topic before it was made legal.
fn follow(routing: &Routing, own_topic: String, spelled: Option<&str>) -> Routed {
    let (topic, logical_table) = (own_topic.clone(), own_topic.clone());
    let mut routed = Routed { topic, own_topic, logical_table, ..Routed::default() };
    for rule in &routing.rules {
        let renamed = rule.topic.apply(&routed.topic);
        let former = match (rule.kind, renamed, spelled) {
            // It adds its field to the keys of every table.
            (RouteKind::Strategy, renamed, Some(spelled))
                if renamed.is_some() || rule.key_field.is_some() =>
            {
                routed.topic = renamed.unwrap_or(routed.topic);
                spelled.to_owned()
            }
            (RouteKind::Strategy, ..) | (_, None, _) => continue,
            (_, Some(renamed), _) => std::mem::replace(&mut routed.topic, renamed),
        };
        routed.is_routed = true;
        if rule.kind != RouteKind::Topic {
            routed.logical_table.clone_from(&routed.topic);
            routed.names = rule.names;
        }
        if let Some((name, rewrite)) = &rule.key_field {
            let rewritten = rewrite.as_ref().and_then(|rewrite| rewrite.apply(&former));
            routed.key_fields.push((name.clone(), rewritten.unwrap_or(former)));
        }
    }
    routed.before_steps.clone_from(&routed.topic);
    routed
}

/// Without the UTF-16 units that Kafka does not allow, and cut to Kafka's limit. Two tables can so
/// come to share a name.
fn topic_name(spelled: &str, escapes: TopicEscapes) -> String {
    let mut name = String::new();
    for unit in spelled.encode_utf16() {
        match char::from_u32(unit.into())
            .filter(|&c| c.is_ascii_alphanumeric() || c == '.' || c == '-')
        {
            Some(allowed) => name.push(allowed),
            None if escapes == TopicEscapes::Unicode => _ = write!(name, "_u{unit:04x}"),
            None => name.push('_'),
        }
    }
    name.truncate(MAX_LENGTH);
    name
}

pub(super) fn schema_name(mode: NameMode, name: &str) -> String {
    adjusted(mode, name, true)
}

pub(super) fn field_name(mode: NameMode, name: &str) -> String {
    adjusted(mode, name, false)
}

/// With `_` for each UTF-16 unit that Avro does not allow, and before a leading digit.
pub(super) fn avro_name(name: &str) -> String {
    field_name(NameMode::Avro, if name.is_empty() { "_" } else { name })
}

/// `avro-unicode` escapes `_` as well, so that no two names become one.
fn adjusted(mode: NameMode, name: &str, keeps_dots: bool) -> String {
    if mode == NameMode::None {
        return name.to_owned();
    }
    let mut adjusted = String::new();
    for (index, unit) in name.encode_utf16().enumerate() {
        let c = char::from_u32(unit.into()).unwrap_or_default();
        let may_follow = c.is_ascii_digit() || (keeps_dots && c == '.');
        if c.is_ascii_alphabetic() || (index > 0 && may_follow) {
            adjusted.push(c);
            continue;
        }
        adjusted.push('_');
        match mode {
            NameMode::AvroUnicode => _ = write!(adjusted, "u{unit:04x}"),
            _ => adjusted.extend(c.is_ascii_digit().then_some(c)),
        }
    }
    adjusted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_made_legal() {
        let name = |spelled: &str| topic_name(spelled, TopicEscapes::Underscore);
        assert_eq!(name("fx.db.dash-and$ v1.x"), "fx.db.dash-and__v1.x");
        assert_eq!(name("fx.db.注文é"), "fx.db.___");
        assert_eq!(name(&("p".repeat(246) + ".db.t")), "p".repeat(246) + ".db");
    }

    #[test]
    fn names_are_adjusted_for_avro() {
        assert_eq!(schema_name(NameMode::Avro, "fx-1.my_db.t"), "fx_1.my_db.t");
        assert_eq!(field_name(NameMode::Avro, "9 a.é_"), "_9_a___");
        assert_eq!(field_name(NameMode::AvroUnicode, "9a_é1"), "_u0039a_u005f_u00e91");
    }
}
