//! Watches state topics for requests, and for the claims of other copies.
//!
//! A client costs threads and memory, so all pipelines of a process that reach a cluster in the
//! same way share one consumer to watch their topics.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Message, Offset, TopicPartitionList};
use tokio::sync::mpsc;

use crate::kafka::{Cluster, Observer};
use crate::model::{Cause, Fault};
use crate::state::{Owner, Posted, requests};
use crate::weak_set::WeakSet;

const POLL: Duration = Duration::from_secs(1);

/// The requests that come to one state topic. One may come that was already read with the state.
pub(crate) struct Mailbox {
    watcher: Arc<RequestWatcher>,
    topic: String,
    posted: mpsc::UnboundedReceiver<Mail>,
    /// The consumer may go back before this offset, to claims that are long over.
    opened_at: i64,
    /// The claim that this attempt writes, if it writes one.
    pub own_claim: Option<Owner>,
}

enum Mail {
    Request(Posted),
    /// With its offset.
    Claim(Owner, i64),
}

struct RequestWatcher {
    cluster: Cluster,
    consumer: Arc<BaseConsumer<Observer>>,
    mailboxes: Mutex<HashMap<String, mpsc::UnboundedSender<Mail>>>,
}

impl Mailbox {
    /// Blocks.
    pub(crate) fn open(cluster: &Cluster, topic: &str, offset: i64) -> Result<Self, Fault> {
        let (watcher, (sender, posted)) = (RequestWatcher::of(cluster)?, mpsc::unbounded_channel());
        let mut mailboxes = watcher.mailboxes.lock();
        if mailboxes.insert(topic.to_owned(), sender).is_some() {
            watcher.unassign(topic);
        }
        let mut partition = TopicPartitionList::new();
        let assigned = partition
            .add_partition_offset(topic, 0, Offset::Offset(offset))
            .and_then(|()| watcher.consumer.incremental_assign(&partition));
        drop(mailboxes);
        let mailbox =
            Self { watcher, topic: topic.to_owned(), posted, opened_at: offset, own_claim: None };
        let doing = format!("cannot watch state topic {topic}");
        assigned.map(|()| mailbox).map_err(|error| cluster.fault_from(&doing, &error))
    }

    /// A copy that is idle on a shared binlog reader has no other way to learn that it is fenced.
    pub(crate) fn take(&mut self) -> Result<Vec<Posted>, Fault> {
        let mut requests = Vec::new();
        while let Ok(mail) = self.posted.try_recv() {
            match mail {
                Mail::Request(posted) => requests.push(posted),
                Mail::Claim(owner, offset)
                    if offset < self.opened_at || Some(&owner) == self.own_claim.as_ref() => {}
                Mail::Claim(Owner { process, .. }, _) => {
                    let what = format!("another copy is claiming the pipeline ({process})");
                    return Err(Fault::new(Cause::Fenced, what, "run one copy of each pipeline"));
                }
            }
        }
        Ok(requests)
    }
}

impl Drop for Mailbox {
    fn drop(&mut self) {
        self.posted.close();
        let mut mailboxes = self.watcher.mailboxes.lock();
        // A later attempt may have opened its own by now.
        if mailboxes.get(&self.topic).is_some_and(mpsc::UnboundedSender::is_closed) {
            mailboxes.remove(&self.topic);
            self.watcher.unassign(&self.topic);
        }
    }
}

impl RequestWatcher {
    fn of(cluster: &Cluster) -> Result<Arc<Self>, Fault> {
        static WATCHERS: WeakSet<RequestWatcher> = WeakSet::new();
        let is_alike = |watcher: &Self| {
            watcher.cluster.is_like(cluster)
                && cluster.require_login(watcher.consumer.context()).is_ok()
        };
        WATCHERS.find_or_make(is_alike, || Self::start(cluster))
    }

    fn start(cluster: &Cluster) -> Result<Arc<Self>, Fault> {
        let required = [
            // One fetch in this time, however often the pipelines commit.
            ("fetch.wait.max.ms", "500"),
            ("fetch.min.bytes", "500000"),
            ("queued.max.messages.kbytes", "1024"),
        ];
        let consumer = cluster.reader("read_uncommitted", &[], &required)?;
        let watcher =
            Arc::new(Self { cluster: cluster.clone(), consumer, mailboxes: Mutex::default() });
        let own = Arc::clone(&watcher);
        let thread = std::thread::Builder::new().name("kafka-requests".into());
        thread.spawn(move || own.watch()).map_err(Fault::no_thread)?;
        Ok(watcher)
    }

    /// The client recovers from every error by itself, and the pipelines report the same outages.
    /// This thread is the last to hold the client, since closing it blocks.
    fn watch(mut self: Arc<Self>) {
        while let Err(in_use) = Arc::try_unwrap(self) {
            self = in_use;
            let Some(Ok(message)) = self.consumer.poll(POLL) else { continue };
            if let Some(key) = message.key()
                && let Some(mail) = (requests::in_record(key, message.payload()).map(Mail::Request))
                    .or_else(|| {
                        Owner::in_record(key, message.payload())
                            .map(|it| Mail::Claim(it, message.offset()))
                    })
                && let Some(mailbox) = self.mailboxes.lock().get(message.topic())
            {
                let _ = mailbox.send(mail);
            }
        }
    }

    fn unassign(&self, topic: &str) {
        let mut partition = TopicPartitionList::new();
        partition.add_partition(topic, 0);
        let _ = self.consumer.incremental_unassign(&partition);
    }
}
