//! Answers the engine's questions to Kafka and to the schema registry.

use std::sync::Arc;
use std::time::Instant;

use tokio_util::sync::CancellationToken;

use super::cascade_index::CascadeIndex;
use super::destination::{Destination, cluster};
use super::driver::Sink;
use super::kafka_calls::{Caller, call_kafka};
use super::lost_state::{refuse_earlier_rows, refuse_earlier_run};
use super::schemas::schema_ids;
use super::signal_topic::SignalTopic;
use super::sink_task::{SinkHistory, SinkTask};
use super::start_turn::StartTurn;
use super::topic_readings::TopicReadings;
use crate::config::{Kafka, Pipeline};
use crate::engine::{Answer, Batch, News, Opened, Order, ReadyTopics, SinkQuestion, WantedTopic};
use crate::kafka::TopicScanner;
use crate::kafka::state::{Mailbox, StateWriter};
use crate::metrics::Metrics;
use crate::model::{Fault, MOVED_ID_BYTES, Records};
use crate::registry::Registry;
use crate::state::{Producers, State, Stop, TopicUuids};
use crate::threads::{Running, spawn_here};

pub(super) struct KafkaSink {
    config: Pipeline,
    metrics: Arc<Metrics>,
    history: SinkHistory,
    /// Of all the topics met so far.
    smallest_limit: usize,
    has_begun: bool,
    attempt: Attempt,
}

/// With the outcome of the look for an earlier run, if one was made.
type Reached = (Destination, Option<Result<(), Fault>>);

/// Each is there once the engine has asked for it.
#[derive(Default)]
struct Attempt {
    abandon: CancellationToken,
    /// A first attempt reaches Kafka, and looks for an earlier run, while it is opening MySQL.
    reaching: Option<Running<Result<Reached, Fault>>>,
    earlier_run: Option<Result<(), Fault>>,
    /// Of a later attempt, until it is open. The supervisor gives the first ones their turns.
    turn: StartTurn,
    destination: Option<Arc<Destination>>,
    /// Until the task takes it.
    writer: Option<StateWriter>,
    /// What the writer's producer was made with.
    batch_bytes: usize,
    mailbox: Option<Mailbox>,
    signals: SignalTopic,
    task: Option<SinkTask>,
    /// Ids are remembered for one attempt, so a registry that is down delays only new table versions.
    registry: Option<Arc<Registry>>,
    look: Option<Running<Result<TopicUuids, Fault>>>,
    /// For the ends of topics. Absent while it is in use.
    scanner: Option<TopicScanner>,
    /// As of the last commit that was waited for.
    producers: Producers,
    readings: TopicReadings,
    index: Option<CascadeIndex>,
    /// By `TopicId`, where ids are moved: whether its records can have any.
    has_ids: Vec<bool>,
}

const OUT_OF_TURN: &str = "the engine reaches, fences, claims and opens the sink in that order";

impl KafkaSink {
    pub(super) fn new(config: Pipeline, metrics: Arc<Metrics>) -> Self {
        let (history, attempt) = Default::default();
        Self { config, metrics, history, smallest_limit: usize::MAX, has_begun: false, attempt }
    }

    fn destination(&self) -> &Arc<Destination> {
        self.attempt.destination.as_ref().expect(OUT_OF_TURN)
    }

    fn as_caller(&self) -> (&Kafka, Caller) {
        (
            &self.config.kafka,
            self.attempt.task.as_ref().map_or(Caller::Starting, |_| Caller::Running),
        )
    }

    async fn call<T: Send + 'static>(
        &self,
        call: impl FnOnce(&Destination) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Fault> {
        let destination = Arc::clone(self.destination());
        call_kafka(self.as_caller(), move || call(&destination)).await
    }

    async fn call_writer(
        &mut self,
        call: impl FnOnce(&Destination, &mut StateWriter) -> Result<(), Fault> + Send + 'static,
    ) -> Result<(), Fault> {
        let mut writer = self.attempt.writer.take().expect(OUT_OF_TURN);
        let writer = self.call(move |kafka| call(kafka, &mut writer).map(|()| writer)).await?;
        self.attempt.writer = Some(writer);
        Ok(())
    }

    fn begin_to_reach(&mut self, is_first: bool) {
        let (config, asked) = (self.config.clone(), Instant::now());
        let reach = move || {
            let destination = Destination::reach_since(asked, config)?;
            let earlier_run = is_first.then(|| refuse_earlier_run(&destination));
            Ok((destination, earlier_run))
        };
        self.attempt.reaching = Some(spawn_here(call_kafka(self.as_caller(), reach)));
    }

    async fn reach(&mut self) -> Result<(), Fault> {
        let is_later = self.attempt.reaching.is_none();
        if is_later {
            self.begin_to_reach(false);
        }
        let (destination, earlier_run) = self.attempt.reaching.take().expect(OUT_OF_TURN).await??;
        (self.attempt.destination, self.attempt.earlier_run) =
            (Some(Arc::new(destination)), earlier_run);
        if is_later {
            self.attempt.turn = StartTurn::of(&self.config).await;
        }
        Ok(())
    }

    async fn fence(&mut self, is_first: bool) -> Result<State, Fault> {
        let (limit, metrics) = (self.smallest_limit, Arc::clone(&self.metrics));
        let abandon = self.attempt.abandon.clone();
        let (writer, state) =
            self.call(move |it| it.fence(is_first, limit, metrics, abandon)).await?;
        let end = state.end;
        self.attempt.mailbox = Some(self.call(move |kafka| kafka.mailbox(end)).await?);
        (self.attempt.batch_bytes, self.attempt.writer) = (writer.batch_bytes(), Some(writer));
        Ok(state)
    }

    async fn start_task(&mut self) -> Result<Opened, Fault> {
        let writer = self.attempt.writer.take().expect(OUT_OF_TURN);
        let task = SinkTask::start(writer, self.history.clone(), Arc::clone(&self.metrics)).await?;
        let request_limit = self.attempt.task.insert(task).request_limit;
        Ok(Opened { changes: self.metrics.figures().changes, request_limit })
    }

    async fn topics(&mut self, wanted: Vec<WantedTopic>) -> Result<ReadyTopics, Fault> {
        let name = wanted.first().map(|it| it.name.clone()).unwrap_or_default();
        let metrics = Arc::clone(&self.metrics);
        let mut ready = self.call(move |kafka| kafka.ensure_topics(&wanted, &metrics)).await?;
        let Some(limit) = ready.get(&name).map(|it| it.limit) else { return Ok(ready) };
        self.smallest_limit = self.smallest_limit.min(limit);
        let takes_a_batch =
            |limit| self.destination().batch_bytes(limit) >= self.attempt.batch_bytes;
        if !takes_a_batch(limit) {
            return Err(Fault::unavailable(
                format!(
                    "topic {name} takes {limit} bytes at most (max.message.bytes), less than a batch"
                ),
                "nothing: the producer starts again with smaller batches. To spare it that, set \
                 the property batch.size below that limit",
            ));
        }
        ready.retain(|_, topic| takes_a_batch(topic.limit));
        let moved = self.config.moved_ids().map_or(0, |_| MOVED_ID_BYTES);
        ready.values_mut().for_each(|topic| topic.limit = topic.limit.saturating_sub(moved));
        Ok(ready)
    }

    async fn topic_ends(&mut self, topic: String) -> Result<Vec<i64>, Fault> {
        let scanner = self.attempt.scanner.take();
        let ask = move |kafka: &Destination| {
            let mut scanner =
                scanner.map_or_else(|| TopicScanner::new(cluster(&kafka.config)?), Ok)?;
            scanner.spans(&topic).map(|spans| (scanner, spans))
        };
        let (scanner, spans) = self.call(ask).await?;
        self.attempt.scanner = Some(scanner);
        Ok(spans.into_iter().map(|span| span.end).collect())
    }

    fn index(&mut self) -> &mut CascadeIndex {
        self.attempt.index.get_or_insert_with(|| CascadeIndex::new(&self.config))
    }

    async fn send(&mut self, mut batch: Batch) -> Result<Records, Fault> {
        if let Some(ids) = self.config.moved_ids() {
            let (has_ids, identity) = (&mut self.attempt.has_ids, &self.config.identity);
            has_ids.extend(batch.new_topics.iter().map(|topic| *topic != identity.index_topic()));
            ids.move_out(&mut batch.records, |record| has_ids[record.topic.0 as usize]);
        }
        let task = self.attempt.task.as_mut().expect(OUT_OF_TURN);
        self.metrics.queued(&batch.records);
        task.send(batch).await.map(|()| task.spare_records())
    }
}

impl Sink for KafkaSink {
    async fn answer(&mut self, question: SinkQuestion) -> Answer {
        use SinkQuestion::*;
        match question {
            Reach(reply) => reply.with(self.reach().await),
            RequireNoEarlierRun(reply) => reply.with(match self.attempt.earlier_run.take() {
                Some(outcome) => outcome,
                None => self.call(refuse_earlier_run).await,
            }),
            Post(request, reply) => reply.with(self.call(move |it| it.post(&[request])).await),
            LastClaim(reply) => reply.with(self.call(Destination::last_claim).await),
            Fence(is_first, reply) => reply.with(self.fence(is_first).await),
            RequireNoEarlierRows(by_topic, executed, reply) => {
                let mut writer = self.attempt.writer.take().expect(OUT_OF_TURN);
                let search = move |kafka: &Destination| {
                    let found = refuse_earlier_rows(kafka, &by_topic, Some(&writer), executed);
                    writer.ledger.producers.is_complete = found.is_ok();
                    Ok((writer, found))
                };
                reply.with(self.call(search).await.and_then(|(writer, found)| {
                    self.attempt.writer = Some(writer);
                    found
                }))
            }
            TopicIds(expected, others, reply) => {
                reply.with(self.call(move |kafka| kafka.uuids(&expected, &others)).await)
            }
            Claim { claim, takes_over, reply } => {
                let mailbox = self.attempt.mailbox.as_mut().expect(OUT_OF_TURN);
                mailbox.own_claim = claim.as_ref().map(|(.., owner)| owner.clone());
                let (history, metrics) = (self.history.clone(), Arc::clone(&self.metrics));
                let write = move |_: &Destination, writer: &mut StateWriter| {
                    history.resume(writer, &metrics)?;
                    writer.ledger.producers.took_over |= takes_over;
                    match claim {
                        Some((at, definitions, owner)) => {
                            writer.commit(at, definitions, Some(&owner))
                        }
                        None => writer.introduce(),
                    }
                };
                reply.with(self.call_writer(write).await)
            }
            Open(reply) => {
                self.attempt.turn = StartTurn::default();
                reply.with(self.start_task().await)
            }
            Topics(wanted, reply) => reply.with(self.topics(wanted).await),
            AdmitNullKeys(topic, reply) => {
                let metrics = Arc::clone(&self.metrics);
                reply.with(self.call(move |kafka| kafka.admit_null_keys(&topic, &metrics)).await)
            }
            SchemaIds(topic, schemas, reply) => {
                let ids =
                    schema_ids(&self.config, &mut self.attempt.registry, &topic, schemas).await;
                self.metrics.figures().has_registered |= ids.is_ok();
                reply.with(ids)
            }
            Requests(reply) => {
                let mailbox = self.attempt.mailbox.as_mut().expect(OUT_OF_TURN);
                reply.with(mailbox.take())
            }
            Signals { topic, from, waits, reply } => {
                let kafka = Arc::clone(self.destination());
                reply.with(self.attempt.signals.take(&kafka, (topic, from), waits).await)
            }
            Send(batch, reply) => reply.with(self.send(*batch).await),
            AwaitCommit(reply) => {
                let committed = self.attempt.task.as_mut().expect(OUT_OF_TURN).await_commit().await;
                reply.with(committed.map(|producers| self.attempt.producers = producers))
            }
            TopicEnds(topic, reply) => reply.with(self.topic_ends(topic).await),
            Compare(table, rows, reply) => reply.with(self.attempt.readings.compare(&table, &rows)),
            Leftovers { table, listing, most, reply } => {
                let Attempt { readings, abandon, .. } = &mut self.attempt;
                reply
                    .with(Box::pin(readings.leftovers(table, listing, most, abandon.clone())).await)
            }
            SearchIndex(query, reply) => {
                reply.with(self.index().cache().await.and_then(|cache| cache.search(&query)))
            }
            DoubtedRows(reply) => {
                reply.with(self.index().cache().await.and_then(|it| it.doubted()))
            }
            IndexUpkeep(in_use, reply) => reply.with(self.index().upkeep(&in_use)),
            Finish(reply) => {
                reply.with(self.attempt.task.take().expect(OUT_OF_TURN).finish().await)
            }
        }
    }

    fn open(&mut self, abandon: CancellationToken) {
        self.attempt.abandon = abandon;
        if !std::mem::replace(&mut self.has_begun, true) {
            self.begin_to_reach(true);
        }
    }

    fn close(&mut self) {
        self.attempt = Attempt::default();
    }

    fn carry_out(&mut self, order: Order) {
        let Attempt { readings, producers, .. } = &mut self.attempt;
        match order {
            Order::HangUpSink => {
                readings.drop_unused();
                self.attempt.scanner = None;
                self.destination().hang_up();
            }
            Order::LookForTopics(expected) => {
                let kafka = Arc::clone(self.destination());
                let look = move || kafka.uuids(&expected, &[]);
                self.attempt.look = Some(spawn_here(call_kafka(self.as_caller(), look)));
            }
            Order::ReadTopic(order) => readings.begin(&self.config, *order, producers.clone()),
            Order::Settle(table, tags) => readings.settle(&table, &tags),
            Order::EndRepair(table) => readings.end(&table),
            Order::LoadIndex(ends) => {
                let config = self.config.clone();
                self.index().load(&config, ends);
            }
            Order::AddToIndex(records) => self.index().add(&records),
            _ => {}
        }
    }

    async fn await_news(&mut self) -> Option<Fault> {
        tokio::select! {
            biased;
            fault = self.attempt.task.as_mut().expect(OUT_OF_TURN).failure() => Some(fault),
            () = self.attempt.readings.await_news() => None,
        }
    }

    fn take_news(&mut self, news: &mut News) {
        news.topics_read = self.attempt.readings.take_news();
        news.topics = Running::take_outcome(&mut self.attempt.look).map(Result::flatten);
    }

    async fn store_stop(&mut self, stop: Stop) -> Result<(), Fault> {
        let (config, asked) = (self.config.clone(), Instant::now());
        let store = move || Destination::reach_since(asked, config)?.store_stop(Some(&stop));
        call_kafka(self.as_caller(), store).await
    }
}
