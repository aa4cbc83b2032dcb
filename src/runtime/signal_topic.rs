//! Reads the signal topic, off the pipeline's thread.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::destination::{Destination, cluster};
use super::kafka_calls::{Caller, call_kafka};
use crate::kafka::TopicScanner;
use crate::model::Fault;
use crate::state::{SignalOffsets, TopicUuids};
use crate::threads::{Running, spawn_here};

/// Many pipelines may listen to one topic, so the ends that one has seen hold this long for all.
const ENDS_HOLD: Duration = Duration::from_millis(500);

/// By brokers and topic, with the time when they were asked for.
type SeenEnds = BTreeMap<(String, String), (Instant, Vec<i64>)>;

static SEEN_ENDS: Mutex<SeenEnds> = Mutex::new(BTreeMap::new());

/// The values of the records that are for this pipeline, and the offsets after them.
type Signals = (SignalOffsets, Vec<Vec<u8>>);

/// It has one look under way at a time, which begins where the last has ended.
#[derive(Default)]
pub(super) struct SignalTopic {
    look: Option<Running<Result<(TopicScanner, Signals), Fault>>>,
    /// Between two looks.
    scanner: Option<TopicScanner>,
}

impl SignalTopic {
    /// `from` must be what the last answer gave, if there was one.
    pub(super) async fn take(
        &mut self,
        kafka: &Arc<Destination>,
        (topic, from): (String, Option<SignalOffsets>),
        waits: bool,
    ) -> Result<Option<Signals>, Fault> {
        if self.look.is_none() {
            self.begin(kafka, topic.clone(), from, waits);
        }
        let looked = match self.look.take_if(|_| waits) {
            Some(look) => Some(look.await),
            None => Running::take_outcome(&mut self.look),
        };
        let Some(looked) = looked else { return Ok(None) };
        let (scanner, signals) = looked??;
        self.scanner = Some(scanner);
        self.begin(kafka, topic, Some(signals.0.clone()), false);
        Ok(Some(signals))
    }

    fn begin(
        &mut self,
        kafka: &Arc<Destination>,
        topic: String,
        from: Option<SignalOffsets>,
        is_needed: bool,
    ) {
        let (settings, kafka) = (&kafka.config.kafka, Arc::clone(kafka));
        let has_no_news = |(asked, ends): &(Instant, Vec<i64>)| {
            asked.elapsed() < ENDS_HOLD && from.as_ref().is_some_and(|from| from.next == *ends)
        };
        let key = (settings.brokers.clone(), topic.clone());
        if !is_needed && SEEN_ENDS.lock().get(&key).is_some_and(has_no_news) {
            return;
        }
        let scanner = self.scanner.take();
        let look = call_kafka((settings, Caller::Running), move || {
            let is_first = scanner.is_none();
            let mut scanner =
                scanner.map_or_else(|| TopicScanner::new(cluster(&kafka.config)?), Ok)?;
            read(&kafka, &mut scanner, (topic, from), is_first).map(|signals| (scanner, signals))
        });
        self.look = Some(spawn_here(look));
    }
}

/// Without `from`, the signals that are there were sent before this pipeline listened.
fn read(
    kafka: &Destination,
    scanner: &mut TopicScanner,
    (topic, from): (String, Option<SignalOffsets>),
    is_first: bool,
) -> Result<Signals, Fault> {
    let (asked, key) = (Instant::now(), (kafka.config.kafka.brokers.clone(), topic.clone()));
    let ends = Vec::from_iter(scanner.spans(&topic)?.into_iter().map(|span| span.end));
    SEEN_ENDS.lock().insert(key, (asked, ends.clone()));
    let mut at = from.unwrap_or_else(|| SignalOffsets {
        topic: topic.clone(),
        next: ends.clone(),
        ..SignalOffsets::default()
    });
    // A broker that has just started may not know of the topic, so its absence forgets nothing.
    if ends.is_empty() || at.next == ends && !is_first {
        return Ok((at, Vec::new()));
    }
    let found = kafka.uuids(&TopicUuids::new(), std::slice::from_ref(&topic))?.remove(&topic);
    let Some(id) = found else { return Ok((at, Vec::new())) };
    let has_shrunk = at.next.iter().zip(&ends).any(|(next, end)| next > end);
    if !at.id.may_be(&id) || id.0.is_none() && has_shrunk {
        at.next.clear();
    }
    let (key, mut values) = (kafka.config.kafka.topic_prefix.as_bytes(), Vec::new());
    let next = scanner.scan_from(&topic, &at.next, &mut |seen| {
        match seen.key {
            Some(other) if other != key => {}
            Some(_) => values.extend(seen.value.filter(|it| !it.is_empty()).map(Vec::from)),
            None => tracing::warn!(
                fix = "send it again with [kafka] topic_prefix as its key",
                "the signal at offset {} of topic {topic} is ignored: it has no key",
                seen.offset
            ),
        }
        Ok(())
    })?;
    Ok((SignalOffsets { topic, id, next }, values))
}
