//! What it means that the server shows another definition than was followed.

use super::{Follower, MYSQL};
use crate::model::Table;

const TABLES: &str = "CREATE TABLE p (id INT PRIMARY KEY);
    CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT, s VARCHAR(9) DEFAULT 'x', e ENUM('x', 'y'), KEY k (b),
                    CONSTRAINT up FOREIGN KEY (a) REFERENCES p (id) ON DELETE CASCADE)";

/// What an unlogged change means for a topic that was written by `known`.
fn harm(known: &Table, clauses: &str) -> &'static str {
    let mut server = Follower::new(MYSQL, TABLES);
    clauses.split(';').for_each(|clause| _ = server.run(&format!("ALTER TABLE t {clause}")));
    let (live, dialect) = (server.table("t"), server.catalog.dialect());
    let adopted = known.replaced_by(live, dialect);
    assert_eq!(adopted.replaced_by(live, dialect), adopted, "a second look after {clauses}");
    assert!(!adopted.is_incomplete(), "{clauses}");
    match () {
        () if known.gives_other_records_than(&adopted) => "records",
        () if adopted.has_cascades_beyond(Some(known), dialect) => "cascades",
        () if adopted != *known => "none",
        () => "equal",
    }
}

#[test]
fn only_a_difference_that_can_change_records_does_harm() {
    let known = Follower::new(MYSQL, TABLES);
    let rekeyed = "DROP FOREIGN KEY up; ADD CONSTRAINT other FOREIGN KEY (a) REFERENCES p (ID)";
    for (clauses, want) in [
        ("COMMENT 'new'", "none"),
        ("ALTER id SET DEFAULT 1", "equal"),
        ("RENAME INDEX k TO j", "none"),
        ("ALTER s SET DEFAULT 'y'", "none"),
        ("MODIFY s VARCHAR(10), MODIFY b BIGINT, MODIFY e ENUM('x', 'y', 'z')", "none"),
        ("DROP FOREIGN KEY up", "none"),
        (&format!("{rekeyed} ON DELETE CASCADE"), "none"),
        (&format!("{rekeyed} ON DELETE SET NULL"), "cascades"),
        ("ADD FOREIGN KEY (b) REFERENCES p (id) ON UPDATE CASCADE", "cascades"),
        ("RENAME COLUMN b TO c", "records"),
        ("MODIFY b INT AFTER id", "records"),
        ("MODIFY b INT UNSIGNED", "records"),
        ("MODIFY b INT NOT NULL", "records"),
        ("MODIFY s VARCHAR(8)", "records"),
        ("MODIFY s VARCHAR(9) CHARSET latin1", "records"),
        ("MODIFY e ENUM('y', 'x')", "records"),
        ("ADD c INT DEFAULT 1", "records"),
        ("DROP PRIMARY KEY", "records"),
    ] {
        assert_eq!(harm(known.table("t"), clauses), want, "{clauses}");
    }
}

#[test]
fn a_foreign_key_of_format_1_is_completed_and_is_no_new_one() {
    let whole = Follower::new(MYSQL, TABLES);
    let (live, mut stored) = (whole.table("t"), Table::clone(whole.table("t")));
    stored.foreign_keys[0].columns.clear();
    assert!(stored.is_incomplete());
    assert_eq!(stored.completed_by(live, whole.catalog.dialect()), **live);
    assert_eq!(harm(&stored, "COMMENT 'new'"), "none");
}
