//! Why a table or a transaction cannot be published, and what to do about it.

use crate::binlog::{DecodeError, HeldEvent, Transaction, kind};
use crate::format::EncodeError;
use crate::model::{Fault, Fix, Symptom, Table, TableName, fix};

pub(crate) const EXCLUDE: &str =
    "to go on without this table, put it into [capture] exclude_tables";

pub(crate) fn restore_state() -> Fix {
    fix!(
        "put back an export with `binwake state set " FILE " --from EXPORT`. Without one, run \
         `binwake state reset " FILE "`, start the pipeline, and run `binwake verify " FILE
        " --repair`, which makes up for the changes in between"
    )
}

/// The cure for topics that have come to differ from their tables.
pub(super) fn read_again(tables: &str) -> Fix {
    fix!("run `binwake verify " FILE " {tables} --repair`")
}

/// The way past a transaction that cannot be published.
pub(super) fn skipping(transaction: &Transaction, tables: &str) -> Fix {
    let name = transaction.name();
    fix!(
        "To go on without this transaction's rows, add skip_transactions = [\"{name}\"] under \
         [capture] and start again; afterwards "
    ) + read_again(tables)
}

/// A refusal whose fix ends in [`skipping`].
pub(super) fn skippable(
    what: String,
    fix: impl Into<Fix>,
    commit: &Transaction,
    tables: &str,
) -> Fault {
    Fault::refused(what, fix.into() + ". " + skipping(commit, tables)).with(Symptom::Skippable)
}

/// `held` has the event, and `commit` commits it.
pub(super) fn not_understood(
    held: &Transaction,
    commit: &Transaction,
    event: &HeldEvent<'_>,
) -> Fault {
    let what = match event.kind {
        kind::INCIDENT => {
            "the server logged an incident: it may have made changes that are not in the log"
                .to_owned()
        }
        other => format!(
            "binwake cannot decode the event of type {other} at {}:{}, which may hold changes",
            held.start.file, event.offset
        ),
    };
    skippable(what, "look at it with mysqlbinlog", commit, "TABLE...")
}

pub(super) fn undecodable(commit: &Transaction, table: &TableName, error: &DecodeError) -> Fault {
    let fix = match error {
        DecodeError::PartialImage { .. } => {
            "set binlog_row_image = FULL in the session that wrote it, and on the server"
        }
        _ => "look at it with mysqlbinlog --verbose, and report this if it reads there",
    };
    skippable(format!("table {table}: {error}"), fix, commit, &table.argument())
}

pub(super) fn unencodable(
    commit: &Transaction,
    table: &TableName,
    error: &EncodeError,
    key: Option<String>,
) -> Fault {
    let argument = table.argument();
    let fix = match (error.setting_to_change(), error) {
        // No repair would make up for the other events of an outbox in a transaction that is skipped.
        (Some(fix), EncodeError::Step { .. }) => {
            return Fault::refused(error.to_string(), fix).in_row(Some(table), key);
        }
        (Some(fix), _) => fix.into(),
        (_, EncodeError::UnprovenLabel { .. }) => {
            "MySQL 5.7 shows such a label whole only in a row: keep a row with it in the table and start again, with a longer [mysql] timeout if the table is large. On other servers, set binlog_row_metadata = FULL for the future".into()
        }
        _ => fix!(
            "if DDL was run without being logged, run `binwake state forget-table " FILE
            " {argument}` and start again"
        ),
    };
    skippable(error.to_string(), fix, commit, &argument).in_row(Some(table), key)
}

pub(super) fn unplannable(error: EncodeError) -> Fault {
    Fault::refused(error.to_string(), error.setting_to_change().unwrap_or(EXCLUDE))
}

pub(super) fn refuse_system_versioning(table: &Table) -> Result<(), Fault> {
    if table.system_versioned {
        let what = "it is system-versioned, and its history rows cannot be told from changes";
        return Err(Fault::refused(what, EXCLUDE));
    }
    Ok(())
}
