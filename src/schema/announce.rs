//! What the schema-change topic is told of a statement.

use super::ddl::DdlKind;
use super::lexer::{Lexer, Token};
use super::{Ddl, Dialect, Session};
use crate::model::{DdlTarget, SchemaChange, TableName};

/// Table options that may hold a password: those of FEDERATED, CONNECT and Spider tables.
const SECRET_OPTIONS: &[&str] = &["CONNECTION", "OPTION_LIST", "PASSWORD", "REMOTE_PASSWORD"];

impl Ddl {
    /// One for each table or database. A statement about several tables is split, so that each
    /// part can be left out by itself. `text` is the statement that this was parsed from.
    pub(crate) fn changes(
        &self,
        text: &str,
        session: &Session,
        dialect: &Dialect,
    ) -> Vec<SchemaChange> {
        let whole = |subject| SchemaChange { subject, sql: without_credentials(text, session) };
        let spelled = |name: &TableName| dialect.spelled(name);
        let renamed = |from, to| DdlTarget::Renamed { from: spelled(from), to: spelled(to) };
        let has_word = |index, words: &[&str]| {
            let mut lexer = Lexer::new(text, session);
            let token = std::iter::repeat_with(|| lexer.next_token()).nth(index);
            matches!(token, Some(Token::Word(word)) if is_one_of(word, words))
        };
        match &self.0 {
            DdlKind::Create { name, .. } => vec![whole(DdlTarget::Created(spelled(name)))],
            DdlKind::Alter(alter) => vec![whole(match &alter.new_name {
                Some(to) => renamed(&alter.name, to),
                None if has_word(0, &["CREATE", "DROP"]) => {
                    DdlTarget::IndexOf(spelled(&alter.name))
                }
                None => DdlTarget::Altered(spelled(&alter.name)),
            })],
            DdlKind::Rename { pairs, .. } => {
                let part = |(from, to): &(TableName, TableName)| {
                    let subject = DdlTarget::Renamed { from: spelled(from), to: spelled(to) };
                    let sql = format!("RENAME TABLE {} TO {}", from.quoted(), to.quoted());
                    if pairs.len() == 1 { whole(subject) } else { SchemaChange { subject, sql } }
                };
                pairs.iter().map(part).collect()
            }
            DdlKind::Drop(names) | DdlKind::FailedDrop { gone: names, .. } => {
                let condition = if has_word(2, &["IF"]) { "IF EXISTS " } else { "" };
                let part = |name: &TableName| SchemaChange {
                    subject: DdlTarget::Dropped(spelled(name)),
                    sql: format!("DROP TABLE {condition}{}", name.quoted()),
                };
                names.iter().map(part).collect()
            }
            DdlKind::CreateDatabase { name, .. }
            | DdlKind::AlterDatabase { name, .. }
            | DdlKind::DropDatabase(name) => vec![whole(DdlTarget::Database(name.clone()))],
            DdlKind::Unreadable { tables, .. } => {
                tables.iter().map(|name| whole(DdlTarget::Altered(spelled(name)))).collect()
            }
            DdlKind::Truncate(_)
            | DdlKind::Repair(_)
            | DdlKind::CreateTemporary(_)
            | DdlKind::DropTemporary(_) => {
                vec![]
            }
        }
    }
}

/// The statement with `'***'` for each string that may hold another server's password.
pub(crate) fn without_credentials(sql: &str, session: &Session) -> String {
    let (mut lexer, mut kept) = (Lexer::new(sql, session), String::new());
    let mut option = "";
    loop {
        let rest = lexer.rest();
        let token = lexer.next_token();
        let passed = &rest[..rest.len() - lexer.rest().len()];
        let is_secret = |inside: &str| {
            is_one_of(option, SECRET_OPTIONS)
                || (is_one_of(option, &["COMMENT"]) && may_hold_password(inside))
        };
        match token {
            Token::Text(text) if is_secret(text.inside) => {
                kept += &passed[..passed.len() - passed.trim_start().len()];
                kept += "'***'";
                continue;
            }
            Token::End => return kept + passed,
            Token::Word(word) => option = word,
            Token::Name(name) => option = name.inside,
            Token::Symbol('=') => {}
            _ => option = "",
        }
        kept += passed;
    }
}

/// Spider also takes its connection from a comment, as in `password "secret"`.
pub(super) fn may_hold_password(comment: &str) -> bool {
    comment.contains(['"', '\'']) && comment.to_lowercase().contains("password")
}

fn is_one_of(word: &str, words: &[&str]) -> bool {
    words.iter().any(|other| word.eq_ignore_ascii_case(other))
}
