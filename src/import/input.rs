//! A configuration in any of the forms in which people keep one, as a list of properties under
//! the names that Debezium 3 has on Kafka Connect.

use serde_json::{Map, Value};

use super::connector::{ConnectorProperty, MOST_PROPERTIES};
use super::deployments::{Role, is_manifest, of_msk};
use crate::config::{JavaProperty, java_properties};
use crate::model::Fault;

const SOURCE: &str = "debezium.source.";
const LONGEST_NAME: usize = 1000;
const FIX: &str = "give what `GET /connectors/NAME` or `GET /connectors/NAME/config` answers";

/// The first that a name begins with counts. `format.` is for both converters.
const SERVER_PREFIXES: [(&str, &str); 8] = [
    (SOURCE, ""),
    ("debezium.format.key", "key.converter"),
    ("debezium.format.value", "value.converter"),
    ("debezium.format.header", "header.converter"),
    ("debezium.format.", "format."),
    ("debezium.transforms", "transforms"),
    ("debezium.predicates", "predicates"),
    ("debezium.sink.kafka.producer.", "producer.override."),
];

/// Earlier releases' names, and beginnings of names, with today's.
pub(super) const OLD_NAMES: [(&str, &str); 10] = [
    ("database.server.name", "topic.prefix"),
    ("database.whitelist", "database.include.list"),
    ("database.blacklist", "database.exclude.list"),
    ("table.whitelist", "table.include.list"),
    ("table.blacklist", "table.exclude.list"),
    ("column.whitelist", "column.include.list"),
    ("column.blacklist", "column.exclude.list"),
    ("database.history", "schema.history.internal"),
    ("database.serverTimezone", "database.connectionTimeZone"),
    ("heartbeat.topics.prefix", "topic.heartbeat.prefix"),
];

/// A file's text, and what to call it.
pub(crate) struct InputFile {
    pub name: String,
    pub text: String,
}

impl InputFile {
    pub(super) fn fault(&self, what: impl AsRef<str>, fix: &str) -> Fault {
        Fault::invalid(what.as_ref(), fix).within(&self.name)
    }

    /// The library's message gives a line and a column, and repeats none of the text.
    pub(super) fn json(&self, fix: &str) -> Result<Value, Fault> {
        let fix = format!("{fix}. JSON has no comments, and no comma before a closing bracket");
        let invalid = |error| self.fault(format!("this is not valid JSON: {error}"), &fix);
        serde_json::from_str(&self.text).map_err(invalid)
    }

    pub(super) fn properties(&self, role: Role) -> Result<Vec<ConnectorProperty>, Fault> {
        // What is before the brace is then named as no part of JSON.
        let mut lines = self.text.lines().map(str::trim);
        let first = lines.find(|line| !line.is_empty() && !line.starts_with(['#', '/', '`']));
        let is_json = first.is_some_and(|line| line.starts_with(['{', '[']));
        let mut properties = if is_json {
            self.properties_in(self.json_members(role)?)
        } else if is_manifest(&self.text) {
            self.properties_in(self.of_strimzi(&self.yaml()?, role)?)
        } else {
            self.java_properties()
        }?;
        // A line copied from a Server's file into a connector's has no effect there.
        let is_of_server = properties.iter().any(|property| property.name.starts_with(SOURCE))
            && !properties.iter().any(|property| property.name == "database.hostname");
        for property in &mut properties {
            property.is_of_server = is_of_server;
            property.name = todays_name(&property.name, is_of_server);
        }
        Ok(properties)
    }

    fn check_size<'a>(
        &self,
        mut names: impl ExactSizeIterator<Item = &'a String>,
    ) -> Result<(), Fault> {
        let what = match names.len() {
            count if count > MOST_PROPERTIES => {
                format!("it has {count} properties, and the limit is {MOST_PROPERTIES}")
            }
            _ if names.any(|name| name.len() > LONGEST_NAME) => {
                format!("a property's name is over the limit of {LONGEST_NAME} bytes")
            }
            _ => return Ok(()),
        };
        Err(self.fault(what, "give the configuration of one connector"))
    }

    fn java_properties(&self) -> Result<Vec<ConnectorProperty>, Fault> {
        let fix = "in a .properties file, write each backslash twice";
        let read = java_properties(&self.text).map_err(|why| self.fault(why, fix))?;
        self.check_size(read.iter().map(|property| &property.name))?;
        let is_meant = |JavaProperty { name, value, has_separator, .. }: &JavaProperty| {
            let is_word = name.bytes().all(|byte| byte.is_ascii_lowercase()) && !value.is_empty();
            let is_name = name.contains('.') || is_word && !name.is_empty();
            *has_separator && is_name
                || super::mappings::mapping_of(&todays_name(name, true)).is_some()
        };
        // Such a line may be the rest of a password, so it is not repeated.
        if let Some(stray) = read.iter().find(|property| !is_meant(property)) {
            return Err(self.fault(
                format!("line {} is not a property of a connector", stray.line),
                "give the JSON of Connect's REST interface, or `name=value` lines. A comment \
                 begins with #, and a value goes on after a backslash at the very end of its line",
            ));
        }
        Ok(read.into_iter().map(|it| ConnectorProperty::new(&it.name, it.value)).collect())
    }

    fn json_members(&self, role: Role) -> Result<Map<String, Value>, Fault> {
        let root = self.json(FIX)?;
        if root["apiVersion"].is_string() {
            return self.of_strimzi(&[root], role);
        } else if let Some(members) = of_msk(&root) {
            return Ok(members);
        }
        let Value::Object(mut root) = root else {
            return Err(self.fault("this is a JSON list, not one connector", FIX));
        };
        if root.contains_key("error_code") {
            return Err(self.fault("this is an error message of Kafka Connect", FIX));
        }
        let mut members = Map::new();
        if let Some(Value::Object(config)) = root.get("config").cloned() {
            root.retain(|name, _| !["config", "tasks", "type", "initial_state"].contains(&&**name));
            members = config;
        }
        members.extend(root);
        Ok(members)
    }

    fn properties_in(&self, members: Map<String, Value>) -> Result<Vec<ConnectorProperty>, Fault> {
        self.check_size(members.keys())?;
        let property = |(name, value): (String, Value)| match text_of(&value) {
            Some(text) => Ok(ConnectorProperty::new(name.trim(), text)),
            None => {
                let name = ConnectorProperty::new(&name, String::new()).shown;
                Err(self.fault(format!("{name} holds an object, not a value"), FIX))
            }
        };
        members.into_iter().filter(|(_, value)| !value.is_null()).map(property).collect()
    }
}

pub(super) fn text_of(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Array(members) => {
            Some(members.iter().map(text_of).collect::<Option<Vec<_>>>()?.join(","))
        }
        Value::Object(_) => None,
        // Some generators write every number with a point.
        Value::Number(number) if number.is_f64() => number.as_f64().map(|it| it.to_string()),
        other => Some(other.to_string()),
    }
}

fn todays_name(written: &str, is_of_server: bool) -> String {
    let moved = |(from, to): &(&str, &str)| Some(format!("{to}{}", written.strip_prefix(from)?));
    let on_connect = SERVER_PREFIXES.iter().filter(|_| is_of_server).find_map(moved);
    let name = on_connect.unwrap_or_else(|| written.to_owned());
    let renamed = OLD_NAMES.iter().find_map(|(old, new)| {
        let rest = name.strip_prefix(old).filter(|rest| rest.is_empty() || rest.starts_with('.'));
        Some(format!("{new}{}", rest?))
    });
    renamed.unwrap_or(name)
}
