//! Asks the server how it would find the rows that meet a condition.

use mysql_async::Row;

use super::connection::field;
use super::scan::{Scanner, text};
use crate::model::{Cause, Fault, TableName};

/// The ways of access that read only a part of an index.
const BY_INDEX: [&str; 7] =
    ["const", "eq_ref", "ref", "ref_or_null", "range", "index_merge", "fulltext"];

pub(crate) struct IndexUse {
    /// Empty if the server sees that no row can meet the condition.
    pub index: String,
    /// The server's guess at how many it has to look at.
    pub rows: u64,
    /// Whether it expects all of those to meet the condition.
    pub is_exact: bool,
}

impl Scanner {
    /// The condition must have passed [`Self::check_condition`]. `None` if no index serves it.
    pub(crate) async fn index_use(
        &mut self,
        name: &TableName,
        condition: &str,
    ) -> Result<Option<IndexUse>, Fault> {
        let query = format!(
            "EXPLAIN FORMAT=TRADITIONAL SELECT * FROM {} WHERE ({condition}\n)",
            name.quoted()
        );
        let steps: Vec<Row> = match self.connection().await?.rows(&query).await {
            // The server may evaluate a row to plan, and quote its values in an error.
            Err(fault) if fault.cause == Cause::Refused => return Ok(None),
            steps => steps?,
        };
        let is_its = |step: &&Row| text(step, "table").eq_ignore_ascii_case(&name.table);
        let Some(step) = steps.iter().find(is_its) else {
            let has_no_rows = matches!(&steps[..], [only] if text(only, "type").is_empty());
            return Ok(has_no_rows.then(|| IndexUse {
                index: String::new(),
                rows: 0,
                is_exact: true,
            }));
        };
        Ok(BY_INDEX.contains(&text(step, "type").as_str()).then(|| IndexUse {
            index: text(step, "key"),
            rows: field(step, &["rows"]).unwrap_or(u64::MAX),
            is_exact: field::<f64>(step, &["filtered"]).is_none_or(|share| share >= 100.0),
        }))
    }
}
