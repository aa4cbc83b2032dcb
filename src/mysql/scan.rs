//! A read-only session for the queries of a snapshot.

use std::collections::BTreeSet;
use std::time::Duration;

use mysql_async::{Row, Value};

use super::connection::{QUERY_PATIENCE, field};
use super::direct::{Direct, RowShape};
use super::errors::{Doing, GONE, NO_PRIVILEGE};
use super::visibility::Proof;
use super::warnings::Selects;
use super::{Connection, Endpoint, Inspector, Server, SpoolSettings};
use crate::model::{DeclaredTypes, Fault, Place, Position, TableName};
use crate::schema::Entry;

pub(crate) struct Scanner {
    pub(super) inspector: Inspector,
    pub(super) proof: Proof,
    /// All before it is known to be visible.
    pub(super) visible: Option<Place>,
    /// The codes of the warnings that expressions have raised, until the caller takes them.
    pub warnings: BTreeSet<u16>,
}

/// The answer to a query, row by row.
pub(crate) struct Rows<'s> {
    direct: &'s mut Direct,
    patience: Duration,
    endpoint: &'s Endpoint,
    selects: Selects,
    warnings: &'s mut BTreeSet<u16>,
}

const READING_ROWS: Doing = Doing::Other("cannot read the rows");

impl Scanner {
    pub(crate) async fn open(server: &Server, spool: SpoolSettings) -> Result<Self, Fault> {
        let mut connection = server.admit(server.endpoint.connect().await?).await?;
        // The server's limits are meant for applications. Ours is the size of a chunk.
        let limits = match server.version.is_mariadb() {
            true => {
                "max_statement_time = 0, idle_transaction_timeout = 0, idle_readonly_transaction_timeout = 0"
            }
            false => "max_execution_time = 0",
        };
        // A key may be a day that does not exist.
        let session = format!(
            "SET SESSION {limits}, wait_timeout = 28800, net_write_timeout = 28800, sql_big_selects = 1, \
             sql_mode = 'ALLOW_INVALID_DATES', max_sort_length = 16384, sort_buffer_size = 4194304, \
             character_set_results = binary"
        );
        connection.run(&session).await?;
        // One warning must not hide behind many others. Some releases keep this from a plain account.
        connection.rows_unless::<Row>("SET max_error_count = 65535", &[NO_PRIVILEGE]).await?;
        connection
            .run("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
            .await?;
        let proof = Proof::choose(server, &mut connection).await?;
        let inspector = Inspector::new(server.clone(), connection, spool).await?;
        Ok(Self { inspector, proof, visible: None, warnings: BTreeSet::new() })
    }

    pub(crate) async fn close(mut self) {
        self.inspector.hang_up().await;
    }

    pub(crate) async fn end_of_log(&mut self) -> Result<Position, Fault> {
        self.inspector.end_of_log().await
    }

    /// Every table but the views.
    pub(crate) async fn tables(&mut self) -> Result<Vec<TableName>, Fault> {
        let query = "SELECT TABLE_SCHEMA, TABLE_NAME FROM information_schema.TABLES \
                     WHERE TABLE_TYPE NOT LIKE '%VIEW' ORDER BY 1, 2";
        let names: Vec<(String, String)> = self.connection().await?.rows(query).await?;
        Ok(names.into_iter().map(|(database, table)| TableName::new(database, table)).collect())
    }

    /// The server's guess at the number of rows, or `None` if there is no such table.
    pub(crate) async fn estimate(&mut self, name: &TableName) -> Result<Option<u64>, Fault> {
        let query = format!("EXPLAIN FORMAT=TRADITIONAL SELECT * FROM {}", name.quoted());
        self.inspector.try_selecting(name).await?;
        let plan = self.connection().await?.rows_unless::<Row>(&query, GONE).await?;
        Ok(plan.map(|plan| plan.first().and_then(|row| field(row, &["rows"])).unwrap_or(0)))
    }

    pub(crate) async fn definition(
        &mut self,
        name: &TableName,
        with_labels: bool,
    ) -> Result<Option<Entry>, Fault> {
        // In the words that the catalog was read in.
        let spelling = "SET character_set_results = utf8mb4";
        self.connection().await?.run(spelling).await?;
        let entry = self.inspector.read_table(name, with_labels).await?;
        self.connection().await?.run("SET character_set_results = binary").await?;
        Ok(entry)
    }

    pub(crate) async fn columns(&mut self, name: &TableName) -> Result<DeclaredTypes, Fault> {
        self.inspector.declared_types(name).await
    }

    /// Whether the index keeps its keys in order, and a query may name it.
    pub(crate) async fn is_sorted(&mut self, name: &TableName, index: &str) -> Result<bool, Fault> {
        let query = format!("SHOW INDEX FROM {}", name.quoted());
        let rows = self.connection().await?.look(&query, &[]).await?.unwrap_or_default();
        Ok(rows.iter().any(|row| {
            text(row, "Key_name") == index
                && !text(row, "Collation").is_empty()
                && text(row, "Index_type") != "HASH"
                && text(row, "Visible") != "NO"
                && text(row, "Ignored") != "YES"
        }))
    }

    pub(crate) async fn is_partitioned_by_key(&mut self, name: &TableName) -> Result<bool, Fault> {
        let by_key = "PARTITION_METHOD LIKE '%KEY%' OR SUBPARTITION_METHOD LIKE '%KEY%'";
        self.inspector.has_row_about(name, "PARTITIONS", by_key).await
    }

    /// Refuses all but one whole expression that the table can answer. Text that closes a bracket
    /// it did not open fails the first query, and text with further clauses the second.
    pub(crate) async fn check_condition(
        &mut self,
        name: &TableName,
        condition: &str,
    ) -> Result<(), Fault> {
        for clause in [format!("{condition}\n"), format!("FALSE AND ({condition}\n)")] {
            let query = format!("SELECT 1 FROM {} WHERE {clause} LIMIT 0", name.quoted());
            let (direct, endpoint) = self.connection().await?.direct();
            let (patience, doing) =
                (endpoint.settings.timeout, Doing::Other("the condition is not valid"));
            if endpoint.within(patience, doing, direct.prepare(&query)).await? > 0 {
                let what = format!("{doing}: it has a placeholder");
                return Err(endpoint.refusal(what, "write the value in its place"));
            }
        }
        Ok(())
    }

    /// Prepared, so that it is one statement and its values are exact. The rows may be used only
    /// once they have ended, because that is where the server warns of those that are wrong.
    pub(crate) async fn select(
        &mut self,
        query: String,
        selects: Selects,
    ) -> Result<Rows<'_>, Fault> {
        let (direct, endpoint) = self.inspector.connection().await?.direct();
        let patience = endpoint.settings.timeout.saturating_mul(QUERY_PATIENCE);
        endpoint.within(patience, READING_ROWS, direct.execute(&query)).await?;
        Ok(Rows { direct, patience, endpoint, selects, warnings: &mut self.warnings })
    }

    pub(crate) async fn select_one(
        &mut self,
        query: String,
        selects: Selects,
    ) -> Result<Option<Vec<Value>>, Fault> {
        let (mut rows, mut first) = (self.select(query, selects).await?, Vec::new());
        let has_row = rows.next(&mut first).await?;
        rows.skip_rest().await?;
        Ok(has_row.then_some(first))
    }

    pub(super) async fn connection(&mut self) -> Result<&mut Connection, Fault> {
        self.inspector.connection().await
    }
}

impl Rows<'_> {
    /// Tells whether there was another. It replaces what `row` holds.
    #[inline]
    pub(crate) async fn next(&mut self, row: &mut Vec<Value>) -> Result<bool, Fault> {
        if self.endpoint.within(self.patience, READING_ROWS, self.direct.next_row(row)).await? {
            return Ok(true);
        }
        Box::pin(self.judge_warnings()).await.map(|()| false)
    }

    /// The row that was read last, for [`RowShape::read`].
    pub(crate) fn packet(&self) -> &[u8] {
        self.direct.packet()
    }

    pub(crate) fn shape(&self) -> RowShape {
        self.direct.shape()
    }

    async fn judge_warnings(&mut self) -> Result<(), Fault> {
        let asked = self.direct.take_warnings();
        let warnings = self.endpoint.within(self.patience, READING_ROWS, asked).await?;
        let judged = warnings.judge(self.selects);
        self.warnings.extend(judged.map_err(|fault| fault.within(self.endpoint))?);
        Ok(())
    }

    /// Tells whether there were any.
    pub(crate) async fn skip_rest(&mut self) -> Result<bool, Fault> {
        let (mut row, mut had_any) = (Vec::new(), false);
        while self.next(&mut row).await? {
            had_any = true;
        }
        Ok(had_any)
    }
}

/// Empty if the row has no such column, or NULL there.
pub(super) fn text(row: &Row, name: &str) -> String {
    String::from_utf8_lossy(&field::<Vec<u8>>(row, &[name]).unwrap_or_default()).into_owned()
}
