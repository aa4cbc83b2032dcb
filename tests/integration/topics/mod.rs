//! Topics and stored states that are deleted, damaged or shared, and the fixes that binwake prints.

mod bulk;
mod deleted;
mod lost_state;
mod shards;
mod state_topic;

use crate::support::{Outcome, Pipeline, binwake, wait_until};

const TABLE: &str =
    "CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t VALUES (1, 0), (2, 0), (3, 0)";

/// One that stops where another would repair.
fn stopping(schema: &str) -> Pipeline {
    Pipeline::new(schema).with("repair.enabled", false)
}

fn stops(pipeline: &Pipeline) -> Outcome {
    pipeline.run(&["--until-caught-up"]).exits(1)
}

fn delete(pipeline: &Pipeline, topic: &str) {
    pipeline.kafka.delete_topic(topic);
    wait_until("the topic to go", || pipeline.kafka.partitions(topic).is_empty());
}

fn verify(pipeline: &Pipeline, flags: &[&str]) -> Outcome {
    Outcome::of(&mut pipeline.command("verify", flags))
}

fn state(pipeline: &Pipeline, action: &str, flags: &[&str]) -> Outcome {
    Outcome::of(&mut binwake(&[&["state", action, &pipeline.path()], flags].concat())).succeeds()
}
