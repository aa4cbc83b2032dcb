//! Proves that `SELECT` can see all that is before a place in the log.
//!
//! A commit is logged, and sent to us, before the engine makes it visible; with semi-synchronous
//! replication, seconds before. A row read in that gap is older than a change already published.
//!
//! A server runs a connection's statements in order. So a read may be sent right behind the
//! statements of its proof, and its rows count only if the answers to those turn out to prove it.

use std::collections::{HashSet, VecDeque};
use std::time::{Duration, Instant};

use mysql_async::Row;

use super::errors::NO_PRIVILEGE;
use super::scan::Scanner;
use super::{Connection, Server};
use crate::model::{Fault, GtidSet, Place, Position, TableName, xid};

/// A wait is explained when it has lasted this long.
const LONG_WAIT: Duration = Duration::from_secs(3);
/// An xid that is listed for longer has been used again, by another transaction.
const XA_PATIENCE: Duration = Duration::from_secs(2);
/// The same for one that may just as well be undecided.
const XA_MOMENT: Duration = Duration::from_millis(100);
const NOT_SHOWN: &[u16] = &[1044, 1142, 1143, 1146, 1401, NO_PRIVILEGE];
const MOST_UNPROVEN_ENDS: usize = 16;
const EXECUTED: &str = "SELECT @@GLOBAL.gtid_executed";
const OPEN_VIEW: &str = "START TRANSACTION WITH CONSISTENT SNAPSHOT";
const VIEW_STATUS: &str = "SHOW STATUS LIKE 'Binlog\\_snapshot\\_%'";
const CLOSE_VIEW: &str = "COMMIT AND NO CHAIN NO RELEASE";
const PASSING_VIEW: [&str; 3] = [OPEN_VIEW, VIEW_STATUS, CLOSE_VIEW];
const PREPARED_XIDS: &str = "XA RECOVER";

/// Each thread that may be between the log and the engine, with its statement's number. Older
/// servers have no state of its own for that, so this takes in some that are not. The server's own
/// threads are left out: they log nothing, and go on showing the state of their last commit.
const COMMITS_IN_FLIGHT: &str = "SELECT CONCAT(t.THREAD_ID, '/', IFNULL((SELECT MAX(s.EVENT_ID) \
    FROM performance_schema.events_statements_current s WHERE s.THREAD_ID = t.THREAD_ID), '')) \
    FROM performance_schema.threads t WHERE t.PROCESSLIST_ID <> CONNECTION_ID() AND RIGHT(t.NAME, 3) <> '_io' \
    AND IFNULL(t.PROCESSLIST_COMMAND, '') NOT IN ('Sleep', 'Daemon', 'Binlog Dump', 'Binlog Dump GTID') \
    AND (t.PROCESSLIST_STATE LIKE 'Waiting for semi-sync ACK%' \
    OR t.PROCESSLIST_STATE IN ('waiting for handler commit', 'query end', 'starting', \
    'Waiting for Binlog Group Commit ticket') \
    OR t.NAME LIKE 'thread/sql/slave%' \
    AND t.PROCESSLIST_STATE IN ('Reading event from the relay log', 'Executing event', 'System lock'))";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Proof {
    /// MariaDB tells where in the log a read view is.
    ViewPosition,
    /// A GTID is owned from before it is logged until it is visible, and executed after that.
    Gtids,
    Threads,
    /// There is none, but a locking read waits for the commits of the rows that it meets.
    Locks,
}

impl Proof {
    pub(super) async fn choose(
        server: &Server,
        connection: &mut Connection,
    ) -> Result<Self, Fault> {
        if server.version.is_mariadb() {
            return Ok(Self::ViewPosition);
        } else if server.variable(&["gtid_mode"]) == Some("ON") {
            return Ok(Self::Gtids);
        }
        let shows_threads = server.variable(&["performance_schema"]) == Some("ON")
            && connection.rows_unless::<String>(COMMITS_IN_FLIGHT, NOT_SHOWN).await?.is_some();
        Ok(if shows_threads { Self::Threads } else { Self::Locks })
    }

    fn commits_query(self) -> Option<&'static str> {
        match self {
            Self::Gtids => Some("SELECT @@GLOBAL.gtid_owned"),
            Self::Threads => Some(COMMITS_IN_FLIGHT),
            Self::ViewPosition | Self::Locks => None,
        }
    }
}

/// What was asked ahead of a read.
#[derive(Clone, Copy)]
pub(crate) enum QueuedProof {
    Nothing,
    ExecutedGtids,
    ViewPosition,
    EndAndCommits,
}

/// Ends of the log, each with the commits that were in flight after it and at every look since.
#[derive(Default)]
pub(super) struct UnprovenEnds(VecDeque<(Place, HashSet<String>)>);

impl UnprovenEnds {
    /// Takes an end and the commits in flight after it. Gives the last end that none is left for.
    fn take_look(&mut self, end: Place, commits: HashSet<String>) -> Option<Place> {
        self.0.iter_mut().for_each(|(_, earlier)| earlier.retain(|it| commits.contains(it)));
        if self.0.len() == MOST_UNPROVEN_ENDS {
            self.0.pop_front();
        }
        self.0.push_back((end, commits));
        let proven = self.0.iter().rposition(|(_, left)| left.is_empty())?;
        self.0.drain(..=proven).next_back().map(|(end, _)| end)
    }
}

impl Scanner {
    /// What a query of rows has to end in for [`Self::await_visible`] to hold.
    pub(crate) fn locking_clause(&self) -> &'static str {
        if self.proof == Proof::Locks { " LOCK IN SHARE MODE" } else { "" }
    }

    /// Whether [`Self::await_visible`] has been through, which a session's first proof must.
    pub(crate) fn can_queue_proof(&self) -> bool {
        self.visible.is_some()
    }

    /// Asks once whether [`Self::await_visible`] and [`Self::await_xa_commits`] would have to wait.
    pub(crate) async fn queue_proof(
        &mut self,
        position: &Position,
        xids: &[String],
    ) -> Result<QueuedProof, Fault> {
        let queued = match self.proof {
            _ if self.sees(&position.place) || !self.can_queue_proof() => QueuedProof::Nothing,
            Proof::Gtids if position.gtids.is_some() => {
                self.queue(&[EXECUTED]).await?;
                QueuedProof::ExecutedGtids
            }
            Proof::ViewPosition => {
                self.queue(&PASSING_VIEW).await?;
                QueuedProof::ViewPosition
            }
            _ => {
                self.queue_end_and_commits().await?;
                QueuedProof::EndAndCommits
            }
        };
        if !xids.is_empty() {
            self.queue(&[PREPARED_XIDS]).await?;
        }
        Ok(queued)
    }

    /// Takes the same position and xids. Says whether the statements that were queued after the
    /// proof see all of those.
    pub(crate) async fn queued_proof(
        &mut self,
        queued: QueuedProof,
        position: &Position,
        xids: &[String],
    ) -> Result<bool, Fault> {
        let proven = match queued {
            QueuedProof::Nothing => None,
            QueuedProof::ExecutedGtids => {
                let rows: Vec<String> = self.queued_rows(EXECUTED).await?;
                let executed = rows.first().and_then(|text| text.parse::<GtidSet>().ok());
                let both = executed.zip(position.gtids.as_ref());
                both.filter(|(executed, gtids)| executed.covers(gtids))
                    .map(|_| position.place.clone())
            }
            QueuedProof::ViewPosition => Some(self.queued_passing_view().await?),
            QueuedProof::EndAndCommits => self.queued_end_and_commits().await?,
        };
        if let Some(place) = proven.filter(|place| !self.sees(place)) {
            self.visible = Some(place);
        }
        let listed = if xids.is_empty() { Vec::new() } else { self.queued_xids().await? };
        Ok(self.sees(&position.place) && !listed.iter().any(|xid| xids.contains(xid)))
    }

    async fn queue_end_and_commits(&mut self) -> Result<(), Fault> {
        self.queue_end_of_log().await?;
        self.queue(self.proof.commits_query().as_slice()).await
    }

    /// Gives an end of the log that this has proven.
    async fn queued_end_and_commits(&mut self) -> Result<Option<Place>, Fault> {
        let end = self.queued_end_of_log().await?.place;
        let commits = self.queued_commits().await?;
        Ok(self.unproven.take_look(end, commits))
    }

    async fn queued_xids(&mut self) -> Result<Vec<String>, Fault> {
        let rows = self.connection().await?.queued_rows(PREPARED_XIDS, NOT_SHOWN).await?;
        Ok(rows.into_iter().flatten().map(xid_text).collect())
    }

    /// A session's first proof. Nobody remembers the XA commits from before the attempt.
    async fn await_log_and_xa_commits(&mut self) -> Result<(), Fault> {
        if self.proof != Proof::ViewPosition {
            let began = Instant::now();
            self.queue_end_and_commits().await?;
            self.queue(&[PREPARED_XIDS]).await?;
            let end = self.queued_end_and_commits().await?;
            let has_none_prepared = self.queued_xids().await?.is_empty();
            self.round_trip = self.round_trip.min(began.elapsed());
            if end.is_some() && has_none_prepared {
                self.visible = end;
                return Ok(());
            }
        }
        self.await_whole_log().await?;
        let listed = self.prepared_xids().await?;
        self.await_unlisted(&listed, XA_MOMENT).await
    }

    fn sees(&self, place: &Place) -> bool {
        self.visible.as_ref().is_some_and(|visible| !visible.is_before(place))
    }

    /// Waits until all before the stream's position is visible.
    pub(crate) async fn await_visible(&mut self, position: &Position) -> Result<(), Fault> {
        let gtids = match (&self.visible, &position.gtids) {
            _ if self.sees(&position.place) => return Ok(()),
            // A first position's offset may be past commits that its GTIDs lack, so they are
            // enough only after one proof of the whole log.
            (Some(_), Some(gtids)) if self.proof == Proof::Gtids => gtids,
            (Some(_), _) => return self.await_whole_log().await.map(drop),
            (None, _) => return self.await_log_and_xa_commits().await,
        };
        let (server, mut wait) = (self.inspector.server.clone(), Polling::new());
        while !server.gtid_variable(self.connection().await?, "gtid_executed").await?.covers(gtids)
        {
            wait.pause().await;
        }
        self.visible = Some(position.place.clone());
        Ok(())
    }

    /// Servers report the `XA COMMIT` of another connection's transaction as done a moment before
    /// the engine has done it. Until then they list it as prepared.
    pub(crate) async fn await_xa_commits(&mut self, xids: &[String]) -> Result<(), Fault> {
        self.await_unlisted(xids, XA_PATIENCE).await
    }

    async fn await_unlisted(&mut self, xids: &[String], patience: Duration) -> Result<(), Fault> {
        let mut wait = Polling::new();
        while !xids.is_empty()
            && wait.since.elapsed() < patience
            && self.prepared_xids().await?.iter().any(|xid| xids.contains(xid))
        {
            wait.pause().await;
        }
        Ok(())
    }

    async fn prepared_xids(&mut self) -> Result<Vec<String>, Fault> {
        self.queue(&[PREPARED_XIDS]).await?;
        self.queued_xids().await
    }

    /// A place near the end of the log, before which all changes of this table are visible.
    pub(crate) async fn visible_end(&mut self, table: &TableName) -> Result<Place, Fault> {
        let end = self.await_whole_log().await?;
        if self.proof == Proof::Locks {
            let query = format!("SELECT COUNT(*) FROM {} LOCK IN SHARE MODE", table.quoted());
            self.connection().await?.run(&query).await?;
        }
        Ok(end)
    }

    /// Opens a read view, which lasts until [`Self::close_view`], and has DDL on the table wait for
    /// that. Gives two places in the log between which the view is, the first no earlier than
    /// `visible`. All is asked at once, so that distance does not keep the two apart.
    pub(crate) async fn open_view(
        &mut self,
        table: &TableName,
        visible: Place,
    ) -> Result<(Place, Position), Fault> {
        let (tells, looks) =
            (self.proof == Proof::ViewPosition, self.proof.commits_query().is_some());
        let hold = format!("SELECT 1 FROM {} LIMIT 0", table.quoted());
        if looks {
            self.queue_end_and_commits().await?;
        }
        self.queue(&[OPEN_VIEW]).await?;
        self.queue(tells.then_some(VIEW_STATUS).as_slice()).await?;
        self.queue(&[&hold]).await?;
        self.queue_end_of_log().await?;

        let proven = if looks { self.queued_end_and_commits().await? } else { None };
        self.queued_rows::<Row>(OPEN_VIEW).await?;
        let exact = if tells { Some(self.queued_view_place().await?) } else { None };
        self.queued_rows::<Row>(&hold).await?;
        let end = self.queued_end_of_log().await?;
        Ok(match exact {
            Some(place) => (place.clone(), Position { place, gtids: None, ..end }),
            None => (proven.filter(|it| visible.is_before(it)).unwrap_or(visible), end),
        })
    }

    async fn queued_view_place(&mut self) -> Result<Place, Fault> {
        view_place(&self.queued_rows(VIEW_STATUS).await?).ok_or_else(|| {
            let fix = "connect to MariaDB itself, or set [snapshot] mode = \"never\"";
            self.inspector.server.endpoint.refusal("it does not show Binlog_snapshot_position", fix)
        })
    }

    /// How far MariaDB's log is visible.
    async fn queued_passing_view(&mut self) -> Result<Place, Fault> {
        self.queued_rows::<Row>(OPEN_VIEW).await?;
        let place = self.queued_view_place().await?;
        self.queued_rows::<Row>(CLOSE_VIEW).await.map(|_| place)
    }

    pub(crate) async fn close_view(&mut self) -> Result<(), Fault> {
        self.connection().await?.run(CLOSE_VIEW).await
    }

    pub(crate) async fn await_whole_log(&mut self) -> Result<Place, Fault> {
        self.queue_end_and_commits().await?;
        let (end, mut wait) = (self.queued_end_of_log().await?.place, Polling::new());
        let mut waited_for = self.queued_commits().await?;
        while self.proof == Proof::ViewPosition {
            self.queue(&PASSING_VIEW).await?;
            if !self.queued_passing_view().await?.is_before(&end) {
                break;
            }
            wait.pause().await;
        }
        while !waited_for.is_empty() {
            wait.pause().await;
            self.queue(self.proof.commits_query().as_slice()).await?;
            let still = self.queued_commits().await?;
            waited_for.retain(|commit| still.contains(commit));
        }
        self.visible = Some(end.clone());
        Ok(end)
    }

    /// Those that are in flight.
    async fn queued_commits(&mut self) -> Result<HashSet<String>, Fault> {
        let Some(query) = self.proof.commits_query() else { return Ok(HashSet::new()) };
        Ok(commits_in(&self.queued_rows(query).await?))
    }
}

fn commits_in(rows: &[String]) -> HashSet<String> {
    // Owned GTIDs read `uuid:number#thread:number#thread,uuid:...`.
    let items = rows.iter().flat_map(|row| row.split([':', ',']));
    items.filter(|item| item.contains(['#', '/'])).map(|item| item.trim().into()).collect()
}

fn view_place(status: &[(String, String)]) -> Option<Place> {
    let value = |end: &str| status.iter().find(|(name, _)| name.ends_with(end)).map(|it| &it.1);
    Some(Place { file: value("file")?.as_str().into(), offset: value("position")?.parse().ok()? })
}

/// A row of `XA RECOVER`, spelled as in the log.
fn xid_text((format, first, _, data): (i64, usize, usize, Vec<u8>)) -> String {
    let (first, second) = data.split_at(first.min(data.len()));
    xid(first, second, format)
}

/// Most commits are visible within a round trip, so the first looks follow each other at once.
struct Polling {
    since: Instant,
    is_explained: bool,
}

impl Polling {
    fn new() -> Self {
        Self { since: Instant::now(), is_explained: false }
    }

    async fn pause(&mut self) {
        let waited = self.since.elapsed();
        if waited > LONG_WAIT && !std::mem::replace(&mut self.is_explained, true) {
            tracing::warn!(
                fix = "look in SHOW PROCESSLIST for a commit that waits, as for a semi-synchronous replica",
                "the snapshot waits for a transaction that the server has begun to commit and does not show yet"
            );
        }
        if waited > Duration::from_millis(5) {
            tokio::time::sleep((waited / 8).min(Duration::from_millis(100))).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_end_is_proven_once_every_commit_that_was_in_flight_after_it_is_not() {
        let mut ends = UnprovenEnds::default();
        let looks = [
            ("ab", None),
            ("bc", None),
            ("cd", Some(1)),
            ("ce", None),
            ("f", Some(4)),
            ("", Some(6)),
        ];
        for (offset, (commits, proven)) in (1..).zip(looks) {
            let end = Place { file: "log.1".into(), offset };
            let found = ends.take_look(end, commits.chars().map(String::from).collect());
            assert_eq!(found.map(|place| place.offset), proven, "at look {offset}");
        }
    }
}
