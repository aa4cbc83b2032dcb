USE topics_schema;
INSERT INTO t_1 VALUES (2);
