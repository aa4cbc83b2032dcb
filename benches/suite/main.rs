//! The benchmarks: the built binary on real servers, beside its ceilings and, on request, its peer.
//! Each prints Markdown. Figures are comparable within one run only.

mod broker_cost;
mod builds;
mod burst;
mod cascades;
mod ceilings;
mod comparison;
mod cores;
mod discard;
mod distance;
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
mod tenants;
mod workloads;

use std::cell::LazyCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use clap::{Parser, ValueEnum};

use measure::Servers;
use peer::Peer;
use report::{Report, Target};
use support::{Kafka, Mysql, Pipeline};

/// The same as the binary's, so that the bare producer is not at a disadvantage.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const PARTITIONS: i32 = 6;
/// Otherwise a deleted topic costs whoever is measured a minute later.
const PROMPT_DELETION: &str = "log.segment.delete.delay.ms=0";

#[derive(Parser)]
struct Args {
    /// Which to run. Default: all
    benchmarks: Vec<Benchmark>,
    /// Measure Debezium on Kafka Connect too
    #[arg(long)]
    peer: bool,
    /// Leave out the two ceilings of each workload, and the floor and the idle time of the latency
    #[arg(long, conflicts_with = "chart")]
    quick: bool,
    /// The distances to measure at. The targets and the peer need 30
    #[arg(long, value_name = "MS", value_delimiter = ',', default_value = "2,30,80")]
    round_trips: Vec<u64>,
    /// The longest warm-up before a latency is measured. It ends once the JVMs compile little
    #[arg(long, value_name = "SECONDS", default_value = "40")]
    warm_up: u64,
    /// Runs of each measurement, whose median is reported
    #[arg(long, default_value = "3", value_parser = clap::value_parser!(u64).range(1..))]
    runs: u64,
    /// Multiplies the number of rows, and that of tables or pipelines where they are the load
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
    /// Half that backlog as JSON with schemas, beside the peer's with schemas
    Schemas,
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
    /// A backlog into distant brokers, and a backlog and a snapshot from a distant MySQL
    Distance,
    /// From commit to consumer at 200 transactions a second, with either server distant
    DistanceLatency,
    /// A first start beside 300 tables, and a snapshot of 300 small ones, with either server distant
    DistanceStart,
    /// Each thread's CPU time, and one and two threads into a sink that discards
    Cores,
    /// 15,000 tables, and 100,000 tables created and dropped
    Catalog,
    /// A restart after 1M commits
    Commits,
    /// Three workers under writes, of which one is killed and one is stopped
    Takeover,
    /// 1,000 pipelines of one database each, in one process
    ManyPipelines,
}

/// What every benchmark works with.
struct Bench {
    mysql: Mysql,
    kafka: Kafka,
    peer: Option<Peer>,
    runs: u64,
    scale: f64,
    is_quick: bool,
    round_trips: Vec<u64>,
    warm_up: Duration,
    report: Arc<Mutex<Report>>,
    family: OnceLock<cascades::Family>,
}

impl Bench {
    /// With a broker of its own, whose JVM this option of `scripts/stack start` sets up.
    fn new(args: &Args, report: &Arc<Mutex<Report>>, mysql: &Mysql, jvm: &str) -> Self {
        Self {
            mysql: mysql.clone(),
            kafka: Kafka::private(&[jvm, "--", PROMPT_DELETION]),
            peer: None,
            runs: args.runs,
            scale: args.scale,
            is_quick: args.quick,
            round_trips: args.round_trips.clone(),
            warm_up: Duration::from_secs(args.warm_up),
            report: Arc::clone(report),
            family: OnceLock::new(),
        }
    }

    fn hold(&self, what: &str, figure: f64, target: Target) {
        self.report.lock().unwrap().hold(what, figure, target);
    }

    fn servers(&self) -> Servers {
        Servers::of(&self.mysql, &self.kafka)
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

fn start_mysql(settings: &[&str]) -> Mysql {
    let mysql = Mysql::private("mysql-8.4", &[&["--"], settings].concat());
    mysql.sql(workloads::NUMBERS);
    mysql
}

fn main() -> ExitCode {
    let (args, report) = (Args::parse(), Arc::<Mutex<Report>>::default());
    measure::LOOKS_FOR_QUIET.store((30.0 * args.scale).ceil() as u64, Ordering::Relaxed);
    let mysql = LazyCell::new(|| {
        start_mysql(&["--innodb-buffer-pool-size=4G", "--innodb-redo-log-capacity=2G"])
    });
    // For what leaves thousands of tables or partitions behind. The limit is MySQL's default.
    let apart = || {
        let mysql = start_mysql(&["--innodb-buffer-pool-size=1G", "--max-connections=151"]);
        Bench::new(&args, &report, &mysql, "--full-jit")
    };
    // Each broker starts, with its peer, when a benchmark first needs it.
    let bench = LazyCell::new(|| {
        let mut bench = Bench::new(&args, &report, &mysql, "--full-jit");
        bench.peer = args.peer.then(|| Peer::start(&bench.kafka, false));
        if args.peer {
            drain::warm_up(&bench);
        }
        bench
    });
    let low_pause = LazyCell::new(|| {
        let mut bench = Bench::new(&args, &report, &mysql, "--low-pause");
        bench.peer = args.peer.then(|| Peer::start(&bench.kafka, true));
        bench
    });
    let run = |benchmark: Benchmark| match benchmark {
        Benchmark::Narrow => drain::narrow(&bench),
        Benchmark::Tenfold => drain::tenfold(&bench),
        Benchmark::Formats => drain::formats(&bench),
        Benchmark::Schemas => drain::schemas(&bench),
        Benchmark::Single => {
            drain::run(&bench, &workloads::single(&bench), "Single-row transactions", 15.0)
        }
        Benchmark::Mixed => drain::run(&bench, &workloads::mixed(&bench), "40 mixed columns", 12.0),
        Benchmark::Large => drain::run(&bench, &workloads::large(&bench), "36 kB rows", 3.5),
        Benchmark::Tables => drain::run(&bench, &workloads::tables(&bench), "1,000 tables", 8.0),
        Benchmark::Burst => burst::run(&bench),
        Benchmark::Snapshot => snapshot::growth(&bench),
        Benchmark::SnapshotPeer => snapshot::beside_the_peer(&bench),
        Benchmark::CascadeRate => cascades::rate(&bench),
        Benchmark::Cascade => cascades::delay(&bench),
        Benchmark::Repair => repairs::run(&bench),
        Benchmark::Latency => latency::busy(&low_pause),
        Benchmark::Trickle => latency::trickle(&low_pause),
        Benchmark::Distance => distance::rates(&bench),
        Benchmark::DistanceLatency => distance::delays(&low_pause),
        Benchmark::DistanceStart => distance::starts(&apart()),
        Benchmark::Cores => cores::run(&bench),
        Benchmark::Catalog => scale::catalog(&bench),
        Benchmark::Commits => scale::commits(&bench),
        Benchmark::Takeover => service::takeover(&bench),
        Benchmark::ManyPipelines => tenants::run(&apart()),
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
