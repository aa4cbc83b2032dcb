//! Drives the built binary against real MySQL and real Kafka, which `scripts/stack` provides.
//!
//! This is the only integration-test binary, so that it is linked once and its tests share servers.

mod avro;
mod avro_logins;
mod bounds;
mod catalog;
mod command_line;
mod corpus;
mod crashes;
mod delivery;
mod errors;
mod events;
mod failover;
mod faults;
mod field_cases;
mod formats;
mod harness;
mod hiding;
mod history;
mod identity;
mod import;
mod invalid_dates;
mod managed;
mod options;
mod pool;
mod records;
mod relay;
mod repairs;
mod round_trips;
mod schema_changes;
mod servers;
mod service;
mod setup;
mod side_topics;
mod snapshots;
mod sources;
mod start;
mod state;
mod support;
mod topics;
mod transforms;
mod unconvertible_keys;
mod values;
mod verify;
