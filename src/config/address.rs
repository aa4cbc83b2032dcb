//! The names of servers and topics. Each error says what to write instead.

use std::fmt;
use std::net::Ipv6Addr;

use super::reader::split_list;

const KAFKA_PORT: u16 = 9092;
const LONGEST_TOPIC: usize = 249;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Address {
    /// An IPv6 address is without its brackets.
    pub host: String,
    pub port: u16,
}

impl Address {
    pub(super) fn parse(text: &str, default_port: u16) -> Result<Self, String> {
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !host.contains(':') || host.ends_with(']') => (host, Some(port)),
            _ => (text, None),
        };
        let host = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
        let is_name = host.chars().all(|c| c.is_alphanumeric() || matches!(c, '.' | '-' | '_'));
        let is_ipv6 = host.split('%').next().is_some_and(|ip| ip.parse::<Ipv6Addr>().is_ok());
        if host.is_empty() || !(is_name || is_ipv6) || text.contains(['/', '@']) {
            return Err("write `host`, `host:port` or `[IPv6]:port`, with commas between several \
                        and no scheme, user or path. A variable is written {{ env.NAME }}"
                .into());
        }
        let port = port.map_or(Some(default_port), |port| port.parse().ok().filter(|&p| p != 0));
        let port = port.ok_or("write a port from 1 to 65535 after the colon")?;
        Ok(Self { host: host.to_owned(), port })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

/// Listeners are often copied with their protocol in front, which librdkafka checks itself.
fn split_broker(text: &str) -> Result<(&str, Address), String> {
    let protocols = ["plaintext://", "ssl://", "sasl_plaintext://", "sasl_ssl://"];
    let lowered = text.to_ascii_lowercase();
    let length = protocols.iter().find(|name| lowered.starts_with(**name)).map_or(0, |p| p.len());
    let (protocol, address) = text.split_at(length);
    Ok((protocol, Address::parse(address, KAFKA_PORT)?))
}

pub(super) fn broker(text: &str) -> Result<String, String> {
    split_broker(text).map(|(protocol, address)| format!("{protocol}{address}"))
}

/// Checks a comma-separated list of brokers, and gives it in the form that librdkafka reads.
pub(crate) fn broker_list(text: &str) -> Result<String, String> {
    broker_addresses(text)?;
    Ok(split_list(text).map(broker).collect::<Result<Vec<_>, _>>()?.join(","))
}

/// At least one.
pub(crate) fn broker_addresses(list: &str) -> Result<Vec<Address>, String> {
    if split_list(list).next().is_none() {
        return Err("name at least one broker, as `host:port`".into());
    }
    split_list(list).map(|text| Ok(split_broker(text)?.1)).collect()
}

pub(crate) fn check_topic_name(name: &str) -> Result<(), String> {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'_' | b'-');
    if matches!(name, "" | "." | "..") || name.len() > LONGEST_TOPIC || !name.bytes().all(is_legal)
    {
        return Err(format!(
            "use only ASCII letters, digits, `.`, `_` and `-`, and at most {LONGEST_TOPIC} of them, \
             as Kafka demands of a topic's name"
        ));
    }
    Ok(())
}
