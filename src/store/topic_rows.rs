//! The rows that a topic holds of one table, for a repair to hold the table against.
//!
//! Records are added in any order, and folded by key as a consumer would. Those without a key are
//! counted under their row's digest. What is folded can take later records and be folded again, so
//! a table that is repaired often has only its new records read.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use super::entry::{Entry, Fold};
use super::runs::{Runs, Sorted, SortedRun};
use crate::model::{Fault, Held, Leftover, Listing, Spared, TopicSummary};
use crate::readback::{Author, Authorship, RecordReader, TopicRecord, WriterId, key_tag};

/// To forget a key that the stream has added only has its row sent once more.
const MOST_ADDED_KEYS: usize = 400_000;
/// So many rows are looked through at a time, so that the stream has its turn.
const LISTED_AT_ONCE: u64 = 1 << 18;

pub(crate) struct TopicRows {
    directory: Arc<Path>,
    pub reader: Arc<RecordReader>,
    /// By partition, the offset up to which records were added.
    pub read_to: Vec<i64>,
    added: Runs<{ Entry::WORDS }>,
    /// The latest truncate event, which voids the table's records before it.
    truncate: Option<Entry>,
    rows: SortedRun<{ Entry::WORDS }>,
    /// A bit for each of `rows`: the table's row was held against it, or the stream has changed it.
    settled: Vec<u64>,
    /// How many of the table's rows lack that bit.
    unsettled: u64,
    added_keys: HashSet<u128>,
    leftovers: Option<Leftovers>,
    /// The upper half of the last tag that was looked for, and the rows that share it, numbered.
    neighbours: (Option<u64>, Vec<(u64, Words)>),
    block: Vec<Words>,
}

type Words = [u64; Entry::WORDS];

struct Leftovers {
    listing: Listing,
    spared: Spared,
    places: Places,
}

/// Partitions and offsets.
enum Places {
    /// With the number of rows that were looked through.
    Gathering(u64, Runs<2>),
    Sorted(Sorted<2>),
}

impl TopicRows {
    pub(crate) fn new(directory: &Path, reader: Arc<RecordReader>) -> Self {
        let directory = directory.into();
        let (added, rows) =
            (Runs::new(&directory, Entry::is_superseded), SortedRun::new(&directory));
        let (read_to, truncate, settled, unsettled, added_keys, leftovers, block) =
            Default::default();
        Self {
            directory,
            reader,
            read_to,
            added,
            truncate,
            rows,
            settled,
            unsettled,
            added_keys,
            leftovers,
            neighbours: Default::default(),
            block,
        }
    }

    pub(crate) fn add(
        &mut self,
        record: &TopicRecord<'_>,
        authorship: &mut Authorship,
    ) -> Result<(), Fault> {
        let (reader, images) = (&*self.reader, self.reader.images(record.value));
        let mut entry = Entry::at(record);
        entry.is_former = !reader.is_present_key(record.raw_key);
        if let (Some(key), None) = (record.raw_key, images.after) {
            return self.added.push(Entry { tag: key_tag(key), copies: 0, ..entry }.pack());
        }
        // A flattened record without a key can be neither replaced nor deleted.
        if record.raw_key.is_none() && entry.is_former && reader.is_flat {
            return Ok(());
        }
        let writer = authorship.note(record.producer, || reader.traces(record));
        let is_sure = writer == WriterId::default() && !reader.may_share_topic;
        entry.attribute(writer, if is_sure { Some(true) } else { reader.is_of_table(record) });

        if let Some((key, row)) = record.raw_key.zip(images.after) {
            let (tag, digest) = (key_tag(key), reader.digest(row) as u64);
            return self.added.push(Entry { tag, digest, ..entry }.pack());
        }
        if images.before.or(images.after).is_none() && reader.is_truncate(record) {
            let is_own = entry.is_own && authorship.author(writer) != Author::Another;
            let is_latest = self.truncate.is_none_or(|last| last.timestamp <= entry.timestamp);
            self.truncate = if is_own && is_latest { Some(entry) } else { self.truncate };
        }
        for (row, copies) in [(images.before, 0), (images.after, 1)] {
            let Some(row) = row else { continue };
            self.added.push(Entry { tag: reader.digest(row), copies, ..entry }.pack())?;
        }
        Ok(())
    }

    /// Makes the records so far into rows, none of them settled but those from `began_at` on.
    pub(crate) fn fold(
        &mut self,
        authorship: &Authorship,
        began_at: &[i64],
    ) -> Result<TopicSummary, Fault> {
        let added = Runs::new(&self.directory, Entry::is_superseded);
        let earlier = std::mem::replace(&mut self.rows, SortedRun::new(&self.directory));
        let mut sorted = std::mem::replace(&mut self.added, added).into_sorted(Some(earlier))?;
        (self.settled, self.unsettled, self.added_keys, self.leftovers) = Default::default();

        self.neighbours.0 = None;
        let (mut summary, mut fold) = (TopicSummary::default(), Fold::default());
        loop {
            let next = sorted.next()?.map(|words| Entry::unpack(&words));
            if let Some(row) = fold.take_before(next.as_ref()) {
                let began_at = began_at.get(row.partition as usize).copied().unwrap_or(0);
                let is_late = row.has_key && !row.is_former && row.offset >= began_at;
                summary.has_rows |= row.is_own;
                summary.has_former_keys |= row.is_own && row.is_former;
                self.settled.extend(self.rows.len.is_multiple_of(64).then_some(0));
                self.unsettled += u64::from(row.is_own);
                if row.is_own && is_late {
                    self.settle(self.rows.len);
                }
                self.rows.push(&row.pack())?;
            }
            let Some(entry) = next else { return Ok(summary) };
            entry
                .judged(authorship, self.truncate.as_ref())
                .into_iter()
                .for_each(|it| fold.add(it));
        }
    }

    /// The stream has sent records with these keys.
    pub(crate) fn touch(&mut self, tags: &[u128]) -> Result<(), Fault> {
        for &tag in tags {
            match self.find(tag)? {
                Some((number, _)) => _ = self.settle(number),
                None if self.added_keys.len() >= MOST_ADDED_KEYS => self.added_keys.clear(),
                None => _ = self.added_keys.insert(tag),
            }
        }
        Ok(())
    }

    /// Takes the tags and digests of rows of the table, and settles them.
    pub(crate) fn compare(&mut self, rows: &[(u128, u64)]) -> Result<Vec<Held>, Fault> {
        let compare = |&(tag, digest): &(u128, u64)| {
            let Some((number, mut row)) = self.find(tag)? else {
                return Ok(if self.added_keys.contains(&tag) { Held::Settled } else { Held::None });
            };
            if row.has_key {
                return Ok(match self.settle(number) {
                    false => Held::Settled,
                    true if row.digest == digest => Held::Equal,
                    true => Held::Different,
                });
            }
            row.copies_met += 1;
            if row.copies_met < row.copies {
                self.neighbours.0 = None;
                return self.rows.replace(number, &row.pack()).map(|()| Held::Equal);
            }
            Ok(if self.settle(number) { Held::Equal } else { Held::None })
        };
        rows.iter().map(compare).collect()
    }

    /// The partitions and offsets of up to `most` more rows that are not settled, in order. There
    /// may be none yet. After the last come the numbers of those that were left out.
    pub(crate) fn next_leftovers(
        &mut self,
        listing: &Listing,
        most: usize,
    ) -> Result<ControlFlow<Spared, Vec<(i32, i64)>>, Fault> {
        let mut leftovers =
            self.leftovers.take().filter(|it| it.listing.is_same_as(listing)).unwrap_or_else(
                || {
                    let first = if self.unsettled == 0 { self.rows.len } else { 0 };
                    let places = Places::Gathering(first, Runs::new(&self.directory, |_, _| false));
                    Leftovers { listing: listing.clone(), spared: Spared::default(), places }
                },
            );
        let mut found = Vec::new();
        leftovers.places = match leftovers.places {
            Places::Gathering(from, mut places) => {
                let end = self.list(from, listing, &mut places, &mut leftovers.spared)?;
                match end < self.rows.len {
                    true => Places::Gathering(end, places),
                    false => Places::Sorted(places.into_sorted(None)?),
                }
            }
            Places::Sorted(mut places) => {
                while found.len() < most
                    && let Some([partition, offset]) = places.next()?
                {
                    found.push((partition as i32, offset as i64));
                }
                if found.is_empty() {
                    return Ok(ControlFlow::Break(leftovers.spared));
                }
                Places::Sorted(places)
            }
        };
        self.leftovers = Some(leftovers);
        Ok(ControlFlow::Continue(found))
    }

    /// Takes the record at such a place.
    pub(crate) fn leftover(&mut self, record: &TopicRecord<'_>) -> Result<Option<Leftover>, Fault> {
        let Some(row) = self.reader.images(record.value).after else { return Ok(None) };
        let tag = record.raw_key.map_or_else(|| self.reader.digest(row), key_tag);
        let copies = match record.raw_key {
            Some(_) => 1,
            None => self.find(tag)?.map_or(0, |(_, it)| it.copies - it.copies_met),
        };
        Ok(Some(Leftover {
            place: (record.partition, record.offset),
            timestamp: record.timestamp,
            tag,
            raw_key: record.raw_key.map(Vec::from),
            key: record.key.unwrap_or_default().into(),
            row: row.into(),
            as_written: None,
            copies: copies.into(),
        }))
    }

    /// Gives the number of the first row that it has not looked at.
    fn list(
        &mut self,
        mut from: u64,
        Listing { is_former, kept, after }: &Listing,
        places: &mut Runs<2>,
        spared: &mut Spared,
    ) -> Result<u64, Fault> {
        let end = (from + LISTED_AT_ONCE).min(self.rows.len);
        while from < end {
            self.rows.read(from, 1024.min(end - from), &mut self.block)?;
            for (number, words) in (from..).zip(&self.block) {
                let row = Entry::unpack(words);
                let is_settled = self.settled[number as usize / 64] >> (number % 64) & 1 == 1;
                let is_kept = kept.get(row.partition as usize).is_some_and(|&it| row.offset < it);
                if !row.is_last_word() || row.is_former != *is_former || is_settled {
                    continue;
                } else if is_kept {
                    spared.kept += u64::from(row.copies - row.copies_met);
                } else if row.is_doubtful || row.has_others_row {
                    spared.foreign += u64::from(row.copies - row.copies_met);
                } else if after.is_none_or(|after| after < (row.partition, row.offset)) {
                    places.push([row.partition as u64, row.offset as u64])?;
                }
            }
            from += self.block.len() as u64;
        }
        Ok(end)
    }

    fn find(&mut self, tag: u128) -> Result<Option<(u64, Entry)>, Fault> {
        let ((half, rows), upper) = (&mut self.neighbours, (tag >> 64) as u64);
        if half.take() != Some(upper) {
            rows.clear();
            self.rows.find(upper, &mut self.block, |number, words| {
                rows.push((number, *words));
                ControlFlow::<()>::Continue(())
            })?;
        }
        *half = Some(upper);
        let at = rows.binary_search_by_key(&(tag as u64), |(_, words)| words[1]).ok();
        Ok(at.map(|at| (rows[at].0, Entry::unpack(&rows[at].1))).filter(|(_, row)| row.is_own))
    }

    /// Whether it was not settled before.
    fn settle(&mut self, number: u64) -> bool {
        let (word, bit) = (&mut self.settled[number as usize / 64], 1 << (number % 64));
        let is_new = *word & bit == 0;
        *word |= bit;
        self.unsettled -= u64::from(is_new);
        is_new
    }
}
