CREATE DATABASE transform_outbox;
USE transform_outbox;
CREATE TABLE events (uuid BINARY(4) PRIMARY KEY, kind VARCHAR(20) NOT NULL, owner BIGINT, body TEXT, made DATETIME(6), trace VARCHAR(9), price DECIMAL(5,2), part INT);
CREATE TABLE orders (id INT PRIMARY KEY);
INSERT INTO events VALUES ('e1', 'v1-order', 17, 'placed', '2025-01-02 03:04:05.678901', 't1', 1.5, 0);
