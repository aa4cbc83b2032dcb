//! A running pipeline over rows that count their updates, with a proxy in front of each server.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::{Deref, DerefMut};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rdkafka::Message;
use rdkafka::consumer::BaseConsumer;

use super::verdict::{Verdict, change_in};
use crate::support::{Kafka, Mysql, Outcome, Pipeline, Proxy, Record, Running, wait_until};

const TABLE: &str =
    "CREATE TABLE t (id INT PRIMARY KEY, updates INT NOT NULL DEFAULT 0, pad LONGTEXT)";
/// The rows that the steady writer updates. Tests add others above them.
pub(crate) const BUSY_ROWS: usize = 12;
const WRITE_INTERVAL: Duration = Duration::from_millis(40);

pub(crate) struct Rig {
    // First, so that they end before the servers do.
    writer: Option<Writer>,
    running: Option<Running>,
    /// Follows the topic, only to tell when a pipeline has caught up.
    tail: Option<BaseConsumer>,
    arrived: HashSet<(u64, u64)>,
    /// How much of the running process's log is about earlier faults.
    old_log: usize,
    pub(crate) mysql_link: Proxy,
    kafka_link: Option<Proxy>,
    pipeline: Pipeline,
}

impl Rig {
    pub(crate) fn shared() -> Self {
        Self::on(&Mysql::shared(), &Kafka::shared())
    }

    /// With timeouts short enough to be outlasted.
    pub(crate) fn on(mysql: &Mysql, kafka: &Kafka) -> Self {
        let mysql_link = Proxy::to(mysql.port());
        let kafka_link = (!kafka.brokers().contains(',')).then(|| Proxy::to_broker(kafka));
        let pipeline = Pipeline::on(mysql, kafka, TABLE)
            .with("snapshot.mode", "never")
            .with("mysql.port", i64::from(mysql_link.port()))
            .with("mysql.ssl_mode", "disabled")
            .with("mysql.timeout", "3s")
            .with(
                "kafka.brokers",
                kafka_link.as_ref().map_or(kafka.brokers().into(), Proxy::address),
            )
            .with("kafka.partitions", 3)
            .with("kafka.timeout", "4s")
            .with("kafka.connect_for", "60s")
            .with("retry.max_backoff", "300ms");
        let (writer, running, tail, arrived, old_log) = Default::default();
        Self { writer, running, tail, arrived, old_log, mysql_link, kafka_link, pipeline }
    }

    pub(crate) fn with(mut self, key: &str, value: impl Into<toml::Value>) -> Self {
        self.set(key, value);
        self
    }

    /// Starts the pipeline and returns when it has delivered the first rows.
    pub(crate) fn started(mut self) -> Self {
        self.launch();
        self.sql(&insert_rows(1, BUSY_ROWS, "NULL"));
        self.settle();
        self
    }

    /// The same, with a connection that keeps updating rows and outlives restarts of the server.
    pub(crate) fn busy(self) -> Self {
        let mut rig = self.started();
        rig.writer = Some(Writer::start(&rig, || {
            let first = fastrand::usize(1..=BUSY_ROWS / 2);
            let last = first + BUSY_ROWS / 2;
            format!("UPDATE t SET updates = updates + 1 WHERE id BETWEEN {first} AND {last}")
        }));
        rig
    }

    pub(crate) fn kafka_link(&self) -> &Proxy {
        self.kafka_link.as_ref().expect("only a single broker has a proxy")
    }

    /// With the threads of a larger machine, which the other tests seldom have.
    pub(crate) fn launch(&mut self) {
        self.adopt(self.spawn(&["--threads", "8"]).ready());
    }

    /// Makes this the process that is expected to deliver.
    pub(crate) fn adopt(&mut self, running: Running) {
        (self.running, self.old_log) = (Some(running), 0);
    }

    pub(crate) fn process(&mut self) -> &mut Running {
        self.running.as_mut().expect("a process runs")
    }

    pub(crate) fn take_process(&mut self) -> Running {
        self.running.take().expect("a process runs")
    }

    /// What the process has logged since the rig last settled.
    pub(crate) fn log(&mut self) -> String {
        self.process().stderr().split_off(self.old_log)
    }

    /// Waits for something that the process must stay alive for.
    #[track_caller]
    pub(crate) fn expect(&mut self, what: &str, mut holds: impl FnMut(&mut Self) -> bool) {
        wait_until(what, || {
            assert!(self.process().is_alive(), "binwake ended before {what}");
            holds(self)
        });
    }

    #[track_caller]
    pub(crate) fn expect_log(&mut self, text: &str) {
        self.expect(&format!("the log said {text:?}"), |rig| rig.log().contains(text));
    }

    /// How many different changes consumers have been able to see.
    pub(crate) fn arrived(&mut self) -> usize {
        self.tail = self.tail.take().or_else(|| self.kafka.follow(&self.topic("t")));
        while let Some(polled) = self.tail.as_ref().and_then(|tail| tail.poll(Duration::ZERO)) {
            if let Ok(message) = polled {
                self.arrived.insert(change_in(message.payload().unwrap()));
            }
        }
        self.arrived.len()
    }

    pub(crate) fn changes_made(&self) -> usize {
        self.session().value("SELECT COUNT(*) + COALESCE(SUM(updates), 0) FROM t").parse().unwrap()
    }

    /// Waits until Kafka has as many changes as were made by now, and a new one if rows are busy.
    #[track_caller]
    pub(crate) fn settle(&mut self) {
        let due = self.changes_made() + usize::from(self.writer.is_some());
        self.expect(&format!("{due} changes arrived"), |rig| rig.arrived() >= due);
        self.old_log = self.process().stderr().len();
    }

    pub(crate) fn stop_writing(&mut self) {
        self.writer = None;
    }

    /// Lets the process deliver the rest, and stops it.
    #[track_caller]
    pub(crate) fn finish(&mut self) -> Outcome {
        self.stop_writing();
        self.settle();
        self.take_process().terminate().succeeds()
    }

    /// Reads the topic afresh and holds it against the table.
    pub(crate) fn judge(&self) -> (Verdict, Vec<Record>) {
        let records = self.records("t");
        assert!(records.iter().all(|record| record.header("RetryCount") == ["0"]));
        let changes: Vec<_> =
            records.iter().map(|record| change_in(record.value.as_ref().unwrap())).collect();
        let homes = changes.iter().zip(&records).map(|((id, _), record)| (id, record.partition));
        let homes = Vec::from_iter(BTreeSet::from_iter(homes));
        assert!(homes.is_sorted_by(|a, b| a.0 < b.0), "a row is in two partitions");
        let rows = self.session().rows("SELECT id, updates FROM t");
        let table: BTreeMap<u64, u64> =
            rows.iter().map(|row| (row[0].parse().unwrap(), row[1].parse().unwrap())).collect();
        (Verdict::on(&changes, &table), records)
    }

    /// Finishes, if a process runs, and demands every change once and in order.
    #[track_caller]
    pub(crate) fn assert_exact(&mut self) -> Vec<Record> {
        if self.running.is_some() {
            self.finish();
        }
        let (verdict, records) = self.judge();
        assert_eq!(verdict, Verdict::default(), "in {} records", records.len());
        records
    }
}

/// One statement that inserts `count` rows, of up to a million. `pad` is an SQL expression.
pub(crate) fn insert_rows(first_id: usize, count: usize, pad: &str) -> String {
    format!(
        "INSERT INTO t (id, pad) WITH RECURSIVE n (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 999) \
         SELECT {first_id} + a.i * 1000 + b.i, {pad} FROM n a, n b \
         WHERE a.i <= {count} DIV 1000 AND a.i * 1000 + b.i < {count} ORDER BY 1"
    )
}

impl Deref for Rig {
    type Target = Pipeline;

    fn deref(&self) -> &Pipeline {
        &self.pipeline
    }
}

impl DerefMut for Rig {
    fn deref_mut(&mut self) -> &mut Pipeline {
        &mut self.pipeline
    }
}

/// A connection that runs one statement after another until it is dropped. It outlives restarts
/// of the server.
pub(crate) struct Writer(Option<(mpsc::Sender<()>, JoinHandle<()>)>);

impl Writer {
    pub(crate) fn start(rig: &Rig, mut next: impl FnMut() -> String + Send + 'static) -> Self {
        let (mysql, database) = (rig.mysql.clone(), rig.database.clone());
        let (stop, stopped) = mpsc::channel();
        let write = move || {
            let mut session = None;
            while stopped.recv_timeout(WRITE_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                let statement = format!("USE {database}; {}", next());
                session = session.or_else(|| mysql.connect(mysql.port()).ok());
                session.take_if(|session| session.try_rows(&statement).is_err());
            }
        };
        Self(Some((stop, thread::spawn(write))))
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
