USE transform_outbox_expanded;
INSERT INTO outbox VALUES ('e2', 'order', '17', 'Paid', '{"lines": [{"sku": "a", "n": 2}, {"sku": "b", "n": 3}], "tags": ["x", null], "grid": [[1], [2, 3]], "void": {}}');
INSERT INTO outbox VALUES ('e3', 'order', '18', 'Noted', 'no JSON'), ('e4', 'order', '18', 'Mixed', '{"a": [1, "b"]}'), ('e5', 'order', '18', 'Empty', NULL);
INSERT INTO outbox VALUES ('e6', 'order', '19', 'Sparse', '{"lines": [{"sku": "a"}, {"sku": null}]}');
INSERT INTO outbox VALUES ('e7', 'customer', '4', 'Moved', '{"city": "Zürich"}');
