//! An idempotent producer, with or without transactions, that writes its own record batches.
//!
//! Only the writer blocks. The other parts make their requests and take their answers when it
//! advances them, and its thread is unparked whenever an answer has come.

mod backoff;
mod batches;
mod codec;
mod coordinator;
mod described;
mod directory;
mod lz4;
mod markers;
mod record_batch;
mod settings;
mod shipper;
mod stall;
mod writer;

pub(crate) use codec::codec_after_refusal;
pub(crate) use settings::WriterSettings;
pub(crate) use writer::{Writer, partition_of};
