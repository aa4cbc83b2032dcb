//! Which rows a snapshot reads, and `[signals]`.

use super::Translation;
use super::connector::Support;
use super::source::patterns_of;
use super::text::Text;
use crate::model::TableName;
use crate::schema;

const OVERRIDES: &str = "snapshot.select.statement.overrides";

pub(super) fn translate(state: &mut Translation, prefix: &Text) {
    let tables = patterns_of(state, "snapshot.include.collection.list");
    state.draft.set_list("snapshot.tables", tables);
    for table in state.connector.aliases(OVERRIDES) {
        select(state, &table);
    }
    signals(state, prefix);
}

fn select(state: &mut Translation, listed: &str) {
    let Translation { connector, draft, .. } = state;
    let name = format!("{OVERRIDES}.{listed}");
    // Debezium passes over a table that has no statement, or whose name lacks its database.
    let Some((table, sql)) = table_named(listed).zip(connector.plain(&name)) else {
        let why = "a table in it has no statement or no database, so all its rows are read";
        return connector.unsupported(OVERRIDES, why);
    };
    let is_its = |TableName { database, table: other }: &TableName| {
        other.eq_ignore_ascii_case(&table.table)
            && (database.is_empty() || database.eq_ignore_ascii_case(&table.database))
    };
    let selection = schema::selection(&sql).and_then(|selection| match is_its(&selection.table) {
        true => Ok(selection),
        false => Err("it selects from another table".into()),
    });
    match selection {
        Ok(selection) if selection.condition.is_none() && selection.columns.is_empty() => {}
        Ok(selection) => {
            let quoted =
                |name: &String| if name.contains(',') { format!("`{name}`") } else { name.clone() };
            draft.open_rule("snapshot.select");
            draft.set_list("snapshot.select.tables", vec![table.pattern()]);
            draft.set_some("snapshot.select.where", selection.condition.as_deref());
            draft.set_list(
                "snapshot.select.columns",
                selection.columns.iter().map(quoted).collect(),
            );
        }
        Err(why) => connector.refuse(
            &name,
            format!(
                "{why}, so all rows would be read. Write its choice as a [[snapshot.select]] rule"
            ),
        ),
    }
}

fn table_named(text: &str) -> Option<TableName> {
    let (database, table) = text.split_once("\".\"").or_else(|| text.split_once('.'))?;
    let [database, table] = [database, table].map(|part| part.trim_matches(['"', '`']));
    Some(TableName::new(database, table))
}

fn signals(state: &mut Translation, prefix: &Text) {
    const CHANNELS: &str = "signal.enabled.channels";
    const TABLE: &str = "signal.data.collection";
    const TOPIC: &str = "signal.kafka.topic";
    let Translation { connector, draft, .. } = state;
    let mut channels = connector.list(CHANNELS);
    if channels.is_empty() {
        channels.push("source".into());
        // Before 2.3 there were no channels, and a topic that was named was read.
        let has_channels = state.release.is_some_and(|it| it >= super::Release(2, 3));
        channels.extend((connector.has(TOPIC) && !has_channels).then(|| "kafka".into()));
    }
    let has = |channel: &str| channels.iter().any(|it| it == channel);
    if channels.iter().any(|it| it != "source" && it != "kafka") {
        connector.unsupported(CHANNELS, "signals are read only from the table and the Kafka topic");
    }
    match &connector.list(TABLE)[..] {
        [] => {}
        _ if !has("source") => {
            connector.judge(TABLE, Support::Unneeded("its channel is not enabled".into()));
        }
        [table, others @ ..] => {
            match table_named(table) {
                Some(table) => draft.set("signals.table", &*table.pattern()),
                None => connector.unsupported(TABLE, "it names no database, so no signal is read"),
            }
            if !others.is_empty() {
                connector.unsupported(TABLE, "signals are read only from its first table");
            }
        }
    }
    if has("kafka") {
        let topic = connector.text(TOPIC);
        let usual = || prefix.clone().join(&Text::literal("-signal"));
        draft.set("signals.topic", &topic.unwrap_or_else(usual));
    }
}
