//! What the records in a topic say, for `verify` and for repairs. No I/O.

mod authorship;
mod debezium;
mod envelopes;
mod exposure;
mod members;
mod record;

pub(crate) use authorship::{Author, Authorship, Maker, Traces, WriterId};
pub(crate) use debezium::{DebeziumColumn, is_same_document, is_same_value};
pub(crate) use envelopes::EnvelopeReader;
pub(crate) use exposure::Exposure;
pub(crate) use members::{is_text, member, members, object, unescaped};
pub(crate) use record::{Images, RecordReader, TopicRecord, key_tag, uncompared_columns};
