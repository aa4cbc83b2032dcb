//! All I/O with Kafka.

mod batch_headers;
mod client;
mod configs;
mod creation;
mod fetcher;
mod group;
mod hanging;
pub(crate) mod headers;
mod login;
mod metadata;
mod producer;
mod reach;
mod rights;
mod scan;
pub(crate) mod state;
mod topics;
mod transaction;
mod wire;

pub(crate) use batch_headers::BatchHeaders;
pub(crate) use client::{Cluster, Observer, code_of, drop_in_background};
pub(crate) use creation::{Need, SERVICE_RECORD_LIMITS, TopicSpec, UNTIERED, Wish};
pub(crate) use group::{GroupChange, Health, Membership};
pub(crate) use hanging::{Hanging, Resolution, TransactionSearch};
#[cfg(feature = "kerberos")]
pub(crate) use login::kerberos::choose_ticket_cache;
pub(crate) use metadata::{KnownProducer, Metadata};
pub(crate) use producer::{Writer, WriterSettings, codec_after_refusal, partition_of};
pub(crate) use rights::{TopicAccess, access_to, may_transact};
pub(crate) use scan::{Seen, TopicScan, TopicScanner};
pub(crate) use topics::{FoundTopic, TopicSettings, Topics, USUAL_RECORD_LIMIT};
