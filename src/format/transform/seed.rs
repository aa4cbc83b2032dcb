//! A table's records as they are before the first step.

use std::sync::Arc;

use super::datum::Datum;
use super::node::{Column, Fact, Fields, Image, Node, Origin};
use crate::config::{RecordSettings, Step};
use crate::format::connect::{Schema, Type};
use crate::format::envelope::debezium;
use crate::format::error::EncodeError;
use crate::format::planner::{NamedSchemas, Planner, record};
use crate::format::value::ColumnField;
use crate::model::{Operation, TableName};

/// All that tells two records of one table apart, besides their values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Variant {
    pub operation: Operation,
    /// It is half of a change of the key, and has the header that tells of the other half.
    pub has_other_key: bool,
    pub has_transaction: bool,
}

impl Variant {
    pub(super) const COUNT: usize = 4 * Operation::ALL.len();

    pub(super) fn of(operation: Operation) -> Self {
        Self { operation, has_other_key: false, has_transaction: false }
    }

    #[inline]
    pub(super) fn number(self) -> usize {
        4 * self.operation as usize
            + 2 * usize::from(self.has_other_key)
            + usize::from(self.has_transaction)
    }
}

pub(super) struct Seed {
    pub table: TableName,
    pub steps: Arc<[Step]>,
    /// After `[routing]`.
    pub topic: String,
    /// What the schemas are named after before `[routing]`.
    pub own_name: String,
    pub key: Option<Node>,
    pub row: Node,
    /// Those of its columns that are not hidden, as a key would have them.
    pub row_as_key: Fields,
    pub has_decimal_numbers_in_keys: bool,
    envelope: Schema,
    source: Fields,
}

impl Seed {
    pub(super) fn new(planner: &Planner) -> Result<Self, EncodeError> {
        let Planner { table, config, .. } = planner;
        let (name, records) = (planner.logical_name(), &config.records);
        let (columns, members) = planner.image()?;
        let schema = record(format!("{name}.Value"), members.clone())?.optional(true);
        let row =
            Node { schema, origin: Origin::Struct(nodes((columns, members), records, false)) };

        let mut fields = nodes(planner.key_fields()?, records, true);
        let has_key = !fields.is_empty();
        fields.extend(
            planner.routed.key_fields.iter().map(|(name, it)| (name.clone(), Node::text(it))),
        );
        let members = fields.iter().map(|(name, node)| (name.clone(), node.schema.clone()));
        let schema = record(format!("{name}.Key"), members.collect())?;

        let envelope = debezium::schema(&name, row.schema.clone());
        let source = parts(&envelope, "source", |field| {
            let text = |text: &str| Origin::Constant(Datum::text(text.to_owned()));
            Origin::Fact(match field {
                "connector" => return text(&records.connector.to_string()),
                "name" => return text(&config.kafka.topic_prefix),
                "db" => return text(&table.name.database),
                "table" => return text(&table.name.table),
                "version" => Fact::Version,
                "ts_ms" => Fact::Logged(1_000_000),
                "ts_us" => Fact::Logged(1000),
                "ts_ns" => Fact::Logged(1),
                "server_id" => Fact::ServerId,
                "gtid" => Fact::Gtid,
                "file" => Fact::File,
                "pos" => Fact::Position,
                "row" => Fact::RowInEvent,
                "thread" => Fact::Thread,
                "query" => Fact::Query,
                _ => return Origin::Constant(Datum::Null),
            })
        });
        Ok(Self {
            table: table.name.clone(),
            steps: Arc::clone(&config.transforms.steps),
            topic: planner.routed.before_steps.clone(),
            own_name: planner.own_name(),
            key: has_key.then_some(Node { schema, origin: Origin::Struct(fields) }),
            row,
            row_as_key: nodes(planner.image_as_key()?, records, true),
            has_decimal_numbers_in_keys: records.has_decimal_numbers(true),
            envelope,
            source,
        })
    }

    /// A tombstone has that of its delete.
    pub(super) fn envelope(&self, variant: Variant) -> Node {
        use Operation::{Delete, Read, Tombstone, Truncate, Update};
        let operation = if variant.operation == Tombstone { Delete } else { variant.operation };
        let word = |word: &'static str| Origin::Constant(Datum::text(word));
        let fields = schemas_in(&self.envelope).iter().map(|(name, schema)| {
            let origin = match (name.as_str(), operation) {
                ("before", Update) => Origin::Struct(self.old_row()),
                ("before", Delete) => self.row.origin.clone(),
                ("after", Delete | Truncate) | ("before", _) => Origin::Constant(Datum::Null),
                ("after", _) => self.row.origin.clone(),
                ("source", _) => {
                    let mut source = self.source.clone();
                    for (_, stage) in source.iter_mut().filter(|(name, _)| name == "snapshot") {
                        stage.origin = word(if operation == Read { "true" } else { "false" });
                    }
                    Origin::Struct(source)
                }
                ("transaction", _) if variant.has_transaction => {
                    Origin::Struct(parts(&self.envelope, name, |field| match field {
                        "id" => Origin::Fact(Fact::TransactionId),
                        _ => Origin::Fact(Fact::Order((field != "total_order").into())),
                    }))
                }
                ("op", _) => word(operation.name()),
                ("ts_ms", _) => Origin::Fact(Fact::Now(1_000_000)),
                ("ts_us", _) => Origin::Fact(Fact::Now(1000)),
                ("ts_ns", _) => Origin::Fact(Fact::Now(1)),
                _ => Origin::Constant(Datum::Null),
            };
            (name.clone(), Node { schema: schema.clone(), origin })
        });
        Node { schema: self.envelope.clone(), origin: Origin::Struct(fields.collect()) }
    }

    /// Each with its field's name.
    pub(super) fn columns(&self) -> Vec<(String, Column)> {
        let column = |(name, node): (String, Node)| match node.origin {
            Origin::Column(_, column) => Some((name, column)),
            _ => None,
        };
        self.row.fields().into_iter().flatten().filter_map(column).collect()
    }

    fn old_row(&self) -> Fields {
        let mut fields = self.row.fields().unwrap_or_default();
        for (_, node) in &mut fields {
            if let Origin::Column(image, _) = &mut node.origin {
                *image = Image::Before;
            }
        }
        fields
    }
}

fn nodes(
    (fields, members): (Vec<ColumnField>, NamedSchemas),
    records: &RecordSettings,
    is_in_key: bool,
) -> Fields {
    let planned_for = if is_in_key { records.key_format } else { records.format };
    let node = |(field, (name, schema)): (ColumnField, (String, Schema))| {
        let column = Column { field: field.into(), planned_for, is_in_key };
        (name, Node { schema, origin: Origin::Column(Image::Row, column) })
    };
    fields.into_iter().zip(members).map(node).collect()
}

fn schemas_in(schema: &Schema) -> &[(String, Schema)] {
    if let Type::Struct(fields) = &schema.kind { fields } else { &[] }
}

/// The fields of one of the envelope's blocks.
fn parts(envelope: &Schema, block: &str, origin_of: impl Fn(&str) -> Origin) -> Fields {
    let node = |(name, schema): &(String, Schema)| {
        (name.clone(), Node { schema: schema.clone(), origin: origin_of(name) })
    };
    envelope.field(block).into_iter().flat_map(schemas_in).map(node).collect()
}
