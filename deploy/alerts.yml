# Prometheus rules for binwake. Load them with `rule_files`, and scrape every worker's /metrics.
# The rules expect a pipeline's name to be unique within a job, and that job to be `binwake`.
groups:
  - name: binwake
    rules:
      - alert: BinwakeUnreachable
        expr: up{job="binwake"} == 0 or absent(up{job="binwake"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A binwake process does not answer
          description: It exits when its last pipeline stops. The end of its log has the cause and the fix.

      - alert: BinwakePipelineFailed
        expr: >-
          max by (job, pipeline) (binwake_pipeline_state{state="failed"}) == 1
          unless max by (job, pipeline) (binwake_up) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pipeline }} has stopped"
          description: The status page has the cause and the fix. Then send SIGHUP to start it again.

      - alert: BinwakePipelineDown
        expr: >-
          max by (job, pipeline) (binwake_up) == 0
          unless max by (job, pipeline) (binwake_pipeline_state{state=~"failed|finished|paused"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pipeline }} has not streamed for 5 minutes"
          description: MySQL or Kafka is out of reach. The status page says which.

      - alert: BinwakeLagging
        expr: max by (job, pipeline) (binwake_lag_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} is {{ $value | humanizeDuration }} behind MySQL"
          description: If binwake_queue_bytes stays high, Kafka is the limit.

      # Half of the retention is used up, or less than a day is left and it shrinks.
      - alert: BinwakeBinlogExpiring
        expr: >-
          min by (job, pipeline) (
            binwake_binlog_expires_in_seconds < binwake_lag_seconds
            or binwake_binlog_expires_in_seconds < 86400
            and deriv(binwake_binlog_expires_in_seconds[30m]) < -0.9
          )
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "MySQL may purge binlog that {{ $labels.pipeline }} needs in {{ $value | humanizeDuration }}"
          description: Raise binlog_expire_logs_seconds now, then find what holds the pipeline up.

      - alert: BinwakeRetrying
        expr: sum by (job, pipeline) (increase(binwake_retries_total[15m])) > 10
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} keeps going back to its checkpoint"
          description: Nothing is lost. The status page has the last error.

      - alert: BinwakeDeadLetters
        expr: sum by (job, pipeline) (increase(binwake_dead_letters_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} left out changes that were too large"
          description: List them with `binwake dead-letters FILE`.

      - alert: BinwakeTableStale
        expr: max by (job, pipeline, table, cause) (binwake_table_stale_seconds) > 900
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.table }} of {{ $labels.pipeline }} has been stale for {{ $value | humanizeDuration }} ({{ $labels.cause }})"
          description: Its topic may differ from it until its repair ends. The status page shows how far that has got.

      # What retention has dropped does not come back, so the next rule tells of that for an hour.
      - alert: BinwakeRepairIncomplete
        expr: max by (job, pipeline, table, kind) (binwake_repair_shortfall{kind!="retention"}) == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.table }} of {{ $labels.pipeline }} was not fully repaired ({{ $labels.kind }})"
          description: The status page and `binwake status FILE` have the reason and the fix.

      - alert: BinwakeTopicsMayBeStale
        expr: >-
          sum by (job, pipeline, kind) (increase(binwake_warnings_total{
            kind=~"cascade|truncate|partition_rows|values_changed|skipped_transaction|topic_deleted|repair"
          }[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Rows of {{ $labels.pipeline }} changed without records ({{ $labels.kind }})"
          description: The log names the tables, and says whether they are repaired or what to run.

      - alert: BinwakeReloadRefused
        expr: binwake_refused_files > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} could not apply a pipeline file"
          description: Its pipelines run as before, but a restart would fail. The log says what is wrong.
