//! `[kafka]`: the brokers, new topics, and Java's security properties under librdkafka's names.

use std::sync::LazyLock;

use regex::Regex;

use super::Translation;
use super::connector::Support;
use super::draft::DraftValue;
use super::text::Text;
use crate::config::SASL_MECHANISMS;
use crate::model::Fault;

const PRODUCER: &str = "producer.override.";
/// A connector that relies on its worker's producer often shows how to log in only here.
const HISTORY: &str = "schema.history.internal.producer.";
const NEW_TOPICS: &str = "topic.creation.default.";

static JAAS_OPTION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"\b(username|password)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'([^']*)'|([^\s;]+))"#)
        .expect("the expression is valid")
});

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
    for key in ["security.protocol", "sasl.mechanism"] {
        let name = format!("{prefix}{key}");
        let Some(value) = state.connector.text(&name) else { continue };
        let is_known = value.as_literal().is_none_or(|it| SASL_MECHANISMS.contains(&it.trim()));
        if key == "sasl.mechanism" && !is_known {
            let why = "binwake logs in with PLAIN, SCRAM or a certificate: set [kafka.properties] by hand";
            state.connector.unsupported(&name, why);
        } else {
            set_property(state, key, value);
        }
    }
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
    sasl_login(state, &format!("{prefix}sasl.jaas.config"));
}

fn sasl_login(state: &mut Translation, name: &str) {
    let Some(jaas) = state.connector.written(name) else { return };
    let whole = state.connector.parse(name, jaas.trim());
    let is_elsewhere = !jaas.contains("LoginModule") && whole.as_literal().is_none();
    if !(is_elsewhere || jaas.contains("PlainLoginModule") || jaas.contains("ScramLoginModule")) {
        let why = "only PLAIN and SCRAM are translated: set [kafka.properties] by hand";
        return state.connector.unsupported(name, why);
    }
    let resolved = if is_elsewhere { whole.resolve().unwrap_or_default() } else { jaas };
    for option in ["username", "password"] {
        let found = JAAS_OPTION.captures_iter(&resolved).find(|found| found[1] == *option);
        let value = found.and_then(|found| found.iter().skip(2).flatten().next());
        let value = value.map(|it| it.as_str().replace("\\\"", "\"").replace("\\\\", "\\"));
        set_secret_property(state, &format!("sasl.{option}"), name, value.as_deref());
    }
}

fn set_property(state: &mut Translation, key: &str, value: Text) {
    state.draft.set(&format!("kafka.properties.{key}"), &value);
    state.client.push((key.to_owned(), value));
}

/// A `value` that cannot be had here comes from the variable for the import too.
fn set_secret_property(state: &mut Translation, key: &str, name: &str, value: Option<&str>) {
    let (_, unprefixed) = key.split_once('.').unwrap_or_default();
    let variable = &format!("KAFKA_{}", unprefixed.replace('.', "_").to_ascii_uppercase());
    let secret =
        value.map(|value| state.connector.parse(name, value)).filter(|it| !it.is_foreign());
    let part = key.rsplit('.').next().unwrap_or(key);
    let origin = format!("the {part} in {}", state.connector.shown(name));
    let written = secret.clone().unwrap_or(Text::literal(""));
    state.draft.set_secret(&format!("kafka.properties.{key}"), &written, variable, &origin);
    state.client.push((key.to_owned(), secret.unwrap_or(Text::variable(variable))));
}
