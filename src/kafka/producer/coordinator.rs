//! Gets the producer its id, and runs its transactions.
//!
//! A request whose connection broke may reach the coordinator later, and Kafka would take a late
//! commit for that of the next transaction, however far that has got. A broker that crashed may
//! also have left the last transaction hanging. So once the producer has its epoch, it ends with
//! its coordinator's connection or role: the next one has a new epoch, and looks for those.
//!
//! Where the cluster has the second protocol (KIP-890), each transaction ends with a new epoch, so
//! a partition refuses a marker or a batch that comes late. Partitions still join by our request.

use std::collections::BTreeSet;
use std::sync::Arc;

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::{
    AddPartitionsToTxnRequest, AddPartitionsToTxnResponse, EndTxnRequest, EndTxnResponse,
    FindCoordinatorRequest, FindCoordinatorResponse, InitProducerIdRequest, InitProducerIdResponse,
    TransactionalId,
};
use rdkafka::error::RDKafkaErrorCode as Code;

use super::backoff::{AFTER_FAILURE, Backoff, WHILE_BUSY};
use super::batches::PartitionId;
use super::described::{Described, Describing};
use super::directory::Directory;
use super::record_batch::ProducerIdAndEpoch;
use crate::kafka::transaction::TransactionResult;
use crate::kafka::wire::{
    AnyBroker, Dialer, InVersion, Link, Pending, RequestError, TRANSACTION_KEY, Watch, address,
    code,
};
use crate::model::Fault;

const SHORTEST_TIMEOUT_MS: i32 = 1000;

/// A transaction that the coordinator has ended.
pub(super) struct EndedTransaction {
    pub result: TransactionResult,
    pub producer: ProducerIdAndEpoch,
    pub partitions: BTreeSet<PartitionId>,
}

enum Call {
    Find(Pending<FindCoordinatorResponse>),
    Describe(Describing),
    Start(Pending<InitProducerIdResponse>),
    Enrol(Vec<PartitionId>, Pending<AddPartitionsToTxnResponse>),
    End(TransactionResult, Pending<EndTxnResponse>),
}

pub(super) struct Coordinator {
    dialer: Arc<Dialer>,
    /// Without one there are no transactions, and any broker gives out a producer id.
    pub id: Option<TransactionalId>,
    /// It is halved until the coordinator takes it.
    pub timeout_ms: i32,
    pub any_broker: AnyBroker,
    /// With the broker's id. One that has failed is kept, since it can tell why.
    pub link: Option<(i32, Link)>,
    /// Present while the coordinator is known.
    watch: Option<Arc<Watch>>,
    call: Option<Call>,
    backoff: Backoff,
    pub described: Described,
    producer: Option<ProducerIdAndEpoch>,
    /// The epochs ran out. The coordinator knows the new id only once the last markers are written.
    has_new_id: bool,
    pub ended: Option<EndedTransaction>,
    /// The partitions of the open transaction, and those that are to join it.
    enrolled: BTreeSet<PartitionId>,
    wanted: BTreeSet<PartitionId>,
    result: Option<TransactionResult>,
    /// Why the last request has to be made again.
    pub refusal: Option<Code>,
}

impl Coordinator {
    pub(super) fn new(
        dialer: &Arc<Dialer>,
        id: Option<&str>,
        timeout_ms: i32,
    ) -> Result<Self, Fault> {
        Ok(Self {
            dialer: Arc::clone(dialer),
            id: id.map(|id| TransactionalId(id.to_owned().into())),
            timeout_ms,
            any_broker: AnyBroker::new(dialer)?,
            link: None,
            watch: None,
            call: None,
            backoff: Backoff::default(),
            described: Described::default(),
            producer: None,
            has_new_id: false,
            ended: None,
            enrolled: BTreeSet::new(),
            wanted: BTreeSet::new(),
            result: None,
            refusal: None,
        })
    }

    /// Until it is, no batch may be sealed.
    pub(super) fn is_started(&self) -> bool {
        self.producer.is_some()
    }

    pub(super) fn producer(&self) -> ProducerIdAndEpoch {
        self.producer.unwrap_or_default()
    }

    /// Has the partition join the transaction, which begins with its first one.
    pub(super) fn enrol(&mut self, partition: PartitionId) {
        if self.id.is_some() && !self.enrolled.contains(&partition) {
            self.wanted.insert(partition);
        }
    }

    /// A record that reached a partition before it had joined would be in no transaction's markers.
    pub(super) fn admits(&self, partition: PartitionId) -> bool {
        self.id.is_none()
            || self.enrolled.contains(&partition) && self.result.is_none() && self.watch.is_some()
    }

    pub(super) fn has_enrolled(&self, partition: PartitionId) -> bool {
        self.enrolled.contains(&partition)
    }

    pub(super) fn partitions(&self) -> impl Iterator<Item = PartitionId> {
        self.enrolled.union(&self.wanted).copied()
    }

    pub(super) fn is_enrolling(&self) -> bool {
        !self.wanted.is_empty()
    }

    /// No batch may be under way, and before a commit none may be waiting.
    pub(super) fn end(&mut self, result: TransactionResult) {
        if !matches!(self.call, Some(Call::Enrol(..))) {
            self.wanted.clear();
        }
        self.result = self.is_in_transaction().then_some(result);
    }

    pub(super) fn is_in_transaction(&self) -> bool {
        !self.enrolled.is_empty() || self.is_enrolling()
    }

    /// `admits` tells whether a partition may join a transaction of that producer id yet.
    pub(super) fn advance(
        &mut self,
        directory: &mut Directory,
        admits: impl Fn(PartitionId, i64) -> bool,
    ) -> Result<(), Fault> {
        if let Some(call) = self.call.take() {
            self.call = self.take_answer(call, directory)?;
        }
        if self.call.is_none() {
            if let Some(failure) = self.watch.as_ref().and_then(|it| it.failure()).cloned() {
                self.unanswered(true, &failure)?;
            }
            self.call = self.next_call(directory, admits)?;
        }
        Ok(())
    }

    fn next_call(
        &mut self,
        directory: &Directory,
        admits: impl Fn(PartitionId, i64) -> bool,
    ) -> Result<Option<Call>, Fault> {
        let pause = self.backoff.pause();
        let start = || {
            InitProducerIdRequest::default()
                .with_transactional_id(self.id.clone())
                .with_transaction_timeout_ms(self.timeout_ms)
        };
        let Some(id) = &self.id else {
            let asked =
                self.producer.is_none().then(start).map(|start| self.any_broker.ask(start, pause));
            return Ok(asked.transpose()?.map(Call::Start));
        };
        let Some((_, link)) = self.link.as_ref().filter(|_| self.watch.is_some()) else {
            let request = FindCoordinatorRequest::default().with_key_type(TRANSACTION_KEY);
            return Ok(Some(Call::Find(
                self.any_broker.ask(request.with_key(id.0.clone()), pause)?,
            )));
        };
        if !self.described.is_done {
            return Ok(Some(Call::Describe(Describing::on(link, id, pause))));
        }
        let Some(producer) = self.producer else {
            return Ok(Some(Call::Start(link.ask(start(), pause))));
        };
        if self.is_enrolling() {
            // All or none: while no transaction begins, the coordinator remembers the last commit.
            if !self.wanted.iter().all(|&partition| admits(partition, producer.id)) {
                return Ok(None);
            }
            let partitions = Vec::from_iter(self.wanted.iter().copied());
            let topics = partitions.chunk_by(|one, other| one.0 == other.0).map(|partitions| {
                AddPartitionsToTxnTopic::default()
                    .with_name(directory.name(partitions[0].0).clone())
                    .with_partitions(
                        partitions.iter().map(|partition| partition.1 as i32).collect(),
                    )
            });
            let request = AddPartitionsToTxnRequest::default()
                .with_v3_and_below_transactional_id(id.clone())
                .with_v3_and_below_producer_id(producer.id.into())
                .with_v3_and_below_producer_epoch(producer.epoch)
                .with_v3_and_below_topics(topics.collect());
            return Ok(Some(Call::Enrol(partitions, link.ask(request, pause))));
        }
        Ok(self.result.map(|result| {
            let request = EndTxnRequest::default()
                .with_transactional_id(id.clone())
                .with_producer_id(producer.id.into())
                .with_producer_epoch(producer.epoch)
                .with_committed(result == TransactionResult::Commit);
            let answer = match self.described.bumps_epochs {
                true => link.ask(InVersion::<_, 5>(request), pause),
                false => link.ask(request, pause),
            };
            Call::End(result, answer)
        }))
    }

    /// Gives the call back if it has no answer yet.
    fn take_answer(
        &mut self,
        call: Call,
        directory: &mut Directory,
    ) -> Result<Option<Call>, Fault> {
        let outcome = match &call {
            Call::Find(pending) => pending.outcome().map(|outcome| {
                self.any_broker.note(&outcome);
                outcome.map(|answer| self.found(&answer))
            }),
            Call::Describe(asked) => self.described.take_answers(asked).map(|outcome| {
                outcome.map(|code| self.is_granted(&self.taking_the_id(), code).map(drop))
            }),
            Call::Start(pending) => pending.outcome().map(|outcome| {
                if self.id.is_none() {
                    self.any_broker.note(&outcome);
                }
                outcome.map(|answer| self.started(&answer))
            }),
            Call::Enrol(partitions, pending) => pending
                .outcome()
                .map(|outcome| outcome.map(|answer| self.joined(partitions, &answer, directory))),
            Call::End(result, pending) => {
                pending.outcome().map(|outcome| outcome.map(|answer| self.ended(*result, &answer)))
            }
        };
        match outcome {
            None => return Ok(Some(call)),
            Some(Ok(taken)) => taken?,
            Some(Err(failure)) => self.unanswered(!matches!(call, Call::Find(_)), &failure)?,
        }
        Ok(None)
    }

    fn unanswered(&mut self, by_coordinator: bool, failure: &RequestError) -> Result<(), Fault> {
        self.backoff.fail(AFTER_FAILURE);
        if self.id.is_some() && by_coordinator {
            self.look_elsewhere();
        }
        self.dialer.require_passing(failure)
    }

    fn look_elsewhere(&mut self) {
        self.watch = None;
        self.any_broker.move_on();
    }

    /// It was there when the producer got its epoch, and is not any more.
    fn is_lost(&self) -> bool {
        self.producer.is_some() && self.watch.is_none()
    }

    fn found(&mut self, answer: &FindCoordinatorResponse) -> Result<(), Fault> {
        // Only now: while no broker answers, waiting explains more than a new start would.
        if self.is_lost() {
            let brokers = &self.dialer.cluster.brokers;
            return Err(Fault::unavailable(
                format!(
                    "Kafka at {brokers}: the transaction coordinator was lost for a while, or has moved"
                ),
                "nothing, unless this keeps happening: then check the brokers and the network",
            ));
        }
        let doing = self.taking_the_id();
        match (code(answer.error_code), address(&answer.host, answer.port)) {
            // The pauses stay as they are until the broker that was named has agreed.
            (Code::NoError, Some(address)) => {
                self.any_broker.learn(&address);
                self.watch = Some(Watch::of(&self.dialer, &address)?);
                self.link = Some((answer.node_id.0, Link::new(&self.dialer, address)?));
            }
            (Code::NoError, None) => _ = self.is_granted(&doing, Code::CoordinatorNotAvailable)?,
            (code, _) => _ = self.is_granted(&doing, code)?,
        }
        Ok(())
    }

    fn started(&mut self, answer: &InitProducerIdResponse) -> Result<(), Fault> {
        let code = code(answer.error_code);
        if code == Code::InvalidTransactionTimeout && self.timeout_ms > SHORTEST_TIMEOUT_MS {
            self.timeout_ms = (self.timeout_ms / 2).max(SHORTEST_TIMEOUT_MS);
        } else if self.is_granted(&self.taking_the_id(), code)? {
            let (id, epoch) = (answer.producer_id.0, answer.producer_epoch);
            let producer = ProducerIdAndEpoch { id, epoch, is_transactional: self.id.is_some() };
            self.described.fenced_by(*self.producer.insert(producer));
        }
        Ok(())
    }

    fn joined(
        &mut self,
        partitions: &[PartitionId],
        answer: &AddPartitionsToTxnResponse,
        directory: &mut Directory,
    ) -> Result<(), Fault> {
        let mut accepted = BTreeSet::new();
        for told in &answer.results_by_topic_v3_and_below {
            let Some(topic) = directory.number(&told.name) else { continue };
            for partition in &told.results_by_partition {
                match code(partition.partition_error_code) {
                    Code::NoError => {
                        accepted.insert((topic, partition.partition_index as usize));
                    }
                    // For the sake of another partition, whose code tells why.
                    Code::OperationNotAttempted => {}
                    Code::InvalidProducerIdMapping if self.has_new_id => {
                        self.backoff.fail(WHILE_BUSY);
                        return Ok(());
                    }
                    code => {
                        if code == Code::UnknownTopicOrPartition {
                            directory.doubt(topic);
                        }
                        let doing = format!("cannot write to topic {}", told.name.0);
                        return self.is_granted(&doing, code).map(drop);
                    }
                }
            }
        }
        let is_whole = partitions.iter().all(|partition| accepted.contains(partition));
        let code = if is_whole { Code::NoError } else { Code::OperationNotAttempted };
        if self.is_granted("cannot add partitions to a transaction", code)? {
            self.wanted.retain(|partition| partitions.binary_search(partition).is_err());
            self.enrolled.extend(partitions);
            self.has_new_id = false;
        }
        Ok(())
    }

    fn ended(&mut self, result: TransactionResult, answer: &EndTxnResponse) -> Result<(), Fault> {
        let doing =
            if result == TransactionResult::Commit { "cannot commit" } else { "cannot abort" };
        if self.is_granted(doing, code(answer.error_code))?
            && let Some(producer) = &mut self.producer
        {
            let partitions = std::mem::take(&mut self.enrolled);
            (self.ended, self.result) =
                (Some(EndedTransaction { result, producer: *producer, partitions }), None);
            if self.described.bumps_epochs {
                self.has_new_id = answer.producer_id.0 != producer.id;
                (producer.id, producer.epoch) = (answer.producer_id.0, answer.producer_epoch);
            }
        }
        Ok(())
    }

    /// `false` if the request is to be made again. It was answered, so no copy of it can come late.
    fn is_granted(&mut self, doing: &str, code: Code) -> Result<bool, Fault> {
        self.refusal = Some(code).filter(|&code| code != Code::NoError);
        match code {
            Code::NoError => self.backoff.succeed(),
            Code::ConcurrentTransactions => self.backoff.fail(WHILE_BUSY),
            Code::CoordinatorLoadInProgress | Code::UnknownTopicOrPartition => {
                self.backoff.fail(AFTER_FAILURE);
            }
            Code::NotCoordinator | Code::CoordinatorNotAvailable | Code::RequestTimedOut => {
                self.backoff.fail(AFTER_FAILURE);
                self.look_elsewhere();
            }
            code => return Err(self.dialer.cluster.refusal(doing, code)),
        }
        Ok(code == Code::NoError)
    }

    pub(super) fn taking_the_id(&self) -> String {
        match &self.id {
            Some(id) => format!("cannot take transactional id {}", id.0),
            None => "cannot get a producer id".into(),
        }
    }
}
