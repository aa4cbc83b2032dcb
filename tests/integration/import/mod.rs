//! `binwake import`: Debezium's configurations as people keep them, and its offsets.

mod converters;
mod deployments;
mod forms;
mod handover;
mod kafka_logins;
mod mysql_logins;
mod offsets;
mod properties;
mod rehearsal;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Outcome, Pipeline, binwake};

const PASSWORD: &str = "hunter2-é";

/// The least that Debezium takes, and these properties.
fn connector(more: Value) -> Value {
    let least = json!({
        "name": "orders",
        "connector.class": "io.debezium.connector.mysql.MySqlConnector",
        "database.hostname": "127.0.0.1",
        "database.user": "cdc",
        "database.password": PASSWORD,
        "database.server.id": "184054",
        "topic.prefix": "shop",
    });
    merged(least, more)
}

/// The connector that has a pipeline's server, database and prefix, and these properties.
pub(crate) fn connector_for(pipeline: &Pipeline, more: Value) -> Value {
    let (user, password) = pipeline.mysql.account();
    let own = json!({
        "name": pipeline.prefix,
        "topic.prefix": pipeline.prefix,
        "database.port": pipeline.mysql.port(),
        "database.user": user,
        "database.password": password,
        "database.include.list": pipeline.database,
    });
    merged(connector(own), more)
}

pub(crate) fn merged(mut object: Value, more: Value) -> Value {
    object.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    object
}

/// Runs in a folder that has `connector` and these other files. By default no broker is there.
fn import_files(connector: &[u8], others: &[(&str, &str)], flags: &[&str]) -> Outcome {
    let folder = TempDir::new().unwrap();
    std::fs::write(folder.path().join("connector"), connector).unwrap();
    for (name, text) in others {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let mut command = binwake(&["import", "connector"]);
    if !flags.contains(&"--brokers") {
        command.args(["--brokers", "127.0.0.1:1"]);
    }
    Outcome::of(command.args(flags).current_dir(&folder)).hides(PASSWORD)
}

pub(crate) fn import(more: Value, flags: &[&str]) -> Outcome {
    import_files(connector(more).to_string().as_bytes(), &[], flags)
}

/// The pipeline file of an import that must succeed.
#[track_caller]
fn file(imported: Outcome) -> Value {
    json!(imported.succeeds().stdout.parse::<toml::Table>().unwrap())
}
