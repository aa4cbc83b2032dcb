//! Where the server puts an index among a table's others.

use super::indexes::{column_of, is_unique};
use crate::model::{Column, ColumnType, Generated, Index, IndexKind, IndexPart, Table};
use crate::schema::edits::KeySpec;
use crate::schema::{Session, charset};

/// What the server sorts indexes by, weightiest first. Equals keep their order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    not_unique: bool,
    pub hashed: bool,
    not_primary: bool,
    unique_with_null: bool,
    unique_with_prefix: bool,
    full_text: bool,
    on_virtual_column: bool,
}

impl Rank {
    pub(super) fn may_be_primary(self) -> bool {
        !self.not_primary
            || !(self.not_unique || self.hashed || self.unique_with_null || self.unique_with_prefix)
    }

    pub(super) fn of(key: &KeySpec, table: &Table, session: &Session) -> Self {
        let Index { kind, parts, .. } = &key.index;
        let any_column = |test: fn(&Column) -> bool| {
            parts.iter().any(|part| column_of(part, table).is_none_or(test))
        };
        let is_partial = |part: &IndexPart| match column_of(part, table).map(|column| &column.kind)
        {
            Some(ColumnType::Geometry { .. }) if session.is_mariadb() => part.prefix != Some(8),
            Some(ColumnType::Geometry { shape }) => shape != "point",
            _ => part.prefix.is_some(),
        };
        let unique = is_unique(&key.index);
        let hashed = session.is_mariadb() && is_hashed(key, table);
        Self {
            not_unique: !unique,
            hashed,
            not_primary: *kind != IndexKind::Primary,
            unique_with_null: unique && !hashed && any_column(|column| column.nullable),
            unique_with_prefix: unique && !hashed && parts.iter().any(is_partial),
            full_text: *kind == IndexKind::FullText,
            on_virtual_column: !session.is_mariadb()
                && any_column(|column| column.generated == Some(Generated::Virtual)),
        }
    }
}

/// MariaDB enforces a unique key that is too long for its engine through a hidden column of hashes.
pub(super) fn is_hashed(key: &KeySpec, table: &Table) -> bool {
    if key.index.kind != IndexKind::Unique || table.engine == "memory" {
        return false;
    }
    let longest = if table.engine == "myisam" { 1000 } else { 3072 };
    let bytes = |part: &IndexPart| Some(key_bytes(column_of(part, table)?, part.prefix));
    key.using_hash || key.index.parts.iter().filter_map(bytes).sum::<u64>() > longest
}

pub(super) fn key_bytes(column: &Column, prefix: Option<u32>) -> u64 {
    if let Some(length) = prefix.or(column.kind.declared_length()) {
        return u64::from(length) * column.charset.as_deref().map_or(1, charset::width);
    }
    let decimal_bytes = |digits: u8| digits / 9 * 4 + (digits % 9).div_ceil(2);
    u64::from(match &column.kind {
        ColumnType::Integer { bytes, .. } => *bytes,
        ColumnType::Decimal { precision, scale, .. } => {
            decimal_bytes(precision.saturating_sub(*scale)) + decimal_bytes(*scale)
        }
        ColumnType::Year => 1,
        ColumnType::Date => 3,
        ColumnType::Float { .. } | ColumnType::Inet4 => 4,
        ColumnType::Double { .. } => 8,
        ColumnType::Uuid | ColumnType::Inet6 => 16,
        ColumnType::Bit { bits } => bits.div_ceil(8),
        ColumnType::Time { fraction } => 3 + fraction.div_ceil(2),
        ColumnType::Timestamp { fraction } => 4 + fraction.div_ceil(2),
        ColumnType::DateTime { fraction } => 5 + fraction.div_ceil(2),
        ColumnType::Enum { labels } => 1 + u8::from(labels.len() > 255),
        ColumnType::Set { labels } => match labels.len().div_ceil(8) {
            bytes @ ..=4 => bytes as u8,
            _ => 8,
        },
        _ => return u64::from(u32::MAX),
    })
}
