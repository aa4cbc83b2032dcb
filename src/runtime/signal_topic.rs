//! Reads the signal topic, off the pipeline's thread.

use std::sync::Arc;

use tokio::task::JoinHandle;

use super::destination::{Destination, cluster};
use crate::kafka::TopicScanner;
use crate::model::Fault;
use crate::state::{SignalOffsets, TopicUuids};
use crate::threads::crashed;

/// The values of the records that are for this pipeline, and the offsets after them.
type Signals = (SignalOffsets, Vec<Vec<u8>>);
type Look = JoinHandle<Result<(TopicScanner, Signals), Fault>>;

/// It has one look under way at a time, which begins where the last has ended.
#[derive(Default)]
pub(super) struct SignalTopic(Option<Look>);

impl SignalTopic {
    /// `from` must be what the last answer gave, if there was one.
    pub(super) async fn take(
        &mut self,
        kafka: &Arc<Destination>,
        (topic, from): (String, Option<SignalOffsets>),
        waits: bool,
    ) -> Result<Option<Signals>, Fault> {
        let begin = |scanner: Option<TopicScanner>, from: Option<SignalOffsets>| {
            let (kafka, topic, span) = (Arc::clone(kafka), topic.clone(), tracing::Span::current());
            tokio::task::spawn_blocking(move || {
                let is_first = scanner.is_none();
                let new = || TopicScanner::new(cluster(&kafka.config)?);
                let mut scanner = scanner.map_or_else(new, Ok)?;
                let signals =
                    span.in_scope(|| read(&kafka, &mut scanner, (topic, from), is_first))?;
                Ok((scanner, signals))
            })
        };
        self.0.get_or_insert_with(|| begin(None, from));
        let Some(look) = self.0.take_if(|look| waits || look.is_finished()) else {
            return Ok(None);
        };
        let (scanner, signals) = look.await.map_err(|_| crashed("a call to a server"))??;
        self.0 = Some(begin(Some(scanner), Some(signals.0.clone())));
        Ok(Some(signals))
    }
}

/// Without `from`, the signals that are there were sent before this pipeline listened.
fn read(
    kafka: &Destination,
    scanner: &mut TopicScanner,
    (topic, from): (String, Option<SignalOffsets>),
    is_first: bool,
) -> Result<Signals, Fault> {
    let ends = Vec::from_iter(scanner.spans(&topic)?.into_iter().map(|span| span.end));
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
