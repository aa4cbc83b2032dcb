//! Chooses the MySQL host to read from.

use crate::config::Pipeline;
use crate::metrics::Metrics;
use crate::model::{Cause, Fault, Position, Symptom, Warning};
use crate::mysql::{self, ConnectionRole, Endpoint, Inspector, Server, SpoolSettings};

/// A server that is fit to be read.
pub(crate) struct Host {
    pub inspector: Inspector,
    /// Where on it the stored position is, or where its log goes on after a gap.
    pub position: Option<Position>,
}

/// The first host that is fit and whose log continues `stored`. If there is none, a refusal
/// outweighs a host that is down: waiting for that one would hide it. A host that is up and
/// only has to catch up or find a connection outweighs both.
pub(crate) async fn open_source(
    config: &Pipeline,
    metrics: &Metrics,
    stored: Option<&Position>,
) -> Result<Host, Fault> {
    open_source_past(config, metrics, stored, None).await
}

/// The same, but a host will also do whose log has a gap after `stored` that shows as `gap`. It
/// gives no position if nothing tells where that gap ends.
pub(super) async fn open_source_past(
    config: &Pipeline,
    metrics: &Metrics,
    stored: Option<&Position>,
    gap: Option<Symptom>,
) -> Result<Host, Fault> {
    let mut faults: Vec<Fault> = Vec::new();
    for endpoint in Endpoint::all(&config.mysql) {
        match open(&endpoint, config, metrics, stored, gap).await {
            Ok(source) => return Ok(source),
            Err(fault) => faults.push(fault),
        }
    }
    faults.sort_by_key(|fault| {
        let is_promising = fault.is(Symptom::CatchingUp) || fault.is(Symptom::NoConnection);
        let is_gap = fault.is(Symptom::Crashed) || fault.is(Symptom::Purged);
        (!is_promising, fault.cause == Cause::Unavailable, !is_gap)
    });
    let mut faults = faults.into_iter();
    let first =
        faults.next().unwrap_or_else(|| Fault::invalid("there is no host", "set [mysql] host"));
    Err(faults.fold(first, |all, other| all.also(&other)))
}

async fn open(
    endpoint: &Endpoint,
    config: &Pipeline,
    metrics: &Metrics,
    stored: Option<&Position>,
    gap: Option<Symptom>,
) -> Result<Host, Fault> {
    let mut connection = endpoint.connect().await?;
    let mut server = Server::inspect(&mut connection).await?;
    let mut connection = server.leave_connections_free(connection, ConnectionRole::First).await?;
    let mut findings = mysql::preflight(&server, &mut connection, config).await?;
    server.account_limit = findings.account_limit;
    let mut refusals = findings.refusals.into_iter();
    if let Some(mut first) = refusals.next() {
        for other in refusals {
            first = first.also(&other);
            first.fix = first.fix + "; and " + other.fix;
        }
        return Err(first);
    }
    let (mut position, mut before_crash) = (None, None);
    if let Some(stored) = stored {
        match mysql::continue_from(&server, &mut connection, stored).await {
            Ok((continued, warning)) => {
                findings.warnings.extend(warning);
                position = Some(continued);
            }
            Err(fault) if gap.is_some_and(|gap| fault.is(gap)) => {
                let is_its_crash = fault.is(Symptom::Crashed) && stored.server == server.identity;
                before_crash = is_its_crash.then_some(stored);
            }
            Err(fault) => return Err(fault),
        }
    }
    for warning in findings.warnings.into_iter().chain(findings.unchecked) {
        metrics.warn_once(Warning::ServerSetting, &warning.what.clone(), || warning);
    }
    let mut inspector = Inspector::new(server, connection, SpoolSettings::of(config)).await?;
    if let Some(before) = before_crash {
        position = Some(inspector.position_after_crash(before).await?);
    }
    Ok(Host { inspector, position })
}
