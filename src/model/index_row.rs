//! A record of the cascade index. Every later release must read it.
//!
//! Its key is four bytes that stand for one version of one table, and then the row's key. Its value
//! is a state with flags, the numbers of links and of all hashes, the hashes, the fields that the
//! flags announce, and the values of the row's key.

use std::collections::BTreeSet;

/// Stands for values of which one is NULL. They refer to no row.
pub(crate) const NULL_HASH: u64 = 0;
/// Stands for a text that may equal any other.
pub(crate) const ANY_HASH: u64 = 1;

const HEADER_BYTES: usize = 3;
const STATE_BITS: u8 = 0x0F;
const HAS_SENT_LINKS: u8 = 0x10;
const HAS_OCCUPANTS: u8 = 0x20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RowState {
    /// As the log or the server has shown it.
    Known,
    /// A cascade may have deleted or changed it, so it has to be read.
    Doubted,
    /// The same, and its hashes are what that cascade would have made of them.
    Updated,
}

/// Tells apart the rows that cascades move from key to key. It says nothing of a row's values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Occupant(u64);

impl Occupant {
    pub(crate) const NONE: Self = Self(0);
    pub(crate) const UNKNOWN: Self = Self(1);

    /// No other row in doubt may have that number.
    pub(crate) fn numbered(number: u64) -> Self {
        Self(number.max(2))
    }

    fn is_known(self) -> bool {
        self.0 > Self::UNKNOWN.0
    }

    /// Of a key that `other` may have come to.
    pub(crate) fn or(self, other: Self) -> Self {
        if self == Self::NONE || self == other { other } else { Self::UNKNOWN }
    }
}

/// Which row has a key that is in doubt.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Occupants {
    pub in_topic: Occupant,
    /// If any has.
    pub in_table: Occupant,
}

impl Occupants {
    pub(crate) const UNKNOWN: Self = Self::both(Occupant::UNKNOWN);

    pub(crate) const fn both(occupant: Occupant) -> Self {
        Self { in_topic: occupant, in_table: occupant }
    }

    pub(crate) fn are_one_row(self) -> bool {
        self.in_topic == self.in_table && self.in_topic.is_known()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct IndexRow {
    pub state: RowState,
    /// So many of the hashes are of its foreign keys. The rest are of columns that children name.
    pub links: u8,
    pub hashes: Vec<u64>,
    /// A hash of its foreign keys' very values, as the topic has them. A known row has it only
    /// where `hashes` may be the same for different values.
    pub sent_links: Option<u64>,
    pub occupants: Occupants,
    pub key_values: Vec<u8>,
}

impl IndexRow {
    pub(crate) fn id_in(key: &[u8]) -> Option<u32> {
        key.first_chunk().copied().map(u32::from_be_bytes)
    }

    pub(crate) fn is_doubted(value: &[u8]) -> bool {
        value.first().is_some_and(|&state| state & STATE_BITS != RowState::Known as u8)
    }

    /// The first byte of a value without occupants.
    #[inline]
    pub(crate) fn first_byte(state: RowState, has_sent_links: bool) -> u8 {
        state as u8 | if has_sent_links { HAS_SENT_LINKS } else { 0 }
    }

    /// Whether the topic lacks what was `read` under the key of this doubted row. A cascade changes
    /// nothing but foreign keys, and the record of any other change ends the doubt.
    pub(crate) fn lacks(&self, read: &Self) -> bool {
        match self.sent_links.filter(|_| self.occupants.are_one_row()) {
            Some(sent) => read.sent_links != Some(sent),
            None => self.state == RowState::Updated || self.hashes != read.hashes,
        }
    }

    /// Whether what was `read` may be the topic's row all the same.
    /// `is_stale` says that rows may have moved which the index has not followed.
    pub(crate) fn may_have(&self, read: &Self, is_stale: bool) -> bool {
        let Occupants { in_topic, in_table } = self.occupants;
        let is_other_row = in_topic.is_known() && in_table.is_known() && !is_stale;
        in_topic != Occupant::NONE && !is_other_row && self.sent_links == read.sent_links
    }

    #[inline]
    pub(crate) fn links_in(value: &[u8]) -> impl Iterator<Item = u64> {
        let links = value.get(1).copied().unwrap_or(0).into();
        let hashes = value.get(HEADER_BYTES..).unwrap_or_default().as_chunks().0;
        hashes.iter().take(links).copied().map(u64::from_le_bytes)
    }

    pub(crate) fn parse(value: &[u8]) -> Option<Self> {
        let (&[first, links, count], mut rest) = value.split_first_chunk::<HEADER_BYTES>()?;
        let mut word = || {
            let word;
            (word, rest) = rest.split_first_chunk()?;
            Some(u64::from_le_bytes(*word))
        };
        let hashes = (0..count).map(|_| word()).collect::<Option<_>>()?;
        let sent_links = if first & HAS_SENT_LINKS == 0 { None } else { Some(word()?) };
        let occupants = match first & HAS_OCCUPANTS {
            0 => Occupants::UNKNOWN,
            _ => Occupants { in_topic: Occupant(word()?), in_table: Occupant(word()?) },
        };
        let states = [RowState::Known, RowState::Doubted, RowState::Updated];
        let state = *states.get(usize::from(first & !(HAS_SENT_LINKS | HAS_OCCUPANTS)))?;
        Some(Self { state, links, hashes, sent_links, occupants, key_values: rest.into() })
    }

    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let occupants = Some(self.occupants).filter(|&it| it != Occupants::UNKNOWN);
        let first = Self::first_byte(self.state, self.sent_links.is_some())
            | occupants.map_or(0, |_| HAS_OCCUPANTS);
        let occupants = occupants.into_iter().flat_map(|it| [it.in_topic.0, it.in_table.0]);
        let words = self.hashes.iter().copied().chain(self.sent_links).chain(occupants);
        let header = [first, self.links, self.hashes.len() as u8].into_iter();
        header.chain(words.flat_map(u64::to_le_bytes)).chain(self.key_values.clone()).collect()
    }
}

/// A key of the index, and its value.
pub(crate) type IndexRecord = (Vec<u8>, Vec<u8>);

#[derive(Debug)]
pub(crate) enum IndexQuery {
    /// The rows of one table that have one of these hashes for one of its links. If there are more
    /// than `most`, none is wanted.
    Children {
        id: u32,
        link: usize,
        hashes: Vec<u64>,
        most: usize,
    },
    Keys(BTreeSet<Vec<u8>>),
}

#[derive(Default)]
pub(crate) struct IndexUpkeep {
    /// Some keys of versions that are not in use any more.
    pub obsolete: Vec<Vec<u8>>,
    /// The cache has grown by so much that most of it may be outdated.
    pub is_due_for_loading: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_without_flags_is_read_and_its_updated_row_is_sent() {
        let value = [2, 1, 1, 7, 0, 0, 0, 0, 0, 0, 0, 42];
        let row = IndexRow::parse(&value).unwrap();
        assert_eq!((&row.hashes[..], &row.key_values[..]), (&[7][..], &[42][..]));
        assert_eq!(row.to_bytes(), value);
        let read = IndexRow { state: RowState::Known, sent_links: Some(9), ..row.clone() };
        assert!(row.lacks(&read) && !IndexRow::is_doubted(&read.to_bytes()));

        let occupants = Occupants::both(Occupant::numbered(5));
        let row = IndexRow { sent_links: Some(9), occupants, ..row };
        assert_eq!(IndexRow::parse(&row.to_bytes()).as_ref(), Some(&row));
        assert!(!row.lacks(&read) && row.lacks(&IndexRow { sent_links: Some(8), ..read }));
    }
}
