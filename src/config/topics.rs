//! How a pipeline's topics are named, and the groups of them that are created with own settings.

use std::collections::BTreeMap;

use super::Kafka;
use super::expression::Compiled;
use super::kind::choice;
use super::reader::KeyReader;
use crate::model::Fault;

choice!(TopicNames: DatabaseTable, Table);
choice!(TopicEscapes: Underscore, Unicode);

const LONGEST_DELIMITER: usize = 8;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TopicNaming {
    pub delimiter: String,
    pub names: TopicNames,
    pub escapes: TopicEscapes,
}

impl TopicNaming {
    pub(super) fn read(file: &KeyReader) -> Result<Self, Fault> {
        const DELIMITER: &str = "kafka.topic_delimiter";
        let delimiter: String = file.get(DELIMITER)?;
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        if delimiter.len() > LONGEST_DELIMITER || !delimiter.bytes().all(is_allowed) {
            let fix = format!("write up to {LONGEST_DELIMITER} letters, digits, `.`, `_` or `-`");
            return Err(file.fault(DELIMITER, "does not fit into the name of a topic", fix));
        }
        let (names, escapes) = (file.get("kafka.topic_names")?, file.get("kafka.topic_escapes")?);
        Ok(Self { delimiter, names, escapes })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TopicGroup {
    topics: Vec<Compiled>,
    excluded: Vec<Compiled>,
    pub partitions: Option<i32>,
    pub replication: Option<i32>,
    config: BTreeMap<String, String>,
}

impl TopicGroup {
    pub(super) fn read(rule: &KeyReader) -> Result<Self, Fault> {
        Ok(Self {
            topics: rule.restriction("kafka.topic_groups.topics", topic_pattern)?,
            excluded: rule.list("kafka.topic_groups.exclude_topics", topic_pattern)?,
            partitions: rule.optional("kafka.topic_groups.partitions")?,
            replication: rule.optional("kafka.topic_groups.replication")?,
            config: topic_config(rule, "kafka.topic_groups.config")?,
        })
    }
}

impl Kafka {
    pub(crate) fn group_of(&self, topic: &str) -> Option<&TopicGroup> {
        let is_in = |patterns: &[Compiled]| patterns.iter().any(|pattern| pattern.matches(topic));
        self.topic_groups.iter().find(|group| is_in(&group.topics) && !is_in(&group.excluded))
    }

    /// The settings that the file gives this topic.
    pub(crate) fn config_of(&self, topic: &str) -> &BTreeMap<String, String> {
        self.group_of(topic).map_or(&self.topic_config, |group| &group.config)
    }
}

/// A topic's name has no parts, so `*` passes dots too. Its letter case counts.
fn topic_pattern(text: &str) -> Result<Compiled, String> {
    if let Some(regex) = text.strip_prefix('/').and_then(|rest| rest.strip_suffix('/')) {
        return Compiled::whole(regex, false);
    }
    if !text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-*?".contains(&byte)) {
        return Err(
            "write a topic's name, in which `*` is any text and `?` one character, or put \
                    a regular expression between slashes"
                .into(),
        );
    }
    Compiled::whole(&text.replace('.', r"\.").replace('?', ".").replace('*', ".*"), false)
}

pub(super) fn topic_config(
    file: &KeyReader,
    table: &str,
) -> Result<BTreeMap<String, String>, Fault> {
    let mut config = BTreeMap::new();
    for item in file.items(table) {
        let name = format!("{table}.{}", item.name);
        let value = file.scope.render(&name, &item.text, &item.place)?;
        if !value.trim().is_empty() {
            config.insert(item.name.clone(), value.trim().to_owned());
        }
    }
    Ok(config)
}
