//! This process's place in a worker group. Holding a state topic's partition is owning its pipeline.
//!
//! There is one member, with a thread of its own, for each way of reaching Kafka that the pipelines
//! have. It subscribes only to those that this process would run, so one that has stopped here
//! passes to another worker.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::supervised::{Assignment, Supervised};
use super::{GroupNews, SupervisorMessage};
use crate::config::{Pipeline, Properties};
use crate::kafka::state::StateTopic;
use crate::kafka::{GroupChange, Health, Membership};
use crate::model::{Cause, Fault, Symptom};
use crate::runtime::{self, Destination};

const TOPICS_AT_ONCE: usize = 200;
const POLL: Duration = Duration::from_millis(100);
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// How long the group waits for a pipeline's last commit. After that, its next owner fences it.
const HANDOVER: Duration = Duration::from_secs(2);
/// Longer than a rebalance that has to wait for a dead worker.
const UNSETTLED_LIMIT: Duration = Duration::from_secs(12);

/// By state topic.
type OfferedPipelines = BTreeMap<String, Pipeline>;

/// The supervisor's side.
pub(super) struct Members {
    pub name: String,
    messages: mpsc::Sender<SupervisorMessage>,
    members: Vec<Member>,
    next_number: u64,
    /// Each thread holds a sender until it has left the group.
    alive: (mpsc::Sender<()>, mpsc::Receiver<()>),
}

struct Member {
    number: u64,
    brokers: String,
    properties: Properties,
    /// Dropping this makes the member leave.
    offers: mpsc::Sender<OfferedPipelines>,
    offered: BTreeSet<String>,
    held: BTreeSet<String>,
    /// What holds for the pipelines that it does not.
    otherwise: Assignment,
}

impl Member {
    fn serves(&self, config: &Pipeline) -> bool {
        self.brokers == config.kafka.brokers && self.properties == config.kafka.properties
    }
}

impl Members {
    pub(super) fn new(name: String, messages: mpsc::Sender<SupervisorMessage>) -> Self {
        Self { name, messages, members: Vec::new(), next_number: 0, alive: mpsc::channel() }
    }

    pub(super) fn offer<'a>(&mut self, pipelines: impl Iterator<Item = &'a Supervised> + Clone) {
        for pipeline in pipelines.clone() {
            if !self.members.iter().any(|member| member.serves(&pipeline.config)) {
                self.add(pipeline);
            }
        }
        self.members.retain_mut(|member| {
            let own = Vec::from_iter(pipelines.clone().filter(|it| member.serves(&it.config)));
            let topics = BTreeSet::from_iter(own.iter().map(|it| &it.state_topic));
            if !own.is_empty() && !topics.iter().copied().eq(&member.offered) {
                member.offered = topics.into_iter().cloned().collect();
                let offer = own.iter().map(|it| (it.state_topic.clone(), it.config.clone()));
                let _ = member.offers.send(offer.collect());
            }
            !own.is_empty()
        });
    }

    pub(super) fn note(&mut self, number: u64, news: &GroupNews) {
        let Some(member) = self.members.iter_mut().find(|member| member.number == number) else {
            return;
        };
        match news {
            GroupNews::Gained(topics) => {
                member.held.extend(topics.iter().cloned());
                member.otherwise = Assignment::Theirs;
            }
            GroupNews::Lost(topics, _) => member.held.retain(|topic| !topics.contains(topic)),
            GroupNews::CutOff(fault) => {
                member.otherwise = fault.clone().map_or(Assignment::Theirs, Assignment::CutOff);
            }
            GroupNews::Failed(topics, _) => member.offered.retain(|topic| !topics.contains(topic)),
        }
    }

    pub(super) fn assignment_of(&self, pipeline: &Supervised) -> Assignment {
        match self.members.iter().find(|member| member.serves(&pipeline.config)) {
            Some(member) if member.held.contains(&pipeline.state_topic) => Assignment::Ours,
            Some(member) if member.offered.contains(&pipeline.state_topic) => {
                member.otherwise.clone()
            }
            _ => Assignment::Undecided,
        }
    }

    /// Waits a little for the group to hear of it, which spares the others the session's timeout.
    pub(super) fn leave(self) {
        let (sender, all_gone) = self.alive;
        drop((self.members, sender));
        let _ = all_gone.recv_timeout(HANDOVER);
    }

    fn add(&mut self, pipeline: &Supervised) {
        self.next_number += 1;
        let (number, kafka, (offers, inbox)) =
            (self.next_number, &pipeline.config.kafka, mpsc::channel());
        let (messages, alive) = (self.messages.clone(), self.alive.0.clone());
        let mut thread = MemberThread {
            name: self.name.clone(),
            sender: NewsSender { number, messages },
            offer: OfferedPipelines::new(),
            existing: BTreeSet::new(),
            membership: None,
            is_subscribed: false,
            settled_at: None,
            began: Instant::now(),
            is_cut_off: false,
        };
        let sender = thread.sender.clone();
        let work = move || {
            thread.run(&inbox);
            drop((thread, alive));
        };
        if let Err(error) = std::thread::Builder::new().name("group".into()).spawn(work) {
            return sender.tell(GroupNews::Failed(
                vec![pipeline.state_topic.clone()],
                Fault::no_thread(error),
            ));
        }
        self.members.push(Member {
            number,
            brokers: kafka.brokers.clone(),
            properties: kafka.properties.clone(),
            offers,
            offered: BTreeSet::new(),
            held: BTreeSet::new(),
            otherwise: Assignment::Undecided,
        });
    }
}

#[derive(Clone)]
struct NewsSender {
    number: u64,
    messages: mpsc::Sender<SupervisorMessage>,
}

impl NewsSender {
    fn tell(&self, news: GroupNews) {
        let _ = self.messages.send(SupervisorMessage::Group(self.number, news));
    }

    fn pass_on(&self, change: GroupChange) {
        match change {
            GroupChange::Gained(topics) => self.tell(GroupNews::Gained(topics)),
            GroupChange::Lost(topics) => {
                let (waiter, ended) = mpsc::channel();
                self.tell(GroupNews::Lost(topics, waiter));
                let _ = ended.recv_timeout(HANDOVER);
            }
        }
    }
}

/// A member's own side.
struct MemberThread {
    name: String,
    sender: NewsSender,
    offer: OfferedPipelines,
    /// The state topics that are known to exist.
    existing: BTreeSet<String>,
    membership: Option<Membership>,
    is_subscribed: bool,
    settled_at: Option<Instant>,
    began: Instant,
    is_cut_off: bool,
}

impl MemberThread {
    fn run(&mut self, inbox: &mpsc::Receiver<OfferedPipelines>) {
        let mut pause = Duration::ZERO;
        loop {
            match inbox.recv_timeout(if self.offer.is_empty() { RETRY_PAUSE } else { pause }) {
                Ok(offer) => {
                    (self.offer, self.is_subscribed, pause) = (offer, false, Duration::ZERO)
                }
                Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) if self.offer.is_empty() => {}
                Err(RecvTimeoutError::Timeout) => {
                    let fault = self.step().err();
                    pause = if self.is_subscribed { Duration::ZERO } else { RETRY_PAUSE };
                    self.take_stock(fault);
                }
            }
        }
    }

    fn step(&mut self) -> Result<(), Fault> {
        let polled = self.membership.as_ref().map_or(Ok(Health::Fine), |member| member.poll(POLL));
        if let (Some(membership), Some(config)) = (&self.membership, self.offer.values().next())
            && (polled.is_err() || self.is_cut_off)
        {
            // A client keeps the secrets that it was made with.
            if config.kafka.properties.reveal()? != membership.cluster().properties {
                (self.membership, self.is_subscribed) = (None, false);
                return Ok(());
            }
        }
        // A topic that is deleted or forbidden is assigned to nobody. Looking at each tells which.
        if polled? == Health::TopicMissing {
            (self.existing, self.is_subscribed) = (BTreeSet::new(), false);
        }
        if self.is_subscribed { Ok(()) } else { self.subscribe() }
    }

    fn subscribe(&mut self) -> Result<(), Fault> {
        self.create_topics()?;
        let Some(config) = self.offer.values().next() else {
            self.membership = None;
            return Ok(());
        };
        let sender = self.sender.clone();
        let membership = match &mut self.membership {
            Some(membership) => membership,
            none => {
                let mut cluster = runtime::cluster(config)?;
                cluster.client_id = format!("binwake-worker-{}", std::process::id());
                none.insert(Membership::open(cluster, &self.name, move |change| {
                    sender.pass_on(change)
                })?)
            }
        };
        membership.subscribe(&Vec::from_iter(self.offer.keys().map(String::as_str)))?;
        self.is_subscribed = true;
        Ok(())
    }

    fn create_topics(&mut self) -> Result<(), Fault> {
        self.existing.retain(|topic| self.offer.contains_key(topic));
        let new = self.offer.iter().filter(|(topic, _)| !self.existing.contains(*topic));
        let new =
            OfferedPipelines::from_iter(new.map(|(topic, config)| (topic.clone(), config.clone())));
        let Some(first) = new.values().next() else { return Ok(()) };
        let destination = Destination::reach(first.clone())?;
        for some in Vec::from_iter(&new).chunks(TOPICS_AT_ONCE).filter(|some| some.len() > 1) {
            let specs =
                Vec::from_iter(some.iter().map(|it| StateTopic::spec(it.1.kafka.replication)));
            let wanted = some.iter().zip(&specs).map(|(it, spec)| (it.0.as_str(), Some(spec)));
            // Each one that is not in order is looked at by itself below, which tells why.
            let Ok(found) = destination.topics.ensure_all(&Vec::from_iter(wanted)) else { break };
            for (name, found) in found {
                let topic = StateTopic { topics: &destination.topics, name: &name };
                if topic.require_compaction(&found.settings).is_ok() {
                    self.existing.insert(name);
                }
            }
        }
        for (name, config) in new {
            if self.existing.contains(&name) {
                continue;
            }
            let topic = StateTopic { topics: &destination.topics, name: &name };
            match topic.ensure(config.kafka.replication) {
                Ok(_) => drop(self.existing.insert(name)),
                Err(fault) if may_pass(&fault, self.settled_at.is_some()) => return Err(fault),
                Err(fault) => {
                    self.offer.remove(&name);
                    self.sender.tell(GroupNews::Failed(vec![name], fault));
                }
            }
        }
        Ok(())
    }

    /// Tells the supervisor of trouble that lasts. As with a pipeline, an outage is waited out
    /// unless the brokers have never answered.
    fn take_stock(&mut self, fault: Option<Fault>) {
        let has_answered = self.membership.is_some() || self.settled_at.is_some();
        let is_overdue = |config: &Pipeline| self.began.elapsed() >= config.kafka.connect_for;
        let gives_up = !has_answered && self.offer.values().all(is_overdue);
        if let Some(fault) =
            fault.clone().filter(|fault| !may_pass(fault, self.settled_at.is_some()) || gives_up)
        {
            (self.membership, self.is_subscribed) = (None, false);
            let topics = std::mem::take(&mut self.offer).into_keys().collect();
            return self.sender.tell(GroupNews::Failed(topics, fault));
        }
        if self.membership.as_ref().is_some_and(Membership::is_settled) {
            self.settled_at = Some(Instant::now());
            if std::mem::take(&mut self.is_cut_off) {
                tracing::info!("recovered: this worker is in group {}", self.name);
                self.sender.tell(GroupNews::CutOff(None));
            }
        } else if !self.is_cut_off
            && (!has_answered || self.settled_at.unwrap_or(self.began).elapsed() > UNSETTLED_LIMIT)
            && let Some(fault) =
                fault.or_else(|| self.membership.as_ref().map(Membership::last_fault))
        {
            self.is_cut_off = true;
            tracing::warn!(fault = fault.as_field(), "{}; retrying", fault.what);
            self.sender.tell(GroupNews::CutOff(Some(fault)));
        }
    }
}

fn may_pass(fault: &Fault, has_logged_in: bool) -> bool {
    fault.cause == Cause::Unavailable || (has_logged_in && fault.is(Symptom::LoginRefused))
}
