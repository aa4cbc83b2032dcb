//! What becomes of each property of Debezium's MySQL and MariaDB connectors, of Kafka Connect and
//! of Debezium Server. A test holds the tables of docs/reference/import.md against this one.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Mapping {
    /// Translated into this.
    Becomes(&'static str),
    Unneeded(&'static str),
    /// Unless it has one of these values: not supported, and the import warns.
    Lacking(&'static [&'static str], &'static str),
    /// Unless it has one of these values: records would differ, and the import fails.
    Differs(&'static [&'static str], &'static str),
}

use Mapping::{Becomes, Differs, Lacking, Unneeded};

/// Names with spaces between them, in which `*` is any text. The first row that matches counts.
type MappingRows = &'static [(&'static str, Mapping)];

pub(super) const TABLES: [(&str, MappingRows); 6] = [
    ("MySQL and its tables", SOURCE),
    ("Snapshots", SNAPSHOTS),
    ("Records", RECORDS),
    ("Converters", CONVERTERS),
    ("Transforms", TRANSFORMS),
    ("Kafka, Connect and Debezium Server", SURROUNDINGS),
];

pub(super) fn mapping_of(name: &str) -> Option<Mapping> {
    let mut rows = TABLES.iter().flat_map(|(_, rows)| rows.iter());
    let row = rows.find(|(names, _)| names.split_whitespace().any(|glob| matches(glob, name)));
    row.map(|(_, mapping)| *mapping)
}

/// The known name that this one may be a slip for.
pub(super) fn nearest_name(name: &str) -> Option<&'static str> {
    let rows = TABLES.iter().flat_map(|(_, rows)| rows.iter());
    let known = rows.flat_map(|(names, _)| names.split_whitespace()).filter(|it| !it.contains('*'));
    let scored = known.map(|it| (strsim::osa_distance(it, name), it));
    scored.min().filter(|(distance, _)| *distance <= 2).map(|(_, it)| it)
}

fn matches(glob: &str, name: &str) -> bool {
    let Some((head, tail)) = glob.split_once('*') else { return glob == name };
    let Some(rest) = name.strip_prefix(head) else { return false };
    (0..=rest.len()).filter_map(|at| rest.get(at..)).any(|rest| matches(tail, rest))
}

#[rustfmt::skip]
const SOURCE: MappingRows = &[
    ("database.hostname database.port database.user", Becomes("`[mysql]` `host`, `port`, `user`")),
    ("database.password", Becomes("`mysql.password`, from the variable `MYSQL_PASSWORD` unless it is a reference")),
    ("database.server.id", Becomes("`mysql.server_id`")),
    ("database.ssl.mode database.sslMode driver.sslMode", Becomes("`mysql.ssl_mode`, the strictest if they differ")),
    ("gtid.ignore.on.recovery", Becomes("`mysql.resume_by`")),
    ("database.include.list database.exclude.list", Becomes("`[capture]` `databases`, `exclude_databases`")),
    ("table.include.list table.exclude.list", Becomes("`[capture]` `tables`, `exclude_tables`")),
    ("database.ssl.truststore database.ssl.keystore database.ssl.*store.password \
      *CertificateKeyStoreUrl *CertificateKeyStorePassword",
        Becomes("`[mysql]` `ssl_truststore`, `ssl_keystore` and their passwords, from `MYSQL_TRUSTSTORE_PASSWORD` and `MYSQL_KEYSTORE_PASSWORD` unless they are references")),
    ("database.ssl.*store.type *CertificateKeyStoreType", Unneeded("a store's own bytes tell its format")),
    ("*.wrapperPlugins *.useAwsIam *.credentialType *.iamRegion database.region driver.region *.iamHost *.iamDefaultPort *.awsProfile",
        Becomes("`[mysql]` `auth`, `aws_region`, `aws_host`, `aws_profile`, for an IAM login by AWS's drivers or MariaDB's")),
    ("*.iamExpiration *.wrapperDialect", Unneeded("each connection gets a new token, and needs no wrapper")),
    ("*.authenticationPlugins *.defaultAuthenticationPlugin *.socketFactory *.enableIamAuth *.cloudSqlInstance",
        Lacking(&[], "binwake runs no Java classes. The server chooses the plugin, and a token can come from a file in [mysql] password")),
    ("database.requireSSL database.verifyServerCertificate",
        Differs(&["false"], "TLS would be optional: use database.ssl.mode")),
    ("database.connectionTimeZone database.connectionTimezone driver.connectionTimeZone driver.serverTimezone",
        Unneeded("a TIMESTAMP is read as an instant, whatever the server's zone")),
    ("database.jdbc.driver database.protocol database.useSSL database.allowPublicKeyRetrieval \
      database.characterEncoding database.useUnicode database.zeroDateTimeBehavior \
      database.autoReconnect database.enabledTLSProtocols database.dbname driver.* connector.adapter",
        Unneeded("binwake uses no JDBC driver")),
    ("database.query.timeout.ms database.connectTimeout database.socketTimeout connect.timeout.ms \
      connect.keep.alive* connection.validation.timeout.ms use.nongraceful.disconnect binlog.net.*.timeout",
        Unneeded("[mysql] timeout notices a dead connection")),
    ("database.tcpKeepAlive database.useCursorFetch database.characterSetResults database.useUnbufferedInput \
      database.useLegacyDatetimeCode database.useJDBCCompliantTimezoneShift database.maxReconnects",
        Unneeded("it only tunes the JDBC driver")),
    ("database.sslmode",
        Lacking(&["disable", "disabled", "prefer"], "the MySQL connector ignores it too: use database.ssl.mode")),
    ("plugin.name slot.name slot.drop.on.stop publication.name publication.autocreate.mode schema.include.list \
      schema.exclude.list schema.whitelist schema.blacklist snapshot.isolation.mode",
        Unneeded("it is for another database, and the MySQL connector ignores it too")),
    ("database.initial.statements", Lacking(&[], "binwake sets up its own sessions, and runs no other SQL in them")),
    ("database.server.id.offset", Unneeded("snapshots need no server_id")),
    ("table.ignore.builtin", Differs(&["true"], "system schemas are captured only by a glob such as mysql.*")),
    ("gtid.source.includes gtid.source.excludes gtid.source.filter.dml.events",
        Becomes("`[capture]` `gtid_sources`, `exclude_gtid_sources`, unless the last is `false`")),
    ("gtid.new.channel.position", Unneeded("a new server's transactions are read from its first")),
    ("binlog.buffer.size", Unneeded("rows that were rolled back are always left out")),
    ("schema.history.internal* memory.management.* resolve.create.table.like.schema",
        Unneeded("definitions are stored with the position, and there is no history")),
    ("event.*.failure.handling.mode inconsistent.schema.handling.mode",
        Lacking(&["fail"], "binwake stops at what it cannot read; [capture] skip_transactions passes over it")),
    ("guardrail.collections.*", Unneeded("there is no limit on the number of tables")),
];

#[rustfmt::skip]
const SNAPSHOTS: MappingRows = &[
    ("snapshot.mode snapshot.mode.configuration.based.*",
        Becomes("`snapshot.mode`: `initial` for `initial` and `when_needed`, `only` for `initial_only`, else `never`. `when_needed` and `snapshot.on.data.error` also set `repair.purged_log` to `repair`. `always` and `custom` must be accepted")),
    ("snapshot.max.threads", Becomes("`snapshot.readers`")),
    ("snapshot.include.collection.list", Becomes("`snapshot.tables`")),
    ("snapshot.select.statement.overrides snapshot.select.statement.overrides.*",
        Becomes("`[[snapshot.select]]`, for the columns and the `WHERE` of a `SELECT` of that table alone. `ORDER BY` is dropped. Any other statement must be accepted")),
    ("snapshot.query.mode", Differs(&["select_all"], "a snapshot reads every row")),
    ("snapshot.*.custom.name", Unneeded("only the property that selects it counts")),
    ("snapshot.locking.mode snapshot.lock.timeout.ms", Unneeded("snapshots take no locks")),
    ("snapshot.delay.ms streaming.delay.ms snapshot.fetch.size query.fetch.size min.row.count.to.stream.results \
      snapshot.max.threads.multiplier* legacy.snapshot.max.threads snapshot.tables.order.by.row.count \
      snapshot.new.tables incremental.snapshot.* read.only",
        Unneeded("every snapshot is read in chunks beside the stream, without writing to MySQL")),
    ("signal.enabled.channels signal.data.collection signal.kafka.topic",
        Becomes("`[signals]` `table` and `topic`, for the channels `source` and `kafka`. Another channel gives a warning")),
    ("signal.file", Lacking(&[], "signals are read only from the table and the Kafka topic")),
    ("signal.*", Unneeded("the signal topic is read from [kafka] brokers, and its offsets are stored with the records")),
];

#[rustfmt::skip]
const RECORDS: MappingRows = &[
    ("topic.prefix", Becomes("`kafka.topic_prefix` and `pipeline.namespace`")),
    ("decimal.handling.mode time.precision.mode binary.handling.mode bigint.unsigned.handling.mode",
        Becomes("`[records]` `decimal`, `time`, `binary`, `unsigned_bigint`")),
    ("converters", Becomes("`[records]` `boolean` and `boolean_columns`, for `TinyIntOneToBooleanConverter` and its `selector`. Any other, and `length.checker=false`, must be accepted")),
    ("tombstones.on.delete skipped.operations message.key.columns", Becomes("`[records]` `tombstones`, `skip_operations`, `key_columns`")),
    ("schema.name.adjustment.mode field.name.adjustment.mode sanitize.field.names", Becomes("`[records]` `names`, `field_names`")),
    ("include.schema.changes", Becomes("`records.schema_changes`, on by default")),
    ("provide.transaction.metadata topic.transaction transaction.topic", Becomes("`[records]` `transaction_metadata`, `transaction_topic`")),
    ("heartbeat.interval.ms topic.heartbeat.prefix topic.heartbeat.name", Becomes("`[records]` `heartbeat`, `heartbeat_topic`")),
    ("column.include.list column.exclude.list", Becomes("`[columns]` `include`, `exclude`")),
    ("column.mask.with.*.chars column.truncate.to.*.chars", Becomes("`[[columns.mask]]`, `[[columns.truncate]]`")),
    ("column.mask.hash.*.with.salt.*", Becomes("`[[columns.hash]]`. The salt is written into the file, with the advice to move it to a variable or a file")),
    ("column.propagate.source.type datatype.propagate.source.type", Becomes("`[records]` `source_type_columns`, `source_types`")),
    ("include.query include.schema.comments skip.messages.without.change", Becomes("`[records]` `include_query`, `comments`, `skip_unchanged`")),
    ("topic.naming.strategy", Becomes("`[kafka]` `topic_names` and `topic_escapes`, for Debezium's six classes. Any other must be accepted")),
    ("topic.regex topic.replacement topic.key.*", Becomes("A routing rule of the kind `strategy`, under a `RegexTopicNamingStrategy`")),
    ("topic.delimiter", Becomes("`kafka.topic_delimiter`")),
    ("sourceinfo.struct.maker", Differs(&["io.debezium.connector.mysql.MySqlSourceInfoStructMaker", "io.debezium.connector.mariadb.MariaDbSourceInfoStructMaker"], "source would have the usual fields")),
    ("source.struct.version", Differs(&["v2"], "source would have the usual fields")),
    ("transaction.metadata.factory", Differs(&["io.debezium.pipeline.txmetadata.DefaultTransactionMetadataFactory"], "transaction would have the usual fields")),
    ("post.processors", Differs(&[], "binwake runs no Java classes")),
    ("enable.time.adjuster", Lacking(&["false"], "the years 1 to 99 are given as they are stored")),
    ("extended.headers.enabled", Lacking(&["false"], "records have no __debezium.context headers")),
    ("heartbeat.action.query", Lacking(&[], "binwake never writes to MySQL, and its position moves on without that")),
    ("unavailable.value.placeholder", Unneeded("full row images have every value")),
    ("topic.cache.size", Unneeded("it only tunes Debezium")),
];

#[rustfmt::skip]
const CONVERTERS: MappingRows = &[
    ("key.converter value.converter *.schemas.enable",
        Becomes("`[records]` `format`, `key_format`, for `JsonConverter` (with schemas by default), `StringConverter`, `ByteArrayConverter`, Apicurio's `AvroConverter`, and Confluent's converters for Avro, Protobuf and JSON Schema. `CloudEventsConverter` becomes `envelope`. Any other must be accepted")),
    ("*.schema.registry.url", Becomes("`registry.url`")),
    ("*.basic.auth.user.info *.basic.auth.credentials.source",
        Becomes("`[registry]` `user`, `password`, from `REGISTRY_USER` and `REGISTRY_PASSWORD` unless they are references")),
    ("*.subject.name.strategy", Becomes("`registry.subjects`, if keys and values have the same one")),
    ("*.bearer.auth.*",
        Becomes("`[registry]` `token` for `STATIC_TOKEN`, or `token_url` and its keys for `OAUTHBEARER`. Secrets come from `REGISTRY_TOKEN` and `REGISTRY_CLIENT_SECRET` unless they are references")),
    ("*.schema.registry.ssl.*store.location *.schema.registry.ssl.*.password",
        Becomes("`[registry]` `ssl_truststore`, `ssl_keystore` and their passwords, from variables unless they are references")),
    ("*.schema.registry.ssl.truststore.certificates *.schema.registry.ssl.keystore.key",
        Lacking(&[], "save the PEM text as a file, and set [registry] ssl_ca, or ssl_cert and ssl_key")),
    ("*.schema.registry.ssl.*", Unneeded("it is for Java's TLS")),
    ("*.replace.null.with.default", Lacking(&["false"], "NULL stays null in a column with a default")),
    ("*.ignore.default.for.nullables",
        Lacking(&["true"], "NULL stays null in a column with a default")),
    ("*.decimal.format", Becomes("`[records]` `decimal_format`, `key_decimal_format`")),
    ("*.auto.register.schemas *.use.latest.version", Becomes("`[registry]` `versions`, `key_versions`")),
    ("*.optional.for.nullables *.wrapper.for.nullables", Becomes("`records.protobuf_nulls`")),
    ("*.object.additional.properties *.latest.compatibility.strict", Unneeded("binwake goes by the subject's versions")),
    ("*.apicurio.registry.url *.apicurio.*auth.username *.apicurio.*auth.password *.apicurio.*auth.client.* *.apicurio.*token.endpoint \
      *.apicurio.*store.location *.apicurio.*store.password",
        Becomes("`registry.url`, and the login and the key stores under `[registry]`")),
    ("*.apicurio.registry.headers.enabled *.apicurio.registry.as-confluent *.apicurio.registry.id-handler *.apicurio.registry.use-id",
        Becomes("`[registry]` `id_in`, `global_ids`, with the defaults of the release that the URL names")),
    ("*.apicurio.registry.auto-register *.apicurio.registry.find-latest", Becomes("`registry.versions`")),
    ("*.apicurio.registry.artifact-resolver-strategy", Becomes("Nothing, for `TopicIdStrategy`. Any other must be accepted")),
    ("*.apicurio.use-id *.apicurio.registry.auto-register.if-exists *.apicurio.registry.check-period-ms *.apicurio.registry.retry-* *.apicurio.registry.dereference-schema *.apicurio.*store.type",
        Unneeded("it changes nothing in the records")),
    ("*.apicurio.*auth.*", Lacking(&[], "set the registry's login under [registry] by hand")),
    ("*.apicurio.*ssl.* *.apicurio.registry.tls.*", Lacking(&[], "set the registry's certificates under [registry] by hand")),
    ("*.serializer.type", Differs(&["json"], "CloudEvents and their data would be JSON")),
    ("*.extension.attributes.enable", Lacking(&["true"], "CloudEvents have the extension attributes")),
    ("*.converter.metadata.source *.opentelemetry.tracing.attributes.enable",
        Differs(&["value", "false"], "a CloudEvent's attributes would come from the change alone")),
    ("*.converter.schema.name.adjustment.mode *.schema.cloudevents.name", Unneeded("only CloudEvents in Avro would show it")),
    ("*.converter.encoding", Differs(&["UTF-8", "UTF8"], "text would be UTF-8")),
    ("*.delegate.converter.type *.delegate.converter.type.*", Lacking(&[], "heartbeats and other side records are plain JSON")),
    ("*.connect.meta.data", Differs(&["true"], "binwake registers its schemas with Connect's metadata")),
    ("*.normalize.schemas", Differs(&["false"], "binwake registers its schemas as they are")),
    ("*.enhanced.avro.schema.support *.enhanced.protobuf.schema.support *.scrub.invalid.names *.schemas.cache.size *.schemas.cache.config \
      *.max.schemas.per.subject",
        Unneeded("it changes nothing in these records")),
    ("header.converter", Differs(&["org.apache.kafka.connect.storage.SimpleHeaderConverter"], "headers would be plain text")),
];

#[rustfmt::skip]
const TRANSFORMS: MappingRows = &[
    ("transforms transforms.*.type",
        Becomes("`[flatten]` for `ExtractNewRecordState`, `[outbox]` for `EventRouter`, `[[routing.rules]]` for `ByLogicalTableRouter` and `RegexRouter`, and [steps](transforms.md#the-steps) for the others of Connect and Debezium that are listed there. Any other must be accepted")),
    ("transforms.*.delete.tombstone.handling.mode transforms.*.delete.handling.mode transforms.*.drop.tombstones", Becomes("`flatten.deletes`")),
    ("transforms.*.add.fields transforms.*.add.fields.prefix transforms.*.add.headers transforms.*.add.headers.prefix",
        Becomes("`[flatten]` `fields`, `field_prefix`, `headers`, `header_prefix`")),
    ("transforms.*.regex transforms.*.replacement transforms.*.key.enforce.uniqueness transforms.*.key.field.name",
        Becomes("The rule's `regex`, `replacement`, `unique_keys` and `key_field` keys")),
    ("transforms.*.schema.name.adjustment.mode",
        Becomes("The rule's `names`")),
    ("transforms.*.route.by.field",
        Becomes("`outbox.route_by`, or a step of the kind `route-by-field`")),
    ("transforms.*.table.field.event.type transforms.*.tracing.*",
        Unneeded("it changes nothing in an event")),
    ("transforms.*.route.topic.* transforms.*.route.tombstone.on.empty.payload transforms.*.table.field.event.* transforms.*.table.fields.additional.placement transforms.*.table.expand.json.payload",
        Becomes("`[outbox]`, as do the router's other properties")),
    ("transforms.*.condition transforms.*.topic.expression transforms.*.language transforms.*.null.handling.mode",
        Becomes("A step's `where` or `topic`, if the Groovy or JavaScript is [simple](transforms.md#from-debezium). Any other is shown, to be rewritten")),
    ("transforms.*.drop.fields.header.name", Differs(&[], "no field would be dropped; see [columns] exclude")),
    ("transforms.*.predicate",
        Differs(&[], "only `ByLogicalTableRouter` cannot have one, and would apply to every topic that it matches")),
    ("transforms.*.drop.fields.* transforms.*.negate predicates predicates.*", Unneeded("only the property that selects it counts")),
    ("transforms.*.cache.size", Unneeded("it only tunes Debezium")),
];

#[rustfmt::skip]
const SURROUNDINGS: MappingRows = &[
    ("name", Becomes("`pipeline.flow`")),
    ("connector.class", Becomes("`records.connector`, for `MariaDbConnector`")),
    ("producer.override.bootstrap.servers", Becomes("`kafka.brokers`, without `--brokers`")),
    ("producer.override.compression.type", Becomes("`kafka.compression`")),
    ("producer.override.security.protocol producer.override.sasl.mechanism producer.override.sasl.jaas.config \
      producer.override.ssl.*store.type producer.override.ssl.key.password \
      producer.override.ssl.endpoint.identification.algorithm",
        Becomes("`[kafka.properties]`. The secrets of a [login](#logins-to-kafka) come from variables, such as `KAFKA_PASSWORD`, unless they are references. Without these, the schema history's producer's are taken")),
    ("producer.override.ssl.*store.location producer.override.ssl.*store.password",
        Becomes("`[kafka.properties]`. Passwords come from `KAFKA_TRUSTSTORE_PASSWORD` and `KAFKA_KEYSTORE_PASSWORD` unless they are references")),
    ("producer.override.ssl.truststore.certificates producer.override.ssl.keystore.key",
        Lacking(&[], "save the PEM text as a file, and set ssl.ca.location, or ssl.certificate.location and ssl.key.location, in [kafka.properties]")),
    ("producer.override.sasl.*.callback.handler.class producer.override.sasl.oauthbearer.token.endpoint.url \
      producer.override.sasl.oauthbearer.client.credentials.* producer.override.sasl.oauthbearer.scope \
      producer.override.sasl.oauthbearer.jwt.retriever.class producer.override.sasl.kerberos.service.name",
        Becomes("`[kafka.properties]`, as part of the [login](#logins-to-kafka)")),
    ("producer.override.sasl.oauthbearer.assertion.* producer.override.sasl.login.class",
        Lacking(&[], "binwake has no such login: see what docs/reference/access.md offers")),
    ("producer.override.sasl.oauthbearer.header.urlencode",
        Lacking(&["false"], "the client's id and secret are sent as they are: write them encoded")),
    ("producer.override.partitioner.class",
        Differs(&["org.apache.kafka.clients.producer.internals.DefaultPartitioner"], "keys would go to the partitions that Java's default gives them")),
    ("producer.override.partitioner.ignore.keys", Differs(&["false"], "each key would stay on one partition")),
    ("producer.override.interceptor.classes", Differs(&[], "binwake runs no Java classes")),
    ("producer.override.* consumer.override.* admin.override.*", Unneeded("it is for Java's client; [kafka.properties] takes librdkafka's")),
    ("bootstrap.servers group.id config.storage.* status.storage.* plugin.path producer.* consumer.* \
      acks retention.ms retention.bytes auto.create.topics.enable debezium.source.*",
        Lacking(&[], "it belongs to a worker, a broker or Debezium Server, and a connector ignores it too")),
    ("topic.creation.default.*", Becomes("`[kafka]` `partitions`, `replication`, `topic_config`")),
    ("topic.creation.enable", Unneeded("binwake creates the topics that are missing")),
    ("topic.creation.groups topic.creation.*", Becomes("`[[kafka.topic_groups]]`")),
    ("exactly.once.support transaction.boundary*", Unneeded("delivery is exactly-once by default")),
    ("errors.tolerance", Lacking(&["none"], "no record is skipped: binwake stops, or see [kafka] oversize")),
    ("errors.* retriable.restart.connector.wait.ms", Unneeded("passing failures are retried as [retry] says")),
    ("offsets.storage.topic offset.storage* offset.flush.*", Unneeded("the position is stored with the records; --offsets-topic takes over Debezium's")),
    ("max.queue.size max.queue.size.in.bytes max.batch.size poll.interval.ms", Unneeded("[kafka] buffer bounds the one queue")),
    ("notification.enabled.channels", Lacking(&[], "no notifications are sent: progress is in the log and the metrics")),
    ("openlineage.integration.enabled", Lacking(&["false"], "no lineage is reported")),
    ("notification.* openlineage.* custom.metric.tags custom.sanitize.pattern statistics.metrics.enabled",
        Unneeded("binwake has its own logs and metrics")),
    ("debezium.sink.type", Differs(&["kafka"], "binwake writes to Kafka only")),
    ("tasks.max* task.class config.action.reload config.providers* *.plugin.version executor.shutdown.timeout.ms \
      record.processing.* internal.* quarkus.* debezium.sink.*",
        Unneeded("it is for the Java runtime")),
];
