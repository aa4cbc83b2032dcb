//! The binlog as a stream of whole transactions, and the position between them.

use std::future::poll_fn;
use std::sync::Arc;

use futures_util::FutureExt;
use mysql_common::binlog::events::PreviousGtidsEvent;
use mysql_common::io::ParseBuf;

use super::Server;
use super::assembler::{Assembler, HoldsRows, Refusal};
use super::event::Event;
use super::events::{Events, NextEvent, Reading};
use super::spool::SpoolSettings;
use crate::binlog::{Cursor, FileHead, Interest, Run, RunEnd, Transaction, kind, spell};
use crate::model::{Fault, Gtid, GtidSet, Origin, Place, Position, Symptom, TableName};

/// So much may pass before the caller gets a turn.
const EVENTS_PER_TURN: usize = 512;
const READS_PER_TURN: usize = 64;
/// A run ends with the transaction that takes it past this, so that it is still in the cache.
pub(super) const RUN_BYTES: usize = 32 << 10;
/// So much in one read suggests that more is waiting.
const BACKLOG_BYTES: usize = RUN_BYTES / 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LogStep {
    /// [`Log::transaction`] is ready. The position moves past it with [`Log::pass`].
    Transaction,
    /// Events came that complete no transaction. The position may have moved.
    Progress,
    /// The server has nothing more for now.
    Heartbeat,
    /// A side reader has reached the end of the log. [`Log::reopen`] looks again.
    End,
}

pub(crate) struct Log {
    server: Server,
    reading: Reading,
    spool: SpoolSettings,
    events: Events,
    cursor: Cursor,
    opened_at: Place,
    assembler: Assembler,
    /// The current event has yet to be taken.
    is_undecided: bool,
    has_ended: bool,
    /// Where the last event that has a place starts: for a compressed transaction, its payload.
    at: Place,
    file_head: Option<FileHead>,
}

impl Log {
    pub(crate) async fn open(
        server: &Server,
        reading: Reading,
        from: Position,
        spool: SpoolSettings,
    ) -> Result<Self, Fault> {
        let cursor = Self::cursor_at(server, &reading, from);
        Self::resume(server, reading, cursor, spool).await
    }

    /// A side reader never asks by GTID: that makes the server scan a file from its start.
    pub(super) fn cursor_at(server: &Server, reading: &Reading, from: Position) -> Cursor {
        let by_gtid = from.gtids.is_some()
            && !server.reads_by_file(&from)
            && !matches!(reading, Reading::Aside);
        let own = Origin::untagged(&server.identity).filter(|_| server.shows_lost_gtids());
        Cursor {
            by_gtid,
            is_mariadb: server.version.is_mariadb(),
            own_uuid: own.map(|origin| origin.uuid),
            read_up_to: if by_gtid { Place::default() } else { from.place.clone() },
            position: from,
        }
    }

    pub(super) async fn resume(
        server: &Server,
        reading: Reading,
        mut cursor: Cursor,
        spool: SpoolSettings,
    ) -> Result<Self, Fault> {
        let from = &cursor.position;
        let mut events = match from.gtids.as_ref().filter(|_| cursor.by_gtid) {
            Some(gtids) => Events::after_gtids(server, &reading, gtids).await?,
            None => Events::from_place(server, &reading, &from.place).await?,
        };
        // A position that the server cannot serve shows only now. The event is a made-up rotation.
        events.next().await?;
        let (at, opened_at) = (events.place().clone(), from.place.clone());
        cursor.read_up_to = at.clone();
        let first = Transaction::empty(at.clone(), server.version);
        let assembler =
            Assembler::new(first, spool.clone(), server.endpoint.settings.reads_queries);
        let (server, is_undecided, has_ended) = (server.clone(), false, false);
        Ok(Self {
            server,
            reading,
            spool,
            events,
            cursor,
            opened_at,
            assembler,
            is_undecided,
            has_ended,
            at,
            file_head: None,
        })
    }

    /// Whether a side reader has found the end of the log.
    pub(crate) fn has_ended(&self) -> bool {
        self.has_ended
    }

    pub(crate) async fn reopen(&mut self) -> Result<(), Fault> {
        *self = Self::open(
            &self.server,
            self.reading.clone(),
            self.cursor.position.clone(),
            self.spool.clone(),
        )
        .await?;
        Ok(())
    }

    pub(crate) fn multiply_patience(&mut self, factor: u32) {
        self.events.multiply_patience(factor);
    }

    pub(crate) fn position(&self) -> &Position {
        &self.cursor.position
    }

    pub(crate) fn cursor(&self) -> Cursor {
        let read_up_to = self.unfinished().unwrap_or(self.events.place()).clone();
        Cursor { read_up_to, position: self.position().clone(), ..self.cursor }
    }

    /// The start of a transaction that was read in part.
    pub(super) fn unfinished(&self) -> Option<&Place> {
        (!self.assembler.is_between_transactions()).then_some(&self.transaction().start)
    }

    pub(crate) fn transaction(&self) -> &Transaction {
        &self.assembler.transaction
    }

    /// Whether the transaction holds one.
    pub(super) fn has_statement(&self) -> bool {
        self.assembler.has_statement
    }

    /// That of the last step, if it was one.
    pub(super) fn take_file_head(&mut self) -> Option<FileHead> {
        self.file_head.take()
    }

    /// Moves the position past the transaction, and hands it over to be kept.
    pub(crate) fn pass_and_take(&mut self) -> Transaction {
        self.pass();
        let fresh = Transaction::empty(self.at.clone(), self.transaction().version);
        std::mem::replace(&mut self.assembler.transaction, fresh)
    }

    pub(crate) fn pass(&mut self) {
        self.cursor.pass(&self.assembler.transaction);
    }

    /// Waits for a step, and takes the transactions that have arrived with it: `most` of them at
    /// most. Cancel-safe.
    pub(crate) async fn next_run(&mut self, interest: &Interest, most: usize) -> Run {
        let (mut spelling, mut new_table) = (Vec::new(), None);
        let holds = &mut |database: &[u8], table: &[u8]| {
            interest.get(spell(database, table, &mut spelling)).copied().or_else(|| {
                let name = TableName::from_bytes(database, table);
                new_table = Some(RunEnd::NewTable(spelling.as_slice().into(), name));
                None
            })
        };
        let (mut transactions, mut bytes) = (Vec::new(), 0);
        let mut step = self.next(holds).await;
        while step == Ok(LogStep::Transaction) {
            let transaction = self.pass_and_take();
            bytes += transaction.spill.as_ref().map_or(transaction.events.len(), |_| RUN_BYTES);
            transactions.push(Arc::new(transaction));
            let is_last =
                self.assembler.has_statement || bytes >= RUN_BYTES || transactions.len() >= most;
            let next = match is_last {
                true => Ok(None),
                // TLS gives one record at a time, and in a backlog the next has arrived already.
                false if bytes >= BACKLOG_BYTES => self.next(holds).now_or_never().transpose(),
                false => self.next_at_hand(holds),
            };
            step = next.map(|step| step.unwrap_or(LogStep::Progress));
        }
        let end = step.map(|step| match step {
            LogStep::Heartbeat => RunEnd::Heartbeat,
            LogStep::End => RunEnd::EndOfLog,
            _ => new_table.unwrap_or(RunEnd::More),
        });
        self.run_of(transactions, end)
    }

    pub(crate) fn run_of(
        &self,
        transactions: Vec<Arc<Transaction>>,
        end: Result<RunEnd, Fault>,
    ) -> Run {
        Run { transactions, cursor: self.cursor(), unfinished: self.unfinished().cloned(), end }
    }

    /// Cancel-safe.
    pub(crate) async fn next(&mut self, interest: HoldsRows<'_>) -> Result<LogStep, Fault> {
        for _ in 0..READS_PER_TURN {
            if let Some(step) = self.next_at_hand(interest)? {
                return Ok(step);
            }
            poll_fn(|context| self.events.poll_read(context)).await?;
        }
        Ok(LogStep::Progress)
    }

    /// `None` if the bytes that have arrived make no step.
    #[inline]
    pub(super) fn next_at_hand(
        &mut self,
        interest: HoldsRows<'_>,
    ) -> Result<Option<LogStep>, Fault> {
        for _ in 0..EVENTS_PER_TURN {
            let next = if std::mem::take(&mut self.is_undecided) {
                Ok(NextEvent::Event)
            } else {
                self.events.advance()
            };
            let step = match next.map_err(|fault| self.explain(fault))? {
                NextEvent::Event => self.take(interest)?,
                NextEvent::Missing => return Ok(None),
                NextEvent::End => Some(self.end_of_events()?),
            };
            if step.is_some() {
                return Ok(step);
            }
        }
        Ok(Some(LogStep::Progress))
    }

    /// A crash may leave half an event, which MariaDB takes for a bad position. Whether that can be
    /// passed is decided when the next connection holds the position against the log.
    #[cold]
    fn explain(&self, fault: Fault) -> Fault {
        if !fault.is(Symptom::BadPosition) || !self.server.version.is_mariadb() {
            return fault;
        }
        let has_moved = self.cursor.position.place != self.opened_at && !self.cursor.by_gtid;
        match self.server.crash_ahead_of(&self.cursor.position) {
            Some(stop) => stop,
            None if has_moved && !matches!(self.reading, Reading::Aside) => {
                Fault::unavailable(fault.what, "nothing yet: the next try looks at the log again")
            }
            None => fault,
        }
    }

    fn end_of_events(&mut self) -> Result<LogStep, Fault> {
        self.has_ended = true;
        match self.reading {
            Reading::Aside => Ok(LogStep::End),
            Reading::AsReplica(_) | Reading::Shared => Err(Fault::unavailable(
                format!("{}: the server ended the binlog stream", self.server.endpoint),
                "it is probably shutting down: bring it back",
            )),
        }
    }

    fn take(&mut self, interest: HoldsRows<'_>) -> Result<Option<LogStep>, Fault> {
        let event = self.events.current();
        let event_kind = event.kind();
        let was_between = self.assembler.is_between_transactions();
        let mut landmark = None;
        match event_kind {
            kind::HEARTBEAT => {}
            // The position stays before it, so that the next connection sees the file was closed.
            kind::STOP => return Ok(None),
            kind::ROTATE => {
                self.stop_after_a_crash()?;
                self.assembler.abandon();
                self.at = self.events.place().clone();
            }
            kind::FORMAT_DESCRIPTION => {
                self.stop_after_a_crash()?;
                self.assembler.transaction.version = event.server_version();
                landmark = event.landmark();
            }
            kind::PREVIOUS_GTIDS if self.server.uses_gtids() => self.enter_file(previous_gtids),
            kind::PREVIOUS_GTIDS => {}
            kind::MARIADB_GTID_LIST => self.enter_file(gtid_list),
            _ => {
                self.at.offset = event.start().unwrap_or(self.at.offset);
                let taken = self.assembler.take(event, &self.at, interest);
                if was_between {
                    self.assembler.transaction.landmark = event.landmark();
                }
                match taken {
                    Ok(true) if !self.cursor.has_passed(self.transaction()) => {
                        self.assembler.transaction.end = self.events.place().offset;
                        return Ok(Some(LogStep::Transaction));
                    }
                    Ok(_) => {}
                    Err(Refusal::Undecided) => {
                        self.is_undecided = true;
                        return Ok(Some(LogStep::Progress));
                    }
                    Err(Refusal::Damaged(problem)) => return Err(self.events.damaged(problem)),
                    Err(Refusal::Other(fault)) => return Err(fault),
                }
            }
        }
        if self.unfinished().is_some() {
            return Ok(None);
        }
        let Place { file, offset } = self.events.place();
        self.cursor.follow(file, *offset, landmark);
        Ok(Some(if event_kind == kind::HEARTBEAT { LogStep::Heartbeat } else { LogStep::Progress }))
    }

    fn stop_after_a_crash(&self) -> Result<(), Fault> {
        let next = self.cursor.position.evidence.crash_before.as_deref().map(Place::start_of);
        let is_after = next.is_some_and(|next| !self.events.place().is_before(&next));
        self.server.crash_ahead_of(&self.cursor.position).filter(|_| is_after).map_or(Ok(()), Err)
    }

    #[cold]
    fn enter_file(&mut self, list: fn(Event<'_>) -> Option<GtidSet>) {
        let event = self.events.current();
        let Some((offset, gtids)) = event.start().zip(list(event)) else { return };
        let start = Place { file: Arc::clone(&self.events.place().file), offset };
        self.cursor.enter_file(self.file_head.insert(FileHead { start, gtids }));
    }
}

fn gtid_list(event: Event<'_>) -> Option<GtidSet> {
    /// The other bits are flags.
    const COUNT: u32 = (1 << 28) - 1;
    let (mut body, mut gtids) = (ParseBuf(event.body()), GtidSet::default());
    for _ in 0..body.checked_eat_u32_le()? & COUNT {
        let (domain, server_id) = (body.checked_eat_u32_le()?, body.checked_eat_u32_le()?);
        gtids.insert(&Gtid::MariaDb { domain, server_id, sequence: body.checked_eat_u64_le()? });
    }
    Some(gtids)
}

/// What the head of a file lists as logged before it.
pub(super) fn previous_gtids(event: Event<'_>) -> Option<GtidSet> {
    let previous = event.parse::<PreviousGtidsEvent<'_>>()?;
    let mut gtids = GtidSet::default();
    for sid in previous.sids() {
        let origin =
            Origin { uuid: sid.uuid(), tag: sid.tag().map_or("", |tag| tag.as_str()).to_owned() };
        for interval in sid
            .intervals()
            .iter()
            .filter(|interval| 0 < interval.start() && interval.start() < interval.end())
        {
            gtids.insert_interval(&origin, interval.start(), interval.end() - 1);
        }
    }
    Some(gtids)
}
