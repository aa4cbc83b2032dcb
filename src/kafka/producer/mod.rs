//! An idempotent producer, with or without transactions, that writes its own record batches.
//!
//! A `load` of records goes through the `lanes` into open `batches`. Sealed ones wait in the
//! `queues` until the `shipper` has an acknowledgement for them.
//!
//! Only the `writer` waits. The other parts make their requests and take their answers when it
//! advances them, and it is notified whenever an answer has come.

mod backoff;
mod batches;
mod codec;
mod coordinator;
mod described;
mod directory;
mod lanes;
mod leader;
mod load;
mod lz4;
mod markers;
mod produce;
mod queues;
mod record_batch;
mod settings;
mod shipper;
mod stall;
mod writer;

pub(crate) use codec::codec_after_refusal;
pub(crate) use load::partition_of;
pub(crate) use settings::WriterSettings;
pub(crate) use writer::Writer;
