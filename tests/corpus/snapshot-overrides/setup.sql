CREATE DATABASE snapshot_overrides;
USE snapshot_overrides;
CREATE TABLE part (id INT PRIMARY KEY, v INT);
INSERT INTO part VALUES (1, 0), (2, 0), (3, 0);
CREATE TABLE narrow (id INT PRIMARY KEY, name VARCHAR(9), body TEXT, a INT NOT NULL, b VARCHAR(5) NOT NULL, c INT NOT NULL DEFAULT 7, d DATETIME NOT NULL, n INT);
INSERT INTO narrow VALUES (1, 'one', 'long', 1, 'b', 2, '2020-01-01', 5);
CREATE TABLE unread (id INT PRIMARY KEY, v INT);
INSERT INTO unread VALUES (1, 0), (2, 0);
