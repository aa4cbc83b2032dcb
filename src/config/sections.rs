//! A pipeline's checked settings, one struct for each section. `settings` says what each key means.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::ValueEnum;

use super::document::Document;
use super::kind::{MIB, SECOND, choice};
use super::limits::{FileAllowance, LONGEST_KEY, MOST_ITERATIONS};
use super::reader::KeyReader;
use super::topics::{TopicGroup, TopicNaming, topic_config};
use super::unused::{self, Sender, is_set, unused, unused_properties, unused_property};
use super::{Address, Properties, Secret, TableFilter, TlsFiles, address, check_topic_name};
use super::{Columns, Flatten, RecordSettings, RegistrySettings, Routing, RoutingRule};
use crate::identity::{Identity, is_reserved_topic};
use crate::model::{Fault, Operation, shell_word};

/// Leaves room for the default dead-letter topic, and for short table names.
const LONGEST_TOPIC_PREFIX: usize = 200;
const LONGEST_STATE_TOPIC_PREFIX: usize = 200;
const PREFERRED_PARTITIONS: i32 = 6;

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

/// The file's pipelines, each with a reader whose templates see its identity.
pub(super) fn identities(document: &Document) -> Result<Vec<(Identity, KeyReader<'_>)>, Fault> {
    const FOR_EACH: &str = "pipeline.for_each";
    let file = KeyReader::new(document);
    if !file.is_written(FOR_EACH) {
        return Ok(vec![identify(file)?]);
    }
    if file.is_written("pipeline.iteration") {
        let what = "and pipeline.iteration are both set";
        return Err(file.fault(FOR_EACH, what, "keep one: each value is an iteration"));
    }
    // The values can use those parts of the identity that do not depend on them.
    let mut shared = file.clone();
    for part in ["namespace", "flow", "task"] {
        if let Ok(text) = identity_part(&shared, part) {
            shared.scope.identity.insert(part, text);
        }
    }
    let iterations = match file.is_array(FOR_EACH) {
        true => shared.texts(FOR_EACH)?,
        false => shared.list(FOR_EACH, |value| Ok(value.to_owned()))?,
    };
    if iterations.len() < file.items(FOR_EACH).len().max(1) {
        let fix = "give every pipeline a value, or remove the key for a single pipeline";
        return Err(file.fault(FOR_EACH, "is empty, or has an empty value", fix));
    }
    let count = iterations.len();
    if count > MOST_ITERATIONS {
        let what = format!("has {count} values, and the limit is {MOST_ITERATIONS}");
        return Err(file.fault(
            FOR_EACH,
            &what,
            "split the file, or capture more in each pipeline",
        ));
    }
    if iterations.iter().any(|iteration| iteration.len() > LONGEST_KEY) {
        return Err(file.fault(
            FOR_EACH,
            &format!("has a value of over {LONGEST_KEY} bytes"),
            "shorten it",
        ));
    }
    let identify_one = |iteration| {
        let mut file = file.clone();
        file.scope.allowance = Arc::new(FileAllowance::one_of(count));
        file.scope.identity.insert("iteration", iteration);
        identify(file)
    };
    iterations.into_iter().map(identify_one).collect()
}

/// One part may be a template of others, so each round renders those that it can.
fn identify(mut file: KeyReader) -> Result<(Identity, KeyReader), Fault> {
    let mut pending = vec!["iteration", "namespace", "flow", "task"];
    pending.retain(|part| !file.scope.identity.contains_key(part));
    while !pending.is_empty() {
        let (mut failed, mut first_fault) = (Vec::new(), None);
        for &part in &pending {
            match identity_part(&file, part) {
                Ok(text) => drop(file.scope.identity.insert(part, text)),
                Err(fault) => {
                    failed.push(part);
                    first_fault.get_or_insert(fault);
                }
            }
        }
        match first_fault {
            Some(fault) if failed == pending => return Err(fault),
            _ => pending = failed,
        }
    }
    let part = |name| file.scope.identity.get(name).map_or("", String::as_str);
    let mut identity =
        Identity::new(part("namespace"), part("flow"), part("task"), part("iteration"))?;
    if let Some(prefix) = file.parsed("kafka.state_topic_prefix", state_topic_prefix)? {
        identity.state_topic_prefix = prefix;
    }
    Ok((identity, file))
}

fn state_topic_prefix(text: &str) -> Result<String, String> {
    check_topic_name(text)?;
    if text.len() > LONGEST_STATE_TOPIC_PREFIX {
        return Err(format!("shorten it to {LONGEST_STATE_TOPIC_PREFIX} characters or fewer"));
    }
    Ok(text.to_owned())
}

fn identity_part(file: &KeyReader, part: &str) -> Result<String, Fault> {
    let name = format!("pipeline.{part}");
    let text: String = file.optional(&name)?.unwrap_or_default();
    if part != "iteration" && text.contains('|') {
        let fix = "take it out: `|` separates the parts of the identity";
        return Err(file.fault(&name, "may not hold `|`", fix));
    }
    if text.len() > LONGEST_KEY {
        return Err(file.fault(
            &name,
            &format!("is longer than {LONGEST_KEY} bytes"),
            "shorten it",
        ));
    }
    Ok(text)
}

/// Who a pipeline is to MySQL.
#[derive(Clone, Debug)]
pub(crate) struct Registration {
    pub identity: Identity,
    pub server_id: u32,
    pub server_id_source: ServerIdSource,
}

impl Registration {
    pub(super) fn read(file: &KeyReader, identity: Identity) -> Result<Self, Fault> {
        let (server_id, server_id_source) = match file.optional("mysql.server_id")? {
            Some(server_id) => (server_id, ServerIdSource::Configured),
            None => (identity.derived_server_id(), ServerIdSource::Derived),
        };
        Ok(Self { identity, server_id, server_id_source })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Mysql {
    /// Never empty. With a socket, there is one, which has its path as the host.
    pub hosts: Vec<Address>,
    pub socket: Option<PathBuf>,
    pub user: String,
    pub password: Secret,
    /// In place of the password.
    pub aws_iam: Option<super::AwsIam>,
    pub server_id: u32,
    pub server_id_source: ServerIdSource,
    pub ssl_mode: SslMode,
    pub tls: TlsFiles,
    pub resume_by: ResumeBy,
    /// Whether the log is read with the statements behind its rows.
    pub reads_queries: bool,
    pub timeout: Duration,
    pub connect_for: Duration,
}

impl Mysql {
    fn read(file: &KeyReader, identity: &Identity) -> Result<Self, Fault> {
        let port = file.get("mysql.port")?;
        let registration = Registration::read(file, identity.clone())?;
        let socket: Option<PathBuf> = file.optional("mysql.socket")?;
        let hosts = match &socket {
            Some(path) => vec![Address { host: path.display().to_string(), port: 0 }],
            None => file.list("mysql.host", |text| Address::parse(text, port))?,
        };
        let mysql = Self {
            hosts,
            socket,
            user: file.get("mysql.user")?,
            password: file.secret("mysql.password")?,
            aws_iam: super::AwsIam::read(file, port)?,
            server_id: registration.server_id,
            server_id_source: registration.server_id_source,
            ssl_mode: file.get("mysql.ssl_mode")?,
            tls: TlsFiles::read(file, "mysql")?,
            resume_by: file.get("mysql.resume_by")?,
            reads_queries: file.get("records.include_query")?,
            timeout: file.get("mysql.timeout")?,
            connect_for: file.get("mysql.connect_for")?,
        };
        if mysql.aws_iam.is_some() && !mysql.verifies_server() {
            let fix = "set ssl_mode = \"verify-identity\", and ssl_ca to RDS's authorities, which \
                       Amazon publishes as global-bundle.pem";
            return Err(file.fault(
                "mysql.auth",
                "would send a token to a server that TLS has not verified",
                fix,
            ));
        }
        Ok(mysql)
    }

    /// Whether TLS proves who the server is. Anyone can have a certificate from the system's
    /// authorities, so those prove nothing without the name.
    pub(crate) fn verifies_server(&self) -> bool {
        match self.ssl_mode {
            SslMode::Disabled | SslMode::Preferred => false,
            SslMode::Required | SslMode::VerifyCa => self.tls.names_authorities(),
            SslMode::VerifyIdentity => true,
        }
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
pub(crate) struct Kafka {
    /// Comma-separated, and empty when the file names none.
    pub brokers: String,
    pub topic_prefix: String,
    pub naming: TopicNaming,
    /// The identity has it too, but a reload must see it change.
    pub state_topic_prefix: String,
    pub partitions: i32,
    pub has_chosen_partitions: bool,
    pub replication: Option<i32>,
    pub delivery: Delivery,
    pub compression: Compression,
    pub topic_config: BTreeMap<String, String>,
    pub topic_groups: Vec<TopicGroup>,
    /// In bytes.
    pub buffer: usize,
    pub timeout: Duration,
    pub connect_for: Duration,
    pub oversize: Oversize,
    pub dead_letter_topic: String,
    pub properties: Properties,
}

impl Kafka {
    fn read(file: &KeyReader, identity: &Identity) -> Result<Self, Fault> {
        const PREFIX: &str = "kafka.topic_prefix";
        let written = topic(file, PREFIX)?;
        if written.as_ref().is_some_and(|prefix| prefix.len() > LONGEST_TOPIC_PREFIX) {
            let fix = format!("shorten it to {LONGEST_TOPIC_PREFIX} characters or fewer");
            return Err(file.fault(
                PREFIX,
                "leaves no room for the names of database and table",
                fix,
            ));
        }
        let topic_prefix = written.unwrap_or_else(|| identity.default_topic_prefix());
        let partitions = file.optional("kafka.partitions")?;
        let naming = TopicNaming::read(file)?;
        Ok(Self {
            brokers: file.list("kafka.brokers", address::broker)?.join(","),
            state_topic_prefix: identity.state_topic_prefix.clone(),
            partitions: partitions.unwrap_or(PREFERRED_PARTITIONS),
            has_chosen_partitions: partitions.is_some(),
            replication: file.optional("kafka.replication")?,
            delivery: file.get("kafka.delivery")?,
            compression: file.get("kafka.compression")?,
            topic_config: topic_config(file, "kafka.topic_config")?,
            topic_groups: file.rules("kafka.topic_groups", TopicGroup::read)?,
            buffer: file.get("kafka.buffer")?,
            timeout: file.get("kafka.timeout")?,
            connect_for: file.get("kafka.connect_for")?,
            oversize: file.get("kafka.oversize")?,
            dead_letter_topic: topic(file, "kafka.dead_letter_topic")?
                .unwrap_or_else(|| format!("{topic_prefix}{}dead-letters", naming.delimiter)),
            properties: Properties::read(file.items("kafka.properties"), &file.scope)?,
            topic_prefix,
            naming,
        })
    }

    /// binwake must know the values of these, so they become its own settings. Gives what that
    /// leaves unused.
    fn take_settings_from_properties(&mut self, file: &KeyReader) -> Vec<Fault> {
        let mut found = Vec::new();
        let mut replace = |key, property: &str| {
            let why = format!("the Kafka property `{property}` takes its place");
            found.extend(is_set(file, key).then(|| unused(key, &why)));
        };
        let properties = &mut self.properties;
        let number = |text: &str| text.parse::<u64>().ok();
        if let Some(codec) =
            properties.take("compression.type", |it| Compression::from_str(it, true).ok())
        {
            self.compression = codec;
            replace("kafka.compression", "compression.type");
        }
        if let Some(kibibytes @ 1..) = properties.take("queue.buffering.max.kbytes", number) {
            self.buffer = (kibibytes << 10).max(MIB) as usize;
            replace("kafka.buffer", "queue.buffering.max.kbytes");
        }
        let timeouts = ["transaction.timeout.ms", "message.timeout.ms"]
            .map(|name| Some((properties.take(name, number)?, name)));
        let shortest = timeouts.into_iter().flatten().filter(|(millis, _)| *millis > 0).min();
        if let Some((millis, name)) = shortest {
            self.timeout = Duration::from_millis(millis.max(SECOND));
            replace("kafka.timeout", name);
        }
        for (millis, name) in timeouts.into_iter().flatten() {
            let why = "there is one timeout, which is the shortest that is set and never endless";
            let is_used = shortest.is_some_and(|(used, _)| used == millis);
            found.extend((!is_used).then(|| unused_property(name, why)));
        }
        found
    }

    pub(crate) fn require_brokers(&self) -> Result<&str, Fault> {
        if self.brokers.is_empty() {
            return Err(Fault::invalid(
                "kafka.brokers is missing",
                "set it under [kafka], as in `brokers = \"127.0.0.1:9092\"`. \
                 To see the records without Kafka, use `binwake run --stdout`",
            ));
        }
        Ok(&self.brokers)
    }
}

pub(super) fn topic(file: &KeyReader, name: &str) -> Result<Option<String>, Fault> {
    file.parsed(name, |topic| {
        check_topic_name(topic)?;
        if is_reserved_topic(topic) {
            return Err("choose another name: such topics hold the pipelines' state".into());
        }
        Ok(topic.to_owned())
    })
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct RetrySettings {
    pub give_up_after: Option<Duration>,
    pub max_backoff: Duration,
}

choice!(ServerIdSource: Derived, Configured);
choice!(SslMode: Disabled, Preferred, Required, VerifyCa, VerifyIdentity);
choice!(ResumeBy: Gtid, File);
choice!(SnapshotMode: Initial, Never, Only);
choice!(Delivery: ExactlyOnce, AtLeastOnce);
choice!(Compression: None, Gzip, Snappy, Lz4, Zstd);
choice!(Oversize: Stop, DeadLetter);
