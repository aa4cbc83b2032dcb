//! A CloudEvent in JSON, as Debezium's converter makes it: `source` and the transaction become
//! attributes, and `data` holds the row before and after.

use std::io::Write;

use serde_json::Value;
use twox_hash::XxHash3_64;

use super::debezium::VERSION;
use super::{ChangeEvent, Envelope};
use crate::format::codec::json::Json;
use crate::format::codec::{self, Codec, Framing};
use crate::format::connect::Schema;
use crate::format::error::EncodeError;
use crate::format::escape::{escaped, quoted};
use crate::format::planner::{Planner, record};
use crate::format::value::{RowWriter, Scratch};
use crate::format::{scalar, temporal};
use crate::model::{Change, Date, MICROS_PER_DAY, Records, write_integer};

const DIGEST_DIGITS: usize = 16;

pub(super) struct CloudEvents {
    /// Its framing is that of `data`.
    columns: RowWriter,
    /// The table's runs of attributes.
    before_file: String,
    before_time: String,
    after_op: String,
    database: String,
    table: String,
    tombstones: bool,
    is_typed: bool,
}

impl Envelope for CloudEvents {
    fn plan(planner: &Planner) -> Result<Self, EncodeError> {
        let ((fields, members), config) = (planner.image()?, planner.config);
        let row = record(format!("{}.Value", planner.logical_name()), members)?.optional(true);
        let data = [("before", row.clone()), ("after", row)];
        let data = Schema::record("io.debezium.connector.mysql.Data", data);
        // A topic's name has nothing that JSON escapes.
        let (prefix, name) = (&config.kafka.topic_prefix, &planner.table.name);
        let connector = config.records.connector;
        Ok(Self {
            columns: RowWriter { fields, framing: Framing::of_value(&data, &config.records) },
            before_file: format!(r#"{{"id":"name:{prefix};file:"#),
            before_time: format!(
                r#"","source":"/debezium/{connector}/{prefix}","specversion":"1.0","type":"io.debezium.connector.{connector}.DataChangeEvent","time":""#
            ),
            after_op: format!(
                r#"","iodebeziumversion":"{VERSION}","iodebeziumconnector":"{connector}","iodebeziumname":"{prefix}""#
            ),
            database: format!(r#","iodebeziumdb":{}"#, Value::from(name.database.as_str())),
            table: format!(r#","iodebeziumtable":{}"#, Value::from(name.table.as_str())),
            tombstones: config.records.tombstones,
            is_typed: codec::is_typed(config.records.format),
        })
    }

    fn columns(&self) -> &RowWriter {
        &self.columns
    }

    fn write(
        &self,
        event: &ChangeEvent,
        change: &Change,
        scratch: &mut Scratch,
        records: &mut Records,
    ) -> Result<(), EncodeError> {
        let (begun, out) =
            (self.begin(event, &self.columns.framing.opening, records), &mut records.bytes);
        for (name, row) in [("", change.before), (r#","after":"#, change.after)] {
            out.extend_from_slice(name.as_bytes());
            match row {
                Some(row) => self.columns.write_object(row, None, scratch, out)?,
                None => out.extend_from_slice(b"null"),
            }
        }
        self.finish(event, begun, records);
        Ok(())
    }

    fn write_delete(&self, event: &ChangeEvent, before: (&[u8], &Schema), records: &mut Records) {
        let ((mut row, schema), mut conformed) = (before, Vec::new());
        if self.is_typed {
            Json::parsed(schema, &schema.conform_json(row), &mut conformed);
            row = &conformed;
        }
        self.write_delete_as(event, [&self.columns.framing.opening, row], records);
    }

    fn write_delete_as(
        &self,
        event: &ChangeEvent,
        written: [&[u8]; 2],
        records: &mut Records,
    ) -> bool {
        let begun = self.begin(event, written[0], records);
        records.write([written[1], br#","after":null"#].concat());
        self.finish(event, begun, records);
        true
    }
}

/// Where a value, the digest in its id, and its data begin.
type Begun = [usize; 3];

impl CloudEvents {
    /// Writes all that precedes the old row. `opening` is that of `data`.
    fn begin(&self, event: &ChangeEvent, opening: &[u8], records: &mut Records) -> Begun {
        let (start, from) = (records.write(&self.before_file).start, event.provenance());
        let out = &mut records.bytes;
        escaped(from.file, out);
        _ = write!(out, ";pos:{};row:{};digest:", from.pos, event.row_in_event);
        let digest = out.len();
        out.resize(digest + DIGEST_DIGITS, b'0');
        out.extend_from_slice(self.before_time.as_bytes());
        let micros = from.ts_us.cast_signed();
        let day = Date::from_days_since_epoch((micros / MICROS_PER_DAY) as u16);
        out.extend_from_slice(&temporal::date_and_time(day, micros % MICROS_PER_DAY));
        temporal::write_fraction(micros, 3, out);
        out.extend_from_slice(br#"Z","datacontenttype":"application/json","iodebeziumop":""#);
        out.extend_from_slice(event.operation.name().as_bytes());
        out.extend_from_slice(self.after_op.as_bytes());
        long("tsms", Some(from.ts_us / 1000), out);
        text("snapshot", Some(if from.snapshot { "true" } else { "false" }), out);
        out.extend_from_slice(self.database.as_bytes());
        text("sequence", None, out);
        long("tsus", Some(from.ts_us), out);
        long("tsns", Some(from.ts_us.saturating_mul(1000)), out);
        out.extend_from_slice(self.table.as_bytes());
        long("serverid", Some(from.server_id.into()), out);
        text("gtid", from.gtid, out);
        text("file", Some(from.file), out);
        long("pos", Some(from.pos), out);
        attribute("row", Some(event.row_in_event), write_integer, out);
        long("thread", from.thread.map(u64::from), out);
        text("query", event.query(), out);
        let (id, order) = event.transaction().unzip();
        text("txid", id, out);
        long("txtotalorder", order.map(|it| it[0]), out);
        long("txdatacollectionorder", order.map(|it| it[1]), out);
        _ = write!(out, r#","readtimeus":"{}","data":"#, from.now_ns / 1000);
        let data = records.write(opening).end;
        records.write(br#"{"before":"#);
        [start, digest, data]
    }

    /// Consumers may drop an event whose id they have seen, and a position does not tell events
    /// apart: a compressed transaction has one, and so have all rows of a snapshot's chunk. The id of
    /// a logged change is the same whenever it is sent.
    fn finish(&self, event: &ChangeEvent, [start, digest, data]: Begun, records: &mut Records) {
        let (from, out) = (event.provenance(), &mut records.bytes);
        let table = XxHash3_64::oneshot(self.database.as_bytes());
        let mut seed = XxHash3_64::oneshot_with_seed(table, self.table.as_bytes());
        if from.server_id == 0 {
            seed = XxHash3_64::oneshot_with_seed(seed ^ from.now_ns, &start.to_le_bytes());
        }
        let (sum, end) = (XxHash3_64::oneshot_with_seed(seed, &out[data..]), out.len());
        scalar::hex(&sum.to_be_bytes(), out);
        out.copy_within(end.., digest);
        out.truncate(end);
        out.push(b'}');
        self.columns.framing.close(data, out);
        out.push(b'}');
        event.list(start, self.tombstones, records);
    }
}

fn attribute<T>(
    name: &str,
    value: Option<T>,
    write: impl FnOnce(T, &mut Vec<u8>),
    out: &mut Vec<u8>,
) {
    [r#","iodebezium"#, name, r#"":"#].iter().for_each(|it| out.extend_from_slice(it.as_bytes()));
    match value {
        Some(value) => write(value, out),
        None => out.extend_from_slice(b"null"),
    }
}

fn text(name: &str, value: Option<&str>, out: &mut Vec<u8>) {
    attribute(name, value, quoted, out);
}

/// An attribute's integers have 32 bits, so it is a text.
fn long(name: &str, value: Option<u64>, out: &mut Vec<u8>) {
    attribute(name, value, |it, out| Json::verbatim(out, |out| write_integer(it, out)), out);
}
