//! The wrappings in which Strimzi and Amazon MSK Connect take a configuration.

use serde_json::{Map, Value};

use super::input::InputFile;
use crate::model::Fault;

/// Whose configuration is looked for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Connector,
    Worker,
}

pub(super) fn is_manifest(text: &str) -> bool {
    let mut lines = text.lines().map(|line| line.trim_start().trim_start_matches("- "));
    lines.any(|line| line.starts_with("apiVersion:") || line.starts_with("kind: Kafka"))
}

impl InputFile {
    /// The library's message may repeat a password, so only its place is told.
    pub(super) fn yaml(&self) -> Result<Vec<Value>, Fault> {
        // As in Kubernetes' JSON, so that a value such as `no` or `y` stays text.
        let options = serde_saphyr::options! { strict_booleans: true };
        serde_saphyr::from_str_multiple_with_options(&self.text, options).map_err(|error| {
            let place = error.location().map(|at| format!(" at line {}", at.line()));
            self.fault(
                format!("this is not valid YAML{}", place.unwrap_or_default()),
                "give what `kubectl get kafkaconnector NAME -o yaml` prints. Render a chart's \
                 template first, with `helm template`",
            )
        })
    }

    /// The properties of the one resource among these that has the role.
    pub(super) fn of_strimzi(
        &self,
        documents: &[Value],
        role: Role,
    ) -> Result<Map<String, Value>, Fault> {
        let kind = if role == Role::Worker { "KafkaConnect" } else { "KafkaConnector" };
        let items = documents.iter().filter_map(|it| it["items"].as_array()).flatten();
        let mut found =
            Vec::from_iter(documents.iter().chain(items).filter(|it| it["kind"] == kind));
        let is_ours = |it: &&Value| {
            let class = it["spec"]["class"].as_str().unwrap_or_default();
            class.contains("MySql") || class.contains("MariaDb")
        };
        if found.iter().any(is_ours) {
            found.retain(is_ours);
        }
        let [resource] = found[..] else {
            return Err(self.fault(
                format!("it has {} resources of the kind {kind}, not one", found.len()),
                &format!("give what `kubectl get {} NAME -o yaml` prints", kind.to_lowercase()),
            ));
        };
        let spec = &resource["spec"];
        let more = match role {
            Role::Worker => vec![("bootstrap.servers", &spec["bootstrapServers"])],
            Role::Connector => vec![
                ("name", &resource["metadata"]["name"]),
                ("connector.class", &spec["class"]),
                ("connector.plugin.version", &spec["version"]),
            ],
        };
        Ok(with(&spec["config"], &more))
    }
}

/// The properties in a request to create a connector, or in the description of one.
pub(super) fn of_msk(root: &Value) -> Option<Map<String, Value>> {
    // CloudFormation's names begin with a capital.
    fn member<'a>(object: &'a Value, name: &str) -> &'a Value {
        let mut members = object.as_object().into_iter().flatten();
        members.find(|(key, _)| key.eq_ignore_ascii_case(name)).map_or(&Value::Null, |(_, it)| it)
    }
    let config = Some(member(root, "connectorConfiguration")).filter(|it| it.is_object())?;
    let cluster = member(member(root, "kafkaCluster"), "apacheKafkaCluster");
    let more = [
        ("name", member(root, "connectorName")),
        ("producer.override.bootstrap.servers", member(cluster, "bootstrapServers")),
    ];
    Some(with(config, &more))
}

fn with(config: &Value, more: &[(&str, &Value)]) -> Map<String, Value> {
    let mut members = config.as_object().cloned().unwrap_or_default();
    for (name, value) in more.iter().filter(|(_, value)| !value.is_null()) {
        members.entry(*name).or_insert_with(|| (*value).clone());
    }
    members
}
