//! What the tests share: servers, pipelines, the running binary, and the judges of its output.
//!
//! Nothing here uses the crate's own code, so a fault in binwake cannot hide behind the same fault
//! in a judge. Every helper panics with the evidence when something goes wrong, and every wait has
//! a deadline.

mod clear_password;
mod connect;
pub(crate) mod converter;
pub(crate) mod corpus;
#[allow(dead_code, reason = "only the benchmarks have a distant broker")]
mod distant;
pub(crate) mod end_state;
mod fleet;
pub(crate) mod fold;
mod gateway;
pub(crate) mod json;
mod kafka;
mod mysql;
pub(crate) mod oracle;
mod pipeline;
mod process;
pub(crate) mod proxy;
mod readers;
mod record;
mod registry;
mod routes;
mod secured;
mod stack;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub(crate) use clear_password::ClearPasswordFront;
pub(crate) use connect::Connect;
pub(crate) use distant::Distant;
pub(crate) use fleet::Fleet;
pub(crate) use gateway::Gateway;
pub(crate) use kafka::Kafka;
pub(crate) use mysql::{Mysql, Position, Session};
pub(crate) use pipeline::Pipeline;
pub(crate) use process::{Outcome, Running, binwake};
pub(crate) use proxy::{DEADLOCK, Mishap, Proxy, Service, packet_relay};
pub(crate) use readers::read_by;
pub(crate) use record::Record;
pub(crate) use registry::Registry;
pub(crate) use routes::Worker;
pub(crate) use secured::Right;

/// Long enough for a busy two-core machine. Only a failing test waits this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(90);

/// Asks `probe` until it gives a value.
#[track_caller]
pub(crate) fn wait_for<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    match poll(PATIENCE, probe) {
        Some(value) => value,
        None => panic!("waited {PATIENCE:?} for {what}"),
    }
}

#[track_caller]
pub(crate) fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

fn poll<T>(patience: Duration, mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        if let Some(value) = probe() {
            return Some(value);
        }
        if start.elapsed() > patience {
            return None;
        }
        let pause = start.elapsed() / 10;
        std::thread::sleep(pause.clamp(Duration::from_millis(2), Duration::from_millis(100)));
    }
}

/// A name for a database, topic or user that no other test or earlier run has used.
pub(crate) fn unique(stem: &str) -> String {
    let random: String = (0..8).map(|_| fastrand::digit(36)).collect();
    format!("{stem}_{random}")
}

/// A path inside the checkout.
pub(crate) fn project_path(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(relative)
}

#[track_caller]
pub(crate) fn read_file(path: &Path) -> String {
    let bytes = std::fs::read(path).unwrap_or_else(|e| panic!("{}: {e}", path.display()));
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Fails with the first of a judge's findings, if there are any.
#[track_caller]
pub(crate) fn assert_none(findings: &[String]) {
    let first = findings[..findings.len().min(12)].join("\n");
    assert!(findings.is_empty(), "{} differences:\n{first}", findings.len());
}
