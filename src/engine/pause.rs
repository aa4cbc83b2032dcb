//! Keeps a paused pipeline still. It only takes requests and signals, and watches the binlog's expiry.

use std::time::Duration;

use super::action::{Note, Order, SinkQuestion, Wait};
use super::pacing::BatchEnd;
use super::publisher::Publisher;
use super::settings::Ended;
use crate::model::{Fault, Position, RepairCause};

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// A purge is what a pause has to fear, and the operator may raise the retention meanwhile.
const RETENTION_INTERVAL: Duration = Duration::from_secs(5);

/// To be called between two transactions. Gives the run's end, if that comes before the pause's.
pub(super) async fn wait_for_resume(
    publisher: &mut Publisher<'_>,
    position: &Position,
) -> Result<Option<Ended>, Fault> {
    let cx = publisher.plans.cx;
    publisher.snapshots.give_up_tasks();
    publisher.store_changes();
    publisher.batcher.commit(position).await?;
    cx.order(Order::HangUpSource);
    cx.note(Note::Paused(true));
    tracing::info!(
        "paused at {position}: `binwake resume {}` has it go on",
        cx.config().arguments()
    );
    let mut last_look = cx.now();
    while publisher.snapshots.agenda.controls().paused_since.is_some() {
        if let Some(ended) = cx.interruption() {
            return Ok(Some(ended));
        }
        if cx.now() >= last_look + RETENTION_INTERVAL {
            last_look = cx.now();
            cx.order(Order::ReadRetention);
            cx.order(Order::HangUpSource);
        }
        let Publisher { plans, batcher, snapshots, .. } = publisher;
        let wait = Wait { until: cx.now() + POLL_INTERVAL, log: None, piece_of: None };
        snapshots.take_news(&mut batcher.wait(wait).await?);
        for posted in cx.sink(SinkQuestion::Requests).await? {
            snapshots.take_request(posted, plans);
        }
        snapshots.read_signal_topic(false, plans).await?;
        snapshots.review_newcomers(RepairCause::Capture, plans).await?;
        publisher.store_changes();
        publisher.batcher.send(position, BatchEnd::Idle).await?;
    }
    cx.note(Note::Paused(false));
    tracing::info!("resumed");
    Ok(None)
}
