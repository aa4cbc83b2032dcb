USE snapshot_overrides;
UPDATE part SET v = 1 WHERE id = 1;
UPDATE narrow SET n = 6;
UPDATE unread SET v = 1 WHERE id = 2;
