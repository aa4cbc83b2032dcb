//! `binwake pause` and `binwake resume`, and how every such request is made.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde_json::json;

use super::iteration::IterationFlag;
use super::output;
use crate::config::{self, Pipeline};
use crate::model::{Control, Fault, Request};
use crate::runtime::{Destination, is_running};
use crate::threads::block_on;

/// For all of the pipelines together.
const PATIENCE: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub(super) struct Args {
    /// Pipeline files, or folders of them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    iteration: IterationFlag,
}

pub(super) fn run(args: Args, control: Control) -> Result<(), Fault> {
    let all = config::load(&args.paths)?;
    ask(args.iteration.among(&all)?.into_iter().map(|it| (it, control.clone())).collect())
}

/// Asks them all, and then waits for those that run, so that a script can rely on the effect.
pub(super) fn ask(requests: Vec<(&Pipeline, Control)>) -> Result<(), Fault> {
    for (pipeline, control) in &requests {
        let _span = pipeline.span().entered();
        let request = Request::control(control.clone());
        Destination::reach(Pipeline::clone(pipeline))?.post(&[request])?;
    }
    let deadline = Instant::now() + PATIENCE;
    for (pipeline, control) in requests {
        let _span = pipeline.span().entered();
        let is_taken = block_on(is_running(pipeline))? != Some(false)
            && is_taken_by(pipeline, &control, deadline)?;
        if !is_taken {
            tracing::info!("the request waits in the state topic until the pipeline takes it");
        }
        let identity = pipeline.identity.to_string();
        output::print_line(json!({ "pipeline": identity, "request": control, "taken": is_taken }))?;
    }
    Ok(())
}

fn is_taken_by(pipeline: &Pipeline, control: &Control, deadline: Instant) -> Result<bool, Fault> {
    let destination = Destination::reach(pipeline.clone())?;
    let is_it = |request: &Request| request.control.as_ref() == Some(control);
    while destination.read_state()?.requests.values().flatten().any(is_it) {
        if Instant::now() >= deadline {
            return Ok(false);
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    Ok(true)
}
