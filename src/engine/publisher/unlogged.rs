//! Deals with the events that give no records, but stand for changes that the log lacks: the rows
//! of a cascade's parent, an incident, a partial row image, and a skipped transaction.

use super::{Break, Publisher};
use crate::binlog::{
    self, DecodeError, HeldEvent, RowDecoder, RowsEvent, RowsKind, Transaction, kind,
};
use crate::engine::plans::Plan;
use crate::engine::publishing::Publishing;
use crate::engine::snapshot::cascading::{self, Cascading};
use crate::engine::snapshot::{Indexing, Node};
use crate::model::{Change, Fault, RepairCause, TableName, Unlogged, Warning};

impl Publisher<'_> {
    pub(in crate::engine) async fn review_indexes(&mut self) -> Result<(), Fault> {
        let Self { snapshots, plans, batcher, .. } = self;
        Indexing { snapshots, plans, batcher }.review().await
    }

    pub(super) async fn follow_cascades(&mut self) -> Result<(), Fault> {
        let Self { snapshots, plans, batcher, .. } = self;
        Cascading { snapshots, plans, batcher }.follow().await
    }

    /// MySQL tells only that some table refers to the one written. MariaDB maps all that it reaches.
    pub(super) async fn reach_unknown_parents(
        &mut self,
        written: &Plan,
        is_referred_to: bool,
        kind: RowsKind,
    ) -> Result<(), Fault> {
        for parent in &self.plans.unknown_parents {
            let is_it = |plan: &Plan| plan.cascading_name.as_ref() == Some(parent);
            if !is_it(written) && (is_referred_to || self.tables.iter().any(|it| is_it(&it.1))) {
                let node = self.snapshots.node(parent, &self.plans);
                cascading::note_unknown_rows(&mut self.snapshots, &node, false);
                if kind == RowsKind::Delete {
                    cascading::note_unknown_rows(&mut self.snapshots, &node, true);
                }
            }
        }
        self.follow_cascades().await
    }

    /// Marks the tables that an event of a skipped transaction may have changed.
    pub(super) fn skip(&mut self, event: &HeldEvent<'_>) {
        match binlog::table_map_name(event.body).ok().filter(|_| event.kind == kind::TABLE_MAP) {
            Some((_, database, table)) => {
                let name = TableName::from_bytes(database, table);
                self.snapshots.mark_written(&name, RepairCause::Skip, &self.plans);
            }
            None if kind::is_rows(event.kind) => {}
            None => {
                self.snapshots.mark_all_stale(RepairCause::Skip, Unlogged::Inserts, &self.plans)
            }
        }
    }

    pub(super) fn note_incident(&mut self, commit: &Transaction) {
        let fault = Fault::refused(
            format!(
                "the server logged an incident at {}: it may have made changes that are not in the log",
                commit.start
            ),
            "see the server's error log for the reason. All tables are repaired",
        );
        self.cx.warn(Warning::Repair, "incident", 1, fault);
        self.snapshots.mark_all_stale(RepairCause::Incident, Unlogged::Inserts, &self.plans);
    }

    pub(super) fn note_partial_image(&mut self, table: &TableName, error: &DecodeError) {
        self.cx.warn_often(Warning::Repair, &table.to_string(), 1, || {
            Fault::refused(
                format!(
                    "{table}: {error}. The captured tables that it may have changed are repaired"
                ),
                "set binlog_row_image = FULL in the session that wrote it, and on the server",
            )
        });
        self.snapshots.mark_written(table, RepairCause::Image, &self.plans);
    }

    /// Of a table that is read only for its cascades, and so is no reason to stop.
    pub(super) async fn uncaptured_rows(
        &mut self,
        current: &mut Publishing<'_>,
        (table, node): (&TableName, &Node),
        decoder: Option<&RowDecoder>,
        rows: &RowsEvent<'_>,
    ) -> Result<(), Break> {
        self.snapshots.turn_to(table, &current.commit.start);
        current.rows.enter(table);
        let mut cursor = 0;
        loop {
            let Self { batcher, snapshots, decoding, encoding, .. } = self;
            let note = |change: &Change<'_>| match current.rows.has_next_row() {
                true => Ok(()),
                false => {
                    let change = (change, rows.cascades_unlogged());
                    cascading::note_change(
                        snapshots,
                        (table, node),
                        change,
                        encoding,
                        &mut batcher.records,
                    )
                }
            };
            match decoder.map(|decoder| decoder.read(rows, &mut cursor, decoding, note)) {
                Some(Ok(None)) => return Ok(()),
                Some(Ok(Some(Ok(())))) => self.follow_cascades().await?,
                _ => {
                    snapshots.mark_stale(
                        table,
                        RepairCause::Cascade,
                        Unlogged::Inserts,
                        &self.plans,
                    );
                    if rows.kind() != RowsKind::Insert && rows.cascades_unlogged() {
                        cascading::note_unknown_rows(
                            snapshots,
                            node,
                            rows.kind() == RowsKind::Delete,
                        );
                    }
                    return Ok(self.follow_cascades().await?);
                }
            }
            current.rows.pass_rows(1);
            if self.batcher.is_overfull() {
                self.send_part(current).await?;
            }
        }
    }
}
