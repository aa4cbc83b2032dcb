//! The tables as the stream knows them at its place in the log, and what was planned from them.
//!
//! A plan never changes, and may be used on any thread.

mod captures;
mod table_maps;

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeSet, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;

use super::action::{ServerInfo, SourceQuestion, TablesByTopic};
use super::capture::Capture;
use super::cascades::Cascade;
use super::context::Context;
use super::reaches::Reaches;
use super::stand_ins::StandIns;
use super::topic_names::TopicNames;
use crate::binlog::{Interest, RowDecoder};
use crate::config::Pipeline;
use crate::format::{self, Outline};
use crate::hiding::{Hiding, Stored};
use crate::model::{Arrival, Charsets, ColumnHistory, Fault, Place, Table, TableName, Warning};
use crate::schema::{Catalog, Entry};
use crate::state::{Definition, Subject, definitions_of};

/// How to read one table's rows, and what to do with them.
pub(super) struct Plan {
    pub name: TableName,
    pub can_roll_back: bool,
    /// Absent if no definition is known that fits the rows.
    pub decoder: Option<Arc<RowDecoder>>,
    /// Absent for a table that is read only for its `cascades`, or whose rows are passed over.
    pub capture: Option<Arc<Capture>>,
    /// The table is captured, and these rows cannot be read.
    pub is_passed_over: bool,
    pub has_signals: bool,
    pub cascades: Vec<Cascade>,
    /// Folded, if a cascade can start in the table or reach it.
    pub cascading_name: Option<TableName>,
    /// The captured tables that show its changes through a MERGE table, with no rows in the log.
    pub merged: Vec<TableName>,
}

pub(super) struct Plans<'a> {
    pub cx: &'a Context,
    pub server: ServerInfo,
    pub catalog: Catalog,
    pub hiding: Hiding<'a>,
    pub charsets: Charsets,
    pub stand_ins: StandIns,
    pub topic_names: TopicNames,
    pub interest: Rc<Interest>,
    /// Folded. Their own foreign keys are not known, so a cascade may come to them from any table.
    pub unknown_parents: BTreeSet<TableName>,
    pub reaches: Reaches,
    /// The live definitions that snapshots have found at the stream's place, and the catalog lacks.
    pub described: Vec<Arc<Table>>,
    /// Each definition that was adopted and is yet to be judged, after the one that it replaced.
    pub adopted: Vec<(Option<Arc<Table>>, Arc<Table>)>,
    /// The names of the tables that have a hidden column, once a statement's text needs them.
    pub hiding_tables: OnceCell<HashSet<String>>,
    by_map: HashMap<Box<[u8]>, Arc<Plan>>,
    /// By the name that each table's definition has, with that definition.
    outlines: RefCell<HashMap<TableName, (Table, Rc<Outline>)>>,
}

impl<'a> Plans<'a> {
    pub(super) fn new(
        cx: &'a Context,
        server: ServerInfo,
        catalog: Catalog,
        hidden: Stored,
    ) -> Self {
        let (charsets, stand_ins, topic_names, interest, unknown_parents, reaches, by_map) =
            Default::default();
        let hiding = Hiding::new(&cx.config().columns, hidden);
        let (described, adopted) = Default::default();
        Self {
            cx,
            server,
            catalog,
            hiding,
            charsets,
            stand_ins,
            topic_names,
            interest,
            unknown_parents,
            reaches,
            described,
            adopted,
            hiding_tables: OnceCell::new(),
            by_map,
            outlines: RefCell::default(),
        }
    }

    pub(super) fn known(&self, name: &TableName) -> Option<&Arc<Table>> {
        self.catalog.get(name).and_then(Entry::known)
    }

    pub(super) fn is_captured(&self, name: &TableName) -> bool {
        is_captured(self.cx.config(), &self.catalog, name)
    }

    pub(super) fn may_capture_in(&self, database: &str) -> bool {
        let ignores_case = self.catalog.dialect().ignores_case();
        self.cx.config().capture.filter.may_match_database(database, ignores_case)
    }

    pub(super) fn captured_tables(&self) -> Vec<Arc<Table>> {
        let known = self.catalog.tables().filter_map(|(_, entry)| entry.known());
        known.filter(|table| self.is_captured(&table.name)).cloned().collect()
    }

    pub(super) fn topic_of(&self, name: &TableName) -> String {
        format::route(self.cx.config(), self.known(name).map_or(name, |it| &it.name)).topic
    }

    pub(super) fn tables_by_topic(&self) -> TablesByTopic {
        let mut by_topic = TablesByTopic::new();
        for (name, _) in self.catalog.tables().filter(|(name, _)| self.is_captured(name)) {
            by_topic.entry(self.topic_of(name)).or_default().push(name.clone());
        }
        by_topic
    }

    pub(super) fn history(&self, table: &Table) -> ColumnHistory {
        self.hiding.history(&table.name, &self.catalog)
    }

    /// To be called for each statement that the catalog has taken in.
    pub(super) fn follow_hidden_columns(&mut self, arrival: Option<Arrival>) {
        let Self { cx, catalog, hiding, .. } = self;
        let moves = std::mem::take(&mut catalog.moves);
        hiding.follow(moves, arrival, catalog, |name| is_captured(cx.config(), catalog, name));
    }

    /// Takes a definition that no DDL in the log has given. Says whether it is new.
    pub(super) fn adopt(&mut self, table: Arc<Table>) -> bool {
        let old = self.known(&table.name).cloned();
        if old.as_ref() == Some(&table) {
            return false;
        }
        self.catalog.set(table.name.clone(), Entry::Known(Arc::clone(&table)));
        self.hiding.adopt(old.as_deref(), &table, &self.catalog);
        self.adopted.push((old, table));
        self.forget();
        true
    }

    pub(super) fn has_changes(&self) -> bool {
        self.catalog.has_changes() || self.hiding.has_changes()
    }

    /// What has to be stored with the records so far.
    pub(super) fn take_changes(&mut self) -> impl Iterator<Item = (Subject, Definition)> + use<> {
        definitions_of(self.catalog.take_changes()).chain(hidden_definitions(&mut self.hiding))
    }

    /// To be called when the catalog has changed.
    pub(super) fn forget(&mut self) {
        self.by_map.clear();
        self.reaches = Reaches::default();
        self.hiding_tables.take();
        self.interest = Rc::default();
    }

    pub(super) async fn learn_charsets(&mut self, names: Vec<String>) -> Result<(), Fault> {
        if !names.is_empty() {
            self.charsets = self.cx.source(|reply| SourceQuestion::Charsets(names, reply)).await?;
        }
        Ok(())
    }

    /// What was followed, or else the live table if it held at `place`, or else why not.
    pub(super) async fn table_at(
        &self,
        name: &TableName,
        place: &Place,
    ) -> Result<Result<Arc<Table>, Fault>, Fault> {
        if let Some(table) = self.known(name) {
            return Ok(Ok(Arc::clone(table)));
        }
        let asked = |reply| SourceQuestion::TableAt(name.clone(), place.clone(), reply);
        Ok(self.cx.source(asked).await?.map(Arc::new))
    }
}

/// MariaDB logs a sequence's cache as rows of a table, which they are not.
fn is_captured(config: &Pipeline, catalog: &Catalog, name: &TableName) -> bool {
    let exists = |name: &TableName| catalog.get(name).is_some();
    config.capture.filter.captures(name, catalog.dialect().ignores_case(), exists)
        && !catalog.get(name).and_then(Entry::known).is_some_and(|table| table.sequence)
}

pub(super) fn hidden_definitions(
    hiding: &mut Hiding<'_>,
) -> impl Iterator<Item = (Subject, Definition)> + use<> {
    hiding.take_changes().into_iter().map(|(name, history)| {
        (Subject::Hidden(name), history.map_or(Definition::Dropped, Definition::Hidden))
    })
}

/// Takes how many were replaced, by column.
pub(super) fn warn_of_zero_dates(cx: &Context, name: &TableName, counts: Vec<(String, u64)>) {
    for (column, count) in counts {
        let explain = || {
            Fault::refused(
                format!(
                    "{name}: column {column} holds zero dates, which become null, or the epoch if it is NOT NULL"
                ),
                "consumers find MySQL's text in the header InvalidDates. To be rid of such dates, store NULL or real ones there",
            )
        };
        cx.warn_often(Warning::ZeroDate, &format!("{name}.{column}"), count, explain);
    }
}
