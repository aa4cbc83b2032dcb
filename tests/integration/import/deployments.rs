//! A configuration as Strimzi and Amazon MSK Connect have it.

use serde_json::json;

use super::{PASSWORD, connector, file, import, import_files};

const STRIMZI: &str = "# The shop
apiVersion: kafka.strimzi.io/v1beta2
kind: KafkaConnect
spec:
  bootstrapServers: 127.0.0.1:2
  config:
    value.converter: org.apache.kafka.connect.json.JsonConverter
    value.converter.schemas.enable: false
---
apiVersion: kafka.strimzi.io/v1beta2
kind: KafkaConnector
metadata:
  name: orders
  labels: {strimzi.io/cluster: connect}
spec:
  class: io.debezium.connector.mysql.MySqlConnector
  tasksMax: 1
  config:
    database.hostname: 127.0.0.1
    database.user: cdc
    database.password: hunter2-é  # to be moved
    database.server.id: 184054
    topic.prefix: shop
    database.include.list: no
    table.include.list: >-
      no.a,
      no.b
---
apiVersion: kafka.strimzi.io/v1beta2
kind: KafkaConnector
spec:
  class: io.confluent.connect.s3.S3SinkConnector
---
";

#[test]
fn each_wrapping_gives_the_file_of_the_bare_configuration() {
    let more = json!({"database.include.list": "no", "table.include.list": "no.a,no.b"});
    let want = import(more.clone(), &[]).succeeds().stdout;
    let mut config = connector(more);
    config.as_object_mut().unwrap().remove("name");
    let resource = json!({
        "apiVersion": "kafka.strimzi.io/v1",
        "kind": "KafkaConnector",
        "metadata": {"name": "orders"},
        "spec": {"class": config["connector.class"], "config": config},
        "status": {"tasksMax": 1},
    });
    let list = json!({"apiVersion": "v1", "kind": "List", "items": [resource]});
    let request = json!({
        "connectorName": "orders",
        "connectorConfiguration": config,
        "capacity": {"provisionedCapacity": {"mcuCount": 1}},
        "kafkaCluster": {"apacheKafkaCluster": {"bootstrapServers": "127.0.0.1:2"}},
    });
    let windows = format!("\u{feff}{}", STRIMZI.replace('\n', "\r\n"));
    let json = [resource, list, request].map(|form| format!("{form:#}"));
    for form in [STRIMZI.to_owned(), windows].into_iter().chain(json) {
        assert_eq!(import_files(form.as_bytes(), &[], &[]).succeeds().stdout, want, "{form}");
    }
}

#[test]
fn a_manifest_has_the_worker_too_and_secrets_become_variables() {
    let manifest = STRIMZI.replace("user: cdc", "user: ${secrets:kafka/shop:user}");
    let imported = import_files(manifest.as_bytes(), &[], &["--worker", "connector"]);
    let imported = file(imported.says(&["MYSQL_USER to database.user"]));
    assert_eq!(imported["mysql"]["user"], "{{ env.MYSQL_USER }}");
    assert_eq!(imported["records"]["format"], "json");
}

#[test]
fn a_manifest_that_is_broken_or_ambiguous_is_refused() {
    let doubling = |n: u32| format!("a{}: &a{0} [*a{n}, *a{n}]\n", n + 1);
    let aliases =
        format!("apiVersion: v1\na0: &a0 x\n{}", String::from_iter((0..60).map(doubling)));
    for (text, why) in [
        (STRIMZI.replace(PASSWORD, &format!("[{PASSWORD}")), "not valid YAML at line 2"),
        (STRIMZI.repeat(2), "2 resources of the kind KafkaConnector"),
        ("apiVersion: v1\nkind: Secret\n".to_owned(), "0 resources"),
        (aliases, "not valid YAML"),
    ] {
        import_files(text.as_bytes(), &[], &[]).exits(2).says(&[why]);
    }
}
