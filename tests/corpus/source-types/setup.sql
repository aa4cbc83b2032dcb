CREATE DATABASE source_types;
USE source_types;
CREATE TABLE early (
  id INT PRIMARY KEY COMMENT 'the key',
  tiny TINYINT, flag TINYINT(1), small SMALLINT UNSIGNED, medium MEDIUMINT, big BIGINT UNSIGNED,
  price DECIMAL(8,2) DEFAULT 1.5 COMMENT 'in euros, with "tax"', whole DECIMAL(10,0), f FLOAT, f2 FLOAT(7,3), d DOUBLE,
  b1 BIT(1), b9 BIT(9), y YEAR, day DATE, t TIME, t3 TIME(3), dt DATETIME, dt6 DATETIME(6),
  ts TIMESTAMP NULL, ts3 TIMESTAMP(3) NULL, c CHAR(3), v VARCHAR(20) COMMENT 'café', tt TINYTEXT, tx TEXT,
  lt LONGTEXT, bin BINARY(2), vb VARBINARY(9), bl BLOB, e ENUM('a','bb'), s SET('a','bb','c'), j JSON,
  p POINT, g GEOMETRY
) COMMENT 'all kinds';
INSERT INTO early (id) VALUES (1);
CREATE TABLE by_type (id INT PRIMARY KEY, n INT UNSIGNED, v VARCHAR(5), c CHAR(5) COMMENT 'five');
INSERT INTO by_type VALUES (1, 2, 'v', 'c');
