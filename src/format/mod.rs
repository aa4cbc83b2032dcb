//! Turns a row's change into records: key, value and headers. No I/O.
//!
//! An envelope says what a record's value holds besides the row, and a codec how all of it is
//! spelled. A table is planned once for its pair of them: each column gets a format, which says what
//! its values become, and all that never changes becomes ready bytes. A row then goes from `table`
//! through its envelope to `value`, which has the codec write it straight into the batch.

mod codec;
mod column;
mod connect;
mod default;
mod definition;
mod envelope;
mod error;
mod escape;
mod header;
mod identity;
mod likeness;
mod mask;
mod names;
mod notices;
mod planner;
mod printed;
mod scalar;
mod table;
mod temporal;
#[cfg(test)]
mod tests;
mod transform;
mod value;
mod wkt;

pub(crate) use codec::{
    DatumReader, RegistrySchema, Target, Wanted, datum_reader, field_in, string_key_as_json,
};
pub(crate) use connect::Schema;
pub(crate) use default::default_in_json;
pub(crate) use definition::create_table;
pub(crate) use envelope::{Provenance, SourceBlock, maxwell_key_names};
pub(crate) use error::EncodeError;
pub(crate) use identity::row_identity;
pub(crate) use likeness::Likeness;
pub(crate) use names::{Routed, route, routed_topic, start_of_topics};
pub(crate) use notices::{Notice, NoticeEncoder, NoticeKind, schema_change};
pub(crate) use planner::{check_key, has_own_topic, key_columns, row_schema, topic_kind};
pub(crate) use table::TableEncoder;
pub(crate) use transform::{
    Mention, Outline, RouteAddress, RowLayout, RowPlace, field_names, outline,
};
pub(crate) use value::Scratch;
#[cfg(test)]
pub(crate) use {connect::Type, tests::avro_envelope};
