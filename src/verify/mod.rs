//! Compares a pipeline's topics with its tables, while both may change.
//!
//! The order of reading is what makes this sound. First the checkpoint; then the topics, which so
//! hold every change before it; last the tables, together with the log from the checkpoint until
//! after their last row. A key that this stretch of the log does not change was the same at the
//! checkpoint as when it was read, and has no later record in its topic. So it must agree. Every
//! other key is in flight, and is not judged. Where that stretch tells of a change whose rows it
//! lacks, any key of the table may be in flight, unless the pipeline repairs nothing.

mod audit;
mod choice;
mod classifier;
mod entry;
mod fold;
mod intake;
mod judge;
mod layout;
mod notes;
mod reading;
mod report;
mod request;
mod shape;
mod spelling;

use std::collections::BTreeSet;

use crate::config::{ExistingRows, Pipeline, TableFilter};
use crate::kafka::TopicScanner;
use crate::model::Fault;
use crate::readback::Authorship;
use crate::runtime::OtherPipelines;
use crate::runtime::{Destination, cluster};
use crate::threads::block_on;
use audit::TableAudit;
use choice::{ChosenTables, RowTopics};
use intake::Intake;
use judge::Judge;
use report::{Report, ReportNote, TableReport};

pub(crate) struct Options<'a> {
    /// Globs. With none, every captured table.
    pub tables: &'a [String],
    /// How many differences of each kind to list for each table.
    pub limit: usize,
    pub repairs: bool,
    /// Takes every record for the pipeline's own, but those of a pipeline on another server.
    pub is_sole_writer: bool,
}

/// A repair that fails or is refused leaves the report standing. Blocks.
pub(crate) fn verify(
    config: &Pipeline,
    options: &Options<'_>,
) -> Result<(Report, Result<(), Fault>), Fault> {
    let patterns = choice::patterns(options.tables)?;
    shape::refuse_skipped_operations(config)?;
    let destination = Destination::reach(config.clone())?;
    let mut comparison = compare(config, options, &destination, &patterns, &RowTopics::new())?;
    // A topic must be read before the table, so one that only the rows have named takes a new start.
    if let Some(row_topics) = comparison.with_unread_topics.take() {
        comparison = compare(config, options, &destination, &patterns, &row_topics)?;
    }
    let Verification { mut audits, uncompared, notes, .. } = comparison;
    let repaired = match options.repairs {
        true => request::repair(config, &destination, &mut audits, options.is_sole_writer),
        false => Ok(()),
    };
    let tables: Vec<_> = audits.into_iter().map(|audit| audit.report).chain(uncompared).collect();
    let equal = tables.iter().all(|table| table.is_right());
    Ok((Report { pipeline: config.identity.to_string(), equal, tables, notes }, repaired))
}

struct Verification {
    audits: Vec<TableAudit>,
    uncompared: Vec<TableReport>,
    notes: Vec<ReportNote>,
    /// All that rows were routed to, if any of them was not read.
    with_unread_topics: Option<RowTopics>,
}

fn compare(
    config: &Pipeline,
    options: &Options<'_>,
    destination: &Destination,
    patterns: &[TableFilter],
    row_topics: &RowTopics,
) -> Result<Verification, Fault> {
    let mut state = destination.read_state()?;
    destination.state_topic().recall_producers(&mut state)?;
    let ChosenTables { audits, members, uncompared, end, server_id } =
        block_on(choice::choose(config, &state, patterns, row_topics))??;
    let mut notes = Vec::new();
    if state.checkpoint.is_none() {
        let text = "the pipeline has no stored state: it has never run, or was reset";
        notes.push(ReportNote { about: "never_ran", text: text.into() });
    }

    let scanner = TopicScanner::new(cluster(config)?)?.moving_back(config.moved_ids());
    let executed = end.gtids.clone();
    let others = OtherPipelines::find(config, end)?;
    let mut producers = state.producers.take().unwrap_or_default();
    producers.took_over |=
        config.start.as_ref().is_some_and(|it| it.existing_rows == ExistingRows::Skip);
    let mut authorship = Authorship::new(producers, others.producers().collect(), executed);
    authorship.server_id = server_id;
    authorship.is_sole_writer = options.is_sole_writer;
    let mut intake = Intake::new(audits, config);
    let note =
        reading::read_topics(config, scanner, others, &members, &mut authorship, &mut intake);
    notes.extend(note?);
    let row_topics = reading::read_tables(config, state, &members, &mut intake)?;
    let Intake { mut audits, entries, details, .. } = intake;
    let mut judge = Judge::new(config, authorship, details, options.limit);
    fold::fold(entries, |folded| judge.judge(&mut audits[folded.table as usize], folded))?;
    audits.iter_mut().for_each(|audit| notes::conclude(audit, config));

    let is_unread = |audit: &TableAudit| {
        let is_read = |topic: &String| {
            audits.iter().any(|it| it.name == audit.name && it.report.topic == *topic)
        };
        audit.report.is_of_one_topic
            && !row_topics.get(&audit.name).into_iter().flatten().all(is_read)
    };
    let mut firsts = audits.chunk_by(|a, b| a.name == b.name).map(|alike| &alike[0]);
    let with_unread_topics = firsts.any(is_unread).then(|| row_topics.clone());
    let is_used = |it: &TableAudit| it.report.rows + it.report.records + it.report.in_flight > 0;
    let used =
        BTreeSet::from_iter(audits.iter().filter(|it| is_used(it)).map(|it| it.name.clone()));
    audits.retain(|it| is_used(it) || !used.contains(&it.name));
    Ok(Verification { audits, uncompared, notes, with_unread_topics })
}
