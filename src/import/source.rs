//! What is read: `[pipeline]`, `[mysql]`, `[capture]`, `[snapshot]` and `[repair]`.

use super::Translation;
use super::draft::DraftValue;
use super::logins;
use super::text::Text;
use crate::config::LONGEST_LIST;

const SNAPSHOT_MODE: &str = "snapshot.mode";

pub(super) fn identity(state: &mut Translation, prefix: &Text) {
    let name = state.connector.written("name");
    state.draft.set("pipeline.namespace", prefix);
    state.draft.set("pipeline.flow", &*name.unwrap_or("debezium".into()).replace('|', "-"));
    state.draft.set("pipeline.task", "capture");
}

pub(super) fn mysql(state: &mut Translation) {
    let Translation { connector, draft, .. } = state;
    let host = connector.text_or_variable("database.hostname", "MYSQL_HOST", draft);
    draft.set_some("mysql.host", host.as_ref());
    draft.set_some("mysql.port", connector.text("database.port").as_ref().map(DraftValue::number));
    let user = connector.text_or_variable("database.user", "MYSQL_USER", draft);
    draft.set_some("mysql.user", user.as_ref());
    let has_iam = logins::mysql_login(state);
    let server_id = state.connector.text("database.server.id");
    state.draft.set_some("mysql.server_id", server_id.as_ref().map(DraftValue::number));
    logins::mysql_tls(state, has_iam);
    if state.connector.flag("gtid.ignore.on.recovery") == Some(true) {
        state.draft.set("mysql.resume_by", "file");
    }
}

pub(super) fn capture(state: &mut Translation) {
    for (from, to) in [
        ("database.include.list", "capture.databases"),
        ("database.exclude.list", "capture.exclude_databases"),
        ("table.include.list", "capture.tables"),
        ("table.exclude.list", "capture.exclude_tables"),
    ] {
        let patterns = patterns_of(state, from);
        state.draft.set_list(to, patterns);
    }
    // Without this, Debezium only leaves those servers out of its position.
    if state.connector.flag("gtid.source.filter.dml.events") != Some(false) {
        for (from, to) in [
            ("gtid.source.includes", "capture.gtid_sources"),
            ("gtid.source.excludes", "capture.exclude_gtid_sources"),
        ] {
            let patterns = patterns_of(state, from);
            state.draft.set_list(to, patterns);
        }
    }
}

/// Debezium's list of regular expressions, each between slashes.
pub(super) fn patterns_of(state: &mut Translation, name: &str) -> Vec<String> {
    let list = state.connector.plain(name).unwrap_or_default();
    let (mut patterns, mut pattern, mut is_in_braces) = (Vec::new(), String::new(), false);
    let mut rest = list.chars().chain([',']).peekable();
    while let Some(character) = rest.next() {
        if patterns.len() > LONGEST_LIST {
            state.connector.too_long(name, LONGEST_LIST);
            return Vec::new();
        }
        match character {
            '\\' if rest.next_if_eq(&',').is_some() => pattern.push(','),
            '\\' => pattern.extend([character].into_iter().chain(rest.next())),
            ',' if !is_in_braces => patterns.push(std::mem::take(&mut pattern)),
            _ => {
                is_in_braces = character == '{' || is_in_braces && character != '}';
                pattern.push(character);
            }
        }
    }
    if !pattern.is_empty() {
        let why = "its last regular expression is unfinished";
        state.connector.unreadable(name, why);
    }
    let patterns = patterns.iter().map(|pattern| pattern.trim()).filter(|it| !it.is_empty());
    patterns.map(|pattern| format!("/{pattern}/")).collect()
}

/// Says whether existing rows are read.
pub(super) fn snapshot(state: &mut Translation, has_position: bool) -> bool {
    let Translation { connector, draft, .. } = state;
    let modes = [
        "initial",
        "when_needed",
        "initial_only",
        "no_data",
        "schema_only",
        "never",
        "recovery",
        "schema_only_recovery",
        "configuration_based",
    ];
    let theirs = connector.one_of(SNAPSHOT_MODE, &modes);
    let ours = match theirs.unwrap_or("initial") {
        "initial" | "when_needed" => "initial",
        "initial_only" => "only",
        "configuration_based" => {
            let mut is_set = |part| {
                connector.flag(&format!("{SNAPSHOT_MODE}.configuration.based.{part}")) == Some(true)
            };
            match (is_set("snapshot.data"), is_set("start.stream")) {
                (true, true) => "initial",
                (true, false) => "only",
                (false, _) => "never",
            }
        }
        _ => "never",
    };
    let lacking = match theirs {
        Some("never") if !has_position => {
            Some("a new pipeline begins at the end of the log, unless [start] says otherwise")
        }
        _ if ours == "only" && has_position => Some("the snapshot will be taken again"),
        _ => None,
    };
    lacking.into_iter().for_each(|why| connector.unsupported(SNAPSHOT_MODE, why));
    draft.set_some("snapshot.mode", Some(ours).filter(|&mode| mode != "initial"));
    let readers = connector.number("snapshot.max.threads").map(|threads| threads.clamp(1, 64));
    draft.set_some("snapshot.readers", readers);
    let on_data_error = format!("{SNAPSHOT_MODE}.configuration.based.snapshot.on.data.error");
    if theirs == Some("when_needed")
        || theirs == Some("configuration_based") && connector.flag(&on_data_error) == Some(true)
    {
        draft.set("repair.purged_log", "repair");
    }
    ours != "never"
}

pub(super) fn keep_rows(state: &mut Translation) {
    let remark = "as in Debezium, TRUNCATE and dropped partitions delete nothing in Kafka";
    state.draft.set("repair.keep_rows", DraftValue::from(vec!["*.*".to_owned()]).remarked(remark));
}
