//! How many tables of other databases each pipeline of this process may keep, and which databases
//! are those of its pipelines.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;

use super::Server;
use crate::config::{Mysql, Pipeline, TableFilter};

/// Each pipeline keeps its own, so those of one process have this many among them.
const TABLES_IN_A_PROCESS: usize = 20_000;
/// Databases come and go, and an answer can always be worked out again.
const MOST_ANSWERS: usize = 100_000;
/// No database has this name, so only a filter that takes every name matches it.
const NO_DATABASE: &str = "\0";

struct Pipelines {
    count: usize,
    by_hosts: BTreeMap<String, Captures>,
}

#[derive(Default)]
struct Captures {
    filters: Vec<TableFilter>,
    by_database: BTreeMap<String, bool>,
}

static PIPELINES: Mutex<Pipelines> = Mutex::new(Pipelines { count: 1, by_hosts: BTreeMap::new() });

/// Tells which pipelines this process has.
pub(crate) fn share_catalogs_among(all: &[&Pipeline]) {
    let mut pipelines = Pipelines { count: all.len().max(1), by_hosts: BTreeMap::new() };
    for config in all.iter().filter(|it| !it.capture.filter.may_match_database(NO_DATABASE, false))
    {
        let captures = pipelines.by_hosts.entry(hosts_of(&config.mysql)).or_default();
        captures.filters.push(config.capture.filter.clone());
    }
    *PIPELINES.lock() = pipelines;
}

/// For one pipeline. A database counts as a table.
pub(crate) fn allowance() -> usize {
    TABLES_IN_A_PROCESS / PIPELINES.lock().count
}

impl Server {
    /// Those of the databases that a pipeline of this process names.
    pub(crate) fn captured_among(&self, mut databases: BTreeSet<String>) -> BTreeSet<String> {
        let (ignores_case, mut pipelines) = (self.dialect().ignores_case(), PIPELINES.lock());
        let Captures { filters, by_database } =
            pipelines.by_hosts.entry(hosts_of(&self.endpoint.settings)).or_default();
        if by_database.len() >= MOST_ANSWERS {
            by_database.clear();
        }
        databases.retain(|name| {
            let is_captured = || filters.iter().any(|it| it.may_match_database(name, ignores_case));
            *by_database.entry(name.clone()).or_insert_with(is_captured)
        });
        databases
    }
}

fn hosts_of(mysql: &Mysql) -> String {
    mysql.hosts.iter().map(|host| format!(" {host}")).collect()
}
