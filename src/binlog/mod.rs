//! The binlog's transactions, and the rows in their events and in what `SELECT` returns.
//!
//! No I/O. An event's *body* is what follows its 19-byte header, without the checksum. Any bytes
//! at all give a value or an error, in time and memory that are bounded by their length.

mod bytes;
mod check;
mod compressed;
mod cursor;
mod definition;
mod error;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod json;
pub(crate) mod kind;
mod packed;
mod query;
mod rows;
mod rows_event;
mod select;
mod table_map;
#[cfg(test)]
mod tests;
mod transaction;

pub(crate) use compressed::inflate_mariadb;
pub(crate) use cursor::{Cursor, FileHead, Interest, Related, Run, RunEnd, spell};
pub(crate) use error::{DecodeError, Mismatch};
pub(crate) use json::escape_controls;
pub(crate) use query::Query;
pub(crate) use rows::{RowDecoder, RowScratch, recycled};
pub(crate) use rows_event::{RowsEvent, RowsKind};
pub(crate) use select::{select_expression, selected_value, too_large};
pub(crate) use table_map::{TableMap, is_referred_to, table_map_name};
pub(crate) use transaction::{Ending, HeldEvent, Spill, Transaction};

/// Names a collation's character set, given the collation's number on this server.
pub(crate) type CharsetOfCollation<'a> = &'a dyn Fn(u32) -> Option<String>;
