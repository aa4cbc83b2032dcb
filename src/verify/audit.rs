//! One table under comparison: its key and lineage, and what has been learnt of it so far.

use std::collections::{BTreeSet, HashMap};

use super::layout::Layouts;
use super::report::TableReport;
use super::shape::{keeps_deleted_rows, key_names};
use super::spelling::Respelling;
use crate::config::Pipeline;
use crate::format::{self, Outline, Routed};
use crate::kafka::TopicScan;
use crate::model::{Column, ColumnHistory, Progress, RepairCause, Table, TableName, VisibleChars};
use crate::readback::{Exposure, members, object, uncompared_columns, unescaped};
use crate::schema::{Era, Lineage};

#[derive(Default)]
pub(super) struct TableAudit {
    /// As the catalog folds it. Audits are sorted by it.
    pub name: TableName,
    /// As its records have it.
    pub spelling: TableName,
    /// The key's columns at the checkpoint, named as in a row. Empty for a table without a key.
    pub key: Vec<String>,
    /// The same, named as in a key.
    key_fields: Vec<String>,
    /// Those of them that `[columns]` hides.
    hidden: Vec<String>,
    /// Its keys name their table, and their columns in lower case.
    has_maxwell_keys: bool,
    /// Steps have made its present keys of columns that are not hidden.
    has_open_key: bool,
    /// The fields that routing adds to its keys.
    marks: Vec<String>,
    pub exposure: Exposure,
    pub is_routed: bool,
    pub is_transformed: bool,
    /// By column, the field that steps have made of it.
    renamed: HashMap<String, String>,
    /// By design.
    pub keeps_deleted_rows: bool,
    /// Whether a key in its topic may be that of another captured table's row.
    pub shares_keys: bool,
    /// The last one in its topic.
    pub truncate: Option<Truncate>,
    /// Since the checkpoint, by an event that the topic may have.
    pub was_truncated: bool,
    /// By partition, the offset before which `[repair] keep_rows` has kept rows.
    pub kept_until: Vec<i64>,
    /// Extra rows that are no difference for that reason.
    pub kept: u64,
    /// Extra rows that are no difference, because deletes are not sent.
    pub undeleted: u64,
    /// Missing rows that are no difference, because `[snapshot]` leaves them out.
    pub left_out: u64,
    /// Extra rows whose keys have other columns or another schema than the table's have now.
    pub under_former_keys: u64,
    /// Another writer's rows that the table lacks, which are no difference.
    pub others_rows: u64,
    /// Its records without a key.
    pub others_keyless: u64,
    /// Differences under a key that another writer has a row of too.
    pub contested: u64,
    /// Differences that a repair leaves, since the row may be another writer's.
    pub unattributed: u64,
    /// The era at the checkpoint.
    pub era: Era,
    pub lineage: Lineage,
    pub layouts: Layouts,
    pub debezium: Respelling,
    /// Rows that equal their records only as Debezium writes them.
    pub respelled: u64,
    /// Its columns at the checkpoint, hidden ones too.
    columns: BTreeSet<String>,
    /// Its key and its columns after the last DDL since the checkpoint, if there was any.
    later: Option<(Vec<String>, BTreeSet<String>)>,
    /// Since the checkpoint.
    pub was_dropped: bool,
    /// Absent if there is no topic.
    pub scanned: Option<TopicScan>,
    /// At the checkpoint, with the time in milliseconds since 1970.
    pub stale: Option<(RepairCause, u64)>,
    /// A repair was asked for, and the pipeline has yet to take the request.
    pub has_request: bool,
    /// At the checkpoint, the pipeline had yet to read rows that a cascade may have changed.
    pub awaits_cascade: bool,
    /// The log since the checkpoint tells of a change whose rows it lacks, and which the pipeline
    /// puts right.
    pub has_unlogged_change: bool,
    /// Whether the pipeline has yet to read some of its rows.
    pub awaits_snapshot: bool,
    /// Records without a key that are not changes.
    pub unreadable: u64,
    /// Records that name another table as their source.
    pub foreign: u64,
    /// Keys that are on several partitions.
    pub scattered: u64,
    /// Columns that could not be compared in some row.
    pub uncompared: BTreeSet<String>,
    /// Whether its first snapshot did without some.
    pub has_unread_columns: bool,
    pub report: TableReport,
}

/// A truncate event, which voids every record of its table before it.
#[derive(Clone, Copy)]
pub(super) struct Truncate {
    pub partition: i32,
    pub offset: i64,
    pub read_at: u64,
}

impl TableAudit {
    pub(super) fn new(
        (name, table): (&TableName, &Table),
        (lineage, history): (&Lineage, &ColumnHistory),
        progress: Option<&Progress>,
        config: &Pipeline,
        (route, outline): (&Routed, Option<&Outline>),
    ) -> Self {
        let (records, topic) = (&config.records, route.topic.clone());
        let layout = outline.and_then(|it| it.layout.as_ref().ok());
        let treatment =
            |it: &Column| config.columns.treatment(&table.name, &it.name, history.former(&it.name));
        let hidden =
            table.columns.iter().filter(|it| treatment(it).visible_of(it) < VisibleChars::ALL);
        let as_in_key =
            |name: String| if records.has_maxwell_keys() { name.to_lowercase() } else { name };
        let field = |name: &String| format::field_in(records.format, records, name);
        let sent = table.columns.iter().filter(|it| !treatment(it).is_left_out);
        let sent = BTreeSet::from_iter(sent.map(|it| field(&it.name)));
        let uncompared = uncompared_columns(table, Some(lineage), progress, config);
        let spared = uncompared.iter().map(field).filter(|name| sent.contains(name)).collect();
        let mut audit = Self {
            name: name.clone(),
            spelling: table.name.clone(),
            key: key_names(table, config, records.format),
            key_fields: Vec::from_iter(
                key_names(table, config, records.key_format).into_iter().map(as_in_key),
            ),
            has_maxwell_keys: records.has_maxwell_keys(),
            hidden: hidden
                .map(|it| as_in_key(format::field_in(records.key_format, records, &it.name)))
                .collect(),
            marks: route.key_fields.iter().map(|(name, _)| name.clone()).collect(),
            exposure: Exposure::new(table, history, lineage.present(), config),
            is_routed: route.is_routed,
            is_transformed: outline.is_some(),
            keeps_deleted_rows: keeps_deleted_rows(config, layout),
            era: lineage.present(),
            layouts: Layouts::new(sent, spared),
            columns: column_names(table),
            has_unread_columns: progress.is_some_and(|it| !it.unread_columns.is_empty()),
            stale: progress.and_then(|it| it.staleness().stale),
            report: TableReport {
                table: table.name.to_string(),
                topic,
                compared: true,
                ..TableReport::default()
            },
            ..Self::default()
        };
        if let Some((outline, layout)) = outline.zip(layout) {
            let fields = layout.fields.iter();
            let spared = fields
                .clone()
                .filter(|(_, columns)| columns.iter().any(|it| uncompared.contains(it)));
            let name = |(name, _): &(String, _)| name.clone();
            audit.layouts =
                Layouts::new(fields.clone().map(name).collect(), spared.map(name).collect());
            audit.renamed = format::field_names(table, config);
            audit.renamed.extend(
                fields
                    .filter(|(_, columns)| columns.len() == 1)
                    .map(|(name, columns)| (columns[0].clone(), name.clone())),
            );
            audit.key_fields =
                layout.key_fields[..layout.key_fields.len() - audit.marks.len()].into();
            let mut in_key = outline.key_columns.iter().flatten().map(|&at| &table.columns[at]);
            if in_key.any(|it| treatment(it).visible_of(it) < VisibleChars::ALL) {
                audit.hidden.extend(audit.key_fields.clone());
            } else {
                audit.has_open_key = true;
            }
            if audit.key.is_empty() {
                audit.key.extend(
                    outline.key_columns.iter().flatten().map(|&at| field(&table.columns[at].name)),
                );
            }
        }
        audit.debezium = Respelling::new(table, config, &audit.renamed);
        audit.take_lineage(lineage, config);
        audit
    }

    pub(super) fn take_lineage(&mut self, lineage: &Lineage, Pipeline { records, .. }: &Pipeline) {
        let field = |name: &str| format::field_in(records.format, records, name);
        self.lineage = lineage
            .respelled(|name| self.renamed.get(name).cloned().unwrap_or_else(|| field(name)));
    }

    /// For DDL since the checkpoint.
    pub(super) fn take_definition(&mut self, table: &Table, config: &Pipeline) {
        self.later = Some((key_names(table, config, config.records.format), column_names(table)));
        self.was_dropped = false;
    }

    /// The key for a report, without what routing has added, and without the values that
    /// `[columns]` keeps out of records. An extra key may be made of any column.
    pub(super) fn shown_key(&self, (key, is_of_row): (&[u8], bool), config: &Pipeline) -> Vec<u8> {
        const STAND_IN: &[u8] = br#""<hidden>""#;
        if members(key).next().is_none() {
            let is_open = self.hidden.is_empty() || self.has_open_key && is_of_row;
            return if is_open { key.into() } else { STAND_IN.into() };
        }
        let is_hidden = |name: &str| match self.key_fields.iter().any(|field| field == name) {
            true => self.hidden.iter().any(|field| field == name),
            // A key of other columns may have any hidden one, under a former name.
            false => {
                !self.hidden.is_empty()
                    || config.columns.treatment(&self.spelling, name, &[]).visible()
                        < VisibleChars::ALL
            }
        };
        let shown =
            |(name, value)| (name, if is_hidden(&unescaped(name)) { STAND_IN } else { value });
        object(self.own_fields(key).map(shown))
    }

    /// Whether a key has the columns that the table's has. Without one, it is empty.
    pub(super) fn is_present_key(&self, key: &[u8]) -> bool {
        let names = self.own_fields(key).map(|(name, _)| unescaped(name));
        names.eq(self.key_fields.iter().map(String::as_str))
    }

    fn own_fields<'a>(&self, key: &'a [u8]) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        members(key).filter(|(name, _)| !self.marks.iter().any(|mark| *mark == unescaped(name)))
    }

    /// Whether a delete under one of its keys could hit another table's row.
    pub(super) fn has_rivals(&self) -> bool {
        !self.has_maxwell_keys
            && (self.shares_keys || (self.is_routed && self.marks.is_empty() && self.foreign > 0))
    }

    /// Counts a record whose key or rows show what `[columns]` hides.
    pub(super) fn examine<'a>(&mut self, images: impl Iterator<Item = &'a [u8]>, micros: u64) {
        let exposed =
            images.filter(|image| self.exposure.examine(image, micros, &self.lineage)).count();
        self.report.exposed += u64::from(exposed > 0);
    }

    /// Whether rows have other keys now than at the checkpoint.
    pub(super) fn has_key_in_flight(&self) -> bool {
        let is_same = |name: &String| self.lineage.keeps(name, self.era);
        self.was_dropped
            || self
                .later
                .as_ref()
                .is_some_and(|(key, _)| *key != self.key || !key.iter().all(is_same))
    }

    /// Whether any row may be one that the pipeline has yet to hear of, or is about to put right.
    pub(super) fn has_rows_in_flight(&self) -> bool {
        self.awaits_cascade || self.has_unlogged_change || self.has_counted_columns_in_flight()
    }

    /// Whether rows have other columns now than at the checkpoint, where they are counted by all
    /// of them, or where steps may have left no sign of a row's age.
    pub(super) fn has_counted_columns_in_flight(&self) -> bool {
        (self.key.is_empty() || self.is_transformed)
            && (self.lineage.present() != self.era
                || self.later.as_ref().is_some_and(|(_, columns)| *columns != self.columns))
    }
}

fn column_names(table: &Table) -> BTreeSet<String> {
    table.columns.iter().map(|column| column.name.clone()).collect()
}
