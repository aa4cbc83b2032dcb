//! Tests the captured tables: the globs, the definitions, and the size of the rows.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::{Level, Report};
use crate::config::{Oversize, Pipeline, TableFilter};
use crate::hiding::Stored;
use crate::model::{Fault, Table, TableName, VisibleChars, counted, quote_identifier, shell_word};
use crate::mysql::{SAMPLED_ROWS, Server, largest_row};
use crate::runtime::{DryRun, dry_run};

/// For the samples of all tables together.
const SAMPLING_TIME: Duration = Duration::from_secs(20);

pub(super) async fn check(
    pipeline: &Pipeline,
    server: Option<&Server>,
    hidden: Stored,
    report: &mut Report,
) -> Option<DryRun> {
    let server = server?;
    let mut planned = report.take(dry_run(pipeline, server, hidden).await)?;
    if !planned.captured.is_empty() {
        report.pass(format!("{} to capture", counted(planned.captured.len(), "table")));
    }
    report.add_all(std::mem::take(&mut planned.findings), Level::Problem);
    let ignores_case = server.dialect().ignores_case();
    for fault in idle_globs(pipeline, server, &planned.visible) {
        report.add(Level::Warning, fault);
    }
    let captured = planned.captured.iter().map(|(table, _)| &table.name);
    if let Some(fault) = pipeline.repair.idle_patterns(captured, ignores_case) {
        report.add(Level::Warning, fault);
    }
    Some(planned)
}

/// A misspelt glob captures too little, or among the exclusions too much.
fn idle_globs(pipeline: &Pipeline, server: &Server, visible: &[TableName]) -> Vec<Fault> {
    let (filter, ignores_case) = (&pipeline.capture.filter, server.dialect().ignores_case());
    let mut faults = Vec::new();
    let idle = filter.idle_patterns(visible, ignores_case);
    let in_any_case = BTreeSet::from_iter(filter.idle_patterns(visible, true).concat());
    for (key, patterns) in ["tables", "exclude_tables"].into_iter().zip(idle) {
        for text in patterns {
            let glob = (!in_any_case.contains(text)).then(|| TableFilter::of(text).ok()).flatten();
            let fix = match glob.and_then(|glob| visible.iter().find(|it| glob.matches(it, true))) {
                Some(name) => format!("mind the letter case: the server has {name}"),
                None => format!(
                    "correct or remove it. If such tables exist, run GRANT SELECT ON {}.* TO {}",
                    database_of(text),
                    server.endpoint.account
                ),
            };
            let what =
                format!("`{text}` in [capture] {key} matches no table that the account can see");
            faults.push(Fault::refused(what, fix));
        }
    }
    let is_captured = |name: &TableName| filter.matches(name, ignores_case);
    if faults.is_empty() && !visible.iter().any(is_captured) {
        faults.push(Fault::refused(
            "no table is captured, although [capture] tables matches some",
            "check exclude_tables, databases and exclude_databases, which all apply as well",
        ));
    }
    faults
}

/// As SQL, or `*` if the pattern does not spell one out.
fn database_of(pattern: &str) -> String {
    let database = pattern.split('.').next().unwrap_or_default();
    let is_plain = database.chars().all(|c| c.is_alphanumeric() || "_-$".contains(c));
    if is_plain { quote_identifier(database) } else { "*".into() }
}

/// `limits` are the topics' size limits, where they are known.
pub(super) async fn check_sizes(
    pipeline: &Pipeline,
    planned: &mut DryRun,
    limits: &BTreeMap<String, usize>,
    report: &mut Report,
) {
    let (began, kafka, version) =
        (Instant::now(), &pipeline.kafka, planned.inspector.server.version);
    for (done, (table, topic)) in planned.captured.iter().enumerate() {
        let Some(limit) = limits.get(topic).map(|&limit| limit as u64) else { continue };
        if began.elapsed() > SAMPLING_TIME {
            let left = counted(planned.captured.len() - done, "table");
            let what = format!("there was no time to look for large rows in {left}");
            return report.add(Level::Note, Fault::refused(what, "check fewer tables at a time"));
        }
        let (columns, mut sent) = (&pipeline.columns, Table::clone(table));
        sent.columns.retain(|column| {
            columns.treatment(&table.name, &column.name, &[]).visible() == VisibleChars::ALL
        });
        // An update's record holds the row twice.
        let largest = async {
            largest_row(planned.inspector.connection().await?, version, &sent, limit / 2).await
        };
        let Some(size) = report.take(largest.await).flatten().filter(|size| size * 2 > limit)
        else {
            continue;
        };
        let (level, outcome) = match kafka.oversize {
            Oversize::Stop => (Level::Warning, "stop the pipeline"),
            Oversize::DeadLetter => (Level::Note, "become a dead letter"),
        };
        let change = if size > limit { "any record" } else { "an update" };
        let enough = (size * 3).next_multiple_of(1 << 20);
        let what = format!(
            "{} has a row of about {size} bytes among its first {SAMPLED_ROWS}, and topic {topic} \
             takes {limit}: {change} of that row would {outcome}",
            table.name
        );
        let fix = format!(
            "if the topic exists, run kafka-configs.sh --bootstrap-server {} --alter --topic {topic} \
             --add-config max.message.bytes={enough}",
            shell_word(&kafka.brokers)
        );
        let mut fault = Fault::refused(what, fix);
        fault.fix +=
            format!("\n  else put \"max.message.bytes\" = {enough} under [kafka.topic_config]");
        report.add(level, fault);
    }
}
