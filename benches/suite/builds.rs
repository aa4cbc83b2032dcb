//! This build beside others of binwake, on every workload whose rate is published.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::drain::NARROW_TRANSACTIONS;
use crate::measure::{self, Gauge, Usage};
use crate::report::Target::AtLeast;
use crate::support::{Pipeline, Registry, unique};
use crate::workloads::{self, Workload};
use crate::{Bench, Benchmark, snapshot};

pub(crate) fn run(bench: &Bench, others: &[PathBuf], chosen: &[Benchmark]) {
    let ours = PathBuf::from(env!("CARGO_BIN_EXE_binwake"));
    let builds = &[&[ours], others].concat();
    for benchmark in chosen {
        let (name, workload) = match benchmark {
            Benchmark::Narrow => ("Narrow rows", workloads::narrow(bench, NARROW_TRANSACTIONS)),
            Benchmark::Single => ("Single-row transactions", workloads::single(bench)),
            Benchmark::Mixed => ("40 mixed columns", workloads::mixed(bench)),
            Benchmark::Large => ("36 kB rows", workloads::large(bench)),
            Benchmark::Tables => ("1,000 tables", workloads::tables(bench)),
            Benchmark::Formats => {
                formats(bench, builds);
                continue;
            }
            Benchmark::Snapshot => {
                first_load(bench, builds);
                continue;
            }
            _ => continue,
        };
        backlog(bench, builds, name, &workload, &|pipeline| pipeline);
    }
}

fn formats(bench: &Bench, builds: &[PathBuf]) {
    let (narrow, registry) = (workloads::narrow(bench, NARROW_TRANSACTIONS), Registry::shared());
    backlog(bench, builds, "JSON with schemas", &narrow, &|it| {
        it.with("records.format", "json-schemas")
    });
    backlog(bench, builds, "Avro", &narrow, &|it| {
        it.with("records.format", "avro").with("registry.url", registry.url())
    });
}

fn first_load(bench: &Bench, builds: &[PathBuf]) {
    let rows = bench.scaled(2_000_000);
    let database = snapshot::filled(bench, rows);
    in_turns(bench, builds, "Snapshot", rows, |build| {
        let pipeline = bench.pipeline(&database).without("snapshot.mode");
        Gauge::on_new_topics(&bench.kafka, &[pipeline.topic("t")]);
        catch_up(&builds[build], &pipeline)
    });
}

fn backlog(
    bench: &Bench,
    builds: &[PathBuf],
    name: &str,
    workload: &Workload,
    configure: &dyn Fn(Pipeline) -> Pipeline,
) {
    let (database, prefix) = (bench.new_database(&workload.schema), unique("builds"));
    let tables = Vec::from_iter(workload.captured.iter().map(|it| format!("{database}.{it}")));
    Gauge::on_new_topics(
        &bench.kafka,
        &Vec::from_iter(tables.iter().map(|it| format!("{prefix}.{it}"))),
    );
    // All write to the same topics, and take their positions before the rows are written.
    let positioned = |build: &PathBuf| {
        let pipeline = bench.pipeline(&database).with("capture.tables", tables.clone());
        let pipeline = configure(pipeline.with("kafka.topic_prefix", prefix.as_str()));
        catch_up(build, &pipeline);
        pipeline
    };
    let readers = |build| Vec::from_iter((0..=bench.runs).map(|_| positioned(build)));
    let mut readers = Vec::from_iter(builds.iter().map(readers));
    let work = workloads::repeated(&workload.step, workload.steps);
    bench.mysql.sql(&format!("USE {database}; {work}"));
    in_turns(bench, builds, name, workload.rows, |build| {
        catch_up(&builds[build], &readers[build].pop().unwrap())
    });
    bench.mysql.sql(&format!("DROP DATABASE {database}; FLUSH BINARY LOGS"));
    // The runs of one workload fill up to ten gigabytes.
    measure::delete_topics(&bench.kafka, &prefix);
}

/// The first round warms the broker up, and each round begins with another build.
fn in_turns(
    bench: &Bench,
    builds: &[PathBuf],
    name: &str,
    rows: u64,
    mut run: impl FnMut(usize) -> Usage,
) {
    let mut usages = vec![Vec::new(); builds.len()];
    for round in 0..=bench.runs as usize {
        for build in (0..builds.len()).map(|turn| (round + turn) % builds.len()) {
            measure::wait_for_quiet();
            usages[build].extend(Some(run(build)).filter(|_| round > 0));
        }
    }
    println!("\n{name}:\n");
    Usage::print_head();
    let usages = Vec::from_iter(usages.iter().map(|runs| Usage::median(runs)));
    usages[0].print("this build", rows);
    for (build, usage) in builds.iter().zip(&usages).skip(1) {
        assert_eq!(usage.records, usages[0].records);
        let other = build.file_name().unwrap().to_string_lossy();
        usage.print(&other, rows);
        let what = format!("{name}: rows/s, times those of {other}");
        bench.hold(&what, usage.seconds / usages[0].seconds, AtLeast(0.95));
    }
}

fn catch_up(build: &Path, pipeline: &Pipeline) -> Usage {
    let usual = pipeline.command("run", &["--until-caught-up"]);
    let mut command = Command::new(build);
    command
        .args(usual.get_args())
        .envs(usual.get_envs().filter_map(|(name, it)| Some((name, it?))));
    measure::to_its_end(pipeline, command, |_| ())
}
