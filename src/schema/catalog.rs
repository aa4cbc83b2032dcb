//! The definitions in force at one place in the log.
//!
//! Every operation costs in proportion to the tables that it concerns, never to all of them, and
//! a table that is gone leaves nothing behind.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::lineage::{Lineage, ValueSources};
use super::{Dialect, Move, charset};
use crate::model::{ForeignKey, Table, TableName};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Entry {
    Known(Arc<Table>),
    /// The table exists, or may, but its definition could not be followed.
    Unknown {
        reason: String,
    },
}

impl Entry {
    pub(crate) fn known(&self) -> Option<&Arc<Table>> {
        match self {
            Self::Known(table) => Some(table),
            Self::Unknown { .. } => None,
        }
    }
}

impl From<Result<Table, String>> for Entry {
    fn from(table: Result<Table, String>) -> Self {
        table.map_or_else(|reason| Self::Unknown { reason }, |table| Self::Known(Arc::new(table)))
    }
}

/// Net differences, under folded names. `None` is a removal.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Changes {
    pub tables: Vec<(TableName, Option<Entry>)>,
    /// With their default character sets.
    pub databases: Vec<(String, Option<String>)>,
    pub lineages: Vec<(TableName, Option<Lineage>)>,
}

/// It may lack tables and databases, but a database that it holds has all its tables in it.
/// Names are taken in any spelling and handed out folded.
#[derive(Clone, Debug)]
pub(crate) struct Catalog {
    dialect: Dialect,
    tables: Tracked<TableName, Entry>,
    databases: Tracked<String, String>,
    /// For each table that a foreign key or a `UNION` names, the tables that name it.
    referrers: BTreeMap<TableName, BTreeSet<TableName>>,
    /// By name, like topics: a lineage does not follow its table to another one.
    lineages: Tracked<TableName, Lineage>,
    /// What the last statement did to columns.
    pub(super) undated: Vec<(TableName, ValueSources)>,
    /// And to their names, in order.
    pub moves: Vec<Move>,
    /// The tables that were defined anew or removed, until somebody takes them.
    pub touched: Vec<TableName>,
}

impl Catalog {
    pub(crate) fn new(dialect: Dialect) -> Self {
        Self {
            dialect,
            tables: Tracked::new(),
            databases: Tracked::new(),
            referrers: BTreeMap::new(),
            lineages: Tracked::new(),
            undated: Vec::new(),
            moves: Vec::new(),
            touched: Vec::new(),
        }
    }

    pub(crate) fn dialect(&self) -> &Dialect {
        &self.dialect
    }

    pub(crate) fn get(&self, name: &TableName) -> Option<&Entry> {
        match self.dialect.lower_case_table_names {
            0 => self.tables.now.get(name),
            _ => self.tables.now.get(&self.key(name)),
        }
    }

    pub(crate) fn set(&mut self, name: TableName, entry: Entry) {
        self.put(self.dialect.fold(name), Some(entry));
    }

    pub(crate) fn remove(&mut self, name: &TableName) -> Option<Entry> {
        self.put(self.key(name), None)
    }

    pub(crate) fn doubt_existence(&mut self, name: &TableName, may_be_dropped: bool) {
        if let Some(table) = self.get(name).and_then(Entry::known)
            && table.may_be_dropped != may_be_dropped
        {
            self.set(name.clone(), Ok(Table { may_be_dropped, ..Table::clone(table) }).into());
        }
    }

    pub(crate) fn tables(&self) -> impl Iterator<Item = (&TableName, &Entry)> {
        self.tables.now.iter()
    }

    pub(crate) fn known_tables(&self) -> impl Iterator<Item = (&TableName, &Table)> {
        self.tables().filter_map(|(name, entry)| Some((name, &**entry.known()?)))
    }

    pub(crate) fn set_database(&mut self, name: impl AsRef<str>, charset: impl AsRef<str>) {
        let charset = charset::canonical(charset.as_ref());
        self.databases.put(self.dialect.fold_database(name.as_ref()), Some(charset));
    }

    /// The database's default character set.
    pub(crate) fn database(&self, name: &str) -> Option<&str> {
        self.databases.now.get(&self.dialect.fold_database(name)).map(String::as_str)
    }

    /// Leaves its tables in the catalog.
    pub(crate) fn remove_database(&mut self, name: &str) {
        self.databases.put(self.dialect.fold_database(name), None);
    }

    /// Names and default character sets.
    pub(crate) fn databases(&self) -> impl Iterator<Item = (&str, &str)> {
        self.databases.now.iter().map(|(name, charset)| (name.as_str(), charset.as_str()))
    }

    /// How many tables and databases it has.
    pub(crate) fn size(&self) -> usize {
        self.tables.now.len() + self.databases.now.len()
    }

    /// What differs since the last call.
    pub(crate) fn take_changes(&mut self) -> Changes {
        let tables = self.tables.take_changes();
        for (name, _) in tables.iter().filter(|(_, entry)| entry.is_none()) {
            self.lineages.put(name.clone(), None);
        }
        let (databases, lineages) = (self.databases.take_changes(), self.lineages.take_changes());
        Changes { tables, databases, lineages }
    }

    pub(crate) fn has_changes(&self) -> bool {
        !(self.tables.before.is_empty()
            && self.databases.before.is_empty()
            && self.lineages.before.is_empty())
    }

    pub(crate) fn lineage(&self, name: &TableName) -> Option<&Lineage> {
        self.lineages.now.get(&self.key(name))
    }

    pub(crate) fn set_lineage(&mut self, name: &TableName, lineage: Lineage) {
        self.lineages.put(self.key(name), Some(lineage));
    }

    /// Adds what the last statement did to the lineages. `now` is in microseconds since 1970.
    pub(crate) fn date_alterations(&mut self, now: u64) {
        for (name, origins) in std::mem::take(&mut self.undated) {
            let table = self.get(&name).and_then(Entry::known);
            let Some(table) = table.filter(|_| !origins.is_empty()) else { continue };
            let mut lineage = self.lineage(&name).cloned().unwrap_or_default();
            lineage.add(now, origins, |column| table.column_position(column).is_some());
            self.set_lineage(&name, lineage);
        }
    }

    /// The tables whose rows the server changes along with this one's, each with the foreign key
    /// that makes it do so.
    pub(crate) fn children_of(&self, parent: &TableName) -> Vec<(&Arc<Table>, &ForeignKey)> {
        let parent = self.key(parent);
        let children = self.referrers.get(&parent).into_iter().flatten();
        children
            .filter_map(|child| self.tables.now.get(child)?.known())
            .flat_map(|child| child.foreign_keys.iter().map(move |key| (child, key)))
            .filter(|(_, key)| {
                (key.follows_delete || key.follows_update) && self.key(&key.parent) == parent
            })
            .collect()
    }

    /// Whether the table is wanted, or one that its cascades reach.
    pub(crate) fn leads_to(
        &self,
        table: &TableName,
        is_wanted: impl Fn(&TableName) -> bool,
    ) -> bool {
        let (mut left, mut visited) = (vec![table], BTreeSet::new());
        while let Some(table) = left.pop() {
            if is_wanted(table) {
                return true;
            }
            let children = self.children_of(table).into_iter().map(|(child, _)| &child.name);
            left.extend(children.filter(|&child| visited.insert(child)));
        }
        false
    }

    /// The MERGE tables that have this one as a part.
    pub(crate) fn merges_of(&self, part: &TableName) -> Vec<TableName> {
        let part = self.key(part);
        let has_part = |name: &&TableName| {
            let table = self.tables.now.get(name).and_then(Entry::known);
            table.is_some_and(|table| table.union.iter().any(|other| self.key(other) == part))
        };
        self.referrers.get(&part).into_iter().flatten().filter(has_part).cloned().collect()
    }

    /// The other tables that a write to this one shows in: its parts, and the MERGE tables of it
    /// and of those.
    pub(crate) fn sharing_rows_with(&self, name: &TableName) -> Vec<TableName> {
        let parts = self.get(name).and_then(Entry::known).map_or(&[][..], |table| &table.union);
        let mut others = BTreeSet::from_iter(parts.iter().map(|part| self.key(part)));
        others.extend(parts.iter().chain([name]).flat_map(|part| self.merges_of(part)));
        others.remove(&self.key(name));
        Vec::from_iter(others)
    }

    pub(crate) fn tables_in(&self, database: &str) -> Vec<TableName> {
        let first = TableName::new(self.dialect.fold_database(database), "");
        let names = self.tables.now.range(&first..).map(|(name, _)| name);
        names.take_while(|name| name.database == first.database).cloned().collect()
    }

    /// Edits each foreign key that names `parent`, but for those of the table `except`.
    pub(super) fn edit_references(
        &mut self,
        parent: &TableName,
        except: Option<&TableName>,
        edit: impl Fn(&mut ForeignKey),
    ) {
        let (parent, except) = (self.key(parent), except.map(|name| self.key(name)));
        for child in self.referrers.get(&parent).cloned().unwrap_or_default() {
            if let Some(Entry::Known(table)) = self.tables.now.get(&child)
                && except.as_ref() != Some(&child)
            {
                let mut table = Table::clone(table);
                let keys = table.foreign_keys.iter_mut();
                keys.filter(|key| self.key(&key.parent) == parent).for_each(&edit);
                self.put(child, Some(Entry::Known(Arc::new(table))));
            }
        }
    }

    fn key(&self, name: &TableName) -> TableName {
        self.dialect.fold(name.clone())
    }

    fn named_by(&self, entry: Option<&Entry>) -> Vec<TableName> {
        let Some(table) = entry.and_then(Entry::known) else { return Vec::new() };
        let parents = table.foreign_keys.iter().map(|key| &key.parent);
        parents.chain(&table.union).map(|name| self.key(name)).collect()
    }

    fn put(&mut self, name: TableName, entry: Option<Entry>) -> Option<Entry> {
        // An equal definition may have another collation.
        let is_same = match (self.tables.now.get(&name), &entry) {
            (Some(Entry::Known(old)), Some(Entry::Known(new))) => Arc::ptr_eq(old, new),
            (old, new) => old == new.as_ref(),
        };
        self.touched.extend((!is_same).then(|| name.clone()));
        for parent in self.named_by(self.tables.now.get(&name)) {
            if let Some(children) = self.referrers.get_mut(&parent)
                && children.remove(&name)
                && children.is_empty()
            {
                self.referrers.remove(&parent);
            }
        }
        for parent in self.named_by(entry.as_ref()) {
            self.referrers.entry(parent).or_default().insert(name.clone());
        }
        self.tables.put(name, entry)
    }
}

/// A map that knows which of its values differ from those last taken.
#[derive(Clone, Debug)]
struct Tracked<K, V> {
    now: BTreeMap<K, V>,
    /// The values last taken, for exactly the keys that differ.
    before: BTreeMap<K, Option<V>>,
}

impl<K: Ord + Clone, V: PartialEq + Clone> Tracked<K, V> {
    fn new() -> Self {
        Self { now: BTreeMap::new(), before: BTreeMap::new() }
    }

    fn put(&mut self, key: K, value: Option<V>) -> Option<V> {
        let replaced = match value {
            Some(value) => self.now.insert(key.clone(), value),
            None => self.now.remove(&key),
        };
        let before = self.before.remove(&key).unwrap_or_else(|| replaced.clone());
        if before.as_ref() != self.now.get(&key) {
            self.before.insert(key, before);
        }
        replaced
    }

    fn take_changes(&mut self) -> Vec<(K, Option<V>)> {
        let keys = std::mem::take(&mut self.before).into_keys();
        keys.map(|key| (key.clone(), self.now.get(&key).cloned())).collect()
    }
}
