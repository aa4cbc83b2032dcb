//! Puts the engine's notes into the figures and the log.

use std::fmt::Display;
use std::time::{Duration, Instant};

use crate::engine::Note;
use crate::metrics::{Metrics, SnapshotFigures, TableProgress};
use crate::model::{TableName, counted};

const LINE_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct Notes<'a> {
    metrics: &'a Metrics,
    snapshot: Option<RunningSnapshot>,
    /// When a repair was last told of, or began while none was being read.
    last_repair_line: Instant,
}

struct RunningSnapshot {
    began: Instant,
    last_line: Instant,
    /// The figures at its beginning.
    rows: u64,
    tables: u64,
}

impl<'a> Notes<'a> {
    pub(super) fn new(metrics: &'a Metrics) -> Self {
        Self { metrics, snapshot: None, last_repair_line: Instant::now() }
    }

    pub(super) fn take(&mut self, note: Note) {
        let metrics = self.metrics;
        match note {
            Note::Warning { kind, subject, count: Some(count), fault } => {
                metrics.warn(kind, &subject, count, || fault)
            }
            Note::Warning { kind, subject, count: None, fault } => {
                metrics.warn_once(kind, &subject, || fault)
            }
            Note::Ready(checkpoint) => metrics.ready(checkpoint),
            Note::EndOfLog(position) => metrics.reached_end(&position),
            Note::NothingUntil(position, micros) => metrics.passed(&position, micros),
            Note::TopicOf(table, topic) => metrics.name_topic(&topic, &table),
            Note::Staleness(table, staleness) => metrics.figures().repairs.set(table, staleness),
            Note::RepairProgress { table, rows, estimate } => {
                self.tell_of_repair(table, rows, estimate)
            }
            Note::Repaired { cause, sent, deleted } => {
                metrics.figures().repairs.count(cause, sent, deleted)
            }
            Note::TablesLeft(count) => self.tell_of_snapshot(count),
            Note::TablesPaused(count) => metrics.figures().snapshot.tables_paused = count as u64,
            Note::Paused(is_paused) => metrics.figures().is_paused = is_paused,
            Note::TableBegun { table, rows, estimate } => {
                let progress = TableProgress { rows, estimate: estimate.max(rows) };
                metrics.figures().snapshot.reading.insert(table.to_string(), progress);
            }
            Note::RowsRead(table, rows) => {
                let figures = &mut metrics.figures().snapshot;
                figures.rows += rows;
                if let Some(progress) = figures.reading.get_mut(&table.to_string()) {
                    progress.rows += rows;
                    progress.estimate = progress.estimate.max(progress.rows);
                }
            }
            Note::TableDone(table) => {
                let figures = &mut metrics.figures().snapshot;
                figures.reading.remove(&table.to_string());
                figures.tables_done += 1;
            }
        }
    }

    fn tell_of_repair(&mut self, table: TableName, rows: u64, estimate: u64) {
        let mut figures = self.metrics.figures();
        if figures.repairs.reading.is_empty() || figures.is_on_display {
            self.last_repair_line = Instant::now();
        }
        figures.repairs.advance(table, rows, estimate);
        if self.last_repair_line.elapsed() >= LINE_INTERVAL {
            self.last_repair_line = Instant::now();
            let tables = Vec::from_iter(figures.repairs.reading.iter().map(describe_table));
            drop(figures);
            tracing::info!("repair: {}", tables.join("; "));
        }
    }

    fn tell_of_snapshot(&mut self, tables_left: usize) {
        let (mut all, now) = (self.metrics.figures(), Instant::now());
        let (is_on_display, figures) = (all.is_on_display, &mut all.snapshot);
        figures.tables_left = tables_left as u64;
        let Some(running) = &mut self.snapshot else {
            let (rows, tables) = (figures.rows, figures.tables_done);
            self.snapshot = Some(RunningSnapshot { began: now, last_line: now, rows, tables });
            drop(all);
            return tracing::info!("snapshot: {} to read", counted(tables_left as u64, "table"));
        };
        let line = if tables_left == 0 {
            let rows = counted(figures.rows - running.rows, "row");
            let tables = counted(figures.tables_done - running.tables, "table");
            let end = if figures.tables_paused > 0 { "paused" } else { "done" };
            let line = format!("{end}, {rows} of {tables} in {:.1?}", now - running.began);
            figures.reading.clear();
            self.snapshot = None;
            line
        } else if now >= running.last_line + LINE_INTERVAL && !is_on_display {
            running.last_line = now;
            running.describe(figures)
        } else {
            return;
        };
        drop(all);
        tracing::info!("snapshot: {line}");
    }
}

impl RunningSnapshot {
    fn describe(&self, figures: &SnapshotFigures) -> String {
        let rate = (figures.rows - self.rows) / self.began.elapsed().as_secs().max(1);
        let mut line = format!("{rate} rows/s, {} left", counted(figures.tables_left, "table"));
        for table in &figures.reading {
            line += &format!("; {}", describe_table(table));
        }
        let rows_left: u64 =
            figures.reading.values().map(|table| table.estimate - table.rows).sum();
        if let Some(seconds) = rows_left.checked_div(rate).filter(|&seconds| seconds > 0) {
            let time = humantime::format_duration(Duration::from_secs(seconds));
            line += &format!(" (about {time} to go for these)");
        }
        line
    }
}

fn describe_table((table, progress): (impl Display, &TableProgress)) -> String {
    format!("{table} at {} of about {} rows", progress.rows, progress.estimate)
}
