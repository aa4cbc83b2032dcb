//! The Kafka side of a pipeline: its topics, its state, and taking both over. Every call blocks.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::topic_spec::{KEEP_ALL, has_default_compaction, topic_spec};
use crate::config::{Delivery, Kafka, Pipeline, Sender};
use crate::engine::{ReadyTopic, ReadyTopics, WantedTopic};
use crate::format::start_of_topics;
use crate::kafka::state::{Mailbox, StateTopic, StateWriter};
use crate::kafka::{
    Cluster, FoundTopic, Hanging, KnownProducer, Metadata, TopicSettings, Topics,
    USUAL_RECORD_LIMIT, Writer, WriterSettings,
};
use crate::metrics::Metrics;
use crate::model::{Cause, FRAMING_BYTES, Fault, Request, TopicKind, Warning};
use crate::state::{Owner, State, Stop, TopicUuids};

/// With its framing, this fits the default limit of brokers before 2.5 too.
const USUAL_BATCH_BYTES: usize = 999_000;
const PROBE_PATIENCE: Duration = Duration::from_secs(10);
const METADATA_PATIENCE: Duration = Duration::from_secs(4);
const USUAL_ID_LIFETIME: Duration = Duration::from_secs(7 * 86_400);

pub(crate) fn cluster(config: &Pipeline) -> Result<Cluster, Fault> {
    Ok(Cluster {
        brokers: config.kafka.require_brokers()?.to_owned(),
        client_id: config.identity.client_id(),
        sender: Sender::Pipeline,
        properties: config.kafka.properties.reveal()?,
    })
}

pub(crate) struct Destination {
    pub(super) config: Pipeline,
    pub topics: Topics,
    state_topic: String,
    state_settings: OnceLock<TopicSettings>,
    /// Absent while it is in use, and after a failure: a new one reads its secrets again.
    metadata: Mutex<Option<Metadata>>,
}

impl Destination {
    pub(crate) fn reach(config: Pipeline) -> Result<Self, Fault> {
        Self::reach_since(Instant::now(), config)
    }

    /// What another pipeline has found out about the cluster after `asked` holds for this one too.
    pub(crate) fn reach_since(asked: Instant, config: Pipeline) -> Result<Self, Fault> {
        let (cluster, state_topic) = (cluster(&config)?, config.identity.state_topic());
        let patience = config.kafka.connect_for.clamp(PROBE_PATIENCE / 5, PROBE_PATIENCE);
        cluster.reach_since(asked, &state_topic, patience)?;
        let topics = Topics::new(&cluster);
        let (state_settings, metadata) = Default::default();
        Ok(Self { config, topics, state_topic, state_settings, metadata })
    }

    pub(crate) fn state_topic(&self) -> StateTopic<'_> {
        StateTopic { topics: &self.topics, name: &self.state_topic }
    }

    /// The stored state, without disturbing a copy that runs. Empty if the pipeline never has.
    pub(crate) fn read_state(&self) -> Result<State, Fault> {
        match self.topics.partitions(&self.state_topic)? {
            Some(_) => self.state_topic().peek(),
            None => Ok(State::default()),
        }
    }

    pub(super) fn last_claim(&self) -> Result<Option<Owner>, Fault> {
        self.ensure_state_topic()?;
        self.state_topic().last_claim()
    }

    /// Fences any other copy, then reads the state. `is_first` until this process has claimed it.
    pub(super) fn fence(
        &self,
        is_first: bool,
        smallest_limit: usize,
        metrics: Arc<Metrics>,
        abandon: CancellationToken,
    ) -> Result<(StateWriter, State), Fault> {
        let settings = self.ensure_state_topic()?;
        let topic = self.state_topic();
        let doubt =
            || topic.lengthen_retention(settings).or(topic.unconfirmed_compaction(settings));
        if is_first && let Some(fault) = doubt() {
            metrics.warn_once(Warning::ServerSetting, &self.state_topic, || fault);
        }
        let limit = settings.record_limit().unwrap_or(USUAL_RECORD_LIMIT).min(smallest_limit);
        let (span, stalls) = (tracing::Span::current(), Arc::clone(&metrics));
        let settings = WriterSettings {
            cluster: self.topics.cluster.clone(),
            kafka: (&self.config.kafka).into(),
            transactional_id: self.config.identity.transactional_id(),
            batch_bytes: self.batch_bytes(limit),
            on_stall: Arc::new(move |fault| span.in_scope(|| stalls.stalled(fault))),
            abandon,
        };
        // The fence makes Kafka forget how the last transaction ended, so it waits for a leader.
        self.topics.offsets(&self.state_topic, 0)?;
        let mut writer =
            if is_first { self.open_first_writer(&settings) } else { Writer::open(settings) }?;
        let warn =
            |topic: &str, fault| metrics.warn(Warning::HangingTransaction, topic, 1, || fault);
        let kafka @ Kafka { delivery, .. } = &self.config.kafka;
        let (prefix, index) = (start_of_topics(kafka), self.config.identity.index_topic());
        let usual = |topic: &str| topic.starts_with(&prefix) || topic == index;
        let mut state = match *delivery == Delivery::ExactlyOnce {
            true => Hanging::of(&mut writer, &warn)?.settle_and_read(
                &topic,
                &usual,
                self.config.repair.enabled,
            )?,
            false => topic.read()?,
        };
        topic.recall_producers(&mut state)?;
        Ok((StateWriter::new(writer, &self.state_topic, state.take_ledger()), state))
    }

    /// Leaves requests for the pipeline, which need not ever have run.
    pub(crate) fn post(&self, requests: &[Request]) -> Result<(), Fault> {
        self.state_topic().ensure(self.config.kafka.replication)?;
        self.state_topic().post(requests)
    }

    /// What Kafka knows of the pipeline's transactional id.
    pub(super) fn transactional_producer(&self) -> Result<Option<KnownProducer>, Fault> {
        self.with_metadata(|it| it.producer_of(&self.config.identity.transactional_id()))
    }

    /// How long Kafka remembers a transactional id that is not used.
    pub(super) fn transactional_id_lifetime(&self) -> Result<Duration, Fault> {
        let settings = self.topics.broker_settings().unwrap_or_default();
        let millis = settings.get("transactional.id.expiration.ms").and_then(|it| it.parse().ok());
        Ok(millis.map_or(USUAL_ID_LIFETIME, Duration::from_millis))
    }

    pub(crate) fn cluster_id(&self) -> Result<Option<String>, Fault> {
        self.with_metadata(Metadata::cluster_id)
    }

    /// Those of the `expected` topics and of the `others` that exist.
    pub(crate) fn uuids(
        &self,
        expected: &TopicUuids,
        others: &[String],
    ) -> Result<TopicUuids, Fault> {
        self.with_metadata(|metadata| metadata.uuids(expected, others))
    }

    pub(super) fn has_topic(&self, topic: &str) -> Result<bool, Fault> {
        Ok(self.topics.partitions(topic)?.is_some())
    }

    /// `None` withdraws it. A state topic that is gone is not made for this.
    pub(super) fn store_stop(&self, stop: Option<&Stop>) -> Result<(), Fault> {
        match self.has_topic(&self.state_topic)? {
            true => self.state_topic().store_stop(stop),
            false => Ok(()),
        }
    }

    /// Whether a copy of the pipeline answers.
    pub(super) fn ping(&self) -> Result<bool, Fault> {
        Ok(self.read_state()?.owner.is_some() && self.state_topic().ping()?)
    }

    pub(super) fn mailbox(&self, offset: i64) -> Result<Mailbox, Fault> {
        Mailbox::open(&self.topics.cluster, &self.state_topic, offset)
    }

    /// Brokers that cannot run transactions do not say so: they ask the client to try again. So
    /// they get as long as brokers that have never answered.
    fn open_first_writer(&self, settings: &WriterSettings) -> Result<Writer, Fault> {
        let (began, kafka) = (Instant::now(), &self.config.kafka);
        loop {
            let fault = match Writer::open(settings.clone()) {
                Err(fault) if fault.cause == Cause::Unavailable => fault,
                outcome => return outcome,
            };
            if kafka.delivery != Delivery::ExactlyOnce || settings.abandon.is_cancelled() {
                return Err(fault);
            }
            // A pipeline that has run here before meets an outage, which is waited out as any other.
            if self.topics.offsets(&self.state_topic, 0)?.end > 0 {
                return Err(fault);
            }
            if began.elapsed() >= kafka.connect_for {
                let what = format!(
                    "Kafka at {} answers, but has not started a transaction in {:.0?} ([kafka] delivery = \
                     \"exactly-once\", connect_for = {:?})",
                    self.topics.cluster.brokers,
                    began.elapsed(),
                    kafka.connect_for
                );
                return Err(Fault::refused(what, fault.fix));
            }
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    /// Creates those that are missing and may be created, and gives those that exist. Only the
    /// first is needed: any other is left out if it meets trouble.
    pub(super) fn ensure_topics(
        &self,
        wanted: &[WantedTopic],
        metrics: &Metrics,
    ) -> Result<ReadyTopics, Fault> {
        let spec = |it: &WantedTopic| topic_spec(&self.config.kafka, &it.name, it.kind);
        let Some(first) = wanted.first() else { return Ok(ReadyTopics::new()) };
        let (topic, topics, figures) = (&first.name, &self.topics, metrics.figures());
        // A table's topic is known by its id, which tells more.
        let was_written =
            figures.by_topic.contains_key(topic) && !figures.topic_tables.contains_key(topic);
        drop(figures);
        if was_written && first.may_create && topics.create_if_missing(topic, &spec(first))? {
            let fix = "stop a pipeline before deleting a topic that it writes to";
            metrics.warn(Warning::TopicDeleted, topic, 1, || {
                Fault::refused(
                    format!("topic {topic} was deleted while the pipeline ran: it is created again, without its earlier records"),
                    fix,
                )
            });
        }
        let specs = Vec::from_iter(wanted.iter().map(|it| it.may_create.then(|| spec(it))));
        let named = wanted.iter().zip(&specs).map(|(it, spec)| (&*it.name, spec.as_ref()));
        let found = topics.ensure_all(&Vec::from_iter(named))?;
        if let Some(index) = found.get(topic).filter(|_| first.kind == TopicKind::Index) {
            StateTopic { topics, name: topic }
                .refuse_deletion(&index.settings, "the cascade index")?;
        }
        let ready = |(name, FoundTopic { id, settings }): (String, FoundTopic)| {
            let limit = self.record_limit(&name, &settings, metrics);
            (name, ReadyTopic { id, limit, is_compacted: settings.is_compacted() })
        };
        Ok(found.into_iter().map(ready).collect())
    }

    fn record_limit(&self, topic: &str, settings: &TopicSettings, metrics: &Metrics) -> usize {
        settings.record_limit().unwrap_or_else(|| {
            metrics.warn_once(Warning::ServerSetting, "topic settings", || {
                Fault::refused(
                    format!("cannot read the size limit of topic {topic}, and assumes {USUAL_RECORD_LIMIT} bytes"),
                    match settings.0.is_empty() && self.topics.brokers_tell_settings() {
                        true => "grant this principal DescribeConfigs on its topics",
                        false => "nothing, unless the service takes less: its brokers do not tell",
                    },
                )
            });
            USUAL_RECORD_LIMIT
        })
    }

    /// Ends the topic's compaction if binwake chose it, and tells whether the topic is without one
    /// now. One whose settings may not be read is taken to be.
    pub(super) fn admit_null_keys(&self, topic: &str, metrics: &Metrics) -> Result<bool, Fault> {
        let settings = self.topics.settings(topic)?;
        if !settings.is_compacted() {
            return Ok(true);
        }
        if !has_default_compaction(self.config.kafka.config_of(topic), &settings) {
            return Ok(false);
        }
        let change = |to: &[(&str, &str)]| {
            let changes = Vec::from_iter(to.iter().map(|&(name, value)| (name, Some(value))));
            self.topics.change_settings(topic, &changes)
        };
        if !change(KEEP_ALL[0])? && !change(KEEP_ALL[1])? {
            return Ok(false);
        }
        metrics.warn(Warning::Keyless, topic, 1, || {
            Fault::refused(
                format!(
                    "topic {topic} gets records that have no key of their own, so it is no longer \
                     compacted, and keeps every record (cleanup.policy=delete, retention.ms=-1)"
                ),
                "leave room for it on the brokers. Compaction would remove those records, such as \
                 truncate events and the rows of a table without a unique key",
            )
        });
        Ok(true)
    }

    /// The largest batch to send when no topic's limit is below `limit`.
    pub(super) fn batch_bytes(&self, limit: usize) -> usize {
        let wanted =
            self.topics.cluster.property("batch.size").and_then(|value| value.parse().ok());
        wanted.unwrap_or(USUAL_BATCH_BYTES).min(limit.saturating_sub(FRAMING_BYTES)).max(1)
    }

    pub(super) fn hang_up(&self) {
        self.topics.hang_up();
        if let Some(metadata) = &mut *self.metadata.lock() {
            metadata.hang_up();
        }
    }

    /// Only once, so that a fence follows the look at the last claim closely.
    fn ensure_state_topic(&self) -> Result<&TopicSettings, Fault> {
        if let Some(settings) = self.state_settings.get() {
            return Ok(settings);
        }
        let settings = self.state_topic().ensure(self.config.kafka.replication)?;
        Ok(self.state_settings.get_or_init(|| settings))
    }

    pub(super) fn with_metadata<T>(
        &self,
        call: impl FnOnce(&mut Metadata) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let slot = || self.metadata.lock();
        let idle = slot().take();
        let new = || Metadata::new(&cluster(&self.config)?, METADATA_PATIENCE);
        let mut metadata = idle.map_or_else(new, Ok)?;
        call(&mut metadata).inspect(|_| *slot() = Some(metadata))
    }
}
