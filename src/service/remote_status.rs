//! What Kafka and MySQL alone can tell of a pipeline. Nothing is written, fenced or evicted.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde::Serialize;

use super::staleness::{CASCADE_GRACE, StalenessView};
use super::view::{ErrorView, PositionView, seconds, timestamp};
use crate::config::Pipeline;
use crate::engine::POSITION_INTERVAL;
use crate::metrics::{Metrics, TableProgress, time_of};
use crate::model::{Checkpoint, Fault, Place, Position, Purpose, Symptom, TableName};
use crate::mysql::{Log, LogStep, Reading, Server, SpoolSettings, table_rows};
use crate::runtime::{Destination, advise_on_gap, is_running, open_source};
use crate::state::State;
use crate::threads::block_on;

/// For a change that is not in Kafka. After that, the lag is not known.
const LONGEST_SEARCH: Duration = Duration::from_secs(3);

/// What MySQL could not be asked is absent.
#[derive(Default, Serialize)]
pub(crate) struct RemoteStatus {
    pub pipeline: String,
    pub running: Option<bool>,
    pub paused_since: Option<Timestamp>,
    /// Why it stopped, if that was a fault and it has not run since.
    pub last_stop: Option<ErrorView>,
    /// Absent if it has never run.
    pub position: Option<PositionView>,
    pub last_owner: Option<String>,
    /// When MySQL committed the last transaction that was read.
    pub last_transaction: Option<Timestamp>,
    /// The age of the first transaction that was not.
    pub lag_seconds: Option<f64>,
    pub lag_bytes: Option<u64>,
    pub binlog_expires_in_seconds: Option<f64>,
    /// Whether MySQL has purged the log that follows the checkpoint.
    pub binlog_purged: Option<bool>,
    pub snapshot: SnapshotLeft,
    #[serde(flatten)]
    pub staleness: StalenessView,
}

#[derive(Default, Serialize)]
pub(crate) struct SnapshotLeft {
    pub tables_left: usize,
    /// Those among them whose snapshots are paused.
    pub paused: Vec<String>,
    /// Re-reads that the pipeline has not taken up yet.
    pub requests: usize,
    /// Those of which some rows were read.
    pub reading: Vec<TableLeft>,
}

#[derive(Serialize)]
pub(crate) struct TableLeft {
    #[serde(serialize_with = "as_text")]
    pub table: TableName,
    pub rows: u64,
    pub estimate: Option<u64>,
}

fn as_text<S: serde::Serializer>(name: &TableName, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(name)
}

/// Fails if Kafka does. If only MySQL does, Kafka's part comes with that fault.
pub(crate) fn remote_status(config: &Pipeline) -> Result<(RemoteStatus, Option<Fault>), Fault> {
    let state = Destination::reach(config.clone())?.read_state()?;
    let mut status = RemoteStatus::of(config, &state);
    let mut repairs = begun_repairs(&state);
    let fault = block_on(async {
        let fault =
            status.ask_mysql(config, state.checkpoint.as_ref(), &mut repairs).await.err()?;
        if fault.is(Symptom::Purged) {
            (status.binlog_purged, status.binlog_expires_in_seconds) = (Some(true), Some(0.0));
        }
        Some(advise_on_gap(config, &state, fault).await)
    })?;
    let grace = if status.running == Some(false) { Duration::ZERO } else { CASCADE_GRACE };
    status.staleness = StalenessView::of_state(&state, &repairs, grace, &config.arguments());
    Ok((status, fault))
}

fn begun_repairs(state: &State) -> BTreeMap<TableName, TableProgress> {
    let begun = state.progress().into_iter().filter_map(|(table, progress)| {
        let scan = progress.scans.first().filter(|it| it.purpose == Purpose::Repair)?;
        let progress = TableProgress { rows: scan.rows, estimate: scan.rows };
        (scan.rows > 0 && !scan.is_audit()).then_some((table, progress))
    });
    begun.collect()
}

impl RemoteStatus {
    fn of(config: &Pipeline, state: &State) -> Self {
        let mut unread = state.progress();
        unread.retain(|_, progress| progress.scans.iter().any(|it| it.purpose.is_snapshot()));
        let tables_left = unread.len();
        let paused = unread.iter().filter(|(_, progress)| progress.is_paused());
        let paused = paused.map(|(table, _)| table.to_string()).collect();
        let paused_since = state.controls().paused_since;
        let begun = unread.into_iter().filter_map(|(table, progress)| {
            let rows = progress.scans.first().filter(|it| it.purpose.is_snapshot())?.rows;
            (rows > 0).then_some(TableLeft { table, rows, estimate: None })
        });
        let (checkpoint, requests) = (state.checkpoint.as_ref(), state.requests.values().flatten());
        Self {
            pipeline: config.identity.to_string(),
            paused_since: paused_since.and_then(|it| Timestamp::from_millisecond(it as i64).ok()),
            position: checkpoint.map(|checkpoint| PositionView::of(&checkpoint.position)),
            last_stop: (state.stop.as_ref()).map(|stop| {
                ErrorView::new(stop.time, &stop.message, &stop.fix, &config.arguments())
            }),
            last_owner: state.owner.as_ref().map(|owner| owner.process.clone()),
            last_transaction: checkpoint.and_then(|last| timestamp(time_of(last.source_micros?))),
            snapshot: SnapshotLeft {
                tables_left,
                paused,
                requests: requests.filter(|it| it.purpose.is_snapshot()).count(),
                reading: begun.collect(),
            },
            ..Self::default()
        }
    }

    async fn ask_mysql(
        &mut self,
        config: &Pipeline,
        checkpoint: Option<&Checkpoint>,
        repairs: &mut BTreeMap<TableName, TableProgress>,
    ) -> Result<(), Fault> {
        // MySQL lists a reader for a while after it has gone.
        self.running =
            if self.last_stop.is_some() { Some(false) } else { is_running(config).await };
        let stored = checkpoint.map(|it| &it.position);
        let source = open_source(config, &Metrics::default(), stored).await?;
        let (server, mut inspector) = (source.inspector.server.clone(), source.inspector);
        let connection = inspector.connection().await?;
        for TableLeft { table, rows, estimate } in &mut self.snapshot.reading {
            *estimate = table_rows(connection, table).await?.map(|guess| guess.max(*rows));
        }
        for (table, TableProgress { rows, estimate }) in repairs {
            *estimate = table_rows(connection, table).await?.unwrap_or(0).max(*rows);
        }
        let files = server.log_files(connection).await?;
        inspector.hang_up().await;
        let Some(position) = source.position else { return Ok(()) };
        self.binlog_purged = Some(false);
        let prepared = age_of_prepared(config, (&server, &files), checkpoint, &position).await?;
        // Without the checkpoint's own file, only GTIDs say where it is.
        if stored.is_some_and(|stored| {
            stored.server == position.server && stored.place == position.place
        }) {
            let unread = files.iter().skip_while(|end| end.file != position.place.file);
            let bytes: u64 = unread.map(|end| end.offset).sum();
            self.lag_bytes = Some(bytes.saturating_sub(position.place.offset));
        }
        let mut log =
            Log::open(&server, Reading::Aside, position, SpoolSettings::of(config)).await?;
        let may_be_idle = self.running != Some(false) && self.paused_since.is_none();
        let (unstored, lag) = ages(&mut log, config, may_be_idle).await?;
        if lag.is_none_or(|lag| lag.is_zero()) && !unstored.is_zero() {
            self.lag_bytes = self.lag_bytes.and(lag).map(|_| 0);
        }
        self.lag_seconds = lag.map(seconds);
        self.binlog_expires_in_seconds =
            server.retention().map(|it| seconds(it.saturating_sub(unstored.max(prepared))));
        Ok(())
    }
}

/// That of the oldest open XA transaction, which a start reads again. `on_server` is any position there.
async fn age_of_prepared(
    config: &Pipeline,
    (server, files): (&Server, &[Place]),
    checkpoint: Option<&Checkpoint>,
    on_server: &Position,
) -> Result<Duration, Fault> {
    let open = checkpoint.into_iter().flat_map(|it| it.prepared.values());
    let places =
        open.filter(|it| it.has_changes && it.server == server.identity).map(|it| &it.place);
    let Some(place) = places.min_by_key(|it| (it.file_number(), it.offset)) else {
        return Ok(Duration::ZERO);
    };
    if files.iter().all(|end| end.file != place.file) {
        return Ok(Duration::MAX);
    }
    let from = Position { place: place.clone(), gtids: None, landmark: None, ..on_server.clone() };
    let mut log = Log::open(server, Reading::Aside, from, SpoolSettings::of(config)).await?;
    Ok(ages(&mut log, config, false).await?.0)
}

/// The age of the log's first transaction, and that of the first which the pipeline should have
/// stored by now. They differ if it is idle, since it stores its position only now and then.
/// The second is absent if the search has ended without one, short of the log's end.
async fn ages(
    log: &mut Log,
    config: &Pipeline,
    may_be_idle: bool,
) -> Result<(Duration, Option<Duration>), Fault> {
    let (began, mut first, mut has_rows) = (Instant::now(), None, false);
    loop {
        let holds = &mut |database: &[u8], table: &[u8]| {
            let name = TableName::from_bytes(database, table);
            has_rows |= config.capture.filter.captures(&name, true, |_| false);
            Some(false)
        };
        match log.next(holds).await? {
            LogStep::Transaction => {
                let age = time_of(log.transaction().micros).elapsed().unwrap_or_default();
                let first = *first.get_or_insert(age);
                let is_overdue = first > POSITION_INTERVAL + POSITION_INTERVAL / 4;
                if has_rows || !may_be_idle || is_overdue {
                    return Ok((first, Some(age)));
                } else if began.elapsed() > LONGEST_SEARCH {
                    return Ok((first, None));
                }
                log.pass();
            }
            LogStep::End => return Ok((first.unwrap_or_default(), Some(Duration::ZERO))),
            LogStep::Progress | LogStep::Heartbeat => {}
        }
    }
}
