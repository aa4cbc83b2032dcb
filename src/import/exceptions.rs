//! Properties that matter more or less than `mappings` says, given the rest of the configuration.

use super::Translation;
use super::connector::Support;
use super::input::OLD_NAMES;
use super::mappings::{mapping_of, nearest_name};
use super::release::{NEWEST, SAY_WHICH};

/// The options of classes that may have more of them than `mappings` lists.
const OF_PLUGINS: [&str; 6] = [
    "transforms.",
    "key.converter.",
    "value.converter.",
    "header.converter.",
    "format.",
    "debezium.",
];

/// An unsupported property stands in nobody's way if no record of this connector shows it.
pub(super) fn allow_those_without_effect(state: &mut Translation, reads_rows: bool, goes_on: bool) {
    // `initial_only` takes its snapshot again, offsets or not.
    let goes_on = goes_on && !state.draft.has("snapshot", "mode");
    let connector = &mut state.connector;
    const OVERRIDES: &str = "snapshot.select.statement.overrides.";
    let overrides =
        connector.below(OVERRIDES).into_iter().map(|table| format!(" {OVERRIDES}{table}"));
    let snapshots = &*format!("snapshot.query.mode{}", String::from_iter(overrides));
    let later = "the first snapshot is Debezium's; a later one reads every row of its tables";
    for (is_idle, names, support) in [
        (goes_on, snapshots, Support::Lacking(later.into())),
        (!reads_rows, snapshots, Support::Lacking("`binwake snapshot` reads every row".into())),
    ] {
        for name in names.split_whitespace().filter(|_| is_idle) {
            if matches!(connector.get(name).map(|it| it.judged()), Some(Support::Differs(_))) {
                connector.judge(name, support.clone());
            }
        }
    }
}

/// Debezium passes over a name that it does not know, so the records are the same without it.
pub(super) fn allow_strays(state: &mut Translation) {
    if state.release.is_some_and(|release| release > NEWEST) {
        return;
    }
    for property in &mut state.connector.properties {
        let name = &property.name;
        // Debezium hands these to the JDBC driver, whose names have no dots.
        let is_for_driver = name
            .strip_prefix("database.")
            .is_some_and(|rest| !rest.contains('.') && rest.contains(char::is_uppercase));
        let is_handed_on =
            is_for_driver || OF_PLUGINS.iter().any(|prefix| name.starts_with(prefix));
        if property.support.is_none() && mapping_of(name).is_none() && !is_handed_on {
            let guess = nearest_name(name).map(|it| format!(". Did you mean {it}?"));
            let why = format!("Debezium does not know it either{}", guess.unwrap_or_default());
            property.support = Some(Support::Lacking(why));
        }
    }
}

/// Each release ignores the other's names, and a configuration does not say which one ran it.
pub(super) fn doubt_mixed_releases(state: &mut Translation) {
    let Some(prefix) = state.connector.get("topic.prefix").filter(|_| !state.is_release_1) else {
        return;
    };
    if state.release.is_some() {
        return;
    }
    for name in ["sanitize.field.names", "transaction.topic"] {
        if state.connector.get(name).is_some_and(|it| it.support == Some(Support::Translated)) {
            let what = format!("{name} was applied, though recent releases of Debezium ignore it");
            state.doubts.add(what, SAY_WHICH);
        }
    }
    for property in &state.connector.properties {
        let name = &property.shown;
        let Some((_, new)) = OLD_NAMES.iter().find(|(old, _)| name.ends_with(old)) else {
            continue;
        };
        if *new == prefix.name && property.value.trim() != prefix.value.trim() {
            state.doubts.add(
                format!("{name} and topic.prefix differ: topics are named by topic.prefix"),
                format!("Debezium 1 ignores topic.prefix: {SAY_WHICH}"),
            );
        } else if property.judged() == Support::Translated {
            state.doubts.add(
                format!("{name} was taken as {new}, though Debezium 2 and later ignore it"),
                SAY_WHICH,
            );
        }
    }
}
