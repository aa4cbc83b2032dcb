//! What a start does about `[columns]`: it refuses rules that would let values through, and has
//! tables read again that new rules hide more of.

use std::collections::BTreeMap;

use super::action::SourceQuestion;
use super::faults::unplannable;
use super::plans::Plans;
use crate::config::{Pipeline, SnapshotMode};
use crate::format;
use crate::hiding::Hiding;
use crate::model::{Fault, Progress, Purpose, Request, Table, TableName, Warning, fix};
use crate::state::{Definition, Definitions, Posted, State, Subject};

/// Gives the requests for those readings. `sent` has the tables that were captured before.
pub(super) async fn review(
    plans: &mut Plans<'_>,
    sent: &BTreeMap<TableName, Progress>,
    definitions: &mut Definitions,
) -> Result<Vec<Posted>, Fault> {
    let (cx, now) = (plans.cx, plans.cx.wall_time().as_micros() as u64);
    let is_in_key = |table: &Table, column: &str| {
        let key = format::key_columns(table, &cx.config().records);
        table.column_position(column).is_some_and(|at| key.contains(&at))
    };
    let mut newly_hidden =
        plans.hiding.begin(&plans.catalog, |it| sent.contains_key(it), is_in_key, now);
    refuse_idle_patterns(plans).await?.into_iter().next().map_or(Ok(()), Err)?;
    let mut requests = Vec::new();
    for table in plans.captured_tables() {
        let (name, history) = (&table.name, plans.history(&table));
        format::check_key(&table, cx.config(), &history)
            .map_err(|error| unplannable(error).within(format!("table {name}")))?;
        let folded = plans.catalog.dialect().fold(name.clone());
        let Some(columns) = newly_hidden.remove(&folded).filter(|_| !cx.settings.chooses_tables())
        else {
            continue;
        };
        // A request that meets a refusal is given up, and this one is made only once.
        let admitted = plans.hiding.admit(&table, &plans.catalog);
        admitted.map_err(|fault| fault.within(format!("table {name}")))?;
        let has_new_keys = columns.iter().any(|column| is_in_key(&table, column));
        let warning = match plans.outline_of(name).is_some_and(|it| it.outbox.is_some()) {
            true => older_events(name, &columns),
            false => older_records(cx.config(), name, &columns, has_new_keys),
        };
        cx.warn(Warning::Columns, name, 1, warning);
        let (scope, ignores_case) =
            (&cx.config().snapshot.scope, plans.catalog.dialect().ignores_case());
        if can_read_again(cx.config(), &table)
            && plans.outline_of(name).is_none_or(|outline| outline.key_columns.is_some())
            && scope.has(name, ignores_case)
            && scope.columns(name, ignores_case).is_empty()
        {
            let purpose =
                Purpose::Again { condition: scope.where_of(name, ignores_case).map(Into::into) };
            let request = Request::new(folded, purpose);
            requests.push((format!("hidden-{name}"), Some(request)));
        }
    }
    let patterns = plans.hiding.accept_patterns();
    definitions.extend(patterns.map(|it| (Subject::column_patterns(), Definition::Patterns(it))));
    Ok(requests)
}

/// A pipeline that is behind may not have met a column that the server has.
pub(super) async fn refuse_idle_patterns(plans: &mut Plans<'_>) -> Result<Vec<Fault>, Fault> {
    let idle = plans.hiding.idle_patterns(&plans.catalog);
    if idle.is_empty() && !plans.hiding.lacks_definitions(&plans.catalog) {
        return Ok(Vec::new());
    }
    let (live, _) = plans.cx.source(|reply| SourceQuestion::Catalog(None, reply)).await?;
    plans.hiding.expect(&plans.catalog, &live);
    let is_captured = |name: &TableName| plans.is_captured(name);
    let judge =
        |pattern| plans.hiding.judge_idle(pattern, &plans.catalog, &live, is_captured).err();
    Ok(idle.into_iter().filter_map(judge).collect())
}

/// A first start knows no former names, so the file must hide by itself all that they hide.
pub(crate) fn refuse_to_forget(config: &Pipeline, state: &State) -> Result<(), Fault> {
    let is_captured =
        |name: &TableName| state.definitions.contains_key(&Subject::Snapshot(name.clone()));
    let lacking = Hiding::new(&config.columns, state.hiding()).patterns_lacking(is_captured);
    if lacking.is_empty() {
        return Ok(());
    }
    Err(Fault::refused(
        format!(
            "nothing was changed: only the stored state knows that {lacking:?} hold the values of \
             hidden columns, and after a reset they would be published"
        ),
        "add each to a rule under [columns] that hides it, or to [columns] publish, and reset again",
    ))
}

/// Without a key, consumers would take the rows for new ones.
fn can_read_again(config: &Pipeline, table: &Table) -> bool {
    config.snapshot.mode != SnapshotMode::Never && table.key().is_some()
}

fn older_events(outbox: &TableName, columns: &[String]) -> Fault {
    Fault::refused(
        format!(
            "{outbox}: [columns] hides {} from now on, but the outbox's earlier events stay as they \
             were sent",
            columns.join(", ")
        ),
        "if they show those values, remove them from their topics with kafka-delete-records.sh",
    )
}

fn older_records(
    config: &Pipeline,
    table: &TableName,
    columns: &[String],
    has_new_keys: bool,
) -> Fault {
    let (topic, argument) = (format::route(config, table).topic, table.argument());
    let repair = fix!(
        "its rows have new keys, so run `binwake verify " FILE " {argument} --repair`, which deletes \
         them under the old ones. "
    );
    let repair = if has_new_keys { repair } else { "".into() };
    Fault::refused(
        format!(
            "{table}: [columns] hides {} from now on, but topic {topic} still holds the old \
             records, which show those values",
            columns.join(", ")
        ),
        repair
            + fix!(
                "`binwake verify " FILE " {argument}` counts the old records until retention or \
                 compaction has removed them. To be rid of them now, stop the pipeline, delete the \
                 topic, run `binwake snapshot " FILE " {argument}`, and start it"
            ),
    )
}
