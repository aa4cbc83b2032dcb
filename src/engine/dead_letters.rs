//! What becomes of a record that Kafka can never take: a stop, or a dead letter.

use serde_json::{Value, json};

use super::batcher::Batcher;
use super::capture::Oversized;
use super::context::Context;
use super::faults::read_again;
use crate::config::Oversize;
use crate::model::{
    Fault, Gtid, Operation, Place, Record, Warning, advised_record_limit, fix, request_limit_advice,
};

/// A longer key is named by its beginning, so that the dead letter itself stays small.
const LONGEST_KEY: usize = 4096;

/// A dead letter points to the change. It holds no value of the row but its key.
pub(super) async fn set_aside(
    cx: &Context,
    Oversized { table, topic, limit, records }: Oversized,
    (place, gtid): (&Place, Option<&Gtid>),
    batcher: &mut Batcher<'_>,
) -> Result<(), Fault> {
    let kafka = &cx.config().kafka;
    let is_request_limit = batcher.topics.request_limit == Some(limit);
    if !is_request_limit {
        batcher.topics.confirm_limit(&topic, limit).await?;
    }
    for (operation, key, size) in records {
        let key = key.map_or(Value::Null, |key| shortened(&key));
        let both =
            if operation == Operation::Update { " with the row before and after" } else { "" };
        let advised = advised_record_limit(size);
        let step = request_limit_advice(advised, is_request_limit);
        let (obstacle, setting, raise) = match is_request_limit {
            true => (
                "the brokers hang up on a request of that size (socket.request.max.bytes)".into(),
                "the brokers' socket.request.max.bytes",
                step,
            ),
            false => (
                format!("topic {topic} takes {limit} at most (max.message.bytes)"),
                "its topic's max.message.bytes",
                format!(
                    "raise the topic's limit with kafka-configs.sh --bootstrap-server {} --alter --topic {topic} \
                         --add-config max.message.bytes={advised} (for new topics: [kafka.topic_config], or the brokers' \
                         message.max.bytes); {step}",
                    kafka.require_brokers()?
                ),
            ),
        };
        let what = format!("the record is {size} bytes{both}, and {obstacle}");
        let refused = |what: &str, fix| Fault::refused(what, fix).in_row(Some(&table), Some(&key));
        if kafka.oversize == Oversize::Stop {
            let fix = fix!(
                "{raise}. Then start again; or set [kafka] oversize = \"dead-letter\" to go on without such records"
            );
            return Err(refused(&what, fix));
        }
        let letter_key = json!({ "database": table.database, "table": table.table, "key": key });
        let letter = json!({
            "pipeline": cx.config().identity.to_string(),
            "database": table.database,
            "table": table.table,
            "key": key,
            "op": operation.name(),
            "topic": topic,
            "file": place.file,
            "pos": place.offset,
            "gtid": gtid.map(Gtid::to_string),
            "size": size,
            "limit": limit,
            "reason": format!("the record is too large for {setting}"),
        });
        let topic = batcher.topics.open(&kafka.dead_letter_topic).await?.id;
        let records = &mut batcher.records;
        let (letter_key, value) =
            (records.write(letter_key.to_string()), records.write(letter.to_string()));
        records.list.push(Record {
            topic,
            operation: Operation::Notice,
            key: Some(letter_key),
            value: Some(value),
            headers: 0..0,
        });
        let fault = refused(
            &format!("{what}; a dead letter in {} points to it", kafka.dead_letter_topic),
            fix!("{raise}. Then restart the pipeline, and ") + read_again(&table.argument()),
        );
        cx.warn(Warning::DeadLetter, format!("{table} {key} {what}"), 1, fault);
    }
    Ok(())
}

/// The key itself, or its text if JSON's numbers would not hold it exactly, or its beginning.
fn shortened(key: &str) -> Value {
    if key.len() > LONGEST_KEY {
        return format!("{}...", &key[..key.floor_char_boundary(LONGEST_KEY)]).into();
    }
    let is_exact = |value: &Value| serde_json::to_string(value).is_ok_and(|text| text == key);
    serde_json::from_str(key).ok().filter(is_exact).unwrap_or_else(|| key.into())
}
