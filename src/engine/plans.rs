//! Finds the definition behind a table map, and keeps what was planned from it.
//!
//! A map's bytes and the catalog decide a plan, so plans are kept by those bytes until DDL comes.
//! A plan never changes, and may be used on any thread.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeSet, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;

use super::action::{Note, ServerInfo, SourceQuestion, TablesByTopic};
use super::capture::Capture;
use super::cascades::{self, Cascade};
use super::context::Context;
use super::faults::{EXCLUDE, refuse_system_versioning, unplannable};
use super::reaches::Reaches;
use super::stand_ins::StandIns;
use super::topic_names::TopicNames;
use super::topics::{OpenTopics, schema_ids, stays_compacted};
use super::transforms;
use crate::binlog::{self, DecodeError, Interest, Mismatch, RowDecoder, TableMap};
use crate::config::Pipeline;
use crate::format::Schema;
use crate::format::{self, EncodeError, Outline, TableEncoder, Target};
use crate::hiding::{Hiding, Stored};
use crate::model::{
    Arrival, Charsets, ColumnHistory, Fault, Place, Symptom, Table, TableName, TopicId, TopicKind,
    Warning, fix,
};
use crate::schema::{Catalog, Entry};
use crate::state::{Definition, Subject, definitions_of};

/// A table map begins with the table's id and flags, which say nothing about its rows.
const MAP_PREAMBLE: usize = 8;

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

    /// Refuses tables that would share a topic, and warns of what cannot be captured in full.
    pub(super) fn review(&mut self) -> Result<(), Fault> {
        for table in self.captured_tables() {
            self.any_outline(&table)
                .map_err(|error| unplannable(error).within(format!("table {}", table.name)))?;
            self.claim_topic(&table)?;
        }
        self.warn_of_idle_steps();
        let ignores_case = self.catalog.dialect().ignores_case();
        let names = self.catalog.tables().map(|(name, _)| name).filter(|it| self.is_captured(it));
        let names = Vec::from_iter(names);
        if let Some(fault) = self.cx.config().repair.idle_patterns(names.clone(), ignores_case) {
            self.cx.warn_once(Warning::NoTables, "keep_rows", fault);
        }
        let [idle, _] = self.cx.config().capture.filter.idle_patterns(names, ignores_case);
        if !idle.is_empty() {
            let what = format!("no table matches {idle:?} of [capture] tables yet");
            let fix = "check the spelling, and that the account has SELECT on those tables";
            self.cx.warn_once(Warning::NoTables, "", Fault::refused(what, fix));
        }
        Ok(())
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

    /// What the steps make of a table, even if that is nothing. `None` without any steps.
    pub(super) fn any_outline(&self, table: &Table) -> Result<Option<Rc<Outline>>, EncodeError> {
        if self.cx.config().transforms.is_empty() {
            return Ok(None);
        } else if let Some((_, outline)) =
            self.outlines.borrow().get(&table.name).filter(|it| it.0 == *table)
        {
            return Ok(Some(Rc::clone(outline)));
        }
        let outline = format::outline(table, &self.history(table), self.cx.config())?.map(Rc::new);
        let kept = outline.clone().map(|outline| (table.name.clone(), (table.clone(), outline)));
        self.outlines.borrow_mut().extend(kept);
        Ok(outline)
    }

    /// Of a known table whose records the steps change.
    pub(super) fn outline_of(&self, name: &TableName) -> Option<Rc<Outline>> {
        self.any_outline(self.known(name)?).ok().flatten().filter(|outline| outline.is_transformed)
    }

    pub(super) fn warn_of_idle_steps(&self) {
        if !self.cx.config().transforms.is_empty() {
            let outlines =
                self.captured_tables().into_iter().map(|it| self.any_outline(&it).ok()?);
            transforms::warn_of_idle_steps(self.cx, outlines);
        }
    }

    pub(super) fn is_outbox(&self, name: &TableName) -> bool {
        self.outline_of(name).is_some_and(|outline| outline.outbox.is_some())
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

    /// The fields of a row's image.
    pub(super) fn row_schema(&self, table: &Table) -> Result<Schema, Fault> {
        format::row_schema(table, &self.history(table), self.cx.config(), &self.charsets)
            .map_err(unplannable)
    }

    /// Decides whether the log's reader is to hold the rows of a table that it has met.
    pub(super) fn add_interest(&mut self, spelling: Box<[u8]>, name: &TableName) {
        let is_of_interest = self.is_captured(name)
            || !self.cascades_from(name).is_empty()
            || !self.unknown_parents.is_empty()
            || !self.merged_with(name).is_empty();
        Rc::make_mut(&mut self.interest).tables.insert(spelling, is_of_interest);
    }

    /// To be called when the catalog has changed.
    pub(super) fn forget(&mut self) {
        self.by_map.clear();
        self.reaches = Reaches::default();
        self.hiding_tables.take();
        self.interest = Rc::default();
    }

    #[inline]
    pub(super) fn planned(&self, map: &[u8]) -> Option<Arc<Plan>> {
        self.by_map.get(map.get(MAP_PREAMBLE..)?).cloned()
    }

    /// Plans for the rows that follow a table map in the transaction at `place`.
    pub(super) async fn plan(
        &mut self,
        body: &[u8],
        place: &Place,
        topics: &mut OpenTopics<'_>,
    ) -> Result<Arc<Plan>, Fault> {
        let unreadable = |error: DecodeError| Fault::refused(error.to_string(), EXCLUDE);
        let (_, database, table) = binlog::table_map_name(body).map_err(unreadable)?;
        let name = TableName::from_bytes(database, table);
        let map = TableMap::parse(body, self.server.dialect.version.flavor);
        let (table, decoder, capture) = if self.is_captured(&name) {
            let planned =
                async { self.plan_capture(&name, &map.map_err(unreadable)?, place, topics).await };
            let (table, decoder, capture) =
                planned.await.map_err(|fault| fault.within(format!("table {name}")))?;
            (Some(table), Some(decoder), Some(capture))
        } else {
            let table = self.known(&name).cloned();
            let known = table.as_ref().zip(map.ok());
            let decoder = known.and_then(|(table, map)| self.decoder(table, &map).ok());
            (table, decoder, None)
        };
        Ok(self.keep_plan(body, name, table, decoder, capture))
    }

    /// Plans not to read the rows of a captured table that follow this table map.
    pub(super) fn pass_over(&mut self, body: &[u8], name: TableName) -> Arc<Plan> {
        let table = self.known(&name).cloned();
        self.keep_plan(body, name, table, None, None)
    }

    fn keep_plan(
        &mut self,
        body: &[u8],
        name: TableName,
        table: Option<Arc<Table>>,
        decoder: Option<RowDecoder>,
        capture: Option<Capture>,
    ) -> Arc<Plan> {
        let is_passed_over = capture.is_none() && self.is_captured(&name);
        let keys = table.iter().flat_map(|table| &table.foreign_keys);
        let is_child = keys.into_iter().any(|key| key.follows_delete || key.follows_update);
        let can_roll_back = table.is_none_or(|table| table.can_roll_back());
        let cascades = self.cascades_from(&name);
        let cascading_name =
            (is_child || !cascades.is_empty()).then(|| self.catalog.dialect().fold(name.clone()));
        let merged = self.merged_with(&name);
        let has_signals = self
            .cx
            .config()
            .capture
            .filter
            .is_signal_table(&name, self.catalog.dialect().ignores_case());
        let plan = Arc::new(Plan {
            has_signals,
            name,
            can_roll_back,
            decoder: decoder.map(Arc::new),
            capture: capture.map(Arc::new),
            is_passed_over,
            cascades,
            cascading_name,
            merged,
        });
        self.by_map.insert(body.get(MAP_PREAMBLE..).unwrap_or_default().into(), Arc::clone(&plan));
        plan
    }

    pub(super) async fn capture(
        &mut self,
        table: &Table,
        topics: &mut OpenTopics<'_>,
    ) -> Result<Capture, Fault> {
        self.capture_for(table, None, topics).await
    }

    /// With `only`, for a repair of that topic alone.
    pub(super) async fn capture_for(
        &mut self,
        table: &Table,
        only: Option<&str>,
        topics: &mut OpenTopics<'_>,
    ) -> Result<Capture, Fault> {
        self.learn_charsets(self.charsets.missing(table)).await?;
        self.hiding.admit(table, &self.catalog)?;
        format::check_key(table, self.cx.config(), &self.history(table)).map_err(unplannable)?;
        let own = self.claim_topic(table)?;
        let (config, topic) = (self.cx.config(), only.map_or(own, String::from));
        let encoder =
            TableEncoder::plan_for(table, &self.history(table), config, &self.charsets, only)
                .map_err(unplannable)?;
        if !encoder.uses_target() {
            let target = Target { topic: TopicId(u32::MAX), schema_ids: [0; 2] };
            return Ok(Capture {
                table: table.name.clone(),
                encoder,
                target,
                topic,
                limit: usize::MAX,
            });
        }
        self.cx.note(Note::TopicOf(table.name.clone(), topic.clone()));
        let kind = self.topic_names.kind_of(&topic);
        let opened = topics.open_and_watch(&topic, kind).await?;
        // A key that is not unique is taken by a compacted topic, but would lose rows there.
        let (own_kind, has_key) = self.keys_of(table)?;
        if own_kind == TopicKind::Keyless && !topics.admit_null_keys(&topic).await? && !has_key {
            return Err(stays_compacted(&topic));
        }
        let schemas = encoder.registry_schemas().map_err(unplannable)?;
        let target =
            Target { topic: opened.id, schema_ids: schema_ids(self.cx, &topic, schemas).await? };
        Ok(Capture { table: table.name.clone(), encoder, target, topic, limit: opened.limit })
    }

    /// Refuses and warns as the table's first row would, but makes no topic. Gives its name.
    pub(super) async fn try_capture(&mut self, table: &Table) -> Result<String, Fault> {
        refuse_system_versioning(table)?;
        self.learn_charsets(self.charsets.missing(table)).await?;
        self.hiding.admit_live(table, &self.catalog)?;
        let topic = self.claim_topic(table)?;
        self.encoder(table)?.registry_schemas().map_err(unplannable)?;
        Ok(topic)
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

    async fn plan_capture(
        &mut self,
        name: &TableName,
        map: &TableMap,
        place: &Place,
        topics: &mut OpenTopics<'_>,
    ) -> Result<(Arc<Table>, RowDecoder, Capture), Fault> {
        self.catalog.doubt_existence(name, false);
        let table = self.definition(name, map, place).await?;
        let table = self.stand_ins.of(table);
        refuse_system_versioning(&table)?;
        let decoder = self.decoder(&table, map).map_err(|mismatch| match mismatch {
            Mismatch::ColumnCount { .. } | Mismatch::Column { .. } => {
                let argument = name.argument();
                let fix = fix!(
                    "if the live definition is the one for these rows, run `binwake state forget-table "
                    FILE " {argument}` and start again"
                );
                let what = format!("{mismatch}: DDL was probably run without being logged");
                Fault::refused(what, fix).with(Symptom::Redefined)
            }
            other => Fault::refused(other.to_string(), EXCLUDE),
        })?;
        let capture = self.capture(&table, topics).await?;
        Ok((table, decoder, capture))
    }

    /// What the log says in full wins over [`Self::table_at`].
    async fn definition(
        &mut self,
        name: &TableName,
        map: &TableMap,
        place: &Place,
    ) -> Result<Arc<Table>, Fault> {
        let mut known = self.table_at(name, place).await?;
        if map.has_names() {
            self.learn_charsets(map.charsets(&|id| self.charset_of(id), &self.charsets)).await?;
            let logged =
                map.definition(known.as_deref().ok(), &|id| self.charset_of(id), &self.charsets);
            known = logged.map_or(known, |table| Ok(Arc::new(table)));
        }
        let table = known.map_err(|why_not| {
            let reason = match self.catalog.get(name) {
                Some(Entry::Unknown { reason }) => reason,
                _ => "it is not in the stored catalog",
            };
            why_not.within(format!(
                "its definition at this point of the log is not known ({reason}), and the live one cannot stand in"
            ))
        })?;
        self.adopt(Arc::clone(&table));
        Ok(table)
    }

    fn charset_of(&self, collation: u32) -> Option<String> {
        self.server.collations.get(&collation).cloned()
    }

    pub(super) fn encoder(&self, table: &Table) -> Result<TableEncoder, Fault> {
        TableEncoder::plan(table, &self.history(table), self.cx.config(), &self.charsets)
            .map_err(unplannable)
    }

    fn decoder(&self, table: &Table, map: &TableMap) -> Result<RowDecoder, Mismatch> {
        RowDecoder::plan(table, map, &|id| self.charset_of(id))
            .map(|decoder| decoder.with_json_points(self.server.json_has_points))
    }

    fn merged_with(&self, name: &TableName) -> Vec<TableName> {
        let mut others = self.catalog.sharing_rows_with(name);
        others.retain(|other| self.is_captured(other));
        others
    }

    fn cascades_from(&self, parent: &TableName) -> Vec<Cascade> {
        cascades::from_parent(&self.catalog, parent, |name| self.is_captured(name))
    }

    /// What its records ask of their topic, and whether they have a key.
    pub(super) fn keys_of(&self, table: &Table) -> Result<(TopicKind, bool), Fault> {
        let key = format::key_columns(table, &self.cx.config().records);
        Ok(match self.any_outline(table).map_err(unplannable)?.filter(|it| it.is_transformed) {
            Some(outline) => (outline.kind, outline.has_key || outline.outbox.is_some()),
            None if table.is_unique_by(&key) => (TopicKind::Keyed, true),
            None => (TopicKind::Keyless, !key.is_empty()),
        })
    }

    /// Gives the table's topic, and warns of what that topic cannot have.
    fn claim_topic(&mut self, table: &Table) -> Result<String, Fault> {
        let (cx, name) = (self.cx, &table.name);
        let topic = self.topic_names.claim(cx.config(), &self.catalog, name)?;
        let (kind, has_key) = self.keys_of(table)?;
        self.topic_names.note_kind(&topic, name, kind);
        for (column, former) in self.hiding.inherited(&self.catalog.dialect().fold(name.clone())) {
            let pattern = name.column_pattern(column);
            let fault = Fault::refused(
                format!(
                    "{name}: column {column} is hidden, because it was {former} or is a copy of it"
                ),
                format!(
                    "only the stored state knows that, so add {pattern:?} to the same rule under [columns]. If it holds nothing hidden, add it to [columns] publish"
                ),
            );
            cx.warn_once(Warning::Columns, pattern, fault);
        }
        if !has_key && format::key_columns(table, &cx.config().records).is_empty() {
            let fault = Fault::refused(
                format!(
                    "{name} has no primary key and no unique key of NOT NULL columns, so its records have a null key"
                ),
                format!(
                    "without a key it uses a single partition and cannot be compacted. To give it one, run ALTER TABLE {} ADD COLUMN row_id BIGINT UNSIGNED AUTO_INCREMENT PRIMARY KEY",
                    name.quoted()
                ),
            );
            cx.warn_once(Warning::Keyless, name, fault);
        }
        if !self.server.logs_cascades && cx.settings.stops_for_unknown_rows() {
            cascades::warn_of_keys(cx, table);
        }
        Ok(topic)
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
