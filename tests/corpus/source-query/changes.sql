USE source_query;
UPDATE seen SET at = 1;
UPDATE seen SET at = 2, v = 1;
SET binlog_rows_query_log_events = ON;
INSERT INTO t VALUES (2, 'café "x"'), (3, NULL);
BEGIN;
UPDATE t SET v = 'two'
  WHERE id = 2;
DELETE FROM t WHERE id = 3;
COMMIT;
UPDATE t SET id = 4 WHERE id = 1;
SET binlog_rows_query_log_events = OFF;
INSERT INTO t VALUES (5, 'unlogged');
