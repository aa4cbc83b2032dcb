//! Goes on after a gap of which nothing tells what it held: a crash, a purge, or a state that is
//! gone. Every table is then stale, from the commit that stores the position after the gap.

use super::action::{ServerInfo, SourceQuestion};
use super::context::Context;
use super::plans::{Plans, hidden_definitions};
use super::snapshot::Snapshots;
use crate::config::{Pipeline, PurgedLog};
use crate::hiding::Hiding;
use crate::model::{Checkpoint, Fault, Fix, Position, RepairCause, Symptom, Unlogged, Warning};
use crate::schema::Catalog;
use crate::state::{Definition, Definitions, State, Subject, definitions_of};

/// So many tables are named in a warning.
const MOST_NAMED: usize = 20;

pub(crate) struct Gap {
    pub cause: RepairCause,
    /// In place of the stop.
    pub warning: Fault,
}

impl Gap {
    /// The gap that a stop is about, if the file has it repaired. Else the stop stands.
    pub(crate) fn of(config: &Pipeline, stop: Fault) -> Result<Self, Fault> {
        let (cause, fix) = match stop.symptom {
            _ if !config.repair.enabled => return Err(stop),
            Some(Symptom::Crashed) => (RepairCause::Crash, "set sync_binlog = 1 on the server"),
            Some(Symptom::Purged) if config.repair.purged_log == PurgedLog::Repair => {
                (RepairCause::Purge, "have the server keep its binlogs for longer")
            }
            Some(Symptom::LostState | Symptom::MayHaveLostState)
                if config.columns.hides_anything() =>
            {
                let fix = Fix::from(
                    "only the state knew which columns were renamed or copied from hidden ones, so \
                     first see that [columns] names each of them. Then: ",
                );
                return Err(Fault { fix: fix + stop.fix, ..stop });
            }
            Some(Symptom::LostState | Symptom::MayHaveLostState) => {
                (RepairCause::Capture, "keep the state topic from being deleted")
            }
            Some(Symptom::LostTopic) => (RepairCause::Topic, "keep the topic from being deleted"),
            _ => return Err(stop),
        };
        let fix = format!(
            "nothing now: the pipeline repairs the topics, though consumers miss the single \
             changes in between. To avoid that in future, {fix}"
        );
        Ok(Self { cause, warning: Fault { fix: fix.into(), symptom: None, ..stop } })
    }

    /// The same for a run, which may have no topics to repair.
    pub(super) fn in_run(cx: &Context, stop: Fault) -> Result<Self, Fault> {
        match cx.settings.stops_for_unknown_rows() {
            true => Err(stop),
            false => Self::of(cx.config(), stop),
        }
    }

    pub(super) fn mark(self, snapshots: &mut Snapshots<'_>, plans: &Plans<'_>) {
        let captured = plans.catalog.tables().filter(|(name, _)| plans.is_captured(name));
        let mut names = captured.map(|(name, _)| name.to_string());
        let mut tables = Vec::from_iter(names.by_ref().take(MOST_NAMED)).join(" ");
        if let more @ 1.. = names.count() {
            tables += &format!(" and {more} more");
        }
        let warning = self.warning.within(format!("going on with a repair of {tables}"));
        plans.cx.warn(Warning::Repair, self.cause, 1, warning);
        snapshots.mark_all_stale(self.cause, Unlogged::Inserts, plans);
    }
}

/// Opens the server whose log has the gap that `symptom` tells of, and moves the checkpoint past
/// it. Gives what else of the state that changes.
pub(super) async fn move_past(
    cx: &Context,
    symptom: Option<Symptom>,
    state: &State,
    checkpoint: &mut Checkpoint,
) -> Result<(ServerInfo, Definitions), Fault> {
    let stored = checkpoint.position.clone();
    let (server, found) = cx.source(|it| SourceQuestion::OpenPast(stored, symptom, it)).await?;
    let (position, changes) = match found {
        Some(position) => (position, Definitions::new()),
        None => {
            let (catalog, end) = cx.source(|reply| SourceQuestion::Catalog(None, reply)).await?;
            (end, after_a_jump(cx.config(), state, catalog))
        }
    };
    checkpoint.jump_to(position);
    Ok((server, changes))
}

/// What changes in the state when its checkpoint is moved over a part of the log. `catalog` is
/// that of the new place.
pub(crate) fn after_a_jump(config: &Pipeline, state: &State, mut catalog: Catalog) -> Definitions {
    let before = state.catalog(*catalog.dialect());
    let mut changes = state.forgetting_the_index();
    let is_outdated = |subject: &&Subject| match subject {
        Subject::Table(_) | Subject::Database(_) => true,
        Subject::Snapshot(name) => before.get(name).is_some() && catalog.get(name).is_none(),
        _ => false,
    };
    let outdated = state.definitions.keys().filter(is_outdated);
    changes.extend(outdated.map(|subject| (subject.clone(), Definition::Dropped)));
    changes.extend(definitions_of(catalog.take_changes()));
    let mut hiding = Hiding::new(&config.columns, state.hiding());
    hiding.jump(&before, &catalog);
    changes.extend(hidden_definitions(&mut hiding));
    changes
}

/// Whether a checkpoint that is moved passes over nothing. Both positions are on one server.
pub(crate) fn skips_nothing(from: &Position, to: &Position) -> bool {
    let gtids = from.gtids.as_ref().zip(to.gtids.as_ref());
    !from.place.is_before(&to.place) && gtids.is_none_or(|(read, before)| read.covers(before))
}
