//! Watches state topics for requests.
//!
//! A client costs threads and memory, so all pipelines of a process that reach a cluster in the
//! same way share one consumer to watch their topics.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Message, Offset, TopicPartitionList};
use tokio::sync::mpsc;

use crate::kafka::{Cluster, Observer};
use crate::model::Fault;
use crate::state::{Posted, requests};

const POLL: Duration = Duration::from_secs(1);

/// The requests that come to one state topic. One may come that was already read with the state.
pub(crate) struct Mailbox {
    watcher: Arc<RequestWatcher>,
    topic: String,
    posted: mpsc::UnboundedReceiver<Posted>,
}

struct RequestWatcher {
    cluster: Cluster,
    consumer: Arc<BaseConsumer<Observer>>,
    mailboxes: Mutex<HashMap<String, mpsc::UnboundedSender<Posted>>>,
}

static WATCHERS: Mutex<Vec<Weak<RequestWatcher>>> = Mutex::new(Vec::new());

impl Mailbox {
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
        let mailbox = Self { watcher, topic: topic.to_owned(), posted };
        let doing = format!("cannot watch state topic {topic}");
        assigned.map(|()| mailbox).map_err(|error| cluster.fault_from(&doing, &error))
    }

    pub(crate) fn take(&mut self) -> Option<Posted> {
        self.posted.try_recv().ok()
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
        let mut watchers = WATCHERS.lock();
        watchers.retain(|watcher| watcher.strong_count() > 0);
        let is_alike = |watcher: &Arc<Self>| {
            watcher.cluster.is_like(cluster)
                && cluster.require_login(watcher.consumer.context()).is_ok()
        };
        if let Some(watcher) = watchers.iter().filter_map(Weak::upgrade).find(is_alike) {
            return Ok(watcher);
        }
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
        watchers.push(Arc::downgrade(&watcher));
        Ok(watcher)
    }

    /// The client recovers from every error by itself, and the pipelines report the same outages.
    fn watch(self: Arc<Self>) {
        while !self.retire_if_unused() {
            let Some(Ok(message)) = self.consumer.poll(POLL) else { continue };
            if let Some(key) = message.key()
                && let Some(posted) = requests::in_record(key, message.payload())
                && let Some(mailbox) = self.mailboxes.lock().get(message.topic())
            {
                let _ = mailbox.send(posted);
            }
        }
    }

    fn retire_if_unused(self: &Arc<Self>) -> bool {
        let mut watchers = WATCHERS.lock();
        let is_unused = Arc::strong_count(self) == 1;
        if is_unused {
            watchers.retain(|other| other.as_ptr() != Arc::as_ptr(self));
        }
        is_unused
    }

    fn unassign(&self, topic: &str) {
        let mut partition = TopicPartitionList::new();
        partition.add_partition(topic, 0);
        let _ = self.consumer.incremental_unassign(&partition);
    }
}
