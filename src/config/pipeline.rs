//! A pipeline's checked settings, one struct for each section. `settings` says what each key means.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::kafka::topic;
use super::kind::choice;
use super::reader::KeyReader;
use super::unused::{self, Sender, unused_properties};
use super::{Columns, Flatten, RecordSettings, RegistrySettings, Routing, RoutingRule};
use super::{Kafka, Mysql, Oversize, TableFilter};
use crate::identity::Identity;
use crate::model::{Fault, Operation, shell_word};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Pipeline {
    pub path: PathBuf,
    pub identity: Identity,
    pub mysql: Mysql,
    pub capture: CaptureSettings,
    pub snapshot: Snapshot,
    pub signal_topic: Option<String>,
    pub repair: super::RepairSettings,
    pub start: Option<super::FirstStart>,
    pub kafka: Kafka,
    pub records: RecordSettings,
    /// Present if the format of keys or values needs one.
    pub registry: Option<RegistrySettings>,
    pub columns: Columns,
    pub routing: Routing,
    pub flatten: Option<Flatten>,
    pub transforms: super::Transforms,
    pub retry: RetrySettings,
    /// Each setting that has no effect. None names its line, which may move while nothing changes.
    pub unused: Vec<Fault>,
}

impl Pipeline {
    /// The topics that it writes besides its tables' and its state.
    pub(crate) fn side_topics(&self) -> impl Iterator<Item = &str> {
        let Self { kafka, records, .. } = self;
        let topics = [
            (&kafka.dead_letter_topic, kafka.oversize == Oversize::DeadLetter),
            (&records.transaction_topic, records.transaction_metadata),
            (&records.heartbeat_topic, records.heartbeat.is_some()),
            (&kafka.topic_prefix, records.schema_changes),
        ];
        topics.into_iter().filter(|(_, is_used)| *is_used).map(|(topic, _)| topic.as_str())
    }

    /// Differs when a setting other than a secret does, wherever the file is.
    pub(crate) fn fingerprint(&self) -> u64 {
        let settings = Self { path: PathBuf::new(), ..self.clone() };
        twox_hash::XxHash64::oneshot(0, format!("{settings:?}").as_bytes())
    }

    /// Whether a table's records may go to another topic than the one that its name gives.
    pub(crate) fn may_route(&self) -> bool {
        !self.routing.rules.is_empty()
            || self.transforms.steps.iter().any(|step| step.kind.routes())
    }

    /// Neither a flattened record nor Maxwell's or Canal's has a way to say that a table was emptied.
    pub(crate) fn sends_truncates(&self) -> bool {
        !self.records.skips(Operation::Truncate)
            && !self.records.prints_values(false)
            && self.flatten.is_none()
    }

    pub(crate) fn moved_ids(&self) -> Option<crate::model::MovedIds> {
        self.registry.as_ref()?.moved_ids
    }

    /// What a command needs to find this pipeline: the file, and the iteration if it has one.
    pub(crate) fn arguments(&self) -> String {
        let file = shell_word(&self.path.to_string_lossy());
        match self.identity.iteration() {
            "" => file,
            value if value.starts_with('-') => format!("{file} --iteration={}", shell_word(value)),
            value => format!("{file} --iteration {}", shell_word(value)),
        }
    }

    /// All that is logged inside it names the pipeline, and has its commands made ready.
    pub(crate) fn span(&self) -> tracing::Span {
        tracing::error_span!("pipeline", pipeline = %self.identity, arguments = self.arguments())
    }

    /// For a fault that is told outside the span.
    pub(crate) fn advise(&self, fault: Fault) -> Fault {
        Fault { fix: fault.fix.naming(&self.arguments()).into(), ..fault }
    }

    pub(super) fn read(file: &KeyReader, identity: Identity) -> Result<Self, Fault> {
        let mysql = Mysql::read(file, &identity)?;
        let mut kafka = Kafka::read(file, &identity)?;
        let mut unused = kafka.take_settings_from_properties(file);
        unused.extend(unused_properties(&kafka.properties, Sender::Pipeline, kafka.compression)?);
        let records = RecordSettings::read(file, &kafka)?;
        let flatten = Flatten::read(file)?;
        let mut pipeline = Self {
            path: file.file().to_owned(),
            mysql,
            capture: CaptureSettings {
                filter: TableFilter::read(file)?,
                skip_transactions: file
                    .list("capture.skip_transactions", |text| Ok(text.into()))?,
                gtid_sources: super::GtidSources::read(file)?,
                spill_dir: file.optional("capture.spill_dir")?,
            },
            snapshot: Snapshot {
                mode: file.get("snapshot.mode")?,
                chunk_rows: file.get("snapshot.chunk_rows")?,
                readers: file.get("snapshot.readers")?,
                max_rows_per_second: file.optional("snapshot.max_rows_per_second")?,
                scope: Arc::new(super::SnapshotScope::read(file)?),
            },
            signal_topic: topic(file, "signals.topic")?,
            repair: super::RepairSettings::read(file)?,
            start: super::FirstStart::read(file)?,
            kafka,
            registry: RegistrySettings::read(file, &records)?,
            records,
            columns: Columns::read(file)?,
            routing: Routing { rules: file.rules("routing.rules", RoutingRule::read)? },
            transforms: super::Transforms::read(file, flatten.as_ref())?,
            flatten,
            retry: RetrySettings {
                give_up_after: file.optional("retry.give_up_after")?,
                max_backoff: file.get("retry.max_backoff")?,
            },
            identity,
            unused,
        };
        if pipeline.records.envelope != super::EnvelopeKind::Debezium && pipeline.flatten.is_some()
        {
            let what = "does not go with [flatten], which takes Debezium's envelope apart";
            return Err(file.fault("records.envelope", what, "keep one or the other"));
        } else if pipeline.records.envelope != super::EnvelopeKind::Debezium
            && !pipeline.transforms.is_empty()
        {
            let what =
                "does not go with [transforms] or [outbox], which start from Debezium's envelope";
            return Err(file.fault("records.envelope", what, "keep one or the other"));
        }
        pipeline.unused.extend(unused::keys(file, &pipeline)?);
        Ok(pipeline)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct CaptureSettings {
    pub filter: TableFilter,
    pub skip_transactions: Vec<String>,
    pub gtid_sources: super::GtidSources,
    pub spill_dir: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Snapshot {
    pub mode: SnapshotMode,
    pub chunk_rows: usize,
    pub readers: usize,
    pub max_rows_per_second: Option<usize>,
    pub scope: Arc<super::SnapshotScope>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct RetrySettings {
    pub give_up_after: Option<Duration>,
    pub max_backoff: Duration,
}

choice!(SnapshotMode: Initial, Never, Only);
