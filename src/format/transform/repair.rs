//! The records of a row that the table no longer has, made from what its topic holds of it.

use std::sync::Arc;

use super::address::RouteAddress;
use super::layout::{RowLayout, following};
use super::node::{Fields, Inputs, Node, Origin};
use super::outline::Ways;
use super::program::RecordProgram;
use super::seed::Variant;
use crate::config::RecordSettings;
use crate::format::codec::json::Json;
use crate::format::codec::name_in;
use crate::format::connect::{Schema, Type};
use crate::format::envelope::ChangeEvent;
use crate::format::error::EncodeError;
use crate::format::escape;
use crate::format::value::Scratch;
use crate::model::{Operation, Records};

pub(super) struct Deleter {
    /// The delete and the tombstone, each with the schema of what it takes from the old row.
    programs: Vec<(Operation, RecordProgram, Schema)>,
    /// The fields of the row, as the topic names them.
    row: Fields,
    /// It writes a row's key.
    pub read: RecordProgram,
}

impl Deleter {
    pub(super) fn new(
        ways: &Ways,
        layout: &RowLayout,
        home: &Arc<RouteAddress>,
        settings: &RecordSettings,
    ) -> Result<Option<Self>, EncodeError> {
        let Some((way, read)) = ways.of_row() else { return Ok(None) };
        let row =
            read.value.at(&layout.path).and_then(|row| row.fields().ok()).into_iter().flatten();
        let row = Vec::from_iter(row.map(|(name, node)| (name_in(settings.format, &name), node)));
        let program = |draft| RecordProgram::new(draft, (Arc::clone(home), true), None, settings);
        let mut programs = Vec::new();
        for operation in [Operation::Delete, Operation::Tombstone] {
            let Some(mut draft) = following(way, ways.of(Variant::of(operation))).cloned() else {
                continue;
            };
            let mut taken = Vec::new();
            take_from(&row, &mut draft.value, &mut taken);
            draft.headers.retain(|(_, node)| node.dependencies().columns.is_empty());
            programs.push((operation, program(draft)?, Schema::required(Type::Struct(taken))));
        }
        Ok(Some(Self { programs, row, read: program(read.clone())? }))
    }

    /// `row` is plain JSON.
    pub(super) fn write(&self, event: &ChangeEvent, row: &[u8], records: &mut Records) {
        for (operation, program, schema) in &self.programs {
            let (payload, record) =
                (schema.conform_json(row), (*operation, event.target, event.key.clone()));
            let inputs = Inputs { event: Some(event), payload: &payload, ..Inputs::of(&[]) };
            // Each value conforms to its schema, so none fails.
            let _ = program.write(record, &inputs, &mut Scratch::default(), records);
        }
    }

    /// The row as plain JSON, with the fields that are made of known columns alone.
    pub(super) fn image(&self, inputs: &Inputs) -> Result<Vec<u8>, EncodeError> {
        let (mut out, mut scratch) = (vec![b'{'], Scratch::default());
        let is_known = |&at: &usize| inputs.row[at] != crate::model::Value::Null;
        for (name, node) in
            self.row.iter().filter(|(_, it)| it.dependencies().columns.iter().all(is_known))
        {
            out.extend((out.len() > 1).then_some(b','));
            escape::quoted(name, &mut out);
            out.push(b':');
            // Plain JSON takes any value.
            let _ = node.get(inputs, &mut scratch)?.write::<Json>(
                &node.schema,
                (true, false),
                &mut out,
            );
        }
        out.push(b'}');
        Ok(out)
    }
}

/// Has each value that is made of columns taken from the old row. That may show what `[columns]`
/// has come to hide since, so such a value is left out.
fn take_from(row: &Fields, node: &mut Node, taken: &mut Vec<(String, Schema)>) {
    if let Origin::Struct(fields) = &mut node.origin {
        return fields.iter_mut().for_each(|(_, field)| take_from(row, field, taken));
    }
    let made_of = node.dependencies();
    if made_of.columns.is_empty() {
        return;
    }
    let is_free = |name: &String| taken.iter().all(|(known, _)| known != name);
    let found = row
        .iter()
        .find(|(name, its)| its.origin == node.origin && !made_of.has_hidden && is_free(name));
    let name = found.map_or_else(|| format!("\0{}", taken.len()), |(name, _)| name.clone());
    taken.push((name.clone(), node.schema.clone()));
    let payload =
        Node { schema: Schema::required(Type::Struct(Vec::new())), origin: Origin::Payload };
    node.origin = Origin::Member(payload.into(), name);
}
