//! Brings the records of other envelopes into Debezium's, as far as they are read back.

use std::borrow::Cow;

use super::members::{member, members, object};
use crate::config::{EnvelopeKind, Pipeline};
use crate::model::Framed;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct EnvelopeReader {
    kind: EnvelopeKind,
    has_maxwell_keys: bool,
    /// In quotes. Neither Maxwell's records nor Canal's name one, and so pass for this pipeline's.
    prefix: String,
}

/// Each as JSON, or empty.
#[derive(Default)]
struct Parts<'a> {
    before: Cow<'a, [u8]>,
    after: &'a [u8],
    op: &'a [u8],
    name: &'a [u8],
    database: &'a [u8],
    table: &'a [u8],
    server_id: &'a [u8],
    gtid: &'a [u8],
    /// When it was read, in microseconds since 1970.
    read_at: Vec<u8>,
}

impl EnvelopeReader {
    pub(crate) fn new(config: &Pipeline) -> Self {
        let (records, prefix) = (&config.records, format!("\"{}\"", config.kafka.topic_prefix));
        Self { kind: records.envelope, has_maxwell_keys: records.has_maxwell_keys(), prefix }
    }

    /// Takes plain JSON. What is not one change in the pipeline's envelope comes back as it is.
    #[inline]
    pub(crate) fn value<'a>(&self, value: Cow<'a, [u8]>) -> Cow<'a, [u8]> {
        let parts = match self.kind {
            EnvelopeKind::Debezium => return value,
            EnvelopeKind::Maxwell | EnvelopeKind::Canal => self.with_data(&value),
            EnvelopeKind::Cloudevents => cloud_event(&value),
        };
        parts.map(|parts| parts.joined()).map_or(value, Cow::Owned)
    }

    /// Takes plain JSON, and leaves the key's own fields.
    #[inline]
    pub(crate) fn key<'a>(&self, key: Cow<'a, [u8]>) -> Cow<'a, [u8]> {
        if !self.has_maxwell_keys || !key.starts_with(br#"{"database":"#) {
            return key;
        }
        let own = members(&key).skip(2);
        object(own.map(|(name, value)| (name.strip_prefix(b"pk.").unwrap_or(name), value))).into()
    }

    /// The part of a value that can have a schema.
    pub(crate) fn framed<'a>(&self, value: &'a [u8]) -> Option<&'a [u8]> {
        if self.kind == EnvelopeKind::Cloudevents {
            member(Some(value), b"data")
        } else {
            Some(value)
        }
    }

    /// Maxwell's and Canal's members have the same names, and Canal's rows are in lists.
    fn with_data<'a>(&'a self, value: &'a [u8]) -> Option<Parts<'a>> {
        let mut parts = Parts { name: self.prefix.as_bytes(), ..Parts::default() };
        let (mut kind, mut data, mut old) = (None, None, None);
        for (name, value) in members(value) {
            match (name, self.kind) {
                (b"type", _) => kind = Some(value.to_ascii_lowercase()),
                (b"data", _) => data = only_row(value),
                (b"old", _) => old = only_row(value),
                (b"database", _) => parts.database = value,
                (b"table", _) => parts.table = value,
                (b"server_id", _) => parts.server_id = value,
                (b"gtid", _) if value != br#""""# => parts.gtid = value,
                (b"ts", EnvelopeKind::Canal) => parts.read_at = [value, b"999"].concat(),
                (b"push_ts", _) if value.iter().rev().nth(6) == Some(&b'.') => {
                    parts.read_at = value.iter().copied().filter(|&byte| byte != b'.').collect()
                }
                _ => {}
            }
        }
        let data = data?;
        match &kind?[..] {
            br#""insert""# | br#""bootstrap-insert""# => parts.after = data,
            br#""delete""# => parts.before = data.into(),
            br#""update""# => {
                let mut old = old.into_iter().flat_map(members).peekable();
                let as_it_was = |now: (_, _)| old.next_if(|it| it.0 == now.0).unwrap_or(now);
                (parts.before, parts.after) = (object(members(data).map(as_it_was)).into(), data);
            }
            _ => return None,
        }
        Some(parts)
    }
}

/// An object, or the one in a list. Canal itself may put several there.
fn only_row(value: &[u8]) -> Option<&[u8]> {
    let [b'[', rows @ .., b']'] = value else {
        return Some(value).filter(|it| it.starts_with(b"{"));
    };
    super::members::value(rows).filter(|(_, rest)| rest.is_empty()).map(|(row, _)| row)
}

fn cloud_event(value: &[u8]) -> Option<Parts<'_>> {
    let (mut parts, mut data) = (Parts::default(), None);
    for (name, value) in members(value) {
        let digits = value.strip_prefix(b"\"").and_then(|it| it.strip_suffix(b"\""));
        match name {
            b"data" => data = Some(Framed::of(value).payload()),
            b"iodebeziumop" => parts.op = value,
            b"iodebeziumname" => parts.name = value,
            b"iodebeziumdb" => parts.database = value,
            b"iodebeziumtable" => parts.table = value,
            b"iodebeziumgtid" => parts.gtid = value,
            b"iodebeziumserverid" => parts.server_id = digits?,
            b"readtimeus" => parts.read_at = digits?.into(),
            _ => {}
        }
    }
    let (before, after) = (member(data, b"before")?.into(), member(data, b"after")?);
    Some(Parts { before, after, ..parts })
}

impl Parts<'_> {
    fn joined(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(self.before.len() + self.after.len() + 256);
        for (lead, value) in [
            (r#"{"before":"#, &*self.before),
            (r#","after":"#, self.after),
            (r#","source":{"name":"#, self.name),
            (r#","db":"#, self.database),
            (r#","table":"#, self.table),
            (r#","server_id":"#, self.server_id),
            (r#","gtid":"#, self.gtid),
            (r#"},"op":"#, self.op),
            (r#","ts_us":"#, &self.read_at),
        ] {
            out.extend_from_slice(lead.as_bytes());
            out.extend_from_slice(if value.is_empty() { b"null" } else { value });
        }
        out.push(b'}');
        out
    }
}
