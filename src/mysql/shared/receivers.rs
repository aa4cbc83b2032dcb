//! Who is to get the transaction that a reader is reading, and with which tables. No I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::routes::{Route, Routes, Spelling, SubscriberId};

/// How many of a table's rows.
#[derive(Clone, Copy, PartialEq)]
enum Held {
    None,
    Some,
    All,
}

/// Those of one transaction.
#[derive(Default)]
pub(super) struct MetTables {
    all: BTreeMap<Spelling, Held>,
    /// The one whose rows were being held last.
    pub last_held: Option<Spelling>,
}

pub(super) struct Receivers {
    /// Each with the tables that it may have an interest in, in order.
    pub tables: BTreeMap<SubscriberId, Vec<Spelling>>,
    /// They have joined since rows that they need were passed over.
    pub latecomers: Vec<SubscriberId>,
}

impl MetTables {
    /// Whether the rows that follow a table map are to be held for any of the `served`.
    pub(super) fn meet(&mut self, route: &Route, served: &BTreeSet<SubscriberId>) -> bool {
        let is_held = route.subscribers.iter().any(|it| served.contains(it));
        let these = if is_held { Held::All } else { Held::None };
        let so_far = self.all.entry(Arc::clone(&route.spelling)).or_insert(these);
        if *so_far != these {
            *so_far = Held::Some;
        }
        if is_held {
            self.last_held = Some(Arc::clone(&route.spelling));
        }
        is_held
    }

    /// Those of which it has any rows, in order.
    pub(super) fn held(&self) -> impl Iterator<Item = &Spelling> {
        self.all.iter().filter(|(_, held)| **held != Held::None).map(|(spelling, _)| spelling)
    }

    pub(super) fn receivers(
        &self,
        routes: &mut Routes,
        served: &BTreeSet<SubscriberId>,
    ) -> Receivers {
        let mut found = Receivers { tables: BTreeMap::new(), latecomers: Vec::new() };
        for (spelling, &held) in &self.all {
            for &id in routes.of(spelling).subscribers.iter().filter(|it| served.contains(it)) {
                match held {
                    Held::All => found.tables.entry(id).or_default().push(Arc::clone(spelling)),
                    _ => found.latecomers.push(id),
                }
            }
        }
        found
    }
}
