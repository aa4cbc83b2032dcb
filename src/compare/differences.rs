//! Lists how two records of one change differ, and which of that is meant.

use std::collections::HashMap;
use std::sync::Arc;

use super::record::ComparedRecord;
use super::report::RecordPart;
use super::schemas::SchemaComparer;
use crate::config::Pipeline;
use crate::format;
use crate::kafka::partition_of;
use crate::model::{Fault, Framed, Table, TableName};
use crate::readback::{
    DebeziumColumn, is_same_document, is_same_value, member, members, unescaped,
};
use crate::registry::{Registry, Unpacker};

/// In characters.
const LONGEST_VALUE: usize = 120;
pub(super) const FINER_TIMES: &str = "Debezium has these times only from release 2.6";

#[derive(Clone, Default)]
pub(super) struct FoundDifference {
    pub part: RecordPart,
    /// The path of a field, or what befell a whole record.
    pub subject: String,
    /// Why, if it is meant.
    pub meant: Option<&'static str>,
    pub binwake: Option<String>,
    pub debezium: Option<String>,
}

impl FoundDifference {
    pub(super) fn meant(part: RecordPart, reason: &'static str) -> Self {
        Self { part, meant: Some(reason), ..Self::default() }
    }

    pub(super) fn only(side: &str) -> Self {
        Self { subject: format!("only from {side}"), ..Self::default() }
    }
}

/// By field.
type DebeziumColumns = HashMap<String, DebeziumColumn>;

/// Of each pair in it, ours comes first.
pub(super) struct Comparer<'a> {
    config: &'a Pipeline,
    unpackers: [Unpacker; 2],
    schemas: SchemaComparer,
    tables: HashMap<TableName, DebeziumColumns>,
    by_topic: HashMap<String, Vec<TableName>>,
    /// Debezium's records may have in clear what ours hide, under any field's name.
    shows_values: bool,
}

impl<'a> Comparer<'a> {
    pub(super) fn new(
        config: &'a Pipeline,
        captured: &[Table],
        registries: [Arc<Registry>; 2],
    ) -> Self {
        let (mut tables, mut by_topic) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
        for table in captured {
            let columns = table.columns.iter().map(|column| {
                let field = format::field_in(config.records.format, &config.records, &column.name);
                (field, DebeziumColumn::new(&table.name, column, &config.records))
            });
            tables.insert(table.name.clone(), columns.collect());
            by_topic
                .entry(format::route(config, &table.name).topic)
                .or_default()
                .push(table.name.clone());
        }
        Self {
            config,
            unpackers: registries.clone().map(|registry| Unpacker::new(registry, config)),
            schemas: SchemaComparer::new(registries),
            tables,
            by_topic,
            shows_values: !config.columns.hides_anything() && config.transforms.is_empty(),
        }
    }

    /// Of the captured tables.
    pub(super) fn topics(&self) -> Vec<String> {
        self.by_topic.keys().cloned().collect()
    }

    /// The key and the value as plain JSON.
    pub(super) fn plain(
        &mut self,
        side: usize,
        record: &ComparedRecord<'_>,
    ) -> Result<[Option<Vec<u8>>; 2], Fault> {
        let unpacker = &mut self.unpackers[side];
        let key = record.key.as_deref().map(|key| unpacker.key(key)).transpose()?;
        let value = record.value.as_deref().map(|value| unpacker.value(value)).transpose()?;
        Ok([key, value].map(|part| part.map(Vec::from)))
    }

    pub(super) fn shown_key(
        &mut self,
        side: usize,
        record: &ComparedRecord<'_>,
    ) -> Result<Option<String>, Fault> {
        let [key, _] = self.plain(side, record)?;
        Ok(key.filter(|_| self.shows_values).map(|key| shortened(&key, 0)))
    }

    pub(super) fn differences(
        &mut self,
        (topic, partitions): (&str, usize),
        ours: &ComparedRecord<'_>,
        theirs: &ComparedRecord<'_>,
    ) -> Result<Vec<FoundDifference>, Fault> {
        let ([our_key, our_value], [their_key, their_value]) =
            (self.plain(0, ours)?, self.plain(1, theirs)?);
        let mut found =
            self.schemas.differences(true, [&ours.key, &theirs.key].map(Option::as_deref))?;

        // Kafka goes by a key's bytes. The registry would give an equal schema Debezium's id.
        let mut sent_key = ours.key.as_deref().map(<[u8]>::to_vec);
        if let (Some(sent @ [0, _, _, _, _, ..]), Some(their @ [0, _, _, _, _, ..])) =
            (sent_key.as_deref_mut(), theirs.key.as_deref())
        {
            sent[..5].copy_from_slice(&their[..5]);
        }
        let payload = |key: Option<&'_ [u8]>| key.map(|key| Framed::of(key).payload().to_vec());
        if sent_key.as_deref() != theirs.key.as_deref()
            && (found.is_empty() || payload(ours.key.as_deref()) != payload(theirs.key.as_deref()))
        {
            found.push(self.unequal(
                RecordPart::Key,
                "",
                [our_key.as_deref(), their_key.as_deref()],
            ));
        }
        if self.config.moved_ids().is_none() && partitions > 0 {
            let by_key = || sent_key.as_ref().map_or(0, |key| partition_of(key, partitions) as i32);
            let partition = Some(ours.partition.unwrap_or_else(by_key));
            if partition != theirs.partition {
                let [binwake, debezium] =
                    [partition, theirs.partition].map(|it| it.map(|it| it.to_string()));
                let meant = (ours.partition.is_none() && ours.key.is_none()).then_some(
                    "records without a key all go to partition 0, which keeps their order",
                );
                found.push(FoundDifference {
                    part: RecordPart::Partition,
                    meant,
                    binwake,
                    debezium,
                    ..FoundDifference::default()
                });
            }
        }

        found.extend(
            self.schemas.differences(false, [&ours.value, &theirs.value].map(Option::as_deref))?,
        );
        let walk = JsonWalk {
            comparer: self,
            columns: self.columns(topic, our_value.as_deref()),
            invalid_dates: ours.invalid_dates.as_deref(),
            is_envelope: member(our_value.as_deref(), b"source").is_some()
                && member(our_value.as_deref(), b"op").is_some(),
        };
        walk.compare(&mut Vec::new(), [our_value.as_deref(), their_value.as_deref()], &mut found);
        Ok(found)
    }

    pub(super) fn notes(&self) -> Vec<String> {
        let notes = [
            (
                !self.shows_values,
                "examples show no values, because [columns] or [transforms] may hide some",
            ),
            (
                self.config.moved_ids().is_some(),
                "partitions were not compared, because of [registry] id_in",
            ),
            (
                !self.unpackers[1].unknown_ids().is_empty(),
                "Debezium's records name schemas that [registry] does not have",
            ),
        ];
        notes.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text.to_owned()).collect()
    }

    fn columns(&self, topic: &str, value: Option<&[u8]>) -> Option<&DebeziumColumns> {
        let text =
            |name| serde_json::from_slice::<String>(member(member(value, b"source"), name)?).ok();
        match (text(b"db").zip(text(b"table")), self.by_topic.get(topic).map(Vec::as_slice)) {
            (Some((database, table)), _) => self.tables.get(&TableName::new(database, table)),
            (None, Some([only])) => self.tables.get(only),
            _ => None,
        }
    }

    fn unequal(
        &self,
        part: RecordPart,
        subject: &str,
        values: [Option<&[u8]>; 2],
    ) -> FoundDifference {
        let [ours, theirs] = values.map(Option::unwrap_or_default);
        let common = ours.iter().zip(theirs).take_while(|(a, b)| a == b).count();
        // A field that only we have may be one that Debezium is told to leave out.
        let shows = self.shows_values && values[1].is_some();
        let [binwake, debezium] = values.map(|value| match value {
            None => Some("nothing".to_owned()),
            Some(value) => shows.then(|| shortened(value, common)),
        });
        FoundDifference { part, subject: subject.to_owned(), meant: None, binwake, debezium }
    }
}

/// Goes through two values, as deep as ours has objects.
struct JsonWalk<'a> {
    comparer: &'a Comparer<'a>,
    columns: Option<&'a DebeziumColumns>,
    invalid_dates: Option<&'a [u8]>,
    is_envelope: bool,
}

impl JsonWalk<'_> {
    fn compare(
        &self,
        path: &mut Vec<String>,
        values: [Option<&[u8]>; 2],
        found: &mut Vec<FoundDifference>,
    ) {
        if values[0] == values[1] {
            return;
        }
        if let [Some(ours @ [b'{', ..]), Some(theirs @ [b'{', ..])] = values {
            let mut theirs =
                Vec::from_iter(members(theirs).map(|(name, value)| (unescaped(name), value)));
            let mut pairs = Vec::new();
            for (name, value) in members(ours) {
                let name = unescaped(name);
                let other = theirs.iter().position(|it| it.0 == name).map(|at| theirs.remove(at).1);
                pairs.push((name, [Some(value), other]));
            }
            pairs.extend(theirs.into_iter().map(|(name, value)| (name, [None, Some(value)])));
            for (name, values) in pairs {
                path.push(name.into_owned());
                self.compare(path, values, found);
                path.pop();
            }
            return;
        }
        let names = Vec::from_iter(path.iter().map(String::as_str));
        let is_same = |[ours, theirs]: [Option<&[u8]>; 2]| {
            ours.zip(theirs).is_some_and(|(a, b)| is_same_value(a, b) || self.varies(&names))
        };
        if !is_same(values) {
            let meant = self.reason(&names, values);
            found.push(FoundDifference {
                meant,
                ..self.comparer.unequal(RecordPart::Value, &names.join("."), values)
            });
        }
    }

    /// Whether the field says who made the record or when, and so differs between any two runs.
    fn varies(&self, path: &[&str]) -> bool {
        match path {
            ["ts_ms" | "ts_us" | "ts_ns"] | ["source", "version"] => self.is_envelope,
            [name] => matches!(*name, "__ts_ms" | "__ts_us" | "__ts_ns" | "__source_version"),
            _ => false,
        }
    }

    fn reason(&self, path: &[&str], [ours, theirs]: [Option<&[u8]>; 2]) -> Option<&'static str> {
        let (field, header_name) = match (self.is_envelope, path) {
            (true, ["ts_us" | "ts_ns"] | ["source", "ts_us" | "ts_ns"]) if theirs.is_none() => {
                return Some(FINER_TIMES);
            }
            (true, ["source", name @ ("ts_ms" | "ts_us" | "ts_ns")]) => {
                let per_second =
                    [("ts_ms", 1000), ("ts_us", 1_000_000)].iter().find(|it| it.0 == *name);
                let per_second = per_second.map_or(1_000_000_000, |it| it.1);
                let [ours, theirs] =
                    [ours?, theirs?].map(|it| serde_json::from_slice::<i64>(it).ok());
                return (theirs? % per_second == 0 && theirs? <= ours?).then_some(
                    "Debezium has the statement's second, and binwake the commit's time",
                );
            }
            // An outbox's payload, alone or beside other fields.
            (false, [] | ["payload"]) if is_same_document(ours?, theirs?) => {
                return Some("the spelling of a JSON document");
            }
            (true, ["before", field]) => (*field, format!("before.{field}")),
            (true, ["after", field]) | (false, [field]) => (*field, (*field).to_owned()),
            _ => return None,
        };
        let (ours, theirs) = (ours?, theirs?);
        if self
            .invalid_dates
            .into_iter()
            .flat_map(members)
            .any(|(name, _)| unescaped(name) == header_name)
        {
            return Some("an invalid date, whose text is in the header InvalidDates");
        }
        self.columns?.get(field)?.meant_difference(ours, theirs)
    }
}

/// The part of a value around this byte of it.
pub(super) fn shortened(value: &[u8], around: usize) -> String {
    let is_long = value.len() > LONGEST_VALUE;
    let start = if is_long { around.min(value.len()).saturating_sub(LONGEST_VALUE / 3) } else { 0 };
    let text = String::from_utf8_lossy(&value[start..]);
    let part = String::from_iter(text.chars().take(LONGEST_VALUE));
    let dots = |is_cut| if is_cut { "..." } else { "" };
    format!("{}{part}{}", dots(start > 0), dots(part.len() < text.len()))
}
