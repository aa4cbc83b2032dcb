//! A repair deletes no row that exists, even if the index's ranges hide it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::{unlogged, verify};
use crate::support::{Kafka, Mysql, Pipeline, packet_relay};

/// The first can be looked up. The keys of the others do not tell their values.
const TABLES: &str = "SET sql_mode = 'ALLOW_INVALID_DATES';
    CREATE TABLE plain (a BIGINT UNSIGNED, b DECIMAL(30, 2), c DATE, d DATETIME(3), e DATETIME(6),
      f TIMESTAMP(2) NOT NULL DEFAULT '2001-01-01', g VARCHAR(9) CHARSET latin1, h BINARY(3), i ENUM('2', '1'), j YEAR,
      k CHAR(4), n INT, PRIMARY KEY (a, b, c, d, e, f, g, h, i, j, k, n));
    INSERT INTO plain SELECT 18446744073709551615, -1234567890123456789012345.5, '1500-02-03',
      '1969-12-31 23:59:59.5', '2024-02-29 01:02:03.000004', '2021-10-31 02:30:00.25', 'é''', X'fb',
      '1', 2155, k, n FROM (SELECT '😀' k, 1 n UNION SELECT 'a', 1 UNION SELECT 'b', 2) AS some_rows;
    CREATE TABLE dates (k DATE, n INT, PRIMARY KEY (k, n));
    INSERT INTO dates VALUES ('2021-02-30', 1), ('2020-00-00', 2), ('2021-03-02', 1);
    CREATE TABLE hashed (k VARCHAR(20), n INT, PRIMARY KEY (k, n));
    INSERT INTO hashed VALUES ('private-a', 1), ('private-b', 2), ('private-c', 1)";

#[test]
fn a_key_is_looked_up_or_else_the_table_is_scanned_without_an_index() {
    let other_modes = "time = 'isostring'\ndecimal = 'string'\nbinary = 'hex'\n\
                       unsigned_bigint = 'precise'\nformat = 'json-schemas'";
    for (kind, modes) in [("mysql-8.4", ""), ("mariadb", other_modes)] {
        let pipeline = Pipeline::on(&Mysql::shared_of(kind), &Kafka::shared(), TABLES)
            .with_toml(&format!("[records]\n{modes}"))
            .with_toml("columns.hash = { columns = '*.hashed.k', salt = 'pepper' }")
            .with_toml("mysql.ssl_mode = 'disabled'\nsnapshot.chunk_rows = 1");
        pipeline.catch_up();
        // A chunk's query asks for one row more than it takes. This makes every range empty.
        let lookups = Arc::new(AtomicUsize::new(0));
        let count = Arc::clone(&lookups);
        let port = packet_relay(pipeline.mysql.port(), move |packet| {
            let find = |text: &[u8]| packet.windows(text.len()).position(|part| part == text);
            count.fetch_add(find(b"(SELECT 0 FROM").into_iter().count(), Ordering::Relaxed);
            if packet.ends_with(b"`n` ASC LIMIT 2") {
                *packet.last_mut()? = b'0';
            }
            None
        });
        let direct = i64::from(pipeline.mysql.port());
        let pipeline = pipeline.with("mysql.port", i64::from(port));
        for table in pipeline.tables() {
            unlogged(&pipeline, &format!("DELETE FROM {table} WHERE n = 2"));
        }
        let report = verify(&pipeline, &["--repair", "--json"]).exits(3).json_lines().remove(0);
        assert!(report["tables"].as_array().unwrap().iter().all(|it| it["extra"] == 3), "{report}");
        pipeline.catch_up().hides("private-");
        assert_eq!(lookups.load(Ordering::Relaxed), 3, "one for each key of `plain`");
        for table in pipeline.tables() {
            let tombstones = pipeline.records(&table).into_iter().filter(|it| it.value.is_none());
            assert_eq!(tombstones.count(), 1, "{kind}: {table}");
        }
        verify(&pipeline.with("mysql.port", direct), &[]).succeeds();
    }
}
