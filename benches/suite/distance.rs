//! Rates, delays and starts with a server that a relay makes distant.

use std::time::Duration;

use crate::drain::{Backlog, NARROW_TRANSACTIONS};
use crate::measure::{self, Usage, percentile};
use crate::peer::Connector;
use crate::report::Target::{AtLeast, AtMost, Below};
use crate::steady::{Figures, Load};
use crate::support::{Distant, Pipeline};
use crate::{Bench, PARTITIONS, latency, workloads};

/// The round trip that the targets are for, and at which the peer runs, in milliseconds.
const JUDGED: u64 = 30;
/// A slow run is stopped after so long, and its rate counts.
const LONGEST_RUN: Duration = Duration::from_secs(12);
const TABLES: u64 = 300;

#[derive(Clone, Copy, PartialEq)]
enum Server {
    Kafka,
    Mysql,
}

impl Server {
    fn name(self) -> &'static str {
        match self {
            Self::Kafka => "Kafka",
            Self::Mysql => "MySQL",
        }
    }

    fn at(self, bench: &Bench, millis: u64) -> Relay {
        let round_trip = Duration::from_millis(millis);
        let distant = match self {
            Self::Kafka => Distant::broker(&bench.kafka, round_trip),
            Self::Mysql => Distant::server(bench.mysql.port(), round_trip),
        };
        Relay(self, distant)
    }
}

struct Relay(Server, Distant);

impl Relay {
    fn carry(&self, pipeline: Pipeline) -> Pipeline {
        match self {
            Self(Server::Kafka, distant) => pipeline.with("kafka.brokers", distant.address()),
            Self(Server::Mysql, distant) => pipeline.with("mysql.port", i64::from(distant.port())),
        }
    }
}

/// Runs a pipeline until it has caught up, through a relay if a round trip is given.
fn run(
    bench: &Bench,
    mut pipeline: Pipeline,
    (server, millis): (Server, Option<u64>),
    flags: &[&str],
) -> Usage {
    let relay = millis.map(|millis| server.at(bench, millis));
    if let Some(relay) = &relay {
        pipeline = relay.carry(pipeline);
    }
    measure::wait_for_quiet();
    let usage = measure::run(&pipeline, "run", &[&["--until-caught-up"], flags].concat());
    measure::delete_topics(&bench.kafka, &pipeline.prefix);
    usage
}

/// The relay takes CPU time from the same cores, so shares are judged against a relay without delay.
pub(crate) fn rates(bench: &Bench) {
    let cases = [
        ("backlog into six partitions", Server::Kafka, PARTITIONS, false),
        ("backlog into one partition", Server::Kafka, 1, false),
        ("backlog", Server::Mysql, PARTITIONS, false),
        ("snapshot", Server::Mysql, PARTITIONS, true),
    ];
    let workload = workloads::narrow(bench, NARROW_TRANSACTIONS * 3);
    let backlog = Backlog::new(bench, &workload);
    let delays = [0].iter().chain(&bench.round_trips).copied().map(Some);
    let ways = Vec::from_iter([None].into_iter().chain(delays));
    let readers = cases.map(|(_, _, partitions, is_snapshot)| {
        let reader = |_| {
            let pipeline = bench.pipeline(&backlog.database);
            bench.kafka.create_topic(&pipeline.topic("t"), partitions, &[]);
            if is_snapshot {
                return pipeline.without("snapshot.mode");
            }
            pipeline.catch_up();
            pipeline
        };
        Vec::from_iter(ways.iter().map(|_| Vec::from_iter((0..bench.runs).map(reader))))
    });
    let relay = Server::Kafka.at(bench, JUDGED);
    let peer = bench.peer.iter().filter(|_| bench.round_trips.contains(&JUDGED));
    let connectors =
        peer.flat_map(|peer| (0..bench.runs).map(|_| peer.connector(bench, &backlog.tables())));
    let connectors = Vec::from_iter(connectors.map(|it| it.through(&relay.1).positioned()));
    backlog.write();

    let longest = format!("{}s", LONGEST_RUN.as_secs());
    let mut judged = Vec::new();
    println!(
        "| | round trip | records/s | of the direct rate | of the rate without delay | seconds \
         | cores busy | peak MiB |\n|---|---|--:|--:|--:|--:|--:|--:|"
    );
    for ((name, server, ..), readers) in cases.into_iter().zip(readers) {
        let name = format!("{}, {name}", server.name());
        let usages = Vec::from_iter(ways.iter().zip(readers).map(|(&way, pipelines)| {
            let run = |pipeline| run(bench, pipeline, (server, way), &["--max-duration", &longest]);
            median_by_rate(pipelines.into_iter().map(run).collect())
        }));
        for (way, usage) in ways.iter().zip(&usages) {
            let [of_direct, of_relayed] = [0, 1].map(|near| usage.rate() / usages[near].rate());
            println!(
                "| {name} | {} | {:.0} | {of_direct:.2} | {of_relayed:.2} | {:.2} | {:.2} | {:.0} |",
                way.map_or("direct".into(), |millis| format!("{millis} ms")),
                usage.rate(),
                usage.seconds,
                usage.machine_cpu / usage.seconds,
                usage.peak_mib
            );
            if *way == Some(JUDGED) {
                let what = format!("Distant {name}: share of the near rate");
                bench.hold(&what, of_relayed, AtLeast(0.7));
                judged.push(*usage);
            }
        }
    }
    if !connectors.is_empty() {
        measure::wait_for_quiet();
        let deliver = |it: Connector<'_>| it.deliver_for(LONGEST_RUN, workload.rows);
        let theirs = median_by_rate(connectors.into_iter().map(deliver).collect()).rate();
        println!("\nAt {JUDGED} ms from Kafka, Debezium writes {theirs:.0} records/s.");
        let what = "Distant Kafka, backlog into six partitions: rate, times Debezium's";
        bench.hold(what, judged[0].rate() / theirs, AtLeast(8.0));
    }
    if let Some(peak) = judged.iter().map(|usage| usage.peak_mib).reduce(f64::max) {
        bench.hold("Distance: peak MiB", peak, measure::MEMORY);
    }
}

fn median_by_rate(mut runs: Vec<Usage>) -> Usage {
    runs.sort_by(|a, b| a.rate().total_cmp(&b.rate()));
    runs[runs.len() / 2]
}

pub(crate) fn delays(bench: &Bench) {
    // Round trips outweigh what a longer warm-up would bring.
    let longest_warm_up = bench.warm_up.min(Duration::from_secs(9));
    let load = Load { per_second: 200, stretches: 1, longest_warm_up };
    let mut all: Vec<(u64, Figures)> = Vec::new();
    for server in [Server::Kafka, Server::Mysql] {
        for &millis in &bench.round_trips {
            let relay = server.at(bench, millis);
            let name = format!("binwake, {} at {millis} ms", server.name());
            let (ours, _) = load.on_binwake(bench, &name, |pipeline| relay.carry(pipeline));
            let mut theirs = Vec::new();
            if (server, millis) == (Server::Kafka, JUDGED) {
                theirs = load.on_the_peer(bench, |connector| connector.through(&relay.1));
                let what = "Distant Kafka: median delay";
                bench.hold(
                    &format!("{what} in round trips"),
                    ours.p50 / millis as f64,
                    AtMost(4.0),
                );
                latency::hold_against(bench, what, &ours, &theirs, |it| it.p50, Below(1.0));
            }
            all.extend([ours].into_iter().chain(theirs).map(|figures| (millis, figures)));
        }
    }
    println!(
        "| | round trip in ms | p50 ms | p99 ms | p50 in round trips | Kafka transactions/s |\n\
         |---|--:|--:|--:|--:|--:|"
    );
    for (millis, Figures { name, p50, p99, transactions, seconds, .. }) in all {
        let (trips, commits) = (p50 / millis as f64, transactions as f64 / seconds);
        println!("| {name} | {millis} | {p50:.1} | {p99:.1} | {trips:.1} | {commits:.1} |");
    }
}

pub(crate) fn starts(bench: &Bench) {
    let tables = bench.scaled(TABLES).max(1);
    let table = |number| {
        format!(
            "CREATE TABLE t{number} {}; INSERT INTO t{number} {};",
            workloads::NARROW_COLUMNS,
            workloads::narrow_rows("0", 10)
        )
    };
    let database = bench.new_database(&String::from_iter((0..=tables).map(table)));
    let capturing = |numbers: std::ops::RangeInclusive<u64>| {
        let names = Vec::from_iter(numbers.map(|number| format!("{database}.t{number}")));
        bench.pipeline(&database).without("snapshot.mode").with("capture.tables", names)
    };
    let start = |way| run(bench, capturing(0..=0), way, &[]).start_up;
    let snapshot = |way| {
        let usage = run(bench, capturing(1..=tables), way, &[]);
        assert_eq!(usage.records, tables * 10);
        usage.start_up + usage.seconds
    };
    let near = (Server::Kafka, None);
    // Warms the broker up.
    snapshot(near);

    println!(
        "| | first start beside {tables} uncaptured tables, seconds until ready \
         | start and snapshot of {tables} small tables, seconds |\n|---|--:|--:|"
    );
    let distant = [Server::Kafka, Server::Mysql]
        .map(|server| bench.round_trips.iter().map(move |&millis| (server, Some(millis))));
    for way @ (server, millis) in [near].into_iter().chain(distant.into_iter().flatten()) {
        let start = percentile((0..bench.runs).map(|_| start(way)).collect(), 50);
        let snapshot = percentile((0..bench.runs).map(|_| snapshot(way)).collect(), 50);
        let name = server.name();
        let place = millis.map_or("direct".into(), |millis| format!("{name} at {millis} ms"));
        println!("| {place} | {start:.2} | {snapshot:.2} |");
        if millis == Some(JUDGED) {
            bench.hold(&format!("Distant {name}: seconds of a first start"), start, AtMost(2.0));
        }
        if way == (Server::Kafka, Some(JUDGED)) {
            let what = format!("Distant Kafka: seconds to snapshot {tables} small tables");
            bench.hold(&what, snapshot, AtMost(8.0));
        }
    }
}
