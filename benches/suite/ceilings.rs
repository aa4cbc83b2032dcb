//! Each half of the job alone, through the libraries' usual calls: only receiving, and only sending.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::StreamExt;
use mysql_async::prelude::Queryable;
use mysql_async::{BinlogStreamRequest, Conn, OptsBuilder, SslOpts};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use tokio::runtime::Runtime;

use crate::Bench;
use crate::measure::{self, Gauge, Usage};
use crate::support::{Mysql, Position, Record, unique};

/// Sends ready records from memory through librdkafka, idempotently and with binwake's batch size
/// and compression, but in no transaction.
pub(crate) fn produce(bench: &Bench, records: &[Record]) -> Usage {
    let kafka = &bench.kafka;
    let mut copies = HashMap::new();
    for record in records {
        copies.entry(record.topic.as_str()).or_insert_with(|| unique("bare"));
    }
    let gauge = Gauge::on_new_topics(kafka, &Vec::from_iter(copies.values().cloned()));
    // As they were first sent, not partition by partition.
    let mut ready = Vec::from_iter(
        records.iter().map(|record| (copies[record.topic.as_str()].as_str(), record)),
    );
    ready.sort_by_key(|(_, record)| record.timestamp);
    let producer: BaseProducer = (kafka.client_config())
        .set("enable.idempotence", "true")
        .set("compression.codec", "lz4")
        .set("linger.ms", "5")
        .set("batch.num.messages", "100000")
        .set("partitioner", "murmur2_random")
        .set("delivery.report.only.error", "true")
        .set("queue.buffering.max.kbytes", "32768")
        .create()
        .unwrap();
    let send = |topic: &str, record: &Record| {
        let headers = OwnedHeaders::new_with_capacity(1)
            .insert(Header { key: "RetryCount", value: Some("0") });
        let mut outgoing = BaseRecord::<[u8], [u8]>::to(topic).headers(headers);
        (outgoing.key, outgoing.payload) = (record.key.as_deref(), record.value.as_deref());
        producer.send(outgoing).is_ok()
    };
    let drain = || {
        while producer.flush(Duration::ZERO).is_err() {
            std::thread::sleep(Duration::from_millis(1));
        }
    };
    // The broker goes on working at new topics, the longer the more partitions they have.
    measure::wait_for_quiet();
    // Connecting and getting a producer id are start-up.
    assert!(send(ready[0].0, ready[0].1));
    drain();
    let usage = measure::in_process(&bench.servers(), || {
        for (topic, record) in &ready[1..] {
            while !send(topic, record) {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
        drain();
        records.len() as u64
    });
    assert_eq!(gauge.read(), usage.records);
    usage
}

/// Over TLS, as binwake connects by default.
fn connect(mysql: &Mysql) -> (Runtime, Conn) {
    let (user, password) = mysql.account();
    let options = OptsBuilder::default()
        .ip_or_hostname("127.0.0.1")
        .tcp_port(mysql.port())
        .user(Some(user))
        .pass(Some(password))
        .prefer_socket(false)
        .ssl_opts(SslOpts::default().with_danger_accept_invalid_certs(true));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let connection = runtime.block_on(Conn::new(options)).unwrap();
    (runtime, connection)
}

/// Selects a table of ids from 0 to `rows`, with one query for each core, and looks at nothing.
pub(crate) fn select(bench: &Bench, table: &str, rows: u64) -> Usage {
    let cores = std::thread::available_parallelism().unwrap().get() as u64;
    let share = rows.div_ceil(cores);
    let readers = Vec::from_iter((0..cores).map(|core| (core * share, connect(&bench.mysql))));
    let read = |(first, (runtime, mut connection)): (u64, (Runtime, Conn))| {
        let query = format!("SELECT * FROM {table} WHERE id >= {first} AND id < {first} + {share}");
        runtime.block_on(async {
            let (mut answer, mut count) = (connection.exec_iter(query, ()).await.unwrap(), 0);
            while answer.next().await.unwrap().is_some() {
                count += 1;
            }
            count
        })
    };
    measure::in_process(&bench.servers(), || {
        std::thread::scope(|scope| {
            let threads = Vec::from_iter(readers.into_iter().map(|it| scope.spawn(|| read(it))));
            threads.into_iter().map(|thread| thread.join().unwrap()).sum::<u64>()
        })
    })
}

/// Reads the binlog to its end, and looks at nothing.
pub(crate) fn receive(bench: &Bench, from: &Position) -> Usage {
    let (runtime, connection) = connect(&bench.mysql);
    let request = BinlogStreamRequest::new(0)
        .with_non_blocking()
        .with_filename(from.file.as_bytes())
        .with_pos(from.offset);
    measure::in_process(&bench.servers(), || {
        runtime.block_on(async {
            let mut events = connection.get_binlog_stream(request).await.unwrap();
            while let Some(event) = events.next().await {
                event.unwrap();
            }
        });
        0
    })
}
