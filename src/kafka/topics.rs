//! Finds, creates and describes topics. Every call blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use futures_executor::block_on;
use parking_lot::Mutex;
use rdkafka::admin::{
    AdminClient, AdminOptions, ConfigEntry, ConfigSource, NewTopic, OwnedResourceSpecifier,
    ResourceSpecifier, TopicReplication,
};
use rdkafka::error::RDKafkaErrorCode as Code;

use super::Metadata;
use super::client::{Cluster, Observer, drop_in_background};
use super::replicas::{Accepted, Replicas, TopicSpec};
use crate::model::Fault;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
/// How long a broker may take to hear of a new topic or setting.
const PROPAGATION: Duration = Duration::from_secs(5);
/// Kafka's default `max.message.bytes`.
pub(crate) const USUAL_RECORD_LIMIT: usize = 1_048_588;

/// Offsets, by partition.
pub(super) type Spans = BTreeMap<i32, Range<i64>>;

/// A topic's settings. Empty where this principal may not read them.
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
}

impl Topics {
    pub(crate) fn new(cluster: &Cluster) -> Self {
        Self { cluster: cluster.clone(), admin: Mutex::default(), is_denied_settings: false.into() }
    }

    pub(crate) fn hang_up(&self) {
        if let Some(admin) = self.admin.lock().take() {
            drop_in_background(admin);
        }
        self.is_denied_settings.store(false, Ordering::Relaxed);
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
        self.create_if_missing(topic, spec)?;
        self.settings(topic)
    }

    /// Whether this call created the topic.
    pub(crate) fn create_if_missing(&self, topic: &str, spec: &TopicSpec) -> Result<bool, Fault> {
        if self.partitions(topic)?.is_some() {
            return Ok(false);
        }
        let is_new = match self.ask_to_create(topic, spec, &options())? {
            Ok(accepted) => {
                self.tell_of_creation(topic, spec, accepted);
                true
            }
            Err((Code::TopicAlreadyExists, _)) => false,
            Err((_, fault)) => return Err(fault),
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
        Ok(is_new)
    }

    pub(crate) fn settings(&self, topic: &str) -> Result<TopicSettings, Fault> {
        let doing = format!("cannot read the settings of topic {topic}");
        // The client library drops a resource's error, so a refusal and a broker that has not
        // heard of a new topic yet both read as no settings. Only the second passes.
        let deadline = Instant::now() + PROPAGATION;
        loop {
            let settings =
                TopicSettings::of(self.entries(ResourceSpecifier::Topic(topic), &doing)?);
            if !settings.0.is_empty() {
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
    ) -> Result<Option<Accepted>, Fault> {
        match self.ask_to_create(topic, spec, &options().validate_only(true))? {
            Ok(accepted) => Ok(Some(accepted)),
            Err((Code::TopicAlreadyExists, _)) => Ok(Some(Accepted::wanted_by(spec))),
            Err((Code::TopicAuthorizationFailed, _)) => Ok(None),
            Err((_, fault)) => Err(fault),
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
            Code::TopicAuthorizationFailed
            | Code::PolicyViolation
            | Code::InvalidConfig
            | Code::UnsupportedVersion => return Ok(false),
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
        let resources = block_on(self.admin()?.describe_configs([&of], &options()))
            .map_err(|error| self.cluster.fault_from(doing, &error))?;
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

    fn tell_of_creation(&self, topic: &str, spec: &TopicSpec, accepted: Accepted) {
        /// What is said of a cluster is said once, however many topics and pipelines it has.
        static WARNED: Mutex<BTreeSet<(String, String)>> = Mutex::new(BTreeSet::new());
        tracing::info!("created topic {topic} ({})", shape(spec, accepted.replicas));
        for Fault { what, fix, .. } in accepted.shortfalls(spec) {
            if WARNED.lock().insert((self.cluster.brokers.clone(), what.clone())) {
                tracing::warn!(fix, "{what}");
            }
        }
    }

    /// Gives Kafka's answer: what it has accepted, or why it refuses the topic.
    fn ask_to_create(
        &self,
        topic: &str,
        spec: &TopicSpec,
        options: &AdminOptions,
    ) -> Result<Result<Accepted, (Code, Fault)>, Fault> {
        let mut asked = Accepted::wanted_by(spec);
        loop {
            let replicas = asked.replicas;
            let mut request =
                NewTopic::new(topic, spec.partitions, TopicReplication::Fixed(replicas.count));
            let configured = asked.settings(spec).map(|(name, value)| (&**name, &**value));
            request.config = configured.chain(replicas.setting()).collect();
            let doing = format!(
                "cannot create topic {topic} ({}, settings {:?})",
                shape(spec, replicas),
                spec.config
            );
            let results = block_on(self.admin()?.create_topics([&request], options))
                .map_err(|error| self.cluster.fault_from(&doing, &error))?;
            let Some((_, code)) = results.into_iter().find_map(Result::err) else {
                return Ok(Ok(asked));
            };
            match asked.after_refusal(spec, code) {
                Some(less) => asked = less,
                None => return Ok(Err((code, self.cluster.refusal(&doing, code)))),
            }
        }
    }
}

impl Drop for Topics {
    fn drop(&mut self) {
        self.hang_up();
    }
}

fn shape(spec: &TopicSpec, replicas: Replicas) -> String {
    format!("{} partitions, replication {}", spec.partitions, replicas.count)
}

fn options() -> AdminOptions {
    AdminOptions::new()
        .request_timeout(Some(REQUEST_TIMEOUT))
        .operation_timeout(Some(REQUEST_TIMEOUT))
}
