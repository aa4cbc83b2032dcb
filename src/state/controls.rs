//! What commands and signals have left in the state, besides the tables' scans.

use serde::{Deserialize, Serialize};

use super::TopicUuid;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Controls {
    /// When `binwake pause` was taken, in milliseconds since 1970.
    pub paused_since: Option<u64>,
    pub signals: Option<SignalOffsets>,
}

/// How far the signal topic was read. It is stored in the commit that stores what the signals
/// before it have asked for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct SignalOffsets {
    pub topic: String,
    pub id: TopicUuid,
    /// By partition. One that is not here is read from its start.
    pub next: Vec<i64>,
}
