//! Finds the tables that are about to get their first records, so that their topics can be created
//! together. A table that gets no record gets no topic.
//!
//! All of this only saves time, so a failure is passed over: it comes again where it matters.

use super::action::SourceQuestion;
use super::faults::refuse_system_versioning;
use super::plans::Plans;
use super::topic_names::check_routed;
use super::topics::OpenTopics;
use crate::model::{Place, TableName, TopicKind};

/// Asking MySQL may take a new connection, which is not worth it for fewer.
const FEWEST_TABLES: usize = 8;
const MOST_TABLES: usize = 500;
/// So many new topics in a row have the log searched for more. It doubles when that is in vain.
const SURPRISES: u32 = 3;

/// To be called before a snapshot opens a table's topic. `next` are the tables of which it will
/// send every row.
pub(super) async fn for_snapshot<'a>(
    plans: &Plans<'_>,
    topics: &mut OpenTopics<'_>,
    table: &TableName,
    next: impl Iterator<Item = &'a TableName>,
) {
    if !is_first_record(plans, topics, table) {
        return;
    }
    let unknown = next.filter(|name| topics.is_unknown(&plans.topic_of(name)));
    let known = unknown.filter_map(|name| plans.known(name)).filter(|it| it.engine == "innodb");
    let names = Vec::from_iter(known.take(MOST_TABLES).map(|it| it.name.clone()));
    if names.len() >= FEWEST_TABLES {
        let with_rows = plans.cx.source(|it| SourceQuestion::WithRows(names.clone(), it)).await;
        with_rows.iter().flatten().for_each(|name| expect(plans, topics, name));
        names.iter().for_each(|name| topics.expect(plans.topic_of(name), None));
    }
}

/// To be called before the stream plans for a table's rows in the transaction at `place`.
pub(super) async fn for_stream(
    plans: &Plans<'_>,
    topics: &mut OpenTopics<'_>,
    table: &TableName,
    place: &Place,
) {
    let skips = !plans.cx.config().capture.skip_transactions.is_empty();
    if skips || !plans.is_captured(table) || !is_first_record(plans, topics, table) {
        return;
    }
    topics.surprises = if topics.is_in_a_row() { topics.surprises + 1 } else { 1 };
    if topics.surprises < SURPRISES << topics.vain_searches.min(16) {
        return;
    }
    (topics.surprises, topics.vain_searches) = (0, topics.vain_searches + 1);
    let captured = plans.catalog.tables().filter(|(name, _)| plans.is_captured(name));
    let mut unknown = captured.filter(|(name, _)| topics.is_unknown(&plans.topic_of(name)));
    if unknown.nth(FEWEST_TABLES).is_none() {
        return;
    }
    let written = plans.cx.source(|it| SourceQuestion::WrittenFrom(place.clone(), it)).await;
    let mut written = written.unwrap_or_default();
    written.retain(|name| plans.is_captured(name) && topics.is_unknown(&plans.topic_of(name)));
    if written.len() >= FEWEST_TABLES {
        topics.vain_searches = 0;
    }
    written.iter().for_each(|name| expect(plans, topics, name));
}

/// A run that ends after so many records may never come to the other tables.
fn is_first_record(plans: &Plans<'_>, topics: &OpenTopics<'_>, table: &TableName) -> bool {
    let settings = &plans.cx.settings;
    settings.has_topics
        && settings.bounds.max_records.is_none()
        && topics.is_unknown(&plans.topic_of(table))
}

fn expect(plans: &Plans<'_>, topics: &mut OpenTopics<'_>, name: &TableName) {
    let topic = plans.topic_of(name);
    let kind = kind_of(plans, name, &topic);
    topics.expect(topic, kind);
}

/// `None` if the table's rows would not open that topic.
fn kind_of(plans: &Plans<'_>, name: &TableName, topic: &str) -> Option<TopicKind> {
    let table = plans.known(name)?;
    refuse_system_versioning(table).ok()?;
    check_routed(plans.cx.config(), topic).ok()?;
    if plans.outline_of(name).is_some() && !plans.encoder(table).ok()?.uses_target() {
        return None;
    }
    Some(plans.topic_names.kind_of(topic, &table.name, plans.keys_of(table).ok()?.0))
}
