//! Holds the catalog against `information_schema`, `SHOW CREATE TABLE` and table maps. Both sides
//! become lines of text, and the server's are made without the code under test.

use std::collections::BTreeSet;

use super::server::Server;
use crate::model::{
    Column, ColumnType, DefaultValue, Generated, IndexKind, IndexPart, Label, Table, TableName,
};
use crate::schema::{Catalog, Entry, Session, table_from_show_create};

const OURS: &str = "IN ('one', 'two')";
/// Ends a line that is only known up to there.
const UNPROVEN: char = '…';

pub(super) async fn all(
    server: &mut Server,
    catalog: &Catalog,
    suspects: &BTreeSet<TableName>,
    sample_rows: bool,
) -> Result<(), String> {
    same("names", &names(catalog), &servers_names(server).await)?;
    for name in suspects {
        let table = match catalog.get(name) {
            None => continue,
            Some(Entry::Unknown { reason }) => return Err(format!("{name} is unknown: {reason}")),
            Some(Entry::Known(table)) => table,
        };
        let wanted = servers_lines(server, &table.name).await;
        let mut found = lines(table);
        // Before MySQL 8, InnoDB stops showing a foreign key that has lost its parent or an index.
        if server.version.is_mariadb() || server.version.number < 80_000 {
            found.retain(|line| !line.starts_with("foreign") || wanted.contains(line));
            // A rename may bring a key together with the one that stood for it under another name.
            found.dedup_by(|a, b| a == b && a.starts_with("foreign"));
        }
        same(&name.to_string(), &found, &wanted)?;
        let sql =
            server.rows(&format!("SHOW CREATE TABLE {}", name.quoted())).await.remove(0).remove(1);
        let shown =
            table_from_show_create(table.name.clone(), &sql, &Session::plain(server.version))
                .map_err(|reason| format!("{sql}: {reason}"))?;
        // The server does not even agree with itself on labels that CONVERT TO has garbled.
        let mut reread = lines(&shown);
        for (reread, found) in
            reread.iter_mut().zip(&found).filter(|(_, found)| found.contains(UNPROVEN))
        {
            reread.clone_from(found);
        }
        same(&sql, &reread, &wanted)?;
        // The comparison with the live definitions must find nothing to repair.
        let adopted = table.replaced_by(&shown, catalog.dialect());
        let is_garbled = found.iter().any(|line| line.contains(UNPROVEN));
        if !is_garbled
            && !table.completed_by(&adopted, catalog.dialect()).has_the_shape_of(&adopted)
            || adopted.has_cascades_beyond(Some(table), catalog.dialect())
        {
            return Err(format!("{sql}\n  would be repaired, as it was followed as {table:?}"));
        }
        same(&sql, &[shown.hidden_columns.to_string()], &[table.hidden_columns.to_string()])?;
        if sample_rows || table.hidden_columns > 0 {
            table_map(server, table).await?;
        }
    }
    Ok(())
}

pub(super) fn describe(catalog: &Catalog, names: &BTreeSet<TableName>) -> String {
    let tables = names.iter().filter_map(|name| catalog.get(name)?.known());
    tables.map(|table| format!("{} {:?} ", table.name, lines(table))).collect()
}

fn same(what: &str, found: &[String], wanted: &[String]) -> Result<(), String> {
    let agree = |found: &String, wanted: &String| match found.split_once(UNPROVEN) {
        Some((known, _)) => wanted.starts_with(known),
        None => found == wanted,
    };
    let agreed =
        found.iter().zip(wanted).take_while(|(found, wanted)| agree(found, wanted)).count();
    if agreed == found.len() && agreed == wanted.len() {
        return Ok(());
    }
    Err(format!("{what}\n  binwake: {:?}\n  server:  {:?}", &found[agreed..], &wanted[agreed..]))
}

fn names(catalog: &Catalog) -> Vec<String> {
    let databases = catalog.databases().map(|(name, charset)| format!("{name} {charset}"));
    let mut names: Vec<_> =
        databases.chain(catalog.tables().map(|(name, _)| name.to_string())).collect();
    names.sort();
    names
}

async fn servers_names(server: &mut Server) -> Vec<String> {
    let sql = format!(
        "SELECT schema_name, default_character_set_name FROM information_schema.schemata WHERE schema_name {OURS}"
    );
    let mut names: Vec<_> = server
        .rows(&sql)
        .await
        .iter()
        .map(|row| format!("{} {}", row[0], charset(&row[1])))
        .collect();
    let sql = format!(
        "SELECT table_schema, table_name FROM information_schema.tables WHERE table_schema {OURS}"
    );
    names.extend(server.rows(&sql).await.iter().map(|row| row.join(".")));
    names.sort();
    names
}

fn charset(name: &str) -> &str {
    match name.split('_').next().unwrap() {
        "utf8" => "utf8mb3",
        "NULL" | "binary" => "binary",
        other => other,
    }
}

fn flags(flags: &[(bool, &str)]) -> String {
    flags.iter().filter(|(set, _)| *set).map(|(_, name)| format!(" {name}")).collect()
}

fn lines(table: &Table) -> Vec<String> {
    let kind = flags(&[(table.system_versioned, "versioned"), (table.sequence, "sequence")]);
    let charset = if table.sequence { "" } else { &table.charset };
    let mut lines = vec![format!("{} {charset}{kind}", table.engine)];
    lines.extend(table.columns.iter().map(column_line));
    let is_shape = |part: &IndexPart| {
        table.columns.iter().any(|column| {
            part.column.as_ref() == Some(&column.name)
                && matches!(column.kind, ColumnType::Geometry { .. })
        })
    };
    let parts =
        table.indexes.iter().flat_map(|index| index.parts.iter().map(move |part| (index, part)));
    let parts = parts.map(|(index, part)| Part {
        index: index.name.clone(),
        column: part.column.clone().unwrap_or("NULL".to_owned()),
        prefix: part
            .prefix
            .filter(|_| !is_shape(part))
            .map_or("NULL".to_owned(), |length| length.to_string()),
        unique: matches!(index.kind, IndexKind::Primary | IndexKind::Unique),
        full_text: index.kind == IndexKind::FullText,
    });
    lines.extend(index_lines(parts.collect()));
    let mut keys: Vec<_> = (table.foreign_keys.iter())
        .map(|key| {
            let flags = flags(&[
                (key.follows_delete, "delete"),
                (key.nulls_on_delete, "null"),
                (key.follows_update, "update"),
                (key.nulls_on_update, "null"),
            ]);
            format!(
                "foreign {} {} {} {}{flags}",
                key.name,
                key.columns.join(",").to_lowercase(),
                key.parent,
                key.parent_columns.join(",").to_lowercase()
            )
        })
        .collect();
    keys.sort();
    lines.extend(keys);
    lines
}

struct Part {
    index: String,
    column: String,
    prefix: String,
    unique: bool,
    full_text: bool,
}

/// Two things are left out, which the catalog does not follow and no choice of key depends on:
/// where a functional index stands, and how far the server shortens a plain index.
fn index_lines(mut parts: Vec<Part>) -> Vec<String> {
    let functional: Vec<_> =
        parts.iter().filter(|part| part.column == "NULL").map(|part| part.index.clone()).collect();
    parts.sort_by_key(|part| functional.contains(&part.index).then(|| part.index.clone()));
    let line = |Part { index, column, prefix, unique, full_text }: &Part| {
        let flags = flags(&[(*unique, "unique"), (*unique, prefix), (*full_text, "fulltext")]);
        format!("index {index} {column}{flags}")
    };
    parts.iter().map(line).collect()
}

/// The defaults of columns that the server fills itself are left out: they vary from one ALTER to the next.
fn column_line(column: &Column) -> String {
    let is_plain = column.generated.is_none()
        && !column.auto_increment
        && !column.compressed
        && (column.nullable || !matches!(column.kind, ColumnType::Timestamp { .. }));
    let flags = flags(&[
        (column.nullable, "null"),
        (column.auto_increment, "auto"),
        (column.generated == Some(Generated::Virtual), "virtual"),
        (column.generated == Some(Generated::Stored), "stored"),
        (column.invisible, "invisible"),
        (column.compressed, "compressed"),
        (is_plain && column.default.is_some(), "default"),
        (is_plain && column.default == Some(DefaultValue::CurrentTimestamp), "now"),
    ]);
    let charset = column.charset.as_deref().unwrap_or("binary");
    format!("{} {charset}{flags} {}", column.name, type_text(&column.kind))
}

fn type_text(kind: &ColumnType) -> String {
    let sign = |unsigned: &bool| if *unsigned { " unsigned" } else { "" };
    let digits =
        |digits: &Option<(u8, u8)>| digits.map_or(String::new(), |(m, d)| format!("({m},{d})"));
    let fraction = |n: &u8| if *n == 0 { String::new() } else { format!("({n})") };
    let size = |length_bytes: &u8| ["tiny", "", "medium", "long"][usize::from(*length_bytes) - 1];
    match kind {
        ColumnType::Integer { boolean: true, .. } => "tinyint(1)".to_owned(),
        ColumnType::Integer { bytes, unsigned, .. } => {
            format!(
                "{}int{}",
                ["tiny", "small", "medium", "", "big"][usize::from(*bytes).min(5) - 1],
                sign(unsigned)
            )
        }
        ColumnType::Decimal { precision, scale, unsigned } => {
            format!("decimal({precision},{scale}){}", sign(unsigned))
        }
        ColumnType::Float { digits: d, unsigned } => {
            format!("float{}{}", digits(d), sign(unsigned))
        }
        ColumnType::Double { digits: d, unsigned } => {
            format!("double{}{}", digits(d), sign(unsigned))
        }
        ColumnType::Bit { bits } => format!("bit({bits})"),
        ColumnType::Time { fraction: n } => format!("time{}", fraction(n)),
        ColumnType::DateTime { fraction: n } => format!("datetime{}", fraction(n)),
        ColumnType::Timestamp { fraction: n } => format!("timestamp{}", fraction(n)),
        ColumnType::Char { length } => format!("char({length})"),
        ColumnType::VarChar { length } => format!("varchar({length})"),
        ColumnType::Binary { length } => format!("binary({length})"),
        ColumnType::VarBinary { length } => format!("varbinary({length})"),
        ColumnType::Text { length_bytes } => format!("{}text", size(length_bytes)),
        ColumnType::Blob { length_bytes } => format!("{}blob", size(length_bytes)),
        ColumnType::Enum { labels } => format!("enum({})", labels_text(labels)),
        ColumnType::Set { labels } => format!("set({})", labels_text(labels)),
        ColumnType::Geometry { shape } => shape.clone(),
        ColumnType::Vector { dimensions } => format!("vector({dimensions})"),
        plain => format!("{plain:?}").to_lowercase(),
    }
}

fn labels_text(labels: &[Label]) -> String {
    let text = |label: &Label| match label {
        Label::Exact(text) if text.chars().all(|c| c <= '\u{ffff}') => {
            format!(
                "'{}'",
                text.replace('\\', "\\\\")
                    .replace('\'', "''")
                    .replace('\n', "\\n")
                    .replace('\0', "\\0")
            )
        }
        _ => UNPROVEN.to_string(),
    };
    labels.iter().map(text).collect::<Vec<_>>().join(",")
}

async fn servers_lines(server: &mut Server, name: &TableName) -> Vec<String> {
    let of = |database: &str| {
        format!("WHERE {database} = '{}' AND table_name = '{}'", name.database, name.table)
    };
    let (table, constraint) = (of("table_schema"), of("constraint_schema"));
    let sql = format!(
        "SELECT LOWER(engine), table_collation, table_type FROM information_schema.tables {table}"
    );
    let row = server.rows(&sql).await.remove(0);
    let kind =
        flags(&[(row[2] == "SYSTEM VERSIONED", "versioned"), (row[2] == "SEQUENCE", "sequence")]);
    let mut lines = vec![format!(
        "{} {}{kind}",
        row[0],
        if row[2] == "SEQUENCE" { "" } else { charset(&row[1]) }
    )];
    let sql = format!(
        "SELECT column_name, character_set_name, is_nullable, UPPER(extra), UPPER(column_default), column_type \
         FROM information_schema.columns {table} ORDER BY ordinal_position"
    );
    let columns = server.rows(&sql).await;
    lines.extend(columns.iter().map(|row| servers_column_line(row)));
    // `information_schema.statistics` has the same, but not in the indexes' order.
    let parts = server.rows(&format!("SHOW INDEX FROM {}", name.quoted())).await;
    let is_shape = |name: &str| {
        columns.iter().any(|row| {
            row[0] == name
                && ["point", "line", "poly", "geom"].iter().any(|shape| row[5].contains(shape))
        })
    };
    let parts = parts.iter().filter(|row| row[4] != "row_end").map(|row| Part {
        index: row[2].clone(),
        column: row[4].clone(),
        prefix: if is_shape(&row[4]) { "NULL".to_owned() } else { row[7].clone() },
        unique: row[1] == "0",
        full_text: row[10] == "FULLTEXT",
    });
    lines.extend(index_lines(parts.collect()));
    let sql = format!(
        "SELECT constraint_name, delete_rule, update_rule FROM information_schema.referential_constraints {constraint}"
    );
    let mut keys = Vec::new();
    for key in server.rows(&sql).await {
        let sql = format!(
            "SELECT referenced_table_schema, referenced_table_name, referenced_column_name, column_name \
             FROM information_schema.key_column_usage {table} AND constraint_name = '{}' \
             AND referenced_table_name IS NOT NULL ORDER BY ordinal_position",
            key[0]
        );
        let parts = server.rows(&sql).await;
        let names = |at: usize| Vec::from_iter(parts.iter().map(|row| row[at].to_lowercase()));
        let follows = |rule: &str| matches!(rule, "CASCADE" | "SET NULL");
        let flags = flags(&[
            (follows(&key[1]), "delete"),
            (key[1] == "SET NULL", "null"),
            (follows(&key[2]), "update"),
            (key[2] == "SET NULL", "null"),
        ]);
        keys.push(format!(
            "foreign {} {} {}.{} {}{flags}",
            key[0],
            names(3).join(","),
            parts[0][0],
            parts[0][1],
            names(2).join(",")
        ));
    }
    keys.sort();
    lines.extend(keys);
    lines
}

fn servers_column_line(row: &[String]) -> String {
    let [name, set, nullable, extra, default, kind] = row else { panic!("{row:?}") };
    let is_plain = ![" GENERATED", "AUTO_INCREMENT"].iter().any(|word| extra.contains(word))
        && !kind.contains("COMPRESSED")
        && (nullable == "YES" || !kind.starts_with("timestamp"));
    let flags = flags(&[
        (nullable == "YES", "null"),
        (extra.contains("AUTO_INCREMENT"), "auto"),
        (extra.contains("VIRTUAL GENERATED"), "virtual"),
        (extra.contains("STORED GENERATED"), "stored"),
        (extra.contains("INVISIBLE"), "invisible"),
        (kind.contains("COMPRESSED"), "compressed"),
        (is_plain && (default != "NULL" || extra.contains("DEFAULT_GENERATED")), "default"),
        (is_plain && default.starts_with("CURRENT_TIMESTAMP"), "now"),
    ]);
    let kind = kind.split(" /*").next().unwrap().replace(" zerofill", "");
    let kind = match kind.split_once('(') {
        Some((name, rest)) if (name.ends_with("int") || name == "year") && kind != "tinyint(1)" => {
            format!("{name}{}", rest.split_once(')').unwrap().1)
        }
        _ => kind.replace("geomcollection", "geometrycollection"),
    };
    format!("{name} {}{flags} {kind}", charset(set))
}

/// The log must have the catalog's columns first, and then the hidden ones.
async fn table_map(server: &mut Server, table: &Table) -> Result<(), String> {
    let Some(map) = server.table_map(&table.name).await else { return Ok(()) };
    let line = |nullable: bool, is_int: bool| {
        flags(&[(true, "column"), (nullable, "null"), (is_int, "int")])
    };
    let is_int = |column: &Column| matches!(column.kind, ColumnType::Integer { bytes: 4, .. });
    let mut found: Vec<_> =
        table.columns.iter().map(|column| line(column.nullable, is_int(column))).collect();
    found.extend(vec![UNPROVEN.to_string(); table.hidden_columns]);
    let logged_as_int = |n| matches!(map.get_raw_column_type(n), Ok(Some(kind)) if kind as u8 == 3);
    let wanted: Vec<_> = (0..map.columns_count() as usize)
        .map(|n| line(map.null_bitmask()[n], logged_as_int(n)))
        .collect();
    same(&format!("the table map of {} {:?}", table.name, lines(table)), &found, &wanted)
}
