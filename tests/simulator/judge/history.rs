//! All that MySQL has done under one key of a topic, and how far the topic has got in it.
//!
//! The topic may leave out a change that the log lacks, but never one that it has.

use super::record::Image;
use crate::simulator::tables::{Change, Row};

#[derive(Default)]
pub(super) struct KeyHistory {
    /// Each with its entry. A change of key is a delete in one history and an insert in another.
    pub changes: Vec<(usize, Change)>,
    /// So many are consumed, or were before the first position.
    pub next: usize,
    /// The row that a consumer has.
    pub folded: Option<Image>,
    /// The last record since the table was replaced.
    pub ends_with_delete: bool,
    pub readings: u32,
    /// Until the key's next record: `folded` was made wrong on purpose, or its row was asked for.
    pub is_spoilt: bool,
    pub is_asked_for: bool,
}

impl KeyHistory {
    pub(super) fn count(&self, is_passed: impl Fn(usize) -> bool) -> usize {
        self.changes.iter().take_while(|(entry, _)| is_passed(*entry)).count()
    }

    pub(super) fn row_after(&self, count: usize) -> Option<Row> {
        self.changes[..count].last()?.1.after
    }

    /// The number of the first logged change that is not consumed, or of all changes.
    pub(super) fn next_logged(&self) -> usize {
        self.next + self.changes[self.next..].iter().take_while(|it| !it.1.is_logged()).count()
    }

    /// Takes a row that was read, or its absence.
    pub(super) fn take_read(&mut self, row: Option<Row>) -> Result<(), String> {
        let counts = self.next..=self.next_logged();
        let found = counts.clone().find(|&count| self.row_after(count) == row);
        self.next = found.ok_or_else(|| {
            let rows = Vec::from_iter(counts.map(|count| self.row_after(count)));
            format!("from the key's last record to its next logged change the row is {rows:?}")
        })?;
        Ok(())
    }

    /// Gives the change, and whether it was consumed before.
    pub(super) fn take_logged(
        &mut self,
        rows: [Option<Row>; 2],
        may_repeat: bool,
    ) -> Result<(&(usize, Change), bool), String> {
        let is_it = |(_, it): &(usize, Change)| it.is_logged() && [it.before, it.after] == rows;
        let at = self.changes.iter().position(is_it).ok_or("no such change was logged")?;
        let (expected, is_repeat) = (self.next_logged(), at < self.next && may_repeat);
        if at != expected && !is_repeat {
            return Err(format!("the key's next change is {:?}", self.changes.get(expected)));
        }
        self.next = at + 1;
        Ok((&self.changes[at], is_repeat))
    }
}
