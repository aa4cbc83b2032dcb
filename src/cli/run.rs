//! `binwake run`: runs pipelines until they end or are stopped.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use serde_json::json;

use super::{output, progress, signals};
use crate::engine::{Bounds, Ended};
use crate::model::Fault;
use crate::runtime::Job;
use crate::service::{self, PositionView, Service, Settings, StalenessView};
use crate::threads::set_pool_size;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Pipeline files, or folders of them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// End when Kafka holds all that MySQL had committed at the start, or at the end of snapshots and repairs
    #[arg(long)]
    until_caught_up: bool,
    /// End after this many changes; the next run goes on with the next one
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    max_records: Option<u64>,
    /// End after this long, such as 10m
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    max_duration: Option<Duration>,
    /// End when no change has come for this long, such as 10s
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    max_wait: Option<Duration>,
    /// Print records as JSON lines: needs no Kafka, stores nothing and disturbs no running pipeline
    #[arg(long)]
    stdout: bool,
    /// Serve /, /status, /metrics, /healthz and /readyz on this address, such as 127.0.0.1:9090
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// How many threads decode, encode and compress. Default: the cores that the process may use
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// Share the pipelines with the other processes of this Kafka consumer group
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new(),
          conflicts_with_all = ["stdout", "until_caught_up", "max_records", "max_wait"])]
    group: Option<String>,
}

pub(super) fn run(args: Args) -> Result<ExitCode, Fault> {
    let Args {
        paths,
        until_caught_up,
        max_records,
        max_duration,
        max_wait,
        stdout,
        listen,
        threads,
        group,
    } = args;
    threads.and_then(|it| NonZeroUsize::new(it.into())).into_iter().for_each(set_pool_size);
    let bounds = Bounds { until_caught_up, max_records, max_duration, max_wait };
    let stop = signals::stop_token()?;
    let mut service = Service::new(Settings { paths, bounds, stdout, group, stop, summarise });
    // A preview belongs to its terminal, and ends with it.
    if !stdout {
        signals::on_hangup(service.reloader())?;
    }
    service.load()?;
    if let Some(address) = listen {
        service::serve(&address, service.status())?;
    }
    let _bars = (!stdout).then(|| progress::Bars::show(service.status()));
    Ok(service.run().map_or(ExitCode::SUCCESS, super::exit_code))
}

/// Under `--stdout`, standard output is for the records alone.
fn summarise(job: &Job, ended: Ended, stdout: bool) -> Result<(), Fault> {
    let figures = job.metrics.figures().clone();
    if !job.settings.is_bounded() {
        tracing::info!("stopped after {} records", figures.total.records);
        return Ok(());
    }
    let left = StalenessView::of_run(&figures, Duration::ZERO, &job.settings.config.arguments());
    let position = figures.checkpoint.map(|checkpoint| checkpoint.position);
    let summary = json!({
        "pipeline": job.settings.config.identity.to_string(),
        "ended": ended,
        "records": figures.total.records,
        "changes": figures.changes,
        "snapshot_rows": figures.snapshot.rows,
        "bytes": figures.total.bytes,
        "seconds": service::seconds(job.started.elapsed()),
        "position": position.as_ref().map(PositionView::of),
        "retries": figures.retries,
        "warnings": figures.warnings,
        "repairs": figures.repairs.ended,
        "stale": left.stale,
        "shortfalls": left.shortfalls,
    });
    if !stdout {
        return output::print_line(summary);
    }
    output::print_aside(summary);
    Ok(())
}
