//! Reads a topic as it is now. Every call blocks.
//!
//! A commit's markers land after the commit returns, and a killed producer's transaction stays open
//! until it times out. From here the two look alike, so a scan neither waits for what lies behind
//! an open transaction nor leaves it out: it hands it over as undecided. Only
//! [`TopicScanner::read_committed`] waits.

mod batch;
mod codec;
#[cfg(all(test, feature = "server-tests"))]
mod server_tests;
#[cfg(test)]
mod tests;
mod walk;

use std::ops::Range;
use std::time::{Duration, Instant};

pub(super) use batch::{BadBatch, batches_in};
pub(super) use codec::Decompressor;
use tokio_util::sync::CancellationToken;
pub(crate) use walk::Seen;
pub(super) use walk::{WalkError, WantedOffsets, end_of};

use super::fetcher::{Fetch, Fetcher, Isolation, damaged};
use super::{BatchHeaders, Cluster, Topics};
use crate::model::{Fault, MovedIds};

/// How long a transaction that is open at the start of a scan gets to end.
pub(super) const MARKER_PATIENCE: Duration = Duration::from_secs(2);
/// Brokers abort a transaction after 15 minutes at the latest, unless they are told otherwise.
const TRANSACTION_PATIENCE: Duration = Duration::from_secs(16 * 60);
const PATIENCE: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_millis(10);
const FETCH_BYTES: i32 = 1 << 20;

#[derive(Clone, Copy)]
pub(crate) struct TopicScan {
    /// Offsets before the partitions' first records: what retention has dropped, at most.
    pub dropped: u64,
}

pub(crate) struct TopicScanner {
    pub batches: BatchHeaders,
    fetcher: Fetcher,
    decompressor: Decompressor,
    moved_ids: Option<MovedIds>,
}

impl TopicScanner {
    pub(crate) fn new(cluster: Cluster) -> Result<Self, Fault> {
        let (batches, fetcher) = (BatchHeaders::new(&cluster)?, Fetcher::new(&cluster, PATIENCE)?);
        Ok(Self { batches, fetcher, decompressor: Decompressor::default(), moved_ids: None })
    }

    /// For the topics of tables.
    pub(crate) fn moving_back(self, moved_ids: Option<MovedIds>) -> Self {
        Self { moved_ids, ..self }
    }

    /// By partition, from the first offset to the high watermark. Empty if there is no such topic.
    pub(crate) fn spans(&mut self, topic: &str) -> Result<Vec<Range<i64>>, Fault> {
        self.fetcher.spans(topic, Isolation::ReadUncommitted)
    }

    /// By partition, the offset before which all records are older than this, in milliseconds
    /// since 1970.
    pub(crate) fn offsets_at(&mut self, topic: &str, millis: i64) -> Result<Vec<i64>, Fault> {
        let (spans, found) = (self.spans(topic)?, self.fetcher.offsets_at(topic, millis)?);
        Ok(spans.iter().zip(found).map(|(span, at)| if at < 0 { span.end } else { at }).collect())
    }

    /// Whether retention or a request to delete records has dropped some. Compaction moves a
    /// partition's start too, but keeps the last record of each key.
    pub(crate) fn loses_records(&mut self, topic: &str) -> Result<bool, Fault> {
        if self.spans(topic)?.iter().all(|span| span.start == 0) {
            return Ok(false);
        }
        let settings = Topics::new(self.fetcher.cluster()).settings(topic)?;
        Ok(settings.get("cleanup.policy") != Some("compact"))
    }

    /// Visits the committed records below `end` in order, and waits for transactions that are open
    /// there. `next_wanted` gives the first wanted offset at or after the given one, if any. It is
    /// also asked about offsets ahead of the visits, for the next fetch.
    pub(crate) fn read_committed(
        &mut self,
        topic: &str,
        partition: i32,
        end: i64,
        abandon: &CancellationToken,
        next_wanted: &dyn Fn(i64) -> Option<i64>,
        visit: &mut dyn FnMut(Seen<'_>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        self.fetcher.abandon = abandon.clone();
        let wanted = WantedOffsets { partition, end, is_decided: true, next: next_wanted };
        let outcome = self.read(topic, &wanted, visit);
        self.fetcher.abandon = CancellationToken::new();
        outcome
    }

    /// Visits each partition's records in order. `None` if there is no such topic.
    pub(crate) fn scan(
        &mut self,
        topic: &str,
        visit: &mut dyn FnMut(Seen<'_>) -> Result<(), Fault>,
    ) -> Result<Option<TopicScan>, Fault> {
        let spans = self.spans(topic)?;
        if spans.is_empty() {
            return Ok(None);
        }
        let decided = self.decided(topic, &spans)?;
        let undecided = Vec::from_iter(decided.iter().zip(spans).map(|(it, all)| it.end..all.end));
        self.read_spans(topic, decided, true, visit)?;
        self.read_spans(topic, undecided, false, visit)?;
        // Asked again, because retention may have overtaken the reading.
        let dropped = self.spans(topic)?.iter().map(|span| span.start.unsigned_abs()).sum();
        Ok(Some(TopicScan { dropped }))
    }

    /// Visits the committed records among the last `most` offsets of each partition.
    pub(crate) fn scan_end(
        &mut self,
        topic: &str,
        most: i64,
        visit: &mut dyn FnMut(Seen<'_>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let spans = self.spans(topic)?;
        let mut decided = self.decided(topic, &spans)?;
        for span in &mut decided {
            span.start = span.start.max(span.end.saturating_sub(most));
        }
        self.read_spans(topic, decided, true, visit)
    }

    /// Visits the committed records from these offsets on, and gives the offsets after them. A
    /// partition that has no offset here is read from its start.
    pub(crate) fn scan_from(
        &mut self,
        topic: &str,
        from: &[i64],
        visit: &mut dyn FnMut(Seen<'_>) -> Result<(), Fault>,
    ) -> Result<Vec<i64>, Fault> {
        let spans = self.spans(topic)?;
        let mut decided = self.decided(topic, &spans)?;
        for (span, &from) in decided.iter_mut().zip(from) {
            *span = span.start.max(from)..span.end.max(from);
        }
        let ends = decided
            .iter()
            .map(|span| span.end)
            .chain(from.iter().copied().skip(decided.len()))
            .collect();
        self.read_spans(topic, decided, true, visit).map(|()| ends)
    }

    /// The part of each span that lies before its first open transaction.
    fn decided(&mut self, topic: &str, spans: &[Range<i64>]) -> Result<Vec<Range<i64>>, Fault> {
        let deadline = Instant::now() + MARKER_PATIENCE;
        loop {
            let stable = self.fetcher.spans(topic, Isolation::ReadCommitted)?;
            let decided = spans.iter().enumerate().map(|(partition, span)| {
                span.start..stable.get(partition).map_or(span.start, |it| it.end.min(span.end))
            });
            let decided = Vec::from_iter(decided);
            if decided == spans || Instant::now() >= deadline {
                return Ok(decided);
            }
            std::thread::sleep(PAUSE);
        }
    }

    fn read_spans(
        &mut self,
        topic: &str,
        spans: Vec<Range<i64>>,
        is_decided: bool,
        visit: &mut dyn FnMut(Seen<'_>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        (0..).zip(spans).try_for_each(|(partition, Range { start, end })| {
            let next = &|offset: i64| Some(offset.max(start));
            self.read(topic, &WantedOffsets { partition, end, is_decided, next }, visit)
        })
    }

    fn read(
        &mut self,
        topic: &str,
        wanted: &WantedOffsets<'_>,
        visit: &mut dyn FnMut(Seen<'_>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let WantedOffsets { partition, end, is_decided, .. } = *wanted;
        let isolation =
            if is_decided { Isolation::ReadCommitted } else { Isolation::ReadUncommitted };
        let mut moving_back;
        let visit: &mut dyn FnMut(Seen<'_>) -> Result<(), Fault> = match self.moved_ids {
            None => visit,
            Some(ids) => {
                let mut buffers = Default::default();
                moving_back =
                    move |seen: Seen<'_>| seen.with_ids_moved_back(ids, &mut buffers, visit);
                &mut moving_back
            }
        };
        let from = |offset| Fetch { partition, offset, most_bytes: FETCH_BYTES, isolation };
        let (mut next, mut stall) = (wanted.at_or_after(0), None);
        while next < end {
            let before = next;
            let mut is_held_up = false;
            if self.fetcher.abandon.is_cancelled() {
                return Err(self.unavailable(topic, "the reading was given up", "nothing"));
            } else if let Some(answer) = self.fetcher.fetch(topic, from(next))? {
                let readable =
                    if is_decided { answer.last_stable_offset } else { answer.high_watermark };
                is_held_up = readable <= next && readable < answer.high_watermark;
                let after = end_of(&answer).map_err(|bad| self.unreadable(topic, next, bad))?;
                if let Some(ahead) = after.map(|after| wanted.at_or_after(after))
                    && ahead < end.min(readable)
                {
                    self.fetcher.fetch_ahead(from(ahead))?;
                }
                next = match wanted.walk(&answer, next, &mut self.decompressor, visit) {
                    Ok(next) => next,
                    Err(error) => {
                        // What was fetched ahead would be outdated by the next reading.
                        self.fetcher.forget_leaders();
                        return Err(match error {
                            WalkError::Batch(bad) => self.unreadable(topic, next, bad),
                            WalkError::Visit(fault) => fault,
                        });
                    }
                };
            } else if let Some(span) = self.spans(topic)?.get(partition as usize) {
                next = wanted.at_or_after(next.max(span.start));
            }
            if next > before {
                stall = None;
                continue;
            }
            let since = match stall {
                Some((was_held_up, since)) if was_held_up == is_held_up => since,
                _ => stall.insert((is_held_up, Instant::now())).1,
            };
            if since.elapsed() > if is_held_up { TRANSACTION_PATIENCE } else { PATIENCE } {
                return Err(self.stalled(topic, from(next), is_held_up));
            }
            std::thread::sleep(PAUSE);
        }
        Ok(())
    }

    fn stalled(
        &self,
        topic: &str,
        Fetch { partition, offset, .. }: Fetch,
        is_held_up: bool,
    ) -> Fault {
        match is_held_up {
            true => self.unavailable(
                topic,
                &format!("a transaction stays open in partition {partition}, by offset {offset}"),
                "find its producer with kafka-transactions.sh describe-producers, and have it \
                 commit or abort",
            ),
            false => self.unavailable(
                topic,
                &format!(
                    "the leader of partition {partition} sends nothing from offset {offset} on"
                ),
                "if the topic was not deleted meanwhile, look in that broker's log for the cause",
            ),
        }
    }

    fn unavailable(&self, topic: &str, reason: &str, fix: &str) -> Fault {
        let brokers = &self.fetcher.cluster().brokers;
        Fault::unavailable(format!("Kafka at {brokers}: cannot read topic {topic}: {reason}"), fix)
    }

    fn unreadable(&self, topic: &str, offset: i64, bad: BadBatch) -> Fault {
        let cluster = self.fetcher.cluster();
        match bad {
            BadBatch::Damaged(reason) => {
                damaged(cluster, topic, &format!("{reason}, at offset {offset} or later"))
            }
            BadBatch::OldFormat => Fault::refused(
                format!(
                    "Kafka at {}: cannot read topic {topic}: it has records in the message format \
                     of Kafka before 0.11",
                    cluster.brokers
                ),
                "delete those records with kafka-delete-records.sh, or use another topic",
            ),
        }
    }
}
