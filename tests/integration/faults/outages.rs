//! What an outage looks like from outside: its explanation, and the ways that it can end a run.

use super::inject::{self, RETRYING};
use super::own_mysql;
use super::rig::{Rig, insert_rows};
use crate::support::{Mishap, Proxy};

/// Blocks Kafka under a load of one hot row, and returns the log up to the end of the stall.
fn log_of_a_stall(block: fn(&Proxy)) -> String {
    // Other traffic would move the position, and the stall would be of that commit alone.
    let mut rig =
        own_mysql("on").with("kafka.timeout", "60s").with("kafka.buffer", "8MiB").started();
    block(rig.kafka_link());
    let bump = "UPDATE t SET updates = updates + 1, pad = REPEAT('x', 18000) WHERE id = 1;";
    rig.sql(&format!("BEGIN; {} COMMIT", bump.repeat(50)));
    rig.expect_log("has stalled");
    rig.kafka_link().mend();
    rig.expect("the end of the stall", |rig| {
        ["recovered", "ready"].iter().any(|end| rig.log().contains(end))
    });
    let log = rig.log();
    let partition = rig.assert_exact().iter().find(|r| r.after()["id"] == 1).unwrap().partition;
    assert_eq!(log.matches("has stalled").count(), 1);
    for expected in [
        &format!("topic {} partition {partition}", rig.topic("t")),
        &format!("({})", rig.kafka_link().address()),
        "queue: 5",
        "KiB on average",
        &format!("partition {partition} of 3 takes most of the load"),
        "timeout = 60s, buffer = 8.00 MiB, partitions = 3, compression = lz4",
        "batch.size = 999000, linger.ms = none",
    ] {
        assert!(log.contains(expected), "no {expected:?}");
    }
    let remedies = ["add partitions or brokers", "another batch.size", "raise [kafka] timeout"];
    assert!(remedies.map(|remedy| log.find(remedy).unwrap()).is_sorted());
    log
}

#[test]
fn a_slow_broker_is_explained_once() {
    let log = log_of_a_stall(Proxy::freeze_all);
    assert!(log.contains("is slow") && !log.contains("unreachable"));
}

#[test]
fn an_unreachable_broker_is_explained_once() {
    let log = log_of_a_stall(Proxy::take_down);
    assert!(log.contains("is unreachable") && !log.contains("is slow"));
}

#[test]
fn an_outage_of_either_server_ends_the_run_after_give_up_after() {
    let mut rig = Rig::shared().busy();
    rig.take_process().terminate().succeeds();
    for (server, is_kafka) in [("MySQL at", false), ("Kafka at", true)] {
        rig.set("retry.give_up_after", "2s");
        rig.launch();
        let running = rig.take_process();
        let link = if is_kafka { rig.kafka_link() } else { &rig.mysql_link };
        link.take_down();
        running.wait().exits(1).says(&[server, "gave up after", "give_up_after = 2s"]);
        link.mend();
    }
    rig.set("retry.give_up_after", "");
    rig.launch();
    rig.assert_exact();
}

#[test]
fn an_idle_source_is_neither_a_dead_link_nor_part_of_an_outage() {
    let mut rig = own_mysql("on").with("retry.give_up_after", "3s").started();
    for _ in 0..2 {
        // Longer than the link may be silent, and than an outage may last.
        rig.mysql.sql("DO SLEEP(4)");
        assert!(!rig.log().contains("no heartbeat"));
        rig.mysql_link.cut();
        rig.expect_log("ready");
        rig.settle();
    }
    rig.sql("UPDATE t SET updates = updates + 1");
    rig.assert_exact();
}

#[test]
fn sigterm_between_retries_exits_0_and_loses_nothing() {
    let mut rig = Rig::shared().busy();
    inject::spoil_a_commit(&mut rig, Mishap::RequestLost);
    rig.expect_log(RETRYING);
    rig.take_process().terminate().succeeds();
    rig.kafka_link().mend();
    rig.launch();
    rig.assert_exact();
}

#[test]
fn sigterm_with_a_full_queue_does_not_wait_for_the_timeout() {
    let rig = Rig::shared().with("kafka.timeout", "10m").with("kafka.buffer", "1MiB");
    let mut rig = rig.started();
    rig.kafka_link().freeze_all();
    rig.sql(&insert_rows(100, 100, "REPEAT('x', 36000)"));
    rig.expect_log("has stalled");
    rig.take_process().terminate().succeeds().says(&["goes on from the checkpoint"]);
    rig.kafka_link().mend();
    rig.launch();
    rig.assert_exact();
}
