//! What records hold: the modes of `[records]`, and `[columns]`.

use super::Translation;
use super::connector::MOST_PROPERTIES;
use super::draft::DraftValue;
use super::source::patterns_of;
use super::text::Text;
use crate::config::LARGEST_FILE;

const SALT_ELSEWHERE: &str = "move it to {{ env.NAME }} or {{ file('PATH') }}";

pub(super) fn translate(state: &mut Translation, prefix: &Text, delimiter: &Text) {
    let Translation { connector, draft, .. } = state;
    let decimal = connector.one_of("decimal.handling.mode", &["precise", "double", "string"]);
    draft.set_some("records.decimal", decimal);
    let times =
        ["adaptive_time_microseconds", "connect", "isostring", "microseconds", "nanoseconds"];
    let time = connector.one_of("time.precision.mode", &times);
    draft.set_some("records.time", time.map(|it| if it == times[0] { "adaptive" } else { it }));
    let spellings = ["bytes", "base64", "base64-url-safe", "hex"];
    draft.set_some("records.binary", connector.one_of("binary.handling.mode", &spellings));
    let unsigned = connector.one_of("bigint.unsigned.handling.mode", &["long", "precise"]);
    draft.set_some("records.unsigned_bigint", unsigned);
    draft.set_some("records.tombstones", connector.flag("tombstones.on.delete"));
    for (from, to) in [
        ("include.query", "records.include_query"),
        ("include.schema.comments", "records.comments"),
        ("skip.messages.without.change", "records.skip_unchanged"),
    ] {
        draft.set_some(to, connector.flag(from).filter(|&is_on| is_on));
    }
    for (from, to) in [
        ("column.propagate.source.type", "records.source_type_columns"),
        ("datatype.propagate.source.type", "records.source_types"),
    ] {
        let patterns = patterns_of(state, from);
        state.draft.set_list(to, patterns);
    }
    booleans(state);
    skipped_operations(state);
    key_columns(state);
    side_topics(state, prefix, delimiter);
    let processors = state.connector.get("post.processors").map(|list| list.value.clone());
    for alias in processors.iter().flat_map(|list| list.split(',')).take(MOST_PROPERTIES) {
        let why = "it goes with post.processors";
        state.connector.pass_over(&format!("{}.", alias.trim()), why);
        state.connector.pass_over(&format!("post.processors.{}.", alias.trim()), why);
    }
}

fn booleans(state: &mut Translation) {
    let converters = [
        ("io.debezium.connector.binlog.converters.TinyIntOneToBooleanConverter", ()),
        ("io.debezium.connector.mysql.converters.TinyIntOneToBooleanConverter", ()),
    ];
    // An empty list of patterns stands for all columns.
    let mut selections = Vec::new();
    for alias in state.connector.aliases("converters") {
        let name = |key| format!("{alias}.{key}");
        if component(state, "converters", &alias, &converters).is_none() {
            continue;
        }
        selections.push(patterns_of(state, &name("selector")));
        if state.connector.flag(&name("length.checker")) == Some(false) {
            state
                .connector
                .refuse(&name("length.checker"), "only TINYINT(1) would become a boolean");
        }
    }
    state.draft.set_some("records.boolean", (!selections.is_empty()).then_some("boolean"));
    if !selections.iter().any(Vec::is_empty) {
        state.draft.set_list("records.boolean_columns", selections.concat());
    }
}

/// The class of a converter or transform that `list` names, whose settings are below `path`.
pub(super) fn component<T: Copy>(
    state: &mut Translation,
    list: &str,
    path: &str,
    classes: &[(&str, T)],
) -> Option<T> {
    let name = format!("{path}.type");
    if !state.connector.has(&name) {
        state.connector.unreadable(list, format!("{name} is missing"));
    }
    let found = state.connector.class(&name, classes);
    if found.is_none() {
        let why = format!("it goes with {}", state.connector.written_name(&name));
        state.connector.pass_over(&format!("{path}."), &why);
    }
    found
}

fn skipped_operations(state: &mut Translation) {
    const NAME: &str = "skipped.operations";
    if state.connector.get(NAME).is_none() {
        return;
    }
    let mut skipped = Vec::new();
    for letter in state.connector.list(NAME) {
        skipped.push(match letter.to_ascii_lowercase().as_str() {
            "c" => "create",
            "u" => "update",
            "d" => "delete",
            "t" => "truncate",
            // Debezium takes `r`, and skips no row of a snapshot for it.
            "none" | "r" => continue,
            _ => {
                return state.connector.unreadable(NAME, "write c, u, d, t or none");
            }
        });
    }
    skipped.extend(skipped.is_empty().then_some("none"));
    state.draft.set_list("records.skip_operations", skipped.into_iter().map(Into::into).collect());
}

/// Debezium joins table and column with a bare dot, and takes the whole as a regular expression.
fn key_columns(state: &mut Translation) {
    const NAME: &str = "message.key.columns";
    let (mut patterns, mut size) = (Vec::new(), 0);
    let text = state.connector.plain(NAME).unwrap_or_default();
    for entry in text.split(';').map(str::trim).filter(|entry| !entry.is_empty()) {
        let Some((table, columns)) = entry.rsplit_once(':') else {
            let why = "write table:column,column with semicolons between tables";
            return state.connector.unreadable(NAME, why);
        };
        size += (table.len() + 8) * columns.split(',').count();
        if size > LARGEST_FILE {
            let why = "with the table before each column, it is over the limit of a pipeline file";
            return state.connector.unreadable(NAME, why);
        }
        let pattern = |column: &str| format!("/{}.{}/", table.trim(), column.trim());
        patterns.extend(columns.split(',').map(pattern));
    }
    state.draft.set_list("records.key_columns", patterns);
}

fn side_topics(state: &mut Translation, prefix: &Text, delimiter: &Text) {
    let Translation { connector, draft, .. } = state;
    let joined = |first: &Text, second: &Text| first.clone().join(delimiter).join(second);
    draft.set("records.schema_changes", connector.flag("include.schema.changes").unwrap_or(true));
    if connector.flag("provide.transaction.metadata") == Some(true) {
        draft.set("records.transaction_metadata", true);
        let topic =
            connector.text("topic.transaction").map(|last| joined(prefix, &last)).or_else(|| {
                let name = connector.plain("transaction.topic")?;
                Some(match name.split_once("${database.server.name}") {
                    Some((before, after)) => {
                        Text::literal(before).join(prefix).join(&Text::literal(after))
                    }
                    None => Text::literal(&name),
                })
            });
        draft.set_some("records.transaction_topic", topic.as_ref());
    }
    if let Some(interval) = connector.number("heartbeat.interval.ms").filter(|&millis| millis > 0) {
        let interval = std::time::Duration::from_millis(interval.unsigned_abs());
        draft.set("records.heartbeat", &*humantime::format_duration(interval).to_string());
        let topic = connector.text("topic.heartbeat.name").or_else(|| {
            connector.text("topic.heartbeat.prefix").map(|first| joined(&first, prefix))
        });
        draft.set_some("records.heartbeat_topic", topic.as_ref());
    }
}

pub(super) fn columns(state: &mut Translation) {
    for (from, to) in
        [("column.include.list", "columns.include"), ("column.exclude.list", "columns.exclude")]
    {
        let patterns = patterns_of(state, from);
        state.draft.set_list(to, patterns);
    }
    for (prefix, section) in
        [("column.mask.with.", "columns.mask"), ("column.truncate.to.", "columns.truncate")]
    {
        for rest in state.connector.below(prefix) {
            let name = format!("{prefix}{rest}");
            match rest.strip_suffix(".chars").and_then(|length| length.parse::<u32>().ok()) {
                Some(length) if open_column_rule(state, section, &name) => {
                    state.draft.set(&format!("{section}.length"), i64::from(length));
                }
                Some(_) => {}
                None => state.connector.unreadable(&name, format!("write {prefix}N.chars")),
            }
        }
    }
    hashes(state);
    let rules = ["columns.mask", "columns.hash", "columns.truncate"];
    let has_rule = rules.iter().any(|section| state.draft.has(section, "columns"));
    if has_rule || state.draft.has("columns", "exclude") {
        state.doubts.add(
            "a pattern under [columns] that matches no column will be refused at the first \
             start, where Debezium lets it pass",
            "run `binwake check` on the file. Mark a rule for columns that are yet to come with \
             optional = true, or move its pattern from exclude to optional_exclude",
        );
    }
    if has_rule || state.draft.has("columns", "exclude") || state.draft.has("columns", "include") {
        state.doubts.add(
            "a hidden column in a table's key will be hashed or refused, where Debezium sends \
             it in clear. A hashed one gives its rows other keys than they have now",
            "`binwake check` names those that are refused. After taking over a table with a \
             hashed key, run `binwake verify FILE --repair`",
        );
    }
}

fn hashes(state: &mut Translation) {
    const PREFIX: &str = "column.mask.hash.";
    let mut has_salt = false;
    for rest in state.connector.below(PREFIX) {
        let name = format!("{PREFIX}{rest}");
        let (version, rest) = rest.strip_prefix("v2.").map_or((1, &*rest), |rest| (2, rest));
        let Some((algorithm, salt)) = rest.split_once(".with.salt.") else {
            let why = format!("write {PREFIX}ALGORITHM.with.salt.SALT");
            state.connector.unreadable(&name, why);
            continue;
        };
        if !open_column_rule(state, "columns.hash", &name) {
            continue;
        }
        let algorithm = algorithm.to_ascii_lowercase();
        state
            .draft
            .set("columns.hash.algorithm", if algorithm == "sha" { "sha-1" } else { &algorithm });
        let salt = DraftValue::from(salt).remarked(&format!("a secret: better {SALT_ELSEWHERE}"));
        state.draft.set("columns.hash.salt", salt);
        state.draft.set("columns.hash.version", version);
        has_salt = true;
    }
    if has_salt {
        state.doubts.add(
            "the file holds the salt of each hash, as the connector's properties did",
            format!("whoever has a salt can test guesses against its hashes: {SALT_ELSEWHERE}"),
        );
    }
}

/// Says whether the property names any column.
fn open_column_rule(state: &mut Translation, section: &'static str, name: &str) -> bool {
    let patterns = patterns_of(state, name);
    let has_columns = !patterns.is_empty();
    if has_columns {
        state.draft.open_rule(section);
        state.draft.set(&format!("{section}.columns"), patterns);
    }
    has_columns
}
