//! How a snapshot reads a table: the tasks, their queries, and the records made of their rows.
//!
//! `ranges` knows which keys can be walked, `walk` spells the queries for those, `boundaries` says
//! where their chunks end, and `hashes` is the order of the others.
//! `lookup` finds the row that a record's key names.

mod boundaries;
mod chunk;
pub(crate) mod hashes;
mod literal;
mod lookup;
mod narrowing;
mod ranges;
mod task;
mod walk;

pub(crate) use boundaries::KeysWanted;
pub(crate) use chunk::{CHUNK_BYTES, Chunk, LEFT_OUT};
pub(super) use chunk::{LeftOut, provenance};
pub(super) use literal::key_condition;
pub(super) use lookup::Lookup;
pub(crate) use narrowing::positions_of;
pub(crate) use ranges::{has_sound_ranges, has_text_in_key};
pub(crate) use task::{Description, Method, Outcome, ReadPlan, ReaderNews, ServedBy, Task, Work};
pub(crate) use walk::Walk;
