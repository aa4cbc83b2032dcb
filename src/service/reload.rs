//! Decides what a SIGHUP is to change, away from the supervisor: this waits for files and servers.
//!
//! Invariant: no pipeline that has not failed gives way to one that a start would refuse.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;

use super::several_at_once;
use crate::config::{self, ByFile, Delivery, Pipeline, Reloaded};
use crate::identity::Identity;
use crate::model::Fault;
use crate::{check, runtime};

pub(super) struct Reload {
    pub paths: Vec<PathBuf>,
    pub is_in_group: bool,
    pub current: Vec<Pipeline>,
    /// Of those.
    pub failed: HashSet<Identity>,
}

impl Reload {
    pub(super) fn prepare(&self) -> Reloaded {
        let current = Vec::from_iter(&self.current);
        let reloaded = config::reload(&self.paths, &current, |files| self.refusals(files));
        config::warn_of_unused(&reloaded.pipelines);
        reloaded
    }

    fn refusals(&self, files: &ByFile) -> BTreeMap<PathBuf, Fault> {
        let mut refused = BTreeMap::new();
        for config in files.values().flatten() {
            if let Err(fault) = admit(config, self.is_in_group) {
                refused.entry(config.path.clone()).or_insert(fault);
            }
        }
        let mut successors = self.successors(files);
        successors.retain(|config| !refused.contains_key(&config.path));
        for (config, outcome) in
            successors.iter().zip(several_at_once(&successors, check::rehearse))
        {
            if let Err(fault) = outcome {
                let fault = Fault { fix: fault.fix + "; then send SIGHUP again", ..fault }
                    .within(format!("pipeline {} could not start", config.identity));
                refused.entry(config.path.clone()).or_insert(fault);
            }
        }
        refused
    }

    /// Those that would take the place of one that has not failed: by its identity, or by its file.
    fn successors<'a>(&self, files: &'a ByFile) -> Vec<&'a Pipeline> {
        let wanted = HashSet::<_>::from_iter(files.values().flatten().map(|it| &it.identity));
        let current = HashMap::<_, _>::from_iter(self.current.iter().map(|it| (&it.identity, it)));
        let works = |it: &Pipeline| !self.failed.contains(&it.identity);
        let dropped = self.current.iter().filter(|it| works(it) && !wanted.contains(&it.identity));
        let vacated = HashSet::<_>::from_iter(dropped.map(|it| &it.path));
        let succeeds = |new: &&Pipeline| match current.get(&new.identity) {
            Some(old) => works(old) && old != new,
            None => vacated.contains(&new.path),
        };
        files.values().flatten().filter(succeeds).collect()
    }
}

/// What a pipeline that writes to Kafka needs besides a file that loads.
pub(super) fn admit(config: &Pipeline, is_in_group: bool) -> Result<(), Fault> {
    if is_in_group && config.kafka.delivery != Delivery::ExactlyOnce {
        return Err(Fault::invalid(
            format!(
                "{}: --group needs [kafka] delivery = \"exactly-once\", not \"{}\": only \
                 transactions keep a worker that has lost a pipeline from writing",
                config.path.display(),
                config.kafka.delivery
            ),
            "remove that setting, or run this pipeline in one process without --group",
        ));
    }
    runtime::cluster(config).map(drop)
}
