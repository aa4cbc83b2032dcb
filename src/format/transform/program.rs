//! A draft made ready to be written: runs of bytes that never change, and the values between them.

use std::ops::Range;
use std::sync::Arc;

use super::address::RouteAddress;
use super::datum::Datum;
use super::draft::Draft;
use super::node::{Column, Image, Inputs, Node, Origin};
use crate::config::{RecordFormat, RecordSettings};
use crate::format::codec::{Codec, Framing, Target, is_typed, with_codec};
use crate::format::connect::Schema;
use crate::format::error::{EncodeError, Unfit};
use crate::format::temporal::Fidelity;
use crate::format::value::{self, Scratch};
use crate::model::{Operation, Placement, Record, Records};

/// Writes one kind of record.
pub(super) struct RecordProgram {
    pub address: Arc<RouteAddress>,
    pub is_home: bool,
    pub key: Option<Program>,
    /// The key is the table's own, which has been written before.
    pub keeps_key: bool,
    value: Result<Program, Option<Vec<u8>>>,
    headers: Vec<(String, Node)>,
    partition: Option<Node>,
    timestamp: Option<Node>,
}

/// Writes a key or a value.
pub(super) struct Program {
    format: RecordFormat,
    /// Each after the bytes that come before it.
    values: Vec<(Vec<u8>, Slot)>,
    rest: Vec<u8>,
    /// If the whole may be null, with what it is then.
    nullable: Option<(Node, Option<Vec<u8>>)>,
}

enum Slot {
    Column(Image, Column),
    /// With its schema, made required.
    Other(Box<(Node, Schema)>),
}

impl RecordProgram {
    pub(super) fn new(
        draft: Draft,
        (address, is_home): (Arc<RouteAddress>, bool),
        own_key: Option<&Node>,
        settings: &RecordSettings,
    ) -> Result<Self, EncodeError> {
        let null_key = |schema: &Schema| null(Framing::of_key(schema, settings));
        let null_value = |schema: &Schema| null(Framing::of_value(schema, settings));
        let key = draft.key.as_ref().map(|key| Program::new(key, settings.key_format, null_key));
        Ok(Self {
            address,
            is_home,
            key: key.transpose()?,
            keeps_key: is_home && draft.key.as_ref() == own_key,
            value: match &draft.absence {
                Some(schema) => Err(schema.as_ref().and_then(null_value)),
                None => Ok(Program::new(&draft.value, settings.format, null_value)?),
            },
            headers: draft.headers,
            partition: draft.partition,
            timestamp: draft.timestamp,
        })
    }

    pub(super) fn write_key(
        &self,
        target: Target,
        inputs: &Inputs,
        scratch: &mut Scratch,
        out: &mut Vec<u8>,
    ) -> Result<Option<Range<usize>>, EncodeError> {
        match self.key.as_ref().zip(self.address.framings[0].as_ref()) {
            Some((key, framing)) => {
                key.write((framing, target.schema_ids[0]), inputs, scratch, out)
            }
            None => Ok(None),
        }
    }

    #[inline]
    pub(super) fn write(
        &self,
        (operation, target, key): (Operation, Target, Option<Range<usize>>),
        inputs: &Inputs,
        scratch: &mut Scratch,
        records: &mut Records,
    ) -> Result<(), EncodeError> {
        let value = match (&self.value, &self.address.framings[1]) {
            (Ok(value), Some(framing)) => {
                value.write((framing, target.schema_ids[1]), inputs, scratch, &mut records.bytes)?
            }
            (Err(Some(null)), _) => Some(records.write(null)),
            _ => None,
        };
        let first = records.headers.len();
        if self.partition.is_some() || self.timestamp.is_some() {
            self.place(inputs, scratch, records)?;
        }
        for (name, node) in &self.headers {
            let (name, datum) = (records.write(name), node.get(inputs, scratch)?);
            datum.write_text(&node.schema, &mut records.bytes);
            let value = (datum != Datum::Null).then_some(name.end..records.bytes.len());
            records.push_header(name, value);
        }
        let headers = first..records.headers.len();
        records.list.push(Record { topic: target.topic, operation, key, value, headers });
        Ok(())
    }

    fn place(
        &self,
        inputs: &Inputs,
        scratch: &mut Scratch,
        records: &mut Records,
    ) -> Result<(), EncodeError> {
        let mut number = |node: &Option<Node>| match node
            .as_ref()
            .map(|it| it.get(inputs, scratch))
            .transpose()?
        {
            Some(Datum::Integer(number)) => Ok::<_, EncodeError>(Some(number)),
            _ => Ok(None),
        };
        let partition = number(&self.partition)?.map(u32::try_from).transpose().map_err(|_| {
            EncodeError::Step {
                step: "[outbox]".into(),
                why: "a partition is negative or too large".into(),
            }
        })?;
        let timestamp = number(&self.timestamp)?.map(|millis| millis as i64);
        records.push_placement(Placement { partition, timestamp });
        Ok(())
    }
}

/// Only a framing that encloses its value can say of a null what it would have been.
fn null(framing: Framing) -> Option<Vec<u8>> {
    (!framing.closing.is_empty())
        .then(|| [&framing.opening, &b"null"[..], &framing.closing].concat())
}

impl Program {
    fn new(
        node: &Node,
        format: RecordFormat,
        null: impl Fn(&Schema) -> Option<Vec<u8>>,
    ) -> Result<Self, EncodeError> {
        let nullable =
            (node.may_be_null() || node.is_null()).then(|| (node.clone(), null(&node.schema)));
        let mut program = Self { format, values: Vec::new(), rest: Vec::new(), nullable };
        with_codec!(format, C => {
            program.rest.extend_from_slice(match (node.schema.optional, &node.schema.default) {
                (false, _) => &[],
                (true, None) => C::PRESENT,
                (true, Some(_)) => C::PRESENT_WITH_DEFAULT,
            });
            program.add::<C>(node).map_err(unfit)?;
        });
        Ok(program)
    }

    /// Follows its lead.
    fn add<C: Codec>(&mut self, node: &Node) -> Result<(), Unfit> {
        let present = || node.schema.clone().optional(false);
        let slot = match &node.origin {
            Origin::Constant(datum) => {
                let rules = (node.schema.optional, is_typed(self.format));
                return datum.write::<C>(&present(), rules, &mut self.rest);
            }
            Origin::Struct(fields) => {
                for (index, (name, field)) in fields.iter().enumerate() {
                    C::write_lead(&C::lead(index, name, &field.schema), &mut self.rest);
                    self.add::<C>(field)?;
                }
                C::syntax(if fields.is_empty() { b"{}" } else { b"}" }, &mut self.rest);
                return Ok(());
            }
            // A column's own writer keeps to the format that it was planned for.
            Origin::Column(image, column) if column.planned_for == self.format => {
                Slot::Column(*image, column.clone())
            }
            _ => Slot::Other((node.clone(), present()).into()),
        };
        self.values.push((std::mem::take(&mut self.rest), slot));
        Ok(())
    }

    #[inline]
    fn write(
        &self,
        (framing, id): (&Framing, u32),
        inputs: &Inputs,
        scratch: &mut Scratch,
        out: &mut Vec<u8>,
    ) -> Result<Option<Range<usize>>, EncodeError> {
        let start = out.len();
        match &self.nullable {
            Some((node, null)) if node.is_null_in(inputs, scratch)? => match null {
                Some(null) => out.extend_from_slice(null),
                None => return Ok(None),
            },
            _ => {
                framing.open(id, out);
                self.write_bare(inputs, scratch, out)?;
                framing.close(start, out);
            }
        }
        Ok(Some(start..out.len()))
    }

    #[inline]
    pub(super) fn write_bare(
        &self,
        inputs: &Inputs,
        scratch: &mut Scratch,
        out: &mut Vec<u8>,
    ) -> Result<(), EncodeError> {
        with_codec!(self.format, C => self.write_values::<C>(inputs, scratch, out))
    }

    fn write_values<C: Codec>(
        &self,
        inputs: &Inputs,
        scratch: &mut Scratch,
        out: &mut Vec<u8>,
    ) -> Result<(), EncodeError> {
        for (ready, slot) in &self.values {
            out.extend_from_slice(ready);
            match slot {
                Slot::Column(image, column) => {
                    let value = inputs.value(*image, column);
                    let written =
                        value::write::<C>(&column.format, column.nullable, value, scratch, out);
                    if written.map_err(|unfit| unfit.in_column(&column.column))?
                        == Fidelity::ZeroDate
                    {
                        scratch.has_invalid_date = true;
                        let at = inputs.shown.iter().position(|it| it.position == column.position);
                        at.filter(|_| !column.is_in_key)
                            .into_iter()
                            .for_each(|at| scratch.count_zero_date(at));
                    }
                }
                Slot::Other(other) => {
                    let (node, present) = &**other;
                    let rules = (node.schema.optional, is_typed(self.format));
                    node.get(inputs, scratch)?.write::<C>(present, rules, out).map_err(unfit)?;
                }
            }
        }
        out.extend_from_slice(&self.rest);
        Ok(())
    }
}

fn unfit(why: Unfit) -> EncodeError {
    EncodeError::Step { step: "[transforms]".into(), why: format!("a field {why}") }
}
