//! Offsets as Connect's REST interface gives them. `handover` has real ones, and the topic.

use serde_json::{Value, json};

use super::{connector, connector_for, file, import_files, merged};
use crate::support::{Kafka, Mysql, Outcome, Pipeline, binwake};

const GTIDS: &str = "3e11fa47-71ca-11e1-9e33-c80aa9429562:1-9";

fn import_with(more: Value, offsets: &Value) -> Outcome {
    let (config, offsets) = (connector(more).to_string(), offsets.to_string());
    import_files(config.as_bytes(), &[("offsets", &offsets)], &["--offsets", "offsets"])
}

fn stored(server: &str, more: Value) -> Value {
    let offset = json!({"ts_sec": 1, "file": "binlog.000003", "pos": 900, "row": 1, "event": 2});
    json!({"offsets": [{"partition": {"server": server}, "offset": merged(offset, more)}]})
}

#[test]
fn an_offset_becomes_the_start() {
    let at = "binlog.000003:900";
    let again = json!({"position": at, "existing_rows": "read"});
    for (offset, want) in [
        (json!({}), json!({"position": at})),
        (json!({"gtids": GTIDS}), json!({"gtids": GTIDS, "position": at})),
        (json!({"gtids": "0-1-7", "pos": "900"}), json!({"gtids": "0-1-7", "position": at})),
        (json!({"server_id": 7, "row": null}), json!({"position": at, "server_id": 7})),
        (
            json!({"server_id": 7}),
            json!({"position": at, "server_id": 7, "logged_at": "1970-01-01T00:00:01Z"}),
        ),
        (json!({"server_id": 7, "gtids": GTIDS}), json!({"gtids": GTIDS, "position": at})),
        (json!({"snapshot": true}), again.clone()),
        (json!({"snapshot": "INITIAL", "snapshot_completed": false}), again),
        (json!({"snapshot": "INITIAL", "snapshot_completed": true}), json!({"position": at})),
    ] {
        let offsets = stored("shop", offset);
        assert_eq!(file(import_with(json!({}), &offsets))["start"], want);
        assert_eq!(file(import_with(json!({}), &offsets["offsets"][0]["offset"]))["start"], want);
    }
}

#[test]
fn an_offset_without_gtids_is_taken_only_where_the_log_bears_it_out() {
    let mysql = Mysql::shared_without_gtids("mysql-5.7");
    let pipeline = Pipeline::on(&mysql, &Kafka::shared(), "CREATE TABLE t (id INT PRIMARY KEY)");
    let (from, now) = (mysql.position(), mysql.value("SELECT UNIX_TIMESTAMP()"));
    pipeline.sql(&format!("SET timestamp = {now}; INSERT INTO t VALUES (1)"));
    let events = mysql.events_from(&from);
    let map = events.iter().find(|it| it[2] == "Table_map" && it[5].contains(&pipeline.database));
    let (id, now) = (mysql.port(), now.parse::<u64>().unwrap());
    let offset = json!({"file": from.file, "pos": map.unwrap()[1], "server_id": id, "ts_sec": now});
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("pipeline.toml");
    for (change, refusal) in [
        (json!({}), None),
        (json!({"row": null, "ts_sec": 1}), None),
        (json!({"server_id": id + 1}), Some("is of server_id")),
        (json!({"server_id": id + 1, "row": null}), Some("its server_id is")),
        (json!({"ts_sec": now - 1}), Some("is not from")),
        (json!({"gtids": GTIDS}), Some("never had these GTIDs")),
    ] {
        let offsets = stored("shop", merged(offset.clone(), change))["offsets"][0]["offset"].take();
        let imported = import_with(connector_for(&pipeline, json!({})), &offsets).succeeds();
        std::fs::write(&path, imported.stdout).unwrap();
        let mut run = binwake(&["run", path.to_str().unwrap(), "--stdout", "--until-caught-up"]);
        let outcome = Outcome::of(run.env("MYSQL_PASSWORD", mysql.account().1));
        match refusal {
            Some(why) => drop(outcome.exits(1).says(&["another server", why])),
            None => assert!(outcome.succeeds().stdout.contains(r#""op":"c""#)),
        }
    }
    import_with(json!({}), &stored("shop", json!({}))).succeeds().says(&["no server_id"]);
}

#[test]
fn a_snapshot_that_the_pipeline_will_not_finish_is_named() {
    let tables = json!([{"incremental_snapshot_collections_id": "shop.orders"}]).to_string();
    let offsets = stored("shop", json!({"incremental_snapshot_collections": tables}));
    import_with(json!({}), &offsets).succeeds().says(&["binwake snapshot FILE shop.orders"]);
    let offsets = stored("shop", json!({"snapshot": "BLOCKING", "snapshot_completed": false}));
    import_with(json!({"snapshot.mode": "no_data"}), &offsets)
        .succeeds()
        .says(&["binwake snapshot"]);
}

#[test]
fn offsets_that_are_not_this_connectors_are_refused() {
    for (offsets, why) in [
        (stored("other", json!({})), "offsets for other, and none for topic.prefix shop"),
        (json!({"offsets": []}), "holds no offset"),
        (json!({"error_code": 404}), "no usable `file` or `gtids`"),
        (stored("shop", json!({"pos": null})), "no usable `file` and `pos`"),
        (stored("shop", json!({"gtids": "1-9"})), "no usable `gtids`"),
    ] {
        assert_eq!(import_with(json!({}), &offsets).exits(2).says(&[why]).stdout, "");
    }
}
