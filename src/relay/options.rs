//! The relay's flags, and what follows from them.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::output_topics::default_dead_letter;
use super::{Delay, HeaderFilter, default_group};
use crate::config::{self, Compression, Properties, Secret, Sender};
use crate::kafka::Cluster;
use crate::model::Fault;

const BOUNDED_PATIENCE: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
pub(crate) struct RelayOptions {
    /// Brokers to start from, with commas between them
    #[arg(long, value_name = "HOST:PORT")]
    brokers: String,
    /// The retry topic, where consumers put the records that they failed on
    #[arg(long, value_name = "TOPIC", value_parser = topic)]
    pub from: String,
    /// The consumer's own topic, for records that get another try. Never a pipeline's topic
    #[arg(long, value_name = "TOPIC", value_parser = topic)]
    pub to: String,
    /// How many times a record may be sent round again
    #[arg(long, value_name = "N", default_value_t = 3, allow_negative_numbers = true)]
    pub threshold: u32,
    /// Where records over the threshold go [default: the retry topic's name and `.dead`]
    #[arg(long, value_name = "TOPIC", value_parser = topic)]
    pub dead_letter: Option<String>,
    /// Drop records over the threshold, with only a warning, instead of keeping them as dead letters
    #[arg(long, conflicts_with = "dead_letter")]
    drop_exhausted: bool,
    /// End once all that the retry topic held at the start is dealt with
    #[arg(long)]
    pub until_caught_up: bool,
    /// Take only records with such a header: 'tenant', 'tenant=a', 'tenant!=a', 'priority>=5'.
    /// Repeat it for conditions that must all hold
    #[arg(long = "filter", value_name = "CONDITION")]
    pub filters: Vec<HeaderFilter>,
    /// Wait this long before a record's first retry, and twice as long before each next one
    #[arg(long, value_name = "TIME", value_parser = time)]
    delay: Option<Duration>,
    /// The longest that the delay grows to [default: 1h, or --delay if that is longer]
    #[arg(long, value_name = "TIME", value_parser = time, requires = "delay")]
    max_delay: Option<Duration>,
    /// The consumer group, which keeps the relay's place [default: made from topics and filters]
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    group: Option<String>,
    /// A librdkafka property, such as security.protocol=SASL_SSL. May be repeated
    #[arg(short = 'X', long = "property", value_name = "NAME=VALUE")]
    properties: Vec<String>,
    /// A file of NAME=VALUE lines, which keeps passwords off the command line
    #[arg(long, value_name = "FILE")]
    properties_file: Option<PathBuf>,
    /// How batches of records are compressed
    #[arg(long, value_name = "CODEC", ignore_case = true, default_value = "lz4")]
    pub compression: Compression,
    /// How long a transaction may take, and so how long a killed relay holds up consumers
    #[arg(long, value_name = "TIME", value_parser = timeout, default_value = "10s")]
    pub timeout: Duration,
    /// How long to keep trying at start when no broker has ever answered
    #[arg(long, value_name = "TIME", value_parser = time, default_value = "30s")]
    pub connect_for: Duration,
    /// How long an outage may last [default: 10m with --until-caught-up, else for ever]
    #[arg(long, value_name = "TIME", value_parser = time)]
    give_up_after: Option<Duration>,
}

fn topic(name: &str) -> Result<String, String> {
    config::check_topic_name(name).map(|()| name.to_owned())
}

fn time(text: &str) -> Result<Duration, String> {
    config::duration(text, Duration::ZERO..=Duration::from_secs(30 * 86_400))
}

fn timeout(text: &str) -> Result<Duration, String> {
    config::duration(text, Duration::from_secs(1)..=Duration::from_secs(86_400))
}

impl RelayOptions {
    pub(crate) fn group(&self) -> String {
        self.group.clone().unwrap_or_else(|| default_group(&self.from, &self.to, &self.filters))
    }

    pub(super) fn delay(&self) -> Option<Delay> {
        let first = self.delay?;
        Some(Delay {
            first,
            longest: self.max_delay.unwrap_or(first.max(Duration::from_secs(3600))),
        })
    }

    pub(super) fn give_up_after(&self) -> Option<Duration> {
        self.give_up_after.or(self.until_caught_up.then_some(BOUNDED_PATIENCE))
    }

    /// Once the flags are parsed: names the default dead-letter topic, and checks all the topics.
    pub(crate) fn settle_topics(&mut self) -> Result<(), Fault> {
        if self.dead_letter.is_none() && !self.drop_exhausted {
            self.dead_letter = Some(default_dead_letter(&self.from));
        }
        let (from, to, dead_letter) = (&self.from, &self.to, self.dead_letter.as_ref());
        let what = if from == to {
            format!("--from and --to are both {from}: the relay would use up every retry by itself")
        } else if dead_letter == Some(from) {
            format!("--from and --dead-letter are both {from}: dead letters would circle for ever")
        } else if dead_letter == Some(to) {
            format!("--to and --dead-letter are both {to}: the threshold would stop nothing")
        } else if to.starts_with("_binwake.")
            || dead_letter.is_some_and(|t| t.starts_with("_binwake."))
        {
            "topics that start with `_binwake.` hold binwake's own state".into()
        } else {
            return Ok(());
        };
        let fix = "give each its own topic, as in \
                   --from billing.retry --to billing.again --dead-letter billing.dead";
        Err(Fault::invalid(what, fix))
    }

    pub(crate) fn cluster(&self) -> Result<Cluster, Fault> {
        let brokers = config::broker_list(&self.brokers)
            .map_err(|fix| Fault::invalid("--brokers is not a list of addresses", fix))?;
        let properties = self.properties()?.reveal()?;
        Ok(Cluster {
            brokers,
            client_id: "binwake-relay".into(),
            sender: Sender::Relay,
            properties,
        })
    }

    pub(crate) fn properties(&self) -> Result<Properties, Fault> {
        let mut properties = Properties::default();
        if let Some(path) = &self.properties_file {
            add_file(&mut properties, path)?;
        }
        for pair in &self.properties {
            add_pair(&mut properties, pair).map_err(|fault| fault.within("-X"))?;
        }
        Ok(properties)
    }
}

fn add_file(properties: &mut Properties, path: &Path) -> Result<(), Fault> {
    let fix = "give --properties-file a file that this user may read";
    let text =
        config::read_text(path).map_err(|it| config::unreadable(path.display(), &it, fix))?;
    for (number, line) in (1..).zip(text.lines().map(str::trim)) {
        if !line.is_empty() && !line.starts_with(['#', '!']) {
            let place = format!("{}:{number}", path.display());
            add_pair(properties, line).map_err(|fault| fault.within(place))?;
        }
    }
    Ok(())
}

/// What is not a pair may be a stray password, so it is not repeated.
fn add_pair(properties: &mut Properties, pair: &str) -> Result<(), Fault> {
    let is_name =
        |name: &str| name.trim().chars().all(|c| c.is_ascii_alphanumeric() || "._".contains(c));
    let (name, value) =
        pair.split_once('=').filter(|(name, _)| is_name(name)).ok_or_else(|| {
            Fault::invalid(
                "this is not a property",
                "write NAME=VALUE, as in security.protocol=SSL",
            )
        })?;
    let name = name.trim();
    // Each of these flags always has a value, so the property would be ignored.
    let fix = match config::canonical_property(name) {
        "bootstrap.servers" => "use --brokers",
        "transaction.timeout.ms" => "use --timeout",
        "compression.type" => "use --compression",
        "buffer.memory" => "remove it: it is a property of Java's Kafka client",
        _ => return properties.add(name, Secret::literal(value.trim())),
    };
    Err(Fault::invalid(format!("the Kafka property `{name}` is refused"), fix))
}
