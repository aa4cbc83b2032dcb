//! What a pipeline's settings make of one table's records, and whether those can be compared.

use super::report::ReportNote;
use crate::config::{Deletes, Pipeline, RecordFormat};
use crate::format::{self, Outline, RowLayout};
use crate::model::{Fault, Operation, Table};

const SHARED: &str = "its flattened records cannot be told from those of the other tables in its \
                      topic. A routing rule with unique_keys would mark them";

/// Without creates or updates, any row may differ from its last record and none is at fault.
pub(super) fn refuse_skipped_operations(config: &Pipeline) -> Result<(), Fault> {
    let skipped = [(Operation::Create, "create"), (Operation::Update, "update")];
    let Some((_, word)) = skipped.iter().find(|(operation, _)| config.records.skips(*operation))
    else {
        return Ok(());
    };
    Err(Fault::refused(
        format!(
            "nothing can be compared: [records] skip_operations holds {word}, so the topics are \
             not meant to equal the tables"
        ),
        "verify only pipelines that send every create and update",
    ))
}

/// Whether a deleted row stays in the topic by design.
pub(super) fn keeps_deleted_rows(config: &Pipeline, layout: Option<&RowLayout>) -> bool {
    config.records.skips(Operation::Delete)
        || match layout {
            Some(layout) => !layout.sends_deletes,
            None => config.flatten.as_ref().is_some_and(|flatten| flatten.deletes == Deletes::Drop),
        }
}

/// The settings under which the tables are read: the same values, and every change as an envelope.
pub(super) fn for_reading(config: &Pipeline) -> Pipeline {
    let mut reading = Pipeline { flatten: None, ..config.clone() };
    reading.transforms.writes_images = true;
    let records = &mut reading.records;
    records.skip_operations =
        Vec::from_iter((!config.sends_truncates()).then_some(Operation::Truncate));
    (records.heartbeat, records.schema_changes) = (None, false);
    // What steps make of a row depends on these.
    if config.transforms.is_empty() {
        (records.tombstones, records.transaction_metadata) = (false, false);
    }
    reading
}

/// The key's columns, as a record in `format` names them.
pub(super) fn key_names(table: &Table, config: &Pipeline, format: RecordFormat) -> Vec<String> {
    let name = |at: usize| format::field_in(format, &config.records, &table.columns[at].name);
    format::key_columns(table, &config.records).into_iter().map(name).collect()
}

/// Why a table is not compared.
pub(super) fn obstacle(
    (table, outline): (&Table, Option<&Outline>),
    config: &Pipeline,
    shares_keys: bool,
) -> Option<ReportNote> {
    if let Some(outline) = outline {
        let reason = match &outline.layout {
            Err(reason) => reason,
            Ok(layout) if layout.place.is_some() && shares_keys => SHARED,
            Ok(_) => return None,
        };
        let about = if outline.outbox.is_some() { "outbox" } else { "transformed" };
        return Some(ReportNote { about, text: reason.to_owned() });
    }
    let key = format::key_columns(table, &config.records);
    if !key.is_empty() && !table.is_unique_by(&key) {
        let names: Vec<_> = key.iter().map(|&at| table.columns[at].name.as_str()).collect();
        let text = format!(
            "[records] key_columns gives it the key ({}), which no unique index of NOT NULL columns \
             covers, so a key's last record need not stand for one row",
            names.join(", ")
        );
        return Some(ReportNote { about: "key_not_unique", text });
    }
    let reason = match config.flatten {
        Some(_) if key.is_empty() => {
            "it has no key, and a flattened record does not say which row it replaces"
        }
        Some(_) if shares_keys => SHARED,
        _ => return None,
    };
    Some(ReportNote { about: "flattened", text: reason.to_owned() })
}
