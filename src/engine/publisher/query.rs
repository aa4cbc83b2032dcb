//! Decides whether the statement behind rows goes into their `source.query`.
//!
//! Its text may hold any value of a table that it writes to or selects from. So where columns are
//! hidden, it is shown only if all those tables are known, and none has a hidden column.

use std::collections::HashSet;

use crate::engine::plans::Plans;
use crate::model::{Table, TableName, VisibleChars};
use crate::schema::{self, Session, Statement};

/// A statement whose rows are yet to come.
pub(super) struct RowsQuery {
    text: String,
    /// The tables whose maps have followed it.
    pub mapped: Vec<TableName>,
}

impl RowsQuery {
    pub(super) fn new(text: &[u8]) -> Self {
        Self { text: String::from_utf8_lossy(text).into_owned(), mapped: Vec::new() }
    }

    /// Empty if it is not known, or must not be shown.
    pub(super) fn shown(self, plans: &Plans<'_>) -> String {
        let is_public = !plans.cx.config().columns.hides_anything() || self.is_public(plans);
        if is_public { self.text } else { String::new() }
    }

    fn is_public(&self, plans: &Plans<'_>) -> bool {
        let Some(first) = self.mapped.first() else { return false };
        let (default_database, version) = (first.database.clone(), plans.catalog.dialect().version);
        let session = Session { default_database, ..Session::plain(version) };
        let (Statement::Write { tables, .. }, Some(sources)) =
            (schema::parse(&self.text, &session), schema::sources(&self.text, &session))
        else {
            return false;
        };
        let hiding = plans.hiding_tables.get_or_init(|| hiding_tables(plans));
        let is_public = |name: &TableName| {
            plans.known(name).is_some() && !hiding.contains(&name.table.to_lowercase())
        };
        !tables.is_empty() && tables.iter().chain(&sources).chain(&self.mapped).all(is_public)
    }
}

/// In lower case, and without databases: the log does not tell which one a statement had in use.
fn hiding_tables(plans: &Plans<'_>) -> HashSet<String> {
    let hides = |(_, table): &(&TableName, &Table)| {
        let (rules, history) = (&plans.cx.config().columns, plans.history(table));
        table.columns.iter().any(|column| {
            let treatment =
                rules.treatment(&table.name, &column.name, history.former(&column.name));
            treatment.visible_of(column) < VisibleChars::ALL
        })
    };
    plans.catalog.known_tables().filter(hides).map(|(name, _)| name.table.to_lowercase()).collect()
}
