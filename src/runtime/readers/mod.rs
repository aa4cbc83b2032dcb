//! A snapshot's readers, as the pipeline's thread sees them.

mod held;
mod pool;
mod reader;
mod rows;
mod shared;
mod view;

use std::collections::HashMap;
use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio::sync::mpsc;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::engine::News;
use crate::engine::read::{Chunk, ReaderNews, Task};
use crate::metrics::Metrics;
use crate::model::Fault;
use crate::mysql::{Server, SpoolSettings};
use crate::threads::crashed;
use pool::{Pool, READER};
use shared::{FromReader, Scanned, Shared, View};

/// Dropping it ends the threads, in the middle of a query if need be.
pub(super) struct Readers {
    pool: Arc<Pool>,
    threads: usize,
    messages: mpsc::UnboundedReceiver<FromReader>,
    /// Those that were received and not yet handed on.
    reports: Vec<ReaderNews>,
    /// By task.
    scans: HashMap<u64, Box<Scanned>>,
    views: HashMap<u64, View>,
    _abandon: DropGuard,
}

impl Readers {
    pub(super) fn new(server: Server, spool: SpoolSettings, metrics: Arc<Metrics>) -> Self {
        let ((queue, tasks), (sender, messages)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let (shared, abandon) =
            (Shared { server, metrics, spool, messages: sender }, CancellationToken::new());
        let _abandon = abandon.clone().drop_guard();
        let pool =
            Arc::new(Pool { shared, at_work: 0.into(), queue, tasks: tasks.into(), abandon });
        let (threads, reports, scans, views) = Default::default();
        Self { pool, threads, messages, reports, scans, views, _abandon }
    }

    pub(super) fn give(&mut self, task: Task, threads: usize) {
        while self.threads < threads {
            let (pool, span) = (Arc::clone(&self.pool), tracing::Span::current());
            pool.at_work.fetch_add(1, Ordering::Relaxed);
            let thread = std::thread::Builder::new().name("snapshot".into());
            if let Err(error) = thread.spawn(move || span.in_scope(|| pool.work())) {
                self.pool
                    .shared
                    .send(FromReader::ReaderNews(ReaderNews::Failed(Fault::no_thread(error))));
            }
            self.threads += 1;
        }
        let _ = self.pool.queue.send(task);
    }

    pub(super) fn read_view(&mut self, task: u64) {
        let read = self.views.get_mut(&task).and_then(|view| view.read.take());
        read.into_iter().for_each(|read| _ = read.send(()));
    }

    pub(super) fn discard(&mut self, task: u64) {
        self.scans.remove(&task);
        self.views.remove(&task);
    }

    pub(super) fn scanned_rows(
        &mut self,
        task: u64,
        limit: usize,
        last_hash: u128,
    ) -> Result<(Chunk, Option<u128>), Fault> {
        let (plan, place, held) =
            &mut **self.scans.get_mut(&task).ok_or_else(|| crashed(READER))?;
        rows::fill_from_held(&mut plan.writer(place, rows::wall_time()), held, limit, last_hash)
    }

    /// Resolves with a piece of that task's view, or when there may be a report. Cancel-safe.
    pub(super) async fn news(&mut self, piece_of: Option<u64>) -> News {
        let piece = async {
            let Some(task) = piece_of else { return pending().await };
            let Some(view) = self.views.get_mut(&task) else { return Err(crashed(READER)) };
            view.pieces.recv().await.unwrap_or_else(|| Err(crashed(READER)))
        };
        tokio::select! {
            biased;
            piece = piece => News { piece: Some(piece), ..News::default() },
            Some(message) = self.messages.recv() => {
                self.take(message);
                News::default()
            }
        }
    }

    /// Adds all that has come by now, so that a busy stream starves no reader.
    pub(super) fn take_news(&mut self, piece_of: Option<u64>, into: &mut News) {
        while let Ok(message) = self.messages.try_recv() {
            self.take(message);
        }
        into.reports.append(&mut self.reports);
        let view = piece_of.and_then(|task| self.views.get_mut(&task));
        into.piece = into.piece.take().or_else(|| view?.pieces.try_recv().ok());
    }

    fn take(&mut self, message: FromReader) {
        match message {
            FromReader::ReaderNews(report) => self.reports.push(report),
            FromReader::Scanned(task, rows) => _ = self.scans.insert(task, rows),
            FromReader::View(task, view) => _ = self.views.insert(task, view),
        }
    }
}
