//! The flattened form: the row's columns alone, and parts of Debezium's envelope that are added as
//! fields or headers.

use std::marker::PhantomData;
use std::ops::Range;

use super::debezium::{self, VERSION};
use super::{ChangeEvent, Envelope};
use crate::config::{Addition, Block, Deletes, Pipeline};
use crate::format::codec::{Codec, Framing};
use crate::format::connect::{Schema, Type};
use crate::format::error::{EncodeError, Unfit};
use crate::format::planner::{Planner, record};
use crate::format::value::{RowWriter, Scratch};
use crate::model::{Change, Operation, Records, TableName, write_integer};

pub(super) struct Flat<C> {
    columns: RowWriter,
    /// With their leads.
    fields: Vec<(Vec<u8>, Added)>,
    headers: Vec<(String, Added)>,
    deletes: Deletes,
    /// The value that stands for a deleted row, if it is more than none.
    no_row: Option<Vec<u8>>,
    tombstones: bool,
    codec: PhantomData<C>,
}

/// A part of Debezium's envelope.
enum Added {
    Fixed(Option<String>),
    Operation,
    Varying(for<'a> fn(&ChangeEvent<'a>) -> Fact<'a>),
}

enum Fact<'a> {
    Number(Option<u64>),
    Text(Option<&'a str>),
}

impl<C: Codec> Envelope for Flat<C> {
    fn plan(planner: &Planner) -> Result<Self, EncodeError> {
        let Planner { config, table, .. } = planner;
        let flatten = config.flatten.as_ref().expect("this envelope is chosen by [flatten]");
        let name = if flatten.before_routing { planner.own_name() } else { planner.logical_name() };
        let name = format!("{name}.Value");
        let (columns, mut members) = planner.image()?;
        let row = record(name.clone(), members.clone())?.optional(true);

        let part = |addition| Added::of(addition, config, &table.name);
        let mut fields = Vec::new();
        let mut add = |name: &str, schema, part| {
            fields.push((C::lead(members.len(), name, &schema), part));
            members.push((name.to_owned(), schema));
        };
        if rewrites(flatten.deletes) {
            let deleted = Added::Varying(|at| {
                Fact::Text(Some(if at.operation == Operation::Delete { "true" } else { "false" }))
            });
            add("__deleted", Schema::nullable(Type::String), deleted);
        }
        for addition in &flatten.fields {
            add(&addition.name, schema_of(addition), part(addition));
        }
        let framing = Framing::of_value(&record(name, members)?, &config.records);
        // Only a framing that encloses its value can say of a null what it would have been.
        let Framing { opening, closing, .. } = Framing::of_value(&row, &config.records);
        let keeps_schema = flatten.deletes == Deletes::Tombstone && !closing.is_empty();
        Ok(Self {
            columns: RowWriter { fields: columns, framing },
            fields,
            headers: flatten.headers.iter().map(|it| (it.name.clone(), part(it))).collect(),
            deletes: flatten.deletes,
            no_row: keeps_schema.then(|| [&opening[..], C::ABSENT, &closing[..]].concat()),
            tombstones: config.records.tombstones
                && flatten.deletes == Deletes::RewriteWithTombstone,
            codec: PhantomData,
        })
    }

    fn columns(&self) -> &RowWriter {
        &self.columns
    }

    /// A truncate has no row, and so no record in this form.
    fn write(
        &self,
        event: &ChangeEvent,
        change: &Change,
        scratch: &mut Scratch,
        records: &mut Records,
    ) -> Result<(), EncodeError> {
        let Some(row) = change.after.or(change.before) else { return Ok(()) };
        let is_delete = event.operation == Operation::Delete;
        let value = if !is_delete || rewrites(self.deletes) {
            let (start, out) = (records.bytes.len(), &mut records.bytes);
            self.columns.framing.open(event.target.schema_ids[1], out);
            self.columns.write::<C>(row, scratch, out)?;
            self.finish(event, start, out).map_err(|unfit| unfit.in_column("source"))?;
            Some(start..out.len())
        } else if self.deletes == Deletes::Drop {
            return Ok(());
        } else {
            self.no_row.as_ref().map(|value| records.write(value))
        };
        self.push(event, event.operation, value, records);
        if is_delete && self.tombstones {
            self.push(event, Operation::Tombstone, None, records);
        }
        Ok(())
    }

    /// No mode drops it, and it gets no added headers.
    fn write_delete(
        &self,
        event: &ChangeEvent,
        (before, row): (&[u8], &Schema),
        records: &mut Records,
    ) {
        let value = if rewrites(self.deletes) {
            let (start, out) = (records.bytes.len(), &mut records.bytes);
            self.columns.framing.open(event.target.schema_ids[1], out);
            if !self.columns.fields.is_empty() {
                C::parsed(row, &row.conform_json(before), out);
                // The added fields come before the struct's end.
                let mut end = Vec::new();
                C::syntax(b"}", &mut end);
                out.truncate(out.len() - end.len());
            }
            // All of them are optional, so none fails.
            let _ = self.finish(event, start, out);
            Some(start..out.len())
        } else {
            self.no_row.as_ref().map(|value| records.write(value))
        };
        records.list.push(event.record(Operation::Delete, value));
        records.list.extend(self.tombstones.then(|| event.record(Operation::Tombstone, None)));
    }

    fn rows_shown<'a>(&self, operation: Operation, change: &Change<'a>) -> Option<Change<'a>> {
        match operation {
            Operation::Tombstone => None,
            Operation::Delete if !rewrites(self.deletes) => None,
            _ => Some(Change { before: None, after: change.after.or(change.before) }),
        }
    }
}

impl<C: Codec> Flat<C> {
    /// Ends the value whose columns have been written.
    fn finish(&self, event: &ChangeEvent, start: usize, out: &mut Vec<u8>) -> Result<(), Unfit> {
        for (lead, part) in &self.fields {
            C::write_lead(lead, out);
            match part.fact(event) {
                Fact::Number(Some(number)) => C::integer(number.cast_signed(), out),
                Fact::Text(Some(text)) => C::string(text, out),
                Fact::Number(None) | Fact::Text(None) => C::null(true, out)?,
            }
        }
        if self.columns.fields.is_empty() && self.fields.is_empty() {
            C::syntax(b"{", out);
        }
        C::syntax(b"}", out);
        self.columns.framing.close(start, out);
        Ok(())
    }

    /// A part that is null gives no header, and a tombstone has no part but its operation.
    fn push(
        &self,
        event: &ChangeEvent,
        operation: Operation,
        value: Option<Range<usize>>,
        records: &mut Records,
    ) {
        let (mut record, first) = (event.record(operation, value), records.headers.len());
        records.headers.extend_from_within(record.headers);
        for (name, part) in &self.headers {
            let start = records.bytes.len();
            match (operation, part, part.fact(event)) {
                (Operation::Tombstone, Added::Operation, _) => records.bytes.push(b'd'),
                (Operation::Tombstone, ..) | (.., Fact::Number(None) | Fact::Text(None)) => {
                    continue;
                }
                (.., Fact::Number(Some(number))) => write_integer(number, &mut records.bytes),
                (.., Fact::Text(Some(text))) => records.bytes.extend_from_slice(text.as_bytes()),
            }
            let value = start..records.bytes.len();
            let name = records.write(name);
            records.headers.push((name, value));
        }
        record.headers = first..records.headers.len();
        records.list.push(record);
    }
}

/// Whether a delete shows the old row.
fn rewrites(deletes: Deletes) -> bool {
    matches!(deletes, Deletes::Rewrite | Deletes::RewriteWithTombstone)
}

fn schema_of(addition: &Addition) -> Schema {
    let block = match addition.block {
        Block::Envelope => debezium::schema("", Schema::required(Type::Struct(Vec::new()))),
        Block::Source => debezium::source_schema(),
        Block::Transaction => debezium::transaction_schema(),
    };
    let schema = block.field(&addition.field).cloned().unwrap_or(Schema::required(Type::String));
    Schema { default: None, ..schema.optional(true) }
}

impl Added {
    fn of(addition: &Addition, config: &Pipeline, table: &TableName) -> Self {
        use Block::{Envelope, Source, Transaction};
        use Fact::{Number, Text};
        let fixed = |text: &str| Self::Fixed(Some(text.to_owned()));
        Self::Varying(match (addition.block, addition.field.as_str()) {
            (Envelope, "op") => return Self::Operation,
            (Envelope, "ts_ms") => |at| Number(Some(at.provenance().now_ns / 1_000_000)),
            (Envelope, "ts_us") => |at| Number(Some(at.provenance().now_ns / 1000)),
            (Envelope, "ts_ns") => |at| Number(Some(at.provenance().now_ns)),
            (Source, "version") => return fixed(VERSION),
            (Source, "connector") => return fixed(&config.records.connector.to_string()),
            (Source, "name") => return fixed(&config.kafka.topic_prefix),
            (Source, "db") => return fixed(&table.database),
            (Source, "table") => return fixed(&table.table),
            (Source, "ts_ms") => |at| Number(Some(at.provenance().ts_us / 1000)),
            (Source, "ts_us") => |at| Number(Some(at.provenance().ts_us)),
            (Source, "ts_ns") => |at| Number(Some(at.provenance().ts_us.saturating_mul(1000))),
            // Debezium leaves the envelope's "false" to the schema's default, which is not copied.
            (Source, "snapshot") => |at| Text(at.provenance().snapshot.then_some("true")),
            (Source, "server_id") => |at| Number(Some(at.provenance().server_id.into())),
            (Source, "gtid") => |at| Text(at.provenance().gtid),
            (Source, "file") => |at| Text(Some(at.provenance().file)),
            (Source, "pos") => |at| Number(Some(at.provenance().pos)),
            (Source, "row") => |at| Number(Some(at.row_in_event.into())),
            (Source, "thread") => |at| Number(at.provenance().thread.map(u64::from)),
            (Source, "query") => |at| Text(at.query()),
            (Transaction, "id") => |at| Text(at.transaction().map(|(id, _)| id)),
            (Transaction, "total_order") => |at| Number(at.transaction().map(|it| it.1[0])),
            (Transaction, _) => |at| Number(at.transaction().map(|it| it.1[1])),
            _ => return Self::Fixed(None),
        })
    }

    fn fact<'a>(&'a self, event: &ChangeEvent<'a>) -> Fact<'a> {
        match self {
            Self::Fixed(text) => Fact::Text(text.as_deref()),
            Self::Operation => Fact::Text(Some(event.operation.name())),
            Self::Varying(fact) => fact(event),
        }
    }
}
