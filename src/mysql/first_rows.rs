//! Tells which tables have rows, or are about to get some.

use std::collections::HashSet;
use std::time::Duration;

use super::Inspector;
use super::connection::Locks;
use super::later_ddl::{next_transaction, open_aside};
use crate::binlog::Ending;
use crate::model::{Fault, Place, TableName};

/// The stream waits meanwhile.
const LOOKING_TIME: Duration = Duration::from_secs(5);
/// The log is searched for this long and this far at most, since the stream will read it again.
const SEARCH_TIME: Duration = Duration::from_millis(500);
const SEARCH_BYTES: u64 = 16 << 20;

impl Inspector {
    pub(crate) async fn with_rows(
        &mut self,
        names: Vec<TableName>,
    ) -> Result<Vec<TableName>, Fault> {
        let query = |name: &TableName| format!("SELECT 1 FROM {} LIMIT 1", name.quoted());
        let queries = Vec::from_iter(names.iter().map(query));
        let asked = self.connection_at_once().await?.rows_of_each(&queries, Locks::Avoided);
        let answers = tokio::time::timeout(LOOKING_TIME, asked).await;
        if !matches!(answers, Ok(Ok(_))) {
            self.hang_up().await;
        }
        let with_rows = names.into_iter().zip(answers.unwrap_or(Ok(Vec::new()))?);
        let with_rows = with_rows.filter(|(_, rows)| rows.as_ref().is_ok_and(|it| !it.is_empty()));
        Ok(with_rows.map(|(name, _)| name).collect())
    }

    /// Those that transactions commit rows to from `place` on, up to the next DDL, in that order.
    pub(crate) async fn written_from(&mut self, place: &Place) -> Result<Vec<TableName>, Fault> {
        let server = self.server.clone();
        let end = server.end_of_log(self.connection_at_once().await?).await;
        // With the stream's, two connections must be enough.
        self.hang_up().await;
        let (end, mut log) = (end?.place, open_aside(&server, place, &self.spool).await?);
        let (mut written, mut met, mut bytes) = (Vec::new(), HashSet::new(), 0);
        let search = async {
            while bytes < SEARCH_BYTES {
                let mut mapped = HashSet::new();
                let note = &mut |database: &[u8], table: &[u8]| {
                    let name = TableName::from_bytes(database, table);
                    if !met.contains(&name) {
                        mapped.insert(name);
                    }
                    Some(false)
                };
                let is_next = next_transaction(&mut log, &end, note).await;
                let transaction = log.transaction();
                if !is_next.unwrap_or(false) || transaction.stands_alone {
                    break;
                } else if transaction.ending == Ending::Commit {
                    written.extend(mapped.iter().cloned());
                    met.extend(mapped);
                }
                bytes += transaction.end.saturating_sub(transaction.start.offset);
                log.pass();
            }
        };
        let _ = tokio::time::timeout(SEARCH_TIME, search).await;
        Ok(written)
    }
}
