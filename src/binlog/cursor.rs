//! How far a log has been read, and the runs of transactions in which it is handed on.
//!
//! Invariant: the position never rests inside a transaction, and it takes in a transaction's GTID
//! only when all of that transaction has been read.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::transaction::Transaction;
use crate::model::{Fault, Gtid, GtidSet, Landmark, LastRead, Place, Position, TableName};

#[derive(Clone, Debug)]
pub(crate) struct Cursor {
    pub position: Position,
    /// Before the position's place, while a stream that was asked for by GTID has yet to get there.
    pub read_up_to: Place,
    pub by_gtid: bool,
    pub is_mariadb: bool,
    /// The server's UUID, if it logs commit times that its replicas keep.
    pub own_uuid: Option<[u8; 16]>,
}

/// The transactions that had arrived at one moment. One with a statement is the last, since DDL
/// changes which tables are of interest.
pub(crate) struct Run {
    pub transactions: Vec<Arc<Transaction>>,
    /// After them, and after the events that are part of no transaction.
    pub cursor: Cursor,
    /// The start of a transaction that was read in part.
    pub unfinished: Option<Place>,
    pub end: Result<RunEnd, Fault>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum RunEnd {
    /// There may be more.
    More,
    /// Reading goes on once the [`Interest`] has these bytes of a table map.
    NewTable(Box<[u8]>, TableName),
    /// Reading goes on once the [`Interest`] has its `related` tables.
    NeedsRelated,
    /// The server has nothing more for now, or tells how far it has skipped.
    Heartbeat,
    /// A reader that cannot wait has reached the end of the log. The next read looks again.
    EndOfLog,
}

/// Which tables' rows are wanted.
#[derive(Clone, Default, derive_more::Deref)]
pub(crate) struct Interest {
    /// Of those that the reader has met, by their names as [`spell`] joins them.
    #[deref]
    pub tables: HashMap<Box<[u8]>, bool, foldhash::fast::RandomState>,
    /// For a reader that serves many pipelines, and cannot ask each of them about every table.
    pub related: Option<Arc<Related>>,
}

/// The tables whose rows may be wanted although `[capture] tables` does not match them.
pub(crate) enum Related {
    /// Folded.
    These(BTreeSet<TableName>),
    Any,
}

impl Related {
    pub(crate) fn may_have(&self, folded: impl FnOnce() -> TableName) -> bool {
        match self {
            Self::These(names) => !names.is_empty() && names.contains(&folded()),
            Self::Any => true,
        }
    }

    pub(crate) fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::These(ours), Self::These(theirs)) => ours.is_superset(theirs),
            (ours, _) => matches!(ours, Self::Any),
        }
    }
}

/// Joins the names in a table map.
#[inline]
pub(crate) fn spell<'a>(database: &[u8], table: &[u8], into: &'a mut Vec<u8>) -> &'a [u8] {
    into.clear();
    [database, b"\0", table].iter().for_each(|part| into.extend_from_slice(part));
    into
}

/// The event at the head of a file that lists the GTIDs before it.
pub(crate) struct FileHead {
    pub start: Place,
    pub gtids: GtidSet,
}

impl Cursor {
    /// Whether everything before `end`, a position on this server, has been passed.
    pub(crate) fn has_reached(&self, end: &Position) -> bool {
        match (&self.position.gtids, &end.gtids) {
            _ if self.position.evidence.crash_before.is_some() => false,
            (Some(ours), Some(theirs)) if self.by_gtid && !self.is_mariadb => {
                // `SET gtid_purged` adds GTIDs that no event will ever bring.
                ours.covers(theirs) || !self.read_up_to.is_before(&end.place)
            }
            _ => !self.position.place.is_before(&end.place),
        }
    }

    /// Reading by file may meet what the position covers: it may have had to start at the file's
    /// beginning, or the position came by GTID from another server.
    pub(crate) fn has_passed(&self, transaction: &Transaction) -> bool {
        match (&transaction.gtid, &self.position.gtids) {
            (Some(gtid @ Gtid::MySql { .. }), Some(gtids)) if gtids.contains(gtid) => true,
            (Some(_), _) if self.by_gtid => false,
            _ => transaction.start.is_before(&self.position.place),
        }
    }

    pub(crate) fn pass(&mut self, transaction: &Transaction) {
        match (&mut self.position.gtids, &transaction.gtid) {
            (Some(gtids), Some(gtid)) => {
                gtids.insert(gtid);
                let evidence = &mut self.position.evidence;
                match gtid {
                    Gtid::MySql { origin, .. } if Some(origin.uuid) == self.own_uuid => {
                        evidence.own_commit = Some(transaction.micros)
                    }
                    Gtid::MySql { .. } => {}
                    Gtid::MariaDb { domain, .. } => evidence.deleted_domains.remove_domain(*domain),
                }
                if self.own_uuid.is_none() {
                    let (server_id, second) = (transaction.server_id, transaction.last_second);
                    evidence.last_read = Some(LastRead { gtid: gtid.clone(), server_id, second });
                }
            }
            // A set cannot say that this one was read. An incident has no GTID on any server.
            (gtids, None) if !self.by_gtid && !self.is_mariadb => *gtids = None,
            _ => {}
        }
        self.follow(&transaction.start.file, transaction.end, transaction.landmark);
    }

    pub(crate) fn enter_file(&mut self, FileHead { start, gtids }: &FileHead) {
        if start.is_before(&self.position.place) {
            return;
        }
        self.follow(&start.file, start.offset, None);
        let is_in_step = self.position.is_in_step();
        let Position { gtids: ours, evidence, .. } = &mut self.position;
        match ours {
            // It lists every domain that the server still knows.
            Some(ours) if self.is_mariadb && is_in_step => {
                evidence.deleted_domains = ours.domains_unknown_to(gtids);
            }
            // Turning GTIDs on starts a new file, and from there on a pipeline that began without
            // them can fail over. An empty list may head a file that still has none.
            None if !self.is_mariadb && !gtids.is_empty() => *ours = Some(gtids.clone()),
            _ => {}
        }
    }

    /// Moves to a place between two transactions. A stream asked for by GTID starts earlier in the
    /// file, and the position does not go back with it.
    pub(crate) fn follow(&mut self, file: &Arc<str>, offset: u64, landmark: Option<Landmark>) {
        let Self { position, read_up_to, .. } = self;
        if read_up_to.file != *file {
            read_up_to.file = Arc::clone(file);
        }
        read_up_to.offset = offset;
        if !position.place.is_before(read_up_to) {
            return;
        }
        if position.place.file != *file {
            (position.place.file, position.landmark) = (Arc::clone(file), None);
        }
        position.place.offset = offset;
        position.landmark = landmark.or(position.landmark);
    }
}
