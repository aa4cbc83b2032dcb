//! The values in a row's packet. `None` if it does not hold exactly one for each column. No I/O.

use std::sync::Arc;

use mysql_async::{Row, Value};
use mysql_common::constants::ColumnType;
use mysql_common::io::ParseBuf;
use mysql_common::packets::Column;
use mysql_common::row::new_row;
use mysql_common::value::{BinValue, TextValue, ValueDeserializer};

use super::OK;
use crate::model::Fault;

/// The bitmap of nulls begins with bits that stand for no column.
const UNUSED_BITS: usize = 2;
/// Otherwise a row would come to hold the largest value of every column at once.
const KEPT_BYTES: usize = 64 << 10;

/// The columns of an answer, by which a row's packet can be read later.
#[derive(Clone)]
pub(crate) struct RowShape(pub(super) Arc<[Column]>);

impl RowShape {
    /// Replaces what `row` holds, and reuses its memory.
    #[inline]
    pub(crate) fn read(&self, packet: &[u8], row: &mut Vec<Value>) -> Result<(), Fault> {
        read_binary(packet, &self.0, row).ok_or_else(|| {
            let fix = "check the network and any proxy between here and the server";
            Fault::unavailable("a row arrived that does not fit its columns", fix)
        })
    }
}

/// Rows as the server sent them, so that another thread can decode them.
pub(crate) struct SelectedRows {
    pub shape: RowShape,
    bytes: Vec<u8>,
    /// Where each packet begins, and where the last one ends.
    bounds: Vec<usize>,
}

impl SelectedRows {
    pub(super) fn new(shape: RowShape) -> Self {
        Self { shape, bytes: Vec::new(), bounds: vec![0] }
    }

    #[inline]
    pub(super) fn push(&mut self, packet: &[u8]) {
        self.bytes.extend_from_slice(packet);
        self.bounds.push(self.bytes.len());
    }

    #[inline]
    pub(crate) fn count(&self) -> usize {
        self.bounds.len() - 1
    }

    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        self.bytes.len()
    }

    pub(crate) fn packets(&self) -> impl Iterator<Item = &[u8]> {
        self.bounds.windows(2).map(|ends| &self.bytes[ends[0]..ends[1]])
    }

    /// For an answer of a few rows.
    pub(crate) fn values(&self) -> Result<Vec<Vec<Value>>, Fault> {
        let read = |packet| {
            let mut row = Vec::new();
            self.shape.read(packet, &mut row).map(|()| row)
        };
        self.packets().map(read).collect()
    }
}

pub(super) fn of_text(packet: &[u8], columns: &Arc<[Column]>) -> Option<Row> {
    let mut rest = ParseBuf(packet);
    let value = |_| Some(rest.parse::<ValueDeserializer<TextValue>>(()).ok()?.0);
    let values = columns.iter().map(value).collect::<Option<_>>()?;
    rest.is_empty().then(|| new_row(values, Arc::clone(columns)))
}

#[inline]
fn read_binary(packet: &[u8], columns: &[Column], row: &mut Vec<Value>) -> Option<()> {
    let bitmap_bytes = (UNUSED_BITS + columns.len()).div_ceil(8);
    let (nulls, rest) = packet.strip_prefix(&[OK])?.split_at_checked(bitmap_bytes)?;
    let mut rest = ParseBuf(rest);
    row.resize(columns.len(), Value::NULL);
    for (bit, (column, value)) in (UNUSED_BITS..).zip(columns.iter().zip(row)) {
        if nulls[bit / 8] >> (bit % 8) & 1 == 1 {
            *value = Value::NULL;
        } else {
            read_value(column, &mut rest, value)?;
        }
    }
    rest.is_empty().then_some(())
}

#[inline]
fn read_value(column: &Column, rest: &mut ParseBuf<'_>, value: &mut Value) -> Option<()> {
    use ColumnType::*;
    match column.column_type() {
        MYSQL_TYPE_STRING
        | MYSQL_TYPE_VAR_STRING
        | MYSQL_TYPE_VARCHAR
        | MYSQL_TYPE_TINY_BLOB
        | MYSQL_TYPE_BLOB
        | MYSQL_TYPE_MEDIUM_BLOB
        | MYSQL_TYPE_LONG_BLOB
        | MYSQL_TYPE_DECIMAL
        | MYSQL_TYPE_NEWDECIMAL
        | MYSQL_TYPE_ENUM
        | MYSQL_TYPE_SET
        | MYSQL_TYPE_BIT
        | MYSQL_TYPE_GEOMETRY
        | MYSQL_TYPE_VECTOR
        | MYSQL_TYPE_JSON => {
            match (rest.checked_eat_lenenc_str()?, &mut *value) {
                (bytes, Value::Bytes(kept)) if kept.capacity() <= KEPT_BYTES => {
                    bytes.clone_into(kept)
                }
                (bytes, value) => *value = Value::Bytes(bytes.to_vec()),
            }
            if let (MYSQL_TYPE_JSON, Value::Bytes(document)) = (column.column_type(), value) {
                crate::binlog::escape_controls(document);
            }
        }
        kind @ (MYSQL_TYPE_TINY | MYSQL_TYPE_SHORT | MYSQL_TYPE_INT24 | MYSQL_TYPE_LONG
        | MYSQL_TYPE_LONGLONG | MYSQL_TYPE_YEAR | MYSQL_TYPE_FLOAT | MYSQL_TYPE_DOUBLE
        | MYSQL_TYPE_DATE | MYSQL_TYPE_NEWDATE | MYSQL_TYPE_DATETIME
        | MYSQL_TYPE_TIMESTAMP | MYSQL_TYPE_TIME | MYSQL_TYPE_NULL) => {
            *value = rest.parse::<ValueDeserializer<BinValue>>((kind, column.flags())).ok()?.0;
        }
        // These are for the binlog alone, and the library panics at them.
        _ => return None,
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use ColumnType::*;
    use mysql_common::constants::ColumnFlags;
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_reused_row_keeps_nothing_of_the_last_one_and_a_packet_must_fit_exactly() {
        let unsigned = Column::new(MYSQL_TYPE_TINY).with_flags(ColumnFlags::UNSIGNED_FLAG);
        let mut columns = vec![Column::new(MYSQL_TYPE_BLOB); 6];
        columns.push(unsigned);
        let (text, null) = (|text: &str| Value::Bytes(text.into()), || Value::NULL);
        let mut row = vec![text("of a wider answer"); 9];
        for (packet, [first, sixth, last]) in [
            (&b"\0\x78\0\x04long\x01a\xff"[..], [text("long"), text("a"), Value::Int(255)]),
            (b"\0\xf8\x01\x01s", [text("s"), null(), null()]),
            (b"\0\x7c\0\0\x07", [null(), text(""), Value::Int(7)]),
        ] {
            assert_eq!(read_binary(packet, &columns, &mut row), Some(()));
            assert_eq!(row, [first, null(), null(), null(), null(), sixth, last]);
            let longer = [packet, b"\0"].concat();
            for unfit in (0..packet.len()).map(|length| &packet[..length]).chain([&longer[..]]) {
                assert_eq!(read_binary(unfit, &columns, &mut Vec::new()), None, "{unfit:?}");
            }
        }
    }

    proptest! {
        #[test]
        fn no_type_and_no_bytes_make_it_panic(rest in vec(any::<u8>(), 0..16), length in 0..16_u8) {
            for kind in (0..=u8::MAX).filter_map(|number| ColumnType::try_from(number).ok()) {
                let columns: Arc<[_]> = [Column::new(kind)].into();
                for packet in [[&[OK, 0], &rest[..]].concat(), [&[OK, 0, length], &rest[..]].concat()] {
                    let mut row = Vec::new();
                    read_binary(&packet, &columns, &mut row);
                    prop_assert_eq!(row.len(), 1);
                    prop_assert!(of_text(&packet[2..], &columns).is_none_or(|row| row.len() == 1));
                }
            }
        }
    }
}
