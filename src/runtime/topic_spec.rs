//! The settings that a pipeline's topics are created with. No I/O.
//!
//! A table's topic is to hold every row for good, so that a repair can see every key. Whatever
//! `[kafka.topic_config]` says about keeping records wins.

use std::collections::BTreeMap;

use crate::config::Kafka;
use crate::kafka::state::StateTopic;
use crate::kafka::{Need, TopicSettings, TopicSpec, UNTIERED, Wish};
use crate::model::TopicKind;

const POLICY: &str = "cleanup.policy";
const MIN_LAG: &str = "min.compaction.lag.ms";
const WEEK_MS: u64 = 604_800_000;
/// With any of these, the user has chosen how long records stay. Tiered storage takes no compacted
/// topic.
const RETENTION: [&str; 4] =
    ["retention.ms", "retention.bytes", "local.retention.ms", "local.retention.bytes"];

/// The best first. Some services limit a partition's size by default, and others fix that limit.
pub(super) const KEEP_ALL: [&[(&str, &str)]; 2] = [
    &[(POLICY, "delete"), ("retention.ms", "-1"), ("retention.bytes", "-1")],
    &[(POLICY, "delete"), ("retention.ms", "-1")],
];

type Settings = BTreeMap<String, String>;

pub(crate) fn topic_spec(kafka: &Kafka, topic: &str, kind: TopicKind) -> TopicSpec {
    if kind == TopicKind::Index {
        // It may be large, and each cleaning writes all of it again.
        return StateTopic::spec_with_dirty_ratio(kafka.replication, "0.3");
    }
    let (group, mut config) = (kafka.group_of(topic), kafka.config_of(topic).clone());
    // That policy is meant for tables, and would remove all but each key's last event.
    if kind == TopicKind::Events && config.get(POLICY) == kafka.topic_config.get(POLICY) {
        config.remove(POLICY);
    }
    let partitions = group.and_then(|it| it.partitions);
    TopicSpec {
        partitions: partitions.unwrap_or(kafka.partitions),
        may_have_fewer: !kafka.has_chosen_partitions && partitions.is_none(),
        replication: group.and_then(|it| it.replication).or(kafka.replication),
        wishes: Vec::from_iter(retention(&config, kind)),
        config,
    }
}

/// Whether a topic is compacted by binwake's choice, which binwake may therefore undo.
pub(crate) fn has_default_compaction(topic_config: &Settings, settings: &TopicSettings) -> bool {
    let ours = [WEEK_MS.to_string(), min_lag(topic_config)];
    !topic_config.contains_key(POLICY)
        && settings.get(POLICY) == Some("compact")
        && ours.iter().any(|lag| settings.get(MIN_LAG) == Some(lag))
}

/// Compaction without its lag comes last, since it takes changes away before a slow consumer has
/// read them.
fn retention(topic_config: &Settings, kind: TopicKind) -> Option<Wish> {
    let (policy, lag) = (topic_config.get(POLICY), min_lag(topic_config));
    let (compact, lag) = ((POLICY, "compact"), (MIN_LAG, &*lag));
    let has_retention = RETENTION.iter().any(|name| topic_config.contains_key(*name));
    let is_tiered = topic_config.get(UNTIERED.0).is_some_and(|it| it.eq_ignore_ascii_case("true"));
    let options: &[&[_]] = match (kind, policy) {
        (TopicKind::Keyed, Some(policy)) if policy.contains("compact") => &[&[lag]],
        (TopicKind::Side | TopicKind::Index, _) | (_, Some(_)) => return None,
        (TopicKind::Events, None) if has_retention => &[&[(POLICY, "delete")]],
        _ if has_retention => return None,
        (TopicKind::Keyed, None) if !is_tiered => {
            &[&[compact, lag], &[compact, lag, UNTIERED], KEEP_ALL[0], KEEP_ALL[1], &[compact]]
        }
        (TopicKind::Keyed | TopicKind::Keyless | TopicKind::Events, None) => &KEEP_ALL,
    };
    let mut wish = Wish::new(Need::Retention, options);
    wish.options.iter_mut().for_each(|it| it.retain(|name, _| !topic_config.contains_key(name)));
    Some(wish)
}

/// Kafka refuses one that is longer than the longest lag.
fn min_lag(topic_config: &Settings) -> String {
    let longest = topic_config.get("max.compaction.lag.ms").and_then(|it| it.parse().ok());
    let ours = || longest.unwrap_or(WEEK_MS).min(WEEK_MS).to_string();
    topic_config.get(MIN_LAG).cloned().unwrap_or_else(ours)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(text: &str) -> Settings {
        let pairs = text.split_whitespace().map(|pair| pair.split_once('=').unwrap());
        pairs.map(|(name, value)| (name.into(), value.into())).collect()
    }

    const COMPACTED: &str = "cleanup.policy=compact min.compaction.lag.ms=604800000";
    const KEPT: &str = "cleanup.policy=delete retention.ms=-1 retention.bytes=-1";

    #[test]
    fn nothing_is_added_that_contradicts_topic_config() {
        let cases = [
            // topic_config, what a keyed topic gets besides, and what a keyless one gets
            ("", COMPACTED, KEPT),
            ("max.message.bytes=5 delete.retention.ms=5", COMPACTED, KEPT),
            ("cleanup.policy=delete", "", ""),
            ("cleanup.policy=compact,delete", "min.compaction.lag.ms=604800000", ""),
            ("retention.ms=5", "", ""),
            ("retention.bytes=5", "", ""),
            ("min.compaction.lag.ms=5", "cleanup.policy=compact", KEPT),
            ("max.compaction.lag.ms=5", "cleanup.policy=compact min.compaction.lag.ms=5", KEPT),
            ("remote.storage.enable=true", KEPT, KEPT),
        ];
        for (named, keyed, keyless) in cases {
            let best = |kind| Some(retention(&settings(named), kind)?.options.remove(0));
            let added = [TopicKind::Keyed, TopicKind::Keyless, TopicKind::Side]
                .map(|kind| best(kind).unwrap_or_default());
            assert_eq!(added, [keyed, keyless, ""].map(settings), "{named}");
        }
    }

    #[test]
    fn only_compaction_that_binwake_chose_is_its_own() {
        let cases = [
            // topic_config, the topic's settings
            ("", COMPACTED, true),
            ("retention.ms=5", COMPACTED, true),
            ("min.compaction.lag.ms=5", "cleanup.policy=compact min.compaction.lag.ms=5", true),
            ("", "cleanup.policy=compact min.compaction.lag.ms=0", false),
            ("", "cleanup.policy=compact,delete min.compaction.lag.ms=604800000", false),
            ("cleanup.policy=compact", COMPACTED, false),
        ];
        for (named, found, is_own) in cases {
            let found = TopicSettings(settings(found));
            assert_eq!(
                has_default_compaction(&settings(named), &found),
                is_own,
                "{named} {found:?}"
            );
        }
    }
}
