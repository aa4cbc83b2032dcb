//! The loop that starts and stops pipelines as their files, the group and their own ends demand.
//!
//! Invariant: a pipeline has at most one run in this process. A changed one is started only after
//! its old run has ended. Between processes it is Kafka's fencing that keeps runs apart, so
//! nothing here has to be quick or in order for the records to be right.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::member::Members;
use super::reload::{Reload, admit};
use super::supervised::{Assignment, Supervised};
use super::{AT_ONCE, GroupNews, Settings, SharedStatus, SupervisorMessage};
use crate::config::{self, Reloaded};
use crate::engine::Bounds;
use crate::identity::Identity;
use crate::model::{Cause, Fault, printable};
use crate::mysql::share_catalogs_among;
use crate::runtime::STARTS_AT_ONCE;

const TICK: Duration = Duration::from_millis(100);
/// With many pipelines, a tick is this long for each. Whatever is urgent comes as a message.
const TICK_PER_PIPELINE: Duration = Duration::from_micros(400);
const HURRIED_TICK: Duration = Duration::from_millis(10);
/// More than for one pair of servers, so that a pair that is silent keeps no other from starting.
const STARTS_IN_ALL: usize = 3 * STARTS_AT_ONCE;

pub(crate) struct Service {
    settings: Settings,
    pipelines: BTreeMap<Identity, Supervised>,
    members: Option<Members>,
    status: Arc<SharedStatus>,
    messages: mpsc::Sender<SupervisorMessage>,
    inbox: mpsc::Receiver<SupervisorMessage>,
    began: Instant,
    /// One reload runs at a time. Signals that come meanwhile ask for one more.
    is_reloading: bool,
    is_reload_due: bool,
}

impl Service {
    pub(crate) fn new(settings: Settings) -> Self {
        let (messages, inbox) = mpsc::channel();
        Self {
            members: settings.group.clone().map(|name| Members::new(name, messages.clone())),
            status: Arc::new(SharedStatus::new(settings.group.clone())),
            pipelines: BTreeMap::new(),
            settings,
            messages,
            inbox,
            began: Instant::now(),
            is_reloading: false,
            is_reload_due: false,
        }
    }

    pub(crate) fn status(&self) -> Arc<SharedStatus> {
        Arc::clone(&self.status)
    }

    /// Has the files read again each time that it is called.
    pub(crate) fn reloader(&self) -> impl Fn() + Send + use<> {
        let messages = self.messages.clone();
        move || drop(messages.send(SupervisorMessage::Hangup))
    }

    /// Unlike a reload, this takes every file or none.
    pub(crate) fn load(&mut self) -> Result<(), Fault> {
        let pipelines = config::load(&self.settings.paths)?;
        config::warn_of_unused(&pipelines);
        for config in pipelines {
            if !self.settings.stdout {
                admit(&config, self.members.is_some())?;
            }
            self.pipelines
                .insert(config.identity.clone(), Supervised::new(config, self.members.is_some()));
        }
        self.show();
        Ok(())
    }

    /// Blocks until the process is stopped or every pipeline has ended. Gives the cause of a
    /// failure, which has been logged.
    pub(crate) fn run(mut self) -> Option<Cause> {
        allow_all_open_files();
        loop {
            self.pipelines.retain(|_, pipeline| !pipeline.is_removed || pipeline.is_running());
            let is_ending = self.is_ending();
            if let Some(members) = &mut self.members {
                members.offer(self.pipelines.values().filter(|it| it.is_on_offer() && !is_ending));
            }
            self.follow_the_group(!is_ending);
            if self.is_reload_due && !self.is_reloading && !is_ending {
                self.begin_reload();
            }
            let have_all_ended = !self.is_reloading
                && !self.pipelines.is_empty()
                && self.pipelines.values().all(Supervised::has_ended);
            if (is_ending || have_all_ended) && !self.pipelines.values().any(Supervised::is_running)
            {
                break;
            }
            let is_queueing = !is_ending && self.start_those_due();
            self.show();
            let tick = TICK.max(TICK_PER_PIPELINE * self.pipelines.len() as u32);
            let first = self.inbox.recv_timeout(if is_queueing { HURRIED_TICK } else { tick });
            for event in Vec::from_iter(first.into_iter().chain(self.inbox.try_iter())) {
                self.take(event);
            }
        }
        // Members that are leaving would wait for an answer to their last events.
        drop(self.inbox);
        self.members.into_iter().for_each(Members::leave);
        self.pipelines.values().find_map(Supervised::failure)
    }

    fn time_left(&self) -> Option<Duration> {
        Some(self.settings.bounds.max_duration?.saturating_sub(self.began.elapsed()))
    }

    /// Outside a group, each pipeline gets its run and its summary even when time has run out.
    fn is_ending(&self) -> bool {
        self.settings.stop.is_cancelled()
            || (self.members.is_some() && self.time_left() == Some(Duration::ZERO))
    }

    /// Says whether any have to wait for their turn.
    fn start_those_due(&mut self) -> bool {
        if self.settings.bounds == Bounds::default() {
            let on_trial = self.pipelines.values().filter(|it| it.is_on_trial()).count();
            let free = &mut AT_ONCE.saturating_sub(on_trial);
            self.pipelines.values_mut().for_each(|it| it.revive_if_its_server_may_be_back(free));
        }
        let bounds = Bounds { max_duration: self.time_left(), ..self.settings.bounds };
        let (mut starting, mut in_all) = (BTreeMap::<Arc<str>, usize>::new(), 0);
        for pipeline in self.pipelines.values().filter(|it| it.is_starting()) {
            *starting.entry(Arc::clone(&pipeline.servers)).or_default() += 1;
            in_all += 1;
        }
        let mut is_queueing = false;
        for pipeline in self.pipelines.values_mut().filter(|it| it.is_due()) {
            let alike = starting.entry(Arc::clone(&pipeline.servers)).or_default();
            if *alike < STARTS_AT_ONCE && in_all < STARTS_IN_ALL {
                (*alike, in_all) = (*alike + 1, in_all + 1);
                pipeline.start(&self.settings, bounds, &self.messages);
            } else {
                is_queueing = true;
            }
        }
        is_queueing
    }

    fn show(&self) {
        share_catalogs_among(self.pipelines.len());
        self.status.show(self.pipelines.values().map(Supervised::facts).collect());
    }

    fn take(&mut self, event: SupervisorMessage) {
        let goes_on = !self.is_ending();
        match event {
            SupervisorMessage::Hangup => self.is_reload_due = true,
            SupervisorMessage::Prepared(reloaded) => {
                self.is_reloading = false;
                match reloaded {
                    Some(reloaded) if goes_on => self.apply(reloaded),
                    Some(_) => {}
                    None => tracing::error!(
                        fix = "report this as a bug",
                        "no file is applied: the reload has crashed"
                    ),
                }
            }
            SupervisorMessage::Ended(identity, outcome) => {
                if let Some(pipeline) = self.pipelines.get_mut(&identity) {
                    pipeline.ended(outcome, goes_on);
                }
            }
            SupervisorMessage::Group(member, news) => {
                let Some(members) = &mut self.members else { return };
                members.note(member, &news);
                let pipelines = self.pipelines.values_mut();
                match news {
                    GroupNews::Lost(topics, waiter) => pipelines
                        .filter(|it| topics.contains(&it.state_topic))
                        .for_each(|it| it.stop(Some(&waiter))),
                    GroupNews::Failed(topics, fault) => pipelines
                        .filter(|it| topics.contains(&it.state_topic))
                        .for_each(|it| it.fail(fault.clone())),
                    GroupNews::Gained(_) | GroupNews::CutOff(_) => {}
                }
            }
        }
    }

    fn follow_the_group(&mut self, goes_on: bool) {
        let Some(members) = &self.members else { return };
        for pipeline in self.pipelines.values_mut() {
            let assignment = members.assignment_of(pipeline);
            let (was_ours, is_ours) =
                (pipeline.assignment == Some(Assignment::Ours), assignment == Assignment::Ours);
            if was_ours != is_ours && goes_on && pipeline.is_on_offer() {
                let verb = if is_ours { "has assigned it to" } else { "has taken it from" };
                let _span = pipeline.config.span().entered();
                tracing::info!("group {} {verb} this worker", members.name);
            }
            if !is_ours {
                pipeline.stop(None);
            }
            pipeline.assignment = Some(assignment);
        }
    }

    fn begin_reload(&mut self) {
        tracing::info!("SIGHUP: reading the files again");
        let kept = self.pipelines.values().filter(|it| !it.is_removed);
        let failed = kept.clone().filter(|it| it.failure().is_some());
        let reload = Reload {
            paths: self.settings.paths.clone(),
            is_in_group: self.members.is_some(),
            failed: failed.map(|it| it.config.identity.clone()).collect(),
            current: kept.map(|it| it.config.clone()).collect(),
        };
        let messages = self.messages.clone();
        let work = move || {
            let prepared = catch_unwind(AssertUnwindSafe(|| reload.prepare()));
            let _ = messages.send(SupervisorMessage::Prepared(prepared.ok()));
        };
        let thread = std::thread::Builder::new().name("reload".into()).spawn(work);
        (self.is_reload_due, self.is_reloading) = (false, thread.is_ok());
        if let Err(fault) = thread.map_err(Fault::no_thread) {
            tracing::error!(fault = fault.as_field(), "no file is applied: {}", fault.what);
        }
    }

    fn apply(&mut self, reloaded: Reloaded) {
        for (path, fault @ Fault { what, .. }) in &reloaded.refused {
            let path = printable(&path.to_string_lossy());
            tracing::error!(
                fault = fault.as_field(),
                "{path} is not applied, and its pipelines stay as they are: {what}"
            );
        }
        let mut wanted: BTreeMap<_, _> = reloaded
            .pipelines
            .into_iter()
            .map(|config| (config.identity.clone(), config))
            .collect();
        let (mut changed, mut removed, mut revived) = (0, 0, 0);
        for (identity, pipeline) in &mut self.pipelines {
            match wanted.remove(identity) {
                None => {
                    removed += usize::from(!std::mem::replace(&mut pipeline.is_removed, true));
                    pipeline.stop(None);
                }
                Some(config) if config != pipeline.config || pipeline.is_removed => {
                    changed += 1;
                    pipeline.reconfigure(config);
                    pipeline.stop(None);
                    pipeline.revive();
                }
                // A signal meant for another file must not fence a copy that was meant to take over.
                Some(_) if pipeline.failure().is_some_and(|cause| cause != Cause::Superseded) => {
                    revived += 1;
                    pipeline.revive();
                }
                Some(_) => {}
            }
        }
        let (added, refused, is_shared) =
            (wanted.len(), reloaded.refused.len(), self.members.is_some());
        self.pipelines.extend(
            wanted.into_iter().map(|(id, config)| (id, Supervised::new(config, is_shared))),
        );
        self.status.show_refused(reloaded.refused.into_keys().collect());
        self.show();
        tracing::info!(
            "reloaded: {added} added, {changed} changed, {removed} removed, \
             {revived} started again, {refused} files refused"
        );
    }
}

/// Each pipeline holds a dozen or more, and the usual soft limit is 1024.
fn allow_all_open_files() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    // If this is not allowed, the pipeline that runs out of files says so.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}
