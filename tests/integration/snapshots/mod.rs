//! Snapshots. The corpus and the field cases cover their values; these cover all that can happen
//! while one runs.

mod accounts;
mod distance;
mod full_scans;
mod keyless;
mod keys;
mod modes;
mod random_keys;
mod requests;
mod scope;
mod signals;
mod source;
mod tables;
mod upheaval;
mod visibility;
mod warnings;

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::support::Pipeline;

/// An `INSERT` of the rows that `row` spells for the numbers from 0.
fn insert(table: &str, rows: usize, row: impl Fn(usize) -> String) -> String {
    let rows: Vec<_> = (0..rows).map(|number| format!("({})", row(number))).collect();
    format!("INSERT INTO {table} VALUES {}", rows.join(","))
}

/// A table whose ids count from 0.
fn numbered(table: &str, rows: usize) -> String {
    let rows = insert(table, rows, |id| format!("{id}, 0"));
    format!("CREATE TABLE {table} (id INT PRIMARY KEY, n INT NOT NULL); {rows}")
}

/// The key of each record that a snapshot sent.
fn keys_read(pipeline: &Pipeline, table: &str) -> Vec<String> {
    let outlines = pipeline.outlines(table);
    outlines.iter().filter_map(|outline| Some(outline.strip_prefix("r ")?.to_owned())).collect()
}

#[track_caller]
fn assert_read_once(pipeline: &Pipeline, table: &str) {
    let keys = keys_read(pipeline, table);
    assert_eq!(BTreeSet::from_iter(&keys).len(), keys.len(), "a row of {table} was read twice");
}

/// Runs `scenario` while another connection runs one of these statements after another.
fn under_writes(
    pipeline: &Pipeline,
    mut next: impl FnMut() -> String + Send,
    scenario: impl FnOnce(),
) {
    struct SetOnDrop<'a>(&'a AtomicBool);
    impl Drop for SetOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut session = pipeline.session();
            while !done.load(Ordering::Relaxed) {
                session.sql(&next());
            }
        });
        let _done = SetOnDrop(&done);
        scenario();
    });
}
