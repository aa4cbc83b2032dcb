//! Has a plan tell the rows that `[snapshot]` leaves out, and do without the columns that it does.

use super::chunk::LeftOut;
use super::task::ReadPlan;
use crate::binlog::select_expression;
use crate::config::RecordSettings;
use crate::format::key_columns;
use crate::model::{
    Column, ColumnType, Date, DefaultValue, Fault, Table, Unscaled, Value, quote_identifier,
};

impl ReadPlan {
    /// To be called last.
    pub(in crate::engine) fn mark_rows(&mut self, condition: &str, left_out: LeftOut) {
        self.list += &format!(", ({condition}\n) IS TRUE");
        self.left_out = Some(left_out);
    }

    /// Gives the names of the columns that are not read. Records and the cascade index need the
    /// keys, so those always are. As in Debezium, one that cannot be null gets its default or zero.
    pub(in crate::engine) fn keep_to_columns(
        &mut self,
        wanted: &[String],
        records: &RecordSettings,
    ) -> Result<Vec<String>, Fault> {
        let table = &self.table;
        let mut read = positions_of(table, wanted)?;
        read.extend(key_columns(table, records));
        read.extend(table.key().into_iter().flat_map(|(_, key)| key));
        let (mut list, mut unread) = (Vec::new(), Vec::new());
        for (at, column) in table.columns.iter().enumerate() {
            let (expression, name) = (select_expression(column), quote_identifier(&column.name));
            if read.contains(&at) || self.index.as_ref().is_some_and(|index| index.has_column(at)) {
                list.push(expression);
                continue;
            }
            unread.push(column.name.clone());
            match column.default {
                Some(DefaultValue::Literal(_) | DefaultValue::Bytes(_)) if !column.nullable => {
                    list.push(expression.replace(&name, &format!("DEFAULT({name})")));
                }
                _ => {
                    list.push("NULL".to_owned());
                    self.zeros.extend((!column.nullable).then(|| (at, zero(column))));
                }
            }
        }
        self.list = list.join(", ");
        Ok(unread)
    }
}

/// Of the `columns` of a rule under `[snapshot]`.
pub(crate) fn positions_of(table: &Table, columns: &[String]) -> Result<Vec<usize>, Fault> {
    let position = |name: &String| {
        table.column_position(name).ok_or_else(|| {
            let what =
                format!("[[snapshot.select]] names the column {name}, which the table lacks");
            Fault::refused(what, "correct the rule's columns")
        })
    };
    columns.iter().map(position).collect()
}

fn zero(column: &Column) -> Value<'static> {
    use ColumnType as Type;
    const EPOCH: Date = Date { year: 1970, month: 1, day: 1 };
    /// No SRID, and `POINT(0 0)`.
    const ORIGIN: &[u8; 25] = b"\0\0\0\0\x01\x01\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0";
    match column.kind {
        Type::Integer { unsigned: false, .. } | Type::Year => Value::Int(0),
        Type::Integer { .. } | Type::Bit { .. } | Type::Enum { .. } | Type::Set { .. } => {
            Value::UInt(0)
        }
        Type::Decimal { .. } => Value::Decimal(Unscaled::default()),
        Type::Float { .. } => Value::Float(0.0),
        Type::Double { .. } => Value::Double(0.0),
        Type::Date => Value::Date(EPOCH),
        Type::Time { .. } => Value::Time(0),
        Type::DateTime { .. } => Value::DateTime(EPOCH, 0),
        // 0 would count as an invalid date.
        Type::Timestamp { .. } => Value::Timestamp(1),
        Type::Char { .. } | Type::VarChar { .. } | Type::Text { .. } => Value::Text(b""),
        Type::Json => Value::Text(b"{}"),
        Type::Geometry { .. } => Value::Bytes(ORIGIN),
        Type::Binary { .. } | Type::VarBinary { .. } | Type::Blob { .. } | Type::Vector { .. } => {
            Value::Bytes(b"")
        }
        Type::Uuid | Type::Inet4 | Type::Inet6 => Value::Bytes(b""),
    }
}
