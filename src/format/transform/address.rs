//! A topic together with the schemas of some of its records.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::draft::Draft;
use crate::config::RecordSettings;
use crate::format::codec::{Framing, RegistrySchema, Target, is_typed};
use crate::format::connect::{Schema, Type};
use crate::format::error::EncodeError;
use crate::model::TopicId;

/// Payloads can have ever new schemas. Past so many, the addresses are made anew.
const MOST_ADDRESSES: usize = 20_000;

/// No record goes to it before the engine has opened its topic and registered its schemas.
pub(crate) struct RouteAddress {
    pub topic: String,
    /// The key's and the value's, as far as the records have those.
    pub(super) framings: [Option<Framing>; 2],
    schemas: [Option<Schema>; 2],
    pub(super) target: OnceLock<Target>,
}

/// Those of one table's plan.
pub(super) struct Addresses {
    settings: RecordSettings,
    /// The one that the plan is given with each change.
    pub home: Option<Arc<RouteAddress>>,
    others: Mutex<Others>,
    least_limit: AtomicUsize,
}

#[derive(Default)]
struct Others {
    by_topic: HashMap<String, Vec<Arc<RouteAddress>>>,
    count: usize,
    topics: BTreeSet<String>,
    limits: HashMap<TopicId, (String, usize)>,
}

impl RouteAddress {
    fn new(topic: &str, draft: &Draft, settings: &RecordSettings) -> Result<Self, EncodeError> {
        let key = draft.key.as_ref().map(|key| Framing::of_key(&key.schema, settings));
        let value = draft.present_value().map(|value| Framing::of_value(&value.schema, settings));
        let (schemas, target) =
            (schemas_of(draft, settings).map(Option::<&Schema>::cloned), OnceLock::new());
        let address = Self { topic: topic.into(), framings: [key, value], schemas, target };
        address.registry_schemas()?;
        for (schema, format) in address.schemas.iter().zip([settings.key_format, settings.format]) {
            let schema = schema.as_ref().filter(|_| format.has_registry() && !format.is_json());
            schema.map_or(Ok(()), |schema| refuse_namesakes(schema, &mut HashMap::new()))?;
        }
        Ok(address)
    }

    pub(crate) fn registry_schemas(&self) -> Result<[Option<RegistrySchema>; 2], EncodeError> {
        let of = |framing: &Option<Framing>| {
            framing.as_ref().map_or(Ok(None), |it| it.registry_schema.clone())
        };
        Ok([of(&self.framings[0])?, of(&self.framings[1])?])
    }

    pub(super) fn takes(&self, draft: &Draft, settings: &RecordSettings) -> bool {
        let (wanted, has) =
            (schemas_of(draft, settings), [draft.key.is_some(), draft.absence.is_none()]);
        let fits =
            |at: usize| self.framings[at].is_some() && self.schemas[at].as_ref() == wanted[at];
        self.topic == draft.topic && (0..2).all(|at| !has[at] || fits(at))
    }
}

impl Addresses {
    /// `home` is a topic, and a record with the schemas that it is to have.
    pub(super) fn new(
        settings: &RecordSettings,
        home: Option<(&str, &Draft)>,
    ) -> Result<Self, EncodeError> {
        let home =
            home.map(|(topic, draft)| RouteAddress::new(topic, draft, settings)).transpose()?;
        let (others, least_limit) = (Mutex::default(), usize::MAX.into());
        Ok(Self { settings: settings.clone(), home: home.map(Arc::new), others, least_limit })
    }

    pub(super) fn settings(&self) -> &RecordSettings {
        &self.settings
    }

    /// Whether the format can hold such a record.
    pub(super) fn try_out(&self, draft: &Draft) -> Result<(), EncodeError> {
        RouteAddress::new("", draft, &self.settings).map(drop)
    }

    /// With whether it is the home.
    pub(super) fn of(&self, draft: &Draft) -> Result<(Arc<RouteAddress>, bool), EncodeError> {
        if let Some(home) = self.home.as_ref().filter(|home| home.takes(draft, &self.settings)) {
            return Ok((Arc::clone(home), true));
        }
        let others = &mut *self.others.lock();
        let mut known = others.by_topic.get(&draft.topic).into_iter().flatten();
        if let Some(address) = known.rfind(|it| it.takes(draft, &self.settings)) {
            return Ok((Arc::clone(address), false));
        }
        let address = Arc::new(RouteAddress::new(&draft.topic, draft, &self.settings)?);
        if others.count >= MOST_ADDRESSES {
            (others.by_topic, others.count) = Default::default();
        }
        others.count += 1;
        others.topics.insert(draft.topic.clone());
        others.by_topic.entry(draft.topic.clone()).or_default().push(Arc::clone(&address));
        Ok((address, false))
    }

    pub(super) fn open(&self, address: &RouteAddress, target: Target, limit: usize) {
        self.others.lock().limits.insert(target.topic, (address.topic.clone(), limit));
        self.least_limit.fetch_min(limit, Ordering::SeqCst);
        _ = address.target.set(target);
    }

    /// Those that were not asked for before, of the topics that rows were found to go to.
    pub(super) fn take_topics(&self) -> BTreeSet<String> {
        std::mem::take(&mut self.others.lock().topics)
    }

    #[inline]
    pub(super) fn least_limit(&self) -> usize {
        self.least_limit.load(Ordering::Relaxed)
    }

    pub(super) fn limit_of(&self, topic: TopicId) -> Option<(String, usize)> {
        self.others.lock().limits.get(&topic).cloned()
    }
}

/// As far as the formats publish them.
fn schemas_of<'d>(draft: &'d Draft, settings: &RecordSettings) -> [Option<&'d Schema>; 2] {
    [(draft.key.as_ref(), settings.key_format), (draft.present_value(), settings.format)]
        .map(|(node, format)| node.filter(|_| is_typed(format)).map(|node| &node.schema))
}

/// Avro and Protobuf describe a struct once, and from then on only name it.
fn refuse_namesakes<'s>(
    schema: &'s Schema,
    met: &mut HashMap<&'s str, &'s Type>,
) -> Result<(), EncodeError> {
    match &schema.kind {
        Type::Array(items) => refuse_namesakes(items, met),
        Type::Struct(fields) => {
            let name = schema.name.as_deref().unwrap_or_default();
            if **met.entry(name).or_insert(&schema.kind) != schema.kind {
                let why = format!(
                    "two different structs would have the name `{name}`, which this format cannot hold"
                );
                return Err(EncodeError::Step { step: "[transforms]".into(), why });
            }
            fields.iter().try_for_each(|(_, field)| refuse_namesakes(field, met))
        }
        _ => Ok(()),
    }
}
