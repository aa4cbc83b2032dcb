//! Explains why Kafka keeps a writer waiting.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::time::Duration;

use indicatif::HumanBytes;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::batches::{Backlog, PartitionId};
use super::coordinator::Coordinator;
use super::directory::Directory;
use super::lanes::Lanes;
use super::leader::Leader;
use super::queues::Queues;
use super::settings::WriterSettings;
use super::shipper::Shipper;
use crate::config::Sender;
use crate::kafka::client::NO_TRANSACTIONS;
use crate::kafka::wire::Condition;
use crate::model::{Cause, Fault};

/// A request that is younger says nothing about its broker, unless no other does.
const OVERDUE: Duration = Duration::from_millis(250);

/// A broker that the producer deals with.
struct Contact {
    /// Its id and address. Absent where any broker would do.
    name: Option<String>,
    condition: Condition,
    /// Why its last answer was to try again.
    refusal: Option<Code>,
    is_over_quota: bool,
}

pub(super) fn explain(
    settings: &WriterSettings,
    (lanes, queues): (&Lanes, &Queues),
    directory: &Directory,
    shipper: &Shipper,
    coordinator: &Coordinator,
    waited: Duration,
) -> Fault {
    let (kafka, brokers) = (&settings.kafka, &settings.cluster.brokers);
    let mut what = format!("Kafka at {brokers} has stalled for {waited:.1?}");
    let (open, mut all, mut waiting) = (lanes.contents(), Backlog::default(), BTreeMap::new());
    for (partition, contents) in queues.contents().chain(open.iter().copied()) {
        all.join(contents);
        *waiting.entry(partition).or_default() += contents.bytes;
    }
    let fullest = waiting.iter().max_by_key(|&(it, bytes)| (!directory.is_state(it.0), bytes));
    let fullest = fullest.map(|(partition, _)| *partition);
    if let Some((topic, partition)) = fullest {
        let topic = directory.name(topic).as_str();
        let _ = write!(what, " on topic {topic} partition {partition}");
    }
    let contacts = contacts(fullest, &waiting, directory, shipper, coordinator);
    let culprit = contacts.iter().min_by_key(|contact| rank(contact));
    let _ = write!(what, ": {}", state(culprit, brokers));
    let Backlog { records, bytes, largest } = all;
    if let Some(average) = bytes.checked_div(records) {
        let [bytes, average, largest] = [bytes, average, largest].map(|it| HumanBytes(it as u64));
        let _ = write!(
            what,
            "\n  queue: {records} records, {bytes}; record size {average} on average, {largest} at most"
        );
    }
    let loads = fullest.map(|(topic, _)| {
        let mut loads = queues.loads(topic, directory.partitions(topic));
        let open = open.iter().filter(|(partition, _)| partition.0 == topic);
        open.for_each(|(partition, contents)| loads[partition.1] += contents.bytes as u64);
        loads
    });
    if let Some(note) = loads.as_deref().and_then(imbalance) {
        let _ = write!(what, "\n  load: {note}");
    }
    // A writer of markers has none of these.
    if kafka.buffer > 0 {
        let _ = write!(
            what,
            "\n  settings: [kafka] timeout = {:?}, buffer = {}, partitions = {}, compression = {}; \
         batch.size = {}, linger.ms = {}",
            kafka.timeout,
            HumanBytes(kafka.buffer as u64),
            kafka.partitions,
            kafka.compression,
            settings.batch_bytes,
            settings.linger().map_or("none".into(), |it| it.as_millis().to_string()),
        );
    }
    let fix = match culprit {
        Some(Contact { is_over_quota: true, .. }) => {
            "Raise this client's producer_byte_rate, or the service's throughput. Or raise [kafka] timeout; or, so that a commit \
             has less to send in that time, lower [kafka] buffer and [snapshot] chunk_rows"
        }
        Some(Contact { refusal: Some(Code::NotEnoughReplicas), .. }) => {
            "Bring back brokers until the topic has min.insync.replicas of them, or lower that setting"
        }
        _ => {
            "Bring back any broker that is down. If they cannot keep up, first add partitions or \
             brokers; then try [kafka] compression = \"zstd\" or another batch.size; last raise \
             [kafka] timeout"
        }
    };
    let fix = match coordinator.id.is_some() && !coordinator.is_started() {
        _ if settings.cluster.sender == Sender::Relay => {
            "nothing is lost. Bring back any broker that is down, or raise --timeout".into()
        }
        true => NO_TRANSACTIONS.into(),
        false => format!("nothing is lost: the binlog holds what is not committed. {fix}"),
    };
    Fault::of_lines(Cause::Unavailable, what, fix)
}

/// The likeliest cause first. `fullest` is the partition with the most bytes waiting.
fn contacts(
    fullest: Option<PartitionId>,
    waiting: &BTreeMap<PartitionId, usize>,
    directory: &Directory,
    shipper: &Shipper,
    coordinator: &Coordinator,
) -> Vec<Contact> {
    let leader = fullest.and_then(|partition| directory.leader(partition));
    let awaited = waiting.keys().filter_map(|&partition| directory.leader(partition));
    let awaited = BTreeSet::from_iter(awaited.map(|(id, _)| id));
    let leaders = shipper.leaders.iter().filter(|(id, _)| awaited.contains(id));
    let (first, others): (Vec<_>, Vec<_>) =
        leaders.partition(|(id, _)| leader.is_some_and(|(leader, _)| leader == **id));
    let of_leader = |(id, leader): (&i32, &Leader)| Contact {
        name: Some(format!("broker {id} ({})", leader.address)),
        condition: leader.condition(),
        refusal: leader.refusal,
        is_over_quota: leader.is_over_quota,
    };
    let located = coordinator.link.iter().map(|(id, link)| Contact {
        name: Some(format!("broker {id} ({})", link.address)),
        condition: link.condition(),
        refusal: coordinator.refusal,
        is_over_quota: false,
    });
    let any_brokers =
        [(&coordinator.any_broker, coordinator.refusal), (&directory.any_broker, None)];
    let any_brokers = any_brokers.into_iter().filter_map(|(any_broker, refusal)| {
        Some(Contact {
            name: None,
            condition: any_broker.condition()?,
            refusal,
            is_over_quota: false,
        })
    });
    let brokers = first.into_iter().map(of_leader).chain(located);
    brokers.chain(others.into_iter().map(of_leader)).chain(any_brokers).collect()
}

/// The lower, the better the broker explains a wait.
fn rank(contact: &Contact) -> u8 {
    match contact.condition {
        Condition::Unreachable(_) => 0,
        _ if contact.is_over_quota => 0,
        Condition::Silent(span) if span >= OVERDUE => 0,
        _ if contact.refusal.is_some() => 1,
        Condition::Silent(_) if contact.name.is_some() => 2,
        Condition::Silent(_) | Condition::Answering => 3,
    }
}

fn state(contact: Option<&Contact>, brokers: &str) -> String {
    let name = contact.and_then(|contact| contact.name.clone());
    let name = name.unwrap_or_else(|| format!("every broker ({brokers})"));
    match contact.map(|contact| (&contact.condition, rank(contact))) {
        Some((Condition::Unreachable(reason), _)) => format!("{name} is unreachable ({reason})"),
        _ if contact.is_some_and(|contact| contact.is_over_quota) => {
            format!("{name} is slow on purpose: this client is over its quota")
        }
        Some((Condition::Silent(span), 0 | 2)) => {
            format!(
                "{name} is slow or frozen: it is connected, and has owed an answer for {span:.1?}"
            )
        }
        _ => format!(
            "{name} answers but does not take the writes{}: a partition or the transaction \
             coordinator has no leader or too few replicas, or the topic was deleted",
            contact
                .and_then(|it| it.refusal)
                .map(|code| format!(" ({code:?})"))
                .unwrap_or_default(),
        ),
    }
}

fn imbalance(loads: &[u64]) -> Option<String> {
    let (hottest, load) = loads.iter().enumerate().max_by_key(|(_, load)| **load)?;
    let percent = (load * 100).checked_div(loads.iter().sum())?;
    match loads.len() {
        1 => Some("the topic has one partition, which takes all of the load".into()),
        count if percent > 66 => Some(format!(
            "partition {hottest} of {count} takes most of the load ({percent}%): few keys, or a \
             table without a key, cannot be spread"
        )),
        _ => None,
    }
}
