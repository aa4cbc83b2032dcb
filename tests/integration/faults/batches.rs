//! What the producer puts right by itself, without going back to the checkpoint.
//!
//! Most of these run without transactions, where a batch that is written twice stays visible.

use std::time::Duration;

use super::inject::RETRYING;
use super::rig::{Rig, insert_rows};
use super::{own_kafka, own_mysql};
use crate::support::Mishap;

const BUMP: &str = "UPDATE t SET updates = updates + 1";

/// Only a fault that the producer does not get over outlasts this.
fn patient(rig: Rig, delivery: &str) -> Rig {
    rig.with("kafka.timeout", "50s").with("kafka.delivery", delivery)
}

fn ends_exact_in_one_try(mut rig: Rig) {
    rig.finish().hides(RETRYING);
    rig.assert_exact();
}

#[test]
fn a_batch_or_its_answer_is_lost() {
    for delivery in ["exactly-once", "at-least-once"] {
        let mut rig = patient(Rig::shared(), delivery).busy();
        for mishap in [Mishap::BatchLost, Mishap::BatchAnswerLost].repeat(3) {
            rig.kafka_link().plan(mishap);
            rig.expect("a batch was struck", |rig| rig.kafka_link().has_struck());
            rig.settle();
        }
        ends_exact_in_one_try(rig);
    }
}

#[test]
fn a_batch_or_its_answer_is_lost_with_many_behind_it() {
    for delivery in ["exactly-once", "at-least-once"] {
        let rig = patient(Rig::shared(), delivery).with("kafka.properties.batch.size", 3000);
        let mut rig = rig.started();
        for (first_id, mishap) in [(1000, Mishap::BatchLost), (2000, Mishap::BatchAnswerLost)] {
            rig.kafka_link().plan(mishap);
            rig.sql(&insert_rows(first_id, 500, "NULL"));
            rig.settle();
            assert!(rig.kafka_link().has_struck());
        }
        ends_exact_in_one_try(rig);
    }
}

#[test]
fn a_backlog_goes_over_several_connections_of_which_one_breaks() {
    for (delivery, mishap) in
        [("exactly-once", Mishap::BatchLost), ("at-least-once", Mishap::BatchAnswerLost)]
    {
        let rig = patient(Rig::shared(), delivery).with("kafka.compression", "none");
        let (mut rig, mut first_id) = (rig.with("kafka.partitions", 6).started(), 100);
        let mut write = |rig: &mut Rig| {
            rig.sql(&insert_rows(first_id, 200, "REPEAT('x', 15000)"));
            first_id += 200;
            rig.settle();
            rig.kafka_link().take_bulk_carriers()
        };
        rig.expect("three connections carried one transaction", |rig| write(rig) >= 3);
        rig.kafka_link().plan(mishap);
        write(&mut rig);
        assert!(rig.kafka_link().has_struck());
        ends_exact_in_one_try(rig);
    }
}

#[test]
fn a_leader_shuts_down_and_another_freezes() {
    let mut rig = patient(own_kafka(&["--brokers", "3"]), "at-least-once").busy();
    let (kafka, topic) = (rig.kafka.clone(), rig.topic("t"));
    let leader = kafka.partitions(&topic)[0].leader;
    kafka.control_node("stop", leader);
    rig.settle();
    kafka.control("start");
    rig.expect("the broker had caught up", |rig| {
        let placements = [&topic, &rig.state_topic()].map(|topic| kafka.partitions(topic));
        placements.iter().flatten().all(|placement| placement.in_sync == 3)
    });
    let leader = kafka.partitions(&topic)[0].leader;
    kafka.control_node("pause", leader);
    // Twice, since the first changes may have been on their way to the other brokers.
    (0..2).for_each(|_| rig.settle());
    kafka.control_node("resume", leader);
    ends_exact_in_one_try(rig);
}

#[test]
fn a_connection_that_was_quiet_for_too_long_is_not_trusted() {
    // Other traffic would move the position, and its commits would keep the connection busy.
    let rig = patient(own_mysql("on"), "at-least-once");
    let mut rig = rig.with("kafka.properties.connections.max.idle.ms", 2000).started();
    rig.expect("the producer's connection was forgotten", |rig| {
        rig.kafka_link().forget_quiet(Duration::from_secs(7))
    });
    rig.sql(BUMP);
    let due = rig.changes_made();
    rig.expect("the changes arrived", |rig| rig.arrived() >= due);
    assert!(!rig.log().contains(RETRYING));
    rig.kafka_link().thaw();
    rig.assert_exact();
}

#[test]
fn requests_stay_below_message_max_bytes() {
    let rig = patient(Rig::shared(), "exactly-once").with("kafka.compression", "none");
    let rig = rig.with("kafka.partitions", 12).with("kafka.properties.batch.size", 30_000);
    let mut rig = rig.with("kafka.properties.message.max.bytes", 100_000).started();
    rig.sql(&insert_rows(100, 1000, "REPEAT('x', 2000)"));
    rig.settle();
    let largest = rig.kafka_link().largest_request();
    assert!((60_000..100_000).contains(&largest), "{largest}");
    ends_exact_in_one_try(rig);
}

#[test]
fn added_partitions_are_used_and_a_topic_that_is_done_with_may_go() {
    let rig = patient(Rig::shared(), "exactly-once");
    let mut rig = rig.with("kafka.properties.topic.metadata.refresh.interval.ms", 1).started();
    let (kafka, topic, other) = (rig.kafka.clone(), rig.topic("t"), rig.topic("other"));
    rig.sql("CREATE TABLE other (id INT PRIMARY KEY); INSERT INTO other VALUES (1)");
    kafka.wait_for_records(&other, 1);
    rig.sql(&format!("DROP TABLE other; {BUMP}"));
    rig.settle();
    kafka.delete_topic(&other);
    // Longer than a topic that records wait for may be missing.
    for _ in 0..6 {
        rig.sql(&format!("{BUMP}; DO SLEEP(1)"));
    }
    rig.settle();
    kafka.grow_topic(&topic, 4);
    let mut first_id = 100;
    rig.expect("the new partition had a record", |rig| {
        rig.sql(&insert_rows(first_id, 20, "NULL"));
        first_id += 20;
        kafka.read(&topic).iter().any(|record| record.partition == 3)
    });
    rig.take_process().terminate().succeeds().hides(RETRYING);
    rig.catch_up();
    rig.assert_exact();
}
