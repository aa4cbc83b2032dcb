//! Lists how the schemas of two keys or two values differ.

use std::sync::Arc;

use foldhash::HashMap;
use serde_json::Value;
use twox_hash::XxHash3_128;

use super::differences::{FINER_TIMES, FoundDifference, shortened};
use super::report::RecordPart;
use crate::model::{Fault, Framed};
use crate::readback::member;
use crate::registry::Registry;

const MOST_REMEMBERED: usize = 4096;

/// Of each pair in it, ours comes first.
pub(super) struct SchemaComparer {
    registries: [Arc<Registry>; 2],
    known: HashMap<(bool, [u128; 2]), Vec<FoundDifference>>,
}

impl SchemaComparer {
    pub(super) fn new(registries: [Arc<Registry>; 2]) -> Self {
        Self { registries, known: HashMap::default() }
    }

    pub(super) fn differences(
        &mut self,
        is_key: bool,
        parts: [Option<&[u8]>; 2],
    ) -> Result<Vec<FoundDifference>, Fault> {
        let [Some(ours), Some(theirs)] = parts else { return Ok(Vec::new()) };
        let id = (is_key, [ours, theirs].map(|part| XxHash3_128::oneshot(frame(part))));
        if let Some(found) = self.known.get(&id) {
            return Ok(found.clone());
        }
        let (mut found, mut path) =
            (Vec::new(), vec![if is_key { "key" } else { "value" }.to_owned()]);
        compare(&mut path, [&self.schema(0, ours)?, &self.schema(1, theirs)?], &mut found);
        // Any other schema gives a key other bytes, and so its row another partition.
        found.iter_mut().filter(|_| is_key).for_each(|it| it.meant = None);
        if self.known.len() == MOST_REMEMBERED {
            self.known.clear();
        }
        self.known.insert(id, found.clone());
        Ok(found)
    }

    /// Null if there is none.
    fn schema(&self, side: usize, part: &[u8]) -> Result<Value, Fault> {
        let text = match Framed::of(part) {
            Framed::Plain(_) => return Ok(Value::Null),
            Framed::Payload(_) => {
                String::from_utf8_lossy(member(Some(part), b"schema").unwrap_or_default())
                    .into_owned()
            }
            Framed::Registered { id, .. } => {
                self.registries[side].schema(id)?.unwrap_or_default().0
            }
        };
        // Protobuf's is no JSON, and a registry prints it in its own way.
        let words = || Vec::from_iter(text.split_whitespace()).join(" ").into();
        Ok(serde_json::from_str(&text).unwrap_or_else(|_| words()))
    }
}

/// The schema or its id, as the key or value begins with it.
fn frame(part: &[u8]) -> &[u8] {
    match Framed::of(part) {
        Framed::Plain(_) => &[],
        Framed::Payload(payload) => &part[..part.len() - payload.len() - 1],
        Framed::Registered { datum, .. } => &part[..part.len() - datum.len()],
    }
}

/// The path names fields, and at its end what differs about one.
fn compare(path: &mut Vec<String>, [ours, theirs]: [&Value; 2], found: &mut Vec<FoundDifference>) {
    if ours == theirs {
        return;
    }
    let (Some(our_parts), Some(their_parts)) = (parts(ours), parts(theirs)) else {
        return found.push(unequal(path, [ours, theirs]));
    };
    let order = |own: &[(String, &Value)], other: &[(String, &Value)]| {
        let names = own.iter().map(|it| it.0.clone());
        Value::from_iter(names.filter(|name| other.iter().any(|it| it.0 == *name)))
    };
    if ours.is_array() {
        let orders = [order(&our_parts, &their_parts), order(&their_parts, &our_parts)];
        let path = [&path[..], &["(order)".to_owned()]].concat();
        found.extend((orders[0] != orders[1]).then(|| unequal(&path, orders.each_ref())));
    }
    let only_theirs = their_parts.iter().filter(|it| our_parts.iter().all(|ours| ours.0 != it.0));
    for (name, _) in our_parts.iter().chain(only_theirs) {
        let pair = [&our_parts, &their_parts]
            .map(|parts| parts.iter().find(|it| it.0 == *name).map_or(&Value::Null, |it| it.1));
        let depth = path.len();
        path.extend((ours.is_array() || name != "fields").then(|| name.clone()));
        compare(path, pair, found);
        path.truncate(depth);
    }
}

/// An object's members, or a list's items if they are fields or the branches of Avro's union.
fn parts(schema: &Value) -> Option<Vec<(String, &Value)>> {
    fn named(item: &Value) -> Option<(String, &Value)> {
        let names = [&item["field"], &item["name"], &item["type"], item];
        Some((names.into_iter().find_map(Value::as_str)?.to_owned(), item))
    }
    match schema {
        Value::Object(members) => {
            Some(members.iter().map(|(name, it)| (name.clone(), it)).collect())
        }
        Value::Array(items) => items.iter().map(named).collect(),
        _ => None,
    }
}

fn unequal(path: &[String], pair: [&Value; 2]) -> FoundDifference {
    let names = Vec::from_iter(path.iter().map(String::as_str));
    let [ours, theirs] = pair.map(Value::to_string);
    let is_flag =
        |number: &str, flag: &str| matches!((number, flag), ("0", "false") | ("1", "true"));
    let meant = match (&names[..], pair.map(Value::as_str)) {
        ([.., "ts_us" | "ts_ns"], _)
            if pair[1].is_null() && (names.len() == 2 || names[1] == "source") =>
        {
            Some(FINER_TIMES)
        }
        (
            [.., "type" | "connect.type"],
            [Some("int16"), Some("int8")] | [Some("int8"), Some("int16")],
        ) => Some("a TINYINT is as [records] tinyint says"),
        (
            [.., "type"],
            [Some("int8" | "int16"), Some("boolean")] | [Some("boolean"), Some("int8" | "int16")],
        ) => Some("a BOOLEAN is as [records] boolean says"),
        ([.., "default"], _) if is_flag(&ours, &theirs) || is_flag(&theirs, &ours) => {
            Some("a BOOLEAN is as [records] boolean says")
        }
        (["value", "source", .., "allowed"], _) => {
            Some("binwake's source.snapshot is only true or false")
        }
        _ => None,
    };
    let common = ours.bytes().zip(theirs.bytes()).take_while(|(a, b)| a == b).count();
    let [binwake, debezium] = [ours, theirs].map(|text| match text.as_str() {
        "null" => Some("nothing".to_owned()),
        text => Some(shortened(text.as_bytes(), common)),
    });
    FoundDifference { part: RecordPart::Schema, subject: names.join("."), meant, binwake, debezium }
}
