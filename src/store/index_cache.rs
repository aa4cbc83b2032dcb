//! Finds rows of the cascade index by their keys and by their links' hashes.
//!
//! Writing must cost a row next to nothing, so nothing is looked up or replaced then. Each record
//! is appended to a log, and its offset is filed under the hashes of its key and of its links. A
//! search goes from a link to keys, and takes the latest record of each.
//!
//! Outdated records go when the topic is loaded anew, which takes the place of all that was added
//! before the loading began.

use std::collections::{BTreeSet, HashSet};
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use twox_hash::XxHash3_64;

use super::runs::Runs;
use super::spool::Spool;
use crate::model::{Fault, IndexQuery, IndexRecord, IndexRow, IndexUpkeep, NULL_HASH, Records};

/// The cache is loaded anew once it has grown by this much, and to twice its size.
const LEAST_GROWTH_BYTES: u64 = 1 << 30;
/// So many records are looked at in one turn of the upkeep.
const SWEPT_AT_ONCE: usize = 5000;
/// A search gives up after so many outdated records for each one that it may find.
const OUTDATED_FOR_EACH: usize = 4;
const TOMBSTONE: u32 = u32::MAX;
const HEADER_BYTES: usize = 8;

/// Records of the index, in their order.
pub(crate) struct IndexLog {
    /// Each record is the lengths of its key and of its value, and then those.
    records: Spool,
    /// A hash, and an offset.
    offsets: Runs<2>,
    /// Of the versions that it has rows of.
    ids: BTreeSet<u32>,
    doubted: HashSet<Vec<u8>>,
    block: Vec<[u64; 2]>,
}

impl IndexLog {
    pub(crate) fn new(directory: &Path) -> Self {
        let (directory, (ids, doubted, block)) = (directory.into(), Default::default());
        let offsets = Runs::for_searches(&directory);
        Self { records: Spool::new(&directory), offsets, ids, doubted, block }
    }

    #[inline]
    pub(crate) fn add(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), Fault> {
        let Some(id) = IndexRow::id_in(key) else { return Ok(()) };
        let (offset, length) = (self.records.len(), value.map_or(TOMBSTONE, |it| it.len() as u32));
        let lengths = [(key.len() as u32).to_le_bytes(), length.to_le_bytes()];
        self.records.append(&[lengths.as_flattened(), key, value.unwrap_or_default()])?;
        self.offsets.push([XxHash3_64::oneshot(key), offset])?;
        if value.is_some_and(IndexRow::is_doubted) {
            self.doubted.insert(key.into());
        } else if !self.doubted.is_empty() {
            self.doubted.remove(key);
        }
        let Some(value) = value else { return Ok(()) };
        self.ids.insert(id);
        let links = IndexRow::links_in(value).enumerate().filter(|&(_, hash)| hash != NULL_HASH);
        links
            .into_iter()
            .try_for_each(|(at, hash)| self.offsets.push([filed(id, at, hash), offset]))
    }

    /// `None` if there are more than `most`.
    fn offsets_under(&mut self, hash: u64, most: usize) -> Result<Option<Vec<u64>>, Fault> {
        let mut offsets = Vec::new();
        let end = self.offsets.find(hash, &mut self.block, |&[_, offset]| {
            offsets.push(offset);
            if offsets.len() > most { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        Ok(end.is_none().then_some(offsets))
    }

    fn read(&self, offset: u64) -> Result<(Vec<u8>, Option<Vec<u8>>), Fault> {
        let mut lengths = [[0; 4]; 2];
        self.records.read(offset, lengths.as_flattened_mut())?;
        let [key_length, length] = lengths.map(u32::from_le_bytes);
        let length = (length != TOMBSTONE).then_some(length as usize);
        let mut key = vec![0; key_length as usize + length.unwrap_or(0)];
        self.records.read(offset + HEADER_BYTES as u64, &mut key)?;
        let value = key.split_off(key_length as usize);
        Ok((key, length.map(|_| value)))
    }
}

/// What a link's hash is filed under.
fn filed(id: u32, link: usize, hash: u64) -> u64 {
    hash ^ (u64::from(id) << 8 | link as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15)
}

pub(crate) struct IndexCache {
    directory: Arc<Path>,
    /// The oldest first. The last takes what is added.
    logs: Vec<IndexLog>,
    /// So many of them hold only what the loading under way will bring.
    superseded: usize,
    /// The versions whose rows are being deleted, and the log and the offset to go on from.
    sweep: Option<(BTreeSet<u32>, usize, u64)>,
}

impl IndexCache {
    pub(crate) fn new(directory: &Path) -> Self {
        Self { directory: directory.into(), logs: Vec::new(), superseded: 0, sweep: None }
    }

    /// The topic must have all that was added so far. Comes before anything else.
    pub(crate) fn begin_loading(&mut self) {
        self.superseded = self.logs.len();
        self.logs.push(IndexLog::new(&self.directory));
    }

    /// No search may come before the first.
    pub(crate) fn end_loading(&mut self, loaded: IndexLog) {
        self.logs.splice(..std::mem::take(&mut self.superseded), [loaded]);
        self.sweep = None;
    }

    pub(crate) fn add(&mut self, records: &Records) -> Result<(), Fault> {
        let Some(log) = self.logs.last_mut() else { return Ok(()) };
        let mut list = records.list.iter();
        list.try_for_each(|it| log.add(records.key(it).unwrap_or_default(), records.value(it)))
    }

    /// `None` if there are too many.
    pub(crate) fn search(&mut self, query: &IndexQuery) -> Result<Option<Vec<IndexRecord>>, Fault> {
        let (id, link, hashes, most) = match query {
            IndexQuery::Children { id, link, hashes, most } => (*id, *link, hashes, *most),
            IndexQuery::Keys(keys) => return self.latest_of(keys.clone(), |_| true).map(Some),
        };
        let mut keys = BTreeSet::new();
        for log in &mut self.logs {
            for &hash in hashes {
                let offsets = log.offsets_under(filed(id, link, hash), most * OUTDATED_FOR_EACH)?;
                let Some(offsets) = offsets else { return Ok(None) };
                for offset in offsets {
                    keys.insert(log.read(offset)?.0);
                }
            }
        }
        keys.retain(|key| IndexRow::id_in(key) == Some(id));
        let is_linked = |value: &[u8]| {
            IndexRow::links_in(value).nth(link).is_some_and(|hash| hashes.contains(&hash))
        };
        Ok(Some(self.latest_of(keys, is_linked)?).filter(|found| found.len() <= most))
    }

    pub(crate) fn doubted(&mut self) -> Result<Vec<IndexRecord>, Fault> {
        let keys = self.logs.iter().flat_map(|log| log.doubted.iter().cloned()).collect();
        self.latest_of(keys, IndexRow::is_doubted)
    }

    /// Takes the ids of the versions in use. The caller deletes the keys that it is given.
    pub(crate) fn upkeep(&mut self, in_use: &BTreeSet<u32>) -> Result<IndexUpkeep, Fault> {
        let (ids, mut at, mut offset) = self.sweep.take().unwrap_or_else(|| {
            (self.logs.iter().flat_map(|log| log.ids.difference(in_use)).copied().collect(), 0, 0)
        });
        let mut keys = BTreeSet::new();
        for _ in 0..SWEPT_AT_ONCE {
            let Some(log) = self.logs.get_mut(at) else { break };
            if offset == log.records.len() || log.ids.is_disjoint(&ids) {
                log.ids.retain(|id| !ids.contains(id));
                (at, offset) = (at + 1, 0);
                continue;
            }
            let (key, value) = log.read(offset)?;
            offset += (HEADER_BYTES + key.len() + value.as_ref().map_or(0, Vec::len)) as u64;
            let is_obsolete = IndexRow::id_in(&key).is_some_and(|id| ids.contains(&id));
            keys.extend((is_obsolete && value.is_some()).then_some(key));
        }
        self.sweep = (at < self.logs.len()).then_some((ids, at, offset));

        let obsolete = self.latest_of(keys, |_| true)?.into_iter().map(|(key, _)| key).collect();
        let is_due_for_loading = matches!(&self.logs[..], [loaded, added]
            if added.records.len() > loaded.records.len().max(LEAST_GROWTH_BYTES));
        Ok(IndexUpkeep { obsolete, is_due_for_loading })
    }

    fn latest_of(
        &mut self,
        keys: BTreeSet<Vec<u8>>,
        is_wanted: impl Fn(&[u8]) -> bool,
    ) -> Result<Vec<IndexRecord>, Fault> {
        let mut found = Vec::new();
        for key in keys {
            found.extend(self.latest(&key)?.filter(|it| is_wanted(it)).map(|value| (key, value)));
        }
        Ok(found)
    }

    fn latest(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>, Fault> {
        for log in self.logs.iter_mut().rev() {
            let offsets = log.offsets_under(XxHash3_64::oneshot(key), usize::MAX)?;
            let mut offsets = offsets.unwrap_or_default();
            offsets.sort_unstable();
            while let Some(offset) = offsets.pop() {
                let (other, value) = log.read(offset)?;
                if other == key {
                    return Ok(value);
                }
            }
        }
        Ok(None)
    }
}
