CREATE DATABASE transform_outbox_expanded;
USE transform_outbox_expanded;
CREATE TABLE outbox (id CHAR(2) PRIMARY KEY, aggregatetype VARCHAR(20) NOT NULL, aggregateid VARCHAR(9) NOT NULL, type VARCHAR(20) NOT NULL, payload TEXT);
INSERT INTO outbox VALUES ('e1', 'order', '17', 'Placed', '{"total": 12.5, "n": 2, "big": 5000000000, "ok": true, "none": null, "empty": [], "to": {"city": "Bern", "zip": null}}');
