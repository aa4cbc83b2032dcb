//! The delay of a steady load and its cost to the broker, and the cost of doing nothing.

use std::time::Duration;

use crate::report::Target::{self, AtLeast, AtMost, Below};
use crate::steady::{BUSY, Figures, Load};
use crate::{Bench, measure};

const TRICKLE: u32 = 50;
const IDLE: Duration = Duration::from_secs(10);

pub(crate) fn busy(bench: &Bench) {
    let load = Load { per_second: BUSY, stretches: 3, longest_warm_up: bench.warm_up };
    let (ours, process) = load.on_binwake(bench, "binwake", |pipeline| pipeline);
    let idle = (!bench.is_quick).then(|| measure::percent_of_a_core(process.id(), IDLE));
    drop(process);
    let theirs = load.on_the_peer(bench, |connector| connector);
    // What the servers and the machine take, with no transaction to wait for.
    let floor = (!bench.is_quick).then(|| {
        let name = "the floor: binwake without transactions";
        let load = Load { stretches: 1, ..load };
        load.on_binwake(bench, name, |it| it.with("kafka.delivery", "at-least-once")).0
    });
    print([&ours].into_iter().chain(&theirs).chain(&floor));

    bench.hold("Latency: p99 in ms", ours.p99, AtMost(50.0));
    hold_against(bench, "Latency: median", &ours, &theirs, |it| it.p50, Below(1.0));
    hold_against(bench, "Latency: p99", &ours, &theirs, |it| it.p99, Below(1.0));
    hold_the_cost(bench, "Latency", load, &ours, &theirs);
    if let Some(idle) = idle {
        println!("\nIdle, binwake takes {idle:.2}% of a core.");
        bench.hold("Idle: percent of a core", idle, AtMost(1.0));
    }
}

pub(crate) fn trickle(bench: &Bench) {
    let load = Load { per_second: TRICKLE, stretches: 3, longest_warm_up: bench.warm_up };
    let (ours, _) = load.on_binwake(bench, "binwake", |pipeline| pipeline);
    let theirs = load.on_the_peer(bench, |connector| connector);
    print([&ours].into_iter().chain(&theirs));
    hold_the_cost(bench, "Trickle", load, &ours, &theirs);
}

fn hold_the_cost(bench: &Bench, name: &str, load: Load, ours: &Figures, theirs: &[Figures]) {
    let what = format!("{name}: the broker's CPU time for each row");
    hold_against(bench, &what, ours, theirs, |it| it.broker.cpu / it.rows as f64, AtMost(1.0));
    let what = format!("{name}: bytes of log for each row");
    let bytes = |it: &Figures| it.broker.bytes() as f64 / it.rows as f64;
    hold_against(bench, &what, ours, theirs, bytes, AtMost(1.0));
    let rates = [ours].into_iter().chain(theirs).map(|it| it.rows as f64 / it.seconds);
    let what = format!("{name}: rows written each second, at least");
    let least = f64::from(load.per_second * 39) / 40.0;
    bench.hold(&what, rates.fold(f64::MAX, f64::min), AtLeast(least));
}

/// Each figure is held against whichever of the peer's settings does best in it.
pub(crate) fn hold_against(
    bench: &Bench,
    what: &str,
    ours: &Figures,
    theirs: &[Figures],
    figure: fn(&Figures) -> f64,
    target: Target,
) {
    if let Some(best) = theirs.iter().map(figure).reduce(f64::min) {
        bench.hold(&format!("{what}, times Debezium's best"), figure(ours) / best, target);
    }
}

fn print<'a>(sides: impl Iterator<Item = &'a Figures> + Clone) {
    println!(
        "| | rows/s | p50 ms | p99 ms | worst p99 ms | cores busy | seconds of warm-up |\n\
         |---|--:|--:|--:|--:|--:|--:|"
    );
    for Figures { name, rows, seconds, p50, p99, worst_p99, cores_busy, warm_up, .. } in
        sides.clone()
    {
        println!(
            "| {name} | {:.0} | {p50:.1} | {p99:.1} | {worst_p99:.1} | {cores_busy:.2} | {} |",
            *rows as f64 / seconds,
            warm_up.as_secs()
        );
    }
    println!(
        "\n| The broker under | seconds | CPU seconds | more for compiling | Kafka transactions \
         | bytes of log | for each row | of which data | state or offsets | transaction log |\n\
         |---|--:|--:|--:|--:|--:|--:|--:|--:|--:|"
    );
    for Figures { name, rows, seconds, broker, transactions, .. } in sides {
        let [all, data, state, log] =
            [broker.bytes(), broker.data_bytes, broker.state_bytes, broker.transaction_log_bytes]
                .map(|bytes| bytes / *rows as u64);
        println!(
            "| {name} | {seconds} | {:.2} | {:.2} | {transactions} | {} | {all} | {data} | {state} \
             | {log} |",
            broker.cpu,
            broker.compiling,
            broker.bytes()
        );
    }
}
