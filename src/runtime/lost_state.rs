//! Tells a pipeline whose state is gone from one that is new. Every call blocks.
//!
//! All that is left of its past is its transactional id, and the records in the tables' topics.
//! Those of other programs do not count, since a pipeline may take over from one, nor do those that
//! are known to be another pipeline's.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use serde::Deserialize;

use super::destination::{Destination, cluster};
use crate::config::{Delivery, Pipeline, SnapshotMode};
use crate::engine::{TablesByTopic, restore_state};
use crate::kafka::state::StateWriter;
use crate::kafka::{BatchHeaders, Seen, TopicScanner};
use crate::model::{Fault, Fix, GtidSet, Symptom, TableName, fix};
use crate::readback::{Author, Authorship, Maker, Traces, WriterId};
use crate::registry::{Registry, Unpacker};
use crate::state::{Producers, TopicUuid, TopicUuids};

/// So many offsets are read at the end of each partition: at first, and if the topic is shared.
const SAMPLES: (i64, i64) = (500, 100_000);

#[derive(Deserialize)]
struct RecordValue {
    source: RecordSource,
}

#[derive(Deserialize)]
struct RecordSource {
    name: String,
    db: String,
    table: String,
    gtid: Option<String>,
}

/// One producer's records in a topic.
struct Written {
    are_transactional: bool,
    /// In milliseconds since 1970.
    latest: i64,
}

struct Search<'a> {
    config: &'a Pipeline,
    authorship: Authorship,
    unpacker: Unpacker,
    /// Of the topic at hand, by `WriterId`.
    written: HashMap<u32, Written>,
    is_shared: bool,
}

/// To be called before the state topic is created and the transactional id is taken. Both wipe out
/// what this goes by, and the next start must find it too.
///
/// A first start takes the id only once it has made the topic, and commits nothing before its
/// state. So one that failed leaves the topic, and no commit.
pub(crate) fn refuse_earlier_run(destination: &Destination) -> Result<(), Fault> {
    let config = &destination.config;
    let state_topic = config.identity.state_topic();
    if config.kafka.delivery != Delivery::ExactlyOnce {
        return Ok(());
    }
    let exists = destination.has_topic(&state_topic)?;
    // This spares a usual start a second reading of its state.
    if exists && BatchHeaders::new(&cluster(config)?)?.has_had_transactions(&state_topic)? {
        return Ok(());
    }
    let Some(earlier) = destination.transactional_producer()? else { return Ok(()) };
    let is_lost = match exists {
        true => earlier.has_committed && destination.read_state()?.may_be_lost(),
        // Another copy may have made it just now.
        false => {
            let expected = [(state_topic.clone(), TopicUuid::default())].into();
            destination.uuids(&expected, &[])?.is_empty()
        }
    };
    if !is_lost || begins_afresh(config, destination)? {
        return Ok(());
    }
    let what = format!(
        "the state in topic {state_topic} is gone, but Kafka knows that this pipeline has run \
         before"
    );
    Err(stop(config, what, restore_state()).with(Symptom::LostState))
}

/// Where the tables' topics are gone as well, a snapshot leaves nothing missing and nothing stale.
fn begins_afresh(config: &Pipeline, destination: &Destination) -> Result<bool, Fault> {
    let reads_all_rows = config.snapshot.mode != SnapshotMode::Never && config.start.is_none();
    let prefix = crate::format::start_of_topics(&config.kafka);
    Ok(reads_all_rows
        && !config.may_route()
        && !destination.with_metadata(|it| it.has_topic_under(&prefix))?)
}

/// `writer` is the one that has taken the transactional id, if any has. `executed` are the server's
/// GTIDs.
pub(crate) fn refuse_earlier_rows(
    destination: &Destination,
    by_topic: &TablesByTopic,
    writer: Option<&StateWriter>,
    executed: Option<GtidSet>,
) -> Result<(), Fault> {
    let config = &destination.config;
    let existing =
        destination.uuids(&TopicUuids::new(), &Vec::from_iter(by_topic.keys().cloned()))?;
    if existing.is_empty() {
        return Ok(());
    }
    let (mut scanner, state_topic) = (
        TopicScanner::new(cluster(config)?)?.moving_back(config.moved_ids()),
        config.identity.state_topic(),
    );
    let is_transactional = config.kafka.delivery == Delivery::ExactlyOnce;
    let producer = match writer {
        Some(writer) => writer.earlier_producer(),
        None if is_transactional => destination.transactional_producer()?.map(|it| it.id),
        None => None,
    };
    let own = Producers { ids: Vec::from_iter(producer), ..Producers::default() };
    let others = scanner.batches.of_other_pipelines(&state_topic)?.into_keys().collect();
    let registry = config.registry.as_ref().map(Registry::open).transpose()?.unwrap_or_default();
    let mut search = Search {
        config,
        authorship: Authorship::new(own, others, executed),
        unpacker: Unpacker::new(registry.into(), config),
        written: HashMap::new(),
        is_shared: false,
    };
    // Had the pipeline written in a transaction within this time, Kafka would know its id.
    let idle_for = match is_transactional && producer.is_none() {
        true => Some(destination.transactional_id_lifetime()?),
        false => None,
    };
    // Its own records may lie deep beneath another's, which is worth any time if it has run before.
    let deep = if producer.is_some() { i64::MAX } else { SAMPLES.1 };
    for (topic, tables) in by_topic.iter().filter(|(topic, _)| existing.contains_key(*topic)) {
        search.is_shared = false;
        search.written.clear();
        for depth in [SAMPLES.0, deep] {
            scanner.scan_end(topic, depth, &mut |seen| search.note(&seen, tables))?;
            if !search.is_shared || search.suspect(idle_for) == Some(Author::ThisPipeline) {
                break;
            }
        }
        if let Some(author) = search.suspect(idle_for) {
            return Err(refusal(config, topic, author));
        }
    }
    Ok(())
}

impl Search<'_> {
    fn note(&mut self, seen: &Seen<'_>, tables: &[TableName]) -> Result<(), Fault> {
        let maker = Maker::of(seen.retry_count(), false);
        let Some(value) = seen.value.filter(|_| maker == Maker::Binwake) else { return Ok(()) };
        self.is_shared = true;
        // A flattened record has no `source`.
        let change = serde_json::from_slice(&self.unpacker.value(value)?).ok();
        let source = change.map(|RecordValue { source }| source);
        let is_of_our_table = |source: &RecordSource| {
            let is_named = |name: &TableName| {
                name.database.to_lowercase() == source.db.to_lowercase()
                    && name.table.to_lowercase() == source.table.to_lowercase()
            };
            source.name == self.config.kafka.topic_prefix && tables.iter().any(is_named)
        };
        if source.as_ref().is_some_and(|source| !is_of_our_table(source)) {
            return Ok(());
        }
        let producer = seen.batch.and_then(|batch| batch.producer);
        let gtid = source.and_then(|it| it.gtid);
        let id = self.authorship.note(producer, || Traces {
            maker,
            has_our_name: true,
            gtid,
            server_id: 0,
        });
        let written =
            self.written.entry(id.0).or_insert(Written { are_transactional: true, latest: 0 });
        written.are_transactional &= seen.batch.is_some_and(|batch| batch.is_transactional);
        written.latest = written.latest.max(seen.timestamp);
        Ok(())
    }

    /// The gravest of the authors that are not known to be others.
    fn suspect(&self, idle_for: Option<Duration>) -> Option<Author> {
        let since = idle_for.map(|span| {
            SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(span).as_millis()
                as i64
        });
        let authors = self.written.iter().filter_map(|(&id, written)| {
            let is_too_new =
                written.are_transactional && since.is_some_and(|it| written.latest > it);
            let is_anothers = is_too_new || self.authorship.is_another_pipeline(WriterId(id));
            Some(self.authorship.author(WriterId(id)))
                .filter(|&it| it != Author::Another && !is_anothers)
        });
        authors.max_by_key(|&author| author == Author::ThisPipeline)
    }
}

fn refusal(config: &Pipeline, topic: &str, author: Author) -> Fault {
    let state_topic = config.identity.state_topic();
    if author == Author::ThisPipeline {
        let what = format!(
            "the state in topic {state_topic} is gone, but topic {topic} holds rows that this \
             pipeline has written"
        );
        return stop(config, what, restore_state()).with(Symptom::LostState);
    }
    let what = format!(
        "there is no state in topic {state_topic}, but topic {topic} holds rows that this \
         pipeline may have written before it lost its state"
    );
    let fix = fix!(
        "if this pipeline is new and those rows are another's, run `binwake state reset " FILE
        "` and start again. Else "
    );
    stop(config, what, fix + restore_state()).with(Symptom::MayHaveLostState)
}

fn stop(config: &Pipeline, mut what: String, fix: Fix) -> Fault {
    if !config.repair.enabled {
        what += ". A first start would skip the changes since then, and leave deleted rows in the topics";
    }
    Fault::refused(what, fix)
}
