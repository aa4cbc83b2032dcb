//! A table's definition in Debezium's terms, which are JDBC's, and as SQL.

use serde_json::{Value, json};

use super::connect::Schema;
use crate::config::RecordSettings;
use crate::model::{Column, ColumnType, DefaultValue, Label, Table, TableName, quote_identifier};

/// A column's type, taken apart.
struct Declared {
    name: String,
    /// Its number in `java.sql.Types`.
    jdbc: i16,
    length: Option<u32>,
    scale: Option<u8>,
    /// Each one as a string literal.
    labels: Option<Vec<String>>,
    /// With a space before it.
    sign: &'static str,
}

impl Declared {
    fn of(kind: &ColumnType) -> Self {
        use ColumnType as Type;
        let plain = |name: &str, jdbc| Self {
            name: name.to_owned(),
            jdbc,
            length: None,
            scale: None,
            labels: None,
            sign: "",
        };
        let sized = |name, jdbc, length| Self { length: Some(length), ..plain(name, jdbc) };
        let timed = |name, jdbc, fraction: u8| Self {
            length: (fraction > 0).then_some(fraction.into()),
            ..plain(name, jdbc)
        };
        let number = |name, jdbc, digits: Option<(u8, u8)>, unsigned| Self {
            length: digits.map(|(precision, _)| precision.into()),
            scale: digits.map(|(_, scale)| scale),
            sign: if unsigned { " UNSIGNED" } else { "" },
            ..plain(name, jdbc)
        };
        let large = |name: &str, jdbc, length_bytes: u8| {
            let size = ["TINY", "", "MEDIUM", "LONG"][usize::from(length_bytes.clamp(1, 4) - 1)];
            plain(&format!("{size}{name}"), jdbc)
        };
        let listed = |name, length: usize, labels: &[Label]| {
            let label = |label: &Label| literal(label.text());
            Self {
                labels: Some(labels.iter().map(label).collect()),
                ..sized(name, 1, length as u32)
            }
        };
        match *kind {
            Type::Integer { bytes, unsigned, boolean } => {
                let (name, jdbc) = match bytes {
                    1 => ("TINYINT", 5),
                    2 => ("SMALLINT", 5),
                    3 => ("MEDIUMINT", 4),
                    4 => ("INT", 4),
                    _ => ("BIGINT", -5),
                };
                Self { length: boolean.then_some(1), ..number(name, jdbc, None, unsigned) }
            }
            Type::Decimal { precision, scale, unsigned } => {
                number("DECIMAL", 3, Some((precision, scale)), unsigned)
            }
            Type::Float { digits, unsigned } => number("FLOAT", 6, digits, unsigned),
            Type::Double { digits, unsigned } => number("DOUBLE", 8, digits, unsigned),
            Type::Bit { bits } => sized("BIT", -7, bits.into()),
            Type::Year => plain("YEAR", 4),
            Type::Date => plain("DATE", 91),
            Type::Time { fraction } => timed("TIME", 92, fraction),
            Type::DateTime { fraction } => timed("DATETIME", 93, fraction),
            Type::Timestamp { fraction } => timed("TIMESTAMP", 2014, fraction),
            Type::Char { length } => sized("CHAR", 1, length),
            Type::VarChar { length } => sized("VARCHAR", 12, length),
            Type::Text { length_bytes } => large("TEXT", 12, length_bytes),
            Type::Binary { length } => sized("BINARY", -2, length),
            Type::VarBinary { length } => sized("VARBINARY", -3, length),
            Type::Blob { length_bytes } => large("BLOB", 2004, length_bytes),
            Type::Enum { ref labels } => listed("ENUM", 1, labels),
            Type::Set { ref labels } => listed("SET", (2 * labels.len()).saturating_sub(1), labels),
            Type::Json => plain("JSON", 1111),
            Type::Geometry { ref shape } => plain(&shape.to_uppercase(), 1111),
            Type::Vector { dimensions } => sized("VECTOR", 1111, dimensions),
            Type::Uuid => plain("UUID", 1111),
            Type::Inet4 => plain("INET4", 1111),
            Type::Inet6 => plain("INET6", 1111),
        }
    }

    fn sql(&self) -> String {
        let arguments = match (&self.labels, self.length, self.scale) {
            (Some(labels), ..) => format!("({})", labels.join(",")),
            (_, Some(length), Some(scale)) => format!("({length},{scale})"),
            (_, Some(length), None) => format!("({length})"),
            (_, None, _) => String::new(),
        };
        format!("{}{arguments}{}", self.name, self.sign)
    }
}

/// As the server's catalog prints it: `bigint unsigned`, `enum('a','B')`.
pub(super) fn declared_type(kind: &ColumnType) -> String {
    let declared = Declared::of(kind);
    let sql = Declared { name: declared.name.to_lowercase(), ..declared }.sql();
    sql.strip_suffix(" UNSIGNED").map(|signed| format!("{signed} unsigned")).unwrap_or(sql)
}

/// The length that Debezium holds a mask against, if the type has one.
pub(super) fn declared_length(kind: &ColumnType) -> Option<u32> {
    Declared::of(kind).length.filter(|_| !matches!(kind, ColumnType::Vector { .. }))
}

/// With the parameters that name the column's type, if `records` ask for them.
pub(super) fn with_source_type(
    mut schema: Schema,
    (table, column): (&TableName, &Column),
    records: &RecordSettings,
) -> Schema {
    let declared = Declared::of(&column.kind);
    let kind = declared.name + declared.sign;
    if records.wants_source_type(table, &column.name, &kind) {
        let parameters = [
            ("__debezium.source.column.type", Some(kind)),
            ("__debezium.source.column.length", declared.length.map(|it| it.to_string())),
            ("__debezium.source.column.scale", declared.scale.map(|it| it.to_string())),
            (
                "__debezium.source.column.comment",
                column.comment.clone().filter(|_| records.has_comments),
            ),
            ("__debezium.source.column.name", Some(column.name.clone())),
        ];
        schema.parameters.extend(parameters.into_iter().filter_map(|(name, it)| Some((name, it?))));
    }
    schema
}

pub(super) fn describe(table: &Table, has_comments: bool) -> Value {
    let column = |(column, position): (&Column, u32)| {
        let declared = Declared::of(&column.kind);
        let type_name = declared.name + declared.sign;
        let default = match &column.default {
            Some(DefaultValue::Literal(text)) => Some(text.as_str()),
            Some(DefaultValue::CurrentTimestamp) => Some("1970-01-01 00:00:00"),
            _ => None,
        };
        json!({
            "name": column.name,
            "jdbcType": declared.jdbc,
            "nativeType": null,
            "typeName": type_name,
            "typeExpression": type_name,
            "charsetName": column.charset,
            "length": declared.length,
            "scale": declared.scale,
            "position": position,
            "optional": column.nullable,
            "autoIncremented": column.auto_increment,
            "generated": column.auto_increment || column.generated.is_some(),
            "comment": column.comment.as_ref().filter(|_| has_comments),
            "defaultValueExpression": default,
            "enumValues": declared.labels,
        })
    };
    json!({
        "defaultCharsetName": table.charset,
        "primaryKeyColumnNames": key_names(table).collect::<Value>(),
        "columns": table.columns.iter().zip(1..).map(column).collect::<Value>(),
        "comment": table.comment.as_ref().filter(|_| has_comments),
    })
}

/// The columns and the key, for a table whose definition the server no longer shows.
pub(crate) fn create_table(table: &Table) -> String {
    let column = |column: &Column| {
        let charset = column.charset.as_ref().map(|name| format!(" CHARACTER SET {name}"));
        format!(
            "{} {}{} {}",
            quote_identifier(&column.name),
            Declared::of(&column.kind).sql(),
            charset.unwrap_or_default(),
            if column.nullable { "NULL" } else { "NOT NULL" }
        )
    };
    let key: Vec<_> = key_names(table).map(quote_identifier).collect();
    let key = (!key.is_empty()).then(|| format!("PRIMARY KEY ({})", key.join(",")));
    let lines: Vec<_> = table.columns.iter().map(column).chain(key).collect();
    format!(
        "CREATE TABLE {} (\n  {}\n) DEFAULT CHARSET={}",
        quote_identifier(&table.name.table),
        lines.join(",\n  "),
        table.charset
    )
}

fn key_names(table: &Table) -> impl Iterator<Item = &str> {
    let positions = table.key().map(|(_, positions)| positions).unwrap_or_default();
    positions.into_iter().map(|position| table.columns[position].name.as_str())
}

fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}
