//! Sees to it that each commit's markers reach their partitions.
//!
//! Committed records whose marker was lost would be aborted with the next transaction that has
//! their partition. So a partition joins none until its leader has shown the last one closed. That
//! is asked between commits. Only a transaction that follows at once does not wait for it: a
//! partition that missed its marker so recently still has no leader, which the shipper notices.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use kafka_protocol::messages::DescribeProducersResponse;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::batches::PartitionId;
use super::coordinator::Coordinator;
use super::directory::Directory;
use super::shipper::Shipper;
use crate::kafka::transaction::{
    LastBatch, OpenTransaction, describe_producers, is_withheld, open_in,
};
use crate::kafka::wire::{Pending, RequestError};
use crate::model::Fault;

/// From a commit to the question. Partitions that are due within half as long share it.
const DELAY: Duration = Duration::from_millis(100);
const AT_ONCE: Duration = Duration::from_millis(400);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// A broker that is silent for this long may have lost the lead.
const SUSPICION: Duration = Duration::from_secs(2);
/// A marker that takes longer is taken for lost.
const LOST_AFTER: Duration = Duration::from_secs(3);

struct Unmarked {
    last: LastBatch,
    committed: Instant,
    /// When to ask. Absent while a question is under way, or the partition is in a transaction.
    due: Option<Instant>,
    was_open: bool,
}

struct MarkerCheck {
    asked: Instant,
    /// It was put again, perhaps to another leader. Whichever answer comes first counts.
    is_repeated: bool,
    about: Vec<(PartitionId, LastBatch)>,
    answer: Pending<DescribeProducersResponse>,
}

#[derive(Default)]
pub(super) struct Markers {
    unmarked: BTreeMap<PartitionId, Unmarked>,
    questions: Vec<MarkerCheck>,
    /// No partition is due before this.
    pub next_due: Option<Instant>,
    /// The brokers are too old to tell.
    is_futile: bool,
}

impl Markers {
    /// After a commit.
    pub(super) fn expect(&mut self, partition: PartitionId, last: LastBatch, committed: Instant) {
        if !self.is_futile {
            self.unmarked
                .insert(partition, Unmarked { last, committed, due: None, was_open: false });
            self.schedule(partition, committed + DELAY);
        }
    }

    pub(super) fn unmarked(&self) -> impl Iterator<Item = (PartitionId, LastBatch)> {
        self.unmarked.iter().map(|(partition, unmarked)| (*partition, unmarked.last))
    }

    /// After a commit that the partition had joined without records. That has shown nothing of its
    /// leader, so the time still counts from its last records' commit.
    pub(super) fn keep_expecting(&mut self, partition: PartitionId) {
        if let Some(committed) = self.unmarked.get(&partition).map(|it| it.committed) {
            self.schedule(partition, committed + DELAY);
        }
    }

    pub(super) fn is_unmarked(&self, partition: PartitionId) -> bool {
        self.unmarked.contains_key(&partition)
    }

    pub(super) fn admits(&self, partition: PartitionId, producer: i64) -> bool {
        self.unmarked.get(&partition).is_none_or(|it| {
            !it.was_open && it.last.producer == producer && it.committed.elapsed() < AT_ONCE
        })
    }

    pub(super) fn ask(
        &mut self,
        coordinator: &Coordinator,
        directory: &mut Directory,
        shipper: &mut Shipper,
    ) -> Result<(), Fault> {
        let now = Instant::now();
        if self.next_due.is_none_or(|due| due > now) {
            return Ok(());
        }
        let (mut by_leader, mut leaderless) = (BTreeMap::new(), Vec::new());
        for (&partition, unmarked) in &mut self.unmarked {
            let is_due = unmarked.due.take_if(|due| *due <= now + DELAY / 2).is_some();
            // The open transaction's marker will decide these records too.
            if !is_due || coordinator.has_enrolled(partition) {
                continue;
            }
            match directory.leader(partition) {
                Some((id, address)) => {
                    let (_, about) = by_leader.entry(id).or_insert((address.clone(), Vec::new()));
                    about.push((partition, unmarked.last));
                }
                None => leaderless.push(partition),
            }
        }
        self.next_due = self.unmarked.values().filter_map(|unmarked| unmarked.due).min();
        leaderless.into_iter().for_each(|partition| self.ask_again(partition, directory));
        for (broker, (address, about)) in by_leader {
            let named = |(partition, _): &(PartitionId, _)| {
                (directory.name(partition.0).clone(), partition.1 as i32)
            };
            let request = describe_producers(&Vec::from_iter(about.iter().map(named)));
            let answer = shipper.leader(broker, address).link(0)?.ask(request, Duration::ZERO);
            self.questions.push(MarkerCheck { asked: now, is_repeated: false, about, answer });
        }
        Ok(())
    }

    pub(super) fn take_answers(
        &mut self,
        coordinator: &Coordinator,
        directory: &mut Directory,
    ) -> Result<(), Fault> {
        for mut question in std::mem::take(&mut self.questions) {
            let mut told = match question.answer.outcome() {
                Some(Ok(answer)) => open_in(&answer),
                Some(Err(RequestError { code: Code::UnsupportedVersion, .. })) => {
                    *self = Self { is_futile: true, ..Self::default() };
                    return Ok(());
                }
                Some(Err(_)) if question.is_repeated => continue,
                Some(Err(_)) => BTreeMap::new(),
                None => {
                    if !question.is_repeated && question.asked.elapsed() > SUSPICION {
                        question.is_repeated = true;
                        directory.seek_second_opinion();
                        question.about.iter().for_each(|it| self.ask_again(it.0, directory));
                    }
                    self.questions.push(question);
                    continue;
                }
            };
            for (partition, last) in question.about {
                let Some(unmarked) = self.unmarked.get_mut(&partition).filter(|it| it.last == last)
                else {
                    continue;
                };
                let ours = |open: Vec<_>| {
                    open.into_iter().find(|it: &OpenTransaction| it.last.producer == last.producer)
                };
                let told = told.remove(&(directory.name(partition.0).clone(), partition.1 as i32));
                match told.map(|told| told.map(ours)) {
                    Some(Ok(None) | Err(Code::UnknownTopicOrPartition)) => {
                        self.unmarked.remove(&partition);
                    }
                    Some(Err(code)) if is_withheld(code) => _ = self.unmarked.remove(&partition),
                    Some(Ok(Some(open))) if !coordinator.has_enrolled(partition) => {
                        if question.asked > unmarked.committed + LOST_AFTER {
                            return Err(Fault::unavailable(
                                format!("Kafka has not given {open} the marker of its commit"),
                                "nothing: the next try makes up for it",
                            ));
                        }
                        unmarked.was_open = true;
                        self.ask_again(partition, directory);
                    }
                    _ => self.ask_again(partition, directory),
                }
            }
        }
        Ok(())
    }

    fn ask_again(&mut self, partition: PartitionId, directory: &mut Directory) {
        let waited =
            self.unmarked.get(&partition).map(|it| it.committed.elapsed()).unwrap_or_default();
        self.schedule(partition, Instant::now() + (waited / 4).min(LONGEST_PAUSE));
        if waited > AT_ONCE {
            directory.refresh();
        }
    }

    fn schedule(&mut self, partition: PartitionId, due: Instant) {
        self.unmarked.entry(partition).and_modify(|unmarked| unmarked.due = Some(due));
        self.next_due = Some(self.next_due.map_or(due, |next| next.min(due)));
    }
}
