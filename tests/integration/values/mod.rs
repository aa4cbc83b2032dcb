//! Random and edge values of every type go through a real server and the binary, and must come out
//! as `SELECT` returns them.
//!
//! Each run takes a new seed and prints it. `BINWAKE_SEED` replays one, and `BINWAKE_VALUE_ROWS`
//! sets how many rows each table gets.

mod documents;
mod script;
mod types;

use fastrand::Rng;

use crate::support::{Kafka, Mysql, Pipeline};
use script::{Script, Server};

struct Trial {
    mysql: Mysql,
    server: Server,
    rows: usize,
    rng: Rng,
}

impl Trial {
    fn shared(kind: &str) -> Self {
        Self::on(kind, Mysql::shared_of(kind))
    }

    fn with_settings(kind: &str, settings: &[&str]) -> Self {
        Self::on(kind, Mysql::private(kind, &[&["--"], settings].concat()))
    }

    fn on(kind: &str, mysql: Mysql) -> Self {
        let setting = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
        let seed = setting("BINWAKE_SEED").unwrap_or_else(|| fastrand::u64(..));
        println!("replay with BINWAKE_SEED={seed}");
        let listed = mysql.rows(
            "SELECT character_set_name, maxlen FROM information_schema.character_sets
             WHERE character_set_name <> 'binary' ORDER BY 1",
        );
        let charsets: Vec<_> =
            listed.iter().map(|row| (row[0].clone(), row[1].parse().unwrap())).collect();
        assert!(charsets.len() >= 39, "{kind} lists only {charsets:?}");
        let rows = setting("BINWAKE_VALUE_ROWS").unwrap_or(30) as usize;
        Self {
            mysql,
            server: Server { kind: kind.to_owned(), charsets },
            rows,
            rng: Rng::with_seed(seed),
        }
    }

    fn every_type(&mut self) -> Script {
        Script::of_every_type(&self.server, self.rows, &mut self.rng)
    }

    /// One pipeline for all the scripts, because starting it is most of the cost.
    fn check(&self, scripts: &[Script]) -> Pipeline {
        let schema: String = scripts.iter().map(|script| script.schema.as_str()).collect();
        let mut pipeline = Pipeline::on(&self.mysql, &Kafka::shared(), &schema);
        pipeline.begin();
        for script in scripts {
            pipeline.sql(&script.changes);
        }
        pipeline.catch_up();
        pipeline.assert_matches();
        pipeline
    }

    fn check_types_and_characters(mut self) {
        let scripts = [self.every_type(), Script::of_every_character(&self.server, &mut self.rng)];
        self.check(&scripts);
    }

    /// Guards against a server that ignores the setting which a test is about.
    fn assert_logged(&self, event_type: &str) {
        let events = self.mysql.events_in(&self.mysql.position().file);
        assert!(events.iter().any(|event| event[2] == event_type), "no {event_type} was logged");
    }
}

#[test]
fn values_equal_select_on_mysql_5_7() {
    Trial::shared("mysql-5.7").check_types_and_characters();
}

#[test]
fn json_is_valid_and_the_same_in_snapshot_and_stream_on_mysql_5_7() {
    let document = "JSON_ARRAY(3e0, -0e0, 1e14, 3.0, 'a\x1f\\n', CAST(REPEAT('b', 60) AS BINARY))";
    let schema = format!(
        "CREATE TABLE t (id INT PRIMARY KEY, j JSON); INSERT INTO t VALUES (1, {document})"
    );
    let mut pipeline = Pipeline::on(&Mysql::shared_of("mysql-5.7"), &Kafka::shared(), &schema);
    pipeline.begin();
    pipeline.sql("INSERT INTO t SELECT 2, j FROM t");
    pipeline.catch_up();
    let [read, streamed] = [0, 1].map(|n| pipeline.records("t")[n].after()["j"].clone());
    assert_eq!(read, streamed);
    let members: Vec<serde_json::Value> = serde_json::from_str(read.as_str().unwrap()).unwrap();
    assert_eq!(members[4], "a\x1f\n");
}

#[test]
fn values_equal_select_on_mysql_8_0() {
    Trial::shared("mysql-8.0").check_types_and_characters();
}

#[test]
fn values_equal_select_on_mysql_8_4() {
    Trial::shared("mysql-8.4").check_types_and_characters();
}

#[test]
fn values_equal_select_on_mysql_9() {
    Trial::shared("mysql-9").check_types_and_characters();
}

#[test]
fn values_equal_select_on_mariadb() {
    Trial::shared("mariadb").check_types_and_characters();
}

#[test]
fn values_equal_select_with_full_metadata_and_partial_json() {
    let mut trial = Trial::with_settings("mysql-9", &["--binlog-row-metadata=FULL"]);
    let scripts =
        [trial.every_type(), Script::of_json_edits(&trial.server, trial.rows, &mut trial.rng)];
    trial.check(&scripts);
    trial.assert_logged("Update_rows_partial");
}

#[test]
fn values_equal_select_with_mariadb_s_full_metadata_compression_and_old_temporals() {
    let mut trial =
        Trial::with_settings("mariadb", &["--binlog-row-metadata=FULL", "--log-bin-compress"]);
    let mut old = Script::of_types(&types::temporals(0..=0), trial.rows, &mut trial.rng);
    old.schema = format!("SET GLOBAL mysql56_temporal_format = OFF; {}", old.schema);
    let scripts = [trial.every_type(), old];
    let pipeline = trial.check(&scripts);
    trial.assert_logged("Update_rows_compressed_v1");

    pipeline
        .sql("CREATE TABLE undescribed (at DATETIME(3)); INSERT INTO undescribed VALUES (NOW(3))");
    pipeline.run(&["--until-caught-up"]).exits(1).says(&[
        "undescribed",
        "`at`",
        "mysql56_temporal_format",
    ]);
}
