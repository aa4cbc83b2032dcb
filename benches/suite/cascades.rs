//! What a cascade costs: when it happens, and on each row of a table that one can reach.

use std::time::{Duration, Instant};

use rdkafka::Message;
use rdkafka::consumer::BaseConsumer;

use crate::measure::{self, Usage, percentile};
use crate::report::Target::{AtLeast, AtMost};
use crate::support::{PATIENCE, Pipeline};
use crate::{Bench, drain, snapshot, workloads};

const ROWS: u64 = 5_000_000;
const CHILDREN: u64 = 5;
/// Cascades that are timed one at a time.
const SINGLES: usize = 20;
const PER_SECOND: u32 = 1_000;
const SECONDS: u32 = 10;
const WRITERS: usize = 4;

/// A table `t` of narrow rows, whose column `k` refers to a table that is not captured.
pub(crate) struct Family {
    database: String,
    parents: String,
}

impl Family {
    /// A parent's children lie far apart.
    fn load(bench: &Bench, rows: u64) -> Self {
        let count = rows / CHILDREN;
        let parents = parents(bench, count);
        let insert = format!(
            "INSERT INTO t SELECT i * 10000 + n, (i * 10000 + n) % {count}, LEFT(SHA2(RAND(), 512), 120),
             LEFT(SHA2(RAND(), 256), 60) FROM numbers.n WHERE i * 10000 + n < {count} * {CHILDREN}"
        );
        let database = bench.new_database(&format!(
            "CREATE TABLE t {}; {}; SET sql_log_bin = 0, foreign_key_checks = 0; {}",
            workloads::NARROW_COLUMNS,
            add_key(&parents, "CASCADE"),
            workloads::repeated(&insert, rows.div_ceil(10_000))
        ));
        Self { database, parents }
    }

    /// Loaded once, for all benchmarks of a run.
    fn large(bench: &Bench) -> &Self {
        bench.family.get_or_init(|| Self::load(bench, bench.scaled(ROWS)))
    }

    fn snapshot(&self, bench: &Bench, on_delete: &str) -> (Pipeline, Usage) {
        bench.mysql.sql(&format!(
            "USE {}; SET foreign_key_checks = 0; ALTER TABLE t DROP FOREIGN KEY parent; {}",
            self.database,
            add_key(&self.parents, on_delete)
        ));
        measure::wait_for_quiet();
        snapshot::first_load(bench, &self.database)
    }
}

/// Makes a table of the ids from 0, and gives its name.
fn parents(bench: &Bench, count: u64) -> String {
    let database = bench.new_database(&format!(
        "CREATE TABLE p (id INT PRIMARY KEY); SET sql_log_bin = 0;
         INSERT INTO p SELECT a.n * 10000 + b.n FROM numbers.n a, numbers.n b
         WHERE a.n <= {count} DIV 10000 AND a.n * 10000 + b.n < {count} ORDER BY 1"
    ));
    format!("{database}.p")
}

fn add_key(parents: &str, on_delete: &str) -> String {
    format!(
        "ALTER TABLE t ADD CONSTRAINT parent FOREIGN KEY (k) REFERENCES {parents} (id) ON DELETE {on_delete}"
    )
}

pub(crate) fn rate(bench: &Bench) {
    const KEYS: [&str; 2] = ["RESTRICT", "CASCADE"];
    // The narrow rows' `k` is below a million, before their updates.
    let parents = parents(bench, 1_010_000);
    let workloads = KEYS.map(|on_delete| {
        let mut workload = workloads::narrow(bench, drain::NARROW_TRANSACTIONS);
        workload.schema += &format!("; {}", add_key(&parents, on_delete));
        workload
    });
    let snapshots = |family: &Family| {
        let turn = |_| KEYS.map(|on_delete| family.snapshot(bench, on_delete).1);
        let turns = Vec::from_iter((0..bench.runs).map(turn));
        [0, 1].map(|key| Usage::median(&Vec::from_iter(turns.iter().map(|turn| turn[key]))))
    };
    // The snapshots come first, and warm the broker up for the backlogs, which are shorter.
    let small = snapshots(&Family::load(bench, bench.scaled(ROWS / 10)));
    let large = snapshots(Family::large(bench));
    let backlogs = workloads.each_ref().map(|workload| drain::alone(bench, workload));

    Usage::print_head();
    for (key, usage) in KEYS.iter().zip(backlogs) {
        usage.print(&format!("backlog, {key}"), workloads[0].rows);
    }
    for (key, usage) in KEYS.iter().cycle().zip([small, large].concat()) {
        usage.print(&format!("snapshot, {key}"), usage.records);
    }
    for (name, [restricted, cascading]) in [("backlog", backlogs), ("snapshot", large)] {
        let what = format!("A cascading key: {name}'s rows/s, times those under RESTRICT");
        bench.hold(&what, restricted.seconds / cascading.seconds, AtLeast(0.75));
    }
    let growth = large[1].peak_mib / small[1].peak_mib;
    bench.hold("A cascading key: memory at ten times the rows, times", growth, measure::FLAT);
}

pub(crate) fn delay(bench: &Bench) {
    let family = Family::large(bench);
    let (pipeline, loaded) = family.snapshot(bench, "CASCADE");
    let most = (1 + SINGLES as u64 + u64::from(PER_SECOND * SECONDS)).min(loaded.records / 10);
    let chosen = format!("SELECT id FROM {} ORDER BY RAND() LIMIT {most}", family.parents);
    let delete = |id: &String| format!("DELETE FROM {} WHERE id = {id}", family.parents);
    let deletes = Vec::from_iter(bench.mysql.rows(&chosen).iter().flatten().map(delete));
    let (singles, flood) = deletes.split_at(1 + SINGLES);
    let (consumer, mut session) =
        (measure::follow(&pipeline.kafka, &pipeline.topic("t")), pipeline.session());
    let mut time = |delete: &String| {
        let began = Instant::now();
        session.sql(delete);
        receive(&consumer, 1);
        began.elapsed().as_secs_f64()
    };
    measure::wait_for_quiet();

    let began = Instant::now();
    let running = pipeline.start();
    time(&singles[0]);
    let restart = began.elapsed().as_secs_f64();
    let before = rows_read(&pipeline);
    let delays = Vec::from_iter(singles[1..].iter().map(time));
    let read = (rows_read(&pipeline) - before) / SINGLES as f64;
    let [median, longest] = [50, 100].map(|percent| percentile(delays.clone(), percent));
    let (per_second, lag) = keep_deleting(&pipeline, &consumer, flood);
    let peak = measure::peak_mib(running.id());
    running.terminate().succeeds();

    println!("| {CHILDREN} rows of {} | |\n|---|--:|", loaded.records);
    println!("| From a start on an empty disk to the first cascade, seconds | {restart:.2} |");
    println!("| From commit to consumer, median ms | {:.0} |", median * 1000.0);
    println!("| The same, longest of {SINGLES} | {:.0} |", longest * 1000.0);
    println!("| Rows that MySQL read for each | {read:.1} |");
    println!("| Cascades a second, over {} of them | {per_second:.0} |", flood.len());
    println!("| From the last of those to the consumer, ms | {:.0} |", lag * 1000.0);
    println!("| Peak MiB | {peak:.0} |");
    bench.hold("One cascade: seconds to a consumer, at worst", longest, AtMost(1.0));
    bench.hold("One cascade: rows that MySQL read", read, AtMost(CHILDREN as f64));
    bench.hold("Many cascades: committed each second", per_second, AtLeast(975.0));
    bench.hold("Many cascades: seconds of lag at the end", lag, AtMost(1.0));
}

/// Gives the rate at which the deletes were committed, and the seconds by which the consumer
/// trailed the last.
fn keep_deleting(pipeline: &Pipeline, consumer: &BaseConsumer, deletes: &[String]) -> (f64, f64) {
    let began = Instant::now();
    let write = |writer: usize| {
        let mut session = pipeline.session();
        for (number, delete) in (0..).zip(deletes).skip(writer).step_by(WRITERS) {
            let due = Duration::from_secs(1) * number / PER_SECOND;
            std::thread::sleep(due.saturating_sub(began.elapsed()));
            session.sql(delete);
        }
        began.elapsed().as_secs_f64()
    };
    std::thread::scope(|scope| {
        let writers = Vec::from_iter((0..WRITERS).map(|it| scope.spawn(move || write(it))));
        receive(consumer, deletes.len() as u64);
        let received = began.elapsed().as_secs_f64();
        let written = writers.into_iter().map(|it| it.join().unwrap()).fold(0.0, f64::max);
        (deletes.len() as f64 / written, received - written)
    })
}

/// Waits for the tombstones of so many cascades.
fn receive(consumer: &BaseConsumer, cascades: u64) {
    let mut due = cascades * CHILDREN;
    while due > 0 {
        // A poll also ends for events that are no record.
        let message = (0..3).find_map(|_| consumer.poll(PATIENCE / 3)).expect("a record").unwrap();
        due -= u64::from(message.payload().is_none());
    }
}

/// InnoDB's own cascade is not counted here.
fn rows_read(pipeline: &Pipeline) -> f64 {
    let query = "SELECT count_fetch FROM performance_schema.table_io_waits_summary_by_table
                 WHERE object_schema = DATABASE() AND object_name = 't'";
    pipeline.session().value(query).parse().unwrap()
}
