//! A snapshot's readers, as the pipeline sees them.
//!
//! `pool` runs a `reader` for each connection, as a task beside the pipeline, when `turns` lets it.
//! They take jobs from the `queue`, and leave those aside whose table is `locked`. Their `rows` are
//! decoded and encoded on the process's pool.

mod chunks;
mod describing;
mod held;
mod locked;
mod pool;
mod queue;
mod reader;
mod rows;
mod shared;
mod turns;
mod view;

use std::collections::HashMap;
use std::future::pending;
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::mpsc;
use tokio_util::sync::DropGuard;

use crate::engine::News;
use crate::engine::read::{Chunk, ReaderNews, Task};
use crate::metrics::Metrics;
use crate::model::Fault;
use crate::mysql::{Server, SpoolSettings};
use crate::threads::{crashed, on_pool};
use pool::Pool;
use shared::{FromReader, READER, Scanned, Shared, View};

/// Dropping it ends the readers, in the middle of a query if need be.
pub(super) struct Readers {
    pool: Rc<Pool>,
    messages: mpsc::UnboundedReceiver<FromReader>,
    /// Those that were received and not yet handed on.
    reports: Vec<ReaderNews>,
    /// By task.
    scans: HashMap<u64, Box<Scanned>>,
    views: HashMap<u64, View>,
    _abandon: DropGuard,
}

impl Readers {
    /// `share` is how many readers all pipelines of its account may have.
    pub(super) fn new(
        (server, share): (Server, Option<usize>),
        spool: SpoolSettings,
        metrics: Arc<Metrics>,
    ) -> Self {
        let (sender, messages) = mpsc::unbounded_channel();
        let shared = Shared::new(server, metrics, spool, sender);
        let _abandon = shared.abandon.clone().drop_guard();
        let (reports, scans, views) = Default::default();
        Self { pool: Rc::new(Pool::new(shared, share)), messages, reports, scans, views, _abandon }
    }

    pub(super) fn give(&mut self, task: Task, readers: usize) {
        self.pool.give(task, readers);
    }

    pub(super) fn read_view(&mut self, task: u64) {
        let read = self.views.get_mut(&task).and_then(|view| view.read.take());
        read.into_iter().for_each(|read| _ = read.send(()));
    }

    pub(super) fn discard(&mut self, task: u64) {
        self.scans.remove(&task);
        self.views.remove(&task);
    }

    pub(super) async fn scanned_rows(
        &mut self,
        task: u64,
        limit: usize,
        last_hash: u128,
    ) -> Result<(Chunk, Option<u128>), Fault> {
        let mut scanned = self.scans.remove(&task).ok_or_else(|| crashed(READER))?;
        let fill = move || {
            let (plan, place, held) = &mut *scanned;
            (rows::fill_from_held(plan, place, held, (limit, last_hash)), scanned)
        };
        let (filled, scanned) = on_pool(fill)?.await?;
        self.scans.insert(task, scanned);
        filled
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
