//! A pipeline's state: what one compacted topic of one partition holds. No I/O.
//!
//! Every commit has a sequence number, which its checkpoint record carries. A table's definition
//! is keyed by its name and the sequence number of the commit that wrote it, and is current when
//! it is the newest one at or below the checkpoint's. So definitions can be written before the
//! checkpoint and old ones deleted after it, and a crash anywhere in between leaves a whole state,
//! with or without transactions. The progress of a table's snapshots is kept in the same way.

mod compacted;
mod controls;
mod export;
mod format;
mod ledger;
mod producers;
pub(crate) mod requests;
mod topic_uuid;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

pub(crate) use compacted::{Compacted, replace_state};
pub(crate) use controls::{Controls, SignalOffsets};
pub(crate) use export::Export;
pub(crate) use format::{LastCommit, StateWrite};
pub(crate) use ledger::Ledger;
pub(crate) use producers::Producers;
pub(crate) use requests::{PING, Posted, Stop};
pub(crate) use topic_uuid::{TopicUuid, TopicUuids, lost_among};

use crate::hiding;
use crate::model::{Checkpoint, ColumnHistory, Progress, Purpose, Request, TableName};
use crate::schema::{Catalog, Changes, Dialect, Entry, Lineage};

/// What a definition defines.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Subject {
    Database(String),
    Table(TableName),
    /// A topic that captured tables go to.
    Topic(String),
    /// A table's snapshots.
    Snapshot(TableName),
    /// The same of a table that is not captured, and is read only because cascades go through it.
    Link(TableName),
    /// The rows that `[repair] keep_rows` has kept. They stay with the name, like the topic.
    Kept(TableName),
    /// Only ever dropped, by its id: others write requests, under keys of their own.
    Request(String),
    /// Where a table's columns came from.
    Lineage(TableName),
    /// The names that a table's hidden columns had before.
    Hidden(TableName),
    /// A section of the pipeline file, as the last start found it.
    Section(String),
}

impl Subject {
    pub(crate) fn column_patterns() -> Self {
        Self::Section("columns".into())
    }

    pub(crate) fn controls() -> Self {
        Self::Section("controls".into())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Definition {
    Database {
        charset: String,
    },
    Table(Entry),
    Topic(TopicUuid),
    Snapshot(Progress),
    /// By partition, the offset before which no row is deleted by a repair.
    Kept(Vec<i64>),
    Lineage(Lineage),
    Hidden(ColumnHistory),
    Patterns(BTreeSet<String>),
    Controls(Controls),
    Dropped,
}

pub(crate) type Definitions = BTreeMap<Subject, Definition>;

pub(crate) fn definitions_of(changes: Changes) -> impl Iterator<Item = (Subject, Definition)> {
    let databases = changes.databases.into_iter().map(|(name, charset)| {
        let definition = charset.map(|charset| Definition::Database { charset });
        (Subject::Database(name), definition.unwrap_or(Definition::Dropped))
    });
    let tables = changes.tables.into_iter().map(|(name, entry)| {
        (Subject::Table(name), entry.map_or(Definition::Dropped, Definition::Table))
    });
    let lineages = changes.lineages.into_iter().map(|(name, lineage)| {
        (Subject::Lineage(name), lineage.map_or(Definition::Dropped, Definition::Lineage))
    });
    databases.chain(tables).chain(lineages)
}

/// The process that last took the pipeline.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Owner {
    /// Random, and new at each start.
    pub token: String,
    /// For people: a host and a process id.
    pub process: String,
}

impl Owner {
    /// If the record is a claim.
    pub(crate) fn in_record(key: &[u8], value: Option<&[u8]>) -> Option<Self> {
        let Ok(format::StateKey::Owner) = serde_json::from_slice(key) else { return None };
        serde_json::from_slice(value?).ok()
    }
}

/// Everything that the topic held when it was read.
#[derive(Clone, Debug, Default)]
pub(crate) struct State {
    pub checkpoint: Option<Checkpoint>,
    pub owner: Option<Owner>,
    /// These outlast a reset.
    pub producers: Option<Producers>,
    /// As long as compaction has left a trace of that.
    pub was_reset: bool,
    /// The current ones only.
    pub definitions: Definitions,
    pub ledger: Ledger,
    pub last_commit: Option<LastCommit>,
    /// By id. `None` is one that this release cannot read.
    pub requests: BTreeMap<String, Option<Request>>,
    pub stop: Option<Stop>,
    /// The offset from which requests may have come that are not among these.
    pub end: i64,
}

impl State {
    /// Whether nothing shows that the pipeline has run, or was reset on purpose.
    pub(crate) fn may_be_lost(&self) -> bool {
        self.checkpoint.is_none() && self.producers.is_none() && !self.was_reset
    }

    /// For the writer that has fenced the others, and then read this.
    pub(crate) fn take_ledger(&mut self) -> Ledger {
        let mut ledger = std::mem::take(&mut self.ledger);
        ledger.producers = self.producers.clone().unwrap_or_default();
        ledger
    }

    /// Takes in what is yet to be committed.
    pub(crate) fn apply(&mut self, changes: &Definitions) {
        for (subject, definition) in changes {
            match definition {
                Definition::Dropped => self.definitions.remove(subject),
                _ => self.definitions.insert(subject.clone(), definition.clone()),
            };
        }
    }

    /// The changes after which no row of the cascade index counts, so that a start fills it anew.
    /// That start repairs the tables which the checkpoint lists as having rows in doubt.
    pub(crate) fn forgetting_the_index(&self) -> Definitions {
        let forget = |(subject, definition): (&Subject, &Definition)| match (subject, definition) {
            (Subject::Link(_), _) => Some((subject.clone(), Definition::Dropped)),
            (_, Definition::Snapshot(progress)) if progress.index.is_some() => {
                let mut progress = Progress { index: None, ..progress.clone() };
                progress.scans.retain(|scan| scan.purpose != Purpose::Index);
                progress.scans.iter_mut().for_each(|scan| scan.fills_index = false);
                Some((subject.clone(), Definition::Snapshot(progress)))
            }
            _ => None,
        };
        self.definitions.iter().filter_map(forget).collect()
    }

    pub(crate) fn progress(&self) -> BTreeMap<TableName, Progress> {
        let tables = self.definitions.iter().filter_map(|definition| match definition {
            (Subject::Snapshot(name), Definition::Snapshot(it)) => Some((name.clone(), it.clone())),
            _ => None,
        });
        tables.collect()
    }

    pub(crate) fn links(&self) -> BTreeMap<TableName, Progress> {
        let tables = self.definitions.iter().filter_map(|definition| match definition {
            (Subject::Link(name), Definition::Snapshot(it)) => Some((name.clone(), it.clone())),
            _ => None,
        });
        tables.collect()
    }

    pub(crate) fn kept(&self) -> BTreeMap<TableName, Vec<i64>> {
        let tables = self.definitions.iter().filter_map(|definition| match definition {
            (Subject::Kept(name), Definition::Kept(ends)) => Some((name.clone(), ends.clone())),
            _ => None,
        });
        tables.collect()
    }

    pub(crate) fn controls(&self) -> Controls {
        match self.definitions.get(&Subject::controls()) {
            Some(Definition::Controls(controls)) => controls.clone(),
            _ => Controls::default(),
        }
    }

    pub(crate) fn topics(&self) -> TopicUuids {
        let topics = self.definitions.iter().filter_map(|definition| match definition {
            (Subject::Topic(name), Definition::Topic(id)) => Some((name.clone(), id.clone())),
            _ => None,
        });
        topics.collect()
    }

    /// The stored catalog, with no changes to take.
    pub(crate) fn catalog(&self, dialect: Dialect) -> Catalog {
        let mut catalog = Catalog::new(dialect);
        for definition in &self.definitions {
            match definition {
                (Subject::Database(name), Definition::Database { charset }) => {
                    catalog.set_database(name, charset)
                }
                (Subject::Table(name), Definition::Table(entry)) => {
                    catalog.set(name.clone(), entry.clone())
                }
                (Subject::Lineage(name), Definition::Lineage(lineage)) => {
                    catalog.set_lineage(name, lineage.clone())
                }
                _ => {}
            }
        }
        catalog.take_changes();
        catalog
    }

    pub(crate) fn hiding(&self) -> hiding::Stored {
        let mut stored = hiding::Stored::default();
        for definition in &self.definitions {
            match definition {
                (Subject::Hidden(name), Definition::Hidden(history)) => {
                    stored.histories.insert(name.clone(), history.clone());
                }
                (_, Definition::Patterns(patterns)) => stored.patterns = Some(patterns.clone()),
                _ => {}
            }
        }
        stored
    }
}
