//! Properties that matter more or less than `mappings` says, given the rest of the configuration.

use super::Translation;
use super::connector::Support;
use super::input::OLD_NAMES;
use super::release::SAY_WHICH;

/// An unsupported property stands in nobody's way if no record of this connector shows it.
pub(super) fn allow_those_without_effect(
    state: &mut Translation,
    has_schemas: bool,
    reads_rows: bool,
    goes_on: bool,
) {
    // `initial_only` takes its snapshot again, offsets or not.
    let goes_on = goes_on && !state.draft.has("snapshot", "mode");
    let connector = &mut state.connector;
    let is = |name, word: &str| {
        connector.get(name).is_some_and(|it| it.value.trim().eq_ignore_ascii_case(word))
    };
    let has_no_ddl = is("include.schema.changes", "false");
    let is_hiding = |rest: &String| rest != "propagate.source.type";
    let hides_nothing = !connector.below("column.").iter().any(is_hiding);
    const SNAPSHOTS: &str = "snapshot.include.collection.list \
                             snapshot.select.statement.overrides snapshot.query.mode";
    let unneeded = |why: &str| Support::Unneeded(why.into());
    let later = "the first snapshot is Debezium's; a later one reads every row of its tables";
    for (is_idle, names, support) in [
        (
            !has_schemas,
            "column.propagate.source.type datatype.propagate.source.type",
            unneeded("only schemas would show it, and these records have none"),
        ),
        (
            !has_schemas && has_no_ddl,
            "include.schema.comments",
            unneeded("only schemas and schema changes would show it, and there are none"),
        ),
        (
            hides_nothing,
            "skip.messages.without.change",
            unneeded("no column is hidden, and MySQL logs no update that changes nothing"),
        ),
        (goes_on, SNAPSHOTS, Support::Lacking(later.into())),
        (!reads_rows, SNAPSHOTS, Support::Lacking("`binwake snapshot` reads every row".into())),
    ] {
        for name in names.split_whitespace().filter(|_| is_idle) {
            if matches!(connector.get(name).map(|it| it.judged()), Some(Support::Differs(_))) {
                connector.judge(name, support.clone());
            }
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
