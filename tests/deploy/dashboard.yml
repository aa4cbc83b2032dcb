# What each panel of deploy/grafana.json shows, by legend, after ten minutes of these series.
# Worker a runs the pipeline p. It took q over from worker b after seven minutes, and f has failed on both.
series:
  'binwake_build_info{instance="a", version="1"}': 1x10
  'binwake_build_info{instance="b", version="1"}': 1x10
  'binwake_refused_files{instance="a"}': 2x10
  'binwake_refused_files{instance="b"}': 1x10
  'binwake_up{instance="a", pipeline="p"}': 1x10
  'binwake_up{instance="b", pipeline="p"}': 0+0x10
  'binwake_up{instance="a", pipeline="q"}': 0x6 1x3
  'binwake_up{instance="b", pipeline="q"}': 1x6 0x3
  'binwake_up{instance="a", pipeline="f"}': 0+0x10
  'binwake_up{instance="b", pipeline="f"}': 0+0x10
  'binwake_up{instance="a", pipeline="done"}': 0+0x10
  'binwake_pipeline_state{instance="a", pipeline="p", state="streaming"}': 1x10
  'binwake_pipeline_state{instance="a", pipeline="p", state="failed"}': 0+0x10
  'binwake_pipeline_state{instance="a", pipeline="f", state="failed"}': 1x10
  'binwake_pipeline_state{instance="b", pipeline="f", state="failed"}': 1x10
  'binwake_pipeline_state{instance="a", pipeline="f", state="finished"}': 0+0x10
  'binwake_pipeline_state{instance="a", pipeline="done", state="finished"}': 1x10
  'binwake_lag_seconds{instance="a", pipeline="p"}': 3x10
  'binwake_lag_seconds{instance="a", pipeline="q"}': _x7 7x3
  'binwake_lag_seconds{instance="b", pipeline="q"}': 90x6 stale
  'binwake_binlog_expires_in_seconds{instance="a", pipeline="p"}': 5000x10
  'binwake_binlog_expires_in_seconds{instance="a", pipeline="q"}': _x7 4000x3
  'binwake_records_total{instance="a", pipeline="p", topic="t", table="d.t", operation="c"}': 0+600x10
  'binwake_records_total{instance="a", pipeline="p", topic="t", table="d.t", operation="u"}': 0+120x10
  'binwake_records_total{instance="a", pipeline="q", topic="u", table="d.u", operation="c"}': _x7 0+60x3
  'binwake_records_total{instance="b", pipeline="q", topic="u", table="d.u", operation="c"}': 9000+60x6 stale
  'binwake_bytes_total{instance="a", pipeline="p", topic="t", table="d.t", operation="c"}': 0+6000x10
  'binwake_bytes_total{instance="a", pipeline="p", topic="t", table="d.t", operation="u"}': 0+3000x10
  'binwake_queue_bytes{instance="a", pipeline="p"}': 4096x10
  'binwake_commits_total{instance="a", pipeline="p"}': 0+240x10
  'binwake_retries_total{instance="a", pipeline="p"}': 0+3x10
  'binwake_warnings_total{instance="a", pipeline="p", kind="stall"}': 0+2x10
  'binwake_warnings_total{instance="a", pipeline="p", kind="keyless"}': 1x10
  'binwake_dead_letters_total{instance="a", pipeline="p"}': 0+1x10
  'binwake_snapshot_rows_total{instance="a", pipeline="p"}': 0+30000x10
  'binwake_snapshot_tables_remaining{instance="a", pipeline="p"}': 15-1x10
  'binwake_snapshot_progress_ratio{instance="a", pipeline="p", table="d.t"}': 0.25x10
  'binwake_stale_tables{instance="a", pipeline="p"}': 1x10
  'binwake_stale_tables{instance="a", pipeline="q"}': _x7 2x3
  'binwake_table_stale_seconds{instance="a", pipeline="p", table="d.t", cause="alter"}': 0+60x10
  'binwake_repair_rows_sent_total{instance="a", pipeline="p", cause="cascade"}': _x10 8
  'binwake_repair_rows_deleted_total{instance="a", pipeline="p", cause="cascade"}': _x10 9
  'binwake_repair_shortfall{instance="a", pipeline="p", table="d.t", kind="retention"}': 1x10

# With all pipelines chosen. A rate covers two minutes.
all:
  Running: 2
  Not running: 1
  Greatest lag: 7
  Binlog left: 4000
  Stale tables: 3
  Refused files: 2
  Lag: {p: 3, q: 7}
  Records: {p c: 10, p u: 2, q c: 1}
  Bytes: {p: 150}
  Busiest topics: {t: 12, u: 1}
  Waiting for Kafka: {p: 4096}
  Commits: {p: 4}
  Retries: {p: 6}
  Warnings: {p stall: 4}
  Dead letters: {p: 2}
  Snapshot rows: {p: 500}
  Tables to read: {p: 5}
  Snapshot progress: {p d.t: 0.25}
  Stale for: {p d.t (alter): 600}
  Repaired rows: {p sent (cascade): 8, p deleted (cascade): 9}
  Incomplete repairs: {p d.t (retention): 1}
  States: {p streaming: 1, f failed: 2, done finished: 1}
  Pipelines by worker: {a: 2, b: 0}
  Versions: {"1": 2}

# With only q chosen. The other panels are empty.
q:
  Running: 1
  Not running: 0
  Greatest lag: 7
  Binlog left: 4000
  Stale tables: 2
  Refused files: 2
  Lag: {q: 7}
  Records: {q c: 1}
  Busiest topics: {u: 1}
  Pipelines by worker: {a: 1, b: 0}
  Versions: {"1": 2}
