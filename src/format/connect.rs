//! Kafka Connect's schemas as plain data. JSON with schemas prints them and Avro derives its own
//! from them, so both formats describe a record in the same way.

use std::collections::HashMap;

use serde_json::Value;
use serde_json::value::RawValue;

use super::names::avro_name;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Type {
    Int8,
    Int16,
    Int32,
    Int64,
    Float,
    Double,
    Boolean,
    String,
    Bytes,
    Array(Box<Schema>),
    Struct(Vec<(String, Schema)>),
}

impl Type {
    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::Int8 => "int8",
            Self::Int16 => "int16",
            Self::Int32 => "int32",
            Self::Int64 => "int64",
            Self::Float => "float",
            Self::Double => "double",
            Self::Boolean => "boolean",
            Self::String => "string",
            Self::Bytes => "bytes",
            Self::Array(_) => "array",
            Self::Struct(_) => "struct",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Schema {
    pub kind: Type,
    pub optional: bool,
    pub name: Option<String>,
    pub version: Option<u32>,
    pub doc: Option<String>,
    pub parameters: Vec<(&'static str, String)>,
    /// The text that a value of this schema has in a JSON record: base64 in quotes for bytes.
    /// Never `null`.
    pub default: Option<String>,
    /// A decimal that JSON has as a number. A parsed value has its digits in a string, to keep all.
    pub is_number: bool,
}

impl Schema {
    pub(crate) fn required(kind: Type) -> Self {
        Self {
            kind,
            optional: false,
            name: None,
            version: None,
            doc: None,
            parameters: Vec::new(),
            default: None,
            is_number: false,
        }
    }

    pub(crate) fn nullable(kind: Type) -> Self {
        Self::required(kind).optional(true)
    }

    /// Required, and without a version.
    pub(crate) fn record<N: Into<String>>(
        name: impl Into<String>,
        fields: impl IntoIterator<Item = (N, Schema)>,
    ) -> Self {
        let fields = fields.into_iter().map(|(name, schema)| (name.into(), schema)).collect();
        Self { name: Some(name.into()), ..Self::required(Type::Struct(fields)) }
    }

    /// Required, in version 1, as all of Connect's and Debezium's logical types are.
    pub(crate) fn logical(kind: Type, name: &str) -> Self {
        Self { name: Some(name.to_owned()), ..Self::required(kind) }.version(1)
    }

    pub(crate) fn optional(self, optional: bool) -> Self {
        Self { optional, ..self }
    }

    pub(crate) fn version(self, version: u32) -> Self {
        Self { version: Some(version), ..self }
    }

    pub(crate) fn parameter(mut self, name: &'static str, value: impl ToString) -> Self {
        self.parameters.push((name, value.to_string()));
        self
    }

    pub(super) fn parameter_of(&self, name: &str) -> Option<&str> {
        self.parameters.iter().find(|(found, _)| *found == name).map(|(_, value)| value.as_str())
    }

    /// Which of Connect's own logical types it has, such as `Date`.
    pub(super) fn connect_type(&self) -> Option<&str> {
        self.name.as_deref()?.strip_prefix("org.apache.kafka.connect.data.")
    }

    pub(super) fn decimal_scale(&self) -> Option<u8> {
        self.parameter_of("scale").filter(|_| self.connect_type() == Some("Decimal"))?.parse().ok()
    }

    /// With the names that Debezium's connector for MariaDB has for it and its fields.
    pub(super) fn of_mariadb(mut self) -> Self {
        let own = self.name.as_ref().and_then(|it| it.strip_prefix("io.debezium.connector.mysql."));
        self.name = own.map(|own| format!("io.debezium.connector.mariadb.{own}")).or(self.name);
        if let Type::Struct(fields) = &mut self.kind {
            *fields = fields.drain(..).map(|(name, field)| (name, field.of_mariadb())).collect();
        }
        self
    }

    pub(super) fn parameters_as_json(&self) -> Option<Value> {
        (!self.parameters.is_empty()).then(|| self.parameters.iter().cloned().collect())
    }

    pub(crate) fn field(&self, name: &str) -> Option<&Schema> {
        let Type::Struct(fields) = &self.kind else { return None };
        fields.iter().find(|(field, _)| field == name).map(|(_, schema)| schema)
    }

    pub(super) fn conform_json(&self, json: &[u8]) -> Value {
        let members: HashMap<String, &RawValue> = serde_json::from_slice(json).unwrap_or_default();
        let parsed = |(name, raw): (String, &RawValue)| {
            let value = match serde_json::from_str(raw.get()).unwrap_or_default() {
                value if !self.field(&name).is_some_and(|field| field.is_number) => value,
                Value::Number(_) => raw.get().into(),
                _ => Value::Null,
            };
            (name, value)
        };
        self.conform(&members.into_iter().map(parsed).collect())
    }

    /// The value, with exactly this schema's members in their order. One that is absent or of
    /// another type becomes null, or its type's zero where the schema requires a value.
    pub(crate) fn conform(&self, value: &Value) -> Value {
        match (&self.kind, value) {
            (Type::Int8 | Type::Int16 | Type::Int32 | Type::Int64, Value::Number(number))
                if number.is_i64() =>
            {
                value.clone()
            }
            (Type::Float | Type::Double, Value::Number(_))
            | (Type::Boolean, Value::Bool(_))
            | (Type::String, Value::String(_)) => value.clone(),
            (Type::Bytes, Value::String(text))
                if self.is_number || base64_simd::STANDARD.check(text.as_bytes()).is_ok() =>
            {
                value.clone()
            }
            (Type::Array(schema), Value::Array(items)) => {
                items.iter().map(|item| schema.conform(item)).collect()
            }
            _ if self.optional && !(value.is_object() && matches!(self.kind, Type::Struct(_))) => {
                Value::Null
            }
            (Type::Struct(fields), _) => {
                let member =
                    |name: &String| value.get(name).unwrap_or_else(|| &value[avro_name(name)]);
                fields.iter().map(|(name, schema)| (name, schema.conform(member(name)))).collect()
            }
            (Type::Array(_), _) => Value::Array(Vec::new()),
            (Type::Boolean, _) => false.into(),
            (Type::String, _) => "".into(),
            (Type::Bytes, _) if self.is_number => "0".into(),
            // A decimal has at least one byte.
            (Type::Bytes, _) => "AA==".into(),
            _ => 0.into(),
        }
    }
}
