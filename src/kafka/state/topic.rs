//! A state topic, for all but its commits: its settings, reading it, and leaving requests. Every
//! call blocks.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use super::read::{SILENCE_LIMIT, compact};
use crate::kafka::fetcher::Isolation::{ReadCommitted, ReadUncommitted};
use crate::kafka::scan::MARKER_PATIENCE;
use crate::kafka::{
    BatchHeaders, Need, Observer, SERVICE_RECORD_LIMITS, TopicSettings, TopicSpec, Topics,
    UNTIERED, Wish,
};
use crate::model::{Fault, Request};
use crate::state::{Owner, PING, Producers, State, StateWrite, Stop, requests};

/// What release 0.1.0 gave its state topics.
const SHORT_RETENTION: (&str, &str) = ("delete.retention.ms", "600000");
const DELIVERY_PATIENCE: Duration = Duration::from_secs(30);
const PING_POLL: Duration = Duration::from_millis(250);
const PING_PATIENCE: Duration = Duration::from_secs(10);
/// Kafka may be why the pipeline stops, and the process is not to linger.
const STOP_PATIENCE: Duration = Duration::from_secs(5);

pub(crate) struct StateTopic<'a> {
    pub topics: &'a Topics,
    pub name: &'a str,
}

impl StateTopic<'_> {
    pub(crate) fn spec(replication: Option<i32>) -> TopicSpec {
        Self::spec_with_dirty_ratio(replication, "0.05")
    }

    pub(crate) fn spec_with_dirty_ratio(replication: Option<i32>, ratio: &str) -> TopicSpec {
        const COMPACTED: (&str, &str) = ("cleanup.policy", "compact");
        let wishes = vec![
            Wish::new(Need::Required, &[&[COMPACTED], &[COMPACTED, UNTIERED]]),
            // The active segment is never compacted, and all of it is read at each start. The
            // second values are the least that Confluent Cloud takes.
            Wish::tuning("segment.bytes", [16 << 20, 50 << 20]),
            Wish::tuning("segment.ms", [600_000, 14_400_000]),
            Wish::tuning(
                "max.message.bytes",
                [16_000_000].into_iter().chain(SERVICE_RECORD_LIMITS),
            ),
            Wish::tuning("min.compaction.lag.ms", [0]),
            Wish::tuning("min.cleanable.dirty.ratio", [ratio]),
        ];
        TopicSpec { partitions: 1, replication, wishes, ..TopicSpec::default() }
    }

    pub(crate) fn ensure(&self, replication: Option<i32>) -> Result<TopicSettings, Fault> {
        let settings = self.topics.ensure(self.name, &Self::spec(replication))?;
        self.require_compaction(&settings).map(|()| settings)
    }

    pub(crate) fn require_compaction(&self, settings: &TopicSettings) -> Result<(), Fault> {
        if settings.0.is_empty() && self.topics.brokers_tell_settings() {
            let what = format!("cannot read the cleanup.policy of state topic {}", self.name);
            return Err(Fault::refused(what, "grant this principal DescribeConfigs on that topic"));
        }
        self.refuse_deletion(settings, "the checkpoint")
    }

    /// For settings that have passed [`Self::require_compaction`].
    pub(crate) fn unconfirmed_compaction(&self, settings: &TopicSettings) -> Option<Fault> {
        settings.get("cleanup.policy").is_none().then(|| {
            Fault::refused(
                format!(
                    "the brokers do not tell whether state topic {} is compacted. If it is not, \
                     they will delete the checkpoint",
                    self.name
                ),
                "see with the service's own tools that it is, and that its records do not expire",
            )
        })
    }

    /// `kept` is what the topic is for. Settings that may not be read pass.
    pub(crate) fn refuse_deletion(
        &self,
        settings: &TopicSettings,
        kept: &str,
    ) -> Result<(), Fault> {
        let name = self.name;
        match settings.get("cleanup.policy") {
            Some("compact") | None => Ok(()),
            Some(policy) => Err(Fault::refused(
                format!(
                    "state topic {name} has cleanup.policy={policy}, so Kafka would delete {kept}"
                ),
                self.how_to_set("cleanup.policy=compact"),
            )),
        }
    }

    fn how_to_set(&self, setting: &str) -> String {
        format!(
            "run kafka-configs.sh --bootstrap-server {} --alter --topic {} --add-config {setting}",
            self.topics.cluster.brokers, self.name
        )
    }

    /// A replica that is away for longer than tombstones are kept never learns of them.
    pub(crate) fn short_retention(&self, settings: &TopicSettings) -> Option<Fault> {
        let ((setting, value), name) = (SHORT_RETENTION, self.name);
        (settings.get(setting) == Some(value)).then(|| {
            Fault::refused(
                format!(
                    "state topic {name} keeps tombstones for only 10 minutes, so a broker that is \
                     away for longer can bring back what was deleted from the state"
                ),
                format!(
                    "a start puts that right if this principal has AlterConfigs on the topic. Else {}",
                    self.how_to_set(&format!("{setting}=86400000"))
                ),
            )
        })
    }

    /// Gives what is wrong with the retention if it cannot be put right.
    pub(crate) fn lengthen_retention(&self, settings: &TopicSettings) -> Option<Fault> {
        let (fault, setting) = (self.short_retention(settings)?, SHORT_RETENTION.0);
        if !self.topics.remove_setting(self.name, setting).unwrap_or(false) {
            return Some(fault);
        }
        tracing::info!("state topic {} has the brokers' {setting} from now on", self.name);
        None
    }

    /// All that was committed when the call began. It waits out a transaction that is open, so a
    /// pipeline fences its predecessor first.
    pub(crate) fn read(&self) -> Result<State, Fault> {
        let (records, end) = compact(self.topics, self.name, ReadCommitted, SILENCE_LIMIT)?;
        records.state(self.name, end)
    }

    /// The same, but it ends at a transaction that stays open, as a killed pipeline's does.
    pub(crate) fn peek(&self) -> Result<State, Fault> {
        let (records, end) = compact(self.topics, self.name, ReadCommitted, MARKER_PATIENCE)?;
        records.state(self.name, end)
    }

    /// For a state of release 0.1.0, which stored none: the producers of its own records.
    pub(crate) fn recall_producers(&self, state: &mut State) -> Result<(), Fault> {
        if state.producers.is_some() || state.may_be_lost() {
            return Ok(());
        }
        let offsets = self.topics.offsets(self.name, 0)?;
        let ids = BatchHeaders::new(&self.topics.cluster)?.producers_in(self.name, 0, offsets)?;
        state.producers = Some(Producers { ids, ..Producers::default() });
        Ok(())
    }

    /// Who claimed the pipeline last, even in a transaction still open. This fences nobody.
    pub(crate) fn last_claim(&self) -> Result<Option<Owner>, Fault> {
        let (records, _) = compact(self.topics, self.name, ReadUncommitted, SILENCE_LIMIT)?;
        records.owner(self.name)
    }

    /// Blocks until Kafka has them. The topic must exist.
    pub(crate) fn post(&self, requests: &[Request]) -> Result<(), Fault> {
        let writes = requests::post(requests, Timestamp::now(), fastrand::u32(..))?;
        self.send(&writes, DELIVERY_PATIENCE)
    }

    /// `None` withdraws it. The topic must exist.
    pub(crate) fn store_stop(&self, stop: Option<&Stop>) -> Result<(), Fault> {
        self.send(&[requests::stop(stop)?], STOP_PATIENCE)
    }

    /// Leaves a request for nothing, and says whether a pipeline took it. The topic must exist.
    pub(crate) fn ping(&self) -> Result<bool, Fault> {
        let id = format!("{PING}{:08x}", fastrand::u32(..));
        self.send(&[requests::ping(&id)?], DELIVERY_PATIENCE)?;
        let began = Instant::now();
        while began.elapsed() < PING_PATIENCE {
            std::thread::sleep(PING_POLL);
            // Even a transaction that is still open counts as having deleted it.
            if !compact(self.topics, self.name, ReadUncommitted, SILENCE_LIMIT)?.0.has_request(&id)
            {
                return Ok(true);
            }
        }
        self.send(&[requests::withdraw(&id)?], DELIVERY_PATIENCE).map(|()| false)
    }

    fn send(&self, writes: &[StateWrite], patience: Duration) -> Result<(), Fault> {
        let doing = format!("cannot write to state topic {}", self.name);
        let millis = patience.as_millis().to_string();
        let required = [
            ("enable.idempotence", "true"),
            ("message.timeout.ms", millis.as_str()),
            ("message.max.bytes", "16000000"),
        ];
        let producer: Arc<BaseProducer<Observer>> =
            self.topics.cluster.client(&[], &required, Observer::default())?;
        for (key, value) in writes.iter().filter_map(StateWrite::record) {
            let mut record = BaseRecord::to(self.name).partition(0).key(key);
            record.payload = value;
            producer
                .send(record)
                .map_err(|(error, _)| self.topics.cluster.fault_from(&doing, &error))?;
        }
        let flushed = producer.flush(patience * 2);
        let lost = producer.context().seen().undelivered.map(|lost| lost.code);
        match lost.or(flushed.err().map(|_| Code::MessageTimedOut)) {
            Some(code) => Err(self.topics.cluster.refusal(&doing, code)),
            None => Ok(()),
        }
    }
}
