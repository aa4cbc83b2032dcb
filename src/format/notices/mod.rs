//! The records that are not about a row: transaction markers, heartbeats and schema changes.

mod schema_change;

use serde_json::{Value, json};

pub(crate) use schema_change::schema_change;

use super::codec::{Codec, Framing, RegistrySchema, Target, with_codec};
use super::connect::{Schema, Type};
use super::error::EncodeError;
use crate::config::{self, RecordFormat};
use crate::model::{EventCounts, Operation, Record, Records};

/// Each has a topic of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NoticeKind {
    Transaction,
    Heartbeat,
    SchemaChange,
}

/// Its members are those of its kind's schemas, in their order.
pub(crate) struct Notice {
    pub kind: NoticeKind,
    pub key: Value,
    pub value: Value,
}

impl NoticeKind {
    /// Of the key and of the value.
    fn schemas(self) -> [Schema; 2] {
        let (text, long) = (Schema::required(Type::String), Schema::required(Type::Int64));
        let common = |name: &str, fields: Vec<(&str, Schema)>| {
            Schema::record(format!("io.debezium.connector.common.{name}"), fields).version(1)
        };
        match self {
            Self::Transaction => {
                let count = [("data_collection", text.clone()), ("event_count", long.clone())];
                let count = Schema::record("event.collection", count).version(1).optional(true);
                let marker = vec![
                    ("status", text.clone()),
                    ("id", text.clone()),
                    ("event_count", Schema::nullable(Type::Int64)),
                    ("data_collections", Schema::nullable(Type::Array(count.into()))),
                    ("ts_ms", long),
                ];
                [
                    common("TransactionMetadataKey", vec![("id", text)]),
                    common("TransactionMetadataValue", marker),
                ]
            }
            Self::Heartbeat => [
                common("ServerNameKey", vec![("serverName", text)]),
                common("Heartbeat", vec![("ts_ms", long)]),
            ],
            Self::SchemaChange => schema_change::schemas(),
        }
    }
}

impl Notice {
    pub(crate) fn heartbeat(name: &str, now_ms: u64) -> Self {
        let (key, value) = (json!({ "serverName": name }), json!({ "ts_ms": now_ms }));
        Self { kind: NoticeKind::Heartbeat, key, value }
    }

    /// With `counts` its end, else its beginning.
    pub(crate) fn transaction(id: &str, ts_ms: i64, counts: Option<&EventCounts>) -> Self {
        let count = |(table, count)| json!({ "data_collection": table, "event_count": count });
        let value = json!({
            "status": if counts.is_some() { "END" } else { "BEGIN" },
            "id": id,
            "event_count": counts.map(EventCounts::total),
            "data_collections": counts.map(|counts| in_debezium_s_order(counts).map(count).collect::<Value>()),
            "ts_ms": ts_ms,
        });
        Self { kind: NoticeKind::Transaction, key: json!({ "id": id }), value }
    }
}

/// That of a Java `HashMap` of the names: by bucket, and within one as they came.
fn in_debezium_s_order(counts: &EventCounts) -> impl Iterator<Item = (String, u64)> {
    let mut tables = Vec::from_iter(counts.by_table());
    let buckets = (tables.len() * 4).div_ceil(3).next_power_of_two().max(16);
    tables.sort_by_cached_key(|(name, _)| {
        let step = |hash: u32, unit: u16| hash.wrapping_mul(31).wrapping_add(unit.into());
        let hash = name.encode_utf16().fold(0, step);
        (hash ^ hash >> 16) as usize % buckets
    });
    tables.into_iter()
}

/// Writes the notices of one kind.
pub(crate) struct NoticeEncoder {
    /// The key's and the value's.
    parts: [(RecordFormat, Framing, Schema); 2],
}

impl NoticeEncoder {
    pub(crate) fn new(kind: NoticeKind, settings: &config::RecordSettings) -> Self {
        let part = |format, part, schema| {
            // A notice has several fields, and so no bytes of its own.
            let format = if format == RecordFormat::Bytes { RecordFormat::Json } else { format };
            (format, Framing::new(format, part, &schema, settings), schema)
        };
        let [key, value] = kind.schemas();
        Self {
            parts: [part(settings.key_format, "keys", key), part(settings.format, "values", value)],
        }
    }

    /// What to register for the key and for the value, where they need a schema's id.
    pub(crate) fn registry_schemas(&self) -> Result<[Option<RegistrySchema>; 2], EncodeError> {
        let [key, value] = self.parts.each_ref().map(|(_, it, _)| it.registry_schema.clone());
        Ok([key?, value?])
    }

    pub(crate) fn encode(&self, notice: &Notice, target: Target, records: &mut Records) {
        let out = &mut records.bytes;
        let [key, value] = [(0, &notice.key), (1, &notice.value)].map(|(part, data)| {
            let (start, (format, framing, schema)) = (out.len(), &self.parts[part]);
            framing.open(target.schema_ids[part], out);
            with_codec!(format, C => C::parsed(schema, data, out));
            framing.close(start, out);
            Some(start..out.len())
        });
        let (topic, operation) = (target.topic, Operation::Notice);
        records.list.push(Record { topic, operation, key, value, headers: 0..0 });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::TableName;

    #[test]
    fn a_transaction_lists_its_tables_in_debezium_s_order() {
        let mut counts = EventCounts::default();
        for table in ["orders", "a", "lines", "b"] {
            counts.add(&TableName::new("shop", table), 1);
        }
        let end = Notice::transaction("id", 0, Some(&counts)).value;
        let names = [0, 1, 2, 3].map(|at| &end["data_collections"][at]["data_collection"]);
        assert_eq!(json!(names), json!(["shop.b", "shop.a", "shop.orders", "shop.lines"]));
    }
}
