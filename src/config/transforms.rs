//! `[[transforms.steps]]`: what is done to each record, in order.

mod step_reader;

use std::sync::Arc;

use jiff::tz::TimeZone;

use super::date_pattern::DatePattern;
use super::expression::Compiled;
use super::kind::choice;
use super::pattern::Pattern;
use super::reader::KeyReader;
use super::row_expression::RowExpression;
use super::{Flatten, Outbox, Rewrite};
use crate::model::{Fault, TableName};

pub(super) const STEPS: &str = "transforms.steps";
const MOST_STEPS: usize = 200;

choice!(StepKind: Filter, RouteByContent, RouteByField, RouteByTime, Route, Drop, Flatten, Outbox,
    ExtractField, ValueToKey, ReplaceFields, InsertField, MaskFields, Cast, ConvertTimestamp,
    ConvertTimezone, HoistField, JoinFields, NameSchema, InsertHeader, FieldsToHeaders,
    HeadersToFields, DropHeaders, ChangedFields, Partition);
choice!(Side: Value, Key);
choice!(FieldType: String, Boolean, Int8, Int16, Int32, Int64, Float32, Float64, Unix, Date, Time, Timestamp);
choice!(TimeUnit: Seconds, Milliseconds, Microseconds, Nanoseconds);
choice!(RecordPart: Topic, Partition, Timestamp);
choice!(PartitionHash: Java, Murmur);

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Transforms {
    /// With `[outbox]` and `[flatten]` in their places. Empty where `[flatten]` is all there is.
    pub steps: Arc<[Step]>,
    /// For `verify`: each image of a change is written as a snapshot's row would be.
    pub writes_images: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Step {
    /// Among the file's steps, from 1. None for a section that no step gives a place.
    pub number: Option<usize>,
    pub kind: StepKind,
    pub guard: Guard,
    pub side: Side,
    pub action: Action,
}

/// Which records a step applies to.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Guard {
    tables: Vec<Pattern<2>>,
    excluded: Vec<Pattern<2>>,
    /// Each with whether it must match or must not.
    topics: Vec<(Compiled, bool)>,
    headers: Vec<(String, bool)>,
    tombstone: Option<bool>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Action {
    Filter(RowExpression),
    RouteByContent(RowExpression),
    RouteByField(String),
    RouteByTime {
        replacement: String,
        pattern: DatePattern,
    },
    Route(Rewrite),
    Drop,
    Flatten(Flatten),
    Outbox(Box<Outbox>),
    /// The names that lead to it.
    ExtractField(Vec<String>),
    ValueToKey(Vec<String>),
    ReplaceFields {
        include: Vec<String>,
        exclude: Vec<String>,
        rename: Vec<(String, String)>,
    },
    InsertField {
        field: String,
        value: Inserted,
        is_required: bool,
    },
    MaskFields {
        fields: Vec<String>,
        value: Option<String>,
    },
    /// Without fields, the whole key or value.
    Cast {
        fields: Vec<String>,
        to: FieldType,
    },
    ConvertTimestamp {
        field: Option<String>,
        form: TimeForm,
    },
    ConvertTimezone {
        zone: TimeZone,
        include: Vec<String>,
        exclude: Vec<String>,
    },
    HoistField(String),
    JoinFields(String),
    NameSchema {
        name: Option<String>,
        version: Option<u32>,
    },
    InsertHeader {
        header: String,
        value: String,
    },
    /// Each field with its header.
    FieldsToHeaders {
        pairs: Vec<(String, String)>,
        moves: bool,
    },
    HeadersToFields {
        pairs: Vec<(String, String)>,
        moves: bool,
    },
    DropHeaders(Vec<String>),
    ChangedFields {
        changed: Option<String>,
        unchanged: Option<String>,
    },
    Partition {
        fields: Vec<String>,
        partitions: u32,
        hash: PartitionHash,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Inserted {
    Text(String),
    Part(RecordPart),
}

/// What a time is converted to. The pattern and the unit also say how to read it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TimeForm {
    pub to: FieldType,
    pub pattern: Option<DatePattern>,
    pub unit: TimeUnit,
}

impl Transforms {
    pub(super) fn read(file: &KeyReader, flatten: Option<&Flatten>) -> Result<Self, Fault> {
        let outbox = Outbox::read(file)?;
        let mut steps = file.rules(STEPS, |rule| Step::read(rule, flatten, outbox.as_ref()))?;
        if steps.len() > MOST_STEPS {
            let what = format!("has {} steps, and the limit is {MOST_STEPS}", steps.len());
            return Err(file.fault(STEPS, &what, "give one step several `tables`"));
        }
        steps.iter_mut().zip(1..).for_each(|(step, number)| step.number = Some(number));
        let flatten = flatten.filter(|_| !steps.is_empty() || outbox.is_some());
        let sections = [
            (StepKind::Flatten, flatten.cloned().map(Action::Flatten)),
            (StepKind::Outbox, outbox.map(|it| Action::Outbox(it.into()))),
        ];
        for (kind, action) in sections {
            if let Some(action) = action.filter(|_| steps.iter().all(|step| step.kind != kind)) {
                let (guard, side) = (Guard::default(), Side::Value);
                steps.insert(0, Step { number: None, kind, guard, side, action });
            }
        }
        Ok(Self { steps: steps.into(), writes_images: false })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }
}

impl Guard {
    /// A side topic's record has no table.
    pub(crate) fn admits(
        &self,
        table: Option<&TableName>,
        topic: &str,
        has_header: impl Fn(&str) -> bool,
        is_tombstone: bool,
    ) -> bool {
        (self.tables.is_empty() || table.is_some_and(|table| names_table(&self.tables, table)))
            && table.is_none_or(|table| !names_table(&self.excluded, table))
            && self.topics.iter().all(|(regex, must)| regex.matches(topic) == *must)
            && self.headers.iter().all(|(name, must)| has_header(name) == *must)
            && self.tombstone.is_none_or(|must| is_tombstone == must)
    }

    pub(crate) fn looks_at_topic(&self) -> bool {
        !self.topics.is_empty()
    }

    pub(crate) fn looks_at_value(&self) -> bool {
        self.tombstone.is_some()
    }
}

pub(super) fn names_table(patterns: &[Pattern<2>], table: &TableName) -> bool {
    patterns.iter().any(|pattern| pattern.matches([&table.database, &table.table], true))
}

impl StepKind {
    pub(crate) fn routes(self) -> bool {
        matches!(
            self,
            Self::RouteByContent
                | Self::RouteByField
                | Self::RouteByTime
                | Self::Route
                | Self::Outbox
        )
    }
}

impl Step {
    /// For a message.
    pub(crate) fn name(&self) -> String {
        match self.number {
            Some(number) => format!("step {number} ({}) of [transforms]", self.kind),
            None => format!("[{}]", self.kind),
        }
    }
}

/// The relay and the repairs rely on binwake's own.
pub(super) fn header_name(name: &str) -> Result<String, String> {
    match name {
        "" | "RetryCount" | "DeliveryAttempt" | "RepairCause" | "InvalidDates" => {
            Err("choose a header's name that binwake does not use itself".into())
        }
        _ => Ok(name.into()),
    }
}
