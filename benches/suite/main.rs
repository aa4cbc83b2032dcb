//! The benchmarks: the built binary on real servers, beside its ceilings and, on request, its peer.
//! Each prints Markdown. Figures are comparable within one run only.

mod broker_cost;
mod builds;
mod burst;
mod cascades;
mod ceilings;
mod comparison;
mod drain;
mod jvm;
mod latency;
mod measure;
mod peer;
mod repairs;
mod report;
mod scale;
mod service;
mod snapshot;
mod steady;
#[allow(dead_code, unused_imports, reason = "the tests use the rest of it")]
#[path = "../../tests/integration/support/mod.rs"]
mod support;
mod workloads;

use std::cell::LazyCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use clap::{Parser, ValueEnum};

use comparison::Goal;
use peer::Peer;
use report::{Report, Target};
use support::{Kafka, Mysql, Pipeline};

/// The same as the binary's, so that the bare producer is not at a disadvantage.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const PARTITIONS: i32 = 6;

#[derive(Parser)]
struct Args {
    /// Which to run. Default: all
    benchmarks: Vec<Benchmark>,
    /// Measure Debezium on Kafka Connect too
    #[arg(long)]
    peer: bool,
    /// Leave out the ceilings, the floor of the latency and the idle time, for a quick look
    #[arg(long, conflicts_with = "peer")]
    alone: bool,
    /// The longest warm-up before a latency is measured. It ends once the JVMs compile little
    #[arg(long, value_name = "SECONDS", default_value = "40")]
    warm_up: u64,
    /// Runs of each measurement, whose median is reported
    #[arg(long, default_value = "3", value_parser = clap::value_parser!(u64).range(1..))]
    runs: u64,
    /// Multiplies the number of rows
    #[arg(long, default_value = "1")]
    scale: f64,
    /// With --peer, draws the rates into this SVG file
    #[arg(long, requires = "peer")]
    chart: Option<PathBuf>,
    /// Measure only the rates of this build beside those of other binwake binaries
    #[arg(long, value_name = "BINARY", conflicts_with = "peer")]
    against: Vec<PathBuf>,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Benchmark {
    /// A backlog of 1M changes to narrow rows, 100 a transaction
    Narrow,
    /// Memory on ten times that backlog
    Tenfold,
    /// That backlog as plain JSON, as JSON with schemas, as Avro, and through a usual chain of steps
    Formats,
    /// 200,000 transactions of one row
    Single,
    /// 40 mixed columns, mostly updates
    Mixed,
    /// Rows of 36 kB
    Large,
    /// 1,000 tables, of which 100 are captured
    Tables,
    /// One transaction of 20,000 rows of 36 kB into three brokers
    Burst,
    /// Snapshots of 1M and 10M rows, a writer beside them, and verify
    Snapshot,
    /// A snapshot of 5M rows beside the peer's
    SnapshotPeer,
    /// A backlog and snapshots of a table with a cascading key, beside one with RESTRICT
    CascadeRate,
    /// Cascades of five rows out of 5M: one at a time, and 1,000 a second
    Cascade,
    /// Repairs of a whole table of 3M rows and verify, beside its snapshot
    Repair,
    /// From commit to consumer at 2,000 transactions a second, and the broker's cost; then idle
    Latency,
    /// The same at 50 transactions a second
    Trickle,
    /// 15,000 tables, and 100,000 tables created and dropped
    Catalog,
    /// A restart after 1M commits
    Commits,
    /// Three workers under writes, of which one is killed and one is stopped
    Takeover,
    /// 100 idle pipelines in one process
    IdlePipelines,
}

/// What every benchmark works with.
struct Bench {
    mysql: Mysql,
    kafka: Kafka,
    peer: Option<Peer>,
    runs: u64,
    scale: f64,
    is_alone: bool,
    warm_up: Duration,
    report: Arc<Mutex<Report>>,
    family: OnceLock<cascades::Family>,
}

impl Bench {
    /// With a broker of its own, which `scripts/stack start` gets these options for.
    fn new(args: &Args, report: &Arc<Mutex<Report>>, mysql: &Mysql, broker: &[&str]) -> Self {
        Self {
            mysql: mysql.clone(),
            kafka: Kafka::private(broker),
            peer: None,
            runs: args.runs,
            scale: args.scale,
            is_alone: args.alone,
            warm_up: Duration::from_secs(args.warm_up),
            report: Arc::clone(report),
            family: OnceLock::new(),
        }
    }

    fn hold(&self, what: &str, figure: f64, target: Target) {
        self.report.lock().unwrap().hold(what, figure, target);
    }

    fn scaled(&self, count: u64) -> u64 {
        (count as f64 * self.scale) as u64
    }

    /// With binwake's defaults, but for the snapshot, which the caller turns on.
    fn pipeline(&self, database: &str) -> Pipeline {
        Pipeline::capturing(&self.mysql, &self.kafka, database)
            .without("kafka.partitions")
            .with("snapshot.mode", "never")
    }

    fn new_database(&self, schema: &str) -> String {
        let name = support::unique("db");
        self.mysql.sql(&format!("CREATE DATABASE {name}; USE {name}; {schema}"));
        name
    }
}

fn main() -> ExitCode {
    let (args, report) = (Args::parse(), Arc::<Mutex<Report>>::default());
    let mysql = Mysql::private(
        "mysql-8.4",
        &["--", "--innodb-buffer-pool-size=4G", "--innodb-redo-log-capacity=2G"],
    );
    mysql.sql(workloads::NUMBERS);
    // Each broker starts, with its peer, when a benchmark first needs it.
    let bench = LazyCell::new(|| {
        let mut bench = Bench::new(&args, &report, &mysql, &["--full-jit"]);
        bench.peer = args.peer.then(|| Peer::start(&bench.kafka, false));
        if args.peer {
            drain::warm_up(&bench);
        }
        bench
    });
    let low_pause = LazyCell::new(|| {
        let mut bench = Bench::new(&args, &report, &mysql, &["--low-pause"]);
        bench.peer = args.peer.then(|| Peer::start(&bench.kafka, true));
        bench
    });
    let run = |benchmark: Benchmark| match benchmark {
        Benchmark::Narrow => drain::narrow(&bench),
        Benchmark::Tenfold => drain::tenfold(&bench),
        Benchmark::Formats => drain::formats(&bench),
        Benchmark::Single => drain::run(
            &bench,
            &workloads::single(&bench),
            "Single-row transactions",
            Goal::Times(8.0),
        ),
        Benchmark::Mixed => {
            drain::run(&bench, &workloads::mixed(&bench), "40 mixed columns", Goal::Times(8.0))
        }
        Benchmark::Large => {
            drain::run(&bench, &workloads::large(&bench), "36 kB rows", Goal::TimesOrBare(2.0))
        }
        Benchmark::Tables => {
            drain::run(&bench, &workloads::tables(&bench), "1,000 tables", Goal::Times(8.0))
        }
        Benchmark::Burst => burst::run(&bench),
        Benchmark::Snapshot => snapshot::growth(&bench),
        Benchmark::SnapshotPeer => snapshot::beside_the_peer(&bench),
        Benchmark::CascadeRate => cascades::rate(&bench),
        Benchmark::Cascade => cascades::delay(&bench),
        Benchmark::Repair => repairs::run(&bench),
        Benchmark::Latency => latency::busy(&low_pause),
        Benchmark::Trickle => latency::trickle(&low_pause),
        Benchmark::Catalog => scale::catalog(&bench),
        Benchmark::Commits => scale::commits(&bench),
        Benchmark::Takeover => service::takeover(&bench),
        Benchmark::IdlePipelines => service::idle_pipelines(&bench),
    };

    let chosen =
        if args.benchmarks.is_empty() { Benchmark::value_variants() } else { &args.benchmarks };
    let mut outcome = ExitCode::SUCCESS;
    if args.against.is_empty() {
        for &benchmark in chosen {
            let (value, began) = (benchmark.to_possible_value().unwrap(), Instant::now());
            println!("\n### {}\n", value.get_help().unwrap());
            if catch_unwind(AssertUnwindSafe(|| run(benchmark))).is_err() {
                report.lock().unwrap().broke_off(value.get_name());
                outcome = ExitCode::FAILURE;
            }
            println!("\n`{}` took {} s.", value.get_name(), began.elapsed().as_secs());
        }
    } else {
        builds::run(&bench, &args.against, chosen);
    }
    let report = report.lock().unwrap();
    report.print();
    args.chart.iter().for_each(|file| report.draw(file));
    outcome
}
