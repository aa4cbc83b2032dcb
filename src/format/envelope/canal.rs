//! Canal's flat message, with one row in each: every value is a text, and the types are listed.

use serde_json::Value;

use super::{ChangeEvent, Envelope};
use crate::format::codec::Framing;
use crate::format::connect::Schema;
use crate::format::definition::declared_type;
use crate::format::error::EncodeError;
use crate::format::escape::quoted;
use crate::format::planner::{Planner, key_columns, record};
use crate::format::value::{RowWriter, Scratch};
use crate::model::{Change, ColumnType, Operation, Records, write_integer};

/// Its members are in the order of their names, and these are the table's runs of them.
pub(super) struct Canal {
    columns: RowWriter,
    before_es: String,
    before_old: String,
    before_ts: String,
    tombstones: bool,
}

impl Envelope for Canal {
    fn plan(planner: &Planner) -> Result<Self, EncodeError> {
        let (table, records) = (planner.table, &planner.config.records);
        let (fields, members) = planner.image()?;
        let framing = Framing::of_value(&record(String::new(), members)?, records);
        let by_field = |of: fn(&ColumnType) -> Value| -> Value {
            fields.iter().map(|it| (&it.name, of(&table.columns[it.position].kind))).collect()
        };
        let (declared, jdbc) = (by_field(|it| declared_type(it).into()), by_field(jdbc_type));
        let key = key_columns(table, records).into_iter();
        let key = key.filter_map(|at| Some(&*fields.iter().find(|it| it.position == at)?.name));
        let key = Value::from(Some(Vec::from_iter(key)).filter(|key| !key.is_empty()));
        let [database, name] =
            [&table.name.database, &table.name.table].map(|it| Value::from(it.as_str()));
        Ok(Self {
            before_es: format!(r#"],"database":{database},"es":"#),
            before_old: format!(r#","isDdl":false,"mysqlType":{declared},"old":"#),
            before_ts: format!(
                r#","pkNames":{key},"sql":"","sqlType":{jdbc},"table":{name},"ts":"#
            ),
            columns: RowWriter { fields, framing },
            tombstones: records.tombstones,
        })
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
        let start = records.write(br#"{"data":["#).start;
        let out = &mut records.bytes;
        self.columns.write_object(row, None, scratch, out)?;
        self.until_old(event, out);
        if let Some((before, after)) = change.before.zip(change.after) {
            out.push(b'[');
            self.columns.write_object(before, Some(after), scratch, out)?;
            out.push(b']');
        }
        self.finish(event, start, records);
        Ok(())
    }

    fn write_delete(&self, event: &ChangeEvent, before: (&[u8], &Schema), records: &mut Records) {
        let start = records.write([br#"{"data":["#, before.0].concat()).start;
        self.until_old(event, &mut records.bytes);
        self.finish(event, start, records);
    }
}

impl Canal {
    fn until_old(&self, event: &ChangeEvent, out: &mut Vec<u8>) {
        let from = event.provenance();
        out.extend_from_slice(self.before_es.as_bytes());
        write_integer(from.ts_us / 1000, out);
        out.extend_from_slice(br#","gtid":"#);
        quoted(from.gtid.unwrap_or_default(), out);
        // Canal numbers its batches here, and binwake has none.
        out.extend_from_slice(br#","id":0"#);
        out.extend_from_slice(self.before_old.as_bytes());
    }

    fn finish(&self, event: &ChangeEvent, start: usize, records: &mut Records) {
        let out = &mut records.bytes;
        if event.operation != Operation::Update {
            out.extend_from_slice(b"null");
        }
        out.extend_from_slice(self.before_ts.as_bytes());
        write_integer(event.provenance().now_ns / 1_000_000, out);
        out.extend_from_slice(match event.operation {
            Operation::Update => br#","type":"UPDATE"}"#,
            Operation::Delete => br#","type":"DELETE"}"#,
            _ => br#","type":"INSERT"}"#,
        });
        event.list(start, self.tombstones, records);
    }
}

/// Its number in `java.sql.Types`. An unsigned integer has the type that holds all its values.
fn jdbc_type(column: &ColumnType) -> Value {
    use ColumnType::*;
    Value::from(match *column {
        Integer { bytes, unsigned, .. } => match 8 * bytes + u8::from(unsigned) {
            8 => -6,
            ..=16 => 5,
            17..=32 => 4,
            33..=64 => -5,
            _ => 3,
        },
        Decimal { .. } => 3,
        Float { .. } => 7,
        Double { .. } => 8,
        Bit { .. } | Set { .. } => -7,
        Enum { .. } => 4,
        Date => 91,
        Time { .. } => 92,
        DateTime { .. } | Timestamp { .. } => 93,
        Char { .. } => 1,
        VarChar { .. } | Year | Json | Uuid | Inet4 | Inet6 => 12,
        Text { .. } => 2005,
        Binary { .. } | VarBinary { .. } | Blob { .. } | Geometry { .. } | Vector { .. } => 2004,
    })
}
