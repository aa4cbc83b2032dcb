//! Gathers events into transactions, and finds out what of each was committed. No I/O with the server.
//!
//! The log holds rows that were rolled back: after `ROLLBACK TO`, before a closing `ROLLBACK`, and
//! in a prepared XA transaction. Nothing at a transaction's start tells whether it will, so every
//! transaction is held to its end.

use mysql_common::binlog::events::GtidEvent;
use mysql_common::io::ParseBuf;

use super::event::Event;
use super::spool::{Spool, SpoolSettings};
use crate::binlog::kind::{self, is_statement};
use crate::binlog::{self, Ending, HeldEvent, Query, Transaction};
use crate::model::{self, Fault, Gtid, Origin, Place};
use crate::schema::{self, Session, Statement};

/// Says, by database and table name, whose rows are to be held. `None` has the same asked again.
pub(crate) type HoldsRows<'a> = &'a mut dyn FnMut(&[u8], &[u8]) -> Option<bool>;

pub(super) enum Refusal {
    /// Completes "the event ...".
    Damaged(&'static str),
    /// The event is to be given again, once it is known whether its table is of interest.
    Undecided,
    Other(Fault),
}

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Self {
        Self::Other(fault)
    }
}

const UNREADABLE: Refusal = Refusal::Damaged("cannot be parsed");
/// Each of a statement's records repeats its text.
const LONGEST_QUERY: usize = 64 << 10;

/// The text of the statement behind rows. It is held before the first table map of that statement
/// that is held, as an event of the kind `ROWS_QUERY`, which is empty if the log has no text.
#[derive(Default)]
struct RowsQuery {
    text: Vec<u8>,
    is_held: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Between,
    /// After a GTID: the next statement is either `BEGIN` or the whole transaction.
    Announced,
    Begun,
}

pub(super) struct Assembler {
    pub transaction: Transaction,
    /// Whether the transaction holds a statement.
    pub has_statement: bool,
    spool: Spool,
    phase: Phase,
    /// MariaDB can log an ALTER when it starts, and again when it commits or rolls back.
    is_uncommitted_alter: bool,
    savepoints: Vec<(String, u64)>,
    /// The ids that table maps have announced in this statement, and whether their rows are held.
    tables: Vec<(u64, bool)>,
    /// `None` unless these are wanted.
    query: Option<RowsQuery>,
}

impl Assembler {
    pub(super) fn new(transaction: Transaction, spool: SpoolSettings, holds_queries: bool) -> Self {
        Self {
            transaction,
            has_statement: false,
            spool: Spool::new(spool),
            phase: Phase::Between,
            is_uncommitted_alter: false,
            savepoints: Vec::new(),
            tables: Vec::new(),
            query: holds_queries.then(RowsQuery::default),
        }
    }

    pub(super) fn is_between_transactions(&self) -> bool {
        self.phase == Phase::Between
    }

    /// A server that crashed may have left a transaction unfinished at the end of a file.
    pub(super) fn abandon(&mut self) {
        self.phase = Phase::Between;
    }

    /// Returns whether the event completed `self.transaction`. `at` is where the event starts.
    pub(super) fn take(
        &mut self,
        event: Event<'_>,
        at: &Place,
        interest: HoldsRows<'_>,
    ) -> Result<bool, Refusal> {
        let event_kind = event.kind();
        if let Some(query) = &mut self.query {
            query.follow(event);
        }
        if kind::is_harmless(event_kind) || event_kind == kind::TRANSACTION_PAYLOAD {
            return Ok(false);
        }
        if kind::is_gtid(event_kind) {
            if self.phase != Phase::Between {
                return Err(Refusal::Damaged("follows a transaction that has no end"));
            }
            self.begin(event, at);
            self.read_gtid(event).ok_or(UNREADABLE)?;
            return Ok(false);
        }
        let is_known =
            kind::is_rows(event_kind) || is_statement(event_kind) || is_structure(event_kind);
        if !is_known && event.is_ignorable() {
            return Ok(false);
        }
        if self.phase == Phase::Between {
            self.begin(event, at);
        }
        self.transaction.last_second = self.transaction.last_second.max(event.timestamp());
        let ending = match event_kind {
            kind::XID => Some(Ending::Commit),
            kind::XA_PREPARE => Some(prepare_ending(event.body()).ok_or(UNREADABLE)?),
            kind::TABLE_MAP => self.take_table_map(event, at, interest).map(|()| None)?,
            _ if kind::is_rows(event_kind) => self.take_rows(event, at).map(|()| None)?,
            kind::QUERY => self.take_query(event, at)?,
            _ => self.hold_statement(event, at)?,
        };
        let Some(ending) = ending else { return Ok(false) };
        if matches!(ending, Ending::Prepare(_)) {
            // It may be kept for long.
            self.transaction.events.shrink_to_fit();
        }
        self.transaction.stands_alone = self.phase == Phase::Announced;
        self.spool.finish(&mut self.transaction)?;
        (self.transaction.ending, self.phase) = (ending, Phase::Between);
        Ok(true)
    }

    fn begin(&mut self, event: Event<'_>, at: &Place) {
        let transaction = &mut self.transaction;
        transaction.start.clone_from(at);
        transaction.server_id = event.server_id();
        transaction.micros = i64::from(event.timestamp()) * 1_000_000;
        transaction.last_second = event.timestamp();
        (transaction.gtid, transaction.thread) = (None, None);
        self.spool.clear(transaction);
        self.has_statement = false;
        transaction.undone.clear();
        self.savepoints.clear();
        self.tables.clear();
        (self.phase, self.is_uncommitted_alter) = (Phase::Announced, false);
    }

    fn read_gtid(&mut self, event: Event<'_>) -> Option<()> {
        let transaction = &mut self.transaction;
        let mut body = ParseBuf(event.body());
        if event.kind() == kind::MARIADB_GTID {
            const STANDALONE: u8 = 1;
            const HAS_COMMIT_ID: u8 = 2;
            const HAS_XID: u8 = 64 | 128;
            const STARTS_OR_ROLLS_BACK_ALTER: u8 = 2 | 8;
            let (sequence, domain) = (body.checked_eat_u64_le()?, body.checked_eat_u32_le()?);
            transaction.gtid =
                Some(Gtid::MariaDb { domain, server_id: transaction.server_id, sequence });
            let flags = body.checked_eat_u8()?;
            if flags & STANDALONE == 0 {
                self.phase = Phase::Begun;
            }
            body.checked_eat(if flags & HAS_COMMIT_ID == 0 { 0 } else { 8 })?;
            let more_flags = body.checked_eat_u8().filter(|_| flags & HAS_XID == 0).unwrap_or(0);
            self.is_uncommitted_alter = more_flags & STARTS_OR_ROLLS_BACK_ALTER != 0;
            return Some(());
        }
        let (uuid, tag, number, micros) = if event.kind() == kind::TAGGED_GTID {
            let tagged: GtidEvent = event.parse()?;
            let tag = tagged.tag().map_or("", |tag| tag.as_str()).to_owned();
            (tagged.sid(), tag, tagged.gno(), Some(tagged.immediate_commit_timestamp()))
        } else {
            body.checked_eat(1)?;
            let (uuid, number) =
                (body.checked_eat(16)?.try_into().ok()?, body.checked_eat_u64_le()?);
            // After the logical clock. 5.7 has no such time, and the top bit is a flag.
            let micros = body.checked_eat(17).and_then(|_| body.checked_eat_u56_le());
            (uuid, String::new(), number, micros.map(|micros| micros & !(1 << 55)))
        };
        if event.kind() != kind::ANONYMOUS_GTID {
            transaction.gtid = Some(Gtid::MySql { origin: Origin { uuid, tag }, number });
        }
        transaction.micros =
            micros.and_then(|micros| micros.try_into().ok()).unwrap_or(transaction.micros);
        Some(())
    }

    fn take_table_map(
        &mut self,
        event: Event<'_>,
        at: &Place,
        interest: HoldsRows<'_>,
    ) -> Result<(), Refusal> {
        let (id, database, table) = binlog::table_map_name(event.body()).map_err(|_| UNREADABLE)?;
        let is_held = interest(database, table).ok_or(Refusal::Undecided)?;
        self.tables.retain(|&(other, _)| other != id);
        self.tables.push((id, is_held));
        if let Some(query) = self.query.as_mut().filter(|it| is_held && !it.is_held) {
            query.is_held = true;
            let (timestamp, offset) = (event.timestamp(), at.offset);
            let held = HeldEvent { kind: kind::ROWS_QUERY, timestamp, offset, body: &query.text };
            self.spool.push(&held, &mut self.transaction)?;
        }
        if is_held { self.hold(event, at) } else { Ok(()) }
    }

    fn take_rows(&mut self, event: Event<'_>, at: &Place) -> Result<(), Refusal> {
        /// The id of an event that only marks the end of a statement.
        const NO_TABLE: u64 = 0x00ff_ffff;
        let id = ParseBuf(event.body()).checked_eat_u48_le().ok_or(UNREADABLE)?;
        match self.tables.iter().rfind(|&&(other, _)| other == id) {
            Some((_, true)) => self.hold(event, at),
            Some((_, false)) => Ok(()),
            None if id & NO_TABLE == NO_TABLE => Ok(()),
            None => Err(Refusal::Damaged("holds rows of a table that no table map announced")),
        }
    }

    fn take_query(&mut self, event: Event<'_>, at: &Place) -> Result<Option<Ending>, Refusal> {
        let query = Query::parse(kind::QUERY, event.body()).ok_or(UNREADABLE)?;
        match self.control_statement(&query) {
            Some(Statement::Begin) => {
                (self.phase, self.transaction.thread) = (Phase::Begun, Some(query.thread))
            }
            Some(Statement::XaStart(_)) => self.phase = Phase::Begun,
            Some(Statement::XaEnd) => {}
            Some(Statement::Commit) => return Ok(Some(Ending::Commit)),
            Some(Statement::Rollback) => {
                self.transaction.undo_from(0);
                return Ok(Some(Ending::Commit));
            }
            Some(Statement::Savepoint(name)) => {
                self.savepoints.retain(|(other, _)| *other != name);
                self.savepoints.push((name, self.transaction.event_count));
            }
            Some(Statement::RollbackTo(name)) => {
                // A savepoint that was set before the first change is not logged.
                let last = |is_it: &dyn Fn(&str) -> bool| {
                    self.savepoints.iter().rposition(|(other, _)| is_it(other))
                };
                let found = last(&|other| other == name)
                    .or_else(|| last(&|other| may_differ_by_accents(other, &name)));
                self.transaction.undo_from(found.map_or(0, |found| self.savepoints[found].1));
                self.savepoints.truncate(found.map_or(0, |found| found + 1));
            }
            Some(Statement::XaCommit(_)) if self.phase == Phase::Begun => {
                return Ok(Some(Ending::Commit));
            }
            Some(Statement::XaCommit(xid)) => return Ok(Some(Ending::CommitPrepared(xid))),
            Some(Statement::XaRollback(xid)) => return Ok(Some(Ending::RollBackPrepared(xid))),
            _ => return self.hold_statement(event, at),
        }
        Ok(None)
    }

    /// The server writes these statements itself, in UTF-8 and with no comment in front.
    fn control_statement(&self, query: &Query<'_>) -> Option<Statement> {
        if query.text == b"BEGIN" {
            return Some(Statement::Begin);
        }
        let starts_with = |word: &str| {
            query
                .text
                .get(..word.len())
                .is_some_and(|start| start.eq_ignore_ascii_case(word.as_bytes()))
        };
        ["COMMIT", "ROLLBACK", "SAVEPOINT", "XA "].into_iter().any(starts_with).then(|| {
            let session =
                Session { sql_mode: query.sql_mode, ..Session::plain(self.transaction.version) };
            schema::parse(&String::from_utf8_lossy(query.text), &session)
        })
    }

    /// Outside `BEGIN`, a statement is a transaction of its own.
    fn hold_statement(&mut self, event: Event<'_>, at: &Place) -> Result<Option<Ending>, Refusal> {
        self.has_statement = true;
        if !self.is_uncommitted_alter {
            self.hold(event, at)?;
        }
        Ok((self.phase == Phase::Announced).then_some(Ending::Commit))
    }

    fn hold(&mut self, event: Event<'_>, at: &Place) -> Result<(), Refusal> {
        let timestamp = event.timestamp();
        let held =
            HeldEvent { kind: event.kind(), timestamp, offset: at.offset, body: event.body() };
        Ok(self.spool.push(&held, &mut self.transaction)?)
    }
}

impl RowsQuery {
    /// The text comes right before the statement's table maps, so any other event ends it.
    fn follow(&mut self, event: Event<'_>) {
        let text = match event.kind() {
            kind::TABLE_MAP => return,
            // After a byte of length, which is too small for most.
            kind::ROWS_QUERY => event.body().get(1..).unwrap_or_default(),
            kind::MARIADB_ANNOTATE_ROWS => event.body(),
            _ => &[],
        };
        self.is_held = false;
        self.text.clear();
        self.text.extend_from_slice(if text.len() <= LONGEST_QUERY { text } else { &[] });
    }
}

/// Most servers ignore accents in a savepoint's name, and all log it as each statement spelled it.
fn may_differ_by_accents(a: &str, b: &str) -> bool {
    a.chars().count() == b.chars().count()
        && a.chars().zip(b.chars()).all(|(a, b)| a == b || !a.is_ascii() || !b.is_ascii())
}

fn is_structure(event_kind: u8) -> bool {
    matches!(event_kind, kind::XID | kind::XA_PREPARE | kind::TABLE_MAP | kind::INCIDENT)
}

fn prepare_ending(body: &[u8]) -> Option<Ending> {
    let mut body = ParseBuf(body);
    if body.checked_eat_u8()? != 0 {
        return Some(Ending::Commit);
    }
    let format = body.checked_eat_u32_le()?;
    let lengths = [body.checked_eat_u32_le()?, body.checked_eat_u32_le()?];
    let [global, branch] = lengths.map(|length| body.checked_eat(length as usize));
    Some(Ending::Prepare(model::xid(global?, branch?, format)))
}
