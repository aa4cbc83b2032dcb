//! Spells values and names as SQL. Every session has an empty `sql_mode`, so a backslash escapes.

use crate::config::TableFilter;
use crate::model::TableName;

pub(super) fn account(user: &str, host: &str) -> String {
    format!("{}@{}", literal(user), literal(host))
}

/// A view of `information_schema`, and the condition for one table's rows in it.
pub(super) fn rows_about(name: &TableName, view: &str) -> String {
    let (database, table) = (literal(&name.database), literal(&name.table));
    format!("information_schema.{view} WHERE TABLE_SCHEMA = {database} AND TABLE_NAME = {table}")
}

/// `information_schema.SCHEMATA`, with few other databases than those that the filter can match.
/// The list of all would be sent to every tenant's pipeline.
pub(super) fn databases_for(filter: &TableFilter) -> String {
    // The server's idea of letter case is sure to be ours only within ASCII.
    let names = filter.named_databases().filter(|all| all.iter().all(|name| name.is_ascii()));
    let names = Vec::from_iter(names.iter().flatten().map(|it| literal(&it.to_ascii_lowercase())));
    match names.is_empty() {
        true => "information_schema.SCHEMATA".to_owned(),
        false => format!(
            "information_schema.SCHEMATA WHERE LOWER(SCHEMA_NAME) IN ({})",
            names.join(", ")
        ),
    }
}

pub(super) fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}
