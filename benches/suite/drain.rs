//! One backlog, drained by binwake, by its peer and by the two ceilings.

use std::time::Duration;

use crate::comparison::Comparison;
use crate::measure::{self, Gauge, Usage};
use crate::report::Target::{AtLeast, AtMost};
use crate::support::{Pipeline, Registry};
use crate::workloads::{self, Workload};
use crate::{Bench, ceilings};

pub(crate) const NARROW_TRANSACTIONS: u64 = 10_000;
/// Together they take about as long as the one of the peer.
const REHEARSALS: usize = 5;
const PEER_REHEARSAL: Duration = Duration::from_secs(8);

/// A workload's tables. Every reader takes its position before the rows are written.
pub(crate) struct Backlog<'a> {
    bench: &'a Bench,
    workload: &'a Workload,
    pub database: String,
}

pub(crate) fn run(bench: &Bench, workload: &Workload, name: &'static str, goal: f64) {
    Backlog::new(bench, workload).compare(name, goal, false);
}

pub(crate) fn schemas(bench: &Bench) {
    let workload = workloads::narrow(bench, NARROW_TRANSACTIONS / 2);
    Backlog::new(bench, &workload).compare("JSON with schemas", 10.0, true);
}

/// The broker and the peer are JVMs, whose compilers would otherwise work during the first runs.
pub(crate) fn warm_up(bench: &Bench) {
    let workload = workloads::narrow(bench, NARROW_TRANSACTIONS / 2);
    let backlog = Backlog::new(bench, &workload);
    let pipelines = Vec::from_iter((0..3).flat_map(|_| backlog.readers(|pipeline| pipeline)));
    let connector = bench.peer.as_ref().map(|peer| peer.connector(bench, &backlog.tables()));
    let connector = connector.map(|connector| connector.positioned());
    backlog.write();
    let records = median_of(&pipelines, measure::catch_up).records;
    connector.map(|connector| connector.deliver(records));
}

pub(crate) fn narrow(bench: &Bench) {
    let workload = workloads::narrow(bench, NARROW_TRANSACTIONS);
    let backlog = Backlog::new(bench, &workload);
    let starters = backlog.readers(|pipeline| pipeline);
    let Comparison { ours, bare, theirs, .. } = backlog.compare("Narrow rows", 15.0, false);
    let first =
        median_of(&starters, |pipeline| measure::run(pipeline, "run", &["--max-records", "1"]));
    let first = first.start_up + first.seconds;
    println!("\nFrom its start until its first record is committed, binwake takes {first:.2} s.");
    if let Some(bare) = bare {
        bench.hold("Narrow rows: CPU, times the bare producer's", ours.cpu / bare.cpu, AtMost(1.5));
    }
    let Some(theirs) = theirs else { return };
    bench.hold(
        "Narrow rows: Debezium's CPU, times binwake's",
        theirs.cpu / ours.cpu,
        AtLeast(15.0),
    );
    let memory = theirs.peak_mib / ours.peak_mib;
    bench.hold("Narrow rows: Debezium's memory, times binwake's", memory, AtLeast(8.0));
    bench.hold(
        "First record: Debezium's time, times binwake's",
        theirs.start_up / first,
        AtLeast(5.0),
    );
}

/// Without the peer and the ceilings.
pub(crate) fn alone(bench: &Bench, workload: &Workload) -> Usage {
    let backlog = Backlog::new(bench, workload);
    let pipelines = backlog.readers(|pipeline| pipeline);
    backlog.write();
    median_of(&pipelines, measure::catch_up)
}

pub(crate) fn tenfold(bench: &Bench) {
    let workload = workloads::narrow(bench, NARROW_TRANSACTIONS * 10);
    let ours = alone(bench, &workload);
    Usage::print_head();
    ours.print("binwake", workload.rows);
    bench.hold("Ten times the backlog: peak MiB", ours.peak_mib, measure::MEMORY);
}

pub(crate) fn formats(bench: &Bench) {
    const FORMATS: [&str; 4] = ["json", "json-schemas", "avro", "json with steps"];
    const STEPS: &str =
        "flatten = { enabled = true, deletes = 'rewrite', fields = ['op', 'source.ts_ms'] }
        transforms.steps = [
          { kind = 'extract-field', on = 'key', field = 'id' },
          { kind = 'replace-fields', rename = 'c:text' },
          { kind = 'cast', fields = 'k', to = 'string' },
          { kind = 'insert-field', field = 'origin', value = 'shop' }]";
    let (workload, registry) = (workloads::narrow(bench, NARROW_TRANSACTIONS), Registry::shared());
    let backlog = Backlog::new(bench, &workload);
    let readers = FORMATS.map(|format| {
        backlog.readers(|pipeline| match format {
            "avro" => pipeline.with("records.format", format).with("registry.url", registry.url()),
            "json with steps" => pipeline.with_toml(STEPS),
            _ => pipeline.with("records.format", format),
        })
    });
    backlog.write();
    let turn = |run: usize| readers.each_ref().map(|pipelines| measure::catch_up(&pipelines[run]));
    let turns = Vec::from_iter((0..bench.runs as usize).map(turn));
    let usages = [0, 1, 2, 3].map(|format| median_of(&turns, |turn| turn[format]));
    Usage::print_head();
    FORMATS.iter().zip(&usages).for_each(|(format, usage)| usage.print(format, workload.rows));
    let [json, _, avro, steps] = usages;
    bench.hold("Avro: rows/s, times plain JSON's", json.seconds / avro.seconds, AtLeast(0.8));
    bench.hold("Steps: rows/s, times plain JSON's", json.seconds / steps.seconds, AtLeast(0.7));
}

fn median_of<T>(runs: impl IntoIterator<Item = T>, run: impl Fn(T) -> Usage) -> Usage {
    Usage::median(&Vec::from_iter(runs.into_iter().map(run)))
}

impl<'a> Backlog<'a> {
    pub(crate) fn new(bench: &'a Bench, workload: &'a Workload) -> Self {
        Self { bench, workload, database: bench.new_database(&workload.schema) }
    }

    /// One for each run.
    pub(crate) fn readers(&self, configure: impl Fn(Pipeline) -> Pipeline) -> Vec<Pipeline> {
        let positioned = |_| {
            let pipeline = self.bench.pipeline(&self.database);
            let pipeline = configure(pipeline.with("capture.tables", self.tables()));
            Gauge::on_new_topics(&self.bench.kafka, &self.topics_of(&pipeline));
            pipeline.catch_up();
            pipeline
        };
        (0..self.bench.runs).map(positioned).collect()
    }

    /// All of these write to the same topics.
    fn rehearser(&self) -> Pipeline {
        let pipeline = self.bench.pipeline(&self.database).with("capture.tables", self.tables());
        let pipeline = pipeline.with("kafka.topic_prefix", "rehearsal");
        pipeline.catch_up();
        pipeline
    }

    pub(crate) fn write(&self) {
        let work = workloads::repeated(&self.workload.step, self.workload.steps);
        self.bench.mysql.sql(&format!("USE {}; {work}", self.database));
        measure::wait_for_quiet();
    }

    fn compare(&self, name: &'static str, goal: f64, has_schemas: bool) -> Comparison {
        let Self { bench, workload: Workload { rows, .. }, .. } = *self;
        let format = if has_schemas { "json-schemas" } else { "json" };
        let pipelines = self.readers(|pipeline| pipeline.with("records.format", format));
        // Hundreds of partitions take paths in both JVMs that the warm-up leaves cold, and schemas
        // do in the peer.
        let is_wide = self.workload.captured.len() > 1;
        let peer_rehearses = is_wide || has_schemas;
        let rehearsals =
            Vec::from_iter((0..REHEARSALS).filter(|_| is_wide).map(|_| self.rehearser()));
        let turns = bench.runs + u64::from(peer_rehearses);
        let mut connectors: Vec<_> = (bench.peer.iter())
            .flat_map(|peer| (0..turns).map(|_| peer.connector(bench, &self.tables())))
            .map(|connector| if has_schemas { connector.with_schemas() } else { connector })
            .map(|connector| connector.positioned())
            .collect();
        let start = bench.mysql.position();
        self.write();
        for pipeline in &rehearsals {
            measure::catch_up(pipeline);
        }
        if let Some(connector) = connectors.pop_if(|_| peer_rehearses) {
            connector.deliver_for(PEER_REHEARSAL, *rows);
        }

        // In turns, so that a cold broker or a slow minute counts against all alike.
        let (mut ours, mut bare, mut theirs, mut records) = (vec![], vec![], vec![], vec![]);
        for pipeline in &pipelines {
            measure::wait_for_quiet();
            let usage = measure::catch_up(pipeline);
            ours.push(usage);
            if !bench.is_quick {
                if records.is_empty() {
                    records = bench.kafka.read_all(&self.topics_of(pipeline));
                    assert_eq!(records.len() as u64, usage.records);
                    let values = records.iter().filter(|record| record.value.is_some());
                    assert_eq!(values.count() as u64, *rows);
                }
                bare.push(ceilings::produce(bench, &records));
            }
            measure::wait_for_quiet();
            theirs.extend(connectors.pop().map(|peer| peer.deliver(usage.records)));
        }
        let receiving = (0..bare.len()).map(|_| ceilings::receive(bench, &start)).collect();

        let comparison = Comparison::of_medians(&ours, [bare, receiving, theirs]);
        comparison.report(bench, name, *rows, goal);
        comparison
    }

    pub(crate) fn tables(&self) -> Vec<String> {
        self.workload.captured.iter().map(|table| format!("{}.{table}", self.database)).collect()
    }

    fn topics_of(&self, pipeline: &Pipeline) -> Vec<String> {
        self.workload.captured.iter().map(|table| pipeline.topic(table)).collect()
    }
}

impl Drop for Backlog<'_> {
    fn drop(&mut self) {
        self.bench.mysql.sql(&format!("DROP DATABASE {}; FLUSH BINARY LOGS", self.database));
    }
}
