//! The whole state as one JSON document, to keep or to move. Every later release must read it.

use serde::{Deserialize, Serialize};

use super::format::{FORMAT, Versioned, to_json};
use super::{Definition, Producers, State, Subject};
use crate::model::{Checkpoint, Fault, Request, Scan};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Export {
    format: u32,
    /// The identity that it was taken from.
    pub pipeline: String,
    /// The id of the Kafka cluster that it was taken from.
    #[serde(default)]
    cluster: Option<String>,
    pub checkpoint: Checkpoint,
    pub definitions: Vec<(Subject, Definition)>,
    #[serde(default)]
    pub producers: Producers,
    /// In the order of asking.
    pub requests: Vec<Request>,
}

impl Export {
    /// `None` for a state without a checkpoint.
    pub(crate) fn of(pipeline: String, cluster: Option<String>, state: State) -> Option<Self> {
        Some(Self {
            format: FORMAT,
            pipeline,
            cluster,
            checkpoint: state.checkpoint?,
            definitions: state.definitions.into_iter().collect(),
            producers: state.producers.unwrap_or_default(),
            requests: state.requests.into_values().flatten().collect(),
        })
    }

    /// Leaves out the cascade index, which has moved on since. Leaves out the ids and the offsets
    /// that Kafka has given too, unless it was this cluster that gave them.
    pub(crate) fn for_cluster(mut self, cluster: Option<&str>) -> Self {
        let mut state =
            State { definitions: self.definitions.drain(..).collect(), ..State::default() };
        state.apply(&state.forgetting_the_index());
        self.definitions.extend(state.definitions);
        if self.cluster.as_deref() == cluster {
            return self;
        }
        self.definitions.retain(|(it, _)| !matches!(it, Subject::Topic(_) | Subject::Kept(_)));
        for (_, definition) in &mut self.definitions {
            if let Definition::Controls(controls) = definition {
                controls.signals = None;
            }
            if let Definition::Snapshot(progress) = definition {
                progress.keeps_rows = false;
                progress.scans.iter_mut().filter(|it| it.stale.is_some()).for_each(Scan::restart);
            }
        }
        self.producers.ids.clear();
        self
    }

    pub(crate) fn to_json(&self) -> Result<String, Fault> {
        to_json(self).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
    }

    pub(crate) fn parse(text: &str) -> Result<Self, Fault> {
        let unreadable = |error| {
            Fault::invalid(
                format!("this is not an exported state: {error}"),
                "name a file that `binwake state export` wrote; `state show` prints only a summary",
            )
        };
        let Versioned { format } = serde_json::from_str(text).map_err(unreadable)?;
        if !(1..=FORMAT).contains(&format) {
            let what = format!("this export has format {format}, and this binwake reads {FORMAT}");
            return Err(Fault::invalid(what, "use the newer binwake that wrote it"));
        }
        serde_json::from_str(text).map_err(unreadable)
    }
}
