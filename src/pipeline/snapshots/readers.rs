//! The threads that do a snapshot's tasks, each with a connection of its own.

use std::sync::Arc;

use tokio::sync::{Mutex, mpsc};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::tasks::{Outcome, Reader, Task};
use crate::metrics::{Metrics, Warning};
use crate::model::{Fault, KeyLiterals, Position};
use crate::mysql::{Scanner, Server, SpoolSettings};
use crate::pipeline::source::spool_settings;
use crate::pipeline::{Job, block_on};

/// The numbers are those of tasks.
pub(super) enum Report {
    /// The chunk ends at this key, before its range does.
    Boundary(u64, KeyLiterals),
    /// With the end of the log after the reading. A failure comes with it too, because DDL that
    /// the stream has yet to meet may be the reason.
    Landed(u64, Box<Position>, Result<Outcome, Fault>),
    /// Not even the end of the log can be read.
    Lost(Fault),
}

pub(super) struct Shared {
    pub server: Server,
    pub metrics: Arc<Metrics>,
    spool: SpoolSettings,
    tasks: Mutex<mpsc::UnboundedReceiver<Task>>,
    reports: mpsc::UnboundedSender<Report>,
    abandon: CancellationToken,
}

/// Dropping it ends the threads, in the middle of a query if need be.
pub(super) struct Readers {
    shared: Arc<Shared>,
    threads: usize,
    tasks: mpsc::UnboundedSender<Task>,
    reports: mpsc::UnboundedReceiver<Report>,
    _abandon: DropGuard,
}

impl Readers {
    pub(super) fn new(job: &Job, server: &Server) -> Self {
        let ((tasks, queue), (report, reports)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let abandon = CancellationToken::new();
        let shared = Arc::new(Shared {
            server: server.clone(),
            metrics: Arc::clone(&job.metrics),
            spool: spool_settings(&job.config),
            tasks: Mutex::new(queue),
            reports: report,
            abandon: abandon.clone(),
        });
        Self { shared, threads: 0, tasks, reports, _abandon: abandon.drop_guard() }
    }

    pub(super) fn grow_to(&mut self, threads: usize) -> Result<(), Fault> {
        while self.threads < threads {
            let (shared, span) = (Arc::clone(&self.shared), tracing::Span::current());
            let thread = std::thread::Builder::new().name("snapshot".into());
            thread.spawn(move || span.in_scope(|| shared.work())).map_err(Fault::no_thread)?;
            self.threads += 1;
        }
        Ok(())
    }

    pub(super) fn give(&self, task: Task) {
        let _ = self.tasks.send(task);
    }

    /// Cancel-safe.
    pub(super) async fn report(&mut self) -> Report {
        self.reports.recv().await.unwrap_or_else(|| Report::Lost(crashed()))
    }

    pub(super) fn ready_report(&mut self) -> Option<Report> {
        self.reports.try_recv().ok()
    }
}

impl Shared {
    pub(super) fn report(&self, report: Report) {
        let _ = self.reports.send(report);
    }

    fn work(&self) {
        let serve = std::panic::AssertUnwindSafe(|| block_on(self.serve()));
        let served = std::panic::catch_unwind(serve).unwrap_or_else(|_| Err(crashed()));
        if let Err(fault) = served.and_then(|served| served) {
            self.report(Report::Lost(fault));
        }
    }

    async fn serve(&self) -> Result<(), Fault> {
        let mut scanner = None;
        loop {
            let next = async { self.tasks.lock().await.recv().await };
            let Some(task) = self.abandon.run_until_cancelled(next).await.flatten() else {
                if let Some(scanner) = scanner {
                    Scanner::close(scanner).await;
                }
                return Ok(());
            };
            let done = self.abandon.run_until_cancelled(self.perform(task, &mut scanner)).await;
            if done.transpose()?.is_none() {
                return Ok(());
            }
        }
    }

    /// Leaves the scanner in its place only if it can take another query.
    async fn perform(&self, task: Task, kept: &mut Option<Scanner>) -> Result<(), Fault> {
        let scanner = match kept.take() {
            Some(scanner) => scanner,
            None => self.connect().await?,
        };
        let id = task.id;
        let mut reader = Reader { shared: self, scanner, is_spent: false };
        let Some(outcome) = reader.perform(task).await.transpose() else {
            *kept = (!reader.is_spent).then_some(reader.scanner);
            return Ok(());
        };
        if outcome.is_ok() && !reader.is_spent {
            let end = kept.insert(reader.scanner).end_of_log().await?;
            self.report(Report::Landed(id, Box::new(end), outcome));
            return Ok(());
        }
        drop(reader);
        let mut other = self.server.connect().await?;
        self.report(Report::Landed(
            id,
            Box::new(self.server.end_of_log(&mut other).await?),
            outcome,
        ));
        other.close().await;
        Ok(())
    }

    async fn connect(&self) -> Result<Scanner, Fault> {
        let scanner = Scanner::open(&self.server, self.spool.clone()).await?;
        if !scanner.locking_clause().is_empty() {
            self.metrics.warn_once(Warning::ServerSetting, "snapshot locks", || {
                self.server.endpoint.refusal(
                    "the snapshot reads each chunk LOCK IN SHARE MODE, so writers may wait for one: \
                     gtid_mode is not ON and performance_schema.threads cannot be read, and nothing else \
                     shows when a commit has become visible",
                    "turn on gtid_mode, or turn on performance_schema and grant the account SELECT on it",
                )
            });
        }
        Ok(scanner)
    }
}

pub(super) fn crashed() -> Fault {
    Fault::refused(
        "a thread that reads the snapshot has crashed",
        "start again, and report this as a bug",
    )
}
