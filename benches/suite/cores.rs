//! How much of the work the pool does, and what a second thread of it brings.

use std::collections::BTreeMap;

use crate::drain::{Backlog, NARROW_TRANSACTIONS};
use crate::measure::{self, Gauge, Usage, percentile};
use crate::report::Target::{AtLeast, Below};
use crate::support::Pipeline;
use crate::{Bench, discard, snapshot, workloads};

const NAMES: [&str; 5] = ["pool", "receiving", "pipeline", "network", "blocking"];
const CORES: f64 = 8.0;
/// With the broker and the threads of that many cores, and then into the sink with one thread and with two.
const TURNS: usize = 3;

pub(crate) fn run(bench: &Bench) {
    let sink = discard::before(&bench.kafka);
    let narrow = workloads::narrow(bench, NARROW_TRANSACTIONS * 2);
    for (name, workload) in [("narrow rows", narrow), ("mixed rows", workloads::mixed(bench))] {
        let backlog = Backlog::new(bench, &workload);
        let readers = [(); TURNS].map(|()| backlog.readers(|pipeline| pipeline));
        backlog.write();
        let serial = compare(name, workload.rows, readers, &sink);
        bench.hold(
            &format!("Cores: share of the busiest serial thread on {name}"),
            serial,
            Below(0.2),
        );
        let what = format!("Cores: eight on {name}, times one, as an estimate");
        bench.hold(&what, speed_up(serial), AtLeast(3.0));
    }

    let rows = bench.scaled(2_000_000);
    let database = snapshot::filled(bench, rows);
    let reader = |_| {
        let pipeline = bench.pipeline(&database).without("snapshot.mode");
        Gauge::on_new_topics(&bench.kafka, &[pipeline.topic("t")]);
        pipeline
    };
    let readers = [(); TURNS].map(|()| (0..bench.runs).map(reader).collect());
    compare("a snapshot", rows, readers, &sink);
    bench.mysql.sql(&format!("DROP DATABASE {database}"));
}

/// Gives the share of the CPU time that the busiest thread outside the pool has. Those threads work
/// at the same time, so that one limits the rate.
fn compare(name: &str, rows: u64, [usual, one, two]: [Vec<Pipeline>; TURNS], sink: &str) -> f64 {
    let (usages, times): (Vec<_>, Vec<_>) = usual.iter().map(by_thread).unzip();
    let discarding = |pipeline: Pipeline, threads| {
        let pipeline = pipeline.with("kafka.brokers", sink);
        measure::wait_for_quiet();
        measure::run(&pipeline, "run", &["--until-caught-up", "--threads", threads])
    };
    let turn = |(one, two)| (discarding(one, "1"), discarding(two, "2"));
    let (one, two): (Vec<_>, Vec<_>) = one.into_iter().zip(two).map(turn).unzip();
    let [usual, one, two] = [usages, one, two].map(|runs| Usage::median(&runs));
    assert_eq!([one.records, two.records], [usual.records; 2]);

    println!("On {name}:\n");
    Usage::print_head();
    usual.print(&format!("into the broker, `--threads {CORES}`"), rows);
    one.print("discarded, `--threads 1`", rows);
    two.print("discarded, `--threads 2`", rows);
    let median = |at| percentile(times.iter().map(|run| run[at]).collect(), 50);
    let times: [f64; NAMES.len() + 1] = std::array::from_fn(median);
    let all: f64 = times.iter().sum();
    println!("\n| Threads, into the broker | CPU seconds | share |\n|---|--:|--:|");
    for (name, cpu) in NAMES.iter().chain(&["others"]).zip(times) {
        println!("| {name} | {cpu:.2} | {:.1}% |", cpu / all * 100.0);
    }
    let (busiest, together) =
        (times[1..].iter().copied().fold(0.0, f64::max) / all, 1.0 - times[0] / all);
    println!(
        "\nTwo threads discard {:.2} times the rows/s of one. Outside the pool, the busiest thread \
         has {:.1}% and all have {:.1}%. With either as the serial part, Amdahl's law estimates \
         {:.1} or {:.1} times one core's rate for {CORES} cores. MySQL's busiest thread allows \
         {:.1} times.\n",
        one.seconds / two.seconds,
        busiest * 100.0,
        together * 100.0,
        speed_up(busiest),
        speed_up(together),
        usual.cpu / usual.mysql_thread_cpu
    );
    busiest
}

fn speed_up(serial: f64) -> f64 {
    1.0 / (serial + (1.0 - serial) / CORES)
}

/// The CPU seconds under each of the names, and then of all other threads. The start counts too.
fn by_thread(pipeline: &Pipeline) -> (Usage, [f64; NAMES.len() + 1]) {
    // A thread's time is gone with the thread, so each one's latest is kept.
    let mut seen = BTreeMap::new();
    measure::wait_for_quiet();
    let command = pipeline.command("run", &["--until-caught-up", "--threads", &CORES.to_string()]);
    let usage = measure::to_its_end(pipeline, command, |process| {
        seen.extend(
            measure::threads(process).into_iter().map(|thread| (thread.id.clone(), thread)),
        );
    });
    let mut times = [0.0; NAMES.len() + 1];
    for thread in seen.values() {
        times[NAMES.iter().position(|name| *name == thread.name).unwrap_or(NAMES.len())] +=
            thread.cpu;
    }
    (usage, times)
}
