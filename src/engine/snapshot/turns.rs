//! The order in which tables are read: by how long their scans have waited, and then by name.
//!
//! So a table that keeps becoming stale cannot keep another from being read.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::TableName;

#[derive(Default)]
pub(super) struct Turns {
    /// How many have ended.
    ended: u64,
    /// Each table with that number as it was when its scan began to wait.
    since: BTreeMap<TableName, u64>,
    queue: BTreeSet<(u64, TableName)>,
}

impl Turns {
    /// A table that is waiting keeps its place.
    pub(super) fn join(&mut self, name: &TableName) {
        let since = *self.since.entry(name.clone()).or_insert(self.ended);
        self.queue.insert((since, name.clone()));
    }

    pub(super) fn end(&mut self, name: &TableName) {
        if let Some((name, since)) = self.since.remove_entry(name) {
            self.queue.remove(&(since, name));
            self.ended += 1;
        }
    }

    pub(super) fn tables(&self) -> impl Iterator<Item = &TableName> {
        self.queue.iter().map(|(_, name)| name)
    }

    /// Lower for a table that has waited longer, and highest for one that does not wait.
    pub(super) fn place(&self, name: &TableName) -> u64 {
        self.since.get(name).copied().unwrap_or(u64::MAX)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_whose_turn_has_ended_waits_behind_the_others() {
        let [a, b, c] = ["a", "b", "c"].map(|table| TableName::new("shop", table));
        let mut turns = Turns::default();
        [&c, &a, &b].into_iter().for_each(|name| turns.join(name));
        assert!(turns.tables().eq([&a, &b, &c]));
        turns.end(&a);
        [&a, &c].into_iter().for_each(|name| turns.join(name));
        assert!(turns.tables().eq([&b, &c, &a]));
        assert!(turns.place(&c) < turns.place(&a));
    }
}
