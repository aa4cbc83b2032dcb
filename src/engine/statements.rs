//! Follows logged statements: the catalog takes DDL in, and a table whose rows change without row
//! events is marked stale. Where repairs are off, that is a stop or a warning.
//!
//! A statement's text may hold credentials or row values, so no message quotes it.
//! Only the DDL of tables and databases is published, in the schema-change topic.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::action::SourceQuestion;
use super::batcher::Batcher;
use super::capture::Capture;
use super::ddl_marks::{Before, DdlMarks};
use super::faults::EXCLUDE;
use super::notices::Notices;
use super::plans::Plans;
use super::publishing::Publishing;
use super::reaches::Reaches;
use super::snapshot::Snapshots;
use super::writes::{self, Write};
use super::{ddl_warnings, labels, other_databases, schema_changes};
use crate::binlog::HeldEvent;
use crate::format::{self, Provenance, SourceBlock};
use crate::model::{
    Change, DdlTarget, Fault, Operation, Place, RepairCause, SchemaChange, TableName, Unlogged,
};
use crate::schema::{self, Ddl, Effect, Logged, RowChange, Statement};

pub(super) struct Statements<'s, 'a> {
    pub plans: &'s mut Plans<'a>,
    pub batcher: &'s mut Batcher<'a>,
    pub snapshots: &'s mut Snapshots<'a>,
    pub notices: &'s mut Notices<'a>,
}

impl Statements<'_, '_> {
    pub(super) async fn follow(
        &mut self,
        current: &mut Publishing<'_>,
        event: &HeldEvent<'_>,
        is_undone: bool,
    ) -> Result<(), Fault> {
        let (cx, mut packed) = (self.plans.cx, Vec::new());
        event.write(&mut packed);
        let asked = |reply| SourceQuestion::Statement(Arc::clone(current.held), packed, reply);
        let logged = cx.source(asked).await?;
        let connection = format!("{}/{}", current.held.server_id, logged.thread);
        let by_connection = &mut self.batcher.checkpoint.temporary;
        let mut temporary = by_connection.get(&connection).cloned().unwrap_or_default();
        match &logged.statement {
            Statement::Ddl(ddl) => {
                let real =
                    ddl.clone().without_temporary(&mut temporary, self.plans.catalog.dialect());
                match temporary.is_empty() {
                    true => by_connection.remove(&connection),
                    false => by_connection.insert(connection, temporary.clone()),
                };
                // MySQL lets no function write while its statement creates a table.
                if ddl.may_have_query()
                    && logged.session.version.is_mariadb()
                    && !cx.settings.stops_for_unknown_rows()
                {
                    let write = self.write(Vec::new(), &logged, &temporary, is_undone);
                    write.mark(&current.commit.start, self.snapshots, self.plans).await?;
                }
                let Some(ddl) = real else { return Ok(()) };
                let (effects, changes) = self.follow_ddl(ddl, &logged, current, event).await?;
                self.report(current, event, &changes, effects).await
            }
            Statement::Write { tables, whole_table_delete } => {
                let targets = self.without(&temporary, tables.clone());
                if let [name] = &targets[..]
                    && *whole_table_delete
                    && self.is_restarted(name, &logged)
                {
                    let effects = vec![Effect::Truncated(name.clone())];
                    return self.report(current, event, &[], effects).await;
                }
                if !cx.settings.stops_for_unknown_rows() {
                    let mut write = self.write(targets, &logged, &temporary, is_undone);
                    write.sources.take_if(|_| tables.is_empty());
                    write.mark(&current.commit.start, self.snapshots, self.plans).await
                } else if tables.is_empty() {
                    writes::refuse_or_warn_of_function(&logged.text, current, self.plans)
                } else {
                    let stays = |name: &&TableName| {
                        !is_undone || self.plans.known(name).is_none_or(|it| !it.can_roll_back())
                    };
                    let mut written = targets.iter().filter(stays);
                    written.try_for_each(|name| writes::refuse_or_warn(name, current, self.plans))
                }
            }
            Statement::Other | Statement::DropTrigger => {
                self.plans.reaches = Reaches::default();
                self.snapshots.discovery.expect_grants();
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// Whether a DELETE of all rows is the server's way to tell that its restart has emptied the
    /// table. A client's would list its databases, and may set triggers off.
    fn is_restarted(&self, name: &TableName, logged: &Logged) -> bool {
        self.plans.known(name).is_some_and(|table| table.engine == "memory")
            && (logged.databases.is_none() || self.plans.cx.settings.stops_for_unknown_rows())
    }

    fn write(
        &self,
        targets: Vec<TableName>,
        Logged { text, session, databases, .. }: &Logged,
        temporary: &BTreeSet<TableName>,
        is_undone: bool,
    ) -> Write {
        let sources = schema::sources(text, session).map(|names| self.without(temporary, names));
        let qualifiers = schema::qualifiers(text, session);
        Write { targets, sources, qualifiers, databases: databases.clone(), is_undone }
    }

    fn without(&self, folded: &BTreeSet<TableName>, mut names: Vec<TableName>) -> Vec<TableName> {
        names.retain(|name| !folded.contains(&self.plans.catalog.dialect().fold(name.clone())));
        names
    }

    async fn follow_ddl(
        &mut self,
        mut ddl: Ddl,
        Logged { session, text, .. }: &Logged,
        current: &Publishing<'_>,
        event: &HeldEvent<'_>,
    ) -> Result<(Vec<Effect>, Vec<SchemaChange>), Fault> {
        let Self { plans, snapshots, .. } = self;
        let (cx, held, place) = (plans.cx, current.held, &current.commit.start);
        if let Some(names) = ddl.doubtfully_dropped() {
            let asked = |reply| SourceQuestion::MissingAfter(names, place.clone(), reply);
            let (gone, doubtful) = cx.source(asked).await?;
            ddl = Ddl::failed_drop(gone, doubtful);
        }
        let end = &Place { offset: current.commit.end, ..place.clone() };
        let unproven = other_databases::prepare(&ddl, end, plans).await?;
        let before = Before::of(&ddl, plans);
        let effects = plans.catalog.apply(&ddl, session);
        let moves = plans.catalog.moves.clone();
        plans.catalog.date_alterations(cx.wall_time().as_micros() as u64);
        plans.follow_hidden_columns(ddl.arrival(held.stands_alone, held.gtid.is_some(), session));
        labels::correct_definitions(plans, &effects, &ddl, place).await?;
        plans.forget();
        let is_doubtful = ddl.keeps_what_exists()
            && snapshots.discovery.doubts_creation(effects.first(), event.timestamp, plans).await?;
        snapshots.follow(&effects[usize::from(is_doubtful)..], plans);
        DdlMarks { snapshots, plans, before, effects: &effects, moves: &moves }.mark().await?;
        other_databases::follow((&ddl, &effects, &unproven), end, plans, snapshots).await?;
        self.release_topics(&effects);
        let mut changes = Vec::new();
        if cx.config().records.schema_changes {
            changes = ddl.changes(text, session, self.plans.catalog.dialect());
            // CREATE TABLE IF NOT EXISTS is logged even where it does nothing.
            changes
                .retain(|it| !effects.is_empty() || !matches!(it.subject, DdlTarget::Created(_)));
        }
        Ok((effects, changes))
    }

    fn release_topics(&mut self, effects: &[Effect]) {
        let mut by_topic = None;
        for effect in effects {
            let (Effect::Dropped(name) | Effect::Renamed { from: name, .. }) = effect else {
                continue;
            };
            let route = format::route(self.plans.cx.config(), name);
            let is_needed = match route.is_routed {
                true => (by_topic.get_or_insert_with(|| self.plans.tables_by_topic()))
                    .contains_key(&route.topic),
                false => self.plans.catalog.get(name).is_some(),
            };
            if !is_needed {
                self.batcher.topics.release(route.topic);
            }
        }
    }

    /// Gives the records and warnings of one statement, and deals with the rows that it has emptied
    /// a table or a partition of.
    async fn report(
        &mut self,
        current: &mut Publishing<'_>,
        event: &HeldEvent<'_>,
        changes: &[SchemaChange],
        effects: Vec<Effect>,
    ) -> Result<(), Fault> {
        let cx = self.plans.cx;
        let truncated = self.plan_truncate_event(&effects, current).await?;
        if !cx.settings.stops_for_unknown_rows() {
            for effect in &effects {
                self.mark_or_keep_rows(effect, truncated.is_some(), current).await?;
            }
            ddl_warnings::warn_of_vacant_names(&effects, current, self.plans);
        }
        // It counts as a row of a nameless table, so that it is not sent twice where the
        // transaction goes in pieces, as a large CREATE TABLE ... SELECT does.
        current.rows.enter(&TableName::new("", ""));
        let is_new = !current.rows.has_next_row();
        current.rows.pass_rows(1);
        let from = current.provenance(event, cx.wall_time());
        for change in changes.iter().filter(|_| is_new) {
            if let Some(notice) = schema_changes::notice_of(self.plans, change, &from) {
                self.notices.send(&notice, self.batcher).await?;
            }
        }
        match truncated {
            Some(capture) if is_new => {
                let sent = self.truncate(&capture, &from);
                sent.map_err(|fault| fault.within(format!("table {}", capture.table)))
            }
            None if cx.settings.stops_for_unknown_rows() => {
                effects.into_iter().try_for_each(|it| ddl_warnings::warn(it, current, self.plans))
            }
            _ => Ok(()),
        }
    }

    /// Where the statement's truncate event goes, if it has one. That has no key, so a topic that
    /// stays compacted takes none.
    async fn plan_truncate_event(
        &mut self,
        effects: &[Effect],
        current: &Publishing<'_>,
    ) -> Result<Option<Capture>, Fault> {
        let Self { plans, batcher: Batcher { topics, .. }, .. } = self;
        let [Effect::Truncated(name)] = effects else { return Ok(None) };
        if !plans.cx.config().sends_truncates() || current.is_skipped || !plans.is_captured(name) {
            return Ok(None);
        }
        let planned = async {
            let table = match plans.table_at(name, &current.commit.start).await? {
                Ok(table) => table,
                Err(_) if !plans.cx.settings.stops_for_unknown_rows() => return Ok(None),
                Err(why) => {
                    return Err(
                        why.within("its truncate event needs its definition, which is not known")
                    );
                }
            };
            let capture = plans.capture(&table, topics).await?;
            if capture.encoder.outline().is_some_and(|it| {
                !it.layout.as_ref().is_ok_and(|it| it.sends_truncates) || it.is_scattered
            }) {
                return Ok(None);
            }
            Ok(topics.admit_null_keys(&capture.topic).await?.then_some(capture))
        };
        planned.await.map_err(|fault| fault.within(format!("table {name}")))
    }

    /// Comes before the statement's records, since rows are kept from the end of the topic on.
    async fn mark_or_keep_rows(
        &mut self,
        effect: &Effect,
        has_event: bool,
        current: &mut Publishing<'_>,
    ) -> Result<(), Fault> {
        let Self { plans, batcher, snapshots, .. } = self;
        let (name, cause) = match effect {
            Effect::Truncated(name) => (name, RepairCause::Truncate),
            Effect::RowsChanged {
                table,
                how: RowChange::DropPartition | RowChange::TruncatePartition,
            } => (table, RepairCause::Partition),
            Effect::FilledByStatement(name) => {
                writes::mark_filled(name, snapshots, plans);
                return Ok(());
            }
            _ => return Ok(()),
        };
        let (repair, ignores_case) =
            (&plans.cx.config().repair, plans.catalog.dialect().ignores_case());
        let mut tables = plans.catalog.sharing_rows_with(name);
        // A repair that has read the topic does not know of the event.
        let scan = snapshots.agenda.scan(&plans.catalog.dialect().fold(name.clone()));
        let is_compared = scan.is_some_and(|scan| scan.stale.is_some());
        tables.extend((!has_event || is_compared).then(|| name.clone()));
        for table in tables {
            let is_kept = repair.keeps_rows(&table, ignores_case) && plans.is_captured(&table);
            if is_kept && current.held.event_count == 1 {
                let is_emptied = cause == RepairCause::Truncate;
                snapshots.keep_rows(&table, is_emptied, plans, batcher, current.position).await?;
                current.mark = batcher.records.mark();
            } else {
                snapshots.mark_stale(&table, cause, Unlogged::Deletes, plans);
            }
        }
        Ok(())
    }

    fn truncate(&mut self, capture: &Capture, from: &Provenance<'_>) -> Result<(), Fault> {
        let (records, change) = (&mut self.batcher.records, Change { before: None, after: None });
        let (mark, mut source) = (records.mark(), SourceBlock::new(self.plans.cx.config()));
        source.update(from);
        let (target, scratch) = (capture.target, &mut format::Scratch::default());
        let encoded = capture.encoder.encode(
            &change,
            Operation::Truncate,
            &source,
            0,
            target,
            scratch,
            records,
        );
        encoded.map_err(|error| Fault::refused(error.to_string(), EXCLUDE))?;
        self.batcher.added(mark);
        Ok(())
    }
}
