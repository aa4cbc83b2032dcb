USE topics_regex;
INSERT INTO t_1 VALUES (2);
