//! Picks the wanted records from the answer to one fetch. No I/O.

use std::cmp::Reverse;

use foldhash::HashSet;
use kafka_protocol::messages::fetch_response::PartitionData;

use super::batch::{BadBatch, BatchHeader, batches_in, damaged, first_header};
use super::codec::Decompressor;
use crate::model::{Fault, MovedIds};

pub(crate) struct Seen<'a> {
    pub partition: i32,
    pub offset: i64,
    /// In milliseconds since 1970.
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// Whether it is known to be committed. Otherwise it may yet be aborted.
    pub is_decided: bool,
    pub batch: Option<BatchHeader>,
    headers: &'a [u8],
}

impl Seen<'_> {
    pub(crate) fn retry_count(&self) -> Option<&[u8]> {
        first_header(self.headers, "RetryCount")
    }

    pub(super) fn with_ids_moved_back(
        &self,
        ids: MovedIds,
        [key, value]: &mut [Vec<u8>; 2],
        visit: &mut dyn FnMut(Seen<'_>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let parts = [(self.key, ids.places[0], key), (self.value, ids.places[1], value)];
        let [key, value] = parts.map(|(part, place, buffer)| match part.zip(place) {
            Some((part, place)) => {
                Some(place.move_back(part, |name| first_header(self.headers, name), buffer))
            }
            None => part,
        });
        visit(Seen { key, value, ..*self })
    }
}

/// The records of one partition that are to be visited.
pub(in crate::kafka) struct WantedOffsets<'a> {
    pub partition: i32,
    pub end: i64,
    /// Whether only committed ones are.
    pub is_decided: bool,
    pub next: &'a dyn Fn(i64) -> Option<i64>,
}

#[derive(Debug)]
pub(in crate::kafka) enum WalkError {
    Batch(BadBatch),
    Visit(Fault),
}

impl From<BadBatch> for WalkError {
    fn from(bad: BadBatch) -> Self {
        Self::Batch(bad)
    }
}

impl WantedOffsets<'_> {
    /// The first wanted offset that is not below this one, or else `end`.
    #[inline]
    pub(super) fn at_or_after(&self, offset: i64) -> i64 {
        (self.next)(offset).map_or(self.end, |next| next.max(offset).min(self.end))
    }

    /// Visits those in the answer from the wanted offset `next` on, and gives the next one after.
    pub(in crate::kafka) fn walk(
        &self,
        answer: &PartitionData,
        mut next: i64,
        decompressor: &mut Decompressor,
        visit: &mut dyn FnMut(Seen<'_>) -> Result<(), Fault>,
    ) -> Result<i64, WalkError> {
        let mut to_come = Vec::from_iter(answer.aborted_transactions.iter().flatten());
        to_come.sort_unstable_by_key(|aborted| Reverse(aborted.first_offset));
        // The producers that are between the first batch of an aborted transaction and its marker.
        let mut aborting = HashSet::default();
        for batch in batches_in(answer.records.as_deref().unwrap_or_default()) {
            if next >= self.end {
                break;
            }
            let batch = batch?;
            batch.check()?;
            while let Some(aborted) = to_come.pop_if(|it| it.first_offset <= batch.last_offset) {
                aborting.insert(aborted.producer_id.0);
            }
            let BatchHeader { producer, is_transactional } = batch.header;
            let aborted = producer.filter(|id| is_transactional && aborting.contains(id));
            if let Some(producer) = aborted {
                if batch.is_control() && batch.is_abort(decompressor)? {
                    aborting.remove(&producer);
                }
            } else if !batch.is_control() && next <= batch.last_offset {
                for record in batch.records(decompressor)? {
                    let record = record?;
                    if record.offset > next {
                        next = self.at_or_after(record.offset);
                    }
                    if next >= self.end || next > batch.last_offset {
                        break;
                    } else if record.offset == next {
                        let seen = Seen {
                            partition: self.partition,
                            offset: record.offset,
                            timestamp: record.timestamp.max(0),
                            key: record.key,
                            value: record.value,
                            is_decided: self.is_decided,
                            batch: Some(batch.header),
                            headers: record.headers,
                        };
                        visit(seen).map_err(WalkError::Visit)?;
                        next = self.at_or_after(next + 1);
                    }
                }
            }
            if next <= batch.last_offset {
                next = self.at_or_after(batch.last_offset + 1);
            }
        }
        Ok(next)
    }
}

/// The offset after the answer's last whole batch, if it has one.
///
/// No checksum covers a batch's offset, and a wrong one would pass for records that are missing.
pub(in crate::kafka) fn end_of(answer: &PartitionData) -> Result<Option<i64>, BadBatch> {
    let mut end = None;
    for batch in batches_in(answer.records.as_deref().unwrap_or_default()) {
        let batch = batch?;
        if Some(batch.first_offset) < end || batch.first_offset >= answer.high_watermark {
            return Err(damaged("a batch's offset is out of order"));
        }
        end = Some(batch.last_offset + 1);
    }
    Ok(end)
}
