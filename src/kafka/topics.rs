//! Finds, creates and describes topics. Every call blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use futures_executor::block_on;
use parking_lot::Mutex;
use rdkafka::admin::{
    AdminClient, AdminOptions, ConfigEntry, ConfigSource, OwnedResourceSpecifier, ResourceSpecifier,
};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use super::Metadata;
use super::client::{Cluster, Observer, drop_in_background};
use super::creation::{Asking, Offer, Refusal, TopicSpec, is_negotiable, listed, negotiate};
use crate::identity::is_reserved_topic;
use crate::model::Fault;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
/// How long a broker may take to hear of a new topic or setting.
const PROPAGATION: Duration = Duration::from_secs(5);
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

pub(crate) struct Topics {
    pub cluster: Cluster,
    /// Made when needed and given up when not: a client is several threads.
    admin: Mutex<Option<Arc<AdminClient<Observer>>>>,
    /// Settings were waited for in vain, so this principal may not read them.
    is_denied_settings: AtomicBool,
    /// The brokers take no request for settings, from anyone.
    lacks_settings: AtomicBool,
    /// For creating topics. It is given up with the client.
    metadata: Mutex<Option<Metadata>>,
}

impl Topics {
    pub(crate) fn new(cluster: &Cluster) -> Self {
        let (admin, is_denied_settings, lacks_settings, metadata) = Default::default();
        Self { cluster: cluster.clone(), admin, is_denied_settings, lacks_settings, metadata }
    }

    pub(crate) fn hang_up(&self) {
        if let Some(admin) = self.admin.lock().take() {
            drop_in_background(admin);
        }
        *self.metadata.lock() = None;
        self.is_denied_settings.store(false, Ordering::Relaxed);
    }

    /// As far as asking for some has shown.
    pub(crate) fn brokers_tell_settings(&self) -> bool {
        !self.lacks_settings.load(Ordering::Relaxed)
    }

    fn admin(&self) -> Result<Arc<AdminClient<Observer>>, Fault> {
        let required = [
            // Commit markers land after the commit returns, so only this level sees a topic's true end.
            ("isolation.level", "read_uncommitted"),
            // The user's interval is for the producer. A short one would queue up before our requests.
            ("topic.metadata.refresh.interval.ms", "300000"),
        ];
        Ok(Arc::clone(match &mut *self.admin.lock() {
            Some(admin) => admin,
            none => none.insert(self.cluster.client(&[], &required, Observer::default())?),
        }))
    }

    /// The topic's number of partitions, or `None` if there is no such topic.
    pub(crate) fn partitions(&self, topic: &str) -> Result<Option<i32>, Fault> {
        let doing = format!("cannot look up topic {topic}");
        let metadata = (self.admin()?.inner().fetch_metadata(Some(topic), REQUEST_TIMEOUT))
            .map_err(|error| self.cluster.fault_from(&doing, &error))?;
        let found = metadata.topics().first();
        match found.and_then(|found| found.error()).map(Code::from) {
            None => Ok(found.map(|found| found.partitions().len() as i32)),
            Some(Code::UnknownTopicOrPartition | Code::LeaderNotAvailable) => Ok(None),
            Some(code) => Err(self.cluster.refusal(&doing, code)),
        }
    }

    /// Creates the topic if it is missing, and reads its settings.
    pub(crate) fn ensure(&self, topic: &str, spec: &TopicSpec) -> Result<TopicSettings, Fault> {
        let created = self.create(topic, spec)?;
        let settings = self.settings(topic)?;
        created.into_iter().for_each(|offer| self.warn_once(offer.overruled(spec, &settings.0)));
        Ok(settings)
    }

    /// Whether this call created the topic.
    pub(crate) fn create_if_missing(&self, topic: &str, spec: &TopicSpec) -> Result<bool, Fault> {
        Ok(self.create(topic, spec)?.is_some())
    }

    /// Gives what the topic was created with, unless it was there.
    fn create(&self, topic: &str, spec: &TopicSpec) -> Result<Option<Offer>, Fault> {
        if self.partitions(topic)?.is_some() {
            return Ok(None);
        }
        let created = match self.ask_to_create(topic, spec, None) {
            Ok(offer) => {
                tracing::info!("created topic {topic} ({})", described(&offer, spec));
                self.warn_once(offer.shortfalls(spec));
                self.warn_once(offer.shortfalls_of_retention(spec));
                Some(offer)
            }
            Err(Refusal { code: Code::TopicAlreadyExists, .. }) => None,
            Err(Refusal { fault, .. }) => return Err(fault),
        };
        // Brokers learn of a topic a moment after the controller has accepted it.
        let deadline = Instant::now() + REQUEST_TIMEOUT;
        while self.partitions(topic)?.is_none() {
            if Instant::now() >= deadline {
                let doing = format!("cannot create topic {topic}");
                return Err(self.cluster.fault(&doing, Code::UnknownTopic, "it does not appear"));
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(created)
    }

    pub(crate) fn settings(&self, topic: &str) -> Result<TopicSettings, Fault> {
        let doing = format!("cannot read the settings of topic {topic}");
        // The client library drops a resource's error, so a refusal and a broker that has not
        // heard of a new topic yet both read as no settings. Only the second passes.
        let deadline = Instant::now() + PROPAGATION;
        loop {
            let settings =
                TopicSettings::of(self.entries(ResourceSpecifier::Topic(topic), &doing)?);
            if !settings.0.is_empty() || !self.brokers_tell_settings() {
                return Ok(settings);
            }
            if self.is_denied_settings.load(Ordering::Relaxed) || Instant::now() >= deadline {
                self.is_denied_settings.store(true, Ordering::Relaxed);
                return Ok(TopicSettings::default());
            }
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    /// The size limits of those of the topics that exist and tell them, in one request.
    pub(crate) fn record_limits(&self, topics: &[String]) -> Result<Vec<(String, usize)>, Fault> {
        let wanted = Vec::from_iter(topics.iter().map(|topic| ResourceSpecifier::Topic(topic)));
        let resources = block_on(self.admin()?.describe_configs(&wanted, &options()));
        let limits = resources.into_iter().flatten().flatten().filter_map(|resource| {
            let limit = TopicSettings::of(resource.entries).record_limit()?;
            let OwnedResourceSpecifier::Topic(topic) = resource.specifier else { return None };
            Some((topic, limit))
        });
        Ok(limits.collect())
    }

    /// Those of one broker, if this principal may read them.
    pub(crate) fn broker_settings(&self) -> Option<TopicSettings> {
        let metadata = self.admin().ok()?.inner().fetch_metadata(None, REQUEST_TIMEOUT).ok()?;
        let broker = ResourceSpecifier::Broker(metadata.brokers().first()?.id());
        self.entries(broker, "cannot read the settings of a broker").ok().map(TopicSettings::of)
    }

    /// Has Kafka judge the creation without carrying it out. `None` is for lack of the right.
    pub(crate) fn rehearse_creation(
        &self,
        topic: &str,
        spec: &TopicSpec,
    ) -> Result<Option<Offer>, Fault> {
        match self.ask_to_create(topic, spec, Some(Asking::ToValidate)) {
            Ok(offer) => Ok(Some(offer)),
            Err(Refusal { code: Code::TopicAlreadyExists, .. }) => Ok(Some(Offer::wanted_by(spec))),
            Err(Refusal { code: Code::TopicAuthorizationFailed, .. }) => Ok(None),
            Err(Refusal { fault, .. }) => Err(fault),
        }
    }

    /// Puts a setting back to the brokers' default, and tells whether that was allowed.
    pub(super) fn remove_setting(&self, topic: &str, name: &str) -> Result<bool, Fault> {
        let doing = format!("cannot read the settings of topic {topic}");
        let entries = self.entries(ResourceSpecifier::Topic(topic), &doing)?;
        let is_own =
            entries.iter().any(|it| it.name == name && it.source == ConfigSource::DynamicTopic);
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
        match Metadata::new(&self.cluster, REQUEST_TIMEOUT)?.alter_topic(topic, changes)? {
            Code::NoError => {}
            Code::TopicAuthorizationFailed | Code::UnsupportedVersion => return Ok(false),
            code if is_negotiable(code) => return Ok(false),
            code => return Err(self.cluster.refusal(&doing, code)),
        }
        // The controller has the change by now, and the brokers follow.
        let deadline = Instant::now() + PROPAGATION;
        loop {
            let entries = self.entries(ResourceSpecifier::Topic(topic), &doing)?.into_iter();
            let own =
                TopicSettings::of(entries.filter(|it| it.source == ConfigSource::DynamicTopic));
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

    fn entries(&self, of: ResourceSpecifier<'_>, doing: &str) -> Result<Vec<ConfigEntry>, Fault> {
        let resources = match block_on(self.admin()?.describe_configs([&of], &options())) {
            Err(KafkaError::AdminOp(Code::UnsupportedFeature)) => {
                self.lacks_settings.store(true, Ordering::Relaxed);
                Vec::new()
            }
            outcome => outcome.map_err(|error| self.cluster.fault_from(doing, &error))?,
        };
        Ok(resources.into_iter().flatten().flat_map(|resource| resource.entries).collect())
    }

    /// The offsets of each of so many partitions.
    pub(crate) fn spans(&self, topic: &str, partitions: i32) -> Result<Spans, Fault> {
        (0..partitions).map(|partition| Ok((partition, self.offsets(topic, partition)?))).collect()
    }

    /// From a partition's first offset to the one after its last record, committed or not.
    pub(crate) fn offsets(&self, topic: &str, partition: i32) -> Result<Range<i64>, Fault> {
        let (admin, deadline) = (self.admin()?, Instant::now() + REQUEST_TIMEOUT);
        loop {
            let error = match admin.inner().fetch_watermarks(topic, partition, REQUEST_TIMEOUT) {
                Ok((first, end)) => return Ok(first..end),
                Err(error) => error,
            };
            let is_electing = matches!(
                error.rdkafka_error_code(),
                Some(
                    Code::NotLeaderForPartition
                        | Code::LeaderNotAvailable
                        | Code::OffsetNotAvailable
                ) | Some(Code::UnknownTopicOrPartition | Code::UnknownPartition)
            );
            if !is_electing || Instant::now() >= deadline {
                let doing = format!("cannot find the end of topic {topic}");
                return Err(self.cluster.fault_from(&doing, &error));
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// What is said of a cluster is said once, however many topics and pipelines it has.
    fn warn_once(&self, warnings: Vec<Fault>) {
        static WARNED: Mutex<BTreeSet<(String, String)>> = Mutex::new(BTreeSet::new());
        for Fault { what, fix, .. } in warnings {
            if WARNED.lock().insert((self.cluster.brokers.clone(), what.clone())) {
                tracing::warn!(fix, "{what}");
            }
        }
    }

    /// `always` takes the place of what each request would ask.
    fn ask_to_create(
        &self,
        topic: &str,
        spec: &TopicSpec,
        always: Option<Asking>,
    ) -> Result<Offer, Refusal> {
        let failed = |fault| Refusal { code: Code::Fail, fault };
        let idle = self.metadata.lock().take();
        let new = || Metadata::new(&self.cluster, REQUEST_TIMEOUT);
        let mut metadata = idle.map_or_else(new, Ok).map_err(failed)?;
        let outcome = negotiate(spec, |offer, asking| {
            let asking = always.unwrap_or(asking);
            match metadata.create_topic(topic, spec, offer, asking).map_err(failed)? {
                (Code::NoError, _) => Ok(()),
                (code, words) => {
                    let doing = format!("cannot create topic {topic} ({})", described(offer, spec));
                    tracing::debug!("{doing}: {code}: {words}");
                    let reason = format!("{code}: {words}");
                    let reason = reason.trim_end_matches([':', ' ']);
                    let fault = self.cluster.explain(&doing, None, code, reason);
                    let fault = match creation_fix(topic, code) {
                        Some(fix) => Fault::refused(fault.what, fix),
                        None => fault,
                    };
                    Err(Refusal { code, fault })
                }
            }
        });
        *self.metadata.lock() = Some(metadata);
        outcome
    }
}

impl Drop for Topics {
    fn drop(&mut self) {
        self.hang_up();
    }
}

fn described(offer: &Offer, spec: &TopicSpec) -> String {
    let settings = listed(&offer.settings(spec));
    format!("{}{}{settings}", offer.shape(), if settings.is_empty() { "" } else { ", " })
}

/// For the codes that mean something else in the answer to another request.
fn creation_fix(topic: &str, code: Code) -> Option<&'static str> {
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
        _ => is_negotiable(code).then_some(
            "correct [kafka] partitions, replication or topic_config, or create the topic yourself",
        ),
    }
}

fn options() -> AdminOptions {
    AdminOptions::new()
        .request_timeout(Some(REQUEST_TIMEOUT))
        .operation_timeout(Some(REQUEST_TIMEOUT))
}
