//! Settings that are accepted but have no effect, so that nobody relies on one.
//!
//! They are reported and not refused, since one file often serves several surroundings.

use std::collections::HashSet;

use super::reader::KeyReader;
use super::settings::{self, Fallback};
use super::{Compression, EnvelopeKind, Pipeline, Properties, RecordFormat, RouteKind, SslMode};
use crate::model::Fault;

/// Names with spaces between them. One that ends with a dot stands for all that begin so.
type NameList = &'static str;

const NEVER_USED: NameList = "auto.commit.interval.ms check.crcs consume.callback.max.messages \
    enabled_events group.remote.assignor log.queue log_level max.poll.records offset.store. \
    produce.offset.report reconnect.backoff.jitter.ms share. socket.blocking.max.ms \
    sasl.kerberos.kinit.cmd sasl.kerberos.min.time.before.relogin sasl.oauthbearer.config \
    sasl.oauthbearer.sub.claim.name enable.sasl.oauthbearer.unsecure.jwt \
    ssl.ca.certificate.stores statistics.interval.ms topic.metadata.refresh.fast.cnt";
const OF_LIBRDKAFKAS_PRODUCER: NameList = "enable.gapless.guarantee \
    max.in.flight.requests.per.connection message.copy.max.bytes \
    queue.buffering.backpressure.threshold queue.buffering.max.messages retries ssl.engine.id \
    sticky.partitioning.linger.ms";

/// Whose producer writes the records. A pipeline is set up by its file, and the relay by flags.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Sender {
    Pipeline,
    Relay,
}

/// Logs each once, however many pipelines its file has.
pub(crate) fn warn_of_unused<'a>(pipelines: impl IntoIterator<Item = &'a Pipeline>) {
    let mut told = HashSet::new();
    for Pipeline { path, unused, .. } in pipelines {
        for fault in unused.iter().filter(|it| told.insert((path, &it.what))) {
            let fault = fault.clone().within(path.display());
            tracing::warn!(fault = fault.as_field(), "{}", fault.what);
        }
    }
}

pub(super) fn unused(name: &str, why: &str) -> Fault {
    Fault::invalid(format!("{name} is unused: {why}"), "remove it, or set what it needs")
}

pub(super) fn unused_property(name: &str, why: &str) -> Fault {
    unused(&format!("the Kafka property `{name}`"), why)
}

/// A key that only spells out its default asks for nothing.
pub(super) fn is_set(file: &KeyReader, name: &str) -> bool {
    let setting = settings::named(name);
    let is_default = |text: &String| match (setting.default, setting.kind.number(text)) {
        (Fallback::Value(default), None) => default == text,
        (Fallback::Value(default), number) => setting.kind.number(default) == number,
        _ => false,
    };
    !file.texts(name).unwrap_or_default().iter().all(is_default)
}

fn listed(names: NameList, name: &str) -> bool {
    names.split_whitespace().any(|it| it == name || it.ends_with('.') && name.starts_with(it))
}

/// Each row has a condition, the names that it leaves unused, and why. A name's first row counts.
fn reason<'a>(rows: &[(bool, NameList, &'a str)], name: &str) -> Option<&'a str> {
    rows.iter().find(|(holds, names, _)| *holds && listed(names, name)).map(|(.., why)| *why)
}

fn keys_by(file: &KeyReader, rows: &[(bool, NameList, &str)]) -> Vec<Fault> {
    let written = settings::SETTINGS.iter().map(|it| it.name).filter(|name| file.is_written(name));
    let judge = |name| reason(rows, name).filter(|_| is_set(file, name)).map(|it| unused(name, it));
    written.filter_map(judge).collect()
}

#[rustfmt::skip]
pub(super) fn keys(file: &KeyReader, pipeline: &Pipeline) -> Result<Vec<Fault>, Fault> {
    let Pipeline { mysql, repair, records, registry, columns, routing, flatten, .. } = pipeline;
    let has_ports = mysql.socket.is_none() && is_set(file, "mysql.port")
        && file.list("mysql.host", |it| super::Address::parse(it, 0))?.iter().all(|it| it.port != 0);
    let is_over_http = registry.iter().flat_map(|it| &it.urls).all(|url| url.starts_with("http:"));
    let has_schemas = records.format != RecordFormat::Json;
    let has_table_rule = routing.rules.iter().any(|rule| rule.kind == RouteKind::Table);
    let mut found = keys_by(file, &[
        (mysql.aws_iam.is_some(), "mysql.password", "a token takes its place"),
        (mysql.aws_iam.is_none(), "mysql.aws_region mysql.aws_profile mysql.aws_host", "it needs auth = \"aws-iam\""),
        (mysql.socket.is_some(), "mysql.host mysql.port", "socket takes its place"),
        (has_ports, "mysql.port", "each host names its own port"),
        (mysql.ssl_mode == SslMode::Disabled, "mysql.ssl_ca mysql.ssl_cert mysql.ssl_key mysql.ssl_truststore mysql.ssl_keystore", "ssl_mode is \"disabled\""),
        (mysql.ssl_mode == SslMode::Preferred, "mysql.ssl_ca mysql.ssl_truststore", "ssl_mode \"preferred\" verifies nothing, as \"verify-ca\" would"),
        (!repair.enabled, "repair.keep_rows repair.after_alter repair.purged_log repair.audit_every", "it needs enabled = true"),
        (!is_set(file, "records.boolean"), "records.boolean_columns", "it needs boolean = \"boolean\""),
        (records.has_maxwell_keys(), "records.decimal records.decimal_format records.time records.binary records.unsigned_bigint records.boolean", "Maxwell has its own spelling"),
        (!records.transaction_metadata, "records.transaction_topic", "it needs transaction_metadata = true"),
        (!has_schemas, "records.source_type_columns records.source_types", "only the schemas of values would show it, and they have none"),
        (!has_schemas && records.key_format == RecordFormat::Json && !records.schema_changes, "records.comments", "only schemas and schema changes would show it, and there are none"),
        (flatten.iter().any(|it| !it.fields.iter().chain(&it.headers).any(|it| it.field == "query")), "records.include_query", "[flatten] adds no source.query"),
        (matches!(records.envelope, EnvelopeKind::Maxwell | EnvelopeKind::Canal), "records.include_query", "this envelope has no source.query"),
        (records.heartbeat.is_none(), "records.heartbeat_topic", "it needs a heartbeat"),
        (registry.is_none(), "registry.", "the formats of keys and values need no registry"),
        (![records.format, records.key_format].contains(&RecordFormat::Protobuf), "records.protobuf_nulls", "neither keys nor values are Protobuf"),
        (!records.format.is_json() && !records.key_format.is_json(), "records.decimal_format", "neither keys nor values are JSON"),
        (!records.key_format.is_json(), "records.key_decimal_format", "keys are not JSON"),
        (registry.iter().all(|it| it.user.is_none()), "registry.password", "it needs a user"),
        (!is_set(file, "registry.token_url"), "registry.client_id registry.client_secret registry.scope registry.token_ssl_ca", "it needs token_url"),
        (registry.iter().all(|it| it.bearer.is_none()), "registry.logical_cluster registry.identity_pool", "it needs token or token_url"),
        (is_over_http, "registry.ssl_ca registry.ssl_cert registry.ssl_key registry.ssl_truststore registry.ssl_keystore", "no url begins with https://"),
        (!columns.hides_anything(), "columns.publish", "no column is hidden"),
        (flatten.is_none(), "flatten.", "it needs enabled = true"),
        (flatten.iter().all(|it| it.fields.is_empty()), "flatten.field_prefix", "no fields are added"),
        (flatten.iter().all(|it| it.headers.is_empty()), "flatten.header_prefix", "no headers are added"),
        (!is_set(file, "outbox.expand_json"), "outbox.keep_nulls outbox.keep_empty_arrays outbox.json_names", "it needs expand_json = true"),
        (!file.is_written("outbox.fields"), "outbox.schema_version", "it needs fields"),
        (!has_table_rule, "flatten.before_routing", "no routing rule is of the kind \"table\""),
    ]);
    for (section, tls) in [("mysql", &mysql.tls)].into_iter().chain(registry.iter().map(|it| ("registry", &it.tls))) {
        found.extend([
            (tls.trust_store.is_none(), "ssl_truststore_password", "it needs ssl_truststore"),
            (tls.key_store.is_none(), "ssl_keystore_password", "it needs ssl_keystore"),
            (tls.key_store.is_none() && tls.client.is_none(), "ssl_key_password", "it needs ssl_key or ssl_keystore"),
        ].into_iter().filter_map(|(holds, key, why)| {
            let name = format!("{section}.{key}");
            (holds && is_set(file, &name)).then(|| unused(&name, why))
        }));
    }
    const KEY_FIELD: NameList = "routing.rules.key_field routing.rules.key_field_regex routing.rules.key_field_replacement";
    let is_of_topics = |rule: &KeyReader| rule.get("routing.rules.kind") == Ok(RouteKind::Topic);
    found.extend(file.rules("routing.rules", |rule| Ok(keys_by(rule, &[
        (is_of_topics(rule), "routing.rules.names", "a rule of the kind \"topic\" names no schemas"),
        (is_of_topics(rule) || is_set(rule, "routing.rules.unique_keys"), KEY_FIELD, "its rule adds no field to keys"),
    ])))?.concat());
    Ok(found)
}

/// Those of the properties that no client makes use of.
#[rustfmt::skip]
pub(crate) fn unused_properties(properties: &Properties, sender: Sender, compression: Compression) -> Result<Vec<Fault>, Fault> {
    let pairs = properties.reveal()?;
    let has = |names: NameList| pairs.iter().any(|(name, _)| listed(names, name));
    let says = |name, word| pairs.iter().any(|it| it.0 == name && it.1.to_lowercase().contains(word));
    let (certificate, key) = ("ssl.certificate.", "ssl.key.location ssl.key.pem");
    let has_levels = matches!(compression, Compression::Gzip | Compression::Zstd)
        || (compression, sender) == (Compression::Lz4, Sender::Relay);
    let rows = [
        (true, NEVER_USED, "none of binwake's clients takes it"),
        (sender == Sender::Pipeline, OF_LIBRDKAFKAS_PRODUCER, "records go through binwake's own producer, which has no such setting"),
        (!has_levels, "compression.level", "this compression has no levels here"),
        (!says("security.protocol", "ssl"), "ssl. enable.ssl.", "security.protocol is not SSL or SASL_SSL, so nothing is encrypted"),
        (!says("security.protocol", "sasl"), "sasl. enable.sasl.", "security.protocol is not SASL_SSL or SASL_PLAINTEXT"),
        (!says("sasl.mechanism", "gssapi"), "sasl.kerberos.", "it is for another sasl.mechanism"),
        (!says("sasl.mechanism", "oauthbearer"), "sasl.oauthbearer. https.", "it is for another sasl.mechanism"),
        (!says("sasl.mechanism", "aws_msk_iam"), "sasl.aws.", "it is for another sasl.mechanism"),
        (["gssapi", "oauthbearer", "aws_msk_iam"].iter().any(|it| says("sasl.mechanism", it)), "sasl.username sasl.password", "it is for another sasl.mechanism"),
        (says("sasl.oauthbearer.token.endpoint.url", "file:"), "sasl.oauthbearer.client. sasl.oauthbearer.scope sasl.oauthbearer.audience https.", "the token comes from a file"),
        (!has("sasl.aws.role.arn"), "sasl.aws.role. sasl.aws.sts.", "it needs sasl.aws.role.arn"),
        (has("sasl.aws.access.key.id"), "sasl.aws.profile", "sasl.aws.access.key.id takes its place"),
        (!has("sasl.aws.access.key.id"), "sasl.aws.session.token", "it needs sasl.aws.access.key.id"),
        (has("ssl.keystore.location"), "ssl.certificate. ssl.key.location ssl.key.pem", "ssl.keystore.location takes its place"),
        (!has("ssl.keystore.location"), "ssl.keystore.password", "it needs ssl.keystore.location"),
        (!has("ssl.truststore.location"), "ssl.truststore.password", "it needs ssl.truststore.location"),
        (!has("ssl.keystore.location") && (!has(certificate) || !has(key)), "ssl.certificate. ssl.key.", "a client certificate needs both ssl.certificate.location and ssl.key.location"),
        (has("ssl.certificate.pem"), "ssl.certificate.location", "ssl.certificate.pem takes its place"),
        (has("ssl.key.pem"), "ssl.key.location", "ssl.key.pem takes its place"),
    ];
    Ok(pairs.iter().filter_map(|(name, _)| Some(unused_property(name, reason(&rows, name)?))).collect())
}
