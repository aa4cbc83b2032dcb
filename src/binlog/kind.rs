//! The binlog's event types. One that is not named here stops the pipeline.

pub(crate) const QUERY: u8 = 2;
pub(crate) const STOP: u8 = 3;
pub(crate) const ROTATE: u8 = 4;
pub(crate) const FORMAT_DESCRIPTION: u8 = 15;
pub(crate) const XID: u8 = 16;
pub(crate) const EXECUTE_LOAD_QUERY: u8 = 18;
pub(crate) const TABLE_MAP: u8 = 19;
pub(crate) const INCIDENT: u8 = 26;
pub(crate) const HEARTBEAT: u8 = 27;
pub(crate) const ROWS_QUERY: u8 = 29;
pub(crate) const GTID: u8 = 33;
pub(crate) const ANONYMOUS_GTID: u8 = 34;
pub(crate) const PREVIOUS_GTIDS: u8 = 35;
pub(crate) const XA_PREPARE: u8 = 38;
pub(crate) const TRANSACTION_PAYLOAD: u8 = 40;
pub(crate) const TAGGED_GTID: u8 = 42;
pub(crate) const MARIADB_ANNOTATE_ROWS: u8 = 160;
pub(crate) const MARIADB_GTID: u8 = 162;
pub(crate) const MARIADB_GTID_LIST: u8 = 163;
pub(crate) const MARIADB_COMPRESSED_QUERY: u8 = 165;

#[inline]
pub(crate) fn is_gtid(kind: u8) -> bool {
    matches!(kind, GTID | ANONYMOUS_GTID | TAGGED_GTID | MARIADB_GTID)
}

pub(crate) fn is_rows(kind: u8) -> bool {
    matches!(kind, 23..=25 | 30..=32 | 39) || is_compressed_rows(kind)
}

pub(crate) fn is_compressed_rows(kind: u8) -> bool {
    matches!(kind, 166..=171)
}

/// Events that change no row and no table.
pub(crate) fn is_harmless(kind: u8) -> bool {
    match kind {
        STOP | MARIADB_GTID_LIST => true,
        // Variables, seeds and file blocks for a statement that follows, and that we judge there.
        5 | 9 | 11 | 13 | 14 | 17 => true,
        // Ignorable by name, and the text of the statement behind row events.
        28 | ROWS_QUERY | MARIADB_ANNOTATE_ROWS => true,
        // Group replication's bookkeeping, and the second form of heartbeat.
        36 | 37 | 41 => true,
        // MariaDB's recovery checkpoint and start of encryption.
        161 | 164 => true,
        _ => false,
    }
}

pub(crate) fn is_statement(kind: u8) -> bool {
    matches!(kind, QUERY | EXECUTE_LOAD_QUERY | MARIADB_COMPRESSED_QUERY)
}
