//! Maxwell's envelope: the row as `data`, and in `old` what an update has changed.

use serde_json::Value;

use super::{ChangeEvent, Envelope};
use crate::format::codec::Framing;
use crate::format::connect::Schema;
use crate::format::error::EncodeError;
use crate::format::escape::quoted;
use crate::format::planner::{Planner, record};
use crate::format::value::{RowWriter, Scratch};
use crate::model::{Change, Operation, Records, TableName, write_integer, write_padded};

pub(super) struct Maxwell {
    columns: RowWriter,
    opening: String,
    tombstones: bool,
}

/// The members that a key with these fields has.
pub(crate) fn maxwell_key_names(fields: &[String]) -> Vec<String> {
    let names = fields.iter().map(|name| key_name(name));
    ["database", "table"].map(String::from).into_iter().chain(names).collect()
}

/// Makes `{"id":1}` into `{"database":"shop","table":"birds","pk.id":1}`.
pub(in crate::format) fn name_key(key: &mut RowWriter, table: &TableName) {
    for (index, field) in key.fields.iter_mut().enumerate() {
        let opening = if index == 0 { opening(table) } else { String::new() };
        field.lead = format!("{opening},{}:", Value::from(key_name(&field.name))).into();
    }
}

fn key_name(field: &str) -> String {
    format!("pk.{}", field.to_lowercase())
}

fn opening(name: &TableName) -> String {
    let [database, table] = [&name.database, &name.table].map(|it| Value::from(it.as_str()));
    format!(r#"{{"database":{database},"table":{table}"#)
}

impl Envelope for Maxwell {
    fn plan(planner: &Planner) -> Result<Self, EncodeError> {
        let ((fields, members), records) = (planner.image()?, &planner.config.records);
        let framing = Framing::of_value(&record(String::new(), members)?, records);
        let opening = opening(&planner.table.name);
        Ok(Self { columns: RowWriter { fields, framing }, opening, tombstones: records.tombstones })
    }

    fn columns(&self) -> &RowWriter {
        &self.columns
    }

    /// A truncate has no record in this form.
    fn write(
        &self,
        event: &ChangeEvent,
        change: &Change,
        scratch: &mut Scratch,
        records: &mut Records,
    ) -> Result<(), EncodeError> {
        let Some(row) = change.after.or(change.before) else { return Ok(()) };
        let (start, out) = (records.bytes.len(), &mut records.bytes);
        self.begin(event, out);
        self.columns.write_object(row, None, scratch, out)?;
        if let Some((before, after)) = change.before.zip(change.after) {
            out.extend_from_slice(br#","old":"#);
            self.columns.write_object(before, Some(after), scratch, out)?;
        }
        out.push(b'}');
        event.list(start, self.tombstones, records);
        Ok(())
    }

    fn write_delete(&self, event: &ChangeEvent, before: (&[u8], &Schema), records: &mut Records) {
        let start = records.bytes.len();
        self.begin(event, &mut records.bytes);
        records.write([before.0, b"}"].concat());
        event.list(start, self.tombstones, records);
    }
}

impl Maxwell {
    /// All that precedes the row. Flink refuses the type `bootstrap-insert`, so a snapshot's row
    /// is an insert.
    fn begin(&self, event: &ChangeEvent, out: &mut Vec<u8>) {
        let from = event.provenance();
        out.extend_from_slice(self.opening.as_bytes());
        out.extend_from_slice(match event.operation {
            Operation::Update => br#","type":"update","ts":"#,
            Operation::Delete => br#","type":"delete","ts":"#,
            _ => br#","type":"insert","ts":"#,
        });
        write_integer(from.ts_us / 1_000_000, out);
        out.extend_from_slice(br#","position":"#);
        quoted(from.file, out);
        out.pop();
        out.push(b':');
        write_integer(from.pos, out);
        out.push(b'"');
        if let Some(gtid) = from.gtid {
            out.extend_from_slice(br#","gtid":"#);
            quoted(gtid, out);
        }
        if from.server_id != 0 {
            out.extend_from_slice(br#","server_id":"#);
            write_integer(from.server_id, out);
        }
        if let Some(thread) = from.thread {
            out.extend_from_slice(br#","thread_id":"#);
            write_integer(thread, out);
        }
        out.extend_from_slice(br#","push_ts":"#);
        write_integer(from.now_ns / 1_000_000_000, out);
        out.push(b'.');
        write_padded(from.now_ns / 1000 % 1_000_000, 6, out);
        out.extend_from_slice(br#","data":"#);
    }
}
