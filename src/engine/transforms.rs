//! Tells of steps that do nothing, and of changes that an outbox does not send.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::context::Context;
use super::faults::skippable;
use crate::binlog::Transaction;
use crate::config::{OutboxUpdates, StepKind};
use crate::format::{Mention, Outline};
use crate::model::{Fault, TableName, Warning};

/// For an event of the log that updates rows of an outbox.
pub(super) fn note_outbox_update(
    cx: &Context,
    (table, updates): (&TableName, OutboxUpdates),
    commit: &Transaction,
) -> Result<(), Fault> {
    let what =
        || format!("{table} is an outbox, and rows of it were updated, which gives no event");
    if updates == OutboxUpdates::Stop && !cx.settings.chooses_tables() {
        return Err(skippable(
            what(),
            "set [outbox] updates = \"warn\"",
            commit,
            &table.argument(),
        ));
    }
    cx.warn_often(Warning::Transform, &table.to_string(), 1, || {
        Fault::refused(what(), "nothing, if the update only marks an event. Else insert a new one")
    });
    Ok(())
}

/// As in Connect, a step passes over what a table lacks. If all tables lack it, it is misspelt.
pub(super) fn warn_of_idle_steps(
    cx: &Context,
    outlines: impl IntoIterator<Item = Option<Rc<Outline>>>,
) {
    let (steps, mut found) = (&cx.config().transforms.steps, BTreeMap::new());
    for outline in outlines {
        // A table that is refused may be the one that has it.
        let Some(outline) = outline else { return };
        for Mention { step, field, is_found } in &outline.mentions {
            *found.entry((*step, field.clone())).or_default() |= *is_found;
        }
    }
    for ((step, field), _) in found.into_iter().filter(|(_, is_found): &(_, bool)| !is_found) {
        let (name, kind) = (steps[step].name(), steps[step].kind);
        let (what, fix) = match field {
            Some(field) => (
                format!("{name} names `{field}`, which no captured table's records have there"),
                "check its spelling and letter case, and the names that earlier steps give. A column \
                 is a field of the value only after [flatten]",
            ),
            // These may be for a side topic.
            None if matches!(kind, StepKind::Drop | StepKind::Route) => continue,
            None if kind == StepKind::Flatten && steps[step].number.is_none() => continue,
            None => (
                format!("{name} applies to no record of a captured table"),
                "check the tables and topics that it names. A step that needs Debezium's envelope \
                 must come before a step of the kind \"flatten\"",
            ),
        };
        cx.warn_once(Warning::Transform, &what, Fault::refused(&what, fix));
    }
}
