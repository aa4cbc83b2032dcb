//! Finds out with which partitions, replicas and settings Kafka will create a topic. No I/O.
//!
//! A managed service has rules of its own, tells them only in words, and may change them. So the
//! best is asked for first. After a refusal, Kafka judges smaller requests without carrying them
//! out: the barest until it takes one, and then that one with each wish added in turn.
//!
//! Metadata lists only the brokers that are up, so it cannot say how many a cluster has. The
//! controller counts those that are registered, and its refusal is the only reason to ask for less.

use std::collections::BTreeMap;

use rdkafka::error::RDKafkaErrorCode as Code;

use crate::model::{Fault, counted};

const PREFERRED_REPLICAS: i32 = 3;
/// In place of a number of replicas.
const BROKERS_DEFAULT: i32 = -1;
const TWO_IN_SYNC: (&str, &str) = ("min.insync.replicas", "2");
/// Above this many partitions, each try asks for half as many.
const FEW_PARTITIONS: i32 = 8;
/// Where a cluster tiers new topics by default, it takes a compacted one only with this.
pub(crate) const UNTIERED: (&str, &str) = ("remote.storage.enable", "false");
/// The most `max.message.bytes` that MSK Serverless allows, and then Confluent's smaller clusters.
pub(crate) const SERVICE_RECORD_LIMITS: [usize; 2] = [8_388_608, 2_097_164];

type Settings = BTreeMap<String, String>;

/// How to create a topic that is missing.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct TopicSpec {
    pub partitions: i32,
    /// If Kafka refuses so many.
    pub may_have_fewer: bool,
    /// When absent: three, or as many as Kafka accepts.
    pub replication: Option<i32>,
    /// These are never left out.
    pub config: Settings,
    /// The most important first.
    pub wishes: Vec<Wish>,
}

/// Settings that binwake chooses, and others that would do in their place.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Wish {
    /// The best first. Never empty.
    pub options: Vec<Settings>,
    need: Need,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Need {
    /// Without one of its options there is no topic.
    Required,
    /// It keeps records from being dropped, so the operator is told of anything but the best.
    Retention,
    Tuning,
}

impl Wish {
    pub(crate) fn new(need: Need, options: &[&[(&str, &str)]]) -> Self {
        let owned = |&(name, value): &(&str, &str)| (name.to_owned(), value.to_owned());
        Self { options: options.iter().map(|it| it.iter().map(owned).collect()).collect(), need }
    }

    pub(crate) fn tuning(name: &str, values: impl IntoIterator<Item: ToString>) -> Self {
        let options = values.into_iter().map(|it| [(name.to_owned(), it.to_string())].into());
        Self { options: options.collect(), need: Need::Tuning }
    }

    /// The number of the poorest pick that will do. The one after the last option is for none.
    fn last_pick(&self) -> usize {
        self.options.len() - usize::from(self.need == Need::Required)
    }
}

/// As much of a [`TopicSpec`] as one request asks for.
#[derive(Clone, Debug)]
pub(crate) struct Offer {
    pub(super) partitions: i32,
    pub(super) replicas: i32,
    wants_two_in_sync: bool,
    /// For each wish.
    picks: Vec<usize>,
}

pub(super) struct Refusal {
    pub code: Code,
    pub fault: Fault,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Asking {
    ToCreate,
    ToValidate,
}

/// Whether another request for the same topic may fare better.
pub(super) fn is_negotiable(code: Code) -> bool {
    matches!(
        code,
        Code::PolicyViolation
            | Code::InvalidConfig
            | Code::InvalidRequest
            | Code::InvalidPartitions
            | Code::InvalidReplicationFactor
    )
}

/// Gives what the topic was created with.
pub(super) fn negotiate(
    spec: &TopicSpec,
    mut ask: impl FnMut(&Offer, Asking) -> Result<(), Refusal>,
) -> Result<Offer, Refusal> {
    let mut offer = Offer::wanted_by(spec);
    while let Err(refusal) = ask(&offer, Asking::ToCreate) {
        let lacks_brokers = refusal.code == Code::InvalidReplicationFactor;
        if lacks_brokers && spec.replication.is_none() && offer.replicas > 1 {
            offer.replicas -= 1;
        } else if is_negotiable(refusal.code) {
            return negotiate_step_by_step(spec, &mut ask);
        } else {
            return Err(refusal);
        }
    }
    Ok(offer)
}

/// Does the same for several topics in the same requests, and leads by the answers for the first.
/// Any other that gets another answer drops out, so none is created with less than it would alone.
///
/// `ask` gives an outcome for each topic. This gives the first one's, and all that were created.
pub(super) fn negotiate_together<'a>(
    spec: &TopicSpec,
    mut topics: Vec<&'a str>,
    mut ask: impl FnMut(&[&str], &Offer, Asking) -> Result<Vec<Result<(), Refusal>>, Fault>,
) -> (Result<Offer, Refusal>, Vec<(&'a str, Offer)>) {
    let mut created = Vec::new();
    let outcome = negotiate(spec, |offer, asking| {
        let failed = |fault| Refusal { code: Code::Fail, fault };
        let mut outcomes = ask(&topics, offer, asking).map_err(failed)?;
        let code_of = |outcome: &Result<(), Refusal>| outcome.as_ref().err().map(|it| it.code);
        for (topic, outcome) in std::mem::take(&mut topics).into_iter().zip(&outcomes) {
            if outcome.is_ok() && asking == Asking::ToCreate {
                created.push((topic, offer.clone()));
            } else if code_of(outcome) == code_of(&outcomes[0]) {
                topics.push(topic);
            }
        }
        outcomes.swap_remove(0)
    });
    (outcome, created)
}

fn negotiate_step_by_step(
    spec: &TopicSpec,
    ask: &mut impl FnMut(&Offer, Asking) -> Result<(), Refusal>,
) -> Result<Offer, Refusal> {
    let mut offer = barest_accepted(spec, ask)?;
    let mut improve = |offer: &mut Offer, better: Vec<Offer>| {
        for candidate in better {
            match ask(&candidate, Asking::ToValidate) {
                Ok(()) => {
                    *offer = candidate;
                    break;
                }
                Err(refusal) if is_negotiable(refusal.code) => {}
                Err(refusal) => return Err(refusal),
            }
        }
        Ok(())
    };
    let fewer = |&count: &i32| Some(if count > FEW_PARTITIONS { count / 2 } else { count - 1 });
    let more = std::iter::successors(Some(spec.partitions), fewer);
    let more = more.take_while(|&count| count > offer.partitions);
    let better = more.map(|partitions| Offer { partitions, ..offer.clone() }).collect();
    improve(&mut offer, better)?;
    let better = vec![Offer { wants_two_in_sync: true, ..offer.clone() }];
    improve(&mut offer, better)?;
    for wish in 0..spec.wishes.len() {
        let better = (0..offer.picks[wish]).map(|pick| offer.with_pick(wish, pick)).collect();
        improve(&mut offer, better)?;
    }
    // A service may apply some of its rules only to a request that it carries out.
    while let Err(refusal) = ask(&offer, Asking::ToCreate) {
        let mut wishes = spec.wishes.iter().zip(&offer.picks);
        match wishes.rposition(|(wish, &pick)| pick < wish.last_pick()) {
            Some(wish) if is_negotiable(refusal.code) => offer.picks[wish] += 1,
            _ => return Err(refusal),
        }
    }
    Ok(offer)
}

/// Replicas are given up last.
fn barest_accepted(
    spec: &TopicSpec,
    ask: &mut impl FnMut(&Offer, Asking) -> Result<(), Refusal>,
) -> Result<Offer, Refusal> {
    let counts =
        spec.replication.map_or(vec![PREFERRED_REPLICAS, 2, 1, BROKERS_DEFAULT], |it| vec![it]);
    let bare_pick = |it: &Wish| if it.need == Need::Required { 0 } else { it.last_pick() };
    let picks = Vec::from_iter(spec.wishes.iter().map(bare_pick));
    let mut offers = Vec::new();
    for replicas in counts {
        let partitions = spec.partitions;
        let bare = Offer { partitions, replicas, wants_two_in_sync: false, picks: picks.clone() };
        let mut alike = vec![bare.clone()];
        for (at, wish) in spec.wishes.iter().enumerate().filter(|it| it.1.need == Need::Required) {
            alike.extend((1..wish.options.len()).map(|pick| bare.with_pick(at, pick)));
        }
        // A policy may as well demand this setting as refuse it.
        if bare.may_have_two_in_sync(spec) {
            alike.extend(
                alike.clone().into_iter().map(|it| Offer { wants_two_in_sync: true, ..it }),
            );
        }
        if spec.may_have_fewer && partitions > 1 {
            alike.extend(alike.clone().into_iter().map(|it| Offer { partitions: 1, ..it }));
        }
        offers.extend(alike);
    }
    let mut refusals = Vec::new();
    for offer in offers {
        match ask(&offer, Asking::ToValidate) {
            Ok(()) => return Ok(offer),
            Err(refusal) if is_negotiable(refusal.code) => refusals.push(refusal),
            Err(refusal) => return Err(refusal),
        }
    }
    let telling = refusals.iter().position(|it| it.code != Code::InvalidReplicationFactor);
    Err(refusals.swap_remove(telling.unwrap_or(0)))
}

impl Offer {
    pub(super) fn wanted_by(spec: &TopicSpec) -> Self {
        Self {
            partitions: spec.partitions,
            replicas: spec.replication.unwrap_or(PREFERRED_REPLICAS),
            wants_two_in_sync: true,
            picks: vec![0; spec.wishes.len()],
        }
    }

    pub(crate) fn settings(&self, spec: &TopicSpec) -> Settings {
        let mut settings = Settings::new();
        if self.wants_two_in_sync && self.may_have_two_in_sync(spec) {
            settings.insert(TWO_IN_SYNC.0.into(), TWO_IN_SYNC.1.into());
        }
        settings.extend(self.picked(spec).filter_map(|(_, picked)| picked.cloned()).flatten());
        settings.extend(spec.config.clone());
        settings
    }

    pub(super) fn shape(&self) -> String {
        match self.replicas {
            BROKERS_DEFAULT => format!("{} partitions, the brokers' replication", self.partitions),
            count => format!("{} partitions, replication {count}", self.partitions),
        }
    }

    /// What to tell the operator, if it has fewer replicas or partitions than `spec` wanted.
    pub(crate) fn shortfalls(&self, spec: &TopicSpec) -> Vec<Fault> {
        let mut shortfalls = Vec::from_iter(self.shortfall_of_replicas(spec));
        if self.partitions < spec.partitions {
            shortfalls.push(Fault::refused(
                format!(
                    "Kafka refuses {} partitions, so new topics get {}",
                    spec.partitions, self.partitions
                ),
                "raise the cluster's limit on partitions. If this is meant, a pipeline file can say \
                 so with [kafka] partitions",
            ));
        }
        shortfalls
    }

    /// The same for the settings that keep records from being dropped.
    pub(crate) fn shortfalls_of_retention(&self, spec: &TopicSpec) -> Vec<Fault> {
        let mut shortfalls = Vec::new();
        for (wish, picked) in self.picked(spec).filter(|it| it.0.need == Need::Retention) {
            let best = &wish.options[0];
            let outcome = match picked {
                Some(it) if best.iter().all(|(name, value)| it.get(name) == Some(value)) => {
                    continue;
                }
                Some(picked) => listed(picked),
                None => "the brokers' defaults and may drop old records".into(),
            };
            shortfalls.push(Fault::refused(
                format!("Kafka refuses {}, so new topics get {outcome}", listed(best)),
                "have the cluster allow that, or choose a cleanup.policy and a retention yourself, \
                 which a pipeline file does under [kafka.topic_config]",
            ));
        }
        shortfalls
    }

    /// What to tell the operator, if the new topic has `found` where it was to keep its records.
    pub(super) fn overruled(&self, spec: &TopicSpec, found: &Settings) -> Vec<Fault> {
        let wishes = self.picked(spec).filter(|it| it.0.need == Need::Retention);
        let overruled = wishes.filter_map(|(_, picked)| picked).flatten().filter_map(|(name, asked)| {
            let given = found.get(name).filter(|&given| given != asked)?;
            Some(Fault::refused(
                format!(
                    "Kafka gives new topics {name}={given} in place of {asked}, so they may drop old \
                     records"
                ),
                "change that with the service's own tools, or have consumers keep up with the topics",
            ))
        });
        overruled.collect()
    }

    fn shortfall_of_replicas(&self, spec: &TopicSpec) -> Option<Fault> {
        let refused = format!("Kafka refuses {PREFERRED_REPLICAS} replicas, so new topics get");
        if self.replicas == BROKERS_DEFAULT {
            let fix = "see that the brokers' default.replication.factor is 3 or more";
            return Some(Fault::refused(format!("{refused} the brokers' default"), fix));
        } else if self.replicas < Self::wanted_by(spec).replicas {
            return Some(Fault::refused(
                format!(
                    "{refused} {} and may lose records with a broker",
                    counted(self.replicas, "replica")
                ),
                format!(
                    "add brokers, and then replicas with kafka-reassign-partitions.sh. If this is \
                     meant, a pipeline file can say so with [kafka] replication = {}",
                    self.replicas
                ),
            ));
        }
        (self.may_have_two_in_sync(spec) && !self.wants_two_in_sync).then(|| {
            Fault::refused(
                "Kafka refuses min.insync.replicas=2, so new topics get the brokers' default",
                "see that this default is 2 or more",
            )
        })
    }

    /// With fewer than three replicas, that would make every restart of a broker an outage.
    fn may_have_two_in_sync(&self, spec: &TopicSpec) -> bool {
        self.replicas >= PREFERRED_REPLICAS && !spec.config.contains_key(TWO_IN_SYNC.0)
    }

    fn picked<'a>(
        &self,
        spec: &'a TopicSpec,
    ) -> impl Iterator<Item = (&'a Wish, Option<&'a Settings>)> {
        spec.wishes.iter().zip(&self.picks).map(|(wish, &pick)| (wish, wish.options.get(pick)))
    }

    fn with_pick(&self, wish: usize, pick: usize) -> Self {
        let mut offer = self.clone();
        offer.picks[wish] = pick;
        offer
    }
}

pub(super) fn listed(settings: &Settings) -> String {
    Vec::from_iter(settings.iter().map(|(name, value)| format!("{name}={value}"))).join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    const POLICY: Code = Code::PolicyViolation;
    const TOO_FEW: Code = Code::InvalidReplicationFactor;

    fn spec() -> TopicSpec {
        let wishes = vec![
            Wish::new(Need::Required, &[&[("c", "1")], &[("c", "1"), ("remote", "1")]]),
            Wish::new(Need::Retention, &[&[("keep", "1")], &[("keep", "2")]]),
            Wish::tuning("segs", [1, 2]),
        ];
        TopicSpec { partitions: 6, may_have_fewer: true, wishes, ..TopicSpec::default() }
    }

    /// `refuses` is shown each request as text. Gives the one that was carried out with the number
    /// of warnings, or the refused one that is reported.
    fn outcome(spec: &TopicSpec, refuses: impl Fn(&str, Asking) -> Option<Code>) -> String {
        let text = |it: &Offer| {
            let settings = listed(&it.settings(spec)).replace("min.insync.replicas", "isr");
            format!("p{} r{} {settings}", it.partitions, it.replicas)
        };
        let mut created = Vec::new();
        let offer = negotiate(spec, |offer, asking| match refuses(&text(offer), asking) {
            Some(code) => Err(Refusal { code, fault: Fault::refused(text(offer), "") }),
            None => {
                created.extend((asking == Asking::ToCreate).then(|| text(offer)));
                Ok(())
            }
        });
        match offer {
            Ok(offer) => {
                assert_eq!(created, [text(&offer)]);
                let warnings =
                    offer.shortfalls(spec).len() + offer.shortfalls_of_retention(spec).len();
                format!("{}: {warnings}", text(&offer))
            }
            Err(refusal) => format!("refused {}", refusal.fault.what),
        }
    }

    #[test]
    fn only_what_is_refused_is_given_up() {
        for (refused, code, wanted) in [
            // A pattern of the requests that are refused, and their code.
            ("^$", POLICY, "p6 r3 c=1 keep=1 isr=2 segs=1: 0"),
            ("r[23]", TOO_FEW, "p6 r1 c=1 keep=1 segs=1: 1"),
            ("r3", POLICY, "p6 r2 c=1 keep=1 segs=1: 1"),
            ("r[123]", POLICY, "p6 r-1 c=1 keep=1 segs=1: 1"),
            ("isr", POLICY, "p6 r3 c=1 keep=1 segs=1: 1"),
            ("^[^i]*$", POLICY, "p6 r3 c=1 keep=1 isr=2 segs=1: 0"),
            ("^[^i]*$|segs=1", POLICY, "p6 r3 c=1 keep=1 isr=2 segs=2: 0"),
            ("segs|keep=1", Code::InvalidConfig, "p6 r3 c=1 keep=2 isr=2: 1"),
            ("keep", Code::InvalidRequest, "p6 r3 c=1 isr=2 segs=1: 1"),
            ("p[3-6]", Code::InvalidPartitions, "p2 r3 c=1 keep=1 isr=2 segs=1: 1"),
            ("^[^m]*$", Code::InvalidConfig, "p6 r3 c=1 keep=1 isr=2 remote=1 segs=1: 0"),
            ("c=1", POLICY, "refused p6 r3 c=1"),
            (".", Code::RequestTimedOut, "refused p6 r3 c=1 keep=1 isr=2 segs=1"),
        ] {
            let pattern = regex::Regex::new(refused).unwrap();
            let found = outcome(&spec(), |text, _| pattern.is_match(text).then_some(code));
            assert_eq!(found, wanted, "{refused}");
        }
    }

    #[test]
    fn what_was_configured_is_never_given_up() {
        let config = [("own".to_owned(), "1".to_owned())].into();
        let spec = TopicSpec { replication: Some(2), may_have_fewer: false, config, ..spec() };
        for refused in ["r2", "p6", "own"] {
            let found = outcome(&spec, |text, _| text.contains(refused).then_some(POLICY));
            assert_eq!(found, "refused p6 r2 c=1 own=1");
        }
    }

    #[test]
    fn a_service_that_validates_nothing_gets_less_until_it_creates_the_topic() {
        let refuses = |text: &str, asking| {
            (asking == Asking::ToCreate && text.contains("segs")).then_some(POLICY)
        };
        assert_eq!(outcome(&spec(), refuses), "p6 r3 c=1 keep=1 isr=2: 0");
    }

    #[test]
    fn a_retention_that_the_service_has_replaced_is_told() {
        let told = |name: &str, value: &str| {
            Offer::wanted_by(&spec())
                .overruled(&spec(), &[(name.into(), value.into())].into())
                .len()
        };
        assert_eq!([told("keep", "1"), told("keep", "7"), told("segs", "7")], [0, 1, 0]);
    }
}
