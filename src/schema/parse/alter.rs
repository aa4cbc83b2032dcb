//! `ALTER TABLE`, and `CREATE INDEX` and `DROP INDEX`, which the server runs as one.

use super::cursor::{Parsed, TokenCursor, Unparsed};
use super::{column, create, key, literal, options};
use crate::model::TableName;
use crate::schema::RowChange;
use crate::schema::ddl::{Alter, DdlKind, Partner};
use crate::schema::edits::{
    Attribute, AttributeEdit, Edits, KeySpec, PRIMARY, Removal, Removed, SYSTEM_TIME,
};
use crate::schema::lexer::Token;

/// These end a statement, and change neither columns nor rows.
const PARTITION_UPKEEP: &[&str] = &[
    "ADD PARTITION",
    "ANALYZE PARTITION",
    "CHECK PARTITION",
    "COALESCE PARTITION",
    "OPTIMIZE PARTITION",
    "REBUILD PARTITION",
    "UPGRADE PARTITIONING",
    "SECONDARY_LOAD",
    "SECONDARY_UNLOAD",
];
const MOVING_ROWS: [RowChange; 7] = [
    RowChange::DropPartition,
    RowChange::TruncatePartition,
    RowChange::RepairPartition,
    RowChange::DiscardPartition,
    RowChange::ImportPartition,
    RowChange::DiscardTablespace,
    RowChange::ImportTablespace,
];

const REMOVED: [(&str, Removed); 7] = [
    ("PERIOD FOR", Removed::Period),
    ("PERIOD IF EXISTS FOR", Removed::Period),
    ("INDEX", Removed::Index),
    ("KEY", Removed::Index),
    ("FOREIGN KEY", Removed::ForeignKey),
    ("CONSTRAINT", Removed::Constraint),
    ("COLUMN", Removed::Column),
];

pub(super) fn table(cursor: &mut TokenCursor, ignore: bool) -> Parsed<DdlKind> {
    let if_exists = cursor.eat("IF EXISTS");
    let (name, moves_rows) = (cursor.table_name()?, ignore.then_some(RowChange::AlterIgnore));
    let mut alter = Box::new(Alter { name, if_exists, moves_rows, ..Alter::default() });
    cursor.skip_lock_wait();
    let start = *cursor;
    Ok(match clauses(cursor, &mut alter) {
        Ok(()) => DdlKind::Alter(alter),
        Err(unparsed) => unreadable(alter.name, start, unparsed),
    })
}

/// Names the table, and every other that the clauses may rename it to or trade partitions with.
fn unreadable(name: TableName, mut cursor: TokenCursor, unparsed: Unparsed) -> DdlKind {
    let mut tables = vec![name];
    while cursor.token != Token::End {
        if !cursor.eat_any(&["RENAME COLUMN", "RENAME INDEX", "RENAME KEY"])
            && cursor.eat_any(&["RENAME TO", "RENAME AS", "RENAME =", "RENAME", "TABLE"])
        {
            tables.extend(cursor.table_name());
        } else {
            cursor.advance();
        }
    }
    DdlKind::Unreadable { tables, reason: unparsed.reason() }
}

pub(super) fn create_index(cursor: &mut TokenCursor, or_replace: bool) -> Parsed<DdlKind> {
    let head = key::head(cursor);
    cursor.skip_past("ON")?;
    let name = cursor.table_name()?;
    let key = head.and_then(|mut key| {
        key::parts(cursor, &mut key)?;
        key::options(cursor, &mut key)?;
        Ok(key)
    });
    Ok(match key {
        Ok(key) => {
            let replaced =
                Removal { kind: Removed::Index, name: key.index.name.clone(), if_exists: true };
            of_indexes(name, Vec::from_iter(or_replace.then_some(replaced)), vec![key])
        }
        Err(unparsed) => unreadable(name, *cursor, unparsed),
    })
}

pub(super) fn drop_index(cursor: &mut TokenCursor) -> Parsed<DdlKind> {
    let removal = removal(cursor, Removed::Index)?;
    cursor.expect("ON")?;
    Ok(of_indexes(cursor.table_name()?, vec![removal], Vec::new()))
}

fn of_indexes(name: TableName, drops: Vec<Removal>, keys: Vec<KeySpec>) -> DdlKind {
    let edits = Edits { drops, keys, redefines: true, ..Edits::default() };
    DdlKind::Alter(Box::new(Alter { name, edits, ..Alter::default() }))
}

fn clauses(cursor: &mut TokenCursor, alter: &mut Alter) -> Parsed<()> {
    while !cursor.at_end() && !cursor.at_any(PARTITION_UPKEEP) {
        if let Some(how) = MOVING_ROWS.into_iter().find(|how| cursor.at(how.clause())) {
            alter.moves_rows = Some(how);
            break;
        } else if cursor.eat(RowChange::ReorganizePartition.clause()) {
            if defines_list(*cursor) {
                alter.moves_rows = Some(RowChange::ReorganizePartition);
            }
            break;
        } else if partner(cursor, alter)? {
            break;
        } else if cursor.at_any(&["PARTITION BY", "REMOVE PARTITIONING"]) {
            (alter.edits.redefines, alter.edits.rebuilds) = (true, true);
            break;
        } else if cursor.eat_any(&["ALGORITHM", "LOCK"]) {
            cursor.eat("=");
            alter.edits.rebuilds |= cursor.at("COPY");
            cursor.skip()?;
        } else if cursor.at("RENAME") && !cursor.ahead().at_any(&["COLUMN", "INDEX", "KEY"]) {
            cursor.advance();
            cursor.eat_any(&["TO", "AS", "="]);
            alter.new_name = Some(cursor.table_name()?);
        } else if !cursor.eat_any(&[",", "ENABLE KEYS", "DISABLE KEYS"]) {
            clause(cursor, &mut alter.edits)?;
            alter.edits.redefines = true;
        }
    }
    if alter.edits.keys.iter().any(|key| key.reference.is_some()) {
        alter.edits.new_name.clone_from(&alter.new_name);
    }
    Ok(())
}

/// Whether partitions of a list follow. MariaDB's `DEFAULT` is one of them.
fn defines_list(mut cursor: TokenCursor) -> bool {
    while cursor.token != Token::End && !cursor.at_any(&["VALUES IN", "DEFAULT"]) {
        cursor.advance();
    }
    cursor.token != Token::End
}

fn partner(cursor: &mut TokenCursor, alter: &mut Alter) -> Parsed<bool> {
    let forms = [
        (RowChange::ExchangePartition, Partner::Exchanged),
        (RowChange::ConvertPartition, Partner::MadeFromPartition),
        (RowChange::ConvertTable, Partner::MadeIntoPartition),
    ];
    let Some((how, part)) = forms.into_iter().find(|(how, _)| cursor.at(how.clause())) else {
        return Ok(false);
    };
    cursor.skip_past("TABLE")?;
    alter.partner = Some((part, cursor.table_name()?));
    alter.moves_rows = Some(how);
    Ok(true)
}

fn clause(cursor: &mut TokenCursor, edits: &mut Edits) -> Parsed<()> {
    if cursor.eat("ADD") {
        add(cursor, edits)?;
    } else if cursor.eat("DROP") {
        drop(cursor, edits)?;
    } else if cursor.at_any(&["CHANGE", "MODIFY"]) {
        change(cursor, edits)?;
    } else if cursor.eat_any(&["ALTER INDEX", "ALTER KEY", "ALTER CHECK", "ALTER CONSTRAINT"]) {
        edits.rebuilds = true;
        cursor.skip_item()?;
    } else if cursor.eat_any(&["ALTER COLUMN", "ALTER", "RENAME COLUMN"]) {
        edits.tweaks.push(tweak(cursor)?);
    } else if cursor.eat_any(&["RENAME INDEX", "RENAME KEY"]) {
        cursor.eat("IF EXISTS");
        let from = cursor.column_name()?;
        cursor.expect("TO")?;
        edits.index_renames.push((from, cursor.column_name()?));
    } else {
        edits.rebuilds = true;
        whole_table_clause(cursor, edits)?;
    }
    Ok(())
}

fn whole_table_clause(cursor: &mut TokenCursor, edits: &mut Edits) -> Parsed<()> {
    if cursor.eat("CONVERT TO") {
        while options::eat_charset(cursor, &mut edits.conversion)? {}
    } else if cursor.eat("ORDER BY") {
        cursor.list(TokenCursor::skip_item)?;
    } else if !cursor.eat_any(&["FORCE", "WITH VALIDATION", "WITHOUT VALIDATION"])
        && !options::eat_table_option(cursor, edits)?
    {
        return cursor.unparsed("a clause of ALTER TABLE");
    }
    Ok(())
}

fn add(cursor: &mut TokenCursor, edits: &mut Edits) -> Parsed<()> {
    if cursor.eat("SYSTEM VERSIONING") {
        edits.system_versioned = Some(true);
        return Ok(());
    } else if key::is_next(*cursor) {
        return key::definition(cursor, edits);
    }
    cursor.eat("COLUMN");
    let conditional = cursor.eat("IF NOT EXISTS");
    match cursor.at("(") {
        true => create::elements(cursor, edits, conditional),
        false => column::definition(cursor, edits, None, conditional),
    }
}

fn change(cursor: &mut TokenCursor, edits: &mut Edits) -> Parsed<()> {
    let renames = cursor.at("CHANGE");
    cursor.advance();
    cursor.eat("COLUMN");
    let conditional = cursor.eat("IF EXISTS");
    let mut after_name = *cursor;
    let old_name = after_name.column_name()?;
    if renames {
        *cursor = after_name;
    }
    column::definition(cursor, edits, Some(old_name), conditional)
}

fn drop(cursor: &mut TokenCursor, edits: &mut Edits) -> Parsed<()> {
    let removal = if cursor.eat("SYSTEM VERSIONING") {
        edits.system_versioned = Some(false);
        Removal { kind: Removed::Period, name: SYSTEM_TIME.to_owned(), if_exists: true }
    } else if cursor.eat("CHECK") {
        edits.rebuilds = true;
        return cursor.skip();
    } else if cursor.eat("PRIMARY KEY") {
        Removal { kind: Removed::Index, name: PRIMARY.to_owned(), if_exists: false }
    } else {
        let kind = cursor.eat_one(&REMOVED).unwrap_or(Removed::Column);
        removal(cursor, kind)?
    };
    cursor.eat_any(&["RESTRICT", "CASCADE"]);
    edits.drops.push(removal);
    Ok(())
}

fn removal(cursor: &mut TokenCursor, kind: Removed) -> Parsed<Removal> {
    let if_exists = cursor.eat("IF EXISTS");
    Ok(Removal { kind, name: cursor.column_name()?, if_exists })
}

fn tweak(cursor: &mut TokenCursor) -> Parsed<AttributeEdit> {
    let if_exists = cursor.eat("IF EXISTS");
    let column = cursor.column_name()?;
    let property = if cursor.eat("TO") {
        Attribute::Name(cursor.name()?)
    } else if cursor.eat("SET DEFAULT") {
        Attribute::Default(literal::default_value(cursor)?)
    } else if cursor.eat("DROP DEFAULT") {
        Attribute::Default(None)
    } else if let Some(is_it) = cursor.eat_one(&[("SET VISIBLE", false), ("SET INVISIBLE", true)]) {
        Attribute::Invisible(is_it)
    } else {
        return cursor.unparsed("a change to a column");
    };
    Ok(AttributeEdit { column, property, if_exists })
}
