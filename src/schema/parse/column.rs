//! A column's definition: its name, its type and its attributes, which come in any order.

use super::cursor::{Parsed, TokenCursor};
use super::{data_type, key, literal, options};
use crate::model::{Column, ColumnType, Generated, Index, IndexKind, IndexPart};
use crate::schema::charset;
use crate::schema::edits::{ColumnEdit, ColumnPlace, ColumnSpec, Edits, KeySpec, Reference};

/// These bear on nothing that the catalog holds.
const IGNORED: &[&str] = &[
    "BINARY",
    "ENABLE",
    "ENFORCED",
    "NOT ENFORCED",
    "NOT SECONDARY",
    "GENERATED ALWAYS",
    "VIRTUAL",
    "WITHOUT SYSTEM VERSIONING",
];
const IGNORED_WITH_VALUE: &[&str] = &[
    "COLUMN_FORMAT",
    "STORAGE",
    "SRID",
    "REF_SYSTEM_ID",
    "ENGINE_ATTRIBUTE",
    "SECONDARY_ENGINE_ATTRIBUTE",
    "CHECK",
];

/// What the attributes say beyond the column itself.
#[derive(Default)]
struct Extras {
    primary: bool,
    unique: bool,
    reference: Option<Reference>,
    constraint_name: Option<String>,
    says_null: bool,
    system_versioned: bool,
}

/// Adds the column to `edits`, with the keys that it declares.
pub(super) fn definition(
    cursor: &mut TokenCursor,
    edits: &mut Edits,
    replaces: Option<String>,
    conditional: bool,
) -> Parsed<()> {
    let name = cursor.column_name()?;
    let serial = cursor.at("SERIAL");
    let mut spec = data_type::parse(cursor, name)?;
    let mut extras = Extras::default();
    if serial {
        make_serial(&mut spec.column, &mut extras);
    }
    while !cursor.at_end() && !cursor.at_any(&[",", ")", "FIRST", "AFTER", "PARTITION", "REMOVE"]) {
        attribute(cursor, &mut spec, &mut extras)?;
    }
    spec.column.auto_increment &= spec.column.generated.is_none();
    let session = cursor.session();
    if matches!(spec.column.kind, ColumnType::Timestamp { .. })
        && session.has_old_timestamp_rules()
        && !extras.says_null
        && !(session.is_mariadb() && spec.column.generated.is_some())
    {
        spec.column.nullable = false;
    }
    if extras.system_versioned {
        edits.system_versioned = Some(true);
    }
    // Older MySQL reads REFERENCES here and ignores it.
    if !session.is_mariadb() && !session.is_mysql_from(90_000) {
        extras.reference = None;
    }
    extras.unique &= !(extras.primary && session.is_mariadb());
    edits.keys.extend(keys(&spec.column.name, extras, conditional));
    edits.columns.push(ColumnEdit { spec, replaces, place: place(cursor)?, conditional });
    Ok(())
}

fn place(cursor: &mut TokenCursor) -> Parsed<Option<ColumnPlace>> {
    if cursor.eat("AFTER") {
        return Ok(Some(ColumnPlace::After(cursor.name()?)));
    }
    Ok(cursor.eat("FIRST").then_some(ColumnPlace::First))
}

fn keys(column: &str, extras: Extras, if_not_exists: bool) -> impl Iterator<Item = KeySpec> {
    let key = |kind, reference: Option<Reference>| {
        let part = IndexPart { column: Some(column.to_owned()), prefix: None, descending: false };
        let name = reference.as_ref().and_then(|found| found.name.clone()).unwrap_or_default();
        let index = Index { implicit: reference.is_some(), ..Index::new(&name, kind, vec![part]) };
        KeySpec { reference, if_not_exists, ..KeySpec::new(index) }
    };
    let keys = [
        extras.primary.then(|| key(IndexKind::Primary, None)),
        extras.unique.then(|| key(IndexKind::Unique, None)),
        extras.reference.map(|reference| key(IndexKind::Plain, Some(reference))),
    ];
    keys.into_iter().flatten()
}

fn make_serial(column: &mut Column, extras: &mut Extras) {
    column.auto_increment = true;
    column.nullable = false;
    extras.unique = true;
}

fn attribute(cursor: &mut TokenCursor, spec: &mut ColumnSpec, extras: &mut Extras) -> Parsed<()> {
    spec.says_not_null |= cursor.at("NOT NULL");
    let column = &mut spec.column;
    if cursor.eat_any(IGNORED)
        || charset_attribute(cursor, column)?
        || value_attribute(cursor, column, extras)?
        || key_attribute(cursor, column, extras)?
    {
        return Ok(());
    }
    if cursor.eat("DEFAULT") {
        spec.default = literal::default_value(cursor)?;
    } else if cursor.eat("ON UPDATE") {
        spec.updates_itself = literal::eat_now(cursor)?;
    } else if let Some(invisible) = cursor.eat_one(&[("VISIBLE", false), ("INVISIBLE", true)]) {
        column.invisible = invisible;
    } else if cursor.eat("COMPRESSED") {
        column.compressed = true;
        if cursor.eat("=") {
            cursor.skip()?;
        }
    } else if cursor.eat("WITH SYSTEM VERSIONING") {
        extras.system_versioned = true;
    } else if cursor.eat("COMMENT") {
        column.comment = options::comment(cursor)?;
    } else if cursor.eat_any(IGNORED_WITH_VALUE) {
        cursor.eat("=");
        cursor.skip()?;
    } else if !options::eat_engine_defined(cursor)? {
        return cursor.unparsed("a column attribute");
    }
    Ok(())
}

fn charset_attribute(cursor: &mut TokenCursor, column: &mut Column) -> Parsed<bool> {
    let shorthands = [("ASCII", "latin1"), ("UNICODE", "ucs2"), ("BYTE", charset::BINARY)];
    let named = if cursor.eat_any(options::CHARSET) {
        Some(charset::canonical(&cursor.name_or_text()?))
    } else if cursor.eat("COLLATE DEFAULT") {
        None
    } else if cursor.eat("COLLATE") {
        charset::of_collation(&cursor.name_or_text()?)
    } else if let Some(name) = cursor.eat_one(&shorthands) {
        Some(name.to_owned())
    } else {
        return Ok(false);
    };
    column.charset = named.or(column.charset.take());
    Ok(true)
}

/// The attributes that say where a column's values come from.
fn value_attribute(
    cursor: &mut TokenCursor,
    column: &mut Column,
    extras: &mut Extras,
) -> Parsed<bool> {
    if cursor.eat("NOT NULL") {
        column.nullable = false;
    } else if cursor.eat("NULL") {
        column.nullable = true;
        extras.says_null = true;
    } else if cursor.eat("AUTO_INCREMENT") {
        column.auto_increment = true;
        column.nullable = false;
    } else if cursor.eat_any(&["AS ROW START", "AS ROW END"]) {
        column.generated = Some(Generated::Stored);
        column.nullable = false;
    } else if cursor.eat("AS") {
        column.generated = Some(Generated::Virtual);
        column.inputs = cursor.names_in(TokenCursor::skip)?;
    } else if cursor.eat_any(&["STORED", "PERSISTENT"]) {
        column.generated = Some(Generated::Stored);
    } else {
        return Ok(false);
    }
    Ok(true)
}

fn key_attribute(
    cursor: &mut TokenCursor,
    column: &mut Column,
    extras: &mut Extras,
) -> Parsed<bool> {
    if cursor.eat_any(&["PRIMARY KEY", "KEY"]) {
        extras.primary = true;
        column.nullable = false;
    } else if cursor.eat_any(&["UNIQUE KEY", "UNIQUE"]) {
        extras.unique = true;
    } else if cursor.eat("SERIAL DEFAULT VALUE") {
        make_serial(column, extras);
    } else if cursor.eat("CONSTRAINT") {
        if !cursor.at_any(&["CHECK", "REFERENCES"]) {
            let name = cursor.name()?;
            extras.constraint_name = cursor.at("REFERENCES").then_some(name);
        }
    } else if cursor.at("REFERENCES") {
        let (name, columns) = (extras.constraint_name.take(), vec![column.name.clone()]);
        extras.reference = Some(key::reference(cursor, name, columns)?);
    } else {
        return Ok(false);
    }
    Ok(true)
}
