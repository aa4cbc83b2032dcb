//! Puts stale tables and requests on the agenda.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use super::tasks::Snapshots;
use crate::engine::action::SinkQuestion;
use crate::engine::plans::Plans;
use crate::format;
use crate::model::{
    Fault, Progress, Purpose, RepairCause, Request, Scan, Shortfall, Stale, TableName, Unlogged,
    Warning,
};
use crate::state::{PING, Posted, TopicUuids};

impl Snapshots<'_> {
    pub(in crate::engine) fn take_request(&mut self, (id, request): Posted, plans: &Plans<'_>) {
        if !self.requests_seen.insert(id.clone()) {
            return;
        }
        match request {
            Some(Request { control: Some(control), .. }) => self.control(control),
            Some(request) if request.is_for_all() => {
                let cause = request.cause.unwrap_or(RepairCause::Verify);
                if cause == RepairCause::Hanging {
                    self.agenda.forget_indexes();
                }
                self.mark_all_stale(cause, Unlogged::Inserts, plans);
            }
            Some(request) if !plans.is_captured(&request.table) => self.drop_request(
                request.table,
                Fault::refused("it is not captured", "add it to [capture] tables, and restart"),
            ),
            Some(Request { table, purpose: Purpose::Repair, cause, is_sole_writer, .. }) => {
                let stale = self.stale(cause.unwrap_or(RepairCause::Verify), Unlogged::Inserts);
                self.meet(&table);
                self.add_repair(self.dialect.fold(table), Stale { is_sole_writer, ..stale }, plans);
            }
            Some(Request { table, purpose, .. }) => {
                tracing::info!("snapshot: asked to read {table} again");
                let table = self.dialect.fold(table);
                self.give_up_audit(&table);
                self.agenda.add(table, Scan::new(purpose));
            }
            None if id.starts_with(PING) => {}
            None => self.drop_request(
                &id,
                Fault::refused("it cannot be read", "ask with the release that the pipeline runs"),
            ),
        }
        self.requests_taken.push(id);
    }

    /// Has the table's topic repaired, or the cascade index if the table is only a link.
    pub(in crate::engine) fn mark_stale(
        &mut self,
        name: &TableName,
        cause: RepairCause,
        unlogged: Unlogged,
        plans: &Plans<'_>,
    ) {
        let (settings, name) = (&self.cx.settings, self.dialect.fold(name.clone()));
        if !settings.repairs() {
            self.passed_over.extend((!settings.stops_for_unknown_rows()).then(|| name.to_string()));
        } else if self.agenda.is_link(&name) && unlogged > Unlogged::Deletes {
            self.finish(&name);
            self.agenda.edit_progress(&name, |progress| {
                progress.index.iter_mut().for_each(|index| index.is_filled = false);
                progress.scans = vec![Scan::new(Purpose::Index)];
            });
        } else if self.agenda.knows(&name) {
            self.add_repair(name, self.stale(cause, unlogged), plans);
        }
    }

    /// For a write of which nothing is known but its table.
    pub(in crate::engine) fn mark_written(
        &mut self,
        name: &TableName,
        cause: RepairCause,
        plans: &Plans<'_>,
    ) {
        for other in plans.catalog.sharing_rows_with(name) {
            self.mark_stale(&other, cause, Unlogged::Inserts, plans);
        }
        self.mark_stale(name, cause, Unlogged::Inserts, plans);
        self.mark_descendants(name, cause, plans);
    }

    /// Marks all that the table's cascades reach.
    pub(in crate::engine) fn mark_descendants(
        &mut self,
        name: &TableName,
        cause: RepairCause,
        plans: &Plans<'_>,
    ) {
        let (mut left, mut visited) = (vec![name], BTreeSet::new());
        while let Some(name) = left.pop() {
            for (child, key) in plans.catalog.children_of(name) {
                let may_change_key = key.follows_update && !key.nulls_on_update;
                let unlogged = if may_change_key { Unlogged::Inserts } else { Unlogged::Updates };
                self.mark_stale(&child.name, cause, unlogged, plans);
                left.extend(visited.insert(&child.name).then_some(&child.name));
            }
        }
    }

    pub(in crate::engine) fn mark_all_stale(
        &mut self,
        cause: RepairCause,
        unlogged: Unlogged,
        plans: &Plans<'_>,
    ) {
        for name in Vec::from_iter(self.agenda.tables().map(|(name, _)| name.clone())) {
            self.mark_stale(&name, cause, unlogged, plans);
        }
    }

    /// Has every table compared that is not to be read anyway.
    pub(in crate::engine) fn audit(&mut self, plans: &Plans<'_>) {
        let idle = self.agenda.tables().filter(|(it, _)| self.agenda.scan(it).is_none());
        let idle = idle.filter(|(_, progress)| !progress.has_too_many_topics());
        let idle = idle.filter(|(it, _)| self.agenda.knows(it) && can_be_repaired(it, plans));
        for name in Vec::from_iter(idle.map(|(name, _)| name.clone())) {
            let stale = Some(self.stale(RepairCause::Audit, Unlogged::Deletes));
            self.agenda.add(name, Scan { stale, ..Scan::new(Purpose::Repair) });
        }
    }

    /// Marks the tables that have come to be captured, if their topics may hold rows from before.
    pub(in crate::engine) async fn review_newcomers(
        &mut self,
        cause: RepairCause,
        plans: &Plans<'_>,
    ) -> Result<(), Fault> {
        let mut names = std::mem::take(&mut self.agenda.newcomers);
        names.retain(|name| self.agenda.knows(name) && self.cx.settings.repairs());
        if !names.is_empty() {
            self.note_shared_keys(plans);
        }
        let unlogged =
            if cause == RepairCause::Create { Unlogged::Deletes } else { Unlogged::Updates };
        let with_topics = BTreeMap::from_iter(self.with_topics(&names, plans).await?);
        // Those offsets were of a topic that is gone.
        for name in names.iter().filter(|&name| !with_topics.contains_key(name)) {
            self.agenda.keep(name, Vec::new());
        }
        for (name, topic) in with_topics {
            // After DDL, the name's earlier rows may still be on their way.
            let ends = |reply| SinkQuestion::TopicEnds(topic, reply);
            if cause != RepairCause::Capture || self.cx.sink(ends).await?.iter().any(|&end| end > 0)
            {
                self.mark_stale(&name, cause, unlogged, plans);
                // A new table's rows come through the log, and take the place of all older ones.
                if cause != RepairCause::Create {
                    self.agenda.edit_progress(&name, Progress::doubt_columns);
                }
            }
        }
        if cause == RepairCause::Capture {
            return self.review_kept(names, plans).await;
        }
        for name in &names {
            let keeps_rows = self.keeps_rows(name);
            self.agenda.edit_progress(name, |progress| progress.keeps_rows = keeps_rows);
        }
        Ok(())
    }

    /// Only a flattened record does not name its table. It outlasts the capture of that table.
    pub(in crate::engine) fn note_shared_keys(&mut self, plans: &Plans<'_>) {
        let config = self.cx.config();
        if config.flatten.is_none() && config.transforms.is_empty() {
            return;
        }
        let mut tables = BTreeMap::<_, Vec<_>>::new();
        for table in plans.captured_tables() {
            let route = format::route(config, &table.name);
            let name = self.dialect.fold(table.name.clone());
            tables.entry((route.topic, route.key_fields)).or_default().push(name);
        }
        for name in tables.into_values().filter(|names| names.len() > 1).flatten() {
            self.agenda.edit_progress(&name, |progress| progress.shares_keys = true);
        }
    }

    /// Those whose topics exist, each with that.
    pub(super) async fn with_topics(
        &self,
        names: &[TableName],
        plans: &Plans<'_>,
    ) -> Result<Vec<(TableName, String)>, Fault> {
        let mut all = Vec::from_iter(names.iter().map(|it| (it.clone(), plans.topic_of(it))));
        if !all.is_empty() {
            let topics = BTreeSet::from_iter(all.iter().map(|(_, topic)| topic.clone()));
            let asked = |it| SinkQuestion::TopicIds(TopicUuids::new(), Vec::from_iter(topics), it);
            let found = self.cx.sink(asked).await?;
            all.retain(|(_, topic)| found.contains_key(topic));
        }
        Ok(all)
    }

    pub(super) fn stale(&self, cause: RepairCause, unlogged: Unlogged) -> Stale {
        Stale::new(cause, unlogged, self.cx.wall_time().as_millis() as u64)
    }

    fn add_repair(&mut self, name: TableName, stale: Stale, plans: &Plans<'_>) {
        let Some(progress) = self.agenda.progress(&name) else { return };
        let is_unsent = progress.scans.first().is_some_and(|it| it.purpose == Purpose::First);
        if is_kept_from_repairs(&name, progress, plans) {
            return self.note_unrepaired(&name, &stale, is_unsent, plans);
        }
        if !can_be_repaired(&name, plans) && !is_unsent {
            let shortfall = Shortfall::FlattenedWithoutKey;
            self.cx.warn_often(Warning::Repair, &name.to_string(), 1, || shortfall.explain(&name));
            return self.agenda.edit_progress(&name, |it| it.shortfall = Some(shortfall));
        }
        if progress.staleness().stale.is_none() && !is_unsent {
            tracing::info!("the topic of {name} may be stale ({}), and is repaired", stale.cause);
        }
        self.give_up_audit(&name);
        // The repair takes that scan's place.
        if self.agenda.scan(&name).is_some_and(|scan| scan.purpose == Purpose::Index) {
            self.start_afresh(&name);
        }
        let has_begun = self.described.contains_key(&name) || self.tasks_of(&name).next().is_some();
        self.agenda.add_repair(&name, stale, has_begun);
    }

    /// For a cause that would have been repaired, but for `[transforms]` or `[outbox]`.
    pub(super) fn note_unrepaired(
        &mut self,
        name: &TableName,
        stale: &Stale,
        is_unsent: bool,
        plans: &Plans<'_>,
    ) {
        use RepairCause::{
            Crash, Definition, Hanging, Image, Incident, Position, Purge, Skip, Statement,
        };
        let Some(outline) = plans.outline_of(name).filter(|it| !it.is_silent && !is_unsent) else {
            return;
        };
        let shortfall = match (outline.outbox, stale.cause) {
            (None, _) if !stale.is_audit() => Shortfall::Transformed,
            (
                Some(_),
                Statement | Image | Skip | Definition | Incident | Crash | Purge | Position
                | Hanging,
            ) => Shortfall::Outbox,
            _ => return,
        };
        self.cx.warn_often(Warning::Repair, &name.to_string(), 1, || shortfall.explain(name));
        self.agenda.edit_progress(name, |it| it.shortfall = Some(shortfall));
    }

    pub(super) fn give_up_audit(&mut self, name: &TableName) {
        if self.agenda.audits().contains(name) {
            self.finish(name);
        }
    }

    pub(super) fn drop_request(&self, subject: impl Display, fault: Fault) {
        let fault = fault.within(format!("dropped the request to read {subject} again"));
        self.cx.warn(Warning::Snapshot, fault.what.clone(), 1, fault);
    }
}

/// A flattened record without a key does not say which row it replaces.
pub(in crate::engine) fn can_be_repaired(name: &TableName, plans: &Plans<'_>) -> bool {
    if let Some(outline) = plans.outline_of(name) {
        return outline.layout.is_ok();
    }
    let config = plans.cx.config();
    config.flatten.is_none()
        || plans.known(name).is_none_or(|it| !format::key_columns(it, &config.records).is_empty())
}

/// Whether steps leave its topics with records that cannot be held against its rows.
pub(super) fn is_kept_from_repairs(
    name: &TableName,
    progress: &Progress,
    plans: &Plans<'_>,
) -> bool {
    plans
        .outline_of(name)
        .is_some_and(|it| it.layout.is_err() || it.is_scattered && progress.has_too_many_topics())
}
