//! Keeps the list of the topics that a table's rows are routed to, and repairs them one by one.
//!
//! To one topic, a route is a filter: the rows that go elsewhere are not its rows. So each topic gets
//! a scan of its own, in which only its records are written. The first of those scans meets every
//! row, and so completes the list.

use super::tasks::Snapshots;
use crate::engine::batcher::Batcher;
use crate::engine::capture::Capture;
use crate::engine::plans::Plans;
use crate::format;
use crate::model::{Progress, TableName};

impl Snapshots<'_> {
    /// Stores the topics that the plan has come to know of.
    pub(in crate::engine) fn note_topics(&mut self, capture: &Capture) {
        let topics = capture.encoder.take_topics();
        if !topics.is_empty() && capture.encoder.outline().is_some_and(|it| it.has_few_topics) {
            let name = self.dialect.fold(capture.table.clone());
            self.agenda.edit_progress(&name, |progress| {
                topics.into_iter().for_each(|it| progress.note_topic(it))
            });
        }
    }

    /// The topic that the table's scan is to be held against, if it has several.
    pub(super) fn topic_in_turn(
        &mut self,
        name: &TableName,
        plans: &Plans<'_>,
        batcher: &Batcher<'_>,
    ) -> Option<String> {
        plans.outline_of(name).filter(|outline| outline.is_scattered)?;
        let own = plans.topic_of(name);
        let stored =
            self.agenda.progress(name)?.topics.first().filter(|_| !batcher.topics.exists(&own));
        let first = stored.cloned().unwrap_or(own);
        self.agenda.edit(name, |scan| {
            scan.stale.iter_mut().for_each(|it| _ = it.topic.get_or_insert(first.clone()))
        });
        self.agenda.scan(name)?.stale.as_ref()?.topic.clone()
    }

    /// Ends the table's scan, or begins it again for its next topic.
    pub(super) fn end_or_turn(&mut self, name: &TableName) {
        let mut has_next = false;
        self.agenda.edit_progress(name, |Progress { scans, topics, .. }| {
            let Some(stale) = scans.first_mut().and_then(|scan| scan.stale.as_mut()) else {
                return;
            };
            let Some(done) = stale.topic.take() else { return };
            let others = || topics.iter().rev().filter(|&topic| *topic != done).cloned().collect();
            stale.topic = stale.topics_left.get_or_insert_with(others).pop();
            has_next = stale.topic.is_some();
        });
        if has_next { self.restart(name) } else { self.end(name) }
    }

    /// Whether the topic may have records of another table that nothing tells from this one's.
    pub(super) fn shares_topic(&self, name: &TableName, topic: &str, plans: &Plans<'_>) -> bool {
        let config = plans.cx.config();
        if config.transforms.is_empty() || !format::route(config, name).key_fields.is_empty() {
            return false;
        }
        let is_scattered =
            |name| plans.outline_of(name).is_some_and(|it| it.is_scattered && it.has_few_topics);
        let is_ours_scattered = is_scattered(name);
        self.agenda.tables().filter(|(other, _)| *other != name).any(|(other, progress)| {
            progress.topics.contains(topic)
                || progress.has_too_many_topics()
                || is_ours_scattered && (is_scattered(other) || plans.topic_of(other) == topic)
        })
    }
}
