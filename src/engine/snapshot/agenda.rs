//! Which tables are still to be read, and what DDL does to that. Names are folded.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::turns::Turns;
use crate::config::SnapshotScope;
use crate::model::{KeyLiterals, KeyRange, Progress, Purpose, Scan, Stale, TableName};
use crate::schema::{Catalog, Effect, Entry};
use crate::state::{Controls, Definition, State, Subject};

/// Each DDL statement voids what is being read of its table. After so many, a run that is to end
/// leaves the repair to the next one.
const MOST_STATEMENTS: u32 = 50;

/// What the state holds for an [`Agenda`].
#[derive(Default)]
pub(crate) struct StoredAgenda {
    pub progress: BTreeMap<TableName, Progress>,
    pub links: BTreeMap<TableName, Progress>,
    pub kept: BTreeMap<TableName, Vec<i64>>,
    pub controls: Controls,
}

impl StoredAgenda {
    pub(crate) fn of(state: &State) -> Self {
        Self {
            progress: state.progress(),
            links: state.links(),
            kept: state.kept(),
            controls: state.controls(),
        }
    }
}

#[derive(Default)]
pub(crate) struct Agenda {
    tables: BTreeMap<TableName, Progress>,
    /// Those that are not captured, and are here because cascades go through them.
    links: BTreeSet<TableName>,
    /// Those with a scan: an audit, any other, and among these the ones with a snapshot to come.
    audits: BTreeSet<TableName>,
    pending: BTreeSet<TableName>,
    snapshots: BTreeSet<TableName>,
    /// Of the pending ones.
    turns: Turns,
    /// Those whose scans are paused. They are in none of the three.
    paused: BTreeSet<TableName>,
    controls: Controls,
    kept: BTreeMap<TableName, Vec<i64>>,
    /// They have come to be captured, and their topics may hold rows from before.
    pub(super) newcomers: Vec<TableName>,
    /// Among those, the ones whose rows are all in the log.
    pub(super) created: BTreeSet<TableName>,
    /// How many scans of each table must end before the run may, and the DDL on it since.
    awaited: BTreeMap<TableName, (usize, u32)>,
    changed: BTreeSet<Subject>,
    /// Whether a table that comes to be captured is read without being asked for.
    is_automatic: bool,
    scope: Arc<SnapshotScope>,
    ignores_case: bool,
}

impl Agenda {
    /// Brings what was stored into line with the tables that are captured now.
    pub(crate) fn new(
        StoredAgenda { progress, links, kept, controls }: StoredAgenda,
        (is_automatic, scope): (bool, Arc<SnapshotScope>),
        catalog: &Catalog,
        is_captured: impl Fn(&TableName) -> bool,
    ) -> Self {
        let ignores_case = catalog.dialect().ignores_case();
        let mut agenda =
            Self { is_automatic, scope, ignores_case, kept, controls, ..Self::default() };
        let captured =
            progress.into_iter().map(|(name, it)| (Subject::Snapshot(name.clone()), name, it));
        let links = links.into_iter().map(|(name, it)| (Subject::Link(name.clone()), name, it));
        for (subject, name, stored) in captured.chain(links) {
            let is_link = matches!(subject, Subject::Link(_));
            if is_captured(&name) == is_link {
                agenda.changed.insert(subject);
                continue;
            }
            let (mut progress, is_automatic) = (stored.clone(), agenda.has_first_scan(&name));
            for scan in progress.scans.iter_mut().filter(|it| it.purpose == Purpose::First) {
                if !is_automatic && scan.stale.is_some() {
                    (scan.purpose, scan.fills_index) = (Purpose::Repair, false);
                }
            }
            progress.scans.retain(|scan| match scan.purpose {
                Purpose::First => is_automatic,
                // In format 1, its request says what it is for.
                Purpose::Repair => scan.stale.is_some(),
                _ => true,
            });
            let is_same = progress == stored;
            agenda.links.extend(is_link.then(|| name.clone()));
            agenda.set(name, progress);
            if is_same {
                agenda.changed.remove(&subject);
            }
        }
        for (name, _) in catalog.tables() {
            if !agenda.knows(name) && is_captured(name) {
                agenda.add_table(name.clone());
            }
        }
        agenda
    }

    pub(crate) fn is_automatic(&self) -> bool {
        self.is_automatic
    }

    /// Whether its topic is to have every row, without anybody asking.
    pub(crate) fn sends_all_rows(&self, name: &TableName) -> bool {
        self.is_automatic && self.scope.condition(name, self.ignores_case).is_none()
    }

    pub(crate) fn paused(&self) -> &BTreeSet<TableName> {
        &self.paused
    }

    pub(crate) fn controls(&self) -> &Controls {
        &self.controls
    }

    pub(crate) fn edit_controls(&mut self, edit: impl FnOnce(&mut Controls)) {
        let before = self.controls.clone();
        edit(&mut self.controls);
        self.changed.extend((self.controls != before).then(Subject::controls));
    }

    /// As a captured table.
    pub(crate) fn knows(&self, name: &TableName) -> bool {
        self.tables.contains_key(name) && !self.is_link(name)
    }

    pub(crate) fn is_link(&self, name: &TableName) -> bool {
        self.links.contains(name)
    }

    /// With the links.
    pub(crate) fn tables(&self) -> impl Iterator<Item = (&TableName, &Progress)> {
        self.tables.iter()
    }

    /// Takes a table that it does not know, and that may have rows from before.
    pub(crate) fn add_table(&mut self, name: TableName) {
        let scans = self.first_scan(&name);
        self.welcome(name, scans);
    }

    pub(crate) fn add_link(&mut self, name: &TableName) {
        if !self.tables.contains_key(name) {
            self.links.insert(name.clone());
            self.set(name.clone(), Progress::default());
        }
    }

    /// Without the audits.
    pub(crate) fn pending(&self) -> &BTreeSet<TableName> {
        &self.pending
    }

    pub(super) fn turns(&self) -> &Turns {
        &self.turns
    }

    pub(crate) fn audits(&self) -> &BTreeSet<TableName> {
        &self.audits
    }

    pub(crate) fn snapshots_left(&self) -> usize {
        self.snapshots.len()
    }

    pub(crate) fn progress(&self, name: &TableName) -> Option<&Progress> {
        self.tables.get(name)
    }

    /// The one under way.
    pub(crate) fn scan(&self, name: &TableName) -> Option<&Scan> {
        self.tables.get(name)?.scans.first()
    }

    pub(crate) fn edit_progress(&mut self, name: &TableName, edit: impl FnOnce(&mut Progress)) {
        let Some(stored) = self.tables.get(name) else { return };
        let mut progress = stored.clone();
        edit(&mut progress);
        if progress != *stored {
            self.set(name.clone(), progress);
        }
    }

    pub(crate) fn edit(&mut self, name: &TableName, edit: impl FnOnce(&mut Scan)) {
        self.edit_progress(name, |progress| _ = progress.scans.first_mut().map(edit));
    }

    /// It takes the place of an audit. One that is already waiting at the end is not added again.
    pub(crate) fn add(&mut self, name: TableName, scan: Scan) {
        let mut progress = self.tables.get(&name).cloned().unwrap_or_default();
        progress.scans.retain(|scan| !scan.is_audit());
        if progress.scans.len() < 2 || progress.scans.last() != Some(&scan) {
            progress.scans.push(scan);
        }
        self.set(name, progress);
    }

    /// Has a scan that is yet to begin repair the table. `has_begun` is about the one under way.
    pub(crate) fn add_repair(&mut self, name: &TableName, stale: Stale, has_begun: bool) {
        let Some(Progress { scans, .. }) = self.tables.get(name) else { return };
        let can_repair = |scan: &Scan| {
            scan.purpose != Purpose::Index && scan.purpose.condition().is_none() && !scan.is_audit()
        };
        let skipped = usize::from(has_begun || scans.first().is_some_and(Scan::has_begun));
        match (skipped..scans.len()).find(|&at| can_repair(&scans[at])) {
            Some(at) => self.edit_progress(name, |progress| progress.scans[at].mark(&stale)),
            None => {
                self.add(name.clone(), Scan { stale: Some(stale), ..Scan::new(Purpose::Repair) })
            }
        }
    }

    /// For a start at which the cascade index may be out of step with the topics. A repair would
    /// not put that right, since it indexes only the rows that differ from the topic.
    pub(crate) fn forget_indexes(&mut self) {
        let indexed = self.tables.iter().filter(|(_, progress)| progress.index.is_some());
        for name in Vec::from_iter(indexed.map(|(name, _)| name.clone())) {
            self.edit_progress(&name, |progress| progress.index = None);
        }
    }

    /// Ends the scan under way.
    pub(crate) fn finish(&mut self, name: &TableName) {
        self.awaited.get_mut(name).into_iter().for_each(|(left, _)| *left = left.saturating_sub(1));
        self.turns.end(name);
        self.edit_progress(name, |it| drop(it.scans.drain(..it.scans.len().min(1))));
    }

    /// From now on, [`Self::has_awaited`] is about the scans that it has now.
    pub(crate) fn await_scans(&mut self) {
        let names = self.pending.iter().chain(&self.audits);
        self.awaited =
            names.map(|name| (name.clone(), (self.tables[name].scans.len(), 0))).collect();
    }

    pub(crate) fn has_awaited(&self) -> bool {
        self.unfinished().any(|(name, scan, statements)| {
            (scan.purpose.is_snapshot() || statements < MOST_STATEMENTS)
                && !self.paused.contains(name)
        })
    }

    /// Whether a scan is left that was awaited, or still is.
    pub(crate) fn has_unfinished(&self) -> bool {
        self.unfinished().next().is_some()
    }

    /// Each with the DDL on its table since. An audit waits for all other scans, of which there may
    /// always be a new one, so it does not count beside those.
    fn unfinished(&self) -> impl Iterator<Item = (&TableName, &Scan, u32)> {
        self.awaited.iter().filter_map(|(name, &(left, statements))| {
            let counts = |scan: &&Scan| left > 0 && (!scan.is_audit() || self.pending.is_empty());
            Some((name, self.scan(name).filter(counts)?, statements))
        })
    }

    pub(crate) fn kept(&self, name: &TableName) -> &[i64] {
        self.kept.get(name).map_or(&[], Vec::as_slice)
    }

    /// With no offsets, no row is kept.
    pub(crate) fn keep(&mut self, name: &TableName, ends: Vec<i64>) {
        let ends = if ends.iter().any(|&end| end > 0) { ends } else { Vec::new() };
        if self.kept(name) != ends {
            self.changed.insert(Subject::Kept(name.clone()));
            self.kept.insert(name.clone(), ends);
        }
    }

    /// Cuts a range in two after `key`, and gives the first part.
    pub(crate) fn split(
        &mut self,
        name: &TableName,
        range: &KeyRange,
        key: KeyLiterals,
    ) -> KeyRange {
        let first = KeyRange { after: range.after.clone(), until: key.clone() };
        let second = KeyRange { after: Some(key), until: range.until.clone() };
        self.replace(name, range, [first.clone(), second]);
        first
    }

    /// Takes note that a range was read: all of it, or up to the key `cut_after`.
    pub(crate) fn advance(
        &mut self,
        name: &TableName,
        range: &KeyRange,
        cut_after: Option<KeyLiterals>,
    ) {
        let rest = cut_after.map(|key| KeyRange { after: Some(key), until: range.until.clone() });
        self.replace(name, range, rest);
    }

    /// Follows one statement, which `catalog` has taken in. Gives the tables that it touched.
    pub(crate) fn follow(
        &mut self,
        effects: &[Effect],
        catalog: &Catalog,
        is_captured: impl Fn(&TableName) -> bool,
    ) -> Vec<TableName> {
        let fold = |name: &TableName| catalog.dialect().fold(name.clone());
        let (mut touched, mut vacated) = (Vec::new(), BTreeMap::new());
        for effect in effects {
            let name = fold(match effect {
                Effect::Created(name)
                | Effect::Altered(name)
                | Effect::Dropped(name)
                | Effect::Truncated(name)
                | Effect::FilledByStatement(name)
                | Effect::Renamed { from: name, .. }
                | Effect::RowsChanged { table: name, .. }
                | Effect::ValuesChanged { table: name, .. } => name,
            });
            match effect {
                // All its rows will be in the log.
                Effect::Created(_) if is_captured(&name) && !self.knows(&name) => {
                    self.created.insert(name.clone());
                    self.welcome(name.clone(), Vec::new());
                }
                // A request may have named it while the name was vacant.
                Effect::Created(_) if self.knows(&name) => {
                    self.newcomers.push(name.clone());
                    self.edit(&name, Scan::restart);
                }
                Effect::Dropped(_) => drop(self.remove(&name)),
                Effect::Renamed { to, .. } => {
                    let (to, was_captured) = (fold(to), self.knows(&name));
                    let moved = self.remove(&name).filter(|_| was_captured);
                    vacated.extend(moved.clone().map(|progress| (name.clone(), progress)));
                    if is_captured(&to) {
                        let asked = self.remove(&to).into_iter().flat_map(|it| it.scans);
                        self.rename_to(to.clone(), moved, vacated.remove(&to));
                        for scan in asked.filter(|it| matches!(it.purpose, Purpose::Again { .. })) {
                            self.add(to.clone(), scan.as_asked_for());
                        }
                    }
                    touched.push(to);
                }
                _ if self.scan(&name).is_some() && voids_ranges(effect, &name, catalog) => {
                    self.edit(&name, Scan::restart);
                }
                _ => {}
            }
            self.awaited.get_mut(&name).into_iter().for_each(|(_, statements)| *statements += 1);
            touched.push(name);
        }
        touched
    }

    /// What differs since the last call.
    pub(crate) fn take_changes(&mut self) -> impl Iterator<Item = (Subject, Definition)> {
        std::mem::take(&mut self.changed).into_iter().map(|subject| {
            let definition = match &subject {
                Subject::Section(_) if self.controls != Controls::default() => {
                    Some(Definition::Controls(self.controls.clone()))
                }
                Subject::Kept(name) if !self.kept(name).is_empty() => {
                    Some(Definition::Kept(self.kept(name).into()))
                }
                Subject::Snapshot(name) | Subject::Link(name) if self.subject(name) == subject => {
                    self.tables.get(name).cloned().map(Definition::Snapshot)
                }
                _ => None,
            };
            (subject, definition.unwrap_or(Definition::Dropped))
        })
    }

    pub(crate) fn has_changes(&self) -> bool {
        !self.changed.is_empty()
    }

    pub(crate) fn remove(&mut self, name: &TableName) -> Option<Progress> {
        let progress = self.tables.remove(name)?;
        self.changed.insert(self.subject(name));
        for set in [&mut self.links, &mut self.audits, &mut self.pending, &mut self.snapshots] {
            set.remove(name);
        }
        self.turns.end(name);
        self.paused.remove(name);
        self.created.remove(name);
        Some(progress)
    }

    /// What is known of the topic stays with the name. Whatever was being read of either table
    /// starts again.
    fn rename_to(&mut self, to: TableName, moved: Option<Progress>, replaced: Option<Progress>) {
        let is_unread = moved.is_none() && replaced.is_none();
        let mut scans = moved.map(|moved| moved.scans).unwrap_or_default();
        scans.retain(|scan| scan.purpose != Purpose::Index && !scan.is_audit());
        scans.iter_mut().for_each(|scan| scan.fills_index = false);
        let Some(mut progress) = replaced else {
            scans.iter_mut().for_each(Scan::restart);
            let scans = if is_unread { self.first_scan(&to) } else { scans };
            return self.welcome(to, scans);
        };
        progress.scans.retain(|scan| !scan.is_audit());
        progress.scans.extend(scans);
        progress.scans.iter_mut().for_each(Scan::restart);
        progress.scans.sort_by_key(|scan| scan.purpose != Purpose::First);
        progress.scans.dedup_by(|later, scan| {
            let is_same = later.purpose == scan.purpose
                && later.has_signalled_condition == scan.has_signalled_condition;
            later.stale.iter().filter(|_| is_same).for_each(|stale| scan.mark(stale));
            is_same
        });
        self.set(to, progress);
    }

    fn welcome(&mut self, name: TableName, scans: Vec<Scan>) {
        if self.is_link(&name) {
            self.remove(&name);
        }
        self.newcomers.push(name.clone());
        self.set(name, Progress { scans, ..Progress::default() });
    }

    fn has_first_scan(&self, name: &TableName) -> bool {
        self.is_automatic && self.scope.has(name, self.ignores_case)
    }

    fn first_scan(&self, name: &TableName) -> Vec<Scan> {
        Vec::from_iter(self.has_first_scan(name).then(|| Scan::new(Purpose::First)))
    }

    fn replace(
        &mut self,
        name: &TableName,
        range: &KeyRange,
        parts: impl IntoIterator<Item = KeyRange>,
    ) {
        self.edit(name, |scan| {
            if let Some(at) = scan.ranges.iter().position(|other| other == range) {
                scan.ranges.splice(at..=at, parts);
            }
        });
    }

    fn subject(&self, name: &TableName) -> Subject {
        if self.is_link(name) {
            Subject::Link(name.clone())
        } else {
            Subject::Snapshot(name.clone())
        }
    }

    fn set(&mut self, name: TableName, mut progress: Progress) {
        leave_index_to_repair(&mut progress.scans);
        let is_paused = progress.is_paused();
        let is_audit = progress.scans.first().filter(|_| !is_paused).map(Scan::is_audit);
        let has_snapshot = progress.scans.iter().any(|scan| scan.purpose.is_snapshot());
        for (set, is_in) in [
            (&mut self.paused, is_paused),
            (&mut self.audits, is_audit == Some(true)),
            (&mut self.pending, is_audit == Some(false)),
            (&mut self.snapshots, has_snapshot && !is_paused),
        ] {
            _ = if is_in { set.insert(name.clone()) } else { set.remove(&name) };
        }
        if is_audit == Some(false) {
            self.turns.join(&name);
        } else {
            self.turns.end(&name);
        }
        self.changed.insert(self.subject(&name));
        self.tables.insert(name, progress);
    }
}

/// The cascade index must have each row as the topic has it. A scan that only indexes would take
/// rows that a later repair is yet to send, so that repair fills the index in its place.
fn leave_index_to_repair(scans: &mut Vec<Scan>) {
    if let Some(at) = scans.iter().position(|scan| scan.purpose == Purpose::Index)
        && let Some(repair) = scans[at..].iter_mut().find(|scan| scan.stale.is_some())
    {
        repair.fills_index = true;
        scans.remove(at);
    }
}

/// Whether rows that were not read may now be in ranges that were. A key of another type or order
/// shows when the table is described again.
fn voids_ranges(effect: &Effect, name: &TableName, catalog: &Catalog) -> bool {
    let Some(table) = catalog.get(name).and_then(Entry::known) else { return true };
    let Some((_, key)) = table.key() else { return !matches!(effect, Effect::Truncated(_)) };
    let is_in_key = |name: &String| table.column_position(name).is_some_and(|at| key.contains(&at));
    matches!(effect, Effect::ValuesChanged { columns, .. } if columns.iter().any(is_in_key))
}
