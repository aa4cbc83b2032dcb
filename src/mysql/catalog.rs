//! Reads live definitions, and proves for which place in the log they hold.
//!
//! `SHOW CREATE TABLE` waits for a table's metadata lock, and DDL is logged before it lets go of
//! that lock. So a definition that was read between two looks at the log's end is the one in
//! force at both, unless the log between them touches that table. Only such a table is read
//! again inside a transaction, whose shared lock holds off its DDL for that moment.

use std::collections::BTreeSet;

use mysql_async::Row;

use super::connection::Locks;
use super::continuity::landmark_at;
use super::definition::UNOPENED;
use super::errors::NOT_READABLE;
use super::sql::databases_for;
use super::{Inspector, allowance};
use crate::config::{SYSTEM_SCHEMAS, TableFilter};
use crate::model::{Fault, Place, Position, Symptom, TableName, quote_identifier};
use crate::schema::{Catalog, Entry};

/// Tables outside the captured databases matter when one is renamed or copied into them. So many
/// are read for that case; any other is looked up if it comes to that.
const BYSTANDERS: usize = 1000;
/// So many are listed in one round trip.
const DATABASES_AT_ONCE: usize = 200;
/// After so many readings, what DDL keeps changing is left unknown.
const READINGS: usize = 5;

impl Inspector {
    /// The catalog, and a position at the end of the log for which it holds.
    pub(crate) async fn first_catalog(
        &mut self,
        filter: &TableFilter,
    ) -> Result<(Catalog, Position), Fault> {
        let server = self.server.clone();
        let mut position = self.end_of_log().await?;
        let head = Place::start_of(&position.place.file);
        // The landmark takes a connection of its own, whose login is as long as all the reading.
        let (catalog, landmark) = tokio::join!(self.read_all(filter), landmark_at(&server, &head));
        let mut catalog = catalog?;
        let landmark = match landmark {
            Err(fault) if fault.is(Symptom::NoConnection) => None,
            landmark => Some(landmark?),
        };
        let mut end = self.end_of_log().await?;
        let mut pinned = BTreeSet::new();
        for reading in 1.. {
            self.later_ddl = None;
            let ddl = self.ddl_before_the_stream(&position.place, &end.place).await?;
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
        position.landmark = match landmark {
            Some(landmark) if position.place.file == head.file => landmark,
            _ => landmark_at(&server, &Place::start_of(&position.place.file)).await?,
        };
        Ok((catalog, position))
    }

    async fn read_all(&mut self, filter: &TableFilter) -> Result<Catalog, Fault> {
        let mut catalog = Catalog::new(self.server.dialect());
        let mut databases = self.list_databases("information_schema.SCHEMATA").await?;
        let captured =
            Vec::from_iter(databases.extract_if(.., |it| self.may_capture(filter, &it.0)));
        let (listed, mut names) = (self.list_tables(&captured, Locks::Awaited).await?, Vec::new());
        for ((database, charset), tables) in captured.iter().zip(listed) {
            catalog.set_database(database, charset);
            names.extend(tables.into_iter().flatten());
        }
        self.read_tables(std::mem::take(&mut names), filter, &mut catalog).await?;
        // The other half is for the tables that are created later.
        let mut room = BYSTANDERS.min(allowance() / 2);
        databases.retain(|(name, _)| !SYSTEM_SCHEMAS.contains(&name.as_str()));
        databases.truncate(room);
        for some in databases.chunks(DATABASES_AT_ONCE) {
            let listed = self.list_tables(some, Locks::Avoided).await?;
            for ((database, charset), tables) in some.iter().zip(listed) {
                let Some(tables) = tables.filter(|it| it.len().max(1) <= room) else { continue };
                room -= tables.len().max(1);
                catalog.set_database(database, charset);
                names.extend(tables);
            }
            if room == 0 {
                break;
            }
        }
        self.read_tables(names, filter, &mut catalog).await?;
        self.read_ancestors(filter, &mut catalog).await?;
        Ok(catalog)
    }

    /// Adds the databases that the filter has come to cover, as far as they were the same at `place`.
    pub(crate) async fn widen_catalog(
        &mut self,
        catalog: &mut Catalog,
        filter: &TableFilter,
        place: &Place,
    ) -> Result<(), Fault> {
        for (name, charset) in self.list_databases(&databases_for(filter)).await? {
            if catalog.database(&name).is_some() || !self.may_capture(filter, &name) {
                continue;
            }
            let mut live = Catalog::new(*catalog.dialect());
            let tables = self.tables_of_captured(&name).await?;
            live.set_database(&name, &charset);
            self.read_tables(tables, filter, &mut live).await?;
            let ddl = self.ddl_from(place).await?;
            let folded = catalog.dialect().fold_database(&name);
            if ddl.changes_database(&folded, place) {
                continue;
            }
            catalog.set_database(&name, &charset);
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

    /// Adds the tables whose cascades or rows reach captured ones, in whichever database they are.
    async fn read_ancestors(
        &mut self,
        filter: &TableFilter,
        catalog: &mut Catalog,
    ) -> Result<(), Fault> {
        let names = catalog.tables().map(|(name, _)| name);
        let mut met: BTreeSet<_> =
            names.filter(|it| self.is_captured(filter, it)).cloned().collect();
        let mut left = Vec::from_iter(met.iter().cloned());
        while let Some(name) = left.pop() {
            if catalog.get(&name).and_then(Entry::known).is_none()
                && let Ok(table) = self.try_table(&name).await?
            {
                catalog.set(name.clone(), Ok(table).into());
            }
            let table = catalog.get(&name).and_then(Entry::known);
            let sources = table.into_iter().flat_map(|table| table.parents_and_parts());
            left.extend(sources.filter(|&source| met.insert(source.clone())).cloned());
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
        for (name, charset) in self.list_databases(&databases_for(filter)).await? {
            if folded.contains(&dialect.fold_database(&name)) && self.may_capture(filter, &name) {
                let tables = self.tables_of_captured(&name).await?;
                catalog.set_database(&name, &charset);
                self.read_tables(tables, filter, catalog).await?;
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
            if self.pin(&name, self.is_captured(filter, &name)).await? {
                self.read_tables(vec![name.clone()], filter, catalog).await?;
                pinned.insert(name);
            } else if catalog.database(&name.database).is_some()
                && !self.is_captured(filter, &name)
                && self.exists(&name).await? != Some(false)
            {
                catalog.set(name, Entry::Unknown { reason: UNOPENED.to_owned() });
            }
        }
        let end = self.end_of_log().await?;
        let connection = self.connection().await?;
        connection.run("COMMIT").await?;
        if connection.deadlocks > deadlocks {
            pinned.clear();
        }
        Ok((pinned, end))
    }

    /// Takes the table's shared lock, if it can be had. An uncaptured table's is not waited for.
    async fn pin(&mut self, name: &TableName, is_captured: bool) -> Result<bool, Fault> {
        let query = format!("SELECT 1 FROM {} LIMIT 0", name.quoted());
        let connection = self.connection().await?;
        Ok(match is_captured {
            true => connection.look(&query, NOT_READABLE).await?.is_some(),
            false => connection.try_look(&query, Locks::Avoided).await?.is_ok(),
        })
    }

    async fn read_tables(
        &mut self,
        names: Vec<TableName>,
        filter: &TableFilter,
        catalog: &mut Catalog,
    ) -> Result<(), Fault> {
        let (captured, others): (Vec<_>, Vec<_>) =
            names.into_iter().partition(|name| self.is_captured(filter, name));
        for (name, table) in captured.iter().zip(self.definitions(&captured, Locks::Awaited).await?)
        {
            table.into_iter().for_each(|table| catalog.set(name.clone(), table.into()));
        }
        for (name, table) in others.iter().zip(self.definitions(&others, Locks::Avoided).await?) {
            catalog.set(name.clone(), table.unwrap_or_else(|| Err(UNOPENED.to_owned())).into());
        }
        Ok(())
    }

    async fn list_databases(&mut self, from: &str) -> Result<Vec<(String, String)>, Fault> {
        let query =
            format!("SELECT SCHEMA_NAME, DEFAULT_CHARACTER_SET_NAME FROM {from} ORDER BY 1");
        self.connection().await?.rows(&query).await
    }

    async fn tables_of_captured(&mut self, database: &str) -> Result<Vec<TableName>, Fault> {
        let listed =
            self.list_tables(&[(database.to_owned(), String::new())], Locks::Awaited).await?;
        Ok(listed.into_iter().flatten().flatten().collect())
    }

    /// Takes what [`Self::list_databases`] gives. `None` is for one that cannot be listed.
    async fn list_tables(
        &mut self,
        databases: &[(String, String)],
        locks: Locks,
    ) -> Result<Vec<Option<Vec<TableName>>>, Fault> {
        let query =
            |(name, _): &(String, _)| format!("SHOW FULL TABLES FROM {}", quote_identifier(name));
        let answers =
            self.look_at_each(&Vec::from_iter(databases.iter().map(query)), locks).await?;
        let tables = |database: &str, rows: Vec<Row>| {
            let rows =
                rows.into_iter().flat_map(mysql_async::from_row_opt::<(String, Option<String>)>);
            let rows =
                rows.filter(|(_, kind)| !kind.as_ref().is_some_and(|it| it.contains("VIEW")));
            rows.map(|(table, _)| TableName::new(database, table)).collect()
        };
        let listed = databases.iter().zip(answers);
        Ok(listed.map(|((name, _), rows)| Some(tables(name, rows.ok()?))).collect())
    }

    fn is_captured(&self, filter: &TableFilter, name: &TableName) -> bool {
        filter.matches(name, self.server.dialect().ignores_case())
    }

    fn may_capture(&self, filter: &TableFilter, database: &str) -> bool {
        filter.may_match_database(database, self.server.dialect().ignores_case())
    }
}
