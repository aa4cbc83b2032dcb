//! Setting a pipeline up: its file, `binwake check`, TLS, SASL and ACLs.

pub(crate) mod acls;
mod check;
mod files;
mod kafka_logins;
mod kafka_security;
mod limits;
mod mysql_logins;
mod mysql_security;
pub(crate) mod stores;

use serde_json::Value;

use crate::support::{Outcome, Pipeline};

const TABLE: &str = "CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)";

/// What `binwake check --json` printed.
pub(crate) struct Report(Value);

impl Report {
    #[track_caller]
    pub(crate) fn of(pipeline: &Pipeline, code: i32) -> Self {
        let outcome = Outcome::of(&mut pipeline.command("check", &["--json"]));
        eprintln!("{}", outcome.stdout);
        Self(outcome.exits(code).hides(pipeline.mysql.account().1).json_lines().remove(0))
    }

    /// The message and the fix of each finding of this level.
    pub(crate) fn all(&self, level: &str) -> Vec<(&str, &str)> {
        let findings = self.0["findings"].as_array().unwrap().iter();
        let findings = findings.filter(|finding| finding["level"] == level);
        findings.map(|it| (it["message"].as_str().unwrap(), it["fix"].as_str().unwrap())).collect()
    }

    /// The fix of the one finding of this level whose message holds `text`.
    #[track_caller]
    pub(crate) fn fix(&self, level: &str, text: &str) -> &str {
        let mut found = self.all(level);
        found.retain(|(message, _)| message.contains(text));
        assert_eq!(found.len(), 1, "{level}s that say {text:?}");
        found[0].1
    }
}

/// Ends the connection on which the server sends this user its binlog.
fn kill_reader(pipeline: &Pipeline, user: &str) {
    let query = format!(
        "SELECT ID FROM information_schema.PROCESSLIST WHERE USER = '{user}' AND COMMAND LIKE 'Binlog Dump%'"
    );
    let mut session = pipeline.session();
    crate::support::wait_until("the reader", || {
        let ids = session.rows(&query).concat();
        ids.iter().filter(|id| session.try_rows(&format!("KILL {id}")).is_ok()).count() > 0
    });
}
