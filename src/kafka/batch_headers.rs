//! Tells which producers have written to a topic. Every call blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use kafka_protocol::messages::describe_producers_response::ProducerState;

use super::Cluster;
use super::fetcher::{Fetch, Fetcher, Isolation};
use super::scan::batches_in;
use crate::identity::is_state_topic;
use crate::model::Fault;

const PATIENCE: Duration = Duration::from_secs(30);
const FETCH_BYTES: i32 = 1 << 20;

pub(crate) struct BatchHeaders {
    fetcher: Fetcher,
}

impl BatchHeaders {
    pub(crate) fn new(cluster: &Cluster) -> Result<Self, Fault> {
        Ok(Self { fetcher: Fetcher::new(cluster, PATIENCE)? })
    }

    /// The producers of all the batches that a partition has among these offsets.
    pub(super) fn producers_in(
        &mut self,
        topic: &str,
        partition: i32,
        Range { start: mut offset, end }: Range<i64>,
    ) -> Result<Vec<i64>, Fault> {
        let mut producers = BTreeSet::new();
        while offset < end {
            let isolation = Isolation::ReadUncommitted;
            let fetch = Fetch { partition, offset, most_bytes: FETCH_BYTES, isolation };
            let bytes = self.fetcher.fetch(topic, fetch)?.and_then(|it| it.records);
            let batches = batches_in(bytes.as_deref().unwrap_or_default()).flatten();
            for batch in batches.take_while(|batch| batch.first_offset < end) {
                producers.extend(batch.header.producer);
                offset = batch.last_offset + 1;
            }
            if offset <= fetch.offset {
                break;
            }
        }
        Ok(Vec::from_iter(producers))
    }

    /// The producers that have lately written to another pipeline's state topic, each with that
    /// topic, as far as this principal may see.
    pub(crate) fn of_other_pipelines(
        &mut self,
        state_topic: &str,
    ) -> Result<BTreeMap<i64, String>, Fault> {
        let active = self.active(None, |it| is_state_topic(it) && it != state_topic)?;
        Ok(active.into_iter().map(|(topic, it)| (it.producer_id.0, topic)).collect())
    }

    /// Whether a transaction has lately been open or ended in the topic.
    pub(crate) fn has_had_transactions(&mut self, topic: &str) -> Result<bool, Fault> {
        let active = self.active(Some(&[topic]), |_| true)?;
        Ok(active
            .iter()
            .any(|(_, it)| it.coordinator_epoch >= 0 || it.current_txn_start_offset >= 0))
    }

    /// The producers of the wanted topics. Brokers remember them for a day, and a
    /// broker that is down tells none.
    fn active(
        &mut self,
        among: Option<&[&str]>,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<Vec<(String, ProducerState)>, Fault> {
        let mut producers = Vec::new();
        self.fetcher.metadata.describe_producers(among, &is_wanted, |_, answer| {
            for topic in answer.into_iter().flat_map(|answer| answer.topics) {
                let active = topic.partitions.into_iter().flat_map(|it| it.active_producers);
                producers.extend(active.map(|it| (topic.name.to_string(), it)));
            }
            Ok(())
        })?;
        Ok(producers)
    }
}
