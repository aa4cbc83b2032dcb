//! Finds out whether a cluster answers, once for all that ask at the same time. Every call blocks.
//!
//! Only a client of librdkafka checks all properties and tells why no broker answers, but it costs
//! threads and megabytes. So one is made for the first look, and when our own connections fail.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{Cluster, Metadata};
use crate::model::Fault;

/// After so long without a look, a way of reaching a cluster is forgotten, with its secrets.
const MEMORY: Duration = Duration::from_secs(600);

/// The last outcome, and when it came.
type LastLook = Arc<Mutex<Option<(Instant, Result<(), Fault>)>>>;

static LOOKS: Mutex<Vec<(Cluster, Instant, LastLook)>> = Mutex::new(Vec::new());

impl Cluster {
    /// Waits until a broker answers, or says why none does. Other calls only ever time out.
    pub(crate) fn reach(&self, topic: &str, patience: Duration) -> Result<(), Fault> {
        self.reach_since(Instant::now(), topic, patience)
    }

    /// The same, but any look will do that has ended after `asked`.
    pub(crate) fn reach_since(
        &self,
        asked: Instant,
        topic: &str,
        patience: Duration,
    ) -> Result<(), Fault> {
        let last = self.last_look();
        let mut last = last.lock();
        let answers = || Metadata::new(self, Duration::ZERO)?.of(Some(&[]));
        let outcome = match &*last {
            Some((ended, outcome)) if *ended > asked => return outcome.clone(),
            Some((_, Ok(()))) if answers().is_ok() => Ok(()),
            _ => self.probe(topic, patience),
        };
        last.insert((Instant::now(), outcome)).1.clone()
    }

    /// Whether both have the same brokers, and log in to them in the same way.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        self.brokers == other.brokers && self.properties == other.properties
    }

    fn last_look(&self) -> LastLook {
        let mut looks = LOOKS.lock();
        looks.retain(|(_, asked, _)| asked.elapsed() < MEMORY);
        let known = looks.extract_if(.., |(cluster, ..)| cluster.is_like(self)).next();
        let last = known.map(|(.., last)| last).unwrap_or_default();
        looks.push((self.clone(), Instant::now(), Arc::clone(&last)));
        last
    }
}
