//! A broker whose policy refuses topics and settings, by rules that the services document.

use std::path::Path;

use super::{TABLES, relays, runs_twice};
use crate::support::{Kafka, Mysql, Outcome, Pipeline};

/// Starting a broker is most of the cost, so all rules take turns on one.
#[test]
fn topics_are_made_with_what_a_policy_allows_but_never_a_state_topic_that_expires() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let kafka = Kafka::private(&[
        "--",
        "create.topic.policy.class.name=TopicPolicy",
        "alter.config.policy.class.name=TopicPolicy",
        &format!("topic.policy.file={}", file.path().display()),
        "transaction.max.timeout.ms=40000",
        "log.retention.bytes=250000000000",
    ]);
    with_the_limits_of_confluent_cloud(&kafka, file.path());
    with_the_few_settings_of_msk_serverless(&kafka, file.path());
    with_rules_for_names_partitions_and_compaction(&kafka, file.path());
}

fn under(rules: &[&str], kafka: &Kafka, file: &Path) -> Pipeline {
    std::fs::write(file, rules.join("\n")).unwrap();
    Pipeline::on(&Mysql::shared(), kafka, TABLES)
}

#[track_caller]
fn assert_has(kafka: &Kafka, topic: &str, settings: &str) {
    for (name, value) in settings.split(' ').map(|it| it.split_once('=').unwrap()) {
        assert_eq!(kafka.topic_setting(topic, name), value, "{name} of {topic}");
    }
}

fn with_the_limits_of_confluent_cloud(kafka: &Kafka, file: &Path) {
    let rules = [
        "segment.bytes=52428800",
        "segment.ms=[0-9]{8,}",
        "max.message.bytes=[0-2]?[0-9]{1,6}",
        "min.cleanable.dirty.ratio=",
        "later.retention.bytes=",
    ];
    let pipeline = under(&rules, kafka, file).with("records.schema_changes", true);
    Outcome::of(&mut pipeline.command("check", &["--allow-warnings"])).succeeds();
    assert_eq!(kafka.topics("_binwake"), [""; 0]);
    runs_twice(&pipeline).warns_of("refuses a transaction timeout of 60s, so it is 30s");
    let relay = relays(kafka, kafka.brokers()).0;
    assert_has(kafka, &relay.to, "max.message.bytes=2097164");
    let own = kafka.topics("_binwake");
    assert_eq!(own.len(), 3, "the state, the index and the relay's places");
    for topic in own {
        let settings = "cleanup.policy=compact segment.bytes=52428800 segment.ms=14400000 max.message.bytes=2097164";
        assert_has(kafka, &topic, settings);
    }
    assert_has(kafka, &pipeline.topic("t"), "cleanup.policy=compact");
    assert_has(kafka, &pipeline.topic("keyless"), "retention.ms=-1 retention.bytes=-1");

    pipeline.sql("CREATE TABLE loses (id INT PRIMARY KEY); INSERT INTO loses VALUES (1)");
    pipeline.catch_up();
    pipeline.sql("ALTER TABLE loses DROP PRIMARY KEY; INSERT INTO loses VALUES (2)");
    pipeline.catch_up();
    assert_has(kafka, &pipeline.topic("loses"), "cleanup.policy=delete retention.ms=-1");
}

fn with_the_few_settings_of_msk_serverless(kafka: &Kafka, file: &Path) {
    let rules = [
        "*=",
        "cleanup.policy=.*",
        "later.cleanup.policy=",
        "max.message.bytes=[0-8]?[0-9]{1,6}",
        "retention.ms=.*",
        "retention.bytes=.*",
    ];
    let pipeline = under(&rules, kafka, file);
    let report = Outcome::of(&mut pipeline.command("check", &[])).exits(3).stdout;
    assert!(report.contains("WARNING  Kafka refuses cleanup.policy=compact"), "{report}");
    runs_twice(&pipeline).warns_of("min.compaction.lag.ms=604800000, so new topics get");
    assert_has(kafka, &pipeline.state_topic(), "cleanup.policy=compact max.message.bytes=8388608");
    let kept = "cleanup.policy=delete retention.ms=-1 retention.bytes=-1";
    assert_has(kafka, &pipeline.topic("t"), kept);
}

fn with_rules_for_names_partitions_and_compaction(kafka: &Kafka, file: &Path) {
    let rules = ["topic=[a-z].*", "partitions=[12]", "cleanup.policy=delete"];
    let mut pipeline = under(&rules, kafka, file).without("kafka.partitions");
    let stops = |pipeline: &Pipeline| pipeline.run(&["--until-caught-up"]).exits(1);
    stops(&pipeline).says(&["does not allow topic to be _binwake", "state_topic_prefix"]);
    pipeline.set("kafka.state_topic_prefix", "cdc");
    stops(&pipeline).says(&["does not allow cleanup.policy to be compact", "without compaction"]);
    assert_eq!(kafka.topics("cdc."), [""; 0]);

    std::fs::write(file, rules[..2].join("\n")).unwrap();
    pipeline.set("kafka.partitions", 6);
    stops(&pipeline).says(&["does not allow partitions to be 6", "[kafka] partitions"]);
    let pipeline = pipeline.without("kafka.partitions");
    runs_twice(&pipeline).warns_of("refuses 6 partitions, so new topics get 2");
    assert_eq!(kafka.partitions(&pipeline.topic("t")).len(), 2);
    let state = pipeline.state_topic();
    assert_eq!(kafka.topics("cdc."), [state.replace(".state.", ".index."), state]);
}
