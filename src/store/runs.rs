//! Sorts entries of a few numbers each on disk, and finds them by the first.
//!
//! Adding one costs a share of a sort and of a few sequential writes, which is a tenth of a
//! microsecond or two. Memory holds the entries that are not sorted yet, and 8 bytes for each block.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};

use super::spool::Spool;
use crate::model::Fault;

/// One read finds an entry in a block.
const BLOCK_BYTES: usize = 3 << 10;
const UNSORTED_BYTES: usize = 4 << 20;
/// So many runs of about one size become one. A search reads each run, and a merge each entry.
const FAN_IN: usize = 64;
const FAN_IN_FOR_SEARCHES: usize = 8;
const READ_AHEAD_BYTES: usize = 32 << 10;
/// So many unsorted entries are searched as they are.
const SEARCHED_UNSORTED: usize = 512;

/// Entries in order.
pub(crate) struct SortedRun<const N: usize> {
    spool: Spool,
    /// Of each block's first entry.
    firsts: Vec<u64>,
    pub len: u64,
}

impl<const N: usize> SortedRun<N> {
    const BYTES: usize = size_of::<[u64; N]>();
    const BLOCK: u64 = (BLOCK_BYTES / Self::BYTES) as u64;

    pub(super) fn new(directory: &Arc<Path>) -> Self {
        Self { spool: Spool::new(directory), firsts: Vec::new(), len: 0 }
    }

    /// It must not sort before the last one.
    #[inline]
    pub(super) fn push(&mut self, entry: &[u64; N]) -> Result<(), Fault> {
        self.firsts.extend(self.len.is_multiple_of(Self::BLOCK).then_some(entry[0]));
        self.len += 1;
        self.spool.append(&[cast_slice(entry)])
    }

    /// It must sort as the one that it replaces.
    pub(super) fn replace(&mut self, number: u64, entry: &[u64; N]) -> Result<(), Fault> {
        self.spool.overwrite(number * Self::BYTES as u64, cast_slice(entry))
    }

    /// Puts up to `most` entries from this number on in place of what `into` holds.
    pub(super) fn read(&self, from: u64, most: u64, into: &mut Vec<[u64; N]>) -> Result<(), Fault> {
        into.resize(most.min(self.len - from) as usize, [0; N]);
        self.spool.read(from * Self::BYTES as u64, cast_slice_mut(into.as_flattened_mut()))
    }

    /// Visits the entries that begin with `first`, each with its number. `block` is for reading.
    pub(super) fn find<T>(
        &self,
        first: u64,
        block: &mut Vec<[u64; N]>,
        mut visit: impl FnMut(u64, &[u64; N]) -> ControlFlow<T>,
    ) -> Result<Option<T>, Fault> {
        let earliest = self.firsts.partition_point(|&other| other < first).saturating_sub(1);
        for at in (earliest..self.firsts.len()).take_while(|&at| self.firsts[at] <= first) {
            let from = at as u64 * Self::BLOCK;
            self.read(from, Self::BLOCK, block)?;
            let start = block.partition_point(|entry| entry[0] < first);
            let found = (from + start as u64..).zip(&block[start..]);
            let mut found = found.take_while(|(_, entry)| entry[0] == first);
            if let ControlFlow::Break(end) = found.try_for_each(|(at, entry)| visit(at, entry)) {
                return Ok(Some(end));
            }
        }
        Ok(None)
    }
}

/// Takes entries in any order.
pub(crate) struct Runs<const N: usize> {
    directory: Arc<Path>,
    runs: Vec<SortedRun<N>>,
    unsorted: Vec<[u64; N]>,
    fan_in: usize,
    /// Whether an entry is of no use beside the one that sorts right after it.
    is_superseded: fn(&[u64; N], &[u64; N]) -> bool,
}

impl<const N: usize> Runs<N> {
    pub(crate) fn new(
        directory: &Arc<Path>,
        is_superseded: fn(&[u64; N], &[u64; N]) -> bool,
    ) -> Self {
        let (directory, (runs, unsorted)) = (Arc::clone(directory), Default::default());
        Self { directory, runs, unsorted, fan_in: FAN_IN, is_superseded }
    }

    pub(super) fn for_searches(directory: &Arc<Path>) -> Self {
        Self { fan_in: FAN_IN_FOR_SEARCHES, ..Self::new(directory, |_, _| false) }
    }

    #[inline]
    pub(crate) fn push(&mut self, entry: [u64; N]) -> Result<(), Fault> {
        self.unsorted.push(entry);
        if self.unsorted.len() < UNSORTED_BYTES / SortedRun::<N>::BYTES {
            Ok(())
        } else {
            self.sort()
        }
    }

    /// Visits the entries that begin with `first`, in no order.
    pub(super) fn find<T>(
        &mut self,
        first: u64,
        block: &mut Vec<[u64; N]>,
        mut visit: impl FnMut(&[u64; N]) -> ControlFlow<T>,
    ) -> Result<Option<T>, Fault> {
        if self.unsorted.len() > SEARCHED_UNSORTED {
            self.sort()?;
        }
        let mut unsorted = self.unsorted.iter().filter(|entry| entry[0] == first);
        let mut end = unsorted.try_for_each(&mut visit).break_value();
        for run in &self.runs {
            if end.is_none() {
                end = run.find(first, block, |_, entry| visit(entry))?;
            }
        }
        Ok(end)
    }

    /// All in order, with those of `other`.
    pub(crate) fn into_sorted(mut self, other: Option<SortedRun<N>>) -> Result<Sorted<N>, Fault> {
        self.sort()?;
        Sorted::of(self.runs.into_iter().chain(other))
    }

    fn sort(&mut self) -> Result<(), Fault> {
        let mut unsorted = std::mem::take(&mut self.unsorted);
        unsorted.sort_unstable();
        let mut entries = unsorted.drain(..);
        self.add_run(|| Ok(entries.next()))?;
        drop(entries);
        self.unsorted = unsorted;

        let fan_in = self.fan_in;
        let size = |run: &SortedRun<N>| run.len.max(1).ilog(fan_in as u64);
        while let Some(newest) = self.runs.last().map(size)
            && self.runs.iter().filter(|run| size(run) == newest).count() >= fan_in
        {
            let mut merged = Sorted::of(self.runs.extract_if(.., |run| size(run) <= newest))?;
            self.add_run(|| merged.next())?;
        }
        Ok(())
    }

    fn add_run(
        &mut self,
        mut next: impl FnMut() -> Result<Option<[u64; N]>, Fault>,
    ) -> Result<(), Fault> {
        let (mut run, Some(mut last)) = (SortedRun::new(&self.directory), next()?) else {
            return Ok(());
        };
        while let Some(entry) = next()? {
            if !(self.is_superseded)(&last, &entry) {
                run.push(&last)?;
            }
            last = entry;
        }
        run.push(&last)?;
        run.spool.finish()?;
        self.runs.push(run);
        Ok(())
    }
}

/// The entries of several runs, in order.
pub(crate) struct Sorted<const N: usize> {
    readers: Vec<RunReader<N>>,
    /// The next entry of each reader that has one.
    heads: BinaryHeap<Reverse<([u64; N], usize)>>,
}

struct RunReader<const N: usize> {
    run: SortedRun<N>,
    read: u64,
    /// The last one first.
    ahead: Vec<[u64; N]>,
}

impl<const N: usize> RunReader<N> {
    #[inline]
    fn next(&mut self) -> Result<Option<[u64; N]>, Fault> {
        if self.ahead.is_empty() {
            let most = (READ_AHEAD_BYTES / SortedRun::<N>::BYTES) as u64;
            self.run.read(self.read, most, &mut self.ahead)?;
            self.read += self.ahead.len() as u64;
            self.ahead.reverse();
        }
        Ok(self.ahead.pop())
    }
}

impl<const N: usize> Sorted<N> {
    fn of(runs: impl Iterator<Item = SortedRun<N>>) -> Result<Self, Fault> {
        let mut readers = Vec::from_iter(runs.map(|run| RunReader { run, read: 0, ahead: vec![] }));
        let mut heads = BinaryHeap::new();
        for (at, reader) in readers.iter_mut().enumerate() {
            heads.extend(reader.next()?.map(|entry| Reverse((entry, at))));
        }
        Ok(Self { readers, heads })
    }

    #[inline]
    pub(crate) fn next(&mut self) -> Result<Option<[u64; N]>, Fault> {
        let Some(mut head) = self.heads.peek_mut() else { return Ok(None) };
        let Reverse((entry, at)) = *head;
        match self.readers[at].next()? {
            Some(next) => head.0.0 = next,
            None => _ = PeekMut::pop(head),
        }
        Ok(Some(entry))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_are_found_and_sorted_in_memory_and_in_files() {
        let (mut random, directory) = (fastrand::Rng::with_seed(1), std::env::temp_dir().into());
        let (mut runs, mut all) = (Runs::<2>::for_searches(&directory), Vec::new());
        for number in 0..60_000 {
            // One first number fills several blocks.
            all.push([if number % 50 == 0 { 7 } else { random.u64(..20_000) }, number]);
            runs.push(all[number as usize]).unwrap();
            if number % 601 == 0 {
                let first = if random.bool() { 7 } else { random.u64(..20_000) };
                let mut found = Vec::new();
                let keep = |entry: &[u64; 2]| {
                    found.push(*entry);
                    ControlFlow::<()>::Continue(())
                };
                runs.find(first, &mut Vec::new(), keep).unwrap();
                found.sort_unstable();
                assert_eq!(found, Vec::from_iter(all.iter().copied().filter(|it| it[0] == first)));
            }
        }
        assert!(runs.runs.iter().any(|run| run.spool.len() > 256 << 10), "none is in a file");
        assert!(runs.runs.len() < 3 * FAN_IN);

        let mut sorted = runs.into_sorted(None).unwrap();
        all.sort_unstable();
        assert_eq!(Vec::from_iter(std::iter::from_fn(|| sorted.next().unwrap())), all);
    }
}
