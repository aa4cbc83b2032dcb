//! Protobuf after the id of its schema, as Confluent's `ProtobufConverter` writes it.
//!
//! That converter numbers fields by position, so that a dropped column gives its number to the next
//! one. Here a field keeps the number that its subject has for it. So a datum is written as Avro,
//! which has no numbers, and then converted for the version that its id stands for.

mod message;
mod reader;
#[cfg(test)]
mod tests;
mod text;
mod writer;

use std::sync::OnceLock;

pub(super) use reader::ProtobufReader;

use super::registry_schema::Wanted;
use crate::config::ProtobufNulls;
use crate::format::connect::Schema;
use crate::format::error::EncodeError;
use message::{File, Message};
use writer::Writer;

pub(crate) struct Protobuf {
    schema: Schema,
    /// The place of the records' message in the file.
    index: usize,
    /// Numbered by position, as every key is. The registered ones follow it.
    first: Version,
}

/// What an id stands for never changes, so the list only grows, and is read without a lock.
struct Version {
    id: Option<u32>,
    file: File,
    writer: Writer,
    next: OnceLock<Box<Self>>,
}

impl Protobuf {
    pub(super) fn new(schema: &Schema, nulls: ProtobufNulls) -> Result<Self, EncodeError> {
        let (file, index) = File::derive(schema, nulls)?;
        let writer = Writer::new(schema, &file.messages[index]);
        let first = Version { id: None, file, writer, next: OnceLock::new() };
        Ok(Self { schema: schema.clone(), index, first })
    }

    pub(super) fn name(&self) -> String {
        let (package, name) = (&self.first.file.package, &self.message().name);
        if package.is_empty() { name.clone() } else { format!("{package}.{name}") }
    }

    /// Their count and then each, in zigzag. A lone zero stands for the first message.
    pub(super) fn message_indexes(&self) -> Vec<u8> {
        if self.index == 0 { vec![0] } else { vec![2, 2 * self.index as u8] }
    }

    pub(super) fn text_after(&self, earlier: &[String]) -> String {
        let mut earlier = Vec::from_iter(earlier.iter().filter_map(|it| text::parse(it)));
        earlier.retain(|file| self.index < file.messages.len());
        let mut file = self.first.file.clone();
        let earlier = Vec::from_iter(earlier.iter().map(|file| &file.messages[self.index]));
        file.messages[self.index].follow(&earlier);
        text::print(&file)
    }

    pub(super) fn fits(&self, registered: &str, Wanted { is_key, is_loose }: Wanted) -> bool {
        let Some(file) = text::parse(registered) else { return false };
        (is_loose || file.package == self.first.file.package)
            && (file.messages.get(self.index))
                .and_then(|its| self.message().numbered_as(its, is_loose))
                .is_some_and(|numbered| !is_key || numbered == *self.message())
    }

    pub(super) fn bind(&self, id: u32, registered: &str) {
        let Some(file) = text::parse(registered) else { return };
        let its = file.messages.get(self.index);
        let Some(numbered) = its.and_then(|its| self.message().numbered_as(its, true)) else {
            return;
        };
        let mut last = &self.first;
        while last.id != Some(id) {
            last = last.next.get_or_init(|| {
                let writer = Writer::new(&self.schema, &numbered);
                Box::new(Version {
                    id: Some(id),
                    file: file.clone(),
                    writer,
                    next: OnceLock::new(),
                })
            });
        }
    }

    pub(super) fn reader(&self, id: u32) -> ProtobufReader {
        ProtobufReader(self.version(Some(id)).file.clone())
    }

    pub(super) fn write(&self, id: Option<u32>, avro: &[u8], out: &mut Vec<u8>) -> Option<()> {
        self.version(id).writer.write(avro, out)
    }

    /// Of a first field that is a message.
    pub(super) fn first_tag(&self, id: Option<u32>) -> Vec<u8> {
        self.version(id).writer.first_tag()
    }

    fn message(&self) -> &Message {
        &self.first.file.messages[self.index]
    }

    fn version(&self, id: Option<u32>) -> &Version {
        let mut all = std::iter::successors(Some(&self.first), |it| it.next.get().map(|it| &**it));
        all.find(|version| version.id == id).unwrap_or(&self.first)
    }
}
