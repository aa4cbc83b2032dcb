//! Spells values and names as SQL. Every session has an empty `sql_mode`, so a backslash escapes.

use crate::model::TableName;

pub(super) fn account(user: &str, host: &str) -> String {
    format!("{}@{}", literal(user), literal(host))
}

/// A view of `information_schema`, and the condition for one table's rows in it.
pub(super) fn rows_about(name: &TableName, view: &str) -> String {
    let (database, table) = (literal(&name.database), literal(&name.table));
    format!("information_schema.{view} WHERE TABLE_SCHEMA = {database} AND TABLE_NAME = {table}")
}

pub(super) fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}
