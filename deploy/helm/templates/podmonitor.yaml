{{- if .Values.podMonitor.enabled }}
{{- $metadata := include "binwake.metadata" . | fromYaml }}
{{- $_ := merge $metadata.labels .Values.podMonitor.labels }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "binwake.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: http
{{- end }}
