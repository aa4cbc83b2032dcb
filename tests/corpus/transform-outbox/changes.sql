USE transform_outbox;
BEGIN;
INSERT INTO orders VALUES (17);
INSERT INTO events VALUES ('e2', 'v1-order', 17, 'Grüße "x"', '2020-01-02 03:04:05', NULL, NULL, NULL);
DELETE FROM events WHERE uuid = 'e2\0\0';
COMMIT;
INSERT INTO events VALUES ('e3', 'v2-customer', 4, ' ', '2020-01-02 03:04:05', 't3', 2, 0), ('e4', 'v2-customer', NULL, 'keyless', '2020-01-03 03:04:05', 't4', 2, 0), ('e5', 'v2-customer', 5, NULL, '2020-01-03 03:04:05', 't5', 2, 0);
UPDATE events SET body = 'ignored';
DELETE FROM events;
