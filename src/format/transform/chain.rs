//! Writes a table's changes through the steps, each by the plan that its answers lead to.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use parking_lot::RwLock;

use super::address::{Addresses, RouteAddress};
use super::draft::{self, Draft, Outcome};
use super::layout::RowLayout;
use super::node::{Inputs, Node};
use super::outline::{Outline, Ways};
use super::program::RecordProgram;
use super::question::{Answer, Question};
use super::repair::Deleter;
use super::seed::{Seed, Variant};
use crate::format::codec::{Framing, RegistrySchema, Target, name_in};
use crate::format::connect::Schema;
use crate::format::envelope::{ChangeEvent, Envelope};
use crate::format::error::EncodeError;
use crate::format::planner::{Planner, key_columns};
use crate::format::value::{ColumnField, RowWriter, Scratch};
use crate::model::{Change, Operation, Records, TopicId, Value};

/// Past so many answers to one question, their plans are made anew.
const MOST_ANSWERS: usize = 10_000;

pub(in crate::format) struct Chain {
    pub outline: Outline,
    seed: Seed,
    addresses: Addresses,
    /// By variant. Most are never needed.
    plans: [OnceLock<Result<Plan, EncodeError>>; Variant::COUNT],
    /// The columns that values show.
    shown: RowWriter,
    /// All that the steps are given.
    pub visible: Vec<ColumnField>,
    /// Of the columns that give a row its topic or, unlike the table's own key, its key.
    placing: Vec<usize>,
    /// Of the latter.
    new_key: Vec<usize>,
    /// Present if it has a home, and that can be repaired.
    deleter: Option<Deleter>,
    has_tombstones: bool,
    /// For a repair of the home: other topics get no records.
    is_confined: bool,
    writes_images: bool,
    /// Whether a change may give no record, although its row's last one no longer holds.
    pub drops_changes: bool,
}

enum Plan {
    Dropped,
    Record(Box<RecordProgram>),
    Asks(Box<Fork>),
}

struct Fork {
    question: Question,
    variant: Variant,
    /// Those that have led here.
    answers: Vec<Answer>,
    plans: RwLock<HashMap<Box<str>, Arc<Plan>>>,
}

/// Takes the program for a row, if it gets a record.
type Visit<'v> =
    dyn FnMut(Option<&RecordProgram>, &Inputs, &mut Scratch) -> Result<(), EncodeError> + 'v;

impl Chain {
    /// `None` if no step changes the table's records. With `only`, it writes no other topic's.
    pub(in crate::format) fn plan(
        planner: &Planner,
        only: Option<&str>,
    ) -> Result<Option<Self>, EncodeError> {
        let Planner { table, config, routed, .. } = planner;
        if config.transforms.is_empty() {
            return Ok(None);
        }
        let seed = Seed::new(planner)?;
        let ways = Ways::explore(&seed, config)?;
        let outline = Outline::of(planner, &seed, &ways);
        if !outline.is_transformed {
            return Ok(None);
        }
        let layout = outline.layout.as_ref().ok();
        let writes_images = config.transforms.writes_images && layout.is_some();
        let format = config.records.format;
        let read = ways.of_row().map(|(_, read)| match layout.filter(|_| writes_images) {
            Some(layout) => compared_part(read.clone(), layout, format),
            None => read.clone(),
        });
        let home = only.or((!outline.is_scattered).then_some(&*routed.topic)).zip(read.as_ref());
        let addresses = Addresses::new(&config.records, home)?;
        let sure = ways.all().filter(|way| !way.trace.is_guess).flat_map(|way| &way.draft);
        sure.filter(|draft| addresses.home.iter().all(|it| !it.takes(draft, &config.records)))
            .try_for_each(|it| addresses.try_out(it))?;
        let repaired = layout.zip(addresses.home.as_ref()).filter(|_| !writes_images);
        let deleter =
            repaired.map(|(layout, home)| Deleter::new(&ways, layout, home, &config.records));

        let values = ways.drafts().filter_map(Draft::present_value);
        let whole = BTreeSet::from_iter(values.flat_map(Node::shown_columns));
        let mut fields = planner.image()?.0;
        fields.retain(|field| whole.contains(&field.position));
        let own_key = key_columns(table, &config.records);
        let new_key = outline.key_columns.iter().flatten().filter(|at| !own_key.contains(at));
        let new_key = Vec::from_iter(new_key.copied());
        Ok(Some(Self {
            drops_changes: layout.is_none() && ways.all().any(|way| way.draft.is_none()),
            deleter: deleter.transpose()?.flatten(),
            shown: RowWriter { fields, framing: Framing::NONE },
            visible: planner.image()?.0,
            placing: outline
                .deciding
                .iter()
                .chain(&new_key)
                .copied()
                .filter(|_| outline.outbox.is_none())
                .collect(),
            new_key,
            plans: std::array::from_fn(|_| OnceLock::new()),
            has_tombstones: config.records.tombstones,
            is_confined: only.is_some(),
            writes_images,
            outline,
            seed,
            addresses,
        }))
    }

    /// Whether some records go to the event's target.
    pub(in crate::format) fn has_home(&self) -> bool {
        self.addresses.home.is_some()
    }

    pub(in crate::format) fn registry_schemas(
        &self,
    ) -> Result<[Option<RegistrySchema>; 2], EncodeError> {
        self.addresses.home.as_ref().map_or(Ok([None, None]), |home| home.registry_schemas())
    }

    pub(in crate::format) fn open(&self, address: &RouteAddress, target: Target, limit: usize) {
        self.addresses.open(address, target, limit);
    }

    pub(in crate::format) fn take_topics(&self) -> BTreeSet<String> {
        self.addresses.take_topics()
    }

    #[inline]
    pub(in crate::format) fn least_limit(&self) -> usize {
        self.addresses.least_limit()
    }

    pub(in crate::format) fn limit_of(&self, topic: TopicId) -> Option<(String, usize)> {
        self.addresses.limit_of(topic)
    }

    /// That of the home's keys, where it can be repaired.
    pub(in crate::format) fn key_framing(&self) -> Option<&Framing> {
        self.deleter.as_ref()?.read.address.framings[0].as_ref()
    }

    pub(in crate::format) fn write_bare_key(
        &self,
        row: &[Value],
        scratch: &mut Scratch,
        out: &mut Vec<u8>,
    ) -> Result<(), EncodeError> {
        let key = self.deleter.as_ref().and_then(|deleter| deleter.read.key.as_ref());
        key.map_or(Ok(()), |key| key.write_bare(&Inputs::of(row), scratch, out))
    }

    pub(in crate::format) fn key_image(&self, row: &[Value]) -> Result<Vec<u8>, EncodeError> {
        self.deleter.as_ref().map_or(Ok(b"{}".into()), |deleter| deleter.image(&Inputs::of(row)))
    }

    #[inline]
    fn write(
        &self,
        event: &ChangeEvent,
        change: &Change,
        scratch: &mut Scratch,
        records: &mut Records,
    ) -> Result<(), EncodeError> {
        let other_key = records.headers[event.headers.clone()].first();
        let other_key = other_key
            .map(|(_, key)| String::from_utf8_lossy(&records.bytes[key.clone()]).into_owned());
        let (has_other_key, has_transaction) = (other_key.is_some(), event.transaction().is_some());
        let inputs = |row| Inputs {
            event: Some(event),
            before: change.before.unwrap_or_default(),
            other_key: other_key.as_deref().unwrap_or_default(),
            shown: &self.shown.fields,
            ..Inputs::of(row)
        };
        let variant = |operation| Variant { operation, has_other_key, has_transaction };
        let mut write = |variant, operation, row, scratch: &mut Scratch| {
            self.find(variant, &inputs(row), scratch, &mut |program, inputs, scratch| {
                program.map_or(Ok(()), |it| {
                    self.write_record(it, (event, operation), inputs, scratch, records)
                })
            })
        };
        if self.writes_images && event.operation != Operation::Truncate {
            let mut rows = [change.before, change.after].into_iter().flatten();
            return rows.try_for_each(|row| {
                write(Variant::of(Operation::Read), event.operation, row, scratch)
            });
        }
        let (mut gone, mut put) =
            (change.before.filter(|_| change.after.is_none()), Some(event.operation));
        if let (Some(before), Some(after)) = (change.before, change.after)
            && self.placing.iter().any(|&at| before[at] != after[at])
        {
            let [was, is] = [before, after]
                .map(|row| self.topic_of(variant(Operation::Create), &inputs(row), scratch));
            let (was, is) = (was?, is?);
            // Consumers keep a row by its topic and key, so there it is deleted and here inserted.
            if was.as_ref().map(|it| &it.topic) != is.as_ref().map(|it| &it.topic)
                || was.is_some() && self.new_key.iter().any(|&at| before[at] != after[at])
            {
                (gone, put) = (was.and(Some(before)), is.and(Some(Operation::Create)));
            }
        }
        if let Some(row) = gone {
            write(variant(Operation::Delete), Operation::Delete, row, scratch)?;
            if self.has_tombstones {
                write(variant(Operation::Tombstone), Operation::Tombstone, row, scratch)?;
            }
        }
        match put.filter(|&operation| operation != Operation::Delete) {
            Some(operation) => {
                write(variant(operation), operation, change.after.unwrap_or_default(), scratch)
            }
            None => Ok(()),
        }
    }

    #[inline]
    fn write_record(
        &self,
        program: &RecordProgram,
        (event, operation): (&ChangeEvent, Operation),
        inputs: &Inputs,
        scratch: &mut Scratch,
        records: &mut Records,
    ) -> Result<(), EncodeError> {
        let target = match program.address.target.get() {
            _ if program.is_home => event.target,
            _ if self.is_confined => return Ok(()),
            Some(&target) => target,
            None => {
                scratch.unopened = Some(Arc::clone(&program.address));
                return Err(EncodeError::Unopened);
            }
        };
        let key = match program.keeps_key {
            true => event.key.clone(),
            false => program.write_key(target, inputs, scratch, &mut records.bytes)?,
        };
        program.write((operation, target, key), inputs, scratch, records)
    }

    fn topic_of(
        &self,
        variant: Variant,
        inputs: &Inputs,
        scratch: &mut Scratch,
    ) -> Result<Option<Arc<RouteAddress>>, EncodeError> {
        let mut found = None;
        self.find(variant, inputs, scratch, &mut |program, _, _| {
            found = program.map(|it| Arc::clone(&it.address));
            Ok(())
        })?;
        Ok(found)
    }

    #[inline]
    fn find(
        &self,
        variant: Variant,
        inputs: &Inputs,
        scratch: &mut Scratch,
        visit: &mut Visit,
    ) -> Result<(), EncodeError> {
        match self.plans[variant.number()].get_or_init(|| self.make_plan(variant, Vec::new())) {
            Ok(plan) => self.follow(plan, inputs, scratch, visit),
            Err(error) => Err(error.clone()),
        }
    }

    fn follow(
        &self,
        plan: &Plan,
        inputs: &Inputs,
        scratch: &mut Scratch,
        visit: &mut Visit,
    ) -> Result<(), EncodeError> {
        let fork = match plan {
            Plan::Dropped => return visit(None, inputs, scratch),
            Plan::Record(program) => return visit(Some(program), inputs, scratch),
            Plan::Asks(fork) => fork,
        };
        let (text, expanded) = fork.question.ask(inputs, scratch)?;
        let (payload, schema) = expanded.unzip();
        let known = fork.plans.read().get(&*text).cloned();
        let next =
            known.map_or_else(|| self.add_plan(fork, Answer { text: text.into(), schema }), Ok)?;
        self.follow(
            &next,
            &Inputs { payload: payload.as_ref().unwrap_or(inputs.payload), ..*inputs },
            scratch,
            visit,
        )
    }

    #[cold]
    fn add_plan(&self, fork: &Fork, answer: Answer) -> Result<Arc<Plan>, EncodeError> {
        let text = answer.text.as_str().into();
        let plan = Arc::new(self.make_plan(fork.variant, [&fork.answers[..], &[answer]].concat())?);
        let mut plans = fork.plans.write();
        if plans.len() >= MOST_ANSWERS {
            plans.clear();
        }
        plans.insert(text, Arc::clone(&plan));
        Ok(plan)
    }

    #[cold]
    fn make_plan(&self, variant: Variant, answers: Vec<Answer>) -> Result<Plan, EncodeError> {
        let settings = self.addresses.settings();
        let mut draft = match draft::run(&self.seed, variant, &answers).0? {
            Outcome::Dropped => return Ok(Plan::Dropped),
            Outcome::Asks(question) => {
                return Ok(Plan::Asks(
                    Fork { question: *question, variant, answers, plans: RwLock::default() }.into(),
                ));
            }
            Outcome::Record(draft) => *draft,
        };
        if let (Ok(layout), true) = (&self.outline.layout, self.writes_images) {
            draft = compared_part(draft, layout, settings.format);
        }
        let address = self.addresses.of(&draft)?;
        // The event has the key of only one of its images.
        let own_key = self.seed.key.as_ref().filter(|_| !self.writes_images);
        Ok(Plan::Record(RecordProgram::new(draft, address, own_key, settings)?.into()))
    }
}

/// Without the fields of the row that `verify` does not compare.
fn compared_part(draft: Draft, layout: &RowLayout, format: crate::config::RecordFormat) -> Draft {
    fn narrowed(
        node: &Node,
        path: &[String],
        keeps: &dyn Fn(&str) -> bool,
    ) -> Result<Node, String> {
        let mut fields = node.fields()?;
        match path.split_first() {
            None => fields.retain(|(name, _)| keeps(name)),
            Some((next, rest)) => {
                for (_, field) in
                    fields.iter_mut().filter(|(name, it)| name == next && !it.is_null())
                {
                    *field = narrowed(field, rest, keeps)?;
                }
            }
        }
        Node::structure(&node.schema, fields)
    }
    let keeps = |name: &str| layout.fields.iter().any(|(field, _)| *field == name_in(format, name));
    let value =
        narrowed(&draft.value, &layout.path, &keeps).unwrap_or_else(|_| draft.value.clone());
    Draft { value, ..draft }
}

/// A chain in the place of a table's envelope.
pub(in crate::format) struct Transformed(pub Arc<Chain>);

impl Envelope for Transformed {
    fn plan(_: &Planner) -> Result<Self, EncodeError> {
        unreachable!("no setting chooses it: a table's plan makes it of its chain")
    }

    fn columns(&self) -> &RowWriter {
        &self.0.shown
    }

    fn write(
        &self,
        event: &ChangeEvent,
        change: &Change,
        scratch: &mut Scratch,
        records: &mut Records,
    ) -> Result<(), EncodeError> {
        self.0.write(event, change, scratch, records)
    }

    fn write_delete(&self, event: &ChangeEvent, (row, _): (&[u8], &Schema), records: &mut Records) {
        self.0.deleter.iter().for_each(|deleter| deleter.write(event, row, records));
    }

    fn rows_shown<'a>(&self, operation: Operation, change: &Change<'a>) -> Option<Change<'a>> {
        let is_envelope = self.0.outline.layout.as_ref().is_ok_and(|it| it.place.is_none());
        match operation {
            Operation::Tombstone => None,
            Operation::Update if is_envelope => Some(*change),
            Operation::Delete => Some(Change { before: None, after: change.before }),
            _ => Some(Change { before: None, after: change.after }),
        }
    }
}
