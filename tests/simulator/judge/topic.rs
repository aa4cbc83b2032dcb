//! One captured name: the tables that have had it, and what its topic has shown of them.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::history::KeyHistory;
use super::record::{Envelope, Image};
use crate::simulator::dice::{Dice, Reached};
use crate::simulator::kafka::Record;
use crate::simulator::tables::{Change, Definition, Key, Logging, OTHERS_IDS, Row};

/// A table with its rows, or none.
pub(in crate::simulator) type Content = Option<(Rc<Definition>, Vec<Row>)>;

#[derive(Default)]
pub(super) struct Topic {
    /// Each with the entry that made it. `None` while the name is vacant.
    pub versions: Vec<(usize, Option<Rc<Definition>>)>,
    /// No record may have an older one any more.
    pub oldest_version: usize,
    /// By the key's JSON.
    pub keys: BTreeMap<String, KeyHistory>,
    /// While it has no key: its changes with their entries, and how many of them the topic is past.
    keyless_changes: Vec<(usize, Change)>,
    next_keyless: usize,
    /// The images of the records without a key.
    pub keyless_records: Vec<[Option<Image>; 2]>,
    pub may_repeat: bool,
    has_snapshot: bool,
    pub requests: u32,
    may_double: bool,
    /// How often a snapshot may have sent a row unasked.
    pub readings: u32,
    /// Without a first snapshot, the stamps of the rows that consumers need not have.
    unsent: BTreeSet<i32>,
    /// Something has happened to it that no checkpoint can know of.
    pub is_doubted: bool,
    pub was_deleted: bool,
    /// Or a table has come to it from a topic that had, and may have brought its repair along.
    pub has_several_keys: bool,
}

impl Topic {
    pub(super) fn new(has_snapshot: bool, requests: u32, may_repeat: bool) -> Self {
        Self {
            has_snapshot,
            readings: has_snapshot.into(),
            requests,
            may_repeat,
            ..Self::default()
        }
    }

    pub(super) fn add(&mut self, entry: usize, change: &Change) {
        let key = change.table.key;
        let mut add = |key: Option<String>, change: Change| match key {
            Some(key) => self.keys.entry(key).or_default().changes.push((entry, change)),
            None => self.keyless_changes.push((entry, change)),
        };
        match [change.before, change.after].map(|row| row.and_then(|row| key.json(row))) {
            [Some(old), Some(new)] if old != new => {
                add(Some(old), Change { after: None, ..change.clone() });
                add(Some(new), Change { before: None, ..change.clone() });
            }
            [old, new] => add(old.or(new), change.clone()),
        }
    }

    pub(super) fn redefine(&mut self, entry: usize, before: Content, after: Content) {
        self.versions.push((entry, after.as_ref().map(|(table, _)| Rc::clone(table))));
        let mut keys = self.tables().map(|table| table.key);
        let has_several_keys = keys.next().is_some_and(|first| keys.any(|key| key != first));
        drop(keys);
        self.has_several_keys |= has_several_keys;
        let essence =
            |it: &Content| it.clone().map(|(table, rows)| (table.number, table.key, rows));
        if essence(&before) == essence(&after) {
            return;
        }
        // A scan begins anew, and one that was asked for may have been meant for another table.
        self.readings += 1 + self.requests;
        for key in self.keys.values_mut() {
            (key.is_asked_for, key.ends_with_delete) = (false, false);
        }
        if let (None, Some((_, rows)), false) = (&before, &after, self.has_snapshot) {
            self.unsent.extend(rows.iter().map(|row| row.stamp));
        }
        for (content, is_new) in [(before, false), (after, true)] {
            let Some((table, rows)) = content else { continue };
            for row in rows {
                let (before, after) = ((!is_new).then_some(row), is_new.then_some(row));
                let table = Rc::clone(&table);
                self.add(entry, &Change { table, before, after, logging: Logging::Nothing });
            }
        }
    }

    pub(super) fn tables(&self) -> impl Iterator<Item = &Definition> {
        self.versions.iter().flat_map(|(_, table)| table.as_deref())
    }

    pub(super) fn begin(&mut self, is_passed: impl Fn(usize) -> bool + Copy) {
        self.keys.values_mut().for_each(|key| key.next = key.count(is_passed));
        if !self.has_snapshot {
            let rows = self.keys.values().filter_map(|key| key.row_after(key.next));
            let rows = Vec::from_iter(rows.chain(self.keyless_rows(is_passed)));
            self.unsent.extend(rows.iter().map(|row| row.stamp));
        }
    }

    pub(super) fn version_at(&self, is_passed: impl Fn(usize) -> bool) -> Option<usize> {
        self.versions.iter().rposition(|&(entry, _)| is_passed(entry))
    }

    pub(super) fn table_at(&self, is_passed: impl Fn(usize) -> bool) -> Option<&Definition> {
        self.versions[self.version_at(is_passed)?].1.as_deref()
    }

    pub(super) fn consume(
        &mut self,
        dice: &Dice,
        record: &Record,
        key: Option<&str>,
        envelope: &Envelope<'_>,
    ) -> Result<(), String> {
        let images = envelope.images();
        let rows = images.each_ref().map(|image| image.as_ref().map(Image::row));
        let version = match (envelope.is_logged(), envelope.op, &record.cause) {
            _ if rows.iter().flatten().any(|row| row.id >= OTHERS_IDS) => {
                return Err("that row is another writer's".into());
            }
            (true, _, Some(_)) => return Err("a logged change has a RepairCause".into()),
            (true, ..) => Some(self.take_logged(dice, key, envelope, rows)?),
            (false, 'r', _) => Some(self.version_of(envelope, rows)?),
            (false, 'd', Some(_)) => None,
            _ => return Err("it is neither logged, nor read, nor a delete with a cause".into()),
        };
        if let Some(version) = version.filter(|_| !self.may_repeat) {
            self.oldest_version = version;
        }
        let Some(key) = key else {
            // One that was asked for when the table had a key.
            self.may_double |= self.requests > 0 && envelope.op == 'r' && record.cause.is_none();
            self.keyless_records.extend((!record.is_lost).then_some(images));
            return Ok(());
        };
        let [_, after] = images;
        if !envelope.is_logged() {
            self.take_read(dice, key, after.as_ref(), record.cause.as_deref())?;
        }
        let history = self.keys.get_mut(key).unwrap();
        history.ends_with_delete = after.is_none();
        history.folded = after.filter(|_| !record.is_lost);
        (history.is_spoilt, history.is_asked_for) = (false, false);
        Ok(())
    }

    /// Gives the table's version.
    fn take_logged(
        &mut self,
        dice: &Dice,
        key: Option<&str>,
        envelope: &Envelope<'_>,
        rows: [Option<Row>; 2],
    ) -> Result<usize, String> {
        let (entry, change) = if let Some(key) = key {
            let history = self.keys.get_mut(key).ok_or("there has never been such a key")?;
            let (change, is_repeat) = history.take_logged(rows, self.may_repeat)?;
            if is_repeat {
                dice.reach(Reached::Repeat);
            }
            change.clone()
        } else {
            // A first snapshot takes the place of the changes before it.
            let from = if self.may_repeat { 0 } else { self.next_keyless };
            let is_it = |(_, it): &(usize, Change)| {
                it.is_logged() && [it.before, it.after] == rows && envelope.fits(&it.table, rows)
            };
            let found = self.keyless_changes[from..].iter().position(is_it);
            self.next_keyless =
                from + 1 + found.ok_or("no such change was logged since the last")?;
            return self.version_of(envelope, rows);
        };
        let version = self.version_at(|other| other < entry).unwrap();
        if !envelope.fits(&change.table, rows) {
            return Err(format!("the table had the columns {:?} then", change.table.columns));
        } else if version < self.oldest_version {
            return Err("an earlier record has later columns".into());
        }
        Ok(version)
    }

    fn take_read(
        &mut self,
        dice: &Dice,
        key: &str,
        image: Option<&Image>,
        cause: Option<&str>,
    ) -> Result<(), String> {
        // The index may have guessed the key that a cascade would give to a row which was gone.
        if (cause, image) == (Some("cascade"), None) {
            self.keys.entry(key.into()).or_default();
        }
        let history = self.keys.get_mut(key).ok_or("there has never been such a key")?;
        history.take_read(image.map(Image::row))?;
        let Some(cause) = cause else {
            history.readings += 1;
            let is_allowed = history.readings <= self.readings + self.requests || self.may_repeat;
            return is_allowed.then_some(()).ok_or("a snapshot has sent that row already".into());
        };
        dice.reach(match (cause, image) {
            ("cascade", Some(_)) => Reached::CascadeRow,
            ("cascade", None) => Reached::CascadeDelete,
            (_, Some(_)) => Reached::RepairRow,
            (_, None) => Reached::RepairDelete,
        });
        let last = history.changes[..history.next].last().map(|&(entry, _)| entry);
        if matches!(self.versions.last(), Some(&(entry, None)) if last == Some(entry)) {
            return Err("the topic of a table that is gone must keep its rows".into());
        }
        // A replay or a new key sends rows again.
        let may_repeat = self.may_repeat || self.has_several_keys || self.is_doubted;
        // Consumers may have a row from elsewhere, so a cascade deletes it once all the same.
        let may_be_held = (self.was_deleted || !self.has_snapshot) && !history.ends_with_delete;
        let may_be_needless = may_repeat || (cause, image) == ("cascade", None) && may_be_held;
        let is_needless =
            image == history.folded.as_ref() && !history.is_spoilt && !may_be_needless;
        if is_needless { Err("the topic shows just that already".into()) } else { Ok(()) }
    }

    /// The oldest version that the record may be of and that gives its images.
    fn version_of(&self, envelope: &Envelope<'_>, rows: [Option<Row>; 2]) -> Result<usize, String> {
        let fits =
            |&at: &usize| self.versions[at].1.as_ref().is_some_and(|it| envelope.fits(it, rows));
        (self.oldest_version..self.versions.len()).find(fits).ok_or_else(|| {
            let columns = self.versions[self.oldest_version].1.as_ref().map(|it| &it.columns);
            format!("no such row fits the columns {columns:?} or later ones")
        })
    }

    pub(super) fn require_logged(&self, is_due: impl Fn(usize) -> bool) -> Result<(), String> {
        let mut next = self.keys.values().filter_map(|key| key.changes.get(key.next_logged()));
        let lacking = next.find(|(entry, _)| is_due(*entry));
        lacking.map_or(Ok(()), |(entry, change)| Err(format!("lacks {change:?} of entry {entry}")))
    }

    /// Each key must show its row as of the entries that are due, or a later one.
    pub(super) fn require_since(
        &self,
        is_due: impl Fn(usize) -> bool + Copy,
    ) -> Result<(), String> {
        if self.versions.last().is_none_or(|(entry, table)| table.is_none() || !is_due(*entry)) {
            return Ok(());
        }
        for (name, key) in self.keys.iter().filter(|(_, key)| !key.is_spoilt) {
            let folded = key.folded.as_ref().map(Image::row);
            let mut rows = (key.count(is_due)..=key.changes.len()).map(|it| key.row_after(it));
            if !rows.any(|row| row == folded || folded.is_none() && self.is_unsent(row)) {
                let row = key.row_after(key.count(is_due));
                return Err(format!("has {folded:?} for {name}, and the table {row:?}"));
            }
        }
        Ok(())
    }

    /// `is_final` says that no request is waiting.
    pub(super) fn require_equal(
        &self,
        is_passed: impl Fn(usize) -> bool + Copy,
        is_final: bool,
    ) -> Result<(), String> {
        let Some(table) = self.table_at(is_passed) else { return Ok(()) };
        for (name, key) in &self.keys {
            let (folded, row) = (key.folded.as_ref(), key.row_after(key.count(is_passed)));
            let is_right = match folded {
                Some(folded) => row.is_some_and(|row| folded.shows(table, row)),
                None => row.is_none() || self.is_unsent(row),
            };
            if !is_right && (is_final || !key.is_spoilt) {
                return Err(format!(
                    "has {folded:?} for {name}, and the table {}",
                    table.json(row)
                ));
            } else if is_final && key.is_asked_for && row.is_some() {
                return Err(format!("has not got {name} again, which was asked for"));
            }
        }
        if table.key == Key::None { self.require_counts(table, is_passed) } else { Ok(()) }
    }

    /// Records that are repeated spoil the counts, and then it is enough that each row was sent.
    fn require_counts(
        &self,
        table: &Definition,
        is_passed: impl Fn(usize) -> bool,
    ) -> Result<(), String> {
        let (mut folded, is_exact) = (Vec::<Vec<_>>::new(), !self.may_repeat && !self.may_double);
        for [before, after] in &self.keyless_records {
            let is_it =
                |it: &Vec<_>| before.as_ref().is_some_and(|b| b.values(table).eq(it.clone()));
            if let Some(at) = folded.iter().position(is_it).filter(|_| is_exact) {
                folded.swap_remove(at);
            }
            folded.extend(after.as_ref().map(|image| image.values(table).collect()));
        }
        for row in self.keyless_rows(is_passed) {
            match folded.iter().position(|it| table.values(row).eq(it.iter().copied())) {
                Some(at) if is_exact => _ = folded.swap_remove(at),
                None if !self.is_unsent(Some(row)) => {
                    return Err(format!("lacks a copy of {}", table.json(Some(row))));
                }
                _ => {}
            }
        }
        let extra = folded.first().filter(|_| is_exact);
        extra.map_or(Ok(()), |values| Err(format!("has a copy too many of {values:?}")))
    }

    fn is_unsent(&self, row: Option<Row>) -> bool {
        row.is_some_and(|row| self.unsent.contains(&row.stamp))
    }

    fn keyless_rows(&self, is_passed: impl Fn(usize) -> bool) -> Vec<Row> {
        let mut rows = Vec::new();
        let changes = self.keyless_changes.iter().filter(|(entry, _)| is_passed(*entry));
        changes.for_each(|(_, change)| change.apply(&mut rows));
        rows
    }
}
