//! The request for the settings of topics and brokers, and its answer. No I/O.
//!
//! The protocol crate lacks version 0, which is the only one that brokers before 1.1 take.

use bytes::{Bytes, BytesMut};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::{ApiKey, DescribeConfigsRequest};
use kafka_protocol::protocol::buf::ByteBuf;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion};
use rdkafka::error::RDKafkaErrorCode as Code;

use super::wire::AnswerField::{self, Fixed, List, Since, Text};
use super::wire::{BrokerAnswer, Question, code};

/// Kafka's numbers for kinds of resource.
pub(super) const TOPIC_RESOURCE: i8 = 2;
pub(super) const BROKER_RESOURCE: i8 = 4;
/// The source of a setting that was made for the topic itself.
const DYNAMIC_TOPIC: u8 = 1;

#[derive(Clone)]
pub(super) struct DescribeConfigs(DescribeConfigsRequest);

pub(super) struct Configs(pub Vec<Resource>);

pub(super) struct Resource {
    pub name: String,
    pub code: Code,
    pub entries: Vec<ConfigEntry>,
}

pub(super) struct ConfigEntry {
    pub name: String,
    pub value: Option<String>,
    /// It is the topic's own, and no default of the brokers.
    pub is_own: bool,
}

impl DescribeConfigs {
    /// Without `keys`, for all of their settings.
    pub(super) fn of(kind: i8, names: &[&str], keys: Option<&[&str]>) -> Self {
        let keys = keys.map(|keys| Vec::from_iter(keys.iter().map(|it| it.to_string().into())));
        let resource = |name: &&str| {
            DescribeConfigsResource::default()
                .with_resource_type(kind)
                .with_resource_name(name.to_string().into())
                .with_configuration_keys(keys.clone())
        };
        Self(DescribeConfigsRequest::default().with_resources(names.iter().map(resource).collect()))
    }
}

impl Question for DescribeConfigs {
    type Response = Configs;
    const KEY: ApiKey = ApiKey::DescribeConfigs;
    const OLDEST: i16 = 0;
    const NEWEST: i16 = 2;

    fn write(&self, mut bytes: BytesMut, version: i16) -> Result<Vec<Bytes>, String> {
        self.0.encode(&mut bytes, version.max(1)).map_err(|error| error.to_string())?;
        // Version 1 has added a flag at the end.
        bytes.truncate(bytes.len() - usize::from(version == 0));
        Ok(vec![bytes.freeze()])
    }
}

impl BrokerAnswer for Configs {
    const NEWEST: i16 = 2;
    const FLEXIBLE: i16 = 4;
    const LAYOUT: &[AnswerField] = &[
        Fixed(4),
        List(&[
            Fixed(2),
            Text,
            Fixed(1),
            Text,
            List(&[Text, Text, Fixed(3), Since(1, &List(&[Text, Text, Fixed(1)]))]),
        ]),
    ];
}

impl HeaderVersion for Configs {
    fn header_version(_: i16) -> i16 {
        0
    }
}

impl Decodable for Configs {
    fn decode<B: ByteBuf>(bytes: &mut B, version: i16) -> anyhow::Result<Self> {
        let _throttle = bytes.try_get_i32()?;
        let resource = |bytes: &mut B| {
            let (code, _words, _kind) =
                (code(bytes.try_get_i16()?), text(bytes)?, bytes.try_get_i8()?);
            let name = text(bytes)?.unwrap_or_default();
            Ok(Resource { name, code, entries: list(bytes, |bytes| entry(bytes, version))? })
        };
        list(bytes, resource).map(Self)
    }
}

fn entry(bytes: &mut impl ByteBuf, version: i16) -> anyhow::Result<ConfigEntry> {
    let (name, value) = (text(bytes)?.unwrap_or_default(), text(bytes)?);
    let (_is_read_only, source, _is_secret) =
        (bytes.try_get_u8()?, bytes.try_get_u8()?, bytes.try_get_u8()?);
    if version == 0 {
        // In place of the source, it tells whether the value is the default.
        return Ok(ConfigEntry { name, value, is_own: source == 0 });
    }
    let _synonyms = list(bytes, |bytes| Ok((text(bytes)?, text(bytes)?, bytes.try_get_u8()?)))?;
    Ok(ConfigEntry { name, value, is_own: source == DYNAMIC_TOPIC })
}

fn list<B: ByteBuf, T>(
    bytes: &mut B,
    element: impl Fn(&mut B) -> anyhow::Result<T>,
) -> anyhow::Result<Vec<T>> {
    (0..bytes.try_get_i32()?).map(|_| element(bytes)).collect()
}

fn text(bytes: &mut impl ByteBuf) -> anyhow::Result<Option<String>> {
    let Ok(length) = usize::try_from(bytes.try_get_i16()?) else { return Ok(None) };
    Ok(Some(String::from_utf8_lossy(&bytes.try_get_bytes(length)?).into_owned()))
}
