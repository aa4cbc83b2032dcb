//! All I/O with MySQL and MariaDB.
//!
//! `dump` asks for the binlog, `events` turns its packets into events, and `assembler` and `log`
//! turn those into whole transactions and positions. The `Inspector` asks the server for whatever
//! else reading them needs. `shared` lets the pipelines of a process do both on a few connections.

mod access;
mod account_limit;
mod allowance;
mod assembler;
mod catalog;
mod connection;
mod connection_limit;
mod continuity;
mod crash;
mod defaults;
mod definition;
mod describe;
mod direct;
mod dump;
mod errors;
mod event;
mod events;
mod explain;
mod first_rows;
mod gtid_lookup;
mod hosting;
mod inspector;
mod kept_log;
mod labels;
mod later_ddl;
mod log;
mod payload;
mod preflight;
mod probes;
mod reach;
mod replication;
mod scan;
mod server;
mod shared;
mod spool;
mod sql;
mod start;
mod table_locks;
mod tls;
mod triggers;
mod visibility;
mod warnings;

pub(crate) use account_limit::{Permits, Shares};
pub(crate) use allowance::{allowance, share_catalogs_among};
pub(crate) use connection::{Connection, Endpoint};
pub(crate) use connection_limit::ConnectionRole;
pub(crate) use continuity::continue_from;
pub(crate) use describe::LiveTable;
pub(crate) use direct::{RowShape, SelectedRows};
pub(crate) use events::{Reading, SHARED_READER};
pub(crate) use explain::IndexUse;
pub(crate) use inspector::Inspector;
pub(crate) use log::{Log, LogStep};
pub(crate) use preflight::{CHOOSE_AN_ID, Findings, preflight};
pub(crate) use probes::{SAMPLED_ROWS, largest_row, table_rows};
pub(crate) use scan::{Rows, Scanner};
pub(crate) use server::Server;
pub(crate) use shared::{Feed, Peer};
pub(crate) use spool::SpoolSettings;
pub(crate) use visibility::QueuedProof;
pub(crate) use warnings::Selects;
