//! Holds XA transactions from their PREPARE, where their rows are logged, to their COMMIT.
//!
//! The rows are decoded only at the commit. A prepared transaction keeps its tables' locks, so no
//! DDL on them comes in between; where 5.7 lets it, the table map no longer fits and that is a
//! stop. What a restart has forgotten is read from the log again.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::action::SourceQuestion;
use super::context::Context;
use super::faults::{skippable, skipping};
use super::publisher::Publisher;
use super::publishing::is_skipped;
use super::settings::Ended;
use crate::binlog::Transaction;
use crate::model::{
    Cause, Checkpoint, Fault, Place, Position, Prepared, RepairCause, Symptom, Unlogged, Warning,
};

pub(super) struct PreparedTransactions<'a> {
    cx: &'a Context,
    by_xid: BTreeMap<String, Arc<Transaction>>,
}

impl<'a> PreparedTransactions<'a> {
    /// Reads those of the checkpoint while their files are still there.
    pub(super) async fn recall(cx: &'a Context, checkpoint: &Checkpoint) -> Result<Self, Fault> {
        let (mut all, position) = (Self { cx, by_xid: BTreeMap::new() }, &checkpoint.position);
        for (xid, prepared) in &checkpoint.prepared {
            if prepared.has_changes
                && prepared.server == position.server
                && let Some(transaction) = all.find(xid, checkpoint, &position.place).await?
            {
                all.hold(xid, transaction).await?;
            }
        }
        Ok(all)
    }

    /// To be called before the transaction is passed, so that no checkpoint is past it without
    /// knowing of it.
    pub(super) async fn prepare(
        &mut self,
        xid: &str,
        transaction: &Arc<Transaction>,
        checkpoint: &mut Checkpoint,
    ) -> Result<(), Fault> {
        self.hold(xid, Arc::clone(transaction)).await?;
        let prepared = Prepared {
            server: Arc::clone(&checkpoint.position.server),
            place: transaction.start.clone(),
            has_changes: transaction.event_count > 0,
        };
        checkpoint.prepared.insert(xid.to_owned(), prepared);
        Ok(())
    }

    pub(super) fn forget(&mut self, xid: &str, checkpoint: &mut Checkpoint) {
        self.by_xid.remove(xid);
        checkpoint.prepared.remove(xid);
    }

    /// The same as [`Publisher::publish`].
    pub(super) async fn commit(
        &mut self,
        xid: &str,
        commit: &Arc<Transaction>,
        position: &Position,
        publisher: &mut Publisher<'_>,
    ) -> Result<Option<Ended>, Fault> {
        let checkpoint = &publisher.batcher.checkpoint;
        let is_empty = checkpoint.prepared.get(xid).is_some_and(|prepared| !prepared.has_changes);
        let held = match self.by_xid.remove(xid) {
            None if !is_empty => self.find(xid, checkpoint, &commit.start).await?,
            held => held,
        };
        if held.is_none() && !is_empty {
            self.miss(xid, commit, publisher)?;
        }
        let published = publisher.publish(held.as_ref().unwrap_or(commit), commit, position).await;
        let ended = published.map_err(|mut fault| {
            if fault.cause == Cause::Refused && !fault.is(Symptom::Skippable) {
                fault.fix += ". If DDL came between this transaction's PREPARE and its COMMIT: ";
                fault.fix += skipping(commit, "TABLE...");
            }
            fault
        })?;
        if ended.is_none() {
            self.forget(xid, &mut publisher.batcher.checkpoint);
        }
        Ok(ended)
    }

    /// For a commit whose rows cannot be found, and may have been any table's.
    fn miss(
        &self,
        xid: &str,
        commit: &Transaction,
        publisher: &mut Publisher<'_>,
    ) -> Result<(), Fault> {
        let settings = &self.cx.settings;
        let what = format!(
            "XA transaction {xid} commits at {}, but the binlog with its PREPARE, and so its rows, is gone",
            commit.start
        );
        if !settings.stops_for_unknown_rows() {
            publisher.snapshots.mark_all_stale(
                RepairCause::Purge,
                Unlogged::Inserts,
                &publisher.plans,
            );
            publisher.store_changes();
            let fault = Fault::refused(
                format!("{what}; all captured tables are read again and repaired"),
                "keep the binlog for longer than any transaction stays prepared",
            );
            self.cx.warn(Warning::Repair, xid, 1, fault);
        } else if !is_skipped(self.cx.config(), commit) {
            let fix = "point [mysql] host at a server that still has it";
            return Err(skippable(what, fix, commit, "TABLE..."));
        }
        Ok(())
    }

    async fn hold(&mut self, xid: &str, mut transaction: Arc<Transaction>) -> Result<(), Fault> {
        let held = self.by_xid.values().chain([&transaction]);
        let in_memory: usize = held.map(|held| held.events.capacity()).sum();
        if in_memory > self.cx.config().kafka.buffer / 4 && !transaction.events.is_empty() {
            transaction = self.cx.source(|it| SourceQuestion::Spill(transaction, it)).await?.into();
        }
        self.by_xid.insert(xid.to_owned(), transaction);
        Ok(())
    }

    async fn find(
        &self,
        xid: &str,
        checkpoint: &Checkpoint,
        before: &Place,
    ) -> Result<Option<Arc<Transaction>>, Fault> {
        let hint = checkpoint.prepared.get(xid).cloned();
        let asked = |reply| SourceQuestion::Prepared(xid.to_owned(), hint, before.clone(), reply);
        Ok(self.cx.source(asked).await?.map(Arc::new))
    }
}
