//! The rule by which one reader of the log serves a pipeline that has a cursor of its own. No I/O.
//!
//! A reader serves only a pipeline that has passed all that the reader has, so nothing is lost when
//! it joins. The pipeline drops what its own cursor has passed, so nothing is repeated. It leaves
//! with that cursor, which is always where a connection of its own would have been: before it takes
//! a transaction, it is told of all that came before and was not routed to it.

use crate::binlog::{Cursor, Transaction};
use crate::model::{Gtid, GtidSet, Landmark, Place};

/// Whether all that is ahead of `pipeline` is also ahead of `reader`.
pub(super) fn serves(reader: &Cursor, pipeline: &Cursor) -> bool {
    let (behind, ahead) = (&reader.position, &pipeline.position);
    !ahead.place.is_before(&behind.place)
        && reader.by_gtid == pipeline.by_gtid
        && behind.evidence.crash_before == ahead.evidence.crash_before
        && match (&behind.gtids, &ahead.gtids) {
            // MariaDB's numbers may go back, so only the server can tell what such a set covers.
            (behind, ahead) if reader.is_mariadb => !reader.by_gtid || behind == ahead,
            (Some(behind), ahead) => ahead.as_ref().is_some_and(|ahead| ahead.covers(behind)),
            (None, _) => true,
        }
}

/// A connection of its own would get no such transaction, or would pass over it.
pub(super) fn has_seen(cursor: &Cursor, transaction: &Transaction) -> bool {
    cursor.has_passed(transaction)
        || cursor.is_mariadb && transaction.start.is_before(&cursor.position.place)
}

/// What a reader has passed since it began, in as little as it takes to move a cursor over it.
#[derive(Clone, Default)]
pub(super) struct Progress {
    /// MySQL's GTIDs.
    passed: GtidSet,
    /// The last transaction of each origin or domain, without its events. In the log's order.
    lasts: Vec<Transaction>,
    place: Place,
    landmark: Option<Landmark>,
    pub read_up_to: Place,
    /// The start of a transaction that was read in part.
    pub unfinished: Option<Place>,
}

impl Progress {
    pub(super) fn pass(&mut self, transaction: &Transaction) {
        if let Some(gtid @ Gtid::MySql { .. }) = &transaction.gtid {
            self.passed.insert(gtid);
        }
        self.lasts.retain(|last| !have_one_source(last, transaction));
        self.lasts.push(transaction.without_events());
        self.place.file.clone_from(&transaction.start.file);
        self.place.offset = transaction.end;
        self.read_up_to.clone_from(&self.place);
        (self.landmark, self.unfinished) = (transaction.landmark, None);
    }

    pub(super) fn is_at(&self, cursor: &Cursor, unfinished: Option<&Place>) -> bool {
        self.place == cursor.position.place
            && self.read_up_to == cursor.read_up_to
            && self.unfinished.as_ref() == unfinished
    }

    /// Takes in the events that are part of no transaction.
    pub(super) fn follow(&mut self, cursor: &Cursor, unfinished: Option<Place>) {
        self.place.clone_from(&cursor.position.place);
        self.read_up_to.clone_from(&cursor.read_up_to);
        (self.landmark, self.unfinished) = (cursor.position.landmark, unfinished);
    }

    /// Moves a cursor that the reader serves. Gives the reader's last transaction, if that is new
    /// to the cursor.
    pub(super) fn move_on(&self, cursor: &mut Cursor) -> Option<&Transaction> {
        let mut newest = None;
        for last in &self.lasts {
            newest = (!has_seen(cursor, last)).then_some(last);
            newest.inspect(|last| cursor.pass(last));
        }
        let position = &mut cursor.position;
        if cursor.by_gtid || !self.place.is_before(&position.place) {
            position.gtids.iter_mut().for_each(|gtids| gtids.extend(&self.passed));
        }
        let is_new = |it: &Landmark| {
            position.landmark.is_none() && self.place == position.place
                || self.place.file != position.place.file
                || u64::from(it.offset) >= position.place.offset
        };
        let landmark = self.landmark.filter(is_new);
        cursor.follow(&self.place.file, self.place.offset, landmark);
        cursor.read_up_to.clone_from(&self.read_up_to);
        newest
    }
}

fn have_one_source(one: &Transaction, other: &Transaction) -> bool {
    match (&one.gtid, &other.gtid) {
        (Some(Gtid::MySql { origin: a, .. }), Some(Gtid::MySql { origin: b, .. })) => {
            a.cmp(b).is_eq()
        }
        (Some(Gtid::MariaDb { domain: a, .. }), Some(Gtid::MariaDb { domain: b, .. })) => a == b,
        (a, b) => a.is_none() && b.is_none(),
    }
}
