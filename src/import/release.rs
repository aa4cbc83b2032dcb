//! The release of Debezium that ran a connector. It decides which properties had any effect, since
//! Kafka Connect passes over those that a plugin does not know.

use std::ops::Range;
use std::str::FromStr;

use super::connector::ConnectorProperty;
use super::input::OLD_NAMES;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, derive_more::Display)]
#[display("{_0}.{_1}")]
pub(crate) struct Release(pub(super) u32, pub(super) u32);

/// From this one on, flattening has one property for deletes, and keeps their tombstones by default.
pub(super) const NEW_DELETES: Release = Release(3, 2);
pub(super) const NARROW_TINYINT: Release = Release(3, 7);
/// The last whose properties are all in `mappings`.
pub(super) const NEWEST: Release = Release(3, 7);
const SECOND: Release = Release(2, 0);
pub(super) const SAY_WHICH: &str = "name the connector's release, as in --debezium 2.7";
const FIRST: Release = Release(0, 0);
const LAST: Release = Release(u32::MAX, 0);

/// The ends of properties' names, and the releases that know them.
const LIFETIMES: [(&str, Range<Release>); 9] = [
    (".delete.handling.mode", FIRST..NEW_DELETES),
    (".drop.tombstones", FIRST..NEW_DELETES),
    (".delete.tombstone.handling.mode", Release(2, 5)..LAST),
    ("sanitize.field.names", FIRST..Release(2, 2)),
    ("field.name.adjustment.mode", Release(2, 2)..LAST),
    ("transaction.topic", FIRST..SECOND),
    ("topic.prefix", SECOND..LAST),
    ("topic.transaction", SECOND..LAST),
    ("topic.heartbeat.prefix", SECOND..LAST),
];

impl Release {
    /// Kafka Connect 4.1 lets a connector name the version of its plugin.
    pub(super) fn named_in(properties: &[ConnectorProperty]) -> Option<Self> {
        let named = properties.iter().rfind(|it| it.name == "connector.plugin.version")?;
        named.value.trim().trim_matches(['[', ']']).parse().ok()
    }

    /// Takes out the properties that it does not know, and gives their names.
    pub(super) fn drop_unknown(self, properties: &mut [ConnectorProperty]) -> Vec<String> {
        let is_unknown = |property: &&mut ConnectorProperty| {
            let old = OLD_NAMES.iter().map(|(name, _)| (*name, FIRST..SECOND));
            let lifetime = old.chain(LIFETIMES).find(|(end, _)| property.shown.ends_with(end));
            lifetime.is_some_and(|(_, releases)| !releases.contains(&self))
        };
        let take_out = |property: &mut ConnectorProperty| {
            property.leave_out(format!("Debezium {self} ignores it"));
            property.shown.clone()
        };
        properties.iter_mut().filter(is_unknown).map(take_out).collect()
    }
}

impl FromStr for Release {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut numbers = text.trim().trim_start_matches('v').split('.').map(str::parse);
        match (numbers.next(), numbers.next()) {
            (Some(Ok(major)), Some(Ok(minor))) if !text.contains(',') => Ok(Self(major, minor)),
            _ => Err("write it as in 2.7 or 3.2.1.Final. Each record has it in source.version"),
        }
    }
}
