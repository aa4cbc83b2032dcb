//! Folds the state topic's records into a [`State`].

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;

use super::format::{CheckpointValue, FORMAT, StateKey, Versioned};
use super::requests::STOP;
use super::{Ledger, Owner, State};
use crate::model::{Fault, Fix, fix};

/// What to do about a state topic that cannot be read.
pub(crate) fn replace_state() -> Fix {
    fix!(
        "delete that topic. Then put back an export with `binwake state set " FILE " --from EXPORT`, \
         or start the pipeline, which repairs its topics. Under [repair] enabled = false, run \
         `binwake state reset " FILE "` before that start, and `binwake verify " FILE " --repair` after it"
    )
}

/// The latest value of each key.
#[derive(Clone, Debug, Default)]
pub(crate) struct Compacted {
    values: BTreeMap<Vec<u8>, Vec<u8>>,
    has_deleted_checkpoint: bool,
}

impl Compacted {
    /// Takes the topic's next record.
    pub(crate) fn add(&mut self, key: &[u8], value: Option<&[u8]>) {
        match value {
            Some(value) => _ = self.values.insert(key.into(), value.into()),
            None => {
                self.values.remove(key);
                self.has_deleted_checkpoint |= key == b"\"checkpoint\"";
            }
        }
    }

    /// `end` is the offset up to which the records of `topic` were added.
    pub(crate) fn state(&self, topic: &str, end: i64) -> Result<State, Fault> {
        let mut state = State { end, was_reset: self.has_deleted_checkpoint, ..State::default() };
        let mut committed = 0;
        if let Some(value) = self.value_of(&StateKey::Checkpoint) {
            let Versioned { format } = parse(topic, value)?;
            if !(1..=FORMAT).contains(&format) {
                return Err(Fault::refused(
                    format!(
                        "state topic {topic} has format {format}, and this binwake reads {FORMAT}"
                    ),
                    "run the newer binwake that wrote it",
                ));
            }
            let stored: CheckpointValue = parse(topic, value)?;
            (state.checkpoint, committed) = (Some(stored.checkpoint), stored.sequence);
            state.last_commit = stored.last_commit;
        }
        let mut versions = BTreeMap::new();
        for (key, value) in &self.values {
            match parse(topic, key)? {
                StateKey::Checkpoint => {}
                StateKey::Owner => state.owner = Some(parse(topic, value)?),
                StateKey::Producers => state.producers = Some(parse(topic, value)?),
                StateKey::Request(id) => {
                    if id == STOP {
                        state.stop = serde_json::from_slice(value).ok();
                    }
                    state.requests.insert(id, serde_json::from_slice(value).ok());
                }
                StateKey::Definition { subject, sequence } => {
                    versions.insert((subject, sequence), value);
                }
            }
        }
        (state.ledger, state.definitions) = Ledger::of(committed, versions, |it| parse(topic, it))?;
        Ok(state)
    }

    pub(crate) fn owner(&self, topic: &str) -> Result<Option<Owner>, Fault> {
        self.value_of(&StateKey::Owner).map(|value| parse(topic, value)).transpose()
    }

    pub(crate) fn has_request(&self, id: &str) -> bool {
        self.value_of(&StateKey::Request(id.to_owned())).is_some()
    }

    fn value_of(&self, key: &StateKey) -> Option<&Vec<u8>> {
        self.values.get(&serde_json::to_vec(key).ok()?)
    }
}

fn parse<T: DeserializeOwned>(topic: &str, bytes: &[u8]) -> Result<T, Fault> {
    serde_json::from_slice(bytes).map_err(|error| {
        Fault::refused(
            format!("state topic {topic} holds a record that binwake cannot read: {error}"),
            Fix::from("if a newer binwake wrote it, run that one. Else ") + replace_state(),
        )
    })
}
