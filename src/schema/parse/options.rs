//! The options of tables and databases.

use super::cursor::{Parsed, TokenCursor};
use crate::schema::announce::may_hold_password;
use crate::schema::charset;
use crate::schema::edits::{CharsetChoice, Edits};
use crate::schema::lexer::Token;

pub(super) const CHARSET: &[&str] = &["CHARACTER SET", "CHAR SET", "CHARSET"];

/// These take one value, and bear on nothing that the catalog holds.
const IGNORED: &[&str] = &[
    "AUTO_INCREMENT",
    "AUTOEXTEND_SIZE",
    "AVG_ROW_LENGTH",
    "CHECKSUM",
    "COMPRESSION",
    "CONNECTION",
    "DATA DIRECTORY",
    "DELAY_KEY_WRITE",
    "ENCRYPTION",
    "ENGINE_ATTRIBUTE",
    "INDEX DIRECTORY",
    "INSERT_METHOD",
    "KEY_BLOCK_SIZE",
    "MAX_ROWS",
    "MIN_ROWS",
    "PACK_KEYS",
    "PAGE_CHECKSUM",
    "PASSWORD",
    "ROW_FORMAT",
    "SECONDARY_ENGINE",
    "SECONDARY_ENGINE_ATTRIBUTE",
    "STATS_AUTO_RECALC",
    "STATS_PERSISTENT",
    "STATS_SAMPLE_PAGES",
    "STORAGE",
    "TABLE_CHECKSUM",
    "TABLESPACE",
    "TRANSACTIONAL",
];

/// Reads one option of a table, if one is next.
pub(super) fn eat_table_option(cursor: &mut TokenCursor, edits: &mut Edits) -> Parsed<bool> {
    if eat_charset(cursor, &mut edits.charset)? {
        edits.has_relative_collation = edits.charset.is_none();
    } else if cursor.eat("START TRANSACTION") {
        return Ok(true);
    } else if cursor.eat_any(&["ENGINE", "STORAGE ENGINE"]) {
        cursor.eat("=");
        edits.engine = Some(engine(&cursor.name_or_text()?));
    } else if cursor.eat("UNION") {
        cursor.eat("=");
        edits.union = Some(match cursor.eat("( )") {
            true => Vec::new(),
            false => cursor.bracketed_list(TokenCursor::table_name)?,
        });
    } else if cursor.eat("WITH SYSTEM VERSIONING") {
        edits.system_versioned = Some(true);
    } else if cursor.eat("SEQUENCE") {
        cursor.eat("=");
        edits.sequence = Some(cursor.advance() == Token::Number("1"));
    } else if cursor.eat("COMMENT") {
        edits.comment = Some(comment(cursor)?);
    } else if cursor.eat_any(IGNORED) {
        cursor.eat("=");
        cursor.eat("+");
        cursor.skip()?;
    } else {
        return eat_engine_defined(cursor);
    }
    Ok(true)
}

/// As the server keeps it: with `?` for a character beyond the BMP. `None` if it is empty, or may
/// hold a password.
pub(super) fn comment(cursor: &mut TokenCursor) -> Parsed<Option<String>> {
    cursor.eat("=");
    let text = match cursor.token {
        Token::Text(text) if !may_hold_password(text.inside) => text.unescaped(),
        _ => String::new(),
    };
    cursor.skip()?;
    Ok((!text.is_empty()).then(|| text.replace(|c: char| c.len_utf16() > 1, "?")))
}

/// MariaDB lets an engine define any `name=value`.
pub(super) fn eat_engine_defined(cursor: &mut TokenCursor) -> Parsed<bool> {
    let found = cursor.session().is_mariadb() && cursor.ahead().at("=");
    if found {
        cursor.name()?;
        cursor.advance();
        cursor.skip()?;
    }
    Ok(found)
}

fn engine(name: &str) -> String {
    let name = name.to_ascii_lowercase();
    let canonical = match name.as_str() {
        "innobase" => "innodb",
        "heap" => "memory",
        "merge" => "mrg_myisam",
        "maria" => "aria",
        other => other,
    };
    canonical.to_owned()
}

/// Reads a character set or a collation, if one is next.
pub(super) fn eat_charset(
    cursor: &mut TokenCursor,
    choice: &mut Option<CharsetChoice>,
) -> Parsed<bool> {
    let mut option = *cursor;
    option.eat("DEFAULT");
    let is_collation = option.eat("COLLATE");
    if !is_collation && !option.eat_any(CHARSET) {
        return Ok(false);
    }
    option.eat("=");
    let chosen = match (is_collation, option.eat("DEFAULT")) {
        (true, true) => None,
        (false, true) => Some(CharsetChoice::Inherited),
        (true, false) => charset::of_collation(&option.name_or_text()?).map(CharsetChoice::Named),
        (false, false) => Some(CharsetChoice::Named(charset::canonical(&option.name_or_text()?))),
    };
    *choice = chosen.or(choice.take());
    *cursor = option;
    Ok(true)
}

pub(super) fn of_database(cursor: &mut TokenCursor) -> Parsed<Option<CharsetChoice>> {
    let mut choice = None;
    while !cursor.at_end() {
        if !eat_charset(cursor, &mut choice)? {
            cursor.skip()?;
        }
    }
    Ok(choice)
}

/// Whether an `ALTER DATABASE` leaves the name out. Some options' words can also be names.
pub(super) fn at_database_option(cursor: TokenCursor) -> bool {
    let reserved = ["DEFAULT", "CHARACTER", "CHAR", "COLLATE", "READ"];
    let unreserved = ["CHARSET", "ENCRYPTION", "COMMENT"];
    let next = cursor.ahead();
    cursor.at_any(&reserved)
        || (cursor.at_any(&unreserved) && !next.at_any(&reserved) && !next.at_any(&unreserved))
}
