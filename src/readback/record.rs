//! Reads one table's records as far as a repair needs them: whose they are, and a digest of the row.
//!
//! The digest leaves out NULLs and the fields that the table does not have now, and takes the rest
//! in no order. So a record stays equal to its row through every ALTER that gives that no new value.

use std::collections::BTreeSet;

use twox_hash::{XxHash3_64, XxHash3_128, XxHash64};

use super::authorship::Traces;
use super::envelopes::EnvelopeReader;
use super::members::{is_named, is_text, member, members, unescaped};
use crate::config::{Pipeline, RecordFormat};
use crate::format::{self, RowLayout, RowPlace, TableEncoder, Target};
use crate::model::{Progress, Table, TableName};
use crate::schema::{Era, Lineage};

/// Kafka tells keys apart by their bytes, those of a schema or its id included.
///
/// The upper half leaves out the lowest digits of a number. So about a hundred rows that follow each
/// other in the table also do in a file that is sorted by tags, and one read finds them all.
pub(crate) fn key_tag(key: &[u8]) -> u128 {
    let last_digit = || key.iter().rposition(u8::is_ascii_digit);
    let lowest = match key {
        // After a schema's id, a number's lowest bits come first.
        [0, _, _, _, _, _, ..] => 5..6,
        _ => last_digit().map_or(0..0, |at| at.saturating_sub(1)..at + 1),
    };
    let neighbours =
        XxHash64::oneshot(XxHash3_64::oneshot(&key[..lowest.start]), &key[lowest.end..]);
    let whole = XxHash3_64::oneshot(key);
    u128::from(neighbours) << 64 | u128::from(whole)
}

pub(crate) struct TopicRecord<'a> {
    pub partition: i32,
    pub offset: i64,
    /// In milliseconds since 1970.
    pub timestamp: i64,
    pub producer: Option<i64>,
    pub retry_count: Option<&'a [u8]>,
    pub raw_key: Option<&'a [u8]>,
    /// Both as plain JSON.
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
}

/// A delete has no `after`. What is no change at all counts as a row that equals none.
#[derive(Default)]
pub(crate) struct Images<'a> {
    pub before: Option<&'a [u8]>,
    pub after: Option<&'a [u8]>,
}

impl<'a> Images<'a> {
    #[inline]
    pub(crate) fn of(value: Option<&'a [u8]>, is_flat: bool) -> Self {
        let Some(value) = value.filter(|&value| value != b"null") else { return Self::default() };
        let unreadable = Self { before: None, after: Some(value) };
        if is_flat {
            let is_deleted = memchr::memmem::find(value, b"\"__deleted\"").is_some()
                && members(value).any(|it| it == (b"__deleted", br#""true""#));
            return if is_deleted { Self { before: Some(value), after: None } } else { unreadable };
        }
        let (mut before, mut after) = (None, None);
        for (name, image) in members(value) {
            match name {
                b"before" => before = Some(image),
                b"after" => after = Some(image),
                _ => {}
            }
            if let (Some(before), Some(after)) = (before, after) {
                let row = |image: &'a [u8]| (image != b"null").then_some(image);
                return Self { before: row(before), after: row(after) };
            }
        }
        unreadable
    }

    /// Of a value that steps have given another form than the envelope.
    pub(crate) fn at(value: Option<&'a [u8]>, place: &RowPlace) -> Self {
        let find = |path: &[String]| {
            path.iter().try_fold(value?, |object, name| {
                Some(members(object).find(|it| is_named(it.0, name))?.1)
            })
        };
        let row = find(&place.path).or(value).filter(|&row| row != b"null");
        match place.deleted.as_ref().is_some_and(|(path, mark)| find(path) == Some(mark)) {
            true => Self { before: row, after: None },
            false => Self { before: None, after: row },
        }
    }
}

/// The columns whose old values an ALTER has left in the topic by right.
pub(crate) fn uncompared_columns(
    table: &Table,
    lineage: Option<&Lineage>,
    progress: Option<&Progress>,
    config: &Pipeline,
) -> BTreeSet<String> {
    let mut columns = progress.map(|it| it.unread_columns.clone()).unwrap_or_default();
    let progress = progress.filter(|_| !config.repair.after_alter);
    columns.extend(progress.into_iter().flat_map(|it| it.uncompared_columns.clone()));
    // Without repairs no ALTER has rows sent again, and without a key they cannot be compared one
    // by one, each by its age.
    if let Some(lineage) = lineage
        && !config.repair.enabled
        && format::key_columns(table, &config.records).is_empty()
    {
        let names = table.columns.iter().map(|column| &column.name);
        columns.extend(names.filter(|name| !lineage.keeps(name, Era::default())).cloned());
    }
    columns
}

#[derive(Debug, PartialEq)]
pub(crate) struct RecordReader {
    pub topic: String,
    /// As its records spell it.
    table: TableName,
    prefix: String,
    pub is_routed: bool,
    /// Another table may be routed to its topic, even if it is not routed itself.
    pub may_share_topic: bool,
    /// The fields that only the keys of such a table have.
    others_marks: Vec<String>,
    /// The fields that routing adds to its keys, and their values.
    marks: Vec<(String, String)>,
    /// Whether another captured table has the same topic and the same marks.
    pub shares_keys: bool,
    pub is_flat: bool,
    pub envelope: EnvelopeReader,
    has_string_keys: bool,
    /// Of a flat value that steps have made.
    place: Option<RowPlace>,
    pub sends_deletes: bool,
    /// Steps have made a single value of its key.
    has_bare_key: bool,
    has_json_key: bool,
    /// What its keys begin with before their fields, and those. No field if it has no key.
    key: (Vec<u8>, Vec<String>),
    /// Each with what its values' hashes are multiplied by, which is 0 if it is not compared.
    fields: Vec<(String, u128)>,
}

fn factor_of(field: &str) -> u128 {
    XxHash3_128::oneshot(field.as_bytes()) | 1
}

impl RecordReader {
    pub(crate) fn new(
        table: &TableName,
        (encoder, target): (&TableEncoder, Target),
        config: &Pipeline,
        uncompared: &BTreeSet<String>,
        shares_keys: bool,
    ) -> Self {
        let (route, records) = (format::route(config, table), &config.records);
        let field = |column: &str| {
            let name = format::field_in(records.format, records, column);
            let factor = factor_of(&name);
            (name, if uncompared.contains(column) { 0 } else { factor })
        };
        let (opening, mut key_fields) = encoder.key_layout(target);
        if !key_fields.is_empty() {
            if records.has_maxwell_keys() {
                key_fields = format::maxwell_key_names(&key_fields);
            }
            key_fields.extend(route.key_fields.iter().map(|(name, _)| name.clone()));
        }
        let reader = Self {
            place: None,
            sends_deletes: encoder.sends_deletes(),
            has_bare_key: false,
            has_json_key: records.key_format == RecordFormat::Json,
            topic: route.topic,
            table: table.clone(),
            prefix: config.kafka.topic_prefix.clone(),
            is_routed: route.is_routed,
            may_share_topic: config.may_route(),
            others_marks: (config.routing.rules.iter().filter(|_| !route.is_routed))
                .filter_map(|rule| Some(rule.key_field.as_ref()?.0.clone()))
                .collect(),
            marks: route.key_fields,
            shares_keys,
            is_flat: config.flatten.is_some(),
            envelope: EnvelopeReader::new(config),
            has_string_keys: records.key_format == RecordFormat::String,
            key: (opening, key_fields),
            fields: encoder.columns().map(field).collect(),
        };
        match encoder.outline().map(|outline| &outline.layout) {
            Some(Ok(layout)) => reader.through(layout, uncompared),
            _ => reader,
        }
    }

    fn through(self, layout: &RowLayout, uncompared: &BTreeSet<String>) -> Self {
        let field = |(name, columns): &(String, Vec<String>)| {
            (
                name.clone(),
                if columns.iter().any(|it| uncompared.contains(it)) { 0 } else { factor_of(name) },
            )
        };
        Self {
            is_flat: layout.place.is_some(),
            place: layout.place.clone(),
            has_bare_key: layout.key_fields.is_empty(),
            key: (self.key.0, layout.key_fields.clone()),
            fields: layout.fields.iter().map(field).collect(),
            ..self
        }
    }

    pub(crate) fn has_key(&self) -> bool {
        !self.key.1.is_empty() || self.has_bare_key
    }

    /// Whether a row of the table as it is now could have this key.
    pub(crate) fn is_present_key(&self, raw: Option<&[u8]>) -> bool {
        let ((opening, fields), Some(raw)) = (&self.key, raw) else { return !self.has_key() };
        if self.has_bare_key && self.has_json_key {
            return !raw.starts_with(b"{");
        } else if self.has_string_keys && !opening.is_empty() && raw.starts_with(opening) {
            // A text may look like further fields, but hardly like the table's own.
            let is_known = |name: &&[u8]| {
                let mut known = fields.iter().chain(self.fields.iter().map(|(field, _)| field));
                known.any(|field| is_named(name, field))
            };
            let json = format::string_key_as_json(raw);
            let names = members(&json).map(|(name, _)| name).filter(is_known);
            return names.map(unescaped).eq(fields.iter().map(String::as_str));
        } else if !opening.is_empty() || self.has_bare_key {
            return raw.starts_with(opening);
        }
        let mut names = members(raw).map(|(name, _)| name);
        self.has_key()
            && fields.iter().all(|field| names.next().is_some_and(|name| is_named(name, field)))
            && names.next().is_none()
    }

    pub(crate) fn images<'a>(&self, value: Option<&'a [u8]>) -> Images<'a> {
        match &self.place {
            Some(place) => Images::at(value, place),
            None => Images::of(value, self.is_flat),
        }
    }

    pub(crate) fn is_truncate(&self, record: &TopicRecord<'_>) -> bool {
        !self.is_flat && member(record.value, b"op") == Some(br#""t""#)
    }

    pub(crate) fn digest(&self, row: &[u8]) -> u128 {
        let (mut sum, mut expected) = (0_u128, 0);
        for (name, value) in members(row) {
            let mut places = (expected..self.fields.len()).chain(0..expected);
            let Some(at) = places.find(|&at| is_named(name, &self.fields[at].0)) else { continue };
            expected = at + 1;
            if value != b"null" {
                sum = sum.wrapping_add(XxHash3_128::oneshot(value).wrapping_mul(self.fields[at].1));
            }
        }
        sum
    }

    /// Whether it is of this table. `None` if it may as well be of another one in the topic.
    pub(crate) fn is_of_table(&self, record: &TopicRecord<'_>) -> Option<bool> {
        if let Some(source) = self.source(record) {
            let mut names = members(source).filter_map(|(name, value)| {
                let expected = match name {
                    b"name" if self.is_routed => &self.prefix,
                    b"db" => &self.table.database,
                    b"table" => &self.table.table,
                    _ => return None,
                };
                Some(is_text(value, expected))
            });
            return Some((0..2 + u8::from(self.is_routed)).all(|_| names.next() == Some(true)));
        }
        if self.others_marks.iter().any(|mark| member(record.key, mark.as_bytes()).is_some()) {
            return Some(false);
        } else if self.marks.is_empty() || record.key.is_none() {
            return (!self.shares_keys).then_some(true);
        }
        let values = Vec::from_iter(members(record.key?).map(|(_, value)| value));
        let mut pairs = values.iter().rev().zip(self.marks.iter().rev());
        match values.len() > self.marks.len() && pairs.all(|(it, (_, mark))| is_text(it, mark)) {
            true => (!self.shares_keys).then_some(true),
            false => Some(false),
        }
    }

    pub(crate) fn traces(&self, record: &TopicRecord<'_>) -> Traces {
        let is_ours = self.is_flat && (!self.is_routed || !self.marks.is_empty());
        Traces::of(self.source(record), record.retry_count, &self.prefix, is_ours)
    }

    fn source<'a>(&self, record: &TopicRecord<'a>) -> Option<&'a [u8]> {
        member(record.value.filter(|_| !self.is_flat), b"source")
    }
}
