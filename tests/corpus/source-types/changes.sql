USE source_types;
CREATE TABLE late (
  id INT PRIMARY KEY COMMENT 'the key',
  tiny TINYINT, flag TINYINT(1), small SMALLINT UNSIGNED, medium MEDIUMINT, big BIGINT UNSIGNED,
  price DECIMAL(8,2) DEFAULT 1.5 COMMENT 'in euros, with "tax"', whole DECIMAL(10,0), f FLOAT, f2 FLOAT(7,3), d DOUBLE,
  b1 BIT(1), b9 BIT(9), y YEAR, day DATE, t TIME, t3 TIME(3), dt DATETIME, dt6 DATETIME(6),
  ts TIMESTAMP NULL, ts3 TIMESTAMP(3) NULL, c CHAR(3), v VARCHAR(20) COMMENT 'café', tt TINYTEXT, tx TEXT,
  lt LONGTEXT, bin BINARY(2), vb VARBINARY(9), bl BLOB, e ENUM('a','bb'), s SET('a','bb','c'), j JSON,
  p POINT, g GEOMETRY
) COMMENT 'all kinds';
INSERT INTO late (id) VALUES (1);
ALTER TABLE by_type MODIFY c CHAR(5) COMMENT 'six', ADD added TEXT COMMENT 'new';
INSERT INTO by_type VALUES (2, 2, 'v', 'c', NULL);
