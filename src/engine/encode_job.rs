//! Decodes and encodes rows events ahead of their turn, on any thread.
//!
//! A job decides nothing. It leaves an event at the first row that does not simply give records,
//! and the publisher goes on from that row, with all its rules.

use std::sync::Arc;
use std::time::Duration;

use super::capture::Capture;
use super::publishing::{GtidText, provenance};
use crate::binlog::{HeldEvent, RowDecoder, RowScratch, RowsEvent, Transaction};
use crate::format::{Scratch, SourceBlock};
use crate::model::{Change, Operation, Records};

/// The number of a transaction in its attempt, and that of an event in the transaction.
pub(super) type EventNumber = (u64, u64);

pub(crate) struct EncodeJob {
    pub(super) events: Vec<JobEvent>,
    pub(super) tables: Vec<(Arc<RowDecoder>, Arc<Capture>)>,
    pub(super) source: SourceBlock,
    /// The time at which its records are said to be made.
    pub(super) wall: Duration,
    pub(super) expected_bytes: usize,
    /// No row is begun beyond so many bytes of records.
    pub(super) most_bytes: usize,
}

pub(super) struct JobEvent {
    pub number: EventNumber,
    pub transaction: Arc<Transaction>,
    /// Has the event, if the transaction is spilled.
    pub block: Option<Arc<Vec<u8>>>,
    pub offset: usize,
    /// Among the job's.
    pub table: usize,
}

pub(crate) struct Encoded {
    pub(super) records: Records,
    /// One for each of the job's events.
    pub(super) events: Vec<EncodedRows>,
    /// How many bytes of events have given the records.
    pub(super) read_bytes: usize,
}

/// The leading rows of one event.
#[derive(Default)]
pub(super) struct EncodedRows {
    /// Where their records end in the list.
    pub end: usize,
    pub changes: u64,
    pub rows: u32,
    /// The decoder's cursor at the first row that is left, if any is.
    pub rest: Option<usize>,
    pub zero_dates: Vec<(String, u64)>,
}

impl JobEvent {
    fn event(&self) -> Option<HeldEvent<'_>> {
        let block = self.block.as_deref().unwrap_or(&self.transaction.events);
        HeldEvent::take(&mut block.get(self.offset..)?)
    }
}

impl EncodeJob {
    #[cfg(test)]
    pub(crate) fn is_from_a_spill(&self) -> bool {
        self.events.iter().any(|event| event.block.is_some())
    }

    /// `records` is an empty buffer.
    pub(crate) fn run(&self, mut records: Records) -> Encoded {
        if records.bytes.capacity() < self.expected_bytes {
            records.bytes = Vec::with_capacity(self.expected_bytes / 4 * 5);
        }
        records.list.reserve(self.events.len());
        let (mut source, mut scratch) = (self.source.clone(), Default::default());
        let (mut events, mut read_bytes) = (Vec::with_capacity(self.events.len()), 0);
        let mut gtids = GtidText::default();
        for planned in &self.events {
            let (event, commit) = (planned.event(), &*planned.transaction);
            let rows = event.and_then(|event| RowsEvent::parse(event.kind, event.body).ok());
            let (first, mut done) =
                (records.list.len(), EncodedRows { rest: Some(0), ..Default::default() });
            if let Some((event, rows)) = event.zip(rows) {
                let gtid = gtids.of(commit.gtid.as_ref());
                source.update(&provenance((commit, commit), gtid, &event, self.wall));
                done = self.encode(planned.table, &rows, &source, &mut scratch, &mut records);
                read_bytes += done.rest.unwrap_or(event.body.len());
            }
            let added = records.list[first..].iter();
            let changes = added.filter(|record| record.operation.is_change()).count() as u64;
            events.push(EncodedRows { end: records.list.len(), changes, ..done });
        }
        Encoded { records, events, read_bytes }
    }

    fn encode(
        &self,
        table: usize,
        rows: &RowsEvent<'_>,
        source: &SourceBlock,
        (decoding, encoding): &mut (RowScratch, Scratch),
        records: &mut Records,
    ) -> EncodedRows {
        let (decoder, capture) = &self.tables[table];
        let (Capture { encoder, target, .. }, first) = (&**capture, records.mark());
        let (mut cursor, mut row) = (0, 0);
        let rest = loop {
            let (at_row, mark) = (cursor, records.mark());
            let encode = |change: &Change<'_>| {
                records.bytes.len() < self.most_bytes
                    && encoder
                        .encode(change, Operation::Create, source, row, *target, encoding, records)
                        .is_ok()
                    && capture.take_oversized(records, mark, change).is_none()
            };
            match decoder.read(rows, &mut cursor, decoding, encode) {
                Ok(Some(true)) => row += 1,
                Ok(None) => break None,
                Ok(Some(false)) | Err(_) => {
                    records.rewind(mark);
                    break Some(at_row);
                }
            }
        };
        let zero_dates = encoder.take_zero_dates(encoding);
        // Those of the row that is left would count twice.
        if rest.is_some() && !zero_dates.is_empty() {
            records.rewind(first);
            return EncodedRows { rest: Some(0), ..Default::default() };
        }
        EncodedRows { rows: row, rest, zero_dates, ..Default::default() }
    }
}
