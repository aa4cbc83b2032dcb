//! The queries that walk a table along its key, which must have sound ranges.
//!
//! Only the server compares two keys, unless they are single integers. Comparisons are spelled out
//! column by column, because no server makes an index range of `(a, b) > (1, 2)`, nor of `>` on
//! an ENUM.

use mysql_common::Value as Selected;

use super::boundaries::KeysWanted;
use super::literal::literal;
use crate::binlog::select_expression;
use crate::model::{
    Column, ColumnType, DeclaredTypes, KeyLiterals, KeyRange, Table, quote_identifier,
};

pub(crate) struct Walk {
    /// The table and its index.
    from: String,
    parts: Vec<Part>,
}

struct Part {
    column: Column,
    /// Of the column in a row.
    position: usize,
    is_descending: bool,
}

impl Walk {
    /// `None` if the table has no key. The definition must be the server's own, for the index's
    /// name and direction.
    pub(crate) fn along_key_of(table: &Table) -> Option<Self> {
        let (index, positions) = table.key()?;
        let parts = index.parts.iter().zip(positions).map(|(part, position)| Part {
            column: table.columns[position].clone(),
            position,
            is_descending: part.descending,
        });
        Some(Self {
            from: format!(
                "{} FORCE INDEX ({})",
                table.name.quoted(),
                quote_identifier(&index.name)
            ),
            parts: parts.collect(),
        })
    }

    /// A text that changes whenever the order of keys may.
    pub(crate) fn order(&self, types: &DeclaredTypes) -> String {
        let describe = |part: &Part| {
            let types = types.get(&part.column.name).cloned().unwrap_or_default();
            format!("{} {} {}", part.sorted(false), types.kind, types.collation)
        };
        self.parts.iter().map(describe).collect::<Vec<_>>().join(", ")
    }

    /// Selects the table's last key.
    pub(crate) fn last_key(&self) -> String {
        format!("SELECT {} FROM {} ORDER BY {} LIMIT 1", self.keys(), self.from, self.sorted(true))
    }

    /// Selects the wanted keys, among the rows that meet the condition. The statement that comes
    /// with it has to be run first.
    pub(crate) fn boundaries(
        &self,
        KeysWanted { range, step, count }: &KeysWanted,
        condition: Option<&str>,
    ) -> (Option<&'static str>, String) {
        let (keys, within, sorted) = (self.keys(), self.within(range), self.sorted(false));
        let select = format!("SELECT {keys} FROM {} WHERE {within}{}", self.from, and(condition));
        if *count == 1 {
            return (None, format!("{select} ORDER BY {sorted} LIMIT 1 OFFSET {}", step - 1));
        }
        // However the server counts, these are keys of the range in their order.
        let is_wanted = format!("(@binwake_row := @binwake_row + 1) % {step} = 0");
        let query = format!("{select} AND {is_wanted} ORDER BY {sorted} LIMIT {count}");
        (Some("SET @binwake_row = 0"), query)
    }

    /// The key that is so far into the range, if that can be told without a query.
    pub(crate) fn reckoned_boundary(&self, range: &KeyRange, width: i128) -> Option<KeyLiterals> {
        let (after, until) = self.integers(range)?;
        Some(vec![until.min(after.checked_add(width)?).to_string()])
    }

    /// How far apart the keys are, if the range has so many rows.
    pub(crate) fn spacing(&self, range: &KeyRange, rows: usize) -> Option<f64> {
        self.integers(range).map(|(after, until)| until.abs_diff(after) as f64 / rows as f64)
    }

    /// The ends of a range of one ascending integer.
    fn integers(&self, range: &KeyRange) -> Option<(i128, i128)> {
        let [Part { column, is_descending: false, .. }] = &self.parts[..] else { return None };
        matches!(column.kind, ColumnType::Integer { .. }).then_some(())?;
        let number = |key: &KeyLiterals| key.first()?.parse().ok();
        number(range.after.as_ref()?).zip(number(&range.until))
    }

    /// Selects `list` of the range's first rows.
    pub(crate) fn rows(
        &self,
        list: &str,
        range: &KeyRange,
        condition: Option<&str>,
        limit: usize,
    ) -> String {
        let from = &self.from;
        let (within, and, sorted) = (self.within(range), and(condition), self.sorted(false));
        format!("SELECT {list} FROM {from} WHERE {within}{and} ORDER BY {sorted} LIMIT {limit}")
    }

    /// Takes the answer to `last_key`, or a row of that to `boundaries`.
    pub(crate) fn key(&self, selected: &[Selected]) -> Option<KeyLiterals> {
        let parts = self.parts.iter().enumerate();
        parts.map(|(at, part)| literal(&part.column, selected.get(at)?)).collect()
    }

    /// Takes a row of the answer to `rows`.
    pub(crate) fn key_of_row(&self, row: &[Selected]) -> Option<KeyLiterals> {
        self.parts.iter().map(|part| literal(&part.column, row.get(part.position)?)).collect()
    }

    fn keys(&self) -> String {
        Vec::from_iter(self.parts.iter().map(|part| select_expression(&part.column))).join(", ")
    }

    fn sorted(&self, backwards: bool) -> String {
        self.parts.iter().map(|part| part.sorted(backwards)).collect::<Vec<_>>().join(", ")
    }

    fn within(&self, range: &KeyRange) -> String {
        let until = self.side_of(&range.until, Side::UpTo);
        match &range.after {
            Some(after) => format!("({}) AND ({until})", self.side_of(after, Side::After)),
            None => format!("({until})"),
        }
    }

    fn side_of(&self, key: &KeyLiterals, side: Side) -> String {
        let (mut equal, mut cases) = (String::new(), Vec::new());
        for (at, (part, value)) in self.parts.iter().zip(key).enumerate() {
            let is_greater = (side == Side::After) != part.is_descending;
            let or_equal = side == Side::UpTo && at + 1 == self.parts.len();
            cases.push(format!("{equal}{}", part.compared(value, is_greater, or_equal)));
            equal += &format!("{} = {value} AND ", quote_identifier(&part.column.name));
        }
        cases.join(" OR ")
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    After,
    UpTo,
}

impl Part {
    fn sorted(&self, backwards: bool) -> String {
        let direction = if self.is_descending == backwards { "ASC" } else { "DESC" };
        format!("{} {direction}", quote_identifier(&self.column.name))
    }

    /// The highest value of a type whose values have to be listed.
    fn highest(&self) -> Option<u64> {
        match &self.column.kind {
            ColumnType::Enum { labels } => Some(labels.len() as u64),
            ColumnType::Set { labels } => Some((1 << labels.len()) - 1),
            _ => None,
        }
    }

    fn compared(&self, value: &str, is_greater: bool, or_equal: bool) -> String {
        let operand = quote_identifier(&self.column.name);
        let Some((highest, value)) = self.highest().zip(value.parse::<u64>().ok()) else {
            let sign = if is_greater { '>' } else { '<' };
            return format!("{operand} {sign}{} {value}", if or_equal { "=" } else { "" });
        };
        let is_wanted =
            |&other: &u64| if other == value { or_equal } else { (other > value) == is_greater };
        let wanted: Vec<_> = (0..=highest).filter(is_wanted).map(|n| n.to_string()).collect();
        if wanted.is_empty() {
            "FALSE".into()
        } else {
            format!("{operand} IN ({})", wanted.join(","))
        }
    }
}

/// The line break ends a comment that the condition may end in.
pub(super) fn and(condition: Option<&str>) -> String {
    condition.map(|condition| format!(" AND ({condition}\n)")).unwrap_or_default()
}
