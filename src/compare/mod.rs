//! Holds the records that a pipeline would send against those that Debezium has sent.
//!
//! The pipeline runs in this process over the recent stretch of the log, and its records wait in a
//! file. The topics are read afterwards, so Debezium has had every change of that stretch to send,
//! unless it lags. Only the log and the topics are read, both as a side reader does.

mod differences;
mod matcher;
mod record;
mod report;
mod schemas;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use crate::config::{ExistingRows, FirstStart, Pipeline, SnapshotMode};
use crate::engine::{Batch, Bounds, Ended, RunSettings};
use crate::kafka::{Seen, TopicScanner};
use crate::metrics::Metrics;
use crate::model::{Fault, Operation, Start, Symptom, Table};
use crate::registry::Registry;
use crate::runtime::{Job, cluster, open_source};
use crate::state::State;
use crate::threads::block_on;
use differences::Comparer;
use matcher::Matcher;
use record::ComparedRecord;
use report::Report;

/// How far the clock of Debezium's host may be behind MySQL's.
const CLOCK_SKEW: Duration = Duration::from_secs(300);
const POLL_INTERVAL: Duration = Duration::from_millis(200);

pub(crate) struct Options {
    pub since: Timestamp,
    /// How many changes to compare. It bounds the memory.
    pub max_records: u64,
    /// How long to wait for the next record that Debezium has yet to send.
    pub wait: Duration,
}

/// Blocks.
pub(crate) fn compare(config: &Pipeline, options: &Options) -> Result<Report, Fault> {
    let mut scanner = TopicScanner::new(cluster(config)?)?.moving_back(config.moved_ids());
    let tables = block_on(captured_tables(config))??;
    let registry = config.registry.as_ref().map(Registry::open).transpose()?.unwrap_or_default();
    let own_schemas = Arc::<Registry>::default();
    let comparer = Comparer::new(config, &tables, [Arc::clone(&own_schemas), registry.into()]);
    let mut matcher = Matcher::new(config, comparer, options);

    let ended = read_log(config, options, own_schemas, &mut matcher)?;
    read_topics(&mut scanner, options, &mut matcher)?;
    let mut report = matcher.finish(ended != Ended::MaxRecords)?;
    if ended == Ended::MaxRecords {
        let most = options.max_records;
        report
            .notes
            .push(format!("only the first {most} changes were compared; see --max-records"));
    }
    Ok(report)
}

async fn captured_tables(config: &Pipeline) -> Result<Vec<Table>, Fault> {
    let mut inspector = open_source(config, &Metrics::default(), None).await?.inspector;
    let (live, _) = inspector.first_catalog(&config.capture.filter).await?;
    inspector.hang_up().await;
    let (filter, ignores_case) = (&config.capture.filter, live.dialect().ignores_case());
    let captured = live
        .tables()
        .filter(|(name, _)| filter.captures(name, ignores_case, |it| live.get(it).is_some()));
    Ok(captured.filter_map(|(_, entry)| entry.known().map(|it| Table::clone(it))).collect())
}

/// Runs the pipeline's stream into the matcher, with `schemas` in place of the registry.
fn read_log(
    config: &Pipeline,
    options: &Options,
    schemas: Arc<Registry>,
    matcher: &mut Matcher<'_>,
) -> Result<Ended, Fault> {
    let start = FirstStart { at: Start::Time(options.since), existing_rows: ExistingRows::Skip };
    let mut config = Pipeline { start: Some(start), signal_topic: None, ..config.clone() };
    config.snapshot.mode = SnapshotMode::Never;
    config.capture.filter.forget_signal_table();
    (config.records.heartbeat, config.records.schema_changes) = (None, false);

    let consumer = |Batch { records, checkpoint, .. }: &Batch, topics: &[String]| {
        for record in records
            .list
            .iter()
            .filter(|it| !matches!(it.operation, Operation::Read | Operation::Notice))
        {
            matcher.add_ours(
                &topics[record.topic.0 as usize],
                &ComparedRecord::ours(records, record),
            )?;
        }
        matcher.end = checkpoint.position.place.clone();
        Ok(())
    };
    let max_records = Some(options.max_records);
    let bounds = Bounds { until_caught_up: true, max_records, ..Bounds::default() };
    let (stop, metrics) = Default::default();
    let job =
        Job { settings: RunSettings::new(config, bounds), stop, metrics, started: Instant::now() };
    block_on(job.run_locally(State::default(), schemas, Box::new(consumer)))?.map_err(|fault| {
        let fix = match fault.symptom {
            Some(Symptom::NotInLog) => "give --since a time that the binlog reaches",
            Some(Symptom::Redefined) => "give --since a time after the last DDL on that table",
            _ => return fault,
        };
        Fault { fix: fix.into(), ..fault }
    })
}

/// Reads until every record of ours has met Debezium's, or Debezium brings no more of them.
fn read_topics(
    scanner: &mut TopicScanner,
    options: &Options,
    matcher: &mut Matcher<'_>,
) -> Result<(), Fault> {
    let earliest = (options.since.as_millisecond() - CLOCK_SKEW.as_millis() as i64).max(0);
    let mut offsets = BTreeMap::new();
    for topic in matcher.topics() {
        let first = scanner.offsets_at(&topic, earliest)?;
        offsets.insert(topic, first);
    }
    let (mut met, mut moved_at, mut has_told) = (0, Instant::now(), false);
    loop {
        for (topic, from) in &mut offsets {
            let partitions = scanner.spans(topic)?.len();
            let mut take = |seen: Seen<'_>| matcher.add_theirs((topic, partitions), &seen);
            *from = scanner.scan_from(topic, from, &mut take)?;
        }
        if matcher.met != met {
            (met, moved_at) = (matcher.met, Instant::now());
        }
        if !matcher.awaits_records() || moved_at.elapsed() >= options.wait {
            return Ok(());
        }
        if !std::mem::replace(&mut has_told, true) {
            let wait = humantime::format_duration(options.wait);
            tracing::info!("waiting for Debezium's records, up to {wait} for each next one");
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}
