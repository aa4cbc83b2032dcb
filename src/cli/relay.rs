//! `binwake relay`: the retry gate.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::{output, signals};
use crate::config::{self, Sender};
use crate::model::Fault;
use crate::relay::{Relay, RelayOptions};

/// How long a signal waits for a last commit. Going without one loses nothing.
const STOP_GRACE: Duration = Duration::from_secs(4);

pub(super) fn run(mut args: RelayOptions) -> Result<(), Fault> {
    args.settle_topics()?;
    let (group, dead_letter) = (args.group(), args.dead_letter.clone());
    args.cluster()?;
    for unused in config::unused_properties(&args.properties()?, Sender::Relay, args.compression)? {
        tracing::warn!(fault = unused.as_field(), "{}", unused.what);
    }
    let stop = signals::stop_token()?;
    tracing::info!(
        group,
        dead_letter,
        threshold = args.threshold,
        "relay from {} to {}",
        args.from,
        args.to
    );

    let started = Instant::now();
    let relay = Arc::new(Relay { options: args, stop: stop.clone(), counts: Default::default() });
    let outcome = run_until_stopped(relay.clone(), &stop);
    let mut summary = json!(*relay.counts.lock());
    summary["group"] = group.into();
    summary["dead_letter"] = dead_letter.into();
    summary["seconds"] = crate::service::seconds(started.elapsed()).into();
    summary["ended"] = match &outcome {
        Err(_) => "error".into(),
        Ok(()) if stop.is_cancelled() => "stopped".into(),
        Ok(()) => "caught-up".into(),
    };
    outcome.and(output::print_line(summary))
}

/// Kafka's calls block for as long as the brokers are away, and a signal must not wait for that.
fn run_until_stopped(relay: Arc<Relay>, stop: &CancellationToken) -> Result<(), Fault> {
    let worker = std::thread::Builder::new().name("relay".into()).spawn(move || relay.run());
    let worker = worker.map_err(Fault::no_thread)?;
    let mut stopped_at = None;
    while !worker.is_finished() {
        if stop.is_cancelled() && stopped_at.get_or_insert_with(Instant::now).elapsed() > STOP_GRACE
        {
            tracing::warn!("Kafka does not answer; the next run redoes what was not committed");
            return Ok(());
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
