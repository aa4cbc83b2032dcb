//! Single-row transactions at a steady rate, each timed from just before its commit in MySQL until a
//! `read_committed` consumer beside the broker has it.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError, TryRecvError};
use std::time::{Duration, Instant};

use rdkafka::Message;

use crate::broker_cost::BrokerCost;
use crate::measure::{self, Gauge, percentile};
use crate::peer::{Connector, Peer};
use crate::support::{Pipeline, Running, wait_until};
use crate::{Bench, jvm};

/// Also the rate of every warm-up, because a lower one would leave the JVMs cold.
pub(crate) const BUSY: u32 = 2_000;
const WRITERS: u32 = 4;
/// At the measured rate, before the first stretch.
const LEAD_IN: Duration = Duration::from_secs(2);
const STRETCH: Duration = Duration::from_secs(5);
/// The peer's `linger.ms` and `poll.interval.ms`. Shorter is not always quicker, so the best counts.
const PEER_WAITS: [(&str, &str); 2] = [("25", "5"), ("0", "1")];
const READERS: &str =
    "SELECT id FROM information_schema.processlist WHERE command LIKE 'Binlog Dump%'";
const TABLE: &str =
    "CREATE TABLE t (id INT PRIMARY KEY AUTO_INCREMENT, micros BIGINT, c CHAR(120))";

#[derive(Clone, Copy)]
pub(crate) struct Load {
    pub per_second: u32,
    /// For each of `--runs`.
    pub stretches: u32,
    pub longest_warm_up: Duration,
}

/// Delays are in milliseconds: the median of the stretches' figures, and the worst of them.
pub(crate) struct Figures {
    pub name: String,
    pub warm_up: Duration,
    pub seconds: f64,
    pub rows: usize,
    pub p50: f64,
    pub p99: f64,
    pub worst_p99: f64,
    /// Of the whole machine, with the writers and the consumer.
    pub cores_busy: f64,
    pub broker: BrokerCost,
    pub transactions: usize,
}

impl Load {
    /// Leaves the process running.
    pub(crate) fn on_binwake(
        self,
        bench: &Bench,
        name: &str,
        configure: impl FnOnce(Pipeline) -> Pipeline,
    ) -> (Figures, Running) {
        let pipeline = configure(bench.pipeline(&bench.new_database(TABLE)));
        Gauge::on_new_topics(&bench.kafka, &[pipeline.topic("t")]);
        let process = pipeline.start();
        (self.apply(bench, name.into(), &pipeline.database, &pipeline.topic("t")), process)
    }

    /// With each of its settings, exactly once. Gives nothing without a peer.
    pub(crate) fn on_the_peer(
        self,
        bench: &Bench,
        configure: impl Fn(Connector<'_>) -> Connector<'_>,
    ) -> Vec<Figures> {
        let with = |peer: &Peer, (linger, poll)| {
            let database = bench.new_database(TABLE);
            let connector = configure(peer.connector(bench, &[format!("{database}.t")]))
                .with("exactly.once.support", "required")
                .with("transaction.boundary", "poll")
                .with("producer.override.linger.ms", linger)
                .with("poll.interval.ms", poll);
            let readers = || bench.mysql.rows(READERS).concat();
            let earlier = readers();
            connector.start();
            wait_until("the peer's reader", || readers().iter().any(|id| !earlier.contains(id)));
            let name = format!("Debezium, linger {linger} ms, poll {poll} ms");
            self.apply(bench, name, &database, &connector.topics[0])
        };
        bench.peer.iter().flat_map(|peer| PEER_WAITS.map(|waits| with(peer, waits))).collect()
    }

    fn apply(self, bench: &Bench, name: String, database: &str, topic: &str) -> Figures {
        let (written, received) = (AtomicUsize::new(0), AtomicUsize::new(0));
        let rows = Rows { bench, database, began: Instant::now(), written, received };
        let jvms = [bench.kafka.pids(), Vec::from_iter(bench.peer.iter().map(Peer::pid))].concat();
        let stretches = self.stretches * bench.runs as u32;
        let seconds = (STRETCH * stretches).as_secs_f64();
        let watch = || {
            std::thread::sleep(LEAD_IN);
            let (from, cpu) = (rows.began.elapsed(), measure::machine_cpu_seconds());
            let broker = BrokerCost::over(&bench.kafka, topic, STRETCH * stretches);
            (from, broker, (measure::machine_cpu_seconds() - cpu) / seconds)
        };
        let (arrivals, (from, broker, cores_busy)) = rows.consume(topic, || {
            rows.write(BUSY, || jvm::wait_for_compilers(&jvms, self.longest_warm_up));
            rows.write(self.per_second, watch)
        });

        let delays = Vec::from_iter((0..stretches).map(|number| {
            let stretch = from + STRETCH * number..from + STRETCH * (number + 1);
            let own = arrivals.iter().filter(|(written, _)| stretch.contains(written));
            Vec::from_iter(own.map(|(_, delay)| delay.as_secs_f64() * 1000.0))
        }));
        let each =
            |percent| Vec::from_iter(delays.iter().map(|it| percentile(it.clone(), percent)));
        Figures {
            name,
            warm_up: from,
            seconds,
            rows: delays.iter().map(Vec::len).sum(),
            p50: percentile(each(50), 50),
            p99: percentile(each(99), 50),
            worst_p99: percentile(each(99), 100),
            cores_busy,
            transactions: broker.count_transactions(&bench.kafka),
            broker,
        }
    }
}

/// Each row holds the time at which it was written, counted from `began`.
struct Rows<'a> {
    bench: &'a Bench,
    database: &'a str,
    began: Instant,
    written: AtomicUsize,
    received: AtomicUsize,
}

impl Rows<'_> {
    /// Writes while `meanwhile` runs, and waits until the consumer has every row.
    fn write<T>(&self, per_second: u32, meanwhile: impl FnOnce() -> T) -> T {
        let (first, database) = (Instant::now(), self.database);
        let write = |writer: u32, stopped: mpsc::Receiver<()>| {
            let mut session = self.bench.mysql.session();
            for number in (writer..).step_by(WRITERS as usize) {
                let due = Duration::from_secs(1) * number / per_second;
                let wait = due.saturating_sub(first.elapsed());
                if stopped.recv_timeout(wait) != Err(RecvTimeoutError::Timeout) {
                    return;
                }
                let micros = self.began.elapsed().as_micros();
                session.sql(&format!(
                    "INSERT INTO {database}.t (micros, c) VALUES ({micros}, REPEAT('x', 120))"
                ));
                self.written.fetch_add(1, Ordering::Relaxed);
            }
        };
        let outcome = std::thread::scope(|scope| {
            let _stops = Vec::from_iter((0..WRITERS).map(|writer| {
                let (stop, stopped) = mpsc::channel();
                scope.spawn(move || write(writer, stopped));
                stop
            }));
            meanwhile()
        });
        let written = self.written.load(Ordering::Relaxed);
        wait_until("every row, once", || self.received.load(Ordering::Relaxed) == written);
        outcome
    }

    /// Gives when each row was written, and its delay.
    fn consume<T>(
        &self,
        topic: &str,
        meanwhile: impl FnOnce() -> T,
    ) -> (Vec<(Duration, Duration)>, T) {
        let consumer = measure::follow(&self.bench.kafka, topic);
        let consume = |stopped: mpsc::Receiver<()>| {
            let mut arrivals = Vec::new();
            while stopped.try_recv() == Err(TryRecvError::Empty) {
                let Some(message) = consumer.poll(Duration::from_millis(100)) else { continue };
                let now = self.began.elapsed();
                let envelope: serde_json::Value =
                    serde_json::from_slice(message.unwrap().payload().unwrap()).unwrap();
                let written = Duration::from_micros(envelope["after"]["micros"].as_u64().unwrap());
                arrivals.push((written, now - written));
                self.received.fetch_add(1, Ordering::Relaxed);
            }
            arrivals
        };
        std::thread::scope(|scope| {
            let (stop, stopped) = mpsc::channel();
            let arrivals = scope.spawn(move || consume(stopped));
            let outcome = meanwhile();
            drop(stop);
            (arrivals.join().unwrap(), outcome)
        })
    }
}
