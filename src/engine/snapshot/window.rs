//! The rule by which a chunk joins the stream.
//!
//! A window opens at the stream's position S. The chunk is read once all before S is visible to
//! `SELECT`, and the end of the log, H, is read after it. So each of its rows is the row as it was
//! at some point between S and H. The chunk is sent at a position P at or after H, without the keys
//! that the stream changed between S and P.
//!
//! A key that is kept did not change from S to P, so its row is right for P. One that is left out
//! needs no snapshot: the stream has sent its whole row, or its delete. A cascade names no key, so
//! the window keeps its trigger, and the chunk's rows are held against that once they are indexed.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use super::doubted::{Basis, Trigger};
use crate::model::Place;

/// A window that would hold more keys is given up, and its chunk is read again.
const MOST_KEYS: usize = 100_000;
/// A full scan takes long and is dear to repeat. Past this, its window covers fewer hashes instead.
const MOST_KEYS_OF_A_SCAN: usize = 900_000;
/// Each replayed trigger can set off several for other windows, whose replays do the same. A chunk
/// that is read again has none of those.
const MOST_REPLAYED: usize = 256;

/// What the stream has done to one table since a chunk was dispatched.
#[derive(Default)]
pub(crate) struct Window {
    changed: HashSet<u128>,
    /// The other keys that the stream has written to the cascade index.
    indexed: HashSet<u128>,
    triggers: Vec<Trigger>,
    /// How many of them come from the replay of another window.
    replayed: usize,
    /// Where the last transaction with rows of the table starts.
    last_change: Option<Place>,
    /// An XA commit may show later than the server says, and the reader has not waited for it.
    has_xa_commit: bool,
    is_spoilt: bool,
    /// Of a full scan: the keys that it still answers for.
    hashes: Option<RangeInclusive<u128>>,
}

impl Window {
    pub(crate) fn over(hashes: RangeInclusive<u128>) -> Self {
        Self { hashes: Some(hashes), ..Self::default() }
    }

    /// No row with a higher hash may be sent, or counted as read.
    pub(crate) fn last_hash(&self) -> u128 {
        self.hashes.as_ref().map_or(u128::MAX, |hashes| *hashes.end())
    }

    /// The rows up to this hash have been sent.
    pub(crate) fn pass(&mut self, hash: u128) {
        self.hashes = Some(hash.saturating_add(1)..=self.last_hash());
    }

    pub(crate) fn note_transaction(&mut self, start: &Place) {
        self.last_change = Some(start.clone());
    }

    pub(crate) fn note_xa_commit(&mut self) {
        self.has_xa_commit = true;
    }

    /// To be called for the key of each image of a change, old and new.
    pub(crate) fn note_key(&mut self, identity: u128) {
        match &mut self.hashes {
            Some(hashes) if !hashes.contains(&identity) => return,
            Some(hashes) if self.changed.len() >= MOST_KEYS_OF_A_SCAN => {
                self.changed.retain(|key| hashes.contains(key));
                while self.changed.len() > MOST_KEYS_OF_A_SCAN / 4 * 3 {
                    *hashes = *hashes.start()..=u128::midpoint(*hashes.start(), *hashes.end());
                    self.changed.retain(|key| hashes.contains(key));
                }
            }
            None if self.changed.len() >= MOST_KEYS => self.spoil(),
            _ => {}
        }
        if !self.is_spoilt {
            self.changed.insert(identity);
        }
    }

    /// To be called after [`Self::note_key`], if that is called at all.
    pub(crate) fn note_indexed(&mut self, identity: u128) {
        if self.indexed.len() >= MOST_KEYS_OF_A_SCAN {
            self.spoil();
        } else if !self.is_spoilt && !self.changed.contains(&identity) {
            self.indexed.insert(identity);
        }
    }

    pub(super) fn note_trigger(&mut self, trigger: &Trigger) {
        self.replayed += usize::from(trigger.basis == Basis::Replayed);
        if self.triggers.len() >= MOST_KEYS_OF_A_SCAN || self.replayed > MOST_REPLAYED {
            self.spoil();
        } else if !self.is_spoilt {
            self.triggers.push(trigger.clone());
        }
    }

    pub(super) fn triggers(&self) -> &[Trigger] {
        &self.triggers
    }

    /// Rows have changed that the window cannot name.
    pub(crate) fn spoil(&mut self) {
        (self.changed, self.indexed, self.triggers) = Default::default();
        self.is_spoilt = true;
    }

    pub(crate) fn keeps_in_index(&self, identity: u128) -> bool {
        self.keeps(identity) && !self.indexed.contains(&identity)
    }

    pub(crate) fn is_spoilt(&self) -> bool {
        self.is_spoilt
    }

    pub(crate) fn keeps(&self, identity: u128) -> bool {
        !self.is_spoilt && !self.changed.contains(&identity)
    }

    pub(crate) fn has_changes(&self) -> bool {
        self.last_change.is_some()
    }

    /// Whether a view from that place on may lack a change.
    pub(crate) fn has_changes_from(&self, place: &Place) -> bool {
        self.last_change.as_ref().is_some_and(|last| self.has_xa_commit || !last.is_before(place))
    }
}
