//! A part of a record as a plan knows it: its schema, and where each row's value comes from.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use serde_json::Value as Document;

use super::conversion::{Conversion, Rule};
use super::datum::Datum;
use super::partition::Partitioner;
use crate::config::RecordFormat;
use crate::format::codec::json::Json;
use crate::format::column::ValueFormat;
use crate::format::connect::{Schema, Type};
use crate::format::envelope::ChangeEvent;
use crate::format::envelope::debezium::VERSION;
use crate::format::error::EncodeError;
use crate::format::value::{ColumnField, Scratch};
use crate::model::Value;

pub(super) type Fields = Vec<(String, Node)>;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Node {
    pub schema: Schema,
    pub origin: Origin,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Origin {
    Constant(Datum<'static>),
    Column(Image, Column),
    Fact(Fact),
    /// Never null.
    Struct(Fields),
    Converted(Box<Node>, Arc<Conversion>),
    /// An outbox event's payload, parsed.
    Payload,
    Member(Box<Node>, String),
    /// The names of those columns that an update has changed, or else of the others.
    Changed(bool, Vec<(String, Column)>),
    Partition(Box<Partitioner>),
    /// The second where the first is null.
    Either(Box<[Node; 2]>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Image {
    /// The row after the change, or the one that was deleted.
    Row,
    /// An update's old row.
    Before,
}

#[derive(Clone, derive_more::Debug, derive_more::Deref)]
#[debug("{} {is_in_key}", field.column)]
pub(super) struct Column {
    #[deref]
    pub field: Arc<ColumnField>,
    /// The format that it was planned for.
    pub planned_for: RecordFormat,
    /// There it is hashed or whole, and never masked.
    pub is_in_key: bool,
}

/// What differs between two events of one row. A number is nanoseconds to the unit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fact {
    /// Of the program that has written the record.
    Version,
    Now(u64),
    Logged(u64),
    ServerId,
    Gtid,
    File,
    Position,
    RowInEvent,
    Thread,
    Query,
    TransactionId,
    /// In the transaction, or among its table's events there.
    Order(usize),
    /// The header of a change of the key.
    OtherKey,
}

/// The event that is being written.
#[derive(Clone, Copy)]
pub(super) struct Inputs<'a> {
    /// Absent where only a row is at hand.
    pub event: Option<&'a ChangeEvent<'a>>,
    pub row: &'a [Value<'a>],
    pub before: &'a [Value<'a>],
    pub other_key: &'a str,
    pub payload: &'a Document,
    /// The columns whose zero dates are counted, each by its place here.
    pub shown: &'a [ColumnField],
}

/// What a node's values are made from.
#[derive(Default)]
pub(super) struct Dependencies {
    /// By position.
    pub columns: BTreeSet<usize>,
    /// The same row can give other values at another time.
    pub varies: bool,
    pub has_hidden: bool,
}

impl PartialEq for Column {
    fn eq(&self, other: &Self) -> bool {
        (self.position, self.is_in_key) == (other.position, other.is_in_key)
    }
}

impl Node {
    pub(super) fn constant(schema: Schema, datum: Datum<'static>) -> Self {
        Self { schema, origin: Origin::Constant(datum) }
    }

    pub(super) fn null(schema: Schema) -> Self {
        Self::constant(schema.optional(true), Datum::Null)
    }

    pub(super) fn text(text: &str) -> Self {
        Self::constant(Schema::required(Type::String), Datum::text(text.to_owned()))
    }

    /// It takes all but the fields from `like`.
    pub(super) fn structure(like: &Schema, fields: Fields) -> Result<Self, String> {
        let mut names = HashSet::new();
        if let Some((name, _)) = fields.iter().find(|(name, _)| !names.insert(name)) {
            return Err(format!("it would give two fields the name `{name}`"));
        }
        let schemas = fields.iter().map(|(name, node)| (name.clone(), node.schema.clone()));
        let Schema { optional, name, version, doc, parameters, .. } = like;
        let schema = Schema {
            optional: *optional,
            name: name.clone(),
            version: *version,
            doc: doc.clone(),
            parameters: parameters.clone(),
            ..Schema::required(Type::Struct(schemas.collect()))
        };
        Ok(Self { schema, origin: Origin::Struct(fields) })
    }

    pub(super) fn optional(self, optional: bool) -> Self {
        Self { schema: self.schema.optional(optional), ..self }
    }

    pub(super) fn is_null(&self) -> bool {
        self.origin == Origin::Constant(Datum::Null)
    }

    /// Whether only a row can tell if it is null.
    pub(super) fn may_be_null(&self) -> bool {
        self.schema.optional
            && !matches!(self.origin, Origin::Struct(_) | Origin::Constant(_) | Origin::Payload)
    }

    /// Those of a null struct are null.
    pub(super) fn fields(&self) -> Result<Fields, String> {
        let schemas = match (&self.origin, &self.schema.kind) {
            (Origin::Struct(fields), _) => return Ok(fields.clone()),
            (_, Type::Struct(schemas)) => schemas,
            (_, other) => return Err(format!("it needs fields, and finds one {}", other.name())),
        };
        let field = |(name, schema): &(String, Schema)| {
            let origin = match self.is_null() {
                true => Origin::Constant(Datum::Null),
                false => Origin::Member(self.clone().into(), name.clone()),
            };
            (name.clone(), Self { schema: schema.clone(), origin })
        };
        Ok(schemas.iter().map(field).collect())
    }

    pub(super) fn field(&self, name: &str) -> Option<Self> {
        let named = |fields: &Fields| Some(fields.iter().find(|it| it.0 == name)?.1.clone());
        match &self.origin {
            Origin::Struct(fields) => named(fields),
            _ => {
                let node = named(&self.fields().ok()?)?;
                let optional = node.schema.optional || self.schema.optional;
                Some(node.optional(optional))
            }
        }
    }

    pub(super) fn at(&self, path: &[impl AsRef<str>]) -> Option<Self> {
        let Some((first, rest)) = path.split_first() else { return Some(self.clone()) };
        self.field(first.as_ref())?.at(rest)
    }

    /// `schema` is the result's.
    pub(super) fn converted(self, conversion: Conversion, schema: Schema) -> Result<Self, String> {
        let origin = match self.origin {
            Origin::Constant(datum) => Origin::Constant(conversion.apply(datum, &self.schema)?),
            _ => Origin::Converted(self.into(), conversion.into()),
        };
        Ok(Self { schema, origin })
    }

    /// The same with a new type, which takes over the default.
    pub(super) fn retyped(self, conversion: Conversion, schema: Schema) -> Result<Self, String> {
        let default = self.schema.default.as_ref().and_then(|json| {
            let datum = Datum::of_json(&self.schema, json.as_bytes())?;
            let mut json = Vec::new();
            let datum = conversion.apply(datum, &self.schema).ok()?;
            datum.write::<Json>(&schema, (false, true), &mut json).ok()?;
            String::from_utf8(json).ok()
        });
        let schema = Schema { default, ..schema.optional(self.schema.optional) };
        self.converted(conversion, schema)
    }

    pub(super) fn dependencies(&self) -> Dependencies {
        let mut found = Dependencies::default();
        self.add_dependencies(&mut found);
        found
    }

    pub(super) fn add_dependencies(&self, found: &mut Dependencies) {
        match &self.origin {
            Origin::Constant(_) => {}
            Origin::Column(image, column) => {
                found.columns.extend((*image == Image::Row).then_some(column.position));
                found.varies |= *image == Image::Before;
                found.has_hidden |= column.is_hidden;
            }
            Origin::Fact(_) | Origin::Payload | Origin::Changed(..) => found.varies = true,
            Origin::Struct(fields) => fields.iter().for_each(|it| it.1.add_dependencies(found)),
            Origin::Converted(node, _) | Origin::Member(node, _) => node.add_dependencies(found),
            Origin::Either(both) => both.iter().for_each(|it| it.add_dependencies(found)),
            Origin::Partition(by) => by.fields.iter().for_each(|it| it.add_dependencies(found)),
        }
    }

    /// The positions of the columns that it shows in any form, and does not mask.
    pub(super) fn shown_columns(&self) -> BTreeSet<usize> {
        match &self.origin {
            Origin::Struct(fields) => fields.iter().flat_map(|it| it.1.shown_columns()).collect(),
            Origin::Converted(_, conversion) if matches!(conversion.rule, Rule::Mask(_)) => {
                BTreeSet::new()
            }
            Origin::Converted(node, _) => node.shown_columns(),
            _ => self.dependencies().columns,
        }
    }

    /// The positions of the columns whose values it keeps apart.
    pub(super) fn whole_columns(&self) -> BTreeSet<usize> {
        match &self.origin {
            Origin::Column(Image::Row, column) if column.is_in_key || !column.is_hidden => {
                [column.position].into()
            }
            Origin::Struct(fields) => fields.iter().flat_map(|it| it.1.whole_columns()).collect(),
            Origin::Converted(node, conversion) if conversion.keeps_apart(&node.schema) => {
                node.whole_columns()
            }
            _ => BTreeSet::new(),
        }
    }

    #[inline]
    pub(super) fn is_null_in(
        &self,
        inputs: &Inputs,
        scratch: &mut Scratch,
    ) -> Result<bool, EncodeError> {
        match &self.origin {
            Origin::Column(image, column) if matches!(column.format, ValueFormat::Text(_)) => {
                Ok(*inputs.value(*image, column) == Value::Null)
            }
            _ => Ok(self.get(inputs, scratch)? == Datum::Null),
        }
    }

    pub(super) fn get<'a>(
        &'a self,
        inputs: &Inputs<'a>,
        scratch: &mut Scratch,
    ) -> Result<Datum<'a>, EncodeError> {
        Ok(match &self.origin {
            Origin::Constant(Datum::Text(text)) => Datum::text(&**text),
            Origin::Constant(datum) => datum.clone(),
            Origin::Column(image, column) => {
                Datum::of_column(column, &self.schema, *inputs.value(*image, column), scratch)
                    .map_err(|unfit| unfit.in_column(&column.column))?
            }
            Origin::Fact(fact) => fact.get(inputs),
            Origin::Struct(fields) => {
                let mut members = serde_json::Map::new();
                for (name, node) in fields {
                    members.insert(name.clone(), node.document(inputs, scratch)?);
                }
                Datum::Nested(Cow::Owned(members.into()))
            }
            Origin::Converted(node, conversion) => {
                let datum = conversion.apply(node.get(inputs, scratch)?, &node.schema);
                datum.map_err(|why| EncodeError::Step { step: conversion.step.clone(), why })?
            }
            Origin::Payload => Datum::Nested(Cow::Borrowed(inputs.payload)),
            Origin::Member(node, name) => {
                let member = match node.get(inputs, scratch)? {
                    Datum::Nested(Cow::Borrowed(all)) => all.get(name).map(Cow::Borrowed),
                    Datum::Nested(Cow::Owned(all)) => all.get(name).cloned().map(Cow::Owned),
                    _ => None,
                };
                member.and_then(|it| Datum::of_document(&self.schema, it)).unwrap_or(Datum::Null)
            }
            Origin::Changed(wanted, columns) => {
                let mut names = Vec::new();
                for (name, column) in columns {
                    if (inputs.has_changed(column, scratch)?) == *wanted {
                        names.push(Document::from(&**name));
                    }
                }
                Datum::Nested(Cow::Owned(names.into()))
            }
            Origin::Either(both) => match both[0].get(inputs, scratch)? {
                Datum::Null => both[1].get(inputs, scratch)?,
                datum => datum,
            },
            Origin::Partition(partitioner) => partitioner.choose(inputs, scratch)?,
        })
    }

    /// As a plain JSON record has it.
    pub(super) fn document(
        &self,
        inputs: &Inputs,
        scratch: &mut Scratch,
    ) -> Result<Document, EncodeError> {
        let (mut json, present) = (Vec::new(), self.schema.clone().optional(false));
        // Plain JSON takes any value.
        let _ = self.get(inputs, scratch)?.write::<Json>(&present, (true, false), &mut json);
        Ok(serde_json::from_slice(&json).unwrap_or_default())
    }
}

impl<'a> Inputs<'a> {
    #[inline]
    pub(super) fn of(row: &'a [Value<'a>]) -> Self {
        Self { event: None, row, before: &[], other_key: "", payload: &Document::Null, shown: &[] }
    }

    #[inline(always)]
    pub(super) fn value(&self, image: Image, column: &Column) -> &'a Value<'a> {
        let row = if image == Image::Row { self.row } else { self.before };
        row.get(column.position).unwrap_or(&Value::Null)
    }

    /// As records show it, so that a mask also hides a change.
    fn has_changed(&self, column: &Column, scratch: &mut Scratch) -> Result<bool, EncodeError> {
        let [old, new] = [Image::Before, Image::Row].map(|image| self.value(image, column));
        if old == new || !column.is_hidden {
            return Ok(old != new);
        }
        let (mut was, mut is) = (Vec::new(), Vec::new());
        column.write::<Json>(self.before, scratch, &mut was)?;
        column.write::<Json>(self.row, scratch, &mut is)?;
        Ok(was != is)
    }
}

impl Fact {
    #[inline]
    pub(super) fn get<'a>(self, inputs: &Inputs<'a>) -> Datum<'a> {
        let Some(event) = inputs.event else { return Datum::Null };
        let from = event.provenance();
        let number = |it: Option<u64>| it.map_or(Datum::Null, |it| Datum::Integer(it.into()));
        let text = |it: Option<&'a str>| it.map_or(Datum::Null, Datum::text);
        match self {
            Self::Version => text(Some(VERSION)),
            Self::Now(unit) => number(Some(from.now_ns / unit)),
            Self::Logged(unit) => number(Some(from.ts_us.saturating_mul(1000) / unit)),
            Self::ServerId => number(Some(from.server_id.into())),
            Self::Gtid => text(from.gtid),
            Self::File => text(Some(from.file)),
            Self::Position => number(Some(from.pos)),
            Self::RowInEvent => number(Some(event.row_in_event.into())),
            Self::Thread => number(from.thread.map(u64::from)),
            Self::Query => text(Some(event.source.query.as_str()).filter(|it| !it.is_empty())),
            Self::TransactionId => text(event.transaction().map(|(id, _)| id)),
            Self::Order(which) => number(event.transaction().map(|(_, order)| order[which])),
            Self::OtherKey => text(Some(inputs.other_key)),
        }
    }
}
