//! Follows a parent's change to the rows that it may have changed. Names are folded.
//!
//! Where the index cannot say which those are, their table is stale, and so are those below it.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use twox_hash::XxHash3_64;

use super::doubted::{Assigned, Basis, Edge, MOST_DOUBTED, Node, Trigger};
use super::graph;
use super::tasks::Snapshots;
use crate::config::Delivery;
use crate::engine::action::SinkQuestion;
use crate::engine::batcher::Batcher;
use crate::engine::index::{Comparison, IndexPlan, Slot, exact_hash, pack, unpack};
use crate::engine::plans::Plans;
use crate::engine::read::Chunk;
use crate::format::{EncodeError, Scratch};
use crate::model::{
    ANY_HASH, Change, Fault, IndexQuery, IndexRow, NULL_HASH, Occupant, Occupants, Purpose,
    Records, RepairCause, RowState, TableName, Unlogged, Value,
};

/// Writes what a logged change makes of the index, and takes note of what it sets off.
/// `has_cascaded` says that the server has left foreign keys to an engine that logs nothing.
#[inline]
pub(in crate::engine) fn note_change(
    snapshots: &mut Snapshots<'_>,
    (table, node): (&TableName, &Node),
    (change, has_cascaded): (&Change<'_>, bool),
    scratch: &mut Scratch,
    records: &mut Records,
) -> Result<(), EncodeError> {
    if let Some(index) = &node.index {
        let (cx, mark) = (snapshots.cx, records.mark());
        // A scan leaves out the rows that have changed, and a replay may undo a confirmation.
        let is_needed = snapshots.is_scanned
            || snapshots.cascades.doubted.contains_key(table)
            || cx.config().kafka.delivery == Delivery::AtLeastOnce;
        // An update without a record must not end a doubt, since the topic does not get its row.
        let is_always_written =
            is_needed && index.encoder.as_ref().is_none_or(|encoder| !encoder.skips(change));
        index.write_change(change, is_always_written, scratch, records)?;
        snapshots.cascades.note_written(cx, table, records, mark);
        // After any other change, a chunk that sends the row indexes it too, as what the topic has.
        if index.is_changed_by(change) {
            snapshots.note_indexed(change, index);
        }
    }
    let Some(before) = change.before.filter(|_| has_cascaded) else { return Ok(()) };
    for edge in &node.children {
        let Some(positions) = &edge.in_parent else {
            snapshots.cascades.triggers.extend(of_unknown_row(edge, change.after.is_none()));
            continue;
        };
        let assigned = change.after.map(|after| {
            let assign = |&at: &usize| Assigned::new(Some(after[at]), before[at] != after[at]);
            positions.iter().map(assign).collect()
        });
        let values = positions.iter().map(|&at| before[at]);
        let hash = match &edge.link {
            Some((plan, link)) => Some(plan.slots[*link].hash(values.clone(), &mut records.bytes)),
            None => values.clone().any(|value| value == Value::Null).then_some(NULL_HASH),
        };
        let basis = || Basis::Certain(change.after.map(|_| exact_hash(values, &mut records.bytes)));
        snapshots.cascades.triggers.extend(trigger(edge, hash, assigned, basis));
    }
    Ok(())
}

/// For deleted or updated rows whose values cannot be read.
pub(in crate::engine) fn note_unknown_rows(
    snapshots: &mut Snapshots<'_>,
    node: &Node,
    are_deleted: bool,
) {
    let triggers = node.children.iter().filter_map(|edge| of_unknown_row(edge, are_deleted));
    snapshots.cascades.triggers.extend(triggers);
}

fn of_unknown_row(edge: &Arc<Edge>, is_deleted: bool) -> Option<Trigger> {
    let unknown = vec![Assigned::new(None, true); edge.key.parent_columns.len().max(1)];
    trigger(edge, None, (!is_deleted).then(|| unknown.into()), || Basis::Guessed)
}

/// `assigned` has the parent's new values, unless it is deleted.
fn trigger(
    edge: &Arc<Edge>,
    hash: Option<u64>,
    assigned: Option<Arc<[Assigned]>>,
    basis: impl FnOnce() -> Basis,
) -> Option<Trigger> {
    let key = &edge.key;
    let (follows, sets_null) = match &assigned {
        None => (key.follows_delete, key.nulls_on_delete),
        Some(all) => {
            (key.follows_update && all.iter().any(|it| it.is_changed), key.nulls_on_update)
        }
    };
    let nulls = || vec![Assigned::new(Some(Value::Null), true); key.parent_columns.len()].into();
    (follows && hash != Some(NULL_HASH)).then(|| Trigger {
        edge: Arc::clone(edge),
        hash: hash.filter(|&hash| hash != ANY_HASH),
        assigned: if sets_null { Some(nulls()) } else { assigned },
        basis: if key.is_unproven { Basis::Guessed } else { basis() },
    })
}

impl Trigger {
    /// How far one can trust that it changes this row, which it has found by that link.
    fn basis_for(&self, plan: &IndexPlan, link: &Slot, row: &IndexRow, values: &[Value]) -> Basis {
        let Basis::Certain(exact) = self.basis else { return self.basis };
        // A parent of another type may have several values with one hash.
        let is_exact = link.is_exact() && self.edge.copies_exactly;
        let is_certain = match is_in_key(plan, link) {
            true if is_exact => true,
            true => exact == Some(exact_hash(link.positions().map(|at| values[at]), &mut vec![])),
            false => is_exact && row.state == RowState::Known,
        };
        if is_certain { Basis::Certain(None) } else { Basis::Guessed }
    }
}

fn is_in_key(plan: &IndexPlan, link: &Slot) -> bool {
    link.positions().all(|position| plan.key.contains(&position))
}

/// What a trigger makes of a row that it has found.
struct Changed {
    key: Vec<u8>,
    /// What the index is to hold under that key.
    row: IndexRow,
    /// Its new key, and the same for that.
    moved: Option<(Vec<u8>, IndexRow)>,
    /// It has surely left its key.
    is_vacated: bool,
}

impl Assigned {
    fn new(value: Option<Value<'_>>, is_changed: bool) -> Self {
        let mut packed = Vec::new();
        Self { value: value.map(|value| pack(value, &mut packed)).map(|()| packed), is_changed }
    }

    fn value(&self) -> Option<Value<'_>> {
        unpack(&mut self.value.as_deref()?)
    }
}

pub(in crate::engine) struct Cascading<'c, 'a> {
    pub snapshots: &'c mut Snapshots<'a>,
    pub plans: &'c Plans<'a>,
    pub batcher: &'c mut Batcher<'a>,
}

impl Cascading<'_, '_> {
    /// Follows the triggers that were noted, and all that they set off.
    pub(in crate::engine) async fn follow(&mut self) -> Result<(), Fault> {
        let mut visited = HashSet::new();
        while let Some(trigger) = self.snapshots.cascades.triggers.pop() {
            self.snapshots.note_trigger(&trigger);
            self.apply(&trigger, &mut visited, None).await?;
        }
        Ok(())
    }

    /// Holds the rows of a chunk, which the index has just taken, against the triggers of its
    /// window. They may have been read before those.
    pub(super) async fn replay(
        &mut self,
        triggers: &[Trigger],
        written: &Records,
    ) -> Result<(), Fault> {
        if triggers.is_empty() {
            return Ok(());
        }
        let values = written.list.iter().filter_map(|record| written.value(record));
        let hashes: HashSet<_> = values.flat_map(IndexRow::links_in).collect();
        let keys = written.list.iter().filter_map(|record| written.key(record));
        let (mut keys, mut has_updated) = (keys.map(Vec::from).collect(), false);
        for trigger in triggers {
            let is_met = |hash| hashes.contains(&hash) || hashes.contains(&ANY_HASH);
            if has_updated || trigger.hash.is_some_and(is_met) {
                has_updated |= trigger.assigned.is_some();
                let trigger = Trigger { basis: Basis::Replayed, ..trigger.clone() };
                self.apply(&trigger, &mut HashSet::new(), Some(&mut keys)).await?;
                self.follow().await?;
            }
        }
        Ok(())
    }

    /// Keeps the rows of a scan's chunk in doubt that only a confirmation can put right: those that
    /// the scan does not send, and those whose key a cascade has moved a row to or from. The chunk may
    /// have either row there.
    pub(super) fn keep_in_doubt(
        &mut self,
        table: &TableName,
        (chunk, in_topic): (&Chunk, &[usize]),
        (sends, indexes): (&[bool], &mut [bool]),
    ) {
        let cascades = &self.snapshots.cascades;
        let plan = cascades.indexes.get(table).filter(|_| cascades.doubted.contains_key(table));
        let Some(plan) = plan.cloned() else { return };
        for (at, record) in chunk.index.list.iter().enumerate() {
            let key = chunk.index.key(record).unwrap_or_default();
            let doubted = self.snapshots.cascades.doubted_row(table, key).cloned();
            let Some((number, mut row)) = doubted else { continue };
            let has_moved = row.state == RowState::Updated && !row.occupants.are_one_row();
            indexes[at] &= sends[at] && !has_moved;
            if has_moved && (sends[at] || in_topic.binary_search(&at).is_ok()) {
                let read = chunk.index.value(record).and_then(|value| plan.parse(value));
                row.sent_links = read.and_then(|read| read.sent_links);
                row.occupants.in_topic = Occupant::UNKNOWN;
                self.put((table, &plan), (key.into(), row), Some(number));
                self.snapshots.spoil_confirmation(table);
            }
        }
    }

    /// Takes up the rows that an earlier attempt has left in doubt.
    pub(super) async fn load_doubted(&mut self) -> Result<(), Fault> {
        let (cx, cascades) = (self.plans.cx, &mut self.snapshots.cascades);
        if std::mem::replace(&mut cascades.has_loaded_doubted, true) {
            return Ok(());
        }
        cascades.update_cache(cx);
        for (key, value) in cx.sink(SinkQuestion::DoubtedRows).await? {
            let mut plans = cascades.indexes.iter();
            let table = plans.find(|(_, plan)| IndexRow::id_in(&key) == Some(plan.id));
            if let Some(((table, _), row)) = table.zip(IndexRow::parse(&value)) {
                cascades.doubt(cx, &table.clone(), (key, row), None, &mut self.batcher.checkpoint);
            }
        }
        Ok(())
    }

    /// Sets off what follows if this row of the index is deleted, or has its columns `assigned`.
    pub(super) fn pass_on(
        &mut self,
        (table, plan): (&TableName, &IndexPlan),
        (row, values): (&IndexRow, &[Value<'_>]),
        assigned: Option<&dyn Fn(usize) -> Assigned>,
        basis: Basis,
    ) {
        let cascades = &mut self.snapshots.cascades;
        for edge in &graph::node(cascades, self.plans, table).children {
            let Some(positions) = &edge.in_parent else {
                cascades.triggers.extend(of_unknown_row(edge, assigned.is_none()));
                continue;
            };
            let is_of_key = positions.iter().all(|position| plan.key.contains(position));
            let referred = || positions.iter().map(|&at| values[at]);
            let hash = edge.link.as_ref().and_then(|(child, link)| {
                let theirs = &child.slots[*link];
                if is_of_key {
                    return Some(theirs.hash(referred(), &mut Vec::new()));
                }
                let is_it = |ours: &Slot| {
                    let mut pairs = ours.0.iter().zip(&theirs.0);
                    ours.positions().eq(positions.iter().copied())
                        && pairs.all(|(one, other)| one.1.collation() == other.1.collation())
                };
                Some(row.hashes[plan.slots.iter().position(is_it)?])
            });
            let assigned = assigned.map(|assign| positions.iter().map(|&at| assign(at)).collect());
            let basis = || match basis {
                Basis::Certain(_) => {
                    Basis::Certain(is_of_key.then(|| exact_hash(referred(), &mut Vec::new())))
                }
                other => other,
            };
            cascades.triggers.extend(trigger(edge, hash, assigned, basis));
        }
    }

    /// With `only`, no other keys count, but for those that it adds.
    async fn apply(
        &mut self,
        trigger: &Trigger,
        visited: &mut HashSet<(Vec<u8>, *const Edge, u64, bool)>,
        mut only: Option<&mut HashSet<Vec<u8>>>,
    ) -> Result<(), Fault> {
        let (cx, Trigger { edge, hash, .. }) = (self.plans.cx, trigger);
        let progress = self.snapshots.agenda.progress(&edge.child);
        let is_filled = progress.and_then(|it| it.index).is_some_and(|index| index.is_filled);
        let scans = progress.map_or(&[][..], |progress| &progress.scans);
        // A first scan indexes each row that it sends, and a link has none to send. But a row that
        // the scan has yet to reach may have children that were sent.
        let is_link = self.snapshots.agenda.is_link(&edge.child);
        let has_sent_rows = is_filled
            || scans
                .first()
                .is_some_and(|it| it.fills_index && (is_link || it.purpose == Purpose::First));
        let mut marks = scans.iter().filter_map(|scan| scan.stale.as_ref());
        let has_all_rows = is_filled && marks.all(|stale| stale.unlogged == Unlogged::Deletes);

        let is_current = |(plan, _): &&(Arc<IndexPlan>, usize)| {
            self.snapshots.cascades.indexes.get(&edge.child).is_some_and(|it| it.id == plan.id)
        };
        let link = edge.link.as_ref().filter(is_current).filter(|_| has_sent_rows);
        let Some(((plan, link), &hash)) = link.zip(hash.as_ref()) else {
            self.give_up(trigger, true);
            return Ok(());
        };
        if !has_all_rows {
            // A new key may take such a row to where the scan has been.
            let changes_key = trigger.assigned.is_some()
                && plan.slots[*link].positions().any(|position| plan.key.contains(&position));
            self.give_up(trigger, changes_key);
        }

        self.load_doubted().await?;
        self.snapshots.cascades.update_cache(cx);
        let has_text = plan.slots[*link].0.iter().any(|(_, it)| matches!(it, Comparison::Text(..)));
        let hashes = Vec::from_iter([hash].into_iter().chain(has_text.then_some(ANY_HASH)));
        let most = MOST_DOUBTED.saturating_sub(self.snapshots.cascades.doubted_rows());
        let query = IndexQuery::Children { id: plan.id, link: *link, hashes, most };
        let Some(found) = cx.sink(|reply| SinkQuestion::SearchIndex(query, reply)).await? else {
            self.give_up(trigger, true);
            return Ok(());
        };
        let (link, mut changes) = (&plan.slots[*link], Vec::new());
        for (key, value) in found {
            let visit = (key.clone(), Arc::as_ptr(edge), hash, trigger.assigned.is_some());
            if only.as_ref().is_some_and(|only| !only.contains(&key)) || !visited.insert(visit) {
                continue;
            }
            let old = plan.parse(&value);
            match old.and_then(|old| self.change(trigger, (plan, link), key, old)) {
                Some(changed) => changes.push(changed),
                None => {
                    self.give_up(trigger, true);
                    break;
                }
            }
        }

        let new_keys = changes.iter().filter_map(|it| Some(it.moved.as_ref()?.0.clone()));
        let (new_keys, mut taken) = (BTreeSet::from_iter(new_keys), HashSet::new());
        if !new_keys.is_empty() {
            let asked = |reply| SinkQuestion::SearchIndex(IndexQuery::Keys(new_keys), reply);
            taken.extend(cx.sink(asked).await?.into_iter().flatten().map(|(key, _)| key));
        }
        // A row may take the place of another that was found, so all leave before any arrives.
        let (table, mut arrivals) = ((&edge.child, &**plan), Vec::new());
        for Changed { key, mut row, moved, is_vacated } in changes {
            // Else a parent that is replaced all the time would keep its old children in doubt. If a
            // reading finds the row, its window has this trigger.
            let doubted = self.snapshots.cascades.doubted_row(&edge.child, &key);
            let number = doubted.map(|it| it.0);
            if is_vacated {
                (row.occupants.in_table, row.hashes) =
                    (Occupant::NONE, vec![NULL_HASH; row.hashes.len()]);
            }
            // Each later search would have to pass over a copy.
            if doubted.is_none_or(|it| it.1 != row) {
                self.put(table, (key, row), number);
            }
            arrivals.extend(moved);
        }
        for (key, mut row) in arrivals {
            // The index has followed a replayed move already, or its table is stale.
            let is_past = trigger.basis == Basis::Replayed && is_in_key(plan, link);
            let arriving = if is_past { Occupant::NONE } else { row.occupants.in_table };
            let is_taken = taken.contains(&key);
            if is_taken && arriving == Occupant::NONE {
                continue;
            }
            (row.sent_links, row.occupants) =
                match self.snapshots.cascades.doubted_row(&edge.child, &key) {
                    Some((_, IndexRow { sent_links, occupants, .. })) => {
                        let in_table = occupants.in_table.or(arriving);
                        (*sent_links, Occupants { in_table, ..*occupants })
                    }
                    // Only the topic can tell whether the row that is there was sent.
                    None if is_taken => {
                        self.give_up(trigger, true);
                        continue;
                    }
                    None => (None, Occupants { in_topic: Occupant::NONE, in_table: arriving }),
                };
            only.iter_mut().for_each(|only| _ = only.insert(key.clone()));
            self.put(table, (key, row), None);
        }
        Ok(())
    }

    /// Writes a doubted row to the index. Without the `number` that it had, it needs a later reading.
    fn put(
        &mut self,
        (table, plan): (&TableName, &IndexPlan),
        (key, row): (Vec<u8>, IndexRow),
        number: Option<u64>,
    ) {
        let (cx, cascades) = (self.plans.cx, &mut self.snapshots.cascades);
        let mark = self.batcher.records.mark();
        plan.write(&key, Some(&row), &mut self.batcher.records);
        cascades.note_written(cx, table, &self.batcher.records, mark);
        cascades.doubt(cx, table, (key, row), number, &mut self.batcher.checkpoint);
    }

    /// A later trigger has to find the row under its new values, so `None` if those are not known.
    fn change(
        &mut self,
        trigger: &Trigger,
        (plan, link): (&IndexPlan, &Slot),
        key: Vec<u8>,
        old: IndexRow,
    ) -> Option<Changed> {
        let (Trigger { edge, assigned, .. }, values) = (trigger, plan.row_of(&old)?);
        let basis = trigger.basis_for(plan, link, &old, &values);
        let (mut new, is_certain) = (old.clone(), matches!(basis, Basis::Certain(_)));
        if old.state == RowState::Known {
            let now = self.plans.cx.wall_time().as_nanos() as u64;
            let seed = now.rotate_left(32) ^ self.snapshots.cascades.last_number;
            let occupant = Occupant::numbered(XxHash3_64::oneshot_with_seed(seed, &key));
            (new.state, new.occupants) = (RowState::Doubted, Occupants::both(occupant));
        }
        let Some(assigned) = assigned else {
            self.pass_on((&edge.child, plan), (&old, &values), None, basis);
            if is_certain {
                new.occupants.in_table = Occupant::NONE;
            }
            return Some(Changed { key, row: new, moved: None, is_vacated: false });
        };
        let positions = edge.in_child.as_deref()?;
        let at = |position| positions.iter().position(|&it| it == position).map(|at| &assigned[at]);
        let is_changed = |position| at(position).is_some_and(|it| it.is_changed);
        let value = |position| match at(position).and_then(Assigned::value) {
            None if !is_changed(position) => plan.key.contains(&position).then(|| values[position]),
            value => value,
        };
        for (slot, hash) in plan.slots.iter().zip(&mut new.hashes) {
            // A row that keeps a hash which has become NULL is only found in vain.
            if slot.positions().any(is_changed)
                && slot.positions().all(|position| value(position) != Some(Value::Null))
            {
                let values = slot.positions().map(value).collect::<Option<Vec<_>>>()?;
                *hash = slot.hash(values.into_iter(), &mut Vec::new());
                new.state = RowState::Updated;
            }
        }
        let assign = |position| Assigned::new(value(position), is_changed(position));
        self.pass_on((&edge.child, plan), (&old, &values), Some(&assign), basis);
        if !plan.key.iter().copied().any(is_changed) {
            return Some(Changed { key, row: new, moved: None, is_vacated: false });
        }

        let (mut moved, mut new_key) = (values.clone(), Vec::new());
        for &position in &plan.key {
            moved[position] =
                value(position).filter(|&it| edge.copies_exactly && it != Value::Null)?;
        }
        plan.write_key(&moved, &mut Scratch::default(), &mut new_key).ok()?;
        new.state = RowState::Updated;
        // A row that may have stayed keeps its hashes, by which its own parent's change finds it.
        let row = IndexRow { hashes: old.hashes.clone(), ..new.clone() };
        new.key_values.clear();
        plan.write_key_values(&moved, &mut new.key_values);
        Some(Changed { key, row, moved: Some((new_key, new)), is_vacated: is_certain })
    }

    /// Marks the tables below the trigger's as stale, and that one too if `is_included`.
    fn give_up(&mut self, trigger: &Trigger, mut is_included: bool) {
        let (mut left, mut visited) = (vec![trigger.clone()], HashSet::new());
        while let Some(Trigger { edge, assigned, .. }) = left.pop() {
            let is_changed = |position: &usize| {
                edge.in_child.as_ref().is_none_or(|positions| positions.contains(position))
            };
            let key = self.plans.known(&edge.child).and_then(|table| table.key());
            let unlogged = match key {
                _ if assigned.is_none() => Unlogged::Deletes,
                Some((_, key)) if !key.iter().any(is_changed) => Unlogged::Updates,
                _ => Unlogged::Inserts,
            };
            if std::mem::replace(&mut is_included, true) {
                self.snapshots.mark_stale(&edge.child, RepairCause::Cascade, unlogged, self.plans);
            }
            for below in
                &graph::node(&mut self.snapshots.cascades, self.plans, &edge.child).children
            {
                let is_deleted = assigned.is_none();
                if (is_deleted
                    || below.in_parent.as_ref().is_none_or(|it| it.iter().any(is_changed)))
                    && visited.insert((Arc::as_ptr(below), is_deleted))
                {
                    left.extend(of_unknown_row(below, is_deleted));
                }
            }
        }
    }
}
