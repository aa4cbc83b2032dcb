//! Steps an engine, and carries out what each step asks for. It decides nothing.

use std::cell::Cell;
use std::collections::VecDeque;
use std::future::pending;
use std::time::{Instant, UNIX_EPOCH};

use tokio_util::sync::CancellationToken;

use super::notes::Notes;
use super::source::MysqlSource;
use crate::engine::{
    Answer, Encoded, Engine, EngineStep, Input, News, Next, Note, Now, Order, SinkQuestion, Wait,
};
use crate::model::Fault;
use crate::state::Stop;
use crate::threads::{Running, on_pool, pool_size};

/// Where a run's records and state go. It outlives the run's attempts.
pub(super) trait Sink {
    async fn answer(&mut self, question: SinkQuestion) -> Answer;

    /// An attempt begins. `abandon` is to make its waits end.
    fn open(&mut self, _abandon: CancellationToken) {}

    /// The attempt is over, however far it has got.
    fn close(&mut self) {}

    /// One that is about the sink.
    fn carry_out(&mut self, _order: Order) {}

    /// Resolves if the sink fails by itself, or when there is news to take. Cancel-safe.
    async fn await_news(&mut self) -> Option<Fault> {
        pending().await
    }

    /// Adds the results of orders, as far as they are there.
    fn take_news(&mut self, _news: &mut News) {}

    async fn store_stop(&mut self, _stop: Stop) -> Result<(), Fault> {
        Ok(())
    }
}

pub(super) struct Driver<'a, S> {
    pub source: MysqlSource<'a>,
    sink: &'a mut S,
    notes: Notes<'a>,
    stop: &'a CancellationToken,
    started: Instant,
    is_ready: &'a Cell<bool>,
    /// In the order of the engine's orders.
    jobs: VecDeque<Result<Running<Encoded>, Fault>>,
}

impl<'a, S: Sink> Driver<'a, S> {
    /// The engine's time counts from `started`. `is_ready` is set once the log is read.
    pub(super) fn new(
        source: MysqlSource<'a>,
        sink: &'a mut S,
        stop: &'a CancellationToken,
        started: Instant,
        is_ready: &'a Cell<bool>,
    ) -> Self {
        let (notes, jobs) = (Notes::new(source.metrics), VecDeque::new());
        Self { notes, source, sink, stop, started, is_ready, jobs }
    }

    pub(super) async fn drive<T>(&mut self, mut engine: Engine<'_, T>) -> T {
        let mut input = Input::Begin;
        engine.set_threads(pool_size());
        loop {
            // Other pipelines may share the thread.
            tokio::task::coop::consume_budget().await;
            if self.stop.is_cancelled() {
                engine.stop();
            }
            let wall = UNIX_EPOCH.elapsed().unwrap_or_default();
            let EngineStep { orders, next } =
                engine.step(input, Now { elapsed: self.started.elapsed(), wall });
            for order in orders {
                self.carry_out(order).await;
            }
            input = match next {
                Next::Source(question) => {
                    Input::Answer(Box::pin(self.source.answer(question)).await)
                }
                Next::Sink(question) => Input::Answer(self.sink.answer(question).await),
                Next::Wait(wait) => Input::News(self.wait(wait).await),
                Next::Encoded(reply) => {
                    let job = self.jobs.pop_front().expect("the engine has ordered the job");
                    Input::Answer(reply.with(async { job?.await }.await))
                }
                Next::End(outcome) => {
                    self.jobs.clear();
                    return outcome;
                }
            };
        }
    }

    async fn carry_out(&mut self, order: Order) {
        let source = &mut self.source;
        match order {
            Order::HangUpSource => source.inspector().hang_up().await,
            Order::HangUpSink
            | Order::LookForTopics(_)
            | Order::ReadTopic(_)
            | Order::Settle(..)
            | Order::EndRepair(_)
            | Order::LoadIndex(_)
            | Order::AddToIndex(_) => self.sink.carry_out(order),
            Order::Dispatch(task, readers) => source.readers().give(*task, readers),
            Order::ReadView(task) => source.readers().read_view(task),
            Order::Discard(task) => source.readers().discard(task),
            Order::Encode(job, buffer) => self.jobs.push_back(on_pool(move || job.run(buffer))),
            Order::StopReaders => source.readers = None,
            Order::ReadRetention => Box::pin(source.read_retention()).await,
            Order::Note(note) => {
                if let Note::Ready(checkpoint) = &note {
                    let server = &source.inspector().server;
                    tracing::info!(
                        "ready: reading {} from {}",
                        server.endpoint,
                        checkpoint.position
                    );
                    let retention = server.retention();
                    source.metrics.figures().lag.retention = retention;
                    self.is_ready.set(true);
                }
                self.notes.take(note);
            }
        }
    }

    async fn wait(&mut self, Wait { until, log: wanted, piece_of }: Wait) -> News {
        let MysqlSource { log, readers, .. } = &mut self.source;
        let mut log = log.as_mut().zip(wanted);
        if let Some((log, _)) = &mut log
            && log.has_ended()
            && let Err(fault) = Box::pin(log.reopen()).await
        {
            return News { run: Some(log.run_of(Vec::new(), Err(fault))), ..News::default() };
        }
        let (is_reading, due) = (readers.is_some(), self.started + until);
        let run = async {
            let Some((log, (interest, most))) = log else { return pending().await };
            News { run: Some(log.next_run(&interest, most, is_reading).await), ..News::default() }
        };
        let reports = async {
            let Some(readers) = readers.as_mut() else { return pending().await };
            readers.news(piece_of).await
        };
        // Yielding lets the runtime look at the sockets, so that a snapshot never starves the stream.
        let others = async {
            if is_reading {
                tokio::task::yield_now().await;
            }
            tokio::select! {
                biased;
                sink_failure = self.sink.await_news() => News { sink_failure, ..News::default() },
                news = reports => news,
                () = async {}, if due <= Instant::now() => News::default(),
                () = tokio::time::sleep_until(due.into()) => News::default(),
                () = self.stop.cancelled() => News::default(),
            }
        };
        // The second branch costs nothing while events keep coming.
        let mut news = tokio::select! { biased; news = run => news, news = others => news };
        readers.iter_mut().for_each(|readers| readers.take_news(piece_of, &mut news));
        self.sink.take_news(&mut news);
        news
    }
}
