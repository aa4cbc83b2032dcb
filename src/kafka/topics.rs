//! Finds, creates and describes topics. Every call blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::Cluster;
use super::configs::{BROKER_RESOURCE, ConfigEntry, DescribeConfigs, Resource, TOPIC_RESOURCE};
use super::creation::{
    Asking, Offer, Refusal, TopicSpec, is_negotiable, listed, negotiate_together,
};
use super::fetcher::{Fetcher, Isolation};
use super::metadata::id_of;
use super::wire::code;
use crate::config::Sender;
use crate::identity::is_reserved_topic;
use crate::model::Fault;
use crate::state::TopicUuid;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
/// How long a broker may take to hear of a new topic or setting.
const PROPAGATION: Duration = Duration::from_secs(5);
/// A controller refuses a request that makes more than 10,000 records, and is slow long before.
const PARTITIONS_A_REQUEST: i32 = 1000;
/// What is read of each of many topics, besides the settings that it was created with.
const USUAL_KEYS: [&str; 3] = ["max.message.bytes", "cleanup.policy", "retention.ms"];
/// Kafka's default `max.message.bytes`.
pub(crate) const USUAL_RECORD_LIMIT: usize = 1_048_588;

/// Offsets, by partition.
pub(super) type Spans = BTreeMap<i32, Range<i64>>;

/// A topic's settings. Empty where this principal may not read them, or the brokers cannot tell.
#[derive(Clone, Debug, Default)]
pub(crate) struct TopicSettings(pub BTreeMap<String, String>);

impl TopicSettings {
    fn of(entries: impl IntoIterator<Item = ConfigEntry>) -> Self {
        Self(entries.into_iter().filter_map(|entry| Some((entry.name, entry.value?))).collect())
    }

    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub(crate) fn is_compacted(&self) -> bool {
        self.get("cleanup.policy").is_some_and(|policy| policy.contains("compact"))
    }

    /// The largest batch, and so the largest record, that the topic takes.
    pub(crate) fn record_limit(&self) -> Option<usize> {
        self.get("max.message.bytes")?.parse().ok()
    }
}

pub(crate) struct FoundTopic {
    pub id: TopicUuid,
    pub settings: TopicSettings,
}

type Created<'a> = (&'a str, &'a TopicSpec, Offer);

/// By topic: its id and its number of partitions.
type Listed = BTreeMap<String, (TopicUuid, i32)>;

pub(crate) struct Topics {
    pub cluster: Cluster,
    /// Absent while it is in use, and after a failure.
    fetcher: Mutex<Option<Fetcher>>,
    /// The brokers take no request for settings, from anyone.
    lacks_settings: AtomicBool,
}

impl Topics {
    pub(crate) fn new(cluster: &Cluster) -> Self {
        let (fetcher, lacks_settings) = Default::default();
        Self { cluster: cluster.clone(), fetcher, lacks_settings }
    }

    pub(crate) fn hang_up(&self) {
        *self.fetcher.lock() = None;
    }

    /// As far as asking for some has shown.
    pub(crate) fn brokers_tell_settings(&self) -> bool {
        !self.lacks_settings.load(Ordering::Relaxed)
    }

    pub(super) fn with_fetcher<T>(
        &self,
        call: impl FnOnce(&mut Fetcher) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let idle = self.fetcher.lock().take();
        let mut fetcher = idle.map_or_else(|| Fetcher::new(&self.cluster, REQUEST_TIMEOUT), Ok)?;
        call(&mut fetcher).inspect(|_| *self.fetcher.lock() = Some(fetcher))
    }

    /// The topic's number of partitions, or `None` if there is no such topic.
    pub(crate) fn partitions(&self, topic: &str) -> Result<Option<i32>, Fault> {
        Ok(self.look_up(&[topic], topic)?.remove(topic).map(|(_, partitions)| partitions))
    }

    /// Those that exist. Only a refusal of the `needed` one is a fault.
    fn look_up(&self, topics: &[&str], needed: &str) -> Result<Listed, Fault> {
        let mut listed = Listed::new();
        for topic in self.with_fetcher(|it| it.metadata.of(Some(topics)))?.topics {
            let Some(name) = topic.name.as_ref().map(|name| name.to_string()) else { continue };
            match code(topic.error_code) {
                Code::NoError => {
                    _ = listed.insert(name, (id_of(&topic), topic.partitions.len() as i32))
                }
                Code::UnknownTopicOrPartition | Code::LeaderNotAvailable => {}
                code if name == needed => {
                    return Err(self
                        .cluster
                        .refusal(&format!("cannot look up topic {name}"), code));
                }
                _ => {}
            }
        }
        Ok(listed)
    }

    /// Creates the topic if it is missing, and reads its settings.
    pub(crate) fn ensure(&self, topic: &str, spec: &TopicSpec) -> Result<TopicSettings, Fault> {
        let mut found = self.ensure_all(&[(topic, Some(spec))])?;
        Ok(found.remove(topic).map(|it| it.settings).unwrap_or_default())
    }

    /// The same for many in the same few requests. One without a spec is not created.
    ///
    /// Only the first is needed: any other is left out if it meets trouble, which is for a call of
    /// its own to tell. Of several, only the settings are read that a pipeline goes by.
    pub(crate) fn ensure_all(
        &self,
        wanted: &[(&str, Option<&TopicSpec>)],
    ) -> Result<BTreeMap<String, FoundTopic>, Fault> {
        let (mut listed, created) = self.create(wanted)?;
        let chosen = Vec::from_iter(created.iter().map(|(_, spec, offer)| offer.settings(spec)));
        let keys = chosen.iter().flat_map(BTreeMap::keys).map(String::as_str).chain(USUAL_KEYS);
        let keys = Vec::from_iter(BTreeSet::from_iter(keys));
        let names = wanted.iter().map(|it| it.0).filter(|&name| listed.contains_key(name));
        let settings = self.settings_of(names.collect(), (wanted.len() > 1).then_some(&keys))?;
        for (topic, spec, offer) in &created {
            settings.get(*topic).inspect(|it| self.warn_once(offer.overruled(spec, &it.0)));
        }
        let found = settings.into_iter().filter_map(|(name, settings)| {
            let (id, _) = listed.remove(&name)?;
            Some((name, FoundTopic { id, settings }))
        });
        Ok(found.collect())
    }

    /// Whether this call created the topic.
    pub(crate) fn create_if_missing(&self, topic: &str, spec: &TopicSpec) -> Result<bool, Fault> {
        Ok(!self.create(&[(topic, Some(spec))])?.1.is_empty())
    }

    /// Gives those that exist now, and what the new ones were created with.
    fn create<'a>(
        &self,
        wanted: &[(&'a str, Option<&'a TopicSpec>)],
    ) -> Result<(Listed, Vec<Created<'a>>), Fault> {
        let Some(&(needed, _)) = wanted.first() else { return Ok(Default::default()) };
        let mut listed = self.look_up(&Vec::from_iter(wanted.iter().map(|it| it.0)), needed)?;
        let missing = wanted.iter().filter(|(topic, _)| !listed.contains_key(*topic));
        let mut missing = Vec::from_iter(missing.filter_map(|&(topic, spec)| Some((topic, spec?))));
        let (mut created, mut awaited) = (Vec::new(), Vec::new());
        while let Some(&(first, spec)) = missing.first() {
            let most = (PARTITIONS_A_REQUEST / spec.partitions.max(1)).max(1) as usize;
            let alike = missing.extract_if(.., |it| it.1 == spec).take(most).map(|it| it.0);
            let (outcome, new) = self.ask_to_create(alike.collect(), spec, None);
            for (topic, offer) in new {
                tracing::info!("created topic {topic} ({})", described(&offer, spec));
                self.warn_once(offer.shortfalls(spec));
                self.warn_once(offer.shortfalls_of_retention(spec));
                awaited.push(topic);
                created.push((topic, spec, offer));
            }
            match outcome {
                Err(Refusal { code: Code::TopicAlreadyExists, .. }) => awaited.push(first),
                Err(Refusal { fault, .. }) if first == needed => return Err(fault),
                _ => {}
            }
        }
        // Brokers learn of a topic a moment after the controller has accepted it.
        let began = Instant::now();
        while !awaited.is_empty() {
            listed.append(&mut self.look_up(&awaited, needed)?);
            let is_late = began.elapsed() >= PROPAGATION;
            awaited.retain(|&it| !listed.contains_key(it) && (it == needed || !is_late));
            if began.elapsed() >= REQUEST_TIMEOUT && !awaited.is_empty() {
                let doing = format!("cannot create topic {needed}");
                return Err(self.cluster.fault(&doing, Code::UnknownTopic, "it does not appear"));
            } else if !awaited.is_empty() {
                std::thread::sleep(pause_after(began));
            }
        }
        Ok((listed, created))
    }

    pub(crate) fn settings(&self, topic: &str) -> Result<TopicSettings, Fault> {
        Ok(self.settings_of(vec![topic], None)?.remove(topic).unwrap_or_default())
    }

    /// It waits a little for a broker that has not heard of a new topic yet.
    fn settings_of(
        &self,
        mut topics: Vec<&str>,
        keys: Option<&[&str]>,
    ) -> Result<BTreeMap<String, TopicSettings>, Fault> {
        let unread = topics.iter().map(|&topic| (topic.to_owned(), TopicSettings::default()));
        let (mut all, began) = (BTreeMap::from_iter(unread), Instant::now());
        while !topics.is_empty() {
            let mut unheard_of = BTreeSet::new();
            for Resource { name, code, entries } in self.describe(&topics, keys)? {
                if entries.is_empty() && code != Code::TopicAuthorizationFailed {
                    unheard_of.insert(name);
                } else if let Some(settings) = all.get_mut(&name) {
                    *settings = TopicSettings::of(entries);
                }
            }
            topics.retain(|&topic| unheard_of.contains(topic) && began.elapsed() < PROPAGATION);
            if !topics.is_empty() {
                std::thread::sleep(pause_after(began));
            }
        }
        Ok(all)
    }

    /// Those of one broker, if this principal may read them.
    pub(crate) fn broker_settings(&self) -> Option<TopicSettings> {
        let told = self.with_fetcher(|Fetcher { metadata, .. }| {
            let id = metadata.of(Some(&[]))?.brokers.first().map_or(-1, |it| it.node_id.0);
            metadata.ask(id, DescribeConfigs::of(BROKER_RESOURCE, &[&id.to_string()], None))
        });
        Some(TopicSettings::of(told.ok()?.ok()?.0.into_iter().flat_map(|it| it.entries)))
    }

    /// Has Kafka judge the creation without carrying it out. `None` is for lack of the right.
    pub(crate) fn rehearse_creation(
        &self,
        topic: &str,
        spec: &TopicSpec,
    ) -> Result<Option<Offer>, Fault> {
        match self.ask_to_create(vec![topic], spec, Some(Asking::ToValidate)).0 {
            Ok(offer) => Ok(Some(offer)),
            Err(Refusal { code: Code::TopicAlreadyExists, .. }) => Ok(Some(Offer::wanted_by(spec))),
            Err(Refusal { code: Code::TopicAuthorizationFailed, .. }) => Ok(None),
            Err(Refusal { fault, .. }) => Err(fault),
        }
    }

    /// Puts a setting back to the brokers' default, and tells whether that was allowed.
    pub(super) fn remove_setting(&self, topic: &str, name: &str) -> Result<bool, Fault> {
        let is_own = self.own_settings(topic)?.get(name).is_some();
        Ok(is_own && self.change_settings(topic, &[(name, None)])?)
    }

    /// Tells whether that was allowed. The topic keeps its other settings, and `None` stands for
    /// the brokers' default.
    pub(crate) fn change_settings(
        &self,
        topic: &str,
        changes: &[(&str, Option<&str>)],
    ) -> Result<bool, Fault> {
        let doing = format!("cannot change the settings of topic {topic}");
        match self.with_fetcher(|it| it.metadata.alter_topic(topic, changes))? {
            Code::NoError => {}
            Code::TopicAuthorizationFailed | Code::UnsupportedVersion => return Ok(false),
            code if is_negotiable(code) => return Ok(false),
            code => return Err(self.cluster.refusal(&doing, code)),
        }
        // The controller has the change by now, and the brokers follow.
        let deadline = Instant::now() + PROPAGATION;
        loop {
            let own = self.own_settings(topic)?;
            if changes.iter().all(|&(name, value)| own.get(name) == value) {
                return Ok(true);
            } else if Instant::now() >= deadline {
                return Err(self.cluster.fault(
                    &doing,
                    Code::RequestTimedOut,
                    "they do not appear",
                ));
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    fn own_settings(&self, topic: &str) -> Result<TopicSettings, Fault> {
        let entries = self.describe(&[topic], None)?.into_iter().flat_map(|it| it.entries);
        Ok(TopicSettings::of(entries.filter(|it| it.is_own)))
    }

    /// Gives nothing where the brokers take no such request. There must be a topic.
    fn describe(&self, topics: &[&str], keys: Option<&[&str]>) -> Result<Vec<Resource>, Fault> {
        if !self.brokers_tell_settings() {
            return Ok(Vec::new());
        }
        let request = DescribeConfigs::of(TOPIC_RESOURCE, topics, keys);
        match self.with_fetcher(|it| it.metadata.ask_any(|| request.clone()))? {
            Ok(configs) => Ok(configs.0),
            Err(failure) if failure.code == Code::UnsupportedVersion => {
                self.lacks_settings.store(true, Ordering::Relaxed);
                Ok(Vec::new())
            }
            Err(failure) => {
                let doing = format!("cannot read the settings of topic {}", topics[0]);
                Err(self.cluster.explain(&doing, None, failure.code, &failure.reason))
            }
        }
    }

    /// The offsets of each of so many partitions.
    pub(crate) fn spans(&self, topic: &str, partitions: i32) -> Result<Spans, Fault> {
        self.spans_of(topic, 0..partitions)
    }

    /// From a partition's first offset to the one after its last record, committed or not.
    pub(crate) fn offsets(&self, topic: &str, partition: i32) -> Result<Range<i64>, Fault> {
        Ok(self.spans_of(topic, partition..partition + 1)?.remove(&partition).unwrap_or_default())
    }

    fn spans_of(&self, topic: &str, partitions: Range<i32>) -> Result<Spans, Fault> {
        // Commit markers land after the commit returns, so only this level sees a topic's true end.
        let isolation = Isolation::ReadUncommitted;
        self.with_fetcher(|it| it.spans_of(topic, Some(partitions), isolation))
    }

    /// What is said of a cluster is said once, however many topics and pipelines it has.
    fn warn_once(&self, warnings: Vec<Fault>) {
        static WARNED: Mutex<BTreeSet<(String, String)>> = Mutex::new(BTreeSet::new());
        for fault in warnings {
            if WARNED.lock().insert((self.cluster.brokers.clone(), fault.what.clone())) {
                tracing::warn!(fault = fault.as_field(), "{}", fault.what);
            }
        }
    }

    /// `always` takes the place of what each request would ask.
    fn ask_to_create<'a>(
        &self,
        topics: Vec<&'a str>,
        spec: &TopicSpec,
        always: Option<Asking>,
    ) -> (Result<Offer, Refusal>, Vec<(&'a str, Offer)>) {
        negotiate_together(spec, topics, |topics, offer, asking| {
            let asking = always.unwrap_or(asking);
            let told =
                self.with_fetcher(|it| it.metadata.create_topics(topics, spec, offer, asking))?;
            let judge = |(topic, (code, words)): (&&str, (Code, String))| {
                if code == Code::NoError {
                    return Ok(());
                }
                let doing = format!("cannot create topic {topic} ({})", described(offer, spec));
                tracing::debug!("{doing}: {code}: {words}");
                let reason = format!("{code}: {words}");
                let reason = reason.trim_end_matches([':', ' ']);
                let fault = self.cluster.explain(&doing, None, code, reason);
                let fault = match creation_fix(topic, code, self.cluster.sender) {
                    Some(fix) => Fault::refused(fault.what, fix),
                    None => fault,
                };
                Err(Refusal { code, fault })
            };
            Ok(topics.iter().zip(told).map(judge).collect())
        })
    }
}

/// Between two looks at something that is on its way to the brokers.
fn pause_after(began: Instant) -> Duration {
    (began.elapsed() / 8).clamp(Duration::from_millis(2), Duration::from_millis(100))
}

fn described(offer: &Offer, spec: &TopicSpec) -> String {
    let settings = listed(&offer.settings(spec));
    format!("{}{}{settings}", offer.shape(), if settings.is_empty() { "" } else { ", " })
}

/// For the codes that mean something else in the answer to another request.
fn creation_fix(topic: &str, code: Code, sender: Sender) -> Option<&'static str> {
    match code {
        Code::UnsupportedVersion => Some("create the topic yourself, with those settings"),
        Code::InvalidReplicationFactor => None,
        _ if is_reserved_topic(topic) && (is_negotiable(code) || code == Code::InvalidTopic) => {
            Some(
                "have the cluster allow a compacted topic of one partition, or create it yourself: \
             without compaction, Kafka would delete what the pipeline must remember. If it is the \
             name that Kafka refuses, set [kafka] state_topic_prefix",
            )
        }
        _ if topic.starts_with('_') && (is_negotiable(code) || code == Code::InvalidTopic) => Some(
            "have the cluster allow this topic, or create it yourself. If it is the name of a \
             pipeline's side topic that Kafka refuses, give it another with a rule under [routing]",
        ),
        _ if sender == Sender::Relay => is_negotiable(code)
            .then_some("have the cluster allow this topic, or create it yourself"),
        _ => is_negotiable(code).then_some(
            "correct [kafka] partitions, replication or topic_config, or create the topic yourself",
        ),
    }
}
