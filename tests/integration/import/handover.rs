//! Real Debezium streams under writes and is stopped, and binwake goes on in its topics.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;

use super::{connector, connector_for, file, import_files, merged};
use crate::support::{
    Connect, Kafka, Mysql, Outcome, Pipeline, Record, assert_none, binwake, wait_for,
};

const JVM: [&str; 3] = ["-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"];
const ROWS: u64 = 40;

/// Transaction `n` sets half of the rows to `n`, adds row `-n` and deletes the one before that.
fn write_until(pipeline: &Pipeline, is_done: &AtomicBool) -> u64 {
    let (mut session, mut n) = (pipeline.session(), 0);
    while !is_done.load(Ordering::Relaxed) {
        n += 1;
        session.sql(&format!(
            "BEGIN; UPDATE t SET n = {n} WHERE id > 0 AND id % 2 = {n} % 2;
             INSERT INTO t VALUES (-{n}, 'é', {n}); DELETE FROM t WHERE id = 1 - {n}; COMMIT;
             DO SLEEP(0.05)"
        ));
    }
    n
}

/// Every change of those transactions, as `changes` spells them.
fn written(transactions: u64) -> BTreeSet<String> {
    let of_transaction = |n: u64| {
        let updates =
            (1..=ROWS).filter(move |id| id % 2 == n % 2).map(move |id| format!("u {id} {n}"));
        let deletes = [format!("d -{} {}", n - 1, n - 1), format!("tombstone -{}", n - 1)];
        updates.chain([format!("c -{n} {n}")]).chain(deletes.into_iter().filter(move |_| n > 1))
    };
    let read = (1..=ROWS).map(|id| format!("r {id} 0"));
    read.chain((1..=transactions).flat_map(of_transaction)).collect()
}

fn change(record: &Record) -> String {
    let (id, value) = (&record.key_json()["payload"]["id"], &record.json()["payload"]);
    match value["op"].as_str() {
        None => format!("tombstone {id}"),
        Some("d") => format!("d {id} {}", value["before"]["n"]),
        Some(operation) => format!("{operation} {id} {}", value["after"]["n"]),
    }
}

fn is_binwakes(record: &Record) -> bool {
    record.headers.iter().any(|(name, _)| name == "RetryCount")
}

#[test]
fn binwake_goes_on_where_debezium_stopped() {
    let rows = Vec::from_iter((1..=ROWS).map(|id| format!("({id}, 'é', 0)"))).join(", ");
    // Other tests put into the shared server's log what Debezium cannot read.
    let pipeline = Pipeline::on(
        &Mysql::private("mysql-8.4", &[]),
        &Kafka::shared(),
        &format!(
            "CREATE TABLE t (id INT, tenant VARCHAR(9), n INT, PRIMARY KEY (tenant, id)); INSERT INTO t VALUES {rows}"
        ),
    );
    let Pipeline { mysql, kafka, prefix: name, .. } = &pipeline;
    let ((_, password), topic) = (mysql.account(), pipeline.topic("t"));
    let json = "org.apache.kafka.connect.json.JsonConverter";
    let more = json!({
        "key.converter": json,
        "value.converter": json,
        "snapshot.locking.mode": "none",
        "topic.creation.default.partitions": 5,
        "topic.creation.default.replication.factor": 1,
        "schema.history.internal.kafka.bootstrap.servers": kafka.brokers(),
        "schema.history.internal.kafka.topic": format!("{name}-history"),
    });
    let connect = Connect::start(kafka, &JVM, "");
    assert_all_known(&connect);
    connect.configure(name, &connector_for(&pipeline, more));
    kafka.wait_for_records(&topic, ROWS as usize);

    let (is_done, folder) = (AtomicBool::new(false), tempfile::tempdir().unwrap());
    let path = folder.path().join("pipeline.toml");
    let run = |flags: &[&str]| {
        let mut command = binwake(&["run", path.to_str().unwrap()]);
        Outcome::of(command.args(flags).env("MYSQL_PASSWORD", password)).succeeds()
    };
    let (start, transactions) = std::thread::scope(|scope| {
        let writer = scope.spawn(|| write_until(&pipeline, &is_done));
        let _ends_the_writer = SetOnDrop(&is_done);
        kafka.wait_for_records(&topic, 400);
        connect.stop(name);
        let imported = import_stopped(&connect, &pipeline);
        std::fs::write(&path, &imported.stdout).unwrap();
        run(&["--max-records", "200"]);
        is_done.store(true, Ordering::Relaxed);
        (file(imported)["start"].take(), writer.join().unwrap())
    });
    run(&["--until-caught-up"]);
    super::rehearsal::rehearse_and_sign_off(connect, &pipeline);

    let records = kafka.read(&topic);
    let (got, want) = (BTreeSet::from_iter(records.iter().map(change)), written(transactions));
    assert_none(&Vec::from_iter(want.symmetric_difference(&got).cloned()));
    let (ours, theirs): (Vec<_>, Vec<_>) = records.iter().partition(|record| is_binwakes(record));
    assert!(ours.len() >= 200 && theirs.len() >= 400);
    assert_eq!(BTreeSet::from_iter(ours.iter().map(|it| change(it))).len(), ours.len());
    assert!(ours.iter().all(|record| !change(record).starts_with("r ")), "a new snapshot");
    // Only what Debezium sent from its stored offset on comes again.
    let stored: u64 =
        start["position"].as_str().unwrap().rsplit(':').next().unwrap().parse().unwrap();
    let place = |record: &&Record| record.json()["payload"]["source"]["pos"].as_u64();
    assert!(ours.iter().filter_map(place).all(|place| place > stored));

    let schema_changes = kafka.read(name);
    assert!(!schema_changes.is_empty() && !schema_changes.iter().any(is_binwakes));

    let mut homes = BTreeMap::new();
    for record in &records {
        let home = (record.partition, &record.key);
        let id = record.key_json()["payload"]["id"].to_string();
        assert_eq!(*homes.entry(id).or_insert(home), home, "{}", change(record));
    }
    assert_eq!(BTreeSet::from_iter(homes.values().map(|(partition, _)| partition)).len(), 5);
    let schemas = BTreeSet::from_iter(
        records.iter().filter_map(|it| Some(it.json().get("schema")?.to_string())),
    );
    assert_eq!(schemas.len(), 1, "{schemas:#?}");
}

/// The file from what the REST interface says, which the offsets topic must bear out.
fn import_stopped(connect: &Connect, pipeline: &Pipeline) -> Outcome {
    let get =
        |path: &str| connect.get(&format!("connectors/{}{path}", pipeline.prefix)).to_string();
    let import = |flags: &[&str]| {
        let flags = [flags, &["--brokers", pipeline.kafka.brokers()]].concat();
        import_files(get("").as_bytes(), &[("offsets", &get("/offsets"))], &flags)
    };
    // The task may store its last offset after it has been reported as gone.
    wait_for("one offset from both places", || {
        let from_rest = import(&["--offsets", "offsets"]);
        let from_topic = import(&["--offsets-topic", &connect.offsets_topic]);
        let is_streaming = from_rest.code == Some(0) && !from_rest.stdout.contains("existing_rows");
        (is_streaming && from_rest.stdout == from_topic.stdout).then_some(from_topic)
    })
}

/// Imports every property that the real connector and its two transforms declare.
fn assert_all_known(connect: &Connect) {
    let mut all = json!({});
    let mut add = |class: &str, prefix: &str| {
        let declared = connect.get(&format!("connector-plugins/{class}/config"));
        for property in declared.as_array().unwrap() {
            let name = property["name"].as_str().unwrap().replace("(d+)", "8");
            let name = name.replace("([^.]+)", "MD5").replace("(.+)", "pepper");
            all[format!("{prefix}{name}")] =
                property["default_value"].as_str().unwrap_or("").into();
        }
    };
    add("io.debezium.connector.mysql.MySqlConnector", "");
    for transform in ["ExtractNewRecordState", "ByLogicalTableRouter"] {
        add(&format!("io.debezium.transforms.{transform}"), &format!("transforms.{transform}."));
    }
    all["transforms"] = "ExtractNewRecordState,ByLogicalTableRouter".into();
    for transform in ["ExtractNewRecordState", "ByLogicalTableRouter"] {
        all[format!("transforms.{transform}.type")] = transform.into();
    }
    all["transforms.ByLogicalTableRouter.topic.regex"] = "a".into();
    all["transforms.ByLogicalTableRouter.topic.replacement"] = "b".into();
    let all = merged(all, connector(json!({})));
    assert!(all.as_object().unwrap().len() > 140);
    import_files(all.to_string().as_bytes(), &[], &[]).succeeds().hides("does not know");
}

struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}
