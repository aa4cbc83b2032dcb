//! One run of one pipeline: attempts, with pauses between them, until the engine ends it.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use super::driver::{Driver, Sink};
use super::kafka_sink::KafkaSink;
use super::local::{Consumer, LocalSink};
use super::source::MysqlSource;
use crate::engine::{self, Delivered, Ended, History, RunSettings};
use crate::kafka::state::this_process;
use crate::metrics::Metrics;
use crate::model::Fault;
use crate::mysql::Reading;
use crate::registry::Registry;
use crate::state::{State, Stop};

/// How long a stop waits for the last commit. Nothing is lost if it does not come.
const GRACE: Duration = Duration::from_secs(10);

pub(crate) struct Job {
    pub settings: RunSettings,
    pub stop: CancellationToken,
    pub metrics: Arc<Metrics>,
    pub started: Instant,
}

impl Job {
    pub(crate) async fn run(&self) -> Result<Ended, Fault> {
        let config = &self.settings.config;
        let reading = Reading::AsReplica(config.identity.clone());
        self.run_into(KafkaSink::new(config.clone(), Arc::clone(&self.metrics)), &reading).await
    }

    /// The same from `state` into `consumer`, with `schemas` in place of the registry. The log is
    /// read on the side, which disturbs no other reader.
    pub(crate) async fn run_locally(
        &self,
        state: State,
        schemas: Arc<Registry>,
        consumer: Consumer<'_>,
    ) -> Result<Ended, Fault> {
        let sink = LocalSink::new(&self.settings.config, &self.metrics, state, schemas, consumer);
        self.run_into(sink, &Reading::Aside).await
    }

    async fn run_into(&self, mut sink: impl Sink, reading: &Reading) -> Result<Ended, Fault> {
        let has_topics = matches!(reading, Reading::AsReplica(_));
        let settings = RunSettings { has_topics, ..self.settings.clone() };
        let mut history = History::new(Rc::new(settings), this_process());
        let outcome = loop {
            let outcome = Box::pin(self.attempt(&mut history, &mut sink, reading)).await;
            sink.close();
            let Err(fault) = outcome else { return outcome };
            if let Some(outcome) = self.pause(&mut history, fault).await {
                break outcome;
            }
        };
        if let Err(fault) = &outcome
            && let Some(needs_a_run) = history.stores(fault)
        {
            let settings = needs_a_run.then(|| self.settings.config.fingerprint());
            let stop = Stop::at(jiff::Timestamp::now(), fault, settings);
            if let Err(unstored) = sink.store_stop(stop).await {
                tracing::info!("`binwake status` will not show why it stopped: {}", unstored.what);
            }
        }
        outcome
    }

    async fn attempt(
        &self,
        history: &mut History,
        sink: &mut impl Sink,
        reading: &Reading,
    ) -> Result<Ended, Fault> {
        let (abandon, is_ready) = (CancellationToken::new(), Cell::new(false));
        let _abandon_on_return = abandon.clone().drop_guard();
        sink.open(abandon.clone());
        // Until the log is read, there is nothing to commit.
        let stopped_early = async {
            self.stop.cancelled().await;
            !is_ready.get()
        };
        let out_of_time = async {
            self.interrupted().await;
            tokio::time::sleep(GRACE).await;
            abandon.cancel();
            tokio::time::sleep(GRACE / 2).await;
            let fix = "start again when both servers answer";
            Fault::unavailable("MySQL or Kafka did not answer in time", fix)
        };
        let source = MysqlSource::new(&self.settings.config, &self.metrics, reading.clone());
        let mut driver = Driver::new(source, sink, &self.stop, self.started, &is_ready);
        tokio::select! {
            outcome = driver.drive(engine::attempt(history)) => outcome,
            true = stopped_early => Ok(Ended::Stopped),
            fault = out_of_time => Err(fault),
        }
    }

    /// Gives the run's outcome, unless there is to be another attempt.
    async fn pause(&self, history: &mut History, fault: Fault) -> Option<Result<Ended, Fault>> {
        let delivered = {
            let figures = self.metrics.figures();
            let position = figures.checkpoint.as_ref().map(|it| it.position.clone());
            Delivered { commits: figures.commits, position, has_registered: figures.has_registered }
        };
        let now = self.started.elapsed();
        let retry = match history.after_failure(fault, delivered, now, fastrand::f64()) {
            Ok(retry) => retry,
            Err(fault) => return Some(Err(fault)),
        };
        if self.settings.interruption(self.stop.is_cancelled(), now).is_none() {
            self.metrics.retrying(
                &retry.fault,
                retry.failures,
                retry.pause,
                retry.is_worth_a_warning,
            );
        }
        let ended = tokio::time::timeout(retry.pause, self.interrupted()).await.ok()?;
        Some(retry.interrupted(ended))
    }

    async fn interrupted(&self) -> Ended {
        let limit = self.settings.bounds.max_duration;
        let time_left = limit.map_or(Duration::MAX, |it| it.saturating_sub(self.started.elapsed()));
        match tokio::time::timeout(time_left, self.stop.cancelled()).await {
            Ok(()) => Ended::Stopped,
            Err(_) => Ended::MaxDuration,
        }
    }
}
