//! How a reader carries out a job on its connection.

use std::cell::Cell;
use std::ops::RangeInclusive;
use std::sync::Arc;

use mysql_common::value::convert::from_value_opt;

use super::held::HeldRows;
use super::queue::{Queue, ReaderJob};
use super::rows::{encode_all, hold, selects, wall_time};
use super::shared::{FromReader, Shared};
use super::turns::Turn;
use super::view;
use crate::engine::read::{Outcome, ReadPlan, Task, Work};
use crate::model::{Fault, Place, Warning};
use crate::mysql::{Scanner, Selects};
use crate::threads::on_pool;

/// So many keys are looked up in one query, by `OR` and by `UNION`, and so many bytes of conditions.
const JOINED: usize = 512;
const UNITED: usize = 64;
const QUERY_BYTES: usize = 16 << 10;

pub(super) struct Reader<'p> {
    pub shared: &'p Shared,
    pub queue: &'p Queue,
    pub scanner: Scanner,
    /// A session keeps the privileges that it logged in with, so it serves no task of a later number.
    pub grants: u64,
    pub turn: &'p Turn,
    /// How many of its pipeline are connected.
    pub readers: &'p Cell<usize>,
}

/// The connection may be in the middle of an answer, so it is of no more use. It names the job that
/// is yet to be reported, if there is one.
pub(super) struct Spent(pub Option<Box<(ReaderJob, Broken)>>);

/// Why a job ends its connection.
pub(super) enum Broken {
    Failed(Fault),
    /// Only so many rows fit. Without the answer's end, which has the warnings, none can be used.
    TooLarge(usize),
}

impl From<Fault> for Broken {
    fn from(fault: Fault) -> Self {
        Self::Failed(fault)
    }
}

impl Spent {
    pub(super) fn by(job: ReaderJob, broken: impl Into<Broken>) -> Self {
        Self(Some(Box::new((job, broken.into()))))
    }
}

impl Broken {
    /// For when that connection is closed.
    pub(super) async fn report(self, shared: &Shared, tasks: Vec<u64>) -> Result<(), Fault> {
        if tasks.is_empty() {
            return Ok(());
        }
        let server = &shared.server;
        let mut other = server.wait_for_connection(|| server.connect()).await?;
        let end = server.end_of_log(&mut other).await?;
        other.close().await;
        for task in tasks {
            let outcome = match &self {
                Self::Failed(fault) => Err(fault.clone()),
                &Self::TooLarge(rows) => Ok(Outcome::TooLarge { rows }),
            };
            shared.done(task, end.clone(), outcome);
        }
        Ok(())
    }
}

impl Reader<'_> {
    /// It may take more jobs of the same kind.
    pub(super) async fn perform(&mut self, job: ReaderJob) -> Result<(), Spent> {
        match job {
            ReaderJob::Alone(task) => self.describe(vec![task]).await,
            ReaderJob::Task(task) if matches!(task.work, Work::Describe { .. }) => {
                self.describe_from(task).await
            }
            ReaderJob::Task(mut task) if !matches!(task.work, Work::Chunk { .. }) => {
                match self.read(&mut task).await {
                    Ok(true) => Ok(()),
                    Ok(false) => Err(Spent(None)),
                    Err(fault) => Err(Spent::by(ReaderJob::Task(task), fault)),
                }
            }
            walk => self.walk(walk).await,
        }
    }

    pub(super) fn is_to_leave(&self) -> bool {
        self.turn.is_over(self.readers.get() == 1)
    }

    /// Waits until `SELECT` sees all that the task needs.
    pub(super) async fn prove(&mut self, task: &mut Task) -> Result<(), Fault> {
        self.scanner.await_visible(&task.opened_at).await?;
        self.scanner.await_xa_commits(&task.xa_commits).await?;
        task.xa_commits.clear();
        self.scanner.warnings.clear();
        Ok(())
    }

    /// Says whether the connection can take another query.
    async fn read(&mut self, task: &mut Task) -> Result<bool, Fault> {
        self.prove(task).await?;
        let (id, place) = (task.id, task.opened_at.place.clone());
        let outcome = match &task.work {
            Work::Lookup { plan, conditions, may_join } => {
                self.look_up(Arc::clone(plan), conditions, *may_join, place).await?
            }
            Work::Scan { plan, hashes } => {
                let rows = self.scan(plan, hashes.clone(), &place).await?;
                self.tell_of_warnings(plan);
                self.shared
                    .send(FromReader::Scanned(id, Box::new((Arc::clone(plan), place, rows))));
                Outcome::Scanned
            }
            Work::View { plan, rows } => {
                let is_usable =
                    view::read(self.shared, (&mut self.scanner, self.turn), id, plan, *rows)
                        .await?;
                self.tell_of_warnings(plan);
                return Ok(is_usable);
            }
            Work::Describe { .. } | Work::Chunk { .. } => unreachable!("those go with others"),
        };
        self.shared.done(id, self.scanner.end_of_log().await?, Ok(outcome));
        Ok(true)
    }

    pub(super) fn tell_of_warnings(
        &mut self,
        ReadPlan { table, condition, left_out, .. }: &ReadPlan,
    ) {
        let source = match (condition, left_out) {
            (None, None) => "a virtual column",
            _ => "the condition of --where, a signal or [snapshot]",
        };
        for code in std::mem::take(&mut self.scanner.warnings) {
            let what =
                format!("{}: the server gave warning {code} on evaluating {source}", table.name);
            self.shared.metrics.warn(Warning::Snapshot, &what, 1, || {
                Fault::refused(
                    format!("{what}. The rows are sent as the server gave them"),
                    "to see whether it does what was meant, select it yourself and run SHOW WARNINGS",
                )
            });
        }
    }

    /// One query that uses no index reads all rows, and those with these hashes are held.
    async fn scan(
        &mut self,
        plan: &Arc<ReadPlan>,
        hashes: RangeInclusive<u128>,
        place: &Place,
    ) -> Result<HeldRows, Fault> {
        let query = plan.select_all() + self.scanner.locking_clause();
        let rows = self.scanner.select(&query, selects(plan)).await?;
        let (plan, place) = (Arc::clone(plan), place.clone());
        hold(rows, &self.shared.spool, move |piece, held| {
            let (mut writer, mut row) = (plan.writer(&place, wall_time()), Vec::new());
            for packet in piece.packets() {
                piece.shape.read(packet, &mut row)?;
                let hash = writer.identity(&row)?;
                if hashes.contains(&hash) {
                    held.push(hash, packet)?;
                }
            }
            Ok(())
        })
        .await
    }

    async fn look_up(
        &mut self,
        plan: Arc<ReadPlan>,
        conditions: &[String],
        may_join: bool,
        opened_at: Place,
    ) -> Result<Outcome, Fault> {
        let longest = conditions.iter().map(String::len).max().unwrap_or(0).max(1);
        let count = (QUERY_BYTES / longest).clamp(1, if may_join { JOINED } else { UNITED });
        let (mut groups, locking) =
            (Vec::from_iter(conditions.chunks(count)), self.scanner.locking_clause());
        if !may_join {
            let queries = groups.iter().map(|it| (plan.select_met(it, locking), Selects::Computed));
            let answers = self.scanner.select_each(&Vec::from_iter(queries)).await?;
            for (group, rows) in std::mem::take(&mut groups).into_iter().zip(answers) {
                for mut row in rows.values()? {
                    let at = row.pop().and_then(|it| from_value_opt::<usize>(it).ok());
                    groups.extend(at.and_then(|at| group.get(at..=at)));
                }
            }
        }
        let queries = groups.iter().map(|it| (plan.select_where(it) + locking, Selects::Computed));
        let answers = self.scanner.select_each(&Vec::from_iter(queries)).await?;
        on_pool(move || encode_all(&plan, &opened_at, &answers))?.await?.map(Outcome::Chunk)
    }
}
