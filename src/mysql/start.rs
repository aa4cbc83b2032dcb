//! Finds a point that a person has named in the log, and the definitions in force there.
//!
//! A server serves any offset of any file of that name and ignores GTIDs that it has never heard
//! of, so nothing is left to it: the point is found by reading its file from the beginning.
//!
//! The live definitions hold at the end of the log, and so at the point for every table that no
//! DDL in between has touched. The others are unknown, which stops the pipeline only if one of
//! their rows comes before the DDL that settles them.

use jiff::Timestamp;

use super::continuity::{continue_from, landmark_at, purged};
use super::errors::not_in_log;
use super::event::Event;
use super::events::{Events, Reading};
use super::gtid_lookup::first_unread_file;
use super::later_ddl::{next_transaction, open_aside};
use super::log::previous_gtids;
use super::spool::blocks;
use super::{Inspector, Log};
use crate::binlog::{HeldEvent, Transaction, kind};
use crate::config::TableFilter;
use crate::model::{
    Evidence, ExpectedTransaction, Fault, Gtid, GtidSet, MICROS_PER_SECOND, Place, Position, Start,
    Symptom,
};
use crate::schema::{Catalog, Entry};

const IF_IT_IS: &str =
    "If it is this server's after all, remove server_id and logged_at from [start]";
const FOREIGN: &str = "it is a position of another server, or the log was reset";
const NO_LOG: &str = "the server has no binlog";
const WITHOUT_IT: &str = "point [mysql] host at a server that has this part of the log, or name \
    another start. Without a start, a new pipeline begins at the end of the log, with a snapshot";

/// A point between two transactions.
struct Boundary {
    position: Position,
    /// Of the transactions on either side, as far as they were read.
    previous: Option<Gtid>,
    next: Option<Gtid>,
    /// When the next was committed.
    next_micros: Option<i64>,
}

impl Inspector {
    pub(crate) async fn position_of(&mut self, start: &Start) -> Result<Position, Fault> {
        let found = self.find(start).await;
        let Some(why) = found.as_ref().err().filter(|it| it.is(Symptom::NotInLog)) else {
            return found;
        };
        Err(self
            .server
            .endpoint
            .refusal(format!("cannot start from {start}: {}", why.what), WITHOUT_IT)
            .with(Symptom::NotInLog))
    }

    /// Where this server's log goes on after the crash that `before` has met. The GTIDs are those
    /// that the server has there, since it may give out again the ones that it has lost.
    pub(crate) async fn position_after_crash(
        &mut self,
        before: &Position,
    ) -> Result<Position, Fault> {
        let next = match &before.evidence.crash_before {
            Some(file) => Place::start_of(file).file_number(),
            None => before.place.file_number() + 1,
        };
        let server = self.server.clone();
        let files = server.log_files(self.connection().await?).await?;
        let file = files.iter().find(|end| end.file_number() >= next);
        let file = file.ok_or_else(|| server.ended_early())?;
        self.position_of(&Start::Place(Place::start_of(&file.file))).await
    }

    /// The position that `start` names, and the catalog that holds there.
    pub(crate) async fn catalog_at(
        &mut self,
        filter: &TableFilter,
        start: &Start,
    ) -> Result<(Catalog, Position), Fault> {
        let position = self.position_of(start).await?;
        let (mut catalog, end) = self.first_catalog(filter).await?;
        self.later_ddl = None;
        let ddl = self.ddl_between(&position.place, &end.place).await?;
        let ignores_case = catalog.dialect().ignores_case();
        for name in ddl.redefined_tables() {
            if catalog.database(&name.database).is_some() || filter.matches(name, ignores_case) {
                let reason =
                    format!("the pipeline started at {}, before DDL on it", position.place);
                catalog.set(name.clone(), Entry::Unknown { reason });
            } else {
                catalog.remove(name);
            }
        }
        for (name, is_new) in ddl.redefined_databases() {
            catalog.remove_database(name);
            if is_new {
                catalog.tables_in(name).iter().for_each(|table| drop(catalog.remove(table)));
            }
        }
        Ok((catalog, position))
    }

    async fn find(&mut self, start: &Start) -> Result<Position, Fault> {
        let server = self.server.clone();
        let files = server.log_files(self.connection().await?).await?;
        let Boundary { mut position, .. } = match start {
            Start::Gtids(gtids) => self.find_gtids(gtids, &files).await?,
            Start::Place(place) | Start::Expecting(place, _) => {
                self.find_place(place, &files).await?
            }
            Start::Time(time) => self.find_time(*time, &files).await?,
            Start::Both(gtids, place) => match self.find_place(place, &files).await {
                Ok(found) if found.agrees_with(gtids) => found,
                Ok(_) if server.has_gtids_of_its_own() => {
                    let why = "the GTIDs there are others: it is a position of another Galera node";
                    return Err(not_in_log(why));
                }
                Ok(found) if !server.has_gtids() => {
                    let history = server.history(self.connection().await?).await?;
                    let why = format!("the server has never had these GTIDs: {FOREIGN}");
                    history.covers(gtids).then_some(found).ok_or_else(|| not_in_log(why))?
                }
                Err(fault) if !server.has_gtids() || !fault.is(Symptom::NotInLog) => {
                    return Err(fault);
                }
                _ => {
                    tracing::info!("{place} does not fit this server's log: starting by GTID");
                    self.find_gtids(gtids, &files).await?
                }
            },
        };
        if let Start::Expecting(_, expected) = start {
            self.check_expected(&position, expected).await?;
        }
        position.gtids = position.gtids.filter(|_| server.uses_gtids());
        position.landmark = landmark_at(&server, &Place::start_of(&position.place.file)).await?;
        // From here on it is as a stored position, with a crash perhaps between it and the end.
        position.evidence = Evidence::default();
        Ok(continue_from(&server, self.connection().await?, &position).await?.0)
    }

    async fn find_gtids(&mut self, gtids: &GtidSet, files: &[Place]) -> Result<Boundary, Fault> {
        let server = self.server.clone();
        if !server.has_gtids() {
            let setting = if server.is_galera() { "wsrep_gtid_mode" } else { "gtid_mode" };
            return Err(not_in_log(format!(
                "{setting} is not ON, so only a position or a time can be found"
            )));
        }
        let connection = self.connection().await?;
        let lacking = gtids.without(&server.history(connection).await?);
        if !lacking.is_empty() {
            return Err(not_in_log(format!(
                "the server lacks {lacking}: it has another history, or is a replica that is behind"
            )));
        }
        let purged = purged(&server, connection, files).await?.without(gtids);
        if !purged.is_empty() {
            return Err(not_in_log(format!("the server has purged the binlogs with {purged}")));
        }
        if server.version.is_mariadb() {
            first_unread_file(&server, gtids).await?;
        }
        for file in files.iter().rev() {
            let head = self.gtids_before(file).await?;
            if Some(file) == files.first() || head.is_some_and(|head| gtids.covers(&head)) {
                let is_new = |transaction: &Transaction, _: &Place| {
                    transaction.gtid.as_ref().is_some_and(|gtid| !gtids.contains(gtid))
                };
                let mut found = self.find_from(file, is_new).await?;
                found.position.gtids = Some(gtids.clone());
                return Ok(found);
            }
        }
        Err(not_in_log(NO_LOG))
    }

    async fn find_place(&mut self, place: &Place, files: &[Place]) -> Result<Boundary, Fault> {
        let name = &place.file;
        let Some(file) = files.iter().find(|end| end.file == *name) else {
            let name_of = |end: Option<&Place>| end.map_or("none".into(), |end| end.file.clone());
            let (oldest, newest) = (name_of(files.first()), name_of(files.last()));
            let is_older = files.first().is_some_and(|oldest| place.is_before(oldest));
            let why = if is_older { "it was purged" } else { FOREIGN };
            return Err(not_in_log(format!(
                "the server has {oldest} to {newest}, and no {name}: {why}"
            )));
        };
        if file.offset < place.offset {
            return Err(not_in_log(format!("{name} ends at {}: {FOREIGN}", file.offset)));
        }
        if place != file && !self.is_start_of_event(place).await? {
            return Err(not_in_log(format!("no event of {name} starts there: {FOREIGN}")));
        }
        self.find_from(file, |_, end| place.is_before(end)).await
    }

    /// A replica logs its source's id at other offsets. So without a time, only the server that has
    /// the id itself is believed.
    async fn check_expected(
        &mut self,
        at: &Position,
        expected: &ExpectedTransaction,
    ) -> Result<(), Fault> {
        let (server, id) = (self.server.clone(), expected.server_id);
        let miss = |sign: String| Err(not_in_log(format!("{sign}: {FOREIGN}. {IF_IT_IS}")));
        let Some(time) = expected.time else {
            return match server.number(&["server_id"]).unwrap_or(0) {
                own if own == u64::from(id) => Ok(()),
                own => miss(format!("its server_id is {own}, not {id}")),
            };
        };
        let end = self.end_of_log().await?;
        let mut log = open_aside(&server, &at.place, &self.spool).await?;
        if !next_transaction(&mut log, &end.place, &mut |_, _| Some(true)).await? {
            return miss("the log has no transaction there".into());
        }
        let transaction = log.transaction();
        if transaction.server_id != id {
            let found = transaction.server_id;
            return miss(format!("the transaction there is of server_id {found}, not {id}"));
        }
        let committed = transaction.micros / MICROS_PER_SECOND;
        let (mut first, mut last) = (committed, committed);
        for block in blocks(transaction) {
            let block = block?;
            let mut rest = block.as_slice();
            while let Some(HeldEvent { timestamp, .. }) = HeldEvent::take(&mut rest) {
                (first, last) = (first.min(timestamp.into()), last.max(timestamp.into()));
            }
        }
        match (first..=last).contains(&time.as_second()) {
            true => Ok(()),
            false => miss(format!("the transaction there is not from {time}")),
        }
    }

    async fn is_start_of_event(&self, place: &Place) -> Result<bool, Fault> {
        let from = Place::start_of(&place.file);
        let mut events = Events::from_place(&self.server, &Reading::Aside, &from).await?;
        loop {
            let Some(event) = events.next().await? else { return Ok(false) };
            // MariaDB leaves some events out of the stream, so both ends of the others count.
            if event.start() == Some(place.offset) || events.place() == place {
                return Ok(true);
            } else if place.is_before(events.place()) {
                return Ok(false);
            }
        }
    }

    async fn find_time(&mut self, time: Timestamp, files: &[Place]) -> Result<Boundary, Fault> {
        let now: Vec<i64> = self.connection().await?.rows("SELECT UNIX_TIMESTAMP()").await?;
        let second = time.as_second();
        if let Some(&now) = now.first().filter(|&&now| now < second) {
            return Err(not_in_log(format!(
                "that is yet to come: the server's time is {}",
                at(now)
            )));
        }
        // Only MySQL 8 and later log fractions. A whole second may stand for any time within it.
        let is_late = |transaction: &Transaction, _: &Place| {
            transaction.micros >= time.as_microsecond()
                || transaction.micros == second * MICROS_PER_SECOND
        };
        let Some(oldest) = files.first() else { return Err(not_in_log(NO_LOG)) };
        let second_of = |head: Event| i64::from(head.timestamp());
        let opened =
            Events::head_of(&self.server, &oldest.file, kind::FORMAT_DESCRIPTION, second_of)
                .await?;
        if opened >= second && oldest.file_number() != 1 {
            let (name, opened) = (&oldest.file, at(opened + 1));
            return Err(not_in_log(format!(
                "the binlogs of that time were purged: the oldest left, {name}, has all from {opened} on"
            )));
        }
        // A file's header is dated by the statement that caused it, which on a replica may be long
        // past. So its first transaction decides; and as that may be a long one, dated by its own
        // beginning, the search takes in the file before.
        for pair in files.windows(2).rev() {
            let first = self.find_from(&pair[1], |_, _| true).await?;
            if first.next_micros.is_some_and(|micros| micros < second * MICROS_PER_SECOND) {
                return self.find_from(&pair[0], is_late).await;
            }
        }
        self.find_from(oldest, is_late).await
    }

    /// The point before the first wanted transaction from this file on, or else the log's end.
    /// `is_wanted` is also told where the transaction ends.
    async fn find_from(
        &mut self,
        file: &Place,
        is_wanted: impl Fn(&Transaction, &Place) -> bool,
    ) -> Result<Boundary, Fault> {
        let end = self.end_of_log().await?;
        let gtids = self.gtids_before(file).await?;
        let from = Position { place: Place::start_of(&file.file), gtids, ..end.clone() };
        let mut log = Log::open(&self.server, Reading::Aside, from, self.spool.clone()).await?;
        let mut previous = None;
        while next_transaction(&mut log, &end.place, &mut |_, _| Some(false)).await? {
            let transaction = log.transaction();
            if is_wanted(
                transaction,
                &Place { offset: transaction.end, ..transaction.start.clone() },
            ) {
                let (place, next) = (transaction.start.clone(), transaction.gtid.clone());
                let gtids = log.position().gtids.clone().filter(|_| next.is_some());
                let position = Position { place, gtids, ..log.position().clone() };
                let next_micros = Some(transaction.micros);
                return Ok(Boundary { position, previous, next, next_micros });
            }
            previous.clone_from(&transaction.gtid);
            log.pass();
        }
        Ok(Boundary { position: log.position().clone(), previous, next: None, next_micros: None })
    }

    /// All that was logged before a file, on a server with GTIDs.
    async fn gtids_before(&mut self, file: &Place) -> Result<Option<GtidSet>, Fault> {
        let server = self.server.clone();
        if server.version.is_mariadb() {
            return purged(&server, self.connection().await?, std::slice::from_ref(file))
                .await
                .map(Some);
        } else if !server.has_gtids() {
            return Ok(None);
        }
        Events::head_of(&server, &file.file, kind::PREVIOUS_GTIDS, previous_gtids).await
    }
}

impl Boundary {
    /// Whether a reader that has had `gtids` was at this point of this very log. Its set may lack
    /// what came before it first started, and may have the transaction that it was in.
    fn agrees_with(&self, gtids: &GtidSet) -> bool {
        let Some(before) = &self.position.gtids else { return false };
        let mut through_next = before.clone();
        self.next.iter().for_each(|next| through_next.insert(next));
        let mut neighbours = [&self.previous, &self.next].into_iter().flatten();
        let has_neighbour = neighbours.any(|gtid| gtids.contains(gtid));
        through_next.covers(gtids) && (has_neighbour || gtids.covers(before))
    }
}

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap_or_default()
}
