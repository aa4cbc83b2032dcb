//! The threads that a process's pipelines share, so that their number does not grow with them.
//!
//! | Name | Runs | How many |
//! |---|---|---|
//! | `pipeline` | Engines, and their connections to MySQL | One for each pipeline, up to 16 |
//! | `receiving` | The sockets on which binlogs arrive, and their TLS | Up to four, for a pool of five or more |
//! | `network` | Kafka's sockets, and the tasks that only wait for them | One to four |
//! | `pool` | Decoding, encoding and compression | `--threads` |
//! | `blocking` | Calls that can only block | One for each call under way |
//!
//! Only the last may block: any other would hold up other pipelines.

use std::num::NonZeroUsize;
use std::pin::Pin;
use std::sync::{Arc, LazyLock, OnceLock};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, LocalSet};
use tracing::Instrument;

use crate::model::Fault;

const MOST_PIPELINE_THREADS: usize = 16;
/// As much as a main thread has. Without optimisation, nested futures take megabytes.
pub(crate) const STACK_BYTES: usize = 8 << 20;
/// A thread of the pool, or for blocking calls, ends after so long without work.
const KEEP_ALIVE: Duration = Duration::from_secs(2);

static POOL_SIZE: OnceLock<NonZeroUsize> = OnceLock::new();

/// Has an effect only before the pool is first used.
pub(crate) fn set_pool_size(threads: NonZeroUsize) {
    let _ = POOL_SIZE.set(threads);
}

/// By default, the cores that the process may use, within its affinity and its cgroup's quota.
pub(crate) fn pool_size() -> usize {
    POOL_SIZE
        .get_or_init(|| std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN))
        .get()
}

type Shared = LazyLock<Result<Runtime, Fault>>;

fn handle(shared: &'static Shared) -> Result<&'static Handle, Fault> {
    shared.as_ref().map(Runtime::handle).map_err(Fault::clone)
}

fn only_blocking(name: &str, most: usize) -> Result<Runtime, Fault> {
    let mut builder = Builder::new_current_thread();
    builder
        .thread_name(name)
        .thread_stack_size(STACK_BYTES)
        .max_blocking_threads(most)
        .thread_keep_alive(KEEP_ALIVE);
    builder.build().map_err(Fault::no_thread)
}

fn for_sockets(name: &str) -> Result<Runtime, Fault> {
    let mut builder = Builder::new_multi_thread();
    builder.thread_name(name).worker_threads((pool_size() / 4).clamp(1, 4));
    builder.thread_keep_alive(KEEP_ALIVE).enable_all().build().map_err(Fault::no_thread)
}

pub(crate) fn network() -> Result<&'static Handle, Fault> {
    static NETWORK: Shared = LazyLock::new(|| for_sockets("network"));
    handle(&NETWORK)
}

/// Work that goes on while nobody waits for it. Dropping this ends a task, and a job or a call that
/// has not begun.
pub(crate) struct Running<T>(JoinHandle<T>);

impl<T> Running<T> {
    /// If so, awaiting it takes no time.
    pub(crate) fn is_finished(&self) -> bool {
        self.0.is_finished()
    }

    /// Gives the outcome if it is there, and then leaves `None`.
    pub(crate) fn take_outcome(running: &mut Option<Self>) -> Option<Result<T, Fault>> {
        running.as_mut()?.now_or_never().inspect(|_| *running = None)
    }
}

impl<T> Future for Running<T> {
    type Output = Result<T, Fault>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.poll_unpin(context).map_err(|_| crashed("a task"))
    }
}

impl<T> Drop for Running<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Begins a task beside this one, on its thread.
pub(crate) fn spawn_here<T: 'static>(task: impl Future<Output = T> + 'static) -> Running<T> {
    Running(tokio::task::spawn_local(task.in_current_span()))
}

/// Begins a task on the same kind of thread as this one.
pub(crate) fn spawn<T: Send + 'static>(
    task: impl Future<Output = T> + Send + 'static,
) -> Running<T> {
    Running(tokio::spawn(task))
}

pub(crate) fn spawn_receiving<T: Send + 'static>(
    task: impl Future<Output = T> + Send + 'static,
) -> Result<Running<T>, Fault> {
    static RECEIVING: Shared = LazyLock::new(|| for_sockets("receiving"));
    Ok(Running(handle(&RECEIVING)?.spawn(task.in_current_span())))
}

/// The pool begins its jobs in the order in which they come. A job must not wait for anything.
pub(crate) fn on_pool<T: Send + 'static>(
    job: impl FnOnce() -> T + Send + 'static,
) -> Result<Running<T>, Fault> {
    static POOL: Shared = LazyLock::new(|| only_blocking("pool", pool_size()));
    Ok(Running(handle(&POOL)?.spawn_blocking(job)))
}

/// Begins a call that blocks, such as one to librdkafka or the registry.
pub(crate) fn begin_blocking<T: Send + 'static>(
    call: impl FnOnce() -> T + Send + 'static,
) -> Result<Running<T>, Fault> {
    // Without a limit, so that calls to a server that is silent keep none from another.
    static BLOCKING: Shared = LazyLock::new(|| only_blocking("blocking", usize::MAX / 2));
    let span = tracing::Span::current();
    Ok(Running(handle(&BLOCKING)?.spawn_blocking(move || span.in_scope(call))))
}

/// Waits for a call that blocks, and leaves this thread free meanwhile.
pub(crate) async fn unblock<T: Send + 'static>(
    call: impl FnOnce() -> Result<T, Fault> + Send + 'static,
) -> Result<T, Fault> {
    begin_blocking(call)?.await?
}

/// Runs `work` on this thread. Whatever it leaves running is dropped, not waited for.
pub(crate) fn block_on<T>(work: impl Future<Output = T>) -> Result<T, Fault> {
    let runtime = Builder::new_current_thread().enable_all().build().map_err(Fault::no_thread)?;
    let outcome = LocalSet::new().block_on(&runtime, work);
    runtime.shutdown_background();
    Ok(outcome)
}

type Start = Box<dyn FnOnce() + Send>;

/// Each of its pipelines holds a count of the `Arc`.
type PipelineThread = Arc<mpsc::UnboundedSender<Start>>;

/// Runs a pipeline to its end, on the thread that has the fewest.
pub(crate) fn spawn_pipeline(run: impl AsyncFnOnce() + Send + 'static) -> Result<(), Fault> {
    static THREADS: Mutex<Vec<PipelineThread>> = Mutex::new(Vec::new());
    let mut threads = THREADS.lock();
    let is_full = threads.len() >= MOST_PIPELINE_THREADS;
    let thread = match threads.iter().min_by_key(|thread| Arc::strong_count(thread)) {
        Some(thread) if is_full || Arc::strong_count(thread) == 1 => thread,
        _ => threads.push_mut(start_pipeline_thread()?),
    };
    let count = Arc::clone(thread);
    let start = move || {
        tokio::task::spawn_local(async move {
            run().await;
            drop(count);
        });
    };
    thread.send(Box::new(start)).map_err(|_| crashed("a thread that runs pipelines"))
}

fn start_pipeline_thread() -> Result<PipelineThread, Fault> {
    let runtime = Builder::new_current_thread().enable_all().build().map_err(Fault::no_thread)?;
    let (sender, mut starts) = mpsc::unbounded_channel::<Start>();
    let serve = async move {
        while let Some(start) = starts.recv().await {
            start();
        }
    };
    let thread = std::thread::Builder::new().name("pipeline".into()).stack_size(STACK_BYTES);
    thread.spawn(move || LocalSet::new().block_on(&runtime, serve)).map_err(Fault::no_thread)?;
    Ok(Arc::new(sender))
}

pub(crate) fn crashed(what: &str) -> Fault {
    Fault::refused(format!("{what} has crashed"), "start again, and report this as a bug")
}
