//! Asks for what decides how tables are read, for many tables at once.

use mysql_async::Row;

use super::connection::{DEADLOCK_RETRIES, LOCK_WAIT_TIMEOUT, Locks, Rejected, field};
use super::errors::{GONE, NOT_READABLE};
use super::scan::{Scanner, text};
use super::sql::rows_about;
use crate::model::{DeclaredType, DeclaredTypes, Fault, TableName};
use crate::schema::Entry;

type Answer = Result<Vec<Row>, Rejected>;

pub(crate) struct LiveTable {
    pub definition: Entry,
    /// The server's guess at the number of rows.
    pub estimate: u64,
    pub columns: DeclaredTypes,
    /// Those that keep their keys in order, and that a query may name.
    pub sorted_indexes: Result<Vec<String>, Fault>,
    pub is_partitioned_by_key: Result<bool, Fault>,
}

impl Scanner {
    /// `None` is a name without a table. Each comes with whether its rows may be searched for labels.
    pub(crate) async fn live_tables(
        &mut self,
        tables: &[(&TableName, bool)],
    ) -> Result<Vec<Option<LiveTable>>, Fault> {
        // In the words that the catalog was read in.
        self.queue_setting("SET character_set_results = utf8mb4").await?;
        let statements = Vec::from_iter(tables.iter().flat_map(|(name, _)| statements(name)));
        let (connection, mut answers) = (self.connection().await?, Vec::new());
        for _ in 0..=DEADLOCK_RETRIES {
            let deadlocks = connection.deadlocks;
            answers = connection.rows_of_each(&statements, Locks::Awaited).await?;
            if connection.deadlocks == deadlocks {
                break;
            }
        }
        let (mut answers, mut found) = (answers.into_iter(), Vec::new());
        let names = Vec::from_iter(tables.iter().map(|&(name, _)| name.clone()));
        let definitions = self.inspector.definitions(&names, Locks::Awaited).await?;
        for (&(name, with_labels), mut definition) in tables.iter().zip(definitions) {
            let [selected, plan, columns, indexes, partitions, warnings] =
                std::array::from_fn(|_| answers.next().unwrap_or(Ok(Vec::new())));
            // Where `information_schema` opens the table, a lock gives no rows and only a warning.
            let is_of_lock = |row: &Row| field(row, &["Code"]) == Some(LOCK_WAIT_TIMEOUT);
            if warnings.is_ok_and(|rows| rows.iter().any(is_of_lock)) {
                return Err(self.inspector.server.endpoint.locked());
            }
            if selected.is_err() {
                self.inspector.try_selecting(name).await?;
            }
            let Some(plan) = unless(plan, GONE)? else {
                found.push(None);
                continue;
            };
            let columns = unless(columns, NOT_READABLE)?.unwrap_or_default();
            if let (Some(Ok(table)), true) = (&mut definition, with_labels) {
                self.inspector.search_rows_for_labels(table).await?;
            }
            found.push(definition.map(|definition| LiveTable {
                definition: definition.into(),
                estimate: plan.first().and_then(|row| field(row, &["rows"])).unwrap_or(0),
                columns: columns.iter().map(declared_type).collect(),
                sorted_indexes: indexes.map(|rows| sorted(&rows)).map_err(|it| it.fault),
                is_partitioned_by_key: partitions.map(|it| !it.is_empty()).map_err(|it| it.fault),
            }));
        }
        self.queue_setting("SET character_set_results = binary").await?;
        Ok(found)
    }
}

fn statements(name: &TableName) -> [String; 6] {
    let (table, partitions) = (name.quoted(), rows_about(name, "PARTITIONS"));
    [
        format!("SELECT * FROM {table} LIMIT 0"),
        format!("EXPLAIN FORMAT=TRADITIONAL SELECT * FROM {table}"),
        format!("SHOW FULL COLUMNS FROM {table}"),
        format!("SHOW INDEX FROM {table}"),
        format!(
            "SELECT 1 FROM {partitions} \
             AND (PARTITION_METHOD LIKE '%KEY%' OR SUBPARTITION_METHOD LIKE '%KEY%') LIMIT 1"
        ),
        "SHOW WARNINGS".to_owned(),
    ]
}

fn unless(answer: Answer, tolerated: &[u16]) -> Result<Option<Vec<Row>>, Fault> {
    match answer {
        Err(rejected) if tolerated.contains(&rejected.code) => Ok(None),
        answer => answer.map(Some).map_err(|rejected| rejected.fault),
    }
}

/// Takes a row of `SHOW FULL COLUMNS`.
pub(super) fn declared_type(row: &Row) -> (String, DeclaredType) {
    let (kind, collation) = (text(row, "Type"), text(row, "Collation"));
    (text(row, "Field"), DeclaredType { kind, collation })
}

fn sorted(indexes: &[Row]) -> Vec<String> {
    let is_sorted = |row: &&Row| {
        !text(row, "Collation").is_empty()
            && text(row, "Index_type") != "HASH"
            && text(row, "Visible") != "NO"
            && text(row, "Ignored") != "YES"
    };
    indexes.iter().filter(is_sorted).map(|row| text(row, "Key_name")).collect()
}
