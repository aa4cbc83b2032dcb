//! Brings each record of a topic into plain JSON, and finds the table that it is of.
//!
//! An envelope names its table. A tombstone or a flattened record is known only by the fields that
//! routing adds to keys, or by being in a topic that has one table.

use foldhash::HashMap;
use twox_hash::XxHash3_128;

use crate::config::Pipeline;
use crate::format::{Routed, RowPlace};
use crate::model::{Fault, Framed, TableName};
use crate::readback::{Images, is_text, member, members};
use crate::registry::Unpacker;

/// A captured table, in the topic that it goes to.
#[derive(Clone)]
pub(super) struct CapturedTable {
    pub name: TableName,
    pub route: Routed,
    /// Whether its values are not Debezium's envelope.
    pub is_flat: bool,
    /// Of a flat value that steps have made.
    pub place: Option<RowPlace>,
    /// Absent if it is not being compared.
    pub audit: Option<u32>,
}

pub(super) struct RawRecord<'a> {
    pub topic: &'a str,
    pub partition: i32,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// Whether one of the pipeline's own producers wrote it.
    pub is_own: bool,
}

pub(super) struct Classified<'a> {
    /// Absent for a record of a table that the pipeline does not capture, or of another pipeline.
    pub member: Option<&'a CapturedTable>,
    pub key: Option<&'a [u8]>,
    /// Stands for the key's schema, or its id.
    pub frame: u16,
    pub images: Images<'a>,
    /// The value, unless that is flattened. What follows its rows is read only if it is asked for.
    envelope: Option<&'a [u8]>,
    pub has_value: bool,
    /// Whether `images` are those of a change, and not a stand-in for a value of another kind.
    pub is_change: bool,
    /// A tombstone that says nothing that its delete has not, and has no date of its own.
    pub is_echo: bool,
}

impl Classified<'_> {
    pub(super) fn source(&self) -> Option<&[u8]> {
        member(self.envelope, b"source")
    }

    pub(super) fn is_truncate(&self) -> bool {
        self.images.before.or(self.images.after).is_none()
            && member(self.envelope, b"op") == Some(br#""t""#)
    }

    /// When the pipeline read the change, in microseconds since 1970.
    pub(super) fn read_at(&self) -> Option<u64> {
        let number = |name| str::from_utf8(member(self.envelope, name)?).ok()?.parse::<u64>().ok();
        number(b"ts_us").or_else(|| Some(number(b"ts_ms")?.saturating_mul(1000)))
    }
}

pub(super) struct Classifier {
    pub unpacker: Unpacker,
    by_topic: HashMap<String, Vec<CapturedTable>>,
    prefix: String,
    /// By partition, the key of the last record if that was a delete, and its member.
    just_deleted: HashMap<i32, (Vec<u8>, Option<usize>)>,
}

impl Classifier {
    pub(super) fn new(config: &Pipeline, members: &[CapturedTable], unpacker: Unpacker) -> Self {
        let mut by_topic = HashMap::<_, Vec<_>>::default();
        for member in members {
            by_topic.entry(member.route.topic.clone()).or_default().push(member.clone());
        }
        let prefix = config.kafka.topic_prefix.clone();
        Self { unpacker, by_topic, prefix, just_deleted: HashMap::default() }
    }

    /// To be called before each reading of a topic.
    pub(super) fn rewind(&mut self) {
        self.just_deleted.clear();
    }

    #[inline]
    pub(super) fn classify(
        &mut self,
        raw: &RawRecord<'_>,
        take: impl FnOnce(&Classified<'_>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let Some(tables) = self.by_topic.get(raw.topic) else { return Ok(()) };
        let key = raw.key.map(|key| self.unpacker.key(key)).transpose()?;
        let value = raw.value.map(|value| self.unpacker.value(value)).transpose()?;
        let (key, value) = (key.as_deref(), value.as_deref().filter(|&value| value != b"null"));
        let is_mixed = tables.len() > 1 && tables.iter().any(|it| it.place.is_some());
        let CapturedTable { is_flat, place, .. } =
            &tables[is_mixed.then(|| marked(tables, key)).flatten().unwrap_or(0)];
        // A topic of flattened records may also hold envelopes, from before that setting.
        let is_older = |it: &[u8]| {
            place.as_ref().is_none_or(|place| place.path.is_empty())
                && it.starts_with(br#"{"before":"#)
                && origin(it).is_some()
        };
        let envelope = value.filter(|it| !is_flat || is_older(it));
        let images = match (place, envelope) {
            (Some(place), None) => Images::at(value, place),
            _ => Images::of(value, envelope.is_none()),
        };
        let is_change = images.after.or(images.before).is_some_and(|row| match envelope {
            Some(envelope) => row.len() < envelope.len(),
            None => row.starts_with(b"{"),
        });

        let deleted = self.just_deleted.remove(&raw.partition);
        let echoed = deleted.filter(|(key, _)| value.is_none() && Some(&key[..]) == raw.key);
        let found = match (&echoed, &tables[..]) {
            (Some((_, member)), _) => *member,
            (None, [only]) if raw.is_own && !only.route.is_routed => Some(0),
            _ => match envelope.and_then(origin) {
                Some(origin) => named(tables, origin, &self.prefix),
                None => marked(tables, key),
            },
        };
        if let Some(key) = raw.key.filter(|_| is_change && images.after.is_none()) {
            self.just_deleted.insert(raw.partition, (key.to_vec(), found));
        }
        take(&Classified {
            member: found.map(|at| &tables[at]),
            key,
            frame: raw.key.map_or(0, frame_of),
            images,
            envelope,
            has_value: value.is_some(),
            is_change,
            is_echo: echoed.is_some(),
        })
    }
}

fn frame_of(key: &[u8]) -> u16 {
    match key.len() - Framed::of(key).payload().len() {
        0 => 0,
        // JSON's frame ends with a brace after the payload.
        length => XxHash3_128::oneshot(&key[..length - usize::from(key[0] == b'{')]) as u16,
    }
}

/// The topic prefix, the database and the table that an envelope names, as they are spelled.
fn origin(envelope: &[u8]) -> Option<[&[u8]; 3]> {
    let (mut prefix, mut database, mut table) = (None, None, None);
    for (name, value) in members(member(Some(envelope), b"source")?) {
        match name {
            b"name" => prefix = Some(value),
            b"db" => database = Some(value),
            b"table" => table = Some(value),
            _ => {}
        }
        if prefix.and(database).and(table).is_some() {
            break;
        }
    }
    Some([prefix.unwrap_or_default(), database?, table?])
}

fn named(tables: &[CapturedTable], origin: [&[u8]; 3], our_prefix: &str) -> Option<usize> {
    let [prefix, database, table] = origin;
    tables.iter().position(|it| {
        is_text(table, &it.name.table)
            && is_text(database, &it.name.database)
            && (!it.route.is_routed || is_text(prefix, our_prefix))
    })
}

/// The only table whose keys end as this one does.
fn marked(tables: &[CapturedTable], key: Option<&[u8]>) -> Option<usize> {
    let values = Vec::from_iter(key.into_iter().flat_map(members).map(|(_, value)| value));
    let mut fitting = (0..tables.len()).filter(|&at| {
        let marks = &tables[at].route.key_fields;
        let mut pairs = values.iter().rev().zip(marks.iter().rev());
        key.is_none()
            || values.len() >= marks.len() && pairs.all(|(it, (_, mark))| is_text(it, mark))
    });
    fitting.next().filter(|_| fitting.next().is_none())
}
