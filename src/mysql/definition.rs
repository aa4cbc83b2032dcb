//! Reads live definitions of tables, and says whether they held at an earlier place in the log.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use mysql_async::Row;

use super::connection::{DEADLOCK, DEADLOCK_RETRIES, LOCK_WAIT_TIMEOUT, Locks, Rejected};
use super::errors::{GONE, NOT_READABLE};
use super::{Inspector, defaults, labels};
use crate::model::{Fault, Place, Symptom, Table, TableName, quote_identifier};
use crate::schema::{self, Catalog, Entry, Session, without_credentials};

pub(super) const UNOPENED: &str = "the server could not open it when the catalog was read";

/// In one round trip.
const TABLES_AT_ONCE: usize = 1000;
/// The same while the stream waits.
const TABLES_IN_A_PART: usize = 32;

/// `None` is for a name without a table, and the error says why a table is not known.
type Definition = Option<Result<Table, String>>;

impl Inspector {
    /// The live definition. `searches_rows` allows a scan for labels that nothing else has shown.
    pub(crate) async fn read_table(
        &mut self,
        name: &TableName,
        searches_rows: bool,
    ) -> Result<Option<Entry>, Fault> {
        let read = self.definitions(std::slice::from_ref(name), Locks::Awaited).await?;
        let Some(mut table) = read.into_iter().flatten().next() else { return Ok(None) };
        if let (Ok(table), true) = (&mut table, searches_rows) {
            self.search_rows_for_labels(table).await?;
        }
        Ok(Some(table.into()))
    }

    /// For a table that the pipeline can do without: nothing about it is a fault or a long wait.
    pub(super) async fn try_table(
        &mut self,
        name: &TableName,
    ) -> Result<Result<Table, String>, Fault> {
        let read = self.definitions(std::slice::from_ref(name), Locks::Avoided).await?;
        Ok(read.into_iter().flatten().next().unwrap_or_else(|| Err(UNOPENED.to_owned())))
    }

    /// The same for the first of these tables, and for as many more as `time` allows. `None` is a
    /// name that certainly has no table.
    pub(crate) async fn try_tables(
        &mut self,
        names: &[TableName],
        time: Duration,
    ) -> Result<Vec<Option<Entry>>, Fault> {
        let (began, mut found) = (Instant::now(), Vec::new());
        while found.len() < names.len() {
            let read =
                self.next_definitions(names, (found.len(), TABLES_IN_A_PART), Locks::Avoided);
            found.extend(read.await?.into_iter().map(|table| table.map(Entry::from)));
            if began.elapsed() >= time {
                break;
            }
        }
        Ok(found)
    }

    /// Where locks are awaited, a table that the account does not see counts as missing.
    pub(super) async fn definitions(
        &mut self,
        names: &[TableName],
        locks: Locks,
    ) -> Result<Vec<Definition>, Fault> {
        let mut definitions = Vec::with_capacity(names.len());
        while definitions.len() < names.len() {
            let read = self.next_definitions(names, (definitions.len(), TABLES_AT_ONCE), locks);
            definitions.extend(read.await?);
        }
        Ok(definitions)
    }

    /// Reads at least one table from number `first` on, and at most so many. It ends with the first
    /// that is locked.
    async fn next_definitions(
        &mut self,
        names: &[TableName],
        (first, mut most): (usize, usize),
        locks: Locks,
    ) -> Result<Vec<Definition>, Fault> {
        let unopened = || Some(Err(UNOPENED.to_owned()));
        if locks == Locks::Avoided && names.len() > 1 && self.expects_locks() {
            if self.seems_locked(&names[first], locks).await? {
                self.note_lock();
                return Ok(vec![unopened()]);
            }
            most = 1;
        }
        let (names, mut definitions) = (&names[first..names.len().min(first + most)], Vec::new());
        for (name, text) in names.iter().zip(self.show_create(names, locks).await?) {
            let mut is_locked = text == Err(LOCK_WAIT_TIMEOUT);
            definitions.push(match text {
                Ok(Some(text)) => {
                    let mut table = self.parse_definition(name, &text);
                    match self.complete_definition(&mut table, locks).await {
                        Err(fault) if fault.is(Symptom::Locked) && locks == Locks::Avoided => {
                            is_locked = true
                        }
                        outcome => outcome?,
                    }
                    Some(table)
                }
                Err(code) if locks == Locks::Avoided && !GONE.contains(&code) => unopened(),
                _ => None,
            });
            if is_locked {
                self.note_lock();
                break;
            }
        }
        Ok(definitions)
    }

    /// Several looks in one round trip, each with its rows or its error's code. Where locks are
    /// awaited, any error but that of a missing or hidden name is a fault.
    pub(super) async fn look_at_each(
        &mut self,
        queries: &[String],
        locks: Locks,
    ) -> Result<Vec<Result<Vec<Row>, u16>>, Fault> {
        let mut outcomes = Vec::with_capacity(queries.len());
        if queries.is_empty() {
            return Ok(outcomes);
        }
        let answers = self.connection().await?.rows_of_each(queries, locks).await?;
        for (query, mut answer) in queries.iter().zip(answers) {
            let mut retries = 0..DEADLOCK_RETRIES;
            while answer.as_ref().is_err_and(|it| it.code == DEADLOCK) && retries.next().is_some() {
                answer =
                    self.connection().await?.rows_of_each(&[query], locks).await?.swap_remove(0);
            }
            let is_tolerated = |code| match locks {
                Locks::Awaited => NOT_READABLE.contains(&code),
                Locks::Avoided => code != DEADLOCK,
            };
            outcomes.push(match answer {
                Err(Rejected { code, fault }) if !is_tolerated(code) => return Err(fault),
                answer => answer.map_err(|rejected| rejected.code),
            });
        }
        Ok(outcomes)
    }

    fn parse_definition(&self, name: &TableName, text: &str) -> Result<Table, String> {
        let session = Session {
            default_database: name.database.clone(),
            ..Session::plain(self.server.version)
        };
        schema::table_from_show_create(name.clone(), text, &session)
    }

    /// Learns the defaults and labels that the server does not print exactly.
    async fn complete_definition(
        &mut self,
        table: &mut Result<Table, String>,
        locks: Locks,
    ) -> Result<(), Fault> {
        // To open a table, some other engines wait for another server.
        let is_local = |table: &Table| matches!(&*table.engine, "innodb" | "myisam" | "aria");
        if let Ok(table) = table
            && (locks == Locks::Awaited || is_local(table))
        {
            let (version, connection) = (self.server.version, self.connection().await?);
            defaults::learn(connection, table, locks).await?;
            labels::learn(connection, version, table, locks).await?;
        }
        Ok(())
    }

    /// The last resort, for a label that a record needs. Says whether no row holds one that is
    /// still unproven.
    pub(crate) async fn search_rows_for_labels(
        &mut self,
        table: &mut Table,
    ) -> Result<bool, Fault> {
        labels::search_rows(self.connection().await?, table).await
    }

    /// The live definition, if it was in force for the transaction at `place`. Else why not.
    pub(crate) async fn adopt(
        &mut self,
        name: &TableName,
        place: &Place,
    ) -> Result<Result<Table, Fault>, Fault> {
        let live = self.read_table(name, false).await?;
        let exclude = "put it into [capture] exclude_tables until the pipeline has caught up. With \
                       binlog_row_metadata=FULL, rows carry their own definition";
        if self.changes_after(name, place).await? {
            let fault = Fault::refused("DDL later in the log has changed it since", exclude);
            return Ok(Err(fault.with(Symptom::Redefined)));
        } else if live.is_none() && self.exists(name).await? == Some(false) {
            let fault = Fault::refused("the server has no such table any more", exclude);
            return Ok(Err(fault.with(Symptom::Redefined)));
        }
        let account = &self.server.endpoint.account;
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

    /// `table` with the server's character sets, labels and defaults, if those differ and held after the
    /// transaction at `place`.
    pub(crate) async fn corrected_after(
        &mut self,
        table: &Table,
        place: &Place,
    ) -> Result<Option<Table>, Fault> {
        Ok(match self.corrected(table).await? {
            Some(corrected) if !self.changes_after(&table.name, place).await? => Some(corrected),
            _ => None,
        })
    }

    /// The same for each table of a catalog that holds before `place`. `false` if later DDL has
    /// kept one from it.
    pub(crate) async fn correct_catalog(
        &mut self,
        catalog: &mut Catalog,
        place: &Place,
    ) -> Result<bool, Fault> {
        let known = catalog.known_tables().map(|(name, table)| (name.clone(), table.clone()));
        let mut is_whole = true;
        for (folded, table) in Vec::from_iter(known) {
            let Some(corrected) = self.corrected(&table).await? else { continue };
            match self.ddl_from(place).await?.changes_table(&folded, place) {
                true => is_whole = false,
                false => catalog.set(folded, Entry::Known(Arc::new(corrected))),
            }
        }
        Ok(is_whole)
    }

    async fn corrected(&mut self, table: &Table) -> Result<Option<Table>, Fault> {
        let Ok(live) = self.try_table(&table.name).await? else { return Ok(None) };
        Ok(Some(table.corrected_by(&live)).filter(|corrected| corrected != table))
    }

    /// Those of the tables that were certainly not there after the transaction at `place`, and
    /// those that may not have been.
    pub(crate) async fn missing_after(
        &mut self,
        names: Vec<TableName>,
        place: &Place,
    ) -> Result<(Vec<TableName>, Vec<TableName>), Fault> {
        let (mut gone, mut doubtful) = (Vec::new(), Vec::new());
        for name in names {
            match (self.exists(&name).await?, self.changes_after(&name, place).await?) {
                (Some(true), false) => {}
                (Some(false), false) => gone.push(name),
                _ => doubtful.push(name),
            }
        }
        Ok((gone, doubtful))
    }

    /// `None` if it is broken, locked, or hidden from this account.
    pub(crate) async fn exists(&mut self, name: &TableName) -> Result<Option<bool>, Fault> {
        let shown = self.connection().await?.try_look(&show_create(name), Locks::Avoided).await?;
        Ok(shown.map_or_else(|code| GONE.contains(&code).then_some(false), |_| Some(true)))
    }

    /// The transaction's own DDL comes before its rows, so it does not count.
    pub(crate) async fn changes_after(
        &mut self,
        name: &TableName,
        place: &Place,
    ) -> Result<bool, Fault> {
        let folded = self.server.dialect().fold(name.clone());
        let after = Place { file: place.file.clone(), offset: place.offset + 1 };
        Ok(self.ddl_from(place).await?.changes_table(&folded, &after))
    }

    /// Those of the tables that DDL has touched from `place` on.
    pub(crate) async fn changed_from(
        &mut self,
        mut names: BTreeSet<TableName>,
        place: &Place,
    ) -> Result<BTreeSet<TableName>, Fault> {
        let (dialect, later) = (self.server.dialect(), self.ddl_from(place).await?);
        names.retain(|name| later.changes_table(&dialect.fold(name.clone()), place));
        Ok(names)
    }

    /// `None` for what is no table.
    async fn show_create(
        &mut self,
        names: &[TableName],
        locks: Locks,
    ) -> Result<Vec<Result<Option<String>, u16>>, Fault> {
        let queries = Vec::from_iter(names.iter().map(show_create));
        let answers = self.look_at_each(&queries, locks).await?;
        Ok(answers.into_iter().map(|rows| rows.map(definition_in)).collect())
    }

    /// Each table's `CREATE TABLE`, unless the table has changed since `place`.
    pub(crate) async fn create_tables_at(
        &mut self,
        names: &[TableName],
        place: &Place,
    ) -> Result<Vec<Option<String>>, Fault> {
        let (session, dialect) = (Session::plain(self.server.version), self.server.dialect());
        let mut texts = Vec::new();
        for names in names.chunks(TABLES_AT_ONCE) {
            let shown = self.show_create(names, Locks::Awaited).await?.into_iter();
            texts.extend(shown.map(|sql| Some(without_credentials(&sql.ok()??, &session))));
        }
        let later = self.ddl_from(place).await?;
        let holds = |name: &TableName| !later.changes_table(&dialect.fold(name.clone()), place);
        Ok(texts.into_iter().zip(names).map(|(text, name)| text.filter(|_| holds(name))).collect())
    }

    pub(crate) async fn set_server_charset(&mut self) -> Result<String, Fault> {
        let query = "SELECT @@global.character_set_server, @@global.collation_server";
        let (charset, collation): (String, String) =
            self.connection().await?.rows(query).await?.pop().unwrap_or_default();
        Ok(format!("SET character_set_server={charset}, collation_server={collation}"))
    }

    /// With the live collation, if the database still has `charset`.
    pub(crate) async fn create_database(
        &mut self,
        name: &str,
        charset: &str,
    ) -> Result<String, Fault> {
        let query = "SELECT SCHEMA_NAME, DEFAULT_CHARACTER_SET_NAME, DEFAULT_COLLATION_NAME \
                     FROM information_schema.SCHEMATA";
        let all: Vec<(String, String, String)> = self.connection().await?.rows(query).await?;
        let live = all.iter().find(|live| live.0 == name && charset.starts_with(&live.1));
        let collation = live.map(|live| format!(" COLLATE {}", live.2)).unwrap_or_default();
        Ok(format!("CREATE DATABASE {} CHARSET {charset}{collation}", quote_identifier(name)))
    }
}

fn show_create(name: &TableName) -> String {
    format!("SHOW CREATE TABLE {}", name.quoted())
}

/// Takes the answer to `SHOW CREATE TABLE`, in which a view's row has more columns.
fn definition_in(rows: Vec<Row>) -> Option<String> {
    let text: Vec<u8> = rows.iter().find(|row| row.len() == 2)?.get_opt(1)?.ok()?;
    Some(String::from_utf8_lossy(&text).into_owned())
}
