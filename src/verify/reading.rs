//! Reads both sides into the intake.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::choice::RowTopics;
use super::classifier::{CapturedTable, Classified, Classifier, RawRecord};
use super::entry::RowEntry;
use super::intake::Intake;
use super::report::ReportNote;
use super::shape;
use crate::config::Pipeline;
use crate::engine::read::LEFT_OUT;
use crate::engine::{Batch, Bounds, RunSettings};
use crate::kafka::{Seen, TopicScanner};
use crate::model::{Fault, Operation};
use crate::readback::{Author, Authorship, Traces, WriterId};
use crate::registry::{Registry, Unpacker};
use crate::runtime::{Job, OtherPipelines};
use crate::schema::Entry;
use crate::state::{Definition, State, Subject};
use crate::threads::block_on;

const LINE_INTERVAL: Duration = Duration::from_secs(10);

pub(super) fn read_topics(
    config: &Pipeline,
    mut scanner: TopicScanner,
    mut others: OtherPipelines,
    members: &[CapturedTable],
    authorship: &mut Authorship,
    intake: &mut Intake,
) -> Result<Option<ReportNote>, Fault> {
    let registry = config.registry.as_ref().map(Registry::open).transpose()?.unwrap_or_default();
    let mut classifier = Classifier::new(config, members, Unpacker::new(registry.into(), config));
    let mut last_line = Instant::now();
    let mut by_topic = BTreeMap::<_, Vec<_>>::new();
    for (number, audit) in intake.audits.iter().enumerate() {
        by_topic.entry(audit.report.topic.clone()).or_default().push(number);
    }
    for (topic, tables) in by_topic {
        // A truncate voids records of other partitions too, so it must be known before them.
        if config.sends_truncates() {
            scanner.scan(&topic, &mut |seen| match seen.key {
                Some(_) => Ok(()),
                None => classifier.classify(&raw(&topic, &seen, authorship), |record| {
                    let writer = writer_of(config, &mut others, authorship, &seen, record)?;
                    audit_of(record)
                        .filter(|_| authorship.author(writer) != Author::Another)
                        .into_iter()
                        .for_each(|at| intake.note_truncate(at, &seen, record));
                    Ok(())
                }),
            })?;
        }
        // Rows without a key need one spelling from the first on, and Debezium's may be in any partition.
        if authorship.took_over() && tables.iter().any(|&at| intake.audits[at].key.is_empty()) {
            scanner.scan(&topic, &mut |seen| match seen.key.or(seen.retry_count()) {
                Some(_) => Ok(()),
                None => classifier.classify(&raw(&topic, &seen, authorship), |record| {
                    let writer = writer_of(config, &mut others, authorship, &seen, record)?;
                    if let Some(at) = audit_of(record) {
                        intake.audits[at as usize].debezium.is_needed |=
                            authorship.is_connector(writer);
                    }
                    Ok(())
                }),
            })?;
        }
        classifier.rewind();
        let (mut records, mut foreign, mut times) = (0u64, 0, HashMap::<i32, i64>::default());
        let scanned = scanner.scan(&topic, &mut |seen| {
            if records % 4096 == 0 && last_line.elapsed() > LINE_INTERVAL {
                last_line = Instant::now();
                tracing::info!("reading topic {topic}: {records} records so far");
            }
            records += 1;
            let time = times.entry(seen.partition).or_default();
            *time = seen.timestamp.max(*time);
            classifier.classify(&raw(&topic, &seen, authorship), |record| {
                foreign += u64::from(record.member.is_none() && record.has_value);
                let Some(table) = audit_of(record) else { return Ok(()) };
                let writer = writer_of(config, &mut others, authorship, &seen, record)?;
                // With no key, its rows would only be counted among the table's own.
                if record.key.is_none() && authorship.author(writer) == Author::Another {
                    intake.audits[table as usize].others_keyless += 1;
                    return Ok(());
                }
                let entry = RowEntry { table, writer, time: *time, ..RowEntry::default() };
                intake.topic_record((entry, authorship.is_connector(writer)), &seen, record)
            })
        })?;
        for table in tables {
            (intake.audits[table].scanned, intake.audits[table].foreign) = (scanned, foreign);
        }
    }
    let unknown: Vec<_> =
        classifier.unpacker.unknown_ids().iter().take(10).map(u32::to_string).collect();
    let text = format!(
        "records name schemas that [registry] does not have, such as {}, and count as unreadable",
        unknown.join(", ")
    );
    Ok((!unknown.is_empty()).then_some(ReportNote { about: "unknown_schema", text }))
}

/// Runs the pipeline itself from the checkpoint, into the intake instead of Kafka. Gives the topics
/// that it has routed rows to by their values.
pub(super) fn read_tables(
    config: &Pipeline,
    state: State,
    members: &[CapturedTable],
    intake: &mut Intake,
) -> Result<RowTopics, Fault> {
    let mut names = Vec::from_iter(intake.audits.iter().map(|audit| audit.name.clone()));
    names.dedup();
    let (config, schemas) = (shape::for_reading(config), Arc::default());
    let (mut members, mut row_topics) = (members.to_vec(), RowTopics::new());
    members.iter_mut().for_each(|it| it.is_flat = it.place.is_some());
    let mut classifier =
        Classifier::new(&config, &members, Unpacker::new(Arc::clone(&schemas), &config));
    // This reading repairs nothing. It only names the tables that the pipeline will repair.
    let mut marked = BTreeSet::new();
    let consumer = |batch: &Batch, topics: &[String]| {
        take_definitions(intake, batch, &config);
        for (subject, definition) in &batch.definitions {
            if let (Subject::Snapshot(name), Definition::Snapshot(progress)) = (subject, definition)
            {
                row_topics.entry(name.clone()).or_default().extend(progress.topics.iter().cloned());
            }
        }
        if config.repair.enabled && batch.checkpoint.cascades.keys().ne(&marked) {
            marked = batch.checkpoint.cascades.keys().cloned().collect();
            for audit in &mut intake.audits {
                audit.has_unlogged_change |= marked.contains(&audit.name.to_string());
            }
        }
        batch.records.list.iter().try_for_each(|record| {
            let (topic, records) = (&topics[record.topic.0 as usize], &batch.records);
            let is_row = record.operation == Operation::Read;
            let is_left_out = records.headers(record).any(|(name, _)| name == LEFT_OUT.as_bytes());
            let (key, value) = (records.key(record), records.value(record));
            let raw = RawRecord { topic, partition: 0, key, value, is_own: true };
            classifier.classify(&raw, |record| {
                audit_of(record).map_or(Ok(()), |table| {
                    intake.local_record(table, (is_row, is_left_out), record)
                })
            })
        })
    };
    let bounds = Bounds { until_caught_up: true, ..Bounds::default() };
    let settings =
        RunSettings { chosen_tables: Some(names), ..RunSettings::new(config.clone(), bounds) };
    let (stop, metrics) = Default::default();
    let job = Job { settings, stop, metrics, started: Instant::now() };
    block_on(job.run_locally(state, schemas, Box::new(consumer)))??;
    Ok(row_topics)
}

fn raw<'a>(topic: &'a str, seen: &Seen<'a>, authorship: &Authorship) -> RawRecord<'a> {
    let is_own = authorship.is_own(seen.batch.and_then(|batch| batch.producer));
    RawRecord { topic, partition: seen.partition, key: seen.key, value: seen.value, is_own }
}

fn writer_of(
    config: &Pipeline,
    others: &mut OtherPipelines,
    authorship: &mut Authorship,
    seen: &Seen<'_>,
    record: &Classified<'_>,
) -> Result<WriterId, Fault> {
    let producer = seen.batch.and_then(|batch| batch.producer);
    producer.map_or(Ok(()), |id| others.meet(id, authorship))?;
    Ok(authorship.note(producer, || {
        let is_marked = |it: &CapturedTable| !it.route.is_routed || !it.route.key_fields.is_empty();
        let is_ours = record.member.is_some_and(|it| it.is_flat && is_marked(it));
        Traces::of(record.source(), seen.retry_count(), &config.kafka.topic_prefix, is_ours)
    }))
}

fn audit_of(record: &Classified<'_>) -> Option<u32> {
    record.member?.audit
}

fn take_definitions(intake: &mut Intake, batch: &Batch, config: &Pipeline) {
    for (subject, definition) in &batch.definitions {
        let (Subject::Table(name) | Subject::Lineage(name)) = subject else { continue };
        let first = intake.audits.partition_point(|audit| audit.name < *name);
        for audit in intake.audits[first..].iter_mut().take_while(|audit| audit.name == *name) {
            match (subject, definition) {
                (_, Definition::Table(Entry::Known(table))) => audit.take_definition(table, config),
                (_, Definition::Lineage(lineage)) => audit.take_lineage(lineage, config),
                (Subject::Table(_), Definition::Dropped) => audit.was_dropped = true,
                _ => {}
            }
        }
    }
}
