//! Foreign keys that an `ALTER TABLE … RENAME` may leave at the old name, on servers before MySQL 8.

use super::{assert_equal, repairs_of};
use crate::support::{Kafka, Mysql, Pipeline};

const COPIES: &str = "MODIFY v BIGINT";
const AT_BOTH_NAMES: &str = "
    DELETE FROM x_{} WHERE id = 1; UPDATE x_{} SET id = 20 WHERE id = 2;
    DELETE FROM x_{}_old WHERE id = 3; UPDATE x_{}_old SET id = 40 WHERE id = 4";
/// Without its key, a table's live definition cannot show that a cascade was missed.
const AND_THE_KEY_GOES: &str = "
    DELETE FROM x_{} WHERE id = 1; UPDATE x_{} SET id = 20 WHERE id = 2;
    ALTER TABLE {} DROP FOREIGN KEY {}_tie";

/// A child, the ALTER that renames its parent, and the statements once a new table has the old name.
/// Then the ids of the two rows that go, and of the one that comes.
const FAMILIES: [(&str, &str, &str, [u32; 3]); 3] = [
    ("stays", COPIES, AT_BOTH_NAMES, [1, 2, 20]),
    ("freed", COPIES, AND_THE_KEY_GOES, [1, 2, 20]),
    ("follows", "ADD w INT", AT_BOTH_NAMES, [3, 4, 40]),
];

#[test]
fn a_cascade_is_followed_from_whichever_table_the_key_has_gone_to() {
    for kind in ["mysql-5.7", "mariadb"] {
        let pipeline = Pipeline::on(&Mysql::shared_of(kind), &Kafka::shared(), "DO 0")
            .with("capture.exclude_tables", "*.x_*");
        for (name, ..) in FAMILIES {
            pipeline.sql(&format!(
                "CREATE TABLE x_{name} (id INT PRIMARY KEY, v INT);
                 CREATE TABLE {name} (id INT PRIMARY KEY, CONSTRAINT {name}_tie
                   FOREIGN KEY (id) REFERENCES x_{name} (id) ON DELETE CASCADE ON UPDATE CASCADE);
                 INSERT INTO x_{name} (id) VALUES (1), (2), (3), (4);
                 INSERT INTO {name} SELECT id FROM x_{name}"
            ));
        }
        pipeline.catch_up();
        for (name, edit, statements, _) in FAMILIES {
            pipeline.sql(&format!(
                "ALTER TABLE x_{name} {edit}, RENAME x_{name}_old;
                 CREATE TABLE x_{name} LIKE x_{name}_old;
                 INSERT INTO x_{name} SELECT * FROM x_{name}_old; {}",
                statements.replace("{}", name)
            ));
        }
        pipeline.catch_up();

        assert_equal(&pipeline);
        for (name, .., ids) in FAMILIES {
            // On a shared MariaDB, a statement that another test logs may be the cause.
            let sent = repairs_of(&pipeline, name);
            let mut sent = Vec::from_iter(sent.iter().filter_map(|it| Some(it.split_once(' ')?.1)));
            sent.sort();
            let wanted = ['d', 'd', 'r'].into_iter().zip(ids);
            let wanted = Vec::from_iter(wanted.map(|(op, id)| format!(r#"{op} {{"id":{id}}}"#)));
            assert_eq!(sent, wanted, "{name} on {kind}");
        }
    }
}

/// No statement names that key, so only the live definition shows it.
#[test]
fn a_table_is_repaired_that_inherits_the_key_which_was_left_at_its_name() {
    let pipeline = Pipeline::on(
        &Mysql::shared_of("mysql-5.7"),
        &Kafka::shared(),
        "CREATE TABLE parents (id INT PRIMARY KEY);
         CREATE TABLE children (id INT PRIMARY KEY, v INT,
           FOREIGN KEY (id) REFERENCES parents (id) ON DELETE CASCADE);
         INSERT INTO parents VALUES (1), (2); INSERT INTO children VALUES (1, 0), (2, 0)",
    );
    pipeline.catch_up();
    pipeline.sql(
        "ALTER TABLE children MODIFY v BIGINT, RENAME former; CREATE TABLE children LIKE former;
         INSERT INTO children SELECT * FROM former; DELETE FROM parents WHERE id = 1",
    );
    pipeline.catch_up();
    assert_eq!(["children", "former"].map(|it| pipeline.select(it).rows.len()), [1, 2]);
    assert_equal(&pipeline);
}
