//! Which tables are captured.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::pattern::Pattern;
use super::pattern_list::PatternList;
use super::reader::KeyReader;
use crate::model::{Fault, TableName};

pub(crate) const SYSTEM_SCHEMAS: [&str; 4] =
    ["mysql", "sys", "information_schema", "performance_schema"];

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct TableFilter {
    include: Arc<PatternList>,
    exclude: Arc<PatternList>,
    /// Empty for any.
    databases: Vec<Pattern<1>>,
    exclude_databases: Vec<Pattern<1>>,
    /// It is captured whatever the other patterns say, as in Debezium.
    signal_table: Option<Pattern<2>>,
}

impl TableFilter {
    pub(super) fn read(file: &KeyReader) -> Result<Self, Fault> {
        Ok(Self {
            include: Arc::new(file.list("capture.tables", Pattern::parse)?.into()),
            exclude: Arc::new(file.list("capture.exclude_tables", Pattern::parse)?.into()),
            databases: file.restriction("capture.databases", Pattern::parse)?,
            exclude_databases: file.list("capture.exclude_databases", Pattern::parse)?,
            signal_table: file.parsed("signals.table", |text| {
                let names_one = |it: &Pattern<2>| it.names_in_full(0) && it.names_in_full(1);
                Pattern::parse(text)
                    .ok()
                    .filter(names_one)
                    .ok_or("write database.table, with no wildcard".into())
            })?,
        })
    }

    /// A filter of one pattern. The error says what to write instead.
    pub(crate) fn of(pattern: &str) -> Result<Self, String> {
        Ok(Self { include: Arc::new(vec![Pattern::parse(pattern)?].into()), ..Self::default() })
    }

    /// `ignore_case` is the server's rule: `lower_case_table_names` other than 0.
    pub(crate) fn matches(&self, name: &TableName, ignore_case: bool) -> bool {
        self.is_wanted(&name.database, ignore_case)
            && including(&self.include, name, ignore_case).next().is_some()
            && self.exclude.matching(name, ignore_case).next().is_none()
            || self.is_signal_table(name, ignore_case)
    }

    /// For a reading that must start no snapshot.
    pub(crate) fn forget_signal_table(&mut self) {
        self.signal_table = None;
    }

    pub(crate) fn is_signal_table(&self, name: &TableName, ignore_case: bool) -> bool {
        self.signal_table.iter().any(|it| it.matches([&name.database, &name.table], ignore_case))
    }

    /// Takes the captured tables.
    pub(crate) fn missing_signal_table(
        &self,
        tables: &[&TableName],
        ignore_case: bool,
    ) -> Option<Fault> {
        let name = &self.signal_table.as_ref()?.text;
        (!tables.iter().any(|table| self.is_signal_table(table, ignore_case))).then(|| {
            Fault::refused(
                format!("the account sees no table {name}, which [signals] table names"),
                "create it, and grant the account SELECT on it",
            )
        })
    }

    /// The same, but the shadow table of an online schema change counts only if it is named in
    /// full. `exists` says which tables there are.
    pub(crate) fn captures(
        &self,
        name: &TableName,
        ignore_case: bool,
        exists: impl Fn(&TableName) -> bool,
    ) -> bool {
        let names_it = |place: usize| self.include[place].names_in_full(1);
        self.matches(name, ignore_case)
            && (!name.is_shadow(exists) || self.include.matching(name, ignore_case).any(names_it))
    }

    /// False only if no table of this database can match, whatever its name.
    pub(crate) fn may_match_database(&self, database: &str, ignore_case: bool) -> bool {
        let is_system = is_system(database, ignore_case);
        let may_include = |pattern: &Pattern<2>| {
            (!is_system || pattern.names_in_full(0)) && pattern.may_match_in(database, ignore_case)
        };
        self.is_wanted(database, ignore_case)
            && self.include.iter().any(may_include)
            && !self.exclude.iter().any(|pattern| pattern.matches_all_in(database, ignore_case))
            || self.signal_table.iter().any(|pattern| pattern.may_match_in(database, ignore_case))
    }

    /// All the databases that can match, if the file spells each of them out.
    pub(crate) fn named_databases(&self) -> Option<BTreeSet<String>> {
        let listed: Option<BTreeSet<_>> = self.databases.iter().map(Pattern::database).collect();
        let of_tables = || self.include.iter().map(Pattern::database).collect();
        let mut names = listed.filter(|it| !it.is_empty()).or_else(of_tables)?;
        names.extend(self.signal_table.iter().filter_map(Pattern::database));
        Some(names)
    }

    /// Whether a pattern that matches this table may match others in its database.
    pub(crate) fn matches_by_wildcard(&self, name: &TableName, ignore_case: bool) -> bool {
        let is_open = |place: usize| self.include[place].has_wildcard_in_last_part();
        self.matches(name, ignore_case) && self.include.matching(name, ignore_case).any(is_open)
    }

    /// The patterns of `tables`, as written.
    pub(crate) fn patterns(&self) -> Vec<&str> {
        self.include.iter().map(|pattern| pattern.text.as_str()).collect()
    }

    /// Those of `tables` that match none of these names, and those of `exclude_tables`.
    pub(crate) fn idle_patterns<'a>(
        &self,
        names: impl IntoIterator<Item = &'a TableName>,
        ignore_case: bool,
    ) -> [Vec<&str>; 2] {
        let names = Vec::from_iter(names);
        [&self.include, &self.exclude].map(|list| {
            let mut idle = Vec::from_iter(list.iter().map(|pattern| Some(pattern.text.as_str())));
            for name in &names {
                including(list, name, ignore_case).for_each(|place| idle[place] = None);
            }
            idle.into_iter().flatten().collect()
        })
    }

    fn is_wanted(&self, database: &str, ignore_case: bool) -> bool {
        let has = |pattern: &Pattern<1>| pattern.matches([database], ignore_case);
        (self.databases.is_empty() || self.databases.iter().any(has))
            && !self.exclude_databases.iter().any(has)
    }
}

/// The places of the patterns that match. In a system schema, only those that name it do.
fn including(
    list: &PatternList,
    name: &TableName,
    ignore_case: bool,
) -> impl Iterator<Item = usize> {
    let is_system = is_system(&name.database, ignore_case);
    list.matching(name, ignore_case).filter(move |&at| !is_system || list[at].names_in_full(0))
}

fn is_system(database: &str, ignore_case: bool) -> bool {
    let is_it =
        |name: &&str| *name == database || (ignore_case && name.eq_ignore_ascii_case(database));
    SYSTEM_SCHEMAS.iter().any(is_it)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn patterns<const PARTS: usize>(texts: &[&str]) -> Vec<Pattern<PARTS>> {
        texts.iter().map(|text| Pattern::parse(text).unwrap()).collect()
    }

    #[test]
    fn databases_and_tables_must_both_match() {
        let filter = TableFilter {
            databases: patterns(&[r"/shop_\d+/", "crm"]),
            exclude_databases: patterns(&["shop_0"]),
            ..TableFilter::of("*.orders").unwrap()
        };
        for (database, want) in [("SHOP_1", true), ("crm", true), ("shop_0", false), ("x", false)] {
            assert_eq!(filter.matches(&TableName::new(database, "orders"), false), want);
            assert_eq!(filter.may_match_database(database, false), want);
            assert!(!filter.matches(&TableName::new(database, "log"), false));
        }
    }

    #[test]
    fn globs_match_each_half_apart() {
        for (pattern, database, table, want) in [
            ("shop.*", "shop", "a.b", true),
            ("shop.*", "shop.a", "b", false),
            ("shop.*", "shops", "b", false),
            ("shop.*", "Shop", "b", false),
            ("`shop.a`.b", "shop.a", "b", true),
            ("`shop.a`.b", "shop", "a.b", false),
            ("shop.`a*`", "shop", "ab", false),
            ("shop.`a``b`_*", "shop", "a`b_1", true),
            ("shop_?.*_log", "shop_é", "a_log_log", true),
            ("shop_?.*_log", "shop_12", "a_log", false),
            ("*.a*b*c", "x", "abxbc", true),
            ("*.a*b*c", "x", "abxbcx", false),
            ("*", "x", "y", true),
            ("*.*", "mysql", "user", false),
            ("my*.user", "mysql", "user", false),
            ("mysql.*", "mysql", "user", true),
            (r"/shop\.orders_\d{1,2}/", "Shop", "orders_12", true),
            (r"/shop\.a|shop\.b/", "shop", "ab", false),
            (r"/shop\.(?!tmp).*/", "shop", "tmp1", false),
            (r"/\Qshop.a$\E.*/", "shop", "a$b", true),
            ("/^shop.A$/", "Shop", "a", true),
            ("/shop.a/", "shop", "ab", false),
            (r"/shop[.]a\$.*/", "shop", "a$b", true),
            (r"/shop\.a/", "shopxa", "", false),
            ("/shop.ab*/", "shop", "a", true),
            ("/shop.a.*?/", "shop", "ab", true),
            ("/.*/", "mysql", "user", false),
        ] {
            let name = TableName::new(database, table);
            let filter = TableFilter::of(pattern).unwrap();
            assert_eq!(filter.matches(&name, false), want, "{pattern} on {}", name.quoted());
        }
    }

    #[test]
    fn letter_case_follows_the_server() {
        assert!(TableFilter::of("Shop.É*").unwrap().matches(&TableName::new("shop", "été"), true));
        assert!(!TableFilter::of("*").unwrap().matches(&TableName::new("MYSQL", "user"), true));
    }

    #[test]
    fn only_a_whole_exclusion_rules_a_database_out() {
        let exclude = Arc::new(patterns(&["tmp*.*", "shop.log"]).into());
        let filter = TableFilter { exclude, ..TableFilter::of("*.*").unwrap() };
        assert!(filter.may_match_database("shop", false));
        assert!(!filter.may_match_database("tmp1", false));
        assert!(!filter.may_match_database("sys", false));
        assert!(filter.matches(&TableName::new("shop", "orders"), false));
        assert!(!filter.matches(&TableName::new("shop", "log"), false));
    }

    #[test]
    fn what_is_not_a_glob_is_refused() {
        for pattern in [
            "shop", "shop.", ".a", "a.b.c", "shop..*", r"a\.b", "a.(b|c)", "a.%", "`a.b", "/a",
            "/(/", "/a)|(b/",
        ] {
            assert!(TableFilter::of(pattern).is_err(), "{pattern}");
        }
    }
}
