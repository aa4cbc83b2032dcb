{{- if gt (int .Values.replicas) 1 }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "binwake.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  # Workers are not ready during an outage of MySQL or Kafka, and that must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "binwake.selector" . | nindent 6 }}
{{- end }}
