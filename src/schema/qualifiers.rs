//! The databases that a statement's own text can lead to.

use std::collections::BTreeSet;

use super::Session;
use super::lexer::{Lexer, Token};

/// Its default database, and each name before a dot, which may also be a table's.
pub(crate) fn qualifiers(sql: &str, session: &Session) -> Vec<String> {
    let (mut lexer, mut last) = (Lexer::new(sql, session), Token::End);
    let mut names = BTreeSet::from([session.default_database.clone()]);
    loop {
        let token = lexer.next_token();
        match (last, token) {
            (_, Token::End) => return Vec::from_iter(names),
            (Token::Word(word), Token::Symbol('.')) => _ = names.insert(word.to_owned()),
            (Token::Name(name) | Token::Text(name), Token::Symbol('.')) => {
                names.insert(name.unescaped());
            }
            _ => {}
        }
        last = token;
    }
}
