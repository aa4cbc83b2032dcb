//! Encoded Kafka records, packed into one buffer so that a row costs no allocation.

use std::ops::Range;

/// The header of a record that stands for a change which the log does not hold.
pub(crate) const REPAIR_CAUSE: &[u8] = b"RepairCause";

/// A topic's place in the list of topics that one run of a pipeline writes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct TopicId(pub u32);

/// What a topic holds, which decides the settings that it is created with.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum TopicKind {
    /// Rows that their keys tell apart, so compaction keeps them all.
    Keyed,
    /// Rows of which some have no key, or may share one.
    Keyless,
    /// Notices or dead letters.
    Side,
    Index,
    /// The events of an outbox, of which none replaces another.
    Events,
}

/// What a record reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    Create,
    Update,
    Delete,
    Read,
    Truncate,
    Tombstone,
    /// Not about a row: a heartbeat, a transaction marker, a schema change or a dead letter.
    Notice,
}

impl Operation {
    /// In the order of their numbers.
    pub(crate) const ALL: [Self; 7] = [
        Self::Create,
        Self::Update,
        Self::Delete,
        Self::Read,
        Self::Truncate,
        Self::Tombstone,
        Self::Notice,
    ];

    pub(crate) fn is_change(self) -> bool {
        !matches!(self, Self::Tombstone | Self::Notice)
    }

    /// Debezium's letter, where there is one.
    pub(crate) fn name(self) -> &'static str {
        ["c", "u", "d", "r", "t", "tombstone", "notice"][self as usize]
    }
}

/// One record, as ranges of [`Records::bytes`].
#[derive(Clone, Debug)]
pub(crate) struct Record {
    pub topic: TopicId,
    pub operation: Operation,
    pub key: Option<Range<usize>>,
    pub value: Option<Range<usize>>,
    /// A range of [`Records::headers`]. `DeliveryAttempt` is added on sending.
    pub headers: Range<usize>,
}

impl Record {
    pub(crate) fn size(&self) -> usize {
        [&self.key, &self.value].into_iter().flatten().map(Range::len).sum()
    }
}

/// Where a record is to go in its topic, and its time. Each is the producer's choice if it is absent.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Placement {
    pub partition: Option<u32>,
    /// In milliseconds since 1970, and never negative.
    pub timestamp: Option<i64>,
}

/// Writers append to `bytes`, then describe what they wrote in `headers` and `list`.
/// Records may share bytes, as a delete and its tombstone share their key.
#[derive(Debug, Default)]
pub(crate) struct Records {
    pub bytes: Vec<u8>,
    /// Name and value, as ranges of `bytes`. A null value ends before it starts. A record's first
    /// may have no name, and is then its [`Placement`], so that other records need no room for one.
    pub headers: Vec<(Range<usize>, Range<usize>)>,
    pub list: Vec<Record>,
}

/// How far a [`Records`] was filled at some moment.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Mark {
    bytes: usize,
    headers: usize,
    pub records: usize,
}

impl Records {
    pub(crate) fn key(&self, record: &Record) -> Option<&[u8]> {
        record.key.clone().map(|range| &self.bytes[range])
    }

    pub(crate) fn value(&self, record: &Record) -> Option<&[u8]> {
        record.value.clone().map(|range| &self.bytes[range])
    }

    /// With the `RetryCount` that every record about a row carries.
    pub(crate) fn headers(
        &self,
        record: &Record,
    ) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> + Clone {
        let retry_count = (&b"RetryCount"[..], Some(&b"0"[..]));
        self.headers[record.headers.clone()]
            .iter()
            .filter(|(name, _)| !name.is_empty())
            .map(|(name, value)| (&self.bytes[name.clone()], self.bytes.get(value.clone())))
            .chain((record.operation != Operation::Notice).then_some(retry_count))
    }

    #[inline]
    pub(crate) fn placement(&self, record: &Record) -> Placement {
        let first =
            self.headers[record.headers.clone()].first().filter(|(name, _)| name.is_empty());
        let Some((_, value)) = first else { return Placement::default() };
        let [partition, timestamp] =
            [0, 1].map(|at| i64::from_le_bytes(self.bytes[value.clone()].as_chunks().0[at]));
        Placement {
            partition: partition.try_into().ok(),
            timestamp: (timestamp >= 0).then_some(timestamp),
        }
    }

    /// To be called before the record's headers are pushed.
    pub(crate) fn push_placement(&mut self, Placement { partition, timestamp }: Placement) {
        let numbers =
            [partition.map(i64::from), timestamp].map(|it| it.unwrap_or(-1).to_le_bytes());
        let value = self.write(numbers.as_flattened());
        self.headers.push((value.start..value.start, value));
    }

    pub(crate) fn push_header(&mut self, name: Range<usize>, value: Option<Range<usize>>) {
        self.headers.push((name.clone(), value.unwrap_or(name.end..name.start)));
    }

    pub(crate) fn mark(&self) -> Mark {
        Mark { bytes: self.bytes.len(), headers: self.headers.len(), records: self.list.len() }
    }

    pub(crate) fn bytes_since(&self, mark: Mark) -> usize {
        self.bytes.len() - mark.bytes
    }

    pub(crate) fn write(&mut self, bytes: impl AsRef<[u8]>) -> Range<usize> {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(bytes.as_ref());
        start..self.bytes.len()
    }

    pub(crate) fn has_header(&self, record: &Record, name: &[u8]) -> bool {
        self.headers[record.headers.clone()].iter().any(|it| self.bytes[it.0.clone()] == *name)
    }

    /// Gives it to each record since `mark`.
    pub(crate) fn add_header(&mut self, mark: Mark, name: &[u8], value: &str) {
        let (header, alone) = ((self.write(name), self.write(value)), self.headers.len());
        self.headers.push(header.clone());
        for record in &mut self.list[mark.records..] {
            if record.headers.is_empty() {
                record.headers = alone..alone + 1;
                continue;
            }
            let start = self.headers.len();
            self.headers.extend_from_within(record.headers.clone());
            self.headers.push(header.clone());
            record.headers = start..self.headers.len();
        }
    }

    pub(crate) fn append(&mut self, other: Self) {
        if self.list.is_empty() { *self = other } else { self.append_from(&other) }
    }

    pub(crate) fn append_from(&mut self, other: &Self) {
        let moved = |range: &Range<usize>, by: usize| range.start + by..range.end + by;
        let Mark { bytes, headers, .. } = self.mark();
        self.bytes.extend_from_slice(&other.bytes);
        let pairs = other.headers.iter();
        self.headers.extend(pairs.map(|(name, value)| (moved(name, bytes), moved(value, bytes))));
        self.list.extend(other.list.iter().map(|record| Record {
            key: record.key.as_ref().map(|key| moved(key, bytes)),
            value: record.value.as_ref().map(|value| moved(value, bytes)),
            headers: moved(&record.headers, headers),
            ..*record
        }));
    }

    /// Forgets everything written since `mark`.
    pub(crate) fn rewind(&mut self, mark: Mark) {
        self.bytes.truncate(mark.bytes);
        self.headers.truncate(mark.headers);
        self.list.truncate(mark.records);
    }
}
