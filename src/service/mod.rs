//! Many pipelines in one process, the worker group, and what an operator sees of them.
//!
//! One thread, the supervisor, decides which pipelines run. Pipelines, group members and SIGHUP
//! only send it messages. It copies what it knows to a `SharedStatus`, which is all that HTTP can reach.

mod exposition;
mod http;
mod member;
mod page;
mod reload;
mod remote_status;
mod shared_status;
mod staleness;
mod supervised;
mod supervisor;
mod view;

use std::path::PathBuf;
use std::sync::mpsc;

use tokio_util::sync::CancellationToken;

pub(crate) use http::serve;
pub(crate) use remote_status::{RemoteStatus, remote_status};
pub(crate) use shared_status::SharedStatus;
pub(crate) use staleness::{StaleTable, StalenessView};
pub(crate) use supervisor::Service;
pub(crate) use view::{ErrorView, PositionView, seconds};

use crate::config::{Pipeline, Reloaded};
use crate::engine::{Bounds, Ended};
use crate::identity::Identity;
use crate::model::Fault;
use crate::runtime::Job;
use crate::threads::STACK_BYTES;

/// So many pipelines have their servers looked at together, which takes connections and threads.
const AT_ONCE: usize = 8;

pub(crate) struct Settings {
    pub paths: Vec<PathBuf>,
    pub bounds: Bounds,
    pub stdout: bool,
    pub group: Option<String>,
    pub stop: CancellationToken,
    /// Called on a pipeline's thread when it ends without a fault. The flag is `stdout`.
    pub summarise: fn(&Job, Ended, bool) -> Result<(), Fault>,
}

enum SupervisorMessage {
    Hangup,
    /// `None` if it has crashed.
    Prepared(Option<Reloaded>),
    Ended(Identity, Result<Ended, Fault>),
    /// From the member of this number.
    Group(u64, GroupNews),
}

/// Pipelines are named by their state topics.
enum GroupNews {
    Gained(Vec<String>),
    /// The member waits a little for every copy of the sender to be dropped.
    Lost(Vec<String>, mpsc::Sender<()>),
    /// It has been out of the group for a while, or is back.
    CutOff(Option<Fault>),
    /// These cannot be offered to the group.
    Failed(Vec<String>, Fault),
}

/// Does `work` for each pipeline, in its span, and gives the outcomes in order as they come.
pub(crate) fn several_at_once<T: Send>(
    pipelines: &[&Pipeline],
    work: fn(&Pipeline) -> Result<T, Fault>,
) -> impl Iterator<Item = Result<T, Fault>> {
    pipelines.chunks(AT_ONCE).flat_map(move |some| {
        std::thread::scope(|scope| {
            let threads = Vec::from_iter(some.iter().map(|config| {
                let work = move || config.span().in_scope(|| work(config));
                std::thread::Builder::new()
                    .stack_size(STACK_BYTES)
                    .spawn_scoped(scope, work)
                    .map_err(Fault::no_thread)
            }));
            Vec::from_iter(threads.into_iter().map(|thread| {
                thread?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            }))
        })
    })
}
