//! Follows DDL, so that each row is read with the definition its table had when it was written.
//!
//! `parse` reads a logged statement without looking at any table, and `Catalog::apply` does to the
//! catalog what the server did to its own. The server has accepted every statement that arrives
//! here, so nothing checks whether one is legal. Whatever is not understood, or does not fit the
//! catalog, makes its tables unknown: a definition is never a guess. No I/O.

mod announce;
mod apply;
mod catalog;
mod charset;
mod ddl;
mod define;
mod edits;
mod effect;
mod lexer;
mod lineage;
mod live;
mod moves;
mod parse;
mod qualifiers;
mod selection;
mod session;
#[cfg(test)]
mod tests;

pub(crate) use announce::without_credentials;
pub(crate) use apply::table_from_show_create;
pub(crate) use catalog::{Catalog, Changes, Entry};
pub(crate) use ddl::Ddl;
pub(crate) use define::keeps_values;
pub(crate) use effect::{Effect, RowChange};
pub(crate) use lineage::{Era, Lineage};
pub(crate) use moves::Move;
pub(crate) use parse::{Logged, Statement, parse, sources};
pub(crate) use qualifiers::qualifiers;
pub(crate) use selection::{check_signalled, check_signalled_columns, selection};
pub(crate) use session::{Dialect, Moment, Session};

/// The names of columns, indexes and constraints ignore letter case on every server.
fn same_name(a: &str, b: &str) -> bool {
    if a.is_ascii() && b.is_ascii() {
        return a.eq_ignore_ascii_case(b);
    }
    a.chars().map(lower).eq(b.chars().map(lower))
}

/// The server maps one character to one, whatever surrounds it; `str::to_lowercase` does not.
fn lower(character: char) -> char {
    character.to_lowercase().next().unwrap_or(character)
}
