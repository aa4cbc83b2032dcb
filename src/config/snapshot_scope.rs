//! `tables` and `select` under `[snapshot]`: the existing rows that the pipeline sends unasked.

use super::pattern::Pattern;
use super::pattern_list::PatternList;
use super::reader::KeyReader;
use crate::model::{Fault, TableName};

const NO_ROW: &str = "FALSE";

#[derive(Debug, Default, PartialEq)]
pub(crate) struct SnapshotScope {
    /// Absent for all.
    tables: Option<PatternList>,
    rules: Vec<SelectRule>,
}

#[derive(Debug, PartialEq)]
struct SelectRule {
    tables: PatternList,
    condition: Option<String>,
    /// Empty for all.
    columns: Vec<String>,
}

impl SnapshotScope {
    pub(super) fn read(file: &KeyReader) -> Result<Self, Fault> {
        let tables = file.restriction("snapshot.tables", Pattern::parse)?;
        let rules = file.rules("snapshot.select", |rule| {
            const WHERE: &str = "snapshot.select.where";
            let unquoted = |name: &str| Ok(name.trim_matches('`').to_owned());
            let columns = rule.restriction("snapshot.select.columns", unquoted)?;
            let condition = rule.optional(WHERE)?;
            if condition.is_none() && columns.is_empty() {
                let fix = "give the rule a `where`, a list of `columns`, or both";
                return Err(rule.fault(WHERE, "is missing", fix));
            }
            let tables = rule.list("snapshot.select.tables", Pattern::parse)?.into();
            Ok(SelectRule { tables, condition, columns })
        })?;
        Ok(Self { tables: (!tables.is_empty()).then(|| tables.into()), rules })
    }

    /// Whether `tables` lets it have a first snapshot.
    pub(crate) fn has(&self, table: &TableName, ignore_case: bool) -> bool {
        self.tables.as_ref().is_none_or(|list| list.matching(table, ignore_case).next().is_some())
    }

    /// What the rows meet that are not left out. `None` if none is.
    pub(crate) fn condition(&self, table: &TableName, ignore_case: bool) -> Option<&str> {
        match self.has(table, ignore_case) {
            true => self.where_of(table, ignore_case),
            false => Some(NO_ROW),
        }
    }

    pub(crate) fn where_of(&self, table: &TableName, ignore_case: bool) -> Option<&str> {
        self.rule_of(table, ignore_case)?.condition.as_deref()
    }

    /// Empty for all.
    pub(crate) fn columns(&self, table: &TableName, ignore_case: bool) -> &[String] {
        self.rule_of(table, ignore_case).map_or(&[], |rule| &rule.columns)
    }

    /// Takes the captured tables. A misspelt pattern has too many rows read, or too few.
    pub(crate) fn idle_patterns(&self, tables: &[&TableName], ignore_case: bool) -> Option<Fault> {
        let mut idle = Vec::new();
        for list in self.tables.iter().chain(self.rules.iter().map(|rule| &rule.tables)) {
            let mut texts = Vec::from_iter(list.iter().map(|it| Some(it.text.as_str())));
            for table in tables {
                list.matching(table, ignore_case).for_each(|place| texts[place] = None);
            }
            idle.extend(texts.into_iter().flatten());
        }
        (!idle.is_empty()).then(|| {
            Fault::refused(
                format!("no captured table matches {idle:?} under [snapshot]"),
                "correct or remove it",
            )
        })
    }

    /// The first that matches counts.
    fn rule_of(&self, table: &TableName, ignore_case: bool) -> Option<&SelectRule> {
        self.rules.iter().find(|rule| rule.tables.matching(table, ignore_case).next().is_some())
    }
}
