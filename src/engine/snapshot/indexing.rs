//! Decides which tables are in the cascade index, and has it filled with their rows.
//!
//! A table whose layout changes gets a new id, under which it is filled anew. The rows under an id
//! that is not in use any more are deleted little by little. Names are folded.

use std::collections::BTreeSet;
use std::sync::Arc;

use twox_hash::XxHash3_64;

use super::cascading::Cascading;
use super::graph::{children, hidden_copy, leads_to_capture, positions};
use crate::config::{Delivery, SnapshotMode};
use crate::engine::action::{Order, SinkQuestion, SourceQuestion};
use crate::engine::index::{Comparison, IndexPlan, Layout, Slot, Weights};
use crate::engine::plans::Plans;
use crate::engine::read::has_sound_ranges;
use crate::engine::{batcher::Batcher, snapshot::tasks::Snapshots};
use crate::format;
use crate::model::{
    Cause, ColumnType, DeclaredTypes, Fault, IndexVersion, Operation, Position, Purpose, Record,
    RepairCause, Scan, Table, TableName, Unlogged, Warning,
};

pub(in crate::engine) struct Indexing<'i, 'a> {
    pub snapshots: &'i mut Snapshots<'a>,
    pub plans: &'i mut Plans<'a>,
    pub batcher: &'i mut Batcher<'a>,
}

impl Indexing<'_, '_> {
    /// To be called before the first transaction.
    pub(in crate::engine) async fn begin(&mut self) -> Result<(), Fault> {
        let (cx, agenda) = (self.plans.cx, &self.snapshots.agenda);
        let has_keys = |(_, table): &(_, &Table)| !table.foreign_keys.is_empty();
        let indexed =
            agenda.tables().filter(|(name, it)| it.index.is_some() || agenda.is_link(name));
        let children = self.plans.catalog.known_tables().filter(has_keys).map(|(name, _)| name);
        self.plans.catalog.touched =
            children.chain(indexed.map(|(name, _)| name)).cloned().collect();

        let in_doubt = self.batcher.checkpoint.cascades.clone();
        let tables = agenda.tables().filter(|(name, _)| in_doubt.contains_key(&name.to_string()));
        let tables = Vec::from_iter(tables.map(|(name, it)| (name.clone(), it.index)));
        self.review().await?;
        let is_exactly_once = cx.config().kafka.delivery == Delivery::ExactlyOnce;
        let Self { snapshots, plans, batcher } = self;
        snapshots.cascades.has_loaded_doubted = is_exactly_once && in_doubt.is_empty();
        for (name, stored) in tables {
            let id = snapshots.cascades.indexes.get(&name).map(|plan| plan.id);
            if !is_exactly_once || id.is_none() || id != stored.map(|it| it.id) {
                snapshots.mark_written(&name, RepairCause::Cascade, plans);
            }
        }
        if !snapshots.cascades.indexes.is_empty() {
            Cascading { snapshots, plans, batcher }.load_doubted().await?;
        }
        if !is_exactly_once {
            self.mark_out_of_step().await?;
        }
        let Self { snapshots, batcher, .. } = self;
        let doubted =
            BTreeSet::from_iter(snapshots.cascades.doubted.keys().map(|it| it.to_string()));
        batcher.checkpoint.cascades.retain(|table, _| doubted.contains(table));
        Ok(())
    }

    /// Without transactions, the index and a topic may each be ahead of the checkpoint. Reading the
    /// log again puts that right, but not for the rows of a cascade or of a scan.
    async fn mark_out_of_step(&mut self) -> Result<(), Fault> {
        let Self { snapshots, plans, .. } = self;
        for name in Vec::from_iter(snapshots.cascades.doubted.keys().cloned()) {
            snapshots.mark_written(&name, RepairCause::Cascade, plans);
        }
        let mut scanned = snapshots.agenda.pending().clone();
        scanned.retain(|name| snapshots.agenda.knows(name));
        for name in scanned {
            let ends = |reply| SinkQuestion::TopicEnds(plans.topic_of(&name), reply);
            if snapshots.cascades.indexes.contains_key(&name)
                && plans.cx.sink(ends).await?.iter().any(|&end| end > 0)
            {
                snapshots.mark_stale(&name, RepairCause::Cascade, Unlogged::Updates, plans);
            }
        }
        Ok(())
    }

    /// To be called when the catalog has changed, before any further row.
    pub(in crate::engine) async fn review(&mut self) -> Result<(), Fault> {
        let (mut left, mut visited) =
            (std::mem::take(&mut self.plans.catalog.touched), BTreeSet::new());
        let (cx, dialect) = (self.plans.cx, *self.plans.catalog.dialect());
        let is_wanted = cx.settings.repairs()
            && !self.plans.server.logs_cascades
            && cx.config().snapshot.mode != SnapshotMode::Only;
        self.snapshots.cascades.nodes.clear();
        while let Some(name) = left.pop() {
            if !visited.insert(name.clone()) {
                continue;
            }
            let table = self.plans.known(&name).cloned();
            let keys = table.iter().flat_map(|table| &table.foreign_keys);
            let keys = keys.filter(|key| is_wanted && (key.follows_delete || key.follows_update));
            let mut parents = Vec::from_iter(keys.map(|key| dialect.fold(key.parent.clone())));
            if !parents.is_empty() && !leads_to_capture(self.plans, &name) {
                parents.clear();
            }
            left.extend(self.snapshots.cascades.parents.remove(&name).into_iter().flatten());
            left.extend(parents.iter().cloned());
            self.note_if_unknown(&name, is_wanted && table.is_none()).await?;
            let layout = match table.filter(|_| !parents.is_empty()) {
                Some(table) => {
                    self.snapshots.cascades.parents.insert(name.clone(), parents);
                    self.layout(&name, table).await?
                }
                None => None,
            };
            self.install(&name, layout).await?;
        }
        self.snapshots.agenda.created.clear();
        Ok(())
    }

    /// To be called about once a second, between two transactions.
    pub(in crate::engine) async fn keep_house(&mut self, position: &Position) -> Result<(), Fault> {
        let (cx, cascades) = (self.plans.cx, &mut self.snapshots.cascades);
        let Some(Some(topic)) = cascades.topic else { return Ok(()) };
        cascades.update_cache(cx);
        let in_use = cascades.indexes.values().map(|plan| plan.id).collect();
        let upkeep = cx.sink(|reply| SinkQuestion::IndexUpkeep(in_use, reply)).await?;
        let (records, operation) = (&mut self.batcher.records, Operation::Notice);
        let mark = records.mark();
        for key in upkeep.obsolete {
            let key = Some(records.write(key));
            records.list.push(Record { topic, operation, key, value: None, headers: 0..0 });
        }
        cascades.note_written(cx, &TableName::default(), records, mark);
        if upkeep.is_due_for_loading {
            cascades.update_cache(cx);
            self.snapshots.store_changes(self.plans, &mut self.batcher.definitions);
            self.batcher.commit(position).await?;
            self.load().await?;
        }
        Ok(())
    }

    async fn note_if_unknown(&mut self, name: &TableName, is_unknown: bool) -> Result<(), Fault> {
        let (cx, plans) = (self.plans.cx, &mut *self.plans);
        let child = children(plans, name).next().filter(|_| is_unknown);
        let child = child.map(|(child, key)| (child.name.clone(), key.is_unproven));
        let exists = |reply| SourceQuestion::Exists(name.clone(), reply);
        match child {
            Some((child, is_unproven)) if cx.source(exists).await? != Some(false) => {
                let fault = Fault::refused(
                    format!(
                        "{child} has a cascading foreign key to {name}, whose definition cannot be \
                         read. So {child} is compared with its topic as a whole after each change \
                         that may cascade to it, from there or from any table above"
                    ),
                    format!(
                        "grant the account SELECT on {name}, and on the tables that it refers to"
                    ),
                );
                if !plans.is_captured(name) && !is_unproven {
                    cx.warn_once(Warning::CascadingKey, name, fault);
                }
                if plans.unknown_parents.insert(name.clone()) {
                    plans.forget();
                }
            }
            _ => _ = plans.unknown_parents.remove(name),
        }
        Ok(())
    }

    async fn install(
        &mut self,
        name: &TableName,
        layout: Option<(Layout, u64)>,
    ) -> Result<(), Fault> {
        let stored = self.snapshots.agenda.progress(name).and_then(|progress| progress.index);
        let topic = match self.snapshots.cascades.topic {
            None if layout.is_some() || stored.is_some() && self.plans.cx.settings.repairs() => {
                self.open().await?
            }
            topic => topic.flatten(),
        };
        let Self { snapshots, plans, batcher } = self;
        let layout = layout.zip(topic);
        if layout.is_some() && !plans.is_captured(name) {
            snapshots.agenda.add_link(name);
        } else if layout.is_some() {
            snapshots.meet(name);
        }
        let version = layout.as_ref().map(|&((_, layout), _)| {
            stored.filter(|stored| stored.layout == layout).unwrap_or_else(|| {
                let seed = format!("{name} {layout} {:?}", plans.cx.wall_time());
                let in_use = |id: &u32| snapshots.cascades.indexes.values().any(|it| it.id == *id);
                let mut id = XxHash3_64::oneshot(seed.as_bytes()) as u32;
                while in_use(&id) || stored.is_some_and(|stored| stored.id == id) {
                    id = id.wrapping_add(1);
                }
                // A repair does not index a row that equals one of an earlier table of this name.
                let is_filled = snapshots.agenda.created.contains(name)
                    && snapshots
                        .agenda
                        .progress(name)
                        .is_none_or(|it| it.staleness().stale.is_none());
                IndexVersion { id, layout, is_filled }
            })
        });

        let earlier = snapshots.cascades.indexes.remove(name);
        snapshots.cascades.read_plans.remove(name);
        if earlier.is_some() || version.is_some() {
            snapshots.start_afresh(name);
        }
        if earlier.map(|plan| plan.id) != version.map(|it| it.id)
            && let Some(doubted) = snapshots.cascades.doubted.get_mut(name)
            && !doubted.rows.is_empty()
        {
            (doubted.rows, doubted.by_number) = Default::default();
            snapshots.mark_stale(name, RepairCause::Cascade, Unlogged::Inserts, plans);
        }
        if version != stored {
            snapshots.agenda.edit_progress(name, |progress| {
                progress.index = version;
                progress.scans.retain(|scan| scan.purpose != Purpose::Index);
                progress.scans.iter_mut().for_each(|scan| scan.fills_index = false);
            });
        }
        let Some((((layout, _), topic), version)) = layout.zip(version) else {
            if snapshots.agenda.is_link(name) {
                snapshots.agenda.remove(name);
            }
            return Ok(());
        };
        let plan = Arc::new(IndexPlan { layout, id: version.id, topic });
        snapshots.cascades.indexes.insert(name.clone(), plan);

        let scans = snapshots.agenda.progress(name).map_or(&[][..], |progress| &progress.scans);
        if version.is_filled || scans.iter().any(|scan| scan.fills_index) {
            return Ok(());
        }
        match scans.first().is_some_and(|it| it.purpose == Purpose::First && !it.has_begun()) {
            true => {
                snapshots.agenda.edit(name, |scan| scan.fills_index = true);
                // A row that the stream has sent may be gone before the scan has indexed it.
                if batcher.topics.exists(&plans.topic_of(name)) {
                    snapshots.mark_stale(name, RepairCause::Cascade, Unlogged::Deletes, plans);
                }
            }
            false => snapshots.agenda.add(name.clone(), Scan::new(Purpose::Index)),
        }
        Ok(())
    }

    async fn open(&mut self) -> Result<Option<crate::model::TopicId>, Fault> {
        let topic = match self.batcher.topics.open_index().await {
            Ok(topic) => self.load().await.map(|()| Some(topic.id))?,
            Err(fault) if fault.cause == Cause::Refused => {
                let fault = fault.within("each cascade has its tables repaired as a whole");
                self.plans.cx.warn_once(Warning::CascadingKey, "", fault);
                None
            }
            Err(fault) => return Err(fault),
        };
        Ok(*self.snapshots.cascades.topic.insert(topic))
    }

    /// All of the index's records so far must be committed.
    async fn load(&self) -> Result<(), Fault> {
        let (cx, topic) = (self.plans.cx, self.plans.cx.config().identity.index_topic());
        let ends = cx.sink(|reply| SinkQuestion::TopicEnds(topic, reply)).await?;
        cx.order(Order::LoadIndex(ends));
        Ok(())
    }

    /// With its hash. `None` if the table cannot be indexed, which a warning then explains.
    async fn layout(
        &mut self,
        name: &TableName,
        table: Arc<Table>,
    ) -> Result<Option<(Layout, u64)>, Fault> {
        let keys = table.foreign_keys.iter().filter(|key| key.follows_delete || key.follows_update);
        // The server has yet to be asked for these, or refused to have the rows read.
        let links: Option<BTreeSet<_>> = keys.map(|key| positions(&table, &key.columns)).collect();
        let Some(links) = links.filter(|_| !self.snapshots.cascades.unreadable.contains(name))
        else {
            return Ok(None);
        };
        let why = match self.try_layout(name, &table, links).await? {
            Ok(layout) => return Ok(Some(layout)),
            // A cascade inserts no row, and so is nothing to an outbox.
            Err(_) if self.plans.is_outbox(name) => return Ok(None),
            Err(why) => why,
        };
        let fault = Fault::refused(
            format!(
                "{}: {why}, so each cascade that reaches it has the whole table compared with its \
                 topic, and those below it too",
                table.name
            ),
            "nothing, if such cascades are rare or the tables small. Else remove that cause, change \
             child rows with statements of their own, or use MySQL 9.6 or later, which logs them",
        );
        self.plans.cx.warn_once(Warning::CascadingKey, name, fault);
        Ok(None)
    }

    async fn try_layout(
        &mut self,
        name: &TableName,
        table: &Arc<Table>,
        links: BTreeSet<Vec<usize>>,
    ) -> Result<Result<(Layout, u64), String>, Fault> {
        let (cx, plans) = (self.plans.cx, &mut *self.plans);
        let Some((_, key)) = table.key() else { return Ok(Err("it has no key".into())) };
        let (is_captured, records) = (plans.is_captured(name), &cx.config().records);
        let record_key = BTreeSet::from_iter(format::key_columns(table, records));
        if is_captured && record_key != key.iter().copied().collect() {
            return Ok(Err("[records] key_columns gives it another key than its own".into()));
        }
        if let Some(outline) = plans.outline_of(name).filter(|_| is_captured)
            && (outline.layout.is_err()
                || outline.is_scattered
                || !outline.deciding.is_empty()
                || outline.key_columns.as_ref() != Some(&record_key))
        {
            return Ok(Err(
                "[transforms] filters or routes its rows, or gives it another key than its own"
                    .into(),
            ));
        }
        let referred =
            children(plans, name).filter_map(|(_, it)| positions(table, &it.parent_columns));
        let referred =
            BTreeSet::from_iter(referred.filter(|it| !it.iter().all(|at| key.contains(at))));
        let referred = Vec::from_iter(referred.difference(&links).cloned());

        let hidden = |positions: &[usize]| {
            positions.iter().find_map(|&at| hidden_copy(plans, table, at, !is_captured))
        };
        if let Some(column) = links.iter().chain([&key]).find_map(|it| hidden(it)) {
            return Ok(Err(format!("[columns] hides {column}, which is in a key")));
        }
        let referred = referred.into_iter().filter(|it| hidden(it).is_none());
        let (link_count, all) = (links.len(), Vec::from_iter(links.into_iter().chain(referred)));

        plans.learn_charsets(plans.charsets.missing(table)).await?;
        let is_text = |&at: &usize| {
            matches!(table.columns[at].kind, ColumnType::Char { .. } | ColumnType::VarChar { .. })
        };
        let has_text = all.iter().flatten().chain(&key).any(is_text);
        let types = match has_text {
            true => cx.source(|it| SourceQuestion::DeclaredTypes(table.name.clone(), it)).await?,
            false => DeclaredTypes::new(),
        };
        let is_unfit =
            |&&at: &&usize| Comparison::of(&table.columns[at], &plans.charsets, None).is_none();
        if let Some(&at) = key.iter().find(is_unfit) {
            return Ok(Err(format!(
                "rows cannot be found by the type of {}",
                table.columns[at].name
            )));
        }
        let mut slots = Vec::new();
        for (number, positions) in all.iter().enumerate().take(u8::MAX.into()) {
            let mut slot = Vec::new();
            for &at in positions {
                match self.comparison(table, at, &types).await? {
                    Some(comparison) => slot.push((at, comparison)),
                    None if number >= link_count => break,
                    None => {
                        let column = &table.columns[at].name;
                        return Ok(Err(format!(
                            "only the server can tell equal values of {column}"
                        )));
                    }
                }
            }
            slots.extend((slot.len() == positions.len()).then_some(Slot(slot)));
        }

        // Its first row meets the same refusal, and says more of it.
        let Ok(encoder) = is_captured.then(|| self.plans.encoder(table)).transpose() else {
            return Ok(Err("its records cannot be made".into()));
        };
        let layout = Layout {
            has_inexact_links: is_captured && !slots.iter().take(link_count).all(Slot::is_exact),
            has_sound_ranges: !key.iter().any(is_text) || has_sound_ranges(table, &types),
            table: Arc::clone(table),
            key,
            slots,
            links: link_count,
            encoder,
        };
        let hash = layout.hash(records);
        Ok(Ok((layout, hash)))
    }

    async fn comparison(
        &mut self,
        table: &Table,
        position: usize,
        types: &DeclaredTypes,
    ) -> Result<Option<Comparison>, Fault> {
        let (cx, column) = (self.plans.cx, &table.columns[position]);
        let collation = match column.kind {
            ColumnType::Char { .. } | ColumnType::VarChar { .. } => {
                types.get(&column.name).and_then(|it| Comparison::weighed_as(&it.collation))
            }
            _ => Some(None),
        };
        let Some(collation) = collation else { return Ok(None) };
        let known = &mut self.snapshots.cascades.weights;
        if let Some(collation) = collation.as_ref().filter(|&it| !known.contains_key(it)) {
            let rows = cx.source(|reply| SourceQuestion::Weights(collation.clone(), reply)).await?;
            known.insert(collation.clone(), Arc::new(Weights::new(rows)));
        }
        let weights = collation.map(|collation| (Arc::clone(&known[&collation]), collation));
        let weights = weights.map(|(weights, collation)| (collation, weights));
        Ok(Comparison::of(column, &self.plans.charsets, weights))
    }
}
