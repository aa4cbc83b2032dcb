//! Tests what binwake needs to follow a cascade row by row, where the server does not log it.

use std::collections::BTreeSet;

use super::{Level, Report};
use crate::config::{Pipeline, SnapshotMode};
use crate::model::{Cause, Fault, Table, TableName};
use crate::runtime::DryRun;
use crate::schema::Entry;

/// Whether the pipeline keeps a cascade index.
pub(super) fn needs_index(pipeline: &Pipeline, planned: &DryRun) -> bool {
    pipeline.repair.enabled
        && pipeline.snapshot.mode != SnapshotMode::Only
        && !planned.inspector.server.logs_cascades()
        && planned.captured.iter().any(|(table, _)| parents(table).next().is_some())
}

/// Follows the foreign keys up from each captured table, through those that are not captured.
pub(super) async fn check_parents(planned: &mut DryRun, report: &mut Report) {
    let DryRun { captured, inspector, .. } = planned;
    let dialect = inspector.server.dialect();
    let mut seen =
        BTreeSet::from_iter(captured.iter().map(|(it, _)| dialect.fold(it.name.clone())));
    for (table, _) in captured {
        let mut pending = Vec::from_iter(parents(table));
        while let Some(parent) = pending.pop() {
            if !seen.insert(dialect.fold(parent.clone())) {
                continue;
            }
            let read = async {
                inspector.try_selecting(&parent).await?;
                inspector.read_table(&parent, false).await
            };
            match read.await {
                Ok(entry) => {
                    pending.extend(entry.iter().filter_map(Entry::known).flat_map(|it| parents(it)))
                }
                Err(fault) if fault.cause == Cause::Refused => report.add(
                    Level::Warning,
                    unreadable(&inspector.server.endpoint.account, &parent, &table.name),
                ),
                Err(fault) => {
                    return report.add(Level::Note, fault.within(format!("table {parent}")));
                }
            }
        }
    }
}

fn parents(table: &Table) -> impl Iterator<Item = TableName> {
    let keys = table.foreign_keys.iter().filter(|key| key.follows_delete || key.follows_update);
    keys.map(|key| key.parent.clone())
}

fn unreadable(account: &str, parent: &TableName, child: &TableName) -> Fault {
    Fault::refused(
        format!(
            "changes in {parent} cascade to {child}, and the account may not read {parent}. So each \
             such change has all of {child} repaired, and a cascade that begins above {parent} is \
             not noticed"
        ),
        format!("run GRANT SELECT ON {} TO {account}", parent.quoted()),
    )
}
