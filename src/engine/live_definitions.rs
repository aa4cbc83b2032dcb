//! Holds the catalog against the server's live definitions, at each start and now and then.
//!
//! A round begins once the stream has caught up. It takes the captured tables and those whose
//! cascades reach them, a few at a time and between two transactions. A definition that was read is
//! the one for the stream's place if the log has no DDL on the table from there on, since DDL is
//! logged before it lets go of the table's lock. The log is searched only when there is a difference.

use std::collections::BTreeSet;
use std::time::Duration;

use super::action::SourceQuestion as Ask;
use super::adoption::adopt;
use super::context::Context;
use super::plans::Plans;
use super::snapshot::Snapshots;
use crate::binlog::Cursor;
use crate::model::{Fault, Place, Position, TableName};
use crate::schema::{Catalog, Effect, Entry, Move};

/// From one round to the next: a minute, or up to ten if a round takes long.
const INTERVALS: (Duration, Duration) = (Duration::from_secs(60), Duration::from_secs(600));
const INTERVAL_PER_TIME_SPENT: u32 = 50;
/// The stream waits for about so long, and then has three times as long for itself.
const PART: Duration = Duration::from_millis(20);
const PAUSE_PER_TIME_SPENT: u32 = 3;
const MOST_TABLES_IN_A_PART: usize = 256;
const AFTER_A_FAILURE: Duration = Duration::from_secs(5);

pub(super) struct LiveDefinitions<'a> {
    cx: &'a Context,
    /// Absent in a run that repairs nothing.
    due: Option<Duration>,
    stage: Stage,
    /// A run that ends when it has caught up waits for the first round.
    is_first: bool,
}

enum Stage {
    Idle,
    /// Until the stream has reached this end of the log.
    CatchingUp(Box<Position>),
    Reading(Round),
}

struct Round {
    /// The last is the next.
    left: Vec<TableName>,
    /// Folded.
    met: BTreeSet<TableName>,
    spent: Duration,
}

impl<'a> LiveDefinitions<'a> {
    /// `end` is that of the log, unless the catalog has only just been read from the server.
    pub(super) fn new(cx: &'a Context, end: Option<Position>) -> Self {
        let is_wanted = cx.settings.repairs() && !cx.settings.ends_with_snapshot();
        let due = cx.now() + if end.is_some() { Duration::ZERO } else { INTERVALS.0 };
        let (due, is_first) = (is_wanted.then_some(due), is_wanted && end.is_some());
        Self { cx, due, stage: end.map(Box::new).map_or(Stage::Idle, Stage::CatchingUp), is_first }
    }

    pub(super) fn owes_first_round(&self) -> bool {
        self.is_first
    }

    /// When there is something to do even without news.
    pub(super) fn next_part(&self) -> Option<Duration> {
        self.due.filter(|_| !matches!(self.stage, Stage::CatchingUp(_)))
    }

    /// `is_last_work` says that nothing else keeps the run from its end.
    #[inline]
    pub(super) fn is_due(&self, cursor: &Cursor, is_last_work: bool) -> bool {
        match &self.stage {
            _ if self.is_first && is_last_work => true,
            Stage::CatchingUp(end) => self.due.is_some() && cursor.has_reached(end),
            _ => self.due.is_some_and(|due| due <= self.cx.now()),
        }
    }

    /// Does the next part, or as the run's last work the whole round. The stream needs no other
    /// connection than its own, so a part that fails is only put off.
    pub(super) async fn advance(
        &mut self,
        (plans, snapshots): (&mut Plans<'_>, &mut Snapshots<'_>),
        place: &Place,
        is_last_work: bool,
    ) -> Result<(), Fault> {
        if self.is_first && is_last_work {
            while self.is_first && self.cx.interruption().is_none() {
                self.do_part(plans, snapshots, place, true).await?;
            }
        } else if let Err(fault) = self.do_part(plans, snapshots, place, false).await {
            tracing::debug!("the live definitions cannot be read now: {}", fault.what);
            self.due = Some(self.cx.now() + AFTER_A_FAILURE);
            self.is_first &= self.cx.settings.bounds.until_caught_up;
            if !matches!(self.stage, Stage::Reading(_)) {
                self.stage = Stage::Idle;
            }
        }
        Ok(())
    }

    /// `may_wait` is for a connection, if the server has none to spare.
    async fn do_part(
        &mut self,
        plans: &mut Plans<'_>,
        snapshots: &mut Snapshots<'_>,
        place: &Place,
        may_wait: bool,
    ) -> Result<(), Fault> {
        let (cx, began) = (self.cx, self.cx.now());
        if !may_wait {
            cx.source(Ask::ConnectAtOnce).await?;
        }
        match &mut self.stage {
            Stage::Idle => self.stage = Stage::CatchingUp(cx.source(Ask::EndOfLog).await?.into()),
            Stage::CatchingUp(_) => self.stage = Stage::Reading(Round::of_all(plans).await?),
            Stage::Reading(round) => round.compare_next(plans, snapshots, place).await?,
        }
        let Stage::Reading(round) = &mut self.stage else { return Ok(()) };
        let spent = cx.now() - began;
        round.spent += spent;
        self.due = Some(cx.now() + spent.min(PART * 5) * PAUSE_PER_TIME_SPENT);
        if round.left.is_empty() {
            let interval = (round.spent * INTERVAL_PER_TIME_SPENT).clamp(INTERVALS.0, INTERVALS.1);
            (self.due, self.stage, self.is_first) = (Some(cx.now() + interval), Stage::Idle, false);
        }
        Ok(())
    }
}

impl Round {
    /// New names come first: one may be that of a table which has gone and had hidden columns.
    async fn of_all(plans: &Plans<'_>) -> Result<Self, Fault> {
        let listed = plans.cx.source(|reply| Ask::Grants(true, reply)).await?.tables;
        let (catalog, dialect) = (&plans.catalog, plans.catalog.dialect());
        let known = catalog.tables().map(|(name, it)| it.known().map_or(name, |it| &it.name));
        let new = listed.iter().filter(|name| catalog.get(name).is_none());
        let left = Vec::from_iter(known.chain(new).filter(|it| plans.is_captured(it)).cloned());
        let met = left.iter().map(|name| dialect.fold(name.clone())).collect();
        Ok(Self { left, met, spent: Duration::ZERO })
    }

    async fn compare_next(
        &mut self,
        plans: &mut Plans<'_>,
        snapshots: &mut Snapshots<'_>,
        place: &Place,
    ) -> Result<(), Fault> {
        let (cx, dialect) = (plans.cx, *plans.catalog.dialect());
        let mut found = read_last(cx, &self.left).await?;
        let (count, mut parents) = (found.len(), Vec::new());
        for (name, live) in &found {
            let table = live.as_ref().and_then(Entry::known).or(plans.known(name));
            parents.extend(table.into_iter().flat_map(|table| table.cascading_parents()).cloned());
        }
        found.retain(|(name, live)| match (plans.known(name), live) {
            (_, None) => plans.catalog.get(name).is_some(),
            (_, Some(Entry::Unknown { .. })) => false,
            (known, Some(Entry::Known(live))) => {
                known.is_none_or(|known| known.replaced_by(live, &dialect) != **known)
            }
        });
        for (name, live) in proven(cx, &plans.catalog, found, place).await?.0 {
            match live.as_ref().and_then(Entry::known) {
                Some(live) => {
                    adopt(plans, snapshots, live);
                    if plans.is_captured(&name) {
                        snapshots.meet(&name);
                    }
                }
                None => forget(plans, snapshots, name),
            }
        }
        self.left.truncate(self.left.len() - count);
        parents.retain(|parent| self.met.insert(dialect.fold(parent.clone())));
        self.left.extend(parents);
        Ok(())
    }
}

/// Its topic keeps its rows, as after a `DROP TABLE` in the log.
fn forget(plans: &mut Plans<'_>, snapshots: &mut Snapshots<'_>, name: TableName) {
    tracing::info!("{name} has gone without DDL in the log");
    plans.catalog.remove(&name);
    plans.catalog.moves = vec![Move::Dropped(name.clone())];
    plans.follow_hidden_columns(None);
    plans.forget();
    snapshots.follow(&[Effect::Dropped(name)], plans);
}

/// Each with its live definition, or `None` if the server has no such table.
pub(super) type Found = Vec<(TableName, Option<Entry>)>;

/// Reads some of the tables, from the last one on.
async fn read_last(cx: &Context, names: &[TableName]) -> Result<Found, Fault> {
    let names = Vec::from_iter(names.iter().rev().take(MOST_TABLES_IN_A_PART).cloned());
    let live = cx.source(|reply| Ask::LiveTables(names.clone(), PART, reply)).await?;
    Ok(names.into_iter().zip(live).collect())
}

/// Those that held at `place`, and the names that DDL has touched since. DDL on a parent changes a
/// table's foreign keys too.
pub(super) async fn proven(
    cx: &Context,
    catalog: &Catalog,
    mut found: Found,
    place: &Place,
) -> Result<(Found, BTreeSet<TableName>), Fault> {
    let names_in = |(name, live): &(TableName, Option<Entry>)| {
        let tables = catalog.get(name).into_iter().chain(live).filter_map(Entry::known);
        let parents = tables.flat_map(|table| &table.foreign_keys).map(|key| &key.parent);
        Vec::from_iter(parents.chain([name]).cloned())
    };
    if found.is_empty() {
        return Ok(Default::default());
    }
    let names = found.iter().flat_map(names_in).collect();
    let changed = cx.source(|reply| Ask::ChangedFrom(names, place.clone(), reply)).await?;
    found.retain(|table| !names_in(table).iter().any(|name| changed.contains(name)));
    Ok((found, changed))
}

/// Learns what a state of format 1 did not store, unless DDL after `place` has touched the table.
pub(super) async fn complete(
    cx: &Context,
    catalog: &mut Catalog,
    place: &Place,
) -> Result<(), Fault> {
    let incomplete = catalog.known_tables().filter(|(_, table)| table.is_incomplete());
    let mut left = Vec::from_iter(incomplete.map(|(_, table)| table.name.clone()));
    let mut completed = Found::new();
    while !left.is_empty() {
        let found = read_last(cx, &left).await?;
        left.truncate(left.len() - found.len());
        completed.extend(found.into_iter().filter_map(|(name, live)| {
            let known = catalog.get(&name)?.known()?;
            let table = known.completed_by(live?.known()?, catalog.dialect());
            (table != **known).then(|| (name, Some(Ok(table).into())))
        }));
    }
    for (name, entry) in proven(cx, catalog, completed, place).await?.0 {
        entry.into_iter().for_each(|entry| catalog.set(name.clone(), entry));
    }
    Ok(())
}
