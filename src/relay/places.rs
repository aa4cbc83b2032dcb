//! The relay's place in each partition, kept where Kafka does not expire it.
//!
//! Kafka deletes the offsets of a group that has had no member for some days. So each transaction
//! also writes its offsets to a compacted topic. The group's offsets decide wherever it has any,
//! which lets an operator move them; the topic stands in for those that are gone.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_128;

use crate::kafka::{Cluster, TopicScanner};
use crate::model::Fault;
use crate::state::TopicUuid;

#[derive(Serialize, Deserialize)]
struct PlaceKey {
    topic: String,
    partition: i32,
}

#[derive(Serialize, Deserialize)]
struct StoredPlace {
    offset: i64,
    topic_id: TopicUuid,
}

/// The places of one group in one source topic.
pub(super) struct StoredPlaces {
    pub topic: String,
    pub source: String,
    pub source_id: TopicUuid,
}

/// Reruns find their place by this name, so it never changes.
pub(super) fn topic_of(group: &str) -> String {
    format!("_binwake.relay.{:032x}", XxHash3_128::oneshot(group.as_bytes()))
}

impl StoredPlaces {
    /// The key and the value that say where a partition goes on.
    pub(super) fn record(&self, partition: i32, offset: i64) -> (String, String) {
        let key = PlaceKey { topic: self.source.clone(), partition };
        let place = StoredPlace { offset, topic_id: self.source_id.clone() };
        (serde_json::json!(key).to_string(), serde_json::json!(place).to_string())
    }

    /// The stored places of the partitions in `ends`, which gives each one's present end.
    pub(super) fn read(
        &self,
        cluster: &Cluster,
        ends: &BTreeMap<i32, i64>,
    ) -> Result<BTreeMap<i32, i64>, Fault> {
        let (mut found, mut undecided) = (BTreeMap::new(), BTreeSet::new());
        TopicScanner::new(cluster.clone())?.scan(&self.topic, &mut |seen| {
            let key = seen.key.and_then(|key| serde_json::from_slice::<PlaceKey>(key).ok());
            let Some(PlaceKey { partition, .. }) = key.filter(|key| key.topic == self.source)
            else {
                return Ok(());
            };
            if seen.is_decided {
                found.insert(partition, seen.value.map(|value| self.parse(value)).transpose()?);
            } else {
                undecided.insert(partition);
            }
            Ok(())
        })?;
        if ends.keys().any(|partition| undecided.contains(partition)) {
            return Err(Fault::unavailable(
                format!(
                    "a transaction is open on topic {}, which keeps the relay's place",
                    self.topic
                ),
                "it ends at the --timeout of the relay that began it; if not, use \
                 `kafka-transactions.sh find-hanging`",
            ));
        }
        let offset = |(&partition, &end): (&i32, &i64)| {
            let place = found.get(&partition)?.as_ref()?;
            self.is_in_source(place, end).then_some((partition, place.offset))
        };
        Ok(ends.iter().filter_map(offset).collect())
    }

    /// A topic that was made again under its old name holds none of the records that were read.
    fn is_in_source(&self, place: &StoredPlace, end: i64) -> bool {
        (0..=end).contains(&place.offset) && place.topic_id.may_be(&self.source_id)
    }

    fn parse(&self, value: &[u8]) -> Result<StoredPlace, Fault> {
        serde_json::from_slice(value).map_err(|error| {
            Fault::refused(
                format!("topic {} holds a place that binwake cannot read: {error}", self.topic),
                "set the group's offsets with `kafka-consumer-groups.sh --reset-offsets`, and start \
                 again",
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_holds_only_in_the_topic_that_it_was_taken_in() {
        let places = |id: Option<&str>| StoredPlaces {
            topic: topic_of("group"),
            source: "retry".into(),
            source_id: serde_json::from_value(id.into()).unwrap(),
        };
        let holds = |then, now, end| {
            let place = places(now).parse(places(then).record(0, 7).1.as_bytes()).unwrap();
            places(now).is_in_source(&place, end)
        };
        assert!(holds(Some("a"), Some("a"), 7) && holds(None, Some("a"), 9));
        assert!(!holds(Some("a"), Some("b"), 9) && !holds(None, None, 6));
    }
}
