//! Every key of the pipeline file: its name, kind, default and meaning.
//!
//! To add a key, declare it here, read it into a field in `sections`, and give it a row in
//! docs/reference/pipeline-file.md. Checking, defaults and suggestions all follow from the declaration.

use super::columns::HashAlgorithm;
use super::flatten::Deletes;
use super::kind::{DAY, MIB, SECOND, ValueKind, YEAR, names_of};
use super::records::{
    BinaryMode, BooleanMode, Connector, DecimalFormat, DecimalMode, EnvelopeKind, IdIn, NameMode,
    ProtobufNulls, RecordFormat, Subjects, TimeMode, TinyintMode, UnsignedBigintMode, Versions,
};
use super::routing::RouteKind;
use super::sections::{Compression, Delivery, Oversize, ResumeBy, SnapshotMode, SslMode};
use super::topics::{TopicEscapes, TopicNames};

#[derive(Debug, derive_more::Constructor)]
pub(super) struct Setting {
    /// The section, a dot, and the key. The section of a rule's key is its `ValueKind::Rules` setting.
    pub name: &'static str,
    pub kind: ValueKind,
    pub default: Fallback,
    pub help: &'static str,
}

/// What holds when a key is absent or renders to nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fallback {
    /// It is an error. This is a value to show as an example.
    Required(&'static str),
    /// This text is read in its place.
    Value(&'static str),
    /// The setting has no value, and its help says what that means.
    Unset,
}

use Fallback::{Required, Unset, Value};
use ValueKind::*;

#[rustfmt::skip]
pub(super) const SETTINGS: &[Setting] = &[
    Setting::new("pipeline.namespace", Text, Required("shop"),
        "First part of the identity, such as a team"),
    Setting::new("pipeline.flow", Text, Required("orders"),
        "Second part of the identity"),
    Setting::new("pipeline.task", Text, Required("capture"),
        "Third part of the identity"),
    Setting::new("pipeline.iteration", Text, Unset,
        "Optional last part of the identity, such as a shard"),
    Setting::new("pipeline.for_each", List, Unset,
        "One pipeline for each value, which becomes its iteration"),

    Setting::new("mysql.host", List, Required("127.0.0.1"),
        "The server, or several to try in order, each as `host` or `host:port`"),
    Setting::new("mysql.port", Integer(1, 65_535), Value("3306"),
        "The port of each host that names none"),
    Setting::new("mysql.socket", Path, Unset,
        "The server's Unix socket, in place of `host` and `port`"),
    Setting::new("mysql.user", Text, Required("cdc"),
        "The account to read with"),
    Setting::new("mysql.password", Secret, Unset,
        "The account's password, if it has one"),
    Setting::new("mysql.auth", Choice(names_of::<super::logins::MysqlAuth>), Value("password"),
        "Whether to log in with `password`, or with a token for RDS or Aurora"),
    Setting::new("mysql.aws_region", Text, Unset,
        "The region of that token. Unset: the one in the host's name, else `$AWS_REGION`"),
    Setting::new("mysql.aws_profile", Text, Unset,
        "The AWS profile that signs it. Unset: AWS's usual chain of credentials"),
    Setting::new("mysql.aws_host", Text, Unset,
        "RDS's own `host:port`, if `host` is an alias or a tunnel"),
    Setting::new("mysql.server_id", Integer(1, u32::MAX as u64), Unset,
        "The id to register with as a replica. Unset: derived from the identity"),
    Setting::new("mysql.ssl_mode", Choice(names_of::<SslMode>), Value("preferred"),
        "Whether to use TLS and what to verify, as in the `mysql` client"),
    Setting::new("mysql.ssl_ca", Path, Unset,
        "The authorities to trust, as a PEM file. Unset: the system's"),
    Setting::new("mysql.ssl_cert", Path, Unset,
        "A client certificate, as a PEM file"),
    Setting::new("mysql.ssl_key", Path, Unset,
        "The client certificate's private key, as a PEM file"),
    Setting::new("mysql.ssl_key_password", Secret, Unset,
        "The password of that key, or of the key in `ssl_keystore` if it has its own"),
    Setting::new("mysql.ssl_truststore", Path, Unset,
        "The authorities to trust, as a JKS or PKCS #12 file"),
    Setting::new("mysql.ssl_truststore_password", Secret, Unset,
        "That store's password, which a JKS file can do without"),
    Setting::new("mysql.ssl_keystore", Path, Unset,
        "A client certificate and its key, as a JKS or PKCS #12 file"),
    Setting::new("mysql.ssl_keystore_password", Secret, Unset,
        "That store's password"),
    Setting::new("mysql.resume_by", Choice(names_of::<ResumeBy>), Value("gtid"),
        "By GTID where the server has them, which failover needs, or always by file and offset"),
    Setting::new("mysql.timeout", Duration(SECOND, DAY), Value("10s"),
        "Silence after which a connection counts as dead"),
    Setting::new("mysql.connect_for", Duration(0, YEAR), Value("30s"),
        "How long to keep trying at start when the server has never answered"),

    Setting::new("capture.tables", List, Value("*.*"),
        "The tables to capture, as patterns of `database.table`"),
    Setting::new("capture.exclude_tables", List, Unset,
        "Patterns of tables to leave out although `tables` matches them"),
    Setting::new("capture.databases", List, Unset,
        "Patterns of the only databases in which `tables` are looked for. Unset: any"),
    Setting::new("capture.exclude_databases", List, Unset,
        "Patterns of databases to leave out"),
    Setting::new("capture.skip_transactions", List, Unset,
        "Transactions to pass over, named as the error that stopped on them names them"),
    Setting::new("capture.gtid_sources", List, Unset,
        "Patterns of the only servers whose changes give records: a UUID, or `domain-server_id` on MariaDB. Unset: all"),
    Setting::new("capture.exclude_gtid_sources", List, Unset,
        "Patterns of servers whose changes give no records"),
    Setting::new("capture.spill_dir", Path, Unset,
        "Where large transactions, repairs and verify keep their files. Unset: `$TMPDIR`, else `/var/tmp`"),

    Setting::new("snapshot.mode", Choice(names_of::<SnapshotMode>), Value("initial"),
        "Whether to read the existing rows as well as the changes, never, or only them"),
    Setting::new("snapshot.chunk_rows", Integer(1, 10_000_000), Value("8192"),
        "The most rows to read with one query"),
    Setting::new("snapshot.readers", Integer(1, 64), Value("3"),
        "Connections that read chunks at the same time"),
    Setting::new("snapshot.max_rows_per_second", Integer(1, 1_000_000_000), Unset,
        "A limit on the rows that all readers together take from the server. Unset: none"),
    Setting::new("snapshot.tables", List, Unset,
        "Patterns of the only captured tables whose existing rows are read. Unset: all"),
    Setting::new("snapshot.select", Rules, Unset,
        "Rules that choose which of a table's existing rows and columns are read. The first that names it counts"),
    Setting::new("snapshot.select.tables", List, Required("shop.orders"),
        "Patterns of `database.table`"),
    Setting::new("snapshot.select.where", Text, Unset,
        "An SQL condition that the rows must meet. Unset: all rows"),
    Setting::new("snapshot.select.columns", List, Unset,
        "The names of the only columns to read, besides the keys. Unset: all"),

    Setting::new("signals.table", Text, Unset,
        "The `database.table` whose new rows are Debezium's signals. It is captured too. Unset: none"),
    Setting::new("signals.topic", Text, Unset,
        "The topic whose records are Debezium's signals, if `kafka.topic_prefix` is their key. Unset: none"),

    Setting::new("repair.enabled", Boolean, Value("true"),
        "Whether topics are put right after changes that the log lacks. If not, those are a warning or a stop"),
    Setting::new("repair.keep_rows", List, Unset,
        "Patterns of tables whose topics keep the rows that `TRUNCATE` or a dropped partition has removed"),
    Setting::new("repair.after_alter", Boolean, Value("true"),
        "Whether rows are sent again when an `ALTER` has changed their values or their columns' names"),
    Setting::new("repair.purged_log", Choice(names_of::<super::PurgedLog>), Value("stop"),
        "What to do when the binlog with the stored position is gone"),
    Setting::new("repair.audit_every", Duration(SECOND, YEAR), Unset,
        "How often all tables are compared with their topics. Unset: never"),

    Setting::new("start.gtids", Text, Unset,
        "Begin with the transactions that are not in this GTID set"),
    Setting::new("start.position", Text, Unset,
        "Begin with the transaction at this `file:offset`"),
    Setting::new("start.server_id", Integer(1, u32::MAX as u64), Unset,
        "With `position` alone: the server that first ran the transaction there. Unset: not checked"),
    Setting::new("start.logged_at", Text, Unset,
        "With `server_id`: the time of an event of that transaction. Unset: the server must have that id itself"),
    Setting::new("start.time", Text, Unset,
        "Begin with the first transaction committed at this time or later"),
    Setting::new("start.existing_rows", Choice(names_of::<super::ExistingRows>), Value("skip"),
        "Whether the tables that are captured at that start get a snapshot too"),

    Setting::new("kafka.brokers", List, Unset,
        "Brokers to start from, each as `host:port`. Needed for all but `--stdout` and `identity`"),
    Setting::new("kafka.topic_prefix", Text, Unset,
        "Topics are `prefix.database.table`. Unset: made from the identity"),
    Setting::new("kafka.topic_delimiter", Text, Value("."),
        "What stands between the parts of a topic's name"),
    Setting::new("kafka.topic_names", Choice(names_of::<TopicNames>), Value("database-table"),
        "What follows the prefix in the name of a table's topic"),
    Setting::new("kafka.topic_escapes", Choice(names_of::<TopicEscapes>), Value("underscore"),
        "What a character that Kafka does not allow becomes: `_`, or `_uXXXX`, which `_` then becomes too"),
    Setting::new("kafka.state_topic_prefix", Text, Unset,
        "What the names of the state topic and the index topic begin with. Unset: `_binwake`. Choose it before the first start"),
    Setting::new("kafka.partitions", Integer(1, 100_000), Value("6"),
        "Partitions of the topics that binwake creates"),
    Setting::new("kafka.replication", Integer(1, 32_767), Unset,
        "Replicas of the topics that binwake creates. Unset: 3, or as many as Kafka accepts"),
    Setting::new("kafka.delivery", Choice(names_of::<Delivery>), Value("exactly-once"),
        "`at-least-once` is for brokers without transactions"),
    Setting::new("kafka.compression", Choice(names_of::<Compression>), Value("lz4"),
        "How batches of records are compressed"),
    Setting::new("kafka.buffer", Size(MIB, 16_384 * MIB), Value("12MiB"),
        "How much may wait for the brokers before reading pauses"),
    Setting::new("kafka.timeout", Duration(SECOND, DAY), Value("60s"),
        "How long a transaction or a delivery may take before it is tried again"),
    Setting::new("kafka.connect_for", Duration(0, YEAR), Value("30s"),
        "How long to keep trying at start when no broker has ever answered"),
    Setting::new("kafka.oversize", Choice(names_of::<Oversize>), Value("stop"),
        "What to do about a record that is over its topic's size limit"),
    Setting::new("kafka.dead_letter_topic", Text, Unset,
        "Where pointers to oversize records go. Unset: the prefix, the delimiter and `dead-letters`"),
    Setting::new("kafka.topic_groups", Rules, Unset,
        "Rules that give some new topics other settings. The first that matches counts"),
    Setting::new("kafka.topic_groups.topics", List, Required("shop.shop.log_*"),
        "Patterns of topics' names"),
    Setting::new("kafka.topic_groups.exclude_topics", List, Unset,
        "Patterns of topics to leave out although `topics` matches them"),
    Setting::new("kafka.topic_groups.partitions", Integer(1, 100_000), Unset,
        "Their partitions. Unset: as `kafka.partitions`"),
    Setting::new("kafka.topic_groups.replication", Integer(1, 32_767), Unset,
        "Their replicas. Unset: as `kafka.replication`"),
    Setting::new("kafka.topic_groups.config", Table, Unset,
        "Kafka's settings for them. They get none of `[kafka.topic_config]`"),
    Setting::new("kafka.topic_config", Table, Unset,
        "Kafka's settings for the topics that binwake creates"),
    Setting::new("kafka.properties", Table, Unset,
        "Properties for librdkafka, such as those for TLS and SASL"),

    Setting::new("records.envelope", Choice(names_of::<EnvelopeKind>), Value("debezium"),
        "Whose [envelope](envelopes.md) the values have"),
    Setting::new("records.format", Choice(names_of::<RecordFormat>), Value("json"),
        "The [format](formats.md) of values"),
    Setting::new("records.key_format", Choice(names_of::<RecordFormat>), Unset,
        "The format of keys. Unset: as `format`"),
    Setting::new("records.protobuf_nulls", Choice(names_of::<ProtobufNulls>), Value("optional"),
        "How Protobuf shows a NULL: by an `optional` field, by a wrapper type, or as zero"),
    Setting::new("records.decimal", Choice(names_of::<DecimalMode>), Value("precise"),
        "What a `DECIMAL` becomes"),
    Setting::new("records.decimal_format", Choice(names_of::<DecimalFormat>), Value("base64"),
        "How JSON spells a `precise` decimal: its bytes, or a number with all its digits"),
    Setting::new("records.key_decimal_format", Choice(names_of::<DecimalFormat>), Unset,
        "The same for keys. Unset: as `decimal_format`"),
    Setting::new("records.time", Choice(names_of::<TimeMode>), Value("adaptive"),
        "What `DATE`, `TIME` and `DATETIME` become"),
    Setting::new("records.binary", Choice(names_of::<BinaryMode>), Value("bytes"),
        "What `BINARY`, `VARBINARY` and `BLOB` become"),
    Setting::new("records.unsigned_bigint", Choice(names_of::<UnsignedBigintMode>), Value("long"),
        "What a `BIGINT UNSIGNED` becomes"),
    Setting::new("records.tinyint", Choice(names_of::<TinyintMode>), Value("int16"),
        "A signed `TINYINT` in schemas: `int16` as up to Debezium 3.6, or `int8` as from 3.7"),
    Setting::new("records.boolean", Choice(names_of::<BooleanMode>), Value("number"),
        "What `BOOLEAN` and `TINYINT(1)` become"),
    Setting::new("records.boolean_columns", List, Unset,
        "Patterns of the only columns that `boolean` applies to. Unset: all"),
    Setting::new("records.tombstones", Boolean, Value("true"),
        "Whether a delete is followed by a record with its key and no value. Off by default for Maxwell and Canal"),
    Setting::new("records.skip_operations", List, Value("truncate"),
        "Which of `create`, `update`, `delete` and `truncate` give no record, or `none`"),
    Setting::new("records.skip_unchanged", Boolean, Value("false"),
        "Whether an update gives no record if its `before` and `after` would be equal"),
    Setting::new("records.key_columns", List, Unset,
        "Patterns of `database.table.column` that make the key, in this order, in the tables that they match"),
    Setting::new("records.names", Choice(names_of::<NameMode>), Value("none"),
        "How the names of schemas and fields are made fit for Avro"),
    Setting::new("records.field_names", Choice(names_of::<NameMode>), Unset,
        "The same for fields alone. Unset: as `names`"),
    Setting::new("records.connector", Choice(names_of::<Connector>), Value("mysql"),
        "Which of Debezium's connectors `source.connector` and the names of its schemas say"),
    Setting::new("records.include_query", Boolean, Value("false"),
        "Whether `source.query` has the statement that made the change"),
    Setting::new("records.comments", Boolean, Value("false"),
        "Whether schemas and schema changes have the comments of columns and tables"),
    Setting::new("records.source_type_columns", List, Unset,
        "Patterns of `database.table.column` whose schemas name their type in MySQL"),
    Setting::new("records.source_types", List, Unset,
        "The same by type, as patterns of `database.table.TYPE`"),
    Setting::new("records.transaction_metadata", Boolean, Value("false"),
        "Whether records name their transaction, and a topic gets its begin and end"),
    Setting::new("records.transaction_topic", Text, Unset,
        "That topic. Unset: the prefix, the delimiter and `transaction`"),
    Setting::new("records.heartbeat", Duration(1, YEAR), Unset,
        "The time between two heartbeat records. Unset: none are written"),
    Setting::new("records.heartbeat_topic", Text, Unset,
        "Where they go. Unset: `__debezium-heartbeat`, the delimiter and the prefix"),
    Setting::new("records.schema_changes", Boolean, Value("false"),
        "Whether DDL is published, in the topic that has the prefix as its name"),

    Setting::new("registry.url", List, Unset,
        "The schema registry, or several to try in order. Needed for `avro`, `protobuf` and `json-schema-registry`"),
    Setting::new("registry.user", Text, Unset,
        "The user for basic authentication"),
    Setting::new("registry.password", Secret, Unset,
        "That user's password"),
    Setting::new("registry.token", Secret, Unset,
        "A bearer token, in place of a user"),
    Setting::new("registry.token_url", Secret, Unset,
        "An OAuth endpoint that gives bearer tokens for client credentials"),
    Setting::new("registry.client_id", Text, Unset,
        "The client to ask it as"),
    Setting::new("registry.client_secret", Secret, Unset,
        "That client's secret"),
    Setting::new("registry.scope", Text, Unset,
        "The scope to ask for"),
    Setting::new("registry.token_ssl_ca", Path, Unset,
        "The authorities to trust for `token_url`, as a PEM file. Unset: the same as for `url`"),
    Setting::new("registry.logical_cluster", Text, Unset,
        "With a token for Confluent Cloud: the registry's id"),
    Setting::new("registry.identity_pool", Text, Unset,
        "With a token for Confluent Cloud: the identity pool's id"),
    Setting::new("registry.ssl_ca", Path, Unset,
        "The authorities to trust, as a PEM file. Unset: the system's"),
    Setting::new("registry.ssl_cert", Path, Unset,
        "A client certificate, as a PEM file"),
    Setting::new("registry.ssl_key", Path, Unset,
        "The client certificate's private key, as a PEM file"),
    Setting::new("registry.ssl_key_password", Secret, Unset,
        "The password of that key, or of the key in `ssl_keystore` if it has its own"),
    Setting::new("registry.ssl_truststore", Path, Unset,
        "The authorities to trust, as a JKS or PKCS #12 file"),
    Setting::new("registry.ssl_truststore_password", Secret, Unset,
        "That store's password, which a JKS file can do without"),
    Setting::new("registry.ssl_keystore", Path, Unset,
        "A client certificate and its key, as a JKS or PKCS #12 file"),
    Setting::new("registry.ssl_keystore_password", Secret, Unset,
        "That store's password"),
    Setting::new("registry.subjects", Choice(names_of::<Subjects>), Value("topic"),
        "What a subject is named after: the topic, the record's type, or both"),
    Setting::new("registry.versions", Choice(names_of::<Versions>), Value("register"),
        "Whether schemas are registered, must exist already, or are the latest versions that fit"),
    Setting::new("registry.key_versions", Choice(names_of::<Versions>), Unset,
        "The same for keys. Unset: as `versions`"),
    Setting::new("registry.id_in", Choice(names_of::<IdIn>), Value("4-bytes"),
        "Where a record has its schema's id. The others are [Apicurio's](avro.md#apicurios-converter)"),
    Setting::new("registry.global_ids", Boolean, Value("false"),
        "Whether that is Apicurio's global id, instead of the id of the schema's content"),
    Setting::new("registry.timeout", Duration(SECOND, DAY), Value("10s"),
        "How long a request may take before it is tried again"),

    Setting::new("columns.include", List, Unset,
        "Patterns of `database.table.column`: the only columns in `before` and `after`. Unset: all"),
    Setting::new("columns.exclude", List, Unset,
        "Patterns of columns to leave out of `before` and `after`"),
    Setting::new("columns.optional_exclude", List, Unset,
        "The same, for patterns that need not match any column yet"),
    Setting::new("columns.publish", List, Unset,
        "Patterns of columns that no rule hides by a former name, or as a possible copy"),
    Setting::new("columns.mask", Rules, Unset,
        "Columns whose values are replaced by asterisks"),
    Setting::new("columns.hash", Rules, Unset,
        "Columns whose values are replaced by a salted hash"),
    Setting::new("columns.truncate", Rules, Unset,
        "Columns whose values are cut short"),

    Setting::new("columns.mask.columns", List, Required("shop.cards.number"),
        "Patterns of `database.table.column`"),
    Setting::new("columns.mask.length", Integer(0, 65_535), Required("8"),
        "How many asterisks"),
    Setting::new("columns.mask.optional", Boolean, Value("false"),
        "Whether its patterns may match no column yet"),

    Setting::new("columns.hash.columns", List, Required("shop.people.email"),
        "Patterns of `database.table.column`"),
    Setting::new("columns.hash.algorithm", Choice(names_of::<HashAlgorithm>), Value("sha-256"),
        "The hash function"),
    Setting::new("columns.hash.salt", Secret, Required("{{ env.SALT }}"),
        "What is hashed before the value"),
    Setting::new("columns.hash.version", Integer(1, 2), Value("2"),
        "2 hashes the text's UTF-8; 1 hashes it as Java serialises a string"),
    Setting::new("columns.hash.optional", Boolean, Value("false"),
        "Whether its patterns may match no column yet"),

    Setting::new("columns.truncate.columns", List, Required("shop.people.bio"),
        "Patterns of `database.table.column`"),
    Setting::new("columns.truncate.length", Integer(0, i32::MAX as u64), Required("100"),
        "The most characters, or bytes of a binary column, to keep"),
    Setting::new("columns.truncate.optional", Boolean, Value("false"),
        "Whether its patterns may match no column yet"),

    Setting::new("routing.rules", Rules, Unset,
        "Rules that rename topics, each applied to what the one before gave"),

    Setting::new("routing.rules.regex", Text, Required("(.*)[.]orders_[0-9]+"),
        "A regular expression that must match the topic's whole name"),
    Setting::new("routing.rules.replacement", Text, Required("$1.orders"),
        "The new name, with `$1` or `${name}` for a group"),
    Setting::new("routing.rules.kind", Choice(names_of::<RouteKind>), Value("table"),
        "`table` makes one table of many, with its schemas' names; `topic` only renames the topic; `strategy` is like `table`, and adds its field to the keys of all tables"),
    Setting::new("routing.rules.names", Choice(names_of::<NameMode>), Unset,
        "As `records.names`, for the schemas that a `table` rule names. Unset: the same as that"),
    Setting::new("routing.rules.unique_keys", Boolean, Value("true"),
        "Whether a `table` rule adds a field to keys that tells the tables apart"),
    Setting::new("routing.rules.key_field", Text, Value("__dbz__physicalTableIdentifier"),
        "That field's name"),
    Setting::new("routing.rules.key_field_regex", Text, Unset,
        "Makes that field's value from the topic's former name. Unset: it is that name"),
    Setting::new("routing.rules.key_field_replacement", Text, Unset,
        "The value, with `$1` for a group of `key_field_regex`"),

    Setting::new("flatten.enabled", Boolean, Value("false"),
        "Whether a record's value is the row alone, without the envelope"),
    Setting::new("flatten.deletes", Choice(names_of::<Deletes>), Value("tombstone"),
        "What a delete becomes"),
    Setting::new("flatten.fields", List, Unset,
        "Parts of the envelope to add as fields, such as `op`, `source.ts_ms` or `table:origin`"),
    Setting::new("flatten.field_prefix", Text, Value("__"),
        "What the added fields' names begin with. It may be empty"),
    Setting::new("flatten.headers", List, Unset,
        "Parts of the envelope to add as headers"),
    Setting::new("flatten.header_prefix", Text, Value("__"),
        "What the added headers' names begin with. It may be empty"),
    Setting::new("flatten.before_routing", Boolean, Value("false"),
        "Whether the value's schema keeps the name that it had before `[routing]`"),

    Setting::new("retry.give_up_after", Duration(0, 100 * YEAR), Unset,
        "How long an outage may last. Unset: 10 minutes in a bounded run, for ever in a service"),
    Setting::new("retry.max_backoff", Duration(1, DAY), Value("10s"),
        "The longest pause between two tries"),
];

impl Setting {
    pub(super) fn section(&self) -> &'static str {
        self.name.rsplit_once('.').map_or("", |(section, _)| section)
    }

    pub(super) fn key(&self) -> &'static str {
        self.name.rsplit_once('.').map_or(self.name, |(_, key)| key)
    }

    /// Whether an error may repeat what the file says for this key.
    pub(super) fn is_public(&self) -> bool {
        !matches!(self.kind, Secret | Table | Rules)
    }
}

/// For names written in the code: every load reads every key, so a wrong one fails every test.
pub(super) fn named(name: &str) -> &'static Setting {
    SETTINGS.iter().find(|setting| setting.name == name).expect("the setting is declared")
}

pub(super) fn in_section(section: &str) -> impl Iterator<Item = &'static Setting> {
    SETTINGS.iter().filter(move |setting| setting.section() == section)
}

/// The line that opens a section or a rule.
pub(crate) fn header(section: &str) -> String {
    let is_rule = SETTINGS.iter().any(|it| it.name == section && matches!(it.kind, Rules));
    if is_rule { format!("[[{section}]]") } else { format!("[{section}]") }
}

pub(super) fn section_names() -> Vec<&'static str> {
    all_section_names().into_iter().filter(|name| !name.contains('.')).collect()
}

/// With the rules, and the tables of other programs' keys, in the order that a file has them.
pub(crate) fn all_section_names() -> Vec<&'static str> {
    let section = |it: &Setting| if matches!(it.kind, Table) { it.name } else { it.section() };
    let mut names = Vec::from_iter(SETTINGS.iter().map(section));
    names.dedup();
    names
}
