//! First loads: how they grow, what they cost a writer on the source, and the peer's.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::comparison::Comparison;
use crate::measure::{self, Gauge, Usage, percentile};
use crate::support::Pipeline;
use crate::{Bench, ceilings, workloads};

/// The rows are kept out of the binlog, which no snapshot reads them from.
pub(crate) fn filled(bench: &Bench, rows: u64) -> String {
    let insert = format!("INSERT INTO t {}", workloads::narrow_rows("i * 10000", 10_000));
    let fill = workloads::repeated(&insert, rows / 10_000);
    bench.new_database(&format!(
        "CREATE TABLE t {}; SET sql_log_bin = 0; {fill}",
        workloads::NARROW_COLUMNS
    ))
}

pub(crate) fn first_load(bench: &Bench, database: &str) -> (Pipeline, Usage) {
    let pipeline = bench.pipeline(database).without("snapshot.mode");
    let gauge = Gauge::on_new_topics(&bench.kafka, &[pipeline.topic("t")]);
    let usage = measure::catch_up(&pipeline);
    gauge.wait_for(usage.records);
    (pipeline, usage)
}

fn first_loads(bench: &Bench, database: &str, rows: u64) -> (Pipeline, Usage) {
    let (mut pipelines, runs): (Vec<_>, Vec<_>) =
        (0..bench.runs).map(|_| first_load(bench, database)).unzip();
    let usage = Usage::median(&runs);
    assert_eq!(usage.records, rows);
    (pipelines.remove(0), usage)
}

pub(crate) fn growth(bench: &Bench) {
    Usage::print_head();
    let mut beside = Vec::new();
    for rows in [bench.scaled(1_000_000), bench.scaled(10_000_000)] {
        let database = filled(bench, rows);
        let (pipeline, usage) = first_loads(bench, &database, rows);
        usage.print(&format!("snapshot of {rows} rows"), rows);
        measure::run(&pipeline, "verify", &[])
            .print(&format!("verify of {rows} rows, one run"), rows);
        if beside.is_empty() {
            let alone = writer_latencies(&pipeline, rows, |done| (0..3000).for_each(|_| done()));
            beside = vec![
                ("alone", alone),
                (
                    "during a snapshot",
                    writer_latencies(&pipeline, rows, |_| drop(first_load(bench, &database))),
                ),
            ];
        }
        bench.mysql.sql(&format!("DROP DATABASE {database}"));
    }
    println!(
        "\n| A writer's single-row update | count | p50 ms | p99 ms | max ms |\n|---|--:|--:|--:|--:|"
    );
    for (name, millis) in beside {
        let [p50, p99, max] = [50, 99, 100].map(|percent| percentile(millis.clone(), percent));
        println!("| {name} | {} | {p50:.2} | {p99:.2} | {max:.1} |", millis.len());
    }
}

/// Updates random rows, one each millisecond, while `meanwhile` runs. That is given a way to wait
/// for the next update.
fn writer_latencies(pipeline: &Pipeline, rows: u64, meanwhile: impl FnOnce(&dyn Fn())) -> Vec<f64> {
    let is_over = AtomicBool::new(false);
    let (tell, updates) = std::sync::mpsc::channel();
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let (mut session, mut millis) = (pipeline.session(), Vec::new());
            while !is_over.load(Ordering::Relaxed) {
                let began = Instant::now();
                session
                    .sql(&format!("UPDATE t SET k = k + 1 WHERE id = {}", fastrand::u64(..rows)));
                millis.push(began.elapsed().as_secs_f64() * 1000.0);
                tell.send(()).unwrap();
                std::thread::sleep(Duration::from_millis(1));
            }
            millis
        });
        meanwhile(&|| updates.recv().unwrap());
        is_over.store(true, Ordering::Relaxed);
        writer.join().unwrap()
    })
}

pub(crate) fn beside_the_peer(bench: &Bench) {
    let rows = bench.scaled(5_000_000);
    let database = filled(bench, rows);
    let table = format!("{database}.t");
    let [mut ours, mut bare, mut receiving, mut theirs]: [Vec<Usage>; 4] = Default::default();
    let mut records = Vec::new();
    for _ in 0..bench.runs {
        measure::wait_for_quiet();
        let (pipeline, usage) = first_load(bench, &database);
        ours.push(usage);
        if !bench.is_quick {
            if records.is_empty() {
                records = pipeline.records("t");
            }
            bare.push(ceilings::produce(bench, &records));
            measure::wait_for_quiet();
            receiving.push(ceilings::select(bench, &table, rows));
        }
        measure::wait_for_quiet();
        let connector =
            bench.peer.iter().map(|peer| peer.connector(bench, std::slice::from_ref(&table)));
        theirs.extend(connector.map(|it| it.with("snapshot.mode", "initial").deliver(rows)));
    }
    assert!([&ours, &bare, &receiving].into_iter().flatten().all(|run| run.records == rows));
    let comparison = Comparison::of_medians(&ours, [bare, receiving, theirs]);
    comparison.report(bench, "Snapshot of 5M rows", rows, 8.0);
    bench.mysql.sql(&format!("DROP DATABASE {database}"));
}
