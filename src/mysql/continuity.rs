//! Decides whether a server's log continues a stored position.
//!
//! The server checks little of this itself: it serves any offset of any file of that name, and
//! ignores GTIDs that it has never heard of. Reading on would then skip changes without a word.
//!
//! On the server that the position came from, the file must still hold the position's landmark.
//! Without that file, only GTIDs can prove anything: the server must have all that we have, as the
//! transactions that we read, and must not have purged any that we lack.

use super::Server;
use super::connection::Connection;
use super::crash::{first_file_after_crash, note_crash};
use super::errors::{is_about_position, not_in_log, start_over};
use super::events::{Events, Reading};
use super::gtid_lookup::{first_committed, first_unread_file, is_used_again};
use crate::binlog::kind;
use crate::model::{Evidence, Fault, Fix, GtidSet, Landmark, Place, Position, Symptom, hex};

/// The position to read on from, and a warning if it had to take in GTIDs that were never logged.
pub(crate) async fn continue_from(
    server: &Server,
    connection: &mut Connection,
    stored: &Position,
) -> Result<(Position, Option<Fault>), Fault> {
    let log = ServerLog::of(server, connection, stored).await?;
    let mut position = stored.clone();
    if server.has_gtids_of_its_own() {
        position.gtids = None;
    }
    if !log.is_same_server {
        let deleted_domains = position.evidence.deleted_domains;
        position.evidence = Evidence { deleted_domains, ..Evidence::default() };
    }
    position.evidence.node = server.galera_node();
    let mut unlogged = GtidSet::default();
    match position.gtids.as_ref().filter(|_| server.uses_gtids()) {
        None => log.go_on_by_file()?,
        Some(_) if log.has_file && server.reads_by_file(stored) => {}
        Some(gtids) => {
            // A domain that this server has deleted may begin again on it.
            let read = if log.is_same_server { stored.live_gtids() } else { gtids.clone() };
            log.require_all_read(connection, &read).await?;
            unlogged = log.never_logged(connection, &read).await?;
            if !log.has_file {
                position.place = log.find(connection, &read).await?;
                (position.server, position.landmark) = (server.identity.clone(), None);
                if !(log.is_same_server && stored.is_in_step()) {
                    position.evidence.in_step_from = None;
                }
            } else if log.is_in_older_file() && !server.version.is_mariadb() {
                meet_next_transaction(server, &stored.place).await?;
            }
        }
    }
    let is_unplaced = server.version.is_mariadb() || !log.is_same_server;
    if is_unplaced && position.evidence.in_step_from.is_none() {
        position.evidence.in_step_from = Some(server.end_of_log(connection).await?.place);
    }
    let is_purged = log.is_same_server && !log.has_file;
    note_crash(server, connection, &log.files, &mut position, is_purged, &unlogged).await?;
    if position.evidence.crash_before.is_some() {
        // What the crash took does not count as read: a replica may still have it.
        return Ok((position, None));
    }
    if server.version.is_mariadb() {
        log.pass_torn_end(connection, &mut position).await?;
    }
    position.gtids.iter_mut().for_each(|gtids| gtids.extend(&unlogged));
    let warning = (!unlogged.is_empty()).then(|| {
        server.endpoint.refusal(
            format!("{unlogged} was added to gtid_purged without being logged"),
            "if that came with a restore into captured tables, have them read again",
        )
    });
    Ok((position, warning))
}

/// A server's log, held against a stored position.
struct ServerLog<'a> {
    server: &'a Server,
    files: Vec<Place>,
    stored: &'a Position,
    is_same_server: bool,
    /// The position's own file is there.
    has_file: bool,
}

impl<'a> ServerLog<'a> {
    async fn of(
        server: &'a Server,
        connection: &mut Connection,
        stored: &'a Position,
    ) -> Result<Self, Fault> {
        let files = server.log_files(connection).await?;
        let nodes = stored.evidence.node.clone().zip(server.galera_node());
        let is_same_server =
            stored.server == server.identity && nodes.is_none_or(|(then, now)| then == now);
        let mut log = Self { server, files, stored, is_same_server, has_file: false };
        if !is_same_server {
            return Ok(log);
        }
        let found = has_file(server, &log.files, stored).await;
        match &found {
            // A server that shuts down ends a stream as if its log ended there. It fails this too.
            Err(fault) if fault.is(Symptom::NotInLog) => connection.run("DO 0").await?,
            Err(fault) => return Err(fault.clone()),
            Ok(_) => {}
        }
        match found {
            Ok(true) => log.has_file = true,
            // A node that joins its cluster by a state transfer begins a new log.
            _ if server.is_galera() && server.uses_gtids() => log.is_same_server = false,
            Ok(false) => {}
            Err(fault) if log.was_cut_by_a_crash().await? => {
                return Err(log.gap(fault.what).with(Symptom::Crashed));
            }
            Err(fault) => return Err(log.gap(fault.what)),
        }
        Ok(log)
    }

    fn gap(&self, mut what: String) -> Fault {
        if self.server.has_gtids_of_its_own() {
            what += ". With wsrep_gtid_mode = OFF each Galera node numbers transactions for itself, \
                     so only the node that was read will do";
        }
        let what = format!("cannot go on from {}: {what}", self.stored);
        self.server.endpoint.refusal(what, start_over()).with(Symptom::Diverged)
    }

    fn purge(&self, what: String) -> Fault {
        let fix = start_over()
            + ". With [repair] purged_log = \"repair\", the pipeline goes on from the end of the \
               log by itself, and repairs the topics";
        Fault { fix, ..self.gap(what) }.with(Symptom::Purged)
    }

    /// Whether the position's file ends before the position, and the server crashed there.
    async fn was_cut_by_a_crash(&self) -> Result<bool, Fault> {
        let Position { place, evidence, .. } = self.stored;
        let is_cut = |pair: &&[Place]| pair[0].file == place.file && pair[0].offset < place.offset;
        match self.files.windows(2).find(is_cut) {
            Some(pair) if evidence.unsynced || !self.server.syncs_binlog() => {
                let from = Place::start_of(&place.file);
                Ok(first_file_after_crash(self.server, pair, &from).await?.is_some())
            }
            _ => Ok(false),
        }
    }

    fn another_server(&self, why: &str) -> Fault {
        let found = self.server.galera_node().unwrap_or_else(|| self.server.identity.clone());
        let expected = self.stored.evidence.node.as_ref().unwrap_or(&self.stored.server);
        self.gap(format!("this is another server ({found}, not {expected}), and {why}"))
    }

    fn is_in_older_file(&self) -> bool {
        self.stored.landmark.is_some()
            && self.files.last().is_some_and(|end| end.file != self.stored.place.file)
    }

    fn go_on_by_file(&self) -> Result<(), Fault> {
        let oldest = self.files.first().map_or("none", |file| &file.file);
        match (self.is_same_server, self.has_file) {
            (true, true) => Ok(()),
            (true, false) => Err(self.purge(format!(
                "{} was purged, and the oldest binlog left is {oldest}",
                self.stored.place.file
            ))),
            (false, _) => {
                Err(self.another_server("without GTIDs nothing shows that it has the same history"))
            }
        }
    }

    async fn require_all_read(
        &self,
        connection: &mut Connection,
        gtids: &GtidSet,
    ) -> Result<(), Fault> {
        let (server, stored) = (self.server, self.stored);
        // The file is the better proof: `gtid_executed` lacks a commit that still waits for a replica.
        if self.has_file && stored.landmark.is_some() && !stored.may_be_ahead() {
            return Ok(());
        }
        if !self.is_same_server && stored.live_gtids().is_empty() {
            return Err(self.another_server("no GTID links the two"));
        }
        let history = server.history(connection).await?;
        let deleted = self.deleted(connection, gtids.domains_unknown_to(&history)).await?;
        let lacking = gtids.without(&history).without(&deleted);
        if lacking.is_empty() {
            return Ok(());
        }
        if !self.is_same_server
            && let Some(wait) = server.wait_for(connection, &lacking).await?
        {
            return Err(wait);
        }
        let or_else = if server.version.is_mariadb() { ", or has deleted that domain" } else { "" };
        let stop = self.gap(format!(
            "the server lacks {lacking}, which the pipeline has already read: it has another history, \
             or was reset or restored{or_else}"
        ));
        let fix = Fix::from("if it is a replica that was stopped, start it. Else ") + start_over();
        Err(if self.is_same_server { stop } else { Fault { fix, ..stop } })
    }

    /// Those of the `unknown` MariaDB domains that were deleted with nothing in them unread.
    async fn deleted(
        &self,
        connection: &mut Connection,
        unknown: GtidSet,
    ) -> Result<GtidSet, Fault> {
        // A domain can be deleted only when no file has any of its transactions.
        if unknown.is_empty() || self.has_file {
            return Ok(unknown);
        }
        let mut deleted = unknown.domains_shared_with(&self.stored.evidence.deleted_domains);
        let applied = self.server.gtid_variable(connection, "gtid_slave_pos").await?;
        deleted.extend(&unknown.domains_shared_with(&applied));
        let purged = purged(self.server, connection, &self.files).await?;
        deleted.extend(&unknown.domains_shared_with(&purged));
        Ok(deleted)
    }

    /// The GTIDs that the server counts as purged though no file after the position had them.
    async fn never_logged(
        &self,
        connection: &mut Connection,
        gtids: &GtidSet,
    ) -> Result<GtidSet, Fault> {
        // MariaDB has no way to add to its history, but its sequence numbers may go back.
        if self.has_file && self.server.version.is_mariadb() {
            return Ok(GtidSet::default());
        }
        let unread = purged(self.server, connection, &self.files).await?.without(gtids);
        if self.has_file || unread.is_empty() {
            return Ok(unread);
        }
        Err(self.purge(format!(
            "the server has purged the binlogs with {unread}, which were not read yet"
        )))
    }

    /// Where to read on without the position's file. A server that loses the end of its log gives
    /// the same GTIDs to other transactions, and hands those on to its replicas.
    async fn find(&self, connection: &mut Connection, gtids: &GtidSet) -> Result<Place, Fault> {
        let (server, stored) = (self.server, self.stored);
        let purged = purged(server, connection, &self.files).await?;
        let reused = |reused: GtidSet| {
            let stop = self.gap(format!(
                "the server has other transactions under {reused} than the pipeline has read: a \
                 crash or a restore cut them from the log, and their GTIDs were used again"
            ));
            if stored.evidence.unsynced { stop.with(Symptom::Crashed) } else { stop }
        };
        if self.is_same_server && !stored.may_be_ahead() {
            // All that was read came from files that are gone.
            let deleted = gtids.domains_unknown_to(&server.history(connection).await?);
            let later = gtids.without(&purged).without(&deleted);
            if !later.is_empty() {
                return Err(reused(later));
            } else if let Some(oldest) = self.files.first().filter(|_| server.reads_by_file(stored))
            {
                return Ok(Place::start_of(&oldest.file));
            }
        } else if let Some(micros) = stored.evidence.own_commit
            && let Some(last) = gtids.last_of(&stored.server).filter(|last| !purged.covers(last))
            && first_committed(server, gtids, &last).await? > u64::try_from(micros).ok()
        {
            return Err(reused(last));
        } else if let Some(last) = &stored.evidence.last_read
            && !purged.contains(&last.gtid)
            && is_used_again(server, gtids, last).await?
        {
            return Err(reused(last.gtid.clone().into()));
        }
        let gap =
            |fault: Fault| if fault.is(Symptom::NotInLog) { self.gap(fault.what) } else { fault };
        first_unread_file(server, gtids).await.map_err(gap)
    }

    /// After a crash MariaDB leaves half an event at the end of the file, and cannot read past it.
    /// The head of the next file tells whether a whole transaction is still to come before that.
    async fn pass_torn_end(
        &self,
        connection: &mut Connection,
        position: &mut Position,
    ) -> Result<(), Fault> {
        let at = self.files.iter().position(|end| end.file == position.place.file);
        let pair = at.and_then(|at| self.files.get(at..at + 2));
        let Some(pair) = pair.filter(|_| position.gtids.is_some()) else { return Ok(()) };
        let before_next = purged(self.server, connection, &pair[1..]).await?;
        if before_next == position.live_gtids()
            && let Some(next) = first_file_after_crash(self.server, pair, &position.place).await?
        {
            position.place = Place::start_of(&next);
            position.landmark = landmark_at(self.server, &position.place).await?;
        }
        Ok(())
    }
}

/// Asked by GTID, a server passes over whole files that hold only transactions without one. Asked
/// by file, it refuses them, and says why.
async fn meet_next_transaction(server: &Server, place: &Place) -> Result<(), Fault> {
    let mut events = Events::from_place(server, &Reading::Aside, place).await?;
    while events
        .next()
        .await?
        .is_some_and(|event| !matches!(event.kind(), kind::GTID | kind::TAGGED_GTID))
    {}
    Ok(())
}

/// The landmark at a place in the server's log.
pub(super) async fn landmark_at(server: &Server, place: &Place) -> Result<Option<Landmark>, Fault> {
    let mut events = Events::from_place(server, &Reading::Aside, place).await?;
    // The server first makes up a rotation and, past the file's start, repeats the file's header.
    while let Some(event) = events.next().await? {
        if event.start() == Some(place.offset) {
            return Ok(event.landmark());
        } else if event.start().is_some() {
            break;
        }
    }
    Ok(None)
}

/// Whether the position's file is still there. Fails if the log is not the one it came from.
async fn has_file(server: &Server, files: &[Place], stored: &Position) -> Result<bool, Fault> {
    let name = &stored.place.file;
    let replaced = |sign: &str| {
        Err(not_in_log(format!(
            "{name} {sign}: the server's log was reset or cut by a crash, or it was restored or replaced"
        )))
    };
    let Some(end) = files.iter().find(|end| end.file == *name) else {
        let is_older = files.first().is_some_and(|oldest| stored.place.is_before(oldest));
        return if is_older { Ok(false) } else { replaced("does not exist") };
    };
    // Files are ordered by their numbers, which start again under a new name.
    let stem = |place: &Place| place.file.rsplit_once('.').map(|(stem, _)| stem.to_owned());
    if let Some(renamed) =
        files.iter().skip_while(|other| *other != end).find(|other| stem(other) != stem(end))
    {
        return Err(not_in_log(format!(
            "log_bin was changed, and {} follows it under another name",
            renamed.file
        )));
    }
    if end.offset < stored.place.offset {
        return replaced(&format!("ends at {}", end.offset));
    }
    let Some(landmark) = stored.landmark else { return Ok(true) };
    match landmark_at(server, &Place { file: name.clone(), offset: landmark.offset.into() }).await {
        Ok(found) if found == Some(landmark) => Ok(true),
        // The server found a transaction's start there, and withholds it since gtid_mode changed.
        Err(fault) if fault.is(Symptom::GtidModeChanged) => Ok(true),
        // In another file that offset is amid an event, of which the server complains in many ways.
        Err(fault) if !is_about_position(&fault) => Err(fault),
        _ => replaced("is another file of the same name"),
    }
}

/// What was logged before the first of `files`, which on MySQL must be the oldest.
pub(super) async fn purged(
    server: &Server,
    connection: &mut Connection,
    files: &[Place],
) -> Result<GtidSet, Fault> {
    if !server.version.is_mariadb() {
        return server.gtid_variable(connection, "gtid_purged").await;
    }
    let oldest = files.first().map_or("", |file| &file.file);
    let hex = hex(oldest.as_bytes());
    let before: Vec<Option<String>> =
        connection.rows(&format!("SELECT BINLOG_GTID_POS(X'{hex}', 4)")).await?;
    // If this cannot be told, the server itself refuses a purged position.
    Ok(before.into_iter().flatten().next().and_then(|text| text.parse().ok()).unwrap_or_default())
}
