//! Chooses the tables to compare.

use std::collections::{BTreeMap, BTreeSet};

use super::audit::TableAudit;
use super::classifier::CapturedTable;
use super::report::{ReportNote, TableReport};
use super::shape;
use crate::config::{Pipeline, SnapshotMode, TableFilter};
use crate::format::{self, route};
use crate::hiding::Hiding;
use crate::metrics::Metrics;
use crate::model::{Fault, Position, Progress, Purpose, TableName};
use crate::runtime::{advise_on_gap, open_source};
use crate::schema::Entry;
use crate::state::State;

/// By table, the topics that its rows are routed to by their values.
pub(super) type RowTopics = BTreeMap<TableName, BTreeSet<String>>;

pub(super) struct ChosenTables {
    /// Never empty. One for each topic of each table.
    pub audits: Vec<TableAudit>,
    /// Every captured table, since one that was not asked for may share a topic with one that was.
    pub members: Vec<CapturedTable>,
    /// Of the tables that were asked for and cannot be compared.
    pub uncompared: Vec<TableReport>,
    /// Of the server's log.
    pub end: Position,
    /// The server's, unless it may be a replica.
    pub server_id: Option<u32>,
}

pub(super) fn patterns(tables: &[String]) -> Result<Vec<TableFilter>, Fault> {
    let parse = |text: &String| {
        TableFilter::of(text).map_err(|fix| Fault::invalid(format!("{text} names no table"), fix))
    };
    tables.iter().map(parse).collect()
}

/// The captured tables that the server has now, each as it was defined at the checkpoint. This also
/// shows, before any long reading, whether the server's log still continues from there.
pub(super) async fn choose(
    config: &Pipeline,
    state: &State,
    patterns: &[TableFilter],
    row_topics: &RowTopics,
) -> Result<ChosenTables, Fault> {
    let position = state.checkpoint.as_ref().map(|checkpoint| &checkpoint.position);
    let mut inspector = match open_source(config, &Metrics::default(), position).await {
        Ok(host) => host.inspector,
        Err(fault) => return Err(advise_on_gap(config, state, fault).await),
    };
    let (live, end) = inspector.first_catalog(&config.capture.filter).await?;
    let server = inspector.server.clone();
    let server_id = server.id_unless_replica(inspector.connection().await?).await?;
    inspector.hang_up().await;
    let (stored, ignores_case) = (state.catalog(*live.dialect()), live.dialect().ignores_case());
    let mut tables: Vec<_> = live.tables().collect();
    tables.retain(|(name, _)| {
        config.capture.filter.captures(name, ignores_case, |it| live.get(it).is_some())
    });
    // A rule that the pipeline has yet to start with hides nothing in any record so far.
    let mut hiding = Hiding::new(&config.columns, state.hiding());
    hiding.begin(&stored, |_| true, |_, _| false, u64::MAX);
    let matches_none =
        |it: &&TableFilter| !tables.iter().any(|(name, _)| it.matches(name, ignores_case));
    if let Some(pattern) = patterns.iter().chain([&config.capture.filter]).find(matches_none) {
        return Err(Fault::invalid(
            format!(
                "{} matches no table that the server has and the pipeline captures",
                pattern.patterns().join(", ")
            ),
            "check the name, [capture] tables and exclude_tables, and that the account has SELECT on it",
        ));
    }
    let (progress, mut kept) = (state.progress(), state.kept());
    let (mut members, mut subjects) = (Vec::new(), Vec::new());
    for (name, entry) in tables {
        let table = stored.get(name).and_then(Entry::known).or(entry.known());
        let outline = table
            .and_then(|it| format::outline(it, &hiding.history(name, &stored), config).ok()?);
        let outline = outline.filter(|it| it.is_transformed);
        let layout = outline.as_ref().and_then(|it| it.layout.as_ref().ok());
        let place = layout.and_then(|it| it.place.clone());
        let is_flat = if outline.is_some() {
            layout.is_none() || place.is_some()
        } else {
            config.flatten.is_some()
        };
        let spelling = entry.known().map_or(name, |table| &table.name);
        let own = route(config, spelling);
        let mut all = Progress { topics: [own.topic.clone()].into(), ..Progress::default() };
        let is_scattered = layout.and(outline.as_ref()).is_some_and(|it| it.is_scattered);
        if is_scattered {
            let known =
                progress.get(name).map(|it| &it.topics).into_iter().chain(row_topics.get(name));
            known.flatten().for_each(|topic| all.note_topic(topic.clone()));
        }
        let has_too_many_topics = all.has_too_many_topics();
        for topic in if has_too_many_topics { [own.topic.clone()].into() } else { all.topics } {
            let mut route = own.clone();
            (route.topic, route.is_routed) = (topic, own.is_routed || is_scattered);
            members.push(CapturedTable {
                route,
                name: spelling.clone(),
                is_flat,
                place: place.clone(),
                audit: None,
            });
            subjects.push((name, entry, outline.clone(), has_too_many_topics));
        }
    }
    let (mut audits, mut uncompared) = (Vec::new(), Vec::new());
    for (at, (name, entry, outline, has_too_many_topics)) in subjects.into_iter().enumerate() {
        let (outline, is_scattered) =
            (outline.as_ref(), outline.as_ref().is_some_and(|it| it.is_scattered));
        if !patterns.is_empty() && !patterns.iter().any(|it| it.matches(name, ignores_case)) {
            continue;
        }
        let table = match (stored.get(name).and_then(Entry::known), entry) {
            (Some(table), _) | (None, Entry::Known(table)) => table,
            (None, Entry::Unknown { reason }) => {
                let what = format!("table {name}: its definition cannot be read: {reason}");
                return Err(Fault::refused(what, "name the other tables, to verify those"));
            }
        };
        let lineage = stored.lineage(name).cloned().unwrap_or_default();
        let (history, route) = (hiding.history(name, &stored), &members[at].route);
        let mut audit = TableAudit::new(
            (name, table),
            (&lineage, &history),
            progress.get(name),
            config,
            (route, outline),
        );
        let alike = members.iter().filter(|it| it.route.topic == route.topic);
        let alike = alike.filter(|it| it.route.key_fields == route.key_fields);
        audit.shares_keys = config.may_route() && alike.count() > 1;
        let too_many = || ReportNote {
            about: "transformed",
            text: "its rows are routed to too many topics".into(),
        };
        let obstacle = shape::obstacle((table, outline), config, audit.shares_keys);
        audit.report.is_of_one_topic =
            is_scattered && !has_too_many_topics && outline.is_some_and(|it| it.layout.is_ok());
        if let Some(note) = obstacle.or_else(|| has_too_many_topics.then(too_many)) {
            audit.report.notes.push(note);
            uncompared.push(TableReport { compared: false, ..audit.report });
            continue;
        }
        audit.awaits_snapshot = awaits_snapshot(config, state, progress.get(name));
        audit.awaits_cascade = config.repair.enabled
            && state
                .checkpoint
                .as_ref()
                .is_some_and(|it| it.cascades.contains_key(&name.to_string()));
        audit.has_request = state.requests.values().flatten().any(|request| {
            request.purpose == Purpose::Repair && (request.table == *name || request.is_for_all())
        });
        if config.repair.keeps_rows(name, ignores_case) {
            // A repair of several topics then deletes nothing.
            audit.keeps_deleted_rows |= is_scattered;
            audit.kept_until = kept.remove(name).unwrap_or_default();
        }
        (members[at].name, members[at].audit) = (table.name.clone(), Some(audits.len() as u32));
        audits.push(audit);
    }
    if let (true, Some(first)) = (audits.is_empty(), uncompared.first()) {
        let reason = first.notes.first().map_or("", |note| &note.text);
        return Err(Fault::refused(
            format!("nothing can be compared. Table {}: {reason}", first.table),
            "verify only tables whose records have a key that names one row",
        ));
    }
    Ok(ChosenTables { audits, members, uncompared, end, server_id })
}

fn awaits_snapshot(config: &Pipeline, state: &State, progress: Option<&Progress>) -> bool {
    let has_first_scan = |it: &Progress| it.scans.iter().any(|scan| scan.purpose == Purpose::First);
    config.snapshot.mode != SnapshotMode::Never
        && progress.map_or(state.checkpoint.is_some(), has_first_scan)
}
