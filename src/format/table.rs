//! The plan of one version of a table: which events a change gives, and their keys and headers.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use super::codec::json::Json;
use super::codec::{Codec, Framing, RegistrySchema, Target, with_codec};
use super::connect::Schema;
use super::envelope::{self, ChangeEvent, Envelope, SourceBlock};
use super::error::EncodeError;
use super::planner::{Planner, key_columns};
use super::transform::{Chain, Outline, RouteAddress, Transformed};
use super::value::{ColumnField, RowWriter, Scratch};
use super::{escape, header, identity, value};
use crate::config::{Deletes, Pipeline, RecordFormat};
use crate::model::{
    Change, Charsets, ColumnHistory, Operation, Record, Records, Table, TopicId, Value,
};

/// It never changes and knows no topic, so threads can share it and each row can have its own.
pub(crate) struct TableEncoder {
    columns: usize,
    /// Of the columns that tell rows apart, whichever make the records' key.
    identifying: Vec<usize>,
    key: RowWriter,
    key_format: RecordFormat,
    envelope: Box<dyn Envelope>,
    /// Present if steps change its records. It is then the envelope too.
    chain: Option<Arc<Chain>>,
    sends_deletes: bool,
    /// By operation.
    skipped: [bool; Operation::ALL.len()],
    skips_unchanged: bool,
}

impl TableEncoder {
    /// `charsets` must have all that the table uses.
    pub(crate) fn plan(
        table: &Table,
        history: &ColumnHistory,
        config: &Pipeline,
        charsets: &Charsets,
    ) -> Result<Self, EncodeError> {
        Self::plan_for(table, history, config, charsets, None)
    }

    /// With `only`, rows that are routed to another topic give no record.
    pub(crate) fn plan_for(
        table: &Table,
        history: &ColumnHistory,
        config: &Pipeline,
        charsets: &Charsets,
        only: Option<&str>,
    ) -> Result<Self, EncodeError> {
        let planner = Planner::new(table, history, config, charsets);
        let chain = Chain::plan(&planner, only)?.map(Arc::new);
        let sends_deletes = match (&chain, &config.flatten) {
            (Some(chain), _) => chain.outline.layout.as_ref().is_ok_and(|it| it.sends_deletes),
            (None, Some(flatten)) => {
                flatten.deletes != Deletes::Drop && !key_columns(table, &config.records).is_empty()
            }
            (None, None) => true,
        };
        let (key_format, (plan_envelope, _)) =
            (config.records.key_format, envelope::choose(config));
        Ok(Self {
            columns: table.columns.len(),
            identifying: table.key().map(|(_, positions)| positions).unwrap_or_default(),
            key: with_codec!(key_format, C => planner.key::<C>())?,
            key_format,
            envelope: match &chain {
                Some(chain) => Box::new(Transformed(Arc::clone(chain))),
                None => plan_envelope(&planner)?,
            },
            chain,
            sends_deletes: sends_deletes && !config.records.skips(Operation::Delete),
            skipped: Operation::ALL.map(|operation| config.records.skips(operation)),
            skips_unchanged: config.records.skips_unchanged,
        })
    }

    /// What to register for the key and for the value, where they need a schema's id.
    pub(crate) fn registry_schemas(&self) -> Result<[Option<RegistrySchema>; 2], EncodeError> {
        if let Some(chain) = &self.chain {
            return chain.registry_schemas();
        }
        let has_key = !self.key.fields.is_empty();
        let key = if has_key { self.key.framing.registry_schema.clone()? } else { None };
        Ok([key, self.envelope.columns().framing.registry_schema.clone()?])
    }

    /// Appends the records of one change: all of them or, on an error, none. The images say what
    /// happened; `operation` tells a snapshot's read from an insert, and names a truncate.
    /// Gives the number of events that count in the transaction's order.
    #[expect(clippy::too_many_arguments, reason = "the plan holds nothing that varies")]
    pub(crate) fn encode(
        &self,
        change: &Change,
        operation: Operation,
        source: &SourceBlock,
        row_in_event: u32,
        target: Target,
        scratch: &mut Scratch,
        records: &mut Records,
    ) -> Result<u64, EncodeError> {
        let (mark, operation) = (records.mark(), operation_of(change, operation));
        let mut event = ChangeEvent {
            operation,
            source,
            row_in_event,
            number: 0,
            target,
            key: None,
            headers: 0..0,
        };
        self.append(&mut event, change, scratch, records).inspect_err(|_| records.rewind(mark))?;
        Ok(event.number)
    }

    /// Appends the delete of a row that only Kafka still has. `key` is as it has it, and `before` is
    /// plain JSON. That may be of an older layout, so it comes with the `row_schema` to make it fit.
    pub(crate) fn encode_delete(
        &self,
        key: Option<&[u8]>,
        before: (&[u8], &Schema),
        source: &SourceBlock,
        target: Target,
        records: &mut Records,
    ) {
        let event = delete_event(key.map(|key| records.write(key)), source, target);
        self.envelope.write_delete(&event, before, records);
    }

    /// The same without a key and under an earlier schema, if this encoder can. `written` is what
    /// came before the fields of the row's record, and its `after`.
    pub(crate) fn encode_delete_as(
        &self,
        written: [&[u8]; 2],
        source: &SourceBlock,
        target: Target,
        records: &mut Records,
    ) -> bool {
        self.envelope.write_delete_as(&delete_event(None, source, target), written, records)
    }

    #[inline]
    pub(crate) fn has_key(&self) -> bool {
        !self.key.fields.is_empty()
    }

    /// What steps make of its records, if any do.
    #[inline]
    pub(crate) fn outline(&self) -> Option<&Outline> {
        self.chain.as_ref().map(|chain| &chain.outline)
    }

    /// Whether a repair can have consumers remove a row.
    pub(crate) fn sends_deletes(&self) -> bool {
        self.sends_deletes
    }

    /// Whether any record goes to the target that comes with each change.
    pub(crate) fn uses_target(&self) -> bool {
        self.chain.as_ref().is_none_or(|chain| chain.has_home())
    }

    /// Answers [`EncodeError::Unopened`]. `limit` is the size that the topic takes.
    pub(crate) fn open(&self, address: &RouteAddress, target: Target, limit: usize) {
        self.chain.iter().for_each(|chain| chain.open(address, target, limit));
    }

    /// Those that its rows were found to be routed to since the last call.
    pub(crate) fn take_topics(&self) -> BTreeSet<String> {
        self.chain.as_ref().map(|chain| chain.take_topics()).unwrap_or_default()
    }

    /// Of the topics that were opened so.
    #[inline]
    pub(crate) fn least_limit(&self) -> usize {
        self.chain.as_ref().map_or(usize::MAX, |chain| chain.least_limit())
    }

    /// With that topic's name.
    pub(crate) fn limit_of(&self, topic: TopicId) -> Option<(String, usize)> {
        self.chain.as_ref()?.limit_of(topic)
    }

    /// Whether only its records can tell if a change takes the place of its row's earlier ones.
    #[inline]
    pub(crate) fn drops_changes(&self) -> bool {
        self.chain.as_ref().is_some_and(|chain| chain.drops_changes) && !self.identifying.is_empty()
    }

    /// Those that a row's image has.
    pub(crate) fn columns(&self) -> impl Iterator<Item = &str> {
        self.envelope.columns().fields.iter().map(|field| field.column.as_str())
    }

    /// What each key begins with before its fields, and the names of those that are columns.
    pub(crate) fn key_layout(&self, target: Target) -> (Vec<u8>, Vec<String>) {
        let mut opening = Vec::new();
        if self.has_key() || self.chain.is_some() {
            self.key_framing().open(target.schema_ids[0], &mut opening);
        }
        (opening, self.key.fields.iter().map(|field| field.name.clone()).collect())
    }

    /// All that a bare key holds besides values.
    pub(crate) fn key_syntax(&self) -> Vec<u8> {
        if let Some(outline) = self.outline() {
            return format!("{} {}", self.key_format, outline.key_form).into();
        }
        let leads = self.key.fields.iter().flat_map(|field| &field.lead);
        let converted = self.key.framing.converts().then(|| self.key_format.to_string());
        let syntax = leads.chain(&self.key.framing.closing).copied();
        syntax.chain(converted.unwrap_or_default().into_bytes()).collect()
    }

    /// A key without what [`Self::key_layout`] says that it begins with.
    #[inline]
    pub(crate) fn write_bare_key(
        &self,
        row: &[Value],
        scratch: &mut Scratch,
        out: &mut Vec<u8>,
    ) -> Result<(), EncodeError> {
        let start = out.len();
        match &self.chain {
            Some(chain) => chain.write_bare_key(row, scratch, out)?,
            None => {
                for field in &self.key.fields {
                    with_codec!(self.key_format, C => field.write::<C>(row, scratch, out))?;
                }
            }
        }
        self.key_framing().close_bare(start, out);
        Ok(())
    }

    pub(crate) fn bare_key_in<'k>(&self, key: &'k [u8]) -> Option<&'k [u8]> {
        key.get(self.key_framing().opening_length()..)
    }

    #[inline]
    fn key_framing(&self) -> &Framing {
        self.chain.as_ref().and_then(|chain| chain.key_framing()).unwrap_or(&self.key.framing)
    }

    /// The image of a row of which only the key is known, as plain JSON. The rest is null.
    pub(crate) fn key_image(&self, row: &[Value]) -> Result<Vec<u8>, EncodeError> {
        if let Some(chain) = &self.chain {
            return chain.key_image(row);
        }
        let (mut out, mut scratch) = (vec![b'{'], Scratch::default());
        for field in &self.envelope.columns().fields {
            out.extend((out.len() > 1).then_some(b','));
            escape::quoted(&field.name, &mut out);
            out.push(b':');
            match &row[field.position] {
                Value::Null => out.extend_from_slice(b"null"),
                known => value::write::<Json>(
                    &field.format,
                    field.nullable,
                    known,
                    &mut scratch,
                    &mut out,
                )
                .map(drop)
                .map_err(|unfit| unfit.in_column(&field.column))?,
            }
        }
        out.push(b'}');
        Ok(out)
    }

    /// Whether the settings leave this change without any record.
    #[inline]
    pub(crate) fn skips(&self, change: &Change) -> bool {
        self.skipped[operation_of(change, Operation::Create) as usize]
            || self.skips_unchanged && self.shows_no_change(change)
    }

    /// Whether it is an update of one row whose images are equal, once columns are hidden.
    fn shows_no_change(&self, change: &Change) -> bool {
        let Change { before: Some(before), after: Some(after) } = *change else { return false };
        let is_equal = |at: usize| before.get(at) == after.get(at);
        let masked = |field: &ColumnField, row: &[Value]| {
            let (mut out, scratch) = (Vec::new(), &mut Scratch::default());
            let value = row.get(field.position)?;
            value::write::<Json>(&field.format, field.nullable, value, scratch, &mut out).ok()?;
            Some(out)
        };
        let looks_equal = |field: &ColumnField| {
            is_equal(field.position)
                || field.is_hidden
                    && masked(field, before).is_some_and(|it| Some(it) == masked(field, after))
        };
        let visible = self.chain.as_ref().map_or(&self.envelope.columns().fields, |it| &it.visible);
        let keys = self.key.fields.iter().map(|field| field.position);
        keys.chain(self.identifying.iter().copied()).all(is_equal)
            && visible.iter().all(looks_equal)
    }

    pub(crate) fn has_identity(&self) -> bool {
        !self.identifying.is_empty()
    }

    /// A hash of the row's key that is the same in snapshot and stream. `None` without a key.
    pub(crate) fn identity(&self, row: &[Value]) -> Option<u128> {
        (!self.identifying.is_empty() && row.len() == self.columns).then(|| {
            identity::row_identity(self.identifying.iter().map(|&position| &row[position]))
        })
    }

    /// The row's key for a message to a person, `{"id":7,"price":1.50}`, without the values that
    /// `[columns]` keeps out of records.
    pub(crate) fn key_text(&self, row: &[Value]) -> Option<String> {
        let mut text = Vec::new();
        let written = !self.key.fields.is_empty()
            && row.len() == self.columns
            && header::write_key(&self.key.fields, row, true, &mut text).is_ok();
        written.then(|| String::from_utf8_lossy(&text).replace(char::is_control, "\u{FFFD}"))
    }

    /// The columns in which zero dates were replaced since the last call, and how many. To be called
    /// before the scratch serves another plan.
    #[inline]
    pub(crate) fn take_zero_dates(&self, scratch: &mut Scratch) -> Vec<(String, u64)> {
        if scratch.zero_dates.is_empty() {
            return Vec::new();
        }
        let counts = self.envelope.columns().fields.iter().zip(scratch.zero_dates.drain(..));
        counts
            .filter(|&(_, count)| count > 0)
            .map(|(it, count)| (it.column.clone(), count))
            .collect()
    }

    #[inline]
    fn append(
        &self,
        event: &mut ChangeEvent,
        change: &Change,
        scratch: &mut Scratch,
        records: &mut Records,
    ) -> Result<(), EncodeError> {
        let mut rows = [change.before, change.after].into_iter().flatten();
        if let Some(row) = rows.find(|row| row.len() != self.columns) {
            return Err(EncodeError::ColumnCount { found: row.len(), defined: self.columns });
        }
        if self.skipped[event.operation as usize]
            || self.skips_unchanged && self.shows_no_change(change)
        {
            return Ok(());
        }
        scratch.has_invalid_date = false;
        let mut write_key = |row| {
            let (id, out) = (event.target.schema_ids[0], &mut records.bytes);
            with_codec!(self.key_format, C => self.write_key::<C>(row, id, scratch, out))
        };
        let key = write_key(change.after.or(change.before))?;
        if let (Some(before), Some(after)) = (change.before, change.after)
            && self.key.fields.iter().any(|field| before[field.position] != after[field.position])
        {
            let old_key = write_key(Some(before))?;
            let bytes_of =
                |key: &Option<Range<usize>>| key.clone().map(|range| &records.bytes[range]);
            // Different values can give one key, as under a mode that rounds them.
            if bytes_of(&old_key) != bytes_of(&key) {
                // They are an update, so skipping creates or deletes skips neither.
                let halves = [
                    (Change { after: None, ..*change }, old_key, header::NEW_KEY, after),
                    (Change { before: None, ..*change }, key, header::OLD_KEY, before),
                ];
                for (half, key, name, other) in halves {
                    event.operation = operation_of(&half, Operation::Create);
                    (event.key, event.headers) = (key, self.key_header(name, other, records)?);
                    self.write_event(event, &half, scratch, records)?;
                }
                return Ok(());
            }
        }
        event.key = key;
        self.write_event(event, change, scratch, records)
    }

    #[inline]
    fn write_event(
        &self,
        event: &mut ChangeEvent,
        change: &Change,
        scratch: &mut Scratch,
        records: &mut Records,
    ) -> Result<(), EncodeError> {
        event.number += 1;
        let first = records.list.len();
        self.envelope.write(event, change, scratch, records)?;
        if scratch.has_invalid_date {
            self.add_invalid_dates(change, first, records);
        }
        Ok(())
    }

    /// Gives the header to each record from `first` on that shows such a date.
    #[cold]
    fn add_invalid_dates(&self, change: &Change, first: usize, records: &mut Records) {
        let own_row = Change { before: None, after: change.after.or(change.before) };
        for at in first..records.list.len() {
            let Record { operation, headers, .. } = records.list[at].clone();
            let dates = match self.envelope.rows_shown(operation, change) {
                Some(rows) => header::invalid_dates(&self.envelope.columns().fields, &rows),
                None => header::invalid_dates(&self.key.fields, &own_row),
            };
            let Some(dates) = dates else { continue };
            let start = records.headers.len();
            let header = (records.write(header::INVALID_DATES), records.write(dates));
            records.headers.extend_from_within(headers);
            records.headers.push(header);
            records.list[at].headers = start..records.headers.len();
        }
    }

    fn write_key<C: Codec>(
        &self,
        row: Option<&[Value]>,
        schema_id: u32,
        scratch: &mut Scratch,
        out: &mut Vec<u8>,
    ) -> Result<Option<Range<usize>>, EncodeError> {
        let RowWriter { fields, framing } = &self.key;
        let Some(row) = row.filter(|_| !fields.is_empty()) else { return Ok(None) };
        let start = out.len();
        framing.open(schema_id, out);
        for field in fields {
            field.write::<C>(row, scratch, out)?;
        }
        framing.close(start, out);
        Ok(Some(start..out.len()))
    }

    fn key_header(
        &self,
        name: &[u8],
        row: &[Value],
        records: &mut Records,
    ) -> Result<Range<usize>, EncodeError> {
        let name = records.write(name);
        header::write_key(&self.key.fields, row, false, &mut records.bytes)?;
        records.headers.push((name.clone(), name.end..records.bytes.len()));
        Ok(records.headers.len() - 1..records.headers.len())
    }
}

fn delete_event(
    key: Option<Range<usize>>,
    source: &SourceBlock,
    target: Target,
) -> ChangeEvent<'_> {
    let operation = Operation::Delete;
    ChangeEvent { operation, source, row_in_event: 0, number: 1, target, key, headers: 0..0 }
}

/// `otherwise` is for a change without an old row.
#[inline]
fn operation_of(change: &Change, otherwise: Operation) -> Operation {
    match (change.before, change.after) {
        (Some(_), Some(_)) => Operation::Update,
        (Some(_), None) => Operation::Delete,
        (None, _) => otherwise,
    }
}
