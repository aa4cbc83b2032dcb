//! A sink in this process, in place of Kafka and the registry. It stores nothing for a later run.

use std::sync::Arc;

use super::driver::Sink;
use super::schemas::schema_ids;
use crate::config::Pipeline;
use crate::engine::{Answer, Batch, Opened, ReadyTopic, SinkQuestion};
use crate::metrics::{Metrics, Tally};
use crate::model::{Checkpoint, Fault, Records};
use crate::registry::Registry;
use crate::state::{Definition, Definitions, State, TopicUuid};

/// Gets each batch, and the topics' names by `TopicId`. A retry numbers the topics anew, and goes
/// on after the last batch that was taken. An error ends the attempt.
pub(crate) type Consumer<'a> = Box<dyn FnMut(&Batch, &[String]) -> Result<(), Fault> + 'a>;

pub(crate) struct LocalSink<'a> {
    config: &'a Pipeline,
    metrics: &'a Metrics,
    state: State,
    registry: Option<Arc<Registry>>,
    consumer: Consumer<'a>,
    /// By `TopicId`.
    topics: Vec<String>,
    tally: Tally,
}

impl<'a> LocalSink<'a> {
    /// Goes on from `state`, or from the end of the log if that is empty. `schemas` stands in for
    /// the registry.
    pub(super) fn new(
        config: &'a Pipeline,
        metrics: &'a Metrics,
        State { checkpoint, owner, definitions, .. }: State,
        schemas: Arc<Registry>,
        consumer: Consumer<'a>,
    ) -> Self {
        let state = State { checkpoint, owner, definitions, ..State::default() };
        let (registry, (topics, tally)) = (Some(schemas), Default::default());
        Self { config, metrics, state, registry, consumer, topics, tally }
    }

    fn deliver(&mut self, batch: Batch) -> Result<Records, Fault> {
        self.topics.extend_from_slice(&batch.new_topics);
        (self.consumer)(&batch, &self.topics)?;
        batch.new_topics.into_iter().for_each(|topic| self.tally.add_topic(topic));
        batch.records.list.iter().for_each(|record| self.tally.add(record));
        self.metrics.committed(&mut self.tally, batch.checkpoint.clone());
        self.store(batch.checkpoint, batch.definitions);
        Ok(Records::default())
    }

    fn store(&mut self, checkpoint: Checkpoint, definitions: Definitions) {
        self.state.checkpoint = Some(checkpoint);
        for (subject, definition) in definitions {
            match definition {
                Definition::Dropped => self.state.definitions.remove(&subject),
                definition => self.state.definitions.insert(subject, definition),
            };
        }
    }
}

impl Sink for LocalSink<'_> {
    async fn answer(&mut self, question: SinkQuestion) -> Answer {
        use SinkQuestion::*;
        match question {
            Reach(reply)
            | RequireNoEarlierRun(reply)
            | RequireNoEarlierRows(.., reply)
            | Post(_, reply)
            | Finish(reply) => reply.with(Ok(())),
            LastClaim(reply) => reply.with(Ok(self.state.owner.clone())),
            Fence(_, reply) => reply.with(Ok(self.state.clone())),
            TopicIds(expected, _, reply) => reply.with(Ok(expected)),
            Claim { claim, reply, .. } => {
                if let Some((checkpoint, definitions, owner)) = claim {
                    self.store(checkpoint, definitions);
                    self.state.owner = Some(owner);
                }
                reply.with(Ok(()))
            }
            Open(reply) => {
                (self.topics, self.tally) = Default::default();
                reply.with(Ok(Opened {
                    changes: self.metrics.figures().changes,
                    request_limit: None,
                }))
            }
            Topics(wanted, reply) => {
                let ready =
                    ReadyTopic { id: TopicUuid::default(), limit: usize::MAX, is_compacted: false };
                reply.with(Ok(wanted.into_iter().map(|it| (it.name, ready.clone())).collect()))
            }
            AdmitNullKeys(_, reply) => reply.with(Ok(true)),
            SchemaIds(topic, schemas, reply) => {
                reply.with(schema_ids(self.config, &mut self.registry, &topic, schemas).await)
            }
            AwaitCommit(..)
            | TopicEnds(..)
            | Compare(..)
            | Leftovers { .. }
            | SearchIndex(..)
            | DoubtedRows(..)
            | IndexUpkeep(..) => unreachable!("without topics there is no repair"),
            Requests(reply) => reply.with(Ok(Vec::new())),
            Signals { reply, .. } => reply.with(Ok(None)),
            Send(batch, reply) => reply.with(self.deliver(*batch)),
        }
    }
}
