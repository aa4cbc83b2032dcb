//! `binwake snapshot`: has a pipeline read tables again, or stop, pause or resume that.

use std::path::PathBuf;

use serde_json::json;

use super::iteration::IterationFlag;
use super::{output, pause};
use crate::config::{self, TableFilter};
use crate::model::{Control, Fault, Purpose, Request};
use crate::runtime::{Destination, tables_to_read};
use crate::threads::block_on;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The pipeline file
    file: PathBuf,
    /// Captured tables, as database.table or as globs
    #[arg(required_unless_present = "control", value_name = "TABLE")]
    tables: Vec<String>,
    /// Read only the rows that meet this SQL condition, such as "id > 1000"
    #[arg(long = "where", value_name = "CONDITION", conflicts_with = "control")]
    condition: Option<String>,
    /// Give up the snapshots that were asked for: of these tables, or of all
    #[arg(long, group = "control")]
    stop: bool,
    /// Hold the snapshots that are under way or waiting, while changes go on
    #[arg(long, group = "control")]
    pause: bool,
    /// Have paused snapshots go on where they were
    #[arg(long, group = "control")]
    resume: bool,
    #[command(flatten)]
    iteration: IterationFlag,
}

pub(super) fn run(args: Args) -> Result<(), Fault> {
    let Args { file, tables, condition, stop, pause, resume, iteration } = args;
    let control: Option<fn(_) -> Control> = match (stop, pause, resume) {
        (true, ..) => Some(Control::StopSnapshots),
        (_, true, _) => Some(Control::PauseSnapshots),
        (.., true) => Some(Control::ResumeSnapshots),
        _ => None,
    };
    let parse = |text: &String| {
        TableFilter::of(text).map_err(|fix| Fault::invalid(format!("{text} names no table"), fix))
    };
    let patterns: Vec<_> = tables.iter().map(parse).collect::<Result<_, _>>()?;
    // Nothing is asked of any pipeline unless the request is good for all.
    let (mut found, mut is_matched) = (Vec::new(), vec![false; patterns.len()]);
    let all = config::load_file(&file)?;
    if let Some(control) = control.filter(|_| tables.is_empty()) {
        let pipelines = iteration.among(&all)?.into_iter();
        return pause::ask(pipelines.map(|pipeline| (pipeline, control(Vec::new()))).collect());
    }
    for pipeline in iteration.among(&all)? {
        let _span = pipeline.span().entered();
        let each = block_on(tables_to_read(pipeline, &patterns, condition.as_deref()))?;
        let each = each.map_err(|fault| pipeline.advise(fault))?;
        is_matched.iter_mut().zip(&each).for_each(|(any, names)| *any |= !names.is_empty());
        let names: std::collections::BTreeSet<_> = each.into_iter().flatten().collect();
        found.extend((!names.is_empty()).then_some((pipeline, names)));
    }
    if let Some((text, _)) = tables.iter().zip(is_matched).find(|(_, is_matched)| !is_matched) {
        return Err(Fault::invalid(
            format!("{text} matches no table that the server has and {} captures", file.display()),
            "check the name, [capture] tables and exclude_tables, and that the account has SELECT on it",
        ));
    }
    if let Some(control) = control {
        let request = |(pipeline, names)| (pipeline, control(Vec::from_iter(names)));
        return pause::ask(found.into_iter().map(request).collect());
    }
    for (pipeline, names) in found {
        let identity = pipeline.identity.to_string();
        let purpose = Purpose::Again { condition: condition.clone() };
        let request = |table| Request::new(table, purpose.clone());
        let requests: Vec<_> = names.into_iter().map(request).collect();
        Destination::reach(pipeline.clone())?.post(&requests)?;
        let tables: Vec<_> = requests.iter().map(|request| request.table.to_string()).collect();
        output::print_line(
            json!({ "pipeline": identity, "requested": tables, "where": condition }),
        )?;
    }
    tracing::info!("asked: a running pipeline begins within seconds, any other at its next start");
    Ok(())
}
