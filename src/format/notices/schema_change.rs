//! A record of the schema-change topic.

use serde_json::{Value, json};

use super::{Notice, NoticeKind};
use crate::config::Pipeline;
use crate::format::connect::{Schema, Type};
use crate::format::definition;
use crate::format::envelope::Provenance;
use crate::format::envelope::debezium::{VERSION, source_schema};
use crate::model::{DdlTarget, SchemaChange, Table, TableName};

/// `table` is the definition that the statement left, if it is known.
pub(crate) fn schema_change(
    change: &SchemaChange,
    table: Option<&Table>,
    config: &Pipeline,
    from: &Provenance,
) -> Notice {
    let (kind, changed, table) = match &change.subject {
        DdlTarget::Database(_) | DdlTarget::IndexOf(_) => ("", None, None),
        DdlTarget::Created(name) => ("CREATE", Some(name), table),
        DdlTarget::Altered(name) | DdlTarget::Renamed { to: name, .. } => {
            ("ALTER", Some(name), table)
        }
        DdlTarget::Dropped(name) => ("DROP", Some(name), None),
    };
    let table = table.map(|table| definition::describe(table, config.records.has_comments));
    let table_change = |name: &TableName| {
        let quoted = |part: &str| format!("\"{}\"", part.replace('"', "\"\""));
        let id = format!("{}.{}", quoted(&name.database), quoted(&name.table));
        json!({ "type": kind, "id": id, "table": table })
    };
    let database = change.subject.database();
    let source = json!({
        "version": VERSION,
        "connector": config.records.connector.to_string(),
        "name": config.kafka.topic_prefix,
        "ts_ms": from.ts_us / 1000,
        "snapshot": from.snapshot.to_string(),
        "db": database,
        "sequence": null,
        "ts_us": from.ts_us,
        "ts_ns": from.ts_us.saturating_mul(1000),
        // Debezium spells "no table" differently in its snapshot and in its stream.
        "table": changed.map(|name| name.table.as_str()).or((!from.snapshot).then_some("")),
        "server_id": from.server_id,
        "gtid": from.gtid,
        "file": from.file,
        "pos": from.pos,
        "row": 0,
        "thread": null,
        "query": null,
    });
    let value = json!({
        "source": source,
        "ts_ms": from.now_ns / 1_000_000,
        "databaseName": database,
        "schemaName": null,
        "ddl": change.sql,
        "tableChanges": changed.into_iter().map(table_change).collect::<Value>(),
    });
    Notice { kind: NoticeKind::SchemaChange, key: json!({ "databaseName": database }), value }
}

pub(super) fn schemas() -> [Schema; 2] {
    use Type::{Boolean, Int32, Int64, String};
    let (required, nullable) = (Schema::required, Schema::nullable);
    let list = |items: Schema| required(Type::Array(items.into()));
    let record = |name: &str, fields: Vec<(&str, Schema)>| {
        Schema::record(format!("io.debezium.connector.{name}"), fields).version(1)
    };
    let column = vec![
        ("name", required(String)),
        ("jdbcType", required(Int32)),
        ("nativeType", nullable(Int32)),
        ("typeName", required(String)),
        ("typeExpression", nullable(String)),
        ("charsetName", nullable(String)),
        ("length", nullable(Int32)),
        ("scale", nullable(Int32)),
        ("position", required(Int32)),
        ("optional", nullable(Boolean)),
        ("autoIncremented", nullable(Boolean)),
        ("generated", nullable(Boolean)),
        ("comment", nullable(String)),
        ("defaultValueExpression", nullable(String)),
        ("enumValues", list(required(String)).optional(true)),
    ];
    let table = vec![
        ("defaultCharsetName", nullable(String)),
        ("primaryKeyColumnNames", list(required(String)).optional(true)),
        ("columns", list(record("schema.Column", column))),
        ("comment", nullable(String)),
    ];
    let change = vec![
        ("type", required(String)),
        ("id", required(String)),
        ("table", record("schema.Table", table).optional(true)),
    ];
    let value = vec![
        ("source", source_schema()),
        ("ts_ms", required(Int64)),
        ("databaseName", nullable(String)),
        ("schemaName", nullable(String)),
        ("ddl", nullable(String)),
        ("tableChanges", list(record("schema.Change", change))),
    ];
    [
        record("mysql.SchemaChangeKey", vec![("databaseName", required(String))]),
        record("mysql.SchemaChangeValue", value),
    ]
}
