//! Rows that several cascades reach before they are read.

use super::{assert_equal, repairs_of};
use crate::support::Pipeline;

const SCHEMA: &str = "
    CREATE TABLE x_shops (id INT PRIMARY KEY, name VARCHAR(9) UNIQUE);
    CREATE TABLE orders (id INT PRIMARY KEY, shop INT,
      FOREIGN KEY (shop) REFERENCES x_shops (id) ON UPDATE CASCADE);
    CREATE TABLE shelves (shop INT, n INT, size INT, PRIMARY KEY (shop, n),
      FOREIGN KEY (shop) REFERENCES x_shops (id) ON UPDATE CASCADE);
    CREATE TABLE signs (id INT PRIMARY KEY, name VARCHAR(9),
      FOREIGN KEY (name) REFERENCES x_shops (name) ON UPDATE CASCADE);
    INSERT INTO x_shops VALUES (1, 'one'), (2, 'two'), (3, 'three'), (4, 'four');
    INSERT INTO orders VALUES (1, 1), (2, 2);
    INSERT INTO shelves VALUES (2, 0, 20), (3, 0, 30), (4, 0, 40);
    INSERT INTO signs VALUES (1, 'one'), (2, 'two'), (3, 'THREE');

    CREATE TABLE x_words (word VARCHAR(9) COLLATE utf8mb4_0900_as_cs PRIMARY KEY);
    CREATE TABLE uses (word VARCHAR(9) COLLATE utf8mb4_0900_as_cs, n INT, PRIMARY KEY (word, n),
      FOREIGN KEY (word) REFERENCES x_words (word) ON UPDATE CASCADE);
    INSERT INTO x_words VALUES ('a'), ('A'), ('á');
    INSERT INTO uses VALUES ('a', 1), ('A', 2), ('á', 3);";

#[test]
fn a_row_is_sent_once_for_its_result_wherever_the_pipeline_restarts() {
    let pipeline = Pipeline::new(SCHEMA).with("capture.exclude_tables", "*.x_*");
    pipeline.catch_up();

    // So many that the order is read while some are still to come. The run ends with its record.
    let there_and_back =
        "UPDATE x_shops SET id = 9 WHERE id = 10; UPDATE x_shops SET id = 10 WHERE id = 9;";
    pipeline.sql("UPDATE x_shops SET id = 10 WHERE id = 1");
    pipeline.sql(&there_and_back.repeat(150));
    assert_eq!(pipeline.run(&["--max-records", "1"]).succeeds().summary()["records"], 1);

    pipeline.sql(
        "BEGIN;
         UPDATE x_shops SET id = 20, name = 'twenty' WHERE id = 2;
         UPDATE x_shops SET id = 2, name = 'two' WHERE id = 20;
         UPDATE x_shops SET id = 0, name = 'zero' WHERE id = 3;
         UPDATE x_shops SET id = 3 WHERE id = 4;
         UPDATE x_shops SET id = 4, name = 'three' WHERE id = 0;
         UPDATE x_words SET word = 'b' WHERE word = 'a';
         UPDATE x_words SET word = 'c' WHERE word = 'A';
         COMMIT",
    );
    pipeline.run(&["--max-records", "2"]).succeeds();
    pipeline.catch_up();

    assert_equal(&pipeline);
    assert_eq!(repairs_of(&pipeline, "orders"), [r#"cascade r {"id":1}"#]);
    assert_eq!(repairs_of(&pipeline, "signs"), [r#"cascade r {"id":3}"#]);
    let swapped = [3, 4].map(|shop| format!(r#"cascade r {{"shop":{shop},"n":0}}"#));
    assert_eq!(repairs_of(&pipeline, "shelves"), swapped);
    let moved = [('d', 'A', 2), ('d', 'a', 1), ('r', 'b', 1), ('r', 'c', 2)];
    let moved = moved.map(|(op, word, n)| format!(r#"cascade {op} {{"word":"{word}","n":{n}}}"#));
    assert_eq!(repairs_of(&pipeline, "uses"), moved);
}
