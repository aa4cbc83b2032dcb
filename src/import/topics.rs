//! The naming strategy, and Connect's groups of new topics.

use super::Translation;
use super::connector::Support;
use super::draft::DraftValue;
use super::source::patterns_of;
use super::text::Text;
use super::transforms::route_table;

#[derive(Clone, Copy)]
enum NamingVariant {
    Plain,
    Unicode,
    Regex,
}

/// With whether its names leave the database out.
const STRATEGIES: [(&str, (bool, NamingVariant)); 6] = [
    ("io.debezium.schema.DefaultTopicNamingStrategy", (false, NamingVariant::Plain)),
    ("io.debezium.schema.DefaultUnicodeTopicNamingStrategy", (false, NamingVariant::Unicode)),
    ("io.debezium.schema.DefaultRegexTopicNamingStrategy", (false, NamingVariant::Regex)),
    ("io.debezium.schema.SchemaTopicNamingStrategy", (true, NamingVariant::Plain)),
    ("io.debezium.schema.SchemaUnicodeTopicNamingStrategy", (true, NamingVariant::Unicode)),
    ("io.debezium.schema.SchemaRegexTopicNamingStrategy", (true, NamingVariant::Regex)),
];

/// Gives the delimiter.
pub(super) fn naming(state: &mut Translation) -> Text {
    let delimiter = state.connector.text("topic.delimiter");
    state.draft.set_some("kafka.topic_delimiter", delimiter.as_ref());
    if let Some((lacks_database, variant)) =
        state.connector.class("topic.naming.strategy", &STRATEGIES)
    {
        state.draft.set_some("kafka.topic_names", lacks_database.then_some("table"));
        match variant {
            NamingVariant::Plain => {}
            NamingVariant::Unicode => state.draft.set("kafka.topic_escapes", "unicode"),
            NamingVariant::Regex => {
                route_table(state, "topic", ["regex", "replacement"]);
                state.draft.set("routing.rules.kind", "strategy");
            }
        }
    }
    delimiter.unwrap_or_else(|| Text::literal("."))
}

pub(super) fn groups(state: &mut Translation) {
    for group in state.connector.aliases("topic.creation.groups") {
        let prefix = format!("topic.creation.{group}.");
        let topics = patterns_of(state, &format!("{prefix}include"));
        if group == "default" || topics.is_empty() {
            continue;
        }
        let excluded = patterns_of(state, &format!("{prefix}exclude"));
        let Translation { connector, draft, .. } = state;
        draft.open_rule("kafka.topic_groups");
        draft.set("kafka.topic_groups.topics", topics);
        draft.set_list("kafka.topic_groups.exclude_topics", excluded);
        let mut config = toml::Table::new();
        for key in connector.below(&prefix) {
            let name = format!("{prefix}{key}");
            let Some(value) = connector.text(&name) else { continue };
            let own = match key.as_str() {
                "partitions" => "kafka.topic_groups.partitions",
                "replication.factor" => "kafka.topic_groups.replication",
                "include" | "exclude" => continue,
                _ => {
                    config.insert(key, value.template().into());
                    continue;
                }
            };
            if value.as_literal().as_deref() == Some("-1") {
                let why = "its topics take the number in [kafka], not the broker's default";
                connector.judge(&name, Support::Lacking(why.into()));
            } else {
                draft.set(own, DraftValue::number(&value));
            }
        }
        if !config.is_empty() {
            let config = toml::Value::from(config).to_string();
            draft.set("kafka.topic_groups.config", DraftValue::Open(config));
        }
    }
}
