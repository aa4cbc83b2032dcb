//! Requests to a pipeline, which other commands leave in its state topic.
//!
//! They are written without a transaction, each under a key of its own, so they fence nobody. The
//! pipeline deletes one in the commit that stores the work it asks for.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::format::{StateKey, StateWrite};
use crate::model::{Fault, Fix, Request};

/// What the id of a request for nothing begins with.
pub(crate) const PING: &str = "ping-";
pub(super) const STOP: &str = "ping-stop";
const LONGEST_TEXT: usize = 16 << 10;

/// A request's id, and the request unless this release cannot read it.
pub(crate) type Posted = (String, Option<Request>);

/// Why the pipeline last stopped, for those who come later and have no log.
///
/// It is stored as a request for nothing. So every release can open a state that has it, and
/// whichever copy runs next, or still runs, deletes it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Stop {
    pub time: Timestamp,
    pub message: String,
    pub fix: Fix,
    /// The fingerprint of the settings, if only a run can tell whether they meet this fault again.
    pub settings: Option<u64>,
}

impl Stop {
    pub(crate) fn at(time: Timestamp, fault: &Fault, settings: Option<u64>) -> Self {
        let cut = |text: String| text[..text.floor_char_boundary(LONGEST_TEXT)].to_owned();
        Self { time, message: cut(fault.what.clone()), fix: fault.fix.clone().map(cut), settings }
    }
}

/// Their ids sort in the order of asking.
pub(crate) fn post(
    requests: &[Request],
    time: Timestamp,
    random: u32,
) -> Result<Vec<StateWrite>, Fault> {
    let micros = time.as_microsecond();
    let put = |(number, request)| {
        StateWrite::put(
            &StateKey::Request(format!("{micros:017}-{random:08x}-{number:06}")),
            request,
        )
    };
    requests.iter().enumerate().map(put).collect()
}

/// `id` must begin with [`PING`].
pub(crate) fn ping(id: &str) -> Result<StateWrite, Fault> {
    StateWrite::put(&StateKey::Request(id.to_owned()), &serde_json::Map::new())
}

pub(crate) fn withdraw(id: &str) -> Result<StateWrite, Fault> {
    StateWrite::delete(&StateKey::Request(id.to_owned()))
}

/// `None` withdraws it.
pub(crate) fn stop(stop: Option<&Stop>) -> Result<StateWrite, Fault> {
    stop.map_or_else(
        || withdraw(STOP),
        |stop| StateWrite::put(&StateKey::Request(STOP.into()), stop),
    )
}

/// The request that a record of the state topic makes, if it makes one.
pub(crate) fn in_record(key: &[u8], value: Option<&[u8]>) -> Option<Posted> {
    let Ok(StateKey::Request(id)) = serde_json::from_slice(key) else { return None };
    Some((id, serde_json::from_slice(value?).ok()))
}
