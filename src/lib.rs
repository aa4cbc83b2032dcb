//! binwake streams MySQL's binlog into Kafka. The product is the `binwake` command; see the README.
//!
//! The library offers one thing: [`retry_verdict`], the rule of `binwake relay`, for consumers that
//! apply it themselves.

mod binlog;
mod check;
mod cli;
mod compare;
mod config;
mod credentials;
mod engine;
mod format;
mod hiding;
mod identity;
mod import;
mod kafka;
mod metrics;
mod model;
mod mysql;
mod readback;
mod registry;
mod relay;
mod runtime;
mod schema;
mod service;
#[cfg(test)]
#[path = "../tests/simulator/mod.rs"]
mod simulator;
mod state;
mod store;
#[cfg(test)]
mod tests;
mod threads;
mod tls;
mod verify;
mod weak_set;

#[doc(hidden)]
pub use cli::main;
pub use relay::{RETRY_COUNT, Verdict, retry_verdict};
