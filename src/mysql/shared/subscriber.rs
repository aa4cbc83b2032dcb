//! A pipeline's side of a shared log: it subscribes, waits for its queue, and subscribes again when
//! it was dropped.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use super::feed::Reopening;
use super::inbox::Inbox;
use super::locks::HeldLock;
use super::narrowing::narrow;
use super::reader::SharedLog;
use super::routes::{Scope, Spelling, SubscriberId};
use crate::binlog::{Cursor, Interest, Related, Run, RunEnd, Transaction};
use crate::config::TableFilter;
use crate::model::{Fault, Place};
use crate::threads::{Running, begin_blocking, spawn_here};

/// How often a subscriber learns of transactions that are nothing to it. It is a little less than a
/// second, so that the engine's own round comes first and no other waking is needed.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(900);
const LONGEST_WAIT: Duration = Duration::from_millis(1200);
/// For so long, a position that was held against the server's log counts as in it.
const CHECK_HOLDS_FOR: Duration = Duration::from_secs(5);

/// Where a transaction starts, and the tables that it is to be narrowed to.
type Task = (Place, Vec<Spelling>);

pub(super) struct Subscriber {
    pub log: Arc<SharedLog>,
    pub inbox: Inbox,
    /// With what its scope has beyond the filter.
    id: Option<(SubscriberId, Arc<Related>)>,
    has_news: Arc<Notify>,
    /// When its position was last held against the log, if it has not subscribed since.
    checked: Option<Instant>,
    check: Option<Running<Result<Instant, Fault>>>,
    narrowing: Option<(Task, Running<Result<Transaction, Fault>>)>,
    last_progress: Instant,
    _lock: HeldLock,
}

impl Subscriber {
    pub(super) fn new(
        log: Arc<SharedLog>,
        cursor: Cursor,
        lock: HeldLock,
        checked: Option<Instant>,
    ) -> Self {
        Self {
            log,
            inbox: Inbox::new(cursor),
            id: None,
            has_news: Arc::default(),
            checked,
            check: None,
            narrowing: None,
            last_progress: Instant::now(),
            _lock: lock,
        }
    }

    /// The pipeline is told at once when the log is read up to the `awaited` place. Cancel-safe.
    pub(super) async fn next_run(
        &mut self,
        (interest, most): (&Interest, usize),
        awaited: Option<&Place>,
        (reopening, filter): (&Rc<Reopening>, &Arc<TableFilter>),
    ) -> Result<Run, Fault> {
        let Some(related) = &interest.related else {
            return Ok(self.inbox.run_of(Vec::new(), Ok(RunEnd::NeedsRelated)));
        };
        let covers = |scope: &Arc<Related>| Arc::ptr_eq(scope, related) || scope.covers(related);
        match &mut self.id {
            Some((_, scope)) if covers(scope) => {}
            _ => self.unsubscribe(),
        }
        loop {
            let mut narrowed = None;
            if let Some((_, narrowing)) = &mut self.narrowing {
                let outcome = narrowing.await.flatten();
                narrowed = self.narrowing.take().map(|(task, _)| (task, outcome));
            }
            if let Some(run) = self.run_at_hand(interest, most, narrowed) {
                return Ok(run);
            }
            if self.narrowing.is_some() {
                continue;
            }
            let id = match &self.id {
                Some((id, _)) => *id,
                None => Box::pin(self.subscribe(related, reopening, filter)).await?,
            };
            let (now, items) = (Instant::now(), &mut self.inbox.items);
            let is_due = now >= self.last_progress + PROGRESS_INTERVAL;
            if !self.log.change(|it| it.take(id, (is_due, awaited), items, now)) {
                tracing::info!("fell behind the shared binlog reader, and catches up apart");
                self.unsubscribe();
            } else if items.is_empty() {
                let _ = tokio::time::timeout(LONGEST_WAIT, self.has_news.notified()).await;
            } else if is_due {
                self.last_progress = now;
            }
        }
    }

    /// The interest may have changed since `narrowed` was begun.
    fn run_at_hand(
        &mut self,
        interest: &Interest,
        most: usize,
        mut narrowed: Option<(Task, Result<Transaction, Fault>)>,
    ) -> Option<Run> {
        let Self { log, inbox, narrowing, .. } = self;
        inbox.next_run(interest, most, &mut |whole, wanted: Vec<Spelling>| {
            let task = (whole.start.clone(), wanted);
            if let Some((_, outcome)) = narrowed.take().filter(|(done, _)| *done == task) {
                return Some(outcome);
            }
            let tables = task.1.clone();
            let (is_on_disk, whole, spool) =
                (whole.spill.is_some(), Arc::clone(whole), log.spool.clone());
            let work = move || narrow(&whole, tables, &spool);
            if !is_on_disk {
                return Some(work());
            }
            begin_blocking(work).map(|it| *narrowing = Some((task, it))).err().map(Err)
        })
    }

    async fn subscribe(
        &mut self,
        related: &Arc<Related>,
        reopening: &Rc<Reopening>,
        filter: &Arc<TableFilter>,
    ) -> Result<SubscriberId, Fault> {
        // No connection of its own was open, whose end would have told of a restart or a purge.
        while self.checked.is_none_or(|at| at.elapsed() > CHECK_HOLDS_FOR) {
            let check = self.check.get_or_insert_with(|| {
                let (reopening, from) = (Rc::clone(reopening), self.inbox.cursor.position.clone());
                spawn_here(async move { reopening.check(&from).await.map(|()| Instant::now()) })
            });
            let outcome = check.await.flatten();
            self.check = None;
            self.checked = Some(outcome?);
        }
        self.checked = None;
        let cursor = reopening.cursor_at(self.inbox.cursor.position.clone());
        self.inbox = Inbox::new(cursor.clone());
        let (dialect, filter, beyond) =
            (self.log.server.dialect(), Arc::clone(filter), Arc::clone(related));
        let scope: Scope = Box::new(move |name| {
            filter.matches(name, dialect.ignores_case())
                || beyond.may_have(|| dialect.fold(name.clone()))
        });
        let (wishes, has_news) = ((scope, reopening.patience), Arc::clone(&self.has_news));
        let id = self.log.change(|it| it.subscribe(cursor, wishes, has_news, Instant::now()));
        self.id = Some((id, Arc::clone(related)));
        Ok(id)
    }

    pub(super) fn unsubscribe(&mut self) {
        if let Some((id, _)) = self.id.take() {
            self.log.change(|it| it.unsubscribe(id));
            self.inbox.items.clear();
            self.narrowing = None;
        }
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        self.unsubscribe();
    }
}
