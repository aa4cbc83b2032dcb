//! A geometry as well-known text, spaced as Maxwell has it: `LINESTRING (0 0, 1.5 2)`.

use std::io::Write;

const NAMES: [&str; 7] = [
    "POINT",
    "LINESTRING",
    "POLYGON",
    "MULTIPOINT",
    "MULTILINESTRING",
    "MULTIPOLYGON",
    "GEOMETRYCOLLECTION",
];
/// Of collections in collections.
const DEEPEST: usize = 1000;

/// `stored` is the SRID and then WKB, or nothing in a NOT NULL column that was given no value.
pub(super) fn write(stored: &[u8], out: &mut Vec<u8>) -> Option<()> {
    if stored.is_empty() { Some(()) } else { geometry(&mut stored.get(4..)?, true, 0, out) }
}

fn geometry(wkb: &mut &[u8], is_named: bool, depth: usize, out: &mut Vec<u8>) -> Option<()> {
    // The server turns every geometry into little-endian.
    wkb.split_off_first().filter(|&&order| order == 1 && depth < DEEPEST)?;
    let kind = u32::from_le_bytes(take(wkb)?) as usize;
    let name = NAMES.get(kind.checked_sub(1)?)?;
    if is_named {
        write!(out, "{name} ").ok()?;
    }
    match kind {
        1 => items(1, wkb, out, &point),
        2 => list(wkb, out, &point),
        3 => list(wkb, out, &|wkb, out| list(wkb, out, &point)),
        _ => list(wkb, out, &|wkb, out| geometry(wkb, kind == 7, depth + 1, out)),
    }
}

type Item<'a> = &'a dyn Fn(&mut &[u8], &mut Vec<u8>) -> Option<()>;

fn list(wkb: &mut &[u8], out: &mut Vec<u8>, item: Item) -> Option<()> {
    match u32::from_le_bytes(take(wkb)?) {
        0 => write!(out, "EMPTY").ok(),
        count => items(count, wkb, out, item),
    }
}

fn items(count: u32, wkb: &mut &[u8], out: &mut Vec<u8>, item: Item) -> Option<()> {
    for index in 0..count {
        out.extend_from_slice(if index == 0 { b"(" } else { b", " });
        item(wkb, out)?;
    }
    write!(out, ")").ok()
}

fn point(wkb: &mut &[u8], out: &mut Vec<u8>) -> Option<()> {
    write!(out, "{} {}", f64::from_le_bytes(take(wkb)?), f64::from_le_bytes(take(wkb)?)).ok()
}

fn take<const N: usize>(wkb: &mut &[u8]) -> Option<[u8; N]> {
    wkb.split_off(..N)?.try_into().ok()
}
