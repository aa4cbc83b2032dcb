//! What goes around each key or value of one schema, and what it is converted to at its end.

use std::sync::Arc;

use super::avro::Avro;
use super::protobuf::Protobuf;
use super::registry_schema::RegistrySchema;
use super::{avro_schema, json, json_schema, string};
use crate::config::{Connector, RecordFormat, RecordSettings};
use crate::format::connect::{Schema, Type};
use crate::format::error::EncodeError;

/// A zero, and the id in four bytes.
const ID_BYTES: usize = 5;

pub(in crate::format) struct Framing {
    has_id: bool,
    /// Follows the schema's id, if there is one.
    pub opening: Vec<u8>,
    pub closing: Vec<u8>,
    /// What the id stands for.
    pub registry_schema: Result<Option<RegistrySchema>, EncodeError>,
    conversion: Option<Box<Conversion>>,
}

/// What becomes of a key or value that is written as Avro.
enum Conversion {
    Protobuf(Arc<Protobuf>),
    Text(Schema),
    /// A string or bytes, without their length.
    Contents {
        optional: bool,
    },
}

impl Framing {
    pub(in crate::format) const NONE: Self = Self {
        has_id: false,
        opening: Vec::new(),
        closing: Vec::new(),
        registry_schema: Ok(None),
        conversion: None,
    };

    pub(in crate::format) fn of_key(schema: &Schema, records: &RecordSettings) -> Self {
        Self::new(records.key_format, "keys", schema, records)
    }

    /// No reader could take a row out of a struct's text again.
    pub(in crate::format) fn of_value(schema: &Schema, records: &RecordSettings) -> Self {
        match (records.format, &schema.kind) {
            (format @ RecordFormat::String, Type::Struct(_)) => Self::refusing(format, "values"),
            (format, _) => Self::new(format, "values", schema, records),
        }
    }

    pub(in crate::format) fn new(
        format: RecordFormat,
        part: &'static str,
        schema: &Schema,
        records: &RecordSettings,
    ) -> Self {
        let renamed =
            (records.connector == Connector::Mariadb).then(|| schema.clone().of_mariadb());
        let schema = renamed.as_ref().unwrap_or(schema);
        let registered = |schema: Result<_, _>| Self {
            has_id: true,
            registry_schema: schema.map(Some),
            ..Self::NONE
        };
        let contents = Some(Box::new(Conversion::Contents { optional: schema.optional }));
        match format {
            RecordFormat::Json => Self::NONE,
            RecordFormat::JsonSchemas => {
                Self { opening: json::opening(schema), closing: b"}".to_vec(), ..Self::NONE }
            }
            RecordFormat::JsonSchemaRegistry => {
                registered(Ok(RegistrySchema::Json(json_schema::derive(schema).into())))
            }
            RecordFormat::Avro => Self {
                // Confluent's serializer writes a value that is only bytes as it is.
                conversion: contents.filter(|_| schema.kind == Type::Bytes && !schema.optional),
                ..registered(avro_schema::text(schema).map(|it| RegistrySchema::Avro(it.into())))
            },
            RecordFormat::Protobuf => match Protobuf::new(schema, records.protobuf_nulls) {
                Ok(protobuf) => {
                    let protobuf = Arc::new(protobuf);
                    Self {
                        opening: protobuf.message_indexes(),
                        conversion: Some(Box::new(Conversion::Protobuf(Arc::clone(&protobuf)))),
                        ..registered(Ok(RegistrySchema::Protobuf(protobuf)))
                    }
                }
                Err(error) => registered(Err(error)),
            },
            RecordFormat::String => Self {
                opening: string::opening(schema),
                conversion: Some(Box::new(Conversion::Text(schema.clone()))),
                ..Self::NONE
            },
            RecordFormat::Bytes if matches!(schema.kind, Type::Bytes | Type::String) => {
                Self { conversion: contents, ..Self::NONE }
            }
            RecordFormat::Bytes => Self::refusing(format, part),
        }
    }

    fn refusing(format: RecordFormat, part: &'static str) -> Self {
        Self { registry_schema: Err(EncodeError::NotOneField { format, part }), ..Self::NONE }
    }

    /// Of all that [`Self::open`] writes.
    pub(in crate::format) fn opening_length(&self) -> usize {
        usize::from(self.has_id) * ID_BYTES + self.opening.len()
    }

    // Plain JSON has no framing, and copying nothing would still cost it a call.
    #[inline(always)]
    pub(in crate::format) fn open(&self, schema_id: u32, out: &mut Vec<u8>) {
        if self.has_id {
            let [a, b, c, d] = schema_id.to_be_bytes();
            out.extend_from_slice(&[0, a, b, c, d]);
        }
        if !self.opening.is_empty() {
            out.extend_from_slice(&self.opening);
        }
    }

    /// `start` is the length that `out` had before [`Self::open`].
    #[inline(always)]
    pub(in crate::format) fn close(&self, start: usize, out: &mut Vec<u8>) {
        match self.closing[..] {
            [] => {}
            [byte] => out.push(byte),
            _ => out.extend_from_slice(&self.closing),
        }
        if let Some(conversion) = &self.conversion {
            conversion.apply(start, start + self.opening_length(), out);
        }
    }

    /// Ends a key that was not opened, and whose fields begin at `start`.
    #[inline]
    pub(in crate::format) fn close_bare(&self, start: usize, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.closing);
        if let Some(conversion) = &self.conversion {
            conversion.apply(start, start, out);
        }
    }

    /// Gives the message at `start`, which lacks its first field, an earlier id and that field as
    /// it was written then. Only Protobuf has room for one without writing the rest again.
    pub(in crate::format) fn insert_first_field(
        &self,
        start: usize,
        [id, field]: [&[u8]; 2],
        out: &mut Vec<u8>,
    ) {
        let Some(Conversion::Protobuf(protobuf)) = self.conversion.as_deref() else { return };
        let tag = protobuf.first_tag(id_in(&out[start..]));
        out.splice(start..start + self.opening_length(), [id, &self.opening, &tag, field].concat());
    }

    /// Whether its codec's bytes are not the record's.
    pub(in crate::format) fn converts(&self) -> bool {
        self.conversion.is_some()
    }
}

impl Conversion {
    /// The key or value begins at `start`, and its datum at `datum`.
    #[inline(never)]
    fn apply(&self, start: usize, datum: usize, out: &mut Vec<u8>) {
        let avro = out.split_off(datum);
        let written = match self {
            Self::Protobuf(protobuf) => protobuf.write(id_in(&out[start..]), &avro, out),
            Self::Text(schema) => string::write(schema, &avro, out),
            &Self::Contents { optional } => {
                avro.get(usize::from(optional)..).map(|it| out.extend(Avro::contents(it)))
            }
        };
        written.expect("a datum has the schema that it was planned with");
    }
}

fn id_in(written: &[u8]) -> Option<u32> {
    written.get(1..ID_BYTES)?.try_into().ok().map(u32::from_be_bytes)
}
