//! Tests what chooses a snapshot's rows: the rules under `[snapshot]`, and where signals come from.

use super::{Level, Report};
use crate::config::Pipeline;
use crate::engine::read::positions_of;
use crate::engine::signal_columns;
use crate::kafka::TopicScanner;
use crate::model::Fault;
use crate::mysql::{Scanner, SpoolSettings};
use crate::runtime::{DryRun, cluster};

pub(super) async fn check_tables(pipeline: &Pipeline, planned: &mut DryRun, report: &mut Report) {
    let (scope, filter) = (&pipeline.snapshot.scope, &pipeline.capture.filter);
    let ignores_case = planned.inspector.server.dialect().ignores_case();
    let names = Vec::from_iter(planned.captured.iter().map(|(table, _)| &table.name));
    let idle = scope.idle_patterns(&names, ignores_case).into_iter();
    for fault in idle.chain(filter.missing_signal_table(&names, ignores_case)) {
        report.add(Level::Warning, fault);
    }
    let mut conditions = Vec::new();
    for (table, _) in &planned.captured {
        let columns = positions_of(table, scope.columns(&table.name, ignores_case));
        report.take(columns.map_err(|fault| fault.within(format!("table {}", table.name))));
        if filter.is_signal_table(&table.name, ignores_case) {
            signal_columns(table).err().into_iter().for_each(|it| report.add(Level::Warning, it));
        }
        conditions.extend(scope.where_of(&table.name, ignores_case).map(|it| (&table.name, it)));
    }
    if conditions.is_empty() {
        return;
    }
    // The account may have no connection to spare.
    planned.inspector.hang_up().await;
    let opened = Scanner::open(&planned.inspector.server, SpoolSettings::of(pipeline)).await;
    let Some(mut scanner) = report.take(opened) else { return };
    for (name, condition) in conditions {
        report.take(scanner.check_condition(name, condition).await.map_err(|fault| {
            let fix = "give `where` under [[snapshot.select]] one SQL expression over its columns";
            Fault { fix: fix.into(), ..fault }.within(format!("table {name}"))
        }));
    }
    scanner.close().await;
}

pub(super) fn check_signal_topic(pipeline: &Pipeline, report: &mut Report) {
    let Some(topic) = &pipeline.signal_topic else { return };
    let read = || {
        let mut scanner = TopicScanner::new(cluster(pipeline)?)?;
        scanner.scan_end(topic, 1, &mut |_| Ok(()))?;
        scanner.spans(topic)
    };
    match report.take(read().map_err(|fault: Fault| fault.within(format!("signal topic {topic}"))))
    {
        Some(spans) if spans.is_empty() => {
            let what = format!("the signal topic {topic} does not exist yet");
            report.add(Level::Note, Fault::refused(what, "create it, with one partition"));
        }
        Some(_) => report.pass(format!("signals are read from topic {topic}")),
        None => {}
    }
}
