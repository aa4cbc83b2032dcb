//! The fault grid: one test for each fault, all judged by [`verdict`].

mod batches;
mod hanging;
mod inject;
mod large;
mod outages;
mod oversize;
mod rig;
mod takeover;
mod topics;
mod verdict;

use rig::Rig;
use verdict::Verdict;

use crate::support::{Kafka, Mishap, Mysql};

fn survives(rig: Rig, faults: &[fn(&mut Rig)]) {
    let mut rig = rig.busy();
    for fault in faults {
        fault(&mut rig);
        rig.settle();
    }
    rig.assert_exact();
}

fn without_gtids() -> Rig {
    Rig::on(&Mysql::shared_without_gtids("mysql-8.4"), &Kafka::shared())
}

fn own_mysql(gtids: &str) -> Rig {
    Rig::on(&Mysql::private("mysql-8.4", &["--gtid", gtids]), &Kafka::shared())
}

fn own_kafka(options: &[&str]) -> Rig {
    Rig::on(&Mysql::shared(), &Kafka::private(options))
}

#[test]
fn the_verdict_shows_a_gap_a_repeat_a_swap_and_a_lost_end() {
    let on = |counts: &[u64]| {
        let changes = Vec::from_iter(counts.iter().map(|&count| (7, count)));
        let Verdict { lost, repeated, out_of_order, stale } =
            Verdict::on(&changes, &[(7, 3)].into());
        [lost, repeated, out_of_order, stale]
    };
    assert_eq!(on(&[0, 1, 2, 3]), [0, 0, 0, 0]);
    assert_eq!(on(&[0, 1, 3]), [1, 0, 0, 0]);
    assert_eq!(on(&[0, 1, 2, 1, 2, 3]), [0, 2, 0, 0]);
    assert_eq!(on(&[0, 2, 1, 3]), [0, 0, 1, 0]);
    assert_eq!(on(&[0, 1, 2]), [1, 0, 0, 1]);
    assert_eq!(on(&[]), [4, 0, 0, 1]);
}

const KILLS: [fn(&mut Rig); 4] =
    [inject::kill, inject::kill_while_starting, inject::kill_before_a_commit, inject::kill];

#[test]
fn kill_9_at_random_moments_by_gtid() {
    survives(Rig::shared(), &KILLS);
}

#[test]
fn kill_9_at_random_moments_by_file() {
    survives(without_gtids(), &KILLS);
}

#[test]
fn mysql_restarted_and_crashed_by_gtid() {
    survives(own_mysql("on"), &[inject::restart_mysql, inject::crash_mysql]);
}

#[test]
fn mysql_restarted_and_crashed_by_file() {
    // Without GTIDs, only this setting shows that the crash has left the log whole.
    let mysql = Mysql::private("mysql-8.4", &["--gtid", "off", "--", "--sync-binlog=1"]);
    survives(Rig::on(&mysql, &Kafka::shared()), &[inject::restart_mysql, inject::crash_mysql]);
}

#[test]
fn mysql_cut_off_and_half_open_by_gtid() {
    survives(Rig::shared(), &[inject::cut_mysql, inject::freeze_mysql]);
}

#[test]
fn mysql_cut_off_and_half_open_by_file() {
    survives(without_gtids(), &[inject::cut_mysql, inject::freeze_mysql]);
}

#[test]
fn kafka_cut_off() {
    survives(Rig::shared(), &[inject::cut_kafka, inject::cut_kafka, inject::cut_kafka]);
}

#[test]
fn the_broker_frozen_and_crashed_past_the_timeout() {
    survives(own_kafka(&[]), &[inject::freeze_broker, inject::crash_broker_before_a_commit]);
}

#[test]
fn a_transaction_that_the_broker_timed_out_is_not_taken_for_a_second_copy() {
    survives(Rig::shared(), &[inject::freeze_the_process]);
}

#[test]
fn a_commit_that_never_arrives() {
    survives(Rig::shared(), &[inject::lose_a_commit]);
}

#[test]
fn a_commit_that_arrives_late_does_not_commit_part_of_the_next() {
    survives(Rig::shared(), &[inject::deliver_a_commit_late]);
}

#[test]
fn a_second_copy_takes_over_and_the_first_stops() {
    survives(Rig::shared(), &[inject::start_a_second_copy]);
}

#[test]
fn a_frozen_copy_that_wakes_after_a_takeover_writes_nothing() {
    survives(Rig::shared(), &[inject::wake_a_replaced_copy]);
}

#[test]
fn a_commit_whose_answer_is_lost_is_counted_and_not_sent_again() {
    let mut rig = Rig::shared().busy();
    inject::lose_a_commits_answer(&mut rig);
    let outcome = rig.finish();
    let records = rig.assert_exact();
    outcome.says(&[&format!("stopped after {} records", records.len())]);
}

#[test]
fn records_that_are_sent_again_carry_their_attempt_and_no_retry_count() {
    let mut rig = Rig::shared().with("kafka.timeout", "6s").started();
    let bump = |rig: &Rig| rig.sql("UPDATE t SET updates = updates + 1");
    rig.kafka_link().plan(Mishap::RequestLost);
    bump(&rig);
    rig.expect_log(inject::RETRYING);
    rig.kafka_link().mend();
    rig.settle();
    bump(&rig);
    for record in rig.assert_exact() {
        let attempts: Vec<u32> =
            record.header("DeliveryAttempt").iter().map(|text| text.parse().unwrap()).collect();
        match record.after()["updates"].as_u64().unwrap() {
            1 => assert!(matches!(attempts[..], [attempt] if attempt >= 2), "{attempts:?}"),
            2 => assert_eq!(attempts, [0; 0]),
            _ => {}
        }
    }
}

#[test]
fn leaders_killed_in_a_cluster_of_three() {
    let mut rig = own_kafka(&["--brokers", "3"]).with("kafka.timeout", "10s").busy();
    let state = rig.state_topic();
    // Each broker leads one partition of the table's topic, so this takes one of those too.
    let placement = rig.kafka.partitions(&state).remove(0);
    assert_eq!(placement.replicas, 3);
    rig.kafka.control_node("kill", placement.leader);
    rig.settle();
    assert_ne!(rig.kafka.partitions(&state)[0].leader, placement.leader);
    // The checkpoint is now read from the new leader.
    inject::kill(&mut rig);
    rig.assert_exact();
}

#[test]
fn without_transactions_exactly_once_is_refused_and_at_least_once_loses_nothing() {
    // Kafka's default, with which a single broker never gets a transaction coordinator.
    let rig = own_kafka(&["--", "transaction.state.log.replication.factor=3"]);
    let rig = rig.with("kafka.connect_for", "3s");
    rig.run(&[]).exits(1).says(&["delivery = \"at-least-once\"", "transaction.state.log"]);

    let rig = rig.with("kafka.connect_for", "60s").with("kafka.delivery", "at-least-once");
    let mut rig = rig.busy();
    for fault in
        [inject::kill, inject::crash_broker, inject::kill_while_starting, inject::cut_mysql]
    {
        fault(&mut rig);
        rig.settle();
    }
    rig.finish();
    // What was sent and not covered by the checkpoint comes again, and must end on the same rows.
    rig.catch_up();
    let (verdict, _) = rig.judge();
    assert_eq!((verdict.lost, verdict.stale), (0, 0), "{verdict:?}");
}
