//! Transforms, row filters and the outbox, as a part of a table's plan.
//!
//! No step ever sees a row. The steps are applied once to a `draft` of each kind of record, whose
//! parts are `node`s: a schema, and the column or constant that the value comes from. What is left
//! becomes a `program` of ready bytes and columns, which writes a row straight into the batch.
//!
//! Where a step depends on a row's values, as a filter or a route does, it asks a `question`. The
//! steps are then applied once for each answer that rows give, so a record's topic and schemas are
//! always known before it is written. `chain` keeps those plans, and `outline` tells from them
//! whether a topic can be held against its table.

mod address;
mod chain;
mod condition;
mod conversion;
mod datum;
mod draft;
mod expansion;
mod fields;
mod layout;
mod node;
mod outbox;
mod outline;
mod partition;
mod program;
mod question;
mod repair;
mod seed;
mod steps;

pub(crate) use address::RouteAddress;
pub(super) use chain::{Chain, Transformed};
pub(crate) use draft::Mention;
pub(crate) use layout::{RowLayout, RowPlace};
pub(crate) use outline::{Outline, field_names, outline};
