//! Decides, at a start, what becomes of the tables whose topics were deleted, and of the cascade
//! index if its topic was.
//!
//! The state has the id of each table's topic, from the commit of its first record at the latest.
//! An id is replaced only in a commit that also has the topic's tables read from their beginning,
//! so no crash leaves a new topic passing for a whole one.

use std::collections::BTreeMap;

use super::action::{SinkQuestion, SourceQuestion, TablesByTopic};
use super::plans::Plans;
use super::snapshot::can_be_repaired;
use crate::config::SnapshotMode;
use crate::model::{Fault, Progress, Purpose, Request, Scan, Symptom, TableName, Warning, fix};
use crate::state::{Definition, Definitions, State, Subject, TopicUuid, TopicUuids, lost_among};

/// So many tables are named in a message.
const MOST_NAMED: usize = 20;

type Requests = BTreeMap<String, Option<Request>>;
type ProgressByTable = BTreeMap<TableName, Progress>;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Cure {
    /// It was to be read anyway, so nobody is surprised by its rows.
    ReadWhole,
    /// Its topic is to go on without the earlier rows.
    Waived,
}

fn cure_of(table: &TableName, progress: &ProgressByTable, requests: &Requests) -> Option<Cure> {
    let Some(Progress { scans, .. }) = progress.get(table) else { return Some(Cure::Waived) };
    let asked =
        || requests.values().flatten().filter(|it| it.table == *table).map(|it| &it.purpose);
    let scans = scans.iter().filter(|scan| scan.purpose != Purpose::Index && !scan.is_audit());
    let mut purposes = asked().chain(scans.map(|scan| &scan.purpose));
    if purposes.any(|purpose| purpose.condition().is_none()) {
        return Some(Cure::ReadWhole);
    }
    let asks_for_no_row = |condition: &str| condition.trim().eq_ignore_ascii_case("false");
    asked().filter_map(Purpose::condition).any(asks_for_no_row).then_some(Cure::Waived)
}

/// What a start would refuse, for `check`. `find` gives the ids of those topics that exist.
pub(crate) fn refuse_lost_topics(
    state: &State,
    by_topic: &TablesByTopic,
    find: impl FnOnce(&TopicUuids) -> Result<TopicUuids, Fault>,
) -> Result<(), Fault> {
    let (mut stored, progress) = (state.topics(), state.progress());
    stored.retain(|topic, _| by_topic.contains_key(topic));
    let found = find(&stored)?;
    let mut lost = tables_of_lost(&stored, &found, by_topic);
    lost.retain(|(_, table)| cure_of(table, &progress, &state.requests).is_none());
    refuse(&lost, &found)
}

/// Has each table that has lost its topic read again, or stops where it must be asked for that.
/// Changes the state, and adds that to what is to be stored. Gives the topics to watch, and the
/// tables that are stale.
pub(super) async fn review(
    plans: &Plans<'_>,
    state: &mut State,
    definitions: &mut Definitions,
) -> Result<(TopicUuids, Vec<TableName>), Fault> {
    let (cx, mut by_topic, stored) = (plans.cx, plans.tables_by_topic(), state.topics());
    for (table, Progress { topics, .. }) in state.progress() {
        let is_watched = || {
            plans.is_captured(&table)
                && plans.outline_of(&table).is_some_and(|it| it.layout.is_ok())
        };
        for topic in topics.into_iter().filter(|_| is_watched()) {
            let tables = by_topic.entry(topic).or_default();
            tables.extend((!tables.contains(&table)).then(|| table.clone()));
        }
    }
    // Its topic may be from before it was one, and its events are not to be sent again.
    by_topic.values_mut().for_each(|tables| tables.retain(|table| !plans.is_outbox(table)));
    let identity = &cx.config().identity;
    let (state_topic, index_topic) = (identity.state_topic(), identity.index_topic());
    let (mut expected, mut others) = (stored.clone(), Vec::from_iter(by_topic.keys().cloned()));
    expected.retain(|topic, _| by_topic.contains_key(topic));
    others.retain(|topic| !expected.contains_key(topic));
    others.extend(stored.contains_key(&index_topic).then(|| index_topic.clone()));
    let mut asked = expected.clone();
    asked.insert(state_topic.clone(), TopicUuid::default());
    let found = cx.sink(|reply| SinkQuestion::TopicIds(asked, others, reply)).await?;

    let index_ids = stored.get(&index_topic).zip(found.get(&index_topic));
    if !index_ids.is_some_and(|(then, now)| then.may_be(now)) {
        let changes = state.forgetting_the_index();
        if !changes.is_empty() && cx.settings.repairs() {
            let what =
                format!("topic {index_topic} was deleted, so the cascade index is filled anew");
            let fix = "nothing: until it is, a cascade has its tables repaired as a whole";
            cx.warn(Warning::TopicDeleted, &index_topic, 1, Fault::refused(what, fix));
        }
        state.apply(&changes);
        definitions.extend(changes);
    }

    let (mut progress, mut changes) = (state.progress(), Definitions::new());
    let (mut incurable, mut to_read) = (Vec::new(), Vec::new());
    for (topic, table) in tables_of_lost(&expected, &found, &by_topic) {
        let live = |reply| SourceQuestion::LiveTable(table.clone(), reply);
        let cure = cure_of(table, &progress, &state.requests);
        // The log has yet to tell that a table was dropped, whose topic may go with it.
        let is_gone = cure.is_none() && cx.source(live).await?.is_none();
        let is_read = cure.map_or(cx.settings.repairs(), |cure| cure == Cure::ReadWhole);
        match is_read {
            true => to_read.push((topic, table, is_gone)),
            false if cure.is_none() && !is_gone => incurable.push((topic, table)),
            false => {}
        }
        changes.insert(Subject::Kept(table.clone()), Definition::Dropped);
        if let Some(mut progress) = progress.remove(table) {
            progress.scans.iter_mut().for_each(Scan::restart);
            if is_read {
                let asked = state.requests.values().flatten().filter(|it| it.table == *table);
                let purposes =
                    asked.map(|it| &it.purpose).chain(progress.scans.iter().map(|it| &it.purpose));
                let is_asked = purposes.clone().any(|it| *it == Purpose::Again { condition: None });
                // Else the table's mark has its rows sent, as a repair.
                let is_snapshot =
                    purposes.clone().any(|it| it.is_snapshot() && it.condition().is_none())
                        || !(cx.settings.repairs() && can_be_repaired(table, plans));
                progress.scans =
                    Vec::from_iter(is_snapshot.then(|| whole_reading(plans, table, is_asked)));
            }
            progress.shortfall = None;
            changes.insert(Subject::Snapshot(table.clone()), Definition::Snapshot(progress));
        }
    }
    refuse(&incurable, &found)?;
    for &(topic, table, is_gone) in &to_read {
        let fault = Fault::refused(
            format!("topic {topic} was deleted, so all of {table} is read into a new one"),
            "have its consumers begin anew, since they may have missed deletes",
        );
        if !is_gone {
            cx.warn(Warning::TopicDeleted, table, 1, fault);
        }
        let is_covered = |_: &String, request: &mut Option<Request>| {
            request.as_ref().is_some_and(|it| it.table == *table)
        };
        let covered = state.requests.extract_if(.., is_covered);
        definitions.extend(covered.map(|(id, _)| (Subject::Request(id), Definition::Dropped)));
    }
    state.apply(&changes);
    definitions.extend(changes);
    for topic in stored.keys().filter(|&topic| !found.contains_key(topic)) {
        definitions.insert(Subject::Topic(topic.clone()), Definition::Dropped);
    }
    for (topic, id) in &found {
        if *topic != state_topic && stored.get(topic) != Some(id) {
            definitions.insert(Subject::Topic(topic.clone()), Definition::Topic(id.clone()));
        }
    }
    let stale = to_read.into_iter().map(|(_, table, _)| table.clone()).collect();
    Ok((found, stale))
}

/// A first scan is the better one: it keeps a table without a key from getting a row twice.
/// But it keeps to what `[snapshot]` chooses, and whoever has asked for the table gets all of it.
fn whole_reading(plans: &Plans<'_>, table: &TableName, is_asked: bool) -> Scan {
    let (snapshot, ignores_case) =
        (&plans.cx.config().snapshot, plans.catalog.dialect().ignores_case());
    let is_narrowed = snapshot.scope.condition(table, ignores_case).is_some()
        || !snapshot.scope.columns(table, ignores_case).is_empty();
    Scan::new(match snapshot.mode {
        SnapshotMode::Never => Purpose::Again { condition: None },
        _ if is_asked && is_narrowed => Purpose::Again { condition: None },
        _ => Purpose::First,
    })
}

fn tables_of_lost<'a>(
    expected: &'a TopicUuids,
    found: &TopicUuids,
    by_topic: &'a TablesByTopic,
) -> Vec<(&'a str, &'a TableName)> {
    let tables = |topic| by_topic.get(topic).into_iter().flatten().map(move |it| (topic, it));
    lost_among(expected, found).flat_map(tables).collect()
}

fn refuse(lost: &[(&str, &TableName)], found: &TopicUuids) -> Result<(), Fault> {
    let Some((topic, table)) = lost.first() else { return Ok(()) };
    let again = if found.contains_key(*topic) { " and created again" } else { "" };
    let mut what = format!("topic {topic} was deleted{again}, and has lost the rows of {table}");
    if lost.len() > 1 {
        what += &format!(". In all, {} tables have lost their topics", lost.len());
    }
    let tables = match lost.len() {
        ..=MOST_NAMED => Vec::from_iter(lost.iter().map(|(_, it)| it.argument())).join(" "),
        _ => "'*.*'".to_owned(),
    };
    let stop = Fault::refused(
        what,
        fix!(
            "run `binwake snapshot " FILE " {tables}` and start again, which fills the topic anew. With \
             `--where false`, it gets only later changes. If nobody needs a table any more, put it \
             into [capture] exclude_tables"
        ),
    );
    Err(stop.with(Symptom::LostTopic))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lost_topic_is_let_pass_only_for_a_reading_of_all_rows_or_expressly_of_none() {
        let (table, other) = (TableName::new("d", "t"), TableName::new("d", "u"));
        let again =
            |condition: Option<&str>| Purpose::Again { condition: condition.map(Into::into) };
        let cure = |scan: Option<Purpose>, asked: Option<(&TableName, Purpose)>| {
            let progress =
                Progress { scans: Vec::from_iter(scan.map(Scan::new)), ..Progress::default() };
            let request = asked.map(|(it, purpose)| Request::new(it.clone(), purpose));
            cure_of(&table, &[(table.clone(), progress)].into(), &[("1".into(), request)].into())
        };
        assert_eq!(cure(None, None), None);
        assert_eq!(cure(Some(Purpose::Index), None), None);
        assert_eq!(cure(None, Some((&other, again(None)))), None);
        assert_eq!(cure(None, Some((&table, again(Some("id > 1"))))), None);
        assert_eq!(cure(Some(again(Some("false"))), None), None);
        assert_eq!(cure(None, Some((&table, again(Some("FALSE"))))), Some(Cure::Waived));
        for purpose in [Purpose::First, Purpose::Repair, again(None)] {
            assert_eq!(cure(Some(purpose.clone()), None), Some(Cure::ReadWhole));
            assert_eq!(cure(None, Some((&table, purpose))), Some(Cure::ReadWhole));
        }
    }
}
