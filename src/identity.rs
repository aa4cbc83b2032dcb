//! A pipeline's identity, and every name that MySQL and Kafka know the pipeline by.
//!
//! Stored state, committed transactions and consumers all hang on these names, so none of the
//! mappings may ever change. Each name but the `server_id` belongs to one identity alone: it holds
//! either the whole identity, unambiguously, or a hash of at least 64 bits.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};

use twox_hash::{XxHash3_128, XxHash64};

use crate::model::Fault;

/// What the names of the state topic and the index topic begin with, unless the file says otherwise.
const STATE_TOPIC_PREFIX: &str = "_binwake";
const HASH_DIGITS: usize = 32;

const FIRST_SERVER_ID: u32 = 5400;
const SERVER_ID_COUNT: u64 = 1001;
/// Leaves room for a database and a table of 64 characters each in a topic name of 249.
const LONGEST_PLAIN_PREFIX: usize = 100;

#[derive(Clone, Debug)]
pub(crate) struct Identity {
    namespace: String,
    flow: String,
    task: String,
    /// Empty when there is none.
    iteration: String,
    /// No part of the identity: with another one, it is still the same pipeline.
    pub state_topic_prefix: String,
}

impl Identity {
    pub(crate) fn new(
        namespace: &str,
        flow: &str,
        task: &str,
        iteration: &str,
    ) -> Result<Self, Fault> {
        for (name, part) in [("namespace", namespace), ("flow", flow), ("task", task)] {
            if part.is_empty() || part.contains('|') {
                return Err(Fault::invalid(
                    format!("pipeline.{name} is {part:?}"),
                    "give it a name without `|`, which separates the parts of the identity",
                ));
            }
        }
        let [namespace, flow, task, iteration] = [namespace, flow, task, iteration].map(Into::into);
        Ok(Self { namespace, flow, task, iteration, state_topic_prefix: STATE_TOPIC_PREFIX.into() })
    }

    /// Empty when there is none.
    pub(crate) fn iteration(&self) -> &str {
        &self.iteration
    }

    /// Stable, but not unique: there are only 1001 of them.
    pub(crate) fn derived_server_id(&self) -> u32 {
        let hash = XxHash64::oneshot(0, self.to_string().as_bytes());
        FIRST_SERVER_ID + (hash % SERVER_ID_COUNT) as u32
    }

    /// MySQL tells replicas apart by this, which makes a shared `server_id` harmless.
    pub(crate) fn replica_uuid(&self) -> String {
        let hash = self.hash_in_hex();
        [&hash[..8], &hash[8..12], &hash[12..16], &hash[16..20], &hash[20..]].join("-")
    }

    /// The host that `SHOW REPLICAS` lists: at most 60 ASCII characters.
    pub(crate) fn replica_name(&self) -> String {
        format!("binwake-{}-{}", self.label(35), &self.hash_in_hex()[..16])
    }

    pub(crate) fn client_id(&self) -> String {
        self.replica_name()
    }

    pub(crate) fn transactional_id(&self) -> String {
        format!("binwake-{}", self.hash_in_hex())
    }

    pub(crate) fn state_topic(&self) -> String {
        format!("{}.state.{}", self.state_topic_prefix, self.hash_in_hex())
    }

    pub(crate) fn index_topic(&self) -> String {
        format!("{}.index.{}", self.state_topic_prefix, self.hash_in_hex())
    }

    /// Holds neither `.` nor `_`, which Kafka takes for one another, so in any topic name the
    /// prefix ends at the first of them. Only the hashed form holds `--`.
    pub(crate) fn default_topic_prefix(&self) -> String {
        let joined = self.parts().collect::<Vec<_>>().join("-");
        let plain = self.parts().all(|part| part.bytes().all(|byte| byte.is_ascii_alphanumeric()));
        if plain && joined.len() <= LONGEST_PLAIN_PREFIX {
            return joined;
        }
        format!("{}--{}", self.label(60), &self.hash_in_hex()[..16])
    }

    fn parts(&self) -> impl Iterator<Item = &str> {
        self.all_parts().into_iter().filter(|part| !part.is_empty())
    }

    fn all_parts(&self) -> [&str; 4] {
        [&self.namespace, &self.flow, &self.task, &self.iteration]
    }

    /// For people to recognise, and not unique: the ASCII words of the identity, with dashes.
    fn label(&self, longest: usize) -> String {
        let words = self.parts().flat_map(|part| part.split(|c: char| !c.is_ascii_alphanumeric()));
        let mut label = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
        label.truncate(longest);
        if label.is_empty() { "pipeline".into() } else { label.trim_end_matches('-').into() }
    }

    fn hash_in_hex(&self) -> String {
        format!("{:032x}", XxHash3_128::oneshot(self.to_string().as_bytes()))
    }
}

/// Whether the name could be a state topic's or an index topic's. Kafka takes `.` and `_` for the same.
pub(crate) fn is_reserved_topic(name: &str) -> bool {
    let (name, dotted) = (name.replace('.', "_"), name.replace('_', "."));
    name.starts_with("_binwake_state")
        || name.starts_with("_binwake_index")
        || is_state_topic(&dotted)
        || is_index_topic(&dotted)
}

/// Of any pipeline.
pub(crate) fn is_state_topic(name: &str) -> bool {
    before_hash(name).is_some_and(|start| start.ends_with(".state"))
}

pub(crate) fn is_index_topic(name: &str) -> bool {
    before_hash(name).is_some_and(|start| start.ends_with(".index"))
}

fn before_hash(name: &str) -> Option<&str> {
    let (start, hash) = name.rsplit_once('.')?;
    (hash.len() == HASH_DIGITS && hash.bytes().all(|it| it.is_ascii_hexdigit())).then_some(start)
}

impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        self.all_parts() == other.all_parts()
    }
}

impl Eq for Identity {}

impl Ord for Identity {
    fn cmp(&self, other: &Self) -> Ordering {
        self.all_parts().cmp(&other.all_parts())
    }
}

impl PartialOrd for Identity {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for Identity {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.all_parts().hash(hasher);
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}|{}|{}|{}", self.namespace, self.flow, self.task, self.iteration)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn identity(text: &str) -> Identity {
        let parts: Vec<_> = text.splitn(4, '|').collect();
        Identity::new(parts[0], parts[1], parts[2], parts[3]).unwrap()
    }

    #[test]
    fn server_ids_never_change() {
        for (text, server_id) in [
            ("company.team|mysql_capture|capture|", 5654),
            ("shop|orders|capture|", 5661),
            ("shop|orders|capture|eu", 6207),
            ("shop|orders|capture|14", 6246),
            ("shop|orders|capture|25", 6246),
        ] {
            assert_eq!(identity(text).derived_server_id(), server_id, "{text}");
        }
    }

    #[test]
    fn server_ids_fill_the_range_with_both_ends() {
        let ids = (0..20_000).map(|n| identity(&format!("a|b|c|{n}")).derived_server_id());
        assert_eq!(ids.collect::<HashSet<_>>(), (5400..=6400).collect());
    }

    #[test]
    fn names_never_change() {
        let plain = identity("shop|orders|capture|");
        assert_eq!(plain.state_topic(), "_binwake.state.70fe3ccf8889b3d9eb22a4a1e91f1988");
        assert_eq!(plain.index_topic(), "_binwake.index.70fe3ccf8889b3d9eb22a4a1e91f1988");
        assert_eq!(plain.transactional_id(), "binwake-70fe3ccf8889b3d9eb22a4a1e91f1988");
        assert_eq!(plain.replica_uuid(), "70fe3ccf-8889-b3d9-eb22-a4a1e91f1988");
        assert_eq!(plain.replica_name(), "binwake-shop-orders-capture-70fe3ccf8889b3d9");
        assert_eq!(plain.client_id(), "binwake-shop-orders-capture-70fe3ccf8889b3d9");
        assert_eq!(plain.default_topic_prefix(), "shop-orders-capture");
        let prefix = |text| identity(text).default_topic_prefix();
        assert_eq!(prefix("shop|orders|capture|eu"), "shop-orders-capture-eu");
        assert_eq!(
            prefix("company.team|mysql_capture|capture|"),
            "company-team-mysql-capture-capture--374f7830273f9840"
        );
    }

    #[test]
    fn look_alike_identities_share_no_name() {
        let long = "x".repeat(300);
        let parts = ["a", "A", "a-a", "a.a", "a_a", "a a", "-", "é", "è", &long];
        let mut seen = HashSet::new();
        for namespace in parts {
            for task in parts {
                for iteration in parts.into_iter().chain(["", "|", "a|a"]) {
                    let identity = Identity::new(namespace, "a", task, iteration).unwrap();
                    let (name, prefix) = (identity.replica_name(), identity.default_topic_prefix());
                    assert!(name.is_ascii() && name.len() <= 60, "{name}");
                    assert!(prefix.len() <= LONGEST_PLAIN_PREFIX, "{prefix}");
                    assert!(prefix.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-'));
                    for name in [name, prefix, identity.state_topic(), identity.replica_uuid()] {
                        assert!(seen.insert(name), "{identity}");
                    }
                }
            }
        }
    }

    #[test]
    fn only_the_iteration_may_be_empty_or_hold_a_bar() {
        assert!(Identity::new("a|b", "c", "d", "").unwrap_err().what.contains("namespace"));
        assert!(Identity::new("a", "", "d", "").unwrap_err().what.contains("flow"));
        assert_eq!(Identity::new("a", "b", "c", "d|e").unwrap().to_string(), "a|b|c|d|e");
    }
}
