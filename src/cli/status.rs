//! `binwake status`: where pipelines stand, whether or not they run.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use super::iteration::IterationFlag;
use super::output::{Formatting, MOST_IN_FULL};
use crate::config;
use crate::model::{Fault, counted, printable, printable_lines};
use crate::service::{
    ErrorView, RemoteStatus, StaleTable, StalenessView, remote_status, several_at_once,
};

const UNKNOWN: &str = "unknown";
/// Of each list, in the text. JSON has them all.
const MOST_TABLES: usize = 20;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Pipeline files, or folders of them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    formatting: Formatting,
    #[command(flatten)]
    iteration: IterationFlag,
}

pub(super) fn run(args: Args) -> Result<ExitCode, Fault> {
    let all = config::load(&args.paths)?;
    let chosen = args.iteration.among(&all)?;
    let (mut code, mut counts) = (ExitCode::SUCCESS, BTreeMap::<_, usize>::new());
    let mut told = BTreeMap::new();
    for (config, answer) in chosen.iter().zip(several_at_once(&chosen, remote_status)) {
        *counts.entry(answer.as_ref().map_or(UNKNOWN, |(it, _)| state(it))).or_default() += 1;
        let fault = match answer {
            Ok((status, fault)) => {
                let text = match chosen.len() > MOST_IN_FULL {
                    true => printable(&brief(&status, &mut told)),
                    false => printable_lines(&text(&status)),
                };
                args.formatting.print(&status, text)?;
                if status.last_stop.is_some() {
                    code = ExitCode::FAILURE;
                }
                fault
            }
            Err(fault) => Some(fault),
        };
        if let Some(fault) = fault {
            code = config.span().in_scope(|| super::report(&fault));
        }
    }
    let counts = Vec::from_iter(counts.iter().map(|(state, count)| format!("{count} {state}")));
    let summary = format!("{}: {}", counted(chosen.len(), "pipeline"), counts.join(", "));
    args.formatting.sum_up(chosen.len(), summary)?;
    Ok(code)
}

fn state(status: &RemoteStatus) -> &'static str {
    match status.running {
        _ if status.last_stop.is_some() => "stopped by a fault",
        _ if status.position.is_none() => "never run",
        _ if status.paused_since.is_some() => "paused",
        Some(true) => "running",
        Some(false) => "not running",
        None => UNKNOWN,
    }
}

/// `told` has each cause so far, with the first pipeline that had it.
fn brief(status: &RemoteStatus, told: &mut BTreeMap<String, String>) -> String {
    let mut text = format!("{}: {}", status.pipeline, state(status));
    if status.position.is_some() {
        text += &format!(", lag {}", lag(status));
    }
    if status.snapshot.tables_left > 0 {
        text += &format!(", {} left to read", counted(status.snapshot.tables_left, "table"));
    }
    let StalenessView { stale, shortfalls } = &status.staleness;
    for (count, condition) in [(stale.len(), "stale"), (shortfalls.len(), "not fully repaired")] {
        if count > 0 {
            text += &format!(", {} {condition}", counted(count, "table"));
        }
    }
    let Some(stop) = &status.last_stop else { return text };
    let cause = stop.message.lines().next().unwrap_or_default();
    match told.entry(cause.into()).or_insert_with(|| status.pipeline.clone()) {
        first if *first == status.pipeline => format!("{text}; {cause}"),
        first => format!("{text}; see {first}"),
    }
}

fn stop(status: &RemoteStatus) -> String {
    let Some(ErrorView { time, message, fix }) = &status.last_stop else { return String::new() };
    let rows = [("stopped at", &format!("{time:.0}")), ("cause", message), ("fix", fix)];
    rows.map(|(name, value)| row(name, value)).concat()
}

fn row(name: &str, value: &str) -> String {
    format!("\n  {name:<17}{}", value.replace("\n  ", &format!("\n  {:17}", "")))
}

fn lag(status: &RemoteStatus) -> String {
    match (status.lag_seconds, status.lag_bytes) {
        (None, _) => UNKNOWN.into(),
        (Some(0.0), _) => "none".into(),
        (Some(lag), None) => time(lag),
        (Some(lag), Some(bytes)) => {
            format!("{}, {} of binlog", time(lag), indicatif::HumanBytes(bytes))
        }
    }
}

fn text(status: &RemoteStatus) -> String {
    let owner = status.last_owner.as_deref().unwrap_or("an unknown process");
    let state = match status.running {
        _ if status.position.is_none() => "it has never run".into(),
        Some(true) => format!("running, as {owner}"),
        Some(false) => format!("not running; it last ran as {owner}"),
        None => format!("MySQL does not tell whether it runs; it last started as {owner}"),
    };
    let mut text = [status.pipeline.clone(), row("state", &state), stop(status)].concat();
    let Some(position) = &status.position else { return text };
    let mut row = |name: &str, value: String| text += &row(name, &value);
    if let Some(time) = status.paused_since {
        row("paused", format!("since {time:.0}, until `binwake resume`"));
    }
    row("position", format!("{}:{}", position.file, position.offset));
    if let Some(gtids) = position.gtids.as_ref().filter(|gtids| !gtids.is_empty()) {
        row("GTIDs", gtids.to_string());
    }
    if let Some(time) = status.last_transaction {
        row("last transaction", format!("{time:.0}"));
    }
    row("lag", lag(status));
    if status.binlog_purged == Some(true) {
        row("binlog kept", "no longer from this position".into());
    } else if let Some(left) = status.binlog_expires_in_seconds {
        row("binlog kept", format!("for another {}", time(left)));
    }
    let snapshot = &status.snapshot;
    row(
        "snapshot",
        match (snapshot.tables_left, snapshot.requests) {
            (0, 0) => "nothing left to read".into(),
            (tables, 0) => format!("tables left: {tables}"),
            (tables, requests) => format!("tables left: {tables}, requests waiting: {requests}"),
        },
    );
    if !snapshot.paused.is_empty() {
        let names =
            Vec::from_iter(snapshot.paused.iter().take(MOST_TABLES).map(|it| printable(it)));
        row(
            "",
            format!("{} paused: {}", counted(snapshot.paused.len(), "table"), names.join(", ")),
        );
    }
    for table in &snapshot.reading {
        let estimate = table.estimate.map(|rows| format!(" of about {rows}")).unwrap_or_default();
        row("", format!("{}: {}{estimate} rows", printable(&table.table.to_string()), table.rows));
    }
    text + &staleness(&status.staleness)
}

fn staleness(StalenessView { stale, shortfalls }: &StalenessView) -> String {
    let mut text = String::new();
    for (number, table) in stale.iter().take(MOST_TABLES).enumerate() {
        text += &row(if number == 0 { "stale" } else { "" }, &printable(&stale_table(table)));
    }
    text += &more_tables(stale.len());
    for shortfall in shortfalls.iter().take(MOST_TABLES) {
        text += &row("not repaired", &printable(&shortfall.message));
        text += &row("fix", &printable(&shortfall.fix));
    }
    text + &more_tables(shortfalls.len())
}

fn stale_table(StaleTable { table, cause, seconds, progress, .. }: &StaleTable) -> String {
    let state = match (seconds, progress) {
        (None, _) => "its repair waits for the pipeline".into(),
        (Some(seconds), None) => format!("for {}", time(*seconds)),
        (Some(seconds), Some(it)) => {
            format!("for {}, repair at {} of about {} rows", time(*seconds), it.rows, it.estimate)
        }
    };
    format!("{table} ({cause}): {state}")
}

fn more_tables(all: usize) -> String {
    match all.saturating_sub(MOST_TABLES) {
        0 => String::new(),
        more => row("", &format!("and {more} more, which --json lists")),
    }
}

fn time(seconds: f64) -> String {
    match seconds {
        ..60.0 => format!("{seconds:.1}s"),
        _ => humantime::format_duration(Duration::from_secs(seconds as u64)).to_string(),
    }
}
