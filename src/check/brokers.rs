//! Tests Kafka: the login, the stored state, each topic, and transactions. Every call blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::acl::{AclResource, Denials, ON_TOPICS};
use super::{Level, Report};
use crate::config::{Delivery, Pipeline};
use crate::engine::{Gap, TablesByTopic, refuse_lost_topics, require_checkpoint};
use crate::format::{has_own_topic, key_columns, routed_topic, topic_kind};
use crate::kafka::state::StateTopic;
use crate::kafka::{
    Cluster, TopicAccess, TopicSettings, USUAL_RECORD_LIMIT, access_to, may_transact,
};
use crate::model::{Fault, Table, TopicKind, counted, shell_word};
use crate::runtime::{
    Destination, DryRun, cluster, has_default_compaction, refuse_earlier_rows, refuse_earlier_run,
    topic_spec,
};
use crate::state::State;

/// A new cluster takes some seconds to name its first coordinator.
const LEAST_PATIENCE: Duration = Duration::from_secs(2);
const UNCLEAN: &str = "unclean.leader.election.enable";

pub(super) struct Brokers<'a> {
    pipeline: &'a Pipeline,
    destination: Destination,
    cluster: Cluster,
    state_topic: String,
    state_access: TopicAccess,
    /// Empty where this principal may not read them.
    settings: TopicSettings,
}

impl<'a> Brokers<'a> {
    pub(super) fn reach(pipeline: &'a Pipeline, report: &mut Report) -> Option<Self> {
        let destination = report.take(Destination::reach(pipeline.clone()))?;
        let (cluster, state_topic) =
            (report.take(cluster(pipeline))?, pipeline.identity.state_topic());
        let state_access =
            report.take(access_to(&cluster, &[&state_topic]))?.remove(&state_topic)?;
        let settings = destination.topics.broker_settings().unwrap_or_default();
        let protocol = cluster.property("security.protocol").unwrap_or("plaintext").to_uppercase();
        report.pass(format!("Kafka at {}: connected by {protocol}", cluster.brokers));
        Some(Self { pipeline, destination, cluster, state_topic, state_access, settings })
    }

    /// `None` if it cannot be read.
    pub(super) fn state(&self, report: &mut Report) -> Option<State> {
        let state = match &self.state_access {
            TopicAccess::Missing => State::default(),
            TopicAccess::Exists { lacking } if !lacking.contains(&"Read") => {
                report.take(self.destination.state_topic().peek())?
            }
            _ => return None,
        };
        self.report_loss(require_checkpoint(self.pipeline, &state), report);
        Some(state)
    }

    /// Holds the tables' topics against the stored state.
    pub(super) async fn check_history(
        &self,
        state: &State,
        planned: &mut DryRun,
        report: &mut Report,
    ) {
        let (mut by_topic, dialect) = (TablesByTopic::new(), planned.inspector.server.dialect());
        for (table, topic) in &planned.captured {
            by_topic.entry(topic.clone()).or_default().push(dialect.fold(table.name.clone()));
        }
        let find = |stored: &_| self.destination.uuids(stored, &[]);
        self.report_loss(refuse_lost_topics(state, &by_topic, find), report);
        if state.may_be_lost() {
            let end = planned.inspector.end_of_log();
            // A server that does not tell has been reported already.
            let executed = end.await.ok().and_then(|end| end.gtids);
            let outcome = refuse_earlier_run(&self.destination)
                .and_then(|()| refuse_earlier_rows(&self.destination, &by_topic, None, executed));
            self.report_loss(outcome, report);
        }
    }

    /// What a start repairs is no problem.
    fn report_loss(&self, outcome: Result<(), Fault>, report: &mut Report) {
        if let Some(gap) = outcome.err().and_then(|stop| report.take(Gap::of(self.pipeline, stop)))
        {
            report.add(Level::Warning, gap.warning);
        }
    }

    /// Gives the size limit that each table's topic has, or will have.
    pub(super) fn check_topics(
        &self,
        captured: &[(Arc<Table>, String)],
        report: &mut Report,
    ) -> BTreeMap<String, usize> {
        let problems = report.problems;
        // Only its rows can name the topics of an outbox, or of a table that is routed by them.
        let is_named = |(table, _): &&(Arc<Table>, String)| has_own_topic(table, self.pipeline);
        let captured = &Vec::from_iter(captured.iter().filter(is_named).cloned());
        let mut names: Vec<_> = captured.iter().map(|(_, topic)| topic.as_str()).collect();
        let side_topics = self.pipeline.side_topics();
        let side_topics: Vec<_> = side_topics.map(|name| written_as(self.pipeline, name)).collect();
        names.extend(side_topics.iter().map(String::as_str));
        names.push(&self.state_topic);
        names.sort_unstable();
        names.dedup();
        let (mut denials, mut settings) = (Denials::default(), BTreeMap::new());
        let accesses = report.take(access_to(&self.cluster, &names)).unwrap_or_default();
        let (mut refusals, mut kinds) = (Vec::new(), BTreeMap::new());
        for (table, topic) in captured {
            let kind = kinds.entry(topic).or_insert(TopicKind::Keyed);
            if *kind == TopicKind::Keyed {
                *kind = topic_kind(table, self.pipeline);
            }
        }
        for (name, access) in &accesses {
            let kind = kinds.get(name).copied().unwrap_or(TopicKind::Side);
            match self.check_topic(name, kind, access, &mut denials, report) {
                Ok(found) => settings.extend(found.map(|found| (name.as_str(), found))),
                // What keeps one topic from being made keeps them all.
                Err(fault) if refusals.contains(&fault.fix) => {}
                Err(fault) => {
                    refusals.push(fault.fix.clone());
                    report.add(Level::Problem, fault);
                }
            }
        }
        denials.report(&self.cluster, report);
        self.check_elections(&settings, report);
        let (mut limits, mut expiring) = (BTreeMap::new(), BTreeSet::new());
        for (table, topic) in captured {
            let Some(settings) = settings.get(topic.as_str()) else { continue };
            limits.insert(topic.clone(), settings.record_limit().unwrap_or(USUAL_RECORD_LIMIT));
            let has_key = !key_columns(table, &self.pipeline.records).is_empty();
            if !has_key && settings.is_compacted() {
                self.report_compaction(table, topic, settings, report);
            } else if kinds[topic] == TopicKind::Keyed
                && accesses[topic] != TopicAccess::Missing
                && drops_records(settings)
            {
                expiring.insert(topic.as_str());
            }
        }
        self.check_retention(&expiring, report);
        if report.problems == problems {
            self.sum_up(&accesses, report);
        }
        limits
    }

    /// A pipeline runs without its cascade index, at a cost.
    pub(super) fn check_index(&self, report: &mut Report) {
        let (name, mut denials) = (self.pipeline.identity.index_topic(), Denials::default());
        let accesses = report.take(access_to(&self.cluster, &[&name])).unwrap_or_default();
        let Some(access) = accesses.get(&name) else { return };
        let refusal = self.check_topic(&name, TopicKind::Index, access, &mut denials, report).err();
        let faults = Vec::from_iter(refusal.into_iter().chain(denials.faults(&self.cluster)));
        if faults.is_empty() {
            report.pass(format!("cascades can be followed by the index in topic {name}"));
        }
        for fault in faults {
            let cost = "Without that index, each cascade has its whole tables repaired";
            report.add(Level::Warning, fault.reworded(|what| format!("{what}. {cost}")));
        }
    }

    /// A pipeline that runs has shown that it may, and is safer left alone.
    pub(super) fn check_transactions(&self, may_be_running: bool, report: &mut Report) {
        let kafka = &self.pipeline.kafka;
        if kafka.delivery != Delivery::ExactlyOnce {
            return;
        }
        let longest =
            self.settings.get("transaction.max.timeout.ms").and_then(|ms| ms.parse().ok());
        if let Some(longest) = longest.map(Duration::from_millis).filter(|&it| it < kafka.timeout) {
            let what = format!(
                "[kafka] timeout is {:?}, and the brokers' transaction.max.timeout.ms allows \
                 {longest:?}, so the pipeline will use a shorter one",
                kafka.timeout
            );
            let fix = format!("set [kafka] timeout = \"{}\"", humantime::format_duration(longest));
            report.add(Level::Note, Fault::refused(what, fix));
        }
        let id = self.pipeline.identity.transactional_id();
        if may_be_running {
            let what =
                format!("transactional id {id} was not tried, since the pipeline may be running");
            return report.add(Level::Note, Fault::refused(what, "nothing, while it commits"));
        }
        match report.take(may_transact(&self.cluster, &id, kafka.connect_for.max(LEAST_PATIENCE))) {
            Some(true) => report.pass(format!("transactional id {id} may be taken")),
            Some(false) => {
                let mut denials = Denials::default();
                denials.add(AclResource::TransactionalId(id), &["Write"]);
                denials.report(&self.cluster, report);
            }
            None => {}
        }
    }

    /// For a table whose records have no key.
    fn report_compaction(
        &self,
        table: &Table,
        topic: &str,
        settings: &TopicSettings,
        report: &mut Report,
    ) {
        let what = format!("{} has no key, and topic {topic} is compacted", table.name);
        if has_default_compaction(self.pipeline.kafka.config_of(topic), settings) {
            let what = format!("{what}, so the pipeline will set its cleanup.policy to delete");
            let fix = "see that this principal has AlterConfigs on the topic, or give the table a primary key";
            return report.add(Level::Note, Fault::refused(what, fix));
        }
        let fix = "give the table a primary key, or set the topic's cleanup.policy to delete";
        report
            .add(Level::Problem, Fault::refused(format!("{what}, so it refuses its records"), fix));
    }

    fn check_elections(&self, settings: &BTreeMap<&str, TopicSettings>, report: &mut Report) {
        let is_unclean =
            |it: &TopicSettings| it.get(UNCLEAN).is_some_and(|it| it.eq_ignore_ascii_case("true"));
        let mut unclean = settings.iter().filter(|(_, it)| is_unclean(it)).map(|(name, _)| name);
        let Some(first) = unclean.next() else { return };
        let others = and_more(unclean.count());
        let what = format!(
            "unclean leader election is on for topic {first}{others}: a replica that lags may take \
             the lead, and committed records are then lost"
        );
        let fix = format!(
            "set {UNCLEAN}=false on the brokers and in [kafka.topic_config], or for each topic: \
             kafka-configs.sh --bootstrap-server {} --alter --topic {first} --add-config {UNCLEAN}=false",
            self.cluster.brokers
        );
        report.add(Level::Warning, Fault::refused(what, fix));
    }

    /// Takes the topics of tables with a key that drop old records.
    fn check_retention(&self, expiring: &BTreeSet<&str>, report: &mut Report) {
        let Pipeline { kafka, repair, .. } = self.pipeline;
        let Some(first) = expiring.first().filter(|_| repair.enabled) else { return };
        let what = format!(
            "retention drops old records of topic {first}{}. A repair cannot see their keys, so \
             consumers may keep rows that the table has lost",
            and_more(expiring.len() - 1)
        );
        let fix = format!(
            "for each topic, run kafka-configs.sh --bootstrap-server {} --alter --topic {first} \
             --add-config cleanup.policy=compact,min.compaction.lag.ms=604800000",
            shell_word(&self.cluster.brokers)
        );
        let is_chosen = ["cleanup.policy", "retention.ms", "retention.bytes"]
            .iter()
            .any(|name| kafka.config_of(first).contains_key(*name));
        report.add(if is_chosen { Level::Note } else { Level::Warning }, Fault::refused(what, fix));
    }

    /// Gives the settings that the topic has or will have, if they can be told.
    fn check_topic(
        &self,
        name: &str,
        kind: TopicKind,
        access: &TopicAccess,
        denials: &mut Denials,
        report: &mut Report,
    ) -> Result<Option<TopicSettings>, Fault> {
        let (kafka, is_state) = (&self.pipeline.kafka, name == self.state_topic);
        let prefix = crate::format::start_of_topics(kafka);
        let resource = match name.starts_with(&prefix) {
            true => AclResource::TopicsStartingWith(prefix),
            false => AclResource::Topic(name.to_owned()),
        };
        match access {
            TopicAccess::Denied => denials.add(resource, &ON_TOPICS),
            TopicAccess::Missing => {
                let spec = if is_state {
                    StateTopic::spec(kafka.replication)
                } else {
                    topic_spec(kafka, name, kind)
                };
                let mut settings = spec.config.clone();
                match self.destination.topics.rehearse_creation(name, &spec)? {
                    Some(offer) => {
                        offer
                            .shortfalls(&spec)
                            .into_iter()
                            .for_each(|it| report.add(Level::Note, it));
                        for shortfall in offer.shortfalls_of_retention(&spec) {
                            report.add(Level::Warning, shortfall);
                        }
                        settings = offer.settings(&spec);
                    }
                    None => denials.add(resource, &["Create"]),
                }
                return Ok(Some(self.settings_of_new(settings)));
            }
            TopicAccess::Exists { lacking } => {
                denials.add(resource, lacking);
                if !lacking.contains(&"DescribeConfigs") {
                    let settings = self.destination.topics.settings(name)?;
                    if is_state {
                        let topic = self.destination.state_topic();
                        topic.require_compaction(&settings)?;
                        let doubt = topic.unconfirmed_compaction(&settings);
                        if let Some(fault) = topic.short_retention(&settings).or(doubt) {
                            report.add(Level::Note, fault);
                        }
                    } else if kind == TopicKind::Index {
                        let index = StateTopic { topics: &self.destination.topics, name };
                        index.refuse_deletion(&settings, "the cascade index")?;
                    }
                    return Ok(Some(settings));
                }
            }
        }
        Ok(None)
    }

    fn settings_of_new(&self, mut settings: BTreeMap<String, String>) -> TopicSettings {
        let defaults = [
            ("max.message.bytes", "message.max.bytes"),
            ("cleanup.policy", "log.cleanup.policy"),
            (UNCLEAN, UNCLEAN),
        ];
        for (name, brokers_name) in defaults {
            if let Some(value) = self.settings.get(brokers_name) {
                settings.entry(name.into()).or_insert_with(|| value.into());
            }
        }
        TopicSettings(settings)
    }

    fn sum_up(&self, accesses: &BTreeMap<String, TopicAccess>, report: &mut Report) {
        let missing = accesses.values().filter(|&access| *access == TopicAccess::Missing).count();
        let existing = counted(accesses.len() - missing, "topic");
        report.pass(format!("{existing} ready, and {missing} more can be created"));
        let protocol = self.cluster.property("security.protocol");
        if missing > 0 && protocol.is_some_and(|name| !name.eq_ignore_ascii_case("plaintext")) {
            let what = "Kafka does not tell the rights on a topic that does not exist yet";
            let fix = "see that the principal has Read, Write and DescribeConfigs besides Create";
            report.add(Level::Note, Fault::refused(what, fix));
        }
    }
}

fn and_more(count: usize) -> String {
    if count == 0 { String::new() } else { format!(" and {count} more") }
}

fn drops_records(settings: &TopicSettings) -> bool {
    let is_limited = |name| settings.get(name).is_some_and(|limit| !limit.starts_with('-'));
    settings.get("cleanup.policy").is_some_and(|it| it.contains("delete"))
        && (is_limited("retention.ms") || is_limited("retention.bytes"))
}

/// Routing renames every side topic but that of dead letters, which Debezium does not have.
fn written_as(pipeline: &Pipeline, side_topic: &str) -> String {
    match side_topic == pipeline.kafka.dead_letter_topic {
        true => side_topic.to_owned(),
        false => routed_topic(pipeline, side_topic).unwrap_or_else(|| side_topic.to_owned()),
    }
}
