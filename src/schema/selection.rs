//! Reads the SQL with which people choose rows: a `SELECT` of one table, or its condition alone.
//!
//! Whoever may send a signal need not have the rights of the pipeline's account. So a signal's
//! condition may hold only what is listed here: literals, operators, functions of their arguments
//! and the clock, and columns that records show. No message quotes a literal.

use super::lexer::{Lexer, Token};
use super::{Session, same_name};
use crate::model::{Flavor, ServerVersion, TableName};

const LONGEST_BYTES: usize = 64 << 10;
const DEEPEST: usize = 32;
const SYMBOLS: &str = "(),.+-*/%=<>!&|^~";

/// A bracket may follow these.
const OPERATORS: &str = "AND OR XOR NOT IN IS LIKE REGEXP RLIKE BETWEEN DIV MOD CASE WHEN THEN ELSE \
    INTERVAL BINARY ESCAPE FROM FOR OF";
/// The other words that name no column.
const WORDS: &str = "NULL TRUE FALSE UNKNOWN END AS MEMBER BOTH LEADING TRAILING COLLATE USING \
    DATE TIME DATETIME TIMESTAMP CHAR DECIMAL SIGNED UNSIGNED INTEGER JSON DOUBLE \
    MICROSECOND SECOND MINUTE HOUR DAY WEEK MONTH QUARTER YEAR \
    CURRENT_DATE CURRENT_TIME CURRENT_TIMESTAMP UTC_DATE UTC_TIMESTAMP \
    _binary _utf8 _utf8mb3 _utf8mb4 _latin1 _ascii";
/// None reads a table, a file or a variable, waits, takes a lock, or makes a value much longer.
const FUNCTIONS: &str = "ABS CEIL CEILING FLOOR ROUND TRUNCATE SIGN GREATEST LEAST CRC32 \
    IF IFNULL ISNULL NULLIF COALESCE CAST CONVERT CHAR DECIMAL DATETIME ROW \
    CONCAT CONCAT_WS LOWER UPPER LENGTH CHAR_LENGTH LEFT RIGHT SUBSTR SUBSTRING SUBSTRING_INDEX TRIM \
    LTRIM RTRIM INSTR LOCATE FIELD FIND_IN_SET STRCMP REGEXP_LIKE UNHEX MD5 UUID_TO_BIN BIN_TO_UUID \
    INET_ATON INET6_ATON \
    NOW CURDATE CURTIME CURRENT_DATE CURRENT_TIME CURRENT_TIMESTAMP UTC_DATE UTC_TIMESTAMP \
    DATE TIME TIMESTAMP YEAR QUARTER MONTH WEEK DAY DAYOFMONTH DAYOFWEEK WEEKDAY HOUR MINUTE SECOND \
    LAST_DAY DATE_ADD DATE_SUB ADDDATE SUBDATE DATEDIFF TIMESTAMPADD TIMESTAMPDIFF TO_DAYS EXTRACT \
    DATE_FORMAT STR_TO_DATE FROM_UNIXTIME UNIX_TIMESTAMP CONVERT_TZ \
    JSON_EXTRACT JSON_UNQUOTE JSON_VALUE JSON_CONTAINS JSON_CONTAINS_PATH JSON_LENGTH JSON_TYPE";

/// What a `SELECT` of one table chooses.
#[derive(Debug, PartialEq)]
pub(crate) struct Selection {
    /// Its database is empty if the statement names none.
    pub table: TableName,
    /// Empty for all.
    pub columns: Vec<String>,
    pub condition: Option<String>,
}

struct Piece<'a> {
    token: Token<'a>,
    /// With the blanks and comments before it.
    text: &'a str,
}

impl Piece<'_> {
    fn is(&self, words: &str) -> bool {
        let Token::Word(word) = self.token else { return false };
        words.split_whitespace().any(|listed| listed.eq_ignore_ascii_case(word))
    }

    fn name(&self) -> Option<String> {
        match self.token {
            Token::Word(word) => Some(word.to_owned()),
            Token::Name(name) => Some(name.unescaped()),
            _ => None,
        }
    }
}

fn is_symbol(piece: Option<&Piece<'_>>, symbol: char) -> bool {
    piece.is_some_and(|piece| piece.token == Token::Symbol(symbol))
}

/// Quotes and backslashes mean here what they mean in a snapshot's session.
fn with_pieces<T>(
    sql: &str,
    read: impl FnOnce(&[Piece<'_>]) -> Result<T, String>,
) -> Result<T, String> {
    if sql.len() > LONGEST_BYTES {
        return Err(format!("it is longer than {LONGEST_BYTES} bytes, which is the limit"));
    }
    let session = Session::plain(ServerVersion { flavor: Flavor::MySql, number: 80_400 });
    let (mut lexer, mut pieces) = (Lexer::new(sql, &session), Vec::new());
    loop {
        let before = lexer.rest();
        let token = lexer.next_token();
        let text = &before[..before.len() - lexer.rest().len()];
        if ["/*", "#", "--"].iter().any(|start| text.trim_start().starts_with(start)) {
            return Err("it has a comment".into());
        }
        match token {
            Token::End => return read(&pieces),
            Token::Unclosed => return Err("a quote is not closed".into()),
            token => pieces.push(Piece { token, text }),
        }
    }
}

/// Gives the names in a signal's condition that have to be columns, each with whether it may be a
/// keyword instead. The error says what else the condition does than choose rows.
fn names_in(condition: &str) -> Result<Vec<(String, bool)>, String> {
    with_pieces(condition, |pieces| {
        let (mut names, mut depth) = (Vec::new(), 0);
        for (at, piece) in pieces.iter().enumerate() {
            let (before, after) = (at.checked_sub(1).map(|at| &pieces[at]), pieces.get(at + 1));
            match (piece.token, piece.name()) {
                (Token::Symbol('('), _) if depth == DEEPEST => {
                    return Err(format!("it has more than {DEEPEST} brackets inside each other"));
                }
                (Token::Symbol('('), _) => depth += 1,
                (Token::Symbol(')'), _) if depth == 0 => {
                    return Err("it closes a bracket that it has not opened".into());
                }
                (Token::Symbol(')'), _) => depth -= 1,
                (Token::Symbol(symbol), _) if !SYMBOLS.contains(symbol) => {
                    return Err(format!("it has {symbol:?} outside quotes"));
                }
                (_, None) => {}
                _ if piece.is("SELECT TABLE VALUES WITH UNION INTO") => {
                    return Err("it has a query of its own".into());
                }
                (_, Some(name)) if is_symbol(after, '(') => {
                    if is_symbol(before, '.') || !(piece.is(OPERATORS) || piece.is(FUNCTIONS)) {
                        return Err(format!("it calls {name:.64}, which a signal may not"));
                    }
                }
                // With no other table in the query, the server takes only this one's name there.
                _ if is_symbol(after, '.') => {}
                _ if before.is_some_and(|it| it.is("COLLATE USING")) => {}
                (_, Some(name)) => names.push((name, piece.is(OPERATORS) || piece.is(WORDS))),
            }
        }
        if depth > 0 { Err("a bracket is not closed".into()) } else { Ok(names) }
    })
}

/// The part of [`check_signalled_columns`] that needs no table.
pub(crate) fn check_signalled(condition: &str) -> Result<(), String> {
    names_in(condition).map(drop)
}

/// Refuses a condition that does more than choose rows by the `shown` columns. Which rows are sent
/// would tell the values of a `hidden` one.
pub(crate) fn check_signalled_columns(
    condition: &str,
    shown: &[&str],
    hidden: &[&str],
) -> Result<(), String> {
    for (name, may_be_keyword) in names_in(condition)? {
        let is_among = |columns: &[&str]| columns.iter().any(|column| same_name(column, &name));
        if is_among(hidden) {
            return Err(format!("it names the column {name}, which [columns] hides"));
        } else if !may_be_keyword && !is_among(shown) {
            return Err(format!("it names {name:.64}, which is no column of the table"));
        }
    }
    Ok(())
}

/// Takes `SELECT columns FROM table [alias] [WHERE ...] [ORDER BY ...] [LIMIT 0]`. The order is
/// dropped. The error says what else the statement does.
pub(crate) fn selection(sql: &str) -> Result<Selection, String> {
    with_pieces(sql.trim_end().trim_end_matches(';'), |pieces| {
        let mut clauses = clauses(pieces).into_iter().peekable();
        let mut clause = |word| clauses.next_if(|it| it[0].is(word)).map(|it| &it[1..]);
        let (Some(list), Some(from)) = (clause("SELECT"), clause("FROM")) else {
            return Err("it is no SELECT ... FROM".into());
        };
        let (condition, _, limit) = (clause("WHERE"), clause("ORDER"), clause("LIMIT"));
        let has_no_rows = matches!(limit, Some([Piece { token: Token::Number("0"), .. }]));
        if clauses.next().is_some() || limit.is_some() && !has_no_rows {
            return Err("it has other clauses than WHERE and ORDER BY".into());
        }
        let (table, alias) = table_in(from).ok_or("it selects from more than one table")?;
        let columns = list.split(|piece| is_symbol(Some(piece), ',')).map(column_in);
        let columns = columns.collect::<Option<Vec<_>>>().ok_or("it selects more than columns")?;
        let condition = match condition {
            _ if has_no_rows => Some("FALSE".to_owned()),
            Some(pieces) => Some(without_alias(pieces, alias.as_deref())?),
            None => None,
        };
        let columns = columns.into_iter().collect::<Option<_>>().unwrap_or_default();
        Ok(Selection { table, columns, condition })
    })
}

/// Each begins with its keyword, but the first may begin with anything.
fn clauses<'p, 'a>(pieces: &'p [Piece<'a>]) -> Vec<&'p [Piece<'a>]> {
    const KEYWORDS: &str = "FROM WHERE GROUP HAVING WINDOW ORDER LIMIT FOR LOCK INTO UNION \
        INTERSECT EXCEPT PROCEDURE";
    let mut depth = 0_isize;
    let chunks = pieces.chunk_by(|last, next| {
        depth += isize::from(is_symbol(Some(last), '(')) - isize::from(is_symbol(Some(last), ')'));
        depth != 0 || !next.is(KEYWORDS)
    });
    chunks.collect()
}

/// With its alias.
fn table_in(pieces: &[Piece<'_>]) -> Option<(TableName, Option<String>)> {
    let (name, rest) = match pieces {
        [database, dot, table, rest @ ..] if is_symbol(Some(dot), '.') => {
            (TableName::new(database.name()?, table.name()?), rest)
        }
        [table, rest @ ..] => (TableName::new("", table.name()?), rest),
        [] => return None,
    };
    match rest {
        [] => Some((name, None)),
        [alias] => Some((name, Some(alias.name()?))),
        [word, alias] if word.is("AS") => Some((name, Some(alias.name()?))),
        _ => None,
    }
}

/// The inner `None` is `*`.
fn column_in(pieces: &[Piece<'_>]) -> Option<Option<String>> {
    let (last, qualifiers) = pieces.split_last()?;
    let is_qualifier = |pair: &[Piece<'_>]| pair[0].name().is_some() && is_symbol(pair.get(1), '.');
    qualifiers.chunks(2).all(is_qualifier).then_some(())?;
    if is_symbol(Some(last), '*') { Some(None) } else { last.name().map(Some) }
}

fn without_alias(mut pieces: &[Piece<'_>], alias: Option<&str>) -> Result<String, String> {
    if alias.is_some() && pieces.iter().any(|piece| piece.is("SELECT")) {
        return Err("it has both an alias and a subquery".into());
    }
    let mut text = String::new();
    while let [piece, rest @ ..] = pieces {
        pieces = rest;
        if let [dot, column, rest @ ..] = rest
            && alias.is_some()
            && piece.name().as_deref() == alias
            && is_symbol(Some(dot), '.')
            && let Some(column) = column.name()
        {
            text += &piece.text[..piece.text.len() - piece.text.trim_start().len()];
            text += &crate::model::quote_identifier(&column);
            pieces = rest;
        } else {
            text += piece.text;
        }
    }
    Ok(text.trim().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(condition: &str) -> Result<(), String> {
        check_signalled_columns(condition, &["id", "name", "at", "a b"], &["card", "date"])
    }

    #[test]
    fn a_signal_may_choose_rows_by_shown_columns() {
        for condition in [
            "id IN (1, 2) AND NOT (name LIKE 'card%' ESCAPE '!')",
            "shop.t.ID between 1 and 0x10 or `a b` is not null",
            "DATE(at) > NOW() - INTERVAL 3 DAY AND CAST(id AS UNSIGNED) % 2 = 0",
            "name = _utf8mb4 'it''s \\' -- /* ; @' COLLATE utf8mb4_bin",
            "name->>'$.a' = \"select\"",
        ] {
            assert_eq!(check(condition), Ok(()), "{condition}");
        }
    }

    #[test]
    fn a_signal_may_do_nothing_else() {
        let (deep, long) = ("(".repeat(DEEPEST + 1), " ".repeat(LONGEST_BYTES + 1));
        for (condition, why) in [
            ("card LIKE '4%'", "hides"),
            ("t.`CARD` > ''", "hides"),
            ("date IS NULL", "hides"),
            ("_rowid = 1", "no column"),
            ("CURRENT_USER = name", "no column"),
            ("id = NEXT VALUE FOR s", "no column"),
            ("id IN (SELECT 1)", "query"),
            ("id IN (TABLE u)", "query"),
            ("SLEEP(1)", "calls"),
            ("shop.lower(name)", "calls"),
            ("shop . lower (name)", "calls"),
            ("`lower`(name)", "calls"),
            ("id = @@port", "'@'"),
            ("id = 1; DO 1", "';'"),
            ("1) OR (1", "closes"),
            ("1 /*! OR card */", "comment"),
            ("1 -- x", "comment"),
            ("name = 'a", "quote"),
            (&deep, "brackets"),
            (&long, "longer"),
        ] {
            let refusal = check(condition).unwrap_err();
            assert!(refusal.contains(why), "{condition:.40}: {refusal}");
        }
    }

    #[test]
    fn a_select_of_one_table_is_its_columns_and_its_condition() {
        for (sql, columns, condition) in [
            ("select * from shop.t;", "", None),
            ("SELECT t.* FROM `shop`.`t` WHERE id > 1 ORDER BY id DESC", "", Some("id > 1")),
            ("SELECT id, x.`a b` FROM t AS x WHERE x.id=2", "id,a b", Some("`id`=2")),
            ("SELECT * FROM t LIMIT 0", "", Some("FALSE")),
            (
                "SELECT * FROM t WHERE id IN (SELECT id FROM u LIMIT 1)",
                "",
                Some("id IN (SELECT id FROM u LIMIT 1)"),
            ),
        ] {
            let found = selection(sql).unwrap();
            assert_eq!(
                (&*found.table.table, &*found.columns.join(","), found.condition.as_deref()),
                ("t", columns, condition)
            );
        }
        for sql in [
            "",
            "id > 1",
            "SELECT DISTINCT id FROM t",
            "SELECT id + 1 FROM t",
            "SELECT * FROM t JOIN u USING (id)",
            "SELECT * FROM t LIMIT 5",
            "SELECT * FROM t WHERE 1 UNION SELECT * FROM u",
        ] {
            assert!(selection(sql).is_err(), "{sql}");
        }
    }
}
