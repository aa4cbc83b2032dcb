//! Which foreign keys carry a table's changes on to captured tables. Names are folded.

use std::collections::BTreeSet;
use std::mem::discriminant;
use std::sync::Arc;

use super::doubted::{Cascades, Edge, Node};
use crate::engine::index::is_alike;
use crate::engine::plans::Plans;
use crate::model::{ForeignKey, Table, TableName, VisibleChars};

pub(super) fn node(cascades: &mut Cascades, plans: &Plans<'_>, table: &TableName) -> Arc<Node> {
    if let Some(node) = cascades.nodes.get(table) {
        return Arc::clone(node);
    }
    let edge = |(child, key): (&Arc<Table>, &ForeignKey)| {
        let (parent, name) = (plans.known(table), plans.catalog.dialect().fold(child.name.clone()));
        let in_parent = parent.and_then(|parent| positions(parent, &key.parent_columns));
        let in_child = positions(child, &key.columns);
        let columns = parent.zip(in_parent.as_ref()).zip(in_child.as_ref());
        let pairs = columns.filter(|((_, theirs), ours)| theirs.len() == ours.len()).map(
            |((parent, theirs), ours)| {
                let pairs = theirs.iter().zip(ours);
                Vec::from_iter(
                    pairs.map(|(&theirs, &ours)| (&parent.columns[theirs], &child.columns[ours])),
                )
            },
        );
        let link = cascades.indexes.get(&name).and_then(|plan| {
            pairs.as_ref()?.iter().all(|(theirs, ours)| is_alike(theirs, ours)).then_some(())?;
            let mut links = plan.slots[..plan.links].iter();
            let link =
                links.position(|slot| slot.positions().eq(in_child.iter().flatten().copied()));
            Some((Arc::clone(plan), link?))
        });
        let copies_exactly = pairs.iter().flatten().all(|(theirs, ours)| {
            discriminant(&theirs.kind) == discriminant(&ours.kind)
                && (theirs.charset.is_some() || theirs.kind == ours.kind)
        });
        Arc::new(Edge { child: name, key: key.clone(), in_parent, in_child, link, copies_exactly })
    };
    let children = children(plans, table).map(edge).collect();
    let node = Arc::new(Node { index: cascades.indexes.get(table).cloned(), children });
    cascades.nodes.insert(table.clone(), Arc::clone(&node));
    node
}

/// Those that are captured, or have such a table below them.
pub(super) fn children<'p>(
    plans: &'p Plans<'_>,
    table: &TableName,
) -> impl Iterator<Item = (&'p Arc<Table>, &'p ForeignKey)> {
    let children = plans.catalog.children_of(table).into_iter();
    children.filter(|(child, _)| leads_to_capture(plans, &child.name))
}

pub(super) fn leads_to_capture(plans: &Plans<'_>, table: &TableName) -> bool {
    plans.catalog.leads_to(table, |it| plans.is_captured(it))
}

pub(super) fn positions(table: &Table, columns: &[String]) -> Option<Vec<usize>> {
    let positions: Option<Vec<_>> = columns.iter().map(|it| table.column_position(it)).collect();
    positions.filter(|positions| !positions.is_empty())
}

/// Names the column if it is hidden, since even a hash would let its values be guessed. No rule is
/// written for a table that is not captured, so there it `follows_keys` to the columns that have the
/// same values.
pub(super) fn hidden_copy<'p>(
    plans: &'p Plans<'_>,
    table: &'p Table,
    position: usize,
    follows_keys: bool,
) -> Option<String> {
    let (mut left, mut visited) = (vec![(table, position)], BTreeSet::new());
    while let Some((table, at)) = left.pop() {
        let (column, history) = (&table.columns[at], plans.history(table));
        let rules = &plans.cx.config().columns;
        let treatment = rules.treatment(&table.name, &column.name, history.former(&column.name));
        if treatment.visible_of(column) < VisibleChars::ALL {
            return Some(format!("{}.{}", table.name, column.name));
        } else if !follows_keys || !visited.insert((&table.name, at)) {
            continue;
        }
        let parents = (table.foreign_keys.iter())
            .filter_map(|key| Some((plans.known(&key.parent)?, &key.columns, &key.parent_columns)));
        let children = (plans.catalog.children_of(&table.name).into_iter())
            .map(|(child, key)| (child, &key.parent_columns, &key.columns));
        for (other, ours, theirs) in parents.chain(children) {
            let pairs = ours.iter().zip(theirs);
            let same = pairs.filter(|(ours, _)| table.column_position(ours) == Some(at));
            left.extend(same.filter_map(|(_, it)| Some((&**other, other.column_position(it)?))));
        }
    }
    None
}
