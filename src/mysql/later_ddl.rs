//! Reads the log on the side: ahead for DDL, and back for a prepared transaction.

use std::collections::{HashMap, HashSet};

use super::assembler::HoldsRows;
use super::spool::{SpoolSettings, blocks};
use super::{Inspector, Log, LogStep, Reading, Server};
use crate::binlog::{Ending, HeldEvent, Transaction, kind};
use crate::model::{Evidence, Fault, Place, Position, Prepared, Symptom, TableName};
use crate::schema::{Logged, Statement};

/// Where DDL last touched each name, in a stretch of the log. Names are folded.
pub(crate) struct LaterDdl {
    from: Place,
    until: Place,
    tables: HashMap<TableName, Place>,
    databases: HashMap<String, Place>,
    /// Those of `tables` that got more than a `CREATE ... IF NOT EXISTS`.
    redefined_tables: HashSet<TableName>,
    /// The same of `databases`, each with whether the first such statement created it.
    redefined_databases: HashMap<String, bool>,
    /// Those of `tables` that may have been dropped or renamed, and their triggers with them.
    vacated: HashMap<TableName, Place>,
    last_database_drop: Option<Place>,
    last_trigger_drop: Option<Place>,
    last_program_drop: Option<Place>,
}

impl LaterDdl {
    /// Whether the table that bears this name at `place` may differ from the one that does now.
    pub(crate) fn changes_table(&self, folded: &TableName, place: &Place) -> bool {
        let is_later = |last: &Place| !last.is_before(place);
        self.tables.get(folded).is_some_and(is_later)
            || self.changes_database(&folded.database, place)
    }

    pub(crate) fn changes_database(&self, folded: &str, place: &Place) -> bool {
        self.databases.get(folded).is_some_and(|last| !last.is_before(place))
    }

    /// The statement does not say which table the trigger was on.
    pub(super) fn drops_trigger(&self, place: &Place) -> bool {
        self.last_trigger_drop.as_ref().is_some_and(|last| !last.is_before(place))
    }

    /// Whether a trigger, a view or a stored routine may have been dropped or replaced.
    pub(super) fn drops_program(&self, place: &Place) -> bool {
        self.last_program_drop.as_ref().is_some_and(|last| !last.is_before(place))
    }

    pub(super) fn drops_database(&self, place: &Place) -> bool {
        self.last_database_drop.as_ref().is_some_and(|last| !last.is_before(place))
    }

    pub(super) fn vacated(&self, place: &Place) -> impl Iterator<Item = &TableName> {
        self.vacated.iter().filter(|(_, last)| !last.is_before(place)).map(|(name, _)| name)
    }

    pub(super) fn tables(&self) -> impl Iterator<Item = &TableName> {
        self.tables.keys()
    }

    pub(super) fn databases(&self) -> impl Iterator<Item = &String> {
        self.databases.keys()
    }

    /// The names that at the beginning of the stretch may have stood for another definition.
    pub(super) fn redefined_tables(&self) -> impl Iterator<Item = &TableName> {
        self.tables().filter(|name| {
            self.redefined_tables.contains(name)
                || self.redefined_databases.contains_key(&name.database)
        })
    }

    /// The same of databases, each with whether it is known not to have existed then.
    pub(super) fn redefined_databases(&self) -> impl Iterator<Item = (&str, bool)> {
        self.redefined_databases.iter().map(|(name, is_new)| (name.as_str(), *is_new))
    }
}

impl Inspector {
    /// The DDL from `place` to the end of the log.
    pub(super) async fn ddl_from(&mut self, place: &Place) -> Result<&LaterDdl, Fault> {
        let end = self.end_of_log().await?;
        self.ddl_between(place, &end.place).await
    }

    /// What was scanned before is kept, so many tables cost one scan.
    pub(super) async fn ddl_between(
        &mut self,
        place: &Place,
        end: &Place,
    ) -> Result<&LaterDdl, Fault> {
        self.scan_for_ddl(place, end, true).await
    }

    /// The same while there is no stream, which leaves room for this connection to stay.
    pub(super) async fn ddl_before_the_stream(
        &mut self,
        place: &Place,
        end: &Place,
    ) -> Result<&LaterDdl, Fault> {
        self.scan_for_ddl(place, end, false).await
    }

    async fn scan_for_ddl(
        &mut self,
        place: &Place,
        end: &Place,
        hangs_up: bool,
    ) -> Result<&LaterDdl, Fault> {
        let server = self.server.clone();
        let is_of_use =
            |known: &LaterDdl| !place.is_before(&known.from) && place.is_before(&known.until);
        let mut found = self.later_ddl.take().filter(is_of_use).unwrap_or_else(|| LaterDdl {
            from: place.clone(),
            until: place.clone(),
            tables: HashMap::new(),
            databases: HashMap::new(),
            redefined_tables: HashSet::new(),
            redefined_databases: HashMap::new(),
            vacated: HashMap::new(),
            last_database_drop: None,
            last_trigger_drop: None,
            last_program_drop: None,
        });
        if found.until.is_before(end) {
            // With the stream's, two connections must be enough.
            if hangs_up {
                self.hang_up().await;
            }
            let mut log = match open_aside(&server, &found.until, &self.spool).await {
                Err(fault) if fault.is(Symptom::NoConnection) && !hangs_up => {
                    self.hang_up().await;
                    open_aside(&server, &found.until, &self.spool).await?
                }
                log => log?,
            };
            while next_transaction(&mut log, end, &mut |_, _| Some(false)).await? {
                for block in blocks(log.transaction()) {
                    self.note_ddl(log.transaction(), &block?, &mut found).await?;
                }
                log.pass();
            }
            found.until = end.clone();
        }
        Ok(self.later_ddl.insert(found))
    }

    async fn note_ddl(
        &mut self,
        transaction: &Transaction,
        mut events: &[u8],
        found: &mut LaterDdl,
    ) -> Result<(), Fault> {
        let dialect = self.server.dialect();
        while let Some(event) = HeldEvent::take(&mut events) {
            if !kind::is_statement(event.kind) {
                continue;
            }
            let Logged { statement, text, .. } = self.understand(transaction, &event).await?;
            if matches!(statement, Statement::Other | Statement::DropTrigger)
                && may_drop_program(&text)
            {
                found.last_program_drop = Some(transaction.start.clone());
            }
            if statement == Statement::DropTrigger {
                found.last_trigger_drop = Some(transaction.start.clone());
            } else if let Statement::Ddl(ddl) = statement {
                let (tables, databases) = ddl.touched();
                let redefines = !ddl.keeps_what_exists();
                for name in tables.into_iter().map(|name| dialect.fold(name)) {
                    found.redefined_tables.extend(redefines.then(|| name.clone()));
                    if !ddl.keeps_names() {
                        found.vacated.insert(name.clone(), transaction.start.clone());
                    }
                    found.tables.insert(name, transaction.start.clone());
                }
                for name in databases.iter().map(|name| dialect.fold_database(name)) {
                    if redefines {
                        let first = found.redefined_databases.entry(name.clone());
                        first.or_insert(ddl.needs_vacant_name());
                    }
                    if !ddl.keeps_names() {
                        found.last_database_drop = Some(transaction.start.clone());
                    }
                    found.databases.insert(name, transaction.start.clone());
                }
            }
        }
        Ok(())
    }

    /// The last PREPARE of this xid before `before`, if the server still has it.
    pub(crate) async fn find_prepared(
        &mut self,
        xid: &str,
        hint: Option<&Prepared>,
        before: &Place,
        interest: HoldsRows<'_>,
    ) -> Result<Option<Transaction>, Fault> {
        let server = self.server.clone();
        let files = server.log_files(self.connection().await?).await?;
        self.hang_up().await;
        let is_here = |hint: &&Prepared| {
            hint.server == server.identity && files.iter().any(|end| end.file == hint.place.file)
        };
        let hinted = hint.filter(is_here).map(|hint| {
            (
                hint.place.clone(),
                Place { file: hint.place.file.clone(), offset: hint.place.offset + 1 },
            )
        });
        let earlier_files =
            files.iter().rev().filter(|end| end.file_number() <= before.file_number());
        let whole = earlier_files.map(|end| {
            (Place::start_of(&end.file), if end.file == before.file { before } else { end }.clone())
        });
        for (from, until) in hinted.into_iter().chain(whole) {
            let mut log = open_aside(&server, &from, &self.spool).await?;
            let mut found = None;
            while next_transaction(&mut log, &until, interest).await? {
                match &log.transaction().ending {
                    Ending::Prepare(other) if other == xid => found = Some(log.pass_and_take()),
                    _ => log.pass(),
                }
            }
            if found.is_some() {
                return Ok(found);
            }
        }
        Ok(None)
    }
}

/// Takes a statement that is about no table.
fn may_drop_program(text: &str) -> bool {
    let has_any = |wanted: &[&str]| {
        let mut words = text.split(|it: char| !it.is_ascii_alphabetic());
        words.any(|word| wanted.iter().any(|it| it.eq_ignore_ascii_case(word)))
    };
    has_any(&["DROP", "ALTER", "REPLACE"])
        && has_any(&["TRIGGER", "VIEW", "FUNCTION", "PROCEDURE", "PACKAGE"])
}

pub(super) async fn open_aside(
    server: &Server,
    place: &Place,
    spool: &SpoolSettings,
) -> Result<Log, Fault> {
    let from = Position {
        server: server.identity.clone(),
        place: place.clone(),
        gtids: None,
        landmark: None,
        evidence: Evidence::default(),
    };
    Log::open(server, Reading::Aside, from, spool.clone()).await
}

/// Whether another transaction starts before `until`.
pub(super) async fn next_transaction(
    log: &mut Log,
    until: &Place,
    interest: HoldsRows<'_>,
) -> Result<bool, Fault> {
    while log.position().place.is_before(until) {
        match log.next(interest).await? {
            LogStep::Transaction => return Ok(log.transaction().start.is_before(until)),
            LogStep::Progress | LogStep::Heartbeat => {}
            // A server that shuts down ends the stream in the same way.
            LogStep::End if log.position().place.is_before(until) => {
                return Err(Fault::unavailable(
                    format!(
                        "MySQL ended the binlog stream at {}, before {until}",
                        log.position().place
                    ),
                    "it is probably shutting down: bring it back",
                ));
            }
            LogStep::End => {}
        }
    }
    Ok(false)
}
