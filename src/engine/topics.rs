//! The topics that an attempt writes to: their numbers, their limits, and whether they still exist.
//!
//! Records go to a topic by its name, and a broker takes them for a new topic of that name too. So
//! the ids are looked up now and then, beside the stream. A difference only ends the attempt: the
//! next one decides, as any start would.

use std::collections::HashMap;
use std::time::Duration;

use super::action::{Order, SinkQuestion};
use super::context::Context;
use crate::format::RegistrySchema;
use crate::model::{Fault, TopicId, TopicKind};
use crate::state::{Definition, Definitions, Subject, TopicUuid, TopicUuids, lost_among};

/// Between two looks, if there were records in that time and if there were none.
const WHILE_BUSY: Duration = Duration::from_secs(3);
const WHILE_IDLE: Duration = Duration::from_secs(15);
/// One new topic is often followed by another, so the clients that made it are kept this long.
const ADMIN_LINGER: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug)]
pub(super) struct Topic {
    pub id: TopicId,
    /// Its `max.message.bytes`, or the size that the brokers were found to hang up on.
    pub limit: usize,
}

pub(super) struct OpenTopics<'a> {
    cx: &'a Context,
    by_name: HashMap<String, Topic>,
    admits_null_keys: HashMap<String, bool>,
    /// Since the last batch, in the order of their ids.
    pub new: Vec<String>,
    pub unpartitioned: Vec<TopicId>,
    /// To be stored with the next batch.
    pub definitions: Definitions,
    pub request_limit: Option<usize>,
    last_new: Duration,
    /// Of the state topic, and of the captured tables' topics that exist.
    watched: TopicUuids,
    /// With the run's changes until then.
    last_look: (Duration, u64),
    /// What the look under way has to find.
    looked_for: Option<TopicUuids>,
}

impl<'a> OpenTopics<'a> {
    pub(super) fn new(cx: &'a Context, watched: TopicUuids, request_limit: Option<usize>) -> Self {
        Self {
            cx,
            by_name: HashMap::new(),
            admits_null_keys: HashMap::new(),
            new: Vec::new(),
            unpartitioned: Vec::new(),
            definitions: Definitions::new(),
            request_limit,
            last_new: cx.now(),
            watched,
            last_look: (cx.now(), 0),
            looked_for: None,
        }
    }

    /// For a side topic.
    pub(super) async fn open(&mut self, name: &str) -> Result<Topic, Fault> {
        self.open_as(name, TopicKind::Side).await
    }

    pub(super) async fn open_index(&mut self) -> Result<Topic, Fault> {
        self.open_and_watch(&self.cx.config().identity.index_topic(), TopicKind::Index).await
    }

    /// Comes before an open topic's first record without a key, which a compacted topic refuses.
    /// `false` if it stays compacted, by the user's choice or for lack of the right to change that.
    pub(super) async fn admit_null_keys(&mut self, topic: &str) -> Result<bool, Fault> {
        if let Some(&admits) = self.admits_null_keys.get(topic) {
            return Ok(admits);
        }
        let admits = self.cx.sink(|reply| SinkQuestion::AdmitNullKeys(topic.into(), reply)).await?;
        self.admits_null_keys.insert(topic.to_owned(), admits);
        Ok(admits)
    }

    /// Has the topic created if it is missing, unless it is one that was there before.
    pub(super) async fn open_as(&mut self, name: &str, kind: TopicKind) -> Result<Topic, Fault> {
        if let Some(&topic) = self.by_name.get(name) {
            return Ok(topic);
        }
        let limit = self.limit_of(name, kind).await?.min(self.request_limit.unwrap_or(usize::MAX));
        let topic = Topic { id: TopicId(self.by_name.len() as u32), limit };
        self.by_name.insert(name.to_owned(), topic);
        self.new.push(name.to_owned());
        self.last_new = self.cx.now();
        Ok(topic)
    }

    /// For a table's topic, whose id is stored with its first records.
    pub(super) async fn open_and_watch(
        &mut self,
        name: &str,
        kind: TopicKind,
    ) -> Result<Topic, Fault> {
        let topic = self.open_as(name, kind).await?;
        if !self.watched.contains_key(name) {
            let mut found = self.find([(name.to_owned(), TopicUuid::default())].into()).await?;
            let id = found.remove(name).ok_or_else(|| deleted(name))?;
            self.watched.insert(name.to_owned(), id.clone());
            self.definitions.insert(Subject::Topic(name.to_owned()), Definition::Topic(id));
        }
        Ok(topic)
    }

    /// Of a captured table's topic.
    pub(super) fn exists(&self, name: &str) -> bool {
        self.watched.contains_key(name)
    }

    /// For a topic that no captured table goes to any more, and that may therefore be deleted.
    pub(super) fn release(&mut self, name: String) {
        self.looked_for.iter_mut().for_each(|expected| _ = expected.remove(&name));
        if self.watched.remove(&name).is_some() {
            self.definitions.insert(Subject::Topic(name), Definition::Dropped);
        }
    }

    /// Fails, for a new attempt, if the topic takes more by now than it was planned with.
    pub(super) async fn confirm_limit(&self, name: &str, planned: usize) -> Result<(), Fault> {
        // A table's topic is watched, and so is never created here.
        let limit = self.limit_of(name, TopicKind::Side).await?;
        if limit <= planned {
            return Ok(());
        }
        let what = format!("topic {name} takes {limit} bytes by now (max.message.bytes)");
        Err(Fault::unavailable(what, "nothing: the pipeline starts again with that limit"))
    }

    /// To be called about once a second, with the run's changes so far.
    pub(super) fn watch(&mut self, changes: u64) {
        let now = self.cx.now();
        if now > self.last_new + ADMIN_LINGER {
            self.cx.order(Order::HangUpSink);
        }
        let interval = if changes == self.last_look.1 { WHILE_IDLE } else { WHILE_BUSY };
        if self.looked_for.is_none() && now >= self.last_look.0 + interval {
            (self.last_look, self.looked_for) = ((now, changes), Some(self.watched.clone()));
            self.cx.order(Order::LookForTopics(self.watched.clone()));
        }
    }

    /// Takes the result of a look, and fails if a topic is gone.
    pub(super) fn take_found(&mut self, found: Result<TopicUuids, Fault>) -> Result<(), Fault> {
        require_all(&self.looked_for.take().unwrap_or_default(), found)
    }

    /// Fails if a topic is gone now.
    pub(super) async fn confirm(&self) -> Result<(), Fault> {
        require_all(&self.watched, self.find(self.watched.clone()).await)
    }

    async fn limit_of(&self, topic: &str, kind: TopicKind) -> Result<usize, Fault> {
        let (name, may_create) = (topic.to_owned(), !self.watched.contains_key(topic));
        let limit =
            self.cx.sink(|reply| SinkQuestion::Topic { name, kind, may_create, reply }).await?;
        limit.ok_or_else(|| deleted(topic))
    }

    async fn find(&self, expected: TopicUuids) -> Result<TopicUuids, Fault> {
        self.cx.sink(|reply| SinkQuestion::TopicIds(expected, Vec::new(), reply)).await
    }
}

/// An outage is for the producer to report, and the look is made up for after it.
fn require_all(expected: &TopicUuids, found: Result<TopicUuids, Fault>) -> Result<(), Fault> {
    let Ok(found) = found else { return Ok(()) };
    lost_among(expected, &found).next().map_or(Ok(()), |topic| Err(deleted(topic)))
}

/// For a table without a key.
pub(super) fn stays_compacted(topic: &str) -> Fault {
    Fault::refused(
        format!(
            "it has no key, and topic {topic} is compacted, so it takes no record without a key"
        ),
        "give the table a primary key, or set the topic's cleanup.policy to delete and its \
         retention.ms to -1. Where binwake chose the compaction, it does that itself if this \
         principal has AlterConfigs on the topic",
    )
}

fn deleted(topic: &str) -> Fault {
    Fault::unavailable(
        format!("topic {topic} was deleted while the pipeline ran"),
        "nothing yet: the next try tells whether the pipeline can go on",
    )
}

/// Of the schemas of a topic's keys and values. A codec that needs none costs no question.
pub(super) async fn schema_ids(
    cx: &Context,
    topic: &str,
    schemas: [Option<RegistrySchema>; 2],
) -> Result<[u32; 2], Fault> {
    if matches!(schemas, [None, None]) {
        return Ok([0, 0]);
    }
    cx.sink(|reply| SinkQuestion::SchemaIds(topic.to_owned(), schemas, reply)).await
}
