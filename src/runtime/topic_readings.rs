//! Reads the topics of the tables under repair, each on a thread of its own, and keeps their rows.

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::mpsc;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::destination::cluster;
use super::other_pipelines::OtherPipelines;
use crate::config::{ExistingRows, Pipeline};
use crate::engine::TopicReading;
use crate::engine::read::CHUNK_BYTES;
use crate::kafka::{Seen, TopicScanner};
use crate::model::{Fault, Held, Leftover, Listing, Spared, TableName, TopicSummary};
use crate::mysql::SpoolSettings;
use crate::readback::{Authorship, TopicRecord};
use crate::registry::{Registry, Unpacker};
use crate::state::Producers;
use crate::store::TopicRows;
use crate::threads::{crashed, unblock};

const THREAD: &str = "the thread that reads a topic for a repair";
/// So many tables' rows are kept for so long after their repairs, for the next ones.
const KEPT: (usize, Duration) = (8, Duration::from_secs(600));
/// The stream waits while leftovers are read, so few that lie far apart end a turn.
const LONGEST_TURN: Duration = Duration::from_millis(100);

type Outcome = Result<(Box<ReadTopic>, TopicSummary), Fault>;

struct ReadTopic {
    rows: TopicRows,
    scanner: TopicScanner,
    unpacker: Unpacker,
    is_sole_writer: bool,
    /// The places of leftovers that were listed and not read yet, and what they were listed by.
    unread: (Option<Listing>, VecDeque<(i32, i64)>),
}

enum Reading {
    UnderWay { number: u64, _abandon: DropGuard },
    Done(Result<Box<ReadTopic>, Fault>),
}

pub(super) struct TopicReadings {
    tables: BTreeMap<TableName, Reading>,
    /// The oldest first.
    ended: VecDeque<(TableName, Box<ReadTopic>, Instant)>,
    sender: mpsc::UnboundedSender<(TableName, u64, Outcome)>,
    outcomes: mpsc::UnboundedReceiver<(TableName, u64, Outcome)>,
    news: Vec<(u64, Result<TopicSummary, Fault>)>,
}

impl Default for TopicReadings {
    fn default() -> Self {
        let ((sender, outcomes), (tables, ended, news)) =
            (mpsc::unbounded_channel(), Default::default());
        Self { tables, ended, sender, outcomes, news }
    }
}

impl TopicReadings {
    pub(super) fn begin(&mut self, config: &Pipeline, order: TopicReading, producers: Producers) {
        self.end(&order.table);
        let earlier = self.ended.iter().position(|(table, ..)| *table == order.table);
        let earlier = earlier.and_then(|at| self.ended.remove(at)).map(|(_, topic, _)| topic);
        let earlier = earlier.filter(|it| {
            (&it.rows.reader, it.is_sole_writer) == (&order.reader, order.is_sole_writer)
        });
        let (abandon, number, table) =
            (CancellationToken::new(), order.number, order.table.clone());
        self.tables
            .insert(table, Reading::UnderWay { number, _abandon: abandon.clone().drop_guard() });
        let (config, sender, span) =
            (config.clone(), self.sender.clone(), tracing::Span::current());
        let work = move || {
            let read = || span.in_scope(|| read(&config, earlier, &order, producers, &abandon));
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(read));
            let _ = sender.send((
                order.table,
                number,
                outcome.unwrap_or_else(|_| Err(crashed(THREAD))),
            ));
        };
        if let Err(error) = std::thread::Builder::new().name("repair".into()).spawn(work) {
            self.news.push((number, Err(Fault::no_thread(error))));
        }
    }

    pub(super) fn end(&mut self, table: &TableName) {
        if let Some(Reading::Done(Ok(topic))) = self.tables.remove(table) {
            self.ended.push_back((table.clone(), topic, Instant::now()));
            self.ended.drain(..self.ended.len().saturating_sub(KEPT.0));
        }
    }

    pub(super) fn drop_unused(&mut self) {
        self.ended.retain(|(.., since)| since.elapsed() < KEPT.1);
    }

    /// Resolves when there is something for [`Self::take_news`]. Cancel-safe.
    pub(super) async fn await_news(&mut self) {
        while self.news.is_empty()
            && let Some(outcome) = self.outcomes.recv().await
        {
            self.take(outcome);
        }
    }

    #[inline]
    pub(super) fn take_news(&mut self) -> Vec<(u64, Result<TopicSummary, Fault>)> {
        while !self.tables.is_empty()
            && let Ok(outcome) = self.outcomes.try_recv()
        {
            self.take(outcome);
        }
        std::mem::take(&mut self.news)
    }

    /// A failure is the answer to the next question.
    pub(super) fn settle(&mut self, table: &TableName, tags: &[u128]) {
        if let Err(fault) = self.topic(table).and_then(|topic| topic.rows.touch(tags)) {
            self.tables.insert(table.clone(), Reading::Done(Err(fault)));
        }
    }

    pub(super) fn compare(
        &mut self,
        table: &TableName,
        rows: &[(u128, u64)],
    ) -> Result<Vec<Held>, Fault> {
        self.topic(table)?.rows.compare(rows)
    }

    pub(super) async fn leftovers(
        &mut self,
        table: TableName,
        listing: Listing,
        most: usize,
        abandon: CancellationToken,
    ) -> Result<ControlFlow<Spared, Vec<Leftover>>, Fault> {
        let Some(Reading::Done(topic)) = self.tables.remove(&table) else {
            return Err(crashed(THREAD));
        };
        let mut topic = topic?;
        let read = move || topic.leftovers(listing, most, &abandon).map(|found| (found, topic));
        let (found, topic) = unblock(read).await?;
        self.tables.insert(table, Reading::Done(Ok(topic)));
        Ok(found)
    }

    fn topic(&mut self, table: &TableName) -> Result<&mut ReadTopic, Fault> {
        match self.tables.get_mut(table) {
            Some(Reading::Done(topic)) => topic.as_deref_mut().map_err(|fault| fault.clone()),
            _ => Err(crashed(THREAD)),
        }
    }

    fn take(&mut self, (table, number, outcome): (TableName, u64, Outcome)) {
        if matches!(self.tables.get(&table), Some(Reading::UnderWay { number: its, .. }) if *its == number)
        {
            self.news.push((number, outcome.as_ref().map(|it| it.1).map_err(Fault::clone)));
            self.tables.insert(table, Reading::Done(outcome.map(|(topic, _)| topic)));
        }
    }
}

fn read(
    config: &Pipeline,
    earlier: Option<Box<ReadTopic>>,
    order: &TopicReading,
    mut producers: Producers,
    abandon: &CancellationToken,
) -> Outcome {
    let mut topic = match earlier {
        Some(topic) => topic,
        None => {
            let registry = config.registry.as_ref().map(Registry::open).transpose()?;
            Box::new(ReadTopic {
                rows: TopicRows::new(
                    &SpoolSettings::of(config).directory,
                    Arc::clone(&order.reader),
                ),
                scanner: TopicScanner::new(cluster(config)?)?.moving_back(config.moved_ids()),
                unpacker: Unpacker::new(registry.unwrap_or_default().into(), config),
                is_sole_writer: order.is_sole_writer,
                unread: Default::default(),
            })
        }
    };
    producers.took_over |= config.start.iter().any(|it| it.existing_rows == ExistingRows::Skip);
    let mut met = producers.ids.clone();
    let mut authorship =
        Authorship::new(producers, Default::default(), order.position.gtids.clone());
    authorship.is_sole_writer = order.is_sole_writer;

    let (ReadTopic { rows, scanner, unpacker, .. }, name) = (&mut *topic, &order.reader.topic);
    let (mut others, mut last) = (None, None);
    for (partition, &end) in (0..).zip(&order.ends) {
        let from = rows.read_to.get(partition as usize).copied().unwrap_or(0);
        let next_wanted = |offset: i64| Some(offset.max(from)).filter(|&next| next < end);
        scanner.read_committed(name, partition, end, abandon, &next_wanted, &mut |seen| {
            let producer = seen.batch.and_then(|batch| batch.producer);
            if std::mem::replace(&mut last, producer) != producer
                && let Some(id) = producer.filter(|id| !met.contains(id))
            {
                met.push(id);
                let others = match &mut others {
                    Some(others) => others,
                    none => none.insert(OtherPipelines::find(config, order.position.clone())?),
                };
                others.meet(id, &mut authorship)?;
            }
            with_record(&seen, unpacker, |record| rows.add(record, &mut authorship))
        })?;
    }
    rows.read_to.clone_from(&order.ends);
    let has_lost_records = scanner.loses_records(name)?;
    let summary = TopicSummary { has_lost_records, ..rows.fold(&authorship, &order.began_at)? };
    topic.unread = Default::default();
    Ok((topic, summary))
}

impl ReadTopic {
    fn leftovers(
        &mut self,
        listing: Listing,
        most: usize,
        abandon: &CancellationToken,
    ) -> Result<ControlFlow<Spared, Vec<Leftover>>, Fault> {
        let Self { rows, scanner, unpacker, unread: (listed_by, unread), .. } = self;
        if !listed_by.as_ref().is_some_and(|it| it.is_same_as(&listing)) {
            unread.clear();
        }
        if unread.is_empty() {
            match rows.next_leftovers(listed_by.insert(listing), most)? {
                ControlFlow::Continue(places) => unread.extend(places),
                ControlFlow::Break(spared) => return Ok(ControlFlow::Break(spared)),
            }
        }
        let Some(&(partition, _)) = unread.front() else {
            return Ok(ControlFlow::Continue(vec![]));
        };
        let places = unread.iter().take(most).take_while(|place| place.0 == partition);
        let offsets = Vec::from_iter(places.map(|&(_, offset)| offset));

        // Those before it were read, or have been removed by retention.
        let (next, bytes, began) = (Cell::new(0), Cell::new(0), Instant::now());
        let next_wanted = |offset: i64| {
            let has_enough = bytes.get() >= CHUNK_BYTES || began.elapsed() > LONGEST_TURN;
            if has_enough && next.get() > 0 {
                return None;
            }
            offsets.get(offsets.partition_point(|&wanted| wanted < offset)).copied()
        };
        let (mut found, end) = (Vec::new(), offsets.last().map_or(0, |last| last + 1));
        let topic = rows.reader.topic.clone();
        scanner.read_committed(&topic, partition, end, abandon, &next_wanted, &mut |seen| {
            next.set(offsets.partition_point(|&wanted| wanted <= seen.offset));
            let mut leftover = with_record(&seen, unpacker, |record| rows.leftover(record))?;
            // Another connector's envelope may have other fields than ours.
            if let Some(leftover) = leftover.as_mut().filter(|_| seen.key.is_none())
                && seen.retry_count().is_some()
            {
                let parts = seen.value.and_then(|value| unpacker.field(value, "after"));
                leftover.as_written = parts.map(|parts| parts.map(Vec::from));
            }
            bytes.set(bytes.get() + leftover.as_ref().map_or(0, |it| it.row.len()));
            found.extend(leftover);
            Ok(())
        })?;
        let is_cut =
            next.get() > 0 && (bytes.get() >= CHUNK_BYTES || began.elapsed() > LONGEST_TURN);
        unread.drain(..if is_cut { next.get() } else { offsets.len() });
        Ok(ControlFlow::Continue(found))
    }
}

fn with_record<T>(
    seen: &Seen<'_>,
    unpacker: &mut Unpacker,
    take: impl FnOnce(&TopicRecord<'_>) -> Result<T, Fault>,
) -> Result<T, Fault> {
    let key = seen.key.map(|key| unpacker.key(key)).transpose()?;
    let value = seen.value.map(|value| unpacker.value(value)).transpose()?;
    take(&TopicRecord {
        partition: seen.partition,
        offset: seen.offset,
        timestamp: seen.timestamp,
        producer: seen.batch.and_then(|batch| batch.producer),
        retry_count: seen.retry_count(),
        raw_key: seen.key,
        key: key.as_deref(),
        value: value.as_deref(),
    })
}
