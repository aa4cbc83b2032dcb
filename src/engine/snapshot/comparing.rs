//! Has a repair's topic read, and decides by it which of the table's rows are sent.

use std::sync::Arc;

use super::repairs::{Repair, Stage};
use super::tasks::Snapshots;
use crate::config::{Delivery, Pipeline, SnapshotMode};
use crate::engine::action::{Order, SinkQuestion, TopicReading};
use crate::engine::batcher::Batcher;
use crate::engine::read::Chunk;
use crate::model::{Fault, Held, Operation, Position, Purpose, Scan, Stale, TableName, Unlogged};

/// Commits all that was sent, and gives where the topic's partitions end then.
pub(super) async fn topic_ends(
    snapshots: &Snapshots<'_>,
    batcher: &mut Batcher<'_>,
    position: &Position,
    topic: &str,
) -> Result<Vec<i64>, Fault> {
    batcher.commit(position).await?;
    snapshots.cx.sink(|reply| SinkQuestion::TopicEnds(topic.to_owned(), reply)).await
}

/// Has the topic read up to `ends`, which the stream has not gone past.
pub(super) fn read_topic(
    snapshots: &mut Snapshots<'_>,
    table: &TableName,
    ends: Vec<i64>,
    position: &Position,
) {
    let mut stale = None;
    snapshots.agenda.edit(table, |scan| {
        scan.stale.iter_mut().for_each(|it| _ = it.began_at.get_or_insert_with(|| ends.clone()));
        stale.clone_from(&scan.stale);
    });
    let repairs = &mut snapshots.repairs;
    let Some((repair, stale)) = repairs.tables.get_mut(table).zip(stale) else { return };
    repairs.last_reading += 1;
    (repair.stage, repair.touched) = (Stage::Reading(repairs.last_reading), Vec::new());
    snapshots.cx.order(Order::ReadTopic(Box::new(TopicReading {
        number: repairs.last_reading,
        table: table.clone(),
        reader: Arc::clone(&repair.reader),
        ends,
        began_at: stale.began_at.unwrap_or_default(),
        is_sole_writer: stale.is_sole_writer,
        position: position.clone(),
    })));
}

/// Takes which of the chunk's rows the window keeps, and leaves those that are to be sent. Of
/// `indexes` it leaves those that may be news to the cascade index. Only transactions keep that in
/// step with the topic. Gives the rows under whose keys the topic was found to have one, in order.
pub(super) async fn compare(
    snapshots: &mut Snapshots<'_>,
    table: &TableName,
    chunk: &Chunk,
    (sends, indexes): (&mut [bool], &mut [bool]),
) -> Result<Vec<usize>, Fault> {
    let (cx, scan) = (snapshots.cx, snapshots.agenda.scan(table));
    let Some((repair, scan)) = snapshots.repairs.tables.get_mut(table).zip(scan) else {
        return Ok(Vec::new());
    };
    repair.settle_touched(cx, table);
    let kept = Vec::from_iter((0..sends.len()).filter(|&row| sends[row]));
    let rows = kept.iter().map(|&row| chunk.digests[row]).collect();
    let held = cx.sink(|reply| SinkQuestion::Compare(table.clone(), rows, reply)).await?;

    let is_forced = scan.purpose != Purpose::Repair || scan.stale.iter().any(|it| it.sends_all);
    // A lookup only finds rows that were sent before a restart.
    let sends_all = is_forced && repair.reader.has_key() && !repair.is_read;
    let sends_missing = sends_missing(cx.config(), scan, repair);
    let is_in_step = cx.config().kafka.delivery == Delivery::ExactlyOnce;
    let sends_different = !cx.config().records.skips(Operation::Update);
    let sends_left_out = super::scope::sends_left_out_rows(scan, repair.reader.has_key());
    // A row that the topic lacks may be one which a later repair sends, and indexes then.
    let later = snapshots.agenda.progress(table).into_iter().flat_map(|it| &it.scans).skip(1);
    let awaits_rows = later.flat_map(|it| &it.stale).any(|it| it.unlogged == Unlogged::Inserts);
    let mut in_topic = Vec::new();
    for (row, held) in kept.into_iter().zip(held) {
        in_topic.extend(matches!(held, Held::Different | Held::Equal).then_some(row));
        let is_wanted = sends_left_out || chunk.left_out.binary_search(&row).is_err();
        let (is_sent, is_news) = match held {
            Held::None => (sends_missing && is_wanted, sends_missing || !awaits_rows),
            Held::Different => (sends_different, true),
            Held::Equal => (false, scan.fills_index),
            Held::Settled => (false, false),
        };
        sends[row] = sends_all && is_wanted || is_sent;
        indexes.get_mut(row).into_iter().for_each(|it| *it &= sends_all || is_news || !is_in_step);
    }
    Ok(in_topic)
}

/// A row that the topic lacks may be one that was never to be sent, or that retention has dropped.
pub(super) fn sends_missing(config: &Pipeline, scan: &Scan, repair: &Repair) -> bool {
    let topic = &repair.summary;
    let has_all_rows = config.snapshot.mode != SnapshotMode::Never;
    let by_cause = |stale: &Stale| match stale.unlogged {
        _ if stale.sends_all => true,
        _ if config.records.skips(Operation::Create) => false,
        Unlogged::Inserts => true,
        // Without a key, it also lacks each row that has changed, and its old form is deleted.
        Unlogged::Updates => has_all_rows || !repair.reader.has_key() && topic.has_rows,
        Unlogged::Deletes => has_all_rows && !topic.has_lost_records,
    };
    scan.purpose != Purpose::Repair || scan.stale.iter().all(by_cause)
}
