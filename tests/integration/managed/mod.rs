//! What managed services refuse, lack or do differently, imitated on real servers.

mod databases;
mod policies;
mod requests;

use crate::relay::gate::{Gate, counted};
use crate::support::{Kafka, Outcome, Pipeline, binwake};

/// A pipeline of these has a topic of every kind, the index among them.
const TABLES: &str = "CREATE TABLE parent (id INT PRIMARY KEY); CREATE TABLE keyless (n INT);
    CREATE TABLE t (id INT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES parent (id) ON DELETE CASCADE);
    INSERT INTO parent VALUES (1), (2); INSERT INTO t VALUES (1, 1), (2, 2); INSERT INTO keyless VALUES (1)";

/// The first start, and a later one that has to follow a cascade. Gives the first.
#[track_caller]
fn runs_twice(pipeline: &Pipeline) -> Outcome {
    let first = pipeline.catch_up();
    pipeline.sql("DELETE FROM parent WHERE id = 1; INSERT INTO keyless VALUES (2)");
    pipeline.catch_up();
    assert_eq!(pipeline.differences(&["parent", "keyless"]), [""; 0]);
    assert_eq!(pipeline.end_differences(&["t"]), [""; 0]);
    first
}

/// Has the relay reach `kafka` at `brokers`, and forward a record that is worth compressing.
#[track_caller]
fn relays(kafka: &Kafka, brokers: &str) -> (Gate, Outcome) {
    let (gate, key) = (Gate::without_topics(kafka.clone()), "k".repeat(500));
    kafka.create_topic(&gate.from, 1, &[]);
    gate.fail(&[counted(&key, "1")]);
    let mut relay = binwake(&["relay", "--brokers", brokers, "--until-caught-up"]);
    relay.args(["--from", &gate.from, "--to", &gate.to, "--threshold", "3"]);
    let outcome = Outcome::of(&mut relay).succeeds();
    assert_eq!(gate.forwarded_keys(), [key]);
    (gate, outcome)
}

#[test]
fn the_oldest_kafka_that_has_transactions_takes_a_pipeline_and_the_relay() {
    let kafka = Kafka::oldest();
    let pipeline = Pipeline::on(&crate::support::Mysql::shared(), &kafka, TABLES)
        .with("kafka.compression", "zstd");
    pipeline.sql("CREATE TABLE late (id INT PRIMARY KEY)");
    Outcome::of(&mut pipeline.command("check", &["--allow-warnings"])).succeeds();
    runs_twice(&pipeline).warns_of("refuses the compression zstd");
    // This broker describes the settings of a topic that does not exist, as a backlog may meet one.
    pipeline.sql("INSERT INTO late VALUES (1)");
    pipeline.catch_up();
    assert_eq!(pipeline.differences(&["late"]), [""; 0]);
    Outcome::of(&mut pipeline.command("verify", &[])).succeeds();
    relays(&kafka, kafka.brokers());
}
