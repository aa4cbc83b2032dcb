//! What `check` and `status` ask a server, and a running pipeline does not. Only reads.

use super::errors::is_about_position;
use super::events::{Events, Reading};
use super::sql::{account, rows_about};
use super::{Connection, Server};
use crate::model::{
    Column, ColumnType, Fault, Place, ServerVersion, Table, TableName, fix, quote_identifier,
};

/// The query ran out of time, on MySQL and on MariaDB.
const TOO_SLOW: &[u16] = &[3024, 1969];
pub(crate) const SAMPLED_ROWS: usize = 10_000;
const SAMPLE_SECONDS: u32 = 2;

impl Server {
    /// Only a reader learns whether the account may read the log. This one evicts nobody.
    pub(crate) async fn try_reading_log(&self) -> Result<(), Fault> {
        let first_event = async {
            let oldest = Place::start_of("");
            Events::from_place(self, &Reading::Aside, &oldest).await?.next().await.map(drop)
        };
        match first_event.await {
            Err(fault) if !is_about_position(&fault) => Err(fault),
            _ => Ok(()),
        }
    }

    /// Why positions on this server are files and offsets, if the server is the reason.
    pub(crate) fn lacks_gtids(&self) -> Option<Fault> {
        if self.has_gtids_of_its_own() {
            return Some(self.endpoint.refusal(
                "wsrep_gtid_mode is OFF, so the pipeline cannot move to another Galera node",
                fix!(
                    "set wsrep_gtid_mode = ON and one wsrep_gtid_domain_id on all nodes, and restart the \
                     cluster. Then run `binwake state set " FILE " --latest`, after which the topics are repaired"
                ),
            ));
        }
        let mode = self.variable(&["gtid_mode"]).filter(|&mode| mode != "ON")?;
        Some(self.endpoint.refusal(
            format!("gtid_mode is {mode}, so the pipeline cannot follow a failover"),
            self.hosting().turn_on_gtids(mode),
        ))
    }
}

impl Connection {
    /// Has fixes name the account as the server knows it, which may be with another host part.
    pub(crate) async fn learn_account(&mut self) -> Result<(), Fault> {
        let current: Vec<String> = self.rows("SELECT CURRENT_USER()").await?;
        if let Some((user, host)) = current.first().and_then(|it| it.rsplit_once('@')) {
            self.endpoint.account = account(user, host);
        }
        Ok(())
    }
}

/// The server's guess, which takes no lock on the table.
pub(crate) async fn table_rows(
    connection: &mut Connection,
    name: &TableName,
) -> Result<Option<u64>, Fault> {
    let query = format!("SELECT TABLE_ROWS FROM {}", rows_about(name, "TABLES"));
    Ok(connection.rows::<Option<u64>>(&query).await?.pop().flatten())
}

/// About how many bytes of a record the largest of the table's first rows takes. `None` if no
/// row can exceed `floor`, or if the server is slow to tell.
pub(crate) async fn largest_row(
    connection: &mut Connection,
    version: ServerVersion,
    table: &Table,
    floor: u64,
) -> Result<Option<u64>, Fault> {
    let sized: Vec<_> = table.columns.iter().filter_map(size_of).collect();
    if sized.iter().map(|(most, _)| most).sum::<u64>() <= floor {
        return Ok(None);
    }
    let sum = sized.into_iter().map(|(_, length)| length).collect::<Vec<_>>().join(" + ");
    let limited = match version.is_mariadb() {
        true => format!("SET STATEMENT max_statement_time = {SAMPLE_SECONDS} FOR SELECT"),
        false => format!("SELECT /*+ MAX_EXECUTION_TIME({SAMPLE_SECONDS}000) */"),
    };
    let query = format!(
        "{limited} CAST(MAX(size) AS UNSIGNED) FROM (SELECT {sum} AS size FROM {} \
         LIMIT {SAMPLED_ROWS}) AS sample",
        table.name.quoted()
    );
    let sizes = connection.rows_unless::<Option<u64>>(&query, TOO_SLOW).await?;
    Ok(sizes.into_iter().flatten().next().flatten())
}

/// The most bytes that a column of varying size can take, and SQL for how many it does.
fn size_of(column: &Column) -> Option<(u64, String)> {
    let (most, is_binary) = match column.kind {
        ColumnType::VarChar { length } => (u64::from(length) * 4, false),
        ColumnType::VarBinary { length } => (length.into(), true),
        ColumnType::Text { length_bytes } => (1 << (8 * length_bytes), false),
        ColumnType::Blob { length_bytes } => (1 << (8 * length_bytes), true),
        ColumnType::Json => (1 << 30, false),
        ColumnType::Geometry { .. } => (1 << 30, true),
        _ => return None,
    };
    // Base64 takes four bytes for three.
    let factor = if is_binary { 4 } else { 3 };
    let length = format!("IFNULL(LENGTH({}), 0) * {factor} / 3", quote_identifier(&column.name));
    Some((most * factor / 3, length))
}
