//! `[records]` and `[registry]`: the form of keys and values, and which records there are.

use std::time::Duration;

use super::columns::ColumnPatterns;
use super::kafka::{Kafka, topic};
use super::kind::choice;
use super::pattern::Pattern;
use super::reader::KeyReader;
use super::{Secret, TlsFiles};
use crate::model::{Fault, IdPlace, MovedIds, Operation, TableName};

choice!(EnvelopeKind: Debezium, Maxwell, Canal, Cloudevents);
choice!(RecordFormat: Json, JsonSchemas, Avro, Protobuf, JsonSchemaRegistry, String, Bytes);
choice!(DecimalFormat: Base64, Numeric);
choice!(ProtobufNulls: Optional, Wrapper, Zero);
choice!(DecimalMode: Precise, Double, String);
choice!(TimeMode: Adaptive, Connect, Isostring, Microseconds, Nanoseconds);
choice!(BinaryMode: Bytes, Base64, Base64UrlSafe, Hex);
choice!(UnsignedBigintMode: Long, Precise, Wrap);
choice!(TinyintMode: Int16, Int8);
choice!(BooleanMode: Number, Boolean);
choice!(NameMode: None, Avro, AvroUnicode);
choice!(Connector: Mysql, Mariadb);
choice!(Subjects: Topic, Record, TopicRecord);
choice!(IdIn: FourBytes = "4-bytes", EightBytes = "8-bytes", Header);
choice!(Versions: Register, Existing, Latest);

impl RecordFormat {
    pub(crate) fn has_registry(self) -> bool {
        matches!(self, Self::Avro | Self::Protobuf | Self::JsonSchemaRegistry)
    }

    pub(crate) fn is_json(self) -> bool {
        matches!(self, Self::Json | Self::JsonSchemas | Self::JsonSchemaRegistry)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct RecordSettings {
    pub envelope: EnvelopeKind,
    /// Of values.
    pub format: RecordFormat,
    pub key_format: RecordFormat,
    pub protobuf_nulls: ProtobufNulls,
    pub decimal: DecimalMode,
    decimal_format: DecimalFormat,
    key_decimal_format: DecimalFormat,
    pub time: TimeMode,
    pub binary: BinaryMode,
    pub unsigned_bigint: UnsignedBigintMode,
    pub tinyint: TinyintMode,
    boolean: BooleanMode,
    /// Empty for all.
    boolean_columns: ColumnPatterns,
    pub tombstones: bool,
    pub skip_operations: Vec<Operation>,
    pub skips_unchanged: bool,
    pub key_columns: ColumnPatterns,
    pub schema_names: NameMode,
    pub field_names: NameMode,
    pub connector: Connector,
    pub has_comments: bool,
    source_type_columns: ColumnPatterns,
    source_types: ColumnPatterns,
    pub transaction_metadata: bool,
    pub transaction_topic: String,
    pub heartbeat: Option<Duration>,
    pub heartbeat_topic: String,
    pub schema_changes: bool,
}

impl RecordSettings {
    pub(super) fn read(file: &KeyReader, kafka: &Kafka) -> Result<Self, Fault> {
        let (prefix, delimiter) = (&kafka.topic_prefix, &kafka.naming.delimiter);
        let format = file.get("records.format")?;
        let envelope = file.get("records.envelope")?;
        let has_text_values = matches!(envelope, EnvelopeKind::Maxwell | EnvelopeKind::Canal);
        let fits = match format {
            RecordFormat::Json => true,
            RecordFormat::JsonSchemas => !has_text_values,
            _ => envelope == EnvelopeKind::Debezium,
        };
        if !fits {
            let what = format!("does not go with envelope = \"{envelope}\"");
            return Err(file.fault(
                "records.format",
                &what,
                "write \"json\", or take Debezium's envelope",
            ));
        }
        let decimal_format = file.get("records.decimal_format")?;
        let names = file.get("records.names")?;
        Ok(Self {
            envelope,
            format,
            key_format: file.optional("records.key_format")?.unwrap_or(format),
            protobuf_nulls: file.get("records.protobuf_nulls")?,
            decimal: file.get("records.decimal")?,
            decimal_format,
            key_decimal_format: (file.optional("records.key_decimal_format")?)
                .unwrap_or(decimal_format),
            time: file.get("records.time")?,
            binary: file.get("records.binary")?,
            unsigned_bigint: file.get("records.unsigned_bigint")?,
            tinyint: file.get("records.tinyint")?,
            boolean: file.get("records.boolean")?,
            boolean_columns: ColumnPatterns(
                file.restriction("records.boolean_columns", Pattern::parse)?,
            ),
            tombstones: file.get("records.tombstones")?
                && (!has_text_values || file.is_written("records.tombstones")),
            skip_operations: skipped_operations(file)?,
            skips_unchanged: file.get("records.skip_unchanged")?,
            key_columns: ColumnPatterns(file.list("records.key_columns", Pattern::parse)?),
            schema_names: names,
            field_names: file.optional("records.field_names")?.unwrap_or(names),
            connector: file.get("records.connector")?,
            has_comments: file.get("records.comments")?,
            source_type_columns: ColumnPatterns(
                file.list("records.source_type_columns", Pattern::parse)?,
            ),
            source_types: ColumnPatterns(file.list("records.source_types", Pattern::parse)?),
            transaction_metadata: file.get("records.transaction_metadata")?,
            transaction_topic: topic(file, "records.transaction_topic")?
                .unwrap_or_else(|| format!("{prefix}{delimiter}transaction")),
            heartbeat: file.optional("records.heartbeat")?,
            heartbeat_topic: topic(file, "records.heartbeat_topic")?
                .unwrap_or_else(|| format!("__debezium-heartbeat{delimiter}{prefix}")),
            schema_changes: file.get("records.schema_changes")?,
        })
    }

    /// Whether this column, if it is a TINYINT(1), is given as a boolean.
    pub(crate) fn wants_boolean(&self, table: &TableName, column: &str) -> bool {
        let chosen = &self.boolean_columns;
        self.boolean == BooleanMode::Boolean
            && (chosen.0.is_empty() || chosen.rank(table, column).is_some())
    }

    /// Whether a precise decimal in a key, or in a value, is a number of JSON.
    pub(crate) fn has_decimal_numbers(&self, is_key: bool) -> bool {
        let (format, decimals) = match is_key {
            true => (self.key_format, self.key_decimal_format),
            false => (self.format, self.decimal_format),
        };
        format.is_json() && decimals == DecimalFormat::Numeric
    }

    pub(crate) fn has_maxwell_keys(&self) -> bool {
        (self.envelope, self.key_format) == (EnvelopeKind::Maxwell, RecordFormat::Json)
    }

    /// Whether the columns in a key, or in a value, are spelled as Maxwell or Canal has them.
    pub(crate) fn prints_values(&self, is_key: bool) -> bool {
        match is_key {
            true => self.has_maxwell_keys(),
            false => matches!(self.envelope, EnvelopeKind::Maxwell | EnvelopeKind::Canal),
        }
    }

    /// Whether values tell NULL from zero.
    pub(crate) fn shows_nulls(&self) -> bool {
        (self.format, self.protobuf_nulls) != (RecordFormat::Protobuf, ProtobufNulls::Zero)
    }

    pub(crate) fn wants_source_type(&self, table: &TableName, column: &str, kind: &str) -> bool {
        self.source_type_columns
            .rank(table, column)
            .or(self.source_types.rank(table, kind))
            .is_some()
    }

    pub(crate) fn skips(&self, operation: Operation) -> bool {
        self.skip_operations.contains(&operation)
    }
}

fn skipped_operations(file: &KeyReader) -> Result<Vec<Operation>, Fault> {
    const NAME: &str = "records.skip_operations";
    if file.is_array(NAME) && file.items(NAME).is_empty() {
        return Ok(Vec::new());
    }
    let named = file.list(NAME, |word| match word.to_lowercase().as_str() {
        "create" | "insert" | "c" => Ok(Some(Operation::Create)),
        "update" | "u" => Ok(Some(Operation::Update)),
        "delete" | "d" => Ok(Some(Operation::Delete)),
        "truncate" | "t" => Ok(Some(Operation::Truncate)),
        "none" => Ok(None),
        _ => Err("write any of create, update, delete and truncate, or none".to_owned()),
    })?;
    if named.len() > 1 && named.contains(&None) {
        return Err(file.fault(NAME, "holds `none` and more", "keep one or the other"));
    }
    Ok(named.into_iter().flatten().collect())
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct RegistrySettings {
    /// Never empty. Each begins with `http://` or `https://`, and has no slash at its end.
    pub urls: Vec<String>,
    pub user: Option<String>,
    pub password: Secret,
    pub bearer: Option<super::BearerSettings>,
    pub tls: TlsFiles,
    pub subjects: Subjects,
    pub versions: Versions,
    pub key_versions: Versions,
    /// Apicurio's own API at each of `urls`, if records have its global ids.
    pub global_id_urls: Option<Vec<String>>,
    pub moved_ids: Option<MovedIds>,
    pub timeout: Duration,
}

impl RegistrySettings {
    pub(super) fn read(file: &KeyReader, records: &RecordSettings) -> Result<Option<Self>, Fault> {
        let versions = file.get("registry.versions")?;
        let urls = file.list("registry.url", url)?;
        let has_global_ids = file.get("registry.global_ids")?;
        let global_id_urls = if has_global_ids { Some(apicurio_urls(file, &urls)?) } else { None };
        let registry = Self {
            urls,
            global_id_urls,
            moved_ids: moved_ids(file, records, has_global_ids)?,
            user: file.optional("registry.user")?,
            password: file.secret("registry.password")?,
            bearer: super::BearerSettings::read(file)?,
            tls: TlsFiles::read(file, "registry")?,
            subjects: file.get("registry.subjects")?,
            versions,
            key_versions: file.optional("registry.key_versions")?.unwrap_or(versions),
            timeout: file.get("registry.timeout")?,
        };
        let formats = [records.format, records.key_format];
        let Some(format) = formats.into_iter().find(|format| format.has_registry()) else {
            return Ok(None);
        };
        if registry.urls.is_empty() {
            let fix = "set it under [registry], as in `url = \"http://127.0.0.1:8081\"`";
            let what = format!("is missing, and the format \"{format}\" needs a registry");
            return Err(file.fault("registry.url", &what, fix));
        }
        Ok(Some(registry))
    }
}

fn apicurio_urls(file: &KeyReader, urls: &[String]) -> Result<Vec<String>, Fault> {
    let own =
        |url: &String| Some(format!("{}/apis/registry/v2", url.split_once("/apis/ccompat/")?.0));
    urls.iter().map(own).collect::<Option<_>>().ok_or_else(|| {
        let fix = "write a url that ends in /apis/ccompat/v7, or remove this key";
        file.fault("registry.global_ids", "is only for Apicurio", fix)
    })
}

fn moved_ids(
    file: &KeyReader,
    records: &RecordSettings,
    are_global: bool,
) -> Result<Option<MovedIds>, Fault> {
    let (id_in, formats) = (file.get("registry.id_in")?, [records.key_format, records.format]);
    if (are_global || id_in != IdIn::FourBytes)
        && formats.iter().any(|&it| it.has_registry() && it != RecordFormat::Avro)
    {
        let key = if are_global { "registry.global_ids" } else { "registry.id_in" };
        return Err(file.fault(
            key,
            "is only for Avro, as Apicurio's converter is",
            "remove this key",
        ));
    }
    let places = match (id_in, are_global) {
        (IdIn::FourBytes, _) => return Ok(None),
        (IdIn::EightBytes, _) => [IdPlace::Prefix; 2],
        (_, true) => ["apicurio.key.globalId", "apicurio.value.globalId"].map(IdPlace::Header),
        (_, false) => ["apicurio.key.contentId", "apicurio.value.contentId"].map(IdPlace::Header),
    };
    Ok(Some(MovedIds { places: [0, 1].map(|at| formats[at].has_registry().then_some(places[at])) }))
}

fn url(text: &str) -> Result<String, String> {
    let (scheme, rest) = text.split_once("://").unwrap_or_default();
    let (scheme, rest) = (scheme.to_ascii_lowercase(), rest.trim_end_matches('/'));
    let is_plain = rest.bytes().all(|byte| byte.is_ascii_graphic() && !b"@?#".contains(&byte));
    if !["http", "https"].contains(&scheme.as_str()) || rest.is_empty() || !is_plain {
        return Err(
            "write http://host:port or https://host:port, with a path if the registry has \
                    one. A user and a password have keys of their own"
                .into(),
        );
    }
    Ok(format!("{scheme}://{rest}"))
}
