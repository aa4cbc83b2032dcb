//! Settles a column's type once its character set is known.

use super::{Redefinition, defaults};
use crate::model::{Column, ColumnType, Label};
use crate::schema::charset::{self, BINARY};
use crate::schema::edits::{ColumnSpec, LabelSpec};
use crate::schema::session::{Mode, Session};

/// A column as a statement defines it. `CONVERT TO` overrides even the character set it names.
pub(super) fn define(
    spec: &ColumnSpec,
    old: Option<&Column>,
    change: Redefinition,
    table_charset: &str,
    conversion: Option<&str>,
) -> Column {
    let mut column = spec.column.clone();
    let own = column.charset.take();
    let charset = match (own.as_deref(), conversion) {
        _ if !holds_characters(&column.kind) => BINARY,
        (Some(BINARY), _) => BINARY,
        (own, conversion) => conversion.or(own).unwrap_or(table_charset),
    };
    match &mut column.kind {
        ColumnType::Enum { labels } | ColumnType::Set { labels } => {
            *labels = spec.labels.iter().map(|spec| label(spec, charset, change)).collect();
        }
        ColumnType::Text { length_bytes } | ColumnType::Blob { length_bytes } => {
            if let Some(capacity) = spec.capacity {
                *length_bytes = length_bytes_for(u64::from(capacity) * charset::width(charset));
            } else if let Some(old) = old.filter(|_| conversion.is_some())
                && change.session.is_mysql_from(80_000)
                && *length_bytes < 4
            {
                // Beside CONVERT TO, MySQL sizes it by what it replaces, whatever was asked.
                *length_bytes = length_bytes_for(characters_to_keep(old) * charset::width(charset));
            }
        }
        _ => {}
    }
    settle(&mut column, charset, change.session);
    defaults::set(&mut column, spec.default.as_ref(), change.session);
    column
}

/// An old column that no clause but `CONVERT TO` redefines.
pub(super) fn keep(old: &Column, session: &Session, conversion: Option<&str>) -> Column {
    let mut column = old.clone();
    let (Some(from), Some(to)) = (old.charset.as_deref(), conversion) else { return column };
    if from == BINARY || from == to {
        return column;
    }
    match &mut column.kind {
        ColumnType::Text { length_bytes } => {
            *length_bytes = length_bytes_for(characters_to_keep(old) * charset::width(to));
        }
        ColumnType::Enum { labels } | ColumnType::Set { labels } => {
            labels.iter_mut().for_each(|label| reinterpret(label, from, to));
        }
        _ => {}
    }
    settle(&mut column, to, session);
    if let ColumnType::Text { length_bytes } = &mut column.kind
        && session.is_mysql_from(80_000)
    {
        *length_bytes = length_bytes_for(characters_to_keep(old) * charset::width(to));
    }
    column
}

/// MySQL divides by the width even where the length already counts characters.
fn characters_to_keep(old: &Column) -> u64 {
    let length = match old.kind {
        ColumnType::Text { length_bytes } | ColumnType::Blob { length_bytes } => {
            most_bytes(length_bytes)
        }
        ColumnType::Json | ColumnType::Geometry { .. } => most_bytes(4),
        ColumnType::Decimal { precision: length, .. } | ColumnType::Bit { bits: length } => {
            length.into()
        }
        _ => old.kind.declared_length().map_or(0, u64::from),
    };
    length / old.charset.as_deref().map_or(1, charset::width)
}

fn holds_characters(kind: &ColumnType) -> bool {
    use ColumnType::{Char, Enum, Set, Text, VarChar};
    matches!(kind, Char { .. } | VarChar { .. } | Text { .. } | Enum { .. } | Set { .. })
}

/// Text in the binary character set is a binary type, and a VARCHAR too long for a row is a TEXT.
fn settle(column: &mut Column, charset: &str, session: &Session) {
    let longest_varchar = if session.is_mariadb() { 65_532 } else { 65_535 };
    if let ColumnType::VarChar { length } | ColumnType::VarBinary { length } = column.kind {
        let bytes = u64::from(length) * charset::width(charset);
        if bytes > longest_varchar {
            column.kind = ColumnType::Text { length_bytes: length_bytes_for(bytes) };
        }
    }
    if charset == BINARY {
        match column.kind {
            ColumnType::Char { length } => column.kind = ColumnType::Binary { length },
            ColumnType::VarChar { length } => column.kind = ColumnType::VarBinary { length },
            ColumnType::Text { length_bytes } => column.kind = ColumnType::Blob { length_bytes },
            _ => {}
        }
    }
    column.charset = holds_characters(&column.kind).then(|| charset.to_owned());
}

pub(super) fn most_bytes(length_bytes: u8) -> u64 {
    (1 << (8 * length_bytes.min(4))) - 1
}

fn length_bytes_for(bytes: u64) -> u8 {
    (1..4).find(|&length_bytes| bytes <= most_bytes(length_bytes)).unwrap_or(4)
}

fn label(spec: &LabelSpec, charset: &str, change: Redefinition) -> Label {
    let trimmed = |text: &str| match charset {
        BINARY => text.to_owned(),
        _ => text.trim_end_matches(' ').to_owned(),
    };
    let text = match spec {
        LabelSpec::Text(text) => text,
        LabelSpec::Bytes(bytes) => {
            return match charset::decode(charset, bytes) {
                Some(text) => Label::Exact(trimmed(&text)),
                None => Label::Unproven { shown: trimmed(&String::from_utf8_lossy(bytes)) },
            };
        }
    };
    // The server prints `?` for what it cannot show, and escapes even where the mode has none.
    let misprinted = change.edits.printed_by_server
        && ((text.contains('?') && (charset::goes_beyond_bmp(charset) || charset == BINARY))
            || (text.contains('\\') && change.session.has(Mode::NoBackslashEscapes)));
    let undecoded = text.contains(char::REPLACEMENT_CHARACTER);
    let converted = change.session.converts_to.as_deref().is_some_and(|through| {
        let may_change =
            |character| !through.starts_with("utf") || charset::lacks(through, character);
        text.chars().any(|character| !character.is_ascii() && may_change(character))
    });
    let stored = trimmed(&text.replace(|character| charset::lacks(charset, character), "?"));
    if misprinted || undecoded || converted {
        Label::Unproven { shown: stored }
    } else {
        Label::Exact(stored)
    }
}

/// `CONVERT TO` may leave a label's bytes as they are, to be read in the new character set.
fn reinterpret(label: &mut Label, from: &str, to: &str) {
    let Label::Exact(text) = label else { return };
    let both = |test: fn(&str) -> bool| test(from) && test(to);
    let same_bytes = text.is_empty()
        || (text.is_ascii() && both(charset::extends_ascii))
        || (both(|charset| charset.starts_with("utf8"))
            && !text.contains(|character| charset::lacks(to, character)));
    if !same_bytes {
        *label = Label::Unproven { shown: std::mem::take(text) };
    }
}

/// Whether every value of the old column is sure to be the same in the new one.
pub(crate) fn keeps_values(old: &Column, new: &Column) -> bool {
    use ColumnType::{Blob, Char, Decimal, Enum, Integer, Set, Text, VarBinary, VarChar};
    let characters_fit = old.charset == new.charset || new.charset.as_deref() == Some("utf8mb4");
    characters_fit
        && match (&old.kind, &new.kind) {
            (Integer { bytes: from, unsigned: was, .. }, Integer { bytes: to, unsigned, .. }) => {
                (was == unsigned && from <= to) || (*was && from < to)
            }
            (
                Decimal { precision: from, scale, unsigned: was },
                Decimal { precision: to, scale: new_scale, unsigned },
            ) => scale == new_scale && from <= to && was >= unsigned,
            // Its limit counts bytes, and in UTF-8 the same text may take more.
            (Text { length_bytes: from }, Text { length_bytes: to })
                if old.charset != new.charset && old.charset.as_deref() != Some("utf8mb3") =>
            {
                from < to || *to == 4
            }
            (Char { length: from }, Char { length: to } | VarChar { length: to })
            | (VarChar { length: from }, VarChar { length: to })
            | (VarBinary { length: from }, VarBinary { length: to }) => from <= to,
            (Text { length_bytes: from }, Text { length_bytes: to })
            | (Blob { length_bytes: from }, Blob { length_bytes: to }) => from <= to,
            (Enum { labels: from }, Enum { labels: to })
            | (Set { labels: from }, Set { labels: to }) => to.starts_with(from),
            (from, to) => from == to,
        }
}
