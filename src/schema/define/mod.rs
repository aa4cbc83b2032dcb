//! Works out the table that a statement's edits make of an old one.
//!
//! The clauses of one ALTER apply together: each names columns and indexes as the old table has
//! them, except `AFTER` and new keys, which name them as the new one does. The steps here come in
//! the server's order, because names, positions and the choice of key all depend on it.

mod columns;
mod defaults;
mod foreign_keys;
mod indexes;
mod origins;
mod rank;
mod types;

pub(super) use foreign_keys::{
    keys_after_unsure_rename, rename_columns, rename_generated_keys, supports_foreign_keys,
};
pub(super) use origins::of_replacement;
pub(crate) use types::keeps_values;

use self::columns::NewColumn;
use super::edits::{
    Attribute, AttributeEdit, CharsetChoice, Edits, KeySpec, Removal, Removed, SYSTEM_TIME,
};
use super::lineage::ValueSources;
use super::{Catalog, Session, same_name};
use crate::model::{Column, Period, Table};

/// The servers' own limit. It also bounds the work here, which is quadratic.
const MOST_COLUMNS: usize = 4096;
const MOST_KEYS: usize = 1024;
/// Of one table, whose definition must fit into a record of the state.
const MOST_COMMENT_BYTES: usize = 128 << 10;

/// A step's result, or the reason why the table is unknown from here on.
type Defined<T> = Result<T, String>;

/// What every step works from.
#[derive(Clone, Copy)]
pub(super) struct Redefinition<'a> {
    pub old: &'a Table,
    pub edits: &'a Edits,
    pub session: &'a Session,
    pub catalog: &'a Catalog,
}

pub(super) struct NewTable {
    pub table: Table,
    /// Old and new names.
    pub renamed_columns: Vec<(String, String)>,
    /// The columns in which existing rows may now have other values.
    pub rewritten_columns: Vec<String>,
    pub origins: ValueSources,
}

impl Redefinition<'_> {
    pub(super) fn outcome(self) -> Defined<NewTable> {
        self.check_size()?;
        let Self { old, edits, .. } = self;
        let conversion = edits.conversion.as_ref().map(|to| self.conversion(to)).transpose()?;
        let charset = self.table_charset(conversion.as_deref())?;
        let layout = columns::arrange(self, &charset, conversion.as_deref())?;
        let mut table = Table {
            columns: layout.iter().map(|entry| entry.column.clone()).collect(),
            charset,
            engine: edits.engine.clone().unwrap_or_else(|| old.engine.clone()),
            system_versioned: edits.system_versioned.unwrap_or(old.system_versioned),
            periods: self.periods(&layout),
            sequence: edits.sequence.unwrap_or(old.sequence),
            comment: edits.comment.clone().unwrap_or_else(|| old.comment.clone()),
            ..Table::empty(old.name.clone())
        };
        if table.engine == "mrg_myisam" {
            let parts = edits.union.as_ref().unwrap_or(&old.union).iter();
            table.union = parts.map(|part| self.catalog.dialect().spelled(part)).collect();
        }
        limit_comments(&mut table);
        require_period_columns(&mut table);
        let new_keys = indexes::new_keys(self);
        indexes::define(self, &layout, &new_keys, &mut table)?;
        table.hidden_columns += hidden_row_bounds(&table);
        let renamed_columns = columns::renamed(&layout);
        table.foreign_keys = foreign_keys::define(self, &new_keys, &renamed_columns, &table);
        if self.is_all_in_vain(&new_keys) {
            table.clone_from(old);
        }
        let rewritten_columns = columns::rewritten(&layout, &table.columns, self.session);
        let origins = origins::of_alter(&layout, &rewritten_columns, self.session);
        Ok(NewTable { table, renamed_columns, rewritten_columns, origins })
    }

    /// MariaDB leaves a table alone if `IF [NOT] EXISTS` cancels every clause. Any other ALTER
    /// forgets a `USING HASH` that the key's length does not call for.
    fn is_all_in_vain(self, new_keys: &[&KeySpec]) -> bool {
        let Self { old, edits, .. } = self;
        let lacks = |Removal { kind, name, .. }: &Removal| match kind {
            Removed::Column => !columns::has_column(old, name),
            Removed::Index => !old.indexes.iter().any(|index| same_name(&index.name, name)),
            Removed::ForeignKey => !old.foreign_keys.iter().any(|key| same_name(&key.name, name)),
            _ => false,
        };
        let is_idle = |tweak: &AttributeEdit| {
            !matches!(tweak.property, Attribute::Name(_))
                && !columns::has_column(old, &tweak.column)
        };
        let others = Edits {
            columns: Vec::new(),
            tweaks: Vec::new(),
            drops: Vec::new(),
            keys: Vec::new(),
            new_name: None,
            redefines: false,
            ..edits.clone()
        };
        self.session.is_mariadb()
            && !self.is_creation()
            && new_keys.is_empty()
            && edits.drops.iter().all(lacks)
            && edits.tweaks.iter().all(is_idle)
            && columns::effective_edits(self).is_empty()
            && others == Edits::default()
    }

    fn check_size(self) -> Defined<()> {
        let Self { old, edits, .. } = self;
        let columns =
            [old.columns.len(), edits.columns.len(), edits.tweaks.len(), edits.drops.len()];
        let keys = [
            old.indexes.len() + old.foreign_keys.len() + old.periods.len(),
            edits.keys.len() + edits.index_renames.len() + edits.periods.len(),
        ];
        if columns.iter().any(|&n| n > MOST_COLUMNS) || keys.iter().any(|&n| n > MOST_KEYS) {
            return Err(format!("it has more than {MOST_COLUMNS} columns or {MOST_KEYS} keys"));
        }
        Ok(())
    }

    fn is_creation(self) -> bool {
        self.old.columns.is_empty()
    }

    fn drops(self, kind: Removed, name: &str) -> bool {
        let names_it = |removal: &Removal| removal.kind == kind && same_name(&removal.name, name);
        self.edits.drops.iter().any(names_it)
    }

    fn database_charset(self, database: &str) -> Defined<String> {
        let charset = self.catalog.database(database).map(str::to_owned);
        charset.ok_or_else(|| format!("the character set of database {database} is not known"))
    }

    /// MySQL takes `CONVERT TO CHARACTER SET DEFAULT` from the connection's database.
    fn conversion(self, choice: &CharsetChoice) -> Defined<String> {
        match choice {
            CharsetChoice::Named(charset) => Ok(charset.clone()),
            _ if self.session.is_mariadb() => self.database_charset(&self.old.name.database),
            _ => match (self.session.default_database.as_str(), &self.session.server_charset) {
                ("", Some(charset)) => Ok(charset.clone()),
                (database, _) => self.database_charset(database),
            },
        }
    }

    fn table_charset(self, conversion: Option<&str>) -> Defined<String> {
        match (&self.edits.charset, conversion) {
            (_, Some(charset)) if !self.session.is_mariadb() => Ok(charset.to_owned()),
            (Some(CharsetChoice::Named(charset)), _) => Ok(charset.clone()),
            (None, Some(_)) if self.edits.has_relative_collation => Ok(self.old.charset.clone()),
            (None, Some(charset)) => Ok(charset.to_owned()),
            (None, None) if !self.is_creation() => Ok(self.old.charset.clone()),
            _ => self.database_charset(&self.old.name.database),
        }
    }

    fn periods(self, layout: &[NewColumn]) -> Vec<Period> {
        let kept = self.old.periods.iter().filter(|old| !self.drops(Removed::Period, &old.name));
        let mut periods: Vec<_> = kept
            .filter_map(|Period { name, start, end }| {
                // Only the system's period follows its columns through `CHANGE`.
                let new_name = |column: &str| match same_name(name, SYSTEM_TIME) {
                    true => Some(columns::successor(layout, column)?.column.name.clone()),
                    false => Some(columns::name_after_rename(layout, column).to_owned()),
                };
                Some(Period { name: name.clone(), start: new_name(start)?, end: new_name(end)? })
            })
            .collect();
        for period in &self.edits.periods {
            if !periods.iter().any(|other| same_name(&other.name, &period.name)) {
                periods.push(period.clone());
            }
        }
        periods
    }
}

/// Absent from a versioned table whose row start and end are hidden columns.
fn system_time(table: &Table) -> Option<&Period> {
    table.periods.iter().find(|period| same_name(&period.name, SYSTEM_TIME))
}

fn hidden_row_bounds(table: &Table) -> usize {
    if table.system_versioned && system_time(table).is_none() { 2 } else { 0 }
}

fn limit_comments(table: &mut Table) {
    let mut bytes = 0;
    for column in &mut table.columns {
        bytes += column.comment.as_ref().map_or(0, String::len);
        column.comment.take_if(|_| bytes > MOST_COMMENT_BYTES);
    }
}

fn require_period_columns(table: &mut Table) {
    for name in table.periods.iter().flat_map(|period| [&period.start, &period.end]) {
        let is_bound = |column: &&mut Column| same_name(&column.name, name);
        if let Some(column) = table.columns.iter_mut().find(is_bound) {
            column.nullable = false;
        }
    }
}

fn missing(what: &str, name: &str) -> String {
    format!("its DDL names the {what} {name}, which the definition followed so far lacks")
}
