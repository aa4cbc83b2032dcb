//! Statements that chance seldom makes, and that the catalog may well get wrong. Each list makes the table `t`.

#[rustfmt::skip]
const MARIADB: &[&[&str]] = &[
    &["CREATE TABLE t (a BIGINT NOT NULL, q VARCHAR(30), v INT, PRIMARY KEY (q, v), UNIQUE a (a), UNIQUE f (q))",
      "ALTER TABLE t CHANGE q a VARCHAR(10) NULL FIRST, CHANGE a q INT"],
    &["CREATE TABLE t (id INT, s DATE, e DATE, a INT, PERIOD FOR p (s, e), UNIQUE (id, p WITHOUT OVERLAPS))",
      "ALTER TABLE t CHANGE a s DATE, CHANGE s a INT"],
    &["CREATE TABLE t (s TINYTEXT, v DATETIME, UNIQUE k (s, v))",
      "ALTER TABLE t ADD c MEDIUMTEXT NOT NULL UNIQUE"],
    &["CREATE TABLE t (n TEXT, i INT, FULLTEXT a (n))", "CREATE INDEX b ON t (i)"],
    &["CREATE TABLE t (a INT, UNIQUE a (a) USING HASH)",
      "ALTER TABLE t DROP FOREIGN KEY IF EXISTS z",
      "ALTER TABLE t DROP INDEX IF EXISTS z, DROP COLUMN IF EXISTS z, MODIFY IF EXISTS z INT",
      "ALTER TABLE t ADD COLUMN IF NOT EXISTS a INT, ADD KEY IF NOT EXISTS a (a)",
      "ALTER TABLE t DROP INDEX IF EXISTS z, ADD CHECK (a > 0)"],
    &["CREATE TABLE t (a TEXT) CHARSET utf8mb4",
      "ALTER TABLE t COLLATE uca1400_ai_ci, CONVERT TO CHARSET ucs2"],
    &["CREATE TABLE t (id INT, c INT NOT NULL, UNIQUE b (id), UNIQUE k (id, c)) ENGINE MyISAM",
      "ALTER TABLE t DROP KEY b, ADD UNIQUE b (id)"],
    &["CREATE TABLE t (s LONGBLOB, UNIQUE a (s(10)))", "ALTER TABLE t MODIFY s GEOMETRY"],
    &["CREATE TABLE t (c INT, p VARCHAR(20) NOT NULL, UNIQUE c (c), UNIQUE p (p(10)))", "ALTER TABLE t MODIFY p VARCHAR(20)"],
    &["CREATE TABLE t (c INT, o INT, q INT)", "ALTER TABLE t CHANGE c q INT AFTER c, CHANGE q c INT, ALTER IF EXISTS q SET DEFAULT 1",
      "ALTER TABLE t RENAME COLUMN o TO y, ALTER o SET DEFAULT 1, ADD o INT",
      "ALTER TABLE t ADD i INT, ALTER IF EXISTS i SET DEFAULT 1, ALTER IF EXISTS j DROP DEFAULT, ADD j INT DEFAULT 1"],
    &["CREATE TABLE t (id INT, x DATE, s DATE, e DATE, PERIOD FOR p (s, e), UNIQUE (id, p WITHOUT OVERLAPS))",
      "ALTER TABLE t RENAME COLUMN x TO e, RENAME COLUMN e TO x", "ALTER TABLE t RENAME COLUMN s TO b"],
];

#[rustfmt::skip]
const MYSQL: &[&[&str]] = &[
    &["CREATE TABLE t (a INT, UNIQUE a (a) USING BTREE, UNIQUE b (a) COMMENT 'x')",
      "ALTER TABLE t DROP KEY a, ADD UNIQUE a (a)",
      "ALTER TABLE t DROP KEY b, ADD UNIQUE b (a)"],
    &["CREATE TABLE t (a INT, UNIQUE a (a) USING HASH, UNIQUE b (a)) ENGINE MEMORY",
      "ALTER TABLE t DROP KEY a, ADD UNIQUE a (a)"],
    &["CREATE TABLE t (m ENUM('a')) CHARSET latin1",
      "ALTER TABLE t CONVERT TO CHARACTER SET binary, MODIFY m BLOB"],
];

#[rustfmt::skip]
const MYSQL_8: &[&[&str]] = &[
    &["CREATE TABLE t (a TINYINT, b TEXT) CHARSET latin1", "ALTER TABLE t CONVERT TO CHARSET utf8mb4, MODIFY a LONG VARBINARY, MODIFY b TINYBLOB"],
    &["CREATE TABLE p (id INT PRIMARY KEY, z INT NOT NULL UNIQUE) ENGINE MEMORY", "CREATE TABLE t (a INT, FOREIGN KEY (a) REFERENCES p (id))",
      "ALTER TABLE p RENAME COLUMN id TO z, RENAME COLUMN z TO id", "ALTER TABLE p RENAME COLUMN id TO z, RENAME COLUMN z TO id, ENGINE InnoDB"],
    &["CREATE TABLE t (a INT, b INT, UNIQUE a (a), UNIQUE b (b), KEY k ((a + 1)), KEY l ((b + 1)))",
      "ALTER TABLE t RENAME INDEX l TO c", "ALTER TABLE t DROP KEY a, ADD UNIQUE a (a)",
      "ALTER TABLE t RENAME INDEX c TO z", "ALTER TABLE t DROP KEY a, ADD UNIQUE a (a)", "ALTER TABLE t DROP KEY b, ADD UNIQUE b (b)"],
    &["CREATE DATABASE two", "CREATE TABLE p (id INT PRIMARY KEY)", "CREATE TABLE two.u (a INT)", "ALTER TABLE two.u ADD FOREIGN KEY (a) REFERENCES p (id), RENAME TO one.t"],
];

/// The first ALTER of each copies the table, and the second does not.
#[rustfmt::skip]
const BEFORE_MYSQL_8: &[&[&str]] = &[
    &["CREATE TABLE p (id INT PRIMARY KEY, v INT)", "CREATE TABLE t (a INT, FOREIGN KEY (a) REFERENCES p (id))",
      "ALTER TABLE p MODIFY v BIGINT, RENAME q", "CREATE TABLE p LIKE q", "ALTER TABLE p ADD w INT, RENAME r", "RENAME TABLE r TO p"],
    &["CREATE TABLE u (id INT PRIMARY KEY, up INT)", "ALTER TABLE u ADD FOREIGN KEY (up) REFERENCES u (id), RENAME t",
      "CREATE TABLE u (id INT PRIMARY KEY)", "ALTER TABLE u ADD w INT, RENAME v"],
];

#[rustfmt::skip]
const ALL: &[&[&str]] = &[
    &["CREATE TABLE p (x INT, y INT, PRIMARY KEY (x, y))",
      "CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT, up INT, \
       FOREIGN KEY (B, a) REFERENCES p (x, y) ON DELETE SET NULL ON UPDATE CASCADE, \
       FOREIGN KEY (up) REFERENCES t (id) ON DELETE CASCADE ON UPDATE SET NULL)",
      "ALTER TABLE t CHANGE a c INT",
      "ALTER TABLE t CHANGE up boss INT, CHANGE id n INT NOT NULL",
      "ALTER TABLE p CHANGE y z INT NOT NULL"],
];

pub(super) fn on(kind: &str) -> Vec<&'static [&'static str]> {
    let own: &[_] = match kind {
        "mariadb" => &[MARIADB, BEFORE_MYSQL_8],
        "mysql-5.7" => &[MYSQL, BEFORE_MYSQL_8],
        _ => &[MYSQL, MYSQL_8],
    };
    [ALL, &own.concat()].concat()
}
