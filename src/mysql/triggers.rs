//! Proves that a name was a table with no trigger. The server hides triggers from an account without the
//! privilege `TRIGGER`, so seeing none is not enough.

use super::Inspector;
use super::connection::Locks;
use super::sql::{literal, rows_about};
use crate::model::{Fault, Place, TableName};

const IS_OUR_GRANT: &str = "CAST(GRANTEE AS BINARY) = \
    CAST(CONCAT(QUOTE(SUBSTRING_INDEX(CURRENT_USER(), '@', 1)), '@', \
    QUOTE(SUBSTRING_INDEX(CURRENT_USER(), '@', -1))) AS BINARY)";

/// A view or a MERGE table takes a write elsewhere.
const IS_PLAIN: &str = "TABLE_TYPE <> 'VIEW' AND ENGINE NOT LIKE 'MRG%'";

impl Inspector {
    /// Whether it is sure to have had none from the transaction at `place` until now.
    pub(crate) async fn lacks_triggers(
        &mut self,
        name: &TableName,
        place: &Place,
    ) -> Result<bool, Fault> {
        // A session keeps the global privileges that it logged in with.
        self.hang_up().await;
        let (database, table) = (literal(&name.database), literal(&name.table));
        let triggers = format!(
            "information_schema.TRIGGERS \
             WHERE EVENT_OBJECT_SCHEMA = {database} AND EVENT_OBJECT_TABLE = {table}"
        );
        let plain = format!("{} AND {IS_PLAIN}", rows_about(name, "TABLES"));
        if !self.sees_triggers(name).await?
            || self.has_rows(&triggers).await? != Some(false)
            || self.has_rows(&plain).await? != Some(true)
        {
            return Ok(false);
        }
        let folded = self.server.dialect().fold(name.clone());
        let later = self.ddl_from(place).await?;
        let may_have_been_a_view =
            later.changes_table(&folded, place) && later.drops_program(place);
        Ok(!(may_have_been_a_view
            || later.drops_trigger(place)
            || later.changes_database(&folded.database, place)
            || later.vacated(place).any(|name| *name == folded)))
    }

    /// A grant through a role or a wildcard does not count.
    async fn sees_triggers(&mut self, name: &TableName) -> Result<bool, Fault> {
        let (database, table) = (literal(&name.database), literal(&name.table));
        let on_database =
            format!(r"REPLACE(TABLE_SCHEMA, '\\_', '_') = CAST({database} AS BINARY)");
        let on_table = format!("{on_database} AND TABLE_NAME = CAST({table} AS BINARY)");
        Ok(self.has_grant("TRIGGER", &format!("SCHEMA_PRIVILEGES WHERE {on_database}")).await?
            || self.has_grant("TRIGGER", &format!("TABLE_PRIVILEGES WHERE {on_table}")).await?
            || self.has_global("TRIGGER").await?)
    }

    /// Whether the account itself has the privilege on every database.
    pub(super) async fn has_global(&mut self, privilege: &str) -> Result<bool, Fault> {
        let is_whole = self.server.variable(&["partial_revokes"]) != Some("ON");
        self.has_grant(privilege, &format!("USER_PRIVILEGES WHERE {is_whole}")).await
    }

    async fn has_grant(&mut self, privilege: &str, among: &str) -> Result<bool, Fault> {
        let grants = format!(
            "information_schema.{among} AND PRIVILEGE_TYPE = '{privilege}' AND {IS_OUR_GRANT}"
        );
        Ok(self.has_rows(&grants).await? == Some(true))
    }

    /// `None` if the server does not answer that.
    async fn has_rows(&mut self, rows: &str) -> Result<Option<bool>, Fault> {
        let query = format!("SELECT 1 FROM {rows} LIMIT 1");
        let found = self.connection().await?.try_look(&query, Locks::Awaited).await?;
        Ok(found.ok().map(|rows| !rows.is_empty()))
    }
}
