//! Whole-table repairs and `verify`, against a snapshot of the same table.

use crate::measure::{self, Usage};
use crate::report::Target::AtLeast;
use crate::{Bench, snapshot};

const ROWS: u64 = 3_000_000;

/// A name, what makes the table stale, and the records that each row then gives. Without a
/// statement, it is `verify`.
const STEPS: [(&str, Option<&str>, u64); 4] = [
    ("verify", None, 0),
    (
        "repair, nothing differs",
        Some("SET binlog_format = 'STATEMENT'; UPDATE t SET k = k WHERE id = 0"),
        0,
    ),
    ("repair, every row differs", Some("ALTER TABLE t ADD added INT NOT NULL DEFAULT 1"), 1),
    ("repair after TRUNCATE", Some("TRUNCATE t"), 2),
];

pub(crate) fn run(bench: &Bench) {
    Usage::print_head();
    let [(_, small), (snapshot, large)] = [ROWS / 10, ROWS].map(|rows| each_step(bench, rows));
    // Only a run says when it is ready, so start-ups count on both sides.
    let seconds = |usage: Usage| usage.start_up + usage.seconds;
    for (((name, ..), small), large) in STEPS.into_iter().zip(small).zip(large) {
        let what = format!("Whole table, {name}: rows/s, times a snapshot's");
        bench.hold(&what, seconds(snapshot) / seconds(large), AtLeast(0.5));
        let what = format!("Whole table, {name}: memory at ten times the rows, times");
        bench.hold(&what, large.peak_mib / small.peak_mib, measure::FLAT);
    }
}

/// The snapshot, and the steps after it.
fn each_step(bench: &Bench, rows: u64) -> (Usage, [Usage; STEPS.len()]) {
    let rows = bench.scaled(rows).next_multiple_of(10_000);
    let database = snapshot::filled(bench, rows);
    measure::wait_for_quiet();
    let (pipelines, loads): (Vec<_>, Vec<_>) =
        (0..bench.runs).map(|_| snapshot::first_load(bench, &database)).unzip();
    let snapshot = Usage::median(&loads);
    snapshot.print(&format!("snapshot of {rows} rows"), rows);
    let steps = STEPS.map(|(name, cause, records_a_row)| {
        cause.inspect(|statement| pipelines[0].sql(statement));
        let runs = pipelines.iter().map(|pipeline| {
            measure::wait_for_quiet();
            match cause {
                Some(_) => measure::catch_up(pipeline),
                None => measure::run(pipeline, "verify", &[]),
            }
        });
        let usage = Usage::median(&Vec::from_iter(runs));
        assert_eq!(usage.records, rows * records_a_row, "{name}");
        usage.print(name, rows);
        usage
    });
    bench.mysql.sql(&format!("DROP DATABASE {database}"));
    (snapshot, steps)
}
