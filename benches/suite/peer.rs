//! Debezium on a Kafka Connect worker, configured by `benches/peer/connector.json`.
//!
//! One worker serves every run, so its JIT compiler is warm, and it is timed from its first record
//! to its last. Both are in its favour.

use std::time::Instant;

use serde_json::{Value, json};

use crate::Bench;
use crate::measure::{self, Gauge, Usage};
use crate::support::{Connect, Kafka, unique, wait_until};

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
    is_stopped: bool,
}

impl Connector<'_> {
    pub(crate) fn with(mut self, key: &str, value: &str) -> Self {
        self.config[key] = value.into();
        self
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
        let (process, asked) = (self.peer.worker.pid(), Instant::now());
        if self.is_stopped {
            drop(self.call("PUT", "resume", &Value::Null))
        } else {
            self.start()
        }
        self.gauge.wait_for(1);
        let (start_up, began, cpu) = (
            self.peer.start_up + asked.elapsed().as_secs_f64(),
            Instant::now(),
            measure::cpu_seconds(process),
        );
        let machine = measure::machine_cpu_seconds();
        self.gauge.wait_for(records);
        let (seconds, cpu) = (began.elapsed().as_secs_f64(), measure::cpu_seconds(process) - cpu);
        let servers_cpu = measure::machine_cpu_seconds() - machine - cpu;
        self.peer.worker.stop(&self.name);
        assert_eq!(self.gauge.read(), records, "the peer and binwake delivered different numbers");
        Usage { start_up, seconds, cpu, servers_cpu, peak_mib: measure::peak_mib(process), records }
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
