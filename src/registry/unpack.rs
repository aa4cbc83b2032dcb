//! Gives the key or value of a record as plain JSON, whichever format it is in.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use serde_json::Value;

use super::Registry;
use crate::config::{Pipeline, RecordFormat};
use crate::format::{DatumReader, datum_reader, string_key_as_json};
use crate::model::{Fault, Framed};
use crate::readback::{EnvelopeReader, members};

pub(crate) struct Unpacker {
    registry: Arc<Registry>,
    key_format: RecordFormat,
    format: RecordFormat,
    envelope: EnvelopeReader,
    readers: HashMap<u32, Option<(RecordFormat, DatumReader)>>,
}

impl Unpacker {
    pub(crate) fn new(registry: Arc<Registry>, config: &Pipeline) -> Self {
        let (key_format, format) = (config.records.key_format, config.records.format);
        Self {
            registry,
            key_format,
            format,
            envelope: EnvelopeReader::new(config),
            readers: HashMap::new(),
        }
    }

    #[inline]
    pub(crate) fn key<'a>(&mut self, bytes: &'a [u8]) -> Result<Cow<'a, [u8]>, Fault> {
        match self.key_format {
            RecordFormat::String => Ok(string_key_as_json(bytes).into()),
            format => self.plain(bytes, format).map(|key| self.envelope.key(key)),
        }
    }

    /// In Debezium's envelope, if it has one.
    #[inline]
    pub(crate) fn value<'a>(&mut self, bytes: &'a [u8]) -> Result<Cow<'a, [u8]>, Fault> {
        self.plain(bytes, self.format).map(|value| self.envelope.value(value))
    }

    /// For a person. JSON stays as it is written.
    pub(crate) fn readable<'a>(
        &mut self,
        bytes: &'a [u8],
        is_key: bool,
    ) -> Result<Cow<'a, [u8]>, Fault> {
        match if is_key { self.key_format } else { self.format } {
            RecordFormat::Json | RecordFormat::JsonSchemas => Ok(bytes.into()),
            format => self.plain(bytes, format),
        }
    }

    /// Without the schema that JSON may have with it. What cannot be read comes back as it is.
    #[inline]
    fn plain<'a>(&mut self, bytes: &'a [u8], format: RecordFormat) -> Result<Cow<'a, [u8]>, Fault> {
        let quoted = |text: &str| Value::from(text).to_string().into_bytes().into();
        Ok(match (format, Framed::of(bytes)) {
            (RecordFormat::String, _) => quoted(&String::from_utf8_lossy(bytes)),
            (RecordFormat::Bytes, _) => quoted(&base64_simd::STANDARD.encode_to_string(bytes)),
            (_, Framed::Registered { id, datum }) => {
                let json = self.reader(id, format)?.and_then(|reader| reader.to_json(datum));
                json.map_or(bytes.into(), Cow::Owned)
            }
            (_, framed) => framed.payload().into(),
        })
    }

    /// Not every registry says what a schema's format is. The `likely` one is tried first then.
    fn reader(&mut self, id: u32, likely: RecordFormat) -> Result<Option<&DatumReader>, Fault> {
        use RecordFormat::{Avro, JsonSchemaRegistry, Protobuf};
        if !self.readers.contains_key(&id) {
            let reader = self.registry.schema(id)?.and_then(|(text, format)| {
                let formats =
                    format.map_or(vec![likely, Avro, Protobuf, JsonSchemaRegistry], |it| vec![it]);
                formats.into_iter().find_map(|it| Some((it, datum_reader(it, &text)?)))
            });
            self.readers.insert(id, reader);
        }
        Ok(self.readers[&id].as_ref().map(|(_, reader)| reader))
    }

    /// Of a value with a schema that [`Self::value`] has been given: all that comes before its
    /// fields, and one of those, both as they are written. `None` if it has another format than ours.
    pub(crate) fn field<'a>(&self, bytes: &'a [u8], name: &str) -> Option<[&'a [u8]; 2]> {
        let bytes = self.envelope.framed(bytes)?;
        let (field, rest) = match Framed::of(bytes) {
            Framed::Payload(payload) if self.format == RecordFormat::JsonSchemas => {
                (members(payload).find(|it| it.0 == name.as_bytes())?.1, payload.len() + 1)
            }
            Framed::Registered { id, datum } => {
                let (_, reader) =
                    self.readers.get(&id)?.as_ref().filter(|it| it.0 == self.format)?;
                (reader.field(datum, name)?, datum.len())
            }
            _ => return None,
        };
        Some([&bytes[..bytes.len() - rest], field])
    }

    /// The ids met so far that the registry lacks, or whose schemas no converter would have made.
    pub(crate) fn unknown_ids(&self) -> BTreeSet<u32> {
        self.readers.iter().filter(|(_, reader)| reader.is_none()).map(|(&id, _)| id).collect()
    }
}
