//! Debezium on a Kafka Connect worker, configured by `benches/peer/connector.json`.
//!
//! One worker serves every run, so its JIT compiler is warm, and it is timed from its first record
//! to its last. Both are in its favour.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::Bench;
use crate::measure::{self, Gauge, Servers, Usage};
use crate::support::{Connect, Distant, Kafka, unique, wait_until};

const JVM: [&str; 3] = ["-Xms256m", "-Xmx2g", "-XX:+UseParallelGC"];

pub(crate) struct Peer {
    worker: Connect,
    /// Until its REST interface answered.
    start_up: f64,
}

impl Peer {
    pub(crate) fn start(kafka: &Kafka, exactly_once: bool) -> Self {
        let settings = if exactly_once { "exactly.once.source.support=enabled" } else { "" };
        let began = Instant::now();
        let worker = Connect::start(kafka, &JVM, settings);
        Self { worker, start_up: began.elapsed().as_secs_f64() }
    }

    pub(crate) fn pid(&self) -> u32 {
        self.worker.pid()
    }

    /// For these tables, each as `database.table`. Its topics are created; it is not yet started.
    pub(crate) fn connector(&self, bench: &Bench, tables: &[String]) -> Connector<'_> {
        let name = unique("peer");
        let (user, password) = bench.mysql.account();
        let mut config: Value =
            serde_json::from_str(include_str!("../peer/connector.json")).unwrap();
        let own = json!({
            "database.hostname": "127.0.0.1",
            "database.port": bench.mysql.port(),
            "database.user": user,
            "database.password": password,
            "database.server.id": fastrand::u32(100_000..1_000_000),
            "topic.prefix": name,
            "table.include.list": tables.join(","),
            "schema.history.internal.kafka.bootstrap.servers": bench.kafka.brokers(),
            "schema.history.internal.kafka.topic": format!("{name}-history"),
            "snapshot.mode": "no_data",
        });
        config.as_object_mut().unwrap().extend(own.as_object().unwrap().clone());
        let topics = Vec::from_iter(tables.iter().map(|table| format!("{name}.{table}")));
        Connector {
            peer: self,
            gauge: Gauge::on_new_topics(&bench.kafka, &topics),
            name,
            topics,
            config,
            servers: bench.servers(),
            is_stopped: false,
        }
    }
}

pub(crate) struct Connector<'a> {
    peer: &'a Peer,
    name: String,
    pub topics: Vec<String>,
    config: Value,
    gauge: Gauge,
    servers: Servers,
    is_stopped: bool,
}

impl Connector<'_> {
    pub(crate) fn with(mut self, key: &str, value: &str) -> Self {
        self.config[key] = value.into();
        self
    }

    /// Only its producer, so the worker's own topics stay near.
    pub(crate) fn through(self, relay: &Distant) -> Self {
        self.with("producer.override.bootstrap.servers", &relay.address())
    }

    pub(crate) fn with_schemas(self) -> Self {
        ["key", "value"].into_iter().fold(self, |connector, part| {
            connector
                .with(&format!("{part}.converter"), "org.apache.kafka.connect.json.JsonConverter")
                .with(&format!("{part}.converter.schemas.enable"), "true")
        })
    }

    pub(crate) fn start(&self) {
        self.peer.worker.configure(&self.name, &self.config);
    }

    /// Has it store its position, and stops it. Only a heartbeat makes it store one without rows.
    pub(crate) fn positioned(mut self) -> Self {
        self.config["heartbeat.interval.ms"] = "600000".into();
        self.start();
        wait_until("the peer's task", || {
            self.call("GET", "status", &Value::Null)["tasks"][0]["state"] == "RUNNING"
        });
        let heartbeats = format!("__debezium-heartbeat.{}", self.name);
        wait_until("the peer's first heartbeat", || {
            self.call("GET", "topics", &Value::Null).to_string().contains(&heartbeats)
        });
        self.peer.worker.stop(&self.name);
        wait_until("the peer's position", || {
            self.call("GET", "offsets", &Value::Null)["offsets"][0]["offset"]["file"].is_string()
        });
        self.is_stopped = true;
        self
    }

    /// Runs it until it has delivered so many records, and checks that it delivers no more.
    pub(crate) fn deliver(self, records: u64) -> Usage {
        let usage = self.timed(|| {
            self.gauge.wait_for(records);
            records
        });
        assert_eq!(self.gauge.read(), records, "the peer and binwake delivered different numbers");
        usage
    }

    /// Runs it until it has delivered at least so many records, or for so long.
    pub(crate) fn deliver_for(self, longest: Duration, records: u64) -> Usage {
        self.timed(|| {
            let began = Instant::now();
            while began.elapsed() < longest && self.gauge.read() < records {
                std::thread::sleep(Duration::from_millis(25));
            }
            self.gauge.read()
        })
    }

    /// From its first record until `wait` tells how many it has delivered.
    fn timed(&self, wait: impl FnOnce() -> u64) -> Usage {
        let (process, asked) = (self.peer.pid(), Instant::now());
        if self.is_stopped {
            drop(self.call("PUT", "resume", &Value::Null))
        } else {
            self.start()
        }
        self.gauge.wait_for(1);
        let start_up = self.peer.start_up + asked.elapsed().as_secs_f64();
        let (cpu, so_far) = (measure::cpu_seconds(process), self.servers.watch());
        let records = wait();
        let (cpu, peak_mib) = (measure::cpu_seconds(process) - cpu, measure::peak_mib(process));
        let usage = Usage { start_up, cpu, peak_mib, records, ..so_far() };
        self.peer.worker.stop(&self.name);
        usage
    }

    fn call(&self, method: &str, path: &str, body: &Value) -> Value {
        self.peer.worker.call(method, &format!("connectors/{}/{path}", self.name), body)
    }
}

impl Drop for Connector<'_> {
    fn drop(&mut self) {
        self.peer.worker.call("DELETE", &format!("connectors/{}", self.name), &Value::Null);
    }
}
