//! The loop that takes runs of transactions, has them published, and watches the run's bounds.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::action::{Note, Order, SinkQuestion, SourceQuestion, Wait};
use super::catching_up::CatchingUp;
use super::context::Context;
use super::gaps::Gap;
use super::idle_position::IdlePosition;
use super::live_definitions::LiveDefinitions;
use super::pacing::{BatchEnd, Traffic};
use super::prepared::PreparedTransactions;
use super::publisher::Publisher;
use super::read_ahead::ReadAhead;
use super::settings::Ended;
use super::snapshot::Indexing;
use super::{adoption, pacing, pause, schema_changes, snapshot};
use crate::binlog::{Cursor, Ending, Run, RunEnd, Transaction};
use crate::config::Delivery;
use crate::format::Notice;
use crate::model::{Fault, Place, Position, RepairCause, Symptom};

/// How often a reader that cannot wait at the end of the log looks again.
const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// And how soon, while a snapshot waits for it.
const HURRIED_POLL: Duration = Duration::from_millis(2);
const HOUSEKEEPING_INTERVAL: Duration = Duration::from_secs(1);
const RETENTION_INTERVAL: Duration = Duration::from_secs(300);
/// A step costs about as much as a small transaction.
const TRANSACTIONS_PER_RUN: usize = 128;

pub(super) struct Stream<'a> {
    cx: &'a Context,
    cursor: Cursor,
    pub publisher: Publisher<'a>,
    prepared: PreparedTransactions<'a>,
    definitions: LiveDefinitions<'a>,
    catching_up: CatchingUp,
    unpublished: ReadAhead<'a>,
    idle_position: IdlePosition,
    /// When a reader that cannot wait found the end of the log, until it looks again.
    at_end_since: Option<Duration>,
    began: Duration,
    last_event: Duration,
    last_change: Duration,
    last_housekeeping: Duration,
    last_role_check: Duration,
    last_retention_check: Duration,
    /// An attempt's first heartbeat comes after a whole interval. Sooner, it would make each of a
    /// series of failed attempts look like progress.
    last_heartbeat: Option<Duration>,
    /// Both servers answered and there was nothing to do.
    pub was_idle: bool,
    /// The start of the transaction that is being read.
    pub unfinished: Option<Place>,
}

impl<'a> Stream<'a> {
    pub(super) fn new(
        cursor: Cursor,
        publisher: Publisher<'a>,
        prepared: PreparedTransactions<'a>,
        definitions: LiveDefinitions<'a>,
        target: Option<Position>,
    ) -> Self {
        let (cx, now) = (publisher.plans.cx, publisher.plans.cx.now());
        Self {
            cx,
            cursor,
            publisher,
            prepared,
            definitions,
            catching_up: CatchingUp::new(target),
            unpublished: ReadAhead::new(cx),
            idle_position: IdlePosition::new(&cx.settings),
            at_end_since: None,
            began: now,
            last_event: now,
            last_change: now,
            last_housekeeping: now,
            last_role_check: now,
            last_retention_check: now,
            last_heartbeat: None,
            was_idle: false,
            unfinished: None,
        }
    }

    pub(super) async fn run(&mut self) -> Result<Ended, Fault> {
        let Publisher { plans, notices, batcher, snapshots, .. } = &mut self.publisher;
        schema_changes::announce_tables(plans, notices, batcher, &self.cursor.position).await?;
        for (name, progress) in snapshots.agenda.tables().filter(|it| snapshots.agenda.knows(it.0))
        {
            self.cx.note(Note::Staleness(name.clone(), progress.staleness()));
        }
        Indexing { snapshots, plans, batcher }.begin().await?;
        self.audit_if_due();
        self.publisher.store_changes();
        let ended = loop {
            if let Some(ended) = self.turn().await? {
                break ended;
            }
        };
        if ended != Ended::Stopped {
            self.publisher.batcher.topics.confirm().await?;
            // So that runs shorter than the interval show as alive too.
            if self.heartbeat_due().is_some() && self.last_heartbeat.is_none() {
                self.send_heartbeat().await?;
            }
        }
        Ok(ended)
    }

    /// Commits all that was published.
    pub(super) async fn finish(self) -> Result<(), Fault> {
        self.publisher.batcher.finish(&self.cursor.position).await
    }

    /// Whatever may change the tables of interest is done only when no run was read ahead. At each
    /// housekeeping at the latest, there is none.
    async fn turn(&mut self) -> Result<Option<Ended>, Fault> {
        let is_paused = |it: &Self| it.publisher.snapshots.agenda.controls().paused_since.is_some();
        if (is_paused(self) || self.are_definitions_due() || self.cx.interruption().is_some())
            && let Some(ended) = self.take_runs(true).await?
        {
            return Ok(Some(ended));
        }
        if is_paused(self) {
            let ended =
                Box::pin(pause::wait_for_resume(&mut self.publisher, &self.cursor.position)).await;
            self.last_change = self.cx.now();
            return ended;
        }
        if self.are_definitions_due() {
            Box::pin(self.check_definitions()).await?;
        }
        if let Some(ended) = self.advance_snapshots().await?.or_else(|| self.bound_reached()) {
            return Ok(Some(ended));
        }
        if !self.unpublished.is_empty() && !self.publisher.snapshots.allows_reading_ahead() {
            return self.take_runs(true).await;
        }
        let wait = self.next_wait();
        let mut news = self.publisher.batcher.wait(wait).await?;
        self.publisher.snapshots.take_news(&mut news);
        let keeps_house = self.cx.now() >= self.last_housekeeping + HOUSEKEEPING_INTERVAL;
        let takes_all = match news.run {
            Some(run) => {
                let is_last = self.catching_up.is_at_target(&run.cursor);
                !self.unpublished.push(run, &mut self.publisher) || is_last
            }
            None => self.unpublished.all_due().is_some_and(|due| due <= self.cx.now()),
        };
        if let Some(ended) = self.take_runs(takes_all || keeps_house).await? {
            return Ok(Some(ended));
        }
        if self.heartbeat_due().is_some_and(|due| due <= self.cx.now()) {
            self.send_heartbeat().await?;
        }
        if self.records_due().is_some_and(|due| due <= self.cx.now()) {
            self.send(BatchEnd::Idle).await?;
        }
        if keeps_house {
            Box::pin(self.keep_house()).await?;
        }
        Ok(None)
    }

    /// Publishes all the runs that were read, or else as many as make room for another.
    async fn take_runs(&mut self, takes_all: bool) -> Result<Option<Ended>, Fault> {
        while (takes_all || self.unpublished.is_first_due(&self.publisher.ahead))
            && let Some(run) = self.unpublished.pop()
        {
            if let Some(ended) = self.take_run(run).await? {
                return Ok(Some(ended));
            }
        }
        Ok(None)
    }

    async fn advance_snapshots(&mut self) -> Result<Option<Ended>, Fault> {
        let Publisher { plans, batcher, snapshots, .. } = &mut self.publisher;
        if self.unpublished.is_empty() && snapshots.take_listed_tables(&self.cursor, plans) {
            Box::pin(snapshots.review_newcomers(RepairCause::Capture, plans)).await?;
            snapshots.store_changes(plans, &mut batcher.definitions);
        }
        let (has_work, mut ended) = (snapshots.has_work(), None);
        if has_work {
            let changes = batcher.changes;
            ended = Box::pin(snapshot::advance(snapshots, plans, batcher, &self.cursor)).await?;
            if changes != batcher.changes || !snapshots.agenda.pending().is_empty() {
                self.last_change = self.cx.now();
            }
        }
        if !plans.described.is_empty() {
            for live in std::mem::take(&mut plans.described) {
                adoption::adopt(plans, snapshots, &live);
            }
            snapshots.next_round = Some(self.cx.now());
            Box::pin(self.store_adopted()).await?;
        }
        let snapshots = &mut self.publisher.snapshots;
        self.catching_up.follow(self.cx, &self.cursor, snapshots, has_work).await?;
        Ok(ended)
    }

    fn has_no_other_work(&self) -> bool {
        self.is_at_target() && !self.publisher.snapshots.is_busy()
    }

    fn are_definitions_due(&self) -> bool {
        self.definitions.is_due(&self.cursor, self.has_no_other_work())
    }

    async fn check_definitions(&mut self) -> Result<(), Fault> {
        let is_last_work = self.has_no_other_work();
        let Publisher { plans, snapshots, .. } = &mut self.publisher;
        self.definitions
            .advance((plans, snapshots), &self.cursor.position.place, is_last_work)
            .await?;
        self.store_adopted().await
    }

    /// Has definitions that were adopted go with the batch, together with their marks.
    async fn store_adopted(&mut self) -> Result<(), Fault> {
        let Publisher { plans, snapshots, .. } = &mut self.publisher;
        snapshots.review_newcomers(RepairCause::Definition, plans).await?;
        if !plans.catalog.touched.is_empty() {
            self.publisher.review_indexes().await?;
        }
        self.publisher.store_changes();
        Ok(())
    }

    /// The marks go into the batch that has the position after the crash.
    async fn pass_crash(&mut self, stop: Fault) -> Result<(), Fault> {
        let (gap, before) = (Gap::in_run(self.cx, stop)?, self.cursor.position.clone());
        self.cursor = self.cx.source(|reply| SourceQuestion::PassCrash(before, reply)).await?;
        let Publisher { plans, batcher, snapshots, .. } = &mut self.publisher;
        batcher.checkpoint.forget_transactions();
        gap.mark(snapshots, plans);
        self.unfinished = None;
        self.publisher.store_changes();
        self.send(BatchEnd::Idle).await
    }

    fn bound_reached(&self) -> Option<Ended> {
        let (settings, snapshots) = (&self.cx.settings, &self.publisher.snapshots);
        let has_looked =
            || !snapshots.discovery.awaits_log() && !self.definitions.owes_first_round();
        let is_idle = || !snapshots.has_work() && has_looked();
        let is_done = || self.catching_up.is_idle(snapshots) && has_looked();
        // Only time in which the server was heard from counts as idle.
        let has_waited = |limit| self.last_event.saturating_sub(self.last_change) >= limit;
        if settings.ends_with_snapshot() && is_done() {
            Some(Ended::SnapshotDone)
        } else if self.is_at_target() && is_done() {
            Some(Ended::CaughtUp)
        } else if self.publisher.batcher.has_all_records() {
            Some(Ended::MaxRecords)
        } else if settings.bounds.max_wait.is_some_and(has_waited)
            && is_idle()
            && self.unfinished.is_none()
        {
            Some(Ended::MaxWait)
        } else {
            self.cx.interruption()
        }
    }

    fn is_at_target(&self) -> bool {
        self.catching_up.is_at_target(&self.cursor)
    }

    fn next_wait(&mut self) -> Wait {
        let Publisher { plans, snapshots, .. } = &self.publisher;
        let interval = if snapshots.awaits_log() { HURRIED_POLL } else { POLL_INTERVAL };
        self.at_end_since.take_if(|since| *since + interval <= self.cx.now());
        let held_until =
            self.at_end_since.map(|it| it + interval).max(snapshots.holds_stream_until());
        let until = self.records_due().unwrap_or(self.last_housekeeping + HOUSEKEEPING_INTERVAL);
        let others =
            [self.heartbeat_due(), snapshots.next_round, held_until, self.definitions.next_part()];
        let until = self.unpublished.all_due().map_or(until, |due| due.min(until));
        let most = if snapshots.has_view() { 1 } else { TRANSACTIONS_PER_RUN };
        Wait {
            until: others.into_iter().flatten().fold(until, Duration::min),
            log: held_until.is_none().then(|| (Rc::clone(&plans.interest), most)),
            piece_of: snapshots.piece_wanted(),
        }
    }

    async fn take_run(&mut self, run: Run) -> Result<Option<Ended>, Fault> {
        let changes = self.publisher.batcher.changes;
        self.unfinished = run.unfinished;
        for transaction in &run.transactions {
            if let Some(ended) = self.publish(transaction).await? {
                return Ok(Some(ended));
            }
            self.cursor.pass(transaction);
            let Publisher { ahead, plans, snapshots, batcher, .. } = &mut self.publisher;
            batcher.checkpoint.source_micros = Some(transaction.micros);
            ahead.pass_transaction((plans, snapshots), batcher).await?;
            if self.publisher.batcher.is_full() {
                self.send(BatchEnd::Full).await?;
            }
            if self.is_at_target() && self.are_definitions_due() {
                Box::pin(self.check_definitions()).await?;
            }
            if (self.publisher.batcher.has_all_records() || self.is_at_target())
                && let Some(ended @ (Ended::CaughtUp | Ended::MaxRecords)) = self.bound_reached()
            {
                return Ok(Some(ended));
            }
        }
        self.cursor = run.cursor;
        let end = match run.end {
            Err(stop) if stop.is(Symptom::Crashed) => {
                Box::pin(self.pass_crash(stop)).await.map(|()| RunEnd::More)
            }
            end => end,
        };
        let (end, now, batcher) = (end?, self.cx.now(), &self.publisher.batcher);
        self.last_event = now;
        if changes != batcher.changes {
            self.last_change = now;
        }
        match end {
            RunEnd::More => return Ok(None),
            RunEnd::NewTable(spelling, name) => {
                self.publisher.plans.add_interest(spelling, &name);
                return Ok(None);
            }
            RunEnd::NeedsRelated => {
                super::related::add_to_interest(&mut self.publisher.plans);
                return Ok(None);
            }
            RunEnd::Heartbeat => {
                self.was_idle |= batcher.oldest_record().is_none()
                    && batcher.last_sent <= self.began
                    && now > self.began + HOUSEKEEPING_INTERVAL;
            }
            RunEnd::EndOfLog => {
                self.at_end_since = Some(now);
                self.send(BatchEnd::Idle).await?;
            }
        }
        let batcher = &self.publisher.batcher;
        if !batcher.has_news() {
            self.cx.note(Note::EndOfLog(batcher.checkpoint.position.clone()));
        }
        Ok(None)
    }

    async fn publish(&mut self, transaction: &Arc<Transaction>) -> Result<Option<Ended>, Fault> {
        let Self { publisher, prepared, cursor: Cursor { position, .. }, .. } = self;
        let Publisher { plans, batcher, snapshots, .. } = publisher;
        if snapshots.view_holds(transaction) {
            let ended =
                Box::pin(snapshot::finish_view(snapshots, plans, batcher, position)).await?;
            if let Some(ended) = ended.or(batcher.has_all_records().then_some(Ended::MaxRecords)) {
                return Ok(Some(ended));
            }
        }
        let checkpoint = &mut publisher.batcher.checkpoint;
        match &transaction.ending {
            Ending::Commit => return publisher.publish(transaction, transaction, position).await,
            Ending::CommitPrepared(xid) => {
                publisher.snapshots.note_xa_commit(xid);
                return Box::pin(prepared.commit(xid, transaction, position, publisher)).await;
            }
            Ending::Prepare(xid) => {
                Box::pin(prepared.prepare(xid, transaction, checkpoint)).await?
            }
            Ending::RollBackPrepared(xid) => prepared.forget(xid, checkpoint),
        }
        Ok(None)
    }

    async fn send(&mut self, ends: BatchEnd) -> Result<(), Fault> {
        self.publisher.batcher.send(&self.cursor.position, ends).await
    }

    fn records_due(&self) -> Option<Duration> {
        let oldest = self.publisher.batcher.oldest_record()?;
        let is_paced = self.cx.config().kafka.delivery == Delivery::ExactlyOnce;
        let traffic = match self.publisher.batcher.is_trickle() {
            _ if self.unpublished.is_behind => Traffic::Behind,
            true if is_paced && self.unpublished.is_empty() => Traffic::Trickle,
            _ => Traffic::Current,
        };
        Some(pacing::records_due(oldest, self.last_event, traffic))
    }

    fn heartbeat_due(&self) -> Option<Duration> {
        Some(self.last_heartbeat.unwrap_or(self.began) + self.cx.config().records.heartbeat?)
    }

    async fn send_heartbeat(&mut self) -> Result<(), Fault> {
        self.last_heartbeat = Some(self.cx.now());
        let millis = self.cx.wall_time().as_millis() as u64;
        let heartbeat = Notice::heartbeat(&self.cx.config().kafka.topic_prefix, millis);
        self.publisher.notices.send(&heartbeat, &mut self.publisher.batcher).await
    }

    async fn keep_house(&mut self) -> Result<(), Fault> {
        let (cx, now) = (self.cx, self.cx.now());
        self.last_housekeeping = now;
        if now >= self.publisher.batcher.last_sent + HOUSEKEEPING_INTERVAL / 2 {
            self.store_if_due().await?;
            self.publisher.free_memory();
        }
        let Publisher { plans, batcher, snapshots, .. } = &mut self.publisher;
        batcher.topics.watch(batcher.changes);
        if now >= self.last_role_check + cx.config().mysql.timeout {
            self.last_role_check = now;
            cx.source(SourceQuestion::RequireLogging).await?;
        }
        if now >= self.last_retention_check + RETENTION_INTERVAL {
            self.last_retention_check = now;
            cx.order(Order::ReadRetention);
        }
        snapshots.discovery.list_tables_if_due(&snapshots.agenda).await;
        cx.order(Order::HangUpSource);
        for posted in cx.sink(SinkQuestion::Requests).await? {
            snapshots.take_request(posted, plans);
        }
        snapshots.read_signal_topic(false, plans).await?;
        snapshots.review_newcomers(RepairCause::Capture, plans).await?;
        Indexing { snapshots, plans, batcher }.keep_house(&self.cursor.position).await?;
        snapshot::stop_idle_readers(snapshots);
        // A run that is to end by itself has one audit at most.
        if !cx.settings.bounds.until_caught_up {
            self.audit_if_due();
        }
        self.publisher.store_changes();
        Ok(())
    }

    /// For a stream that has sent no batch for a while.
    async fn store_if_due(&mut self) -> Result<(), Fault> {
        let batcher = &self.publisher.batcher;
        let (sent, position) = (&batcher.checkpoint.position, &self.cursor.position);
        let (last, now) = ((sent, batcher.last_sent), (position, self.cx.now()));
        // An attempt's first commit shows that the failures before it have ended.
        if batcher.has_news()
            || batcher.has_passed_rows
            || batcher.last_sent <= self.began
            || self.idle_position.is_due(last, now, self.unpublished.is_behind)
        {
            return self.send(BatchEnd::Idle).await;
        }
        if let Some(micros) = batcher.checkpoint.source_micros.filter(|_| sent != position) {
            self.cx.note(Note::NothingUntil(sent.clone(), micros));
        }
        Ok(())
    }

    fn audit_if_due(&mut self) {
        let Publisher { plans, batcher, snapshots, .. } = &mut self.publisher;
        let (now, last) = (self.cx.wall_time(), &mut batcher.checkpoint.last_audit);
        let is_due =
            |every| last.is_none_or(|last| now.abs_diff(Duration::from_millis(last)) >= every);
        if self.cx.config().repair.audit_every.is_some_and(is_due)
            && self.cx.settings.repairs()
            && snapshots.agenda.audits().is_empty()
        {
            *last = Some(now.as_millis() as u64);
            snapshots.audit(plans);
        }
    }
}
