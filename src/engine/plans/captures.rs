//! Plans how a table's rows become records: their encoder, what the steps make of them, and their
//! topic.

use std::rc::Rc;

use super::Plans;
use crate::engine::action::Note;
use crate::engine::capture::Capture;
use crate::engine::faults::{refuse_system_versioning, unplannable};
use crate::engine::topics::{OpenTopics, schema_ids, stays_compacted};
use crate::engine::{cascades, transforms};
use crate::format::{self, EncodeError, Outline, Schema, TableEncoder, Target};
use crate::model::{Fault, Table, TableName, TopicId, TopicKind, Warning};

impl Plans<'_> {
    /// Refuses tables that would share a topic, and warns of what cannot be captured in full.
    pub(in crate::engine) fn review(&mut self) -> Result<(), Fault> {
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

    pub(in crate::engine) async fn capture(
        &mut self,
        table: &Table,
        topics: &mut OpenTopics<'_>,
    ) -> Result<Capture, Fault> {
        self.capture_for(table, None, topics).await
    }

    /// With `only`, for a repair of that topic alone.
    pub(in crate::engine) async fn capture_for(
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
        let (own_kind, has_key) = self.keys_of(table)?;
        let kind = self.topic_names.kind_of(&topic, &table.name, own_kind);
        let opened = topics.open_and_watch(&topic, kind).await?;
        // A key that is not unique is taken by a compacted topic, but would lose rows there.
        if own_kind == TopicKind::Keyless && !topics.admit_null_keys(&topic).await? && !has_key {
            return Err(stays_compacted(&topic));
        }
        let schemas = encoder.registry_schemas().map_err(unplannable)?;
        let target =
            Target { topic: opened.id, schema_ids: schema_ids(self.cx, &topic, schemas).await? };
        Ok(Capture { table: table.name.clone(), encoder, target, topic, limit: opened.limit })
    }

    /// Refuses and warns as the table's first row would, but makes no topic. Gives its name.
    pub(in crate::engine) async fn try_capture(&mut self, table: &Table) -> Result<String, Fault> {
        refuse_system_versioning(table)?;
        self.learn_charsets(self.charsets.missing(table)).await?;
        self.hiding.admit_live(table, &self.catalog)?;
        let topic = self.claim_topic(table)?;
        self.encoder(table)?.registry_schemas().map_err(unplannable)?;
        Ok(topic)
    }

    pub(in crate::engine) fn encoder(&self, table: &Table) -> Result<TableEncoder, Fault> {
        TableEncoder::plan(table, &self.history(table), self.cx.config(), &self.charsets)
            .map_err(unplannable)
    }

    /// The fields of a row's image.
    pub(in crate::engine) fn row_schema(&self, table: &Table) -> Result<Schema, Fault> {
        format::row_schema(table, &self.history(table), self.cx.config(), &self.charsets)
            .map_err(unplannable)
    }

    /// What its records ask of their topic, and whether they have a key.
    pub(in crate::engine) fn keys_of(&self, table: &Table) -> Result<(TopicKind, bool), Fault> {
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

    /// What the steps make of a table, even if that is nothing. `None` without any steps.
    pub(in crate::engine) fn any_outline(
        &self,
        table: &Table,
    ) -> Result<Option<Rc<Outline>>, EncodeError> {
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
    pub(in crate::engine) fn outline_of(&self, name: &TableName) -> Option<Rc<Outline>> {
        self.any_outline(self.known(name)?).ok().flatten().filter(|outline| outline.is_transformed)
    }

    pub(in crate::engine) fn is_outbox(&self, name: &TableName) -> bool {
        self.outline_of(name).is_some_and(|outline| outline.outbox.is_some())
    }

    pub(in crate::engine) fn warn_of_idle_steps(&self) {
        if !self.cx.config().transforms.is_empty() {
            let outlines =
                self.captured_tables().into_iter().map(|it| self.any_outline(&it).ok()?);
            transforms::warn_of_idle_steps(self.cx, outlines);
        }
    }
}
