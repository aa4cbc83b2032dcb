//! Finds Debezium's counterpart of each of our records.
//!
//! Records that name their change are paired by it, and a tombstone by the delete before it. Other
//! records are paired by their order under each key. Debezium's first ones there may be of earlier
//! changes, so one is taken only if it equals our next. The rest are paired in order at the end.

use std::collections::{BTreeSet, VecDeque};

use foldhash::HashMap;
use jiff::Timestamp;
use twox_hash::XxHash3_128;

use super::Options;
use super::differences::{Comparer, FoundDifference};
use super::record::{ChangeId, ComparedRecord, Spooled};
use super::report::{Example, RecordPart, Report};
use crate::config::Pipeline;
use crate::kafka::Seen;
use crate::model::{Fault, Place, counted};
use crate::mysql::SpoolSettings;
use crate::readback::{is_text, member};
use crate::store::Spool;

/// The records of one change, or of one key, that have no counterpart yet.
struct Unpaired {
    topic: usize,
    change: Option<ChangeId>,
    ours: VecDeque<Spooled>,
    /// Since the last pair.
    theirs: Vec<Spooled>,
}

pub(super) struct Matcher<'a> {
    config: &'a Pipeline,
    comparer: Comparer<'a>,
    spool: Spool,
    /// With their numbers of partitions.
    topics: Vec<(String, usize)>,
    topic_numbers: HashMap<String, usize>,
    /// In the order of our records.
    unpaired: Vec<Unpaired>,
    by_identity: HashMap<u128, usize>,
    /// By topic and partition, the last record's key and change, if it was a delete.
    deletes: HashMap<(usize, Option<i32>), (Vec<u8>, ChangeId)>,
    /// Debezium's that name no change and are nobody's counterpart, each with its topic.
    strays: Vec<(usize, Spooled)>,
    most_strays: usize,
    /// Both in milliseconds since 1970. The log is read up to where it ended after `began`.
    since: i64,
    began: i64,
    /// The stretch of the log that our records are of.
    first: Option<Place>,
    pub end: Place,
    /// The times of Debezium's first and last record that was paired.
    paired_between: Option<(i64, i64)>,
    /// How many of our records have no counterpart yet.
    awaited: u64,
    /// Grows while Debezium brings records of the stretch.
    pub met: u64,
    has_records_by_key: bool,
    binwakes: u64,
    report: Report,
}

impl<'a> Matcher<'a> {
    pub(super) fn new(config: &'a Pipeline, comparer: Comparer<'a>, options: &Options) -> Self {
        let mut matcher = Self {
            config,
            comparer,
            spool: Spool::new(&SpoolSettings::of(config).directory.into()),
            topics: Vec::new(),
            topic_numbers: HashMap::default(),
            unpaired: Vec::new(),
            by_identity: HashMap::default(),
            deletes: HashMap::default(),
            strays: Vec::new(),
            most_strays: (options.max_records as usize * 2).max(100_000),
            since: options.since.as_millisecond(),
            began: Timestamp::now().as_millisecond(),
            first: None,
            end: Place::default(),
            paired_between: None,
            awaited: 0,
            met: 0,
            has_records_by_key: false,
            binwakes: 0,
            report: Report::new(config.identity.to_string(), options.since),
        };
        for topic in matcher.comparer.topics() {
            matcher.number_of(&topic);
        }
        matcher
    }

    /// Those of the captured tables, and those that our records go to.
    pub(super) fn topics(&self) -> BTreeSet<String> {
        self.topic_numbers.keys().cloned().collect()
    }

    pub(super) fn awaits_records(&self) -> bool {
        self.awaited > 0
    }

    pub(super) fn add_ours(
        &mut self,
        topic: &str,
        record: &ComparedRecord<'_>,
    ) -> Result<(), Fault> {
        let topic = self.number_of(topic);
        let [key, value] = self.comparer.plain(0, record)?;
        let change = self.change_of((topic, None), key.as_deref(), value.as_deref());
        let identity = identity(topic, change.as_ref(), key.as_deref());
        self.first = self.first.take().or_else(|| Some(change.as_ref()?.place.clone()));
        self.has_records_by_key |= change.is_none();
        let at = *self.by_identity.entry(identity).or_insert_with(|| {
            let (ours, theirs) = (VecDeque::with_capacity(1), Vec::new());
            self.unpaired.push(Unpaired { topic, change, ours, theirs });
            self.unpaired.len() - 1
        });
        self.unpaired[at].ours.push_back(record.write(&mut self.spool)?);
        self.awaited += 1;
        self.report.records += 1;
        Ok(())
    }

    pub(super) fn add_theirs(
        &mut self,
        (topic, partitions): (&str, usize),
        seen: &Seen<'_>,
    ) -> Result<(), Fault> {
        if seen.retry_count().is_some() {
            self.binwakes += u64::from(seen.timestamp >= self.since);
            return Ok(());
        }
        let (topic, record) = (self.number_of(topic), ComparedRecord::theirs(seen));
        self.topics[topic].1 = partitions;
        let [key, value] = self.comparer.plain(1, &record)?;
        let (key, value) = (key.as_deref(), value.as_deref());
        let change = self.change_of((topic, record.partition), key, value);
        let at = self.by_identity.get(&identity(topic, change.as_ref(), key)).copied();
        let Some(change) = change else { return self.add_by_key(topic, at, &record) };

        if let Some(ours) = at.and_then(|at| self.unpaired[at].ours.pop_front()) {
            let found = self.differences(topic, ours, &record)?;
            self.pair(topic, Some(&change), &record, found);
            self.met += 1;
        } else if at.is_some() {
            let found =
                FoundDifference::meant(RecordPart::Record, "Debezium sent it more than once");
            self.count(topic, Some(&change), Some(&record), found);
        } else if change.operation != b'r' && change.place.is_before(&self.end) {
            // Other connectors may share the topic, and the places in their logs mean nothing here.
            let [name, logged_at] =
                [&b"name"[..], b"ts_ms"].map(|name| member(member(value, b"source"), name));
            let logged_at = logged_at.and_then(|it| serde_json::from_slice::<i64>(it).ok());
            if name.is_some_and(|name| !is_text(name, &self.config.kafka.topic_prefix)) {
                self.deletes.remove(&(topic, record.partition));
            } else if logged_at > Some(self.since)
                || self.first.as_ref().is_some_and(|first| !change.place.is_before(first))
            {
                self.count(topic, Some(&change), Some(&record), FoundDifference::only("Debezium"));
            } else {
                self.met += 1;
            }
        }
        Ok(())
    }

    fn add_by_key(
        &mut self,
        topic: usize,
        at: Option<usize>,
        record: &ComparedRecord<'_>,
    ) -> Result<(), Fault> {
        if record.timestamp < self.since {
            return Ok(());
        }
        if let Some((at, &ours)) = at.and_then(|at| Some((at, self.unpaired[at].ours.front()?))) {
            let found = self.differences(topic, ours, record)?;
            let unpaired = &mut self.unpaired[at];
            if found.iter().all(|it| it.part != RecordPart::Value || it.meant.is_some()) {
                unpaired.ours.pop_front();
                let room = self.most_strays.saturating_sub(self.strays.len());
                self.strays.extend(unpaired.theirs.drain(..).take(room).map(|it| (topic, it)));
                self.pair(topic, None, record, found);
                self.met += 1;
                return Ok(());
            } else if unpaired.theirs.len() < unpaired.ours.len() {
                unpaired.theirs.push(record.write(&mut self.spool)?);
                self.met += 1;
                return Ok(());
            }
        }
        if self.strays.len() < self.most_strays {
            self.strays.push((topic, record.write(&mut self.spool)?));
        }
        Ok(())
    }

    /// `is_whole` says that our records reach the end of the log.
    pub(super) fn finish(mut self, is_whole: bool) -> Result<Report, Fault> {
        for Unpaired { topic, change, ours, theirs } in std::mem::take(&mut self.unpaired) {
            let mut theirs = theirs.into_iter();
            for ours in ours {
                let Some(theirs) = theirs.next() else {
                    let key = self.comparer.shown_key(0, &ours.read(&self.spool)?)?;
                    let found =
                        FoundDifference { binwake: key, ..FoundDifference::only("binwake") };
                    self.count(topic, change.as_ref(), None, found);
                    continue;
                };
                let theirs = theirs.read(&self.spool)?;
                let found = self.differences(topic, ours, &theirs)?;
                self.pair(topic, None, &theirs, found);
            }
        }
        // Debezium sends in the log's order, so what it sent between two pairs is of the stretch.
        // So is what it sent after them, of a log that has not grown past our records.
        let (first, last) = self.paired_between.unwrap_or((i64::MAX, 0));
        let last = if is_whole { last.max(self.began + 1) } else { last };
        let mut earlier = 0;
        for at in 0..self.strays.len() {
            let (topic, stray) = self.strays[at];
            earlier += u64::from(stray.timestamp <= first);
            if first < stray.timestamp && stray.timestamp < last {
                let record = stray.read(&self.spool)?;
                let key = self.comparer.shown_key(1, &record)?;
                self.count(
                    topic,
                    None,
                    Some(&record),
                    FoundDifference { debezium: key, ..FoundDifference::only("Debezium") },
                );
            }
        }
        let mut notes = self.notes();
        notes.extend((earlier > 0).then(|| {
            format!(
                "did not judge {} that only Debezium has, from before the first match: nothing tells \
                 whether that is of a change before --since",
                counted(earlier, "record")
            )
        }));
        self.report.conclude(notes);
        Ok(self.report)
    }

    fn notes(&self) -> Vec<String> {
        let mut notes = self.comparer.notes();
        let mut note = |applies: bool, text: &str| notes.extend(applies.then(|| text.to_owned()));
        note(
            self.has_records_by_key,
            "records that do not name their place in the binlog were matched by their order under \
             each key. One that a side lacks makes the later ones of its key differ",
        );
        note(
            self.strays.len() == self.most_strays,
            "too many of Debezium's records had no counterpart, and not all were counted",
        );
        note(
            self.awaited > 0,
            "if Debezium lags, raise --wait. It must be running, and read the same server as this file",
        );
        let binwakes = counted(self.binwakes, "record");
        note(self.binwakes > 0, &format!("passed over {binwakes} that binwake itself has written"));
        notes
    }

    fn number_of(&mut self, topic: &str) -> usize {
        self.topic_numbers.get(topic).copied().unwrap_or_else(|| {
            self.topic_numbers.insert(topic.to_owned(), self.topics.len());
            self.topics.push((topic.to_owned(), 0));
            self.topics.len() - 1
        })
    }

    /// Is given each record of a partition, in order.
    fn change_of(
        &mut self,
        partition: (usize, Option<i32>),
        key: Option<&[u8]>,
        value: Option<&[u8]>,
    ) -> Option<ChangeId> {
        let delete = self.deletes.remove(&partition);
        if value.is_none() {
            return delete
                .filter(|it| Some(&it.0[..]) == key)
                .map(|(_, it)| ChangeId { operation: 0, ..it });
        }
        let change = ChangeId::of(value)?;
        // Without a key, Debezium's tombstone may go to another partition than its delete.
        if let Some(key) = key.filter(|_| change.operation == b'd') {
            self.deletes.insert(partition, (key.to_vec(), change.clone()));
        }
        Some(change)
    }

    fn differences(
        &mut self,
        topic: usize,
        ours: Spooled,
        theirs: &ComparedRecord<'_>,
    ) -> Result<Vec<FoundDifference>, Fault> {
        let (topic, partitions) = &self.topics[topic];
        self.comparer.differences((topic, *partitions), &ours.read(&self.spool)?, theirs)
    }

    fn pair(
        &mut self,
        topic: usize,
        change: Option<&ChangeId>,
        theirs: &ComparedRecord<'_>,
        found: Vec<FoundDifference>,
    ) {
        let (first, last) = self.paired_between.unwrap_or((i64::MAX, 0));
        self.paired_between = Some((first.min(theirs.timestamp), last.max(theirs.timestamp)));
        self.awaited -= 1;
        self.report.compared += 1;
        found.into_iter().for_each(|found| self.count(topic, change, Some(theirs), found));
    }

    fn count(
        &mut self,
        topic: usize,
        change: Option<&ChangeId>,
        theirs: Option<&ComparedRecord<'_>>,
        found: FoundDifference,
    ) {
        let example = || Example {
            position: change.map(|it| it.place.to_string()),
            row: change.map(|it| it.row),
            partition: theirs.and_then(|it| it.partition),
            offset: theirs.map(|it| it.offset),
            ..Example::default()
        };
        self.report.count(&self.topics[topic].0, found, example);
    }
}

fn identity(topic: usize, change: Option<&ChangeId>, key: Option<&[u8]>) -> u128 {
    let name = match change {
        Some(ChangeId { place, row, operation }) => {
            format!("@{place}:{row}:{operation}").into_bytes()
        }
        None => key.unwrap_or_default().to_vec(),
    };
    XxHash3_128::oneshot_with_seed(topic as u64, &name)
}
