//! What a snapshot's readers are given to do, and what they report.
//!
//! The server first shows that `SELECT` sees all before the task's `opened_at` and its `xa_commits`.
//! It then reads, and only after that tells where the log ends.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::boundaries::Boundaries;
use super::chunk::{Chunk, ChunkWriter, LeftOut};
use super::lookup::Lookup;
use super::walk::{Walk, and};
use crate::binlog::select_expression;
use crate::config::Pipeline;
use crate::engine::capture::Capture;
use crate::engine::index::IndexPlan;
use crate::format::SourceBlock;
use crate::model::{
    DeclaredTypes, Fault, KeyLiterals, KeyRange, Place, Position, Table, TableName, Value,
};
use crate::readback::RecordReader;

/// The index with which the server finds a condition's rows without reading the others.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ServedBy {
    /// The one that a walk follows.
    Key,
    OtherIndex,
}

pub(crate) struct Task {
    pub id: u64,
    /// The stream's position at dispatch.
    pub opened_at: Position,
    /// The xids that this attempt has seen committed before it, and no task has waited for yet.
    pub xa_commits: Vec<String>,
    /// A session keeps the privileges that it logged in with, so it serves only tasks of one such number.
    pub grants: u64,
    pub work: Work,
}

pub(crate) enum Work {
    Describe {
        name: TableName,
        condition: Option<String>,
        with_labels: bool,
    },
    /// The first rows of a range.
    Chunk {
        plan: Arc<ReadPlan>,
        range: KeyRange,
        rows: usize,
    },
    /// All rows whose keys have these hashes. They are kept until they are asked for.
    Scan {
        plan: Arc<ReadPlan>,
        hashes: RangeInclusive<u128>,
    },
    /// Opens a view of a table without a key, which comes in pieces of so many rows.
    View {
        plan: Arc<ReadPlan>,
        rows: usize,
    },
    /// The rows that meet any of these conditions, each of which names a key.
    Lookup {
        plan: Arc<ReadPlan>,
        conditions: Vec<String>,
        /// Joined by `OR`, they become ranges, which not every key can be trusted with.
        may_join: bool,
    },
}

pub(crate) struct ReadPlan {
    pub table: Arc<Table>,
    pub method: Method,
    /// Of a repair, if the records' keys can be looked up.
    pub lookup: Option<Lookup>,
    /// Of a repair, for the rows' digests.
    pub reader: Option<Arc<RecordReader>>,
    /// Absent if the rows are read only for `index`.
    pub capture: Option<Capture>,
    pub index: Option<Arc<IndexPlan>>,
    /// What is selected: an expression for each column, or NULL for one that is not needed.
    pub list: String,
    /// In the pipeline's format, and of no place yet.
    pub source: SourceBlock,
    pub condition: Option<String>,
    pub served_by: Option<ServedBy>,
    /// Present if `list` ends with whether the row is among those that `[snapshot]` chooses.
    pub left_out: Option<LeftOut>,
    /// What stands for the columns that are not read and cannot be null, by their positions.
    pub zeros: Vec<(usize, Value<'static>)>,
    /// Hints that readers leave each other.
    pub boundaries: Mutex<Boundaries>,
}

impl ReadPlan {
    pub(in crate::engine) fn new(
        table: Arc<Table>,
        method: Method,
        capture: Option<Capture>,
        index: Option<Arc<IndexPlan>>,
        config: &Pipeline,
    ) -> Self {
        let selected = table.columns.iter().enumerate().map(|(at, column)| {
            let is_needed = capture.is_some() || index.as_ref().is_none_or(|it| it.has_column(at));
            if is_needed { select_expression(column) } else { "NULL".to_owned() }
        });
        let (list, source) = (Vec::from_iter(selected).join(", "), SourceBlock::new(config));
        let (lookup, reader, condition, served_by, left_out, zeros, boundaries) =
            Default::default();
        Self {
            table,
            method,
            lookup,
            reader,
            capture,
            index,
            list,
            source,
            condition,
            served_by,
            left_out,
            zeros,
            boundaries,
        }
    }

    /// For rows that are read at `place`, and at the time `wall` since 1970.
    pub(crate) fn writer(&self, place: &Place, wall: Duration) -> ChunkWriter<'_> {
        let outputs = (self.capture.as_ref(), self.index.as_deref(), self.reader.as_deref());
        let mut writer = ChunkWriter::new(&self.table, outputs, self.source.clone(), (place, wall));
        (writer.left_out, writer.zeros) = (self.left_out, &self.zeros);
        writer
    }

    /// Whether a chunk's query reads rows that it does not give.
    pub(crate) fn passes_over_rows(&self) -> bool {
        self.condition.is_some() && self.served_by != Some(ServedBy::Key)
    }

    /// All rows, or those that meet the plan's condition, in no order. Only a condition that an
    /// index serves may use one.
    pub(crate) fn select_all(&self) -> String {
        let (list, name, and) =
            (&self.list, self.table.name.quoted(), and(self.condition.as_deref()));
        let hint = if self.served_by.is_some() { "" } else { " USE INDEX ()" };
        format!("SELECT {list} FROM {name}{hint} WHERE TRUE{and}")
    }

    pub(crate) fn select_where(&self, conditions: &[String]) -> String {
        let (list, name) = (&self.list, self.table.name.quoted());
        format!("SELECT {list} FROM {name} WHERE {}", conditions.join(" OR "))
    }

    /// Selects the number of each condition that a row meets, and asks for each by itself.
    pub(crate) fn select_met(&self, conditions: &[String], locking: &str) -> String {
        let name = self.table.name.quoted();
        let select = |(number, condition)| {
            format!("(SELECT {number} FROM {name} WHERE {condition} LIMIT 1{locking})")
        };
        Vec::from_iter(conditions.iter().enumerate().map(select)).join(" UNION ALL ")
    }
}

pub(crate) enum Method {
    Ranges(Walk),
    FullScan,
    /// It has no key.
    View,
}

/// The numbers are those of tasks.
#[expect(clippy::large_enum_variant, reason = "the large one is the usual one")]
pub(crate) enum ReaderNews {
    /// The chunk ends at this key, before its range does.
    Boundary(u64, KeyLiterals),
    /// With the end of the log after the reading. A failure comes with it too, because DDL that
    /// the stream has yet to meet may be the reason.
    Done(u64, Box<Position>, Result<Outcome, Fault>),
    /// It takes so many more open tasks than usual to keep the cores and a distant server busy.
    Room(usize),
    /// Not even the end of the log can be read.
    Failed(Fault),
}

pub(crate) enum Outcome {
    /// There is no such table.
    Gone,
    Description(Description),
    Chunk(Chunk),
    /// The chunk was given up, because only so many of its rows fit.
    TooLarge {
        rows: usize,
    },
    Scanned,
    /// The view shows the table as it was at some point from this place to the end of the log.
    View(Place),
}

pub(crate) struct Description {
    pub live: Arc<Table>,
    pub estimate: u64,
    pub is_empty: bool,
    pub columns: DeclaredTypes,
    /// Of a key that can be walked. Rows beyond it will come through the stream.
    pub last_key: Option<KeyLiterals>,
    /// Of its condition, if that makes the scan cheap.
    pub served_by: Option<ServedBy>,
}
