//! What the cascade index holds of a table's rows: their keys, and hashes of their foreign keys.

mod comparison;
mod plan;

pub(super) use comparison::{Comparison, Weights, is_alike};
pub(super) use plan::{IndexPlan, Layout, Slot, exact_hash, pack, unpack};
