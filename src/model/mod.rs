//! Plain data that every other module shares. No I/O.

mod advice;
mod charset;
mod column_history;
mod fault;
mod framed;
mod grants;
mod gtid;
mod held;
mod index_row;
mod label;
mod limits;
mod moved_ids;
mod notice;
mod number;
mod position;
mod progress;
mod records;
mod shadow;
mod stale;
mod start;
mod table;
mod value;
mod warning;

pub(crate) use advice::{Fix, fix};
pub(crate) use charset::{Charset, Charsets, max_bytes_per_character};
pub(crate) use column_history::{Arrival, ColumnHistory, ColumnName, ColumnPast, VisibleChars};
pub(crate) use fault::{
    Cause, Fault, SEE_THE_LOG, Symptom, counted, printable, printable_lines, shell_word,
};
pub(crate) use framed::Framed;
pub(crate) use grants::Grants;
pub(crate) use gtid::{Gtid, GtidSet, Origin};
pub(crate) use held::{Held, Leftover, Listing, Spared, TopicSummary};
pub(crate) use index_row::{
    ANY_HASH, IndexQuery, IndexRecord, IndexRow, IndexUpkeep, NULL_HASH, Occupant, Occupants,
    RowState,
};
pub(crate) use limits::{FRAMING_BYTES, advised_record_limit, request_limit_advice};
pub(crate) use moved_ids::{IdPlace, MOVED_ID_BYTES, MovedIds};
pub(crate) use notice::{DdlTarget, EventCounts, SchemaChange};
pub(crate) use number::{
    ShortestDigits, Unscaled, hex, write_integer, write_padded, write_with_point,
};
pub(crate) use position::{
    Checkpoint, Evidence, Landmark, LastRead, Place, Position, Prepared, xid,
};
pub(crate) use progress::{
    Control, DeclaredType, DeclaredTypes, IndexVersion, KeyLiterals, KeyRange, Progress, Purpose,
    Request, Scan,
};
pub(crate) use records::{
    Mark, Operation, Placement, REPAIR_CAUSE, Record, Records, TopicId, TopicKind,
};
pub(crate) use stale::{RepairCause, Shortfall, Stale, Staleness, Unlogged};
pub(crate) use start::{ExpectedTransaction, Start};
pub(crate) use table::*;
pub(crate) use value::{Change, Date, MICROS_PER_DAY, MICROS_PER_SECOND, Value};
pub(crate) use warning::Warning;

/// The two families of server, whose logs and SQL differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flavor {
    MySql,
    MariaDb,
}

/// A server's family and release.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ServerVersion {
    pub flavor: Flavor,
    /// As versioned comments spell it: 8.4.2 is 80402.
    pub number: u32,
}

impl ServerVersion {
    /// Reads `@@version`, or the same text in a binlog's format description.
    pub(crate) fn parse(text: &str) -> Self {
        let mut parts = text
            .split(|c: char| !c.is_ascii_digit())
            .map(|part| u32::from(part.parse::<u8>().unwrap_or(0)));
        let mut next = || parts.next().unwrap_or(0);
        let number = next() * 10_000 + next() * 100 + next();
        let flavor = if text.contains("MariaDB") { Flavor::MariaDb } else { Flavor::MySql };
        Self { flavor, number }
    }

    pub(crate) fn is_mariadb(self) -> bool {
        self.flavor == Flavor::MariaDb
    }
}
