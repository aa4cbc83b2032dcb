//! Decides what a scan makes of its condition, and of the rows and columns that `[snapshot]` leaves out.
//!
//! A row that is left out still gets its changes, so its topic may have it. A scan that is held
//! against a topic must therefore meet every row, or it would take such a row for a deleted one.
//! It only has the server say which are left out, and sends none of those that the topic lacks.

use super::tasks::Snapshots;
use crate::engine::plans::Plans;
use crate::engine::read::{LeftOut, ReadPlan, ServedBy};
use crate::model::{
    Column, Fault, Purpose, RepairCause, Scan, Stale, Table, TableName, Unlogged, VisibleChars,
    Warning, fix,
};
use crate::schema;

/// A scan's condition, and what becomes of the rows that do not meet it.
pub(super) enum Condition {
    /// They are not read.
    Filters(String),
    Marks(String, LeftOut),
}

impl Condition {
    pub(super) fn of(snapshots: &Snapshots<'_>, name: &TableName, scan: &Scan) -> Option<Self> {
        let (settings, ignores_case) = (&snapshots.cx.settings, snapshots.dialect.ignores_case());
        let scope = || settings.config.snapshot.scope.condition(name, ignores_case).map(Into::into);
        match &scan.purpose {
            Purpose::Again { condition: Some(it) } => Some(Self::Filters(it.clone())),
            _ if settings.chooses_tables() => Some(Self::Marks(scope()?, LeftOut::WithHeader)),
            Purpose::Again { .. } | Purpose::Index => None,
            Purpose::First if scan.stale.is_none() && !scan.fills_index => {
                scope().map(Self::Filters)
            }
            Purpose::First | Purpose::Repair => Some(Self::Marks(scope()?, LeftOut::Listed)),
        }
    }

    pub(super) fn into_text(self) -> String {
        let (Self::Filters(text) | Self::Marks(text, _)) = self;
        text
    }
}

/// The tables whose next scan is a snapshot without a condition, in the order of their turns.
pub(super) fn read_whole<'a>(snapshots: &'a Snapshots<'_>) -> impl Iterator<Item = &'a TableName> {
    snapshots.agenda.turns().tables().filter(|name| {
        let scan = snapshots.agenda.scan(name);
        scan.is_some_and(|it| {
            it.purpose.is_snapshot() && Condition::of(snapshots, name, it).is_none()
        })
    })
}

/// To be called with the definition that the rows are about to be read with.
pub(super) fn check_signalled(plans: &Plans<'_>, table: &Table, scan: &Scan) -> Result<(), Fault> {
    let Some(condition) = scan.purpose.condition().filter(|_| scan.has_signalled_condition) else {
        return Ok(());
    };
    let (rules, history) = (&plans.cx.config().columns, plans.history(table));
    let is_shown = |column: &&Column| {
        let treatment = rules.treatment(&table.name, &column.name, history.former(&column.name));
        treatment.visible_of(column) == VisibleChars::ALL
    };
    let (shown, hidden): (Vec<_>, Vec<_>) = table.columns.iter().partition(is_shown);
    let [shown, hidden] = [shown, hidden]
        .map(|columns| Vec::from_iter(columns.into_iter().map(|it| it.name.as_str())));
    schema::check_signalled_columns(condition, &shown, &hidden).map_err(|why| {
        Fault::refused(
            format!("the signal's filter is refused: {why}"),
            "let it name only columns that the records show in full",
        )
    })
}

/// Has the plan keep to the scan's condition and, for a first snapshot, to its columns.
pub(super) fn limit(
    snapshots: &mut Snapshots<'_>,
    (name, scan): (&TableName, &Scan),
    served_by: Option<ServedBy>,
    plan: &mut ReadPlan,
) -> Result<(), Fault> {
    let (cx, config) = (snapshots.cx, snapshots.cx.config());
    let columns = config.snapshot.scope.columns(name, snapshots.dialect.ignores_case());
    // A topic that has rows must not lose their values.
    if scan.purpose == Purpose::First && scan.stale.is_none() && !columns.is_empty() {
        let unread = plan.keep_to_columns(columns, &config.records)?;
        snapshots.agenda.edit_progress(name, |progress| progress.unread_columns.extend(unread));
    }
    match Condition::of(snapshots, name, scan) {
        Some(Condition::Filters(text)) => {
            (plan.condition, plan.served_by) = (Some(text), served_by)
        }
        Some(Condition::Marks(text, left_out)) => {
            plan.mark_rows(&text, left_out);
            let may_miss = |it: &&Stale| {
                it.unlogged == Unlogged::Inserts
                    && !it.is_asked_for()
                    && it.cause != RepairCause::Alter
            };
            if let Some(Stale { cause, .. }) = scan.stale.as_ref().filter(may_miss) {
                let argument = name.argument();
                let fault = Fault::refused(
                    format!(
                        "the repair of {name} ({cause}) sends no row that [snapshot] leaves out and \
                         the topic lacks, though some may be new"
                    ),
                    fix!("if those are needed, run `binwake snapshot " FILE " {argument}`"),
                );
                cx.warn(Warning::Repair, format!("{name} left out"), 1, fault);
            }
        }
        None => {}
    }
    Ok(())
}

/// Whether the repair deletes all of the topic's rows in their former shape, so that it cannot tell
/// afterwards which of those that are left out were there.
pub(super) fn sends_left_out_rows(scan: &Scan, has_key: bool) -> bool {
    scan.stale.as_ref().is_some_and(|it| it.sends_all || !has_key && it.cause == RepairCause::Alter)
}
