//! Opens the topics that rows name, for the stream and for snapshots.

use super::tasks::Snapshots;
use crate::engine::action::Note;
use crate::engine::capture::Capture;
use crate::engine::faults::unplannable;
use crate::engine::plans::Plans;
use crate::engine::topic_names::check_routed;
use crate::engine::topics::{OpenTopics, schema_ids, stays_compacted};
use crate::format::{RouteAddress, Target};
use crate::model::{Fault, TableName, TopicKind, Warning};

/// Makes ready for the records that the table's plan has found to need this address.
pub(in crate::engine) async fn open_route(
    (plans, snapshots): (&Plans<'_>, &mut Snapshots<'_>),
    topics: &mut OpenTopics<'_>,
    capture: &Capture,
    address: &RouteAddress,
) -> Result<(), Fault> {
    let (cx, name, topic) = (plans.cx, &capture.table, &address.topic);
    let Some(outline) = capture.encoder.outline() else { return Ok(()) };
    let refuse = |why| {
        let what = format!("a row of {name} is routed to the topic {topic}");
        Fault::refused(what, format!("change the route: {why}"))
    };
    check_routed(cx.config(), topic).map_err(refuse)?;
    // Its repair could not know of them, and would take them for rows to delete.
    let owner = plans.topic_names.table_of(topic).filter(|_| !outline.has_few_topics);
    if let Some(owner) =
        owner.filter(|owner| plans.outline_of(owner).is_none_or(|it| it.layout.is_ok()))
    {
        return Err(refuse(format!("that topic holds the rows of {owner}")));
    }
    let kind = if outline.kind == TopicKind::Keyed {
        plans.topic_names.kind_of(topic, name, outline.kind)
    } else {
        outline.kind
    };
    let opened = match outline.layout {
        Ok(_) => topics.open_and_watch(topic, kind).await?,
        Err(_) => topics.open_as(topic, kind).await?,
    };
    if kind != TopicKind::Keyed && !topics.admit_null_keys(topic).await? {
        match outline.outbox {
            Some(_) => cx.warn_once(Warning::Transform, topic, compacts_events(name, topic)),
            None if !outline.has_key => {
                return Err(stays_compacted(topic).within(format!("table {name}")));
            }
            None => {}
        }
    }
    let schema_ids =
        schema_ids(cx, topic, address.registry_schemas().map_err(unplannable)?).await?;
    cx.note(Note::TopicOf(name.clone(), topic.clone()));
    snapshots.note_topics(capture);
    let mut writers = snapshots.agenda.tables().filter(|(_, it)| it.topics.contains(topic));
    if outline.kind == TopicKind::Keyed
        && let Some(((one, _), (other, _))) = writers.next().zip(writers.next())
    {
        cx.warn_once(Warning::Transform, topic, share_keys([one, other], topic));
    }
    capture.encoder.open(address, Target { topic: opened.id, schema_ids }, opened.limit);
    Ok(())
}

fn share_keys([one, other]: [&TableName; 2], topic: &str) -> Fault {
    Fault::refused(
        format!(
            "rows of {one} and {other} are both routed to the topic {topic}, where two with equal \
             keys replace each other"
        ),
        "nothing, if their keys differ. Else give each table's key a field of its own, with a step \
         of the kind \"insert-field\"",
    )
}

fn compacts_events(table: &TableName, topic: &str) -> Fault {
    Fault::refused(
        format!(
            "topic {topic} is compacted, so it keeps only each key's last event of the outbox {table}"
        ),
        "nothing, if that is meant. Else set the topic's cleanup.policy to delete",
    )
}
