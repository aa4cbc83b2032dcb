//! What is known of cascades: who refers to whom, and the rows that are yet to be confirmed.
//!
//! When the log shows a parent's delete, its children are gone from MySQL. The cascade index has
//! each row's key under the hashes of its foreign keys, as of the stream's position. So the stream
//! finds there the rows that the server may have changed, and their children in turn, and marks
//! them as doubted in the index, in the same Kafka transaction. Then each is read by its key under
//! the rule of any chunk, and what is found is sent. A wrong candidate so costs a read, not a row.
//!
//! A doubted row also says what the topic has under its key: which row, and with which foreign
//! keys. So a row is sent only if that has changed, however often it is read, and in whatever attempt.
//! Where it cannot say, the table is repaired.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use crate::engine::action::Order;
use crate::engine::context::Context;
use crate::engine::index::{IndexPlan, Weights};
use crate::engine::read::ReadPlan;
use crate::model::{Checkpoint, ForeignKey, IndexRow, Mark, Occupant, Records, TableName, TopicId};

/// With more, a table is repaired as a whole.
pub(super) const MOST_DOUBTED: usize = 100_000;
const FIRST_READ_ROWS: usize = 256;
const UNCACHED_BYTES: usize = 64 << 10;

/// A table's part in cascades.
pub(in crate::engine) struct Node {
    pub index: Option<Arc<IndexPlan>>,
    /// Those that lead to a captured table.
    pub children: Vec<Arc<Edge>>,
}

/// A foreign key that changes its table's rows.
pub(in crate::engine) struct Edge {
    pub(super) child: TableName,
    pub(super) key: ForeignKey,
    /// Of its columns, as far as the definitions are known.
    pub(super) in_parent: Option<Vec<usize>>,
    pub(super) in_child: Option<Vec<usize>>,
    /// The child's plan and the number of this link there, if the index can answer for it.
    pub(super) link: Option<(Arc<IndexPlan>, usize)>,
    /// Whether the child's columns hold a parent's value in the very same form.
    pub(super) copies_exactly: bool,
}

/// What the server does to the children of one row.
#[derive(Clone)]
pub(super) struct Trigger {
    pub edge: Arc<Edge>,
    /// Of the values that they refer to. Absent if there is no telling.
    pub hash: Option<u64>,
    /// One for each of the key's columns. Absent if they are deleted.
    pub assigned: Option<Arc<[Assigned]>>,
    pub basis: Basis,
}

/// How far a trigger can be trusted.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Basis {
    /// The server does it at this point. With an exact hash of the values, if they are known.
    Certain(Option<u64>),
    /// Its parent may have been a wrong candidate.
    Guessed,
    /// The stream has passed it, and a row that was read since may or may not show its result.
    Replayed,
}

#[derive(Clone)]
pub(super) struct Assigned {
    /// Packed. Absent if it is not known.
    pub value: Option<Vec<u8>>,
    pub is_changed: bool,
}

/// Of one table.
pub(super) struct DoubtedRows {
    /// Each with its number, which grows whenever a row comes into doubt.
    pub rows: HashMap<Vec<u8>, (u64, IndexRow)>,
    pub by_number: BTreeMap<u64, Vec<u8>>,
    /// The numbers of those that have left their keys since the last reading was taken. If the next
    /// one finds a row there, it may have come too early.
    pub vacated: HashSet<u64>,
    /// How many make a chunk of the right size in bytes.
    pub read_rows: usize,
    pub failures: u32,
    /// A number, and a time before which no row with a higher one came into doubt.
    later_rows: (u64, u64),
}

#[derive(Default)]
pub(in crate::engine) struct Cascades {
    pub(super) indexes: BTreeMap<TableName, Arc<IndexPlan>>,
    /// Of each table that needs an index, whether it has one or not.
    pub(super) parents: BTreeMap<TableName, Vec<TableName>>,
    /// Made when they are needed, and dropped when a definition changes.
    pub(super) nodes: HashMap<TableName, Arc<Node>>,
    pub(super) read_plans: BTreeMap<TableName, Arc<ReadPlan>>,
    pub(super) weights: BTreeMap<String, Arc<Weights>>,
    /// The index topic. The inner `None` is for one that cannot be had.
    pub(super) topic: Option<Option<TopicId>>,
    /// Their rows could not be read by key, so they go without an index in this attempt.
    pub(super) unreadable: BTreeSet<TableName>,
    pub(super) triggers: Vec<Trigger>,
    pub(super) doubted: BTreeMap<TableName, DoubtedRows>,
    pub(super) has_loaded_doubted: bool,
    pub(super) last_number: u64,
    /// The checkpoint names a table that the last committed one may not.
    pub(super) has_new_doubts: bool,
    /// In the batch, and not in the cache yet.
    uncached: Records,
}

impl Cascades {
    #[inline]
    pub(in crate::engine) fn has_triggers(&self) -> bool {
        !self.triggers.is_empty()
    }

    pub(super) fn doubted_rows(&self) -> usize {
        self.doubted.values().map(|table| table.rows.len()).sum()
    }

    /// Takes note of the index's records that were written since `mark`, all of this table. A row
    /// that the log or a chunk shows is not in doubt any more.
    #[inline]
    pub(super) fn note_written(
        &mut self,
        cx: &Context,
        table: &TableName,
        records: &Records,
        mark: Mark,
    ) {
        for record in &records.list[mark.records..] {
            let (key, value) = (records.key(record).unwrap_or_default(), records.value(record));
            let mut copy = record.clone();
            copy.key = Some(self.uncached.write(key));
            copy.value = value.map(|value| self.uncached.write(value));
            self.uncached.list.push(copy);
            if let Some(doubted) = self.doubted.get_mut(table)
                && let Some((number, _)) = doubted.rows.remove(key)
            {
                doubted.by_number.remove(&number);
            }
        }
        if self.uncached.bytes.len() >= UNCACHED_BYTES {
            self.update_cache(cx);
        }
    }

    /// To be called before the cache is asked anything.
    pub(super) fn update_cache(&mut self, cx: &Context) {
        if !self.uncached.list.is_empty() {
            cx.order(Order::AddToIndex(std::mem::take(&mut self.uncached)));
        }
    }

    /// With its number.
    pub(super) fn doubted_row(&self, table: &TableName, key: &[u8]) -> Option<&(u64, IndexRow)> {
        self.doubted.get(table)?.rows.get(key)
    }

    /// The index must have the row in that state. With the `number` that it had, a reading which is
    /// under way still counts for it.
    pub(super) fn doubt(
        &mut self,
        cx: &Context,
        table: &TableName,
        (key, row): (Vec<u8>, IndexRow),
        number: Option<u64>,
        checkpoint: &mut Checkpoint,
    ) {
        let doubted = self.doubted.entry(table.clone()).or_insert_with(|| {
            let since = cx.wall_time().as_millis() as u64;
            checkpoint.cascades.entry(table.to_string()).or_insert(since);
            self.has_new_doubts = true;
            let ((rows, by_number, vacated), later_rows) =
                (Default::default(), (self.last_number + 1, since));
            DoubtedRows {
                rows,
                by_number,
                vacated,
                read_rows: FIRST_READ_ROWS,
                failures: 0,
                later_rows,
            }
        });
        self.last_number += 1;
        doubted.vacated.extend(number.filter(|_| row.occupants.in_table == Occupant::NONE));
        let number = number.unwrap_or(self.last_number);
        if let Some((earlier, _)) = doubted.rows.insert(key.clone(), (number, row)) {
            doubted.by_number.remove(&earlier);
        }
        doubted.by_number.insert(number, key);
    }

    /// To be called between two transactions.
    pub(super) fn clear_confirmed(&mut self, cx: &Context, checkpoint: &mut Checkpoint) {
        for (table, _) in self.doubted.extract_if(.., |_, doubted| doubted.rows.is_empty()) {
            checkpoint.cascades.remove(&table.to_string());
        }
        // Under a steady load some row is always in doubt, and none for long.
        let now = cx.wall_time().as_millis() as u64;
        for (table, DoubtedRows { by_number, later_rows, .. }) in &mut self.doubted {
            let (number, time) = *later_rows;
            if by_number.range(..=number).next().is_none() {
                *later_rows = (self.last_number, now);
                checkpoint.cascades.insert(table.to_string(), time);
            }
        }
    }

    /// Whether a row is in doubt that was so when [`Self::last_number`] was this.
    pub(super) fn has_doubted_until(&self, number: u64) -> bool {
        self.doubted.values().any(|table| table.by_number.range(..=number).next().is_some())
    }
}
