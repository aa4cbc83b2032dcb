//! The schema of keys or values, as a registry is to have it.

use std::sync::Arc;

use serde_json::Value;

use super::avro_reader::AvroReader;
use super::protobuf::{Protobuf, ProtobufReader};
use super::{DatumReader, json_schema};
use crate::config::RecordFormat;

#[derive(Clone)]
pub(crate) enum RegistrySchema {
    Avro(Arc<str>),
    Json(Arc<Value>),
    Protobuf(Arc<Protobuf>),
}

/// What a subject's version is wanted for.
#[derive(Clone, Copy)]
pub(crate) struct Wanted {
    /// A key's bytes and id choose its partition, so its schema takes nothing over from earlier ones.
    pub is_key: bool,
    /// It may have other names and annotations, if it reads the same values from the records.
    pub is_loose: bool,
}

impl RegistrySchema {
    /// The registry's word for its language.
    pub(crate) fn kind(&self) -> &'static str {
        match self {
            Self::Avro(_) => "AVRO",
            Self::Json(_) => "JSON",
            Self::Protobuf(_) => "PROTOBUF",
        }
    }

    /// The full name of its record or message.
    pub(crate) fn name(&self) -> String {
        match self {
            Self::Avro(text) => {
                let parsed: Value = serde_json::from_str(text).unwrap_or_default();
                let parts = ["namespace", "name"].map(|member| parsed[member].as_str());
                parts.into_iter().flatten().collect::<Vec<_>>().join(".")
            }
            Self::Json(schema) => schema["title"].as_str().unwrap_or_default().to_owned(),
            Self::Protobuf(protobuf) => protobuf.name(),
        }
    }

    /// As the version that follows these of its subject, of which the latest comes first.
    pub(crate) fn text_after(&self, earlier: &[String], is_key: bool) -> String {
        match self {
            Self::Avro(text) => text.to_string(),
            Self::Json(schema) => json_schema::after(schema, earlier.first(), is_key).to_string(),
            Self::Protobuf(protobuf) => protobuf.text_after(if is_key { &[] } else { earlier }),
        }
    }

    /// Whether records can be written under the version that has this text.
    pub(crate) fn fits(&self, registered: &str, wanted: Wanted) -> bool {
        match self {
            Self::Avro(text) => {
                let [ours, its] = [text, registered].map(AvroReader::new);
                ours.zip(its).is_some_and(|(ours, its)| ours.is_read_by(&its))
            }
            Self::Json(schema) => json_schema::fits(schema, registered, wanted),
            Self::Protobuf(protobuf) => protobuf.fits(registered, wanted),
        }
    }

    /// Says what text an id stands for, before any record is written under it.
    pub(crate) fn bind(&self, id: u32, registered: &str) {
        if let Self::Protobuf(protobuf) = self {
            protobuf.bind(id, registered);
        }
    }

    /// For the records that are written under this id.
    pub(crate) fn reader(&self, id: u32) -> Option<DatumReader> {
        match self {
            Self::Avro(text) => datum_reader(RecordFormat::Avro, text),
            Self::Json(_) => None,
            Self::Protobuf(protobuf) => Some(Box::new(protobuf.reader(id))),
        }
    }
}

/// `None` for a text that no converter of that format would have registered.
pub(crate) fn datum_reader(format: RecordFormat, schema: &str) -> Option<DatumReader> {
    Some(match format {
        RecordFormat::Avro => Box::new(AvroReader::new(schema)?),
        RecordFormat::Protobuf => Box::new(ProtobufReader::new(schema)?),
        RecordFormat::JsonSchemaRegistry => Box::new(json_schema::JsonReader::new(schema)?),
        _ => return None,
    })
}
