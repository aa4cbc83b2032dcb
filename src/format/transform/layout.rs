//! Whether the last record of each key stands for one row, and where in that record the row is.
//!
//! That holds if a snapshot's read, an insert and an update of one row give the same topic, the same
//! key and the same fields, and if its delete reaches that key and topic too. The drafts show this
//! without any row: the same questions must lead to the same nodes.

use super::draft::Draft;
use super::node::{Dependencies, Image, Node, Origin};
use super::outline::{Way, Ways};
use super::seed::{Seed, Variant};
use crate::config::RecordFormat;
use crate::format::codec::json::Json;
use crate::format::codec::name_in;
use crate::format::planner::Planner;
use crate::model::Operation::{Create, Delete, Read, Tombstone, Truncate, Update};

/// All names are as a reader of the format finds them.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct RowLayout {
    /// Absent in Debezium's envelope.
    pub place: Option<RowPlace>,
    /// Those that only the row decides, each with the columns that it is made from.
    pub fields: Vec<(String, Vec<String>)>,
    /// The fields of its keys. None if a key is a single value.
    pub key_fields: Vec<String>,
    /// For each column of the table's own key, the names that lead to it in a key, if all do.
    pub key_paths: Option<Vec<Vec<String>>>,
    pub sends_deletes: bool,
    pub sends_truncates: bool,
    /// The names that lead to the row in a draft.
    pub(super) path: Vec<String>,
}

/// Where a value that is no envelope has its row.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct RowPlace {
    /// The row is gone where these names lead to null.
    pub path: Vec<String>,
    /// The same if these lead to that JSON.
    pub deleted: Option<(Vec<String>, Vec<u8>)>,
}

pub(super) fn of(
    planner: &Planner,
    seed: &Seed,
    ways: &Ways,
    own_key: &[usize],
) -> Result<RowLayout, &'static str> {
    let Planner { table, config, routed, .. } = planner;
    let (reads, Some((_, read))) = (ways.of(Variant::of(Read)), ways.of_row()) else {
        return Err("[transforms] drops the rows of its snapshots");
    };
    let mut asked = Dependencies::default();
    reads
        .iter()
        .flat_map(|way| &way.trace.asked)
        .for_each(|(it, _)| it.add_dependencies(&mut asked));
    let puts =
        ways.0.iter().filter(|(variant, _)| matches!(variant.operation, Read | Create | Update));
    let is_alike = |(one, other): (&Way, &Way)| {
        one.trace.asked == other.trace.asked && topic(one) == topic(other)
    };
    if asked.varies
        || !puts
            .clone()
            .all(|(_, ways)| ways.len() == reads.len() && ways.iter().zip(reads).all(is_alike))
    {
        return Err("[transforms] filters or routes its records by more than the row's values");
    } else if ways.drafts().any(|draft| draft.partition.is_some()) {
        return Err("a step chooses its records' partitions, so one key can be in several");
    }
    let puts = Vec::from_iter(puts.flat_map(|(_, ways)| ways).filter_map(|way| way.draft.as_ref()));
    if puts.iter().any(|draft| draft.absence.is_some() || draft.value.schema != read.value.schema) {
        return Err(
            "after [transforms], its inserts, updates and snapshots give values of different forms",
        );
    }

    let path = path_to_row(&read.value);
    let Some(Origin::Struct(all)) = read.value.at(&path).map(|row| row.origin) else {
        return Err(
            "after [transforms], its value is a single field, which need not tell a row from its delete",
        );
    };
    let firsts = ways.0.iter().filter(|(variant, _)| matches!(variant.operation, Create | Update));
    let firsts = Vec::from_iter(
        firsts
            .filter_map(|(_, ways)| ways.iter().find_map(|it| it.draft.as_ref()?.value.at(&path))),
    );
    let is_stable = |(name, node): &&(String, Node)| {
        !node.dependencies().varies
            && firsts.iter().all(|row| row.field(name).as_ref() == Some(node))
    };
    let format = config.records.format;
    let fields = all.iter().filter(is_stable).map(|(name, node)| {
        let columns =
            node.dependencies().columns.into_iter().map(|at| table.columns[at].name.clone());
        (name_in(format, name), columns.collect())
    });

    let place = (path != ["after"] || !names_its_source(read, seed)).then(|| RowPlace {
        path: names_in(format, &path),
        deleted: mark_of_deletes(ways, &puts).map(|(path, json)| (names_in(format, &path), json)),
    });
    let is_delete = |draft: &Draft| {
        draft.absence.is_some()
            || draft.value.at(&path).is_some_and(|row| row.is_null())
            || place.as_ref().is_some_and(|it| it.deleted.is_some())
                && marks_in(draft, &puts).next() == mark_of_deletes(ways, &puts)
    };
    let is_deleted = |read: &Way, variant: Variant| {
        let [delete, tombstone] = [Delete, Tombstone]
            .map(|operation| following(read, ways.of(Variant { operation, ..variant })));
        tombstone.or(delete).is_some_and(is_delete)
    };
    let deletes =
        ways.0.iter().filter(|(variant, _)| matches!(variant.operation, Delete | Tombstone));
    let sends_deletes = deletes.clone().flat_map(|(_, ways)| ways).any(|way| way.draft.is_some());
    let rows = reads.iter().filter(|way| way.draft.is_some());
    let fits = |draft: &Draft| {
        draft.present_value().is_none_or(|it| {
            it.schema == read.value.schema || !crate::format::codec::is_typed(format)
        })
    };
    if sends_deletes
        && !deletes.clone().all(|(variant, its)| {
            rows.clone().all(|row| is_deleted(row, *variant))
                && its.iter().flat_map(|way| &way.draft).all(fits)
        })
    {
        return Err(
            "after [transforms], a delete does not always reach its row's topic, or does not read as one",
        );
    }

    let key = read.key.as_ref().ok_or("it has no key")?;
    let key_fields = if let Origin::Struct(fields) = &key.origin { &fields[..] } else { &[] };
    let marks = routed.key_fields.iter().map(|(name, mark)| (name.clone(), Node::text(mark)));
    if !key_fields.ends_with(&Vec::from_iter(marks)) {
        return Err("a step changes the end of its keys, where [routing] has put the table's name");
    }
    let key_format = config.records.key_format;
    let key_paths = own_key.iter().map(|&at| Some(names_in(key_format, &path_to_column(key, at)?)));
    let truncate = ways.of(Variant::of(Truncate)).first().and_then(|way| way.draft.as_ref());
    let tells = |draft: &Draft| {
        rows.clone().all(|row| topic(row) == Some(&draft.topic))
            && draft.absence.is_none()
            && fits(draft)
    };
    Ok(RowLayout {
        fields: fields.collect(),
        key_fields: key_fields.iter().map(|(name, _)| name_in(key_format, name)).collect(),
        key_paths: key_paths.collect(),
        sends_deletes,
        sends_truncates: place.is_none()
            && truncate.is_some_and(|it| it.key.is_none() && it.topic == routed.topic && tells(it)),
        place,
        path,
    })
}

fn topic(way: &Way) -> Option<&String> {
    way.draft.as_ref().map(|draft| &draft.topic)
}

fn names_in(format: RecordFormat, path: &[String]) -> Vec<String> {
    path.iter().map(|name| name_in(format, name)).collect()
}

/// The record that one of `ways` gives in the same topic, for any row that goes the way `read`.
pub(super) fn following<'w>(read: &Way, ways: &'w [Way]) -> Option<&'w Draft> {
    let follows = |way: &&Way| {
        way.trace.asked.iter().all(|it| read.trace.asked.contains(it)) && topic(way) == topic(read)
    };
    ways.iter().find(follows)?.draft.as_ref()
}

/// It goes down while one struct has all the columns.
fn path_to_row(value: &Node) -> Vec<String> {
    let Origin::Struct(fields) = &value.origin else { return Vec::new() };
    match *Vec::from_iter(fields.iter().filter(|(_, node)| !node.dependencies().columns.is_empty()))
    {
        [(name, node @ Node { origin: Origin::Struct(_), .. })] => {
            [vec![name.clone()], path_to_row(node)].concat()
        }
        _ => Vec::new(),
    }
}

fn path_to_column(node: &Node, position: usize) -> Option<Vec<String>> {
    match &node.origin {
        Origin::Column(Image::Row, column) if column.position == position && column.is_in_key => {
            Some(Vec::new())
        }
        Origin::Struct(fields) => fields.iter().find_map(|(name, it)| {
            Some([vec![name.clone()], path_to_column(it, position)?].concat())
        }),
        _ => None,
    }
}

/// Whether it has all of the envelope that `verify` and repairs read.
fn names_its_source(read: &Draft, seed: &Seed) -> bool {
    let envelope = seed.envelope(Variant::of(Read));
    let parts: [&[&str]; 7] = [
        &["before"],
        &["op"],
        &["source", "name"],
        &["source", "db"],
        &["source", "table"],
        &["source", "gtid"],
        &["source", "server_id"],
    ];
    let origin = |node: &Node, path| node.at(path).map(|it| it.origin);
    parts.into_iter().all(|path| origin(&read.value, path) == origin(&envelope, path))
}

/// A constant that every delete with a value has, and no other record.
fn mark_of_deletes(ways: &Ways, puts: &[&Draft]) -> Option<(Vec<String>, Vec<u8>)> {
    let delete = ways.of(Variant::of(Delete)).iter().find_map(|way| way.draft.as_ref())?;
    marks_in(delete, puts).next()
}

fn marks_in(delete: &Draft, puts: &[&Draft]) -> impl Iterator<Item = (Vec<String>, Vec<u8>)> {
    let mut found = Vec::new();
    delete
        .present_value()
        .into_iter()
        .for_each(|value| constants(value, &mut Vec::new(), &mut found));
    found.into_iter().filter_map(move |(path, node)| {
        let Origin::Constant(datum) = &node.origin else { return None };
        let differs = |put: &&Draft| matches!(put.value.at(&path), Some(Node { origin: Origin::Constant(its), .. }) if its != *datum);
        let mut json = Vec::new();
        datum.write::<Json>(&node.schema, (true, false), &mut json).ok()?;
        (!node.is_null() && puts.iter().all(differs)).then_some((path, json))
    })
}

fn constants(node: &Node, path: &mut Vec<String>, found: &mut Vec<(Vec<String>, Node)>) {
    match &node.origin {
        Origin::Constant(_) => found.push((path.clone(), node.clone())),
        Origin::Struct(fields) => fields.iter().for_each(|(name, field)| {
            path.push(name.clone());
            constants(field, path, found);
            path.pop();
        }),
        _ => {}
    }
}
