//! Tells an operator what to do when a command finds that the log does not go on from the checkpoint.
//!
//! That is what a start would find. A process that runs may be past the checkpoint, or have the
//! changes after it in its queue or its socket. To stop it and move the checkpoint would lose them.

use super::is_running::is_still_running;
use crate::config::Pipeline;
use crate::engine::Gap;
use crate::model::{Fault, Fix, Symptom, fix};
use crate::state::State;

/// Any other fault than a gap stays as it is.
pub(crate) async fn advise_on_gap(config: &Pipeline, state: &State, fault: Fault) -> Fault {
    if ![Symptom::Purged, Symptom::Crashed, Symptom::Diverged].iter().any(|it| fault.is(*it)) {
        return fault;
    }
    let (at_start, if_not) = match Gap::of(config, fault) {
        Ok(gap) => (gap.warning, "repairs the topics"),
        Err(stop) => (stop, "stops and says how to go on"),
    };
    let fix = if state.stop.is_some() {
        return at_start;
    } else if state.controls().paused_since.is_some() {
        // A socket keeps what it has received even after MySQL has dropped the reader.
        fix!(
            "run `binwake resume " FILE "` now, and do not stop the pipeline. If its process is still \
             up, it may hold those changes, and then sends them. If not, the pipeline {if_not}"
        )
    } else {
        match is_still_running(config).await {
            Some(true) => Fix::from(format!(
                "nothing yet, and do not stop the pipeline: it may have read those changes already, \
                 and then sends them. If not, it {if_not}"
            )),
            Some(false) => return at_start,
            None => {
                Fix::from(
                    "if the pipeline runs, do not stop it: it may have read those changes already. \
                     Otherwise, ",
                ) + at_start.fix.clone()
            }
        }
    };
    Fault { fix, ..at_start }
}
