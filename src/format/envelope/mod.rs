//! What a record's value holds besides the row, and which records an event gives.
//!
//! Debezium's and the flattened form are generic over their codec, and the others are JSON. A new
//! one is a file here and a line in `choose`.

mod canal;
mod cloudevents;
pub(super) mod debezium;
mod flat;
pub(super) mod maxwell;

use std::ops::Range;

pub(crate) use maxwell::maxwell_key_names;

use super::codec::{Target, with_codec};
use super::connect::Schema;
use super::error::EncodeError;
use super::planner::Planner;
use super::value::{RowWriter, Scratch};
use crate::config::{EnvelopeKind, Pipeline};
use crate::model::{Change, Operation, Record, Records};

type PlanEnvelope = fn(&Planner) -> Result<Box<dyn Envelope>, EncodeError>;
type PrepareSource = fn(&Provenance, &mut SourceBlock);

pub(super) fn choose(config: &Pipeline) -> (PlanEnvelope, PrepareSource) {
    fn of<E: Envelope + 'static>() -> (PlanEnvelope, PrepareSource) {
        (|planner| Ok(Box::new(E::plan(planner)?)), E::prepare)
    }
    match config.records.envelope {
        EnvelopeKind::Maxwell => of::<maxwell::Maxwell>(),
        EnvelopeKind::Canal => of::<canal::Canal>(),
        EnvelopeKind::Cloudevents => of::<cloudevents::CloudEvents>(),
        EnvelopeKind::Debezium => with_codec!(config.records.format, C => match config.flatten {
            None => of::<debezium::Debezium<C>>(),
            Some(_) => of::<flat::Flat<C>>(),
        }),
    }
}

/// Writes the values of one version of a table.
pub(super) trait Envelope: Send + Sync {
    fn plan(planner: &Planner) -> Result<Self, EncodeError>
    where
        Self: Sized;

    /// Does once what all records of that provenance share. Unless an envelope renders it ahead,
    /// that is to keep it for [`ChangeEvent::provenance`].
    fn prepare(provenance: &Provenance, source: &mut SourceBlock)
    where
        Self: Sized,
    {
        source.keep(provenance);
    }

    fn columns(&self) -> &RowWriter;

    /// Appends the event's records.
    fn write(
        &self,
        event: &ChangeEvent,
        change: &Change,
        scratch: &mut Scratch,
        records: &mut Records,
    ) -> Result<(), EncodeError>;

    /// The same for the delete of a row that is known only as plain JSON, and the schema of rows.
    fn write_delete(&self, event: &ChangeEvent, before: (&[u8], &Schema), records: &mut Records);

    /// The same under an earlier schema, from the opening and the row of a value that has it.
    /// Tells whether it could.
    fn write_delete_as(&self, _: &ChangeEvent, _written: [&[u8]; 2], _: &mut Records) -> bool {
        false
    }

    /// The rows of a change that the value of its record with this operation shows.
    fn rows_shown<'a>(&self, operation: Operation, change: &Change<'a>) -> Option<Change<'a>> {
        (operation != Operation::Tombstone).then_some(*change)
    }
}

/// Where and when the rows that follow were written.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Provenance<'a> {
    /// On the server, since 1970.
    pub ts_us: u64,
    pub server_id: u32,
    pub gtid: Option<&'a str>,
    pub file: &'a str,
    pub pos: u64,
    pub thread: Option<u32>,
    pub snapshot: bool,
    /// When binwake read them, since 1970.
    pub now_ns: u64,
}

/// A [`Provenance`] in the form that a pipeline's envelope needs. One serves all tables.
#[derive(Clone, Debug)]
pub(crate) struct SourceBlock {
    prepare: PrepareSource,
    /// A table that steps apply to has an envelope of its own, which renders nothing ahead.
    has_steps: bool,
    /// What the envelope rendered ahead, and the places in it where each record adds its own.
    bytes: Vec<u8>,
    gaps: [usize; 5],
    numbers: Provenance<'static>,
    gtid: String,
    file: String,
    /// Empty outside a transaction, and without transaction metadata.
    transaction: String,
    order: [u64; 2],
    /// The statement behind the rows, from the next [`Self::update`] on. Empty for none.
    pub query: String,
}

impl SourceBlock {
    pub(crate) fn new(config: &Pipeline) -> Self {
        let (bytes, gaps, numbers, gtid, file, transaction, order, query) = Default::default();
        let (prepare, has_steps) = (choose(config).1, !config.transforms.is_empty());
        let mut source = Self {
            prepare,
            has_steps,
            bytes,
            gaps,
            numbers,
            gtid,
            file,
            transaction,
            order,
            query,
        };
        source.update(&Provenance::default());
        source
    }

    pub(crate) fn update(&mut self, provenance: &Provenance) {
        (self.prepare)(provenance, self);
        if self.has_steps {
            self.keep(provenance);
        }
    }

    fn keep(&mut self, provenance: &Provenance) {
        provenance.gtid.unwrap_or_default().clone_into(&mut self.gtid);
        provenance.file.clone_into(&mut self.file);
        let &Provenance { ts_us, server_id, pos, thread, snapshot, now_ns, .. } = provenance;
        let (gtid, file) = (None, "");
        self.numbers = Provenance { ts_us, server_id, gtid, file, pos, thread, snapshot, now_ns };
    }

    /// The transaction that the records to come name.
    pub(crate) fn set_transaction(&mut self, id: Option<&str>) {
        id.unwrap_or_default().clone_into(&mut self.transaction);
    }

    /// How many of its events precede the next change: in all, and of that change's table.
    pub(crate) fn set_order(&mut self, in_all: u64, of_table: u64) {
        self.order = [in_all, of_table];
    }
}

/// All that an event has besides its rows. A change of the key is two events, any other change one.
pub(super) struct ChangeEvent<'a> {
    pub operation: Operation,
    pub source: &'a SourceBlock,
    pub row_in_event: u32,
    /// Among the events of its change, from 1.
    pub number: u64,
    pub target: Target,
    pub key: Option<Range<usize>>,
    pub headers: Range<usize>,
}

impl<'a> ChangeEvent<'a> {
    #[inline]
    pub(super) fn provenance(&self) -> Provenance<'a> {
        let SourceBlock { numbers, gtid, file, .. } = self.source;
        Provenance { gtid: Some(gtid.as_str()).filter(|it| !it.is_empty()), file, ..*numbers }
    }

    fn query(&self) -> Option<&'a str> {
        Some(self.source.query.as_str()).filter(|it| !it.is_empty())
    }

    /// Its id, and the event's order in it and among its table's events.
    #[inline]
    pub(super) fn transaction(&self) -> Option<(&'a str, [u64; 2])> {
        let SourceBlock { transaction, order, .. } = self.source;
        (!transaction.is_empty()).then(|| (&**transaction, order.map(|count| count + self.number)))
    }

    /// Lists the record whose value begins at `start`, and after a delete any tombstone.
    #[inline(always)]
    fn list(&self, start: usize, tombstones: bool, records: &mut Records) {
        records.list.push(self.record(self.operation, Some(start..records.bytes.len())));
        if self.operation == Operation::Delete && tombstones {
            records.list.push(self.record(Operation::Tombstone, None));
        }
    }

    #[inline]
    fn record(&self, operation: Operation, value: Option<Range<usize>>) -> Record {
        let (key, headers) = (self.key.clone(), self.headers.clone());
        Record { topic: self.target.topic, operation, key, value, headers }
    }
}
