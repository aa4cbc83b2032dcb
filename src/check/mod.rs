//! Tests a pipeline's servers before it runs, or while it does.
//!
//! Nothing here writes, takes a transactional id or registers as a replica. What a start tests is
//! tested by the start's own code, but a failure is noted and the next test goes on.

mod acl;
mod brokers;
mod cascades;
mod report;
mod selection;
mod server;
mod sharing;
mod tables;

pub(crate) use report::{Level, Report, Summary};
pub(crate) use sharing::TopicWriters;

use crate::config::Pipeline;
use crate::format::RegistrySchema;
use crate::model::{Cause, Fault};
use crate::registry::{Registry, Version};
use crate::runtime::is_running;
use crate::state::Stop;
use crate::threads::block_on;
use brokers::Brokers;

/// `all` are the pipelines that would run together, this one among them.
pub(crate) fn check<'a>(
    pipeline: &'a Pipeline,
    all: &[Pipeline],
    writers: &mut TopicWriters<'a>,
) -> Result<Report, Fault> {
    examine(pipeline, all, writers, Extent::Full)
}

/// Fails with what a start would refuse. A copy that runs is not disturbed.
pub(crate) fn rehearse(pipeline: &Pipeline) -> Result<(), Fault> {
    examine(pipeline, std::slice::from_ref(pipeline), &mut TopicWriters::default(), Extent::Start)?
        .into_first_problem()
        .map_or(Ok(()), Err)
}

#[derive(Clone, Copy, PartialEq)]
enum Extent {
    Full,
    /// Only what would keep the pipeline from starting.
    Start,
}

fn examine<'a>(
    pipeline: &'a Pipeline,
    all: &[Pipeline],
    writers: &mut TopicWriters<'a>,
    extent: Extent,
) -> Result<Report, Fault> {
    let mut report = Report::new(pipeline);
    pipeline.unused.iter().for_each(|unused| report.add(Level::Note, unused.clone()));
    // The state is read first: whatever checkpoint it holds, the log has by then.
    let brokers = Brokers::reach(pipeline, &mut report);
    let state = brokers.as_ref().and_then(|brokers| brokers.state(&mut report));
    let server = block_on(server::check(pipeline, all, state.as_ref(), &mut report))?;
    block_on(async {
        let hidden = state.as_ref().map(|state| state.hiding()).unwrap_or_default();
        let mut tables = tables::check(pipeline, server.as_ref(), hidden, &mut report).await;
        tables.iter().for_each(|planned| writers.check(pipeline, all, planned, &mut report));
        if let Some(planned) = &mut tables {
            selection::check_tables(pipeline, planned, &mut report).await;
        }
        let mut needs_index = false;
        if let Some(planned) = tables.as_mut().filter(|_| extent == Extent::Full) {
            needs_index = cascades::needs_index(pipeline, planned);
            if needs_index {
                cascades::check_parents(planned, &mut report).await;
            }
        }
        let captured = tables.as_ref().map_or(&[][..], |planned| &planned.captured);
        check_registry(pipeline, tables.as_ref().map_or(&[], |it| &it.schemas), &mut report);
        let Some(brokers) = &brokers else { return };
        selection::check_signal_topic(pipeline, &mut report);
        let limits = brokers.check_topics(captured, &mut report);
        if needs_index {
            brokers.check_index(&mut report);
        }
        if let Some((state, planned)) = state.as_ref().zip(tables.as_mut()) {
            brokers.check_history(state, planned, &mut report).await;
        }
        let has_run = state.as_ref().is_none_or(|state| state.owner.is_some());
        // A server that has not answered would only be waited for again.
        let may_run = extent == Extent::Full
            && has_run
            && (server.is_none() || is_running(pipeline).await != Some(false));
        brokers.check_transactions(may_run, &mut report);
        if let Some(planned) = &mut tables {
            if extent == Extent::Full {
                tables::check_sizes(pipeline, planned, &limits, &mut report).await;
            }
            planned.inspector.hang_up().await;
        }
    })?;
    if let Some(stop) = state.and_then(|state| state.stop).filter(|_| extent == Extent::Full) {
        report_stop(&stop, pipeline, &mut report);
    }
    Ok(report)
}

/// Settings that have changed since may be the fix.
fn report_stop(stop: &Stop, pipeline: &Pipeline, report: &mut Report) {
    let what = format!("the pipeline stopped at {:.0}: {}", stop.time, stop.message);
    let fix = stop.fix.clone() + "\n  This is reported until the pipeline runs again";
    let level =
        if stop.settings == Some(pipeline.fingerprint()) { Level::Problem } else { Level::Note };
    report.add(level, Fault::of_lines(Cause::Refused, what, fix));
}

/// Rights are given by subject, so it asks for one that the pipeline would use.
fn check_registry(
    pipeline: &Pipeline,
    schemas: &[(String, [Option<RegistrySchema>; 2])],
    report: &mut Report,
) {
    let Some(settings) = &pipeline.registry else { return };
    let subject =
        format!("{}-value", schemas.first().map_or(&pipeline.kafka.topic_prefix, |it| &it.0));
    let probed = Registry::open(settings).and_then(|it| it.probe(&subject).map(|()| it));
    let Some(registry) = report.take(probed) else { return };
    report.pass(format!("schema registry at {}: answers", settings.urls.join(", ")));
    for (topic, schemas) in schemas {
        for (schema, is_key) in schemas.iter().cloned().zip([true, false]) {
            let version = schema.map(|schema| Version::new(settings, topic, is_key, schema));
            version.and_then(|version| report.take(registry.require(&version)));
        }
    }
}
