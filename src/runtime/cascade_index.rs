//! Keeps the cache of the cascade index, and loads it from its topic beside the stream.

use std::collections::BTreeSet;

use tokio::sync::oneshot;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::destination::cluster;
use crate::config::Pipeline;
use crate::kafka::TopicScanner;
use crate::model::{Fault, IndexUpkeep, Records};
use crate::mysql::SpoolSettings;
use crate::store::{IndexCache, IndexLog};
use crate::threads::crashed;

const THREAD: &str = "the thread that loads the cascade index";

pub(super) struct CascadeIndex {
    /// A failure is the answer to every later question.
    cache: Result<IndexCache, Fault>,
    loading: Option<(oneshot::Receiver<Result<IndexLog, Fault>>, DropGuard)>,
    has_loaded: bool,
}

impl CascadeIndex {
    pub(super) fn new(config: &Pipeline) -> Self {
        let cache = Ok(IndexCache::new(&SpoolSettings::of(config).directory));
        Self { cache, loading: None, has_loaded: false }
    }

    /// Takes where the topic's partitions end.
    pub(super) fn load(&mut self, config: &Pipeline, ends: Vec<i64>) {
        let (config, abandon, (sender, loaded)) =
            (config.clone(), CancellationToken::new(), oneshot::channel());
        self.loading = Some((loaded, abandon.clone().drop_guard()));
        self.cache.iter_mut().for_each(IndexCache::begin_loading);
        let work = move || _ = sender.send(read(&config, &ends, &abandon));
        if let Err(error) = std::thread::Builder::new().name("cascade-index".into()).spawn(work) {
            self.cache = Err(Fault::no_thread(error));
        }
    }

    pub(super) fn add(&mut self, records: &Records) {
        if let Ok(Err(fault)) = self.cache.as_mut().map(|cache| cache.add(records)) {
            self.cache = Err(fault);
        }
    }

    /// Waits for the first loading.
    pub(super) async fn cache(&mut self) -> Result<&mut IndexCache, Fault> {
        if let Some((loaded, _)) = self.loading.as_mut().filter(|_| !self.has_loaded) {
            let loaded = loaded.await.ok();
            self.take(loaded);
        }
        self.cache.as_mut().map_err(|fault| fault.clone())
    }

    pub(super) fn upkeep(&mut self, in_use: &BTreeSet<u32>) -> Result<IndexUpkeep, Fault> {
        match self.loading.as_mut().map(|(loaded, _)| loaded.try_recv()) {
            Some(Err(oneshot::error::TryRecvError::Empty)) => return Ok(IndexUpkeep::default()),
            Some(loaded) => self.take(loaded.ok()),
            None => {}
        }
        self.cache.as_mut().map_err(|fault| fault.clone())?.upkeep(in_use)
    }

    fn take(&mut self, loaded: Option<Result<IndexLog, Fault>>) {
        (self.loading, self.has_loaded) = (None, true);
        match (&mut self.cache, loaded.unwrap_or_else(|| Err(crashed(THREAD)))) {
            (Ok(cache), Ok(log)) => cache.end_loading(log),
            (cache @ Ok(_), Err(fault)) => *cache = Err(fault),
            (Err(_), _) => {}
        }
    }
}

fn read(config: &Pipeline, ends: &[i64], abandon: &CancellationToken) -> Result<IndexLog, Fault> {
    let (mut scanner, topic) =
        (TopicScanner::new(cluster(config)?)?, config.identity.index_topic());
    let mut log = IndexLog::new(&SpoolSettings::of(config).directory);
    for (partition, &end) in (0..).zip(ends) {
        let next_wanted = |offset| (offset < end).then_some(offset);
        scanner.read_committed(&topic, partition, end, abandon, &next_wanted, &mut |seen| {
            log.add(seen.key.unwrap_or_default(), seen.value)
        })?;
    }
    Ok(log)
}
