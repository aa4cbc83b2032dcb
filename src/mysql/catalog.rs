//! Reads live definitions, and proves for which place in the log they hold.
//!
//! `SHOW CREATE TABLE` waits for a table's metadata lock, and DDL is logged before it lets go of
//! that lock. So a definition that was read between two looks at the log's end is the one in
//! force at both, unless the log between them touches that table. Only such a table is read
//! again inside a transaction, whose shared lock holds off its DDL for that moment.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Inspector;
use super::continuity::landmark_at;
use super::errors::account;
use crate::config::TableFilter;
use crate::model::{ColumnType, Fault, Label, Place, Position, Table, TableName, quote_identifier};
use crate::schema::{self, Catalog, Entry, Session};

/// Tables outside the captured databases matter when one is renamed or copied into them. So many
/// are read for that case; any other is looked up if it comes to that.
const BYSTANDERS: usize = 1000;
/// After so many readings, what DDL keeps changing is left unknown.
const READINGS: usize = 5;
/// It does not exist, is not visible, or is no table that can be opened.
pub(super) const NOT_READABLE: &[u16] =
    &[1017, 1030, 1033, 1044, 1049, 1142, 1143, 1146, 1286, 1356, 1812, 1932, 3554];

struct Database {
    name: String,
    charset: String,
    tables: Vec<TableName>,
}

impl Inspector {
    /// The catalog, and a position at the end of the log for which it holds.
    pub(crate) async fn first_catalog(
        &mut self,
        filter: &TableFilter,
    ) -> Result<(Catalog, Position), Fault> {
        let server = self.server.clone();
        let mut position = server.end_of_log(self.connection().await?).await?;
        let mut catalog = Catalog::new(server.dialect());
        let mut room = BYSTANDERS;
        for (name, charset) in self.list_databases().await? {
            let is_captured = self.may_capture(filter, &name);
            if !is_captured && (room == 0 || is_system(&name)) {
                continue;
            }
            let database = self.list_tables(name, charset).await?;
            if !is_captured {
                let Some(left) = room.checked_sub(database.tables.len().max(1)) else { continue };
                room = left;
            }
            self.read_database(&database, filter, &mut catalog).await?;
        }
        let mut end = server.end_of_log(self.connection().await?).await?;
        let mut pinned = BTreeSet::new();
        for reading in 1.. {
            self.later_ddl = None;
            let ddl = self.ddl_between(&position.place, &end.place).await?;
            let tables: Vec<_> =
                ddl.tables().filter(|&name| !pinned.contains(name)).cloned().collect();
            let databases: BTreeSet<_> = ddl.databases().cloned().collect();
            position = end;
            if tables.is_empty() && databases.is_empty() {
                break;
            }
            for name in &databases {
                catalog.tables_in(name).iter().for_each(|table| drop(catalog.remove(table)));
                catalog.remove_database(name);
            }
            if reading > READINGS {
                let reason = "DDL kept changing it while the pipeline first started".to_owned();
                tables
                    .into_iter()
                    .for_each(|name| catalog.set(name, Entry::Unknown { reason: reason.clone() }));
                break;
            }
            self.read_databases_again(&databases, filter, &mut catalog).await?;
            let restless = pinned.into_iter().chain(tables).collect();
            (pinned, end) = self.read_pinned(restless, filter, &mut catalog).await?;
        }
        position.landmark = landmark_at(&server, &Place::start_of(&position.place.file)).await?;
        Ok((catalog, position))
    }

    /// Adds the databases that the filter has come to cover, as far as they were the same at `place`.
    pub(crate) async fn widen_catalog(
        &mut self,
        catalog: &mut Catalog,
        filter: &TableFilter,
        place: &Place,
    ) -> Result<(), Fault> {
        for (name, charset) in self.list_databases().await? {
            if catalog.database(&name).is_some() || !self.may_capture(filter, &name) {
                continue;
            }
            let mut live = Catalog::new(*catalog.dialect());
            let database = self.list_tables(name, charset).await?;
            self.read_database(&database, filter, &mut live).await?;
            let ddl = self.ddl_from(place).await?;
            let folded = catalog.dialect().fold_database(&database.name);
            if ddl.changes_database(&folded, place) {
                continue;
            }
            catalog.set_database(&database.name, &database.charset);
            let touched = ddl
                .tables()
                .filter(|name| name.database == folded && ddl.changes_table(name, place));
            for name in touched {
                live.set(
                    name.clone(),
                    Entry::Unknown { reason: "its database was not captured before".into() },
                );
            }
            for (name, entry) in live.tables() {
                if catalog.get(name).and_then(Entry::known).is_none() {
                    catalog.set(name.clone(), entry.clone());
                }
            }
        }
        Ok(())
    }

    /// The live definition, if it was in force for the transaction at `place`. Else why not.
    pub(crate) async fn adopt(
        &mut self,
        name: &TableName,
        place: &Place,
    ) -> Result<Result<Table, Fault>, Fault> {
        let live = self.read_table(name, true).await?;
        let folded = self.server.dialect().fold(name.clone());
        // The transaction's own DDL comes before its rows.
        let after = Place { file: place.file.clone(), offset: place.offset + 1 };
        let exclude = "put it into [capture] exclude_tables until the pipeline has caught up. With \
                       binlog_row_metadata=FULL, rows carry their own definition";
        if self.ddl_from(place).await?.changes_table(&folded, &after) {
            return Ok(Err(Fault::refused("DDL later in the log has changed it since", exclude)));
        }
        let account = account(&self.server.endpoint.settings.user);
        Ok(match live {
            Some(Entry::Known(table)) => Ok(Arc::unwrap_or_clone(table)),
            Some(Entry::Unknown { reason }) => Err(Fault::refused(reason, exclude)),
            None => Err(Fault::refused(
                "the server does not show it to this account",
                format!(
                    "run GRANT SELECT ON {} TO {account}, or put it into [capture] exclude_tables",
                    name.quoted()
                ),
            )),
        })
    }

    /// The live definition. With `with_labels`, those that the catalog garbles are read from the rows.
    pub(crate) async fn read_table(
        &mut self,
        name: &TableName,
        with_labels: bool,
    ) -> Result<Option<Entry>, Fault> {
        let Some(text) = self.show_create(name).await? else { return Ok(None) };
        let session = Session {
            default_database: name.database.clone(),
            ..Session::plain(self.server.version)
        };
        Ok(Some(match schema::table_from_show_create(name.clone(), &text, &session) {
            Ok(mut table) => {
                if with_labels {
                    self.learn_labels(&mut table).await?;
                }
                Entry::Known(Arc::new(table))
            }
            Err(reason) => Entry::Unknown { reason },
        }))
    }

    /// A label that the catalog prints with `?` shows whole in any row that has it.
    async fn learn_labels(&mut self, table: &mut Table) -> Result<(), Fault> {
        let name = table.name.quoted();
        for column in &mut table.columns {
            let (labels, is_set) = match &mut column.kind {
                ColumnType::Enum { labels } => (labels, false),
                ColumnType::Set { labels } => (labels, true),
                _ => continue,
            };
            if labels.iter().all(|label| matches!(label, Label::Exact(_))) {
                continue;
            }
            let column = quote_identifier(&column.name);
            let query = format!(
                "SELECT DISTINCT CAST({column} AS UNSIGNED), CONVERT({column} USING utf8mb4) COLLATE utf8mb4_bin \
                 FROM {name} WHERE {column} LIKE '%' LIMIT 100000"
            );
            let values: Option<Vec<(u64, String)>> =
                self.connection().await?.rows_unless(&query, NOT_READABLE).await?;
            for (number, text) in values.unwrap_or_default() {
                let members: Vec<(u64, &str)> = match is_set {
                    true => {
                        (0..64).filter(|bit| number >> bit & 1 == 1).zip(text.split(',')).collect()
                    }
                    false => number
                        .checked_sub(1)
                        .map(|index| (index, text.as_str()))
                        .into_iter()
                        .collect(),
                };
                for (index, text) in members {
                    // An empty label shifts a set's members, so what was read must look the part.
                    if let Some(label @ Label::Unproven { .. }) = labels.get_mut(index as usize)
                        && matches!(label, Label::Unproven { shown } if is_shown_as(text, shown))
                    {
                        *label = Label::Exact(text.to_owned());
                    }
                }
            }
        }
        Ok(())
    }

    async fn read_databases_again(
        &mut self,
        folded: &BTreeSet<String>,
        filter: &TableFilter,
        catalog: &mut Catalog,
    ) -> Result<(), Fault> {
        let dialect = *catalog.dialect();
        for (name, charset) in self.list_databases().await? {
            if folded.contains(&dialect.fold_database(&name)) && self.may_capture(filter, &name) {
                let database = self.list_tables(name, charset).await?;
                self.read_database(&database, filter, catalog).await?;
            }
        }
        Ok(())
    }

    /// Reads these tables while a transaction keeps DDL off them. Gives an end of the log, and
    /// those whose definitions are sure to hold for it: all that exist, or none after a deadlock.
    async fn read_pinned(
        &mut self,
        tables: BTreeSet<TableName>,
        filter: &TableFilter,
        catalog: &mut Catalog,
    ) -> Result<(BTreeSet<TableName>, Position), Fault> {
        let mut pinned = BTreeSet::new();
        let connection = self.connection().await?;
        let deadlocks = connection.deadlocks;
        connection.run("START TRANSACTION READ ONLY").await?;
        for name in tables {
            catalog.remove(&name);
            let pin = format!("SELECT 1 FROM {} LIMIT 0", name.quoted());
            if self.connection().await?.look(&pin, NOT_READABLE).await?.is_some() {
                self.read_into(name.clone(), filter, catalog).await?;
                pinned.insert(name);
            }
        }
        let server = self.server.clone();
        let connection = self.connection().await?;
        let end = server.end_of_log(connection).await?;
        connection.run("COMMIT").await?;
        if connection.deadlocks > deadlocks {
            pinned.clear();
        }
        Ok((pinned, end))
    }

    async fn read_database(
        &mut self,
        database: &Database,
        filter: &TableFilter,
        catalog: &mut Catalog,
    ) -> Result<(), Fault> {
        catalog.set_database(&database.name, &database.charset);
        for name in &database.tables {
            self.read_into(name.clone(), filter, catalog).await?;
        }
        Ok(())
    }

    async fn read_into(
        &mut self,
        name: TableName,
        filter: &TableFilter,
        catalog: &mut Catalog,
    ) -> Result<(), Fault> {
        let is_captured = filter.matches(&name, catalog.dialect().ignores_case());
        if let Some(entry) = self.read_table(&name, is_captured).await? {
            catalog.set(name, entry);
        }
        Ok(())
    }

    async fn list_databases(&mut self) -> Result<Vec<(String, String)>, Fault> {
        let query = "SELECT SCHEMA_NAME, DEFAULT_CHARACTER_SET_NAME FROM information_schema.SCHEMATA ORDER BY 1";
        self.connection().await?.rows(query).await
    }

    async fn list_tables(&mut self, name: String, charset: String) -> Result<Database, Fault> {
        let query = format!("SHOW FULL TABLES FROM {}", quote_identifier(&name));
        let rows: Option<Vec<(String, String)>> =
            self.connection().await?.rows_unless(&query, NOT_READABLE).await?;
        let tables = rows.into_iter().flatten().filter(|(_, kind)| !kind.contains("VIEW"));
        let tables = tables.map(|(table, _)| TableName::new(&name, table)).collect();
        Ok(Database { name, charset, tables })
    }

    fn may_capture(&self, filter: &TableFilter, database: &str) -> bool {
        filter.may_match_database(database, self.server.dialect().ignores_case())
    }
}

fn is_system(database: &str) -> bool {
    matches!(database, "mysql" | "sys" | "information_schema" | "performance_schema")
}

/// Servers print one `?` for a character that they cannot hold, or one for each of its bytes.
fn is_shown_as(label: &str, shown: &str) -> bool {
    let printable =
        |text: &str| text.chars().filter(|&c| c != '?' && c <= '\u{ffff}').collect::<String>();
    printable(label) == printable(shown)
}
