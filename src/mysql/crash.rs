//! Finds a crash that may have cut from the binlog what the tables kept.
//!
//! Unless `sync_binlog` is 1, the end of the log is only in the machine's memory. The log shows that
//! the server crashed, but not whether the machine did. Only MySQL 8 with GTIDs tells what is lost:
//! InnoDB keeps each transaction's GTID, and those that the log lacks are then in `gtid_purged`.

use std::sync::Arc;

use super::Server;
use super::connection::Connection;
use super::events::{Events, Reading};
use super::hosting::Hosting;
use crate::binlog::kind;
use crate::model::{Fault, GtidSet, Origin, Place, Position, Symptom, fix};

const KEEPS_GTIDS_IN_INNODB: u32 = 80017;

impl Server {
    /// Aurora's storage has the log with the commit, whatever the setting.
    pub(super) fn syncs_binlog(&self) -> bool {
        self.number(&["sync_binlog"]).is_none_or(|commits| commits == 1)
            || self.hosting() == Hosting::Aurora
    }

    pub(super) fn shows_lost_gtids(&self) -> bool {
        !self.version.is_mariadb() && self.version.number >= KEEPS_GTIDS_IN_INNODB
    }

    /// The settings under which a power cut leaves the log and the tables apart.
    pub(crate) fn risks_in_a_power_cut(&self) -> Vec<Fault> {
        const FLUSH: &str = "innodb_flush_log_at_trx_commit";
        let risk = |name: &str, effect: &str| {
            let what = format!("{name} is {}, so {effect}", self.variable(&[name]).unwrap_or("?"));
            self.endpoint.refusal(what, self.hosting().set(name, "1"))
        };
        let mut risks = Vec::new();
        if !self.syncs_binlog() {
            let effect = "a crash can cut changes from the binlog, which consumers then never get";
            risks.push(risk("sync_binlog", effect));
        }
        if matches!(self.number(&[FLUSH]), Some(0 | 2)) {
            risks.push(risk(FLUSH, "a crash can undo changes that the binlog and the topics keep"));
        }
        risks
    }

    /// The stop that a reader from this position is going to meet.
    pub(crate) fn crash_ahead_of(&self, position: &Position) -> Option<Fault> {
        let next = position.evidence.crash_before.as_deref().map(Place::start_of)?;
        Some(
            self.stop_at_crash(&format!("the server crashed before it began {}", next.file), &next),
        )
    }

    fn stop_at_crash(&self, sign: &str, next: &Place) -> Fault {
        let stop = self.endpoint.refusal(
            format!(
                "{sign}. With sync_binlog other than 1, that can cut from the binlog changes which \
                 the tables kept"
            ),
            fix!(
                "go on after the crash with `binwake state set " FILE " --position {next}` (with \
                 --latest instead, if DDL has run since). Then start the pipeline, and run `binwake \
                 verify " FILE " --repair` to put the topics right. To avoid this stop in future, "
            ) + self.hosting().set("sync_binlog", "1"),
        );
        stop.with(Symptom::Crashed)
    }
}

/// Marks the file that must not be entered, if a crash after the position may have lost changes.
/// `is_purged` says that the position was in a file of this server that is gone.
/// `unlogged` are the GTIDs that the server has executed, and that no file after the position has.
pub(super) async fn note_crash(
    server: &Server,
    connection: &mut Connection,
    files: &[Place],
    position: &mut Position,
    is_purged: bool,
    unlogged: &GtidSet,
) -> Result<(), Fault> {
    let Position { place, gtids, evidence, .. } = position;
    let is_unsynced = !server.syncs_binlog();
    let was_unsynced = std::mem::replace(&mut evidence.unsynced, is_unsynced);
    let may_have_lost = match server.shows_lost_gtids() && server.uses_gtids() && gtids.is_some() {
        true => may_have_run(server, connection, unlogged).await?,
        false => was_unsynced || is_unsynced,
    };
    if !may_have_lost || evidence.crash_before.is_some() {
        return Ok(());
    }
    let mut from = place.clone();
    if let Some(oldest) = files.first().filter(|_| is_purged) {
        // A reader that had seen the end of the file before would have moved on to this one.
        if begins_at_startup(server, &oldest.file).await? {
            let sign = format!(
                "the server restarted before it began {}, and the file before was purged before its \
                 end was read, so it may have crashed",
                oldest.file
            );
            return Err(server.stop_at_crash(&sign, place));
        }
        // The place was found by GTID, which passes over files with no transaction.
        from = Place::start_of(&oldest.file);
    }
    evidence.crash_before = first_file_after_crash(server, files, &from).await?;
    Ok(())
}

/// Whether any of `unlogged` may have run on this server. Those of a UUID that is new to it came by
/// `SET gtid_purged`, unless it has a source: that may hand on any UUID.
async fn may_have_run(
    server: &Server,
    connection: &mut Connection,
    unlogged: &GtidSet,
) -> Result<bool, Fault> {
    if unlogged.is_empty() {
        return Ok(false);
    }
    let known = server.history(connection).await?.without(unlogged);
    let is_named = |name: &str| {
        let origin = server.variable(&[name]).and_then(Origin::untagged);
        origin.is_some_and(|origin| unlogged.has_uuid(origin.uuid))
    };
    Ok(["server_uuid", "group_replication_group_name"].into_iter().any(is_named)
        || unlogged.intervals().any(|(origin, _)| known.has_uuid(origin.uuid))
        || server.channels(connection).await?.is_none_or(|channels| !channels.is_empty()))
}

/// The first file after `from` that the server began when it came up from a crash.
pub(super) async fn first_file_after_crash(
    server: &Server,
    files: &[Place],
    from: &Place,
) -> Result<Option<Arc<str>>, Fault> {
    for pair in files.windows(2).skip_while(|pair| pair[0].file != from.file) {
        let (name, next) = (&pair[0].file, &pair[1].file);
        let unread = if *name == from.file { from.clone() } else { Place::start_of(name) };
        if begins_at_startup(server, next).await? && !was_closed(server, &unread).await? {
            return Ok(Some(Arc::clone(next)));
        }
    }
    Ok(None)
}

async fn begins_at_startup(server: &Server, file: &str) -> Result<bool, Fault> {
    Events::head_of(server, file, kind::FORMAT_DESCRIPTION, |head| head.is_of_startup()).await
}

/// Whether the file has a stop or a rotate event after this place.
async fn was_closed(server: &Server, from: &Place) -> Result<bool, Fault> {
    let mut events = Events::from_place(server, &Reading::Aside, from).await?;
    while events.place().file == from.file {
        let event = match events.next().await {
            Ok(event) => event.ok_or_else(|| server.ended_early())?,
            // MariaDB leaves half an event where it is, and cannot read past it.
            Err(fault) if fault.is(Symptom::BadPosition) => break,
            Err(fault) => return Err(fault),
        };
        if matches!(event.kind(), kind::STOP | kind::ROTATE) && !event.is_made_up() {
            return Ok(true);
        }
    }
    Ok(false)
}
