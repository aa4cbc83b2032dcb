//! Consumes the topics as they are committed, and holds them against what MySQL has done.
//!
//! The end state alone would hide a fault that a later write covers. So each logged change must be
//! the next one in its key's history, and a row that was read must be one that the key had between
//! its last record and that change. Without transactions a key's history may go back, but it never
//! skips. At each checkpoint, a topic must equal its table unless the stored state says that it may
//! not. A violation is a panic.

mod history;
mod record;
mod topic;

use std::cell::LazyCell;
use std::collections::BTreeMap;

use super::dice::{Dice, Reached};
use super::kafka::Record;
use super::mysql::MySql;
use super::tables::{CAPTURED, Change, Definition, Row};
use crate::config::{Delivery, Pipeline, SnapshotMode};
use crate::model::{Checkpoint, Position, Progress, Purpose, Scan, TableName};
use record::{Envelope, Image};
use topic::{Content, Topic};

pub(super) type ProgressByTable = BTreeMap<TableName, Progress>;

pub(super) struct Judge {
    /// The process whose claim was committed last.
    pub owner: Option<usize>,
    pub checkpoint: Option<Checkpoint>,
    pub first_position: Option<Position>,
    pub has_hidden_changes: bool,
    /// To read rows again.
    requests: u32,
    prefix: String,
    is_exactly_once: bool,
    has_first_snapshot: bool,
    /// By the table's name within its database.
    topics: BTreeMap<String, Topic>,
}

impl Judge {
    pub(super) fn new(config: &Pipeline) -> Self {
        Self {
            owner: None,
            checkpoint: None,
            first_position: None,
            has_hidden_changes: false,
            requests: 0,
            prefix: format!("{}.{CAPTURED}.", config.kafka.topic_prefix),
            is_exactly_once: config.kafka.delivery == Delivery::ExactlyOnce,
            has_first_snapshot: config.snapshot.mode != SnapshotMode::Never,
            topics: BTreeMap::new(),
        }
    }

    pub(super) fn topic_of(&self, name: &TableName) -> String {
        format!("{}{}", self.prefix, name.table)
    }

    fn topic(&mut self, name: &TableName) -> &mut Topic {
        let new = || Topic::new(self.has_first_snapshot, self.requests, !self.is_exactly_once);
        self.topics.entry(name.table.clone()).or_insert_with(new)
    }

    pub(super) fn redefined(&mut self, entry: usize, name: &TableName, old: Content, new: Content) {
        if name.database == CAPTURED && (old.is_some() || new.is_some()) {
            let mut others = self.topics.values().filter(|topic| topic.has_several_keys);
            let is_it = |it: &Definition| new.iter().any(|(table, _)| table.number == it.number);
            let has_left_one = others.any(|topic| topic.tables().any(is_it));
            self.topic(name).has_several_keys |= has_left_one;
            self.topic(name).redefine(entry, old, new);
        }
    }

    pub(super) fn logged(&mut self, entry: usize, changes: &[Change]) {
        // An update that changes nothing is made only under `skip_unchanged`.
        for change in changes.iter().filter(|it| it.table.is_captured() && it.before != it.after) {
            self.topic(&change.table.name).add(entry, change);
        }
    }

    /// Takes changes that have left no trace in the log. Later cascades may miss their rows, in
    /// whatever table.
    pub(super) fn hidden(&mut self, mysql: &MySql, changes: &[Change]) {
        self.logged(mysql.log.len() - 1, changes);
        self.has_hidden_changes = true;
        self.doubt_all();
    }

    pub(super) fn doubt_all(&mut self) {
        self.topics.values_mut().for_each(|topic| topic.is_doubted = true);
    }

    /// Unless the request `is_binding`, its rows may or may not come.
    pub(super) fn asked_again(
        &mut self,
        table: &Definition,
        condition: Option<&str>,
        is_binding: bool,
    ) {
        // It may follow its table to another name, or find another table under this one.
        self.requests += 1;
        self.topics.values_mut().for_each(|topic| topic.requests += 1);
        for key in self.topic(&table.name).keys.values_mut() {
            let row = key.row_after(key.changes.len());
            key.is_asked_for |= is_binding && row.is_some_and(|row| row.meets(condition));
        }
    }

    /// The topic has been given this row under the key, or a tombstone.
    pub(super) fn spoilt(&mut self, table: &Definition, key: String, row: Option<Row>) {
        let key = self.topic(&table.name).keys.entry(key).or_default();
        (key.folded, key.is_spoilt) = (Image::parse(&table.json(row)), true);
    }

    pub(super) fn deleted(&mut self, name: &TableName) {
        let topic = self.topic(name);
        topic.keys.values_mut().for_each(|key| key.folded = None);
        topic.keyless_records.clear();
        (topic.readings, topic.is_doubted, topic.was_deleted) = (topic.readings + 1, true, true);
    }

    /// To be called once every topic is known to be right.
    pub(super) fn end_doubts(&mut self) {
        self.topics.values_mut().for_each(|topic| topic.is_doubted = false);
    }

    /// Takes a checkpoint, after the records and the progress that were committed with it.
    pub(super) fn stored(
        &mut self,
        (dice, mysql): (&Dice, &MySql),
        checkpoint: Checkpoint,
        progress: impl FnOnce() -> ProgressByTable,
        writer: usize,
    ) {
        assert_eq!(self.owner, Some(writer), "a process commits although it is not the owner");
        let position = &checkpoint.position;
        let passed = Vec::from_iter((0..mysql.log.len()).map(|at| mysql.has_passed(position, at)));
        let is_passed = |entry: usize| passed[entry];
        if self.first_position.is_none() {
            let unread = mysql.server.starts.get(mysql.first_unread(position));
            if unread.is_some_and(|start| start.is_before(&position.place)) {
                dice.reach(Reached::FirstPositionAheadOfGtids);
            }
            self.first_position = Some(position.clone());
            self.topics.values_mut().for_each(|it| it.begin(is_passed));
        }
        if !checkpoint.begun.is_empty() {
            dice.reach(Reached::HalfSentTransaction);
        }
        // Without transactions, a topic may be ahead of any other checkpoint than the log's last.
        let is_exact =
            checkpoint.begun.is_empty() && (self.is_exactly_once || !passed.contains(&false));
        let progress = LazyCell::new(progress);
        for (name, topic) in &mut self.topics {
            topic.oldest_version =
                topic.oldest_version.max(topic.version_at(is_passed).unwrap_or(0));
            let name = TableName::new(CAPTURED, name);
            if let Err(difference) = topic.require_logged(is_passed) {
                panic!("at the checkpoint {position}, {name} {difference}");
            }
            if is_exact
                && !topic.is_doubted
                && !checkpoint.cascades.contains_key(&name.to_string())
                && let Err(difference) = topic.require_equal(is_passed, false)
                && !progress.get(&name).is_some_and(|it| it.scans.iter().any(admits_differences))
            {
                panic!("the state at {position} has nothing against {name}, which {difference}");
            }
        }
        self.checkpoint = Some(checkpoint);
    }

    pub(super) fn consume(&mut self, dice: &Dice, record: &Record) {
        let name = record.topic.strip_prefix(&self.prefix);
        let Some(topic) = name.and_then(|name| self.topics.get_mut(name)) else {
            let is_notice =
                record.topic.contains("heartbeat") || record.topic.ends_with("transaction");
            return assert!(is_notice, "{} is no captured table's topic", record.topic);
        };
        let [key, value] = [&record.key, &record.value].map(|it| it.as_deref().map(text));
        let Some(value) = value else {
            let history = key.map(|key| topic.keys.get(key));
            let is_due =
                history.is_none_or(|it| it.is_some_and(|it| it.folded.is_none() || it.is_spoilt));
            return assert!(is_due, "{} has a tombstone of {key:?} without a delete", record.topic);
        };
        let envelope: Envelope<'_> = serde_json::from_str(value).unwrap();
        if let Err(why) = topic.consume(dice, record, key, &envelope) {
            panic!(
                "{} has {key:?} {envelope} of cause {:?}, but {why}",
                record.topic, record.cause
            );
        }
    }

    /// The topics must have all that has happened before `end`.
    pub(super) fn require_up_to(&self, mysql: &MySql, end: &Position) -> Result<(), String> {
        let is_due = |entry| mysql.has_passed(end, entry);
        self.require_of_each(|topic| {
            topic.require_logged(is_due)?;
            if topic.is_doubted { Ok(()) } else { topic.require_since(is_due) }
        })
    }

    pub(super) fn require_all(&self) -> Result<(), String> {
        self.checkpoint.as_ref().ok_or("there is no checkpoint")?;
        self.require_of_each(|topic| {
            topic.require_logged(|_| true).and(topic.require_equal(|_| true, true))
        })
    }

    /// Those of the tables that only `verify` or an audit could find to differ.
    pub(super) fn doubted_and_different(&self) -> Vec<TableName> {
        let differs =
            |topic: &Topic| topic.is_doubted && topic.require_equal(|_| true, true).is_err();
        let topics = self.topics.iter().filter(|(_, topic)| differs(topic));
        topics.map(|(name, _)| TableName::new(CAPTURED, name)).collect()
    }

    fn require_of_each(
        &self,
        require: impl Fn(&Topic) -> Result<(), String>,
    ) -> Result<(), String> {
        let mut topics = self.topics.iter();
        topics.try_for_each(|(name, it)| require(it).map_err(|what| format!("{name} {what}")))
    }
}

fn admits_differences(scan: &Scan) -> bool {
    scan.purpose == Purpose::First || scan.stale.as_ref().is_some_and(|stale| !stale.is_audit())
}

fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap()
}
