//! Gathers the signals that a transaction inserts into the signal table.
//!
//! They are carried out once all of it is published. One that goes in pieces is read from its
//! start again after a crash, so none is missed and none comes twice.

use super::Publisher;
use crate::binlog::{RowDecoder, RowsEvent, RowsKind};
use crate::engine::snapshot::Signal;
use crate::model::{Change, ColumnType, Fault, Table, TableName, Value, Warning};

const MOST_IN_A_TRANSACTION: usize = 10_000;

/// The positions of the signal's id, type and data.
pub(crate) fn signal_columns(table: &Table) -> Result<[usize; 3], Fault> {
    use ColumnType::{Char, Json, Text, VarChar};
    let visible = (0..table.columns.len()).filter(|&at| !table.columns[at].invisible);
    let is_text = |&at: &usize| {
        matches!(table.columns[at].kind, Char { .. } | VarChar { .. } | Text { .. } | Json)
    };
    let columns = <[usize; 3]>::try_from(Vec::from_iter(visible)).ok();
    columns.filter(|columns| columns[1..].iter().all(is_text)).ok_or_else(|| {
        Fault::refused(
            format!("the signal table {} is not made of an id, a type and data", table.name),
            "define it as (id VARCHAR(42) PRIMARY KEY, type VARCHAR(32) NOT NULL, data TEXT)",
        )
    })
}

impl Publisher<'_> {
    /// Rows that cannot be decoded are refused when they are published.
    pub(super) fn note_signals(
        &mut self,
        name: &TableName,
        decoder: &RowDecoder,
        rows: &RowsEvent<'_>,
    ) {
        let Self { cx, plans, decoding, signals, .. } = self;
        let is_wanted = rows.kind() == RowsKind::Insert && !cx.settings.chooses_tables();
        let Some(table) = plans.known(name).filter(|_| is_wanted) else { return };
        let columns = match signal_columns(table) {
            Ok(columns) => columns,
            Err(fault) => return cx.warn(Warning::Signal, name, 1, fault),
        };
        let read = |change: &Change<'_>| {
            let texts = columns.map(|at| match change.after.and_then(|row| row.get(at)) {
                Some(Value::Text(bytes)) => {
                    let charset = table.columns[at].charset.as_deref().unwrap_or("utf8mb4");
                    plans.charsets.to_utf8(charset, bytes).into_owned()
                }
                _ => String::new(),
            });
            let texts = texts.each_ref().map(String::as_str);
            Signal::of_row(texts, plans.catalog.dialect().ignores_case())
        };
        let mut cursor = 0;
        while let Ok(Some(signal)) = decoder.read(rows, &mut cursor, decoding, read) {
            if signals.len() == MOST_IN_A_TRANSACTION {
                let what = format!(
                    "a transaction has put more than {MOST_IN_A_TRANSACTION} signals into {name}, \
                     and the rest are ignored"
                );
                let fault = Fault::refused(what, "send those again, in transactions of their own");
                return cx.warn(Warning::Signal, name, 1, fault);
            }
            signals.extend(Some(signal).filter(|signal| !signal.does_nothing()));
        }
    }
}
