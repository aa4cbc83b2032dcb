//! From just before a commit in MySQL to a `read_committed` consumer, and the cost of doing nothing.

use std::process::Stdio;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Message, Offset, TopicPartitionList};

use crate::measure::{self, Gauge, percentile};
use crate::peer::Peer;
use crate::report::Target;
use crate::support::{PATIENCE, unique, wait_until};
use crate::{Bench, PARTITIONS};

const PER_SECOND: u32 = 2_000;
const WRITERS: u32 = 4;
/// Not measured: both sides and the broker are warming up.
const WARM_UP: Duration = Duration::from_secs(25);
const MEASURED: Duration = Duration::from_secs(5);
const IDLE: Duration = Duration::from_secs(10);
/// The peer's `linger.ms` and `poll.interval.ms`. Shorter is not always quicker, so the best counts.
const PEER_WAITS: [(&str, &str); 2] = [("0", "1"), ("25", "5")];
const READERS: &str =
    "SELECT id FROM information_schema.processlist WHERE command LIKE 'Binlog Dump%'";
const TABLE: &str =
    "CREATE TABLE t (id INT PRIMARY KEY AUTO_INCREMENT, micros BIGINT, c CHAR(120))";

/// Over the stretches: the medians, and the worst 99th percentile. Delays are in milliseconds.
struct Delays {
    per_second: f64,
    p50: f64,
    p99: f64,
    worst_p99: f64,
    /// Of the whole machine, with the writers, the consumer and the warm-up.
    cores_busy: f64,
    /// The broker's stops for garbage collection after the warm-up: their median length, and their
    /// share of the time.
    pauses: Option<(f64, f64)>,
}

pub(crate) fn run(bench: &Bench) {
    let peer = bench.peer.as_ref().map(|_| Peer::start(&bench.kafka, true));
    let round = || {
        let ours = of_binwake(bench, "exactly-once");
        let theirs = peer.iter().flat_map(|peer| PEER_WAITS.map(|it| of_the_peer(bench, peer, it)));
        (ours, Vec::from_iter(theirs))
    };
    // The broker compiles its transaction paths for over a minute, at the cost of whoever is first.
    round();
    let ((ours, idle), theirs) = round();
    // What the servers and the machine take, with no transaction to wait for.
    let (floor, _) = of_binwake(bench, "at-least-once");

    println!(
        "| | transactions/s | p50 ms | p99 ms | worst p99 ms | cores busy | the broker's pauses |\n|---|--:|--:|--:|--:|--:|---|"
    );
    ours.report("binwake", bench);
    floor.report("the floor: binwake without transactions", bench);
    for (delays, (linger, poll)) in theirs.iter().zip(PEER_WAITS) {
        delays
            .report(&format!("Debezium, exactly once, linger {linger} ms, poll {poll} ms"), bench);
    }
    bench.hold("Latency: p99 in ms", ours.p99, Target::AtMost(50.0));
    if let Some(best) = theirs.iter().map(|delays| delays.p99).reduce(f64::min) {
        bench.hold("Latency: p99, times Debezium's", ours.p99 / best, Target::AtMost(0.5));
    }
    println!("\nIdle, binwake takes {:.2}% of a core.", idle * 100.0);
    bench.hold("Idle: percent of a core", idle * 100.0, Target::AtMost(1.0));
}

impl Delays {
    fn report(&self, name: &str, bench: &Bench) {
        let Self { per_second, p50, p99, worst_p99, cores_busy, pauses } = *self;
        let pauses = pauses.map_or_else(String::new, |(millis, share)| {
            format!("{millis:.0} ms each, {:.1}% of the time", share * 100.0)
        });
        println!(
            "| {name} | {per_second:.0} | {p50:.1} | {p99:.1} | {worst_p99:.1} | {cores_busy:.2} | {pauses} |"
        );
        let what = format!("Latency: transactions/s into {name}");
        bench.hold(&what, per_second, Target::AtLeast(1950.0));
    }
}

/// With its share of a core once the writes have ended.
fn of_binwake(bench: &Bench, delivery: &str) -> (Delays, f64) {
    let pipeline = bench.pipeline(&bench.new_database(TABLE)).with("kafka.delivery", delivery);
    Gauge::on_new_topics(&bench.kafka, &[pipeline.topic("t")]);
    pipeline.catch_up();
    let mut process = pipeline.command("run", &[]).stderr(Stdio::null()).spawn().unwrap();
    let delays = under_load(bench, &pipeline.database, &pipeline.topic("t"));
    let cpu = measure::cpu_seconds(process.id());
    std::thread::sleep(IDLE);
    let idle = (measure::cpu_seconds(process.id()) - cpu) / IDLE.as_secs_f64();
    process.kill().and_then(|()| process.wait()).unwrap();
    (delays, idle)
}

fn of_the_peer(bench: &Bench, peer: &Peer, (linger, poll): (&str, &str)) -> Delays {
    let database = bench.new_database(TABLE);
    let connector = (peer.connector(bench, &[format!("{database}.t")]))
        .with("exactly.once.support", "required")
        .with("transaction.boundary", "poll")
        .with("producer.override.linger.ms", linger)
        .with("poll.interval.ms", poll);
    let readers = || bench.mysql.rows(READERS).concat();
    let earlier = readers();
    connector.start();
    wait_until("the peer's reader", || readers().iter().any(|id| !earlier.contains(id)));
    under_load(bench, &database, &connector.topics[0])
}

fn under_load(bench: &Bench, database: &str, topic: &str) -> Delays {
    let consumer: BaseConsumer = (bench.kafka.client_config())
        .set("group.id", unique("latency"))
        .set("isolation.level", "read_committed")
        .set("enable.auto.commit", "false")
        .set("fetch.wait.max.ms", "10")
        .create()
        .unwrap();
    let mut partitions = TopicPartitionList::new();
    partitions.add_partition_range(topic, 0, PARTITIONS - 1);
    partitions.set_all_offsets(Offset::Beginning).unwrap();
    consumer.assign(&partitions).unwrap();

    let (began, cpu) = (Instant::now(), measure::machine_cpu_seconds());
    let each = (WARM_UP + MEASURED * bench.runs as u32).as_secs() as u32 * PER_SECOND / WRITERS;
    // For each stretch of time, the delays of the rows written in it.
    let mut stretches = vec![Vec::new(); bench.runs as usize];
    let earlier_pauses = std::thread::scope(|scope| {
        let warmed_up = scope.spawn(|| {
            std::thread::sleep(WARM_UP);
            pauses_of_the_broker(bench).len()
        });
        for writer in 0..WRITERS {
            scope.spawn(move || {
                let mut session = bench.mysql.session();
                for number in 0..each {
                    let due = Duration::from_secs(1) * (number * WRITERS + writer) / PER_SECOND;
                    std::thread::sleep(due.saturating_sub(began.elapsed()));
                    let micros = began.elapsed().as_micros();
                    session.sql(&format!(
                        "INSERT INTO {database}.t (micros, c) VALUES ({micros}, REPEAT('x', 120))"
                    ));
                }
            });
        }
        for _ in 0..each * WRITERS {
            // A poll also ends for events that are no record.
            let message =
                (0..3).find_map(|_| consumer.poll(PATIENCE / 3)).expect("a record").unwrap();
            let envelope: serde_json::Value =
                serde_json::from_slice(message.payload().unwrap()).unwrap();
            let written = Duration::from_micros(envelope["after"]["micros"].as_u64().unwrap());
            let stretch = written
                .checked_sub(WARM_UP)
                .and_then(|since| stretches.get_mut(since.div_duration_f64(MEASURED) as usize));
            stretch
                .into_iter()
                .for_each(|delays| delays.push((began.elapsed() - written).as_secs_f64() * 1000.0));
        }
        warmed_up.join().unwrap()
    });
    let seconds = began.elapsed().as_secs_f64();
    let cores_busy = (measure::machine_cpu_seconds() - cpu) / seconds;
    let pauses = pauses_of_the_broker(bench).split_off(earlier_pauses);
    let share = pauses.iter().sum::<f64>() / 1000.0 / (seconds - WARM_UP.as_secs_f64());
    let pauses = (!pauses.is_empty()).then(|| (percentile(pauses, 50), share));
    let median =
        |figure: &dyn Fn(&Vec<f64>) -> f64| percentile(stretches.iter().map(figure).collect(), 50);
    let per_second = median(&|delays| delays.len() as f64 / MEASURED.as_secs_f64());
    let [p50, p99] = [50, 99].map(|percent| median(&|delays| percentile(delays.clone(), percent)));
    let each_p99 = stretches.iter().map(|delays| percentile(delays.clone(), 99));
    Delays { per_second, p50, p99, worst_p99: each_p99.fold(0.0, f64::max), cores_busy, pauses }
}

/// In milliseconds, since its start. A broker in a container logs them elsewhere.
fn pauses_of_the_broker(bench: &Bench) -> Vec<f64> {
    let millis = |line: &str| line.strip_suffix("ms")?.rsplit(' ').next()?.parse().ok();
    bench.kafka.log().lines().filter(|line| line.contains(") Pause ")).filter_map(millis).collect()
}
