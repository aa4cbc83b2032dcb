USE topics_unicode;
INSERT INTO t_1 VALUES (2);
