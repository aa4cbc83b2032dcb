//! Settles transactions that Kafka counts as ended and their partitions do not. Every call blocks.
//!
//! A coordinator may leave out the markers of a partition that has no leader, as on a single broker
//! that comes back from a crash. The records then hold up every `read_committed` consumer, until
//! the next marker of the same producer decides them along with its own transaction. A commit
//! would so repeat what was aborted, and an abort would lose what was committed.
//!
//! So after fencing, when nothing of ours can be open, each partition that still has a transaction
//! of our producer id gets the marker that it missed: it joins a transaction without records, which
//! ends as the first one did. A marker bears our producer id, and so touches nobody else's records.
//!
//! A marker leaves no trace of the transaction that it ended, and may release aborted records. So a
//! pipeline that repairs first posts a request to repair every table, which no crash can lose.

mod resolution;
mod search;

use std::time::{Duration, Instant};

pub(crate) use resolution::Resolution;
pub(crate) use search::TransactionSearch;
use search::{OpenTransactions, PAUSE};

use super::Writer;
use super::state::StateTopic;
use super::transaction::{OpenTransaction, TransactionResult, unsearched_fault};
use crate::model::{Fault, Fix, RepairCause, Request, fix};
use crate::state::State;

const MARKER_PATIENCE: Duration = Duration::from_secs(10);

pub(crate) struct Hanging<'a> {
    /// It has fenced its predecessor, and has not written.
    writer: &'a mut Writer,
    search: TransactionSearch,
    warn: &'a dyn Fn(&str, Fault),
    has_aborted: bool,
    /// Whether a repair has been asked for that has yet to begin.
    has_requested_repair: bool,
}

impl<'a> Hanging<'a> {
    /// `warn` is told of each transaction that is ended here, with its topic.
    pub(crate) fn of(writer: &'a mut Writer, warn: &'a dyn Fn(&str, Fault)) -> Result<Self, Fault> {
        let search = TransactionSearch::new(&writer.settings().cluster)?;
        Ok(Self { writer, search, warn, has_aborted: false, has_requested_repair: false })
    }

    /// For a producer that keeps no checkpoint. What `judge` cannot tell stays open.
    pub(crate) fn settle_by(
        mut self,
        topics: &[String],
        judge: impl Fn(&OpenTransaction) -> Resolution,
    ) -> Result<(), Fault> {
        let open = self.search.all_in(topics)?.into_iter();
        let ours = open.filter(|open| open.last.producer == self.writer.producer_id());
        let judged = ours.map(|open| (judge(&open), open)).filter(|it| it.0 != Resolution::Unknown);
        self.settle(judged.map(|(resolution, open)| (open, resolution)).collect())
    }

    /// Comes first, since the checkpoint cannot be read past an open transaction.
    fn settle_state(&mut self, topic: &StateTopic, repairs: bool) -> Result<(), Fault> {
        let open = self.search.all_in(&[topic.name])?;
        // Another producer's may be healthy, so it is waited for.
        if let Some(open) = open.iter().find(|it| it.last.producer != self.writer.producer_id()) {
            return Err(Fault::unavailable(
                format!("{open} keeps the state from being read, and has another producer's id"),
                Fix::from("wait for it to end. If it never does, ") + self.abort_by_hand(open),
            ));
        }
        if repairs && !open.is_empty() {
            topic.post(&[Request::repair_all(RepairCause::Hanging)])?;
            self.has_requested_repair = true;
        }
        let earlier_producer = self.writer.earlier_producer();
        let judged = |open: OpenTransaction| {
            let resolution = resolution::on_state(&open, earlier_producer);
            (open, resolution)
        };
        self.settle(open.into_iter().map(judged).collect())
    }

    /// For a pipeline, whose checkpoint tells how its transactions ended.
    ///
    /// After an abort, nothing tells which topics the transaction had, so all are searched that
    /// this principal may read. Otherwise it is those of the last commits, and the `usual` ones.
    pub(crate) fn settle_and_read(
        mut self,
        state_topic: &StateTopic,
        usual: &dyn Fn(&str) -> bool,
        repairs: bool,
    ) -> Result<State, Fault> {
        self.settle_state(state_topic, repairs)?;
        let state = state_topic.read()?;
        // `last` is absent too if a release that does not keep it wrote the checkpoint.
        let (has_checkpoint, last) = (state.checkpoint.is_some(), state.last_commit.as_ref());
        let (earlier_producer, producer) =
            (self.writer.earlier_producer(), self.writer.producer_id());
        if earlier_producer.is_none() && last.is_none() {
            return Ok(state);
        }
        let is_listed = |topic: &str| last.is_some_and(|last| last.unmarked.contains_key(topic));
        let is_clean =
            last.zip(earlier_producer).is_some_and(|(last, it)| resolution::is_clean(last, it));
        let is_wanted = |topic: &str| !is_clean || is_listed(topic) || usual(topic);
        let OpenTransactions { mut open, unsearched } = self.search.among(None, &is_wanted)?;
        // Only this checkpoint knows that their records were committed.
        let may_be_committed =
            |topic: &&String| is_listed(topic) || has_checkpoint && last.is_none() && usual(topic);
        if let Some(topic) = unsearched.iter().find(may_be_committed) {
            return Err(unsearched_fault(&self.writer.settings().cluster, topic));
        }
        let ours = [Some(producer), earlier_producer.map(|it| it.producer)];
        open.retain(|it| {
            ours.contains(&Some(it.last.producer))
                || last.is_some_and(|last| resolution::is_named_by(last, it))
        });
        let mut judged = Vec::new();
        for open in open {
            let resolution = match last {
                Some(last) => {
                    resolution::on_records(last, &open, || self.search.first_batch(&open))?
                }
                None if !has_checkpoint || self.has_aborted => Resolution::Aborted,
                None => resolution::without_last_commit(&open, earlier_producer),
            };
            judged.push((open, resolution));
        }
        let request = Request::repair_all(RepairCause::Hanging);
        // A start that has stopped here before has left one.
        let is_new = !state.requests.values().flatten().any(|waiting| *waiting == request);
        let posts = repairs && is_new && !judged.is_empty();
        if posts {
            state_topic.post(&[request])?;
        }
        self.has_requested_repair = posts || repairs && !is_new;
        self.settle(judged)?;
        self.writer.keep_off(unsearched);
        if posts { state_topic.read() } else { Ok(state) }
    }

    fn settle(&mut self, judged: Vec<(OpenTransaction, Resolution)>) -> Result<(), Fault> {
        for (open, resolution) in &judged {
            if open.last.producer != self.writer.producer_id() {
                return Err(self.beyond_reach(open, "its producer id has expired"));
            }
            if *resolution == Resolution::Unknown {
                let why = "an earlier release wrote it, and has left no sign of how it ended";
                return Err(self.beyond_reach(open, why));
            }
        }
        for result in [TransactionResult::Commit, TransactionResult::Abort] {
            let due = judged.iter().filter(|(_, resolution)| resolution.result() == result);
            let due = Vec::from_iter(due.map(|(open, _)| open));
            if !due.is_empty() {
                self.writer.mark(&due, result)?;
                self.await_markers(&due)?;
                self.has_aborted |= result == TransactionResult::Abort;
            }
        }
        judged
            .iter()
            .for_each(|(open, resolution)| (self.warn)(&open.topic, resolution.warning(open)));
        Ok(())
    }

    /// These markers can be lost like the first ones.
    fn await_markers(&mut self, due: &[&OpenTransaction]) -> Result<(), Fault> {
        let mut topics = Vec::from_iter(due.iter().map(|open| open.topic.as_str()));
        topics.sort_unstable();
        topics.dedup();
        let (cluster, began) = (&self.writer.settings().cluster, Instant::now());
        loop {
            let open = self.search.all_in(&topics)?;
            let Some(left) = open.iter().find(|open| due.contains(open)) else { return Ok(()) };
            if began.elapsed() > MARKER_PATIENCE || self.writer.settings().abandon.is_cancelled() {
                return Err(Fault::unavailable(
                    format!("Kafka at {}: {left} does not get its marker", cluster.brokers),
                    "check that the brokers are up and reach each other",
                ));
            }
            std::thread::sleep(PAUSE);
        }
    }

    fn beyond_reach(&self, open: &OpenTransaction, why: &str) -> Fault {
        Fault::refused(
            format!("Kafka has left {open} hanging, and this pipeline cannot end it: {why}"),
            self.abort_by_hand(open),
        )
    }

    fn abort_by_hand(
        &self,
        OpenTransaction { topic, partition, offset, .. }: &OpenTransaction,
    ) -> Fix {
        let then = match self.has_requested_repair {
            true => "That start repairs every table".into(),
            false => fix!("Then run `binwake verify " FILE " --repair`"),
        };
        let brokers = &self.writer.settings().cluster.brokers;
        let abort = fix!(
            "run kafka-transactions.sh --bootstrap-server {brokers} abort --topic {topic} \
             --partition {partition} --start-offset {offset} and start again. "
        );
        abort + then + ", since it may have held committed records"
    }
}
