//! Names in advance the tables that [`Plans::add_interest`] may want without capturing them.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::plans::Plans;
use crate::binlog::Related;

pub(super) fn add_to_interest(plans: &mut Plans<'_>) {
    let related = if plans.unknown_parents.is_empty() { known(plans) } else { Related::Any };
    Rc::make_mut(&mut plans.interest).related = Some(related.into());
}

/// Those from which a cascade reaches a captured table, and those that share its rows.
fn known(plans: &Plans<'_>) -> Related {
    let (catalog, dialect) = (&plans.catalog, plans.catalog.dialect());
    let captured = catalog.tables().map(|(name, _)| name).filter(|name| plans.is_captured(name));
    let mut children = Vec::from_iter(captured.cloned());
    let sharing = Vec::from_iter(children.iter().flat_map(|name| catalog.sharing_rows_with(name)));
    let mut names = BTreeSet::new();
    while let Some(child) = children.pop() {
        let keys = plans.known(&child).into_iter().flat_map(|table| &table.foreign_keys);
        let parents = keys.map(|key| dialect.fold(key.parent.clone()));
        children.extend(parents.filter(|parent| names.insert(parent.clone())));
    }
    names.extend(sharing);
    let filter = &plans.cx.config().capture.filter;
    names.retain(|name| !filter.matches(name, dialect.ignores_case()));
    Related::These(names)
}
