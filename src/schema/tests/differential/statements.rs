//! Random statements. Most are legal, since they take their names from the catalog, and few names
//! are used, so that clauses collide. The server weeds out the rest.

use super::DATABASES;
use super::columns::{CHARSETS, COLLATIONS};
use super::random::Random;
use crate::model::{IndexPart, Table, TableName};
use crate::schema::Catalog;

const TABLES: &str = "t1|t2|Mixed|a.b-c|2é`";
const COLUMNS: &str =
    "id|a|b|c|d|a_2|Mixed|2nd|order|é$|x y|q`\"|comment|status|text|primary|period|vector";
const INDEXES: &str = "k1|k2|k3|a|b|a_2|key|functional_index";

/// The names that a statement may refer to.
#[derive(Default)]
struct Names {
    may_rename: bool,
    columns: Vec<String>,
    indexes: Vec<String>,
    foreign_keys: Vec<String>,
}

impl Random {
    pub(super) fn statement(&mut self, catalog: &Catalog) -> String {
        if let Some(database) = DATABASES.iter().find(|name| catalog.database(name).is_none()) {
            let (create, options) =
                (self.one_of("CREATE DATABASE|CREATE SCHEMA IF NOT EXISTS"), self.charset(50));
            return self.join(&[create, database, &options]);
        }
        let tables: Vec<&Table> =
            catalog.tables().filter_map(|(_, entry)| Some(&**entry.known()?)).collect();
        if tables.is_empty() || self.chance(12) {
            return self.create(&tables);
        }
        let table = self.pick(&tables);
        let name = self.table(&table.name);
        let sql = match self.below(100) {
            _ if table.columns.len() > 12 || tables.len() > 7 => self.join(&["DROP TABLE", &name]),
            0..5 => {
                let drop = self.one_of("DROP TABLE IF EXISTS|DROP TABLES IF EXISTS");
                let (other, end) = (self.any_table(), self.maybe(20, "CASCADE|RESTRICT"));
                self.join(&[drop, &name, ",", &other, end])
            }
            5..11 => self.rename(&name, &tables),
            11..16 => self.index_statement(table, &name),
            16..19 => self.other_statement(&name),
            _ => self.alter(table, &name, &tables),
        };
        let wrapper = self.maybe(
            3,
            "M:SET STATEMENT max_statement_time = 60, lock_wait_timeout = (9) FOR|/* first */",
        );
        self.join(&[wrapper, &sql])
    }

    fn any_table(&mut self) -> String {
        let name = TableName::new(self.pick(&DATABASES), self.one_of(TABLES));
        self.table(&name)
    }

    fn existing(&mut self, names: &[String]) -> String {
        let name = if names.is_empty() || self.chance(4) {
            self.one_of(COLUMNS).to_owned()
        } else {
            self.pick(names)
        };
        self.name(&name)
    }

    fn new_column_name(&mut self, names: &mut Names) -> String {
        let mut name = self.one_of(COLUMNS);
        while names.columns.len() < 14
            && names.columns.iter().any(|old| old.eq_ignore_ascii_case(name))
            && self.chance(85)
        {
            name = self.one_of(COLUMNS);
        }
        names.columns.push(name.to_owned());
        self.name(name)
    }

    fn new_index_name(&mut self, percent: usize) -> String {
        let name = self.maybe(percent, INDEXES);
        if name.is_empty() { String::new() } else { self.name(name) }
    }

    fn charset(&mut self, percent: usize) -> String {
        if !self.chance(percent) {
            return String::new();
        }
        let (default, equals) = (self.maybe(50, "DEFAULT"), self.maybe(50, "="));
        let (clause, value) = match self.below(12) {
            0..3 => ("COLLATE", self.one_of(COLLATIONS)),
            3 => ("CHARSET", "DEFAULT"),
            _ => (self.one_of("CHARACTER SET|CHARSET|CHAR SET"), self.one_of(CHARSETS)),
        };
        self.join(&[default, clause, equals, value])
    }

    fn table_option(&mut self) -> &'static str {
        self.one_of(
            "ENGINE=InnoDB|ENGINE InnoDB|ENGINE = 'MyISAM'|ENGINE=innobase|ENGINE=HEAP|M:ENGINE=Aria|COMMENT 'select, ('|\
             AUTO_INCREMENT = 5|ROW_FORMAT=DYNAMIC|STATS_PERSISTENT=DEFAULT MAX_ROWS 9|PACK_KEYS=1|\
             M:PAGE_COMPRESSED=0|M:`ENCRYPTED`=NO|M:WITH SYSTEM VERSIONING|8:AUTOEXTEND_SIZE=4M|Y:COMPRESSION='none'",
        )
    }

    fn create(&mut self, tables: &[&Table]) -> String {
        let create = self.one_of(
            "CREATE TABLE|CREATE TABLE|CREATE TABLE IF NOT EXISTS|M:CREATE OR REPLACE TABLE",
        );
        let name = self.any_table();
        if self.is_mariadb() && self.chance(2) {
            return self.join(&[
                "CREATE SEQUENCE",
                &name,
                "START WITH 5 INCREMENT BY -1 MAXVALUE = 9",
            ]);
        }
        if !tables.is_empty() && self.chance(25) {
            let source = self.pick(tables);
            let source = self.table(&source.name);
            let (before, after) = self.pick(&[
                ("LIKE", ""),
                ("(LIKE", ")"),
                ("AS SELECT * FROM", ""),
                ("(extra INT UNIQUE) SELECT *, 1.5 n FROM", ""),
            ]);

            return self.join(&[create, &name, before, &source, after]);
        }
        let mut names = Names::default();
        let mut elements = Vec::new();
        if self.chance(40) {
            names.columns.push("id".to_owned());
            elements
                .push(self.one_of("id INT PRIMARY KEY|id INT NOT NULL UNIQUE|id INT").to_owned());
        }
        for _ in 0..=self.below(4) {
            let definition = self.column(&names.columns);
            elements.push(format!("{} {definition}", self.new_column_name(&mut names)));
        }
        for _ in 0..self.below(4) {
            let key = self.key(&names, tables, "");
            elements.insert(self.below(elements.len() + 1), key);
        }
        let (periods, versioning) = match self.below(20) {
            0 if self.is_mariadb() => {
                (", s DATE, e DATE, PERIOD FOR p (s, e), UNIQUE (id, p WITHOUT OVERLAPS)", "")
            }
            1 if self.is_mariadb() => (
                ", s TIMESTAMP(6) AS ROW START, e TIMESTAMP(6) GENERATED ALWAYS AS ROW END, PERIOD FOR SYSTEM_TIME (s, e)",
                "WITH SYSTEM VERSIONING",
            ),
            _ => ("", ""),
        };
        // With a generated key, the log shows a foreign key's implicit index as an explicit one.
        self.settings.generate_primary_key &=
            !elements.concat().to_uppercase().contains("REFERENCES");
        let (charset, option) =
            (self.charset(30), if self.chance(30) { self.table_option() } else { "" });
        let partitions = self.maybe(6, "PARTITION BY KEY (id) PARTITIONS 2|PARTITION BY RANGE (id) (PARTITION p0 VALUES LESS THAN (5), PARTITION p1 VALUES LESS THAN (9))");
        self.join(&[
            create,
            &name,
            "(",
            &elements.join(", "),
            periods,
            ")",
            option,
            &charset,
            versioning,
            partitions,
        ])
    }

    fn parts(&mut self, names: &Names) -> String {
        let parts: Vec<_> = (0..self.pick(&[1, 1, 1, 2, 2, 3]))
            .map(|_| {
                let column = self.existing(&names.columns);
                if self.is_mysql_from(80_013) && self.chance(8) {
                    let (before, after) = self.pick(&[
                        ("((", " IS NULL))"),
                        ("(length(", "))"),
                        ("(CAST(", " AS UNSIGNED ARRAY))"),
                    ]);
                    return format!("{before}{column}{after}");
                }
                format!("{column}{} {}", self.maybe(15, "(3)|(5)|(10)"), self.maybe(15, "ASC|DESC"))
            })
            .collect();
        format!("({})", parts.join(", "))
    }

    fn key(&mut self, names: &Names, tables: &[&Table], condition: &str) -> String {
        let (symbol, name) = (self.new_index_name(50), self.new_index_name(40));
        let constraint =
            if self.chance(30) { format!("CONSTRAINT {symbol}") } else { String::new() };
        let parts = self.parts(names);
        let option = self.maybe(
            15,
            "USING BTREE|USING HASH|COMMENT 'a,b'|KEY_BLOCK_SIZE=8|8:VISIBLE|M:NOT IGNORED",
        );
        let (constraint, kind) = match self.below(20) {
            0..2 => (constraint.as_str(), "PRIMARY KEY"),
            2..9 => (constraint.as_str(), self.one_of("UNIQUE|UNIQUE KEY|UNIQUE INDEX")),
            9..13 => ("", self.one_of("KEY|INDEX")),
            13 => ("", self.one_of("FULLTEXT|FULLTEXT KEY|SPATIAL INDEX")),
            14 => return self.join(&[&constraint, "CHECK (1 IN (1, 2))"]),
            _ => {
                let reference = self.reference(names, tables);
                // Older servers let the ALTER's algorithm, which is not logged, decide
                // whether the index's name becomes the key's.
                let is_settled =
                    self.is_mysql_from(80_000) || (self.is_mariadb() && constraint.is_empty());
                let name = if is_settled { name } else { String::new() };
                return self.join(&[&constraint, "FOREIGN KEY", condition, &name, &reference]);
            }
        };
        let using = self.maybe(5, "USING BTREE");
        self.join(&[constraint, kind, condition, &name, using, &parts, option])
    }

    fn reference(&mut self, names: &Names, tables: &[&Table]) -> String {
        let column = if self.chance(50) { "id".to_owned() } else { self.existing(&names.columns) };
        let parent = match tables {
            [] => self.any_table(),
            _ => {
                let parent = self.pick(tables);
                self.table(&parent.name)
            }
        };
        let target = self.one_of("(id)|(id)|(ID)|(a)|9:|M:");
        let actions = self.one_of("|ON DELETE CASCADE|ON UPDATE CASCADE ON DELETE RESTRICT|ON DELETE SET NULL ON UPDATE NO ACTION|ON UPDATE SET NULL|8:ON DELETE SET DEFAULT");
        self.join(&["(", &column, ")", "REFERENCES", &parent, target, actions])
    }

    fn rename(&mut self, name: &str, tables: &[&Table]) -> String {
        let rename = self.one_of("RENAME TABLE|RENAME TABLES|M:RENAME TABLE IF EXISTS");
        let (free, other) = (self.any_table(), self.pick(tables));
        let other = self.table(&other.name);
        match self.chance(60) {
            true => self.join(&[rename, name, "TO", &free]),
            false => self.join(&[
                rename, name, "TO", &free, ",", &other, "TO", name, ",", &free, "TO", &other,
            ]),
        }
    }

    fn index_statement(&mut self, table: &Table, name: &str) -> String {
        let names = names_of(table);
        if let [IndexPart { column: Some(column), .. }] =
            table.indexes.first().map_or(&[][..], |index| &index.parts)
            && self.chance(25)
        {
            let (index, column) = (self.name(&table.indexes[0].name), self.name(column));
            let more = self.maybe(20, ", FORCE|, ALGORITHM=COPY");
            return format!(
                "ALTER TABLE {name} DROP KEY {index}, ADD UNIQUE {index} ({column}){more}"
            );
        }
        let tail = self.maybe(20, "Y:ALGORITHM=COPY|Y:LOCK=SHARED|M:NOWAIT");
        if self.chance(40) {
            let (drop, index) =
                (self.one_of("DROP INDEX|M:DROP INDEX IF EXISTS"), self.existing(&names.indexes));
            return self.join(&[drop, &index, "ON", name, tail]);
        }
        let create = self.one_of("CREATE INDEX|CREATE UNIQUE INDEX|M:CREATE OR REPLACE UNIQUE INDEX|M:CREATE INDEX IF NOT EXISTS");
        let (index, using, parts) = (
            self.new_index_name(100),
            self.maybe(10, "USING BTREE|TYPE BTREE"),
            self.parts(&names),
        );
        self.join(&[create, &index, using, "ON", name, &parts, tail])
    }

    fn other_statement(&mut self, table: &str) -> String {
        let (database, charset) = (self.pick(&DATABASES), self.charset(100));
        match self.below(20) {
            0 => format!("DROP SCHEMA {database}"),
            1..3 => self.join(&["CREATE DATABASE IF NOT EXISTS", database, &charset]),
            3..9 => self.join(&["ALTER DATABASE", database, &charset]),
            9..12 => self.join(&["ALTER SCHEMA", &charset]),
            12..14 => {
                // The log has the copy without the mould's default character set, so they must agree.
                let copy = TableName::new(database, self.one_of(TABLES));
                let (mould, column) = (format!("{database}.mould"), self.column(&[]));
                format!(
                    "DROP TEMPORARY TABLE IF EXISTS {mould}; CREATE TEMPORARY TABLE {mould} (a {column}); CREATE TABLE {} LIKE {mould}",
                    self.table(&copy)
                )
            }
            _ => {
                let verb = self.one_of("TRUNCATE|TRUNCATE TABLE|ANALYZE TABLE|OPTIMIZE TABLE");
                self.join(&[verb, table])
            }
        }
    }

    fn alter(&mut self, table: &Table, name: &str, tables: &[&Table]) -> String {
        let alter = if self.chance(95) {
            "ALTER TABLE"
        } else {
            self.one_of("ALTER TABLE|M:ALTER IGNORE TABLE|M:ALTER TABLE IF EXISTS")
        };
        if self.chance(4) {
            let clause = self.one_of(
                "PARTITION BY HASH (id) PARTITIONS 3|REMOVE PARTITIONING|DROP PARTITION p0|TRUNCATE PARTITION ALL|COALESCE PARTITION 1|\
                 ADD PARTITION (PARTITION p2 VALUES LESS THAN MAXVALUE)|ADD z INT FIRST PARTITION BY KEY (id)|\
                 PARTITION BY LIST (id) (PARTITION p0 VALUES IN (0, 1), PARTITION p1 VALUES IN (NULL))|M:CONVERT PARTITION p1 TO TABLE t2|\
                 M:CONVERT TABLE t2 TO PARTITION p1 VALUES IN (7)|EXCHANGE PARTITION p0 WITH TABLE t2",
            );
            return self.join(&[alter, name, clause]);
        }
        let mut names = names_of(table);
        // When MariaDB copies and renames a table with such a name, it fails to drop the old one.
        names.may_rename =
            !self.is_mariadb() || table.name.table.chars().all(|c| c.is_ascii_alphanumeric());
        let mut clauses: Vec<_> = (0..self.pick(&[1, 1, 1, 2, 2, 3, 4]))
            .map(|_| self.clause(&mut names, tables))
            .collect();
        let first = self.below(clauses.len());
        clauses.rotate_left(first);
        self.join(&[alter, name, &clauses.join(", ")])
    }

    fn clause(&mut self, names: &mut Names, tables: &[&Table]) -> String {
        let (if_exists, if_new) =
            (self.maybe(20, "M:IF EXISTS"), self.maybe(20, "M:IF NOT EXISTS"));
        let index = self.existing(&names.indexes);
        match self.below(100) {
            0..55 => self.column_clause(names, if_exists, if_new),
            55..73 => format!("ADD {}", self.key(names, tables, if_new)),
            73..80 => {
                let drop = self.one_of("DROP INDEX|DROP KEY|N:DROP CONSTRAINT");
                self.join(&[drop, if_exists, &index])
            }
            80..83 => {
                let (drop, key) = (self.one_of("DROP FOREIGN KEY|8:DROP CONSTRAINT"), self.existing(&names.foreign_keys));
                self.join(&[drop, if_exists, &key])
            }
            83..85 => format!("{} {index} TO {}", self.one_of("RENAME INDEX|RENAME KEY"), self.new_index_name(100)),
            85..88 => format!("CONVERT TO {} {}", self.one_of("CHARACTER SET|CHARSET"), if self.chance(10) { "DEFAULT" } else { self.one_of(CHARSETS) }),
            88..91 => self.charset(100),
            91..93 => self.table_option().to_owned(),
            93..95 if names.may_rename => format!("{} {}", self.one_of("RENAME|RENAME TO|RENAME AS"), self.any_table()),
            _ => self
                .one_of("DROP PRIMARY KEY|DROP PRIMARY KEY|FORCE|ALGORITHM=COPY|ALGORITHM INPLACE|LOCK=DEFAULT|DISABLE KEYS|ORDER BY id|8:ALTER INDEX k1 INVISIBLE|M:ADD SYSTEM VERSIONING|M:DROP SYSTEM VERSIONING|M:DROP PERIOD FOR p")
                .to_owned(),
        }
    }

    fn column_clause(&mut self, names: &mut Names, if_exists: &str, if_new: &str) -> String {
        let (word, old) = (self.maybe(50, "COLUMN"), self.existing(&names.columns));
        let definition = self.column(&names.columns);
        let place = match self.below(10) {
            0 | 1 => "FIRST".to_owned(),
            2..5 => format!("AFTER {}", self.existing(&names.columns)),
            _ => String::new(),
        };
        let other = self.existing(&names.columns);
        match self.below(24) {
            0..6 => {
                let new = self.new_column_name(names);
                self.join(&["ADD", word, if_new, &new, &definition, &place])
            }
            6 => format!(
                "ADD {word} ({} {definition}, {} INT, KEY ({old}))",
                self.new_column_name(names),
                self.new_column_name(names)
            ),
            7..11 => self.join(&["DROP", word, if_exists, &old]),
            11 => self.join(&["DROP", word, &old, ",", "ADD", if_new, &old, &definition, &place]),
            12..16 => self.join(&["MODIFY", word, if_exists, &old, &definition, &place]),
            16..18 => {
                let new = self.new_column_name(names);
                self.join(&["CHANGE", word, if_exists, &old, &new, &definition, &place])
            }
            18 => self.join(&[
                "CHANGE",
                &old,
                &other,
                &definition,
                &place,
                ",",
                "CHANGE",
                &other,
                &old,
                "INT",
            ]),
            19 | 20 => {
                format!("RENAME COLUMN {if_exists} {old} TO {}", self.new_column_name(names))
            }
            21 => format!("RENAME COLUMN {old} TO {other}, RENAME COLUMN {other} TO {old}"),
            _ => {
                let change = self.one_of("SET DEFAULT 1|SET DEFAULT 'a'|SET DEFAULT NULL|DROP DEFAULT|M:SET DEFAULT (1 + 1)|8:SET INVISIBLE|8:SET VISIBLE");
                // Under the old rules a TIMESTAMP gets another default, which the catalog does not follow.
                self.settings.explicit_defaults_for_timestamp |= change == "DROP DEFAULT";
                self.join(&["ALTER", word, if_exists, &old, change])
            }
        }
    }
}

fn names_of(table: &Table) -> Names {
    Names {
        may_rename: true,
        columns: table.columns.iter().map(|column| column.name.clone()).collect(),
        indexes: table.indexes.iter().map(|index| index.name.clone()).collect(),
        foreign_keys: table.foreign_keys.iter().map(|key| key.name.clone()).collect(),
    }
}
