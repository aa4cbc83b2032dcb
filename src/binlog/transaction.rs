//! A whole transaction of the log. Once it is read, it is shared and never changes.

use std::ops::Range;
use std::sync::Arc;

use crate::model::{Fault, Gtid, Landmark, Place, ServerVersion};

const HEADER_BYTES: usize = 17;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Commit,
    /// With these three comes the XA transaction's id.
    Prepare(String),
    CommitPrepared(String),
    RollBackPrepared(String),
}

#[derive(Clone)]
pub(crate) struct Transaction {
    pub gtid: Option<Gtid>,
    pub start: Place,
    /// The offset after its last event, in the file of `start`.
    pub end: u64,
    pub landmark: Option<Landmark>,
    /// Of the server that first ran it.
    pub server_id: u32,
    /// Of its `BEGIN`, as in Debezium.
    pub thread: Option<u32>,
    /// When it was committed, in microseconds since the epoch.
    pub micros: i64,
    /// The latest time of any of its events, in seconds since the epoch.
    pub last_second: u32,
    /// Of the server that wrote the file.
    pub version: ServerVersion,
    pub ending: Ending,
    /// Whether it is one statement with no `BEGIN`.
    pub stands_alone: bool,
    /// Statements, the table maps and rows of interest, and any event that is not understood, as
    /// [`HeldEvent::write`] packs them. Empty if they are in `spill`.
    pub events: Vec<u8>,
    pub spill: Option<Arc<dyn Spill>>,
    pub event_count: u64,
    /// Which events were rolled back, as far as their tables can roll back. In order.
    pub undone: Vec<Range<u64>>,
}

/// Keeps the events of a transaction that is too large for memory.
pub(crate) trait Spill: Send + Sync {
    /// One whole event or more, from `offset` on.
    fn read(&self, offset: u64) -> Result<Vec<u8>, Fault>;
}

impl Transaction {
    pub(crate) fn empty(start: Place, version: ServerVersion) -> Self {
        Self {
            gtid: None,
            end: start.offset,
            start,
            landmark: None,
            server_id: 0,
            thread: None,
            micros: 0,
            last_second: 0,
            version,
            ending: Ending::Commit,
            stands_alone: false,
            events: Vec::new(),
            spill: None,
            event_count: 0,
            undone: Vec::new(),
        }
    }

    pub(crate) fn without_events(&self) -> Self {
        Self {
            gtid: self.gtid.clone(),
            start: self.start.clone(),
            ending: self.ending.clone(),
            events: Vec::new(),
            spill: None,
            event_count: 0,
            undone: Vec::new(),
            ..*self
        }
    }

    /// What messages, checkpoints and `skip_transactions` call it.
    pub(crate) fn name(&self) -> String {
        self.gtid.as_ref().map_or_else(|| self.start.to_string(), Gtid::to_string)
    }

    pub(crate) fn is_undone(&self, event_number: u64) -> bool {
        let after = self.undone.partition_point(|range| range.end <= event_number);
        self.undone.get(after).is_some_and(|range| range.contains(&event_number))
    }

    /// Takes note that the events so far were rolled back, from this one on.
    pub(crate) fn undo_from(&mut self, first: u64) {
        self.undone.truncate(self.undone.partition_point(|range| range.start < first));
        self.undone.push(first..self.event_count);
    }
}

#[derive(Clone, Copy)]
pub(crate) struct HeldEvent<'a> {
    pub kind: u8,
    /// When its statement began, in seconds since the epoch.
    pub timestamp: u32,
    /// Where it starts in its file.
    pub offset: u64,
    pub body: &'a [u8],
}

impl<'a> HeldEvent<'a> {
    /// What comes before its body.
    pub(crate) fn header(&self) -> [u8; HEADER_BYTES] {
        let mut header = [self.kind; HEADER_BYTES];
        header[1..5].copy_from_slice(&self.timestamp.to_le_bytes());
        header[5..13].copy_from_slice(&self.offset.to_le_bytes());
        header[13..].copy_from_slice(&(self.body.len() as u32).to_le_bytes());
        header
    }

    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        // Room for a small transaction at once. The server cuts rows into events of 8 KiB, so one
        // of about that size is followed by more.
        let is_cut = (7 << 10..=8 << 10).contains(&self.body.len()) && out.len() < 4 << 10;
        out.reserve(if is_cut { 28 << 10 } else { (HEADER_BYTES + self.body.len()).max(256) });
        out.extend_from_slice(&self.header());
        out.extend_from_slice(self.body);
    }

    /// How many bytes the first event takes, if its header is there.
    pub(crate) fn size_of_first(bytes: &[u8]) -> Option<usize> {
        let length = bytes.get(13..)?.first_chunk()?;
        Some(HEADER_BYTES + u32::from_le_bytes(*length) as usize)
    }

    /// Takes the first event off `bytes`, if it is whole.
    #[inline]
    pub(crate) fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        let (event, rest) = bytes.split_at_checked(Self::size_of_first(bytes)?)?;
        *bytes = rest;
        Some(Self {
            kind: event[0],
            timestamp: u32::from_le_bytes(*event[1..].first_chunk()?),
            offset: u64::from_le_bytes(*event[5..].first_chunk()?),
            body: &event[HEADER_BYTES..],
        })
    }
}
