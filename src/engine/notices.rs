//! Puts the side topics' records into the batch, so that they commit with the rows around them.

use super::batcher::Batcher;
use super::context::Context;
use super::faults::unplannable;
use super::topics::{OpenTopics, schema_ids};
use crate::format::{Notice, NoticeEncoder, NoticeKind, Target, routed_topic};
use crate::model::{FRAMING_BYTES, Fault};

pub(super) struct Notices<'a> {
    cx: &'a Context,
    /// By `NoticeKind`. A topic is made when its first record is at hand.
    /// The inner `None` is for one whose records a step drops.
    topics: [Option<Option<SideTopic>>; 3],
}

struct SideTopic {
    name: String,
    limit: usize,
    target: Target,
    encoder: NoticeEncoder,
}

impl<'a> Notices<'a> {
    pub(super) fn new(cx: &'a Context) -> Self {
        Self { cx, topics: Default::default() }
    }

    pub(super) async fn send(
        &mut self,
        notice: &Notice,
        batcher: &mut Batcher<'_>,
    ) -> Result<(), Fault> {
        let topic = match &mut self.topics[notice.kind as usize] {
            Some(topic) => topic,
            none => none.insert(Box::pin(open(self.cx, notice.kind, &mut batcher.topics)).await?),
        };
        let Some(SideTopic { name, limit, target, encoder }) = topic else { return Ok(()) };
        let mark = batcher.records.mark();
        encoder.encode(notice, *target, &mut batcher.records);
        let size = batcher.records.bytes_since(mark) + FRAMING_BYTES;
        if size > *limit {
            batcher.records.rewind(mark);
            return Err(Fault::refused(
                format!("a record is {size} bytes, and topic {name} takes {limit} at most"),
                "raise that topic's max.message.bytes and start again",
            ));
        }
        batcher.added(mark);
        Ok(())
    }
}

async fn open(
    cx: &Context,
    kind: NoticeKind,
    topics: &mut OpenTopics<'_>,
) -> Result<Option<SideTopic>, Fault> {
    let config = cx.config();
    let own = match kind {
        NoticeKind::Transaction => &config.records.transaction_topic,
        NoticeKind::Heartbeat => &config.records.heartbeat_topic,
        NoticeKind::SchemaChange => &config.kafka.topic_prefix,
    };
    let Some(name) = routed_topic(config, own) else { return Ok(None) };
    let encoder = NoticeEncoder::new(kind, &config.records);
    let schema_ids =
        schema_ids(cx, &name, encoder.registry_schemas().map_err(unplannable)?).await?;
    let topic = topics.open(&name).await?;
    // Debezium keeps its schema changes and heartbeats on the first partition, and so in one order.
    topics.unpartitioned.extend((kind != NoticeKind::Transaction).then_some(topic.id));
    Ok(Some(SideTopic {
        name,
        limit: topic.limit,
        target: Target { topic: topic.id, schema_ids },
        encoder,
    }))
}
