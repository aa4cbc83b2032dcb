//! What a relay knows of the transactions under one id. It outlives their producer.

use std::collections::HashMap;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::kafka::{Cluster, Hanging, Resolution, Writer, WriterSettings};
use crate::model::Fault;

/// For each topic and partition, the offset of the last record.
type Ends = HashMap<(String, i32), i64>;

/// It is the group that fences other relays, so the id is random.
///
/// Nothing is committed under an id after an abort: if Kafka has lost the abort's marker, that
/// commit would release the aborted records as well.
#[derive(Default)]
pub(super) struct Transactions {
    pub id: String,
    /// Whether a transaction was begun and is not known to be committed.
    is_uncommitted: bool,
    committed: Ends,
    /// Of a commit that was asked for and got no answer.
    in_doubt: Ends,
    /// From then on, the coordinator's last transaction is not the relay's.
    is_fenced: bool,
}

impl Transactions {
    pub(super) fn new(group: &str) -> Self {
        Self { id: format!("{group}:{:032x}", fastrand::u128(..)), ..Self::default() }
    }

    pub(super) fn begin(&mut self) {
        self.is_uncommitted = true;
    }

    pub(super) fn ask_to_commit(&mut self, ends: impl IntoIterator<Item = ((String, i32), i64)>) {
        self.in_doubt.extend(ends);
    }

    /// Fences the id, and gives its transactions in `topics` any marker that they have missed.
    pub(super) fn settle(
        &mut self,
        cluster: &Cluster,
        topics: &[String],
        timeout: Duration,
        stop: CancellationToken,
    ) -> Result<(), Fault> {
        if !self.is_uncommitted && self.committed.is_empty() {
            return Ok(());
        }
        let mut writer =
            Writer::open(WriterSettings::for_markers(cluster, &self.id, timeout, stop))?;
        if !std::mem::replace(&mut self.is_fenced, true)
            && !self.in_doubt.is_empty()
            && let Some(has_committed) = writer.earlier_producer().and_then(|it| it.has_committed)
        {
            self.end(has_committed);
        }
        let warn =
            |_: &str, fault: Fault| tracing::warn!(fault = fault.as_field(), "{}", fault.what);
        Hanging::of(&mut writer, &warn)?.settle_by(topics, |open| {
            self.judge(&(open.topic.clone(), open.partition), open.offset)
        })
    }

    pub(super) fn end(&mut self, has_committed: bool) {
        self.committed.extend(self.in_doubt.drain().filter(|_| has_committed));
        self.is_uncommitted = !has_committed;
    }

    /// On a transaction of this id that is open from `offset` on.
    fn judge(&self, partition: &(String, i32), offset: i64) -> Resolution {
        let reaches = |ends: &Ends| ends.get(partition).is_some_and(|&last| last >= offset);
        match (reaches(&self.committed), reaches(&self.in_doubt)) {
            (true, _) if self.is_uncommitted => Resolution::Mixed,
            (true, _) => Resolution::Committed,
            (false, true) => Resolution::Unknown,
            (false, false) => Resolution::Aborted,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_partition_that_may_hang_on_a_commit_is_never_aborted() {
        let (mut transactions, partition) = (Transactions::new("group"), ("to".to_owned(), 0));
        let judged = |it: &Transactions| [7, 9].map(|offset| it.judge(&partition, offset));
        transactions.begin();
        transactions.ask_to_commit([(partition.clone(), 7)]);
        assert_eq!(judged(&transactions), [Resolution::Unknown, Resolution::Aborted]);
        transactions.end(true);
        assert_eq!(transactions.judge(&partition, 7), Resolution::Committed);
        transactions.begin();
        transactions.ask_to_commit([(partition.clone(), 9)]);
        assert_eq!(judged(&transactions), [Resolution::Mixed, Resolution::Unknown]);
        transactions.end(false);
        assert_eq!(judged(&transactions), [Resolution::Mixed, Resolution::Aborted]);
        assert_eq!(transactions.judge(&("to".to_owned(), 1), 0), Resolution::Aborted);
    }
}
