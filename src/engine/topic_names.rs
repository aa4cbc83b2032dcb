//! Keeps tables from sharing a topic by accident. Those that `[routing]` sends to one share it.

use std::collections::{HashMap, HashSet};

use crate::config::{Pipeline, check_topic_name};
use crate::format;
use crate::identity::is_reserved_topic;
use crate::model::{Fault, TableName, TopicKind};
use crate::schema::Catalog;

#[derive(Default)]
pub(super) struct TopicNames {
    /// By the topic that a table has before routing, which is all that routing can tell it by.
    own: HashMap<String, TableName>,
    /// By the name that Kafka compares: the topic, and one of its tables.
    routed: HashMap<String, (String, TableName)>,
    /// By topic, those of its tables whose rows no key tells apart.
    keyless: HashMap<String, HashSet<TableName>>,
}

impl TopicNames {
    /// One of the tables whose names give this topic.
    pub(super) fn table_of(&self, topic: &str) -> Option<&TableName> {
        self.routed.get(&compared(topic)).map(|(_, table)| table)
    }

    pub(super) fn note_kind(&mut self, topic: &str, table: &TableName, kind: TopicKind) {
        if kind != TopicKind::Keyed {
            self.keyless.entry(topic.to_owned()).or_default().insert(table.clone());
        } else if let Some(tables) = self.keyless.get_mut(topic) {
            tables.remove(table);
        }
    }

    /// What suits all the tables that share the topic, if `table` asks for `own` by now.
    pub(super) fn kind_of(&self, topic: &str, table: &TableName, own: TopicKind) -> TopicKind {
        let mut keyless = self.keyless.get(topic).into_iter().flatten();
        match own == TopicKind::Keyed && keyless.all(|it| it == table) {
            true => TopicKind::Keyed,
            false => TopicKind::Keyless,
        }
    }

    /// Gives the table's topic.
    pub(super) fn claim(
        &mut self,
        config: &Pipeline,
        catalog: &Catalog,
        name: &TableName,
    ) -> Result<String, Fault> {
        let route = format::route(config, name);
        let (topic, table) = (route.topic, catalog.dialect().fold(name.clone()));
        if route.is_routed {
            check_routed(config, &topic).map_err(|why| {
                let what = format!("[routing] sends table {name} to the topic {topic:?}");
                Fault::refused(what, format!("change the rule's replacement: {why}"))
            })?;
        }
        let namesake = self.own.insert(route.own_topic, table.clone());
        let lookalike = self.routed.insert(compared(&topic), (topic.clone(), table.clone()));
        let lookalike = lookalike.filter(|(other, _)| *other != topic).map(|(_, table)| table);
        let mut rivals = namesake.into_iter().chain(lookalike);
        match rivals.find(|other| *other != table && catalog.get(other).is_some()) {
            Some(other) => Err(Fault::refused(
                format!(
                    "tables {other} and {name} collide on topic {topic}: {} and {} differ only in what Kafka's names cannot tell apart",
                    other.quoted(),
                    name.quoted()
                ),
                "put one of them into [capture] exclude_tables, and into a pipeline with another topic_prefix if you need it",
            )),
            None => Ok(topic),
        }
    }
}

/// Kafka takes `.` and `_` for the same.
fn compared(topic: &str) -> String {
    topic.replace('.', "_")
}

pub(super) fn check_routed(config: &Pipeline, topic: &str) -> Result<(), String> {
    check_topic_name(topic)?;
    let topic = compared(topic);
    let is_taken = config
        .side_topics()
        .chain([&*config.kafka.dead_letter_topic])
        .any(|it| compared(it) == topic);
    if is_taken || is_reserved_topic(&topic) {
        return Err("that topic holds other records than a table's".into());
    }
    Ok(())
}
