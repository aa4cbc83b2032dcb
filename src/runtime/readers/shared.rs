//! What the readers have in common, and what they tell the pipeline's thread.

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};

use super::held::HeldRows;
use crate::engine::read::{Chunk, ReadPlan, ReaderNews};
use crate::metrics::Metrics;
use crate::model::{Fault, Place};
use crate::mysql::{Server, SpoolSettings};

pub(super) struct Shared {
    pub server: Server,
    pub metrics: Arc<Metrics>,
    pub spool: SpoolSettings,
    pub messages: mpsc::UnboundedSender<FromReader>,
}

/// What a task leaves open comes before its report.
#[expect(clippy::large_enum_variant, reason = "the large one is the usual one")]
pub(super) enum FromReader {
    ReaderNews(ReaderNews),
    Scanned(u64, Box<Scanned>),
    View(u64, View),
}

/// The rows of a full scan, with the place at which its task was opened.
pub(super) type Scanned = (Arc<ReadPlan>, Place, HeldRows);

/// Dropping it closes the view.
pub(super) struct View {
    pub read: Option<oneshot::Sender<()>>,
    /// `None` follows the last piece.
    pub pieces: mpsc::Receiver<Result<Option<Chunk>, Fault>>,
}

impl Shared {
    pub(super) fn send(&self, message: FromReader) {
        let _ = self.messages.send(message);
    }
}
