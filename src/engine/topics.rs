//! The topics that an attempt writes to: their numbers, their limits, and whether they still exist.
//!
//! Records go to a topic by its name, and a broker takes them for a new topic of that name too. So
//! the ids are looked up now and then, beside the stream. A difference only ends the attempt: the
//! next one decides, as any start would.
//!
//! Kafka takes as many round trips over a hundred topics as over one. So a table's topic is asked
//! about together with those that are likely to follow it: the ones that are expected, which are
//! created then, and while one topic follows another closely, the ones that exist.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::time::Duration;

use super::action::{Order, ReadyTopic, ReadyTopics, SinkQuestion, WantedTopic};
use super::context::Context;
use crate::format::RegistrySchema;
use crate::identity::is_reserved_topic;
use crate::model::{Fault, TopicId, TopicKind};
use crate::state::{Definition, Definitions, Subject, TopicUuids, lost_among};

/// Between two looks, if there were records in that time and if there were none.
const WHILE_BUSY: Duration = Duration::from_secs(3);
const WHILE_IDLE: Duration = Duration::from_secs(15);
/// One new topic is often followed by another, so the connections that made it are kept this long.
const ADMIN_LINGER: Duration = Duration::from_secs(3);
/// A topic that is opened within this time of the last one follows it closely.
const CLOSELY: Duration = Duration::from_secs(1);
/// What was read of a topic ahead of its first record holds this long.
const FORESIGHT: Duration = Duration::from_secs(5);
/// In one question. The stream waits for it.
const MOST_CREATED: usize = 100;
const MOST_DESCRIBED: usize = 500;

#[derive(Clone, Copy, Debug)]
pub(super) struct Topic {
    pub id: TopicId,
    /// Its `max.message.bytes`, or the size that the brokers were found to hang up on.
    pub limit: usize,
}

pub(super) struct OpenTopics<'a> {
    cx: &'a Context,
    by_name: HashMap<String, Topic>,
    /// Of those, and of the expected ones that exist, whose leaders the sink can so look up together.
    ids: HashMap<String, TopicId>,
    admits_null_keys: HashMap<String, bool>,
    /// Since the last batch, in the order of their ids.
    pub new: Vec<String>,
    pub unpartitioned: Vec<TopicId>,
    /// To be stored with the next batch.
    pub definitions: Definitions,
    pub request_limit: Option<usize>,
    last_new: Duration,
    /// Topics that are about to get their first records, in that order.
    expected: VecDeque<(String, TopicKind)>,
    /// All that have been among those, or were found not to be.
    considered: HashSet<String>,
    /// Topics that are not open yet, each with the time when it was read.
    foreseen: HashMap<String, (Duration, ReadyTopic)>,
    /// How many topics that nobody expected have closely followed each other.
    pub surprises: u32,
    /// How often it was in vain to look for more in the log.
    pub vain_searches: u32,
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
            ids: HashMap::new(),
            admits_null_keys: HashMap::new(),
            new: Vec::new(),
            unpartitioned: Vec::new(),
            definitions: Definitions::new(),
            request_limit,
            last_new: cx.now(),
            expected: VecDeque::new(),
            considered: HashSet::new(),
            foreseen: HashMap::new(),
            surprises: 0,
            vain_searches: 0,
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
        let ready = self.make_ready(name, kind).await?;
        Ok(self.add(name, kind, &ready))
    }

    /// For a table's topic, whose id is stored with its first records.
    pub(super) async fn open_and_watch(
        &mut self,
        name: &str,
        kind: TopicKind,
    ) -> Result<Topic, Fault> {
        if self.watched.contains_key(name) {
            return self.open_as(name, kind).await;
        }
        let (open, ready) = match self.by_name.get(name) {
            Some(&open) => (Some(open), self.read_again(name).await?),
            None => (None, self.make_ready(name, kind).await?),
        };
        self.watched.insert(name.to_owned(), ready.id.clone());
        let id = Definition::Topic(ready.id.clone());
        self.definitions.insert(Subject::Topic(name.to_owned()), id);
        Ok(open.unwrap_or_else(|| self.add(name, kind, &ready)))
    }

    fn add(&mut self, name: &str, kind: TopicKind, ready: &ReadyTopic) -> Topic {
        let limit = ready.limit.min(self.request_limit.unwrap_or(usize::MAX));
        let topic = Topic { id: self.id_of(name), limit };
        self.by_name.insert(name.to_owned(), topic);
        if matches!(kind, TopicKind::Keyless | TopicKind::Events) && !ready.is_compacted {
            self.admits_null_keys.insert(name.to_owned(), true);
        }
        self.last_new = self.cx.now();
        topic
    }

    fn id_of(&mut self, name: &str) -> TopicId {
        let next = TopicId(self.ids.len() as u32);
        *self.ids.entry(name.to_owned()).or_insert_with(|| {
            self.new.push(name.to_owned());
            next
        })
    }

    /// Whether a table's topic is neither known to exist nor expected.
    pub(super) fn is_unknown(&self, name: &str) -> bool {
        !self.exists(name) && !self.by_name.contains_key(name) && !self.considered.contains(name)
    }

    /// With a kind, for an unknown topic that is about to get records. Without, for one that is not.
    pub(super) fn expect(&mut self, name: String, kind: Option<TopicKind>) {
        if self.is_unknown(&name) {
            self.expected.extend(kind.map(|kind| (name.clone(), kind)));
            self.considered.insert(name);
        }
    }

    /// Whether a topic that is opened now follows the last one closely, or the start.
    pub(super) fn is_in_a_row(&self) -> bool {
        self.cx.now() < self.last_new + CLOSELY
    }

    async fn make_ready(&mut self, name: &str, kind: TopicKind) -> Result<ReadyTopic, Fault> {
        let now = self.cx.now();
        let foreseen = self.foreseen.remove(name).filter(|(read, _)| now < *read + FORESIGHT);
        if let Some((_, ready)) = foreseen {
            return Ok(ready);
        }
        let mut wanted =
            vec![WantedTopic { name: name.into(), kind, may_create: !self.exists(name) }];
        if !matches!(kind, TopicKind::Side | TopicKind::Index) {
            wanted.extend(self.likely_after(name));
        }
        let expected = wanted.iter().filter(|it| it.may_create).map(|it| it.name.clone());
        let expected = Vec::from_iter(expected);
        let mut found = self.ask_for(wanted).await?;
        for name in expected.iter().filter(|&name| found.contains_key(name)) {
            self.id_of(name);
        }
        let (ready, now) = (found.remove(name), self.cx.now());
        self.foreseen.extend(found.into_iter().map(|(name, ready)| (name, (now, ready))));
        ready.ok_or_else(|| deleted(name))
    }

    fn likely_after(&mut self, first: &str) -> Vec<WantedTopic> {
        let Self { expected, by_name, watched, foreseen, .. } = self;
        expected.retain(|(it, _)| {
            it != first && !by_name.contains_key(it) && !watched.contains_key(it)
        });
        let new = expected.drain(..expected.len().min(MOST_CREATED - 1));
        let mut likely =
            Vec::from_iter(new.map(|(name, kind)| WantedTopic { name, kind, may_create: true }));
        let now = self.cx.now();
        let outdated = foreseen.iter().filter(|(_, (read, _))| now >= *read + FORESIGHT);
        let outdated = outdated.map(|(name, _)| name).filter(|&it| !watched.contains_key(it));
        let is_read =
            |name: &str| foreseen.get(name).is_some_and(|(read, _)| now < *read + FORESIGHT);
        let later = watched.keys().filter(|it| it.as_str() > first);
        let earlier = watched.keys().take_while(|it| it.as_str() < first);
        let known = BTreeSet::from_iter(outdated).into_iter().chain(later).chain(earlier);
        let known =
            known.filter(|it| !by_name.contains_key(*it) && !is_read(it) && !is_reserved_topic(it));
        let most = if now < self.last_new + CLOSELY { MOST_DESCRIBED } else { 0 };
        let wanted = |name: &String| WantedTopic {
            name: name.clone(),
            kind: TopicKind::Keyed,
            may_create: false,
        };
        likely.extend(known.take(most).map(wanted));
        likely
    }

    /// Of a captured table's topic.
    pub(super) fn exists(&self, name: &str) -> bool {
        self.watched.contains_key(name)
    }

    /// For a topic that no captured table goes to any more, and that may therefore be deleted.
    pub(super) fn release(&mut self, name: String) {
        self.foreseen.remove(&name);
        self.expected.retain(|(expected, _)| *expected != name);
        self.looked_for.iter_mut().for_each(|expected| _ = expected.remove(&name));
        if self.watched.remove(&name).is_some() {
            self.definitions.insert(Subject::Topic(name), Definition::Dropped);
        }
    }

    /// Fails, for a new attempt, if the topic takes more by now than it was planned with.
    pub(super) async fn confirm_limit(&self, name: &str, planned: usize) -> Result<(), Fault> {
        let limit = self.read_again(name).await?.limit;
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

    /// For a topic that is open.
    async fn read_again(&self, name: &str) -> Result<ReadyTopic, Fault> {
        let may_create = !self.exists(name);
        let wanted = vec![WantedTopic { name: name.into(), kind: TopicKind::Side, may_create }];
        self.ask_for(wanted).await?.remove(name).ok_or_else(|| deleted(name))
    }

    async fn ask_for(&self, wanted: Vec<WantedTopic>) -> Result<ReadyTopics, Fault> {
        self.cx.sink(|reply| SinkQuestion::Topics(wanted, reply)).await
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
