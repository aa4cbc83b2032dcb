//! Reads a state topic's records, and tells damage from an outage. Every call blocks.

use std::ops::Range;
use std::time::{Duration, Instant};

use kafka_protocol::messages::fetch_response::PartitionData;
use rdkafka::error::RDKafkaErrorCode as Code;

use crate::kafka::Topics;
use crate::kafka::fetcher::{Fetch, Fetcher, Isolation, damaged};
use crate::kafka::scan::{BadBatch, Decompressor, Seen, WalkError, WantedOffsets, end_of};
use crate::model::Fault;
use crate::state::Compacted;

pub(super) const SILENCE_LIMIT: Duration = Duration::from_secs(30);
/// Bytes can also be damaged on their way, but not each time.
const READINGS: usize = 3;
/// A broker sends nothing for a batch whose length is damaged, although it says that it has more.
const ANSWERS_WITHOUT_RECORDS: Duration = Duration::from_secs(3);
const FETCH_BYTES: i32 = 4 << 20;
const PAUSE: Duration = Duration::from_millis(5);

/// With a `patience` below [`SILENCE_LIMIT`], it ends at a transaction that stays open so long.
/// Gives the end that the topic had, too.
pub(super) fn compact(
    topics: &Topics,
    name: &str,
    isolation: Isolation,
    patience: Duration,
) -> Result<(Compacted, i64), Fault> {
    let (offsets, mut readings) = (topics.offsets(name, 0)?, 1..READINGS);
    loop {
        match topics.with_fetcher(|it| read(it, name, offsets.clone(), isolation, patience))? {
            Ok(records) => return Ok((records, offsets.end)),
            Err(_) if readings.next().is_some() => {}
            Err(BadBatch::Damaged(reason)) => return Err(damaged(&topics.cluster, name, &reason)),
            Err(BadBatch::OldFormat) => {
                return Err(damaged(&topics.cluster, name, "a batch has an unknown format"));
            }
        }
    }
}

fn read(
    fetcher: &mut Fetcher,
    name: &str,
    Range { start: mut next, end }: Range<i64>,
    isolation: Isolation,
    patience: Duration,
) -> Result<Result<Compacted, BadBatch>, Fault> {
    let (mut records, mut decompressor) = (Compacted::default(), Decompressor::default());
    let is_decided = isolation == Isolation::ReadCommitted;
    let wanted = WantedOffsets { partition: 0, end, is_decided, next: &Some };
    let readable = |answer: &PartitionData| match is_decided {
        true => answer.last_stable_offset,
        false => answer.high_watermark,
    };
    let mut add = |seen: Seen<'_>| {
        seen.key.inspect(|key| records.add(key, seen.value));
        Ok(())
    };
    let (mut moved_at, mut withheld_since) = (Instant::now(), None);
    while next < end {
        let fetch = Fetch { partition: 0, offset: next, most_bytes: FETCH_BYTES, isolation };
        let answer = fetcher.fetch(name, fetch)?;
        next = match &answer {
            Some(answer) => {
                let checked = end_of(answer).map_err(WalkError::Batch);
                match checked.and_then(|_| wanted.walk(answer, next, &mut decompressor, &mut add)) {
                    Ok(next) => next,
                    Err(WalkError::Batch(bad)) => return Ok(Err(bad)),
                    Err(WalkError::Visit(fault)) => return Err(fault),
                }
            }
            // Compaction has moved the topic's start.
            None => fetcher.spans(name, isolation)?.first().map_or(next, |it| it.start.max(next)),
        };
        if next > fetch.offset {
            (moved_at, withheld_since) = (Instant::now(), None);
            continue;
        } else if answer.as_ref().is_some_and(|answer| readable(answer) > next) {
            if withheld_since.get_or_insert_with(Instant::now).elapsed() > ANSWERS_WITHOUT_RECORDS {
                let reason = format!("its leader sends nothing from offset {next} on");
                return Err(damaged(fetcher.cluster(), name, &reason));
            }
        } else if moved_at.elapsed() > SILENCE_LIMIT {
            let doing = format!("cannot read state topic {name}");
            return Err(fetcher.cluster().refusal(&doing, Code::OperationTimedOut));
        } else if patience < SILENCE_LIMIT && moved_at.elapsed() > patience {
            break;
        } else {
            withheld_since = None;
        }
        std::thread::sleep(PAUSE);
    }
    Ok(Ok(records))
}
