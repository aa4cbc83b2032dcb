//! Services that lack requests, refuse compressions, throttle, and hang up.

use std::time::Duration;

use super::{TABLES, relays, runs_twice};
use crate::support::{Kafka, Mysql, Outcome, Pipeline, Proxy, Service, wait_until};

const GZIP: u8 = 1;
const SNAPPY_LZ4_AND_ZSTD: [u8; 3] = [2, 3, 4];
/// The ACL requests, `DescribeConfigs`, both that alter settings, and the descriptions of producers
/// and of transactions.
const OPTIONAL_REQUESTS: [u16; 8] = [29, 30, 31, 32, 33, 44, 61, 65];

fn behind(service: Service, mysql: &Mysql, tables: &str) -> (Pipeline, Proxy) {
    let proxy = Proxy::to_broker(&Kafka::shared());
    proxy.imitate(service);
    (Pipeline::on(mysql, &Kafka::shared(), tables).with("kafka.brokers", proxy.address()), proxy)
}

#[test]
fn a_service_like_event_hubs_takes_a_pipeline_and_the_relay_with_their_defaults() {
    let service = Service {
        lacks: OPTIONAL_REQUESTS.into(),
        refused_codecs: SNAPPY_LZ4_AND_ZSTD.into(),
        largest_request: Some(1_046_528),
        ..Service::default()
    };
    let (pipeline, proxy) = behind(service.clone(), &Mysql::shared(), TABLES);
    let pipeline = pipeline.without("kafka.partitions");
    let first = runs_twice(&pipeline).warns_of("refuses the compression lz4").hides("with none");
    first.warns_of("do not tell whether state topic");
    Outcome::of(&mut pipeline.command("check", &["--allow-warnings"])).succeeds();

    proxy.imitate(Service { throttles: 5, ..service.clone() });
    let noise = "RANDOM_BYTES(1000),".repeat(30);
    pipeline.sql(&format!(
        "CREATE TABLE large (id INT PRIMARY KEY AUTO_INCREMENT, v BLOB);
         INSERT INTO large (v) VALUES (''); {} UPDATE large SET v = CONCAT({noise} '')",
        "INSERT INTO large (v) SELECT v FROM large;".repeat(7)
    ));
    // One thread seals all six batches at once, so that some have to share a request.
    pipeline.run(&["--until-caught-up", "--threads", "1"]).succeeds();
    assert_eq!(pipeline.differences(&["large"]), [""; 0]);
    assert_eq!((proxy.service().throttles, proxy.service().has_hung_up), (0, true));

    proxy.imitate(Service { throttles: 1, ..service });
    relays(&pipeline.kafka, &proxy.address()).1.warns_of("refuses the compression lz4");
}

#[test]
fn a_service_may_deny_what_it_lists_take_no_compression_and_close_idle_connections() {
    let service = Service {
        denies_descriptions: true,
        refused_codecs: [&[GZIP][..], &SNAPPY_LZ4_AND_ZSTD].concat(),
        idle_limit: Some(Duration::from_secs(2)),
        ..Service::default()
    };
    // On a shared server, other tests' writes would have the position stored now and then.
    let mysql = Mysql::private("mariadb", &[]);
    let (pipeline, proxy) = behind(service, &mysql, "CREATE TABLE t (id INT PRIMARY KEY)");
    pipeline.catch_up();
    let running = pipeline.spawn(&["--max-records", "2"]).ready();
    let before = proxy.service().idle_producers;
    pipeline.sql("INSERT INTO t VALUES (1)");
    pipeline.kafka.wait_for_records(&pipeline.topic("t"), 1);
    wait_until("the idle limit", || proxy.service().idle_producers > before);
    pipeline.sql("INSERT INTO t VALUES (2)");
    running.wait().succeeds().warns_of("so batches are sent with none");
    pipeline.assert_matches();
}
