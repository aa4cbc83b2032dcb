//! The threads that do a snapshot's tasks, each with a connection of its own.
//!
//! Where connections are few, a reader that gets none stands back while another is at work, and one
//! that has nothing to do gives its own to whoever waits for one.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::sync::{Mutex, mpsc};
use tokio_util::sync::CancellationToken;

use super::reader::Reader;
use super::shared::{FromReader, Shared};
use crate::engine::read::{ReaderNews, Task};
use crate::model::{Fault, Symptom, Warning};
use crate::mysql::{ConnectionDemand, Scanner};
use crate::threads::{block_on, crashed};

pub(super) const READER: &str = "a thread that reads the snapshot";
/// How long a reader that got no connection leaves the work to the others.
const STANDING_BACK: Duration = Duration::from_secs(30);

pub(super) struct Pool {
    pub shared: Shared,
    /// How many readers take tasks. Never none, once there was one.
    pub at_work: AtomicUsize,
    pub queue: mpsc::UnboundedSender<Task>,
    pub tasks: Mutex<mpsc::UnboundedReceiver<Task>>,
    pub abandon: CancellationToken,
}

/// A reader's connection, between two tasks.
struct Kept {
    scanner: Scanner,
    demand: ConnectionDemand,
    /// As in the task that it logged in for.
    grants: u64,
}

impl Pool {
    /// What each thread runs.
    pub(super) fn work(&self) {
        let serve = std::panic::AssertUnwindSafe(|| block_on(self.serve()));
        let served = std::panic::catch_unwind(serve).unwrap_or_else(|_| Err(crashed(READER)));
        if let Err(fault) = served.and_then(|served| served) {
            self.shared.send(FromReader::ReaderNews(ReaderNews::Failed(fault)));
        }
    }

    async fn serve(&self) -> Result<(), Fault> {
        let mut kept: Option<Kept> = None;
        loop {
            let is_wanted = OptionFuture::from(kept.as_mut().map(|it| it.demand.arises()));
            let next = tokio::select! {
                biased;
                () = self.abandon.cancelled() => None,
                task = async { self.tasks.lock().await.recv().await } => task,
                Some(()) = is_wanted => None,
            };
            let is_of_no_use =
                |it: &mut Kept| next.as_ref().is_none_or(|task| task.grants != it.grants);
            if let Some(session) = kept.take_if(is_of_no_use) {
                session.scanner.close().await;
            }
            if let Some(task) = next {
                self.abandon
                    .run_until_cancelled(self.perform(task, &mut kept))
                    .await
                    .transpose()?;
            } else if self.abandon.is_cancelled() {
                return Ok(());
            }
        }
    }

    /// Leaves the session in its place only if it can take another query.
    async fn perform(&self, task: Task, kept: &mut Option<Kept>) -> Result<(), Fault> {
        let (id, grants) = (task.id, task.grants);
        let Kept { scanner, demand, .. } = match kept.take() {
            Some(session) => session,
            None => match self.connect(grants).await {
                Err(fault) if fault.is(Symptom::NoConnection) && self.leaves_others_at_work() => {
                    let _ = self.queue.send(task);
                    self.stand_back(fault).await;
                    return Ok(());
                }
                Err(fault) if fault.is(Symptom::NoConnection) => {
                    self.shared.server.wait_for_connection(|| self.connect(grants)).await?
                }
                connected => connected?,
            },
        };
        let mut reader = Reader { shared: &self.shared, scanner, is_spent: false };
        let Some(outcome) = reader.perform(task).await.transpose() else {
            *kept = (!reader.is_spent).then_some(Kept { scanner: reader.scanner, demand, grants });
            return Ok(());
        };
        let end = if outcome.is_ok() && !reader.is_spent {
            let session = kept.insert(Kept { scanner: reader.scanner, demand, grants });
            session.scanner.end_of_log().await?
        } else {
            drop(reader);
            let mut other =
                self.shared.server.wait_for_connection(|| self.shared.server.connect()).await?;
            let end = self.shared.server.end_of_log(&mut other).await?;
            other.close().await;
            end
        };
        self.shared.send(FromReader::ReaderNews(ReaderNews::Done(id, Box::new(end), outcome)));
        Ok(())
    }

    async fn stand_back(&self, fault: Fault) {
        self.shared.metrics.warn_once(Warning::ServerSetting, "snapshot readers", || {
            fault.within("the snapshot goes on with fewer readers than [snapshot] readers")
        });
        tokio::time::sleep(STANDING_BACK).await;
        self.at_work.fetch_add(1, Ordering::Relaxed);
    }

    fn leaves_others_at_work(&self) -> bool {
        let one_fewer = |count: usize| (count > 1).then(|| count - 1);
        self.at_work.fetch_update(Ordering::Relaxed, Ordering::Relaxed, one_fewer).is_ok()
    }

    async fn connect(&self, grants: u64) -> Result<Kept, Fault> {
        let scanner = Scanner::open(&self.shared.server, self.shared.spool.clone()).await?;
        if !scanner.locking_clause().is_empty() {
            self.shared.metrics.warn_once(Warning::ServerSetting, "snapshot locks", || {
                self.shared.server.endpoint.refusal(
                    "the snapshot reads each chunk LOCK IN SHARE MODE, so writers may wait for one: \
                     gtid_mode is not ON and performance_schema.threads cannot be read, and nothing else \
                     shows when a commit has become visible",
                    "turn on gtid_mode, or turn on performance_schema and grant the account SELECT on it",
                )
            });
        }
        Ok(Kept { scanner, demand: self.shared.server.watch_connection_demand(), grants })
    }
}
