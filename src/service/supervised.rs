//! One pipeline in the supervisor's hands: whether it is to run, and its run.

use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant, SystemTime};

use futures_util::FutureExt;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::view::{PipelineFacts, PipelineNames, PipelineState};
use super::{Settings, SupervisorMessage};
use crate::check;
use crate::config::Pipeline;
use crate::engine::{Bounds, Ended, RunSettings};
use crate::metrics::Metrics;
use crate::model::{Cause, Fault, Symptom};
use crate::runtime::{Caller, Destination, Job, START_TIME, call_kafka, run_to_stdout, servers_of};
use crate::threads::{self, begin_blocking, spawn_pipeline};

/// A pipeline whose server never answered or let it in is tried again, if others run on, after so
/// many times its `[retry] max_backoff`.
const SECOND_CHANCE: u32 = 3;
/// Time for a worker that has woken from a freeze to learn that a pipeline is no longer its own.
const RECLAIM_AFTER: Duration = Duration::from_secs(2);
const LONGEST_RECLAIM: Duration = Duration::from_secs(64);

pub(super) struct Supervised {
    pub config: Pipeline,
    pub state_topic: String,
    /// What [`servers_of`] gives.
    pub servers: Arc<str>,
    names: Arc<PipelineNames>,
    /// Its file has gone, so it goes once its run has ended.
    pub is_removed: bool,
    /// `None` outside a group.
    pub assignment: Option<Assignment>,
    run: Option<CurrentRun>,
    end: Option<Result<(), Cause>>,
    not_before: Instant,
    reclaim_after: Duration,
    /// Of the present run, or of one that has ended for good.
    metrics: Option<Arc<Metrics>>,
    last_error: Option<(SystemTime, Fault)>,
    /// Finds out whether a login that was refused works by now.
    trial: Option<threads::Running<bool>>,
    /// The last run was refused a login that has worked for the group.
    may_be_rotating: Arc<AtomicBool>,
}

/// What the group has said about a pipeline.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Assignment {
    Undecided,
    CutOff(Fault),
    Ours,
    Theirs,
}

struct CurrentRun {
    stop: CancellationToken,
    began: Instant,
    /// Dropped when it has ended.
    waiters: Vec<mpsc::Sender<()>>,
}

impl Supervised {
    pub(super) fn new(config: Pipeline, is_shared: bool) -> Self {
        Self {
            state_topic: config.identity.state_topic(),
            servers: servers_of(&config).into(),
            names: names_of(&config),
            config,
            is_removed: false,
            assignment: is_shared.then_some(Assignment::Undecided),
            run: None,
            end: None,
            not_before: Instant::now(),
            reclaim_after: RECLAIM_AFTER,
            metrics: None,
            last_error: None,
            trial: None,
            may_be_rotating: Arc::default(),
        }
    }

    /// For its next run.
    pub(super) fn reconfigure(&mut self, config: Pipeline) {
        self.servers = servers_of(&config).into();
        (self.names, self.config, self.is_removed) = (names_of(&config), config, false);
    }

    pub(super) fn is_running(&self) -> bool {
        self.run.is_some()
    }

    pub(super) fn has_ended(&self) -> bool {
        self.end.is_some() && !self.awaits_its_secret()
    }

    /// It has failed, so that a worker that can log in gets it, but this one keeps trying.
    fn awaits_its_secret(&self) -> bool {
        self.was_locked_out() && self.may_be_rotating.load(Ordering::Relaxed)
    }

    fn was_locked_out(&self) -> bool {
        self.failure().is_some()
            && self.last_error.as_ref().is_some_and(|(_, it)| it.is(Symptom::LoginRefused))
    }

    fn postpone(&mut self) {
        let times = if self.awaits_its_secret() { 1 } else { SECOND_CHANCE };
        self.not_before = Instant::now() + self.config.retry.max_backoff * times;
    }

    pub(super) fn failure(&self) -> Option<Cause> {
        self.end?.err()
    }

    /// Whether this process would run it. The group is told of no other.
    pub(super) fn is_on_offer(&self) -> bool {
        !self.is_removed && self.end.is_none()
    }

    pub(super) fn is_due(&self) -> bool {
        self.is_on_offer()
            && self.run.is_none()
            && matches!(self.assignment, None | Some(Assignment::Ours))
            && Instant::now() >= self.not_before
    }

    pub(super) fn is_starting(&self) -> bool {
        self.run.as_ref().is_some_and(|run| run.began.elapsed() < START_TIME)
            && self.metrics.as_ref().is_some_and(|metrics| !metrics.figures().has_started)
    }

    pub(super) fn start(
        &mut self,
        settings: &Settings,
        bounds: Bounds,
        messages: &mpsc::Sender<SupervisorMessage>,
    ) {
        let (stop, began) = (settings.stop.child_token(), Instant::now());
        let job = Job {
            settings: RunSettings::new(self.config.clone(), bounds),
            stop: stop.clone(),
            metrics: Arc::clone(self.metrics.insert(Arc::default())),
            started: began,
        };
        let (messages, summarise, span) =
            (messages.clone(), settings.summarise, self.config.span());
        let stays_in_group = self.assignment.is_some() && !job.settings.is_bounded();
        let may_be_rotating = Arc::clone(&self.may_be_rotating);
        let (prints, stop_all) = (settings.stdout, settings.stop.clone());
        let work = async move || {
            let run = async {
                let ended =
                    if prints { run_to_stdout(&job, &stop_all).await } else { job.run().await }?;
                summarise(&job, ended, prints).map(|()| ended)
            };
            let outcome = AssertUnwindSafe(run.instrument(span)).catch_unwind().await;
            let outcome = outcome.unwrap_or_else(|_| {
                Err(Fault::refused("the pipeline has crashed", "report this as a bug"))
            });
            let is_locked_out = outcome.as_ref().is_err_and(|it| it.is(Symptom::LoginRefused));
            let config = &job.settings.config;
            let may_be = stays_in_group && is_locked_out && may_have_run(config.clone()).await;
            may_be_rotating.store(may_be, Ordering::Relaxed);
            let _ = messages.send(SupervisorMessage::Ended(config.identity.clone(), outcome));
        };
        match spawn_pipeline(work) {
            Ok(()) => self.run = Some(CurrentRun { stop, began, waiters: Vec::new() }),
            Err(fault) => self.fail(fault),
        }
    }

    /// Has the run commit what it has read, and end. `waiter` is kept until then.
    pub(super) fn stop(&mut self, waiter: Option<&mpsc::Sender<()>>) {
        if let Some(run) = &mut self.run {
            run.stop.cancel();
            run.waiters.extend(waiter.cloned());
        }
    }

    /// `goes_on` is false when the whole process is ending.
    pub(super) fn ended(&mut self, outcome: Result<Ended, Fault>, goes_on: bool) {
        let Some(run) = self.run.take() else { return };
        let was_stopped = run.stop.is_cancelled() && goes_on;
        match outcome {
            Err(fault) if fault.cause == Cause::Superseded && self.assignment.is_some() => {
                self.superseded(fault, run.began.elapsed());
            }
            // It was run with settings, or under an assignment, that no longer hold.
            Err(fault) if was_stopped => {
                let fault = Fault { fix: "nothing: this run was being stopped".into(), ..fault };
                self.config
                    .span()
                    .in_scope(|| tracing::warn!(fault = fault.as_field(), "{}", fault.what))
            }
            Err(fault) => return self.fail(fault),
            Ok(_) if was_stopped => {}
            Ok(_) => return self.end = Some(Ok(())),
        }
        self.metrics = None;
    }

    /// The group's word counts, not the last claim: a worker that was frozen while it started can
    /// make one after it has lost the pipeline. If ours is the stale word, the pause shows it.
    fn superseded(&mut self, fault: Fault, ran_for: Duration) {
        if ran_for > LONGEST_RECLAIM {
            self.reclaim_after = RECLAIM_AFTER;
        }
        if self.assignment == Some(Assignment::Ours) {
            let fix = "nothing if a worker was frozen. Otherwise, run every copy of this pipeline \
                       with the same --group";
            let pause = self.reclaim_after;
            let fault = Fault { fix: fix.into(), ..fault }.reworded(|what| {
                format!("{what}; taking it back in {pause:?} unless the group has moved it")
            });
            self.config.span().in_scope(|| tracing::warn!(fix, "{}", fault.what));
            self.last_error = Some((SystemTime::now(), fault));
            self.not_before = Instant::now() + pause;
            self.reclaim_after = LONGEST_RECLAIM.min(pause * 2);
        }
    }

    pub(super) fn fail(&mut self, fault: Fault) {
        self.config.span().in_scope(|| tracing::error!(fault = fault.as_field(), "{}", fault.what));
        self.stop(None);
        self.end = Some(Err(fault.cause));
        self.last_error = Some((SystemTime::now(), fault));
        self.postpone();
        if self.awaits_its_secret() {
            self.config.span().in_scope(|| tracing::info!("this worker keeps trying to log in"));
        }
    }

    pub(super) fn revive(&mut self) {
        (self.end, self.trial, self.not_before) = (None, None, Instant::now());
        if self.run.is_none() {
            self.metrics = None;
        }
    }

    pub(super) fn is_on_trial(&self) -> bool {
        self.trial.is_some()
    }

    /// `free_trials` is how many more may begin to try their logins.
    pub(super) fn revive_if_its_server_may_be_back(&mut self, free_trials: &mut usize) {
        let Some(cause) = self.failure().filter(|_| Instant::now() >= self.not_before) else {
            return;
        };
        if cause == Cause::Unavailable
            || (self.was_locked_out() && self.may_log_in_now(free_trials))
        {
            self.revive();
        }
    }

    /// Starting on the off chance would take the pipeline from a worker that can run it.
    fn may_log_in_now(&mut self, free_trials: &mut usize) -> bool {
        if self.trial.is_none() && *free_trials > 0 {
            let config = self.config.clone();
            self.trial = begin_blocking(move || check::rehearse(&config).is_ok()).ok();
            *free_trials -= 1;
        }
        let Some(trial) = self.trial.take_if(|trial| trial.is_finished()) else { return false };
        self.postpone();
        trial.now_or_never() == Some(Ok(true))
    }

    pub(super) fn facts(&self) -> PipelineFacts {
        let mut last_error = self.last_error.clone();
        let state = match (self.end, &self.run, &self.assignment) {
            (Some(Err(_)), ..) => Some(PipelineState::Failed),
            (Some(Ok(())), ..) => Some(PipelineState::Finished),
            (_, Some(run), _) => run.stop.is_cancelled().then_some(PipelineState::Stopping),
            (_, _, Some(Assignment::Theirs)) => Some(PipelineState::Standby),
            (_, _, Some(Assignment::CutOff(fault))) => {
                last_error = Some((SystemTime::now(), fault.clone()));
                Some(PipelineState::Retrying)
            }
            // It waits for its turn to start, or for the group's first word.
            _ => Some(PipelineState::Starting),
        };
        PipelineFacts {
            names: Arc::clone(&self.names),
            state,
            metrics: self.metrics.clone(),
            last_error,
        }
    }
}

fn names_of(config: &Pipeline) -> Arc<PipelineNames> {
    let (identity, file) = (config.identity.to_string(), config.path.clone());
    Arc::new(PipelineNames { identity, file, arguments: config.arguments() })
}

/// Kafka has let this worker into the group, so if it refuses now, it is its secret that has changed.
async fn may_have_run(config: Pipeline) -> bool {
    let (kafka, asked) = (config.kafka.clone(), Instant::now());
    let state = call_kafka((&kafka, Caller::Starting), move || {
        Destination::reach_since(asked, config)?.read_state()
    })
    .await;
    !state.is_ok_and(|state| state.checkpoint.is_none())
}
