//! Which tables the account may read.
//!
//! A server lists no table that the account has no privilege on, but its log has their changes. So
//! whether there may be such tables is asked with a name that no table has: the answer is "no such
//! table" if a grant covers the whole database, by whichever role or wildcard, and else "denied".

use mysql_async::Row;

use super::Inspector;
use super::connection::{Locks, Rejected};
use super::errors::GONE;
use super::sql::{databases_for, rows_about};
use crate::config::TableFilter;
use crate::model::{Fault, Grants, TableName, quote_identifier};

/// The account may not read the database, the table, or one of its columns.
const DENIED: &[u16] = &[1044, 1142, 1143];
const UNUSED_NAME: &str = "binwake_asks_for_its_grants";

impl Inspector {
    pub(crate) async fn grants(&mut self, filter: &TableFilter) -> Result<Grants, Fault> {
        let ignores_case = self.server.dialect().ignores_case();
        let matches_any_in =
            |database: &str| filter.matches(&TableName::new(database, UNUSED_NAME), ignores_case);
        let databases = format!("SELECT SCHEMA_NAME FROM {}", databases_for(filter));
        let first = [selecting(&TableName::new(UNUSED_NAME, UNUSED_NAME)), databases];
        let mut answers = self.connection().await?.rows_of_each(&first, Locks::Awaited).await?;
        let is_global = is_granted(answers.remove(0))?;
        let databases = answers.remove(0).map_err(|rejected| rejected.fault)?;
        let mut grants = Grants { is_global, ..Grants::default() };
        if !is_global && matches_any_in(UNUSED_NAME) {
            grants.warnings.push(self.unseen_tables("every database", "*"));
        }
        let mut databases: Vec<String> = first_column(databases).collect();
        databases.retain(|database| filter.may_match_database(database, ignores_case));
        let whole = |database: &String| selecting(&TableName::new(database, UNUSED_NAME));
        let queries = databases.iter().map(|it| listing(it));
        let queries =
            Vec::from_iter(queries.chain(databases.iter().filter(|_| !is_global).map(whole)));
        let mut lists = self.connection().await?.rows_of_each(&queries, Locks::Awaited).await?;
        let mut wholes = lists.split_off(databases.len()).into_iter();
        for (database, list) in databases.into_iter().zip(lists) {
            let rows = match list {
                Err(Rejected { code, .. }) if GONE.contains(&code) || DENIED.contains(&code) => {
                    Vec::new()
                }
                list => list.map_err(|rejected| rejected.fault)?,
            };
            let tables = Vec::from_iter(first_column(rows).map(|it| TableName::new(&database, it)));
            if !wholes.next().map_or(Ok(true), is_granted)? {
                let is_open = |name| filter.matches_by_wildcard(name, ignores_case);
                if matches_any_in(&database) || tables.iter().any(is_open) {
                    let whole = format!("all of database {database}");
                    grants.warnings.push(self.unseen_tables(&whole, &quote_identifier(&database)));
                }
                grants.partly_seen.push(database);
            }
            grants.tables.extend(tables);
        }
        Ok(grants)
    }

    pub(crate) async fn sees_all_of(&mut self, database: &str) -> Result<bool, Fault> {
        self.may_select(&TableName::new(database, UNUSED_NAME)).await
    }

    /// Takes a second since 1970. A table that was rebuilt since counts as created then.
    pub(crate) async fn was_created_before(
        &mut self,
        name: &TableName,
        second: u32,
    ) -> Result<bool, Fault> {
        self.has_row_about(name, "TABLES", &format!("CREATE_TIME < FROM_UNIXTIME({second})")).await
    }

    /// Takes a view of `information_schema`, and a condition on its rows.
    pub(super) async fn has_row_about(
        &mut self,
        name: &TableName,
        view: &str,
        condition: &str,
    ) -> Result<bool, Fault> {
        let query = format!("SELECT 1 FROM {} AND ({condition}) LIMIT 1", rows_about(name, view));
        Ok(self.connection().await?.look(&query, &[]).await?.is_some_and(|rows| !rows.is_empty()))
    }

    /// Whether the grants cover all its columns. The table need not exist.
    async fn may_select(&mut self, name: &TableName) -> Result<bool, Fault> {
        let (query, connection) = ([selecting(name)], self.connection().await?);
        is_granted(connection.rows_of_each(&query, Locks::Awaited).await?.remove(0))
    }

    /// The fault for a table whose rows the account may not read in full.
    pub(crate) async fn try_selecting(&mut self, name: &TableName) -> Result<(), Fault> {
        if self.may_select(name).await? {
            return Ok(());
        }
        let endpoint = &self.server.endpoint;
        let (table, account) = (name.quoted(), &endpoint.account);
        Err(endpoint.refusal(
            format!("the account may not read every column of {name}"),
            format!(
                "run GRANT SELECT ON {table} TO {account}, or put it into [capture] exclude_tables"
            ),
        ))
    }

    fn unseen_tables(&self, whole: &str, quoted: &str) -> Fault {
        let endpoint = &self.server.endpoint;
        endpoint.refusal(
            format!(
                "the account may not read {whole}, so [capture] tables may match tables that it \
                 does not see. Such a table has no snapshot, and its first change stops the pipeline"
            ),
            format!(
                "run GRANT SELECT ON {quoted}.* TO {}, or have [capture] tables name only what the \
                 account may read",
                endpoint.account
            ),
        )
    }
}

fn selecting(name: &TableName) -> String {
    format!("SELECT * FROM {} LIMIT 0", name.quoted())
}

/// Takes the answer to [`selecting`].
fn is_granted(answer: Result<Vec<Row>, Rejected>) -> Result<bool, Fault> {
    match answer {
        Ok(_) => Ok(true),
        Err(Rejected { code, .. }) if GONE.contains(&code) => Ok(true),
        Err(Rejected { code, .. }) if DENIED.contains(&code) => Ok(false),
        Err(Rejected { fault, .. }) => Err(fault),
    }
}

/// Of the tables that have rows of their own.
fn listing(database: &str) -> String {
    format!(
        "SHOW FULL TABLES FROM {} WHERE Table_type IN ('BASE TABLE', 'SYSTEM VERSIONED')",
        quote_identifier(database)
    )
}

fn first_column(rows: Vec<Row>) -> impl Iterator<Item = String> {
    rows.into_iter().filter_map(|row| row.get_opt(0)?.ok())
}
