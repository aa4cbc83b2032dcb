//! What a repair asks about the rows that a topic holds, and what it learns.

/// What the topic has under the key of one of the table's rows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Held {
    None,
    Different,
    Equal,
    /// The stream has sent the key since the repair began, or the repair has dealt with it.
    Settled,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct TopicSummary {
    pub has_rows: bool,
    /// Keys of other columns or of another schema than the table's records have now.
    pub has_former_keys: bool,
    /// By retention.
    pub has_lost_records: bool,
}

/// How many rows that the table lacks were not deleted.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Spared {
    /// They may be another writer's.
    pub foreign: u64,
    pub kept: u64,
    /// They have no key, and show what `[columns]` has come to hide.
    pub exposed: u64,
}

/// Which of the rows that are not settled to list.
#[derive(Clone, Debug)]
pub(crate) struct Listing {
    /// Those under former keys, or else the others.
    pub is_former: bool,
    /// By partition, the offset before which none is listed.
    pub kept: Vec<i64>,
    /// A partition and an offset.
    pub after: Option<(i32, i64)>,
}

impl Listing {
    /// A listing goes on from where it is, whatever `after` says by then.
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        (self.is_former, &self.kept) == (other.is_former, &other.kept)
    }
}

/// A row of the topic that the table seems to lack.
pub(crate) struct Leftover {
    /// The partition and the offset of its record.
    pub place: (i32, i64),
    /// In milliseconds since 1970.
    pub timestamp: i64,
    pub tag: u128,
    pub raw_key: Option<Vec<u8>>,
    /// Both as plain JSON.
    pub key: Vec<u8>,
    pub row: Vec<u8>,
    /// Without a key, only the very same row names it, which the present schema may not hold. So
    /// this is what comes before its record's fields, and its `after`, if it has a schema.
    pub as_written: Option<[Vec<u8>; 2]>,
    /// Over 1 only without a key.
    pub copies: u64,
}
