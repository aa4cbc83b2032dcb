//! Which topics may differ from their tables, as `status`, the routes and a run's summary tell it.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use serde::Serialize;

use super::view::{seconds, timestamp};
use crate::metrics::{Figures, TableProgress};
use crate::model::{Checkpoint, Purpose, RepairCause, Shortfall, Staleness, TableName};
use crate::state::State;

/// A running pipeline reads a cascade's rows within milliseconds. That wait is not worth showing.
pub(super) const CASCADE_GRACE: Duration = Duration::from_secs(5);

#[derive(Default, Serialize)]
pub(crate) struct StalenessView {
    /// Each table once, the one that has waited longest first.
    pub stale: Vec<StaleTable>,
    pub shortfalls: Vec<ShortfallView>,
}

#[derive(Serialize)]
pub(crate) struct StaleTable {
    pub table: String,
    pub cause: RepairCause,
    /// These two are absent for a request that the pipeline has not taken up.
    pub since: Option<Timestamp>,
    pub seconds: Option<f64>,
    /// Absent until its repair has read a row.
    pub progress: Option<TableProgress>,
}

#[derive(Serialize)]
pub(crate) struct ShortfallView {
    pub table: String,
    pub kind: &'static str,
    pub message: String,
    pub fix: String,
}

impl StalenessView {
    /// A cascade counts once its rows have waited for `grace`. `arguments` name the pipeline.
    pub(crate) fn of_run(figures: &Figures, grace: Duration, arguments: &str) -> Self {
        let (repairs, now) = (&figures.repairs, SystemTime::now());
        let tables = repairs.tables.iter().map(|(name, it)| (name, *it, repairs.reading.get(name)));
        Self::of(tables, figures.checkpoint.as_ref(), grace, arguments, now)
    }

    /// `reading` has the repairs that have begun.
    pub(super) fn of_state(
        state: &State,
        reading: &BTreeMap<TableName, TableProgress>,
        grace: Duration,
        arguments: &str,
    ) -> Self {
        let (progress, now) = (state.progress(), SystemTime::now());
        let tables = progress.iter().map(|(name, it)| (name, it.staleness(), reading.get(name)));
        let mut view = Self::of(tables, state.checkpoint.as_ref(), grace, arguments, now);
        for request in state.requests.values().flatten().filter(|it| it.purpose == Purpose::Repair)
        {
            let table = if request.is_for_all() { "*.*".into() } else { request.table.to_string() };
            let cause = request.cause.unwrap_or(RepairCause::Verify);
            view.add(StaleTable { table, cause, since: None, seconds: None, progress: None });
        }
        view
    }

    fn of<'a>(
        tables: impl Iterator<Item = (&'a TableName, Staleness, Option<&'a TableProgress>)>,
        checkpoint: Option<&Checkpoint>,
        grace: Duration,
        arguments: &str,
        now: SystemTime,
    ) -> Self {
        let mut view = Self::default();
        for (name, Staleness { stale, shortfall }, progress) in tables {
            view.stale.extend(stale.map(|(cause, since)| StaleTable {
                progress: progress.copied(),
                ..StaleTable::new(name.to_string(), cause, since, now)
            }));
            view.shortfalls.extend(shortfall.map(|it| ShortfallView::new(name, it, arguments)));
        }
        for (table, &since) in checkpoint.iter().flat_map(|it| &it.cascades) {
            let waiting = StaleTable::new(table.clone(), RepairCause::Cascade, since, now);
            if waiting.seconds >= Some(seconds(grace)) {
                view.add(waiting);
            }
        }
        view.stale.sort_by_key(|table| table.since);
        view
    }

    fn add(&mut self, stale: StaleTable) {
        if self.stale.iter().all(|other| other.table != stale.table) {
            self.stale.push(stale);
        }
    }
}

impl StaleTable {
    /// `since` is in milliseconds since 1970.
    fn new(table: String, cause: RepairCause, since: u64, now: SystemTime) -> Self {
        let since = SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(since)).unwrap_or(now);
        let seconds = Some(seconds(now.duration_since(since).unwrap_or_default()));
        Self { table, cause, since: timestamp(since), seconds, progress: None }
    }
}

impl ShortfallView {
    fn new(table: &TableName, shortfall: Shortfall, arguments: &str) -> Self {
        let kind = match shortfall {
            Shortfall::Retention => "retention",
            Shortfall::UnknownWriter(_) => "unknown_writer",
            Shortfall::Kept(_) => "kept",
            Shortfall::Exposed(_) => "exposed",
            Shortfall::FlattenedWithoutKey => "flattened_without_key",
            Shortfall::Transformed => "transformed",
            Shortfall::Outbox => "outbox",
        };
        let fault = shortfall.explain(table);
        let fix = fault.fix.naming(arguments);
        Self { table: table.to_string(), kind, message: fault.what, fix }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_cascade_shows_when_it_lasts_and_each_table_shows_once() {
        let checkpoint = serde_json::from_value(json!({
            "position": {"server": "s", "file": "b.1", "offset": 4},
            "cascades": {"shop.brief": 99_900, "shop.lasting": 40_000, "shop.marked": 80_000},
        }));
        let (checkpoint, marked) = (checkpoint.unwrap(), TableName::new("shop", "marked"));
        let staleness = Staleness {
            stale: Some((RepairCause::Truncate, 70_000)),
            shortfall: Some(Shortfall::UnknownWriter(2)),
        };
        let view = |grace| {
            let now = SystemTime::UNIX_EPOCH + Duration::from_secs(100);
            let tables = [(&marked, staleness, None)].into_iter();
            StalenessView::of(tables, Some(&checkpoint), grace, "shop.toml", now)
        };
        let outline =
            |it: &StaleTable| format!("{} {} {}", it.table, it.cause, it.seconds.unwrap());
        let all = ["shop.lasting cascade 60", "shop.marked truncate 30", "shop.brief cascade 0.1"];
        assert_eq!(Vec::from_iter(view(Duration::ZERO).stale.iter().map(outline)), all);
        assert_eq!(Vec::from_iter(view(CASCADE_GRACE).stale.iter().map(outline)), all[..2]);
        let left = view(CASCADE_GRACE).shortfalls.remove(0);
        assert!(
            left.message.contains("2 rows") && left.fix.contains("verify shop.toml shop.marked")
        );
    }
}
