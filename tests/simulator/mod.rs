//! Runs the real engine against models of MySQL and Kafka, on virtual time and from one seed.
//!
//! `mysql` and `kafka` are the servers. `source`, `stream`, `readers` and `sink` stand for the code
//! that talks to them, and `process` for the runtime. `workload` and `requests` make the work,
//! `operator` starts the processes, `dice` draws the faults, and `judge` says what is a violation.
//! `races` has fixed work in place of the drawn one.

mod binlog;
mod clock;
mod ddl;
mod dice;
mod innodb;
mod judge;
mod kafka;
mod mysql;
mod operator;
mod process;
mod races;
mod readback;
mod readers;
mod requests;
mod sink;
mod source;
mod stream;
mod tables;
mod workload;
mod world;
mod writes;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use dice::Counts;
use world::World;

/// More seeds would only show the same mistake again.
const MOST_VIOLATIONS: usize = 10;

#[derive(Default)]
struct Findings {
    seeds: u64,
    counts: Counts,
    violations: Vec<(u64, String)>,
}

/// Adds what the seed finds, and gives its trace if that is wanted.
fn simulate(seed: u64, is_traced: bool, findings: &Mutex<Findings>) -> String {
    let world = Rc::new(World::new(seed, is_traced, |_| {}));
    let run = || world.clock.run(operator::operate(Rc::clone(&world)));
    let violation = catch_unwind(AssertUnwindSafe(run)).err().map(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        (seed, text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic").to_owned())
    });
    let mut findings = findings.lock().unwrap();
    findings.seeds += 1;
    findings.counts.add(&world.dice.counts.borrow());
    findings.violations.extend(violation);
    world.trace.as_ref().map(|trace| trace.take()).unwrap_or_default()
}

/// Runs on all cores.
fn simulate_all(seeds: Range<u64>) -> Findings {
    let (next, findings) = (AtomicU64::new(seeds.start), Mutex::new(Findings::default()));
    let work = || {
        while let seed = next.fetch_add(1, Ordering::Relaxed)
            && seed < seeds.end
            && findings.lock().unwrap().violations.len() < MOST_VIOLATIONS
        {
            simulate(seed, false, &findings);
        }
    };
    let cores = std::thread::available_parallelism().unwrap().get();
    std::thread::scope(|scope| (0..cores).for_each(|_| _ = scope.spawn(work)));
    let mut findings = findings.into_inner().unwrap();
    findings.violations.sort();
    findings
}

#[test]
fn the_first_seeds_reach_every_kind_of_fault_and_work_and_find_no_violation() {
    let Findings { counts, violations, .. } = simulate_all(0..200);
    assert_eq!(violations, [], "see each with scripts/simulate --seed");
    let missed = Vec::from_iter(counts.named().filter(|&(_, count)| count == 0));
    assert!(missed.is_empty(), "never reached: {missed:?}");
}

#[test]
fn a_seed_replays_exactly() {
    let digest = |seed| {
        let trace = simulate(seed, true, &Mutex::default());
        twox_hash::XxHash3_128::oneshot(trace.as_bytes())
    };
    let digests = || Vec::from_iter((0..10).map(digest));
    let first = digests();
    // Another thread has other keys for its hash maps.
    assert_eq!(first, std::thread::scope(|scope| scope.spawn(digests).join().unwrap()));
    assert!(first.windows(2).all(|pair| pair[0] != pair[1]));
}

#[test]
#[ignore = "scripts/simulate runs it"]
fn command() {
    let number = |name| std::env::var(name).ok().map(|text| text.parse().unwrap());
    let Findings { seeds, counts, violations } = match number("SIMULATE_SEED") {
        Some(seed) => {
            let findings = Mutex::default();
            print!("{}", simulate(seed, true, &findings));
            findings.into_inner().unwrap()
        }
        None => {
            let first = number("SIMULATE_FROM").unwrap_or(0);
            simulate_all(first..first + number("SIMULATE_SEEDS").unwrap_or(1000))
        }
    };
    counts.named().for_each(|(kind, count)| println!("{count:10} {kind:?}"));
    violations.iter().for_each(|(seed, what)| println!("VIOLATION in seed {seed}: {what}"));
    let faults: u64 = counts.failures.iter().sum();
    println!(r#"{{"seeds":{seeds},"faults":{faults},"violations":{}}}"#, violations.len());
    // The harness would print lines of its own after the last one.
    std::process::exit((!violations.is_empty()).into());
}
