//! Properties that users pass on to the Kafka clients, less those that would break a guarantee.

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaConfRes;

use super::document::{KeyItem, nearest};
use super::secret::Secret;
use super::source::hints_at_secret;
use super::template::TemplateScope;
use crate::model::Fault;

pub(crate) const SASL_MECHANISMS: [&str; 6] =
    ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM", "GSSAPI"];

/// binwake fetches tokens and tickets for librdkafka, which does not see these.
const OF_LOGINS: &str = "sasl.oauthbearer.token.endpoint.url \
    sasl.oauthbearer.client.id sasl.oauthbearer.client.secret sasl.oauthbearer.scope \
    sasl.oauthbearer.audience sasl.oauthbearer.extensions \
    sasl.oauthbearer.config sasl.oauthbearer.sub.claim.name enable.sasl.oauthbearer.unsecure.jwt \
    https.ca.location https.ca.pem https.truststore.location https.truststore.password \
    sasl.aws.region sasl.aws.profile sasl.aws.access.key.id sasl.aws.secret.access.key \
    sasl.aws.session.token sasl.aws.role.arn sasl.aws.role.session.name sasl.aws.role.external.id \
    sasl.aws.sts.region sasl.kerberos.service.name sasl.kerberos.principal sasl.kerberos.keytab \
    sasl.kerberos.kinit.cmd sasl.kerberos.min.time.before.relogin";

pub(crate) fn is_login_property(name: &str) -> bool {
    OF_LOGINS.split(' ').any(|known| known == name)
}

/// Each alias, and the one name that [`Properties`] knows its property by.
const ALIASES: [(&str, &str); 12] = [
    ("request.required.acks", "acks"),
    ("metadata.broker.list", "bootstrap.servers"),
    ("delivery.timeout.ms", "message.timeout.ms"),
    ("compression.codec", "compression.type"),
    ("queue.buffering.max.ms", "linger.ms"),
    ("message.send.max.retries", "retries"),
    ("max.in.flight", "max.in.flight.requests.per.connection"),
    ("max.partition.fetch.bytes", "fetch.message.max.bytes"),
    ("auto.commit.enable", "enable.auto.commit"),
    ("sasl.mechanisms", "sasl.mechanism"),
    ("sasl.oauthbearer.client.credentials.client.id", "sasl.oauthbearer.client.id"),
    ("sasl.oauthbearer.client.credentials.client.secret", "sasl.oauthbearer.client.secret"),
];

/// librdkafka cannot list its properties, so a misspelt name is held against the usual ones.
const COMMON: [&str; 16] = [
    "security.protocol",
    "sasl.mechanism",
    "sasl.username",
    "sasl.password",
    "ssl.ca.location",
    "ssl.truststore.location",
    "ssl.keystore.location",
    "ssl.certificate.location",
    "ssl.key.location",
    "ssl.key.password",
    "ssl.endpoint.identification.algorithm",
    "linger.ms",
    "batch.size",
    "message.max.bytes",
    "request.timeout.ms",
    "client.id",
];

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Properties(Vec<(String, Secret)>);

impl Properties {
    pub(super) fn read(items: &[KeyItem], scope: &TemplateScope) -> Result<Self, Fault> {
        let mut properties = Self::default();
        for KeyItem { name, text, place } in items {
            let value = Secret::new(&format!("kafka.properties.{name}"), text, scope, place)?;
            refuse_what_the_producer_lacks(name, &value.reveal()?)
                .and_then(|()| properties.add(name, value))
                .map_err(|fault| place.fault(fault.what, fault.fix))?;
        }
        Ok(properties)
    }

    /// Sets a property, in place of any earlier value.
    pub(crate) fn add(&mut self, written: &str, secret: Secret) -> Result<(), Fault> {
        let name = canonical_property(written);
        let value = secret.reveal()?;
        match rule(name, &value.trim().to_lowercase()) {
            PropertyRule::Passed => check_with_librdkafka(name, &value)?,
            PropertyRule::Stores => {}
            PropertyRule::AlreadySo => return Ok(()),
            PropertyRule::Refused(why, fix) => return Err(refused(written, why, fix)),
        }
        self.0.retain(|(earlier, _)| earlier != name);
        self.0.push((name.to_owned(), secret));
        Ok(())
    }

    /// Removes a property, for one that is another spelling of a setting of ours.
    pub(super) fn take<T>(&mut self, name: &str, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
        let (_, secret) = self.0.remove(self.0.iter().position(|(other, _)| other == name)?);
        parse(secret.reveal().ok()?.trim())
    }

    /// Rendered anew, so that rotated secrets are picked up. Empty values are left out.
    pub(crate) fn reveal(&self) -> Result<Vec<(String, String)>, Fault> {
        let revealed = self.0.iter().map(|(name, secret)| Ok((name.clone(), secret.reveal()?)));
        let mut pairs = revealed.collect::<Result<Vec<_>, Fault>>()?;
        pairs.retain(|(_, value)| !value.is_empty());
        Ok(pairs)
    }
}

pub(crate) fn canonical_property(name: &str) -> &str {
    // librdkafka also takes each of its topic properties with `topic.` in front.
    let is_global = name.starts_with("topic.metadata.") || name == "topic.blacklist";
    let name = if is_global { name } else { name.trim_start_matches("topic.") };
    ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, name)| name)
}

enum PropertyRule {
    Passed,
    /// Java's, for a store that binwake opens for librdkafka.
    Stores,
    /// Asks for what binwake does anyway.
    AlreadySo,
    /// Why, and what to do.
    Refused(&'static str, &'static str),
}

fn rule(name: &str, value: &str) -> PropertyRule {
    use PropertyRule::{AlreadySo, Passed, Refused};
    const OTHER_GRANTS: [&str; 4] = [
        "sasl.oauthbearer.method",
        "sasl.oauthbearer.grant.type",
        "sasl.oauthbearer.assertion.",
        "sasl.oauthbearer.metadata.",
    ];
    match (name, value) {
        ("acks", "all" | "-1")
        | ("enable.idempotence", "true" | "t" | "1")
        | ("partitioner", "murmur2_random")
        | ("isolation.level", "read_committed")
        | ("enable.auto.commit" | "allow.auto.create.topics", "false" | "f" | "0") => AlreadySo,
        ("ssl.truststore.location" | "ssl.truststore.password", _) => PropertyRule::Stores,
        ("ssl.truststore.type" | "ssl.keystore.type", "jks" | "pkcs12" | "pem") => AlreadySo,
        ("acks", _) => Refused(
            "with anything but `all`, a record is lost when its leader fails",
            "remove it. For speed, add partitions or brokers",
        ),
        ("enable.idempotence" | "queuing.strategy", _) => Refused(
            "a batch that is sent again could be repeated or overtaken",
            "remove it. For brokers without transactions, set `delivery = \"at-least-once\"`",
        ),
        ("linger.ms", _) if value.parse().is_ok_and(|millis: f64| millis > 60_000.0) => {
            Refused("records would time out before they are sent", "write at most 60000")
        }
        ("retries", "0") => Refused("an idempotent producer must be able to retry", "remove it"),
        ("max.in.flight.requests.per.connection", _) if !matches!(value.parse(), Ok(1..=5)) => {
            Refused("Kafka keeps order for at most 5 requests in flight", "write 1 to 5")
        }
        ("transactional.id", _) => Refused(
            "binwake derives it, so that a second copy fences the first",
            "remove it. It follows the identity under [pipeline]",
        ),
        ("partitioner", _) => Refused(
            "a key must stay in the partition that Java's partitioner gives it",
            "remove it",
        ),
        ("isolation.level", _) => {
            Refused("records of aborted transactions would be taken for real", "remove it")
        }
        ("sasl.oauthbearer.method", "oidc" | "default" | "")
        | ("sasl.oauthbearer.grant.type", "client_credentials" | "")
        | ("sasl.oauthbearer.metadata.authentication.type", "none" | "") => AlreadySo,
        _ if OTHER_GRANTS.iter().any(|start| name.starts_with(start)) => Refused(
            "binwake gets tokens by OIDC's client credentials, or from a file",
            "remove it. For another kind, have a program keep the token in a file, and set \
             sasl.oauthbearer.token.endpoint.url to file:///path",
        ),
        ("bootstrap.servers", _) => {
            Refused("the brokers have a setting of their own", "set `brokers` instead")
        }
        ("delivery.report.only.error", _) => {
            Refused("binwake chooses which delivery reports it needs", "remove it")
        }
        ("allow.auto.create.topics" | "topic.blacklist", _) => Refused(
            "binwake must see its topics, and creates them itself",
            "remove it. New topics take `partitions`, `replication` and [kafka.topic_config]",
        ),
        (
            "group.id"
            | "group.protocol"
            | "partition.assignment.strategy"
            | "enable.auto.commit"
            | "enable.auto.offset.store"
            | "enable.partition.eof"
            | "auto.offset.reset",
            _,
        ) => Refused(
            "binwake's consumers keep their own place, together with what they write",
            "remove it. A group is named with --group",
        ),
        _ => Passed,
    }
}

/// A pipeline's records go through a producer of our own, which must not pass over these.
fn refuse_what_the_producer_lacks(written: &str, value: &str) -> Result<(), Fault> {
    let (why, fix) = match (canonical_property(written), value.trim()) {
        (_, "") => return Ok(()),
        ("sasl.mechanism", name) if !SASL_MECHANISMS.contains(&name) => (
            "binwake has no such mechanism",
            "write SCRAM-SHA-512, SCRAM-SHA-256, PLAIN, OAUTHBEARER, AWS_MSK_IAM or GSSAPI",
        ),
        ("ssl.providers" | "ssl.engine.location", _) => (
            "binwake loads no modules into OpenSSL",
            "remove it, and name the module in OpenSSL's own configuration file (OPENSSL_CONF)",
        ),
        _ => return Ok(()),
    };
    Err(refused(written, why, fix))
}

fn refused(written: &str, why: &str, fix: &str) -> Fault {
    Fault::invalid(format!("the Kafka property `{written}` is refused: {why}"), fix)
}

fn check_with_librdkafka(name: &str, value: &str) -> Result<(), Fault> {
    if is_login_property(name) {
        return Ok(());
    }
    let Err(error) = ClientConfig::new().set(name, value).create_native_config() else {
        return Ok(());
    };
    match error {
        KafkaError::ClientConfig(RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN, ..) => Err(unknown(name)),
        _ if let Some(fix) = java_equivalent(name) => {
            Err(Fault::invalid(format!("`{name}` is a property of Java's Kafka client"), fix))
        }
        _ if value.is_empty() => Ok(()),
        error => {
            let is_secret = hints_at_secret(name) || name.contains("key") || name.contains("oauth");
            let detail = match error {
                KafkaError::ClientConfig(_, detail, ..) if !is_secret => format!(": {detail}"),
                _ => String::new(),
            };
            Err(Fault::invalid(
                format!("librdkafka does not take this value for `{name}`{detail}"),
                "see librdkafka's CONFIGURATION.md for the values that it takes",
            ))
        }
    }
}

fn unknown(name: &str) -> Fault {
    let guess =
        nearest(name, COMMON.into_iter().chain(OF_LOGINS.split(' ')).map(|known| (known, known)));
    let fix = match (java_equivalent(name), guess) {
        (Some(fix), _) => fix.into(),
        (None, Some(guess)) => format!("did you mean `{guess}`?"),
        (None, None) => "use a name from librdkafka's CONFIGURATION.md. \
                         In a pipeline file, binwake's own keys go above [kafka.properties]"
            .into(),
    };
    Fault::invalid(format!("unknown Kafka property `{name}`"), fix)
}

fn java_equivalent(name: &str) -> Option<&'static str> {
    match name {
        "sasl.jaas.config" => Some(
            "set `sasl.username` and `sasl.password` instead, or what docs/reference/access.md \
             gives for your sasl.mechanism. `binwake import` translates it",
        ),
        "sasl.login.callback.handler.class" | "sasl.client.callback.handler.class" => {
            Some("remove it: `sasl.mechanism` chooses how binwake logs in")
        }
        "max.request.size" => Some("set `message.max.bytes` instead"),
        "buffer.memory" => Some("set `buffer` under [kafka] instead"),
        "ssl.truststore.certificates" => Some("set `ssl.ca.pem` instead"),
        "ssl.truststore.type" | "ssl.keystore.type" => {
            Some("remove it, and give a JKS, PKCS #12 or PEM file")
        }
        _ => None,
    }
}
