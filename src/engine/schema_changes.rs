//! Feeds the schema-change topic: with every captured table at the first start, then with its DDL.
//!
//! Only statements that the catalog follows come here, so none about an account does.

use super::action::SourceQuestion as Ask;
use super::batcher::Batcher;
use super::notices::Notices;
use super::pacing::BatchEnd;
use super::plans::Plans;
use super::read::provenance;
use crate::format::{Notice, Provenance, create_table, schema_change};
use crate::model::{DdlTarget, Fault, Mark, Place, Position, SchemaChange, quote_identifier};

/// `None` if it is about nothing that is captured. The catalog must have taken the statement in.
pub(super) fn notice_of(
    plans: &Plans<'_>,
    change: &SchemaChange,
    from: &Provenance<'_>,
) -> Option<Notice> {
    let is_wanted = match &change.subject {
        DdlTarget::Database(name) => name.is_empty() || plans.may_capture_in(name),
        DdlTarget::Renamed { from, .. } if plans.is_captured(from) => true,
        subject => subject.table().is_some_and(|name| plans.is_captured(name)),
    };
    let table = change.subject.table().and_then(|name| plans.known(name)).map(|table| &**table);
    is_wanted.then(|| schema_change(change, table, plans.cx.config(), from))
}

/// To be called before the first transaction. All goes in one Kafka transaction.
pub(super) async fn announce_tables(
    plans: &Plans<'_>,
    notices: &mut Notices<'_>,
    batcher: &mut Batcher<'_>,
    position: &Position,
) -> Result<(), Fault> {
    if !(batcher.checkpoint.owes_tables && plans.cx.config().records.schema_changes) {
        batcher.checkpoint.owes_tables = false;
        return Ok(());
    }
    let from = provenance(&position.place, plans.cx.wall_time(), true);
    let changes = statements_to_rebuild(plans, &position.place).await?;
    for notice in changes.iter().filter_map(|change| notice_of(plans, change, &from)) {
        if batcher.is_overfull() {
            batcher.send(position, BatchEnd::Indivisible).await?;
        }
        let sent = notices.send(&notice, batcher).await;
        sent.inspect_err(|_| batcher.records.rewind(Mark::default()))?;
    }
    batcher.checkpoint.owes_tables = false;
    batcher.send(position, BatchEnd::Idle).await
}

/// Those with which Debezium's snapshot begins, in its order.
async fn statements_to_rebuild(
    plans: &Plans<'_>,
    place: &Place,
) -> Result<Vec<SchemaChange>, Fault> {
    let (cx, tables) = (plans.cx, plans.captured_tables());
    let names: Vec<_> = tables.iter().map(|table| table.name.clone()).collect();
    let texts = cx.source(|reply| Ask::CreateTables(names.clone(), place.clone(), reply)).await?;

    let mut changes = Vec::new();
    let mut add = |subject, sql| changes.push(SchemaChange { subject, sql });
    add(DdlTarget::Database(String::new()), cx.source(Ask::SetServerCharset).await?);
    for name in names {
        add(DdlTarget::Dropped(name.clone()), format!("DROP TABLE IF EXISTS {}", name.quoted()));
    }
    let mut database = None;
    for (table, text) in tables.iter().zip(texts) {
        let name = &table.name.database;
        if database.replace(name) != Some(name) {
            let (subject, quoted) = (DdlTarget::Database(name.clone()), quote_identifier(name));
            let charset = plans.catalog.database(name).unwrap_or(&table.charset).to_owned();
            let create =
                cx.source(|reply| Ask::CreateDatabase(name.clone(), charset, reply)).await?;
            add(subject.clone(), format!("DROP DATABASE IF EXISTS {quoted}"));
            add(subject.clone(), create);
            add(subject, format!("USE {quoted}"));
        }
        add(DdlTarget::Created(table.name.clone()), text.unwrap_or_else(|| create_table(table)));
    }
    Ok(changes)
}
