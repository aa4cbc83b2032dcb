//! The formats and envelopes beyond Debezium's JSON and Avro.

mod envelopes;
mod registry;

use crate::support::{Outcome, Pipeline, Record, assert_none, converter};
use crate::verify::{Report, unlogged, verify};

/// A parent with a child that it cascades to, and a table without a key.
const SHOP: &str = "
    CREATE TABLE birds (id INT PRIMARY KEY, name VARCHAR(9), mass DECIMAL(30,2), pin VARCHAR(9));
    CREATE TABLE eggs (nest VARCHAR(9), n INT, bird INT, PRIMARY KEY (nest, n),
      FOREIGN KEY (bird) REFERENCES birds (id) ON DELETE CASCADE);
    CREATE TABLE calls (note VARCHAR(9), loud INT);
    INSERT INTO birds VALUES (0, '', 0, 's3cret'), (1, 'wren', 1234567890123456789012345678.91, 's3cret'),
      (2, NULL, NULL, 's3cret'), (3, 'tern', -0.05, NULL);
    INSERT INTO eggs VALUES ('a,n=2', 1, 3), ('a', 2, 1), ('b', 0, 0);
    INSERT INTO calls VALUES ('tweet', 0), ('tweet', 0), ('chirp', NULL)";

/// Takes [`SHOP`] through logged changes, a cascade, an ALTER and unlogged changes. `verify` finds
/// only the last, and a repair ends them. `key` spells a bird's key as `verify` shows it.
fn repaired(settings: &str, key: fn(u32) -> String) -> Pipeline {
    let pipeline = Pipeline::new(SHOP).with_toml(settings);
    let pipeline = pipeline.with_toml("columns.mask = { columns = '*.birds.pin', length = 3 }");
    pipeline.catch_up();
    pipeline.sql(
        "DELETE FROM birds WHERE id = 3; UPDATE birds SET name = 'owl' WHERE id = 2;
         UPDATE calls SET loud = 5 WHERE note = 'chirp'; ALTER TABLE calls ADD far INT FIRST",
    );
    pipeline.catch_up();
    Report::of(&pipeline).lists(&[]);
    unlogged(
        &pipeline,
        "SET foreign_key_checks = 0; DELETE FROM birds WHERE id = 1; DELETE FROM calls LIMIT 1;
         UPDATE birds SET mass = 0.01 WHERE id = 0",
    );
    let found = Report::of(&pipeline);
    let (extra, different) =
        (format!("birds extra {}", key(1)), format!("birds different {} mass", key(0)));
    found.lists(&[&extra, &different, "calls extra 1"]);
    verify(&pipeline, &["--repair"]).exits(3);
    pipeline.catch_up().hides("s3cret");
    Report::of(&pipeline).lists(&[]);
    for Record { key, value, .. } in pipeline.all_records() {
        assert!(
            !String::from_utf8_lossy(&[key, value].map(Option::unwrap_or_default).concat())
                .contains("s3cret")
        );
    }
    pipeline
}

fn numbered(id: u32) -> String {
    format!(r#"{{"id":{id}}}"#)
}

#[test]
fn keys_as_text_and_decimals_as_numbers_are_verified_and_repaired() {
    let mut pipeline = repaired(
        "records = { format = 'json-schemas', key_format = 'string', decimal_format = 'numeric' }",
        |id| format!(r#"{{"id":"{id}"}}"#),
    );
    let eggs = Vec::from_iter(pipeline.records("eggs").iter().map(Record::key_text));
    let apart = r"Struct{nest=a,\n=2,n=1}";
    assert_eq!(
        eggs.iter().filter(|&key| key == apart).count(),
        3,
        "the row, its delete and a tombstone"
    );
    assert!(eggs.contains(&"Struct{nest=a,n=2}".into()), "{eggs:?}");

    let mut birds = pipeline.records("birds");
    let delete = birds
        .iter()
        .rev()
        .filter(|it| it.key_text() == "Struct{id=1}")
        .find_map(|it| it.value.clone());
    let delete = String::from_utf8(delete.unwrap()).unwrap();
    assert!(
        delete.contains(r#""mass":1234567890123456789012345678.91,"pin":"***"},"after":null"#),
        "{delete}"
    );
    // Connect reads either spelling, and the judge writes the default one again.
    birds.iter_mut().for_each(|it| it.key = None);
    let mut misread = converter::misread(&birds);
    assert!(misread.iter().any(|it| it.contains(r#""+w==""#)), "{misread:?}");
    misread.retain(|it| !it.contains("mass"));
    assert_none(&misread);

    pipeline.set("records.format", "bytes");
    let found = Outcome::of(&mut pipeline.command("check", &[])).exits(3).stdout;
    assert!(found.contains("its values are not a single text or binary field"), "{found}");
}

#[test]
fn the_repair_of_a_table_spares_one_that_is_routed_to_its_topic() {
    for is_flat in [false, true] {
        let pipeline = Pipeline::new(
            "CREATE TABLE t (id INT PRIMARY KEY); CREATE TABLE u LIKE t;
             INSERT INTO t VALUES (1); INSERT INTO u VALUES (1), (2)",
        );
        let rule = r"routing.rules = { regex = '(.*)\.u', replacement = '$1.t' }";
        let pipeline = pipeline.with_toml(rule).with("flatten.enabled", is_flat);
        pipeline.catch_up();
        pipeline.sql("TRUNCATE t");
        pipeline.catch_up();
        let mut records = pipeline.records("t");
        records.retain(|it| it.value.is_none());
        assert_eq!(
            Vec::from_iter(records.iter().map(Record::key_text)),
            [numbered(1)],
            "{is_flat}"
        );
    }
}
