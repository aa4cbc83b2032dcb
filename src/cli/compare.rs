//! `binwake compare`: holds what a pipeline would send against what Debezium has sent.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use jiff::Timestamp;

use super::iteration::IterationFlag;
use super::output::{FOUND_SOMETHING, Formatting};
use crate::compare::{self, Options};
use crate::config::{self, Pipeline};
use crate::model::{Fault, Start};

#[derive(clap::Args)]
pub(super) struct Args {
    /// The pipeline file
    file: PathBuf,
    /// Compare the changes since this long ago, or since a time such as 2026-01-31T08:00:00Z
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = moment)]
    since: Timestamp,
    /// Compare at most this many changes, the earliest ones
    #[arg(long, value_name = "N", default_value_t = 100_000,
          value_parser = clap::value_parser!(u64).range(1..=1_000_000))]
    max_records: u64,
    /// Wait this long for the next record that Debezium has yet to send
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = humantime::parse_duration)]
    wait: Duration,
    #[command(flatten)]
    formatting: Formatting,
    #[command(flatten)]
    iteration: IterationFlag,
}

fn moment(text: &str) -> Result<Timestamp, String> {
    let ago =
        humantime::parse_duration(text).ok().and_then(|it| Timestamp::now().checked_sub(it).ok());
    let time = ago.map_or_else(|| Start::timestamp(text), Ok);
    time.map(|it| it.max(Timestamp::UNIX_EPOCH))
        .map_err(|fix| format!("{fix}, or a duration such as 10m"))
}

pub(super) fn run(args: Args) -> Result<ExitCode, Fault> {
    let all = config::load_file(&args.file)?;
    let (mut failure, mut is_ok) = (None, true);
    for pipeline in args.iteration.among(&all)? {
        let _span = pipeline.span().entered();
        match run_one(pipeline, &args) {
            Ok(ok) => is_ok &= ok,
            Err(fault) => failure = Some(super::report(&fault)),
        }
    }
    Ok(failure.unwrap_or(if is_ok { ExitCode::SUCCESS } else { FOUND_SOMETHING.into() }))
}

/// Says whether every difference is meant.
fn run_one(pipeline: &Pipeline, args: &Args) -> Result<bool, Fault> {
    let options = Options { since: args.since, max_records: args.max_records, wait: args.wait };
    let report = compare::compare(pipeline, &options)?;
    args.formatting.print(&report, &report)?;
    if report.compared == 0 && report.unmeant() == 0 {
        return Err(Fault::refused(
            format!("nothing was compared: no captured row has changed since {:.0}", args.since),
            "change some rows while Debezium runs, or go further back with --since",
        ));
    }
    Ok(report.ok)
}
