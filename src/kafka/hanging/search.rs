//! Asks the partitions' leaders which transactions are open. It takes `Read` on each topic, and no
//! group. Every call blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use bytes::Buf;
use rdkafka::error::RDKafkaErrorCode as Code;

use crate::kafka::Cluster;
use crate::kafka::fetcher::{Fetch, Fetcher, Isolation};
use crate::kafka::transaction::{
    LastBatch, OpenTransaction, is_withheld, open_in, unsearched_fault,
};
use crate::model::Fault;

pub(super) const PAUSE: Duration = Duration::from_millis(50);
/// For a broker's answer, and for any broker to tell of the topics.
const PATIENCE: Duration = Duration::from_secs(10);
/// For a leader to be elected, or to take up a new partition.
const ELECTION: Duration = Duration::from_millis(500);
/// Where a batch's header has its last offset delta, and where the header ends.
const HEADER: std::ops::Range<usize> = 23..61;

pub(crate) struct TransactionSearch {
    fetcher: Fetcher,
}

#[derive(Default)]
pub(super) struct OpenTransactions {
    pub open: Vec<OpenTransaction>,
    /// Topics with a partition that could not be asked.
    pub unsearched: BTreeSet<String>,
}

impl TransactionSearch {
    pub(crate) fn new(cluster: &Cluster) -> Result<Self, Fault> {
        Ok(Self { fetcher: Fetcher::new(cluster, PATIENCE)? })
    }

    /// Fails unless every partition could be asked.
    pub(crate) fn all_in(
        &mut self,
        topics: &[impl AsRef<str>],
    ) -> Result<Vec<OpenTransaction>, Fault> {
        let topics = Vec::from_iter(topics.iter().map(AsRef::as_ref));
        let OpenTransactions { open, unsearched } = self.among(Some(&topics), &|_| true)?;
        let cluster = self.fetcher.cluster();
        unsearched.first().map_or(Ok(open), |topic| Err(unsearched_fault(cluster, topic)))
    }

    /// Without `topics`, among all that this principal may read.
    pub(super) fn among(
        &mut self,
        topics: Option<&[&str]>,
        is_wanted: &dyn Fn(&str) -> bool,
    ) -> Result<OpenTransactions, Fault> {
        let deadline = Instant::now() + ELECTION;
        let mut found = self.once(topics, is_wanted)?;
        while !found.unsearched.is_empty() && Instant::now() < deadline {
            std::thread::sleep(PAUSE);
            let again = Vec::from_iter(found.unsearched.iter().map(String::as_str));
            let OpenTransactions { open, unsearched } = self.once(Some(&again), is_wanted)?;
            found.open.retain(|open| !found.unsearched.contains(&open.topic));
            found.open.extend(open);
            found.unsearched = unsearched;
        }
        Ok(found)
    }

    /// Absent if retention has deleted it.
    pub(super) fn first_batch(
        &mut self,
        open: &OpenTransaction,
    ) -> Result<Option<LastBatch>, Fault> {
        let (partition, offset, isolation) =
            (open.partition, open.offset, Isolation::ReadUncommitted);
        let fetch = Fetch { partition, offset, most_bytes: 1, isolation };
        let Some(answer) = self.fetcher.fetch(&open.topic, fetch)? else { return Ok(None) };
        let bytes = answer.records.unwrap_or_default();
        let failed = || unsearched_fault(self.fetcher.cluster(), &open.topic);
        let mut header = bytes.get(HEADER).ok_or_else(failed)?;
        let (delta, _timestamps) = (header.get_i32(), header.get_u128());
        let (producer, epoch, first) = (header.get_i64(), header.get_i16(), header.get_i32());
        Ok(Some(LastBatch { producer, epoch, sequence: first.wrapping_add(delta) & i32::MAX }))
    }

    fn once(
        &mut self,
        topics: Option<&[&str]>,
        is_wanted: &dyn Fn(&str) -> bool,
    ) -> Result<OpenTransactions, Fault> {
        let (mut found, dialer) =
            (OpenTransactions::default(), self.fetcher.metadata.dialer.clone());
        let leaderless =
            self.fetcher.metadata.describe_producers(topics, is_wanted, |asked, answer| {
                let mut told = match answer {
                    Ok(answer) => open_in(&answer),
                    // Brokers before 2.8 cannot tell, and do not leave markers out either.
                    Err(failure) if failure.code == Code::UnsupportedVersion => return Ok(()),
                    Err(failure) => dialer.require_passing(&failure).map(|()| BTreeMap::new())?,
                };
                for partition in asked {
                    match told.remove(partition) {
                        Some(Ok(open)) => found.open.extend(open),
                        Some(Err(code)) if is_withheld(code) => {}
                        Some(Err(_)) | None => _ = found.unsearched.insert(partition.0.to_string()),
                    }
                }
                Ok(())
            })?;
        found.unsearched.extend(leaderless);
        Ok(found)
    }
}
