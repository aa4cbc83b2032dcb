//! All that it takes to write one version of a table's rows, wherever they come from.

use super::faults::unplannable;
use crate::format::{Schema, Scratch, SourceBlock, TableEncoder, Target};
use crate::model::{Change, FRAMING_BYTES, Fault, Mark, Operation, Records, TableName, Value};

pub(crate) struct Capture {
    pub(super) table: TableName,
    pub(super) encoder: TableEncoder,
    pub(super) target: Target,
    pub(super) topic: String,
    /// The topic's `max.message.bytes`, or the size that the brokers were found to hang up on.
    pub(super) limit: usize,
}

/// The records of one row that were too large.
pub(super) struct Oversized {
    pub table: TableName,
    pub topic: String,
    pub limit: usize,
    /// Each one's operation, key and size.
    pub records: Vec<(Operation, Option<String>, usize)>,
}

impl Capture {
    /// Appends the delete of a row that only Kafka still has. `rows` are plain JSON: the row, and
    /// what stands for it if that is too large.
    pub(super) fn write_delete(
        &self,
        key: Option<&[u8]>,
        rows: [&[u8]; 2],
        (schema, source): (&Schema, &SourceBlock),
        records: &mut Records,
    ) {
        let mark = records.mark();
        for row in rows {
            records.rewind(mark);
            self.encoder.encode_delete(key, (row, schema), source, self.target, records);
            if records.bytes_since(mark) + 2 * FRAMING_BYTES <= self.limit {
                return;
            }
        }
    }

    /// For the delete of a row of which only the key's values are known.
    pub(super) fn key_and_image(
        &self,
        row: &[Value],
        scratch: &mut Scratch,
    ) -> Result<(Vec<u8>, Vec<u8>), Fault> {
        let (mut key, _) = self.encoder.key_layout(self.target);
        self.encoder.write_bare_key(row, scratch, &mut key).map_err(unplannable)?;
        Ok((key, self.encoder.key_image(row).map_err(unplannable)?))
    }

    /// Removes those of the records after `mark` that are over the topic's limit. A tombstone
    /// stays when its delete goes.
    #[inline]
    pub(super) fn take_oversized(
        &self,
        records: &mut Records,
        mark: Mark,
        change: &Change<'_>,
    ) -> Option<Oversized> {
        if records.bytes_since(mark).saturating_add(FRAMING_BYTES)
            <= self.limit.min(self.encoder.least_limit())
        {
            return None;
        }
        let (mut found, mut obstacle) = (Vec::new(), None);
        for record in records.list.split_off(mark.records) {
            let headers: usize = records
                .headers(&record)
                .map(|(name, value)| name.len() + value.map_or(0, <[u8]>::len))
                .sum();
            let size = record.size() + headers + FRAMING_BYTES;
            let (topic, limit) = self
                .encoder
                .limit_of(record.topic)
                .unwrap_or_else(|| (self.topic.clone(), self.limit));
            if size <= limit {
                records.list.push(record);
                continue;
            }
            obstacle.get_or_insert((topic, limit));
            let is_gone = matches!(record.operation, Operation::Delete | Operation::Tombstone);
            let row = if is_gone { change.before } else { change.after.or(change.before) };
            found.push((record.operation, row.and_then(|row| self.encoder.key_text(row)), size));
        }
        obstacle.map(|(topic, limit)| Oversized {
            table: self.table.clone(),
            topic,
            limit,
            records: found,
        })
    }
}
