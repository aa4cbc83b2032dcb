//! Debezium's envelope: the row before and after, its source, its transaction and the operation.
//!
//! From `source` on, the order of fields mixes what belongs to the table with what belongs to the
//! event. So each side keeps its own pieces as ready bytes, and a record is those copied in turn.

use std::marker::PhantomData;

use super::{ChangeEvent, Envelope, Provenance, SourceBlock};
use crate::format::codec::{self, Codec, Framing};
use crate::format::connect::{Schema, Type};
use crate::format::error::EncodeError;
use crate::format::planner::{Planner, record};
use crate::format::value::{RowWriter, Scratch};
use crate::model::{Change, Records};

pub(in crate::format) const VERSION: &str = env!("CARGO_PKG_VERSION");
const SNAPSHOT_STAGES: &str =
    "true,first,first_in_data_collection,last_in_data_collection,last,false,incremental";

pub(super) struct Debezium<C> {
    columns: RowWriter,
    /// The table's pieces of `source`.
    opening: Vec<u8>,
    database: Vec<u8>,
    table: Vec<u8>,
    tombstones: bool,
    is_typed: bool,
    codec: PhantomData<C>,
}

impl<C: Codec> Envelope for Debezium<C> {
    fn plan(planner: &Planner) -> Result<Self, EncodeError> {
        let (config, name) = (planner.config, planner.logical_name());
        let (fields, members) = planner.image()?;
        let row = record(format!("{name}.Value"), members)?;
        let framing = Framing::of_value(&schema(&name, row), &config.records);

        let (mut opening, mut database, mut table) = (Vec::new(), Vec::new(), Vec::new());
        let members: [(&[u8], _); 3] = [
            (br#","source":{"version":"#, VERSION),
            (br#","connector":"#, &config.records.connector.to_string()),
            (br#","name":"#, &config.kafka.topic_prefix),
        ];
        for (lead, text) in members {
            C::syntax(lead, &mut opening);
            C::string(text, &mut opening);
        }
        C::syntax(br#","ts_ms":"#, &mut opening);
        C::string(&planner.table.name.database, &mut database);
        optional::<C>(br#","table":"#, true, &mut table);
        C::string(&planner.table.name.table, &mut table);
        C::syntax(br#","server_id":"#, &mut table);
        Ok(Self {
            columns: RowWriter { fields, framing },
            opening,
            database,
            table,
            tombstones: config.records.tombstones,
            is_typed: codec::is_typed(config.records.format),
            codec: PhantomData,
        })
    }

    fn prepare(provenance: &Provenance, source: &mut SourceBlock) {
        let (out, mut buffer) = (&mut source.bytes, itoa::Buffer::new());
        out.clear();
        let logged = provenance.ts_us.saturating_mul(1000);
        let digits = C::digits(logged, &mut buffer);
        C::shortened(logged, digits, 6, out);
        C::syntax(br#","snapshot":"#, out);
        out.extend_from_slice(C::PRESENT_WITH_DEFAULT);
        C::verbatim(out, |out| match provenance.snapshot {
            true => out.extend_from_slice(b"true"),
            false => out.extend_from_slice(b"false"),
        });
        C::syntax(br#","db":"#, out);
        let database = out.len();

        optional::<C>(br#","sequence":"#, false, out);
        finer_units::<C>(logged, digits, out);
        let table = out.len();

        C::integer(provenance.server_id.into(), out);
        optional::<C>(br#","gtid":"#, provenance.gtid.is_some(), out);
        if let Some(gtid) = provenance.gtid {
            C::string(gtid, out);
        }
        C::syntax(br#","file":"#, out);
        C::string(provenance.file, out);
        C::syntax(br#","pos":"#, out);
        C::integer(provenance.pos.cast_signed(), out);
        C::syntax(br#","row":"#, out);
        let row = out.len();

        optional::<C>(br#","thread":"#, provenance.thread.is_some(), out);
        if let Some(thread) = provenance.thread {
            C::integer(thread.into(), out);
        }
        optional::<C>(br#","query":"#, !source.query.is_empty(), out);
        if !source.query.is_empty() {
            C::string(&source.query, out);
        }
        C::syntax(br#"},"transaction":"#, out);
        let transaction = out.len();

        out.extend_from_slice(C::ABSENT);
        C::syntax(br#","op":"#, out);
        let letter = C::verbatim(out, |out| {
            out.push(b'?');
            out.len() - 1
        });
        let digits = C::digits(provenance.now_ns, &mut buffer);
        optional::<C>(br#","ts_ms":"#, true, out);
        C::shortened(provenance.now_ns, digits, 6, out);
        finer_units::<C>(provenance.now_ns, digits, out);
        C::syntax(b"}", out);
        source.gaps = [database, table, row, transaction, letter];
    }

    fn columns(&self) -> &RowWriter {
        &self.columns
    }

    fn write(
        &self,
        event: &ChangeEvent,
        &Change { before, after }: &Change,
        scratch: &mut Scratch,
        records: &mut Records,
    ) -> Result<(), EncodeError> {
        let (start, out) = (records.bytes.len(), &mut records.bytes);
        let closing = |out: &mut Vec<u8>| match self.columns.fields.is_empty() {
            true => C::syntax(b"{}", out),
            false => C::syntax(b"}", out),
        };
        self.columns.framing.open(event.target.schema_ids[1], out);
        optional::<C>(br#"{"before":"#, before.is_some(), out);
        if let Some(before) = before {
            self.columns.write::<C>(before, scratch, out)?;
            closing(out);
        }
        optional::<C>(br#","after":"#, after.is_some(), out);
        if let Some(after) = after {
            match before {
                None => self.columns.write::<C>(after, scratch, out)?,
                Some(before) => self.columns.write_changed::<C>(after, before, scratch, out)?,
            }
            closing(out);
        }
        self.finish(event, start, records);
        Ok(())
    }

    fn write_delete(
        &self,
        event: &ChangeEvent,
        (before, row): (&[u8], &Schema),
        records: &mut Records,
    ) {
        let (start, out) = (records.bytes.len(), &mut records.bytes);
        self.columns.framing.open(event.target.schema_ids[1], out);
        optional::<C>(br#"{"before":"#, true, out);
        match self.is_typed {
            true => C::parsed(row, &row.conform_json(before), out),
            false => out.extend_from_slice(before),
        }
        optional::<C>(br#","after":"#, false, out);
        self.finish(event, start, records);
    }

    fn write_delete_as(
        &self,
        event: &ChangeEvent,
        [opening, row]: [&[u8]; 2],
        records: &mut Records,
    ) -> bool {
        let (start, framing) = (records.bytes.len(), &self.columns.framing);
        if framing.converts() {
            framing.open(event.target.schema_ids[1], &mut records.bytes);
            records.write(C::ABSENT.repeat(2));
            let first = records.list.len();
            self.finish(event, start, records);
            framing.insert_first_field(start, [opening, row], &mut records.bytes);
            records.list[first].value = Some(start..records.bytes.len());
        } else if self.is_typed {
            records.write(opening);
            C::syntax(br#"{"before":"#, &mut records.bytes);
            records.write(row);
            optional::<C>(br#","after":"#, false, &mut records.bytes);
            self.finish(event, start, records);
        }
        self.is_typed
    }
}

impl<C: Codec> Debezium<C> {
    /// Writes all that follows `after` in the value that begins at `start`, and lists the records.
    #[inline(always)]
    fn finish(&self, event: &ChangeEvent, start: usize, records: &mut Records) {
        let (bytes, out) = (&event.source.bytes, &mut records.bytes);
        let [database, table, row, transaction, letter] = event.source.gaps;
        out.extend_from_slice(&self.opening);
        out.extend_from_slice(&bytes[..database]);
        out.extend_from_slice(&self.database);
        out.extend_from_slice(&bytes[database..table]);
        out.extend_from_slice(&self.table);
        out.extend_from_slice(&bytes[table..row]);
        C::integer(event.row_in_event.into(), out);
        let mut rest = row;
        if let Some((id, order)) = event.transaction() {
            out.extend_from_slice(&bytes[row..transaction]);
            write_transaction::<C>(id, order, out);
            rest = transaction + C::ABSENT.len();
        }
        let letter = out.len() + letter - rest;
        out.extend_from_slice(&bytes[rest..]);
        out[letter] = event.operation.name().as_bytes()[0];
        self.columns.framing.close(start, out);
        event.list(start, self.tombstones, records);
    }
}

/// The name of an optional field, and all of it if it is null.
#[inline(always)]
fn optional<C: Codec>(name: &[u8], is_present: bool, out: &mut Vec<u8>) {
    C::syntax(name, out);
    match is_present {
        true => out.extend_from_slice(C::PRESENT),
        false => out.extend_from_slice(C::ABSENT),
    }
}

#[inline(always)]
fn finer_units<C: Codec>(nanos: u64, digits: &[u8], out: &mut Vec<u8>) {
    for (name, places) in [(br#","ts_us":"#, 3), (br#","ts_ns":"#, 0)] {
        optional::<C>(name, true, out);
        C::shortened(nanos, digits, places, out);
    }
}

fn write_transaction<C: Codec>(id: &str, [in_all, of_table]: [u64; 2], out: &mut Vec<u8>) {
    out.extend_from_slice(C::PRESENT);
    C::syntax(br#"{"id":"#, out);
    C::string(id, out);
    C::syntax(br#","total_order":"#, out);
    C::integer(in_all.cast_signed(), out);
    C::syntax(br#","data_collection_order":"#, out);
    C::integer(of_table.cast_signed(), out);
    C::syntax(b"}", out);
}

/// `name` has no suffix, and `row` is the schema of one image.
pub(in crate::format) fn schema(name: &str, row: Schema) -> Schema {
    let row = row.optional(true);
    let fields = [
        ("before", row.clone()),
        ("after", row),
        ("source", source_schema()),
        ("transaction", transaction_schema()),
        ("op", Schema::required(Type::String)),
        ("ts_ms", Schema::nullable(Type::Int64)),
        ("ts_us", Schema::nullable(Type::Int64)),
        ("ts_ns", Schema::nullable(Type::Int64)),
    ];
    Schema::record(format!("{name}.Envelope"), fields).version(2)
}

pub(in crate::format) fn source_schema() -> Schema {
    let stage = Schema::logical(Type::String, "io.debezium.data.Enum")
        .optional(true)
        .parameter("allowed", SNAPSHOT_STAGES);
    let fields = [
        ("version", Schema::required(Type::String)),
        ("connector", Schema::required(Type::String)),
        ("name", Schema::required(Type::String)),
        ("ts_ms", Schema::required(Type::Int64)),
        ("snapshot", Schema { default: Some(r#""false""#.into()), ..stage }),
        ("db", Schema::required(Type::String)),
        ("sequence", Schema::nullable(Type::String)),
        ("ts_us", Schema::nullable(Type::Int64)),
        ("ts_ns", Schema::nullable(Type::Int64)),
        ("table", Schema::nullable(Type::String)),
        ("server_id", Schema::required(Type::Int64)),
        ("gtid", Schema::nullable(Type::String)),
        ("file", Schema::required(Type::String)),
        ("pos", Schema::required(Type::Int64)),
        ("row", Schema::required(Type::Int32)),
        ("thread", Schema::nullable(Type::Int64)),
        ("query", Schema::nullable(Type::String)),
    ];
    Schema::record("io.debezium.connector.mysql.Source", fields).version(1)
}

pub(super) fn transaction_schema() -> Schema {
    let fields = [
        ("id", Schema::required(Type::String)),
        ("total_order", Schema::required(Type::Int64)),
        ("data_collection_order", Schema::required(Type::Int64)),
    ];
    Schema::record("event.block", fields).version(1).optional(true)
}
