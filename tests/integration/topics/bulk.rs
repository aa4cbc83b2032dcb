//! Many topics are created and described in a few requests.

use std::ops::Range;

use crate::support::{Kafka, Mysql, Pipeline, Proxy};

const CREATE_TOPICS: u16 = 19;
const DESCRIBE_CONFIGS: u16 = 32;

fn fill(tables: Range<u32>, id: u32) -> String {
    tables.map(|it| format!("INSERT INTO t{it} VALUES ({id});")).collect()
}

#[test]
fn tables_with_rows_get_their_topics_together_and_empty_ones_get_none() {
    let key = |it| if [7, 29].contains(&it) { "" } else { "KEY" };
    let create = |it| format!("CREATE TABLE t{it} (id INT {});", key(it));
    let schema = String::from_iter((0..34).map(create)) + &fill(0..16, 1);
    // Another test's DDL would end the search of the log.
    let pipeline = Pipeline::on(&Mysql::private("mariadb", &[]), &Kafka::shared(), &schema);
    let proxy = Proxy::to_broker(&pipeline.kafka);
    let pipeline = pipeline
        .with("kafka.brokers", proxy.address())
        .with("kafka.partitions", 1)
        .with("kafka.replication", 1);
    let run = |with_topics: u32, most_creations: usize| {
        pipeline.catch_up();
        let [created, described] =
            [CREATE_TOPICS, DESCRIBE_CONFIGS].map(|it| proxy.take_requests(it));
        assert!(created <= most_creations && described <= 8, "{created} and {described} requests");
        let mut expected =
            Vec::from_iter((0..with_topics).map(|it| pipeline.topic(&format!("t{it}"))));
        expected.sort();
        assert_eq!(pipeline.kafka.topics(&pipeline.topic("t")), expected);
    };
    // The state topic, and those with and without a key.
    run(16, 3);
    for (table, policy) in [("t6", "compact"), ("t7", "delete"), ("t8", "compact")] {
        assert_eq!(pipeline.kafka.topic_setting(&pipeline.topic(table), "cleanup.policy"), policy);
    }

    // A backlog meets the known topics, and then new ones, of which the first few come alone.
    pipeline.sql(&format!("ALTER TABLE t29 ADD PRIMARY KEY (id); {}", fill(0..31, 2)));
    run(31, 6);
    assert_eq!(pipeline.kafka.topic_setting(&pipeline.topic("t29"), "cleanup.policy"), "compact");
    assert_eq!(pipeline.differences(&["t0", "t7", "t15", "t16", "t30"]), [""; 0]);
}
