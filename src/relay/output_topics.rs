//! The topics that the relay writes to: the consumer's, the dead letters' and that of its places.

use std::collections::HashMap;

use twox_hash::XxHash64;

use super::{RelayOptions, places};
use crate::config::check_topic_name;
use crate::kafka::state::StateTopic;
use crate::kafka::{
    Need, SERVICE_RECORD_LIMITS, TopicSettings, TopicSpec, Topics, USUAL_RECORD_LIMIT, Wish,
};
use crate::model::{Cause, Fault};

/// Room for the headers that the relay adds, and for a batch's own.
const HEADROOM: usize = 4096;
/// Limits apply after compression, and the source's producer may have compressed better.
const LIMIT_FACTOR: usize = 4;
/// How much of a name stays where it is too long to take a suffix.
const KEPT_OF_LONG_NAME: usize = 200;

pub(super) fn default_dead_letter(from: &str) -> String {
    let topic = format!("{from}.dead");
    if check_topic_name(&topic).is_ok() {
        return topic;
    }
    format!("{from:.KEPT_OF_LONG_NAME$}.{:016x}.dead", XxHash64::oneshot(0, from.as_bytes()))
}

/// A topic as it was when the session began.
pub(super) struct TopicShape {
    pub partitions: i32,
    /// Its `max.message.bytes`, where that may be read.
    pub limit: Option<usize>,
}

pub(super) struct OutputTopics {
    /// Of those that are there.
    pub shapes: HashMap<String, TopicShape>,
    /// Why there is no dead-letter topic, which matters only once a record needs it.
    pub dead_letter_refusal: Option<Fault>,
    /// The topic of the places, or why Kafka refuses it.
    pub places: Result<String, Fault>,
}

impl OutputTopics {
    /// Creates the missing ones, those for records in the image of the source.
    pub(super) fn ensure(
        options: &RelayOptions,
        topics: &Topics,
        partitions: i32,
    ) -> Result<Self, Fault> {
        let source = topics.settings(&options.from)?;
        let source_limit = source.record_limit().unwrap_or(USUAL_RECORD_LIMIT);
        let limit = (source_limit.saturating_add(HEADROOM).saturating_mul(LIMIT_FACTOR))
            .min(i32::MAX as usize);
        let spec = |retention: Option<&str>| {
            let keep = |ms| Wish::new(Need::Retention, &[&[("retention.ms", ms)]]);
            let mut wishes = Vec::from_iter(retention.map(keep));
            let lower =
                SERVICE_RECORD_LIMITS.into_iter().filter(|it| (source_limit..limit).contains(it));
            let limits = [limit].into_iter().chain(lower).chain([source_limit]);
            wishes.push(Wish::tuning("max.message.bytes", limits));
            TopicSpec { partitions, may_have_fewer: true, wishes, ..TopicSpec::default() }
        };
        let mut shapes = HashMap::new();
        let mut ensure = |topic: &str, spec: TopicSpec| -> Result<TopicSettings, Fault> {
            let settings = topics.ensure(topic, &spec)?;
            let (partitions, limit) = (count_partitions(topics, topic)?, settings.record_limit());
            shapes.insert(topic.to_owned(), TopicShape { partitions, limit });
            Ok(settings)
        };
        // Records keep their timestamps, so a shorter retention could delete them on arrival.
        ensure(&options.to, spec(source.get("retention.ms")))?;
        let dead_letter_refusal = match &options.dead_letter {
            Some(topic) => unless_refused(ensure(topic, spec(Some("-1"))))?.err(),
            None => None,
        };
        let topic = places::topic_of(&options.group());
        let places = match unless_refused(ensure(&topic, StateTopic::spec(None)))? {
            Ok(settings) => {
                StateTopic { topics, name: &topic }
                    .refuse_deletion(&settings, "the relay's place")?;
                Ok(topic)
            }
            Err(refusal) => Err(refusal),
        };
        Ok(Self { shapes, dead_letter_refusal, places })
    }
}

/// Sets a refusal apart from the faults that may pass.
fn unless_refused<T>(outcome: Result<T, Fault>) -> Result<Result<T, Fault>, Fault> {
    match outcome {
        Err(fault) if fault.cause != Cause::Refused => Err(fault),
        outcome => Ok(outcome),
    }
}

fn count_partitions(topics: &Topics, topic: &str) -> Result<i32, Fault> {
    topics.partitions(topic)?.filter(|&count| count > 0).ok_or_else(|| {
        Fault::unavailable(
            format!("the brokers list no partitions of topic {topic}"),
            "check that the brokers are up, and that nobody is deleting the topic",
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_retry_topic_has_a_dead_letter_topic_of_its_own() {
        assert_eq!(default_dead_letter("billing.retry"), "billing.retry.dead");
        let [a, b] = ["a", "b"].map(|last| default_dead_letter(&("x".repeat(248) + last)));
        assert!(a != b && check_topic_name(&a).is_ok());
    }
}
