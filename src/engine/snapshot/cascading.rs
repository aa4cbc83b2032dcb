//! Follows a parent's change to the rows that it may have changed. Names are folded.
//!
//! Where the index cannot say which those are, their table is stale, and so are those below it.

use std::collections::HashSet;
use std::sync::Arc;

use super::doubted::{Assigned, Edge, MOST_DOUBTED, Node, Trigger};
use super::graph;
use super::tasks::Snapshots;
use crate::config::Delivery;
use crate::engine::action::SinkQuestion;
use crate::engine::batcher::Batcher;
use crate::engine::index::{Comparison, IndexPlan, Slot, pack, unpack};
use crate::engine::plans::Plans;
use crate::format::{EncodeError, Scratch};
use crate::model::{
    ANY_HASH, Change, Fault, IndexQuery, IndexRow, NULL_HASH, Purpose, Records, RepairCause,
    RowState, TableName, Unlogged, Value,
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
        let is_always_written = snapshots.is_scanned
            || snapshots.cascades.doubted.contains_key(table)
            || cx.config().kafka.delivery == Delivery::AtLeastOnce;
        index.write_change(change, is_always_written, scratch, records)?;
        snapshots.cascades.note_written(cx, table, records, mark);
        snapshots.note_indexed(change, index);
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
            Some((plan, link)) => Some(plan.slots[*link].hash(values, &mut records.bytes)),
            None => values.into_iter().any(|value| value == Value::Null).then_some(NULL_HASH),
        };
        snapshots.cascades.triggers.extend(trigger(edge, hash, assigned));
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
    trigger(edge, None, (!is_deleted).then(|| unknown.into()))
}

/// `assigned` has the parent's new values, unless it is deleted.
fn trigger(
    edge: &Arc<Edge>,
    hash: Option<u64>,
    assigned: Option<Arc<[Assigned]>>,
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
    })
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
                self.apply(trigger, &mut HashSet::new(), Some(&mut keys)).await?;
                self.follow().await?;
            }
        }
        Ok(())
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
    ) {
        let cascades = &mut self.snapshots.cascades;
        for edge in &graph::node(cascades, self.plans, table).children {
            let Some(positions) = &edge.in_parent else {
                cascades.triggers.extend(of_unknown_row(edge, assigned.is_none()));
                continue;
            };
            let hash = edge.link.as_ref().and_then(|(child, link)| {
                let theirs = &child.slots[*link];
                if positions.iter().all(|position| plan.key.contains(position)) {
                    return Some(
                        theirs.hash(positions.iter().map(|&at| values[at]), &mut Vec::new()),
                    );
                }
                let is_it = |ours: &Slot| {
                    let mut pairs = ours.0.iter().zip(&theirs.0);
                    ours.positions().eq(positions.iter().copied())
                        && pairs.all(|(one, other)| one.1.collation() == other.1.collation())
                };
                Some(row.hashes[plan.slots.iter().position(is_it)?])
            });
            let assigned = assigned.map(|assign| positions.iter().map(|&at| assign(at)).collect());
            cascades.triggers.extend(trigger(edge, hash, assigned));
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
        let query = IndexQuery { id: plan.id, link: *link, hashes, most };
        let Some(found) = cx.sink(|reply| SinkQuestion::SearchIndex(query, reply)).await? else {
            self.give_up(trigger, true);
            return Ok(());
        };
        // A row that gets a new key may take the place of one that was found.
        let mut is_found_current = true;
        for (key, value) in found {
            if only.as_ref().is_some_and(|only| !only.contains(&key))
                || !visited.insert((
                    key.clone(),
                    Arc::as_ptr(edge),
                    hash,
                    trigger.assigned.is_some(),
                ))
            {
                continue;
            }
            // Else a parent that is replaced all the time would keep its old children in doubt. If a
            // reading finds the row, its window has this trigger. A new key needs a later reading.
            let mut number = self.snapshots.cascades.number_of(&edge.child, &key);
            let old = IndexRow::parse(&value);
            let rows = old.clone().and_then(|row| self.change(trigger, plan, key, row));
            let Some(rows) = rows else {
                self.give_up(trigger, true);
                return Ok(());
            };
            is_found_current &= rows.len() == 1;
            for (key, row) in rows {
                let (cascades, records) = (&mut self.snapshots.cascades, &mut self.batcher.records);
                let mark = records.mark();
                // Each later search would have to pass over such a copy.
                if !(is_found_current && old.as_ref() == Some(&row)) {
                    plan.write(&key, Some(&row), records);
                }
                cascades.note_written(cx, &edge.child, records, mark);
                only.iter_mut().for_each(|only| _ = only.insert(key.clone()));
                cascades.doubt(
                    cx,
                    &edge.child,
                    (key, row),
                    number.take(),
                    &mut self.batcher.checkpoint,
                );
            }
        }
        Ok(())
    }

    /// What the index is to hold in place of a row that the trigger has found. A later trigger has
    /// to find it under its new values, so `None` if those are not known.
    fn change(
        &mut self,
        Trigger { edge, assigned, .. }: &Trigger,
        plan: &IndexPlan,
        key: Vec<u8>,
        old: IndexRow,
    ) -> Option<Vec<(Vec<u8>, IndexRow)>> {
        let values = plan.row_of(&old)?;
        let mut new = IndexRow { state: old.state.max(RowState::Doubted), ..old.clone() };
        let Some(assigned) = assigned else {
            self.pass_on((&edge.child, plan), (&old, &values), None);
            return Some(vec![(key, new)]);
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
        self.pass_on((&edge.child, plan), (&old, &values), Some(&assign));
        if !plan.key.iter().copied().any(is_changed) {
            return Some(vec![(key, new)]);
        }

        let (mut moved, mut new_key) = (values.clone(), Vec::new());
        for &position in &plan.key {
            moved[position] =
                value(position).filter(|&it| edge.copies_exactly && it != Value::Null)?;
        }
        plan.write_key(&moved, &mut Scratch::default(), &mut new_key).ok()?;
        new.key_values.clear();
        plan.write_key_values(&moved, &mut new.key_values);
        let hashes = vec![NULL_HASH; old.hashes.len()];
        let vacated = IndexRow { state: RowState::Updated, hashes, ..old.clone() };
        Some(vec![(key, vacated), (new_key, IndexRow { state: RowState::Updated, ..new })])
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
