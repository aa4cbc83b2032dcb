//! What is known of the repairs under way.
//!
//! A repair is a scan that knows what the topic holds. It begins with a commit, and has the topic
//! read up to there. From then on each key that the stream sends is settled, as is each key whose
//! row the scan has met. So when the scan ends, a key that is not settled had no row when its part
//! of the table was read, and has had no change since: deleting it there is right, and a later
//! insert follows the delete. A delete should not rest on an index's order alone, so such a key is
//! looked up by equality first. If it cannot be, the scan is a full one.
//!
//! Which keys are settled is not stored. After a restart those are whose records came after the
//! repair's beginning, the scan goes on with the ranges that it had left, and the lookup finds the
//! rows of the others.
//!
//! A later cause may change a row that is settled, so it has the table scanned once more.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use crate::engine::action::Order;
use crate::engine::context::Context;
use crate::model::{Fault, Leftover, Mark, Records, Spared, TableName, TopicId, TopicSummary};
use crate::readback::{RecordReader, key_tag};

/// If the stream sends more keys while the topic is read, its new records are read instead.
const MOST_TOUCHED: usize = 1 << 19;

#[derive(Default)]
pub(in crate::engine) struct Repairs {
    pub(super) tables: BTreeMap<TableName, Repair>,
    /// The table whose changes are being published, if it is under repair.
    watched: Option<TableName>,
    pub(super) last_reading: u64,
    /// The tables with a key to delete that cannot be looked up.
    pub(super) need_full_scans: BTreeSet<TableName>,
    /// A table that keeps going stale is read for half of the time at most.
    pub(super) paused_until: BTreeMap<TableName, Duration>,
    pub(super) audit_paused_until: Duration,
}

pub(super) struct Repair {
    pub reader: Arc<RecordReader>,
    pub topic: TopicId,
    pub stage: Stage,
    pub summary: TopicSummary,
    /// The tags of the keys that the stream has sent, and the sink has not been told of.
    pub touched: Vec<u128>,
    pub most_touched: usize,
    /// The scan has ended.
    pub is_read: bool,
    /// It has met every row without the help of an index, so its word needs no lookup.
    pub is_proven: bool,
    /// Those that are being looked up, and the condition for each.
    pub leftovers: Option<(Vec<Leftover>, Vec<String>)>,
    pub began: Duration,
    pub sent: u64,
    pub deleted: u64,
    pub spared: Spared,
}

#[derive(Debug)]
pub(super) enum Stage {
    /// The topic is being read, under this number.
    Reading(u64),
    Read(Result<TopicSummary, Fault>),
    FormerKeys,
    Rows,
}

impl Repair {
    pub(super) fn new(reader: Arc<RecordReader>, topic: TopicId, began: Duration) -> Self {
        let (summary, touched, is_read, is_proven, leftovers) = Default::default();
        Self {
            reader,
            topic,
            stage: Stage::Reading(0),
            summary,
            touched,
            most_touched: MOST_TOUCHED,
            is_read,
            is_proven,
            leftovers,
            began,
            sent: 0,
            deleted: 0,
            spared: Spared::default(),
        }
    }

    /// Goes on to the rows if the topic has been read, and tells whether it did.
    pub(super) fn take_summary(&mut self) -> Result<bool, Fault> {
        let Stage::Read(outcome) = &self.stage else { return Ok(false) };
        (self.summary, self.stage) = (outcome.clone()?, Stage::Rows);
        Ok(true)
    }

    pub(super) fn has_lost_count(&self) -> bool {
        self.touched.len() > self.most_touched
    }

    pub(super) fn takes_rows(&self) -> bool {
        matches!(self.stage, Stage::Rows) && !self.is_read
    }

    /// Whether it can go on without news.
    pub(super) fn is_due(&self) -> bool {
        match self.stage {
            Stage::Reading(_) => false,
            Stage::Read(_) | Stage::FormerKeys => true,
            Stage::Rows => self.is_read && self.leftovers.is_none(),
        }
    }

    /// To be called before the sink is asked about its keys.
    pub(super) fn settle_touched(&mut self, cx: &Context, table: &TableName) {
        if matches!(self.stage, Stage::FormerKeys | Stage::Rows) && !self.touched.is_empty() {
            cx.order(Order::Settle(table.clone(), std::mem::take(&mut self.touched)));
        }
    }
}

impl Repairs {
    pub(super) fn turn_to(&mut self, table: Option<&TableName>) {
        self.watched = table.filter(|table| self.tables.contains_key(table)).cloned();
    }

    /// Takes note of the records that the stream has written since `mark`.
    #[inline]
    pub(in crate::engine) fn note_sent(&mut self, cx: &Context, records: &Records, mark: Mark) {
        let Some(table) = &self.watched else { return };
        let Some(repair) = self.tables.get_mut(table) else { return };
        if repair.touched.len() >= repair.most_touched / 2 {
            repair.settle_touched(cx, table);
        }
        if !repair.has_lost_count() {
            let sent = records.list[mark.records..].iter().filter(|it| it.topic == repair.topic);
            let keys = sent.filter_map(|it| records.key(it));
            repair.touched.extend(keys.map(key_tag));
        }
    }

    pub(in crate::engine) fn take_readings(
        &mut self,
        readings: Vec<(u64, Result<TopicSummary, Fault>)>,
    ) {
        for (number, outcome) in readings {
            let is_its =
                |it: &&mut Repair| matches!(it.stage, Stage::Reading(its) if its == number);
            if let Some(repair) = self.tables.values_mut().find(is_its) {
                repair.stage = Stage::Read(outcome);
            }
        }
    }

    pub(super) fn forget(&mut self, cx: &Context, table: &TableName) -> Option<Repair> {
        self.tables.remove(table).inspect(|_| cx.order(Order::EndRepair(table.clone())))
    }
}
