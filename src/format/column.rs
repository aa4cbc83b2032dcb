//! What each column's values become in a record, and the schema that says so. Decided once per
//! table version.

use super::codec::Spelling;
use super::connect::{Schema, Type};
use super::error::EncodeError;
use super::mask::ColumnMask;
use super::printed::Printed;
use super::temporal::Temporal;
use crate::config::{
    BinaryMode, DecimalMode, RecordSettings, TimeMode, TinyintMode, UnsignedBigintMode,
};
use crate::model::{Charset, Charsets, Column, ColumnType, Label, TableName};

pub(super) enum ValueFormat {
    /// From 2^63 an unsigned number wraps.
    Integer,
    /// A BIGINT UNSIGNED that must not wrap. If it is `typed`, a schema says int64.
    Unsigned {
        typed: bool,
    },
    Boolean,
    Float,
    /// A FLOAT is widened.
    Double,
    /// The unscaled number's bytes: big-endian two's complement.
    Decimal {
        scale: u8,
    },
    /// Only in JSON.
    DecimalNumber {
        scale: u8,
    },
    DecimalText {
        scale: u8,
    },
    DecimalDouble {
        scale: u8,
    },
    /// That many bytes, little-endian.
    Bits {
        bytes: usize,
    },
    /// A TIME.
    Micros,
    Temporal(Temporal),
    /// In a key, where dates that no calendar has must stay apart.
    KeyTemporal(Temporal),
    /// Texts that convert alike stay apart.
    KeyText(Charset),
    Text(Charset),
    /// A BINARY is filled up with zero bytes.
    Bytes {
        mode: BinaryMode,
        padded_to: Option<u8>,
    },
    Enum(Labels),
    Set(Labels),
    Geometry {
        is_point: bool,
    },
    Vector,
    Uuid,
    Inet4,
    Inet6,
    Printed(Box<Printed>),
    /// With what the value would have been.
    Masked(Box<(ColumnMask, Self)>),
}

/// `None` for a label that is not proven.
pub(super) type Labels = Box<[Option<Spelling>]>;

impl ValueFormat {
    /// `typed` says whether the schema is published, so that values must keep to it. It has no
    /// default yet, and is optional only where Debezium's always is.
    pub(super) fn plan(
        table: &TableName,
        column: &Column,
        modes: &RecordSettings,
        typed: bool,
        charsets: &Charsets,
    ) -> Result<(Self, Schema), EncodeError> {
        use ColumnType::*;
        let plain = Schema::required;
        let data = |kind, name| Schema::logical(kind, &format!("io.debezium.data.{name}"));
        let bytes = |padded_to| {
            let kind = if modes.binary == BinaryMode::Bytes { Type::Bytes } else { Type::String };
            (Self::Bytes { mode: modes.binary, padded_to }, plain(kind))
        };
        Ok(match column.kind {
            Integer { boolean: true, .. } if modes.wants_boolean(table, &column.name) => {
                (Self::Boolean, plain(Type::Boolean))
            }
            Integer { bytes: 8, unsigned: true, .. } => match modes.unsigned_bigint {
                UnsignedBigintMode::Long => (Self::Unsigned { typed }, plain(Type::Int64)),
                UnsignedBigintMode::Wrap => (Self::Integer, plain(Type::Int64)),
                UnsignedBigintMode::Precise => precise(20, 0),
            },
            Integer { bytes, unsigned, .. } => match 8 * bytes + u8::from(unsigned) {
                8 if modes.tinyint == TinyintMode::Int8 => (Self::Integer, plain(Type::Int8)),
                ..=16 => (Self::Integer, plain(Type::Int16)),
                17..=32 => (Self::Integer, plain(Type::Int32)),
                _ => (Self::Integer, plain(Type::Int64)),
            },
            Decimal { precision, scale, .. } => match modes.decimal {
                DecimalMode::Precise => precise(precision, scale),
                DecimalMode::Double => (Self::DecimalDouble { scale }, plain(Type::Double)),
                DecimalMode::String => (Self::DecimalText { scale }, plain(Type::String)),
            },
            Float { digits: None, .. } => (Self::Float, plain(Type::Float)),
            Float { .. } | Double { .. } => (Self::Double, plain(Type::Double)),
            Bit { bits: 1 } => (Self::Boolean, plain(Type::Boolean)),
            Bit { bits } => (
                Self::Bits { bytes: usize::from(bits).div_ceil(8).min(8) },
                data(Type::Bytes, "Bits").parameter("length", bits),
            ),
            Year | Date | Time { .. } | DateTime { .. } | Timestamp { .. } => {
                temporal(&column.kind, modes.time, typed)
            }
            Char { .. } | VarChar { .. } | Text { .. } => {
                let name = column.charset.as_deref().unwrap_or("(none)");
                let charset = charsets.get(name).ok_or_else(|| EncodeError::UnknownCharset {
                    column: column.name.clone(),
                    charset: name.to_owned(),
                })?;
                (Self::Text(charset), plain(Type::String))
            }
            Json => (Self::Text(Charset::Utf8), data(Type::String, "Json")),
            Binary { length } => bytes(Some(length.try_into().unwrap_or(u8::MAX))),
            VarBinary { .. } | Blob { .. } => bytes(None),
            Enum { ref labels } => (
                Self::Enum(labels.iter().map(spelling).collect()),
                data(Type::String, "Enum").parameter("allowed", allowed(labels)),
            ),
            Set { ref labels } => (
                Self::Set(labels.iter().map(spelling).collect()),
                data(Type::String, "EnumSet").parameter("allowed", allowed(labels)),
            ),
            Geometry { ref shape } => geometry(shape == "point"),
            Vector { .. } => {
                (Self::Vector, data(Type::Array(plain(Type::Float).into()), "FloatVector"))
            }
            Uuid => (Self::Uuid, data(Type::String, "Uuid")),
            Inet4 => (Self::Inet4, plain(Type::String)),
            Inet6 => (Self::Inet6, plain(Type::String)),
        })
    }
}

fn precise(precision: u8, scale: u8) -> (ValueFormat, Schema) {
    let schema = Schema::logical(Type::Bytes, "org.apache.kafka.connect.data.Decimal")
        .parameter("scale", scale)
        .parameter("connect.decimal.precision", precision);
    (ValueFormat::Decimal { scale }, schema)
}

fn temporal(column: &ColumnType, mode: TimeMode, typed: bool) -> (ValueFormat, Schema) {
    use ColumnType::{Date, DateTime, Time, Timestamp, Year};
    use Temporal::*;
    use TimeMode::*;
    use Type::{Int32, Int64, String as Text};
    let own = |kind, name| Schema::logical(kind, &format!("io.debezium.time.{name}"));
    let connect =
        |kind, name| Schema::logical(kind, &format!("org.apache.kafka.connect.data.{name}"));
    let (format, schema) = match (column, mode) {
        (Year, _) => return (ValueFormat::Integer, own(Int32, "Year")),
        (Time { .. }, Adaptive | Microseconds) => {
            return (ValueFormat::Micros, own(Int64, "MicroTime"));
        }
        (Time { .. }, Connect) => (TimeMillis { typed }, connect(Int32, "Time")),
        (Time { .. }, Nanoseconds) => (TimeNanos, own(Int64, "NanoTime")),
        (Time { .. }, Isostring) => (IsoTime, own(Text, "IsoTime")),
        (Date, Connect) => (Days, connect(Int32, "Date")),
        (Date, Isostring) => (IsoDate, own(Text, "IsoDate")),
        (Date, _) => (Days, own(Int32, "Date")),
        (&Timestamp { fraction }, _) => {
            (Instant { fraction: fraction.min(6) }, own(Text, "ZonedTimestamp"))
        }
        (DateTime { fraction: ..=3 }, Adaptive) => (EpochMillis, own(Int64, "Timestamp")),
        (_, Adaptive | Microseconds) => (EpochMicros, own(Int64, "MicroTimestamp")),
        (_, Connect) => (EpochMillis, connect(Int64, "Timestamp")),
        (_, Nanoseconds) => (EpochNanos { typed }, own(Int64, "NanoTimestamp")),
        (_, Isostring) => (IsoDateTime, own(Text, "IsoTimestamp")),
    };
    (ValueFormat::Temporal(format), schema)
}

fn geometry(is_point: bool) -> (ValueFormat, Schema) {
    let (name, doc) =
        if is_point { ("Point", "Geometry (POINT)") } else { ("Geometry", "Geometry") };
    let coordinates = ["x", "y"].map(|name| (name, Schema::required(Type::Double)));
    let fields = coordinates.into_iter().filter(|_| is_point).chain([
        ("wkb", Schema::required(Type::Bytes).optional(is_point)),
        ("srid", Schema::nullable(Type::Int32)),
    ]);
    let schema = Schema::record(format!("io.debezium.data.geometry.{name}"), fields).version(1);
    (
        ValueFormat::Geometry { is_point },
        Schema { doc: Some(doc.into()), ..schema.optional(!is_point) },
    )
}

fn spelling(label: &Label) -> Option<Spelling> {
    let Label::Exact(text) = label else { return None };
    Some(Spelling::new(text))
}

/// The labels as `SHOW CREATE TABLE` escapes them, and with a backslash before a comma in one.
fn allowed(labels: &[Label]) -> String {
    let escapes = [("\\", r"\\"), (",", r"\,"), ("\n", r"\n"), ("\r", r"\r"), ("\0", r"\0")];
    let escaped = |label: &Label| {
        escapes
            .iter()
            .fold(label.text().to_owned(), |text, (special, escape)| text.replace(special, escape))
    };
    labels.iter().map(escaped).collect::<Vec<_>>().join(",")
}
