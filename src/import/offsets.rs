//! Where Debezium stopped, as a `[start]` that leaves no change out.
//!
//! Debezium stores the offset of its last record. `file` and `pos` are the `BEGIN` of that
//! record's transaction, and `event` and `row` count what was done of it; only after a heartbeat
//! are they a point between transactions. Nothing says whether the transaction had more rows, and
//! the records of one row (a delete and its tombstone) share one offset. So the transaction that
//! `pos` is in is sent again whole, whether or not `gtids` has it.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use super::input::{InputFile, text_of};
use super::{Translation, text::Text};
use crate::config::{self, Properties, Secret, Sender};
use crate::kafka::{Cluster, Seen, TopicScanner};
use crate::model::{Fault, Start};

const PATIENCE: Duration = Duration::from_secs(30);
const FROM_REST: &str = "stop the connector, and give what `GET /connectors/NAME/offsets` answers";

pub(crate) enum Offsets {
    /// Connect's REST answer, or one offset by itself.
    Json(InputFile),
    Topic(String),
}

pub(super) fn start(
    state: &mut Translation,
    offsets: &Offsets,
    prefix: &Text,
    reads_rows: bool,
) -> Result<(), Fault> {
    let server = prefix.resolve().map_err(|why| {
        Fault::invalid(
            format!("the offsets are stored under topic.prefix, which {why}"),
            "provide it",
        )
    })?;
    let (offset, origin) = match offsets {
        Offsets::Json(input) => (offset_in_json(input, &server)?, input.name.clone()),
        Offsets::Topic(topic) => {
            (offset_in_topic(state, topic, &server)?, format!("topic {topic}"))
        }
    };
    take_over(state, &offset, reads_rows).map_err(|fault| fault.within(origin))
}

fn take_over(state: &mut Translation, offset: &Value, reads_rows: bool) -> Result<(), Fault> {
    let field = |name: &str| {
        let value = offset.get(name).filter(|value| !value.is_null());
        value.and_then(text_of).unwrap_or_default().trim().to_owned()
    };
    let unreadable = |what| Fault::invalid(format!("the offset has no usable {what}"), FROM_REST);
    let place = match (field("file").as_str(), field("pos")) {
        ("", _) => None,
        (file, pos) => Some(
            Start::place(&format!("{file}:{pos}")).map_err(|_| unreadable("`file` and `pos`"))?,
        ),
    };
    let is_by_file = state.connector.flag("gtid.ignore.on.recovery") == Some(true);
    let gtids = Some(field("gtids")).filter(|gtids| !(gtids.is_empty() || is_by_file));
    let gtids = gtids.map(|gtids| Start::gtids(&gtids)).transpose();
    match gtids.map_err(|_| unreadable("`gtids`"))? {
        Some(Start::Gtids(gtids)) => state.draft.set("start.gtids", &*gtids.to_string()),
        _ if place.is_none() => return Err(unreadable("`file` or `gtids`")),
        _ => {}
    }
    state.draft.set_some("start.position", place.map(|place| place.to_string()).as_deref());
    if !state.draft.has("start", "gtids") {
        let number = |name| field(name).parse::<i64>().ok().filter(|&number| number > 0);
        // Only a change record's offset has a row. In any other, the time is of an older record.
        let time = number("row").and(number("ts_sec"));
        name_the_server(state, number("server_id"), time);
    }

    // The last record of a snapshot has `snapshot` too, but says that it is complete.
    let phase = field("snapshot").to_ascii_lowercase();
    let is_unfinished = !["", "false", "last", "incremental"].contains(&phase.as_str())
        && field("snapshot_completed") != "true";
    if is_unfinished && (reads_rows || phase == "blocking") {
        if reads_rows {
            state.draft.set("start.existing_rows", "read");
        }
        state.doubts.add(
            "Debezium had not finished its snapshot, so the tables must be read again",
            match reads_rows {
                true => {
                    "the pipeline does that. To avoid it, let Debezium finish, and import again"
                }
                false => "run `binwake snapshot` for them once the pipeline has started",
            },
        );
    }
    let waiting = field("incremental_snapshot_collections");
    if !matches!(waiting.as_str(), "" | "[]") {
        let listed: Vec<Value> = serde_json::from_str(&waiting).unwrap_or_default();
        let names =
            listed.iter().filter_map(|it| it["incremental_snapshot_collections_id"].as_str());
        let names = if listed.is_empty() {
            waiting.replace(',', " ")
        } else {
            Vec::from_iter(names).join(" ")
        };
        state.doubts.add(
            format!("Debezium had not finished an incremental snapshot of {names}"),
            format!("once the pipeline has started, run `binwake snapshot FILE {names}`"),
        );
    }
    Ok(())
}

/// Without GTIDs, any server may have the file and the offset.
fn name_the_server(state: &mut Translation, server_id: Option<i64>, second: Option<i64>) {
    let Some(server_id) = server_id else {
        return state.doubts.add(
            "the offset has no GTIDs and no server_id, so nothing shows whose binlog it is in",
            "start the pipeline on the very server that Debezium read, or let Debezium send one \
             change and import again",
        );
    };
    state.draft.set("start.server_id", server_id);
    let time = second.and_then(|second| Timestamp::from_second(second).ok());
    state.draft.set_some("start.logged_at", time.map(|time| time.to_string()).as_deref());
}

/// Keys are `[connector, {"server": prefix}]`. Debezium Server has its sink's name there.
fn offset_in_topic(state: &mut Translation, topic: &str, server: &str) -> Result<Value, Fault> {
    let cluster = cluster(state)?;
    cluster.reach(topic, PATIENCE)?;
    let mut latest = BTreeMap::new();
    let mut note = |seen: Seen<'_>| {
        let key = payload(seen.key);
        if let Some(connector) =
            key[0].as_str().filter(|_| seen.is_decided && key[1]["server"] == server)
        {
            latest.insert(connector.to_owned(), payload(seen.value));
        }
        Ok(())
    };
    if TopicScanner::new(cluster)?.scan(topic, &mut note)?.is_none() {
        let fix =
            "name the worker's offset.storage.topic, or the connector's offsets.storage.topic";
        return Err(Fault::invalid(format!("Kafka has no topic {topic}"), fix));
    }
    latest.retain(|_, offset| !offset.is_null());
    let name = state.connector.plain("name");
    let others = Vec::from_iter(latest.keys().map(String::as_str)).join(", ");
    let found = match &name {
        Some(name) => latest.remove(name),
        None if latest.len() == 1 => latest.into_values().next(),
        None => None,
    };
    found.ok_or_else(|| {
        let whose = name.map_or("one connector".into(), |name| format!("connector {name}"));
        let others = if others.is_empty() { others } else { format!(", but of {others}") };
        Fault::invalid(
            format!("topic {topic} has no offset of {whose} for topic.prefix {server}{others}"),
            "check the topic, and `name` in the configuration. A connector stores its first \
             offset after its first record, within offset.flush.interval.ms",
        )
    })
}

fn cluster(state: &Translation) -> Result<Cluster, Fault> {
    let (mut brokers, mut properties) = (String::new(), Properties::default());
    for (key, value) in &state.client {
        let value = value.resolve().map_err(|why| {
            Fault::invalid(
                format!("reading Kafka needs {key}, which {why}"),
                "provide it, or use --offsets",
            )
        })?;
        if key == "bootstrap.servers" {
            let refuse = |fix| Fault::invalid("the brokers are not a list of addresses", fix);
            brokers = config::broker_list(&value).map_err(refuse)?;
        } else {
            properties.add(key, Secret::literal(&value))?;
        }
    }
    Ok(Cluster {
        brokers,
        client_id: "binwake-import".into(),
        sender: Sender::Pipeline,
        properties: properties.reveal()?,
    })
}

/// Old workers wrapped keys and values in an envelope with a schema.
fn payload(bytes: Option<&[u8]>) -> Value {
    let mut json: Value = serde_json::from_slice(bytes.unwrap_or_default()).unwrap_or_default();
    json.get_mut("payload").map(Value::take).unwrap_or(json)
}

fn offset_in_json(input: &InputFile, server: &str) -> Result<Value, Fault> {
    let json = input.json(FROM_REST)?;
    let entries = match json.get("offsets").unwrap_or(&json) {
        Value::Array(entries) => entries.clone(),
        entry if entry.get("partition").is_some() => vec![entry.clone()],
        _ => return Ok(json),
    };
    let entries = Vec::from_iter(entries.iter().filter(|entry| entry["offset"].is_object()));
    let own = entries.iter().find(|entry| entry["partition"]["server"] == server);
    own.map(|entry| entry["offset"].clone()).ok_or_else(|| {
        let others = entries.iter().filter_map(|entry| entry["partition"]["server"].as_str());
        match Vec::from_iter(others).join(", ").as_str() {
            "" => input.fault("it holds no offset", FROM_REST),
            others => input.fault(
                format!("it has offsets for {others}, and none for topic.prefix {server}"),
                FROM_REST,
            ),
        }
    })
}
