//! How many tables of other databases each pipeline of this process may keep.

use std::sync::atomic::{AtomicUsize, Ordering};

/// Each pipeline keeps its own, so those of one process have this many among them.
const TABLES_IN_A_PROCESS: usize = 10_000;

static PIPELINES: AtomicUsize = AtomicUsize::new(1);

/// Tells how many pipelines this process has.
pub(crate) fn share_catalogs_among(pipelines: usize) {
    PIPELINES.store(pipelines.max(1), Ordering::Relaxed);
}

/// For one pipeline. A database counts as a table.
pub(crate) fn allowance() -> usize {
    TABLES_IN_A_PROCESS / PIPELINES.load(Ordering::Relaxed)
}
