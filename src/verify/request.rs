//! Asks the pipeline for repairs, and waits for them if it is running.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::audit::TableAudit;
use crate::config::Pipeline;
use crate::model::{Fault, Progress, Purpose, Request, TableName};
use crate::runtime::{Destination, is_running};
use crate::state::State;
use crate::threads::block_on;

/// A pipeline that commits nothing for this long is not waited for.
const PATIENCE: Duration = Duration::from_secs(8);
const POLL_INTERVAL: Duration = Duration::from_millis(300);

#[derive(Clone, Copy, Debug, PartialEq)]
enum RepairProgress {
    Requested,
    /// The repair is among the scans of each table that are stale since this time or before.
    Taken(u64),
    /// Done or given up.
    Ended,
}

pub(super) fn repair(
    config: &Pipeline,
    destination: &Destination,
    audits: &mut [TableAudit],
    is_sole_writer: bool,
) -> Result<(), Fault> {
    let differing = Vec::from_iter(audits.iter_mut().filter(|it| it.report.difference_count() > 0));
    if differing.is_empty() {
        return Ok(());
    }
    let mut tables = Vec::from_iter(differing.iter().map(|audit| audit.name.clone()));
    tables.dedup();
    let request = |table: &TableName| Request {
        is_sole_writer,
        ..Request::new(table.clone(), Purpose::Repair)
    };
    let sequence = destination.read_state()?.ledger.sequence;
    destination.post(&Vec::from_iter(tables.iter().map(request)))?;
    let stage = match block_on(is_running(config))? {
        Some(false) => RepairProgress::Requested,
        _ => wait(destination, &tables, sequence)?,
    };
    let text = match stage {
        RepairProgress::Requested => {
            "a repair is requested. The pipeline carries it out when it next runs"
        }
        RepairProgress::Taken(_) => &format!(
            "the pipeline has begun the repair; `binwake status {}` shows its end",
            config.arguments()
        ),
        RepairProgress::Ended => {
            "the running pipeline has ended the repair; verify again to see the result"
        }
    };
    for TableAudit { report, .. } in differing {
        report.notes.retain(|note| note.about != "repair");
        report.note("repair", text);
    }
    Ok(())
}

/// `first` is the number of the last commit before the asking.
fn wait(
    destination: &Destination,
    tables: &[TableName],
    first: u64,
) -> Result<RepairProgress, Fault> {
    let (mut stage, mut last, mut moved_at) = (RepairProgress::Requested, first, Instant::now());
    while stage != RepairProgress::Ended && moved_at.elapsed() < PATIENCE {
        std::thread::sleep(POLL_INTERVAL);
        let state = destination.read_state()?;
        if state.ledger.sequence == last {
            continue;
        }
        stage = stage.in_view_of(&state, tables);
        if last == first && stage != RepairProgress::Ended {
            tracing::info!(
                "waiting for the repair; the pipeline goes on with it if this is interrupted"
            );
        }
        (last, moved_at) = (state.ledger.sequence, Instant::now());
    }
    Ok(stage)
}

impl RepairProgress {
    /// A table may become stale again and again, so causes that come later are not waited for.
    fn in_view_of(self, state: &State, tables: &[TableName]) -> Self {
        let is_waiting = |it: &Request| it.purpose == Purpose::Repair && tables.contains(&it.table);
        if self == Self::Requested && state.requests.values().flatten().any(is_waiting) {
            return self;
        }
        let progress = state.progress();
        let times = || stale_since(&progress, tables);
        let taken = if let Self::Taken(time) = self { Some(time) } else { times().max() };
        taken.filter(|&taken| times().any(|since| since <= taken)).map_or(Self::Ended, Self::Taken)
    }
}

fn stale_since(
    progress: &BTreeMap<TableName, Progress>,
    tables: &[TableName],
) -> impl Iterator<Item = u64> {
    let scans = tables.iter().filter_map(|table| progress.get(table)).flat_map(|it| &it.scans);
    scans.filter_map(|scan| scan.stale.as_ref()).filter(|it| !it.is_audit()).map(|it| it.since)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{RepairCause, Scan, Stale, Unlogged};
    use crate::state::{Definition, Subject};

    #[test]
    fn the_wait_ends_with_the_scans_that_the_request_has_joined() {
        let tables = [TableName { database: "shop".into(), table: "orders".into() }];
        let stale_since = |times: &[u64]| {
            let stale = |since| Some(Stale::new(RepairCause::Truncate, Unlogged::Inserts, since));
            let scan = |&since: &u64| Scan { stale: stale(since), ..Scan::new(Purpose::Repair) };
            let progress =
                Progress { scans: times.iter().map(scan).collect(), ..Progress::default() };
            let definition = (Subject::Snapshot(tables[0].clone()), Definition::Snapshot(progress));
            State { definitions: [definition].into(), ..State::default() }
        };
        let request = Request::new(tables[0].clone(), Purpose::Repair);
        let posted = State { requests: [("id".into(), Some(request))].into(), ..stale_since(&[]) };
        let mut stage = RepairProgress::Requested;
        for (state, expected) in [
            (posted, RepairProgress::Requested),
            (stale_since(&[10, 20]), RepairProgress::Taken(20)),
            (stale_since(&[20, 30]), RepairProgress::Taken(20)),
            (stale_since(&[30, 40]), RepairProgress::Ended),
        ] {
            stage = stage.in_view_of(&state, &tables);
            assert_eq!(stage, expected);
        }
        assert_eq!(
            RepairProgress::Requested.in_view_of(&stale_since(&[]), &tables),
            RepairProgress::Ended
        );
    }
}
