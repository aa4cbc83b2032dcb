//! Gives a pipeline the log: from a connection of its own while it is alone, and else from a shared
//! one. It changes over between two runs.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::answers::Answers;
use super::subscriber::Subscriber;
use super::{Borrower, Peer, Peers};
use crate::binlog::{Cursor, Interest, Run, RunEnd, Transaction};
use crate::config::{Pipeline, TableFilter};
use crate::identity::Identity;
use crate::model::{Fault, Place, Position};
use crate::mysql::{Log, Reading, Server, SpoolSettings, continue_from};
use crate::threads::{Running, spawn_here};

/// The last pipeline stays a subscriber for so long, since the others may be about to come back.
const ALONE_AFTER: Duration = Duration::from_secs(5);
/// An engine waits for only a few ends of the log at a time.
const MOST_AWAITED: usize = 4;

pub(crate) struct Feed {
    source: Source,
    /// Absent for a side reader.
    sharing: Option<Sharing>,
}

enum Source {
    Own(Box<Log>),
    Shared(Box<Subscriber>),
}

struct Sharing {
    reopening: Rc<Reopening>,
    filter: Arc<TableFilter>,
    /// The ends of the log that the engine has asked for and not reached. The earliest is first.
    awaited: Vec<Place>,
    alone_since: Option<Instant>,
    own_log: Option<Running<Result<Log, Fault>>>,
}

/// What it takes to read on from elsewhere in the middle of an attempt.
pub(super) struct Reopening {
    peers: Arc<Peers>,
    server: Server,
    identity: Identity,
    pub patience: u32,
}

impl Feed {
    /// `peer` is absent for a side reader. `awaited` is an end of the log that was asked for.
    pub(crate) async fn open(
        (config, peer): (&Pipeline, Option<&Peer>),
        server: &Server,
        (from, patience): (Position, u32),
        awaited: Option<Place>,
    ) -> Result<Self, Fault> {
        let Some(Peer(peers)) = peer else {
            let mut log =
                Log::open(server, Reading::Aside, from, SpoolSettings::of(config)).await?;
            log.multiply_patience(patience);
            return Ok(Self { source: Source::Own(log.into()), sharing: None });
        };
        let (peers, server, identity) =
            (Arc::clone(peers), server.clone(), config.identity.clone());
        let reopening = Rc::new(Reopening { peers, server, identity, patience });
        let source = if reopening.peers.are_several() {
            let subscriber = reopening.subscriber(from, Some(Instant::now()))?;
            reopening.peers.log_of(&reopening.server)?.locks.await_holding(&config.identity).await;
            Source::Shared(subscriber)
        } else {
            Source::Own(reopening.own_log(from).await?.into())
        };
        reopening.peers.feeds.fetch_add(1, Ordering::Relaxed);
        let (filter, awaited) = (Arc::new(config.capture.filter.clone()), Vec::from_iter(awaited));
        let sharing = Sharing { reopening, filter, awaited, alone_since: None, own_log: None };
        Ok(Self { source, sharing: Some(sharing) })
    }

    pub(crate) fn cursor(&self) -> Cursor {
        match &self.source {
            Source::Own(log) => log.cursor(),
            Source::Shared(subscriber) => subscriber.inbox.cursor.clone(),
        }
    }

    /// Those that it has in common with other pipelines.
    pub(crate) fn answers(&self) -> Option<Arc<Answers>> {
        match &self.source {
            Source::Own(_) => None,
            Source::Shared(subscriber) => Some(Arc::clone(&subscriber.log.answers)),
        }
    }

    /// Has the pipeline told at once when the log is read up to there.
    pub(crate) fn expect(&mut self, end: &Place) {
        if let Some(Sharing { awaited, .. }) = &mut self.sharing {
            awaited.drain(..awaited.len().saturating_sub(MOST_AWAITED - 1));
            awaited.push(end.clone());
        }
    }

    /// Whether a side reader has found the end of the log.
    pub(crate) fn has_ended(&self) -> bool {
        matches!(&self.source, Source::Own(log) if log.has_ended())
    }

    pub(crate) async fn reopen(&mut self) -> Result<(), Fault> {
        match &mut self.source {
            Source::Own(log) => log.reopen().await,
            Source::Shared(_) => Ok(()),
        }
    }

    pub(crate) fn run_of(
        &self,
        transactions: Vec<Arc<Transaction>>,
        end: Result<RunEnd, Fault>,
    ) -> Run {
        match &self.source {
            Source::Own(log) => log.run_of(transactions, end),
            Source::Shared(subscriber) => subscriber.inbox.run_of(transactions, end),
        }
    }

    /// As [`Log::next_run`]. `is_hurried` says that the pipeline needs to know of each step, as a
    /// snapshot does. Cancel-safe.
    pub(crate) async fn next_run(
        &mut self,
        interest: &Interest,
        most: usize,
        is_hurried: bool,
    ) -> Run {
        loop {
            let has_company = self.sharing.as_ref().is_some_and(Sharing::has_company);
            let outcome = match &mut self.source {
                Source::Own(log) if !has_company => return log.next_run(interest, most).await,
                _ => Box::pin(self.next_shared_run((interest, most), is_hurried)).await,
            };
            match outcome {
                Ok(Some(run)) => return run,
                Ok(None) => {}
                Err(fault) => return self.run_of(Vec::new(), Err(fault)),
            }
        }
    }

    /// `None` if it has changed over instead.
    async fn next_shared_run(
        &mut self,
        wanted: (&Interest, usize),
        is_hurried: bool,
    ) -> Result<Option<Run>, Fault> {
        let Some(sharing) = &mut self.sharing else { return Ok(None) };
        let subscriber = match &mut self.source {
            Source::Shared(subscriber) => subscriber,
            Source::Own(log) => {
                let from = log.position().clone();
                self.source = Source::Shared(sharing.reopening.subscriber(from, None)?);
                return Ok(None);
            }
        };
        if sharing.own_log.is_none() && sharing.has_long_been_alone() {
            subscriber.unsubscribe();
            let (reopening, from) =
                (Rc::clone(&sharing.reopening), subscriber.inbox.cursor.position.clone());
            sharing.own_log = Some(spawn_here(async move {
                reopening.check(&from).await?;
                reopening.own_log(from).await
            }));
        }
        if let Some(own_log) = &mut sharing.own_log {
            let outcome = own_log.await.flatten();
            (sharing.own_log, sharing.alone_since) = (None, None);
            self.source = Source::Own(outcome?.into());
            return Ok(None);
        }
        let read_up_to = &subscriber.inbox.cursor.read_up_to;
        sharing.awaited.retain(|end| read_up_to.is_before(end));
        let anywhere = is_hurried.then(|| read_up_to.clone());
        let awaited = anywhere.as_ref().or(sharing.awaited.first());
        subscriber.next_run(wanted, awaited, (&sharing.reopening, &sharing.filter)).await.map(Some)
    }
}

impl Sharing {
    #[inline]
    fn has_company(&self) -> bool {
        self.reopening.peers.feeds.load(Ordering::Relaxed) > 1
    }

    fn has_long_been_alone(&mut self) -> bool {
        if self.has_company() {
            self.alone_since = None;
            return false;
        }
        self.alone_since.get_or_insert_with(Instant::now).elapsed() >= ALONE_AFTER
    }
}

impl Drop for Sharing {
    fn drop(&mut self) {
        self.reopening.peers.feeds.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Reopening {
    pub(super) fn cursor_at(&self, from: Position) -> Cursor {
        Log::cursor_at(&self.server, &Reading::Shared, from)
    }

    /// Fails unless the log goes on from the position as it is. What to do about a gap is decided
    /// at the start of an attempt, so the fault is one to retry on.
    pub(super) async fn check(&self, from: &Position) -> Result<(), Fault> {
        const FIX: &str = "nothing yet: the next try looks at the log again";
        let mut borrower = Borrower::new(Arc::clone(&self.peers));
        let mut connection = borrower.borrow(&self.server, true).await?;
        let found = continue_from(&self.server, &mut connection, from).await;
        borrower.give_back(&self.server, connection).await;
        let (found, _) = found.map_err(|fault| Fault::unavailable(fault.what, FIX))?;
        let is_same = (&found.place, &found.gtids, &found.evidence.crash_before)
            == (&from.place, &from.gtids, &from.evidence.crash_before);
        let what = || format!("{}: its log has changed after {from}", self.server.endpoint);
        is_same.then_some(()).ok_or_else(|| Fault::unavailable(what(), FIX))
    }

    async fn own_log(&self, from: Position) -> Result<Log, Fault> {
        let (reading, spool) =
            (Reading::AsReplica(self.identity.clone()), self.peers.spool.clone());
        let mut log = Log::open(&self.server, reading, from, spool).await?;
        log.multiply_patience(self.patience);
        Ok(log)
    }

    fn subscriber(
        &self,
        from: Position,
        checked: Option<Instant>,
    ) -> Result<Box<Subscriber>, Fault> {
        let log = self.peers.log_of(&self.server)?;
        let lock = log.locks.hold(&self.identity);
        Ok(Box::new(Subscriber::new(log, self.cursor_at(from), lock, checked)))
    }
}
