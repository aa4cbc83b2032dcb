//! Does to the catalog what a statement did to the server's tables.

use std::sync::Arc;

use super::ddl::{Alter, Content, DdlKind, Existing, Partner};
use super::define::{self, Redefinition};
use super::edits::{CharsetChoice, Edits};
use super::{
    Catalog, Ddl, Dialect, Effect, Entry, Move, RowChange, Session, Statement, charset, parse,
};
use crate::model::{Table, TableName};

/// Reads the output of `SHOW CREATE TABLE`.
pub(crate) fn table_from_show_create(
    name: TableName,
    sql: &str,
    session: &Session,
) -> Result<Table, String> {
    // The server spells out each TIMESTAMP's nullability and default, and no table's own database.
    let session = &Session {
        explicit_defaults_for_timestamp: Some(true),
        default_database: name.database.clone(),
        ..session.clone()
    };
    let mut edits = match parse(sql, session) {
        Statement::Ddl(Ddl(DdlKind::Create { body: Content::Defined(edits), .. })) => edits,
        Statement::Ddl(Ddl(DdlKind::Create { body: Content::Unreadable(reason), .. })) => {
            return Err(reason);
        }
        _ => return Err("the server's definition of it is not that of a table".to_owned()),
    };
    edits.printed_by_server = true;
    // Nor does it leave anything to be implied by AUTO_INCREMENT or a foreign key.
    for spec in edits.columns.iter_mut().map(|edit| &mut edit.spec) {
        spec.column.nullable |= spec.column.auto_increment && !spec.says_not_null;
    }
    for key in edits.keys.iter_mut().filter(|key| key.index.implicit) {
        key.index.parts.clear();
        key.index.name.clear();
    }
    // A sequence has no text, and is shown without a character set.
    if edits.sequence == Some(true) {
        edits.charset.get_or_insert(CharsetChoice::Named(charset::BINARY.to_owned()));
    }
    let edits = &*edits;
    let catalog = &Catalog::new(Dialect { version: session.version, lower_case_table_names: 0 });
    let mut table =
        Redefinition { old: &Table::empty(name), edits, session, catalog }.outcome()?.table;

    // The order shown is the one in force, even where sorting anew would give another.
    table
        .indexes
        .sort_by_key(|index| edits.keys.iter().position(|key| key.index.name == index.name));
    Ok(table)
}

impl Catalog {
    pub(crate) fn apply(&mut self, ddl: &Ddl, session: &Session) -> Vec<Effect> {
        self.undated.clear();
        self.moves.clear();
        let mut run = Applier { catalog: self, session, effects: Vec::new(), vacated: Vec::new() };
        run.action(&ddl.0);
        run.effects
    }
}

/// One statement on its way through the catalog.
struct Applier<'a> {
    catalog: &'a mut Catalog,
    session: &'a Session,
    effects: Vec<Effect>,
    /// The tables that it has renamed, as they were.
    vacated: Vec<Arc<Table>>,
}

impl Applier<'_> {
    fn action(&mut self, action: &DdlKind) {
        match action {
            DdlKind::Create { name, body, existing } => self.create(name, body, *existing),
            DdlKind::Alter(alter) => self.alter(alter),
            DdlKind::Rename { pairs, if_exists } => {
                pairs.iter().for_each(|(from, to)| self.rename(from, to, *if_exists));
            }
            DdlKind::Drop(names) => names.iter().for_each(|name| self.drop(name)),
            DdlKind::FailedDrop { gone, doubtful } => {
                gone.iter().for_each(|name| self.drop(name));
                doubtful.iter().for_each(|name| self.catalog.doubt_existence(name, true));
            }
            DdlKind::Truncate(name) => self.effects.push(Effect::Truncated(self.spelled(name))),
            DdlKind::Repair(names) => names.iter().for_each(|name| self.repair(name)),
            DdlKind::CreateTemporary(_) | DdlKind::DropTemporary(_) => {}
            DdlKind::CreateDatabase { name, charset, existing } => {
                if *existing != Existing::Stays {
                    self.drop_database(name);
                }
                if self.catalog.database(name).is_none() {
                    self.set_database(name, charset.as_ref());
                }
            }
            DdlKind::AlterDatabase { name, charset } => {
                if self.catalog.database(name).is_some() {
                    self.set_database(name, Some(charset));
                }
            }
            DdlKind::DropDatabase(name) => self.drop_database(name),
            DdlKind::Unreadable { tables, reason } => {
                for name in tables {
                    self.effects.push(Effect::Altered(self.spelled(name)));
                    self.store(name, Err(reason.clone()));
                }
            }
        }
    }

    fn spelled(&self, name: &TableName) -> TableName {
        self.known(name).map_or_else(|| self.catalog.dialect().spelled(name), |it| it.name.clone())
    }

    fn known(&self, name: &TableName) -> Option<Arc<Table>> {
        self.catalog.get(name).and_then(Entry::known).cloned()
    }

    fn store(&mut self, name: &TableName, table: Result<Table, String>) {
        self.catalog.set(name.clone(), table.into());
    }

    /// The definition that another table takes over.
    fn source(&self, name: &TableName) -> Result<&Table, String> {
        match self.catalog.get(name) {
            Some(Entry::Known(table)) => Ok(table),
            Some(Entry::Unknown { reason }) => Err(reason.clone()),
            None => Err(format!("its definition comes from {name}, which is not known")),
        }
    }

    fn change<'a>(&'a self, old: &'a Table, edits: &'a Edits) -> Redefinition<'a> {
        Redefinition { old, edits, session: self.session, catalog: self.catalog }
    }

    fn create(&mut self, name: &TableName, body: &Content, existing: Existing) {
        let doubted = self.doubted(name);
        if existing == Existing::Stays && self.catalog.get(name).is_some() && doubted.is_none() {
            return;
        }
        if existing == Existing::Replaced || existing == Existing::Fails && doubted.is_some() {
            self.drop(name);
        }
        let name = self.catalog.dialect().spelled(name);
        let table = match body {
            _ if existing == Existing::Stays && self.catalog.database(&name.database).is_none() => {
                Err("CREATE TABLE IF NOT EXISTS may have found it there already".to_owned())
            }
            Content::Defined(edits) => {
                let empty = Table::empty(name.clone());
                self.change(&empty, edits).outcome().map(|outcome| outcome.table)
            }
            Content::Like(source) => self.copy(source, &name),
            Content::Query => Err("CREATE TABLE ... SELECT was logged as a statement".to_owned()),
            Content::Unreadable(reason) => Err(reason.clone()),
        };
        let table = table.and_then(|new| match doubted.filter(|_| existing == Existing::Stays) {
            Some(old) if old.columns != new.columns || old.indexes != new.indexes => {
                Err("a DROP that failed may have left it for CREATE TABLE IF NOT EXISTS to find"
                    .to_owned())
            }
            _ => Ok(new),
        });
        self.store(&name, table);
        let like = if let Content::Like(source) = body { Some(self.spelled(source)) } else { None };
        let created = Move::Created { name: name.clone(), like, table: self.known(&name) };
        self.catalog.moves.push(created);
        self.effects.push(Effect::Created(name.clone()));
        if *body == Content::Query {
            self.effects.push(Effect::FilledByStatement(name));
        }
    }

    /// The table, if a DROP that failed may have taken it.
    fn doubted(&self, name: &TableName) -> Option<Arc<Table>> {
        self.catalog.get(name).and_then(Entry::known).filter(|table| table.may_be_dropped).cloned()
    }

    /// The server works a copy's definition out anew, and leaves the foreign keys behind.
    fn copy(&self, source: &TableName, name: &TableName) -> Result<Table, String> {
        let source = self.source(source)?.clone();
        let old = Table { name: name.clone(), foreign_keys: Vec::new(), ..source };
        let edits = Edits { copies: true, ..Edits::default() };
        Ok(self.change(&old, &edits).outcome()?.table)
    }

    fn drop(&mut self, name: &TableName) {
        let name = self.spelled(name);
        if self.catalog.remove(&name).is_some() {
            self.catalog.moves.push(Move::Dropped(name.clone()));
            self.effects.push(Effect::Dropped(name));
        }
    }

    /// It drops the rows that it cannot read. InnoDB has no repair, but logs the statement.
    fn repair(&mut self, name: &TableName) {
        if self.known(name).is_none_or(|table| table.engine != "innodb") {
            let table = self.spelled(name);
            self.effects.push(Effect::RowsChanged { table, how: RowChange::RepairTable });
        }
    }

    fn rename(&mut self, from: &TableName, to: &TableName, if_exists: bool) {
        let (from, to) = (self.spelled(from), self.catalog.dialect().spelled(to));
        let found_nothing = if_exists
            && self.catalog.get(&from).is_none()
            && (self.catalog.database(&from.database).is_some() || self.catalog.get(&to).is_some());
        if found_nothing || from == to {
            return;
        }
        self.catalog.doubt_existence(&from, false);
        if self.doubted(&to).is_some() {
            self.drop(&to);
        }
        let dialect = self.catalog.dialect();
        if self.source(&to).is_ok() && dialect.fold(from.clone()) != dialect.fold(to.clone()) {
            // No real table can take a name that is in use. MariaDB logs a temporary one's doing so.
            let reason = "it was in a RENAME that does not fit the catalog";
            return [from, to].iter().for_each(|name| self.store(name, Err(reason.to_owned())));
        }
        if self.source(&from).map_or(true, define::supports_foreign_keys) {
            self.catalog.edit_references(&from, None, |key| key.parent = to.clone());
        }
        let table = self.source(&from).map(|table| {
            let mut table = Table { name: to.clone(), ..table.clone() };
            define::rename_generated_keys(&mut table, &from);
            // A MERGE table looks for the parts that were beside it wherever it is now.
            for part in table.union.iter_mut().filter(|part| part.database == from.database) {
                part.database.clone_from(&to.database);
            }
            table
        });
        let fold = |name: &TableName| self.catalog.dialect().fold(name.clone());
        let replaced = self.vacated.iter().find(|old| fold(&old.name) == fold(&to));
        if let (Some(old), Ok(new)) = (replaced, &table) {
            self.catalog.undated.push((to.clone(), define::of_replacement(old, new)));
        }
        self.vacated.extend(self.catalog.remove(&from).as_ref().and_then(Entry::known).cloned());
        self.store(&to, table);
        let renamed = Move::Renamed { from: from.clone(), to: to.clone(), table: self.known(&to) };
        self.catalog.moves.push(renamed);
        self.effects.push(Effect::Renamed { from, to });
    }

    fn alter(&mut self, alter: &Alter) {
        let name = self.spelled(&alter.name);
        let rewritten =
            if alter.edits.redefines { self.redefine(&name, &alter.edits) } else { vec![] };
        if let Some(to) = &alter.new_name {
            self.rename(&name, to, alter.if_exists);
            if !self.session.is_mysql_from(80_000) && self.catalog.get(&name).is_none() {
                self.doubt_foreign_keys(&name, to);
            }
        }
        let table = self.spelled(alter.new_name.as_ref().unwrap_or(&name));
        if !rewritten.is_empty() {
            self.effects.push(Effect::ValuesChanged { table: table.clone(), columns: rewritten });
        }
        let discards_rows = alter.edits.engine.as_deref() == Some("blackhole");
        let Some(how) = alter.moves_rows.or(discards_rows.then_some(RowChange::Blackhole)) else {
            return;
        };
        self.effects.push(Effect::RowsChanged { table: table.clone(), how });
        if let Some((part, partner)) = &alter.partner {
            if *part == Partner::MadeFromPartition {
                self.create(partner, &Content::Like(table.clone()), Existing::Fails);
            }
            for (from, to) in [(&table, partner), (partner, &table)] {
                let (from, to, table) = (self.spelled(from), self.spelled(to), self.known(to));
                self.catalog.moves.push(Move::Filled { from, to, table });
            }
            self.effects.push(Effect::RowsChanged { table: self.spelled(partner), how });
            if *part == Partner::MadeIntoPartition {
                self.drop(partner);
            }
        }
    }

    fn doubt_foreign_keys(&mut self, from: &TableName, to: &TableName) {
        let dialect = *self.catalog.dialect();
        let to = dialect.fold(to.clone());
        let is_renamed = |name: &TableName| dialect.fold(name.clone()) == to;
        let changed = self.catalog.known_tables().filter_map(|(_, table)| {
            let foreign_keys = define::keys_after_unsure_rename(table, from, is_renamed)?;
            Some(Table { foreign_keys, ..Table::clone(table) })
        });
        for table in Vec::from_iter(changed) {
            self.store(&table.name.clone(), Ok(table));
        }
    }

    /// Returns the columns in which existing rows may have new values.
    fn redefine(&mut self, name: &TableName, edits: &Edits) -> Vec<String> {
        let Some(entry) = self.catalog.get(name) else { return Vec::new() };
        self.effects.push(Effect::Altered(name.clone()));
        let Some(old) = entry.known() else {
            let altered =
                Move::Altered { name: name.clone(), table: None, renamed: edits.renames() };
            self.catalog.moves.push(altered);
            return Vec::new();
        };
        match self.change(old, edits).outcome() {
            Ok(outcome) => {
                self.store(name, Ok(outcome.table));
                self.catalog.undated.push((name.clone(), outcome.origins));
                let (table, renamed) = (self.known(name), outcome.renamed_columns.clone());
                self.catalog.moves.push(Move::Altered { name: name.clone(), table, renamed });
                if !outcome.renamed_columns.is_empty()
                    && self.source(name).is_ok_and(define::supports_foreign_keys)
                {
                    self.catalog.edit_references(name, Some(name), |key| {
                        define::rename_columns(&mut key.parent_columns, &outcome.renamed_columns);
                    });
                }
                outcome.rewritten_columns
            }
            Err(reason) => {
                self.store(name, Err(reason));
                Vec::new()
            }
        }
    }

    fn set_database(&mut self, name: &str, choice: Option<&CharsetChoice>) {
        match (choice, &self.session.server_charset) {
            (Some(CharsetChoice::Named(charset)), _) | (_, Some(charset)) => {
                self.catalog.set_database(name, charset);
            }
            _ => self.catalog.remove_database(name),
        }
    }

    fn drop_database(&mut self, name: &str) {
        self.catalog.tables_in(name).iter().for_each(|table| self.drop(table));
        self.catalog.remove_database(name);
    }
}
