//! From a server that is far away, a reader sends its statements without waiting for the answers.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use super::{assert_read_once, insert, keys_read, numbered, under_writes};
use crate::support::{Distant, Pipeline, packet_relay};

const ROWS: usize = 2000;
const PREPARE: u8 = 0x16;
/// It follows the answer to the statement's preparation.
const CLOSE: u8 = 0x19;

#[derive(Default)]
struct Counts {
    /// Of chunks that were asked for since the last answer.
    unanswered: AtomicUsize,
    most_unanswered: AtomicUsize,
    questions_for_keys: AtomicUsize,
}

impl Counts {
    fn take(&self, packet: &mut [u8]) {
        let has = |text: &str| packet.windows(text.len()).any(|part| part == text.as_bytes());
        let count = |counter: &AtomicUsize| counter.fetch_add(1, Ordering::Relaxed) + 1;
        if let [CLOSE, _, _, _, _] = packet {
            self.unanswered.store(0, Ordering::Relaxed);
        } else if packet.starts_with(&[PREPARE]) && has("LIMIT 41") {
            self.most_unanswered.fetch_max(count(&self.unanswered), Ordering::Relaxed);
        } else if has("SET @binwake_row = 0") && count(&self.questions_for_keys) == 3 {
            // That takes the id which the reader expects for its next statement.
            packet[1..].copy_from_slice(b"PREPARE a FROM'DO 0'");
        }
    }
}

#[test]
fn one_connection_has_many_chunks_of_any_key_under_way() {
    let table = |name: &str, key: &str, values: fn(usize) -> String| {
        let rows = insert(name, ROWS, |row| format!("{}, {row}, 0", values(row)));
        format!("CREATE TABLE {name} ({key}, number INT UNIQUE, n INT NOT NULL); {rows}")
    };
    let large = ["dense", "spaced", "squares", "texts", "pairs"];
    let mut schema = vec![
        table("dense", "id INT PRIMARY KEY", |row| row.to_string()),
        table("spaced", "id INT PRIMARY KEY", |row| (row * 7).to_string()),
        table("squares", "id BIGINT PRIMARY KEY", |row| {
            (row % 50 + (row / 50).pow(4) * 50).to_string()
        }),
        table("texts", "id VARCHAR(9) PRIMARY KEY", |row| {
            format!("'{}{row}'", ["é", "E", "z"][row % 3])
        }),
        table("pairs", "a INT, b CHAR(4), PRIMARY KEY (a DESC, b)", |row| {
            format!("{}, {row}", row % 7)
        }),
    ];
    schema.extend((1..12).map(|number| numbered(&format!("a{number}"), number)));
    let pipeline = Pipeline::new(&schema.join(";"))
        .with_toml("mysql.ssl_mode = 'disabled'\nsnapshot.chunk_rows = 40\nsnapshot.readers = 1");
    let distant = Distant::server(pipeline.mysql.port(), Duration::from_millis(20));
    let counts = Arc::new(Counts::default());
    let counting = Arc::clone(&counts);
    let port = packet_relay(distant.port(), move |packet| {
        counting.take(packet);
        None
    });
    let pipeline = pipeline.with("mysql.port", i64::from(port));
    let write = || {
        let (table, number) = (large[fastrand::usize(1..5)], fastrand::usize(..ROWS));
        format!("UPDATE {table} SET n = n + 1 WHERE number = {number}; DO SLEEP(0.01)")
    };
    under_writes(&pipeline, write, || drop(pipeline.catch_up().hides("retrying")));
    let [most, questions] =
        [&counts.most_unanswered, &counts.questions_for_keys].map(|it| it.load(Ordering::Relaxed));
    assert!(most >= 4, "{most} chunks were under way at most");
    assert!((3..ROWS / 40).contains(&questions), "{questions} questions for keys");
    pipeline.catch_up();
    pipeline.assert_matches();
    assert_eq!(keys_read(&pipeline, "dense").len(), ROWS);
    large.iter().for_each(|table| assert_read_once(&pipeline, table));
}

#[test]
fn a_table_without_a_key_is_read_although_it_is_written_to_many_times_in_each_round_trip() {
    let pipeline = Pipeline::new("CREATE TABLE t (n INT); INSERT INTO t VALUES (0), (0)");
    let distant = Distant::server(pipeline.mysql.port(), Duration::from_millis(60));
    let pipeline = pipeline.with("mysql.port", i64::from(distant.port()));
    let write = || "INSERT INTO t VALUES (1); DO SLEEP(0.02)".to_owned();
    under_writes(&pipeline, write, || drop(pipeline.catch_up()));
    pipeline.catch_up();
    pipeline.assert_matches();
}
