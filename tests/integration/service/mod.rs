//! binwake as a service: many pipelines, worker groups, the routes and `binwake status`.

mod choice;
mod group;
mod limits;
mod page;
mod purges;
mod routes;
mod shared_binlog;
mod staleness;
mod status;
mod supervision;
mod tenants;

use std::process::Command;

use crate::support::project_path;

/// More than a topic takes, in a row whose key and value must not reach a route.
fn oversize_row(table: &str) -> String {
    format!("INSERT INTO {table} VALUES ('private-key', 0, REPEAT('private-value', 100000))")
}

/// `promtool` or `chromium`, run from the project's folder.
fn tool(name: &str) -> Command {
    let mut command = Command::new(project_path("scripts/tool"));
    command.arg(name).current_dir(project_path(""));
    command
}
