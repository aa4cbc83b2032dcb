//! Writes that were logged as statements, so that the log does not have their rows.
//!
//! Triggers, views and stored functions can take such a write anywhere, and the account may not see
//! them. So it counts as a write to every table that cannot be ruled out.

use super::faults::skippable;
use super::plans::Plans;
use super::publishing::Publishing;
use super::snapshot::Snapshots;
use crate::config::SYSTEM_SCHEMAS;
use crate::model::{Fault, Place, RepairCause, TableName, Unlogged, Warning};

const LOG_ROWS: &str = "set binlog_format = ROW in the session that wrote it";

/// None of its tables is a temporary one.
#[derive(Default)]
pub(super) struct Write {
    /// The tables or views that it names to be written.
    pub targets: Vec<TableName>,
    /// Those that it selects from. `None` if it may call a stored function.
    pub sources: Option<Vec<TableName>>,
    /// The names that it may use for databases.
    pub qualifiers: Vec<String>,
    /// Of all that it has opened, where the server lists them.
    pub databases: Option<Vec<String>>,
    /// It was rolled back, as far as its tables can be.
    pub is_undone: bool,
}

/// How far a write can have got, apart from its cascades.
enum Reach {
    Targets,
    Databases(Vec<String>),
    Any,
}

impl Write {
    pub(super) async fn mark(
        &self,
        place: &Place,
        snapshots: &mut Snapshots<'_>,
        plans: &mut Plans<'_>,
    ) -> Result<(), Fault> {
        let logged = self.databases.clone().map(Reach::Databases);
        if logged.as_ref().is_some_and(|reach| self.reached(reach, plans).is_empty()) {
            return Ok(());
        }
        let reach = match (self.is_confined(place, plans).await?, logged) {
            (true, _) => Reach::Targets,
            (false, Some(logged)) => logged,
            (false, None) => {
                let asked = plans.reaches.databases(plans.cx, self.qualifiers.clone(), place);
                asked.await?.map_or(Reach::Any, Reach::Databases)
            }
        };
        let (reached, is_any) = (self.reached(&reach, plans), matches!(reach, Reach::Any));
        if is_any && !self.is_undone {
            snapshots.mark_all_stale(RepairCause::Statement, Unlogged::Inserts, plans);
        }
        reached.iter().for_each(|name| snapshots.mark_written(name, RepairCause::Statement, plans));
        if is_any || !reached.is_empty() {
            self.warn(&reach, plans);
        }
        Ok(())
    }

    /// Those that are captured, or may lead to one that is. Without what marking all covers.
    fn reached(&self, reach: &Reach, plans: &Plans<'_>) -> Vec<TableName> {
        let (catalog, mut reached) = (&plans.catalog, self.targets.clone());
        match reach {
            Reach::Databases(names) => {
                reached.extend(names.iter().flat_map(|it| catalog.tables_in(it)))
            }
            Reach::Any if self.is_undone => {
                reached.extend(catalog.tables().map(|(name, _)| name.clone()))
            }
            Reach::Any | Reach::Targets => {}
        }
        // The server lists no databases for a write that can cascade.
        if self.databases.is_none() {
            reached.extend(plans.unknown_parents.iter().cloned());
        }
        reached.retain(|name| {
            let is_undone =
                self.is_undone && plans.known(name).is_some_and(|it| it.can_roll_back());
            let matters = plans.is_captured(name)
                || !(catalog.children_of(name).is_empty()
                    && catalog.sharing_rows_with(name).is_empty());
            matters && !is_undone
        });
        reached
    }

    /// Whether it can have changed only its targets, and what cascades from them.
    async fn is_confined(&self, place: &Place, plans: &mut Plans<'_>) -> Result<bool, Fault> {
        let Some(sources) = &self.sources else { return Ok(false) };
        // The catalog has no views. A system schema has no triggers, and its views only read.
        let unknown = Vec::from_iter(sources.iter().filter(|name| plans.known(name).is_none()));
        for name in self.targets.iter().chain(unknown).filter(|name| !is_in_system_schema(name)) {
            let name = plans.known(name).map_or(name, |table| &table.name).clone();
            if !plans.reaches.lacks_triggers(plans.cx, name, place).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn warn(&self, reach: &Reach, plans: &Plans<'_>) {
        let targets = match &self.targets[..] {
            [] => "tables that it does not name".to_owned(),
            names => Vec::from_iter(names.iter().map(TableName::to_string)).join(", "),
        };
        let extent = match reach {
            Reach::Targets => String::new(),
            Reach::Databases(names) => format!(", which may be any in {},", names.join(", ")),
            Reach::Any => ", which may be any,".to_owned(),
        };
        let what = format!(
            "{}. The tables that it can have reached{extent} are repaired",
            lacks_rows(&targets)
        );
        let grant = match reach {
            Reach::Any => {
                "SELECT, TRIGGER and SHOW VIEW on *.*, so that binwake can see where it leads"
            }
            Reach::Databases(_) if self.sources.is_some() => {
                "TRIGGER on what it writes, so that binwake can see that no trigger takes it further"
            }
            _ => "",
        };
        let fix = match grant {
            "" => LOG_ROWS.to_owned(),
            _ => format!(
                "{LOG_ROWS}. If it has to log statements, as pt-heartbeat does, grant the account {grant}"
            ),
        };
        plans.cx.warn(Warning::StatementFormat, targets, 1, Fault::refused(what, fix));
    }
}

/// For the table of a `CREATE TABLE ... SELECT`, which has no triggers yet.
pub(super) fn mark_filled(table: &TableName, snapshots: &mut Snapshots<'_>, plans: &Plans<'_>) {
    snapshots.mark_written(table, RepairCause::Statement, plans);
    let write = Write { targets: vec![table.clone()], ..Write::default() };
    if plans.is_captured(table) {
        write.warn(&Reach::Targets, plans);
    }
}

fn is_in_system_schema(name: &TableName) -> bool {
    SYSTEM_SCHEMAS.contains(&name.database.as_str())
}

/// For a pipeline that makes no repairs.
pub(super) fn refuse_or_warn(
    table: &TableName,
    current: &Publishing<'_>,
    plans: &Plans<'_>,
) -> Result<(), Fault> {
    if plans.is_captured(table) {
        return refuse(&format!("table {table}"), &table.argument(), current);
    }
    warn_of_uncaptured(&table.to_string(), plans);
    Ok(())
}

/// The same for a statement that names no table. The server logs a stored function that writes as
/// ``SELECT `database`.`function`(...)``.
pub(super) fn refuse_or_warn_of_function(
    text: &str,
    current: &Publishing<'_>,
    plans: &Plans<'_>,
) -> Result<(), Fault> {
    match text.strip_prefix("SELECT `").and_then(|rest| rest.split_once("`.`")) {
        Some((database, _)) if plans.may_capture_in(database) => {
            let written = format!("the tables of a stored function in {database}");
            refuse(&written, "TABLE...", current)
        }
        _ => {
            warn_of_uncaptured("tables that it does not name", plans);
            Ok(())
        }
    }
}

fn warn_of_uncaptured(tables: &str, plans: &Plans<'_>) {
    let what = format!(
        "a statement-format write to {tables} (not captured): if it reaches captured tables through a trigger, view or function, those rows are not in the log"
    );
    plans.cx.warn(Warning::StatementFormat, tables, 1, Fault::refused(what, LOG_ROWS));
}

fn refuse(written: &str, tables: &str, current: &Publishing<'_>) -> Result<(), Fault> {
    if current.is_skipped {
        return Ok(());
    }
    Err(skippable(lacks_rows(written), LOG_ROWS, current.commit, tables))
}

fn lacks_rows(written: &str) -> String {
    format!(
        "a write to {written} was logged as a statement (binlog_format STATEMENT or MIXED), so the log does not have its rows"
    )
}
