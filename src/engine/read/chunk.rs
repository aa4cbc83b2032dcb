//! Turns selected rows into a chunk's records. Readers have this done on the pool.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use mysql_common::Value as Selected;

use crate::binlog::{recycled, selected_value, too_large};
use crate::engine::capture::{Capture, Oversized};
use crate::engine::faults::EXCLUDE;
use crate::engine::index::IndexPlan;
use crate::format::{self, DatumReader, EncodeError, Provenance, RouteAddress, SourceBlock};
use crate::model::{
    Change, ColumnType, Fault, Framed, KeyLiterals, Mark, Operation, Place, Records, Table, Value,
};
use crate::readback::{RecordReader, key_tag};

/// In a reading for `verify`, the header of a row that is left out. No topic gets it.
pub(crate) const LEFT_OUT: &str = "LeftOut";

/// How a chunk tells the rows that do not meet the condition which is selected after the columns.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum LeftOut {
    Listed,
    WithHeader,
}

/// A chunk ends with the row that takes its records past this.
pub(crate) const CHUNK_BYTES: usize = 2 << 20;

#[derive(Default)]
pub(crate) struct Chunk {
    pub records: Records,
    pub rows: usize,
    /// The key of its last row, if the range may have more.
    pub cut_after: Option<KeyLiterals>,
    /// Of its rows as the server sent them.
    pub selected_bytes: usize,
    /// Lets its reader encode another chunk, once this is dropped.
    pub permit: Option<Box<dyn Send + Sync>>,
    /// Of each row.
    pub(in crate::engine) identities: Vec<u128>,
    /// The numbers of the rows that `[snapshot]` leaves out, in order.
    pub(in crate::engine) left_out: Vec<usize>,
    /// In a repair: the tag of each row's key, and its digest.
    pub(in crate::engine) digests: Vec<(u128, u64)>,
    /// One record for each row, if the table is in the cascade index.
    pub(in crate::engine) index: Box<Records>,
    /// Each with the number of its row, which has no record.
    pub(in crate::engine) oversized: Vec<(usize, Oversized)>,
    /// The numbers of the rows that steps leave without a record, in order.
    pub(in crate::engine) filtered: Vec<usize>,
    /// The rows from the first one on whose topic was not open, each with its number. Only the engine
    /// can open it, so it writes their records.
    pub(in crate::engine) waiting: Box<WaitingRows>,
    /// How many were replaced, by column.
    pub(in crate::engine) zero_dates: Vec<(String, u64)>,
}

#[derive(Default)]
pub(in crate::engine) struct WaitingRows {
    rows: VecDeque<(usize, Vec<Selected>)>,
    bytes: usize,
}

impl Chunk {
    /// Of its records, and of the rows that are yet to give some.
    pub(in crate::engine) fn size(&self) -> (usize, usize) {
        (
            self.records.list.len() + self.waiting.rows.len(),
            self.records.bytes.len() + self.waiting.bytes,
        )
    }

    pub(in crate::engine) fn is_waiting(&self) -> bool {
        !self.waiting.rows.is_empty()
    }

    /// Takes for each row whether to keep its record, and whether to keep it for the index.
    pub(in crate::engine) fn retain(&mut self, sends: &[bool], indexes: &[bool]) {
        let mut oversized = self.oversized.iter().map(|&(row, _)| row).peekable();
        let mut filtered = self.filtered.iter().copied().peekable();
        let mut rows = (0..sends.len())
            .filter(|row| oversized.next_if_eq(row).or_else(|| filtered.next_if_eq(row)).is_none());
        self.records.list.retain(|_| rows.next().is_some_and(|row| sends[row]));
        self.oversized.retain(|&(row, _)| sends[row]);
        let mut indexes = indexes.iter();
        self.index.list.retain(|_| indexes.next() == Some(&true));
    }
}

/// What is made of each row: its record, its record in the cascade index, and its digest.
type Outputs<'p> = (Option<&'p Capture>, Option<&'p IndexPlan>, Option<&'p RecordReader>);

pub(crate) struct ChunkWriter<'p> {
    table: &'p Table,
    outputs: Outputs<'p>,
    pub(super) left_out: Option<LeftOut>,
    pub(super) zeros: &'p [(usize, Value<'static>)],
    /// Brings a value that is not JSON into that form, for its digest.
    datum_reader: Option<DatumReader>,
    source: SourceBlock,
    scratch: format::Scratch,
    /// Always empty: only its memory is kept.
    values: Vec<Value<'static>>,
    /// The positions of the JSON columns.
    documents: Vec<usize>,
    chunk: Chunk,
}

impl<'p> ChunkWriter<'p> {
    /// The rows are said to be read at `place` and at the time `wall`.
    pub(super) fn new(
        table: &'p Table,
        outputs: Outputs<'p>,
        mut source: SourceBlock,
        (place, wall): (&Place, Duration),
    ) -> Self {
        source.update(&provenance(place, wall, true));
        let is_document = |&at: &usize| table.columns[at].kind == ColumnType::Json;
        let documents = (0..table.columns.len()).filter(is_document).collect();
        let (scratch, values, chunk) = Default::default();
        let capture = outputs.0.filter(|_| outputs.2.is_some());
        let datum_reader = capture.and_then(|Capture { encoder, target, .. }| {
            encoder.registry_schemas().ok()?[1].as_ref()?.reader(target.schema_ids[1])
        });
        Self {
            table,
            outputs,
            left_out: None,
            zeros: &[],
            datum_reader,
            source,
            scratch,
            values,
            documents,
            chunk,
        }
    }

    /// Whether the chunk has `limit` rows, or enough bytes.
    #[inline]
    pub(crate) fn is_full(&self, limit: usize) -> bool {
        self.chunk.rows >= limit || self.chunk.size().1 >= CHUNK_BYTES
    }

    /// Gives the chunk, and begins another.
    pub(crate) fn take(&mut self) -> Chunk {
        if let Some(capture) = self.outputs.0 {
            self.chunk.zero_dates.extend(capture.encoder.take_zero_dates(&mut self.scratch));
        }
        std::mem::take(&mut self.chunk)
    }

    /// The hash of the row's key.
    pub(crate) fn identity(&mut self, selected: &[Selected]) -> Result<u128, Fault> {
        let row = self.values_of(selected)?;
        let identity = self.identity_of(&row);
        self.values = recycled(row);
        Ok(identity)
    }

    /// `expected` is the number of rows that the chunk may come to have.
    pub(crate) fn add(&mut self, selected: &[Selected], expected: usize) -> Result<(), Fault> {
        let row = self.values_of(selected)?;
        let change = Change { before: None, after: Some(&row) };
        if self.chunk.is_waiting()
            || !self.add_record(self.chunk.rows, (selected, &change), expected)?
        {
            let size =
                |value: &Selected| if let Selected::Bytes(it) = value { 32 + it.len() } else { 32 };
            self.chunk.waiting.bytes += selected.iter().map(size).sum::<usize>();
            self.chunk.waiting.rows.push_back((self.chunk.rows, selected.to_vec()));
        }
        if let Some(index) = self.outputs.1 {
            let written =
                index.write_change(&change, true, &mut self.scratch, &mut self.chunk.index);
            written.map_err(unencodable)?;
        }
        self.chunk.identities.push(self.identity_of(&row));
        self.chunk.rows += 1;
        self.values = recycled(row);
        Ok(())
    }

    /// Goes on with the waiting rows of a chunk that another writer of the plan has made. Gives the
    /// address to open before the next call, unless all are written.
    pub(in crate::engine) fn resume(
        &mut self,
        chunk: &mut Chunk,
    ) -> Result<Option<Arc<RouteAddress>>, Fault> {
        self.chunk = std::mem::take(chunk);
        while let Some((number, selected)) = self.chunk.waiting.rows.pop_front() {
            let row = self.values_of(&selected)?;
            let is_written = self.add_record(
                number,
                (&selected, &Change { before: None, after: Some(&row) }),
                1,
            )?;
            self.values = recycled(row);
            if !is_written {
                self.chunk.waiting.rows.push_front((number, selected));
                break;
            }
        }
        *chunk = self.take();
        Ok(self.scratch.unopened.take())
    }

    /// `false` if its topic is not open.
    #[inline]
    fn add_record(
        &mut self,
        number: usize,
        (selected, change): (&[Selected], &Change<'_>),
        expected: usize,
    ) -> Result<bool, Fault> {
        let Some(capture) = self.outputs.0 else { return Ok(true) };
        let Self { table, source, scratch, chunk, .. } = self;
        let (encoder, records, row) =
            (&capture.encoder, &mut chunk.records, change.after.unwrap_or_default());
        // No document's text is empty. The warning comes too late for a table without a key.
        let is_withheld = |at: &&usize| matches!(row.get(**at), Some(Value::Text([])));
        if let Some(&at) = self.documents.iter().find(is_withheld) {
            let document = format!("the document in column {}", table.columns[at].name);
            return Err(too_large(&document).in_row(None, encoder.key_text(row)));
        }
        let mark = records.mark();
        match encoder.encode(change, Operation::Read, source, 0, capture.target, scratch, records) {
            Ok(_) if records.list.len() == mark.records => chunk.filtered.push(number),
            Ok(_) => {}
            Err(EncodeError::Unopened) => return Ok(false),
            Err(error) => return Err(unencodable(error).in_row(None, encoder.key_text(row))),
        }
        if let Some(reader) = self.outputs.2 {
            chunk.digests.push(digest(reader, self.datum_reader.as_ref(), records, mark));
        }
        let oversized = capture.take_oversized(records, mark, change);
        chunk.oversized.extend(oversized.map(|oversized| (number, oversized)));
        match self.left_out {
            None => {}
            Some(_) if !matches!(selected.last(), Some(Selected::Int(0))) => {}
            Some(LeftOut::Listed) => chunk.left_out.push(number),
            Some(LeftOut::WithHeader) => records.add_header(mark, LEFT_OUT.as_bytes(), ""),
        }
        if number == 0 && expected > 1 {
            // Rows are much alike, so this spares the buffer its growing.
            let bytes = &mut records.bytes;
            bytes.reserve_exact(bytes.len().saturating_mul(expected).min(CHUNK_BYTES) / 8 * 9);
        }
        Ok(true)
    }

    #[inline]
    fn identity_of(&self, row: &[Value]) -> u128 {
        match self.outputs {
            (Some(capture), ..) => capture.encoder.identity(row).unwrap_or_default(),
            (None, index, _) => index.map_or(0, |index| index.identity(row)),
        }
    }

    #[inline]
    fn values_of<'v>(&mut self, selected: &'v [Selected]) -> Result<Vec<Value<'v>>, Fault> {
        let mut row = recycled(std::mem::take(&mut self.values));
        for (column, selected) in self.table.columns.iter().zip(selected) {
            let value = selected_value(column, selected);
            row.push(value.map_err(|error| Fault::refused(error.to_string(), EXCLUDE))?);
        }
        self.zeros.iter().for_each(|&(at, zero)| row[at] = zero);
        Ok(row)
    }
}

/// Of the record after `mark`, read back as its topic's are. Without a key, its digest is its tag.
fn digest(
    reader: &RecordReader,
    datum_reader: Option<&DatumReader>,
    records: &Records,
    mark: Mark,
) -> (u128, u64) {
    let Some(record) = records.list.get(mark.records) else { return (0, 0) };
    let value = Framed::of(records.value(record).unwrap_or_default()).payload();
    let json = datum_reader.and_then(|reader| reader.to_json(value));
    let value = reader.envelope.value(json.as_deref().unwrap_or(value).into());
    let row = reader.images(Some(&value)).after;
    let digest = reader.digest(row.unwrap_or_default());
    (records.key(record).map_or(digest, key_tag), digest as u64)
}

fn unencodable(error: EncodeError) -> Fault {
    let fix = error.setting_to_change().unwrap_or("correct the row");
    Fault::refused(error.to_string(), format!("{fix}; or, {EXCLUDE}"))
}

/// Of records that stand for no event of the log.
pub(in crate::engine) fn provenance(
    place: &Place,
    wall: Duration,
    snapshot: bool,
) -> Provenance<'_> {
    Provenance {
        ts_us: wall.as_micros() as u64,
        file: &place.file,
        pos: place.offset,
        snapshot,
        now_ns: wall.as_nanos() as u64,
        ..Provenance::default()
    }
}
