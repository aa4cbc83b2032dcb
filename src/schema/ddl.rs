//! A statement that defines, renames, empties or drops tables or databases.

use std::collections::BTreeSet;

use super::edits::{Attribute, CharsetChoice, DefaultSpec, Edits};
use super::{Dialect, RowChange, Session};
use crate::model::{Arrival, ColumnType, TableName};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Ddl(pub(super) DdlKind);

#[derive(Clone, Debug, PartialEq)]
pub(super) enum DdlKind {
    Create {
        name: TableName,
        body: Content,
        existing: Existing,
    },
    Alter(Box<Alter>),
    Rename {
        pairs: Vec<(TableName, TableName)>,
        if_exists: bool,
    },
    Drop(Vec<TableName>),
    /// MySQL 5.7 logs all the names of a DROP, also where some of those tables are left.
    FailedDrop {
        gone: Vec<TableName>,
        doubtful: Vec<TableName>,
    },
    Truncate(TableName),
    Repair(Vec<TableName>),
    CreateTemporary(TableName),
    DropTemporary(Vec<TableName>),
    CreateDatabase {
        name: String,
        charset: Option<CharsetChoice>,
        existing: Existing,
    },
    AlterDatabase {
        name: String,
        charset: CharsetChoice,
    },
    DropDatabase(String),
    Unreadable {
        tables: Vec<TableName>,
        reason: String,
    },
}

/// What a CREATE does where the name is taken.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Existing {
    Fails,
    Stays,
    Replaced,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Content {
    Defined(Box<Edits>),
    Like(TableName),
    /// Only statement format logs the query; row format logs the table that came of it.
    Query,
    Unreadable(String),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Alter {
    pub name: TableName,
    pub if_exists: bool,
    pub edits: Edits,
    pub new_name: Option<TableName>,
    pub moves_rows: Option<RowChange>,
    pub partner: Option<(Partner, TableName)>,
}

/// The part of a second table in an operation on a partition.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Partner {
    Exchanged,
    MadeFromPartition,
    MadeIntoPartition,
}

impl Ddl {
    /// The tables that it may redefine, as it spells them, and the databases that it may drop or
    /// give another default.
    pub(crate) fn touched(&self) -> (Vec<TableName>, Vec<String>) {
        let tables = match &self.0 {
            DdlKind::Create { name, .. } => vec![name.clone()],
            DdlKind::Alter(alter) => {
                let partner = alter.partner.iter().filter(|(part, _)| *part != Partner::Exchanged);
                let others = alter.new_name.iter().chain(partner.map(|(_, name)| name));
                [&alter.name].into_iter().chain(others).cloned().collect()
            }
            DdlKind::Rename { pairs, .. } => {
                pairs.iter().flat_map(|(from, to)| [from.clone(), to.clone()]).collect()
            }
            DdlKind::Drop(tables) | DdlKind::Unreadable { tables, .. } => tables.clone(),
            DdlKind::FailedDrop { gone, doubtful } => [&gone[..], &doubtful[..]].concat(),
            DdlKind::Truncate(_)
            | DdlKind::Repair(_)
            | DdlKind::CreateTemporary(_)
            | DdlKind::DropTemporary(_) => {
                vec![]
            }
            DdlKind::CreateDatabase { name, .. }
            | DdlKind::AlterDatabase { name, .. }
            | DdlKind::DropDatabase(name) => return (vec![], vec![name.clone()]),
        };
        (tables, vec![])
    }

    /// The new table of a `CREATE TABLE ... LIKE`, and its original.
    pub(crate) fn copy(&self) -> Option<(&TableName, &TableName)> {
        match &self.0 {
            DdlKind::Create { name, body: Content::Like(original), .. } => Some((name, original)),
            _ => None,
        }
    }

    /// Those that it gives a MERGE table.
    pub(crate) fn parts(&self) -> &[TableName] {
        self.edits().and_then(|edits| edits.union.as_deref()).unwrap_or_default()
    }

    /// Whether each table or database that it touches is still there afterwards, under its name.
    pub(crate) fn keeps_names(&self) -> bool {
        match &self.0 {
            DdlKind::Alter(alter) => alter.new_name.is_none() && alter.partner.is_none(),
            DdlKind::AlterDatabase { .. } => true,
            _ => self.existing().is_some_and(|existing| existing != Existing::Replaced),
        }
    }

    fn edits(&self) -> Option<&Edits> {
        match &self.0 {
            DdlKind::Create { body: Content::Defined(edits), .. } => Some(edits),
            DdlKind::Alter(alter) => Some(&alter.edits),
            _ => None,
        }
    }

    /// Whether it creates a table, and the log may have the query that fills it.
    pub(crate) fn may_have_query(&self) -> bool {
        matches!(self.0, DdlKind::Create { body: Content::Query, .. } | DdlKind::CreateTemporary(_))
    }

    /// Whether it is a `CREATE ... IF NOT EXISTS`.
    pub(crate) fn keeps_what_exists(&self) -> bool {
        self.existing() == Some(Existing::Stays)
    }

    /// Whether it is a `CREATE` that would have failed if the name had been taken.
    pub(crate) fn needs_vacant_name(&self) -> bool {
        self.existing() == Some(Existing::Fails)
    }

    /// Whether the table that it creates may be a copy of another, though it names none. The server
    /// logs such a table as it prints it, with only the options that the statement gave.
    ///
    /// Its rows share a transaction with it, except on MySQL without GTIDs, before 8.0.21 or in
    /// another engine than InnoDB.
    pub(crate) fn arrival(
        &self,
        stands_alone: bool,
        has_gtid: bool,
        session: &Session,
    ) -> Option<Arrival> {
        let DdlKind::Create { body: Content::Defined(edits), .. } = &self.0 else { return None };
        let is_atomic = session.is_mysql_from(80_021)
            && edits.engine.as_deref().is_none_or(|engine| engine == "innodb");
        match (!has_gtid && !is_atomic, edits.charset.is_some()) {
            _ if !stands_alone => Some(Arrival::Selected),
            _ if !edits.printed_by_server => None,
            (true, false) => Some(Arrival::Selected),
            (true, true) | (false, false) => Some(Arrival::MaybeSelected),
            (false, true) => None,
        }
    }

    fn existing(&self) -> Option<Existing> {
        match self.0 {
            DdlKind::Create { existing, .. } | DdlKind::CreateDatabase { existing, .. } => {
                Some(existing)
            }
            _ => None,
        }
    }

    /// The statement as it must be taken where its event carries an error code: the server logs
    /// one that failed only if it had already done a part of its work.
    pub(crate) fn failed(self, error: u16) -> Self {
        const UNKNOWN_TABLE: u16 = 1051;
        let (tables, _) = self.touched();
        Self(match self.0 {
            DdlKind::Create { existing: Existing::Replaced, .. } => DdlKind::Drop(tables),
            DdlKind::Drop(names) if error == UNKNOWN_TABLE => DdlKind::Drop(names),
            DdlKind::Drop(doubtful) => DdlKind::FailedDrop { gone: Vec::new(), doubtful },
            action if tables.is_empty() => action,
            _ => {
                DdlKind::Unreadable { tables, reason: "its DDL failed part of the way".to_owned() }
            }
        })
    }

    /// The tables of a DROP that failed, of which the log does not say whether they are left.
    pub(crate) fn doubtfully_dropped(&self) -> Option<Vec<TableName>> {
        match &self.0 {
            DdlKind::FailedDrop { doubtful, .. } => Some(doubtful.clone()),
            _ => None,
        }
    }

    /// Such a DROP, with what has been found out since.
    pub(crate) fn failed_drop(gone: Vec<TableName>, doubtful: Vec<TableName>) -> Self {
        Self(DdlKind::FailedDrop { gone, doubtful })
    }

    /// Whether it is a `CREATE TABLE` that is laid out as the server prints one.
    pub(crate) fn may_be_printed(&self) -> bool {
        matches!(&self.0, DdlKind::Create { body: Content::Defined(edits), .. } if edits.printed_by_server)
    }

    /// The server leaves the table's character set out where it logs a copy of a temporary table.
    pub(crate) fn may_omit_charset(&self) -> bool {
        matches!(&self.0, DdlKind::Create { body: Content::Defined(edits), .. }
            if edits.printed_by_server && edits.charset.is_none())
    }

    /// The texts of the defaults that may be times, and so depend on a time zone.
    pub(crate) fn possible_moments(&self) -> BTreeSet<&str> {
        let Some(edits) = self.edits() else { return BTreeSet::new() };
        let specs = edits.columns.iter().map(|edit| &edit.spec).filter(|spec| {
            matches!(spec.column.kind, ColumnType::Timestamp { .. } | ColumnType::DateTime { .. })
        });
        let altered = edits.tweaks.iter().filter_map(|tweak| match &tweak.property {
            Attribute::Default(default) => default.as_ref(),
            _ => None,
        });
        let defaults = specs.filter_map(|spec| spec.default.as_ref()).chain(altered);
        let texts = defaults.filter_map(|default| match default {
            DefaultSpec::Text(text) | DefaultSpec::Number(text) => Some(text.as_str()),
            _ => None,
        });
        texts
            .filter(|text| text.trim_start().starts_with(|first: char| first.is_ascii_digit()))
            .collect()
    }

    /// What is left of the statement for real tables. A connection in statement format logs its
    /// temporary tables, which hide real ones of the same name from it alone. `temporary` holds
    /// that connection's, folded, and is kept up to date here.
    pub(crate) fn without_temporary(
        mut self,
        temporary: &mut BTreeSet<TableName>,
        dialect: &Dialect,
    ) -> Option<Self> {
        let key = |name: &TableName| dialect.fold(name.clone());
        let is_real = match &mut self.0 {
            DdlKind::CreateTemporary(name) => {
                temporary.insert(key(name));
                false
            }
            DdlKind::DropTemporary(names) => {
                names.iter().for_each(|name| _ = temporary.remove(&key(name)));
                false
            }
            DdlKind::Create { body, .. } => {
                if matches!(body, Content::Like(source) if temporary.contains(&key(source))) {
                    *body = Content::Unreadable("it was created LIKE a temporary table".to_owned());
                }
                true
            }
            DdlKind::Alter(alter) => {
                let new_name = alter.new_name.as_ref().unwrap_or(&alter.name);
                !rename_within(temporary, &key(&alter.name), key(new_name))
            }
            DdlKind::Rename { pairs, .. } => {
                pairs.retain(|(from, to)| !rename_within(temporary, &key(from), key(to)));
                !pairs.is_empty()
            }
            DdlKind::Truncate(name) => !temporary.contains(&key(name)),
            // The server logs the temporary tables of a DROP apart, as DROP TEMPORARY.
            _ => true,
        };
        is_real.then_some(self)
    }
}

fn rename_within(names: &mut BTreeSet<TableName>, from: &TableName, to: TableName) -> bool {
    let found = names.remove(from);
    if found {
        names.insert(to);
    }
    found
}
