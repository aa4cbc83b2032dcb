//! Tells of the topics that DDL has left behind, where nothing repairs them.

use std::collections::BTreeSet;

use super::faults::read_again;
use super::plans::Plans;
use super::publishing::Publishing;
use super::writes;
use crate::model::{Fault, Fix, TableName, Warning, fix};
use crate::schema::Effect;

pub(super) fn warn(
    effect: Effect,
    current: &Publishing<'_>,
    plans: &Plans<'_>,
) -> Result<(), Fault> {
    let stale = "and consumers keep its old rows";
    let successor = match &effect {
        Effect::Renamed { to, .. } if plans.is_captured(to) => Some(to.clone()),
        _ => None,
    };
    let (kind, table, what) = match effect {
        Effect::Created(_) | Effect::Altered(_) => return Ok(()),
        Effect::FilledByStatement(table) => return writes::refuse_or_warn(&table, current, plans),
        Effect::Truncated(table) => (
            Warning::Truncate,
            table,
            format!("was emptied by TRUNCATE: the log has no rows for that, {stale}"),
        ),
        Effect::Dropped(table) => (Warning::TableGone, table, format!("was dropped, {stale}")),
        Effect::Renamed { from, to } if plans.catalog.get(&from).is_none() => (
            Warning::TableGone,
            from,
            format!("was renamed to {to}, and no record moves its rows to that table's topic"),
        ),
        Effect::Renamed { from, .. } => {
            let what = "was swapped for another table: unless that is a copy of it, as in an online schema change, its topic is stale";
            (Warning::TableSwapped, from, what.to_owned())
        }
        Effect::RowsChanged { table, how } => (
            Warning::PartitionRows,
            table,
            format!(
                "gained or lost rows through {}, and the log has no rows for that",
                how.clause()
            ),
        ),
        Effect::ValuesChanged { table, columns } => {
            let what = format!(
                "was altered, and its records so far lack the present values of {}",
                columns.join(", ")
            );
            (Warning::ValuesChanged, table, what)
        }
    };
    if plans.is_captured(&table) {
        let fix = match kind {
            Warning::TableGone => cure_for_gone(&table, successor.as_ref()),
            Warning::ValuesChanged => {
                let argument = table.argument();
                fix!("if consumers need those, run `binwake snapshot " FILE " {argument}`")
            }
            _ => read_again(&table.argument()),
        };
        let fault = Fault::refused(format!("{table} {what} (at {})", current.commit.start), fix);
        plans.cx.warn(kind, format!("{table} {what}"), 1, fault);
    }
    Ok(())
}

/// All that a pipeline with repairs has to tell: the topic of a name that is left vacant.
pub(super) fn warn_of_vacant_names(
    effects: &[Effect],
    current: &Publishing<'_>,
    plans: &Plans<'_>,
) {
    // A name that a swap uses only in between has never had a topic.
    let mut met = BTreeSet::new();
    for effect in effects {
        let (table, what) = match effect {
            Effect::Dropped(table) => (table, "was dropped".to_owned()),
            Effect::Renamed { from, to } => {
                met.insert(to);
                (from, format!("was renamed to {to}"))
            }
            _ => continue,
        };
        if met.insert(table) && plans.catalog.get(table).is_none() && plans.is_captured(table) {
            let fault = Fault::refused(
                format!(
                    "{table} {what} (at {}), and its topic keeps the old rows until the name is used again",
                    current.commit.start
                ),
                format!("delete the topic of {table} if nobody needs it"),
            );
            plans.cx.warn(Warning::TableGone, table, 1, fault);
        }
    }
}

/// `successor` is the captured name that the table has now.
fn cure_for_gone(table: &TableName, successor: Option<&TableName>) -> Fix {
    let moved = successor.map_or("".into(), |to| {
        fix!("to bring its rows to the topic of {to}, ") + read_again(&to.argument()) + "; "
    });
    moved
        + format!("delete the topic of {table} if nobody needs it, or if that name is used again, ")
        + read_again(&table.argument())
}
