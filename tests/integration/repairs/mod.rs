//! Changes that the log lacks, after which each topic must come to equal its table again.

mod cascade_repeats;
mod cascades;
mod compaction;
pub(crate) mod formats;
mod gaps;
mod keyless;
mod renamed_parents;
mod safety;
mod shards;
mod statements;

use std::time::Instant;

use crate::support::oracle::Table;
use crate::support::{
    Kafka, Mysql, Outcome, PATIENCE, Pipeline, Record, Running, assert_none, end_state, wait_until,
};

/// Tables whose names begin so are neither captured by [`heals`] nor compared.
const UNCAPTURED: &str = "x_";
/// In a script: the live pipeline's topics must come to equal the tables before the rest is run.
const PAUSE: &str = "-- EQUAL";

/// A pipeline whose topics equal its tables, and the end of the run that read the script.
struct Healed {
    pipeline: Pipeline,
    outcome: Outcome,
}

/// Runs `script` on one connection, while two pipelines capture the tables of `schema`: the first
/// lags behind all of it, and the second is live. `settings` is a piece of their file. In all three
/// texts, `{db}` stands for the database, which is dropped with either pipeline.
#[track_caller]
fn heals(mysql: &Mysql, settings: &str, schema: &str, script: &str) -> [Healed; 2] {
    let lagging = Pipeline::on(mysql, &Kafka::shared(), "DO 0");
    let live = Pipeline::capturing(mysql, &lagging.kafka, &lagging.database);
    let [settings, schema, script] =
        [settings, schema, script].map(|text| text.replace("{db}", &lagging.database));
    lagging.sql(&schema);
    let [lagging, live] = [lagging, live].map(|pipeline| {
        pipeline.with("capture.exclude_tables", format!("*.{UNCAPTURED}*")).with_toml(&settings)
    });
    let mut running = live.start();
    lagging.catch_up();
    wait_until_equal(&live, &mut running);
    let mut session = live.session();
    for part in script.split(PAUSE) {
        session.sql(part);
        wait_until_equal(&live, &mut running);
    }
    let late = lagging.catch_up();
    assert_equal(&lagging);
    let mut outcome = running.terminate().succeeds();
    // The topics may have been equal before the live run had come to the end of the script.
    outcome.stderr.push_str(&live.catch_up().stderr);
    assert_equal(&live);
    [Healed { pipeline: lagging, outcome: late }, Healed { pipeline: live, outcome }]
}

/// Where the topics of the database's captured tables end up otherwise than `SELECT`.
fn differences(pipeline: &Pipeline) -> Vec<String> {
    let mut tables = pipeline.tables();
    tables.retain(|table| !table.starts_with(UNCAPTURED));
    assert!(!tables.is_empty(), "{} has no tables to compare", pipeline.database);
    pipeline.end_differences(&tables)
}

#[track_caller]
fn assert_equal(pipeline: &Pipeline) {
    assert_none(&differences(pipeline));
}

#[track_caller]
fn wait_until_equal(pipeline: &Pipeline, running: &mut Running) {
    let began = Instant::now();
    wait_until("the topics to equal the tables", || {
        assert!(running.is_alive(), "binwake has ended");
        let found = differences(pipeline);
        if began.elapsed() > PATIENCE {
            assert_none(&found);
        }
        found.is_empty()
    });
}

/// The records of a table that carry `RepairCause`, sorted and without the tombstones, such as
/// `truncate d {"id":1}`.
fn repairs_of(pipeline: &Pipeline, table: &str) -> Vec<String> {
    let records = pipeline.records(table).into_iter().filter(|record| record.value.is_some());
    let outline =
        |it: Record| Some(format!("{} {}", it.header("RepairCause").pop()?, it.outline()));
    let mut outlines = Vec::from_iter(records.filter_map(outline));
    outlines.sort();
    outlines
}

fn index_topic(pipeline: &Pipeline) -> String {
    pipeline.state_topic().replace(".state.", ".index.")
}

/// A query of one column `n`, from 0, for every server.
fn numbers(count: usize) -> String {
    let digit = Vec::from_iter((0..10).map(|n| format!("SELECT {n} n"))).join(" UNION ");
    format!(
        "SELECT n FROM (SELECT a.n + 10 * b.n + 100 * c.n + 1000 * d.n n
         FROM ({digit}) a, ({digit}) b, ({digit}) c, ({digit}) d) numbers WHERE n < {count}"
    )
}

#[test]
fn the_judge_shows_a_stale_row_a_missing_one_a_former_key_and_a_wrong_count() {
    let judge = |key: &[&str], records: &[(&str, &str)]| {
        let records = Vec::from_iter(records.iter().map(|(key, after)| Record {
            key: (!key.is_empty()).then(|| key.as_bytes().to_vec()),
            value: Some(format!(r#"{{"after":{after}}}"#).into_bytes()),
            ..Record::default()
        }));
        let key = key.iter().map(ToString::to_string).collect();
        let rows = vec![serde_json::json!({"id": 1, "n": 2, "added": null})];
        end_state::differences(&records, &Table { key, rows })
    };
    let (one, row) = (r#"{"id":1}"#, r#"{"n":2,"id":1,"dropped":3}"#);
    assert_none(&judge(&["id"], &[(one, r#"{"id":1,"n":0}"#), (one, row)]));
    assert_eq!(judge(&["id"], &[(one, row), (one, "null")]), ["missing from the topic: id=1 n=2"]);
    assert_eq!(judge(&["id"], &[(one, r#"{"id":1,"n":0}"#)]).len(), 2);
    assert_eq!(judge(&["id", "n"], &[(one, row)]), [r#"under the key {"id":1}: id=1 n=2"#]);
    assert_eq!(judge(&[], &[("", row), ("", row)]), ["not in the table: id=1 n=2"]);
}
