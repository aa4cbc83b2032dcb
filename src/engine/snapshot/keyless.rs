//! Sends a table without a key.
//!
//! Its rows cannot be matched with changes, so it is read in one view whose window holds no change
//! of it at all. A snapshot cannot be resumed either, so the stream waits, and its rows go in one
//! Kafka transaction, which a crash undoes whole. Where some may be in the topic all the same, the
//! next try counts the equal rows there, as a repair does.
//!
//! A repair holds the view against the topic as it was at the view's place. A later change adds as
//! much to the one as to the other, so the stream can go on. Only a change that removes a row which
//! consumers may lack yet has to wait, because they could not count less than none.

use std::time::Duration;

use super::comparing::{read_topic, topic_ends};
use super::merge::Merge;
use super::repairs::Repair;
use super::tasks::{Holds, OpenTask, Snapshots, TaskKind};
use super::window::Window;
use crate::binlog::{Ending, HeldEvent, RowsEvent, RowsKind, Transaction, kind, table_map_name};
use crate::config::Delivery;
use crate::engine::action::{Order, SourceQuestion, Wait};
use crate::engine::faults::EXCLUDE;
use crate::engine::pacing::BatchEnd;
use crate::engine::read::Chunk;
use crate::engine::settings::Ended;
use crate::model::{Cause, Fault, Purpose, TableName, Unlogged, Warning};

const MOST_VIEWS: u32 = 2000;
/// While a piece is awaited, the run's bounds are looked at this often.
const BOUNDS_INTERVAL: Duration = Duration::from_millis(200);

/// `has_changed` says that the table may have changed since the view that `task` has opened.
pub(super) async fn take_view(
    merge: &mut Merge<'_, '_>,
    task: u64,
    table: &TableName,
    has_changed: bool,
) -> Result<Option<Ended>, Fault> {
    if has_changed {
        return try_another_view(merge, table).map(|()| None);
    }
    if merge.batcher.has_all_records() {
        return Ok(None);
    }
    warn_of_repeats(merge, table)?;
    let cx = merge.plans.cx;
    let topic = merge.snapshots.repairs.tables.get(table).map(|it| it.reader.topic.clone());
    if let Some(topic) = topic {
        // The stream has changed rows since the topic was read, and no key tells which.
        merge.store_changes();
        let ends = topic_ends(merge.snapshots, merge.batcher, merge.position, &topic).await?;
        read_topic(merge.snapshots, table, ends, merge.position);
    } else if cx.config().kafka.delivery == Delivery::AtLeastOnce && cx.settings.has_topics {
        merge.snapshots.agenda.edit(table, |scan| scan.is_partly_sent = true);
        merge.store_changes();
        merge.batcher.commit(merge.position).await?;
    } else {
        merge.batcher.send(merge.position, BatchEnd::Idle).await?;
    }
    cx.order(Order::ReadView(task));
    let holds = what_it_holds(merge, table).await;
    let kind = TaskKind::Pieces { holds, has_begun: false };
    merge.snapshots.tasks.push(OpenTask::new(
        task,
        table.clone(),
        kind,
        Window::default(),
        cx.now(),
    ));
    merge.snapshots.piece = None;
    if holds == Holds::All { read_to_end(merge).await } else { Ok(None) }
}

async fn what_it_holds(merge: &Merge<'_, '_>, table: &TableName) -> Holds {
    let scan = merge.snapshots.agenda.scan(table).filter(|scan| scan.purpose == Purpose::Repair);
    match scan.and_then(|scan| scan.stale.as_ref()) {
        None => Holds::All,
        // The stream could not get its questions answered while the view keeps the only connection.
        Some(_) if merge.plans.cx.source(SourceQuestion::ConnectAtOnce).await.is_err() => {
            Holds::All
        }
        Some(stale) if stale.unlogged == Unlogged::Deletes && !stale.is_asked_for() => {
            Holds::Nothing
        }
        Some(_) => Holds::UpdatesAndDeletes,
    }
}

impl Snapshots<'_> {
    /// The task whose next piece could be sent now.
    pub(in crate::engine) fn piece_wanted(&self) -> Option<u64> {
        let task =
            self.tasks.iter().find(|task| task.is_in_pieces() && !task.window.is_spoilt())?;
        let is_ready = self.repairs.tables.get(&task.table).is_none_or(Repair::takes_rows);
        let is_free = self.piece.is_none() && self.throttle.holds_until(self.cx.now()).is_none();
        (is_ready && is_free).then_some(task.id)
    }

    /// Whether the view that is being read has to end before this transaction is published.
    #[inline]
    pub(in crate::engine) fn view_holds(&self, transaction: &Transaction) -> bool {
        self.tasks.iter().any(|task| {
            matches!(task.kind, TaskKind::Pieces { holds: Holds::UpdatesAndDeletes, .. })
                && may_remove_rows(transaction, |name| self.dialect.fold(name) == task.table)
        })
    }
}

fn may_remove_rows(transaction: &Transaction, is_the_table: impl Fn(TableName) -> bool) -> bool {
    let (mut rest, mut id) = (transaction.events.as_slice(), None);
    while let Some(HeldEvent { kind, body, .. }) = HeldEvent::take(&mut rest) {
        if kind == kind::TABLE_MAP
            && let Ok((its, database, table)) = table_map_name(body)
            && is_the_table(TableName::from_bytes(database, table))
        {
            id = Some(its);
        } else if kind::is_rows(kind)
            && let Some(id) = id
            && !RowsEvent::parse(kind, body)
                .is_ok_and(|rows| rows.table_id() != id || rows.kind() == RowsKind::Insert)
        {
            return true;
        }
    }
    transaction.spill.is_some() || matches!(transaction.ending, Ending::CommitPrepared(_))
}

/// Holds the stream until the view has been sent.
pub(super) async fn read_to_end(merge: &mut Merge<'_, '_>) -> Result<Option<Ended>, Fault> {
    let cx = merge.plans.cx;
    loop {
        go_on(merge).await?;
        if !merge.snapshots.tasks.iter().any(OpenTask::is_in_pieces) {
            return Ok(None);
        } else if let Some(ended) = cx.interruption() {
            return Ok(Some(ended));
        }
        let held_until = merge.snapshots.throttle.holds_until(cx.now());
        let until = held_until.unwrap_or(Duration::MAX).min(cx.now() + BOUNDS_INTERVAL);
        let wait = Wait { until, log: None, piece_of: merge.snapshots.piece_wanted() };
        let mut news = merge.batcher.wait(wait).await?;
        merge.snapshots.take_news(&mut news);
    }
}

/// Sends the piece that has come, if one has.
pub(super) async fn go_on(merge: &mut Merge<'_, '_>) -> Result<(), Fault> {
    let (cx, piece) = (merge.plans.cx, merge.snapshots.piece.take());
    let Some(task) = merge.snapshots.tasks.iter_mut().find(|task| task.is_in_pieces()) else {
        return Ok(());
    };
    let (id, table) = (task.id, &task.table.clone());
    let TaskKind::Pieces { has_begun, .. } = &mut task.kind else { return Ok(()) };
    let has_begun = std::mem::replace(has_begun, *has_begun || piece.is_some());
    let mut is_over = task.window.is_spoilt();
    let sent = match (piece, merge.snapshots.repairs.tables.get_mut(table)) {
        _ if is_over => Ok(()),
        (None, Some(repair)) => repair.take_summary().map(drop),
        (None, None) => Ok(()),
        (Some(Ok(Some(piece))), _) => match send_piece(merge, table, piece).await {
            Err(fault) if fault.cause != Cause::Refused => return Err(fault),
            sent => sent,
        },
        (Some(Ok(None)), _) => {
            merge.snapshots.complete(table);
            is_over = true;
            Ok(())
        }
        (Some(Err(fault)), _) => Err(fault),
    };
    match sent {
        Ok(()) if !is_over => return Ok(()),
        Ok(()) => {}
        Err(fault) if has_begun => merge.give_up(table, fault)?,
        Err(fault) => merge.fail(table, fault)?,
    }
    merge.snapshots.tasks.retain(|task| task.id != id);
    cx.order(Order::Discard(id));
    merge.send(BatchEnd::Idle).await
}

async fn send_piece(
    merge: &mut Merge<'_, '_>,
    table: &TableName,
    piece: Chunk,
) -> Result<(), Fault> {
    merge.snapshots.throttle.charge(piece.rows, merge.plans.cx.now());
    let rows = piece.rows;
    merge.take_rows(table, piece, &Window::default()).await?;
    merge.count_rows(table, rows);
    if merge.snapshots.repairs.tables.contains_key(table) {
        return merge.send(BatchEnd::Full).await;
    }
    // This is stored only if the transaction has to be cut short.
    merge.snapshots.agenda.edit(table, |scan| scan.is_partly_sent = true);
    merge.send(BatchEnd::Indivisible).await
}

fn try_another_view(merge: &mut Merge<'_, '_>, table: &TableName) -> Result<(), Fault> {
    let setbacks = merge.snapshots.setbacks.entry(table.clone()).or_default();
    setbacks.busy_views += 1;
    if setbacks.busy_views < MOST_VIEWS {
        return Ok(());
    }
    if merge.plans.is_outbox(table) {
        let what = format!(
            "an outbox is read from a moment in which nothing is committed to it, and {MOST_VIEWS} tries found none"
        );
        return merge.give_up(
            table,
            Fault::refused(what, "pause its writers for a second and start again"),
        );
    }
    let what = format!(
        "it has no key, so it can be read only from a moment in which nothing is committed to it, \
         and {MOST_VIEWS} tries found none"
    );
    let fix = format!(
        "give it a primary key, or pause its writers for a second and start again; or, {EXCLUDE}"
    );
    merge.give_up(table, Fault::refused(what, fix))
}

fn warn_of_repeats(merge: &Merge<'_, '_>, table: &TableName) -> Result<(), Fault> {
    if !merge
        .snapshots
        .agenda
        .scan(table)
        .is_some_and(|scan| scan.is_partly_sent && scan.stale.is_none())
    {
        return Ok(());
    }
    let what = format!("{table} has no key, and its snapshot broke off after some rows were sent");
    if merge.plans.cx.settings.chooses_tables() {
        return Err(Fault::refused(what, "start again"));
    }
    let fault = Fault::refused(
        format!("{what}: all are sent again, so those appear twice"),
        "have consumers drop that topic's earlier records. To rule this out, give the table a \
         primary key, or set [kafka] timeout to over twice the time that reading it takes",
    );
    merge.plans.cx.warn(Warning::Snapshot, what, 1, fault);
    Ok(())
}
