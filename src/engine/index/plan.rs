//! How the rows of one version of a table become records of the cascade index.

use std::sync::Arc;

use serde_json::json;
use twox_hash::XxHash3_64;

use super::comparison::Comparison;
use crate::config::RecordSettings;
use crate::format::{self, EncodeError, TableEncoder};
use crate::model::{
    ANY_HASH, Change, Column, IndexRow, NULL_HASH, Operation, Record, Records, RowState, Table,
    TopicId, Value,
};

/// Columns that are hashed together, each by its position.
#[derive(Clone, Debug)]
pub(crate) struct Slot(pub Vec<(usize, Comparison)>);

impl Slot {
    pub(crate) fn positions(&self) -> impl Iterator<Item = usize> {
        self.0.iter().map(|&(position, _)| position)
    }

    /// Whether different values have different hashes.
    pub(crate) fn is_exact(&self) -> bool {
        self.0.iter().all(|(_, comparison)| comparison.is_exact())
    }

    /// Takes a value for each of its columns. `scratch` is left as it was.
    #[inline]
    pub(crate) fn hash<'v>(
        &self,
        values: impl Iterator<Item = Value<'v>>,
        scratch: &mut Vec<u8>,
    ) -> u64 {
        let (start, mut hash) = (scratch.len(), u64::MAX);
        for ((_, comparison), value) in self.0.iter().zip(values) {
            if value == Value::Null {
                hash = NULL_HASH;
            } else if !comparison.spell(value, scratch) {
                hash = hash.min(ANY_HASH);
            }
            scratch.push(0);
        }
        if hash > ANY_HASH {
            hash = XxHash3_64::oneshot(&scratch[start..]).max(ANY_HASH + 1);
        }
        scratch.truncate(start);
        hash
    }
}

/// All of a plan that follows from definitions and settings.
pub(crate) struct Layout {
    pub table: Arc<Table>,
    /// The positions of the columns that tell its rows apart.
    pub key: Vec<usize>,
    /// First its foreign keys, then what its children refer to outside its key.
    pub slots: Vec<Slot>,
    pub links: usize,
    /// Of a captured table. A repair knows a row only by its record's key, so that is its key here.
    pub encoder: Option<TableEncoder>,
    /// Whether one query may ask for many keys.
    pub has_sound_ranges: bool,
    /// Whether a cascade can change a record's values and leave the hashes of its links.
    pub has_inexact_links: bool,
}

impl Layout {
    /// Differs whenever a row would give another record.
    pub(crate) fn hash(&self, records: &RecordSettings) -> u64 {
        let column = |at: usize| {
            let Column { name, kind, charset, .. } = &self.table.columns[at];
            json!([name, kind, charset])
        };
        let compared = |(at, it): &(usize, Comparison)| json!([column(*at), it.collation()]);
        let slots = self.slots.iter().map(|slot| Vec::from_iter(slot.0.iter().map(compared)));
        let modes = (records.decimal, records.time, records.binary, records.unsigned_bigint);
        let is_boolean =
            |&at: &usize| records.wants_boolean(&self.table.name, &self.table.columns[at].name);
        let spelling = self.encoder.as_ref().map(|encoder| {
            (
                encoder.key_syntax(),
                format!("{modes:?}"),
                Vec::from_iter(self.key.iter().map(is_boolean)),
            )
        });
        let key = Vec::from_iter(self.key.iter().copied().map(column));
        let all = json!([key, Vec::from_iter(slots), self.links, spelling]);
        XxHash3_64::oneshot(all.to_string().as_bytes())
    }
}

#[derive(derive_more::Deref)]
pub(crate) struct IndexPlan {
    #[deref]
    pub layout: Layout,
    pub id: u32,
    pub topic: TopicId,
}

impl IndexPlan {
    pub(crate) fn has_column(&self, position: usize) -> bool {
        self.columns().any(|other| other == position)
    }

    pub(crate) fn identity(&self, row: &[Value]) -> u128 {
        format::row_identity(self.key.iter().map(|&position| &row[position]))
    }

    #[inline]
    pub(crate) fn is_changed_by(&self, &Change { before, after }: &Change<'_>) -> bool {
        before.zip(after).is_none_or(|(old, new)| self.columns().any(|at| old[at] != new[at]))
    }

    /// Appends what the change makes of the index. An update of other columns gives nothing,
    /// unless `is_always_written`.
    #[inline]
    pub(crate) fn write_change(
        &self,
        change: &Change<'_>,
        is_always_written: bool,
        scratch: &mut format::Scratch,
        records: &mut Records,
    ) -> Result<(), EncodeError> {
        if !is_always_written && !self.is_changed_by(change) {
            return Ok(());
        }
        let (mut before, after) = (change.before, change.after);
        if let (Some(old), Some(new)) = (before, after) {
            before = before.filter(|_| self.key.iter().any(|&at| old[at] != new[at]));
        }
        for (row, is_there) in [(before, false), (after, true)] {
            let Some(row) = row else { continue };
            let start = records.bytes.len();
            self.write_key(row, scratch, &mut records.bytes)?;
            let key = start..records.bytes.len();
            let value = is_there.then(|| {
                self.write_value(row, &mut records.bytes);
                key.end..records.bytes.len()
            });
            records.list.push(Record { key: Some(key), value, ..self.record() });
        }
        Ok(())
    }

    pub(crate) fn write(&self, key: &[u8], row: Option<&IndexRow>, records: &mut Records) {
        let (key, value) = (Some(records.write(key)), row.map(|it| records.write(it.to_bytes())));
        records.list.push(Record { key, value, ..self.record() });
    }

    /// Only the key's columns of `row` count.
    #[inline]
    pub(crate) fn write_key(
        &self,
        row: &[Value],
        scratch: &mut format::Scratch,
        out: &mut Vec<u8>,
    ) -> Result<(), EncodeError> {
        out.extend_from_slice(&self.id.to_be_bytes());
        match &self.encoder {
            Some(encoder) => encoder.write_bare_key(row, scratch, out)?,
            None => self.write_key_values(row, out),
        }
        Ok(())
    }

    /// Takes the key of a row's record.
    pub(crate) fn key_of_record(&self, key: &[u8]) -> Option<Vec<u8>> {
        Some([&self.id.to_be_bytes(), self.encoder.as_ref()?.bare_key_in(key)?].concat())
    }

    #[inline]
    pub(crate) fn write_key_values(&self, row: &[Value], out: &mut Vec<u8>) {
        self.key.iter().for_each(|&position| pack(row[position], out));
    }

    /// Reads a record's value, and works out the `sent_links` that a known row leaves out.
    pub(crate) fn parse(&self, value: &[u8]) -> Option<IndexRow> {
        let mut row = IndexRow::parse(value)?;
        if row.state == RowState::Known && !self.has_inexact_links {
            let links = Vec::from_iter(IndexRow::links_in(value).flat_map(u64::to_le_bytes));
            row.sent_links = Some(XxHash3_64::oneshot(&links));
        }
        Some(row)
    }

    /// With NULL in all but the key's columns. `None` if the record is not one of this plan.
    pub(crate) fn row_of<'r>(&self, indexed: &'r IndexRow) -> Option<Vec<Value<'r>>> {
        let (mut row, mut rest) =
            (vec![Value::Null; self.table.columns.len()], &*indexed.key_values);
        for &position in &self.key {
            row[position] = unpack(&mut rest)?;
        }
        (indexed.hashes.len() == self.slots.len()).then_some(row)
    }

    #[inline]
    fn write_value(&self, row: &[Value], out: &mut Vec<u8>) {
        let first = IndexRow::first_byte(RowState::Known, self.has_inexact_links);
        out.extend_from_slice(&[first, self.links as u8, self.slots.len() as u8]);
        for slot in &self.slots {
            let hash = slot.hash(slot.positions().map(|position| row[position]), out);
            out.extend_from_slice(&hash.to_le_bytes());
        }
        if self.has_inexact_links {
            let positions = self.slots[..self.links].iter().flat_map(Slot::positions);
            let hash = exact_hash(positions.map(|position| row[position]), out);
            out.extend_from_slice(&hash.to_le_bytes());
        }
        self.write_key_values(row, out);
    }

    fn columns(&self) -> impl Iterator<Item = usize> {
        self.key.iter().copied().chain(self.slots.iter().flat_map(Slot::positions))
    }

    fn record(&self) -> Record {
        let (topic, operation) = (self.topic, Operation::Notice);
        Record { topic, operation, key: None, value: None, headers: 0..0 }
    }
}

/// Tells apart even the values that the server holds equal. `scratch` is left as it was.
#[inline]
pub(crate) fn exact_hash<'v>(
    values: impl Iterator<Item = Value<'v>>,
    scratch: &mut Vec<u8>,
) -> u64 {
    let start = scratch.len();
    values.for_each(|value| pack(value, scratch));
    let hash = XxHash3_64::oneshot(&scratch[start..]);
    scratch.truncate(start);
    hash
}

#[inline]
pub(crate) fn pack(value: Value<'_>, out: &mut Vec<u8>) {
    // Writing to memory does not fail.
    *out = postcard::to_extend(&value, std::mem::take(out)).unwrap_or_default();
}

pub(crate) fn unpack<'b>(bytes: &mut &'b [u8]) -> Option<Value<'b>> {
    let value;
    (value, *bytes) = postcard::take_from_bytes(bytes).ok()?;
    Some(value)
}
