//! What the readers have in common, and what they tell the pipeline.

use std::panic::AssertUnwindSafe;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::FutureExt;
use tokio::sync::{Mutex, Semaphore, mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::held::HeldRows;
use crate::engine::read::{Chunk, Outcome, ReadPlan, ReaderNews};
use crate::metrics::Metrics;
use crate::model::{Fault, Place, Position};
use crate::mysql::{Server, SpoolSettings};
use crate::threads::{crashed, on_pool, pool_size};

pub(super) const READER: &str = "a reader of the snapshot";

pub(super) struct Shared {
    pub server: Server,
    pub metrics: Arc<Metrics>,
    pub spool: SpoolSettings,
    pub abandon: CancellationToken,
    messages: mpsc::UnboundedSender<FromReader>,
    /// Records take several times the memory of their rows, so only so many chunks have them.
    encoded: Arc<Semaphore>,
    /// Is taken in the order in which chunks were read.
    order: Rc<Mutex<()>>,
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

/// How many threads of the pool one snapshot keeps busy.
pub(super) fn encoders() -> usize {
    pool_size().min(16)
}

impl Shared {
    pub(super) fn new(
        server: Server,
        metrics: Arc<Metrics>,
        spool: SpoolSettings,
        messages: mpsc::UnboundedSender<FromReader>,
    ) -> Self {
        let (abandon, order) = Default::default();
        let encoded = Arc::new(Semaphore::new(encoders() + 2));
        Self { server, metrics, spool, abandon, messages, encoded, order }
    }

    pub(super) fn send(&self, message: FromReader) {
        let _ = self.messages.send(message);
    }

    pub(super) fn report(&self, news: ReaderNews) {
        self.send(FromReader::ReaderNews(news));
    }

    pub(super) fn done(&self, task: u64, end: Position, outcome: Result<Outcome, Fault>) {
        self.report(ReaderNews::Done(task, Box::new(end), outcome));
    }

    /// Reports the task once the pool has encoded its rows. The reader goes on meanwhile.
    pub(super) fn encode(
        &self,
        task: u64,
        end: Position,
        encode: impl FnOnce() -> Result<Chunk, Fault> + Send + 'static,
    ) {
        let (encoded, order) = (Arc::clone(&self.encoded), Rc::clone(&self.order));
        let messages = self.messages.clone();
        self.spawn(async move {
            let permit = encoded.acquire_owned().await;
            let encoding = on_pool(encode)?;
            let _in_order = order.lock().await;
            let with_permit = |mut chunk: Chunk| {
                chunk.permit = Some(Box::new(permit));
                Outcome::Chunk(chunk)
            };
            let done = ReaderNews::Done(task, Box::new(end), encoding.await?.map(with_permit));
            let _ = messages.send(FromReader::ReaderNews(done));
            Ok(())
        });
    }

    /// Runs it beside the pipeline until the readers are given up. Its failure is theirs.
    pub(super) fn spawn(&self, work: impl Future<Output = Result<(), Fault>> + 'static) {
        let (abandon, messages) = (self.abandon.clone(), self.messages.clone());
        let run = async move {
            let work = AssertUnwindSafe(Box::pin(work)).catch_unwind();
            let Some(ended) = abandon.run_until_cancelled(work).await else { return };
            if let Err(fault) = ended.unwrap_or_else(|_| Err(crashed(READER))) {
                let _ = messages.send(FromReader::ReaderNews(ReaderNews::Failed(fault)));
            }
        };
        tokio::task::spawn_local(run.in_current_span());
    }
}
