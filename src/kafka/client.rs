//! What every Kafka client here starts from: the cluster's address, and errors put into words.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::DeliveryResult;
use rdkafka::producer::{BaseProducer, Producer, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Message};

use super::login::{self, Login, Native};
use crate::config::Sender;
use crate::model::{Cause, Fault, Symptom};
use crate::tls::{self, TlsFailure};

/// For brokers that answer, but give out no transactional id.
pub(super) const NO_TRANSACTIONS: &str = "bring back any broker that is down. Transactions need \
    transaction.state.log.replication.factor brokers (3 by default) and transaction.state.log.min.isr \
    (2): on a single broker, set both to 1. Where they cannot work, set [kafka] delivery = \"at-least-once\"";

/// How to reach one Kafka cluster. Not `Debug`: the properties may hold secrets.
#[derive(Clone)]
pub(crate) struct Cluster {
    pub brokers: String,
    pub client_id: String,
    /// Decides whether fixes name the keys of a pipeline file or the relay's flags.
    pub sender: Sender,
    /// The user's own librdkafka properties.
    pub properties: Vec<(String, String)>,
}

impl Cluster {
    /// Makes a client. The user's properties win over `defaults` and lose to `required`.
    pub(crate) fn client<T: FromClientConfigAndContext<Observer<L>> + Native, L: Send + Sync>(
        &self,
        defaults: &[(&str, &str)],
        required: &[(&str, &str)],
        mut context: Observer<L>,
    ) -> Result<Arc<T>, Fault> {
        let common = [
            ("client.id", self.client_id.as_str()),
            ("socket.keepalive.enable", "true"),
            ("socket.nagle.disable", "true"),
            ("reconnect.backoff.max.ms", "2000"),
            ("retry.backoff.ms", "20"),
            ("topic.metadata.refresh.fast.interval.ms", "20"),
            ("enable.metrics.push", "false"),
        ];
        let ours = [
            ("bootstrap.servers", self.brokers.as_str()),
            // A topic that the broker made up would have neither our partitions nor our settings.
            ("allow.auto.create.topics", "false"),
        ];
        let (login, users) = (self.login()?, tls::for_librdkafka(&self.properties));
        let mut users = users.map_err(while_rotating)?;
        login::for_librdkafka(login.as_ref(), &mut users);
        let users = users.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        let mut config = ClientConfig::new();
        // A dropped connection is told only in the log, at this level.
        config.set_log_level(RDKafkaLogLevel::Info);
        let first = common.into_iter().chain(defaults.iter().copied());
        for (key, value) in first.chain(users).chain(ours).chain(required.iter().copied()) {
            config.set(key, value);
        }
        let (open, closed) = mpsc::channel();
        context.open = Some(open);
        let client = config.create_with_context(context).map(Arc::new).map_err(|error| {
            let reason = match error {
                KafkaError::ClientConfig(_, reason, key, value) if !value.is_empty() => {
                    format!("{key}: {}", reason.replace(&format!("\"{value}\""), "given"))
                }
                KafkaError::ClientConfig(_, reason, key, _) => format!("{key}: {reason}"),
                other => other.to_string(),
            };
            Fault::invalid(
                format!("the Kafka client refuses its properties: {reason}"),
                "correct or remove that property; librdkafka's CONFIGURATION.md lists them all",
            )
        })?;
        login.map_or(Ok(()), |login| login::keep_logged_in(login, &client, closed))?;
        Ok(client)
    }

    pub(super) fn login(&self) -> Result<Option<Login>, Fault> {
        Login::new(&self.brokers, &self.properties).map_err(while_rotating)
    }

    /// A consumer that is given its partitions. It needs a group for that, but never joins it or
    /// commits to it.
    pub(super) fn reader(
        &self,
        isolation: &str,
        defaults: &[(&str, &str)],
        required: &[(&str, &str)],
    ) -> Result<Arc<BaseConsumer<Observer>>, Fault> {
        let always = [
            ("group.id", self.client_id.as_str()),
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            ("auto.offset.reset", "earliest"),
            ("isolation.level", isolation),
        ];
        self.client(defaults, &[&always, required].concat(), Observer::default())
    }

    pub(crate) fn property(&self, name: &str) -> Option<&str> {
        self.properties.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// librdkafka has checked each value, so one that is not a `T` is its word for the default.
    pub(super) fn number<T: FromStr>(&self, property: &str) -> Option<T> {
        self.property(property)?.trim().parse().ok()
    }

    pub(super) fn is_off(&self, property: &str) -> bool {
        let value = self.property(property).unwrap_or_default().trim();
        ["false", "f", "0"].iter().any(|word| value.eq_ignore_ascii_case(word))
    }

    /// Has a new client wait until a broker answers, or say why none does.
    pub(super) fn probe(&self, topic: &str, patience: Duration) -> Result<(), Fault> {
        let probe: Arc<BaseProducer<Observer>> = self.client(&[], &[], Observer::default())?;
        let deadline = Instant::now() + patience;
        let mut wait = Duration::from_millis(250);
        let outcome = loop {
            let Err(error) = probe.client().fetch_metadata(Some(topic), wait) else { break Ok(()) };
            probe.poll(Duration::from_millis(10));
            let seen = probe.context().seen();
            if seen.all_down || Instant::now() >= deadline {
                let last_error = seen.refused_login.or(seen.last_error);
                let (code, reason) = last_error.unwrap_or((code_of(&error), "no answer".into()));
                break Err(self.fault("cannot connect", code, &reason));
            }
            wait = (wait * 2).min(deadline.saturating_duration_since(Instant::now()));
        };
        drop_in_background(probe);
        if outcome.as_ref().is_err_and(|fault| fault.is(Symptom::LoginRefused)) {
            self.login()?.inspect(Login::forget);
        }
        outcome
    }

    /// `doing` completes "Kafka at the brokers: ...".
    pub(crate) fn fault_from(&self, doing: &str, error: &KafkaError) -> Fault {
        match error {
            KafkaError::Transaction(inner) => {
                let mut fault = self.fault(doing, inner.code(), &inner.string());
                if inner.is_fatal() && fault.cause == Cause::Unavailable {
                    fault.cause = Cause::Fenced;
                }
                fault
            }
            other => self.fault(doing, code_of(other), &other.to_string()),
        }
    }

    pub(crate) fn require_login<L>(&self, observer: &Observer<L>) -> Result<(), Fault> {
        let Some((code, reason)) = observer.seen().refused_login else { return Ok(()) };
        Err(self.lost_login(LoginRefusal::in_report(code, &reason), code, &reason))
    }

    /// For a client that has logged in before. A new one reads its secrets again, so this may pass.
    pub(super) fn lost_login(
        &self,
        login: Option<LoginRefusal>,
        code: Code,
        reason: &str,
    ) -> Fault {
        Fault {
            cause: Cause::Unavailable,
            ..self.explain("cannot log in again", login, code, reason)
        }
    }

    /// For an error code that comes with no reason.
    pub(crate) fn refusal(&self, doing: &str, code: Code) -> Fault {
        self.fault(doing, code, &code.to_string())
    }

    /// For an error that librdkafka reports.
    pub(crate) fn fault(&self, doing: &str, code: Code, reason: &str) -> Fault {
        self.explain(doing, LoginRefusal::in_report(code, reason), code, reason)
    }

    pub(super) fn explain(
        &self,
        doing: &str,
        login: Option<LoginRefusal>,
        code: Code,
        reason: &str,
    ) -> Fault {
        let mechanism = self.property("sasl.mechanism").unwrap_or_default();
        let (cause, fix) = match login {
            Some(refusal) => (Cause::Refused, refusal.fix(mechanism)),
            None => cause_and_fix(code, self.sender),
        };
        let what = format!("Kafka at {}: {doing}: {reason}", self.brokers);
        Fault { symptom: login.map(|_| Symptom::LoginRefused), ..Fault::new(cause, what, fix) }
    }
}

pub(crate) fn code_of(error: &KafkaError) -> Code {
    error.rdkafka_error_code().unwrap_or(Code::Fail)
}

/// What was turned down.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum LoginRefusal {
    Sasl,
    OurCertificate,
    BrokerCertificate,
}

impl LoginRefusal {
    /// For librdkafka's errors only. It has one code for a refusal and for a broker that goes away
    /// in mid-handshake, and gives a TLS alert only as text.
    fn in_report(code: Code, reason: &str) -> Option<Self> {
        let cut_off =
            ["isconnect", "reset by peer", "timed out", "transport failure", "unexpected eof"];
        match code {
            // With TLS 1.3 this comes after the handshake, as an error of the transport.
            _ if TlsFailure::in_words(reason) == Some(TlsFailure::ClientUntrusted) => {
                Some(Self::OurCertificate)
            }
            _ if cut_off.iter().any(|sign| reason.contains(sign)) => None,
            Code::Authentication | Code::SaslAuthenticationFailed => Some(Self::Sasl),
            Code::SSL => Some(Self::BrokerCertificate),
            _ => None,
        }
    }

    fn fix(self, mechanism: &str) -> &'static str {
        match self {
            Self::Sasl => login::fix_for(mechanism),
            Self::OurCertificate => {
                "the broker wants a client certificate from an authority that it trusts: check the \
                 properties ssl.certificate.location and ssl.key.location, or ssl.keystore.location"
            }
            Self::BrokerCertificate => {
                "check that ssl.ca.location or ssl.truststore.location has the root above the broker's \
                 certificate, that the certificate names its host, and that the port speaks TLS"
            }
        }
    }
}

/// A file of certificates may be missing or half written for a moment, so a run that was let in
/// before tries again.
pub(super) fn while_rotating(fault: Fault) -> Fault {
    fault.with(Symptom::LoginRefused)
}

fn cause_and_fix(code: Code, sender: Sender) -> (Cause, &'static str) {
    let either = |for_pipeline, for_relay| match sender {
        Sender::Pipeline => for_pipeline,
        Sender::Relay => for_relay,
    };
    let refused = |fix| (Cause::Refused, fix);
    match code {
        Code::UnsupportedSASLMechanism => {
            refused("set the property sasl.mechanism to one that the listener offers")
        }
        Code::TopicAuthorizationFailed => {
            refused("grant this principal Create, Read, Write and DescribeConfigs on that topic")
        }
        Code::GroupAuthorizationFailed => refused("grant this principal Read on that group"),
        Code::TransactionalIdAuthorizationFailed => {
            refused("grant this principal Describe and Write on its transactional id")
        }
        Code::ClusterAuthorizationFailed => {
            refused("grant this principal Write on its topics, or IdempotentWrite on the cluster")
        }
        Code::UnsupportedFeature | Code::UnsupportedVersion | Code::UnsupportedForMessageFormat => {
            refused(either(
                "if these brokers have no transactions, set [kafka] delivery = \"at-least-once\"",
                "use brokers that have transactions, which the relay needs",
            ))
        }
        Code::UnsupportedCompressionType => refused("choose a compression that these brokers take"),
        Code::InvalidTransactionTimeout => refused(either(
            "lower [kafka] timeout, or raise the brokers' transaction.max.timeout.ms",
            "lower --timeout, or raise the brokers' transaction.max.timeout.ms",
        )),
        Code::InvalidReplicationFactor => refused(either(
            "set [kafka] replication to at most the number of brokers",
            "create the topic yourself, with no more replicas than there are brokers",
        )),
        // Event Hubs throttles with this.
        Code::PolicyViolation => (
            Cause::Unavailable,
            "raise the service's throughput, or see which of its policies refuses this request",
        ),
        Code::InvalidTopic => refused(either(
            "choose another topic name or [kafka] topic_prefix: Kafka also refuses two names that \
             differ only in `.` and `_`",
            "choose another topic name: Kafka also refuses two that differ only in `.` and `_`",
        )),
        Code::InvalidRecord => refused(
            "a compacted topic takes no record without a key: give the table a primary key, or set \
             the topic's cleanup.policy to delete",
        ),
        Code::MessageSizeTooLarge | Code::MessageBatchTooLarge => {
            refused("raise the topic's max.message.bytes and segment.bytes, then start again")
        }
        Code::Fenced
        | Code::ProducerFenced
        | Code::InvalidProducerEpoch
        | Code::InvalidTransactionalState
        | Code::InvalidProducerIdMapping => (
            Cause::Fenced,
            either(
                "run one copy of each pipeline; if only one runs, its transaction outlasted [kafka] timeout",
                "nothing is lost: a transaction outlasted --timeout",
            ),
        ),
        Code::InvalidTimestamp => refused(
            "set this machine's clock, or widen the topic's message.timestamp.before.max.ms and \
             message.timestamp.after.max.ms",
        ),
        Code::UnknownTopic | Code::UnknownTopicOrPartition | Code::UnknownPartition => (
            Cause::Unavailable,
            "find out who deleted the topic, and stop a pipeline before deleting any of its topics",
        ),
        Code::OutOfOrderSequenceNumber | Code::UnknownProducerId => (
            Cause::Unavailable,
            "nothing: a partition has lost its place among the batches, so all since the last commit are sent again",
        ),
        Code::NotEnoughReplicas | Code::NotEnoughReplicasAfterAppend => (
            Cause::Unavailable,
            "bring back brokers until the topic has min.insync.replicas of them",
        ),
        _ => (
            Cause::Unavailable,
            either(
                "check that the brokers are up, that [kafka] brokers and their advertised listeners can \
                 be reached from here, and that the property security.protocol is the listener's",
                "check that the brokers are up, that --brokers and their advertised listeners can be \
                 reached from here, and that the property security.protocol is the listener's",
            ),
        ),
    }
}

/// Closing a client waits for its threads, and for brokers that may be gone.
pub(crate) fn drop_in_background<T: Send + 'static>(client: T) {
    // If no thread can be had, the closure is dropped here, and the client with it.
    let _ = std::thread::Builder::new().name("kafka-close".into()).spawn(move || drop(client));
}

/// Keeps what librdkafka reports by the way, so that one message can tell it when it matters.
#[derive(Default)]
pub(crate) struct Observer<L = ()> {
    /// For a member of a group: what its rebalances are told to.
    pub listener: L,
    seen: Mutex<Observed>,
    /// Dropped with the client, which ends the thread that keeps it logged in.
    open: Option<mpsc::Sender<()>>,
    /// If asked for: the last offset written to each partition of each topic.
    ends: Option<Mutex<BTreeMap<String, BTreeMap<i32, i64>>>>,
}

#[derive(Clone, Default)]
pub(crate) struct Observed {
    /// The latest connection or client error.
    pub last_error: Option<(Code, String)>,
    /// A password or a certificate was turned down. The client goes on trying the same one.
    pub refused_login: Option<(Code, String)>,
    pub all_down: bool,
    /// As of its last statistics, it is in a group with no rebalance under way.
    pub is_settled: bool,
    /// The first record that was given up on.
    pub undelivered: Option<Undelivered>,
}

#[derive(Clone)]
pub(crate) struct Undelivered {
    pub topic: String,
    pub code: Code,
}

impl Observer {
    pub(crate) fn noting_ends() -> Self {
        Self { ends: Some(Mutex::default()), ..Self::default() }
    }

    /// Of the partitions that were written to since the last call.
    pub(crate) fn take_ends(&self) -> Vec<((String, i32), i64)> {
        let mut ends = Vec::new();
        if let Some(noted) = &self.ends {
            for (topic, partitions) in &mut *noted.lock() {
                let partitions = std::mem::take(partitions).into_iter();
                ends.extend(partitions.map(|(index, end)| ((topic.clone(), index), end)));
            }
        }
        ends
    }

    fn note_end(&self, message: &impl Message) {
        let Some(ends) = &self.ends else { return };
        let mut ends = ends.lock();
        let partitions = match ends.get_mut(message.topic()) {
            Some(partitions) => partitions,
            None => ends.entry(message.topic().to_owned()).or_default(),
        };
        partitions.insert(message.partition(), message.offset());
    }
}

impl<L> Observer<L> {
    pub(crate) fn with(listener: L) -> Self {
        Self { listener, seen: Mutex::default(), open: None, ends: None }
    }

    pub(crate) fn seen(&self) -> Observed {
        self.seen.lock().clone()
    }
}

impl<L: Send + Sync> ClientContext for Observer<L> {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!("librdkafka: {facility} {message}");
        if matches!(facility, "FAIL" | "REQTMOUT") {
            let mut seen = self.seen.lock();
            let reason = message.split_once("]: ").map_or(message, |(_thread, reason)| reason);
            seen.last_error
                .get_or_insert_with(|| (Code::BrokerTransportFailure, reason.to_owned()));
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        if matches!(error.rdkafka_error_code(), None | Some(Code::PartitionEOF)) {
            return;
        }
        tracing::debug!("librdkafka: {error}: {reason}");
        let mut seen = self.seen.lock();
        match code_of(&error) {
            Code::AllBrokersDown => seen.all_down = true,
            code => {
                seen.last_error = Some((code, reason.to_owned()));
                if LoginRefusal::in_report(code, reason).is_some() {
                    seen.refused_login = seen.last_error.clone();
                }
            }
        }
    }

    fn stats_raw(&self, statistics: &[u8]) {
        #[derive(serde::Deserialize)]
        struct Statistics {
            cgrp: rdkafka::statistics::ConsumerGroup,
        }
        self.seen.lock().is_settled = serde_json::from_slice(statistics)
            .is_ok_and(|Statistics { cgrp }| cgrp.state == "up" && cgrp.join_state == "steady");
    }
}

impl ProducerContext for Observer {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        let (code, message) = match result {
            Ok(message) if message.offset() >= 0 => return self.note_end(message),
            // The client takes a batch for written once a later one was. But a partition that has
            // not seen this producer accepts any batch as its first, even after refusing the one
            // before (KAFKA-15591). Only an offset proves that a record is there.
            Ok(message) => (Code::OutOfOrderSequenceNumber, message),
            Err((error, message)) => (code_of(error), message),
        };
        let mut seen = self.seen.lock();
        // A purge follows from another record's failure, whose reason is the one to tell.
        let purged = |code| matches!(code, Code::PurgeQueue | Code::PurgeInflight);
        if seen.undelivered.as_ref().is_none_or(|first| purged(first.code) && !purged(code)) {
            seen.undelivered = Some(Undelivered { topic: message.topic().to_owned(), code });
        }
    }
}

impl ConsumerContext for Observer {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_relay_is_told_no_key_of_a_pipeline_file() {
        let name_keys = |sender| {
            let fixes =
                (1..200).map(|code| cause_and_fix(crate::kafka::wire::code(code), sender).1);
            fixes.filter(|fix| fix.contains("[kafka]")).count()
        };
        assert_eq!(name_keys(Sender::Relay), 0);
        assert!(name_keys(Sender::Pipeline) > 0);
    }
}
