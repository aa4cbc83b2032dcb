//! One attempt at running a pipeline: from the stored state to a stream, and to its last commit.
//!
//! Opening a writer fences whichever copy ran before, and a transaction that the broker timed out
//! is reported in the same words. To tell them apart, each process commits a claim with a random
//! token, and after any failure looks at the last claim before it fences anyone again.

use std::rc::Rc;

use super::action::{Note, ServerInfo, SinkQuestion, SourceQuestion};
use super::batcher::Batcher;
use super::context::{Context, Engine};
use super::faults::restore_state;
use super::gaps::{self, Gap};
use super::live_definitions::{self, LiveDefinitions};
use super::plans::Plans;
use super::prepared::PreparedTransactions;
use super::publisher::Publisher;
use super::retry::History;
use super::settings::Ended;
use super::snapshot::{Snapshots, StoredAgenda};
use super::stream::Stream;
use super::{columns, lost_topics};
use crate::config::{ExistingRows, Pipeline};
use crate::hiding::unseal_ranges;
use crate::model::{
    Cause, Checkpoint, Fault, Fix, GtidSet, Position, RepairCause, Request, Symptom, Unlogged,
};
use crate::schema::Catalog;
use crate::state::{Definition, Definitions, Owner, State, Subject};

/// It may be dropped between any two steps, as a crash would.
pub(crate) fn attempt(history: &mut History) -> Engine<'_, Result<Ended, Fault>> {
    history.was_idle = false;
    Engine::new(&Rc::clone(&history.settings), async move |cx| {
        let mut stream = start(cx, history).await?;
        let outcome = stream.run().await;
        (history.was_idle, history.withdrawn) =
            (stream.was_idle, stream.publisher.withdrawn.take());
        history.note_stream(outcome.as_ref().err(), stream.unfinished.take(), cx.now());
        // Whatever went wrong, all that came before it is delivered.
        stream.finish().await.and(outcome)
    })
}

async fn start<'a>(cx: &'a Context, history: &mut History) -> Result<Stream<'a>, Fault> {
    // A copy that cannot read MySQL must not fence one that can.
    let mut server = None;
    if !history.has_claimed {
        let opened = cx.source(|reply| SourceQuestion::Open(None, reply)).await;
        history.source_has_answered |=
            opened.as_ref().err().is_none_or(|fault| fault.is(Symptom::NoConnection));
        server = Some(opened?.0);
    }
    let (mut state, mut gap) = take_over(cx, history).await?;
    let mut definitions = Definitions::new();
    // A first claim of chosen tables goes on from any checkpoint.
    if (history.has_claimed || !cx.settings.chooses_tables())
        && let Err(stop) = require_checkpoint(cx.config(), &state)
    {
        gap = Some(Gap::in_run(cx, stop)?);
        definitions = discard_remains(&mut state);
    }
    let (first_start, is_first) = (cx.settings.first_start(), state.checkpoint.is_none());
    if !is_first && first_start.is_some() && !history.has_claimed {
        tracing::info!("[start] is not used, since the pipeline has a stored position");
    }
    let takes_over =
        is_first && first_start.is_some_and(|start| start.existing_rows == ExistingRows::Skip);

    let server = match (server, state.checkpoint.take()) {
        (Some(fit), None) => fit,
        (None, None) => cx.source(|reply| SourceQuestion::Open(None, reply)).await?.0,
        (_, Some(mut checkpoint)) => {
            let (server, changes) = find(cx, &state, &mut checkpoint, &mut gap).await?;
            state.checkpoint = Some(checkpoint);
            state.apply(&changes);
            definitions.extend(changes);
            server
        }
    };
    let (catalog, checkpoint) = catalog_to_start_from(cx, &server, &state).await?;
    history.refuse_a_fight(server.dialect.version.is_mariadb())?;
    let end = cx.source(SourceQuestion::EndOfLog).await?;
    let is_at_end = !checkpoint.position.place.is_before(&end.place);
    let is_elsewhere =
        |it: &Position| it.server != end.server || it.evidence.node != end.evidence.node;
    if cx.settings.bounds.until_caught_up && history.target.as_ref().is_none_or(is_elsewhere) {
        history.target = Some(end.clone());
    }

    let mut plans = Plans::new(cx, server, catalog, state.hiding());
    plans.review()?;
    let requests = columns::review(&mut plans, &state.progress(), &mut definitions).await?;
    state.requests.extend(requests);
    if state.may_be_lost() && gap.is_none() {
        gap = look_for_earlier_rows(&plans, &state, end.gtids.clone(), takes_over).await?;
    }
    let (watched, lost) = lost_topics::review(&plans, &mut state, &mut definitions).await?;
    let (mut stored, requests) = (StoredAgenda::of(&state), std::mem::take(&mut state.requests));
    stored.progress.values_mut().for_each(|progress| unseal_ranges(progress, &cx.config().columns));
    let has_run = !state.may_be_lost();
    if cx.settings.chooses_tables() {
        stored.links.clear();
    }
    if !cx.settings.has_topics {
        stored.controls = Default::default();
    }
    drop(state);
    let mut snapshots = Snapshots::new(&plans, stored, !history.has_claimed);
    if takes_over {
        snapshots.forgo_first_scans(has_run);
    }
    let has_moved = gap.is_some();
    gap.into_iter().for_each(|gap| gap.mark(&mut snapshots, &plans));
    for table in &lost {
        snapshots.mark_stale(table, RepairCause::Topic, Unlogged::Inserts, &plans);
    }
    snapshots.review_newcomers(RepairCause::Capture, &plans).await?;
    let tables = snapshots.agenda.tables().map(|(name, _)| name.clone()).collect();
    snapshots.review_kept(tables, &plans).await?;
    snapshots.note_shared_keys(&plans);
    snapshots.discovery.list_tables(&snapshots.agenda, true).await?;
    requests.into_iter().for_each(|posted| snapshots.take_request(posted, &plans));
    snapshots.read_signal_topic(true, &plans).await?;
    snapshots.tell_of_settings(&plans);
    snapshots.store_changes(&mut plans, &mut definitions);

    // The start position is stored with this process's claim, before anything is read.
    let claim = (!history.has_claimed || has_moved || !definitions.is_empty())
        .then(|| (checkpoint.clone(), definitions, history.owner.clone()));
    cx.sink(|reply| SinkQuestion::Claim { claim, takes_over, reply }).await?;
    history.has_claimed = true;
    let opened = cx.sink(SinkQuestion::Open).await?;

    let (from, patience) = (checkpoint.position.clone(), history.silence_factor());
    let cursor = cx.source(|reply| SourceQuestion::OpenLog(from, patience, reply)).await?;
    let prepared = PreparedTransactions::recall(cx, &checkpoint).await?;
    cx.note(Note::Ready(checkpoint.clone()));
    if is_at_end {
        cx.note(Note::EndOfLog(cursor.position.clone()));
    }
    let batcher = Batcher::new(cx, checkpoint, watched, opened);
    let publisher = Publisher::new(plans, batcher, snapshots, history.withdrawn.clone());
    let is_catalog_live = is_first && first_start.is_none();
    let definitions = LiveDefinitions::new(cx, Some(end).filter(|_| !is_catalog_live));
    Ok(Stream::new(cursor, publisher, prepared, definitions, history.target.clone()))
}

/// Fences any other copy, then reads the state. A process that has claimed the pipeline before
/// yields to a later claim instead. The gap is that of a state which is gone.
async fn take_over(cx: &Context, history: &mut History) -> Result<(State, Option<Gap>), Fault> {
    history.sink_has_answered.get_or_insert(false);
    cx.sink(SinkQuestion::Reach).await?;
    history.sink_has_answered = Some(true);
    let mut gap = None;
    if history.has_claimed {
        yield_to_other(history, cx.sink(SinkQuestion::LastClaim).await?.as_ref())?;
    } else if let Err(stop) = cx.sink(SinkQuestion::RequireNoEarlierRun).await {
        let lost = gap.insert(Gap::in_run(cx, stop)?);
        // The fence wipes out what has shown the loss, and a crash may follow it.
        cx.sink(|reply| SinkQuestion::Post(Request::repair_all(lost.cause), reply)).await?;
    }
    let mut state = cx.sink(|reply| SinkQuestion::Fence(!history.has_claimed, reply)).await?;
    if history.has_claimed {
        yield_to_other(history, state.owner.as_ref())?;
    } else if cx.settings.chooses_tables() {
        // A first claim puts the chosen tables in place of what the pipeline itself was reading.
        state.definitions.retain(|subject, _| !matches!(subject, Subject::Snapshot(_)));
    }
    Ok((state, gap))
}

/// For a state that is empty, and was not reset. Unless this finds a gap, the pipeline is new.
async fn look_for_earlier_rows(
    plans: &Plans<'_>,
    state: &State,
    executed: Option<GtidSet>,
    takes_over: bool,
) -> Result<Option<Gap>, Fault> {
    let (cx, by_topic) = (plans.cx, plans.tables_by_topic());
    let has_stopped_in_a_run = state.stop.as_ref().is_some_and(|stop| stop.settings.is_some());
    let is_noticed = state.requests.values().flatten().any(Request::is_for_all);
    let found = match cx.settings.repairs() && (has_stopped_in_a_run || is_noticed) {
        true => Err(lost(cx.config(), "its earlier records")),
        false => cx.sink(|it| SinkQuestion::RequireNoEarlierRows(by_topic, executed, it)).await,
    };
    let Err(stop) = found else { return Ok(None) };
    let may_be_a_predecessors = takes_over && stop.is(Symptom::MayHaveLostState);
    Ok(Some(Gap::in_run(cx, stop)?).filter(|_| !may_be_a_predecessors))
}

/// Makes a state that has lost a part into that of a first start. Hidden columns stay hidden.
fn discard_remains(state: &mut State) -> Definitions {
    let remains = state.definitions.extract_if(.., |it, _| !matches!(it, Subject::Hidden(_)));
    let dropped = remains.map(|(subject, _)| (subject, Definition::Dropped)).collect();
    state.checkpoint = None;
    dropped
}

fn yield_to_other(history: &History, last_claim: Option<&Owner>) -> Result<(), Fault> {
    let identity = &history.settings.config.identity;
    match last_claim {
        Some(last) if last.token == history.owner.token => Ok(()),
        Some(other) => Err(Fault::new(
            Cause::Superseded,
            format!(
                "another copy of pipeline {identity} has taken over ({}) and fenced this one",
                other.process
            ),
            "nothing is lost. Run one copy of each pipeline, or give the other one its own identity",
        )),
        None => Err(Fault::refused(
            format!(
                "the state in topic {} was reset or deleted while the pipeline ran{}",
                identity.state_topic(),
                (history.last_commit.as_ref())
                    .map(|last| format!("; its last known commit was at {last}"))
                    .unwrap_or_default()
            ),
            match history.settings.repairs() {
                true => "start the pipeline again, which repairs its topics".into(),
                false => Fix::from("unless it was reset on purpose, ") + restore_state(),
            },
        )),
    }
}

pub(crate) fn require_checkpoint(config: &Pipeline, state: &State) -> Result<(), Fault> {
    // Records that a running pipeline wrote to a new topic of that name have no owner before them.
    match (&state.checkpoint, &state.owner) {
        (None, Some(_)) => Err(lost(config, "its checkpoint")),
        (Some(_), None) => Err(lost(config, "its earlier records")),
        _ => Ok(()),
    }
}

fn lost(config: &Pipeline, part: &str) -> Fault {
    let what = format!("state topic {} has lost {part}", config.identity.state_topic());
    Fault::refused(what, restore_state()).with(Symptom::LostState)
}

/// Opens the server to read, and puts the checkpoint onto its log. If that is past a gap, it gives
/// what else of the state changes.
async fn find(
    cx: &Context,
    state: &State,
    checkpoint: &mut Checkpoint,
    gap: &mut Option<Gap>,
) -> Result<(ServerInfo, Definitions), Fault> {
    let stored = Some(checkpoint.position.clone());
    match cx.source(|reply| SourceQuestion::Open(stored, reply)).await {
        Ok((server, position)) => {
            position.into_iter().for_each(|position| checkpoint.position = position);
            Ok((server, Definitions::new()))
        }
        Err(stop) => {
            let symptom = stop.symptom;
            *gap = Some(Gap::in_run(cx, stop)?);
            gaps::move_past(cx, symptom, state, checkpoint).await
        }
    }
}

/// With the checkpoint for which it holds. Its changes are what has yet to be stored.
async fn catalog_to_start_from(
    cx: &Context,
    server: &ServerInfo,
    state: &State,
) -> Result<(Catalog, Checkpoint), Fault> {
    let Some(checkpoint) = state.checkpoint.clone() else {
        let start = cx.settings.first_start().map(|start| start.at.clone());
        // Whoever read up to a given start has told of the tables already.
        let owes_tables = cx.config().records.schema_changes && start.is_none();
        let (catalog, position) = cx.source(|reply| SourceQuestion::Catalog(start, reply)).await?;
        return Ok((catalog, Checkpoint { owes_tables, ..Checkpoint::at(position) }));
    };
    let (catalog, place) = (state.catalog(server.dialect), || checkpoint.position.place.clone());
    let catalog = cx.source(|reply| SourceQuestion::WidenCatalog(catalog, place(), reply)).await?;
    let (mut catalog, has_exact_defaults) = match checkpoint.has_exact_defaults {
        true => (catalog, true),
        false => cx.source(|reply| SourceQuestion::CorrectCatalog(catalog, place(), reply)).await?,
    };
    if cx.settings.repairs() {
        live_definitions::complete(cx, &mut catalog, &place()).await?;
    }
    Ok((catalog, Checkpoint { has_exact_defaults, ..checkpoint }))
}
