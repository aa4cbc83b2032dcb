//! Topics' settings, and topics that are changed or deleted under a running pipeline.

use super::rig::{Rig, insert_rows};
use crate::support::Pipeline;

#[test]
fn new_topics_get_their_settings_and_every_compression_is_readable() {
    let settings = toml::toml! { "retention.ms" = "7200000" "cleanup.policy" = "compact,delete" };
    let mut rig = Rig::shared().with("kafka.topic_config", settings).with("kafka.partitions", 2);
    rig.begin();
    let mut first_id = 1;
    for compression in ["none", "gzip", "snappy", "lz4", "zstd"] {
        rig.set("kafka.compression", compression);
        rig.sql(&insert_rows(first_id, 40, "REPEAT('x', 100000)"));
        first_id += 40;
        let before = rig.kafka_link().bytes();
        rig.catch_up();
        let sent = rig.kafka_link().bytes() - before;
        assert_eq!(sent < 1_000_000, compression != "none", "{sent} bytes with {compression}");
    }
    rig.assert_exact();
    let topic = rig.topic("t");
    assert_eq!(rig.kafka.partitions(&topic).len(), 2);
    assert_eq!(rig.kafka.topic_setting(&topic, "retention.ms"), "7200000");
    assert_eq!(rig.kafka.topic_setting(&topic, "cleanup.policy"), "compact,delete");
}

/// Whether an lz4 frame among these bytes goes on after a first block that is not full.
fn has_a_short_block_before_another(stored: &[u8]) -> bool {
    const FRAME_START: [u8; 7] = [0x04, 0x22, 0x4d, 0x18, 0x60, 0x40, 0x82];
    let is_one = |blocks: &[u8]| {
        let (length, rest) = blocks.split_first_chunk()?;
        let (first, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        let plain_bytes = lz4_flex::decompress_into(first, &mut vec![0; 1 << 16]).ok()?;
        Some(plain_bytes < 1 << 16 && !rest.starts_with(&[0; 4]))
    };
    (0..stored.len())
        .any(|at| stored[at..].strip_prefix(&FRAME_START).and_then(is_one) == Some(true))
}

#[test]
fn batches_that_wait_compressed_for_more_records_arrive_whole() {
    let tables =
        (0..20).map(|table| format!("CREATE TABLE t{table} (id INT PRIMARY KEY, v TEXT);"));
    let mut pipeline = Pipeline::new(&String::from_iter(tables))
        .with("kafka.partitions", 3)
        .with("kafka.buffer", "2MiB");
    pipeline.begin();
    let inserts = (0..100).map(|turn| {
        let rows = (turn * 75..).take(75).map(|id| format!("({id}, SHA2({id}, 512))"));
        format!("INSERT INTO t{} VALUES {};", turn % 20, Vec::from_iter(rows).join(","))
    });
    // Between two transactions, a commit could empty the buffer before it fills.
    pipeline.sql(&format!("BEGIN; {} COMMIT", String::from_iter(inserts)));
    assert_eq!(pipeline.catch_up().summary()["records"], 7500);
    pipeline.assert_matches();
    let stored = |table: &String| pipeline.kafka.stored_batches(&pipeline.topic(table), 0);
    assert!(pipeline.tables().iter().any(|table| has_a_short_block_before_another(&stored(table))));
}

#[test]
fn values_that_compress_in_parts_or_not_at_all_arrive_whole() {
    let mut pipeline = Pipeline::new("CREATE TABLE t (id INT PRIMARY KEY, body LONGBLOB)");
    pipeline.begin();
    let noise = format!("CONCAT({})", ["RANDOM_BYTES(1024)"; 150].join(", "));
    for (id, compression) in (0..).step_by(2).zip(["gzip", "snappy", "lz4", "zstd"]) {
        pipeline.set("kafka.compression", compression);
        let mixed = format!("CONCAT({noise}, REPEAT('x', 99999))");
        pipeline.sql(&format!("INSERT INTO t VALUES ({id}, {noise}), ({id} + 1, {mixed})"));
        pipeline.catch_up();
    }
    pipeline.assert_matches();
}

#[test]
fn batches_shrink_to_a_topics_limit_even_when_it_is_lowered_later() {
    let rig = Rig::shared().with("kafka.compression", "none");
    rig.kafka.create_topic(&rig.topic("t"), 1, &[("max.message.bytes", "50000")]);
    let mut rig = rig.started();
    rig.sql(&insert_rows(100, 500, "REPEAT('x', 2000)"));
    rig.settle();
    rig.kafka.alter_topic(&rig.topic("t"), "max.message.bytes", "10000");
    rig.sql(&insert_rows(1000, 500, "REPEAT('x', 2000)"));
    rig.assert_exact();
}

#[test]
fn a_deleted_state_topic_stops_the_pipeline_and_names_its_last_position() {
    let mut rig = Rig::shared().busy();
    let state = rig.state_topic();
    rig.kafka.delete_topic(&state);
    rig.take_process().wait().exits(1).says(&[&state, "reset or deleted", "commit was at binlog."]);
    let (verdict, _) = rig.judge();
    assert_eq!((verdict.repeated, verdict.out_of_order), (0, 0));
}
