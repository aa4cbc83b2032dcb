//! `[kafka]`: the brokers, new topics, and Java's security properties under librdkafka's names.

use super::Translation;
use super::client::{set_property, set_secret_property};
use super::connector::Support;
use super::draft::DraftValue;
use super::text::Text;
use crate::model::Fault;

const PRODUCER: &str = "producer.override.";
/// A connector that relies on its worker's producer often shows how to log in only here.
const HISTORY: &str = "schema.history.internal.producer.";
const NEW_TOPICS: &str = "topic.creation.default.";

pub(super) fn translate(
    state: &mut Translation,
    brokers: Option<&str>,
    prefix: &Text,
) -> Result<(), Fault> {
    let named =
        ["producer.override.bootstrap.servers", "schema.history.internal.kafka.bootstrap.servers"];
    let brokers = match brokers {
        Some(brokers) => {
            state.connector.judge(named[0], Support::Unneeded("--brokers overrides it".into()));
            Text::literal(brokers)
        }
        None => named.iter().find_map(|name| state.connector.text(name)).ok_or_else(|| {
            Fault::invalid("the configuration names no brokers", "add --brokers HOST:PORT")
        })?,
    };
    state.draft.set("kafka.brokers", &brokers);
    state.draft.set("kafka.topic_prefix", prefix);
    state.client.push(("bootstrap.servers".into(), brokers));
    new_topics(state);
    let codecs = ["none", "gzip", "snappy", "lz4", "zstd"];
    let codec = state.connector.one_of("producer.override.compression.type", &codecs);
    state.draft.set_some("kafka.compression", codec);
    let has_own = state.connector.has("producer.override.security.protocol");
    let has_other = state.connector.has("schema.history.internal.producer.security.protocol");
    security(state, if has_other && !has_own { HISTORY } else { PRODUCER });
    Ok(())
}

fn new_topics(state: &mut Translation) {
    let Translation { connector, draft, .. } = state;
    for key in connector.below(NEW_TOPICS) {
        let name = format!("{NEW_TOPICS}{key}");
        let Some(value) = connector.text(&name) else { continue };
        let own = match key.as_str() {
            "partitions" => "kafka.partitions",
            "replication.factor" => "kafka.replication",
            "include" | "exclude" => {
                connector.judge(&name, Support::Unneeded("Connect ignores it too".into()));
                continue;
            }
            _ => {
                draft.set(&format!("kafka.topic_config.{key}"), DraftValue::number(&value));
                continue;
            }
        };
        if value.as_literal().as_deref() == Some("-1") {
            let why = format!("new topics take {own}, not the broker's default");
            connector.unsupported(&name, why);
        } else {
            draft.set(own, DraftValue::number(&value));
        }
    }
}

fn security(state: &mut Translation, prefix: &str) {
    if let Some(protocol) = state.connector.text(&format!("{prefix}security.protocol")) {
        set_property(state, "security.protocol", protocol);
    }
    super::kafka_login::translate(state, prefix);
    const CHECK: &str = "ssl.endpoint.identification.algorithm";
    if state.connector.raw(&format!("{prefix}{CHECK}")).is_some_and(|it| it.trim().is_empty()) {
        set_property(state, CHECK, Text::literal("none"));
    }
    for (store, keys) in [
        ("truststore", &["ssl.ca.location"][..]),
        ("keystore", &["ssl.certificate.location", "ssl.key.location"]),
    ] {
        let (kind, name) =
            (format!("{prefix}ssl.{store}.type"), format!("{prefix}ssl.{store}.location"));
        let is_pem = state.connector.plain(&kind).is_some_and(|it| it.eq_ignore_ascii_case("PEM"));
        match state.connector.text(&name) {
            Some(path) if is_pem => {
                keys.iter().for_each(|key| set_property(state, key, path.clone()))
            }
            Some(path) => {
                set_property(state, &format!("ssl.{store}.location"), path);
                let key = format!("ssl.{store}.password");
                let name = format!("{prefix}{key}");
                if let Some(password) = state.connector.raw(&name).filter(|it| !it.is_empty()) {
                    set_secret_property(state, &key, &name, Some(&password));
                }
            }
            None => {}
        }
    }
    let name = format!("{prefix}ssl.key.password");
    if let Some(password) = state.connector.raw(&name).filter(|password| !password.is_empty()) {
        set_secret_property(state, "ssl.key.password", &name, Some(&password));
    }
}
