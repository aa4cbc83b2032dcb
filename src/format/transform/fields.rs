//! The steps that work on the fields of a key or of a value.

use std::borrow::Cow;

use super::conversion::{self, Rule, schema_of};
use super::datum::Datum;
use super::draft::{Run, Stop};
use super::node::{Fields, Node};
use crate::config::{Action, FieldType, Inserted, RecordPart, Side, TimeForm};
use crate::format::connect::{Schema, Type};
use crate::format::default;
use crate::model::Unscaled;

pub(super) fn lacks(name: &str) -> String {
    format!("the records have no field `{name}` there")
}

pub(super) fn unnamed() -> Schema {
    Schema::required(Type::Struct(Vec::new()))
}

impl Run<'_> {
    pub(super) fn change_part(&mut self, side: Side, action: &Action) -> Result<(), Stop> {
        if side == Side::Key {
            self.draft.key =
                self.draft.key.take().map(|key| self.changed(&key, action)).transpose()?;
            return Ok(());
        }
        let (value, is_envelope) = (self.draft.value.clone(), self.draft.is_envelope());
        let Some(absence) = self.draft.absence.take() else {
            let changed = self.changed(&value, action)?;
            if changed.is_null() {
                self.draft.absence = Some(Some(changed.schema.clone()));
            }
            let row = self.draft.image().filter(|_| is_envelope && changed.is_null());
            self.draft.value = row.unwrap_or(changed);
            return Ok(());
        };
        let null =
            |schema: Option<Schema>| Node::null(schema.unwrap_or(Schema::required(Type::String)));
        self.draft.absence = Some(match action {
            // As in Connect, it is a tombstone no more.
            Action::HoistField(_) => {
                self.draft.value = self.changed(&null(absence.or(Some(value.schema))), action)?;
                return Ok(());
            }
            Action::ExtractField(_)
            | Action::NameSchema { .. }
            | Action::ConvertTimestamp { .. } => absence
                .and_then(|it| self.changed(&null(Some(it)), action).ok())
                .map(|it| it.schema.optional(true)),
            _ => absence,
        });
        // Only a later step that needs its fields can find fault with a tombstone's value.
        let changed = self.changed(&value, action).unwrap_or_else(|_| null(None));
        let row = self.draft.image().filter(|_| is_envelope && changed.is_null());
        self.draft.value = row.unwrap_or(changed);
        Ok(())
    }

    fn changed(&mut self, node: &Node, action: &Action) -> Result<Node, String> {
        let rebuilt = |fields| Node::structure(&node.schema, fields);
        match action {
            Action::ExtractField(path) => node.at(path).ok_or_else(|| lacks(&path.join("."))),
            Action::ReplaceFields { include, exclude, rename } => {
                let mut fields = node.fields()?;
                let renamed = rename.iter().map(|(old, _)| old);
                self.mention_all(include.iter().chain(exclude).chain(renamed), &fields);
                fields.retain(|(name, _)| {
                    !exclude.contains(name) && (include.is_empty() || include.contains(name))
                });
                for (name, _) in &mut fields {
                    if let Some((_, new)) = rename.iter().rfind(|(old, _)| old == name) {
                        name.clone_from(new);
                    }
                }
                Ok(rebuilt(fields)?.optional(false))
            }
            Action::InsertField { field, value, is_required } => {
                let added = self.inserted(value)?;
                if *is_required && added.is_null() {
                    return Err(format!(
                        "no earlier step gives `{field}` a value, and it is required"
                    ));
                }
                let optional = !is_required || added.may_be_null();
                let fields = [node.fields()?, vec![(field.clone(), added.optional(optional))]];
                Ok(rebuilt(fields.concat())?.optional(false))
            }
            Action::MaskFields { fields, value } => self.each(node, fields, |run, field| {
                let (mask, schema) = (mask(&field.schema, value.as_deref())?, field.schema.clone());
                match schema.optional {
                    true => field.converted(run.conversion(Rule::Mask(mask)), schema),
                    false => Ok(Node::constant(schema, mask)),
                }
            }),
            Action::Cast { fields, to } if fields.is_empty() => self.cast(node.clone(), *to),
            Action::Cast { fields, to } => {
                self.each(node, fields, |run, field| run.cast(field, *to))
            }
            Action::ConvertTimestamp { field: None, form } => self.convert_time(node.clone(), form),
            Action::ConvertTimestamp { field: Some(field), form } => {
                self.each(node, std::slice::from_ref(field), |run, field| {
                    run.convert_time(field, form)
                })
            }
            Action::HoistField(name) => {
                Node::structure(&unnamed(), vec![(name.clone(), node.clone())])
            }
            Action::JoinFields(delimiter) => {
                let mut fields = Vec::new();
                join(node, ("", delimiter), node.schema.optional, &mut fields)?;
                Ok(rebuilt(fields)?.optional(false))
            }
            Action::NameSchema { name, version } => {
                let mut named = node.clone();
                named.schema.name = name.clone().or(named.schema.name);
                named.schema.version = version.or(named.schema.version);
                Ok(named)
            }
            _ => Ok(node.clone()),
        }
    }

    /// As in Connect, a field that a table lacks is passed over. Another table may have it.
    fn each(
        &mut self,
        node: &Node,
        names: &[String],
        change: impl Fn(&Self, Node) -> Result<Node, String>,
    ) -> Result<Node, String> {
        let mut fields = node.fields()?;
        self.mention_all(names.iter(), &fields);
        for (name, field) in fields.iter_mut().filter(|(name, _)| names.contains(name)) {
            *field = change(self, field.clone()).map_err(|why| format!("field `{name}`: {why}"))?;
        }
        Node::structure(&node.schema, fields)
    }

    fn mention_all<'n>(&mut self, names: impl Iterator<Item = &'n String>, fields: &Fields) {
        names.for_each(|name| self.mention(Some(name), fields.iter().any(|it| it.0 == *name)));
    }

    fn inserted(&self, value: &Inserted) -> Result<Node, String> {
        let (draft, time) = (&self.draft, schema_of(FieldType::Timestamp));
        Ok(match (value, &draft.timestamp) {
            (Inserted::Text(text), _) => Node::text(text),
            (Inserted::Part(RecordPart::Topic), _) => Node::text(&draft.topic),
            (Inserted::Part(RecordPart::Partition), _) => {
                let partition =
                    draft.partition.clone().unwrap_or(Node::null(schema_of(FieldType::Int32)));
                self.cast(partition, FieldType::Int32)?
            }
            (Inserted::Part(RecordPart::Timestamp), None) => Node::null(time),
            (Inserted::Part(RecordPart::Timestamp), Some(node)) => {
                Node { schema: time.optional(node.schema.optional), ..node.clone() }
            }
        })
    }

    fn cast(&self, node: Node, to: FieldType) -> Result<Node, String> {
        let is_binary = node.schema.kind == Type::Bytes && node.schema.decimal_scale().is_none();
        match node.schema.kind {
            Type::Struct(_) | Type::Array(_) => {}
            _ if is_binary && to != FieldType::String => {}
            _ => return node.retyped(self.conversion(Rule::Cast(to)), schema_of(to)),
        }
        Err(format!("{} cannot be cast to {to}", node.schema.kind.name()))
    }

    fn convert_time(&self, node: Node, form: &TimeForm) -> Result<Node, String> {
        let is_connects = Datum::Integer(0).millis(&node.schema).is_some();
        match (&node.schema.kind, &form.pattern) {
            (Type::String, Some(pattern)) if pattern.can_read() => {}
            (Type::String, _) => {
                return Err("to be read, text needs a `format` with yyyy, and no weeks".into());
            }
            (Type::Int64, _) => {}
            _ if is_connects => {}
            (other, _) => {
                let kind = other.name();
                return Err(format!(
                    "{kind} is no timestamp. A DATE is one under [records] time = \"connect\""
                ));
            }
        }
        node.retyped(self.conversion(Rule::Time(form.clone())), schema_of(form.to))
    }
}

fn join(
    node: &Node,
    (prefix, delimiter): (&str, &str),
    optional: bool,
    out: &mut Fields,
) -> Result<(), String> {
    for (name, field) in node.fields()? {
        let name = if prefix.is_empty() { name } else { [prefix, delimiter, &name].concat() };
        let optional = optional || field.schema.optional;
        match field.schema.kind {
            Type::Struct(_) => join(&field, (&name, delimiter), optional, out)?,
            _ => out.push((name, field.optional(optional))),
        }
    }
    Ok(())
}

/// What stands for every value but null: `given`, or else the type's zero.
fn mask(schema: &Schema, given: Option<&str>) -> Result<Datum<'static>, String> {
    let number = |to| conversion::cast(Datum::text(given.unwrap_or("0").to_owned()), schema, to);
    let mask = match (&schema.kind, schema.decimal_scale(), given) {
        (Type::String, ..) => Some(Datum::text(given.unwrap_or_default().to_owned())),
        (_, Some(scale), None) => Some(Datum::Decimal(Unscaled::default(), scale)),
        (_, Some(scale), Some(text)) => {
            default::decimal(text, scale).map(|it| Datum::Decimal(it, scale))
        }
        (Type::Int8, ..) => number(FieldType::Int8),
        (Type::Int16, ..) => number(FieldType::Int16),
        (Type::Int32, ..) => number(FieldType::Int32),
        (Type::Int64, ..) => number(FieldType::Int64),
        (Type::Float, ..) => number(FieldType::Float32),
        (Type::Double, ..) => number(FieldType::Float64),
        (Type::Boolean, _, None) => Some(Datum::Boolean(false)),
        (Type::Bytes, _, None) => Some(Datum::Bytes(Cow::Borrowed(&[]))),
        (Type::Array(_), _, None) => Some(Datum::Nested(Cow::Owned(serde_json::json!([])))),
        _ => None,
    };
    mask.ok_or_else(|| format!("{} cannot be masked with that value", schema.kind.name()))
}
