//! The requests that one broker has yet to answer, and the links that they are on.
//!
//! A broker serves a connection's requests one by one, and a distant one has only so many bytes of
//! each connection under way. So a backlog is spread over several links.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::messages::ProduceResponse;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::backoff::Backoff;
use super::batches::PartitionId;
use super::directory::Directory;
use super::produce::Produce;
use crate::config::Address;
use crate::kafka::wire::{Condition, Dialer, Link, Pending, RequestError};
use crate::model::Fault;

const MOST_LINKS: usize = 4;
/// A link with less under way is as good as a free one, and spares the broker a request.
const LOADED_BYTES: usize = 256 << 10;
/// A broker that is silent for this long may have lost the lead without being able to say so.
const SUSPICION: Duration = Duration::from_secs(2);

pub(super) struct Leader {
    dialer: Arc<Dialer>,
    pub address: Address,
    /// Each with its shipments, oldest first.
    links: Vec<(Link, VecDeque<Shipment>)>,
    /// When the last answer came, or the wait for the next was last looked into.
    last_checked: Instant,
    pub backoff: Backoff,
    /// Why a batch of the last answer has to be sent again.
    pub refusal: Option<Code>,
    pub is_over_quota: bool,
}

pub(super) struct Shipment {
    pub partitions: Vec<PartitionId>,
    pub bytes: usize,
    answer: Pending<ProduceResponse>,
}

/// For a partition that has no batch under way. `planned` gives the bytes that a link is about to
/// get.
pub(super) fn choose_link(leader: Option<&Leader>, planned: impl Fn(usize) -> usize) -> usize {
    let links = if leader.is_some_and(Leader::is_in_trouble) { 1 } else { MOST_LINKS };
    let under_way = |number: usize| {
        let link = leader.and_then(|it| it.links.get(number));
        link.map_or(0, |(_, shipments)| shipments.iter().map(|it| it.bytes).sum())
    };
    (0..links).min_by_key(|&it| LOADED_BYTES.max(under_way(it) + planned(it))).unwrap_or(0)
}

impl Leader {
    pub(super) fn new(dialer: &Arc<Dialer>, address: Address) -> Self {
        let (links, backoff, refusal, is_over_quota) = Default::default();
        let (dialer, last_checked) = (Arc::clone(dialer), Instant::now());
        Self { dialer, address, links, last_checked, backoff, refusal, is_over_quota }
    }

    pub(super) fn link(&mut self, number: usize) -> Result<&Link, Fault> {
        while self.links.len() <= number {
            self.links.push((Link::new(&self.dialer, self.address.clone())?, VecDeque::new()));
        }
        Ok(&self.links[number].0)
    }

    pub(super) fn send(
        &mut self,
        link: usize,
        request: Produce,
        (partitions, bytes): (Vec<PartitionId>, usize),
    ) -> Result<(), Fault> {
        if !self.owes_answers() {
            self.last_checked = Instant::now();
        }
        let pause = self.backoff.pause();
        let answer = self.link(link)?.ask(request, pause);
        self.links[link].1.push_back(Shipment { partitions, bytes, answer });
        Ok(())
    }

    /// Those of one link come in their order.
    pub(super) fn next_answer(
        &mut self,
    ) -> Option<(Shipment, Result<ProduceResponse, RequestError>)> {
        let answered = self.links.iter_mut().find_map(|(_, shipments)| {
            let outcome = shipments.front()?.answer.outcome()?;
            Some((shipments.pop_front()?, outcome))
        });
        answered.inspect(|_| self.last_checked = Instant::now())
    }

    pub(super) fn shipments(&self) -> impl Iterator<Item = &Shipment> {
        self.links.iter().flat_map(|(_, shipments)| shipments)
    }

    pub(super) fn owes_answers(&self) -> bool {
        self.shipments().next().is_some()
    }

    /// A broker that is in trouble gets one request at a time.
    pub(super) fn takes_another(&self, address: &Address) -> bool {
        !self.owes_answers() || self.address == *address && !self.is_in_trouble()
    }

    fn is_in_trouble(&self) -> bool {
        !self.backoff.pause().is_zero() || self.is_over_quota
    }

    /// Of the first link that owes an answer. An idle one may show a failure that is long past.
    pub(super) fn condition(&self) -> Condition {
        let waiting = self.links.iter().find(|(_, shipments)| !shipments.is_empty());
        waiting.or(self.links.first()).map_or(Condition::Answering, |(link, _)| link.condition())
    }

    pub(super) fn has_lost_a_partition(&mut self, broker: i32, directory: &mut Directory) -> bool {
        if self.last_checked.elapsed() < SUSPICION || !self.owes_answers() {
            return false;
        }
        self.last_checked = Instant::now();
        directory.seek_second_opinion();
        let oldest = self.links.iter().filter_map(|(_, shipments)| shipments.front());
        let partitions = oldest.flat_map(|shipment| &shipment.partitions);
        partitions.clone().for_each(|partition| directory.doubt(partition.0));
        let mut leaders = partitions.filter_map(|&partition| directory.leader(partition));
        leaders.any(|leader| leader != (broker, &self.address))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_further_link_is_taken_only_when_the_earlier_ones_are_loaded() {
        const MUCH: usize = LOADED_BYTES + 1;
        for (planned, link) in [
            ([0, 0, 0, 0], 0),
            ([LOADED_BYTES, 0, 0, 0], 0),
            ([MUCH, 9, 0, 0], 1),
            ([MUCH + 1, MUCH + 2, MUCH, MUCH + 3], 2),
        ] {
            assert_eq!(choose_link(None, |number| planned[number]), link, "{planned:?}");
        }
    }
}
