//! One kind of record on its way through the steps.

use super::node::{Fact, Fields, Node, Origin};
use super::question::{Answer, Question};
use super::seed::{Seed, Variant};
use crate::config::{OutboxUpdates, Step, StepKind, check_topic_name};
use crate::format::connect::{Schema, Type};
use crate::format::error::EncodeError;
use crate::format::header;
use crate::model::Operation;

#[derive(Clone, Debug)]
pub(super) struct Draft {
    pub topic: String,
    pub key: Option<Node>,
    /// A tombstone keeps the value of its delete, so that it can follow that to its key and topic.
    pub value: Node,
    /// Of a tombstone. JSON with schemas may still tell of a schema.
    pub absence: Option<Option<Schema>>,
    pub headers: Fields,
    pub partition: Option<Node>,
    pub timestamp: Option<Node>,
}

/// Why the steps gave no record.
pub(super) enum Stop {
    Dropped,
    Asks(Box<Question>),
    Mistake(String),
}

impl From<String> for Stop {
    fn from(why: String) -> Self {
        Self::Mistake(why)
    }
}

pub(super) enum Outcome {
    Record(Box<Draft>),
    Dropped,
    Asks(Box<Question>),
}

/// A step, or a field that it names, and whether a table's records had it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Mention {
    /// Its place in the list of steps.
    pub step: usize,
    pub field: Option<String>,
    pub is_found: bool,
}

/// What the steps did, besides giving a record.
#[derive(Default)]
pub(super) struct Trace {
    pub asked: Vec<(Question, Answer)>,
    pub mentions: Vec<Mention>,
    /// Whether `[routing]` and `[flatten]` alone would not give the same.
    pub is_transformed: bool,
    pub outbox: Option<OutboxUpdates>,
    pub is_routed_by_row: bool,
    pub is_routed_by_time: bool,
    /// Other answers may take it through other steps, or give those other fields.
    pub is_guess: bool,
}

pub(super) struct Run<'r> {
    pub seed: &'r Seed,
    pub variant: Variant,
    pub draft: Draft,
    pub trace: Trace,
    answers: &'r [Answer],
    /// The place of the step at hand.
    step: usize,
}

/// Applies the steps as far as `answers` reach.
pub(super) fn run(
    seed: &Seed,
    variant: Variant,
    answers: &[Answer],
) -> (Result<Outcome, EncodeError>, Trace) {
    let other_key = match variant.operation {
        Operation::Create => header::OLD_KEY,
        _ => header::NEW_KEY,
    };
    let other_key = variant.has_other_key.then(|| {
        let (schema, origin) = (Schema::required(Type::String), Origin::Fact(Fact::OtherKey));
        (String::from_utf8_lossy(other_key).into_owned(), Node { schema, origin })
    });
    let draft = Draft {
        topic: seed.topic.clone(),
        key: seed.key.clone().filter(|_| variant.operation != Operation::Truncate),
        value: seed.envelope(variant),
        absence: (variant.operation == Operation::Tombstone).then_some(None),
        headers: Vec::from_iter(other_key),
        partition: None,
        timestamp: None,
    };
    let mut run = Run { seed, variant, draft, trace: Trace::default(), answers, step: 0 };
    let outcome = match run.through_steps() {
        Ok(()) => Ok(Outcome::Record(run.draft.into())),
        Err(Stop::Dropped) => Ok(Outcome::Dropped),
        Err(Stop::Asks(question)) => Ok(Outcome::Asks(question)),
        // It has no row for the step to work on. A repair takes its place.
        Err(Stop::Mistake(_)) if variant.operation == Operation::Truncate => Ok(Outcome::Dropped),
        Err(Stop::Mistake(why)) => Err(EncodeError::Step { step: run.step_name(), why }),
    };
    (outcome, run.trace)
}

impl Run<'_> {
    fn through_steps(&mut self) -> Result<(), Stop> {
        let (seed, mut last_route) = (self.seed, None);
        for (at, step) in seed.steps.iter().enumerate() {
            self.step = at;
            // Where a step gives [flatten] its place, a table that it passes over is not flattened.
            self.trace.is_transformed |= step.kind == StepKind::Flatten && step.number.is_some();
            self.trace.is_guess |= self.trace.is_routed_by_row && step.guard.looks_at_topic();
            let topic = self.draft.topic.clone();
            let is_admitted = self.is_admitted(step)?;
            self.mention(None, is_admitted || self.trace.is_guess);
            if is_admitted {
                let is_plain =
                    matches!(step.kind, StepKind::Flatten | StepKind::Route | StepKind::Outbox);
                self.trace.is_transformed |= !is_plain;
                self.apply(step)?;
            }
            last_route = if topic == self.draft.topic { last_route } else { Some(at) };
        }
        let Some(at) = last_route else { return Ok(()) };
        self.step = at;
        // The name may hold a row's value, so it is not shown.
        check_topic_name(&self.draft.topic).map_err(|_| {
            let why = "the topic's name would be empty, too long, or hold more than ASCII letters, \
                       digits, `.`, `_` and `-`";
            Stop::Mistake(why.into())
        })
    }

    fn is_admitted(&mut self, step: &Step) -> Result<bool, Stop> {
        let mut is_tombstone = self.draft.absence.is_some();
        if !is_tombstone && step.guard.looks_at_value() && self.draft.value.may_be_null() {
            is_tombstone = self.ask(Question::IsNull(self.draft.value.clone()))?.is_yes();
        }
        let Draft { topic, headers, .. } = &self.draft;
        let has_header = |name: &str| headers.iter().any(|(known, _)| known == name);
        Ok(step.guard.admits(Some(&self.seed.table), topic, has_header, is_tombstone))
    }

    pub(super) fn ask(&mut self, question: Question) -> Result<Answer, Stop> {
        let Some(answer) = self.answers.get(self.trace.asked.len()) else {
            return Err(Stop::Asks(question.into()));
        };
        self.trace.asked.push((question, answer.clone()));
        Ok(answer.clone())
    }

    pub(super) fn mention(&mut self, field: Option<&str>, is_found: bool) {
        let (field, is_found) = (field.map(String::from), is_found || self.trace.is_guess);
        self.trace.mentions.push(Mention { step: self.step, field, is_found });
    }

    /// For a step that its guard has admitted, and that has nothing to do after all.
    pub(super) fn pass_over(&mut self) -> Result<(), Stop> {
        self.trace.mentions.pop_if(|last| last.step == self.step && last.field.is_none());
        self.mention(None, false);
        Ok(())
    }

    pub(super) fn step_name(&self) -> String {
        self.seed.steps[self.step].name()
    }
}

impl Draft {
    /// Debezium's own steps know it by its name too.
    pub(super) fn is_envelope(&self) -> bool {
        let schema = &self.value.schema;
        schema.name.as_ref().is_some_and(|name| name.ends_with(".Envelope"))
            && ["before", "after"].iter().all(|image| schema.field(image).is_some())
    }

    /// The image of the envelope that has the row.
    pub(super) fn image(&self) -> Option<Node> {
        let mut images = ["after", "before"].into_iter().filter_map(|name| self.value.field(name));
        images.find(|image| !image.is_null())
    }

    /// What is written as its value.
    pub(super) fn present_value(&self) -> Option<&Node> {
        self.absence.is_none().then_some(&self.value)
    }
}
