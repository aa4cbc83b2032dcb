//! Finds the definition behind a table map, and plans how to read the rows that follow it.
//!
//! A map's bytes and the catalog decide a plan, so plans are kept by those bytes until DDL comes.

use std::rc::Rc;
use std::sync::Arc;

use super::{Plan, Plans};
use crate::binlog::{self, DecodeError, Mismatch, RowDecoder, TableMap};
use crate::engine::capture::Capture;
use crate::engine::cascades::{self, Cascade};
use crate::engine::faults::{EXCLUDE, refuse_system_versioning};
use crate::engine::topics::OpenTopics;
use crate::model::{Fault, Place, Symptom, Table, TableName, fix};
use crate::schema::Entry;

/// A table map begins with the table's id and flags, which say nothing about its rows.
const MAP_PREAMBLE: usize = 8;

impl Plans<'_> {
    /// Decides whether the log's reader is to hold the rows of a table that it has met.
    pub(in crate::engine) fn add_interest(&mut self, spelling: Box<[u8]>, name: &TableName) {
        let is_of_interest = self.is_captured(name)
            || !self.cascades_from(name).is_empty()
            || !self.unknown_parents.is_empty()
            || !self.merged_with(name).is_empty();
        Rc::make_mut(&mut self.interest).tables.insert(spelling, is_of_interest);
    }

    #[inline]
    pub(in crate::engine) fn planned(&self, map: &[u8]) -> Option<Arc<Plan>> {
        self.by_map.get(map.get(MAP_PREAMBLE..)?).cloned()
    }

    /// Plans for the rows that follow a table map in the transaction at `place`.
    pub(in crate::engine) async fn plan(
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
    pub(in crate::engine) fn pass_over(&mut self, body: &[u8], name: TableName) -> Arc<Plan> {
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
}
