//! Notes up to which offsets the tables in `[repair] keep_rows` keep their rows.

use super::tasks::Snapshots;
use crate::engine::action::SinkQuestion;
use crate::engine::batcher::Batcher;
use crate::engine::plans::Plans;
use crate::model::{Fault, Position, RepairCause, TableName, Unlogged};

impl Snapshots<'_> {
    /// Follows the setting. Nothing tells which rows were removed before it named a table.
    pub(in crate::engine) async fn review_kept(
        &mut self,
        mut names: Vec<TableName>,
        plans: &Plans<'_>,
    ) -> Result<(), Fault> {
        let has_kept =
            |name: &TableName| self.agenda.progress(name).is_some_and(|it| it.keeps_rows);
        names.retain(|name| self.agenda.knows(name) && has_kept(name) != self.keeps_rows(name));
        for name in &names {
            self.agenda.edit_progress(name, |progress| progress.keeps_rows ^= true);
        }
        names.retain(|_| self.cx.settings.repairs());
        for (name, topic) in self.with_topics(&names, plans).await? {
            if self.keeps_rows(&name) {
                let ends = self.cx.sink(|reply| SinkQuestion::TopicEnds(topic, reply)).await?;
                self.agenda.keep(&name, ends);
                self.agenda.edit_progress(&name, |progress| progress.keeps_present_rows = true);
            } else if !self.agenda.kept(&name).is_empty() {
                self.agenda.keep(&name, Vec::new());
                self.mark_stale(&name, RepairCause::Truncate, Unlogged::Deletes, plans);
            }
        }
        Ok(())
    }

    /// Keeps every repair from deleting the rows that the table's topic has now. It commits the
    /// batch, which must hold exactly what comes before `position`.
    pub(in crate::engine) async fn keep_rows(
        &mut self,
        name: &TableName,
        is_emptied: bool,
        plans: &mut Plans<'_>,
        batcher: &mut Batcher<'_>,
        position: &Position,
    ) -> Result<(), Fault> {
        let (topic, name) = (plans.topic_of(name), self.dialect.fold(name.clone()));
        if self.cx.settings.repairs() && self.agenda.knows(&name) {
            batcher.commit(position).await?;
            let ends = self.cx.sink(|reply| SinkQuestion::TopicEnds(topic, reply)).await?;
            self.agenda.keep(&name, ends);
            let has_doubts = self.cascades.doubted.contains_key(&name);
            self.agenda.edit_progress(&name, |progress| {
                progress.keeps_present_rows =
                    !is_emptied || has_doubts || progress.staleness().stale.is_some();
            });
            // A cascade would take a kept row, which it does not find, for one that it has deleted.
            if is_emptied && self.cascades.indexes.contains_key(&name) {
                self.agenda.edit_progress(&name, |progress| progress.index = None);
                self.agenda.created.insert(name.clone());
                plans.catalog.touched.push(name.clone());
            }
            self.repairs.forget(self.cx, &name);
            self.start_afresh(&name);
        } else if !self.cx.settings.repairs() {
            self.mark_stale(&name, RepairCause::Truncate, Unlogged::Deletes, plans);
        }
        Ok(())
    }

    pub(super) fn keeps_rows(&self, name: &TableName) -> bool {
        self.cx.settings.repairs()
            && self.cx.config().repair.keeps_rows(name, self.dialect.ignores_case())
    }
}
