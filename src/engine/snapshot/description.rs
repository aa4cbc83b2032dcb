//! Takes in a table's description: settles its definition, and how it is to be read.

use std::sync::Arc;

use super::comparing::{read_topic, topic_ends};
use super::indexing::Indexing;
use super::marks::is_kept_from_repairs;
use super::merge::Merge;
use super::repairs::Repair;
use super::scope::{self, Condition};
use super::tasks::DescribedTable;
use super::window::Window;
use crate::engine::action::Note;
use crate::engine::capture::Capture;
use crate::engine::faults::refuse_system_versioning;
use crate::engine::plans::Plans;
use crate::engine::read::{Description, Lookup, Method, ReadPlan, ServedBy, Walk, hashes};
use crate::engine::topics_ahead;
use crate::model::{
    Column, ColumnType, Fault, KeyRange, Purpose, RepairCause, Scan, Table, TableName, Unlogged,
};
use crate::readback::{RecordReader, uncompared_columns};
use crate::schema::Entry;

/// The size of a table's first chunks, before anything is known about its rows.
const FIRST_CHUNK_ROWS: usize = 128;

pub(super) async fn take(
    merge: &mut Merge<'_, '_>,
    name: &TableName,
    Description { live, estimate, is_empty, columns, last_key, served_by }: Description,
    window: &Window,
) -> Result<(), Fault> {
    let Merge { snapshots, plans, batcher, position } = merge;
    let is_small = estimate <= plans.cx.config().snapshot.chunk_rows as u64;
    snapshots.small_tables = if is_small { snapshots.small_tables + 1 } else { 0 };
    let is_other =
        |known: &Arc<Table>| !is_alike(known, &live) || known.gives_other_records_than(&live);
    // The stream adopts it, with the marks that this calls for. Then the table is described again.
    if plans.cx.settings.repairs() && plans.known(name).is_none_or(is_other) {
        plans.described.push(live);
        return Ok(());
    }
    let (walk, table) = (Walk::along_key_of(&live), reconcile(plans, name, &live));
    // An event is sent once, so its row cannot give way to a change as a chunk's row does.
    let walk = walk.filter(|_| !plans.is_outbox(name));
    let (cx, config) = (plans.cx, plans.cx.config());
    if !plans.catalog.touched.is_empty() {
        Indexing { snapshots, plans, batcher }.review().await?;
    }
    // Counting the topic's rows tells which of them an earlier try has sent.
    let stale = snapshots.stale(RepairCause::Capture, Unlogged::Inserts);
    snapshots.agenda.edit(name, |scan| {
        if scan.is_partly_sent && scan.purpose.condition().is_none() && cx.settings.repairs() {
            scan.stale.get_or_insert(stale);
        }
    });
    // A mark may be from before the steps.
    if let Some(Scan { stale: Some(stale), purpose, .. }) = snapshots.agenda.scan(name).cloned()
        && snapshots.agenda.progress(name).is_some_and(|it| is_kept_from_repairs(name, it, plans))
    {
        snapshots.note_unrepaired(name, &stale, purpose != Purpose::Repair, plans);
        if purpose == Purpose::Repair {
            snapshots.finish(name);
            return Ok(());
        }
        snapshots.agenda.edit(name, |scan| scan.stale = None);
    }
    let in_turn = snapshots.topic_in_turn(name, plans, batcher);
    let Some(scan) = snapshots.agenda.scan(name).cloned() else { return Ok(()) };
    if scan.stale.as_ref().is_none_or(|stale| stale.began_at.is_none()) {
        snapshots.repairs.forget(cx, name);
    }

    // A row that has come since is in the topic before a repair begins.
    let is_empty = is_empty && (walk.is_some() && scan.stale.is_none() || !window.has_changes());
    let mut ends = Vec::new();
    if scan.stale.is_some() {
        snapshots.store_changes(plans, &mut batcher.definitions);
        let topic = in_turn.clone().unwrap_or_else(|| plans.topic_of(name));
        ends = topic_ends(snapshots, batcher, position, &topic).await?;
    }
    // A first scan leaves an empty topic right. Any other may be given up, so it keeps its mark.
    let has_others = in_turn.is_some()
        && snapshots.agenda.progress(name).is_some_and(|it| !it.topics.is_empty());
    let scan =
        match ends.iter().all(|&end| end == 0) && scan.purpose == Purpose::First && !has_others {
            true if scan.stale.iter().all(|stale| stale.began_at.is_none()) => {
                snapshots.agenda.edit(name, |scan| {
                    (scan.stale, scan.is_partly_sent) =
                        (None, scan.is_partly_sent && scan.stale.is_none())
                });
                Scan { stale: None, ..scan }
            }
            _ => scan,
        };
    // An empty table gets no topic before it has a row.
    if is_empty && ends.iter().all(|&end| end == 0) {
        snapshots.end_or_turn(name);
        return Ok(());
    }
    refuse_system_versioning(&table)?;
    let capture = match scan.purpose {
        Purpose::Index => None,
        _ => {
            let next = scope::read_whole(snapshots);
            topics_ahead::for_snapshot(plans, &mut batcher.topics, name, next).await;
            let only = in_turn.as_deref().filter(|_| scan.stale.is_some());
            Some(plans.capture_for(&table, only, &mut batcher.topics).await?)
        }
    };
    let reader = capture.as_ref().filter(|_| scan.stale.is_some());
    let reader = reader.map(|capture| Arc::new(record_reader(merge, name, &table, capture)));
    let Merge { snapshots, plans, position, .. } = merge;
    let history = plans.history(&table);
    let is_masked = |column: &str| {
        config.columns.treatment(&table.name, column, history.former(column)).mask.is_some()
    };
    let mut lookup =
        reader.as_ref().and_then(|_| Lookup::plan(&table, &columns, &config.records, is_masked));
    if let Some(outline) = capture.as_ref().and_then(|capture| capture.encoder.outline()) {
        let paths = outline.layout.as_ref().ok().and_then(|layout| layout.key_paths.clone());
        lookup = lookup.zip(paths).map(|(lookup, paths)| lookup.with_paths(paths));
    }

    // Where a key cannot be looked up, only a full scan may say that it is gone.
    let needs_full_scan = snapshots.repairs.need_full_scans.contains(name)
        || lookup.is_none() && scan.purpose == Purpose::Repair && !scan.is_audit();
    scope::check_signalled(plans, &table, &scan)?;
    // One query by another index costs only its rows. The server's plan may change, but a scan that
    // changed its order would have to begin again.
    let is_filtered = matches!(Condition::of(snapshots, name, &scan), Some(Condition::Filters(_)));
    let is_one_query = is_filtered
        && match &scan.order {
            Some(order) => hashes::is_order(order),
            None => served_by == Some(ServedBy::OtherIndex),
        };
    let (key, method) = match (walk, last_key.filter(|_| !needs_full_scan && !is_one_query)) {
        (Some(walk), Some(last)) => (Some((walk.order(&columns), last)), Method::Ranges(walk)),
        (Some(walk), None) => {
            let order = hashes::order(&walk.order(&columns));
            (Some((order, hashes::literal(u128::MAX))), Method::FullScan)
        }
        (None, _) => (None, Method::View),
    };
    let is_same = |repair: &Repair| Some(&repair.reader) == reader.as_ref();
    let goes_on = snapshots.repairs.tables.get(name).filter(|&it| is_same(it)).map(|it| it.is_read);
    let is_void = match &key {
        _ if goes_on == Some(true) => false,
        Some((order, _)) if scan.order.as_ref().is_none_or(|it| it == order) => {
            needs_full_scan && goes_on.is_none() && scan.rows > 0
        }
        Some(_) => true,
        None => scan.order.is_some() || scan.stale.is_none(),
    };
    if is_void {
        snapshots.restart(name);
    }
    snapshots.agenda.edit(name, |scan| {
        if let Some((order, until)) = key.filter(|_| scan.order.is_none() && !is_empty) {
            (scan.order, scan.ranges) = (Some(order), vec![KeyRange { after: None, until }]);
        }
    });
    let rows = snapshots.agenda.scan(name).map_or(0, |scan: &Scan| scan.rows);
    if let Some((reader, capture)) =
        reader.as_ref().zip(capture.as_ref()).filter(|_| is_void || goes_on.is_none())
    {
        let is_proven = match method {
            Method::Ranges(_) => false,
            Method::FullScan => rows == 0,
            Method::View => true,
        };
        let repair =
            Repair { is_proven, ..Repair::new(Arc::clone(reader), capture.target.topic, cx.now()) };
        snapshots.repairs.tables.insert(name.clone(), repair);
        read_topic(snapshots, name, ends, position);
    }
    if let Some(repair) = snapshots.repairs.tables.get_mut(name).filter(|_| is_empty) {
        (repair.is_read, repair.is_proven) = (true, true);
    }

    if scan.purpose.is_snapshot() {
        cx.note(Note::TableBegun { table: name.clone(), rows, estimate });
    }
    let index = snapshots.cascades.indexes.get(name).cloned();
    let plan = ReadPlan::new(table, method, capture, index, config);
    let mut plan = ReadPlan { lookup, reader, ..plan };
    scope::limit(snapshots, (name, &scan), served_by, &mut plan)?;
    let plan = Arc::new(plan);
    let described = DescribedTable { plan, chunk_rows: FIRST_CHUNK_ROWS, most_bytes: 0, estimate };
    snapshots.described.insert(name.clone(), described);
    snapshots.complete_if_read(name);
    Ok(())
}

fn record_reader(
    merge: &Merge<'_, '_>,
    name: &TableName,
    table: &Table,
    capture: &Capture,
) -> RecordReader {
    let (Merge { snapshots, plans, .. }, config) = (merge, merge.plans.cx.config());
    let (lineage, progress) = (plans.catalog.lineage(name), snapshots.agenda.progress(name));
    let uncompared = uncompared_columns(table, lineage, progress, config);
    let may_lack_source = config.flatten.is_some() || !config.transforms.is_empty();
    let shares_keys = may_lack_source && progress.is_some_and(|it| it.shares_keys)
        || snapshots.shares_topic(name, &capture.topic, plans);
    let encoding = (&capture.encoder, capture.target);
    let mut reader = RecordReader::new(&capture.table, encoding, config, &uncompared, shares_keys);
    reader.is_routed |= shares_keys || capture.encoder.outline().is_some_and(|it| it.is_scattered);
    reader.topic.clone_from(&capture.topic);
    reader
}

/// The definition to read with, which is the stream's too. The log has no DDL on the table
/// since the description began, so where the two differ, the live one is right from here on.
fn reconcile(plans: &mut Plans<'_>, name: &TableName, live: &Arc<Table>) -> Arc<Table> {
    let table = match plans.known(name) {
        Some(known) if is_alike(known, live) => {
            let mut table = Table::clone(known);
            if !table.take_labels_from(live) {
                return Arc::clone(known);
            }
            Arc::new(table)
        }
        _ => Arc::clone(live),
    };
    plans.catalog.set(name.clone(), Entry::Known(Arc::clone(&table)));
    plans.forget();
    table
}

/// Whether a row that is selected by one definition can be encoded by the other.
fn is_alike(known: &Table, live: &Table) -> bool {
    use ColumnType::{Enum, Integer, Set};
    let is_same = |(a, b): (&Column, &Column)| {
        let is_same_kind = match (&a.kind, &b.kind) {
            (Enum { labels: a }, Enum { labels: b }) | (Set { labels: a }, Set { labels: b }) => {
                a.len() == b.len()
            }
            (Integer { unsigned: a, .. }, Integer { unsigned: b, .. }) => a == b,
            (a, b) => a == b,
        };
        is_same_kind && a.name == b.name && a.charset == b.charset && a.nullable == b.nullable
    };
    let key = |table: &Table| table.key().map(|(_, positions)| positions);
    known.columns.len() == live.columns.len()
        && known.columns.iter().zip(&live.columns).all(is_same)
        && key(known) == key(live)
}
